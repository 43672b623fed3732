"""Which of each patient's electrodes count towards each region, and averages over them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, one_of
from .._core.labels import electrode_labels, in_order_of
from .pairs import check_same_lags, encoding_of
from .word_shifts import ShiftTest


@dataclass(frozen=True)
class Group:
    """The electrodes of several patients, by region."""

    regions: Array
    lags: Array
    members: dict[Any, Array]  # patient -> (electrodes, regions), True where one belongs
    across: str  # the observations: "patients" or "electrodes"

    def mean(self, curves: Mapping[Any, Array]) -> tuple[Array, Array, Array]:
        """Return the mean, standard error and count, (lags, regions), of (lags, electrodes)."""
        tables = []
        for patient, members in self.members.items():
            electrodes, regions = np.nonzero(members)
            table = pd.DataFrame(curves[patient].T[electrodes], index=regions)
            tables.append(table.groupby(level=0).mean() if self.across == "patients" else table)
        by_region = pd.concat(tables).groupby(level=0)
        mean, error, count = by_region.mean(), by_region.sem(), by_region.count()
        return mean.to_numpy().T, error.to_numpy().T, count.to_numpy().T

    def pooled(self, fold_curves: Mapping[Any, Array], region: int) -> Array:
        """Stack a region's (folds, lags, electrodes) curves as (folds × electrodes, lags)."""
        parts = [fold_curves[k][..., members[:, region]] for k, members in self.members.items()]
        return np.vstack([part.swapaxes(1, 2).reshape(-1, len(self.lags)) for part in parts])


def group_electrodes(
    sides: Mapping[str, Mapping[Any, Any]], regions: Mapping[Any, Any], electrodes: str, across: str
) -> Group:
    """Keep the electrodes that have a region, and a score in each of the named arguments."""
    one_of(electrodes, "electrodes", ("all", "significant"))
    name, results = next(iter(sides.items()))
    encodings = {k: encoding_of(result, f"{name}[{k!r}]") for k, result in results.items()}
    first_patient, reference = next(iter(encodings.items()))
    labels = {}
    for patient, encoding in encodings.items():
        key = f"[{patient!r}]"
        check_same_lags(reference, encoding, f"{name}[{first_patient!r}] and {name}{key}")
        own = in_order_of(encoding.names, regions[patient], f"regions{key}")
        own = electrode_labels(own, f"regions{key}", len(encoding.names))
        kept = _kept({label + key: side[patient] for label, side in sides.items()}, electrodes)
        labels[patient] = np.where(kept & pd.notna(own), own.astype(str), "")
    found = np.array([x for x in pd.unique(np.concatenate(list(labels.values()))) if x], str)
    if len(found) == 0:
        raise ValueError(
            f"With electrodes={electrodes!r}, no electrode with a score has a label in regions."
        )
    members = {patient: own[:, np.newaxis] == found for patient, own in labels.items()}
    return Group(found, reference.lags, members, across)


def _kept(results: Mapping[str, Any], electrodes: str) -> Array:
    scored = ~np.isnan([encoding_of(result, name).peak_r for name, result in results.items()])
    kept: Array = np.logical_and.reduce(scored)
    if electrodes == "all":
        return kept
    for name, result in results.items():
        if not isinstance(result, ShiftTest):
            raise ValueError(
                f'electrodes="significant" needs results of shift_test, but {name} is an encoding.'
            )
    return kept & np.any([test.significant for test in results.values()], axis=0)
