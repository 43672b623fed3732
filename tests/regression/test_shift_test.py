import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats
from word_reference import FS, LAGS, epochs, fold_r, run_of, study

import cortalign as ca
from cortalign.regression import encode_words, shift_test
from cortalign.regression.words.shifts import CircularProducts, choose_grid

OPTIONS = {"fs": FS, "lags": LAGS, "n_components": 5, "folds": 4}


def refitted(features, responses, test, shift, n_components, alpha=0.0, run=0):
    """The curves of a plain refit with the responses moved by `shift` words."""
    moved = np.zeros_like(responses)
    moved[test.words] = np.roll(responses[test.words], -shift, axis=0)
    in_test, fold = np.isin(np.arange(len(features)), test.words), test.encoding.fold
    scores = fold_r(features, moved, fold, n_components, alpha, present=in_test, run=run)
    return np.average(scores, axis=0, weights=np.bincount(fold[in_test]))


@pytest.mark.parametrize(
    ("n_components", "alpha", "statistic"), [(5, 0, "peak"), (None, 0, "range"), (5, 200, "peak")]
)
def test_equals_a_refit_at_each_shift(rng, n_components, alpha, statistic):
    features, signal, onsets = study(rng, 409)
    options = OPTIONS | {"n_components": n_components, "alpha": alpha, "statistic": statistic}
    test = shift_test(features, signal, onsets, **options, n_shifts=7, level=0.2, gap=0)
    reduce = np.max if statistic == "peak" else np.ptp
    responses = epochs(signal, onsets)
    curves = [
        refitted(features, responses, test, s, n_components, alpha) for s in [0, *test.shifts]
    ]
    assert len(test.words) < 409
    assert_allclose([test.observed, *test.null / test.widening], reduce(curves, axis=1), atol=1e-5)


def test_missing_responses_count_as_their_runs_mean(rng):
    features, signal, onsets = zip(*(study(rng, n) for n in (150, 90, 130, 110)), strict=True)
    signal = [run + 50 * index for index, run in enumerate(signal)]
    signal[1][300:700, 2] = np.nan
    test = shift_test(features, signal, onsets, **OPTIONS, n_shifts=5, level=0.2)
    per_run = [epochs(*run) for run in zip(signal, onsets, strict=True)]
    used = np.split(test.encoding.used, np.cumsum([len(run) for run in onsets[:-1]]))
    per_run = [
        np.where(kept[:, None, None], run, np.nan) for run, kept in zip(per_run, used, strict=True)
    ]
    per_run = [np.where(np.isnan(run).any(1, keepdims=True), np.nan, run) for run in per_run]
    responses = np.nan_to_num(np.concatenate([run - np.nanmean(run, axis=0) for run in per_run]))
    data = np.vstack(features), responses, test
    curves = [refitted(*data, s, 5, run=run_of(onsets)) for s in [0, *test.shifts]]
    assert test.null.shape == (5, 3)
    assert_allclose([test.observed, *test.null / test.widening], np.max(curves, axis=1), atol=1e-5)


def test_finds_the_planted_electrode_at_the_smallest_p(rng):
    arguments = study(rng, 1500)
    test = shift_test(*arguments, **OPTIONS, names=["STG", "IFG", "TP"])
    assert test.null.shape == (1000, 3)
    assert test.p[0] == 1 / 1001
    assert_array_equal(test.significant, [True, False, False])
    assert (test.p >= test.p_uncorrected).all()
    assert test.encoding == encode_words(*arguments, **OPTIONS, names=["STG", "IFG", "TP"])
    assert {"electrode", "peak_lag", "best_r", "p"} <= set(test.to_frame())


def test_with_fewer_words_than_shifts_every_shift_is_used(rng):
    test = shift_test(*study(rng, 200), **OPTIONS, gap=0)
    assert_array_equal(test.shifts, np.arange(1, 200))
    assert test.settings["n_shifts"] == 199
    assert_allclose(test.observed, test.encoding.peak_r, atol=1e-5)


def test_the_papers_test_excludes_near_shifts_and_takes_one_maximum(rng):
    features, signal, onsets = study(rng, 900)
    paper = {"statistic": "range", "exclude": 30, "standardize": False, "step_down": False}
    test = shift_test(features, signal, onsets, **OPTIONS, n_shifts=100, **paper)
    words_in_30_s = 30 / np.diff(onsets).mean()
    assert len(test.shifts) == 100
    assert np.minimum(test.shifts, len(test.words) - test.shifts).min() > 0.97 * words_in_30_s
    assert_allclose(test.p, (1 + (test.null.max(1)[:, None] >= test.observed).sum(0)) / 101)


def test_a_flat_electrode_gets_no_p_and_changes_no_other(rng):
    features, signal, onsets = study(rng)
    clean = shift_test(features, signal, onsets, **OPTIONS, n_shifts=50)
    with pytest.warns(ca.CortalignWarning, match="flat"):
        test = shift_test(
            features, np.c_[signal, np.ones(len(signal))], onsets, **OPTIONS, n_shifts=50
        )
    assert_array_equal(test.p, [*clean.p, np.nan])


def test_the_same_call_gives_the_same_answer_on_any_cores(rng):
    arguments = study(rng)
    one, two = (shift_test(*arguments, **OPTIONS, n_shifts=60, n_jobs=n) for n in (1, 2))
    assert_allclose(one.null, two.null, atol=1e-6)
    assert_array_equal(one.p, two.p)


@pytest.mark.parametrize("messy", [False, True])
def test_false_positives_on_slow_noise_are_at_the_level(rng, messy):
    def slow(shape, memory):
        return filters.lfilter([1], [1, -memory], rng.standard_normal(shape), axis=0)

    p = []
    for _ in range(120):
        onsets = [
            1 + np.cumsum(rng.uniform(0.2, 0.5, n)) for n in ([150, 60, 90] if messy else [300])
        ]
        signal = [slow((int(run[-1] * 10) + 10, 4), 0.95) + rng.normal(0, 100, 4) for run in onsets]
        if messy:
            signal[1][:, 0] = signal[0][100:200, 1] = np.nan
        features = [slow((len(run), 6), 0.8) for run in onsets]
        options = {"fs": 10, "lags": [-0.2, 0, 0.2], "n_components": 3, "folds": 3, "n_jobs": 1}
        p.append(shift_test(features, signal, onsets, **options, n_shifts=99).p.min())
    for level in (0.05, 0.2):
        assert np.sum(np.array(p) <= level) <= stats.binom.ppf(0.995, 120, level)
    assert np.sum(np.array(p) <= 0.2) >= stats.binom.ppf(0.001, 120, 0.2)


def in_bursts(rng, n_words, n_electrodes):
    """Unevenly spaced words whose features, like the noise, follow time and not their order."""
    gaps = np.where(rng.random(n_words) < 0.6, 0.05, 1.0)
    onsets = 1 + np.cumsum(gaps)
    fresh = rng.standard_normal((round(onsets[-1] * 20) + 20, 10 + n_electrodes))
    slow = filters.lfilter([1], [1, -0.8], fresh, axis=0)
    return slow[np.rint(onsets * 20).astype(int), :10], slow[:, 10:], onsets


def test_the_null_is_as_wide_as_noise_when_words_are_unevenly_spaced(rng):
    test = shift_test(*in_bursts(rng, 1000, 1500), fs=20, lags=[0], n_shifts=99)
    assert test.observed.std() / (test.null / test.widening).std() > 1.12
    assert test.observed.std() / test.null.std() == pytest.approx(1, abs=0.05)
    assert np.sum(test.p_uncorrected <= 0.05) <= stats.binom.ppf(0.995, 1500, 0.05)


def test_ready_made_responses_show_their_spacing(rng):
    features, signal, onsets = in_bursts(rng, 1000, 1500)
    test = shift_test(
        features, ca.regression.cut_epochs(signal, onsets, fs=20, lags=[0]), n_shifts=99
    )
    assert test.observed.std() / (test.null / test.widening).std() > 1.12
    assert test.observed.std() / test.null.std() == pytest.approx(1, abs=0.05)


def louder_while(rng, is_speaking, n_electrodes):
    drift = filters.lfilter(
        [1], [1, -0.9], rng.standard_normal((len(is_speaking), n_electrodes)), 0
    )
    return drift * np.where(is_speaking, 4, 1)[:, np.newaxis]


@pytest.mark.parametrize("of_words", [True, False])
def test_noise_that_grows_with_speech_is_no_response(rng, of_words):
    is_speaking = np.repeat(rng.random(100) < 0.2, 20)
    features = rng.standard_normal((2000, 4)) + 3 * is_speaking[:, np.newaxis]
    noise = louder_while(rng, is_speaking, 400)
    if of_words:
        test = shift_test(features, noise, np.arange(2000) / 4, fs=4, lags=[0], n_shifts=99)
    else:
        test = ca.regression.trf_shift_test(features, noise, fs=4, tmin=0, tmax=0, n_shifts=99)
    most = stats.binom.ppf(0.995, 400, 0.02)
    assert np.sum(test.p_uncorrected <= 0.02) <= most
    assert np.sum(ca.stats.permutation_p(test.observed, test.null / test.widening) <= 0.02) > most


def test_a_stride_tests_those_lags_and_reports_all(rng):
    arguments, lags = study(rng), np.arange(-8, 9) / 40
    options = OPTIONS | {"n_shifts": 50, "gap": 1}
    strided = shift_test(*arguments, **options | {"lags": lags}, stride=0.1)
    coarse = shift_test(*arguments, **options | {"lags": lags[::4]})
    assert_allclose([strided.observed, *strided.null], [coarse.observed, *coarse.null], atol=1e-5)
    assert_array_equal(strided.encoding.lags, lags)
    assert strided.significant[0] and strided.settings["stride"] == 0.1


def test_evenly_spaced_words_and_the_papers_test_are_not_widened(rng):
    features, signal, onsets = in_bursts(rng, 400, 3)
    options = {"fs": 20, "lags": [0], "n_shifts": 20}
    even = shift_test(features, signal, 1 + 0.25 * np.arange(400), **options)
    assert_allclose(even.widening, 1, atol=0.003)
    assert_array_equal(
        shift_test(features, signal, onsets, **options, standardize=False).widening, 1
    )


@given(n_words=st.integers(10, 300_000), n_shifts=st.integers(99, 2000))
def test_the_grid_has_enough_shifts_and_keeps_nearly_every_word(n_words, n_shifts):
    size, step = choose_grid(n_words, n_shifts)
    assert size > min(n_shifts, n_words - 1)
    assert 0.99 * n_words <= size * step <= n_words


def test_too_few_shifts_for_the_level_warn(rng):
    with pytest.warns(ca.CortalignWarning, match="smallest p is 0.1"):
        shift_test(*study(rng), **OPTIONS, n_shifts=9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": 100}, "too short to shift"),
        ({"lags": [-20, 20], "gap": 0}, "too short to shift"),
        ({"statistic": "mean"}, "'peak', 'range'"),
        ({"n_shifts": 0}, "at least 1"),
        ({"stride": 0}, "stride"),
        ({"level": 5}, "between 0 and 1"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        shift_test(*study(rng), **OPTIONS | options)


@given(n_positions=st.integers(2, 120), step=st.integers(1, 4))
def test_circular_products_equal_rolling(n_positions, step):
    rng = np.random.default_rng(0)
    filters, signals = np.hsplit(rng.standard_normal((n_positions * step, 5)), [2])
    products = CircularProducts(n_positions)
    expected = [filters.T @ np.roll(signals, -j * step, axis=0) for j in range(n_positions)]
    assert_allclose(
        products(products.of_filters(filters), products.of_signals(signals.astype(np.float32))),
        expected,
        atol=1e-4,
    )
