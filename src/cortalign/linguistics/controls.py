"""Features that know less than a model does: which word it is, or only the words beside it."""

from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd

from .._core.checks import Array, Seed, whole_number
from .._core.described import Signal, made_by
from .._core.features import feature_runs
from .._core.memory import check_memory
from .._core.runs import Run, Runs, as_runs, like_input
from .._core.signals import column_labels
from .text import headword, word_runs, word_signals


@overload
def word_identity(words: Run, *, n_features: int = ..., rng: Seed = ...) -> Signal: ...
@overload
def word_identity(words: Runs, *, n_features: int = ..., rng: Seed = ...) -> list[Signal]: ...
def word_identity(words: Any, *, n_features: int = 384, rng: Seed = 0) -> Signal | list[Signal]:
    """Return a random vector for each word type, which holds no sound, meaning or context.

    What a model predicts beyond this control does not come from telling the words apart. A type's
    vector depends only on its spelling and the seed, so it is the same in every call.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
        Case and surrounding punctuation are ignored.
    n_features : int
        The width. Keep it above the fit's `n_components`, so that PCA can give its components to
        the commonest words.
    rng : int or Generator

    Returns
    -------
    float32 Signal (words, n_features), or a list of runs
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
    record = made_by("word_identity", n_features=n_features, rng=rng)
    return word_signals(vectors[rows], words, (rows, distinct), record)


@overload
def neighbours(features: Run, step: Any = ...) -> Signal: ...
@overload
def neighbours(features: Runs, step: Any = ...) -> list[Signal]: ...
def neighbours(features: Any, step: Any = -1) -> Signal | list[Signal]:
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
    Signal (words, steps × features), or a list of runs
        NaN where the run has no such word, which leaves the row out of fits. Names gain their
        step, as in "frequency[-1]".

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.neighbours([10, 20, 30], step=[-1, 1]).tolist()
    [[nan, 20.0], [10.0, 30.0], [20.0, nan]]
    """
    steps = [whole_number(item, "step", minimum=-(2**31)) for item in np.ravel(step).tolist()]
    if not steps:
        raise ValueError("step must be a whole number or several, such as -1, but is empty.")
    runs = feature_runs(as_runs(features), "features")
    labels = column_labels(as_runs(features)[0])
    names = [f"{label}[{step:+}]" for step in steps for label in labels] or None
    record = made_by("neighbours", features, step=steps)
    codes = (getattr(given, "word_codes", None) for given in as_runs(features))
    moved = [
        Signal(_moved(run, steps), names=names, word_codes=run_codes, record=record)
        for run, run_codes in zip(runs, codes, strict=True)
    ]
    return like_input(moved, features)


def _moved(run: Array, steps: list[int]) -> Array:
    n_words, width = run.shape
    moved = np.full((n_words, len(steps), width), np.nan, np.result_type(run.dtype, np.float32))
    for place, step in enumerate(steps):
        sources = run[max(step, 0) : max(n_words + step, 0)]
        moved[max(-step, 0) :, place][: len(sources)] = sources
    return moved.reshape(n_words, len(steps) * width)
