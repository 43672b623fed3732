"""Phone labels: the ARPAbet, its spellings in the IPA and elsewhere, and how each phone is made."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd

from .._core.messages import listing
from .._core.runs import Run, Runs
from .text import in_runs, is_speech, label_runs

_MONOPHTHONGS = "AA AE AH AO EH ER IH IY UH UW"
_DIPHTHONGS = "AW AY EY OW OY"
_VOWELS = f"{_MONOPHTHONGS} {_DIPHTHONGS}"
_ARTICULATION = {
    "place": {
        "bilabial": "B M P W",
        "labiodental": "F V",
        "dental": "DH TH",
        "alveolar": "D L N R S T Z",
        "postalveolar": "CH JH SH ZH",
        "palatal": "Y",
        "velar": "G K NG",
        "glottal": "HH",
        "vowel": _VOWELS,
    },
    "manner": {
        "stop": "B D G K P T",
        "affricate": "CH JH",
        "fricative": "DH F HH S SH TH V Z ZH",
        "nasal": "M N NG",
        "lateral": "L",
        "rhotic": "R",
        "glide": "W Y",
        "monophthong": _MONOPHTHONGS,
        "diphthong": _DIPHTHONGS,
    },
    "voicing": {
        "voiceless": "CH F HH K P S SH T TH",
        "voiced": "B D DH G JH L M N NG R V W Y Z ZH",
        "vowel": _VOWELS,
    },
}
# A diphthong has those of its beginning.
_VOWEL_QUALITY = {
    "height": {"high": "IH IY UH UW", "mid": "AH AO EH ER EY OW OY", "low": "AA AE AW AY"},
    "backness": {"front": "AE EH EY IH IY", "central": "AH AW AY ER", "back": "AA AO OW OY UH UW"},
    "rounding": {"rounded": "AO OW OY UH UW", "unrounded": "AA AE AH AW AY EH ER EY IH IY"},
}
ARPABET = tuple(sorted(" ".join(_ARTICULATION["voicing"].values()).split()))

# Finer ARPAbet symbols, and the phoneme that the CMU dictionary writes for each.
_ALLOPHONES = {"AX": "AH", "AXR": "ER", "IX": "IH", "UX": "UW", "HV": "HH"}
_ALLOPHONES |= {"EL": "L", "EM": "M", "EN": "N", "NX": "N", "ENG": "NG"}
# A stress digit, and Kaldi's mark of the position in the word.
_MARKS = re.compile(r"[012]?(_[BIES])?$")
# Other alphabets share only the one-letter consonants, which make up less than this.
_ARPABET_SHARE = 0.6

# The IPA symbols for each phoneme: the usual ones, and the allophones that the Montreal Forced
# Aligner writes for American, British, Indian and Nigerian English.
_IPA_OF = {
    "AA": "ɑ aː", "AE": "æ a", "AH": "ʌ ə ɐ", "AO": "ɔ ɒ", "AW": "aw aʊ", "AY": "aj aɪ",
    "EH": "ɛ eə ɛə", "ER": "ɝ ɚ ɜ ɜ˞ ə˞", "EY": "ej eɪ e", "IH": "ɪ ɨ ᵻ ɪə", "IY": "i",
    "OW": "ow oʊ əw əʊ o", "OY": "ɔj ɔɪ", "UH": "ʊ ʊə", "UW": "u ʉ",
    "B": "b ɡb", "CH": "tʃ ʧ", "D": "d ɖ", "DH": "ð d̪", "F": "f", "G": "ɡ g ɟ", "HH": "h ç ɦ",
    "JH": "dʒ ʤ", "K": "k c", "L": "l ɫ ʎ", "M": "m ɱ", "N": "n ɲ ɾ̃", "NG": "ŋ", "P": "p kp",
    "R": "ɹ r ɻ", "S": "s", "SH": "ʃ", "T": "t ʈ ɾ ʔ", "TH": "θ t̪", "V": "v ʋ", "W": "w ʍ",
    "Y": "j", "Z": "z", "ZH": "ʒ",
}  # fmt: skip
_FROM_IPA = {symbol: phoneme for phoneme, symbols in _IPA_OF.items() for symbol in symbols.split()}
# What else a symbol stands for in some words.
_ALSO = {
    "ɾ": "D", "ɾ̃": "T", "ɲ": "NG", "ʋ": "W", "ɒ": "AA", "ɑ": "AO", "a": "AA AH", "ɔ": "AA AH",
    "o": "AO", "ə": "IH ER", "ɪ": "AH IY", "i": "IH", "ɚ": "R",
}  # fmt: skip
_SYLLABIC = "\u0329"
# Stress, aspiration, a second articulation, no release, a syllabic consonant and a tie.
_IPA_MARKS = re.compile(f"[ˈˌʰʲʷ\u031a{_SYLLABIC}\u0361\u035c]|_[BIES]$")
# English in the IPA has nearly no other symbols, and one of the first kind or three of the second.
_ENGLISH_SHARE, _ENGLISH_R, _ENGLISH_SOUNDS = 0.9, set("ɹɚɝ"), set("θðæʌʊɪɒɜ")


@lru_cache(1024)
def as_arpabet(label: str) -> str:
    """Return the CMU phoneme that `label` spells in the ARPAbet, or else `label` itself."""
    bare = _MARKS.sub("", label.upper(), count=1)
    bare = _ALLOPHONES.get(bare, bare)
    return bare if bare in ARPABET else label


@lru_cache(1024)
def _symbol(label: str) -> str:
    """Return an IPA label without the marks that set no English phonemes apart."""
    bare = _IPA_MARKS.sub("", unicodedata.normalize("NFC", label)).replace(":", "ː")
    return bare if bare in _FROM_IPA else bare.rstrip("ːˑ")


def _is_ipa(labels: set[str]) -> bool:
    """Tell whether more of the labels are English phones in the IPA than in the ARPAbet."""
    n_ipa = sum(_symbol(label) in _FROM_IPA for label in labels)
    return n_ipa > sum(as_arpabet(label) in ARPABET for label in labels)


def is_arpabet(labels: Iterable[str]) -> bool:
    """Tell the ARPAbet from alphabets in which case and digits set phones apart."""
    spoken = set(filter(is_speech, set(labels)))
    phones = set(map(as_arpabet, spoken))
    known = phones.intersection(ARPABET)
    is_mostly = len(known) > _ARPABET_SHARE * len(phones) and not _is_ipa(spoken)
    return is_mostly and any(len(phone) == 2 for phone in known)


def english_phonemes(labels: Iterable[str]) -> dict[str, str]:
    """Map labels in the ARPAbet or the IPA to CMU phonemes; any other label stays as it is."""
    distinct = set(labels)
    if _is_ipa(set(filter(is_speech, distinct))):
        return {label: _FROM_IPA.get(_symbol(label), label) for label in distinct}
    return {label: as_arpabet(label) for label in distinct}


def _is_english_ipa(labels: set[str], is_english: bool | None) -> bool:
    symbols = set(map(_symbol, labels))
    if is_english is None:
        is_english = bool(symbols & _ENGLISH_R) or len(symbols & _ENGLISH_SOUNDS) > 2
    n_known = len(symbols & _FROM_IPA.keys())
    return is_english and n_known >= _ENGLISH_SHARE * len(symbols) and _is_ipa(labels)


def phonemes_of(labels: list[str], *, is_english: bool | None = None) -> pd.Categorical:
    """Return `labels` as phonemes, missing where not speech, with the alphabet as categories.

    The IPA becomes ARPAbet if it `is_english`, which by default its symbols must show.
    """
    spoken = {label: label for label in set(labels) if is_speech(label)}
    alphabet = sorted(spoken)
    if is_arpabet(spoken) or _is_english_ipa(set(spoken), is_english):
        spoken = english_phonemes(spoken)
        alphabet = [*ARPABET, *sorted(set(spoken.values()).difference(ARPABET))]
    return pd.Categorical([spoken.get(label) for label in labels], categories=alphabet)


def as_listed(labels: Sequence[str], listed: Iterable[Sequence[str]]) -> list[str]:
    """Return one word's IPA phones as CMU phonemes, with doubts settled by how it is `listed`.

    A flap is a T in "latter" and a D in "ladder".
    """
    symbols = list(map(_symbol, labels))
    usual = [_FROM_IPA.get(symbol, label) for symbol, label in zip(symbols, labels, strict=True)]
    # The dictionary writes a syllabic consonant with a vowel before it.
    places = np.cumsum([1 + (_SYLLABIC in label) for label in labels]) - 1
    best, most = usual, 0
    for phones in (phones for phones in listed if len(phones) == places[-1] + 1):
        settled = [
            phones[place] if phones[place] in _ALSO.get(symbol, "").split() else phoneme
            for place, symbol, phoneme in zip(places, symbols, usual, strict=True)
        ]
        n_alike = sum(phones[place] == found for place, found in zip(places, settled, strict=True))
        if n_alike > most:
            best, most = settled, n_alike
    return best


@overload
def phoneme_labels(phones: Run, *, keep_ipa: bool = ...) -> pd.Series: ...
@overload
def phoneme_labels(phones: Runs, *, keep_ipa: bool = ...) -> list[pd.Series]: ...
def phoneme_labels(phones: Any, *, keep_ipa: bool = False) -> pd.Series | list[pd.Series]:
    """Return the phoneme of each phone, without its stress.

    Parameters
    ----------
    phones : phone table or sequence of str, or a list of runs
        In any alphabet. ARPAbet may be in either case. English in the IPA, which is known by its
        symbols, becomes ARPAbet too; other labels stay as they are.
    keep_ipa : bool
        Leave the IPA as it is written, with every allophone apart.

    Returns
    -------
    categorical Series (phones,), or a list of runs
        Missing for silence and noise.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.phoneme_labels(["tʰ", "ɹ", "iː", "sil"]).tolist()
    ['T', 'R', 'IY', nan]
    """
    labels = [*chain(*label_runs(phones, "phone"))]
    phonemes = phonemes_of(labels, is_english=False if keep_ipa else None)
    return in_runs(pd.Series(phonemes, name="phoneme"), phones)


@overload
def one_hot_phones(phones: Run, *, keep_ipa: bool = ...) -> pd.DataFrame: ...
@overload
def one_hot_phones(phones: Runs, *, keep_ipa: bool = ...) -> list[pd.DataFrame]: ...
def one_hot_phones(phones: Any, *, keep_ipa: bool = False) -> pd.DataFrame | list[pd.DataFrame]:
    """Return one indicator column per phoneme.

    Parameters
    ----------
    phones : phone table or sequence of str, or a list of runs
    keep_ipa : bool
        As in `phoneme_labels`.

    Returns
    -------
    float32 DataFrame (phones, phonemes), or a list of runs
        For English, always the 39 phonemes of `ARPABET`, then any other labels; for another
        alphabet, the labels given. Silence and noise get a row of zeros.
    """
    phonemes = phoneme_labels([*chain(*label_runs(phones, "phone"))], keep_ipa=keep_ipa).array
    return in_runs(pd.get_dummies(phonemes, dtype=np.float32), phones)


@overload
def articulation(phones: Run, *, vowels: bool = ...) -> pd.DataFrame: ...
@overload
def articulation(phones: Runs, *, vowels: bool = ...) -> list[pd.DataFrame]: ...
def articulation(phones: Any, *, vowels: bool = False) -> pd.DataFrame | list[pd.DataFrame]:
    """Return how each English phone is made.

    Parameters
    ----------
    phones : phone table or sequence of str, or a list of runs
        In the ARPAbet, in either case and with or without stress digits, or in the IPA. An
        allophone has the classes of its phoneme.
    vowels : bool
        Add the columns height (high, mid, low), backness (front, central, back) and rounding
        (rounded, unrounded), which consonants lack. A diphthong has those of its beginning.

    Returns
    -------
    DataFrame (phones, 3 or 6), or a list of runs
        The categorical columns place (9 classes), manner (9) and voicing (3), missing for silence
        and noise. ``pandas.get_dummies`` turns them into 21 indicators.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.articulation(["P"]).iloc[0].tolist()
    ['bilabial', 'stop', 'voiceless']
    >>> ca.linguistics.articulation(["ʉː"], vowels=True).iloc[0, 3:].tolist()
    ['high', 'back', 'rounded']
    """
    labels = [*chain(*label_runs(phones, "phone"))]
    plain = english_phonemes(filter(is_speech, set(labels)))
    if foreign := sorted(set(plain.values()).difference(ARPABET)):
        raise ValueError(
            f"phones must be English, either in the ARPAbet (AH0, NG) or in the IPA (ə, ŋ), but "
            f"holds {listing(foreign)}. Map these to English phonemes first."
        )
    phonemes = [plain.get(label, "") for label in labels]
    columns = {}
    for feature, classes in (_ARTICULATION | (_VOWEL_QUALITY if vowels else {})).items():
        class_of = {phone: name for name, members in classes.items() for phone in members.split()}
        columns[feature] = pd.Categorical(list(map(class_of.get, phonemes)), list(classes))
    return in_runs(pd.DataFrame(columns), phones)
