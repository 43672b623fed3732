"""The moments of a design that holds every feature at every lag, without building that design.

Moving both lags of ``G[l, m] = Σ x(t - l) x(t - m)ᵀ`` by one sample changes the sum only by a term
at each end of each stretch of rows. So G follows exactly from its first block row and column, which
are cross-correlations, and from the design's rows at those ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.parallel import even_slices, parallel_map
from .moments import Moments, TargetSums, add_folds
from .series import Blocks, Readable

# Targets are correlated a few at a time, so that their samples stay in the cache and the spectra of
# their products stay small.
_SAMPLE_VALUES, _SPECTRUM_VALUES = 2**20, 2**23
_FEWEST_COLUMNS = 16
# Above this many values, XᵀY is stored in float32.
_FLOAT64_VALUES = 2**24


@dataclass(frozen=True)
class LaggedColumns:
    """One fold's sums for some features at all lags, ordered by lag and then by feature."""

    x: Array  # (predictors,)
    heads: Array  # (stretches, predictors but the first lag's): each stretch's first row
    tails: Array  # (stretches, predictors but the last lag's): each stretch's last row
    first_row: Array  # (features, predictors): the first lag's products with all lags


@dataclass(frozen=True)
class FeatureSpectra:
    """One fold of some features, ready to be correlated with other columns."""

    lagged: Array
    at_first_lag: Array
    sums: LaggedColumns


def feature_spectra(features: Readable, blocks: Blocks) -> FeatureSpectra:
    """Transform one fold of `features`, and gather the sums that involve nothing else."""
    rows = blocks.rows(features, blocks.first_lag)
    lagged, at_first_lag = blocks.lagged_spectra(features), blocks.spectra(rows)

    def design_row(run: int, time: int) -> Array:
        newest = time - blocks.first_lag
        return features.read(run, newest - blocks.n_lags + 1, newest + 1)[::-1]

    shape = (len(blocks.stretches), blocks.n_lags, features.n_columns)
    heads = np.reshape([design_row(run, start) for run, start, _ in blocks.stretches], shape)[:, 1:]
    tails = np.reshape([design_row(run, stop - 1) for run, _, stop in blocks.stretches], shape)[
        :, :-1
    ]
    x = np.cumsum(np.vstack([rows.sum(axis=(0, 1)), (heads - tails).sum(axis=0)]), axis=0)
    flat = (shape[0], (shape[1] - 1) * shape[2])
    first_row = first_block_row(blocks, at_first_lag, lagged)
    sums = LaggedColumns(x.ravel(), heads.reshape(flat), tails.reshape(flat), first_row)
    return FeatureSpectra(lagged, at_first_lag, sums)


def first_block_row(blocks: Blocks, at_first_lag: Array, lagged: Array) -> Array:
    """Return the products of some features at the first lag with others at all lags."""
    return blocks.correlate(lagged, at_first_lag).reshape(-1, at_first_lag.shape[2]).T


def join_folds(per_fold: Sequence[LaggedColumns], folds: Sequence[int]) -> LaggedColumns:
    """Return the sums over several folds."""
    parts = [per_fold[fold] for fold in folds]
    return LaggedColumns(
        np.sum([part.x for part in parts], axis=0),
        np.concatenate([part.heads for part in parts]),
        np.concatenate([part.tails for part in parts]),
        np.sum([part.first_row for part in parts], axis=0),
    )


def centred_products(
    a: LaggedColumns, b: LaggedColumns, first_row: Array, first_column: Array, n: int, dtype: str
) -> Array:
    """Return the products of two lagged designs about their means, over the same `n` rows.

    `first_row` has a's first lag against all of b, and `first_column` b's against all of a.
    """
    width_a, width_b = len(first_row), len(first_column)
    mean_a, mean_b = a.x / n, b.x / n
    products = np.empty((len(a.x), len(b.x)), dtype)
    products[:width_a] = first_row - np.outer(a.x[:width_a], mean_b)
    products[:, :width_b] = first_column.T - np.outer(a.x, mean_b[:width_b])
    # The means' outer product changes along the diagonal by two more terms of the same form.
    left = np.vstack([a.heads, -a.tails, n * mean_a[:-width_a], -n * mean_a[width_a:]])
    right = np.vstack([b.heads, b.tails, mean_b[:-width_b], mean_b[width_b:]])
    np.matmul(left.T.astype(dtype), right.astype(dtype), out=products[width_a:, width_b:])
    for start in range(width_a, len(a.x), width_a):
        products[start : start + width_a, width_b:] += products[start - width_a : start, :-width_b]
    return products


@dataclass(frozen=True)
class LaggedMoments:
    """`FoldMoments` of a lagged design, held as correlations and expanded on demand."""

    counts: Array
    design: list[LaggedColumns]
    targets: TargetSums

    @property
    def energy(self) -> Array:
        """See `FoldMoments`. Each lag takes its feature's largest, which sets its rounding."""
        whole = join_folds(self.design, range(len(self.design)))
        width = len(whole.first_row)
        ends = (whole.heads**2).sum(axis=0).reshape(-1, width).sum(axis=0)
        return np.tile(whole.first_row.diagonal() + ends, len(whole.x) // width)

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.targets.y.shape[1]

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        n, sums = int(add_folds(self.counts, folds)), join_folds(self.design, folds)
        xx = centred_products(sums, sums, sums.first_row, sums.first_row, n, dtype)
        return self.targets.centred(folds, n, sums.x / n, xx, dtype)


def lagged_moments(
    features: Readable, targets: Sequence[Readable], blocks: list[Blocks], *, n_jobs: int
) -> LaggedMoments:
    """Gather every fold's moments; `targets` are groups of columns, which are put side by side."""
    size = blocks[0].n_lags * features.n_columns
    edges = np.cumsum([0, *(group.n_columns for group in targets)])
    shape = (len(blocks), size, edges[-1])
    dtype = "float64" if np.prod(shape) <= _FLOAT64_VALUES else "float32"
    y, yy = np.zeros((2, len(blocks), edges[-1]))
    sums = TargetSums(y, yy, np.empty(shape, dtype))

    def gather(fold: int) -> LaggedColumns:
        spectra = feature_spectra(features, blocks[fold])
        for group, start, stop in zip(targets, edges, edges[1:], strict=False):
            rows = blocks[fold].rows(group)
            sums.y[fold, start:stop] = rows.sum(axis=(0, 1))
            sums.yy[fold, start:stop] = np.einsum("bte,bte->e", rows, rows)
            products = blocks[fold].correlate(spectra.lagged, blocks[fold].spectra(rows))
            sums.xy[fold, :, start:stop] = products.reshape(size, -1)
        return spectra.sums

    design = list(parallel_map(gather, range(len(blocks)), n_jobs=n_jobs))
    return LaggedMoments(np.array([fold.n_rows for fold in blocks]), design, sums)


def column_groups(n_columns: int, n_features: int, blocks: list[Blocks]) -> list[slice]:
    """Cut targets into groups that are small enough to transform and correlate at once."""
    by_samples = max(_SAMPLE_VALUES // max(1, *(fold.n_rows for fold in blocks)), _FEWEST_COLUMNS)
    by_spectra = _SPECTRUM_VALUES // (n_features * blocks[0].n_fft)
    return even_slices(slice(0, n_columns), min(by_samples, by_spectra))
