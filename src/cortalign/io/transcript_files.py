"""The tiers of what aligners, recognisers and transcription programs write, other than tables."""

import html
import math
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.messages import listing, require, warn
from .._core.tables import UNSPACED
from .files import parse_json, reading
from .tables import Table, clock_seconds, one_spelling, tidy_text
from .tiers import TIME, Level, Tier, ends_of, interval_table, level_and_speaker

Row = tuple[str, float, float, str, str]

# With more tabs than this, it is a table that lacks its header.
BARE_INTERVAL = re.compile(rf"(?=\s*\S{{1,40}}\s)\s*{TIME}[ \t]+{TIME}(?:[ \t]+[^\t]*\t*)?")
_CTM_TAGS = re.compile(r"(?<!\\);.*")

CUE_TIMES = re.compile(r"\s*([\d:.,]+)\s*-->\s*([\d:.,]+)(?:\s.*)?")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_WORD_TIME = re.compile(r"<\d[\d:.]*>")
# Only these tags are markup: any other, such as <Anna>, is part of the text.
_MARKUP = re.compile(
    rf"</?(?:[biucv]|font|lang|ruby|rt)(?:[.\s][^<>]*)?>|{_WORD_TIME.pattern}|\{{\\[^{{}}]*\}}",
    re.IGNORECASE,
)
# Zoom and Teams put the speaker before the text, and WhisperX does so in brackets.
_SPEAKER_PREFIX = re.compile(r"\[?([^\W\d][^:\[\]]{0,39})\]?: +(.*)")

# CLAN shows the control character around a time as a bullet, which is what gets pasted.
_BULLET = re.compile(r'[\x15•](?:%\w+:"[^"]*"_)?(\d+)_(\d+)-?[\x15•]')
_CHAT_MARKS = re.compile(r"[:^↑↓≠‡„⌈⌉⌊⌋°▔▁☺∆∇⁎⁇∬§∾↻]")


def ctm_tiers(path: Path, text: str) -> list[Tier]:
    """Return the rows of a NIST CTM file. Where channels differ, each is a speaker."""
    table = _cells(path, text, "recording channel start duration word", comment=";;", least=5)
    onsets = table.numbers("start")
    labels = [_CTM_TAGS.sub("", row[4].split()[0]).replace("\\;", ";") for row in table.rows]
    times = onsets, ends_of(onsets, table.numbers("duration"))
    owners = table.text("channel"), table.text("recording")
    rows = interval_table(zip(labels, *times, *owners, strict=True))
    return [Tier("", None, rows if rows.speaker.nunique() > 1 else rows.assign(speaker=""))]


def bare_tiers(path: Path, text: str, per_second: float) -> list[Tier]:
    """Return lines of start, end and label, as TIMIT and Audacity write them."""
    table = _cells(path, text, "start end label", comment="\\", least=2)
    times = (table.seconds(column, per_second) for column in ("start", "end"))
    rows = zip((row[2] for row in table.rows), *times, strict=True)
    levels: dict[str, Level] = {".wrd": "word", ".phn": "phone"}
    level = levels.get(path.suffix.lower())
    return [Tier(path.suffix, level, interval_table((text, a, b, "", "") for text, a, b in rows))]


def _cells(path: Path, text: str, layout: str, *, comment: str, least: int) -> Table:
    """Split lines at spaces into the columns of `layout`, of which the last takes the rest."""
    header = layout.split()
    lines = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip().startswith(comment)
    }
    rows = []
    for number, line in lines.items():
        if len(cells := line.split(None, len(header) - 1)) < least:
            cause = " The file may be truncated." if number == max(lines) else ""
            raise ValueError(
                f"{path}, line {number}: expected '{layout}', but got {line[:60]!r}.{cause}"
            )
        rows.append(cells + [""] * (len(header) - len(cells)))
    return Table(path, header, {name: at for at, name in enumerate(header)}, rows, list(lines))


def json_tiers(path: Path, text: str, columns: Mapping[str, str] | None) -> list[Tier]:
    """Return the tiers of the Montreal Forced Aligner, or the words of a recogniser."""
    content = parse_json(path, text)
    content = {"words": content} if isinstance(content, list) else content
    lists = ("tiers", "words", "segments", "chunks")
    if not isinstance(content, dict) or not (key := next(filter(content.get, lists), None)):
        if isinstance(content, dict) and any(content.get(name) == [] for name in lists):
            return [Tier("words", "word", interval_table([]))]
        raise ValueError(
            f"{path} is not the JSON of Whisper, WhisperX, transformers, Gentle or the Montreal "
            f"Forced Aligner: it has none of {listing(lists)}. Convert it to a table of word, "
            "start and end."
        )
    with reading(path, "a transcript"):
        if key == "tiers":
            return _listed_tiers(content[key])
        # An item is a word, an utterance, or a segment that lists its words.
        entries = [(word, item) for item in content[key] for word in item.get("words") or [item]]
        names = {"onset": "start", "offset": "end", "speaker": "speaker"} | dict(columns or {})
        words = _whole_words([_json_row(word, item, names) for word, item in entries])
        phones = [row for word, _ in entries for row in _gentle_phones(word)]
    rows, keys = _with_known_speakers(path, words), listing(entries[0][0])
    if rows.onset.isna().all():
        raise ValueError(
            f"{path} has no times under {names['onset']!r}; its first entry has {keys}. Name the "
            "keys with columns={'onset': ..., 'offset': ...}. If it has no times, run Whisper with "
            "word_timestamps=True, or align its text with transcripts.force_align."
        )
    if rows.offset.isna().all():
        raise ValueError(
            f"{path} has no times under {names['offset']!r}; its first entry has {keys}. Name the "
            "key with columns={'offset': ...} or columns={'duration': ...}."
        )
    tiers = [Tier("words", "word", rows), Tier("phones", "phone", interval_table(phones))]
    return tiers if phones else tiers[:1]


def _with_known_speakers(path: Path, rows: list[Row]) -> pd.DataFrame:
    speakers = one_spelling([tidy_text(row[3]) for row in rows], f"the speakers of {path}")
    return interval_table(rows).assign(speaker=speakers)


def _listed_tiers(tiers: Any) -> list[Tier]:
    """Return a TextGrid in JSON. The aligner keys its tiers by name, and praatIO lists them."""
    named = tiers.items() if isinstance(tiers, dict) else [(tier["name"], tier) for tier in tiers]
    return [
        Tier.named(name, [(str(e[2]), e[0], e[1]) for e in tier["entries"] if len(e) > 2])
        for name, tier in named
    ]


def _json_row(word: dict[str, Any], segment: dict[str, Any], names: Mapping[str, str]) -> Row:
    usual = next((key for key in ("word", "text", "alignedWord") if key in word), "word")
    times = word.get("timestamp") or [word.get(names[edge]) for edge in ("onset", "offset")]
    start, end = (math.nan if time is None else float(time) for time in times)
    if "duration" in names:
        end = float(ends_of(np.array(start), np.array(word[names["duration"]], float)))
    speaker = word.get(names["speaker"], segment.get(names["speaker"]))
    speaker = "" if speaker is None else str(speaker).strip()
    label = word[names.get("word", usual)]
    return "" if label is None else str(label), start, end, speaker, ""


def _whole_words(pieces: list[Row]) -> list[Row]:
    """Whisper puts a space before each word, and none before the rest of one, such as "-known"."""
    n_spaced = sum(piece[0].startswith(" ") for piece in pieces)
    words = pieces[:1]
    for piece in pieces[1:]:
        label, last = piece[0], words[-1]
        is_rest = n_spaced > (len(pieces) / 2 if label[:1].isalnum() else 0) and label[:1].strip()
        if is_rest and not UNSPACED.search(last[0][-1:] + label[:1]):
            times = np.fmin(last[1], piece[1]), np.fmax(last[2], piece[2])
            words[-1] = (last[0] + label, *times, *last[3:])
        else:
            words.append(piece)
    return words


def _gentle_phones(word: dict[str, Any]) -> Iterator[Row]:
    phones = word.get("phones") or []
    edges = accumulate((phone["duration"] for phone in phones), initial=word.get("start", 0))
    for phone, (start, end) in zip(phones, pairwise(edges), strict=True):
        yield phone["phone"].upper(), round(start, 9), round(end, 9), "", ""


def subtitle_tiers(path: Path, text: str) -> list[Tier]:
    """Return the cues of an SRT or WebVTT file. The srt package would misread 00:01,500."""
    cues = _cues(path, text)
    if _WORD_TIME.search(text):
        cues = _without_carried_lines(cues)
    rows = []
    for start, end, lines in cues:
        # Between one voice's tag and the next is what that voice says.
        unnamed, *voices = _VOICE.split(" ".join(lines))
        for speaker, said in [("", unnamed), *zip(voices[::2], voices[1::2], strict=True)]:
            if said := _plain(said):
                rows.append((said, start, end, html.unescape(speaker).strip(), ""))
    prefixes = [_SPEAKER_PREFIX.fullmatch(row[0]) for row in rows]
    if sum(map(bool, prefixes)) > len(rows) / 2:
        rows = [
            (prefix[2], *row[1:3], prefix[1], "") if prefix else row
            for row, prefix in zip(rows, prefixes, strict=True)
        ]
    return [Tier("cues", None, _with_known_speakers(path, rows))]


def _cues(path: Path, text: str) -> list[tuple[float, float, list[str]]]:
    """Return each cue's times and lines. A number or a name may stand on the line before it."""
    cues: list[tuple[float, float, list[str]]] = []
    lines, is_open, is_comment = [*text.split("\n"), ""], False, False
    for number, (line, following) in enumerate(pairwise(lines), 1):
        if "-->" in line:
            match = CUE_TIMES.fullmatch(line)
            start, end = map(clock_seconds, match.groups()) if match else (None, None)
            if start is None or end is None:
                raise ValueError(
                    f"{path}, line {number}: expected times such as '00:01:05,200 --> "
                    f"00:01:07,000', but got {line[:60]!r}."
                )
            cues.append((start, end, []))
            is_open = True
        elif not line.strip():
            # A cue's text may come after a blank line, as when line ends were doubled.
            is_open, is_comment = is_open and not cues[-1][2], False
        elif line.startswith(("NOTE", "STYLE", "REGION")) and not is_open:
            is_comment = True
        elif "-->" in following and (line.strip().isdigit() or not lines[number - 2].strip()):
            continue
        elif is_open:
            cues[-1][2].append(line)
        elif cues and not is_comment and not line.strip().isdigit():
            raise ValueError(
                f"{path}, line {number}: {line[:60]!r} belongs to no cue. Delete the blank line "
                "above it, or give it times."
            )
    if not cues:
        raise ValueError(f"{path} has no cue, with times such as '00:01:05,200 --> 00:01:07,000'.")
    return cues


def _without_carried_lines(
    cues: list[tuple[float, float, list[str]]],
) -> list[tuple[float, float, list[str]]]:
    """YouTube's captions scroll: each cue opens with the last line of the one before."""
    kept, last = [], None
    for start, end, lines in cues:
        kept.append((start, end, lines[1:] if lines and _plain(lines[0]) == last else lines))
        last = _plain(lines[-1]) if lines else None
    return kept


def _plain(text: str) -> str:
    return tidy_text(html.unescape(_MARKUP.sub("", text)))


def elan_tiers(path: Path, text: str) -> list[Tier]:
    """Return the tiers of an ELAN file that hold anything."""
    elan = require("rustling.elan", "transcripts")
    with reading(path, "an ELAN file"):
        (found,) = elan.ELAN.from_strs([text.lstrip()], parallel=False).tiers()
    tiers = []
    for name, tier in found.items():
        intervals = []
        # The parts of a symbolic subdivision have no times but those of the whole.
        for _, group in groupby(tier.annotations, lambda note: note.parent_id or note.id):
            notes = list(group)
            start, end = np.array([notes[0].start_time, notes[0].end_time], float) / 1000
            intervals.append((" ".join(note.value for note in notes), start, end))
        if any(label.strip() for label, *_ in intervals):
            speaker = level_and_speaker(name)[1] or (tier.participant or "").strip()
            tiers.append(Tier.named(name, intervals, speaker))
    return tiers


def chat_tiers(path: Path, text: str) -> list[Tier]:
    """Return the utterances of a CHAT file as they were spoken, and its words if it times them."""
    chat = require("rustling.chat", "transcripts")
    with reading(path, "a CHAT file"):
        marked = _BULLET.sub("\x15\\1_\\2\x15", text)
        found = chat.CHAT.from_strs([marked], strict=False, parallel=False).utterances()
    utterances, words, is_timed_by_word = [], [], False
    for utterance in (item for item in found if item.participant):
        speaker, main = utterance.participant, utterance.tiers[utterance.participant]
        if main.count("\x15") > 2 * len(bullets := _BULLET.findall(main)):
            raise ValueError(f"{path} has a damaged time in {main[:80]!r}.")
        start, end = (bullets[0][0], bullets[-1][1]) if bullets else (math.nan, math.nan)
        said = _chat_words(utterance.audible or "")
        utterances.append((" ".join(said), float(start) / 1000, float(end) / 1000, speaker, ""))
        is_timed_by_word |= "%wor" in utterance.tiers
        timed = _timed_chat_words(utterance.tiers.get("%wor") or " ".join(said))
        words += [(*word, speaker, "") for word in timed]
    if not utterances:
        raise ValueError(f"{path} has no utterance, such as '*PAR:\thello .', so it is not CHAT.")
    if "@Begin" in text and "@End" not in text:
        warn(f"{path} has no @End line, so it may be truncated.")
    tiers = [Tier("utterances", None, interval_table(utterances))]
    return [*tiers, Tier("words", "word", interval_table(words))] if is_timed_by_word else tiers


def _timed_chat_words(text: str) -> Iterator[tuple[str, float, float]]:
    """Yield the words of a ``%wor`` line, in which a bullet times the word before it."""
    parts = [*_BULLET.split(text), "nan", "nan"]
    for before, start, end in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        *untimed, last = _chat_words(before) or [""]
        yield from ((word, math.nan, math.nan) for word in untimed)
        if last:
            yield last, float(start) / 1000, float(end) / 1000


def _chat_words(text: str) -> list[str]:
    """Drop CHAT's codes. Sounds and unintelligible speech become tags."""
    words = []
    for token in text.split():
        if token.startswith("&=") or token in ("xxx", "yyy", "www"):
            words.append(f"[{token.removeprefix('&=')}]")
        elif any(map(str.isalnum, token)) and not token.startswith(("*", "&*")):
            word = _CHAT_MARKS.sub("", token.partition("@")[0].lstrip("&-+"))
            words.append(re.sub(r"[+_]", "-", word))
    return words
