"""Products of many filters with many signals under every circular shift of a regular grid.

With N = S·M rows reshaped to (S, M), the products at shifts of j·M rows, for all j < S, are a
circular correlation along the first axis: a Fourier transform, one small matrix product per
frequency, and the inverse transform. Split as S = S₁·S₂, each transform is two matrix products,
which run three times as fast as a library FFT of these short lengths, and on any device.
"""

import math

import numpy as np

from .._core.checks import Array
from .._core.devices import Place, to_place
from .linalg import Tensor, namespace

# The share of rows that may be left out to get a grid that transforms quickly.
_SPARE_ROWS = 0.01
# The operations per output value that are spent outside the transform.
_OVERHEAD = 100


def choose_grid(n_rows: int, n_shifts: int) -> tuple[int, int]:
    """Return (S, M): S > `n_shifts` positions, M rows apart, or every row if there are fewer."""
    if n_rows <= n_shifts + 1:
        return n_rows, 1
    sizes = np.arange(n_shifts + 1, min(2 * (n_shifts + 1), n_rows) + 1)
    spare = n_rows % sizes
    sizes = sizes[spare <= max(_SPARE_ROWS * n_rows, spare.min())]
    size = min(sizes.tolist(), key=_work)
    return size, n_rows // size


class CircularProducts:
    """Computes ``Σᵢ filter[i] signal[i + j·M]`` for every position j, in float32."""

    def __init__(self, n_positions: int, place: Place = None) -> None:
        self.n_positions, self._place = n_positions, place
        # A size with no good factors is done as a plain correlation with the signal repeated.
        self._length = min([n_positions, *range(2 * n_positions, 2 * n_positions + 32)], key=_work)
        inner = _inner_factor(self._length)
        outer = self._length // inner
        # Real data needs half of the frequencies: those in the lower half modulo S₂.
        residues = np.arange(outer // 2 + 1)
        frequencies = residues[:, np.newaxis] + outer * np.arange(inner)

        turns = np.arange(inner)[:, np.newaxis] * frequencies[:, np.newaxis] / self._length
        cos, sin = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
        parts = [np.stack([cos, -sin], axis=-1), np.stack([sin, cos], axis=-1)]
        fine = np.stack(parts, axis=1).reshape(-1, 2 * inner, 2 * inner)
        turns = np.arange(outer)[:, np.newaxis] * residues / outer
        coarse = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], axis=-1)
        weight = np.where(2 * residues % outer == 0, 1, 2)[:, np.newaxis] / self._length

        self._inverse_fine = self._tensor(fine)
        self._inverse_coarse = self._tensor((coarse * weight).reshape(outer, -1))
        self._inverse_coarse = self._inverse_coarse[: -(-n_positions // inner)]
        # The forward transform is the transpose. Against a filter's (real, imaginary), a signal's
        # (real, imaginary) and (imaginary, -real) give the two parts of conj(filter) × signal.
        self._forward_coarse = self._tensor(coarse.reshape(outer, -1).T)
        real, imaginary = fine[..., 0::2].swapaxes(1, 2), fine[..., 1::2].swapaxes(1, 2)
        self._forward_fine = self._tensor(np.stack([real, imaginary, imaginary, -real], axis=2))

    def of_filters(self, filters: Array) -> Tensor:
        """Transform filters of shape (rows, filters)."""
        n_rows = len(filters) // self.n_positions * self._length
        padded = np.pad(filters, ((0, n_rows - len(filters)), (0, 0)))
        spectra = self._spectra(self._tensor(padded), self._forward_fine[:, :, :2])
        return spectra.swapaxes(2, 3)

    def of_signals(self, signals: Tensor) -> Tensor:
        """Transform float32 signals of shape (rows, signals), which are on the device."""
        if self._length > self.n_positions:
            n_rows = len(signals) // self.n_positions * self._length
            repeats = -(-self._length // self.n_positions)
            signals = namespace(signals).concat([signals] * repeats)[:n_rows]
        return self._spectra(signals, self._forward_fine)

    def __call__(self, filters: Tensor, signals: Tensor) -> Tensor:
        """Return (positions, filters, signals) from the two transforms."""
        xp, coarse = namespace(filters), self._inverse_coarse
        products = filters @ signals
        halfway = self._inverse_fine @ products.reshape(*self._inverse_fine.shape[:2], -1)
        halfway = halfway.reshape(coarse.shape[1], -1)
        shifted = products.reshape(-1)[: len(coarse) * halfway.shape[1]]
        xp.matmul(coarse, halfway, out=shifted.reshape(len(coarse), -1))
        return shifted.reshape(-1, *products.shape[2:])[: self.n_positions]

    def _spectra(self, columns: Tensor, fine: Tensor) -> Tensor:
        """Return (frequencies, pairs of parts, 2·M, columns)."""
        n_residues, inner, n_parts, _ = fine.shape
        halfway = self._forward_coarse @ columns.reshape(self._forward_coarse.shape[1], -1)
        spectra = fine.reshape(n_residues, -1, 2 * inner) @ halfway.reshape(
            n_residues, 2 * inner, -1
        )
        return spectra.reshape(n_residues * inner, n_parts // 2, -1, columns.shape[1])

    def _tensor(self, values: Array) -> Tensor:
        return to_place(np.ascontiguousarray(values, np.float32), self._place)


def _inner_factor(size: int) -> int:
    factors = (factor for factor in range(1, math.isqrt(size) + 1) if size % factor == 0)
    return min(factors, key=lambda factor: _cost(size, factor))


def _cost(size: int, inner: int) -> float:
    """Return the transform's operations per output value."""
    return 4 * inner + 2 * size / inner


def _work(size: int) -> float:
    return size * (_OVERHEAD + _cost(size, _inner_factor(size)))
