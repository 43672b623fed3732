"""The sign-flip test of paired differences."""

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array, Seed, whole_number
from .._core.parallel import even_slices
from .pvalues import MOST_DRAWS, TIE_TOLERANCE, statistics, two_sided
from .ttests import Alternative, check_alternative

# Flips are applied in batches whose arrays hold about this many values.
_BATCH_VALUES = 2_000_000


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
