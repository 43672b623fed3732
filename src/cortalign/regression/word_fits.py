"""Cross-validate word-locked models for every electrode and lag."""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .columns import shared_patterns
from .crossval import Fit, cross_validate, fit_all_rows
from .predictors import Predictors
from .word_moments import Gatherer, ResponseSums
from .words import Words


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
    n_features = sum(features.runs[0].shape[1] for features in words.models[0])
    return ElectrodeFits(
        fold_r=np.full((n_folds, *curves), np.nan),
        training_r=np.full((n_folds, *curves), np.nan),
        fold_n=np.zeros((n_folds, curves[1]), int),
        merit=np.zeros((len(words.ridge.penalties), *curves)),
        predictions=np.full((len(words.run), *curves), np.nan, np.float32) if predictions else None,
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
            for own, predictors in zip(fits, models, strict=True):
                _fit_pattern(own, words, predictors, sums, local, group.start + local)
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
