"""What holds for every figure."""

from io import StringIO
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgba_array

from cortalign import plotting
from cortalign.plotting.canvas import PALETTE

AWKWARD = ["_G1", r"$\oops$", "$1 or $2"]
TABLE = pd.DataFrame({"label": AWKWARD, "peak_lag": [0.1, 0.2, 0.3], "$x$": [1.0, 2, 3]})
FIGURES = {
    "legend": lambda: plotting.tsne_map(np.eye(3, 2), AWKWARD),
    "ticks": lambda: plotting.heat_map(TABLE.set_index("label"), label="$x$"),
    "dots": lambda: plotting.scatter(TABLE, "peak_lag", "$x$", "label"),
    "lines": lambda: plotting.spectra(dict.fromkeys(AWKWARD, np.arange(50.0) % 7), fs=10),
}
# Viénot, Brettel and Mollon's (1999) projections of linear RGB for the two red-green dichromacies.
DICHROMATS = {
    "protanope": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deuteranope": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


@pytest.mark.parametrize("kind", FIGURES)
def test_names_show_as_they_are_and_no_setting_changes(kind):
    before, file = dict(matplotlib.rcParams), StringIO()
    figure = FIGURES[kind]().figure
    assert dict(matplotlib.rcParams) == before
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    pyplot.close(figure)
    assert set(AWKWARD) <= set(ElementTree.fromstring(file.getvalue()).itertext())


def test_given_axes_leave_pyplot_alone(ax):
    before = pyplot.get_fignums()
    plotting.heat_map(TABLE.set_index("label"), ax=ax)
    assert pyplot.get_fignums() == before


@pytest.mark.parametrize("kind", DICHROMATS)
def test_the_palette_stays_distinct_for_dichromats(kind):
    def least_distance(colours):
        linear = to_rgba_array(colours)[:, :3] ** 2.2
        seen = np.clip(linear @ np.transpose(DICHROMATS[kind]), 0, 1) ** (1 / 2.2)
        return min(np.linalg.norm(a - b) for a, b in combinations(seen, 2))

    assert least_distance(PALETTE) > 0.1 > least_distance(matplotlib.colormaps["tab10"].colors)


def test_long_names_widen_a_new_figure_but_not_the_users(ax):
    names, width = (
        [f"a long name of a region, number {i}" for i in range(27)],
        ax.figure.get_figwidth(),
    )
    plotting.tsne_map(np.eye(27, 2), names, ax=ax)
    assert ax.figure.get_figwidth() == width
    new = plotting.tsne_map(np.eye(27, 2), names)
    new.figure.draw_without_rendering()
    pyplot.close(new.figure)
    assert new.bbox.width > 3 * new.figure.dpi
    assert new.get_legend().get_window_extent().x1 <= new.figure.bbox.x1
