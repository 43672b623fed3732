from dataclasses import replace

import numpy as np
import pytest
from drawn import band, legend, ticks
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import sem

from cortalign import plotting, regression

NAMES, ONSETS = ["STG", "IFG", "TP"], np.arange(5, 405) / 2
OPTIONS = {"fs": 10, "lags": [0.2, 0.3, 0, 0.1, -0.1], "window": 0.1, "names": NAMES}
CLUSTER = "Cluster with q ≤ 0.05"
RISING = np.argsort(OPTIONS["lags"])


def patient(seed):
    """STG follows speech at lag 0, and IFG language at 0.2 s."""
    rng = np.random.default_rng(seed)
    speech, language = rng.standard_normal((2, len(ONSETS), 2))
    signal, rows = rng.standard_normal((2100, 3)), (ONSETS * 10).astype(int)
    signal[rows, 0] += speech[:, 0]
    signal[rows + 2, 1] += language[:, 0]
    return {"speech": speech, "language": language}, signal, ONSETS + 0.05


@pytest.fixture(scope="module")
def tests():
    features, *data = patient(0)
    return {k: regression.shift_test(x, *data, n_shifts=99, **OPTIONS) for k, x in features.items()}


@pytest.fixture(scope="module")
def by_region():
    fits = {p: regression.encode_models(*patient(p), **OPTIONS) for p in range(5)}
    sides = [{p: fit[model] for p, fit in fits.items()} for model in ("speech", "language")]
    return regression.compare_regions(*sides, dict.fromkeys(fits, NAMES))


def test_a_curve_is_r_in_rising_lags_with_the_error_over_folds(tests, ax):
    fit = tests["speech"].encoding
    assert plotting.lag_curves(fit, "IFG", ax=ax) is ax
    r, error = fit.r[RISING, 1], sem(fit.fold_r[:, RISING, 1])
    assert_allclose(ax.lines[0].get_xydata().T, [fit.lags[RISING], r])
    assert_allclose(band(ax.collections[0], fit.lags[RISING]), [r - error, r + error], atol=1e-6)
    assert (ax.get_title(), ax.get_xlabel()) == ("IFG", "Lag from word onset (s)")
    assert ax.get_legend() is None


def test_electrodes_are_found_by_name_in_every_result(tests, ax):
    fit = tests["speech"].encoding
    turned = replace(fit, names=fit.names[::-1], r=fit.r[:, ::-1], fold_r=fit.fold_r[..., ::-1])
    plotting.lag_curves({"a": fit, "b": turned}, 0, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), ax.lines[1].get_ydata())


def test_a_mask_averages_electrodes_and_skips_a_flat_one(tests, ax):
    fit = tests["speech"].encoding
    flat = replace(fit, r=fit.r * [1, np.nan, 1])
    plotting.lag_curves(flat, np.array([True, True, False]), ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), fit.r[RISING, 0])
    assert ax.get_title() == "Mean of 2 electrodes"


@pytest.mark.parametrize("electrode", range(3))
def test_the_star_and_the_threshold_agree_with_the_test(tests, ax, electrode):
    test = tests["speech"]
    plotting.lag_curves(test, electrode, ax=ax)
    (threshold,) = [line.get_ydata()[0] for line in ax.lines if line.is_dashed()]
    n_stars = sum(line.get_marker() == "*" for line in ax.lines)
    assert n_stars == (test.encoding.peak_r[electrode] > threshold) == (electrode == 0)


def test_the_threshold_is_the_critical_value_of_the_null_maximum(ax):
    features, *data = patient(1)
    plain = {"standardize": False, "step_down": False, "n_shifts": 99}
    test = regression.shift_test(features["speech"], *data, **plain, **OPTIONS)
    plotting.lag_curves(test, "TP", ax=ax)
    (threshold,) = [line.get_ydata()[0] for line in ax.lines if line.is_dashed()]
    critical = np.sort(test.null.max(axis=1))[-5]
    assert_allclose(threshold - test.encoding.peak_r[2], critical - test.observed[2], atol=3e-4)


@pytest.mark.parametrize("order", [("speech", "language"), ("language", "speech")])
def test_marks_take_the_colour_of_the_higher_curve_in_any_order(tests, ax, order):
    comparison = regression.compare_models(tests["speech"], tests["language"])
    colours = {"speech": "red", "language": "blue"}
    results = {model: tests[model] for model in order}
    plotting.lag_curves(results, "IFG", comparison=comparison, colors=colours, ax=ax)
    marks = ax.collections[-1]
    assert_allclose(marks.get_offsets()[:, 0], [0.2])
    assert_allclose(marks.get_facecolor(), [to_rgba("blue")])
    assert legend(ax) == list(order)


def test_many_models_get_distinct_colours(tests, ax):
    plotting.lag_curves(dict.fromkeys(range(13), tests["speech"].encoding), 0, ax=ax)
    assert len({to_rgba(line.get_color()) for line in ax.lines[:13]}) == 13


def test_a_region_comparison_marks_its_lags(by_region, ax):
    plotting.region_curves(by_region, "STG", labels=("speech", "language"), ax=ax)
    assert legend(ax) == ["speech (n = 5 patients)", "language (n = 5 patients)", CLUSTER]
    assert_allclose(ax.lines[1].get_ydata(), by_region.second.r[np.argsort(by_region.lags), 0])
    marked = ax.collections[-1].get_offsets()[:, 0]
    assert 0 in marked
    assert_allclose(marked, by_region.lags[by_region.significant[:, 0]])


def test_every_region_gets_a_curve_that_is_thick_where_significant(by_region, ax):
    curves = by_region.first
    plotting.region_curves(curves, ax=ax)
    assert legend(ax) == [*(f"{name} (n = 5 patients)" for name in NAMES), CLUSTER]
    order = np.argsort(curves.lags)
    r, error = curves.r[order, 0], curves.error[order, 0]
    assert_allclose(band(ax.collections[0], curves.lags[order]), [r - error, r + error])
    assert np.isfinite(ax.lines[3].get_ydata()).tolist() == curves.significant[order, 0].tolist()


@pytest.mark.parametrize(
    ("n_patients", "across", "count"),
    [
        (2, "patients", "2 patients"),
        (1, "patients", "1 patient"),
        (2, "electrodes", "6 electrodes"),
    ],
)
@pytest.mark.filterwarnings("ignore:A test needs at least two:cortalign.CortalignWarning")
def test_the_legend_counts_what_the_band_is_over(tests, ax, n_patients, across, count):
    fits = dict.fromkeys(range(n_patients), tests["speech"])
    curves = regression.average_regions(fits, dict.fromkeys(fits, ["STG"] * 3), across=across)
    assert legend(plotting.region_curves(curves, "STG", ax=ax))[0] == f"n = {count}"


@pytest.mark.parametrize("lag", [0, -0.1])
def test_a_lone_significant_lag_is_a_dot_wider_than_the_curve(by_region, ax, lag):
    fit = by_region.first
    alone = (fit.lags == lag)[:, np.newaxis] & (fit.regions == "STG")
    fit = replace(fit, significant=alone, settings=fit.settings | {"test": "t"})
    curve, dot = plotting.region_curves(fit, "STG", ax=ax).lines[:2]
    assert dot.get_xdata()[dot.get_markevery()].tolist() == [lag]
    assert dot.get_marker() == "o" and dot.get_markersize() > 3 * curve.get_linewidth()
    assert legend(ax)[-1] == "Lag with q ≤ 0.05"


@pytest.mark.parametrize(("test", "bars"), [("clusters", [[-0.1, 0]]), ("t", [])])
def test_only_a_clusters_lags_are_joined(by_region, ax, test, bars):
    marked = np.isin(by_region.lags, [-0.1, 0, 0.3])[:, np.newaxis].repeat(3, axis=1)
    result = replace(by_region, significant=marked, settings=by_region.settings | {"test": test})
    plotting.region_curves(result, "STG", ax=ax)
    assert [list(line.get_xdata()) for line in ax.lines if line.get_linewidth() == 3] == bars


def test_twenty_regions_all_look_different(rng, ax):
    fit = regression.encode_words(*rng.standard_normal((2, 100, 20)), n_components=2)
    regions = {"p": [f"R{i}" for i in range(20)]}
    curves = regression.average_regions({"p": fit}, regions, across="electrodes")
    lines = plotting.region_curves(curves, ax=ax).lines[:20]
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 20


def test_a_single_lag_has_an_error_bar_inside_the_axes(ax):
    features, *data = patient(0)
    fit = regression.encode_words(features["language"], *data, **OPTIONS | {"lags": [0.2]})
    plotting.lag_curves(fit, "IFG", ax=ax)
    error = sem(fit.fold_r[:, 0, 1]) * np.array([-1, 1])
    assert_allclose(ax.collections[0].get_segments()[0][:, 1], fit.r[0, 1] + error, atol=1e-6)
    assert ax.get_xlim()[0] < 0.2 < ax.get_xlim()[1]


@pytest.fixture(scope="module")
def controls():
    """IFG follows language, and STG follows it only through speech, which is a control."""
    features, *data = patient(0)
    both = np.hstack(list(features.values()))
    return regression.control_tests(both, *data, controls={"sound_level": both[:, 0:1]}, **OPTIONS)


def stars(ax):
    return [line.get_xydata()[0].tolist() for line in ax.lines if line.get_marker() == "*"]


@pytest.mark.parametrize("electrode", range(3))
def test_unique_variance_is_in_per_cent_with_a_star_if_significant(ax, electrode):
    features, *data = patient(0)
    test = regression.unique_test(features["language"], *data, features["speech"], **OPTIONS)
    plotting.lag_curves(test, electrode, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), 100 * test.unique[RISING, electrode], rtol=1e-6)
    assert [x for x, _ in stars(ax)] == [0.2] * (electrode == 1)
    assert ax.get_ylabel() == "Unique variance (%)"


def test_anticipation_is_starred_before_the_onset_and_not_at_a_later_peak(ax):
    features, signal, onsets = patient(0)
    signal[(ONSETS * 10).astype(int) - 2, 1] += 0.7 * features["language"][:, 0]
    signal[(ONSETS * 10).astype(int) + 3, 1] += 2 * features["language"][:, 0]
    test = regression.anticipation_test(features["language"], signal, onsets, fs=10, names=NAMES)
    plotting.lag_curves(test, "IFG", ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), 100 * test.curves[:, 1], rtol=1e-6)
    ((lag, _),) = stars(ax)
    assert lag < 0 < test.lags[test.curves[:, 1].argmax()]


def test_decoding_is_drawn_above_chance_with_dots_at_its_significant_lags(ax):
    features, *data = patient(0)
    decoding = regression.decode_words(features["language"], *data, **OPTIONS, level=0.01)
    plotting.lag_curves(decoding, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), decoding.auc[RISING])
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [0.2]
    assert 0.4 < ax.get_ylim()[0] < 0.5
    with pytest.raises(ValueError, match="one curve"):
        plotting.lag_curves(decoding, "IFG")


def test_each_control_gets_a_curve(controls, ax):
    plotting.lag_curves(controls, "STG", ax=ax)
    assert legend(ax) == ["none", "timing", "neighbours", "sound level", "all"]
    assert len(stars(ax)) == 3


def test_the_grid_shows_survivors_first_and_greys_what_a_control_explains(controls, ax):
    cells = plotting.control_grid(controls, ax=ax).collections[0].get_array()
    assert ticks(ax.xaxis) == ["IFG", "STG"]
    assert ticks(ax.yaxis)[2:] == ["neighbours (2 of 3)", "sound level (1 of 3)", "all (1 of 3)"]
    assert cells.mask.tolist() == [[False, False]] * 3 + [[False, True]] * 2
    assert_allclose(cells[:, 0], 100 * controls.peak_unique[:, 1], rtol=1e-6)


def test_the_grid_of_a_study_leaves_untested_cells_white(controls, ax):
    fields = ("controls", "peak_unique", "p", "significant")
    fewer = replace(controls, **{name: getattr(controls, name)[[0, 1, 4]] for name in fields})
    plotting.control_grid({"b": fewer, "a": controls}, ax=ax)
    assert ticks(ax.yaxis)[-2:] == ["sound level (1 of 3)", "all (2 of 6)"]
    assert ticks(ax.xaxis)[0] == "a IFG"
    assert len(ax.patches) == 4


def test_the_grid_shows_every_electrode_if_none_passes_or_those_asked_for(controls):
    nothing = replace(controls, significant=controls.significant & False)
    assert ticks(plotting.control_grid(nothing, ax=Figure().subplots()).xaxis) == NAMES
    assert ticks(plotting.control_grid(controls, ["TP", "IFG"], ax=Figure().subplots()).xaxis) == [
        "TP",
        "IFG",
    ]


def test_variance_is_in_per_cent_and_adds_up(ax):
    partition = regression.partition_variance(*patient(0), **OPTIONS)
    plotting.variance_curves(partition, "STG", ax=ax)
    *parts, total = (line.get_ydata() for line in ax.lines[:4])
    assert legend(ax) == ["Unique to speech", "Unique to language", "Shared", "Total"]
    assert_allclose(parts[0], 100 * partition.unique[0, RISING, 0], rtol=1e-6)
    assert_allclose(sum(parts), total, atol=1e-4)


def test_data_size_shows_the_unbiased_score(ax):
    features, *data = patient(0)
    curve = regression.data_size_curve(features["speech"], *data, fractions=(0.5, 1), **OPTIONS)
    plotting.data_size(curve, ["STG", "TP"], ax=ax)
    assert_allclose(
        ax.lines[0].get_xydata().T, [curve.n_words, curve.best_r[:, ::2].mean(axis=1)], 1e-6
    )
    assert ax.get_xscale() == "log"


def test_layers_by_lags(tests, ax):
    plotting.layer_lags(tests, "IFG", ax=ax)
    expected = [test.encoding.r[RISING, 1] for test in tests.values()]
    assert_allclose(ax.collections[0].get_array(), expected)
    assert_allclose(ax.collections[0].get_coordinates()[0, :, 0], np.arange(-0.15, 0.4, 0.1))
    assert_allclose(ax.lines[0].get_xydata()[1], [0.2, 1])


def test_bad_input(tests, by_region, controls):
    comparison = regression.compare_models(*tests.values())
    shorter = replace(tests["speech"].encoding, lags=np.arange(5.0))
    for draw, arguments, options, error, message in [
        (plotting.lag_curves, (tests, "HG"), {}, ValueError, "no electrode 'HG'"),
        (plotting.lag_curves, (tests, 3), {}, ValueError, "no electrode 3"),
        (plotting.lag_curves, (tests, [True]), {}, ValueError, "needs 3 items"),
        (plotting.lag_curves, (tests, [False] * 3), {}, ValueError, "selects no electrode"),
        (plotting.lag_curves, ({}, 0), {}, ValueError, "empty dict"),
        (plotting.lag_curves, (comparison, 0), {}, TypeError, "WordEncoding or ShiftTest"),
        (plotting.lag_curves, (tests,), {"comparison": comparison}, ValueError, "one electrode"),
        (plotting.lag_curves, (tests,), {"colors": ["red"]}, ValueError, "each of speech, lang"),
        (plotting.lag_curves, ({"a": controls, **tests},), {}, TypeError, "be a ControlTests"),
        (plotting.control_grid, ({"a": controls, "b": controls}, 0), {}, ValueError, "one patient"),
        (plotting.region_curves, (by_region,), {}, ValueError, "Name one region of STG, IFG"),
        (plotting.layer_lags, ({"a": tests["speech"], "b": shorter},), {}, ValueError, "same lags"),
    ]:
        with pytest.raises(error, match=message):
            draw(*arguments, **options, ax=Figure().subplots())
