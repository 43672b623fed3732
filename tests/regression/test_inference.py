"""What features add, what precedes a word, the usual controls, banded ridge, and decoding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import fftconvolve, lfilter

import cortalign as ca
from cortalign.regression import (
    anticipation_test,
    compare_models,
    compare_regions,
    control_tests,
    cut_epochs,
    decode_words,
    encode_layers,
    encode_models,
    encode_words,
    fit_trf,
    long_table,
    partition_variance,
    unique_test,
)

FS = 20
OPTIONS = {"fs": FS, "lags": [0, 0.3], "progress": False}
SECONDS = np.arange(-FS, FS + 1) / FS
AFTER = np.exp(-0.5 * ((SECONDS - 0.3) / 0.1) ** 2) * (SECONDS > 0)


def slow(rng, shape, memory=0.8):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal(shape), axis=0)


def talk(rng, n_words=1500):
    lengths = rng.integers(3, 8, n_words)
    pauses = rng.integers(8, 40, n_words) * (rng.random(n_words) < 0.15)
    ends = 3 + np.cumsum(lengths + pauses) / FS
    return pd.DataFrame({"onset": ends - lengths / FS, "offset": ends, "pause": pauses > 0})


def pulses(words, drive, times="onset"):
    series = np.zeros((round((words.offset.max() + 3) * FS), drive.shape[1]))
    np.add.at(series, np.rint(words[times].to_numpy() * FS).astype(int), drive)
    return series


def response(rng, series, kernel=AFTER):
    return fftconvolve(series, kernel[:, None], "same", axes=0) + slow(rng, series.shape)


def holds_level(p):
    return np.sum(np.asarray(p) <= 0.05) <= stats.binom.ppf(0.999, np.size(p), 0.05)


def test_the_unique_share_is_the_planted_one_and_a_useless_set_holds_the_level(rng):
    known, new = rng.standard_normal((2, 2000, 10))
    gains = np.repeat([0.3, 0], [40, 200])
    responses = known[:, :1] + new[:, :1] * gains + slow(rng, (2000, 240))
    test = unique_test(known + new, responses, given=known, timing=False, progress=False)
    assert test.unique[0, :40].mean() == pytest.approx(0.09 / 2.09, abs=0.008)
    assert test.unique[0, 40:].mean() == pytest.approx(0, abs=0.002)
    assert test.significant[:40].mean() > 0.9
    assert holds_level(test.p_uncorrected[40:])
    assert test.r.shape == (1, 240)


def test_a_linear_function_of_the_given_features_adds_nothing(rng):
    words, known = talk(rng), rng.standard_normal((1500, 120))
    signal = response(rng, pulses(words, known[:, :2]))
    test = unique_test(
        known[:, :30] @ rng.standard_normal((30, 80)), signal, words, known, **OPTIONS
    )
    assert_allclose(test.unique, 0, atol=1e-4)
    assert_array_equal(test.p, 1)


@pytest.mark.parametrize("factor", [1, 5])
def test_electrodes_that_follow_only_the_timing_of_speech_get_no_credit(rng, factor):
    words = talk(rng)
    ones, meaning = np.ones((1500, 30)), rng.standard_normal((1500, 1))
    speech = np.cumsum(pulses(words, ones) - pulses(words, ones, "offset"), axis=0)
    signal = response(rng, np.c_[pulses(words, meaning), speech]).repeat(factor, axis=0)
    features = np.c_[words.pause, words.offset - words.onset, meaning]
    options = OPTIONS | {"fs": FS * factor}
    assert unique_test(features, signal, words, timing=False, **options).significant.all()
    test = unique_test(features, signal, words, **options)
    assert test.significant[0]
    assert holds_level(test.p_uncorrected[1:])


def test_ready_made_responses_say_that_timing_is_not_controlled_for(rng):
    x, y = rng.standard_normal((2, 300, 2))
    with pytest.warns(ca.CortalignWarning, match="timing is not controlled"):
        assert unique_test(x, y, progress=False).settings["timing"] is False


def test_anticipation_is_told_from_the_overlap_of_earlier_responses(rng):
    words, features = talk(rng, 2000), slow(rng, (2000, 5))
    series = pulses(words, 0.5 * features[:, [0] * 61])
    signal = np.c_[response(rng, series[:, :1], AFTER + AFTER[::-1]), response(rng, series[:, 1:])]
    naive = encode_words(features, signal, words, fs=FS, lags=[-0.3], progress=False)
    assert naive.r[0, 1:].mean() > 0.1
    test = anticipation_test(features, signal, words, fs=FS, progress=False)
    assert test.significant[0]
    assert holds_level(test.p_uncorrected[1:])
    causal = test.curves[:, 1:].mean(axis=1)
    assert 0.2 < test.lags[causal.argmax()] < 0.4
    assert np.abs(causal[test.lags < 0]).max() < 0.05 * causal.max()
    assert test.curves[test.lags < 0, 0].max() > 0.3 * causal.max()


def test_each_control_removes_its_own_electrode_and_spares_the_others(rng):
    words, n_words = talk(rng, 2400), 2400
    kind, speaker = rng.integers(40, size=n_words), np.arange(n_words) // 7 % 4
    words = words.assign(word=[f"w{k}" for k in kind], speaker=speaker)
    meaning, simple, loudness = rng.standard_normal((3, n_words))
    ones = np.ones((n_words, 1))
    level = np.cumsum(pulses(words, ones * loudness[:, None]), axis=0)
    level -= np.cumsum(pulses(words, ones * loudness[:, None], "offset"), axis=0)
    audio = 0.01 * np.exp(level[:, 0]).repeat(800) * rng.standard_normal(len(level) * 800)
    drives = {
        "none": meaning,
        "timing": 3.0 * words.pause,
        # Beyond the three speakers whose timing has a model each.
        "speaker": np.where(speaker == 2, 3.0, 0) - np.where(speaker == 3, 3.0, 0),
        "identity": rng.standard_normal(40)[kind],
        "simple": simple,
    }
    features = np.column_stack([*drives.values(), loudness])
    signal = response(rng, np.c_[pulses(words, features[:, :-1]), 0.3 * level])
    options = {"audio": audio, "fs_audio": 800 * FS, "controls": {"simple": simple}}
    tests = control_tests(features, signal, words, **options, **OPTIONS, level=0.01)
    table = pd.DataFrame(tests.significant, tests.controls, [*drives, "acoustics"])
    assert list(table.index) == [
        *("none", "timing", "speaker", "acoustics", "identity", "neighbours", "simple", "all")
    ]
    assert table.loc["none"].all()
    assert_array_equal(tests.survives, [True] + [False] * 5)
    for name in ("speaker", "acoustics", "identity", "simple"):
        assert set(table.columns[~table.loc[name]]) == {"timing", name}
    assert_array_equal(tests.fold, encode_words(features, signal, words, **OPTIONS).fold)


@pytest.mark.parametrize("plays", [1, 2])
def test_words_that_occur_once_do_not_pass_for_context(rng, plays):
    kind = np.where(rng.random(1500) < 0.7, rng.integers(60, size=1500), 60 + np.arange(1500))
    words = talk(rng).assign(word=[f"w{k}" for k in kind])
    features = np.c_[rng.standard_normal(1560)[kind], rng.standard_normal(1500)]
    signals = [response(rng, pulses(words, features)) for _ in range(plays)]
    tests = control_tests([features] * plays, signals, [words] * plays, **OPTIONS)
    table = pd.DataFrame(tests.significant, tests.controls, ["lexical", "contextual"])
    assert table.contextual.all()
    assert list(table.index[~table.lexical]) == ["identity", "all"]


def test_the_neighbours_control_removes_a_slow_topic(rng):
    words, topic = talk(rng), slow(rng, (1500, 1), 0.99)
    features = np.c_[topic, rng.standard_normal(1500)]
    signal = response(rng, pulses(words, features))
    tests = control_tests(features, signal, words.onset, **OPTIONS)
    assert list(tests.controls) == ["none", "timing", "neighbours", "all"]
    # Both neighbours leave 1% of the topic's variance, or 8% of that within a block.
    assert tests.peak_unique[2, 0] < 0.12 * tests.peak_unique[1, 0]
    assert tests.survives[1]
    with pytest.raises(ValueError, match="built-in ones: timing"):
        control_tests(features, signal, words, controls={"timing": topic}, **OPTIONS)


def test_a_banded_joint_model_is_as_good_as_its_best_member(rng):
    sets = dict(enumerate(rng.standard_normal((4, 600, 40))))
    responses = sets[0][:, :8] * 0.7 + rng.standard_normal((600, 8))
    fits = [
        encode_words(x, responses, banded=banded, progress=False)
        for x, banded in [(sets, False), (sets[0], False), (sets, True)]
    ]
    joint, alone, banded = (fit.r.mean() for fit in fits)
    assert joint + 0.05 < alone <= banded + 0.01
    assert (np.median(fits[2].set_alpha[1:]) > 10 * fits[2].set_alpha[0]).all()


def test_leave_out_r2_is_the_attainable_share_however_wide_the_model(rng):
    x = rng.standard_normal((1200, 100))
    responses = 0.5 * x[:, :1] + rng.standard_normal((1200, 200))
    fits = encode_models({"one": x[:, :1], "wide": x}, responses, n_components=None, progress=False)
    assert fits["one"].r.mean() > fits["wide"].r.mean() + 0.05
    assert_allclose([fit.r2.mean() for fit in fits.values()], 0.2, atol=0.02)
    assert holds_level(compare_models(*fits.values()).p)


def test_results_that_are_not_nested_give_no_unique_variance(rng):
    wide, narrow, y = (rng.standard_normal((800, width)) for width in (3, 2, 1))
    trfs = [fit_trf(x, y, fs=FS, tmin=0, tmax=0.1, alphas=1.0) for x in (wide, narrow)]
    fits = encode_models({"one": narrow, "other": wide[:, :2]}, y)
    for larger, smaller in (trfs, fits.values()):
        with pytest.raises(ValueError, match="must contain"):
            unique_test(larger, given=smaller)


def test_a_partition_has_each_sets_test_in_an_electrode_table(rng):
    first, second, noise = rng.standard_normal((3, 800, 2))
    y = noise + np.c_[first[:, 0], second[:, 0]]
    parts = partition_variance({"first": first, "second": second}, y, level=0.01)
    table = ca.regression.electrode_table(parts)
    assert table.first_significant.tolist() == (~table.second_significant).tolist() == [True, False]
    assert_allclose(table.first_peak_unique, [0.5, 0], atol=0.06)


def test_a_feature_that_lies_in_one_block_gives_noise_no_lead(rng):
    plain, rare = rng.standard_normal((2, 800, 6))
    rare[:, 0] = (np.arange(800) == 333) + 1e-3 * rare[:, 0]
    fits = encode_models({"plain": plain, "rare": rare}, rng.standard_normal((800, 500)))
    assert fits["rare"].r2.std() < 1.2 * fits["plain"].r2.std()
    assert np.mean(compare_models(*fits.values()).p < 0.01) <= 0.01


@pytest.mark.parametrize("kind", ["trf", "layers"])
def test_the_same_questions_of_trfs_and_layers(rng, kind):
    def fit(x, y):
        if kind == "trf":
            return fit_trf(x, y, fs=FS, tmin=0, tmax=0.1, alphas=1.0, progress=False)
        return encode_layers({"only": x}, y, fs=FS, lags=[0], alphas=1.0, progress=False)

    fits = {}
    for patient in "abcde":
        first, second = slow(rng, (4000, 2, 2), 0.3).swapaxes(0, 1)
        y = first[:, :1] + second[:, :1] * [0, 1] + slow(rng, (4000, 2))
        sets = {"first": first, "second": second, "joint": np.c_[first, second]}
        fits[patient] = {name: fit(x, y) for name, x in sets.items()}
    one = fits["a"]
    assert_array_equal(unique_test(one["joint"], given=one["first"]).significant, [False, True])
    assert_array_equal(compare_models(one["first"], one["second"]).significant, [True, False])
    refused = pytest.raises(ValueError, match="must contain")
    with refused if kind == "trf" else pytest.warns(ca.CortalignWarning, match="far worse"):
        unique_test(one["second"], given=one["first"])
    assert_allclose(partition_variance(one).unique[:, 0], [[1 / 2, 1 / 3], [0, 1 / 3]], atol=0.05)
    regions = {patient: ["STG", "IFG"] for patient in fits}
    sides = ({patient: fits[patient][name] for patient in fits} for name in ("first", "second"))
    result = compare_regions(*sides, regions)
    assert list(result.regions[result.significant[0]]) == ["STG"]
    table = long_table(fits, regions)
    assert len(table) == 5 * 3 * 2
    row = table.query("site == 'a:0' and model == 'first'").iloc[0]
    assert (row.region, row.r) == ("STG", pytest.approx(0.5**0.5, abs=0.03))


def test_epochs_give_the_unique_test_of_their_signal(rng):
    words, features = talk(rng, 600), rng.standard_normal((600, 3))
    signal = response(rng, pulses(words, features[:, :2]))
    epochs = cut_epochs(signal, words, fs=FS, lags=OPTIONS["lags"])
    whole = unique_test(features, signal, words, timing=False, gap=0, **OPTIONS)
    cut = unique_test(features, epochs, timing=False, gap=0, progress=False)
    assert_allclose(cut.unique, whole.unique, atol=1e-5)


def vocabulary(rng, n_words=1500):
    """Words with Zipf's frequencies, and a vector for each type."""
    kind = np.minimum(rng.zipf(1.2, n_words), 5000) - 1
    words = talk(rng, n_words).assign(word=[f"w{k}" for k in kind])
    return words, kind, rng.standard_normal((5000, 10))


def test_decoding_equals_a_loop_over_folds_and_words(rng):
    kind, vectors = rng.integers(30, size=400), rng.standard_normal((30, 4))
    responses = vectors[kind] @ rng.standard_normal((4, 6)) + 3 * rng.standard_normal((400, 6))
    options = {"folds": 4, "gap": 0, "alphas": 50.0, "top_k": [3], "progress": False}
    decoding = decode_words(vectors[kind], responses, **options)
    x, y = ((v - v.reshape(40, 10, -1).mean(1).repeat(10, 0)) for v in (responses, vectors[kind]))
    y, beaten = y / y.std(axis=0), []
    for fold in range(4):
        test = decoding.fold == fold
        gram = x[~test].T @ x[~test]
        weights = np.linalg.solve(gram + 50 * np.diag(x[~test].var(0)), x[~test].T @ y[~test])
        similar = x[test] @ weights @ y[test].T / np.linalg.norm(y[test], axis=1)
        for word, row in enumerate(similar):
            beaten.append(row[kind[test] != kind[test][word]] > row[word])
    assert_allclose(decoding.word_auc[:, 0], [1 - row.mean() for row in beaten], atol=0.011)
    assert decoding.accuracy[0, 0] == pytest.approx(
        np.mean([row.sum() < 3 for row in beaten]), abs=0.003
    )


def test_planted_words_are_decoded_and_memorised_ones_not_without_a_shot(rng):
    words, kind, vectors = vocabulary(rng)
    arbitrary = rng.standard_normal((5000, 30))
    for drive, generalises in ((vectors @ arbitrary[:10] / 3, True), (arbitrary, False)):
        signal = response(rng, pulses(words, drive[kind]))
        signal[500:900, 3] = np.nan
        options = OPTIONS | {"lags": [-2, 0.3]}
        usual, unseen = (
            decode_words(vectors[kind], signal, words, zero_shot=flag, **options)
            for flag in (False, True)
        )
        assert list(usual.significant) == [False, True]
        assert usual.accuracy[2, 1] > 2 * usual.chance[2]
        assert unseen.significant[1] == generalises
        assert unseen.auc[1] > 0.85 if generalises else abs(unseen.auc[1] - 0.5) < 0.06
        assert pd.Series(unseen.fold)[unseen.fold >= 0].groupby(words.word).nunique().max() == 1
    with pytest.raises(ValueError, match="zero_shot needs to know the words"):
        decode_words(slow(rng, (1500, 3)), signal, words.onset, zero_shot=True, **OPTIONS)


@pytest.mark.parametrize("zero_shot", [False, True])
def test_noise_is_decoded_at_chance_despite_repeated_words_and_drift(rng, zero_shot):
    results = []
    for _ in range(30):
        words, kind, vectors = vocabulary(rng, 800)
        features = vectors[kind] + slow(rng, (800, 10), 0.99) + np.linspace(0, 3, 800)[:, None]
        signal = slow(rng, pulses(words, features).shape, 0.995)
        signal += np.linspace(0, 3, len(signal))[:, np.newaxis]
        results.append(decode_words(features, signal, words, zero_shot=zero_shot, **OPTIONS))
    assert np.mean([result.auc for result in results]) == pytest.approx(0.5, abs=0.008)
    assert holds_level([result.p.min() for result in results])
