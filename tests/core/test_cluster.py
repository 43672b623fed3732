"""The same map on threads, on local processes and on a Dask cluster."""

import os
import sys
import tempfile
import time
import uuid
from operator import getitem, truediv

import joblib
import numpy as np
import pytest
import threadpoolctl

from cortalign._core.cluster import is_spread, spread_map
from cortalign._core.parallel import count_workers


@pytest.fixture(params=[None, "loky", "dask"])
def backend(request):
    if request.param == "dask":
        request.getfixturevalue("dask_cluster")
    with joblib.parallel_config(**{"backend": request.param} if request.param else {}):
        yield request.param


def test_outputs_come_in_order(backend, rng):
    table = rng.normal(size=(9, 50_000))
    outputs = spread_map(getitem, table, range(9), n_jobs=2, load=lambda row: 8 - row)
    np.testing.assert_array_equal(list(outputs), table[::-1])
    assert is_spread() == (backend is not None)
    assert list(spread_map(getitem, table, [], n_jobs=2)) == []


def test_an_error_reaches_the_caller(backend):
    with pytest.raises(ZeroDivisionError):
        list(spread_map(truediv, 1, [1, 0, 2], n_jobs=2))
    with pytest.raises(ValueError, match="n_jobs"):
        list(spread_map(truediv, 1, [1], n_jobs=0))


def test_local_processes_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with joblib.parallel_config(backend="loky"):
        assert list(spread_map(truediv, 6, [1, 2, 3], n_jobs=2)) == [6, 3, 2]
    assert not list(tmp_path.glob("cortalign*"))


def test_shared_data_travels_once_to_each_worker_of_one_thread(dask_cluster):
    class Stamped:
        def __reduce__(self):
            return uuid.uuid4, ()

    def report(stamp, _):
        time.sleep(0.1)
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return os.getpid(), stamp, max(blas), count_workers(-1), count_workers(8)

    dask_cluster.run(lambda: bool(threadpoolctl.threadpool_limits(2, "blas")))
    local_cores = count_workers(-1)
    with joblib.parallel_config(backend="dask"):
        assert count_workers(-1) == local_cores
        reports = set(spread_map(report, Stamped(), range(12), n_jobs=-1))
    assert {pid for pid, *_ in reports} == set(dask_cluster.run(os.getpid).values())
    assert [threads for _, _, *threads in reports] == [[1, 1, 1]] * 2
    assert not dask_cluster.list_datasets()
    held = dask_cluster.run(lambda: len(sys.modules["cortalign._core.cluster"]._fetched))
    assert not any(held.values())


def test_items_are_loaded_only_as_they_fall_due(dask_cluster):
    loaded = []
    with joblib.parallel_config(backend="dask"):
        outputs = spread_map(max, 0, range(100), n_jobs=-1, load=lambda n: loaded.append(n) or n)
        assert [next(outputs), next(outputs)] == [0, 1]
        outputs.close()
    assert len(loaded) == 5
    assert not dask_cluster.list_datasets()


def test_a_killed_worker_changes_nothing(dying_cluster, rng):
    weights, blocks = rng.normal(size=(30, 400)), rng.normal(size=(12, 400, 400))
    with joblib.parallel_config(backend="dask"):
        outputs = list(
            spread_map(np.matmul, weights, range(12), n_jobs=-1, load=blocks.__getitem__)
        )
    np.testing.assert_allclose(outputs, weights @ blocks, atol=1e-12)
