"""Phone labels: the ARPAbet, its spellings, and how each phone is made."""

import re
from collections.abc import Iterable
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
ARPABET = tuple(sorted(" ".join(_ARTICULATION["voicing"].values()).split()))

# Finer ARPAbet symbols, and the phoneme that the CMU dictionary writes for each.
_ALLOPHONES = {"AX": "AH", "AXR": "ER", "IX": "IH", "UX": "UW", "HV": "HH"}
_ALLOPHONES |= {"EL": "L", "EM": "M", "EN": "N", "NX": "N", "ENG": "NG"}
# A stress digit, and Kaldi's mark of the position in the word.
_MARKS = re.compile(r"[012]?(_[BIES])?$")
# Other alphabets share only the one-letter consonants, which make up less than this.
_ARPABET_SHARE = 0.6


def as_arpabet(label: str) -> str:
    """Return the CMU phoneme that `label` spells, or else `label` itself."""
    bare = _MARKS.sub("", label.upper(), count=1)
    bare = _ALLOPHONES.get(bare, bare)
    return bare if bare in ARPABET else label


def is_arpabet(labels: Iterable[str]) -> bool:
    """Tell the ARPAbet from alphabets in which case and digits set phones apart."""
    phones = {as_arpabet(label) for label in set(labels) if is_speech(label)}
    known = phones.intersection(ARPABET)
    return any(len(phone) == 2 for phone in known) and len(known) > _ARPABET_SHARE * len(phones)


def phonemes_of(labels: list[str]) -> pd.Categorical:
    """Return `labels` as phonemes, missing where not speech, with the alphabet as categories."""
    spoken = {label: label for label in set(labels) if is_speech(label)}
    alphabet = sorted(spoken)
    if is_arpabet(spoken):
        spoken = {label: as_arpabet(label) for label in spoken}
        alphabet = [*ARPABET, *sorted(set(spoken.values()).difference(ARPABET))]
    return pd.Categorical([spoken.get(label) for label in labels], categories=alphabet)


@overload
def one_hot_phones(phones: Run) -> pd.DataFrame: ...
@overload
def one_hot_phones(phones: Runs) -> list[pd.DataFrame]: ...
def one_hot_phones(phones: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Return one indicator column per phoneme.

    Parameters
    ----------
    phones : phone table or sequence of str, or a list of runs
        In any alphabet. ARPAbet may be in either case and carry stress digits.

    Returns
    -------
    float32 DataFrame (phones, phonemes), or a list of runs
        For ARPAbet, always its 39 phonemes in alphabetical order, then any other labels; for
        another alphabet, the labels given. Silence and noise get a row of zeros.
    """
    phonemes = phonemes_of([*chain(*label_runs(phones, "phone"))])
    return in_runs(pd.get_dummies(phonemes, dtype=np.float32), phones)


@overload
def articulation(phones: Run) -> pd.DataFrame: ...
@overload
def articulation(phones: Runs) -> list[pd.DataFrame]: ...
def articulation(phones: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Return how each ARPAbet phone is made.

    Parameters
    ----------
    phones : phone table or sequence of str, or a list of runs
        In either case, with or without stress digits.

    Returns
    -------
    DataFrame (phones, 3), or a list of runs
        The categorical columns place (9 classes), manner (9) and voicing (3), missing for silence
        and noise. ``pandas.get_dummies`` turns them into 21 indicators.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.articulation(["P"]).iloc[0].tolist()
    ['bilabial', 'stop', 'voiceless']
    """
    labels = [*chain(*label_runs(phones, "phone"))]
    plain = {label: as_arpabet(label) for label in set(labels) if is_speech(label)}
    if foreign := sorted(set(plain.values()).difference(ARPABET)):
        raise ValueError(
            f"phones must be the ARPAbet of the CMU dictionary, such as AH0 or NG, but holds "
            f"{listing(foreign)}. Map these to its phonemes first."
        )
    phonemes = [plain.get(label, "") for label in labels]
    columns = {}
    for feature, classes in _ARTICULATION.items():
        class_of = {phone: name for name, members in classes.items() for phone in members.split()}
        columns[feature] = pd.Categorical(list(map(class_of.get, phonemes)), list(classes))
    return in_runs(pd.DataFrame(columns), phones)
