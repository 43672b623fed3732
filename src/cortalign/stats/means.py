"""Tests and intervals for a mean: Student's t, sign flips and the bootstrap."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, Seed, one_of, vector, whole_number
from .._core.parallel import even_slices
from .pvalues import MOST_DRAWS, TIE_TOLERANCE, check_level, statistics, two_sided

Alternative = Literal["two-sided", "greater", "less"]

# Flips are applied in batches whose arrays hold about this many values.
_BATCH_VALUES = 2_000_000
_ROTATIONS, _CLUSTER_LEVEL = 4999, 0.05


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


def cluster_p(
    values: Array, *, both_signs: bool, resolution: float, rng: np.random.Generator
) -> Array:
    """Test the mean of (patients, lags) `values` by clusters over lags; return each lag's p.

    For a unit vector v over the patients, vᵀD / ‖D‖ at each lag rises with the usual t when v has
    equal entries. A cluster is a stretch of one sign in which t is past its one-sided 5% point, and
    its mass is Σ|vᵀD|, so that a short, large effect counts as much as a long, small one. If
    patients scatter normally about zero, any v is as likely to give a large mass, so random ones
    make the null: see Langsrud, "Rotation tests". Unlike sign flips, that works with three
    patients. Lags outside every cluster get 1.
    """
    if (n_patients := len(values)) < 2:
        return np.full(values.shape[1], np.nan)
    drawn = np.vstack([np.ones(n_patients), rng.standard_normal((_ROTATIONS, n_patients))])
    rotated = drawn / np.linalg.norm(drawn, axis=1, keepdims=True) @ values
    size = np.maximum(np.linalg.norm(values, axis=0), resolution * n_patients)
    t = stats.t.isf(_CLUSTER_LEVEL, n_patients - 1)
    threshold = size * t / np.sqrt(t**2 + n_patients - 1)
    signs = np.sign(rotated) * ((np.abs(rotated) if both_signs else rotated) > threshold)
    p, so_far = np.ones(len(size)), 0.0
    # Step down: a cluster that is real would set the bar for all smaller ones.
    while signs[0].any() and so_far < 1:
        cluster = np.cumsum(np.diff(signs, prepend=np.nan) != 0).reshape(signs.shape)
        mass = np.bincount(cluster.ravel(), (rotated * signs).ravel())[cluster]
        largest = cluster[0] == cluster[0, mass[0].argmax()]
        p[largest] = so_far = max(so_far, np.mean(mass.max(axis=1) >= mass[0].max()))
        signs[:, largest] = 0
    return p


def _ratio(difference: float, error: float) -> float:
    """Divide; NaN if the values vary by no more than rounding."""
    return difference / error if error > 1e-12 * abs(difference) else np.nan


def sign_flip_p(
    differences: ArrayLike,
    *,
    alternative: Alternative = "two-sided",
    n_flips: int = 10_000,
    rng: Seed = 0,
) -> Array:
    """Test whether paired differences are centred on zero, by flipping their signs.

    Parameters
    ----------
    differences : array, shape (pairs, ...)
        The pairs must be independent, which folds and one patient's electrodes are not. NaN is
        skipped.
    alternative : {"two-sided", "greater", "less"}
        The two-sided p is twice the smaller tail.
    n_flips : int
        Random flips to draw. If there are no more than this many, all are used and p is exact.
    rng : int or numpy.random.Generator

    Returns
    -------
    array, shape (...)
        P-values; NaN where all pairs are NaN.

    Examples
    --------
    >>> import cortalign as ca
    >>> float(ca.stats.sign_flip_p([0.3, 0.1, 0.2, 0.4], alternative="greater"))
    0.0625
    """
    check_alternative(alternative)
    n_flips = whole_number(n_flips, "n_flips", maximum=MOST_DRAWS)
    generator = np.random.default_rng(rng)
    given = statistics(differences, "differences")
    if given.ndim == 0 or len(given) == 0:
        raise ValueError(f"differences must have shape (pairs, ...), but has shape {given.shape}.")
    n_pairs = len(given)
    values = np.nan_to_num(given).reshape(n_pairs, given[0].size)
    tolerance = TIE_TOLERANCE * np.abs(values).sum(axis=0)
    is_exact = n_pairs <= np.log2(n_flips)
    # The observation is the pattern with no flip, which is counted before the loop.
    n_others = 2**n_pairs - 1 if is_exact else n_flips
    as_large, as_small = np.ones((2, values.shape[1]))
    for batch in even_slices(slice(0, n_others), _BATCH_VALUES // max(values.shape)):
        patterns = np.arange(batch.start, batch.stop)[:, np.newaxis] + 1
        if is_exact:
            flips = (patterns >> np.arange(n_pairs)) & 1
        else:
            flips = generator.random((len(patterns), n_pairs)) < 0.5
        # A flip lowers the sum by twice the flipped values, so only their sign matters.
        flipped = flips.astype(np.float64) @ values
        as_large += (flipped <= tolerance).sum(axis=0)
        as_small += (flipped >= -tolerance).sum(axis=0)
    greater, less = as_large / (n_others + 1), as_small / (n_others + 1)
    p = {"greater": greater, "less": less, "two-sided": two_sided(greater, less)}[alternative]
    return np.where(np.isnan(given).all(axis=0), np.nan, p.reshape(given.shape[1:]))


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
