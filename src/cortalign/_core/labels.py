"""A user's labels: folds, conditions, classes and regions. None, NaN and "" are no label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .checks import Array
from .messages import listing, warn


def label_array(labels: Any) -> Array:
    """Return `labels` as an array, in which a NaN among strings is not the text "nan"."""
    array = np.asarray(labels)
    return np.asarray(labels, object) if array.dtype.kind == "U" else array


def label_codes(labels: Array, *, sort: bool = False) -> tuple[Array, Array]:
    """Return each label's position among the distinct ones, or -1, and those distinct labels."""
    codes, distinct = pd.factorize(labels, sort=sort)
    kept = np.array([label != "" for label in distinct.tolist()], bool)
    return np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[codes], distinct[kept]


def electrode_labels(labels: Any, name: str, n_electrodes: int) -> Array:
    """Return one label per electrode, by position, with None for no label."""
    array = np.array(labels, dtype=object)
    if array.shape != (n_electrodes,):
        raise ValueError(
            f"{name} must hold one item for each of the {n_electrodes} electrodes, but has shape "
            f"{array.shape}."
        )
    array[label_codes(array)[0] < 0] = None
    return array


def in_order_of(names: Array, labels: Any, name: str) -> Any:
    """Put a dict or Series by electrode name in the order of `names`; others are so already."""
    if isinstance(labels, Mapping):
        return by_name(names, pd.Series(labels, dtype=object), name)
    is_named = isinstance(labels, pd.Series) and not pd.api.types.is_numeric_dtype(labels.index)
    return by_name(names, labels, name) if is_named else labels


def by_name(names: Array, rows: Any, name: str) -> Any:
    """Return the rows of a table or Series for `names`, which are empty where it has none."""
    rows = rows.set_axis(rows.index.astype(str))
    if rows.index.has_duplicates:
        repeated = rows.index[rows.index.duplicated()].unique()
        raise ValueError(f"{name} must list each electrode once, but repeats {listing(repeated)}.")
    missing = names[~np.array([electrode in rows.index for electrode in names])]
    if len(missing) == len(names):
        raise ValueError(
            f"{name} has the electrodes {listing(rows.index, 3) or 'none'}, but the signal has "
            f"{listing(names, 3)}. Give the analysis the same names, with names=."
        )
    if len(missing):
        warn(f"{name} lacks these electrodes, so they have no place or label: {listing(missing)}.")
    return rows.reindex(names)
