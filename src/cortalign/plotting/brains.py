"""Electrodes on a template brain: nilearn's glass outlines, and shaded fsaverage surfaces."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.collections import PathCollection
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, Bbox
from scipy.spatial import KDTree

from .._core.checks import Array, one_of, positive_number
from .._core.messages import listing, require, warn
from ..anatomy.points import electrode_positions, hemispheres_of, rows_for, template_positions
from .canvas import Colours, Style, axes_for
from .choices import Dots, PerElectrode, check_table, electrode_names


class View(NamedTuple):
    """The hemispheres shown, and the directions (in RAS) of the page's right and top."""

    sides: str
    right: tuple[int, int, int]
    up: tuple[int, int, int]

    def project(self, points: Array) -> Array:
        """Return millimetres to the right, upwards and towards the viewer, from the centre."""
        return (points - _CENTRE) @ np.array([self.right, self.up, np.cross(self.right, self.up)]).T


VIEWS = {
    "left": View("L", (0, -1, 0), (0, 0, 1)),
    "right": View("R", (0, 1, 0), (0, 0, 1)),
    "left medial": View("L", (0, 1, 0), (0, 0, 1)),
    "right medial": View("R", (0, -1, 0), (0, 0, 1)),
    "ventral": View("LR", (-1, 0, 0), (0, 1, 0)),
    "dorsal": View("LR", (1, 0, 0), (0, 1, 0)),
    "posterior": View("LR", (1, 0, 0), (0, 0, 1)),
}
# nilearn's name for each outline, and the two RAS axes that it is drawn in.
GLASS_VIEWS = {
    "left": ("x", [1, 2]),
    "right": ("x", [1, 2]),
    "dorsal": ("z", [0, 1]),
    "posterior": ("y", [0, 2]),
}
_CENTRE = np.array([0.0, -18.0, 12.0])
_PIXELS_PER_MM = 5
# No part of the brain is further than this from the centre, in millimetres.
_REACH = 100
_LIGHT = np.array([-0.25, 0.35, 0.9])
# The template's box with room to spare, in millimetres.
_BOX = np.array([[-90, -125, -85], [90, 90, 100]])
# A whole brain in centimetres lies within this reach of the origin, and no implant does.
_CENTIMETRE_REACH = 11
# An ellipsoid about the template's brain, which every contact on it lies within.
_BRAIN_CENTRE, _BRAIN_RADII = np.array([0, -18, 8]), np.array([90, 110, 100])
# Registration leaves a surface electrode up to about this far under the template's surface.
_SKIN_MM = 10
# A grid that was placed on the dura, or on a larger template, lies up to this far above it.
_AFLOAT_MM = 15
_MARGIN_MM, _DOT_MM = 4, 4.5


class Picture(NamedTuple):
    """A rendered surface: RGBA bytes, how near each pixel is, and imshow's extent, in mm."""

    image: Array
    nearness: Array
    extent: Array

    def depth_of(self, points: Array) -> Array:
        """Return how far behind the surface each projected point lies; below 0 is in front."""
        pixels = np.floor((points[:, :2] - self.extent[[0, 2]]) * _PIXELS_PER_MM).astype(int)
        # The outermost pixels are empty, so they stand for everything beyond them.
        columns, rows = np.clip(pixels, 0, np.array(self.nearness.shape[::-1]) - 1).T
        return self.nearness[rows, columns] - points[:, 2]


def glass_brain(
    electrodes: pd.DataFrame,
    values: PerElectrode | None = None,
    *,
    significant: bool | PerElectrode = True,
    contrast: Sequence[str] | None = None,
    views: str | Sequence[str] | None = None,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    colors: Colours = None,
    label: str | None = None,
    size: float | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw electrodes, at any depth, inside an outline of the MNI brain.

    Parameters
    ----------
    electrodes : DataFrame
        ``x``, ``y`` and ``z`` in MNI or fsaverage millimetres, as from `io.read_electrodes` or
        `regression.electrode_table`. A warning names those with no position.
    values : str, Series or dict, optional
        A column, or values by electrode name or by (patient, name). Numbers get a colour bar, and
        anything else a legend. An ordered categorical, or ``"best_layer"``, gets graded colours.
    significant : bool, str, Series or dict
        Which electrodes to colour; the rest are small and grey. True takes the column
        ``significant``, if there is one, and False colours all.
    contrast : pair of str, optional
        What positive and negative values favour, such as ``("speech", "language")``.
    views : str or list of str, optional
        Any of "left", "right", "dorsal" and "posterior". A side view shows its own hemisphere.
        The default is each side that has electrodes.
    limits : pair of float, optional
        The ends of the colour bar. Give panels the same ones to compare them.
    cmap : str or Colormap, optional
        By default viridis, or red and blue about zero for signed values.
    colors : list or dict, optional
        The colours of the classes, or of the two sides of `contrast`.
    label : str, optional
        The title of the colour bar or legend.
    size : float, optional
        A dot's area in square points. The default is about 4.5 mm across on the brain.
    legend : bool
        Draw the colour bar or legend.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cortalign as ca, pandas as pd
    >>> table = pd.DataFrame({"name": ["G1", "G2"], "x": -62, "y": [-20, 15], "z": [5, 20]})
    >>> ax = ca.plotting.glass_brain(table, {"G2": 0.1, "G1": 0.3}, label="Peak r")
    """
    electrodes = rows_for(electrodes, values)
    positions, sides = _locate(electrodes)
    look: Style = {"limits": limits, "cmap": cmap, "colors": colors, "label": label}
    dots = Dots(electrodes, values, significant=significant, contrast=contrast, **look)
    seen = _choose_views(views, GLASS_VIEWS, lambda v: np.isin(sides, [*VIEWS[v].sides]), sides)
    outlines = [outline(view) for view in seen]
    drawings = [_outline_box(view) for view in seen]
    ax, centres, size = _panels(ax, positions, seen, drawings, size)
    for (paths, colours, widths), centre in zip(outlines, centres, strict=True):
        style = {
            "facecolors": "none",
            "edgecolors": colours,
            "linewidths": np.multiply(widths, 0.4),
        }
        lines = PathCollection(
            paths, transform=Affine2D().translate(*centre) + ax.transData, **style
        )
        ax.add_collection(lines, autolim=False)
    dots.draw(ax, *_place(positions, seen, centres), size=size, legend=legend)
    return ax


def surface_brain(
    electrodes: pd.DataFrame,
    values: PerElectrode | None = None,
    *,
    significant: bool | PerElectrode = True,
    contrast: Sequence[str] | None = None,
    views: str | Sequence[str] | None = None,
    inflated: bool = False,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    colors: Colours = None,
    label: str | None = None,
    size: float | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw electrodes on the cortex of fsaverage.

    A view shows the electrodes in front of its surface or up to 10 mm under it, and none from the
    far side. A warning names any in the hemispheres drawn that no view shows. MNI152 coordinates
    are converted, and a contact up to 15 mm above the cortex is drawn where it would touch it.

    Parameters
    ----------
    electrodes, values, significant, contrast
        As in `glass_brain`.
    views : str or list of str, optional
        Any of "left", "right", "left medial", "right medial", "ventral", "dorsal" and "posterior".
        The default is each side that has electrodes, and other views if they show more of them.
    inflated : bool
        Move each electrode to the nearest cortex within 10 mm, and inflate the surface. This shows
        contacts in sulci, Heschl's gyrus and the insula.
    limits, cmap, colors, label, size, legend
        As in `glass_brain`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cortalign as ca, pandas as pd
    >>> table = pd.DataFrame({"x": [-64, -55], "y": [-20, 15], "z": [5, 20]})
    >>> ax = ca.plotting.surface_brain(table.assign(region=["STG", "IFG"]), "region")
    """
    electrodes = rows_for(electrodes, values)
    _, sides = _locate(electrodes)
    positions = _settled(template_positions(electrodes, None, to="fsaverage"), sides)
    look: Style = {"limits": limits, "cmap": cmap, "colors": colors, "label": label}
    dots = Dots(electrodes, values, significant=significant, contrast=contrast, **look)
    if inflated:
        positions = _inflate(positions, sides)
    seen = _choose_views(views, VIEWS, lambda v: _visible(v, positions, sides, inflated), sides)
    drawn = np.isin(sides, [side for view in seen for side in VIEWS[view].sides])
    if (hidden := drawn & ~np.any(list(seen.values()), axis=0)).any():
        cause = f"hidden, or over {_SKIN_MM} mm from the cortex" if inflated else "hidden"
        warn(
            f"{hidden.sum()} of {drawn.sum()} electrodes are {cause}, and are not drawn: "
            f"{listing(electrode_names(electrodes)[hidden])}. Use other views"
            f"{'' if inflated else ', inflated=True'} or glass_brain."
        )
    drawings = [Bbox(picture(view, inflated).extent.reshape(2, 2).T) for view in seen]
    ax, centres, size = _panels(ax, positions, seen, drawings, size)
    for view, centre in zip(seen, centres, strict=True):
        image, _, extent = picture(view, inflated)
        # With no interpolation, a PDF holds the picture's own pixels, whatever the figure's dpi.
        ax.imshow(image, extent=extent + np.repeat(centre, 2), origin="lower", interpolation="none")
    dots.draw(ax, *_place(positions, seen, centres), size=size, legend=legend)
    return ax


def _locate(electrodes: pd.DataFrame) -> tuple[Array, Array]:
    """Return each electrode's position and hemisphere, which is "" if it cannot be drawn."""
    positions = electrode_positions(check_table(electrodes, "electrodes"), on_template=True)
    known = ~np.isnan(positions).any(axis=1)
    inside = ((positions >= _BOX[0]) & (positions <= _BOX[1])).all(axis=1)
    reach = np.abs(positions[known]).max(initial=0)
    if not known.any():
        raise ValueError("No electrode has a position: x, y or z is NaN in every row.")
    in_brain = inside & (np.linalg.norm((positions - _BRAIN_CENTRE) / _BRAIN_RADII, axis=1) <= 1)
    if reach < _CENTIMETRE_REACH or in_brain.sum() <= known.sum() / 2:
        raise ValueError(
            f"electrodes must be in MNI or fsaverage millimetres, but coordinates that reach "
            f"{reach:g} do not fit that brain. Multiply centimetres by 10, and register voxel or "
            "scanner coordinates to the template."
        )
    for lost, reason in ((~known, "have no position"), (known & ~inside, "lie outside the head")):
        if lost.any():
            names = listing(electrode_names(electrodes)[lost])
            warn(
                f"{lost.sum()} of {len(positions)} electrodes {reason}, and are not drawn: {names}."
            )
    stated = hemispheres_of(electrodes, "electrodes")
    sides = np.where(stated == "", np.where(positions[:, 0] > 0, "R", "L"), stated)
    return positions, np.where(inside, sides, "").astype(str)


def _settled(positions: Array, sides: Array) -> Array:
    """Lower the electrodes that float above the cortex onto it."""
    for side in set(sides) - {""}:
        (vertices, triangles, _), points = mesh(side, False), positions[sides == side]
        distance, near = KDTree(vertices).query(points, k=8)
        # Heading for several vertices, not the nearest, keeps a dense grid's contacts apart.
        away = points - vertices[near].mean(axis=1)
        away /= np.linalg.norm(away, axis=1, keepdims=True)
        is_above = np.einsum("pkc,pc->p", normals(vertices, triangles)[near], away) > 0
        height = np.einsum("pkc,pc->pk", points[:, np.newaxis] - vertices[near], away).min(axis=1)
        fall = np.where(is_above & (distance[:, 0] <= _AFLOAT_MM), height.clip(0), 0)
        positions[sides == side] = points - fall[:, np.newaxis] * away
    return positions


def _inflate(positions: Array, sides: Array) -> Array:
    """Return where each electrode's nearest vertex lies on the inflated surface, or NaN."""
    moved = np.full(positions.shape, np.nan)
    for side in set(sides) - {""}:
        distance, vertex = KDTree(mesh(side, False)[0]).query(positions[sides == side])
        near = (distance <= _SKIN_MM)[:, np.newaxis]
        moved[sides == side] = np.where(near, mesh(side, True)[0][vertex], np.nan)
    return moved


def _visible(view: str, positions: Array, sides: Array, inflated: bool) -> Array:
    """Return which electrodes a view of the surface shows."""
    shown = np.isin(sides, list(VIEWS[view].sides)) & ~np.isnan(positions[:, 0])
    if shown.any():
        depth = picture(view, inflated).depth_of(VIEWS[view].project(positions[shown]))
        shown[shown] = depth <= _SKIN_MM
    return shown


def _choose_views(
    views: Any, allowed: Collection[str], shows: Callable[[str], Array], sides: Array
) -> dict[str, Array]:
    """Return the views to draw, each with the electrodes that it shows."""
    if views is not None:
        wanted = np.atleast_1d(views).tolist() or [views]
        return {view: shows(view) for view in [one_of(view, "views", allowed) for view in wanted]}
    chosen = {view: shows(view) for view in ("left", "right") if VIEWS[view].sides in sides}
    for view in allowed:
        unseen = (sides != "") & ~np.any(list(chosen.values()), axis=0)
        if unseen.any() and (unseen & shows(view)).any():
            chosen[view] = shows(view)
    # In two rows, the left hemisphere goes above the right.
    pairs = list(chosen.items())
    return dict(pairs if len(pairs) <= 3 else pairs[::2] + pairs[1::2])


def _panels(
    ax: Axes | None,
    positions: Array,
    seen: dict[str, Array],
    drawings: list[Bbox],
    size: float | None,
) -> tuple[Axes, Array, float]:
    """Fill one axes with the views. Return it, each view's centre, and a dot's area."""
    size = None if size is None else positive_number(size, "size")
    contents = [
        np.vstack([drawing.get_points(), VIEWS[view].project(positions[shown])[:, :2]])
        for (view, shown), drawing in zip(seen.items(), drawings, strict=True)
    ]
    low = np.array([points.min(axis=0) for points in contents]) - _MARGIN_MM
    high = np.array([points.max(axis=0) for points in contents]) + _MARGIN_MM
    n_columns = len(seen) if len(seen) <= 3 else -(-len(seen) // 2)
    inches = _grid(high - low, n_columns)[1] / 50 / np.sqrt(n_columns)
    ax = axes_for(ax, (inches[0] + 1.1, inches[1] + 0.5))
    room = ax.get_position(original=True).transformed(ax.figure.transSubfigure).size
    grids = [_grid(high - low, n) for n in dict.fromkeys([n_columns, *range(1, len(seen) + 1)])]
    middles, span = max(grids, key=lambda grid: min(room / grid[1]))
    # The first view keeps its own coordinates.
    centres = middles - (low + high) / 2
    left, top = -centres[0]
    centres -= centres[0]
    ax.set(xlim=(left, left + span[0]), ylim=(top - span[1], top), aspect="equal")
    ax.set_axis_off()
    style: Style = {"size": "small", "color": "0.3", "va": "top"}
    for view, start, end in zip(seen, centres + low, centres + high, strict=True):
        sides, right, _ = VIEWS[view]
        for side in sides:
            # One side's letter goes above the frontal pole, where the brain leaves a corner free.
            is_right = right[1] > 0 if len(sides) == 1 else (side == "R") == (right[0] > 0)
            x, ha = (end[0] - _MARGIN_MM, "right") if is_right else (start[0] + _MARGIN_MM, "left")
            ax.text(x, end[1] - _MARGIN_MM, side, ha=ha, **style)
    points_per_mm = min(room / span) * 72 / ax.figure.dpi
    return ax, centres, size or max(_DOT_MM * points_per_mm, 2.5) ** 2


def _grid(sizes: Array, n_columns: int) -> tuple[Array, Array]:
    """Set (boxes, 2) sizes in rows. Return each middle from the top left, and the whole's size."""
    rows, columns = np.divmod(np.arange(len(sizes)), n_columns)
    widths = pd.Series(sizes[:, 0]).groupby(columns).max().to_numpy()
    heights = pd.Series(sizes[:, 1]).groupby(rows).max().to_numpy()
    x, y = (np.cumsum(lengths) - lengths / 2 for lengths in (widths, heights))
    return np.column_stack([x[columns], -y[rows]]), np.array([widths.sum(), heights.sum()])


def _place(positions: Array, seen: dict[str, Array], centres: Array) -> tuple[Array, Array]:
    """Return the rows that the views show, one view after another, and where on the axes."""
    points = [
        VIEWS[view].project(positions[shown])[:, :2] + centre
        for (view, shown), centre in zip(seen.items(), centres, strict=True)
    ]
    return np.concatenate([np.flatnonzero(shown) for shown in seen.values()]), np.vstack(points)


@cache
def outline(view: str) -> tuple[list[Any], list[Any], list[float]]:
    """Return the glass brain's paths in a view's millimetres, with their colours and widths."""
    direction, axes = GLASS_VIEWS[view]
    scratch = Figure().subplots()
    require("nilearn.plotting.glass_brain", "recordings").plot_brain_schematics(scratch, direction)
    origin, *steps = VIEWS[view].project(np.vstack([np.zeros(3), np.eye(3)[axes]]))[:, :2]
    to_view = Affine2D.from_values(*(steps - origin).ravel(), *origin)
    patches = list(scratch.patches)
    paths = [
        patch.get_path().transformed(patch.get_transform() - scratch.transData + to_view)
        for patch in patches
    ]
    return paths, [p.get_edgecolor() for p in patches], [p.get_linewidth() for p in patches]


@cache
def _outline_box(view: str) -> Bbox:
    return Bbox.union([path.get_extents() for path in outline(view)[0]])


@cache
def mesh(side: str, inflated: bool) -> tuple[Array, Array, Array]:
    """Return a hemisphere of fsaverage5: vertices in mm, triangles, and sulcal depth."""
    files = require("nilearn.datasets", "recordings").fetch_surf_fsaverage("fsaverage5")
    load, word = require("nibabel", "recordings").load, {"L": "left", "R": "right"}[side]
    vertices, triangles = load(files[f"pial_{word}"]).agg_data(("pointset", "triangle"))
    if inflated:
        # The inflated hemispheres overlap at the origin: fit each into its own pial box.
        blown = load(files[f"infl_{word}"]).agg_data("pointset")
        shares = (blown - blown.min(axis=0)) / np.ptp(blown, axis=0)
        vertices = vertices.min(axis=0) + shares * np.ptp(vertices, axis=0)
    return vertices.astype(float), triangles, load(files[f"sulc_{word}"]).agg_data()


@cache
def picture(view: str, inflated: bool) -> Picture:
    """Paint a view's triangles from back to front, once. A 3-D axes cannot hide electrodes."""
    corners, shades = [], []
    for side in VIEWS[view].sides:
        vertices, triangles, sulcal_depth = mesh(side, inflated)
        points = VIEWS[view].project(vertices)
        corners.append(points[triangles])
        shades.append(_shades(points, triangles, sulcal_depth)[triangles])
    order = np.argsort(np.vstack(corners)[..., 2].mean(axis=1))
    points, shade = np.vstack(corners)[order], np.vstack(shades)[order]

    low, high = points[..., :2].min(axis=(0, 1)) - 1, points[..., :2].max(axis=(0, 1)) + 1
    size = np.ceil((high - low) * _PIXELS_PER_MM).astype(int)
    # One pass paints both: the shade goes in the red channel, and the nearness in the green.
    nearness, ones = points[..., 2] / (2 * _REACH) + 0.5, np.ones_like(shade)
    renderer: Any = RendererAgg(int(size[0]), int(size[1]), 72)
    renderer.draw_gouraud_triangles(
        renderer.new_gc(),
        points[..., :2],
        np.stack([shade, nearness, ones, ones], axis=-1),
        Affine2D().translate(*-low).scale(_PIXELS_PER_MM),
    )
    painted = np.asarray(renderer.buffer_rgba())[::-1]
    millimetres = (painted[..., 1].astype(np.float32) / 255 - 0.5) * 2 * _REACH
    return Picture(
        image=painted[..., [0, 0, 0, 3]],
        nearness=np.where(painted[..., 3] > 0, millimetres, -np.inf),
        extent=np.column_stack([low, low + size / _PIXELS_PER_MM]).ravel(),
    )


def normals(points: Array, triangles: Array) -> Array:
    """Return the unit vector that points out of the surface at each vertex."""
    first, second, third = points[triangles].transpose(1, 0, 2)
    sums = np.zeros_like(points)
    np.add.at(sums, triangles, np.cross(second - first, third - first)[:, np.newaxis])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _shades(points: Array, triangles: Array, sulcal_depth: Array) -> Array:
    """Return a grey per vertex: lighter where it faces the light, and darker in sulci."""
    lit = np.clip(normals(points, triangles) @ _LIGHT, 0, 1)
    return (0.55 + 0.41 * lit) * (0.91 - 0.09 * np.tanh(3 * sulcal_depth))
