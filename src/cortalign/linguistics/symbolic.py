"""Features that know less than a model does: a word's symbols, its identity, or its neighbours."""

from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd

from .._core.checks import Array, Seed, whole_number
from .._core.described import Signal, made_by
from .._core.memory import check_memory
from .._core.messages import listing
from .._core.runs import Run, Runs, as_runs, like_input
from .._core.signals import column_labels, feature_runs
from .grammar import FINE_CLASSES, tag_runs
from .lexicon import Lexicon, lexicon_for
from .phonetics import ARPABET, articulation, english_phonemes, one_hot_phones
from .text import distinct_words, headword, word_runs, word_signals

PREFIXES = (
    "ad anti auto bi co com con de dis em en ex fore il im in inter ir mid mis non out over pre "
    "pro re sub trans un under"
).split()
SUFFIXES = (
    "able age al an ance ant ary ate dom ed ee en ence ent er ery est ful hood ial ible ic ify ing "
    "ion ise ish ism ist ity ive ize less ly ment ness or ous s ship some ure ward y"
).split()
_SHORTEST_STEM = 3
# Parsers have about 50 relations; far more are words or heads, given by mistake.
_MOST_RELATIONS = 300


@overload
def symbolic_speech(words: Run, *, lexicon: Lexicon | None = ...) -> Signal: ...
@overload
def symbolic_speech(words: Runs, *, lexicon: Lexicon | None = ...) -> list[Signal]: ...
def symbolic_speech(words: Any, *, lexicon: Lexicon | None = None) -> Signal | list[Signal]:
    """Return a symbolic counterpart of a speech embedding, after Goldstein et al.

    Each phone of a word's first pronunciation has 60 indicators: the 39 phonemes, then the 9
    places, 9 manners and 3 kinds of voicing of `articulation`. They are summed over the word.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
    lexicon : Lexicon, optional
        In the ARPAbet or the IPA. By default, `english_lexicon()`.

    Returns
    -------
    float32 Signal (words, 60), or a list of runs
        A word with no pronunciation gets NaN, which leaves it out of fits.

    Examples
    --------
    >>> import cortalign as ca
    >>> lexicon = ca.linguistics.Lexicon({"pop": "P AA1 P"}, {"pop": 1})
    >>> ca.linguistics.symbolic_speech(["Pop!"], lexicon=lexicon)[:, -3:]
    <Signal (1, 3): voicing_voiceless, voicing_voiced, voicing_vowel>
    array([[2., 0., 1.]], dtype=float32)
    """
    runs = word_runs(words)
    rows, distinct = distinct_words(runs)
    spoken = list(map(lexicon_for(runs, lexicon).pronounce, distinct))
    phones = [*map(english_phonemes(chain(*spoken)).__getitem__, chain(*spoken))]
    indicators = [
        one_hot_phones(phones).reindex(columns=ARPABET, fill_value=0),
        pd.get_dummies(articulation(phones), dtype=np.float32),
    ]
    owners = np.repeat(np.arange(len(distinct)), np.array([*map(len, spoken)], int))
    sums = pd.DataFrame(np.hstack(indicators)).groupby(owners).sum()
    values = sums.reindex(range(len(distinct))).to_numpy(np.float32)[rows]
    record, names = made_by("symbolic_speech"), [*chain(*indicators)]
    return word_signals(values, words, (rows, distinct), record, names)


@overload
def symbolic_language(
    words: Run, *, dependencies: Any = ..., check_language: bool = ...
) -> Signal: ...
@overload
def symbolic_language(
    words: Runs, *, dependencies: Any = ..., check_language: bool = ...
) -> list[Signal]: ...
def symbolic_language(
    words: Any, *, dependencies: Any = None, check_language: bool = True
) -> Signal | list[Signal]:
    """Return a symbolic counterpart of a language embedding, after Goldstein et al.

    The columns mark the 17 parts of speech of Universal Dependencies, 30 prefixes and 44 suffixes,
    each in alphabetical order, and then whether the word is one of scikit-learn's stop words. An
    affix is the longest that the spelling begins or ends with, if three letters remain.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
        Running English text, as for `part_of_speech`.
    dependencies : sequence of str, or a list of runs, optional
        Each word's relation to its head, from a parser such as spaCy's. Every distinct one adds a
        column, in alphabetical order.
    check_language : bool
        Refuse words that are clearly not English.

    Returns
    -------
    float32 Signal (words, 92 + relations), or a list of runs
        The columns are nearly uncorrelated, so a fit keeps more of them with ``n_components=None``.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.symbolic_language("we were rereading it".split()).shape  # doctest: +SKIP
    (4, 92)
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    runs = word_runs(words)
    relations = [] if dependencies is None else _relations(dependencies, runs)
    tagged = [*chain(*tag_runs(runs, check_language))]
    rows, heads = pd.factorize(np.array([word.head for word in tagged], object))
    by_spelling = [
        _one_hot([_affix(head, PREFIXES, at_end=False) for head in heads], PREFIXES),
        _one_hot([_affix(head, SUFFIXES, at_end=True) for head in heads], SUFFIXES),
        _one_hot([head in ENGLISH_STOP_WORDS for head in heads], [True]),
    ]
    columns = [
        _one_hot([word.fine_class for word in tagged], FINE_CLASSES),
        np.hstack(by_spelling)[rows],
    ]
    kinds = sorted(set(relations))
    if relations:
        columns.append(_one_hot(relations, kinds))
    affixes = [f"{prefix}-" for prefix in PREFIXES] + [f"-{suffix}" for suffix in SUFFIXES]
    names = [*FINE_CLASSES, *affixes, "stop word", *(f"relation {kind}" for kind in kinds)]
    record = made_by("symbolic_language", dependencies=dependencies is not None)
    values = np.hstack(columns, dtype=np.float32)
    return word_signals(values, words, distinct_words(runs), record, names)


def _one_hot(values: list[Any], classes: Any) -> Array:
    return pd.Index(classes).get_indexer(values)[:, np.newaxis] == np.arange(len(classes))


def _affix(word: str, affixes: list[str], *, at_end: bool) -> str:
    found = filter(word.endswith if at_end else word.startswith, affixes)
    return max((a for a in found if len(word) - len(a) >= _SHORTEST_STEM), key=len, default="")


def _relations(dependencies: Any, runs: list[list[str]]) -> list[str]:
    given = word_runs(dependencies, "dependencies", "dependency")
    if [*map(len, given)] != [*map(len, runs)]:
        raise ValueError(
            f"dependencies needs one label for each of the {listing(map(len, runs))} words, but "
            f"has {listing(map(len, given))}. Where the parser split a word, give its first part's."
        )
    relations = [*chain(*given)]
    if len(set(relations)) > _MOST_RELATIONS:
        raise ValueError(
            f"dependencies has {len(set(relations))} different labels, and the limit is "
            f"{_MOST_RELATIONS}. Give each word's relation, such as 'nsubj', and not its head."
        )
    return relations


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
