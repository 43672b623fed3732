"""P-values from null distributions, and their correction for multiple comparisons."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, finite_number, no_infinity, numeric_array, one_of, positive_number

# Statistics that differ by rounding alone are ties, and a tie counts against the observation.
TIE_TOLERANCE = 1e-9
# The most resamples or flips that can be asked for.
MOST_DRAWS = 10_000_000
# Below this, 1 − level rounds to 1.
_LOWEST_LEVEL = 1e-15


def permutation_p(observed: ArrayLike, null: ArrayLike) -> Array:
    """Rank each observation in its own null distribution, one-sided.

    Parameters
    ----------
    observed : array, shape (...)
        The statistics; larger is more extreme.
    null : array, shape (permutations, ...)
        The statistics under the null hypothesis.

    Returns
    -------
    array, shape (...)
        (1 + null values at least as large) / (1 + null values), so never 0. NaN null values
        are not counted, and a NaN observation gets NaN.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.stats.permutation_p([5, 0], [[1, 1], [2, -1], [3, 2]])
    array([0.25, 0.75])
    """
    observed, null = _observed_and_null(observed, null)
    as_large = (null >= observed - TIE_TOLERANCE * np.abs(observed)).sum(axis=0)
    p = (1 + as_large) / (1 + (~np.isnan(null)).sum(axis=0))
    return np.where(np.isnan(observed), np.nan, p)


def max_statistic_p(observed: ArrayLike, null: ArrayLike, *, step_down: bool = True) -> Array:
    """Rank each observation among the maxima over all tests, to control the family-wise error.

    Parameters
    ----------
    observed : array, shape (tests,)
        The statistics; larger is more extreme. NaN tests are left out of the family.
    null : array, shape (permutations, tests)
        The statistics under permutations shared by all tests.
    step_down : bool
        Leave the tests with larger observations out of each test's maximum (Westfall and Young's
        procedure). It holds the same error rate, and a strong test no longer hides a weak one.

    Returns
    -------
    array, shape (tests,)
        Corrected p-values.
    """
    observed, null = _observed_and_null(observed, null)
    if observed.ndim != 1:
        raise ValueError(f"observed must have shape (tests,), but has shape {observed.shape}.")
    p = np.full(observed.shape, np.nan)
    weakest_first = np.argsort(observed)[: np.count_nonzero(~np.isnan(observed))]
    maxima = np.fmax.accumulate(null[:, weakest_first], axis=1)
    if not step_down:
        maxima = np.broadcast_to(maxima[:, -1:], maxima.shape)
    stepwise = permutation_p(observed[weakest_first], maxima)
    p[weakest_first] = np.maximum.accumulate(stepwise[::-1])[::-1]
    return p


def fitted_tail_p(
    observed: ArrayLike, null: ArrayLike, *, resolution: float = 0.0
) -> tuple[Array, Array]:
    """Return one-sided p-values finer than a rank among few null values can give.

    Each p is the larger of two: Student's t for one more draw from a normal null, and a Pearson
    type III (shifted gamma) tail with the null's own skew, if that is to the right.

    Parameters
    ----------
    observed : array, shape (...)
        The statistics; larger is more extreme.
    null : array, shape (draws, ...)
        At least three draws under the null hypothesis.
    resolution : float
        The statistic's rounding error. The null's standard deviation counts as at least this.

    Returns
    -------
    z, p : array, shape (...)
        The distance from the null's mean in its standard deviations, and the p-value. Where no
        more than rounding separates the values, or the null has no spread, p is the rank.
    """
    observed, null = _observed_and_null(observed, null)
    n_draws = len(null)
    if n_draws < 3:
        raise ValueError(f"null must hold at least 3 draws to fit a tail, but holds {n_draws}.")
    resolution = finite_number(resolution, "resolution", minimum=0)
    mean, spread = null.mean(axis=0), null.std(axis=0, ddof=1)
    varies = spread > np.maximum(resolution, TIE_TOLERANCE * np.abs(mean))
    spread = np.where(varies, spread, resolution or np.nan)
    z = (observed - mean) / spread
    skew = np.nan_to_num((((null - mean) / spread) ** 3).mean(axis=0)).clip(0)
    t = z / np.sqrt(1 + 1 / n_draws)
    p = np.maximum(stats.t.sf(t, n_draws - 1), stats.pearson3.sf(t, skew))
    rank = permutation_p(observed - resolution, null)
    return z, np.where(varies | (z > 1), p.clip(np.finfo(float).tiny), rank)


def holm(p: Array) -> Array:
    """Correct a vector of p-values for the family-wise error by Holm's method; NaN is no test."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected


def two_sided(greater: Array, less: Array) -> Array:
    """Return twice the smaller of two one-sided p-values."""
    return np.minimum(2 * np.minimum(greater, less), 1)


def check_level(level: float) -> float:
    """Return a significance level that lies between 0 and 1."""
    if not _LOWEST_LEVEL <= positive_number(level, "level") < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.05, but got {level}.")
    return float(level)


def fdr(p: ArrayLike, *, method: Literal["bh", "by"] = "bh") -> Array:
    """Adjust p-values to control the false discovery rate over all of them.

    Parameters
    ----------
    p : array, shape (...)
        P-values. NaN stays NaN and is not counted as a test.
    method : {"bh", "by"}
        Benjamini–Hochberg, or Benjamini–Yekutieli, which holds under any dependence.

    Returns
    -------
    array, shape (...)
        Adjusted p-values (q-values).

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.stats.fdr([0.01, 0.02, 0.9])
    array([0.03, 0.03, 0.9 ])
    """
    one_of(method, "method", ("bh", "by"))
    q = numeric_array(p, "p").astype(np.float64)
    tested = ~np.isnan(q)
    if ((q < 0) | (q > 1)).any():
        raise ValueError(f"p must lie in [0, 1], but runs from {np.nanmin(q)} to {np.nanmax(q)}.")
    if tested.any():
        q[tested] = stats.false_discovery_control(q[tested], method=method)
    return q


def statistics(values: ArrayLike, name: str) -> Array:
    """Return `values` as float64, in which NaN is allowed and infinity is not."""
    return no_infinity(numeric_array(values, name).astype(np.float64), name)


def _observed_and_null(observed: ArrayLike, null: ArrayLike) -> tuple[Array, Array]:
    observed, null = statistics(observed, "observed"), statistics(null, "null")
    if null.ndim == 0 or len(null) == 0 or null.shape[1:] != observed.shape:
        raise ValueError(
            f"null must hold one row of shape {observed.shape}, like observed, per permutation, "
            f"but has shape {null.shape}."
        )
    return observed, null
