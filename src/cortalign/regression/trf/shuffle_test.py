"""Test whether a feature helps a temporal response function more than its shuffled controls do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.cluster import is_spread, spread_map
from ..._core.devices import Device
from ..._core.messages import listing
from ..._core.parallel import even_slices, parallel_map, progress_bar
from ..._core.results import Result, axes, labels_of
from ..._core.runs import as_runs
from ..._core.signals import feature_runs
from ...stats.pvalues import check_level, fdr, fitted_tail_p
from ..engine.budget import items_per_step
from ..engine.columns import survey
from ..engine.crossval import check_nesting, select_penalties
from ..engine.diagnostics import warn_unscored
from ..engine.moments import R_RESOLUTION, mean_over_folds
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, check_alphas
from ..lagged.missing import Family
from ..lagged.series import Series
from .inputs import Design, plan_design
from .schur import Reduced, Version, score_versions

_MOST_SHUFFLES = 100_000

Control = Callable[[np.random.Generator], Any]

# On a cluster, each task factors the other features again, and then scores this many versions.
_VERSIONS_PER_TASK = 34
# Gaps are filled from this many shuffles on, where that moves r by under this share of the
# controls' standard deviation: the standard error of the mean of 100.
_FEWEST_TO_FILL, _FILLING_ERROR = 10, 0.1


class ShuffleTest(Result):
    """Evidence that each electrode encodes each feature group, from `shuffle_test`.

    Every score but `null` has the shape (features, electrodes).

    Attributes
    ----------
    features, names : array
        The tested groups, and the electrodes.
    r : array
        Held-out correlation of the full model, at the penalty chosen without the group.
    drop : array
        `r` minus the mean r with a control in the group's place.
    gain : array
        `r` minus the r of the model without the group.
    z : array
        `drop` in standard deviations of the controls.
    p, q : array
        One-sided p, and its false discovery rate over electrodes, per group. It is the larger of
        two from tails fitted to the controls: for `drop`, and for its consistency over folds.
    significant : array
        Whether `q` is at most the level and `gain` is above zero.
    t : array
        z × √shuffles, which Keshishian et al. threshold at 19. It grows with the shuffles.
    null : array, shape (shuffles, features, electrodes)
        Held-out r with each control.
    fold, left_out
        As in `TRF`.
    """

    table_axes = ("feature", "electrode")

    features: Array = labels_of("feature")
    names: Array = labels_of("electrode")
    r: Array = axes("feature", "electrode")
    drop: Array = axes("feature", "electrode")
    gain: Array = axes("feature", "electrode")
    z: Array = axes("feature", "electrode")
    p: Array = axes("feature", "electrode")
    q: Array = axes("feature", "electrode")
    significant: Array = axes("feature", "electrode")
    t: Array = axes("feature", "electrode")
    null: Array = axes("shuffle", "feature", "electrode")
    fold: Array
    left_out: dict[str, Array]


def shuffle_test(
    stimulus: Mapping[str, Any],
    response: Any,
    controls: Mapping[str, Control],
    *,
    fs: float | None = None,
    tmin: float,
    tmax: float,
    n_shuffles: int = 100,
    alphas: ArrayLike = DEFAULT_ALPHAS,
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
) -> ShuffleTest:
    """Replace one group of features at a time with shuffled controls, and compare held-out r [1]_.

    The result equals refitting `fit_trf` for every control. Each fold's penalty is chosen inside
    its training folds on the model without the group, so it favours neither the true feature nor
    a control. A shuffle also breaks a feature's correlation with the other features, so the true
    one can beat its controls while adding nothing: `significant` also asks for a gain.

    Where electrodes lack different samples, most controls' r is approximate: to within a tenth of
    their standard deviation, which is checked on two of them for each electrode.

    Parameters
    ----------
    stimulus : dict
        Group name to an array of shape (times, features), or to a list with one per run. At least
        two groups.
    response : array, shape (times, electrodes), or a list with one per run
        Electrodes, or a model's units.
    controls : dict
        For each group to test, a function that takes a `numpy.random.Generator` and returns a
        control in the group's shape. `cortalign.linguistics.speech_features` gives these.
    fs, tmin, tmax, alphas, folds, gap, centre_runs, padding, names, device, n_jobs, progress
        As in `fit_trf`.
    n_shuffles : int
        Controls per group.
    level : float
        The false discovery rate that `significant` allows.
    rng : int or numpy.random.Generator
        Seeds the controls.

    Returns
    -------
    ShuffleTest

    References
    ----------
    .. [1] Keshishian et al., "Parallel hierarchical encoding of linguistic representations in the
       human auditory cortex and recurrent automatic speech recognition systems".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound, pitch = rng.standard_normal((2, 3000))
    >>> response = np.c_[sound + pitch, sound] + rng.standard_normal((3000, 2))
    >>> groups = {"sound": sound, "pitch": pitch}
    >>> controls = {"pitch": lambda rng: rng.permutation(pitch)}
    >>> options = {"fs": 100, "tmin": 0, "tmax": 0.05, "n_shuffles": 10}
    >>> ca.regression.shuffle_test(groups, response, controls, **options).significant
    array([[ True, False]])
    """
    n_shuffles = whole_number(n_shuffles, "n_shuffles", minimum=3, maximum=_MOST_SHUFFLES)
    level = check_level(level)
    _check_controls(stimulus, controls)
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
    ridge = Ridge(check_alphas(alphas)[:, np.newaxis])
    check_nesting(ridge, design.split.n_folds)
    seed = seed_of(rng)
    seeds = np.random.default_rng(seed).integers(2**63, size=(len(controls), n_shuffles))
    fold_r, fold_n = score_controls(design, ridge, controls, seeds, n_jobs, progress)
    mean_r = mean_over_folds(fold_r, fold_n)
    without, r, null = mean_r[0], mean_r[1], mean_r[2:]
    warn_unscored(r[0], design.electrodes, design.outputs.gain == 0)
    z, p = fitted_tail_p(r, null, resolution=R_RESOLUTION)
    consistency = _consistency(fold_r[:, 1:], fold_n)
    p = np.maximum(p, fitted_tail_p(consistency[0], consistency[1:])[1])
    q = np.array([fdr(row) for row in p])
    return ShuffleTest(
        settings={
            **design.settings,
            "alphas": ridge.penalties[:, 0],
            "n_shuffles": n_shuffles,
            "level": level,
            "seed": seed,
        },
        features=np.array(list(controls), str),
        names=design.electrodes,
        r=r,
        drop=r - null.mean(axis=0),
        gain=r - without,
        z=z,
        p=p,
        q=q,
        significant=(q <= level) & (r > without),
        t=z * np.sqrt(n_shuffles),
        null=null,
        fold=design.split.fold,
        left_out=design.split.left_out,
    )


def _consistency(fold_r: Array, fold_n: Array) -> Array:
    """Return each version's lead over the controls, in units of that lead's spread over folds.

    A true feature is often slower than its shuffles, so under slow noise its r varies more than
    theirs, and would stand out too often. This statistic judges each by its own variation.
    """
    controls = fold_r[:, 1:]
    scale = np.hypot(controls.std(axis=1, keepdims=True), R_RESOLUTION)
    # Compressed, or a strong effect that differs between speakers would look uncertain.
    lead = np.arcsinh((fold_r - controls.mean(axis=1, keepdims=True)) / scale)
    mean = mean_over_folds(lead, fold_n)
    return mean / np.hypot(np.sqrt(mean_over_folds((lead - mean) ** 2, fold_n)), R_RESOLUTION)


def _check_controls(stimulus: Any, controls: Any) -> None:
    if not isinstance(stimulus, Mapping) or not isinstance(controls, Mapping):
        raise TypeError(
            "stimulus and controls must both be dicts, keyed by the names of feature groups."
        )
    if len(stimulus) < 2:
        raise ValueError(
            "stimulus needs at least two groups, since a feature is tested against the others. "
            "To test a whole model, use trf_shift_test."
        )
    if not controls or not set(controls) <= set(stimulus):
        raise ValueError(
            f"controls must name some of the groups {listing(stimulus, 20)}, but names "
            f"{listing(controls, 20) or 'none'}."
        )
    if not all(map(callable, controls.values())):
        raise TypeError(
            "Each control must be a function that takes a Generator and returns features."
        )


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    design: Design
    ridge: Ridge
    groups: list[str]
    controls: list[Control]
    seeds: list[list[int | None]]  # per group; None stands for the true features
    dtype: str
    n_jobs: int
    advance: Callable[[float], Any]

    def others(self, group: int) -> Series:
        return self.design.inputs.select(self.design.stimulus.groups != self.groups[group])

    def draw(self, group: int, seed: int | None) -> Series:
        return _draw(self.design, self.groups[group], self.controls[group], seed)


def score_controls(
    design: Design,
    ridge: Ridge,
    controls: Mapping[Any, Control],
    seeds: Array,
    n_jobs: int,
    progress: bool,
) -> tuple[Array, Array]:
    """Return held-out r, (folds, 2 + shuffles, groups, electrodes), and the rows behind each.

    Along the second axis: without the group, with the true one, then with each control, drawn
    from the (groups, shuffles) `seeds`.
    """
    n_folds, n_electrodes = design.split.n_folds, len(design.electrodes)
    n_groups, n_versions, is_local = len(controls), 1 + seeds.shape[1], not is_spread()
    fold_r = np.empty((n_folds, 1 + n_versions, n_groups, n_electrodes))
    fold_n = np.empty((n_folds, 1, 1, n_electrodes), int)
    choice = np.empty((n_groups, n_folds, n_electrodes), int)
    dtype = design.precision(ridge, n_electrodes)
    # The targets' spectra are kept, and are about a third longer than the targets.
    batches = design.batches(ridge, design.batch_size(dtype, len(design.split.fold)))
    pairs = list(product(range(n_groups), batches))
    parts = even_slices(slice(0, n_versions), n_versions if is_local else _VERSIONS_PER_TASK)
    run: dict[str, Any] = {"n_jobs": n_jobs, "at_once": 1}
    with progress_bar(show=progress, label="Shuffling", total=fold_r[0, 1:].size) as bar:
        plan = _Plan(
            design,
            ridge,
            groups=list(map(str, controls)),
            controls=[draw if is_local else _portable(draw) for draw in controls.values()],
            seeds=[[None, *of_group] for of_group in seeds],
            dtype=dtype,
            n_jobs=n_jobs,
            advance=bar.update if is_local else float,
        )
        for group in range(n_groups):
            plan.draw(group, seeds[group, 0])  # a faulty control fails now, not midway
        for (group, _), found in zip(pairs, spread_map(_choose, plan, pairs, **run), strict=True):
            for electrodes, (chosen, counts) in found:
                choice[group][:, electrodes], fold_n[:, 0, 0, electrodes] = chosen, counts
        tasks = [(group, batch, part, choice[group]) for group, batch in pairs for part in parts]
        for task, scored in zip(tasks, spread_map(_score, plan, tasks, **run), strict=True):
            for electrodes, r in scored:
                fold_r[:, 0, task[0], electrodes] = r[:, 0]
                fold_r[:, 1:, task[0]][:, task[2], electrodes] = r[:, 1:]
                bar.update(0 if is_local else r[0, 1:].size)
    return fold_r, fold_n


def _portable(control: Control) -> Control:
    """Let a lambda or a local function reach any backend's workers."""
    return joblib.wrap_non_picklable_objects(partial(control), keep_wrapper=False)


def _choose(plan: _Plan, task: tuple[int, Array]) -> list[tuple[Array, tuple[Array, Array]]]:
    """Choose each fold's penalties on the model without the group, and count the rows."""
    design, (group, batch) = plan.design, task

    def choose(family: Family) -> tuple[Array, Array]:
        if not plan.ridge.needs_selection:
            return np.zeros_like(family.counts), family.counts
        targets = design.outputs.select(family.targets)
        moments = [family.moments(plan.others(group), targets, plan.dtype, plan.n_jobs)]
        selection = select_penalties(moments * design.split.n_folds, plan.ridge, n_jobs=plan.n_jobs)
        return selection.choice, family.counts

    return design.solve(choose, batch)


def _score(plan: _Plan, task: tuple[int, Array, slice, Array]) -> list[tuple[Array, Array]]:
    """Score without the group and with some of its versions: (folds, 1 + versions, electrodes)."""
    design, (group, batch, part, choice) = plan.design, task
    others, seeds = plan.others(group), plan.seeds[group]
    wanted, width = list(range(len(seeds)))[part], design.inputs.n_columns

    def scorer(family: Family) -> Callable[..., Array]:
        targets = design.outputs.select(family.targets)
        reduced = Reduced(others, targets, family, plan.dtype, plan.n_jobs)
        n_tested, size = width - others.n_columns, np.dtype(plan.dtype).itemsize
        per_column = design.split.n_folds * design.n_lags * (size * targets.n_columns + 16 * width)
        gaps = 0 if reduced.gap_samples is None else 8 * len(reduced.gap_samples)
        at_once = items_per_step(n_tested * (per_column + gaps), design.place)

        def gather(version: int) -> Version:
            return reduced.version(plan.draw(group, seeds[version]))

        def score(which: list[int], *, fill: bool = False, advance: Any = float) -> Array:
            scores, chosen = [], choice[:, family.targets]
            for some in even_slices(slice(0, len(which)), at_once):
                versions = list(parallel_map(gather, which[some], n_jobs=plan.n_jobs))
                fold_r = score_versions(
                    reduced, versions, plan.ridge, chosen, advance, plan.n_jobs, fill
                )
                scores.append(fold_r[:, 1:])
                del versions
            return np.hstack([fold_r[:, :1], *scores])

        return score

    def score_family(family: Family) -> Array:
        score = scorer(family)
        if family.gaps is None or len(seeds) <= _FEWEST_TO_FILL:
            return score(wanted, advance=plan.advance)
        fold_r = np.empty((design.split.n_folds, 1 + len(seeds), len(family.targets)))
        rest = np.array([version for version in wanted if version > 2])
        # The true feature and the first two controls are exact, and those two check the others.
        fold_r[:, :4] = score([0, 1, 2])
        plan.advance(len(family.targets))
        filled = score([1, 2, *rest], fill=True, advance=plan.advance)
        fold_r[:, 1 + rest] = filled[:, 3:]
        if len(strays := family.targets[~_is_close(filled[:, 1:3], fold_r[:, 2:4])]):
            for electrodes, r in design.solve(lambda apart: scorer(apart)(list(rest)), strays):
                columns = np.searchsorted(family.targets, electrodes)
                fold_r[:, 1 + rest[:, np.newaxis], columns] = r[:, 1:]
        return fold_r[:, [0, *np.add(wanted, 1)]]

    return design.solve(score_family, batch)


def _is_close(filled: Array, exact: Array) -> Array:
    """Tell where filling gaps serves, from r with two controls, shape (folds, 2, electrodes)."""
    error, difference = np.nan_to_num(filled - exact), np.nan_to_num(exact[:, 0] - exact[:, 1])
    # An error that all folds share does not shrink in their mean, as the controls' spread does.
    squares = np.maximum((error**2).mean(axis=(0, 1)), len(error) * error.mean(axis=(0, 1)) ** 2)
    spread = np.sqrt((difference**2).mean(axis=0) / 2)
    return np.sqrt(squares) <= np.maximum(_FILLING_ERROR * spread, R_RESOLUTION)


def _draw(design: Design, group: str, control: Control, seed: int | None) -> Series:
    """Return a control for `group`, or the true features if `seed` is None."""
    columns = np.flatnonzero(design.stimulus.groups == group)
    if seed is None:
        return design.inputs.select(columns)
    label = f"controls[{group!r}]"
    runs = feature_runs(as_runs(control(np.random.default_rng(seed))), label)
    shapes, expected = (
        [run.shape for run in runs],
        [(len(run), len(columns)) for run in design.stimulus.runs],
    )
    if shapes != expected:
        raise ValueError(
            f"{label} must return the group's shapes, {listing(expected)}, but gave "
            f"{listing(shapes)}."
        )
    columns_survey = survey(runs, label, run_group=design.split.run_group, n_jobs=1)
    if (columns_survey.incomplete & ~design.incomplete_inputs).any():
        raise ValueError(f"{label} returned NaN where the stimulus has none.")
    return Series.of(runs, columns_survey, design.inputs.padding[0, columns])
