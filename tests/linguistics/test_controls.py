import numpy as np
import pytest

from cortalign.linguistics import neighbours, symbolic_language, word_identity
from cortalign.regression import encode_words


def test_a_word_has_one_vector_in_every_run_and_call():
    first, second = word_identity([["The", "cat", "{LG}"], ["sil", "the,", "cat"]])
    assert first.shape == (3, 384) and first.dtype == np.float32
    np.testing.assert_array_equal(first[:2], second[1:])
    np.testing.assert_array_equal(word_identity(["cat"])[0], first[1])
    others = np.vstack([first, second[0], word_identity(["cat"], rng=1)])
    assert np.abs(np.corrcoef(others) - np.eye(5)).max() < 0.2


def test_neighbours_stay_within_runs():
    runs = [np.array([1, 2, 3]), np.array([4]), np.zeros(0)]
    first, second, empty = neighbours(runs, [-1, 0, 2, -4, 4])
    nan = np.nan
    expected = [[nan, 1, 3, nan, nan], [1, 2, nan, nan, nan], [2, 3, nan, nan, nan]]
    np.testing.assert_array_equal(first, expected)
    np.testing.assert_array_equal(second, [[nan, 4, nan, nan, nan]])
    assert empty.shape == (0, 5)
    previous = neighbours(np.eye(2, dtype=np.float32))
    assert previous[1].tolist() == [1, 0] and previous.dtype == np.float32


@pytest.mark.parametrize(("step", "error"), [(0.5, TypeError), ([], ValueError), ("1", TypeError)])
def test_a_step_is_a_whole_number(step, error):
    with pytest.raises(error, match="step must be a whole number"):
        neighbours(np.ones((3, 2)), step)


def test_each_control_finds_the_electrode_that_it_describes(rng, tagger):
    vocabulary = "the a walking talking sing cat dog unhappy we slowly of".split()
    codes = rng.integers(len(vocabulary), size=600)
    words, onsets = np.array(vocabulary)[codes], np.arange(600.0) + 0.5
    liking = rng.standard_normal(len(vocabulary))[codes]
    responses = np.column_stack([liking, np.roll(liking, 1), np.isin(codes, [2, 3])])
    signal = np.repeat(responses, 10, axis=0) + 0.1 * rng.standard_normal((6000, 3))

    def r(features):
        return encode_words(features, signal, onsets, fs=10, lags=[0]).r[0]

    own, previous = r(word_identity(words)), r(neighbours(word_identity(words)))
    assert own[0] > 0.95 and abs(own[1]) < 0.15
    assert previous[1] > 0.95 and abs(previous[0]) < 0.15
    assert r(symbolic_language(words))[2] > 0.95
