"""Relate the depth of each electrode's best layer to where the electrode is and how it responds."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, vector
from .._core.messages import listing, warn
from .electrodes import electrode_rows, overall_and_by_region, warn_untested, with_regional_q
from .means import (
    Alternative,
    check_alternative,
    rounding_sd,
    t_across_electrodes,
    t_across_patients,
    t_p,
)

Strength = ArrayLike | Literal[False] | None

_SIDES = {"l": "left", "lh": "left", "left": "left", "r": "right", "rh": "right", "right": "right"}
_MIN_ELECTRODES = 4


def depth_correlations(
    depth: Any, measures: Mapping[str, ArrayLike], *, patients: Any, strength: Strength = None
) -> pd.DataFrame:
    """Correlate layer depth with other measures of the electrodes, by Spearman's rank correlation.

    The best layer of a weakly predicted electrode is drawn towards the middle, and towards layers
    that overfit less. So the correlation is partial, given each electrode's strength.

    Parameters
    ----------
    depth : LayerEncoding, table of them from `electrode_table`, or array of shape (electrodes,)
        A result or table gives its ``depth`` where ``predicted``, and ``best_r`` as the strength.
        Electrodes with NaN here or in a measure are skipped.
    measures : dict or DataFrame
        Name to an array of shape (electrodes,): improvement, latency, distance from a site.
    patients : array, shape (electrodes,), or None
        Each electrode's patient. The correlation is then taken within each patient who has at
        least five electrodes, and p comes from a t-test across patients. None treats electrodes
        as independent, as Keshishian et al. did; that p is too small if patients differ.
    strength : array, shape (electrodes,), or False
        For an array of depths, how well each electrode is predicted. False controls for nothing
        and keeps every electrode, as the paper did; four electrodes are then enough.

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
    >>> measures, r = {"distance": distance}, [0.3, 0.5, 0.2, 0.4, 0.3] * 3
    >>> table = ca.stats.depth_correlations(depth, measures, patients=patients, strength=r)
    >>> print(table.rho[0].round(1), table.p[0] < 0.05)
    1.0 True
    """
    if not isinstance(measures, Mapping | pd.DataFrame):
        raise TypeError(
            "measures must be a dict from each measure's name to its values, but got a "
            f"{type(measures).__name__}."
        )
    (depths, strengths), rows = _depths(depth, strength, patients), []
    n_given = int(strengths is not None)
    for name, values in measures.items():
        label = f"measures[{name!r}]"
        columns = {"depth": depths, label: vector(values, label, allow_nan=True)}
        groups = np.zeros(len(depths)) if patients is None else patients
        table = electrode_rows(groups, **columns, strength=strengths).dropna()
        tests = [
            (_rank_correlation(part.drop(columns="patients").to_numpy(float)), len(part))
            for _, part in table.groupby("patients", sort=False)
            if len(part) >= _MIN_ELECTRODES + n_given
        ]
        rho, sizes = np.reshape([test for test in tests if not np.isnan(test[0])], (-1, 2)).T
        mean = rho.mean() if len(rho) else np.nan
        if patients is None:
            df = len(table) - 2 - n_given
            t = mean * np.sqrt(max(df, 0) / max(1 - mean**2, 1e-300))
            rows.append((name, mean, float(t_p(t, df)), len(table)))
        else:
            # Among n ranks, rho moves in steps of 12 / (n³ − n), so patients can tie.
            step = np.max(12 / (sizes**3 - sizes), initial=0)
            p = t_p(*t_across_patients(pd.Series(rho), least_sd=rounding_sd([0, step])))
            rows.append((name, mean, float(p), len(rho)))
    result = pd.DataFrame(rows, columns=["measure", "rho", "p", "n"])
    warn_untested(result["measure"], result["p"])
    return result


def _depths(depth: Any, strength: Strength, patients: Any) -> tuple[Array, Array | None]:
    """Return each electrode's depth, and its strength if that is to be controlled for."""
    if hasattr(depth, "depth") and hasattr(depth, "best_r"):
        result, depth = depth, depth.depth
        if strength is not False:
            strength = result.best_r if strength is None else strength
            if (predicted := getattr(result, "predicted", None)) is not None:
                depth = np.where(pd.array(predicted, "boolean").fillna(False), depth, np.nan)
    depths = vector(depth, "depth", allow_nan=True)
    if strength is None and patients is not None:
        warn(
            "Weak electrodes' best layers are biased, so depth may only reflect strength. Pass the "
            "result of encode_layers or its electrode_table, or strength=best_r; or strength=False."
        )
    if strength is None or strength is False:
        return depths, None
    return depths, vector(strength, "strength", allow_nan=True)


def _rank_correlation(values: Array) -> float:
    """Correlate the ranks of the first two columns, given any others; NaN if one does not vary."""
    ranks = stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    pair, given = ranks[:, :2], ranks[:, 2:]
    if given.size:
        pair = pair - given @ np.linalg.lstsq(given, pair, rcond=None)[0]
    norms = np.linalg.norm(pair, axis=0)
    return float(pair[:, 0] @ pair[:, 1] / norms.prod()) if norms.min() > 1e-6 else np.nan


def _at_equal_strength(table: pd.DataFrame) -> pd.Series:
    """Return the depths less their trend with strength's rank, as seen within each hemisphere."""
    values = pd.DataFrame({"depth": table["depth"], "rank": table["strength"].rank()})
    within = values - values.groupby(table["hemisphere"]).transform("mean")
    slope = within["depth"] @ within["rank"] / max(within["rank"] @ within["rank"], 1e-12)
    return values["depth"] - slope * (values["rank"] - values["rank"].mean())


def hemisphere_test(
    depth: Any,
    hemisphere: Any,
    *,
    patients: Any,
    regions: Any = None,
    alternative: Alternative = "two-sided",
    strength: Strength = None,
) -> pd.DataFrame:
    """Compare layer depth between the left and right hemisphere, overall and by region.

    Parameters
    ----------
    depth, strength
        As in `depth_correlations`. The sides are compared at equal strength.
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
    >>> table = ca.stats.hemisphere_test(depth, side, patients=[1, 1, 2, 2, 3, 3], strength=False)
    >>> table[["left", "right", "df", "p"]].round(3)
       left  right  df      p
    0   5.0  3.333   2  0.038
    """
    check_alternative(alternative)
    depths, strengths = _depths(depth, strength, patients)
    table = electrode_rows(
        patients, depth=depths, hemisphere=hemisphere, regions=regions, strength=strengths
    )
    table = table.dropna(subset=table.columns.difference(["regions"]))
    if "hemisphere" not in table or table.empty:
        raise ValueError("No electrode has both a value in depth and a side in hemisphere.")
    side = table["hemisphere"].astype(str).str.strip().str.lower().map(_SIDES)
    if side.isna().any():
        raise ValueError(
            "hemisphere must say left or right, but holds "
            f"{listing(table['hemisphere'][side.isna()].unique())}."
        )
    table, rows = table.assign(hemisphere=side), []
    least_sd = rounding_sd(table["depth"])
    if strengths is not None:
        table = table.assign(depth=_at_equal_strength(table))
    for region, part in overall_and_by_region(table):
        left, right = (
            part[part["hemisphere"] == name].groupby("patients", sort=False)["depth"].mean()
            for name in ("left", "right")
        )
        if patients is None:
            t, df = t_across_electrodes(left, right)
        else:
            t, df = t_across_patients(left, right, least_sd=least_sd)
        p = float(t_p(t, df, alternative))
        rows.append((region, left.mean(), right.mean(), len(left), len(right), t, df, p))
    columns = ["region", "left", "right", "n_left", "n_right", "t", "df", "p"]
    return with_regional_q(pd.DataFrame(rows, columns=columns))
