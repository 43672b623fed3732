"""Word-locked encoding and its shift test, beside scikit-learn and himalaya."""

import numpy as np
from harness import report, timed
from himalaya.ridge import GroupRidgeCV, RidgeCV
from scipy.ndimage import uniform_filter1d
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.linear_model import RidgeCV as LeaveOneOutRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca
from cortalign._core.timebase import window_starts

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


def window_means(signal, onsets, lags=LAGS):
    smooth = uniform_filter1d(signal, 20, axis=0, origin=-10)
    return smooth[window_starts(onsets[:, None] + lags, 0.2, FS)].reshape(len(onsets), -1)


def correlations(predicted, actual):
    predicted, actual = predicted - predicted.mean(0), actual - actual.mean(0)
    return (predicted * actual).sum(0) / np.sqrt((predicted**2).sum(0) * (actual**2).sum(0))


def scikit_learn(features, targets, fold, folds, svd_solver="auto"):
    """Held-out r, (folds, targets), with all targets fitted at once."""
    scores = []
    for k in folds:
        train, test = (fold != k) & (fold >= 0), fold == k
        pca = PCA(50, svd_solver=svd_solver, random_state=0)
        model = make_pipeline(StandardScaler(), pca, LinearRegression())
        predicted = model.fit(features[train], targets[train]).predict(features[test])
        scores.append(correlations(predicted, targets[test]))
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
        target=20,
        agreement=agreement,
        operations=operations,
    )

    moved = np.roll(window_means(signal[:, :2], onsets)[test.words], -test.shifts[500], axis=0)
    refit = scikit_learn(features[test.words], moved, fold[test.words], range(10))
    peaks = np.average(refit, axis=0, weights=np.bincount(fold[test.words])).reshape(161, 2).max(0)
    unwidened = (test.null[500] / test.widening)[:2]
    agreement = (
        f"a refit at one shift differs by {np.abs(peaks - unwidened).max():.1e}; found "
        f"{test.significant[:driven].sum()} of {driven} driven and "
        f"{test.significant[driven:].sum()} of {n_electrodes - driven} others"
    )
    job = f"shift_test, {len(test.null)} shifts, the same size"
    operations += shift_operations(n_words, n_electrodes)
    verdict = {"target": 1, "agreement": agreement, "operations": operations}
    report(job, shifted, "one scikit-learn fit", peer.seconds, **verdict)

    unique = timed(lambda: ca.regression.unique_test(features, signal, onsets, **options))
    hits = unique.value.significant
    agreement = f"found {hits[:driven].sum()} driven and {hits[driven:].sum()} others"
    job = "unique_test, 1,000 flips, with timing, the same size"
    report(job, unique, "shift_test", shifted.seconds, target=1, agreement=agreement)


def beside_himalaya(job, ours, model, predictors, targets, target):
    """The peer's time is the same in every fold, so it is timed on the first and scaled."""
    train, test = ours.value.fold > 0, ours.value.fold == 0
    peer = timed(lambda: model.fit(predictors[train], targets[train]).predict(predictors[test]))
    r = correlations(peer.value, targets[test]).reshape(ours.value.r.shape)
    driven = ours.value.r > 0.1
    agreement = (
        f"mean held-out r in that fold is {ours.value.fold_r[0][driven].mean():.4f} against "
        f"{r[driven].mean():.4f} for the {driven.sum()} driven targets"
    )
    name = f"himalaya, 10 x {peer.seconds:.1f} s,"
    report(job, ours, name, 10 * peer.seconds, target=target, agreement=agreement)


def bench_words_ridge():
    features, signal, onsets = simulate(5136, 1600, 100)
    lags, alphas = LAGS[16:144], np.logspace(0, 9, 10)
    options = {"fs": FS, "lags": lags, "alphas": alphas, "n_components": None, "progress": False}
    ours = timed(lambda: ca.regression.encode_words(features, signal, onsets, **options))
    model = make_pipeline(StandardScaler(), RidgeCV(alphas, fit_intercept=True, cv=3))
    job = "Ridge, 5,136 words x 1,600; 100 electrodes x 128 lags; 10 penalties; 10 folds"
    beside_himalaya(job, ours, model, features, window_means(signal, onsets, lags), 15)


def bench_words_banded():
    """Four sets of 50 components, of which the first drives; the peer tries as many penalties."""
    features, signal, onsets = simulate(5136, 50, 100)
    others = np.random.default_rng(1).standard_normal((3, *features.shape), dtype=np.float32)
    sets, options = dict(enumerate([features, *others])), {"fs": FS, "progress": False}
    ours = timed(lambda: ca.regression.encode_words(sets, signal, onsets, banded=True, **options))
    search = {"n_iter": 12, "alphas": np.logspace(0, 7, 8), "progress_bar": False}
    peer = GroupRidgeCV(np.arange(200) // 50, solver_params=search, fit_intercept=True, cv=3)
    job = "Banded ridge, 5,136 words x 4 sets of 50; 100 electrodes x 161 lags; 10 folds"
    predictors, targets = np.hstack(list(sets.values())), window_means(signal, onsets)
    beside_himalaya(job, ours, make_pipeline(StandardScaler(), peer), predictors, targets, 10)


def bench_words_decoding():
    """The peer's time is the same at every lag, so it is timed at four and scaled."""
    features, signal, onsets = simulate(5136, 1600, 100)
    ours = timed(
        lambda: ca.regression.decode_words(features, signal, onsets, fs=FS, progress=False)
    )
    fold, some = ours.value.fold, [40, 84, 88, 92]
    targets = timed(lambda: make_pipeline(StandardScaler(), PCA(50)).fit_transform(features))
    units = targets.value / np.linalg.norm(targets.value, axis=1, keepdims=True)

    def auc_at(lag):
        responses, shares = window_means(signal, onsets, LAGS[[lag]]), []
        for k in range(10):
            train, test = (fold != k) & (fold >= 0), fold == k
            model = make_pipeline(StandardScaler(), LeaveOneOutRidge(np.logspace(0, 7, 8)))
            model.fit(responses[train], targets.value[train])
            similar = model.predict(responses[test]) @ units[test].T
            shares.extend((similar < similar.diagonal()[:, None]).sum(1) / (test.sum() - 1))
        return np.mean(shares)

    peer = timed(lambda: [auc_at(lag) for lag in some])
    report(
        "decode_words, 5,136 words x 1,600; 100 electrodes x 161 lags; 10 folds",
        ours,
        "scikit-learn, with no test,",
        targets.seconds + peer.seconds * len(LAGS) / len(some),
        target=10,
        agreement=f"AUC {ours.value.auc[some].round(3)} against {np.round(peer.value, 3)}",
    )
