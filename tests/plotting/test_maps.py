from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from drawn import legend, ticks
from numpy.testing import assert_allclose

import cortalign as ca
from cortalign import plotting, regression, stats
from cortalign.linguistics.phonetics import ARPABET


@pytest.fixture(scope="module")
def trf():
    rng = np.random.default_rng(0)
    stimulus = {"edges": 5 * rng.standard_normal((2000, 1)), "mel": rng.standard_normal((2000, 3))}
    response = np.roll(stimulus["mel"][:, 1:2], 3) + rng.standard_normal((2000, 9))
    return regression.fit_trf(stimulus, response, fs=50, tmin=0, tmax=0.12)


@pytest.fixture(scope="module")
def layers():
    return dict(zip(["T1", "T2"], np.random.default_rng(0).normal(size=(2, 1500, 3)), strict=True))


def test_a_table_reads_from_the_top_left_with_its_values(ax):
    table = pd.DataFrame([[0, 0.5], [np.nan, 1]], ["T1", "T2"], ["HG", "STG"])
    plotting.heat_map(table, label="Share", ax=ax)
    (cells,) = ax.collections
    assert_allclose(cells.get_array().filled(np.nan), table)
    assert (ticks(ax.xaxis), ticks(ax.yaxis)) == (["HG", "STG"], ["T1", "T2"])
    assert ax.yaxis_inverted()
    written = {text.get_position(): (text.get_text(), text.get_color()) for text in ax.texts}
    assert written == {
        (0, 0): ("0.00", "white"),
        (1, 0): ("0.50", "white"),
        (1, 1): ("1.00", "black"),
    }
    assert cells.colorbar.ax.get_ylabel() == "Share"


@pytest.mark.parametrize(
    ("values", "limits", "name", "ends", "arrows"),
    [
        ([-0.01, 1], None, "viridis", (-0.01, 1), "neither"),
        ([-2, 1], None, "RdBu_r", (-2, 2), "neither"),
        ([-2, 1], (0, 1), "viridis", (0, 1), "min"),
        ([0, 0], None, "viridis", (0, 1), "neither"),
        ([np.nan, np.nan], None, "viridis", (0, 1), "neither"),
    ],
)
def test_the_colour_scale_suits_the_values(ax, values, limits, name, ends, arrows):
    (cells,) = plotting.heat_map(pd.DataFrame([values]), limits=limits, ax=ax).collections
    assert (cells.cmap.name, cells.get_clim(), cells.colorbar.extend) == (name, ends, arrows)


def test_models_form_named_blocks_and_small_cells_stay_empty(ax):
    columns = pd.MultiIndex.from_product([["English", "French"], range(20)])
    plotting.heat_map(pd.DataFrame(np.ones((2, 40)), columns=columns), ax=ax)
    assert ticks(ax.child_axes[0].xaxis) == ["English", "French"]
    assert ax.lines[0].get_xdata()[0] == 19.5
    assert not ax.texts


def test_cka_is_debiased_with_the_first_model_in_rows(layers, ax):
    similarity = stats.cka(layers, {"other": layers["T2"]})
    (cells,) = plotting.heat_map(similarity, ax=ax).collections
    assert_allclose(cells.get_array(), similarity.debiased)
    assert (ticks(ax.yaxis), cells.get_clim()) == (["T1", "T2"], (0, 1))


def test_a_layer_encoding_peaks_at_its_planted_lag(layers, ax):
    response = np.roll(layers["T2"], 4, axis=0) + layers["T1"][::-1]
    mapping = regression.encode_layers(layers, response, fs=50, folds=3)
    plotting.layer_lags(mapping, 1, ax=ax)
    assert_allclose(ax.collections[0].get_array(), mapping.lag_r[..., 1])
    assert_allclose(ax.lines[0].get_xydata()[1], [0.08, 1])


def test_decoding_by_layer_and_lag(layers, ax):
    events = np.arange(50, 1400, 4)
    early, late = layers["T1"][events], layers["T2"][events + 4]
    targets = pd.DataFrame(
        {"a": early[:, 0], "b": late[:, 0], "c": np.where(late[:, 1] > 0, "y", "n")}
    )
    result = regression.decode_layers(
        layers, targets, events / 50, fs=50, lags=[-0.08, 0, 0.08, 0.16], folds=3
    )
    plotting.decoding(result, ax=ax)
    assert legend(ax) == ["a", "b", "c"]
    places = [line.get_xydata()[0] for line in ax.lines[:3]]
    assert_allclose(places, [[0, 0], [0.08, 0.8], [0.08, 1.2]])
    plotting.decoding([result, replace(result, features=np.array([*"def"]))], ax=ax)
    assert legend(ax) == [*"abcdef"]
    ax.clear()
    (cells,) = plotting.layer_lags(result, feature="c", ax=ax).collections
    assert_allclose(cells.get_array(), result.lag_score[..., 2])
    assert cells.colorbar.ax.get_ylabel() == "Held-out accuracy"
    with pytest.raises(ValueError, match="feature="):
        plotting.layer_lags(result, "c", ax=ax)


def test_trf_lines_are_per_standard_deviation(trf, ax):
    plotting.trf_weights(trf, electrodes=[4, 2], ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), trf.weights[:, 0, 4] * trf.feature_sd[0])
    assert (ax.get_title(), legend(ax)) == ("edges", ["4", "2"])


def test_too_many_trf_lines_are_grey(trf, ax):
    plotting.trf_weights(trf, "mel[1]", ax=ax)
    assert [line.get_color() for line in ax.lines[:9]] == ["0.3"] * 9


def test_a_group_is_an_image_centred_on_zero_with_low_frequencies_below(trf, ax):
    (cells,) = plotting.trf_weights(trf, "mel", frequencies=[100, 400, 1600], ax=ax).collections
    assert np.unravel_index(cells.get_array().argmax(), (3, 7)) == (1, 3)
    assert cells.norm(0) == 0.5
    assert (ticks(ax.yaxis), ax.yaxis_inverted()) == (["100", "400", "1600"], False)
    with pytest.raises(ValueError, match="frequencies has 2 items"):
        plotting.trf_weights(trf, "mel", frequencies=[1, 2], ax=ax)


def test_a_backward_model_is_drawn_as_its_patterns(rng, ax):
    stimulus = {"mel": rng.standard_normal((2000, 2)), "edges": 5 * rng.standard_normal(2000)}
    response = stimulus["edges"][:, np.newaxis] + rng.standard_normal((2000, 2))
    model = regression.fit_backward(stimulus, response, fs=50, tmin=0, tmax=0.1)
    plotting.trf_weights(model, "edges", ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), [5, 0, 0, 0, 0, 0], atol=0.4)
    assert (ax.get_title(), ax.get_ylabel()) == ("edges", "Pattern (signal unit per SD)")
    assert ticks(plotting.trf_weights(model).yaxis) == ["0", "1"]
    with pytest.raises(ValueError, match="saved without its patterns"):
        plotting.trf_weights(replace(model, patterns=None, groups=None, feature_sd=None))


def test_a_lone_feature_gives_its_name_to_a_shift_tests_weights(rng, ax):
    envelope = ca.Signal(rng.standard_normal((2000, 1)), fs=100, names=["envelope"])
    test = regression.trf_shift_test(envelope, envelope + 1, tmin=0, tmax=0.1, n_shifts=20)
    assert plotting.trf_weights(test, ax=ax).get_title() == "envelope"


def test_every_phoneme_names_its_row(rng):
    phonemes = ca.Signal(rng.standard_normal((2000, 39)), fs=100, names=ARPABET)
    trf = regression.fit_trf({"phonemes": phonemes}, rng.standard_normal(2000), tmin=0, tmax=0.02)
    ax = plotting.trf_weights(trf)
    ax.figure.draw_without_rendering()
    assert ticks(ax.yaxis) == list(ARPABET)


def test_the_bands_of_a_spectrogram_name_their_rows(rng, ax):
    bands = ca.Signal(rng.standard_normal((2000, 2)), fs=100, names=["250 Hz", "553 Hz"])
    trf = ca.regression.fit_trf({"log_mel": bands}, rng.standard_normal(2000), tmin=0, tmax=0.1)
    plotting.trf_weights(trf, ax=ax)
    assert (ticks(ax.yaxis), ax.get_ylabel()) == (["250", "553"], "Frequency (Hz)")
    assert ax.get_title().startswith("log mel")
