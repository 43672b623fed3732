"""The rows that single targets lack, as a correction to a lagged Gram matrix that all share.

Leaving out the rows Z, taken about the shared mean and with sum s, turns the centred Gram matrix G
into ``G - ZᵀZ - ssᵀ / n`` for the n rows that remain. Z is never built: Zw is a convolution.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from array_api_compat import device

from .._core.checks import Array
from .._core.devices import Place, to_place
from .linalg import Tensor, like, namespace, on_demand

# Targets' gaps are multiplied side by side, in batches of this many samples, to stay in the cache.
_SAMPLES_AT_ONCE = 4096


@dataclass(frozen=True)
class Gap:
    """One target's missing rows. Row i holds the samples at ``positions[i : i + lags]``."""

    positions: Array  # of each stretch's samples, oldest first, and of one more
    is_row: Array  # whether a missing row starts at each position


@dataclass(frozen=True)
class Gaps:
    """What each target lacks of a set of shared rows."""

    samples: Tensor  # (samples, features)
    gaps: list[Gap | None]  # per target
    n_lacking: Array  # (targets,)
    n_left: Tensor
    mean: Tensor  # (predictors,) of the shared rows
    place: Place

    @on_demand
    def sums(self) -> Tensor:
        """Return the sum s of the missing rows, shape (predictors, targets)."""
        return self._column_sums(False) - self.mean[:, None] * like(self.n_lacking, self.mean)

    @on_demand
    def squares(self) -> Tensor:
        """Return what each centred sum of squares loses, shape (predictors, targets)."""
        mean, sums = self.mean[:, None], self.sums
        about_mean = self._column_sums(True) - mean * (2 * sums + mean * like(self.n_lacking, mean))
        return about_mean + sums * sums / self.n_left

    def times(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what the Gram matrix times `weights` loses; each column is one of `targets`."""
        lost = self._zeros(len(targets), len(self.mean))
        totals = self._zeros(len(targets))
        for columns, samples, predictions in self._predictions(weights, targets):
            totals[columns] = predictions.sum(1)
            lost[columns] = self._correlate(samples, predictions)
        return (
            lost.T
            + self.sums[:, targets] * (totals / self.n_left[targets])
            - self.mean[:, None] * totals
        )

    def quadratic_form(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what wᵀGw loses, for each column w of `weights`."""
        squares, totals = self._zeros(2, len(targets))
        for columns, _, predictions in self._predictions(weights, targets):
            squares[columns], totals[columns] = (predictions**2).sum(1), predictions.sum(1)
        return squares + totals * totals / self.n_left[targets]

    @property
    def _n_lags(self) -> int:
        return len(self.mean) // self.samples.shape[1]

    def _zeros(self, *shape: int) -> Tensor:
        return namespace(self.mean).zeros(shape, dtype=self.mean.dtype, device=device(self.mean))

    def _batches(self, targets: Array) -> Iterator[tuple[Array, Tensor, Tensor]]:
        """Yield columns that have a gap, their (columns, samples, features), and their rows."""
        pending = [(column, gap) for column, t in enumerate(targets) if (gap := self.gaps[t])]
        pending.sort(key=lambda item: -len(item[1].positions))
        while pending:
            longest = len(pending[0][1].positions)
            size = min(max(1, _SAMPLES_AT_ONCE // longest), len(pending))
            batch, pending = pending[:size], pending[size:]
            positions, is_row = np.zeros((size, longest), int), np.zeros((size, longest))
            for at, (_, gap) in enumerate(batch):
                end = len(gap.positions)
                positions[at, :end], is_row[at, :end] = gap.positions, gap.is_row
            samples = namespace(self.mean).take(
                self.samples, to_place(positions.ravel(), self.place), axis=0
            )
            columns = np.array([column for column, _ in batch])
            rows = like(is_row, self.mean)[:, : -self._n_lags]
            yield columns, samples.reshape(size, longest, -1), rows

    def _predictions(
        self, weights: Tensor, targets: Array
    ) -> Iterator[tuple[Array, Tensor, Tensor]]:
        """Like `_batches`, with Zw in place of the rows."""
        offsets = (self.mean @ weights)[:, None]
        by_lag = weights.T.reshape(-1).reshape(len(targets), self._n_lags, -1)
        for columns, samples, is_row in self._batches(targets):
            predictions = _by_row(by_lag[columns] @ samples.swapaxes(1, 2)).sum(1)
            yield columns, samples, (predictions - offsets[columns]) * is_row

    def _correlate(self, samples: Tensor, per_row: Tensor) -> Tensor:
        """Return each column's uncentred rows, weighted by `per_row` and summed."""
        spread = self._zeros(len(samples), self._n_lags, samples.shape[1])
        _by_row(spread)[...] = per_row[:, None]
        return (spread @ samples).reshape(len(samples), -1)

    def _column_sums(self, is_squared: bool) -> Tensor:
        sums = self._zeros(len(self.gaps), len(self.mean))
        for columns, samples, is_row in self._batches(np.arange(len(self.gaps))):
            sums[columns] = self._correlate(samples**2 if is_squared else samples, is_row)
        return sums.T


def _by_row(by_sample: Tensor) -> Tensor:
    """Return a view of (columns, lags, samples) that has row i's samples at position i."""
    n_columns, n_lags, n_samples = by_sample.shape
    skewed = by_sample.reshape(n_columns, -1)[:, n_lags - 1 : -1]
    return skewed.reshape(n_columns, n_lags, n_samples - 1)[..., : n_samples - n_lags]
