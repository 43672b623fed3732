"""Responses to words: the signal's mean in a window at each lag from each onset.

    y[word, lag] = mean of signal(t) over the samples nearest to t = onset[word] + lag

They are read in stretches that stay in the cache, and an analysis never holds them all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, no_infinity, numeric_array, positive_number, vector
from ..._core.cluster import spread_maps
from ..._core.described import Signal, made_by, rate_of, record_of
from ..._core.lazy import is_recording
from ..._core.memory import check_memory, memory_limit
from ..._core.messages import listing
from ..._core.parallel import count_workers, even_slices, parallel_map, progress_bar
from ..._core.runs import as_runs, like_input, matching_runs, run_label
from ..._core.signals import Samples, column_names, is_epochs, signal_runs, trials_of
from ..._core.tables import onset_runs
from ..._core.timebase import check_seconds, n_samples, window_starts
from ..engine.budget import items_per_step
from ..engine.columns import Columns

DEFAULT_LAGS = np.arange(-80, 81) / 40
_DEFAULT_WINDOW = 0.2
_MOST_LAGS = 20_000
_WORDS_PER_SECOND, _LAGS_FOR_CLOCK = 2.5, 4

_STRETCH_SAMPLES = 2**14
# Some analyses need all of an electrode's data, and read this many in one pass over the signal.
_PASS_ELECTRODES = 32


@dataclass(frozen=True)
class Responses:
    """Where each word's windows lie in a signal.

    Ready-made responses are laid end to end, as a signal with one sample per word and lag.
    """

    runs: list[Samples]
    names: Array
    fs: float
    onsets: list[Array]  # per run
    lags: Array
    window: float
    lag_labels: Array
    is_ready_made: bool
    record: Any

    @cached_property
    def counts(self) -> list[int]:
        """The number of words in each run."""
        return [len(run) for run in self.onsets]

    @property
    def counted_by(self) -> str:
        """The argument that says how many words there are, for messages."""
        return (
            "signal, which without onsets holds each word's responses,"
            if self.is_ready_made
            else "onsets"
        )

    @cached_property
    def onset(self) -> Array:
        """Each word's onset, with runs joined end to end."""
        return np.concatenate(self.onsets)

    @cached_property
    def apparent_onset(self) -> Array:
        """`onset`; without times, a clock that runs slowly where the responses change little."""
        if not self.is_ready_made:
            return self.onset
        lags = self.lags[:: -(-len(self.lags) // _LAGS_FOR_CLOCK)]
        means = (
            window_means(run, times[:, np.newaxis] + lags, self.fs, self.window, np.float32)
            for run, times in zip(self.runs, self.onsets, strict=True)
        )
        squares = np.ma.masked_invalid(
            np.vstack([np.diff(run, axis=0, prepend=np.nan) ** 2 for run in means])
        )
        change = (squares / squares.mean(axis=(0, 1))).mean(axis=(1, 2))
        return np.cumsum(change.filled(1)) / _WORDS_PER_SECOND

    @cached_property
    def run(self) -> Array:
        """Each word's run."""
        return np.repeat(np.arange(len(self.runs)), self.counts)

    @property
    def durations(self) -> list[float]:
        """Each run's length in seconds; without times, what its words usually take."""
        if self.is_ready_made:
            return [count / _WORDS_PER_SECOND for count in self.counts]
        return [run.shape[0] / self.fs for run in self.runs]

    @property
    def split_times(self) -> list[Array]:
        """The times in which a gap between folds is measured: seconds, or else words."""
        return [np.arange(float(n)) for n in self.counts] if self.is_ready_made else self.onsets

    @property
    def reach(self) -> float:
        """The stretch of signal that one word shares with others, in the unit of `split_times`."""
        return 0.0 if self.is_ready_made else float(np.ptp(self.lags)) + self.window

    @cached_property
    def anchors(self) -> tuple[Array, Array]:
        """The positions of lags about half a window apart, and which of them is nearest to each."""
        return _spaced(self.lags, self.window / 2)

    def every(self, stride: float) -> "Responses":
        """Keep only lags about `stride` apart, in the unit of their labels."""
        kept = np.sort(_spaced(self.lag_labels, stride)[0])
        return replace(self, lags=self.lags[kept], lag_labels=self.lag_labels[kept])

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of the windows."""
        is_cut = not self.is_ready_made or self.fs != 1
        return {"fs": self.fs if is_cut else None, "window": self.window if is_cut else None}

    @property
    def beyond_edges(self) -> dict[str, Array]:
        """Masks of the words whose windows leave their run, by reason."""
        ends, onset = np.array([run.shape[0] for run in self.runs])[self.run], self.onset
        outermost = np.nan_to_num(onset) + np.array([[self.lags.min()], [self.lags.max()]])
        first, last = window_starts(outermost, self.window, self.fs)
        leaves_run = (first < 0) | (last + n_samples(self.window, self.fs) > ends)
        return {
            "outside the recording": leaves_run & ((onset < 0) | (onset * self.fs > ends)),
            "too near a run's edge": leaves_run,
        }


def _spaced(lags: Array, step: float) -> tuple[Array, Array]:
    """Return the positions of lags about `step` apart, and which of them is nearest to each."""
    steps = (lags - lags.min()) / step
    _, nearest = np.unique(np.floor(steps + 0.5 + 1e-6), return_inverse=True)
    by_distance = np.lexsort((np.abs(steps - steps.round()), nearest))
    return by_distance[np.unique(nearest[by_distance], return_index=True)[1]], nearest


def cut_epochs(
    signal: Any,
    onsets: Any,
    *,
    fs: float | None = None,
    lags: ArrayLike | None = None,
    window: float | None = None,
    names: Names | None = None,
) -> Signal | list[Signal]:
    """Return the responses that `encode_words` predicts: each word's mean signal at each lag.

    Parameters
    ----------
    signal, onsets, fs, lags, window, names
        As in `encode_words`.

    Returns
    -------
    Signal, shape (words, lags, electrodes), or a list with one per run
        In float32, with ``.lags`` and ``.names``. NaN where a word has no time, or a window holds
        a NaN or leaves the run. The word analyses take it in place of a signal and onsets.

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> ramp = ca.Signal(np.arange(1000.0), fs=100)
    >>> np.asarray(ca.regression.cut_epochs(ramp, [1.0, 2.0], lags=[0, 0.5], window=0.05))[..., 0]
    array([[100., 150.],
           [200., 250.]], dtype=float32)
    """
    found = locate_responses(signal, onsets, fs=fs, lags=lags, window=window, names=names)
    shape = len(found.lags), len(found.names)
    check_memory(
        4 * len(found.onset) * math.prod(shape),
        f"Cutting {len(found.onset)} epochs",
        "Use fewer lags or electrodes, or give the analysis the signal and the onsets.",
    )
    record, cut = made_by("cut_epochs", signal, **found.settings), []
    for run, times in zip(found.runs, found.onsets, strict=True):
        values = window_means(
            run, times[:, np.newaxis] + found.lags, found.fs, found.window, np.float32
        )
        cut.append(Signal(values, names=found.names, lags=found.lag_labels, record=record))
    return cut if len(cut) > 1 else like_input(cut, signal)


def window_means(run: Samples, centres: Array, fs: float, window: float, dtype: Any) -> Array:
    """Return the (words, lags, electrodes) means around `centres`; NaN outside the run."""
    width, values = n_samples(window, fs), np.full((*centres.shape, run.shape[1]), np.nan, dtype)
    starts = np.where(np.isnan(centres), -1, window_starts(np.nan_to_num(centres), window, fs))
    order = np.argsort(starts, axis=None)
    in_order = starts.ravel()[order]
    for first in range(0, run.shape[0] - width + 1, _STRETCH_SAMPLES):
        last = min(first + _STRETCH_SAMPLES, run.shape[0] - width + 1)
        if len(here := order[slice(*np.searchsorted(in_order, [first, last]))]):
            samples = no_infinity(np.asarray(run[first : last + width - 1, :], float), "signal")
            sums = _running_sums(samples, width)
            values.reshape(starts.size, -1)[here] = sums[starts.ravel()[here] - first] / width
    return values


def locate_responses(
    signal: Any, onsets: Any, *, fs: float | None, lags: Any, window: Any, names: Names | None
) -> Responses:
    """Check a signal and its words' onsets, or ready-made responses if there are no onsets."""
    if lags is not None and not 0 < len(lags := vector(lags, "lags")) <= _MOST_LAGS:
        raise ValueError(
            f"lags must hold at least one lag, in seconds, and at most {_MOST_LAGS:,}, but holds "
            f"{len(lags):,}."
        )
    if onsets is None:
        return _ready_made(signal, fs, lags, window, names)
    fs, lags = rate_of(fs, signal=signal), DEFAULT_LAGS if lags is None else lags
    runs, names = signal_runs(signal, names=names, fs=fs)
    times = onset_runs(onsets, len(runs))
    matching_runs(signal=[np.zeros(0)] * len(runs), onsets=times)
    for index, (seconds, run) in enumerate(zip(times, runs, strict=True)):
        label, of = (run_label(name, index, len(runs)) for name in ("onsets", "signal"))
        check_seconds(seconds, label, n_times=run.shape[0], fs=fs, of=of)
    window = _window(max(_DEFAULT_WINDOW, 1 / fs) if window is None else window, fs)
    return Responses(runs, names, fs, times, lags, window, lags, False, record_of(signal))


def _ready_made(
    given: Any, fs: float | None, lags: Array | None, window: Any, names: Names | None
) -> Responses:
    """Take (words, electrodes), (words, lags, electrodes) or MNE's Epochs, or a list of runs."""
    parts = list(given) if isinstance(given, list | tuple) and given else [given]
    is_timed = all(map(is_epochs, parts))
    if any(map(is_recording, parts)) or (not is_timed and getattr(parts[0], "fs", None)):
        raise TypeError("signal is continuous, so onsets are needed: a word table, or seconds.")
    parts = [trials_of(part, "signal") for part in parts] if is_timed else as_runs(given)
    arrays = [numeric_array(part, "signal") for part in parts]
    arrays = [a.reshape(len(a), 1, math.prod(a.shape[1:])) if 0 < a.ndim < 3 else a for a in arrays]
    if any(a.ndim != 3 or a.shape[1:] != arrays[0].shape[1:] or not a.size for a in arrays):
        raise ValueError(
            "Without onsets, signal must have shape (words, electrodes) or (words, lags, "
            f"electrodes), alike in every run, but has {listing(array.shape for array in arrays)}."
        )
    _, n_lags, n_electrodes = arrays[0].shape
    carried = [part.lags for part in parts if isinstance(part, Signal) and part.lags is not None]
    labels = np.arange(float(n_lags)) if lags is None else lags
    if is_timed:
        fs, times = rate_of(fs, signal=given), carried[0]
        labels = times if lags is None else lags
        lags, window = labels - times[0], _window(1 / fs if window is None else window, fs)
        starts = window_starts(lags, window, fs)
        if starts.min() < 0 or starts.max() + n_samples(window, fs) > n_lags:
            raise ValueError(
                f"The epochs run from {times[0]:g} to {times[-1]:g} s, which does not hold a "
                f"window of {window:g} s at every lag from {labels.min():g} to {labels.max():g} s."
            )
    else:
        if window is not None:
            raise ValueError("Ready-made responses are not averaged again, so leave window out.")
        labels = carried[0] if carried and lags is None else labels
        fs, lags, window, times = 1.0, np.arange(float(n_lags)), 1.0, labels
    if len(times) != n_lags or not all(np.allclose(times, other) for other in carried):
        raise ValueError(
            f"signal has {n_lags} lags, which must be the same in every run and in lags=."
        )
    return Responses(
        runs=[array.reshape(-1, n_electrodes) for array in arrays],
        names=column_names(parts, "signal", names, n_electrodes),
        fs=fs,
        onsets=[np.arange(len(array)) * n_lags / fs for array in arrays],
        lags=lags,
        window=window,
        lag_labels=labels,
        is_ready_made=True,
        record=record_of(given),
    )


def word_tables(signal: Any, onsets: Any) -> list[Any]:
    """Return what may be each run's word table: its onsets, or else its Epochs' metadata."""
    if onsets is not None:
        return as_runs(onsets)
    parts = signal if isinstance(signal, list | tuple) else [signal]
    return [part.metadata if is_epochs(part) else None for part in parts]


def _window(window: Any, fs: float) -> float:
    seconds = positive_number(window, "window")
    if n_samples(seconds, fs) < 1:
        raise ValueError(
            f"window={seconds:g} s holds no sample at fs={fs:g}. Use at least {1 / fs:g}."
        )
    return seconds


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
        self, responses: Responses, columns: Columns, rows: Array, cells: Array, folds: Array
    ) -> None:
        runs, onsets = responses.run[rows], responses.onset[rows]
        fs, lags, window = responses.fs, responses.lags, responses.window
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
            responses, starts = values[rows], self._starts[stretch.words]
            smooth = _running_sums(self._scaled(raw, stretch.run, electrodes), self._width)
            smooth.take(starts, axis=0, out=responses, mode="clip")
            total = responses.sum(axis=0)
            # Only the electrodes that miss something are looked at again.
            gappy = np.flatnonzero(np.isnan(total).any(axis=0))
            if len(gappy):
                part = responses if len(gappy) == shape[1] else responses.take(gappy, axis=2)
                missing = np.isnan(np.einsum("wle->we", part))
                present[rows, gappy] = ~missing
                words, columns = np.nonzero(missing)
                responses[words, :, gappy[columns]] = 0
                total = responses.sum(axis=0)
            counts[index] = present[rows].sum(axis=0)
            means[index] = total / np.maximum(counts[index], 1)
            responses -= means[index]
            if len(gappy):
                responses[words, :, gappy[columns]] = 0
        return Epochs(values, present, means, counts)

    def centred(self, samples: Sequence[Array], electrodes: slice) -> Epochs:
        """Return the epochs of all stretches, centred in their cells."""
        epochs = self.read(slice(None), samples, electrodes)
        offsets = cell_offsets(
            np.array([stretch.cell for stretch in self.stretches]), epochs.means, epochs.counts
        )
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


def cell_offsets(cells: Array, means: Array, counts: Array) -> Array:
    """Return what to add to each stretch's present words to centre them in their cell."""
    offsets, order = np.empty_like(means), np.argsort(cells, kind="stable")
    for cell in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        shares = counts[cell] / np.maximum(counts[cell].sum(axis=0), 1)
        offsets[cell] = means[cell] - np.einsum("se,sle->le", shares, means[cell])
    offsets *= counts[:, np.newaxis] > 0
    return offsets


def samples_of(signal: list[Samples], stretch: Stretch, electrodes: slice) -> Array:
    """Return the signal in one stretch; for an array or a memory map, as a view."""
    return np.asarray(signal[stretch.run][stretch.samples, electrodes])


def map_epochs(
    function: Callable[[Epochs], Any],
    signal: list[Samples],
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
    fitting = items_per_step(n_samples * signal[0].dtype.itemsize)
    per_pass = min(fitting, max(per_round, _PASS_ELECTRODES))
    per_pass = per_pass // per_round * per_round or per_pass
    at_once = max(1, int(memory_limit() / 4 / task_bytes))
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


def _by_column(signal: list[Samples], electrodes: slice, stretch: Stretch) -> Array:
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
