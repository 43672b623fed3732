"""The t-test of a difference between cross-validated scores, whose folds are not independent.

Each fold's noise enters the mean score twice: when the fold is tested, and through the weights that
the other folds are tested with. If a share u of a model's predictions is fitted noise, the second
path is u times as strong as the first, and hardly shows in the spread of the folds. So the error of
the mean is up to 1 + u times the usual one: the same for a strong model, and double for none.
"""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from ..stats.ttests import t_p
from .moments import R_RESOLUTION
from .word_encoding import WordEncoding

FEWEST_FOLDS = 3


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
    means = [FoldMean.of(r, own.fold_n) for r, own in zip(fold_r, encodings, strict=True)]
    # If the two are equally good, their average is the best estimate of either.
    common = (means[0].value + means[1].value) / 2
    if paired:
        lead = FoldMean.of(fold_r[0] - fold_r[1], np.minimum(first.fold_n, second.fold_n))
        either = (means[0].variance + means[1].variance) / 2
        noise = np.maximum(*(_noise_share(common, either, own) for own in encodings))
        difference, variance, df = lead.value, lead.corrected_variance(noise), lead.df
    else:
        parts = [
            mean.corrected_variance(_noise_share(common, mean.variance, own))
            for mean, own in zip(means, encodings, strict=True)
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
    sizes, other_sizes = (np.maximum(own.fold_n.sum(axis=0), 1) for own in (encoding, other))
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
