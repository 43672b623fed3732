"""Run a causal language model: GPT-2 from its weights, and any other through transformers."""

import inspect
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .extraction import Engine
from .loading import is_plain, load_model, private_copy
from .text_windows import TextBatch
from .transformer import Attention, Block, Decoder, Linear, Stack, layer_norm, linear

# Families whose upper blocks can be dropped without changing the states beneath.
_CUTTABLE = {"gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3"}


def load_causal(model: Any, dtype: torch.dtype, *, with_head: bool) -> Any:
    """Return the language model that `model` names or holds, with or without its output head."""
    loaded = load_model(
        model,
        auto_class="AutoModelForCausalLM" if with_head else "AutoModel",
        dtype=torch.float32 if dtype == torch.float32 else "auto",
    )
    if loaded.config.is_encoder_decoder or "input_ids" not in _arguments(loaded):
        raise _not_causal(loaded)
    if with_head and loaded.get_output_embeddings() is None:
        raise ValueError(
            f"model is a {type(loaded).__name__}, which has no head to predict tokens with. Load "
            "it with AutoModelForCausalLM, or pass its name."
        )
    return loaded if with_head else loaded.base_model


def layer_widths(model: Any) -> list[int]:
    """Return the width of each hidden state, having seen that later tokens do not change them."""
    if is_plain_gpt2(model):
        return [model.config.n_embd] * (len(model.base_model.h) + 1)
    copied = private_copy(model, model.device, model.dtype)
    with torch.inference_mode():
        first, second = (
            _forward(copied, ids, output_hidden_states=True).hidden_states
            for ids in torch.tensor([[[3, 4, 5, 6]], [[3, 7, 8, 9]]], device=model.device)
        )
    one, other = first[-1][0, 0].float(), second[-1][0, 0].float()
    rounding = max(1e-4, 4 * torch.finfo(model.dtype).eps)
    if (one - other).norm() > rounding * one.norm():
        raise _not_causal(model)
    return [states.shape[-1] for states in first]


def is_plain_gpt2(model: Any) -> bool:
    """Tell whether `model` can be run from its weights, which keeps no state between calls."""
    return model.config.model_type == "gpt2" and is_plain(model)


def causal_runner(engine: Engine, model: Any, depths: list[int]) -> "Gpt2Runner | GenericRunner":
    """Return the fastest runner that is right for `model`."""
    return (Gpt2Runner if is_plain_gpt2(model) else GenericRunner)(engine, model, depths)


class Gpt2Runner:
    """GPT-2 of any size, computing only the layers and positions that are read."""

    def __init__(self, engine: Engine, model: Any, depths: list[int]) -> None:
        body, head = model.base_model, model.get_output_embeddings()
        convert = partial(_gpt2_block, engine, body.config)
        stack = Stack(body.h, convert, layer_norm(engine, body.ln_f), depths)
        self.states = Decoder(engine, body.wte, body.wpe, stack)
        self.head = None if head is None else engine.tensor(head.weight)

    def logits(self, batch: TextBatch) -> Tensor:
        """Return (windows, vocabulary). The runner must have the head and the last layer only."""
        (states,) = self.states(batch).values()
        assert self.head is not None
        return functional.linear(states, self.head)


def _gpt2_block(engine: Engine, config: Any, block: Any) -> Block:
    attention, mlp = block.attn, block.mlp
    scale = attention.head_dim**-0.5 if config.scale_attn_weights else 1.0
    if config.scale_attn_by_inverse_layer_idx:
        scale /= attention.layer_idx + 1
    weights, biases = attention.c_attn.weight.T.chunk(3), attention.c_attn.bias.chunk(3)
    query, key, value = map(partial(linear, engine), weights, biases, (scale, 1.0, 1.0))
    output, expand, contract = (
        linear(engine, part.weight.T, part.bias)
        for part in (attention.c_proj, mlp.c_fc, mlp.c_proj)
    )
    norm = layer_norm(engine, block.ln_1)
    return Block(
        attention=Attention(norm, query, key, value, output, attention.num_heads, causal=True),
        norm=layer_norm(engine, block.ln_2),
        expand=expand,
        activation=_tanh_gelu if config.activation_function == "gelu_new" else mlp.act,
        contract=contract,
    )


def _tanh_gelu(inputs: Tensor) -> Tensor:
    """Return GPT-2's activation by (1 + tanh u) / 2 = sigmoid 2u, which torch does faster."""
    slope = 2 * (2 / torch.pi) ** 0.5
    values = inputs.float()
    gate = torch.addcmul(values.new_tensor(slope), values, values, value=0.044715 * slope)
    return gate.mul_(values).sigmoid_().mul_(values)


class GenericRunner:
    """Any causal model, through its own forward pass on a private copy."""

    def __init__(self, engine: Engine, model: Any, depths: list[int]) -> None:
        self.model, self.depths = private_copy(model, engine.device, engine.dtype), depths
        for part in self.model.modules():
            if type(part) is torch.nn.Linear:
                part.forward = Linear(part.weight, part.bias)  # type: ignore[assignment]
        if model.config.model_type in _CUTTABLE:
            _drop_upper_blocks(self.model, self.depths)

    def states(self, batch: TextBatch) -> dict[int, Tensor]:
        """Return each wanted depth's states, of shape (windows, width)."""
        hidden_states = _forward(self.model, batch.ids.T, output_hidden_states=True).hidden_states
        passes, positions = batch.slots[1], batch.positions[batch.slots]
        return {depth: hidden_states[depth][passes, positions] for depth in self.depths}

    def logits(self, batch: TextBatch) -> Tensor:
        """Return (windows, vocabulary). The runner must have the head and the last layer only."""
        from_end = batch.positions[batch.slots] - len(batch.ids)
        can_skip = "logits_to_keep" in _arguments(self.model)
        options = {"logits_to_keep": -int(from_end.min())} if can_skip else {}
        return _forward(self.model, batch.ids.T, **options).logits[batch.slots[1], from_end]


def _forward(model: Any, ids: Tensor, **options: Any) -> Any:
    ids = ids.contiguous()
    mask = torch.ones_like(ids)
    return model(input_ids=ids, attention_mask=mask, use_cache=False, return_dict=True, **options)


def _drop_upper_blocks(model: Any, depths: Collection[int]) -> None:
    """Keep one block above the deepest layer, because the last hidden state is normalised."""
    blocks = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    del blocks[max(depths) + 1 :]


def _arguments(model: Any) -> Collection[str]:
    return inspect.signature(model.forward).parameters


def _not_causal(model: Any) -> ValueError:
    return ValueError(
        f"model is a {type(model).__name__}, which does not read text strictly from left to "
        "right. Use a causal language model, such as 'openai-community/gpt2'."
    )
