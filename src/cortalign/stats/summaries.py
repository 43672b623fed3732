"""Tables of electrodes' results by region or layer."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core.checks import one_of
from .._core.labels import label_codes
from .pvalues import statistics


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
        Divide each row by its sum or its maximum, as in the text and in the captions of
        Keshishian et al. A row whose divisor is not above zero becomes NaN.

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
    divisor = means.agg(normalize, axis=1)
    return means.div(divisor.where(divisor > 0), axis=0)
