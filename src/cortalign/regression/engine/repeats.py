"""Find the stretches of a stimulus that are presented again, wherever they lie.

A model that is trained on one presentation and tested on another can score by memory alone. Repeats
are seldom exact: a play starts a few samples late, lacks a word, or is embedded with other context.
So the search goes as in sequence alignment:

1. Reduce each row to a few numbers, and keep how they change over time.
2. Seed: pair each landmark with the one whose next few landmarks look most like its own.
3. Extend each seed both ways, while the changes mostly have the same sign.
4. Keep the stretch if it agrees for too long to be chance.

Runs that are too short for that are compared whole.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.csgraph import connected_components

from ..._core.checks import Array

_Evidence = tuple[tuple[float, float], ...]

_SKETCH_SIZE, _SEED_SIZE = 8, 12
_SAMPLED_ROWS = 256
# Directions of change with less than this share of the largest variance may be mere noise.
_WEAK_DIRECTION = 0.02
# In standard deviations of the changes: below this, a change or a difference is rounding.
_ROUNDING = 0.02
# Agreement is the mean product of two stretches' signs: 0.65 is a correlation of about 0.85, and
# 0.5 one of 0.7. A repeat reaches one of these levels, by so many standard errors.
_EVIDENCE = ((0.65, 8), (0.5, 20))
_AGREEMENT_TO_EXTEND = 0.3
# What seems to come more often than this may be a rhythm, or a course that all trials share, such
# as a model's code for position. It must then agree more closely.
_MANY_PLAYS, _STRICT_EVIDENCE = 12, ((0.92, 8),)
# Or it is exact, and this improbable, in nats beyond the number of pairs of rows.
_SURPRISE = 10
# A periodic stimulus matches itself at every period, so the search ends after this many passes.
_MOST_PASSES = 50
# Two whole runs are the same if they differ nowhere by more than this share of a feature's range.
_RUN_TOLERANCE = 0.05
_TRACE_ROWS = 256


@dataclass(frozen=True)
class Repeats:
    """Which rows present the same part of a stimulus."""

    first: Array  # (rows,) the earliest row that each repeats, or the row itself
    n_distinct: int  # landmarks that repeat no earlier one: a measure of the stimulus's variety

    @property
    def n_repeated(self) -> int:
        """The number of rows that repeat an earlier one."""
        return int(np.count_nonzero(self.first != np.arange(len(self.first))))


def find_repeats(runs: list[Array], order: Array, shortest: int) -> Repeats:
    """Search (rows, features) runs for repeated stretches of at least `shortest` rows.

    `order` lists the rows of the joined runs in order of run and time. Positions in the result are
    in that order.
    """
    edges = np.cumsum([0, *map(len, runs)])
    if edges[-1] == 0:
        return Repeats(order, 0)
    trace = _Trace(_sketch(runs)[order], edges, shortest)
    position = np.argsort(order)
    pairs = [
        (position[edges[longer] :][: len(run)], position[edges[index] : edges[index + 1]])
        for index, (run, longer) in enumerate(zip(runs, _longest_presentations(runs), strict=True))
        if longer != index
    ]
    for evidence in (_EVIDENCE, _STRICT_EVIDENCE):
        first = trace.with_stretches(join_rows(len(order), pairs), evidence)
        n_distinct = len(np.unique(first[trace.landmarks]))
        if _MANY_PLAYS * n_distinct >= len(trace.landmarks):
            break
    return Repeats(first, n_distinct)


def join_rows(n_rows: int, pairs: list[tuple[Array, Array]]) -> Array:
    """Return for each row the earliest one that a chain of `pairs` links it to."""
    if not pairs:
        return np.arange(n_rows)
    ends = tuple(map(np.concatenate, zip(*pairs, strict=True)))
    links = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(n_rows, n_rows))
    component = connected_components(links, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def _roots(first: Array, rows: Any) -> Any:
    """Follow the pointers in `first` from `rows` to their end, and shorten them."""
    roots = first[rows]
    while (first[roots] != roots).any():
        first[roots] = first[first[roots]]
        roots = first[roots]
    first[rows] = roots
    return roots


def _sketch(runs: list[Array]) -> Array:
    """Return a few random mixtures of the standardised features, for all rows."""
    width, step = runs[0].shape[1], max(1, sum(map(len, runs)) // _SAMPLED_ROWS)
    sample = np.concatenate(
        [run[::step] for run in runs[:: -(-len(runs) // _SAMPLED_ROWS)]], dtype=float
    )
    sample = sample[~np.isnan(sample).any(axis=1)]
    spread = (sample - sample[:1]).std(axis=0) if len(sample) else np.zeros(width)
    # A sparse feature may be constant in the sample.
    spread[spread == 0] = spread.max() or 1
    mixing = np.random.default_rng(0).standard_normal((width, min(width, _SKETCH_SIZE)))
    mixing = np.linalg.qr(mixing)[0] / spread[:, np.newaxis]
    return np.concatenate(
        [run @ mixing.astype(np.result_type(np.float32, run.dtype)) for run in runs], dtype=float
    )


class _Trace:
    """How a sketch changes over time, in uncorrelated directions of unit variance."""

    def __init__(self, sketch: Array, edges: Array, shortest: int) -> None:
        self._edges, self._shortest = edges, shortest
        self._run = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        # Over a few samples, a change holds more of the stimulus and less of its noise.
        self._span = span = max(1, shortest // 12)
        change = np.zeros_like(sketch)
        np.subtract(sketch[span:], sketch[:-span], out=change[span:])
        is_first = np.arange(len(sketch)) - edges[self._run] < span
        change[is_first | np.isnan(change[:, 0])] = 0
        variances, directions = np.linalg.eigh(change.T @ change / len(change))
        strong = np.flatnonzero(variances > _WEAK_DIRECTION * max(variances[-1], 0))[::-1]
        whitening = directions[:, strong] / np.sqrt(variances[strong])
        self._change = (change @ whitening).astype(np.float32)
        self._signs = (self._change > _ROUNDING).astype(np.int8) - (self._change < -_ROUNDING)
        self._n_signs = np.einsum("td,td->t", self._signs, self._signs)

        is_landmark = self._n_signs > 0
        if shortest > _SEED_SIZE and len(strong):  # samples, among which only the peaks stand out
            leading = np.pad(self._change[:, 0], 1)
            is_landmark &= (leading[1:-1] > np.maximum(leading[:-2], 0) + 1e-4) & (
                leading[1:-1] >= leading[2:] - 1e-4
            )
        self._marks = np.flatnonzero(is_landmark)
        self._levels = np.nan_to_num(sketch @ whitening, copy=False)
        self.landmarks = np.union1d(self._marks, edges[:-1][np.diff(edges) > 0])

    def with_stretches(self, first: Array, evidence: _Evidence) -> Array:
        """Add repeated stretches to `first`, which points each row to an earlier presentation."""
        earlier, later = self._seeds()
        is_new = first[earlier] != first[later]
        if not is_new.any():
            return first
        earlier, later = earlier[is_new], later[is_new]
        turns = np.count_nonzero(np.diff(self._signs, axis=0, prepend=0) * self._signs, axis=1)
        n_turns = np.concatenate([[0], np.cumsum(turns)])
        window = int(min(_EVIDENCE[0][1] ** 2 * len(first) / max(n_turns[-1], 1), 5000))
        promising = self._are_promising(earlier, later, max(window, self._shortest))
        if not promising.any():
            return first
        surprise, levels = np.zeros(len(first)), self._levels[self._marks].sum(axis=1)
        _, value, counts = np.unique(levels.round(3), return_inverse=True, return_counts=True)
        surprise[self._marks] = np.log(len(value) / counts[value])

        searched_to: dict[int, int] = {}
        allowance = _MOST_PASSES * len(first)
        for one, other in zip(earlier[promising].tolist(), later[promising].tolist(), strict=True):
            offset = other - one
            if other < searched_to.get(offset, 0) or not self._are_apart(first, one, other):
                continue
            start, stop = one - self._reach(one, other, -1), one + self._reach(one, other, 1)
            searched_to[offset] = stop + offset
            rows, again = slice(start, stop), slice(start + offset, stop + offset)
            if self._is_repeat(rows, again, n_turns[stop] - n_turns[start], surprise, evidence):
                kept = self._with_exact_ends(start, stop, offset)
                kept = kept[self._are_apart(first, kept, kept + offset)]
                low, high = np.sort([_roots(first, kept), _roots(first, kept + offset)], axis=0)
                first[high] = low
            if (allowance := allowance - (stop - start)) < 0:
                break
        while not np.array_equal(first, further := first[first]):
            first = further
        return first

    def _are_apart(self, first: Array, one: Any, other: Any) -> Any:
        """Tell whether rows are not yet known to repeat the same place.

        Plays that are a fraction of a sample apart match at two offsets. Joining both would chain
        each row to its neighbour.
        """
        return np.abs(_roots(first, one) - _roots(first, other)) > self._span

    def _with_exact_ends(self, start: int, stop: int, offset: int) -> Array:
        """Return the rows of a stretch, with its ends settled by their values.

        A change involves an earlier row, and a few rows past an end may agree by chance.
        """
        pair = np.array([start, start + offset])
        start -= min(self._span + 2, *(pair - self._edges[self._run[pair]]))
        difference = self._levels[start:stop] - self._levels[start + offset : stop + offset]
        distance = np.abs(difference - np.median(difference, axis=0)).max(axis=1)
        close = start + np.flatnonzero(distance <= 3 * np.median(distance) + _ROUNDING)
        slack = 2 * self._span + 10
        return np.arange(min(close[0], start + slack), max(close[-1] + 1, stop - slack))

    def _seeds(self) -> tuple[Array, Array]:
        """Return pairs of rows, earlier and later, whose next few landmarks are alike."""
        marks = self._marks
        described = self._change[marks]
        if self._shortest > _SEED_SIZE:
            described = np.c_[described[:, :4], 2 * np.log(np.diff(marks, append=len(self._run)))]
        n_ahead = -(-_SEED_SIZE // max(described.shape[1], 1))
        if len(marks) <= n_ahead:
            return marks[:0], marks[:0]
        points = np.lib.stride_tricks.sliding_window_view(described, n_ahead, axis=0)
        points = points.swapaxes(1, 2).reshape(len(points), -1)[:, :_SEED_SIZE]
        # Identical points would share one leaf of the tree, which is searched in full.
        points = points + 1e-4 * np.random.default_rng(0).random(points.shape, np.float32)
        tree = spatial.KDTree(points, balanced_tree=False, compact_nodes=False)
        probes = np.arange(0, len(points), 2)
        nearest = tree.query(points[probes], k=2, eps=8, distance_upper_bound=2.0)[1]
        match = np.where(nearest[:, 0] == probes, nearest[:, 1], nearest[:, 0])
        found = match < len(points)
        pairs = np.sort(marks[[probes[found], match[found]]], axis=0)
        earlier, later = pairs[:, np.argsort(pairs[1], kind="stable")]
        return earlier, later

    def _are_promising(self, earlier: Array, later: Array, window: int) -> Array:
        """Tell which seeds go on exactly for the shortest stretch, or well for `window` rows."""
        promising = np.zeros(len(earlier), bool)
        ahead = np.arange(window)
        for part in np.array_split(np.arange(len(earlier)), 1 + len(earlier) * window // 2**18):
            one, other = (
                np.minimum(rows[part, np.newaxis] + ahead, len(self._run) - 1)
                for rows in (earlier, later)
            )
            agreeing, n_signs = self._agreement(one, other)
            near = slice(self._shortest - self._span)
            distance = np.abs(self._change[one[:, near], 0] - self._change[other[:, near], 0])
            promising[part] = (agreeing.sum(axis=1) > _EVIDENCE[1][0] * n_signs.sum(axis=1)) | (
                distance.max(axis=1) < _ROUNDING
            )
        return promising

    def _agreement(self, one: Array | slice, other: Array | slice) -> tuple[Array, Array]:
        """Return, row by row, the sum of the products of signs and what it could be at most."""
        agreeing = np.einsum("...d,...d->...", self._signs[one], self._signs[other])
        return agreeing, (self._n_signs[one] + self._n_signs[other]) / 2

    def _reach(self, one: int, other: int, direction: int) -> int:
        """Return how many rows still agree, from a seed onwards or before it."""
        ends = self._edges[self._run[[one, other]] + (direction > 0)]
        room, size = int(np.abs(ends - [one, other]).min()), 4 * self._shortest
        while True:
            steps = np.arange(min(size, room)) if direction > 0 else -1 - np.arange(min(size, room))
            agreeing, n_signs = self._agreement(one + steps, other + steps)
            score = np.concatenate([[0], np.cumsum(agreeing - _AGREEMENT_TO_EXTEND * n_signs)])
            has_failed = np.maximum.accumulate(score) - score > 2 * self._shortest
            if has_failed.any() or size >= room:
                score = score[: has_failed.argmax() if has_failed.any() else None]
                return len(score) - 1 - int(score[::-1].argmax())
            size *= 4

    def _is_repeat(
        self, rows: slice, again: slice, n_turns: int, surprise: Array, evidence: _Evidence
    ) -> bool:
        """Judge a stretch, which holds about one independent value per turn of its signs."""
        if rows.stop - rows.start < self._shortest - self._span:
            return False
        agreeing, n_signs = self._agreement(rows, again)
        agreement = agreeing.sum() / max(n_signs.sum(), 1)
        if any(agreement >= max(least, z / np.sqrt(n_turns + 1)) for least, z in evidence):
            return True
        is_exact = np.abs(self._change[rows] - self._change[again]).max(axis=1) < _ROUNDING
        return surprise[rows][is_exact].sum() > 2 * np.log(len(surprise)) + _SURPRISE


def _longest_presentations(stimuli: list[Array]) -> list[int]:
    """Return, for each (rows, features) run, the longest one that begins with the same rows."""
    longest = list(range(len(stimuli)))
    by_length = sorted(longest, key=lambda run: -len(stimuli[run]))
    # Whole runs are compared only where a trace of their first 2ⁿ rows agrees.
    spans = [1 << len(stimulus).bit_length() >> 1 for stimulus in stimuli]
    # Among runs that change, one that does not is blank, as a decoder is that hears no speech.
    if any(changes := list(map(_changes, stimuli))):
        spans = [n if n == 1 or varies else 0 for n, varies in zip(spans, changes, strict=True)]
    for span in sorted(set(spans) - {0}, reverse=True):
        runs = [run for run in by_length if spans[run] >= span]
        traces = np.array([_mixed_rows(stimuli[run][:span]) for run in runs])
        for place, (run, trace) in enumerate(zip(runs, traces, strict=True)):
            if spans[run] == span:
                near = (runs[other] for other in _near(traces[:place], trace))
                same = (other for other in near if _begins_with(stimuli[other], stimuli[run]))
                longest[run] = longest[next(same, run)]
    return longest


def _changes(stimulus: Array) -> bool:
    """Tell whether some row differs from the first. The middle one usually settles it."""
    middle = stimulus[len(stimulus) // 2 :][:1]
    return any((rows != stimulus[:1]).any() for rows in (middle, stimulus))


def _mixed_rows(stimulus: Array) -> Array:
    """Mix the features of some rows into one number each."""
    rows = stimulus[:: max(1, len(stimulus) // _TRACE_ROWS)]
    return np.nan_to_num(rows @ np.cos(np.arange(rows.shape[1])))


def _near(traces: Array, trace: Array) -> Array:
    """Return the positions of the `traces` that agree with `trace`; its peak rules out most."""
    allowed, peak = _RUN_TOLERANCE * np.ptp(trace), np.abs(trace).argmax()
    possible = np.flatnonzero(np.abs(traces[:, peak] - trace[peak]) <= allowed)
    return possible[np.abs(traces[possible] - trace).max(axis=1) <= allowed]


def _begins_with(longer: Array, stimulus: Array) -> bool:
    spread = np.subtract(np.fmax.reduce(stimulus), np.fmin.reduce(stimulus), dtype=float)
    allowed, start = _RUN_TOLERANCE * np.nan_to_num(spread), longer[: len(stimulus)]
    differs = np.abs(np.subtract(start, stimulus, dtype=float)) > allowed
    return not differs.any() and np.array_equal(np.isnan(start), np.isnan(stimulus))
