"""What a case may expect. Each check compares two outcomes, and returns a complaint or None."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

_RELATIVE = 1e-3
_OF_LARGEST = 1e-4


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a call ended: with arrays, with a refusal, or with a fault."""

    arrays: dict = dataclasses.field(default_factory=dict)
    warned: bool = False
    refusal: str = ""
    fault: str = ""


def harmless(got, twin):
    """Expect no more than every case does."""


def refused(got, twin):
    return None if got.refusal else "was accepted"


def nothing(got, twin):
    """Expect an empty result, or one that shows that something is missing."""
    is_empty = not got.arrays or any(array.size == 0 for array in got.arrays.values())
    return None if is_empty or _flags_more(got, twin) else "gave numbers"


def same(got, twin, *, unit=1, offset=0, noise=0):
    """Expect the twin's answer. Each array may carry a power of `unit`, or the `offset`."""
    if got.refusal or twin.refusal:
        if got.refusal and twin.refusal:
            return None
        return f"was refused ({got.refusal})" if got.refusal else f"its twin was ({twin.refusal})"
    if got.arrays.keys() != twin.arrays.keys():
        return f"changed the fields {sorted(got.arrays.keys() ^ twin.arrays.keys())[:5]}"
    changes = {(float(unit) ** power, 0) for power in range(-2, 3)} | {(1, offset)}
    for name, array in got.arrays.items():
        if not any(_close(array, twin.arrays[name], *change, noise) for change in changes):
            return f"changed {name}: {_glimpse(twin.arrays[name], array)}"
    return None


def left_out(got, twin):
    """Expect NaN to show or to be left out. The twin has zeros in its place."""
    floats = [array for array in got.arrays.values() if array.dtype.kind == "f" and array.size > 1]
    if floats and all(np.isnan(array).all() for array in floats) and not got.warned:
        return "made the whole result NaN, with no warning"
    if floats and not _flags_more(got, twin) and _identical(got.arrays, twin.arrays):
        return "was silently taken for zero"
    return None


def either(*checks):
    def check(got, twin):
        complaints = []
        for one in checks:
            complaints.append(one(got, twin))
            if not complaints[-1]:
                return None
        return " and ".join(complaints)

    return check


def changed(before, after):
    """Name the arrays that are not what they were."""
    return [name for name in before if not _identical({name: before[name]}, after)]


def arrays_of(value, name="result"):
    """Flatten a result or an argument into copies of its arrays, by name."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.name != "settings")
        value = {field: getattr(value, field) for field in fields}
    elif hasattr(value, "get_xlim"):
        value = _drawn(value)
    elif hasattr(value, "detach"):
        value = value.detach().numpy()
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping | pd.DataFrame):
        parts = (arrays_of(item, f"{name}.{key}") for key, item in value.items())
        return {key: array for part in parts for key, array in part.items()}
    if np.isscalar(value) or isinstance(value, list | tuple | np.ndarray | pd.Series):
        return {name: _plain_array(value)}
    return {}


def _drawn(ax):
    return {
        "lines": [line.get_xydata() for line in ax.lines],
        "images": [image.get_array() for image in ax.images],
        "points": [(dots.get_offsets(), dots.get_array()) for dots in ax.collections],
    }


def _plain_array(values):
    if np.ma.isMaskedArray(values):
        return values.astype(float).filled(np.nan)
    array = np.array(values)
    if array.dtype != object:
        return array
    array[pd.isna(array)] = np.nan
    is_numeric = all(isinstance(item, int | float | np.number) for item in array.flat)
    return array.astype(float) if is_numeric else np.frompyfunc(str, 1, 1)(array).astype(str)


def _identical(first, second):
    return all(
        name in second and np.array_equal(array, second[name], equal_nan=_are(array, second[name]))
        for name, array in first.items()
    )


def _are(*arrays, kinds="f"):
    return all(array.dtype.kind in kinds for array in arrays)


def _close(array, wanted, factor, offset, noise):
    array, wanted = array.squeeze(), wanted.squeeze()
    if array.shape != wanted.shape:
        return False
    if not _are(array, wanted, kinds="biuf"):
        return np.array_equal(array.astype(str), wanted.astype(str))
    array, wanted = (array.astype(float) - offset) / factor, wanted.astype(float)
    slack = _OF_LARGEST * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    slack += noise / max(factor, 1) + 1e-6 * offset
    return np.allclose(array, wanted, _RELATIVE, slack, equal_nan=True)


def _flags_more(got, twin):
    def count(outcome):
        return sum(np.isnan(array).sum() for array in outcome.arrays.values() if _are(array))

    return got.warned > twin.warned or count(got) > count(twin)


def _glimpse(wanted, array):
    if array.shape != wanted.shape:
        return f"shape {wanted.shape} became {array.shape}"
    at = np.argmax(wanted.astype(str) != array.astype(str)) if array.size else slice(None)
    return f"{wanted.flat[at]} became {array.flat[at]}"
