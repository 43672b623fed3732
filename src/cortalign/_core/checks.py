"""Checks of single arguments. Each returns the value in the form that the code needs."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | None
Names = Sequence[str] | Array
Choice = TypeVar("Choice")

_LOWEST_RATE, _HIGHEST_RATE = 0.01, 1e6


def finite_number(value: Any, name: str, *, minimum: float = -math.inf) -> float:
    """Return `value` as a float that is finite and at least `minimum`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, but got {value}.")
    if float(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum:g}, but got {value}.")
    return float(value)


def positive_number(value: Any, name: str) -> float:
    """Return `value` as a finite float above zero."""
    number = finite_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be above zero, but got {value}.")
    return number


def sampling_rate(value: Any, name: str = "fs") -> float:
    """Return `value` as a number of samples per second that a recording could have."""
    rate = positive_number(value, name)
    if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise ValueError(
            f"{name} must be in Hz, from {_LOWEST_RATE:g} to {_HIGHEST_RATE:,.0f}, but got "
            f"{rate:g}. If yours is the time between samples, pass its inverse."
        )
    return rate


def whole_number(value: Any, name: str, *, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, but got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but got {value}.")
    if int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:.0f}, but got {value}.")
    return int(value)


def seed_of(rng: Seed) -> int:
    """Return the seed that `rng` is, or one drawn from it, so that a result can record it."""
    generator = np.random.default_rng(rng)
    return int(rng) if isinstance(rng, Integral) else int(generator.integers(2**63))


def item_list(values: Any, name: str) -> list[Any]:
    """Return the items of a list, array or Series; one string is one item."""
    if isinstance(values, str):
        return [values]
    if not np.iterable(values):
        raise TypeError(f"{name} must be a list, but got {values!r}.")
    return list(values)


def one_of(value: Choice, name: str, allowed: Collection[Any]) -> Choice:
    """Return `value` if it is among `allowed`."""
    if isinstance(value, np.ndarray) or value not in list(allowed):
        options = ", ".join(repr(option) for option in allowed)
        raise ValueError(f"{name} must be one of {options}, but got {value!r}.")
    return value


def numeric_array(values: Any, name: str) -> Array:
    """Return `values` as an array of real numbers, without copying or casting one that is."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        if hasattr(values, "to_numpy") and np.asarray(values).dtype == object:
            values = values.to_numpy(dtype=float, na_value=np.nan)
        array = np.asarray(values)
        if array.dtype == object and array.ndim:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, but got a {type(values).__name__} of {array.dtype}."
        )
    return array


def no_infinity(array: Array, name: str) -> Array:
    """Return `array` if it holds only finite numbers and NaN."""
    if np.isinf(array).any():
        raise ValueError(f"{name} holds infinite values. Mark bad or unknown values as NaN.")
    return array


def vector(values: Any, name: str, *, allow_nan: bool = False) -> Array:
    """Return `values` as a one-dimensional float64 array with no infinity."""
    array = np.atleast_1d(numeric_array(values, name)).astype(np.float64)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}.")
    bad = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if bad.any():
        first = int(np.argmax(bad))
        raise ValueError(f"{name} must be finite, but item {first} is {array[first]}.")
    return array
