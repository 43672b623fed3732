"""Refit a lagged model with each control of each group, here or on a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import joblib
import numpy as np

from .._core.checks import Array
from .._core.cluster import is_spread, spread_map
from .._core.devices import fitting_bytes
from .._core.features import feature_runs
from .._core.messages import listing
from .._core.parallel import even_slices, parallel_map, progress_bar
from .._core.runs import as_runs
from .columns import survey
from .crossval import select_penalties
from .families import Family
from .ridge import Ridge
from .series import Series
from .swaps import score_versions
from .trf_design import Design
from .versions import Reduced, Version

Control = Callable[[np.random.Generator], Any]

# A bound on the sums of the versions that are scored together.
_VERSION_BYTES = 600e6
# On a cluster, each task factors the other features again, and then scores this many versions.
_VERSIONS_PER_TASK = 34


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
            controls=[own if is_local else _portable(own) for own in controls.values()],
            seeds=[[None, *own] for own in seeds],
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
    others, seeds = plan.others(group), plan.seeds[group][part]
    width = design.inputs.n_columns

    def score(family: Family) -> Array:
        targets = design.outputs.select(family.targets)
        reduced = Reduced(others, targets, family, plan.dtype, plan.n_jobs)
        n_own, size = width - others.n_columns, np.dtype(plan.dtype).itemsize
        per_column = design.split.n_folds * design.n_lags * (size * targets.n_columns + 16 * width)
        gaps = 0 if reduced.gap_samples is None else 8 * len(reduced.gap_samples)
        at_once = fitting_bytes(design.place, _VERSION_BYTES) / (n_own * (per_column + gaps))

        def gather(seed: int | None) -> Version:
            return reduced.version(plan.draw(group, seed))

        scores = []
        for some in even_slices(slice(0, len(seeds)), int(at_once)):
            versions = list(parallel_map(gather, seeds[some], n_jobs=plan.n_jobs))
            fold_r = score_versions(
                reduced, versions, plan.ridge, choice[:, family.targets], plan.advance, plan.n_jobs
            )
            scores.append(fold_r[:, 1:])
            del versions
        return np.hstack([fold_r[:, :1], *scores])

    return design.solve(score, batch)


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
    columns_survey = survey(runs, label, n_jobs=1)
    if (columns_survey.incomplete & ~design.incomplete_inputs).any():
        raise ValueError(f"{label} returned NaN where the stimulus has none.")
    return Series.of_stimulus(runs, columns_survey)
