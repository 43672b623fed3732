"""Join phones to words by time, and a transcript to an aligner's words by text."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, overload

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list
from .._core.messages import listing, warn
from .._core.runs import Runs, Shaped, is_runs, matching_runs
from .._core.sequences import shared_words
from .._core.tables import timed_table
from .tables import name_key

# How many stray tokens of the aligner's may come before a word that it split.
_LOOK_AHEAD = 4
# Two stretches of 200 words with no phrase in common are different texts.
_MAX_GAP_PAIRS = 200 * 200


@overload
def join_phones(phones: Shaped, words: Shaped) -> pd.DataFrame: ...
@overload
def join_phones(phones: Runs, words: Runs) -> list[pd.DataFrame]: ...
def join_phones(phones: Any, words: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Give each phone the word in which its midpoint lies.

    Parameters
    ----------
    phones, words : DataFrame, or a list with one per run
        As `read_phones` and `read_words` return them, on one clock. Where both name speakers or
        runs, a phone joins only a word of its own speaker and run.

    Returns
    -------
    DataFrame
        A copy of `phones` with ``word`` and ``word_index``, the word's row position in `words`.
        A phone in no word gets ``""`` and -1. A phone with no speaker gets its word's.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> ca.io.join_phones(sample.phones[["phone", "onset", "offset"]], sample.words).word[2]
    'ferry'
    """
    if is_runs(words):
        return list(map(join_phones, *matching_runs(phones=phones, words=words)))
    phone_table, word_table = (
        timed_table(phones, "phones", "phone"),
        timed_table(words, "words", "word"),
    )
    both = phone_table, word_table
    if any(table.run.nunique() > 1 for table in both) and ("run" in phones) != ("run" in words):
        raise ValueError("Only one of phones and words has runs. Join them one run at a time.")
    keys = [key for key in ("run", "speaker") if all((t[key] != "").any() for t in both)]
    phone_rows, word_rows = (
        table.groupby(keys).indices if keys else {"": np.arange(len(table))} for table in both
    )
    midpoints = ((phone_table.onset + phone_table.offset) / 2).fillna(phone_table.onset).to_numpy()
    onsets, offsets = word_table.onset.to_numpy(), word_table.offset.to_numpy()
    index = np.full(len(phone_table), -1)
    for group in phone_rows.keys() & word_rows.keys():
        rows = phone_rows[group]
        index[rows] = _containing(midpoints[rows], onsets, offsets, word_rows[group])
    if np.count_nonzero(index < 0) > len(index) / 2:
        warn(
            f"{np.count_nonzero(index < 0)} of {len(index)} phones lie in no word. Check that the "
            "two tables share their clock and their speakers' names."
        )
    # Index -1 picks the empty text at the end.
    word, speaker = (
        np.array([*word_table[c], ""], dtype=object)[index] for c in ("word", "speaker")
    )
    speaker = np.where(phone_table.speaker == "", speaker, phone_table.speaker)
    joined = phones.assign(speaker=speaker, word=word, word_index=index)
    return joined.astype({"speaker": str, "word": str})


def _containing(times: Array, onsets: Array, offsets: Array, rows: Array) -> Array:
    """Return the row of the latest word to start that spans each time, or of one around it."""
    rows = rows[offsets[rows] >= onsets[rows]]
    if not rows.size:
        return np.full(len(times), -1)
    rows = rows[np.lexsort((offsets[rows], onsets[rows]))]
    starts, ends = onsets[rows], offsets[rows]
    reach = np.maximum.accumulate(ends)
    latest = np.searchsorted(starts, times, side="right") - 1
    longest = np.searchsorted(reach, reach[latest])
    best = np.where(ends[latest] >= times, latest, longest)
    return np.where((latest >= 0) & (ends[best] >= times), rows[best], -1)


@overload
def match_words(transcript: Any, aligned: Shaped) -> pd.DataFrame: ...
@overload
def match_words(transcript: Any, aligned: Runs) -> list[pd.DataFrame]: ...
def match_words(transcript: Any, aligned: Any) -> pd.DataFrame | list[pd.DataFrame]:
    """Give the words of a transcript the times that an aligner found, matching them by text.

    Aligners lower-case words, strip punctuation, split ``don't`` in two and skip what they do not
    know, so their rows cannot be matched by position. Language models need the original text.

    Parameters
    ----------
    transcript : str, list of str or DataFrame
        The text, its words, or a table with a ``word`` column.
    aligned : DataFrame
        The aligner's words, from `read_words`, in the transcript's order. For several runs, give
        both arguments as lists, and get a list.

    Returns
    -------
    DataFrame
        A row per word of the transcript, with ``onset``, ``offset`` and ``speaker``. A word with
        no match gets NaN times. A warning lists the mismatches on both sides.

    Examples
    --------
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> timed = pd.DataFrame({"word": ["i", "do", "n't"], "onset": [0, 1, 2], "offset": [1, 2, 3]})
    >>> ca.io.match_words("I don't.", timed).values.tolist()
    [['I', 0.0, 1.0, ''], ["don't.", 1.0, 3.0, '']]
    """
    if is_runs(aligned):
        if not isinstance(transcript, list | tuple) or len(transcript) != len(aligned):
            raise ValueError(
                f"aligned has {len(aligned)} runs, so give a list of as many transcripts."
            )
        return list(map(match_words, transcript, aligned))
    if not isinstance(transcript, pd.DataFrame):
        words = (
            transcript.split()
            if isinstance(transcript, str)
            else item_list(transcript, "transcript")
        )
        transcript = pd.DataFrame({"word": words})
    text = timed_table(transcript.assign(onset=np.nan, offset=np.nan), "transcript", "word")
    timed = timed_table(aligned, "aligned", "word")
    keys, tokens = ([name_key(word) for word in table.word] for table in (text, timed))
    first, last, used = np.full(len(keys), -1), np.full(len(keys), -1), np.zeros(len(tokens), bool)
    for word, start, stop in _matches(keys, tokens):
        first[word], last[word], used[start:stop] = start, stop - 1, True
    if (first < 0).any() or not used.all():
        warn(
            f"The transcript has {np.count_nonzero(first < 0)} words with no match, which get no "
            f"time ({listing(text.word[first < 0])}), and the aligner has "
            f"{np.count_nonzero(~used)} ({listing(timed.word[~used])})."
        )
    speakers = np.array([*timed.speaker, ""], dtype=object)[first]
    return transcript.assign(
        onset=np.append(timed.onset, np.nan)[first],
        offset=np.append(timed.offset, np.nan)[last],
        speaker=np.where(text.speaker == "", speakers, text.speaker),
    ).astype({"speaker": str})


def _matches(words: list[str], tokens: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield each word's position with the range of tokens that spells it."""
    for first, end, start, stop in _stretches(words, tokens):
        for word in range(first, end):
            for begin in range(start, min(start + _LOOK_AHEAD + 1, stop)):
                if count := _spelling(words[word], tokens, begin, stop):
                    start = begin + count
                    yield word, begin, start
                    break


def _stretches(words: list[str], tokens: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """Yield ranges of words and tokens that correspond: shared phrases, and the gaps between."""
    word = token = 0
    for anchor, partner in [*shared_words(words, tokens), (len(words), len(tokens))]:
        if 0 < (anchor - word) * (partner - token) <= _MAX_GAP_PAIRS:
            gap = SequenceMatcher(None, words[word:anchor], tokens[token:partner], autojunk=False)
            for _, first, end, start, stop in gap.get_opcodes():
                yield word + first, word + end, token + start, token + stop
        word, token = anchor + 1, partner + 1
        if anchor < len(words):
            yield anchor, word, partner, token


def _spelling(word: str, tokens: list[str], start: int, stop: int) -> int:
    """Return how many tokens from `start` join up to `word`, or 0 if they do not."""
    spelt = ""
    for position in range(start, stop):
        spelt += tokens[position]
        if spelt == word:
            return position - start + 1
        if not spelt or not word.startswith(spelt):
            break
    return 0
