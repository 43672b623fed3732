import logging
import os
from contextlib import suppress
from pathlib import Path

import matplotlib
import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public recordings, which are not part of the repository."""
    folder = os.environ.get("CORTALIGN_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set CORTALIGN_TEST_DATA (see CONTRIBUTING.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    """A client of two worker processes. Use it with ``joblib.parallel_config(backend="dask")``."""
    distributed = pytest.importorskip("distributed")
    # A busy machine may keep a new worker waiting for longer than Dask allows by default.
    pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "300s"})
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("dask"),
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    with cluster, distributed.Client(cluster, timeout=300) as client:
        yield client


@pytest.fixture
def dying_cluster(dask_cluster, tmp_path):
    """The same cluster, where the first worker to start its second task is killed, once."""
    from distributed import WorkerPlugin

    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == 2 and not marker.exists():
                marker.touch(exist_ok=False)
                psutil.Process().kill()

    dask_cluster.register_plugin(Killer(), name="killer")
    yield dask_cluster
    with suppress(KeyError):  # from a new worker that has not got the plugin yet
        dask_cluster.unregister_worker_plugin("killer")
    dask_cluster.wait_for_workers(2, timeout=300)
    assert marker.exists(), "no worker was killed: give the cluster at least three tasks"


@pytest.fixture
def strict_torch(monkeypatch):
    """torch's CPU as a `device`, made to refuse the mix-ups with the host that a card refuses.

    A tensor becomes an array only straight after ``.cpu()``, and one made without ``device=`` lands
    on another device. The latter holds in this thread alone, so pass ``n_jobs=1``.
    """
    torch = pytest.importorskip("torch")
    as_array = torch.Tensor.numpy

    def cpu(tensor):
        copy = tensor.clone()
        copy.is_on_host = True
        return copy

    def numpy(tensor, **options):
        if not getattr(tensor, "is_on_host", False):
            raise RuntimeError("A tensor on the device was used as a numpy array.")
        return as_array(tensor, **options)

    def refuse_arrays(operator):
        def checked(tensor, other):
            if isinstance(other, np.ndarray):
                raise RuntimeError("A tensor on the device was combined with a numpy array.")
            return operator(tensor, other)

        return checked

    monkeypatch.setattr(torch.Tensor, "cpu", cpu)
    monkeypatch.setattr(torch.Tensor, "numpy", numpy)
    for name in ("add", "sub", "mul", "truediv", "matmul"):
        for method in {f"__{side}{name}__" for side in ("", "r", "i")} & set(dir(torch.Tensor)):
            monkeypatch.setattr(torch.Tensor, method, refuse_arrays(getattr(torch.Tensor, method)))
    with torch.device("meta"):
        yield torch.device("cpu")
