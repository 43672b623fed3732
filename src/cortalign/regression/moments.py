"""Fold moments: all that a linear model needs from its data, and the scores that follow from them.

Every model in this package gathers its moments in its own way and shares everything after that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, device

from .._core.checks import Array
from .linalg import Tensor, quadratic_form

MIN_TEST_ROWS = 3

# Below this share of its uncentred value, a sum of squares is rounding error.
_FLAT_TARGET = 1e-6


@dataclass(frozen=True)
class Moments:
    """Means of predictors x and targets y over `n` rows, and their products about those means."""

    n: int
    x_mean: Tensor  # (predictors,)
    y_mean: Tensor  # (targets,)
    xx: Tensor  # (predictors, predictors)
    xy: Tensor  # (predictors, targets)
    yy: Tensor  # (targets,)


class FoldMoments(Protocol):
    """The moments of any union of folds, built when asked for, since they can be large."""

    @property
    def counts(self) -> Array:
        """The number of rows in each fold."""

    @property
    def energy(self) -> Tensor:
        """Each predictor's uncentred sum of squares over all folds: the scale of its rounding."""

    @property
    def n_targets(self) -> int:
        """The number of targets."""

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """Return the moments of the rows in `folds`, as "float32" or "float64"."""


@dataclass(frozen=True)
class TargetSums:
    """Uncentred sums that involve the targets, with one entry per fold along the first axis."""

    y: Tensor  # (folds, targets)
    yy: Tensor  # (folds, targets)
    xy: Tensor  # (folds, predictors, targets)
    basis: Tensor | None = None  # if given, the predictors are those of `xy` times this

    def centred(
        self, folds: Sequence[int], n: int, x_mean: Tensor, xx: Tensor, dtype: str
    ) -> Moments:
        """Complete the predictors' moments over the `n` rows of `folds`."""
        xp = array_namespace(xx)

        def cast(array: Tensor) -> Tensor:
            return xp.astype(array, getattr(xp, dtype), copy=False)

        y, squares = add_folds(self.y, folds), add_folds(self.yy, folds)
        yy = squares - y * y / n
        yy = xp.where(yy > _FLAT_TARGET * squares, yy, xp.zeros_like(yy))
        xy = cast(add_folds(self.xy, folds))
        if self.basis is not None:
            xy = cast(self.basis).T @ xy
        xy -= cast(x_mean)[:, None] * cast(y)
        return Moments(n, cast(x_mean), cast(y / n), cast(xx), xy, cast(yy))


@dataclass(frozen=True)
class StoredMoments:
    """Fold moments from uncentred sums that are all held in memory."""

    counts: Array  # (folds,)
    x: Tensor  # (folds, predictors)
    xx: Tensor  # (folds, predictors, predictors)
    targets: TargetSums

    @property
    def energy(self) -> Tensor:
        """See `FoldMoments`."""
        xp = array_namespace(self.xx)
        return xp.sum(xp.linalg.diagonal(self.xx), axis=0)

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.targets.y.shape[1]

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        n = int(self.counts[list(folds)].sum())
        x_mean = add_folds(self.x, folds) / n
        xx = add_folds(self.xx, folds)
        xx -= x_mean[:, None] * (n * x_mean)
        return self.targets.centred(folds, n, x_mean, xx, dtype)

    def in_basis(self, basis: Tensor) -> "StoredMoments":
        """Return the moments of the predictors times `basis`."""
        targets = replace(self.targets, basis=basis)
        return StoredMoments(self.counts, self.x @ basis, basis.T @ self.xx @ basis, targets)


def add_folds(per_fold: Tensor, folds: Sequence[int]) -> Tensor:
    """Return a new array with the sum of the entries for `folds`."""
    total = array_namespace(per_fold).asarray(
        per_fold[folds[0]], copy=True, device=device(per_fold)
    )
    for fold in folds[1:]:
        total += per_fold[fold]
    return total


def score(weights: Tensor, data: Moments, targets: Any = slice(None)) -> tuple[Tensor, Tensor]:
    """Return Pearson's r and the explained sum of squares of `weights` on the rows of `data`.

    No prediction is formed: its covariance with the target is wᵀ(XᵀY), its variance wᵀ(XᵀX)w.
    """
    xp = array_namespace(weights)
    covariance = xp.einsum("pt,pt->t", weights, data.xy[:, targets])
    variance = quadratic_form(data.xx, weights)
    return pearson(covariance, variance, data.yy[targets]), 2 * covariance - variance


def pearson(covariance: Tensor, prediction_variance: Tensor, target_variance: Tensor) -> Tensor:
    """Return r from sums of products: NaN for a flat target, and 0 for a flat prediction."""
    xp = array_namespace(covariance)
    spread = xp.sqrt(xp.abs(prediction_variance)) * xp.sqrt(target_variance)
    r = xp.clip(covariance / xp.where(spread > 0, spread, xp.full_like(spread, xp.inf)), -1, 1)
    return xp.where(target_variance > 0, r, xp.full_like(r, xp.nan))


def mean_over_folds(scores: Array, counts: Array) -> Array:
    """Average `scores` along the first axis, weighted by `counts` and skipping NaN."""
    scored = ~np.isnan(scores)
    weights = counts * scored
    total = weights.sum(axis=0)
    weighted = (np.where(scored, scores, 0) * weights).sum(axis=0)
    return np.divide(weighted, total, out=np.full(total.shape, np.nan), where=total > 0)


def argmax_ignoring_nan(scores: Array, axis: int) -> Array:
    """Return the position of the best score, which is 0 where all are NaN."""
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=axis)
