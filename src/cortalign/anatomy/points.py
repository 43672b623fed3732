"""Tables of points, electrodes or the vertices of a surface: their checks, and their spaces."""

import os
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core.checks import Array, item_list, numeric_array, one_of, vector
from .._core.labels import by_name, matching_rows
from .._core.messages import listing, require
from .._core.tables import check_columns
from ..io.electrodes import are_placeholders, are_voxels, is_template, on_wrong_side
from ..io.files import PathLike, existing_file, read_text, reading
from ..io.tables import MISSING

# No implant or cortex lies wholly within this many millimetres of the origin.
_LEAST_REACH_MM = 0.5
# From the page CoordinateSystems of FreeSurfer's wiki. fsaverage is in MNI305.
_FSAVERAGE_TO_MNI152 = np.array(
    [
        [0.9975, -0.0073, 0.0176, -0.0429],
        [0.0146, 1.0009, -0.0024, 1.5496],
        [-0.0130, -0.0093, 0.9971, 1.1840],
        [0, 0, 0, 1],
    ]
)
_INTO = {"MNI152": _FSAVERAGE_TO_MNI152, "fsaverage": np.linalg.inv(_FSAVERAGE_TO_MNI152)}
_FSAVERAGE = re.compile(r"fsaverage|mni.?305|mni.?tal", re.IGNORECASE)
_SCANNER = re.compile(r"scanras|scanner|t1w?", re.IGNORECASE)


def transform_electrodes(
    electrodes: pd.DataFrame,
    to: Literal["fsaverage", "MNI152"] = "fsaverage",
    *,
    space: str | None = None,
    affine: ArrayLike | PathLike | None = None,
) -> pd.DataFrame:
    """Move electrodes from one template to the other, or from a patient's scan to a template.

    Parameters
    ----------
    electrodes : DataFrame
        ``x``, ``y`` and ``z`` in millimetres.
    to : {"fsaverage", "MNI152"}
    space : str, optional
        The space that they are in, if their column ``space`` does not say: a template, or for a
        ``talairach.xfm``, ``"scanner"`` or ``"surface"`` as in `read_cortex`.
    affine : array (4, 4) or path, optional
        A matrix that takes the columns ``[x, y, z, 1]`` to `to`, in RAS millimetres. Or a
        FreeSurfer subject's ``mri/transforms/talairach.xfm``; for surface RAS, ``mri/orig.mgz``
        must be in its place too.

    Returns
    -------
    DataFrame
        A copy of `electrodes` with the new ``x``, ``y``, ``z`` and ``space``.

    Examples
    --------
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> table = pd.DataFrame({"x": [10], "y": [-20], "z": [35], "space": "fsaverage"})
    >>> ca.anatomy.transform_electrodes(table, "MNI152").round(2).values.tolist()
    [[10.69, -18.41, 36.14, 'MNI152']]
    """
    one_of(to, "to", _INTO)
    if affine is None:
        if space is None and "" in spaces_of(electrodes):
            raise ValueError("electrodes does not state its space. Pass space=, or an affine.")
        positions = template_positions(electrodes, space, to=to)
    else:
        if isinstance(affine, str | os.PathLike):
            matrix = _talairach(existing_file(affine), spaces_of(electrodes), space)
            matrix = _INTO[to] @ matrix if to == "MNI152" else matrix
        else:
            matrix = _checked_affine(affine)
        positions = moved(electrode_positions(electrodes, on_template=None), matrix)
    return electrodes.assign(**dict(zip("xyz", positions.T, strict=True)), space=to)


def template_positions(electrodes: Any, space: str | None, *, to: str) -> Array:
    """Return (electrodes, 3) positions in the template `to`. An unstated space is fsaverage."""
    stated = spaces_of(electrodes)
    if space is not None:
        if not is_template(str(space)):
            raise ValueError(
                f"space must be 'fsaverage' or 'MNI152', but got {space!r}. For a patient's own "
                "space, give anatomy.transform_electrodes an affine."
            )
        if others := {s for s in stated if is_template(s) and _template(s) != _template(space)}:
            raise ValueError(
                f"space is {space!r}, but electrodes says {listing(others)}. Leave space out."
            )
        electrodes = electrodes.assign(space=np.where(stated == "", space, stated))
    positions = electrode_positions(electrodes, on_template=True)
    is_other = np.array([_template(name) != to for name in spaces_of(electrodes)], bool)
    positions[is_other] = moved(positions[is_other], _INTO[to])
    return positions


def moved(positions: Array, affine: Array) -> Array:
    """Apply a (4, 4) affine to (points, 3)."""
    return positions @ affine[:3, :3].T + affine[:3, 3]


def _template(space: str) -> str:
    return "MNI152" if space and not _FSAVERAGE.search(space) else "fsaverage"


def _checked_affine(affine: Any) -> Array:
    matrix = numeric_array(affine, "affine").astype(float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise ValueError(f"affine must be 4 by 4 finite numbers, but has shape {matrix.shape}.")
    if not np.allclose(matrix[3], [0, 0, 0, 1]) or np.linalg.matrix_rank(matrix) < 4:
        raise ValueError(
            "affine must have an inverse, and the last row 0, 0, 0, 1. If its shift is in that "
            "row, pass the transpose (affine.T)."
        )
    return matrix


def _talairach(file: Path, stated: Array, space: str | None) -> Array:
    """Return the affine to MNI305: the file's from scanner RAS, after Norig @ inv(Torig) if not."""
    if templates := {name for name in stated if is_template(name)}:
        raise ValueError(f"electrodes are in {listing(templates)} already, so leave affine out.")
    if space is None and all(map(_SCANNER.fullmatch, stated)):
        space = "scanner"
    one_of(space, "With talairach.xfm, space", ("scanner", "surface"))
    text = read_text(file)
    with reading(file, "a linear .xfm", "Give any other matrix as an array, in RAS millimetres."):
        (numbers,) = re.findall(r"Linear_Transform\s*=([^;]*);", text)
        matrix = np.vstack([np.array(numbers.split(), float).reshape(3, 4), [0, 0, 0, 1]])
        _checked_affine(matrix)
    if space == "scanner":
        return matrix
    scan = existing_file(file.absolute().parent.parent / "orig.mgz")
    with reading(scan, "an MGZ volume"):
        header = require("nibabel", "recordings").load(scan).header
    return matrix @ header.get_vox2ras() @ np.linalg.inv(header.get_vox2ras_tkr())


def spaces_of(electrodes: Any) -> Array:
    """Return each electrode's space, or "" where the table does not say."""
    if "space" not in check_columns(electrodes, "electrodes"):
        return np.full(len(electrodes), "", object)
    names = ["" if pd.isna(space) else str(space) for space in electrodes["space"]]
    return np.array(["" if name.lower() in MISSING else name for name in names], object)


def electrode_names(electrodes: pd.DataFrame) -> pd.Index:
    """Return each row's electrode, or failing that the table's index."""
    column = next((column for column in ("name", "electrode") if column in electrodes), None)
    return (electrodes.index if column is None else pd.Index(electrodes[column])).map(str)


def rows_for(electrodes: Any, values: Any) -> Any:
    """Replace contacts by the pairs or spellings in the names, or (patient, name), of `values`."""
    if not isinstance(values, pd.Series | Mapping) or not isinstance(electrodes, pd.DataFrame):
        return electrodes
    keys = pd.Series(values).index
    if keys.nlevels == 1:
        return _renamed_rows(electrodes, keys.map(str).unique().tolist())
    patients = check_columns(electrodes, "electrodes", "patient")["patient"].map(str)
    parts = [
        _renamed_rows(table, [str(key[-1]) for key in keys.unique() if str(key[0]) == patient])
        for patient, table in electrodes.groupby(patients.to_numpy(), sort=False)
    ]
    return pd.concat(parts) if parts else electrodes


def _renamed_rows(electrodes: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    names = electrode_names(electrodes)
    found = {} if names.has_duplicates else matching_rows(wanted, names.tolist())
    if not (new := [name for name in found if name not in names]):
        return electrodes
    rows = by_name(np.array(new), electrodes.set_axis(names), "electrodes")
    rows = rows.assign(**{column: new for column in ("name", "electrode") if column in rows})
    is_replaced = np.isin(np.arange(len(names)), [found[name] for name in new])
    return pd.concat([electrodes[~is_replaced | names.isin(wanted)], rows])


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
    spaces = set(spaces_of(electrodes)) - {""}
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
        "template, as anatomy.transform_electrodes can; if they are in its space, correct the "
        "column space or hemisphere to say so."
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
