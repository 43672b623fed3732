"""Values and labels that come one per electrode, and their tables by region or layer."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core.checks import Array, one_of
from .._core.labels import electrode_labels, label_codes
from .._core.messages import listing, warn
from .pvalues import fdr, statistics

# A mean is told from zero at this many standard errors.
_CLEAR = 3.0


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


def group_means(
    values: ArrayLike,
    groups: Any,
    *,
    rows: Sequence[str] | None = None,
    normalize: Literal["sum", "max"] | None = None,
) -> pd.DataFrame:
    """Average each row of `values` over the electrodes of each group.

    With ``test.significant`` this gives the fraction of each region's electrodes, or each layer's
    units, that encode each feature; with ``test.t``, their mean t.

    Parameters
    ----------
    values : array, shape (rows, electrodes)
        Numbers or booleans; NaN is skipped.
    groups : array, shape (electrodes,)
        Each electrode's region or layer. Those with none form the column NaN.
    rows : sequence of str, optional
        Names for the rows, such as ``test.features``.
    normalize : {"sum", "max"}, optional
        Divide each row by the sum or the maximum of its means' sizes, as in the text and in the
        captions of Keshishian et al., so that every cell lies within ±1. A row of zeros becomes
        NaN. So does a row of signed values, such as t, that may be all noise: one in which neither
        a group's mean nor the sum of the means lies three standard errors above zero.

    Returns
    -------
    DataFrame, shape (rows, groups)
        Groups are in order of first appearance, or in a categorical's own order.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.stats.group_means([[True, False, True]], ["HG", "HG", "STG"], rows=["pitch"])
            HG  STG
    pitch  0.5  1.0
    """
    one_of(normalize, "normalize", ("sum", "max", None))
    table = np.atleast_2d(statistics(values, "values"))
    if table.ndim != 2 or np.shape(groups) != table.shape[1:]:
        raise ValueError(
            f"values must have shape (rows, electrodes) and groups (electrodes,), but they have "
            f"{table.shape} and {np.shape(groups)}."
        )
    if rows is not None and len(rows) != len(table):
        raise ValueError(f"rows has {len(rows)} names, but values has {len(table)} rows.")
    labels = pd.Series(groups).reset_index(drop=True)
    labels = labels.mask(label_codes(labels.to_numpy())[0] < 0)
    is_ordered = isinstance(labels.dtype, pd.CategoricalDtype)
    by_group = pd.DataFrame(table.T, columns=rows).groupby(
        labels, sort=is_ordered, dropna=False, observed=True
    )
    means = by_group.mean().T
    if normalize is None:
        return means
    divisor = means.abs().agg(normalize, axis=1)
    is_noise = (table < 0).any(axis=1) & _within_noise(means, by_group.count().T, by_group.var().T)
    return means.div(divisor.where((divisor > 0) & ~is_noise), axis=0)


def _within_noise(means: pd.DataFrame, counts: pd.DataFrame, variances: pd.DataFrame) -> Array:
    """Mark the rows that are nowhere clearly above zero, by the variance pooled within groups."""
    freedom = (counts - 1).clip(lower=0)
    # With one electrode in each group there is no spread to judge by, and the sign alone decides.
    pooled = ((variances * freedom).sum(axis=1) / freedom.sum(axis=1)).fillna(0)
    errors = (1 / counts.where(counts > 0)).mul(pooled, axis=0)
    in_a_group = (means > _CLEAR * errors**0.5).any(axis=1)
    in_the_sum = means.sum(axis=1) > _CLEAR * errors.sum(axis=1) ** 0.5
    return ~(in_a_group | in_the_sum).to_numpy()
