"""Checks of tables of points: electrodes, or the vertices of a surface."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list, vector
from .._core.messages import listing
from .._core.tables import check_columns
from ..io.electrodes import are_placeholders, are_voxels, is_template, on_wrong_side
from ..io.tables import MISSING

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


def electrode_positions(electrodes: Any, *columns: str, on_template: bool | None) -> Array:
    """Return (electrodes, 3) positions, with NaN for placeholders, if they suit their brain.

    That is the template, the patient's own, or with `on_template` None, unknown.
    """
    positions = positions_of(electrodes, "electrodes", *columns)
    positions[are_placeholders(positions)] = np.nan
    spaces = set(map(str, electrodes.get("space", pd.Series()).dropna()))
    spaces = {space for space in spaces if space.lower() not in MISSING}
    wrong = sorted(space for space in spaces if is_template(space) != on_template)
    if wrong and on_template is False:
        raise ValueError(
            f"electrodes are in the space {listing(wrong)}, but cortex is a patient's own. Use the "
            "template's cortex, or the table of positions in the patient's scan."
        )
    if not on_template:
        return positions
    flipped = on_wrong_side(hemispheres_of(electrodes, "electrodes"), positions)
    if wrong:
        fault = f"their space is {listing(wrong)}"
    elif are_voxels(positions) and not spaces:
        fault = "none of their coordinates is negative, as with voxels"
    elif flipped.sum() > len(flipped) / 2:
        fault = "their hemisphere contradicts the sign of x, as in LPS, where x and y are negated"
    else:
        return positions
    raise ValueError(
        f"electrodes must be in MNI or fsaverage millimetres, but {fault}. Register them to the "
        "template; if they are in its space, correct the column space or hemisphere to say so."
    )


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
