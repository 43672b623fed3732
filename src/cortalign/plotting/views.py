"""Flat views of the template brain: nilearn's glass outlines, and shaded fsaverage surfaces."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from .._core.checks import Array
from .._core.messages import require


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
