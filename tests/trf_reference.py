"""A temporal response function as an explicit lagged design on scikit-learn."""

import numpy as np
from word_reference import centred, correlation, model

FS = 50


def design(runs, first, last):
    """Columns ordered by lag, then feature; zeros outside each run."""

    def lagged(run):
        padded = np.pad(run, ((100, 100), (0, 0)))
        return np.hstack(
            [padded[100 - lag : 100 - lag + len(run)] for lag in range(first, last + 1)]
        )

    return np.vstack([lagged(run) for run in runs])


def held_out_r(x, y, fold, alpha, run=0):
    """`run` gives each row's run, if runs are centred."""
    x, y, scores = centred(x, run, fold), centred(y, run, fold), []
    for k in range(fold.max() + 1):
        fit = model(None, alpha).fit(x[(fold != k) & (fold >= 0)], y[(fold != k) & (fold >= 0)])
        scores.append(correlation(fit.predict(x[fold == k]).reshape(-1, y.shape[1]), y[fold == k]))
    return np.array(scores)


def mean_r(x, y, fold, alpha, run=0):
    scores = held_out_r(x, y, fold, alpha, run)
    return np.average(scores, axis=0, weights=np.bincount(fold[fold >= 0]))


def plain_weights(x, y, fold, alpha, run=0):
    x, y = (centred(values, run, fold)[fold >= 0] for values in (x, y))
    scaler, ridge = model(None, alpha).fit(x, y)
    return (ridge.coef_ / scaler.scale_).T


def trials(rng, lengths=(400, 523, 37, 300), n_features=3, n_electrodes=2, noise=1.0):
    """Runs in which electrode 0 follows feature 0 by three samples."""
    stimulus = [rng.normal(1, 1, (n, n_features)) * np.logspace(0, 2, n_features) for n in lengths]
    response = [noise * rng.standard_normal((n, n_electrodes)) + rng.normal(0, 9) for n in lengths]
    for x, y in zip(stimulus, response, strict=True):
        y[3:, 0] += x[:-3, 0]
    return stimulus, response
