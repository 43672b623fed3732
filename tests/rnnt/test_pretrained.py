import joblib
import numpy as np
import pytest
import torch
import transformers

from cortalign import io, rnnt
from cortalign.rnnt import pretrained

FS = 16000
KINDS = ["parakeet_rnnt", "parakeet_tdt", "nemotron_asr_streaming"]


@pytest.fixture
def audio(rng):
    return (rng.normal(0, 0.1, 41_234) * np.sin(np.arange(41_234) / 900) ** 4).astype(np.float32)


def tiny_transducer(kind):
    encoder = {
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "subsampling_conv_channels": 4,
        "num_mel_bins": 16,
    } | ({"sliding_window": 7} if "streaming" in kind else {})
    config = transformers.AutoConfig.for_model(
        kind, encoder_config=encoder, vocab_size=6, blank_token_id=5, decoder_hidden_size=12
    )
    torch.manual_seed(0)
    model = getattr(transformers, pretrained._CLASSES[kind][0])(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    return model


def features(model, audio):
    extractor = getattr(transformers, pretrained._CLASSES[model.config.model_type][1])
    return extractor(feature_size=16)(audio, sampling_rate=FS, return_tensors="pt")


def activations(audio, model, **options):
    return rnnt.pretrained_activations(audio, fs=FS, model=model, device="cpu", **options)


@pytest.mark.parametrize("kind", KINDS)
def test_layers_equal_transformers_own_pass_and_search(kind, audio, monkeypatch):
    monkeypatch.setattr(pretrained, "_CHUNK", 5)
    model, streams = tiny_transducer(kind), "streaming" in kind
    inputs = dict(features(model, np.pad(audio, (200, 160)) if streams else audio))
    inputs |= {"num_lookahead_tokens": 0} if streams else {}
    layers = activations(audio, model, fs_out=12.5)
    assert list(layers) == ["T1", "T2", "T3", "P"]
    for depth, states in enumerate(
        model.encoder(**inputs, output_hidden_states=True).hidden_states
    ):
        if depth:
            np.testing.assert_allclose(layers[f"T{depth}"], states[0, :32], atol=2e-4)

    duration_logits = list(range(6, model.joint.head.out_features)) or None
    search = model.generate(
        **inputs, max_new_tokens=400, decoder_start_token_id=5, suppress_tokens=duration_logits
    )
    tokens, frames = search.sequences[0, 1:], search.durations[0].cumsum(0)[:-1]
    written = tokens != 5
    assert written.any()
    read = model.decoder.embedding(torch.cat([torch.tensor([5]), tokens[written]]))
    counts = [int((frames[written] <= frame).sum()) for frame in range(32)]
    np.testing.assert_allclose(layers["P"], model.decoder.lstm(read)[0][counts], atol=1e-5)


def test_nemotron_is_causal_to_the_sample(audio):
    model = tiny_transducer("nemotron_asr_streaming")
    first, second = (
        activations(sound, model) for sound in (audio, audio + (np.arange(len(audio)) >= 20_480))
    )
    for name in first:
        np.testing.assert_allclose(first[name][:136], second[name][:136], atol=1e-6)
    assert np.abs(first["T1"][136] - second["T1"][136]).max() > 1e-3


def test_a_stream_in_pieces_equals_one_pass(audio, monkeypatch):
    model, audio = tiny_transducer("nemotron_asr_streaming"), np.tile(audio, 5)
    whole = activations(audio, model)
    monkeypatch.setattr(pretrained, "_STREAM_PIECE", 70)
    for name, layer in activations(audio, model).items():
        np.testing.assert_allclose(layer, whole[name], atol=2e-4)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_cache_and_a_cluster_give_the_same(kind, audio, tmp_path, dask_cluster):
    model, runs = tiny_transducer(kind), [audio, audio[5000:]]
    expected = activations(runs, model)
    with joblib.parallel_config(backend="dask"):
        stored = activations(runs, model, cache=tmp_path)
    for name in expected:
        assert isinstance(stored[name][1], np.memmap)
        np.testing.assert_allclose(np.vstack(stored[name]), np.vstack(expected[name]), atol=1e-5)


def test_long_audio_is_heard_in_windows(audio, monkeypatch):
    model = tiny_transducer("parakeet_rnnt")
    middle = activations(audio[10 * 1280 : 26 * 1280], model, fs_out=12.5, layer=["T2"])["T2"]
    monkeypatch.setattr(pretrained, "_WINDOW", 16)
    monkeypatch.setattr(pretrained, "_CONTEXT", 3)
    whole = activations(audio, model, fs_out=12.5, layer=["T2"])["T2"]
    np.testing.assert_array_equal(whole[13:23], middle[3:13])
    assert len(model.encoder.layers) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_runs_from_a_folder_at_another_rate(kind, audio, tmp_path):
    model = tiny_transducer(kind)
    model.save_pretrained(tmp_path)
    getattr(transformers, pretrained._CLASSES[kind][1])(feature_size=16).save_pretrained(tmp_path)
    options = {"fs": 22050, "n_times": [200, 1], "layer": ["T3"]}
    stored = rnnt.pretrained_activations([audio, audio[:9]], model=tmp_path, **options)["T3"]
    assert [run.shape for run in stored] == [(200, 16), (1, 16)] and np.isfinite(stored[1]).all()
    loaded = rnnt.pretrained_activations([audio, audio[:9]], model=model, **options)["T3"]
    np.testing.assert_allclose(stored[0], loaded[0], atol=1e-5)


def test_other_models_are_refused(audio, tmp_path):
    transformers.WhisperConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"is a whisper.*speech_layers"):
        activations(audio, tmp_path)


@pytest.mark.pretrained
def test_real_parakeet_reads_its_own_transcript(real_data):
    name = "nvidia/parakeet-tdt-0.6b-v3"
    clip = rnnt.read_corpus(real_data / "speech" / "librispeech").iloc[1]
    audio, fs = io.read_audio(clip.audio)
    model = transformers.ParakeetForTDT.from_pretrained(name).requires_grad_(False)
    layers = rnnt.pretrained_activations(audio, fs=fs, model=model, device="cpu")
    assert [layer.shape[1] for layer in layers.values()] == [1024] * 24 + [640]
    processor = transformers.AutoProcessor.from_pretrained(name)
    tokens = model.generate(**processor(audio, sampling_rate=fs)).sequences[0]
    tokens = torch.cat([tokens[:1], tokens[tokens != model.config.blank_token_id]])
    text = processor.decode(tokens[1:], skip_special_tokens=True)
    assert rnnt.character_error_rate(clip.text, text) < 0.15
    final_state = model.decoder.lstm(model.decoder.embedding(tokens))[0][-1]
    np.testing.assert_allclose(layers["P"][-1], final_state, atol=1e-4)


def test_a_hook_takes_effect_or_is_refused(audio):
    model = tiny_transducer("parakeet_rnnt")
    before = activations(audio, model, layer="T1")["T1"]
    model.encoder.layers[0].register_forward_hook(lambda _, inputs, output: 2 * output)
    np.testing.assert_allclose(activations(audio, model, layer="T1")["T1"], 2 * before, atol=1e-5)
    model.decoder.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="run part by part"):
        activations(audio, model)
