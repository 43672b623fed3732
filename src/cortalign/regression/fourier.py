"""Fourier transforms of short real blocks as matrix products, which beat an FFT at these lengths.

A spectrum is real, of shape (frequencies, 2 × rows, columns): the real parts, then the imaginary.
"""

from functools import lru_cache

import numpy as np
from scipy import fft

from .._core.checks import Array
from .._core.devices import Place, to_place
from .linalg import Tensor, namespace

_LONGEST_PRODUCT = 512


def forward_matrix(n_fft: int, times: Array) -> Array:
    """Return the map from samples at `times` to a spectrum, shape (2 × frequencies, times)."""
    build = _kept_matrix if n_fft <= _LONGEST_PRODUCT else _matrix
    return build(n_fft, tuple(times.tolist())).copy()


def _matrix(n_fft: int, times: tuple[int, ...]) -> Array:
    angles = 2 * np.pi / n_fft * np.arange(n_fft)
    turns = np.outer(np.arange(n_fft // 2 + 1), times) % n_fft
    return np.hstack([np.cos(angles)[turns], -np.sin(angles)[turns]]).reshape(-1, len(times))


_kept_matrix = lru_cache(maxsize=16)(_matrix)


def inverse_matrix(n_fft: int, times: Array) -> Array:
    """Return the map from a spectrum to the samples at `times`, shape (times, 2 × frequencies)."""
    weight = np.where(2 * np.arange(n_fft // 2 + 1) % n_fft == 0, 1, 2) / n_fft
    return forward_matrix(n_fft, times).T * np.repeat(weight, 2)


def transform(blocks: Array, n_fft: int, place: Place) -> Tensor:
    """Return the spectra of (blocks, samples, columns), each block padded with zeros to `n_fft`."""
    n_blocks, n_samples, n_columns = blocks.shape
    by_time = blocks.transpose(1, 0, 2)
    if n_fft > _LONGEST_PRODUCT:
        spectra = fft.rfft(by_time, n_fft, axis=0)
        return to_place(np.hstack([spectra.real, spectra.imag]), place)
    matrix = to_place(forward_matrix(n_fft, np.arange(n_samples)).astype(blocks.dtype), place)
    values = to_place(np.ascontiguousarray(by_time).reshape(n_samples, -1), place)
    return (matrix @ values).reshape(n_fft // 2 + 1, 2 * n_blocks, n_columns)


def adjoint(spectra: Tensor) -> Tensor:
    """Return the real matrices that multiply other spectra by the conjugate transpose of these."""
    xp, half = namespace(spectra), spectra.shape[1] // 2
    turned = xp.concat([-spectra[:, half:], spectra[:, :half]], axis=1)
    return xp.matrix_transpose(xp.concat([spectra, turned], axis=2))
