"""Check the inputs of a word-locked analysis, and settle which words it uses in which fold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import (
    Array,
    Names,
    finite_number,
    positive_number,
    sampling_rate,
    vector,
    whole_number,
)
from ..._core.devices import Device, Place, regression_place
from ..._core.features import check_rows, feature_runs
from ..._core.messages import warn
from ..._core.runs import as_runs, matching_runs, run_label
from ..._core.signals import Signal, signal_runs
from ..._core.timebase import check_seconds, n_samples, window_starts
from ..engine.columns import Columns, check_varies, survey
from ..engine.crossval import check_nesting
from ..engine.folds import (
    USUAL_FOLDS,
    Split,
    group_runs,
    row_mask,
    split_rows,
    too_few_rows,
)
from ..engine.pca import FeatureRows, check_width
from ..engine.ridge import Ridge, check_alphas
from .epochs import Windows

DEFAULT_LAGS = np.arange(-80, 81) / 40


@dataclass(frozen=True, kw_only=True)
class WordOptions:
    """The keywords that every word-locked analysis shares with `encode_words`."""

    fs: float
    lags: ArrayLike | None = None
    window: float = 0.2
    n_components: int | None = 50
    folds: Any = 10
    gap: float | None = None
    alphas: ArrayLike = 0.0
    centre_runs: bool | None = None
    subset: Any = None
    nuisance: Any = None
    nuisance_components: int | None = None
    names: Names | None = None
    device: Device = "cpu"
    n_jobs: int = -1
    progress: bool = True


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Features that are reduced together, for all words."""

    runs: list[Array]
    columns: Columns
    size: int  # after the reduction


@dataclass(frozen=True)
class Words:
    """Checked inputs, with the words in use."""

    models: list[list[FeatureSet]]  # a set that several models have is one object
    nuisance: list[FeatureSet]
    is_reduced: bool  # if any set needs principal components, all are turned into them
    ridge: Ridge
    signal: list[Signal]
    signal_columns: Columns
    names: Array
    run: Array  # (words,) runs are joined end to end
    onset: Array
    lags: Array
    split: Split
    place: Place
    options: WordOptions

    @property
    def sets(self) -> list[FeatureSet]:
        """Each distinct set of features."""
        return list(dict.fromkeys(s for sets in (*self.models, self.nuisance) for s in sets))

    @cached_property
    def rows(self) -> Array:
        """The words in use, ordered by fold, then run, then time."""
        used = np.flatnonzero(self.split.fold >= 0)
        return used[np.lexsort((self.onset[used], self.run[used], self.split.fold[used]))]

    @cached_property
    def cell(self) -> Array:
        """For each of `rows`, the set of words with which it is centred."""
        return self.split.cells(self.rows)

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of the options."""
        return {
            "fs": self.options.fs,
            "window": self.options.window,
            "n_components": self.options.n_components if self.is_reduced else None,
            "folds": self.split.n_folds,
            "gap": self.split.gap,
            "centre_runs": not self.split.has_trials,
            "alphas": self.ridge.penalties[:, 0],
            "nuisance": sum(features.size for features in self.nuisance),
        }

    def rows_of(self, features: FeatureSet) -> FeatureRows:
        """Return a reader of one set's `rows`."""
        layout = self.rows, self.split.fold_edges, self.place
        cell = self.cell if self.split.is_centred else None
        return FeatureRows(features.runs, features.columns, *layout, cell)

    def windows(self, rows: Array, cell: Array, fold: Array) -> Windows:
        """Plan the reading of the signal for `rows`, which are centred in each `cell`."""
        placed = self.signal_columns, self.run[rows], self.onset[rows], cell, fold
        return Windows(*placed, fs=self.options.fs, lags=self.lags, window=self.options.window)

    def restricted(self, kept: Array, reason: str) -> "Words":
        """Leave out more words. The others keep their folds, some of which may become empty."""
        return replace(self, split=self.split.restricted(kept, reason))

    def check_enough(self, unit: str = "words") -> None:
        """Refuse too few words to fit the largest model."""
        counts = self.split.counts
        size = max(sum(s.size for s in sets) for sets in self.models)
        unpenalised = size * self.ridge.is_least_squares + self.settings["nuisance"]
        if counts.sum() - counts.max() < unpenalised + 2:
            need = f"least squares on {unpenalised} components in {len(counts)} folds"
            raise too_few_rows(int(counts.sum()), self.split.left_out, unit, need)


def one_penalty_options(fs: float, alpha: float, options: Mapping[str, Any]) -> WordOptions:
    """Return the options of an analysis that keeps one solver per fold."""
    if "alphas" in options:
        raise TypeError("This analysis takes one penalty: pass alpha=, and not alphas=.")
    if "nuisance" in options:
        raise TypeError(
            "This analysis takes no nuisance. To test what features add to one, compare their "
            "joint model with the nuisance alone: see encode_models and compare_models."
        )
    return WordOptions(fs=fs, alphas=finite_number(alpha, "alpha", minimum=0), **options)


def locate_words(
    models: Mapping[str, Any], signal: Any, onsets: Any, options: WordOptions
) -> Words:
    """Raise every error before the work starts. `models` has features by their argument's name."""
    options, lags = _checked(options)
    penalties, place = check_alphas(options.alphas), regression_place(options.device)
    signals, names = signal_runs(signal, names=options.names, fs=options.fs)
    given = [_named_sets(features, name) for name, features in models.items()]
    nuisance = {} if options.nuisance is None else _named_sets(options.nuisance, "nuisance")
    for sets in (*given, nuisance):
        runs_of_onsets = matching_runs(**sets, signal=signal, onsets=onsets)[-1]
    times = [vector(run, "onsets", allow_nan=True) for run in runs_of_onsets]
    for index, (own, run) in enumerate(zip(times, signals, strict=True)):
        label, of = (run_label(name, index, len(times)) for name in ("onsets", "signal"))
        check_seconds(own, label, n_times=run.shape[0], fs=options.fs, of=of)

    durations = [run.shape[0] / options.fs for run in signals]
    run_group = group_runs(durations, [len(run) for run in times], options.centre_runs)
    labelled = {id(f): (f, name) for sets in reversed(given) for name, f in sets.items()}
    distinct = {
        key: _feature_set(*entry, times, run_group, options.n_components, options.n_jobs)
        for key, entry in labelled.items()
    }
    confounds = [
        _feature_set(features, name, times, run_group, options.nuisance_components, options.n_jobs)
        for name, features in nuisance.items()
    ]
    everything = [*distinct.values(), *confounds]
    run = np.repeat(np.arange(len(times)), [len(own) for own in times])
    ends = np.array([own.shape[0] for own in signals])[run]
    split = split_rows(
        times,
        _unusable(times, ends, everything, lags, options),
        [features.runs for features in distinct.values()],
        folds=options.folds,
        gap=options.gap,
        reach=float(np.ptp(lags)) + options.window,
        unit="words",
        run_group=run_group,
    )
    is_reduced = any(features.size < features.runs[0].shape[1] for features in everything)
    words = Words(
        models=[[distinct[id(features)] for features in sets.values()] for sets in given],
        nuisance=confounds,
        is_reduced=is_reduced,
        # Components keep their own variances, as in a pipeline.
        ridge=Ridge(penalties[:, np.newaxis], standardize=not is_reduced),
        signal=signals,
        signal_columns=survey(signals, "signal", run_group=run_group, n_jobs=options.n_jobs),
        names=names,
        run=run,
        onset=np.concatenate(times),
        lags=lags,
        split=split,
        place=place,
        options=options,
    )
    check_nesting(words.ridge, split.n_folds)
    words.check_enough()
    for key, features in distinct.items():
        check_varies(features.columns, labelled[key][1])
    if (outside := split.left_out.get("outside the recording")) is not None:
        warn(
            f"{len(outside)} of {len(run)} words lie outside the recording and are left out. "
            "Check fs, and that onsets are on the signal's clock."
        )
    return words


def _checked(options: WordOptions) -> tuple[WordOptions, Array]:
    fs, window = sampling_rate(options.fs), positive_number(options.window, "window")
    lags = vector(DEFAULT_LAGS if options.lags is None else options.lags, "lags")
    if len(lags) == 0:
        raise ValueError("lags must hold at least one lag, in seconds.")
    if n_samples(window, fs) < 1:
        raise ValueError(
            f"window={window:g} s holds no sample at fs={fs:g}. Use at least {1 / fs:g}."
        )
    for name in ("n_components", "nuisance_components"):
        if getattr(options, name) is not None:
            whole_number(getattr(options, name), name)
    return replace(options, fs=fs, window=window), lags


def _named_sets(features: Any, name: str) -> dict[str, Any]:
    if not isinstance(features, Mapping):
        return {name: features}
    if not features:
        raise ValueError(f"{name} is an empty dict. Give at least one set of features.")
    return {f"{name}[{key!r}]": value for key, value in features.items()}


def _feature_set(
    features: Any,
    name: str,
    times: list[Array],
    run_group: Array,
    n_components: int | None,
    n_jobs: int,
) -> FeatureSet:
    runs = feature_runs(as_runs(features), name)
    check_rows(runs, name, [len(own) for own in times], "onsets")
    width = runs[0].shape[1]
    size = int(min(n_components or width, width))
    check_width(width, name, grams_kept=0 if size < width else USUAL_FOLDS)
    return FeatureSet(runs, survey(runs, name, run_group=run_group, n_jobs=n_jobs), size)


def _unusable(
    times: list[Array], ends: Array, sets: list[FeatureSet], lags: Array, options: WordOptions
) -> dict[str, Array]:
    """Return a mask for each reason to leave words out; `ends` is the length of each one's run."""
    onsets, fs, window = np.concatenate(times), options.fs, options.window
    first = window_starts(np.nan_to_num(onsets) + lags.min(), window, fs)
    last = window_starts(np.nan_to_num(onsets) + lags.max(), window, fs) + n_samples(window, fs)
    leaves_run = (first < 0) | (last > ends)
    everyone = np.ones(len(onsets), bool)
    subset = everyone if options.subset is None else options.subset
    chosen = row_mask(subset, "subset", [len(own) for own in times], "words")
    if len(chosen) and not chosen.any():
        raise ValueError("subset is False for every word. Check the label's spelling and case.")
    return {
        "not in the subset": ~chosen,
        "without a time": np.isnan(onsets),
        "with missing features": np.any([s.columns.incomplete for s in sets], axis=0),
        "outside the recording": leaves_run & ((onsets < 0) | (onsets * fs > ends)),
        "too near a run's edge": leaves_run,
    }
