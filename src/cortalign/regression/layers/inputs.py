"""What analyses of a model's layers share: checks, groups, and the choice of lag and layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, vector, whole_number
from ..._core.runs import matching_runs
from ..._core.signals import aligned_features, named_layers
from ..._core.timebase import to_samples
from ..engine.columns import Columns, check_varies, survey
from ..engine.crossval import at_best
from ..engine.folds import USUAL_FOLDS, Split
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
    layers: Mapping[Any, Any], baseline: Any, n_jobs: int, run_group: Array | None = None
) -> tuple[Array, list[Layer]]:
    """Return the layers' names, and the layers with the baseline, if any, last."""
    given = named_layers(layers, "layers")
    if baseline is not None:
        given["baseline"] = baseline
    checked: list[Layer] = []
    for label, arrays in aligned_features(given).items():
        if run_group is not None:
            matching_runs(layers=arrays, response=[run_group] * len(run_group))
        check_width(arrays[0].shape[1], label, grams_kept=2 * USUAL_FOLDS)
        checked.append(
            Layer(label, arrays, survey(arrays, label, run_group=run_group, n_jobs=n_jobs))
        )
        check_varies(checked[-1].columns, label)
    return np.array(list(layers), str), checked


def lags_in_samples(lags: ArrayLike, fs: float, layer: Layer) -> Array:
    """Return the distinct whole-sample lags, ascending, if they fit in the runs of `layer`."""
    seconds = vector(lags, "lags")
    if len(seconds) == 0:
        raise ValueError("lags must hold at least one lag, in seconds.")
    check_lag_range(seconds.min(), seconds.max(), fs, max(map(len, layer.runs)))
    return np.unique(to_samples(seconds, fs))


def split_groups(
    split_with: Callable[[Any], Split], group: Array, usable: Array, folds: Any
) -> Split:
    """Make contiguous folds that share no group; ``split_with(folds)`` splits regardless of them.

    Groups that are each one stretch, such as passages, stay whole. Others, such as words, keep
    their rows in one fold only.
    """
    stretches = group[usable][np.diff(group[usable], prepend=-1) != 0]
    n_groups = len(np.unique(stretches))
    if isinstance(folds, Number) and n_groups < whole_number(folds, "folds", minimum=2):
        raise ValueError(f"groups has {n_groups} different labels, too few for folds={folds}.")
    if isinstance(folds, int) and len(stretches) == n_groups < usable.sum() / 4:
        sizes = np.bincount(group[usable], minlength=group.max() + 1)
        middle = np.zeros(len(sizes))
        middle[stretches] = (sizes[stretches].cumsum() - sizes[stretches] / 2) / usable.sum()
        return split_with(np.where(usable, (folds * middle[group]).astype(int), -1))
    split = split_with(folds)
    kept = in_home_fold(group, split.fold)
    return split.restricted(kept, "of a group that another fold has").without_empty_folds()


def in_home_fold(group: Array, fold: Array) -> Array:
    """Give each group one fold, and tell which rows lie in theirs. Negative labels are in none.

    The largest groups choose first, each the fold in which it adds most to the rows so far.
    """
    is_used = (group >= 0) & (fold >= 0)
    counts = np.zeros((group.max() + 1, fold.max() + 1), int)
    np.add.at(counts, (group[is_used], fold[is_used]), 1)
    home, is_spread = counts.argmax(axis=1), np.count_nonzero(counts, axis=1) > 1
    load = 1 + counts[~is_spread].sum(axis=0)
    for spread in np.flatnonzero(is_spread)[np.argsort(-counts[is_spread].sum(1), kind="stable")]:
        home[spread] = np.argmax(counts[spread] / load**2)
        load[home[spread]] += counts[spread, home[spread]]
    return is_used & (home[group] == fold)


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
    fold_score, _ = at_best(held_out, training, axis=2)
    fold_merit, _ = at_best(training, training, axis=2)
    best_fold_score, fold_best = at_best(fold_score, fold_merit[:, :n_competing], axis=1)
    per_curve = counts[:, np.newaxis, np.newaxis]
    overall = mean_over_folds(training, per_curve)
    merit, lag = at_best(overall, overall, axis=1)
    best = argmax_ignoring_nan(merit[:n_competing], axis=0)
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
