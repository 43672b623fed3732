"""A user's labels: folds, conditions, classes and regions. None, NaN and "" are no label."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .checks import Array
from .lazy import contact_name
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
    """Return the rows of a table or Series for `names`, which are empty where it has none.

    A pair of contacts gets their midpoint, and whatever else the two have in common.
    """
    rows = rows[rows.index.notna()]
    rows = rows.set_axis(rows.index.astype(str))
    if rows.index.has_duplicates:
        repeated = rows.index[rows.index.duplicated()].unique()
        raise ValueError(f"{name} must list each electrode once, but repeats {listing(repeated)}.")
    found = matching_rows(names.tolist(), rows.index.tolist())
    missing = [electrode for electrode in names.tolist() if electrode not in found]
    if len(missing) == len(names):
        raise ValueError(
            f"{name} has the electrodes {listing(rows.index, 3) or 'none'}, but the signal has "
            f"{listing(names, 3)}. Give the analysis the same names, with names=."
        )
    if len(missing):
        warn(f"{name} lacks these electrodes, so they have no place or label: {listing(missing)}.")
    ends = np.array([found.get(electrode, (-1, -1)) for electrode in names.tolist()]).T
    first, second = (rows.reset_index(drop=True).reindex(end).set_axis(names) for end in ends)
    if (ends[0] == ends[1]).all():
        return first
    shared = first.where((first == second).fillna(False).astype(bool))
    axes = [axis for axis in "xyz" if axis in getattr(rows, "columns", ())]
    return shared.assign(**{a: (first[a] + second[a]) / 2 for a in axes}) if axes else shared


def matching_rows(names: Sequence[str], known: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Return the place in `known` of each name's contact, twice, or of the two in a pair.

    Spellings may differ in case, spacing, zero padding and an export's prefix, as ``POL LA 1`` and
    ``LA01`` do, unless that would confuse two contacts.
    """
    exact = {name: row for row, name in enumerate(known)}
    if exact.keys() >= set(names):
        return {name: (exact[name], exact[name]) for name in names}
    keys = [_contact_key(name) for name in known]
    among_known, among_names = Counter(keys), Counter(map(_contact_key, set(names)))
    alike = {key: row for row, key in enumerate(keys) if among_known[key] == 1 >= among_names[key]}

    def row_of(name: str) -> int | None:
        return exact.get(name, alike.get(_contact_key(name)))

    found = {}
    for name in names:
        pairs = [(name[: dash.start()], name[dash.end() :]) for dash in re.finditer("-", name)]
        # "LA1-2" is short for "LA1-LA2".
        pairs += [(a, a.rstrip("0123456789") + b) for a, b in pairs if b.isdecimal()]
        for first, second in ((row_of(a), row_of(b)) for a, b in [(name, name), *pairs]):
            if first is not None and second is not None:
                found[name] = first, second
                break
    return found


def _contact_key(name: str) -> str:
    """Keep what tells contacts apart. The prime of A'1 does: it marks the left side."""
    bare = re.sub(r"(?<![0-9])0+(?=[0-9])", "", contact_name(name).casefold().replace("’", "'"))
    return re.sub(r"(?<![0-9])[\s_-]+(?=\w)|\s+(?![0-9])", "", bare)
