"""Layers that read ahead. Those that hear only the past are in test_far_context.py."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers

from cortalign import embeddings
from cortalign.embeddings import frames

FS = 16000
speech_layers = partial(embeddings.speech_layers, causal=False)


@pytest.fixture
def audio(rng):
    return rng.normal(0, 0.1, 5 * FS).astype(np.float32)


@torch.no_grad()
def waveform_states(model, audio):
    values = torch.from_numpy((audio - audio.mean()) / np.sqrt(audio.var() + 1e-7))
    return model.base_model(values[None], output_hidden_states=True).hidden_states


def test_one_second_gives_whispers_fifty_real_frames(whisper, hear, audio):
    layers = speech_layers(audio[:FS], fs=FS, model=whisper)
    assert list(layers) == ["L0", "L1", "L2"]
    for layer, states in zip(layers.values(), hear(whisper, audio, 1), strict=True):
        assert layer.dtype == np.float32
        np.testing.assert_allclose(layer, states[0, :50].repeat_interleave(2, 0), atol=2e-4)


def test_thirty_one_seconds_are_not_truncated(whisper, hear, audio):
    audio = np.tile(audio, 7)[: 31 * FS]
    layer = speech_layers(audio, fs=FS, model=whisper, layer=-1, fs_out=50)["L2"]
    np.testing.assert_allclose(layer[:1250], hear(whisper, audio, 30)[2][0, :1250], atol=2e-4)
    np.testing.assert_allclose(layer[1250:], hear(whisper, audio, 31)[2][0, 1200:], atol=2e-4)


@pytest.mark.parametrize("stable_norm", [False, True])
@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm"])
def test_waveform_models_equal_transformers(make_waveform_model, audio, kind, stable_norm):
    model, audio = make_waveform_model(kind, do_stable_layer_norm=stable_norm), audio[:FS]
    every, one = (speech_layers(audio, fs=FS, model=model, layer=layer) for layer in (None, 1))
    # Frame k is centred on 20 k + 12.5 ms, so sample 2 k + 2 is the first to hold it.
    held = np.clip(np.arange(100) // 2 - 1, 0, 48)
    for layer, states in zip(every.values(), waveform_states(model, audio), strict=True):
        np.testing.assert_allclose(layer, states[0, held], atol=2e-4)
    np.testing.assert_array_equal(one["L1"], every["L1"])


def test_a_waveform_model_with_a_block_deleted_gives_its_own_layers(make_waveform_model, audio):
    model = make_waveform_model()
    del model.base_model.encoder.layers[0]
    layers = speech_layers(audio[:FS], fs=FS, model=model, fs_out=50)
    for layer, states in zip(layers.values(), waveform_states(model, audio[:FS]), strict=True):
        np.testing.assert_allclose(layer[1:], states[0], atol=2e-4)


def test_waveform_windows_keep_their_place(make_waveform_model, audio, monkeypatch):
    monkeypatch.setattr(frames, "_WAVEFORM_WINDOW_SECONDS", 2)
    model = make_waveform_model()
    layer = speech_layers(audio, fs=FS, model=model, layer=3, fs_out=50)["L3"]
    second_window = waveform_states(model, audio[68 * 320 : 168 * 320 + 399])[3][0]
    np.testing.assert_allclose(layer[85:153], second_window[16:84], atol=2e-4)


def test_runs_are_separate_and_fit_the_signal(make_waveform_model, audio, tmp_path):
    options = {"fs": 22050, "model": make_waveform_model(), "layer": [2, 0], "fs_out": 64}
    layers = speech_layers([audio[:9], audio], n_times=[1, 300], cache=tmp_path, **options)
    assert list(layers) == ["L0", "L2"]
    assert [run.shape for run in layers["L2"]] == [(1, 16), (300, 16)]
    alone = speech_layers(audio, n_times=300, **options)
    np.testing.assert_array_equal(layers["L2"][1], alone["L2"])


def test_a_checkpoint_without_its_mask_vector_is_cached_once(make_waveform_model, audio, tmp_path):
    model = make_waveform_model().base_model
    weights = {name: value for name, value in model.state_dict().items() if "masked" not in name}
    model.save_pretrained(tmp_path, state_dict=weights)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    for _ in range(2):
        speech_layers(audio[:FS], fs=FS, model=tmp_path, cache=tmp_path)
    assert len(list(tmp_path.rglob("*.shard"))) == 1


@pytest.mark.parametrize("causal", [False, True])
def test_bfloat16_stays_close(make_waveform_model, whisper, audio, causal):
    for model in (make_waveform_model(), make_waveform_model("wavlm"), whisper):
        exact, fast = (
            speech_layers(audio[:FS], fs=FS, model=model, causal=causal, precision=precision)[
                "L2"
            ].ravel()
            for precision in ("float32", "bfloat16")
        )
        assert 0.99 < np.corrcoef(exact, fast)[0, 1] < 1


def test_bad_input(whisper, gpt2, audio):
    with pytest.raises(ValueError, match="must be a Whisper, wav2vec2, HuBERT or WavLM"):
        speech_layers(audio, fs=FS, model=gpt2)
    with pytest.raises(ValueError, match="layer must lie between 0"):
        speech_layers(audio, fs=FS, model=whisper, layer=3)
    with pytest.raises(ValueError, match=r"audio\[1\] must .* hold data"):
        speech_layers([audio, audio[:0]], fs=FS, model=whisper)


@pytest.mark.pretrained
def test_real_models_equal_transformers(hear, audio):
    name, audio = "facebook/wav2vec2-base-960h", audio[: 2 * FS]
    expected = waveform_states(transformers.AutoModel.from_pretrained(name), audio)[8][0]
    layer = speech_layers(audio, fs=FS, model=name, layer=8, fs_out=50)["L8"]
    np.testing.assert_allclose(layer[1:], expected, atol=2e-3)
    expected = hear(transformers.AutoModel.from_pretrained("openai/whisper-tiny.en"), audio, 2)[4]
    layer = speech_layers(audio, fs=FS, fs_out=50)["L4"]
    np.testing.assert_allclose(layer, expected[0, :100], atol=5e-3)
