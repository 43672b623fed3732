"""Bring the results of several patients together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._core.checks import item_list
from ..._core.labels import by_name, electrode_labels, in_order_of
from ..._core.messages import listing
from ..._core.results import Result
from ..._core.tables import check_columns
from .scores import Scores
from .unique import VariancePartition


def electrode_table(
    results: Result | Mapping[Any, Any],
    electrodes: pd.DataFrame | Mapping[Any, pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Return a row for each electrode, of one patient or many, with its results and position.

    Parameters
    ----------
    results : result or dict, or a dict with one per patient
        Any result that has values per electrode, such as a `ShiftTest` or `Comparison`. Several
        from one patient go in a dict, whose keys open their columns' names: ``heard_best_r``.
        So do the sets of a `VariancePartition`.
    electrodes : DataFrame, or a dict with one per patient, optional
        A table with a column ``name``, such as `cortalign.io.read_electrodes` returns. Its rows are
        matched by name. With a single table, all of `results` belong to one patient.

    Returns
    -------
    DataFrame
        ``patient`` if they are given, ``electrode``, the results' fields, then the electrode
        table's other columns. One that shares a name with a field gets the ending ``_electrode``.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> repeats = list(np.random.default_rng(0).standard_normal((2, 100, 3)))
    >>> ceiling = ca.stats.noise_ceiling(repeats, names=["G1", "G2", "G3"])
    >>> list(ca.regression.electrode_table({"p1": ceiling}).columns[:5])
    ['patient', 'electrode', 'single', 'mean', 'reliability']
    """
    if isinstance(results, Result) or isinstance(electrodes, pd.DataFrame):
        return _with_places(_fields(results, "results"), electrodes, "electrodes")
    check_patients(results=results, **({} if electrodes is None else {"electrodes": electrodes}))
    tables = []
    for patient, result in results.items():
        table = _fields(result, f"results[{patient!r}]")
        table.insert(0, "patient", [patient] * len(table))
        places = None if electrodes is None else electrodes[patient]
        tables.append(_with_places(table, places, f"electrodes[{patient!r}]"))
    return pd.concat(tables, ignore_index=True)


def long_table(
    results: Mapping[Any, Any],
    regions: Mapping[Any, Any] | None = None,
    *,
    levels: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Return every held-out score as a row, ready for a mixed model in statsmodels or R.

    Parameters
    ----------
    results : dict
        Patient to a result that `average_regions` takes, or to dicts of them, as `encode_models`
        and `shift_tests` give.
    regions : dict, optional
        As in `average_regions`.
    levels : list of str, optional
        A column name for each level of dicts within a patient. By default "model", or "condition"
        and "model".

    Returns
    -------
    DataFrame
        ``patient``, the `levels`, ``electrode``, ``site`` (the patient and electrode together, for
        a random effect), ``region``, ``lag``, ``r`` and ``n``, the words or samples behind it. Rows
        without a score or a region are left out, so no value is missing.

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> x, responses = np.random.default_rng(0).standard_normal((2, 100, 2))
    >>> fits = {"p1": ca.regression.encode_models({"speech": x}, responses)}
    >>> list(ca.regression.long_table(fits, {"p1": ["STG", "IFG"]}))
    ['patient', 'model', 'electrode', 'site', 'region', 'lag', 'r', 'n']
    """
    check_patients(results=results, **({} if regions is None else {"regions": regions}))
    leaves = list(_leaves(results, ()))
    depths = {len(keys) - 1 for keys, _ in leaves}
    names = (
        ["condition", "model"][2 - min(max(depths), 2) :]
        if levels is None
        else item_list(levels, "levels")
    )
    if depths != {len(names)}:
        raise ValueError(
            f"levels names {len(names)} levels of dicts within a patient, but results has "
            f"{listing(sorted(depths))}."
        )
    tables = []
    for keys, result in leaves:
        label = "".join(f"[{key!r}]" for key in keys)
        scores = Scores.of(result, f"results{label}")
        table = pd.DataFrame(
            dict(zip(["patient", *names], map(str, keys), strict=True))
            | {"electrode": scores.names}
        )
        table["site"] = table["patient"] + ":" + table["electrode"]
        if regions is not None:
            name = f"regions[{keys[0]!r}]"
            given = in_order_of(scores.names, regions[keys[0]], name)
            table["region"] = electrode_labels(given, name, len(table))
        table = table.merge(pd.DataFrame({"lag": scores.lags}), how="cross")
        n_rows = scores.fold_n.sum(axis=0).repeat(len(scores.lags))
        tables.append(table.assign(r=scores.r.T.ravel(), n=n_rows))
    return pd.concat(tables).dropna().reset_index(drop=True)


def _leaves(nested: Any, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(nested, Mapping) and nested:
        for key, inner in nested.items():
            yield from _leaves(inner, (*keys, key))
    else:
        yield keys, nested


def _fields(results: Any, name: str) -> pd.DataFrame:
    """Return one patient's result by electrode, or several side by side."""
    if isinstance(results, VariancePartition):
        return _partition_fields(results)
    if isinstance(results, Result):
        return results.to_frame("electrode")
    if not isinstance(results, Mapping) or not results:
        raise TypeError(
            f"{name} must be the result of an analysis, or a dict of one or more, but got a "
            f"{type(results).__name__}."
        )
    parts = [
        _fields(result, f"{name}[{key!r}]").set_index("electrode").add_prefix(f"{key}_")
        for key, result in results.items()
    ]
    if not all(part.index.equals(parts[0].index) for part in parts):
        raise ValueError(
            f"The items of {name} must have the same electrodes. If they are different patients', "
            "give electrodes as a dict with a table per patient."
        )
    return pd.concat(parts, axis=1).reset_index()


def _partition_fields(parts: VariancePartition) -> pd.DataFrame:
    """Return each set's largest unique share, and its test if the result holds one."""
    fields = {"peak_unique": np.fmax.reduce(parts.unique, axis=1)}
    fields |= {"p": parts.p, "significant": parts.significant} if parts.p is not None else {}
    columns = {
        f"{model}_{field}": values[row]
        for row, model in enumerate(parts.models)
        for field, values in fields.items()
    }
    return pd.DataFrame({"electrode": parts.names, **columns})


def _with_places(table: pd.DataFrame, electrodes: Any, name: str) -> pd.DataFrame:
    if electrodes is None:
        return table
    given = check_columns(electrodes, name, "name").set_index("name")
    rows = by_name(table["electrode"].to_numpy(), given, name).reset_index(drop=True)
    renamed = {column: f"{column}_electrode" for column in table}
    return pd.concat([table, rows.rename(columns=renamed)], axis=1)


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
