"""Held-out r under every circular shift on a regular grid.

The responses move and the features stay, so each fold keeps its solver. In the basis that makes its
training and test Gram matrices both diagonal, r is a sum of element-wise products of the shifted
responses' projections.
"""

import numpy as np

from .._core.checks import Array
from .._core.devices import to_place
from .circular import CircularProducts
from .linalg import namespace, to_numpy
from .moments import MIN_TEST_ROWS, StoredMoments, TargetSums
from .predictors import Predictors
from .ridge import Ridge

# Shifted sums carry rounding error from all words; a fold with less than this share is empty.
_EMPTY_FOLD = 1e-5
_NEGLIGIBLE_DIRECTION = 1e-9
_TINY = float(np.finfo(np.float32).tiny)


class ShiftedScores:
    """Scores responses under every shift of a grid, for fixed predictors and folds."""

    def __init__(self, predictors: Predictors, ridge: Ridge, rows: Array, n_positions: int) -> None:
        """Prepare for the predictors' `rows`, given in the order in which they are shifted."""
        self._place = predictors.place
        self._products = CircularProducts(n_positions, self._place)
        kept = np.zeros(predictors.fold_edges[-1], bool)
        kept[rows] = True
        fold = np.searchsorted(predictors.fold_edges, rows, side="right") - 1
        counts = np.bincount(fold, minlength=len(predictors.fold_edges) - 1)
        tested = np.flatnonzero(counts >= MIN_TEST_ROWS)
        x, xx = predictors.sums(kept)
        no_targets = TargetSums(x[0, :, :0], x[0, :, :0], xx[0, :, :, :0])
        self._counts = to_place(counts[tested].astype(np.float32), self._place)
        self._members = self._products.of_filters(fold[:, np.newaxis] == tested)
        self._filters = {}
        for index, k in enumerate(tested.tolist()):
            version = predictors.version_for(k)
            moments = StoredMoments(counts, x[version], xx[version], no_targets)
            values = predictors.read(slice(None), k)[rows]
            filters = _fold_filters(values, fold, k, moments, ridge)
            if filters.size:  # else the fold's features are constant, and so are its predictions
                self._filters[index] = self._products.of_filters(filters)

    def __call__(self, responses: Array) -> Array:
        """Return r (positions, targets) for responses (words, targets); row j moves word j·M to 0.

        A fold whose shifted responses are all zero scores 0.
        """
        products, y = self._products, to_place(np.ascontiguousarray(responses), self._place)
        xp = namespace(y)
        squares = products(self._members, products.of_signals(y * y))
        spectrum = products.of_signals(y)
        del y
        sums = products(self._members, spectrum)
        variance = squares - sums * sums / self._counts[:, None]
        variance[variance <= _EMPTY_FOLD * xp.sum(squares, axis=1, keepdims=True)] = np.inf
        total = xp.zeros_like(sums[:, 0])
        for index, filters in self._filters.items():
            shifted, size = products(filters, spectrum), filters.shape[2] // 2
            train, test = shifted[:, :size], shifted[:, size:]
            spread = xp.sqrt(xp.einsum("sct,sct->st", train, train) + _TINY)
            spread *= xp.sqrt(variance[:, index])
            total += xp.einsum("sct,sct->st", train, test) * self._counts[index] / spread
        return to_numpy(total / xp.sum(self._counts))


def _fold_filters(
    values: Array, fold: Array, k: int, moments: StoredMoments, ridge: Ridge
) -> Array:
    """Return filters [A, B] such that fold k's predictions are B Aᵀy, with B orthonormal."""
    train = moments.of([other for other in range(len(moments.counts)) if other != k], "float64")
    test = moments.of([k], "float64")
    penalised = train.xx + np.diag(ridge.diagonal(0, train, moments.energy))
    whitening = np.linalg.inv(np.linalg.cholesky(penalised).T)
    variances, rotation = np.linalg.eigh(whitening.T @ test.xx @ whitening)
    real = variances > _NEGLIGIBLE_DIRECTION * variances.max()
    basis, spread = whitening @ rotation[:, real], np.sqrt(variances[real])
    filters = np.zeros((len(values), 2, len(spread)), np.float32)
    filters[fold != k, 0] = (values[fold != k] - train.x_mean) @ (basis * spread)
    filters[fold == k, 1] = (values[fold == k] - test.x_mean) @ (basis / spread)
    return filters.reshape(len(values), 2 * len(spread))
