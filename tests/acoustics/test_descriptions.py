"""Features know their audio's rate, and describe themselves."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import cortalign as ca
from cortalign import acoustics

FS = 8000
TONE = sum(0.1 / k * np.sin(2 * np.pi * 200 * k * np.arange(FS) / FS) for k in range(1, 6))
SOUND = ca.Signal(TONE, fs=FS)


@pytest.mark.parametrize("name", ["log_mel", "spectrogram_baseline", "envelope", "pitch"])
def test_a_feature_needs_no_rate_and_carries_its_own(name, tmp_path):
    if name == "pitch":
        pytest.importorskip("pyworld")
    feature = getattr(acoustics, name)
    soundfile.write(tmp_path / "tone.wav", TONE, FS, "FLOAT")
    lazy, _ = ca.io.read_audio(tmp_path / "tone.wav", lazy=True)
    plain = feature(TONE, fs=FS, fs_out=50, n_times=60)
    for run in feature([SOUND, lazy], fs_out=50, n_times=60):
        assert (run.fs, run.record["function"]) == (50, name)
        assert len(set(run.names)) == run.size // 60
        np.testing.assert_allclose(run, plain, atol=1e-3)
    for audio in (SOUND, lazy, [TONE, SOUND]):
        with pytest.raises(ValueError, match="Leave fs out"):
            feature(audio, fs=16000)


def test_a_band_is_named_by_the_tone_that_it_hears():
    mel = acoustics.log_mel(np.sin(2 * np.pi * 1000 * np.arange(FS) / FS), fs=FS)
    hertz, unit = mel.names[np.argmax(mel[50])].split()
    assert (float(hertz), unit) == (pytest.approx(1000, abs=20), "Hz")
    assert len(set(acoustics.log_mel(SOUND, n_mels=500, band=(0, 500)).names)) == 500


def test_features_of_features_keep_the_rate_and_the_history():
    mel = acoustics.log_mel(acoustics.normalize_level(SOUND), fs_out=50)
    for feature in (acoustics.edges(mel), acoustics.peak_rate(mel)):
        assert feature.fs == 50
        assert feature.record["source"]["source"]["function"] == "normalize_level"
    assert acoustics.edges(np.asarray(mel)).fs is None
    with pytest.raises(ValueError, match="Leave fs out"):
        acoustics.peak_rate(mel, fs=100)


def test_mean_pitch_takes_a_table_or_one_interval_per_trial():
    pytest.importorskip("pyworld")
    table = pd.DataFrame({"onset": [0.2, np.nan], "offset": [0.6, np.nan]})
    for bounds in ([table], [table, table], [table.onset, table.offset]):
        np.testing.assert_allclose(acoustics.mean_pitch(SOUND, *bounds), [200, np.nan], atol=1)
    by_trial = acoustics.mean_pitch([SOUND] * 3, [0.1, 0.2, 0.3], 0.8)
    np.testing.assert_allclose(by_trial, [[200]] * 3, atol=1)
    with pytest.raises(ValueError, match="numbers of runs differ"):
        acoustics.mean_pitch([SOUND] * 3, [0.1, 0.2], [0.5, 0.6])
