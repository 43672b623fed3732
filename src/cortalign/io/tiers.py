"""Tiers, the common form of every alignment: from tables, CTM files and aligners' JSON."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.messages import listing, warn
from .files import reading
from .tables import Table, name_key, parse_table, with_own_names

Level = Literal["word", "phone"]
TierChoice = str | int | Sequence[str | int] | None

_LEVEL_NAMES: dict[Level, str] = {
    "word": r"words?|ort|ort-mau",
    "phone": r"phones?|phonemes?|mau",
}
# "words", "Ann - words" and ELAN's "words@Ann"; "(2)" marks a tier that holds overlaps.
_TIER_NAME = r"(?:(?P<before>.+) - )?(?:{})(?:@(?P<after>.+?))?(?: \(\d+\))?"

_LABELS: dict[Level, list[str]] = {"word": ["word", "words"], "phone": ["phone", "phoneme"]}
_ANY_LABEL = ["label", "text", "item", "token", "phones", "phonemes", "annotation", "value"]
_TIMES = {
    "onset": ["onset", "start", "begin", "xmin", "tmin"],
    "offset": ["offset", "end", "stop", "xmax", "tmax"],
    "duration": ["duration", "dur"],
}
_PER_SECOND = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1000, "msec": 1000}
_OTHER_COLUMNS = {
    "speaker": ["speaker", "speaker_id", "talker", "spk"],
    "tier": ["tier", "tier_name", "type", "trial_type"],
    "run": ["run", "recording", "file", "filename", "utterance", "utterance_id"],
    "word_index": ["word_idx", "word_index"],
}
BARE_INTERVAL = re.compile(r"\s*(-?[\d.]+)[ \t]+(-?[\d.]+)(?:[ \t]+(.*))?")
_CTM_TAGS = re.compile(r"(?<!\\);.*")


@dataclass(frozen=True)
class Tier:
    """Labelled intervals. `level` is None where the file does not say what they are."""

    name: str
    level: Level | None
    # label, onset, offset, speaker, run. Sorting by the index merges tiers in their right order.
    rows: pd.DataFrame
    # Whether `name` stands for the speaker when several tiers are read together.
    names_speaker: bool = False


def interval_table(rows: Iterable[tuple[str, float, float, str, str]]) -> pd.DataFrame:
    """Return the rows of a tier."""
    table = pd.DataFrame(list(rows), columns=["label", "onset", "offset", "speaker", "run"])
    return table.astype({"onset": float, "offset": float})


def level_and_speaker(name: str) -> tuple[Level | None, str]:
    """Return what a tier's name says it holds, and for whom."""
    for level, names in _LEVEL_NAMES.items():
        if match := re.fullmatch(_TIER_NAME.format(names), name.strip(' "'), re.IGNORECASE):
            return level, (match["before"] or match["after"] or "").strip()
    return None, ""


def choose_tiers(path: Path, tiers: list[Tier], level: Level, choice: TierChoice) -> list[Tier]:
    """Return the tiers that `choice` names, or else those that clearly hold `level`."""
    if choice is None:
        chosen = [tier for tier in tiers if tier.level == level]
        if len(tiers) == 1 and tiers[0].level is None:
            chosen = tiers
        problem = f"has several {level} tiers of one name" if chosen else f"has no {level} tier"
        if chosen and has_distinct_names(chosen):
            return chosen
    else:
        keys = list(choice) if isinstance(choice, list | tuple) else [choice]
        matches = [
            [tier for number, tier in enumerate(tiers, 1) if key in (number, tier.name)]
            for key in dict.fromkeys(keys)
        ]
        problem = f"has no single tier for each of tier={choice!r}"
        if matches and all(len(found) == 1 for found in matches):
            return [found[0] for found in matches]
    names = listing((f"{number}: {tier.name!r}" for number, tier in enumerate(tiers, 1)), 40)
    raise ValueError(
        f"{path} {problem}. Its tiers are {names or 'none'}. Choose with tier=: a name, a number, "
        "or a list of these with one for each speaker."
    )


def has_distinct_names(tiers: list[Tier]) -> bool:
    """Tell tiers of different speakers from rival versions of one, such as 'word' and 'Words'."""
    owners = Counter(
        (level_and_speaker(tier.name)[1], *re.findall(r"\(\d+\)$", tier.name)) for tier in tiers
    )
    return all(count == 1 for count in owners.values())


def table_tiers(
    path: Path, level: Level, columns: Mapping[str, str] | None, per_second: float
) -> list[Tier]:
    """Return the rows of a delimited file, as one tier or split by its tier column."""
    other: Level = "phone" if level == "word" else "word"
    usual = {level: [*_LABELS[level], *_ANY_LABEL, *_LABELS[other], "trial_type"]}
    times = {column: _time_names(names, level) for column, names in _TIMES.items()}
    aliases = with_own_names(usual | times | _OTHER_COLUMNS, columns)
    table = parse_table(path, aliases, required=[level, "onset"])
    rows = _table_rows(table, level, per_second)

    names = pd.Series(table.categories("tier"))[rows.index]
    levels = {name: level_and_speaker(name)[0] for name in names.unique()}
    if any(levels.values()):
        # Types such as "word" and "nonword" do not mark tiers for certain, so the user chooses.
        is_clear = all(levels.values()) or {"word", "phone"} <= set(levels.values())
        return [
            Tier(name, levels[name] if is_clear else None, _with_speaker(rows[names == name], name))
            for name in levels
        ]
    # A table with a column of words and one of phones has a row, and times, for each phone.
    titles = {name_key(title) for title in table.header}
    held = next((kind for kind in ("phone", "word") if titles & set(_LABELS[kind])), None)
    if other in (held, level_and_speaker(table.title(level))[0]) and level not in (columns or {}):
        raise ValueError(
            f"{path} has a {other} column, so each row is taken as a {other}: use read_{other}s. "
            f"If each is a {level}, name its column with columns={{'{level}': ...}}."
        )
    return [Tier(table.title(level), level, rows)]


def _time_names(names: list[str], level: Level) -> list[str]:
    stems = [*names, *(f"{name}_time" for name in names), *(f"{level}_{name}" for name in names)]
    return stems + [f"{stem}_{unit}" for stem in stems for unit in _PER_SECOND]


def _table_rows(table: Table, level: Level, per_second: float) -> pd.DataFrame:
    onsets = _seconds(table, "onset", per_second)
    if "offset" in table.found:
        offsets = _seconds(table, "offset", per_second)
    elif "duration" in table.found:
        offsets = np.round(onsets + _seconds(table, "duration", per_second), 9)
    else:
        offsets = np.full(len(onsets), np.nan)
        warn(
            f"{table.path} has no offset or duration among {listing(table.header)}, so offsets "
            "are NaN. If it has one by another name, pass columns={'offset': ...}."
        )
    labels = table.text(level)
    if not any(labels):
        raise ValueError(f"{table.path} has nothing in its column {table.title(level)!r}.")
    columns = labels, onsets, offsets, table.categories("speaker"), table.text("run")
    rows = interval_table(zip(*columns, strict=True))
    if "word_index" in table.found and level == "word":
        # A table of tokens repeats the word's row for each of its tokens.
        numbered = rows.assign(number=table.text("word_index")).fillna(np.inf)
        rows = rows[(numbered != numbered.shift()).any(axis=1)]
    return rows


def _seconds(table: Table, column: str, per_second: float) -> Array:
    """Convert a column by the unit in its title, such as ``start (ms)``, or else as told."""
    unit = re.split(r"[\W_]+", table.title(column).lower().rstrip(")]"))[-1]
    return table.numbers(column) / _PER_SECOND.get(unit, per_second)


def _with_speaker(rows: pd.DataFrame, tier: str) -> pd.DataFrame:
    return rows.assign(speaker=rows.speaker.replace("", level_and_speaker(tier)[1]))


def ctm_tiers(path: Path, text: str) -> list[Tier]:
    """Return the rows of a NIST CTM file. Where channels differ, each is a speaker."""
    rows = []
    for number, line in _numbered(text, comment=";;"):
        try:
            run, channel, start, length, label, *_ = line.split()
            times = float(start), round(float(start) + float(length), 9)
        except ValueError:
            raise _bad_line(path, number, line, "recording channel start duration word") from None
        rows.append((_CTM_TAGS.sub("", label).replace("\\;", ";"), *times, channel, run))
    table = interval_table(rows)
    return [Tier("", None, table if table.speaker.nunique() > 1 else table.assign(speaker=""))]


def bare_tiers(path: Path, text: str) -> list[Tier]:
    """Return lines of start, end and label, as TIMIT and Audacity write them."""
    rows = []
    for number, line in _numbered(text, comment="\\"):
        try:
            start, end, *label = line.split(None, 2)
            rows.append(("".join(label), float(start), float(end), "", ""))
        except ValueError:
            raise _bad_line(path, number, line, "start end label") from None
    levels: dict[str, Level] = {".wrd": "word", ".phn": "phone"}
    return [Tier(path.suffix, levels.get(path.suffix.lower()), interval_table(rows))]


def _numbered(text: str, *, comment: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(comment):
            yield number, line


def _bad_line(path: Path, number: int, line: str, layout: str) -> ValueError:
    return ValueError(
        f"{path}, line {number}: expected '{layout}', but got {line[:60]!r}. The file is "
        "truncated or in another format."
    )


def json_tiers(path: Path, text: str) -> list[Tier]:
    """Return the words that Whisper, WhisperX or Gentle wrote, and Gentle's phones."""
    with reading(path, "the JSON of Whisper, WhisperX or Gentle"):
        content = json.loads(text)
        segments = [content] if "words" in content else content["segments"]
        wordless = [s["text"] for s in segments if "words" not in s and s["text"].strip()]
        entries = [(word, segment) for segment in segments for word in segment.get("words", [])]
        words = interval_table(_json_word(*entry) for entry in entries)
        phones = interval_table(row for word, _ in entries for row in _gentle_phones(word))
    if wordless:
        raise ValueError(
            f"{path} has no times for the words of {wordless[0][:40]!r}. Run Whisper with "
            "word_timestamps=True, or align the text with transcripts.force_align."
        )
    tiers = [Tier("words", "word", words), Tier("phones", "phone", phones)]
    return tiers if len(phones) else tiers[:1]


def _json_word(word: dict[str, Any], segment: dict[str, Any]) -> tuple[str, float, float, str, str]:
    label = word[next((key for key in ("word", "text", "alignedWord") if key in word), "word")]
    start, end = (math.nan if word.get(key) is None else word[key] for key in ("start", "end"))
    speaker = word.get("speaker", segment.get("speaker"))
    return str(label), float(start), float(end), "" if speaker is None else str(speaker).strip(), ""


def _gentle_phones(word: dict[str, Any]) -> Iterator[tuple[str, float, float, str, str]]:
    phones = word.get("phones") or []
    edges = accumulate((phone["duration"] for phone in phones), initial=word.get("start", 0))
    for phone, (start, end) in zip(phones, pairwise(edges), strict=True):
        yield phone["phone"].upper(), round(start, 9), round(end, 9), "", ""
