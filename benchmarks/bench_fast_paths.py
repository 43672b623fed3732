"""Each hand-written routine of the regressions beside the library call that it stands in for.

One that gains less than 1.2x is not worth its code. As in the analyses, several independent
problems are solved on two threads.
"""

from unittest.mock import patch

import numpy as np
from bench_trf import ALPHAS, Size, controls_for, simulate
from harness import report, timed
from scipy import linalg

import cortalign as ca
from cortalign._core.parallel import parallel_map
from cortalign.regression.engine import columns
from cortalign.regression.engine import linalg as ours
from cortalign.regression.trf import schur
from cortalign.regression.words import epochs

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def compare(job, fast, peer_name, plain, n_problems=8):
    def side_by_side(function):
        return timed(
            lambda: list(parallel_map(lambda _: function(), range(n_problems), n_jobs=2)), repeats=3
        )

    first, second = side_by_side(fast), side_by_side(plain)
    error = np.abs(first.value[0] - second.value[0]).max() / np.abs(second.value[0]).max()
    report(job, first, peer_name, second.seconds, target=1.2, agreement=f"to {error:.0e}")


def covariance(size):
    values = normal(2 * size, size) * np.arange(1, size + 1, dtype=np.float32) ** -0.5
    return values.T @ values


def cholesky(size, n_targets):
    matrix, right = covariance(size), normal(size, n_targets)
    ridge = np.full(size, 10, np.float32)

    def plain():
        penalised = matrix.copy()
        penalised[np.diag_indices(size)] += ridge
        factor = linalg.cho_factor(penalised.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, right, check_finite=False)

    job = f"Cholesky solve of {size} for {n_targets} targets"
    compare(job, lambda: ours.Cholesky(matrix, ridge).solve(right), "scipy", plain)


def products():
    matrix, weights = covariance(3060), normal(3060, 291)
    compare(
        "Quadratic forms",
        lambda: ours.quadratic_form(matrix, weights),
        "a whole product",
        lambda: np.einsum("pt,pt->t", weights, matrix @ weights),
    )


def wide_shuffles():
    size = Size(n_shuffles=12)
    groups, response = simulate(size)
    controls = {"phonemes": controls_for(groups)["phonemes"]}

    def test():
        options = {"alphas": ALPHAS, "n_shuffles": size.n_shuffles, "progress": False}
        return ca.regression.shuffle_test(groups, response, controls, **size.lags, **options).null

    iterated = timed(test)
    with patch.object(schur, "_STRONG_PENALTY", np.inf):
        solved = timed(test)
    agreement = f"to {np.abs(iterated.value - solved.value).max():.0e}"
    job = "Shuffles of a wide group, by iteration"
    report(job, iterated, "Schur complements", solved.seconds, target=1.2, agreement=agreement)


def reductions():
    signal = normal(2**14, 64)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 20, axis=0)
    compare(
        "Window sums", lambda: epochs._running_sums(signal, 20), "numpy", lambda: windows.sum(2)
    )
    compare(
        "Column minima",
        lambda: columns._over_rows(np.fmin, signal),
        "numpy",
        lambda: np.fmin.reduce(signal),
        n_problems=200,
    )


def bench_fast_paths():
    for size, n_targets in ((256, 4000), (1148, 64), (3060, 291)):
        cholesky(size, n_targets)
    products()
    wide_shuffles()
    reductions()
