"""Refuse work that cannot fit in the memory that this process may use, before it starts."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_USABLE_SHARE = 0.75
_PROCESS_FOLDER = Path("/proc/self")


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    """Raise an error if `what` needs more memory than this process can spare."""
    limit, holder = _tightest_limit()
    if n_bytes > _USABLE_SHARE * limit:
        raise ValueError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and {holder} {limit / 1e9:,.1f} GB, of which "
            f"{_USABLE_SHARE:.0%} may be used. {advice}"
        )


def memory_limit() -> float:
    """Return the bytes that this process may use, by its machine, its cgroups and its ulimits."""
    return _tightest_limit()[0]


def _tightest_limit() -> tuple[float, str]:
    return min(
        (float(psutil.virtual_memory().total), "this machine has"),
        (_cgroup_limit(), "this job (its cgroup, as Slurm or a container sets it) is limited to"),
        (_left_by_ulimit("RLIMIT_AS", "vms"), "ulimit -v leaves this process"),
        (_left_by_ulimit("RLIMIT_DATA", "data"), "ulimit -d leaves this process"),
    )


def _left_by_ulimit(resource: str, counted: str) -> float:
    """Return what is left: libraries and threads take gigabytes of address space unused."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    limit, _ = process.rlimit(getattr(psutil, resource))
    if limit == psutil.RLIM_INFINITY:
        return math.inf
    return float(max(limit - getattr(process.memory_info(), counted), 0))


def _cgroup_limit() -> float:
    limits = [math.inf]
    for file in _limit_files(_PROCESS_FOLDER):
        # A cgroup with no limit holds "max".
        with suppress(OSError, ValueError):
            limits.append(float(file.read_bytes()))
    return min(limits)


@cache
def _limit_files(process: Path) -> list[Path]:
    """Return the limits of this process's cgroups and their parents: Slurm limits the job's."""
    try:
        groups = (process / "cgroup").read_text(errors="replace").splitlines()
        mounts = (process / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return []
    # Version 1 has a tree for each controller. Version 2 has one tree, and names none.
    entries = [line.split(":", 2) for line in groups]
    group_of = {name: path for _, names, path in entries for name in names.split(",")}
    files = []
    for mount in mounts:
        fields = mount.split(" ")
        root, folder, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if kind == "cgroup2":
            controller, name = "", "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            controller, name = "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(group_of.get(controller, root))
        # A container mounts its own part of the tree alone.
        below = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        files += [folder / level / name for level in (below, *below.parents)]
    return files
