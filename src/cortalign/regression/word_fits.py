"""Gather the fold moments of a word-locked model, and cross-validate every electrode and lag."""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.parallel import even_slices, parallel_map, progress_bar
from .columns import shared_patterns
from .crossval import Fit, cross_validate, fit_all_rows
from .moments import StoredMoments, TargetSums
from .predictors import Predictors
from .ridge import Ridge
from .words import Words

# Electrodes are solved together while their XᵀY over all folds stays under this many bytes.
_PRODUCT_BYTES = 500e6
# At most this many batches of epochs are in memory at once.
_BATCHES_AT_ONCE = 4


@dataclass(frozen=True)
class ElectrodeFits:
    """Scores, and what else was asked for, with the shapes of `WordEncoding`'s fields."""

    fold_r: Array
    training_r: Array  # like fold_r, but from the training folds alone
    fold_n: Array
    merit: Array  # (candidates, lags, electrodes)
    predictions: Array | None
    weights: Array | None
    intercept: Array | None


@dataclass(frozen=True)
class _ResponseSums:
    """Sums over each fold's words, for a range of electrodes."""

    y: Array  # (folds, electrodes, lags)
    yy: Array
    xy: Array  # (sets, folds, predictors, electrodes, lags)
    present: Array  # (electrodes, words)
    mean: Array  # (electrodes, lags)


def fit_electrodes(
    words: Words,
    predictors: Predictors,
    ridge: Ridge,
    *,
    predictions: bool,
    weights: bool,
    n_jobs: int,
    progress: bool,
) -> ElectrodeFits:
    """Cross-validate all electrodes; those that miss the same words share their solves."""
    n_words, n_lags, n_electrodes = words.epochs.shape
    n_folds, curves = words.split.n_folds, (n_lags, n_electrodes)
    fits = ElectrodeFits(
        fold_r=np.empty((n_folds, *curves)),
        training_r=np.empty((n_folds, *curves)),
        fold_n=np.empty((n_folds, n_electrodes), int),
        merit=np.empty((len(ridge.penalties), *curves)),
        predictions=np.full((len(words.split.fold), *curves), np.nan, np.float32)
        if predictions
        else None,
        weights=np.empty((n_lags, words.features.n_features, n_electrodes)) if weights else None,
        intercept=np.empty(curves) if weights else None,
    )
    complete = predictors.sums(np.ones(n_words, bool))
    bytes_each = (
        n_folds * predictors.n_sets * predictors.size * n_lags * np.dtype(predictors.dtype).itemsize
    )
    with progress_bar(show=progress, label="Encoding", total=n_electrodes) as bar:
        for group in even_slices(slice(0, n_electrodes), int(_PRODUCT_BYTES / bytes_each)):
            sums = _response_sums(words, predictors, group, n_jobs)
            for local, present in shared_patterns(list(sums.present)):
                moments = _fold_moments(predictors, complete, sums, local, present)
                _fit_pattern(
                    fits,
                    words,
                    predictors,
                    ridge,
                    moments,
                    group.start + local,
                    sums.mean[local],
                    n_jobs,
                )
                bar.update(len(local))
            del sums, moments
    return fits


def _response_sums(
    words: Words, predictors: Predictors, group: slice, n_jobs: int
) -> _ResponseSums:
    n_words, n_lags, _ = words.epochs.shape
    n_folds, targets = words.split.n_folds, (group.stop - group.start, n_lags)
    sums = _ResponseSums(
        y=np.zeros((n_folds, *targets)),
        yy=np.zeros((n_folds, *targets)),
        xy=np.zeros((predictors.n_sets, n_folds, predictors.size, *targets), predictors.dtype),
        present=np.empty((targets[0], n_words), bool),
        mean=np.empty(targets),
    )

    def gather(batch: slice) -> None:
        epochs = words.epochs.read(batch)
        local = slice(batch.start - group.start, batch.stop - group.start)
        sums.present[local], sums.mean[local] = epochs.present.T, epochs.mean.T
        for fold, piece in predictors.pieces():
            x = predictors.read(piece)
            y = epochs.values[piece].astype(x.dtype, copy=False)
            product = x.reshape(len(x), -1).T @ y.reshape(len(y), -1)
            sums.xy[:, fold, :, local] += product.reshape(*x.shape[1:], *y.shape[1:]).swapaxes(2, 3)
            for start in range(0, len(y), 256):  # short sums keep float32 accurate
                rows = y[start : start + 256]
                sums.y[fold, local] += rows.sum(axis=0).T
                sums.yy[fold, local] += np.einsum("wle,wle->le", rows, rows).T

    batches = words.epochs.batches(group)
    list(parallel_map(gather, batches, n_jobs=n_jobs, at_once=_BATCHES_AT_ONCE))
    return sums


def _fold_moments(
    predictors: Predictors,
    complete: tuple[Array, Array],
    sums: _ResponseSums,
    electrodes: Array,
    present: Array,
) -> list[StoredMoments]:
    """Return the moments in each set of predictors, for electrodes that have the same words."""
    if present.all():
        x, xx = complete
    elif present.mean() > 0.5:
        x, xx = (
            whole - part for whole, part in zip(complete, predictors.sums(~present), strict=True)
        )
    else:
        x, xx = predictors.sums(present)
    counts = np.add.reduceat(present.astype(int), predictors.features.fold_edges[:-1])

    def flat(array: Array) -> Array:
        chosen = array if len(electrodes) == array.shape[-2] else array.take(electrodes, axis=-2)
        return chosen.reshape(*chosen.shape[:-2], -1)

    y, yy, xy = flat(sums.y), flat(sums.yy), flat(sums.xy)
    return [StoredMoments(counts, x[i], xx[i], TargetSums(y, yy, xy[i])) for i in range(len(x))]


def _fit_pattern(
    fits: ElectrodeFits,
    words: Words,
    predictors: Predictors,
    ridge: Ridge,
    moments: list[StoredMoments],
    electrodes: Array,
    mean: Array,
    n_jobs: int,
) -> None:
    """Fill `fits` for electrodes that share their moments."""

    def by_lag(targets: Array) -> Array:
        return targets.reshape(*targets.shape[:-1], *mean.shape).swapaxes(-1, -2)

    def in_signal_unit(fit: Fit) -> Fit:
        gain = words.signal_columns.gain[electrodes]
        unit = np.repeat(1 / np.where(gain > 0, gain, np.nan), mean.shape[1])
        return Fit(fit.weights * unit, fit.intercept * unit + mean.ravel())

    per_fold = [moments[predictors.set_for(fold)] for fold in range(words.split.n_folds)]
    validation = cross_validate(
        per_fold, ridge, keep_fits=fits.predictions is not None, n_jobs=n_jobs
    )
    merit = validation.selection.overall
    fits.fold_r[..., electrodes] = by_lag(validation.fold_r)
    fits.training_r[..., electrodes] = by_lag(validation.training_r)
    fits.merit[..., electrodes] = by_lag(merit)
    fits.fold_n[:, electrodes] = moments[0].counts[:, np.newaxis]
    if fits.predictions is not None:
        for fold, piece in predictors.pieces():
            if fold in validation.fits:
                fit = in_signal_unit(validation.fits[fold])
                predicted = predictors.read(piece)[:, predictors.set_for(fold)] @ fit.weights
                rows = words.features.rows[piece, np.newaxis]
                fits.predictions[rows, :, electrodes] = (predicted + fit.intercept).reshape(
                    -1, *mean.shape
                )
    if fits.weights is not None and fits.intercept is not None:
        fit = fit_all_rows(moments[-1], ridge, merit.argmax(axis=0))
        fit = predictors.in_feature_units(in_signal_unit(fit))
        fits.weights[..., electrodes] = by_lag(fit.weights).swapaxes(0, 1)
        fits.intercept[:, electrodes] = by_lag(fit.intercept)
