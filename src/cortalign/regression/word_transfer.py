"""Train a word-locked model on one condition and test it on another."""

from typing import Any, Literal

import numpy as np

from .._core.checks import Array, one_of
from .._core.results import axes
from .columns import shared_patterns
from .crossval import rows_needed, training_folds
from .folds import row_mask, too_few_rows
from .linalg import like, to_numpy
from .moments import MIN_TEST_ROWS, FoldMoments, argmax_ignoring_nan, score
from .predictors import build_predictors
from .ridge import Ridge, solvers
from .word_encoding import WordEncoding, summarise
from .word_fits import by_lag, unfitted
from .word_moments import Gatherer
from .words import locate_words, one_penalty_options


class Transfer(WordEncoding):
    """A `WordEncoding` of the test words by a model of other words, from `transfer`.

    Attributes
    ----------
    train_lag : array, shape (folds, electrodes)
        The lag, in seconds, at which each fold's model fits its training words best.
    """

    train_lag: Array = axes("fold", "electrode")


def transfer(
    features: Any,
    signal: Any,
    onsets: Any,
    train: Any,
    test: Any,
    *,
    fs: float,
    train_lag: Literal["best", "same"] = "best",
    alpha: float = 0.0,
    **options: Any,
) -> Transfer:
    """Predict the responses to some words, such as those heard, from a model of others.

    Both share their folds, and a fold's test words are predicted from the training words of the
    other folds only. Scaling and PCA are fitted on those too.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    train, test : boolean array, shape (words,), or a list with one per run
    train_lag : {"best", "same"}
        Predict every lag from the model at each electrode's best training lag, since a code may
        come before a spoken word and after a heard one; or each lag from the model at that lag.
    alpha : float
        One ridge penalty for all fits; the default is least squares.
    **options
        The keywords of `encode_words`, but for `alphas`, `nuisance`, `predictions` and `weights`.

    Returns
    -------
    Transfer
    """
    one_of(train_lag, "train_lag", ("best", "same"))
    chosen = one_penalty_options(fs, alpha, options)
    words = locate_words({"features": features}, signal, onsets, chosen)
    lengths = np.diff(words.split.run_edges)
    source = words.restricted(row_mask(train, "train", lengths, "words"), "not a training word")
    target = words.restricted(row_mask(test, "test", lengths, "words"), "not a test word")
    source.check_enough("training words")
    if target.split.counts.max() < MIN_TEST_ROWS:
        need = f"a fold of {MIN_TEST_ROWS}"
        raise too_few_rows(len(target.rows), target.split.left_out, "test words", need)

    trained = build_predictors(source)
    tested = build_predictors(target, like=trained)
    gatherers = Gatherer(source, trained), Gatherer(target, tested)
    fits, n_lags = unfitted(target), len(words.lags)
    best_lag = np.full(fits.fold_n.shape, np.nan)
    for group in max((gather.groups() for gather in gatherers), key=len):
        before, after = (gather(group) for gather in gatherers)
        for local, _ in shared_patterns(list(np.hstack([before.present, after.present]))):
            electrodes = group.start + local
            pairs = zip(
                before.moments(trained[0], local), after.moments(tested[0], local), strict=True
            )
            for fold, (training, testing) in enumerate(list(pairs)[:-1]):
                fits.fold_n[fold, electrodes] = testing.counts[fold]
                scores = _fold_scores(training, testing, fold, words.ridge, n_lags, train_lag)
                if scores is not None:
                    fits.fold_r[fold][:, electrodes] = by_lag(scores[0], n_lags)
                    fits.training_r[fold][:, electrodes] = by_lag(scores[1], n_lags)
                    best_lag[fold, electrodes] = words.lags[scores[2]]
    encoding = summarise(target, [fits])[0]
    settings = {**encoding.settings, "train_lag": train_lag}
    best_lag[np.isnan(encoding.best_fold_r)] = np.nan
    fields: dict[str, Any] = {**vars(encoding), "settings": settings, "train_lag": best_lag}
    return Transfer(**fields)


def _fold_scores(
    training: FoldMoments, testing: FoldMoments, fold: int, ridge: Ridge, n_lags: int, lag: str
) -> tuple[Array, Array, Array] | None:
    """Return r on the fold's test words, r on the other folds' ones, and the best training lags."""
    folds = training_folds(training, [fold])
    n_rows = training.counts[folds].sum()
    if testing.counts[fold] < MIN_TEST_ROWS or n_rows < rows_needed(training, ridge):
        return None
    solver = next(solvers(training, ridge, [0], train=folds, exact=True))
    weights = solver.weights()
    fitted = to_numpy(score(weights, solver.train)[0])
    best = argmax_ignoring_nan(fitted.reshape(-1, n_lags), axis=1)
    if lag == "best":
        columns = np.repeat(np.arange(len(best)) * n_lags + best, n_lags)
        weights, fitted = like(to_numpy(weights)[:, columns], weights), fitted[columns]
    held_out = to_numpy(score(weights, testing.of([fold], "float64"))[0])
    # With no other test words, the training fit is all that can choose the lag to report.
    others = training_folds(testing, [fold])
    elsewhere = to_numpy(score(weights, testing.of(others, "float64"))[0]) if others else fitted
    return np.where(np.isnan(fitted), np.nan, held_out), elsewhere, best
