"""Timing, peak memory and the report line that every benchmark shares."""

import threading
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import psutil


@dataclass(frozen=True)
class Timed:
    value: Any
    seconds: float
    peak_gb: float


def own_memory():
    """Resident bytes, less the pages of mapped files, which the system drops when it needs room."""
    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def timed(function, *, repeats=1):
    """Return the best of `repeats` calls, with the peak of memory above the start."""
    before = peak = own_memory()
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, own_memory())

    watcher = threading.Thread(target=watch)
    watcher.start()
    best = float("inf")
    try:
        for _ in range(repeats):
            value = None  # so that the last call's output does not count towards this one's peak
            start = time.perf_counter()
            value = function()
            best = min(best, time.perf_counter() - start)
    finally:
        done.set()
        watcher.join()
    return Timed(value, best, (peak - before) / 1e9)


@cache
def product_limit():
    """This machine's float32 GFLOP/s, from the best of a few large matrix products."""
    square = np.random.default_rng(0).standard_normal((2, 3000, 3000), dtype=np.float32)
    return 2 * 3000**3 / timed(lambda: square[0] @ square[1], repeats=5).seconds / 1e9


def share_of_limit(operations, seconds):
    rate = operations / seconds / 1e9
    return f"{rate:.0f} GFLOP/s, {rate / product_limit():.0%} of the limit of {product_limit():.0f}"


def report(job, ours, peer_name, peer_seconds, *, target, agreement, operations=None):
    """Print one comparison. `target` is the speed ratio to reach, or None.

    `operations` counts the multiplications and additions in our matrix products.
    """
    ratio = peer_seconds / ours.seconds
    verdict = (
        "" if target is None else f" (target {target:g}x: {'met' if ratio >= target else 'MISSED'})"
    )
    print(
        f"{job}\n"
        f"    cortalign {ours.seconds:.3g} s, peak {ours.peak_gb:.2f} GB; "
        f"{peer_name} {peer_seconds:.3g} s; {ratio:.3g}x{verdict}\n"
        f"    answers: {agreement}",
        flush=True,
    )
    if operations is not None:
        print(f"    products: {share_of_limit(operations, ours.seconds)}", flush=True)
