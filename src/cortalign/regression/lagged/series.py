"""Continuous signals cut into stretches by fold, and their lagged products by block transforms.

    c(lag) = Σₜ x(t - lag) y(t)ᵀ

The sum is cut into short blocks. Each is transformed, their products are added up per frequency,
and one inverse transform gives the wanted lags. A spectrum is held as real numbers, of shape
(frequencies, 2 × blocks, columns): the real parts, then the imaginary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from scipy import fft

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..engine.budget import CHUNK_VALUES
from ..engine.columns import Columns
from ..engine.folds import Split
from ..engine.linalg import Tensor, like, namespace

# Matrices of transforms up to this length are kept between calls.
_LONGEST_KEPT = 512

Stretch = tuple[int, int, int]  # run, start, stop


def forward_matrix(n_fft: int, times: Array) -> Array:
    """Return the map from samples at `times` to a spectrum, shape (2 × frequencies, times)."""
    build = _kept_matrix if n_fft <= _LONGEST_KEPT else _matrix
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
    spectra = fft.rfft(blocks.transpose(1, 0, 2), n_fft, axis=0)
    return to_place(np.hstack([spectra.real, spectra.imag]), place)


def adjoint(spectra: Tensor) -> Tensor:
    """Return the real matrices that multiply other spectra by the conjugate transpose of these."""
    xp, half = namespace(spectra), spectra.shape[1] // 2
    turned = xp.concat([-spectra[:, half:], spectra[:, :half]], axis=1)
    return xp.matrix_transpose(xp.concat([spectra, turned], axis=2))


class Readable(Protocol):
    """Columns that can be read over any range of samples of a run."""

    @property
    def n_columns(self) -> int:
        """The number of columns."""

    @property
    def has_nan(self) -> bool:
        """Whether some samples are missing."""

    def fill(self, values: Array, run: int, start: int, missing: float = 0.0) -> None:
        """Write the samples from `start` on into `values`, of shape (samples, columns)."""


@dataclass(frozen=True)
class Series:
    """Some columns of a signal's runs, read as ``(values - level) * gain``, and NaN as 0."""

    runs: list[Any]
    columns: Array  # ascending
    level: Array  # (runs, all columns)
    gain: Array  # (all columns,)
    padding: Array  # (runs, all columns) the value before and after each run
    has_nan: bool

    @classmethod
    def of(cls, runs: list[Any], survey: Columns, padding: Array | None = None) -> "Series":
        """Take all columns, and continue each run with `padding`, or else with its level."""
        outside = np.broadcast_to(survey.level if padding is None else padding, survey.level.shape)
        everything, has_nan = np.arange(len(survey.gain)), bool(survey.incomplete.any())
        return cls(runs, everything, survey.level, survey.gain, outside, has_nan)

    @property
    def n_columns(self) -> int:
        """The number of columns."""
        return len(self.columns)

    def select(self, columns: Any) -> "Series":
        """Return some of the columns."""
        return replace(self, columns=self.columns[columns])

    def read(self, run: int, start: int, stop: int, dtype: str = "float64") -> Array:
        """Return (stop - start, columns) values."""
        values = np.empty((stop - start, self.n_columns), dtype)
        self.fill(values, run, start)
        return values

    def fill(self, values: Array, run: int, start: int, missing: float = 0.0) -> None:
        """See `Readable`. The range may reach outside the run."""
        length, stop = self.runs[run].shape[0], start + len(values)
        first, last = min(max(start, 0), stop), max(min(stop, length), start)
        level = self.level[run, self.columns]
        values[: first - start] = values[last - start :] = self.padding[run, self.columns] - level
        if last > first:
            raw = self.runs[run][first:last, self.columns[0] : self.columns[-1] + 1]
            if raw.shape[1] != self.n_columns:
                raw = np.take(raw, self.columns - self.columns[0], axis=1)
            np.subtract(raw, level, out=values[first - start : last - start])
        values *= self.gain[self.columns].astype(values.dtype)
        if self.has_nan and not np.isnan(missing):
            values[np.isnan(values)] = missing


@dataclass(frozen=True)
class Blocks:
    """The rows of one fold, as stretches of consecutive samples, cut into blocks to transform.

    With x continued past each block by the range of the lags and y padded with zeros, the sum of
    ``x(t - lag) y(t)`` over a block is a circular correlation, and blocks add up as spectra.
    """

    stretches: list[Stretch]
    first_lag: int
    n_lags: int
    place: Place  # where spectra and their products are formed
    cells: list[list[int]]  # positions in `stretches` that are centred together; empty if none is

    @classmethod
    def by_fold(
        cls, split: Split, rows: Array, first_lag: int, n_lags: int, place: Place
    ) -> list["Blocks"]:
        """Return each fold's part of the mask `rows`."""
        folds = []
        for stretches in fold_stretches(split, rows):
            cells: dict[int, list[int]] = {}
            for position, (run, _, _) in enumerate(stretches if split.is_centred else []):
                cells.setdefault(split.run_group[run], []).append(position)
            folds.append(cls(stretches, first_lag, n_lags, place, list(cells.values())))
        return folds

    @property
    def cell_sizes(self) -> Array:
        """The number of rows in each cell."""
        return self.by_cell(np.array([stop - start for _, start, stop in self.stretches], int))

    def by_cell(self, per_stretch: Array) -> Array:
        """Add up the entries of each cell's stretches."""
        sums = [per_stretch[cell].sum(axis=0) for cell in self.cells]
        return np.reshape(sums, (len(self.cells), *per_stretch.shape[1:]))

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return sum(stop - start for _, start, stop in self.stretches)

    @property
    def n_fft(self) -> int:
        """The length of a padded block."""
        return 1 << (4 * self.n_lags - 1).bit_length()

    @property
    def _step(self) -> int:
        return self.n_fft - self.n_lags + 1

    @property
    def n_blocks(self) -> Array:
        """The number of blocks in each stretch."""
        return np.array(
            [-(-(stop - start) // self._step) for _, start, stop in self.stretches], int
        )

    def rows(self, series: Readable, lag: int = 0, dtype: str = "float64") -> Array:
        """Return ``series(t - lag)`` as (blocks, samples, columns), filled up with zeros.

        Each cell is centred on its own present samples, and missing ones are zero.
        """
        sizes = self.n_blocks * self._step
        values, parts = np.zeros((sizes.sum(), series.n_columns), dtype), []
        has_gaps = series.has_nan and bool(self.cells)
        for (run, start, stop), at in zip(self.stretches, np.cumsum([0, *sizes]), strict=False):
            parts.append(values[at : at + stop - start])
            series.fill(parts[-1], run, start - lag, np.nan if has_gaps else 0.0)
        for cell in self.cells:
            _centre([parts[position] for position in cell], has_gaps)
        return values.reshape(-1, self._step, series.n_columns)

    def reach(self, series: Series, dtype: str = "float64") -> Iterator[Array]:
        """Yield, for each stretch, all the samples that its lags reach."""
        for run, start, stop in self.stretches:
            first = start - self.first_lag - self.n_lags + 1
            yield series.read(run, first, stop - self.first_lag, dtype)

    def predictions(self, series: Series, weights: Array, intercept: Array) -> list[Array]:
        """Return a model's output for each stretch; a cell loses its mean, as its rows do."""
        by_lag = weights.reshape(self.n_lags, series.n_columns, -1)
        parts = [convolve(samples, by_lag) + intercept for samples in self.reach(series)]
        for cell in self.cells:
            _centre([parts[position] for position in cell], has_gaps=False)
        return parts

    def spectra(self, rows: Array) -> Tensor:
        """Transform the output of `rows`."""
        return transform(rows, self.n_fft, self.place)

    def lagged_spectra(self, reach: list[Array], n_columns: int, dtype: str = "float64") -> Tensor:
        """Transform the output of `reach`."""
        starts = [range(0, len(values) - self.n_lags + 1, self._step) for values in reach]
        windows = np.zeros((self.n_fft, sum(map(len, starts)), n_columns), dtype).swapaxes(0, 1)
        pieces = (values[at:] for values, ats in zip(reach, starts, strict=True) for at in ats)
        for window, piece in zip(windows, pieces, strict=True):
            window[: len(piece)] = piece[: self.n_fft]
        return transform(windows, self.n_fft, self.place)

    def correlate(self, lagged_spectra: Tensor, spectra: Tensor, lags: Any = slice(None)) -> Tensor:
        """Return the sums of ``x(t - lag) y(t)``, shape (lags, columns of x, columns of y).

        `lags` picks positions among the lags.
        """
        offsets = np.arange(1 - self.n_lags, 1)[lags]
        if lagged_spectra.shape[2] <= spectra.shape[2]:
            return self._correlate(lagged_spectra, spectra, offsets)
        swapped = self._correlate(spectra, lagged_spectra, -offsets)
        return namespace(swapped).matrix_transpose(swapped)

    def _correlate(self, narrow: Tensor, wide: Tensor, offsets: Array) -> Tensor:
        products = (adjoint(narrow) @ wide).reshape(2 * len(wide), -1)
        sums = like(inverse_matrix(self.n_fft, offsets), wide) @ products
        return sums.reshape(len(offsets), narrow.shape[2], wide.shape[2])


def _centre(parts: list[Array], has_gaps: bool) -> None:
    """Subtract the common mean of some (samples, columns) arrays in place, and make NaN zero."""
    count: Any = sum(map(len, parts))
    gaps = [np.nonzero(np.isnan(part)) for part in parts] if has_gaps else []
    for part, gap in zip(parts, gaps, strict=False):
        part[gap] = 0
        count = count - np.bincount(gap[1], minlength=part.shape[1])
    mean = sum(part.sum(axis=0, dtype=np.float64) for part in parts) / np.maximum(count, 1)
    for part in parts:
        part -= mean.astype(part.dtype)
    for part, gap in zip(parts, gaps, strict=False):
        part[gap] = 0


def convolve(samples: Array, weights: Array) -> Array:
    """Return ``Σ samples(t - lag) weights(lag)`` for each t whose lags all lie in `samples`."""
    n_lags, n_inputs, n_outputs = weights.shape
    windows = np.lib.stride_tricks.sliding_window_view(samples, (n_lags, n_inputs))[:, 0]
    oldest_first = weights[::-1].reshape(-1, n_outputs)
    output = np.empty((len(windows), n_outputs))
    step = max(1, CHUNK_VALUES // len(oldest_first))
    for start in range(0, len(output), step):
        design = np.ascontiguousarray(windows[start : start + step]).reshape(-1, len(oldest_first))
        np.matmul(design, oldest_first, out=output[start : start + step])
    return output


def check_lag_range(first: float, last: float, fs: float, longest_run: int) -> None:
    """Refuse lags, in seconds, that reach past a run of this many samples."""
    if max(-first, last) >= longest_run / fs:
        raise ValueError(
            f"The lags run from {first:g} to {last:g} s, but the longest run lasts "
            f"{longest_run / fs:.1f} s. Lags are in seconds; divide milliseconds by 1000."
        )


def fold_stretches(split: Split, rows: Array) -> list[list[Stretch]]:
    """Return each fold's stretches, of the rows in the mask `rows` alone."""
    fold = np.where(rows, split.fold, -1)
    edges = np.union1d(np.flatnonzero(np.diff(fold)) + 1, split.run_edges)
    runs = np.searchsorted(split.run_edges, edges[:-1], side="right") - 1
    stretches: list[list[Stretch]] = [[] for _ in range(split.n_folds)]
    for run, start, stop in zip(runs.tolist(), edges[:-1], edges[1:], strict=True):
        if fold[start] >= 0:
            offset = split.run_edges[run]
            stretches[fold[start]].append((run, int(start - offset), int(stop - offset)))
    return stretches


def missing_ranges(runs: list[Any], survey: Columns) -> list[Array]:
    """Return each column's NaN stretches as (first, last + 1) rows of the joined runs."""
    found = [[np.zeros((0, 2), int)] for _ in survey.gain]
    offset = 0
    for run, counts in zip(runs, survey.count, strict=True):
        step = max(1, CHUNK_VALUES // len(counts))
        for start in range(0, run.shape[0], step) if (counts < run.shape[0]).any() else ():
            is_nan = np.isnan(run[start : start + step, :])
            for column in np.flatnonzero(is_nan.any(axis=0)):
                changes = np.flatnonzero(np.diff(is_nan[:, column], prepend=False, append=False))
                found[column].append(offset + start + changes.reshape(-1, 2))
        offset += run.shape[0]
    return [np.concatenate(ranges) for ranges in found]


def present_rows(split: Split, missing: list[Array]) -> Array:
    """Return a mask of the used rows that at least one column has, given each one's ranges."""
    present = np.zeros(len(split.fold), bool)
    for ranges in {ranges.tobytes(): ranges for ranges in missing}.values():
        has_row = np.ones(len(present), bool)
        for start, stop in ranges:
            has_row[start:stop] = False
        present |= has_row
    return present & (split.fold >= 0)
