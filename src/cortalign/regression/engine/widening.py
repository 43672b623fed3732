"""How much too narrow the null of a shift test is.

A shift breaks two matches between features and noise. Rows that lie close in time share both. And
noise may be larger in some rows, such as one speaker's, whose features stand out as well. For
whitened features X and noise of covariance Σ, Xᵀy has the covariance V = XᵀΣX. Large values of r
come from V's largest eigenvalues, and scale about as √(tr V³ / tr V²). That is compared for the
rows' own gaps and sizes of noise, and for those which a shift brings.
"""

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from ..._core.checks import Array
from .linalg import group_means, sum_by

# Each row is paired with this many, counting itself, and their gaps are sorted between these edges
# in seconds. No more directions of the features, or lags, are needed than these.
_NEIGHBOURS, _GAP_EDGES = 32, np.append(0, np.geomspace(0.04, 20, 19))
MOST_DIRECTIONS, _MOST_LAGS = 100, 8
# The size of the noise follows the features if this many stretches of rows agree on how, by this
# many standard errors. It is then measured over this many rows.
_STRETCHES, _AGREEMENT, _SIZE_ROWS = 10, 2, 5
_NEGLIGIBLE_DIRECTION = 1e-9


class Widening:
    """Finds how much larger the highest r is on unshifted noise than on shifted noise."""

    def __init__(self, x: Array, fold: Array, cell: Array, runs: Array, times: Array) -> None:
        """Take whitened (rows, directions) features, in order of `runs` and `times` in seconds.

        The fit centres each `cell`, and the score each `fold`.
        """
        n_bins, steps = len(_GAP_EDGES) + 1, np.arange(_NEIGHBOURS)
        x = x - group_means(x, cell)
        self._x, self._of_size = x - group_means(x, fold), _size_predictors(x)

        # Pairs are laid out as (row, step). Those that the fit does not join get an extra bin.
        first = np.arange(len(x))[:, np.newaxis]
        self._second = second = np.minimum(first + steps, len(x) - 1).astype(np.int32)
        is_pair = (second - first == steps) & (runs[first] == runs[second])
        is_pair &= fold[first] == fold[second]
        gap_bin = np.searchsorted(_GAP_EDGES, times[second] - times[first], "right") * (steps > 0)
        self._bin = np.where(is_pair, gap_bin, n_bins).astype(np.uint8)
        counts = np.array([np.bincount(column, minlength=n_bins + 1) for column in self._bin.T]).T
        self._counts, counts = counts.sum(axis=1).clip(1), counts[:-1]

        by_step = np.array([self._paired(is_pair & (steps == step)) for step in steps])
        self._actual = np.array([self._paired(self._bin == number) for number in range(n_bins)])
        # Under a shift, two rows a step apart have any gap that occurs at that step.
        self._shifted = np.tensordot(counts / counts.sum(axis=0).clip(1), by_step, 1)

    def __call__(self, responses: Array) -> Array:
        """Return that ratio, at least 1, for centred responses (rows, lags, electrodes)."""
        y = responses[:, :: -(-responses.shape[1] // _MOST_LAGS)]
        covariance = np.zeros((len(self._counts), y.shape[2]))
        for step, gap_bin in enumerate(self._bin.T[: len(y)]):
            products = np.einsum("wle,wle->we", y[: len(y) - step], y[step:])
            covariance += sum_by(gap_bin[: len(products)], products, len(covariance))
        covariance = covariance.T / self._counts
        covariance[:, -1] = 0
        actual, shifted = (
            np.tensordot(covariance[:, :-1], sums, 1) for sums in (self._actual, self._shifted)
        )
        # A real response makes the signal larger where the features are, but is no noise.
        noise = y - np.tensordot(self._of_size, np.tensordot(self._of_size.T, y, 1), 1)
        for electrode in np.flatnonzero(self._follow_features(np.linalg.norm(noise, axis=1).T)):
            energy = (y[..., electrode] ** 2).sum(axis=1)
            size = np.sqrt(uniform_filter1d(energy, _SIZE_ROWS).clip(0))
            both = size[:, np.newaxis] * size[self._second]
            usual = np.bincount(self._bin.ravel(), both.ravel(), len(self._counts)) / self._counts
            scale = covariance[electrode] / np.where(usual > 0, usual, 1)
            actual[electrode] = self._paired(both * scale[self._bin])
        actual, shifted = _tail_variance(actual), _tail_variance(shifted)
        ratio = np.divide(actual, shifted, out=np.ones_like(actual), where=shifted > 0)
        return np.sqrt(ratio.clip(1))

    def _paired(self, weights: Array) -> Array:
        """Return Σ weight × xᵢxⱼᵀ over the (rows, steps) pairs, either way round."""
        pairs = np.flatnonzero(weights)
        first, step = np.divmod(pairs, _NEIGHBOURS)
        # The taper quietens the furthest pairs. V is a sum with its transpose, so step 0 is halved.
        tapered = weights.ravel()[pairs] * np.where(step > 0, 1 - (step / _NEIGHBOURS) ** 2, 0.5)
        links = sparse.csr_array((tapered, (first, first + step)), (len(self._x),) * 2)
        half = self._x.T @ (links @ self._x)
        return half + half.T

    def _follow_features(self, sizes: Array) -> Array:
        """Tell which electrodes' `sizes` (electrodes, rows) the features predict."""
        excess = sizes - sizes.mean(axis=1, keepdims=True)
        stretches = np.array_split(np.arange(len(self._x)), _STRETCHES)
        scores = np.stack([excess[:, rows] @ self._of_size[rows] for rows in stretches], axis=1)
        agreement = np.triu(scores @ scores.swapaxes(1, 2), 1)
        return agreement.sum(axis=(1, 2)) > _AGREEMENT * np.linalg.norm(agreement, axis=(1, 2))


def _size_predictors(x: Array) -> Array:
    """Return orthonormal columns that span the centred `x` and each row's distance from zero."""
    distance = np.linalg.norm(x, axis=1)
    columns = np.column_stack([x, distance - distance.mean()])
    energies, rotation = np.linalg.eigh(columns.T @ columns)
    real = energies > _NEGLIGIBLE_DIRECTION * energies.max()
    return (columns @ (rotation[:, real] / np.sqrt(energies[real]))).astype(np.float32)


def _tail_variance(v: Array) -> Array:
    """Return tr V³ / tr V² for a stack of symmetric matrices, or 0 for an empty one."""
    squares = (v * v).sum(axis=(1, 2))
    return (v @ v * v).sum(axis=(1, 2)) / np.where(squares > 0, squares, 1)
