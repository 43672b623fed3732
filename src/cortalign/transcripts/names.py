"""Find names among words and speakers' labels, however they are spelled."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from .._core.checks import Array
from .pronunciation import bare, cmu_dictionary, plain

_ENDINGS = ("", "s", "es")
# Parts of a longer name that identify no one on their own.
_LINKS = frozenset(
    "a an and at da de del der di dr du in la le mr mrs ms of on st the van von".split()
)
# Ann is not to take every "an" with her, nor Wood every "would".
_FUNCTION_WORDS = _LINKS | frozenset(
    "all am any are as be been but by can do for from had has have he her here him his how if into "
    "is it its many me more my no none nor not now oh one or our out over own she so some than "
    "that their them then there these they this those to too two up us very was we well were what "
    "when where which who whose why will with would yes yet you your".split()
)
_SIMILARITY = 0.8
# Spellings of one sound, replaced in this order: John and Jon, Sarah and Sara, Mark and Marc.
_SAME_SOUNDS = [
    (re.compile(spelling), sound)
    for spelling, sound in {
        "ph": "f",
        "ch(?=[lr])|ck|c(?![ehiy])|q": "k",
        "c(?=[eiy])|z": "s",
        "(?<=[aeiou])h(?![aeiouy])|(?<=[jkrt])h(?=[aeiou]n)": "",
        "(ie|ey|ee)$|y": "i",
        r"(.)\1e$|(.)\2": r"\1\2",
    }.items()
]
# A speaker's label that holds so many of a name's first letters is made from that name.
_LETTERS_IN_LABEL = 4


class Names:
    """The names to remove. Text is compared as its letters and digits alone."""

    def __init__(self, names: Iterable[str], *, each_part: bool, spare: Iterable[str]) -> None:
        self._spellings: dict[str, set[str]] = {}
        self._spared = {part for word in spare for part in _parts(word)}
        # What a speaker's label may be made from, even where a part alone is left in the text.
        self._pieces: set[str] = set()
        self._initials: set[str] = set()
        for name in names:
            if not (parts := _parts(name)):
                raise ValueError(f"Each of names needs a letter or a digit, but one is {name!r}.")
            # "Anna's" is a name for "Anna", and the parts of a number mean nothing alone.
            whole = "".join(_parts(re.sub(r"'s$", "", bare(name))))
            alone = {p for p in parts if each_part and p.isalpha() and len(p) > 1} - _LINKS
            self._spellings[name] = {whole, *alone}
            self._pieces |= {part for part in parts if part.isalpha() and len(part) > 1} - _LINKS
            if len(letters := [part[0] for part in parts if part not in _LINKS]) > 1:
                self._initials |= {"".join(letters), letters[0] + letters[-1]}
        self._stems = set().union(*self._spellings.values())
        self._forms = {stem + ending for stem in self._stems for ending in _ENDINGS}
        self._prefixes = {form[:n] for form in self._forms for n in range(1, len(form) + 1)}

    def __len__(self) -> int:
        return len(self._spellings)

    def find(self, words: Sequence[str]) -> Array:
        """Return, for each word, whether it holds a name or a piece of one."""
        found = np.zeros(len(words), dtype=bool)
        for first, last, _ in self._matches(words):
            found[first : last + 1] = True
        return found

    def absent_from(self, words: Sequence[str]) -> list[str]:
        """Return the names of which `words` hold nothing."""
        seen = {form for *_, form in self._matches(words)}
        return [
            name
            for name, stems in self._spellings.items()
            if not any(stem + ending in seen for stem in stems for ending in _ENDINGS)
        ]

    def lookalikes(self, words: Sequence[str]) -> dict[str, bool]:
        """Return the words that resemble a name, each with whether it may be that name.

        It may if it sounds the same, or if it is spelled much the same and is no ordinary word.
        """
        distinct = dict.fromkeys(words)
        is_cased = any(word.istitle() for word in distinct) and not all(map(str.istitle, distinct))
        found, ignored = {}, self._spared | self._forms | _FUNCTION_WORDS
        for word in distinct:
            is_proper = any(map(str.isupper, word)) if is_cased else None
            parts = [part for part in _parts(word) if len(part) > 1 and part not in ignored]
            verdicts = {self._may_be_name(part, is_proper) for part in parts} - {None}
            if verdicts:
                found[word] = True in verdicts
        return found

    def is_in_label(self, label: str) -> bool:
        """Tell whether a speaker's label is made from a name, as "asmith" and "AS" are."""
        letters = "".join(part for part in _parts(label) if part.isalpha())
        starts = [part[:_LETTERS_IN_LABEL] for part in self._pieces]
        return (
            bool(self.find([label])[0])
            or not self._initials.isdisjoint([letters, *_parts(label)])
            or any(start in letters for start in starts if len(start) > 2)
            or any(letters[:-1] == start or letters[1:] == start for start in starts)
            or any(_sound(part) in _sound(letters) for part in self._pieces if len(part) > 2)
            or bool(self.lookalikes([label]))
        )

    def _may_be_name(self, word: str, is_proper: bool | None) -> bool | None:
        """Return None for a word unlike any name. `is_proper` is None if case does not tell."""
        if word.isdigit():
            return None
        forms = {word, word.removesuffix("s")}
        long_stems = [stem for stem in self._stems if len(stem) > 3]
        sounds = {phones for form in forms for phones in self._dictionary.get(form, ())}
        is_same = not self._sounds.isdisjoint([*sounds, *map(_sound, forms)])
        kin = [stem for stem in self._skeletons.get(_consonants(word), ()) if len(word) > 2]
        # With the same consonants, a short name counts too, and a long one may differ more.
        cutoff = _SIMILARITY - 0.1 * (len(word) > 6)
        is_respelled = bool(difflib.get_close_matches(word, kin, 1, cutoff))
        is_near = is_respelled or bool(difflib.get_close_matches(word, long_stems, 1, _SIMILARITY))
        is_inside = any(stem in word for stem in long_stems)
        is_unknown = word not in self._dictionary
        if not (is_same or is_near or is_inside or (kin and is_unknown)):
            return None
        return is_same or is_unknown or (is_respelled if is_proper is None else is_proper)

    @cached_property
    def _dictionary(self) -> Mapping[str, Sequence[str]]:
        """Without pocketsphinx no word is known to be ordinary, and more are removed."""
        try:
            return cmu_dictionary()
        except ImportError:
            return {}

    @cached_property
    def _sounds(self) -> set[str]:
        said = {phones for stem in self._stems for phones in self._dictionary.get(stem, ())}
        return said | set(map(_sound, self._stems))

    @cached_property
    def _skeletons(self) -> dict[str, list[str]]:
        return {
            key: [*stems]
            for key, stems in groupby(sorted(self._stems, key=_consonants), _consonants)
        }

    def _matches(self, words: Sequence[str]) -> list[tuple[int, int, str]]:
        """Return the first and last row of each match, and its letters."""
        parts = [(row, part) for row, word in enumerate(words) for part in _parts(word)]
        matches = []
        for start, (first, _) in enumerate(parts):
            letters = ""
            for last, part in (parts[i] for i in range(start, len(parts))):
                letters += part
                if letters not in self._prefixes:
                    break
                if letters in self._forms:
                    matches.append((first, last, letters))
        return matches


def _sound(word: str) -> str:
    for spelling, sound in _SAME_SOUNDS:
        word = spelling.sub(sound, word)
    return word


def _consonants(word: str) -> str:
    """Return a word's consonants, which Sean shares with Shawn, and whether it opens with one."""
    return re.sub("[aeiouhw]", "", re.sub("^h?[aeiou]", "-", _sound(word)))


def _parts(text: str) -> list[str]:
    """Split at anything but letters or digits, between the two, and where a capital follows."""
    spaced = plain(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[DM]r)(?=[A-Z])", " ", text))
    # "Don't" does not mention Don.
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"n't\b", "nt", spaced))
