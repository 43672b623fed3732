"""Recordings that are one matrix inside a larger file: NWB and MATLAB."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, one_of, sampling_rate
from .._core.lazy import Event, LazySignal, with_joins
from .._core.messages import require, warn
from .bids import channel_names
from .files import reading
from .recording import (
    Contents,
    Stretch,
    distinct_names,
    on_one_clock,
    pauses_in,
    relabelled,
    stretches_of,
    volts_in,
)
from .tables import name_key

_RATE_NAMES = {"fs", "fsample", "sfreq", "sr", "srate", "samplerate", "samplingrate", "dataf"}
_LABEL_NAMES = {
    *["label", "labels", "names", "chname", "chnames", "channames", "channels", "channelnames"],
    *["chanlabels", "channellabels", "elecnames", "chanlocslabels", "channelname", "channelsname"],
}
_UNIT_NAMES = {"unit", "units", "chanunit", "hdrchanunit"}
_EVENT_LABELS = ("word", "label", "transcription", "text", "trial_type", "condition", "stimulus")
# A series with no more columns than this may be sound or triggers, and is offered as channels.
_MOST_OTHER_COLUMNS = 8


@dataclass(frozen=True)
class _Series:
    """Where an NWB series lies in its file, so that it can be read without pynwb."""

    path: Path
    data: str
    n_times: int
    names: tuple[str, ...]
    gains: Array
    offset: float
    # The first sample's time and the rate, or else the dataset of every sample's time.
    clock: tuple[float, float] | str

    def read(self, start: int, stop: int, names: Sequence[str]) -> Array:
        import h5py

        columns = np.array([self.names.index(name) for name in names])
        first, last = columns.min(), columns.max()
        with h5py.File(self.path, "r") as file:
            data = file[self.data]
            # HDF5 reads one slab far faster than a list of columns.
            slab = data[start:stop, first : last + 1] if data.ndim == 2 else data[start:stop]
        block = slab.reshape(stop - start, -1)[:, columns - first]
        return block * self.gains[columns] + self.offset

    def stretches(self) -> tuple[list[Stretch], float]:
        """Return the stretches between pauses, and the rate."""
        import h5py

        if not isinstance(self.clock, str):
            return [Stretch(self.clock[0], self.n_times, self.read)], self.clock[1]
        with h5py.File(self.path, "r") as file:
            times = np.asarray(file[self.clock][: self.n_times], float)
        firsts, fs = _regular_stretches(times, f"{self.data} in {self.path}")
        signal = LazySignal(self.read, len(times), fs, self.names)
        return stretches_of(signal, firsts, times[firsts].tolist()), fs

    def signal_from(self, start: float) -> LazySignal:
        stretches, fs = self.stretches()
        return on_one_clock(stretches, start, fs, self.names, self.path)


def read_nwb(path: Path, variable: str | None) -> Contents:
    """Open an ElectricalSeries, or failing that a TimeSeries, with the sound and the trials."""
    pynwb = require("pynwb", "recordings")
    with reading(path, "NWB"):
        reader = pynwb.NWBHDF5IO(path, "r")
    with reader:
        with reading(path, "NWB"):
            file = reader.read()
        found = {
            item.data.parent.name: item
            for item in file.objects.values()
            if isinstance(item, pynwb.TimeSeries) and _holds_samples(item)
        }
        electrical = [name for name, item in found.items() if hasattr(item, "electrodes")]
        wide = [name for name, item in found.items() if _width(item) > 2]
        choices = list(found) if variable else electrical or wide or list(found)
        chosen = found.pop(choose_variable(path, choices, variable, "series"))
        names, bad = _nwb_channels(path, chosen)
        series = _located(path, chosen, names)
        stretches, fs = series.stretches()
        start = stretches[0].time
        others: dict[str, Callable[[], LazySignal]] = {}
        for item in found.values():
            if not hasattr(item, "electrodes") and (width := _width(item)) <= _MOST_OTHER_COLUMNS:
                columns = (
                    [item.name] if width == 1 else [f"{item.name} {n + 1}" for n in range(width)]
                )
                opener = partial(_located(path, item, columns).signal_from, start)
                others |= {name: opener for name in columns if name not in names}
        with reading(path, "NWB"):
            tables = {name: _intervals(table, start) for name, table in file.intervals.items()}
    signal = on_one_clock(stretches, start, fs, names, path)
    events = [event for name, table in tables.items() for event in _interval_events(name, table)]
    return Contents(
        channels=dict.fromkeys(names, signal),
        bad=bad,
        others=others,
        events=sorted([*events, *pauses_in(stretches, start, fs)], key=lambda event: event.onset),
        trials=tables.get("trials"),
        start=start,
    )


def _holds_samples(series: Any) -> bool:
    data = series.data
    is_stored = hasattr(data, "parent") and data.dtype.kind in "iuf" and data.size > 1
    return is_stored and data.ndim <= 2 and series.neurodata_type != "SpikeEventSeries"


def _width(series: Any) -> int:
    return (*series.data.shape, 1)[1]


def _located(path: Path, series: Any, names: Sequence[str]) -> _Series:
    per_channel = getattr(series, "channel_conversion", None)
    gains = np.broadcast_to(1.0 if per_channel is None else per_channel[:], len(names))
    volts = volts_in(series.unit) or 1.0
    has_rate = series.rate is not None
    return _Series(
        path=path.resolve(),
        data=series.data.name,
        n_times=len(series.data),
        names=tuple(names),
        gains=series.conversion * volts * gains.astype(float),
        offset=series.offset * volts,
        clock=(float(series.starting_time or 0), float(series.rate))
        if has_rate
        else series.timestamps.name,
    )


def _nwb_channels(path: Path, series: Any) -> tuple[tuple[str, ...], list[str]]:
    """Return the names of a series' columns, and those that are flagged bad."""
    width = _width(series)
    if not hasattr(series, "electrodes"):
        if width > len(series.data):
            raise ValueError(
                f"{series.name} in {path} has shape {series.data.shape}, but NWB requires time to "
                "be the first axis."
            )
        return _given_names(path, width), []
    table, rows = series.electrodes.table, np.asarray(series.electrodes.data[:])
    if width != len(rows):
        raise ValueError(
            f"{series.name} in {path} has shape {series.data.shape}, but NWB requires (times, "
            f"{len(rows)}) for its {len(rows)} electrodes."
        )
    usual = ("label", "channel_name", "name", "electrode_name", "electrode_label", "channel_label")
    column = next((column for column in usual if column in table.colnames), None)
    labels = np.asarray((table.id if column is None else table[column]).data[:])[rows]
    names = [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
    names = (channel_names(path, width) if column is None else None) or names
    is_bad = np.zeros(len(rows), bool)
    for flag, means_bad in (("bad", True), ("good", False)):
        if flag in table.colnames:
            is_bad |= np.asarray(table[flag].data[:])[rows] == means_bad
    return distinct_names(names, path), np.array(names)[is_bad].tolist()


def _given_names(path: Path, count: int) -> tuple[str, ...]:
    """Name the channels of a file that does not: as BIDS does, or by their numbers from 1."""
    names = channel_names(path, count) or [str(number + 1) for number in range(count)]
    return distinct_names(names, path)


def _intervals(table: Any, start: float) -> pd.DataFrame:
    """Return an NWB table of intervals in seconds from `start`, less its links to other objects."""
    rows = table.to_dataframe(exclude={"timeseries"}, index=True).reset_index(drop=True)
    times = {"onset": rows.pop("start_time") - start, "offset": rows.pop("stop_time") - start}
    return pd.concat([pd.DataFrame(times), rows.drop(columns=list(times), errors="ignore")], axis=1)


def _interval_events(name: str, table: pd.DataFrame) -> list[Event]:
    column = next((column for column in _EVENT_LABELS if column in table), None)
    labels = table[column].tolist() if column else [name] * len(table)
    labels = ["BAD_invalid_time"] * len(table) if name == "invalid_times" else labels
    rows = zip(labels, table.onset, table.offset, strict=True)
    return [Event(str(label), onset, offset - onset) for label, onset, offset in rows]


def _regular_stretches(times: Array, source: str) -> tuple[list[int], float]:
    """Return the samples at which timestamps start and resume, and the one rate between them."""
    steps = np.diff(times)
    pauses = np.flatnonzero(steps > 1.5 * np.median(steps)) + 1
    for firsts in ([0], [0, *pauses.tolist()]):
        parts = np.split(times, firsts[1:])
        period = sum(part[-1] - part[0] for part in parts) / max(len(times) - len(parts), 1)
        errors = (part - part[0] - period * np.arange(len(part)) for part in parts)
        if all(np.abs(error).max() < period for error in errors):
            return firsts, float(1 / period)
    raise ValueError(
        f"{source} is discontinuous: its timestamps go back or drift, most after "
        f"{times[np.abs(steps - period).argmax()]:g} s. Resample it to one steady rate."
    )


def read_mat(
    path: Path,
    *,
    variable: str | None,
    fs: float | None,
    time_axis: int | None,
) -> Contents:
    """Load a matrix, with the rate, the names, the units and the clock that are beside it."""
    one_of(time_axis, "time_axis", (None, 0, 1))
    pymatreader = require("pymatreader", "recordings")
    with reading(path, "a MATLAB file"):
        values = dict(_flatten(pymatreader.read_mat(path)))
    numeric = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 1
    }
    matrices = [name for name, value in numeric.items() if value.ndim == 2]
    vectors = [name for name, value in numeric.items() if value.ndim == 1]
    choices = matrices if matrices and variable is None else matrices + vectors
    chosen = choose_variable(path, choices, variable, "matrix")
    labels = _beside(values, chosen, _LABEL_NAMES, _is_names)
    matrix = _time_first(f"{chosen} in {path}", numeric[chosen], labels, time_axis)
    if fs is None and (fs := _beside(values, chosen, _RATE_NAMES, _is_number)) is None:
        raise ValueError(f"{path} gives no single sampling rate for {chosen}. Pass fs=.")
    fs, width = sampling_rate(fs), matrix.shape[1]
    if labels is not None and len(labels) == width:
        names = distinct_names([str(label).strip() for label in labels], path)
    else:
        names = _given_names(path, width)
        if labels is not None:
            warn(f"{path} has {len(labels)} names for {width} channels, so the names are not used.")
    units = np.ravel(_beside(values, chosen, _UNIT_NAMES, _is_text) or [])
    units = np.broadcast_to(units if len(units) in (1, width) else "", width)
    gains = {name: volts_in(unit) or 1.0 for name, unit in zip(names, units, strict=True)}
    signal = LazySignal(partial(read_columns, matrix, names), len(matrix), fs, names)
    signal = relabelled(signal, {}, gains)
    stretches = _mat_stretches(values, chosen, signal)
    start = stretches[0].time
    return Contents(
        channels=dict.fromkeys(names, on_one_clock(stretches, start, fs, names, path)),
        events=[*_eeglab_events(values, chosen, fs), *pauses_in(stretches, start, fs)],
        start=start,
    )


def _mat_stretches(values: Mapping[str, Any], matrix: str, signal: LazySignal) -> list[Stretch]:
    """Place a matrix by the seconds of its samples, as FieldTrip has them, or EEGLAB's first."""

    def is_clock(value: Any) -> bool:
        is_long = isinstance(value, np.ndarray) and value.shape == (len(signal),)
        is_long = is_long and value.dtype.kind == "f" and value.size > 1
        return is_long and abs(np.median(np.diff(value)) * signal.fs - 1) < 0.01

    cell = name_key(matrix.partition("{")[2])
    times = _beside(values, matrix, {f"time{cell}", "times", "timestamps", "t"}, is_clock)
    if times is None:
        return stretches_of(
            signal, [0], [float(_beside(values, matrix, {"xmin"}, _is_number) or 0)]
        )
    firsts = [0, *(np.flatnonzero(np.diff(times) * signal.fs > 1.5) + 1).tolist()]
    return stretches_of(signal, firsts, times[firsts].tolist())


def _eeglab_events(values: Mapping[str, Any], matrix: str, fs: float) -> list[Event]:
    """Return EEGLAB's events, whose latencies count samples from 1."""
    prefix = matrix[: matrix.rfind(".") + 1] + "event."
    count = 0
    if f"{prefix}latency{{1}}" in values:
        count = sum(name.startswith(f"{prefix}latency{{") for name in values)
    columns = [
        values.get(prefix + name, [values.get(f"{prefix}{name}{{{n + 1}}}") for n in range(count)])
        for name in ("type", "latency")
    ]
    rows = zip(*map(np.ravel, columns), strict=False)
    events = [Event(str(label), (at - 1) / fs) for label, at in rows if _is_number(at)]
    return with_joins(events, is_eeglab=True)


def choose_variable(path: Path, found: list[str], variable: str | None, kind: str) -> str:
    """Return the only candidate, or the one that `variable` names in full or by its last part."""
    if not found:
        raise ValueError(f"{path} holds no continuous {kind} to read as a recording.")
    endings = (f"/{variable}", f".{variable}")
    matches = [name for name in found if variable is None or name.endswith(endings)]
    if variable in found:
        return variable
    if len(matches) != 1:
        raise ValueError(f"Choose which {kind} of {path} to read: variable= one of {found}.")
    return matches[0]


def read_columns(
    matrix: Array, channels: tuple[str, ...], start: int, stop: int, names: Sequence[str]
) -> Array:
    """Read a (times, channels) matrix in memory as a `LazySignal` does."""
    return matrix[start:stop, [channels.index(name) for name in names]]


def _flatten(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the fields of nested structs and cells under names such as ``data.trial{2}``."""
    for name, value in struct.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and not _is_names(value):
            yield from _flatten({f"{name}{{{i}}}": item for i, item in enumerate(value, 1)}, prefix)
        else:
            yield prefix + name, value


def _beside(
    values: Mapping[str, Any], matrix: str, names: set[str], fits: Callable[[Any], bool]
) -> Any:
    """Return the only fitting value with one of `names`, in the matrix's struct or above it."""
    struct = matrix
    while struct:
        struct = struct.rpartition(".")[0]
        found = [
            value
            for name, value in values.items()
            if name.startswith(prefix := f"{struct}." if struct else "")
            and name_key(name.removeprefix(prefix)) in names
            and fits(value)
        ]
        if found:
            return found[0] if all(np.array_equal(found[0], other) for other in found) else None
    return None


def _is_names(value: Any) -> bool:
    return isinstance(value, list | np.ndarray) and all(isinstance(v, str) for v in value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and _is_names(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _time_first(source: str, matrix: Array, labels: Any, time_axis: int | None) -> Array:
    """Orient a matrix as the user says or its channel names show, never by a guess."""
    if matrix.ndim == 1:
        return matrix[:, np.newaxis]
    if time_axis is None and labels is not None and matrix.shape.count(len(labels)) == 1:
        time_axis = 1 - matrix.shape.index(len(labels))
    if time_axis is None and matrix.shape[0] <= matrix.shape[1]:
        raise ValueError(
            f"{source} has shape {matrix.shape}, but time is taken to be the first axis. If its "
            "rows are channels, pass time_axis=1."
        )
    return matrix.T if time_axis == 1 else matrix
