"""What follows a fit: warnings about its scores, and corrected p-values from shifted ones."""

import numpy as np
from scipy import stats

from ..._core.checks import Array
from ..._core.messages import listing, warn
from ...stats.pvalues import check_level, max_statistic_p

# An electrode has signal if its r is this large, its folds agree at this one-sided level, and the
# r is this many standard errors for its number of rows.
_CLEAR_R, _CLEAR_LEVEL, _CLEAR_Z = 0.05, 1e-3, 5
# A smaller penalty is worth trying only if the last step down still gained this share.
_WORTHWHILE_GAIN = 0.02

# The data must last this many times the range of the lags, or most shifts keep the real signal.
_SHORTEST_RECORDING = 5
MOST_SHIFTS = 1_000_000


def warn_unscored(r: Array, names: Array, is_flat: Array) -> None:
    """Name the electrodes whose `r` is NaN, with the reason."""
    reasons = {
        "are flat or hold no data": np.isnan(r) & is_flat,
        "have data in too few rows or folds to train and test": np.isnan(r) & ~is_flat,
    }
    for reason, electrodes in reasons.items():
        if electrodes.any():
            warn(f"These electrodes {reason}, so their r is NaN: {listing(names[electrodes], 30)}.")


def has_signal(fold_r: Array, fold_n: Array) -> Array:
    """Tell which columns of unbiased (folds, electrodes) scores are clearly above zero."""
    scores = np.ma.masked_invalid(fold_r)
    n_folds = np.maximum(scores.count(axis=0), 2)
    mean = scores.mean(axis=0).filled(0)
    # Folds share training data, which about doubles the variance of their mean.
    variance = 2 * ((scores - mean) ** 2).sum(axis=0).filled(0) / (n_folds - 1) / n_folds
    by_folds = stats.t.isf(_CLEAR_LEVEL, n_folds - 1) * np.sqrt(variance)
    by_rows = _CLEAR_Z * np.sqrt(2 / np.maximum(fold_n.sum(axis=0), 1))
    return (mean > np.maximum(by_folds, by_rows)) & (mean > _CLEAR_R)


def lag_at_edge(lag: Array, lags: Array) -> Array:
    """Tell where the best lag is the first or last of at least three."""
    return np.isin(lag, [lags.min(), lags.max()]) & (len(lags) > 2)


def penalty_at_edge(merit: Array, alphas: Array) -> Array:
    """Tell where a wider grid would help, from the merit (alphas, electrodes) of each penalty."""
    if len(alphas) < 2:
        return np.zeros(merit.shape[1], bool)
    best = merit.argmax(axis=0)
    still_gaining = (merit[0] - merit[1] > _WORTHWHILE_GAIN * np.abs(merit[0])) & (alphas[0] > 0)
    return (best == len(alphas) - 1) | ((best == 0) & still_gaining)


def warn_at_edges(names: Array, with_signal: Array, **at_edge: Array) -> None:
    """Warn once about electrodes with signal whose optimum is at the edge of the named grids."""
    found = [
        f"{grid} for {listing(names[electrodes & with_signal])}"
        for grid, electrodes in at_edge.items()
        if (electrodes & with_signal).any()
    ]
    if found:
        warn(f"The best value lies at the edge of the grid, so widen it: {'; '.join(found)}.")


def check_shiftable(duration: float, *, reach: float, exclude: float = 0.0) -> None:
    """Refuse usable data of `duration` seconds if it leaves too little room for shifts."""
    needed = max(_SHORTEST_RECORDING * reach, 2.2 * exclude)
    if duration <= needed:
        raise ValueError(
            f"The recording is too short to shift: {duration:.1f} s are usable, and {needed:.1f} s "
            f"are needed. Give more data, or {'exclude less' if exclude else 'narrow the lags'}."
        )


def reachable_level(level: float, n_shifts: int) -> float:
    """Return the significance level, warning if `n_shifts` cannot reach it."""
    level = check_level(level)
    if 1 / (n_shifts + 1) > level:
        warn(
            f"With {n_shifts} shifts the smallest p is {1 / (n_shifts + 1):.3g}, so nothing can be "
            f"significant at level={level:g}."
        )
    return level


def corrected_p(observed: Array, null: Array, *, standardize: bool, step_down: bool) -> Array:
    """Correct over electrodes by the maximum, optionally after scaling each by its own null.

    The scale comes from the observation and the shifts alike, which keeps the test exact. It uses
    quartiles, because the nearest shifts of a responsive electrode keep some of its signal.
    """
    if standardize:
        low, middle, high = np.quantile(np.vstack([observed, null]), [0.25, 0.5, 0.75], axis=0)
        spread = np.where(high > low, high - low, 1)
        observed, null = (observed - middle) / spread, (null - middle) / spread
    return max_statistic_p(observed, null, step_down=step_down)
