"""`Signal`: a numpy array that knows its rate, its columns' names and how it was made."""

import copy
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .checks import Array, Names, item_list, numeric_array, sampling_rate
from .messages import listing

# Rates that differ by less than this share drift apart by under 4 ms an hour.
_SAME_RATE = 1e-6
_JOINS = (np.concatenate, np.vstack, np.hstack)


@dataclass(frozen=True)
class _Description:
    shape: tuple[int, ...] = ()  # of the array described, which numpy lets a user change in place
    fs: float | None = None
    names: tuple[str, ...] | None = None
    lags: Array | None = None
    word_codes: Array | None = None
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def edited(self) -> "_Description":
        return replace(self, record=self.record and {**self.record, "edited": True})


_NOTHING = _Description()


class Signal(np.ndarray):
    """A numpy array that also has a sampling rate, column names and a record of how it was made.

    Preprocessing, acoustics and the extractors return these, so that `fs` and `names` need not be
    typed again. Selecting rows or columns and elementwise arithmetic keep what stays true of the
    description. Everything else drops it, and ``numpy.asarray`` gives the plain array.

    Parameters
    ----------
    values : array, shape (times or words, columns), (times,) or (words, lags, columns)
        Not copied.
    fs : float, optional
        Rows per second.
    names : sequence of str, optional
        One per column: electrodes, pairs or features. A vector is one column. By default those
        of a DataFrame or another signal.
    lags : array, shape (lags,), optional
        Seconds, for the middle axis of epochs.
    word_codes : array of int, shape (words,), optional
        Equal for rows of the same word, so that a probe can hold whole words out.
    record : dict, optional
        How the values were made. The library's have ``"function"`` and its settings, the record of
        its input as ``"source"``, and ``"edited"`` once values were changed or rows selected.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> gamma = ca.Signal(np.zeros((1000, 3)), fs=100, names=["G1", "G2", "G3"])
    >>> part = 2 * gamma[::2, ["G3", "G1"]]
    >>> part.fs, part.names
    (50.0, ['G3', 'G1'])
    """

    _described = _NOTHING

    def __new__(
        cls,
        values: ArrayLike,
        *,
        fs: float | None = None,
        names: Names | None = None,
        lags: ArrayLike | None = None,
        word_codes: ArrayLike | None = None,
        record: Mapping[str, Any] | None = None,
    ) -> "Signal":
        """Describe `values`; see the class."""
        array = values if isinstance(values, np.memmap) else numeric_array(values, "values")
        if names is None and hasattr(values, "columns"):
            names = list(values.columns)
        elif names is None:
            names = _description_of(values).names
        description = _Description(
            fs=None if fs is None else sampling_rate(fs),
            names=None if names is None else tuple(map(str, item_list(names, "names"))),
            lags=None if lags is None else np.array(lags, float),
            word_codes=None if word_codes is None else np.array(word_codes, np.int64),
            record=copy.deepcopy(dict(record or {})),
        )
        sizes = {
            "names": array.shape[-1:] if array.ndim > 1 else (1,),
            "lags": array.shape[1:-1],
            "word_codes": array.shape[:1],
        }
        for name, size in sizes.items():
            labels = getattr(description, name)
            shape = (len(labels),) if isinstance(labels, tuple) else np.shape(labels)
            if labels is not None and shape != size:
                raise ValueError(
                    f"{name} has {np.size(labels)} items, which does not fit values of shape "
                    f"{array.shape}. Rows come first and columns last."
                )
        return _attach(array, description)

    @property
    def fs(self) -> float | None:
        """Rows per second, or None."""
        return self._description.fs

    @property
    def names(self) -> list[str] | None:
        """The columns' names, or None."""
        names = self._description.names
        return None if names is None else list(names)

    @property
    def lags(self) -> Array | None:
        """The seconds along the middle axis of epochs, or None."""
        return copy.copy(self._description.lags)

    @property
    def word_codes(self) -> Array | None:
        """A number per row that is equal for rows of the same word, or None."""
        return copy.copy(self._description.word_codes)

    @property
    def record(self) -> dict[str, Any]:
        """How the values were made; empty if that is not known."""
        return copy.deepcopy(self._description.record)

    @property
    def _description(self) -> _Description:
        return self._described if self._described.shape == self.shape else _NOTHING

    def __repr__(self) -> str:
        rate = "" if self.fs is None else f" at {self.fs:g} Hz"
        names = "" if self.names is None else f": {listing(self.names, 4)}"
        return f"<Signal {self.shape}{rate}{names}>\n{np.asarray(self)!r}"

    def __getitem__(self, index: Any) -> Any:
        index = self._by_position(index)
        values = np.asarray(self)[index]
        if not isinstance(values, np.ndarray) or self._description is _NOTHING:
            return values
        description = _indexed(self._description, index)
        return values if description is None else _attach(values, description)

    def __setitem__(self, index: Any, values: Any) -> None:
        index = self._by_position(index)
        target, source = _indexed(self._description, index), _description_of(values)
        np.asarray(self)[index] = values
        self._described = self._description.edited
        # Named columns that are written over others, as in a swap, take their names with them.
        moved = set(source.names or ()) & set(self._described.names or ())
        if moved and target and target.names != source.names and len(source.names or ()) > 1:
            self._described = replace(self._described, names=None)

    def _by_position(self, index: Any) -> Any:
        """Replace names in the last place of an index by their columns."""
        last = index[-1] if isinstance(index, tuple) and len(index) > 1 else None
        if not isinstance(last, str | list | np.ndarray) or np.asarray(last).dtype.kind != "U":
            return index
        names, wanted = self.names or [], np.ravel(last).tolist()
        if unknown := [name for name in wanted if name not in names]:
            raise KeyError(
                f"No column is named {listing(unknown)}, among {listing(names) or 'none'}."
            )
        columns = [names.index(name) for name in wanted]
        return *index[:-1], columns[0] if isinstance(last, str) else columns

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        outs = options.get("out", ())
        plain = {k: tuple(map(_plain, v)) if k == "out" else _plain(v) for k, v in options.items()}
        result = getattr(ufunc, method)(*map(_plain, inputs), **plain)
        if method == "at" and isinstance(inputs[0], Signal):
            inputs[0]._described = inputs[0]._description.edited
        outputs = list(result) if isinstance(result, tuple) else [result]
        for place, (output, out) in enumerate(
            zip(outputs, outs or [None] * len(outputs), strict=True)
        ):
            description = None
            if type(output) is np.ndarray:
                description = _computed(ufunc, method, inputs, options.get("axis", 0), output.shape)
            if isinstance(out, Signal):
                out._described = replace(description or _NOTHING, shape=out.shape)
            if out is not None:
                outputs[place] = out
            elif description is not None:
                outputs[place] = _attach(output, description)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, args, options)
        if function is np.nan_to_num and args and args[0] is self:
            return _attach(np.asarray(result), self._description.edited)
        if function in _JOINS and args and (description := _joined(list(args[0]), result.shape)):
            return _attach(np.asarray(result), description)
        return result

    def copy(self, order: Any = "C") -> "Signal":
        """Return a copy with the same description."""
        return _attach(np.asarray(self).copy(order), self._description)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        """Return the values in another type, with the same description."""
        return _attach(np.asarray(self).astype(dtype, *args, **options), self._description)

    def sort(self, *args: Any, **options: Any) -> None:
        """Sort in place, which ends the description."""
        self._described = _NOTHING
        super().sort(*args, **options)

    def partition(self, *args: Any, **options: Any) -> None:
        """Partition in place, which ends the description."""
        self._described = _NOTHING
        super().partition(*args, **options)

    def __copy__(self) -> "Signal":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Signal":
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _rebuild, (np.asarray(self), self.description())

    def description(self) -> dict[str, Any]:
        """Return the keywords with which `Signal` would describe other values alike."""
        keywords = ("fs", "names", "lags", "word_codes", "record")
        return {keyword: getattr(self, keyword) for keyword in keywords}


class _MappedSignal(Signal, np.memmap):
    """A `Signal` whose values stay in a file."""


def _rebuild(values: Array, description: dict[str, Any]) -> Signal:
    return Signal(values, **description)


def _attach(values: Array, description: _Description) -> Signal:
    if "distributed" in sys.modules:
        _teach_dask()
    signal: Any = values.view(_MappedSignal if isinstance(values, np.memmap) else Signal)
    signal._described = replace(description, shape=values.shape)
    return signal


@cache
def _teach_dask() -> None:
    """Make Dask pickle signals, which it would otherwise send as bare arrays."""
    from distributed.protocol import dask_deserialize, dask_serialize
    from distributed.protocol.serialize import pickle_dumps, pickle_loads

    dask_serialize.register(Signal, pickle_dumps)
    dask_deserialize.register(Signal, pickle_loads)


if "distributed" in sys.modules:
    _teach_dask()


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Signal) else value


def _description_of(value: Any) -> _Description:
    return value._description if isinstance(value, Signal) else _NOTHING


def _indexed(whole: _Description, index: Any) -> _Description | None:
    """Describe the part that `index` selects, if its axes keep their meaning."""
    parts, ndim = list(index) if isinstance(index, tuple) else [index], len(whole.shape)
    if ndim == 1 and len(parts) == 2 and parts[1] is None:
        parts.pop()  # a vector becomes a column
    at = next((place for place, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[at : at + 1] = [slice(None)] * (ndim - len(parts) + (at < len(parts)))
    picks = {axis: np.asarray(p) for axis, p in enumerate(parts) if not isinstance(p, slice)}
    if (
        len(parts) != ndim
        or ndim not in (1, 2, 3)
        or len(picks) > 1
        or any(
            p.ndim > 1 or p.dtype.kind not in ("biu" if p.ndim else "iu") for p in picks.values()
        )
    ):
        return None
    lost = {axis for axis, pick in picks.items() if pick.ndim == 0}
    if 0 in lost or (ndim == 3 and 2 in lost):
        return None
    rows, step = parts[0], (parts[0].step or 1) if isinstance(parts[0], slice) else 0
    names = whole.names
    if names is not None and ndim > 1:
        names = tuple(np.atleast_1d(np.array(names, object)[parts[-1]]))
    is_whole = isinstance(rows, slice) and rows.indices(whole.shape[0]) == (0, whole.shape[0], 1)
    return replace(
        whole if is_whole else whole.edited,
        fs=whole.fs / step if whole.fs and step > 0 else None,
        names=_if_distinct(names),
        lags=None if whole.lags is None or 1 in lost else whole.lags[parts[1]],
        word_codes=None if whole.word_codes is None else whole.word_codes[rows],
    )


def _computed(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], axis: Any, shape: tuple[int, ...]
) -> _Description | None:
    """Describe the output of a ufunc, by what its inputs of that shape agree on."""
    first = _description_of(inputs[0])
    mixes_columns = (ufunc is np.matmul) or (method == "reduce" and axis in (1, -1))
    if mixes_columns and len(first.shape) == 2 and shape[:1] == first.shape[:1] and len(shape) < 3:
        return replace(first.edited, names=None)
    if method != "__call__" or ufunc.signature:
        return None
    alike = [found for found in map(_description_of, inputs) if found.shape == shape and shape]
    if not alike:
        return None
    agreed = {name: _common(alike, name) for name in ("fs", "names", "lags", "word_codes")}
    return replace(alike[0].edited, **agreed)


def _joined(parts: list[Any], shape: tuple[int, ...]) -> _Description | None:
    """Describe two-dimensional signals that were put end to end, or side by side."""
    found = [_description_of(part) for part in parts]
    if any(len(part.shape) != 2 for part in found) or len(shape) != 2:
        return None
    record, *others = (part.edited.record for part in found)
    is_shared = all(other == record for other in others)
    joined = _Description(fs=_common(found, "fs"), record=record if is_shared else {})
    if shape[1] == found[0].shape[1]:
        codes = [part.word_codes for part in found if part.word_codes is not None]
        all_codes = np.concatenate(codes) if len(codes) == len(found) else None
        return replace(joined, names=_common(found, "names"), word_codes=all_codes)
    names = tuple(name for part in found for name in part.names or ())
    all_names = _if_distinct(names) if len(names) == shape[1] else None
    return replace(joined, names=all_names, word_codes=_common(found, "word_codes"))


def _common(descriptions: list[_Description], name: str) -> Any:
    """Return the value of a field if all the descriptions have the same."""
    first, *others = (getattr(description, name) for description in descriptions)
    return first if all(np.array_equal(first, other) for other in others) else None


def _if_distinct(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return names if names is not None and len(set(names)) == len(names) else None


def rate_of(fs: float | None, name: str = "fs", /, **inputs: Any) -> float:
    """Return the rate that was given as the argument `name`, or that the `inputs` carry.

    Each input may be a list of runs, or a dict of either. All that know their rate must agree.
    """
    rate, source = None if fs is None else sampling_rate(fs, name), f"{name} is"
    for label, value in inputs.items():
        for carried in _rates(value):
            if rate is None:
                rate, source = carried, f"{label} is at"
            elif abs(carried - rate) > _SAME_RATE * rate:
                advice = (
                    f"Leave {name} out"
                    if fs is not None and name.isidentifier()
                    else "Bring them to one rate"
                )
                raise ValueError(
                    f"{source} {rate:.10g} Hz, but {label} was recorded at {carried!r} Hz, "
                    f"so its times would be wrong. {advice}."
                )
    if rate is None:
        raise TypeError(
            f"{name} is needed, since {' and '.join(inputs)} carry no sampling rate. Pass {name}= "
            "in Hz, or a ca.Signal."
        )
    return rate


def _rates(value: Any) -> Iterator[float]:
    for leaf in _leaves(value):
        is_mne = type(leaf).__module__.startswith("mne.")
        rate = leaf.info["sfreq"] if is_mne else getattr(leaf, "fs", None)
        if isinstance(rate, float | int):
            yield float(rate)


def _leaves(value: Any) -> Iterator[Any]:
    """Yield the arrays in a list of runs, or in a dict of them; a list of numbers is one."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not (value and np.isscalar(value[0])):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def made_by(function: str, source: Any = None, /, **settings: Any) -> dict[str, Any]:
    """Return the record of an output of `function`, which was computed from `source`."""
    earlier = record_of(source)
    plain = {name: _storable(value) for name, value in settings.items()}
    return {"function": function, **plain, **({"source": earlier} if earlier else {})}


def _storable(value: Any) -> Any:
    """Reduce a setting to what compares, prints and saves plainly. A path keeps only its name."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_storable(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _storable(item) for key, item in value.items()}
    if isinstance(value, PurePath):
        return value.name
    return value if isinstance(value, bool | int | float | str | None) else type(value).__name__


def record_of(value: Any) -> Any:
    """Return an input's record: {} if it has none, by key for a dict, by run where runs differ."""
    if isinstance(value, Mapping):
        records = {str(key): record_of(item) for key, item in value.items()}
        return records if any(records.values()) else {}
    by_run = [_description_of(leaf).record for leaf in _leaves(value)] or [{}]
    return copy.deepcopy(by_run[0] if all(run == by_run[0] for run in by_run) else by_run)
