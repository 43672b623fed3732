"""Held-out r of a word-locked model under every circular shift on a regular grid.

With N = S·M rows reshaped to (S, M), the products at shifts of j·M rows, for all j < S, are a
circular correlation along the first axis: a Fourier transform, one small matrix product per
frequency, and the inverse transform. Split as S = S₁·S₂, each transform is two matrix products,
which run three times as fast as a library FFT of these short lengths, and on any device.

The responses move and the features stay, so each fold keeps its solver. In the basis that makes its
training and test Gram matrices both diagonal, r is a sum of element-wise products of the shifted
responses' projections.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil

from ..._core.checks import Array
from ..._core.cluster import spread_maps
from ..._core.devices import Place, fitting_bytes, to_place
from ..._core.parallel import count_workers, even_slices, parallel_map, progress_bar
from ..engine.linalg import Tensor, namespace, to_numpy
from ..engine.moments import MIN_TEST_ROWS, StoredMoments, TargetSums
from ..engine.ridge import Ridge
from .epochs import Stretch, Windows, samples_of
from .inputs import Words
from .predictors import Predictors

# The share of rows that may be left out to get a grid that transforms quickly.
_SPARE_ROWS = 0.01
# The operations per output value that are spent outside the transform.
_OVERHEAD = 100

# Shifted sums carry rounding error from all words; a fold with less than this share is empty.
_EMPTY_FOLD = 1e-5
_NEGLIGIBLE_DIRECTION = 1e-9
_TINY = float(np.finfo(np.float32).tiny)

# Targets per block: on a processor, few keep the output in the cache, and more use a long filter
# better. A card takes as many as fit in this many bytes.
_FEWEST_TARGETS, _MOST_TARGETS = 16, 96
_CARD_BYTES = 2e9
# A target's responses, their spectrum and what lies between, per word; and its products per shift.
_BYTES_PER_WORD, _BYTES_PER_PRODUCT = 20, 20
# A shift needs all of an electrode's data, so each pass over the signal takes up to this much.
_PASS_BYTES, _PASS_ELECTRODES = 700e6, 32
_SHARE_OF_MEMORY = 0.25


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


class ShiftedScores:
    """Scores responses under every shift of a grid, for fixed predictors and folds."""

    def __init__(self, predictors: Predictors, ridge: Ridge, rows: Array, n_positions: int) -> None:
        """Prepare for the predictors' `rows`, given in the order in which they are shifted."""
        self._place = predictors.place
        self._products = CircularProducts(n_positions, self._place)
        kept = np.zeros(predictors.fold_edges[-1], bool)
        kept[rows] = True
        fold = np.searchsorted(predictors.fold_edges, rows, side="right") - 1
        counts = np.bincount(fold, minlength=len(predictors.fold_edges) - 1)
        tested = np.flatnonzero(counts >= MIN_TEST_ROWS)
        x, xx = predictors.sums(kept)
        no_targets = TargetSums(x[0, :, :0], x[0, :, :0], xx[0, :, :, :0])
        self._counts = to_place(counts[tested].astype(np.float32), self._place)
        self._members = self._products.of_filters(fold[:, np.newaxis] == tested)
        self._filters = {}
        for index, k in enumerate(tested.tolist()):
            version = predictors.version_for(k)
            moments = StoredMoments(counts, x[version], xx[version], no_targets)
            values = predictors.read(slice(None), k)[rows]
            filters = _fold_filters(values, fold, k, moments, ridge)
            if filters.size:  # else the fold's features are constant, and so are its predictions
                self._filters[index] = self._products.of_filters(filters)

    def __call__(self, responses: Array) -> Array:
        """Return r (positions, targets) for responses (words, targets); row j moves word j·M to 0.

        A fold whose shifted responses are all zero scores 0.
        """
        products, y = self._products, to_place(np.ascontiguousarray(responses), self._place)
        xp = namespace(y)
        squares = products(self._members, products.of_signals(y * y))
        spectrum = products.of_signals(y)
        del y
        sums = products(self._members, spectrum)
        variance = squares - sums * sums / self._counts[:, None]
        variance[variance <= _EMPTY_FOLD * xp.sum(squares, axis=1, keepdims=True)] = np.inf
        total = xp.zeros_like(sums[:, 0])
        for index, filters in self._filters.items():
            shifted, size = products(filters, spectrum), filters.shape[2] // 2
            train, test = shifted[:, :size], shifted[:, size:]
            spread = xp.sqrt(xp.einsum("sct,sct->st", train, train) + _TINY)
            spread *= xp.sqrt(variance[:, index])
            total += xp.einsum("sct,sct->st", train, test) * self._counts[index] / spread
        return to_numpy(total / xp.sum(self._counts))


def _fold_filters(
    values: Array, fold: Array, k: int, moments: StoredMoments, ridge: Ridge
) -> Array:
    """Return filters [A, B] such that fold k's predictions are B Aᵀy, with B orthonormal."""
    train = moments.of([other for other in range(len(moments.counts)) if other != k], "float64")
    test = moments.of([k], "float64")
    penalised = train.xx + np.diag(ridge.diagonal(0, train, moments.energy))
    whitening = np.linalg.inv(np.linalg.cholesky(penalised).T)
    variances, rotation = np.linalg.eigh(whitening.T @ test.xx @ whitening)
    real = variances > _NEGLIGIBLE_DIRECTION * variances.max()
    basis, spread = whitening @ rotation[:, real], np.sqrt(variances[real])
    filters = np.zeros((len(values), 2, len(spread)), np.float32)
    filters[fold != k, 0] = (values[fold != k] - train.x_mean) @ (basis * spread)
    filters[fold == k, 1] = (values[fold == k] - test.x_mean) @ (basis / spread)
    return filters.reshape(len(values), 2 * len(spread))


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    windows: Windows
    scores: ShiftedScores
    n_tested: int
    block_size: int
    statistic: str


def shifted_statistics(
    words: Words, scores: ShiftedScores, rows: Array, grid: tuple[int, int], statistic: str
) -> Array:
    """Return the statistic at each position of the `grid`, shape (positions, electrodes).

    `rows` are all words in use, in the order of time; those past the grid's end are not tested.
    """
    (n_positions, step), n_lags = grid, len(words.lags)
    n_predictors = sum(features.size for features in words.sets)
    per_target = _BYTES_PER_WORD * len(rows) + _BYTES_PER_PRODUCT * n_positions * n_predictors
    block_size = min(max(step // 2, _FEWEST_TARGETS), _MOST_TARGETS)
    if words.place is not None:
        block_size = max(1, int(fitting_bytes(words.place, _CARD_BYTES) / per_target))
    windows = words.windows(rows, np.zeros(len(rows)))
    per_task = -(-max(block_size, _MOST_TARGETS) // n_lags)
    task_bytes = 4 * len(rows) * n_lags * per_task + per_target * block_size
    at_once = max(1, int(_SHARE_OF_MEMORY * psutil.virtual_memory().total / task_bytes))
    plan = _Plan(windows, scores, n_positions * step, block_size, statistic)
    n_jobs, n_electrodes, statistics = words.options.n_jobs, len(words.names), []
    per_pass = _pass_size(words, windows, per_task * count_workers(n_jobs))
    with (
        spread_maps(_task_statistics, plan, n_jobs=n_jobs, at_once=at_once) as spread,
        progress_bar(show=words.options.progress, label="Shifting", total=n_electrodes) as bar,
    ):
        for first in range(0, n_electrodes, per_pass):
            electrodes = slice(first, min(first + per_pass, n_electrodes))
            read = partial(_columns, words, electrodes)
            held = list(parallel_map(read, windows.stretches, n_jobs=n_jobs))
            for part in spread(even_slices(electrodes, per_task), partial(_task, held, first)):
                statistics.append(part)
                bar.update(part.shape[1])
            held.clear()
    return np.hstack(statistics).astype(np.float64)


def _pass_size(words: Words, windows: Windows, per_round: int) -> int:
    """Return the electrodes to read at once: whole rounds of tasks, if those fit."""
    n_samples = sum(own.samples.stop - own.samples.start for own in windows.stretches)
    fitting = int(_PASS_BYTES / (n_samples * words.signal[0].dtype.itemsize))
    size = max(1, min(fitting, max(per_round, _PASS_ELECTRODES)))
    return size // per_round * per_round or size


def _columns(words: Words, electrodes: slice, stretch: Stretch) -> Array:
    return np.array(samples_of(words.signal, stretch, electrodes), order="F")


def _task(held: list[Array], first: int, electrodes: slice) -> tuple[list[Array], slice]:
    local = slice(electrodes.start - first, electrodes.stop - first)
    return [samples[:, local] for samples in held], electrodes


def _task_statistics(plan: _Plan, task: tuple[list[Array], slice]) -> Array:
    windows = plan.windows
    epochs = windows.read(slice(None), *task)
    offsets = windows.offsets(epochs.means, epochs.counts)
    for stretch, offset in zip(windows.stretches, offsets, strict=True):
        epochs.values[stretch.words] += offset
    words, electrodes = np.nonzero(~epochs.present)
    epochs.values[words, :, electrodes] = 0
    responses = epochs.values[: plan.n_tested].reshape(plan.n_tested, -1)
    blocks = even_slices(slice(0, responses.shape[1]), plan.block_size)
    r = np.hstack([plan.scores(responses[:, block]) for block in blocks])
    curves = r.reshape(len(r), *epochs.values.shape[1:])
    return curves.max(axis=1) if plan.statistic == "peak" else np.ptp(curves, axis=1)
