"""Read timed words and phones."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.checks import finite_number, one_of, sampling_rate, vector
from .._core.messages import warn
from .files import PathLike, existing_file, format_suffix, read_text, run_paths
from .lexicons import VARIANT_NUMBER
from .matching import are_phrases, check_unit, join_phones
from .tables import tidy_text
from .textgrid import textgrid_tiers
from .tiers import (
    BARE_INTERVAL,
    Level,
    Tier,
    TierChoice,
    bare_tiers,
    choose_tiers,
    ctm_tiers,
    has_distinct_names,
    json_tiers,
    table_tiers,
)

Unit = Literal["s", "ms", "samples"]
Columns = Mapping[str, str] | None

_SILENCE = {"", "sil", "sp", "<sil>", "<eps>", "<s>", "</s>", "<p:>", "!sil"}
_SILENT_PHONES = {"h#", "pau", "epi", "#"}
_UNKNOWN_WORD = {"spn", "<unk>", "[unk]", "<oov>"}
# The Penn aligner's noise, laughter, breath, cough and lip smack, and Kaldi's noise.
_NOISE_PHONES = {"ns", "lg", "br", "cg", "ls", "nsn", "oov"}
_TAG = re.compile(r"(<.+>|\{.+\}|\[.+\]|\+.+\+)[.,?!]?")
_KALDI_POSITION = re.compile(r"(?<=.)_[BIES]$")


def read_words(
    path: PathLike | Sequence[PathLike],
    *,
    tier: TierChoice = None,
    columns: Columns = None,
    unit: Unit = "s",
    fs: float | None = None,
    clock_offset: float | Sequence[float] = 0.0,
) -> Any:
    r"""Read timed words.

    Parameters
    ----------
    path : path, or a list with one per run
        A Praat TextGrid, a CSV or TSV table, a CTM file, the JSON of Whisper, WhisperX or Gentle,
        or lines of start, end and label; plain or gzipped.
    tier : str, int or list of these, optional
        The tiers to read, by name or by number from 1, where their names do not tell. Of several
        with other names, each is a speaker.
    columns : dict, optional
        A table's own name for any of ``word``, ``onset``, ``offset``, ``duration`` and
        ``speaker``, where it is not a usual one.
    unit : {"s", "ms", "samples"}
        The unit of the file's times. Samples need `fs`.
    fs : float, optional
        The rate at which the samples are counted, in Hz.
    clock_offset : float, or a list with one per run
        Seconds to add to every time.

    Returns
    -------
    DataFrame, or a list with one per run
        ``word``, ``onset`` and ``offset`` in seconds (NaN if unknown), and ``speaker`` (empty if
        unknown), in the file's order; a TextGrid's tiers are merged by onset. A file that covers
        several recordings adds ``run``. Silences and tags such as ``{NS}`` and ``<unk>`` are left
        out, and ``attrs["left_out"]`` counts the tags.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "story.csv")
    ...     _ = path.write_text("Word;Start (ms);End (ms)\nNone;500;750\nsp;750;900\n")
    ...     ca.io.read_words(path, clock_offset=10).values.tolist()
    [['None', 10.5, 10.75, '']]
    """
    return _each_file(_words, path, clock_offset, tier, columns, _per_second(unit, fs))


def _words(
    file: Path, clock_offset: float, tier: TierChoice, columns: Columns, per_second: float
) -> pd.DataFrame:
    tiers = choose_tiers(file, _read_tiers(file, "word", columns, per_second), "word", tier)
    words = _spoken(file, tiers, "word", clock_offset)
    left_out = words.attrs["left_out"]
    if unknown := sum(count for tag, count in left_out.items() if tag.lower() in _UNKNOWN_WORD):
        warn(
            f"Left out {unknown} intervals of {file} that the aligner marked as unknown words. "
            "Add them to its dictionary, or restore their text with io.match_words."
        )
    return words


def read_phones(
    path: PathLike | Sequence[PathLike],
    *,
    tier: TierChoice = None,
    columns: Columns = None,
    unit: Unit = "s",
    fs: float | None = None,
    clock_offset: float | Sequence[float] = 0.0,
) -> Any:
    """Read timed phones, each joined to its word if the file has words too.

    Parameters
    ----------
    path, tier, columns, unit, fs, clock_offset
        As for `read_words`, with ``phone`` in place of ``word``.

    Returns
    -------
    DataFrame, or a list with one per run
        ``phone``, ``onset``, ``offset``, ``speaker``, ``word`` and ``word_index``: the word's row
        in what `read_words` returns for this file, or -1. Silences and noises are left out. For
        words from another file or a chosen tier, use `join_phones`.
    """
    return _each_file(_phones, path, clock_offset, tier, columns, _per_second(unit, fs))


def _phones(
    file: Path, clock_offset: float, tier: TierChoice, columns: Columns, per_second: float
) -> pd.DataFrame:
    tiers = _read_tiers(file, "phone", columns, per_second)
    phones = _spoken(file, choose_tiers(file, tiers, "phone", tier), "phone", clock_offset)
    word_tiers = [candidate for candidate in tiers if candidate.level == "word"]
    if word_tiers and has_distinct_names(word_tiers):
        return join_phones(phones, _spoken(file, word_tiers, "word", clock_offset))
    if word_tiers:
        warn(f"{file} has rival word tiers. Read one, and join the phones with io.join_phones.")
    return phones.assign(word="", word_index=-1)


def _each_file(
    read: Callable[..., pd.DataFrame], path: Any, clock_offset: Any, *options: Any
) -> Any:
    """Read one file, or a list of runs into a list of tables."""
    if (paths := run_paths(path)) is None:
        return read(existing_file(path), finite_number(clock_offset, "clock_offset"), *options)
    offsets = vector(clock_offset, "clock_offset")
    if np.ndim(clock_offset) and len(offsets) != len(paths):
        raise ValueError(f"clock_offset has {len(offsets)} items, but path has {len(paths)} runs.")
    runs = zip(paths, np.broadcast_to(offsets, len(paths)), strict=True)
    return [read(existing_file(run), offset, *options) for run, offset in runs]


def _per_second(unit: Unit, fs: float | None) -> float:
    if (one_of(unit, "unit", ("s", "ms", "samples")) == "samples") != (fs is not None):
        raise ValueError(f"unit='samples' and fs go together, but got unit={unit!r} and fs={fs}.")
    return {"s": 1.0, "ms": 1000.0}[unit] if fs is None else sampling_rate(fs)


def _read_tiers(path: Path, level: Level, columns: Columns, per_second: float) -> list[Tier]:
    """Return every tier of a file, with times in seconds."""
    text, suffix = read_text(path), format_suffix(path)
    first_line = text.lstrip().partition("\n")[0]
    if suffix == ".textgrid" or "ooTextFile" in first_line:
        parse = textgrid_tiers
    elif suffix == ".json":
        parse = json_tiers
    elif suffix == ".ctm":
        parse = ctm_tiers
    elif BARE_INTERVAL.fullmatch(first_line) and suffix not in (".csv", ".tsv"):
        parse = bare_tiers
    else:
        return table_tiers(path, level, columns, per_second)
    if columns is not None:
        raise ValueError(f"columns is for tables with a header, which {path} is not. Use tier=.")
    tiers = parse(path, text)
    for tier in tiers:
        tier.rows[["onset", "offset"]] /= per_second
    return tiers


def _spoken(path: Path, tiers: list[Tier], level: Level, clock_offset: float) -> pd.DataFrame:
    """Merge tiers into the table of their words or phones."""
    rows = _merged(tiers)
    suffix = VARIANT_NUMBER if level == "word" else _KALDI_POSITION
    tidy = {label: suffix.sub("", tidy_text(label)) for label in rows.label.unique()}
    rows["label"] = rows.label.map(tidy)
    silences = _SILENCE | (_SILENT_PHONES if level == "phone" else set())
    noises = _UNKNOWN_WORD | (_NOISE_PHONES if level == "phone" else set())
    sounding = [label for label in tidy.values() if label.lower() not in silences]
    tags = [label for label in sounding if label.lower() in noises or _TAG.fullmatch(label)]
    left_out = Counter(rows.label[rows.label.isin(tags)])
    if rows.run.nunique() < 2:
        rows = rows.drop(columns="run")
    rows = rows[rows.label.isin(set(sounding) - set(tags))].reset_index(drop=True)
    rows = rows.astype({"label": str, "speaker": str}).rename(columns={"label": level})
    _check_times(path, rows, level)
    rows[["onset", "offset"]] += clock_offset
    rows.attrs["left_out"] = dict(left_out)
    return rows


def _merged(tiers: list[Tier]) -> pd.DataFrame:
    if len(tiers) == 1:
        return tiers[0].rows.reset_index(drop=True)
    parts = [t.rows.assign(speaker=t.name) if t.names_speaker else t.rows for t in tiers]
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def _check_times(path: Path, rows: pd.DataFrame, level: Level) -> None:
    impossible = rows[(rows.offset < rows.onset) | np.isinf(rows.onset) | np.isinf(rows.offset)]
    if len(impossible):
        label, onset, offset = impossible.iloc[0, :3]
        raise ValueError(
            f"{path}: {label!r} runs from {onset:g} to {offset:g} s, which is impossible. Correct "
            "its times; if the file holds durations, pass columns={'duration': ...}."
        )
    if are_phrases(rows[level]):
        warn(
            f"Most labels in {path} hold spaces, so they may be utterances and not {level}s. "
            "transcripts.force_align finds the times of their words and phones."
        )
    advice = "For milliseconds, pass unit='ms'; for samples, unit='samples' and fs=."
    check_unit(rows, level, str(path), advice)
