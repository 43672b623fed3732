"""Tiers, the common form of every alignment: and how a table gives them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.messages import listing, warn
from .tables import (
    MISSING,
    SEPARATORS,
    Aliases,
    Table,
    has_header,
    locate,
    name_key,
    split_line,
    split_table,
    with_own_names,
)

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
_UTTERANCE_LABEL = ["transcript", "transcription", "sentence", "utterance"]
_TIMES = {
    "onset": ["onset", "start", "begin", "xmin", "tmin"],
    "offset": ["offset", "end", "stop", "xmax", "tmax"],
    "duration": ["duration", "dur"],
}
_PER_SECOND = {
    **dict.fromkeys(
        ["s", "sec", "secs", "seconds", "ss.msec", "hh:mm:ss.ms", "hh:mm:ss", "mm:ss"], 1
    ),
    **dict.fromkeys(["ms", "msec", "milliseconds"], 1000),
}
_OTHER_COLUMNS = {
    "speaker": ["speaker", "speaker_id", "talker", "spk"],
    "tier": ["tier", "tier_name", "type", "trial_type"],
    "run": ["run", "recording", "file", "filename", "utterance", "utterance_id"],
    "word_index": ["word_idx", "word_index"],
}
# A number with a decimal point or comma, or a time with colons.
TIME = r"-?(?:\d[\d:]*)?[.,]?\d+(?:[eE][-+]?\d+)?"
_IS_TIME = re.compile(rf"(?=.{{1,40}}$){TIME}")
_ELAN_SOURCE = re.compile(r'^"#file:.*', re.MULTILINE)
_ELAN_HEADER = re.compile(r"begin time[ _]+[ _-]", re.IGNORECASE)
_ELAN_TIME_TITLE = re.compile(r"(begin time|end time|duration)[ _]+[ _-].*", re.IGNORECASE)
_ROWS_INSPECTED = 200
# The phones of one word touch, but for rounding.
_PAUSE_SECONDS = 0.03


@dataclass(frozen=True)
class Tier:
    """Labelled intervals. `level` is None where the file does not say what they are."""

    name: str
    level: Level | None
    # label, onset, offset, speaker, run. Sorting by the index merges tiers in their right order.
    rows: pd.DataFrame
    # Whether `name` stands for the speaker when several tiers are read together.
    names_speaker: bool = False
    # Whether the format itself fixes the unit, so that odd times are no sign of a wrong one.
    is_in_seconds: bool = False

    @classmethod
    def named(
        cls, name: str, intervals: Iterable[tuple[str, float, float]], speaker: str = ""
    ) -> Self:
        """Make a tier of (label, onset, offset), whose name may tell its level and its speaker."""
        level, in_name = level_and_speaker(name)
        rows = interval_table((*interval, speaker or in_name, "") for interval in intervals)
        order = rows.onset.fillna(rows.offset).ffill().fillna(0).to_numpy()
        return cls(name, level, rows.set_axis(order), names_speaker=level is None and not speaker)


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


def is_timed_table(text: str, level: Level, columns: Mapping[str, str] | None) -> bool:
    """Tell whether text has a column of onsets."""
    return has_header(_titled(text) or text, _aliases(level, columns), ["onset"])


def table_tiers(
    path: Path, text: str, level: Level, columns: Mapping[str, str] | None, per_second: float
) -> list[Tier]:
    """Return the rows of a delimited file: as one tier, or by its tier column or its columns."""
    aliases = _aliases(level, columns)
    titled = None if columns else _titled(text)
    is_elan = not has_header(text, aliases, [level, "onset"]) and _ELAN_HEADER.search(text)
    table = split_table(
        path, titled or text, aliases, required=["onset"] if is_elan else [level, "onset"]
    )
    if titled:
        table = replace(table, lines=[line - 1 for line in table.lines])
    if level not in table.found:
        return _column_tiers(table, per_second)
    if level not in (columns or {}):
        table = _with_labels_not_codes(table, level, aliases)
    rows = _table_rows(table, level, per_second)
    if tiers := _named_tiers(table, rows):
        return tiers
    titles = [name_key(title) for title in table.header]
    held = {kind: titles.index(t) for kind, names in _LABELS.items() for t in names if t in titles}
    if len(held) == 2:
        return _phone_and_word_tiers(replace(table, found=held | dict(table.found)), rows)
    other: Level = "phone" if level == "word" else "word"
    is_other = other in held or other == level_and_speaker(table.title(level))[0]
    if is_other and level not in (columns or {}):
        raise ValueError(
            f"{path} has a {other} column, so each row is taken as a {other}: use read_{other}s. "
            f"If each is a {level}, name its column with columns={{'{level}': ...}}."
        )
    return [Tier(table.title(level), level, rows)]


def _aliases(level: Level, columns: Mapping[str, str] | None) -> Aliases:
    other: Level = "phone" if level == "word" else "word"
    labels = [*_LABELS[level], *_ANY_LABEL, *_LABELS[other], "trial_type", *_UTTERANCE_LABEL]
    times = {column: _time_names(names, level) for column, names in _TIMES.items()}
    return with_own_names({level: labels} | times | _OTHER_COLUMNS, columns)


def _titled(text: str) -> str | None:
    """Return a table that has no header with one above it, if its columns leave no doubt."""
    if text.startswith('"#file:'):
        text = _ELAN_SOURCE.sub("", text)
    top = [
        line for line in text.split("\n", _ROWS_INSPECTED)[:_ROWS_INSPECTED] if line.strip("\t,; ")
    ]
    for separator in SEPARATORS if top else ():
        width = len(split_line(top[0], separator))
        rows = [row for line in top if len(row := split_line(line, separator, width)) == width]
        if rows and (titles := _titles(list(zip(*rows, strict=True)), separator)):
            return f"{separator.join(titles)}\n{text}"
    return None


def _titles(columns: list[tuple[str, ...]], separator: str) -> list[str] | None:
    """Name columns by what they hold: a label before or after its start and end."""
    cells = [[cell.strip() for cell in column] for column in columns]
    texts, times = [], []
    for position, column in enumerate(cells):
        known = [cell for cell in column if cell.lower() not in MISSING]
        if known and all(map(_IS_TIME.fullmatch, known)):
            times.append(position)
        elif any(column):
            texts.append(position)
    if len(times) < 2 or not texts or times[0] > 2 or times[1] != times[0] + 1:
        return None
    if not cells[times[0]][0] or (len(times) > 2 and _counts_rows(cells[times[0]])):
        return None
    before, after = ([at for at in texts if (at < times[0]) == side] for side in (True, False))
    variety = {at: len(set(cells[at])) for at in texts}
    richest = [at for at in texts if variety[at] == max(variety.values())]
    if times[0] == 2 and before and (after or not any(cells[1])):
        # ELAN writes the tier, the participant, the times, and then the annotation.
        titles = {0: "tier", 1: "speaker", min(after, default=times[-1] + 1): "label"}
    elif separator == " " and (before, after, len(times)) == ([0], [4], 3):
        # The "datum" of Hasson's lab: word, onset, offset, accuracy, speaker.
        titles = {0: "label", 4: "speaker"}
    elif len(richest) == 1:
        titles = dict.fromkeys(before[:1], "tier") | {richest[0]: "label"}
    else:
        return None
    # ELAN may give the start in several forms, and then the end in each.
    forms = [re.sub(r"\d+", "", cells[at][0]) for at in times]
    is_repeated = len(times) > 3 and forms[0] in forms[1:] and titles.get(0) == "tier"
    titles |= {times[0]: "onset", times[forms.index(forms[0], 1) if is_repeated else 1]: "offset"}
    return [titles.get(position, f"column{position}") for position in range(len(cells))]


def _counts_rows(column: list[str]) -> bool:
    return any(column == [str(first + row) for row in range(len(column))] for first in (0, 1))


def _with_labels_not_codes(table: Table, level: Level, aliases: Aliases) -> Table:
    """Pass over a column of codes for one of labels, as mne-bids's ``value`` for ``trial_type``."""

    def labels_in(position: int) -> set[str]:
        cells = {row[position].strip() for row in table.rows}
        return {cell for cell in cells if cell.lower() not in MISSING}

    def are_codes(cells: set[str]) -> bool:
        return all(map(_IS_TIME.fullmatch, cells))

    if not are_codes(codes := labels_in(table.found[level])):
        return table
    taken = [at for column, at in table.found.items() if column not in ("tier", "run")]
    # Spoken digits stay, if no other column is varied enough to hold the words.
    rivals = {
        name_key(title): title
        for position, title in enumerate(table.header)
        if position not in taken
        and not are_codes(labels_in(position))
        and 2 * len({row[position].strip() for row in table.rows} - {"", "n/a"}) > len(codes)
    }
    usual = [rivals[key] for key in map(name_key, aliases[level]) if key in rivals]
    if usual:
        found = locate(table.path, table.header, {**aliases, level: usual[:1]})
        return replace(table, found=found)
    if codes and rivals and level_and_speaker(table.title(level))[0] is None:
        raise ValueError(
            f"The column {table.title(level)!r} of {table.path} holds numbers, and the {level}s "
            f"may be in {listing(rivals.values())}. Choose with columns={{'{level}': ...}}."
        )
    return table


def _named_tiers(table: Table, rows: pd.DataFrame) -> list[Tier]:
    """Split rows by a column that names their tier, if there is one."""
    names = pd.Series(table.categories("tier"))[rows.index]
    levels = {name: level_and_speaker(name)[0] for name in names.unique()}
    is_titled = len(levels) > 1 and name_key(table.title("tier")).startswith("tier")
    if not is_titled and not any(levels.values()):
        return []
    # Types such as "word" and "nonword" do not mark tiers for certain, so the user chooses. Types
    # that have no labels, such as triggers, are no rivals.
    labelled = [levels[name] for name in names[~rows.label.isin(["", "n/a"])].unique()]
    is_clear = is_titled or all(labelled) or {"word", "phone"} <= set(levels.values())
    return [
        Tier(
            name,
            level if is_clear else None,
            _with_speaker(rows[names == name], name),
            names_speaker=is_titled and level is None,
        )
        for name, level in levels.items()
    ]


def _column_tiers(table: Table, per_second: float) -> list[Tier]:
    """Return the tiers of ELAN's export with a column for each, which repeats a long annotation."""
    titles = {t: at for at, t in enumerate(table.header) if t and not _ELAN_TIME_TITLE.fullmatch(t)}
    columns = {
        title: replace(table, found={**table.found, "word": at}) for title, at in titles.items()
    }
    labels = pd.DataFrame({title: column.text("word") for title, column in columns.items()})
    is_shared = (labels != "").sum(axis=1) > 1
    tiers = []
    for title in labels.columns[(labels != "").any()]:
        rows = _with_speaker(_table_rows(columns[title], "word", per_second), title)
        is_repeat = is_shared & is_shared.shift(fill_value=False) & labels[title].str.contains(" ")
        rows = _joined(rows, ~(is_repeat & (rows.label == rows.label.shift())))
        level = level_and_speaker(title)[0]
        tiers.append(Tier(title, level, rows[rows.label != ""], names_speaker=level is None))
    return tiers


def _phone_and_word_tiers(table: Table, rows: pd.DataFrame) -> list[Tier]:
    """Return both tiers of a table that has a row for each phone, with a column for its word."""
    phones, words = (rows.assign(label=pd.Series(table.text(c))) for c in ("phone", "word"))
    follows = ~(phones.onset - phones.offset.shift() > _PAUSE_SECONDS)
    is_sound = phones.label.str.fullmatch(r"(?!sil$|sp$|nan$|n/a$).+", case=False)
    if (words.label == "")[is_sound].mean() > 0.4:
        # Each word is written beside its first phone alone.
        words["label"] = words.label.mask((words.label == "") & is_sound & follows).ffill()
    numbering = ["word_index", "word_idx", "word_id", "word_onset", "word_start"]
    found = locate(table.path, table.header, {"number": numbering})
    words["label"] = words.label.fillna("")
    numbers = replace(table, found=found).text("number")
    keys = words[["speaker", "run"]].assign(letters=words.label.map(name_key), number=numbers)
    starts = (keys != keys.shift()).any(axis=1).to_numpy(copy=True)
    if not found:
        starts |= ~follows.to_numpy()
        sounds, spellings = phones.label.str.rstrip("012").tolist(), keys.letters.tolist()
        for first, stop in pairwise([*np.flatnonzero(starts), len(starts)]):
            # "No no" says its phones twice over. So does "murmur", but its spelling shows that.
            length = _period(sounds[first:stop])
            spelling = spellings[first]
            length *= len(spelling) // _period(spelling) if spelling else 1
            starts[first:stop:length] = True
    # A noise is its own phone, as with <IVER> and IVER.
    phones["label"] = phones.label.mask(words.label == "<" + phones.label + ">", words.label)
    return [Tier("words", "word", _joined(words, starts)), Tier("phones", "phone", phones)]


def _period(items: Sequence[str]) -> int:
    """Return the length of the shortest part of which `items` is a whole number of repeats."""
    lengths = (length for length in range(1, len(items) + 1) if len(items) % length == 0)
    return next(length for length in lengths if items[length:] == items[:-length])


def _joined(rows: pd.DataFrame, starts: Array | pd.Series) -> pd.DataFrame:
    """Make one row of each run of rows that begins at one of `starts`."""
    ends = rows.offset.groupby(np.cumsum(np.asarray(starts))).transform("max")
    return rows.assign(offset=ends)[np.asarray(starts)]


def _time_names(names: list[str], level: Level) -> list[str]:
    stems = [*names, *(f"{name}_time" for name in names), *(f"{level}_{name}" for name in names)]
    return stems + [f"{stem}_{unit}" for stem in stems for unit in _PER_SECOND]


def _table_rows(table: Table, level: Level, per_second: float) -> pd.DataFrame:
    onsets = _seconds(table, "onset", per_second)
    if "offset" in table.found:
        offsets = _seconds(table, "offset", per_second)
    elif "duration" in table.found:
        offsets = ends_of(onsets, _seconds(table, "duration", per_second))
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
    has_phones = any(name_key(title) in _LABELS["phone"] for title in table.header)
    if "word_index" in table.found and level == "word" and not has_phones:
        # A table of tokens repeats the word's row for each of its tokens.
        numbered = rows.assign(number=table.text("word_index")).fillna(np.inf)
        rows = rows[(numbered != numbered.shift()).any(axis=1)]
    return rows


def ends_of(onsets: Array, durations: Array) -> Array:
    """Add durations so that 0.1 + 0.2 is 0.3, and yet no end falls before its onset."""
    ends = np.round(onsets + durations, 9)
    return np.where(durations >= 0, np.maximum(ends, onsets), ends)


def _seconds(table: Table, column: str, per_second: float) -> Array:
    """Convert a column by the unit in its title, such as ``start (ms)``, or else as told."""
    # A capital starts a word too, as in "startMs".
    parts = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", table.title(column).rstrip(")]"))
    stated = "s" if "ss" in map(str.lower, parts) else parts[-1].lower()
    if stated.endswith(("ms", "msec")) and stated.startswith((*_TIMES[column], "time")):
        stated = "ms"
    return table.seconds(column, _PER_SECOND.get(stated, per_second))


def _with_speaker(rows: pd.DataFrame, tier: str) -> pd.DataFrame:
    return rows.assign(speaker=rows.speaker.replace("", level_and_speaker(tier)[1]))
