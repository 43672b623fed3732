"""Find and read the files that BIDS keeps beside a recording or an electrode table."""

import json
from pathlib import Path
from typing import Any

from .._core.lazy import left_out_channels
from .._core.messages import listing, warn
from .files import existing_file, read_text, reading
from .tables import MISSING, parse_table

# A sidecar may be inherited from the session, the subject or the data set.
_FOLDERS_UP = 4
# Three years: longer than any recording, and shorter than the time since 1970.
_MOST_SECONDS = 1e8
_MEG_TYPES = {"megmag": "mag", "meggradaxial": "mag", "meggradplanar": "grad"}


def find_sidecars(path: Path, suffix: str) -> list[Path]:
    """Return the files named ``*_suffix`` that apply to `path`, the most specific last."""
    entities = _entities(path)
    if not any(entity.startswith("sub-") for entity in entities):
        return []
    found = []
    for folder in path.absolute().parents[:_FOLDERS_UP]:
        files = [*folder.glob(f"*_{suffix}"), *folder.glob(suffix)]
        applying = [file for file in files if _entities(file) <= entities]
        found += sorted(applying, key=lambda file: -len(_entities(file)))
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
        with reading(file, "JSON"):
            values |= json.loads(text, parse_int=float)
    return values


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
        name: _MEG_TYPES.get(kind.lower(), kind.lower())
        for name, kind in zip(names, kinds, strict=True)
        if name in channels
    }
    bad = {
        name: "marked bad" if remark.lower() in MISSING else f"marked bad: {remark}"
        for name, status, remark in zip(names, statuses, remarks, strict=True)
        if status.lower() == "bad"
    }
    return left_out_channels(types, bad) | dict.fromkeys(unlisted, "not in channels.tsv")


def bids_events(path: Path) -> list[tuple[str, float, float]]:
    """Return the label, onset and duration of each row of ``events.tsv``, if there is one."""
    files = find_sidecars(path, "events.tsv")
    if not files or "\n" not in read_text(existing_file(files[-1])).strip():
        return []
    aliases = {"label": ["trial_type", "value"], "onset": ["onset"], "duration": ["duration"]}
    table = parse_table(files[-1], aliases, required=["onset", "duration"])
    times = {column: table.numbers(column) for column in ("onset", "duration")}
    for column, seconds in times.items():
        table.refuse(
            abs(seconds) > _MOST_SECONDS, column, "is not in seconds from the first sample"
        )
    return list(zip(table.text("label"), *times.values(), strict=True))


def _entities(path: Path) -> set[str]:
    return set(path.name.split("_")[:-1])
