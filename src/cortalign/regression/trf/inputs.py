"""Check the inputs of a temporal response function, and settle its lags, rows and folds."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..._core.checks import Array, Names, finite_number, sampling_rate
from ..._core.devices import Device, Place, fitting_bytes, regression_place
from ..._core.features import aligned_features, check_rows
from ..._core.memory import check_memory
from ..._core.parallel import even_slices
from ..._core.runs import as_runs, matching_runs
from ..._core.signals import signal_runs
from ..._core.timebase import n_samples
from ..engine.columns import shared_patterns, survey
from ..engine.folds import Split, split_rows
from ..engine.linalg import NotConvergedError
from ..engine.ridge import AMPLE_ROWS, BYTES_PER_GRAM_ENTRY, Ridge
from ..lagged.missing import Family, find_families
from ..lagged.series import Series, check_lag_range, missing_ranges

Output = TypeVar("Output")

# Targets are solved together while their XᵀY over all folds takes fewer bytes than this.
_PRODUCT_BYTES = 920e6
# Up to this many values, XᵀY is gathered in float64.
_FLOAT64_VALUES = 2**22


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
    output_mean: Array
    incomplete_inputs: Array  # per row
    missing: list[Array]  # per output, ranges of rows
    split: Split
    first_lag: int  # in samples, by which the outputs follow the inputs
    n_lags: int
    lags: Array  # in seconds, by which the brain follows the stimulus
    place: Place
    settings: dict[str, Any]

    @property
    def n_predictors(self) -> int:
        """The number of inputs times the number of lags."""
        return self.n_lags * self.inputs.n_columns

    def precision(self, ridge: Ridge, n_targets: int) -> str:
        """Return the precision to gather XᵀY in."""
        is_small = self.split.n_folds * self.n_predictors * n_targets <= _FLOAT64_VALUES
        return "float64" if is_small or ridge.is_weak else "float32"

    def batch_size(self, dtype: str, values_each: int = 0) -> int:
        """Return how many targets may be solved together, if each also needs `values_each`."""
        values = max(self.split.n_folds * self.n_predictors, values_each)
        return max(
            1, int(fitting_bytes(self.place, _PRODUCT_BYTES) / np.dtype(dtype).itemsize / values)
        )

    def batches(self, ridge: Ridge, longest: int) -> list[Array]:
        """Return groups of outputs that miss much the same rows."""
        fewest_rows = AMPLE_ROWS * self.n_predictors * ridge.is_weak
        sizes = (self.n_lags, self.inputs.n_columns, fewest_rows)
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


def join_groups(stimulus: Any, name: str = "stimulus") -> Stimulus:
    """Take an array, a list of runs, or a mapping from group names to either."""
    groups = stimulus if isinstance(stimulus, Mapping) else {name: stimulus}
    if not groups:
        raise ValueError(f"{name} must hold at least one group of features.")
    labels = [f"{name}[{group!r}]" if groups is stimulus else name for group in groups]
    arrays = list(aligned_features(dict(zip(labels, groups.values(), strict=True))).values())
    names: list[str] = []
    for (group, given), own in zip(groups.items(), arrays, strict=True):
        numbered = [f"{group}[{column}]" for column in range(own[0].shape[1])]
        names += column_labels(as_runs(given)[0]) or (numbered if len(numbered) > 1 else [group])
    return Stimulus(
        runs=arrays[0]
        if len(arrays) == 1
        else [np.hstack(run) for run in zip(*arrays, strict=True)],
        names=np.array(names, str),
        groups=np.repeat(np.array(list(groups), str), [runs[0].shape[1] for runs in arrays]),
    )


def column_labels(run: Any) -> list[Any]:
    """Return a DataFrame's column names, unless they are only its positions."""
    labels = list(getattr(run, "columns", []))
    return [] if labels == list(range(len(labels))) else labels


def plan_design(
    stimulus: Any,
    response: Any,
    *,
    fs: float,
    tmin: float,
    tmax: float,
    folds: Any,
    gap: float | None,
    names: Names | None,
    backward: bool = False,
    device: Device,
    n_jobs: int,
) -> Design:
    """Take the arguments of `fit_trf`; raise every error before the work starts."""
    fs, place = sampling_rate(fs), regression_place(device)
    tmin = finite_number(tmin, "tmin")
    tmax = finite_number(tmax, "tmax", minimum=tmin)
    features = join_groups(stimulus)
    signals, electrodes = signal_runs(response, "response", names=names, fs=fs)
    matching_runs(stimulus=features.runs, response=response)
    lengths = [run.shape[0] for run in signals]
    check_rows(features.runs, "stimulus", lengths, "response")
    check_lag_range(tmin, tmax, fs, max(lengths))
    first, last = n_samples(tmin, fs), n_samples(tmax, fs)
    n_lags = last - first + 1
    _check_memory(len(electrodes if backward else features.names), n_lags)

    of_stimulus = survey(features.runs, "stimulus", n_jobs=n_jobs)
    of_response = survey(signals, "response", n_jobs=n_jobs)
    inputs, outputs = (
        Series.of_stimulus(features.runs, of_stimulus),
        Series.of_response(signals, of_response),
    )
    input_survey, output_survey, first_lag = of_stimulus, of_response, first
    if backward:
        inputs, outputs, first_lag = outputs, inputs, -last
        input_survey, output_survey = output_survey, input_survey
    if not inputs.gain.any():
        raise ValueError(
            f"{'response' if backward else 'stimulus'} is constant, so it predicts nothing."
        )
    incomplete = np.split(input_survey.incomplete, np.cumsum(lengths)[:-1])
    unusable = np.concatenate([reaches(run, first_lag, n_lags) for run in incomplete])
    split = split_rows(
        [np.arange(length) / fs for length in lengths],
        {"within the lags of a missing input": unusable},
        features.runs,
        folds=folds,
        gap=gap,
        reach=n_lags / fs,
        unit="samples",
    )
    return Design(
        stimulus=features,
        electrodes=electrodes,
        inputs=inputs,
        outputs=outputs,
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
            "folds": split.n_folds,
            "gap": split.gap,
        },
    )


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
        "Use fewer columns (such as spectrogram bands), a narrower range from tmin to tmax, or a "
        "lower fs: memory grows with the square of each.",
    )
