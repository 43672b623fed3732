"""Gather the moments of word-locked models, in one pass over the signal for all of them.

No epochs are kept. Each stretch of words is centred on its own mean m and multiplied at once. Then

    Σ x (y - cell's mean) = Σ x (y - m) + (Σ x)(m - cell's mean)

moves each stretch to the mean of its cell. The same pass fills two tallies: by fold, for
cross-validation, and by block, for comparisons.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.cluster import spread_map
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices
from ..engine.budget import items_per_step
from ..engine.linalg import Tensor, to_numpy
from ..engine.moments import StoredMoments, TargetSums
from .epochs import Windows, cell_offsets, samples_of
from .inputs import Words
from .predictors import Predictors, PredictorSet

# One product takes about this many words, and this many pairs of a lag and an electrode.
_PRODUCT_WORDS, _PRODUCT_TARGETS = 512, 5200
_MOST_ELECTRODES = 64
# Responses that vary by less than this share of their energy are constant, but for rounding.
_CONSTANT = 1e-9


@dataclass(frozen=True)
class ResponseSums:
    """Sums over the words of each fold or block, of responses that are centred per cell."""

    y: Array  # (folds, electrodes, lags)
    yy: Array
    xy: dict[PredictorSet, Array]  # (versions, folds, size, electrodes, lags)
    present: Array  # (electrodes, words)
    mean: Array  # (electrodes, lags) what was subtracted, on average, in the signal's unit

    def moments(
        self, predictors: Predictors, electrodes: Array, lags: Array | None = None
    ) -> list[StoredMoments]:
        """Return each version's moments, at all lags or at the positions `lags`.

        The `electrodes` must have the same words. Targets are ordered by electrode, then lag.
        """

        def flat(array: Array) -> Array:
            is_whole = len(electrodes) == array.shape[-2]
            chosen = array if is_whole else array.take(electrodes, axis=-2)
            chosen = chosen if lags is None else chosen.take(lags, axis=-1)
            return chosen.reshape(*chosen.shape[:-2], -1)

        parts = [flat(self.xy[inputs]) for inputs in predictors.sets]
        xy = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        y, yy, xy = (to_place(sums, predictors.place) for sums in (flat(self.y), flat(self.yy), xy))
        targets = [TargetSums(y, yy, version) for version in xy]
        return predictors.moments(self.present[electrodes[0]], targets)


@dataclass(frozen=True)
class _Tally:
    """Sets of predictors, and how the stretches of words add up for them."""

    sets: list[PredictorSet]
    n_units: int  # folds or blocks
    unit: Array  # (stretches,)
    cell: Array  # (stretches,) those with the same number are centred together

    def columns(self, rows: slice | Array) -> Array:
        """Return a column of ones, and then every version of every set."""
        parts = [inputs.read(rows) for inputs in self.sets]
        # Σy is only rounding error, but collinear predictors need it to match that in Σxy.
        ones = np.ones((len(parts[0]), 1), parts[0].dtype)
        return np.hstack([ones, *(part.reshape(len(part), -1) for part in parts)])

    @property
    def n_columns(self) -> int:
        """The width of `columns`."""
        return 1 + sum(inputs.shape[0] * inputs.shape[1] for inputs in self.sets)


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    windows: Windows
    tallies: list[_Tally]  # each divides the units of the one before
    place: Place


@dataclass(frozen=True)
class _Part:
    """One fold's sums for a batch of electrodes, with each stretch centred on itself."""

    products: list[dict[int, Array]]  # per tally and unit, (columns, lags × electrodes)
    squares: list[dict[int, Array]]  # likewise, (lags, electrodes)
    present: Array
    means: Array
    counts: Array


class Gatherer:
    """Sums the responses to `words` against the predictors of several models."""

    def __init__(self, words: Words, *tallied: list[Predictors]) -> None:
        """Take the models by fold and then, if wanted, by block."""
        self._words = words
        finest = np.searchsorted(tallied[-1][0].fold_edges, np.arange(len(words.rows)), "right")
        windows = words.windows(words.rows, words.split.cells(words.rows), finest)
        firsts = np.array([stretch.words.start for stretch in windows.stretches])
        self._stretch_of = np.repeat(np.arange(len(firsts)), np.diff([*firsts, len(finest)]))
        tallies = [
            _Tally(
                sets=list(dict.fromkeys(inputs for model in models for inputs in model.sets)),
                n_units=len(models[0].fold_edges) - 1,
                unit=np.searchsorted(models[0].fold_edges, firsts, "right") - 1,
                # Folds keep their means unless runs are centred; blocks never do.
                cell=models[0].cell[firsts] * (models[0].is_centred or models is not tallied[0]),
            )
            for models in tallied
        ]
        self._plan = _Plan(windows, tallies, words.place)
        self._x = [
            np.stack([tally.columns(stretch.words).sum(axis=0) for stretch in windows.stretches])
            for tally in tallies
        ]

    def groups(self) -> list[slice]:
        """Cut the electrodes into groups whose sums have a bounded size."""
        tallies, words = self._plan.tallies, self._words
        sizes = (t.n_units * t.n_columns * np.dtype(t.sets[0].dtype).itemsize for t in tallies)
        per_lag = sum(sizes) + 8 * len(self._plan.windows.stretches)
        size = items_per_step(per_lag * len(words.lags) + len(words.rows), words.place)
        return even_slices(slice(0, len(words.names)), size)

    def __call__(self, group: slice) -> list[ResponseSums]:
        """Return each tally's sums for one group of electrodes."""
        words, stretches, tallies = self._words, self._plan.windows.stretches, self._plan.tallies
        curves = (group.stop - group.start, len(words.lags))
        products = [np.zeros((t.n_units, t.n_columns, *curves), t.sets[0].dtype) for t in tallies]
        squares = [
            np.zeros((t.n_units, *curves), "f8" if t is tallies[0] else "f4") for t in tallies
        ]
        present = np.empty((curves[0], len(words.rows)), bool)
        means = np.empty((len(stretches), *curves[::-1]), np.float32)
        counts = np.empty((len(stretches), curves[0]), int)
        for (of_fold, batch), part in self._parts(group):
            local = slice(batch.start - group.start, batch.stop - group.start)
            for index, (xy, yy) in enumerate(zip(products, squares, strict=True)):
                for unit, product in part.products[index].items():
                    xy[unit, :, local] = product.reshape(len(product), curves[1], -1).swapaxes(1, 2)
                    yy[unit, local] = part.squares[index][unit].T
            present[local, _rows(self._plan.windows, of_fold)] = part.present.T
            means[of_fold, :, local], counts[of_fold, local] = part.means, part.counts

        mean, sums = self._in_signal_unit(means, counts, group), []
        for tally, x, xy, yy in zip(tallies, self._x, products, squares, strict=True):
            offsets = cell_offsets(tally.cell, means, counts)
            for unit, of_unit in _slices(tally.unit):
                n, step, level = counts[of_unit], offsets[of_unit], means[of_unit]
                yy[unit] += np.einsum("se,sle->el", n, step * step)
                yy[unit] *= yy[unit] > _CONSTANT * np.einsum("se,sle->el", n, level * level)
                if step.any():
                    steps = step.swapaxes(1, 2).reshape(len(step), -1)
                    xy[unit] += (x[of_unit].T @ steps).reshape(xy[unit].shape)
                    self._take_back_missing(xy[unit], tally, of_unit, offsets, present, counts)
            del offsets
            edges = np.cumsum([1, *(inputs.shape[0] * inputs.shape[1] for inputs in tally.sets)])
            by_set = {
                inputs: xy[:, first:last].reshape(len(xy), *inputs.shape, *curves).swapaxes(0, 1)
                for inputs, (first, last) in zip(tally.sets, pairwise(edges), strict=True)
            }
            sums.append(
                ResponseSums(xy[:, 0].astype(yy.dtype, copy=False), yy, by_set, present, mean)
            )
        return sums

    def _parts(self, group: slice) -> Iterator[tuple[tuple[slice, slice], _Part]]:
        """Go through the signal in the order of time, so that a file is read from disk once."""
        words, stretches = self._words, self._plan.windows.stretches
        batches = even_slices(group, min(_PRODUCT_TARGETS // len(words.lags), _MOST_ELECTRODES))
        folds = _slices(self._plan.tallies[0].unit)
        tasks = [(of_fold, batch) for _, of_fold in folds for batch in batches]

        def load(task: tuple[slice, slice]) -> tuple[slice, list[Array], slice]:
            of_fold, batch = task
            signal = words.responses.runs
            return of_fold, [samples_of(signal, s, batch) for s in stretches[of_fold]], batch

        run: dict[str, Any] = {"n_jobs": words.options.n_jobs, "progress": words.options.progress}
        parts = spread_map(_fold_part, self._plan, tasks, load=load, label="Encoding", **run)
        return zip(tasks, parts, strict=True)

    def _take_back_missing(
        self,
        xy: Array,
        tally: _Tally,
        stretches: slice,
        offsets: Array,
        present: Array,
        counts: Array,
    ) -> None:
        """Undo the offsets for the words that an electrode lacks, which Σx included."""
        rows = _rows(self._plan.windows, stretches)
        # A stretch with no word present has no offset.
        is_lacking = ~present[:, rows] & (counts[self._stretch_of[rows]].T > 0)
        for electrode in np.flatnonzero(is_lacking.any(axis=1)):
            missing = rows.start + np.flatnonzero(is_lacking[electrode])
            steps = offsets[self._stretch_of[missing], :, electrode]
            xy[:, electrode] -= tally.columns(missing).T @ steps

    def _in_signal_unit(self, means: Array, counts: Array, group: slice) -> Array:
        columns = self._words.signal_columns
        runs = [stretch.run for stretch in self._plan.windows.stretches]
        shares, gain = counts / np.maximum(counts.sum(axis=0), 1), columns.gain[group]
        level = (shares * columns.level[runs, group]).sum(axis=0)
        return (np.einsum("se,sle->le", shares, means) / np.where(gain > 0, gain, 1) + level).T


def _slices(labels: Array, first: int = 0) -> list[tuple[int, slice]]:
    """Return each stretch of equal labels, with its positions counted from `first`."""
    edges = [0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]
    return [(int(labels[a]), slice(first + a, first + b)) for a, b in pairwise(edges)]


def _rows(windows: Windows, stretches: slice, first: int = 0) -> slice:
    """Return the words of consecutive stretches, counted from `first`."""
    one, last = windows.stretches[stretches.start], windows.stretches[stretches.stop - 1]
    return slice(one.words.start - first, last.words.stop - first)


def _fold_part(plan: _Plan, task: tuple[slice, list[Array], slice]) -> _Part:
    (stretches, samples, electrodes), windows = task, plan.windows
    starts = np.array([stretch.words.start for stretch in windows.stretches[stretches]])
    products: list[dict[int, Tensor]] = [{} for _ in plan.tallies]
    squares: list[dict[int, Array]] = [{} for _ in plan.tallies]
    described = []
    for _, some in _slices((starts - starts[0]) // _PRODUCT_WORDS, stretches.start):
        held = samples[some.start - stretches.start : some.stop - stretches.start]
        epochs, first = windows.read(some, held, electrodes), _rows(windows, some).start
        described.append((epochs.present, epochs.means, epochs.counts))
        for _, piece in _slices(plan.tallies[-1].unit[some], some.start):
            values = epochs.values[_rows(windows, piece, first)]
            yy = np.einsum("wle,wle->le", values, values).astype(np.float64)
            for tally, by_unit in zip(plan.tallies, squares, strict=True):
                _add(by_unit, int(tally.unit[piece.start]), yy.copy())
        flat = epochs.values.reshape(len(epochs.values), -1)
        y = to_place(flat.astype(plan.tallies[0].sets[0].dtype, copy=False), plan.place)
        for tally, by_unit in zip(plan.tallies, products, strict=True):
            for unit, piece in _slices(tally.unit[some], some.start):
                x = to_place(tally.columns(_rows(windows, piece)), plan.place)
                _add(by_unit, unit, x.T @ y[_rows(windows, piece, first)])
        del epochs, values, flat, y
    present, means, counts = map(np.concatenate, zip(*described, strict=True))
    on_host = [{unit: to_numpy(xy) for unit, xy in by_unit.items()} for by_unit in products]
    return _Part(on_host, squares, present, means, counts)


def _add(totals: dict[int, Any], key: int, values: Any) -> None:
    if key in totals:
        totals[key] += values
    else:
        totals[key] = values
