"""A map that follows the chosen joblib backend: threads, local processes or a Dask cluster."""

import sys
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
from joblib.parallel import LokyBackend, get_active_backend

from .parallel import core_share, count_workers, limit_blas, parallel_map, progress_bar

Output = TypeVar("Output")
Spread = Callable[[Sequence[Any], Callable[[Any], Any]], Iterator[Any]]

# Tasks handed out per worker thread, so that none waits for its next.
_TASKS_AHEAD = 2

# In a Dask worker: each call's job, which the first task to need it fetches.
_fetched: dict[str, tuple[Callable[[Any], Any], threading.Semaphore]] = {}
_fetching = threading.Lock()


def is_spread() -> bool:
    """Tell whether `spread_map` would send its work to other processes."""
    return not getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)


def spread_map(
    function: Callable[[Any, Any], Output],
    shared: Any,
    items: Sequence[Any],
    *,
    n_jobs: int,
    load: Callable[[Any], Any] | None = None,
    at_once: int | None = None,
    progress: bool = False,
    label: str = "",
) -> Iterator[Output]:
    """Yield ``function(shared, item)`` for each item, in order.

    The work runs on threads of this process unless ``joblib.parallel_config`` names a backend.
    Then `shared` travels once per worker, pickled, and must not be changed by `function`.
    ``load(item)`` runs in this process just before the item is due, and `function` gets its
    output. `at_once` caps the calls that one process runs side by side.
    """
    with spread_maps(function, shared, n_jobs=n_jobs, at_once=at_once) as spread:
        outputs = spread(items, load or (lambda item: item))
        yield from progress_bar(outputs, show=progress, label=label, total=len(items))


@contextmanager
def spread_maps(
    function: Callable[[Any, Any], Any], shared: Any, *, n_jobs: int, at_once: int | None = None
) -> Iterator[Spread]:
    """Give ``spread(items, load)``, for several of `spread_map` that send `shared` only once."""
    job = partial(function, shared)
    count_workers(n_jobs)

    @cache
    def elsewhere() -> Callable[[Iterator[Any]], Any]:
        backend, _ = get_active_backend()
        if hasattr(backend, "client"):
            return stack.enter_context(_on_dask(backend, job, n_jobs, at_once))
        return stack.enter_context(_on_processes(backend, job, n_jobs))

    def spread(items: Sequence[Any], load: Callable[[Any], Any]) -> Iterator[Any]:
        if is_spread() and len(items):
            outputs = elsewhere()(map(load, items))
        else:
            outputs = parallel_map(
                lambda item: job(load(item)), items, n_jobs=n_jobs, at_once=at_once
            )
        return stack.enter_context(closing(outputs))

    with ExitStack() as stack:
        yield spread


@contextmanager
def _on_dask(
    backend: Any, job: Callable[[Any], Any], n_jobs: int, at_once: int | None
) -> Iterator[Any]:
    """Run on the backend's client, with all that a task needs held by the scheduler.

    `joblib.Parallel` scatters large arguments to a worker, which loses them if it is killed.
    """
    import dask

    client, name = backend.client, f"cortalign-{uuid.uuid4().hex}"
    pending: deque[Any] = deque()

    def run(items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            task, key = partial(_dask_task, name, item, at_once), f"cortalign-{uuid.uuid4().hex}"
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
                pending.append(client.submit(task, key=key, **backend.submit_kwargs))
            # Counted anew each time, since workers come and go.
            most = n_jobs if n_jobs > 0 else _TASKS_AHEAD * sum(client.nthreads().values())
            while len(pending) >= max(most, 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    backend.effective_n_jobs(n_jobs)  # waits for a first worker, or says that none came
    client.publish_dataset(job, name=name)
    try:
        with backend.retrieval_context():
            yield run
    finally:
        client.cancel(list(pending))
        client.unpublish_dataset(name)
        client.run(_forget, name, on_error="ignore")


def _dask_task(name: str, item: Any, at_once: int | None) -> Any:
    from distributed import get_client, get_worker

    n_threads = get_worker().state.nthreads
    side_by_side = min(at_once or n_threads, n_threads)
    with _fetching:
        if name not in _fetched:
            _fetched[name] = get_client().get_dataset(name), threading.Semaphore(side_by_side)
        job, turn = _fetched[name]
    with turn:
        return _with_cores(n_threads // side_by_side, job, item)


def _forget(name: str) -> None:
    _fetched.pop(name, None)


@contextmanager
def _on_processes(backend: Any, job: Callable[[Any], Any], n_jobs: int) -> Iterator[Any]:
    """Run on any other backend. Local processes read the job from a private, temporary file."""
    workers = backend.effective_n_jobs(n_jobs)

    def run(task: Callable[[Any], Any], items: Iterator[Any]) -> Any:
        parallel = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
        return parallel(map(joblib.delayed(task), items))

    if workers == 1 or not isinstance(backend, LokyBackend):
        yield partial(run, job)
        return
    with tempfile.TemporaryDirectory(prefix="cortalign-", ignore_cleanup_errors=True) as folder:
        (path,) = joblib.dump(job, Path(folder, "job"))
        yield partial(run, partial(_stored_task, path, max(1, joblib.cpu_count() // workers)))


def _stored_task(path: str, cores: int, item: Any) -> Any:
    return _with_cores(cores, _stored_job(path), item)


@lru_cache(maxsize=1)
def _stored_job(path: str) -> Any:
    return joblib.load(path, mmap_mode="c")


def _with_cores(cores: int, job: Callable[[Any], Any], item: Any) -> Any:
    """Run one task in a worker. The limits stay, since other tasks may be running under them."""
    limit_blas(cores)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cores)
    before = core_share.set(cores)
    try:
        return job(item)
    finally:
        core_share.reset(before)
