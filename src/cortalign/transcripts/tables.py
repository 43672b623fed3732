"""Checks of word and phone tables."""

from typing import Any

import pandas as pd

from .._core.checks import vector
from .._core.tables import check_columns
from .._core.text import strings


def check_table(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return a copy of `table`, which must have `columns`, with its times as floats."""
    check_columns(table, name, *columns)
    times = [column for column in ("onset", "offset") if column in columns]
    if "word" in columns:
        strings(table.word, f"{name}.word")
    return table.assign(**{t: vector(table[t], f"{name}.{t}", allow_nan=True) for t in times})
