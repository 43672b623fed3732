"""What analyses of a model's layers share: their checks, and the choice of lag and layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, vector
from ..._core.features import aligned_features, named_layers
from ..._core.timebase import to_samples
from ..engine.columns import Columns, survey
from ..engine.folds import USUAL_FOLDS
from ..engine.moments import argmax_ignoring_nan, mean_over_folds
from ..engine.pca import check_width
from ..lagged.series import check_lag_range


@dataclass(frozen=True)
class Layer:
    """One layer's runs, each (times, units)."""

    label: str  # for messages
    runs: list[Array]
    columns: Columns


def check_layers(
    layers: Mapping[Any, Any], baseline: Any, n_jobs: int
) -> tuple[Array, list[Layer]]:
    """Return the layers' names, and the layers with the baseline, if any, last."""
    given = named_layers(layers, "layers")
    if baseline is not None:
        given["baseline"] = baseline
    checked: list[Layer] = []
    for label, arrays in aligned_features(given).items():
        check_width(arrays[0].shape[1], label, grams_kept=2 * USUAL_FOLDS)
        checked.append(Layer(label, arrays, survey(arrays, label, n_jobs=n_jobs)))
        if not checked[-1].columns.overall_gain.any():
            raise ValueError(f"{label} is constant or empty, so it predicts nothing.")
    return np.array(list(layers), str), checked


def lags_in_samples(lags: ArrayLike, fs: float, layer: Layer) -> Array:
    """Return the distinct whole-sample lags, ascending, if they fit in the runs of `layer`."""
    seconds = vector(lags, "lags")
    if len(seconds) == 0:
        raise ValueError("lags must hold at least one lag, in seconds.")
    check_lag_range(seconds.min(), seconds.max(), fs, max(map(len, layer.runs)))
    return np.unique(to_samples(seconds, fs))


@dataclass(frozen=True)
class LayerChoice:
    """Scores with the lag, and then the layer, chosen in each fold without its own rows."""

    by_lag: Array  # (layers, lags, targets)
    fold_score: Array  # (folds, layers, targets)
    score: Array  # (layers, targets)
    lag: Array  # (layers, targets) positions among the lags
    best: Array  # (targets,) positions among the competing layers
    best_fold_score: Array  # (folds, targets)
    best_score: Array
    stability: Array


def choose_layers(held_out: Array, training: Array, counts: Array, n_competing: int) -> LayerChoice:
    """Summarise (folds, layers, lags, targets) scores, choosing by `training` alone.

    `counts` is (folds, targets). Only the first `n_competing` layers can be the best.
    """

    def pick(values: Array, position: Array, axis: int) -> Array:
        return np.take_along_axis(values, np.expand_dims(position, axis), axis).squeeze(axis)

    fold_lag = argmax_ignoring_nan(training, axis=2)
    fold_score = pick(held_out, fold_lag, 2)
    fold_best = argmax_ignoring_nan(pick(training, fold_lag, 2)[:, :n_competing], axis=1)
    best_fold_score = pick(fold_score, fold_best, 1)
    per_curve = counts[:, np.newaxis, np.newaxis]
    overall = mean_over_folds(training, per_curve)
    lag = argmax_ignoring_nan(overall, axis=1)
    best = argmax_ignoring_nan(pick(overall, lag, 1)[:n_competing], axis=0)
    agrees = np.where(np.isnan(best_fold_score), np.nan, fold_best == best)
    return LayerChoice(
        by_lag=mean_over_folds(held_out, per_curve),
        fold_score=fold_score,
        score=mean_over_folds(fold_score, counts[:, np.newaxis]),
        lag=lag,
        best=best,
        best_fold_score=best_fold_score,
        best_score=mean_over_folds(best_fold_score, counts),
        stability=mean_over_folds(agrees, np.ones_like(counts)),
    )
