import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats

import cortalign as ca
from cortalign.regression import (
    event_selectivity,
    feature_latencies,
    fit_backward,
    fit_trf,
    peak_latency,
    shuffle_test,
    strf_tuning,
    to_evoked,
)


def test_planted_latencies_are_recovered_whatever_the_features_units(rng):
    sound, word, unused = rng.standard_normal((3, 6000, 2))
    delays = [20, 22, 24, 26]
    columns = [np.roll(sound[:, 0], 5) - np.roll(word[:, 1], delay) for delay in delays]
    response = np.column_stack(columns) + rng.standard_normal((6000, 4))
    groups = {"sound": sound * [1e6, 1e-6], "word": word, "unused": unused}
    options = {"fs": 100, "tmin": 0, "tmax": 0.3, "folds": 4}
    trf = fit_trf(groups, response, **options)
    assert_allclose(peak_latency(trf, "sound"), 0.05)
    assert_allclose(peak_latency(trf, "word[1]"), np.divide(delays, 100))

    controls = {name: lambda rng, x=x: rng.permutation(x) for name, x in groups.items()}
    test = shuffle_test(groups, response, controls, **options, n_shuffles=10, level=0.001)
    table = feature_latencies(trf, test, widen=False).set_index("feature")
    assert list(table.n_electrodes) == [4, 4, 0]
    assert_allclose(table.latency, [0.05, 0.23, np.nan])
    assert 0.20 <= table.low["word"] < 0.23 < table.high["word"] <= 0.26
    assert_allclose(feature_latencies(trf, test).loc[1, "low"], 0.23 - 0.0411, atol=1e-4)
    with pytest.raises(ValueError, match="'sound', 'word', 'unused'"):
        peak_latency(trf, "pitch")


def test_a_peak_at_the_last_lag_warns(rng):
    sound = np.convolve(rng.standard_normal(6000), np.ones(8), "same")
    trf = fit_trf(sound, np.roll(sound, 12) + rng.standard_normal(6000), fs=100, tmin=0, tmax=0.1)
    with pytest.warns(ca.CortalignWarning, match="edge.*lags for 0"):
        assert_allclose(peak_latency(trf), 0.1)
    bands = np.c_[rng.standard_normal(6000), sound]
    trf = fit_trf(bands, np.roll(sound, 12), fs=100, tmin=0, tmax=0.1)
    with pytest.warns(ca.CortalignWarning, match="edge.*lags for 0"):
        tuning = strf_tuning(trf, frequencies=[100, 200])
    assert_allclose([tuning.best_frequency[0], tuning.latency[0]], [200, np.nan])


def test_a_planted_receptive_field_is_recovered(rng):
    hertz = 100 * 2 ** (np.arange(25) / 4)
    bands = rng.standard_normal((20_000, 25))
    planted = [(800, 5, 1.0, 1), (1600, 12, 2.0, 1), (400, 8, 1.5, -1), (100, 3, 1.0, 1)]
    columns = [
        sign * np.roll(bands @ 0.5 ** ((2 * np.log2(hertz / best) / width) ** 2), delay)
        for best, delay, width, sign in planted
    ]
    response = np.c_[(*columns, 0 * columns[0])] + rng.standard_normal((20_000, 5))
    order = rng.permutation(25)
    named = ca.Signal((bands * hertz)[:, order], names=[f"{hz:.1f} Hz" for hz in hertz[order]])
    groups = {"pitch": rng.standard_normal(20_000), "mel": named}
    trf = fit_trf(groups, response, fs=100, tmin=0, tmax=0.15, folds=5)
    tuning = strf_tuning(trf)
    assert_allclose(tuning.best_frequency[:4], [800, 1600, 400, 100])
    assert_allclose(tuning.latency[:4], [0.05, 0.12, 0.08, 0.03])
    assert_allclose(tuning.bandwidth[:4], [1, 2, 1.5, np.nan], atol=0.05)
    assert_allclose([tuning.low[1], tuning.high[1]], [800, 3200], rtol=0.03)
    assert_allclose(tuning.weight[:4], [1, 1, -1, 1], atol=0.05)
    assert list(tuning.to_frame().predicted) == [True] * 4 + [False]
    given = strf_tuning(trf, "mel", frequencies=2 * hertz[order])
    assert_allclose(given.best_frequency, 2 * tuning.best_frequency, rtol=1e-3)
    for group, frequencies in [("pitch", None), ("mel", hertz[1:]), ("mel", hertz - 100)]:
        with pytest.raises(ValueError, match="two or more bands"):
            strf_tuning(trf, group, frequencies=frequencies)


def test_speech_features_name_their_bands_in_hertz(rng):
    sample = ca.datasets.load_sample()
    audio, words = sample.audio[: 20 * 16_000], sample.words.query("offset < 20")
    options = {"fs": sample.fs, "n_mels": 6}
    groups = ca.linguistics.speech_features(
        audio, words, None, **options, groups=["spectrogram"]
    ).groups
    assert groups["spectrogram"].names == ca.acoustics.log_mel(audio, **options).names
    response = np.roll(np.asarray(groups["spectrogram"])[:, 3], 4)
    tuning = strf_tuning(fit_trf(groups, response, tmin=0, tmax=0.1, alphas=1))
    assert f"{tuning.best_frequency[0]:.0f} Hz" == groups["spectrogram"].names[3]


@pytest.mark.parametrize("has_ties", [False, True])
def test_selectivity_equals_scipys_rank_sum_tests(rng, has_ties):
    codes, onsets = rng.integers(6, size=400), np.arange(400) / 5
    signal = rng.standard_normal((8000, 3)) + np.outer(codes.repeat(20), [0.15, -0.08, 0])
    signal = signal.round() if has_ties else signal
    signal[1000:3000, 1] = np.nan
    order = rng.permutation(400)
    found = event_selectivity(signal, onsets[order], codes[order], fs=100, window=0.01)
    responses = signal[15::20]
    for e, values in enumerate(responses.T):
        by_label = [values[(codes == k) & ~np.isnan(values)] for k in range(6)]
        for k, sample in enumerate(by_label):
            tests = [stats.mannwhitneyu(sample, other, alternative="greater") for other in by_label]
            assert found.index[k, e] == sum(test.pvalue < 0.005 for test in tests)
            rest = np.concatenate(by_label[:k] + by_label[k + 1 :])
            wins = stats.mannwhitneyu(sample, rest).statistic
            assert_allclose(found.auc[k, e], wins / len(sample) / len(rest))
            assert_allclose(found.mean[k, e], sample.mean() - np.nanmean(signal[:, e]))
    assert found.index.any()


def test_an_electrode_that_prefers_fricatives_is_found_over_runs(rng):
    labels = [rng.choice(["AA", "F", "M", "S", "T", ""], 500) for _ in range(2)]
    labels[0][7] = "Z"
    runs = [rng.standard_normal((5000, 3)) + offset for offset in (0, 50)]
    for run, of_run in zip(runs, labels, strict=True):
        run[10:, 0] += np.isin(of_run, ["F", "S"]).repeat(10)[:-10]
        run[:, 2] = 0.1
    found = event_selectivity(runs, [np.arange(500) / 10] * 2, labels, fs=100)
    table = found.to_frame().pivot(index="label", columns="electrode", values="index")
    assert table["0"].to_dict() == {"AA": 0, "F": 3, "M": 0, "S": 3, "T": 0}
    assert_array_equal(found.significant, [True, False, False])
    assert found.preferred[0] in ("F", "S")
    assert (found.preferred[2], np.isnan(found.p[2])) == ("", True)
    with pytest.raises(ValueError, match="two kinds"):
        event_selectivity(runs[0], np.arange(500) / 10, labels[0], fs=100, min_events=400)


def test_selectivity_holds_its_level_under_drift_and_labels_in_blocks(rng):
    def has_false_positive():
        signal = filters.lfilter([1], [1, -0.995], rng.standard_normal((3000, 4)), axis=0)
        labels = rng.integers(4, size=30).repeat(10)
        options = {"fs": 100, "n_shifts": 39, "level": 0.2, "n_jobs": 1}
        return event_selectivity(signal, np.arange(300) / 10, labels, **options).significant.any()

    count = sum(has_false_positive() for _ in range(100))
    assert stats.binom.ppf(0.001, 100, 0.2) <= count <= stats.binom.ppf(0.995, 100, 0.2)


def test_weights_and_patterns_become_evoked_responses(rng):
    mne = pytest.importorskip("mne")
    info = mne.create_info(["Fz", "Cz", "Pz", "Oz", "STI"], 500, ["eeg"] * 4 + ["stim"])
    info.set_montage("standard_1020")
    sound = 7 * rng.standard_normal(5000)
    eeg = 1e-6 * (np.outer(np.roll(sound, 10) / 7, [2, -1, 0]) + rng.standard_normal((5000, 3)))
    options = {"fs": 100, "tmin": -0.1, "tmax": 0.2, "names": ["Pz", "Fz", "Cz"]}
    for fit in (fit_trf, fit_backward):
        evoked = to_evoked(fit(sound, eeg, **options), info)
        assert (evoked.ch_names, evoked.info["sfreq"]) == (["Pz", "Fz", "Cz"], 100)
        assert_allclose(evoked.times, np.arange(-10, 21) / 100)
        assert evoked.get_peak() == ("Pz", pytest.approx(0.1))
        assert_allclose(evoked.data[:, 20] / evoked.data[0, 20], [1, -0.5, 0], atol=0.05)
        assert 1.9e-6 < evoked.data[0, 20] < 2.5e-6
        assert_allclose(evoked.info["chs"][0]["loc"], info["chs"][2]["loc"])
    unnamed = fit_trf({"a": sound, "b": sound[::-1]}, eeg, **options | {"names": None})
    assert to_evoked(unnamed, mne.pick_info(info, [0, 1, 2]), "b").comment == "b"
    with pytest.raises(ValueError, match="info lacks the electrodes 0, 1, 2"):
        to_evoked(unnamed, info, "a")
    with pytest.raises(ValueError, match="feature must be one of 'a', 'b'"):
        to_evoked(unnamed, info)
