"""One word-locked model on parts of the words: conditions, and growing amounts of data."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array, Seed, vector
from .._core.labels import label_codes
from .._core.messages import listing
from .._core.results import Result, axes, labels_of
from .folds import row_labels
from .predictors import build_predictors
from .word_encoding import WordEncoding, encode
from .words import WordOptions, Words, locate_words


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
    left_out : dict
        For each reason, the positions of the words that no size could use.
    """

    table_axes = ("size", "electrode")

    n_words: Array = labels_of("size")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    r: Array = axes("size", "lag", "electrode")
    best_r: Array = axes("size", "electrode")
    left_out: dict[str, Array]


def encode_conditions(
    features: Any,
    signal: Any,
    onsets: Any,
    conditions: Any,
    *,
    fs: float,
    match: bool = True,
    rng: Seed = 0,
    **options: Any,
) -> dict[Any, WordEncoding]:
    """Encode each condition's words, such as those produced and those heard, on shared folds.

    The folds are assigned before the words are split, so a conversation is in the same fold for
    every condition. Scaling and PCA are fitted per condition.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    conditions : array, shape (words,), or a list with one per run, or a label per run
        None, NaN or "" leaves a word out.
    match : bool
        Draw as many words from each condition as the smallest has, since r grows with the number
        of words. ``left_out`` lists the others.
    rng : int or numpy.random.Generator
    **options
        The other keywords of `encode_words`, but for `predictions` and `weights`.

    Returns
    -------
    dict of WordEncoding
        By label, in the order of first appearance.
    """
    words = locate_words({"features": features}, signal, onsets, WordOptions(fs=fs, **options))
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
        fewest, generator = min(len(own.rows) for own in parts.values()), np.random.default_rng(rng)
        for label, own in parts.items():
            kept = generator.permutation(own.rows)[:fewest]
            parts[label] = _only(own, kept, "to match the conditions' sizes")
    return {label: encode(own, build_predictors(own))[0] for label, own in parts.items()}


def data_size_curve(
    features: Any,
    signal: Any,
    onsets: Any,
    *,
    fs: float,
    fractions: ArrayLike = (0.1, 0.25, 0.5, 1.0),
    contiguous: bool = False,
    rng: Seed = 0,
    **options: Any,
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
        Take the first words of each fold, as a shorter recording would give, and not random ones.
    rng : int or numpy.random.Generator
    **options
        The other keywords of `encode_words`, but for `predictions` and `weights`.

    Returns
    -------
    DataSizeCurve
    """
    shares = np.unique(vector(fractions, "fractions"))
    if len(shares) == 0 or shares[0] <= 0 or shares[-1] > 1:
        raise ValueError(f"fractions must lie above 0 and at most at 1, but got {shares}.")
    words = locate_words({"features": features}, signal, onsets, WordOptions(fs=fs, **options))
    folds = np.split(words.rows, words.split.fold_edges[1:-1])
    if not contiguous:
        folds = list(map(np.random.default_rng(rng).permutation, folds))
    parts = []
    for share in shares:
        kept = np.concatenate([rows[: round(share * len(rows))] for rows in folds])
        parts.append(_only(words, kept, f"outside the fraction {share:g}"))
    # Small parts are noisy, so only the largest warns of optima at the edge of a grid.
    encodings = [encode(own, build_predictors(own), warn=own is parts[-1])[0] for own in parts]
    return DataSizeCurve(
        settings={**words.settings, "fractions": shares, "contiguous": contiguous},
        n_words=np.array([len(own.rows) for own in parts]),
        lags=words.lags,
        names=words.names,
        r=np.array([own.r for own in encodings]),
        best_r=np.array([own.best_r for own in encodings]),
        left_out=words.split.left_out,
    )


def _only(words: Words, rows: Array, reason: str) -> Words:
    part = words.restricted(np.isin(np.arange(len(words.run)), rows), reason)
    part.check_enough()
    return part
