"""Run a model over long audio piece by piece, and put its frames on the time base of a signal."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.audio import resampled_span, source_spans, speech_runs, zero_padded
from .._core.checks import Array
from .._core.described import Signal, rate_of
from .._core.parallel import even_slices, progress_bar
from .._core.runs import as_runs, like_input
from ..acoustics.frames import count_frames
from .cache import Cache, Sheets, digest
from .extraction import Extraction, Network

_ROWS_AT_ONCE = 512
# Seconds. The millisecond between them allows for rates whose samples never coincide.
_DELAY, _RESAMPLER_REACH = 0.006, 0.005

# In frames: an excess that keeps rounding from putting a sample just before its own frame.
ROUNDING = 1e-7
# The output that a network is given back with the run's next piece.
STATE = "state"


@dataclass(frozen=True)
class FrameGrid:
    """Each run has `n_frames`, and frame k belongs to the time ``first_time + k / rate``."""

    n_frames: Sequence[int]
    rate: float
    first_time: float = 0.0


def overlapping_windows(n_frames: int, size: int, context: int) -> Iterator[tuple[slice, slice]]:
    """Yield windows of `size` frames, each with the part of it to keep, counted from its start.

    The kept parts tile the run, and have at least `context` frames on either side within the run.
    """
    done = 0
    while done < n_frames:
        start = max(0, min(done - context, n_frames - size))
        stop = min(start + size, n_frames)
        until = n_frames if stop == n_frames else stop - context
        yield slice(start, stop), slice(done - start, until - start)
        done = until


class LayerStore:
    """Writes the frames of the layers `names` to the rows of a signal, with runs end to end.

    Each sample repeats the latest frame at or before it, so a causal model stays causal.
    """

    def __init__(
        self,
        sheets: Sheets,
        names: Collection[str],
        lengths: Sequence[int],
        fs_out: float,
        grid: FrameGrid,
    ) -> None:
        self._sheets, self._names = sheets, names
        self._starts = np.cumsum([0, *lengths])
        frames = (np.arange(max(lengths)) / fs_out - grid.first_time) * grid.rate + ROUNDING
        self._frames = [
            frames[:length].astype(np.int64).clip(0, count - 1)
            for length, count in zip(lengths, grid.n_frames, strict=True)
        ]

    def write(self, run: int, first_frame: int, outputs: Mapping[str, Array]) -> None:
        """Store consecutive frames, (frames, units), of each of `outputs` that is wanted."""
        for name in outputs.keys() & self._names:
            values, frames = outputs[name], self._frames[run]
            first, stop = np.searchsorted(frames, [first_frame, first_frame + len(values)])
            for rows in even_slices(slice(first, stop), _ROWS_AT_ONCE):
                held = values[frames[rows] - first_frame]
                self._sheets.put(name, self._starts[run] + np.r_[rows], held)


class Piece(NamedTuple):
    """Samples [start, stop) of a run, which give `n_frames` from `first_frame` on. One shard."""

    run: int
    start: int
    stop: int
    first_frame: int
    n_frames: int
    plan: tuple[int, ...]  # whatever else the network needs to know
    follows: bool = False  # whether it needs the state of the run's piece before


class Clip(NamedTuple):
    """A piece as the network gets it."""

    samples: Array
    plan: tuple[int, ...]
    state: Array | None

    def window(self, fs: float, rate: float) -> tuple[Array, slice]:
        """Return the audio of a `Timeline.window` at the model's rate, and the frames to keep."""
        skip, length, *kept = self.plan
        return resampled_span(self.samples, skip, length, fs=fs, fs_out=rate), slice(*kept)

    def past(self, fs: float, rate: float, step: int) -> Array:
        """Return the audio of a window whose last frames end `step` samples apart.

        A resampler looks ahead. So each frame's new samples are resampled from audio that is cut
        before the frame's end, and are delayed enough for the cut not to spoil them.
        """
        if fs == rate:
            return self.window(fs, rate)[0]
        skip, length, _, n_frames = self.plan
        delay, reach = (round(seconds * rate) for seconds in (_DELAY, _RESAMPLER_REACH))
        edges = np.append(skip, skip + length - step * np.arange(n_frames)[::-1]) - delay
        spans = source_spans(edges[:-1], edges[1:] + reach, fs=fs, fs_out=rate, look_ahead=False)
        blocks = [
            resampled_span(self.samples[first : max(last, 0)], lead, size, fs=fs, fs_out=rate)
            for first, last, lead, size in zip(*spans, np.diff(edges), strict=True)
        ]
        return np.concatenate(blocks)


# Rounds follow one another, the tasks of a round are independent, and a task is one batch.
Rounds = Sequence[Sequence[Sequence[Piece]]]


class Timeline:
    """The runs of audio, continued in silence to the end of the signal that they go with."""

    def __init__(
        self, audio: Any, fs: float | None, fs_out: float, n_times: Any, *, any_level: bool = False
    ) -> None:
        fs = rate_of(fs, audio=audio)
        self.given, self.runs = audio, speech_runs(as_runs(audio), fs, any_level=any_level)
        self.lengths = count_frames(self.runs, n_times, fs=fs, fs_out=fs_out)
        self.fs, self.fs_out = float(fs), float(fs_out)
        self.n_samples = [
            max(len(run), int((length - 1) / self.fs_out * self.fs) + 2)
            for run, length in zip(self.runs, self.lengths, strict=True)
        ]

    def samples_at(self, rate: float) -> list[int]:
        """Return each run's length once it is resampled."""
        return [int(count * rate / self.fs + 0.5) for count in self.n_samples]

    def window(self, run: int, samples: slice, rate: float, frame: int, kept: slice) -> Piece:
        """Return the piece in which a model hears `samples`, counted at its own `rate`.

        They begin with `frame`, and the frames that are `kept` are counted from there.
        """
        spans = source_spans(samples.start, samples.stop, fs=self.fs, fs_out=rate, look_ahead=True)
        start, stop, skip = map(int, spans)
        plan = skip, samples.stop - samples.start, kept.start, kept.stop
        stop = max(start, min(stop, self.n_samples[run]))
        return Piece(run, start, stop, frame + kept.start, kept.stop - kept.start, plan)

    def run_key(self, run: int, cache: Cache) -> str:
        """Return a digest of one run."""
        return digest(cache.audio_key(self.runs[run], 0, self.n_samples[run]), self.fs)

    def layers(
        self,
        cache: Cache,
        key: str,
        widths: Mapping[str, int],
        grid: FrameGrid,
        fill: Callable[[LayerStore], None],
        record: Mapping[str, Any],
    ) -> dict[str, Any]:
        """Return the layers that `fill` writes. `key` names all but the audio and the time base."""
        audio_keys = [self.run_key(run, cache) for run in range(len(self.runs))]
        arrays = cache.assemble(
            digest(key, audio_keys, self.lengths, self.fs_out),
            {name: (sum(self.lengths), width) for name, width in widths.items()},
            lambda sheets: fill(LayerStore(sheets, widths, self.lengths, self.fs_out, grid)),
        )
        edges = np.cumsum(self.lengths)[:-1]
        layers = {}
        for name in widths:
            describe = partial(Signal, fs=self.fs_out, record={**record, "layer": name})
            layers[name] = like_input([*map(describe, np.split(arrays[name], edges))], self.given)
        return layers


@dataclass(frozen=True)
class Hearing:
    """A network, and the pieces in which it hears a timeline."""

    extraction: Extraction
    network: Network
    timeline: Timeline
    rounds: Rounds
    grid: FrameGrid

    def run(self, put: Callable[[int, int, Mapping[str, Array]], None], label: str) -> None:
        """Call ``put(run, first frame, outputs)`` for each piece, from the cache or the network."""
        cache, runs = self.extraction.cache, self.timeline.runs
        keys, states = self._keys(), {}

        def take(piece: Piece, outputs: dict[str, Array] | None) -> bool:
            if outputs is not None:
                states[piece.run] = outputs.pop(STATE, None)
                put(piece.run, piece.first_frame, outputs)
                bar.update(piece.n_frames)
            return outputs is not None

        def clip(piece: Piece) -> Clip:
            samples = zero_padded(runs[piece.run], piece.start, piece.stop)
            return Clip(samples, piece.plan, states[piece.run] if piece.follows else None)

        n_frames, most_tasks = sum(self.grid.n_frames), max(map(len, self.rounds))
        with (
            self.extraction.workers(_hear, self.network, most_tasks) as spread,
            progress_bar(show=self.extraction.progress, label=label, total=n_frames) as bar,
        ):
            for tasks in self.rounds:
                left = ([p for p in task if not take(p, cache.read(keys[p]))] for task in tasks)
                missing = [task for task in left if task]
                heard = spread(missing, lambda task: [clip(piece) for piece in task])
                for outputs, task in zip(heard, missing, strict=True):
                    for piece, output in zip(task, outputs, strict=True):
                        cache.write(keys[piece], output)
                        take(piece, output)

    def _keys(self) -> dict[Piece, str]:
        keys: dict[Piece, str] = {}
        latest: dict[int, str] = {}
        for piece in self._pieces():
            audio = self.timeline.runs[piece.run], piece.start, piece.stop
            before = latest[piece.run] if piece.follows else ""
            key = digest(
                self.network.key, self.extraction.cache.audio_key(*audio), piece.plan, before
            )
            keys[piece] = latest[piece.run] = key
        return keys

    def _pieces(self) -> Iterator[Piece]:
        return (piece for tasks in self.rounds for task in tasks for piece in task)


def _hear(network: Network, clips: list[Clip]) -> list[dict[str, Array]]:
    return [output for _, outputs in network.run(lambda _: [clips]) for output in outputs]
