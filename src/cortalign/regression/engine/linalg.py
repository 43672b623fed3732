"""Cholesky solves, conjugate gradients and quadratic forms, against the array API.

    (A + diag(ridge)) w = b,  by  A + diag(ridge) = LLᵀ

The factor is built and applied in blocks, so that nearly all the work is matrix products. On two
threads that is 1.3 to 3 times as fast as scipy, whose routines hold the GIL, and it runs on a card.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_torch_array
from scipy import sparse
from scipy.linalg.lapack import dtrtri

from ..._core.checks import Array
from ..._core.devices import Place, to_place

Tensor = Any  # a numpy array or a torch tensor

_BLOCK = 96
_namespaces: dict[type, Any] = {}

# The last correction's size as a share of the solution's, both measured by their fitted values.
_TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
# A system that takes longer is too far from the factor's to be accurate in that precision.
MOST_STEPS = {"float32": 30, "float64": 150}


def namespace(tensor: Tensor) -> Any:
    """Return the array API for `tensor`. Looking it up anew would outlast a small product."""
    if type(tensor) not in _namespaces:
        _namespaces[type(tensor)] = array_namespace(tensor)
    return _namespaces[type(tensor)]


def on_demand(method: Callable[[Any], Any]) -> Any:
    """Make a cached property that, unlike Python 3.11's, lets threads work side by side."""
    key = f"{method.__name__} value"

    def get(self: Any) -> Any:
        if key not in self.__dict__:
            self.__dict__[key] = method(self)
        return self.__dict__[key]

    return property(get, doc=method.__doc__)


class Operator(ABC):
    """A symmetric matrix with a structure that makes its products cheap."""

    dense: Tensor  # the matrix itself

    @abstractmethod
    def __matmul__(self, weights: Tensor) -> Tensor: ...

    @abstractmethod
    def diagonal(self) -> Tensor:
        """Return the diagonal."""

    @abstractmethod
    def quadratic_form(self, weights: Tensor) -> Tensor:
        """Return wᵀAw for each column w of `weights`."""

    def quick_factor(self, ridge: Tensor, is_accurate: Callable[[Any], bool]) -> "Cholesky | None":
        """Return a factor of the matrix plus diag(`ridge`), if the structure gives a good one."""
        return None


class Cholesky:
    """The factor L of ``matrix + diag(ridge) = LLᵀ``, held as Lᵀ with inverted diagonal blocks.

    Raises `numpy.linalg.LinAlgError` if that sum is not positive definite in its precision.
    """

    is_rough = False  # whether it is only as good as float32, whatever the precision given

    def __init__(self, matrix: Tensor, ridge: Tensor) -> None:
        xp = namespace(matrix)
        step = _BLOCK // 2 if _BLOCK < matrix.shape[0] < 10 * _BLOCK else _BLOCK
        self._blocks = _blocks(matrix.shape[0], step)
        if len(self._blocks) == 1:
            self._upper = _penalised_inverse_factor(matrix, ridge).T
            return
        self._upper = upper = xp.empty(matrix.shape, dtype=matrix.dtype, device=device(matrix))
        for band in _blocks(matrix.shape[0], 3 * step):
            # One wide product brings several blocks up to date, which is quicker than one each.
            top = band.start
            upper[band, top:] = matrix[band, top:] - upper[:top, band].T @ upper[:top, top:]
            for block in self._blocks[top // step :][:3]:
                start, size = block.start, block.stop - block.start
                panel = upper[block, start:] - upper[top:start, block].T @ upper[top:start, start:]
                inverse = _penalised_inverse_factor(panel[:, :size], ridge[block])
                upper[block, block] = inverse.T
                upper[block, block.stop :] = inverse @ panel[:, size:]

    def solve(self, right: Tensor) -> Tensor:
        """Return ``(LLᵀ)⁻¹ right`` for `right` of shape (predictors, targets)."""
        if len(self._blocks) == 1:
            return self._upper @ (self._upper.T @ right)
        return self.backward(self.forward(right))

    def forward(self, right: Tensor) -> Tensor:
        """Return ``L⁻¹ right``."""
        xp = namespace(right)
        solved = xp.empty(right.shape, dtype=right.dtype, device=device(right))
        for block in self._blocks:
            rest = right[block]
            if block.start:
                rest = rest - self._upper[: block.start, block].T @ solved[: block.start]
            xp.matmul(self._upper[block, block].T, rest, out=solved[block])
        return solved

    def backward(self, right: Tensor) -> Tensor:
        """Return ``L⁻ᵀ right``."""
        xp = namespace(right)
        solved = xp.empty(right.shape, dtype=right.dtype, device=device(right))
        for block in reversed(self._blocks):
            rest = right[block]
            if block.stop < right.shape[0]:
                rest = rest - self._upper[block, block.stop :] @ solved[block.stop :]
            xp.matmul(self._upper[block, block], rest, out=solved[block])
        return solved


def half_product(symmetric: Tensor, weights: Tensor) -> Tensor:
    """Return H such that WᵀH + HᵀW = 2 WᵀAW, for half the work of the product AW."""
    if isinstance(symmetric, Operator) or len(symmetric) <= _BLOCK:
        return symmetric @ weights
    xp = namespace(weights)
    half = xp.empty(weights.shape, dtype=weights.dtype, device=device(weights))
    for block in _blocks(symmetric.shape[0], _BLOCK):
        # Each block below the diagonal stands for its mirror image too.
        rows = 2 * symmetric[block, : block.stop]
        rows[:, block] = symmetric[block, block]
        xp.matmul(rows, weights[: block.stop], out=half[block])
    return half


def quadratic_form(symmetric: Tensor, weights: Tensor) -> Tensor:
    """Return wᵀAw for each column w of `weights`."""
    if isinstance(symmetric, Operator):
        return symmetric.quadratic_form(weights)
    return dots(weights, half_product(symmetric, weights))


def dots(first: Tensor, second: Tensor) -> Tensor:
    """Return the product of each column of `first` with the same of `second`."""
    return namespace(first).einsum("pt,pt->t", first, second)


def sum_by(labels: Array, values: Array, n_labels: int) -> Array:
    """Add up the rows of `values` that have each label, from 0 to `n_labels` - 1."""
    ones = np.ones(len(labels), values.dtype)
    members = sparse.csr_array((ones, (labels, np.arange(len(labels)))), (n_labels, len(labels)))
    return (members @ values.reshape(len(labels), -1)).reshape(n_labels, *values.shape[1:])


def group_means(values: Array, group: Array) -> Array:
    """Return for each row the mean of its group's rows."""
    sizes = np.bincount(group)
    return (sum_by(group, values, len(sizes)) / sizes.clip(1)[:, np.newaxis])[group]


def dense(symmetric: Tensor) -> Tensor:
    """Return a matrix or an `Operator` as a matrix."""
    return symmetric.dense if isinstance(symmetric, Operator) else symmetric


def gram_matrix(values: Tensor) -> Tensor:
    """Return XᵀX for (rows, columns) values; numpy computes only one triangle of it."""
    return values.T @ values


def to_numpy(tensor: Tensor) -> Array:
    """Return `tensor` as a numpy array."""
    return np.asarray(tensor.cpu() if is_torch_array(tensor) else tensor)


def like(values: Array, template: Tensor) -> Tensor:
    """Return `values` with the library, type and device of `template`."""
    return namespace(template).asarray(values, dtype=template.dtype, device=device(template))


def empty(shape: tuple[int, ...], dtype: str, place: Place) -> Tensor:
    """Return a new array where `place` says."""
    template = to_place(np.empty(0, dtype), place)
    return namespace(template).empty(shape, dtype=template.dtype, device=device(template))


def precision(tensor: Tensor) -> str:
    """Return "float32" or "float64"."""
    return f"float{8 * tensor.itemsize}"


def cast(tensor: Tensor, dtype: str) -> Tensor:
    """Return `tensor` as "float32" or "float64", copied only if need be."""
    xp = namespace(tensor)
    return xp.astype(tensor, getattr(xp, dtype), copy=False)


def _blocks(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def inverse_factor(matrix: Array) -> Array:
    """Return L⁻¹ for a small float64 matrix LLᵀ."""
    return dtrtri(np.linalg.cholesky(matrix).T)[0].T


def _penalised_inverse_factor(block: Tensor, ridge: Tensor) -> Tensor:
    """Return that of a penalised block, computed in float64 on the CPU."""
    penalised = to_numpy(block) + np.diag(to_numpy(ridge).astype(np.float64))
    return like(inverse_factor(penalised), block)


class NotConvergedError(ArithmeticError):
    """Some systems need a factor of their own."""


def conjugate_gradients(
    times: Callable[[Tensor, Array], Tensor],
    nearly_solve: Callable[[Tensor], Tensor],
    right: Tensor,
    columns: Array,
    most_steps: int,
) -> Tensor:
    """Solve for each column of `right`, where `nearly_solve` is exact for all but `columns`.

    ``times(vectors, columns)`` multiplies each vector by the matrix of its column.
    """
    solution = nearly_solve(right)
    enough = _TOLERANCE[precision(right)] ** 2 * to_numpy(dots(right, solution))
    current = solution[:, columns]
    residual = right[:, columns] - times(current, columns)
    correction = direction = nearly_solve(residual)
    size = dots(residual, correction)
    for _ in range(most_steps):
        is_settled = to_numpy(size) <= enough[columns]
        if is_settled.any():
            settled, rest = np.flatnonzero(is_settled), np.flatnonzero(~is_settled)
            solution[:, columns[settled]] = current[:, settled] + correction[:, settled]
            if not len(rest):
                return solution
            columns, size = columns[rest], size[rest]
            current, residual, direction = current[:, rest], residual[:, rest], direction[:, rest]
        image = times(direction, columns)
        step = size / dots(direction, image)
        current += step * direction
        residual -= step * image
        correction = nearly_solve(residual)
        previous, size = size, dots(residual, correction)
        direction = correction + (size / previous) * direction
    raise NotConvergedError
