import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import cortalign as ca
from cortalign.stats import (
    cka,
    depth_correlations,
    group_means,
    hemisphere_test,
    mean_interval,
    noise_ceiling,
)


def test_group_means_and_their_normalisations():
    values = [[True, False, True, True], [False] * 4]
    regions = pd.Series(["STG", "STG", "HG", "HG"], index=[9, 7, 5, 3])
    means = group_means(values, regions, rows=["pitch", "cohort"])
    assert list(means.columns) == ["STG", "HG"]
    assert_allclose(means, [[0.5, 1], [0, 0]])
    assert_allclose(group_means(values, regions, normalize="sum"), [[1 / 3, 2 / 3], [np.nan] * 2])
    assert_allclose(group_means(values, regions, normalize="max").iloc[0], [0.5, 1])
    with pytest.raises(ValueError, match=r"\(2, 4\) and \(3,\)"):
        group_means(values, regions[:3])


@pytest.mark.parametrize("normalize", ["sum", "max"])
def test_signed_rows_are_never_divided_by_noise(rng, normalize):
    regions = np.repeat(["HG", "PT", "STG", "IFG"], [12, 5, 30, 8])
    t = rng.normal(0, 10, (1000, len(regions)))
    assert group_means(t, regions, normalize=normalize).notna().any(axis=1).mean() < 0.02
    # The planted effect in HG cancels against STG's in a plain sum.
    planted = t + 40 * (regions == "HG") - 40 * (regions == "STG")
    shares = group_means(planted, regions, normalize=normalize)
    assert (shares.idxmax(axis=1) == "HG").all() and (shares.abs() <= 1).all(axis=None)
    assert_allclose(shares.abs().agg(normalize, axis=1), 1)


def test_signed_rows_with_one_electrode_in_each_group():
    shares = group_means([[3, -1, np.nan], [-3, -1, -2]], ["HG", "PT", "STG"], normalize="sum")
    assert_allclose(shares, [[0.75, -0.25, np.nan], [np.nan] * 3])


def test_intervals_cover_the_mean_and_survive_degenerate_samples(rng):
    intervals = np.array([mean_interval(sample) for sample in rng.gamma(4, size=(300, 40))])
    assert np.mean((intervals[:, 1] < 4) & (intervals[:, 2] > 4)) == pytest.approx(0.95, abs=0.04)
    assert_allclose(mean_interval([0.1, 0.1, 0.1, np.nan]), 0.1)
    assert_allclose(mean_interval([2]), [2, np.nan, np.nan])
    assert np.isnan(mean_interval([])).all()


def test_intervals_of_few_values_cover_the_mean_only_if_widened(rng):
    samples = rng.standard_normal((300, 4))
    ends = [
        [mean_interval(x, widen=w, n_resamples=200)[1:] for x in samples] for w in (True, False)
    ]
    widened, plain = (np.prod(ends, axis=2) > 0).mean(axis=1)
    assert widened < 0.08
    assert plain > 0.13


def test_the_noise_ceiling_is_what_the_true_signal_scores(rng):
    true = rng.standard_normal((20_000, 3)) * [1, 0.3, 0]
    repeats = [true + rng.standard_normal(true.shape) + 1e3 * i for i in range(5)]
    repeats[0][:100] = np.nan
    ceiling = noise_ceiling(repeats)
    assert_allclose(ceiling.reliability, [0.5, 0.09 / 1.09, 0], atol=0.01)
    mean = np.mean(repeats, axis=0)[100:]
    assert_allclose(
        ceiling.mean[:2], [np.corrcoef(true[100:, e], mean[:, e])[0, 1] for e in (0, 1)], atol=0.015
    )
    with pytest.warns(ca.CortalignWarning, match="flat.*: 0"):
        noise_ceiling([np.full(50, 0.1)] * 2)
    with pytest.raises(ValueError, match="at least two"):
        noise_ceiling(true)


def test_the_ceilings_interval_covers_the_truth_and_corrected_noise_stays_small(rng):
    true = ca.datasets.slow_noise((10_000, 400), fs=100, rng=rng) * np.repeat([0.5, 0], 200)
    repeats = [true + ca.datasets.slow_noise(true.shape, fs=100, rng=rng) for _ in range(4)]
    ceiling = noise_ceiling(repeats)
    assert (
        np.mean((ceiling.mean_low < 0.5**0.5) & (ceiling.mean_high > 0.5**0.5), where=true[0] != 0)
        > 0.88
    )
    assert np.mean(ceiling.single_low[200:] > 0) < 0.05
    model = true + rng.standard_normal(true.shape) * (true[0] == 0)
    r = np.array(
        [np.corrcoef(a, b)[0, 1] for a, b in zip(model.T, np.mean(repeats, 0).T, strict=True)]
    )
    corrected = ceiling.corrected(r, "mean")
    assert corrected[:200].mean() == pytest.approx(1, abs=0.03)
    assert np.abs(corrected[200:]).max() < 0.3


def weak_electrodes_seem_shallow(rng, effect=0):
    """Far and right electrodes are weak. All follow layer 4, but for `effect`."""
    distance, is_left = rng.random(200), rng.random(200) < 0.5
    strength = 0.6 * rng.random(200) * (1.1 - distance) * (1 + is_left) / 2
    scores = strength[:, None] * np.exp(
        -(((np.arange(6) - 4 + effect * distance[:, None]) / 2) ** 2)
    )
    scores += 0.01 * rng.standard_normal((200, 6)) - 0.004 * np.arange(6)
    table = pd.DataFrame({"depth": scores.argmax(1), "best_r": scores.max(1), "distance": distance})
    sides = np.where(is_left, "L", "R")
    return table.assign(predicted=table.best_r > 0.04, side=sides, patient=np.arange(200) // 25)


def test_depth_is_compared_at_equal_strength(rng):
    p = []
    for _ in range(100):
        table = weak_electrodes_seem_shallow(rng)
        for strength in (None, False):
            options = {"patients": table.patient, "strength": strength}
            p.append(depth_correlations(table, table[["distance"]], **options).p[0])
            p.append(hemisphere_test(table, table.side, **options).p[0])
    ours, plain = (np.reshape(p, (100, 2, 2)) <= 0.05).sum(axis=0)
    assert (ours <= stats.binom.ppf(0.995, 100, 0.05)).all()
    assert (plain > 20).all()
    table = weak_electrodes_seem_shallow(rng, effect=2)
    assert depth_correlations(table, table[["distance"]], patients=table.patient).p[0] < 1e-3
    with pytest.warns(ca.CortalignWarning, match="may only reflect strength"):
        depth_correlations(table.depth, table[["distance"]], patients=table.patient)


def kernel_cka(x, y, debiased):
    """The definition, on n × n kernels."""

    def centred(values):
        kernel, n = values @ values.T, len(values)
        if not debiased:
            return (np.eye(n) - 1 / n) @ kernel @ (np.eye(n) - 1 / n)
        np.fill_diagonal(kernel, 0)
        kernel = (
            kernel
            - (kernel.sum(0) + kernel.sum(1)[:, None]) / (n - 2)
            + kernel.sum() / ((n - 1) * (n - 2))
        )
        return kernel * (1 - np.eye(n))

    a, b = centred(x), centred(y)
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def test_cka_equals_its_definition_over_runs_with_gaps(rng):
    x, unrelated = rng.standard_normal((2, 200, 300))
    y = np.tanh(x[:, :40]) + 5
    x[7] = np.nan
    kept = np.arange(200) != 7
    result = cka(
        {"x": np.split(x, [80])}, {"y": np.split(y, [80]), "other": np.split(unrelated, [80])}
    )
    for field, debiased in (("plain", False), ("debiased", True)):
        expected = [kernel_cka(x[kept], other[kept], debiased) for other in (y, unrelated)]
        assert_allclose(getattr(result, field)[0], expected, atol=1e-5)
    assert result.n_times == 199
    assert abs(result.debiased[0, 1]) < 0.03 < 0.5 < result.plain[0, 1]


@pytest.mark.parametrize("n_runs", [1, 12])
def test_cka_of_slow_layers_is_their_true_similarity(rng, n_runs):
    def similarities(memory, **options):
        x, other = signal.lfilter([1], [1, -memory], rng.standard_normal((2, 3000, 200)), axis=1)
        half = np.hstack([x[:, :100], other[:, :100]])
        x, other, half = (np.split(layer, n_runs) for layer in (x, other, half))
        return cka({"x": x}, {"other": other, "half": half}, **options).debiased[0]

    for memory in (0, 0.5, 0.9):
        assert_allclose(similarities(memory), [0, 0.5], atol=0.04)
    assert similarities(0.9, block=1)[0] > 0.3


def test_cka_ignores_rotation_scale_and_offset(rng):
    x = rng.standard_normal((9000, 6))
    rotated = (x @ np.linalg.qr(rng.standard_normal((6, 6)))[0] + 1e6) * 1e-20
    result = cka({"x": x, "rotated": rotated, "flat": np.ones((9000, 2))})
    assert_allclose(result.debiased[0], [1, 1, np.nan], atol=1e-5)
    with pytest.raises(ValueError, match=r"second\['y'\] has 8999 rows.*first\['x'\] has 9000"):
        cka({"x": x}, {"y": x[1:]})


def test_pooled_tests_equal_scipy(rng):
    depth, latency = rng.integers(0, 7, 60).astype(float), rng.standard_normal(60)
    side, region = np.tile(["L", "rh"], 30), np.repeat(["HG", "STG"], 30)
    row = depth_correlations(depth, {"latency": latency}, patients=None).iloc[0]
    assert_allclose([row.rho, row.p], stats.spearmanr(depth, latency))
    table = hemisphere_test(depth, side, patients=None, regions=region, alternative="greater")
    expected = stats.ttest_ind(depth[30::2], depth[31::2], alternative="greater")
    assert list(table.region) == ["all", "HG", "STG"]
    assert_allclose(table.loc[2, ["t", "p", "df"]].astype(float), [*expected, 28])
    with pytest.raises(ValueError, match="left or right, but holds both"):
        hemisphere_test(depth, np.repeat("both", 60), patients=None)


def test_only_tests_across_patients_hold_their_level_when_patients_differ(rng):
    patients, errors = np.repeat(np.arange(12), 15), []
    side = np.where(patients < 6, "left", "right")
    for _ in range(150):
        depth, latency = rng.standard_normal((2, 12))[:, patients] + rng.standard_normal((2, 180))
        errors.append(
            [
                [
                    depth_correlations(
                        depth, {"latency": latency}, patients=given, strength=False
                    ).p[0],
                    hemisphere_test(depth, side, patients=given, strength=False).p[0],
                ]
                for given in (patients, None)
            ]
        )
    ours, pooled = (np.array(errors) <= 0.05).sum(0)
    assert (ours <= stats.binom.ppf(0.995, 150, 0.05)).all()
    assert (pooled > 30).all()


def test_tests_across_patients_find_planted_effects(rng):
    patients = np.repeat(np.arange(12), 15)
    distance, is_left = rng.standard_normal(180), patients < 6
    depth = distance + 2 * is_left + rng.standard_normal(180)
    assert (
        depth_correlations(depth, {"distance": distance}, patients=patients, strength=False).p[0]
        < 1e-4
    )
    assert (
        hemisphere_test(depth, np.where(is_left, "L", "R"), patients=patients, strength=False).p[0]
        < 1e-3
    )
