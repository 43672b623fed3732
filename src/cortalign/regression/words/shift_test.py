"""The circular-shift test of word-locked encoding."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._core.checks import (
    Array,
    Names,
    Seed,
    finite_number,
    one_of,
    positive_number,
    seed_of,
    whole_number,
)
from ..._core.devices import Device
from ..._core.memory import check_memory
from ..._core.results import EncodingTest, axes, labels_of
from ...stats.pvalues import check_level, permutation_p
from ..engine.diagnostics import MOST_SHIFTS, check_shiftable, corrected_p, reachable_level
from ..engine.ridge import check_alphas
from .encoding import WordEncoding, encode
from .epochs import word_tables
from .inputs import WordOptions, Words, locate_words, named_models
from .predictors import Predictors, build_predictors
from .shift_null import ShiftedScores, shifted_statistics, widening_for
from .shifts import Shifts
from .variants import by_condition

# Each predictor has a training and a test filter in float32, whose spectra are a little larger.
_BYTES_PER_FILTER_VALUE = 10


class ShiftTest(EncodingTest):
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
        The statistic under each shift, times `widening`.
    widening : array, shape (electrodes,)
        How much higher r reaches on each word's own noise than under a shift; at least 1.
        With several penalties each has its own, and this is the largest.
    shifts : array, shape (shifts,)
        A shift of s pairs the features of ``words[i]`` with the responses to ``words[i + s]``.
        Among short trials, it is the number of trials by which their means move.
    words : array
        The positions of the words in the test, in order of run and time. Up to 1% of the words
        of `encoding`, the last ones, are left out so that the shifts form a regular grid. A
        repeated word is listed once.
    encoding : WordEncoding
        The result of `encode_words`. Its fields, such as `best_r` and `fold`, are the test's too.
    """

    names: Array = labels_of("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    observed: Array = axes("electrode")
    null: Array = axes("shift", "electrode")
    widening: Array
    shifts: Array = labels_of("shift")
    words: Array
    encoding: WordEncoding


def shift_test(
    features: Any,
    signal: Any,
    onsets: Any = None,
    *,
    fs: float | None = None,
    n_shifts: int = 1000,
    stride: float | None = None,
    alpha: ArrayLike = 0.0,
    alphas: ArrayLike | None = None,
    statistic: Literal["peak", "range"] = "peak",
    exclude: float = 0.0,
    standardize: bool = True,
    step_down: bool = True,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    centre_runs: bool | None = None,
    subset: Any = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> ShiftTest:
    """Test each electrode's encoding curve against circular shifts of the words.

    A shift pairs each word's features with the responses to a word further on, which keeps the
    order, and so the slow structure, of both. The result equals a refit of `encode_words` at
    every shift. Taking the maximum over lags and electrodes controls the family-wise error [1]_.
    No shift keeps that words close in time share noise and features, or that one speaker's words
    come with more noise, so the null is widened by the variance that these add.
    Missing responses count as their run's mean, in the observed statistic and the null alike.
    The responses to repeats of a stimulus are averaged first. Short trials keep what their words
    have in common: their means move by whole trials.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`.
    n_shifts : int
        Shifts to use. With fewer words than this, every shift is used.
    stride : float, optional
        Seconds between the lags that enter the statistic, with and without a shift; `encoding`
        keeps all lags. The test stays as exact, and its time falls with the lags. Half the window,
        0.1, loses little power. Above the window, some of the signal goes untested.
    alpha, alphas : float or array
        One ridge penalty, or several to tune; the default is least squares. With several, the
        statistic is the largest over penalties too, under every shift, which keeps the test exact.
        Time grows in proportion.
    statistic : {"peak", "range"}
        The maximum of r over lags, or the maximum minus the minimum.
    exclude : float
        Leave out shifts that move words by less than this many seconds, on average. Anything
        above 0 makes the test approximate.
    standardize : bool
        Scale each electrode by its own null before the maximum, so that electrodes with little
        data or slow noise do not set the threshold for all. False also leaves the null unwidened.
    step_down : bool
        Leave stronger electrodes out of each electrode's maximum.
    level : float
        The family-wise error rate that `significant` allows.
    rng : int or numpy.random.Generator
        Picks the shifts, when the grid has more than `n_shifts`. Tests of the same words with
        the same seed share their shifts.
    lags, window, n_components, folds, gap, centre_runs, subset, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    ShiftTest

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations". Their test is ``statistic="range", exclude=30,
       standardize=False, step_down=False, level=0.01``.
    """
    options, plan = _checked(locals())
    return _tests(locate_words({"features": features}, signal, onsets, options), plan)[0]


def shift_tests(
    models: Mapping[Any, Any],
    signal: Any,
    onsets: Any = None,
    conditions: Any = None,
    *,
    match: bool = True,
    fs: float | None = None,
    n_shifts: int = 1000,
    stride: float | None = None,
    alpha: ArrayLike = 0.0,
    alphas: ArrayLike | None = None,
    statistic: Literal["peak", "range"] = "peak",
    exclude: float = 0.0,
    standardize: bool = True,
    step_down: bool = True,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    centre_runs: bool | None = None,
    subset: Any = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> dict[Any, Any]:
    """Run `shift_test` for several models, in each of several conditions: all of one patient.

    Models share their words, folds and shifts, and conditions their folds, so any two results can
    be compared.

    Parameters
    ----------
    models : dict
        As in `encode_models`.
    signal, onsets, fs
        As in `encode_words`.
    conditions, match
        As in `encode_conditions`. By default all words form one condition.
    n_shifts, stride, alpha, alphas, statistic, exclude, standardize, step_down, level, rng
        As in `shift_test`.
    lags, window, n_components, folds, gap, centre_runs, subset, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    dict
        A `ShiftTest` by model; with conditions, such a dict by condition.

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> speech, language, noise = np.random.default_rng(0).standard_normal((3, 600, 2))
    >>> models, is_heard = {"speech": speech, "language": language}, np.arange(600) % 20 < 10
    >>> responses = noise + speech * is_heard[:, None]
    >>> speaker = np.where(is_heard, "partner", "patient")
    >>> tests = ca.regression.shift_tests(models, responses, conditions=speaker)
    >>> tests["partner"]["speech"].significant, tests["patient"]["speech"].significant
    (array([ True,  True]), array([False, False]))
    """
    options, plan = _checked(locals())
    words = locate_words(named_models(models), signal, onsets, options)
    if conditions is None:
        return dict(zip(models, _tests(words, plan), strict=True))
    parts = by_condition(words, word_tables(signal, onsets), conditions, match, plan.seed)
    return {
        label: dict(zip(models, _tests(part, plan), strict=True)) for label, part in parts.items()
    }


@dataclass(frozen=True)
class _Plan:
    """The keywords that are particular to the test."""

    n_shifts: int
    stride: float | None
    level: float
    statistic: str
    exclude: float
    standardize: bool
    step_down: bool
    seed: int


def _checked(arguments: Mapping[str, Any]) -> tuple[WordOptions, _Plan]:
    alpha, alphas = check_alphas(arguments["alpha"], "alpha"), arguments["alphas"]
    if alphas is not None and alpha.any():
        raise TypeError("Give the penalties as alpha or as alphas, but not both.")
    stride = arguments["stride"]
    plan = _Plan(
        n_shifts=whole_number(arguments["n_shifts"], "n_shifts", maximum=MOST_SHIFTS),
        stride=None if stride is None else positive_number(stride, "stride"),
        level=check_level(arguments["level"]),
        statistic=one_of(arguments["statistic"], "statistic", ("peak", "range")),
        exclude=finite_number(arguments["exclude"], "exclude", minimum=0),
        standardize=arguments["standardize"],
        step_down=arguments["step_down"],
        seed=seed_of(arguments["rng"]),
    )
    return WordOptions.among(arguments, alphas=alpha if alphas is None else alphas), plan


def _tests(words: Words, plan: _Plan) -> list[ShiftTest]:
    """Test each model under the same shifts."""
    item, _ = pd.factorize(words.split.stand_in[words.in_time])
    distinct = words.in_time[np.unique(item, return_index=True)[1]]
    shifts = _plan_shifts(words, distinct, plan)
    n_predictors = max(sum(features.size for features in sets) for sets in words.models)
    check_memory(
        _BYTES_PER_FILTER_VALUE * len(words.rows) * n_predictors * words.split.n_folds,
        f"Shifting {len(words.rows)} words with {n_predictors} predictors",
        "Use a smaller n_components.",
    )
    plan = replace(plan, n_shifts=len(shifts.sizes))
    reachable_level(plan.level, plan.n_shifts)
    tested, by_word = distinct[: shifts.n_words], np.argsort(words.rows)
    positions = by_word[np.searchsorted(words.rows, tested, sorter=by_word)]
    at_lags = replace(words, responses=words.responses.every(plan.stride)) if plan.stride else words

    def statistics(predictors: Predictors, penalty: Array) -> Array:
        """Return the rows of the observed statistic, the widening and the null."""
        ridge = replace(words.ridge, penalties=penalty[np.newaxis])
        scores = ShiftedScores(predictors, ridge, positions, shifts)
        widening = widening_for(words, predictors, ridge, positions) if plan.standardize else None
        values, ratio = shifted_statistics(at_lags, scores, widening, item, plan.statistic)
        return np.vstack([values[0], ratio, values[shifts.drawn[1:]] * ratio])

    models, tests = build_predictors(words), []
    for predictors, encoding in zip(models, encode(words, models), strict=True):
        values = np.max([statistics(predictors, penalty) for penalty in words.ridge.penalties], 0)
        values[:, np.isnan(encoding.peak_r)] = np.nan
        observed, widening, null = values[0], values[1], values[2:]
        p = corrected_p(observed, null, standardize=plan.standardize, step_down=plan.step_down)
        test = ShiftTest(
            settings=encoding.settings | asdict(plan),
            names=words.names,
            p=p,
            p_uncorrected=permutation_p(observed, null),
            significant=p <= plan.level,
            observed=observed,
            null=null,
            widening=widening,
            shifts=shifts.sizes,
            words=tested,
            encoding=encoding,
        )
        tests.append(test)
    return tests


def _plan_shifts(words: Words, rows: Array, plan: _Plan) -> Shifts:
    """Draw the shifts of `rows`, which are in the order of time."""
    split, responses, exclude = words.split, words.responses, plan.exclude
    if exclude and responses.is_ready_made:
        raise ValueError("exclude is in seconds, so it needs the signal and the words' onsets.")
    run, reach = responses.run[rows], responses.reach or 1.0
    onsets = pd.Series(np.concatenate(responses.split_times)[rows]).groupby(run)
    # No window leaves its run, so a shift into another trial leaves all of them behind.
    duration = (onsets.max() - onsets.min() + reach * split.has_trials).sum()
    check_shiftable(duration, reach=reach, exclude=exclude)
    trial = np.cumsum(np.diff([run, split.fold[rows]], prepend=-1).any(axis=0)) - 1
    in_trials = trial if split.has_trials else None
    rng = np.random.default_rng(plan.seed)
    return Shifts(len(rows), in_trials, plan.n_shifts, exclude / duration, rng, words.place)
