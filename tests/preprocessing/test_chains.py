import tracemalloc
from functools import partial

import numpy as np
import pytest

from cortalign import CortalignWarning
from cortalign import preprocessing as pre
from cortalign.preprocessing import streams

FS = 999.412
keshishian = partial(pre.preprocess_keshishian, fs=FS, line_freq=60)
goldstein = partial(pre.preprocess_goldstein, fs=FS, line_freq=60, trim=1)

STEPS = {
    "high_gamma": partial(pre.high_gamma, fs=FS),
    "line_noise": partial(pre.remove_line_noise, fs=FS, line_freq=60),
    "despike": partial(pre.despike, fs=FS),
    "resample": partial(pre.resample, fs=FS, fs_out=512),
    "smooth": partial(pre.smooth, fs=FS),
    "detrend": pre.detrend,
    "zscore": pre.zscore,
    "common_average": pre.common_average,
    "trim": partial(pre.trim, fs=FS, seconds=2),
    "mark_bad": partial(pre.mark_bad, fs=FS, channels=[1]),
    "keshishian": keshishian,
    "goldstein": partial(goldstein, bad_stretches=None),
}
THREADED = ["high_gamma", "line_noise", "despike", "resample", "keshishian", "goldstein"]
every_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@pytest.fixture
def activity():
    return 1 + 0.7 * np.sin(2 * np.pi * np.arange(2000)[:, None] / 100 * np.linspace(0.5, 2, 6))


@pytest.fixture
def signal(rng, activity):
    """20 s of six electrodes whose broadband amplitude follows `activity`, with hum."""
    times = np.arange(round(20 * FS)) / FS
    amplitude = np.column_stack([np.interp(times, np.arange(2000) / 100, a) for a in activity.T])
    hum = np.outer(np.sin(2 * np.pi * 120 * times), np.linspace(2, 3, 6))
    return 100 * (amplitude * rng.standard_normal(amplitude.shape) + hum)


def lowest_r(first, second):
    rows = ~np.isnan(first + second).any(axis=1)
    return min(np.corrcoef(*pair)[0, 1] for pair in zip(first[rows].T, second[rows].T, strict=True))


def test_keshishian_is_its_steps_and_finds_the_activity(signal, activity):
    steps = pre.zscore(pre.high_gamma(pre.remove_line_noise(signal, fs=FS, line_freq=60), fs=FS))
    ours = keshishian(signal)
    np.testing.assert_allclose(ours[70:-70], steps[70:-70], atol=0.02)
    assert lowest_r(ours, activity) > 0.8


def test_goldstein_leaves_out_a_spike_on_its_own_electrode(signal, activity):
    signal[7000:7020, 2] += 2500
    ours = goldstein(signal, spikes="nan")
    assert np.flatnonzero(np.isnan(ours[round(7010 / FS * 100)])).tolist() == [2]
    assert np.isnan(ours[100:-100]).sum() < 80
    assert lowest_r(ours, activity) > 0.6


@pytest.mark.parametrize("reference", ["average", [("0", "1"), ("3", "2"), ("4", "5")]])
def test_a_spike_costs_no_sample_and_leaves_no_burst(signal, reference):
    signal += 150 * np.random.default_rng(1).standard_normal((len(signal), 1))  # a noisy reference
    signal[7000:7020, 2] += 9000
    ours, left_out = (goldstein(signal, reference=reference, spikes=how) for how in ("fill", "nan"))
    gap = np.isnan(left_out[100:-100])
    assert 20 < gap.sum() < 80
    assert not np.isnan(ours[100:-100]).any()
    assert np.abs(ours[100:-100][gap]).max() < 1
    assert lowest_r(ours, left_out) > 0.9999


def test_only_short_gaps_that_spikes_alone_made_are_filled(signal):
    signal[3000:3010, 0] = signal[7100:7110, 2] = np.nan
    signal[7000:7020, 2] += 2500
    signal[12_200:13_700:150, 3] += 2500
    signal[16_000, 0] += 2500
    missing = np.isnan(goldstein(signal))
    assert missing[[300, 701, 1300, 1600], [0, 2, 3, 0]].tolist() == [True, True, True, False]


def test_goldstein_is_its_steps_and_finds_the_activity(signal, activity):
    signal[7000:7020, 2] += 2500
    steps = pre.despike(signal, fs=FS, interpolate=True)
    steps = pre.remove_line_noise(steps, fs=FS, line_freq=60)
    steps = pre.high_gamma(
        pre.common_average(steps), fs=FS, band=(75, 200), method="butterworth", measure="power"
    )
    steps = pre.trim(pre.smooth(pre.zscore(steps), fs=100), fs=100, seconds=1)
    ours = goldstein(signal, spikes="bridge")
    np.testing.assert_allclose(ours, steps, atol=0.02)
    assert lowest_r(ours, activity) > 0.6


def test_goldstein_trims_3000_samples_at_512_hz(signal):
    power = pre.preprocess_goldstein(signal, fs=FS, line_freq=60, fs_out=512)
    assert np.flatnonzero(~np.isnan(power[:, 0])).tolist() == list(range(3000, 20 * 512 - 3000))


def test_a_bipolar_chain_has_a_column_per_pair(signal):
    pairs = [(0, 1), (4, 2)]
    np.testing.assert_allclose(
        keshishian(signal, reference=pairs), keshishian(pre.bipolar(signal, pairs)), atol=1e-3
    )


@pytest.mark.parametrize("chain", [keshishian, goldstein])
def test_what_is_marked_bad_leaves_no_trace(signal, chain):
    marked = partial(chain, reference="average", bad_channels=[5], bad_stretches=[(8, 9)])
    expected = marked(signal)
    signal[:, 5] *= 1e4
    signal[round(8 * FS) : round(9 * FS)] *= 1e4
    ours = marked(signal)
    np.testing.assert_allclose(ours, expected, atol=1e-3)
    assert np.isnan(ours[:, 5]).all()
    assert np.isnan(ours[800:900]).all()
    assert not np.isnan(ours[np.r_[100:768, 932:1900], :5]).any()


def test_a_drifting_electrode_that_drops_out_puts_no_burst_in_the_others(signal):
    signal[5000:6000, 0] = np.nan
    expected = keshishian(signal, reference="average")
    signal[:, 0] += np.linspace(-1e5, 1e5, len(signal))
    ours = keshishian(signal, reference="average")
    np.testing.assert_allclose(ours[100:-100], expected[100:-100], atol=0.02)


def test_goldstein_warns_when_despiking_takes_the_responses(signal):
    signal[np.arange(len(signal)) % 1000 < 50, 1] *= 5
    with pytest.warns(CortalignWarning, match="Despiking replaced much of 1 "):
        goldstein(signal)


def test_goldstein_finds_a_dropout_and_says_so(signal):
    signal[5000:7000, 3] = 0
    with pytest.warns(CortalignWarning, match=r"became NaN in D \(2.5 s\)"):
        power = goldstein(signal, names=list("ABCDEF"))
    assert np.isnan(power[500:700]).any(axis=0).tolist() == [0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("reference", [None, "average"])
def test_a_flat_electrode_is_nan_and_changes_no_other(signal, reference):
    with pytest.warns(CortalignWarning) as caught:
        ours = keshishian(np.column_stack([signal, np.full(len(signal), 0.1)]), reference=reference)
    assert "z-scores are NaN: 6" in str(caught[-1].message)
    assert np.isnan(ours[:, 6]).all()
    np.testing.assert_allclose(ours[:, :6], keshishian(signal, reference=reference), atol=1e-4)


@pytest.mark.parametrize("name", ["line_noise", "despike", "resample", "smooth", "detrend"])
def test_a_flat_electrode_stays_exactly_flat(signal, name):
    signal[:, 0] = 0.1
    assert np.ptp(STEPS[name](signal)[:, 0]) == 0


@pytest.mark.parametrize("chain", [keshishian, goldstein])
@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e-15, 0), (1, 1e10), (1e6, -1e13)])
def test_unit_and_offset_do_not_matter(signal, chain, unit, offset):
    shifted = unit * signal + offset * np.arange(6)
    np.testing.assert_allclose(chain(shifted), chain(signal), atol=1e-3)


@pytest.mark.filterwarnings("ignore:Despiking replaced")
@pytest.mark.parametrize("name", STEPS)
def test_blocks_and_threads_do_not_matter(signal, name, monkeypatch):
    signal[[5, 3000, 3150, 9990, -1], 0] = 3000
    signal[6000:7500, 1], signal[12_000:12_700, 2] = 3000, np.nan
    whole = STEPS[name](signal)
    monkeypatch.setattr(streams, "_BLOCK_VALUES", 22_777)
    monkeypatch.setattr(streams, "_BLOCK_REACHES", 0)
    monkeypatch.setattr(streams, "_PIECE_VALUES", 3000)
    pieces = STEPS[name](signal, **({"n_jobs": 3} if name in THREADED else {}))
    np.testing.assert_allclose(pieces, whole, atol=1e-4 * np.nanstd(whole))


@every_step
def test_integers_layout_and_read_only_input_do_not_matter(signal, step):
    counts = np.asfortranarray(signal + 32_768).astype(np.uint16)
    counts.flags.writeable = False
    expected = step(np.ascontiguousarray(counts, dtype=float))
    np.testing.assert_allclose(step(counts), expected, atol=1e-3 * np.nanstd(expected))


@every_step
def test_nothing_crosses_the_edge_of_a_run(signal, step):
    first, second = signal[:9000].copy(), signal[9000:]
    first[-1] = 5000
    np.testing.assert_array_equal(step([first, second])[1], step(second))


@pytest.mark.parametrize("name", ["high_gamma", "line_noise", "despike", "zscore", "keshishian"])
def test_one_dimension_in_gives_one_out(signal, name):
    expected = STEPS[name](signal)[:, 0]
    np.testing.assert_allclose(STEPS[name](signal[:, 0]), expected, atol=1e-4 * expected.std())


def test_an_mne_raw_gives_its_good_electrodes(signal):
    mne = pytest.importorskip("mne")
    info = mne.create_info(list("ABCDEF"), FS, ["ecog"] * 5 + ["ecg"])
    info["bads"] = ["E"]
    raw = mne.io.RawArray(signal.T, info, verbose="error")
    np.testing.assert_allclose(goldstein(raw), goldstein(signal[:, :4]), atol=1e-4)
    with pytest.raises(ValueError, match=r"recorded at 999\.412"):
        goldstein(raw, fs=1000)


@pytest.mark.parametrize("chain", [pre.preprocess_keshishian, pre.preprocess_goldstein])
def test_a_chain_never_holds_the_recording(rng, tmp_path, chain):
    block = rng.integers(-500, 500, (30_000, 32), dtype=np.int16)
    np.tile(block, (60, 1)).tofile(tmp_path / "raw")
    signal = np.memmap(tmp_path / "raw", np.int16, "r").reshape(-1, 32)
    tracemalloc.start()
    try:
        chain(signal, fs=3000, line_freq=60, n_jobs=1, progress=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * signal.nbytes
