"""Held-out predictions, components, patterns, and the decoding of attention."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trf_reference import FS, design, trials
from word_reference import centred, correlation, model, run_of

import cortalign as ca
from cortalign.regression import decode_attention, fit_backward, fit_trf, predict

OPTIONS = {"fs": FS, "tmin": -0.04, "tmax": 0.1, "folds": 4}


def slow(rng, shape, memory=0.9):
    return filters.lfilter([1], [1, -memory], rng.standard_normal(shape), axis=0)


def rescored(result, targets):
    """Each fold's r from the predictions, on each column's own rows."""
    run, scores = run_of(targets) * result.settings["centre_runs"], []
    for predicted, y in zip(result.predictions.T, np.vstack(targets).T, strict=True):
        fold = np.where(np.isnan(y), -1, result.fold)
        both = centred(np.c_[predicted, y], run, fold)
        scores.append([np.corrcoef(both[fold == k].T)[0, 1] for k in range(fold.max() + 1)])
    return np.transpose(scores)


@pytest.mark.parametrize("centre_runs", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"nested": False}, {"n_components": 2}, {"banded": True, "alphas": [1, 1e4]}]
)
def test_predictions_reproduce_the_held_out_r(rng, options, centre_runs):
    stimulus, response = trials(rng, (400, 523, 90, 300, 200, 250), n_features=5, n_electrodes=6)
    response[0][50:90, 0] = response[1][200:230, 1] = np.nan
    groups = {"a": [x[:, :1] for x in stimulus], "b": [x[:, 1:] for x in stimulus]}
    options = OPTIONS | options | {"centre_runs": centre_runs}
    trf = fit_trf(groups, response, **options, predictions=True)
    assert_allclose(rescored(trf, response), trf.fold_r, atol=1e-8)
    assert_array_equal(np.isnan(trf.predictions[:, -1]), trf.fold < 0)
    assert_allclose(trf.fold_r, fit_trf(groups, response, **options).fold_r, atol=1e-9)


def test_predictions_equal_scikit_learns_in_both_directions(rng):
    stimulus, response = trials(rng, [1200])
    for fit, x, y in [
        (fit_trf, design(stimulus, -2, 5), response[0]),
        (fit_backward, design(response, -5, 2), stimulus[0]),
    ]:
        result = fit(stimulus, response, **OPTIONS, alphas=30, predictions=True)
        for k in range(4):
            train, test = (result.fold != k) & (result.fold >= 0), result.fold == k
            expected = model(None, 30).fit(x[train], y[train]).predict(x[test])
            assert_allclose(result.predictions[test], expected, atol=1e-8)


@pytest.mark.parametrize("n_components", [None, 2])
def test_a_folds_responses_do_not_reach_its_predictions(rng, n_components):
    (stimulus,), (response,) = trials(rng, [1500], n_electrodes=8, noise=4)
    options = OPTIONS | {"predictions": True, "n_components": n_components}
    first = fit_trf(stimulus, response, **options)
    test = first.fold == 1
    response[test] = 5 * rng.standard_normal((test.sum(), 8)) + stimulus[test, :1]
    second = fit_trf(stimulus, response, **options)
    assert_allclose(second.predictions[test], first.predictions[test], atol=1e-9)


@pytest.mark.parametrize("centre_runs", [True, False])
def test_components_equal_a_pca_of_each_training_set(rng, monkeypatch, centre_runs):
    monkeypatch.setattr("cortalign.regression.lagged.missing._FACTOR_DELAY", 1e9)
    stimulus, response = trials(rng, (700, 600, 500), n_features=8)
    mixing = rng.standard_normal((8, 8))
    stimulus = [x @ mixing for x in stimulus]
    response[1][100:160, 0] = np.nan
    options = {"alphas": 200, "n_components": 3, "centre_runs": centre_runs}
    trf = fit_trf(stimulus, response, **OPTIONS, **options)
    run, x, y = run_of(response) * centre_runs, np.vstack(stimulus), np.vstack(response)[:, :1]
    present = np.where(np.isnan(y[:, 0]), -1, trf.fold)

    def fit_without(k):
        pca = make_pipeline(StandardScaler(), PCA(3))
        pca.fit(centred(x, run, trf.fold)[(trf.fold != k) & (trf.fold >= 0)])
        lagged = centred(design(list(map(pca.transform, stimulus)), -2, 5), run, present)
        train = (present != k) & (present >= 0)
        return pca, lagged, Ridge(200).fit(lagged[train], centred(y, run, present)[train, 0])

    for k in range(4):
        _, lagged, ridge = fit_without(k)
        predicted, test = ridge.predict(lagged)[:, None], present == k
        expected = correlation(predicted[test], centred(y, run, present)[test])
        assert_allclose(trf.fold_r[k, 0], expected, atol=1e-7)
    (scaler, pca), _, ridge = fit_without(-1)
    expected = ridge.coef_.reshape(8, 3) @ pca.components_ / scaler.scale_
    assert_allclose(trf.weights[..., 0], expected, atol=1e-8)


def test_a_layer_too_wide_for_its_lags_is_fitted_through_components(rng):
    sources = rng.standard_normal((4000, 4))
    layer = sources @ rng.standard_normal((4, 900)) + rng.standard_normal((4000, 900)) + 5
    pitch = rng.standard_normal(4000)
    response = np.roll(sources[:, 0], 10) + np.roll(pitch, 20) + 7
    groups, options = {"layer": layer, "pitch": pitch}, {"fs": 100, "tmin": 0, "tmax": 2}
    with pytest.raises(ValueError, match="n_components"):
        fit_trf(groups, response, **options)
    trf = fit_trf(groups, response, **options, n_components=4, folds=3, alphas=100)
    assert trf.r[0] > 0.98
    assert [ca.regression.peak_latency(trf, name)[0] for name in groups] == [0.1, 0.2]
    assert_allclose(predict(trf, groups, warn_fitted=False)[200:, 0], response[200:], atol=0.6)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_predict_knows_the_data_that_was_fitted(rng, is_sparse):
    def draw(n):
        return rng.random((n, 2)) < 0.02 if is_sparse else rng.standard_normal((n, 2))

    stimulus, response = [draw(6000) for _ in range(4)], list(rng.standard_normal((4, 6000, 3)))
    trf = fit_trf(stimulus, response, **OPTIONS | {"folds": [0, 1, 2, -1]})
    table = pd.DataFrame(stimulus[0], dtype=np.float32)
    for seen in (stimulus[1], np.vstack(stimulus), stimulus[2][1000:4000], table):
        with pytest.warns(ca.CortalignWarning, match=r"not held out.*predictions=True"):
            predict(trf, seen)
    with pytest.warns(ca.CortalignWarning, match="in 3 of 4 runs"):
        predict(trf, stimulus)
    for new in (stimulus[3], draw(100_000), np.zeros((500, 2))):
        assert predict(trf, new).shape == (len(new), 3)
    backward = fit_backward(stimulus, response, **OPTIONS)
    with pytest.warns(ca.CortalignWarning, match="fit_backward"):
        predict(backward, response[2])


def test_predict_knows_a_trial_of_few_events(rng):
    stimulus = [np.isin(np.arange(100), rng.integers(10, 90, 5)) for _ in range(41)]
    trf = fit_trf(stimulus[:40], list(rng.standard_normal((40, 100))), **OPTIONS)
    with pytest.warns(ca.CortalignWarning, match="not held out"):
        predict(trf, stimulus[7])
    assert predict(trf, stimulus[40]).shape == (100, 1)


def test_features_are_named_in_every_table(rng):
    x, response = rng.standard_normal((900, 7)), rng.standard_normal(900)
    groups = {
        "left": pd.DataFrame(x[:, :2], columns=["pitch", "level"]),
        "right": pd.DataFrame(x[:, 2:4], columns=["pitch", "level"]),
        "mel": ca.Signal(x[:, 4:6], names=["100 Hz", "200 Hz"]),
        "edges": x[:, 6],
    }
    trf = fit_trf(groups, response, **OPTIONS)
    names = ["left[pitch]", "left[level]", "right[pitch]", "right[level]"]
    names += ["mel[100 Hz]", "mel[200 Hz]", "edges"]
    assert list(trf.to_frame("lag", "feature", "electrode").feature[:7]) == names
    assert list(trf.to_frame("group", "electrode").group) == list(groups)
    assert list(fit_backward(groups, response, **OPTIONS).to_frame().feature) == names
    assert list(fit_trf(pd.Series(x[:, 0], name="rms"), response, **OPTIONS).features) == ["rms"]

    expected = predict(trf, x, warn_fitted=False)
    other = groups | {"mel": x[:, 4:6], "left": groups["left"][["level", "pitch"]]}
    assert_allclose(predict(trf, other, warn_fitted=False), expected)
    with pytest.raises(ValueError, match="groups have"):
        predict(trf, groups | {"mel": x[:, 4], "edges": x[:, 5:]})


def test_patterns_regress_the_responses_on_the_reconstruction(rng):
    stimulus, response = trials(rng, n_electrodes=4)
    response = [y * [1, 1e-3, 1, 1e4] for y in response]
    backward = fit_backward(stimulus, response, **OPTIONS, alphas=50)
    x = centred(design(response, -5, 2), run_of(response), backward.fold)[backward.fold >= 0]
    reconstruction = x @ backward.weights[::-1].reshape(-1, 3)
    expected = np.transpose([np.polyfit(one, x, 1)[0] for one in reconstruction.T])
    assert_allclose(backward.patterns[::-1].reshape(-1, 3), expected, rtol=1e-6)


def test_patterns_of_correlated_bands_peak_at_the_planted_lag(rng):
    bands = slow(rng, (6000, 1), 0.5) + 0.3 * rng.standard_normal((6000, 8))
    response = np.roll(bands[:, [2]], 3, 0) * [1, -1] + 2 * rng.standard_normal((6000, 2))
    patterns = fit_backward(bands, response, **OPTIONS).patterns
    assert (patterns[:, 0].argmax(axis=0) == 5).all()
    assert (patterns[:, 1].argmin(axis=0) == 5).all()


def test_patterns_leave_out_an_electrode_that_only_cancels_noise(rng):
    sound, noise = rng.standard_normal((2, 20_000))
    response = np.c_[2 * np.roll(sound, 3) + noise, noise]
    backward = fit_backward(sound, response, **OPTIONS, alphas=1)
    assert_allclose(backward.weights[5, :, 0], [0.5, -0.5], atol=0.01)
    assert_allclose(backward.patterns[..., 0], np.outer(np.arange(8) == 5, [2, 0]), atol=0.05)


def cocktail_party(rng, gain, n_trials=6, n_times=1000, n_features=1, memory=0.9):
    attended, ignored = (
        [slow(rng, (n_times, n_features), memory) for _ in range(n_trials)] for _ in range(2)
    )
    eeg = [slow(rng, (n_times, 3), memory) + gain * np.roll(x[:, :1], 2, 0) for x in attended]
    options = {"alphas": 1e3, "folds": n_trials, "predictions": True, "n_jobs": 1}
    return fit_backward(attended, eeg, **OPTIONS | options), attended, ignored


def test_attention_equals_a_loop_over_windows(rng):
    backward, attended, ignored = cocktail_party(rng, 0.2, n_features=2)
    ignored[2][500] = np.nan
    found = decode_attention(backward, attended, ignored, windows=[1, 4, 20], n_shifts=20)
    streams = np.array([backward.predictions, np.vstack(attended), np.vstack(ignored)])
    usable = np.flatnonzero(~np.isnan(streams).any(axis=(0, 2)))
    stretches = np.split(usable, np.flatnonzero(np.diff(usable) > 1) + 1)
    for at, size in enumerate([50, 200, 1000]):
        windows = [s[i : i + size] for s in stretches for i in range(0, len(s), size // 2)]
        windows = [rows for rows in windows if len(rows) >= (size if size < 1000 else 900)]
        r = np.array(
            [[correlation(streams[0, w], x[w]).mean() for x in streams[1:]] for w in windows]
        )
        assert found.n_windows[at] == len(r)
        assert_allclose(found.accuracy[at], np.mean(r[:, 0] > r[:, 1]))
        assert_allclose([found.r_attended[at], found.r_ignored[at]], r.mean(axis=0), atol=1e-9)


def test_planted_attention_is_decoded_better_in_longer_windows(rng):
    backward, attended, ignored = cocktail_party(rng, 0.25, n_trials=12)
    found = decode_attention(backward, attended, ignored, n_shifts=200)
    assert_array_equal(found.windows, [1, 2, 5, 10, 20])
    assert found.accuracy[0] < found.accuracy[2] <= found.accuracy[4] == 1
    assert found.significant.all()
    assert 0.5 < found.chance[0] < found.chance[2] < found.chance[4]
    assert not decode_attention(backward, ignored, attended, n_shifts=200).significant.any()


def test_chance_holds_for_slow_signals_in_overlapping_windows(rng):
    options = {"windows": [1, 5], "overlap": 0.9, "n_shifts": 39, "level": 0.1, "n_jobs": 1}
    found = [
        decode_attention(*cocktail_party(rng, 0, n_times=600, memory=0.97), **options)
        for _ in range(100)
    ]
    most = stats.binom.ppf(0.99, 100, 0.1)
    assert 1 <= sum(one.significant.any() for one in found) <= most
    assert sum(one.accuracy[0] > one.chance[0] for one in found) <= most
    binomial = [stats.binom.ppf(0.9, one.n_windows[0], 0.5) / one.n_windows[0] for one in found]
    assert sum(np.array([one.accuracy[0] for one in found]) > binomial) > most


def test_attention_refuses_what_it_cannot_decode(rng):
    backward, attended, ignored = cocktail_party(rng, 0.2)
    with pytest.raises(ValueError, match="predictions=True"):
        decode_attention(fit_backward(attended, ignored, **OPTIONS), attended, ignored)
    with pytest.raises(ValueError, match=r"to 19\.9 s.*has 1000"):
        decode_attention(backward, attended, ignored, windows=[5, 1000])
    with pytest.raises(ValueError, match="ignored must have the runs"):
        decode_attention(backward, attended, ignored[1:])
    with pytest.raises(ValueError, match="overlap"):
        decode_attention(backward, attended, ignored, overlap=50)
