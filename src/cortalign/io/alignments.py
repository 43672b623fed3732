"""Read timed words, phones and utterances."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
import pandas as pd

from .._core.checks import Array, finite_number, one_of, sampling_rate, vector
from .._core.messages import warn
from .._core.tables import are_phrases, check_unit, word_counts
from .files import PathLike, Paths, existing_file, format_suffix, run_paths
from .lexicons import VARIANT_NUMBER
from .matching import join_phones
from .tables import file_text, tidy_text
from .textgrid import textgrid_tiers
from .tiers import (
    Level,
    Tier,
    TierChoice,
    choose_tiers,
    has_distinct_names,
    is_timed_table,
    table_tiers,
)
from .transcript_files import (
    BARE_INTERVAL,
    CUE_TIMES,
    bare_tiers,
    chat_tiers,
    ctm_tiers,
    elan_tiers,
    json_tiers,
    subtitle_tiers,
)

Unit = Literal["s", "ms", "samples"]
Columns = Mapping[str, str] | None

_SILENCE = {"", "n/a", "sil", "sp", "<sil>", "<eps>", "<s>", "</s>", "<p:>", "!sil"}
_SILENT_PHONES = {"h#", "pau", "epi", "#", "nan"}
UNKNOWN_WORDS = {"spn", "<unk>", "[unk]", "<oov>"}
# The Penn aligner's noise, laughter, breath, cough and lip smack; Kaldi's noise; Buckeye's.
_NOISE_PHONES = {*"ns lg br cg ls nsn oov vocnoise noise iver laugh".split()}
_TAG = re.compile(
    r"((<[^<>]+>|\{[^{}]+\}|\[[^][]+\])[.,?!]? ?)+|(<<.+>>|\[\[.+\]\]|\+.+\+)[.,?!]?"
    # MNE's marks of bad data and of joins come among the words of an events file.
    r"|(?i:bad_.+)|(BAD|EDGE) boundary"
)
_KALDI_POSITION = re.compile(r"(?<=.)_[BIES]$")
_PARSERS = {
    ".textgrid": textgrid_tiers,
    ".ctm": ctm_tiers,
    ".srt": subtitle_tiers,
    ".vtt": subtitle_tiers,
    ".eaf": elan_tiers,
    ".cha": chat_tiers,
}
_UNSUPPORTED = {
    **dict.fromkeys([".doc", ".docx", ".odt", ".rtf", ".pdf"], "Save its text, for force_align"),
    **dict.fromkeys([".trs", ".exb", ".flextext"], "Import it in ELAN, and save it as .eaf"),
    **dict.fromkeys([".ass", ".ssa", ".sbv", ".ttml"], "Convert it to SRT, as ffmpeg does"),
    **dict.fromkeys([".numbers", ".mat", ".pkl", ".parquet"], "Export the table as CSV"),
}
# In seconds. A typical word or phone lasts ten times as long as this, or more.
_SHORTEST_TYPICAL = {"word": 0.02, "phone": 0.005}
_LONGEST_TYPICAL_GAP = 100.0
_UNIT_ADVICE = (
    "Check the unit of its times: unit='s', unit='ms', or unit='samples' with fs=. A title such "
    "as 'start (ms)' overrules that."
)


class _Keywords(TypedDict, total=False):
    tier: TierChoice
    columns: Columns
    unit: Unit
    fs: float | None
    clock_offset: float | Sequence[float]
    encoding: str | None
    sheet: str | None


@dataclass(frozen=True)
class _Options:
    tier: TierChoice
    columns: Columns
    per_second: float
    encoding: str | None
    sheet: str | None


@overload
def read_words(path: PathLike, **keywords: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def read_words(path: Paths, **keywords: Unpack[_Keywords]) -> list[pd.DataFrame]: ...
def read_words(
    path: PathLike | Sequence[PathLike],
    *,
    tier: TierChoice = None,
    columns: Columns = None,
    unit: Unit = "s",
    fs: float | None = None,
    clock_offset: float | Sequence[float] = 0.0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame | list[pd.DataFrame]:
    r"""Read timed words.

    Parameters
    ----------
    path : path, or a list with one per run
        A Praat TextGrid; an ELAN, CHAT, CTM, SRT or WebVTT file; a CSV, TSV or Excel table; the
        JSON of a recogniser or an aligner; or lines of start, end and label. Text may be gzipped.
    tier : str, int or list of these, optional
        The tiers to read, by name or by number from 1, where their names do not tell. Of several
        with other names, each is a speaker.
    columns : dict, optional
        A table's or a JSON file's own name for any of ``word``, ``onset``, ``offset``,
        ``duration`` and ``speaker``, where it is not a usual one.
    unit : {"s", "ms", "samples"}
        The unit of times that are plain numbers. Samples need `fs`.
    fs : float, optional
        The rate at which the samples are counted, in Hz.
    clock_offset : float, or a list with one per run
        Seconds to add to every time.
    encoding, sheet : str, optional
        As in `read_table`.

    Returns
    -------
    DataFrame, or a list with one per run
        ``word``, ``onset`` and ``offset`` in seconds (NaN if unknown), and ``speaker`` (empty if
        unknown), in the file's order; speakers who are listed apart are merged by onset. A file
        that covers several recordings adds ``run``. Silences and tags such as ``{NS}`` and
        ``<unk>`` are left out, and ``attrs["left_out"]`` counts the tags.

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
    options = _Options(tier, columns, _per_second(unit, fs), encoding, sheet)
    return _each_file(_words, path, clock_offset, options)


def _words(file: Path, clock_offset: float, options: _Options) -> pd.DataFrame:
    tiers = choose_tiers(file, _read_tiers(file, "word", options), "word", options.tier)
    words = _spoken(file, tiers, "word", clock_offset)
    left_out = words.attrs["left_out"]
    if unknown := sum(count for tag, count in left_out.items() if tag.lower() in UNKNOWN_WORDS):
        warn(
            f"Left out {unknown} intervals of {file} that the aligner marked as unknown words. "
            "Add them to its dictionary, or restore their text with io.match_words."
        )
    return words


@overload
def read_phones(path: PathLike, **keywords: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def read_phones(path: Paths, **keywords: Unpack[_Keywords]) -> list[pd.DataFrame]: ...
def read_phones(
    path: PathLike | Sequence[PathLike],
    *,
    tier: TierChoice = None,
    columns: Columns = None,
    unit: Unit = "s",
    fs: float | None = None,
    clock_offset: float | Sequence[float] = 0.0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Read timed phones, each joined to its word if the file has words too.

    Parameters
    ----------
    path, tier, columns, unit, fs, clock_offset, encoding, sheet
        As for `read_words`, with ``phone`` in place of ``word``.

    Returns
    -------
    DataFrame, or a list with one per run
        ``phone``, ``onset``, ``offset``, ``speaker``, ``word`` and ``word_index``: the word's row
        in what `read_words` returns for this file, or -1. Silences and noises are left out. For
        words from another file or a chosen tier, use `join_phones`.
    """
    options = _Options(tier, columns, _per_second(unit, fs), encoding, sheet)
    return _each_file(_phones, path, clock_offset, options)


def _phones(file: Path, clock_offset: float, options: _Options) -> pd.DataFrame:
    tiers = _read_tiers(file, "phone", options)
    phones = _spoken(file, choose_tiers(file, tiers, "phone", options.tier), "phone", clock_offset)
    word_tiers = [candidate for candidate in tiers if candidate.level == "word"]
    if word_tiers and has_distinct_names(word_tiers):
        return join_phones(phones, _spoken(file, word_tiers, "word", clock_offset))
    if word_tiers:
        warn(f"{file} has rival word tiers. Read one, and join the phones with io.join_phones.")
    return phones.assign(word="", word_index=-1)


@overload
def read_utterances(path: PathLike, **keywords: Unpack[_Keywords]) -> pd.DataFrame: ...
@overload
def read_utterances(path: Paths, **keywords: Unpack[_Keywords]) -> list[pd.DataFrame]: ...
def read_utterances(
    path: PathLike | Sequence[PathLike],
    *,
    tier: TierChoice = None,
    columns: Columns = None,
    unit: Unit = "s",
    fs: float | None = None,
    clock_offset: float | Sequence[float] = 0.0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame | list[pd.DataFrame]:
    r"""Read a transcript that is timed by utterance, to give to `transcripts.force_align`.

    Parameters
    ----------
    path, tier, columns, unit, fs, clock_offset, encoding, sheet
        As for `read_words`. In `columns`, ``word`` stands for the text.

    Returns
    -------
    DataFrame, or a list with one per run
        ``text``, ``onset`` and ``offset`` in seconds (NaN if unknown), and ``speaker``. Remarks
        such as ``[laughs]`` stay in the text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "talk.vtt")
    ...     _ = path.write_text("WEBVTT\n\n01:05.200 --> 01:07.000\n<v Bo>Good <i>morning</i>.\n")
    ...     ca.io.read_utterances(path).values.tolist()
    [['Good morning.', 65.2, 67.0, 'Bo']]
    """
    options = _Options(tier, columns, _per_second(unit, fs), encoding, sheet)
    return _each_file(_utterances, path, clock_offset, options)


def _utterances(file: Path, clock_offset: float, options: _Options) -> pd.DataFrame:
    tiers = _read_tiers(file, "word", options)
    chosen = [tier for tier in tiers if tier.level is None and are_phrases(tier.rows.label)]
    if options.tier is not None or len(chosen) != 1:
        chosen = choose_tiers(file, tiers, "word", options.tier)
    rows = _labelled(chosen, VARIANT_NUMBER)
    rows = _checked(file, rows[~rows.label.str.lower().isin(_SILENCE)], "word", clock_offset)
    _check_pace(file, rows, "word")
    return rows.rename(columns={"word": "text"})


def _each_file(
    read: Callable[[Path, float, _Options], pd.DataFrame],
    path: Any,
    clock_offset: Any,
    options: _Options,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Read one file, or a list of runs into a list of tables."""
    if (paths := run_paths(path)) is None:
        return read(existing_file(path), finite_number(clock_offset, "clock_offset"), options)
    offsets = vector(clock_offset, "clock_offset")
    if np.ndim(clock_offset) and len(offsets) != len(paths):
        raise ValueError(f"clock_offset has {len(offsets)} items, but path has {len(paths)} runs.")
    runs = zip(paths, np.broadcast_to(offsets, len(paths)), strict=True)
    return [read(existing_file(run), float(offset), options) for run, offset in runs]


def _per_second(unit: Unit, fs: float | None) -> float:
    if (one_of(unit, "unit", ("s", "ms", "samples")) == "samples") != (fs is not None):
        raise ValueError(f"unit='samples' and fs go together, but got unit={unit!r} and fs={fs}.")
    return {"s": 1.0, "ms": 1000.0}[unit] if fs is None else sampling_rate(fs)


def _read_tiers(path: Path, level: Level, options: _Options) -> list[Tier]:
    """Return every tier of a file, with times in seconds."""
    columns, per_second, suffix = options.columns, options.per_second, format_suffix(path)
    if suffix in _UNSUPPORTED:
        raise ValueError(f"{path} is in a format that is not supported. {_UNSUPPORTED[suffix]}.")
    text = file_text(
        path, options.encoding, options.sheet, lambda text: is_timed_table(text, level, columns)
    )
    parse = _PARSERS.get(suffix) or _parser_by_content(text)
    is_bare = BARE_INTERVAL.fullmatch(text.lstrip("\n").partition("\n")[0])
    if suffix == ".json":
        tiers = json_tiers(path, text, columns)
    elif not parse and not is_bare:
        return table_tiers(path, text, level, columns, per_second)
    elif columns is not None:
        raise ValueError(f"columns is for tables with a header, which {path} is not. Use tier=.")
    elif not parse:
        return bare_tiers(path, text, per_second)
    else:
        tiers = parse(path, text)
    if parse in (subtitle_tiers, elan_tiers, chat_tiers) and per_second != 1:
        raise ValueError(f"{path} states the unit of its times. Leave out unit and fs.")
    for tier in tiers:
        tier.rows[["onset", "offset"]] /= per_second
    return [replace(t, is_in_seconds=parse is textgrid_tiers and per_second == 1) for t in tiers]


def _parser_by_content(text: str) -> Callable[[Path, str], list[Tier]] | None:
    """Know a format by its opening lines, since files are often renamed to ``.txt``."""
    first, second, *_ = [*text[:1000].lstrip().split("\n"), ""]
    if "ooTextFile" in first:
        return textgrid_tiers
    if first.startswith("WEBVTT") or any(map(CUE_TIMES.fullmatch, (first, second))):
        return subtitle_tiers
    return chat_tiers if first.startswith(("@UTF8", "@Begin")) else None


def _spoken(path: Path, tiers: list[Tier], level: Level, clock_offset: float) -> pd.DataFrame:
    """Merge tiers into the table of their words or phones."""
    rows = _labelled(tiers, VARIANT_NUMBER if level == "word" else _KALDI_POSITION)
    silences = _SILENCE | (_SILENT_PHONES if level == "phone" else set())
    noises = UNKNOWN_WORDS | (_NOISE_PHONES if level == "phone" else set())
    sounding = [label for label in rows.label.unique() if label.lower() not in silences]
    is_tag = rows.label.isin([x for x in sounding if x.lower() in noises or _TAG.fullmatch(x)])
    tags = rows[is_tag]
    rows = _checked(path, rows[rows.label.isin(sounding) & ~is_tag], level, clock_offset)
    if not all(tier.is_in_seconds for tier in tiers):
        _check_pace(path, rows, level)
    if are_phrases(rows[level]):
        warn(
            f"Most labels in {path} hold spaces, so they may be utterances and not {level}s. "
            "transcripts.force_align takes this table, and finds the times of words and phones."
        )
    rows.attrs["left_out"] = dict(Counter(tags.label))
    if level == "word" and len(tags):
        times = tags[["onset", "offset"]].to_numpy() + clock_offset
        # As text, because pandas copies attrs item by item in every operation.
        stored = {"tags": tags.label.tolist(), "times": times.tolist(), "clock": _clock(rows)}
        rows.attrs["tags"] = json.dumps(stored)
    return rows


def left_out_tags(words: pd.DataFrame) -> tuple[list[str], Array]:
    """Return the tags that `read_words` left out of a table, and (tags, 2) times on its clock.

    The times follow a shift or a stretch of the whole table, and are NaN after any other change.
    """
    if "tags" not in words.attrs:
        tags = list(words.attrs.get("left_out", ()))
        return tags, np.full((len(tags), 2), np.nan)
    stored = json.loads(words.attrs["tags"])
    (count, *then), (count_now, *now) = stored["clock"], _clock(words)
    slope = (now[2] - now[0]) / (then[2] - then[0]) if then[2] > then[0] else 1.0
    times, middle = (now[0] + slope * (np.array(t) - then[0]) for t in (stored["times"], then[1]))
    is_whole = count == count_now and abs(middle - now[1]) < 1e-6
    return stored["tags"], times if is_whole else times * np.nan


def _clock(words: pd.DataFrame) -> list[float]:
    """Return the count of onsets, and their least, mean and greatest."""
    onsets = words.onset.dropna().astype(float)
    return [len(onsets), *(onsets.agg(["min", "mean", "max"]) if len(onsets) else [0.0] * 3)]


def _labelled(tiers: list[Tier], suffix: re.Pattern[str]) -> pd.DataFrame:
    """Merge tiers, and tidy their labels."""
    if len(tiers) == 1:
        rows = tiers[0].rows.reset_index(drop=True)
    else:
        parts = [t.rows.assign(speaker=t.name) if t.names_speaker else t.rows for t in tiers]
        rows = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    tidy = {label: suffix.sub("", tidy_text(label)) for label in rows.label.unique()}
    rows = rows.assign(label=rows.label.map(tidy)).astype({"label": str, "speaker": str})
    rows = _in_spoken_order(rows)
    return rows.drop(columns="run") if rows.run.nunique() < 2 else rows


def _in_spoken_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge speakers by onset if the file lists all of one's rows and then another's."""
    speakers, runs = (pd.factorize(rows[column])[0] for column in ("speaker", "run"))
    turns = np.flatnonzero((np.diff(speakers) != 0) & (np.diff(runs) == 0))
    if not len(turns) or len(turns) != len(set(zip(speakers, runs, strict=True))) - runs.max() - 1:
        return rows
    onsets = rows.onset.groupby([speakers, runs]).cummax().ffill().to_numpy()
    return rows.iloc[np.lexsort((np.nan_to_num(onsets, nan=-np.inf), runs))]


def _checked(path: Path, rows: pd.DataFrame, level: Level, clock_offset: float) -> pd.DataFrame:
    """Return rows under their level's name and on the user's clock, if their times can be right."""
    rows = rows.reset_index(drop=True).rename(columns={"label": level})
    impossible = rows[(rows.offset < rows.onset) | np.isinf(rows.onset) | np.isinf(rows.offset)]
    if len(impossible):
        label, onset, offset = impossible.iloc[0, :3]
        raise ValueError(
            f"{path}: {label!r} runs from {onset:g} to {offset:g} s, which is impossible. Correct "
            "its times; if the file holds durations, pass columns={'duration': ...}."
        )
    check_unit(rows, level, str(path), _UNIT_ADVICE)
    rows[["onset", "offset"]] += clock_offset
    if clock_offset:
        rows.attrs["clock_offset"] = clock_offset
    return rows


def _check_pace(path: Path, rows: pd.DataFrame, level: Level) -> None:
    """Refuse words or phones that are too short to be spoken, or too close or far apart."""
    durations = (rows.offset - rows.onset).where(lambda lengths: lengths > 0).dropna()
    gaps = np.diff(np.unique(rows.onset.dropna()))
    gap, shortest = np.median(gaps) if len(gaps) else np.nan, _SHORTEST_TYPICAL[level]
    # Markers have a token duration, all the same, and only their spacing tells.
    are_markers = not len(durations) or (np.ptp(durations) < 1e-8 and gap >= shortest)
    if not are_markers and durations.median() < shortest:
        raise ValueError(
            f"A typical {level} in {path} would last {durations.median():g} s. {_UNIT_ADVICE}"
        )
    if len(durations) or "run" in rows:
        return
    if gap < shortest or gap > _LONGEST_TYPICAL_GAP * word_counts(rows[level]).median():
        raise ValueError(f"The {level}s of {path} would lie {gap:g} s apart. {_UNIT_ADVICE}")
