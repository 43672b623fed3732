"""Word-locked models side by side: sweeps, conditions, data sizes and transfer."""

import heapq
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, finite_number, one_of, seed_of, vector
from ..._core.devices import Device
from ..._core.labels import label_codes
from ..._core.messages import listing
from ..._core.results import Result, axes, labels_of
from ..._core.tables import check_columns
from ..engine.columns import shared_patterns
from ..engine.crossval import at_best, rows_needed, training_folds
from ..engine.folds import row_labels, row_mask, too_few_rows
from ..engine.linalg import like, to_numpy
from ..engine.moments import MIN_TEST_ROWS, FoldMoments, score
from ..engine.ridge import Ridge, solvers
from .encoding import WordEncoding, encode, summarise
from .epochs import word_tables
from .fit import by_lag, fold_moments, unfitted
from .gather import Gatherer
from .inputs import WordOptions, Words, locate_words, named_models
from .predictors import build_predictors


def encode_models(
    models: Mapping[Any, Any],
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
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> dict[Any, WordEncoding]:
    """Encode several models, or the layers of one, on the same words and folds.

    The signal is read once, and an array that several models hold is reduced and multiplied once.
    A word that any model lacks is left out of all, so that their scores can be compared.

    Parameters
    ----------
    models : dict
        Each model's `features`, as `encode_words` takes them: a dict within is a joint model.
    signal, onsets, fs
        As in `encode_words`.
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    dict of WordEncoding

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> onsets, signal = np.arange(5, 295, 0.5), rng.standard_normal((3000, 2))
    >>> layers = {layer: rng.standard_normal((len(onsets), 8)) for layer in range(3)}
    >>> sweep = ca.regression.encode_models(layers, signal, onsets, fs=10)
    >>> np.shape([encoding.r for encoding in sweep.values()])
    (3, 161, 2)
    """
    words = locate_words(named_models(models), signal, onsets, WordOptions.among(locals()))
    return dict(zip(models, encode(words, build_predictors(words)), strict=True))


class DataSizeCurve(Result):
    """Encoding with growing numbers of words, from `data_size_curve`.

    Attributes
    ----------
    n_words : array, shape (sizes,)
        The words in use; each fit trains on all folds but one.
    lags : array, shape (lags,)
    names : array, shape (electrodes,)
    r : array, shape (sizes, lags, electrodes)
    best_r : array, shape (sizes, electrodes)
        As in `WordEncoding`. Unlike a peak, it is not inflated by the noise of a small sample.
    fold, left_out
        As in `WordEncoding`, before any part is taken.
    """

    table_axes = ("size", "electrode")

    n_words: Array = labels_of("size")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    r: Array = axes("size", "lag", "electrode")
    best_r: Array = axes("size", "electrode")
    fold: Array
    left_out: dict[str, Array]


def encode_conditions(
    features: Any,
    signal: Any,
    onsets: Any = None,
    conditions: Any = None,
    *,
    fs: float | None = None,
    match: bool = True,
    rng: Seed = 0,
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
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> dict[Any, WordEncoding]:
    """Encode each condition's words, such as those produced and those heard, on shared folds.

    The folds are assigned before the words are split, so a conversation is in the same fold for
    every condition. Scaling and PCA are fitted per condition.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    conditions : array, shape (words,), or a list with one per run, or a label per run
        Or the name of a column of the word table, or of the Epochs' metadata. None, NaN or ""
        leaves a word out.
    match : bool
        Keep as many words of each condition as the smallest has, since r grows with the number
        of words. They are kept in stretches as long as the smallest's turns, since scattered words
        are less alike, and score higher. ``left_out`` lists the others.
    rng : int or numpy.random.Generator
        Picks the stretches.
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    dict of WordEncoding
        By label, in the order of first appearance.
    """
    words = locate_words({"features": features}, signal, onsets, WordOptions.among(locals()))
    seed = seed_of(rng)
    parts = by_condition(words, word_tables(signal, onsets), conditions, match, seed)
    return {
        label: with_seed(encode(part, build_predictors(part))[0], seed)
        for label, part in parts.items()
    }


def with_seed(encoding: WordEncoding, seed: int) -> WordEncoding:
    """Record the seed that picked an encoding's words."""
    return replace(encoding, settings={**encoding.settings, "seed": seed})


def by_condition(
    words: Words, tables: list[Any], conditions: Any, match: bool, seed: int
) -> dict[Any, Words]:
    """Return each condition's words, as `encode_conditions` describes."""
    if isinstance(conditions, str):
        if any(table is None for table in tables):
            raise TypeError(
                f"conditions={conditions!r} names a column, but there is no word table, nor Epochs "
                "with metadata. Give a label per word."
            )
        conditions = [check_columns(run, "onsets", conditions)[conditions] for run in tables]
    given = row_labels(conditions, "conditions", np.diff(words.split.run_edges), "words")
    codes, labels = label_codes(np.where(words.split.fold >= 0, given.astype(object), np.nan))
    words = words.restricted(codes >= 0, "without a condition")
    if len(labels) < 2:
        raise ValueError(
            "conditions must have at least two labels among the usable words, but has "
            f"{listing(labels) or 'none'}."
        )
    parts = {}
    for code, label in enumerate(labels):
        parts[label] = words.restricted(codes == code, "in another condition")
        parts[label].check_enough(f"words in the condition {label!r}")
    if match:
        turns = {label: _turns(words, codes == code) for code, label in enumerate(labels)}
        smallest = min(parts, key=lambda label: len(parts[label].rows))
        lengths, generator = [len(turn) for turn in turns[smallest]], np.random.default_rng(seed)
        for label in labels[labels != smallest]:
            kept = _stretches_of(turns[label], lengths, generator)
            parts[label] = _only(parts[label], kept, "to match the conditions' sizes")
    return parts


def _turns(words: Words, is_member: Array) -> list[Array]:
    """Return the stretches of consecutive used words, within a run and fold, in `is_member`."""
    rows = words.rows
    changes = np.diff([words.responses.run[rows], words.split.fold[rows], is_member[rows]]).any(
        axis=0
    )
    return [turn for turn in np.split(rows, np.flatnonzero(changes) + 1) if is_member[turn[0]]]


def _stretches_of(turns: list[Array], lengths: list[int], rng: np.random.Generator) -> Array:
    """Return words that form a stretch of each length, each from the start of a random turn.

    Where no turn is long enough, the longest is taken, and the shortfall becomes another stretch.
    """
    wanted = [-length for length in lengths]
    heapq.heapify(wanted)
    too_short, kept = sorted(turns, key=len), []
    long_enough: list[Array] = []
    leftovers: list[Array] = []
    while wanted:
        length = -heapq.heappop(wanted)
        if not (long_enough or too_short):
            too_short, leftovers = sorted(leftovers, key=len), []
        while too_short and (len(too_short[-1]) >= length or not long_enough):
            long_enough.append(too_short.pop())
        chosen = rng.integers(len(long_enough))
        long_enough[chosen], long_enough[-1] = long_enough[-1], long_enough[chosen]
        turn = long_enough.pop()
        kept.append(turn[:length])
        if len(turn) < length:
            heapq.heappush(wanted, len(turn) - length)
        elif len(turn) > length:
            # Reversed, so that a second stretch from this turn does not join the first.
            leftovers.append(turn[length:][::-1])
    return np.concatenate(kept)


def data_size_curve(
    features: Any,
    signal: Any,
    onsets: Any = None,
    *,
    fs: float | None = None,
    fractions: ArrayLike = (0.1, 0.25, 0.5, 1.0),
    contiguous: bool = True,
    rng: Seed = 0,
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
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> DataSizeCurve:
    """Repeat `encode_words` on growing parts of the words, to see whether more data would help.

    Each part holds the smaller ones, and takes the same fraction of every fold.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    fractions : array, shape (sizes,)
        Shares of the usable words, above 0 and at most 1.
    contiguous : bool
        Take the first words of each fold, as a shorter recording would give. False takes random
        ones, which are less alike and so score higher.
    rng : int or numpy.random.Generator
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    DataSizeCurve
    """
    shares = np.unique(vector(fractions, "fractions"))
    if len(shares) == 0 or shares[0] <= 0 or shares[-1] > 1:
        raise ValueError(f"fractions must lie above 0 and at most at 1, but got {shares}.")
    words = locate_words({"features": features}, signal, onsets, WordOptions.among(locals()))
    folds = np.split(words.rows, words.split.fold_edges[1:-1])
    seed = seed_of(rng)
    if not contiguous:
        folds = list(map(np.random.default_rng(seed).permutation, folds))
    parts = []
    for share in shares:
        kept = np.concatenate([rows[: round(share * len(rows))] for rows in folds])
        parts.append(_only(words, kept, f"outside the fraction {share:g}"))
    # Small parts are noisy, so only the largest warns of optima at the edge of a grid.
    encodings = [encode(part, build_predictors(part), warn=part is parts[-1])[0] for part in parts]
    return DataSizeCurve(
        settings={
            **encodings[-1].settings,
            "fractions": shares,
            "contiguous": contiguous,
            "seed": seed,
        },
        n_words=np.array([len(part.rows) for part in parts]),
        lags=words.lags,
        names=words.names,
        r=np.array([fit.r for fit in encodings]),
        best_r=np.array([fit.best_r for fit in encodings]),
        fold=words.split.fold,
        left_out=words.split.left_out,
    )


def _only(words: Words, rows: Array, reason: str) -> Words:
    part = words.restricted(np.isin(np.arange(len(words.split.fold)), rows), reason)
    part.check_enough()
    return part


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
    onsets: Any = None,
    train: Any = None,
    test: Any = None,
    *,
    fs: float | None = None,
    train_lag: Literal["best", "same"] = "best",
    alpha: float = 0.0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    centre_runs: bool | None = None,
    subset: Any = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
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
    lags, window, n_components, folds, gap, centre_runs, subset, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    Transfer
    """
    one_of(train_lag, "train_lag", ("best", "same"))
    options = WordOptions.among(locals(), alphas=finite_number(alpha, "alpha", minimum=0))
    words = locate_words({"features": features}, signal, onsets, options)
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
    fits, n_lags = unfitted(target, tested[0]), len(words.lags)
    best_lag = np.full(fits.fold_n.shape, np.nan)
    for group in max((gather.groups() for gather in gatherers), key=len):
        before, after = (gather(group)[0] for gather in gatherers)
        for local, _ in shared_patterns(list(np.hstack([before.present, after.present]))):
            electrodes = group.start + local
            pairs = zip(
                fold_moments(before, trained[0], local),
                fold_moments(after, tested[0], local),
                strict=True,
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
    curves = fitted.reshape(-1, n_lags)
    _, best = at_best(curves, curves, axis=1)
    if lag == "best":
        columns = np.repeat(np.arange(len(best)) * n_lags + best, n_lags)
        weights, fitted = like(to_numpy(weights)[:, columns], weights), fitted[columns]
    held_out = to_numpy(score(weights, testing.of([fold], "float64"))[0])
    # With no other test words, the training fit is all that can choose the lag to report.
    others = training_folds(testing, [fold])
    elsewhere = to_numpy(score(weights, testing.of(others, "float64"))[0]) if others else fitted
    return np.where(np.isnan(fitted), np.nan, held_out), elsewhere, best
