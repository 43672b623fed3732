"""Progress bars, and a map over independent pieces of work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from .checks import whole_number

Item = TypeVar("Item")
Output = TypeVar("Output")

_SECONDS_BEFORE_BAR = 2.0
# No counts: the steps of most work are in units that mean nothing to a user.
_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"

# The cores that a task may use in a cluster's worker, where it shares the machine with others.
core_share: ContextVar[int | None] = ContextVar("core_share", default=None)


def progress_bar(
    items: Iterable[Any] | None = None, *, show: bool, label: str, total: float | None = None
) -> Any:
    """Return a tqdm bar that appears only once the work has proved slow."""
    options = {"disable": not show, "delay": _SECONDS_BEFORE_BAR, "bar_format": _BAR_FORMAT}
    return tqdm(items, desc=label, total=total, **options)


def count_workers(n_jobs: int) -> int:
    """Return the number of local workers that `n_jobs` asks for; -1 is one per core."""
    if whole_number(n_jobs, "n_jobs", minimum=-1) == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for one per core, but got 0.")
    workers = joblib.cpu_count() if n_jobs == -1 else int(n_jobs)
    return min(workers, core_share.get() or workers)


def even_slices(whole: slice, longest: int) -> list[slice]:
    """Cut a range into the fewest near-equal slices of at most `longest`, and at least 1, items."""
    n_slices = -(-(whole.stop - whole.start) // max(1, longest))
    edges = np.linspace(whole.start, whole.stop, n_slices + 1).round().astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def parallel_map(
    function: Callable[[Item], Output],
    items: Sequence[Item],
    *,
    n_jobs: int,
    at_once: int | None = None,
    progress: bool = False,
    label: str = "",
) -> Iterator[Output]:
    """Yield ``function(item)`` for each item, in order, from threads of this process.

    The workers share the cores, so BLAS gets only each worker's part of them meanwhile. `at_once`
    caps the workers, to bound memory.
    """
    available = count_workers(n_jobs)
    workers = max(1, min(available, len(items), at_once or available))
    with limit_blas(available // workers):
        outputs = map(function, items) if workers == 1 else _in_threads(function, items, workers)
        yield from progress_bar(outputs, show=progress, label=label, total=len(items))


def _in_threads(
    function: Callable[[Item], Output], items: Sequence[Item], workers: int
) -> Iterator[Output]:
    """Map in order, a few items ahead. joblib's threads would add 10 ms of polling to each call."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Output]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def limit_blas(n_threads: int) -> Any:
    """Limit the threads of BLAS from now on, or within a ``with`` block."""
    return _blas().limit(limits=n_threads)


@cache
def _blas() -> ThreadpoolController:
    """Find the loaded BLAS libraries once, since the search takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")
