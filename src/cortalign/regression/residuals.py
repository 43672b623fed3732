"""Moments from which nuisance predictors have been regressed out, without touching the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .crossval import training_folds
from .linalg import Cholesky, Tensor, namespace
from .moments import FoldMoments, Moments
from .ridge import Ridge

# A target that the nuisance explains up to this share is left with rounding error.
_EXPLAINED = 1e-5


@dataclass(frozen=True)
class _Residuals:
    """`FoldMoments` of x − zB and y − zC, from those of the predictors [x, z] and y."""

    whole: FoldMoments
    x_weights: Tensor  # B
    y_weights: Tensor  # C

    @property
    def counts(self) -> Array:
        return self.whole.counts

    @property
    def energy(self) -> Tensor:
        return self.whole.energy[: self.x_weights.shape[1]]

    @property
    def n_targets(self) -> int:
        return self.whole.n_targets

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        whole, b, c = self.whole.of(folds, "float64"), self.x_weights, self.y_weights
        xp, x, z = namespace(b), slice(b.shape[1]), slice(b.shape[1], None)
        with_x, with_y = whole.xx[:, x] - whole.xx[:, z] @ b, whole.xy - whole.xx[:, z] @ c
        yy = whole.yy - xp.sum(c * (whole.xy[z] + with_y[z]), axis=0)
        parts = (
            whole.x_mean[x] - whole.x_mean[z] @ b,
            whole.y_mean - whole.x_mean[z] @ c,
            with_x[x] - b.T @ with_x[z],
            with_y[x] - b.T @ with_y[z],
            xp.where((whole.yy > 0) & (yy > _EXPLAINED * whole.yy), yy, xp.zeros_like(yy)),
        )
        return Moments(whole.n, *(xp.astype(part, getattr(xp, dtype)) for part in parts))


def residual_moments(moments: FoldMoments, held_out: int, n_nuisance: int) -> FoldMoments:
    """Regress the last `n_nuisance` predictors out of the others and the targets.

    Their weights are fitted without the fold `held_out`.
    """
    x, z = slice(-n_nuisance), slice(-n_nuisance, None)
    folds = training_folds(moments, [held_out])
    if not folds:
        return moments  # no fit is made without training rows
    train = moments.of(folds, "float64")
    diagonal = Ridge(np.zeros((1, 1))).diagonal(0, train, moments.energy)
    factor = Cholesky(train.xx[z, z], diagonal[z])
    return _Residuals(moments, factor.solve(train.xx[z, x]), factor.solve(train.xy[z]))
