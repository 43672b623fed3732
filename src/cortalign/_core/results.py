"""The base of every analysis result: a frozen dataclass of arrays with labelled axes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform

import numpy as np
import pandas as pd

from .messages import require


def axes(*names: str) -> Any:
    """Declare an array field and name its axes."""
    return field(metadata={"axes": names})


def labels_of(axis: str) -> Any:
    """Declare the field that labels an axis."""
    return field(metadata={"axes": (axis,), "labels": True})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(axes, labels_of))
class _FrozenRecord:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class Result(_FrozenRecord):
    """An analysis result. A subclass is a frozen dataclass with no decorator needed.

    Its fields are arrays, scalars, None, DataFrames, other results, or lists and dicts of these.

    Attributes
    ----------
    settings : dict
        The options that produced the result. Under ``"inputs"`` are the records of its inputs, if
        they were `Signal`s, and ``"seed"`` is the `rng` that repeats its random draws.
    """

    # The axes whose combinations are the rows of `to_frame`.
    table_axes: ClassVar[tuple[str, ...]] = ("electrode",)

    settings: dict[str, Any]

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return the result as a long table.

        Parameters
        ----------
        *by : str
            The axes whose combinations make the rows, such as ``"lag", "electrode"``. The default
            gives the result's summary.

        Returns
        -------
        DataFrame
            A column of labels per axis, then a column per field that has exactly those axes.
        """
        by = by or self.table_axes
        arrays, labels = self._arrays_and_labels()
        columns = {
            name: array.transpose([names.index(axis) for axis in by])
            for name, (names, array) in arrays.items()
            if sorted(names) == sorted(by)
        }
        if not columns:
            choices = sorted({names for names, _ in arrays.values()})
            raise ValueError(f"No field has the axes {by}. Choose one of {choices}.")
        shape = next(iter(columns.values())).shape
        levels = [labels.get(axis, np.arange(size)) for axis, size in zip(by, shape, strict=True)]
        index = pd.MultiIndex.from_product(levels, names=by)
        return pd.DataFrame({k: v.ravel() for k, v in columns.items()}, index=index).reset_index()

    def to_xarray(self) -> Any:
        """Return the fields that have labelled axes as an `xarray.Dataset`.

        A field named after an axis, such as ``lag``, becomes ``chosen_lag``.
        """
        arrays, labels = self._arrays_and_labels()
        named = {f"chosen_{name}" if name in labels else name: v for name, v in arrays.items()}
        return require("xarray", "xarray").Dataset(named, coords=labels)

    def _arrays_and_labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays, labels = {}, {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None or "axes" not in item.metadata:
                continue
            if item.metadata.get("labels"):
                labels[item.metadata["axes"][0]] = value
            else:
                arrays[item.name] = (item.metadata["axes"], np.asarray(value))
        return arrays, labels

    def __repr__(self) -> str:
        arrays, _ = self._arrays_and_labels()
        sizes = {
            axis: size
            for names, array in arrays.values()
            for axis, size in zip(names, array.shape, strict=True)
        }
        shape = ", ".join(f"{axis}: {size}" for axis, size in sizes.items())
        held = ", ".join(item.name for item in fields(self) if getattr(self, item.name) is not None)
        return f"<{type(self).__name__} ({shape}) with {held}>"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(vars(self), vars(other))


class EncodingTest(Result):
    """A test whose `encoding` is another result. It has that result's fields and tables too."""

    encoding: Any

    def __getattr__(self, name: str) -> Any:
        encoding = vars(self).get("encoding")
        if name.startswith("_") or not hasattr(encoding, name):
            raise AttributeError(f"A {type(self).__name__} has no field {name!r}.")
        return getattr(encoding, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.encoding)})

    def _arrays_and_labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays, labels = super()._arrays_and_labels()
        if self.encoding is None:
            return arrays, labels
        inner = self.encoding._arrays_and_labels()
        # An axis that both have, but label differently, is the test's.
        clashes = {
            a for a in labels.keys() & inner[1] if not np.array_equal(labels[a], inner[1][a])
        }
        kept = {name: item for name, item in inner[0].items() if not clashes & set(item[0])}
        return kept | arrays, inner[1] | labels


def _same(first: Any, second: Any) -> bool:
    """Compare nested values, with NaN equal to NaN."""
    if isinstance(first, Mapping):
        return (
            isinstance(second, Mapping)
            and first.keys() == second.keys()
            and all(_same(value, second[key]) for key, value in first.items())
        )
    if isinstance(first, list | tuple):
        return (
            isinstance(second, list | tuple)
            and len(first) == len(second)
            and all(map(_same, first, second))
        )
    if isinstance(first, pd.DataFrame):
        return first.equals(second)
    if isinstance(first, Result):
        return first == second
    both_float = all(np.asarray(value).dtype.kind == "f" for value in (first, second))
    return np.array_equal(first, second, equal_nan=both_float)


def check_result(result: Any, name: str, *kinds: type) -> Any:
    """Return `result` if it is of one of the `kinds`."""
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be a {wanted}, but got a {type(result).__name__}.")
    return result
