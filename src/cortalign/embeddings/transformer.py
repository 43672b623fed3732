"""The transformer that Whisper's two halves, GPT-2 and the waveform encoders have in common.

It reads a transformers model's weights and computes only what is asked for: nothing above the
deepest wanted layer, and in that layer only the wanted positions. The residual stream and the
layer norms stay in float32 whatever the precision. Sequences are (positions, batch, width).
"""

import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parametrize

from .alterations import has_replaced_forward, is_intercepted
from .extraction import Engine
from .loading import private_copy
from .text_windows import TextBatch

# Scores to hold at once, so that they are still in cache for the softmax and the second product.
_SCORES_AT_ONCE = 1_200_000
_QUERY_BLOCK = 750
_CAUSAL_QUERY_BLOCK = 128  # smaller blocks skip more of the masked triangle
# With fewer rows, repacking the weights for oneDNN costs more than it saves.
_FEWEST_ROWS = 16

Transform = Callable[[Tensor], Tensor]
# From a head and a number of keys to what is added to its scores, (queries, batch, keys).
Bias = Callable[[int, int], Tensor]
# Stands in for `attend`: from the sublayer, its queries, keys and values, and its bias if any.
Mix = Callable[["Attention", Tensor, Tensor, Tensor, Bias | None], Tensor]


def prefers_onednn() -> bool:
    """Tell whether oneDNN beats torch's default. With only AVX2 it is about a tenth slower."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and torch.backends.mkldnn.is_available()


def _suits_onednn(rows: Tensor) -> bool:
    return rows.is_cpu and len(rows) >= _FEWEST_ROWS and prefers_onednn()


def _grouped_product(rows: Tensor, weights: Tensor) -> Tensor:
    """Multiply (rows, groups, inputs) by (groups, outputs, inputs), group by group.

    This is a grouped 1 × 1 convolution. torch gives those to oneDNN but matrix products to MKL,
    which is half as fast on AMD processors with AVX-512.
    """
    n_groups, n_outputs, n_inputs = weights.shape
    image = rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    filters = weights.contiguous().view(-1, n_inputs, 1, 1)
    product = torch.mkldnn_convolution(image, filters, None, (0, 0), (1, 1), (1, 1), n_groups)
    return product.permute(0, 2, 3, 1).reshape(len(rows), n_groups, n_outputs)


@dataclass(frozen=True)
class Linear:
    """A linear layer with weights (outputs, inputs), which computes in `dtype`."""

    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype = torch.float32

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the layer along the last axis."""
        inputs, weight = inputs.to(self.dtype), self.weight.to(self.dtype)
        rows = inputs.reshape(-1, inputs.shape[-1])
        if not _suits_onednn(rows):
            return functional.linear(inputs, weight, self.bias)
        # oneDNN's product, with nothing fused to it, as torch's compiler calls it.
        product = torch.ops.mkldnn._linear_pointwise(rows, weight, self.bias, "none", [], "")
        return product.view(*inputs.shape[:-1], -1)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    n_heads: int,
    *,
    causal: bool,
    positions: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Return multi-head attention for queries that are already scaled.

    `positions`, of shape (queries, batch), places causal queries that are not one for each key.
    A `mask`, (1, keys) or (batch, heads, queries, keys), is added to the scores of other queries.
    """
    head_size = queries.shape[-1] // n_heads
    if causal and positions is not None:
        mask = torch.arange(len(keys), device=keys.device) <= positions.T[:, None, :, None]
    if _suits_onednn(queries) and (mask is None or mask.ndim == 2):
        query, key, value = (
            part.reshape(len(part), -1, head_size) for part in (queries, keys, values)
        )
        return _attend_in_blocks(query, key, value, mask, causal=causal).view(queries.shape)
    query, key, value = (
        part.unflatten(-1, (n_heads, head_size)).permute(1, 2, 0, 3)
        for part in (queries, keys, values)
    )
    mixed = functional.scaled_dot_product_attention(
        query, key, value, attn_mask=mask, is_causal=causal and mask is None, scale=1.0
    )
    return mixed.permute(2, 0, 1, 3).flatten(2)


def _attend_in_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *, causal: bool
) -> Tensor:
    """Attend over (positions, heads, head size) as two oneDNN products with a softmax between."""
    n_queries, n_heads, _ = queries.shape
    block = min(n_queries, _CAUSAL_QUERY_BLOCK if causal else _QUERY_BLOCK)
    heads_at_once = max(1, _SCORES_AT_ONCE // (block * len(keys)))
    future = queries.new_full((block, block), -torch.inf).triu(1)[:, None] if causal else None
    mixed = torch.empty_like(queries)
    for head in range(0, n_heads, heads_at_once):
        heads = slice(head, head + heads_at_once)
        head_keys = keys[:, heads].transpose(0, 1).contiguous()
        head_values = values[:, heads].permute(1, 2, 0).contiguous()
        for start in range(0, n_queries, block):
            stop = min(start + block, n_queries)
            seen = stop if causal else len(keys)
            scores = _grouped_product(queries[start:stop, heads], head_keys[:, :seen])
            if mask is not None:
                scores += mask
            if future is not None:
                scores[..., start:] += future[: stop - start, :, : stop - start]
            torch.softmax(scores, -1, out=scores)
            mixed[start:stop, heads] = _grouped_product(scores, head_values[..., :seen])
    return mixed


def linear(engine: Engine, weight: Tensor, bias: Tensor | None, scale: float = 1.0) -> Linear:
    """Return a linear layer, times `scale`, on the engine's device and in its precision."""

    def convert(values: Tensor) -> Tensor:
        values = engine.tensor(values)
        return (values if scale == 1 else values * scale).to(engine.stored).contiguous()

    offset = None if bias is None else convert(bias).to(engine.dtype)
    return Linear(convert(weight), offset, engine.dtype)


def engine_copy(engine: Engine, model: Any) -> Any:
    """Return a private copy that runs by its own forward, in the engine's precisions."""
    copied = private_copy(model, engine.device, engine.stored)
    parts = list(copied.modules())
    # A replaced forward may call the original's layers, whose precision the copy must then keep.
    widens = engine.dtype != engine.stored and not any(map(has_replaced_forward, parts))
    for part in parts:
        is_linear = type(part) is torch.nn.Linear and not is_intercepted(part)
        for name, weight in list(part.named_parameters(recurse=False)) if widens else ():
            if is_linear and name == "weight":
                parametrize.register_parametrization(part, name, _Widened(), unsafe=True)
            else:
                setattr(part, name, torch.nn.Parameter(weight.float(), requires_grad=False))
        if is_linear:
            part.forward = partial(_linear_forward, weakref.proxy(part))
    return copied


class _Widened(torch.nn.Module):
    """A weight that is stored in bfloat16, and read in float32."""

    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def _linear_forward(module: Any, inputs: Tensor) -> Tensor:
    weight = module.weight
    return Linear(weight, module.bias, weight.dtype)(inputs)


def layer_norm(engine: Engine, module: Any) -> Transform:
    """Return the function that a `LayerNorm` module computes."""
    return partial(
        functional.layer_norm,
        normalized_shape=module.normalized_shape,
        weight=engine.tensor(module.weight),
        bias=engine.tensor(module.bias),
        eps=module.eps,
    )


def at(sequences: Tensor, positions: Tensor | None) -> Tensor:
    """Pick `positions`, of shape (wanted, batch), from each sequence; None is all of them."""
    if positions is None:
        return sequences
    return sequences[positions, torch.arange(positions.shape[1], device=positions.device)]


@dataclass(frozen=True)
class Attention:
    """A residual attention sublayer. `query` includes the scaling of the scores."""

    norm: Transform
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    n_heads: int
    causal: bool
    # From the normed states and the positions of the queries. Only a `Mix` applies it.
    bias: Callable[[Tensor, Tensor | None], Bias] | None = None

    def __call__(
        self,
        states: Tensor,
        *,
        positions: Tensor | None = None,
        memory: Tensor | None = None,
        mix: Mix | None = None,
    ) -> Tensor:
        """Return the new states at `positions`, attending to `memory` or else to `states`."""
        normed = self.norm(states).to(self.query.dtype)
        source = normed if memory is None else memory
        parts = self.query(at(normed, positions)), self.key(source), self.value(source)
        if mix is None:
            mixed = attend(*parts, self.n_heads, causal=self.causal, positions=positions)
        else:
            mixed = mix(self, *parts, self.bias(normed, positions) if self.bias else None)
        return self.output(mixed).float().add_(at(states, positions))


def attention_of(engine: Engine, module: Any, norm: Transform) -> Attention:
    """Convert the attention module of one of transformers' speech models."""
    return Attention(
        norm=norm,
        query=linear(engine, module.q_proj.weight, module.q_proj.bias, module.scaling),
        key=linear(engine, module.k_proj.weight, module.k_proj.bias),
        value=linear(engine, module.v_proj.weight, module.v_proj.bias),
        output=linear(engine, module.out_proj.weight, module.out_proj.bias),
        n_heads=module.num_heads,
        causal=getattr(module, "is_causal", False),
    )


@dataclass(frozen=True)
class Block:
    """Self-attention, cross-attention if there is any, and a feed-forward layer."""

    attention: Attention
    norm: Transform
    expand: Linear
    activation: Transform
    contract: Linear
    cross_attention: Attention | None = None
    # A block that has one normalises after each sublayer, and not before.
    last_norm: Transform | None = None

    def __call__(
        self, states: Tensor, positions: Tensor | None, memory: Tensor | None, mix: Mix | None
    ) -> Tensor:
        """Return the block's output at `positions`."""
        states = self.attention(states, positions=positions, mix=mix)
        if self.cross_attention is not None:
            states = self.cross_attention(states, memory=memory)
        normed = self.norm(states)
        fed = self.contract(self.activation(self.expand(normed))).float()
        return fed.add_(states) if self.last_norm is None else self.last_norm(fed.add_(normed))


class Stack:
    """The blocks beneath the deepest of `depths`, each converted from its module by `convert`."""

    def __init__(
        self,
        modules: Sequence[Any],
        convert: Callable[[Any], Block],
        final_norm: Transform | None,
        depths: Collection[int],
    ) -> None:
        self.blocks = [convert(module) for module in list(modules)[: max(depths)]]
        # Only the last of transformers' hidden states has been through the final norm.
        self.final_norm = final_norm if max(depths) == len(modules) else None
        self.depths = set(depths)

    def __call__(
        self,
        states: Tensor,
        positions: Tensor | None,
        memory: Tensor | None = None,
        mixes: Sequence[Mix] | None = None,
    ) -> dict[int, Tensor]:
        """Return each wanted depth's states at `positions`, of shape (wanted, batch)."""
        if not self.blocks:
            return {0: at(states, positions)}
        outputs = {}
        for depth, block in enumerate(self.blocks):
            if depth in self.depths:
                outputs[depth] = at(states, positions)
            wanted = positions if block is self.blocks[-1] else None
            states = block(states, wanted, memory, mixes[depth] if mixes else None)
        outputs[len(self.blocks)] = self.final_norm(states) if self.final_norm else states
        return outputs


class Decoder:
    """A stack that reads token ids, with learned position embeddings."""

    def __init__(self, engine: Engine, tokens: Any, places: Any, stack: Stack) -> None:
        self.tokens = engine.tensor(tokens.weight)
        self.places = engine.tensor(places.weight)
        self.stack = stack

    def __call__(self, batch: TextBatch, memory: Tensor | None = None) -> dict[int, Tensor]:
        """Return each wanted depth's states, of shape (windows, width)."""
        embedded = self.tokens[batch.ids] + self.places[: len(batch.ids), None]
        states = self.stack(embedded, batch.positions, memory)
        return {depth: value[batch.slots] for depth, value in states.items()}
