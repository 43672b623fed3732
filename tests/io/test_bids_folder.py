"""Whole BIDS folders: written by mne-bids, by hand, and around real sidecars."""

import json
import shutil
import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca
from cortalign._core.labels import in_order_of, matching_rows

mne, edfio = pytest.importorskip("mne"), pytest.importorskip("edfio")
NAMES = ["LA 1", "LA 2", "LA 10"]
PLACES = "name\tx\ty\tz\nLA01\t{}\t-20\t-10\nLA02\t-35\t-20\t-10\nLA10\t-60\t-20\t-10\n"


def put(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def record(root, entities, names=NAMES, fs=100):
    """Write four seconds of EDF, and return the start of its name."""
    folders = [part for part in entities.split("_") if part.startswith(("sub-", "ses-"))]
    stem = "/".join([*folders, "ieeg", entities])
    put(root, f"{stem}_ieeg.edf", "")
    signals = [edfio.EdfSignal(np.arange(4.0 * fs), fs, label=name) for name in names]
    edfio.Edf(signals).write(root / f"{stem}_ieeg.edf")
    return stem


def order(root, **options):
    runs = ca.io.read_bids(root, "01", **options).runs
    return (runs.session + runs.run).tolist()


def test_a_folder_that_mne_bids_wrote(tmp_path, rng):
    mne_bids = pytest.importorskip("mne_bids")
    places = {"G1": [-0.06, -0.02, 0.01], "G2": [-0.06, -0.01, 0.01]}
    data = {}
    for session, run, day in [("b", 10, 2), ("a", 1, 3), ("b", 2, 1)]:
        data[run] = 1e-5 * rng.standard_normal((3, 500))
        raw = mne.io.RawArray(
            data[run], mne.create_info([*places, "EKG"], 100, ["ecog", "ecog", "ecg"]), verbose=0
        )
        raw.set_meas_date(datetime(2020, 1, day, tzinfo=UTC))
        raw.set_annotations(mne.Annotations([1, 2], 0.3, [f"run{run}", "null"]))
        raw.info["line_freq"], raw.info["bads"] = 50, ["G1"] * (run == 10)
        path = mne_bids.BIDSPath("01", session, "story", run=run, root=tmp_path, datatype="ieeg")
        with warnings.catch_warnings(action="ignore"):
            raw.set_montage(mne.channels.make_dig_montage(places, coord_frame="mni_tal"))
            mne_bids.write_raw_bids(raw, path, allow_preload=True, format="BrainVision", verbose=0)
    patient = ca.io.read_bids(tmp_path, subject="01")
    assert patient.runs.run.astype(int).tolist() == [2, 10, 1]
    assert [run.line_freq for run in patient.recordings] == [50] * 3
    np.testing.assert_allclose(patient.recordings[2].signal[:], data[1][:2].T, rtol=1e-5)
    assert np.isnan(patient.recordings[1].signal[:]).all(axis=0).tolist() == [True, False]
    assert [list(words.word) for words in patient.words] == [
        [f"run{n}", "null"] for n in (2, 10, 1)
    ]
    assert patient.events[0][["offset", "trial_type"]].values.tolist()[1] == [2.3, "null"]
    table = patient.electrodes.set_index("name")
    assert table.loc["G2", [*"xyz", "space"]].tolist() == [-60, -10, 10, "fsaverage"]


def test_runs_and_sessions_count_as_numbers(tmp_path):
    for session, run in [(10, 1), (2, 10), (2, 2), (2, 1)]:
        record(tmp_path, f"sub-01_ses-{session}_task-a_run-{run}")
    put(tmp_path, "sub-01/ses-2/ieeg/._sub-01_ses-2_task-a_run-1_ieeg.edf", "from a Mac")
    put(tmp_path, "sub-01/ses-2/sub-01_ses-2_scans.tsv", "filename\tacq_time\n")
    assert order(tmp_path) == ["21", "22", "210", "101"]
    assert order(tmp_path, session="ses-2", run=[10, "02"]) == ["22", "210"]
    assert ca.io.read_bids(tmp_path).subject == ca.io.read_bids(tmp_path, 1).subject == "01"


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2020-01-01T12:00:00", "2020-01-01T09:00:00.5", "2020-01-01T10:00:00"], "231"),
        (["2020-01-01T12:00:00+05:00", "2020-01-01T09:00:00Z", "2020-01-01T08:00:00Z"], "132"),
        (["1900-01-01T00:00:00"] * 3, "123"),
        (["2020-01-01T12:00:00", "n/a", "2020-01-01T10:00:00"], "123"),
    ],
)
def test_acquisition_times_come_before_names(tmp_path, times, expected):
    stems = [record(tmp_path, f"sub-01_task-a_run-{run}") for run in (1, 2, 3)]
    rows = [f"{stem[7:]}_ieeg.edf\t{time}" for stem, time in zip(stems, times, strict=True)]
    put(tmp_path, "sub-01/sub-01_scans.tsv", "\n".join(["filename\tacq_time", *rows]))
    assert "".join(order(tmp_path)) == expected
    put(tmp_path, "sub-01/sub-01_scans.tsv", f"filename\tacq_time\n{stems[0]}_ieeg.edf\t1/2/20")
    with pytest.warns(ca.CortalignWarning, match="ordered by their names"):
        assert "".join(order(tmp_path)) == "123"


def test_other_tasks_and_versions_are_not_runs(tmp_path):
    for name in ["rest", "story_acq-clinic", "story_acq-lab", "story_acq-lab_desc-clean"]:
        record(tmp_path, f"sub-01_task-{name}")
    with pytest.raises(ValueError, match="the tasks rest, story"):
        order(tmp_path)
    for options in [{}, {"acquisition": "lab"}]:
        with pytest.raises(ValueError, match="versions of one run"):
            order(tmp_path, task="story", **options)
    chosen = {"acquisition": ["", "lab", "clinic"], "entities": {"desc": ""}}
    runs = ca.io.read_bids(tmp_path, "01", ["story", "rest"], **chosen).runs
    assert (runs.task + runs.acquisition).tolist() == ["rest", "storyclinic", "storylab"]


def test_what_is_absent_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder named sub-"):
        ca.io.read_bids(tmp_path)
    record(tmp_path, "sub-01_task-a")
    put(tmp_path, "sub-02/ieeg/sub-02_task-a_ieeg.json", "{}")
    for options, error, message in [
        ({}, ValueError, "subject= one of 01, 02"),
        ({"subject": "03"}, ValueError, "no subject '03'"),
        ({"subject": "02"}, FileNotFoundError, "holds no recording"),
        ({"subject": "01", "task": "b"}, ValueError, "no task 'b'"),
        ({"subject": "01", "space": "MNI"}, ValueError, "No electrode table"),
    ]:
        with pytest.raises(error, match=message):
            ca.io.read_bids(tmp_path, **options)
    patient = ca.io.read_bids(tmp_path, "01")
    assert patient.electrodes is None
    assert patient.events[0].empty
    assert patient.stimuli[0].empty
    for field, advice in [("words", "read_words"), ("audio", "read_audio")]:
        with pytest.raises(FileNotFoundError, match=advice):
            getattr(patient, field)


def test_sidecars_are_inherited_and_names_matched(tmp_path):
    stems = [record(tmp_path, f"sub-01_ses-{n}_task-a") for n in (1, 2)]
    put(tmp_path, "task-a_ieeg.json", json.dumps({"PowerLineFrequency": 50}))
    put(tmp_path, "task-a_events.tsv", "onset\tduration\tword\n1\t0.2\tshared\n")
    put(tmp_path, f"{stems[1]}_events.tsv", "onset\tduration\tword\n1\t0.2\tnearer\n")
    for space, x in [("ACPC", -31), ("MNI152Lin", -32), ("fsaverage", -33)]:
        put(tmp_path, f"sub-01/sub-01_acq-CT_space-{space}_electrodes.tsv", PLACES.format(x))
    patient = ca.io.read_bids(tmp_path, "01")
    assert [words.word[0] for words in patient.words] == ["shared", "nearer"]
    assert patient.recordings[1].line_freq == 50
    assert patient.electrodes[["name", "x"]].values.tolist()[0] == ["LA 1", -33]
    assert patient.electrodes.name.tolist() == NAMES
    assert ca.io.read_bids(tmp_path, "01", space="acpc").electrodes.x[0] == -31


@pytest.mark.parametrize("second", ["", "_space-MNI305"])
def test_two_implants_are_not_lined_up(tmp_path, second):
    for session, x, space in [(1, -30, ""), (2, 30, second)]:
        record(tmp_path, f"sub-01_ses-{session}_task-a")
        name = f"sub-01/ses-{session}/ieeg/sub-01_ses-{session}{space}_electrodes.tsv"
        put(tmp_path, name, PLACES.format(x))
    with pytest.raises(ValueError, match="session="):
        ca.io.read_bids(tmp_path, "01")
    assert ca.io.read_bids(tmp_path, "01", session=2).electrodes.x[0] == 30


def test_stimuli_are_laid_on_the_recordings_clock(tmp_path):
    stem = record(tmp_path, "sub-01_task-a")
    (tmp_path / "stimuli").mkdir()
    soundfile.write(tmp_path / "stimuli/tone.wav", np.full(8000, 0.5), 8000)

    def heard(*rows):
        put(tmp_path, f"{stem}_events.tsv", "\n".join(["onset\tduration\tstim_file", *rows]))
        (audio,) = ca.io.read_bids(tmp_path).audio
        assert (len(audio), audio.fs) == (32_000, 8000)
        return (np.flatnonzero(np.diff(audio, prepend=0, append=0)) / 8000).tolist()

    rows = [
        "-0.5\t1\ttone.wav",
        "1\t0.25\ttone.wav",
        "2\t1\tface.png",
        "3.5\tn/a\tstimuli/tone.wav",
    ]
    assert heard(*rows, "3\t0\tn/a") == [0, 0.5, 1, 1.25, 3.5, 4]
    with pytest.raises(ValueError, match="only where a sound starts"):
        heard("1\t0.2\ttone.wav", "1.2\t0.2\ttone.wav")


def test_real_folders(real_data):
    zurich = ca.io.read_bids(real_data / "ieeg/zurich_hfo_bids", "01")
    assert (zurich.runs.acq_time[0], zurich.recordings[0].fs) == ("2013-12-07T08:29:20", 2000)
    assert len(zurich.events[0]) == len(zurich.recordings[0].events) > 0
    grip = ca.io.read_bids(real_data / "ieeg/gripforce_bids", task="gripforce")
    places = ca.io.match_electrodes(grip.electrodes, grip.recordings)
    assert places.x[0] == pytest.approx(11.828, abs=1e-3)


@pytest.mark.parametrize("subject", [f"0{number}" for number in range(1, 10)])
def test_the_podcasts_sidecars(real_data, tmp_path, subject):
    shutil.copytree(real_data / f"podcast/sub-{subject}", tmp_path / f"sub-{subject}")
    channels = pd.read_csv(next(tmp_path.rglob("*_channels.tsv")), sep="\t")
    record(
        tmp_path, f"sub-{subject}_task-podcast", channels.name[channels.name != "EDF Annotations"]
    )
    with pytest.warns(ca.CortalignWarning, match="may be truncated"):
        patient = ca.io.read_bids(tmp_path, subject, "podcast")
    good = channels.name[(channels.status == "good") & channels.type.isin(["ECOG", "SEEG"])]
    assert patient.recordings[0].names == good.tolist()
    places = ca.io.match_electrodes(patient.electrodes, patient.recordings)
    assert set(places.space) == {"MNI152NLin2009aSym"}


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *[(name, (0, 0)) for name in ("A1", "a 01", "A_1", "POL A1", "EEG A 01-Ref")],
        *[(name, (0, 1)) for name in ("A1-A2", "A 01 - A 02", "A1-2", "EEG A1-Ref-EEG A2-Ref")],
        ("A'1", (2, 2)),
        ("A010", (3, 3)),
        ("L-T1-L-T2", (4, 5)),
        *[(name, None) for name in ("A100", "A1 0", "A1_0", "A'2", "A2-A3", "B1", "A1+")],
    ],
)
def test_spellings(name, rows):
    known = ["A1", "A2", "A'1", "A10", "L-T1", "L-T2", "B01", "B 1"]
    assert matching_rows([name], known).get(name) == rows


@given(st.lists(st.text("Aa 01-", min_size=1, max_size=4), unique=True, max_size=8), st.data())
def test_two_channels_never_take_one_contact(names, data):
    known = data.draw(st.lists(st.text("Aa 01", min_size=1, max_size=3), unique=True, max_size=8))
    found = matching_rows([name for name in names if "-" not in name], known)
    assert len(set(found.values())) == len(found)
    assert all(known[found[name][0]] == name for name in found.keys() & set(known))


def test_pairs_get_midpoints_and_what_their_contacts_share(rng):
    table = pd.DataFrame(
        {"name": ["A01", "A02", "A03", "A04"], "x": [-30, -34, -40, np.nan], "y": -20, "z": -10}
    ).assign(label=["HG", "HG", "STG", "STG"], hemisphere="L")
    pairs = ["A2-A3", "A1-A2", "A3-A4"]
    signal = ca.Signal(rng.standard_normal((100, 3)), names=pairs)
    matched = ca.io.match_electrodes(table, signal)
    np.testing.assert_array_equal(matched.x, [-37, -32, np.nan])
    assert matched.label.fillna("").tolist() == ["", "HG", "STG"]
    assert (matched.name.tolist(), set(matched.hemisphere)) == (pairs, {"L"})
    for names in (pd.Index(pairs), pd.DataFrame(columns=pairs), np.array(pairs), [signal] * 2):
        assert ca.io.match_electrodes(table, names).equals(matched)
    regions = in_order_of(np.array(pairs), table.set_index("name").label.astype("category"), "")
    assert regions.isna().tolist() == [True, False, False]
    ceiling = ca.stats.noise_ceiling([signal, signal + 1])
    np.testing.assert_array_equal(ca.regression.electrode_table(ceiling, table).x, matched.x)
