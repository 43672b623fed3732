"""Lexicons, and the expectations that one gives a listener about the next phone."""

import functools
import math
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, overload

import numpy as np
import pandas as pd
import wordfreq

from .. import io
from .._core.checks import Array, numeric_array
from .._core.described import Signal, made_by
from .._core.english import check_english
from .._core.messages import require
from .._core.results import Result, axes, labels_of
from .._core.runs import Run, Runs
from .._core.tables import strings
from .phonetics import english_phonemes, is_arpabet
from .text import bare_labels, distinct_words, fold, headword, label_runs, word_signals

Phones = tuple[str, ...]
WORD_START = "#"
_AFTER_EVERY_PHONE = chr(0x10FFFF)

_NEGATED = (
    "ain aren couldn didn doesn don hadn hasn haven isn mightn mustn needn oughtn shan shouldn "
    "wasn weren won wouldn"
)
_HOSTS_OF_CLITIC = {
    "m": "i",
    "re": "you we they",
    "ve": "i you we they",
    "ll": "i you he she it we they",
    "d": "i you he she we they",
    "s": "it that he she what there here let who where how",
}


class Lexicon:
    """The words of a language: how each is pronounced, and how often it is used.

    Words are matched without regard to case, and counts that differ only in case add up. ARPAbet
    loses its stress digits; other alphabets are taken as written. A word's count is shared equally
    among its pronunciations. Cohorts and phonotactics come from the words that have both a
    pronunciation and a count above zero. For English, see `english_lexicon`.

    Parameters
    ----------
    pronunciations : mapping
        Word -> its phones, as a sequence or as one string with spaces; or a list of such variants.
    frequencies : mapping
        Word -> its count or rate, not its logarithm.

    Attributes
    ----------
    pronunciations : dict
        Lower-case word -> a tuple of its distinct pronunciations.
    frequencies : dict
        Lower-case word -> count, for counts above zero.
    phones : frozenset
        The alphabet of the pronunciations.
    is_arpabet : bool
        If so, the phones that it is asked about may also be in the IPA.

    Examples
    --------
    >>> import cortalign as ca
    >>> lexicon = ca.linguistics.Lexicon({"chat": "ʃ a", "plus": "p l y"}, {"chat": 3, "plus": 4})
    >>> lexicon.pronounce("Chat,")
    ('ʃ', 'a')
    """

    def __init__(self, pronunciations: Mapping[str, Any], frequencies: Mapping[str, float]) -> None:
        given = [
            (word, _variants(word, entry))
            for word, entry in _entries(pronunciations, "pronunciations")
        ]
        labels = {phone for _, variants in given for phones in variants for phone in phones}
        self.is_arpabet = is_arpabet(strings(labels, "pronunciations"))
        plain = dict(zip(labels, self._plain(labels), strict=True)).__getitem__
        self.pronunciations: dict[str, tuple[Phones, ...]] = {}
        for word, variants in given:
            spelled = [tuple(map(plain, phones)) for phones in variants]
            earlier = self.pronunciations.get(word, ())
            self.pronunciations[word] = tuple(dict.fromkeys([*earlier, *spelled]))
        self.phones = frozenset(map(plain, labels))
        self.frequencies = word_counts(frequencies)
        self._total = math.fsum(self.frequencies.values())
        self._cohorts: dict[Phones, tuple[float, float]] = {}
        self._check_usable()

    def __contains__(self, word: object) -> bool:
        return word in self.pronunciations or word in self.frequencies

    def __repr__(self) -> str:
        both = len(self.pronunciations.keys() & self.frequencies.keys())
        return (
            f"<Lexicon: {len(self.pronunciations)} words with a pronunciation, "
            f"{len(self.frequencies)} with a count, {both} with both>"
        )

    def pronounce(self, word: str) -> Phones:
        """Return the first pronunciation of a transcript's `word`, or ``()`` if it has none."""
        return self.pronunciations.get(headword(word, self), ((),))[0]

    def _check_language(self, runs: Iterable[Any]) -> None:
        """Refuse runs of words in another language, if the lexicon knows its own."""

    def _check_usable(self) -> None:
        if self.frequencies.keys().isdisjoint(self.pronunciations):
            raise ValueError(
                "No word has both a pronunciation and a count above zero. pronunciations and "
                "frequencies must both have the spelled words as keys."
            )
        firsts = [variants[0] for variants in self.pronunciations.values()]
        if all(len(phones) == 1 for phones in firsts) and any(len(p[0]) > 2 for p in firsts):
            raise ValueError(
                f"Every word in pronunciations has just one phone, as in {firsts[0][0]!r}. Put "
                "spaces between the phones, or give each word a list of them."
            )

    def _plain(self, phones: Any) -> Phones:
        labels = bare_labels(phones.split() if isinstance(phones, str) else phones, "phones")
        return tuple(
            map(english_phonemes(labels).__getitem__, labels) if self.is_arpabet else labels
        )

    @cached_property
    def _spoken_forms(self) -> tuple[Sequence[Phones], Array, Array]:
        """Every pronunciation in sorted order, the number of its word, and its count."""
        forms = sorted(
            (phones, number, self.frequencies[word] / len(variants))
            for number, (word, variants) in enumerate(self.pronunciations.items())
            if word in self.frequencies
            for phones in variants
        )
        phones, words, counts = zip(*forms, strict=True)
        return phones, np.array(words), np.array(counts)

    @cached_property
    def _biphone_bits(self) -> dict[tuple[str, str], float]:
        forms, _, counts = self._spoken_forms
        pairs: defaultdict[tuple[str, str], float] = defaultdict(float)
        for phones, count in zip(forms, counts.tolist(), strict=True):
            for pair in pairwise((WORD_START, *phones)):
                pairs[pair] += count
        contexts: defaultdict[str, float] = defaultdict(float)
        for (first, _), count in pairs.items():
            contexts[first] += count
        return {pair: math.log2(contexts[pair[0]] / count) for pair, count in pairs.items()}

    def _cohort(self, prefix: Phones) -> tuple[float, float]:
        """Return the summed count of the words that begin with `prefix`, and their entropy."""
        if prefix not in self._cohorts:
            forms, words, counts = self._spoken_forms
            # In sorted order, a cohort is one slice.
            rows = slice(
                bisect_left(forms, prefix), bisect_left(forms, (*prefix, _AFTER_EVERY_PHONE))
            )
            if rows.start == rows.stop:
                return math.nan, math.nan
            per_word = np.bincount(np.unique(words[rows], return_inverse=True)[1], counts[rows])
            total = math.fsum(per_word)
            self._cohorts[prefix] = total, float(per_word @ np.log2(total / per_word) / total)
        return self._cohorts[prefix]


class _EnglishLexicon(Lexicon):
    def _check_language(self, runs: Iterable[Any]) -> None:
        check_english(
            [bare_labels(run, "words") for run in runs],
            "words",
            "Pass lexicon=Lexicon(pronunciations, frequencies), with the tables of that language, "
            "or with an English lexicon's two attributes to use it regardless.",
        )


class Cohort(Result):
    """How the competition among words unfolds over one word's phones.

    Attributes
    ----------
    phones : array (phones,)
    surprisal : array (phones,)
        In bits: how unexpected each phone is after those before it in the word.
    entropy : array (phones,)
        In bits: the uncertainty about the word that remains after each phone.
    """

    table_axes = ("phone",)

    phones: Array = labels_of("phone")
    surprisal: Array = axes("phone")
    entropy: Array = axes("phone")


def cohort(phones: Any, lexicon: Lexicon) -> Cohort:
    """Return the cohort surprisal and entropy at each phone of one word.

    Cohort i holds the words that begin with the first i phones, and F(i) is their summed count;
    F(0) is the whole lexicon's. Surprisal is ``-log2(F(i) / F(i - 1))``. Entropy is taken over the
    words of cohort i: homophones are separate words, and a word's variants are one.

    Parameters
    ----------
    phones : sequence of str, or one string with spaces
    lexicon : Lexicon

    Returns
    -------
    Cohort
        Both measures are NaN from the first phone with which no word of the lexicon continues.

    Examples
    --------
    >>> import cortalign as ca
    >>> lexicon = ca.linguistics.Lexicon({"cat": "K AE T", "cup": "K AH P"}, {"cat": 1, "cup": 3})
    >>> ca.linguistics.cohort("K AE T", lexicon).surprisal
    array([0., 2., 0.])
    """
    plain = checked(lexicon)._plain(phones)
    counts, entropy = np.transpose([lexicon._cohort(plain[:i]) for i in range(len(plain) + 1)])
    return Cohort(
        phones=np.array(plain, dtype=str),
        surprisal=np.log2(counts[:-1] / counts[1:]),
        entropy=entropy[1:],
        settings={},
    )


def phonotactics(phones: Any, lexicon: Lexicon) -> Array:
    """Return the biphone surprisal, ``-log2 P(phone | previous phone)``, over one word.

    Pairs are counted within words, weighted by the words' counts. The first phone follows ``#``.

    Parameters
    ----------
    phones : sequence of str, or one string with spaces
    lexicon : Lexicon

    Returns
    -------
    array (phones,)
        In bits; NaN for a pair that occurs in no word of the lexicon.
    """
    pairs = pairwise((WORD_START, *checked(lexicon)._plain(phones)))
    return np.array([lexicon._biphone_bits.get(pair, np.nan) for pair in pairs])


@overload
def log_frequency(words: Run, lexicon: Lexicon) -> Signal: ...
@overload
def log_frequency(words: Runs, lexicon: Lexicon) -> list[Signal]: ...
def log_frequency(words: Any, lexicon: Lexicon) -> Signal | list[Signal]:
    """Return each word's frequency on the Zipf scale: log10 of its count per billion words.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
        Case and surrounding punctuation are ignored.
    lexicon : Lexicon

    Returns
    -------
    Signal (words,), or a list of runs
        About 1 for very rare words and 7 for the commonest; NaN for a word with no count.
    """
    runs = label_runs(words, "word")
    checked(lexicon)._check_language(runs)
    rows, distinct = spellings = distinct_words(runs)
    values = zipf(distinct, lexicon)[rows]
    return word_signals(values, words, spellings, made_by("log_frequency"), ["frequency"])


def zipf(words: Iterable[str], lexicon: Lexicon) -> Array:
    """Return `log_frequency` of words that have been checked."""
    found = [lexicon.frequencies.get(headword(word, lexicon), np.nan) for word in words]
    return np.log10(np.array(found) / lexicon._total) + 9


def checked(lexicon: Any) -> Lexicon:
    """Return `lexicon` if it is one."""
    if not isinstance(lexicon, Lexicon):
        raise TypeError(
            f"lexicon must be a Lexicon, but got a {type(lexicon).__name__}. Make one with "
            "english_lexicon() or Lexicon(pronunciations, frequencies)."
        )
    return lexicon


def word_values(table: Any, name: str) -> list[tuple[str, float]]:
    """Return the lower-case words of `table` that have a value, each with that value."""
    entries = _entries(table, name)
    values = numeric_array([value for _, value in entries], f"The values of {name}")
    if values.ndim != 1 or np.isinf(values).any():
        raise ValueError(f"{name} must give each word one finite number, or NaN for none.")
    pairs = zip(entries, values.astype(float).tolist(), strict=True)
    return [(word, value) for (word, _), value in pairs if not math.isnan(value)]


def word_counts(frequencies: Any) -> dict[str, float]:
    """Return the counts above zero, added up over letter case."""
    counts: defaultdict[str, float] = defaultdict(float)
    for word, count in word_values(frequencies, "frequencies"):
        if count < 0:
            raise ValueError(
                f"frequencies must be counts or rates, not logarithms, but {word!r} has {count:g}."
            )
        counts[word] += count
    return {word: count for word, count in counts.items() if count > 0}


def _entries(table: Any, name: str) -> list[tuple[str, Any]]:
    if not isinstance(table, Mapping | pd.Series):
        raise TypeError(
            f"{name} must be a mapping from words, such as the readers in cortalign.io give, but "
            f"got a {type(table).__name__}."
        )
    if strange := [word for word, _ in table.items() if not isinstance(word, str)]:
        raise TypeError(
            f"The keys of {name} must be words, but one is {strange[0]!r}. pandas reads words such "
            "as 'null' as NaN unless given keep_default_na=False."
        )
    return [(fold(word), value) for word, value in table.items()]


def _variants(word: str, entry: Any) -> Sequence[Sequence[str]]:
    """Return one word's pronunciations, however they were given."""
    try:
        items: list[Any] = entry.split() if isinstance(entry, str) else list(entry)
        if all(isinstance(item, str) and " " not in item for item in items):
            items = [items]
        variants = [item.split() if isinstance(item, str) else tuple(item) for item in items]
    except TypeError:
        variants = []
    if not variants or not all(variants):
        raise ValueError(f"pronunciations must give {word!r} some phones, but gives {entry!r}.")
    return variants


def english_lexicon(cmudict: Any = None, subtlex: Any = None) -> Lexicon:
    """Return a lexicon of American English. With no arguments it needs no download.

    SUBTLEX-US splits words at the apostrophe: it has no "don't", and counts "don", "t" and "s"
    among the commonest words. Those counts are given back to the contractions, by an estimate.
    ``Lexicon(pronunciations, frequencies)`` takes them as they stand.

    Parameters
    ----------
    cmudict : path or mapping, optional
        The CMU Pronouncing Dictionary. By default, the copy that comes with pocketsphinx.
    subtlex : path or mapping, optional
        The word counts of SUBTLEX-US. By default wordfreq's rates stand in for them; these mix
        subtitles with written text.

    Returns
    -------
    Lexicon
        The functions that take it refuse words that are clearly of another language.
    """
    if cmudict is None and subtlex is None:
        return _default_lexicon()
    if cmudict is None:
        cmudict = _bundled_dictionary()
    elif isinstance(cmudict, str | os.PathLike):
        cmudict = io.read_cmudict(cmudict)
    if subtlex is None:
        return _EnglishLexicon(cmudict, _bundled_rates())
    if isinstance(subtlex, str | os.PathLike):
        subtlex = io.read_subtlex(subtlex)
    return _EnglishLexicon(cmudict, _rejoin_contractions(word_counts(subtlex)))


def lexicon_for(runs: Iterable[Any], lexicon: Any) -> Lexicon:
    """Return the user's `lexicon`, or the default one for None, if it suits these runs of words."""
    chosen = _default_lexicon() if lexicon is None else checked(lexicon)
    chosen._check_language(runs)
    return chosen


@functools.cache
def _default_lexicon() -> Lexicon:
    return _EnglishLexicon(_bundled_dictionary(), _bundled_rates())


def _bundled_dictionary() -> Mapping[str, Any]:
    sphinx = require("pocketsphinx", "lexicon")
    return io.read_cmudict(sphinx.get_model_path("en-us/cmudict-en-us.dict"))


def _bundled_rates() -> Mapping[str, float]:
    return wordfreq.get_frequency_dict("en")


def _rejoin_contractions(counts: dict[str, float]) -> dict[str, float]:
    """Move the counts of the pieces of contractions to the whole words, in place."""
    if "don't" in counts or "didn" not in counts:
        return counts
    # Nearly every "don", "won" and "haven" is half a negation; the words themselves are left with
    # no count. The "t" that no such stem accounts for belongs to "can't".
    negations = {f"{stem}'t": counts.pop(stem, 0) for stem in _NEGATED.split()}
    _attach(counts, "t", ["can"], counts.pop("t", 0) - sum(negations.values()))
    counts |= negations
    for clitic, hosts in _HOSTS_OF_CLITIC.items():
        _attach(counts, clitic, hosts.split(), counts.pop(clitic, 0))
    return counts


def _attach(counts: dict[str, float], clitic: str, hosts: list[str], count: float) -> None:
    """Share a clitic's `count` among its hosts, in proportion to their own counts."""
    total = sum(counts.get(host, 0) for host in hosts)
    if 0 < count < total:
        for host in filter(counts.__contains__, hosts):
            counts[f"{host}'{clitic}"] = counts[host] * count / total
            counts[host] -= counts[f"{host}'{clitic}"]
