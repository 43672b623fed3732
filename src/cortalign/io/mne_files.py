"""Recordings in the formats that MNE reads, and what its readers miss in their headers."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._core.lazy import Event, LazySignal, raw_types
from .._core.memory import check_memory
from .._core.messages import require
from .files import format_suffix, reading
from .matrix_files import read_columns
from .recording import (
    Contents,
    after_pauses,
    on_one_clock,
    pauses_in,
    raw_contents,
    relabelled,
    stretches_of,
    volts_in,
)

_FORMATS = {".edf": "EDF", ".bdf": "BDF", ".vhdr": "BrainVision", ".fif": "FIF", ".set": "EEGLAB"}
_CONVERT = (
    "If its format is not supported, export it as EDF+ from the vendor's software, or load it into "
    "an mne.io.RawArray and call io.from_mne."
)
_EEG_ENDING = "A BrainVision file needs its .vhdr beside it; otherwise .eeg means Nihon Kohden. "
_SCALED_BY_MNE = ("V", "mV", "µV", "uV", "nV")


def read_with_mne(path: Path) -> Contents:
    """Open a recording without loading it."""
    raw = open_raw(path)
    contents = raw_contents(raw)
    if format_suffix(path) == ".vhdr":
        return _with_brainvision_details(path, raw, contents)
    return _with_persyst_pauses(path, contents) if format_suffix(path) == ".lay" else contents


def open_raw(path: Path, **options: Any) -> Any:
    """Return an MNE Raw whose last sample can be read."""
    with _reading(path) as mne:
        raw = mne.io.read_raw(path, verbose="warning", **options)
    with reading(path, "a whole recording", "Its header is sound, so it is truncated or damaged."):
        raw.get_data(start=raw.n_times - 1)
    return raw


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    mne, suffix = require("mne", "recordings"), format_suffix(path)
    advice = "" if suffix in _FORMATS else _EEG_ENDING * (suffix == ".eeg") + _CONVERT
    try:
        with reading(path, _FORMATS.get(suffix, "a recording"), advice), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This filename .* does not conform")
            if suffix in (".edf", ".bdf"):
                # Only after a pause do notes lie outside the data, and read_edf restores those.
                warnings.filterwarnings("ignore", "(Omitted|Limited) .* annotation")
            # This warning is all that MNE says of a FIF file that stops short.
            warnings.filterwarnings("error", "Invalid tag with only")
            yield mne
    except ValueError as error:
        if "Invalid tag with only" in str(error):
            raise ValueError(f"{path} is truncated. Copy it again.") from error
        raise


def holds_epochs(path: Path) -> bool:
    """Tell whether a file is named as MNE's epochs are."""
    return re.search(r"[-_]epo\.fif(\.gz)?$", path.name.lower()) is not None


def read_epochs(path: Path) -> list[Contents]:
    """Load MNE's epochs, each with its event at the time that the epoch is locked to."""
    check_memory(2 * path.stat().st_size, str(path), "Read it in parts, with mne.read_epochs.")
    with _reading(path) as mne:
        epochs = mne.read_epochs(path, proj=False, verbose="warning")
    names, labels = tuple(epochs.ch_names), {code: n for n, code in epochs.event_id.items()}
    info, types, trials = epochs.info, raw_types(epochs), []
    if not len(epochs):
        raise ValueError(f"{path} holds no epochs: all were dropped.")
    for data, code in zip(epochs.get_data(copy=False), epochs.events[:, 2], strict=True):
        read = partial(read_columns, data.T, names)
        signal = LazySignal(read, data.shape[1], float(info["sfreq"]), names)
        contents = Contents(
            channels=dict.fromkeys(names, signal),
            types=types,
            bad=info["bads"],
            start=float(epochs.tmin),
            line_freq=info["line_freq"],
            events=[Event(labels[code], -float(epochs.tmin))],
        )
        trials.append(contents)
    return trials


def _with_brainvision_details(path: Path, raw: Any, contents: Contents) -> Contents:
    """Add the units that MNE does not know, and the channel that each marker belongs to."""
    header = path.read_bytes().decode("latin-1")
    _check_data_file(path, header.lower(), raw)
    section = header.partition("[Channel Infos]")[2].partition("\n[")[0]
    rows = re.findall(r"^Ch(\d+)=(?:[^,\n]*,){3}([^,\r\n]*)", section, re.MULTILINE)
    names = dict(enumerate(raw.ch_names, 1))
    gains = {
        names[int(number)]: volts
        for number, unit in rows
        if (volts := volts_in(unit)) and unit.replace("Â", "") not in _SCALED_BY_MNE
        if int(number) in names
    }
    signal = relabelled(contents.channels[raw.ch_names[0]], {}, gains)

    # MNE orders the markers at one sample by their length.
    owners: dict[tuple[int, str], list[int]] = {}
    for kind, sample, _, channel in sorted(_markers(path, header), key=lambda row: row[2]):
        owners.setdefault((sample - 1, kind), []).append(channel)
    events = []
    for event in contents.events:
        channels = owners.get((round(event.onset * signal.fs), event.label.partition("/")[0]))
        name = names.get(channels.pop(0)) if channels else None
        events.append(event._replace(channels=(name,)) if name and not event.is_join else event)
    return replace(
        contents,
        channels=dict.fromkeys(raw.ch_names, signal),
        types={**contents.types, **dict.fromkeys(gains, "eeg")},
        events=events,
    )


def _markers(path: Path, header: str) -> list[tuple[str, int, int, int]]:
    """Return the type, sample, length and channel of each BrainVision marker; 0 is all channels."""
    named = re.search(r"^MarkerFile=([^\r\n\0]+)", header, re.MULTILINE | re.IGNORECASE)
    files = [path.parent / named[1].strip()] if named else []
    file = next((file for file in [*files, path.with_suffix(".vmrk")] if file.is_file()), None)
    text = file.read_bytes().decode("latin-1") if file else ""
    rows = re.findall(r"^Mk\d+=([^,\n]*),[^,\n]*,(\d+),(\d*),(\d*)", text, re.MULTILINE)
    return [(kind, int(at), int(size or 0), int(channel or 0)) for kind, at, size, channel in rows]


def _check_data_file(path: Path, header: str, raw: Any) -> None:
    """Refuse BrainVision data that stop in the middle of a sample, or before the stated end."""
    data = Path(raw.filenames[0])
    stated = re.search(r"^datapoints=(\d+)", header, re.MULTILINE)
    spare_bytes = data.stat().st_size % (raw.n_times * len(raw.ch_names))
    is_short = stated is not None and raw.n_times < int(stated[1])
    if is_short or (spare_bytes and "dataformat=ascii" not in header):
        raise ValueError(f"{data} is truncated, or does not belong to {path.name}. Copy it again.")


def _with_persyst_pauses(path: Path, contents: Contents) -> Contents:
    """Persyst lists the time of day of the first sample after each pause."""
    section = path.read_bytes().lower().partition(b"[sampletimes]")[2].partition(b"[")[0]
    signal = next(iter(contents.channels.values()))
    firsts: list[int] = []
    times: list[float] = []
    for sample, seconds in re.findall(rb"^(\d+)=(\d+\.?\d*)", section, re.MULTILINE):
        expected = times[-1] + (int(sample) - firsts[-1]) / signal.fs if firsts else float(seconds)
        # Midnight may have passed. The list also repeats the time every so often, rounded.
        delay = (float(seconds) - expected + 1) % 86_400 - 1
        if int(sample) < len(signal) and (not firsts or delay > 0.01):
            firsts.append(int(sample))
            times.append(expected + delay)
    if len(firsts) < 2 or firsts[0]:
        return contents
    stretches = stretches_of(signal, firsts, times)
    placed = on_one_clock(stretches, times[0], signal.fs, signal.names, path)
    events = after_pauses(contents.events, stretches, signal.fs)
    events += pauses_in(stretches, times[0], signal.fs)
    return replace(contents, channels=dict.fromkeys(signal.names, placed), events=events)
