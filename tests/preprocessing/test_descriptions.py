"""Every step knows its input's rate and names, and describes its result."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca
from cortalign import preprocessing as pre

mne = pytest.importorskip("mne")

FS, NAMES = 512.0, ["G1", "G2", "G3", "G4"]
VALUES = np.random.default_rng(0).standard_normal((2048, 4))
PAIRS = [(0, 1), (2, 3)]

# Each step with the rate of its result, if it needs one for its input.
STEPS = {
    "high_gamma": (partial(pre.high_gamma, fs_out=50), 50),
    "remove_line_noise": (partial(pre.remove_line_noise, line_freq=60), FS),
    "despike": (pre.despike, FS),
    "resample": (partial(pre.resample, fs_out=128), 128),
    "smooth": (pre.smooth, FS),
    "trim": (partial(pre.trim, seconds=1), FS),
    "mark_bad": (partial(pre.mark_bad, channels=[1]), FS),
    "preprocess_keshishian": (partial(pre.preprocess_keshishian, line_freq=60), 100),
    "preprocess_goldstein": (partial(pre.preprocess_goldstein, line_freq=0, fs_out=FS, trim=0), FS),
    "detrend": (pre.detrend, None),
    "zscore": (pre.zscore, None),
    "common_average": (pre.common_average, None),
}


def as_raw(values=VALUES, names=NAMES, bads=()):
    raw = mne.io.RawArray(values.T, mne.create_info(names, FS, "ecog"), verbose="error")
    raw.info["bads"] = list(bads)
    return raw


CARRIERS = {
    "Signal": lambda: ca.Signal(VALUES, fs=FS, names=NAMES),
    "Raw": as_raw,
    "Recording": lambda: ca.io.from_mne(as_raw()),
}
every_carrier = pytest.mark.parametrize("carrier", CARRIERS.values(), ids=CARRIERS)


@every_carrier
@pytest.mark.parametrize("name", STEPS)
def test_a_step_needs_no_rate_or_names_and_passes_them_on(name, carrier):
    step, rate = STEPS[name]
    plain = step(VALUES, **({"fs": FS} if rate else {}))
    assert (plain.fs, plain.names) == (rate, None)
    for result in (step(carrier()), *step([carrier(), carrier()])):
        assert (result.fs, result.names, result.record["function"]) == (rate or FS, NAMES, name)
        assert pickle.loads(pickle.dumps(result)).record == result.record
        np.testing.assert_allclose(result, plain, atol=1e-4)
    if rate:
        with pytest.raises(ValueError, match="Leave fs out"):
            step(carrier(), fs=500)
        with pytest.raises(TypeError, match="fs is needed"):
            step(VALUES)


@every_carrier
@pytest.mark.parametrize(
    "step",
    [
        pre.mark_bad,
        pre.zscore,
        pre.common_average,
        pre.find_bad_channels,
        pre.find_bad_stretches,
        pre.fit_ica,
        partial(pre.ica_sources, ica=None),
        partial(pre.remove_components, ica=None),
        partial(pre.bipolar, pairs=PAIRS),
        pre.preprocess_keshishian,
        pre.preprocess_goldstein,
    ],
)
def test_names_that_contradict_the_signal_are_refused(step, carrier):
    for signal in (carrier(), [VALUES, carrier()]):
        with pytest.raises(ValueError, match="itself calls it 'G2'"):
            step(signal, names=["G1", "G3", "G2", "G4"])


@given(st.lists(st.sets(st.sampled_from(NAMES), max_size=3), min_size=2, max_size=4), st.booleans())
def test_runs_with_different_bad_channels_keep_the_order_of_the_file(bads, as_recordings):
    numbered = np.arange(4.0) + np.zeros((8, 1))
    runs = [as_raw(numbered, bads=bad) for bad in bads]
    kept = [name for name in NAMES if not all(name in bad for bad in bads)]
    marked = pre.mark_bad(list(map(ca.io.from_mne, runs)) if as_recordings else runs, channels=[0])
    for run, bad in zip(marked, bads, strict=True):
        assert run.names == kept
        wanted = [np.nan if name in {*bad, kept[0]} else NAMES.index(name) for name in kept]
        np.testing.assert_array_equal(run[0], wanted)


def test_a_channel_that_one_file_lacks_keeps_its_place():
    runs = [as_raw(VALUES[:, :2], ["G2", "G4"]), as_raw()]
    assert pre.zscore(runs)[0].names == NAMES


def test_files_with_different_bad_channels_are_read_in_their_order(tmp_path):
    paths = [tmp_path / f"{bad}_raw.fif" for bad in ("G2", "G3")]
    for path in paths:
        as_raw(bads=[path.name[:2]]).save(path, verbose="error")
    assert [run.names for run in ca.io.read_recording(paths)] == [NAMES, NAMES]


@every_carrier
def test_pairs_are_named_after_their_contacts(carrier):
    pairs, wanted = pre.bipolar_pairs(carrier()), ["G1-G2", "G2-G3", "G3-G4"]
    assert pre.bipolar(carrier(), pairs).names == wanted
    gamma = pre.preprocess_keshishian(carrier(), line_freq=60, reference=pairs)
    assert (gamma.names, gamma.record["reference"]) == (wanted, "bipolar")
    assert pre.bipolar(VALUES, PAIRS).names is None


def test_the_record_holds_what_a_methods_section_needs():
    recording = replace(ca.io.from_mne(as_raw(bads=["G4"])), line_freq=50.0)
    gamma = pre.preprocess_goldstein(recording, bad_channels="G1", bad_stretches=[(1, 1.2)], trim=1)
    wanted = {
        "fs": FS,
        "fs_out": 100,
        "line_freq": 50,
        "reference": "average",
        "band": [75, 200],
        "measure": "power",
        "bad_channels": ["G1"],
        "left_out": {"G4": "marked bad"},
        "n_bad_stretches": 1,
        "spike_threshold": 4,
        "trim": 1,
    }
    assert pre.detrend(gamma).record["source"].items() >= wanted.items()


def test_runs_cut_from_a_memory_map_are_described_views(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "signal.npy", "w+", float, VALUES.shape)
    trials = pd.DataFrame({"onset": [0, 2], "offset": [1, 4]})
    runs = pre.cut_runs(ca.Signal(mapped, fs=FS, names=NAMES), trials)
    assert [(len(run), run.fs, run.names) for run in runs] == [(512, FS, NAMES), (1024, FS, NAMES)]
    assert all(np.shares_memory(run, mapped) for run in runs)
    with pytest.raises(TypeError, match="offsets is needed"):
        pre.cut_runs(mapped, [0, 2], fs=FS)


def test_epochs_are_runs():
    epochs = mne.make_fixed_length_epochs(as_raw(), 2, preload=True, verbose="error")
    assert [(run.shape, run.fs, run.names) for run in pre.zscore(epochs)] == 2 * [
        ((1024, 4), FS, NAMES)
    ]


def test_word_features_keep_their_words():
    features = ca.Signal(VALUES[:6], word_codes=[1, 2, 1, 3, 2, 1])
    assert pre.zscore(features).word_codes.tolist() == [1, 2, 1, 3, 2, 1]


def test_components_are_named_as_in_mne():
    signal = ca.Signal(VALUES**3, fs=FS, names=NAMES)
    ica = pre.fit_ica(signal, n_components=2)
    ica.exclude = [1]
    assert pre.ica_sources(signal, ica).names == ica.get_sources(as_raw()).ch_names
    assert pre.remove_components(signal, ica).record["ica"]["exclude"] == [1]
