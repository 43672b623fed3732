"""Activations of the transducers in transformers: Parakeet and Nemotron."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack, overload

import torch
import transformers
from torch import Tensor

from .._core.checks import Array
from .._core.described import Signal, made_by
from .._core.devices import Device
from ..embeddings.alterations import is_intercepted
from ..embeddings.arguments import FrameFeatures, Framing, Run, Runs
from ..embeddings.extraction import Engine, Extraction, Folder, Network
from ..embeddings.loading import load_model, model_name, private_copy
from ..embeddings.pieces import (
    Clip,
    FrameGrid,
    Hearing,
    LayerStore,
    Piece,
    Timeline,
    overlapping_windows,
)
from .decoding import Decoder
from .layers import (
    JOINT,
    emission_timing,
    encoder_depths,
    joined,
    layer_widths,
    store_with_predictions,
)

# For each type of model, its class and that of its feature extractor.
_CLASSES = {
    "parakeet_rnnt": ("ParakeetForRNNT", "ParakeetFeatureExtractor"),
    "parakeet_tdt": ("ParakeetForTDT", "ParakeetFeatureExtractor"),
    "nemotron_asr_streaming": (
        "NemotronAsrStreamingForRNNT",
        "NemotronAsrStreamingFeatureExtractor",
    ),
}
_WINDOW, _CONTEXT = 375, 62  # frames of 80 ms: 30 s and 5 s
_CHUNK = 128
_STREAM_PIECE = 64 * _CHUNK


class _Keywords(Framing, total=False):
    model: Any
    layer: str | Sequence[str] | None


@overload
def pretrained_activations(audio: Run, **keywords: Unpack[_Keywords]) -> dict[str, Signal]: ...
@overload
def pretrained_activations(
    audio: Runs, **keywords: Unpack[_Keywords]
) -> dict[str, list[Signal]]: ...
def pretrained_activations(
    audio: Any,
    *,
    fs: float | None = None,
    model: Any = "nvidia/parakeet-tdt-0.6b-v3",
    layer: str | Sequence[str] | None = None,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> FrameFeatures:
    """Return the layers of a pretrained transducer on the time base of a signal.

    Parakeet is not causal: it hears windows of 30 s, with at least 5 s on either side of each
    frame. Nemotron is run as one stream with no look-ahead, and is causal for 16 kHz audio.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
        Floats within ±1, or integers.
    fs : float, optional
        The audio's rate in Hz. Not needed for a `Signal` or lazy audio, which know theirs.
    model : str, path or transformers model
        A Parakeet RNN-T or TDT, or a Nemotron streaming RNN-T. A loaded model is left unchanged.
    layer : str or list of str, optional
        Some of ``"T1"``, ``"T2"``, ... (the Conformer blocks) and ``"P"`` (the prediction network's
        top LSTM, which reads each token when greedy decoding writes it). By default, all.
    fs_out, n_times, cache, device, n_jobs, progress
        As in `activations`. These models have a frame every 80 ms.

    Returns
    -------
    dict of str to float32 Signal (times, units), or to a list of runs
        In order of depth.
    """
    extraction = Extraction.create("float32", cache, device, n_jobs, progress)
    timeline = Timeline(audio, fs, fs_out, n_times)
    record = made_by("pretrained_activations", model=model_name(model))
    model = _load_transducer(model)
    shape, joint_units = model.config.encoder_config, model.config.decoder_hidden_size
    widths = layer_widths(layer, shape.num_hidden_layers, shape.hidden_size, joint_units)
    depths, extractor = encoder_depths(widths), _feature_extractor(model)
    network = Network(
        extraction,
        _conformer_layers,
        model,
        width=shape.hidden_size,
        side_by_side=False,
        depths=depths,
        joint="P" in widths,
        fs=timeline.fs,
        extractor=extractor,
    )
    n_blocks = shape.num_hidden_layers if "P" in widths else max(depths)
    pieces, grid = _plan(timeline, model, extractor, n_blocks)
    hearing = Hearing(extraction, network, timeline, [[[piece] for piece in pieces]], grid)

    def fill(store: LayerStore) -> None:
        if "P" not in widths:
            return hearing.run(store.write, "Activations")
        decoder = _decoder(model, extraction.local_device)
        timing, keys = partial(emission_timing, decoder), [None] * len(timeline.runs)
        return store_with_predictions(store, hearing, joint_units, decoder, timing, keys)

    return timeline.layers(extraction.cache, network.key, widths, grid, fill, record)


def _load_transducer(model: Any) -> Any:
    if isinstance(model, str | Path):
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    else:
        config = load_model(model).config
    if config.model_type not in _CLASSES:
        raise ValueError(
            "model must be a Parakeet RNN-T or TDT, or a Nemotron streaming RNN-T, but is a "
            f"{config.model_type}. For Whisper, wav2vec2 or HuBERT, use embeddings.speech_layers."
        )
    loaded = load_model(model, auto_class=_CLASSES[config.model_type][0])
    blocks = loaded.encoder.layers
    has_its_blocks = len(blocks) == config.encoder_config.num_hidden_layers
    is_uniform = len({type(block) for block in blocks}) == 1
    if (
        is_intercepted(loaded)
        or is_intercepted(loaded.decoder)
        or not (has_its_blocks and is_uniform)
    ):
        raise ValueError(
            "model is run part by part, so it needs all its blocks, and no hook or replaced "
            "forward on itself or on model.decoder. Alter the layers within those instead."
        )
    return loaded


def _feature_extractor(model: Any) -> Any:
    kind = getattr(transformers, _CLASSES[model.config.model_type][1])
    if model.name_or_path:
        return kind.from_pretrained(model.name_or_path)
    return kind(feature_size=model.config.encoder_config.num_mel_bins)


def _streams(model: Any) -> bool:
    return "streaming" in model.config.model_type


def _decoder(model: Any, device: torch.device) -> Decoder:
    decoder, joint = (
        private_copy(part, device, torch.float32) for part in (model.decoder, model.joint)
    )
    return Decoder(
        decoder.embedding,
        decoder.lstm,
        decoder.decoder_projector,
        lambda heard, read: joint(encoder_hidden_states=heard, decoder_hidden_states=read),
        blank=model.config.blank_token_id,
        most_labels=model.config.max_symbols_per_step,
        durations=getattr(model.config, "durations", ()),
    )


def _plan(
    timeline: Timeline, model: Any, extractor: Any, n_blocks: int
) -> tuple[list[Piece], FrameGrid]:
    """Cut the runs into pieces. Frame k is centred on k steps, or for a stream ends there."""
    shape, rate, hop = model.config.encoder_config, extractor.sampling_rate, extractor.hop_length
    step = hop * shape.subsampling_factor
    # A stream is delayed by the half window that a centred spectrogram looks ahead.
    delay, tail = (extractor.win_length // 2, hop) if _streams(model) else (0, 0)
    pieces, n_frames = [], []
    for run, n_samples in enumerate(timeline.samples_at(rate)):
        end = delay + max(n_samples, step) + tail
        n_frames.append(-(-(end // hop) // shape.subsampling_factor))
        windows = overlapping_windows(n_frames[-1], _WINDOW, _CONTEXT)
        if _streams(model):
            windows = _stream_windows(n_frames[-1], shape, n_blocks)
        for window, kept in windows:
            samples = slice(window.start * step - delay, min(window.stop * step, end) - delay)
            pieces.append(timeline.window(run, samples, rate, window.start, kept))
    return pieces, FrameGrid(n_frames, rate / step)


def _stream_windows(n_frames: int, shape: Any, n_blocks: int) -> Iterator[tuple[slice, slice]]:
    """Start each piece as far back as its first frame can see, which equals one pass."""
    reach = n_blocks * (shape.sliding_window + shape.conv_kernel_size) + shape.subsampling_factor
    for first in range(0, n_frames, _STREAM_PIECE):
        start, stop = max(0, first - reach), min(first + _STREAM_PIECE, n_frames)
        yield slice(start, stop), slice(first - start, stop - start)


def _conformer_layers(
    engine: Engine, model: Any, *, depths: list[int], joint: bool, fs: float, extractor: Any
) -> Callable[..., Any]:
    model = private_copy(model, engine.device, torch.float32)
    if not joint:
        del model.encoder.layers[max(depths) :]

    def features(audio: Array) -> Any:
        inputs = extractor(audio, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        return inputs.to(engine.device)

    def named(states: Sequence[Tensor]) -> dict[str, Tensor]:
        wanted = {f"T{depth}": states[depth][0] for depth in depths}
        return wanted | ({JOINT: model.encoder_projector(states[-1][0])} if joint else {})

    def hear(clip: Clip) -> dict[str, Tensor]:
        audio, kept = clip.window(fs, extractor.sampling_rate)
        if _streams(model):
            passes = _streamed(model.encoder, extractor, features, audio, kept.stop)
        else:
            passes = iter([model.encoder(**features(audio), output_hidden_states=True)])
        chunks = [named(output.hidden_states) for output in passes]
        return {name: frames[kept] for name, frames in joined(chunks).items()}

    return lambda clips: [hear(clip) for clip in clips]


def _streamed(
    encoder: Any, extractor: Any, features: Callable[[Array], Any], audio: Array, n_frames: int
) -> Iterator[Any]:
    """Yield the encoder's output for consecutive chunks, carrying its caches along."""
    hop, factor = extractor.hop_length, encoder.config.subsampling_factor
    caches: dict[str, Any] = {}
    # The spectrogram's own edges fall in a margin of frames, which is cut off.
    margin = -(-extractor.n_fft // hop)
    for start in range(0, n_frames, _CHUNK):
        # Frame k needs the spectrogram up to and including its frame k * factor.
        first = max(0, (start - 1) * factor + 1)
        stop = (min(start + _CHUNK, n_frames) - 1) * factor + 1
        lead = min(first, margin)
        spectrogram = features(audio[(first - lead) * hop : (stop + margin) * hop]).input_features
        output = encoder(
            spectrogram[:, lead : lead + stop - first],
            num_lookahead_tokens=0,
            use_cache=True,
            output_hidden_states=True,
            **caches,
        )
        caches = {"cache": output.cache, "padding_cache": output.padding_cache}
        yield output
