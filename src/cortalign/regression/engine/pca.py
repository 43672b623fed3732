"""Scaling and principal components, fitted for each fold on the other folds' rows.

    components = (x - mean) / sd · V,  with V the leading eigenvectors of the correlation matrix

A fold's training rows are all rows but its own, so their Gram matrix is a difference of two.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.memory import check_memory
from ..._core.parallel import even_slices, parallel_map, progress_bar
from .budget import BYTES_PER_GRAM_ENTRY, CHUNK_VALUES, feature_dtype, step_bytes
from .columns import Columns
from .linalg import gram_matrix, on_demand, to_numpy

# Up to this size, or for this share of the eigenvectors, a full decomposition is as quick.
_DIRECT_SIZE, _DIRECT_SHARE = 500, 1 / 8
_TOLERANCE = 1e-5
# With this many columns per row, products of rows are cheaper than products of columns.
_FEW_ROWS_RATIO = 2
_ROWS_FOR_LEVEL = 256
# A variance below this share of a feature's energy, or of the first component's, is rounding.
_NEGLIGIBLE = {"float32": 3e-6, "float64": 1e-12}


def leading_eigenvectors(matrix: Array, n_wanted: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues of a covariance matrix, descending, and their vectors."""
    if _iterates(len(matrix), n_wanted):
        # Memory sets the pace, and a symmetric product reads only half of the matrix.
        symv, by_column = get_blas_funcs("symv", [matrix]), np.asfortranarray(matrix.T)
        times = LinearOperator(matrix.shape, partial(symv, 1, by_column), dtype=matrix.dtype)
        start = np.random.default_rng(0).standard_normal(len(matrix)).astype(matrix.dtype)
        # The iteration gives up on some matrices of low rank.
        with suppress(ArpackError):
            values, vectors = eigsh(times, n_wanted, which="LA", v0=start, tol=_TOLERANCE)
            order = np.argsort(-values)
            return values[order], vectors[:, order]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:n_wanted], vectors[:, ::-1][:, :n_wanted]


def _iterates(size: int, n_wanted: int) -> bool:
    return size > max(_DIRECT_SIZE, n_wanted / _DIRECT_SHARE)


@dataclass(frozen=True)
class FeatureRows:
    """The features' used rows, ordered by fold, and read with about zero mean and unit range."""

    runs: list[Array]
    columns: Columns
    rows: Array  # positions in the runs joined end to end
    fold_edges: Array  # (folds + 1,) where each fold starts in `rows`
    place: Place = None  # where products are formed
    cell: Array | None = None  # (rows,) if given, each cell loses its own mean

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.runs[0].shape[1]

    @property
    def n_folds(self) -> int:
        """The number of folds."""
        return len(self.fold_edges) - 1

    @property
    def level(self) -> Array:
        """What is subtracted from a row, on average."""
        sizes = [1] if self.cell is None else np.bincount(self.cell)
        return np.average(self._levels, axis=0, weights=sizes)

    @on_demand
    def _levels(self) -> Array:
        """Each cell's mean; without cells, a median, which no outlier can drag from the rows."""
        dtype = np.result_type(np.float32, *(run.dtype for run in self.runs))
        if self.cell is None:
            some = slice(None, None, max(1, len(self.rows) // _ROWS_FOR_LEVEL))
            values = np.vstack([self.runs[run][index] for run, index, *_ in self._locate(some)])
            return np.partition(values, len(values) // 2, axis=0)[[len(values) // 2]].astype(dtype)
        sums, example = np.zeros((2, self.cell.max() + 1, self.n_features))
        for piece in even_slices(slice(0, len(self.rows)), CHUNK_VALUES // self.n_features):
            for run, index, cell, _ in self._locate(piece):
                values = self.runs[run][index]
                sums[cell] += values.sum(axis=0, dtype=np.float64)
                example[cell] = values[0]
        means = sums / np.bincount(self.cell)[:, np.newaxis]
        # A feature that is constant in a cell must come out as exact zeros.
        return np.where(np.isclose(means, example, rtol=1e-13, atol=0), example, means).astype(
            dtype
        )

    def pieces(self, fold: int) -> Iterator[slice]:
        """Yield slices of `rows` that cover one fold, each small enough to read at once."""
        first, last = self.fold_edges[fold : fold + 2]
        step = max(1, CHUNK_VALUES // self.n_features)
        for start in range(first, last, step):
            yield slice(start, min(start + step, last))

    def read(self, piece: slice | Array, dtype: str) -> Array:
        """Return a piece of the rows, shape (rows, features)."""
        levels = self._levels.astype(np.result_type(self._levels.dtype, dtype), copy=False)
        values = np.empty((len(self.rows[piece]), self.n_features), dtype)
        for run, index, cell, part in self._locate(piece):
            np.subtract(self.runs[run][index], levels[cell], out=values[part])
        values *= self.columns.gain.astype(dtype)
        return values

    def sums(self, fold: int) -> tuple[Array, Array]:
        """Return Σx and Σxxᵀ over one fold."""
        total, gram, dtype = np.zeros(self.n_features), None, feature_dtype(self.n_features)
        for piece in self.pieces(fold):
            values = self.read(piece, dtype)
            total += values.sum(axis=0, dtype=np.float64)
            product = gram_matrix(to_place(values, self.place))
            gram = product if gram is None else operator.iadd(gram, product)
        return total, np.zeros((len(total), len(total)), dtype) if gram is None else to_numpy(gram)

    def bases(
        self, n_components: int, *, with_all_rows: bool = False, n_jobs: int, progress: bool
    ) -> Array:
        """Return what `fold_bases` does, by the quicker route for this shape."""
        counts = np.diff(self.fold_edges)
        if not self._has_few_rows:
            options = {"with_all_rows": with_all_rows, "progress": progress}
            return fold_bases(self.sums, counts, n_components, n_jobs=n_jobs, **options)
        values, fold = self.read(slice(None), "float32"), np.repeat(range(len(counts)), counts)
        folds = progress_bar(range(len(counts) + with_all_rows), show=progress, label="PCA")
        return np.stack([_from_row_products(values[fold != k], n_components) for k in folds])

    def components(self, n_components: int) -> Array:
        """Return every row's components from one PCA of all rows, shape (rows, components)."""
        n_rows = len(self.rows)
        if self._has_few_rows:
            basis = _from_row_products(self.read(slice(None), "float32"), n_components)
        else:
            x, gram = replace(self, fold_edges=np.array([0, n_rows])).sums(0)
            basis = _basis(n_rows, x, gram, gram.diagonal().copy(), n_components)
        return self.scores(basis[np.newaxis], "float32")[:, 0]

    def standardised(self) -> Array:
        """Return all rows as float32, with each varying column scaled to a unit sum of squares."""
        values = self.read(slice(None), "float32")
        norms = np.sqrt(np.einsum("rc,rc->c", values, values))
        values /= np.where(norms > 0, norms, 1)
        return values

    @property
    def _has_few_rows(self) -> bool:
        return self.n_features > max(_DIRECT_SIZE, _FEW_ROWS_RATIO * len(self.rows))

    def scores(self, bases: Array, dtype: str) -> Array:
        """Return every row's components in every basis, shape (rows, bases, components)."""
        working = feature_dtype(self.n_features)
        side_by_side = to_place(np.hstack(list(bases)).astype(working), self.place)
        scores = np.empty((len(self.rows), side_by_side.shape[1]), dtype)
        for piece in even_slices(slice(0, len(scores)), CHUNK_VALUES // self.n_features):
            scores[piece] = to_numpy(to_place(self.read(piece, working), self.place) @ side_by_side)
        return scores.reshape(len(scores), len(bases), -1)

    def _locate(self, piece: slice | Array) -> Iterator[tuple[int, Array | slice, int, slice]]:
        """Cut a piece by run and cell; yield the run, its rows, the cell, and where they go."""
        rows, run_edges = self.rows[piece], np.cumsum([0, *map(len, self.runs)])
        run_of = np.searchsorted(run_edges, rows, side="right") - 1
        cell = np.zeros_like(rows) if self.cell is None else self.cell[piece]
        cuts = np.flatnonzero(np.diff(run_of) | np.diff(cell)) + 1
        for start, stop in pairwise([0, *cuts, len(rows)]):
            local = rows[start:stop] - run_edges[run_of[start]]
            index = slice(local[0], local[-1] + 1) if (np.diff(local) == 1).all() else local
            yield run_of[start], index, cell[start], slice(start, stop)


def check_width(n_features: int, name: str, *, grams_kept: int) -> None:
    """Refuse features too wide for a solve and `grams_kept` float64 Gram matrices."""
    check_memory(
        (BYTES_PER_GRAM_ENTRY + 8 * grams_kept) * n_features**2,
        f"{name}, with {n_features} columns,",
        "Memory grows with the square of the columns: pool or select some first.",
    )


def fold_bases(
    fold_sums: Callable[[int], tuple[Array, Array]],
    counts: Array,
    n_components: int,
    *,
    with_all_rows: bool = False,
    n_jobs: int,
    progress: bool = False,
) -> Array:
    """Return, per fold, the map from features to the components of the other folds' rows.

    `fold_sums` gives a fold's Σx and a Σxxᵀ that may be overwritten. The result has the shape
    (folds, features, components), with one more for all rows if `with_all_rows`. One Gram matrix
    serves every fold: a fold's own is subtracted, and scaling is a diagonal.
    """
    folds = range(len(counts))
    sums, kept = [], {}
    for fold in progress_bar(folds, show=progress, label="Covariances"):
        fold_sum, gram = fold_sums(fold)
        sums.append(fold_sum)
        if fold == 0:
            total_gram = gram.copy()
        else:
            total_gram += gram
        if (fold + 1) * gram.nbytes <= step_bytes():  # the others are formed a second time
            kept[fold] = gram
    energy, total_sum = total_gram.diagonal().copy(), np.sum(sums, axis=0)

    def training_sums() -> Iterator[tuple[int, Array, Array]]:
        for fold in folds:
            gram = kept.pop(fold) if fold in kept else fold_sums(fold)[1]
            np.subtract(total_gram, gram, out=gram)
            yield counts.sum() - counts[fold], total_sum - sums[fold], gram
        if with_all_rows:
            yield counts.sum(), total_sum, total_gram

    def basis(training: tuple[int, Array, Array]) -> Array:
        return _basis(*training, energy, n_components)

    found: Iterator[Array] = map(basis, training_sums())
    # scipy's products hold the GIL, so an iteration has the cores to itself.
    if len(kept) == len(folds) and not _iterates(len(energy), n_components):
        found = parallel_map(basis, list(training_sums()), n_jobs=n_jobs)
    total = len(folds) + with_all_rows
    return np.stack(list(progress_bar(found, show=progress, label="PCA", total=total)))


def _basis(n: int, x: Array, gram: Array, energy: Array, n_components: int) -> Array:
    """Return the map from features to components, given Σx and a Σxxᵀ that is overwritten."""
    scale = _to_correlations(gram, x / n, n, energy)
    values, vectors = leading_eigenvectors(gram, n_components)
    is_real = values > _NEGLIGIBLE[gram.dtype.name] * values[0]
    return scale[:, np.newaxis] * vectors * is_real


def _from_row_products(values: Array, n_components: int) -> Array:
    """Return one basis, overwriting `values`. If XXᵀu = λu, Xᵀu / √λ is an eigenvector of XᵀX."""
    mean = values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    values -= mean
    variance = np.einsum("rc,rc->c", values, values) / len(values)
    scale = 1 / np.sqrt(np.where(variance > _NEGLIGIBLE["float32"] * mean**2, variance, np.inf))
    values *= scale
    energies, vectors = leading_eigenvectors(gram_matrix(values.T), n_components)
    n_real = int(np.sum(energies[:n_components] > _NEGLIGIBLE["float32"] * energies[0]))
    basis = values.T @ (vectors[:, :n_real] / np.sqrt(energies[:n_real]))
    return np.pad(scale[:, np.newaxis] * basis, ((0, 0), (0, n_components - n_real)))


def _to_correlations(gram: Array, mean: Array, n: int, energy: Array) -> Array:
    """Turn an uncentred Gram matrix into correlations, in place, and return the scaling used."""
    variance = gram.diagonal() / n - mean**2
    varies = variance * n > _NEGLIGIBLE[gram.dtype.name] * energy
    scale = (1 / np.sqrt(np.where(varies, variance, np.inf))).astype(gram.dtype)
    mean = mean.astype(gram.dtype)
    for start in range(0, len(gram), 32):  # a few rows at a time stay in the cache
        rows = slice(start, start + 32)
        gram[rows] -= (float(n) * mean[rows, np.newaxis]) * mean
        gram[rows] *= scale[rows, np.newaxis] / float(n)
        gram[rows] *= scale
    return scale
