"""Pick what to draw out of results and tables, by name."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .. import regression
from .._core.checks import Array
from .._core.messages import listing, warn
from .._core.results import check_result
from .._core.tables import check_columns
from ..anatomy.points import electrode_names
from .canvas import literal

Electrodes = str | int | Sequence[str] | Sequence[int] | Array | None
PerElectrode: TypeAlias = str | pd.Series | Mapping[Any, Any]


def named_results(results: Any, name: str, *kinds: type) -> dict[Any, Any]:
    """Return a dict of results as it is, and a single one under the empty name."""
    if not isinstance(results, Mapping):
        return {"": check_result(results, f"{name}, or each item of a dict,", *kinds)}
    if not results:
        raise ValueError(f"{name} is an empty dict, so there is nothing to draw.")
    return {key: check_result(value, f"{name}[{key!r}]", *kinds) for key, value in results.items()}


def position(names: Array, wanted: Any, what: str) -> int:
    """Return where a name stands, or a column number itself. None is the only name."""
    known = names.tolist()
    if wanted is None:
        if len(known) > 1:
            raise ValueError(f"Name one {what} of {listing(names)} to draw.")
        return 0
    if isinstance(wanted, int | np.integer) and wanted not in known and 0 <= wanted < len(known):
        return int(wanted)
    if np.ndim(wanted) or wanted not in known:
        raise ValueError(f"There is no {what} {wanted!r}. The names are {listing(names)}.")
    return known.index(wanted)


def columns_of(names: Array, electrodes: Electrodes) -> list[int]:
    """Return the columns of some electrodes, given by name, number or mask; None is all."""
    if electrodes is None:
        return list(range(len(names)))
    wanted = np.atleast_1d(electrodes)
    if wanted.dtype == bool:
        if wanted.shape != names.shape:
            raise ValueError(
                f"A mask of electrodes needs {len(names)} items, but has shape {wanted.shape}."
            )
        wanted = np.flatnonzero(wanted)
    if not wanted.size:
        raise ValueError("electrodes selects no electrode, so there is nothing to draw.")
    return [position(names, item, "electrode") for item in wanted.tolist()]


def selection_title(names: Array) -> str:
    """Name one electrode, or count several."""
    return literal(names[0]) if len(names) == 1 else f"Mean of {len(names)} electrodes"


def mean(values: Array, axis: int = -1) -> Array:
    """Average what is not NaN, without a warning where nothing is."""
    return np.ma.filled(np.ma.masked_invalid(values).astype(float).mean(axis=axis), np.nan)


def standard_error(values: Array, axis: int = 0) -> Array:
    """Return the standard error of `mean`, or 0 for fewer than two values."""
    known = np.ma.masked_invalid(values).astype(float)
    count = np.isfinite(values).sum(axis=axis)
    return np.ma.filled(known.std(axis=axis), 0) / np.sqrt(np.maximum(count - 1, 1))


def check_table(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return `table` if it has rows, and `columns`."""
    if check_columns(table, name, *columns).empty:
        raise ValueError(f"{name} is empty, so there is nothing to draw.")
    return table


def per_electrode(table: pd.DataFrame, values: Any, name: str) -> pd.Series:
    """Return a column of `table`, or values put in its order by the electrodes' names."""
    if isinstance(values, str):
        return check_columns(table, "electrodes", values)[values].reset_index(drop=True)
    if not isinstance(values, pd.Series | Mapping):
        raise TypeError(
            f"{name} must be a column's name, or a Series or dict by electrode name, but got a "
            f"{type(values).__name__}, whose order could differ from the table's. Use "
            "pd.Series(values, index=result.names), or regression.electrode_table."
        )
    given, rows = pd.Series(values), electrode_names(table)
    if given.index.nlevels == 2:
        patients = check_columns(table, "electrodes", "patient")["patient"].map(str)
        rows = pd.MultiIndex.from_arrays([patients, rows])
        given.index = given.index.map(lambda key: tuple(map(str, key)))
    else:
        given = given.set_axis(given.index.map(str))
    if repeated := [*rows[rows.duplicated()], *given.index[given.index.duplicated()]]:
        raise ValueError(
            f"{name} cannot be matched by name, since {listing(repeated, 4)} come more than once. "
            "For several patients, index it by (patient, name), or make it a column."
        )
    unknown = given.index[~given.index.isin(rows)]
    if len(unknown) == len(given):
        raise ValueError(
            f"{name} is matched by name, but its names ({listing(unknown, 4)}) are not the "
            f"table's ({listing(rows, 4)}). If it is a column of the table, give the column's name."
        )
    if len(unknown):
        warn(f"The table has no row for {listing(unknown)}, so their {name} are not drawn.")
    return given.reindex(rows).reset_index(drop=True)


def passing(table: pd.DataFrame, significant: bool | PerElectrode, values: Any = None) -> Array:
    """Return which rows are significant: True reads the column that goes with `values`, if any."""
    if significant is True:
        significant = _verdict_column(table, values if isinstance(values, str) else "")
    if isinstance(significant, bool):
        return np.ones(len(table), bool)
    flags = per_electrode(table, significant, "significant")
    if not flags.dropna().isin([True, False]).all():
        raise ValueError(
            f"significant must be True or False for each electrode, but holds "
            f"{listing(flags.dropna().unique(), 4)}. Compare p-values with a level first."
        )
    return flags.astype("boolean").to_numpy(dtype=bool, na_value=False)


def _verdict_column(table: pd.DataFrame, values: str) -> str | bool:
    """Return ``heard_significant`` for ``heard_best_r``, else ``significant``, else False."""
    parts = values.split("_")
    columns = ("_".join([*parts[:n], "significant"]) for n in reversed(range(len(parts))))
    return next((column for column in columns if column in table), False)


def word_encoding(result: Any, name: str) -> "regression.WordEncoding":
    """Return the curves of a word encoding or of its shift test."""
    if not isinstance(result, regression.WordEncoding | regression.ShiftTest):
        raise TypeError(
            f"{name} must be one result of encode_words or shift_test, but got a "
            f"{type(result).__name__}."
        )
    return result.encoding if isinstance(result, regression.ShiftTest) else result
