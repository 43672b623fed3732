"""Checks of tables of points: electrodes, or the vertices of a surface."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list, vector
from .._core.messages import listing
from .._core.tables import check_columns

# No implant or cortex lies wholly within this many millimetres of the origin.
_LEAST_REACH_MM = 0.5


def positions_of(table: Any, name: str, *columns: str) -> Array:
    """Return the (points, 3) positions in `table`, which must also have `columns`."""
    check_columns(table, name, *"xyz", *columns)
    positions = np.column_stack([vector(table[a], f"{name}.{a}", allow_nan=True) for a in "xyz"])
    if 0 < (reach := np.nanmax(np.abs(positions), initial=0)) < _LEAST_REACH_MM:
        raise ValueError(
            f"{name} must be in millimetres, but its coordinates reach only {reach:g}. If they "
            "are in metres, multiply them by 1000."
        )
    return positions


def hemispheres_of(table: pd.DataFrame, name: str) -> Array:
    """Return "L", "R" or "" for each point."""
    if "hemisphere" not in table:
        return np.full(len(table), "")
    sides = table.hemisphere.astype(object).where(table.hemisphere.notna(), "").to_numpy()
    if others := set(sides) - {"L", "R", ""}:
        raise ValueError(f"{name}.hemisphere must be 'L', 'R' or empty, but has {listing(others)}.")
    return sides


def in_region(table: pd.DataFrame, region: str | Sequence[str]) -> Array:
    """Return which points carry any of the labels in `region`."""
    wanted = item_list(region, "region")
    known = [str(label) for label in table.label.dropna().unique()]
    if not wanted:
        raise ValueError(f"region must name a label, but is empty. There are {listing(known)}.")
    for label in wanted:
        if label not in known:
            similar = get_close_matches(str(label), known, n=5) or known
            raise ValueError(f"No point has the label {label!r}. There are {listing(similar)}.")
    return table.label.isin(wanted).to_numpy()
