import numpy as np
import pytest

import cortalign as ca
from cortalign.preprocessing.segments import Unfilled


@pytest.mark.parametrize("value", [0, -3200.02])
@pytest.mark.parametrize("filled", [np.s_[-400:], np.s_[-5:], np.s_[:300], np.s_[9000:9100]])
def test_a_filled_stretch_does_not_set_the_scale(rng, filled, value):
    raw = 2000 + rng.normal(0, 5, (20_000, 3))
    raw[filled], raw[:, 0] = value, np.nan
    raw = np.column_stack([raw, raw[:, 1]])
    with pytest.warns(ca.CortalignWarning) as said:
        z = ca.preprocessing.preprocess_keshishian(raw, fs=1000, line_freq=60)
    assert any("is flat at" in str(warning.message) for warning in said)
    assert np.nanstd(z[100:800, 1:]) == pytest.approx(1, abs=0.15)
    assert np.nanmax(z) < 6


def test_filling_is_found_alike_in_any_block_and_not_in_a_held_signal(rng):
    run = np.repeat(rng.integers(-999, 999, (500, 3)), 4, axis=0)
    run[1000:1060] = 0
    expected = np.where(run.any(axis=1, keepdims=True), run, np.nan)
    blocks = [Unfilled(run, 1000)[start : start + 7, :] for start in range(7, 1988, 7)]
    np.testing.assert_array_equal(np.vstack(blocks), expected[7:1988])
