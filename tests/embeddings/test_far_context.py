"""Words and frames that share their far context, and hear only the past."""

import copy
import itertools

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore

import cortalign as ca
from cortalign.embeddings import extraction, far_context, frames, speech_layers, whisper_speech
from cortalign.embeddings.far_context import latest_anchors
from cortalign.embeddings.pieces import Timeline

FS = 16000
HEARD = 0.2325
WAVEFORM_KINDS = list(itertools.product(["wav2vec2", "hubert", "wavlm"], [False, True]))


@pytest.fixture
def audio(rng):
    """Its level changes, so that floors and z-scores depend on what has been heard."""
    level = np.repeat(10 ** rng.uniform(-4, -1, 24), FS // 4)
    return (level * rng.standard_normal(6 * FS)).astype(np.float32)


@pytest.fixture(scope="module")
def model_of(make_whisper, make_waveform_model):
    def build(kind, norms_first=False):
        if kind == "whisper":
            return make_whisper(max_source_positions=150, encoder_layers=3)
        norm = "layer" if norms_first else "group"
        return make_waveform_model(kind, do_stable_layer_norm=norms_first, feat_extract_norm=norm)

    return build


@pytest.fixture(autouse=True)
def short_past(monkeypatch):
    monkeypatch.setattr(frames, "_WAVEFORM_PAST_SECONDS", 2)


def window(audio, stop, length):
    return np.pad(audio[:stop], (length, 0))[-length:]


@torch.no_grad()
def shared_by_transformers(whisper, audio, stop, anchor, n_near=50):
    """Each block hears the anchor's input to it, with the word's own states at the end."""
    encoder, length = whisper.encoder, 320 * whisper.config.max_source_positions
    extractor = transformers.WhisperFeatureExtractor(chunk_length=length // FS)

    def decades(end):
        power = transformers.audio_utils.spectrogram(
            window(audio, end, length), np.hanning(401)[:-1], 400, 160, power=2.0,
            mel_filters=extractor.mel_filters, log_mel="log10",
        )  # fmt: skip
        return torch.tensor(power[None, :, :-1])

    def hidden(mel, peak):
        return encoder((mel.maximum(peak - 8) + 4) / 4, output_hidden_states=True).hidden_states

    far_mel, mel = decades(anchor), decades(stop)
    far = hidden(far_mel, far_mel.max())
    peak = max(far_mel.max(), mel[..., -2 * n_near - 2 :].max())
    states = [hidden(mel, peak)[0][:, -n_near:]]
    for block, before in zip(encoder.layers, far, strict=False):
        joined = torch.cat([before[:, :-n_near], states[-1]], 1)
        states.append(block(joined, None)[:, -n_near:])
    return [*(layer[0] for layer in states[:-1]), encoder.layer_norm(states[-1][0])]


def test_anchors_are_denser_at_a_runs_start():
    ends = np.array([0, 124, 125, 249, 250, 500, 999, 1000, 1999, 2000])
    assert list(latest_anchors(ends, 10, 100)) == [0, 0, 125, 125, 250, 500, 500, 1000, 1000, 2000]


@pytest.mark.parametrize("onednn", [True, False])
def test_words_equal_transformers_blocks_on_the_anchors_states(
    model_of, audio, onednn, monkeypatch
):
    onednn &= torch.backends.mkldnn.is_available()
    monkeypatch.setattr("cortalign.embeddings.transformer.prefers_onednn", lambda: onednn)
    whisper, onsets = model_of("whisper"), np.array([5.5, 0.3, np.nan, 1.2, 4.1, 2.6])
    layers = whisper_speech(audio, onsets, fs=FS, model=whisper, layer=range(4), stride=2)
    assert np.isnan(layers[3][2]).all()
    assert layers[3].record["stride"] == 2
    for row, anchor in {0: 4, 1: 0, 3: 1, 4: 4, 5: 2}.items():
        stop = int((onsets[row] + HEARD) * FS)
        expected = shared_by_transformers(whisper, audio, stop, anchor * FS)
        for depth, states in enumerate(expected):
            assert_allclose(layers[depth][row], states[-10:].flatten(), atol=3e-4)
    for depth in (0, 2):
        alone = whisper_speech(audio, onsets, fs=FS, model=whisper, layer=depth, stride=2)
        assert_allclose(alone, layers[depth], atol=1e-4)


def test_a_long_anchor_samples_the_keys_that_are_far_from_a_query():
    queries, keys, values = torch.randn(3, 1100, 1, 8, generator=torch.Generator().manual_seed(0))
    mixed = far_context._attend_sparsely(queries, keys, values, n_heads=2)
    for query, near in {0: range(275), 260: range(225, 525), 1099: range(975, 1100)}.items():
        counts = torch.tensor([1 if key in near else 5 * (key % 5 == 0) for key in range(1100)])
        weights = counts * (keys[:, 0, 4:] @ queries[query, 0, 4:]).exp()
        assert_allclose(mixed[query, 0, 4:], weights @ values[:, 0, 4:] / weights.sum(), atol=1e-4)


@pytest.mark.pretrained
def test_a_stride_keeps_the_features_of_real_weights():
    sample = ca.datasets.load_sample()
    options = {"fs": sample.fs, "progress": False}
    exact, shared = (
        whisper_speech(sample.audio, sample.words[90:170:3], stride=s, **options)
        for s in (None, 10)
    )
    assert np.median(np.mean(zscore(exact) * zscore(shared), axis=0)) > 0.98


def test_a_long_word_computes_all_of_its_own_states(model_of, audio):
    whisper, onsets, offsets = model_of("whisper"), [4.0, 4.2, 0.5], [5.5, 4.3, 4.0]
    options = {"fs": FS, "model": whisper, "offsets": offsets}
    means = whisper_speech(audio, onsets, stride=2, **options)
    for row, n_states, n_near in [(0, 74, 125), (1, 4, 50)]:
        states = shared_by_transformers(whisper, audio, int(offsets[row] * FS), 4 * FS, n_near)
        assert_allclose(means[row], states[-1][-n_states:].mean(0), atol=3e-4)
    assert_allclose(means[2], whisper_speech(audio, onsets, **options)[2], atol=3e-4)


@pytest.mark.parametrize("fs", [FS, 44100])
def test_a_word_that_ends_at_an_anchor_is_exact(model_of, audio, fs):
    options = {"fs": fs, "model": model_of("whisper")}
    onsets = np.array([1.0, 2.0]) - HEARD + 1e-6
    shared, exact = (whisper_speech(audio, onsets, stride=s, **options) for s in (1, None))
    assert_allclose(shared, exact, atol=2e-3)


@pytest.mark.parametrize("fs", [FS, 8000, 24414.0625])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16), stride=st.sampled_from([0.3, 1, 2.5]))
def test_nothing_after_a_words_window_changes_it(model_of, fs, seed, stride):
    rng, whisper = np.random.default_rng(seed), model_of("whisper")
    audio, onsets = rng.normal(0, 0.01, int(4 * fs)), np.sort(rng.uniform(0, 3.5, 8))
    changed, last = audio.copy(), rng.integers(7)
    changed[int((onsets[last] + HEARD) * fs) :] *= -80
    before, after = (
        whisper_speech(sound, onsets, fs=fs, model=whisper, stride=stride)
        for sound in (audio, changed)
    )
    assert_array_equal(before[: last + 1], after[: last + 1])
    assert (before[-1] != after[-1]).any()


def test_runs_share_nothing_and_a_cache_keeps_strides_apart(model_of, audio, tmp_path):
    options = {"fs": FS, "model": model_of("whisper")}
    runs, onsets = [audio, audio[:FS], audio[::-1]], [[0.5, 5.0], [], [0.5, 5.0]]
    for stride in (None, 2, 3, 2):
        cached = whisper_speech(runs, onsets, stride=stride, cache=tmp_path, **options)
        for run, times, features in zip(runs, onsets, cached, strict=True):
            expected = whisper_speech(run, times, stride=stride, **options)
            assert_allclose(features, expected, atol=1e-4)
    for more in ({"causal": False}, {}, {"stride": 2}, {"stride": 3}, {"step": 0.08}):
        cached = speech_layers(audio, layer=3, cache=tmp_path, **options, **more)
        assert_array_equal(cached["L3"], speech_layers(audio, layer=3, **options, **more)["L3"])


def test_whispers_frames_are_the_last_full_states_of_their_own_windows(model_of, hear, audio):
    whisper = model_of("whisper")
    options = {"fs": FS, "model": whisper, "fs_out": 50}
    shared = speech_layers(audio, stride=2, **options)
    whole = speech_layers(audio[: FS // 2], stride=None, **options)
    assert_array_equal(shared["L3"][::2], shared["L3"][1::2])
    for sample, anchor in {0: 0, 20: 0, 76: 1, 100: 2, 298: 4}.items():
        expected = shared_by_transformers(whisper, audio, 320 * sample, anchor * FS)
        for layer, states in zip(shared.values(), expected, strict=True):
            assert_allclose(layer[sample], states[-2], atol=3e-4)
    for layer, states in zip(whole.values(), hear(whisper, audio, 0.4, "left"), strict=True):
        assert_allclose(layer[20], states[0, -2], atol=3e-4)


@torch.no_grad()
def waveform_states(model, audio):
    values = torch.from_numpy((audio - audio.mean()) / np.sqrt(audio.var() + 1e-7))
    return model.base_model(values[None], output_hidden_states=True).hidden_states


@pytest.mark.parametrize(("kind", "norms_first"), WAVEFORM_KINDS)
def test_waveform_frames_equal_transformers_at_an_anchor(model_of, audio, kind, norms_first):
    model = model_of(kind, norms_first)
    options = {"fs": FS, "model": model, "fs_out": 1, "step": 0.2}
    shared, whole = (speech_layers(audio[: 4 * FS], stride=s, **options) for s in (1, None))
    # A window has no silence in front, unless it would be shorter than 50 frames.
    for second, length in {0: 16080, 1: 16080, 3: 32080}.items():
        expected = waveform_states(model, window(audio, second * FS, length))
        for name, states in zip(shared, expected, strict=True):
            assert_allclose(shared[name][second], states[0, -1], atol=5e-4)
            assert_allclose(whole[name][second], states[0, -1], atol=5e-4)


@pytest.mark.parametrize(("kind", "norms_first"), WAVEFORM_KINDS)
@torch.no_grad()
def test_waveform_frames_equal_transformers_blocks_between_anchors(
    model_of, audio, kind, norms_first
):
    def zscored(values, n_fixed, epsilon):
        ends = [max(at + 1, n_fixed) for at in range(values.shape[-1])]
        moments = {end: torch.var_mean(values[..., :end], -1, correction=0) for end in set(ends)}
        variance, mean = (torch.stack([moments[end][i] for end in ends], -1) for i in (0, 1))
        return (values - mean) / (variance + epsilon).sqrt()

    model = copy.deepcopy(model_of(kind, norms_first)).base_model
    layers = speech_layers(audio[: 4 * FS], fs=FS, model=model, fs_out=25, stride=3)
    far = waveform_states(model, audio[3 * FS - 32080 : 3 * FS])
    if not norms_first:
        model.feature_extractor.conv_layers[0].layer_norm.register_forward_hook(
            lambda norm, x, _: zscored(x[0], 6415, 1e-5) * norm.weight[:, None] + norm.bias[:, None]
        )
    heard = zscored(torch.tensor(audio[3 * FS - 32080 : 3 * FS + 1280]), 32080, 1e-7)
    states = model(heard[None], output_hidden_states=True).hidden_states[0][:, -50:]
    bias = {}
    for depth, block in enumerate(model.encoder.layers[:2]):
        output = block(torch.cat([far[depth][:, :-50], states], 1), **bias)
        if kind == "wavlm":
            output, bias["position_bias"] = output
        states = output[:, -50:]
    assert_allclose(layers["L2"][77], states[0, -1], atol=5e-4)


@pytest.mark.parametrize("fs", [FS, 8000, 44100, 15999.6])
@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "hubert", "wavlm"])
def test_nothing_after_a_frames_time_changes_it(model_of, kind, fs, rng):
    audio, options = rng.normal(0, 0.01, int(3.2 * fs)), {"fs": fs, "model": model_of(kind)}
    before = speech_layers(audio, stride=2, **options)
    for sample in (0, 48, 100, 204, 300):
        changed = audio.copy()
        changed[int(np.ceil(sample / 100 * fs)) :] *= -80
        for name, after in speech_layers(changed, stride=2, **options).items():
            assert_array_equal(after[: sample + 4], before[name][: sample + 4])
            assert (after[sample + 4] != before[name][sample + 4]).any()


@pytest.mark.parametrize("fs", [8000, 44100, 24414.0625])
def test_resampling_frame_by_frame_only_delays_the_sound(fs):
    def tones(times):
        return np.sin(2 * np.pi * np.outer(times, [110, 1234, 3000])).mean(1)

    timeline = Timeline(tones(np.arange(int(5 * fs)) / fs), fs, 100, None)
    piece = timeline.window(0, slice(2 * FS, 3 * FS + 640 * 24), FS, 75, slice(0, 25))
    clip = frames.Clip(timeline.runs[0][piece.start : piece.stop], piece.plan, None)
    heard = clip.past(fs, FS, 640)
    assert_allclose(heard, tones(2 - 0.006 + np.arange(len(heard)) / FS), atol=0.005)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_a_frame_does_not_know_where_in_its_run_it_is(model_of, audio, kind):
    """In a sound that repeats at every step, all frames with a full window are alike."""
    repeating = np.tile(audio[:640], 200)
    layer = speech_layers(repeating, fs=FS, model=model_of(kind), stride=2, layer=3)["L3"]
    assert np.ptp(layer[400:], axis=0).max() < 0.01 * layer[400:].std()


@pytest.mark.parametrize("kind", ["whisper", "wavlm"])
def test_an_altered_model_hears_whole_windows(model_of, audio, kind):
    plain, short = model_of(kind), audio[: FS // 4]
    hooked = copy.deepcopy(plain)
    hooked.base_model.encoder.layers[0].register_forward_hook(lambda *_: None)
    layer = speech_layers(short, fs=FS, model=hooked)["L2"]
    assert layer.record["stride"] is None
    assert_allclose(layer, speech_layers(short, fs=FS, model=plain, stride=None)["L2"], atol=3e-4)
    if kind == "whisper":
        words = whisper_speech(audio, [5.0], fs=FS, model=hooked, stride=2)
        assert words.record["stride"] is None
        assert_allclose(words, whisper_speech(audio, [5.0], fs=FS, model=plain), atol=3e-4)


def test_a_long_job_says_so_at_its_start(model_of, gpt2, tokenizer, words, audio, monkeypatch):
    clock, whisper = itertools.count(step=20), model_of("whisper")
    monkeypatch.setattr(extraction, "monotonic", lambda: next(clock))
    monkeypatch.setattr("cortalign.embeddings.rows.CPU_POSITIONS", 1)
    onsets, text = np.linspace(0, 5, 62), {"model": gpt2, "tokenizer": tokenizer, "context": 8}
    for call, message in [
        (lambda: whisper_speech(audio, onsets, fs=FS, model=whisper), r"20 minutes. stride=10"),
        (lambda: speech_layers(audio, fs=FS, model=whisper, stride=0.08), "causal=False"),
        (lambda: ca.embeddings.causal_lm(words * 2, **text), "stride=64"),
    ]:
        with pytest.warns(ca.CortalignWarning, match=message) as caught:
            call()
        assert len(caught) == 1
    whisper_speech(audio, onsets[:10], fs=FS, model=whisper)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (whisper_speech, {"onsets": [1], "stride": 10000}, "stride is in seconds"),
        (whisper_speech, {"onsets": [1], "stride": 2, "padding": "right"}, "same positions"),
        (speech_layers, {"stride": 0}, "stride is in seconds"),
        (speech_layers, {"step": 0.03}, "a multiple of the model's 0.02"),
        (speech_layers, {"step": 40}, "step is in seconds"),
        (speech_layers, {"causal": "no"}, "causal must be one of"),
    ],
)
def test_bad_options(short_whisper, audio, function, options, message):
    with pytest.raises(ValueError, match=message):
        function(audio, fs=FS, model=short_whisper, **options)
