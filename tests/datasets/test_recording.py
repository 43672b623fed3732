import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import welch

import cortalign as ca


@pytest.fixture(scope="module")
def audio():
    return ca.datasets.load_sample().audio[: 40 * 16_000]


@pytest.fixture(scope="module")
def simulated(audio):
    return ca.datasets.simulate_recording(audio, fs=16_000, fs_out=1000)


def test_holds_the_stated_faults(simulated):
    bad = ca.preprocessing.find_bad_channels(simulated.signal, names=simulated.names)
    assert list(bad.electrode) == ["G32", "EKG1", "DC1"]
    hertz, power = welch(simulated.signal[:, 10], simulated.fs, nperseg=1000)
    assert (power[np.isin(hertz, [60, 120, 180])] > 10 * power[hertz == 50]).all()
    at_spikes = simulated.signal[np.rint(simulated.spikes * simulated.fs).astype(int)]
    assert list(simulated.names[(at_spikes < -1e-3).all(axis=0)]) == ["G5", "G6"]


def test_the_microphone_is_on_the_stated_clock(audio, simulated):
    microphone = simulated.signal[:, -1]
    sync = ca.transcripts.synchronize(audio, microphone, fs=16_000, fs_microphone=1000)
    assert sync.to_recording(20) == pytest.approx(simulated.offset + 20, abs=0.003)


def test_comes_back_from_a_file(simulated, tmp_path):
    pytest.importorskip("mne")
    simulated.to_mne().save(tmp_path / "patient_raw.fif", verbose=False)
    recording = ca.io.read_recording(tmp_path / "patient_raw.fif")
    assert list(recording.left_out) == ["EKG1", "DC1"]
    assert_allclose(recording.signal[:], simulated.signal[:, :-2], rtol=1e-6)


def test_a_rate_too_low_for_high_gamma_is_refused(audio):
    with pytest.raises(ValueError, match="fs_out must be at least 500"):
        ca.datasets.simulate_recording(audio, fs=16_000, fs_out=256)
