"""Recordings in the formats that MNE reads, with their sidecars and what its EDF reader misses."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.lazy import LazySignal, bad_stretch, marks_bad, raw_left_out, raw_signal
from .._core.messages import listing, require, warn
from .bids import bids_events, bids_left_out, sidecar_values
from .files import format_suffix, reading
from .recording import Recording, choose_electrodes, event_table, raw_recording

_HEADER_BYTES = 256
_LABEL_BYTES = 16
# Per channel, the fields that come before its number of samples in a record.
_BYTES_BEFORE_COUNTS = 216
# What the header's eight digits can hold, in seconds.
_SHORTEST_RECORD, _LONGEST_RECORD = 1e-7, 1e8

_FORMATS = {".edf": "EDF", ".bdf": "BDF", ".vhdr": "BrainVision", ".fif": "FIF", ".set": "EEGLAB"}
# Sidecars often round the duration to whole seconds.
_DURATION_SLACK = 1.0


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


def read_with_mne(path: Path, *, keep: Sequence[str], drop: Sequence[str]) -> Recording:
    """Open a recording without loading it."""
    rates = edf_rates(path) if format_suffix(path) in (".edf", ".bdf") else []
    raw = _open(path)
    left_out = bids_left_out(path, raw.ch_names)
    if left_out is None:
        left_out = raw_left_out(raw)
    else:
        left_out = dict.fromkeys(raw.info["bads"], "marked bad") | left_out
    names, left_out = choose_electrodes(
        raw.ch_names, left_out, keep=keep, drop=drop, source=str(path)
    )
    if len(set(rates)) > 1:
        recording = _at_electrode_rate(path, dict(zip(raw.ch_names, rates, strict=True)), names)
        recording = replace(recording, left_out=left_out | recording.left_out)
    else:
        recording = raw_recording(raw, left_out, keep=(), drop=(), source=str(path))
    if format_suffix(path) == ".vhdr":
        _check_data_file(path, raw)
    return _with_sidecars(path, _with_pauses_marked(path, recording))


def _open(path: Path, **options: Any) -> Any:
    mne = require("mne", "recordings")
    kind = _FORMATS.get(format_suffix(path), "a recording")
    with reading(path, kind), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This filename .* does not conform")
        # This warning is all that MNE says of a FIF file that stops short.
        warnings.filterwarnings("error", "Invalid tag with only")
        raw = mne.io.read_raw(path, verbose="warning", **options)
        raw.get_data(start=raw.n_times - 1)
    return raw


def _at_electrode_rate(path: Path, rates: dict[str, float], names: list[str]) -> Recording:
    """Open the electrodes alone; MNE would resample them, block by block, to the top rate."""
    ((fs, _),) = Counter(rates[name] for name in names).most_common(1)
    others = {name: f"sampled at {rates[name]:g} Hz" for name in names if rates[name] != fs}
    if others:
        warn(f"Left out {listing(others)}: {path} has them at a rate other than {fs:g} Hz.")
    raw = _open_edf_channels(path, [name for name in names if name not in others])
    recording = raw_recording(raw, {}, keep=(), drop=(), source=str(path))
    return replace(recording, left_out=others, _open_channel=partial(_edf_channel, path))


def _open_edf_channels(path: Path, names: list[str]) -> Any:
    return _open(path, include=names, exclude_after_unique=True)


def _edf_channel(path: Path, name: str) -> LazySignal:
    return raw_signal(_open_edf_channels(path, [name]), [name])


def _check_data_file(path: Path, raw: Any) -> None:
    """Refuse BrainVision data that stop in the middle of a sample, or before the stated end."""
    data, header = Path(raw.filenames[0]), path.read_bytes().lower()
    stated = re.search(rb"^datapoints=(\d+)", header, re.MULTILINE)
    spare_bytes = data.stat().st_size % (raw.n_times * len(raw.ch_names))
    is_short = stated is not None and raw.n_times < int(stated[1])
    if is_short or (spare_bytes and b"dataformat=ascii" not in header):
        raise ValueError(f"{data} is truncated, or does not belong to {path.name}. Copy it again.")


def _with_sidecars(path: Path, recording: Recording) -> Recording:
    """Add the events, bad stretches and mains frequency that BIDS keeps in other files."""
    stated = sidecar_values(path, path.name.rpartition("_")[2].partition(".")[0] + ".json")
    duration, line_freq = stated.get("RecordingDuration"), stated.get("PowerLineFrequency")
    seconds = len(recording.signal) / recording.fs
    if isinstance(duration, float) and seconds < duration - _DURATION_SLACK:
        warn(f"{path} may be truncated: it lasts {seconds:g} s, but its sidecar says {duration:g}.")
    if isinstance(line_freq, float) and 0 < line_freq < np.inf:
        recording = replace(recording, line_freq=line_freq)
    if not (rows := bids_events(path)):
        return recording
    # events.tsv supersedes the markers in the file, but data that either calls bad stay bad.
    bad = [(onset, length) for label, onset, length in rows if marks_bad(label)]
    events = event_table(*zip(*rows, strict=True))
    return replace(_masked(recording, bad), events=events)


def _with_pauses_marked(path: Path, recording: Recording) -> Recording:
    """BrainVision starts a new segment wherever the recording was paused."""
    events = recording.events
    pauses = events.onset[events.label.str.startswith("New Segment") & (events.onset > 0)]
    if len(pauses):
        warn(
            f"{path} was paused at {listing(f'{time:g} s' for time in pauses)}. Each join reads as "
            "NaN. Audio or a transcript that ran on needs its own offset after each."
        )
    return _masked(recording, [(time, 0.0) for time in pauses])


def _masked(recording: Recording, stretches: list[tuple[float, float]]) -> Recording:
    more = [bad_stretch(*stretch, recording.fs) for stretch in stretches if np.isfinite(stretch[0])]
    signal = replace(recording.signal, bad_stretches=(*recording.signal.bad_stretches, *more))
    return replace(recording, signal=signal)
