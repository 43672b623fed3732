import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning
from cortalign.linguistics import event_series


@given(
    st.lists(st.tuples(st.floats(0, 1.9), st.floats(0, 0.5), st.integers(-5, 5)), max_size=20),
    st.floats(20, 200),
    st.booleans(),
)
def test_series_equal_a_loop(events, fs, steps):
    expected = np.zeros((round(2 * fs), 1))
    for onset, duration, value in events:
        start = round(onset * fs)
        expected[start : max(start + 1, steps * round((onset + duration) * fs))] += value
    onsets, durations, values = np.reshape(events, (-1, 3)).T
    offsets = onsets + durations if steps else None
    series = event_series(onsets, values, fs=fs, n_times=len(expected), offsets=offsets)
    assert series.dtype == np.float32
    np.testing.assert_array_equal(series, expected)


def test_events_on_one_sample_add_up_and_an_unknown_value_is_the_mean():
    values = [[1, 2], [10, np.nan], [5, 5], [7, 7]]
    with pytest.warns(CortalignWarning, match="1 of 3 events have NaN"):
        series = event_series([0.2, 0.21, np.nan, 0.0], values, fs=10, n_times=3)
    assert series.tolist() == [[7, 7], [0, 0], [11, 2 + 4.5]]


def test_nothing_crosses_into_the_next_run():
    first, second = event_series([[0.2], []], fs=10, n_times=[3, 2], offsets=[[0.9], []])
    assert first.ravel().tolist() == [0, 0, 1] and not second.any()


def test_events_outside_their_run_are_reported():
    with pytest.warns(CortalignWarning, match="2 of 3 events lie outside"):
        runs = event_series([[0.3], [-0.1, 0.1]], fs=10, n_times=[3, 2])
    assert np.concatenate(runs).ravel().tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"onsets": [100, 900]}, "milliseconds"),
        ({"values": [1, 2, 3]}, "a row for each onset"),
        ({"values": 3}, "must have shape"),
        ({"values": [np.nan, np.nan]}, "NaN throughout"),
        ({"values": [1, np.inf]}, "values holds infinite"),
        ({"offsets": [0.05, 0.05]}, "If the offsets are durations"),
        ({"offsets": [0.95]}, "2 onsets but 1 offsets"),
        ({"onsets": [[0.1], [0.9]], "n_times": [100]}, "one number for each of the 2 runs"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        event_series(**{"onsets": [0.1, 0.9], "fs": 100, "n_times": 100, **change})
