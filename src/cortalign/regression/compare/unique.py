"""Does one set of features add to others? Unique variance, and its test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.devices import Device
from ..._core.messages import listing, warn
from ..._core.results import EncodingTest, Result, axes, labels_of
from ...stats.means import t_p
from ...stats.pvalues import check_level, holm
from ..engine.diagnostics import MOST_SHIFTS, reachable_level
from ..engine.moments import argmax_ignoring_nan, fold_variance, mean_over_folds
from ..words.added import Answer, plain_encoding, weigh
from ..words.encoding import encode
from ..words.inputs import FeatureSet, WordOptions, locate_words, named_models
from ..words.predictors import build_predictors
from .controls import without_timing
from .scores import Fitted, check_same_folds, check_testable, lined_up

# A joint model is suspected of lacking a set if it keeps under this share of its r, at this p.
_WORSE_R, _WORSE_P = 0.7, 0.01


class UniqueTest(EncodingTest):
    """What features add to others, from `unique_test`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    lags : array, shape (lags,)
    unique : array, shape (lags, electrodes)
        The share of the variance that only the features explain; with timing, of the variance that
        timing leaves. It is unbiased, so where it is truly zero it is negative half of the time.
    peak_unique, peak_unique_lag : array, shape (electrodes,)
        Its maximum over lags, which is above zero even for noise, and where that lies.
    p : array, shape (electrodes,)
        Corrected for the family-wise error over lags and electrodes.
    p_uncorrected : array, shape (electrodes,)
        Corrected over lags only.
    significant : array, shape (electrodes,)
        Whether `p` is at most the level.
    encoding : WordEncoding, or the result that was given
        The features' own encoding, with nothing controlled for. Its fields are the test's too.
    """

    names: Array = labels_of("electrode")
    lags: Array = labels_of("lag")
    unique: Array = axes("lag", "electrode")
    peak_unique: Array = axes("electrode")
    peak_unique_lag: Array = axes("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    encoding: Any


class VariancePartition(Result):
    """Variance that sets of features explain, from `partition_variance`.

    Shares are unbiased estimates of R², so they keep their signs: one that is truly zero comes out
    below zero half of the time.

    Attributes
    ----------
    models : array, shape (models,)
    lags : array, shape (lags,)
    names : array, shape (electrodes,)
    total : array, shape (lags, electrodes)
        The share that all sets' components explain together.
    unique : array, shape (models, lags, electrodes)
        What each set's components add to the whole of the other sets.
    shared : array, shape (lags, electrodes)
        The rest of `total`.
    p, p_uncorrected, significant : array, shape (models, electrodes)
        The test of each unique part, as in `unique_test`.
    encodings : dict
        The `WordEncoding` of each set alone, of "joint", and with more than two sets, of
        "without <name>". They share their folds, so `compare_models` tests any pair. If
        results were given, they are these.
    """

    table_axes = ("model", "lag", "electrode")

    models: Array = labels_of("model")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    total: Array = axes("lag", "electrode")
    unique: Array = axes("model", "lag", "electrode")
    shared: Array = axes("lag", "electrode")
    p: Array = axes("model", "electrode")
    p_uncorrected: Array = axes("model", "electrode")
    significant: Array = axes("model", "electrode")
    encodings: dict[Any, Any]

    @property
    def fold(self) -> Array:
        """Each word's fold in the `encodings`, or -1 if it was left out."""
        return self.encodings["joint"].fold

    @property
    def left_out(self) -> dict[str, Array]:
        """For each reason, the positions in `fold` of the words left out for it."""
        return self.encodings["joint"].left_out


def unique_test(
    features: Any,
    signal: Any = None,
    onsets: Any = None,
    given: Any = None,
    timing: bool = True,
    *,
    fs: float | None = None,
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    banded: bool = False,
    centre_runs: bool | None = None,
    subset: Any = None,
    nuisance: Any = None,
    nuisance_components: int | None = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> UniqueTest:
    """Test whether features explain what `given` ones, and the timing of speech, do not.

    The features' principal components are set against the whole of `given`, up to half as many
    columns as there are words. Their scores in 40 contiguous blocks of words give an unbiased
    estimate of the unique R², and flipping the blocks' signs gives its null distribution [1]_.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`. Or `features` is the result of a TRF, a layer model or a word model
        on both sets, and `given` that on the given set alone, with the same folds. Their held-out
        r² are then compared.
    given : like `features`, optional
        The features to control for; a dict for several sets.
    timing : bool
        First take from the signal a temporal response function, from -0.5 to 2 s, of words' onsets,
        utterances' onsets and speech being on. A word table also gives it offsets and speakers.
    n_flips : int
        Draws from the null distribution.
    level : float
        The family-wise error rate that `significant` allows.
    rng : int or numpy.random.Generator
        Draws the flips.
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    UniqueTest

    See Also
    --------
    control_tests : The usual controls in one call.

    References
    ----------
    .. [1] Hemerik, Goeman and Finos, "Robust testing in generalized linear models by sign flipping
       score contributions".

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> known, new, noise = np.random.default_rng(0).standard_normal((3, 1000, 2))
    >>> responses = known + new * [0.5, 0] + noise
    >>> test = ca.regression.unique_test(known + new, responses, given=known, timing=False)
    >>> print(test.significant, test.unique[0, 0].round(1))
    [ True False] 0.1
    """
    options, seed = WordOptions.among(locals()), seed_of(rng)
    if isinstance(features, Fitted):
        lead = _from_results(features, signal if given is None else given, "features and given")
        return _unique_test(lead, features, {"level": check_level(level)})
    level = reachable_level(level, whole_number(n_flips, "n_flips", maximum=MOST_SHIFTS))
    models = {"features": features} | ({} if given is None else {"given": given})
    words = locate_words(models, signal, onsets, options, n_fitted=1)
    tested = without_timing(words, onsets) if timing else words
    question = words.models[0], [features for sets in words.models[1:] for features in sets]
    (answer,) = weigh(tested, [question], n_flips, seed)
    encoding = plain_encoding(words)
    settings = {"timing": tested is not words, "n_flips": n_flips, "level": level, "seed": seed}
    inputs = encoding.settings["inputs"] | {
        "given": words.settings(question[1])["inputs"]["features"]
    }
    return _unique_test(answer, encoding, settings | {"inputs": inputs})


def _unique_test(
    answer: "Answer | _FoldAnswer", encoding: Any, settings: dict[str, Any]
) -> UniqueTest:
    lags = answer.lags if isinstance(answer, _FoldAnswer) else encoding.lags
    peak = argmax_ignoring_nan(answer.share, axis=0)
    top = answer.share[peak, np.arange(len(peak))]
    return UniqueTest(
        settings=encoding.settings | settings,
        names=encoding.names,
        lags=lags,
        unique=answer.share,
        peak_unique=top,
        peak_unique_lag=np.where(np.isnan(top), np.nan, lags[peak]),
        p=answer.p,
        p_uncorrected=answer.p_uncorrected,
        significant=answer.p <= settings["level"],
        encoding=encoding,
    )


def partition_variance(
    models: Mapping[Any, Any],
    signal: Any = None,
    onsets: Any = None,
    *,
    fs: float | None = None,
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    banded: bool = False,
    centre_runs: bool | None = None,
    subset: Any = None,
    nuisance: Any = None,
    nuisance_components: int | None = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> VariancePartition:
    """Split the variance that several sets of features explain into unique and shared parts.

    A set's unique part is what its principal components add to the other sets. Those are not
    reduced, so a set that is a linear function of them has no unique part. Only where they have
    more columns than half of the words are they cut to that many components.

    Parameters
    ----------
    models : dict
        Two or more sets of features, each (words, features) or a list with one per run. Or, with no
        `signal`, results of TRFs or layer models on the same folds, under the names that
        `VariancePartition.encodings` has. Shares are then differences of held-out r², which lie a
        little below zero for a set that adds nothing.
    signal, onsets, fs
        As in `encode_words`.
    n_flips, level, rng
        As in `unique_test`.
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    VariancePartition
    """
    options, labelled = WordOptions.among(locals()), named_models(models, at_least=2)
    if all(isinstance(model, Fitted) for model in models.values()):
        return _partition_results(models, check_level(level))
    level, seed = (
        reachable_level(level, whole_number(n_flips, "n_flips", maximum=MOST_SHIFTS)),
        seed_of(rng),
    )
    combined: dict[Any, list[Any]] = {"joint": list(models)}
    if len(models) > 2:
        combined |= {f"without {name}": [k for k in models if k != name] for name in models}
    if taken := combined.keys() & models.keys():
        raise ValueError(f"models cannot use the name {taken.pop()!r}, which the result needs.")
    words = locate_words(labelled, signal, onsets, options)
    sets_of = dict(zip(models, words.models, strict=True))

    def sets(names: Any) -> list[FeatureSet]:
        return [features for name in names for features in sets_of[name]]

    words = replace(words, models=[*words.models, *map(sets, combined.values())])
    words.check_enough()
    encodings = dict(zip([*models, *combined], encode(words, build_predictors(words)), strict=True))
    questions = [(sets([name]), sets(k for k in models if k != name)) for name in models]
    *parts, total = weigh(words, [*questions, (sets(models), [])], n_flips, seed)
    settings = {"n_flips": n_flips, "level": level, "seed": seed}
    return _partition(
        dict(zip(models, parts, strict=True)), total.share, words.lags, encodings, settings
    )


def _partition(
    parts: Mapping[Any, "Answer | _FoldAnswer"],
    total: Array,
    lags: Array,
    encodings: Mapping[Any, Any],
    settings: dict[str, Any],
) -> VariancePartition:
    unique, p = (
        np.array([getattr(part, name) for part in parts.values()]) for name in ("share", "p")
    )
    return VariancePartition(
        settings=encodings["joint"].settings | settings,
        models=np.array([str(name) for name in parts]),
        lags=lags,
        names=encodings["joint"].names,
        total=total,
        unique=unique,
        shared=total - unique.sum(axis=0),
        p=p,
        p_uncorrected=np.array([part.p_uncorrected for part in parts.values()]),
        significant=p <= settings["level"],
        encodings=dict(encodings),
    )


@dataclass(frozen=True)
class _FoldAnswer:
    """An `Answer` from the held-out scores of a larger and a smaller model."""

    lags: Array
    total: Array
    share: Array
    p: Array
    p_uncorrected: Array


def _from_results(larger: Any, smaller: Any, both: str) -> _FoldAnswer:
    if not isinstance(smaller, Fitted):
        raise TypeError(f"{both} must both be results, or both be features.")
    first, second = lined_up(larger, smaller)
    check_same_folds(first, second)
    check_testable(first, second)
    if not _may_contain(larger, smaller):
        raise ValueError(
            f"The larger model of {both} must contain the smaller's features, but does not. Fit a "
            "joint model on a dict of both sets. To ask which is better, use compare_models."
        )
    explained = [side.r * np.abs(side.r) for side in (first, second)]
    leads = first.fold_r - second.fold_r
    variance, df = fold_variance(leads, first.fold_n)
    t = mean_over_folds(leads, first.fold_n[:, np.newaxis]) / np.sqrt(variance)
    p, p_worse = (
        np.minimum(np.fmin.reduce(t_p(side, df, "greater")) * len(first.lags), 1)
        for side in (t, -t)
    )
    if (is_lost := (holm(p_worse) <= _WORSE_P) & (first.best_r < _WORSE_R * second.best_r)).any():
        warn(
            f"The larger model of {both} predicts {listing(first.names[is_lost])} far worse than "
            "the smaller. Unless it was fitted on both sets, the shares are not unique variance."
        )
    return _FoldAnswer(first.lags, explained[0], explained[0] - explained[1], holm(p), p)


def _may_contain(larger: Any, smaller: Any) -> bool:
    """Tell whether one model can have another's predictors and more, as far as the results say."""
    fits = [fit.encoding if isinstance(fit, EncodingTest) else fit for fit in (larger, smaller)]
    spreads = [getattr(fit, "feature_sd", None) for fit in fits]
    if spreads[0] is not None and spreads[1] is not None:
        is_shared = np.isclose(spreads[0][:, np.newaxis], spreads[1], rtol=1e-3, atol=0).any(axis=0)
        return len(spreads[0]) > len(spreads[1]) and bool(is_shared.all())
    sizes = [fit.settings.get("n_predictors") for fit in fits]
    return None in sizes or bool(sizes[0] > sizes[1])


def _partition_results(results: Mapping[Any, Any], level: float) -> VariancePartition:
    others = [name for name in results if name != "joint"]
    without = {name[8:]: name for name in others if str(name).startswith("without ")}
    if not without and len(others) == 2:
        without = dict(zip(others, others[::-1], strict=True))
    if "joint" not in results or len(without) < 2:
        raise ValueError(
            'Results must be named "joint" and either two sets, or "without <name>" for each set, '
            f"but are {listing(results)}."
        )
    parts = {k: _from_results(results["joint"], results[v], "models") for k, v in without.items()}
    some = next(iter(parts.values()))
    return _partition(parts, some.total, some.lags, results, {"level": level})
