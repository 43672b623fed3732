"""The circular-shift test of word-locked encoding."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from ..._core.checks import Array, Seed, finite_number, one_of, whole_number
from ..._core.memory import check_memory
from ..._core.results import Result, axes, labels_of
from ...stats.pvalues import permutation_p
from ..engine.diagnostics import check_shiftable, corrected_p, reachable_level
from .encoding import WordEncoding, encode
from .inputs import Words, locate_words, one_penalty_options
from .predictors import build_predictors
from .shift_null import ShiftedScores, shifted_statistics
from .shifts import Shifts

# Each predictor has a training and a test filter in float32, whose spectra are a little larger.
_BYTES_PER_FILTER_VALUE = 10


class ShiftTest(Result):
    """Corrected significance of encoding curves, from `shift_test`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    p : array, shape (electrodes,)
        Corrected for the family-wise error over lags and electrodes.
    p_uncorrected : array, shape (electrodes,)
        Corrected over lags only.
    significant : array, shape (electrodes,)
        Whether `p` is at most the level.
    observed : array, shape (electrodes,)
        The statistic without a shift, from the same words as the null.
    null : array, shape (shifts, electrodes)
        The statistic under each shift.
    shifts : array, shape (shifts,)
        A shift of s pairs the features of ``words[i]`` with the responses to ``words[i + s]``.
        Among short trials, it is the number of trials by which their means move.
    words : array
        The positions of the words in the test, in order of run and time. Up to 1% of the words
        of `encoding`, the last ones, are left out so that the shifts form a regular grid. A
        repeated word is listed once.
    encoding : WordEncoding
        The result of `encode_words`.
    """

    names: Array = labels_of("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    observed: Array = axes("electrode")
    null: Array = axes("shift", "electrode")
    shifts: Array = labels_of("shift")
    words: Array
    encoding: WordEncoding

    def _arrays_and_labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        # Tables of a test show the curves' summaries beside the p-values.
        own, inner = super()._arrays_and_labels(), self.encoding._arrays_and_labels()
        return inner[0] | own[0], inner[1] | own[1]


def shift_test(
    features: Any,
    signal: Any,
    onsets: Any,
    *,
    fs: float,
    n_shifts: int = 1000,
    alpha: float = 0.0,
    statistic: Literal["peak", "range"] = "peak",
    exclude: float = 0.0,
    standardize: bool = True,
    step_down: bool = True,
    level: float = 0.05,
    rng: Seed = 0,
    **options: Any,
) -> ShiftTest:
    """Test each electrode's encoding curve against circular shifts of the words.

    A shift pairs each word's features with the responses to a word further on, which keeps the
    order, and so the slow structure, of both. The result equals a refit of `encode_words` at
    every shift. Taking the maximum over lags and electrodes controls the family-wise error [1]_.
    Missing responses count as their run's mean, in the observed statistic and the null alike.
    The responses to repeats of a stimulus are averaged first. Short trials keep what their words
    have in common: their means move by whole trials.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    n_shifts : int
        Shifts to use. With fewer words than this, every shift is used.
    alpha : float
        One ridge penalty for all fits; the default is least squares.
    statistic : {"peak", "range"}
        The maximum of r over lags, or the maximum minus the minimum.
    exclude : float
        Leave out shifts that move words by less than this many seconds, on average. Anything
        above 0 makes the test approximate.
    standardize : bool
        Scale each electrode by its own null before the maximum, so that electrodes with little
        data or slow noise do not set the threshold for all.
    step_down : bool
        Leave stronger electrodes out of each electrode's maximum.
    level : float
        The family-wise error rate that `significant` allows.
    rng : int or numpy.random.Generator
        Picks the shifts, when the grid has more than `n_shifts`. Tests of the same words with
        the same seed share their shifts.
    **options
        `lags`, `window`, `n_components`, `folds`, `gap`, `centre_runs`, `subset`, `names`,
        `device`, `n_jobs` and `progress`, as in `encode_words`.

    Returns
    -------
    ShiftTest

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations". Their test is ``statistic="range", exclude=30,
       standardize=False, step_down=False, level=0.01``.
    """
    n_shifts = whole_number(n_shifts, "n_shifts")
    exclude = finite_number(exclude, "exclude", minimum=0)
    one_of(statistic, "statistic", ("peak", "range"))
    chosen = one_penalty_options(fs, alpha, options)
    words = locate_words({"features": features}, signal, onsets, chosen)
    in_time = np.lexsort((words.rows, words.onset[words.rows], words.run[words.rows]))
    item, _ = pd.factorize(words.split.stand_in[words.rows[in_time]])
    distinct = in_time[np.unique(item, return_index=True)[1]]
    shifts = _plan_shifts(
        words, words.rows[distinct], n_shifts, exclude, np.random.default_rng(rng)
    )
    n_predictors = sum(own.size for own in words.models[0])
    check_memory(
        _BYTES_PER_FILTER_VALUE * len(words.rows) * n_predictors * words.split.n_folds,
        f"Shifting {len(words.rows)} words with {n_predictors} predictors",
        "Use a smaller n_components.",
    )
    level = reachable_level(level, len(shifts.sizes))
    models = build_predictors(words)
    encoding = encode(words, models)[0]

    tested = distinct[: shifts.n_words]
    scores = ShiftedScores(models.pop(), words.ridge, tested, shifts)
    values = shifted_statistics(words, scores, words.rows[in_time], item, statistic)[shifts.drawn]
    values[:, np.isnan(encoding.peak_r)] = np.nan
    observed, null = values[0], values[1:]
    p = corrected_p(observed, null, standardize=standardize, step_down=step_down)
    return ShiftTest(
        settings={
            "n_shifts": len(shifts.sizes),
            "level": level,
            "statistic": statistic,
            "exclude": exclude,
            "standardize": standardize,
            "step_down": step_down,
        },
        names=words.names,
        p=p,
        p_uncorrected=permutation_p(observed, null),
        significant=p <= level,
        observed=observed,
        null=null,
        shifts=shifts.sizes,
        words=words.rows[tested],
        encoding=encoding,
    )


def _plan_shifts(
    words: Words, rows: Array, n_shifts: int, exclude: float, rng: np.random.Generator
) -> Shifts:
    """Draw the shifts of `rows`, which are in the order of time."""
    split, run, reach = words.split, words.run[rows], np.ptp(words.lags) + words.options.window
    onsets = pd.Series(words.onset[rows]).groupby(run)
    # No window leaves its run, so a shift into another trial leaves all of them behind.
    duration = (onsets.max() - onsets.min() + reach * split.has_trials).sum()
    check_shiftable(duration, reach=reach, exclude=exclude)
    trial = np.cumsum(np.diff([run, split.fold[rows]], prepend=-1).any(axis=0)) - 1
    in_trials = trial if split.has_trials else None
    return Shifts(len(rows), in_trials, n_shifts, exclude / duration, rng, words.place)
