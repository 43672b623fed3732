"""A Signal's description is right or absent, whatever is done to the array."""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal as filters
from scipy import stats

import cortalign as ca
from cortalign._core.described import made_by, rate_of, record_of

NAMES = ["G0", "G1", "G2", "G3"]


def telltale(n_times=4):
    """Each value is 1000 times its time at 10 Hz, plus its column; square, to tempt mix-ups."""
    values = np.add.outer(100.0 * np.arange(n_times), np.arange(4))
    return ca.Signal(values, fs=10, names=NAMES, record={"function": "made"})


def assert_not_stale(result):
    values = np.asarray(result, float)
    if getattr(result, "names", None) is not None and len(values):
        columns = values.reshape(len(values), -1) % 100
        assert (columns == [int(name[1]) for name in result.names]).all()
    if getattr(result, "fs", None) is not None and values.size:
        assert_allclose(np.diff(values // 100, axis=0) / 10, 1 / result.fs)


@settings(max_examples=300)
@given(
    index=arrays.basic_indices((4, 4), allow_newaxis=True)
    | arrays.integer_array_indices((4, 4))
    | st.tuples(st.slices(4), st.lists(st.integers(-4, 3), max_size=5))
    | st.tuples(arrays.arrays(bool, 4), st.slices(4) | st.integers(0, 3))
    | arrays.arrays(bool, (4, 4))
)
def test_no_index_leaves_a_stale_description(index):
    result = telltale()[index]
    assert_array_equal(result, np.asarray(telltale())[index])
    assert_not_stale(result)


def in_place(change):
    def apply(signal):
        change(signal)
        return signal

    return apply


@pytest.mark.parametrize(
    "function",
    [
        np.transpose,
        np.flip,
        np.fliplr,
        np.ravel,
        lambda x: x.reshape(2, 8),
        lambda x: x.T.copy(),
        lambda x: x.swapaxes(0, 1) + 0,
        lambda x: np.roll(x, 1, axis=1),
        lambda x: np.delete(x, 1, axis=0),
        lambda x: np.delete(x, 1, axis=1),
        lambda x: x.take([2, 0], axis=1),
        lambda x: x.repeat(2, axis=0),
        lambda x: np.sort(x[:, ::-1]),
        lambda x: np.eye(4)[::-1] @ x,
        lambda x: x @ np.eye(4)[::-1],
        lambda x: x.max(axis=0),
        lambda x: np.maximum(x, x[:, ::-1]),
        lambda x: np.maximum.accumulate(x[:, ::-1], axis=1),
        lambda x: np.hstack([x[:, 2:], x[:, :2]]),
        lambda x: np.vstack([x[:2], x[2:, ::-1]]),
        lambda x: np.random.default_rng(0).permutation(x, axis=1),
        in_place(lambda x: x.__setitem__((slice(None), [0, 1]), x[:, [1, 0]])),
        in_place(lambda x: x.resize((2, 8), refcheck=False)),
    ],
)
def test_no_function_leaves_a_stale_description(function):
    assert_not_stale(function(telltale()))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * x + 1,
        lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
        lambda x: x - x.mean(axis=1, keepdims=True),
        lambda x: np.log1p(x).astype(np.float32).copy(),
        lambda x: np.nan_to_num(x).clip(0, 1),
        lambda x: np.vstack([x, x[1:]]),
        lambda x: np.hstack([x[:, :1], x[:, 1:]])[5:],
        lambda x: copy.deepcopy(-x),
        in_place(lambda x: x.__imul__(3)),
        in_place(lambda x: x.__setitem__((slice(3), "G1"), np.nan)),
    ],
)
def test_arithmetic_keeps_the_rate_and_names_and_marks_the_record(function):
    result = function(telltale(20))
    assert (result.fs, result.names) == (10, NAMES)
    assert result.record == {"function": "made", "edited": True}


def test_columns_keep_their_names_and_record():
    signal = telltale(20)
    for index in (["G3", "G1"], [3, 1], slice(None, None, -2)):
        part = signal[:, index]
        assert (part.fs, part.names, part.record) == (10, ["G3", "G1"], {"function": "made"})
    assert signal[:, "G2"].names == signal[:, 2][:, None].names == ["G2"]
    assert signal[4::5].fs == 2
    assert signal.mean(axis=1).fs == 10
    with pytest.raises(KeyError, match="G9"):
        signal[:, "G9"]


def test_epochs_keep_their_lags_and_words():
    epochs = ca.Signal(np.zeros((3, 2, 4)), names=NAMES, lags=[0, 0.5], word_codes=[7, 8, 7])
    assert_array_equal(epochs[:, 1:].lags, [0.5])
    assert_array_equal(epochs[[2, 1]].word_codes, [7, 8])
    assert (epochs[:, 1].names, epochs[:, 1].lags) == (NAMES, None)
    assert type(epochs[..., 0]) is np.ndarray


def test_other_libraries_take_it_as_an_array():
    signal, plain = telltale(50), np.asarray(telltale(50))
    for function in (stats.zscore, np.corrcoef, np.median, lambda x: filters.resample(x, 25)):
        assert_allclose(function(signal), function(plain))
    assert getattr(filters.resample(signal, 25), "fs", None) is None
    assert isinstance(signal.mean(), float)
    assert pd.DataFrame(signal).equals(pd.DataFrame(plain))


def test_it_survives_pickling_and_stays_a_memory_map(tmp_path):
    np.save(tmp_path / "values.npy", telltale())
    mapped = ca.Signal(np.load(tmp_path / "values.npy", mmap_mode="r"), **telltale().description())
    assert isinstance(mapped, np.memmap)
    joblib.dump(mapped, tmp_path / "dumped")
    for loaded in (pickle.loads(pickle.dumps(mapped[:])), joblib.load(tmp_path / "dumped")):
        assert loaded.description() == telltale().description()
        assert_array_equal(loaded, telltale())


def test_it_survives_a_cluster(dask_cluster):
    signal = telltale(100_000)
    for sent in (signal, dask_cluster.scatter(signal)):
        part = dask_cluster.submit(lambda x: x[:, 1:], sent).result()
        assert (part.fs, part.names) == (10, NAMES[1:])


def test_a_description_must_fit():
    with pytest.raises(ValueError, match="names has 2 items"):
        ca.Signal(np.zeros((5, 3)), names=["a", "b"])


def test_rates_come_from_the_inputs_and_must_agree():
    signal, plain = telltale(), np.zeros(4)
    assert rate_of(None, a={"x": [plain, signal]}, b=plain) == rate_of(10, a=signal) == 10
    with pytest.raises(ValueError, match=r"fs is 100 Hz, but a was .* 10\.0 Hz"):
        rate_of(100, a=[signal])
    with pytest.raises(ValueError, match=r"a is at 10 Hz, but b was .* 5\.0 Hz"):
        rate_of(None, a=signal, b=signal[::2])
    with pytest.raises(TypeError, match="fs is needed"):
        rate_of(None, a=plain)


def test_records_nest_and_hold_only_plain_values(tmp_path):
    record = made_by("step", [telltale()] * 2, band=np.array([70, 150]), model=tmp_path / "tiny")
    assert record == {
        "function": "step",
        "band": [70, 150],
        "model": "tiny",
        "source": {"function": "made"},
    }
    assert record_of({"a": telltale(), "b": np.zeros(3)}) == {"a": {"function": "made"}, "b": {}}


def test_names_come_from_a_table_or_another_signal():
    table = ca.Signal(pd.DataFrame(np.ones((3, 2)), columns=["A1", "A2"]))
    assert list(table.names) == list(ca.Signal(table, fs=10).names) == ["A1", "A2"]
