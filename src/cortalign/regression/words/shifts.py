"""The ways in which responses are shifted against words, and products under all of them at once.

In continuous speech the words shift circularly, on a regular grid. With N = S·M rows reshaped to
(S, M), the products at shifts of j·M rows, for all j < S, are a circular correlation along the
first axis: a Fourier transform, one small matrix product per frequency, and the inverse transform.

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
_OVERHEAD = 40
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
        self._trials: list[Array] = []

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
        parts = [(band.circle, part) for band, part in self._in_bands(responses, -0.5)]
        squares = self.products(members, [circle.of_signals(y * y) for circle, y in parts])
        return [circle.of_signals(y) for circle, y in parts], squares

    def products(self, filters: list[Tensor], responses: list[Tensor]) -> Tensor:
        """Return the sums over words of filter × shifted response: (shifts, filters, targets)."""
        if not self._trials:
            return self._bands[0].circle(filters[0], responses[0])
        total = 0
        for band, of_filters, of_responses in zip(self._bands, filters, responses, strict=True):
            total += band.circle(of_filters, of_responses, band.positions)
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
        # A size with a large prime factor is done as a plain correlation with the signal repeated.
        self._length = min(n_positions, fft.next_fast_len(2 * n_positions, real=True), key=_work)

    def of_filters(self, filters: Array) -> Tensor:
        """Transform filters of shape (rows, filters), and return their real and imaginary parts."""
        by_position = filters.astype(np.float32).reshape(self.n_positions, -1, filters.shape[1])
        spectra = fft.rfft(by_position, self._length, axis=0).swapaxes(1, 2)
        return to_place(np.concatenate([spectra.real, spectra.imag], axis=2), self._place)

    def of_signals(self, signals: Array) -> Tensor:
        """Transform float32 signals of shape (rows, signals).

        A filter's real part multiplies the spectrum s, and its imaginary part -is. Real products
        are twice as fast as complex ones at these sizes.
        """
        by_position = signals.reshape(self.n_positions, -1, signals.shape[1])
        if self._length > self.n_positions:
            by_position = by_position.take(np.arange(self._length), axis=0, mode="wrap")
        spectra = fft.rfft(by_position, axis=0)
        return to_place(np.hstack([spectra, -1j * spectra]).view(np.float32), self._place)

    def __call__(self, filters: Tensor, signals: Tensor, positions: Array | None = None) -> Tensor:
        """Return (positions, filters, signals) from the two transforms; by default at all."""
        xp = namespace(filters)
        library = fft if self._place is None else xp.fft  # numpy's own would work in float64
        products = (filters @ signals).view(xp.complex64)
        if positions is not None:
            return library.irfft(products, n=self._length, axis=0)[positions]
        # With the positions side by side in memory, the sums that follow run along long rows.
        by_position = library.irfft(xp.moveaxis(products, 0, -1), n=self._length)
        return xp.moveaxis(by_position[..., : self.n_positions], -1, 0)


def _work(length: int) -> int:
    """Estimate the operations for one filter and signal: a transform takes a pass per factor."""
    rest, per_value = length, _OVERHEAD
    for factor in range(2, math.isqrt(length) + 1):
        while rest % factor == 0:
            rest, per_value = rest // factor, per_value + factor * (1 if factor <= 5 else 2)
    return length * (per_value + 2 * rest * (rest > 1))
