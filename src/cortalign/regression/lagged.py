"""Gather the fold moments of a design that holds every feature at every lag, by correlation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.devices import to_place
from .._core.parallel import even_slices, parallel_map
from .linalg import Tensor, cast, empty, namespace, on_demand
from .moments import Moments, TargetSums
from .series import Blocks, Readable, Series
from .toeplitz import LaggedColumns, LaggedGram, join_folds

# Targets are correlated a few at a time, so that their samples stay in the cache and the spectra of
# their products stay small.
_SAMPLE_VALUES, _SPECTRUM_VALUES = 2**21, 2**23
_FEWEST_COLUMNS = 16


@dataclass(frozen=True)
class FeatureSpectra:
    """One fold of some features, ready to be correlated with other columns."""

    lagged: Tensor
    at_first_lag: Tensor
    sums: LaggedColumns


def feature_spectra(features: Series, blocks: Blocks) -> FeatureSpectra:
    """Transform one fold of `features`, and gather the sums that involve nothing else."""
    rows, reach = blocks.rows(features, blocks.first_lag), list(blocks.reach(features))
    lagged, at_first_lag = blocks.lagged_spectra(reach, features.n_columns), blocks.spectra(rows)
    n_earlier, width = blocks.n_lags - 1, features.n_columns
    shape = (len(reach), n_earlier * width)
    heads = np.reshape([values[:n_earlier][::-1] for values in reach], shape)
    tails = np.reshape([values[::-1][:n_earlier] for values in reach], shape)
    steps = (heads - tails).sum(axis=0).reshape(n_earlier, width)
    x = np.cumsum(np.vstack([rows.sum(axis=(0, 1)), steps]), axis=0).ravel()
    x, heads, tails = (to_place(array, blocks.place) for array in (x, heads, tails))
    first_row = first_block_row(blocks, at_first_lag, lagged)
    return FeatureSpectra(lagged, at_first_lag, LaggedColumns(x, heads, tails, first_row))


def first_block_row(blocks: Blocks, at_first_lag: Tensor, lagged: Tensor) -> Tensor:
    """Return the products of some features at the first lag with others at all lags."""
    return blocks.correlate(lagged, at_first_lag).reshape(-1, at_first_lag.shape[2]).T


@dataclass(frozen=True)
class LaggedMoments:
    """`FoldMoments` of a lagged design, held as correlations and expanded on demand."""

    counts: Array
    design: list[LaggedColumns]
    targets: TargetSums

    @on_demand
    def energy(self) -> Tensor:
        """See `FoldMoments`. Each lag takes its feature's largest, which sets its rounding."""
        whole = join_folds(self.design, range(len(self.design)))
        n_lags, width = whole.shape
        ends = (whole.heads**2).sum(0).reshape(n_lags - 1, width).sum(0)
        return namespace(ends).tile(whole.first_row.diagonal() + ends, (n_lags,))

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.targets.y.shape[1]

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        n, sums = int(self.counts[list(folds)].sum()), join_folds(self.design, folds)
        return self.targets.centred(folds, n, sums.x / n, LaggedGram(sums, n, dtype), dtype)


def lagged_moments(
    features: Series, targets: Sequence[Readable], blocks: list[Blocks], dtype: str, n_jobs: int
) -> LaggedMoments:
    """Gather every fold's moments, XᵀY in `dtype`; the groups in `targets` go side by side."""
    size, place = blocks[0].n_lags * features.n_columns, blocks[0].place
    edges = np.cumsum([0, *(group.n_columns for group in targets)]).tolist()
    y, yy = np.zeros((2, len(blocks), edges[-1]))
    xy = empty((len(blocks), size, edges[-1]), dtype, place)

    def gather(fold: int) -> LaggedColumns:
        spectra = feature_spectra(features, blocks[fold])
        lagged = cast(spectra.lagged, dtype)
        for group, start, stop in zip(targets, edges, edges[1:], strict=False):
            rows = blocks[fold].rows(group, dtype=dtype)
            y[fold, start:stop] = rows.sum(axis=1).sum(axis=0, dtype=np.float64)
            yy[fold, start:stop] = np.einsum("bte,bte->be", rows, rows).sum(0, dtype=np.float64)
            products = blocks[fold].correlate(lagged, blocks[fold].spectra(rows))
            xy[fold, :, start:stop] = products.reshape(size, -1)
        return spectra.sums

    design = list(parallel_map(gather, range(len(blocks)), n_jobs=n_jobs))
    sums = TargetSums(to_place(y, place), to_place(yy, place), xy)
    return LaggedMoments(np.array([fold.n_rows for fold in blocks]), design, sums)


def column_groups(n_columns: int, n_features: int, blocks: list[Blocks]) -> list[slice]:
    """Cut targets into groups that are small enough to transform and correlate at once."""
    by_samples = max(_SAMPLE_VALUES // max(1, *(fold.n_rows for fold in blocks)), _FEWEST_COLUMNS)
    by_spectra = _SPECTRUM_VALUES // (n_features * blocks[0].n_fft)
    return even_slices(slice(0, n_columns), min(by_samples, by_spectra))
