"""Every function that takes labels reads them by the same rules."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cortalign as ca

WORDS = {"fs": 1, "lags": [0], "window": 1}
ONSETS = np.arange(200) + 0.5
blanks = pytest.mark.parametrize("blank", [None, np.nan, pd.NA, ""], ids=repr)


def with_blanks(blank):
    return ["a", "b"] * 90 + [blank] * 20


@blanks
def test_a_blank_is_no_condition(rng, blank):
    features, signal = rng.standard_normal((2, 200, 2))
    result = ca.regression.encode_conditions(features, signal, ONSETS, with_blanks(blank), **WORDS)
    assert list(result) == ["a", "b"]
    assert result["a"].used.sum() > 80
    assert set(result["a"].left_out["without a condition"]) <= set(range(180, 200))


@blanks
def test_a_blank_is_no_fold(rng, blank):
    features, signal = rng.standard_normal((2, 200, 2))
    result = ca.regression.encode_words(features, signal, ONSETS, folds=with_blanks(blank), **WORDS)
    assert result.fold.tolist() == [0, 1] * 90 + [-1] * 20


def test_a_negative_label_is_no_fold_among_blanks(rng):
    features, signal = rng.standard_normal((2, 200, 2))
    folds = [0, 1] * 90 + [None, -1] * 10
    result = ca.regression.encode_words(features, signal, ONSETS, folds=folds, **WORDS)
    assert result.fold.tolist() == [0, 1] * 90 + [-1] * 20


@blanks
def test_a_blank_is_no_class(rng, blank):
    features, labels = rng.standard_normal((200, 2)), with_blanks(blank)
    assert ca.regression.probe(features, labels, folds=3).classes.tolist() == ["a", "b"]
    decoding = ca.regression.decode_layers(
        {"L1": features}, {"class": labels}, np.arange(200), fs=1, lags=[0], folds=3, gap=0
    )
    assert (decoding.fold_n.sum(), decoding.chance[0]) == (180, 0.5)


@blanks
def test_a_blank_is_no_group(rng, blank):
    signal, groups = rng.standard_normal((100, 4)), ["a", "a", blank, blank]
    assert_array_equal(ca.preprocessing.common_average(signal, groups=groups)[:, 2:], signal[:, 2:])
    assert ca.stats.group_means([1, 1, 2, 2], groups).columns.isna().tolist() == [False, True]


@pytest.mark.parametrize("form", [pd.Series, dict])
def test_labels_by_electrode_name_may_come_in_any_order(rng, form):
    layers = dict(zip(["L1", "L2"], rng.standard_normal((2, 600, 2)), strict=True))
    signal = pd.DataFrame(np.hstack(list(layers.values())), columns=["G1", "G2", "D1", "D2"])
    signal += rng.standard_normal(signal.shape)
    regions = form({"D1": "deep", "G1": "grid", "D2": "deep", "G2": "grid"})

    assert_array_equal(
        ca.preprocessing.common_average(signal, groups=regions),
        ca.preprocessing.common_average(signal, groups=["grid", "grid", "deep", "deep"]),
    )
    encoding = ca.regression.encode_layers(layers, signal, fs=10, lags=[0], alphas=1)
    fractions = ca.regression.layer_fractions(encoding, regions)
    assert fractions.to_dict("list") == {"grid": [1, 0], "deep": [0, 1]}
