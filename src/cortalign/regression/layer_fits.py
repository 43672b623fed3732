"""Gather one layer's fold moments against the response at every lag, and cross-validate them.

The response moves and the layer stays, over rows that all lags share. So one Gram matrix serves
every lag, and XᵀY at all lags is one correlation. An electrode's missing rows are subtracted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.devices import Place, fitting_bytes, to_place
from .._core.parallel import even_slices, parallel_map
from .columns import shared_patterns
from .components import fold_bases
from .crossval import cross_validate, cross_validate_in_bases
from .folds import Split
from .lagged import column_groups
from .layers import Layer
from .linalg import Tensor, empty, gram_matrix, to_numpy
from .moments import StoredMoments, TargetSums
from .ridge import Ridge
from .series import Blocks, Series, fold_stretches, present_rows

# Electrodes are solved together while their XᵀY over all folds takes fewer bytes than this.
_PRODUCT_BYTES = 520e6
_FLOAT64_VALUES = 2**22
# Products over this many rows are accurate in float32, and are then added up in float64.
_SHORT_SUM = 4096


@dataclass(frozen=True)
class LayerPlan:
    """All that a layer is fitted to."""

    response: Series
    missing: list[Array]  # per electrode, the ranges of rows in which some lag is NaN
    split: Split
    lags: Array  # in samples
    ridge: Ridge
    n_components: int | None
    place: Place
    n_jobs: int

    def blocks(self, rows: Array) -> list[Blocks]:
        """Return each fold's part of the mask `rows`; lags count back from the response."""
        lags = (-int(self.lags[-1]), int(np.ptp(self.lags)) + 1)
        return [Blocks(own, *lags, self.place) for own in fold_stretches(self.split, rows)]


@dataclass(frozen=True)
class LayerFits:
    """One layer's scores."""

    fold_r: Array  # (folds, lags, electrodes)
    training_r: Array
    merit: Array  # (candidates, lags, electrodes)
    fold_n: Array  # (folds, electrodes)


def fit_layer(plan: LayerPlan, layer: Layer) -> LayerFits:
    """Cross-validate one layer for every electrode and lag."""
    units = Series.of_stimulus(layer.runs, layer.columns)
    n_folds, curves = plan.split.n_folds, (len(plan.lags), plan.response.n_columns)
    is_reduced = plan.n_components is not None and plan.n_components < units.n_columns
    ridge = replace(plan.ridge, standardize=not is_reduced)
    values_each = n_folds * units.n_columns * curves[0]
    is_exact = ridge.is_weak or values_each * curves[1] <= _FLOAT64_VALUES
    gatherer = _Gatherer(plan, units, "float64" if is_exact else "float32", is_reduced)

    fits = LayerFits(
        fold_r=np.empty((n_folds, *curves)),
        training_r=np.empty((n_folds, *curves)),
        merit=np.empty((len(ridge.penalties), *curves)),
        fold_n=np.empty((n_folds, curves[1]), int),
    )
    bases, shared = None, present_rows(plan.split, plan.missing)
    room = fitting_bytes(plan.place, _PRODUCT_BYTES) / np.dtype(gatherer.dtype).itemsize
    for batch in even_slices(slice(0, curves[1]), int(room / values_each)):
        whole = gatherer.moments(np.arange(curves[1])[batch], shared)
        if is_reduced and bases is None:
            bases = gatherer.bases(whole, shared)
        for electrodes, moments in gatherer.by_pattern(whole, shared, batch):
            if bases is None:
                validation = cross_validate([moments] * n_folds, ridge, n_jobs=plan.n_jobs)
            else:
                validation = cross_validate_in_bases(moments, bases, ridge, n_jobs=plan.n_jobs)
            shape = (-1, curves[0], len(electrodes))
            fits.fold_r[..., electrodes] = validation.fold_r.reshape(shape)
            fits.training_r[..., electrodes] = validation.training_r.reshape(shape)
            fits.merit[..., electrodes] = validation.selection.overall.reshape(shape)
            fits.fold_n[:, electrodes] = moments.counts[:, np.newaxis]
            del moments
        del whole
    return fits


@dataclass(frozen=True)
class _Gatherer:
    """Sums one layer's units against electrodes at each lag; targets are ordered by lag."""

    plan: LayerPlan
    units: Series
    dtype: str
    is_reduced: bool

    def moments(self, electrodes: Array, rows: Array) -> StoredMoments:
        """Return the moments of the mask `rows`, where a missing response counts as zero."""
        plan, width, blocks = self.plan, self.units.n_columns, self.plan.blocks(rows)
        n_folds, curves = len(blocks), (len(plan.lags), len(electrodes))
        x, (y, yy) = np.zeros((n_folds, width)), np.zeros((2, n_folds, *curves))
        xx = empty((n_folds, width, width), "float64", plan.place)
        xy = empty((n_folds, *curves, width), self.dtype, plan.place)
        # Components are not rescaled, so any penalty of 1 or more hides float32's error in XᵀX.
        gram_dtype = self.dtype if self.is_reduced else "float64"

        def gather(fold: int) -> None:
            own = blocks[fold]
            xx[fold] = 0
            if not own.n_rows:
                xy[fold] = 0
                return
            values = own.rows(self.units, dtype=gram_dtype)
            x[fold] = values.sum(axis=1).sum(axis=0, dtype=np.float64)
            flat = to_place(values.reshape(-1, width), plan.place)
            for part in even_slices(slice(0, len(flat)), _SHORT_SUM):
                xx[fold] += gram_matrix(flat[part])
            spectra = own.spectra(values.astype(self.dtype, copy=False))
            del values, flat
            for group in column_groups(len(electrodes), width, blocks):
                series = plan.response.select(electrodes[group])
                reach = list(own.reach(series, self.dtype))
                lagged = own.lagged_spectra(reach, series.n_columns, self.dtype)
                xy[fold, :, group] = own.correlate(lagged, spectra, plan.lags[-1] - plan.lags)
                for samples in reach:
                    y[fold, :, group] += _sums_by_lag(samples, plan.lags)
                    yy[fold, :, group] += _sums_by_lag(samples * samples, plan.lags)

        list(parallel_map(gather, range(n_folds), n_jobs=plan.n_jobs))
        x, y, yy = (to_place(sums.reshape(n_folds, -1), plan.place) for sums in (x, y, yy))
        targets = TargetSums(y, yy, xy.reshape(n_folds, -1, width).swapaxes(1, 2))
        return StoredMoments(np.array([fold.n_rows for fold in blocks]), x, xx, targets)

    def bases(self, whole: StoredMoments, shared: Array) -> Tensor:
        """Return each fold's components, from all used rows; `whole` has those in `shared`."""
        plan, parts = self.plan, [whole]
        if (rest := (plan.split.fold >= 0) & ~shared).any():
            parts.append(self.moments(np.arange(1), rest))

        def sums(fold: int) -> tuple[Any, Any]:
            x, xx = zip(*((part.x[fold], part.xx[fold]) for part in parts), strict=True)
            return to_numpy(sum(x)), to_numpy(sum(xx))

        assert plan.n_components is not None
        bases = fold_bases(sums, plan.split.counts, plan.n_components, n_jobs=plan.n_jobs)
        return to_place(bases, plan.place)

    def by_pattern(
        self, whole: StoredMoments, shared: Array, batch: slice
    ) -> Iterator[tuple[Array, StoredMoments]]:
        """Yield the electrodes of `batch` that miss the same rows, with their moments."""
        for members, missing in shared_patterns(self.plan.missing[batch]):
            electrodes, present = batch.start + members, present_rows(self.plan.split, [missing])
            if 2 * present.sum() < shared.sum():
                yield electrodes, self.moments(electrodes, present)
                continue
            moments = replace(whole, targets=self._targets_of(whole.targets, members))
            if (lacking := shared & ~present).any():
                moments = moments.minus(self.moments(electrodes, lacking))
            yield electrodes, moments

    def _targets_of(self, sums: TargetSums, members: Array) -> TargetSums:
        n_lags, n_targets = len(self.plan.lags), sums.y.shape[1]
        if n_lags * len(members) == n_targets:
            return sums
        chosen = np.arange(n_targets).reshape(n_lags, -1)[:, members].ravel()
        xy = sums.xy.swapaxes(1, 2)[:, chosen].swapaxes(1, 2)
        return TargetSums(sums.y[:, chosen], sums.yy[:, chosen], xy)


def _sums_by_lag(reach: Array, lags: Array) -> Array:
    """Sum the samples that each lag takes from one stretch's `reach`."""
    length = len(reach) - np.ptp(lags)
    steps = reach[length:].astype(np.float64) - reach[: len(reach) - length]
    first = reach[:length].sum(axis=0, dtype=np.float64)
    return np.cumsum(np.vstack([first, steps]), axis=0)[lags - lags[0]]
