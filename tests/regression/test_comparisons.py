from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from scipy.ndimage import gaussian_filter1d

import cortalign as ca
from cortalign.regression import (
    average_regions,
    compare_conditions,
    compare_models,
    compare_regions,
    electrode_table,
    encode_words,
    shift_test,
)
from cortalign.regression.compare.scores import fold_variance
from cortalign.stats.means import cluster_p

N_WORDS, LAGS = 600, [-1, 0, 1]


def fit(features, responses, analysis=encode_words, **options):
    """Fit responses that come at lag 0, with noise at the other lags."""
    signal = np.random.default_rng(1).standard_normal((len(features), 3, responses.shape[1]))
    signal[:, 1] = responses
    onsets = 3 * np.arange(len(features)) + 1.5
    options = {"fs": 1, "lags": LAGS, "window": 1, "gap": 0, "n_jobs": 1} | options
    return analysis(features, signal.reshape(-1, responses.shape[1]), onsets, **options)


def two_models(rng, first_gain, second_gain, n_features=3, n_shared=0, **options):
    first, second = rng.standard_normal((2, N_WORDS, n_features))
    second[:, 1 : 1 + n_shared] = first[:, 1 : 1 + n_shared]
    noise = rng.standard_normal((N_WORDS, len(first_gain)))
    responses = first[:, :1] * first_gain + second[:, :1] * second_gain + noise
    return [fit(features, responses, **options) for features in (first, second)]


def two_conditions(rng, first_gain, second_gain, n_first=N_WORDS // 2, n_features=3, **options):
    features, is_first = rng.standard_normal((N_WORDS, n_features)), np.arange(N_WORDS) < n_first
    noise = rng.standard_normal((N_WORDS, len(first_gain)))
    responses = features[:, :1] * np.where(is_first[:, None], first_gain, second_gain) + noise
    return [fit(features, responses, subset=mask, **options) for mask in (is_first, ~is_first)]


def by_patient(pairs):
    return [{f"p{i}": result for i, result in enumerate(side)} for side in zip(*pairs, strict=True)]


@pytest.fixture(scope="module")
def shifted():
    gains = [1, 0, 0.6, 0], [0, 1, 0.6, 0]
    options = {"analysis": shift_test, "n_shifts": 199, "names": list("abcd")}
    return two_models(np.random.default_rng(0), *gains, **options)


@pytest.fixture(scope="module")
def group():
    """Four patients whose STG prefers the first model; the last has no IFG."""
    rng = np.random.default_rng(0)
    regions = {f"p{i}": ["STG"] * (2 + i) + ["IFG"] * (3 - i) + [None] for i in range(4)}
    gains = [(np.array(own) == "STG") * (0.7 + 0.05 * i) for i, own in enumerate(regions.values())]
    options = {"analysis": shift_test, "n_shifts": 49}
    return *by_patient([two_models(rng, gain, 0, **options) for gain in gains]), regions


@pytest.mark.parametrize(
    ("compare", "simulate"), [(compare_models, two_models), (compare_conditions, two_conditions)]
)
def test_planted_differences_are_found_at_their_lag_and_swapping_turns_the_sign(
    rng, compare, simulate
):
    first, second = simulate(rng, [1, 0, 0.6, 0], [0, 1, 0.6, 0])
    result, swapped = compare(first, second), compare(second, first)
    assert_array_equal(np.sign(result.difference) * result.significant, [1, -1, 0, 0])
    assert_array_equal(result.lag_significant, [[0] * 4, [1, 1, 0, 0], [0] * 4])
    assert_allclose(swapped.difference, -result.difference)
    assert_allclose([swapped.p, *swapped.lag_p], [result.p, *result.lag_p])
    assert list(result.to_frame()) == ["electrode", "difference", "p", "q", "significant"]
    assert_allclose(compare(first, first).p, 1)


@pytest.mark.parametrize("n_shared", [0, 19])
def test_equally_good_models_hold_the_level_where_plain_folds_do_not(rng, n_shared):
    gains = np.repeat([0, 0.15, 0.5], 20)
    pairs = [two_models(rng, gains, gains, 20, n_shared) for _ in range(25)]
    results = [compare_models(*pair) for pair in pairs]
    for p in ([result.p for result in results], [result.lag_p[1] for result in results]):
        assert (np.reshape(p, (25, 3, 20)) <= 0.05).mean(axis=(0, 2)).max() < 0.075
    plain = [stats.ttest_rel(one.best_fold_r, other.best_fold_r).pvalue for one, other in pairs]
    assert np.mean(np.less(plain, 0.05)) > 0.1


def test_more_words_alone_do_not_make_a_condition_better(rng):
    gains = np.full(40, 0.5)
    pairs = [two_conditions(rng, gains, gains, n_first=480, n_features=30) for _ in range(10)]
    results = [compare_conditions(*pair) for pair in pairs]
    assert np.mean([result.difference for result in results]) > 0.1
    assert np.mean([result.p <= 0.05 for result in results]) < 0.05


def test_attainable_r2_equals_its_definition_and_is_unbiased(rng):
    features = rng.standard_normal((N_WORDS, 40))
    responses = 0.5 * features[:, :1] + rng.standard_normal((N_WORDS, 200))
    result = fit(features, responses)
    x, y = (a.reshape(40, 15, -1) for a in (features, responses))
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    held_out, without = 0, []
    for block in range(40):
        rest_x, rest_y = (np.vstack(np.delete(a, block, axis=0)) for a in (x, y))
        weights = np.linalg.lstsq(rest_x, rest_y, rcond=None)[0]
        held_out += (x[block] @ weights * y[block]).sum(0)
        unexplained = ((rest_y - rest_x @ weights) ** 2).sum(0) / (rest_y**2).sum(0)
        without.append(1 - unexplained * (39 * 14) / (39 * 14 - 40))
    assert_allclose(result.r2[1], held_out / (y**2).sum((0, 1)), atol=1e-5)
    assert_allclose(result.jackknife_r2[:, 1], without, atol=1e-5)
    assert result.r2[1].mean() == pytest.approx(0.2, abs=0.02)
    assert (result.r[1] ** 2).mean() < result.r2[1].mean() - 0.025


def test_attainable_r2_takes_runs_and_each_electrodes_own_words(rng):
    features = [rng.standard_normal((n, 3)) + rng.normal(0, 5) for n in (300, 150, 220)]
    responses = [run[:, :2] + rng.normal(0, 50) for run in features]
    responses[0][40:170, 1] = np.nan
    assert_allclose(encode_words(features, responses).r2, 1, atol=1e-4)


def test_idle_columns_do_not_count_against_a_model(rng):
    p = []
    for _ in range(10):
        features = rng.standard_normal((N_WORDS, 50))
        responses = 0.5 * features[:, :1] + rng.standard_normal((N_WORDS, 40))
        p.append(compare_models(fit(features[:, :2], responses), fit(features, responses)).p)
    assert np.mean(np.less(p, 0.05)) < 0.05


def test_the_bound_over_folds_is_the_variance_of_a_model_that_fits_noise(rng):
    sums = rng.standard_normal((10, 20_000, 30))
    scores = np.einsum("ktp,ktp->kt", sums, sums.sum(0) - sums)[:, None]
    variance, df = fold_variance(scores, np.ones((10, 20_000)))
    assert variance.mean() == pytest.approx(scores.mean(0).var(), rel=0.03)
    assert_allclose(df, 9)


def test_the_bound_over_folds_allows_for_unequal_and_missing_folds(rng):
    sizes = np.array([10, 20, 40, 80, 30])[:, None].repeat(20_000, axis=1)
    scores = rng.standard_normal(sizes.shape) / np.sqrt(sizes)
    scores[-1] = np.nan
    assert fold_variance(scores[:, None], sizes)[0].mean() == pytest.approx(3 / 150, rel=0.03)


def continuous_pair(rng, kind, first_gain, second_gain):
    first, second = rng.standard_normal((2, 3000, 4))
    noise = ca.datasets.slow_noise((3000, len(first_gain)), fs=50, rng=rng)
    response = np.roll(first[:, :1] * first_gain + second[:, :1] * second_gain, 2, axis=0) + noise
    if kind == "trf":
        return [
            ca.regression.fit_trf(x, response, fs=50, tmin=0, tmax=0.1) for x in (first, second)
        ]
    options = {"fs": 50, "lags": [0, 0.04, 0.08]}
    models = ({"a": x, "b": x + rng.standard_normal(x.shape)} for x in (first, second))
    return [ca.regression.encode_layers(layers, response, **options) for layers in models]


@pytest.mark.filterwarnings("ignore:The best value lies at the edge")
@pytest.mark.parametrize("kind", ["trf", "layers"])
def test_trfs_and_layers_are_compared_at_their_level(rng, kind):
    gains = np.repeat([0, 0.05, 0.3], 30)
    p = [compare_models(*continuous_pair(rng, kind, gains, gains)).p for _ in range(8)]
    assert (np.reshape(p, (8, 3, 30)) <= 0.05).mean(axis=(0, 2)).max() < 0.09
    first, second = by_patient(continuous_pair(rng, kind, [0.4], [0]) for _ in range(4))
    assert_array_equal(compare_models(first["p0"], second["p0"]).significant, [True])
    regions = dict.fromkeys(first, ("STG",))
    assert_array_equal(compare_regions(first, second, regions).significant, [[True]])
    assert_array_equal(average_regions(first, regions).significant, [[True]])


def test_results_without_attainable_r2_are_compared_by_folds_if_their_sizes_match(rng):
    def older(results):
        return [replace(result, r2=None, jackknife_r2=None) for result in results]

    result = compare_models(*older(two_models(rng, [1, 0.5], [0, 0.5])))
    assert_array_equal(result.significant, [True, False])
    with pytest.raises(ValueError, match=r"120 and 480 rows.*Fit them again"):
        compare_conditions(*older(two_conditions(rng, [1], [1], n_first=480)))


def test_clusters_hold_their_level_and_beat_tests_of_single_lags(rng):
    def smallest_p(effect):
        noise = ndimage.gaussian_filter1d(rng.standard_normal((4, 41)), 2) / 0.38
        values = noise + effect * np.exp(-0.5 * ((np.arange(41) - 20) / 5) ** 2)
        by_lag = stats.false_discovery_control(stats.ttest_1samp(values, 0).pvalue)
        return cluster_p(values, both_signs=True, resolution=0, rng=rng).min(), by_lag.min()

    assert (
        2 <= sum(smallest_p(0)[0] <= 0.05 for _ in range(200)) <= stats.binom.ppf(0.995, 200, 0.05)
    )
    clusters, lags = np.mean([np.less(smallest_p(2.6), 0.05) for _ in range(60)], axis=0)
    assert clusters > max(0.75, lags + 0.15)


def test_the_long_table_has_a_row_per_score(group):
    first, second, regions = group
    nested = {p: {"heard": {"speech": first[p], "language": second[p]}} for p in first}
    table = ca.regression.long_table(nested, regions)
    assert list(table)[:3] == ["patient", "condition", "model"]
    assert (len(table), table.site.nunique()) == (2 * 20 * 3, 20)
    assert table.notna().all(axis=None)
    chosen = table.query("site == 'p1:4' and model == 'language'")
    assert_allclose(chosen.r, second["p1"].r[:, 4])
    assert (list(chosen.lag), set(chosen.region), set(chosen.n)) == (LAGS, {"IFG"}, {N_WORDS})
    with pytest.raises(ValueError, match="names 1 levels"):
        ca.regression.long_table(nested, levels=["model"])


def test_the_papers_tests_equal_their_definitions(shifted):
    first = replace(shifted[0], significant=np.array([True, False, True, False]))
    second = replace(shifted[1], significant=np.array([False, True, True, False]))
    result = compare_models(first, second, test="shifts", lag_test="flips")
    difference, null = first.observed - second.observed, first.null - second.null
    tails = [(1 + (sign * null >= sign * difference).sum(0))[:3] / 200 for sign in (1, -1)]
    assert_allclose(result.p, [*(2 * np.minimum(*tails)).clip(max=1), np.nan])
    per_tail = [stats.false_discovery_control(tail) <= 0.025 for tail in tails]
    assert_array_equal(result.significant, [*(per_tail[0] | per_tail[1]), False])
    leads = (first.encoding.fold_r - second.encoding.fold_r)[:, :, 2]
    exact = stats.permutation_test([leads], np.mean, permutation_type="samples").pvalue
    assert_allclose(result.lag_p[:, 2], exact)
    assert_allclose(result.lag_q[:, 2], stats.false_discovery_control(exact))


def test_conditions_with_their_own_shifts_can_take_the_papers_test(rng):
    pair = two_conditions(rng, [1, 0], [0, 0], n_first=400, analysis=shift_test, n_shifts=299)
    assert_array_equal(compare_conditions(*pair, test="shifts").significant, [True, False])


def test_electrodes_without_enough_data_get_nan_and_change_no_other(rng):
    first, second = rng.standard_normal((2, N_WORDS, 3))
    responses = first + rng.standard_normal((N_WORDS, 3))
    whole = compare_models(fit(first, responses), fit(second, responses))
    responses[120:, 1], responses[:, 2] = np.nan, np.nan
    with pytest.warns(ca.CortalignWarning, match="r is NaN: 2"):
        pair = fit(first, responses), fit(second, responses)
    with pytest.warns(ca.CortalignWarning, match="fewer than 3 folds.*: 1"):
        result = compare_models(*pair)
    assert_allclose(result.p, [whole.p[0], np.nan, np.nan], rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda e: replace(e, names=e.names[::-1]), {}, "same electrodes.*order"),
        (lambda e: replace(e, names=np.array(list("abcx"))), {}, "only one has d, x"),
        (lambda e: replace(e, lags=e.lags + 1), {}, "same lags.*from 0 to 2"),
        (lambda e: replace(e, fold=e.fold[::-1]), {}, "same folds.*encode_models"),
        (lambda e: replace(e, fold_r=e.fold_r[:2]), {}, "at least 3 folds"),
        (lambda e: replace(e, fold_r=e.fold_r[:5]), {"test": "paper"}, "test must be one of"),
        (lambda e: e, {"test": "shifts"}, "both come from shift_test"),
        (lambda e: e, {"level": 5}, "level must lie"),
        (lambda e: e.r, {}, "second must be one result"),
    ],
)
def test_results_that_do_not_line_up_are_refused(shifted, change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare_models(shifted[0], change(shifted[1].encoding), **options)


def test_models_must_share_their_shifts(shifted):
    first, second = shifted
    with pytest.raises(ValueError, match="shifted differently"):
        compare_models(first, replace(second, shifts=second.shifts + 1), test="shifts")


def patient_means(results, regions, region, field="r"):
    own = {patient: np.array(labels) == region for patient, labels in regions.items()}
    return [
        getattr(results[k], field)[:, mask].mean(axis=1) for k, mask in own.items() if mask.any()
    ]


def test_regions_average_electrodes_and_then_test_patients(group):
    first, second, regions = group
    result = compare_regions(first, second, regions, test="t")
    by_clusters = compare_regions(first, second, regions)
    assert_array_equal(by_clusters.significant, result.significant)
    assert list(result.regions) == ["STG", "IFG"]
    assert_array_equal([result.first.n_electrodes, result.first.n_patients], [[14, 6], [4, 3]])
    assert result.first == average_regions(first, regions, test="t")
    for column, region in enumerate(result.regions):
        one, other = (patient_means(side, regions, region) for side in (first, second))
        assert_allclose(result.first.r[:, column], np.mean(one, axis=0))
        assert_allclose(result.first.error[:, column], stats.sem(one))
        assert_allclose(result.p[:, column], stats.ttest_rel(one, other).pvalue)
        steady = np.subtract(one, patient_means(first, regions, region, "drift_r"))
        expected = stats.ttest_1samp(steady, 0, alternative="greater").pvalue
        assert_allclose(result.first.p[:, column], expected)
    assert_allclose(result.first.q.ravel(), stats.false_discovery_control(result.first.p.ravel()))
    assert_allclose(result.q.ravel(), stats.false_discovery_control(result.p.ravel()))
    assert_array_equal(result.significant, [[0, 0], [1, 0], [0, 0]])
    assert result.first.significant[1, 0]


def test_the_papers_regions_pool_electrodes_and_folds(group):
    first, second, regions = group
    result = compare_regions(first, second, regions, test="flips")
    leads = np.concatenate(
        [
            (first[k].encoding.fold_r - second[k].encoding.fold_r)[..., np.array(own) == "IFG"]
            for k, own in regions.items()
        ],
        axis=2,
    )
    z = leads.sum(axis=(0, 2)) / np.sqrt((leads**2).sum(axis=(0, 2)))
    assert_allclose(result.p[:, 1], 2 * stats.norm.sf(np.abs(z)), atol=0.03)
    assert_allclose(result.difference[:, 1], leads.mean(axis=(0, 2)))
    assert result.first == average_regions(first, regions, across="electrodes")


def test_selected_electrodes_are_the_same_for_both_sides_and_are_not_tested_again(group):
    first, second, regions = group
    result = compare_regions(second, first, regions, electrodes="significant")
    assert_array_equal(result.first.n_electrodes, result.second.n_electrodes)
    assert result.first.n_electrodes[0] == 14
    assert np.isnan(result.second.p).all()
    assert result.significant[1, 0]


def test_only_the_test_across_patients_holds_its_level_when_patients_differ(rng):
    pool = [two_models(rng, [0.5 + lead] * 4, [0.5 - lead] * 4) for lead in rng.normal(0, 0.1, 30)]
    regions, found = {f"p{i}": ["STG", "STG", "IFG", "IFG"] for i in range(4)}, []
    for _ in range(60):
        pairs = [pool[i][:: rng.choice([1, -1])] for i in rng.choice(30, 4, replace=False)]
        results = [
            compare_regions(*by_patient(pairs), regions, test=t) for t in ("clusters", "flips")
        ]
        found.append([result.significant.any() for result in results])
    ours, pooled = np.sum(found, axis=0)
    assert ours <= stats.binom.ppf(0.99, 60, 0.05)
    assert pooled > 30


def test_regions_by_name_and_regions_of_one_patient(shifted):
    results, in_order = {"p": shifted[0]}, ["STG", "IFG", "STG", ""]
    by_name = pd.Series(in_order, index=list("abcd"))[::-1]
    with pytest.warns(ca.CortalignWarning, match="two patients.*STG, IFG"):
        curves = [
            average_regions(results, {"p": x}) for x in (in_order, by_name, by_name.to_dict())
        ]
    assert curves[0] == curves[1] == curves[2]
    assert_allclose(curves[0].r[:, 0], shifted[0].encoding.r[:, [0, 2]].mean(axis=1))
    assert np.isnan(curves[0].error).all()


def test_groups_that_do_not_line_up_are_refused(group):
    first, second, regions = group
    encoding = second["p1"].encoding
    cases = {
        "must be a dict with an item per patient": (first["p0"], second, regions),
        "same patients": (first, {"p0": second["p0"]}, regions),
        r"regions\['p1'\] must hold one item for each of the 6": (
            first,
            second,
            regions | {"p1": ["STG"]},
        ),
        "no electrode": (first, second, dict.fromkeys(regions, [None] * 6)),
        "with names=": (first, second, regions | {"p1": {"G1": "STG"}}),
        r"second\['p1'\] must have the same words": (
            first,
            second | {"p1": replace(encoding, fold=encoding.fold[::-1])},
            regions,
        ),
    }
    for message, arguments in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            compare_regions(*arguments)
    with pytest.raises(ValueError, match=r"results\['p0'\] and results\['p1'\].*same lags"):
        average_regions(first | {"p1": replace(encoding, lags=encoding.lags / 2)}, regions)
    with pytest.raises(ValueError, match="needs results of shift_test"):
        average_regions(first | {"p1": encoding}, regions, electrodes="significant")


def test_the_electrode_table_joins_by_name(shifted):
    places = pd.DataFrame({"name": list("xcba"), "x": [9.0, 3, 2, 1], "p": list("wxyz")})
    with pytest.warns(ca.CortalignWarning, match="lacks these electrodes.*: d"):
        table = electrode_table({"p1": shifted[0], "p2": shifted[1]}, {"p2": places, "p1": places})
    assert list(table.patient) == ["p1"] * 4 + ["p2"] * 4
    assert_allclose(table.x, [1, 2, 3, np.nan] * 2)
    assert_allclose(table.p, np.concatenate([test.p for test in shifted]))
    assert list(table.p_electrode[:3]) == list("zyx")
    with pytest.raises(ValueError, match="repeats x, c"):
        electrode_table({"p1": shifted[0]}, {"p1": pd.concat([places, places])})


def test_results_survive_saving(group, shifted, tmp_path):
    for index, result in enumerate([compare_models(*shifted), compare_regions(*group)]):
        ca.io.save_result(tmp_path / f"{index}.h5", result)
        assert ca.io.load_result(tmp_path / f"{index}.h5") == result


def test_a_short_large_effect_and_a_smaller_one_beside_it_are_both_found(rng):
    found = []
    for _ in range(40):
        values = gaussian_filter1d(rng.standard_normal((4, 81)), 2, axis=1, mode="wrap")
        values[:, 10:14] += 8
        values[:, 50:54] += 2
        found.append(cluster_p(values, both_signs=True, resolution=0, rng=rng)[[12, 52, 30]])
    large, small, none = np.mean(np.less(found, 0.05), axis=0)
    assert large > 0.9 and small > 0.8 and none < 0.1
