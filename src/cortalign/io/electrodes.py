"""Read electrode tables, and tell what their coordinates are."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list, one_of
from .._core.labels import by_name
from .._core.messages import listing, warn
from .._core.runs import as_runs
from .._core.tables import check_columns
from .bids import sidecar_values
from .files import PathLike, existing_file
from .tables import MISSING, Table, locate, parse_table, with_own_names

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
# Registration can move a contact by the midline about this far across it.
_MIDLINE_MM = 10.0
_SIDE_IN_LABEL = re.compile(r"(?:ctx[-_]|wm[-_])?(lh|rh|left|right)[-_ ]", re.IGNORECASE)
_TEMPLATE = re.compile(r"mni|fsaverage|icbm|colin|ixi549|fslr", re.IGNORECASE)
_OWN_SPACE = re.compile(r"(?<![a-z])(native|acpc|scanner|t1w?|vox(el)?s?)(?![a-z])", re.IGNORECASE)
# What Excel makes of the contacts MAR1 and DEC2.
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d.*|\d+/\d+/\d+|\d\d?-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
# So many contacts hardly all lie right of, before and above the origin: whole numbers, or any.
_FEWEST_WHOLE_VOXELS, _FEWEST_VOXELS = 6, 24


def read_electrodes(
    path: PathLike,
    *,
    unit: Literal["mm", "cm", "m"] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    r"""Read electrode positions from a CSV, TSV or Excel table, such as BIDS's ``electrodes.tsv``.

    Parameters
    ----------
    path : path
        A table with a name and x, y and z for each electrode.
    unit : {"mm", "cm", "m"}, optional
        The unit in the file. By default it comes from the header or ``coordsystem.json``, and
        failing those from the size of a head, where that leaves no doubt.
    columns : dict, optional
        The file's own name for any of the six columns below, where it is not a usual one.
    encoding, sheet : str, optional
        As in `read_table`.

    Returns
    -------
    DataFrame
        ``name``; ``x``, ``y`` and ``z`` in millimetres (NaN if unknown, or a placeholder such as
        0, 0, 0); ``hemisphere``, ``"L"`` or ``"R"``; ``label``; ``space``, if ``coordsystem.json``,
        the file's name or its header tells; then the file's other columns. Unknown text is empty.
        Where the file gives no hemisphere, it is the sign of x, unless the origin lies outside
        the head.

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
    table = parse_table(
        existing_file(path), aliases, required=["name", *"xyz"], encoding=encoding, sheet=sheet
    )
    names = pd.Series(table.text("name"))
    table.refuse(names == "", "name", "is not a name")
    is_date = [bool(_DATE.fullmatch(name.lower())) for name in names]
    table.refuse(
        is_date, "name", "is a date, which a spreadsheet made of a name. Retype it as text"
    )
    table.refuse(names.duplicated(), "name", "is the name of an earlier electrode too")
    positions = np.column_stack([table.numbers(axis) for axis in "xyz"])
    if (unplaced := are_placeholders(positions)).any():
        warn(
            f"In {table.path}, the coordinates of {listing(names[unplaced])} are placeholders, "
            f"such as {positions[unplaced][0].tolist()}, and are read as unknown."
        )
        positions[unplaced] = np.nan
    sidecar = sidecar_values(table.path, "coordsystem.json")
    if not set("xyz") & set(columns or ()):
        _check_one_system(table)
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
    if (space := _space(table, sidecar)) and "space" not in table.header:
        electrodes["space"] = space
    others = {
        title: table.values(position)
        for position, title in enumerate(table.header)
        if title and position not in table.found.values() and title not in electrodes
    }
    return pd.concat([electrodes, pd.DataFrame(others)], axis=1)


def match_electrodes(electrodes: pd.DataFrame, names: Any) -> pd.DataFrame:
    """Return a row of an electrode table for each channel, or for each bipolar pair.

    Names match if they differ only in case, spacing, zero padding or an export's prefix, as
    ``POL LA 1`` and ``LA01`` do. A pair, such as ``LA1-LA2``, lies midway between its contacts, and
    keeps the other values that they share; so label it after this call.

    Parameters
    ----------
    electrodes : DataFrame
        With a column ``name``, as from `read_electrodes`.
    names : list of str, or a Signal, recording or result, or a list of runs
        The channels, or what carries their names.

    Returns
    -------
    DataFrame
        In the order and the spelling of `names`. A row with no match is empty, with a warning.

    Examples
    --------
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> table = pd.DataFrame({"name": ["A01", "A02"], "x": [-30, -35], "y": -20, "z": -10})
    >>> ca.io.match_electrodes(table, ["A 2", "A1-A2"]).values.tolist()
    [['A 2', -35.0, -20.0, -10.0], ['A1-A2', -32.5, -20.0, -10.0]]
    """
    rows = check_columns(electrodes, "electrodes", "name").set_index("name")
    first = as_runs(names)[0]
    first = first.columns if isinstance(first, pd.DataFrame) else first
    # An Index has names too, but they are those of its levels.
    wanted = first if isinstance(first, pd.Index) else getattr(first, "names", names)
    labels = np.array([] if wanted is None else item_list(wanted, "names"), str)
    if labels.ndim != 1 or not labels.size:
        raise ValueError("names must list the channels' names, or be a signal that has some.")
    return by_name(labels, rows, "electrodes").rename_axis("name").reset_index()


def is_template(space: str) -> bool:
    """Tell whether a name is that of an MNI or fsaverage space."""
    return _TEMPLATE.search(space) is not None and _OWN_SPACE.search(space) is None


def are_placeholders(positions: Array) -> Array:
    """Return which rows of (points, 3) stand for no position: 0, 0, 0, or 999, and the like."""
    size = np.abs(positions)
    is_level = (positions == positions[:, :1]).all(axis=1)
    is_flag = np.isin(positions[:, 0], (0, -1)) | (size[:, 0] == 99)
    return (is_level & is_flag) | np.isin(size, (999, 9999, 99999, 999999)).any(axis=1)


def are_voxels(positions: Array) -> bool:
    """Tell whether (points, 3) seem to count from the corner of a scan."""
    known = positions[~np.isnan(positions).any(axis=1)]
    fewest = _FEWEST_WHOLE_VOXELS if (known == np.round(known)).all() else _FEWEST_VOXELS
    return len(known) >= fewest and bool((known >= 0).all() and np.ptp(known, axis=0).all())


def on_wrong_side(sides: Any, positions: Array) -> Array:
    """Return which points lie well across the midline from their hemisphere, "L" or "R"."""
    sides, x = np.asarray(sides), positions[:, 0]
    return ((sides == "L") & (x > _MIDLINE_MM)) | ((sides == "R") & (x < -_MIDLINE_MM))


def _check_one_system(table: Table) -> None:
    titles = [table.title(axis) for axis in "xyz"]
    words = [set(re.findall(r"mni|t1|(?<![a-z])[cm]?m(?![a-z])", t.lower())) for t in titles]
    systems, units = (
        [w - set(_MILLIMETRES) for w in words],
        set().union(*words) & set(_MILLIMETRES),
    )
    if len(units) > 1 or any(system != systems[0] for system in systems):
        raise ValueError(
            f"The columns {listing(titles)} of {table.path} contradict each other: they are not "
            "in one space and unit. Name the right ones: columns={'x': ..., 'y': ..., 'z': ...}."
        )


def _space(table: Table, sidecar: Mapping[str, Any]) -> str | None:
    """Return the space that the sidecar, the header or the file's name gives, if any does."""
    stated = sidecar.get("iEEGCoordinateSystem", sidecar.get("EEGCoordinateSystem"))
    title, name = table.title("x"), table.path.name
    entity = re.search(r"(?:^|_)space-([^\W_]+)", name)
    if native := _OWN_SPACE.search(title):
        return native[0]
    if is_template(title) and not is_template(str(stated)):
        # The sidecar describes other columns than these.
        return None if stated is None else "MNI"
    # mne-bids writes "Other" for a space that it does not know, and keeps the name in the file's.
    if stated not in (None, "Other") or (stated and not entity):
        return str(stated)
    if entity:
        return entity[1]
    if (native := _OWN_SPACE.search(name)) and not _TEMPLATE.search(name):
        return native[0]
    # If there are MNI columns too, and they differ, then x, y and z are something else.
    if other := locate(table.path, table.header, {"x": ["mni_x", "x_mni"]}):
        theirs = replace(table, found=other).numbers("x")
        if (np.abs(theirs - table.numbers("x")) > 1).any():
            return f"not that of {table.header[other['x']]}"
    return None


def _unit(table: Table, positions: Array, sidecar: Mapping[str, Any]) -> str:
    in_title = re.search(r"[\W_](mm|cm|m)\W?$", table.title("x").lower())
    in_sidecar = [
        str(value)
        for key, value in sidecar.items()
        if key in ("iEEGCoordinateUnits", "EEGCoordinateUnits") and value != "n/a"
    ]
    stated = in_title[1] if in_title else next(iter(in_sidecar), None)
    if in_sidecar and stated not in in_sidecar:
        raise ValueError(
            f"{table.path} gives its unit as {stated!r}, and coordsystem.json as "
            f"{in_sidecar[0]!r}. Pass the right one as unit=."
        )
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
    sides = [_SIDES.get(side, "") for side in stated]
    if (np.abs(positions) > _HEAD_MM).any() or are_voxels(positions):
        positions = positions * np.nan
    in_labels = [_SIDE_IN_LABEL.match(label) for label in table.text("label")]
    by_label = [_SIDES[match[1].lower()] if match else "" for match in in_labels]
    for column, claimed in (("hemisphere", sides), ("label", by_label)):
        if (wrong := on_wrong_side(claimed, positions)).any():
            warn(
                f"In {table.path}, the columns {table.title(column)!r} and {table.title('x')!r} "
                f"contradict each other for {listing(np.array(table.text('name'))[wrong])}: left "
                "is negative x. If the coordinates are LPS, as in DICOM, negate x and y."
            )
    by_sign = np.select([positions[:, 0] < 0, positions[:, 0] > 0], ["L", "R"], "").tolist()
    return [side or sign for side, sign in zip(sides, by_sign, strict=True)]


def _known(cells: list[str]) -> list[str]:
    return ["" if cell.lower() in MISSING else cell for cell in cells]
