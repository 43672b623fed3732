import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal as dsp

import cortalign as ca
from cortalign.preprocessing import find_triggers

mne = pytest.importorskip("mne")

FS = 1000
STARTS = np.array([500, 1730, 3100, 4020, 6750, 8400])


def train(codes=1, width=50):
    channel = np.zeros(10 * FS)
    for start, code in zip(STARTS, np.resize(codes, len(STARTS)), strict=True):
        channel[start : start + width] = code
    return channel


def as_raw(**channels):
    names = ["G1", *channels]
    types = ["ecog", *("stim" if name.startswith("STI") else "ecog" for name in channels)]
    values = [1e-5 * np.random.default_rng(0).standard_normal(10 * FS), *channels.values()]
    return mne.io.RawArray(values, mne.create_info(names, FS, types), verbose="error")


@given(st.lists(st.tuples(st.integers(1, 255), st.integers(1, 9), st.integers(1, 9)), min_size=1))
def test_codes_agree_with_mne(pulses):
    channel = np.concatenate([[0] * gap + [code] * width for code, gap, width in pulses] + [[0]])
    channel = np.pad(channel, (0, len(channel)))
    raw = mne.io.RawArray([channel], mne.create_info(["STI"], FS, "stim"), verbose="error")
    theirs = mne.find_events(raw, shortest_event=1, verbose="error")
    ours = find_triggers(raw, "STI")
    np.testing.assert_allclose(np.column_stack([ours.onset * FS, ours.code]), theirs[:, [0, 2]])


@pytest.mark.parametrize(
    "channel",
    [
        train([3, 200]),
        255 - train([3, 200]),
        1e-6 * train([3, 200], width=1),
        train([3, 200], width=900) + 7,
        np.where(np.diff(train(), prepend=0) != 0, 1, train([3, 200])),  # lines out of step
        np.repeat([0, 3, 200, 3, 200, 3, 200], np.diff([0, *STARTS, 10 * FS])),  # held codes
    ],
)
def test_digital_channels(channel):
    found = find_triggers(channel, fs=FS)
    np.testing.assert_allclose(found.onset, STARTS / FS)
    assert found.code.tolist() == [3, 200] * 3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("width", [10, 100, 600])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_analogue_channels(sign, width, noise, rng):
    rounded = dsp.sosfiltfilt(dsp.butter(6, 250, fs=FS, output="sos"), train([1, 2], width))
    coupled = dsp.lfilter(*dsp.butter(1, 0.2, "highpass", fs=FS), rounded)
    channel = sign * coupled + np.linspace(3, 6, 10 * FS) + noise * rng.standard_normal(10 * FS)
    found = find_triggers(1e-3 * channel, fs=FS)
    np.testing.assert_allclose(found.onset, STARTS / FS, atol=0.001)
    np.testing.assert_allclose(found.offset - found.onset, width / FS, atol=0.001)
    assert found.code.tolist() == [1, 2] * 3


def test_noise_gaps_and_a_last_bit_that_flickers_are_no_triggers(rng):
    assert find_triggers(rng.standard_normal(60 * FS), fs=FS).empty
    channel = 3.3 * train() + 1e-4 * (rng.random(10 * FS) < 0.01)
    channel[1700:1750] = np.nan
    found = find_triggers(channel[520:], fs=FS)
    np.testing.assert_allclose(found.onset, (STARTS[2:] - 520) / FS, atol=1e-4)


@pytest.mark.parametrize("suffix", ["_raw.fif", ".edf"])
def test_a_recording_lists_its_triggers_among_its_events(tmp_path, rng, suffix):
    speech = dsp.resample_poly(ca.datasets.load_sample().audio[:160_000], 1, 16)
    noise = 1e-5 * rng.standard_normal((3, 10 * FS))
    pulses = 1e-3 * np.roll(train(), 200)
    raw = as_raw(
        STI=train([3, 200]), DC1=pulses + noise[0], DC2=speech / 100 + noise[1], DC3=noise[2]
    )
    raw.set_annotations(mne.Annotations([0.1], [0], ["start"]))
    path = tmp_path / f"run{suffix}"
    if suffix == ".edf":
        pytest.importorskip("edfio")
        raw.export(path, physical_range="channelwise", verbose="error")
    else:
        raw.save(path, verbose="error")
    recording = pickle.loads(pickle.dumps(ca.io.read_recording(path)))
    assert recording.events.label.tolist() == ["start", *["STI/3", "DC1/1", "STI/200", "DC1/1"] * 3]
    np.testing.assert_allclose(recording.events.onset[1::2], STARTS / FS)
    np.testing.assert_allclose(find_triggers(recording, "DC1").onset, STARTS / FS + 0.2, atol=1e-3)
    with pytest.raises(ValueError, match="has pulses in STI, DC1"):
        find_triggers(recording)


def test_the_one_trigger_channel_is_found_without_the_amplifiers_own_bits():
    status = train([3, 200]) + 2**20 + 2**16 * (np.arange(10 * FS) < 300)
    for found in find_triggers([as_raw(Status=status, DC1=np.zeros(10 * FS))] * 2):
        assert found.code.tolist() == [3, 200] * 3
