"""The check of a user's words or labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd


def strings(values: Any, name: str, *, missing: str | None = None) -> list[str]:
    """Return `values` as a list of strings. None and NaN are refused, or become `missing`."""
    is_scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | Mapping | pd.DataFrame):
        raise TypeError(
            f"{name} must be a sequence of strings, but got a {type(values).__name__}. Pass a "
            "list, such as text.split(), or one column of a table."
        )
    items = list(values)
    for position, item in enumerate(items):
        if isinstance(item, str):
            continue
        problem = f"{name} must hold strings, but item {position} is {item!r}."
        if pd.isna(item) is not True:
            raise TypeError(problem)
        if missing is None:
            raise TypeError(
                f"{problem} If pandas read a word such as 'null' as missing, read the file with "
                "io.read_words."
            )
        items[position] = missing
    return items
