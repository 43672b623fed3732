from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from drawn import legend
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

import cortalign as ca
from cortalign.plotting import glass_brain, surface_brain
from cortalign.plotting.brains import VIEWS, mesh, outline, picture

pytest.importorskip("nilearn")
both = pytest.mark.parametrize("draw", [glass_brain, surface_brain])

LATERAL = pd.DataFrame(
    {
        "name": ["STG", "IFG", "SM"],
        "x": [-66.0, -55, -60],
        "y": [-20.0, 24, -10],
        "z": [2.0, 10, 36],
        "peak_r": [0.3, 0.1, 0.2],
    }
)
HIDDEN = pd.DataFrame(
    {"name": ["medial", "insula"], "x": [-2.0, -35], "y": [10.0, -2], "z": [42.0, 12]}
)


def new():
    return Figure().subplots()


def dots(ax):
    return [c for c in ax.collections if c.get_offset_transform() == ax.transData]


@both
def test_values_are_matched_by_name_and_the_left_side_faces_left(draw):
    ax = draw(LATERAL, pd.Series({"SM": 3.0, "STG": 1.0, "IFG": 2.0}), ax=new())
    (shown,) = dots(ax)
    assert shown.get_array().tolist() == [1, 2, 3]
    assert_allclose(
        np.diff(shown.get_offsets(), axis=0), np.diff(LATERAL[["y", "z"]], axis=0) * [-1, 1]
    )


@both
def test_each_hemisphere_gets_its_own_view(draw):
    ax = draw(LATERAL.assign(x=[-66, 55, -60]), "peak_r", ax=new())
    (shown,) = dots(ax)
    assert [text.get_text() for text in ax.texts] == ["L", "R"]
    assert (shown.get_offsets()[:, 0] > 95).tolist() == (shown.get_array() == 0.1).tolist()
    assert shown.colorbar.ax.get_ylabel() == "Peak r"


@pytest.mark.parametrize("inches", [(8, 3), (3, 5)])
@pytest.mark.parametrize("views", [["left"], ["left", "right"]])
def test_surfaces_fill_their_axes_whatever_its_shape(views, inches):
    ax = Figure(inches).subplots()
    room = ax.bbox.size
    surface_brain(LATERAL, views=views, ax=ax).figure.draw_without_rendering()
    boxes = [image.get_window_extent() for image in ax.images]
    assert (Bbox.union(boxes).size > 0.92 * ax.bbox.size).all()
    assert max(ax.bbox.size / room) > 0.99
    assert len(views) == 1 or (boxes[1].y1 < boxes[0].y0) == (inches == (3, 5))


def test_patients_who_share_names_are_matched_by_both():
    table = LATERAL.assign(name=["G1", "G1", "G2"], patient=[1, 2, 2])
    values = {(2, "G2"): 3.0, (2, "G1"): 2.0, (1, "G1"): 1.0}
    (shown,) = dots(glass_brain(table, values, ax=new()))
    assert_allclose(np.diff(shown.get_offsets()[:, 1]), np.diff(table.z))
    with pytest.raises(ValueError, match=r"index it by \(patient, name\)"):
        glass_brain(table, {"G1": 1.0}, ax=new())


@both
def test_electrodes_that_are_not_significant_are_grey_and_set_no_limit(draw):
    table = LATERAL.assign(significant=[False, True, True])
    ax = draw(table, "peak_r", ax=new())
    coloured, grey = dots(ax)
    assert coloured.get_clim() == (0.1, 0.2)
    assert len(grey.get_offsets()) == 1
    assert tuple(grey.get_facecolor()[0]) == to_rgba("0.62")
    assert legend(ax) == ["Not significant"]
    assert len(dots(draw(table, "peak_r", significant=False, ax=new()))[0].get_array()) == 3


def test_a_map_with_nothing_significant_still_shows_the_coverage():
    ax = glass_brain(LATERAL.assign(significant=False), "peak_r", ax=new())
    assert len(dots(ax)[-1].get_offsets()) == 3
    assert len(ax.figure.axes) == 1


def test_a_contrast_is_centred_and_ends_in_the_colours_of_its_sides():
    sides = {"production": "purple", "comprehension": "green"}
    (shown,) = dots(glass_brain(LATERAL, "peak_r", contrast=list(sides), colors=sides, ax=new()))
    assert shown.get_clim() == (-0.3, 0.3)
    assert_allclose(shown.to_rgba(np.array([0.3, -0.3])), [to_rgba("purple"), to_rgba("green")])
    top, bottom = shown.colorbar.ax.texts
    assert (top.get_text(), bottom.get_text()) == tuple(sides)
    assert top.get_position()[1] > bottom.get_position()[1]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": ["L10", "L2", ""]}, ["L2", "L10", "No value"]),
        ({"responsive": [False, True, True]}, ["responsive", "not responsive"]),
        ({"significant": [False, True, True]}, ["significant", "not significant"]),
        ({"best_layer": ["P", "T6", "T1"], "depth": [6, 5, 0]}, ["T1", "T6", "P"]),
    ],
)
def test_classes_are_listed_in_order(columns, expected):
    assert legend(glass_brain(LATERAL.assign(**columns), next(iter(columns)), ax=new())) == expected


def test_the_surface_hides_the_far_side_and_says_so():
    table = pd.concat([LATERAL, HIDDEN])
    with pytest.warns(ca.CortalignWarning, match="2 of 5 .* hidden.* medial, insula"):
        ax = surface_brain(table, "name", views="left", ax=new())
    assert legend(ax) == ["IFG", "SM", "STG"]
    with pytest.warns(ca.CortalignWarning, match="4 of 5"):
        assert legend(surface_brain(table, "name", views="left medial", ax=new())) == ["medial"]


def test_default_views_and_inflation_show_every_electrode():
    ax = surface_brain(pd.concat([LATERAL, HIDDEN]), "name", inflated=True, ax=new())
    assert len(ax.images) == 2
    assert legend(ax) == ["IFG", "insula", "medial", "SM", "STG"]


def test_painted_depth_agrees_with_casting_rays(rng):
    vertices, triangles, _ = mesh("L", False)
    points = VIEWS["left"].project(vertices)
    a, b, c = points[triangles].transpose(1, 0, 2)
    inverse = np.linalg.inv(np.stack([b - a, c - a], axis=-1)[:, :2])
    chosen, depths = points[rng.integers(len(points), size=100)], []
    for point in chosen:
        u, v = np.einsum("tij,tj->it", inverse, (point - a)[:, :2])
        hit = (u >= -1e-9) & (v >= -1e-9) & (u + v <= 1 + 1e-9)
        depths.append((a[:, 2] + u * (b - a)[:, 2] + v * (c - a)[:, 2])[hit].max() - point[2])
    assert np.quantile(np.abs(picture("left", False).depth_of(chosen) - depths), 0.95) < 2


@pytest.mark.parametrize("view", ["left", "right", "dorsal", "posterior"])
def test_the_glass_outline_fits_the_cortex(view):
    cortex = VIEWS[view].project(np.vstack([mesh(side, False)[0] for side in "LR"]))[:, :2]
    lines = np.vstack([path.get_extents().get_points() for path in outline(view)[0]])
    assert_allclose(lines.max(axis=0), cortex.max(axis=0), atol=8)
    assert_allclose(lines[:, 0].min(), cortex[:, 0].min(), atol=8)


@both
@pytest.mark.parametrize(
    ("x", "reason"), [(np.nan, "have no position"), (-300, "outside the head")]
)
def test_electrodes_that_cannot_be_placed_are_named(draw, x, reason):
    with pytest.warns(ca.CortalignWarning, match=f"1 of 3 .*{reason}.*IFG"):
        ax = draw(LATERAL.assign(x=[-66, x, -60]), "peak_r", ax=new())
    assert dots(ax)[0].get_array().tolist() == [0.2, 0.3]


def test_values_with_no_row_are_named():
    with pytest.warns(ca.CortalignWarning, match="no row for TP"):
        ax = glass_brain(LATERAL, {"STG": 1.0, "TP": 2.0}, ax=new())
    assert legend(ax) == ["No value"]


@both
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"electrodes": LATERAL[[*"xyz"]] / 1000}, ValueError, "metres, multiply them by 1000"),
        ({"electrodes": LATERAL[[*"xyz"]] / 10}, ValueError, "centimetres"),
        ({"electrodes": LATERAL[[*"xyz"]] + 128}, ValueError, "voxel"),
        ({"electrodes": LATERAL.assign(x=np.nan)}, ValueError, "No electrode has a position"),
        ({"electrodes": LATERAL[:0]}, ValueError, "empty"),
        ({"values": np.ones(3)}, TypeError, "index=result.names"),
        ({"values": pd.Series([1.0, 2, 3])}, ValueError, "matched by name"),
        ({"values": "peak"}, ValueError, "needs the columns peak"),
        ({"values": "name", "limits": (0, 1)}, ValueError, "numbers"),
        ({"values": "peak_r", "limits": (1, 0)}, ValueError, "rises"),
        ({"values": "peak_r", "contrast": "ab"}, ValueError, "contrast must name"),
        ({"significant": "peak_r"}, ValueError, "True or False"),
        ({"views": "lateral"}, ValueError, "views must be one of 'left'"),
        ({"ax": Figure().subplots(2)}, TypeError, "one flat"),
    ],
)
def test_bad_input(draw, options, error, message):
    with pytest.raises(error, match=message):
        draw(**{"electrodes": LATERAL, "ax": new()} | options)


@pytest.mark.parametrize(("draw", "most"), [(glass_brain, 50_000), (surface_brain, 250_000)])
def test_a_pdf_is_small(draw, most):
    file = BytesIO()
    draw(LATERAL, "peak_r", ax=new()).figure.savefig(file, format="pdf")
    assert file.tell() < most


def test_real_grids_on_fsaverage_can_all_be_seen(real_data):
    path = real_data / "electrodes" / "sub-ccepAgeUMCU05_ses-1_electrodes.tsv"
    table = ca.io.read_electrodes(path).dropna(subset="x").assign(row=lambda t: t.index)
    (shown,) = dots(surface_brain(table, "row", inflated=True, ax=new()))
    assert set(shown.get_array()) == set(table.row)


@pytest.mark.parametrize("by_patient", [False, True])
def test_bipolar_pairs_are_drawn_at_their_midpoints(by_patient):
    shaft = pd.DataFrame({"name": ["A01", "A02", "A03"], "x": -50, "y": [-20, -10, 10], "z": 0})
    values = {"A2-A3": 2.0, "A1-A2": 1.0}
    if by_patient:
        shaft, values = shaft.assign(patient="p"), {("p", k): v for k, v in values.items()}
    (shown,) = dots(glass_brain(shaft, values, ax=new()))
    assert shown.get_array().tolist() == [1, 2]
    midpoints = np.array([[-50, -15, 0], [-50, 0, 0]])
    assert_allclose(shown.get_offsets(), VIEWS["left"].project(midpoints)[:, :2])


def test_a_grid_above_the_cortex_is_lowered_onto_it_and_depth_contacts_stay():
    table = pd.DataFrame({"x": [-20, -58], "y": [-30, -14], "z": [84, 0], "r": [1.0, 2.0]})
    points = dots(surface_brain(table, "r", views="left", ax=new()))[0].get_offsets()
    given = VIEWS["left"].project(table[[*"xyz"]].to_numpy())
    assert np.isinf(picture("left", False).depth_of(given)[0])
    assert np.isfinite(picture("left", False).depth_of(np.pad(points, ((0, 0), (0, 1))))).all()
    assert_allclose(points[1], given[1, :2])


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_the_podcasts_electrodes_sit_on_the_surface(real_data):
    files = (real_data / "podcast").glob("sub-*/ieeg/*MNI*_electrodes.tsv")
    table = pd.concat(map(ca.io.read_electrodes, files)).assign(r=1.0)
    points = dots(surface_brain(table, "r", views="left", ax=new()))[0].get_offsets()
    _, nearness, extent = picture("left", False)
    painted = extent[[0, 2]] + np.argwhere(np.isfinite(nearness))[:, ::-1] / 5
    assert len(points) > 800
    # A dot is 4.5 mm across, so each of these touches the brain.
    assert KDTree(painted).query(points)[0].max() < 2.25
