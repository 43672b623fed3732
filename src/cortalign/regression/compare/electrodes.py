"""Compare two models, or two conditions, in each of one patient's electrodes."""

from typing import Any, Literal

import numpy as np

from ..._core.checks import Array, one_of
from ..._core.messages import listing, warn
from ..._core.results import Result, axes, labels_of
from ...stats.means import sign_flip_p
from ...stats.pvalues import check_level, fdr, permutation_p, two_sided
from ..engine.diagnostics import reachable_level
from ..words.shift_test import ShiftTest
from .scores import (
    FEWEST_FOLDS,
    Fitted,
    check_fold_counts,
    check_same_folds,
    check_testable,
    difference_p,
    lined_up,
)


class Comparison(Result):
    """Where and when two encodings differ, from `compare_models` or `compare_conditions`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    lags : array, shape (lags,)
    difference : array, shape (electrodes,)
        The first's ``best_r`` minus the second's; with ``test="shifts"``, the same for the peaks.
    p, q : array, shape (electrodes,)
        The two-sided p-value, and the false discovery rate over electrodes. NaN if not tested.
    significant : array, shape (electrodes,)
        Whether `q` is at most the level. The sign of `difference` says which is better.
    lag_difference, lag_p, lag_q, lag_significant : array, shape (lags, electrodes)
        The same for ``r`` at each lag. The false discovery rate is over all lags and electrodes;
        with ``lag_test="flips"``, over each electrode's lags. TRFs and layers have one lag, 0.
    fold, left_out
        Each row's fold in either result, and the first's reasons for rows that neither used.
    """

    names: Array = labels_of("electrode")
    lags: Array = labels_of("lag")
    difference: Array = axes("electrode")
    p: Array = axes("electrode")
    q: Array = axes("electrode")
    significant: Array = axes("electrode")
    lag_difference: Array = axes("lag", "electrode")
    lag_p: Array = axes("lag", "electrode")
    lag_q: Array = axes("lag", "electrode")
    lag_significant: Array = axes("lag", "electrode")
    fold: Array
    left_out: dict[str, Array]


def compare_models(
    first: Fitted,
    second: Fitted,
    *,
    test: Literal["t", "shifts"] = "t",
    lag_test: Literal["t", "flips"] = "t",
    level: float = 0.05,
) -> Comparison:
    """Test whether two models predict each electrode equally well, on the same words.

    The default is a paired t-test. Between word models of up to 256 predictors, it is of the R²
    that each would attain with unlimited words, at its own peak lag, with an error from a jackknife
    over 40 contiguous blocks. So idle columns do not count against a model; but a lead counts only
    if held-out r points the same way. Between other results it is of held-out r over the folds,
    with an error that allows for their shared training data. Every electrode is tested, so none is
    selected by its own result.

    Parameters
    ----------
    first, second : WordEncoding, TRF, LayerEncoding, or a shift test
        With the same electrodes, lags, rows and folds, as `encode_models` gives. A `LayerEncoding`
        counts by its best layer.
    test : {"t", "shifts"}
        The test per electrode. "shifts" ranks the difference of the peaks among those under the
        shifts of two `ShiftTest`, in electrodes significant for either, and corrects each tail on
        its own [1]_. Its null hypothesis is that neither model works.
    lag_test : {"t", "flips"}
        The test per lag. "flips" flips the signs of the folds' differences in every way [1]_, which
        takes the folds to be independent.
    level : float
        The false discovery rate.

    Returns
    -------
    Comparison

    See Also
    --------
    compare_conditions : The same for different words.
    compare_regions : The same across patients.
    unique_test : Whether one model adds to the other.

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations". Theirs is ``test="shifts", lag_test="flips", level=0.01``.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> speech, language, noise = np.random.default_rng(0).standard_normal((3, 500, 2))
    >>> signal = noise + np.column_stack([speech[:, 0], speech[:, 0] + language[:, 0]])
    >>> first, second = (
    ...     ca.regression.encode_words(x, signal, np.arange(500) + 0.5, fs=1, lags=[0], window=1)
    ...     for x in (speech, language)
    ... )
    >>> ca.regression.compare_models(first, second).significant
    array([ True, False])
    """
    return _compare(first, second, test, lag_test, level, paired=True)


def compare_conditions(
    first: Fitted,
    second: Fitted,
    *,
    test: Literal["t", "shifts"] = "t",
    lag_test: Literal["t", "flips"] = "t",
    level: float = 0.05,
) -> Comparison:
    """Test whether a model predicts each electrode equally well in two sets of words.

    The default is the unpaired form of the test in `compare_models`. More words train a better
    model, which does not move the attainable R². Results that lack it must have as many rows.

    Parameters
    ----------
    first, second : WordEncoding, TRF, LayerEncoding, or a shift test
        With the same electrodes and lags, as `encode_conditions` gives: production and
        comprehension, for one.
    test, lag_test, level
        As in `compare_models`. "flips" pairs the folds by their number.

    Returns
    -------
    Comparison
    """
    return _compare(first, second, test, lag_test, level, paired=False)


def _compare(
    first: Fitted, second: Fitted, test: str, lag_test: str, level: float, *, paired: bool
) -> Comparison:
    one_of(test, "test", ("t", "shifts"))
    one_of(lag_test, "lag_test", ("t", "flips"))
    level = check_level(level)
    one, other = lined_up(first, second)
    if paired:
        check_same_folds(one, other)
    if "t" in (test, lag_test):
        check_testable(one, other)
        p, lag_p = difference_p(one, other, paired=paired)

    if test == "t":
        difference = one.best_r - other.best_r
        q = fdr(p)
        if (untested := np.isnan(p) & ~np.isnan(difference)).any():
            warn(
                f"These electrodes have scores in fewer than {FEWEST_FOLDS} folds, so their p is "
                f"NaN: {listing(one.names[untested])}."
            )
    else:
        difference, p, q = _peaks_under_shifts(first, second, level, paired=paired)
    if lag_test == "t":
        lag_q = fdr(lag_p)
    else:
        check_fold_counts(one, other)
        lag_p = sign_flip_p(one.fold_r - other.fold_r)
        lag_q = np.apply_along_axis(fdr, 0, lag_p)
    fold = np.maximum(one.fold, other.fold) if one.fold.shape == other.fold.shape else one.fold
    return Comparison(
        settings={"paired": paired, "test": test, "lag_test": lag_test, "level": level},
        names=one.names,
        lags=one.lags,
        difference=difference,
        p=p,
        q=q,
        significant=q <= level,
        lag_difference=one.r - other.r,
        lag_p=lag_p,
        lag_q=lag_q,
        lag_significant=lag_q <= level,
        fold=fold,
        left_out={
            reason: rows[fold[rows] < 0]
            for reason, rows in first.left_out.items()
            if (fold[rows] < 0).any()
        },
    )


def _peaks_under_shifts(
    first: Any, second: Any, level: float, *, paired: bool
) -> tuple[Array, Array, Array]:
    """Return the difference of the peaks, with its p and q."""
    if not all(
        isinstance(test, ShiftTest) and test.settings["statistic"] == "peak"
        for test in (first, second)
    ):
        raise ValueError(
            'test="shifts" needs the peaks under shifts, so first and second must both come from '
            'shift_test with statistic="peak".'
        )
    if paired and not (
        np.array_equal(first.words, second.words) and np.array_equal(first.shifts, second.shifts)
    ):
        raise ValueError(
            "first and second were shifted differently. Give both calls of shift_test the same "
            "folds, n_shifts and exclude, and the same whole number as rng."
        )
    n_shifts = min(len(first.shifts), len(second.shifts))
    reachable_level(level / 2, n_shifts)
    difference, null = first.observed - second.observed, first.null[:n_shifts]
    null = null - second.null[:n_shifts]
    tested = np.where(first.significant | second.significant, difference, np.nan)
    greater, less = permutation_p(tested, null), permutation_p(-tested, -null)
    return difference, two_sided(greater, less), two_sided(fdr(greater), fdr(less))
