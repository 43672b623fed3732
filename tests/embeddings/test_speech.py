import math
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from cortalign import CortalignWarning, datasets
from cortalign.embeddings import transformer, whisper_speech

FS = 16000
assert_close = partial(assert_allclose, atol=1e-4, rtol=1e-4)


def noise(rng, seconds, fs=FS):
    n = int(seconds * fs)
    return (0.1 * rng.standard_normal(n) * (1.1 + np.sin(np.arange(n) * 9 / fs))).astype("float32")


def ten_states(states, onset, padding="left"):
    early = padding == "right" and onset + 0.2325 < states.shape[1] / 50
    first = math.floor((1000 * onset - 7.5) / 20) + 3 if early else states.shape[1] - 10
    return states[0, first : first + 10].flatten().numpy()


@pytest.mark.parametrize(("onednn", "padding"), [(True, "left"), (False, "left"), (True, "right")])
def test_equals_transformers(whisper, hear, rng, monkeypatch, onednn, padding):
    onednn &= torch.backends.mkldnn.is_available()
    monkeypatch.setattr(transformer, "prefers_onednn", lambda: onednn)
    # 31 s of audio: the last words show that nothing is cut off at 30 s.
    audio, onsets = noise(rng, 31), [0.0, 0.507, 29.76, 29.77, 30.5]
    embed = partial(whisper_speech, audio, onsets, fs=FS, model=whisper, padding=padding)
    together = embed(layer=[0, 1, -1])
    assert list(together) == [0, 1, -1]
    states = [hear(whisper, audio, onset + 0.2325, padding) for onset in onsets]
    for layer, features in together.items():
        expected = [ten_states(s[layer], t, padding) for s, t in zip(states, onsets, strict=True)]
        assert features.dtype == np.float32
        assert_close(features, expected)
        assert_close(embed(layer=layer), expected)


@pytest.mark.parametrize("layer", [0, 2])
def test_batches_equal_transformers_with_128_bands(make_whisper, hear, rng, layer):
    model = make_whisper(num_mel_bins=128, max_source_positions=100)
    audio, onsets = noise(rng, 5), rng.uniform(0, 4.7, 13)
    expected = [ten_states(hear(model, audio, t + 0.2325, "left")[layer], t) for t in onsets]
    assert_close(whisper_speech(audio, onsets, fs=FS, model=model, layer=layer), expected)


def test_a_word_is_the_same_however_much_silence_precedes_it(short_whisper, rng):
    trial, silence = noise(rng, 1), np.zeros(3 * FS, np.float32)
    runs = [trial, np.append(silence[: FS // 2], trial), np.append(silence, trial)]
    first, *others = whisper_speech(
        runs, [[0.2501], [0.7501], [3.2501]], fs=FS, model=short_whisper
    )
    assert_close(others, [first, first])


@pytest.mark.parametrize(("padding", "early"), [("left", (76, 100)), ("right", (2, 26))])
def test_word_length_window_averages_the_states_within_the_word(
    short_whisper, hear, rng, padding, early
):
    audio = noise(rng, 5)
    onsets, offsets = [3.0, 3.0, 3.0, 0.0, 1.0], [3.01, 3.0525, 3.4, 0.5, 4.5]
    spans = [(99, 100), (98, 100), (81, 100), early, (0, 100)]
    expected = [
        hear(short_whisper, audio, offset, padding)[-1][0, first:stop].mean(0).numpy()
        for offset, (first, stop) in zip(offsets, spans, strict=True)
    ]
    features = whisper_speech(
        audio, onsets, fs=FS, model=short_whisper, offsets=offsets, padding=padding
    )
    assert_close(features, expected)


@pytest.mark.parametrize("fs", [8000, 16000, 24414.0625, 44100, 47999.37])
def test_later_audio_changes_nothing(short_whisper, rng, fs):
    audio = noise(rng, 4, fs)
    for onset in (0.3, 3.1234):
        changed = audio.copy()
        changed[int((onset + 0.2325) * fs) :] = 1.0
        before, after = (
            whisper_speech(sound, [onset], fs=fs, model=short_whisper) for sound in (audio, changed)
        )
        assert_array_equal(before, after)


@pytest.mark.parametrize("fs", [8000, 24414.0625, 44100])
def test_other_rates_equal_resampling_what_has_been_heard(short_whisper, rng, fs):
    audio, onset = noise(rng, 4, fs), 3.1234
    heard = soxr.resample(audio[: int(int((onset + 0.2325) * FS) * fs / FS)], fs, FS)
    assert_allclose(
        whisper_speech(audio, [onset], fs=fs, model=short_whisper),
        whisper_speech(heard, [onset], fs=FS, model=short_whisper),
        atol=2e-3,
    )


def test_integer_stereo_equals_float_mono(short_whisper, rng):
    stereo = rng.integers(-3000, 3000, (FS, 2)).astype(np.int16)
    embed = partial(whisper_speech, onsets=[0.4], fs=FS, model=short_whisper)
    assert_close(embed(stereo), embed(stereo.mean(axis=1) / 32768))


def test_a_quiet_run_is_unchanged_by_a_loud_one_in_its_batch(short_whisper, rng):
    quiet, loud = 1e-4 * noise(rng, 1), 3 * noise(rng, 3)
    embed = partial(whisper_speech, fs=FS, model=short_whisper)
    runs = embed([loud, quiet, loud], [[1.0, 2.7], [0.1], []], layer=[1, 2])[2]
    assert [run.shape for run in runs] == [(2, 160), (1, 160), (0, 160)]
    assert_close(runs[1], embed(quiet, [0.1]))


def test_rows_keep_their_order_whatever_the_onsets_or_n_jobs(short_whisper, rng):
    audio, onsets = noise(rng, 6), np.array([5.0, 5.0, *rng.uniform(0, 5.5, 30)])
    embed = partial(whisper_speech, audio, fs=FS, model=short_whisper)
    features, order = embed(onsets, n_jobs=1), np.argsort(onsets)
    assert_close(features[0], features[1])
    assert_close(embed(onsets[order]), features[order])
    assert_array_equal(embed(onsets, n_jobs=2), features)


def test_words_with_no_time_or_no_audio_are_nan(short_whisper, rng):
    audio = noise(rng, 2)
    with pytest.warns(CortalignWarning, match=r"2 of them\): onsets\[2\], onsets\[3\]"):
        features = whisper_speech(audio, [np.nan, 1.95, 2.0, -0.1], fs=FS, model=short_whisper)
    assert np.isnan(features).all(axis=1).tolist() == [True, False, True, True]
    padded = np.concatenate([audio, np.zeros(FS, np.float32)])
    assert_close(features[1:2], whisper_speech(padded, [1.95], fs=FS, model=short_whisper))


def test_unscaled_floats_are_refused(short_whisper, rng):
    with pytest.raises(ValueError, match="divide them by 32768"):
        whisper_speech(32768 * noise(rng, 1), [0.5], fs=FS, model=short_whisper)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"onsets": [8000]}, ValueError, "in samples, divide them by fs"),
        ({"onsets": [500]}, ValueError, "milliseconds"),
        ({"onsets": [np.inf]}, ValueError, "onsets must be finite"),
        ({"onsets": [[0.1], [0.2]]}, ValueError, "audio has 1, onsets has 2"),
        ({"offsets": [0.1]}, ValueError, "Row 0 of words ends at 0.1 s, before"),
        ({"offsets": [0.6, 0.7]}, ValueError, "1 onsets but 2 offsets"),
        ({"audio": np.zeros((2, FS))}, ValueError, "transpose"),
        ({"audio": np.full(FS, np.nan)}, ValueError, "NaN"),
        ({"padding": "both"}, ValueError, "'left', 'right'"),
        ({"fs": 512}, ValueError, "audio's own rate"),
        ({"layer": 3}, ValueError, "between 0 .* and 2"),
        ({"layer": -4}, ValueError, "between 0 .* and 2"),
        ({"layer": "last"}, TypeError, "layer must be a whole number"),
        ({"layer": []}, TypeError, "layer must be a whole number"),
        ({"precision": "half"}, ValueError, "'float32', 'bfloat16'"),
        ({"device": "abacus"}, ValueError, "not available"),
        ({"model": 3}, TypeError, "hub name, a folder or a loaded"),
    ],
)
def test_bad_input(short_whisper, change, error, message):
    good = {"audio": np.zeros(FS), "onsets": [0.5], "fs": FS, "model": short_whisper}
    with pytest.raises(error, match=message):
        whisper_speech(**good | change)


@pytest.fixture(scope="module")
def tiny_en():
    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny.en")


@pytest.mark.pretrained
def test_pretrained_equals_transformers(tiny_en, hear, rng):
    audio, onsets = noise(rng, 31), [0.8, 30.4]
    expected = [ten_states(hear(tiny_en, audio, t + 0.2325, "left")[-1], t) for t in onsets]
    features = whisper_speech(audio, onsets, fs=FS)
    assert features.shape == (2, 3840)
    assert_allclose(features, expected, atol=2e-3)


@pytest.mark.pretrained
@pytest.mark.parametrize(("padding", "separated"), [("left", False), ("right", True)])
def test_the_first_component_does_not_mark_a_runs_opening(tiny_en, padding, separated):
    sample = datasets.load_sample()
    onsets = sample.words.onset[sample.words.onset < 60][::4]
    features = whisper_speech(sample.audio, onsets, fs=sample.fs, model=tiny_en, padding=padding)
    first = np.linalg.svd(features - features.mean(0), full_matrices=False)[0][:, 0]
    r = abs(np.corrcoef(first, onsets < 29.77)[0, 1])
    assert r > 0.8 if separated else r < 0.35


@pytest.mark.pretrained
def test_bfloat16_on_real_speech(tiny_en, real_data):
    files = sorted((real_data / "speech/librispeech/test-clean/1089/134686").glob("*-000?.*"))
    audio = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])
    exact, rounded = (
        whisper_speech(audio, [1.2, 31.0, 40.5], fs=FS, model=tiny_en, precision=precision)
        for precision in ("float32", "bfloat16")
    )
    assert not np.array_equal(exact, rounded)
    assert min(np.corrcoef(pair)[0, 1] for pair in zip(exact, rounded, strict=True)) > 0.9995
