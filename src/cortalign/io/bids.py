"""Find and read the files that BIDS keeps beside a recording or an electrode table."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.lazy import Event, contact_name, left_out_channels
from .._core.messages import listing, warn
from .files import existing_file, parse_json, read_text, reading
from .tables import MISSING, Table, name_key, parse_table, split_table

# A sidecar may be inherited from the session, the subject or the data set.
_FOLDERS_UP = 4
# Three years: longer than any recording, and shorter than the time since 1970.
_MOST_SECONDS = 1e8
_EVENT_COLUMNS = {
    "label": ["trial_type", "value"],
    "onset": ["onset"],
    "duration": ["duration"],
    "channels": [
        *["channel", "channels", "ch_name", "ch_names", "electrode", "electrodes"],
        *["electrodes_involved", "electrodes_involved_onset"],
    ],
}
_MEG_TYPES = {"megmag": "mag", "meggradaxial": "mag", "meggradplanar": "grad"}


def entities_of(path: Path) -> dict[str, str]:
    """Return the entities in a file's name, such as ``{"sub": "01", "run": "2"}``."""
    return dict(part.partition("-")[::2] for part in path.name.split("_")[:-1])


def find_sidecars(path: Path, suffix: str, *, ignore: Collection[str] = ()) -> list[Path]:
    """Return the files named ``*_suffix`` that apply to `path`, the most specific last.

    They may have any value for the entities in `ignore`.
    """
    entities = entities_of(path)
    if "sub" not in entities:
        return []

    def applies(file: Path) -> bool:
        return all(key in ignore or entities.get(key) == v for key, v in entities_of(file).items())

    found = []
    for folder in path.absolute().parents[:_FOLDERS_UP]:
        files = [*folder.glob(f"*_{suffix}"), *folder.glob(suffix)]
        found += sorted(filter(applies, files), key=lambda file: (-len(entities_of(file)), file))
        if not folder.name.startswith("sub-") and not folder.parent.name.startswith(
            ("sub-", "ses-")
        ):
            break
    return found[::-1]


def sidecar_values(path: Path, suffix: str) -> dict[str, Any]:
    """Return the merged contents of the JSON sidecars that apply to `path`."""
    values: dict[str, Any] = {}
    for file in find_sidecars(path, suffix):
        text = read_text(existing_file(file))
        content = parse_json(file, text, parse_int=float)
        with reading(file, "a BIDS sidecar"):
            values |= content
    return values


def channel_names(path: Path, count: int) -> list[str] | None:
    """Return names for a file that has none, if ``channels.tsv`` has a row for each channel."""
    if not (files := find_sidecars(path, "channels.tsv")):
        return None
    names = parse_table(existing_file(files[-1]), {"name": ["name"]}, required=["name"]).text(
        "name"
    )
    return names if len(names) == count else None


def bids_left_out(path: Path, channels: list[str]) -> dict[str, str] | None:
    """Return the channels that ``channels.tsv`` rules out, or None if there is no such file."""
    files = find_sidecars(path, "channels.tsv")
    if not files:
        return None
    aliases = {name: [name] for name in ("name", "type", "status", "status_description")}
    table = parse_table(existing_file(files[-1]), aliases, required=["name", "type"])
    names, kinds, statuses, remarks = (table.text(column) for column in aliases)
    if unlisted := [name for name in channels if name not in names]:
        warn(
            f"{files[-1]} does not list the channels {listing(unlisted)} of {path.name}, so their "
            "types and flags are unknown. They are left out, unless you name them in keep=."
        )
    table.refuse(
        [status.lower() not in {"good", "bad", *MISSING} for status in statuses],
        "status",
        "is not good, bad or n/a",
    )
    types = {
        name: _MEG_TYPES.get(name_key(kind), name_key(kind))
        for name, kind in zip(names, kinds, strict=True)
        if name in channels
    }
    bad = {
        name: "marked bad" if remark.lower() in MISSING else f"marked bad: {remark}"
        for name, status, remark in zip(names, statuses, remarks, strict=True)
        if status.lower() == "bad"
    }
    return left_out_channels(types, bad) | dict.fromkeys(unlisted, "not in channels.tsv")


def events_table(path: Path) -> Table | None:
    """Return the cells of a recording's ``events.tsv``, if there is one and it has rows."""
    files = find_sidecars(path, "events.tsv")
    if not files or "\n" not in (text := read_text(existing_file(files[-1]))).strip():
        return None
    return split_table(files[-1], text, _EVENT_COLUMNS, required=["onset", "duration"])


def bids_events(path: Path, channels: Sequence[str]) -> list[Event]:
    """Return the rows of ``events.tsv``, if there is one."""
    if (table := events_table(path)) is None:
        return []
    times = {column: table.numbers(column) for column in ("onset", "duration")}
    for column, seconds in times.items():
        table.refuse(
            abs(seconds) > _MOST_SECONDS, column, "is not in seconds from the first sample"
        )
    is_mark = [label.lower().startswith("bad_") for label in table.text("label")]
    table.refuse(np.isnan(times["onset"]) & is_mark, "onset", "does not say when the data are bad")
    cells = table.text("channels")
    named = {cell: _named_channels(cell, channels) for cell in dict.fromkeys(cells)}
    if unknown := [cell for cell, names in named.items() if names is None]:
        warn(
            f"{table.path} names channels that {path.name} lacks, in {listing(unknown)}. Those "
            "events are taken to concern every channel."
        )
    rows = zip(table.text("label"), *times.values(), cells, strict=True)
    return [Event(label, onset, length, named[cell] or ()) for label, onset, length, cell in rows]


def _named_channels(cell: str, channels: Sequence[str]) -> tuple[str, ...] | None:
    """Return the channels that a cell lists: none if it means all, and None if it is unclear."""
    if cell.lower() in {"all", "[]", *MISSING}:
        return ()
    known = {contact_name(name).lower(): name for name in channels}
    known |= {name.lower(): name for name in channels}
    for separators in (r"$^", r"[,;|]", r"[,;|\s]"):
        items = [item.strip(" '\"").lower() for item in re.split(separators, cell.strip("[]()"))]
        if all(item in known for item in filter(None, items)):
            return tuple(known[item] for item in filter(None, items))
    return None
