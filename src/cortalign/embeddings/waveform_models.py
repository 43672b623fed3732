"""wav2vec2, HuBERT and WavLM: their frames, and their states at the ends of many windows.

These models z-score their whole input, and some also each channel of their first convolution. After
an anchor, each sample is instead z-scored by all that was heard up to it. The convolutions then
hear only the past, and are computed once for all windows.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from .._core.checks import Array
from .._core.parallel import even_slices
from .alterations import is_plain
from .audio_windows import RATE
from .extraction import Engine
from .far_context import NEAR_STATES, far_context, joined_windows, near_states
from .loading import private_copy
from .transformer import Bias, Block, Stack, Transform, at, attention_of, layer_norm, linear

WAVEFORM_MODELS = ("wav2vec2", "hubert", "wavlm")

_INPUT_EPSILON = 1e-7  # that of transformers' feature extractor


@dataclass(frozen=True)
class Receptive:
    """Frame k of a model is made from `span` samples, from k × `hop` on."""

    hop: int
    span: int

    @classmethod
    def of(cls, config: Any) -> Self:
        """Return the frames of a waveform model."""
        kernels, strides = config.conv_kernel, config.conv_stride
        span = 1 + sum((k - 1) * math.prod(strides[:i]) for i, k in enumerate(kernels))
        return cls(math.prod(strides), span)

    def samples(self, n_frames: int) -> int:
        """Return the length of the audio that makes so many frames."""
        return (n_frames - 1) * self.hop + self.span

    def leading_silence(self, window: Array) -> int:
        """Count the samples of whole frames before any sound, but leave `NEAR_STATES` frames."""
        first = int(np.argmax(window != 0)) if window.any() else len(window)
        return max(0, min(first, len(window) - self.samples(NEAR_STATES))) // self.hop * self.hop


def count_waveform_blocks(model: Any) -> int:
    """Return the index of the last hidden state."""
    if is_plain(model):
        return model.config.num_hidden_layers
    copied = private_copy(model, model.device, model.dtype)
    with torch.inference_mode():
        silence = torch.zeros(1, RATE, device=model.device, dtype=model.dtype)
        return len(copied(silence, output_hidden_states=True).hidden_states) - 1


def feature_extractor(model: Any) -> Any:
    """Return what prepares the model's input."""
    kind, source = transformers.Wav2Vec2FeatureExtractor, model.name_or_path
    return kind.from_pretrained(source) if source else kind()


class SharingWaveformEncoder:
    """A plain waveform model with windows of `n_frames`, run as `far_context` describes."""

    def __init__(
        self, engine: Engine, model: Any, depths: Collection[int], n_frames: int, *, zscores: bool
    ) -> None:
        config, encoder = model.config, model.encoder
        self.engine, self.zscores, self.frames = engine, zscores, Receptive.of(config)
        self.convolutions, self.projection, self.places = (
            private_copy(part, engine.device, torch.float32)
            for part in (
                model.feature_extractor.conv_layers,
                model.feature_projection,
                encoder.pos_conv_embed,
            )
        )
        self.has_group_norm = config.feat_extract_norm == "group"
        self.margin = config.num_conv_pos_embeddings // 2
        first, distances = encoder.layers[0].attention, None
        if config.model_type == "wavlm":
            distances = engine.tensor(first.compute_bias(n_frames, n_frames))
        norm, norms_first = layer_norm(engine, encoder.layer_norm), config.do_stable_layer_norm
        self.first_norm: Transform = torch.nn.Identity() if norms_first else norm
        convert = partial(_block, engine, distances, norms_first)
        # transformers gives the last hidden state of these models before any final norm.
        self.stack = Stack(encoder.layers, convert, None, depths)

    def __call__(self, audio: Array, n_anchor: int, step: int) -> dict[int, Tensor]:
        """Return the last state, (1, windows, width), after `n_anchor` samples and each `step`."""
        silence = self.frames.leading_silence(audio[:n_anchor])
        features = self._features(self.engine.tensor(audio[silence:]), n_anchor - silence)
        n_heard = len(features) - (len(audio) - n_anchor) // self.frames.hop
        far = far_context(self.stack, self._placed(features[None, :n_heard], n_heard))
        size = NEAR_STATES + self.margin
        padded = functional.pad(features, (0, 0, size, 0))[n_heard:]
        windows = padded.unfold(0, size, step // self.frames.hop).mT
        batches = even_slices(slice(0, len(windows)), self.engine.usual_positions // NEAR_STATES)
        placed = (self._placed(windows[rows], NEAR_STATES) for rows in batches)
        return joined_windows([near_states(self.stack, states, 1, far) for states in placed])

    def _features(self, audio: Tensor, n_anchor: int) -> Tensor:
        """Return (frames, width) from the convolutions."""
        values = audio[None, None]
        if self.zscores:
            values = _running_zscore(values, n_anchor, _INPUT_EPSILON)
        for layer in self.convolutions:
            if self.has_group_norm and layer is self.convolutions[0]:
                norm, conv = layer.layer_norm, layer.conv
                n_fixed = (n_anchor - conv.kernel_size[0]) // conv.stride[0] + 1
                values = _running_zscore(conv(values), n_fixed, norm.eps)
                values = layer.activation(
                    values.mul_(norm.weight[:, None]).add_(norm.bias[:, None])
                )
            else:
                values = layer(values)
        projected = self.projection(values.mT)
        return (projected[0] if isinstance(projected, tuple) else projected)[0]

    def _placed(self, features: Tensor, n_last: int) -> Tensor:
        """Turn (windows, frames, width) into the first block's input, (n_last, windows, width)."""
        states = features[:, -n_last:] + self.places(features)[:, -n_last:]
        return self.first_norm(states.transpose(0, 1).contiguous())


def _running_zscore(values: Tensor, n_fixed: int, epsilon: float) -> Tensor:
    """Z-score along the last axis: the first `n_fixed` together, and the rest by all so far."""
    variance, mean = torch.var_mean(values[..., :n_fixed], -1, correction=0, keepdim=True)
    scores = values - mean
    scores[..., :n_fixed] *= (variance + epsilon).rsqrt()
    later = scores[..., n_fixed:]
    counts = torch.arange(n_fixed + 1, values.shape[-1] + 1, device=values.device)
    drift = later.cumsum(-1).div_(counts)
    spread = later.square().cumsum_(-1).add_(n_fixed * variance).div_(counts)
    later.sub_(drift).mul_(spread.addcmul_(drift, drift, value=-1).clamp_(0).add_(epsilon).rsqrt_())
    return scores


def _block(engine: Engine, distances: Tensor | None, norms_first: bool, layer: Any) -> Block:
    first, last = (layer_norm(engine, norm) for norm in (layer.layer_norm, layer.final_layer_norm))
    attention = attention_of(engine, layer.attention, first if norms_first else torch.nn.Identity())
    if distances is not None:
        attention = replace(attention, bias=_GatedBias(engine, layer.attention, distances))
    feed = layer.feed_forward
    return Block(
        attention=attention,
        norm=last if norms_first else first,
        expand=linear(engine, feed.intermediate_dense.weight, feed.intermediate_dense.bias),
        activation=feed.intermediate_act_fn,
        contract=linear(engine, feed.output_dense.weight, feed.output_dense.bias),
        last_norm=None if norms_first else last,
    )


class _GatedBias:
    """WavLM's bias of scores: a number for each distance, (heads, queries, keys), times a gate."""

    def __init__(self, engine: Engine, attention: Any, distances: Tensor) -> None:
        gates = attention.gru_rel_pos_linear
        self.gates, self.distances = linear(engine, gates.weight, gates.bias), distances
        self.gains = engine.tensor(attention.gru_rel_pos_const).flatten()

    def __call__(self, states: Tensor, positions: Tensor | None) -> Bias:
        heads = at(states, positions).unflatten(-1, (len(self.gains), -1))
        outer, inner = self.gates(heads).float().unflatten(-1, (2, -1)).sum(-1).sigmoid().unbind(-1)
        gate = outer * (inner * self.gains - 1) + 2
        if positions is None:
            positions = torch.arange(len(states), device=states.device)[:, None]
        from_end = positions - len(states)
        return lambda head, n_keys: gate[..., head, None] * self.distances[head, from_end, -n_keys:]
