"""Each word's mean signal in a window at each lag, read in stretches that stay in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._core.checks import Array
from ..._core.signals import Signal
from ..._core.timebase import n_samples, window_starts
from ..engine.columns import Columns

_STRETCH_SAMPLES = 2**14


@dataclass(frozen=True)
class Stretch:
    """Consecutive words of one run, and the samples that their windows cover."""

    run: int
    cell: int  # the set of words with which they are centred
    words: slice
    samples: slice


@dataclass(frozen=True)
class Epochs:
    """Responses times `Columns.gain`, centred on each stretch's own mean, and 0 where missing."""

    values: Array  # (words, lags, electrodes) float32
    present: Array  # (words, electrodes); False if any of the word's windows holds a NaN
    means: Array  # (stretches, lags, electrodes) what was subtracted
    counts: Array  # (stretches, electrodes) words present


class Windows:
    """Where the windows of some words lie. The words should come in long runs of ascending time."""

    def __init__(
        self,
        columns: Columns,
        runs: Array,
        onsets: Array,
        cells: Array,
        folds: Array,
        *,
        fs: float,
        lags: Array,
        window: float,
    ) -> None:
        self._width = n_samples(window, fs)
        self._level = columns.level
        # A run in which an electrode is flat must come out as exact zeros.
        self._factor = (columns.spread > 0) * columns.gain / self._width
        seconds = max(_STRETCH_SAMPLES / fs, 4 * (np.ptp(lags) + window))
        changes = np.diff([runs, cells, folds, np.floor(onsets / seconds)]).any(axis=0)
        self._starts = np.empty((len(onsets), len(lags)), np.int32)
        self.stretches = []
        for first, last in pairwise([0, *np.flatnonzero(changes) + 1, len(onsets)]):
            starts = window_starts(onsets[first:last, np.newaxis] + lags, window, fs)
            samples = slice(starts.min(), starts.max() + self._width)
            self._starts[first:last] = starts - samples.start
            self.stretches.append(Stretch(runs[first], cells[first], slice(first, last), samples))

    def read(self, stretches: slice, samples: Sequence[Array], electrodes: slice) -> Epochs:
        """Return the epochs of consecutive `stretches`, given the signal's `samples` in each."""
        chosen = self.stretches[stretches]
        first, shape = chosen[0].words.start, (self._starts.shape[1], samples[0].shape[1])
        values = np.empty((chosen[-1].words.stop - first, *shape), np.float32)
        present = np.ones((len(values), shape[1]), bool)
        means = np.empty((len(chosen), *shape), np.float32)
        counts = np.empty((len(chosen), shape[1]), int)
        for index, (stretch, raw) in enumerate(zip(chosen, samples, strict=True)):
            rows = slice(stretch.words.start - first, stretch.words.stop - first)
            own, starts = values[rows], self._starts[stretch.words]
            smooth = _running_sums(self._scaled(raw, stretch.run, electrodes), self._width)
            smooth.take(starts, axis=0, out=own, mode="clip")
            total = own.sum(axis=0)
            # Only the electrodes that miss something are looked at again.
            gappy = np.flatnonzero(np.isnan(total).any(axis=0))
            if len(gappy):
                part = own if len(gappy) == shape[1] else own.take(gappy, axis=2)
                missing = np.isnan(np.einsum("wle->we", part))
                present[rows, gappy] = ~missing
                words, columns = np.nonzero(missing)
                own[words, :, gappy[columns]] = 0
                total = own.sum(axis=0)
            counts[index] = present[rows].sum(axis=0)
            means[index] = total / np.maximum(counts[index], 1)
            own -= means[index]
            if len(gappy):
                own[words, :, gappy[columns]] = 0
        return Epochs(values, present, means, counts)

    def offsets(self, means: Array, counts: Array) -> Array:
        """Return what to add to each stretch's present words to centre them in their cell."""
        cells = np.array([stretch.cell for stretch in self.stretches])
        offsets = np.empty_like(means)
        order = np.argsort(cells, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            shares = counts[own] / np.maximum(counts[own].sum(axis=0), 1)
            offsets[own] = means[own] - np.einsum("se,sle->le", shares, means[own])
        offsets *= counts[:, np.newaxis] > 0
        return offsets

    def _scaled(self, raw: Array, run: int, electrodes: slice) -> Array:
        dtype = np.promote_types(raw.dtype, np.float32)
        scaled = np.subtract(raw, self._level[run, electrodes].astype(dtype), order="C")
        scaled *= self._factor[run, electrodes].astype(dtype)
        return scaled.astype(np.float32, copy=False)


def samples_of(signal: list[Signal], stretch: Stretch, electrodes: slice) -> Array:
    """Return the signal in one stretch; for an array or a memory map, as a view."""
    return np.asarray(signal[stretch.run][stretch.samples, electrodes])


def _running_sums(signal: Array, width: int) -> Array:
    """Sum every `width` consecutive rows by doubling.

    Unlike a cumulative sum, this keeps a NaN, and the rounding error of an artefact, local.
    """
    n_sums = len(signal) - width + 1
    total = np.zeros((n_sums, signal.shape[1]), signal.dtype)
    covered, span = 0, 1
    while True:
        if width & span:
            total += signal[covered : covered + n_sums]
            covered += span
        if covered == width:
            return total
        signal = signal[:-span] + signal[span:]
        span *= 2
