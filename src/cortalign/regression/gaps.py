"""The rows that single targets lack, as a correction to a lagged Gram matrix that all share.

Leaving out the rows Z, taken about the shared mean and with sum s, turns the centred Gram matrix G
into ``G - ZᵀZ - ssᵀ / n`` for the n rows that remain. Z is never built: Zw is a convolution.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace, device

from .._core.checks import Array
from .linalg import Tensor, like, on_demand


@dataclass(frozen=True)
class Gap:
    """One target's missing rows. Row i holds the samples at ``positions[i : i + lags]``."""

    positions: Tensor  # of each stretch's samples, oldest first, and of one more
    is_row: Tensor  # 1 or 0 for all but the last `lags` positions


@dataclass(frozen=True)
class Gaps:
    """What each target lacks of a set of shared rows."""

    samples: Tensor  # (samples, features)
    gaps: list[Gap | None]  # per target
    n_lacking: Array  # (targets,)
    n_left: Tensor
    mean: Tensor  # (predictors,) of the shared rows

    @on_demand
    def sums(self) -> Tensor:
        """Return the sum s of the missing rows, shape (predictors, targets)."""
        return self._column_sums(1) - self.mean[:, None] * like(self.n_lacking, self.mean)

    @on_demand
    def squares(self) -> Tensor:
        """Return what each centred sum of squares loses, shape (predictors, targets)."""
        mean, sums = self.mean[:, None], self.sums
        about_mean = self._column_sums(2) - mean * (2 * sums + mean * like(self.n_lacking, mean))
        return about_mean + sums * sums / self.n_left

    def times(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what the Gram matrix times `weights` loses; each column is one of `targets`."""
        lost = self._zeros(len(targets))
        totals = array_namespace(lost).zeros_like(lost[:, 0])
        for column, samples, predictions in self._predictions(weights, targets):
            totals[column], lost[column] = predictions.sum(), self._correlate(samples, predictions)
        return (
            lost.T
            + self.sums[:, targets] * (totals / self.n_left[targets])
            - self.mean[:, None] * totals
        )

    def quadratic_form(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what wᵀGw loses, for each column w of `weights`."""
        squares, totals = (array_namespace(weights).zeros_like(weights[0]) for _ in range(2))
        for column, _, predictions in self._predictions(weights, targets):
            squares[column], totals[column] = predictions @ predictions, predictions.sum()
        return squares + totals * totals / self.n_left[targets]

    @property
    def _n_lags(self) -> int:
        return len(self.mean) // self.samples.shape[1]

    def _zeros(self, n_rows: int, n_columns: int | None = None) -> Tensor:
        shape, xp = (n_rows, n_columns or len(self.mean)), array_namespace(self.mean)
        return xp.zeros(shape, dtype=self.mean.dtype, device=device(self.mean))

    def _each(self, targets: Array) -> Iterator[tuple[int, Tensor, Tensor]]:
        xp = array_namespace(self.samples)
        for column, target in enumerate(targets.tolist()):
            if gap := self.gaps[target]:
                yield column, xp.take(self.samples, gap.positions, axis=0), gap.is_row

    def _predictions(self, weights: Tensor, targets: Array) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each column that has a gap, with the gap's samples and Zw."""
        offsets = self.mean @ weights
        by_lag = weights.T.reshape(-1).reshape(len(targets), self._n_lags, -1)
        for column, samples, is_row in self._each(targets):
            predictions = _by_row(by_lag[column] @ samples.T).sum(0)
            yield column, samples, (predictions - offsets[column]) * is_row

    def _correlate(self, samples: Tensor, per_row: Tensor) -> Tensor:
        """Return the uncentred rows, weighted by `per_row` and summed."""
        spread = self._zeros(self._n_lags, len(samples))
        _by_row(spread)[...] = per_row
        return (spread @ samples).reshape(-1)

    def _column_sums(self, power: int) -> Tensor:
        sums = self._zeros(len(self.gaps))
        for column, samples, is_row in self._each(np.arange(len(self.gaps))):
            sums[column] = self._correlate(samples**power, is_row)
        return sums.T


def _by_row(by_sample: Tensor) -> Tensor:
    """Return a view of a (lags, samples) array in which column i has the samples of row i."""
    n_lags, n_samples = by_sample.shape
    skewed = by_sample.reshape(-1)[n_lags - 1 : -1].reshape(n_lags, n_samples - 1)
    return skewed[:, : n_samples - n_lags]
