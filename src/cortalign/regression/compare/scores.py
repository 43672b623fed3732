"""Any encoding result as held-out scores, and the test of whether two of them are equally good.

Two tests serve. Where both results have it, the attainable R² is compared, with a jackknife over
contiguous blocks (see `engine.blocks`). Otherwise held-out r is compared over the folds, with a
bound on its variance (see `engine.moments.fold_variance`).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.messages import listing
from ..._core.results import EncodingTest
from ...stats.means import t_p
from ..engine.crossval import at_best
from ..engine.moments import FEWEST_FOLDS, R_RESOLUTION, fold_variance, mean_over_folds
from ..layers.encoding import LayerEncoding
from ..trf.fit import TRF
from ..trf.shift_test import TRFShiftTest
from ..words.encoding import WordEncoding
from ..words.shift_test import ShiftTest

Fitted = WordEncoding | ShiftTest | TRF | TRFShiftTest | LayerEncoding

# Numbers of rows within this ratio train about equally good models.
_LIKE_SIZES = 1.1


@dataclass(frozen=True)
class Scores:
    """What comparisons need of a result. A TRF or a layer model is a curve of one lag, at zero."""

    names: Array
    lags: Array
    fold_r: Array  # (folds, lags, electrodes)
    fold_n: Array  # (folds, electrodes)
    best_r: Array  # (electrodes,)
    r2: Array | None  # (lags, electrodes)
    jackknife_r2: Array | None  # (blocks, lags, electrodes)
    fold: Array
    significant: Array | None
    drift_r: Array | float  # broadcasts to (lags, electrodes); 0 if it was not stored

    @classmethod
    def of(cls, result: Any, name: str) -> "Scores":
        """Take the result that a user gave as the argument `name`."""
        if not isinstance(result, Fitted):
            raise TypeError(
                f"{name} must be one result of encode_words, fit_trf, encode_layers or their shift "
                f"tests, but got a {type(result).__name__}."
            )
        fit = result.encoding if isinstance(result, EncodingTest) else result
        if fit is None:
            raise ValueError(f"{name} was saved without its folds' scores. Fit it again.")
        drift_r = 0.0 if fit.drift_r is None else fit.drift_r
        rest = fit.fold, getattr(result, "significant", None), drift_r
        if isinstance(fit, WordEncoding):
            scores = fit.fold_r, fit.fold_n, fit.best_r, fit.r2, fit.jackknife_r2
            return cls(fit.names, fit.lags, *scores, *rest)
        fold_r, r = fit.fold_r, fit.r
        if isinstance(fit, LayerEncoding):
            if fit.best_fold_r is None:
                raise ValueError(f"{name} was saved without best_fold_r. Fit it again.")
            fold_r, r = fit.best_fold_r, fit.best_r
        return cls(fit.names, np.zeros(1), fold_r[:, np.newaxis], fit.fold_n, r, None, None, *rest)

    @property
    def r(self) -> Array:
        """Held-out correlation, shape (lags, electrodes)."""
        return mean_over_folds(self.fold_r, self.fold_n[:, np.newaxis])

    @property
    def used(self) -> Array:
        """Whether each row was used."""
        return self.fold >= 0


def lined_up(first: Any, second: Any, key: str = "") -> tuple[Scores, Scores]:
    """Return two results' scores, if they have the same electrodes and lags.

    `key` follows the arguments' names in messages.
    """
    one, other = Scores.of(first, f"first{key}"), Scores.of(second, f"second{key}")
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


def check_same_lags(first: Scores, second: Scores, both: str) -> None:
    """Refuse curves over different lags."""
    if first.lags.shape != second.lags.shape or not np.allclose(first.lags, second.lags):
        ranges = [f"{len(x)} from {x[0]:g} to {x[-1]:g} s" for x in (first.lags, second.lags)]
        raise ValueError(
            f"{both} must have the same lags, but have {ranges[0]} and {ranges[1]}. Fit both with "
            "the same lags=."
        )


def check_same_folds(first: Scores, second: Scores, key: str = "") -> None:
    """Refuse models that were not scored on the same rows in the same folds."""
    if not np.array_equal(first.fold, second.fold):
        raise ValueError(
            f"first{key} and second{key} must have the same words or samples in the same folds, "
            f"but their folds differ ({first.used.sum()} and {second.used.sum()} are used). "
            "Fit the models together with encode_models or shift_tests, or give one "
            "folds=other.fold. For different words, use encode_conditions and compare_conditions."
        )


def check_fold_counts(first: Scores, second: Scores, key: str = "") -> None:
    """Refuse to pair the folds of results that have different numbers of them."""
    if len(first.fold_r) != len(second.fold_r):
        raise ValueError(
            f"Sign flips pair the folds, but first{key} has {len(first.fold_r)} and second{key} "
            f"has {len(second.fold_r)}. Fit both with encode_conditions, which shares them."
        )


def check_testable(*sides: Scores) -> None:
    """Refuse results with too few folds for a test."""
    if (n_folds := min(len(side.fold_r) for side in sides)) < FEWEST_FOLDS:
        raise ValueError(
            f"A comparison needs at least {FEWEST_FOLDS} folds, but one result has {n_folds}. Fit "
            "them with more folds."
        )


def has_like_sizes(first: Scores, second: Scores, key: str = "") -> bool:
    """Tell whether both sides had about as many rows. If not, they need their attainable R²."""
    sizes = sorted(int(side.used.sum()) for side in (first, second))
    if sizes[1] <= _LIKE_SIZES * sizes[0]:
        return True
    if first.r2 is None or second.r2 is None:
        raise ValueError(
            f"first{key} and second{key} use {sizes[0]} and {sizes[1]} rows, so one would lead by "
            "its training alone, and they lack the attainable R² that allows for that. Fit them "
            "again: with encode_conditions, which matches the numbers, or with at most 256 "
            "predictors."
        )
    return False


def difference_p(first: Scores, second: Scores, *, paired: bool) -> tuple[Array, Array]:
    """Test whether two results are equally good: each at its own peak, and at every lag."""
    sides = first, second
    has_like_sizes(first, second)
    curves, parts = [], []
    for side in sides:
        if first.r2 is not None and second.r2 is not None:
            assert side.r2 is not None and side.jackknife_r2 is not None
            curve, part = side.r2, side.jackknife_r2
        else:
            curve, part = side.r, side.fold_r
        # Each side's peak goes after its lags, as one more.
        top, lag = at_best(curve, curve, axis=0)
        curves.append(np.vstack([curve, top]))
        parts.append(np.hstack([part, part[:, lag, np.arange(len(lag))][:, np.newaxis]]))

    def error(part: Array, fold_n: Array) -> tuple[Array, Array]:
        is_jackknife = first.r2 is not None and second.r2 is not None
        return jackknife_variance(part) if is_jackknife else fold_variance(part, fold_n)

    if paired and parts[0].shape == parts[1].shape:
        variance, df = error(parts[0] - parts[1], np.minimum(first.fold_n, second.fold_n))
    else:
        errors = [error(part, side.fold_n) for part, side in zip(parts, sides, strict=True)]
        variance = errors[0][0] + errors[1][0]
        df = variance**2 / sum(part**2 / freedom for part, freedom in errors)
    lead = curves[0] - curves[1]
    p = t_p(lead / np.sqrt(variance), df)
    # A lead counts only if the held-out scores, which are what users see, point the same way.
    seen = np.vstack([first.r - second.r, first.best_r - second.best_r])
    p[(lead * seen <= 0) & ~np.isnan(p)] = 1
    p[:, np.minimum(*(np.count_nonzero(side.fold_n, axis=0) for side in sides)) < FEWEST_FOLDS] = (
        np.nan
    )
    return p[-1], p[:-1]


def jackknife_variance(without: Array) -> tuple[Array, Array]:
    """Return the variance and its df, from an estimate's values without each block; NaN is none."""
    values = np.ma.masked_invalid(without.astype(float))
    df = np.where(values.count(axis=0) > 1, values.count(axis=0) - 1, np.nan)
    return np.maximum(df * values.var(axis=0).filled(np.nan), R_RESOLUTION**2), df
