"""Gather one layer's fold moments against the response at every lag, and cross-validate them.

The response moves and the layer stays, over rows that all lags share. So one Gram matrix serves
every lag, and XᵀY at all lags is one correlation.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._core.checks import Array
from .._core.parallel import even_slices, parallel_map
from .columns import shared_patterns
from .components import fold_bases
from .crossval import cross_validate
from .folds import Split
from .lagged import column_groups
from .layers import Layer
from .linalg import gram_matrix
from .moments import StoredMoments, TargetSums
from .ridge import Ridge
from .series import NONE_MISSING, Blocks, Series, fold_blocks

# Electrodes are solved together while their XᵀY over all folds has fewer values than this.
_PRODUCT_VALUES = 130e6
_FLOAT64_VALUES = 2**22


@dataclass(frozen=True)
class LaggedResponse:
    """The response, the rows that are used, and the lags in samples."""

    series: Series
    missing: list[Array]  # per electrode, the ranges of rows in which some lag is NaN
    split: Split
    lags: Array

    def blocks(self, missing: Array) -> list[Blocks]:
        """Return each fold's rows without `missing`; lags count back from the response."""
        return fold_blocks(self.split, missing, -int(self.lags[-1]), int(np.ptp(self.lags)) + 1)


@dataclass(frozen=True)
class LayerFits:
    """One layer's scores."""

    fold_r: Array  # (folds, lags, electrodes)
    training_r: Array
    merit: Array  # (candidates, lags, electrodes)
    fold_n: Array  # (folds, electrodes)


def fit_layer(
    layer: Layer, response: LaggedResponse, ridge: Ridge, n_components: int | None, n_jobs: int
) -> LayerFits:
    """Cross-validate one layer for every electrode and lag."""
    units = Series.of_stimulus(layer.runs, layer.columns)
    n_folds, curves = response.split.n_folds, (len(response.lags), response.series.n_columns)
    all_rows = _unit_sums(units, response.blocks(NONE_MISSING), n_jobs)
    bases = None
    if n_components is not None and n_components < units.n_columns:
        x, xx = all_rows
        bases = fold_bases(lambda k: (x[k], xx[k].copy()), response.split.counts, n_components)
        ridge = replace(ridge, standardize=False)

    fits = LayerFits(
        fold_r=np.empty((n_folds, *curves)),
        training_r=np.empty((n_folds, *curves)),
        merit=np.empty((len(ridge.penalties), *curves)),
        fold_n=np.empty((n_folds, curves[1]), int),
    )
    values_each = n_folds * units.n_columns * curves[0]
    for pattern, missing in shared_patterns(response.missing):
        blocks = response.blocks(missing)
        counts = np.array([fold.n_rows for fold in blocks])
        unit_sums = _unit_sums(units, blocks, n_jobs) if len(missing) else all_rows
        for batch in even_slices(slice(0, len(pattern)), int(_PRODUCT_VALUES / values_each)):
            electrodes = pattern[batch]
            # A weak penalty cannot hide float32's error in collinear units.
            is_exact = values_each * len(electrodes) <= _FLOAT64_VALUES or (
                bases is None and ridge.penalties.min() < 1
            )
            targets = _target_sums(
                units, response, electrodes, blocks, "float64" if is_exact else "float32", n_jobs
            )
            moments = StoredMoments(counts, *unit_sums, targets)
            per_fold = (
                [moments] * n_folds if bases is None else [moments.in_basis(b) for b in bases]
            )
            validation = cross_validate(per_fold, ridge, n_jobs=n_jobs)
            shape = (-1, curves[0], len(electrodes))
            fits.fold_r[..., electrodes] = validation.fold_r.reshape(shape)
            fits.training_r[..., electrodes] = validation.training_r.reshape(shape)
            fits.merit[..., electrodes] = validation.selection.overall.reshape(shape)
            fits.fold_n[:, electrodes] = counts[:, np.newaxis]
            del targets, moments, per_fold
    return fits


def _unit_sums(units: Series, blocks: list[Blocks], n_jobs: int) -> tuple[Array, Array]:
    """Return Σx (folds, units) and Σxxᵀ (folds, units, units)."""

    def sums(fold: Blocks) -> tuple[Array, Array]:
        rows = fold.rows(units).reshape(-1, units.n_columns)
        return rows.sum(axis=0), gram_matrix(rows)

    x, xx = zip(*parallel_map(sums, blocks, n_jobs=n_jobs), strict=True)
    return np.stack(x), np.stack(xx)


def _target_sums(
    units: Series,
    response: LaggedResponse,
    electrodes: Array,
    blocks: list[Blocks],
    dtype: str,
    n_jobs: int,
) -> TargetSums:
    """Return the sums whose targets are each lag of each electrode, ordered by lag."""
    n_folds, curves = len(blocks), (len(response.lags), len(electrodes))
    y, yy = np.zeros((2, n_folds, *curves))
    xy = np.empty((n_folds, *curves, units.n_columns), dtype)
    wanted = response.lags[-1] - response.lags

    def gather(fold: int) -> None:
        spectra = blocks[fold].spectra(blocks[fold].rows(units), dtype)
        for group in column_groups(len(electrodes), units.n_columns, blocks):
            series = response.series.select(electrodes[group])
            products = blocks[fold].correlate(
                blocks[fold].lagged_spectra(series, dtype), spectra, wanted
            )
            xy[fold, :, group] = products
            for run, start, stop in blocks[fold].stretches:
                values = series.read(run, start + response.lags[0], stop + response.lags[-1])
                for total, terms in ((y, values), (yy, values * values)):
                    total[fold, :, group] += _sliding_sums(terms, stop - start)[
                        response.lags - response.lags[0]
                    ]

    list(parallel_map(gather, range(n_folds), n_jobs=n_jobs))
    return TargetSums(
        y.reshape(n_folds, -1),
        yy.reshape(n_folds, -1),
        xy.reshape(n_folds, -1, units.n_columns).swapaxes(1, 2),
    )


def _sliding_sums(values: Array, length: int) -> Array:
    """Sum every `length` consecutive rows, when there are few such windows."""
    steps = values[length:] - values[: len(values) - length]
    return np.cumsum(np.vstack([values[:length].sum(axis=0), steps]), axis=0)
