"""One row of features for each distinct word, and the classes by which to probe words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd
import scipy.sparse

from .._core.checks import Array, no_infinity, one_of
from .._core.described import Signal, made_by
from .._core.messages import warn
from .._core.parallel import even_slices
from .._core.runs import Run, Runs, matching_runs
from .._core.signals import check_rows, column_labels, feature_runs
from .._core.tables import word_codes
from .grammar import part_of_speech
from .lexicon import Lexicon, lexicon_for
from .phonetics import articulation, english_phonemes
from .text import distinct_words, headword, in_runs, word_runs

_CHUNK_VALUES = 2**22
_PHONEMES_LABELLED = 4
# No running text has this many words without repeating one.
_LONGEST_WITHOUT_REPEAT = 100


@overload
def word_types(features: Run | Runs, words: Any, *, pooling: str = ...) -> tuple[Signal, Array]: ...
@overload
def word_types(
    features: Mapping[Any, Any], words: Any, *, pooling: str = ...
) -> tuple[dict[Any, Signal], Array]: ...
def word_types(
    features: Any, words: Any, *, pooling: str = "mean"
) -> tuple[Signal | dict[Any, Signal], Array]:
    """Return one row of features for each distinct word, in order of first occurrence.

    Probing these rows holds out whole words, so that a classifier cannot pass by remembering them.
    Case and surrounding punctuation are ignored, and labels for silence or noise are no words.

    Parameters
    ----------
    features : array (words, features), a list of runs, or a dict of either
        It may be memory-mapped. Rows that hold NaN are passed over.
    words : word table or sequence of str, or a list of runs
    pooling : {"mean", "first"}
        The mean over a word's instances, or its first instance.

    Returns
    -------
    features : Signal (types, features), or a dict of them
        NaN for a word with no complete row.
    words : array (types,) of str
        In lower case.

    Examples
    --------
    >>> import cortalign as ca
    >>> features, words = ca.linguistics.word_types([1, 5, 3], ["The", "cat", "the"])
    >>> dict(zip(words.tolist(), features.tolist()))
    {'the': [2.0], 'cat': [5.0]}
    """
    first_only = one_of(pooling, "pooling", ("mean", "first")) == "first"
    runs = word_runs(words)
    codes, types = pd.factorize(np.array([word or None for word in _headwords(runs)], object))
    if len(types) == 0:
        raise ValueError("words holds no word: it is empty, or has only silence and noise.")
    lengths = [len(run) for run in runs]
    code_runs = np.split(codes, np.cumsum(lengths)[:-1])

    def pooled(given: Any, name: str) -> Signal:
        given_runs = matching_runs(**{name: given, "words": words})[0]
        arrays = feature_runs(given_runs, name)
        check_rows(arrays, name, lengths, "words")
        return Signal(
            _pool(arrays, name, code_runs, len(types), first_only),
            names=column_labels(given_runs[0]) or None,
            word_codes=word_codes(types, "words"),
            record=made_by("word_types", given, pooling=pooling),
        )

    if isinstance(features, Mapping):
        layers = {key: pooled(layer, f"features[{key!r}]") for key, layer in features.items()}
        return layers, types.astype(str)
    return pooled(features, "features"), types.astype(str)


@overload
def word_labels(
    words: Run, *, text: Any = ..., lexicon: Lexicon | None = ..., check_language: bool = ...
) -> pd.DataFrame: ...
@overload
def word_labels(
    words: Runs, *, text: Any = ..., lexicon: Lexicon | None = ..., check_language: bool = ...
) -> list[pd.DataFrame]: ...
def word_labels(
    words: Any, *, text: Any = None, lexicon: Lexicon | None = None, check_language: bool = True
) -> pd.DataFrame | list[pd.DataFrame]:
    """Return the phonetic and lexical classes of English words, as probed by Goldstein et al.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
        Running text or, with `text`, any words, such as those from `word_types`.
    text : word table or sequence of str, or a list of runs, optional
        The running text in which to tag `words`. Each gets its commonest tag there.
    lexicon : Lexicon, optional
        In the ARPAbet or the IPA. By default, `english_lexicon()`.
    check_language : bool
        As in `part_of_speech`.

    Returns
    -------
    DataFrame (words, 7), or a list of runs
        The categorical columns ``phoneme_1`` to ``phoneme_4``, from the first pronunciation;
        ``place`` and ``manner``, of the first phoneme; and ``part_of_speech``. A label is missing
        where the word is too short, or not in the lexicon or the text.

    Examples
    --------
    >>> import cortalign as ca
    >>> text = "we can open the can if we can".split()
    >>> ca.linguistics.word_labels(["can"], text=text).iloc[0].tolist()  # doctest: +SKIP
    ['K', 'AE', 'N', nan, 'velar', 'stop', 'VERB']
    """
    runs = word_runs(words)
    rows, distinct = distinct_words(runs)
    spoken = list(map(lexicon_for(runs, lexicon).pronounce, distinct))
    phoneme_of = english_phonemes(chain(*spoken))
    spoken = [tuple(map(phoneme_of.__getitem__, phones)) for phones in spoken]
    table = pd.DataFrame(
        {
            f"phoneme_{i + 1}": pd.Categorical([p[i] if i < len(p) else None for p in spoken])
            for i in range(_PHONEMES_LABELLED)
        }
    )
    table = table.join(articulation(table["phoneme_1"])[["place", "manner"]])
    tag = partial(part_of_speech, check_language=check_language)
    tags = (
        _tags_in_place(runs, tag)
        if text is None
        else _usual_tags(runs, word_runs(text, "text"), tag)
    )
    table = table.iloc[rows].assign(part_of_speech=pd.Categorical(tags))
    return in_runs(table.reset_index(drop=True), words)


def _headwords(runs: list[list[str]]) -> list[str]:
    known = {word: headword(word) for word in set(chain(*runs))}
    return [known[word] for word in chain(*runs)]


def _tags_in_place(runs: list[list[str]], tag: Callable[[Any], Any]) -> list[str | None]:
    words = _headwords(runs)
    if len(set(words)) == len(words) > _LONGEST_WITHOUT_REPEAT:
        warn(
            f"None of the {len(words)} words repeats, so they are not running text, and their "
            "parts of speech are guesses from the spelling. Pass the transcript as text."
        )
        runs = [[word] for word in chain(*runs)]
    tags = chain(*tag(runs))
    return [str(label) if word else None for word, label in zip(words, tags, strict=True)]


def _usual_tags(
    runs: list[list[str]], text: list[list[str]], tag: Callable[[Any], Any]
) -> list[str | None]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, label in zip(_headwords(text), chain(*tag(text)), strict=True):
        counts[word][str(label)] += 1
    usual = {word: tags.most_common(1)[0][0] for word, tags in counts.items() if word}
    return [usual.get(word) for word in _headwords(runs)]


def _pool(
    runs: list[Array], name: str, code_runs: list[Array], n_types: int, first_only: bool
) -> Array:
    """Average the complete rows of each type, a chunk at a time; code -1 is of no type."""
    width = runs[0].shape[1]
    sums, counts = np.zeros((n_types, width)), np.zeros(n_types)
    for run, codes in zip(runs, code_runs, strict=True):
        for chunk in even_slices(slice(0, len(run)), _CHUNK_VALUES // width):
            rows = chunk.start + np.flatnonzero(codes[chunk] >= 0)
            if first_only:
                rows = rows[counts[codes[rows]] == 0]
            values = run[rows]
            no_infinity(values, name)
            used = np.flatnonzero(~np.isnan(values).any(axis=1))
            present, firsts, places = np.unique(
                codes[rows[used]], return_index=True, return_inverse=True
            )
            if first_only:
                used, places = used[firsts], places[firsts]
            members = scipy.sparse.csr_array(
                (np.ones(len(used)), (places, used)), shape=(len(present), len(values))
            )
            sums[present] += members @ values.astype(np.float64)
            counts[present] += np.bincount(places)
    sums /= np.where(counts > 0, counts, np.nan)[:, np.newaxis]
    return sums.astype(np.result_type(np.float32, *(run.dtype for run in runs)), copy=False)
