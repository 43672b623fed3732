"""What an EDF or BDF header says that MNE's reader passes over: gaps, rates and lost records."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._core.checks import Array
from .._core.messages import listing
from .files import reading

_HEADER_BYTES = 256
_LABEL_BYTES = 16
# Per channel, the fields that come before its number of samples in a record.
_BYTES_BEFORE_COUNTS = 216
# What the header's eight digits can hold, in seconds.
_SHORTEST_RECORD, _LONGEST_RECORD = 1e-7, 1e8


@dataclass(frozen=True)
class _Header:
    labels: list[str]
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


def edf_rates(path: Path) -> list[float]:
    """Return each channel's sampling rate, having refused a truncated or discontinuous file."""
    with reading(path, "EDF"):
        header = _read_header(path)
        n_records = (path.stat().st_size - header.data_start) // header.record_bytes
        rates = [int(count) / header.record_seconds for count in header.samples_per_record]
    # A recorder that was not stopped leaves -1 as the count, and perhaps half a record.
    if n_records < max(header.n_records, 1):
        raise ValueError(
            f"{path} is truncated: its header promises {header.n_records} records, but it holds "
            f"{max(n_records, 0)}. Copy or export it again."
        )
    is_note = [label in ("EDF Annotations", "BDF Annotations") for label in header.labels]
    if header.may_have_gaps:
        with reading(path, "EDF+D"):
            times = _record_times(path, header, is_note.index(True), n_records)
        _refuse_gaps(path, times, header.record_seconds, tolerance=1 / max(rates))
    return [rate for rate, note in zip(rates, is_note, strict=True) if not note]


def _read_header(path: Path) -> _Header:
    with path.open("rb") as file:
        fixed = file.read(_HEADER_BYTES)
        count = int(fixed[252:256])
        labels = [file.read(_LABEL_BYTES).decode("latin-1").strip() for _ in range(count)]
        file.seek(_HEADER_BYTES + count * _BYTES_BEFORE_COUNTS)
        samples = np.array([int(file.read(8)) for _ in range(count)])
    seconds = float(fixed[244:252])
    if not (count > 0 and samples.min() > 0 and _SHORTEST_RECORD <= seconds <= _LONGEST_RECORD):
        raise ValueError(
            f"its header gives records of {seconds:g} s with [{listing(samples)}] samples"
        )
    return _Header(
        labels=labels,
        samples_per_record=samples,
        sample_bytes=3 if fixed.startswith(b"\xffBIOSEMI") else 2,
        n_records=int(fixed[236:244].strip(b"\0")),
        record_seconds=seconds,
        may_have_gaps=fixed[193:197] == b"DF+D",
    )


def _record_times(path: Path, header: _Header, channel: int, n_records: int) -> Array:
    """Each record's first annotation is the time at which the record starts."""
    first = header.data_start + int(header.samples_per_record[:channel].sum()) * header.sample_bytes
    times = np.empty(n_records)
    with path.open("rb", buffering=0) as file:
        for record in range(n_records):
            file.seek(first + record * header.record_bytes)
            times[record] = float(file.read(32).partition(b"\x14")[0])
    return times


def _refuse_gaps(path: Path, times: Array, record_seconds: float, *, tolerance: float) -> None:
    after_gap = np.flatnonzero(~(np.abs(np.diff(times) - record_seconds) <= tolerance)) + 1
    if after_gap.size:
        stretches = [
            f"{part[0]:g} to {part[-1] + record_seconds:g} s" for part in np.split(times, after_gap)
        ]
        raise ValueError(
            f"{path} is discontinuous (EDF+D): it holds {listing(stretches)}. Read as one run, "
            "every time after a gap would be wrong. Export each stretch to a file of its own, and "
            "give those as a list of runs."
        )
