"""Each word's mean signal in a window at each lag, read in stretches that stay in the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import psutil

from ..._core.checks import Array
from ..._core.cluster import spread_maps
from ..._core.parallel import count_workers, even_slices, parallel_map, progress_bar
from ..._core.signals import Signal
from ..._core.timebase import n_samples, window_starts
from ..engine.columns import Columns

_STRETCH_SAMPLES = 2**14
# Some analyses need all of an electrode's data, so each pass over the signal takes up to this much.
_PASS_BYTES, _PASS_ELECTRODES = 700e6, 32
_SHARE_OF_MEMORY = 0.25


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

    def centred(self, samples: Sequence[Array], electrodes: slice) -> Epochs:
        """Return the epochs of all stretches, centred in their cells."""
        epochs = self.read(slice(None), samples, electrodes)
        offsets = self.offsets(epochs.means, epochs.counts)
        for stretch, offset in zip(self.stretches, offsets, strict=True):
            epochs.values[stretch.words] += offset
        words, columns = np.nonzero(~epochs.present)
        epochs.values[words, :, columns] = 0
        return epochs

    def _scaled(self, raw: Array, run: int, electrodes: slice) -> Array:
        dtype = np.promote_types(raw.dtype, np.float32)
        scaled = np.subtract(raw, self._level[run, electrodes].astype(dtype), order="C")
        scaled *= self._factor[run, electrodes].astype(dtype)
        return scaled.astype(np.float32, copy=False)


def samples_of(signal: list[Signal], stretch: Stretch, electrodes: slice) -> Array:
    """Return the signal in one stretch; for an array or a memory map, as a view."""
    return np.asarray(signal[stretch.run][stretch.samples, electrodes])


def map_epochs(
    function: Callable[[Epochs], Any],
    signal: list[Signal],
    windows: Windows,
    *,
    per_task: int,
    task_bytes: float,
    n_jobs: int,
    progress: bool,
    label: str,
) -> Iterator[Any]:
    """Yield `function` of all words' centred epochs, for `per_task` electrodes at a time."""
    n_electrodes, per_round = signal[0].shape[1], per_task * count_workers(n_jobs)
    n_samples = sum(stretch.samples.stop - stretch.samples.start for stretch in windows.stretches)
    fitting = int(_PASS_BYTES / (n_samples * signal[0].dtype.itemsize))
    per_pass = max(1, min(fitting, max(per_round, _PASS_ELECTRODES)))
    per_pass = per_pass // per_round * per_round or per_pass
    at_once = max(1, int(_SHARE_OF_MEMORY * psutil.virtual_memory().total / task_bytes))
    with (
        spread_maps(_of_epochs, (function, windows), n_jobs=n_jobs, at_once=at_once) as spread,
        progress_bar(show=progress, label=label, total=-(-n_electrodes // per_task)) as bar,
    ):
        for first in range(0, n_electrodes, per_pass):
            electrodes = slice(first, min(first + per_pass, n_electrodes))
            read = partial(_by_column, signal, electrodes)
            held = list(parallel_map(read, windows.stretches, n_jobs=n_jobs))
            for output in spread(even_slices(electrodes, per_task), partial(_task, held, first)):
                yield output
                bar.update()
            held.clear()


def _by_column(signal: list[Signal], electrodes: slice, stretch: Stretch) -> Array:
    return np.array(samples_of(signal, stretch, electrodes), order="F")


def _task(held: list[Array], first: int, electrodes: slice) -> tuple[list[Array], slice]:
    local = slice(electrodes.start - first, electrodes.stop - first)
    return [samples[:, local] for samples in held], electrodes


def _of_epochs(
    job: tuple[Callable[[Epochs], Any], Windows], task: tuple[list[Array], slice]
) -> Any:
    function, windows = job
    return function(windows.centred(*task))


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
