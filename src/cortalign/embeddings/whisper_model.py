"""Whisper's encoder and decoder, from its weights or, if it was altered, by its own forward."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from .._core.checks import Array
from .._core.parallel import even_slices
from .alterations import body_of, is_plain
from .audio_windows import HOP, RATE, SAMPLES_PER_STATE, STATES_PER_WORD
from .extraction import Engine
from .far_context import NEAR_STATES, FarContext, far_context, joined_windows, near_states
from .loading import load_model
from .text_windows import TextBatch, prefix_tokens
from .transformer import (
    Block,
    Decoder,
    Linear,
    Stack,
    at,
    attention_of,
    engine_copy,
    layer_norm,
    linear,
)

DEFAULT_WHISPER = "openai/whisper-tiny.en"

_N_FFT = 400
_DECADES_KEPT = 8.0
# How far back the convolutions and the Fourier window see.
_MARGIN_STATES = 2
# More blocks carry the seam with the anchor further, so the models above tiny compute more states.
_FEW_BLOCKS, _DEEP_NEAR_STATES, _NEAR_MULTIPLE = 4, 75, 25
_SMALLEST_MULTILINGUAL_VOCABULARY = 51865


# From windows of audio (batch, samples) and positions in them (wanted, batch), or from text and
# perhaps its windows of audio, to the states at each depth.
Encode = Callable[[Tensor, Tensor | None], dict[int, Tensor]]
Decode = Callable[[TextBatch, Tensor | None], dict[int, Tensor]]


def load_whisper(model: Any) -> Any:
    """Return the Whisper that `model` names or holds, without its head if possible."""
    loaded = load_model(model)
    whisper = loaded.base_model
    has_both_halves = hasattr(whisper, "encoder") and hasattr(whisper, "decoder")
    if whisper.config.model_type != "whisper" or not has_both_halves:
        raise ValueError(
            f"model must be a whole Whisper model, such as {DEFAULT_WHISPER!r}, but got a "
            f"{type(whisper).__name__}."
        )
    return body_of(loaded)


def count_blocks(whisper: Any, half: str) -> int:
    """Return the index of the last hidden state of the "encoder" or the "decoder"."""
    if is_plain(whisper):
        return getattr(whisper.config, f"{half}_layers")
    altered = _AlteredWhisper(Engine(whisper.device, whisper.dtype), whisper, ())
    silence = torch.zeros(1, window_samples(whisper), device=whisper.device)
    with torch.inference_mode():
        output = altered.run(None, silence if half == "encoder" else None)
    return len(output[f"{half}_hidden_states"]) - 1


def is_multilingual(whisper: Any) -> bool:
    """Tell a multilingual checkpoint from one whose name ends in ".en"."""
    return whisper.config.vocab_size >= _SMALLEST_MULTILINGUAL_VOCABULARY


def window_samples(whisper: Any) -> int:
    """Return the length of the audio that the encoder takes."""
    return whisper.config.max_source_positions * SAMPLES_PER_STATE


def audio_encoder(engine: Engine, whisper: Any, depths: Collection[int]) -> Encode:
    """Return the function from 16 kHz audio to the encoder's states at `depths`."""
    if is_plain(whisper):
        return _AudioEncoder(engine, whisper, depths)
    return _AlteredWhisper(engine, whisper, depths).encode


def text_decoder(engine: Engine, whisper: Any, depths: Collection[int], *, hears: bool) -> Decode:
    """Return the decoder, with cross-attention if it `hears`, or with its heads zeroed if not."""
    if not is_plain(whisper):
        return _AlteredWhisper(engine, whisper, depths).decode
    decoder = _decoder(engine, whisper.decoder, depths, hears=hears)
    if not hears:
        return decoder
    encoder: Callable[..., Any] = _AudioEncoder(engine, whisper, [whisper.config.encoder_layers])
    return lambda text, audio: decoder(text, *encoder(audio, None).values())


class _LogMel:
    """From (batch, samples) to (batch, frames, bands), with a floor set by each window's peak."""

    def __init__(self, engine: Engine, n_bands: int) -> None:
        filters = mel_filter_bank(
            _N_FFT // 2 + 1,
            n_bands,
            min_frequency=0.0,
            max_frequency=RATE / 2,
            sampling_rate=RATE,
            norm="slaney",
            mel_scale="slaney",
        )
        self.mel_filters = Linear(engine.tensor(filters.T).contiguous(), None)
        self.taper = engine.tensor(torch.hann_window(_N_FFT))

    def __call__(self, windows: Tensor) -> Tensor:
        decades = self.decades(windows)
        return self.scaled(decades, decades.amax(dim=(1, 2), keepdim=True))

    def decades(self, windows: Tensor) -> Tensor:
        """Return the logarithm of each band's power."""
        spectra = torch.stft(windows, _N_FFT, HOP, window=self.taper, return_complex=True)
        spectra = spectra.transpose(1, 2)[:, :-1]
        power = torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag)
        return self.mel_filters(power).clamp_(min=1e-10).log10_()

    @staticmethod
    def scaled(decades: Tensor, peak: Tensor) -> Tensor:
        """Return the encoder's input."""
        return (torch.maximum(decades, peak - _DECADES_KEPT) + 4) / 4


class _AlteredWhisper:
    """A Whisper with hooks, adapters or other layers, run whole by its own forward."""

    def __init__(self, engine: Engine, whisper: Any, depths: Collection[int]) -> None:
        self.original, self.model = whisper, engine_copy(engine, whisper)
        self.engine, self.depths = engine, depths
        self.log_mel = _LogMel(engine, whisper.config.num_mel_bins)

    def encode(self, audio: Tensor, positions: Tensor | None) -> dict[int, Tensor]:
        output = self.run(None, audio)
        states = *output.encoder_hidden_states[:-1], output.encoder_last_hidden_state
        return {depth: at(states[depth].transpose(0, 1), positions) for depth in self.depths}

    def decode(self, text: TextBatch, audio: Tensor | None) -> dict[int, Tensor]:
        states = self.run(text.ids.T, audio).decoder_hidden_states
        places = text.slots[1], text.positions[text.slots]
        return {depth: states[depth][places] for depth in self.depths}

    def run(self, ids: Tensor | None, audio: Tensor | None) -> Any:
        """Return transformers' output. Without `audio`, the cross-attention heads are zeroed."""
        if ids is None:
            n_windows = 1 if audio is None else len(audio)
            ids = torch.zeros(n_windows, 1, dtype=torch.int64, device=self.engine.device)
        run = partial(self.model, decoder_input_ids=ids, use_cache=False, output_hidden_states=True)
        if audio is not None:
            return run(input_features=self.log_mel(audio).transpose(1, 2).to(self.model.dtype))
        nothing = ids.new_zeros(len(ids), 1, self.model.config.d_model, dtype=self.model.dtype)
        with ExitStack() as hooks:
            # A replaced forward may call the original's layers and not the copy's.
            for name, part in (*self.model.named_modules(), *self.original.named_modules()):
                if ".encoder_attn." in name and name.endswith(".out_proj"):
                    hooks.enter_context(part.register_forward_pre_hook(lambda _, x: 0 * x[0]))
            return run(encoder_outputs=(nothing,))


class _AudioEncoder:
    def __init__(self, engine: Engine, whisper: Any, depths: Collection[int]) -> None:
        encoder = whisper.encoder
        self.log_mel = _LogMel(engine, whisper.config.num_mel_bins)
        self.convolutions = [
            (linear(engine, conv.weight.transpose(1, 2).flatten(1), conv.bias), conv.stride[0])
            for conv in (encoder.conv1, encoder.conv2)
        ]
        self.places = engine.tensor(encoder.embed_positions.weight)
        final_norm = layer_norm(engine, encoder.layer_norm)
        self.stack = Stack(encoder.layers, partial(_block, engine), final_norm, depths)

    def __call__(self, windows: Tensor, positions: Tensor | None) -> dict[int, Tensor]:
        first, stop = 0, len(self.places)
        if positions is not None and not self.stack.blocks:
            # Without attention, a state depends only on the frames of its two neighbours.
            first, stop = max(int(positions.min()) - 1, 0), min(int(positions.max()) + 2, stop)
            positions = positions - first
        frames = self.log_mel(windows)[:, 2 * first : 2 * stop]
        return self.stack(self._embedded(frames, first, stop), positions)

    def _embedded(self, frames: Tensor, first: int, stop: int) -> Tensor:
        """Return the last states that log-mel `frames` make, placed from `first` to `stop`."""
        for layer, stride in self.convolutions:
            triples = functional.pad(frames, (0, 0, 1, 1)).unfold(1, 3, stride)
            frames = functional.gelu(layer(triples.transpose(2, 3).flatten(2)))
        states = frames[:, first - stop :].transpose(0, 1).float().contiguous()
        return states + self.places[first:stop, None]


class Anchor(NamedTuple):
    """What a whole window leaves for the windows that share its far context."""

    peak: Tensor  # of its log-mel
    far: FarContext


class SharingEncoder(_AudioEncoder):
    """The encoder of a plain Whisper, run as `far_context` describes."""

    def __init__(self, engine: Engine, whisper: Any, depths: Collection[int]) -> None:
        super().__init__(engine, whisper, depths)
        self.engine = engine
        self._silence: Anchor | None = None

    def anchor(self, window: Array) -> Anchor:
        """Hear a whole window. Silence, such as precedes every run, is heard only once."""
        is_silent = not window.any()
        if is_silent and self._silence is not None:
            return self._silence
        decades = self.log_mel.decades(self.engine.tensor(window)[None])
        peak = decades.max()
        frames = self.log_mel.scaled(decades, peak)
        anchor = Anchor(peak, far_context(self.stack, self._embedded(frames, 0, len(self.places))))
        if is_silent:
            self._silence = anchor
        return anchor

    def after(self, anchor: Anchor, windows: Array, n_near: int, n_last: int) -> dict[int, Tensor]:
        """Return the `n_last` of the `n_near` states that end each of (windows, samples)."""
        n_positions, outputs = len(self.places), []
        # The first frames are there only for the convolutions, and the Fourier window cuts them.
        margin = windows.shape[1] // SAMPLES_PER_STATE - n_near
        for rows in even_slices(slice(0, len(windows)), self.engine.usual_positions // n_near):
            decades = self.log_mel.decades(self.engine.tensor(np.ascontiguousarray(windows[rows])))
            peak = decades[:, margin:].amax(dim=(1, 2), keepdim=True).maximum(anchor.peak)
            frames = self.log_mel.scaled(decades, peak)
            states = self._embedded(frames, n_positions - n_near, n_positions)
            outputs.append(near_states(self.stack, states, n_last, anchor.far))
        return joined_windows(outputs)


def near_sizes(whisper: Any, n_wanted: Any) -> tuple[Array, Array]:
    """Return how many states to compute so that the last `n_wanted` are good, and to hear."""
    n_positions = whisper.config.max_source_positions
    usual = NEAR_STATES if whisper.config.encoder_layers <= _FEW_BLOCKS else _DEEP_NEAR_STATES
    n_near = -(-(n_wanted + usual - STATES_PER_WORD) // _NEAR_MULTIPLE) * _NEAR_MULTIPLE
    return np.minimum(n_near, n_positions), np.minimum(n_near + _MARGIN_STATES, n_positions)


def _decoder(engine: Engine, decoder: Any, depths: Collection[int], *, hears: bool) -> Decoder:
    def convert(layer: Any) -> Block:
        block = _block(engine, layer)
        if hears:
            cross = attention_of(
                engine, layer.encoder_attn, layer_norm(engine, layer.encoder_attn_layer_norm)
            )
            return replace(block, cross_attention=cross)
        # Zeroed heads leave the sublayer's output bias, which joins that of the sublayer before.
        output = layer.self_attn.out_proj
        bias = engine.tensor(output.bias) + engine.tensor(layer.encoder_attn.out_proj.bias)
        attention = replace(block.attention, output=linear(engine, output.weight, bias))
        return replace(block, attention=attention)

    stack = Stack(decoder.layers, convert, layer_norm(engine, decoder.layer_norm), depths)
    return Decoder(engine, decoder.embed_tokens, decoder.embed_positions, stack)


def _block(engine: Engine, layer: Any) -> Block:
    return Block(
        attention=attention_of(
            engine, layer.self_attn, layer_norm(engine, layer.self_attn_layer_norm)
        ),
        norm=layer_norm(engine, layer.final_layer_norm),
        expand=linear(engine, layer.fc1.weight, layer.fc1.bias),
        activation=layer.activation_fn,
        contract=linear(engine, layer.fc2.weight, layer.fc2.bias),
    )


def prefix_ids(
    whisper: Any, tokenizer: Any, language: str, prefix: Sequence[str] | None
) -> list[int]:
    """Return the ids of the tokens that open each window of text."""
    if prefix is None:
        task = [f"<|{language}|>", "<|transcribe|>"]
        if not is_multilingual(whisper):
            if language != "en":
                raise ValueError(
                    f"language={language!r}, but model knows only English. Use a multilingual "
                    "one, such as 'openai/whisper-tiny'."
                )
            task = []
        elif task[0] not in tokenizer.get_vocab():
            raise ValueError(
                f"language must be a code that model knows, such as 'en' or 'fr', but got "
                f"{language!r}."
            )
        prefix = ["<|startoftranscript|>", *task, "<|notimestamps|>"]
    return prefix_tokens(tokenizer, prefix)
