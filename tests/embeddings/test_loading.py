import os
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from cortalign.embeddings import (
    causal_lm,
    untrained,
    whisper_full,
    whisper_language,
    whisper_speech,
)

AUDIO = np.sin(np.arange(16000) / 5) / 4


def snapshot(model):
    parts = [
        (name, part.training, sorted(vars(part)), len(part._forward_hooks))
        for name, part in model.named_modules()
    ]
    weights = [
        (name, weight.dtype, weight.requires_grad, weight.data_ptr(), weight.tolist())
        for name, weight in (*model.named_parameters(), *model.named_buffers())
    ]
    return parts, weights, model.config.to_dict(), torch.get_num_threads()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["whisper", "gpt2", "opt"])
def test_a_loaded_model_is_left_as_it_was(make_whisper, make_causal, tokenizer, family, precision):
    options = {"tokenizer": tokenizer, "precision": precision, "layer": 1, "n_jobs": 2}
    if family == "whisper":
        model = make_whisper(max_source_positions=100, dropout=0.5)
    else:
        model = make_causal(family, ffn_dim=24, dropout=0.5)

    def embed():
        if family == "whisper":
            return whisper_full(AUDIO, ["we"], [0.1], [0.4], fs=16000, model=model, **options)
        return causal_lm(["we", "can"], model=model, **options)

    before = snapshot(model.train())
    while_training = embed()
    assert snapshot(model) == before
    model.eval()
    assert_array_equal(while_training, embed())


def test_a_folder_equals_the_loaded_model(make_whisper, tokenizer, tmp_path):
    model = make_whisper(transformers.WhisperForConditionalGeneration).half()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    table = ["we", "can"], [0, 1], [1, 2]
    assert_array_equal(
        whisper_language(*table, model=tmp_path),
        whisper_language(*table, model=model, tokenizer=tokenizer),
    )


@pytest.fixture
def pickled(gpt2, tokenizer, tmp_path):
    gpt2.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(gpt2.state_dict(), tmp_path / "pytorch_model.bin")
    return tmp_path


def test_pickled_weights_are_refused_with_advice_that_works(gpt2, tokenizer, pickled):
    with pytest.raises(OSError, match="no safetensors weights") as caught:
        causal_lm(["we"], model=pickled)
    (kind,) = re.findall(r"transformers\.(\w+)\.from_pretrained", str(caught.value))
    getattr(transformers, kind).from_pretrained(pickled).save_pretrained(pickled)
    expected = causal_lm(["we"], model=gpt2, tokenizer=tokenizer)
    assert_array_equal(causal_lm(["we"], model=pickled), expected)


def test_no_service_is_asked_to_convert_a_hub_model(pickled, monkeypatch):
    def from_the_folder(path_or_repo_id, filenames, **options):
        return [str(pickled / file) for file in filenames if (pickled / file).exists()] or None

    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.utils.hub.cached_files", from_the_folder)
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion", lambda *a, **_: asked.append(a)
    )
    with pytest.raises(OSError, match=r"hf download lab/old --local-dir old.*save_pretrained"):
        causal_lm(["we"], model="lab/old")
    assert not asked and "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_a_checkpoints_own_code_is_not_run(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}'
    )
    (tmp_path / "own.py").write_text("raise SystemExit")
    with pytest.raises(ValueError, match="custom code"):
        causal_lm(["we"], model=tmp_path)


def test_missing_weights_are_refused(gpt2, tmp_path):
    gpt2.save_pretrained(tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if ".h.1." not in name}
    safetensors.torch.save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"lacks weights .* h\.1\."):
        causal_lm(["we"], model=tmp_path)


def test_another_model_is_not_taken_for_whisper(gpt2):
    with pytest.raises(ValueError, match="whole Whisper model"):
        whisper_speech(AUDIO, [0.1], fs=16000, model=gpt2)


def test_untrained_keeps_the_architecture_and_the_tokenizer(gpt2, tokenizer, tmp_path):
    gpt2.config.architectures = ["GPT2LMHeadModel"]
    gpt2.config.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    before = snapshot(gpt2), torch.get_rng_state().tolist()
    named, loaded, other = untrained(tmp_path), untrained(gpt2), untrained(gpt2, rng=1)
    assert (snapshot(gpt2), torch.get_rng_state().tolist()) == before
    assert type(named) is type(loaded) is type(gpt2) and not named.training
    assert named.transformer.wte.weight.std().item() == pytest.approx(0.02, rel=0.1)
    states = causal_lm(["we", "can"], model=named)
    assert_array_equal(states, causal_lm(["we", "can"], model=loaded, tokenizer=tokenizer))
    assert not np.allclose(states, causal_lm(["we", "can"], model=other, tokenizer=tokenizer))


def test_loading_shows_no_bar_and_leaves_transformers_bars_as_they_were(
    gpt2, tokenizer, tmp_path, capsys
):
    gpt2.save_pretrained(tmp_path)
    capsys.readouterr()
    causal_lm(["we"], model=tmp_path, tokenizer=tokenizer, progress=False)
    assert "Loading weights" not in capsys.readouterr().err
    assert transformers.logging.set_tqdm_hook(None) is None


def test_a_prefix_opens_every_window(gpt2, tokenizer):
    ids = tokenizer.encode("<|en|> we")
    expected = gpt2.transformer(torch.tensor([ids])).last_hidden_state[:, -1].detach()
    states = causal_lm(["we"], model=gpt2, tokenizer=tokenizer, prefix=["<|en|>"])
    assert_allclose(states, expected, atol=1e-5)
