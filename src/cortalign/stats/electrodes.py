"""Line up values and labels that come one per electrode."""

from typing import Any

import numpy as np
import pandas as pd

from .._core.labels import electrode_labels
from .._core.messages import listing, warn
from .pvalues import fdr


def electrode_rows(patients: Any, **columns: Any) -> pd.DataFrame:
    """Return a row per electrode; with no `patients`, each electrode counts as its own.

    The first column gives the number of electrodes. A column that is None is left out.
    """
    count = len(next(iter(columns.values())))
    given = {"patients": range(count) if patients is None else patients, **columns}
    table = pd.DataFrame(
        {k: electrode_labels(v, k, count) for k, v in given.items() if v is not None}
    )
    if (unknown := np.flatnonzero(table["patients"].isna())).size:
        raise ValueError(f"patients must name every electrode's, but lacks {listing(unknown)}.")
    return table.infer_objects()


def overall_and_by_region(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """Return all the rows, named "all", and then each region's."""
    return [("all", table), *(table.groupby("regions", sort=False) if "regions" in table else [])]


def with_regional_q(result: pd.DataFrame) -> pd.DataFrame:
    """Add the false discovery rate over the rows that follow the row "all"."""
    warn_untested(result["region"], result["p"])
    return result.assign(q=fdr(result["p"].where(result.index > 0)))


def warn_untested(names: Any, p: Any) -> None:
    """Name the tests that have no p-value."""
    if (untested := np.asarray(names)[np.isnan(np.asarray(p, float))]).size:
        warn(
            "A test needs at least two patients (or electrodes, if they are pooled) and values "
            f"that vary, so p is NaN for: {listing(untested)}."
        )
