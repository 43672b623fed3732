"""Word-locked encoding as a textbook loop on scikit-learn, and data to feed it."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FS = 50.0
LAGS = np.arange(-4, 5) / 10


def study(rng, n_words=400, n_features=12, n_electrodes=3, noise=1.0):
    """Features with a falling spectrum; electrode 0 answers them 0.1 s after each onset."""
    onsets = 1 + np.cumsum(rng.uniform(0.25, 0.6, n_words))
    rank = min(n_features, 200)
    latent = rng.standard_normal((n_words, rank))
    features = latent @ (
        rng.standard_normal((rank, n_features)) / np.arange(1, rank + 1)[:, None] ** 0.5
    )
    features += 0.1 * rng.standard_normal(features.shape)
    signal = noise * rng.standard_normal((int((onsets[-1] + 1) * FS), n_electrodes))
    for onset, drive in zip(onsets, latent[:, 0], strict=True):
        start = round(onset * FS)
        signal[start : start + 10, 0] += drive
    return features, signal, onsets


def epochs(signal, onsets, lags=LAGS, fs=FS, window=0.2):
    """The mean of the samples nearest to each time; of two that are equally near, the earlier."""
    width = round(window * fs)
    starts = np.ceil(np.round(np.add.outer(onsets, lags) * fs - width / 2, 6)).astype(int)
    return np.array([[signal[s : s + width].mean(0) for s in row] for row in starts])


def centred(values, run, fold, present=True):
    """Subtract the mean of the rows that are `present` in each run's part of each fold."""
    values, key = np.array(values, float), np.asarray(run) * 1000 + fold
    for cell in np.unique(key[(fold >= 0) & present]) if np.ptp(run) else []:
        values[key == cell] -= values[(key == cell) & present].mean(0)
    return values


def run_of(runs):
    return np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def model(n_components, alpha=0.0):
    reduce = [PCA(n_components, svd_solver="full")] if n_components else []
    return make_pipeline(StandardScaler(), *reduce, Ridge(alpha) if alpha else LinearRegression())


def correlation(first, second):
    first, second = first - first.mean(0), second - second.mean(0)
    return (first * second).sum(0) / np.sqrt((first**2).sum(0) * (second**2).sum(0))


def fold_r(features, responses, fold, n_components, alpha=0.0, present=True, run=0):
    """r per fold; scaling and PCA use all training words, the regression those `present`."""
    targets, scores = centred(responses.reshape(len(responses), -1), run, fold, present), []
    features = centred(features, run, fold)
    for k in range(fold.max() + 1):
        train, test = (fold != k) & (fold >= 0), (fold == k) & present
        pipeline = model(n_components, alpha)
        predictors = pipeline[:-1].fit(features[train]).transform(np.nan_to_num(features))
        predictors = centred(predictors, run, fold, present)
        pipeline[-1].fit(predictors[train & present], targets[train & present])
        predicted = pipeline[-1].predict(predictors[test]).reshape(test.sum(), -1)
        scores.append(correlation(predicted, targets[test]))
    return np.reshape(scores, (-1, *responses.shape[1:]))
