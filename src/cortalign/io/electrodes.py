"""Read electrode tables."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.checks import Array, one_of
from .bids import sidecar_values
from .files import PathLike, existing_file
from .tables import MISSING, Table, parse_table, with_own_names

_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
_AXIS_NAMES = ("{}", "mni_{}", "{}_mni", "coord_{}", "{}_coord", "pos_{}", "t1_{}")
_COLUMNS = {
    "name": ["name", "electrode", "channel", "contact", "electrode_name", "ch_name", "label"],
    **{
        axis: [name.format(axis) + unit for unit in ("", *_MILLIMETRES) for name in _AXIS_NAMES]
        for axis in "xyz"
    },
    "hemisphere": ["hemisphere", "hemi", "hem", "side"],
    "label": ["label", "region", "anatomy", "anat", "roi", "location", "Destrieux_label_text"],
}
_SIDES = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}
# In millimetres, the largest coordinate of any implant lies in this range, even counted from the
# corner of a scan. It overlaps centimetres only below 15, which a few deep contacts reach.
_PLAUSIBLE_MM, _SURELY_MM = (3.0, 500.0), 15.0
# Only coordinates within this box have their origin in the head, and so x = 0 at the midline.
_HEAD_MM = np.array([90.0, 130.0, 130.0])


def read_electrodes(
    path: PathLike,
    *,
    unit: Literal["mm", "cm", "m"] | None = None,
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    r"""Read electrode positions from a CSV or TSV table, such as BIDS's ``electrodes.tsv``.

    Parameters
    ----------
    path : path
        A table with a name and x, y and z for each electrode.
    unit : {"mm", "cm", "m"}, optional
        The unit in the file. By default it comes from the header or ``coordsystem.json``, and
        failing those from the size of a head, where that leaves no doubt.
    columns : dict, optional
        The file's own name for any of the six columns below, where it is not a usual one.

    Returns
    -------
    DataFrame
        ``name``; ``x``, ``y`` and ``z`` in millimetres (NaN if unknown); ``hemisphere``, ``"L"`` or
        ``"R"``; ``label``; ``space``, if ``coordsystem.json`` names one; then the file's other
        columns. Unknown text is empty. Where the file gives no hemisphere, it is the sign of x,
        unless the origin lies outside the head.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "electrodes.csv")
    ...     _ = path.write_text("Channel,X,Y,Z,Region\nG1,-0.06,-0.02,0.01,STG")  # in metres
    ...     ca.io.read_electrodes(path).values.tolist()
    [['G1', -60.0, -20.0, 10.0, 'L', 'STG']]
    """
    one_of(unit, "unit", (None, *_MILLIMETRES))
    aliases = with_own_names(_COLUMNS, columns)
    table = parse_table(existing_file(path), aliases, required=["name", *"xyz"])
    names = pd.Series(table.text("name"))
    table.refuse(names == "", "name", "is not a name")
    table.refuse(names.duplicated(), "name", "is the name of an earlier electrode too")
    positions = np.column_stack([table.numbers(axis) for axis in "xyz"])
    sidecar = sidecar_values(table.path, "coordsystem.json")
    scale = _MILLIMETRES[unit or _unit(table, positions, sidecar)]
    if scale != 1:
        # Or 0.018 m would be saved as 18.000000000000004 mm.
        positions = np.round(positions * scale, 9)
    electrodes = pd.DataFrame(
        {
            "name": names,
            **dict(zip("xyz", positions.T, strict=True)),
            "hemisphere": _hemispheres(table, positions),
            "label": _known(table.categories("label")),
        }
    )
    space = sidecar.get("iEEGCoordinateSystem", sidecar.get("EEGCoordinateSystem"))
    if space is not None and "space" not in table.header:
        electrodes["space"] = str(space)
    others = {
        title: _other_column(replace(table, found={title: position}), title)
        for position, title in enumerate(table.header)
        if title and position not in table.found.values() and title not in electrodes
    }
    return pd.concat([electrodes, pd.DataFrame(others)], axis=1)


def _unit(table: Table, positions: Array, sidecar: Mapping[str, Any]) -> str:
    in_title = re.search(r"[\W_](mm|cm|m)\W?$", table.title("x").lower())
    in_sidecar = [
        str(value)
        for key, value in sidecar.items()
        if key in ("iEEGCoordinateUnits", "EEGCoordinateUnits") and value != "n/a"
    ]
    stated = in_title[1] if in_title else next(iter(in_sidecar), None)
    largest = float(np.nanmax(np.abs(positions), initial=0))
    least, most = _PLAUSIBLE_MM
    for unit in [stated] if stated else ["mm", "m"]:
        millimetres = largest * _MILLIMETRES.get(unit, np.nan)
        if largest == 0 or (least if stated or unit == "m" else _SURELY_MM) <= millimetres <= most:
            return unit
    reason = f"do not fit a head in its stated unit, {stated!r}" if stated else "have no clear unit"
    raise ValueError(
        f"The coordinates in {table.path} reach {largest:g}, and {reason}. Pass unit='mm', 'cm' or "
        "'m'."
    )


def _hemispheres(table: Table, positions: Array) -> list[str]:
    stated = [side.lower().rstrip(".") for side in _known(table.text("hemisphere"))]
    table.refuse([side not in ("", *_SIDES) for side in stated], "hemisphere", "is not L or R")
    x = positions[:, 0] * (not (np.abs(positions) > _HEAD_MM).any())
    by_sign = np.select([x < 0, x > 0], ["L", "R"], "").tolist()
    return [_SIDES.get(side, sign) for side, sign in zip(stated, by_sign, strict=True)]


def _other_column(table: Table, title: str) -> Any:
    """Return numbers if every cell is one, and text otherwise. Codes such as 007 are text."""
    cells = _known(table.text(title))
    if any(re.match(r"0\d", cell) for cell in cells):
        return cells
    try:
        return table.numbers(title)
    except ValueError:
        return cells


def _known(cells: list[str]) -> list[str]:
    return ["" if cell.lower() in MISSING else cell for cell in cells]
