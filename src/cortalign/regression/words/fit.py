"""Cross-validate word-locked models for every electrode and lag.

    y[word, lag] ≈ wᵀ components(features[word]),  for each lag and electrode on its own

Electrodes that miss the same words share their solves. Lags whose windows mostly overlap want the
same penalty, so it is chosen only at some of them, the anchors.
"""

from dataclasses import dataclass

import numpy as np

from ..._core.checks import Array
from ..engine.blocks import leave_out_r2
from ..engine.columns import shared_patterns
from ..engine.crossval import Fit, cross_validate, fit_all_rows, residual_moments, select_penalties
from ..engine.moments import FoldMoments, mean_over_folds
from .gather import Gatherer, ResponseSums
from .inputs import Words
from .predictors import Predictors

# Leave-out R² takes a solve for each block, and loses its precision without this many words for
# each predictor.
_MOST_PREDICTORS, _WORDS_PER_PREDICTOR = 256, 3


@dataclass(frozen=True)
class ElectrodeFits:
    """Scores, and what else was asked for, with the shapes of `WordEncoding`'s fields."""

    fold_r: Array
    drift_r: Array  # (lags, electrodes)
    training_r: Array  # like fold_r, but without the fold
    fold_n: Array
    merit: Array  # (candidates, lags, electrodes)
    r2: Array | None  # (1 + blocks, lags, electrodes): `r2`, and then `jackknife_r2`
    predictions: Array | None
    weights: Array | None
    intercept: Array | None


def unfitted(
    words: Words,
    model: Predictors,
    *,
    n_blocks: int = 0,
    predictions: bool = False,
    weights: bool = False,
) -> ElectrodeFits:
    """Return arrays to be filled."""
    n_folds, curves = words.split.n_folds, (len(words.lags), len(words.names))
    n_words, n_features = len(words.split.fold), sum(inputs.width for inputs in words.models[0])
    return ElectrodeFits(
        fold_r=np.full((n_folds, *curves), np.nan),
        drift_r=np.zeros(curves),
        training_r=np.full((n_folds, *curves), np.nan),
        fold_n=np.zeros((n_folds, curves[1]), int),
        merit=np.zeros((len(words.ridge_for(model.sizes).penalties), *curves)),
        r2=np.full((1 + n_blocks, *curves), np.nan, np.float32) if n_blocks else None,
        predictions=np.full((n_words, *curves), np.nan, np.float32) if predictions else None,
        weights=np.empty((curves[0], n_features, curves[1])) if weights else None,
        intercept=np.empty(curves) if weights else None,
    )


def fit_electrodes(
    words: Words, models: list[Predictors], *, predictions: bool, weights: bool
) -> list[ElectrodeFits]:
    """Cross-validate each model, and estimate the attainable R² of those that are small enough."""
    most = min(_MOST_PREDICTORS, len(words.rows) // _WORDS_PER_PREDICTOR)
    small = [model for model in models if model.shape[1] <= most and not model.n_nuisance]
    in_blocks = dict(zip(small, Predictors.in_blocks(small, words), strict=True))
    wanted = {"predictions": predictions, "weights": weights}
    fits = [
        unfitted(words, model, n_blocks=words.blocks.n_folds * (model in small), **wanted)
        for model in models
    ]
    gather = Gatherer(words, models, *([list(in_blocks.values())] if small else []))
    for group in gather.groups():
        sums = gather(group)
        for local, _ in shared_patterns(list(sums[0].present)):
            for fit, model in zip(fits, models, strict=True):
                _fit_pattern(fit, words, model, sums[0], local, group.start + local)
                if fit.r2 is not None:
                    (moments,) = sums[1].moments(in_blocks[model], local)
                    r2 = leave_out_r2(moments, n_jobs=words.options.n_jobs)
                    fit.r2[..., group.start + local] = by_lag(r2, len(words.lags))
        del sums
    return fits


def by_lag(targets: Array, n_lags: int) -> Array:
    """Turn a last axis of targets into the axes (lags, electrodes)."""
    return targets.reshape(*targets.shape[:-1], -1, n_lags).swapaxes(-1, -2)


def fold_moments(
    sums: ResponseSums, predictors: Predictors, electrodes: Array, lags: Array | None = None
) -> list[FoldMoments]:
    """Return the moments that test each fold, and last those for a fit to all words."""
    versions, folds = sums.moments(predictors, electrodes, lags), range(len(sums.y) + 1)
    per_fold: list[FoldMoments] = [versions[predictors.version_for(fold)] for fold in folds]
    if predictors.n_nuisance:
        return [residual_moments(per_fold[k], k, predictors.n_nuisance) for k in folds]
    return per_fold


def _fit_pattern(
    fits: ElectrodeFits,
    words: Words,
    predictors: Predictors,
    sums: ResponseSums,
    local: Array,
    electrodes: Array,
) -> None:
    """Fill `fits` for electrodes that share their moments; `local` are their places in `sums`."""
    n_lags, mean, n_jobs = len(words.lags), sums.mean[local], words.options.n_jobs
    ridge, selection = words.ridge_for(predictors.sizes), None

    def in_signal_unit(fit: Fit) -> Fit:
        gain = words.signal_columns.gain[electrodes]
        unit = np.repeat(1 / np.where(gain > 0, gain, np.nan), n_lags)
        return Fit(fit.weights * unit, fit.intercept * unit + mean.ravel())

    anchors, nearest = words.responses.anchors
    if ridge.needs_selection and len(anchors) < n_lags:
        at_anchors = fold_moments(sums, predictors, local, anchors)[:-1]
        stand_in = np.add.outer(np.arange(len(local)) * len(anchors), nearest).ravel()
        selection = select_penalties(at_anchors, ridge, n_jobs=n_jobs).of_targets(stand_in)
    *per_fold, of_all = fold_moments(sums, predictors, local)
    validation = cross_validate(
        per_fold,
        ridge,
        selection=selection,
        keep_fits=fits.predictions is not None,
        with_drift=True,
        in_trials=words.split.has_trials,
        n_jobs=n_jobs,
    )
    merit, training_r = validation.selection.overall, by_lag(validation.training_r, n_lags)
    if selection is not None:
        # Validation ranks the anchors. Lags that share one differ only by their fit.
        fitted = by_lag(validation.fitted_r, n_lags)
        training_r = training_r + fitted - fitted[:, anchors[nearest]]
    fits.fold_r[..., electrodes] = by_lag(validation.fold_r, n_lags)
    drift_r = mean_over_folds(validation.drift_r, of_all.counts[:, np.newaxis])
    fits.drift_r[:, electrodes] = by_lag(drift_r, n_lags)
    fits.training_r[..., electrodes] = training_r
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
        fit = fit_all_rows(of_all, ridge, merit.argmax(axis=0))
        fit = predictors.in_feature_units(in_signal_unit(fit))
        fits.weights[..., electrodes] = by_lag(fit.weights, n_lags).swapaxes(0, 1)
        fits.intercept[:, electrodes] = by_lag(fit.intercept, n_lags)
