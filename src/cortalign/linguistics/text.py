"""Words as a transcript spells them, and as a lexicon lists them."""

import re
import unicodedata
from collections.abc import Container, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.described import Signal
from .._core.runs import as_runs, is_runs, like_input, run_label
from .._core.tables import column_of, strings, word_codes

_NOT_SPEECH = re.compile(r"|!?sil|sp|spn|pau|h?#|<.*>|\{.*\}|\[.*\]|\+.+\+", re.IGNORECASE)
_APOSTROPHES = str.maketrans("’‘ʼ", "'''")


def is_speech(label: str) -> bool:
    """Tell a word or phone from an aligner's label for silence or noise."""
    return not _NOT_SPEECH.fullmatch(label)


def bare_labels(values: Any, name: str) -> list[str]:
    """Return an aligner's labels with no space around them; a missing one is silence, ""."""
    return [label.strip() for label in strings(values, name, missing="")]


def label_runs(values: Any, column: str) -> list[list[str]]:
    """Return each run's `bare_labels`, from a sequence or from that `column` of a table."""
    name = f"{column}s"
    return [bare_labels(run, name) for run in as_runs(column_of(values, name, column))]


def word_runs(words: Any, name: str = "words", column: str = "word") -> list[list[str]]:
    """Return a transcript, or that `column` of its table, as runs with no space around words."""
    runs = as_runs(column_of(words, name, column))
    checked = (strings(run, run_label(name, index, len(runs))) for index, run in enumerate(runs))
    return [[word.strip() for word in run] for run in checked]


def in_runs(rows: Any, words: Any) -> Any:
    """Cut an array or table with a row for each of `words` into runs, if they came as runs."""
    if not is_runs(words):
        return rows
    edges = pairwise(accumulate(map(len, words), initial=0))
    if isinstance(rows, pd.DataFrame | pd.Series):
        return [rows.iloc[start:stop].reset_index(drop=True) for start, stop in edges]
    return [rows[start:stop] for start, stop in edges]


def distinct_words(runs: list[list[str]]) -> tuple[Array, Array]:
    """Return each word's number, with the runs end to end, and the distinct spellings."""
    return pd.factorize(np.array([*chain(*runs)], object))


def word_signals(
    values: Array,
    words: Any,
    spellings: tuple[Array, Array],
    record: dict[str, Any],
    names: Sequence[str] | None = None,
) -> Signal | list[Signal]:
    """Describe a row of `values` per word, in runs if `words` has any. See `distinct_words`."""
    rows, distinct = spellings
    codes = word_codes(distinct, "words")[rows]
    runs = zip(in_runs(values, as_runs(words)), in_runs(codes, as_runs(words)), strict=True)
    signals = [Signal(run, names=names, word_codes=code, record=record) for run, code in runs]
    return like_input(signals, words)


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
