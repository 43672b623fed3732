"""Put events, such as phones and words, on a signal's time base."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
import scipy.sparse

from .._core.checks import Array, no_infinity, sampling_rate, vector
from .._core.described import Signal, made_by
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import Run, Runs, as_runs, is_runs, matching_runs
from .._core.signals import column_labels, feature_runs
from .._core.tables import column_of, onset_runs
from .._core.timebase import check_seconds, check_spans, to_samples
from ..acoustics.frames import run_lengths


class Timeline(Result):
    """The samples that each event covers, with the runs laid end to end.

    Attributes
    ----------
    starts, widths : array (events,)
        Each event's first sample and number of samples: none if untimed or outside its run.
    lengths : array (runs,)
    as_list : bool
        Whether the user gave a list of runs.
    """

    starts: Array
    widths: Array
    lengths: Array
    as_list: bool

    @property
    def placed(self) -> Array:
        """Whether each event covers a sample."""
        return self.widths > 0

    def render(self, values: Array) -> list[Array]:
        """Add the (events, columns) `values` into each run's (times, columns); NaN adds nothing."""
        ends = np.concatenate([[0], np.cumsum(self.widths)])
        samples = np.arange(ends[-1]) + np.repeat(self.starts - ends[:-1], self.widths)
        coverage = scipy.sparse.csc_array(
            (np.ones(len(samples), np.float32), samples, ends),
            shape=(self.lengths.sum(), len(self.starts)),
        )
        series = coverage @ np.where(np.isnan(values), 0, values).astype(np.float32, copy=False)
        return np.split(series, np.cumsum(self.lengths)[:-1])

    def describe(
        self, runs: Sequence[Array], names: Sequence[str] | None, record: dict[str, Any]
    ) -> Signal | list[Signal]:
        """Give `runs` the rate and their columns' names, as a list if the user gave one."""
        signals = [Signal(run, fs=self.settings["fs"], names=names, record=record) for run in runs]
        return signals if self.as_list else signals[0]


def place(
    runs: Array, onsets: Array, offsets: Array, *, lengths: list[int], fs: float, as_list: bool
) -> Timeline:
    """Return the timeline of events in the given `runs`; one with no duration is an impulse."""
    starts = to_samples(np.nan_to_num(onsets), fs)
    stops = np.maximum(starts + 1, to_samples(np.nan_to_num(np.fmax(onsets, offsets)), fs))
    limits = np.array(lengths)
    starts, stops = starts.clip(0, limits[runs]), stops.clip(0, limits[runs])
    return Timeline(
        starts=starts + (np.cumsum(limits) - limits)[runs],
        widths=np.where(np.isnan(onsets), 0, stops - starts),
        lengths=limits,
        as_list=as_list,
        settings={"fs": fs},
    )


def checked_times(
    onsets: Any, offsets: Any, name: str, *, n_times: int, fs: float
) -> tuple[Array, Array]:
    """Return the onsets and offsets of one run's events, which are called `name`, in seconds."""
    starts = vector(onsets, f"The onsets of {name}", allow_nan=True)
    stops = vector(offsets, f"The offsets of {name}", allow_nan=True)
    check_spans(starts, stops, name)
    check_seconds(
        np.fmax(starts, stops), f"The times of {name}", n_times=n_times, fs=fs, of="its run"
    )
    return starts, stops


def report_outside(timeline: Timeline, onsets: Array, name: str) -> None:
    """Warn of events that have a time, but one that their run does not cover."""
    if outside := np.count_nonzero(~np.isnan(onsets) & ~timeline.placed):
        warn(
            f"{outside} of {len(onsets)} {name} lie outside their run and are left out. Times are "
            "in seconds from the start of each run, whose length is n_times or the audio's."
        )


@overload
def event_series(
    onsets: Run | float, values: Any = ..., *, fs: float, n_times: int, offsets: Any = ...
) -> Signal: ...
@overload
def event_series(
    onsets: Runs, values: Any = ..., *, fs: float, n_times: int, offsets: Any = ...
) -> list[Signal]: ...
@overload
def event_series(
    onsets: Run | Runs | float,
    values: Any = ...,
    *,
    fs: float,
    n_times: Sequence[int],
    offsets: Any = ...,
) -> list[Signal]: ...
def event_series(
    onsets: Any, values: Any = None, *, fs: float, n_times: int | Sequence[int], offsets: Any = None
) -> Signal | list[Signal]:
    """Turn events into a time series of impulses or steps. Events on the same sample add up.

    Parameters
    ----------
    onsets : word table or array (events,), or a list of runs
        In seconds, in any order. An event with a NaN onset is left out. Where `n_times` lists
        several trials, so many onsets are one for each, and one number serves them all.
    values : array (events,) or (events, columns), or a list of runs, optional
        The height of each event; one by default. NaN becomes its column's mean, with a warning.
    fs : float
        The sampling rate of the series, in Hz.
    n_times : int, or one per run
        Its length. Events outside it are left out, with a warning.
    offsets : word table or array (events,), or a list of runs, optional
        Hold each value until its offset, and for at least one sample, instead of an impulse.

    Returns
    -------
    float32 Signal (times, columns), or a list of runs
        The columns keep the names that they have in `values`.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.event_series([0.1, 0.3], [5, 7], fs=10, n_times=5)[:, 0]
    <Signal (5,) at 10 Hz>
    array([0., 5., 0., 7., 0.], dtype=float32)
    """
    fs = sampling_rate(fs)
    n_runs = len(onsets) if is_runs(onsets) else np.size(n_times)
    ends = column_of(onsets, "onsets", "onset") if offsets is None else offsets
    ends = column_of(ends, "offsets", "offset")
    runs = matching_runs(onsets=onset_runs(onsets, n_runs), offsets=onset_runs(ends, n_runs))
    lengths = run_lengths(n_times, len(runs[0]))
    times = [
        checked_times(starts, stops, "the events", n_times=length, fs=fs)
        for starts, stops, length in zip(*runs, lengths, strict=True)
    ]
    counts = [len(starts) for starts, _ in times]
    starts, stops = np.concatenate(times, axis=1)
    if values is None:
        heights, names = np.ones((len(starts), 1)), ["onset" if offsets is None else "event"]
    elif is_runs(onsets):
        heights, names = _heights(as_runs(values), counts)
    else:
        heights, names = _heights([values], [len(starts)])
    as_list = is_runs(onsets) or len(counts) > 1
    run_of_event = np.repeat(np.arange(len(counts)), counts)
    timeline = place(run_of_event, starts, stops, lengths=lengths, fs=fs, as_list=as_list)
    report_outside(timeline, starts, "events")
    record = made_by("event_series", values, shape="impulse" if offsets is None else "step")
    return timeline.describe(
        timeline.render(_filled(heights, timeline.placed)), names or None, record
    )


def _heights(values: Any, counts: list[int]) -> tuple[Array, list[str]]:
    """Return the values of all runs, and their columns' names if they have any."""
    runs = feature_runs(values, "values")
    if [len(run) for run in runs] != counts:
        raise ValueError(
            f"values needs a row for each onset, but the runs have {listing(counts)} onsets and "
            f"values of shape {listing(run.shape for run in runs)}."
        )
    first = values[0].to_frame() if isinstance(values[0], pd.Series) else values[0]
    return no_infinity(np.concatenate(runs).astype(np.float64), "values"), column_labels(first)


def _filled(heights: Array, placed: Array) -> Array:
    """Make an unknown value an average one; as zero, it could be the most extreme of all."""
    unknown = np.isnan(heights[placed])
    if not unknown.any():
        return heights
    if unknown.all(axis=0).any():
        raise ValueError(f"Column {np.argmax(unknown.all(axis=0))} of values is NaN throughout.")
    warn(
        f"{unknown.any(axis=1).sum()} of {len(unknown)} events have NaN in values, which becomes "
        "the mean of the others."
    )
    return np.where(np.isnan(heights), np.nanmean(heights[placed], axis=0), heights)
