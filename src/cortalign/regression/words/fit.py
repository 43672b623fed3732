"""Gather the fold moments of word-locked models in one pass over the signal, and fit them.

    y[word, lag] ≈ wᵀ components(features[word]),  for each lag and electrode on its own

No epochs are kept. Each stretch of words is centred on its own mean and multiplied at once; the
step from there to its cell's mean is added to the sums afterwards.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.cluster import spread_map
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices
from ..engine.budget import items_per_step
from ..engine.columns import shared_patterns
from ..engine.crossval import Fit, cross_validate, fit_all_rows, residual_moments
from ..engine.linalg import Tensor, to_numpy
from ..engine.moments import FoldMoments, TargetSums
from .epochs import Windows, samples_of
from .inputs import Words
from .predictors import Predictors, PredictorSet

# One product takes about this many words, and this many pairs of a lag and an electrode.
_PRODUCT_WORDS, _PRODUCT_TARGETS = 512, 5200
_MOST_ELECTRODES = 64
# Responses that vary by less than this share of their energy are constant, but for rounding.
_CONSTANT = 1e-9


@dataclass(frozen=True)
class ResponseSums:
    """Sums over each fold's words, of responses that are centred per cell."""

    y: Array  # (folds, electrodes, lags)
    yy: Array
    xy: dict[PredictorSet, Array]  # (versions, folds, size, electrodes, lags)
    present: Array  # (electrodes, words)
    mean: Array  # (electrodes, lags) what was subtracted, on average, in the signal's unit

    def moments(self, predictors: Predictors, electrodes: Array) -> list[FoldMoments]:
        """Return the moments that test each fold, and last those for a fit to all words.

        The `electrodes` must have the same words. Targets are ordered by electrode, then lag.
        """

        def flat(array: Array) -> Array:
            is_whole = len(electrodes) == array.shape[-2]
            chosen = array if is_whole else array.take(electrodes, axis=-2)
            return chosen.reshape(*chosen.shape[:-2], -1)

        parts = [flat(self.xy[inputs]) for inputs in predictors.sets]
        xy = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        y, yy, xy = (to_place(sums, predictors.place) for sums in (flat(self.y), flat(self.yy), xy))
        targets = [TargetSums(y, yy, version) for version in xy]
        versions = predictors.moments(self.present[electrodes[0]], targets)
        folds = range(len(self.y) + 1)
        per_fold: list[FoldMoments] = [versions[predictors.version_for(fold)] for fold in folds]
        if predictors.n_nuisance:
            return [residual_moments(per_fold[k], k, predictors.n_nuisance) for k in folds]
        return per_fold


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    windows: Windows
    sets: list[PredictorSet]
    place: Place


@dataclass(frozen=True)
class _Part:
    """One fold's sums for a batch of electrodes, with each stretch centred on itself."""

    xy: list[Array]  # per set, (versions × size, lags × electrodes)
    y: Array  # (lags, electrodes)
    yy: Array
    present: Array
    means: Array
    counts: Array


class Gatherer:
    """Sums the responses to `words` against the predictors of several models."""

    def __init__(self, words: Words, models: list[Predictors]) -> None:
        self._words = words
        fold = words.split.fold[words.rows]
        sets = list(dict.fromkeys(inputs for model in models for inputs in model.sets))
        self._plan = _Plan(words.windows(words.rows, words.cell, fold), sets, words.place)
        stretches = self._plan.windows.stretches
        firsts = np.array([stretch.words.start for stretch in stretches])
        self._stretch_of = np.repeat(np.arange(len(firsts)), np.diff([*firsts, len(fold)]))
        edges = np.searchsorted(fold[firsts], np.arange(words.split.n_folds + 1))
        self._folds = {k: slice(*ends) for k, ends in enumerate(pairwise(edges)) if np.ptp(ends)}
        self._x = {
            inputs: np.stack([inputs.read(s.words).sum(axis=0).ravel() for s in stretches])
            for inputs in sets
        }

    def groups(self) -> list[slice]:
        """Cut the electrodes into groups whose sums have a bounded size."""
        products = sum(
            np.prod(inputs.shape) * np.dtype(inputs.dtype).itemsize for inputs in self._plan.sets
        )
        per_lag = self._words.split.n_folds * products + 8 * len(self._plan.windows.stretches)
        per_electrode = per_lag * len(self._words.lags) + len(self._words.rows)
        size = items_per_step(float(per_electrode), self._words.place)
        return even_slices(slice(0, len(self._words.names)), size)

    def __call__(self, group: slice) -> ResponseSums:
        """Return the sums of one group of electrodes."""
        words, windows = self._words, self._plan.windows
        n_folds, n_lags, n_electrodes = (
            words.split.n_folds,
            len(words.lags),
            group.stop - group.start,
        )
        xy = {
            inputs: np.zeros(
                (inputs.shape[0], n_folds, inputs.shape[1], n_electrodes, n_lags), inputs.dtype
            )
            for inputs in self._plan.sets
        }
        y, yy = np.zeros((2, n_folds, n_electrodes, n_lags))
        present = np.empty((n_electrodes, len(words.rows)), bool)
        means = np.empty((len(windows.stretches), n_lags, n_electrodes), np.float32)
        counts = np.empty((len(means), n_electrodes), int)
        for (fold, batch), part in self._parts(group):
            local = slice(batch.start - group.start, batch.stop - group.start)
            stretches, rows = self._folds[fold], self._rows(fold)
            for total, product in zip(xy.values(), part.xy, strict=True):
                by_lag = product.reshape(len(total), total.shape[2], n_lags, -1)
                total[:, fold, :, local] = by_lag.swapaxes(2, 3)
            y[fold, local], yy[fold, local] = part.y.T, part.yy.T
            present[local, rows] = part.present.T
            means[stretches, :, local], counts[stretches, local] = part.means, part.counts

        offsets = windows.offsets(means, counts)
        for fold, stretches in self._folds.items():
            n, step, level = counts[stretches], offsets[stretches], means[stretches]
            y[fold] += np.einsum("se,sle->el", n, step)
            yy[fold] += np.einsum("se,sle->el", n, step * step)
            yy[fold] *= yy[fold] > _CONSTANT * np.einsum("se,sle->el", n, level * level)
            self._add_offsets(xy, fold, offsets, present, counts)
        return ResponseSums(y, yy, xy, present, self._in_signal_unit(means, counts, group))

    def _rows(self, fold: int) -> slice:
        stretches = self._plan.windows.stretches[self._folds[fold]]
        return slice(stretches[0].words.start, stretches[-1].words.stop)

    def _parts(self, group: slice) -> Iterator[tuple[tuple[int, slice], _Part]]:
        """Go through the signal in the order of time, so that a file is read from disk once."""
        words, stretches = self._words, self._plan.windows.stretches
        size = min(_PRODUCT_TARGETS // len(words.lags), _MOST_ELECTRODES)
        tasks = [(fold, batch) for fold in self._folds for batch in even_slices(group, size)]

        def load(task: tuple[int, slice]) -> tuple[slice, list[Array], slice]:
            of_fold, batch = self._folds[task[0]], task[1]
            return (
                of_fold,
                [samples_of(words.responses.runs, s, batch) for s in stretches[of_fold]],
                batch,
            )

        run: dict[str, Any] = {"n_jobs": words.options.n_jobs, "progress": words.options.progress}
        parts = spread_map(_fold_part, self._plan, tasks, load=load, label="Encoding", **run)
        return zip(tasks, parts, strict=True)

    def _add_offsets(
        self,
        xy: dict[PredictorSet, Array],
        fold: int,
        offsets: Array,
        present: Array,
        counts: Array,
    ) -> None:
        """Add Σx times each stretch's offset; then take back the share of the missing words."""
        stretches, rows = self._folds[fold], self._rows(fold)
        steps = offsets[stretches].swapaxes(1, 2).reshape(stretches.stop - stretches.start, -1)
        # A stretch with no word present has no offset.
        taken_back = ~present[:, rows] & (counts[self._stretch_of[rows]].T > 0)
        for inputs, total in xy.items():
            of_fold = total[:, fold]
            of_fold += (self._x[inputs][stretches].T @ steps).reshape(of_fold.shape)
            for electrode in np.flatnonzero(taken_back.any(axis=1)):
                missing = rows.start + np.flatnonzero(taken_back[electrode])
                x = inputs.read(missing).reshape(len(missing), -1)
                excess = x.T @ offsets[self._stretch_of[missing], :, electrode]
                of_fold[:, :, electrode] -= excess.reshape(*inputs.shape, -1)

    def _in_signal_unit(self, means: Array, counts: Array, group: slice) -> Array:
        columns = self._words.signal_columns
        runs = [stretch.run for stretch in self._plan.windows.stretches]
        shares, gain = counts / np.maximum(counts.sum(axis=0), 1), columns.gain[group]
        level = (shares * columns.level[runs, group]).sum(axis=0)
        return (np.einsum("se,sle->le", shares, means) / np.where(gain > 0, gain, 1) + level).T


def _fold_part(plan: _Plan, task: tuple[slice, list[Array], slice]) -> _Part:
    stretches, samples, electrodes = task
    chosen = plan.windows.stretches[stretches]
    starts = np.array([stretch.words.start for stretch in chosen]) - chosen[0].words.start
    cuts = [0, *np.flatnonzero(np.diff(starts // _PRODUCT_WORDS)) + 1, len(chosen)]
    totals: list[Tensor] = []
    yy, described = np.zeros(1), []
    for first, last in pairwise(cuts):
        some = slice(stretches.start + first, stretches.start + last)
        epochs = plan.windows.read(some, samples[first:last], electrodes)
        described.append((epochs.present, epochs.means, epochs.counts))
        yy = yy + np.einsum("wle,wle->le", epochs.values, epochs.values)
        rows = slice(chosen[first].words.start, chosen[last - 1].words.stop)
        values = epochs.values.reshape(len(epochs.values), -1).astype(
            plan.sets[0].dtype, copy=False
        )
        # Σy is only rounding error, but collinear predictors need it to match that in Σxy.
        columns = [np.ones(len(values), values.dtype), *(inputs.read(rows) for inputs in plan.sets)]
        y = to_place(values, plan.place)
        products = [to_place(x.reshape(len(y), -1), plan.place).T @ y for x in columns]
        totals = list(map(operator.iadd, totals, products)) if totals else products
        del epochs, values, y, products
    present, means, counts = map(np.concatenate, zip(*described, strict=True))
    y, *xy = map(to_numpy, totals)
    return _Part(xy, y.reshape(yy.shape), yy, present, means, counts)


@dataclass(frozen=True)
class ElectrodeFits:
    """Scores, and what else was asked for, with the shapes of `WordEncoding`'s fields."""

    fold_r: Array
    training_r: Array  # like fold_r, but without the fold
    fold_n: Array
    merit: Array  # (candidates, lags, electrodes)
    predictions: Array | None
    weights: Array | None
    intercept: Array | None


def unfitted(words: Words, *, predictions: bool = False, weights: bool = False) -> ElectrodeFits:
    """Return arrays to be filled."""
    n_folds, curves = words.split.n_folds, (len(words.lags), len(words.names))
    n_features = sum(features.width for features in words.models[0])
    return ElectrodeFits(
        fold_r=np.full((n_folds, *curves), np.nan),
        training_r=np.full((n_folds, *curves), np.nan),
        fold_n=np.zeros((n_folds, curves[1]), int),
        merit=np.zeros((len(words.ridge.penalties), *curves)),
        predictions=np.full((len(words.split.fold), *curves), np.nan, np.float32)
        if predictions
        else None,
        weights=np.empty((curves[0], n_features, curves[1])) if weights else None,
        intercept=np.empty(curves) if weights else None,
    )


def fit_electrodes(
    words: Words, models: list[Predictors], *, predictions: bool, weights: bool
) -> list[ElectrodeFits]:
    """Cross-validate each model; electrodes that miss the same words share their solves."""
    fits = [unfitted(words, predictions=predictions, weights=weights) for _ in models]
    gather = Gatherer(words, models)
    for group in gather.groups():
        sums = gather(group)
        for local, _ in shared_patterns(list(sums.present)):
            for fit, predictors in zip(fits, models, strict=True):
                _fit_pattern(fit, words, predictors, sums, local, group.start + local)
        del sums
    return fits


def by_lag(targets: Array, n_lags: int) -> Array:
    """Turn a last axis of targets into the axes (lags, electrodes)."""
    return targets.reshape(*targets.shape[:-1], -1, n_lags).swapaxes(-1, -2)


def _fit_pattern(
    fits: ElectrodeFits,
    words: Words,
    predictors: Predictors,
    sums: ResponseSums,
    local: Array,
    electrodes: Array,
) -> None:
    """Fill `fits` for electrodes that share their moments; `local` are their places in `sums`."""
    n_lags, mean = len(words.lags), sums.mean[local]

    def in_signal_unit(fit: Fit) -> Fit:
        gain = words.signal_columns.gain[electrodes]
        unit = np.repeat(1 / np.where(gain > 0, gain, np.nan), n_lags)
        return Fit(fit.weights * unit, fit.intercept * unit + mean.ravel())

    *per_fold, of_all = sums.moments(predictors, local)
    validation = cross_validate(
        per_fold, words.ridge, keep_fits=fits.predictions is not None, n_jobs=words.options.n_jobs
    )
    merit = validation.selection.overall
    fits.fold_r[..., electrodes] = by_lag(validation.fold_r, n_lags)
    fits.training_r[..., electrodes] = by_lag(validation.training_r, n_lags)
    fits.merit[..., electrodes] = by_lag(merit, n_lags)
    fits.fold_n[:, electrodes] = of_all.counts[:, np.newaxis]
    if fits.predictions is not None:
        for fold, piece in predictors.pieces():
            if fold in validation.fits:
                fit = in_signal_unit(validation.fits[fold])
                predicted = predictors.read(piece, fold) @ fit.weights + fit.intercept
                rows = words.rows[piece, np.newaxis]
                fits.predictions[rows, :, electrodes] = predicted.reshape(-1, *mean.shape)
    if fits.weights is not None and fits.intercept is not None:
        fit = fit_all_rows(of_all, words.ridge, merit.argmax(axis=0))
        fit = predictors.in_feature_units(in_signal_unit(fit))
        fits.weights[..., electrodes] = by_lag(fit.weights, n_lags).swapaxes(0, 1)
        fits.intercept[:, electrodes] = by_lag(fit.intercept, n_lags)
