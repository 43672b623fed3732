"""Tests across patients of when regions peak, and of how many electrodes a model explains."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, Seed, one_of, vector
from .._core.messages import listing
from .electrodes import electrode_rows, overall_and_by_region, warn_untested, with_regional_q
from .means import (
    Alternative,
    check_alternative,
    rounding_sd,
    sign_flip_p,
    t_across_electrodes,
    t_across_patients,
    t_p,
)
from .pvalues import fdr, permutation_p, two_sided

_ONSET = "onset"
_LONGEST_LAG = 60
_N_PERMUTATIONS, _N_BATCHES = 10_000, 10


def peak_lag_test(
    lags: ArrayLike,
    regions: Any,
    *,
    patients: Any,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    alternative: Alternative = "two-sided",
    test: Literal["t", "permutation"] = "t",
    rng: Seed = 0,
) -> pd.DataFrame:
    """Test whether regions peak before or after word onset, and before or after each other.

    Parameters
    ----------
    lags : array, shape (electrodes,)
        Each electrode's peak lag, in seconds; NaN is skipped. Give NaN for electrodes that are not
        significant, since their peaks fall anywhere.
    regions : array, shape (electrodes,)
        Electrodes with no region are skipped.
    patients : array, shape (electrodes,), or None
        Each electrode's patient. The t-test then compares the patients' means, paired where a
        patient has both regions. None pools electrodes in Student's t-test, as Goldstein et al.
        did; that p is too small if patients differ.
    pairs : list of (first, second), optional
        The regions to compare; a second of "onset" is lag 0. By default, each region with the
        onset and with every other. Fewer pairs, chosen beforehand, need less correction.
    alternative : {"two-sided", "greater", "less"}
        "less" is that the first peaks earlier.
    test : {"t", "permutation"}
        "permutation" shuffles electrodes between the two regions, or flips their signs about the
        onset, 10,000 times. It needs ``patients=None``.
    rng : int or numpy.random.Generator
        Draws the permutations.

    Returns
    -------
    DataFrame
        A row per pair: ``first`` and ``second``; their mean lags ``first_lag`` and ``second_lag``;
        ``n_first`` and ``n_second``, the patients or electrodes that count; ``t``, ``df``, ``p``,
        and ``q``, the false discovery rate over the rows.

    Examples
    --------
    >>> import cortalign as ca
    >>> lags = [-0.5, -0.3, -0.45, -0.2, -0.55, -0.325]
    >>> table = ca.stats.peak_lag_test(lags, ["IFG", "SM"] * 3, patients=[1, 1, 2, 2, 3, 3])
    >>> table[["first", "second", "df", "q"]].round(3)
      first second  df      q
    0   IFG  onset   2  0.006
    1    SM  onset   2  0.019
    2   IFG     SM   2  0.006
    """
    check_alternative(alternative)
    if one_of(test, "test", ("t", "permutation")) == "permutation" and patients is not None:
        raise ValueError(
            'test="permutation" shuffles electrodes, so it needs patients=None. To test across '
            'patients, use test="t".'
        )
    generator = np.random.default_rng(rng)
    seconds = vector(lags, "lags", allow_nan=True)
    if (np.abs(seconds) > _LONGEST_LAG).any():
        raise ValueError(
            f"lags must be in seconds, within ±{_LONGEST_LAG}, but reach "
            f"{np.nanmax(np.abs(seconds)):g}. If yours are in milliseconds, divide them by 1000."
        )
    table = electrode_rows(patients, lags=seconds, regions=regions)
    if "regions" not in table or table.dropna().empty:
        raise ValueError("No electrode has both a lag in lags and a label in regions.")
    means = {
        region: rows.dropna().groupby("patients", sort=False)["lags"].mean()
        for region, rows in table.groupby("regions", sort=False)
    }
    least_sd = 0 if patients is None else rounding_sd(table["lags"].dropna())
    rows = []
    for names in _region_pairs(pairs, means):
        first, second = means[names[0]], means.get(names[1])
        if patients is None and second is not None:
            t, df = t_across_electrodes(first, second)
        else:
            t, df = t_across_patients(first, second, least_sd=least_sd)
        p = t_p(t, df, alternative)
        if test == "permutation" and df > 0:
            p = _permuted_p(first, second, alternative, generator)
        lag, count = (0.0, 0) if second is None else (second.mean(), len(second))
        rows.append((*names, first.mean(), lag, len(first), count, t, df, float(p)))
    columns = ["first", "second", "first_lag", "second_lag", "n_first", "n_second", "t", "df", "p"]
    result = pd.DataFrame(rows, columns=columns)
    warn_untested([f"{row[0]} against {row[1]}" for row in rows], result["p"])
    return result.assign(q=fdr(result["p"]))


def count_test(
    first: ArrayLike, second: ArrayLike, *, patients: Any, regions: Any = None
) -> pd.DataFrame:
    """Test whether one model, or condition, is significant in more electrodes than another.

    Parameters
    ----------
    first, second : bool array, shape (electrodes,)
        Whether each electrode is significant, such as ``ShiftTest.significant``.
    patients : array, shape (electrodes,), or None
        Each electrode's patient; a paired t-test then compares the shares of each patient's
        electrodes. None gives the chi-square test of Goldstein et al., with Yates' correction,
        which takes the two counts to come from different and independent electrodes.
    regions : array, shape (electrodes,), optional

    Returns
    -------
    DataFrame
        The row "all", then one per region: the counts ``first`` and ``second`` out of
        ``n_electrodes``; the ``statistic`` (t or chi-square), ``df``, two-sided ``p``, and for
        regions ``q``, the false discovery rate over them.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> speech, language = np.arange(644) < 274, np.arange(644) < 154
    >>> table = ca.stats.count_test(speech, language, patients=None)
    >>> round(float(table.statistic[0]), 2)
    49.55
    """
    table = electrode_rows(
        patients, first=_flags(first, "first"), second=_flags(second, "second"), regions=regions
    )
    rows = []
    for region, part in overall_and_by_region(table):
        counts = part[["first", "second"]].sum().to_numpy(int)
        test = _chi_square(counts, len(part)) if patients is None else _paired_shares(part)
        rows.append((region, *counts, len(part), *test))
    columns = ["region", "first", "second", "n_electrodes", "statistic", "df", "p"]
    return with_regional_q(pd.DataFrame(rows, columns=columns))


def _region_pairs(pairs: Any, means: dict[Any, pd.Series]) -> list[Any]:
    if _ONSET in means:
        raise ValueError(f'regions must not hold "{_ONSET}", which stands for lag 0. Rename it.')
    if pairs is None:
        present = [region for region, lags in means.items() if len(lags)]
        return [(region, _ONSET) for region in present] + list(combinations(present, 2))
    if np.shape(np.array(pairs, object))[1:] != (2,) or not all(
        first in means and second in (*means, _ONSET) and first != second for first, second in pairs
    ):
        raise ValueError(
            f"pairs must be a list of (first, second), each two of the regions {listing(means, 20)}"
            f' or a region and "{_ONSET}", but got {pairs!r}.'
        )
    return list(pairs)


def _permuted_p(
    first: pd.Series, second: pd.Series | None, alternative: Alternative, rng: np.random.Generator
) -> Array:
    if second is None:
        return sign_flip_p(first, alternative=alternative, n_flips=_N_PERMUTATIONS, rng=rng)
    # The first region's sum orders the permutations as the difference of the means does. Lags
    # count from the earliest, since ties with a sum near zero would be lost to rounding.
    pooled = np.concatenate([first, second])
    pooled -= pooled.min()
    copies = np.broadcast_to(pooled, (_N_PERMUTATIONS // _N_BATCHES, len(pooled)))
    sums = [rng.permuted(copies, axis=1)[:, : len(first)].sum(axis=1) for _ in range(_N_BATCHES)]
    observed, null = pooled[: len(first)].sum(), np.concatenate(sums)
    greater, less = permutation_p(observed, null), permutation_p(-observed, -null)
    return {"greater": greater, "less": less, "two-sided": two_sided(greater, less)}[alternative]


def _flags(values: ArrayLike, name: str) -> Array:
    flags = vector(values, name)
    if len(flags) == 0 or not np.isin(flags, (0, 1)).all():
        raise ValueError(
            f"{name} must hold True or False for each electrode, such as a test's significant, "
            f"but holds {listing(np.unique(flags), 4) or 'nothing'}."
        )
    return flags


def _chi_square(counts: Array, n_electrodes: int) -> tuple[float, float, float]:
    if counts[0] == counts[1]:
        return 0.0, 1, 1.0
    test = stats.chi2_contingency([counts, n_electrodes - counts])
    return test.statistic, 1, test.pvalue


def _paired_shares(table: pd.DataFrame) -> tuple[float, float, float]:
    leads = table["first"] - table["second"]
    by_patient = leads.groupby(table["patients"], sort=False)
    # Shares of a few electrodes can agree by chance; they vary at least as coin tosses would.
    tosses = (leads**2).groupby(table["patients"], sort=False).sum().clip(lower=1)
    least_sd = np.sqrt((tosses / by_patient.size() ** 2).mean())
    t, df = t_across_patients(by_patient.mean(), least_sd=least_sd)
    return t, df, float(t_p(t, df))
