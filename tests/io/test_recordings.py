import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
import scipy.io

from cortalign import CortalignWarning, io
from cortalign._core.signals import signal_runs

mne = pytest.importorskip("mne")

FS = 200
CHANNELS = ["G1", "EKG1", "G2", "DC1", "G3", "PR1"]
ELECTRODES = [0, 2, 4, 5]


@pytest.fixture
def volts(rng):
    return rng.uniform(-1e-4, 1e-4, (3 * FS, len(CHANNELS)))


def make_raw(volts, types="ecog", **options):
    info = mne.create_info(CHANNELS, FS, types)
    return mne.io.RawArray(volts.T.copy(), info, verbose="error", **options)


def write(folder, volts, suffix, stem="a"):
    path, raw = folder / f"{stem}.{suffix}", make_raw(volts)
    raw.set_annotations(mne.Annotations([1.0, 2.0], [0.5, 0.0], ["BAD_move", "badger"]))
    if suffix == "fif":
        path = folder / "a_ieeg.fif"
        raw.save(path, verbose="error")
    else:
        pytest.importorskip({"edf": "edfio", "vhdr": "pybv"}[suffix])
        raw.export(path, verbose="error")
    return path


@pytest.mark.parametrize("suffix", ["edf", "vhdr", "fif"])
def test_electrodes_bad_stretches_and_the_microphone(tmp_path, volts, suffix):
    recording = io.read_recording(write(tmp_path, volts, suffix))
    assert (recording.names, recording.fs) == (["G1", "G2", "G3", "PR1"], FS)
    assert list(recording.left_out) == ["EKG1", "DC1"]
    expected = volts[:, ELECTRODES]
    expected[200:300] = np.nan
    np.testing.assert_allclose(recording.signal[:], expected, atol=1e-8)
    microphone, fs = recording.channel("DC1")
    np.testing.assert_allclose(microphone, volts[:, 3], atol=1e-8)
    assert fs == FS
    assert recording.events.onset.tolist() == [1, 2]
    copy = pickle.loads(pickle.dumps(recording))
    np.testing.assert_array_equal(copy.signal[:9], recording.signal[:9])


@pytest.mark.filterwarnings("ignore:Omitted")
@pytest.mark.parametrize("suffix", ["edf", "vhdr", "fif"])
@pytest.mark.parametrize("kept", [0.8, 0.01])
def test_truncated_files_are_refused(tmp_path, volts, suffix, kept):
    path = write(tmp_path, volts, suffix)
    data = path.with_suffix(".eeg") if suffix == "vhdr" else path
    data.write_bytes(data.read_bytes()[: int(data.stat().st_size * kept) + 1])
    with pytest.raises(ValueError, match=f"{data.name}.*truncated"):
        io.read_recording(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("suffix", ["edf", "vhdr", "fif", "nwb", "mat", "csv"])
def test_empty_and_foreign_files_are_refused(tmp_path, suffix):
    pytest.importorskip({"nwb": "pynwb", "mat": "pymatreader"}.get(suffix, "mne"))
    path = tmp_path / f"a.{suffix}"
    path.write_text("")
    with pytest.raises(ValueError, match=f"a.{suffix} is empty"):
        io.read_recording(path)
    path.write_text("word,start,end\n" * 50)
    with pytest.raises(ValueError, match=f"a.{suffix} could not be read as"):
        io.read_recording(path)


def test_a_pause_in_an_edf_file_keeps_later_times_true(tmp_path, volts):
    path = write(tmp_path, volts, "edf")
    path.write_bytes(path.read_bytes().replace(b"EDF+C", b"EDF+D"))
    assert io.read_recording(path).signal.shape == (600, 4)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"+2\x14", b"+9\x14").replace(b"+2\x15", b"+9\x15"))
    with pytest.warns(CortalignWarning, match="paused at 2 s for 7 s"):
        recording = io.read_recording(path)
    assert np.isnan(recording.signal[400:1800]).all()
    np.testing.assert_allclose(recording.signal[1800:], volts[400:, ELECTRODES], atol=1e-8)
    assert recording.events.values[:2, :2].tolist() == [["BAD_move", 1], ["badger", 9]]
    path.write_bytes(whole.replace(b"+2\x14\x14", b"+0\x14\x14"))
    with pytest.raises(ValueError, match="discontinuous: its clock goes back"):
        io.read_recording(path)


def test_a_faster_microphone_leaves_the_electrodes_at_their_own_rate(tmp_path, rng):
    edfio = pytest.importorskip("edfio")
    grid, sound = rng.normal(size=3 * FS), rng.normal(size=12 * FS)
    signals = [edfio.EdfSignal(grid, FS, label="G1"), edfio.EdfSignal(sound, 4 * FS, label="MIC")]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    recording = io.read_recording(tmp_path / "a.edf")
    assert (recording.fs, list(recording.left_out)) == (FS, ["MIC"])
    np.testing.assert_allclose(recording.signal[50:250, 0], grid[50:250], atol=1e-3)
    microphone, fs = recording.channel("MIC")
    np.testing.assert_allclose(microphone, sound, atol=1e-3)
    assert fs == 4 * FS


def test_a_pause_in_a_brainvision_file_is_marked(tmp_path, volts):
    path = write(tmp_path, volts, "vhdr")
    with path.with_suffix(".vmrk").open("a") as markers:
        markers.write("Mk8=New Segment,,501,1,0,20200101000000000000\n")
    with pytest.warns(CortalignWarning, match=r"paused at 2.5 s"):
        signal = io.read_recording(path).signal
    assert np.isnan(signal[499:502, 0]).tolist() == [False, True, False]


def test_bids_sidecars_are_inherited_and_honoured(tmp_path, volts):
    folder = tmp_path / "sub-1" / "ieeg"
    folder.mkdir(parents=True)
    path = write(folder, volts, "edf", "sub-1_task-a_run-1_ieeg")
    kinds = ["ECOG\tgood", "ECG\tgood", "SEEG\tbad", "MISC\tgood", "EEG\tgood", "SEEG\tn/a"]
    rows = "".join(f"{name}\t{kind}\tnoisy\n" for name, kind in zip(CHANNELS, kinds, strict=True))
    channels = folder / "sub-1_task-a_channels.tsv"
    channels.write_text("name\ttype\tstatus\tstatus_description\n" + rows)
    (folder / "sub-1_task-a_run-10_channels.tsv").write_text("another run's")
    (tmp_path / "task-a_ieeg.json").write_text('{"PowerLineFrequency": 50}')
    events = "onset\tduration\ttrial_type\n0\t0.1\tBAD_spike\n2\tn/a\tcue\n"
    (folder / "sub-1_task-a_run-1_events.tsv").write_text(events)
    recording = io.read_recording(path)
    assert (recording.names, recording.line_freq) == (["G1", "PR1"], 50)
    assert recording.left_out["G2"] == "marked bad: noisy"
    assert np.isnan(recording.signal[:, 0]).nonzero()[0].tolist() == [*range(20), *range(200, 300)]
    assert io.read_recording(path, keep=["G2"], drop="G1").names == ["G2", "PR1"]
    channels.write_text(channels.read_text().replace("G1", "G01"))
    with pytest.warns(CortalignWarning, match="does not list the channels G1"):
        assert io.read_recording(path).names == ["PR1"]


def test_bids_runs_with_different_bad_channels_get_the_same_names(tmp_path, volts):
    paths = []
    for run, bad in enumerate(["G1", "G3", None], 1):
        paths.append(write(tmp_path, volts, "edf", f"sub-1_run-{run}_ieeg"))
        rows = [f"{name}\tECOG\t{'bad' if name == bad else 'good'}" for name in CHANNELS]
        text = "\n".join(["name\ttype\tstatus", *rows])
        (tmp_path / f"sub-1_run-{run}_channels.tsv").write_text(text)
    runs = io.read_recording(paths)
    assert [run.names for run in runs] == [["G1", "G2", "G3", "PR1"]] * 3
    expected = np.tile(volts[0, [0, 2, 4, 5]], (3, 1))
    expected[0, 0] = expected[1, 2] = np.nan
    np.testing.assert_allclose([run.signal[0] for run in runs], expected, atol=1e-8)
    assert (runs[0].left_out["G1"], len(runs[0].channel("G1")[0])) == ("marked bad", 600)
    with pytest.raises(ValueError, match="empty list"):
        io.read_recording([])
    with pytest.raises(TypeError, match="sorted"):
        io.read_recording(tmp_path.glob("*.edf"))


@pytest.mark.parametrize("clock", ["rate", "timestamps", "gap"])
def test_nwb(tmp_path, rng, clock):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("test", "id", datetime(2020, 1, 1, tzinfo=UTC))
    group = file.create_electrode_group("grid", "", "STG", file.create_device("amplifier"))
    file.add_electrode_column("label", "")
    file.add_electrode_column("bad", "")
    for name in ["unused", *CHANNELS]:
        file.add_electrode(group=group, location="STG", label=name, bad=name == "G2")
    counts, times = rng.integers(-99, 99, (600, 6), dtype=np.int16), 10 + np.arange(600) / FS
    times[300:] += clock == "gap"
    timing = (
        {"rate": float(FS), "starting_time": 10.0} if clock == "rate" else {"timestamps": times}
    )
    region = file.create_electrode_table_region(list(range(1, 7)), "")
    scaling = {"conversion": 1e-6, "channel_conversion": np.arange(1.0, 7), "offset": 0.5}
    content = {"name": "raw", "data": counts, "electrodes": region}
    file.add_acquisition(pynwb.ecephys.ElectricalSeries(**content, **timing, **scaling))
    file.add_invalid_time_interval(11.0, 11.5)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as writer:
        writer.write(file)
    if clock == "gap":
        with pytest.warns(CortalignWarning, match=r"paused at 1\.5 s for 1 s"):
            signal = io.read_recording(tmp_path / "a.nwb").signal
        assert np.isnan(signal[300:500]).all()
        np.testing.assert_allclose(signal[500:, 0], counts[300:, 0] * 1e-6 + 0.5)
        return
    recording = io.read_recording(tmp_path / "a.nwb", variable="raw")
    expected = counts * np.arange(1, 7) * 1e-6 + 0.5
    np.testing.assert_allclose(recording.channel("DC1")[0], expected[:, 3])
    expected[200:300] = np.nan
    np.testing.assert_allclose(recording.signal[100:], expected[100:, [0, 4, 5]])
    assert (recording.fs, recording.start) == (pytest.approx(FS), 10)


def test_matlab_files(tmp_path, volts):
    pytest.importorskip("pymatreader")

    def read(content, **options):
        scipy.io.savemat(tmp_path / "a.mat", content)
        return io.read_recording(tmp_path / "a.mat", **options)

    trials = np.empty(1, object)
    trials[0] = volts.T
    fieldtrip = {"trial": trials, "label": np.array(CHANNELS, object), "fsample": FS}
    recording = read({"data": fieldtrip})
    assert (recording.names, recording.fs) == (["G1", "G2", "G3", "PR1"], FS)
    np.testing.assert_array_equal(recording.signal[:], volts[:, ELECTRODES])
    np.testing.assert_array_equal(read({"x": volts.T}, fs=FS, time_axis=1).signal[:], volts)
    assert read({"x": volts, "y": volts[:9], "Fs": FS}, variable="y").signal.shape == (9, 6)
    for content, message in [
        ({"x": volts}, "Pass fs="),
        ({"x": volts, "fs": FS, "srate": 100}, "Pass fs="),
        ({"x": volts.T, "fs": FS}, "time_axis=1"),
        ({"x": volts, "y": volts, "fs": FS}, r"variable= one of \['x', 'y'\]"),
        ({"fs": FS}, "no continuous matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(content)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[5:50, 1:3],
        np.s_[-7:],
        np.s_[590:900, [3, 0, 3]],
        np.s_[::7, 2],
        np.s_[::-3],
        np.s_[9],
        np.s_[-1, -1],
        np.s_[[40, 2, 2], :],
        np.s_[..., [True, False, False, True]],
        np.s_[8:8],
        np.s_[:, :0],
    ],
)
def test_a_signal_is_indexed_like_an_array(volts, index):
    signal = io.from_mne(make_raw(volts)).signal
    np.testing.assert_array_equal(signal[index], volts[:, ELECTRODES][index], strict=True)


def test_a_raw_is_a_signal(volts):
    raw = make_raw(volts, ["ecog", "ecg", "ecog", "misc", "seeg", "ecog"], first_samp=1000)
    raw.info["bads"] = ["G2"]
    raw.set_annotations(
        mne.Annotations([1, 2], [0.1, 0], ["bad", "BAD boundary"], ch_names=[["G3"], []])
    )
    (run,), names = signal_runs(raw)
    assert names.tolist() == ["G1", "G3", "PR1"]
    expected = volts[:, [0, 4, 5]]
    expected[200:220, 1] = expected[400] = np.nan
    np.testing.assert_array_equal(np.asarray(run), expected)
    np.testing.assert_array_equal(raw.get_data().T, volts)
    raw.crop(1)
    with pytest.raises(ValueError, match="was cropped"):
        run[:5]


def test_channels_left_out_by_name_alone_are_reported(volts):
    with pytest.warns(CortalignWarning, match="Left EKG1, DC1 out of signal"):
        signal_runs(make_raw(volts))
    with pytest.raises(ValueError, match="no good electrodes"):
        signal_runs(make_raw(volts, "misc"))


def test_recordings_are_lined_up_by_name(volts):
    first, second = (io.from_mne(make_raw(volts), drop=[name]) for name in ("G1", "PR1"))
    runs, names = signal_runs([first, second])
    assert names.tolist() == ["G1", "G2", "G3", "PR1"]
    np.testing.assert_array_equal(runs[1][:, :3], volts[:, [0, 2, 4]])
    assert np.isnan(runs[0][:, 0]).all()
    assert np.isnan(runs[1][:]).all(axis=0).tolist() == [False, False, False, True]
    slower = io.from_mne(make_raw(volts).resample(100, verbose="error"))
    with pytest.raises(ValueError, match="one sampling rate"):
        signal_runs([first, slower])


@pytest.mark.parametrize(
    ("pattern", "shape", "fs", "line_freq", "left_out"),
    [
        ("mne_ecog_pt1/*.edf", (21_658, 76), 999.412, None, ["EKGL", "EKGR"]),
        ("zurich_hfo_bids/**/*.vhdr", (10_000, 50), 2000, 50, []),
        ("gripforce_bids/**/*.vhdr", (19_001, 9), 1000, 60, ["MOV_RIGHT"]),
    ],
)
def test_real_recordings(real_data, pattern, shape, fs, line_freq, left_out):
    (path,) = (real_data / "ieeg").glob(pattern)
    recording = io.read_recording(path)
    assert (recording.signal.shape, recording.line_freq) == (shape, line_freq)
    assert (recording.fs, list(recording.left_out)) == (pytest.approx(fs, abs=1e-3), left_out)
    expected = mne.io.read_raw(path, preload=True, verbose="error").get_data(recording.names).T
    np.testing.assert_array_equal(recording.signal[1234:], expected[1234:])
