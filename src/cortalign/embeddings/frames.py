"""Every frame of a speech encoder's layers: Whisper, wav2vec2, HuBERT and WavLM."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack, overload

import torch
import transformers
from torch import Tensor

from .._core.audio import zero_padded
from .._core.described import Signal, made_by
from .._core.devices import Device
from .alterations import body_of, is_plain
from .arguments import FrameFeatures, Framing, Layer, Run, Runs, layer_depths
from .audio_windows import RATE, SAMPLES_PER_STATE
from .extraction import Engine, Extraction, Folder, Network
from .loading import drop_upper_blocks, load_model, model_name, private_copy
from .pieces import Clip, FrameGrid, Hearing, Piece, Timeline, overlapping_windows
from .transformer import engine_copy
from .whisper_model import (
    DEFAULT_WHISPER,
    audio_encoder,
    count_blocks,
    load_whisper,
    window_samples,
)

_WAVEFORM_MODELS = ("wav2vec2", "hubert", "wavlm")
_WAVEFORM_WINDOW_SECONDS = 30
_CONTEXT_SHARE = 6  # a sixth of each end of a window is context only


class _Keywords(Framing, total=False):
    model: Any
    layer: Layer | None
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
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> FrameFeatures:
    """Return the layers of a speech encoder on the time base of a signal.

    None of these models is causal. A run of up to 30 s is heard whole, and a longer one in windows
    of 30 s that leave at least 5 s on either side of each frame.

    Parameters
    ----------
    audio, fs
        As in `whisper_speech`.
    model : str, path or transformers model
        A Whisper, wav2vec2, HuBERT or WavLM checkpoint. A loaded model is left unchanged.
    layer : int or sequence of int, optional
        Indices into the encoder's ``hidden_states``; by default, all.
    fs_out : float
        The signal's rate in Hz. Each sample repeats the latest of the model's 50 Hz frames that is
        centred at or before it.
    n_times : int for all runs, or one per run, optional
        The signal's length, with silence after the audio's end. By default, the audio's duration.
    precision, cache, device, n_jobs, progress
        As in `whisper_speech`.

    Returns
    -------
    dict of str to float32 Signal (times, units), or to a list of runs
        ``"L0"`` is the input to the first block and ``"L1"`` its output, in order of depth.
    """
    extraction = Extraction.create(precision, cache, device, n_jobs, progress)
    timeline = Timeline(audio, fs, fs_out, n_times)
    record = made_by("speech_layers", model=model_name(model), precision=precision)
    model, settings = load_model(model), {}
    builder: Callable[..., Any]
    config = model.config
    if config.model_type == "whisper":
        model, builder = load_whisper(model), _whisper_frames
        # Frame k is centred on sample k × hop, and exists if that one sample does.
        hop, span, size = SAMPLES_PER_STATE, 1, config.max_source_positions
        n_blocks = count_blocks(model, "encoder")
    elif config.model_type in _WAVEFORM_MODELS:
        model, builder, settings = body_of(model), _waveform_frames, _preprocessing(model)
        kernels, strides = config.conv_kernel, config.conv_stride
        hop = math.prod(strides)
        span = 1 + sum((k - 1) * math.prod(strides[:i]) for i, k in enumerate(kernels))
        size = _WAVEFORM_WINDOW_SECONDS * RATE // hop
        n_blocks = _count_waveform_blocks(model)
    else:
        raise ValueError(
            f"model must be a Whisper, wav2vec2, HuBERT or WavLM model, but got a "
            f"{type(model).__name__}. For a transducer, use rnnt.pretrained_activations."
        )
    layer = range(n_blocks + 1) if layer is None else layer
    depths = sorted(set(layer_depths(layer, n_blocks).values()))
    network = Network(
        extraction,
        builder,
        model,
        width=config.hidden_size,
        side_by_side=False,
        depths=depths,
        fs=timeline.fs,
        **settings,
    )
    pieces, grid = _windows(timeline, hop, span, size)
    hearing = Hearing(extraction, network, timeline, [[[piece] for piece in pieces]], grid)
    return timeline.layers(
        extraction.cache,
        network.key,
        {f"L{depth}": config.hidden_size for depth in depths},
        grid,
        lambda store: hearing.run(store.write, "Speech layers"),
        record,
    )


def _windows(timeline: Timeline, hop: int, span: int, size: int) -> tuple[list[Piece], FrameGrid]:
    """Plan windows of `size` frames, where frame k is made from `span` samples from k × hop on."""
    pieces, n_frames = [], []
    for run, n_samples in enumerate(timeline.samples_at(RATE)):
        end = max(n_samples, span)
        n_frames.append((end - span) // hop + 1)
        for window, kept in overlapping_windows(n_frames[-1], size, size // _CONTEXT_SHARE):
            samples = slice(window.start * hop, min(window.stop * hop + span - 1, end))
            pieces.append(timeline.window(run, samples, RATE, window.start, kept))
    return pieces, FrameGrid(n_frames, RATE / hop, span // 2 / RATE)


def _count_waveform_blocks(model: Any) -> int:
    if is_plain(model):
        return model.config.num_hidden_layers
    copied = private_copy(model, model.device, model.dtype)
    with torch.inference_mode():
        silence = torch.zeros(1, RATE, device=model.device, dtype=model.dtype)
        return len(copied(silence, output_hidden_states=True).hidden_states) - 1


def _preprocessing(model: Any) -> dict[str, Any]:
    kind, source = transformers.Wav2Vec2FeatureExtractor, model.name_or_path
    return {"extractor": kind.from_pretrained(source) if source else kind()}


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
    encoder = engine_copy(engine, model)
    # One block more than is needed, because some models normalise their last hidden state.
    drop_upper_blocks(encoder.base_model.encoder.layers, max(depths) + 1)

    def hear(clip: Clip) -> dict[str, Tensor]:
        audio, kept = clip.window(fs, RATE)
        values = extractor(audio, sampling_rate=RATE, return_tensors="pt").input_values
        states = encoder(values.to(engine.device, encoder.dtype), output_hidden_states=True)
        return {f"L{depth}": states.hidden_states[depth][0, kept] for depth in depths}

    return lambda clips: [hear(clip) for clip in clips]
