import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import acoustics, regression

FS = 16000


def noise(seconds, fs=FS, seed=0):
    return 0.05 * np.random.default_rng(seed).standard_normal(round(seconds * fs))


def tone(hz, seconds=0.5, fs=FS):
    return np.sin(2 * np.pi * hz * np.arange(round(seconds * fs)) / fs)


def plain_log_mel(audio, fs, fs_out, n_mels, width, n_fft):
    mels = np.linspace(*(2595 * np.log10(1 + np.array([20, 8000]) / 700)), n_mels + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    bins = np.fft.rfftfreq(n_fft, 1 / fs)
    filters = np.array([np.interp(bins, corners[m : m + 3], [0, 1, 0]) for m in range(n_mels)])
    taper = np.hanning(width + 2)[1:-1]
    padded = np.pad(audio, width)
    rows = []
    for k in range(round(len(audio) / fs * fs_out)):
        frame = padded[int(k * fs / fs_out + 0.5) :][:width]
        power = np.abs(np.fft.rfft((frame - frame.mean()) * taper, n_fft)) ** 2
        rows.append(filters @ power * 2 / n_fft / np.sum(taper**2))
    return 10 * np.log10(np.maximum(rows, 1e-8))


@pytest.mark.parametrize("fs_out", [100, 99.9412, 512])
def test_log_mel_equals_a_loop_over_frames(fs_out):
    audio = noise(4)
    mel = acoustics.log_mel(audio, fs=FS, fs_out=fs_out, n_mels=40)
    assert mel.dtype == np.float32
    np.testing.assert_allclose(mel, plain_log_mel(audio, FS, fs_out, 40, 400, 400), atol=2e-3)


@pytest.mark.parametrize("feature", [acoustics.log_mel, acoustics.envelope])
@given(
    fs=st.sampled_from([8000, 16000, 22050, 44100]),
    fs_out=st.floats(20, 300),
    frame=st.integers(0, 5),
)
def test_no_frame_depends_on_later_audio(feature, fs, fs_out, frame):
    audio = noise(0.4, fs)
    louder_later = audio.copy()
    louder_later[int(frame / fs_out * fs) + 1 :] *= 1000
    before, after = (feature(x, fs=fs, fs_out=fs_out) for x in (audio, louder_later))
    np.testing.assert_array_equal(before[: frame + 1], after[: frame + 1])
    assert np.all(before[-1] <= after[-1]) and np.any(before[-1] < after[-1])


def test_a_fractional_rate_does_not_drift():
    fs, fs_out, click = 8000, 99.9412, 590.0
    audio = np.zeros(600 * fs, np.float32)
    audio[round(click * fs)] = 1
    mel = acoustics.log_mel(audio, fs=fs, fs_out=fs_out, n_mels=8)
    assert len(mel) == round(600 * fs_out)
    assert np.argmax(mel.max(axis=1) > -80) == np.ceil(click * fs_out)


@pytest.mark.parametrize("fs", [8000, 16000, 44100, 48000])
def test_a_tone_has_its_power_and_band_at_any_rate(fs):
    centre_of_band_43 = 720 * (8700 / 720) ** (44 / 129) - 700
    mel = acoustics.log_mel(tone(centre_of_band_43, fs=fs), fs=fs)[20]
    assert np.sum(10 ** (mel / 10)) == pytest.approx(0.5, rel=1e-3)
    assert mel.argmax() == 43


def test_every_band_responds_unless_it_is_above_nyquist():
    assert (acoustics.log_mel(noise(1), fs=FS).max(axis=0) > -70).all()
    assert (acoustics.log_mel(noise(1, 8000), fs=8000)[:, -20:] == -80).all()


def test_gain_adds_a_constant_and_an_offset_adds_nothing():
    audio = noise(1)
    mel = acoustics.log_mel(audio, fs=FS, n_mels=40)[3:]
    changed = acoustics.log_mel(10 * audio + 0.3, fs=FS, n_mels=40)[3:]
    np.testing.assert_allclose(changed, mel + 20, atol=1e-2)


def test_integers_read_as_full_scale():
    integers = (noise(0.5) * 32768).astype(np.int16)
    np.testing.assert_array_equal(
        acoustics.log_mel(integers, fs=FS), acoustics.log_mel(integers / 32768, fs=FS)
    )


def test_runs_do_not_touch_and_n_times_pads_with_silence():
    quiet, loud = noise(0.5), 100 * noise(0.3, seed=1)
    _, second = acoustics.log_mel([loud, quiet], fs=FS, n_times=[10, 500])
    np.testing.assert_allclose(second[:50], acoustics.log_mel(quiet, fs=FS), atol=1e-4)
    assert second.shape == (500, 128) and (second[53:] == -80).all()


def test_memory_is_little_more_than_the_output():
    audio = noise(120).astype(np.float32)
    tracemalloc.start()
    mel = acoustics.log_mel(audio, fs=FS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mel.nbytes + 8e6


def test_one_gain_serves_all_runs():
    first, second = acoustics.normalize_level([7 * noise(1), 70 * noise(1)], fs=FS)
    np.testing.assert_allclose(second, 10 * first, rtol=1e-5)
    assert np.concatenate([first, second]).std() == pytest.approx(0.05, rel=1e-3)
    assert not acoustics.normalize_level(np.zeros(100), fs=FS).any()


@pytest.mark.parametrize("gain", [1e-4, 32768])
def test_the_baseline_is_two_frames_and_ignores_the_level(gain):
    audio = np.concatenate([np.zeros(4000), noise(0.5)])
    baseline = acoustics.spectrogram_baseline(audio, fs=FS)
    assert baseline.shape == (75, 276) and not baseline[:26].any()
    np.testing.assert_array_equal(baseline[1:, 128:256], baseline[:-1, :128])
    papers = acoustics.spectrogram_baseline(audio, fs=FS, time_since_onset=False)
    np.testing.assert_array_equal(papers, baseline[:, :256])
    assert np.flatnonzero(baseline[:, "first 0.16 s"]).tolist() == list(range(26, 42))
    scaled = acoustics.spectrogram_baseline(gain * audio, fs=FS)
    np.testing.assert_allclose(scaled, baseline, atol=1e-2)


def test_the_baseline_explains_an_electrode_that_only_adapts(rng):
    trials = list(rng.normal(0, 0.1, (30, 2 * FS)))
    adapting = np.exp(-np.arange(100) / 25)
    response = adapting + rng.normal(0, adapting.std(), (30, 100))
    baseline = acoustics.spectrogram_baseline(trials, fs=FS, fs_out=50)
    fit = regression.encode_layers({"baseline": baseline}, list(response), lags=[0], folds=3)
    assert fit.best_r[0] > 0.95 * np.corrcoef(np.tile(adapting, 30), response.ravel())[0, 1]


def test_the_auditory_spectrogram_is_naplibs_on_our_time_base():
    features = pytest.importorskip("naplib.features")
    audio = noise(1).astype(np.float32)
    theirs = features.auditory_spectrogram(audio, FS, frame_len=10)
    ours = acoustics.auditory_spectrogram(audio, fs=FS)
    np.testing.assert_array_equal(ours[1:], theirs[:-1])
    fractional = acoustics.auditory_spectrogram(audio, fs=FS, fs_out=100 / 3, n_times=40)
    np.testing.assert_array_equal(fractional[:34], ours[::3])
    assert not fractional[34:].any()
    heard = acoustics.auditory_spectrogram(tone(440), fs=FS)
    assert heard.names[np.argmax(heard.mean(axis=0))] == "440 Hz"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fs": 100}, "audio's sampling rate"),
        ({"fs_out": 32000}, "above the audio's rate"),
        ({"fs_out": 0}, "fs_out must be above zero"),
        ({"window": 25}, "window is in seconds"),
        ({"n_mels": 0}, "n_mels must be at least 1"),
        ({"n_mels": 10**6}, "n_mels must be at most"),
        ({"band": (9000, 12000)}, "Nyquist frequency of 8000"),
        ({"band": (300, 20)}, "lowest, highest"),
        ({"band": 8000}, "lowest, highest"),
        ({"n_times": [5, 5]}, "one number for each of the 1 runs"),
        ({"audio": np.zeros((2, 800))}, "transpose"),
        ({"audio": np.full(800, np.nan)}, "NaN"),
        ({"audio": np.zeros(0)}, "hold data"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        acoustics.log_mel(**{"audio": np.zeros(800), "fs": FS, **change})


def test_n_times_in_audio_samples_is_refused():
    audio = np.zeros(10 * FS)
    with pytest.raises(ValueError, match="counts the samples of the result"):
        acoustics.log_mel(audio, fs=FS, n_times=len(audio))
