"""The check of a user's table of words, phones or stretches."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from .messages import listing
from .runs import as_runs


def check_columns(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return `table` if it is a DataFrame that has `columns`."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be a DataFrame, such as the readers in io return, but got a "
            f"{type(table).__name__}."
        )
    if missing := [column for column in columns if column not in table]:
        raise ValueError(
            f"{name} needs the columns {listing(missing)}, but has {listing(table.columns)}."
        )
    return table


def named_values(given: Any, name: str) -> Mapping[Any, Any]:
    """Return a dict as it is, and a DataFrame, or a list with one per run, as a dict of columns."""
    tables = as_runs(given)
    if all(isinstance(table, pd.DataFrame) for table in tables):
        tables = [check_columns(table, name, *tables[0]) for table in tables]
        given = {column: [table[column] for table in tables] for column in tables[0]}
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"{name} must be a DataFrame, or a dict from names to one value per row.")
    return given
