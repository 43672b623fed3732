"""The features to decode, as columns of numbers; class labels become one column per class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, no_infinity
from .._core.features import check_rows, feature_runs
from .._core.labels import label_codes
from .._core.runs import matching_runs
from .._core.tables import named_values

_MAX_CLASSES = 2000


@dataclass(frozen=True)
class Target:
    """One feature, for the events of all runs."""

    name: str
    values: Array  # (events, columns); 0 where unknown
    known: Array  # (events,)
    classes: Array | None  # (events,) the column of each event's class


def check_targets(targets: Any, times: list[Array]) -> list[Target]:
    """Take a dict of features, a DataFrame of them, or a list with a DataFrame per run."""
    targets = named_values(targets, "targets")
    return [_target(str(name), values, times) for name, values in targets.items()]


def _target(name: str, given: Any, times: list[Array]) -> Target:
    label = f"targets[{name!r}]"
    runs = matching_runs(**{label: given, "times": times})[0]
    classes = None
    if all(np.ndim(run) == 1 for run in runs) and any(map(_holds_labels, runs)):
        labels = [pd.Series(run, dtype=object).to_numpy() for run in runs]
        check_rows(labels, label, [len(run) for run in times], "times")
        classes, names = label_codes(np.concatenate(labels))
        if len(names) > _MAX_CLASSES:
            raise ValueError(f"{label} has {len(names)} classes, and the limit is {_MAX_CLASSES}.")
        values, known = classes[:, np.newaxis] == np.arange(len(names)), classes >= 0
    else:
        arrays = feature_runs(runs, label)
        check_rows(arrays, label, [len(run) for run in times], "times")
        values = np.concatenate(arrays)
        no_infinity(values, label)
        known = ~np.isnan(values).any(axis=1)
    values = values.astype(np.float64)
    if not known.any() or not np.ptp(values[known], axis=0).any():
        raise ValueError(
            f"{label} is constant or unknown throughout, so there is nothing to decode."
        )
    if classes is None:
        values -= values[known].mean(axis=0)
    values[~known] = 0
    return Target(name, values, known, classes)


def _holds_labels(run: Any) -> bool:
    kind = pd.api.types.infer_dtype(pd.Series(run))
    return kind in ("string", "categorical", "boolean")
