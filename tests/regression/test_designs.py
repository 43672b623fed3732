"""Short trials, repeats and other designs in which a careless default gives a wrong number."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats
from word_reference import fold_r, run_of

import cortalign as ca
from cortalign._core.timebase import to_samples, window_starts
from cortalign.regression import (
    decode_layers,
    encode_conditions,
    encode_layers,
    encode_words,
    fit_backward,
    fit_trf,
    peak_latency,
    predict,
    probe,
    shift_test,
    trf_shift_test,
)
from cortalign.regression.engine.repeats import find_repeats
from cortalign.regression.words.shifts import Shifts

# One sample a word, so that a run's responses are its signal.
DIRECT = {"fs": 1, "lags": [0], "window": 1, "n_jobs": 1}


def slow(rng, shape, memory=0.8):
    return filters.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal(shape), 0)


def direct(analysis, features, responses, **options):
    onsets = [np.arange(len(run), dtype=float) for run in responses]
    return analysis(features, responses, onsets, **DIRECT | options)


def assert_zero(scores):
    assert abs(np.mean(scores)) < 3.5 * np.std(scores) / np.sqrt(np.size(scores))


def assert_at_level(p):
    assert np.sum(np.array(p) <= 0.05) <= stats.binom.ppf(0.995, len(p), 0.05)
    assert np.sum(np.array(p) <= 0.3) >= stats.binom.ppf(0.001, len(p), 0.2)


@pytest.mark.parametrize("centre_runs", [None, True, False])
@pytest.mark.parametrize(("n_runs", "n_words"), [(100, 3), (4, 120)])
def test_noiseless_words_give_their_weights_in_any_runs(rng, n_runs, n_words, centre_runs):
    features = [rng.standard_normal((n_words, 4)) + rng.normal(0, 2, 4) for _ in range(n_runs)]
    true = np.array([1.0, -2, 0.5, 0])
    responses = [(run @ true + 7)[:, None] for run in features]
    result = direct(encode_words, features, responses, centre_runs=centre_runs, weights=True)
    assert result.settings["centre_runs"] == (n_runs == 4 if centre_runs is None else centre_runs)
    assert_allclose(result.r, 1, atol=1e-5)
    assert_allclose(result.weights[0, :, 0], true, atol=1e-4)


def test_noiseless_words_stay_exact_where_an_electrode_lacks_half_of_a_run(rng):
    features = [slow(rng, (300, 3), 0.98) for _ in range(12)]
    responses = [run[:, :2] + rng.normal(0, 50) for run in features]
    responses[1][:150, 0] = responses[5][100:, 0] = np.nan
    assert_allclose(direct(encode_words, features, responses).r, 1, atol=1e-5)


def test_a_sentence_level_effect_is_found_unless_trials_are_centred(rng):
    features = [np.tile(rng.standard_normal(2), (n, 1)) for n in rng.integers(3, 9, 80)]
    responses = [run * [1, 0] + rng.standard_normal(run.shape) for run in features]
    test = direct(shift_test, features, responses, n_shifts=199)
    assert test.encoding.best_r[0] > 0.6
    assert_array_equal(test.significant, [True, False])
    with pytest.raises(ValueError, match=r"constant within each run.*centre_runs=False"):
        direct(encode_words, features, responses, centre_runs=True)


def test_long_runs_lose_their_offsets_even_among_short_trials(rng):
    features = [rng.standard_normal((n, 2)) for n in [60, *[5] * 60, 70]]
    responses = [run[:, :1] + 100.0 * (len(run) > 5) for run in features]
    result = direct(encode_words, features, responses)
    assert not result.settings["centre_runs"]
    assert_allclose(result.r, 1, atol=1e-4)


def test_a_feature_that_is_constant_among_each_runs_used_words_gets_no_weight(rng):
    heard = [np.arange(200) % 10 < 7] * 12
    features = [np.c_[rng.standard_normal(200), np.where(heard[0], rng.random(), 9)] for _ in heard]
    responses = [run[:, :1] + rng.standard_normal((200, 1)) for run in features]
    result = direct(encode_words, features, responses, subset=heard, weights=True)
    assert_allclose(result.weights[0, :, 0], [1, 0], atol=0.06)


def test_drifting_runs_that_are_cut_into_every_fold_score_zero(rng):
    features, responses = ([slow(rng, (200, n), 0.9) for _ in range(6)] for n in (20, 1000))
    folds = [np.where(np.abs(np.arange(200) - 100) < 25, -1, np.arange(200) // 100)] * 6
    assert_zero(direct(encode_words, features, responses, folds=folds).r)


@pytest.mark.parametrize("n_trials", [6, 30])
@pytest.mark.parametrize("before", [0, 150])
def test_a_pitch_trf_has_its_gain_with_a_speaker_per_trial(rng, n_trials, before):
    kernel = np.array([0, 0, 0.5, 1, 0.5, 0, 0])
    pitch = [rng.uniform(100, 250) + 10 * slow(rng, 300) for _ in range(n_trials)]
    response = [np.convolve(np.r_[[before] * 6, run], kernel, "valid") for run in pitch]
    trf = fit_trf(pitch, response, fs=10, tmin=0, tmax=0.6, alphas=0)
    assert_allclose(trf.r, 1, atol=1e-8)
    assert_allclose(trf.weights.ravel(), kernel, atol=1e-6)


def test_layers_on_short_trials_equal_scikit_learn_without_centring(rng):
    layer = rng.standard_normal((40, 50, 6)) + rng.standard_normal((40, 1, 6))
    response = layer[..., :2] + rng.standard_normal((40, 50, 2))
    options = {"fs": 50, "lags": [0], "alphas": 10, "n_components": None}
    result = encode_layers({"T": list(layer)}, list(response), **options)
    expected = fold_r(np.vstack(layer), np.vstack(response), result.fold, None, 10)
    assert_allclose(result.fold_r[:, 0], expected, atol=1e-8)


@given(width=st.integers(1, 30), time=st.floats(10, 1000), fs=st.sampled_from([0.5, 100, 512]))
def test_a_window_is_centred_on_its_time(width, time, fs):
    middle = window_starts(time, width / fs, fs) + (width - 1) / 2
    assert abs(middle - time * fs) <= 0.5 + 1e-5


def test_ties_always_round_the_same_way():
    samples = np.arange(-500, 50_000)
    assert_array_equal(to_samples((samples + 0.5) / 50, 50), samples + 1)
    assert_array_equal(window_starts(samples / 100 + 0.1, 0.2, 100), samples)
    assert_array_equal(window_starts(samples / 100, 0.03, 100), samples - 1)


def test_a_window_of_one_sample_reads_that_sample(rng):
    signal, samples = rng.standard_normal(6000), np.cumsum(rng.integers(5, 20, 400))
    result = encode_words(signal[samples], signal, samples / 100, fs=100, lags=[0], window=0.01)
    assert_allclose(result.r, 1, atol=1e-6)


def plays(rng, kind, n_electrodes):
    """Four plays of a story, with a response that repeats but ignores the features."""
    story, locked = rng.standard_normal((300, 20)), rng.standard_normal((300, n_electrodes))
    rows = [np.arange(300)] * 4
    if kind in ("lacks a word", "one run"):
        rows = [np.delete(np.arange(300), 7 * play) for play in range(4)]
    elif kind == "starts later":
        rows = [np.arange(3 * play, 300) for play in range(4)]
    elif kind == "other order":
        rows = [np.hstack(rng.permutation(np.split(np.arange(300), 6))) for _ in range(4)]
    noise = 0.3 if kind == "other context" else 0
    features = [story[run] + noise * rng.standard_normal((len(run), 20)) for run in rows]
    if kind == "a NaN row":
        features[1][10] = features[2][200] = np.nan
    responses = [locked[run] + rng.standard_normal((len(run), n_electrodes)) for run in rows]
    if kind == "one run":
        return [np.vstack(features)], [np.vstack(responses)], np.hstack(rows)
    return features, responses, np.hstack(rows)


KINDS = [
    "exact",
    "lacks a word",
    "a NaN row",
    "starts later",
    "one run",
    "other order",
    "other context",
]


@pytest.mark.parametrize("kind", KINDS)
def test_unrelated_features_score_zero_on_a_repeated_story(rng, kind):
    features, responses, word = plays(rng, kind, 200)
    result = direct(encode_words, features, responses)
    assert result.used.mean() > 0.9
    assert pd.Series(result.fold[result.used]).groupby(word[result.used]).nunique().max() == 1
    assert_zero(result.r)


@pytest.mark.parametrize("kind", ["exact", "one run"])
def test_the_shift_test_holds_its_level_on_repeats(rng, kind):
    tests = (direct(shift_test, *plays(rng, kind, 4)[:2], n_shifts=39, folds=3) for _ in range(100))
    assert_at_level([test.p.min() for test in tests])


def test_the_shift_test_averages_repeats(rng):
    features, responses, _ = plays(rng, "exact", 3)
    responses = [run + features[0][:, :3] * [0.5, 0, 0] for run in responses]
    test = direct(shift_test, [np.vstack(features)], [np.vstack(responses)], n_shifts=50, gap=0)
    averaged = direct(shift_test, features[:1], [np.mean(responses, axis=0)], n_shifts=50, gap=0)
    assert_array_equal(test.words, averaged.words)
    assert_allclose(test.null, averaged.null, atol=1e-5)
    assert_array_equal(test.significant, [True, False, False])


def test_trials_in_which_one_layer_is_blank_are_no_repeats(rng):
    heard, written, signal = rng.standard_normal((3, 60, 200, 4))
    written[20:] = written[0, 0]
    layers = {"T1": list(heard), "P": list(written)}
    mapping = ca.regression.encode_layers(layers, list(signal), fs=100, lags=[0])
    assert_array_equal(np.bincount(mapping.fold), [1200] * 10)


def test_folds_that_split_repeats_draw_a_warning(rng):
    features, responses, word = plays(rng, "lacks a word", 1)
    with pytest.warns(ca.CortalignWarning, match="repeat a part of the stimulus that another"):
        direct(encode_words, features, responses, folds=[0, 1, 2, 3])
    direct(encode_words, features, responses, folds=word // 100)


def test_a_few_conditions_are_no_repeats_and_a_few_embeddings_draw_a_warning(rng):
    item = rng.integers(6, size=120)
    responses = list(item[:, None, None] + rng.standard_normal((120, 1, 1)))
    assert direct(encode_words, list(np.eye(6)[item, None]), responses).r > 0.7
    with pytest.warns(ca.CortalignWarning, match="repeats a few items"):
        direct(encode_words, list(rng.standard_normal((6, 40))[item, None]), responses)


@pytest.mark.parametrize("n_features", [1, 6])
@pytest.mark.parametrize("is_joined", [False, True])
def test_unrelated_sounds_score_zero_on_plays_that_start_apart(rng, n_features, is_joined):
    sound, locked = slow(rng, (1500, n_features)), slow(rng, (1500, 300))
    stimulus = [sound[start:] + 0.02 * slow(rng, sound[start:].shape) for start in (0, 3, 11, 40)]
    response = [locked[-len(run) :] + slow(rng, (len(run), 300)) for run in stimulus]
    data = (np.vstack(stimulus), np.vstack(response)) if is_joined else (stimulus, response)
    trf = fit_trf(*data, fs=50, tmin=0, tmax=0.2, alphas=1)
    assert (trf.fold >= 0).mean() > 0.85
    assert_zero(trf.r)
    as_layer = encode_layers({"T": data[0]}, data[1], fs=50, lags=[0], alphas=1)
    assert_zero(as_layer.r)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: slow(rng, (30_000, 1), 0.99),
        lambda rng: (rng.random((30_000, 1)) < 0.03) * 1.0,
        lambda rng: filters.lfilter(np.hanning(30), 1, rng.random((30_000, 1)) < 0.02, axis=0),
        lambda rng: np.eye(40)[np.repeat(rng.integers(40, size=3000), rng.integers(3, 15, 3000))],
        lambda rng: np.bincount(np.arange(0, 30_000, 50) + rng.integers(2, size=600))[:, None],
    ],
)
def test_stimuli_that_only_resemble_themselves_have_no_repeats(rng, make):
    stimulus = make(rng)
    assert find_repeats([stimulus], np.arange(len(stimulus)), 100).n_repeated == 0


def test_a_periodic_stimulus_is_split_by_time(rng):
    clicks = (np.arange(6000) % 25 == 0) * 1.0
    trf = fit_trf(clicks, np.roll(clicks, 3) + rng.normal(0, 0.1, 6000), fs=50, tmin=0, tmax=0.2)
    assert (np.diff(trf.fold[trf.fold >= 0]) >= 0).all()
    assert peak_latency(trf) == 0.06


def test_shifts_of_trials_keep_products_and_move_means_by_whole_trials(rng):
    trial = np.repeat(np.arange(30), rng.integers(1, 12, 30))
    filters_, level = rng.standard_normal((len(trial), 3)), rng.standard_normal((30, 1))
    responses = np.c_[level[trial], rng.standard_normal(len(trial))].astype(np.float32)
    shifts = Shifts(len(trial), trial, 20, 0, rng, None)
    spectra, squares = shifts.of_responses(responses, shifts.of_members(np.ones((len(trial), 1))))
    products = shifts.products(shifts.of_filters(filters_), spectra)
    assert_allclose(products[0], filters_.T @ responses, atol=1e-4)
    moved = np.hstack([np.roll(level, -size, axis=0)[trial] for size in shifts.sizes])
    assert_allclose(products[1:, :, 0], moved.T @ filters_, atol=1e-4)
    assert_allclose(squares[1:, 0, 0], (moved**2).sum(0), rtol=1e-4)


def with_levels(rng, lengths, width):
    return [rng.standard_normal(width) + 0.5 * rng.standard_normal((n, width)) for n in lengths]


def test_the_shift_test_holds_its_level_on_trials_that_share_noise(rng):
    p = []
    for _ in range(150):
        data = (with_levels(rng, [4] * 40, width) for width in (5, 6))
        p.append(direct(shift_test, *data, n_shifts=39, folds=3, rng=rng).p.min())
    assert_at_level(p)


def test_the_trf_shift_test_holds_its_level_on_trials_and_finds_their_signal(rng):
    options = {"fs": 20, "tmin": 0, "tmax": 0.05, "n_shifts": 39, "folds": 3, "n_jobs": 1}
    p = []
    for _ in range(100):
        lengths = rng.integers(15, 30, 24)
        stimulus, noise = (with_levels(rng, lengths, width) for width in (3, 4))
        p.append(trf_shift_test(stimulus, noise, **options, rng=rng).p.min())
    assert_at_level(p)
    response = [run[:, 0] + rng.standard_normal(len(run)) for run in stimulus]
    assert trf_shift_test(stimulus, response, **options).significant.all()


def test_matched_conditions_have_alike_stretches_and_no_lead(rng):
    lengths = rng.geometric(np.resize([1 / 8, 1 / 32], 200))
    speaker = np.repeat(np.resize(["spoken", "heard"], 200), lengths)
    leads = []
    for _ in range(30):
        features = slow(rng, (len(speaker), 30))
        responses = features @ rng.normal(0, 0.1, (30, 20)) + slow(rng, (len(speaker), 20))
        onsets = np.arange(len(speaker), dtype=float)
        fits = encode_conditions(features, responses, onsets, speaker, **DIRECT, rng=rng)
        leads.append(np.mean(fits["heard"].r - fits["spoken"].r))
    assert_zero(leads)
    n_stretches = [np.count_nonzero(np.diff(fit.used * 1) == 1) for fit in fits.values()]
    assert fits["heard"].used.sum() == fits["spoken"].used.sum()
    assert n_stretches[1] == pytest.approx(n_stretches[0], rel=0.15)


@given(seed=st.integers(0, 99), n_labels=st.integers(2, 4), mean_turn=st.sampled_from([1, 3, 200]))
def test_matching_always_gives_equal_counts(seed, n_labels, mean_turn):
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.integers(n_labels, size=900), rng.geometric(1 / mean_turn, 900))[:900]
    labels[:40], labels[-40:] = 0, 1
    labels = np.where(np.bincount(labels)[labels] < 40, 0, labels)
    features, responses = rng.standard_normal((2, 900, 1))
    folds = np.arange(900) // 10 % 3
    fits = encode_conditions(features, responses, np.arange(900.0), labels, **DIRECT, folds=folds)
    assert {fit.used.sum() for fit in fits.values()} == {
        np.unique(labels, return_counts=True)[1].min()
    }


@pytest.mark.parametrize("width", [30, 150])
def test_a_nuisance_leaves_nothing_in_slow_noise(rng, width):
    means = []
    for _ in range(8):
        nuisance, noise = slow(rng, (1000, width)), slow(rng, (1000, 300), 0.9)
        features = slow(rng, (1000, 30)) + nuisance[:, :30]
        responses = noise + nuisance[:, :5] @ rng.normal(0, 0.3, (5, 300))
        means.append(direct(encode_words, [features], [responses], nuisance=nuisance, gap=20).r)
    assert_zero(means)


@pytest.mark.parametrize("offset", [0, -80, 1e3])
def test_the_latency_does_not_depend_on_the_stimulus_offset(rng, offset):
    sentences = [np.r_[[0.0] * 20, 40 + 5 * slow(rng, n, 0.9)] for n in rng.integers(100, 200, 40)]
    response = [run[5:-10] + rng.normal(0, 3, len(run) - 15) for run in sentences]
    trf = fit_trf([run[15:] + offset for run in sentences], response, fs=100, tmin=0, tmax=0.3)
    assert peak_latency(trf) == pytest.approx(0.1)
    assert np.isfinite(predict(trf, sentences[0] + offset, warn_fitted=False)).all()


def test_an_impulse_at_each_trials_start_is_fitted_or_refused(rng):
    onset, kernel = np.eye(100)[0], np.hanning(11)
    groups = {"onset": [onset] * 30, "envelope": list(rng.standard_normal((30, 100)).clip(0))}
    response = [np.convolve(onset, kernel)[:100] + run for run in groups["envelope"]]
    options = {"fs": 50, "tmin": 0, "tmax": 0.2, "alphas": 0}
    assert_allclose(fit_trf(groups, response, **options).weights[:, 0, 0], kernel, atol=1e-6)
    groups["envelope"] = [run - 60 for run in groups["envelope"]]
    with pytest.raises(ValueError, match=r"onset varies only where.*padding="):
        fit_trf(groups, response, **options)
    trf = fit_trf(groups, response, **options, padding=[0, -60])
    assert_allclose(trf.weights[:, 0, 0], kernel, atol=1e-6)


def test_a_backward_model_uses_nearly_all_samples_despite_scattered_gaps(rng):
    sound, shared = slow(rng, 9000), slow(rng, (9000, 3)) @ rng.standard_normal((3, 24))
    response = (
        3 * shared + np.roll(sound, 3)[:, None] * rng.normal(0, 0.3, 24) + slow(rng, (9000, 24))
    )
    whole = fit_backward(sound, response, fs=50, tmin=0, tmax=0.1)
    response[np.repeat(rng.random((180, 24)) < 0.07, 50, axis=0)] = np.nan
    response[4000:4100] = np.nan
    gappy = fit_backward(sound, response, fs=50, tmin=0, tmax=0.1)
    assert gappy.fold_n.sum() == pytest.approx(whole.fold_n.sum() - 105, abs=5)
    assert gappy.r == pytest.approx(whole.r, abs=0.03)
    assert np.isnan(predict(gappy, response, warn_fitted=False)).sum() == 105


def spoken_words(rng, n_words=3000, n_types=600):
    """Zipfian words, and a layer that tells them apart and holds one true property."""
    shares = 1 / np.arange(1, n_types + 1)
    kind = rng.choice(n_types, n_words, p=shares / shares.sum())
    codes = rng.standard_normal((n_types, 60))
    table = pd.DataFrame({"word": [f"w{k}" for k in kind], "onset": np.arange(n_words) - 0.2})
    layer = codes[kind] + 0.3 * rng.standard_normal((n_words, 60))
    return table.assign(offset=table.onset + 0.4), kind, layer, codes[kind, 0]


@pytest.mark.parametrize("known_by", ["table", "groups", "target", "values"])
def test_a_random_value_per_word_cannot_be_decoded(rng, known_by):
    words, kind, layer, true = spoken_words(rng)
    targets = pd.DataFrame(rng.standard_normal((600, 12))[kind]).assign(true=true)
    times, options = words.onset + 0.2, {"fs": 1, "lags": [0], "alphas": 10}
    leaky = decode_layers({"T": layer}, targets, times, **options, groups=False)
    if known_by == "target":
        targets = targets.assign(word=words.word)
    groups = words.word if known_by == "groups" else None
    times = words if known_by == "table" else times
    result = decode_layers({"T": layer}, targets, times, **options, groups=groups)
    assert leaky.best_score[:12].mean() > 0.4
    assert abs(result.best_score[:12].mean()) < 0.06
    assert result.best_score[12] > 0.85


def test_counts_and_rounded_measurements_keep_all_their_events(rng):
    layer = rng.standard_normal((2000, 3))
    targets = {"count": np.round(20 * layer[:, 0]), "duration": np.round(layer[:, 1], 2)}
    result = decode_layers({"T": layer}, targets, np.arange(2000.0), fs=1, lags=[0])
    assert_array_equal(result.fold_n.sum(axis=0), (result.fold >= 0).sum())


def test_a_probe_with_groups_remembers_neither_words_nor_passages(rng):
    _, kind, layer, true = spoken_words(rng)
    passage = np.arange(3000) // 100
    layer = np.c_[layer, 2 * rng.standard_normal((30, 40))[passage]]
    options = {"groups": kind, "n_components": None, "n_jobs": 1}
    by_word, by_passage = rng.integers(4, size=600)[kind], (np.arange(30) % 3)[passage]
    for labels in (by_word, by_passage):
        result = probe(layer, labels, **options)
        assert result.score < result.chance + 0.1
    used = result.fold >= 0
    assert (np.diff(result.fold[used]) >= 0).all()
    assert pd.Series(result.fold[used]).groupby(kind[used]).nunique().max() == 1
    assert probe(layer, true > 0, **options).score > 0.8


def test_groups_that_are_passages_stay_whole(rng):
    passages = [np.zeros(n) for n in rng.integers(20, 80, 40)]
    features, passage = rng.standard_normal((sum(map(len, passages)), 3)), run_of(passages)
    result = probe(features, features[:, 0] > 0, groups=passage)
    assert not result.left_out
    assert pd.Series(result.fold).groupby(passage).nunique().max() == 1
    assert_array_equal(np.unique(np.diff(result.fold)), [0, 1])


def test_trials_lie_in_their_folds_in_order_so_that_drift_scores_little(rng):
    sizes = rng.integers(6, 12, 100)
    features, responses = (
        [
            level + rng.standard_normal((n, width))
            for level, n in zip(slow(rng, (100, width)), sizes, strict=True)
        ]
        for width in (10, 300)
    )
    fit = direct(encode_words, features, responses)
    scattered = direct(encode_words, features, responses, folds=np.arange(100) % 10)
    assert (np.diff(fit.fold) >= 0).all()
    assert fit.r.mean() < 0.03 and scattered.r.mean() > 0.1
    assert_zero(fit.r - fit.drift_r)


@pytest.mark.parametrize("analysis", ["words", "trf", "layers"])
def test_a_wandering_signal_scores_zero_without_its_drift_r(rng, analysis):
    features = rng.standard_normal((2000, 6)) + 0.1 * rng.standard_normal((2000, 6)).cumsum(0)
    walks = rng.standard_normal((2000, 400)).cumsum(axis=0)
    with warnings.catch_warnings(action="ignore", category=ca.CortalignWarning):
        if analysis == "words":
            fit = direct(encode_words, [features], [walks])
        elif analysis == "trf":
            fit = fit_trf(features, walks, fs=10, tmin=0, tmax=0.1)
        else:
            fit = encode_layers({"L": features}, walks, fs=10, lags=[0, 0.1], n_components=4)
    r = fit.r if analysis == "trf" else fit.best_r
    assert r.mean() > 3.5 * r.std() / np.sqrt(400)
    assert_zero(r - fit.drift_r)


@pytest.mark.parametrize(("in_trials", "is_narrow"), [(False, False), (True, False), (False, True)])
def test_drift_r_equals_a_plain_split_of_the_prediction(rng, monkeypatch, in_trials, is_narrow):
    monkeypatch.setattr("cortalign.regression.engine.crossval._NARROW", 3 if is_narrow else 2)
    x, y = slow(rng, (300, 3)), slow(rng, (300, 1))
    fit = direct(
        encode_words, *(np.split(a, 30 if in_trials else 1) for a in (x, y)), folds=5, gap=0
    )
    fold, parts = np.arange(300) // 60, []
    for k in range(5):
        train, test = fold != k, fold == k
        means = y.reshape(5, 60).mean(axis=1)[fold]
        centred, held_out = x[train] - x[train].mean(0), x[test] - x[test].mean(0)
        is_near = (in_trials or is_narrow) & (np.abs(fold - k) == 1)
        products = centred.T @ means[train] + x[is_near].T @ (y[:, 0] - means)[is_near]
        weights, whole = (
            np.linalg.solve(centred.T @ centred, xy) for xy in (products, centred.T @ y[train])
        )
        actual = y[test, 0] - y[test].mean()
        parts.append(
            held_out @ weights @ actual / np.linalg.norm(held_out @ whole) / np.linalg.norm(actual)
        )
    assert_allclose(fit.drift_r, np.mean(parts), atol=1e-5)


def test_a_regions_mean_is_tested_without_drift(rng):
    def patient():
        features = rng.standard_normal((600, 6)).cumsum(axis=0)
        return direct(encode_words, [features], [rng.standard_normal((600, 60)).cumsum(axis=0)])

    regions = ca.regression.average_regions(
        {k: patient() for k in range(8)}, dict.fromkeys(range(8), ["STG"] * 60)
    )
    assert regions.r > 3 * regions.error and not regions.significant.any()
