"""Bootstrap confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Seed, vector, whole_number
from .pvalues import MOST_DRAWS, check_level


def mean_interval(
    values: ArrayLike,
    *,
    widen: bool = True,
    n_resamples: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
) -> tuple[float, float, float]:
    """Return a mean with its bias-corrected and accelerated (BCa) bootstrap interval.

    Parameters
    ----------
    values : array, shape (observations,)
        Independent observations; NaN is skipped.
    widen : bool
        Widen the interval to cover Student's. The bootstrap's own, which Keshishian et al. used,
        is too narrow for fewer than about a hundred values.
    n_resamples : int
    level : float
        The share outside the interval: 0.05 gives a 95% interval.
    rng : int or numpy.random.Generator

    Returns
    -------
    mean, low, high : float
        The ends are NaN for fewer than two values, and equal the mean if all values are equal.

    Examples
    --------
    >>> import cortalign as ca
    >>> [round(x, 2) for x in ca.stats.mean_interval([0.10, 0.12, 0.14, 0.16, 0.18])]
    [0.14, 0.1, 0.18]
    """
    level = check_level(level)
    n_resamples = whole_number(n_resamples, "n_resamples", minimum=100, maximum=MOST_DRAWS)
    sample = vector(values, "values", allow_nan=True)
    sample = sample[~np.isnan(sample)]
    mean = float(sample.mean()) if len(sample) else np.nan
    if len(sample) < 2:
        return mean, np.nan, np.nan
    if np.ptp(sample) <= 1e-12 * abs(mean):
        return mean, mean, mean
    # "random_state" is the spelling that every supported scipy accepts.
    options = {"n_resamples": n_resamples, "batch": 100, "random_state": np.random.default_rng(rng)}
    low, high = stats.bootstrap(
        (sample,), np.mean, confidence_level=1 - level, **options
    ).confidence_interval
    if widen:
        reach = stats.t.isf(level / 2, len(sample) - 1) * stats.sem(sample)
        low, high = np.fmin(low, mean - reach), np.fmax(high, mean + reach)
    return mean, float(low), float(high)
