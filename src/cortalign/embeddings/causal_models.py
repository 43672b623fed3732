"""Run a causal language model: GPT-2 from its weights, and any other through transformers."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .alterations import body_of, is_plain
from .extraction import Engine
from .loading import drop_upper_blocks, is_peft, load_model, private_copy
from .text_windows import TextBatch
from .transformer import Attention, Block, Decoder, Stack, engine_copy, layer_norm, linear

# Families whose upper blocks can be dropped without changing the states beneath.
_CUTTABLE = {"gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3"}


def load_causal(model: Any, dtype: torch.dtype, *, with_head: bool) -> Any:
    """Return the language model that `model` names or holds, with or without its output head."""
    loaded = load_model(
        model.get_base_model() if is_peft(model) else model,
        auto_class="AutoModelForCausalLM" if with_head else "AutoModel",
        dtype=torch.float32 if dtype == torch.float32 else "auto",
    )
    if loaded.config.is_encoder_decoder or loaded.main_input_name != "input_ids":
        raise _not_causal(loaded)
    if with_head and loaded.get_output_embeddings() is None:
        raise ValueError(
            f"model is a {type(loaded).__name__}, which has no head to predict tokens with. Load "
            "it with AutoModelForCausalLM, or pass its name."
        )
    if is_peft(model):
        return model  # a learned prompt is in the wrapper
    return loaded if with_head else body_of(loaded)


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
    one, other = first[-1][0, -4].float(), second[-1][0, -4].float()
    rounding = max(1e-4, 4 * torch.finfo(model.dtype).eps)
    if (one - other).norm() > rounding * one.norm():
        raise _not_causal(model)
    return [states.shape[-1] for states in first]


def is_plain_gpt2(model: Any) -> bool:
    """Tell whether `model` can be run from its weights, which keeps no state between calls."""
    return model.config.model_type == "gpt2" and is_plain(model)


def has_absolute_positions(model: Any) -> bool:
    """Tell whether `model` learns an embedding for each position, as GPT-2 and OPT do."""
    n_positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    tables = (part for part in model.modules() if isinstance(part, torch.nn.Embedding))
    # Some tables begin with two rows that are never used.
    return any(
        table is not model.get_input_embeddings() and 0 <= table.num_embeddings - n_positions <= 2
        for table in tables
    )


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
        self.model, self.depths = engine_copy(engine, model), depths
        if model.config.model_type in _CUTTABLE:
            blocks = next(p for p in self.model.modules() if isinstance(p, torch.nn.ModuleList))
            # One block more than is needed, because the last hidden state is normalised.
            drop_upper_blocks(blocks, max(depths) + 1)

    def states(self, batch: TextBatch) -> dict[int, Tensor]:
        """Return each wanted depth's states, of shape (windows, width)."""
        output = self._run(batch, n_logits=1, output_hidden_states=True)
        return {depth: output.hidden_states[depth][_read_at(batch)] for depth in self.depths}

    def logits(self, batch: TextBatch) -> Tensor:
        """Return (windows, vocabulary). The runner must have the head and the last layer only."""
        passes, from_end = _read_at(batch)
        return self._run(batch, n_logits=-int(from_end.min())).logits[passes, from_end]

    def _run(self, batch: TextBatch, *, n_logits: int, **options: Any) -> Any:
        inner = self.model.get_base_model() if is_peft(self.model) else self.model
        if "logits_to_keep" in inspect.signature(inner.forward).parameters:
            options["logits_to_keep"] = n_logits
        return _forward(self.model, batch.ids.T, **options)


def _read_at(batch: TextBatch) -> tuple[Tensor, Tensor]:
    """Return each window's pass and position: from the end, as a learned prompt lengthens it."""
    return batch.slots[1], batch.positions[batch.slots] - len(batch.ids)


def _forward(model: Any, ids: Tensor, **options: Any) -> Any:
    ids = ids.contiguous()
    mask = torch.ones_like(ids)
    return model(input_ids=ids, attention_mask=mask, use_cache=False, return_dict=True, **options)


def _not_causal(model: Any) -> ValueError:
    return ValueError(
        f"model is a {type(model).__name__}, which does not read text strictly from left to "
        "right. Use a causal language model, such as 'openai-community/gpt2'."
    )
