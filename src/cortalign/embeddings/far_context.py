"""Share an encoder's far context among many windows that end at nearly the same time.

A window's last states depend mostly on its last second. So the encoder hears a whole window only at
an *anchor*, once every `stride` seconds, and keeps each block's keys K and values V. A window that
ends before the next anchor computes just its last m states, at the last m positions, as

    softmax(q · [K[:-m], k]) · [V[:-m], v]

where q, k and v are its own. It hears nothing after its end.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.checks import Array, finite_number
from .alterations import is_plain
from .transformer import Attention, Bias, Linear, Stack, attend

# Each block's keys (heads, positions, head size) and values (heads, head size, positions).
FarContext = list[tuple[Tensor, Tensor]]

# The states that a window computes for itself: one second.
NEAR_STATES = 50
# In a long anchor, a block of states attends to itself, to an overlap on either side, and to every
# fifth state beyond.
_MOST_POSITIONS_IN_FULL, _BLOCK, _OVERLAP, _SAMPLED = 1000, 250, 25, 5
_SHORTEST_STRIDE, _LONGEST_STRIDE = 0.02, 30.0


def checked_stride(stride: Any) -> float | None:
    """Return a `stride` in seconds, or None."""
    if stride is None:
        return None
    if not _SHORTEST_STRIDE <= finite_number(stride, "stride") <= _LONGEST_STRIDE:
        raise ValueError(
            f"stride is in seconds, from {_SHORTEST_STRIDE:g} to {_LONGEST_STRIDE:g}, but got "
            f"{stride:g}. Try 10, or None for a whole window every time."
        )
    return float(stride)


def stride_for(model: Any, stride: float | None) -> tuple[float | None, str]:
    """Return `stride`, or None and the reason if `model` can hear only whole windows."""
    if is_plain(model) and getattr(model.config, "adapter_attn_dim", None) is None:
        return stride, ""
    return None, "model has hooks, adapters or other layers, so stride= cannot spare it any work."


def latest_anchors(ends: Array, stride: float, rate: float) -> Array:
    """Return the anchor at or before each of `ends`. Both count from a run's start, at `rate`.

    The first stride also has anchors at its half, its quarter and so on, down to a second: a little
    speech is a poor likeness of much more, and silence is none.
    """
    between = max(1, round(stride * rate))
    anchors = ends // between * between
    while (between := between // 2) >= rate:
        anchors[(anchors == 0) & (ends >= between)] = between
    return anchors


def far_context(stack: Stack, states: Tensor) -> FarContext:
    """Run an anchor's states, (positions, 1, width), as far as the last block's keys and values."""
    kept: FarContext = []

    def keep(
        attention: Attention, queries: Tensor, keys: Tensor, values: Tensor, bias: Bias | None
    ) -> Tensor:
        n_heads, mask = attention.n_heads, None
        by_head = [
            part[:, 0].unflatten(-1, (n_heads, -1)).transpose(0, 1) for part in (keys, values)
        ]
        kept.append((by_head[0].contiguous(), by_head[1].mT.contiguous()))
        if bias is None and len(queries) == len(keys) > _MOST_POSITIONS_IN_FULL:
            return _attend_sparsely(queries, keys, values, n_heads)
        if bias is not None:
            added = torch.stack([bias(head, len(keys)) for head in range(n_heads)])
            mask = added.permute(2, 0, 1, 3).to(queries.dtype)
        return attend(queries, keys, values, n_heads, causal=False, mask=mask)

    stack(states, states.new_zeros(1, 1, dtype=torch.int64), None, [keep] * len(stack.blocks))
    return kept


def near_states(stack: Stack, states: Tensor, n_last: int, far: FarContext) -> dict[int, Tensor]:
    """Return each depth's `n_last` states, from the windows' `states`, (near, windows, width)."""
    last = torch.arange(len(states) - n_last, len(states), device=states.device)
    positions = last[:, None].expand(-1, states.shape[1])
    return stack(states, positions, None, [partial(_attend_far, *block) for block in far])


def joined_windows(batches: list[dict[int, Tensor]]) -> dict[int, Tensor]:
    """Join the outputs of `near_states` for consecutive batches of windows."""
    return {depth: torch.cat([batch[depth] for batch in batches], 1) for depth in batches[0]}


def _attend_sparsely(queries: Tensor, keys: Tensor, values: Tensor, n_heads: int) -> Tensor:
    """Attend to all keys near each block of queries, and to a sample that stands for the rest."""
    places, mixed = torch.arange(len(keys), device=keys.device), []
    for start in range(0, len(queries), _BLOCK):
        is_near = (places >= start - _OVERLAP) & (places < start + _BLOCK + _OVERLAP)
        seen = is_near | (places % _SAMPLED == 0)
        weights = torch.where(is_near[seen], 0, math.log(_SAMPLED)).to(queries.dtype)
        parts = queries[start : start + _BLOCK], keys[seen], values[seen]
        mixed.append(attend(*parts, n_heads, causal=False, mask=weights[None]))
    return torch.cat(mixed)


def _attend_far(
    far_keys: Tensor,
    far_values: Tensor,
    attention: Attention,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Bias | None,
) -> Tensor:
    """Score all windows' queries against the shared keys in one product, with no copy of those.

    Each window's own scores then take the place of the anchor's last ones.
    """
    queries, keys, values = (
        part.unflatten(-1, (attention.n_heads, -1)).permute(2, 1, 0, 3).contiguous()
        for part in (queries, keys, values)
    )
    near = slice(-keys.shape[2], None)
    weights, from_far = queries @ keys.mT, torch.empty_like(queries)
    for head, (shared_keys, shared_values) in enumerate(zip(far_keys, far_values, strict=True)):
        scores = Linear(shared_keys, None, queries.dtype)(queries[head])
        scores[..., near] = weights[head]
        if bias is not None:
            scores += bias(head, len(shared_keys)).transpose(0, 1)
        torch.softmax(scores, -1, out=scores)
        weights[head] = scores[..., near]
        scores[..., near] = 0
        from_far[head] = Linear(shared_values, None, queries.dtype)(scores)
    return from_far.add_(weights @ values).permute(2, 1, 0, 3).flatten(2)
