import numpy as np
import pytest
from numpy.testing import assert_allclose

import cortalign as ca


@pytest.fixture(scope="module")
def sample():
    return ca.datasets.load_sample()


def test_electrodes_answer_their_own_feature_at_their_latency(sample):
    brain = ca.datasets.simulate_electrodes(sample.audio, sample.words, fs=sample.fs)
    onsets = sample.words.onset.to_numpy()
    spectra = ca.acoustics.log_mel(sample.audio, fs=sample.fs, n_mels=16, window=0.08)
    features = np.c_[spectra[(onsets * 100).astype(int) + 8], sample.words.word.str.len()]
    options = {"fs": brain.fs, "lags": np.arange(-20, 40) / 40, "window": 0.1, "level": 0.01}
    test = ca.regression.shift_test(features, brain.signal, onsets, **options)
    assert_allclose(
        np.where(test.significant, test.encoding.peak_lag, np.nan), brain.latency, atol=0.03
    )


def test_runs_and_words_without_a_time(sample):
    words = sample.words[sample.words.offset < 20].copy()
    words.loc[3, "onset"] = np.nan
    audio = sample.audio[: 20 * sample.fs]
    brain = ca.datasets.simulate_electrodes(
        [audio, audio], [words, words], fs=sample.fs, fs_out=64, n_acoustic=0
    )
    assert [run.shape for run in brain.signal] == [(1280, 8)] * 2
    assert np.isfinite(brain.signal).all()


def test_slow_noise_is_stationary_and_slow():
    noise = ca.datasets.slow_noise((101, 20_000), fs=100)
    assert_allclose(noise[[0, -1]].var(axis=1), 1, atol=0.04)
    assert np.corrcoef(noise[0], noise[100])[0, 1] == pytest.approx(0.2, abs=0.03)


def test_simulations_need_no_rate_and_carry_theirs():
    sample = ca.datasets.load_sample()
    audio, words = sample.audio[: 40 * sample.fs], sample.words[sample.words.offset < 40]
    simulated = ca.datasets.simulate_electrodes(audio, words, fs_out=50)
    assert (simulated.signal.fs, simulated.signal.names) == (50, simulated.names.tolist())
    raw = ca.datasets.simulate_recording(audio[: sample.fs])
    assert (raw.signal.fs, raw.signal.names) == (512, raw.names.tolist())
    signal = ca.datasets.simulate_conversations(audio, words, n_patients=1).signals["P1"]
    features = ca.linguistics.word_identity(words, n_features=3)
    assert ca.regression.encode_words(features, signal, words, lags=[0]).settings["fs"] == 100
    assert not hasattr(signal[::2], "fs")
