"""Student's t, for samples in which each value is a patient or an electrode."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, one_of

Alternative = Literal["two-sided", "greater", "less"]


def check_alternative(alternative: Alternative) -> None:
    """Refuse an unknown direction for a test."""
    one_of(alternative, "alternative", ("two-sided", "greater", "less"))


def t_p(t: ArrayLike, df: ArrayLike, alternative: Alternative = "two-sided") -> Array:
    """Return the p-value of t; NaN without a degree of freedom."""
    t = np.asarray(t, float)
    if alternative == "two-sided":
        return 2 * stats.t.sf(np.abs(t), df)
    return stats.t.sf(t if alternative == "greater" else -t, df)


def rounding_sd(values: ArrayLike) -> float:
    """Return the error of rounding to the grid that `values` lie on, such as lags or layers.

    Patients can tie on a grid, and their spread of zero would make any difference certain.
    """
    steps = np.diff(np.unique(np.round(np.asarray(values, float), 9)))
    return float(steps.min() / np.sqrt(12)) if len(steps) else 0.0


def t_across_patients(
    first: pd.Series, second: pd.Series | None = None, *, least_sd: float = 0.0
) -> tuple[float, float]:
    """Return t and df for the mean of `first` minus that of `second`, both indexed by patient.

    It is the paired t if all patients are in both, and Welch's if none is. The degrees of freedom
    are those of the smaller sample, since Welch's own are too many for a handful of patients.
    Without `second`, the mean is compared with zero.
    """
    samples = [first] if second is None else [first, -second]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return np.nan, np.nan
    parts = [(x - x.mean()) / np.sqrt(n * (n - 1)) for x, n in zip(samples, sizes, strict=True)]
    by_patient = pd.concat(parts, axis=1).sum(axis=1)
    error = np.sqrt(max((by_patient**2).sum(), (least_sd**2 / sizes).sum()))
    return _ratio(sum(sample.mean() for sample in samples), error), sizes.min() - 1


def t_across_electrodes(first: pd.Series, second: pd.Series) -> tuple[float, float]:
    """Return Student's t with a pooled variance, and its df."""
    if min(len(first), len(second)) < 2:
        return np.nan, np.nan
    df = len(first) + len(second) - 2
    variance = sum(((x - x.mean()) ** 2).sum() for x in (first, second)) / df
    error = np.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return _ratio(first.mean() - second.mean(), error), df


def _ratio(difference: float, error: float) -> float:
    """Divide; NaN if the values vary by no more than rounding."""
    return difference / error if error > 1e-12 * abs(difference) else np.nan
