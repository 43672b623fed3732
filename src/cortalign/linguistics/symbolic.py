"""Symbolic counterparts of speech and language embeddings, for English words."""

from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.described import Signal, made_by
from .._core.messages import listing
from .._core.runs import Run, Runs
from .grammar import FINE_CLASSES, tag_runs
from .lexicon import Lexicon, lexicon_for
from .phonetics import ARPABET, articulation, english_phonemes, one_hot_phones
from .text import distinct_words, word_runs, word_signals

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
