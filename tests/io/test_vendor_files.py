"""Clinical formats: names, volts, the clock and pauses. No file here came from an amplifier."""

import pickle
import warnings

import numpy as np
import pytest
import recording_files as write

from cortalign import CortalignWarning, io

mne = pytest.importorskip("mne")
pytest.importorskip("neo")

FS, NAMES = 1000, ["LA2", "LA10", "EKG1"]


@pytest.fixture
def counts(rng):
    return rng.integers(-999, 999, (2000, 3))


def blackrock(folder, blocks):
    write.blackrock_events(folder / "a.nev", [(blocks[-1][0] + 0.25, 7)])
    return write.blackrock(folder / "a.ns2", blocks, NAMES, FS)


def micromed(folder, blocks):
    sample = sum(len(counts) for _, counts in blocks[:-1]) + 250
    return write.micromed(folder / "a.TRC", blocks, NAMES, FS, notes=[(sample, "7")])


def columns(blocks, column, sign=1):
    return [(seconds, sign * counts[:, column]) for seconds, counts in blocks]


def neuralynx(folder, blocks):
    for column, name in enumerate(NAMES):
        write.neuralynx(folder / f"{name}.ncs", columns(blocks, column, -1), name, FS)
    write.neuralynx(folder / "unused.ncs", [], "unused", FS)
    write.neuralynx_events(folder / "Events.nev", [(blocks[-1][0] + 0.25, "7")])
    return folder


def mef(folder, blocks):
    pytest.importorskip("pymef")
    channels = {name: (FS, columns(blocks, column)) for column, name in enumerate(NAMES)}
    return write.mef(folder / "a.mefd", channels, notes=[(blocks[-1][0] + 0.25, "7")])


FORMATS = [blackrock, micromed, neuralynx, mef]


@pytest.mark.parametrize("make", FORMATS)
@pytest.mark.parametrize("pause", [0, 2.5])
def test_names_volts_clock_events_and_pauses(tmp_path, counts, make, pause):
    blocks = [(10, counts[:700]), (10.7 + pause, counts[700:])]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        recording = io.read_recording(make(tmp_path, blocks))
    said = [str(item.message) for item in said if item.category is CortalignWarning]
    assert ["paused at 0.7 s for 2.5 s" in message for message in said] == [True] * bool(pause)
    assert (recording.names, recording.fs, recording.start) == (NAMES[:2], FS, 10)
    expected = np.insert(0.25e-6 * counts, [700] * round(pause * FS), np.nan, axis=0)
    copy = pickle.loads(pickle.dumps(recording))
    for part in np.s_[:, 690:710, 511:513, 513:1025, -3:]:
        np.testing.assert_allclose(copy.signal[part, ::-1], expected[part, 1::-1], atol=1e-12)
    np.testing.assert_allclose(recording.channel("EKG1")[0], expected[:, 2], atol=1e-12)
    assert recording.events.query("label == '7'").onset.tolist() == [pytest.approx(0.95 + pause)]


@pytest.mark.parametrize("make", FORMATS)
def test_a_truncated_recording_is_refused(tmp_path, counts, make):
    path = make(tmp_path, [(10, counts[:700]), (12, counts[700:])])
    file = path if path.is_file() else min([*path.rglob("*.tdat"), *path.glob("LA*.ncs")])
    file.write_bytes(file.read_bytes()[: -8004 if make is micromed else -101])
    with pytest.raises(ValueError, match="truncated"):
        io.read_recording(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["a.ns5", "a.trc", "a.ncs", "a.edf", "a.fif", "a.eeg", "a.erd", "a.rhd", "a.xdf"]
)
def test_a_file_in_another_format_is_not_called_truncated(tmp_path, rng, name):
    (tmp_path / name).write_bytes(rng.bytes(30_000))
    with pytest.raises(ValueError, match=f"{name} could not be read as") as caught:
        io.read_recording(tmp_path / name)
    assert "truncated" not in str(caught.value).replace(str(tmp_path), "")
    assert ("export it as EDF+" in str(caught.value)) == (name[2:] in "eeg erd rhd xdf")


@pytest.mark.parametrize(
    ("number", "fs"), [*enumerate([500, 1000, 2000, 10_000, 30_000, 30_000], 1)]
)
def test_every_blackrock_ending(tmp_path, counts, number, fs):
    path = write.blackrock(tmp_path / f"a.ns{number}", [(0, counts)], ["a1", "a2", "ainp1"], fs)
    recording = io.read_recording(path)
    assert (recording.signal.shape, recording.fs) == ((2000, 2), fs)


def test_blackrock_as_mne_reads_it_and_with_a_clock_that_was_reset(tmp_path, counts):
    path = write.blackrock(tmp_path / "a.ns3", [(0, counts)], NAMES, 2000)
    expected = mne.io.read_raw_nsx(path, verbose="error").get_data(NAMES[:2]).T
    np.testing.assert_allclose(io.read_recording(path).signal[:], expected, atol=1e-12)
    write.blackrock(path, [(5, counts[:700]), (0, counts[700:])], NAMES, 2000)
    with pytest.warns(CortalignWarning, match=r"paused at 0\.35 s\. Each join"):
        signal = io.read_recording(path).signal
    expected[700] = np.nan
    np.testing.assert_allclose(signal[:], expected, atol=1e-12)


def test_neuralynx_channels_of_other_rates_in_several_files(tmp_path, counts):
    for name in ("A1", "A2"):
        write.neuralynx(tmp_path / f"{name}.ncs", [(3, counts[:600, 0])], name, FS)
        write.neuralynx(tmp_path / f"{name}_0001.ncs", [(3.6, counts[600:, 0])], name, FS)
    write.neuralynx(tmp_path / "Mic.ncs", [(3.1, counts[:, 1])], "Mic", 4000)
    recording = io.read_recording(tmp_path)
    np.testing.assert_allclose(recording.signal[:], -0.25e-6 * counts[:, [0, 0]])
    sound, fs = recording.channel("Mic")
    assert (fs, np.isnan(sound).sum(), len(sound)) == (4000, 400, 2400)
    assert io.read_recording(tmp_path / "A2.ncs").signal.shape == (600, 1)


def test_neuralynx_timestamps_overrule_a_rounded_rate(tmp_path):
    write.neuralynx(tmp_path / "a.ncs", [(0, np.zeros(60_000))], "A1", 1017.375, stated_fs=1017)
    assert io.read_recording(tmp_path).fs == pytest.approx(1017.375)


def test_mef_channels_keep_their_own_rates(tmp_path, counts):
    pytest.importorskip("pymef")
    rates = {"G1": 500, "G2": 500, "Audio": 2000}
    blocks = {name: (fs, [(1.6e9, counts[:fs, 0])]) for name, fs in rates.items()}
    recording = io.read_recording(write.mef(tmp_path / "a.mefd", blocks))
    assert (recording.signal.shape, recording.start) == ((500, 2), 1.6e9)
    np.testing.assert_allclose(recording.channel("Audio")[0], 0.25e-6 * counts[:, 0])


@pytest.mark.parametrize("separate", [(), ["ECoG"], ["ECoG", "Wav5"]])
def test_tdt(tmp_path, rng, separate):
    volts, sound = rng.normal(0, 1e-4, (640, 3)), rng.normal(size=(2560, 1))
    stores = {"Wav5": (4000, sound), "ECoG": (1000, volts), "eS1r": (1000, volts[:, :1])}
    block = write.tdt(tmp_path / "b", stores, separate, events=[(0.25, 7)])
    for path in (block, block / "a_b.tsq"):
        recording = pickle.loads(pickle.dumps(io.read_recording(path)))
        assert (recording.names, recording.fs) == (["ECoG 1", "ECoG 2", "ECoG 3"], 1000)
        np.testing.assert_allclose(recording.signal[60:130], volts[60:130], rtol=1e-6)
        np.testing.assert_allclose(recording.channel("Wav5 1")[0], sound[:, 0], rtol=1e-6)
        assert recording.events.values[:, :2].tolist() == [["Tick/7", 0.25]]
    assert io.read_recording(block, variable="Wav5").signal.shape == (2560, 1)
    with pytest.raises(ValueError, match="the folder of one block"):
        io.read_recording(tmp_path)
    (block / "a_b.tev").write_bytes((block / "a_b.tev").read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"a_b\.tev is truncated"):
        io.read_recording(block)


def test_nihon_kohden_contacts_and_reads_across_a_pause(tmp_path, counts):
    names = ["LX1", "RNA1", "DC01"]
    blocks = [counts[:700], counts[700:1000], counts[1000:]]
    path = write.nihon_kohden(tmp_path / "a.EEG", blocks, names, FS)
    with pytest.warns(CortalignWarning, match="paused at"):
        recording = io.read_recording(path)
    for opened in (recording, io.from_mne(mne.io.read_raw(path, verbose="error"))):
        assert opened.names == names[:2]
        part = opened.signal[650:1100]
        is_known = ~np.isnan(part)
        assert (~is_known).sum() == 4
        expected = counts[650:1100, :2][is_known] * 6399.902e-6 / 65535
        np.testing.assert_allclose(part[is_known], expected, atol=1e-9)


def test_a_persyst_pause(tmp_path, counts):
    counts.astype("<i2").tofile(tmp_path / "a.dat")
    (tmp_path / "a.lay").write_text(
        "[FileInfo]\nFile=a.dat\nFileType=Interleaved\nSamplingRate=1000\nHeaderLength=0\n"
        "Calibration=0.25\nWaveformCount=3\nDataType=0\n[ChannelMap]\nA1=1\nA2=2\nA3=3\n"
        "[Patient]\nTestDate=01/01/2020\nTestTime=23:59:59\nSex=m\nHand=r\nBirthDate=01/01/00\n"
        "[SampleTimes]\n0=86399.000\n500=86399.500\n700=2.200\n[Comments]\n0.95,0,0,100,cue\n"
    )
    with pytest.warns(CortalignWarning, match=r"paused at 0\.7 s for 2\.5 s"):
        recording = io.read_recording(tmp_path / "a.lay")
    np.testing.assert_allclose(recording.signal[3200:], 0.25e-6 * counts[700:], atol=1e-10)
    assert recording.events.onset[0] == pytest.approx(3.45)


def test_other_folders_go_to_mne(tmp_path, monkeypatch):
    raw = mne.io.RawArray(np.ones((1, 9)), mne.create_info(["E1"], 9, "eeg"), verbose="error")
    monkeypatch.setattr(mne.io, "read_raw", lambda *_, **__: raw)
    for name in ("a.ds", "a.mff"):
        (tmp_path / name).mkdir()
        assert io.read_recording(tmp_path / name).names == ["E1"]
