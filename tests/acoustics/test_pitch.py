import importlib.util

import numpy as np
import pytest

from cortalign import acoustics

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pyworld"), reason="needs pyworld")

FS = 16000


def voice(f0, fs=FS):
    """Ten harmonics of `f0`, which has a value per sample and is zero for silence."""
    phase = 2 * np.pi * np.cumsum(f0) / fs
    return (f0 > 0) * sum(np.sin(k * phase) / k for k in range(1, 11)) / 10


@pytest.mark.parametrize(("fs", "method"), [(16000, "dio"), (44100, "dio"), (8000, "harvest")])
def test_one_column_of_stereo_float32(fs, method):
    stereo = np.column_stack([voice(np.full(fs, 200), fs)] * 2).astype(np.float32)
    f0 = acoustics.pitch(stereo[:, 0], fs=fs, method=method)
    assert f0.shape == (100,)
    np.testing.assert_allclose(f0[10:90], 200, rtol=0.01)


def test_a_glide_keeps_its_time_across_blocks_and_threads():
    def contour(time):
        return 180 + 60 * np.sin(2 * np.pi * time / 3)

    audio = voice(contour(np.arange(32 * FS) / FS))
    f0 = acoustics.pitch(audio, fs=FS, fs_out=64.3, n_jobs=1)
    np.testing.assert_allclose(f0[9:-9], contour(np.arange(len(f0)) / 64.3)[9:-9], rtol=0.01)
    np.testing.assert_array_equal(acoustics.pitch(audio, fs=FS, fs_out=64.3, n_jobs=2), f0)


def test_unvoiced_frames_stay_out_of_the_means():
    audio = voice(np.repeat([200, 0, 120], FS // 2))
    onsets, offsets = [0.2, 0.6, 1.1, np.nan, 1.7], [0.9, 0.9, 1.4, 1.0, 1.8]
    means = acoustics.mean_pitch(audio, onsets, offsets, fs=FS)
    np.testing.assert_allclose(means, [200, np.nan, 120, np.nan, np.nan], rtol=0.02)


def test_runs_level_and_very_short_audio():
    high, low = voice(np.full(FS, 300)), voice(np.full(FS, 100))
    means = acoustics.mean_pitch([1e-3 * high, 1e4 * low], [[0.2], [0.2]], [[0.8], [0.8]], fs=FS)
    np.testing.assert_allclose(means, [[300], [100]], rtol=0.01)
    assert np.isnan(acoustics.pitch(np.zeros(3), fs=FS, n_times=200)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": [0.1]}, "If the offsets are durations"),
        ({"offsets": [0.6, 0.7]}, "1 onsets but 2 offsets"),
        ({"onsets": [500], "offsets": [600]}, "milliseconds"),
        ({"method": "yin"}, "'dio', 'harvest'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        acoustics.mean_pitch(np.zeros(FS), fs=FS, **{"onsets": [0.5], "offsets": [0.6], **change})
