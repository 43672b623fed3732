"""Layer encoding, beside scikit-learn."""

from functools import partial

import numpy as np
from harness import report, timed
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca
from cortalign.regression.engine.ridge import DEFAULT_ALPHAS

FS = 100
LAGS = np.arange(-10, 31)
# The peer's time is the same at every lag, so it is timed at these and scaled to all 41.
PEER_LAGS = (0, 10)


def simulate(n_units, n_electrodes, minutes):
    """A slowly changing layer with a falling spectrum, which electrodes follow by 100 ms."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((minutes * 60 * FS, n_units), dtype=np.float32)
    latent = lfilter(np.float32([0.6]), np.float32([1, -0.8]), latent, axis=0)
    strength = np.arange(1, n_units + 1)[:, None] ** -0.5
    layer = np.tanh(
        latent @ (0.3 * strength * rng.standard_normal((n_units, n_units))).astype(np.float32)
    )
    weights = rng.standard_normal((n_units, n_electrodes)) * np.linspace(0, 0.05, n_electrodes)
    response = np.roll(layer @ weights.astype(np.float32), 10, axis=0)
    return layer, response + rng.standard_normal(response.shape, dtype=np.float32)


def bench_layers():
    for n_units in (256, 640):
        compare(n_units)


def bench_layers_small():
    compare(384, n_components=128, n_electrodes=100, minutes=12)


def bench_layers_gaps():
    """Every electrode lacks six stretches of its own, of up to 6 s: about 1% of its samples."""
    rng, options = np.random.default_rng(1), {"fs": FS, "lags": LAGS / FS, "progress": False}
    for n_units, n_electrodes in ((256, 291), (640, 64)):
        layer, response = simulate(n_units, n_electrodes, 30)
        encode = partial(ca.regression.encode_layers, {"T": layer}, **options)
        whole = timed(partial(encode, response), repeats=2)
        for column in response.T:
            for start in rng.integers(len(column), size=6):
                column[start : start + rng.integers(6 * FS)] = np.nan
        ours, few = timed(partial(encode, response), repeats=2), slice(1, None, n_electrodes // 7)
        exact = encode(response[:, few])
        errors = np.abs(ours.value.r[:, few] - exact.r)
        agreement = f"r differs from exact fits by at most {errors.max():.1e}"
        job = f"encode_layers with gaps; {n_units} units; {n_electrodes} electrodes"
        report(job, ours, "with none", whole.seconds, target=1 / 3, agreement=agreement)


def operations(n_times, n_units, n_components, n_electrodes):
    """Count the products that gather a layer, and that fit it for ten folds."""
    n_targets, n_fft = len(LAGS) * n_electrodes, 256
    gathering = n_times * (n_units**2 + 2 * n_fft * (n_units + n_electrodes))
    gathering += 5 * n_times * n_units * n_electrodes + 10 * 2 * n_fft * n_units * n_targets
    per_product = 2 * n_components**2 * n_targets
    if n_components == n_units:
        return gathering + (6 * 5 + 10 * 1.5) * per_product
    return gathering + 10 * (4 * n_units / n_components + 3 * 3 + 1.5) * per_product


def compare(n_units, n_components=256, n_electrodes=291, minutes=30):
    layer, response = simulate(n_units, n_electrodes, minutes)
    options = {"fs": FS, "lags": LAGS / FS, "n_components": n_components, "progress": False}
    ours = timed(lambda: ca.regression.encode_layers({"T": layer}, response, **options), repeats=2)

    reduction = make_pipeline(StandardScaler(), PCA(n_components))
    reduced = timed(lambda: reduction.fit_transform(layer))
    model = RidgeCV(DEFAULT_ALPHAS, alpha_per_target=True)
    per_lag = min(
        timed(lambda lag=lag: model.fit(reduced.value, np.roll(response, -lag, axis=0))).seconds
        for lag in PEER_LAGS
    )

    fixed = ca.regression.encode_layers(
        {"T": layer}, response, **options | {"lags": [0.1], "alphas": 1e4}
    )
    train, test, target = fixed.fold > 0, fixed.fold == 0, np.roll(response, -10, axis=0)
    predicted = (
        make_pipeline(reduction, Ridge(1e4)).fit(layer[train], target[train]).predict(layer[test])
    )
    r = [np.corrcoef(*pair)[0, 1] for pair in zip(predicted.T, target[test].T, strict=True)]
    agreement = (
        f"one fold's r differs by at most {np.abs(r - fixed.fold_r[0, 0]).max():.1e}; the "
        f"planted lag is found on {np.mean(ours.value.lag[0, 30:] == 0.1):.0%} of driven electrodes"
    )
    report(
        f"encode_layers, {minutes} min; {n_units} units, {n_components} components; "
        f"{n_electrodes} electrodes; {len(LAGS)} lags",
        ours,
        f"RidgeCV, one PCA and {len(LAGS)} x {per_lag:.1f} s,",
        reduced.seconds + len(LAGS) * per_lag,
        target=75,
        agreement=agreement,
        operations=operations(*layer.shape, n_components, n_electrodes),
    )
