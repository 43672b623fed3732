"""Whisper's encoder and decoder, built from the weights of a transformers model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from .._core.messages import warn
from .audio_windows import HOP, RATE, SAMPLES_PER_STATE
from .extraction import Engine
from .loading import has_hooks, has_plain_weights, load_model
from .text_windows import prefix_tokens
from .transformer import Attention, Block, Decoder, Linear, Stack, layer_norm, linear

DEFAULT_WHISPER = "openai/whisper-tiny.en"

_N_FFT = 400
_DECADES_KEPT = 8.0
_SMALLEST_MULTILINGUAL_VOCABULARY = 51865


def load_whisper(model: Any) -> Any:
    """Return the `WhisperModel` that `model` names or holds."""
    whisper = load_model(model).base_model
    has_both_halves = hasattr(whisper, "encoder") and hasattr(whisper, "decoder")
    if whisper.config.model_type != "whisper" or not has_both_halves:
        raise ValueError(
            f"model must be a whole Whisper model, such as {DEFAULT_WHISPER!r}, but got a "
            f"{type(whisper).__name__}."
        )
    if not has_plain_weights(whisper):
        raise ValueError(
            "model has adapters or other custom layers. Merge them into its weights first, as "
            "peft's merge_and_unload() does."
        )
    if has_hooks(whisper):
        warn("model has forward hooks, which will not run: cortalign reads only its weights.")
    return whisper


class AudioEncoder:
    """From windows of 16 kHz audio to the encoder's states at `depths`."""

    def __init__(self, engine: Engine, whisper: Any, depths: Collection[int]) -> None:
        encoder = whisper.encoder
        filters = mel_filter_bank(
            _N_FFT // 2 + 1,
            whisper.config.num_mel_bins,
            min_frequency=0.0,
            max_frequency=RATE / 2,
            sampling_rate=RATE,
            norm="slaney",
            mel_scale="slaney",
        )
        self.mel_filters = Linear(engine.tensor(filters.T).contiguous(), None)
        self.taper = engine.tensor(torch.hann_window(_N_FFT))
        self.convolutions = [
            (linear(engine, conv.weight.transpose(1, 2).flatten(1), conv.bias), conv.stride[0])
            for conv in (encoder.conv1, encoder.conv2)
        ]
        self.places = engine.tensor(encoder.embed_positions.weight)
        final_norm = layer_norm(engine, encoder.layer_norm)
        self.stack = Stack(encoder.layers, partial(_block, engine), final_norm, depths)
        self.n_samples = len(self.places) * SAMPLES_PER_STATE

    def __call__(self, windows: Tensor, positions: Tensor | None) -> dict[int, Tensor]:
        """Return the states at `positions` (wanted, batch) of `windows` (batch, samples)."""
        first, stop = 0, len(self.places)
        if positions is not None and not self.stack.blocks:
            # Without attention, a state depends only on the frames of its two neighbours.
            first, stop = max(int(positions.min()) - 1, 0), min(int(positions.max()) + 2, stop)
            positions = positions - first
        frames = self._log_mel(windows)[:, 2 * first : 2 * stop]
        for layer, stride in self.convolutions:
            triples = functional.pad(frames, (0, 0, 1, 1)).unfold(1, 3, stride)
            frames = functional.gelu(layer(triples.transpose(2, 3).flatten(2)))
        states = frames.transpose(0, 1).float().contiguous() + self.places[first:stop, None]
        return self.stack(states, positions)

    def _log_mel(self, windows: Tensor) -> Tensor:
        """Return (batch, frames, bands), with a floor set by each window's own peak."""
        spectra = torch.stft(windows, _N_FFT, HOP, window=self.taper, return_complex=True)
        spectra = spectra.transpose(1, 2)[:, :-1]
        power = torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag)
        log_mel = self.mel_filters(power).clamp_(min=1e-10).log10_()
        floor = log_mel.amax(dim=(1, 2), keepdim=True) - _DECADES_KEPT
        return (torch.maximum(log_mel, floor) + 4) / 4


def text_decoder(engine: Engine, whisper: Any, depths: Collection[int], *, hears: bool) -> Decoder:
    """Return the decoder, with cross-attention if it `hears`, or with its heads zeroed if not."""

    def convert(layer: Any) -> Block:
        block = _block(engine, layer)
        if hears:
            cross = _attention(engine, layer.encoder_attn, layer.encoder_attn_layer_norm)
            return replace(block, cross_attention=cross)
        # Zeroed heads leave the sublayer's output bias, which joins that of the sublayer before.
        output = layer.self_attn.out_proj
        bias = engine.tensor(output.bias) + engine.tensor(layer.encoder_attn.out_proj.bias)
        attention = replace(block.attention, output=linear(engine, output.weight, bias))
        return replace(block, attention=attention)

    decoder = whisper.decoder
    stack = Stack(decoder.layers, convert, layer_norm(engine, decoder.layer_norm), depths)
    return Decoder(engine, decoder.embed_tokens, decoder.embed_positions, stack)


def _block(engine: Engine, layer: Any) -> Block:
    return Block(
        attention=_attention(engine, layer.self_attn, layer.self_attn_layer_norm),
        norm=layer_norm(engine, layer.final_layer_norm),
        expand=linear(engine, layer.fc1.weight, layer.fc1.bias),
        activation=layer.activation_fn,
        contract=linear(engine, layer.fc2.weight, layer.fc2.bias),
    )


def _attention(engine: Engine, module: Any, norm: Any) -> Attention:
    return Attention(
        norm=layer_norm(engine, norm),
        query=linear(engine, module.q_proj.weight, module.q_proj.bias, module.scaling),
        key=linear(engine, module.k_proj.weight, module.k_proj.bias),
        value=linear(engine, module.v_proj.weight, module.v_proj.bias),
        output=linear(engine, module.out_proj.weight, module.out_proj.bias),
        n_heads=module.num_heads,
        causal=module.is_causal,
    )


def prefix_ids(
    whisper: Any, tokenizer: Any, language: str, prefix: Sequence[str] | None
) -> list[int]:
    """Return the ids of the tokens that open each window of text."""
    if prefix is None:
        task = [f"<|{language}|>", "<|transcribe|>"]
        if whisper.config.vocab_size < _SMALLEST_MULTILINGUAL_VOCABULARY:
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
