import numpy as np
import pandas as pd
import pytest
from scipy import signal as dsp
from scipy import stats

import cortalign as ca
from cortalign import CortalignWarning
from cortalign.stats import responsive_electrodes

FS = 20
ONSETS = 2.0 + 4 * np.arange(30)


@pytest.fixture
def signal(rng):
    return rng.standard_normal((124 * FS, 6))


def bins(signal, start, end, count):
    """(trials, bins, electrodes) means."""
    windows = [signal[round((onset + start) * FS) : round((onset + end) * FS)] for onset in ONSETS]
    return np.reshape(windows, (len(ONSETS), count, -1, signal.shape[1])).mean(axis=2)


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_both_tests_equal_scipy(signal, alternative):
    before, after = bins(signal, -1, 0, 5), bins(signal, 0.4, 1.2, 4)
    expected = {
        "paired": stats.ttest_rel(after.mean(axis=1), before.mean(axis=1), alternative=alternative),
        "bins": stats.ttest_ind(np.vstack(after), np.vstack(before), alternative=alternative),
    }
    for test, (t, p) in expected.items():
        ours = responsive_electrodes(signal, ONSETS, fs=FS, test=test, alternative=alternative)
        np.testing.assert_allclose([ours.t, ours.p], [t, p])
        np.testing.assert_allclose(ours.q, stats.false_discovery_control(p))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1, 1e6)])
def test_a_planted_rise_is_found_and_a_fall_only_when_asked_for(signal, unit, offset):
    for onset in ONSETS:
        signal[int(onset * FS) : int((onset + 1.5) * FS), :2] += [1, -1]
    signal = unit * signal + offset
    result = responsive_electrodes(signal, ONSETS, fs=FS, names=list("ABCDEF"))
    assert result.to_frame().query("responsive").electrode.tolist() == ["A"]
    assert result.difference[0] == pytest.approx(unit, rel=0.2)
    either = responsive_electrodes(signal, ONSETS, fs=FS, alternative="two-sided", level=0.01)
    assert np.flatnonzero(either.responsive).tolist() == [0, 1]


def test_only_the_paired_test_holds_its_rate_on_slow_noise(rng):
    noise = dsp.lfilter([1], [1, -np.exp(-2 / FS)], rng.standard_normal((124 * FS, 2400)), axis=0)
    rates = {
        test: (responsive_electrodes(noise, ONSETS, fs=FS, test=test).p < 0.05).mean()
        for test in ("paired", "bins")
    }
    assert 0.038 < rates["paired"] < 0.062
    assert rates["bins"] > 0.1


def test_a_list_of_trials_equals_the_continuous_recording(signal):
    trials = [signal[int((onset - 1) * FS) : int((onset + 2) * FS)] for onset in ONSETS]
    expected = responsive_electrodes(signal, ONSETS, fs=FS)
    assert responsive_electrodes(trials, 1.0, fs=FS) == expected
    assert responsive_electrodes(trials, [[1.0]] * len(trials), fs=FS) == expected


def test_nan_costs_one_electrode_one_trial(signal):
    complete = responsive_electrodes(signal, ONSETS, fs=FS)
    without_first = responsive_electrodes(signal, ONSETS[1:], fs=FS)
    signal[int(1.5 * FS), 0] = np.nan
    ours = responsive_electrodes(signal, ONSETS, fs=FS)
    assert np.argwhere(~ours.used).tolist() == [[0, 0]]
    np.testing.assert_allclose(ours.t, [without_first.t[0], *complete.t[1:]])


def test_unusable_trials_and_electrodes_are_reported(signal):
    with pytest.warns(CortalignWarning, match="Left out 2 of 31 trials.*: 0, 1"):
        ours = responsive_electrodes(signal, [0.5, np.nan, *ONSETS[:0:-1]], fs=FS)
    np.testing.assert_allclose(ours.t, responsive_electrodes(signal, ONSETS[1:], fs=FS).t)
    signal[:, 1], signal[:, 2] = 0.1, np.nan
    with pytest.warns(CortalignWarning, match="p-values are NaN: B, C"):
        ours = responsive_electrodes(signal, ONSETS, fs=FS, names=list("ABCDEF"))
    assert np.isnan(ours.q).tolist() == [False, True, True, False, False, False]
    assert not ours.responsive[1:3].any()


def test_word_onsets_are_not_trials(signal):
    with pytest.warns(CortalignWarning, match="windows overlap"):
        responsive_electrodes(signal, np.arange(2, 100, 0.3), fs=FS)


@pytest.mark.parametrize(
    ("onsets", "options", "message"),
    [
        (ONSETS * 1000, {}, "milliseconds"),
        ([0.0], {}, "silence before its speech"),
        ([], {}, "at least 2 trials"),
        ([ONSETS, ONSETS], {}, "numbers of runs differ"),
        (ONSETS, {"baseline": (0, -1)}, r"baseline must be \(start, end\)"),
        (ONSETS, {"baseline": (-1, 0.5)}, "must not overlap"),
        (ONSETS, {"response": (0, 0.1), "test": "bins"}, "too short"),
        (ONSETS, {"test": "welch"}, "'paired', 'bins'"),
        (ONSETS, {"level": 5}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(signal, onsets, options, message):
    with pytest.raises(ValueError, match=message):
        responsive_electrodes(signal, onsets, fs=FS, **options)


def test_a_signal_and_a_table_need_no_keywords(rng):
    values, onsets = rng.standard_normal((3000, 2)), np.arange(2.0, 290, 5)
    signal = ca.Signal(pd.DataFrame(values, columns=["A1", "A2"]), fs=10, record={"function": "f"})
    found = ca.stats.responsive_electrodes(signal, pd.DataFrame({"onset": onsets}))
    assert found.names.tolist() == ["A1", "A2"]
    assert found.settings["inputs"] == {"signal": {"function": "f"}}
    np.testing.assert_array_equal(found.t, ca.stats.responsive_electrodes(values, onsets, fs=10).t)
    with pytest.raises(ValueError, match="recorded at 10"):
        ca.stats.responsive_electrodes(signal, onsets, fs=100)
