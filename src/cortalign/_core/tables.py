"""Checks of a user's words: their tables, their text, and their times, where NaN is no time."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .checks import Array, vector
from .messages import listing
from .runs import as_runs, is_runs, matching_runs, run_label
from .timebase import check_spans

# No language has words that typically last this many seconds.
_LONGEST_TYPICAL_WORD = 10.0
# Thai, Lao, Burmese, Khmer, Japanese and Chinese, which are written without spaces.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]")
# Few of their words are longer than this.
_CHARACTERS_PER_WORD = 8


def check_columns(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return `table` if it is a DataFrame that has `columns`."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be a DataFrame, such as the readers in io return, but got a "
            f"{type(table).__name__}."
        )
    if missing := [column for column in columns if column not in table]:
        raise ValueError(
            f"{name} needs the columns {listing(missing)}, but has {listing(table.columns)}."
        )
    return table


def column_of(given: Any, name: str, column: str) -> Any:
    """Replace a table, or each table in a list of runs, by its `column`."""
    if is_runs(given):
        return [
            column_of(run, run_label(name, index, len(given)), column)
            for index, run in enumerate(given)
        ]
    return check_columns(given, name, column)[column] if isinstance(given, pd.DataFrame) else given


def named_values(given: Any, name: str) -> Mapping[Any, Any]:
    """Return a dict as it is, and a DataFrame, or a list with one per run, as a dict of columns."""
    tables = as_runs(given)
    if all(isinstance(table, pd.DataFrame) for table in tables):
        tables = [check_columns(table, name, *tables[0]) for table in tables]
        given = {column: [table[column] for table in tables] for column in tables[0]}
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"{name} must be a DataFrame, or a dict from names to one value per row.")
    return given


def strings(values: Any, name: str, *, missing: str | None = None) -> list[str]:
    """Return `values` as a list of strings. None and NaN are refused, or become `missing`."""
    is_scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | Mapping | pd.DataFrame):
        raise TypeError(
            f"{name} must be a sequence of strings, but got a {type(values).__name__}. Pass a "
            "list, such as text.split(), or one column of a table."
        )
    items = list(values)
    for position, item in enumerate(items):
        if isinstance(item, str):
            continue
        problem = f"{name} must hold strings, but item {position} is {item!r}."
        if pd.isna(item) is not True:
            raise TypeError(problem)
        if missing is None:
            raise TypeError(
                f"{problem} If pandas read a word such as 'null' as missing, read the file with "
                "io.read_words."
            )
        items[position] = missing
    return items


def check_table(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return a copy of `table`, which must have `columns`, with its times as floats."""
    check_columns(table, name, *columns)
    times = [column for column in ("onset", "offset") if column in columns]
    if "word" in columns:
        strings(table.word, f"{name}.word")
    return table.assign(**{t: vector(table[t], f"{name}.{t}", allow_nan=True) for t in times})


def time_runs(runs: list[Any], name: str) -> list[Array]:
    """Return each run's times as a vector."""
    return [
        vector(run, run_label(name, index, len(runs)), allow_nan=True)
        for index, run in enumerate(runs)
    ]


def check_lengths(**arguments: list[Any]) -> None:
    """Require one item for each word in every run of each argument."""
    for index, runs in enumerate(zip(*arguments.values(), strict=True)):
        if len({len(run) for run in runs}) > 1:
            counts = ", ".join(
                f"{run_label(name, index, len(value))} has {len(value[index])}"
                for name, value in arguments.items()
            )
            raise ValueError(f"Each word needs one item in each argument, but {counts}.")


def word_spans(onsets: list[Any], offsets: list[Any]) -> tuple[list[Array], list[Array]]:
    """Return the runs of onsets and of offsets, having checked that they bound words."""
    starts, ends = time_runs(onsets, "onsets"), time_runs(offsets, "offsets")
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        name = run_label("offsets", index, len(ends))
        check_spans(start, end, run_label("words", index, len(ends)))
        durations = (end - start)[~np.isnan(end - start)]
        if durations.size and np.median(durations) > _LONGEST_TYPICAL_WORD:
            raise ValueError(
                f"The median word lasts {np.median(durations):g} by {name} and its onsets. Times "
                "are in seconds; if yours are in samples, divide them by fs, and if in "
                "milliseconds, by 1000."
            )
    return starts, ends


def word_types(words: Any, name: str) -> Array:
    """Return each word without its case and the punctuation around it; "" for a missing one."""
    text = pd.Series(strings(words, name, missing=""), dtype=object)
    return text.str.casefold().str.replace(r"^\W+|\W+$", "", regex=True).to_numpy()


def word_codes(words: Any, name: str) -> Array:
    """Return a number for each word that is the same for its type in every run and call."""
    rows, types = pd.factorize(word_types(words, name))
    spellings = (word.encode(errors="surrogatepass") for word in types)
    hashes = b"".join(hashlib.blake2b(word, digest_size=8).digest() for word in spellings)
    return (np.frombuffer(hashes, "<u8") >> np.uint64(1)).astype(np.int64)[rows]


def onset_runs(onsets: Any, n_runs: int, column: str = "onset") -> list[Array]:
    """Return each run's onsets, or its times in another `column`, from word tables or seconds.

    Among several runs, one number serves them all, and a number per run is one time each.
    """
    name = f"{column}s"
    runs = [
        check_columns(run, name, column)[column] if isinstance(run, pd.DataFrame) else run
        for run in as_runs(onsets)
    ]
    times = time_runs(runs, name)
    if n_runs > 1 and not is_runs(onsets) and (np.ndim(onsets) == 0 or len(times[0]) == n_runs):
        return list(np.broadcast_to(times[0], n_runs)[:, np.newaxis])
    return times


def span_runs(onsets: Any, offsets: Any, n_runs: int, name: str) -> tuple[list[Array], list[Array]]:
    """Return each run's onsets and offsets of `name`. A table as `onsets` holds both."""
    if offsets is None and not all(isinstance(run, pd.DataFrame) for run in as_runs(onsets)):
        raise TypeError(
            "offsets is needed, unless onsets is a table with the columns onset and offset."
        )
    starts, ends = matching_runs(
        onsets=onset_runs(onsets, n_runs),
        offsets=onset_runs(onsets if offsets is None else offsets, n_runs, "offset"),
    )
    for start, end in zip(starts, ends, strict=True):
        check_spans(start, end, name)
    return starts, ends


def timed_table(table: Any, name: str, label: str) -> pd.DataFrame:
    """Return the label, onset, offset, speaker and run of a user's table, checked."""
    check_columns(table, name, label, "onset", "offset")
    texts = {
        column: table[column].astype(object).where(table[column].notna(), "").astype(str).to_numpy()
        if column in table
        else ""
        for column in (label, "speaker", "run")
    }
    times = {t: vector(table[t], f"{name}.{t}", allow_nan=True) for t in ("onset", "offset")}
    rows = pd.DataFrame(texts | times)
    check_unit(
        rows, label, name, "Times are in seconds; if yours are in milliseconds, divide by 1000."
    )
    return rows


def check_unit(rows: pd.DataFrame, label: str, source: str, advice: str) -> None:
    """Refuse words or phones that last too long to be timed in seconds."""
    durations = (rows.offset - rows.onset).dropna()
    if len(durations) and durations.median() > _LONGEST_TYPICAL_WORD:
        durations /= word_counts(rows[label])[rows.offset.notna() & rows.onset.notna()]
    if len(durations) and durations.median() > _LONGEST_TYPICAL_WORD:
        raise ValueError(
            f"A typical {label} in {source} would last {durations.median():g} s. {advice}"
        )


def word_counts(labels: pd.Series) -> pd.Series:
    """Return about how many words each label holds. Chinese and Japanese have no spaces."""
    counts = {
        label: 1 + label.count(" ") + len(UNSPACED.findall(label)) // _CHARACTERS_PER_WORD
        for label in map(str, labels.unique())
    }
    return labels.astype(str).map(counts)


def are_phrases(labels: pd.Series) -> bool:
    """Tell whether labels hold utterances, and not single words."""
    return bool(word_counts(labels).mean() > 1.5)
