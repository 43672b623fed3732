"""Speech embeddings: the states of Whisper's encoder as it hears each word."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack, overload

import numpy as np
import torch

from .._core.checks import Array
from .._core.described import Signal, made_by, rate_of
from .._core.devices import Device
from .._core.runs import as_runs
from .alterations import is_plain
from .arguments import Layer, Run, Running, Runs, WordFeatures, layer_depths, read_times
from .audio_windows import (
    RATE,
    SAMPLES_PER_STATE,
    SECONDS_HEARD,
    STATES_PER_WORD,
    AudioWindows,
    SharedWindows,
    checked_speech,
)
from .extraction import Engine, Extraction, Folder, Network
from .far_context import checked_stride, stride_for
from .loading import model_name
from .rows import Windows, fill_rows
from .whisper_model import (
    DEFAULT_WHISPER,
    SharingEncoder,
    audio_encoder,
    count_blocks,
    load_whisper,
    near_sizes,
)

# Goldstein et al. count two states in a word this long, and one more for every 20 ms beyond.
_TWO_STATE_SAMPLES = 840


class _Keywords(Running, total=False):
    fs: float | None
    model: Any
    precision: str
    offsets: Any
    padding: str
    stride: float | None


@overload
def whisper_speech(
    audio: Run, onsets: Any, *, layer: int = ..., **keywords: Unpack[_Keywords]
) -> Signal: ...
@overload
def whisper_speech(
    audio: Run, onsets: Any, *, layer: Sequence[int], **keywords: Unpack[_Keywords]
) -> dict[int, Signal]: ...
@overload
def whisper_speech(
    audio: Runs, onsets: Any, *, layer: int = ..., **keywords: Unpack[_Keywords]
) -> list[Signal]: ...
@overload
def whisper_speech(
    audio: Runs, onsets: Any, *, layer: Sequence[int], **keywords: Unpack[_Keywords]
) -> dict[int, list[Signal]]: ...
def whisper_speech(
    audio: Any,
    onsets: Any,
    *,
    fs: float | None = None,
    model: Any = DEFAULT_WHISPER,
    layer: Layer = -1,
    stride: float | None = None,
    precision: str = "float32",
    offsets: Any = None,
    padding: str = "left",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> WordFeatures:
    """Return Whisper's speech embedding of each word, as defined by Goldstein et al.

    For each word the encoder hears the 30 s that end 232.5 ms after its onset, and nothing later.
    The embedding joins the last ten states, which cover the word's first 200 ms.

    Parameters
    ----------
    audio : array of shape (samples,) or (samples, channels), or a list with one per run
        Floats within ±1, or integers. Channels are averaged. A memory map, or the audio of
        ``io.read_audio(path, lazy=True)``, is read as it is needed.
    onsets : word table or array of shape (words,), or a list with one per run
        Seconds from the start of the run, in any order. NaN marks a word with no time. With
        several runs of audio, one number serves them all, and a number per run is one word each.
    fs : float, optional
        The audio's rate in Hz. Not needed for a `Signal` or lazy audio, which know theirs.
    model : str, path or transformers model
        Any Whisper checkpoint. A loaded model is left unchanged.
    layer : int or sequence of int
        An index into transformers' ``hidden_states``. 0 is the acoustic embedding, before any
        attention; -1 is the encoder's output.
    stride : float, optional
        Seconds between whole windows, such as 10, which is over ten times faster. A word then
        computes only its last second, and takes the rest from the latest whole window before its
        end. By default each word has its own, as in the paper; so it does with an altered model.
    precision : {"float32", "bfloat16"}
        The precision of the weights, and of the products if the hardware has it. The result is
        float32 either way.
    offsets : word table or array of shape (words,), or a list with one per run, optional
        If given, the audio ends at each word's offset instead, and the embedding is the mean of
        the states within the word, of shape (words, width).
    padding : {"left", "right"}
        Where silence fills the window in a run's first 30 s. On the left, every word sits at the
        same positions. Goldstein et al. padded on the right, where a word's features mostly tell
        how far into its run it is.
    cache : str or path, optional
        A folder in which to keep the work. A later call computes only what is missing there, and
        the result is a read-only memory map. By default nothing is written.
    device : str
        ``"auto"``, ``"cpu"``, or a torch device such as ``"cuda:1"``. ``"auto"`` never picks
        ``"mps"``, which is untested.
    n_jobs : int
        The number of cores to use; -1 is all of them, or all of a cluster's.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Signal of shape (words, 10 × width)
        A row for each word, in the order given; NaN for a word with no time or outside the audio.
        Runs give a list, and a sequence of layers a dict with an entry for each.

    Examples
    --------
    A small model with random weights stands in for the default, which is downloaded.

    >>> import cortalign as ca
    >>> from transformers import WhisperConfig, WhisperModel
    >>> config = WhisperConfig(d_model=12, encoder_layers=1, decoder_layers=1)
    >>> sample = ca.datasets.load_sample()
    >>> words, model = sample.words[:3], WhisperModel(config)
    >>> ca.embeddings.whisper_speech(sample.audio, words, fs=sample.fs, model=model).shape
    (3, 120)
    """
    stride = checked_stride(stride)
    extraction = Extraction.create(precision, cache, device, n_jobs, progress)
    fs, sounds = rate_of(fs, audio=audio), as_runs(audio)
    starts, ends, rows = read_times(onsets, offsets, n_runs=len(sounds))
    heard_until = ends or [start + SECONDS_HEARD for start in starts]
    speech = checked_speech(sounds, fs, starts, heard_until, padding)
    if stride and not speech.pads_left:
        raise ValueError(
            "stride puts every word at the same positions, which padding='right' does not. Leave "
            "out one of the two."
        )
    averaged = offsets is not None
    n_states = _states_within(speech.ends - np.concatenate(starts)) if averaged else STATES_PER_WORD

    whisper = load_whisper(model)
    config = whisper.config
    depths = layer_depths(layer, count_blocks(whisper, "encoder"))
    stride, obstacle = stride_for(whisper, stride)
    if not stride:
        shortcut = obstacle or "stride=10 gives nearly the same features ten times faster."
        extraction = replace(extraction, shortcut=shortcut)
    network = Network(
        extraction,
        _shared_states if stride else _speech_states,
        whisper,
        width=config.d_model,
        side_by_side=is_plain(whisper),
        depths=sorted(set(depths.values())),
        averaged=averaged,
    )
    windows: Windows = speech.windows(config.max_source_positions, n_states)
    if stride:
        n_near, n_heard = near_sizes(whisper, np.broadcast_to(n_states, len(windows)))
        anchors = speech.anchors(stride).windows(config.max_source_positions)
        sizes = np.column_stack([n_near, n_heard])
        windows = SharedWindows(speech.windows(n_heard, n_states), anchors, sizes)
    widths = dict.fromkeys(depths.values(), config.d_model * (1 if averaged else STATES_PER_WORD))
    features = fill_rows(extraction, network, windows, widths, label="Whisper speech")
    record = made_by(
        "whisper_speech",
        model=model_name(model),
        context=config.max_source_positions * SAMPLES_PER_STATE / RATE,
        stride=stride,
        audio_until="offset" if averaged else "onset",
        padding=padding,
        precision=precision,
    )
    return rows.describe(features, layer, depths, record)


def _speech_states(
    engine: Engine, whisper: Any, *, depths: list[int], averaged: bool
) -> Callable[..., Any]:
    encoder = audio_encoder(engine, whisper, depths)

    def embed(windows: AudioWindows, rows: Array) -> dict[int, torch.Tensor]:
        positions, weights = _last_states(windows, rows)
        states = encoder(engine.tensor(windows.cut(rows)), engine.tensor(positions))
        return _pooled(states, engine.tensor(weights) if averaged else None)

    return embed


def _shared_states(
    engine: Engine, whisper: Any, *, depths: list[int], averaged: bool
) -> Callable[..., Any]:
    encoder = SharingEncoder(engine, whisper, depths)

    def embed(windows: SharedWindows, rows: Array) -> dict[int, torch.Tensor]:
        anchor, done = encoder.anchor(windows.anchors.cut(rows[:1])[0]), []
        # Only a long word that is heard to its offset has another size than the rest.
        sizes, size_of = np.unique(windows.sizes[rows], axis=0, return_inverse=True)
        for size, (n_near, n_heard) in enumerate(sizes.tolist()):
            near, alike = replace(windows.near, n_positions=n_heard), rows[size_of.ravel() == size]
            _, weights = _last_states(near, alike)
            states = encoder.after(anchor, near.cut(alike), n_near, len(weights))
            done.append(_pooled(states, engine.tensor(weights) if averaged else None))
        order = engine.tensor(np.argsort(np.argsort(size_of.ravel(), kind="stable")))
        return {depth: torch.cat([part[depth] for part in done])[order] for depth in depths}

    return embed


def _pooled(
    states: dict[int, torch.Tensor], weights: torch.Tensor | None
) -> dict[int, torch.Tensor]:
    """Join each word's states, (states, words, width), or average them by `weights`."""
    if weights is None:
        return {depth: value.transpose(0, 1).flatten(1) for depth, value in states.items()}
    return {depth: (value * weights[..., None]).sum(0) for depth, value in states.items()}


def _states_within(durations: Array) -> Array:
    spare = np.floor(np.nan_to_num(durations) * RATE - _TWO_STATE_SAMPLES + 1e-6).astype(np.int64)
    return np.maximum(1, spare // SAMPLES_PER_STATE + 2)


def _last_states(windows: AudioWindows, rows: Array) -> tuple[Array, Array]:
    """Return the last states that each word hears, and their weights in a mean.

    Both have shape (states, words); a word with fewer states than the others has zero weights.
    """
    last = np.minimum(windows.stops(rows) // SAMPLES_PER_STATE, windows.n_positions - 1)
    counts = np.minimum(windows.table["n_states"][rows], last + 1)
    steps_back = np.arange(counts.max())[::-1, np.newaxis]
    return np.maximum(last - steps_back, 0), (steps_back < counts) / counts
