"""Place electrodes on the cortex."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .._core.checks import positive_number
from .._core.messages import listing, warn
from .points import electrode_positions, hemispheres_of, positions_of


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
        names = electrodes["name"][far] if "name" in electrodes else electrodes.index[far]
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
