import numpy as np
import pandas as pd
import pytest
from drawn import legend, ticks
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose

import cortalign as ca
from cortalign import plotting

ELECTRODES = pd.DataFrame(
    {
        "electrode": list("abcdef"),
        "label": pd.Categorical(["STG", "STG", "STG", "IFG", "IFG", None], ["STG", "IFG"]),
        "peak_lag": [0.0, 0.1, 0.5, 0.3, -2.0, 1.0],
        "significant": [True, True, True, True, False, True],
        "depth": [0.0, 0, 0, 2, 2, 2],
        "best_layer": ["T1"] * 3 + ["T3"] * 3,
    }
)
SCORES = pd.DataFrame(
    {
        "layer": ["speech", "speech", "language", "language"],
        "label": ["phoneme", "tag"] * 2,
        "score": [0.9, 0.4, 0.2, 0.8],
        "error": [0.01, 0.02, 0.03, 0.04],
        "chance": [0.05, 0.25] * 2,
    }
)


def test_peak_lags_show_significant_electrodes_and_medians(ax):
    plotting.peak_lags(ELECTRODES, ax=ax)
    assert ticks(ax.yaxis) == ["STG (3)", "IFG (1)", "No region (1)"]
    assert [dots.get_offsets()[:, 0].tolist() for dots in ax.collections] == [
        [0, 0.1, 0.5],
        [0.3],
        [1],
    ]
    assert [line.get_xdata()[0] for line in ax.lines[:3]] == [0.1, 0.3, 1]
    assert ax.get_xlabel() == "Peak lag from word onset (s)"


def test_peak_lags_of_one_condition_follow_its_own_test(ax):
    table = ELECTRODES.rename(columns={c: f"heard_{c}" for c in ("peak_lag", "significant")})
    plotting.peak_lags(table, values="heard_peak_lag", ax=ax)
    assert ticks(ax.yaxis) == ["STG (3)", "IFG (1)", "No region (1)"]


def test_only_significant_pairs_get_stars(ax):
    rows = [("STG", "onset", 0.2), ("IFG", "onset", 0.04), ("STG", "IFG", 0.0005)]
    plotting.peak_lags(ELECTRODES, test=pd.DataFrame(rows, columns=["first", "second", "q"]), ax=ax)
    assert [(t.get_text(), t.get_position()[1]) for t in ax.texts] == [("*", 1), ("***", 0.5)]


def test_latencies_line_up_by_feature(ax):
    brain = pd.DataFrame({"feature": ["pitch", "cohort"], "latency": [0.1, 0.3]})
    brain = brain.assign(low=brain.latency - 0.02, high=brain.latency + 0.05)
    plotting.latencies({"brain": brain, "model": brain[::-1]}, ax=ax)
    assert (ticks(ax.yaxis), legend(ax)) == (["pitch", "cohort"], ["brain", "model"])
    assert_allclose(ax.lines[1].get_xydata(), [[0.3, 1.2], [0.1, 0.2]])
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], [0.08, 0.15])


def test_latencies_give_their_number_of_electrodes(ax):
    table = pd.DataFrame({"feature": ["pitch", "cohort_entropy"], "n_electrodes": [0, 12]})
    plotting.latencies(table.assign(latency=[np.nan, 0.3], low=0.2, high=0.4), ax=ax)
    assert ticks(ax.yaxis) == ["pitch", "cohort entropy"]
    assert [(t.get_text(), t.get_position()[1]) for t in ax.texts] == [("n = 0", 0), ("n = 12", 1)]


def test_probe_lines_keep_the_order_of_layers(ax):
    plotting.probe_scores(SCORES, ax=ax)
    assert (ticks(ax.xaxis), legend(ax)) == (["speech", "language"], ["phoneme", "tag", "Chance"])
    heights = [line.get_ydata().tolist() for line in ax.lines]
    assert heights == [[0.9, 0.2], [0.05, 0.05], [0.4, 0.8], [0.25, 0.25]]


def test_probe_bars_are_grouped_by_label(ax):
    plotting.probe_scores(SCORES, bars=True, ax=ax)
    bars = sorted(ax.patches, key=lambda bar: bar.get_x())
    assert [bar.get_height() for bar in bars] == [0.9, 0.2, 0.4, 0.8]
    assert ticks(ax.xaxis) == ["phoneme", "tag"]


def test_a_scatter_over_depth_names_layers_and_joins_their_medians(ax):
    distance = pd.Series([6.0, 5, 4, 3, 2, 1], index=list("fedcba"), name="distance")
    plotting.scatter(ELECTRODES, "depth", distance, ax=ax)
    assert_allclose(ax.collections[0].get_offsets()[:, 1], [1, 2, 3, 4, 6])
    assert_allclose(ax.lines[0].get_xydata(), [[0, 2], [2, 5]])
    assert (ticks(ax.xaxis), ax.get_ylabel()) == (["T1", "T3"], "Distance (mm)")


def test_a_diagonal_has_equal_axes_and_gaps_are_counted(ax):
    table = pd.DataFrame({"baseline_r": [0.1, 0.2, np.nan], "best_r": [0.3, 0.7, 0.1]})
    with pytest.warns(ca.CortalignWarning, match="1 of 3 electrodes lack"):
        plotting.scatter(table, "baseline_r", "best_r", diagonal=True, ax=ax)
    assert ax.get_xlim() == ax.get_ylim() == tuple(ax.lines[0].get_ydata())


def test_every_one_of_27_classes_looks_different(rng, ax):
    points, labels = rng.standard_normal((271, 2)), [*np.repeat(np.arange(27), 10), None]
    unlabelled, *classes = plotting.tsne_map(points, labels, ax=ax).collections
    looks = {(tuple(c.get_facecolor()[0]), c.get_paths()[0].vertices.tobytes()) for c in classes}
    assert len(looks) == 27
    assert_allclose(classes[12].get_offsets(), points[120:130])
    assert to_rgba(ax.get_legend().legend_handles[12].get_color(), 0.8) == tuple(
        classes[12].get_facecolor()[0]
    )
    assert_allclose(unlabelled.get_offsets(), points[-1:])
    assert legend(ax) == [*map(str, range(27)), "No label"]


@pytest.mark.parametrize(
    ("draw", "arguments", "message"),
    [
        (plotting.tsne_map, (np.ones((5, 3)), range(5)), "stats.tsne first"),
        (plotting.tsne_map, (np.ones((60, 2)), range(60)), "At most 56 classes"),
        (plotting.probe_scores, (pd.concat([SCORES, SCORES]),), "twice"),
        (plotting.latencies, (SCORES,), "needs the columns feature"),
        (plotting.peak_lags, (ELECTRODES[:0],), "empty"),
    ],
)
def test_bad_input(ax, draw, arguments, message):
    with pytest.raises(ValueError, match=message):
        draw(*arguments, ax=ax)


def test_only_classes_that_cluster_are_named_on_the_plot(rng, ax):
    points, labels = rng.standard_normal((400, 2)), np.repeat(list("abcdefgh"), 50)
    points[labels == "c"] = points[labels == "c"] / 10 + 3
    (name,) = plotting.tsne_map(points, labels, ax=ax).texts
    assert name.get_text() == "c"
    assert_allclose(name.get_position(), [3, 3], atol=0.1)


def test_tsne_joins_runs(ax):
    plotting.tsne_map([np.zeros((2, 2)), np.ones((1, 2))], [["a", "a"], ["b"]], ax=ax)
    assert [dots.get_offsets().tolist() for dots in ax.collections] == [[[0, 0]] * 2, [[1, 1]]]
