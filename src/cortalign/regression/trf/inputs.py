"""Check the inputs of a temporal response function, and settle its lags, rows and folds."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ..._core.checks import Array, Names, finite_number, vector, whole_number
from ..._core.described import Signal, rate_of, record_of
from ..._core.devices import Device, Place, regression_place
from ..._core.memory import check_memory
from ..._core.messages import listing
from ..._core.parallel import even_slices
from ..._core.runs import as_runs, matching_runs
from ..._core.signals import aligned_features, check_rows, column_labels, is_epochs, signal_runs
from ..._core.timebase import n_samples
from ..engine.budget import (
    AMPLE_ROWS,
    BYTES_PER_GRAM_ENTRY,
    CHUNK_VALUES,
    feature_dtype,
    items_per_step,
    product_dtype,
)
from ..engine.columns import Columns, check_varies, shared_patterns, survey
from ..engine.folds import Split, group_runs, split_rows
from ..engine.linalg import NotConvergedError
from ..engine.pca import FeatureRows, check_width
from ..engine.ridge import Ridge
from ..lagged.missing import Family, fill_missing, find_families
from ..lagged.series import Series, check_lag_range, missing_ranges

Output = TypeVar("Output")

_PROJECTED_AT_ONCE = 2**20
# A mark stands for 2 to this power of changes in the inputs, and one is kept for so many rows.
_MARK_DOUBLINGS, _ROWS_PER_MARK = 5, 256
_SCRAMBLE = np.int64(0x5851F42D4C957F2D)


@dataclass(frozen=True)
class Stimulus:
    """Feature groups joined side by side."""

    runs: list[Array]
    names: Array
    groups: Array


@dataclass(frozen=True)
class Design:
    """A lagged regression of `outputs` on `inputs`."""

    stimulus: Stimulus
    electrodes: Array
    inputs: Series
    outputs: Series
    input_mean: Array
    output_mean: Array
    padding: Array  # what the inputs are taken to be outside their runs
    incomplete_inputs: Array  # per row
    missing: list[Array]  # per output, ranges of rows
    split: Split
    first_lag: int  # in samples, by which the outputs follow the inputs
    n_lags: int
    lags: Array  # in seconds, by which the brain follows the stimulus
    place: Place
    settings: dict[str, Any]
    is_backward: bool
    widths: Array  # (groups,) their columns, or their components
    bases: Array | None  # (folds + 1, inputs, components); the last has seen all folds

    @property
    def fs(self) -> float:
        """The sampling rate, in Hz."""
        return self.settings["fs"]

    @property
    def n_predictors(self) -> int:
        """The number of inputs, or of their components, times the number of lags."""
        return self.n_lags * (self.inputs.n_columns if self.bases is None else self.bases.shape[2])

    def predictors(self, fold: int) -> Series:
        """Return the inputs, or their components, for testing on `fold`; -1 is for all rows."""
        if self.bases is None:
            return self.inputs
        inputs, basis, runs = self.inputs, self.bases[fold], []
        dtype = feature_dtype(len(basis))
        for run, length in enumerate(np.diff(self.split.run_edges)):
            parts = even_slices(slice(0, length), _PROJECTED_AT_ONCE // len(basis))
            pieces = (inputs.read(run, part.start, part.stop, dtype) for part in parts)
            runs.append(np.vstack([piece @ basis.astype(dtype) for piece in pieces]))
        padding, width = (inputs.padding - inputs.level) * inputs.gain @ basis, basis.shape[1]
        return Series(runs, np.arange(width), 0 * padding, np.ones(width), padding, has_nan=False)

    def fingerprint(self) -> Array:
        """Return some `marks` of the inputs that are used, by which `predict` knows them again."""
        found = [np.zeros(0, np.int64)]
        for run, used in zip(
            self.inputs.runs, self.split.per_run(self.split.fold >= 0), strict=True
        ):
            whole, windows, spans = marks(run)
            n_unused = np.cumsum(np.append(0, ~used))
            windows = windows[n_unused[spans[1]] == n_unused[spans[0]]]
            found += [np.sort(windows)[: 1 + len(used) // _ROWS_PER_MARK], whole[: int(used.any())]]
        return np.unique(np.concatenate(found))

    def precision(self, ridge: Ridge, n_targets: int) -> str:
        """Return the precision to gather XᵀY in."""
        n_values = self.split.n_folds * self.n_predictors * n_targets
        return product_dtype(n_values, is_fragile=ridge.is_weak)

    def batch_size(self, dtype: str, values_each: int = 0) -> int:
        """Return how many targets may be solved together, if each also needs `values_each`."""
        n_bases = 1 if self.bases is None else len(self.bases)
        values = max(n_bases * self.split.n_folds * self.n_predictors, values_each)
        return items_per_step(values * np.dtype(dtype).itemsize, self.place)

    def batches(self, ridge: Ridge, longest: int) -> list[Array]:
        """Return groups of outputs that miss much the same rows."""
        fewest_rows = AMPLE_ROWS * self.n_predictors * ridge.is_weak
        sizes = (self.n_lags, self.n_predictors // self.n_lags, fewest_rows)
        return [
            outputs[batch]
            for outputs in find_families(self.missing, self.split, *sizes)
            for batch in even_slices(slice(0, len(outputs)), longest)
        ]

    def solve(
        self, function: Callable[[Family], Output], batch: Array
    ) -> list[tuple[Array, Output]]:
        """Return outputs with their ``function(family)``: all at once, or else by their gaps."""

        def solved(outputs: Array) -> tuple[Array, Output]:
            missing = [self.missing[output] for output in outputs]
            layout = (self.split, self.first_lag, self.n_lags, self.place)
            return outputs, function(Family.of(outputs, missing, *layout))

        with suppress(NotConvergedError):
            return [solved(batch)]
        patterns = shared_patterns([self.missing[output] for output in batch])
        return [solved(batch[alike]) for alike, _ in patterns]


def join_groups(stimulus: Any, name: str = "stimulus", *, are_trials: bool = False) -> Stimulus:
    """Take an array, a list of runs, or a mapping from group names to either.

    If `are_trials`, an array's first axis counts the runs.
    """
    groups = stimulus if isinstance(stimulus, Mapping) else {name: stimulus}
    if not groups:
        raise ValueError(f"{name} must hold at least one group of features.")
    labels = [f"{name}[{group!r}]" if groups is stimulus else name for group in groups]
    given = [
        list(values) if are_trials and isinstance(values, np.ndarray) else values
        for values in groups.values()
    ]
    arrays = list(aligned_features(dict(zip(labels, given, strict=True))).values())
    firsts = [
        values if isinstance(values, Signal) else as_runs(values)[0] for values in groups.values()
    ]
    labelled = [_feature_labels(first) for first in firsts]
    counts, names = Counter(chain(*labelled)), []
    for group, first, columns, runs in zip(groups, firsts, labelled, arrays, strict=True):
        # Two groups may have the same bands or phonemes.
        is_shared = isinstance(first, Signal | pd.Series) or any(counts[c] > 1 for c in columns)
        if not columns or (is_shared and groups is stimulus):
            width = runs[0].shape[1]
            columns = [f"{group}[{column}]" for column in columns or range(width)]
            columns = columns if width > 1 else [group]
        names += columns
    return Stimulus(
        runs=arrays[0]
        if len(arrays) == 1
        else [np.hstack(run) for run in zip(*arrays, strict=True)],
        names=np.array(names, str),
        groups=np.repeat(np.array(list(groups), str), [runs[0].shape[1] for runs in arrays]),
    )


def _feature_labels(run: Any) -> list[str]:
    is_named = isinstance(run, pd.Series) and isinstance(run.name, str)
    return [run.name] if is_named else column_labels(run)


def plan_design(
    stimulus: Any,
    response: Any,
    *,
    fs: float | None,
    tmin: float,
    tmax: float,
    folds: Any,
    gap: float | None,
    centre_runs: bool | None,
    padding: ArrayLike | None = None,
    n_components: int | None = None,
    names: Names | None,
    backward: bool = False,
    device: Device,
    n_jobs: int,
) -> Design:
    """Take the arguments of `fit_trf`; raise every error before the work starts."""
    fs, place = rate_of(fs, stimulus=stimulus, response=response), regression_place(device)
    tmin = finite_number(tmin, "tmin")
    tmax = finite_number(tmax, "tmax", minimum=tmin)
    features = join_groups(stimulus, are_trials=is_epochs(response))
    signals, electrodes = signal_runs(response, "response", names=names, fs=fs)
    matching_runs(stimulus=features.runs, response=[np.zeros(0)] * len(signals))
    lengths = [run.shape[0] for run in signals]
    check_rows(features.runs, "stimulus", lengths, "response")
    check_lag_range(tmin, tmax, fs, max(lengths))
    first, last = n_samples(tmin, fs), n_samples(tmax, fs)
    n_lags = last - first + 1
    widths = np.array([*Counter(features.groups).values()])
    kept = widths
    if n_components is not None:
        kept = widths.clip(max=whole_number(n_components, "n_components"))
    _check_memory(len(electrodes) if backward else int(kept.sum()), n_lags)

    run_group = group_runs([length / fs for length in lengths], lengths, centre_runs)
    of_stimulus = survey(features.runs, "stimulus", run_group=run_group, n_jobs=n_jobs)
    of_response = survey(signals, "response", run_group=run_group, n_jobs=n_jobs)
    check_varies(*((of_response, "response") if backward else (of_stimulus, "stimulus")))
    first_lag = -last if backward else first
    outside = np.concatenate([_reaches_outside(length, first_lag, n_lags) for length in lengths])
    if backward:
        if of_response.incomplete.any():
            signals = list(fill_missing(signals, of_response))
            is_lost = np.concatenate([np.isnan(run[:, :]).any(axis=1) for run in signals])
            of_response = replace(of_response, incomplete=is_lost)
        inputs, outputs = Series.of(signals, of_response), Series.of(features.runs, of_stimulus)
        input_survey, output_survey = of_response, of_stimulus
        # A response goes on at about its mean, which is better than losing most of the samples.
        is_padded, beyond = outside.mean() > 0.5, of_response.overall_level
    else:
        beyond, is_padded = _stimulus_padding(features, of_stimulus, padding, outside)
        inputs = Series.of(features.runs, of_stimulus, beyond)
        outputs = Series.of(signals, of_response)
        input_survey, output_survey = of_stimulus, of_response
    incomplete = np.split(input_survey.incomplete, np.cumsum(lengths)[:-1])
    unusable = {
        "within the lags of a missing input": np.concatenate(
            [reaches(run, first_lag, n_lags) for run in incomplete]
        ),
        "too near a run's edge": outside & (not is_padded),
    }
    split = split_rows(
        [np.arange(length) / fs for length in lengths],
        unusable,
        [features.runs],
        folds=folds,
        gap=gap,
        reach=n_lags / fs,
        unit="samples",
        fs=fs,
        run_group=run_group,
    )
    bases = None
    if (kept < widths).any():
        check_width(int(widths.max()), "stimulus", grams_kept=1)
        bases = _fold_bases(features, of_stimulus, split, widths, kept, place, n_jobs)
    return Design(
        stimulus=features,
        electrodes=electrodes,
        inputs=inputs,
        outputs=outputs,
        padding=beyond,
        input_mean=input_survey.overall_level,
        output_mean=output_survey.overall_level,
        incomplete_inputs=input_survey.incomplete,
        missing=missing_ranges(outputs.runs, output_survey),
        split=split,
        first_lag=first_lag,
        n_lags=n_lags,
        lags=np.arange(first, last + 1) / fs,
        place=place,
        settings={
            "fs": fs,
            "tmin": tmin,
            "tmax": tmax,
            **split.settings,
            "inputs": {"stimulus": record_of(stimulus), "response": record_of(response)},
        },
        is_backward=backward,
        widths=kept,
        bases=bases,
    )


def _fold_bases(
    stimulus: Stimulus,
    columns: Columns,
    split: Split,
    widths: Array,
    kept: Array,
    place: Place,
    n_jobs: int,
) -> Array:
    """Return `Design.bases`, in which each group of `widths` columns has its own `kept`."""
    split = split.restricted(~columns.incomplete, "missing")
    rows, by_group = split.rows, []
    cells = split.cells(rows) if split.is_centred else None
    for stop, width, n_components in zip(widths.cumsum(), widths, kept.tolist(), strict=True):
        part = slice(stop - width, stop)
        of_group = Columns(
            columns.level[:, part],
            columns.spread[:, part],
            columns.count[:, part],
            columns.incomplete,
        )
        runs = [np.asarray(run)[:, part] for run in stimulus.runs]
        features = FeatureRows(runs, of_group, rows, split.fold_edges, place, cells)
        by_group.append(
            features.bases(n_components, with_all_rows=True, n_jobs=n_jobs, progress=False)
        )
    return np.stack([block_diag(*bases) for bases in zip(*by_group, strict=True)]).astype(float)


def marks(run: Any) -> tuple[Array, Array, Array]:
    """Return hashes of a run, of each few changes in it, and the (2, hashes) rows that those span.

    Only a run with too few changes has a hash of its own, and a constant one has none. The order of
    the columns, their precision and where the run was cut make no difference.
    """
    parts = even_slices(slice(0, run.shape[0]), CHUNK_VALUES // run.shape[1])
    bits = (np.asarray(run[part, :], np.float32).view(np.int32) for part in parts)
    by_row = np.concatenate([values.sum(axis=1, dtype=np.int64) for values in bits])
    changes = np.flatnonzero(np.diff(by_row)) + 1
    hashes = (by_row[changes] * _SCRAMBLE + np.diff(changes, prepend=0)) * _SCRAMBLE
    hashes ^= hashes >> 32
    whole = hashes.sum(keepdims=True)[: int(0 < len(changes) < 2 ** (_MARK_DOUBLINGS + 2))]
    for step in 2 ** np.arange(_MARK_DOUBLINGS):
        hashes = hashes[:-step] * _SCRAMBLE + hashes[step:]
        hashes ^= hashes >> 32
    return whole, hashes, np.array([changes[: len(hashes)], changes[len(changes) - len(hashes) :]])


def _reaches_outside(length: int, first_lag: int, n_lags: int) -> Array:
    """Tell for which rows t of one run some ``t - lag`` lies outside it."""
    newest = np.arange(length) - first_lag
    return (newest >= length) | (newest < n_lags - 1)


def _stimulus_padding(
    stimulus: Stimulus, columns: Columns, padding: ArrayLike | None, outside: Array
) -> tuple[Array, bool]:
    """Return each feature's value outside the runs, and whether the fit relies on it.

    Unless the user gives it, that value is a guess: zero is silence in an envelope, and loud in a
    log spectrogram. So the rows that reach `outside` are left out if the fit can spare them.
    """
    width = len(stimulus.names)
    if padding is not None:
        given = vector(padding, "padding")
        if len(given) not in (1, width):
            raise ValueError(
                f"padding must be one value, or one for each of the {width} features, but has "
                f"{len(given)}."
            )
        return np.broadcast_to(given, width), True
    n_zeros = sum(np.count_nonzero(run == 0, axis=0) for run in stimulus.runs)
    lowest = np.fmin.reduce(
        [np.fmin.reduce(run, initial=np.inf, dtype=float) for run in stimulus.runs]
    )
    rests_at_zero = (lowest == 0) | (2 * n_zeros > len(outside))
    guess = np.where(rests_at_zero, 0, columns.overall_level)
    by_run = np.split(~outside, np.cumsum([len(run) for run in stimulus.runs[:-1]]))
    inner = [
        run[kept.argmax() :][: kept.sum()] for run, kept in zip(stimulus.runs, by_run, strict=True)
    ]
    only_at_edges = (columns.gain > 0) & (survey(inner, "stimulus", n_jobs=1).gain == 0)
    if rests_at_zero.all():
        return guess, bool(outside.mean() > 0.5 or only_at_edges.any())
    if only_at_edges.any():
        raise ValueError(
            f"In stimulus, {listing(stimulus.names[only_at_edges], 4)} varies only where the lags "
            f"reach outside a run, and what {listing(stimulus.names[~rests_at_zero], 4)} is there "
            "is not known. Include the silence around each trial, or pass padding= with each "
            "feature's value in silence."
        )
    return guess, False


def reaches(marked: Array, first_lag: int, n_lags: int) -> Array:
    """Tell for which rows t of one run any of the rows ``t - lag`` is marked."""
    if not marked.any():
        return marked
    before = np.concatenate([[0], np.cumsum(marked)])
    newest = np.arange(len(marked)) - first_lag
    return before.take(newest + 1, mode="clip") > before.take(newest + 1 - n_lags, mode="clip")


def _check_memory(n_inputs: int, n_lags: int) -> None:
    size = n_inputs * n_lags
    check_memory(
        BYTES_PER_GRAM_ENTRY * size**2,
        f"A design of {n_inputs} columns × {n_lags} lags = {size} predictors",
        "Use fewer columns (such as spectrogram bands, or n_components in fit_trf), a narrower "
        "range from tmin to tmax, or a lower fs: memory grows with the square of each.",
    )
