"""Read and write Praat TextGrids."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from .._core.checks import positive_number
from .._core.messages import listing, warn
from .._core.tables import timed_table
from .files import PathLike, writing
from .tiers import Tier, interval_table

# The long and the short form hold the same texts and numbers; all else is comment to Praat.
_TOKEN = re.compile(
    r'("[^"]*(?:""[^"]*)*")|![^\n]*|(?<![^\s=])([-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?|nan)(?!\S)'
)
# Hand-edited files sometimes lose a value, which would put every later one out of step.
_BLANK_TIME = re.compile(r"(xm(?:in|ax) =) *\n")
# Intervals that overlap by less than this, in seconds, touch but for rounding.
_ROUNDING = 1e-9

Interval = tuple[float, float, str]


def textgrid_tiers(path: Path, text: str) -> list[Tier]:
    """Return the interval tiers of a TextGrid; a point tier counts, but is empty."""
    tokens = iter(
        [token for token in _TOKEN.findall(_BLANK_TIME.sub(r"\1 nan\n", text)) if any(token)]
    )
    kinds = [next(tokens, ("", ""))[0] for _ in range(2)]
    if not kinds[0].startswith('"ooTextFile') or kinds[1] != '"TextGrid"':
        raise ValueError(
            f"{path} is not a TextGrid in text form: it starts with {text[:40]!r}. In Praat, "
            "choose 'Save as text file'."
        )
    try:
        _, _, n_tiers = (_number(tokens) for _ in range(3))
        tiers = [_read_tier(tokens) for _ in range(int(n_tiers))]
        if surplus := next(tokens, None):
            raise ValueError(f"{''.join(surplus)} follows what should be the last interval")
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{path} is a damaged TextGrid: {error}.") from None
    return tiers


def _read_tier(tokens: Iterator[tuple[str, str]]) -> Tier:
    kind, name = _text(tokens), _text(tokens)
    _, _, size = (_number(tokens) for _ in range(3))
    if kind != "IntervalTier":
        for _ in range(int(size)):
            _number(tokens), _text(tokens)
        return Tier(name, None, interval_table([]))
    intervals = [(_number(tokens), _number(tokens), _text(tokens)) for _ in range(int(size))]
    return Tier.named(name, [(label, start, end) for start, end, label in intervals])


def _number(tokens: Iterator[tuple[str, str]]) -> float:
    # Adding zero turns -0 into 0.
    return float(_take(tokens, 1, "a number")) + 0.0


def _text(tokens: Iterator[tuple[str, str]]) -> str:
    return _take(tokens, 0, "a text in quotes")[1:-1].replace('""', '"')


def _take(tokens: Iterator[tuple[str, str]], group: int, expected: str) -> str:
    token = next(tokens, None)
    if token is None:
        raise ValueError("it is truncated, ending before its last interval")
    if not token[group]:
        raise ValueError(
            f"expected {expected}, but found {''.join(token)[:40]!r}. A tier's size may be wrong, "
            "a time may have a decimal comma, or a quote in a label may not be doubled"
        )
    return token[group]


def write_textgrid(
    path: PathLike,
    words: pd.DataFrame,
    phones: pd.DataFrame | None = None,
    *,
    duration: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write words and phones as a TextGrid, to correct in Praat and read back.

    Each speaker gets tiers of their own. Intervals that overlap go on a further tier, such as
    ``words (2)``, with their times intact. Words that have no time or no duration go on a point
    tier, ``untimed``, after the word before them, with a warning.

    Parameters
    ----------
    path : path
        The file to write, in UTF-8. It appears only once it is complete.
    words, phones : DataFrame
        ``word`` or ``phone``, ``onset`` and ``offset`` in seconds, and optionally ``speaker``.
    duration : float, optional
        The length of the audio, in seconds. The default, and the least, is the last offset.
    overwrite : bool
        Replace the file if it exists.
    """
    tables = {"word": timed_table(words, "words", "word")}
    if phones is not None:
        tables["phone"] = timed_table(phones, "phones", "phone")
    rows = pd.concat([t.assign(label=t[level], level=level) for level, t in tables.items()])
    if rows.run.nunique() > 1:
        raise ValueError(
            "words holds several runs. Write one at a time, or drop the column 'run' if they "
            "share a clock."
        )
    times = rows[["onset", "offset"]].to_numpy()
    start = float(np.nanmin(times, initial=0))
    least = 0 if duration is None else positive_number(duration, "duration")
    end = float(np.nanmax(times, initial=least))
    if end == start:
        raise ValueError("No word has a time, so the TextGrid's length is unknown. Pass duration=.")

    timed, tiers = rows[rows.offset - rows.onset > _ROUNDING], []
    for (speaker, level), group in timed.groupby(["speaker", "level"], sort=False):
        name = f"{speaker} - {level}s" if speaker else f"{level}s"
        for number, lane in enumerate(_without_overlaps(group), 1):
            title = name if number == 1 else f"{name} ({number})"
            tiers.append(_interval_tier(title, _gapless(lane, start, end), start, end))
    tiers = tiers or [_interval_tier("words", [(start, end, "")], start, end)]
    if len(timed) < len(rows):
        untimed = _untimed_points(tables["word"], start)
        tiers.append(_point_tier("untimed", untimed, start, end))
        lost = rows.label[~(rows.offset - rows.onset > _ROUNDING)]
        warn(
            f"A TextGrid interval needs a time and a duration, which {listing(lost)} lack. Such "
            "words are on the point tier 'untimed'; they read back only once you place them."
        )
    head = (
        f'File type = "ooTextFile"\nObject class = "TextGrid"\n\nxmin = {start}\nxmax = {end}\n'
        f"tiers? <exists>\nsize = {len(tiers)}\nitem []:\n"
    )
    body = "".join(f"    item [{number}]:\n{tier}" for number, tier in enumerate(tiers, 1))
    with writing(path, overwrite=overwrite) as temporary:
        temporary.write_text(head + body, encoding="utf-8")


def _without_overlaps(rows: pd.DataFrame) -> list[list[Interval]]:
    lanes: list[list[Interval]] = []
    ordered = rows.sort_values("onset", kind="stable")
    for interval in zip(*(ordered[c].tolist() for c in ("onset", "offset", "label")), strict=True):
        lane = next((lane for lane in lanes if lane[-1][1] <= interval[0] + _ROUNDING), None)
        if lane is None:
            lanes.append([interval])
        else:
            lane.append(interval)
    return lanes


def _gapless(intervals: list[Interval], start: float, end: float) -> list[Interval]:
    filled, reached = [], start
    for onset, offset, label in intervals:
        if onset > reached + _ROUNDING:
            filled.append((reached, onset, ""))
            reached = onset
        filled.append((reached, offset, label))
        reached = offset
    return filled if reached >= end else [*filled, (reached, end, "")]


def _untimed_points(words: pd.DataFrame, start: float) -> dict[float, str]:
    places = words.onset.fillna(words.offset.ffill()).fillna(start)
    untimed = ~(words.offset - words.onset > _ROUNDING)
    return {float(time): " ".join(group) for time, group in words.word[untimed].groupby(places)}


def _interval_tier(name: str, intervals: list[Interval], start: float, end: float) -> str:
    items = [{"xmin": a, "xmax": b, "text": _quoted(label)} for a, b, label in intervals]
    return _tier("IntervalTier", name, "intervals", items, start, end)


def _point_tier(name: str, points: dict[float, str], start: float, end: float) -> str:
    items = [{"number": time, "mark": _quoted(label)} for time, label in points.items()]
    return _tier("TextTier", name, "points", items, start, end)


def _tier(
    kind: str, name: str, noun: str, items: list[dict[str, object]], start: float, end: float
) -> str:
    lines = [f'class = "{kind}"', f"name = {_quoted(name)}", f"xmin = {start}", f"xmax = {end}"]
    lines.append(f"{noun}: size = {len(items)}")
    for number, item in enumerate(items, 1):
        lines.append(f"{noun} [{number}]:")
        lines += [f"    {key} = {value}" for key, value in item.items()]
    return "".join(f"        {line}\n" for line in lines)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
