import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, ndimage, stats
from scipy import signal as dsp

from cortalign import CortalignWarning
from cortalign import preprocessing as pre


@pytest.mark.parametrize(("up", "down"), [(1, 30), (2, 5), (25, 128), (3, 1)])
def test_resample_equals_scipy(rng, up, down):
    signal = rng.standard_normal((down * 400, 2))
    expected = dsp.resample_poly(signal, up, down)[40:-40]
    ours = pre.resample(signal, fs=100 * down, fs_out=100 * up)[40:-40]
    assert np.abs(ours - expected).max() < 0.005 * expected.std()


@given(fs=st.floats(80, 3000), fs_out=st.floats(50, 1000))
def test_resample_puts_each_sample_at_its_time(fs, fs_out):
    def wave(times):
        return 1e6 + np.sin(2 * np.pi * 7 * times)

    ours = pre.resample(wave(np.arange(round(5 * fs)) / fs), fs=fs, fs_out=fs_out)
    times = np.arange(len(ours)) / fs_out
    inner = (times > 0.25) & (times < 4.7)
    np.testing.assert_allclose(ours[inner], wave(times[inner]), rtol=0, atol=0.005)


def test_resample_spreads_nan_by_ten_slow_samples(rng):
    signal = rng.standard_normal(3000)
    signal[1505] = np.nan
    missing = np.flatnonzero(np.isnan(pre.resample(signal, fs=1000, fs_out=100)))
    assert missing.tolist() == list(range(141, 161))


def test_smooth_is_a_centred_hamming_window(rng):
    signal = rng.standard_normal((500, 3))
    signal[200, 1] = np.nan
    window = np.hamming(51)
    expected = ndimage.convolve1d(signal, window / window.sum(), axis=0, mode="mirror")
    np.testing.assert_allclose(pre.smooth(signal, fs=1000, window=0.05), expected, atol=1e-12)


@pytest.mark.parametrize(("fs", "line_freq"), [(999.412, 60), (512, 50), (1000, 50)])
def test_drifting_line_noise_goes_right_up_to_edges_and_gaps(rng, fs, line_freq):
    times = np.arange(round(8 * fs)) / fs
    phase = 2 * np.pi * (line_freq + 0.02) * times
    hum = (1 + 0.02 * times) * (100 * np.sin(phase + 1) + 20 * np.cos(3 * phase))
    brain = 1e5 + 50 * np.sin(2 * np.pi * 3 * times) + np.sin(2 * np.pi * 87 * times)
    signal = np.where((times > 4) & (times < 4.5), np.nan, brain + hum)
    error = pre.remove_line_noise(signal, fs=fs, line_freq=line_freq) - brain
    assert (np.isnan(error) == np.isnan(signal)).all()
    assert np.nanmax(np.abs(error)) < 8
    assert np.abs(error[(times > 1) & (times < 3)]).max() < 0.2


@pytest.mark.parametrize(
    ("frequency", "gain"), [(120, 0), (119, 0.5), (121, 0.5), (124, 1), (9, 1)]
)
def test_a_notch_is_two_hertz_wide(frequency, gain):
    tone = np.sin(2 * np.pi * frequency * np.arange(5000) / 1000)
    cleaned = pre.remove_line_noise(tone, fs=1000, line_freq=60)
    np.testing.assert_allclose(cleaned[1000:4000], gain * tone[1000:4000], atol=0.04)


@pytest.mark.filterwarnings("ignore:Despiking replaced")
@given(spikes=st.lists(st.integers(150, 2850), min_size=1, max_size=4))
def test_despike_equals_pchip_over_the_good_samples(spikes):
    signal = np.random.default_rng(0).standard_normal((3000, 3))
    signal[spikes, 0], signal[spikes[0], 2] = 30, -30
    ours = pre.despike(signal, fs=1000, interpolate=True)
    for column, mended in zip(signal.T, ours.T, strict=True):
        bad = np.abs(column - np.median(column)) > 4 * stats.iqr(column)
        good = np.flatnonzero(~ndimage.binary_dilation(bad, np.ones(201)))
        expected = interpolate.pchip_interpolate(good, column[good], np.arange(3000))
        np.testing.assert_allclose(mended, expected, atol=1e-9)


def test_despike_invents_nothing_long_or_next_to_missing_data(rng):
    signal = rng.standard_normal(10_000)
    signal[1000:2000], signal[5000], signal[5050], signal[8000] = 30, 30, np.nan, 30
    with pytest.warns(CortalignWarning, match=r"replaced much of 0 \(16%\)"):
        bridged, blanked = (pre.despike(signal, fs=1000, interpolate=on) for on in (True, False))
    missing = np.flatnonzero(np.isnan(bridged))
    assert missing.tolist() == [*range(900, 2100), *range(4900, 5101)]
    assert np.isnan(blanked[7900:8101]).all()


def test_spikes_do_not_read_as_silence_by_default(rng):
    signal = rng.standard_normal(60_000)
    signal[5000::10_000] = 50
    blanked, bridged = (
        pre.high_gamma(pre.despike(signal, fs=1000, **options), fs=1000)
        for options in ({}, {"interpolate": True})
    )
    assert np.isnan(blanked[500::1000]).all()
    assert np.nanmin(blanked) > 0.2 * np.nanmean(blanked) > bridged[500::1000].max()


def test_despike_leaves_a_mostly_constant_channel_alone():
    pulses = (np.arange(5000) % 500 == 0).astype(float)
    np.testing.assert_array_equal(pre.despike(pulses, fs=1000), pulses)


def test_zscore_equals_scipy_per_run_and_pooled(rng):
    runs = [1e6 + shift + rng.standard_normal((70_000, 2)) for shift in (0, 3)]
    runs[0][:100, 0] = runs[1][:, 1] = np.nan
    np.testing.assert_allclose(
        pre.zscore(runs)[0], stats.zscore(runs[0], nan_policy="omit"), atol=1e-7
    )
    np.testing.assert_allclose(
        np.vstack(pre.zscore(runs, per_run=False)),
        stats.zscore(np.vstack(runs), nan_policy="omit"),
        atol=1e-7,
    )


def test_zscore_names_a_flat_electrode(rng):
    table = pd.DataFrame({"G1": rng.standard_normal(500), "G2": 0.1})
    with pytest.warns(CortalignWarning, match="flat.*G2"):
        scores = pre.zscore(table)
    assert np.isnan(scores).all(axis=0).tolist() == [False, True]


@pytest.mark.parametrize("order", [0, 1, 2])
def test_detrend_equals_polyfit_on_the_present_samples(rng, order):
    times = np.linspace(0, 1, 70_000)
    signal = 1e6 + 40 * times[:, None] ** 2 + rng.standard_normal((len(times), 3))
    signal[:30_000, 1] = signal[:, 2] = np.nan
    ours = pre.detrend(signal, order=order)
    assert (np.isnan(ours) == np.isnan(signal)).all()
    for column, result in zip(signal.T[:2], ours.T, strict=False):
        present = ~np.isnan(column)
        trend = np.polynomial.Polynomial.fit(times[present], column[present], order)
        np.testing.assert_allclose(result, column - trend(times), atol=1e-6)


def test_trim_moves_no_sample(rng):
    signal = rng.standard_normal((1000, 2))
    trimmed = pre.trim(signal, fs=100, seconds=1.5)
    np.testing.assert_array_equal(trimmed[150:850], signal[150:850])
    assert np.isnan(trimmed[np.r_[:150, 850:1000]]).all()


def test_cut_runs_keeps_the_given_order_at_a_fractional_rate():
    runs = pre.cut_runs(np.arange(10_000), [7.0, 1.0], [9.0, 1.5], fs=999.412)
    assert [(run[0], run[-1] + 1) for run in runs] == [(6996, 8995), (999, 1499)]


def test_mark_bad_marks_exactly_what_it_is_given():
    runs, names = [np.ones((100, 3), np.int16)] * 2, ["A1", "A2", "A3"]
    stretches = pd.DataFrame(
        {"run": [0, 1], "electrode": ["A1", None], "onset": [0.1, 0.9], "offset": [0.2, 1.5]}
    )
    first, second = pre.mark_bad(runs, fs=100, channels=["A3"], stretches=stretches, names=names)
    expected = np.zeros((2, 100, 3), bool)
    expected[:, :, 2] = expected[0, 10:20, 0] = expected[1, 90:] = True
    np.testing.assert_array_equal(np.isnan([first, second]), expected)


@pytest.mark.parametrize("channels", ["A2", 1, ["A2"], np.array([1]), [False, True, False]])
def test_channels_come_by_name_number_or_mask(channels):
    marked = pre.mark_bad(np.ones((9, 3)), fs=1, channels=channels, names=["A1", "A2", "A3"])
    assert np.isnan(marked[0]).tolist() == [False, True, False]


def test_planted_faults_are_found_and_nothing_else(rng):
    signal = np.cumsum(rng.standard_normal((20_000, 8)), axis=0)
    signal[:, 1], signal[:, 2], signal[:, 3] = 5.0, np.nan, 20 * signal[:, 3]
    signal[5000:6000, 4] = signal[5000, 4]
    signal[12_000:12_500, 5] += 100 * rng.standard_normal(500)
    names = [*"ABCDEFG", "EKG1"]
    channels = pre.find_bad_channels(signal, names=names)
    assert dict(zip(channels.electrode, channels.reason, strict=True)) == {
        "B": "flat",
        "C": "missing",
        "D": "noisy",
        "EKG1": "auxiliary",
    }
    stretches = pre.find_bad_stretches(signal, fs=1000, names=names)
    assert stretches.to_numpy().tolist() == [
        [0, "B", 0.0, 20.0, "flat"],
        [0, "E", 4.75, 6.25, "flat"],
        [0, "F", 11.75, 12.75, "noisy"],
    ]
    marked = pre.mark_bad(signal, fs=1000, stretches=stretches, names=names)
    assert np.isnan(marked).sum(axis=0).tolist() == [0, 20_000, 20_000, 0, 1500, 1000, 0, 0]


@pytest.mark.parametrize("step", [None, 0.02], ids=["floats", "integers"])
@pytest.mark.parametrize("kind", ["at the rail", "briefly at the rail", "below it", "one side"])
def test_clipped_stretches_are_found(kind, step, rng):
    signal = np.cumsum(rng.standard_normal((60_000, 2)), axis=0)
    signal = (signal[20:] - signal[:-20]) / np.sqrt(20)
    onsets = np.arange(20) * 2.9 + 1
    for start in np.round(1000 * onsets).astype(int):
        part = signal[start : start + 1000, 0]
        if kind == "briefly at the rail":
            part[500:508] = 6
        else:
            gain, low, high = {"at the rail": (6, -6, 6), "below it": (1, -1, 1)}.get(
                kind, (1, -9, 1)
            )
            part[:] = np.clip(gain * (part - part.mean()) / part.std(), low, high)
    signal = signal if step is None else np.rint(signal / step).astype(np.int16)
    found = pre.find_bad_stretches(signal, fs=1000)
    assert set(zip(found.electrode, found.reason, strict=True)) == {("0", "clipped")}
    assert len(found) == 20
    np.testing.assert_allclose((found.onset + found.offset) / 2, onsets + 0.5, atol=0.3)


@pytest.mark.parametrize("noise", [0.5, 2, 10])
def test_coarse_integers_are_not_clipped(noise, rng):
    waves = 5 * noise * np.sin(2 * np.pi * np.arange(200_000)[:, None] / 2000 * np.arange(8))
    signal = np.rint(waves + noise * rng.standard_normal(waves.shape)).astype(np.int16)
    assert pre.find_bad_stretches(signal, fs=2000).empty
