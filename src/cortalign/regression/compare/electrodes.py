"""Compare two models, or two conditions, in each of one patient's electrodes.

Each fold's noise enters the mean score twice: when the fold is tested, and through the weights that
the other folds are tested with. If a share u of a model's predictions is fitted noise, the second
path is u times as strong as the first, and hardly shows in the spread of the folds. So the error of
the mean is up to 1 + u times the usual one: the same for a strong model, and double for none.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..._core.checks import Array, one_of
from ..._core.messages import listing, warn
from ..._core.results import Result, axes, labels_of
from ...stats.means import sign_flip_p, t_p
from ...stats.pvalues import check_level, fdr, permutation_p, two_sided
from ..engine.diagnostics import reachable_level
from ..engine.moments import R_RESOLUTION
from ..words.encoding import WordEncoding
from ..words.shift_test import ShiftTest

Fitted = WordEncoding | ShiftTest

FEWEST_FOLDS = 3


def encoding_of(result: Any, name: str) -> WordEncoding:
    """Return the curves of an encoding or of its shift test."""
    if not isinstance(result, Fitted):
        raise TypeError(
            f"{name} must be one result of encode_words or shift_test, but got a "
            f"{type(result).__name__}."
        )
    return result.encoding if isinstance(result, ShiftTest) else result


def lined_up(first: Any, second: Any, key: str = "") -> tuple[WordEncoding, WordEncoding]:
    """Return two results' encodings, if they have the same electrodes and lags.

    `key` follows the arguments' names in messages.
    """
    one, other = encoding_of(first, f"first{key}"), encoding_of(second, f"second{key}")
    both = f"first{key} and second{key}"
    if not np.array_equal(one.names, other.names):
        unshared = np.setxor1d(one.names, other.names)
        problem = f"only one has {listing(unshared)}" if len(unshared) else "their order differs"
        raise ValueError(
            f"{both} must have the same electrodes, but {problem}. Fit both to the same columns "
            "of the signal, with the same names."
        )
    check_same_lags(one, other, both)
    return one, other


def check_same_lags(first: WordEncoding, second: WordEncoding, both: str) -> None:
    """Refuse curves over different lags."""
    if first.lags.shape != second.lags.shape or not np.allclose(first.lags, second.lags):
        ranges = [f"{len(x)} from {x[0]:g} to {x[-1]:g} s" for x in (first.lags, second.lags)]
        raise ValueError(
            f"{both} must have the same lags, but have {ranges[0]} and {ranges[1]}. Fit both with "
            "the same lags=."
        )


def check_same_folds(first: WordEncoding, second: WordEncoding, key: str = "") -> None:
    """Refuse models that were not scored on the same words in the same folds."""
    if not np.array_equal(first.fold, second.fold):
        raise ValueError(
            f"first{key} and second{key} must have the same words in the same folds, but their "
            f"folds differ ({first.used.sum()} and {second.used.sum()} words are used). Fit the "
            "models together with encode_models, and give shift_test folds=encoding.fold. For "
            "different words, use encode_conditions and compare_conditions."
        )


def check_fold_counts(first: WordEncoding, second: WordEncoding, key: str = "") -> None:
    """Refuse to pair the folds of encodings that have different numbers of them."""
    if len(first.fold_r) != len(second.fold_r):
        raise ValueError(
            f"Sign flips pair the folds, but first{key} has {len(first.fold_r)} and second{key} "
            f"has {len(second.fold_r)}. Fit both with encode_conditions, which shares them."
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
        with ``lag_test="flips"``, over each electrode's lags.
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


def compare_models(
    first: Fitted,
    second: Fitted,
    *,
    test: Literal["t", "shifts"] = "t",
    lag_test: Literal["t", "flips"] = "t",
    level: float = 0.05,
) -> Comparison:
    """Test whether two models predict each electrode equally well, on the same words.

    The default is a paired t-test over folds, with an error that allows for the training data that
    folds share and for the choice of a lag. Every electrode is tested, so none is selected by its
    side result.

    Parameters
    ----------
    first, second : WordEncoding or ShiftTest
        With the same electrodes, lags, words and folds, as `encode_models` gives.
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
    model, so the part of a lead that they alone would explain does not count towards p.

    Parameters
    ----------
    first, second : WordEncoding or ShiftTest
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
        _check_testable(one, other)

    if test == "t":
        difference = one.best_r - other.best_r
        p = difference_p(one, other, paired=paired, best=True)
        q = fdr(p)
        if (untested := np.isnan(p) & ~np.isnan(difference)).any():
            warn(
                f"These electrodes have scores in fewer than {FEWEST_FOLDS} folds, so their p is "
                f"NaN: {listing(one.names[untested])}."
            )
    else:
        difference, p, q = _peaks_under_shifts(first, second, level, paired=paired)
    if lag_test == "t":
        lag_p = difference_p(one, other, paired=paired, best=False)
        lag_q = fdr(lag_p)
    else:
        check_fold_counts(one, other)
        lag_p = sign_flip_p(one.fold_r - other.fold_r)
        lag_q = np.apply_along_axis(fdr, 0, lag_p)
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
    )


def _check_testable(*encodings: WordEncoding) -> None:
    if any(encoding.best_fold_r is None for encoding in encodings):
        raise ValueError("first or second was saved without best_fold_r. Fit it again.")
    if (n_folds := min(len(encoding.fold_r) for encoding in encodings)) < FEWEST_FOLDS:
        raise ValueError(
            f"A comparison needs at least {FEWEST_FOLDS} folds, but first or second has {n_folds}. "
            "Fit them with more folds."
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


@dataclass(frozen=True)
class FoldMean:
    """A mean over folds, with the variance and df that independent folds would give it."""

    value: Array
    variance: Array
    df: Array

    @classmethod
    def of(cls, fold_r: Array, fold_n: Array) -> "FoldMean":
        """Weigh (folds, ..., electrodes) scores by their (folds, electrodes) sizes."""
        scored = ~np.isnan(fold_r)
        sizes = scored * np.expand_dims(fold_n, tuple(range(1, fold_r.ndim - 1)))
        scores = np.where(scored, fold_r, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = sizes / sizes.sum(axis=0)
            value = (weights * scores).sum(axis=0)
            variance = ((weights * (scores - value)) ** 2 / (1 - weights)).sum(axis=0)
        variance = np.where(scored.sum(axis=0) < FEWEST_FOLDS, np.nan, variance)
        return cls(value, np.maximum(variance, R_RESOLUTION**2), 1 / (weights**2).sum(axis=0) - 1)

    def corrected_variance(self, noise_share: Array) -> Array:
        """Return the variance when folds share their training data."""
        # A fold is missing from its own training set, which narrows the spread of the folds.
        seen = np.maximum(1 - noise_share / np.maximum(self.df, 1), 0.5)
        return self.variance * np.minimum((1 + noise_share) / seen, 2) ** 2


def difference_p(first: WordEncoding, second: WordEncoding, *, paired: bool, best: bool) -> Array:
    """Test whether two encodings score alike, at the lag that training chose or at every lag."""
    encodings = first, second
    fold_r = [encoding.best_fold_r if best else encoding.fold_r for encoding in encodings]
    means = [FoldMean.of(r, side.fold_n) for r, side in zip(fold_r, encodings, strict=True)]
    # If the two are equally good, their average is the best estimate of either.
    common = (means[0].value + means[1].value) / 2
    if paired:
        lead = FoldMean.of(fold_r[0] - fold_r[1], np.minimum(first.fold_n, second.fold_n))
        either = (means[0].variance + means[1].variance) / 2
        noise = np.maximum(*(_noise_share(common, either, side) for side in encodings))
        difference, variance, df = lead.value, lead.corrected_variance(noise), lead.df
    else:
        parts = [
            mean.corrected_variance(_noise_share(common, mean.variance, side))
            for mean, side in zip(means, encodings, strict=True)
        ]
        difference, variance = means[0].value - means[1].value, parts[0] + parts[1]
        df = variance**2 / (parts[0] ** 2 / means[0].df + parts[1] ** 2 / means[1].df)
    if best:
        # Where lags nearly tie, all folds lose together by choosing the wrong one.
        losses = [encoding.peak_r - encoding.best_r for encoding in encodings]
        variance = variance + (losses[0] - losses[1]) ** 2
    advantage = size_advantage(first, means[0], second) - size_advantage(second, means[1], first)
    return t_p(beyond(difference, advantage) / np.sqrt(variance), df)


def size_advantage(encoding: WordEncoding, mean: FoldMean, other: WordEncoding) -> Array:
    """Return how much of its score an encoding owes to having more words than `other`.

    A score is the attainable one times √(1 − u), and u / (1 − u) falls in proportion to the words.
    """
    sizes, other_sizes = (np.maximum(side.fold_n.sum(axis=0), 1) for side in (encoding, other))
    surplus = np.maximum(sizes / other_sizes - 1, 0)
    noise = np.nan_to_num(_noise_share(mean.value, mean.variance, encoding), nan=1)
    return np.maximum(mean.value, 0) * (1 - 1 / np.sqrt(1 + noise * surplus))


def beyond(difference: Array, allowance: Array) -> Array:
    """Return the part of a difference that lies outside the range from zero to `allowance`."""
    return difference - np.clip(difference, np.minimum(allowance, 0), np.maximum(allowance, 0))


def _noise_share(r: Array, variance: Array, encoding: WordEncoding) -> Array:
    """Estimate u from a score, by solving r² / variance = predictors × (1 − u)² / u."""
    n_predictors = encoding.settings.get("n_predictors", np.inf)  # older files lack it
    # Folds that agree by chance would shrink both the error and its correction, so the variance is
    # taken near its upper 90% confidence limit.
    margin = 1 + 9 / np.maximum(np.count_nonzero(encoding.fold_n, axis=0) - 1, 1)
    odds = margin * n_predictors * variance / np.maximum(r, R_RESOLUTION) ** 2
    return 1 - 2 / (1 + np.sqrt(1 + 4 * odds))
