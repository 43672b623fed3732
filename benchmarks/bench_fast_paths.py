"""Each hand-written routine of the regressions beside the library call that it stands in for.

One that gains less than 1.2x is not worth its code. As in the analyses, several independent
problems are solved on two threads.
"""

import numpy as np
from harness import report, timed
from scipy import fft, linalg
from scipy.sparse.linalg import eigsh

from cortalign._core.parallel import parallel_map
from cortalign.regression.engine import columns, pca
from cortalign.regression.engine import linalg as ours
from cortalign.regression.lagged import series
from cortalign.regression.words import epochs, shifts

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


def eigenvectors(size):
    matrix = covariance(size)
    nearby = matrix - covariance(size) / 10
    start = pca.leading_eigenvectors(nearby, 50, None)[1]
    compare(
        f"50 eigenvectors of {size}, from another fold's",
        lambda: pca.leading_eigenvectors(matrix, 50, start)[0][:50],
        "scipy's eigsh",
        lambda: eigsh(matrix, 50, v0=start[:, :50].sum(axis=1), tol=1e-5)[0][::-1],
    )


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
    values, matrix, weights = normal(2000, 1600), covariance(1148), normal(1148, 300)
    compare("Gram matrix", lambda: ours.gram_matrix(values), "x.T @ x", lambda: values.T @ values)
    compare(
        "Quadratic forms",
        lambda: ours.quadratic_form(matrix, weights),
        "a whole product",
        lambda: np.einsum("pt,pt->t", weights, matrix @ weights),
    )


def transforms():
    blocks = normal(90, 206, 116)

    def plain():
        spectra = fft.rfft(blocks.transpose(1, 0, 2), 256, axis=0)
        return np.hstack([spectra.real, spectra.imag])

    compare("Short transforms", lambda: series.transform(blocks, 256, None), "scipy's rfft", plain)
    size, step = shifts.choose_grid(20_000, 1000)
    circle, filters, signals = (
        shifts.CircularProducts(size),
        normal(size * step, 100),
        normal(size * step, 16),
    )
    prepared = circle.of_filters(filters), circle.of_signals(signals)
    left, right = (fft.rfft(x.reshape(size, step, -1), axis=0) for x in (filters, signals))
    left = np.ascontiguousarray(left.conj().swapaxes(1, 2))
    compare(
        "Products under 1,000 shifts",
        lambda: circle(*prepared),
        "scipy's irfft",
        lambda: fft.irfft(left @ right, size, axis=0),
        n_problems=40,
    )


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
    for size in (1600, 3840):
        eigenvectors(size)
    for size, n_targets in ((256, 4000), (1148, 64), (3060, 291)):
        cholesky(size, n_targets)
    products()
    transforms()
    reductions()
