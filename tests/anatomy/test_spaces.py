"""Positions that are not the template's never land on it."""

import numpy as np
import pandas as pd
import pytest

import cortalign as ca

nibabel = pytest.importorskip("nibabel")

GRID = pd.DataFrame({"x": -60.0, "y": np.arange(8) * -5.0, "z": 5.0, "hemisphere": "L"})
VOXELS = pd.DataFrame({"x": 14 + np.arange(8), "y": 50 + np.arange(8), "z": 38 + np.arange(8) % 2})


def cortex(folder):
    (folder / "surf").mkdir(parents=True)
    for side, sign in (("lh", 1), ("rh", -1)):
        points, faces = GRID[list("xyz")].to_numpy() * [sign, 1, 1], np.array([[0, 1, 2]])
        nibabel.freesurfer.write_geometry(folder / "surf" / f"{side}.pial", points, faces)
    return ca.anatomy.read_cortex(folder, atlas=None).assign(label="STG")


@pytest.mark.parametrize(
    "electrodes",
    [
        *(GRID.assign(space=space) for space in ("Other", "ACPC", "fsnative", "Talairach", "T1")),
        VOXELS.assign(hemisphere=""),
        GRID.assign(x=60.0),
    ],
)
def test_other_coordinates_are_refused_on_the_template(tmp_path, electrodes):
    template = cortex(tmp_path / "fsaverage")
    for use in (
        ca.plotting.glass_brain,
        ca.plotting.surface_brain,
        lambda table: ca.anatomy.project_electrodes(table, template),
        lambda table: ca.anatomy.distance_from(table, template, "STG"),
    ):
        with pytest.raises(ValueError, match="must be in MNI or fsaverage"):
            use(electrodes)


def test_a_patients_cortex_takes_the_patients_coordinates(tmp_path):
    brain = cortex(tmp_path / "sub-01")
    assert ca.anatomy.project_electrodes(GRID.assign(space="Other"), brain).distance.max() == 0
    with pytest.raises(ValueError, match="cortex is a patient's own"):
        ca.anatomy.project_electrodes(GRID.assign(space="MNI152Lin"), brain)


def test_a_placeholder_has_no_position(tmp_path):
    electrodes = GRID.assign(space="fsaverage")
    electrodes.loc[0, list("xyz")] = 0
    distances = ca.anatomy.distance_from(electrodes, cortex(tmp_path / "fsaverage"), "STG")
    assert np.isnan(distances).tolist() == [True] + [False] * 7


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_of_the_podcasts_tables_only_those_in_mni_are_drawn(real_data):
    pytest.importorskip("nilearn")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    for path in real_data.glob("podcast/*/ieeg/*electrodes.tsv"):
        electrodes = ca.io.read_electrodes(path)
        if "Other" in path.name:
            with pytest.raises(ValueError, match="their space is Other"):
                ca.plotting.glass_brain(electrodes)
        else:
            pyplot.close(ca.plotting.glass_brain(electrodes).figure)
