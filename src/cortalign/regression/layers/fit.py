"""Cross-validate one layer for every electrode and lag.

    response(t + lag) ≈ wᵀ components(layer(t)),  for each lag on its own

The response moves and the layer stays, over rows that all lags share. So one Gram matrix serves
every lag, and XᵀY at all lags is one correlation. An electrode's missing rows are subtracted, which
gives it solves of its own. Where that would be slow, short gaps are filled instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices, parallel_map
from ..engine.budget import items_per_step, product_dtype
from ..engine.columns import shared_patterns
from ..engine.crossval import Fit, cross_validate, cross_validate_in_bases
from ..engine.folds import Split
from ..engine.linalg import Tensor, empty, gram_matrix, like, quadratic_form, to_numpy
from ..engine.moments import MIN_TEST_ROWS, CellSums, StoredMoments
from ..engine.pca import fold_bases
from ..engine.ridge import Ridge
from ..lagged.gram import column_groups
from ..lagged.series import Blocks, Series, present_rows
from .inputs import Layer

# Products over this many rows are accurate in float32, and are then added up in float64.
_SHORT_SUM = 4096
# Gaps are filled if they take at most this share of the rows, in more than this many patterns.
_SHORT_GAPS, _MOST_PATTERNS = 0.05, 8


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

    @property
    def fills_gaps(self) -> bool:
        """Whether there are too many patterns of gaps for each to have its own solves."""
        return len({ranges.tobytes() for ranges in self.missing if len(ranges)}) > _MOST_PATTERNS

    def blocks(self, rows: Array) -> list[Blocks]:
        """Return each fold's part of the mask `rows`; lags count back from the response."""
        lags = (-int(self.lags[-1]), int(np.ptp(self.lags)) + 1)
        return Blocks.by_fold(self.split, rows, *lags, self.place)


@dataclass(frozen=True)
class LayerFits:
    """One layer's scores."""

    fold_r: Array  # (folds, lags, electrodes)
    drift_r: Array
    training_r: Array
    merit: Array  # (candidates, lags, electrodes)
    fold_n: Array  # (folds, electrodes)


def fit_layer(plan: LayerPlan, layer: Layer) -> LayerFits:
    """Cross-validate one layer for every electrode and lag."""
    units = Series.of(layer.runs, layer.columns)
    n_folds, curves = plan.split.n_folds, (len(plan.lags), plan.response.n_columns)
    is_reduced = plan.n_components is not None and plan.n_components < units.n_columns
    ridge = replace(plan.ridge, standardize=not is_reduced)
    values_each = n_folds * units.n_columns * curves[0]
    dtype = product_dtype(values_each * curves[1], is_fragile=ridge.is_weak)
    gatherer = _Gatherer(plan, units, dtype, is_reduced)

    fits = LayerFits(
        fold_r=np.empty((n_folds, *curves)),
        drift_r=np.empty((n_folds, *curves)),
        training_r=np.empty((n_folds, *curves)),
        merit=np.empty((len(ridge.penalties), *curves)),
        fold_n=np.empty((n_folds, curves[1]), int),
    )
    bases, shared = None, present_rows(plan.split, plan.missing)
    at_once = items_per_step(values_each * np.dtype(dtype).itemsize, plan.place)
    for batch in even_slices(slice(0, curves[1]), at_once):
        whole = gatherer.sums(np.arange(curves[1])[batch], shared)
        if is_reduced and bases is None:
            bases = gatherer.bases(whole, shared)
        for electrodes, moments, gaps in gatherer.by_pattern(whole, shared, batch):
            options: dict[str, Any] = {"in_trials": plan.split.has_trials, "n_jobs": plan.n_jobs}
            if gaps is not None:
                options["rescore"] = partial(gaps.rescore, moments, bases)
            if bases is None:
                validation = cross_validate([moments] * n_folds, ridge, with_drift=True, **options)
            else:
                validation = cross_validate_in_bases(moments, bases, ridge, **options)
            shape = (-1, curves[0], len(electrodes))
            fits.fold_r[..., electrodes] = validation.fold_r.reshape(shape)
            fits.drift_r[..., electrodes] = validation.drift_r.reshape(shape)
            fits.training_r[..., electrodes] = validation.training_r.reshape(shape)
            fits.merit[..., electrodes] = validation.selection.overall.reshape(shape)
            fits.fold_n[:, electrodes] = moments.counts[:, np.newaxis] - (
                0 if gaps is None else gaps.counts
            )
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

    def sums(self, electrodes: Array, rows: Array) -> CellSums:
        """Return the sums of the mask `rows`, where a missing response counts as zero."""
        plan, width, blocks = self.plan, self.units.n_columns, self.plan.blocks(rows)
        n_folds, curves = len(blocks), (len(plan.lags), len(electrodes))
        cell_of, cell_edges = plan.split.cell_table
        counts, x = np.zeros(cell_edges[-1], int), np.zeros((cell_edges[-1], width))
        y, yy = np.zeros((cell_edges[-1], *curves)), np.zeros((n_folds, *curves))
        xx = empty((n_folds, width, width), "float64", plan.place)
        xy = empty((n_folds, *curves, width), self.dtype, plan.place)
        # Components are not rescaled, so any penalty of 1 or more hides float32's error in XᵀX.
        gram_dtype = self.dtype if self.is_reduced else "float64"

        def gather(fold: int) -> None:
            # Rows stay uncentred, so that those which an electrode lacks can be subtracted.
            of_fold = replace(blocks[fold], cells=[])
            cells = cell_of[fold, [run for run, _, _ in of_fold.stretches]]
            xx[fold] = 0
            if not of_fold.n_rows:
                xy[fold] = 0
                return
            values = of_fold.rows(self.units, dtype=gram_dtype)
            np.add.at(counts, cells, [stop - start for _, start, stop in of_fold.stretches])
            np.add.at(x, cells.repeat(of_fold.n_blocks), values.sum(axis=1).astype(np.float64))
            flat = to_place(values.reshape(-1, width), plan.place)
            for part in even_slices(slice(0, len(flat)), _SHORT_SUM):
                xx[fold] += gram_matrix(flat[part])
            spectra = of_fold.spectra(values.astype(self.dtype, copy=False))
            del values, flat
            for group in column_groups(len(electrodes), width, blocks):
                series = plan.response.select(electrodes[group])
                reach = list(of_fold.reach(series, self.dtype))
                lagged = of_fold.lagged_spectra(reach, series.n_columns, self.dtype)
                xy[fold, :, group] = of_fold.correlate(lagged, spectra, plan.lags[-1] - plan.lags)
                for cell, samples in zip(cells, reach, strict=True):
                    y[cell, :, group] += _sums_by_lag(samples, plan.lags)
                    yy[fold, :, group] += _sums_by_lag(samples * samples, plan.lags)

        list(parallel_map(gather, range(n_folds), n_jobs=plan.n_jobs))
        xy = xy.reshape(n_folds, -1, width).swapaxes(1, 2)
        return CellSums(
            counts, x, y.reshape(len(y), -1), xx, xy, yy.reshape(n_folds, -1), cell_edges
        )

    def bases(self, whole: CellSums, shared: Array) -> Tensor:
        """Return each fold's components, from all used rows; `whole` has those in `shared`."""
        plan, used = self.plan, self.plan.split.fold >= 0
        if (used & ~shared).any():
            whole = self.sums(np.arange(1), used)
        moments = whole.of_targets(np.arange(1)).moments(plan.split.is_centred)

        def sums(fold: int) -> tuple[Any, Any]:
            return to_numpy(moments.x[fold]), to_numpy(1 * moments.xx[fold])

        assert plan.n_components is not None
        bases = fold_bases(sums, plan.split.counts, plan.n_components, n_jobs=plan.n_jobs)
        return to_place(bases, plan.place)

    def by_pattern(
        self, whole: CellSums, shared: Array, batch: slice
    ) -> Iterator[tuple[Array, StoredMoments, "_FilledGaps | None"]]:
        """Yield the electrodes of `batch` that share their solves, with their moments."""
        plan, is_centred = self.plan, self.plan.split.is_centred
        targets = np.arange(whole.y.shape[1]).reshape(len(plan.lags), -1)

        def sums_of(members: Array) -> CellSums:
            is_whole = len(members) == targets.shape[1]
            return whole if is_whole else whole.of_targets(targets[:, members].ravel())

        short: dict[int, Array] = {}
        most = _SHORT_GAPS * np.count_nonzero(shared) if plan.fills_gaps else -1
        for members, missing in shared_patterns(plan.missing[batch]):
            electrodes, present = batch.start + members, present_rows(plan.split, [missing])
            lacking = np.flatnonzero(shared & ~present)
            if len(lacking) <= most:
                short |= dict.fromkeys(members.tolist(), lacking)
                continue
            sums = sums_of(members).present(present, shared, partial(self.sums, electrodes))
            yield electrodes, sums.moments(is_centred), None
        if short:
            members = np.array(sorted(short))
            sums = sums_of(members)
            gaps = _FilledGaps(self, sums, batch.start + members, [short[m] for m in members])
            yield batch.start + members, sums.moments(is_centred), gaps


class _FilledGaps:
    """Short gaps, filled with each cell's mean so that all electrodes share one Gram matrix.

    A filled row adds nothing to a covariance, so only the prediction's variance must lose it for
    the held-out r to be that of the electrode's own rows.
    """

    def __init__(
        self, gatherer: _Gatherer, sums: CellSums, electrodes: Array, lacking: list[Array]
    ) -> None:
        """Fill the `lacking` rows of each of the `electrodes` in `sums`, which is changed."""
        plan, self._units, self._dtype = gatherer.plan, gatherer.units, gatherer.dtype
        self._cell_counts, self._means = sums.counts, sums.x / sums.counts.clip(1)[:, np.newaxis]
        self._cells: list[list[tuple[slice, int, list[tuple[int, int, int]]]]] = [
            [] for _ in sums.yy
        ]
        self.counts = np.zeros((len(sums.yy), len(electrodes)), int)
        lags, fold_of = plan.lags, np.repeat(np.arange(len(sums.yy)), np.diff(sums.cell_edges))
        for index, (electrode, rows) in enumerate(zip(electrodes, lacking, strict=True)):
            series, targets = plan.response.select([electrode]), slice(index, None, len(electrodes))
            for cell, stretches in _stretches_by_cell(plan.split, rows).items():
                x, fold = self._rows(stretches), fold_of[cell]
                y = np.vstack(
                    [
                        series.read(run, start + lags[0], stop + lags[-1])[
                            np.add.outer(np.arange(stop - start), lags - lags[0]), 0
                        ]
                        for run, start, stop in stretches
                    ]
                )
                n_left = sums.counts[cell] - len(y)
                mean = (sums.y[cell, targets] - y.sum(axis=0)) / max(n_left, 1)
                sums.y[cell, targets] = sums.counts[cell] * mean
                sums.yy[fold, targets] += len(y) * mean**2 - (y * y).sum(axis=0)
                sums.xy[fold][:, targets] += like(x.T @ (mean - y).astype(x.dtype), sums.xy)
                self._cells[fold].append((targets, cell, stretches))
                self.counts[fold, index] += len(y)

    def rescore(self, moments: StoredMoments, bases: Tensor | None, fold: int, fit: Fit) -> Array:
        """Return the factor that takes the filled rows out of each target's r in `fold`."""
        weights, gram = fit.weights.astype(self._dtype), to_numpy(moments.xx[fold])
        total = to_numpy(moments.x[fold])
        gram = gram - np.outer(total, total) / moments.counts[fold]
        basis = None if bases is None else to_numpy(bases[fold]).astype(self._dtype)
        gram = gram if basis is None else basis.T @ gram @ basis
        lost = np.zeros(weights.shape[1])
        for targets, cell, stretches in self._cells[fold]:
            chosen = np.ascontiguousarray(weights[:, targets])
            rows = self._rows(stretches) - self._means[cell].astype(self._dtype)
            predicted = rows @ (chosen if basis is None else basis @ chosen)
            n_left = max(self._cell_counts[cell] - len(rows), 1)
            lost[targets] += (predicted**2).sum(axis=0) + predicted.sum(axis=0) ** 2 / n_left
        factor, affected = np.ones(len(lost)), np.flatnonzero(lost)
        variance = quadratic_form(gram.astype(self._dtype), weights[:, affected])
        factor[affected] = 1 / np.sqrt(1 - (lost[affected] / variance).clip(0, 1 - 1e-6))
        is_scored = moments.counts[fold] - self.counts[fold] >= MIN_TEST_ROWS
        return np.where(np.resize(is_scored, len(factor)), factor, np.nan)

    def _rows(self, stretches: list[tuple[int, int, int]]) -> Array:
        return np.vstack([self._units.read(*stretch, self._dtype) for stretch in stretches])


def _stretches_by_cell(split: Split, rows: Array) -> dict[int, list[tuple[int, int, int]]]:
    """Return ascending rows as stretches of (run, start, stop), under their cells' numbers."""
    run = np.searchsorted(split.run_edges, rows, side="right") - 1
    cell, local = split.cell_table[0][split.fold[rows], run], rows - split.run_edges[run]
    cuts = np.flatnonzero((np.diff(local) != 1) | (np.diff(run) != 0) | (np.diff(cell) != 0)) + 1
    found: dict[int, list[tuple[int, int, int]]] = {}
    for first, last in pairwise([0, *cuts, len(rows)] if len(rows) else []):
        found.setdefault(cell[first], []).append((run[first], local[first], local[last - 1] + 1))
    return found


def _sums_by_lag(reach: Array, lags: Array) -> Array:
    """Sum the samples that each lag takes from one stretch's `reach`."""
    length = len(reach) - np.ptp(lags)
    steps = reach[length:].astype(np.float64) - reach[: len(reach) - length]
    first = reach[:length].sum(axis=0, dtype=np.float64)
    return np.cumsum(np.vstack([first, steps]), axis=0)[lags - lags[0]]
