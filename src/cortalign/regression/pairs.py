"""Check that word-locked results line up, so that they can be compared or averaged."""

from typing import Any

import numpy as np

from .._core.messages import listing
from .word_encoding import WordEncoding
from .word_shifts import ShiftTest

Fitted = WordEncoding | ShiftTest


def encoding_of(result: Any, name: str) -> WordEncoding:
    """Return the curves of an encoding or of its shift test."""
    if not isinstance(result, Fitted):
        raise TypeError(
            f"{name} must be one result of encode_words or shift_test, but got a "
            f"{type(result).__name__}."
        )
    return result.encoding if isinstance(result, ShiftTest) else result


def lined_up(first: Any, second: Any, key: str = "") -> tuple[WordEncoding, WordEncoding]:
    """Return two results' encodings, if they have the same electrodes and lags.

    `key` follows the arguments' names in messages.
    """
    one, other = encoding_of(first, f"first{key}"), encoding_of(second, f"second{key}")
    both = f"first{key} and second{key}"
    if not np.array_equal(one.names, other.names):
        unshared = np.setxor1d(one.names, other.names)
        problem = f"only one has {listing(unshared)}" if len(unshared) else "their order differs"
        raise ValueError(
            f"{both} must have the same electrodes, but {problem}. Fit both to the same columns "
            "of the signal, with the same names."
        )
    check_same_lags(one, other, both)
    return one, other


def check_same_lags(first: WordEncoding, second: WordEncoding, both: str) -> None:
    """Refuse curves over different lags."""
    if first.lags.shape != second.lags.shape or not np.allclose(first.lags, second.lags):
        ranges = [f"{len(x)} from {x[0]:g} to {x[-1]:g} s" for x in (first.lags, second.lags)]
        raise ValueError(
            f"{both} must have the same lags, but have {ranges[0]} and {ranges[1]}. Fit both with "
            "the same lags=."
        )


def check_same_folds(first: WordEncoding, second: WordEncoding, key: str = "") -> None:
    """Refuse models that were not scored on the same words in the same folds."""
    if not np.array_equal(first.fold, second.fold):
        raise ValueError(
            f"first{key} and second{key} must have the same words in the same folds, but their "
            f"folds differ ({first.used.sum()} and {second.used.sum()} words are used). Fit the "
            "models together with encode_models, and give shift_test folds=encoding.fold. For "
            "different words, use encode_conditions and compare_conditions."
        )


def check_fold_counts(first: WordEncoding, second: WordEncoding, key: str = "") -> None:
    """Refuse to pair the folds of encodings that have different numbers of them."""
    if len(first.fold_r) != len(second.fold_r):
        raise ValueError(
            f"Sign flips pair the folds, but first{key} has {len(first.fold_r)} and second{key} "
            f"has {len(second.fold_r)}. Fit both with encode_conditions, which shares them."
        )
