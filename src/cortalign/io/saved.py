"""Save results to HDF5 and load them back, without pickle.

Arrays are plain datasets at paths such as ``/r`` and ``/encoding/lags``. The dataset
``/.structure`` holds JSON that says how they and all small values fit together.
"""

import datetime
import io
import json
import re
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields
from pathlib import Path, PurePath
from typing import Any

import h5py
import numpy as np
import pandas as pd

import cortalign

from .._core.checks import Array
from .._core.described import Signal
from .._core.memory import check_memory
from .._core.messages import listing, warn
from .._core.results import Result
from .files import PathLike, existing_file, reading, writing

FORMAT_VERSION = 2
_STRUCTURE = ".structure"
_WRITE_BYTES = 1 << 26
_PLAIN_KEY = re.compile(r"[^\W\d][\w-]*")
_DESCRIPTION = "fs", "names", "lags", "word_codes", "record"
_CLOCKS: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}
# Whoever renames a result, or one of its fields, enters it here so that older files still open:
# "stats.Old": "stats.New" for a class, and "stats.New.old": "new" for a field.
_RENAMED: dict[str, str] = {}


def save_result(path: PathLike, result: Any, *, overwrite: bool = False) -> None:
    """Save a result, a table or a dict of them to one HDF5 file, with every setting.

    Parameters
    ----------
    path : path
        The file to write, usually ending in ``.h5``. It appears only once it is complete: a full
        disk raises OSError, and neither that nor Ctrl-C changes any file.
    result : result, Signal, DataFrame, dict or list
        What an analysis returned. Dicts and lists may nest, as by patient and then by model.
    overwrite : bool
        Replace the file if it exists.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import cortalign as ca
    >>> sound, signal = np.random.default_rng(0).standard_normal((2, 2000, 2))
    >>> trfs = {"sub-01": ca.regression.fit_trf(sound, signal, fs=100, tmin=0, tmax=0.1)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ca.io.save_result(pathlib.Path(folder, "trfs.h5"), trfs)
    ...     ca.io.load_result(pathlib.Path(folder, "trfs.h5")) == trfs
    True
    """
    if not isinstance(result, Result | Signal | pd.DataFrame | Mapping | list):
        raise TypeError(
            "result must be what a cortalign analysis returns, or a dict or list of those, but got "
            f"a {type(result).__name__}. The path comes first; for a plain array, use numpy.save."
        )
    arrays: dict[str, Any] = {}
    arrays[_STRUCTURE] = json.dumps(_encode(result, arrays, ""))
    kind = type(result)
    attributes = {
        "cortalign_format": FORMAT_VERSION,
        "cortalign_version": cortalign.__version__,
        "result": _public_name(kind) if issubclass(kind, Result) else kind.__name__,
    }
    with writing(path, overwrite=overwrite) as temporary, _QuietFile(temporary) as file:
        with _holding_ctrl_c(file):
            _write_hdf5(file, arrays, attributes)
        if file.failure:
            raise file.failure


class _QuietFile(io.FileIO):
    """A file that hides its errors from HDF5, which crashes Python once a write has failed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: BaseException | None = None
        # HDF5 reads its own bookkeeping back, so what cannot be written stays here, by position.
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any, /) -> int:
        position, rest = self.tell(), memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest[:_WRITE_BYTES]) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        if rest:
            self._unwritten.append((position, bytes(memoryview(data)[:_WRITE_BYTES])))
        return len(data)

    def readinto(self, buffer: Any, /) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        view[:] = self.read(len(view)).ljust(len(view), b"\0")
        for position, data in self._unwritten:
            first, stop = max(position, start), min(position + len(data), start + len(view))
            if first < stop:
                view[first - start : stop - start] = data[first - position : stop - position]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


def _write_hdf5(file: _QuietFile, arrays: dict[str, Any], attributes: dict[str, Any]) -> None:
    with h5py.File(file, "w") as hdf5:
        hdf5.attrs.update(attributes)
        for name, array in arrays.items():
            if not file.failure:
                hdf5[name] = array


@contextmanager
def _holding_ctrl_c(file: _QuietFile) -> Iterator[None]:
    """Make Ctrl-C a failure of the file. Raised in one of h5py's callbacks, it would be lost."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(*details: Any) -> None:
        try:
            usual(*details)
        except BaseException as interruption:
            file.failure = interruption.with_traceback(None)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def load_result(path: PathLike) -> Any:
    """Load what `save_result` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : path
        The HDF5 file.

    Returns
    -------
    result, Signal, DataFrame, dict or list
        Equal to the one saved. A field that was added since takes its default, or None.
    """
    source = existing_file(path)
    with reading(source, "HDF5"):
        file = h5py.File(source, "r")
    with file:
        with reading(source, "HDF5"):
            attributes = dict(file.attrs)
        _check_version(source, attributes)
        with reading(source, "a saved result"):
            return _decode(json.loads(file[_STRUCTURE][()]), file)


def _check_version(path: Path, attributes: Any) -> None:
    version = attributes.get("cortalign_format")
    if not isinstance(version, np.integer):
        raise ValueError(f"{path} is an HDF5 file, but not one that io.save_result wrote.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {version}, from cortalign {attributes.get('cortalign_version')}, "
            f"but this release reads formats up to {FORMAT_VERSION}. Upgrade cortalign."
        )


def _encode(value: Any, arrays: dict[str, Any], where: str) -> Any:
    """Return `value` as JSON, having entered its arrays in `arrays`, under `where`."""

    def each(**parts: Any) -> dict[str, Any]:
        return {name: _encode(part, arrays, f"{where}/{name}") for name, part in parts.items()}

    match value:
        case np.generic() if value.dtype.kind in "biufU":
            return {"kind": "scalar", "value": value.item(), "dtype": value.dtype.str}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays, f"{where}/{i}") for i, item in enumerate(value)]
        case tuple():
            return {"kind": "tuple", "items": _encode(list(value), arrays, where)}
        case Mapping():
            values = [
                _encode(item, arrays, f"{where}/{key if _is_plain(key) else position}")
                for position, (key, item) in enumerate(value.items())
            ]
            return {"kind": "dict", "keys": _encode(list(value), arrays, where), "values": values}
        case range():
            return {"kind": "range", "bounds": [value.start, value.stop, value.step]}
        case PurePath():
            return {"kind": "path", "text": str(value)}
        case Signal():
            described = {name: getattr(value, name) for name in _DESCRIPTION}
            return {"kind": "signal", **each(values=np.asarray(value), description=described)}
        case np.ndarray() if value.dtype.kind in "biufcU":
            is_text = value.dtype.kind == "U"
            arrays[where] = value.astype(h5py.string_dtype()) if is_text else value
            return {"kind": "array", "dataset": where, "is_text": is_text}
        case np.ndarray() | np.generic() if value.dtype.kind in "mM":
            ticks = _encode(value.astype(np.int64), arrays, where)
            return {"kind": "times", "dtype": value.dtype.str, "ticks": ticks}
        case pd.api.typing.NaTType() | pd.api.typing.NAType():
            return {"kind": "missing", "is_time": value is pd.NaT}
        case pd.Timestamp() | pd.Timedelta() | pd.Period() | pd.Interval():
            return {"kind": "cell", "column": _encode(pd.array([value]), arrays, where)}
        case datetime.date() | datetime.time():
            name = next(name for name in _CLOCKS if isinstance(value, _CLOCKS[name]))
            return {"kind": "clock", "type": name, "text": value.isoformat()}
        case datetime.timedelta():
            return {"kind": "timedelta", "parts": [value.days, value.seconds, value.microseconds]}
        case np.ndarray() if value.dtype == object:
            return {"kind": "objects", **each(items=value.ravel().tolist(), shape=value.shape)}
        case Result():
            content = _encode(
                {f.name: getattr(value, f.name) for f in fields(value)}, arrays, where
            )
            return {"kind": "result", "name": _public_name(type(value)), "fields": content}
        case pd.DataFrame():
            columns = {
                name if value.columns.is_unique else position: column.array
                for position, (name, column) in enumerate(value.items())
            }
            parts = each(data=columns, columns=value.columns, index=value.index, attrs=value.attrs)
            return {"kind": "table", **parts}
        case pd.Series():
            return {"kind": "series", **each(data=value.array, index=value.index, name=value.name)}
        case pd.RangeIndex():
            steps = range(value.start, value.stop, value.step)
            return {"kind": "index", **each(levels=[steps], names=list(value.names))}
        case pd.Index():
            levels = [value.get_level_values(level).array for level in range(value.nlevels)]
            return {"kind": "index", **each(levels=levels, names=list(value.names))}
        case pd.Categorical():
            parts = each(codes=value.codes, categories=value.categories, ordered=value.ordered)
            return {"kind": "categorical", **parts}
        case pd.arrays.DatetimeArray() if value.tz is not None:
            return {"kind": "zoned", **each(utc=value.tz_convert(None), zone=_zone_name(value))}
        case pd.arrays.PeriodArray():
            return {"kind": "periods", **each(ticks=value.asi8, dtype=str(value.dtype))}
        case pd.arrays.IntervalArray():
            parts = each(left=value.left, right=value.right, closed=value.closed)
            return {"kind": "intervals", **parts}
        case pd.api.extensions.ExtensionArray():
            is_numpy = isinstance(value.dtype, np.dtype)
            is_numpy |= type(value) is pd.arrays.NumpyExtensionArray
            items = np.asarray(value) if is_numpy else value.to_numpy(object, na_value=None)
            dtype = str(items.dtype if is_numpy else value.dtype)
            return {"kind": "column", "dtype": dtype, "items": _encode(items, arrays, where)}
    if "/settings/" not in where:
        raise TypeError(f"{where} holds a {type(value).__name__}, which cannot be saved.")
    # A generator or a function among the options must not cost the user the result.
    warn(f"The setting {where} is a {type(value).__name__}, so only its description is saved.")
    return repr(value)


def _zone_name(times: Any) -> str:
    """Return a name that pandas reads back, or failing that the offset from UTC."""
    with suppress(KeyError, TypeError, ValueError):
        return str(pd.DatetimeTZDtype(tz=str(times.tz)).tz)
    return str(datetime.timezone(times.tz.utcoffset(datetime.datetime(2000, 1, 1))))


def _decode(node: Any, file: h5py.File) -> Any:
    if isinstance(node, list):
        return [_decode(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("kind") == "result":
        # The class comes first, since importing it defines the private results that it holds.
        return _build(_result_class(node["name"]), _decode(node["fields"], file))
    parts = {name: _decode(part, file) for name, part in node.items()}
    match parts:
        case {"kind": "scalar", "value": value, "dtype": dtype}:
            return np.dtype(dtype).type(value)
        case {"kind": "tuple", "items": items}:
            return tuple(items)
        case {"kind": "dict", "keys": keys, "values": values}:
            return dict(zip(keys, values, strict=True))
        case {"kind": "range", "bounds": bounds}:
            return range(*bounds)
        case {"kind": "path", "text": text}:
            return Path(text)
        case {"kind": "array", "dataset": name, "is_text": is_text}:
            return _read_array(file[name], is_text)
        case {"kind": "signal", "values": values, "description": description}:
            return Signal(values, **description)
        case {"kind": "times", "dtype": dtype, "ticks": ticks}:
            return ticks.astype(dtype)
        case {"kind": "missing", "is_time": is_time}:
            return pd.NaT if is_time else pd.NA
        case {"kind": "cell", "column": column}:
            return column.iloc[0]
        case {"kind": "clock", "type": name, "text": text}:
            return _CLOCKS[name].fromisoformat(text)
        case {"kind": "timedelta", "parts": lengths}:
            return datetime.timedelta(*lengths)
        case {"kind": "zoned", "utc": times, "zone": zone}:
            return times.dt.tz_localize("UTC").dt.tz_convert(zone)
        case {"kind": "periods", "ticks": ticks, "dtype": dtype}:
            return pd.Series(pd.arrays.PeriodArray(ticks, dtype=dtype))
        case {"kind": "intervals", "left": left, "right": right, "closed": closed}:
            return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, closed))
        case {"kind": "objects", "items": items, "shape": shape}:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case {"kind": "table", "data": data, "columns": columns, "index": index, "attrs": attrs}:
            table = pd.DataFrame(dict(enumerate(data.values())), index=range(len(index)))
            table.columns, table.index, table.attrs = columns, index, attrs
            return table
        case {"kind": "series", "data": data, "index": index, "name": name}:
            return data.set_axis(index).rename(name)
        case {"kind": "index", "levels": [level], "names": [name]}:
            return pd.Index(level, dtype=getattr(level, "dtype", None)).rename(name)
        case {"kind": "index", "levels": levels, "names": names}:
            return pd.MultiIndex.from_arrays(levels, names=names)
        case {"kind": "categorical", "codes": codes, "categories": levels, "ordered": ordered}:
            return pd.Series(pd.Categorical.from_codes(codes, levels, ordered))
        case {"kind": "column", "dtype": dtype, "items": items}:
            return pd.Series(items, dtype=dtype)
    raise ValueError(f"it holds an unknown kind of value, {node.get('kind')!r}")


def _read_array(dataset: h5py.Dataset, is_text: bool) -> Array:
    if dataset.size and not dataset.id.get_storage_size():
        raise ValueError(f"it lacks the values of {dataset.name}")
    check_memory(dataset.nbytes, dataset.name, "Read it in parts, with h5py")
    return np.array(dataset.asstr()[()], dtype=str) if is_text else dataset[...]


def _is_plain(key: Any) -> bool:
    return isinstance(key, str) and _PLAIN_KEY.fullmatch(key) is not None


def _public_name(cls: type[Result]) -> str:
    """Return a name such as ``regression.WordEncoding``, which outlives a move between modules."""
    package, subpackage, *_ = [*cls.__module__.split("."), ""]
    if package != "cortalign":
        raise TypeError(f"Only cortalign's own results can be saved, but got a {cls.__name__}.")
    return f"{subpackage}.{cls.__name__}"


def _result_class(name: str) -> type[Result]:
    name = _RENAMED.get(name, name)
    subpackage, _, short_name = name.partition(".")
    if subpackage in dir(cortalign):
        getattr(getattr(cortalign, subpackage), short_name, None)
    for cls in _subclasses(Result):
        if cls.__module__.startswith("cortalign.") and _public_name(cls) == name:
            return cls
    raise ValueError(f"{name!r} is not a result of this release of cortalign; try a newer one")


def _subclasses(cls: type[Result]) -> Iterator[type[Result]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _build(cls: type[Result], stored: dict[str, Any]) -> Result:
    """Make a result from the fields of an older or a newer release."""
    stored = {_RENAMED.get(f"{_public_name(cls)}.{key}", key): v for key, v in stored.items()}
    stored = _completed(_public_name(cls), stored)
    known = {item.name: item for item in fields(cls)}
    if unknown := [name for name in stored if name not in known]:
        warn(f"Left out {listing(unknown)}: this release's {cls.__name__} has no such field.")
    values: dict[str, Any] = {
        name: stored.get(name)
        for name, item in known.items()
        if name in stored or (item.default is MISSING and item.default_factory is MISSING)
    }
    return cls(**values)


def _completed(name: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in what format 1 did not store."""
    if name == "regression.TRF" and "padding" not in stored:
        return stored | {"padding": np.zeros(stored["weights"].shape[1])}
    if name == "regression.LayerEncoding" and "predicted" not in stored:
        # Its folds' best scores were not kept, so only their mean's sign can be told.
        return stored | {"predicted": stored["best_r"] > 0}
    if name == "regression.BackwardModel":
        return stored | {"settings": {"centre_runs": True} | (stored["settings"] or {})}
    return stored
