"""A transducer's layers: their names, the encoder's states over a long recording, and P."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.checks import Array
from .._core.cluster import is_spread
from .._core.messages import listing, warn
from .._core.parallel import even_slices, progress_bar
from .._core.runs import run_label
from ..embeddings.cache import digest
from ..embeddings.extraction import Engine, Extraction, Network
from ..embeddings.pieces import (
    STATE,
    Clip,
    FrameGrid,
    Hearing,
    LayerStore,
    Piece,
    Rounds,
    Timeline,
    overlapping_windows,
)
from .decoding import Decoder, count_written
from .frontend import FRAME_RATE, MEL_RATE, count_inputs, mel_frames, model_inputs
from .model import Transducer, padded_batch

# The encoder's output that is its term in the joint network.
JOINT = "joint"
_FRAMES_AT_ONCE = 1024

# From a run's number and its acoustic term to its labels, and the number written by each frame.
Timing = Callable[[int, Tensor], tuple[Array, Array]]

_CHUNK = 256  # a power of two, so that only a run's last chunk is padded
_PIECE = 8 * _CHUNK
_WINDOW, _CONTEXT = 30 * FRAME_RATE, 5 * FRAME_RATE
# The input is relative to a running mean, which after 72 s has forgotten all but 4e-11.
_RUN_UP = 72 * FRAME_RATE
# One run at a time leaves an LSTM waiting for its weights to arrive from memory.
_RUNS_AT_ONCE = 16


def layer_widths(layer: Any, n_layers: int, width: int, prediction_width: int) -> dict[str, int]:
    """Return the number of units of each layer that `layer` names, in order of depth."""
    widths = {f"T{depth}": width for depth in range(1, n_layers + 1)} | {"P": prediction_width}
    if layer is None:
        return widths
    names = [layer] if np.ndim(layer) == 0 else list(layer)
    if not names or any(name not in widths for name in names):
        raise ValueError(f"layer must name some of T1 to T{n_layers} and P, but got {layer!r}.")
    return {name: units for name, units in widths.items() if name in names}


def encoder_depths(widths: Mapping[str, int]) -> list[int]:
    """Return the numbers of the encoder's layers among `widths`."""
    return [int(name[1:]) for name in widths if name != "P"]


def joined(chunks: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Put the encoder's outputs for consecutive chunks end to end."""
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def emission_timing(decoder: Decoder, run: int, acoustic_term: Tensor) -> tuple[Array, Array]:
    """Time the labels as greedy decoding writes them."""
    labels, frames = decoder.greedy(acoustic_term)
    return labels, count_written(frames, len(acoustic_term))


@torch.inference_mode()
def store_with_predictions(
    store: LayerStore,
    hearing: Hearing,
    joint_units: int,
    reader: Decoder,
    timing: Timing,
    timing_keys: list[Any],
) -> None:
    """Store the encoder's layers, and then P as `reader` reads each run's labels.

    `timing_keys` has, for each run, all that `timing` depends on besides the model and the audio.
    """
    extraction, timeline = hearing.extraction, hearing.timeline
    cache, starts = extraction.cache, np.cumsum([0, *hearing.grid.n_frames])

    def put(run: int, first: int, outputs: Mapping[str, Array]) -> None:
        store.write(run, first, outputs)
        terms.put(JOINT, starts[run] + first + np.arange(len(outputs[JOINT])), outputs[JOINT])

    def timed(run: int) -> dict[str, Array]:
        term = torch.from_numpy(terms.arrays()[JOINT][starts[run] : starts[run + 1]])
        labels, counts = timing(run, term.to(extraction.local_device))
        return {"labels": labels, "counts": counts}

    with cache.scratch({JOINT: (int(starts[-1]), joint_units)}) as terms:
        hearing.run(put, "Activations")
        silent = []
        with extraction.cores():
            for run in progress_bar(range(len(timing_keys)), show=extraction.progress, label="P"):
                key = digest(hearing.network.key, timeline.run_key(run, cache), timing_keys[run])
                text = cache.fetch(key, partial(timed, run))
                _store_predictions(store, run, reader, **text)
                silent += [] if len(text["labels"]) else [run]
    if silent:
        names = listing(run_label("audio", run, len(timing_keys)) for run in silent)
        warn(f"There is no text for {names}, so P is constant there.")


def _store_predictions(
    store: LayerStore, run: int, reader: Decoder, labels: Array, counts: Array
) -> None:
    """Give each frame the state of P after the number of labels in `counts`."""
    n_read = 0
    for states in reader.states(labels):
        values = states.float().cpu().numpy()
        first, stop = np.searchsorted(counts, [n_read, n_read + len(values)])
        for frames in even_slices(slice(first, stop), _FRAMES_AT_ONCE):
            store.write(run, frames.start, {"P": values[counts[frames] - n_read]})
        n_read += len(values)


def listen(
    extraction: Extraction, model: Transducer, timeline: Timeline, depths: list[int], *, joint: bool
) -> Hearing:
    """Plan a pass that gives the layers at `depths` and, if asked, the term in the `joint`."""
    n_mel_frames = np.ceil(np.divide(timeline.n_samples, timeline.fs) * MEL_RATE)
    n_frames = count_inputs(n_mel_frames).tolist()
    network = Network(
        extraction,
        _encoder_layers,
        model,
        width=model.width,
        side_by_side=False,
        depths=depths,
        joint=joint,
        fs=timeline.fs,
    )
    plan = _plan_windows if model.config.bidirectional else _plan_streams
    rounds = plan(timeline, n_frames)
    return Hearing(extraction, network, timeline, rounds, FrameGrid(n_frames, FRAME_RATE))


def on_device(model: Transducer, device: torch.device) -> Transducer:
    """Return the model if it is on `device` in float32, and otherwise a copy that is."""
    target = torch.empty(0, device=device).device
    if model.device == target and model.output.weight.dtype == torch.float32:
        return model
    return copy.deepcopy(model).to(target, torch.float32)


def _plan_streams(timeline: Timeline, n_frames: list[int]) -> Rounds:
    """Take groups of runs a piece at a time, the longest first: on a cluster, all side by side."""

    def pieces(group: Sequence[int], first: int) -> list[Piece]:
        windows = {run: slice(first, min(first + _PIECE, n_frames[run])) for run in group}
        return [
            _piece(timeline, run, window, slice(0, window.stop - first))._replace(follows=first > 0)
            for run, window in windows.items()
            if window.stop > first
        ]

    groups = _in_groups(sorted(range(len(n_frames)), key=lambda run: -n_frames[run]), _RUNS_AT_ONCE)
    return [
        [pieces(group, first) for group in together if n_frames[group[0]] > first]
        for together in _in_groups(groups, len(groups) if is_spread() else 1)
        for first in range(0, n_frames[together[0][0]], _PIECE)
    ]


def _plan_windows(timeline: Timeline, n_frames: list[int]) -> Rounds:
    """Give a bidirectional model overlapping windows, about as long as its training clips."""
    pieces = [
        _piece(timeline, run, window, kept)
        for run in sorted(range(len(n_frames)), key=lambda run: -n_frames[run])
        for window, kept in overlapping_windows(n_frames[run], _WINDOW, _CONTEXT)
    ]
    return [_in_groups(pieces, _RUNS_AT_ONCE // 2)]


def _in_groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _piece(timeline: Timeline, run: int, window: slice, kept: slice) -> Piece:
    # From a whole second, so that the spectrogram's frames fall where they do in the whole run.
    origin = max(0, window.start - _RUN_UP) // FRAME_RATE
    start = int(origin * timeline.fs)
    stop = min(math.ceil(window.stop / FRAME_RATE * timeline.fs), timeline.n_samples[run])
    lead = window.start - origin * FRAME_RATE
    plan = lead, window.stop - window.start, kept.start, kept.stop
    return Piece(run, start, stop, window.start + kept.start, kept.stop - kept.start, plan)


def _encoder_layers(
    engine: Engine, model: Transducer, *, depths: list[int], joint: bool, fs: float
) -> Callable[..., Any]:
    model = on_device(model, engine.device)
    layers = list(model.encoder)[: None if joint else max(depths)]

    def named(outputs: list[Tensor], row: int, kept: slice) -> dict[str, Tensor]:
        wanted = {f"T{depth}": outputs[depth - 1][row, kept] for depth in depths}
        return wanted | ({JOINT: model.acoustic_term(outputs[-1][row, kept])} if joint else {})

    def hear_windows(clips: list[Clip]) -> list[dict[str, Tensor]]:
        frames, n_frames = padded_batch([_inputs(clip, fs) for clip in clips], 3, engine.device)
        outputs = [frames := layer(frames, n_frames=n_frames)[0] for layer in layers]
        return [named(outputs, row, slice(*clip.plan[2:])) for row, clip in enumerate(clips)]

    def hear_streams(clips: list[Clip]) -> list[dict[str, Tensor]]:
        fresh = np.zeros((len(layers), 2, 1, model.config.encoder_units), np.float32)
        before = [fresh if clip.state is None else clip.state for clip in clips]
        states = engine.tensor(np.stack(before, axis=3))
        chunks: list[list[dict[str, Tensor]]] = [[] for _ in clips]
        for outputs, n_frames in _in_chunks(layers, [_inputs(clip, fs) for clip in clips], states):
            for row, count in enumerate(n_frames):
                chunks[row].append(named(outputs, row, slice(count)))
        return [joined(run) | {STATE: states[:, :, :, row]} for row, run in enumerate(chunks)]

    return hear_windows if model.config.bidirectional else hear_streams


def _inputs(clip: Clip, fs: float) -> Array:
    lead, n_frames, *_ = clip.plan
    return model_inputs(mel_frames(clip.samples, fs, 2 * (lead + n_frames) - 1))[lead:]


def _in_chunks(
    layers: list[Any], inputs: list[Array], states: Tensor
) -> Iterator[tuple[list[Tensor], list[int]]]:
    """Yield each chunk's layers and lengths, and update `states` (layers, 2, 1, runs, units)."""
    for first in range(0, len(inputs[0]), _CHUNK):
        # Runs that have ended are the last rows, because the longest come first.
        chunks = [run[first : first + _CHUNK] for run in inputs if len(run) > first]
        (frames, _), outputs = padded_batch(chunks, 1, states.device), []
        for layer, state in zip(layers, states[:, :, :, : len(chunks)], strict=True):
            frames, after = layer(frames, tuple(state.contiguous()))
            state.copy_(torch.stack(after))
            outputs.append(frames)
        yield outputs, [len(chunk) for chunk in chunks]
