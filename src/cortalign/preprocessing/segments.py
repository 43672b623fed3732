"""Mark channels, stretches and edges as missing, find triggers, and cut a recording into runs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, Names, finite_number, numeric_array, vector
from .._core.described import Signal, rate_of
from .._core.lazy import is_recording, is_trigger
from .._core.messages import listing, warn
from .._core.runs import as_runs, each_run, is_runs, like_input, matching_runs, per_run
from .._core.signals import Samples, is_epochs, other_channels, read_channel, signal_runs
from .._core.tables import check_columns, span_runs
from .._core.timebase import check_seconds, check_spans, n_samples, to_samples
from .._core.triggers import find_pulses
from .inputs import Channels, Input, Signals, timed_input
from .streams import Stream, as_floats, collect, float_type

# A run's spans are rows of (start, stop, column), in samples of the raw recording.
_ALL_COLUMNS = -1
# Chance does not repeat so many values. Within a run, an upsampled signal repeats for a moment.
_FEWEST_REPEATS, _SHORTEST_FILL = 8, 0.05


@per_run
def mark_bad(
    signal: Any,
    *,
    fs: float | None = None,
    channels: Channels = (),
    stretches: Any = None,
    names: Names | None = None,
) -> Signals:
    """Set bad channels and corrupted stretches to NaN, which every later step leaves out.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    channels : list of str or int
        Channels that are bad throughout, by name or by column.
    stretches : DataFrame or list of (onset, offset), optional
        In seconds from the start of the run. A table, such as `find_bad_stretches` returns, has the
        columns ``onset`` and ``offset``; ``electrode``, unless they concern every electrode; and
        ``run``, if there are several.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> ca.preprocessing.mark_bad(np.ones(5), fs=10, stretches=[(0.1, 0.3)]).tolist()
    [1.0, nan, nan, 1.0, 1.0]
    """
    recording = timed_input(signal, fs, names)
    bad = recording.columns(channels, "channels")
    spans = bad_spans(recording, bad, stretches, "stretches")
    streams = [
        marked(stream, run_spans, recording.fs)
        for stream, run_spans in zip(recording.streams(), spans, strict=True)
    ]
    return recording.result(collect(streams), "mark_bad", **marks_record(recording, bad, spans))


@per_run
def trim(signal: Any, *, fs: float | None = None, seconds: float) -> Signals:
    """Set both ends of each run to NaN. No sample moves, so word onsets stay right.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    seconds : float
        How much to discard at each end.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
    """
    recording = timed_input(signal, fs)
    seconds = check_trim(recording, seconds, "seconds")
    outputs = collect([trimmed(run, seconds) for run in recording.streams()])
    return recording.result(outputs, "trim", seconds=seconds)


@per_run
def find_triggers(
    signal: Any, channel: str | None = None, *, fs: float | None = None
) -> pd.DataFrame | list[pd.DataFrame]:
    """Find the pulses of a stim or DC channel, and their codes.

    A channel may rest at any level, and an analogue one may be noisy, drift or be inverted. A pulse
    that has begun at the first sample, or that begins among NaN, has no time and is left out.

    Parameters
    ----------
    signal : array, shape (times,), or a list of them
        The channel; or a recording, or anything else with named channels.
    channel : str, optional
        Which of those. By default, a recording's one trigger channel that holds pulses.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.

    Returns
    -------
    DataFrame, or a list with one per run
        ``onset`` and ``offset`` in seconds, and ``code``: a digital channel's value above its rest,
        or else the rank of the pulse's height, from 1.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.preprocessing.find_triggers([0, 0, 5, 5, 0, 0, 0, 12, 0, 0], fs=10)
       onset  offset  code
    0    0.2     0.4     5
    1    0.7     0.8    12
    """
    job = partial(_triggers, channel=channel, fs=rate_of(fs, signal=signal))
    return like_input(each_run(job, as_runs(signal), name="signal"), signal)


def _triggers(run: Any, channel: str | None, fs: float) -> pd.DataFrame:
    names = [] if is_recording(run) else signal_runs(run)[1].tolist()
    if channel is None and len(names) == 1:
        channel = names[0]

    def pulses(name: str, *, sure: bool) -> pd.DataFrame:
        samples = read_channel(run, name, names, fs)
        return find_pulses(np.asarray(samples), rate_of(None, signal=samples), name=name, sure=sure)

    if channel is not None:
        return pulses(channel, sure=False)
    likely = [name for name, why in other_channels(run, names).items() if is_trigger(name, why)]
    found = {name: table for name in likely if len(table := pulses(name, sure=True))}
    if len(found) != 1:
        raise ValueError(
            f"Pass channel, the name of the one with the triggers: signal has pulses in "
            f"{listing(found) or 'no channel that is typed or named like one'}."
        )
    return found.popitem()[1]


def cut_runs(
    signal: Any, onsets: Any, offsets: Any = None, *, fs: float | None = None
) -> list[Signal]:
    """Cut one recording into trials or conversations.

    Parameters
    ----------
    signal : array, shape (times, electrodes)
        The recording.
    onsets, offsets : array, shape (runs,), or one table with ``onset`` and ``offset``
        Where each run starts and ends, in seconds. Each is rounded to the nearest sample. Times
        within a run count from its onset, so subtract that from the times of its words.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.

    Returns
    -------
    list of Signal, shape (times, electrodes)
        In the order given. The runs of an array or memory map are views of it, not copies.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> runs = ca.preprocessing.cut_runs(np.zeros((1000, 4)), [1, 5], [3, 9], fs=100)
    >>> [run.shape for run in runs]
    [(200, 4), (400, 4)]
    """
    if is_runs(signal) or is_epochs(signal):
        raise ValueError("signal must be one recording, but got a list of runs. Cut each in turn.")
    recording = timed_input(signal, fs)
    onsets, offsets = span_runs(onsets, offsets, 1, "the runs")
    matching_runs(signal=signal, onsets=onsets)
    onsets, offsets = vector(onsets[0], "onsets"), vector(offsets[0], "offsets")
    (run,) = recording.runs
    check_seconds(offsets, "offsets", n_times=run.shape[0], fs=recording.fs, of="signal")
    starts, stops = to_samples([onsets, offsets], recording.fs)
    wrong = (starts < 0) | (stops <= starts) | (stops > run.shape[0])
    if wrong.any():
        first = int(np.argmax(wrong))
        raise ValueError(
            f"Each run must start before it ends and lie within the {run.shape[0] / recording.fs:g}"
            f" s of signal, but run {first} goes from {onsets[first]:g} to {offsets[first]:g} s."
        )
    pieces = [run[start:stop, :] for start, stop in zip(starts, stops, strict=True)]
    as_list = replace(recording, given=[signal] * len(pieces), runs=[run] * len(pieces))
    return list(as_list.result(pieces, "cut_runs", n_runs=len(pieces))) if pieces else []


class Unfilled:
    """A run with NaN wherever every channel holds still, as where a writer filled it with zeros.

    The step into such a stretch would ring through every filter, and set the scale of a z-score.
    """

    def __init__(self, run: Samples, fs: float) -> None:
        self._run, self._fs, self.shape = run, fs, run.shape
        self.dtype = float_type(run.dtype)
        self._at_end = -(-_FEWEST_REPEATS // run.shape[1]) + 1
        self._within = max(n_samples(_SHORTEST_FILL, fs), 2 * self._at_end)
        self._found: set[tuple[int, int]] = set()

    def __getitem__(self, index: tuple[slice, slice], /) -> Array:
        start, stop, _ = index[0].indices(self.shape[0])
        first = max(start - self._within, 0)
        block = np.asarray(self._run[first : stop + self._within, :])
        stills = [
            (low, high)
            for low, high in (_still_stretches(block) + first).tolist()
            if high - low >= (self._at_end if low == 0 or high == self.shape[0] else self._within)
            and low < stop
            and high > start
        ]
        block = as_floats(block) if stills else block
        for low, high in stills:
            block[low - first : high - first] = np.nan
        self._found.update(stills)
        return block[start - first : stop - first, index[1]]

    def report(self, name: str) -> None:
        """Warn of the stretches that were found in what has been read."""
        spans: list[list[int]] = []
        for low, high in sorted(self._found):
            if spans and low <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            else:
                spans.append([low, high])
        if spans:
            times = listing(f"{low / self._fs:g} to {high / self._fs:g} s" for low, high in spans)
            warn(f"Every channel of {name} is flat at {times}, as padding is. That became NaN.")


def _still_stretches(block: Array) -> Array:
    """Return the start and stop of each stretch of equal rows. Missing channels do not count."""
    # One column rules out nearly every row, at a fraction of the cost.
    is_live = (block[0] != block[-1]) & ~np.isnan(block[0])
    column = block[:, np.argmax(is_live)]
    rows = np.flatnonzero((column[1:] == column[:-1]) | np.isnan(column[:-1]))
    earlier, later = block[rows], block[rows + 1]
    is_equal = earlier == later
    is_still = np.zeros(len(block), bool)
    is_still[rows] = is_equal.any(axis=1) & (is_equal | np.isnan(earlier)).all(axis=1)
    edges = np.flatnonzero(np.diff(is_still, prepend=False)).reshape(-1, 2)
    return edges + np.array([0, 1])


def check_trim(recording: Input, seconds: float, name: str) -> float:
    """Check that trimming leaves something of every run."""
    seconds = finite_number(seconds, name, minimum=0)
    for index, run in enumerate(recording.runs):
        if 2 * seconds * recording.fs >= run.shape[0]:
            raise ValueError(
                f"{name}={seconds:.3g} would leave nothing of {recording.run_label(index)}, which "
                f"lasts {run.shape[0] / recording.fs:.3g} s. Pass fewer seconds, or 0."
            )
    return seconds


def trimmed(stream: Stream, seconds: float) -> Stream:
    """Mark the first and last `seconds` of a stream as missing."""
    count, end = n_samples(seconds, stream.fs), stream.n_times
    spans = np.array([[0, count, _ALL_COLUMNS], [end - count, end, _ALL_COLUMNS]])
    return _blanked(stream, spans)


def marked(stream: Stream, spans: Array, fs: float) -> Stream:
    """Mark as missing every sample that depends on `spans`, which count samples at `fs`."""
    reach, step = round(stream.reach * fs), round(fs / stream.fs)
    bounds = -(-(spans[:, :2] + [-reach, reach]) // step)
    return _blanked(stream, np.column_stack([bounds, spans[:, 2]]))


def _blanked(stream: Stream, spans: Array) -> Stream:
    def read(start: int, stop: int) -> Array:
        block = stream.read(start, stop)
        here = spans[(spans[:, 0] < stop) & (spans[:, 1] > start)]
        block = block.copy() if len(here) else block
        for first, last, column in here:
            columns = slice(None) if column == _ALL_COLUMNS else column
            block[max(first - start, 0) : last - start, columns] = np.nan
        return block

    return replace(stream, read=read)


def bad_spans(recording: Input, columns: Array, stretches: Any, name: str) -> list[Array]:
    """Return each run's spans: the whole of `columns`, and the given stretches."""
    table = _stretch_table(stretches, name, len(recording.runs))
    onsets, offsets = (vector(table[edge], f"{name}' {edge}s") for edge in ("onset", "offset"))
    check_spans(onsets, offsets, name)
    electrodes = table["electrode"].convert_dtypes()
    named = electrodes.notna().to_numpy()
    targets = np.full(len(table), _ALL_COLUMNS)
    targets[named] = recording.columns(electrodes[named], name)
    spans = []
    for index, run in enumerate(recording.runs):
        rows, n_times = (table["run"] == index).to_numpy(), run.shape[0]
        label = recording.run_label(index)
        check_seconds(offsets[rows], name, n_times=n_times, fs=recording.fs, of=label)
        times = np.clip([onsets[rows], offsets[rows]], -1, n_times / recording.fs + 1)
        starts, stops = to_samples(times, recording.fs)
        timed = np.column_stack([starts, np.maximum(stops, starts + 1), targets[rows]])
        spans.append(np.vstack([timed, *([0, n_times, column] for column in columns)]))
    return spans


def marks_record(recording: Input, columns: Array, spans: list[Array]) -> dict[str, Any]:
    """Say which channels and how many stretches `bad_spans` marked."""
    n_stretches = sum(len(run_spans) - len(columns) for run_spans in spans)
    return {"bad_channels": recording.names[np.unique(columns)], "n_bad_stretches": n_stretches}


def _stretch_table(stretches: Any, name: str, n_runs: int) -> pd.DataFrame:
    """Return stretches with the columns onset, offset, electrode and run."""
    if isinstance(stretches, pd.DataFrame):
        table = stretches
    else:
        pairs = numeric_array([] if stretches is None else stretches, name)
        if pairs.size and (pairs.ndim > 2 or pairs.shape[-1:] != (2,)):
            raise ValueError(
                f"{name} must be a table or (onset, offset) pairs, but has shape {pairs.shape}."
            )
        table = pd.DataFrame(pairs.reshape(-1, 2), columns=["onset", "offset"])
    check_columns(table, name, "onset", "offset")
    if "run" not in table and n_runs > 1 and len(table):
        raise ValueError(
            f"signal has {n_runs} runs, so {name} must be a table with a 'run' column."
        )
    table = table.assign(run=table.get("run", 0), electrode=table.get("electrode"))
    unknown = table["run"][~table["run"].isin(range(n_runs))]
    if len(unknown):
        raise ValueError(
            f"{name} names run {unknown.iloc[0]}, but the runs of signal are numbered 0 to "
            f"{n_runs - 1}."
        )
    return table
