import numpy as np
import pytest
from numpy.testing import assert_allclose

import cortalign as ca
from cortalign.regression import feature_latencies, fit_trf, peak_latency, shuffle_test


def test_planted_latencies_are_recovered_whatever_the_features_units(rng):
    sound, word, unused = rng.standard_normal((3, 6000, 2))
    delays = [20, 22, 24, 26]
    columns = [np.roll(sound[:, 0], 5) - np.roll(word[:, 1], delay) for delay in delays]
    response = np.column_stack(columns) + rng.standard_normal((6000, 4))
    groups = {"sound": sound * [1e6, 1e-6], "word": word, "unused": unused}
    options = {"fs": 100, "tmin": 0, "tmax": 0.3, "folds": 4}
    trf = fit_trf(groups, response, **options)
    assert_allclose(peak_latency(trf, "sound"), 0.05)

    controls = {name: lambda rng, x=x: rng.permutation(x) for name, x in groups.items()}
    test = shuffle_test(groups, response, controls, **options, n_shuffles=10, level=0.001)
    table = feature_latencies(trf, test, widen=False).set_index("feature")
    assert list(table.n_electrodes) == [4, 4, 0]
    assert_allclose(table.latency, [0.05, 0.23, np.nan])
    assert 0.20 <= table.low["word"] < 0.23 < table.high["word"] <= 0.26
    assert_allclose(feature_latencies(trf, test).loc[1, "low"], 0.23 - 0.0411, atol=1e-4)
    with pytest.raises(ValueError, match="'sound', 'word', 'unused'"):
        peak_latency(trf, "pitch")


def test_a_peak_at_the_last_lag_warns(rng):
    sound = np.convolve(rng.standard_normal(6000), np.ones(8), "same")
    trf = fit_trf(sound, np.roll(sound, 12) + rng.standard_normal(6000), fs=100, tmin=0, tmax=0.1)
    with pytest.warns(ca.CortalignWarning, match="edge.*lags for 0"):
        assert_allclose(peak_latency(trf), 0.1)
