"""A save that cannot finish costs neither the result nor a file."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from cortalign import io
from cortalign.io.files import writing

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and signals")

FULL_DISK = """
import gc, os, resource, sys
import numpy as np, pandas as pd
from cortalign import io
path = os.path.join(sys.argv[1], "result.h5")
io.save_result(path, ["old"])
many = {f"a{i}": np.ones(50) for i in range(400)}
texts = [[np.array(["word" * length] * 20_000)] for length in (1, 99)]
for result in (many, [np.ones(100_000)], *texts):
    for room in (0, 100, 5_000, 100_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        try:
            io.save_result(path, result, overwrite=True)
        except OSError as error:
            assert "There is no room for" in str(error), error
        gc.collect()
        assert os.listdir(sys.argv[1]) == ["result.h5"] and io.load_result(path) == ["old"]
for name in ("a.csv", "a.xlsx"):
    try:
        io.write_table(os.path.join(sys.argv[1], name), pd.DataFrame({"a": range(30_000)}))
    except OSError as error:
        assert "There is no room for" in str(error), error
    assert os.listdir(sys.argv[1]) == ["result.h5"]
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
io.save_result(path, many, overwrite=True)
assert len(io.load_result(path)) == 400
"""
INTERRUPTED = """
import os, signal, sys, threading, time
import numpy as np
from cortalign import io
signal.signal(signal.SIGINT, signal.default_int_handler)
result = {f"a{i}": np.ones(5) for i in range(20_000)}
def interrupt():
    while not any(file.stat().st_size > 9_000 for file in os.scandir(sys.argv[1])):
        time.sleep(0.001)
    os.kill(os.getpid(), int(sys.argv[2]))
for _ in range(10):
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        io.save_result(os.path.join(sys.argv[1], "result.h5"), result)
    except KeyboardInterrupt:
        pass
    assert not os.listdir(sys.argv[1])
"""


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@posix_only
def test_a_full_disk_is_an_error_that_python_survives(tmp_path):
    pytest.importorskip("xlsxwriter")
    finished = run(FULL_DISK, tmp_path)
    assert finished.returncode == 0, finished.stderr


@posix_only
def test_ctrl_c_always_stops_a_save(tmp_path):
    finished = run(INTERRUPTED, tmp_path, 2)
    assert (finished.returncode, finished.stderr) == (0, "")


@posix_only
def test_the_next_save_clears_up_after_a_killed_one(tmp_path):
    assert run(INTERRUPTED, tmp_path, 9).returncode == -9
    assert [file.suffix for file in tmp_path.iterdir()] == [".part"]
    io.save_result(tmp_path / "other.h5", [])
    assert [file.name for file in tmp_path.iterdir()] == ["other.h5"]


def test_files_of_live_writers_and_of_other_programs_stay(tmp_path):
    names = [f".cortalign-{machine * 8}-999999999-{'0' * 32}.part" for machine in "ab"]
    recent, stale, foreign = (tmp_path / name for name in [*names, ".download.part"])
    recent.touch()
    for file in (stale, foreign):
        file.touch()
        os.utime(file, (0, time.time() - 2 * 24 * 3600))
    with writing(tmp_path / "a", overwrite=False) as live:
        live.write_text("a")
        io.save_result(tmp_path / "b", [])
    assert set(tmp_path.iterdir()) == {recent, foreign, tmp_path / "a", tmp_path / "b"}


@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_writers_only_one_succeeds(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    path = tmp_path / "a.csv"
    with pytest.raises(FileExistsError, match="overwrite"), writing(path, overwrite=False) as late:
        late.write_text("late")
        io.write_table(path, pd.DataFrame({"word": ["first"]}))
    assert list(tmp_path.iterdir()) == [path]
    assert io.read_table(path, text="word").word.tolist() == ["first"]
