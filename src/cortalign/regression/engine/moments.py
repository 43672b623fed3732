"""Fold moments: all that a linear model needs from its data, and the scores that follow from them.

    r = wᵀ(Xᵀy) / √(wᵀ(XᵀX)w · yᵀy),  with X and y centred over the rows in question

Sums are kept per fold, so any training or test set is a sum of them, and no prediction is formed.
Every model in this package gathers its moments in its own way and shares everything after that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from array_api_compat import device

from ..._core.checks import Array
from .linalg import Operator, Tensor, cast, dots, like, namespace, precision, quadratic_form

MIN_TEST_ROWS = 3
FEWEST_FOLDS = 3  # for a test over folds
# Large models are solved in float32, which leaves this much rounding error in r.
R_RESOLUTION = 1e-6

# Below this share of its uncentred value, a sum of squares is rounding error.
_FLAT_TARGET = 1e-6


class MissingRows(Protocol):
    """Rows that single targets lack, as corrections to the moments of the rows that all share."""

    @property
    def n_lacking(self) -> Array:
        """The number of rows that each target lacks."""

    @property
    def n_left(self) -> Tensor:
        """The number of rows that each target keeps."""

    @property
    def sums(self) -> Tensor:
        """The sum of the missing rows about the shared mean, shape (predictors, targets)."""

    @property
    def squares(self) -> Tensor:
        """What each centred sum of squares loses, shape (predictors, targets)."""

    def times(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what the Gram matrix times `weights` loses; each column is one of `targets`."""

    def quadratic_form(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what wᵀGw loses, for each column w of `weights`."""


@dataclass(frozen=True)
class Moments:
    """Means of predictors x and targets y over `n` rows, and their products about those means."""

    n: int
    x_mean: Tensor  # (predictors,)
    y_mean: Tensor  # (targets,)
    xx: Tensor  # (predictors, predictors), or an `Operator`
    xy: Tensor  # (predictors, targets)
    yy: Tensor  # (targets,)
    gaps: MissingRows | None = None  # `n`, `x_mean` and `xx` include these rows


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

    @property
    def sums(self) -> tuple[Tensor, Tensor]:
        """Each fold's sums of the predictors and of the targets."""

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
        y_mean, yy = (cast(part, dtype) for part in self.mean_and_squares(folds, n))
        x_mean, xy = cast(x_mean, dtype), cast(add_folds(self.xy, folds), dtype)
        if self.basis is not None:
            xy = cast(self.basis, dtype).T @ xy
        # XᵀY may lie by column, and subtracting in its own order is several times faster.
        xp = namespace(xy)
        xy -= xp.multiply(x_mean[:, None], n * y_mean, out=xp.empty_like(xy))
        return Moments(
            n, x_mean, y_mean, xx if isinstance(xx, Operator) else cast(xx, dtype), xy, yy
        )

    def mean_and_squares(self, folds: Sequence[int], n: Any) -> tuple[Tensor, Tensor]:
        """Return the targets' means over `n` rows of `folds`, and their centred sums of squares."""
        y, squares = add_folds(self.y, folds), add_folds(self.yy, folds)
        yy = squares - y * y / n
        return y / n, abs(yy) * (yy > _FLAT_TARGET * squares)


@dataclass(frozen=True)
class StoredMoments:
    """Fold moments from uncentred sums that are all held in memory."""

    counts: Array  # (folds,)
    x: Tensor  # (folds, predictors)
    xx: Tensor  # (folds, predictors, predictors)
    targets: TargetSums
    removed_energy: Any = 0.0  # (predictors,) what centring in cells has taken from `xx`

    @property
    def energy(self) -> Tensor:
        """See `FoldMoments`."""
        xp = namespace(self.xx)
        return xp.sum(xp.linalg.diagonal(self.xx), axis=0) + self.removed_energy

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.targets.y.shape[1]

    @property
    def sums(self) -> tuple[Tensor, Tensor]:
        """See `FoldMoments`."""
        return self.x, self.targets.y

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

    def merged(self, groups: Sequence[Sequence[int]], basis: Tensor) -> "StoredMoments":
        """Like `in_basis`, with each group of folds made one fold, whose XᵀY is projected once."""
        xp, sums = namespace(basis), self.targets
        shape = (len(groups), basis.shape[1], self.n_targets)
        xy, rotation = xp.empty(shape, dtype=sums.xy.dtype, device=device(basis)), basis.T
        for group, projected in zip(groups, xy, strict=True):
            products = sums.xy[group[0]] if len(group) == 1 else add_folds(sums.xy, group)
            xp.matmul(xp.astype(rotation, xy.dtype, copy=False), products, out=projected)
        return StoredMoments(
            add_groups(self.counts, groups),
            add_groups(self.x, groups) @ basis,
            rotation @ add_groups(self.xx, groups) @ basis,
            TargetSums(add_groups(sums.y, groups), add_groups(sums.yy, groups), xy),
        )


@dataclass(frozen=True)
class CellSums:
    """Uncentred sums over some rows, which can lose rows, and be centred in cells afterwards.

    This is how targets that lack different rows share one pass over the predictors: see `present`.
    """

    counts: Array  # (cells,)
    x: Array  # (cells, predictors)
    y: Array  # (cells, targets)
    xx: Tensor  # (folds, predictors, predictors)
    xy: Tensor  # (folds, predictors, targets)
    yy: Array  # (folds, targets)
    cell_edges: Array  # (folds + 1,) where each fold's cells start; every fold has one or more

    def present(
        self, rows: Array, whole: Array, gather: Callable[[Array], "CellSums"]
    ) -> "CellSums":
        """Return the sums over the mask `rows`, a part of the mask `whole` that these are over.

        `gather` sums the rows of a mask, and is given the smaller of the two parts.
        """
        lacking = whole & ~rows
        if not lacking.any():
            return self
        if lacking.sum() > rows.sum():
            return gather(rows)
        part, names = gather(lacking), ("counts", "x", "y", "xx", "xy", "yy")
        return replace(self, **{name: getattr(self, name) - getattr(part, name) for name in names})

    def of_targets(self, chosen: Array) -> "CellSums":
        """Return a copy with some of the targets."""
        xy = self.xy.swapaxes(1, 2)[:, chosen].swapaxes(1, 2)
        return replace(self, y=self.y[:, chosen], xy=xy, yy=self.yy[:, chosen])

    def moments(self, is_centred: bool) -> StoredMoments:
        """Return the fold moments; if `is_centred`, about each cell's means, overwriting `xy`."""
        starts = self.cell_edges[:-1]
        counts, x, y = (np.add.reduceat(sums, starts) for sums in (self.counts, self.x, self.y))
        x, y, yy = (like(sums, self.xx) for sums in (x, y, self.yy))
        if not is_centred:
            return StoredMoments(counts, x, self.xx, TargetSums(y, yy, self.xy))
        scale = 1 / np.sqrt(self.counts.clip(1))[:, np.newaxis]
        cell_x, cell_y = (like(sums * scale, self.xx) for sums in (self.x, self.y))
        xx, within, dtype = 1 * self.xx, 1 * yy, precision(self.xy)
        for fold, cells in enumerate(map(slice, starts, self.cell_edges[1:])):
            xx[fold] -= cell_x[cells].T @ cell_x[cells]
            within[fold] -= (cell_y[cells] ** 2).sum(0)
            self.xy[fold] -= (cast(cell_y[cells], dtype).T @ cast(cell_x[cells], dtype)).T
        targets = TargetSums(0 * y, within * (within > _FLAT_TARGET * yy), self.xy)
        return StoredMoments(counts, 0 * x, xx, targets, (cell_x * cell_x).sum(0))


def target_counts(moments: FoldMoments) -> Array:
    """Return the rows that each target has in each fold, shape (folds, targets or 1)."""
    return moments.counts[:, np.newaxis] - getattr(moments, "lacking", 0)


def add_folds(per_fold: Tensor, folds: Sequence[int]) -> Tensor:
    """Return a new array with the sum of the entries for `folds`."""
    if len(folds) == 1:
        return 1 * per_fold[folds[0]]
    total = per_fold[folds[0]] + per_fold[folds[1]]
    for fold in folds[2:]:
        total += per_fold[fold]
    return total


def add_groups(per_fold: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """Return a new array with an entry for each group of folds: the sum of theirs."""
    return namespace(per_fold).stack([add_folds(per_fold, group) for group in groups])


def score(weights: Tensor, data: Moments, targets: Any = slice(None)) -> tuple[Tensor, Tensor]:
    """Return Pearson's r and the explained sum of squares of `weights` on the rows of `data`.

    No prediction is formed: its covariance with the target is wᵀ(XᵀY), its variance wᵀ(XᵀX)w.
    """
    covariance, variance = dots(weights, data.xy[:, targets]), quadratic_form(data.xx, weights)
    if data.gaps is not None:
        variance -= data.gaps.quadratic_form(weights, np.arange(len(data.yy))[targets])
    return pearson(covariance, variance, data.yy[targets]), 2 * covariance - variance


def pearson(
    covariance: Tensor, prediction_variance: Tensor, target_variance: Tensor, flat: float = np.nan
) -> Tensor:
    """Return r from sums of products: `flat` for a flat target, and 0 for a flat prediction."""
    xp = namespace(covariance)
    spread = xp.sqrt(xp.abs(prediction_variance)) * xp.sqrt(target_variance)
    spread[spread == 0] = np.inf
    r = (covariance / spread).clip(-1, 1)
    return xp.where(target_variance > 0, r, xp.full_like(r, flat)) if flat else r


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


def fold_variance(fold_scores: Array, fold_n: Array) -> tuple[Array, Array]:
    """Return a bound on the variance of the weighted mean of (folds, lags, electrodes), and df.

    The K folds are not independent: each one's noise counts once when it is tested, and again in
    the weights that the others are tested with. For a model that fits only noise the two paths are
    equally strong, so any two folds' scores correlate by 1 / (K - 1), and

        Var(mean) = 2 (K - 1) / (K - 2) · s² / K.

    Signal weakens the second path, so that is a bound, as in Nadeau and Bengio, "Inference for the
    generalization error".
    """
    is_scored = ~np.isnan(fold_scores)
    sizes, scores, n_folds = (
        is_scored * fold_n[:, np.newaxis],
        np.nan_to_num(fold_scores),
        is_scored.sum(axis=0),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = sizes / sizes.sum(axis=0)
        deviations = weights * (scores - (weights * scores).sum(axis=0))
        variance = 2 * (n_folds - 1) / (n_folds - 2) * (deviations**2 / (1 - weights)).sum(axis=0)
        df = 1 / (weights**2).sum(axis=0) - 1
    return np.maximum(np.where(n_folds < FEWEST_FOLDS, np.nan, variance), R_RESOLUTION**2), df
