"""Check the tables of words and phones, and join their runs into one table of each."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import io
from .._core.checks import Array, vector
from .._core.described import rate_of
from .._core.runs import as_runs, is_runs, run_label
from .._core.tables import check_columns
from ..acoustics.frames import audio_runs
from .events import Timeline, checked_times, place, report_outside
from .lexicon import Lexicon
from .phonetics import as_listed, is_arpabet, phonemes_of
from .text import bare_labels, headword

# In seconds: how far outside its word a phone's centre may lie.
_LINK_TOLERANCE = 0.1


class Sound(NamedTuple):
    """Runs of mono audio and their sampling rate."""

    runs: list[Array]
    fs: float


class Units(NamedTuple):
    """The words or the phones of all runs, and where their values go on the time base.

    The table has the columns run, onset, offset, is_speech and entry, which is the headword or
    the phoneme. Words add `length`, their type's usual number of phones. Phones are sorted by
    word, with the given order in the index. They add `token`, the row of their word or -1; their
    `position` in it; and its phonemes, `spoken`, with their number, `length`.
    """

    name: str
    table: pd.DataFrame
    timeline: Timeline


class Speech(NamedTuple):
    """The units of a stimulus."""

    words: Units
    phones: Units


def checked_sound(audio: Any, fs: Any) -> Sound:
    """Return `audio` as runs, having checked it and `fs`."""
    fs = rate_of(fs, audio=audio)
    return Sound(audio_runs(audio, fs), fs)


def read_speech(
    words: Any, phones: Any, lexicon: Lexicon | None, *, lengths: list[int], fs: float, steps: bool
) -> Speech:
    """Check and join the user's tables, and lay their units on runs of `lengths` samples."""
    no_phones = [pd.DataFrame(columns=["phone", "onset", "offset"])] * len(lengths)
    word_table = _join_words(as_runs(words), lexicon, lengths, fs)
    tables = no_phones if phones is None else as_runs(phones)
    phone_table = _join_phones(tables, as_runs(words), word_table, lexicon, lengths, fs)
    word_table["length"] = _type_lengths(word_table, phone_table, lexicon)
    units = []
    for name, table in {"word": word_table, "phone": phone_table}.items():
        onsets = table["onset"].where(table["is_speech"]).to_numpy()
        offsets = table["offset"].to_numpy() if steps else onsets
        runs = table["run"].to_numpy()
        timeline = place(runs, onsets, offsets, lengths=lengths, fs=fs, as_list=is_runs(words))
        report_outside(timeline, onsets, f"{name}s")
        units.append(Units(name, table, timeline))
    return Speech(*units)


def _join_words(
    tables: list[Any], lexicon: Lexicon | None, lengths: list[int], fs: float
) -> pd.DataFrame:
    words, labels = _join(tables, "word", lengths, fs)
    headwords = {label: headword(label, lexicon or ()) for label in set(labels)}
    words["entry"] = pd.Series([headwords[label] for label in labels], dtype=object)
    return words.assign(is_speech=words["entry"] != "")


def _join_phones(
    tables: list[Any],
    word_tables: list[Any],
    words: pd.DataFrame,
    lexicon: Lexicon | None,
    lengths: list[int],
    fs: float,
) -> pd.DataFrame:
    phones, labels = _join(tables, "phone", lengths, fs)
    phones["entry"] = phonemes_of(
        labels, is_english=None if lexicon is None else lexicon.is_arpabet
    )
    phones["is_speech"] = phones["entry"].notna()
    run_starts = np.searchsorted(words["run"], np.arange(len(tables)))
    tokens = []
    for run, (table, run_words) in enumerate(zip(tables, word_tables, strict=True)):
        rows = _word_rows(table, run_words, run_label("phones", run, len(tables)))
        tokens.append(np.where(rows < 0, -1, rows + run_starts[run]))
    token = np.concatenate(tokens)
    in_word = phones["is_speech"].to_numpy() & np.append(words["is_speech"], False)[token]
    phones["token"] = np.where(in_word, token, -1)
    # An untimed phone stays behind the phone that it follows in the table.
    phones = phones.iloc[np.lexsort((phones["onset"].ffill().bfill(), phones["token"]))].copy()
    is_converted = is_arpabet(phones["entry"].cat.categories) and not is_arpabet(labels)
    if lexicon is not None and is_converted:
        phones["entry"] = _as_listed(phones, labels, words["entry"].tolist(), lexicon)
    by_word = phones.groupby("token")
    phones["position"] = by_word.cumcount()
    phones["length"] = by_word["token"].transform("size")
    spoken: dict[int, list[str]] = {}
    for word, phoneme in zip(phones["token"], phones["entry"], strict=True):
        spoken.setdefault(word, []).append(phoneme)
    forms = {word: tuple(phonemes) for word, phonemes in spoken.items()} | {-1: ()}
    phones["spoken"] = pd.Series([forms[w] for w in phones["token"]], phones.index, dtype=object)
    return phones


def _as_listed(
    phones: pd.DataFrame, labels: list[str], words: list[str], lexicon: Lexicon
) -> pd.Categorical:
    """Return the phonemes of IPA phones, as the lexicon has them wherever a symbol leaves doubt."""
    entries, written = (
        phones["entry"].to_numpy(object, copy=True),
        np.array(labels, object)[phones.index],
    )
    settle = cache(as_listed)
    for token, rows in phones.groupby("token").indices.items():
        if token >= 0:
            entries[rows] = settle(
                tuple(written[rows]), lexicon.pronunciations.get(words[token], ())
            )
    return pd.Categorical(entries, dtype=phones["entry"].dtype)


def _type_lengths(words: pd.DataFrame, phones: pd.DataFrame, lexicon: Lexicon | None) -> Array:
    """Return the usual number of phones in each word's type: as spoken, else as listed, else 0."""
    spoken = phones.groupby("token").size().reindex(words.index)
    usual = np.ceil(spoken.groupby(words["entry"]).transform("median").to_numpy(float))
    unaligned = np.isnan(usual)
    usual[unaligned] = [
        len(lexicon.pronounce(w)) if lexicon else 0 for w in words["entry"][unaligned]
    ]
    return usual.astype(int)


def _join(
    tables: list[Any], unit: str, lengths: list[int], fs: float
) -> tuple[pd.DataFrame, list[str]]:
    times, labels = [], []
    for run, (table, length) in enumerate(zip(tables, lengths, strict=True)):
        name = run_label(f"{unit}s", run, len(tables))
        check_columns(table, name, unit, "onset", "offset")
        if "run" in table and table["run"].nunique() > 1:
            raise ValueError(
                f"{name} holds several runs. Give a list with one table per run, in the order of "
                "the audio, and link the phones of each to its words with io.join_phones."
            )
        times.append(checked_times(table["onset"], table["offset"], name, n_times=length, fs=fs))
        labels += bare_labels(table[unit], f"The column {unit} of {name}")
    onsets, offsets = np.concatenate(times, axis=1)
    runs = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return pd.DataFrame({"run": runs, "onset": onsets, "offset": offsets}), labels


def _word_rows(phones: pd.DataFrame, words: pd.DataFrame, name: str) -> Array:
    """Return the row of each phone's word: from word_index if that is filled in, else by time."""
    given = vector(phones.get("word_index", []), f"The word_index of {name}", allow_nan=True)
    if not (given >= 0).any():
        return (
            io.join_phones(phones, words)["word_index"].to_numpy()
            if len(phones)
            else np.zeros(0, int)
        )
    centres = phones[["onset", "offset"]].astype(float).mean(axis=1).to_numpy()
    # Row -1, for a phone in no word, has no time.
    onsets, offsets = np.vstack([words[["onset", "offset"]].astype(float), [np.nan, np.nan]]).T
    rows = np.nan_to_num(given, nan=-1).astype(int).clip(-1)
    inside = rows.clip(max=len(words))
    distances = np.fmax(onsets[inside] - centres, centres - offsets[inside])
    if (wrong := (rows >= len(words)) | (distances > _LINK_TOLERANCE)).any():
        raise ValueError(
            f"The word_index of {name} does not fit words: {wrong.sum()} phones, the first in row "
            f"{np.argmax(wrong)}, point to a word at another time or to none. If words was "
            "filtered, sorted or read from another file, link them again with io.join_phones."
        )
    return rows
