"""What holds for every figure."""

from io import StringIO
from itertools import combinations, pairwise
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from drawn import legend, ticks
from matplotlib import pyplot
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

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


def test_labels_are_words_but_electrodes_and_atlas_names_are_kept(ax):
    rows = pd.Index(["la_1", "la_2"], name="electrode")
    columns = pd.Index(["part_of_speech", "G_temp_sup-Plan_tempo"], name="word_feature")
    plotting.heat_map(pd.DataFrame(np.eye(2), rows, columns), ax=ax)
    assert ticks(ax.xaxis) == ["part of speech", "G_temp_sup-Plan_tempo"]
    assert (ticks(ax.yaxis), ax.get_xlabel()) == (["la_1", "la_2"], "Word feature")

    table = TABLE.assign(heard_best_r=1.0, label="frontal_pole")
    ax = plotting.scatter(table, "heard_best_r", "peak_lag", "label", ax=Figure().subplots())
    assert (ax.get_xlabel(), legend(ax)) == ("Held-out r, heard", ["frontal pole"])
    assert ax.get_legend().get_title().get_text() == "Anatomical label"


@pytest.mark.parametrize("inches", [None, (4.5, 4)])
@pytest.mark.parametrize("stem", ["L", "superior_temporal_"])
@pytest.mark.parametrize("kind", ["heat_map", "probe_scores", "scatter"])
def test_twenty_names_do_not_collide(kind, stem, inches):
    names = [f"{stem}{i}" for i in range(20)]
    table = pd.DataFrame({"label": names, "best_layer": names, "depth": range(20), "layer": "a"})
    table = table.assign(score=0.5, error=0.1, chance=0.1)
    ax = inches and Figure(inches, layout="constrained").subplots()
    ax = {
        "heat_map": lambda: plotting.heat_map(pd.DataFrame(np.eye(20), names, names), ax=ax),
        "probe_scores": lambda: plotting.probe_scores(table, bars=True, ax=ax),
        "scatter": lambda: plotting.scatter(table, "depth", "score", "layer", ax=ax),
    }[kind]()
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    for axis in (ax.xaxis, ax.yaxis):
        boxes = [text.get_window_extent() for text in axis.get_ticklabels() if text.get_text()]
        assert not any(one.padded(-1).overlaps(other) for one, other in pairwise(boxes))
    assert inches or len(set(ticks(ax.xaxis))) == 20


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
