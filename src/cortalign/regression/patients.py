"""Bring the results of several patients together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.tables import check_columns
from ..stats.electrodes import labels


def electrode_table(
    results: Mapping[Any, Result], electrodes: Mapping[Any, pd.DataFrame] | None = None
) -> pd.DataFrame:
    """Return one table of every patient's electrodes, with their results and positions.

    Parameters
    ----------
    results : dict
        Patient to any result that has values per electrode, such as a `ShiftTest` or `Comparison`.
    electrodes : dict, optional
        Patient to a table with a column ``name``, such as `cortalign.io.read_electrodes` returns.
        Its rows are matched by name.

    Returns
    -------
    DataFrame
        ``patient``, ``electrode``, the result's fields, then the electrode table's other columns.
        One of those that shares a name with a field gets the ending ``_electrode``.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> repeats = list(np.random.default_rng(0).standard_normal((2, 100, 3)))
    >>> ceiling = ca.stats.noise_ceiling(repeats, names=["G1", "G2", "G3"])
    >>> list(ca.regression.electrode_table({"p1": ceiling}).columns)
    ['patient', 'electrode', 'single', 'mean', 'reliability']
    """
    check_patients(results=results, **({} if electrodes is None else {"electrodes": electrodes}))
    tables = []
    for patient, result in results.items():
        if not isinstance(result, Result):
            raise TypeError(
                f"results[{patient!r}] must be one result of an analysis, but got a "
                f"{type(result).__name__}."
            )
        table = result.to_frame("electrode")
        table.insert(0, "patient", [patient] * len(table))
        if electrodes is not None:
            name = f"electrodes[{patient!r}]"
            given = check_columns(electrodes[patient], name, "name").set_index("name")
            rows = _by_name(given, table["electrode"].to_numpy(), name).reset_index(drop=True)
            renamed = {column: f"{column}_electrode" for column in table}
            table = pd.concat([table, rows.rename(columns=renamed)], axis=1)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def check_patients(**dicts: Any) -> None:
    """Refuse arguments that are not dicts over the same patients."""
    for name, values in dicts.items():
        if not isinstance(values, Mapping):
            raise TypeError(
                f"{name} must be a dict with an item per patient, such as {{'p1': ..., 'p2': ...}}"
                f", but got a {type(values).__name__}."
            )
    (name, patients), *others = dicts.items()
    if not patients:
        raise ValueError(f"{name} must hold at least one patient, but is empty.")
    for other, values in others:
        if set(values) != set(patients):
            raise ValueError(
                f"{name} and {other} must have the same patients, but have {listing(patients)} and "
                f"{listing(values) or 'none'}."
            )


def region_labels(regions: Any, names: Array, name: str) -> Array:
    """Return each electrode's region or None, from labels in order or by electrode name."""
    if isinstance(regions, Mapping):
        regions = _by_name(pd.Series(regions, dtype=object), names, name)
    elif isinstance(regions, pd.Series) and not pd.api.types.is_numeric_dtype(regions.index):
        regions = _by_name(regions, names, name)
    return labels(regions, name, len(names))


def _by_name(rows: Any, names: Array, name: str) -> Any:
    """Return the rows of a table or series for `names`, which are empty where it has none."""
    rows = rows.set_axis(rows.index.astype(str))
    if rows.index.has_duplicates:
        repeated = rows.index[rows.index.duplicated()].unique()
        raise ValueError(f"{name} must list each electrode once, but repeats {listing(repeated)}.")
    missing = names[~np.array([electrode in rows.index for electrode in names])]
    if len(missing) == len(names):
        raise ValueError(
            f"{name} has the electrodes {listing(rows.index, 3) or 'none'}, but the result has "
            f"{listing(names, 3)}. Give the analysis the same names, with names=."
        )
    if len(missing):
        warn(f"{name} lacks these electrodes, so they have no place or region: {listing(missing)}.")
    return rows.reindex(names)
