import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from word_reference import FS, LAGS, correlation, epochs, fold_r, model, run_of, study

import cortalign as ca
from cortalign.regression import encode_words

OPTIONS = {"fs": FS, "lags": LAGS, "n_components": 5, "folds": 4}


def kfold(n_rows, n_folds):
    return np.concatenate(
        [[k] * len(test) for k, (_, test) in enumerate(KFold(n_folds).split(range(n_rows)))]
    )


@pytest.mark.parametrize(
    ("n_words", "n_features", "n_components", "alpha"),
    [
        (403, 12, 5, 0),
        (403, 12, None, 0),
        (403, 12, 50, 0),
        (403, 12, 5, 300),
        (403, 12, None, 30),
        (303, 900, 10, 0),
        (303, 900, 10, 1e4),
        (503, 800, 10, 1e4),
        (303, 900, None, 1e4),
    ],
)
def test_equals_scikit_learn(rng, n_words, n_features, n_components, alpha):
    features, signal, onsets = study(rng, n_words, n_features)
    options = OPTIONS | {"n_components": n_components, "alphas": alpha, "gap": 0}
    result = encode_words(features, signal, onsets, **options)
    fold = kfold(n_words, 4)
    kept = None if (n_components or n_features) >= n_features else n_components
    expected = fold_r(features, epochs(signal, onsets), fold, kept, alpha)
    assert_array_equal(result.fold, fold)
    assert_allclose(result.fold_r, expected, atol=1e-4 if n_features > 100 else 2e-6)
    assert_allclose(result.r, np.average(result.fold_r, axis=0, weights=np.bincount(fold)))


def test_defaults_find_the_planted_lag(rng):
    result = encode_words(*study(rng, 900, 60), fs=FS, names=["STG", "IFG", "TP"])
    assert result.r.shape == (161, 3)
    assert result.fold_r.shape == (10, 161, 3)
    assert result.peak_lag[0] == pytest.approx(0.1, abs=0.026)
    assert result.best_r[0] > 0.8
    assert list(result.to_frame()["electrode"]) == ["STG", "IFG", "TP"]
    assert len(result.to_frame("lag", "electrode")) == 161 * 3


def test_a_delay_of_ten_samples_peaks_at_a_positive_lag(rng):
    stimulus = rng.standard_normal(6000)
    samples = np.arange(100, 5900, 20)
    options = {"fs": 100, "lags": np.arange(-20, 21) / 100, "window": 0.01}
    result = encode_words(stimulus[samples], np.roll(stimulus, 10), samples / 100, **options)
    assert result.peak_lag[0] == pytest.approx(0.10)


def test_weights_and_intercept_are_in_the_users_units(rng):
    features, true = rng.normal(5, 3, (200, 4)), np.array([1.0, -2, 0.5, 0])
    signal = np.repeat(features @ true + 100, 10)
    options = {"fs": FS, "lags": [0.1], "weights": True}
    result = encode_words(features, signal, np.arange(200) / 5, **options)
    assert_allclose(result.r, 1, atol=1e-6)
    assert_allclose(result.weights[0, :, 0], true, atol=1e-5)
    assert_allclose(result.intercept, 100, atol=1e-4)


def test_predictions_and_weights_equal_scikit_learn_in_the_rows_order(rng):
    features, signal, onsets = study(rng)
    order = rng.permutation(len(onsets))
    features, onsets = features[order], onsets[order]
    result = encode_words(features, signal + 7, onsets, **OPTIONS, predictions=True, weights=True)
    targets = epochs(signal + 7, onsets).reshape(len(onsets), -1)
    train, test = result.used & (result.fold != 2), result.fold == 2
    held_out = model(5).fit(features[train], targets[train]).predict(features[test])
    assert_allclose(result.predictions[test].reshape(held_out.shape), held_out, atol=1e-4)
    assert np.isnan(result.predictions[~result.used]).all()
    on_all = model(5).fit(features[result.used], targets[result.used]).predict(features)
    ours = np.einsum("wf,lfe->wle", features, result.weights) + result.intercept
    assert_allclose(ours.reshape(on_all.shape), on_all, atol=1e-4)


def test_the_order_of_the_rows_changes_nothing(rng):
    features, signal, onsets = study(rng)
    onsets[11] = onsets[10]  # two speakers at once
    order = rng.permutation(len(onsets))
    result = encode_words(features, signal, onsets, **OPTIONS)
    shuffled = encode_words(features[order], signal, onsets[order], **OPTIONS)
    assert result.used[[10, 11]].all()
    assert_array_equal(shuffled.fold, result.fold[order])
    assert_allclose(shuffled.r, result.r, atol=1e-6)


def test_runs_are_centred_and_stay_whole(rng):
    features, signal, onsets = zip(*(study(rng, n) for n in (90, 120, 100, 80, 110)), strict=True)
    signal = [run + 1000 * index for index, run in enumerate(signal)]
    result = encode_words(features, signal, onsets, **OPTIONS)
    per_run = [epochs(*run) for run in zip(signal, onsets, strict=True)]
    responses, run = np.concatenate(per_run), run_of(onsets)
    assert all(len(set(run)) == 1 for run in np.split(result.fold, [90, 210, 310, 390]))
    assert_allclose(
        result.fold_r, fold_r(np.vstack(features), responses, result.fold, 5, run=run), atol=1e-5
    )


def test_nothing_crosses_the_edge_of_a_run(rng):
    features, signal, onsets = map(list, zip(study(rng), study(rng), strict=True))
    onsets[1][0] = 0.1
    before = encode_words(features, signal, onsets, **OPTIONS)
    signal[0][-1] = 1e3
    assert_array_equal(before.left_out["too near a run's edge"], [400])
    assert_allclose(encode_words(features, signal, onsets, **OPTIONS).r, before.r, atol=1e-5)


def test_every_word_is_used_or_has_a_reason(rng):
    features, signal, onsets = study(rng)
    onsets[3], features[5, 2], onsets[-1] = np.nan, np.nan, onsets[-1] + 30
    subset = np.arange(400) % 7 != 0
    with pytest.warns(ca.CortalignWarning, match="1 of 400 words lie outside"):
        result = encode_words(
            features, signal, onsets, **OPTIONS, subset=subset | (onsets > onsets[-2])
        )
    assert result.left_out["without a time"].tolist() == [3]
    assert result.left_out["with missing features"].tolist() == [5]
    assert result.left_out["outside the recording"].tolist() == [399]
    assert_array_equal(
        np.sort(np.concatenate([*result.left_out.values()])), np.flatnonzero(~result.used)
    )
    responses = epochs(signal, np.where(result.used, onsets, 5))
    assert_allclose(result.fold_r, fold_r(features, responses, result.fold, 5), atol=1e-5)


def test_the_features_of_unused_words_do_not_matter(rng):
    features, signal, onsets = study(rng)
    onsets[0] = np.nan
    expected = encode_words(features, signal, onsets, **OPTIONS).r
    features[0] = -1e9
    assert_allclose(encode_words(features, signal, onsets, **OPTIONS).r, expected, atol=1e-6)


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_missing_stretches_leave_words_out_for_that_electrode_alone(rng, share):
    features, signal, onsets = study(rng, 800)
    clean = encode_words(features, signal, onsets, **OPTIONS)
    signal[np.arange(len(signal)) % 1000 < share * 1000, 1] = np.nan
    result = encode_words(features, signal, onsets, **OPTIONS)
    responses = epochs(signal, onsets)[..., 1]
    present = ~np.isnan(responses).any(1)
    expected = fold_r(features, responses, result.fold, 5, present=present)
    assert_allclose(result.fold_r[..., 1], expected, atol=1e-5)
    assert_array_equal(result.fold_n[:, 1], np.bincount(result.fold[result.used & present]))
    assert_allclose(result.r[:, [0, 2]], clean.r[:, [0, 2]], atol=1e-6)


def test_an_electrode_absent_from_runs_is_scored_on_the_others(rng):
    features, signal, onsets = study(rng, 800)
    edges = (1 + np.arange(5) * (onsets[-1] / 4)) * FS
    runs = [(onsets * FS >= a) & (onsets * FS < b) for a, b in pairwise(edges)]
    signals = [signal.copy() for _ in runs]
    signals[0][:, 0] = np.nan
    for run in signals[1:]:
        run[:, 2] = np.nan
    with pytest.warns(ca.CortalignWarning, match="too few rows or folds.*: 2"):
        result = encode_words(
            [features[r] for r in runs], signals, [onsets[r] for r in runs], **OPTIONS
        )
    assert np.isnan(result.fold_r[0, :, 0]).all()
    assert result.best_r[0] > 0.8


@pytest.mark.parametrize("value", [0.0, 0.1, np.nan])
def test_a_flat_electrode_is_named_and_changes_no_other(rng, value):
    features, signal, onsets = study(rng)
    clean = encode_words(features, signal, onsets, **OPTIONS)
    table = pd.DataFrame(signal, columns=["A1", "A2", "A3"]).assign(A2=value)
    with pytest.warns(ca.CortalignWarning, match="flat.*A2") as caught:
        result = encode_words(features, table, onsets, **OPTIONS)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.isnan([*result.r[:, 1], result.peak_lag[1], result.best_r[1]]).all()
    assert_allclose(result.r[:, [0, 2]], clean.r[:, [0, 2]], atol=1e-6)


@given(
    scale=st.sampled_from([1e-24, 1e-6, 1e6]), offset=st.floats(-1e6, 1e6), n_jobs=st.integers(1, 2)
)
def test_units_offsets_and_jobs_change_nothing(scale, offset, n_jobs):
    features, signal, onsets = study(np.random.default_rng(1), 150)
    expected = encode_words(features, signal, onsets, **OPTIONS).r
    arguments = [(features + offset) * scale, (signal + offset) * scale, onsets]
    for array in arguments:
        array.flags.writeable = False
    assert_allclose(encode_words(*arguments, **OPTIONS, n_jobs=n_jobs).r, expected, atol=1e-5)


@pytest.mark.parametrize(("width", "n_components"), [(12, None), (12, 8), (900, 20)])
def test_rank_deficient_features_score_as_their_basis_does(rng, width, n_components):
    basis, signal, onsets = study(rng, n_features=4)
    features = np.column_stack([basis @ rng.standard_normal((4, width)), np.full(400, 3.0)])
    result = encode_words(features, signal, onsets, **OPTIONS | {"n_components": n_components})
    assert_allclose(
        result.fold_r, fold_r(basis, epochs(signal, onsets), result.fold, None), atol=1e-4
    )


def test_a_feature_seen_only_in_the_test_fold_gets_no_weight(rng):
    features, signal, onsets = study(rng)
    features[:, 0] = np.arange(400) == 20
    result = encode_words(features, signal, onsets, **OPTIONS | {"n_components": None})
    assert_allclose(
        result.fold_r, fold_r(features, epochs(signal, onsets), result.fold, None), atol=1e-5
    )


@pytest.mark.parametrize("n_components", [5, None])
def test_a_folds_own_data_never_shapes_its_predictions(rng, n_components):
    features, signal, onsets = study(rng)
    options = OPTIONS | {
        "n_components": n_components,
        "alphas": [0, 1e2, 1e4, 1e9],
        "predictions": True,
    }
    before = encode_words(features, signal, onsets, **options)
    test = before.fold == 0
    signal[: int((onsets[test].max() + 0.4) * FS)] = rng.standard_normal(3)
    features[np.flatnonzero(test)[1:]] *= 3
    after = encode_words(features, signal, onsets, **options)
    assert_allclose(after.predictions[0], before.predictions[0], atol=1e-4)


@pytest.mark.parametrize("alphas", [0, [1, 1e2, 1e4]])
def test_noise_scores_zero_at_the_chosen_lag_but_not_at_the_peak(rng, alphas):
    features, signal, onsets = study(rng, n_electrodes=600)
    result = encode_words(features, signal[:, 1:], onsets, **OPTIONS, alphas=alphas)
    assert abs(result.best_r.mean()) < 3 * result.best_r.std() / np.sqrt(599)
    assert result.peak_r.mean() > 0.04


def test_nested_ridge_beats_least_squares_on_wide_features(rng):
    features, signal, onsets = study(rng, n_features=200, noise=4)
    options = OPTIONS | {"n_components": None}
    ridge = encode_words(features, signal, onsets, **options, alphas=np.logspace(0, 6, 7))
    assert ridge.best_r[0] > encode_words(features, signal, onsets, **options).best_r[0] + 0.1
    assert 1 < ridge.alpha[5, 0] < 1e6


def test_optima_at_the_edges_give_one_warning(rng):
    options = OPTIONS | {"lags": [-0.1, 0, 0.05], "alphas": [1e5, 1e6]}
    with pytest.warns(ca.CortalignWarning, match="edge.*lags for 0; alphas for 0") as caught:
        encode_words(*study(rng), **options)
    assert len(caught) == 1


def test_a_memory_map_is_read_without_building_all_epochs(rng, tmp_path):
    features, signal, onsets = study(rng, 1500, n_electrodes=128)
    np.save(tmp_path / "signal.npy", signal.astype(np.float32))
    mapped = np.load(tmp_path / "signal.npy", mmap_mode="r")
    tracemalloc.start()
    result = encode_words(features, mapped, onsets, fs=FS, n_components=2, folds=3, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * 161 * 128 * 4 / 3
    responses = epochs(signal[:, :2], np.where(result.used, onsets, 5), [0.1])
    assert_allclose(
        result.fold_r[:, 84, :2], fold_r(features, responses, result.fold, 2)[:, 0], atol=1e-5
    )


def test_integer_signals_and_fractional_rates(rng):
    features, signal, onsets = study(rng)
    signal = (signal * 3000).astype(np.int16)
    result = encode_words(features, signal, onsets, **OPTIONS | {"fs": 49.97}, predictions=True)
    responses, test = epochs(signal, onsets, fs=49.97), result.fold == 1
    assert_allclose(
        result.fold_r[1], correlation(result.predictions[test], responses[test]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, s, o: (f[1:], s, o), "features has 399 rows.*onsets has 400"),
        (lambda f, s, o: (f.T, s, o), r"transpose \(features.T\)"),
        (lambda f, s, o: (f, s.T, o), r"transpose \(signal.T\)"),
        (lambda f, s, o: (f, s, o * FS), "in samples, divide them by fs"),
        (lambda f, s, o: (f, s, o * 1000), "milliseconds"),
        (lambda f, s, o: (f[:8], s, o[:8]), "Too few words: 8"),
        (lambda f, s, o: (f[:0], s, o[:0]), "Too few words: 0"),
        (lambda f, s, o: ([f, f], s, [o, o]), "features has 2, signal has 1"),
        (lambda f, s, o: (np.broadcast_to(1.0, (400, 10**6)), s, o), "1000000 columns, needs.*GB"),
        (lambda f, s, o: (f * 0 + 1, s, o), "features are constant"),
        (lambda f, s, o: (f, np.where(s > 3, np.inf, s), o), "signal holds infinite"),
        (lambda f, s, o: (f, s, np.r_[o[1:], np.inf]), "onsets must be finite"),
    ],
)
def test_bad_data_is_refused(rng, change, message):
    with pytest.raises(ValueError, match=message):
        encode_words(*change(*study(rng)), **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fs": 0}, "fs must be above zero"),
        ({"lags": np.arange(-2000, 2001, 25)}, "lags are in seconds"),
        ({"lags": []}, "at least one lag"),
        ({"window": 0.001}, "holds no sample"),
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": [0, 1]}, "one for each of the 400 words"),
        ({"folds": 2, "alphas": [1, 10]}, "at least 3 folds"),
        ({"gap": 100}, "too short"),
        ({"alphas": -1}, "none negative"),
        ({"subset": np.arange(400)}, "True or False"),
        (
            {"subset": np.arange(400) < 20, "n_components": None, "folds": 2, "gap": 0},
            "least squares on 12",
        ),
        ({"names": ["a"]}, "names has 1 items"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        encode_words(*study(rng), **OPTIONS | options)
