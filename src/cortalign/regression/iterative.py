"""Conjugate gradients for many systems that one factor nearly solves."""

from collections.abc import Callable

import numpy as np

from .._core.checks import Array
from .linalg import Tensor, dots, precision, to_numpy

# The last correction's size as a share of the solution's, both measured by their fitted values.
_TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
# A system that takes longer is too far from the factor's to be accurate in that precision.
MOST_STEPS = {"float32": 30, "float64": 150}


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
