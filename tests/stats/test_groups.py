import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import cortalign as ca
from cortalign.stats import count_test, peak_lag_test, sign_flip_p
from cortalign.stats.means import t_across_patients


def test_ten_positive_differences_reach_the_floor_and_zeros_give_one():
    differences = np.column_stack([np.arange(1, 11), np.zeros(10), np.full(10, np.nan)])
    assert_allclose(sign_flip_p(differences, alternative="greater"), [1 / 1024, 1, np.nan])
    assert_allclose(sign_flip_p(differences), [2 / 1024, 1, np.nan])
    assert sign_flip_p(np.ones(40), alternative="greater", n_flips=999) == 1 / 1000


@given(
    st.lists(st.integers(-4, 4), min_size=2, max_size=8),
    st.sampled_from(["two-sided", "greater", "less"]),
)
def test_exact_flips_equal_scipy_despite_ties_and_missing_pairs(whole, alternative):
    options = {"permutation_type": "samples", "alternative": alternative}
    expected = stats.permutation_test([np.array(whole, float)], np.sum, **options).pvalue
    assert_allclose(sign_flip_p([*np.divide(whole, 10), np.nan], alternative=alternative), expected)


def test_random_flips_hold_their_level(rng):
    p = sign_flip_p(rng.standard_normal((30, 2000)), n_flips=999)
    assert np.mean(p <= 0.05) == pytest.approx(0.05, abs=0.015)


def test_t_across_patients_is_paired_for_shared_patients_and_welchs_for_others(rng):
    first, second = (pd.Series(rng.standard_normal(5)) for _ in range(2))
    assert_allclose(t_across_patients(first, second[::-1]), [stats.ttest_rel(first, second)[0], 4])
    others = second[:3].set_axis([7, 8, 9])
    welch = stats.ttest_ind(first, others, equal_var=False).statistic
    assert_allclose(t_across_patients(first, others), [welch, 2])


def test_pooled_peak_lags_equal_scipy(rng):
    lags, regions = rng.normal(-0.1, 0.3, 30), np.repeat(["IFG", "SM"], [12, 18])
    options = {"patients": None, "alternative": "less"}
    expected = [
        stats.ttest_1samp(lags[:12], 0, alternative="less"),
        stats.ttest_1samp(lags[12:], 0, alternative="less"),
        stats.ttest_ind(lags[:12], lags[12:], alternative="less"),
    ]
    table = peak_lag_test(lags, regions, **options)
    assert list(table["first"] + table["second"]) == ["IFGonset", "SMonset", "IFGSM"]
    assert_allclose(table[["t", "p", "df"]], [[*test, test.df] for test in expected])
    assert_allclose(
        peak_lag_test(lags, regions, test="permutation", **options).p, table.p, atol=0.02
    )


def test_a_planted_order_is_found_even_if_all_patients_tie():
    lags, regions = np.tile([-0.5, -0.2, np.nan, 1], 4), ["IFG", "SM", "SM", None] * 4
    patients = np.repeat(list("abcd"), 4)
    row = peak_lag_test(lags, regions, patients=patients, pairs=[("IFG", "SM")]).iloc[0]
    assert_allclose([row.first_lag, row.second_lag, row.n_second, row.df], [-0.5, -0.2, 4, 3])
    assert 0.001 < row.q < 0.05


def test_only_tests_across_patients_hold_their_level_when_patients_differ(rng):
    patients, regions = np.repeat(np.arange(4), [60, 20, 40, 10]), np.arange(130) % 2
    regions[patients == 3] = 0
    p = []
    for _ in range(100):
        lags = rng.normal(0, 0.2, (4, 2))[patients, regions] + rng.normal(0, 0.1, 130)
        first, second = rng.normal(0, 0.7, (2, 4))[:, patients] > rng.standard_normal((2, 130))
        for given_patients in (patients, None):
            p.append(peak_lag_test(lags, regions, patients=given_patients).q.min())
            p.append(count_test(first, second, patients=given_patients).p[0])
    ours, pooled = (np.reshape(p, (100, 2, 2)) <= 0.05).sum(axis=0)
    assert (ours <= stats.binom.ppf(0.99, 100, 0.05)).all()
    assert (pooled > 40).all()


def test_counts_reproduce_the_papers_chi_square_and_find_a_lead_in_every_patient():
    first, second, patients = np.arange(644) < 274, np.arange(644) < 154, np.arange(644) % 4
    row = count_test(first, second, patients=None).iloc[0]
    assert_allclose([row["first"], row["second"], row.statistic], [274, 154, 49.55], atol=0.005)
    regions = np.where(np.arange(644) < 300, "SM", "AG")
    table = count_test(first, second, patients=patients, regions=regions)
    assert list(table.region) == ["all", "SM", "AG"]
    assert list(table.p < 0.01) == [True, True, False]
    assert_allclose(table.q, [np.nan, 2 * table.p[1], 1])


def test_one_patient_gives_no_p():
    with pytest.warns(ca.CortalignWarning, match="two patients.*: all"):
        assert count_test([1, 1], [0, 1], patients=["a", "a"]).p.isna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sign_flip_p([]), "pairs"),
        (lambda: sign_flip_p([1, np.inf]), "infinite"),
        (lambda: count_test([0.01, 0.5], [0, 1], patients=None), "first must hold True or False"),
        (lambda: count_test([0, 1], [0, 1, 1], patients=None), "second must hold one item"),
        (lambda: count_test([0, 1], [0, 1], patients=["a", None]), "patients must name"),
        (lambda: peak_lag_test([0, 1], ["a"], patients=None), "regions must hold one item"),
        (lambda: peak_lag_test([np.nan], ["a"], patients=None), "No electrode"),
        (lambda: peak_lag_test([0, 1], ["a", "b"], patients=None, pairs=("a", "b")), "pairs must"),
        (lambda: peak_lag_test([0], ["a"], patients=None, pairs=[("a", "c")]), "pairs must"),
        (lambda: peak_lag_test([0], ["a"], patients=[1], test="permutation"), "patients=None"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
