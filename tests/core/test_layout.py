"""Imports point down, and are lazy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import cortalign

PACKAGE = Path(cortalign.__file__).parent
MAY_IMPORT = {
    "_core": set(),
    "_report": {"io", "plotting", "preprocessing", "regression"},
    "stats": set(),
    "io": set(),
    "acoustics": set(),
    "anatomy": {"io"},
    "preprocessing": set(),
    "embeddings": {"acoustics"},
    "regression": {"acoustics", "stats"},
    "linguistics": {"acoustics", "io"},
    "transcripts": {"embeddings", "io"},
    "rnnt": {"acoustics", "embeddings", "io"},
    "datasets": {"acoustics", "io", "linguistics"},
    "plotting": {"anatomy", "preprocessing", "regression", "stats", "transcripts"},
}
PRIVATE = {"_core", "_report"}
REGRESSION_MAY_IMPORT = {
    "engine": set(),
    "lagged": {"engine"},
    "words": {"engine", "lagged"},
    "trf": {"engine", "lagged"},
    "layers": {"engine", "lagged"},
    "compare": {"engine", "words", "trf", "layers"},
}


def siblings_imported(folder):
    """The folders beside `folder` that any module below it imports."""
    names = set()
    for path in folder.rglob("*.py"):
        level = len(path.relative_to(folder).parts) + 1
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == level:
                imported = [node.module] if node.module else [name.name for name in node.names]
                names |= {name.split(".")[0] for name in imported}
    return names


def modules_after(code):
    script = f"import sys, cortalign as ca\n{code}\nprint(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()


@pytest.mark.parametrize(
    "folder", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
)
def test_imports_point_down(folder):
    assert siblings_imported(PACKAGE / folder) <= MAY_IMPORT[folder] | {"_core", "__version__"}


@pytest.mark.parametrize(
    "folder", sorted(path.parent.name for path in PACKAGE.glob("regression/*/__init__.py"))
)
def test_imports_point_down_within_regression(folder):
    assert siblings_imported(PACKAGE / "regression" / folder) <= REGRESSION_MAY_IMPORT[folder]


def test_the_import_check_sees_subfolders():
    assert "stats" in siblings_imported(PACKAGE / "regression")
    assert "engine" in siblings_imported(PACKAGE / "regression" / "trf")


def test_importing_the_package_loads_nothing_heavy():
    assert not {"numpy", "pandas", "scipy", "torch"} & set(modules_after(""))


def test_regression_never_imports_torch():
    code = """
import numpy as np
x, y = np.random.default_rng(0).standard_normal((2, 3000, 2))
ca.regression.shift_test(x[:200], y, np.arange(200) / 8, fs=100, lags=[0], n_shifts=20)
ca.regression.fit_trf(x, y, fs=100, tmin=0, tmax=0.1)
ca.regression.encode_layers({"T1": x}, y, fs=100)
"""
    assert not {"torch", "transformers", "sklearn"} & set(modules_after(code))


@pytest.mark.parametrize("name", sorted(set(MAY_IMPORT) - PRIVATE))
def test_every_public_name_loads_and_is_documented(name):
    subpackage = getattr(cortalign, name)
    assert subpackage.__all__
    assert all(getattr(subpackage, public).__doc__ for public in subpackage.__all__)


def test_no_two_subpackages_share_a_public_name():
    subpackages = [getattr(cortalign, name) for name in set(MAY_IMPORT) - PRIVATE]
    names = [public for subpackage in subpackages for public in subpackage.__all__]
    assert not {name for name in names if names.count(name) > 1}
