"""Electrodes that each lack other samples are solved together, and score as they do alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from trf_reference import FS, design, mean_r, plain_weights, trials
from word_reference import run_of

from cortalign.regression import encode_layers, fit_backward, fit_trf
from cortalign.regression import shuffle_test as shuffles
from cortalign.regression.engine import linalg
from cortalign.regression.lagged import missing as families

OPTIONS = {"fs": FS, "tmin": -0.04, "tmax": 0.1, "folds": 4}


@pytest.fixture
def family_sizes(monkeypatch):
    """Make sharing always look worthwhile, and record the sizes of the families that are fitted."""
    sizes, of = [], families.Family.of
    monkeypatch.setattr(families, "_FACTOR_DELAY", 1e9)
    monkeypatch.setattr(families.Family, "of", lambda *a: sizes.append(len(a[0])) or of(*a))
    return sizes


def spoil(rng, response, n_stretches=3, longest=40):
    """Give every electrode but the last its own missing stretches."""
    for electrode in range(response[0].shape[1] - 1):
        for _ in range(n_stretches):
            run = response[rng.integers(len(response))]
            start = rng.integers(len(run))
            run[start : start + rng.integers(1, longest), electrode] = np.nan
    return response


def alone(function, response):
    return [function([run[:, [e]] for run in response]) for e in range(response[0].shape[1])]


def assert_equals_scikit_learn(trf, stimulus, response, first, last, alpha, tolerance):
    x, y, run = design(stimulus, first, last), np.vstack(response), run_of(response)
    run *= trf.settings["centre_runs"]
    for e in range(y.shape[1]):
        fold = np.where(np.isnan(y[:, e]), -1, trf.fold)
        assert_array_equal(trf.fold_n[:, e], np.bincount(fold[fold >= 0]))
        assert_allclose(trf.r[e], mean_r(x, y[:, [e]], fold, alpha, run)[0], atol=tolerance)
        weights = plain_weights(x, y[:, e], fold, alpha, run)
        assert_allclose(trf.weights[..., e].ravel(), weights, atol=tolerance)
        if run.any():
            level = np.nanmean(np.vstack(stimulus), axis=0) @ trf.weights[..., e].sum(axis=0)
            intercept = np.nanmean(y[:, e]) - level
        else:
            intercept = np.mean((y[:, e] - x @ weights)[fold >= 0])
        assert_allclose(trf.intercept[e], intercept, atol=10 * tolerance)


@given(
    first=st.integers(-8, 8),
    n_lags=st.integers(1, 12),
    alpha=st.sampled_from([0, 1, 1e3]),
    seed=st.integers(0, 99),
    padding=st.sampled_from([None, 0]),
    centre_runs=st.booleans(),
)
def test_each_electrode_equals_scikit_learn_on_its_own_rows(
    first, n_lags, alpha, seed, padding, centre_runs
):
    rng = np.random.default_rng(seed)
    stimulus, response = trials(rng, (400, 523, 90, 300), n_electrodes=3)
    response[0][:5, 0] = response[0][-3:, 0] = response[1][:2, 0] = stimulus[3][50, 1] = np.nan
    spoil(rng, response)
    last = first + n_lags - 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(families, "_FACTOR_DELAY", 1e9)
        lags = {"tmin": first / FS, "tmax": last / FS}
        options = {"alphas": alpha, "folds": 3, "padding": padding, "centre_runs": centre_runs}
        trf = fit_trf(stimulus, response, fs=FS, **lags, **options)
    assert_equals_scikit_learn(trf, stimulus, response, first, last, alpha, 1e-8)


def test_a_large_collinear_design_in_float32_equals_scikit_learn(rng, family_sizes):
    stimulus, response = trials(rng, (1700, 1600), n_features=30, n_electrodes=3)
    stimulus = [filters.lfilter([1], [1, -0.9], np.c_[x, x.sum(1)], axis=0) for x in stimulus]
    trf = fit_trf(stimulus, spoil(rng, response), fs=FS, tmin=0, tmax=0.44, alphas=100, folds=2)
    assert family_sizes == [3]
    assert_equals_scikit_learn(trf, stimulus, response, 0, 22, 100, 1e-5)


@pytest.mark.parametrize("options", [{}, {"nested": False}, {"banded": True, "alphas": [1, 1e4]}])
def test_penalties_are_chosen_as_for_each_electrode_alone(rng, family_sizes, options):
    stimulus, response = trials(rng, n_electrodes=5, noise=2)
    groups = {"a": [run[:, :1] for run in stimulus], "b": [run[:, 1:] for run in stimulus]}
    together = fit_trf(groups, spoil(rng, response), **OPTIONS, **options)
    assert family_sizes == [5]
    for e, own in enumerate(alone(lambda y: fit_trf(groups, y, **OPTIONS, **options), response)):
        assert_array_equal(together.group_alpha[:, e], own.group_alpha[:, 0])
        assert_allclose(together.fold_r[:, e], own.fold_r[:, 0], atol=1e-8)


def test_a_feature_that_occurs_only_in_a_gap_gets_no_weight(rng, family_sizes):
    (stimulus,), (response,) = trials(rng, [1500])
    stimulus[:, 2] = np.arange(1500) == 620
    response[600:640, 0] = np.nan
    trf = fit_trf(stimulus, response, **OPTIONS, alphas=1)
    assert family_sizes == [2]
    assert_allclose(trf.weights[:, 2, 0], 0, atol=1e-8)
    assert_allclose(trf.r[0], fit_trf(stimulus[:, :2], response[:, 0], **OPTIONS, alphas=1).r[0])


def test_electrodes_absent_from_a_run_share_a_design_of_their_own(rng, family_sizes):
    stimulus, response = trials(rng, [400] * 4, n_electrodes=7)
    spoil(rng, response)[2][:, :3] = np.nan
    for run in response:
        run[5:, 3] = np.nan
    fit_trf(stimulus, response, **OPTIONS, padding=0)
    assert sorted(family_sizes) == [1, 3, 3]


def test_a_hundred_electrodes_with_their_own_gaps_are_one_family_by_default(rng, monkeypatch):
    found, find = [], families.find_families
    monkeypatch.setattr(
        "cortalign.regression.trf.inputs.find_families", lambda *a: found.extend(find(*a)) or found
    )
    stimulus, response = trials(rng, (3000, 3000), n_features=10, n_electrodes=100)
    fit_trf(stimulus, spoil(rng, response), **OPTIONS, alphas=10)
    assert list(map(len, found)) == [100]


def test_electrodes_are_fitted_apart_if_iteration_is_slow(rng, family_sizes, monkeypatch):
    stimulus, response = trials(rng, n_electrodes=3)
    monkeypatch.setitem(linalg.MOST_STEPS, "float64", 1)
    trf = fit_trf(stimulus, spoil(rng, response), **OPTIONS, alphas=5)
    assert family_sizes == [3, 1, 1, 1]
    assert_equals_scikit_learn(trf, stimulus, response, -2, 5, 5, 1e-8)


def test_backward_models_leave_out_each_features_gaps(rng, family_sizes):
    stimulus, response = trials(rng)
    together = fit_backward(spoil(rng, stimulus), response, **OPTIONS, alphas=5)
    assert family_sizes == [3]
    x, y = design(response, -5, 2), np.vstack(stimulus)
    for f in range(3):
        fold = np.where(np.isnan(y[:, f]), -1, together.fold)
        assert_allclose(
            together.r[f], mean_r(x, y[:, [f]], fold, 5, run_of(response))[0], atol=1e-8
        )


@pytest.mark.parametrize(
    ("n_features", "n_own", "alpha", "tolerance"),
    [(4, 2, 30, 1e-8), (90, 1, 1e3, 1e-5), (130, 40, 1e4, 1e-5)],
)
def test_shuffles_equal_those_of_each_electrode_alone(
    rng, family_sizes, n_features, n_own, alpha, tolerance
):
    stimulus, response = trials(rng, (900, 800), n_features=n_features, n_electrodes=3)
    groups = {"own": [x[:, :n_own] for x in stimulus], "rest": [x[:, n_own:] for x in stimulus]}
    controls = {"own": lambda rng: [rng.permutation(run) for run in groups["own"]]}

    def test(y):
        return shuffles(groups, y, controls, **OPTIONS | {"folds": 2}, alphas=alpha, n_shuffles=3)

    together = test(spoil(rng, response))
    assert set(family_sizes) == {3}
    for e, own in enumerate(alone(test, response)):
        for field in ("r", "gain", "null"):
            ours, expected = getattr(together, field)[..., e], getattr(own, field)[..., 0]
            assert_allclose(ours, expected, atol=tolerance)


@pytest.mark.parametrize("centre_runs", [True, False])
@pytest.mark.parametrize(("n_features", "n_own", "alpha"), [(4, 1, 30), (130, 40, 1e4)])
def test_filled_gaps_give_nearly_the_null_of_each_electrode_alone(
    rng, family_sizes, n_features, n_own, alpha, centre_runs
):
    stimulus, response = trials(rng, (4000, 3000), n_features=n_features, n_electrodes=3)
    groups = {"own": [x[:, :n_own] for x in stimulus], "rest": [x[:, n_own:] for x in stimulus]}
    controls = {"own": lambda rng: [rng.permutation(run) for run in groups["own"]]}
    options = OPTIONS | {"alphas": alpha, "n_shuffles": 10, "centre_runs": centre_runs}
    together = shuffles(groups, spoil(rng, response, longest=20), controls, **options)
    assert set(family_sizes) == {3}
    for e, own in enumerate(alone(lambda y: shuffles(groups, y, controls, **options), response)):
        assert_allclose(together.gain[:, e], own.gain[:, 0], atol=1e-5)
        assert_allclose(together.null[..., e], own.null[..., 0], atol=0.05 * own.null.std())


def test_an_electrode_whose_gap_holds_most_of_a_feature_is_not_filled(rng, family_sizes):
    (stimulus,), (response,) = trials(rng, [4000])
    is_event = (rng.random(4000) < 0.01) | (abs(np.arange(4000) - 1500) < 100)
    response[1400:1600, 0] = np.nan
    controls = {"own": lambda rng: is_event * rng.standard_normal(4000)}
    groups = {"own": controls["own"](rng), "rest": stimulus}
    options = OPTIONS | {"alphas": 1, "n_shuffles": 10}
    together = shuffles(groups, response, controls, **options)
    assert family_sizes == [2, 2, 1]
    own = shuffles(groups, response[:, 0], controls, **options)
    assert_allclose(together.null[..., 0], own.null[..., 0], atol=1e-8)


@pytest.mark.parametrize("nested", [True, False])
def test_layers_equal_those_fitted_to_an_electrodes_own_rows(rng, nested):
    layer = rng.standard_normal((3000, 9)) @ rng.standard_normal((9, 9))
    response = layer[:, :4] + 9 * rng.standard_normal((3000, 4))
    response[100:200, 0] = response[2900:, 0] = response[100:1700, 1] = response[700:1600, 2] = (
        np.nan
    )
    options = {"fs": FS, "lags": [0, 0.04], "nested": nested, "n_components": None}
    fold = np.arange(3000) // 750
    together = encode_layers({"T": layer}, response, **options, folds=fold)
    for e in range(4):
        lacks = np.isnan(response[:, e] + np.roll(response[:, e], -2))
        filled = np.nan_to_num(response[:, e], nan=np.nanmean(response[:, e]))
        own = encode_layers({"T": layer}, filled, **options, folds=np.where(lacks, -1, fold))
        assert_allclose(together.lag_r[..., e], own.lag_r[..., 0], atol=1e-8)


@pytest.mark.parametrize(
    ("n_runs", "n_components", "nested"), [(1, None, True), (3, 6, True), (3, None, False)]
)
def test_layers_with_short_gaps_in_many_electrodes_are_scored_on_their_own_rows(
    rng, n_runs, n_components, nested
):
    layer = rng.standard_normal((12_000, 9)) @ rng.standard_normal((9, 9))
    response = np.roll(layer[:, [0, 1, 2] * 4], 2, axis=0) + rng.standard_normal((12_000, 12))
    for electrode, start in enumerate(rng.integers(11_000, size=11)):
        response[start : start + (400 if electrode else 3000), electrode] = np.nan
    runs = [np.split(values, n_runs) for values in (layer, response)]
    options = {"fs": FS, "lags": [0, 0.04, 0.08], "nested": nested, "n_components": n_components}
    options |= {"folds": np.split(np.arange(12_000) // 2400, n_runs), "progress": False}
    together = encode_layers({"T": runs[0]}, runs[1], **options)
    for few in (slice(0, 6), slice(6, 12)):
        exact = encode_layers({"T": runs[0]}, [run[:, few] for run in runs[1]], **options)
        assert_allclose(together.fold_r[..., few], exact.fold_r, atol=3e-4)
        assert (together.fold_n[:, few] == exact.fold_n).all()
