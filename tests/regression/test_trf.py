from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats
from trf_reference import FS, design, held_out_r, mean_r, plain_weights, trials
from word_reference import run_of

import cortalign as ca
from cortalign.regression import fit_backward, fit_trf, trf_shift_test
from cortalign.regression.lagged import gram

OPTIONS = {"fs": FS, "tmin": -0.04, "tmax": 0.1, "folds": 4}
predict = partial(ca.regression.predict, warn_fitted=False)


@given(
    first=st.integers(-12, 12),
    n_lags=st.integers(1, 20),
    lengths=st.lists(st.integers(1, 300), max_size=3),
    alpha=st.sampled_from([0, 1, 1e3]),
    padding=st.sampled_from([None, 0]),
    centre_runs=st.booleans(),
)
def test_equals_an_explicit_design(first, n_lags, lengths, alpha, padding, centre_runs):
    stimulus, response = trials(np.random.default_rng(0), [500, *lengths])
    last = first + n_lags - 1
    options = {"alphas": alpha, "folds": 3, "padding": padding, "centre_runs": centre_runs}
    trf = fit_trf(stimulus, response, fs=FS, tmin=first / FS, tmax=last / FS, **options)
    data = design(stimulus, first, last), np.vstack(response), trf.fold, alpha
    run = run_of(response) * centre_runs
    assert_allclose(trf.lags, np.arange(first, last + 1) / FS)
    assert_allclose(trf.weights.reshape(-1, 2), plain_weights(*data, run), atol=1e-8)
    assert_allclose(trf.fold_r, held_out_r(*data, run), atol=1e-8)
    reaches_outside = (data[0] == 0).any(axis=1) & (padding is None)
    assert_array_equal(
        trf.left_out.get("too near a run's edge", []), np.flatnonzero(reaches_outside)
    )


@pytest.mark.parametrize("alpha", [1e-3, 1e3])
def test_large_collinear_designs_keep_their_accuracy(rng, alpha):
    stimulus, response = trials(rng, (1500, 1400), n_features=30)
    stimulus = [
        filters.lfilter([1], [1, -0.99], np.c_[run, run.sum(1)], axis=0) for run in stimulus
    ]
    trf = fit_trf(stimulus, response, fs=FS, tmin=0, tmax=0.48, alphas=alpha, folds=3)
    data = design(stimulus, 0, 24), np.vstack(response), trf.fold, alpha, run_of(response)
    assert_allclose(trf.fold_r, held_out_r(*data), atol=1e-4)
    assert_allclose(trf.weights.reshape(-1, 2), plain_weights(*data), atol=1e-5)


@pytest.mark.parametrize(("n_features", "n_lags"), [(24, 30), (1, 140)])
def test_products_by_frequency_equal_an_explicit_design(rng, monkeypatch, n_features, n_lags):
    monkeypatch.setattr("cortalign.regression.lagged.gram._SPECTRAL_SPEED", 1e9)
    stimulus, response = trials(rng, (700, 20, 650, 500), n_features)
    response[0][30:60, 0] = np.nan
    first, last = -60, n_lags - 61
    trf = fit_trf(stimulus, response, fs=FS, tmin=first / FS, tmax=last / FS, alphas=300, folds=2)
    x, y = design(stimulus, first, last), np.vstack(response)
    fold = np.where(np.isnan(y[:, 0]), -1, trf.fold)
    expected = mean_r(x, y[:, :1], fold, 300, run_of(response))
    assert_allclose(trf.r[0], expected, atol=1e-7)


@pytest.mark.parametrize(("alpha", "tolerance"), [(0, 1e-3), (1, 1e-9)])
def test_collinear_features_share_their_weight_even_among_many_targets(
    rng, monkeypatch, alpha, tolerance
):
    monkeypatch.setattr("cortalign.regression.engine.budget._FLOAT64_VALUES", 0)
    (stimulus,), (response,) = trials(rng, [5000], n_features=2)
    x = np.c_[stimulus / stimulus.std(0), (stimulus / stimulus.std(0)).sum(1)]
    trf = fit_trf(x, response, fs=FS, tmin=0.06, tmax=0.06, alphas=alpha)
    assert_allclose(
        [1, 1, -1] * design([x], 3, 3)[trf.fold >= 0].var(0) @ trf.weights[0], 0, atol=tolerance
    )


@pytest.mark.parametrize("centre_runs", [True, False])
@pytest.mark.parametrize(
    ("alpha", "is_collinear"), [(10, False), (300, False), (1e4, False), (1e-3, True)]
)
def test_factors_by_displacement_equal_an_explicit_design(
    rng, monkeypatch, alpha, is_collinear, centre_runs
):
    monkeypatch.setattr(gram, "_STEP_DELAY", 0)
    accepted, factor = [], gram.LaggedGram.quick_factor

    def spy(*arguments):
        accepted.append(factor(*arguments))
        return accepted[-1]

    monkeypatch.setattr(gram.LaggedGram, "quick_factor", spy)
    stimulus, response = trials(rng, (4000, 3500), n_features=16)
    stimulus = [filters.lfilter([1], [1, -0.8], x - 1, axis=0) for x in stimulus]
    stimulus = [np.c_[x, x.sum(1)] if is_collinear else x for x in stimulus]
    options = {"alphas": alpha, "folds": 3, "centre_runs": centre_runs}
    trf = fit_trf(stimulus, response, fs=FS, tmin=0, tmax=0.9, **options)
    # Lags share one penalty in the factor, so in short data a strong one fails the check.
    assert all(accepted) == (alpha == 10)
    data = design(stimulus, 0, 45), np.vstack(response), trf.fold, alpha
    run = run_of(response) * centre_runs
    assert_allclose(trf.fold_r, held_out_r(*data, run), atol=1e-4)
    assert_allclose(trf.weights.reshape(-1, 2), plain_weights(*data, run), atol=1e-8)


def test_float32_products_keep_their_accuracy(rng, monkeypatch):
    stimulus, response = trials(rng)
    exact = fit_trf(stimulus, response, **OPTIONS, alphas=10)
    monkeypatch.setattr("cortalign.regression.engine.budget._FLOAT64_VALUES", 0)
    rounded = fit_trf(stimulus, response, **OPTIONS, alphas=10)
    assert_allclose(rounded.fold_r, exact.fold_r, atol=1e-6)
    assert_allclose(rounded.weights, exact.weights, atol=1e-6)


def test_a_delay_peaks_at_a_positive_lag_in_both_directions(rng):
    stimulus = rng.standard_normal(5000)
    response = np.roll(stimulus, 10) + rng.standard_normal(5000)
    for fit in (fit_trf, fit_backward):
        result = fit(stimulus, response, fs=100, tmin=-0.2, tmax=0.3)
        assert result.lags[result.weights[:, 0, 0].argmax()] == pytest.approx(0.10)


def test_a_noiseless_response_gives_its_weights_and_intercept(rng):
    stimulus, true = rng.normal(3, 2, (4000, 2)), rng.standard_normal((6, 2, 1))
    response = design([stimulus], 0, 5) @ true.reshape(12, 1) + 100
    trf = fit_trf(stimulus, response, fs=FS, tmin=0, tmax=0.1)
    assert_allclose(trf.r, 1, atol=1e-6)
    assert_allclose(trf.weights, true, atol=2e-3)
    assert_allclose(trf.intercept, 100, atol=0.01)
    assert_allclose(trf.feature_sd, stimulus.std(0))


def test_an_impulse_at_the_end_of_a_run_has_no_effect_on_the_next(rng):
    trf = fit_trf(*trials(rng), **OPTIONS, padding=0)
    silence = np.zeros((50, 3))
    impulse = np.vstack([silence, np.ones(3)])
    assert_allclose(predict(trf, [impulse, silence])[1], np.tile(trf.intercept, (50, 1)))


@pytest.mark.parametrize(("first", "last"), [(-2, 5), (3, 6), (-6, -2)])
def test_predictions_equal_the_explicit_design(rng, first, last):
    stimulus, response = trials(rng)
    options = {"fs": FS, "tmin": first / FS, "tmax": last / FS, "alphas": 10}
    trf = fit_trf(stimulus, response, **options, padding=0)
    expected = design(stimulus, first, last) @ trf.weights.reshape(-1, 2) + trf.intercept
    assert_allclose(np.vstack(predict(trf, stimulus)), expected)

    backward = fit_backward(stimulus, response, **options)
    x, y = design([run - run.mean(0) for run in response], -last, -first), np.vstack(stimulus)
    data = x, y, backward.fold, 10, run_of(response)
    expected = x @ plain_weights(*data) + y.mean(0)
    assert_allclose(np.vstack(predict(backward, response)), expected, atol=1e-8)
    assert_allclose(backward.fold_r, held_out_r(*data), atol=1e-8)


def test_groups_and_columns_are_matched_by_name(rng):
    (stimulus,), (response,) = trials(rng, [900])
    groups = {"edges": stimulus[:, 0], "bands": stimulus[:, 1:]}
    trf = fit_trf(groups, response, **OPTIONS, names=["HG", "STG"])
    assert list(trf.features) == ["edges", "bands[0]", "bands[1]"]
    assert list(trf.groups) == ["edges", "bands", "bands"]
    assert list(trf.to_frame()["electrode"]) == ["HG", "STG"]
    assert_allclose(predict(trf, dict(reversed(groups.items()))), predict(trf, stimulus))
    table = pd.DataFrame(stimulus, columns=["a", "b", "c"])
    assert_allclose(
        predict(fit_trf(table, response, **OPTIONS), table[["c", "a", "b"]]), predict(trf, stimulus)
    )
    with pytest.raises(ValueError, match="has the columns a, b, c, but inputs has a, b, d"):
        predict(fit_trf(table, response, **OPTIONS), table.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match="has the groups edges, bands"):
        predict(trf, {"edges": stimulus})


def test_missing_samples_are_left_out_for_that_electrode_alone(rng):
    stimulus, response = trials(rng, (400, 523, 370, 300), n_electrodes=3)
    stimulus[1][100, 2] = np.nan
    clean = fit_trf(stimulus, response, **OPTIONS, alphas=5)
    assert_array_equal(clean.left_out["within the lags of a missing input"], np.arange(498, 506))
    response[0][50:90, 0] = response[0][91, 0] = response[3][:, 0] = np.nan
    trf = fit_trf(stimulus, response, **OPTIONS, alphas=5)
    y = np.vstack(response[:3])[:, :1]
    fold = np.where(np.isnan(y[:, 0]), -1, trf.fold[: len(y)])
    assert_allclose(trf.r[0], mean_r(design(stimulus[:3], -2, 5), y, fold, 5, run_of(response[:3])))
    assert trf.fold_n[:, 0].sum() == (fold >= 0).sum()
    assert_allclose(trf.weights[..., 1:], clean.weights[..., 1:])


def test_a_flat_electrode_is_named_and_changes_no_other(rng):
    stimulus, response = trials(rng)
    clean = fit_trf(stimulus, response, **OPTIONS)
    with pytest.warns(ca.CortalignWarning, match="flat.*: 2"):
        trf = fit_trf(stimulus, [np.c_[run, np.full(len(run), 0.3)] for run in response], **OPTIONS)
    assert_allclose(trf.r, [*clean.r, np.nan])


@pytest.mark.parametrize("fit", [fit_trf, fit_backward])
def test_the_responses_unit_and_offset_change_nothing(rng, fit):
    stimulus, response = trials(rng)
    moved = [(run + 1e6) * 1e-12 for run in response]
    assert_allclose(
        fit(stimulus, moved, **OPTIONS).r, fit(stimulus, response, **OPTIONS).r, atol=1e-7
    )


def test_without_nesting_each_electrode_gets_its_best_held_out_penalty(rng):
    stimulus, response = trials(rng, n_electrodes=6)
    alphas = [1e-2, 1e2, 1e4, 1e6]
    trf = fit_trf(stimulus, response, **OPTIONS, alphas=alphas, nested=False)
    data = design(stimulus, -2, 5), np.vstack(response), trf.fold
    path = [mean_r(*data, alpha, run_of(response)) for alpha in alphas]
    assert_allclose(trf.r, np.max(path, axis=0))
    assert_allclose(trf.alpha, np.take(alphas, np.argmax(path, axis=0)))


def test_noise_scores_zero_only_when_nested(rng):
    stimulus = filters.lfilter([1], [1, -0.9], rng.standard_normal((3000, 4)), axis=0)
    noise = rng.standard_normal((3000, 2000))
    options = {"fs": FS, "tmin": 0, "tmax": 0.2}
    nested, biased = (
        fit_trf(stimulus, noise, **options, nested=nested).r for nested in (True, False)
    )
    error = nested.std() / np.sqrt(2000)
    assert abs(nested.mean()) < 3 * error
    assert biased.mean() > 10 * error


@pytest.mark.parametrize("n_groups", [2, 4])
def test_banded_ridge_switches_off_a_useless_group(rng, n_groups):
    stimulus, response = trials(rng, [2000], n_features=1 + 10 * (n_groups - 1), noise=3)
    groups = {"useful": stimulus[0][:, 0]}
    groups |= {
        f"useless{i}": part for i, part in enumerate(np.hsplit(stimulus[0][:, 1:], n_groups - 1))
    }
    plain, banded = (
        fit_trf(groups, response[0], **OPTIONS, banded=banded) for banded in (False, True)
    )
    assert banded.r[0] > plain.r[0] + 0.04
    assert (banded.group_alpha[1:, 0] >= 100 * banded.group_alpha[0, 0]).all()
    x, used = design(stimulus, -2, 5), banded.fold >= 0
    z = stats.zscore(x[used])
    penalty = np.tile(np.repeat(banded.group_alpha[:, 0], [1] + [10] * (n_groups - 1)), 8)
    expected = np.linalg.solve(z.T @ z + np.diag(penalty), z.T @ response[0][used, 0]) / x[
        used
    ].std(0)
    assert_allclose(banded.weights[..., 0].ravel(), expected, atol=1e-9)


def test_a_penalty_at_the_edge_warns_once(rng):
    with pytest.warns(ca.CortalignWarning, match="edge.*alphas for 0") as caught:
        fit_trf(*trials(rng), **OPTIONS, alphas=[1e5, 1e6])
    assert len(caught) == 1


def test_the_shift_null_equals_refits(rng):
    stimulus, response = trials(rng)
    response[1][20:60, 1] = np.nan
    test = trf_shift_test(stimulus, response, **OPTIONS, n_shifts=19, alpha=50)
    fold = fit_trf(stimulus, response, **OPTIONS).fold
    used, y = fold >= 0, np.nan_to_num(np.vstack([run - np.nanmean(run, 0) for run in response]))
    x, run = design(stimulus, -2, 5)[used], run_of(response)[used]
    expected = [
        mean_r(x, np.roll(y[used], -s, axis=0), fold[used], 50, run) for s in [0, *test.shifts[:4]]
    ]
    assert_allclose([test.observed, *test.null[:4] / test.widening], expected, atol=1e-8)
    assert_array_equal(test.significant, [True, False])


def test_the_shift_null_holds_its_level_on_slow_noise(rng):
    slow = filters.lfilter([1], [1, -0.95], rng.standard_normal((100, 1000, 5)), axis=1)
    p = [
        trf_shift_test(run[:, :2], run[:, 2:], **OPTIONS, n_shifts=39, n_jobs=1).p.min()
        for run in slow
    ]
    assert (
        stats.binom.ppf(0.001, 100, 0.2)
        <= np.sum(np.array(p) <= 0.2)
        <= stats.binom.ppf(0.995, 100, 0.2)
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x, y: (x[1:], y), {}, "stimulus has 899 rows.*response has 900"),
        (lambda x, y: (x.T, y), {}, r"transpose \(stimulus.T\)"),
        (lambda x, y: (x, y.T), {}, r"transpose \(response.T\)"),
        (lambda x, y: ([x, x], y), {}, "stimulus has 2, response has 1"),
        (lambda x, y: ({"a": x, "b": x[1:]}, y), {}, r"stimulus\['b'\] has 899"),
        (lambda x, y: (0 * x, y), {}, "stimulus is constant"),
        (lambda x, y: (x, y), {"tmax": 500}, "divide milliseconds"),
        (lambda x, y: (x, y), {"tmax": 1e30}, "divide milliseconds"),
        (lambda x, y: (x, y), {"tmin": 1e30, "tmax": 1e30}, "divide milliseconds"),
        (lambda x, y: (x, y), {"tmax": -1}, "tmax must be at least"),
        (lambda x, y: (np.tile(x, 200), y), {"tmax": 10}, "301800 predictors.*GB.*fewer columns"),
        (lambda x, y: (x[:20], y[:20]), {}, "Too few samples"),
    ],
)
def test_bad_input_is_refused(rng, change, options, message):
    (stimulus,), (response,) = trials(rng, [900])
    with pytest.raises(ValueError, match=message):
        fit_trf(*change(stimulus, response), **OPTIONS | options)


def test_real_eeg_is_predicted_from_the_speech_envelope(real_data):
    data = np.load(real_data / "eeg" / "grand_average.npz")
    trf = fit_trf(data["envelope"], data["eeg"], fs=64, tmin=0, tmax=0.4, folds=5)
    assert trf.r.mean() > 0.27
