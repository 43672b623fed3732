"""Word-locked encoding: how well word features predict each electrode at each lag."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names
from ..._core.devices import Device
from ..._core.memory import check_memory
from ..._core.results import Result, axes, labels_of
from ..engine.crossval import at_best
from ..engine.diagnostics import (
    has_signal,
    lag_at_edge,
    penalty_at_edge,
    warn_at_edges,
    warn_unscored,
)
from ..engine.moments import argmax_ignoring_nan, mean_over_folds
from .fit import ElectrodeFits, fit_electrodes
from .inputs import FeatureSet, WordOptions, Words, locate_words
from .predictors import Predictors, build_predictors


class WordEncoding(Result):
    """Held-out encoding curves, from `encode_words`.

    Attributes
    ----------
    lags : array, shape (lags,)
        Seconds from word onset to the window's centre; positive is after the onset.
    names : array, shape (electrodes,)
    r : array, shape (lags, electrodes)
        Held-out correlation: the mean of `fold_r`, weighted by `fold_n`.
    fold_r : array, shape (folds, lags, electrodes)
    fold_n : array, shape (folds, electrodes)
        The words that each electrode has data for.
    drift_r : array, shape (lags, electrodes)
        The part of `r` that slow drift could explain: what was learnt from the training
        folds' means and, among trials or with up to 256 predictors, from the adjacent folds.
    peak_lag, peak_r : array, shape (electrodes,)
        The top of each curve. As a maximum over lags, `peak_r` is above zero even for noise.
    best_r : array, shape (electrodes,)
        Held-out correlation at the lag that each fold's training data chose; zero for noise.
    best_fold_r : array, shape (folds, electrodes)
        The folds' scores that `best_r` averages.
    alpha : array, shape (lags, electrodes)
        The penalty chosen for a fit to all words; NaN if it differs between sets.
    set_alpha : array, shape (sets, lags, electrodes), or None
        In a banded joint model, each set's penalty. 10¹² is off.
    r2 : array, shape (lags, electrodes), or None
        An unbiased estimate of the R² that the model would attain with unlimited words. None with
        a nuisance, over 256 predictors, or under three words for each.
    jackknife_r2 : array, shape (blocks, lags, electrodes), or None
        R² fitted without each contiguous block of words, from which comparisons get their errors.
    fold : array, shape (words,)
        Each word's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the words left out for it.
    predictions : array, shape (words, lags, electrodes), or None
        Held-out predictions of the window means, in the signal's unit; NaN for unused words.
    weights : array, shape (lags, features, electrodes), or None
    intercept : array, shape (lags, electrodes), or None
        The model fitted to all used words, in the units of the features and the signal.
    """

    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    r: Array = axes("lag", "electrode")
    fold_r: Array = axes("fold", "lag", "electrode")
    fold_n: Array = axes("fold", "electrode")
    drift_r: Array
    peak_lag: Array = axes("electrode")
    peak_r: Array = axes("electrode")
    best_r: Array = axes("electrode")
    best_fold_r: Array = axes("fold", "electrode")
    alpha: Array = axes("lag", "electrode")
    set_alpha: Array | None = axes("set", "lag", "electrode")
    r2: Array | None = axes("lag", "electrode")
    jackknife_r2: Array | None = axes("block", "lag", "electrode")
    fold: Array
    left_out: dict[str, Array]
    predictions: Array | None = axes("word", "lag", "electrode")
    weights: Array | None = axes("lag", "feature", "electrode")
    intercept: Array | None = axes("lag", "electrode")

    @property
    def used(self) -> Array:
        """Whether each word was used, shape (words,)."""
        return self.fold >= 0


def encode_words(
    features: Any,
    signal: Any,
    onsets: Any = None,
    *,
    fs: float | None = None,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    banded: bool = False,
    centre_runs: bool | None = None,
    subset: Any = None,
    nuisance: Any = None,
    nuisance_components: int | None = None,
    predictions: bool = False,
    weights: bool = False,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> WordEncoding:
    """Predict each electrode's activity around word onsets from the words' features.

    For every lag, the signal is averaged in a window per word. Within each training set the
    features are standardised and reduced by PCA, a linear model is fitted, and its predictions
    are correlated with the held-out words' responses [1]_.

    Parameters
    ----------
    features : array, shape (words, features), or a list with one per run
        A word with any NaN feature is left out. A dict of several is one joint model, in which
        each set is reduced on its own.
    signal : Signal or array, shape (times, electrodes), or a list with one per run
        It may be memory-mapped. A word with NaN in any of its windows is left out for that
        electrode alone. Without `onsets`, it holds ready-made responses: (words, electrodes),
        (words, lags, electrodes) as `cut_epochs` gives, or MNE's Epochs.
    onsets : word table or array of shape (words,), or a list with one per run, optional
        Seconds from the start of the run, in any order; NaN for a word with no time. A word is
        left out if any of its windows leaves the run. For trials of one word, give one number for
        all or one for each, and a row of features per trial.
    fs : float, optional
        The signal's sampling rate, in Hz, unless it carries one.
    lags : array, shape (lags,), optional
        Seconds from onset to each window's centre. By default -2 to 2 in steps of 0.025, or every
        time of Epochs. For an array of ready-made responses, these only label its lags.
    window : float, optional
        The window's length, in seconds. By default 0.2, but at least a sample; for Epochs, one.
    n_components : int or None
        Principal components to keep; None keeps the features.
    folds : int or labels
        A number of folds, which are whole runs where those balance and otherwise contiguous
        blocks; repeats of a stimulus share a fold. Or a label per word or per run, where a
        negative label leaves the word out.
    gap : float, optional
        Seconds of words to leave out where the fold changes within a run. By default the range
        of the lags plus the window, or 0 if `folds` gives labels. For ready-made responses it
        counts words, and is 0 by default.
    alphas : float or array
        Ridge penalties on the standardised features or their (unwhitened) components. The
        default is least squares. Among several, one is chosen inside the training folds for each
        electrode, at lags half a window apart.
    banded : bool
        Give each set of a joint model its own penalty, or switch it off. `alphas` then defaults
        to 1, 10, ..., 10⁷.
    centre_runs : bool, optional
        Whether each run loses its mean, in the responses and the features alike. By default it
        does, unless most words lie in more than ten short trials (under 45 s or 20 words each),
        whose differences are signal.
    subset : boolean array, shape (words,), or a list with one per run, optional
        The words to use, such as one speaker's.
    nuisance : like `features`, optional
        Regress these out of both the features and the responses, in the training folds and again
        in the test fold. r is then a held-out partial correlation. A test fold with under 1.5
        words per nuisance column keeps its responses whole, which makes r a little smaller.
    nuisance_components : int, optional
        Principal components to keep of the nuisance; by default all of it is regressed out. What
        the other components hold is then not controlled for.
    predictions, weights : bool
        Also return these. Predictions take 4 bytes per word, lag and electrode.
    names : sequence of str, optional
        Electrode names, unless the signal carries them; by default the column numbers.
    device : str or torch.device
        "cuda" runs the products and solves on a card, and "auto" does if there is one. "mps"
        (untested) runs only large products there.
    n_jobs : int
        Cores to use; -1 is all.
    progress : bool
        Show progress bars for slow steps.

    Returns
    -------
    WordEncoding

    See Also
    --------
    shift_test : The same, with corrected p-values.
    encode_models : Several models or layers at once.

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations".

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> onsets, signal = np.arange(5, 295, 0.5), rng.standard_normal((30_000, 2))
    >>> features = rng.standard_normal((len(onsets), 8))
    >>> for sample in range(20, 40):  # the first electrode answers from 0.2 to 0.4 s
    ...     signal[(onsets * 100).astype(int) + sample, 0] += features[:, 0]
    >>> encoding = ca.regression.encode_words(features, signal, onsets, fs=100)
    >>> print(encoding.peak_lag[0], encoding.best_r.round(1) > 0.5)
    0.3 [ True False]
    """
    if nuisance is not None and (predictions or weights):
        raise ValueError(
            "predictions and weights are not defined for residuals. Fit the joint model instead: "
            "features={'features': ..., 'nuisance': ...}."
        )
    words = locate_words({"features": features}, signal, onsets, WordOptions.among(locals()))
    n_features = sum(features.width for features in words.models[0])
    per_curve = 4 * len(words.split.fold) * predictions + 8 * n_features * weights
    check_memory(
        per_curve * len(words.lags) * len(words.names),
        "Returning predictions or weights",
        "Ask for them with fewer lags or electrodes at a time.",
    )
    models = build_predictors(words, with_all_rows=weights)
    return encode(words, models, predictions=predictions, weights=weights)[0]


def encode(
    words: Words,
    models: list[Predictors],
    *,
    predictions: bool = False,
    weights: bool = False,
    warn: bool = True,
) -> list[WordEncoding]:
    """Fit and summarise every model for every electrode."""
    fits = fit_electrodes(words, models, predictions=predictions, weights=weights)
    return summarise(words, fits, warn=warn)


def summarise(
    words: Words, models: list[ElectrodeFits], *, warn: bool = True
) -> list[WordEncoding]:
    """Turn each model's fits into a result, and warn once for all of them."""
    encodings = [_encoding(words, *model) for model in zip(words.models, models, strict=True)]
    if warn:
        electrodes, alphas = np.arange(len(words.names)), words.ridge.penalties[:, 0]
        at_edge = np.zeros((2, len(electrodes)), bool)
        for encoding, fits in zip(encodings, models, strict=True):
            merit = fits.merit[:, argmax_ignoring_nan(encoding.r, axis=0), electrodes]
            optima = [
                lag_at_edge(encoding.peak_lag, words.lags),
                penalty_at_edge(merit, alphas) & (encoding.set_alpha is None),
            ]
            at_edge |= has_signal(encoding.best_fold_r, encoding.fold_n) & optima
        lowest = np.min([encoding.peak_r for encoding in encodings], axis=0)
        warn_unscored(lowest, words.names, words.signal_columns.gain == 0)
        warn_at_edges(words.names, at_edge[0] | at_edge[1], lags=at_edge[0], alphas=at_edge[1])
    return encodings


def _encoding(words: Words, sets: list[FeatureSet], fits: ElectrodeFits) -> WordEncoding:
    r = mean_over_folds(fits.fold_r, fits.fold_n[:, np.newaxis])
    peak_r, peak = at_best(r, r, axis=0)
    best_fold_r, _ = at_best(fits.fold_r, fits.training_r, axis=1)
    sizes = [features.size for features in sets]
    penalties = words.ridge_for(sizes).penalties
    is_banded = penalties.shape[1] > 1
    by_set = penalties[:, np.cumsum(sizes) - 1 if is_banded else [0]].T[
        :, fits.merit.argmax(axis=0)
    ]
    by_set[:, np.isnan(r)] = np.nan
    return WordEncoding(
        settings=words.settings(sets),
        lags=words.lags,
        names=words.names,
        r=r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        drift_r=fits.drift_r,
        peak_lag=np.where(np.isnan(peak_r), np.nan, words.lags[peak]),
        peak_r=peak_r,
        best_r=mean_over_folds(best_fold_r, fits.fold_n),
        best_fold_r=best_fold_r,
        alpha=np.where(np.ptp(by_set, axis=0) == 0, by_set[0], np.nan),
        set_alpha=by_set if is_banded else None,
        r2=None if fits.r2 is None else np.where(np.isnan(r), np.nan, fits.r2[0]),
        jackknife_r2=None if fits.r2 is None else fits.r2[1:],
        fold=words.split.fold,
        left_out=words.split.left_out,
        predictions=fits.predictions,
        weights=fits.weights,
        intercept=fits.intercept,
    )
