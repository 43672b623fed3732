"""Plan and cut the audio that Whisper hears for each word."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .._core.audio import Sound, resampled_span, source_spans, speech_runs
from .._core.checks import Array, one_of
from .._core.messages import listing, warn
from .._core.runs import matching_runs, run_label
from .._core.timebase import check_seconds
from .cache import Cache, digest
from .far_context import latest_anchors
from .rows import shard_edges

RATE = 16_000
HOP = 160
SAMPLES_PER_STATE = 2 * HOP
# Ten states of 20 ms, and what the convolutions and the Fourier window see beyond them.
STATES_PER_WORD = 10
SECONDS_HEARD = 0.2325

# A word's window is made from samples [first, last) of its run: resampled, less the first `skip`,
# and `length` long. Its last `n_states` are wanted. A word with no window has a length of -1.
_WINDOW = np.dtype(
    [(name, "<i8") for name in ("run", "first", "last", "skip", "length", "n_states")]
)


@dataclass(frozen=True)
class Speech:
    """Checked audio, and where each word's window ends. Words are numbered across runs."""

    audio: list[Sound]
    fs: float
    run: Array
    ends: Array  # seconds; NaN where the word has no window
    pads_left: bool

    def windows(self, n_positions: Array | int, n_states: Array | int = 0) -> "AudioWindows":
        """Return windows of `n_positions`, for all words or for each.

        A resampler looks ahead, so each window is cut first and then resampled by itself.
        """
        stops = self._stops
        starts = np.maximum(stops - n_positions * SAMPLES_PER_STATE, 0)
        table = np.empty(len(stops), _WINDOW)
        table["first"], table["last"], table["skip"] = source_spans(
            starts, stops, fs=self.fs, fs_out=RATE, look_ahead=False
        )
        table["length"] = np.where(np.isnan(self.ends), -1, stops - starts)
        table["run"], table["n_states"] = self.run, n_states
        longest = int(np.max(n_positions, initial=0))
        return AudioWindows(self.audio, self.fs, longest, table, self.pads_left)

    def anchors(self, stride: float) -> "Speech":
        """Move each window's end back to its anchor."""
        ends = (latest_anchors(self._stops, stride, RATE) + 0.5) / RATE
        return replace(self, ends=np.where(np.isnan(self.ends), np.nan, ends))

    @property
    def _stops(self) -> Array:
        # Truncated as by Goldstein et al., and so that no later sample is ever heard.
        return (np.nan_to_num(self.ends) * RATE).astype(np.int64)


@dataclass(frozen=True)
class AudioWindows:
    """Each word's window of audio, as `rows.Windows`."""

    audio: list[Sound]  # mono, at fs
    fs: float
    n_positions: int
    table: Array
    pads_left: bool  # or else a window that starts its run is padded after it

    def __len__(self) -> int:
        return len(self.table)

    @property
    def n_samples(self) -> int:
        """The length of a padded window."""
        return self.n_positions * SAMPLES_PER_STATE

    def stops(self, rows: Array) -> Array:
        """Return the sample at which the audio ends in each of the padded windows `rows`."""
        return np.full(len(rows), self.n_samples) if self.pads_left else self.table["length"][rows]

    def in_order(self) -> Array:
        """Return the words that have a window, in order of time."""
        order = np.lexsort([self.table[name] for name in ("n_states", "last", "run")])
        return order[self.table["length"][order] >= 0]

    def shards(self) -> list[Array]:
        """Group the words that have a window, in order of time."""
        rows = self.in_order()
        return [rows[i:j] for i, j in pairwise(shard_edges(self.table["last"][rows, np.newaxis]))]

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        """Group `rows`, each of which needs a pass of the encoder."""
        size = max(1, n_positions // self.n_positions)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def part(self, rows: Array) -> Self:
        """Read the audio of `rows`, once where their windows overlap."""
        table, stretches = self._in_stretches(rows)
        return replace(self, audio=[run[i:j] for run, i, j in stretches], table=table)

    def key(self, rows: Array, cache: Cache) -> str:
        """Return a digest of the audio that `rows` hear."""
        table, stretches = self._in_stretches(rows)
        key = digest(float(self.fs), table, [cache.audio_key(*stretch) for stretch in stretches])
        # Full windows are the same under either padding, and so share their shards.
        return key if (self.stops(rows) == table["length"]).all() else digest(key, "padded left")

    def cut(self, rows: Array) -> Array:
        """Return (rows, samples) at 16 kHz, padded with silence."""
        windows, entries = np.zeros((len(rows), self.n_samples), np.float32), self.table[rows]
        for window, entry, stop in zip(windows, entries.tolist(), self.stops(rows), strict=True):
            run, first, last, skip, length, _ = entry
            span = self.audio[run][first:last]
            window[stop - length : stop] = resampled_span(
                span, skip, length, fs=self.fs, fs_out=RATE
            )
        return windows

    def _in_stretches(self, rows: Array) -> tuple[Array, list[tuple[Sound, int, int]]]:
        """Return the table of `rows` as if each stretch of overlapping windows were a run."""
        table, stretches = self.table[rows], []
        apart = (np.diff(table["run"]) != 0) | (table["first"][1:] > table["last"][:-1])
        for index, words in enumerate(np.split(table, np.flatnonzero(apart) + 1)):
            first, last = int(words["first"].min()), int(words["last"].max())
            stretches.append((self.audio[words["run"][0]], first, last))
            words["run"] = index
            words["first"] -= first
            words["last"] -= first
        return table, stretches


@dataclass(frozen=True)
class SharedWindows:
    """Each word's own last stretch of audio and its anchor's window, as `rows.Windows`."""

    near: AudioWindows
    anchors: AudioWindows
    sizes: Array  # (words, 2): the states that each computes, and those that it hears

    def __len__(self) -> int:
        return len(self.near)

    def shards(self) -> list[Array]:
        """Group the words that have a window, in order of time, keeping an anchor's together."""
        rows = self.near.in_order()
        firsts = self._firsts(rows)
        marks = self.anchors.table["last"][rows[firsts], np.newaxis]
        return [rows[i:j] for i, j in pairwise(np.append(firsts, len(rows))[shard_edges(marks)])]

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        """Group `rows` by their anchor."""
        return np.split(rows, self._firsts(rows)[1:])

    def part(self, rows: Array) -> Self:
        """Read the audio of `rows`."""
        near, anchors = self.near.part(rows), self.anchors.part(rows)
        return replace(self, near=near, anchors=anchors, sizes=self.sizes[rows])

    def key(self, rows: Array, cache: Cache) -> str:
        """Return a digest of the audio that `rows` hear."""
        near = replace(self.near, pads_left=False)  # so that the longest word has no say
        return digest(near.key(rows, cache), self.anchors.key(rows, cache), self.sizes[rows])

    def _firsts(self, rows: Array) -> Array:
        anchors = self.anchors.table[rows][["run", "last"]]
        return np.flatnonzero(np.append(len(rows) > 0, anchors[1:] != anchors[:-1]))


def checked_speech(
    audio: list[Any], fs: float, onsets: list[Array], ends: list[Array], padding: str
) -> Speech:
    """Check the runs of `audio`, and keep the `ends` of the words that begin within their run."""
    pads_left = one_of(padding, "padding", ("left", "right")) == "left"
    matching_runs(audio=audio, onsets=onsets)
    runs, kept_ends, outside = speech_runs(audio, fs), [], []
    for index, (sound, onset, end) in enumerate(zip(runs, onsets, ends, strict=True)):
        audio_name = run_label("audio", index, len(audio))
        onset_name = run_label("onsets", index, len(audio))
        check_seconds(onset, onset_name, n_times=len(sound), fs=fs, of=audio_name)
        unheard = (onset < 0) | (onset >= len(sound) / fs)
        outside += [f"{onset_name}[{row}]" for row in np.flatnonzero(unheard)]
        kept_ends.append(np.where(unheard | np.isnan(onset), np.nan, end))
        end_name = run_label("offsets", index, len(audio))
        check_seconds(kept_ends[-1], end_name, n_times=len(sound), fs=fs, of=audio_name)
    if outside:
        warn(
            f"Words that begin outside their audio get NaN features ({len(outside)} of them): "
            f"{listing(outside)}."
        )
    run = np.repeat(np.arange(len(runs)), [len(end) for end in ends])
    return Speech(runs, fs, run, np.concatenate(kept_ends), pads_left)
