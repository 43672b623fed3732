"""Which rows are used, the fold of each, and which of them share a mean."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Number, Real
from typing import Any

import numpy as np
import pandas as pd

from ..._core.checks import Array, finite_number, one_of, whole_number
from ..._core.labels import label_array, label_codes
from ..._core.messages import listing, warn
from ..._core.runs import as_runs
from .moments import MIN_TEST_ROWS
from .repeats import find_repeats, join_rows

# For estimates of memory, which are made before the folds are.
USUAL_FOLDS = 10

# Runs stay whole while every fold's size lies within these multiples of an equal share.
_SMALLEST_SHARE, _LARGEST_SHARE = 0.4, 2.0
# A run with fewer seconds or rows than this is a trial. Among this many trials or more, the
# differences between their means can be learnt and tested.
_TRIAL_SECONDS, _TRIAL_ROWS, _FEWEST_TRIALS = 45.0, 20, 11
# A stretch that comes again is a repeat from this many words or events on, or a second of samples.
_SHORTEST_REPEAT = 5
# A stimulus with fewer distinct parts than this is a set of conditions, which every fold needs.
_FEWEST_DISTINCT = 30
# Given folds may share this much of the rows before they draw a warning.
_HARMLESS_SHARE = 0.02


@dataclass(frozen=True)
class Split:
    """The fold of every row, runs joined end to end; -1 marks a row that is left out."""

    fold: Array
    n_folds: int
    gap: float
    left_out: dict[str, Array]  # reason -> rows
    run_edges: Array  # (runs + 1,) the first row of each run
    first: Array  # (rows,) the earliest row that presents the same part of the stimulus
    run_group: Array  # (runs,) see `group_runs`

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of the split."""
        return {"folds": self.n_folds, "gap": self.gap, "centre_runs": not self.has_trials}

    @property
    def run(self) -> Array:
        """The run of each row."""
        return np.repeat(np.arange(len(self.run_group)), np.diff(self.run_edges))

    @property
    def is_centred(self) -> bool:
        """Whether groups of runs have means of their own, which predictors and targets lose."""
        return bool(self.run_group.any())

    @property
    def has_trials(self) -> bool:
        """Whether some runs share a mean, and so keep their differences."""
        return len(np.unique(self.run_group)) < len(self.run_group)

    @cached_property
    def stand_in(self) -> Array:
        """For each used row, the first used row of its fold that presents the same; else -1."""
        rows, stand_in = np.flatnonzero(self.fold >= 0), np.full(len(self.fold), -1)
        key = self.first[rows] * self.n_folds + self.fold[rows]
        _, firsts, item = np.unique(key, return_index=True, return_inverse=True)
        stand_in[rows] = rows[firsts[item]]
        return stand_in

    @property
    def distinct(self) -> Array:
        """Whether each row is used, and repeats no earlier one of its fold."""
        return self.stand_in == np.arange(len(self.fold))

    def cells(self, rows: Array) -> Array:
        """Return the cell of each of the used `rows`, from 0. A cell is centred together.

        A cell is one group of runs within one fold. A mean taken across folds would make the
        training rows' deviations the mirror image of the test rows'.
        """
        if not self.is_centred:
            return np.zeros(len(rows), int)
        key = self.fold[rows] * len(self.run_group) + self.run_group[self.run[rows]]
        return np.unique(key, return_inverse=True)[1]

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

    @cached_property
    def cell_table(self) -> tuple[Array, Array]:
        """The number of each (fold, run)'s cell for `CellSums`, and where each fold's cells start.

        Without centring, and for a fold with no rows, a fold is one cell.
        """
        rows, n_groups = self.rows, int(self.run_group.max()) + 1
        has_rows = np.zeros((self.n_folds, n_groups), bool)
        has_rows[self.fold[rows], self.run_group[self.run[rows]]] = True
        has_rows[~has_rows.any(axis=1), 0] = True
        number = has_rows.cumsum().reshape(has_rows.shape) - 1
        return number[:, self.run_group], np.append(0, has_rows.sum(axis=1).cumsum())

    def per_run(self, values: Array) -> list[Array]:
        """Cut an array with one entry per row into runs."""
        return np.split(values, self.run_edges[1:-1])

    def restricted(self, kept: Array, reason: str) -> "Split":
        """Leave out the rows outside the mask `kept`; a fold may become empty."""
        dropped = np.flatnonzero(~kept & (self.fold >= 0))
        left_out = self.left_out | ({reason: dropped} if len(dropped) else {})
        return replace(self, fold=np.where(kept, self.fold, -1), left_out=left_out)

    def without_empty_folds(self) -> "Split":
        """Renumber the folds that have rows."""
        number = np.append(np.cumsum(self.counts > 0) - 1, -1)
        return replace(self, fold=number[self.fold], n_folds=int(number.max()) + 1)


def group_runs(seconds: Sequence[float], n_rows: Sequence[int], centre_runs: bool | None) -> Array:
    """Return each run's group, given its duration and rows. A group shares a mean.

    A long run's mean is an offset, so it is a group of its own. Where most rows lie in short
    trials, the trials' means are signal, so they form one group.
    """
    if one_of(centre_runs, "centre_runs", (None, True, False)) is None:
        rows = np.asarray(n_rows)
        is_trial = (np.asarray(seconds) < _TRIAL_SECONDS) | (rows < _TRIAL_ROWS)
        is_trial &= is_trial.sum() >= _FEWEST_TRIALS and 2 * rows[is_trial].sum() > rows.sum()
    else:
        is_trial = np.full(len(n_rows), not centre_runs)
    return pd.factorize(np.where(is_trial, -1, np.arange(len(is_trial))))[0]


def split_rows(
    times: list[Array],
    unusable: dict[str, Array],
    stimuli: list[list[Array]],
    *,
    folds: Any,
    gap: float | None,
    reach: float,
    unit: str,
    fs: float | None = None,
    run_group: Array | None = None,
) -> Split:
    """Assign the usable rows to folds.

    Parameters
    ----------
    times : list of arrays
        Each row's time within its run, in seconds.
    unusable : dict
        For each reason to leave rows out, a mask over all rows; a row's first reason is reported.
    stimuli : list of lists of arrays
        Each set of features, by run. What one of them repeats stays in one fold, or it would be
        both trained and tested on.
    folds : int or labels
        A number of folds, or a label per row or per run.
    gap : float or None
        Seconds left out after each change of fold within a run. None is `reach` for folds made
        here, and 0 for given labels.
    reach : float
        The stretch of signal that one row involves, in seconds.
    unit : str
        What a row is, for messages.
    fs : float, optional
        The rate of the rows, if they are samples.
    run_group : array, optional
        From `group_runs`; by default all runs share a mean.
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
    run = np.repeat(np.arange(len(times)), np.diff(run_edges))
    seconds = np.concatenate(times)
    in_time = np.arange(len(run)) if fs else np.lexsort((seconds, run))
    shortest = max(int(fs or 0), _SHORTEST_REPEAT)
    first, leader = _presentations(stimuli, in_time, run, shortest)
    if is_count:
        n_folds = whole_number(folds, "folds", minimum=2)
        if usable.sum() < n_folds * MIN_TEST_ROWS:
            raise too_few_rows(int(usable.sum()), left_out, unit, f"{n_folds} folds")
        order = in_time if gap > 0 else np.arange(len(run))
        is_leading = np.bincount(leader[usable], minlength=len(run)) > 0
        # Trials keep their means, so drift would carry over from one to the next.
        has_trials = run_group is not None and len(np.unique(run_group)) < len(run_group)
        fold = _balanced_folds(order[is_leading[order]], run, n_folds, has_trials)[leader]
    else:
        fold = _given_folds(folds, run_edges, unit)
        leave_out("without a fold label", fold < 0)
        fold[usable] = np.unique(fold[usable], return_inverse=True)[1]
        n_folds = int(fold[usable].max(initial=-1)) + 1
        if n_folds < 2:
            raise too_few_rows(int(usable.sum()), left_out, unit, "2 different labels in folds")
    fold[~usable] = -1
    if gap > 0:
        is_repeat = leader != np.arange(len(run))
        leave_out("in a gap between folds", _in_gap(seconds, run, fold, is_repeat, in_time, gap))
        fold[~usable] = -1
    groups = np.zeros(len(times), int) if run_group is None else run_group
    split = Split(fold, n_folds, gap, left_out, run_edges, first, groups)
    n_testable = np.count_nonzero(split.counts >= MIN_TEST_ROWS)
    if n_testable < (n_folds if is_count else 2) or not split.counts.all():
        need = f"{n_folds} folds of at least {MIN_TEST_ROWS}, {gap:g} s apart"
        if is_count and (n_distinct := len(np.unique(first))) < len(first):
            need += f", with the repeats of each of {n_distinct} distinct {unit} in one fold"
        raise too_few_rows(int(usable.sum()), left_out, unit, need)
    if not is_count:
        _warn_split_repeats(split, unit)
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


def _presentations(
    stimuli: list[list[Array]], in_time: Array, run: Array, shortest: int
) -> tuple[Array, Array]:
    """Return for each row its first presentation, and the row whose fold it must share.

    The two differ for a few rows amid repeats, such as a word that only one play has.
    """
    found = [find_repeats(runs, in_time, shortest) for runs in stimuli]
    varied = [repeats for repeats in found if repeats.n_distinct >= _FEWEST_DISTINCT]
    for repeats, runs in zip([] if varied else found, stimuli, strict=False):
        if 2 * repeats.n_repeated > len(run) and runs[0].shape[1] > max(repeats.n_distinct, 8):
            warn(
                "The stimulus repeats a few items throughout, too few to hold any out. Scores show "
                "how well these items are told apart, and not how well new ones are predicted."
            )
            break
    most = max(varied, key=lambda repeats: repeats.n_repeated, default=None)
    positions = np.arange(len(run))
    if most is None or not most.n_repeated:
        return positions, positions
    is_matched = np.bincount(most.first)[most.first] > 1
    starts = np.flatnonzero(np.diff(2 * run + is_matched, prepend=-1))
    sizes = np.diff(starts, append=len(run))
    follows = (starts > 0) & (run[starts - 1] == run[starts])
    neighbour = np.where(follows, starts - 1, np.minimum(starts + sizes, len(run) - 1))
    is_stray = ~is_matched[starts] & (sizes <= 4 * shortest) & (run[neighbour] == run[starts])
    link = np.where(np.repeat(is_stray & is_matched[neighbour], sizes), neighbour.repeat(sizes), -1)
    strays = np.flatnonzero(link >= 0)
    leader = join_rows(len(run), [(positions, most.first), (strays, link[strays])])
    position_of = np.argsort(in_time)
    return in_time[most.first][position_of], in_time[leader][position_of]


def _warn_split_repeats(split: Split, unit: str) -> None:
    rows = np.flatnonzero(split.fold >= 0)
    some_fold = np.empty_like(split.fold)
    some_fold[split.first[rows]] = split.fold[rows]
    n_split = np.count_nonzero(some_fold[split.first[rows]] != split.fold[rows])
    if n_split > _HARMLESS_SHARE * len(rows):
        warn(
            f"{n_split} of {len(rows)} {unit} repeat a part of the stimulus that another of your "
            "folds has, so it is both trained and tested on, and unrelated features can score "
            "well. Give folds as a number, which keeps repeats together."
        )


def _balanced_folds(rows: Array, run: Array, n_folds: int, in_order: bool) -> Array:
    """Return a fold for each of `rows`, which are ordered by run, and -1 for the other rows."""
    by_run = np.split(rows, np.flatnonzero(np.diff(run[rows])) + 1)
    folds = np.full(len(run), -1)
    for block, fold in _balanced_blocks(by_run, n_folds, in_order):
        folds[block] = fold
    return folds


def _balanced_blocks(runs: list[Array], n_folds: int, in_order: bool) -> list[tuple[Array, int]]:
    """Cut the longest runs into blocks until the folds balance; return each with its fold.

    With `in_order`, a fold's blocks follow each other.
    """
    sizes, n_blocks = np.array([len(rows) for rows in runs]), np.ones(len(runs), int)
    share = sizes.sum() / n_folds
    while True:
        blocks = list(chain(*map(np.array_split, runs, n_blocks)))
        lengths = np.array([len(rows) for rows in blocks])
        if in_order:
            assigned = ((lengths.cumsum() - lengths / 2) / share).astype(int)
        else:
            assigned = _longest_first(lengths, n_folds)
        loads = np.bincount(assigned, lengths, n_folds)
        is_balanced = (
            _SMALLEST_SHARE * share <= loads.min() <= loads.max() <= _LARGEST_SHARE * share
        )
        if is_balanced or len(blocks) >= sizes.sum():
            in_order_of_first_row = pd.factorize(assigned)[0]
            return list(zip(blocks, in_order_of_first_row, strict=True))
        n_blocks[np.argmax(sizes / n_blocks)] += 1


def _longest_first(lengths: Array, n_folds: int) -> Array:
    """Give each block, from the longest down, to the fold that has the fewest rows so far."""
    loads, assigned = [(0, fold) for fold in range(n_folds)], np.empty(len(lengths), int)
    for block in np.argsort(-lengths, kind="stable"):
        load, assigned[block] = loads[0]
        heapq.heapreplace(loads, (load + lengths[block], int(assigned[block])))
    return assigned


def _given_folds(folds: Any, run_edges: Array, unit: str) -> Array:
    """Return the user's labels as numbers, one per row, with -1 for a missing or negative one."""
    labels = row_labels(folds, "folds, unless it is a number,", np.diff(run_edges), unit)
    codes, distinct = label_codes(labels, sort=True)
    is_negative = [isinstance(label, Real) and label < 0 for label in distinct.tolist()]
    return np.where(np.isin(codes, np.flatnonzero(is_negative)), -1, codes)


def _in_gap(
    seconds: Array, run: Array, fold: Array, is_repeat: Array, in_time: Array, gap: float
) -> Array:
    """Mark the rows that come less than `gap` after a row of another fold in the same run."""
    gap *= 1 - 1e-9

    def pieces(rows: Array) -> tuple[Array, Array, Array]:
        """Return the starts and sizes of stretches in one fold, and if each has one before it."""
        starts = np.flatnonzero(np.diff(fold[rows], prepend=-1) | np.diff(run[rows], prepend=-1))
        follows = (starts > 0) & (run[rows[starts - 1]] == run[rows[starts]])
        return starts, np.diff(starts, append=len(rows)), follows

    rows, in_gap = in_time[fold[in_time] >= 0], np.zeros(len(fold), bool)
    if len(rows) and is_repeat.any():
        # A repeat that the gap would swallow goes first, so that it costs no gap after it.
        starts, sizes, follows = pieces(rows)
        is_brief = seconds[rows[starts + sizes - 1]] - seconds[rows[starts - 1]] < gap
        is_lost = follows & is_brief & np.logical_and.reduceat(is_repeat[rows], starts)
        in_gap[rows] = np.repeat(is_lost, sizes)
        rows = rows[~in_gap[rows]]
    starts, sizes, follows = pieces(rows)
    last_of_other_fold = np.repeat(np.where(follows, seconds[rows[starts - 1]], -np.inf), sizes)
    in_gap[rows] = seconds[rows] - last_of_other_fold < gap
    return in_gap
