"""Features that know less than a model does: which word it is, or only the words beside it."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, Seed, whole_number
from .._core.features import feature_runs
from .._core.memory import check_memory
from .._core.runs import as_runs, like_input
from .text import headword, in_runs, word_runs


def word_identity(words: Any, *, n_features: int = 384, rng: Seed = 0) -> Any:
    """Return a random vector for each word type, which holds no sound, meaning or context.

    What a model predicts beyond this control does not come from telling the words apart. A type's
    vector depends only on its spelling and the seed, so it is the same in every call.

    Parameters
    ----------
    words : sequence of str, or a list of runs
        Case and surrounding punctuation are ignored.
    n_features : int
        The width. Keep it above the fit's `n_components`, so that PCA can give its components to
        the commonest words.
    rng : int or Generator

    Returns
    -------
    float32 array (words, n_features), or a list of runs
        Standard normal values.

    Examples
    --------
    >>> import cortalign as ca
    >>> vectors = ca.linguistics.word_identity(["The", "cat", "saw", "the", "dog"])
    >>> bool((vectors[0] == vectors[3]).all())
    True
    """
    n_features = whole_number(n_features, "n_features")
    rows, distinct = pd.factorize(np.array([*chain(*word_runs(words))], object))
    check_memory(4 * len(rows) * n_features, "The result", "Use a smaller n_features.")
    seed = int(np.random.default_rng(rng).integers(2**32))
    vectors = np.empty((len(distinct), n_features), np.float32)
    for vector, word in zip(vectors, distinct, strict=True):
        spelling = map(ord, headword(word) or word)
        np.random.default_rng([seed, *spelling]).standard_normal(dtype=np.float32, out=vector)
    return in_runs(vectors[rows], words)


def neighbours(features: Any, step: Any = -1) -> Any:
    """Give each word the features of the word `step` rows further on in its run.

    Speech is predictable and a model's context is long, so a word's features also describe its
    neighbours. Encode these beside them, or regress them out, before reading a lag as prediction.

    Parameters
    ----------
    features : array (words, features), or a list of runs
        With the words in the order of speaking.
    step : int or sequence of int
        -1 is the previous word and 1 the next. Several steps are put side by side.

    Returns
    -------
    array (words, steps × features), or a list of runs
        NaN where the run has no such word, which leaves the row out of fits.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.neighbours([10, 20, 30], step=[-1, 1])
    array([[nan, 20.],
           [10., 30.],
           [20., nan]])
    """
    steps = [whole_number(item, "step", minimum=-(2**31)) for item in np.ravel(step).tolist()]
    if not steps:
        raise ValueError("step must be a whole number or several, such as -1, but is empty.")
    runs = feature_runs(as_runs(features), "features")
    return like_input([_moved(run, steps) for run in runs], features)


def _moved(run: Array, steps: list[int]) -> Array:
    n_words, width = run.shape
    moved = np.full((n_words, len(steps), width), np.nan, np.result_type(run.dtype, np.float32))
    for place, step in enumerate(steps):
        sources = run[max(step, 0) : max(n_words + step, 0)]
        moved[max(-step, 0) :, place][: len(sources)] = sources
    return moved.reshape(n_words, len(steps) * width)
