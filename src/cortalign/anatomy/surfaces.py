"""Read FreeSurfer surfaces and their annotations into a table of vertices."""

import re
import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from .._core.checks import Array, one_of
from .._core.messages import require
from ..io.electrodes import is_template
from ..io.files import PathLike, as_path, existing_file, format_suffix, reading

Space = Literal["surface", "scanner"]

_SURFACE_MAGIC = b"\xff\xff\xfe"
_SIDE_IN_NAME = {"L": r"lh|left|hemi-l", "R": r"rh|right|hemi-r"}


def read_cortex(
    subject: PathLike,
    *,
    surface: str = "pial",
    atlas: str | None = "aparc.a2009s",
    space: Space = "surface",
) -> pd.DataFrame:
    """Read both hemispheres of a FreeSurfer subject, with their labels.

    Parameters
    ----------
    subject : path
        The subject's folder, which holds ``surf`` and ``label``.
    surface : str
        The surface, such as ``"pial"`` or ``"white"``.
    atlas : str or None
        The annotation: ``"aparc.a2009s"`` (Destrieux), ``"aparc"`` (Desikan–Killiany), another, or
        None for no labels.
    space : {"surface", "scanner"}
        The electrodes' coordinate system: FreeSurfer's surface RAS, or the scanner RAS of the
        subject's T1 image. On fsaverage the two are the same.

    Returns
    -------
    DataFrame
        As for `read_surface`, the left hemisphere first.
    """
    folder = as_path(subject)
    halves = [
        read_surface(
            folder / "surf" / f"{prefix}.{surface}",
            None if atlas is None else folder / "label" / f"{prefix}.{atlas}.annot",
            space=space,
        )
        for prefix in ("lh", "rh")
    ]
    return pd.concat(halves, ignore_index=True)


def read_surface(
    path: PathLike,
    annotation: PathLike | None = None,
    *,
    hemisphere: Literal["L", "R"] | None = None,
    space: Space = "surface",
) -> pd.DataFrame:
    """Read one hemisphere's vertices, and label them from an annotation.

    Parameters
    ----------
    path : path
        A FreeSurfer or GIFTI surface.
    annotation : path, optional
        A FreeSurfer ``.annot`` file for that surface.
    hemisphere : {"L", "R"}, optional
        Needed only if the file's name does not tell.
    space : {"surface", "scanner"}
        As for `read_cortex`.

    Returns
    -------
    DataFrame
        A row per vertex: ``x``, ``y`` and ``z`` in millimetres, ``hemisphere``, ``vertex`` (its
        number in the hemisphere) and ``label`` (empty if it has none).
    """
    one_of(space, "space", ("surface", "scanner"))
    file = existing_file(path)
    side = one_of(hemisphere or _side_in_name(file), f"hemisphere, for {file.name},", ("L", "R"))
    positions = _read_positions(file, space)
    vertices = pd.DataFrame(positions, columns=list("xyz"), dtype=float)
    vertices = vertices.assign(hemisphere=side, vertex=np.arange(len(vertices)), label="")
    vertices.attrs["is_template"] = _is_template(file)
    if annotation is None:
        return vertices
    label_file = existing_file(annotation)
    labels = _read_labels(label_file)
    if len(labels) != len(vertices) or _side_in_name(label_file) not in (None, side):
        raise ValueError(
            f"{label_file} labels {len(labels)} vertices and {file} has {len(vertices)}, but both "
            "must come from one subject and one hemisphere."
        )
    return vertices.assign(label=labels)


def _is_template(surface: Path) -> bool | None:
    """Tell by its name and its folder whether a surface is a template's, a patient's, or either."""
    folder = surface.absolute().parent
    subject = folder.parent.name if folder.name == "surf" else folder.name
    if surface.name.startswith("sub-") or subject.startswith("sub-"):
        return None if is_template(surface.name) else False
    return is_template(f"{subject} {surface.name}") or None


def _side_in_name(path: Path) -> str | None:
    parts = re.split(r"[._]", path.name.lower())
    sides = (s for s, names in _SIDE_IN_NAME.items() if any(re.fullmatch(names, p) for p in parts))
    return next(sides, None)


def _read_positions(path: Path, space: Space) -> Array:
    nibabel = require("nibabel", "recordings")
    with path.open("rb") as file:
        cause = "It is truncated or damaged." if file.read(3) == _SURFACE_MAGIC else ""
    with reading(path, "a FreeSurfer or GIFTI surface", cause), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No volume information|Unknown extension code")
        if format_suffix(path) == ".gii":
            positions, volume = nibabel.load(path).agg_data("pointset").reshape(-1, 3), {}
        else:
            positions, _, volume = nibabel.freesurfer.read_geometry(path, read_metadata=True)
    if space == "surface":
        return positions
    if "cras" not in volume or not volume["valid"].startswith("1"):
        raise ValueError(
            f"{path} does not say where it lies in the scanner. Bring the electrodes into the "
            "surface's own space, and use space='surface'."
        )
    # Surface RAS takes the voxel axes to point left, down and forward, whatever they do.
    x, y, z = positions.T
    along_voxel_axes = np.column_stack([-x, -z, y])
    return along_voxel_axes @ [volume[f"{axis}ras"] for axis in "xyz"] + volume["cras"]


def _read_labels(path: Path) -> Array:
    freesurfer = require("nibabel.freesurfer", "recordings")
    with reading(path, "a FreeSurfer annotation"):
        # nibabel reserves memory for as many vertices as the first four bytes claim.
        if 8 * int(np.fromfile(path, ">u4", 1)[0]) > path.stat().st_size:
            raise EOFError("it is too short for its number of vertices")
        colours, table, names = freesurfer.read_annot(path, orig_ids=True)
    # nibabel's own look-up gives a colour that is not in the table its neighbour's name.
    by_colour = {colour: name.decode() for colour, name in zip(table[:, 4], names, strict=False)}
    return np.array([by_colour.get(colour, "") for colour in colours.tolist()], dtype=object)
