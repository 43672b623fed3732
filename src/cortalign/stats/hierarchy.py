"""Relate the depth of each electrode's best layer to where the electrode is and how it responds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import vector
from .._core.messages import listing
from .electrodes import electrode_rows, overall_and_by_region, warn_untested, with_regional_q
from .means import (
    Alternative,
    check_alternative,
    rounding_sd,
    t_across_electrodes,
    t_across_patients,
    t_p,
)

_SIDES = {"l": "left", "lh": "left", "left": "left", "r": "right", "rh": "right", "right": "right"}
_MIN_ELECTRODES = 4


def depth_correlations(
    depth: ArrayLike, measures: Mapping[str, ArrayLike], *, patients: Any
) -> pd.DataFrame:
    """Correlate layer depth with other measures of the electrodes, by Spearman's rank correlation.

    Parameters
    ----------
    depth : array, shape (electrodes,)
        Such as ``LayerEncoding.depth``. Electrodes with NaN here or in a measure are skipped.
    measures : dict or DataFrame
        Name to an array of shape (electrodes,): improvement, latency, distance from a site.
    patients : array, shape (electrodes,), or None
        Each electrode's patient. The correlation is then taken within each patient who has at
        least four electrodes, and p comes from a t-test across patients. None treats electrodes
        as independent, as Keshishian et al. did; that p is too small if patients differ.

    Returns
    -------
    DataFrame
        A row per measure: ``rho`` (the mean over patients), two-sided ``p``, and ``n``, the
        patients or electrodes that count.

    Examples
    --------
    >>> import cortalign as ca
    >>> depth = [1, 2, 3, 4, 5, 1, 3, 2, 4, 6, 2, 1, 4, 5, 6]
    >>> distance = [2, 5, 9, 14, 20] * 3
    >>> patients = [1] * 5 + [2] * 5 + [3] * 5
    >>> ca.stats.depth_correlations(depth, {"distance": distance}, patients=patients).round(3)
        measure    rho      p  n
    0  distance  0.933  0.001  3
    """
    if not isinstance(measures, Mapping | pd.DataFrame):
        raise TypeError(
            "measures must be a dict from each measure's name to its values, but got a "
            f"{type(measures).__name__}."
        )
    depths, rows = vector(depth, "depth", allow_nan=True), []
    for name, values in measures.items():
        label = f"measures[{name!r}]"
        columns = {"depth": depths, label: vector(values, label, allow_nan=True)}
        table = electrode_rows(np.zeros(len(depths)) if patients is None else patients, **columns)
        usable = [
            own[list(columns)]
            for _, own in table.dropna().groupby("patients", sort=False)
            if len(own) >= _MIN_ELECTRODES and own[list(columns)].nunique().min() > 1
        ]
        tests = [stats.spearmanr(own) for own in usable]
        if patients is None:
            rows.append((name, *(tests[0] if tests else (np.nan, np.nan)), len(table.dropna())))
        else:
            rho = pd.Series([test.statistic for test in tests], dtype=float)
            # Among n ranks, rho moves in steps of 12 / (n³ − n), so patients can tie.
            step = max((12 / (len(own) ** 3 - len(own)) for own in usable), default=0)
            t, df = t_across_patients(rho, least_sd=rounding_sd([0, step]))
            rows.append((name, rho.mean(), float(t_p(t, df)), len(rho)))
    result = pd.DataFrame(rows, columns=["measure", "rho", "p", "n"])
    warn_untested(result["measure"], result["p"])
    return result


def hemisphere_test(
    depth: ArrayLike,
    hemisphere: Any,
    *,
    patients: Any,
    regions: Any = None,
    alternative: Alternative = "two-sided",
) -> pd.DataFrame:
    """Compare layer depth between the left and right hemisphere, overall and by region.

    Parameters
    ----------
    depth : array, shape (electrodes,)
        Such as ``LayerEncoding.depth``; NaN is skipped.
    hemisphere : array, shape (electrodes,)
        "L", "lh" or "left", and "R", "rh" or "right", in any case.
    patients : array, shape (electrodes,), or None
        Each electrode's patient. The t-test then compares the patients' means, paired where a
        patient has both hemispheres. None pools electrodes in Student's t-test, as Keshishian et
        al. did; that p is too small if patients differ.
    regions : array, shape (electrodes,), optional
    alternative : {"two-sided", "greater", "less"}
        "greater" is deeper on the left.

    Returns
    -------
    DataFrame
        The row "all", then one per region: the means ``left`` and ``right``, their counts, ``t``,
        ``df``, ``p``, and for regions ``q``, the false discovery rate over them.

    Examples
    --------
    >>> import cortalign as ca
    >>> depth, side = [4, 2, 5, 4, 6, 4], ["L", "R"] * 3
    >>> table = ca.stats.hemisphere_test(depth, side, patients=[1, 1, 2, 2, 3, 3])
    >>> table[["left", "right", "df", "p"]].round(3)
       left  right  df      p
    0   5.0  3.333   2  0.038
    """
    check_alternative(alternative)
    depths = vector(depth, "depth", allow_nan=True)
    table = electrode_rows(patients, depth=depths, hemisphere=hemisphere, regions=regions)
    if "hemisphere" not in table or (table := table.dropna(subset=["depth", "hemisphere"])).empty:
        raise ValueError("No electrode has both a value in depth and a side in hemisphere.")
    side = table["hemisphere"].astype(str).str.strip().str.lower().map(_SIDES)
    if side.isna().any():
        raise ValueError(
            "hemisphere must say left or right, but holds "
            f"{listing(table['hemisphere'][side.isna()].unique())}."
        )
    rows = []
    for region, part in overall_and_by_region(table.assign(hemisphere=side)):
        left, right = (
            part[part["hemisphere"] == name].groupby("patients", sort=False)["depth"].mean()
            for name in ("left", "right")
        )
        if patients is None:
            t, df = t_across_electrodes(left, right)
        else:
            t, df = t_across_patients(left, right, least_sd=rounding_sd(table["depth"]))
        p = float(t_p(t, df, alternative))
        rows.append((region, left.mean(), right.mean(), len(left), len(right), t, df, p))
    columns = ["region", "left", "right", "n_left", "n_right", "t", "df", "p"]
    return with_regional_q(pd.DataFrame(rows, columns=columns))
