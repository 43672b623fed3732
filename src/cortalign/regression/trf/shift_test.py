"""The circular-shift test of a temporal response function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, finite_number, seed_of, whole_number
from ..._core.devices import Device
from ..._core.parallel import even_slices, progress_bar
from ..._core.results import EncodingTest, axes, labels_of
from ...stats.pvalues import permutation_p
from ..engine.crossval import cross_validate
from ..engine.diagnostics import (
    MOST_SHIFTS,
    check_shiftable,
    corrected_p,
    reachable_level,
)
from ..engine.linalg import group_means, sum_by
from ..engine.moments import mean_over_folds
from ..engine.ridge import Ridge
from ..engine.widening import MOST_DIRECTIONS, Widening
from ..lagged.gram import column_groups, lagged_moments
from ..lagged.series import Blocks, Series
from .fit import TRF, fit_design
from .inputs import Design, plan_design

# Near the penalty that cross-validation picks for speech responses, per sample.
_PENALTY_PER_ROW = 0.1
_MOST_TARGETS, _COLUMNS_AT_ONCE = 4096, 32
# The widening takes the samples in stretches of at least this many seconds.
_SHORTEST_MEAN = 0.25
# A trial's slow course is made of this many cosines, its mean among them.
_SLOW_COSINES = 8


class TRFShiftTest(EncodingTest):
    """Corrected significance of held-out correlations, from `trf_shift_test`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    p, p_uncorrected : array, shape (electrodes,)
        With and without correction for the family-wise error over electrodes.
    significant : array, shape (electrodes,)
        Whether `p` is at most the level.
    observed : array, shape (electrodes,)
        Held-out r without a shift, at the test's penalty.
    null : array, shape (shifts, electrodes)
        Held-out r under each shift, times `widening`.
    widening : array, shape (electrodes,)
        How much higher r reaches where the size of the noise follows the stimulus; at least 1.
    shifts : array, shape (shifts,)
        A shift of s pairs the stimulus at each used sample with the response s used samples later.
    encoding : TRF
        The model at the test's penalty. Its fields, such as `r` and `fold`, are the test's too.
    """

    names: Array = labels_of("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    observed: Array = axes("electrode")
    null: Array = axes("shift", "electrode")
    widening: Array
    shifts: Array = labels_of("shift")
    encoding: TRF


def trf_shift_test(
    stimulus: Any,
    response: Any,
    *,
    fs: float | None = None,
    tmin: float,
    tmax: float,
    n_shifts: int = 1000,
    alpha: float | None = None,
    folds: Any = 10,
    gap: float | None = None,
    centre_runs: bool | None = None,
    padding: ArrayLike | None = None,
    names: Names | None = None,
    level: float = 0.05,
    rng: Seed = 0,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> TRFShiftTest:
    """Test each electrode's held-out r against refits to circularly shifted responses.

    Shifts are drawn from all that are possible and shared by the electrodes, and a step-down
    maximum controls the family-wise error. Missing responses count as their run's mean. The
    responses to repeats of a stimulus are averaged first. Among short trials, each trial's slow
    course moves by whole trials, so that the null keeps what a trial's samples have in common.
    Where the stimulus comes with more noise, the null is widened by the variance that this adds.

    Parameters
    ----------
    stimulus, response, fs, tmin, tmax, folds, gap, centre_runs, padding, names
        As in `fit_trf`.
    device, n_jobs, progress
        As in `fit_trf`.
    n_shifts : int
        The number of shifts.
    alpha : float, optional
        One penalty for all fits; by default a tenth of the number of samples. A penalty tuned on
        these responses would favour them over their shifts.
    level : float
        The family-wise error rate that `significant` allows.
    rng : int or numpy.random.Generator
        Draws the shifts.

    Returns
    -------
    TRFShiftTest

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound = rng.standard_normal(3000)
    >>> response = np.roll(sound, 10) + rng.standard_normal(3000)
    >>> ca.regression.trf_shift_test(sound, response, fs=100, tmin=0, tmax=0.2, n_shifts=99).p
    array([0.01])
    """
    n_shifts, seed = whole_number(n_shifts, "n_shifts", maximum=MOST_SHIFTS), seed_of(rng)
    design = plan_design(
        stimulus,
        response,
        fs=fs,
        tmin=tmin,
        tmax=tmax,
        folds=folds,
        gap=gap,
        centre_runs=centre_runs,
        padding=padding,
        names=names,
        device=device,
        n_jobs=n_jobs,
    )
    used = design.split.distinct
    n_rows = int(used.sum())
    alpha = _PENALTY_PER_ROW * n_rows if alpha is None else finite_number(alpha, "alpha", minimum=0)
    check_shiftable(n_rows / design.fs, reach=design.n_lags / design.fs)
    generator = np.random.default_rng(seed)
    drawn = generator.choice(n_rows - 1, min(n_shifts, n_rows - 1), replace=False)
    shifts = np.sort(drawn) + 1
    level = reachable_level(level, len(shifts))

    trial_shifts = generator.integers(len(np.unique(design.split.run[used])), size=len(shifts))
    moves = np.vstack([[0, 0], np.column_stack([shifts, trial_shifts])])
    r, widening = _shifted_r(design, Ridge(np.array([[alpha]])), moves, n_jobs, progress)
    encoding = fit_design(design, np.array([alpha]), True, None, seed, n_jobs, progress)
    r[1:] *= widening
    r[:, np.isnan(encoding.r)] = widening[np.isnan(encoding.r)] = np.nan
    p = corrected_p(r[0], r[1:], standardize=True, step_down=True)
    return TRFShiftTest(
        settings={
            **design.settings,
            "alpha": alpha,
            "n_shifts": len(shifts),
            "level": level,
            "seed": seed,
        },
        names=design.electrodes,
        p=p,
        p_uncorrected=permutation_p(r[0], r[1:]),
        significant=p <= level,
        observed=r[0],
        null=r[1:],
        widening=widening,
        shifts=shifts,
        encoding=encoding,
    )


@dataclass(frozen=True)
class _Shifted:
    """`Readable` responses, with every electrode at each of some shifts."""

    values: Array  # (used samples, electrodes), less the slow courses if there are any
    courses: Array | None  # (trials, cosines, electrodes)
    positions: list[Array]  # per run, each sample's row in `values`
    trial_edges: Array  # (trials + 1,) rows of `values`
    moves: Array  # (shifts, 2) in samples, and in trials
    has_nan = False

    @property
    def n_columns(self) -> int:
        return len(self.moves) * self.values.shape[1]

    def fill(self, values: Array, run: int, start: int, missing: float = 0.0) -> None:
        rows = self.positions[run][start : start + len(values)]
        shifted = rows[:, np.newaxis] + self.moves[:, 0]
        self.values.take(shifted, axis=0, mode="wrap", out=values.reshape(*shifted.shape, -1))
        if self.courses is not None:
            trial = np.searchsorted(self.trial_edges, rows[0], side="right") - 1
            first, last = self.trial_edges[trial : trial + 2]
            courses = self.courses.take(trial + self.moves[:, 1], axis=0, mode="wrap")
            cosines = _cosines(last - first, values.dtype)[rows - first]
            values += cosines @ courses.swapaxes(0, 1).reshape(_SLOW_COSINES, -1)


def _cosines(length: int, dtype: Any) -> Array:
    """Return (length, cosines): the slowest of the DCT, each with a mean square of 1, or of 0."""
    orders = np.arange(_SLOW_COSINES)
    cosines = np.cos(np.pi * np.outer(np.arange(length) + 0.5, orders) / length)
    return (cosines * np.where(orders == 0, 1, np.sqrt(2)) * (orders < length)).astype(dtype)


def _responses(design: Design, outputs: Series, dtype: str) -> Array:
    """Return the values at each distinct used sample, averaged over its presentations."""
    split = design.split
    runs = [outputs.read(run, 0, size, dtype) for run, size in enumerate(np.diff(split.run_edges))]
    rows = np.flatnonzero(split.fold >= 0)
    item = (np.cumsum(split.distinct) - 1)[split.stand_in[rows]]
    sums = sum_by(item, np.concatenate(runs)[rows], item.max() + 1)
    return sums / np.bincount(item).astype(dtype)[:, np.newaxis]


def _take_courses(values: Array, trial_edges: Array) -> Array:
    """Remove each trial's slow course from `values`, and return the weights of its cosines."""
    courses = []
    for trial in np.split(values, trial_edges[1:-1]):
        cosines = _cosines(len(trial), values.dtype)
        courses.append(cosines.T @ trial / len(trial))
        trial -= cosines @ courses[-1]
    return np.stack(courses)


def _widening_for(design: Design, alpha: float) -> Callable[[Array], Array]:
    """Return the function from `_responses` to their widening.

    It works on means over the range of the lags, in which stimulus and response overlap.
    """
    split, rows = design.split, np.flatnonzero(design.split.distinct)
    width = max(design.n_lags, round(_SHORTEST_MEAN * design.fs))
    is_first = np.diff([rows // width, split.run[rows], split.fold[rows]], prepend=-1).any(axis=0)
    mean_of, first = np.cumsum(is_first) - 1, rows[is_first]

    def means(values: Array) -> Array:
        sums = sum_by(mean_of, values, len(first))
        return sums / np.bincount(mean_of)[:, np.newaxis]

    groups = even_slices(slice(0, design.inputs.n_columns), _COLUMNS_AT_ONCE)
    inputs = (_responses(design, design.inputs.select(group), "float32") for group in groups)
    x = np.hstack([means(values) for values in inputs])
    x -= group_means(x, split.cells(first))
    x /= np.where(x.any(axis=0), x.std(axis=0), 1)
    energies, rotation = np.linalg.eigh(x.T @ x)
    penalised = energies + max(alpha / len(rows), 1e-6) * len(x)
    x = x @ (rotation / np.sqrt(penalised))[:, -MOST_DIRECTIONS:]
    times = np.arange(len(x)) * width / design.fs
    widening = Widening(x, split.fold[first], split.cells(first), split.run[first], times)
    return lambda responses: widening(means(responses)[:, np.newaxis])


def _shifted_r(
    design: Design, ridge: Ridge, moves: Array, n_jobs: int, progress: bool
) -> tuple[Array, Array]:
    """Return held-out r, (shifts, electrodes), and the widening. Shifts are just more targets."""
    split, used = design.split, design.split.distinct
    positions = split.per_run(np.cumsum(used) - 1)
    trial_edges = np.cumsum([0, *np.unique(split.run[used], return_counts=True)[1]])
    blocks = Blocks.by_fold(split, used, design.first_lag, design.n_lags, design.place)
    width = design.inputs.n_columns
    r = np.empty((len(moves), design.outputs.n_columns))
    widening, widen = np.empty(r.shape[1]), _widening_for(design, ridge.penalties.item())
    dtype = design.precision(ridge, r.size)
    with progress_bar(show=progress, label="Shifting", total=r.size) as bar:
        for electrodes in column_groups(r.shape[1], width, blocks):
            outputs = design.outputs.select(electrodes)
            values = _responses(design, outputs, dtype)
            widening[electrodes] = widen(values)
            courses = _take_courses(values, trial_edges) if split.has_trials else None
            at_once = min(design.batch_size(dtype), _MOST_TARGETS) // outputs.n_columns
            for batch in even_slices(slice(0, len(moves)), at_once):
                some = moves[batch]
                groups = np.array_split(
                    some,
                    min(len(some), len(column_groups(r[batch, electrodes].size, width, blocks))),
                )
                targets = [
                    _Shifted(values, courses, positions, trial_edges, group) for group in groups
                ]
                moments = lagged_moments(design.inputs, targets, blocks, dtype, n_jobs)
                fold_r = cross_validate([moments] * len(blocks), ridge, n_jobs=n_jobs).fold_r
                mean = mean_over_folds(np.nan_to_num(fold_r), moments.counts[:, np.newaxis])
                r[batch, electrodes] = mean.reshape(len(some), -1)
                bar.update(mean.size)
    return r, widening
