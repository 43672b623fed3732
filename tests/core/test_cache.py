"""The cache's files: what survives, what is refused, and what is cleared away."""

import errno
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign.embeddings.cache import Cache, digest

KEY, OTHER = digest("one"), digest("other")


def counting(cache, key, calls=None, n_rows=3000):
    def fill(sheets):
        (calls if calls is not None else []).append(key)
        rows = np.roll(np.arange(n_rows), 7)
        sheets.put("b", rows, -rows[:, np.newaxis] * np.ones(2))
        sheets.put("a", rows[::-1], rows[::-1, np.newaxis])

    return cache.assemble(key, {"a": (n_rows, 1), "b": (n_rows, 2)}, fill)


@pytest.mark.parametrize("n_rows", [0, 1, 3000])
def test_a_result_is_the_same_in_memory_and_on_disk(tmp_path, n_rows):
    held, stored = (counting(Cache(folder), KEY, n_rows=n_rows) for folder in (None, tmp_path))
    np.testing.assert_array_equal(held["a"][:, 0], np.arange(n_rows))
    np.testing.assert_equal(stored, held)
    assert stored["b"].dtype == np.float32 and not stored["b"].flags.writeable


def test_digests_tell_shapes_types_and_boundaries_apart():
    zeros = np.zeros(4, np.float32)
    parts = [(zeros,), (zeros.reshape(2, 2),), (zeros.view(np.int32),), (1, 23), (12, 3), ("1", 23)]
    assert len({digest(*part) for part in parts}) == len(parts)


@given(st.data())
def test_any_damage_makes_a_shard_missing(tmp_path_factory, data):
    cache = Cache(folder := tmp_path_factory.mktemp("cache"))
    cache.write(KEY, {"a": np.arange(6.0).reshape(2, 3).T})
    np.testing.assert_array_equal(cache.read(KEY)["a"], np.arange(6.0).reshape(2, 3).T)
    (path,) = folder.rglob("*.shard")
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    path.write_bytes(content[:at])
    assert cache.read(KEY) is None
    content[at] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    assert cache.read(KEY) is None


def test_a_shard_under_anothers_name_is_missing(tmp_path):
    cache = Cache(tmp_path)
    cache.write(KEY, {"a": np.ones(1)})
    cache.write(OTHER, {"a": np.zeros(1)})
    shutil.copy(next(tmp_path.rglob(f"{KEY}.shard")), next(tmp_path.rglob(f"{OTHER}.shard")))
    assert cache.read(OTHER) is None


def test_a_result_is_reused_unless_it_is_damaged(tmp_path):
    calls = []
    expected = np.array(counting(Cache(tmp_path), KEY, calls)["b"])
    counting(Cache(tmp_path), KEY, calls)
    assert len(calls) == 1
    with next(tmp_path.rglob("*.result")).open("r+b") as file:
        file.seek(20_000)
        file.write(b"rot")
    np.testing.assert_array_equal(counting(Cache(tmp_path), KEY, calls)["b"], expected)
    assert len(calls) == 2 and len(list(tmp_path.rglob("*.result"))) == 1


def test_only_our_own_results_that_nobody_has_open_are_deleted(tmp_path):
    in_use = counting(Cache(tmp_path), KEY)["a"][5:]
    (path,) = tmp_path.rglob("*.result")
    users = [tmp_path / "T1.npy", path.with_name("my.result")]
    for file in users:
        file.write_text("mine")
    for number in range(5):
        counting(Cache(tmp_path), digest(number))
    assert path.exists() and in_use[0] == 5
    assert len(list(tmp_path.rglob("*-*.result"))) == 2
    del in_use
    counting(Cache(tmp_path), OTHER)
    assert not path.exists()
    assert [file.read_text() for file in users] == ["mine"] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="locks are not used on Windows")
def test_without_locks_nothing_is_deleted(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    results = [counting(Cache(tmp_path), key) for key in (KEY, OTHER, KEY)]
    assert len(list(tmp_path.rglob("*.result"))) == 2 and results[0]["a"][9] == 9


def test_a_result_too_large_for_the_disk_is_refused_before_the_work(tmp_path):
    with pytest.raises(OSError, match=r"no room in .* needs 4000000\.0 GB"):
        Cache(tmp_path).assemble(KEY, {"a": (10**9, 10**6)}, pytest.fail)
    assert not list(tmp_path.rglob("*.result"))


def test_bad_folders(tmp_path):
    for folder in (True, "", 3):
        with pytest.raises(TypeError, match="cache must be the name of a folder"):
            Cache(folder)
    (tmp_path / "features.npy").touch()
    with pytest.raises(ValueError, match="is a file"):
        Cache(tmp_path / "features.npy")
