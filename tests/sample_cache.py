"""One cache for the tests that embed the whole bundled sample, which takes a minute."""

import os


def sample_cache(tmp_path_factory):
    """Return a folder that lasts for this run of pytest, unless TUTORIAL_CACHE names one."""
    base = tmp_path_factory.getbasetemp()
    shared_by_workers = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return os.environ.get("TUTORIAL_CACHE") or str(shared_by_workers / "embeddings")
