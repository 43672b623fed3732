"""Read FreeSurfer surfaces into a table of vertices, and place electrodes on them."""

import re
import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .._core.checks import Array, one_of, positive_number
from .._core.messages import listing, require, warn
from ..io.electrodes import is_template
from ..io.files import PathLike, as_path, existing_file, format_suffix, reading
from .points import electrode_names, electrode_positions, hemispheres_of, positions_of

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


def project_electrodes(
    electrodes: pd.DataFrame, cortex: pd.DataFrame, *, max_distance: float = 10.0
) -> pd.DataFrame:
    """Move each electrode to the nearest vertex of its hemisphere, and give it that label.

    Parameters
    ----------
    electrodes : DataFrame
        ``x``, ``y`` and ``z`` in millimetres, in the space of `cortex`; a column ``space`` that
        says otherwise is an error. An electrode with no ``hemisphere`` goes to the nearer one.
    cortex : DataFrame
        Vertices, from `read_cortex`, `read_surface` or `split_region`.
    max_distance : float
        An electrode further than this from the surface, in millimetres, is not on the cortex. It
        stays where it is, with no label and a warning.

    Returns
    -------
    DataFrame
        A copy of `electrodes` with the vertex's ``x``, ``y``, ``z``, ``hemisphere``, ``vertex``
        (-1 for none) and ``label``, and the ``distance`` to it in millimetres. If `cortex` has no
        labels, the electrodes keep theirs.

    Examples
    --------
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> cortex = pd.DataFrame({"x": -60, "y": [-40, -30, -10, 0], "z": 0, "hemisphere": "L"})
    >>> cortex = cortex.assign(vertex=range(4), label=["pSTG", "pSTG", "aSTG", "aSTG"])
    >>> electrodes = pd.DataFrame({"x": [-63], "y": [-10], "z": [4]})
    >>> ca.anatomy.project_electrodes(electrodes, cortex)[["label", "distance"]]
      label  distance
    0  aSTG       5.0
    """
    max_distance = positive_number(max_distance, "max_distance")
    vertices = positions_of(cortex, "cortex", "hemisphere", "vertex", "label")
    positions = electrode_positions(electrodes, on_template=cortex.attrs.get("is_template"))
    if not len(vertices) or np.isnan(vertices).any():
        raise ValueError(
            "cortex must hold vertices, each with a position, as read_cortex gives, but it is "
            "empty or has NaN in x, y or z."
        )
    sides, vertex_sides = hemispheres_of(electrodes, "electrodes"), hemispheres_of(cortex, "cortex")
    located = ~np.isnan(positions).any(axis=1)

    nearest, distance = np.zeros(len(positions), int), np.full(len(positions), np.nan)
    for side in set(sides[located]):
        rows = located & (sides == side)
        candidates = np.flatnonzero((vertex_sides == side) | (side == ""))
        if candidates.size:
            distance[rows], found = KDTree(vertices[candidates]).query(positions[rows])
            nearest[rows] = candidates[found]

    is_near = distance <= max_distance
    if (far := located & ~is_near).any():
        names = electrode_names(electrodes)[far]
        warn(
            f"{far.sum()} of {located.sum()} electrodes are over {max_distance:g} mm from the "
            f"surface of their hemisphere, and were not projected: {listing(names)}. If they are "
            "not deep contacts, check that electrodes and cortex are in one space."
        )
    reached = cortex.iloc[nearest]
    projected = electrodes.assign(
        **dict(zip("xyz", np.where(is_near, vertices[nearest].T, positions.T), strict=True)),
        hemisphere=np.where(is_near, reached.hemisphere, sides),
        vertex=np.where(is_near, reached.vertex, -1),
        distance=distance,
    )
    if (cortex.label == "").all():
        return projected
    return projected.assign(label=np.where(is_near, reached.label, ""))
