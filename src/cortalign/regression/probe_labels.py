"""Check a probe's labels, and settle which classes and rows it uses in which fold."""

from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from .._core.checks import Array, whole_number
from .._core.features import check_rows
from .._core.labels import label_codes
from .._core.messages import listing
from .._core.runs import as_runs
from .folds import Split, row_labels, split_rows
from .layers import Layer

# Goldstein et al. drop classes of under 100 rows, as about 1% of theirs.
_RARE_SHARE, _ALWAYS_RARE, _NEVER_RARE = 0.01, 10, 100


@dataclass(frozen=True, eq=False)
class Task:
    """One set of labels to predict, for the rows of all runs."""

    classes: Array
    codes: Array  # each row's position in `classes`; -1 if the row is left out
    split: Split
    min_count: int

    def per_fold(self, rows: Array) -> Array:
        """Count `rows` by fold and class, shape (folds, classes)."""
        counts = np.zeros((self.split.n_folds, len(self.classes)), int)
        np.add.at(counts, (self.split.fold[rows], self.codes[rows]), 1)
        return counts


def plan_task(
    labels: Any,
    name: str,
    layer: Layer,
    incomplete: Array,
    *,
    folds: Any,
    groups: Any,
    min_count: int | None,
) -> Task:
    """Leave out the rows that cannot be used and the rare classes, and split the rest."""
    codes, classes = _codes(labels, name, layer)
    unusable = {"without a label": codes < 0, "with missing features": incomplete}
    group = np.arange(len(codes))
    if groups is not None:
        group = _codes(groups, "groups", layer)[0]
        unusable["without a group"] = group < 0
    usable = ~np.any(list(unusable.values()), axis=0)

    # A class is learned from its distinct groups, however often each is repeated.
    members = np.unique(group[usable] * len(classes) + codes[usable])
    sizes = np.bincount(members % max(len(classes), 1), minlength=len(classes))
    min_count = _usual_minimum(sizes) if min_count is None else whole_number(min_count, "min_count")
    if np.count_nonzero(sizes >= min_count) < 2:
        raise ValueError(
            f"{name} needs two classes with at least min_count={min_count} usable "
            f"{'rows' if groups is None else 'groups'} each, but the largest of its {len(sizes)} "
            f"have {listing(np.sort(sizes)[::-1][:3]) or 'none'}. Labels are classes, not measured "
            "values; with few rows, lower min_count."
        )
    unusable["of a rare class"] = usable & (sizes[codes] < min_count)
    if groups is not None:
        folds = _folds_of_groups(group, usable & ~unusable["of a rare class"], folds)
    order = [np.arange(len(run)) for run in layer.runs]
    split = split_rows(order, unusable, layer.runs, folds=folds, gap=0, reach=0, unit="rows")

    used = split.fold >= 0
    kept, codes[used] = np.unique(codes[used], return_inverse=True)
    task = Task(classes[kept], np.where(used, codes, -1), split, min_count)
    _check_learnable(task, name)
    return task


def _codes(labels: Any, name: str, layer: Layer) -> tuple[Array, Array]:
    """Return each row's position among the sorted distinct labels, or -1, and those labels."""
    runs = [np.asarray(run, object) for run in as_runs(labels)]
    if any(run.ndim != 1 for run in runs):
        raise ValueError(
            f"{name} must have one label per row, but has shape {listing(r.shape for r in runs)}. "
            "For a table with several kinds of label, use probe_layers."
        )
    if len(runs) == len(layer.runs):
        check_rows(layer.runs, layer.label, [len(run) for run in runs], name)
    codes, distinct = label_codes(
        row_labels(runs, name, [*map(len, layer.runs)], "rows"), sort=True
    )
    return codes, np.array(distinct.tolist())


def _usual_minimum(sizes: Array) -> int:
    # Among very many classes, even an average one has under 1% of the rows.
    share = min(_RARE_SHARE, 0.5 / max(int(np.count_nonzero(sizes)), 1))
    return int(np.clip(np.ceil(share * sizes.sum()), _ALWAYS_RARE, _NEVER_RARE))


def _folds_of_groups(group: Array, usable: Array, folds: Any) -> Array:
    """Deal the groups out to the folds in turn, largest first."""
    if not isinstance(folds, Number):
        raise ValueError("Give groups with a number of folds, or labels in folds, but not both.")
    sizes = np.bincount(group[usable], minlength=group.max() + 1)
    n_folds = whole_number(folds, "folds", minimum=2)
    if np.count_nonzero(sizes) < n_folds:
        raise ValueError(
            f"groups has {np.count_nonzero(sizes)} different labels, too few for folds={folds}."
        )
    return np.argsort(np.argsort(-sizes, kind="stable"))[group] % n_folds


def _check_learnable(task: Task, name: str) -> None:
    if len(task.classes) < 2:
        raise ValueError(f"The rows that folds labels hold only one class of {name}.")
    confined = np.count_nonzero(task.per_fold(task.split.rows), axis=0) < 2
    if confined.any():
        raise ValueError(
            f"Some classes of {name} lie wholly in one fold, so the other folds cannot teach them: "
            f"{listing(task.classes[confined])}. If the rows are sorted by label or by spelling, "
            "put them in order of time; otherwise raise min_count, or give labels in folds."
        )
