"""Recordings that are one matrix inside a larger file: NWB and MATLAB."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array, one_of, sampling_rate
from .._core.lazy import LazySignal, bad_stretch, left_out_channels
from .._core.messages import listing, require
from .files import reading
from .recording import Recording, choose_electrodes, event_table
from .tables import name_key

_RATE_NAMES = {"fs", "fsample", "sfreq", "sr", "srate", "samplerate", "samplingrate", "dataf"}
_LABEL_NAMES = {"label", "labels", "names", "chnames", "channels", "channelnames", "chanlabels"}


def read_nwb(
    path: Path, *, variable: str | None, keep: Sequence[str], drop: Sequence[str]
) -> Recording:
    """Open an ElectricalSeries, honouring bad electrodes and ``invalid_times``."""
    pynwb = require("pynwb", "recordings")
    with reading(path, "NWB"):
        reader = pynwb.NWBHDF5IO(path, "r")
    with reader:
        with reading(path, "NWB"):
            file = reader.read()
        found = {
            item.data.parent.name: item
            for item in file.objects.values()
            if getattr(item, "neurodata_type", None) == "ElectricalSeries"
        }
        series = found[_choose(path, list(found), variable, "ElectricalSeries")]
        names, bad = _nwb_channels(series.electrodes)
        if (series.data.shape[1:] or (1,)) != (len(names),):
            raise ValueError(
                f"{series.name} in {path} has shape {series.data.shape}, but NWB requires (times, "
                f"{len(names)}) for its {len(names)} electrodes."
            )
        start, fs = _nwb_clock(path, series)
        per_channel = 1.0 if series.channel_conversion is None else series.channel_conversion[:]
        gains = series.conversion * np.broadcast_to(per_channel, len(names)).astype(float)
        read = partial(_read_hdf5, path.resolve(), series.data.name, names, gains, series.offset)
        signal = LazySignal(read, len(series.data), fs, names)
        invalid = file.invalid_times
        onsets, ends = (
            np.empty(0) if invalid is None else np.asarray(invalid[column][:]) - start
            for column in ("start_time", "stop_time")
        )
    stretches = tuple(map(partial(bad_stretch, fs=fs), onsets, ends - onsets))
    recording = _recording(path, replace(signal, bad_stretches=stretches), bad, keep, drop)
    events = event_table(["BAD_invalid_time"] * len(onsets), onsets, ends - onsets)
    return replace(recording, events=events, start=start)


def read_mat(
    path: Path,
    *,
    variable: str | None,
    fs: float | None,
    time_axis: int | None,
    keep: Sequence[str],
    drop: Sequence[str],
) -> Recording:
    """Load a matrix, with the rate and the channel names that are stored beside it."""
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
    chosen = _choose(path, choices, variable, "matrix")
    labels = _beside(values, chosen, _LABEL_NAMES, _is_names)
    matrix = _time_first(f"{chosen} in {path}", numeric[chosen], labels, time_axis)
    if fs is None and (fs := _beside(values, chosen, _RATE_NAMES, _is_number)) is None:
        raise ValueError(f"{path} gives no single sampling rate for {chosen}. Pass fs=.")
    if labels is None or len(labels) != matrix.shape[1]:
        labels = range(matrix.shape[1])
    names = tuple(str(label).strip() for label in labels)
    read = partial(_read_matrix, matrix, names)
    return _recording(path, LazySignal(read, len(matrix), sampling_rate(fs), names), [], keep, drop)


def _recording(
    path: Path, signal: LazySignal, bad: list[str], keep: Sequence[str], drop: Sequence[str]
) -> Recording:
    if repeated := [name for name, count in Counter(signal.names).items() if count > 1]:
        raise ValueError(f"The channels of {path} need distinct names: {listing(repeated)}.")
    untyped = dict.fromkeys(signal.names, "ecog")
    left_out = left_out_channels(untyped, dict.fromkeys(bad, "marked bad"))
    names, left_out = choose_electrodes(
        signal.names, left_out, keep=keep, drop=drop, source=str(path)
    )
    return Recording(
        signal=replace(signal, names=tuple(names)),
        left_out=left_out,
        _open_channel=dict.fromkeys(signal.names, signal).__getitem__,
    )


def _choose(path: Path, found: list[str], variable: str | None, kind: str) -> str:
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


def _nwb_channels(region: Any) -> tuple[tuple[str, ...], list[str]]:
    """Return the names of a series' electrodes, and those that are flagged bad."""
    table, rows = region.table, np.asarray(region.data[:])
    column = next((c for c in ("label", "channel_name", "name") if c in table.colnames), None)
    names = np.asarray((table.id if column is None else table[column]).data[:])[rows].astype(str)
    is_bad = np.zeros(len(rows), bool)
    for flag, means_bad in (("bad", True), ("good", False)):
        if flag in table.colnames:
            is_bad |= np.asarray(table[flag].data[:])[rows] == means_bad
    return tuple(names.tolist()), names[is_bad].tolist()


def _nwb_clock(path: Path, series: Any) -> tuple[float, float]:
    """Return the time of the first sample, and the rate."""
    if series.rate is not None:
        return float(series.starting_time or 0), float(series.rate)
    times = np.asarray(series.timestamps[:])
    period = (times[-1] - times[0]) / (len(times) - 1)
    if not np.abs(times - times[0] - period * np.arange(len(times))).max() < period:
        raise ValueError(
            f"{series.name} in {path} is discontinuous: its timestamps jump or drift, most after "
            f"{times[np.diff(times).argmax()]:g} s. Store each stretch as a series of its own."
        )
    return float(times[0]), float(1 / period)


def _read_hdf5(
    path: Path,
    dataset: str,
    channels: tuple[str, ...],
    gains: Array,
    offset: float,
    start: int,
    stop: int,
    names: Sequence[str],
) -> Array:
    import h5py

    columns = np.array([channels.index(name) for name in names])
    first = columns.min()
    with h5py.File(path, "r") as file:
        data = file[dataset]
        # HDF5 reads one slab far faster than a list of columns.
        slab = data[start:stop, first : columns.max() + 1] if data.ndim == 2 else data[start:stop]
    return slab.reshape(stop - start, -1)[:, columns - first] * gains[columns] + offset


def _read_matrix(
    matrix: Array, channels: tuple[str, ...], start: int, stop: int, names: Sequence[str]
) -> Array:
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
            if name.rpartition(".")[0] == struct
            and name_key(name.rpartition(".")[2]) in names
            and fits(value)
        ]
        if found:
            return found[0] if all(np.array_equal(found[0], other) for other in found) else None
    return None


def _is_names(value: Any) -> bool:
    return isinstance(value, list | np.ndarray) and all(isinstance(v, str) for v in value)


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
