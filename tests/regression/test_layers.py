import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from word_reference import fold_r, run_of

import cortalign as ca
from cortalign.regression import decode_layers, encode_layers, layer_fractions, relative_scores

FS = 50
SAMPLES = np.array([-3, 0, 2, 5, 9, 12])
OPTIONS = {"fs": FS, "lags": SAMPLES / FS, "folds": 4}


def network(rng, n_times=3000, width=12):
    """Three slowly changing layers, each partly a nonlinear function of the one below."""
    layers, below = {}, np.zeros((n_times, width))
    for name in ("T1", "T2", "T3"):
        own = filters.lfilter([0.6], [1, -0.6], rng.standard_normal((n_times, width)), axis=0)
        below = layers[name] = np.tanh(below @ rng.standard_normal((width, width)) / 3) + own
    return layers


def planted(rng, layers, noise=1.0):
    """Electrode i reads layer i, 0, 5 and 9 samples later."""
    drives = [
        np.roll(x.sum(1) / x.sum(1).std(), lag)
        for x, lag in zip(layers.values(), (0, 5, 9), strict=True)
    ]
    return np.column_stack(drives) + noise * rng.standard_normal((len(drives[0]), 3))


def lagged(response):
    return np.stack([np.roll(response, -lag, axis=0) for lag in SAMPLES], axis=1)


@pytest.mark.parametrize("n_components", [5, None])
def test_every_lag_equals_scikit_learn(rng, n_components):
    layers = network(rng)
    response = planted(rng, layers)
    response[700:800, 1] = np.nan
    cut = [1100, 1700]
    runs = [run + 30 * i for i, run in enumerate(np.split(response, cut))]
    in_runs = {name: np.split(x, cut) for name, x in layers.items()}
    result = encode_layers(in_runs, runs, **OPTIONS, n_components=n_components, alphas=100)
    for electrode in (0, 1):
        y = lagged(np.vstack(runs))[..., electrode]
        present = ~np.isnan(y).any(1)
        # PCA is shared by all electrodes; without it, each standardises on its own rows.
        fold = result.fold if n_components else np.where(present, result.fold, -1)
        scores = fold_r(layers["T2"], y, fold, n_components, 100, present, run_of(runs))
        counts = np.bincount(result.fold[present & (result.fold >= 0)])
        assert_allclose(
            result.lag_r[1, :, electrode], np.average(scores, axis=0, weights=counts), atol=1e-8
        )


def test_large_layers_in_float32_equal_scikit_learn(rng):
    layer = network(rng, 2000, 300)["T3"]
    response = rng.standard_normal((2000, 1200)) + layer[:, :1]
    result = encode_layers(
        {0: layer}, response, fs=FS, lags=[0, 0.04], n_components=260, alphas=1e3, folds=6
    )
    y = np.stack([response[:, :3], np.roll(response[:, :3], -2, axis=0)], axis=1)
    expected = np.average(
        fold_r(layer, y, result.fold, 260, 1e3), axis=0, weights=result.fold_n[:, 0]
    )
    assert_allclose(result.lag_r[0, :, :3], expected, atol=1e-5)


def test_planted_layers_and_lags_are_recovered(rng):
    layers = network(rng)
    result = encode_layers(layers, planted(rng, layers), **OPTIONS, baseline=layers["T1"][:, :3])
    assert list(result.best_layer) == ["T1", "T2", "T3"]
    assert_allclose(result.lag.diagonal(), [0, 0.1, 0.18])
    assert_allclose(result.best_r, 0.707, atol=0.04)
    assert_allclose(result.improvement, result.best_r - result.baseline_r)
    assert (result.margin > 0.1).all()
    assert (result.improvement > 0.1).all()
    assert_array_equal(result.stability, 1)
    fractions = layer_fractions(result, ["HG", "STG", "STG"])
    assert_allclose(fractions[["HG", "STG"]], [[1, 0], [0, 0.5], [0, 0.5]])


@pytest.mark.parametrize("alphas", [10, [1, 1e3, 1e5]])
def test_noise_scores_zero_only_when_nested(rng, alphas):
    layers, noise = network(rng), ca.datasets.slow_noise((3000, 800), fs=FS)
    nested, biased = (
        encode_layers(layers, noise, **OPTIONS, alphas=alphas, nested=n) for n in (True, False)
    )
    error = nested.best_r.std() / np.sqrt(800)
    assert abs(nested.best_r.mean()) < 3 * error
    assert biased.best_r.mean() > 10 * error
    assert_allclose(biased.best_r, biased.lag_r.max(axis=(0, 1)))


def test_a_flat_electrode_has_no_best_layer(rng):
    layers = network(rng)
    with pytest.warns(ca.CortalignWarning, match="flat.*: 3"):
        result = encode_layers(layers, np.c_[planted(rng, layers), np.ones(3000)], **OPTIONS)
    assert list(result.best_layer) == ["T1", "T2", "T3", ""]
    assert np.isnan([result.depth[3], result.best_r[3], *result.lag[:, 3]]).all()


def test_a_lag_at_the_edge_warns(rng):
    layers = network(rng)
    with pytest.warns(ca.CortalignWarning, match="edge.*lags for 0, 1"):
        encode_layers(layers, planted(rng, layers)[:, :2], fs=FS, lags=[0.02, 0.04, 0.08])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, y: (x["T1"], y), TypeError, "must be a dict"),
        (lambda x, y: (x | {"T2": x["T2"][::2]}, y), ValueError, r"layers\['T2'\] has 1500 rows"),
        (lambda x, y: (x, y[1:]), ValueError, "response has 2999"),
        (lambda x, y: (x, y.T), ValueError, "transpose"),
        (lambda x, y: (x | {"P": 0 * x["T1"]}, y), ValueError, r"layers\['P'\] is constant"),
    ],
)
def test_bad_layers_are_refused(rng, change, error, message):
    layers = network(rng)
    with pytest.raises(error, match=message):
        encode_layers(*change(layers, planted(rng, layers)), **OPTIONS)


@pytest.mark.parametrize("lags", [[1e30], [-1e30, 0, 1e30], [0, 100, 200]])
def test_lags_beyond_the_recording_are_refused(rng, lags):
    layers = network(rng)
    with pytest.raises(ValueError, match=r"lags run from.*divide milliseconds"):
        encode_layers(layers, planted(rng, layers), fs=FS, lags=lags)
    with pytest.raises(ValueError, match=r"lags run from.*divide milliseconds"):
        decode_layers(layers, {"x": np.arange(50.0)}, np.arange(50.0), fs=FS, lags=lags)


def events(rng, layers):
    """A number in T1 at lag 0, labels in T2 at 5 samples, and a vector in T3 at 9."""
    rows = np.arange(20, 2980, 3)
    targets = {
        "pitch": 200 + layers["T1"][rows, 0] + 0.3 * rng.standard_normal(len(rows)),
        "phone": np.array(["AA", "K", "S"])[layers["T2"][rows + 5, :3].argmax(1)],
        "context": layers["T3"][rows + 9, :4] + 0.3 * rng.standard_normal((len(rows), 4)),
    }
    targets["pitch"][::4] = np.nan
    return targets, rows


def test_decoding_equals_scikit_learn(rng):
    layers = network(rng)
    targets, rows = events(rng, layers)
    result = decode_layers(layers, targets, rows / FS, **OPTIONS, alphas=50)
    x, fold, scores = layers["T2"][rows + 5], result.fold, result.lag_score[1, 3]
    voiced = np.where(np.isnan(targets["pitch"]), -1, fold)
    pitch = fold_r(x, targets["pitch"][:, None], voiced, None, 50)[:, 0]
    context = fold_r(x, targets["context"], fold, None, 50).mean(1)
    classifier, labels = make_pipeline(StandardScaler(), RidgeClassifier(50)), targets["phone"]
    splits = [((fold != k) & (fold >= 0), fold == k) for k in range(4)]
    phone = [classifier.fit(x[a], labels[a]).score(x[b], labels[b]) for a, b in splits]
    assert_allclose(scores, np.average(np.c_[pitch, phone, context], axis=0, weights=result.fold_n))


@pytest.mark.parametrize("nested", [True, False])
def test_decoding_finds_each_features_layer_and_lag(rng, nested):
    layers = network(rng)
    targets, rows = events(rng, layers)
    baseline = rng.standard_normal((3000, 4))
    result = decode_layers(layers, targets, rows / FS, **OPTIONS, baseline=baseline, nested=nested)
    assert list(result.best_layer) == ["T1", "T2", "T3"]
    assert_allclose(result.best_lag, [0, 0.1, 0.18])
    assert_allclose(result.baseline_score, result.chance, atol=0.12)
    assert_allclose(np.diag(relative_scores(result)), 1)
    weaker = decode_layers(
        {"T1": layers["T1"]}, targets, rows / FS, **OPTIONS, baseline=layers["T3"]
    )
    assert np.isnan(relative_scores(weaker).loc["context"]).all()
    assert relative_scores({"trained": result, "weak": weaker}).loc["context", ("weak", "T1")] < 0


def test_decoding_noise_scores_zero(rng):
    table = pd.DataFrame(rng.standard_normal((900, 300)))
    scores = decode_layers(network(rng), table, 1 + np.arange(900) / 16, **OPTIONS).best_score
    assert abs(scores.mean()) < 3 * scores.std() / np.sqrt(300)


def test_decoding_takes_a_table_per_run_and_reports_unused_events(rng):
    layers = network(rng)
    targets, rows = events(rng, layers)
    table = pd.DataFrame({"pitch": targets["pitch"], "phone": targets["phone"], "time": rows / FS})
    table.loc[3, "time"], table.loc[5, "phone"] = np.nan, None
    tables = [table[rows < 1500], table[rows >= 1500].assign(time=lambda t: t.time - 30)]
    runs = {name: np.split(x, 2) for name, x in layers.items()}
    result = decode_layers(
        runs, [t[["pitch", "phone"]] for t in tables], [t.time for t in tables], **OPTIONS
    )
    assert list(result.best_layer) == ["T1", "T2"]
    assert result.left_out["without a time"].tolist() == [3]
    assert result.fold_n[:, 1].sum() == (result.fold >= 0).sum() - 1
    with pytest.raises(ValueError, match="divide them by fs"):
        decode_layers(layers, targets, rows, **OPTIONS)
