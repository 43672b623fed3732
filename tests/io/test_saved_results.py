import datetime
import json
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from catalogue import ENTRIES, Study, load_topics
from catalogue._entries import unwrapped

import cortalign
from cortalign import CortalignWarning, io, regression
from cortalign._core.results import Result
from cortalign.io import saved

FORMAT_1 = Path(__file__).with_name("word_encoding_format_1.h5")

TABLE = pd.DataFrame(
    {
        "word": ["NA", "é", None],
        "onset": np.array([0.5, np.nan, 2], np.float32),
        "kind": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "count": pd.array([1, None, 3], "Int64"),
        "phones": [("A",), ("B", "C"), ()],
        "plain": pd.Series(["x", "y", "z"], dtype=object),
        7: [True, False, True],
    }
)
DAYS = pd.to_datetime(["2020-01-01 10:00:00.5", None, "2021-07-01 00:00:00.0"])
TIMES = pd.DataFrame(
    {
        "implanted": DAYS,
        "in_seconds": DAYS.as_unit("s"),
        "zoned": DAYS.tz_localize("Europe/Warsaw"),
        "shifted": DAYS.tz_localize("-05:00"),
        "elapsed": DAYS - DAYS[0],
        "month": DAYS.to_period("M"),
        "day": DAYS.date,
        "clock": DAYS.time,
        "span": pd.IntervalIndex.from_arrays([0, np.nan, 2], [1, np.nan, 3.5], "left"),
        "stay": pd.IntervalIndex.from_arrays(DAYS, DAYS + pd.Timedelta("1D")),
        "bin": pd.cut([0.5, 9, 1.5], [0, 1, 2]),
    }
)
VALUES = {
    "times": [TIMES, TIMES[:0], *(TIMES.set_index(column) for column in TIMES)],
    "moments": [
        *TIMES.iloc[0],
        datetime.datetime(2020, 1, 1, 5, tzinfo=datetime.UTC),
        datetime.timedelta(-1, 2, 3),
        np.datetime64("2020-01-01"),
        np.array([[1, 2]], "m8[ms]"),
        {pd.Interval(0, 1): 1, DAYS[0]: 2},
        pd.DataFrame({"mixed": [pd.NA, pd.NaT, DAYS[0], "unknown"]}),
    ],
    "plain": [None, True, 2**70, -0.1, np.inf, np.nan, "", 'a/"b"\0'],
    "scalars": (np.float32(0.1), np.int16(3), np.bool_(True), np.str_("a"), np.float64(1)),
    "nested": ([1, (2, [])], {}, (), range(1, 9, 2), Path("a/b")),
    "keys": {"z": 1, 3: np.ones(2), "3": np.zeros(1), (1, "a"): 2, None: 3, "a/b": np.ones(1)},
    "arrays": [np.array(2.5), np.empty((0, 3), np.int8), np.eye(2, dtype=bool), np.array([1j])],
    "texts": [np.array([["é", ""], ["NA", "脳"]]), np.array([], str), np.array("a")],
    "objects": np.array([[0, "embedding"], [None, 1.5]], object),
    "tables": [TABLE, TABLE[:0], TABLE.iloc[[2, 0]], TABLE.set_index(["plain", 7]), TABLE[[]]],
    "series": [TABLE.set_index("plain").onset, pd.Index(["a", "b"], name="electrode")],
}


@pytest.fixture(scope="module")
def encoding():
    return io.load_result(FORMAT_1)


def saved_and_loaded(folder, result):
    io.save_result(folder / "result.h5", result)
    return io.load_result(folder / "result.h5")


def assert_identical(loaded, original):
    assert type(loaded) is type(original)
    if isinstance(original, dict):
        assert_identical(list(loaded.items()), list(original.items()))
    elif isinstance(original, list | tuple):
        for pair in zip(loaded, original, strict=True):
            assert_identical(*pair)
    elif isinstance(original, pd.DataFrame):
        pd.testing.assert_frame_equal(loaded, original, check_exact=True)
    elif isinstance(original, pd.Series):
        pd.testing.assert_series_equal(loaded, original)
    else:
        np.testing.assert_array_equal(loaded, original, strict=True)


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_values_keep_their_types_and_order(tmp_path, encoding, value):
    loaded = saved_and_loaded(tmp_path, replace(encoding, settings={"value": value}))
    assert_identical(loaded.settings["value"], value)


def test_a_nested_result_loads_back_equal(tmp_path, rng):
    features, signal = rng.normal(size=(60, 3)), rng.normal(size=(700, 2))
    test = regression.shift_test(
        features,
        signal,
        np.arange(5, 65),
        fs=10,
        lags=[0, 0.2],
        n_components=2,
        folds=3,
        n_shifts=30,
    )
    assert saved_and_loaded(tmp_path, test) == test
    with h5py.File(tmp_path / "result.h5") as file:
        np.testing.assert_array_equal(file["encoding/r"], test.encoding.r)
        assert dict(file.attrs) == {
            "cortalign_format": 2,
            "cortalign_version": cortalign.__version__,
            "result": "regression.ShiftTest",
        }


def test_a_file_of_format_1_still_opens(encoding):
    assert isinstance(encoding, regression.WordEncoding)
    assert encoding.names.tolist() == ["planted", "noise"]
    assert encoding.lags.tolist() == [-0.5, 0, 0.5]
    assert encoding.r[1, 0] == pytest.approx(1, abs=1e-4)
    assert (encoding.settings["fs"], encoding.weights) == (10, None)


def test_results_of_format_1_predict_compare_and_save_again(tmp_path):
    old = io.load_result(FORMAT_1.with_name("results_format_1.h5"))
    for model, given in (("trf", "x"), ("backward", "y")):
        predicted = regression.predict(old[model], old[given])
        np.testing.assert_allclose(predicted, old[f"from_{given}"], atol=1e-5)
    pair = [old["parts"].encodings[name] for name in "ab"]
    difference = regression.compare_models(*pair).difference
    np.testing.assert_allclose(difference, old["comparison"].difference)
    assert regression.layer_fractions(old["layers"], ["HG", "HG"]).HG.sum() == 1
    assert old["test"].best_r.shape == (2,)
    with pytest.raises(ValueError, match="Fit it again"):
        regression.compare_models(old["layers"], old["layers"])
    with pytest.raises(ValueError, match="Compute it again"):
        old["ceiling"].corrected([0.1, 0.1], "mean")
    for name in ("trf_test", "layers", "parts", "comparison", "test", "ceiling"):
        assert len(old[name].to_frame())
    assert saved_and_loaded(tmp_path, old).keys() == old.keys()


def test_a_signal_keeps_its_description(tmp_path):
    signal = cortalign.Signal(
        np.ones((5, 2), np.float32), fs=50, names=["G1", "G2"], record={"function": "f"}
    )
    loaded = saved_and_loaded(tmp_path, signal)
    assert (loaded.fs, loaded.names, loaded.record) == (50, ["G1", "G2"], {"function": "f"})
    np.testing.assert_array_equal(loaded, signal, strict=True)


def edited(folder, edit):
    """A copy of the stored result, with `edit` applied to its structure."""
    path = folder / "edited.h5"
    path.write_bytes(FORMAT_1.read_bytes())
    with h5py.File(path, "r+") as file:
        structure = json.loads(file[".structure"][()])
        edit(structure)
        file[".structure"][()] = json.dumps(structure)
    return path


def test_fields_that_a_release_adds_or_drops(tmp_path, encoding):
    def rename(structure):
        keys = structure["fields"]["keys"]
        keys[keys.index("peak_r")] = "novelty"

    with pytest.warns(CortalignWarning, match="Left out novelty"):
        assert io.load_result(edited(tmp_path, rename)) == replace(encoding, peak_r=None)


def test_a_renamed_class_and_field_keep_their_values(tmp_path, encoding, monkeypatch):
    def rename(structure):
        keys = structure["fields"]["keys"]
        structure["name"], keys[keys.index("peak_r")] = "stats.Curves", "top"

    renamed = {"stats.Curves": "regression.WordEncoding", "regression.WordEncoding.top": "peak_r"}
    monkeypatch.setattr(saved, "_RENAMED", renamed)
    assert io.load_result(edited(tmp_path, rename)) == encoding


def test_dicts_lists_and_tables(tmp_path, encoding):
    study = {"sub-01": {"speech": encoding, 3: [encoding]}, "table": encoding.to_frame()}
    loaded = saved_and_loaded(tmp_path, study)
    pd.testing.assert_frame_equal(loaded.pop("table"), study.pop("table"))
    assert loaded == study
    with h5py.File(tmp_path / "result.h5") as file:
        np.testing.assert_array_equal(file["sub-01/speech/r"], encoding.r)
        assert (file.attrs["cortalign_format"], file.attrs["result"]) == (2, "dict")
    io.save_result(tmp_path / "table.h5", TABLE)
    assert_identical(io.load_result(tmp_path / "table.h5"), TABLE)


def test_a_private_result_inside_another_loads_in_a_fresh_process(tmp_path):
    shuffle = cortalign.linguistics.Shuffle
    (timeline,) = [cls for cls in Result.__subclasses__() if cls.__name__ == "Timeline"]
    io.save_result(tmp_path / "a.h5", replace(blank(shuffle), timeline=blank(timeline)))
    code = "import sys, cortalign; cortalign.io.load_result(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.h5"], check=True)


def blank(cls):
    return cls(**dict.fromkeys(item.name for item in fields(cls)))


@pytest.mark.parametrize("name", ["regression.encode_words", "io.Recording", "pathlib.Path"])
def test_only_results_are_ever_built(tmp_path, name):
    with pytest.raises(ValueError, match="not a result of this release"):
        io.load_result(edited(tmp_path, lambda structure: structure.update(name=name)))


def test_files_that_cannot_be_loaded(tmp_path):
    path = edited(tmp_path, dict)
    with h5py.File(path, "r+") as file:
        file.attrs["cortalign_format"] = 3
    with pytest.raises(ValueError, match=r"edited\.h5 is in format 3.*Upgrade"):
        io.load_result(path)
    path.write_bytes(FORMAT_1.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"edited\.h5.*truncated"):
        io.load_result(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match=r"not one that io\.save_result wrote"):
        io.load_result(path)


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, encoding):
    path = tmp_path / "result.h5"
    io.save_result(path, encoding)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        io.save_result(path, encoding)
    with pytest.raises(TypeError, match="/weights holds a object"):
        io.save_result(path, replace(encoding, weights=object()), overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert io.load_result(path) == encoding


def test_an_odd_setting_does_not_cost_the_result(tmp_path, encoding, rng):
    with pytest.warns(CortalignWarning, match="rng is a Generator"):
        loaded = saved_and_loaded(tmp_path, replace(encoding, settings={"rng": rng}))
    assert loaded == replace(encoding, settings={"rng": repr(rng)})


def test_every_public_result_class_is_found_again(tmp_path):
    names = ("datasets", "linguistics", "preprocessing", "regression", "stats", "transcripts")
    packages = [getattr(cortalign, name) for name in names]
    members = [getattr(package, name) for package in packages for name in package.__all__]
    classes = [m for m in members if isinstance(m, type) and issubclass(m, Result)]
    assert regression.WordEncoding in classes
    for cls in classes:
        io.save_result(tmp_path / "result.h5", blank(cls), overwrite=True)
        assert type(io.load_result(tmp_path / "result.h5")) is cls


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_what_each_analysis_returns_loads_back_equal(tmp_path):
    load_topics()
    analyses = {
        entry.name: entry
        for entry in reversed(ENTRIES)
        if entry.name.startswith(("datasets", "regression", "stats")) and not entry.needs
    }
    outputs = {
        name: entry.function(**unwrapped(entry.arguments(Study(entry.tiny, is_tiny=True))))
        for name, entry in analyses.items()
    }
    kept = {n: v for n, v in outputs.items() if isinstance(v, Result | dict | pd.DataFrame)}
    assert {"regression.encode_models", "regression.compare_regions"} <= set(kept)
    for name, loaded in saved_and_loaded(tmp_path, kept).items():
        assert Result(settings={name: loaded}) == Result(settings={name: kept[name]}), name


def test_what_is_not_a_result_is_refused(tmp_path):
    class Mine(Result):
        pass

    with pytest.raises(TypeError, match="got a ndarray"):
        io.save_result(tmp_path / "a.h5", np.ones(3))
    with pytest.raises(TypeError, match="own results"):
        io.save_result(tmp_path / "a.h5", Mine(settings={}))
