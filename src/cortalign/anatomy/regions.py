"""Divide anatomical regions, and measure distances from them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list, one_of, vector
from .points import electrode_positions, hemispheres_of, in_region, positions_of

Direction = Literal["anterior", "posterior", "dorsal", "ventral", "lateral", "medial"]

# In RAS coordinates, for the right hemisphere.
_DIRECTIONS = {
    "anterior": (0, 1, 0),
    "posterior": (0, -1, 0),
    "dorsal": (0, 0, 1),
    "ventral": (0, 0, -1),
    "lateral": (1, 0, 0),
    "medial": (-1, 0, 0),
}
# Beyond this angle, a direction does not tell the two ends of an axis apart.
_MAX_DEGREES = 70


def split_region(
    points: pd.DataFrame,
    region: str | Sequence[str],
    into: Sequence[str],
    *,
    towards: Direction,
    cuts: Sequence[float] | None = None,
) -> pd.DataFrame:
    """Cut a region across its long axis, in each hemisphere, and relabel the parts.

    The long axis is the first principal component of the region's points. Split the cortex and
    then project, so that the borders do not depend on where the electrodes happen to lie.

    Parameters
    ----------
    points : DataFrame
        Vertices, or failing those electrodes: ``x``, ``y``, ``z``, ``hemisphere`` and ``label``.
    region : str or list of str
        The label of the region, or several labels to treat as one.
    into : list of str
        The names of the parts, in order along the axis.
    towards : {"anterior", "posterior", "dorsal", "ventral", "lateral", "medial"}
        The end of the axis at which the last part lies.
    cuts : list of float, optional
        Where to cut, as rising fractions of the region's length. The default is equal lengths.

    Returns
    -------
    DataFrame
        A copy of `points` with the new labels. A point with no position keeps its label.

    Examples
    --------
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> cortex = pd.DataFrame({"x": -60, "y": [-40, -30, -10, 0], "z": 0, "hemisphere": "L"})
    >>> cortex["label"] = "STG"
    >>> ca.anatomy.split_region(cortex, "STG", ["pSTG", "aSTG"], towards="anterior").label.tolist()
    ['pSTG', 'pSTG', 'aSTG', 'aSTG']
    """
    positions = positions_of(points, "points", "hemisphere", "label")
    one_of(towards, "towards", _DIRECTIONS)
    into = item_list(into, "into")
    borders = _borders(into, cuts)
    labels = points.label.to_numpy(object, copy=True)
    for side, rows in _by_hemisphere(points, positions, region).items():
        fractions = _along_long_axis(positions[rows], side, towards)
        labels[rows] = np.array(into, dtype=object)[np.searchsorted(borders, fractions, "right")]
    return points.assign(label=labels)


def distance_from(
    electrodes: pd.DataFrame, cortex: pd.DataFrame, region: str | Sequence[str]
) -> Array:
    """Measure the straight line from each electrode to the centre of a region on its own side.

    Parameters
    ----------
    electrodes, cortex : DataFrame
        Each with ``x``, ``y``, ``z`` and ``hemisphere``, and `cortex` with ``label``.
    region : str or list of str
        The label of the region, or several labels to treat as one.

    Returns
    -------
    array, shape (electrodes,)
        Millimetres to the mean of the region's vertices. NaN for an electrode with no position,
        or whose hemisphere is unknown or lacks the region.
    """
    vertices = positions_of(cortex, "cortex", "hemisphere", "label")
    on_template = cortex.attrs.get("is_template")
    positions = electrode_positions(electrodes, "hemisphere", on_template=on_template)
    sides = hemispheres_of(electrodes, "electrodes")
    centres = np.full(positions.shape, np.nan)
    for side, rows in _by_hemisphere(cortex, vertices, region).items():
        centres[sides == side] = vertices[rows].mean(axis=0)
    return np.linalg.norm(positions - centres, axis=1)


def _borders(into: Sequence[str], cuts: Sequence[float] | None) -> Array:
    if len(into) < 2:
        raise ValueError(f"into must list the names of two or more parts, but got {into!r}.")
    borders = np.arange(1, len(into)) / len(into) if cuts is None else vector(cuts, "cuts")
    if len(borders) != len(into) - 1 or (np.diff([0, *borders, 1]) <= 0).any():
        raise ValueError(
            f"cuts must be {len(into) - 1} rising fractions between 0 and 1, but got {cuts!r}."
        )
    return borders


def _by_hemisphere(
    points: pd.DataFrame, positions: Array, region: str | Sequence[str]
) -> dict[str, Array]:
    """Return the rows of the region's located points, for each hemisphere that has some."""
    members = in_region(points, region) & ~np.isnan(positions).any(axis=1)
    sides = hemispheres_of(points, "points")
    if (sides[members] == "").any():
        raise ValueError(f"Every point of {region!r} needs a hemisphere, 'L' or 'R'.")
    return {side: np.flatnonzero(members & (sides == side)) for side in sorted(set(sides[members]))}


def _along_long_axis(positions: Array, side: str, towards: Direction) -> Array:
    """Return how far along the region each point lies, from 0 at one end to 1 at the other."""
    if (positions == positions[0]).all():
        raise ValueError(f"The region is one point in hemisphere {side}, so it has no long axis.")
    centred = positions - positions.mean(axis=0)
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    mirror = (-1 if side == "L" else 1, 1, 1)
    cosines = {name: axis @ np.multiply(way, mirror) for name, way in _DIRECTIONS.items()}
    if abs(cosines[towards]) < np.cos(np.radians(_MAX_DEGREES)):
        ends = sorted(cosines, key=cosines.__getitem__)
        raise ValueError(
            f"In hemisphere {side} the region's long axis runs from {ends[0]} to {ends[-1]}, "
            f"nearly across towards={towards!r}. Choose one of those ends."
        )
    along = centred @ axis * np.sign(cosines[towards])
    return (along - along.min()) / np.ptp(along)
