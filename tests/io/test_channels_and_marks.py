"""Which channels are contacts, which events are bad data, and what each format says of both."""

from datetime import UTC, datetime

import numpy as np
import pytest
import recording_files as write
import scipy.io

from cortalign import CortalignWarning, io, preprocessing
from cortalign._core.lazy import is_auxiliary

mne = pytest.importorskip("mne")


def make_raw(names=("G1", "G2", "G3"), kind="ecog"):
    data = np.random.default_rng(0).normal(size=(len(names), 1000))
    return mne.io.RawArray(data, mne.create_info(list(names), 100, kind), verbose="error")


def missing(recording):
    return np.isnan(recording.signal[:]).sum(axis=0).tolist()


INPUTS = (
    "POL $A1,POL E,POL DC03,POL MIC,EEG Mic-Ref,POL EKG1-0,ECG ECG1,SaO2 X9,Trigger Event,EMGleft,"
    "Patient Event,HEOG,vEOG,RoomMic2,EEG Audio L-REF,Sound Mic,STI 014,ainp1,Analog 2,MKR2+,thor+,"
    "EEG EKG-G2,Photodiode,EtCO2,TTL,Resp chest"
)
CONTACTS = "POL G1,POL E1,EEG A1-Ref,PR1,LOC2,CO2,PrecG3,HR4,LMIC1,E,RDC1,POL1,A'1,STIM,TEMP3,X1"


def test_inputs_and_contacts_are_told_apart_by_name():
    assert [name for name in INPUTS.split(",") if not is_auxiliary(name)] == []
    assert [name for name in CONTACTS.split(",") if is_auxiliary(name)] == []


def test_scalp_electrodes_count_only_on_their_own():
    contacts = [f"{shaft}{number}" for shaft in ("LA", "LB", "LH", "T") for number in range(1, 7)]
    scalp = ["EEG Cz-Ref", "C3", "C4", "Fp1"]
    assert io.from_mne(make_raw(contacts + scalp, "eeg")).names == contacts
    for cap in (scalp, ["Cz", "C3", "FCC3h", "FCC4h", "AFF1", "EXG1"]):
        assert io.from_mne(make_raw(cap, "eeg")).names == cap


def test_bipolar_pairs_look_past_a_vendors_prefix():
    names = ["EEG A1-Ref", "EEG A2-Ref", "POL A3", "POL $A1", "POL $A2", "POL DC01", "POL DC02"]
    assert preprocessing.bipolar_pairs(names) == [(*names[:2],), (*names[1:3],)]
    for key in ("G", "POL G"):
        pairs = preprocessing.bipolar_pairs(["POL G3", "POL G4", "POL G5"], grids={key: 4})
        assert pairs == [("POL G3", "POL G4")]
    assert preprocessing.bipolar_pairs(["EEG B1-G2", "EEG B2-G2"]) == [("EEG B1-G2", "EEG B2-G2")]


@pytest.mark.parametrize("duration", [0, 0.3])
@pytest.mark.parametrize(
    ("labels", "n_marks"),
    [
        ("a,bad,dog", 0),
        ("Bad.,old,bad-tempered,artifact,boundary,dog,BAD_movement", 1),
        ("A,BAD,DOG,IS", 0),
        ("word/a,word/bad,word/dog", 0),
        ("bad weather today,it rained,we left", 0),
        ("a,BAD,dog", 1),
        ("a,bad segment,dog", 1),
        ("bad", 1),
        ("stim_1,bad,stim_2", 1),
    ],
)
def test_a_spoken_bad_is_not_a_mark(tmp_path, labels, n_marks, duration):
    labels, raw = labels.split(","), make_raw()
    raw.save(path := tmp_path / "sub-1_ieeg.fif", verbose="error")
    rows = "".join(f"{at}\t{duration}\t{label}\n" for at, label in enumerate(labels, 1))
    (tmp_path / "sub-1_events.tsv").write_text("onset\tduration\ttrial_type\n" + rows)
    raw.set_annotations(mne.Annotations(np.arange(len(labels)) + 1, duration, labels))
    for recording in (io.read_recording(path), io.from_mne(raw)):
        assert missing(recording) == [n_marks * max(round(100 * duration), 1)] * 3


def test_a_bad_that_is_too_long_for_a_word_or_in_doubt():
    raw = make_raw().set_annotations(mne.Annotations([1, 2, 3], [0.3, 0.3, 4], ["a", "b", "bad"]))
    assert missing(io.from_mne(raw)) == [400] * 3
    with pytest.warns(CortalignWarning, match="Took the event 'bad' for speech"):
        io.from_mne(raw.set_annotations(mne.Annotations([1, 2], 0.3, ["cue", "bad"])))


@pytest.mark.parametrize(
    ("column", "cell", "label", "expected"),
    [
        ("channel", "G2", "BAD_loose", [0, 300, 0]),
        ("electrodes_involved", "g1, G3", "artefact", [300, 0, 300]),
        ("ch_names", "['G1' 'G2']", "muscle artifact", [300, 300, 0]),
        ("electrodes_involved", "all", "artefact", [300] * 3),
        ("channel", "G2", "ripple", [0] * 3),
    ],
)
def test_an_event_of_some_channels_masks_those_alone(tmp_path, column, cell, label, expected):
    make_raw().save(path := tmp_path / "sub-1_ieeg.fif", verbose="error")
    events = tmp_path / "sub-1_events.tsv"
    events.write_text(f"onset\tduration\ttrial_type\t{column}\n2\t3\t{label}\t{cell}\n")
    recording = io.read_recording(path)
    assert missing(recording) == expected
    marked = preprocessing.mark_bad(recording, fs=100, stretches=recording.events)
    assert np.isnan(marked).sum(axis=0).tolist() == (expected if any(expected) else [0, 300, 0])
    events.write_text(f"onset\tduration\ttrial_type\t{column}\n2\t3\tBAD_x\tH9\n")
    with pytest.warns(CortalignWarning, match="lacks, in H9"):
        assert missing(io.read_recording(path)) == [300] * 3


@pytest.mark.parametrize("unit", ["µV", "uv", "μV", "microvolts"])
def test_brainvision_units_and_a_marker_of_one_channel(tmp_path, unit):
    np.ones((1000, 3), "<f4").tofile(tmp_path / "b.eeg")
    (tmp_path / "b.vhdr").write_text(
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nCodepage=UTF-8\n"
        "DataFile=b.eeg\nMarkerFile=b.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
        "NumberOfChannels=3\nSamplingInterval=10000\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n"
        f"[Channel Infos]\nCh1=G1,,1,{unit}\nCh2=G2,,1000,nV\nCh3=G3,,1\n",
        encoding="utf-8",
    )
    (tmp_path / "b.vmrk").write_text(
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n"
        "Mk1=Bad Interval,,101,800,2\nMk2=Bad Interval,,101,50,0\nMk3=Comment,hi,101,1,1\n"
    )
    recording = io.read_recording(tmp_path / "b.vhdr")
    assert missing(recording) == [50, 800, 50]
    np.testing.assert_allclose(recording.signal[0], 1e-6, rtol=1e-6)


@pytest.mark.parametrize("pad", [b" ", b"\0"])
@pytest.mark.parametrize(
    ("unit", "volts"),
    [
        ("uV", 1e-6),
        ("uv", 1e-6),
        ("nV", 1e-9),
        ("µV", 1e-6),
        (b"\xb5V", 1e-6),
        ("mv", 1e-3),
        ("", 1),
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid measurement date")
def test_edf_names_units_and_start_however_they_are_written(tmp_path, rng, pad, unit, volts):
    counts, names = rng.integers(-99, 99, (200, 3)), ["G1", "Hé2", "EKG"]
    options = {"units": unit, "pad": pad, "notes": [b"cue"], "start": "0.25"}
    recording = io.read_recording(write.edf(tmp_path / "a.edf", counts, names, **options))
    assert (recording.names, recording.start) == (names[:2], 0.25)
    assert recording.events.values.tolist() == [["cue", 0.25, 0.25]]
    np.testing.assert_allclose(recording.signal[:], volts * counts[:, :2], atol=volts / 1e6)


def test_an_edf_note_in_an_8_bit_encoding(tmp_path, rng):
    counts = rng.integers(-99, 99, (200, 1))
    path = write.edf(tmp_path / "a.edf", counts, ["G1"], notes=["réveil".encode("latin-1")])
    with pytest.warns(CortalignWarning, match="ambiguous.*réveil"):
        assert io.read_recording(path).events.label.tolist() == ["réveil"]
    write.edf(path, counts, ["G1"], notes=["сон".encode("cp1251")])
    assert io.read_recording(path, encoding="cp1251").events.label.tolist() == ["сон"]


def test_the_padding_of_an_edf_file_is_missing(tmp_path, rng):
    counts = rng.integers(1, 99, (200, 2))
    counts[-40:] = 0
    recording = io.read_recording(write.edf(tmp_path / "a.edf", counts, ["G1", "G2"]))
    np.testing.assert_array_equal(np.isnan(recording.signal[:]), counts == 0)


@pytest.mark.parametrize("label", ["BAD boundary", "boundary"])
def test_a_join_is_reported_and_takes_one_sample(tmp_path, label):
    raw = make_raw().set_annotations(mne.Annotations([4], 3, [label]))
    raw.save(tmp_path / "a_ieeg.fif", verbose="error")
    with pytest.warns(CortalignWarning, match="paused at 4 s"):
        assert missing(io.read_recording(tmp_path / "a_ieeg.fif")) == [1] * 3


def test_epochs_are_runs(tmp_path):
    raw = make_raw(["G1", "G2", "EKG"])
    events = np.array([[100, 0, 1], [500, 0, 2]])
    epochs = mne.Epochs(raw, events, {"a": 1, "b": 2}, -0.2, 0.5, None, verbose="error")
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    runs = io.read_recording(tmp_path / "a-epo.fif")
    assert [(run.start, *run.events.values[0, :2]) for run in runs] == [
        (-0.2, "a", 0.2),
        (-0.2, "b", 0.2),
    ]
    np.testing.assert_allclose(runs[1].signal[:], raw.get_data([0, 1], 480, 551).T, rtol=1e-6)


def test_an_nwb_time_series_with_its_microphone_trials_and_sidecars(tmp_path, rng):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("test", "id", datetime(2020, 1, 1, tzinfo=UTC))
    data, sound = rng.normal(size=(400, 3)), rng.normal(size=4000)
    times = 10 + np.arange(400) / 100
    file.add_acquisition(pynwb.TimeSeries(name="iEEG", data=data, unit="uV", timestamps=times))
    file.add_acquisition(
        pynwb.TimeSeries(name="mic", data=sound, unit="V", rate=1e3, starting_time=9.5)
    )
    file.add_stimulus(
        pynwb.TimeSeries(name="odd", data=[1.0] * 4, unit="", timestamps=[3.0, 1.0, 2.0, 9.0])
    )
    file.add_trial_column("word", "")
    for start, word in ((11.0, "bad"), (12.0, "bed"), (13.0, "bid")):
        file.add_trial(start, start + 0.5, word=word)
    with pynwb.NWBHDF5IO(path := tmp_path / "sub-1_ieeg.nwb", "w") as writer:
        writer.write(file)
    recording = io.read_recording(path)
    assert (recording.names, recording.start) == (["1", "2", "3"], 10)
    np.testing.assert_allclose(recording.signal[:], 1e-6 * data)
    np.testing.assert_array_equal(recording.channel("mic")[0], sound[500:])
    assert recording.trials.values[0].tolist() == [1, 1.5, "bad"]
    assert recording.events.label.tolist() == ["bad", "bed", "bid"]
    with pytest.raises(ValueError, match="timestamps go back"):
        recording.channel("odd")
    (tmp_path / "sub-1_channels.tsv").write_text("name\ttype\nA1\tSEEG\nA2\tsEEG.\nCz\tEEG\n")
    (tmp_path / "sub-1_events.tsv").write_text("onset\tduration\ttrial_type\n1\t1\tBAD_x\n")
    (tmp_path / "sub-1_ieeg.json").write_text('{"PowerLineFrequency": "50"}')
    recording = io.read_recording(path, variable="iEEG")
    assert (recording.names, recording.line_freq, missing(recording)) == (
        ["A1", "A2"],
        50,
        [100] * 2,
    )


def test_matlab_names_units_clocks_and_pauses(tmp_path, rng):
    pytest.importorskip("pymatreader")

    def read(content, **options):
        scipy.io.savemat(tmp_path / "a.mat", content)
        return io.read_recording(tmp_path / "a.mat", **options)

    def cells(*items):
        return np.fromiter(items, object, len(items))

    data, names = rng.normal(size=(500, 3)), ["G1", "G2", "EKG1"]
    assert read({"x": data, "fs": 100}).names == ["1", "2", "3"]
    with pytest.warns(CortalignWarning, match="2 names for 3 channels"):
        read({"x": data, "fs": 100, "labels": cells(*names[:2])})

    places = np.array([(name,) for name in names], [("labels", object)])
    events = np.array([("cue", 51.0), ("boundary", 201.0)], [("type", object), ("latency", object)])
    eeglab = {"data": data.T, "srate": 100, "chanlocs": places, "xmin": -1, "event": events}
    with pytest.warns(CortalignWarning, match="paused at 2 s"):
        recording = read({"EEG": eeglab})
    assert (recording.names, recording.start, missing(recording)) == (names[:2], -1, [1, 1])

    times = np.arange(500) / 100
    fieldtrip = {
        "label": cells(*names),
        "fsample": 100,
        "hdr": {"chanunit": cells("uV", "mV", "V")},
    }
    fieldtrip |= {
        "trial": cells(data.T, data.T),
        "time": cells(times - 1, times + 7 + (times >= 3)),
    }
    assert read({"data": fieldtrip}, variable="trial{1}").start == -1
    with pytest.warns(CortalignWarning, match="paused at 3 s for 1 s"):
        recording = read({"data": fieldtrip}, variable="trial{2}")
    assert recording.start == 7
    np.testing.assert_allclose(recording.signal[400:], data[300:, :2] * [1e-6, 1e-3])
