"""Word-locked encoding: how well word features predict each electrode at each lag."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array
from .._core.memory import check_memory
from .._core.results import Result, axes, labels_of
from .cautions import has_signal, lag_at_edge, penalty_at_edge, warn_at_edges, warn_unscored
from .crossval import check_nesting
from .moments import argmax_ignoring_nan, mean_over_folds
from .predictors import Predictors
from .ridge import Ridge, check_alphas
from .word_fits import fit_electrodes
from .words import Words, locate_words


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
    peak_lag, peak_r : array, shape (electrodes,)
        The top of each curve. As a maximum over lags, `peak_r` is above zero even for noise.
    best_r : array, shape (electrodes,)
        Held-out correlation at the lag that each fold's training data chose; zero for noise.
    best_fold_r : array, shape (folds, electrodes)
        The folds' scores that `best_r` averages.
    alpha : array, shape (lags, electrodes)
        The penalty chosen for a fit to all words.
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
    peak_lag: Array = axes("electrode")
    peak_r: Array = axes("electrode")
    best_r: Array = axes("electrode")
    best_fold_r: Array = axes("fold", "electrode")
    alpha: Array = axes("lag", "electrode")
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
    onsets: Any,
    *,
    fs: float,
    lags: ArrayLike | None = None,
    window: float = 0.2,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    subset: Any = None,
    names: Sequence[str] | None = None,
    predictions: bool = False,
    weights: bool = False,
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
        A word with any NaN feature is left out.
    signal : array, shape (times, electrodes), or a list with one per run
        It may be memory-mapped. A word with NaN in any of its windows is left out for that
        electrode alone. Responses are centred per run.
    onsets : array, shape (words,), or a list with one per run
        Seconds from the start of the run, in any order; NaN for a word with no time. A word is
        left out if any of its windows leaves the run.
    fs : float
        The signal's sampling rate, in Hz.
    lags : array, shape (lags,), optional
        Seconds from onset to each window's centre. By default -2 to 2 in steps of 0.025.
    window : float
        The window's length, in seconds.
    n_components : int or None
        Principal components to keep; None keeps the features.
    folds : int or labels
        A number of folds, which are whole runs where those balance and otherwise contiguous
        blocks. Or a label per word or per run; a negative label leaves the word out.
    gap : float, optional
        Seconds of words to leave out where the fold changes within a run. By default the range
        of the lags plus the window, or 0 if `folds` gives labels.
    alphas : float or array
        Ridge penalties on the standardised features or their (unwhitened) components. The
        default is least squares. Among several, one is chosen per lag and electrode inside the
        training folds.
    subset : boolean array, shape (words,), or a list with one per run, optional
        The words to use, such as one speaker's.
    names : sequence of str, optional
        Electrode names; by default a DataFrame's columns, or the column numbers.
    predictions, weights : bool
        Also return these. Predictions take 4 bytes per word, lag and electrode.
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

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations".
    """
    penalties = check_alphas(alphas)
    words = locate_words(
        features,
        signal,
        onsets,
        fs=fs,
        lags=lags,
        window=window,
        n_components=n_components,
        folds=folds,
        gap=gap,
        subset=subset,
        names=names,
        least_squares=not penalties.any(),
        n_jobs=n_jobs,
    )
    _, n_lags, n_electrodes = words.epochs.shape
    per_curve = 4 * len(words.split.fold) * predictions + 8 * words.features.n_features * weights
    check_memory(
        per_curve * n_lags * n_electrodes,
        "Returning predictions or weights",
        "Ask for them with fewer lags or electrodes at a time.",
    )
    ridge = word_ridge(words, penalties)
    predictors = Predictors(
        words.features, words.n_components, ridge, with_all_rows=weights, progress=progress
    )
    return encode(
        words,
        predictors,
        ridge,
        predictions=predictions,
        weights=weights,
        n_jobs=n_jobs,
        progress=progress,
    )


def word_ridge(words: Words, alphas: Array) -> Ridge:
    """Return the penalties for `words`; components keep their own variances, as in a pipeline."""
    ridge = Ridge(alphas[:, np.newaxis], standardize=words.n_components is None)
    check_nesting(ridge, words.split.n_folds)
    return ridge


def encode(
    words: Words,
    predictors: Predictors,
    ridge: Ridge,
    *,
    predictions: bool = False,
    weights: bool = False,
    n_jobs: int,
    progress: bool,
) -> WordEncoding:
    """Fit and summarise every electrode."""
    fits = fit_electrodes(
        words,
        predictors,
        ridge,
        predictions=predictions,
        weights=weights,
        n_jobs=n_jobs,
        progress=progress,
    )
    r = mean_over_folds(fits.fold_r, fits.fold_n[:, np.newaxis])
    peak = argmax_ignoring_nan(r, axis=0)
    electrodes = np.arange(r.shape[1])
    peak_r = r[peak, electrodes]
    peak_lag = np.where(np.isnan(peak_r), np.nan, words.lags[peak])
    chosen_lag = argmax_ignoring_nan(fits.training_r, axis=1)
    best_fold_r = np.take_along_axis(fits.fold_r, chosen_lag[:, np.newaxis], axis=1)[:, 0]
    alphas = ridge.penalties[:, 0]

    warn_unscored(peak_r, words.names, words.signal_columns.gain == 0)
    warn_at_edges(
        words.names,
        has_signal(best_fold_r, fits.fold_n),
        lags=lag_at_edge(peak_lag, words.lags),
        alphas=penalty_at_edge(fits.merit[:, peak, electrodes], alphas),
    )
    return WordEncoding(
        settings={**words.settings, "alphas": alphas},
        lags=words.lags,
        names=words.names,
        r=r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        peak_lag=peak_lag,
        peak_r=peak_r,
        best_r=mean_over_folds(best_fold_r, fits.fold_n),
        best_fold_r=best_fold_r,
        alpha=np.where(np.isnan(r), np.nan, alphas[fits.merit.argmax(axis=0)]),
        fold=words.split.fold,
        left_out=words.split.left_out,
        predictions=fits.predictions,
        weights=fits.weights,
        intercept=fits.intercept,
    )
