import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca
from cortalign.transcripts import synchronize_triggers

UNEVEN = np.cumsum(np.random.default_rng(0).uniform(1, 3, 100))
REGULAR = np.arange(100.0)


@given(
    seed=st.integers(0, 1000),
    offset=st.floats(-1e4, 1e4),
    drift=st.floats(-1000, 1000),
    count=st.integers(12, 200),
)
def test_the_line_is_found_with_triggers_lost_and_added(seed, offset, drift, count):
    rng = np.random.default_rng(seed)
    sent = np.cumsum(rng.uniform(1, 3, count))
    true = offset + sent * (1 + drift / 1e6)
    heard = true + rng.uniform(-0.001, 0.001, count)
    received = rng.permutation(np.append(np.delete(heard, [0, 5]), heard[[2, 7]] + 0.4))
    sync = synchronize_triggers(sent, received)
    np.testing.assert_allclose(sync.to_recording(sent), true, atol=0.002)
    assert sync.blocks.sent.tolist() == np.delete(np.arange(count), [0, 5]).tolist()
    np.testing.assert_array_equal(received[sync.blocks.received], heard[sync.blocks.sent])


def test_the_fit_is_least_squares(rng):
    received = 5 + UNEVEN * 1.0002 + rng.normal(0, 0.002, 100)
    sync, (slope, intercept) = (
        synchronize_triggers(UNEVEN, received),
        np.polyfit(UNEVEN, received, 1),
    )
    assert (sync.offset, sync.drift) == pytest.approx((intercept, 1e6 * (slope - 1)))
    assert sync.standard_error == pytest.approx(2 * 0.002 / 10, rel=0.3)


def test_either_side_may_last_longer():
    assert synchronize_triggers(UNEVEN[40:60] + 1.7e9, UNEVEN).to_recording(1.7e9) == pytest.approx(
        0, abs=1e-3
    )
    with pytest.warns(ca.CortalignWarning, match="after .* extrapolated"):
        assert synchronize_triggers(UNEVEN, UNEVEN[:30] + 3).offset == pytest.approx(3)


@pytest.mark.parametrize(
    ("sent", "received", "message"),
    [
        (REGULAR, REGULAR + 7.3, "ambiguous"),
        (REGULAR, np.delete(REGULAR, [0, 1, 40]) * 1.0001, "ambiguous"),
        (REGULAR[:4], REGULAR[:4], "ambiguous"),
        (UNEVEN, np.append(UNEVEN, UNEVEN + 400), "ambiguous"),
        (UNEVEN, UNEVEN + 0.5 * (UNEVEN[50] < UNEVEN), "clock jumps"),
        (UNEVEN, UNEVEN - 0.5 * (UNEVEN[95] < UNEVEN), "clock jumps"),
        (UNEVEN, UNEVEN - 0.5 * (UNEVEN[3] < UNEVEN), "clock jumps"),
        (UNEVEN[:50], UNEVEN[50:], "do not match"),
        (UNEVEN, UNEVEN * 512, "both in seconds"),
        (UNEVEN, UNEVEN * 30_000, "divide them by fs"),
        (UNEVEN, UNEVEN[:2], "takes 3 triggers"),
    ],
)
def test_an_uncertain_match_is_refused(sent, received, message):
    with pytest.raises(ValueError, match=message):
        synchronize_triggers(sent, received)


def test_codes_settle_regular_triggers():
    sent = pd.DataFrame({"onset": REGULAR, "code": np.arange(100) + 1})
    received = sent.assign(onset=REGULAR + 7.3).drop([0, 1, 50])
    assert synchronize_triggers(sent, received).offset == pytest.approx(7.3)
    # A DC channel that shows no codes leaves the intervals to decide.
    uneven = sent.assign(onset=UNEVEN)
    assert synchronize_triggers(uneven, uneven.assign(code=1)).offset == pytest.approx(0, abs=1e-9)


def test_runs_give_results_that_move_audio_and_are_saved(tmp_path):
    syncs = synchronize_triggers([UNEVEN, UNEVEN], [UNEVEN + 1, UNEVEN + 2])
    moved = syncs[1].audio_to_recording(np.ones(8000), fs=8000)
    assert (len(moved), moved[15_000], round(moved[20_000])) == (24_000, 0, 1)
    assert len(syncs[1].audio_to_recording(np.ones(8000), fs=8000, duration=10)) == 80_000
    ca.io.save_result(tmp_path / "sync.h5", syncs)
    assert ca.io.load_result(tmp_path / "sync.h5") == syncs
    with pytest.raises(ValueError, match=r"For sent\[1\]: The match is ambiguous"):
        synchronize_triggers([UNEVEN, REGULAR], [UNEVEN, REGULAR])
