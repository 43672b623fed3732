"""How much memory a step may take, and where float32 is both worth having and accurate."""

import numpy as np

from ..._core.checks import Array
from ..._core.devices import Place, fitting_bytes
from ..._core.memory import memory_limit

# Values that are read or multiplied at once.
CHUNK_VALUES = 2**23
# A solve holds three float64 Gram matrices and a factor.
BYTES_PER_GRAM_ENTRY = 4 * 8
# With fewer rows than this per predictor, leaving some out can make a design nearly singular.
AMPLE_ROWS = 4

# A step, such as the sums of one batch of electrodes, holds this much, or this share of the memory.
_STEP_BYTES, _STEP_SHARE = 900e6, 1 / 8
# Up to these sizes, float64 is about as quick: features, values of XᵀY, and a solve's operations.
_FLOAT64_FEATURES, _FLOAT64_VALUES, _FLOAT64_OPERATIONS = 768, 2**22, 3e8
# Under a smaller penalty per row, float32's error in XᵀY shows in the weights of collinear inputs.
_WEAK_PENALTY_PER_ROW = 1e-3


def step_bytes(place: Place = None) -> float:
    """Return what one step may hold, on the host or on a card."""
    return fitting_bytes(place, min(_STEP_BYTES, _STEP_SHARE * memory_limit()))


def items_per_step(bytes_each: float, place: Place = None) -> int:
    """Return how many items of this size one step may hold; at least one."""
    return max(1, int(step_bytes(place) / bytes_each))


def feature_dtype(n_features: int, *, is_fragile: bool = False) -> str:
    """Return the precision in which to multiply features with each other.

    A model `is_fragile` if no penalty would hide float32's error in collinear predictors.
    """
    return "float32" if n_features > _FLOAT64_FEATURES and not is_fragile else "float64"


def product_dtype(n_values: int, *, is_fragile: bool) -> str:
    """Return the precision in which to gather XᵀY, which has `n_values` over all folds."""
    return "float32" if n_values > _FLOAT64_VALUES and not is_fragile else "float64"


def solve_dtypes(n_predictors: int, n_targets: int, *, is_fragile: bool) -> list[str]:
    """Return the precisions in which to try a solve, in order. One in float32 is checked."""
    is_large = n_predictors**2 * (n_predictors + n_targets) > _FLOAT64_OPERATIONS
    return ["float32", "float64"] if is_large and not is_fragile else ["float64"]


def needs_float64_weights(penalties: Array, n_rows: int) -> Array:
    """Tell for which (candidates, predictors) penalties final weights need XᵀY in float64."""
    return np.min(penalties, axis=1) < _WEAK_PENALTY_PER_ROW * n_rows
