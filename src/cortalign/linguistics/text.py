"""Words as a transcript spells them, and as a lexicon lists them."""

import re
import unicodedata
from collections.abc import Container
from itertools import accumulate, pairwise
from typing import Any

import pandas as pd

from .._core.runs import as_runs, is_runs, run_label
from .._core.tables import strings

_NOT_SPEECH = re.compile(r"|!?sil|sp|spn|pau|h?#|<.*>|\{.*\}|\[.*\]|\+.+\+", re.IGNORECASE)
_APOSTROPHES = str.maketrans("’‘ʼ", "'''")


def is_speech(label: str) -> bool:
    """Tell a word or phone from an aligner's label for silence or noise."""
    return not _NOT_SPEECH.fullmatch(label)


def bare_labels(values: Any, name: str) -> list[str]:
    """Return an aligner's labels with no space around them; a missing one is silence, ""."""
    return [label.strip() for label in strings(values, name, missing="")]


def joined_labels(values: Any, name: str) -> list[str]:
    """Return the `bare_labels` of every run, end to end."""
    return [label for run in as_runs(values) for label in bare_labels(run, name)]


def word_runs(words: Any, name: str = "words") -> list[list[str]]:
    """Return a transcript as runs of words with no space around them."""
    runs = as_runs(words)
    checked = (strings(run, run_label(name, index, len(runs))) for index, run in enumerate(runs))
    return [[word.strip() for word in run] for run in checked]


def in_runs(rows: Any, words: Any) -> Any:
    """Cut an array or table with a row for each of `words` into runs, if they came as runs."""
    if not is_runs(words):
        return rows
    edges = pairwise(accumulate(map(len, words), initial=0))
    if isinstance(rows, pd.DataFrame):
        return [rows.iloc[start:stop].reset_index(drop=True) for start, stop in edges]
    return [rows[start:stop] for start, stop in edges]


def straight_apostrophes(word: str) -> str:
    """Return `word` with the typewriter's apostrophe in place of any other."""
    return word.translate(_APOSTROPHES)


def fold(word: str) -> str:
    """Return `word` in lower case, with one form of each accent and of the apostrophe."""
    if word.isascii():
        return word.lower()
    return straight_apostrophes(unicodedata.normalize("NFC", word)).lower()


def headword(word: str, listed: Container[str] = ()) -> str:
    """Return the form under which to look `word` up, or "" if it is no word.

    Punctuation around it goes. An outer apostrophe stays if `listed` has the word with it.
    """
    if not is_speech(word):
        return ""
    folded = fold(word)
    marks = "".join(char for char in folded if unicodedata.category(char)[0] in "PZ")
    with_apostrophes = folded.strip(marks.replace("'", ""))
    return with_apostrophes if with_apostrophes in listed else folded.strip(marks)
