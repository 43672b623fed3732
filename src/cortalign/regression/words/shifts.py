"""The ways in which responses are shifted against words, and products under all of them at once.

In continuous speech the words shift circularly, on a regular grid. With N = S·M rows reshaped to
(S, M), the products at shifts of j·M rows, for all j < S, are a circular correlation along the
first axis: a Fourier transform, one small matrix product per frequency, and the inverse transform.
Split as S = S₁·S₂, each transform is two matrix products, which run three times as fast as a
library FFT of these short lengths, and on any device.

Such a shift would cut across short trials, whose words share noise, and give too narrow a null. So
each trial is turned into cosines first. The trials' means then shift by whole trials, and the other
weights shift among those of like frequency.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..engine.linalg import Tensor, namespace

# The share of rows that may be left out to get a grid that transforms quickly.
_SPARE_ROWS = 0.01
# The operations per output value that are spent outside the transform.
_OVERHEAD = 100
# The upper edges of the bands of cosines, in half-cycles per word; the first band is the means.
_BAND_EDGES = (0, 1 / 16, 1 / 4, 1)
# Bands shift independently, so each but the first needs no more positions than this.
_BAND_POSITIONS = 200


@dataclass(frozen=True)
class _Band:
    """Rows that shift together, around their own circle."""

    rows: Array | slice
    circle: "CircularProducts"
    step: int  # rows between positions
    positions: Array  # of each shift, with no shift first


class Shifts:
    """A set of shifts of the responses to some words, after the one that moves nothing."""

    def __init__(
        self,
        n_words: int,
        trial: Array | None,
        n_shifts: int,
        excluded_share: float,
        rng: np.random.Generator,
        place: Place,
    ) -> None:
        """Draw shifts that move words by at least `excluded_share` of them all, either way round.

        `trial` numbers each word's trial in ascending order, or is None for continuous speech.
        """
        self._place, self._trials = place, []

        def grid(n_rows: int, n_wanted: int) -> tuple[CircularProducts, int, Array]:
            if excluded_share:
                n_wanted = int((n_wanted + 1) / (1 - 2 * excluded_share)) + 1
            size, step = choose_grid(n_rows, n_wanted)
            positions = np.arange(size)
            is_far = np.minimum(positions, size - positions) >= excluded_share * size
            return CircularProducts(size, place), step, positions[is_far]

        if trial is None or trial[-1] + 1 == n_words:
            circle, step, allowed = grid(n_words, n_shifts)
            drawn = np.sort(rng.permutation(allowed[allowed > 0])[:n_shifts])
            self.n_words = circle.n_positions * step
            self._bands = [_Band(slice(self.n_words), circle, step, np.append(0, drawn))]
            return
        sizes = np.bincount(trial)
        starts = np.cumsum(sizes) - sizes
        self.n_words, self._trial_sizes = n_words, sizes[trial].astype(np.float32)
        self._trials = [starts[sizes == size, np.newaxis] + np.arange(size) for size in set(sizes)]
        frequency, self._bands = (np.arange(n_words) - starts[trial]) / sizes[trial], []
        for low, high in pairwise([-1, *_BAND_EDGES]):
            if len(rows := np.flatnonzero((frequency > low) & (frequency <= high))):
                circle, step, allowed = grid(len(rows), _BAND_POSITIONS if high else n_shifts)
                drawn = rng.choice(allowed if len(allowed) else [0], n_shifts)
                kept = rows[: circle.n_positions * step]
                self._bands.append(_Band(kept, circle, step, np.append(0, drawn)))

    @property
    def sizes(self) -> Array:
        """By how many words each shift moves the responses; among trials, by how many trials."""
        return self._bands[0].positions[1:] * self._bands[0].step

    @property
    def n_products(self) -> int:
        """The length of the first axis of `products`."""
        return len(self._bands[0].positions) if self._trials else self._bands[0].circle.n_positions

    @property
    def drawn(self) -> Array:
        """Where no shift, and then each shift, lies along that axis."""
        return np.arange(self.n_products) if self._trials else self._bands[0].positions

    def of_filters(self, filters: Array) -> list[Tensor]:
        """Prepare (words, filters) for `products`."""
        return [band.circle.of_filters(part) for band, part in self._in_bands(filters, 0.5)]

    def of_members(self, members: Array) -> list[Tensor]:
        """Prepare a (words, sets) mask, in which no set splits a trial, for `of_responses`."""
        parts = [members[band.rows] for band in self._bands]
        if self._trials:
            parts[0] = parts[0] * self._trial_sizes[self._bands[0].rows, np.newaxis]
        return [band.circle.of_filters(part) for band, part in zip(self._bands, parts, strict=True)]

    def of_responses(self, responses: Array, members: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Prepare (words, targets) for `products`; and sum their squares over each set of words."""
        parts = [
            (band.circle, to_place(np.ascontiguousarray(part), self._place))
            for band, part in self._in_bands(responses, -0.5)
        ]
        squares = self.products(members, [circle.of_signals(y * y) for circle, y in parts])
        return [circle.of_signals(y) for circle, y in parts], squares

    def products(self, filters: list[Tensor], responses: list[Tensor]) -> Tensor:
        """Return the sums over words of filter × shifted response: (shifts, filters, targets)."""
        if not self._trials:
            return self._bands[0].circle(filters[0], responses[0])
        total = 0
        for band, *spectra in zip(self._bands, filters, responses, strict=True):
            total += band.circle(*spectra)[band.positions]
        return total

    def _in_bands(self, values: Array, power: float) -> list[tuple[_Band, Array]]:
        """Return each band's rows. A trial's first cosine is scaled by its size to a `power`.

        That makes it the sum of a filter and the mean of a response, which fit trials of any size.
        """
        if self._trials:
            values = values.astype(np.float32)
            for rows in self._trials:
                weights = fft.dct(values[rows], axis=1, norm="ortho")
                weights[:, 0] *= rows.shape[1] ** power
                values[rows] = weights
        return [(band, values[band.rows]) for band in self._bands]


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
