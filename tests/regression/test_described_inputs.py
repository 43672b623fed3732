"""Signals, word tables, ready-made responses and Epochs give what plain arrays do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from trf_reference import trials
from word_reference import FS, LAGS, epochs, study

import cortalign as ca
from cortalign import regression
from cortalign.regression import cut_epochs, encode_words, fit_trf, shift_test, shift_tests

NAMES = ["STG", "IFG", "TP"]
FIT = {"n_components": 5, "folds": 4, "gap": 0}


@pytest.fixture
def described(rng):
    features, signal, onsets = study(rng)
    features = ca.Signal(features, record={"function": "embed", "layer": 3})
    signal = ca.Signal(signal, fs=FS, names=NAMES, record={"function": "filter"})
    return features, signal, pd.DataFrame({"word": "w", "onset": onsets})


def test_a_signal_and_a_word_table_need_no_keywords(described):
    features, signal, words = described
    test = shift_test(features, signal, words, lags=LAGS, n_shifts=50, rng=7)
    plain = np.asarray(features), np.asarray(signal), words.onset.to_numpy()
    expected = shift_test(*plain, fs=FS, lags=LAGS, n_shifts=50, rng=7)
    assert_array_equal(test.null, expected.null)
    assert list(test.names) == NAMES
    assert test.settings["seed"] == 7
    assert test.settings["inputs"]["features"]["layer"] == 3
    assert test.settings["inputs"]["signal"] == {"function": "filter"}


def test_a_recorded_seed_repeats_a_generators_draws(described):
    options = {"lags": LAGS, "n_shifts": 30}
    drawn = shift_test(*described, **options, rng=np.random.default_rng(5))
    assert drawn == shift_test(*described, **options, rng=drawn.settings["seed"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fs": 100}, "fs is 100 Hz, but signal was recorded at 50"),
        ({"names": ["STG", "TP", "IFG"]}, "column 1 'TP', but signal itself calls it 'IFG'"),
    ],
)
def test_a_contradiction_is_refused(described, options, message):
    with pytest.raises(ValueError, match=message):
        encode_words(*described, **options)


def test_a_tables_own_names_are_not_overruled(described):
    features, signal, words = described
    with pytest.raises(ValueError, match="signal itself calls it 'STG'"):
        encode_words(features, pd.DataFrame(signal, columns=NAMES), words, fs=FS, names=NAMES[::-1])
    assert (
        list(encode_words(features, pd.DataFrame(signal), words, fs=FS, names=NAMES).names) == NAMES
    )


def test_a_plain_array_needs_its_rate_and_a_signal_its_onsets(described):
    features, signal, words = described
    with pytest.raises(TypeError, match="fs is needed"):
        encode_words(features, np.asarray(signal), words)
    with pytest.raises(TypeError, match="onsets are needed"):
        encode_words(features, signal)
    with pytest.raises(ValueError, match=r"features has 400 rows.*without onsets"):
        encode_words(features, np.asarray(signal))


def test_cut_epochs_equal_a_plain_loop_and_are_nan_where_they_cannot_be(described):
    _, signal, words = described
    expected = epochs(np.asarray(signal), words.onset.to_numpy())
    words.loc[[3, 0], "onset"] = np.nan, 0.25
    cut = cut_epochs(signal, words, lags=LAGS)
    assert (cut.names, cut.lags.tolist()) == (NAMES, LAGS.tolist())
    assert np.isnan(cut[3]).all()
    assert_array_equal(np.isnan(cut[0, :, 0]), LAGS < -0.15)
    assert_allclose(cut[4:], expected[4:], atol=1e-6)


@pytest.mark.parametrize("form", ["signal", "array", "one lag", "runs"])
def test_ready_made_responses_equal_cutting_them(described, form):
    features, signal, words = described
    signal[1000:1200, 1] = np.nan
    expected = encode_words(features, signal, words, lags=LAGS, **FIT)
    cut = cut_epochs(signal, words, lags=LAGS)
    if form == "one lag":
        result = encode_words(features, np.asarray(cut[:, 5]), **FIT)
        assert_allclose(result.r[0, [0, 2]], expected.r[5, [0, 2]], atol=1e-5)
        return
    responses, options = {
        "signal": (cut, {}),
        "array": (np.asarray(cut), {"lags": LAGS, "names": NAMES}),
        "runs": ([cut[:100], cut[100:]], {"folds": expected.fold, "centre_runs": False}),
    }[form]
    result = encode_words(features, responses, **FIT | options)
    assert_allclose(result.fold_r, expected.fold_r, atol=1e-5)
    assert (list(result.names), list(result.lags)) == (NAMES, list(LAGS))


def test_every_word_analysis_takes_ready_made_responses(described):
    features, signal, words = described
    cut, is_odd = cut_epochs(signal, words, lags=LAGS), np.arange(400) // 10 % 2 == 1
    models = {"a": features[:, :6], "b": features[:, 6:]}
    calls = [
        lambda *data, **more: (
            shift_test(features, *data, **more, n_shifts=30, standardize=False).null
        ),
        lambda *data, **more: regression.partition_variance(models, *data, **more).unique,
        lambda *data, **more: regression.data_size_curve(features, *data, **more).r,
        lambda *data, **more: (
            regression.transfer(features, *data, train=is_odd, test=~is_odd, **more).r
        ),
        lambda *data, **more: (
            regression.encode_conditions(features, *data, conditions=is_odd, **more)[True].r
        ),
    ]
    for call in calls:
        assert_allclose(call(cut, **FIT), call(signal, words, lags=LAGS, **FIT), atol=1e-4)


def test_more_electrodes_than_words_are_fine_when_ready_made(rng):
    features = rng.standard_normal((60, 2))
    assert_allclose(
        encode_words(features, features @ rng.standard_normal((2, 200))).r, 1, atol=1e-5
    )


def test_mne_epochs_give_their_times_and_good_channels(described):
    mne = pytest.importorskip("mne")
    features, signal, words = described
    onsets, times = np.round(words.onset * FS) / FS, np.arange(-25, 26) / FS
    cut = cut_epochs(signal, onsets, lags=times, window=1 / FS)
    info = mne.create_info(NAMES, FS, "ecog")
    info["bads"] = ["IFG"]
    given = mne.EpochsArray(np.swapaxes(cut, 1, 2), info, tmin=-0.5, verbose=False)
    for ours, theirs in [
        ({}, {"lags": times, "window": 1 / FS}),
        [{"lags": LAGS, "window": 0.2}] * 2,
    ]:
        result = encode_words(features, given, **FIT, **ours)
        expected = encode_words(features, signal[:, ["STG", "TP"]], onsets, **FIT, **theirs)
        assert_allclose(result.lags, expected.lags)
        assert_allclose(result.r, expected.r, atol=1e-5)
        assert list(result.names) == ["STG", "TP"]
    with pytest.raises(ValueError, match=r"epochs run from -0\.5 to 0\.5 s"):
        encode_words(features, given, lags=[0.5], window=0.2)


def test_the_metadata_of_epochs_serve_as_a_word_table(rng):
    mne = pytest.importorskip("mne")
    features, noise = rng.standard_normal((2, 400, 2))
    table = pd.DataFrame({"word": [f"w{k % 200}" for k in range(400)], "voice": list("aabb") * 100})
    responses = noise + features * (table.voice == "a").to_numpy()[:, np.newaxis]
    info = mne.create_info(2, FS, "eeg")
    given = mne.EpochsArray(responses[..., np.newaxis], info, metadata=table, verbose=False)
    fits = regression.encode_conditions(features, given, conditions="voice")
    assert fits["a"].r.min() > 0.5 > 0.2 > fits["b"].r.max()
    assert np.sum(regression.decode_words(features, given, zero_shot=True).fold >= 0) == 200
    with pytest.raises(TypeError, match="Give a label per word"):
        regression.shift_tests({"x": features}, responses, conditions="voice")


def test_mne_epochs_are_a_trfs_trials(rng):
    mne = pytest.importorskip("mne")
    stimulus, response = trials(rng, [200] * 6)
    info = mne.create_info(["a", "b"], FS, "eeg")
    given = mne.EpochsArray(np.swapaxes(response, 1, 2), info, verbose=False)
    expected = fit_trf(stimulus, response, fs=FS, tmin=0, tmax=0.1, names=["a", "b"])
    assert fit_trf(stimulus, given, tmin=0, tmax=0.1) == expected
    assert fit_trf(np.array(stimulus), given, tmin=0, tmax=0.1) == expected


@pytest.mark.parametrize("onsets", [0.5, np.full(80, 0.5), [[0.5]] * 80])
def test_one_onset_per_trial_is_understood(rng, onsets):
    features, signal = rng.standard_normal((80, 2)), rng.standard_normal((80, 10, 2))
    signal[:, 5] = features
    result = encode_words(features, list(signal), onsets, fs=10, lags=[0], window=0.1)
    assert_allclose(result.r, 1, atol=1e-5)


def test_a_trf_takes_its_rate_and_names_from_signals(rng):
    (stimulus,), (response,) = trials(rng, [900])
    bands = ca.Signal(stimulus, fs=FS, names=["100 Hz", "200 Hz", "400 Hz"])
    trf = fit_trf(bands, ca.Signal(response, fs=FS, names=["a", "b"]), tmin=0, tmax=0.1)
    assert (list(trf.features), list(trf.names)) == (bands.names, ["a", "b"])
    predicted = regression.predict(trf, bands[:, ::-1], warn_fitted=False)
    assert (predicted.fs, predicted.names) == (FS, ["a", "b"])
    assert_allclose(predicted, regression.predict(trf, stimulus, warn_fitted=False))
    grouped = fit_trf({"mel": bands[:, :2], "edge": bands[:, 2]}, response, tmin=0, tmax=0.1)
    assert list(grouped.features) == ["mel[100 Hz]", "mel[200 Hz]", "edge"]
    with pytest.raises(ValueError, match="stimulus is at 50 Hz, but response was recorded at 25"):
        fit_trf(bands, ca.Signal(response, fs=25), tmin=0, tmax=0.1)


def test_a_probe_holds_out_the_words_that_its_features_carry(rng):
    words = rng.integers(200, size=1500)
    features = ca.Signal(rng.standard_normal((200, 200))[words], word_codes=words)
    labels, options = rng.integers(2, size=200)[words], {"n_components": None, "folds": 4}
    assert regression.probe(features, labels, **options).score < 0.62
    assert regression.probe(features, labels, **options, groups=False).score > 0.9


def test_a_test_has_its_encodings_fields(described, rng):
    test = pickle.loads(pickle.dumps(shift_test(*described, lags=LAGS, n_shifts=30)))
    assert test.best_r is test.encoding.best_r
    assert {"fold", "left_out", "peak_lag", "p"} <= set(dir(test))
    with pytest.raises(AttributeError, match="ShiftTest has no field 'best'"):
        test.best  # noqa: B018
    options = {"fs": FS, "tmin": 0, "tmax": 0.1, "n_shifts": 19}
    trf_test = regression.trf_shift_test(*trials(rng), **options)
    assert_allclose(trf_test.r, trf_test.observed, atol=1e-6)
    assert len(trf_test.fold) == 1260


def test_a_tuned_shift_test_takes_the_best_penalty_under_every_shift(described):
    options = {"lags": LAGS, "n_shifts": 40, "n_components": None}
    alphas = [0, 100, 1e5]
    tuned = shift_test(*described, **options, alphas=alphas)
    each = [shift_test(*described, **options, alpha=alpha) for alpha in alphas]
    assert_allclose(tuned.null, np.max([test.null for test in each], axis=0), atol=1e-6)
    assert tuned.encoding == encode_words(*described, lags=LAGS, n_components=None, alphas=alphas)
    assert_array_equal(tuned.significant, [True, False, False])


def test_one_call_tests_every_model_in_every_condition(described, rng):
    features, signal, words = described
    words = words.assign(speaker=np.where(np.arange(400) % 40 < 15, "patient", "partner"))
    models = {"true": features, "other": rng.standard_normal((400, 7))}
    models["other"][:30] = np.nan
    options = {"lags": LAGS, "n_shifts": 40, "n_components": 5}
    tests = shift_tests(models, signal, words, "speaker", **options)
    assert tests["patient"]["true"].used.sum() == tests["partner"]["other"].used.sum()
    for speaker, by_model in tests.items():
        assert (words.speaker[by_model["true"].used] == speaker).all()
        alone = shift_test(features, signal, words, folds=by_model["other"].fold, **options)
        assert_allclose(by_model["true"].null, alone.null, atol=1e-5)
        assert regression.compare_models(*by_model.values(), test="shifts").difference[0] > 0.5
    assert list(shift_tests(models, signal, words, **options)) == list(models)
