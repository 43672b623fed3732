"""The leading eigenvectors of a large covariance matrix, from a nearby matrix's as a start."""

import numpy as np

from .._core.checks import Array

# Up to this size a full decomposition is as quick.
DIRECT_SIZE = 768

# Residuals, as shares of the last wanted eigenvalue and (float32's floor) of the largest.
_TOLERANCE, _ROUNDING = 1e-5, 1e-6
# How far a filter may raise the top of the spectrum above the block's end, in float32.
_MAX_AMPLIFICATION = 1e4
_MAX_DEGREE = 8
_MAX_ROUNDS = 60
_RANDOM_VECTORS = 8


def leading_eigenvectors(matrix: Array, n_wanted: int, start: Array | None) -> tuple[Array, Array]:
    """Return descending eigenvalues and their vectors, of which the first `n_wanted` are converged.

    This is subspace iteration with a Chebyshev filter, run to a tolerance so that `start`, the
    vectors that an earlier call returned, changes the time taken and not the answer.
    """
    size = len(matrix)
    width = _width(n_wanted)
    if uses_start(size, n_wanted):
        vectors = np.random.default_rng(0).standard_normal((size, width), dtype=np.float32)
        if start is not None:
            # The vectors left random find any direction that the earlier matrix lacked altogether.
            vectors[:, :-_RANDOM_VECTORS] = start[:, :-_RANDOM_VECTORS]
        for done in range(_MAX_ROUNDS):
            values, vectors, images = _ritz_pairs(matrix, vectors)
            residual = np.linalg.norm((images - vectors * values)[:, :n_wanted], axis=0).max()
            if done > 1 and residual <= _TOLERANCE * values[n_wanted - 1] + _ROUNDING * values[0]:
                return values, vectors
            # Early rounds underestimate the largest eigenvalue, so they filter gently.
            vectors = _filtered(matrix, values, vectors, images, min(1 + 2 * done, _MAX_DEGREE))
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:width], vectors[:, ::-1][:, :width]


def uses_start(size: int, n_wanted: int) -> bool:
    """Tell whether `leading_eigenvectors` iterates, or else decomposes the whole matrix."""
    return size > max(DIRECT_SIZE, 4 * _width(n_wanted))


def _width(n_wanted: int) -> int:
    return 2 * n_wanted + 28


def _ritz_pairs(matrix: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """Return the best eigenvalues and vectors within the span of `vectors`, and their images."""
    wide = vectors.astype(np.float64)
    overlap = wide.T @ wide
    overlap[np.diag_indices_from(overlap)] *= 1 + 1e-13
    basis = (wide @ np.linalg.inv(np.linalg.cholesky(overlap).T)).astype(matrix.dtype)
    images = matrix @ basis
    values, rotation = np.linalg.eigh(basis.T @ images)
    rotation = np.ascontiguousarray(rotation[:, ::-1])
    return values[::-1], basis @ rotation, images @ rotation


def _filtered(
    matrix: Array, values: Array, vectors: Array, images: Array, max_degree: int
) -> Array:
    """Apply a polynomial in `matrix` that is small over the eigenvalues below the block's."""
    top, half = float(values[0]), float(values[-1]) / 2
    if half < top / _MAX_AMPLIFICATION:
        # The rank may be below the block's width; the shift keeps the spare vectors independent.
        return images / top + vectors * (10 * _ROUNDING)
    growth = max(np.arccosh(max(top / half - 1, 1)), 1e-3)
    degree = min(int(np.arccosh(_MAX_AMPLIFICATION) / growth), max_degree)
    previous, current = vectors, images / half - vectors
    for _ in range(degree - 1):
        previous, current = current, (matrix @ current) * (2 / half) - 2 * current - previous
    return current
