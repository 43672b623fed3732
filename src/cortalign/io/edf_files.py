"""EDF and BDF files. MNE reads the samples, and this what it misses: units, pauses and padding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._core.checks import Array
from .._core.lazy import Event, LazySignal, raw_samples, with_joins
from .._core.messages import listing
from .files import decoded, reading
from .mne_files import open_raw
from .recording import (
    Contents,
    distinct_names,
    on_one_clock,
    pauses_in,
    raw_contents,
    relabelled,
    stretches_of,
    volts_in,
)

_HEADER_BYTES = 256
_VERSIONS = (b"0       ", b"0\0\0\0\0\0\0\0", b"\xffBIOSEMI")
# Each field has a value for every channel: the bytes per channel before it, and its own.
_LABELS, _UNITS, _COUNTS = (0, 16), (96, 8), (216, 8)
_NOTE_LABELS = ("EDF Annotations", "BDF Annotations")
# What the header's eight digits can hold, in seconds.
_SHORTEST_RECORD, _LONGEST_RECORD = 1e-7, 1e8
# MNE scales these spellings to volts, and leaves any other as it is.
_SCALED_BY_MNE = ("µV", "\x83ÊV", "uV", "mV")
_NOTE = re.compile(r"([-+]\d+\.?\d*)(?:\x15(\d+\.?\d*))?\x14([^\0]*)")
# So many equal values at the end of the last record are padding, and not chance.
_FEWEST_PADDED = 8


@dataclass(frozen=True)
class _Header:
    labels: list[str]
    units: list[str]
    samples_per_record: Array
    sample_bytes: int
    n_records: int
    record_seconds: float
    may_have_gaps: bool

    @property
    def data_start(self) -> int:
        return _HEADER_BYTES * (len(self.labels) + 1)

    @property
    def record_bytes(self) -> int:
        return int(self.samples_per_record.sum()) * self.sample_bytes

    @property
    def are_notes(self) -> Array:
        return np.array([label.rstrip("\0") in _NOTE_LABELS for label in self.labels])


def read_edf(path: Path, encoding: str | None) -> Contents:
    """Open each channel at its own rate; MNE would resample all, block by block, to the top one."""
    header = _checked_header(path)
    # Latin-1 keeps every byte, for decoding later.
    raw = open_raw(path, encoding="latin1")
    contents, stored = raw_contents(raw), raw.ch_names
    data = np.flatnonzero(~header.are_notes)
    with reading(path, "EDF"):
        counts = dict(zip(stored, header.samples_per_record[data].tolist(), strict=True))
        times = _record_times(path, header)
    resumed = np.flatnonzero(np.abs(np.diff(times) - header.record_seconds) * raw.info["sfreq"] > 1)
    records, start = np.append(0, resumed + 1), float(times[0])
    events = _notes(path, header, start) if resumed.size else contents.events

    # A name may be padded with NUL, after which MNE numbers one that is repeated.
    texts = [re.sub(r" *\0[^-]*", "", name) for name in stored] + [event.label for event in events]
    texts = decoded(path, "\x14".join(texts).encode("latin-1", "replace"), encoding).split("\x14")
    names = dict(zip(stored, distinct_names(texts[: len(stored)], path), strict=True))
    events = [
        event._replace(label=text, channels=tuple(names.get(c, c) for c in event.channels))
        for event, text in zip(events, texts[len(stored) :], strict=True)
    ]
    units = dict(zip(stored, (header.units[at] for at in data), strict=True))
    gains = {n: volts_in(unit) or 1.0 for n, unit in units.items() if unit not in _SCALED_BY_MNE}

    signals, rates = {}, set(counts.values())
    for count in rates:
        group = [name for name in stored if counts[name] == count]
        options = {"include": group, "exclude_after_unique": True, "encoding": "latin1"}
        signal = raw_samples(raw if len(rates) == 1 else open_raw(path, **options))
        signal = relabelled(signal, names, gains)
        if count == max(rates, key=list(counts.values()).count):
            padding = _padding(signal, count)
        if resumed.size:
            stretches = stretches_of(signal, (records * count).tolist(), times[records].tolist())
            signal = on_one_clock(stretches, start, signal.fs, signal.names, path)
            pauses = pauses_in(stretches, start, signal.fs)
        signals[count] = signal
    end = len(signal) / signal.fs
    events += pauses if resumed.size else []
    events += [Event("BAD_padding", end - padding, padding)] if padding else []
    return replace(
        contents,
        channels={names[name]: signals[counts[name]] for name in stored},
        types={names[name]: kind for name, kind in contents.types.items()},
        events=events,
        start=start,
    )


def _checked_header(path: Path) -> _Header:
    """Return the header, with the number of records that the file holds, if it is whole."""
    size = path.stat().st_size
    with path.open("rb") as file:
        fixed = file.read(_HEADER_BYTES)
        count = re.fullmatch(rb" *(\d+)[ \0]*", fixed[252:256])
        fields = file.read(_HEADER_BYTES * int(count[1]) if count else 0)
    if fixed.startswith(_VERSIONS) and size < _HEADER_BYTES * (int(count[1]) + 1 if count else 1):
        raise ValueError(f"{path} is truncated: it stops within its header. Copy it again.")
    with reading(
        path, "EDF", "" if fixed.startswith(_VERSIONS) else "It does not start as EDF does."
    ):
        header = _parse_header(fixed, fields)
    n_records = (size - header.data_start) // header.record_bytes
    # A recorder that was not stopped leaves -1 as the count, and perhaps half a record.
    if n_records < max(header.n_records, 1):
        raise ValueError(
            f"{path} is truncated: its header promises {header.n_records} records, but it holds "
            f"{max(n_records, 0)}. Copy or export it again."
        )
    return replace(header, n_records=n_records)


def _parse_header(fixed: bytes, fields: bytes) -> _Header:
    count = int(fixed[252:256].partition(b"\0")[0])

    def values(before: int, width: int) -> list[str]:
        starts = range(before * count, (before + width) * count, width)
        return [fields[at : at + width].strip().decode("latin-1") for at in starts[: len(fields)]]

    samples = np.array([int(text.partition("\0")[0]) for text in values(*_COUNTS)])
    seconds = float(fixed[244:252].partition(b"\0")[0])
    if not (count > 0 and samples.min() > 0 and _SHORTEST_RECORD <= seconds <= _LONGEST_RECORD):
        raise ValueError(
            f"its header gives records of {seconds:g} s with [{listing(samples)}] samples"
        )
    return _Header(
        labels=values(*_LABELS),
        units=values(*_UNITS),
        samples_per_record=samples,
        sample_bytes=3 if fixed.startswith(b"\xffBIOSEMI") else 2,
        n_records=int(fixed[236:244].partition(b"\0")[0]),
        record_seconds=seconds,
        may_have_gaps=fixed[193:197] == b"DF+D",
    )


def _note_records(path: Path, header: _Header, channel: int, n_records: int) -> Iterator[str]:
    first = header.data_start + int(header.samples_per_record[:channel].sum()) * header.sample_bytes
    size = int(header.samples_per_record[channel]) * header.sample_bytes
    with path.open("rb", buffering=0) as file:
        for record in range(n_records):
            file.seek(first + record * header.record_bytes)
            yield file.read(size).decode("latin-1")


def _record_times(path: Path, header: _Header) -> Array:
    """Each record's first annotation is the time at which the record starts."""
    if not header.may_have_gaps and not header.are_notes.any():
        return np.zeros(1)
    count = header.n_records if header.may_have_gaps else 1
    records = _note_records(path, header, header.are_notes.tolist().index(True), count)
    stamps = [re.match(r"([-+]\d{1,12}\.?\d*)\x14\x14", record) for record in records]
    if header.may_have_gaps and not all(stamps):
        raise ValueError("it is EDF+D, but one of its records has no time")
    return np.array([float(stamp[1]) if stamp else 0.0 for stamp in stamps])


def _notes(path: Path, header: _Header, start: float) -> list[Event]:
    """Return every annotation. In a file with pauses, MNE drops those near the end."""
    events = []
    for channel in np.flatnonzero(header.are_notes).tolist():
        text = "\0".join(_note_records(path, header, channel, header.n_records))
        for onset, duration, labels in _NOTE.findall(text):
            for label in filter(None, labels.split("\x14")):
                label, *channels = label.split("@@")
                events.append(
                    Event(label, float(onset) - start, float(duration or 0), (*channels,))
                )
    return with_joins(events, is_eeglab=False)


def _padding(signal: LazySignal, record_length: int) -> float:
    """Return the seconds at the end over which every channel is constant, if not a whole record."""
    last = signal[-record_length:]
    changing = np.flatnonzero((last != last[-1]).any(axis=1))
    count = len(last) - 1 - changing[-1] if changing.size else 0
    return count / signal.fs if (count - 1) * last.shape[1] >= _FEWEST_PADDED else 0.0
