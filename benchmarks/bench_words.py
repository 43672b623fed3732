"""Word-locked encoding and its shift test, beside scikit-learn."""

import numpy as np
from harness import report, timed
from scipy.ndimage import uniform_filter1d
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca

FS = 100
LAGS = np.arange(-80, 81) / 40


def simulate(n_words=20_000, n_features=3840, n_electrodes=100, decay=0.8):
    """Features whose variances fall as a power law; a fifth of the electrodes answer them."""
    rng = np.random.default_rng(0)
    onsets = 3 + np.cumsum(rng.uniform(0.1, 0.56, n_words))
    latent = rng.standard_normal((n_words, n_features), dtype=np.float32)
    mixing = rng.standard_normal((n_features, n_features), dtype=np.float32)
    mixing *= np.arange(1, n_features + 1, dtype=np.float32)[:, None] ** (-decay / 2)
    signal = rng.standard_normal((int((onsets[-1] + 3) * FS), n_electrodes), dtype=np.float32)
    driven = n_electrodes // 5
    for step in range(10, 30):
        signal[(onsets * FS).astype(int) + step, :driven] += 0.1 * latent[:, :driven]
    return latent @ mixing, signal, onsets


def window_means(signal, onsets):
    smooth = uniform_filter1d(signal, 20, axis=0, origin=-10)
    return smooth[np.rint((onsets[:, None] + LAGS - 0.1) * FS).astype(int)].reshape(len(onsets), -1)


def scikit_learn(features, targets, fold, folds, svd_solver="auto"):
    """Held-out r, (folds, targets), with all targets fitted at once."""
    scores = []
    for k in folds:
        train, test = (fold != k) & (fold >= 0), fold == k
        pca = PCA(50, svd_solver=svd_solver, random_state=0)
        model = make_pipeline(StandardScaler(), pca, LinearRegression())
        predicted = model.fit(features[train], targets[train]).predict(features[test])
        predicted, actual = predicted - predicted.mean(0), targets[test] - targets[test].mean(0)
        scores.append(
            (predicted * actual).sum(0) / np.sqrt((predicted**2).sum(0) * (actual**2).sum(0))
        )
    return np.array(scores)


def encoding_operations(n_words, n_features, n_electrodes):
    """The Gram matrix, the 10 x 50 components, and their products with the responses."""
    return n_words * (n_features**2 + 2 * 500 * (n_features + len(LAGS) * n_electrodes))


def shift_operations(n_words, n_electrodes):
    """A complex product per frequency and filter, and about 170 operations per shifted value."""
    return len(LAGS) * n_electrodes * 10 * 100 * (4 * n_words + 170 * 1001)


def bench_words():
    compare(20_000, 3840, 100)


def bench_words_other():
    compare(5_137, 1600, 35)


def compare(n_words, n_features, n_electrodes):
    features, signal, onsets = simulate(n_words, n_features, n_electrodes)
    size = f"{n_words:,} words x {n_features:,}; {n_electrodes} electrodes x 161 lags; 10 folds"
    operations, driven = encoding_operations(n_words, n_features, n_electrodes), n_electrodes // 5
    options = {"fs": FS, "progress": False}
    encoding = timed(
        lambda: ca.regression.encode_words(features, signal, onsets, **options), repeats=2
    )
    shifted = timed(lambda: ca.regression.shift_test(features, signal, onsets, **options))
    fold, test = encoding.value.fold, shifted.value
    peer = timed(lambda: scikit_learn(features, window_means(signal, onsets), fold, range(10)))

    # The peer's default PCA is randomised and approximate; ARPACK's is exact, but slower.
    ours = encoding.value.fold_r.reshape(10, -1)
    exact = scikit_learn(features, window_means(signal[:, :5], onsets), fold, [9], "arpack")
    exact_difference = np.abs(exact[0] - encoding.value.fold_r[9, :, :5].ravel()).max()
    agreement = (
        f"r differs by at most {np.abs(np.mean(ours - peer.value, axis=0)).max():.1e}; in one fold "
        f"with an exact PCA, by {exact_difference:.1e} (peer's peak {peer.peak_gb:.2f} GB)"
    )
    report(
        f"encode_words, {size}",
        encoding,
        "scikit-learn",
        peer.seconds,
        target=15,
        agreement=agreement,
        operations=operations,
    )

    moved = np.roll(window_means(signal[:, :2], onsets)[test.words], -test.shifts[500], axis=0)
    refit = scikit_learn(features[test.words], moved, fold[test.words], range(10))
    peaks = np.average(refit, axis=0, weights=np.bincount(fold[test.words])).reshape(161, 2).max(0)
    agreement = (
        f"a refit at one shift differs by {np.abs(peaks - test.null[500, :2]).max():.1e}; found "
        f"{test.significant[:driven].sum()} of {driven} driven and "
        f"{test.significant[driven:].sum()} of {n_electrodes - driven} others"
    )
    job = f"shift_test, {len(test.null)} shifts, the same size"
    operations += shift_operations(n_words, n_electrodes)
    verdict = {"target": 1, "agreement": agreement, "operations": operations}
    report(job, shifted, "one scikit-learn fit", peer.seconds, **verdict)
