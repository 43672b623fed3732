"""The circular-shift test of a temporal response function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.checks import Array, Names, Seed, finite_number, whole_number
from ..._core.devices import Device
from ..._core.parallel import even_slices, progress_bar
from ..._core.results import Result, axes, labels_of
from ...stats.pvalues import permutation_p
from ..engine.crossval import cross_validate
from ..engine.diagnostics import check_shiftable, corrected_p, reachable_level, warn_unscored
from ..engine.moments import mean_over_folds
from ..engine.ridge import Ridge
from ..lagged.gram import column_groups, lagged_moments
from ..lagged.series import Blocks, fold_stretches
from .inputs import Design, plan_design

# Near the penalty that cross-validation picks for speech responses, per sample.
_PENALTY_PER_ROW = 0.1
_MOST_TARGETS = 4096


class TRFShiftTest(Result):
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
    shifts : array, shape (shifts,)
        A shift of s pairs the stimulus at each used sample with the response s used samples later.
    """

    names: Array = labels_of("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    observed: Array = axes("electrode")
    null: Array = axes("shift", "electrode")
    shifts: Array = labels_of("shift")


def trf_shift_test(
    stimulus: Any,
    response: Any,
    *,
    fs: float,
    tmin: float,
    tmax: float,
    n_shifts: int = 1000,
    alpha: float | None = None,
    folds: Any = 10,
    gap: float | None = None,
    names: Names | None = None,
    level: float = 0.05,
    rng: Seed = 0,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> TRFShiftTest:
    """Test each electrode's held-out r against refits to circularly shifted responses.

    Shifts are drawn from all that are possible and shared by the electrodes, and a step-down
    maximum controls the family-wise error. Missing responses count as their run's mean.

    Parameters
    ----------
    stimulus, response, fs, tmin, tmax, folds, gap, names, device, n_jobs, progress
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
    n_shifts = whole_number(n_shifts, "n_shifts")
    design = plan_design(
        stimulus,
        response,
        fs=fs,
        tmin=tmin,
        tmax=tmax,
        folds=folds,
        gap=gap,
        names=names,
        device=device,
        n_jobs=n_jobs,
    )
    n_rows = int(design.split.counts.sum())
    alpha = _PENALTY_PER_ROW * n_rows if alpha is None else finite_number(alpha, "alpha", minimum=0)
    check_shiftable(n_rows / fs, reach=design.n_lags / fs)
    drawn = np.random.default_rng(rng).choice(n_rows - 1, min(n_shifts, n_rows - 1), replace=False)
    shifts = np.sort(drawn) + 1
    level = reachable_level(level, len(shifts))

    r = _shifted_r(design, Ridge(np.array([[alpha]])), np.array([0, *shifts]), n_jobs, progress)
    r[:, design.outputs.gain == 0] = np.nan
    warn_unscored(r[0], design.electrodes, design.outputs.gain == 0)
    p = corrected_p(r[0], r[1:], standardize=True, step_down=True)
    return TRFShiftTest(
        settings={**design.settings, "alpha": alpha, "n_shifts": len(shifts), "level": level},
        names=design.electrodes,
        p=p,
        p_uncorrected=permutation_p(r[0], r[1:]),
        significant=p <= level,
        observed=r[0],
        null=r[1:],
        shifts=shifts,
    )


@dataclass(frozen=True)
class _Shifted:
    """`Readable` responses, with every electrode at each of some shifts."""

    values: Array  # (used samples, electrodes)
    positions: list[Array]  # per run, each sample's row in `values`
    shifts: Array

    @property
    def n_columns(self) -> int:
        return len(self.shifts) * self.values.shape[1]

    def fill(self, values: Array, run: int, start: int) -> None:
        rows = self.positions[run][start : start + len(values), np.newaxis] + self.shifts
        self.values.take(rows, axis=0, mode="wrap", out=values.reshape(*rows.shape, -1))


def _shifted_r(design: Design, ridge: Ridge, shifts: Array, n_jobs: int, progress: bool) -> Array:
    """Return held-out r, shape (shifts, electrodes). Shifted copies are just more targets."""
    used = design.split.fold >= 0
    positions = design.split.per_run(np.cumsum(used) - 1)
    layout = (design.first_lag, design.n_lags, design.place)
    blocks = [Blocks(own, *layout) for own in fold_stretches(design.split, used)]
    width = design.inputs.n_columns
    r = np.empty((len(shifts), design.outputs.n_columns))
    dtype = design.precision(ridge, r.size)
    with progress_bar(show=progress, label="Shifting", total=r.size) as bar:
        for electrodes in column_groups(r.shape[1], width, blocks):
            outputs = design.outputs.select(electrodes)
            runs = [outputs.read(i, 0, len(run), dtype) for i, run in enumerate(positions)]
            values = np.concatenate(runs)[used]
            at_once = min(design.batch_size(dtype), _MOST_TARGETS) // outputs.n_columns
            for batch in even_slices(slice(0, len(shifts)), at_once):
                own = shifts[batch]
                groups = np.array_split(
                    own, min(len(own), len(column_groups(r[batch, electrodes].size, width, blocks)))
                )
                targets = [_Shifted(values, positions, group) for group in groups]
                moments = lagged_moments(design.inputs, targets, blocks, dtype, n_jobs)
                fold_r = cross_validate([moments] * len(blocks), ridge, n_jobs=n_jobs).fold_r
                mean = mean_over_folds(np.nan_to_num(fold_r), moments.counts[:, np.newaxis])
                r[batch, electrodes] = mean.reshape(len(own), -1)
                bar.update(mean.size)
    return r
