"""A model that was altered after loading gives its own output, however it was altered."""

import copy
import functools

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import prune

from cortalign import embeddings
from cortalign.embeddings.alterations import is_plain

FS = 16000
AUDIO = np.random.default_rng(0).normal(0, 0.1, 2 * FS).astype(np.float32)
assert_close = functools.partial(assert_allclose, atol=2e-4, rtol=1e-4)


class Doubled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs, **options):
        return 2 * self.inner(*inputs, **options)


class Skipped(nn.Module):
    def forward(self, states, *others, **options):
        return states


def double_forward(part):
    forward = part.forward
    part.forward = lambda *inputs, **options: 2 * forward(*inputs, **options)


def last_of(kinds, block):
    """Return the parent and the name of the block's last module of these kinds."""
    name = [name for name, part in block.named_modules() if isinstance(part, kinds)][-1]
    parent, _, child = name.rpartition(".")
    return block.get_submodule(parent), child


LINEAR = nn.Linear, transformers.pytorch_utils.Conv1D
# Each alters the first of a model's blocks.
ALTERATIONS = {
    "hook": lambda blocks: blocks[0].register_forward_hook(lambda _, inputs, output: 2 * output),
    "block's forward": lambda blocks: double_forward(blocks[0]),
    "linear's forward": lambda blocks: double_forward(getattr(*last_of(LINEAR, blocks[0]))),
    "custom layer": lambda blocks: setattr(
        *(at := last_of(LINEAR, blocks[0])), Doubled(getattr(*at))
    ),
    "stock layer": lambda blocks: setattr(*last_of(nn.LayerNorm, blocks[0]), nn.Identity()),
    "setting": lambda blocks: setattr(getattr(*last_of(nn.LayerNorm, blocks[0])), "eps", 9.0),
    "pruning": lambda blocks: prune.l1_unstructured(
        getattr(*last_of(LINEAR, blocks[0])), "weight", 0.5
    ),
    "skipped block": lambda blocks: blocks.__setitem__(0, Skipped()),
    "deleted block": lambda blocks: blocks.__delitem__(0),
}


@torch.no_grad()
def check_causal(model, tokenizer):
    options = {"model": model, "tokenizer": tokenizer}
    features = embeddings.causal_lm(["we", "can"], layer=[1, -1], **options)
    first = embeddings.causal_lm(["we", "can"], layer=1, **options)
    surprisal = embeddings.word_surprisal(["we", "can"], **options).surprisal.sum()
    ids = torch.tensor([[0, *tokenizer.encode(" we can")]])
    own = model(input_ids=ids, output_hidden_states=True, use_cache=False)
    for layer, states in (*features.items(), (1, first)):
        assert_close(states[-1], own.hidden_states[layer][0, -1])
    log_p = own.logits[0, -ids.shape[1] : -1].log_softmax(-1).gather(1, ids[0, 1:, None])
    assert_close(surprisal, -log_p.sum() / np.log(2))


@torch.no_grad()
def check_whisper(model, tokenizer):
    hears, reads = {"fs": FS, "model": model}, {"tokenizer": tokenizer, "layer": -1}
    speech = embeddings.whisper_speech(AUDIO, [1.76751], **hears)
    *_, frames = embeddings.speech_layers(AUDIO, fs_out=50, causal=False, **hears).values()
    full = embeddings.whisper_full(AUDIO, ["we"], [1.8], [2.0], **hears, **reads)
    language = embeddings.whisper_language(["we"], [1.8], [2.0], model=model, **reads)

    extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
    inputs = extractor(AUDIO, sampling_rate=FS, return_tensors="pt")
    ids = torch.tensor([tokenizer.encode("<|startoftranscript|><|notimestamps|> we")])
    run = functools.partial(
        model, **inputs, decoder_input_ids=ids, output_hidden_states=True, use_cache=False
    )
    heard = run()
    assert_close(speech[0], heard.encoder_last_hidden_state[0, -10:].flatten())
    assert_close(frames, heard.encoder_last_hidden_state[0])
    assert_close(full[0], heard.decoder_hidden_states[-1][0, -1])
    for name, part in model.named_modules():
        if name.endswith("encoder_attn.out_proj"):
            part.register_forward_pre_hook(lambda _, inputs: 0 * inputs[0])
    assert_close(language[0], run().decoder_hidden_states[-1][0, -1])


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])
@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_causal_models(make_causal, tokenizer, family, alteration):
    model = make_causal(family, intermediate_size=24)
    ALTERATIONS[alteration](model.base_model.h if family == "gpt2" else model.base_model.layers)
    check_causal(model, tokenizer)


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_whisper(make_whisper, tokenizer, alteration):
    model = make_whisper(max_source_positions=100)
    for half in (model.encoder, model.decoder):
        ALTERATIONS[alteration](half.layers)
    check_whisper(model, tokenizer)


def test_a_forward_replaced_on_the_class_behind_a_decorator(make_causal, tokenizer, monkeypatch):
    model = make_causal("gpt2")
    kind = type(model.transformer.h[0].mlp)
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", functools.wraps(forward)(lambda *a: 2 * forward(*a)))
    check_causal(model, tokenizer)


def test_what_is_put_around_the_whole_model_runs(make_causal, make_whisper, tokenizer):
    model = make_causal("gpt2")
    forward = model.forward
    model.forward = lambda **inputs: forward(**inputs | {"input_ids": inputs["input_ids"] // 2})
    check_causal(model, tokenizer)
    whisper = make_whisper(transformers.WhisperForConditionalGeneration, max_source_positions=100)
    whisper.register_forward_pre_hook(
        lambda _, args, given: (args, given | {"input_features": -given.get("input_features", 0)}),
        with_kwargs=True,
    )
    check_whisper(whisper, tokenizer)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Position ids")
def test_peft_models(make_causal, make_whisper, tokenizer):
    peft = pytest.importorskip("peft")
    lora = functools.partial(peft.LoraConfig, init_lora_weights=False)
    virtual = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}
    for config in (peft.PromptTuningConfig(**virtual), peft.PrefixTuningConfig(**virtual), lora()):
        model = peft.get_peft_model(make_causal("gpt2"), config).eval()
        check_causal(model, tokenizer)
    assert is_plain(model.merge_and_unload().transformer)
    whisper = make_whisper(transformers.WhisperForConditionalGeneration, max_source_positions=100)
    adapted = peft.get_peft_model(whisper, lora(target_modules=["v_proj", "out_proj"]))
    check_whisper(adapted.eval(), tokenizer)


def test_a_replaced_forward_is_not_run_with_dropout_or_in_another_precision(make_causal, tokenizer):
    model = make_causal("gpt2")
    double_forward(model.transformer.h[0])
    embed = functools.partial(embeddings.causal_lm, ["we"], model=model, tokenizer=tokenizer)
    with pytest.raises(ValueError, match=r"model\.to\('cpu', torch\.bfloat16\)\.eval\(\)"):
        embed(precision="bfloat16", device="cpu")
    model.train()
    with pytest.raises(ValueError, match=r"\.eval\(\) first"):
        embed()


def test_a_cache_tells_rearranged_layers_apart_and_refuses_other_code(gpt2, tokenizer, tmp_path):
    embed = functools.partial(embeddings.causal_lm, ["we"], tokenizer=tokenizer)
    model = copy.deepcopy(gpt2)
    for activation in (model.transformer.h[0].mlp.act, nn.ReLU(), nn.LeakyReLU(0.5)):
        model.transformer.h[0].mlp.act = activation
        assert_close(embed(model=model, cache=tmp_path), embed(model=model))
    double_forward(model.transformer.h[0])
    with pytest.raises(ValueError, match="cache= cannot tell"):
        embed(model=model, cache=tmp_path)


def test_harmless_handling_keeps_the_fast_route(make_causal):
    model = make_causal("gpt2")
    model(torch.tensor([[1]]), output_hidden_states=True)
    model.resize_token_embeddings(120, mean_resizing=False)
    model.register_forward_hook(lambda *_: None).remove()
    model.forward = model.forward
    assert is_plain(model.half().train())
