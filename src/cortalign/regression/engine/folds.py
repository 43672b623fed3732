"""Which rows are used, and the fold of each.

Repeats are seldom exact: their lengths differ by a sample's rounding, and a model's states by the
rounding of the batch that they were computed in.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Number, Real
from typing import Any

import numpy as np
import pandas as pd

from ..._core.checks import Array, finite_number, whole_number
from ..._core.labels import label_array, label_codes
from ..._core.messages import listing
from ..._core.runs import as_runs
from .moments import MIN_TEST_ROWS

# Two runs are the same if they differ nowhere by more than this share of a feature's range.
_TOLERANCE = 0.05
_TRACE_ROWS = 256

# For estimates of memory, which are made before the folds are.
USUAL_FOLDS = 10

# Runs stay whole while every fold's size lies within these multiples of an equal share.
_SMALLEST_SHARE, _LARGEST_SHARE = 0.4, 2.0


def longest_presentations(stimuli: list[Array]) -> list[int]:
    """Return, for each (rows, features) run, the longest one that begins with the same rows."""
    longest = list(range(len(stimuli)))
    by_length = sorted(longest, key=lambda run: -len(stimuli[run]))
    # Whole runs are compared only where a trace of their first 2ⁿ rows agrees.
    spans = [1 << len(stimulus).bit_length() >> 1 for stimulus in stimuli]
    for span in sorted(set(spans) - {0}, reverse=True):
        runs = [run for run in by_length if spans[run] >= span]
        traces = np.array([_trace(stimuli[run][:span]) for run in runs])
        for place, (run, trace) in enumerate(zip(runs, traces, strict=True)):
            if spans[run] == span:
                near = (runs[other] for other in _near(traces[:place], trace))
                same = (other for other in near if _begins_with(stimuli[other], stimuli[run]))
                longest[run] = longest[next(same, run)]
    return longest


def _trace(stimulus: Array) -> Array:
    """Mix the features of some rows into one number each."""
    rows = stimulus[:: max(1, len(stimulus) // _TRACE_ROWS)]
    return np.nan_to_num(rows @ np.cos(np.arange(rows.shape[1])))


def _near(traces: Array, trace: Array) -> Array:
    """Return the positions of the `traces` that agree with `trace`; its peak rules out most."""
    allowed, peak = _TOLERANCE * np.ptp(trace), np.abs(trace).argmax()
    possible = np.flatnonzero(np.abs(traces[:, peak] - trace[peak]) <= allowed)
    return possible[np.abs(traces[possible] - trace).max(axis=1) <= allowed]


def _begins_with(longer: Array, stimulus: Array) -> bool:
    spread = np.subtract(np.fmax.reduce(stimulus), np.fmin.reduce(stimulus), dtype=float)
    allowed, start = _TOLERANCE * np.nan_to_num(spread), longer[: len(stimulus)]
    differs = np.abs(np.subtract(start, stimulus, dtype=float)) > allowed
    return not differs.any() and np.array_equal(np.isnan(start), np.isnan(stimulus))


@dataclass(frozen=True)
class Split:
    """The fold of every row, runs joined end to end; -1 marks a row that is left out."""

    fold: Array
    n_folds: int
    gap: float
    left_out: dict[str, Array]  # reason -> rows
    run_edges: Array  # (runs + 1,) the first row of each run

    @property
    def counts(self) -> Array:
        """The number of rows in each fold."""
        return np.bincount(self.fold[self.fold >= 0], minlength=self.n_folds)

    @property
    def rows(self) -> Array:
        """The rows in use, ordered by fold."""
        return np.argsort(self.fold, kind="stable")[np.count_nonzero(self.fold < 0) :]

    @property
    def fold_edges(self) -> Array:
        """Where each fold starts among rows that are ordered by fold, shape (folds + 1,)."""
        return np.cumsum([0, *self.counts])

    def per_run(self, values: Array) -> list[Array]:
        """Cut an array with one entry per row into runs."""
        return np.split(values, self.run_edges[1:-1])

    def restricted(self, kept: Array, reason: str) -> "Split":
        """Leave out the rows outside the mask `kept`; a fold may become empty."""
        dropped = np.flatnonzero(~kept & (self.fold >= 0))
        left_out = self.left_out | ({reason: dropped} if len(dropped) else {})
        return replace(self, fold=np.where(kept, self.fold, -1), left_out=left_out)


def split_rows(
    times: list[Array],
    unusable: dict[str, Array],
    stimuli: list[Any],
    *,
    folds: Any,
    gap: float | None,
    reach: float,
    unit: str,
) -> Split:
    """Assign the usable rows to folds.

    Parameters
    ----------
    times : list of arrays
        Each row's time within its run, in seconds.
    unusable : dict
        For each reason to leave rows out, a mask over all rows; a row's first reason is reported.
    stimuli : list of arrays
        Each run's features. Runs that repeat a stimulus are split alike, or it would be both
        trained and tested on.
    folds : int or labels
        A number of folds, or a label per row or per run.
    gap : float or None
        Seconds left out after each change of fold within a run. None is `reach` for folds made
        here, and 0 for given labels.
    reach : float
        The stretch of signal that one row involves, in seconds.
    unit : str
        What a row is, for messages.
    """
    run_edges = np.cumsum([0, *map(len, times)])
    usable = np.ones(run_edges[-1], bool)
    left_out: dict[str, Array] = {}

    def leave_out(reason: str, mask: Array) -> None:
        if (usable & mask).any():
            left_out[reason] = np.flatnonzero(usable & mask)
            usable[mask] = False

    for reason, mask in unusable.items():
        leave_out(reason, mask)
    is_count = isinstance(folds, Number)
    gap = (reach if is_count else 0.0) if gap is None else finite_number(gap, "gap", minimum=0)
    if is_count:
        n_folds = whole_number(folds, "folds", minimum=2)
        if usable.sum() < n_folds * MIN_TEST_ROWS:
            raise too_few_rows(int(usable.sum()), left_out, unit, f"{n_folds} folds")
        masks = np.split(usable, run_edges[1:-1])
        fold = _balanced_folds(times, masks, longest_presentations(stimuli), n_folds, gap > 0)
    else:
        fold = _given_folds(folds, run_edges, unit)
        leave_out("without a fold label", fold < 0)
        fold[usable] = np.unique(fold[usable], return_inverse=True)[1]
        n_folds = int(fold[usable].max(initial=-1)) + 1
        if n_folds < 2:
            raise too_few_rows(int(usable.sum()), left_out, unit, "2 different labels in folds")
    fold[~usable] = -1
    if gap > 0:
        runs = zip(times, np.split(fold, run_edges[1:-1]), strict=True)
        leave_out("in a gap between folds", np.concatenate([_in_gap(*run, gap) for run in runs]))
        fold[~usable] = -1
    split = Split(fold, n_folds, gap, left_out, run_edges)
    n_testable = np.count_nonzero(split.counts >= MIN_TEST_ROWS)
    if n_testable < (n_folds if is_count else 2) or not split.counts.all():
        need = f"{n_folds} folds of at least {MIN_TEST_ROWS}, {gap:g} s apart"
        raise too_few_rows(int(usable.sum()), left_out, unit, need)
    return split


def too_few_rows(n_usable: int, left_out: dict[str, Array], unit: str, need: str) -> ValueError:
    """Return the error for a recording that is too short for `need`."""
    reasons = ", ".join(f"{len(rows)} {reason}" for reason, rows in left_out.items())
    return ValueError(
        f"Too few {unit}: {n_usable} are usable{f' (left out: {reasons})' if reasons else ''}, "
        f"which is not enough for {need}. The recording may be too short: give more data, or use "
        "fewer folds or components, or a narrower range of lags (lags are in seconds)."
    )


def row_labels(values: Any, name: str, lengths: Sequence[int] | Array, unit: str) -> Array:
    """Return one label per row, from one per row or per run. `lengths` counts each run's rows."""
    given = [label_array(run) for run in as_runs(values)]
    shapes, n_rows = [run.shape for run in given], sum(lengths)
    if shapes == [(n,) for n in lengths] or shapes == [(n_rows,)]:
        return np.concatenate([run for run in given if run.size] or given)
    if shapes == [(len(lengths),)]:
        return np.repeat(given[0], lengths)
    raise ValueError(
        f"{name} must have one label per run ({len(lengths)}), or one for each of the {n_rows} "
        f"{unit}, but has shape {shapes[0] if len(shapes) == 1 else shapes}."
    )


def row_mask(values: Any, name: str, lengths: Sequence[int] | Array, unit: str) -> Array:
    """Return True or False per row, from one per row or per run."""
    mask = row_labels(values, name, lengths, unit)
    if mask.size and pd.api.types.infer_dtype(mask, skipna=False) != "boolean":
        raise ValueError(
            f"{name} must hold True or False for each of the {len(mask)} {unit}, but holds "
            f"{listing(pd.unique(mask), 4)}."
        )
    return mask.astype(bool)


def _balanced_folds(
    times: list[Array], usable: list[Array], longest: list[int], n_folds: int, by_time: bool
) -> Array:
    wanted = {run: np.zeros_like(usable[run]) for run in longest}
    for run, mask in zip(longest, usable, strict=True):
        wanted[run][: len(mask)] |= mask
    rows = {run: np.flatnonzero(mask) for run, mask in wanted.items() if mask.any()}
    if by_time:
        rows = {
            run: kept[np.argsort(times[run][kept], kind="stable")] for run, kept in rows.items()
        }
    labels = {run: np.full(len(times[run]), -1) for run in wanted}
    for run, kept, fold in _balanced_blocks(rows, n_folds):
        labels[run][kept] = fold
    return np.concatenate(
        [labels[run][: len(own)] for run, own in zip(longest, times, strict=True)]
    )


def _balanced_blocks(rows: dict[int, Array], n_folds: int) -> list[tuple[int, Array, int]]:
    """Cut the longest runs into blocks until the folds balance; return (run, rows, fold) each."""
    n_blocks = dict.fromkeys(rows, 1)
    share = sum(map(len, rows.values())) / n_folds
    while True:
        blocks = [(run, kept) for run in rows for kept in np.array_split(rows[run], n_blocks[run])]
        loads = [(0, fold) for fold in range(n_folds)]
        assigned = np.empty(len(blocks), int)
        for block in np.argsort([-len(kept) for _, kept in blocks], kind="stable"):
            load, assigned[block] = loads[0]
            heapq.heapreplace(loads, (load + len(blocks[block][1]), int(assigned[block])))
        is_balanced = (
            _SMALLEST_SHARE * share <= min(loads)[0] <= max(loads)[0] <= _LARGEST_SHARE * share
        )
        if is_balanced or len(blocks) >= share * n_folds:
            in_order_of_first_row = pd.factorize(assigned)[0]
            return [
                (*block, fold) for block, fold in zip(blocks, in_order_of_first_row, strict=True)
            ]
        n_blocks[max(rows, key=lambda run: len(rows[run]) / n_blocks[run])] += 1


def _given_folds(folds: Any, run_edges: Array, unit: str) -> Array:
    """Return the user's labels as numbers, one per row, with -1 for a missing or negative one."""
    labels = row_labels(folds, "folds, unless it is a number,", np.diff(run_edges), unit)
    codes, distinct = label_codes(labels, sort=True)
    is_negative = [isinstance(label, Real) and label < 0 for label in distinct.tolist()]
    return np.where(np.isin(codes, np.flatnonzero(is_negative)), -1, codes)


def _in_gap(times: Array, fold: Array, gap: float) -> Array:
    """Mark the rows of one run that come less than `gap` after a row of another fold."""
    rows = np.flatnonzero(fold >= 0)
    rows = rows[np.argsort(times[rows], kind="stable")]
    ends = np.flatnonzero(np.diff(fold[rows]))
    last_of_other_fold = np.full(len(rows), -np.inf)
    last_of_other_fold[ends + 1] = times[rows[ends]]
    in_gap = np.zeros(len(times), bool)
    in_gap[rows] = times[rows] - np.maximum.accumulate(last_of_other_fold) < gap * (1 - 1e-9)
    return in_gap
