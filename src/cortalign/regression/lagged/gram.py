"""The fold moments of a design that holds every feature at every lag, without building it.

Moving both lags of ``G[l, m] = Σ x(t - l) x(t - m)ᵀ`` by one sample changes the sum only by a term
at each end of each stretch of rows. So G follows exactly from its first block row and column, which
are cross-correlations, and from the design's rows at those ends.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import device
from scipy.linalg.lapack import dtrtri

from ..._core.checks import Array
from ..._core.devices import to_place
from ..._core.parallel import even_slices, parallel_map
from ..engine.linalg import (
    Cholesky,
    Operator,
    Tensor,
    cast,
    dots,
    empty,
    inverse_factor,
    like,
    namespace,
    on_demand,
    quadratic_form,
)
from ..engine.moments import Moments, TargetSums
from .series import Blocks, Readable, Series, adjoint, forward_matrix, inverse_matrix

# Columns are multiplied a few at a time, so that their spectra stay in the cache.
_COLUMNS_AT_ONCE = 192
# Products of spectra are small, and reach about this share of a large product's speed.
_SPECTRAL_SPEED = 0.6
# The small matrices of one step of the Schur algorithm take as long as this many operations.
_STEP_DELAY = 4e7
_SOLVE_BLOCK = 128

# Targets are correlated a few at a time, so that their samples stay in the cache and the spectra of
# their products stay small.
_SAMPLE_VALUES, _SPECTRUM_VALUES = 2**21, 2**23
_FEWEST_COLUMNS = 16


@dataclass(frozen=True)
class LaggedColumns:
    """Sums over some rows for some features at all lags, ordered by lag and then by feature."""

    x: Tensor  # (predictors,)
    heads: Tensor  # (stretches, predictors but the first lag's): each stretch's first row
    tails: Tensor  # (stretches, predictors but the last lag's): each stretch's last row
    first_row: Tensor  # (features, predictors): the first lag's products with all lags
    cell_means: Tensor  # (cells, predictors) what has been subtracted

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of lags and features."""
        return len(self.x) // len(self.first_row), len(self.first_row)


def join_folds(per_fold: Sequence[LaggedColumns], folds: Sequence[int]) -> LaggedColumns:
    """Return the sums over several folds."""
    xp, parts = namespace(per_fold[0].x), [per_fold[fold] for fold in folds]
    return LaggedColumns(
        sum(part.x for part in parts),
        xp.concat([part.heads for part in parts]),
        xp.concat([part.tails for part in parts]),
        sum(part.first_row for part in parts),
        xp.concat([part.cell_means for part in parts]),
    )


def join_features(
    a: LaggedColumns, b: LaggedColumns, first_row: Tensor, first_column: Tensor
) -> LaggedColumns:
    """Return the sums of a's features followed by b's; see `centred_products` for the rest."""
    xp, (n_lags, width_a), width_b = namespace(a.x), a.shape, b.shape[1]

    def beside(left: Tensor, right: Tensor, lags: int) -> Tensor:
        parts = [left.reshape(len(left), lags, width_a), right.reshape(len(left), lags, width_b)]
        return xp.concat(parts, axis=2).reshape(len(left), lags * (width_a + width_b))

    rows = [beside(a.first_row, first_row, n_lags), beside(first_column, b.first_row, n_lags)]
    return LaggedColumns(
        beside(a.x[None], b.x[None], n_lags)[0],
        beside(a.heads, b.heads, n_lags - 1),
        beside(a.tails, b.tails, n_lags - 1),
        xp.concat(rows),
        beside(a.cell_means, b.cell_means, n_lags),
    )


def centred_products(
    a: LaggedColumns, b: LaggedColumns, first_row: Tensor, first_column: Tensor, n: int, dtype: str
) -> Tensor:
    """Return the products of two lagged designs about their means, over the same `n` rows.

    `first_row` has a's first lag against all of b, and `first_column` b's against all of a.
    """
    xp, width_a, width_b = namespace(a.x), len(first_row), len(first_column)
    mean_a, mean_b = a.x[None] / n, b.x[None] / n
    products = xp.empty((len(a.x), len(b.x)), dtype=getattr(xp, dtype), device=device(a.x))
    products[:width_a] = first_row - a.x[:width_a, None] * mean_b
    products[:, :width_b] = first_column.T - a.x[:, None] * mean_b[:, :width_b]
    # The means' outer product changes along the diagonal by two more terms of the same form.
    left = xp.concat([a.heads, -a.tails, n * mean_a[:, :-width_a], -n * mean_a[:, width_a:]])
    right = xp.concat([b.heads, b.tails, mean_b[:, :-width_b], mean_b[:, width_b:]])
    xp.matmul(cast(left, dtype).T, cast(right, dtype), out=products[width_a:, width_b:])
    for start in range(width_a, len(a.x), width_a):
        products[start : start + width_a, width_b:] += products[start - width_a : start, :-width_b]
    return products


class LaggedGram(Operator):
    """The centred Gram matrix of a lagged design over `n` rows.

    It is a block Toeplitz matrix, plus HᵀH for the head of each stretch and minus that for its
    tail, where H is Toeplitz too. Each is one small product per frequency, so multiplying by it
    takes about a lag's share of the dense product's work.
    """

    def __init__(self, sums: LaggedColumns, n: int, dtype: str) -> None:
        self.sums, self._n, self._dtype = sums, n, dtype
        self._mean = cast(sums.x / n, dtype)
        (lags, width), n_ends = sums.shape, 2 * len(sums.heads)
        spectral = 8 * lags * (width * (lags + width) + n_ends * (2 * width + lags))
        dense = 2 * (lags * width) ** 2
        self._is_spectral = spectral / _SPECTRAL_SPEED < dense
        self.operations = min(spectral / _SPECTRAL_SPEED, dense)  # per column multiplied
        by_steps = lags * ((2 * width + n_ends) ** 2 * lags * width + _STEP_DELAY)
        self._factors_quickly = (
            isinstance(sums.x, np.ndarray) and by_steps < (lags * width) ** 3 / 3
        )

    @on_demand
    def dense(self) -> Tensor:
        """See `Operator`."""
        sums = self.sums
        return centred_products(sums, sums, sums.first_row, sums.first_row, self._n, self._dtype)

    def diagonal(self) -> Tensor:
        """See `Operator`."""
        xp, sums = namespace(self._mean), self.sums
        steps = xp.concat([sums.first_row.diagonal(), (sums.heads**2 - sums.tails**2).sum(0)])
        squares = steps.reshape(sums.shape).cumsum(0).reshape(-1)
        return cast(squares - sums.x**2 / self._n, self._dtype)

    def __matmul__(self, weights: Tensor) -> Tensor:
        if not self._is_spectral:
            return self.dense @ weights
        xp, operator = namespace(weights), self._spectra
        product = self._mean[:, None] * (-self._n * (self._mean @ weights))
        for columns in even_slices(slice(0, weights.shape[1]), _COLUMNS_AT_ONCE):
            spectra, ends = operator.transformed(weights[:, columns])
            ends = operator.inverse.T @ (ends * operator.signs).reshape(len(ends), -1)
            images = operator.toeplitz @ spectra
            images += xp.matrix_transpose(operator.ends) @ ends.reshape(
                len(images), -1, images.shape[2]
            )
            images = operator.forward.T @ images.reshape(len(operator.forward), -1)
            product[:, columns] += images.reshape(len(product), -1)
        return product

    def quadratic_form(self, weights: Tensor) -> Tensor:
        """See `Operator`."""
        if not self._is_spectral:
            return quadratic_form(self.dense, weights)
        operator = self._spectra
        form = -self._n * (self._mean @ weights) ** 2
        for columns in even_slices(slice(0, weights.shape[1]), _COLUMNS_AT_ONCE):
            spectra, ends = operator.transformed(weights[:, columns])
            by_frequency = (-1, spectra.shape[2])
            images = operator.toeplitz @ spectra
            form[columns] += dots(spectra.reshape(by_frequency), images.reshape(by_frequency))
            form[columns] += (ends * ends * operator.signs).sum(0).sum(0)
        return form

    def quick_factor(self, ridge: Tensor, is_accurate: Callable[[Any], bool]) -> Cholesky | None:
        """See `Operator`. Penalties come strongest first, so one failure ends the attempts."""
        if not self._factors_quickly:
            return None
        with suppress(np.linalg.LinAlgError):
            factor = _ShiftedCholesky(self.sums, self._n, self.diagonal(), ridge)
            if is_accurate(factor):
                return factor
        self._factors_quickly = False
        return None

    @on_demand
    def _spectra(self) -> "_Spectra":
        xp, sums, (n_lags, width) = namespace(self._mean), self.sums, self.sums.shape
        n_fft, lags, n_stretches = 2 * n_lags - 1, np.arange(n_lags), len(sums.heads)
        forward = like(forward_matrix(n_fft, lags), self._mean)
        inverse = like(inverse_matrix(n_fft, lags), self._mean)

        def by_lag(rows: Tensor) -> Tensor:
            """Turn (rows, lags × features) into (lags, features × rows)."""
            return cast(rows, self._dtype).T.reshape(rows.shape[1] // width, -1)

        # The upper block triangle, with half of the diagonal; adding its transpose gives the whole.
        halves = like(np.where(lags == 0, 0.5, 1), self._mean)
        upper = adjoint(
            ((inverse.T * halves) @ by_lag(sums.first_row)).reshape(n_lags, 2 * width, width)
        )
        ends = forward[:, 1:] @ by_lag(xp.concat([sums.heads, sums.tails]))
        return _Spectra(
            forward,
            inverse,
            toeplitz=upper + xp.matrix_transpose(upper),
            ends=adjoint(ends.reshape(n_lags, 2 * width, 2 * n_stretches)),
            signs=like(np.repeat([1, -1], n_stretches)[:, np.newaxis], self._mean),
        )


class _ShiftedCholesky(Cholesky):
    """The factor of a penalised `LaggedGram` A, from what changes when A moves by one lag.

    With Z that move, A - ZAZᵀ = GᵀJG, where J holds signs and G has only two rows per feature and
    one per end of a stretch. A transformation that keeps J clears G's first block of columns in all
    but the leading rows. Those are then the factor's next rows; moved by a lag, they leave the G of
    what remains. This is the generalised Schur algorithm: see Kailath and Sayed, "Displacement
    structure: theory and applications".

    It needs one penalty for all lags of a feature, whose variances differ by what the ends of the
    stretches hold. So it takes their median, and scales the result to the true diagonal.
    """

    is_rough = True

    def __init__(self, sums: LaggedColumns, n: int, squares: Array, ridge: Array) -> None:
        (n_lags, width), size = sums.shape, len(ridge)
        shared = np.median(ridge.reshape(n_lags, width), axis=0)
        self._scale = np.sqrt((squares + np.tile(shared, n_lags)) / (squares + ridge))[:, None]
        rows, signs = _displacement(sums, n, shared)
        rows = rows.astype(np.float32)
        leading, others = rows[:width], rows[width:]
        self._upper = upper = np.empty((size, size), np.float32)
        triangle = np.triu(np.ones((width, width), np.float32))
        for start in range(0, size, width):
            stop = start + width
            to_factor, to_others = _clearing_reflection(rows[:, start:stop], signs)
            factor = np.matmul(to_factor, rows[:, start:], out=upper[start:stop, start:])
            factor[:, :width] *= triangle  # rounding below it would grow with each step
            leading[:, stop:] += factor[:, width:]
            others[:, stop:] -= to_others @ leading[:, stop:]
            leading[:, stop:] = factor[:, :-width]
        self._blocks = even_slices(slice(0, size), _SOLVE_BLOCK)
        for block in self._blocks:
            upper[block, block] = dtrtri(np.triu(upper[block, block]))[0]

    def forward(self, right: Tensor) -> Tensor:
        """See `Cholesky`."""
        return super().forward(np.multiply(right, self._scale, dtype=np.float32))

    def backward(self, right: Tensor) -> Tensor:
        """See `Cholesky`."""
        return super().backward(right) * self._scale


def _displacement(sums: LaggedColumns, n: int, ridge: Array) -> tuple[Array, Array]:
    """Return G and the signs in J, for the centred Gram matrix with a `ridge` per feature."""
    width, mean = len(ridge), sums.x[np.newaxis] / np.sqrt(n)
    first = sums.first_row - mean[:, :width].T * mean
    first[:, :width] += np.diag(ridge)
    first = inverse_factor(first[:, :width]) @ first
    added = [sums.heads, mean[:, :-width]]
    later = np.vstack([*added, sums.tails, mean[:, width:], first[:, width:]])
    rows = np.vstack([first, np.pad(later, ((0, 0), (width, 0)))])
    return rows, np.where(np.arange(len(rows)) < len(rows) // 2, 1.0, -1.0)


def _clearing_reflection(columns: Array, signs: Array) -> tuple[Array, Array]:
    """Return F and K of a transformation that keeps J, and leaves a Cholesky factor above zeros.

    It is a hyperbolic Householder reflection for a block, whose leading rows P are triangular. P
    becomes P' = F `columns`, and the other rows lose K(P + P'): less work than one whole product.
    """
    width, columns = columns.shape[1], columns.astype(np.float64)
    signed = columns.T * signs
    to_factor = inverse_factor(signed @ columns) @ signed
    inverse = dtrtri(to_factor[:, :width].T + np.eye(width))[0]
    to_others = (to_factor * signs)[:, width:].T @ inverse
    return to_factor.astype(np.float32), to_others.astype(np.float32)


@dataclass(frozen=True)
class _Spectra:
    forward: Tensor  # (2 × frequencies, lags)
    inverse: Tensor
    toeplitz: Tensor  # (frequencies, 2 × features, 2 × features), with the inverse's weights
    ends: Tensor  # (frequencies, 2 × ends, 2 × features)
    signs: Tensor  # (ends, 1)

    def transformed(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spectra of `weights`, and Hw for each end: (lags, ends, columns)."""
        n_lags, n_columns = len(self.inverse), weights.shape[1]
        spectra = (self.forward @ weights.reshape(n_lags, -1)).reshape(n_lags, -1, n_columns)
        ends = self.inverse @ (self.ends @ spectra).reshape(2 * n_lags, -1)
        return spectra, ends.reshape(n_lags, -1, n_columns)


@dataclass(frozen=True)
class FeatureSpectra:
    """One fold of some features, ready to be correlated with other columns."""

    lagged: Tensor
    at_first_lag: Tensor
    sums: LaggedColumns


def feature_spectra(features: Series, blocks: Blocks) -> FeatureSpectra:
    """Transform one fold of `features`, and gather the sums that involve nothing else."""
    rows, reach = blocks.rows(features, blocks.first_lag), list(blocks.reach(features))
    lagged, at_first_lag = blocks.lagged_spectra(reach, features.n_columns), blocks.spectra(rows)
    n_earlier, width = blocks.n_lags - 1, features.n_columns
    shape = (len(reach), n_earlier * width)
    heads = np.reshape([values[:n_earlier][::-1] for values in reach], shape)
    tails = np.reshape([values[::-1][:n_earlier] for values in reach], shape)
    # Each lag's sum over a stretch is the last one's, with a sample more at the head and one fewer
    # at the tail.
    at_first = np.reshape([values[n_earlier:].sum(axis=0) for values in reach], (-1, 1, width))
    steps = (heads - tails).reshape(len(reach), n_earlier, width)
    sums = np.hstack([at_first, steps]).cumsum(axis=1).reshape(len(reach), blocks.n_lags * width)
    x, sizes = sums.sum(axis=0), blocks.cell_sizes[:, np.newaxis]
    means = blocks.by_cell(sums) / sizes
    if blocks.cells:
        # Taking n·mmᵀ from the Gram matrix changes its diagonals as one more head and tail would.
        x, scaled = np.zeros_like(x), np.sqrt(sizes) * means
        heads, tails = np.vstack([heads, scaled[:, :-width]]), np.vstack([tails, scaled[:, width:]])
    x, heads, tails, means = (to_place(array, blocks.place) for array in (x, heads, tails, means))
    first_row = first_block_row(blocks, at_first_lag, lagged)
    return FeatureSpectra(lagged, at_first_lag, LaggedColumns(x, heads, tails, first_row, means))


def first_block_row(blocks: Blocks, at_first_lag: Tensor, lagged: Tensor) -> Tensor:
    """Return the products of some features at the first lag with others at all lags."""
    return blocks.correlate(lagged, at_first_lag).reshape(-1, at_first_lag.shape[2]).T


@dataclass(frozen=True)
class LaggedMoments:
    """`FoldMoments` of a lagged design, held as correlations and expanded on demand."""

    counts: Array
    design: list[LaggedColumns]
    targets: TargetSums

    @on_demand
    def energy(self) -> Tensor:
        """See `FoldMoments`. Each lag takes its feature's largest, which sets its rounding."""
        whole = join_folds(self.design, range(len(self.design)))
        n_lags, width = whole.shape
        ends = (whole.heads**2).sum(0).reshape(n_lags - 1, width).sum(0)
        ends += int(self.counts.max()) * (whole.cell_means[:, :width] ** 2).sum(0)
        return namespace(ends).tile(whole.first_row.diagonal() + ends, (n_lags,))

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.targets.y.shape[1]

    @property
    def sums(self) -> tuple[Tensor, Tensor]:
        """See `FoldMoments`."""
        return namespace(self.targets.y).stack([fold.x for fold in self.design]), self.targets.y

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        n, sums = int(self.counts[list(folds)].sum()), join_folds(self.design, folds)
        return self.targets.centred(folds, n, sums.x / n, LaggedGram(sums, n, dtype), dtype)


def lagged_moments(
    features: Series, targets: Sequence[Readable], blocks: list[Blocks], dtype: str, n_jobs: int
) -> LaggedMoments:
    """Gather every fold's moments, XᵀY in `dtype`; the groups in `targets` go side by side."""
    size, place = blocks[0].n_lags * features.n_columns, blocks[0].place
    edges = np.cumsum([0, *(group.n_columns for group in targets)]).tolist()
    y, yy = np.zeros((2, len(blocks), edges[-1]))
    xy = empty((len(blocks), size, edges[-1]), dtype, place)

    def gather(fold: int) -> LaggedColumns:
        spectra = feature_spectra(features, blocks[fold])
        lagged = cast(spectra.lagged, dtype)
        for group, start, stop in zip(targets, edges, edges[1:], strict=False):
            rows = blocks[fold].rows(group, dtype=dtype)
            y[fold, start:stop] = rows.sum(axis=1).sum(axis=0, dtype=np.float64)
            yy[fold, start:stop] = np.einsum("bte,bte->be", rows, rows).sum(0, dtype=np.float64)
            products = blocks[fold].correlate(lagged, blocks[fold].spectra(rows))
            xy[fold, :, start:stop] = products.reshape(size, -1)
        return spectra.sums

    design = list(parallel_map(gather, range(len(blocks)), n_jobs=n_jobs))
    sums = TargetSums(to_place(y, place), to_place(yy, place), xy)
    return LaggedMoments(np.array([fold.n_rows for fold in blocks]), design, sums)


def column_groups(n_columns: int, n_features: int, blocks: list[Blocks]) -> list[slice]:
    """Cut targets into groups that are small enough to transform and correlate at once."""
    by_samples = max(_SAMPLE_VALUES // max(1, *(fold.n_rows for fold in blocks)), _FEWEST_COLUMNS)
    by_spectra = _SPECTRUM_VALUES // (n_features * blocks[0].n_fft)
    return even_slices(slice(0, n_columns), min(by_samples, by_spectra))
