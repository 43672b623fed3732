"""Blackrock, Micromed, Neuralynx and TDT recordings through neo, and MEF3 through pymef."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import Array
from .._core.lazy import Event, LazySignal
from .._core.messages import require, warn
from .files import natural_order, reading
from .matrix_files import choose_variable
from .recording import (
    Contents,
    Stretch,
    after_pauses,
    distinct_names,
    on_one_clock,
    pauses_in,
    volts_in,
)

# Timestamps that are out by less than this, in milliseconds, are jitter and not a pause.
_JITTER_MS = 1.0
_NEURALYNX_HEADER_BYTES = 16_384


class _Reader:
    """Another package's reader, which is opened anew in each process that it is sent to."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        self._opener, self._opened, self._lock = opener, None, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self._opener,)

    def __call__(self) -> Any:
        with self._lock:
            self._opened = self._opened or self._opener()
        return self._opened


class _Stream(NamedTuple):
    """Channels that were sampled together."""

    names: tuple[str, ...]
    fs: float
    stretches: list[Stretch]


def _contents(path: Path, streams: Sequence[_Stream], events: Iterable[Event]) -> Contents:
    """Put streams and events, which are timed by the file's clock, on that of the first sample."""
    streams = [stream for stream in streams if stream.stretches]
    if not streams:
        raise ValueError(f"{path} holds no continuous signal to read as a recording.")
    ((fs, _),) = Counter(stream.fs for stream in streams for _ in stream.names).most_common(1)
    main = min((s for s in streams if s.fs == fs), key=lambda stream: stream.stretches[0].time)
    start = main.stretches[0].time
    channels: dict[str, LazySignal] = {}
    for stream in streams:
        signal = on_one_clock(stream.stretches, start, stream.fs, stream.names, path)
        with reading(path, "a whole recording", "It is truncated or damaged."):
            signal[-1]
        channels |= dict.fromkeys(stream.names, signal)
    distinct_names([name for stream in streams for name in stream.names], path)
    moved = [event._replace(onset=event.onset - start) for event in events]
    moved += pauses_in(main.stretches, start, main.fs)
    return Contents(channels=channels, events=sorted(moved, key=lambda e: e.onset), start=start)


def _open_neo(kind: str, **options: Any) -> Any:
    reader = getattr(require("neo.rawio", "recordings"), f"{kind}RawIO")(**options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Could not identify sev files")
        reader.parse_header()
    return reader


def _neo(path: Path, kind: str, **options: Any) -> _Reader:
    reader = _Reader(partial(_open_neo, kind, **options))
    with reading(path, f"a {kind} recording"):
        reader()
    return reader


def _neo_streams(reader: _Reader, *, in_volts: bool = False) -> list[_Stream]:
    """Return a reader's streams. neo calls the stretches between pauses segments."""
    neo, streams = reader(), []
    for index, stream in enumerate(neo.header["signal_streams"]):
        channels = neo.header["signal_channels"]
        channels = channels[channels["stream_id"] == stream["id"]]
        names = tuple(str(name).partition("\0")[0].strip() for name in channels["name"])
        volts = np.array([1.0 if in_volts else volts_in(u) or 1.0 for u in channels["units"]])
        scale = channels["gain"] * volts, channels["offset"] * volts
        stretches = [
            Stretch(
                float(neo.get_signal_t_start(0, segment, index)),
                int(length),
                partial(_read_neo, reader, segment, index, names, *scale),
            )
            for segment in range(neo.segment_count(0))
            if (length := neo.get_signal_size(0, segment, index))
        ]
        fs = float(neo.get_signal_sampling_rate(index))
        streams.append(_Stream(names, fs, stretches))
    return streams


def _read_neo(
    reader: _Reader,
    segment: int,
    stream: int,
    channels: tuple[str, ...],
    gains: Array,
    offsets: Array,
    start: int,
    stop: int,
    names: Sequence[str],
) -> Array:
    columns = [channels.index(name) for name in names]
    counts = reader().get_analogsignal_chunk(0, segment, start, stop, stream, columns)
    return counts * gains[columns] + offsets[columns]


def _neo_events(neo: Any, segment: int) -> list[Event]:
    events: list[Event] = []
    for channel in range(neo.event_channels_count()):
        stamps, lengths, labels = neo.get_event_timestamps(0, segment, channel)
        onsets = neo.rescale_event_timestamp(stamps, "float64", channel)
        durations = np.zeros(len(onsets))
        if lengths is not None:
            durations = neo.rescale_epoch_duration(lengths, "float64", channel)
        texts = [str(label).partition("\0")[0].strip() for label in labels]
        events += map(Event, texts, onsets.tolist(), durations.tolist())
    return events


def read_blackrock(path: Path) -> Contents:
    """Open one ``.nsX`` file, with the events of the ``.nev`` beside it."""
    options = {"filename": str(path.resolve()), "nsx_to_load": int(path.suffix[-1])}
    options["gap_tolerance_ms"] = _JITTER_MS
    reader = _neo(path, "Blackrock", load_nev=False, **options)
    (stream,) = _neo_streams(reader)
    # A clock that goes back was reset, after a pause whose length is lost.
    stretches, joins, delays = stream.stretches[:1], [], [0.0]
    for stretch in stream.stretches[1:]:
        end, delay = stretches[-1].time + stretches[-1].length / stream.fs, delays[-1]
        if stretch.time + delay < end - 1.5 / stream.fs:
            delay = end - stretch.time
            joins.append(Event("clock reset", end, is_join=True))
        delays.append(delay)
        stretches.append(stretch._replace(time=stretch.time + delay))
    events: list[Event] = []
    if path.with_suffix(".nev").exists():
        try:
            neo = _neo(path.with_suffix(".nev"), "Blackrock", **options)()
            for segment, delay in zip(range(neo.segment_count(0)), delays, strict=True):
                events += [e._replace(onset=e.onset + delay) for e in _neo_events(neo, segment)]
        except ValueError as error:
            warn(f"The events of {path} are left out. {error}")
    return _contents(path, [stream._replace(stretches=stretches)], [*events, *joins])


def read_micromed(path: Path) -> Contents:
    """Open a ``.trc`` file, which may be a selection of stretches from a longer one."""
    reader = _neo(path, "Micromed", filename=str(path.resolve()))
    neo, (stream,) = reader(), _neo_streams(reader)
    if not stream.stretches or any(stretch.length < 0 for stretch in stream.stretches):
        raise ValueError(f"{path} is truncated: it lacks stretches that its header lists.")
    # neo times events by the stored samples, from the first stretch's time.
    start = stream.stretches[0].time
    stored = [event for n in range(neo.segment_count(0)) for event in _neo_events(neo, n)]
    stored = [event._replace(onset=event.onset - start) for event in stored]
    events = after_pauses(stored, stream.stretches, stream.fs)
    return _contents(
        path, [stream], [event._replace(onset=event.onset + start) for event in events]
    )


def read_neuralynx(path: Path) -> Contents:
    """Open a folder of ``.ncs`` files, or one of them. A channel may go on in a further file."""
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    held = sorted(folder.iterdir(), key=lambda file: natural_order(file.stem))
    files = [file for file in held if file.suffix.lower() == ".ncs"] if path.is_dir() else [path]
    streams: dict[tuple[str, ...], _Stream] = {}
    # Channels that were switched off have a header and no more.
    for file in (file for file in files if file.stat().st_size != _NEURALYNX_HEADER_BYTES):
        stream = _ncs_stream(folder / file.name)
        earlier = streams.get(stream.names, stream._replace(stretches=[]))
        stretches = sorted([*earlier.stretches, *stream.stretches], key=lambda part: part.time)
        streams[stream.names] = earlier._replace(stretches=stretches)
    events: list[Event] = []
    for file in held:
        if file.suffix.lower() == ".nev" and file.stat().st_size > _NEURALYNX_HEADER_BYTES:
            with reading(file, "Neuralynx events"):
                records = _neuralynx_records(file)
            labels = (
                text.partition(b"\0")[0].decode("latin-1") for text in records["event_string"]
            )
            events += map(Event, labels, (records["timestamp"] / 1e6).tolist())
    return _contents(path, list(streams.values()), events)


def _neuralynx_records(file: Path) -> Array:
    return require("neo.rawio", "recordings").NeuralynxRawIO._get_file_map(file)


def _ncs_stream(file: Path) -> _Stream:
    """Cut a channel's records at pauses, and after each short one, which neo takes for full."""
    with reading(file, "a Neuralynx recording"):
        header = require("neo.rawio.neuralynxrawio.nlxheader", "recordings").NlxHeader(str(file))
        fs, volts = float(header["sampling_rate"]), 1e-6 * header["bit_to_microVolt"][0]
    with reading(file, "a whole recording", "Its header is sound, so it is truncated or damaged."):
        records = _neuralynx_records(file)
    counts, microseconds = (records[key].astype(np.int64) for key in ("nb_valid", "timestamp"))
    steps, full = np.diff(microseconds) / 1e6, records["samples"].shape[1]
    goes_on = (counts[:-1] == full) & (np.abs(steps - full / fs) <= _JITTER_MS / 1000)
    # The stated rate is rounded, which over an hour can add up to many samples.
    n_samples, seconds = full * goes_on.sum(), steps[goes_on].sum()
    if abs(n_samples / fs - seconds) > _JITTER_MS / 1000:
        fs = round(float(n_samples / seconds), 3)
    read = partial(_read_ncs, file, -volts if header.get("input_inverted") else volts)
    firsts = np.append(0, np.flatnonzero(~goes_on) + 1)
    parts = zip(firsts.tolist(), np.add.reduceat(counts, firsts).tolist(), strict=True)
    stretches = [
        Stretch(microseconds[at] / 1e6, size, read, at * full) for at, size in parts if size
    ]
    name = header["channel_names"][0]
    return _Stream((file.stem if name == "unknown" else name.strip('"'),), fs, stretches)


def _read_ncs(file: Path, gain: float, start: int, stop: int, names: Sequence[str]) -> Array:
    samples = _neuralynx_records(file)["samples"]
    first, skipped = divmod(start, samples.shape[1])
    held = np.asarray(samples[first : -(-stop // samples.shape[1])]).reshape(-1, 1)
    return gain * held[skipped : skipped + stop - start]


def read_tdt(folder: Path, variable: str | None) -> Contents:
    """Open a block. Its electrodes are the store that `variable` names, or the widest."""
    indexes = [file for file in folder.resolve().iterdir() if file.suffix.lower() == ".tsq"]
    if len(indexes) != 1:
        raise ValueError(f"{folder} has {len(indexes)} .tsq files, but a TDT block has one.")
    reader = _Reader(partial(_open_tdt, indexes[0]))
    with reading(folder, "a TDT block"):
        reader()
    # neo labels every store as microvolts, but TDT's own numbers are volts.
    streams = _neo_streams(reader, in_volts=True)
    stores = {stream.names[0].rpartition(" ")[0]: stream for stream in streams}
    widest = max((len(stream.names) for stream in streams), default=0)
    choices = [name for name, stream in stores.items() if variable or len(stream.names) == widest]
    chosen = stores.pop(choose_variable(folder, choices, variable, "store"))
    contents = _contents(folder, [chosen, *stores.values()], _tdt_events(reader()))
    others = {name: "another store" for stream in stores.values() for name in stream.names}
    return replace(contents, types=others)


def _tdt_events(neo: Any) -> list[Event]:
    """Label each event by its store and value. neo gives the value's bits as a whole number."""
    events: list[Event] = []
    for channel, store in enumerate(neo.header["event_channels"]["name"]):
        onsets, _, bits = neo.get_event_timestamps(0, 0, channel)
        values = bits.astype(np.int64).view(np.float64)
        events += map(Event, (f"{store}/{value:g}" for value in values), onsets.tolist())
    return events


def _open_tdt(index: Path) -> Any:
    """Mend neo, which may take another store's ``.sev`` file, and gives zeros for lost data."""
    neo = _open_neo("Tdt", dirname=str(index))
    files = neo._sigs_data_buf[0]
    for number, channel in enumerate(neo.header["signal_channels"]):
        name, store = Path(files[number].filename).name, channel["name"].rpartition(" ")[0]
        if name.endswith(".sev") and f"_{store}_" not in name:
            files[number] = neo._tev_datas[0]
        chunks = neo._sigs_index[0][number]
        # A chunk's size counts words of four bytes, ten of which are its header.
        if (chunks["offset"] + 4 * (chunks["size"] - 10) > len(files[number])).any():
            raise EOFError(f"{Path(files[number].filename).name} is truncated")
    return neo


def read_mef(path: Path) -> Contents:
    """Open a MEF3 session. MNE's reader refuses mixed rates, and closes up pauses."""
    reader = _Reader(partial(_open_mef, path.resolve()))
    with reading(path, "MEF3", "If it is encrypted, export it with no password."):
        session = reader()
        described = session.session_md["time_series_channels"]
        records = session.read_records() if session.session_md.get("records_info") else []
    numbers = {
        n: int(c["section_2"]["acquisition_channel_number"][0]) for n, c in described.items()
    }
    streams = []
    for name in sorted(described, key=lambda name: (numbers[name], natural_order(name))):
        _check_mef_sizes(path, name, described[name])
        section = described[name]["section_2"]
        fs, factor = (
            float(section[k][0]) for k in ("sampling_frequency", "units_conversion_factor")
        )
        unit = section["units_description"][0].decode("latin-1")
        read = partial(_read_mef, reader, (factor or 1.0) * (volts_in(unit) or 1.0))
        # The table of contents has a column for each block.
        _, lengths, _, microseconds = session.get_channel_toc(name)
        stored, times = np.append(0, np.cumsum(lengths)), microseconds / 1e6
        jumps = np.abs(np.diff(times) - lengths[:-1] / fs) > max(1.5 / fs, _JITTER_MS / 1000)
        blocks = np.append(0, np.flatnonzero(jumps) + 1)
        firsts = stored[blocks].tolist()
        parts = zip(
            times[blocks].tolist(), np.diff([*firsts, stored[-1]]).tolist(), firsts, strict=True
        )
        stretches = [Stretch(time, length, read, first) for time, length, first in parts]
        streams.append(_Stream((name,), fs, stretches))
    events = [
        Event(str(r.get("text") or r["type"]), r["time"] / 1e6, r.get("duration", 0) / 1e6)
        for r in records
    ]
    return _contents(path, streams, events)


def _open_mef(path: Path) -> Any:
    for index in path.glob("*.timd/*.segd/*.tidx"):
        # pymef would read past the end of a short index. Its header counts entries of 56 bytes.
        (count,) = np.fromfile(index, "<i8", 1, offset=32) if index.stat().st_size > 40 else [1]
        if index.stat().st_size < 1024 + 56 * count:
            raise EOFError(f"{index.name} is truncated")
    session = require("pymef.mef_session", "mef").MefSession(str(path), "")
    # Some writers number every segment's samples from 0, and reading such a file crashes Python.
    for channel in session.session_md["time_series_channels"].values():
        first = 0
        for _, segment in sorted(channel["segments"].items()):
            segment["section_2"]["start_sample"] = first
            first += int(segment["section_2"]["number_of_samples"][0])
    return session


def _check_mef_sizes(path: Path, name: str, channel: Any) -> None:
    for segment, description in channel["segments"].items():
        file = path / f"{name}.timd" / f"{segment}.segd" / f"{segment}.tdat"
        last = description["indices"][-1:]
        needed = int((last["file_offset"] + last["block_bytes"]).sum())
        if not file.exists() or file.stat().st_size < needed:
            raise ValueError(f"{path} is truncated: {file.name} lacks data. Copy it again.")


def _read_mef(reader: _Reader, gain: float, start: int, stop: int, names: Sequence[str]) -> Array:
    return gain * np.column_stack(reader().read_ts_channels_sample(list(names), [start, stop]))
