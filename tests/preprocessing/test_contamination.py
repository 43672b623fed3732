from functools import partial

import numpy as np
import pytest
import soundfile
import soxr
from scipy import ndimage
from scipy import signal as dsp

import cortalign as ca
from cortalign import preprocessing as pre

FS = 1000
NAMES = [f"G{number}" for number in range(1, 7)]
CHAINS = [
    partial(pre.preprocess_keshishian, line_freq=60, reference="average"),
    partial(pre.preprocess_goldstein, line_freq=60, trim=0, spike_threshold=None),
]
every_chain = pytest.mark.parametrize("chain", CHAINS, ids=["keshishian", "goldstein"])


@pytest.fixture(scope="module")
def audio():
    return ca.datasets.load_sample().audio[: 150 * 16_000]


def heard(audio, fs=FS, delay=0.0):
    sound = soxr.resample(np.roll(audio, round(16_000 * delay)), 16_000, fs)[:, np.newaxis]
    return sound / sound.std()


def band(values, fs=FS):
    passed = dsp.sosfiltfilt(dsp.butter(4, (70, 200), "band", fs=fs, output="sos"), values, axis=0)
    return passed / passed.std()


def loudness(sound, fs=FS):
    return np.sqrt(ndimage.gaussian_filter1d(sound**2, 0.01 * fs, axis=0))


def assess(signal, sound, fs=FS):
    return pre.acoustic_contamination(signal, sound, fs=fs, fs_microphone=fs)


def check_kinds(audio, fs, rng):
    """Bleed is found; followers of the envelope and of the pitch are not."""
    sound = heard(audio, fs)
    signal = rng.standard_normal((len(sound), 7))
    signal[:, :2] += 0.15 * np.hstack([sound, -heard(audio, fs, 0.003)])
    signal[:, 2:3] += 2 * loudness(sound, fs) * band(rng.standard_normal(sound.shape), fs)
    signal[:, 3:6] += [0.3, 1, 3] * band(heard(audio, fs, 0.01), fs)
    result = pre.acoustic_contamination(signal, audio, fs=fs, fs_microphone=16_000)
    assert result.significant.tolist() == [True] * 2 + [False] * 5
    np.testing.assert_allclose(result.delay[[0, 1, 5]], [0, 0.003, 0.01], atol=0.0015)
    assert result.r[5] > 2 * result.r_other[5]


@pytest.mark.parametrize("fs", [512, 999.412, 3000])
def test_bleed_is_told_from_cortex(audio, fs, rng):
    check_kinds(audio, fs, rng)


def test_bleed_is_told_from_cortex_with_real_speech(real_data, rng):
    files = sorted((real_data / "speech/librispeech/test-clean/4970").rglob("*.opus"))
    audio = np.concatenate([soundfile.read(file)[0] for file in files[:30]])
    check_kinds(audio[: 150 * 16_000], FS, rng)


@pytest.mark.parametrize("case", ["noise", "envelope", "pitch", "hum", "reference"])
def test_false_positive_rate(audio, case, rng):
    sound = heard(audio[: 40 * 16_000])
    signal = rng.standard_normal((len(sound), 200))
    shared = {
        "hum": np.sin(2 * np.pi * 120.02 * np.arange(len(sound))[:, np.newaxis] / FS) * 5,
        "reference": rng.standard_normal(sound.shape),
    }.get(case, 0)
    if case == "envelope":
        signal += 2 * loudness(sound) * band(rng.standard_normal(signal.shape))
    if case == "pitch":
        signal += np.geomspace(0.1, 5, 200) * band(heard(audio[: 40 * 16_000], delay=0.01))
    result = assess(signal + shared, sound + shared)
    assert np.mean(result.p_uncorrected <= 0.05) <= 0.05
    assert not result.significant.any()


def test_the_matrix_is_close_to_a_plain_correlation_of_spectrograms(audio, rng):
    sound = heard(audio)
    signal = rng.standard_normal(sound.shape) + 0.5 * sound
    result = assess(signal, sound)
    hertz, _, power = dsp.spectrogram(np.hstack([signal, sound]).T, FS, "hann", 80, 40)
    np.testing.assert_allclose(hertz[6:38], result.frequencies)
    plain = np.corrcoef(*power[:, 6:38])[:32, 32:]
    assert np.corrcoef(plain.ravel(), result.matrix.ravel())[0, 1] > 0.9


def test_runs_are_pooled_and_missing_data_left_out(audio, rng, tmp_path):
    sound = heard(audio)
    signal = rng.standard_normal((len(sound), 4)) + [0.3, 0, 0, 0] * sound
    signal[::3000, 0] = signal[:, 2] = sound[5000:9000] = np.nan
    signal[:, 3] = 1
    result = assess(np.split(signal, 30), np.split(sound, 30))
    assert result.significant.tolist() == [True, False, False, False]
    assert np.isnan(result.to_frame().p).tolist() == [False, False, True, True]
    ca.io.save_result(tmp_path / "bleed.h5", result)
    assert ca.io.load_result(tmp_path / "bleed.h5") == result


def test_silence_around_the_sound_does_not_dilute_it(audio, rng):
    padded = np.pad(audio[::2] + 0.01, 600 * 8000)
    signal = rng.standard_normal((1350 * 500, 2))
    signal[600 * 500 : 750 * 500, :1] += 0.2 * heard(audio, 500)
    result = pre.acoustic_contamination(signal, padded, fs=500, fs_microphone=8000)
    assert result.significant.tolist() == [True, False]
    assert result.settings["seconds"] < 155


@pytest.fixture
def planted(audio, rng):
    """40 s in which G2 has bleed, and G3 follows the pitch."""
    sound = heard(audio[: 40 * 16_000])
    signal = rng.standard_normal((len(sound), 6))
    signal[:, 1:3] += np.hstack([sound, band(heard(audio[: 40 * 16_000], delay=0.012))]) / 2
    return ca.Signal(signal, fs=FS, names=NAMES), ca.Signal(sound, fs=FS)


def as_raw(signal, sound, name="Mic"):
    mne = pytest.importorskip("mne")
    info = mne.create_info([*NAMES, name], FS, ["ecog"] * 6 + ["misc"])
    return mne.io.RawArray(np.hstack([signal, sound]).T, info, verbose="error")


@every_chain
def test_a_chain_blanks_bleed_before_the_reference(chain, planted):
    signal, sound = planted
    wanted, raw = chain(signal, bad_channels="G2"), as_raw(signal, sound)
    for given, options in [
        (signal, {"microphone": sound}),
        (raw, {}),
        (ca.io.from_mne(as_raw(signal, sound, "POL Audio L")), {}),
        (as_raw(signal, sound, "DC3"), {"microphone": "DC3"}),
    ]:
        with pytest.warns(ca.CortalignWarning, match="bleeds into G2, which .* became NaN"):
            gamma = chain(given, **options)
        np.testing.assert_allclose(gamma, wanted, atol=1e-4)
        assert (gamma.names, gamma.record["contamination"]["electrodes"]) == (NAMES, ["G2"])
    with pytest.warns(ca.CortalignWarning, match="bleeds into G2, which .* are kept"):
        np.testing.assert_allclose(chain(raw, contaminated="keep"), chain(signal), atol=1e-4)
    assert chain(raw, contaminated="ignore").record["contamination"] is None
    assert chain(raw, bad_channels="G2").record["contamination"]["electrodes"] == []


def test_pairs_with_a_contaminated_contact_are_blanked(planted):
    with pytest.warns(ca.CortalignWarning, match="bleeds into G2"):
        gamma = CHAINS[0](as_raw(*planted), reference=pre.bipolar_pairs(NAMES))
    assert np.isnan(gamma).all(axis=0).tolist() == [True, True, False, False, False]


def test_a_column_can_be_the_microphone_and_is_not_tested(planted):
    signal = ca.Signal(np.hstack(planted), fs=FS, names=[*NAMES, "Mic"])
    result = pre.acoustic_contamination(signal)
    assert (result.names[result.significant].tolist(), np.isnan(result.p[-1])) == (["G2"], True)


@every_chain
def test_bleed_in_every_electrode_is_named(chain, planted):
    signal, sound = planted
    with pytest.warns(ca.CortalignWarning, match="bleeds into G1, G2, G3, G4, G5, G6"):
        assert np.isnan(chain(signal + 2 * np.asarray(sound), microphone=sound)).all()


def test_a_microphone_that_cannot_show_bleed_is_reported(planted, rng):
    signal, sound = planted
    with pytest.warns(ca.CortalignWarning, match="was not tested.*flat"):
        assert CHAINS[0](as_raw(signal, 0 * sound)).record["contamination"] is None
    with pytest.warns(ca.CortalignWarning, match="bleed could go unseen"):
        assess(signal, rng.standard_normal(len(signal)))
    for microphone, message in [
        (0 * sound, "flat"),
        (sound[::5], "300 Hz or more"),
        (sound[:20_000], "must start and end with the recording"),
        ("DC9", "no channel 'DC9'"),
    ]:
        with pytest.raises(ValueError, match=message):
            CHAINS[0](signal, microphone=microphone)
    with pytest.raises(ValueError, match="no channel named like Mic"):
        pre.acoustic_contamination(signal)
    with pytest.raises(ValueError, match="Leave fs_microphone out"):
        pre.acoustic_contamination(as_raw(signal, sound), fs_microphone=16_000)


def test_the_figures_show_the_result(planted):
    from matplotlib.figure import Figure

    result, axes = pre.acoustic_contamination(*planted), Figure().subplots(2)
    ca.plotting.contamination(result, ax=axes[0])
    assert [text.get_text() for text in axes[0].texts] == ["G2"]
    assert axes[0].collections[1].get_offsets().tolist() == [[result.r_other[1], result.r[1]]]
    ca.plotting.contamination(result, electrode="G2", ax=axes[1])
    np.testing.assert_array_equal(axes[1].images[0].get_array(), result.matrix[1])
