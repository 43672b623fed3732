"""The checks of a user's features: one row per word or sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .checks import Array, numeric_array
from .messages import listing
from .runs import matching_runs, run_label
from .signals import column_labels


def feature_runs(runs: Sequence[Any], name: str) -> list[Array]:
    """Return each run as a (rows, features) array, without copying; a vector is one feature."""
    arrays = [numeric_array(run, run_label(name, i, len(runs))) for i, run in enumerate(runs)]
    arrays = [array[:, np.newaxis] if array.ndim == 1 else array for array in arrays]
    if any(a.ndim != 2 or a.shape[1] != arrays[0].shape[1] or a.shape[1] == 0 for a in arrays):
        raise ValueError(
            f"{name} must have shape (rows, features), with the same features in every run, but "
            f"has {listing(array.shape for array in arrays)}. If rows are the last axis, pass the "
            f"transpose ({name}.T)."
        )
    headers = {tuple(labels) for labels in map(column_labels, runs) if labels}
    if len(headers) > 1:
        raise ValueError(
            f"The runs of {name} have different columns, or the same in another order."
        )
    return arrays


def check_rows(runs: Sequence[Array], name: str, lengths: Sequence[int], other: str) -> None:
    """Refuse runs that do not have as many rows as the argument `other`."""
    for index, (run, length) in enumerate(zip(runs, lengths, strict=True)):
        if len(run) != length:
            label = run_label(name, index, len(runs))
            is_transposed = run.shape[-1] == length
            fix = (
                f"Pass the transpose ({label}.T)."
                if is_transposed
                else "Give each one row per item."
            )
            raise ValueError(
                f"{label} has {len(run)} rows (shape {run.shape}), but "
                f"{run_label(other, index, len(runs))} has {length}. {fix}"
            )


def named_layers(layers: Any, name: str) -> dict[str, Any]:
    """Return a dict of layers, keyed by what messages call each."""
    if not isinstance(layers, Mapping) or not layers:
        raise TypeError(f"{name} must be a dict from each layer's name to its (rows, units) array.")
    return {f"{name}[{key!r}]": values for key, values in layers.items()}


def aligned_features(arguments: Mapping[str, Any]) -> dict[str, list[Array]]:
    """Return the `feature_runs` of each argument, which must all have the same runs and rows."""
    given = zip(arguments, matching_runs(**arguments), strict=True)
    arrays = {name: feature_runs(runs, name) for name, runs in given}
    first = next(iter(arrays))
    for name, runs in arrays.items():
        check_rows(runs, name, [len(run) for run in arrays[first]], first)
    return arrays
