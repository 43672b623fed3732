import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cortalign._core.audio import mono_audio
from cortalign._core.checks import Array, numeric_array
from cortalign._core.lazy import LazySignal
from cortalign._core.messages import require
from cortalign._core.parallel import parallel_map
from cortalign._core.results import Result, axes, labels_of
from cortalign._core.runs import is_runs
from cortalign._core.signals import signal_runs
from cortalign.io import to_naplib
from cortalign.regression import fit_backward, fit_trf, predict


class Curves(Result):
    names: Array = labels_of("electrode")
    lags: Array = labels_of("lag")
    r: Array = axes("lag", "electrode")
    peak: Array = axes("electrode")


def curves(peak=np.nan):
    values = {"r": np.arange(6.0).reshape(3, 2), "peak": np.array([1, peak])}
    return Curves(settings={}, names=np.array(["A", "B"]), lags=np.array([0, 0.1, 0.2]), **values)


def test_results_are_frozen_labelled_and_comparable():
    result = curves()
    assert result == curves()
    assert result != curves(2.0)
    assert "lag: 3, electrode: 2" in repr(result)
    assert list(result.to_frame()) == ["electrode", "peak"]
    assert result.to_frame("electrode", "lag").query("electrode == 'B'").r.tolist() == [1, 3, 5]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.r = None
    with pytest.raises(ValueError, match="No field has the axes"):
        result.to_frame("fold")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([1.0, 2.0], False),
        (["a", "b"], False),
        (np.ones((2, 3)), False),
        ([[1.0], []], True),
        ([pd.Series([1])], True),
    ],
)
def test_only_a_list_of_arrays_is_several_runs(value, expected):
    assert is_runs(value) is expected


def test_masked_and_nullable_values_become_nan():
    assert_array_equal(numeric_array(np.ma.masked_equal([1, 9], 9), "x"), [1, np.nan])
    assert_array_equal(
        numeric_array(pd.DataFrame({"a": [1, None], "b": [2, 3]}, dtype="Int64"), "x")[1],
        [np.nan, 3],
    )
    with pytest.raises(TypeError, match="x must hold real numbers"):
        numeric_array(["a"], "x")


def test_runs_with_columns_in_another_order_are_refused():
    table = pd.DataFrame(np.zeros((5, 2)), columns=["A", "B"])
    with pytest.raises(ValueError, match="another order"):
        signal_runs([table, table[["B", "A"]]])


@pytest.mark.parametrize("half", [np.int16(16384), np.int32(2**30), np.uint8(192), 0.5])
def test_audio_of_any_type_has_the_same_scale(half):
    assert_allclose(mono_audio(np.full((20, 2), half), fs=8000), np.full(20, 0.5))


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ImportError, match=r'pip install ".\[pitch\]"'):
        require("not_a_package", "pitch")


@pytest.mark.parametrize("n_jobs", [1, 2, -1])
def test_the_parallel_map_keeps_the_order(n_jobs):
    assert list(parallel_map(abs, range(-9, 0), n_jobs=n_jobs)) == list(range(9, 0, -1))


def test_a_list_of_raws_is_runs_whose_rate_is_checked(rng):
    mne = pytest.importorskip("mne")
    signal, info = rng.standard_normal((2, 2, 900)), mne.create_info(["G1", "G2"], 100.0, "ecog")
    raws = [mne.io.RawArray(run, info, verbose=False) for run in signal]
    stimulus, options = list(rng.standard_normal((2, 900))), {"tmin": 0, "tmax": 0.05}
    from_arrays = fit_trf(
        stimulus, [run.T for run in signal], fs=100, **options, names=["G1", "G2"]
    )
    assert_allclose(fit_trf(stimulus, raws, fs=100, **options).to_frame().r, from_arrays.r)
    with pytest.raises(ValueError, match=r"recorded at 100\.0 Hz"):
        fit_trf(stimulus, raws, fs=128, **options)


def test_a_recording_at_another_rate_is_refused(rng):
    sound, response = rng.standard_normal((2, 600))
    model = fit_backward(sound, response, fs=100, tmin=0, tmax=0.02)
    recording = LazySignal(lambda start, stop, _: response[start:stop, None], 600, 512.0, ("0",))
    with pytest.raises(ValueError, match="recorded at 512"):
        predict(model, recording)
    with pytest.raises(ValueError, match="recorded at 512"):
        to_naplib(recording, fs=100)
