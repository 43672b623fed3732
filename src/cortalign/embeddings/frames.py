"""Every frame of a speech encoder's layers: Whisper, wav2vec2, HuBERT and WavLM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Unpack, overload

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from .._core.audio import zero_padded
from .._core.checks import Array, one_of, positive_number
from .._core.described import Signal, made_by
from .._core.devices import Device
from .alterations import body_of
from .arguments import FrameFeatures, Framing, Layer, Run, Runs, layer_depths
from .audio_windows import RATE, SAMPLES_PER_STATE
from .cache import digest
from .extraction import Engine, Extraction, Folder, Network
from .far_context import checked_stride, joined_windows, latest_anchors, stride_for
from .loading import drop_upper_blocks, load_model, model_name
from .pieces import ROUNDING, Clip, FrameGrid, Hearing, Piece, Timeline, overlapping_windows
from .transformer import engine_copy
from .waveform_models import (
    WAVEFORM_MODELS,
    Receptive,
    SharingWaveformEncoder,
    count_waveform_blocks,
    feature_extractor,
)
from .whisper_model import (
    DEFAULT_WHISPER,
    SharingEncoder,
    audio_encoder,
    count_blocks,
    load_whisper,
    near_sizes,
    window_samples,
)

_WAVEFORM_WINDOW_SECONDS = 30
# A waveform model takes a window of any length, and pays for all of it at every anchor.
_WAVEFORM_PAST_SECONDS = 10
_CONTEXT_SHARE = 6  # a sixth of each end of a window is context only
_LONGEST_STEP = 10
# Whisper's very last state convolves padding, and tells much less of the sound than the one before.
_FROM_END = 2
# Frames in a piece when each needs a whole window.
_WHOLE_WINDOWS_AT_ONCE = 16


class _Keywords(Framing, total=False):
    model: Any
    layer: Layer | None
    causal: bool
    step: float
    stride: float | None
    precision: str


@overload
def speech_layers(audio: Run, **keywords: Unpack[_Keywords]) -> dict[str, Signal]: ...
@overload
def speech_layers(audio: Runs, **keywords: Unpack[_Keywords]) -> dict[str, list[Signal]]: ...
def speech_layers(
    audio: Any,
    *,
    fs: float | None = None,
    model: Any = DEFAULT_WHISPER,
    layer: Layer | None = None,
    causal: bool = True,
    step: float = 0.04,
    stride: float | None = 10,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> FrameFeatures:
    """Return the layers of a speech encoder on the time base of a signal.

    These models read ahead, and Whisper's states also tell their place in its window. So by default
    each frame comes from the end of a window of its own, which stops at the frame's time: sample k
    depends only on the audio before ``k / fs_out``.

    Parameters
    ----------
    audio, fs
        As in `whisper_speech`.
    model : str, path or transformers model
        A Whisper, wav2vec2, HuBERT or WavLM checkpoint. A loaded model is left unchanged.
    layer : int or sequence of int, optional
        Indices into the encoder's ``hidden_states``; by default, all.
    causal : bool
        False hears a run of up to 30 s whole, and a longer one in windows of 30 s that leave at
        least 5 s on either side of each frame. That is much faster, but no lag then means anything.
    step : float
        Seconds between causal frames, a multiple of the model's 0.02.
    stride : float or None
        Seconds between the whole windows from which causal frames take their far context, as in
        `whisper_speech`. None, like an altered model, gives each frame a whole window.
    fs_out : float
        The signal's rate in Hz. Each sample repeats the latest frame that has ended or, if not
        `causal`, the latest of the model's 50 Hz frames that is centred at or before it.
    n_times : int for all runs, or one per run, optional
        The signal's length, with silence after the audio's end. By default, the audio's duration.
    precision, cache, device, n_jobs, progress
        As in `whisper_speech`.

    Returns
    -------
    dict of str to float32 Signal (times, units), or to a list of runs
        ``"L0"`` is the input to the first block and ``"L1"`` its output, in order of depth.
    """
    causal, stride = one_of(causal, "causal", (True, False)), checked_stride(stride)
    step = positive_number(step, "step")
    extraction = Extraction.create(precision, cache, device, n_jobs, progress)
    timeline, name = Timeline(audio, fs, fs_out, n_times), model_name(model)
    model, settings = load_model(model), {}
    config, is_whisper = model.config, model.config.model_type == "whisper"
    if is_whisper:
        model = load_whisper(model)
        # A frame is centred on its first sample, and exists if that one sample does.
        frames = Receptive(SAMPLES_PER_STATE, SAMPLES_PER_STATE if causal else 1)
        size, n_blocks = config.max_source_positions, count_blocks(model, "encoder")
    elif config.model_type in WAVEFORM_MODELS:
        settings["extractor"] = feature_extractor(model)
        model, frames = body_of(model), Receptive.of(config)
        size = (_WAVEFORM_PAST_SECONDS if causal else _WAVEFORM_WINDOW_SECONDS) * RATE // frames.hop
        n_blocks = count_waveform_blocks(model)
    else:
        raise ValueError(
            f"model must be a Whisper, wav2vec2, HuBERT or WavLM model, but got a "
            f"{type(model).__name__}. For a transducer, use rnnt.pretrained_activations."
        )
    layer = range(n_blocks + 1) if layer is None else layer
    depths = sorted(set(layer_depths(layer, n_blocks).values()))

    builder: Callable[..., Any] = _whisper_frames if is_whisper else _waveform_frames
    if causal:
        stride, hint = stride_for(model, stride)
        shortcut = (
            "A longer step= or stride= is faster, and causal=False, which reads ahead, far more."
        )
        extraction = replace(extraction, shortcut=f"{hint} {shortcut}".strip())
        builder, between = _whisper_past if is_whisper else _waveform_past, _samples(step, frames)
        settings |= {"size": size, "step": between, "shares": stride is not None}
        pieces, grid = _past_windows(timeline, frames.samples(size), between, stride)
    else:
        pieces, grid = _windows(timeline, frames, size)
    network = Network(
        extraction,
        builder,
        model,
        width=config.hidden_size,
        side_by_side=causal and stride is not None,
        depths=depths,
        fs=timeline.fs,
        **settings,
    )
    hearing = Hearing(extraction, network, timeline, [[[piece] for piece in pieces]], grid)
    record = made_by(
        "speech_layers",
        model=name,
        causal=causal,
        context=size * frames.hop / RATE,
        step=1 / grid.rate,
        stride=stride if causal else None,
        precision=precision,
    )
    return timeline.layers(
        extraction.cache,
        digest(network.key, stride) if causal else network.key,
        {f"L{depth}": config.hidden_size for depth in depths},
        grid,
        lambda store: hearing.run(store.write, "Speech layers"),
        record,
    )


def _samples(step: float, frames: Receptive) -> int:
    n_hops = round(min(step, _LONGEST_STEP) * RATE / frames.hop)
    if not math.isclose(n_hops * frames.hop, step * RATE):
        raise ValueError(
            f"step is in seconds, a multiple of the model's {frames.hop / RATE:g} up to "
            f"{_LONGEST_STEP}, but got {step:g}."
        )
    return n_hops * frames.hop


def _windows(timeline: Timeline, frames: Receptive, size: int) -> tuple[list[Piece], FrameGrid]:
    """Plan overlapping windows of `size` frames."""
    pieces, n_frames, hop, span = [], [], frames.hop, frames.span
    for run, n_samples in enumerate(timeline.samples_at(RATE)):
        end = max(n_samples, span)
        n_frames.append((end - span) // hop + 1)
        for window, kept in overlapping_windows(n_frames[-1], size, size // _CONTEXT_SHARE):
            samples = slice(window.start * hop, min(window.stop * hop + span - 1, end))
            pieces.append(timeline.window(run, samples, RATE, window.start, kept))
    return pieces, FrameGrid(n_frames, RATE / hop, span // 2 / RATE)


def _past_windows(
    timeline: Timeline, n_samples: int, step: int, stride: float | None
) -> tuple[list[Piece], FrameGrid]:
    """Plan a window of `n_samples` that ends at every `step`. A piece's first is its anchor."""
    rate = RATE / step
    n_frames = [
        int((length - 1) / timeline.fs_out * rate + ROUNDING) + 1 for length in timeline.lengths
    ]
    pieces = []
    for run, count in enumerate(n_frames):
        firsts = np.arange(0, count, _WHOLE_WINDOWS_AT_ONCE)
        if stride is not None:
            firsts = np.unique(latest_anchors(np.arange(count), stride, rate))
        for first, stop in pairwise([*firsts.tolist(), count]):
            samples = slice(first * step - n_samples, (stop - 1) * step)
            pieces.append(timeline.window(run, samples, RATE, first, slice(0, stop - first)))
    return pieces, FrameGrid(n_frames, rate)


def _whisper_frames(
    engine: Engine, whisper: Any, *, depths: list[int], fs: float
) -> Callable[..., Any]:
    encoder, n_samples = audio_encoder(engine, whisper, depths), window_samples(whisper)

    def hear(clip: Clip) -> dict[str, Tensor]:
        audio, kept = clip.window(fs, RATE)
        states = encoder(engine.tensor(zero_padded(audio, 0, n_samples))[None], None)
        return {f"L{depth}": states[depth][kept, 0] for depth in depths}

    return lambda clips: [hear(clip) for clip in clips]


def _waveform_frames(
    engine: Engine, model: Any, *, depths: list[int], fs: float, extractor: Any
) -> Callable[..., Any]:
    encoder = _waveform_encoder(engine, model, depths, extractor)

    def hear(clip: Clip) -> dict[str, Tensor]:
        audio, kept = clip.window(fs, RATE)
        return {f"L{depth}": states[kept, 0] for depth, states in encoder(audio).items()}

    return lambda clips: [hear(clip) for clip in clips]


def _waveform_encoder(
    engine: Engine, model: Any, depths: list[int], extractor: Any
) -> Callable[[Array], dict[int, Tensor]]:
    """Return the model's own forward, from one window to each depth's (frames, 1, width)."""
    encoder = engine_copy(engine, model)
    # One block more than is needed, because some models normalise their last hidden state.
    drop_upper_blocks(encoder.base_model.encoder.layers, max(depths) + 1)

    def encode(audio: Array) -> dict[int, Tensor]:
        values = extractor(audio, sampling_rate=RATE, return_tensors="pt").input_values
        states = encoder(values.to(engine.device, encoder.dtype), output_hidden_states=True)
        return {depth: states.hidden_states[depth].transpose(0, 1) for depth in depths}

    return encode


def _whisper_past(
    engine: Engine,
    whisper: Any,
    *,
    depths: list[int],
    fs: float,
    size: int,
    step: int,
    shares: bool,
) -> Callable[..., Any]:
    n_samples = window_samples(whisper)
    if not shares:
        encoder, last = audio_encoder(engine, whisper, depths), engine.tensor([[size - _FROM_END]])
        return _each_window(lambda a: encoder(engine.tensor(a)[None], last), n_samples, step, fs)
    sharing, (n_near, n_heard) = (
        SharingEncoder(engine, whisper, depths),
        near_sizes(whisper, _FROM_END),
    )

    def hear(audio: Array) -> dict[int, Tensor]:
        length = int(n_heard) * SAMPLES_PER_STATE
        windows = sliding_window_view(audio[n_samples - length :], length)[::step]
        return sharing.after(sharing.anchor(audio[:n_samples]), windows, int(n_near), _FROM_END)

    return _each_clip(hear, step, fs)


def _waveform_past(
    engine: Engine,
    model: Any,
    *,
    depths: list[int],
    fs: float,
    extractor: Any,
    size: int,
    step: int,
    shares: bool,
) -> Callable[..., Any]:
    frames = Receptive.of(model.config)
    n_samples = frames.samples(size)
    if not shares:
        encoder = _waveform_encoder(engine, model, depths, extractor)
        return _each_window(lambda a: encoder(a[frames.leading_silence(a) :]), n_samples, step, fs)
    sharing = SharingWaveformEncoder(engine, model, depths, size, zscores=extractor.do_normalize)
    return _each_clip(lambda audio: sharing(audio, n_samples, step), step, fs)


def _each_window(
    encode: Callable[[Array], dict[int, Tensor]], n_samples: int, step: int, fs: float
) -> Callable[..., Any]:
    """Give every frame a whole window, and keep its last state."""

    def hear(audio: Array) -> dict[int, Tensor]:
        starts = range(0, len(audio) - n_samples + 1, step)
        heard = (encode(audio[start : start + n_samples]) for start in starts)
        return joined_windows(
            [{d: states[-1:].clone() for d, states in each.items()} for each in heard]
        )

    return _each_clip(hear, step, fs)


def _each_clip(
    hear: Callable[[Array], dict[int, Tensor]], step: int, fs: float
) -> Callable[..., Any]:
    """Make a network of the first state that `hear` gives, of (states, frames, width)."""
    return lambda clips: [
        {f"L{depth}": states[0] for depth, states in hear(clip.past(fs, RATE, step)).items()}
        for clip in clips
    ]
