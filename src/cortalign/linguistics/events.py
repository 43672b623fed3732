"""Put events, such as phones and words, on a signal's time base."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from .._core.checks import Array, no_infinity, sampling_rate, vector
from .._core.features import feature_runs
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import as_runs, is_runs, matching_runs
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

    def render(self, values: Array) -> Any:
        """Add the (events, columns) `values` into (times, columns), with NaN adding nothing."""
        ends = np.concatenate([[0], np.cumsum(self.widths)])
        samples = np.arange(ends[-1]) + np.repeat(self.starts - ends[:-1], self.widths)
        coverage = scipy.sparse.csc_array(
            (np.ones(len(samples), np.float32), samples, ends),
            shape=(self.lengths.sum(), len(self.starts)),
        )
        series = coverage @ np.where(np.isnan(values), 0, values).astype(np.float32, copy=False)
        return np.split(series, np.cumsum(self.lengths)[:-1]) if self.as_list else series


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


def event_series(
    onsets: Any, values: Any = None, *, fs: float, n_times: int | Sequence[int], offsets: Any = None
) -> Any:
    """Turn events into a time series of impulses or steps. Events on the same sample add up.

    Parameters
    ----------
    onsets : array (events,), or a list of runs
        In seconds, in any order. An event with a NaN onset is left out.
    values : array (events,) or (events, columns), or a list of runs, optional
        The height of each event; one by default. NaN becomes its column's mean, with a warning.
    fs : float
        The sampling rate of the series, in Hz.
    n_times : int, or one per run
        Its length. Events outside it are left out, with a warning.
    offsets : array (events,), or a list of runs, optional
        Hold each value until its offset, and for at least one sample, instead of an impulse.

    Returns
    -------
    float32 array (times, columns), or a list of runs

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.linguistics.event_series([0.1, 0.3], [5, 7], fs=10, n_times=5).ravel()
    array([0., 5., 0., 7., 0.], dtype=float32)
    """
    fs = sampling_rate(fs)
    runs = matching_runs(onsets=onsets, offsets=onsets if offsets is None else offsets)
    lengths = run_lengths(n_times, len(runs[0]))
    times = [
        checked_times(starts, stops, "the events", n_times=length, fs=fs)
        for starts, stops, length in zip(*runs, lengths, strict=True)
    ]
    counts = [len(starts) for starts, _ in times]
    starts, stops = np.concatenate(times, axis=1)
    if values is None:
        heights = np.ones((len(starts), 1))
    else:
        heights = _heights(as_runs(values) if is_runs(onsets) else [values], counts)
    run_of_event = np.repeat(np.arange(len(counts)), counts)
    timeline = place(run_of_event, starts, stops, lengths=lengths, fs=fs, as_list=is_runs(onsets))
    report_outside(timeline, starts, "events")
    return timeline.render(_filled(heights, timeline.placed))


def _heights(values: Any, counts: list[int]) -> Array:
    runs = feature_runs(values, "values")
    if [len(run) for run in runs] != counts:
        raise ValueError(
            f"values needs a row for each onset, but the runs have {listing(counts)} onsets and "
            f"values of shape {listing(run.shape for run in runs)}."
        )
    return no_infinity(np.concatenate(runs).astype(np.float64), "values")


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
