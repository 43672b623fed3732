"""Check the inputs of a word-locked analysis, and settle which words it uses in which fold."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, whole_number
from ..._core.described import record_of
from ..._core.devices import Device, Place, regression_place
from ..._core.memory import check_memory
from ..._core.messages import warn
from ..._core.runs import as_runs, is_runs, matching_runs
from ..._core.signals import check_rows, feature_runs, is_epochs
from ..engine.blocks import blocks_within_folds
from ..engine.columns import Columns, check_varies, survey
from ..engine.crossval import check_nesting
from ..engine.folds import USUAL_FOLDS, Split, group_runs, row_mask, split_rows, too_few_rows
from ..engine.pca import FeatureRows, check_width
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, check_alphas, set_candidates
from .epochs import Responses, Windows, locate_responses

# Scores and the sums behind them, for each fold, lag and electrode.
_BYTES_PER_SCORE = 32


@dataclass(frozen=True, kw_only=True)
class WordOptions:
    """The keywords that every word-locked analysis shares with `encode_words`."""

    fs: float | None = None
    lags: ArrayLike | None = None
    window: float | None = None
    n_components: int | None = 50
    folds: Any = 10
    gap: float | None = None
    alphas: ArrayLike = 0.0
    banded: bool = False
    centre_runs: bool | None = None
    subset: Any = None
    nuisance: Any = None
    nuisance_components: int | None = None
    names: Names | None = None
    device: Device = "cpu"
    n_jobs: int = -1
    progress: bool = True

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **changes: Any) -> "WordOptions":
        """Pick the options out of a public function's ``locals()``."""
        given = {item.name: arguments[item.name] for item in fields(cls) if item.name in arguments}
        return cls(**given | changes)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Features that are reduced together, for all words."""

    name: str
    runs: list[Array]
    columns: Columns
    size: int  # after the reduction
    record: Any

    @property
    def width(self) -> int:
        """The number of features."""
        return self.runs[0].shape[1]


@dataclass(frozen=True)
class Words:
    """Checked inputs, with the words in use."""

    models: list[list[FeatureSet]]  # a set that several models have is one object
    nuisance: list[FeatureSet]
    is_reduced: bool  # if any set needs principal components, all are turned into them
    ridge: Ridge
    responses: Responses
    signal_columns: Columns
    split: Split
    place: Place
    options: WordOptions

    @property
    def names(self) -> Array:
        """The electrodes' names."""
        return self.responses.names

    @property
    def lags(self) -> Array:
        """The lags, as results report them."""
        return self.responses.lag_labels

    @property
    def sets(self) -> list[FeatureSet]:
        """Each distinct set of features."""
        return list(dict.fromkeys(chain(*self.models, self.nuisance)))

    @property
    def n_nuisance(self) -> int:
        """The number of predictors that are regressed out."""
        return sum(features.size for features in self.nuisance)

    @cached_property
    def in_time(self) -> Array:
        """The words in use, ordered by run and then time. Runs are joined end to end."""
        used = np.flatnonzero(self.split.fold >= 0)
        return used[np.lexsort((self.responses.onset[used], self.responses.run[used]))]

    @cached_property
    def rows(self) -> Array:
        """The words in use, ordered by fold, then block, then run, then time."""
        return self.in_time[np.argsort(self.blocks.fold[self.in_time], kind="stable")]

    @cached_property
    def blocks(self) -> Split:
        """A finer split, into about 40 contiguous blocks."""
        return blocks_within_folds(self.split, self.in_time)

    def ridge_for(self, sizes: list[int]) -> Ridge:
        """Return the candidate penalties for a model whose sets have these sizes."""
        if not self.options.banded or len(sizes) == 1:
            return self.ridge
        by_set = set_candidates(self.ridge.penalties[:, 0], len(sizes))
        return replace(self.ridge, penalties=np.repeat(by_set, sizes, axis=1))

    def settings(self, sets: list[FeatureSet]) -> dict[str, Any]:
        """Return what a result for the model of `sets` records of its options and inputs."""
        records = {"features": _record(sets), "nuisance": _record(self.nuisance)}
        return {
            **self.responses.settings,
            "n_components": self.options.n_components if self.is_reduced else None,
            **self.split.settings,
            "alphas": self.ridge.penalties[:, 0],
            "banded": self.options.banded,
            "nuisance": self.n_nuisance,
            "n_predictors": sum(features.size for features in sets),
            "inputs": {**records, "signal": self.responses.record},
        }

    def rows_of(self, features: FeatureSet) -> FeatureRows:
        """Return a reader of one set's `rows`."""
        layout = self.rows, self.split.fold_edges, self.place
        cell = self.split.cells(self.rows) if self.split.is_centred else None
        return FeatureRows(features.runs, features.columns, *layout, cell)

    def windows(self, rows: Array, cell: Array, fold: Array) -> Windows:
        """Plan the reading of the signal for `rows`, which are centred in each `cell`."""
        return Windows(self.responses, self.signal_columns, rows, cell, fold)

    def restricted(self, kept: Array, reason: str) -> "Words":
        """Leave out more words. The others keep their folds, some of which may become empty."""
        return replace(self, split=self.split.restricted(kept, reason))

    def check_enough(self, unit: str = "words") -> None:
        """Refuse too few words to fit the largest model."""
        counts = self.split.counts
        size = max((sum(s.size for s in sets) for sets in self.models), default=0)
        unpenalised = size * self.ridge.is_least_squares + self.n_nuisance
        if counts.sum() - counts.max() < unpenalised + 2:
            need = f"least squares on {unpenalised} components in {len(counts)} folds"
            raise too_few_rows(int(counts.sum()), self.split.left_out, unit, need)


def named_models(models: Any, *, at_least: int = 1) -> dict[str, Any]:
    """Return a user's dict of models, keyed by what messages call each."""
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must be a dict of features by name, such as {'speech': ..., 'language': ...}, "
            f"but got a {type(models).__name__}."
        )
    if len(models) < at_least:
        raise ValueError(f"models must hold at least {at_least}, but holds {len(models)}.")
    return {f"models[{name!r}]": features for name, features in models.items()}


def locate_words(
    models: Mapping[str, Any],
    signal: Any,
    onsets: Any,
    options: WordOptions,
    *,
    n_fitted: int | None = None,
    any_edge: bool = False,
) -> Words:
    """Raise every error before the work starts. `models` has features by their argument's name.

    If only the first `n_fitted` models are to be fitted, the others may be constant, or wide. With
    `any_edge`, words are used however near the edge of their run.
    """
    for name in ("n_components", "nuisance_components"):
        if getattr(options, name) is not None:
            whole_number(getattr(options, name), name)
    penalties, place = check_alphas(options.alphas), regression_place(options.device)
    if options.banded and not penalties.any():
        penalties = np.array(DEFAULT_ALPHAS)
    if is_runs(onsets) and not is_epochs(signal):
        in_runs = {name: given for name, given in models.items() if is_runs(given)}
        matching_runs(**in_runs, signal=signal, onsets=onsets)
    responses = locate_responses(
        signal, onsets, fs=options.fs, lags=options.lags, window=options.window, names=options.names
    )
    check_memory(
        _BYTES_PER_SCORE * USUAL_FOLDS * len(models) * len(responses.lags) * len(responses.names),
        f"Scoring {len(responses.names)} electrodes at {len(responses.lags)} lags",
        "Use fewer lags.",
    )
    run_group = group_runs(responses.durations, responses.counts, options.centre_runs)
    checked: dict[tuple[int, int | None], FeatureSet] = {}

    def sets_of(given: Any, name: str, n_components: int | None) -> list[FeatureSet]:
        if isinstance(given, Mapping):
            if not given:
                raise ValueError(f"{name} is an empty dict. Give at least one set of features.")
            parts = [sets_of(part, f"{name}[{key!r}]", n_components) for key, part in given.items()]
            return [features for part in parts for features in part]
        key = id(given), n_components
        if key not in checked:
            checked[key] = _feature_set(given, name, responses, run_group, n_components, options)
        return [checked[key]]

    sets = [sets_of(given, name, options.n_components) for name, given in models.items()]
    modelled = list(checked.values())
    checked.clear()
    nuisance = []
    if options.nuisance is not None:
        nuisance = sets_of(options.nuisance, "nuisance", options.nuisance_components)
    unusable = _unusable(responses, [*modelled, *nuisance], options.subset)
    if any_edge:
        del unusable["too near a run's edge"]
    split = split_rows(
        responses.split_times,
        unusable,
        [features.runs for features in modelled],
        folds=options.folds,
        gap=options.gap,
        reach=responses.reach,
        unit="words",
        run_group=run_group,
    )
    reducible = [*chain(*sets[:n_fitted]), *(nuisance if n_fitted is None else [])]
    is_reduced = any(features.size < features.width for features in reducible)
    words = Words(
        models=sets,
        nuisance=nuisance,
        is_reduced=is_reduced,
        # Components keep their own variances, as in a pipeline.
        ridge=Ridge(penalties[:, np.newaxis], standardize=not is_reduced),
        responses=responses,
        signal_columns=survey(responses.runs, "signal", run_group=run_group, n_jobs=options.n_jobs),
        split=split,
        place=place,
        options=options,
    )
    check_nesting(words.ridge, split.n_folds)
    fitted = replace(words, models=sets[:n_fitted], nuisance=nuisance if n_fitted is None else [])
    fitted.check_enough()
    for features in chain(*fitted.models or sets[:1]):
        check_varies(features.columns, features.name)
    if (outside := split.left_out.get("outside the recording")) is not None:
        warn(
            f"{len(outside)} of {len(split.fold)} words lie outside the recording and are left "
            "out. Check fs, and that onsets are on the signal's clock."
        )
    return words


def with_given(words: Words, sets: Mapping[str, Array]) -> Words:
    """Add complete (words, columns) sets to control for, which leave the folds as they are."""
    layout = words.responses, words.split.run_group, None, words.options
    added = [[_feature_set(values, name, *layout)] for name, values in sets.items()]
    return replace(words, models=[*words.models, *added])


def _feature_set(
    given: Any,
    name: str,
    responses: Responses,
    run_group: Array,
    n_components: int | None,
    options: WordOptions,
) -> FeatureSet:
    counts, runs = responses.counts, feature_runs(as_runs(given), name)
    if not is_runs(given) and len(runs[0]) == sum(counts):
        runs = np.split(runs[0], np.cumsum(counts)[:-1])
    matching_runs(**{name: runs, "signal": [np.zeros(0)] * len(counts)})
    check_rows(runs, name, counts, responses.counted_by)
    width = runs[0].shape[1]
    size = int(min(n_components or width, width))
    check_width(width, name, grams_kept=0 if size < width else USUAL_FOLDS)
    columns = survey(runs, name, run_group=run_group, n_jobs=options.n_jobs)
    return FeatureSet(name, runs, columns, size, record_of(given))


def _record(sets: list[FeatureSet]) -> Any:
    records = [features.record for features in sets if features.record]
    return records[0] if len(sets) == len(records) == 1 else records or {}


def _unusable(responses: Responses, sets: list[FeatureSet], subset: Any) -> dict[str, Array]:
    """Return a mask for each reason to leave words out."""
    everyone = np.ones(len(responses.onset), bool)
    chosen = row_mask(everyone if subset is None else subset, "subset", responses.counts, "words")
    if len(chosen) and not chosen.any():
        raise ValueError("subset is False for every word. Check the label's spelling and case.")
    return {
        "not in the subset": ~chosen,
        "without a time": np.isnan(responses.onset),
        "with missing features": np.any([s.columns.incomplete for s in sets], axis=0),
        **responses.beyond_edges,
    }
