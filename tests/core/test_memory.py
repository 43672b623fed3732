import subprocess
import sys

import psutil
import pytest

from cortalign._core import memory

V1 = "40 36 0:36 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,memory"
V2 = "46 36 0:42 {root} {folder} rw - cgroup2 cgroup2 rw,nsdelegate"
NO_LIMIT_V1 = 9223372036854771712
SETUPS = {
    "Slurm, version 1": (
        "5:cpu,cpuacct:/\n4:memory:/slurm/job_1/step_0\n0::/",
        (V1, "/"),
        {
            "slurm/job_1/step_0/memory.limit_in_bytes": NO_LIMIT_V1,
            "slurm/job_1/memory.limit_in_bytes": 10**8,
            "slurm/job_2/memory.limit_in_bytes": 1,
        },
    ),
    "Slurm, version 2": (
        "0::/system.slice/job_1/step_0",
        (V2, "/"),
        {"system.slice/job_1/step_0/memory.max": "max", "system.slice/job_1/memory.max": 10**8},
    ),
    "Docker, version 1": (
        "4:memory:/docker/abc",
        (V1, "/docker/abc"),
        {"memory.limit_in_bytes": 10**8},
    ),
    "Docker, version 2": ("0::/", (V2, "/"), {"memory.max": 10**8}),
}


@pytest.mark.parametrize(("groups", "mount", "limits"), SETUPS.values(), ids=SETUPS)
def test_the_tightest_cgroup_counts(tmp_path, monkeypatch, groups, mount, limits):
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    line = mount[0].format(root=mount[1], folder=tmp_path)
    (tmp_path / "mountinfo").write_text(f"27 1 8:1 / / rw - ext4 /dev/sda rw\n{line}\n")
    monkeypatch.setattr(memory, "_PROCESS_FOLDER", tmp_path)
    assert memory.memory_limit() == 1e8
    memory.check_memory(7e7, "The fit", "")
    with pytest.raises(ValueError, match=r"needs 0\.2 GB, .*cgroup.* 0\.1 GB.* Use fewer\."):
        memory.check_memory(2e8, "The fit", "Use fewer.")


def test_with_no_cgroups_the_machine_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PROCESS_FOLDER", tmp_path)
    monkeypatch.setattr(memory, "_left_by_ulimit", lambda *_: float("inf"))
    assert memory.memory_limit() == psutil.virtual_memory().total


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("limit", "counted", "flag"), [("AS", "vms", "-v"), ("DATA", "data", "-d")]
)
def test_a_ulimit_counts_less_what_is_already_taken(limit, counted, flag):
    code = f"""
import resource, psutil
from cortalign._core.memory import check_memory, memory_limit
most = psutil.Process().memory_info().{counted} + 10**8
resource.setrlimit(resource.RLIMIT_{limit}, (most, most))
assert 0.9e8 < memory_limit() <= 1e8
check_memory(2e8, "The fit", "")
"""
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"ValueError: The fit needs 0.2 GB, and ulimit {flag}" in finished.stderr
