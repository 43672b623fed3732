"""Find channels and stretches that do not look like brain activity."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, Names, finite_number
from .._core.lazy import is_auxiliary
from .._core.timebase import n_samples
from .inputs import Input, Survey, quantiles, survey, timed_input, untimed_input
from .streams import Stream, as_floats, collect, float_type, read_mirrored, source

NOISY_CHANNEL = 5.0
_NOISY_STRETCH = 10.0
_WINDOW = 0.25
_FEWEST_SAMPLES = 8
# A clipped window holds its highest or lowest value so many times as often as the next few values.
# Less is asked at the run's own extremes, where chance has few tries.
_CLIPPED_PILE, _PILE_AT_RAIL, _NEXT_VALUES = 12, 4, 3
_INTERLEAVED = 3


def find_bad_channels(
    signal: Any, *, threshold: float = NOISY_CHANNEL, names: Names | None = None
) -> pd.DataFrame:
    """List the channels that are missing, flat, very noisy, or named like an auxiliary input.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs.
    threshold : float
        A channel is noisy if it changes from sample to sample this many times as much as the
        median channel does.
    names : list of str, optional
        The electrodes' names. Those such as ``EKG1``, ``DC03`` and ``TRIG`` are auxiliary.

    Returns
    -------
    DataFrame
        A row for each bad channel of each run: ``run``, ``electrode``, and ``reason``, which is
        "auxiliary", "missing", "flat" or "noisy".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> raw = np.random.default_rng(0).standard_normal((20_000, 4))  # 20 s at 1 kHz
    >>> raw[:, 1] *= 20
    >>> ca.preprocessing.find_bad_channels(raw, names=["G1", "G2", "G3", "EKG"])
       run electrode     reason
    0    0        G2      noisy
    1    0       EKG  auxiliary
    """
    recording = untimed_input(signal, names)
    threshold = finite_number(threshold, "threshold", minimum=1)
    together = np.zeros(len(recording.names), int)
    reasons = np.array(
        [
            channel_faults(survey(run), recording.names, together, threshold)
            for run in recording.runs
        ]
    )
    runs, columns = np.nonzero(reasons != "")
    return pd.DataFrame(
        {"run": runs, "electrode": recording.names[columns], "reason": reasons[runs, columns]}
    )


def find_bad_stretches(
    signal: Any,
    *,
    fs: float | None = None,
    threshold: float = _NOISY_STRETCH,
    names: Names | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> pd.DataFrame:
    """List the stretches in which an electrode is flat, clipped or wildly active.

    Each electrode is judged in windows of 0.25 s, and a bad window takes both its neighbours with
    it. A window is clipped if its samples pile up at its highest or lowest value. This finds gross
    faults; it does not replace a clinician's marking of seizures.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    threshold : float
        A window is noisy if its range, or its root-mean-square change from sample to sample, is
        this many times the electrode's median in that run.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    DataFrame
        A row per stretch, ready for `mark_bad`: ``run``, ``electrode``, ``onset`` and ``offset``
        in seconds, and ``reason``, which is "flat", "noisy" or "clipped".
    """
    recording = timed_input(signal, fs, names)
    threshold = finite_number(threshold, "threshold", minimum=1)
    return stretch_faults(recording, threshold, n_jobs=n_jobs, progress=progress)


def channel_faults(summary: Survey, names: Array, groups: Array, threshold: float) -> Array:
    """Return what is wrong with each channel, or "". Noise is judged within each group."""
    auxiliary = np.array([is_auxiliary(name) for name in names])
    typical = np.full(len(names), np.inf)
    for group in np.unique(groups):
        peers = (groups == group) & ~auxiliary & (summary.roughness > 0)
        if peers.any():
            typical[groups == group] = np.median(summary.roughness[peers])
    faults = {
        "auxiliary": auxiliary,
        "missing": np.isnan(summary.median),
        "flat": summary.flat,
        "noisy": summary.roughness > threshold * typical,
    }
    return np.select(list(faults.values()), list(faults), "")


def stretch_faults(
    recording: Input, threshold: float = _NOISY_STRETCH, *, n_jobs: int, progress: bool
) -> pd.DataFrame:
    """Return the table of `find_bad_stretches`."""
    streams = [_window_activity(source(run, recording.fs)) for run in recording.runs]
    activities = collect(streams, n_jobs=n_jobs, progress=progress, label="Finding bad stretches")
    tables = []
    for run, (stream, activity) in enumerate(zip(streams, activities, strict=True)):
        sizes, peaks, piles = np.split(activity, 3, axis=1)
        active = np.where(sizes > 0, sizes, np.nan).reshape(len(sizes), -1)
        typical = quantiles(active, [0.5]).reshape(sizes.shape[1:])
        flat, noisy = sizes[:, 0] == 0, (sizes > threshold * typical).any(axis=1)
        clipped = _are_clipped(peaks, piles) & ~_widened(flat) & ~noisy
        faults = {"flat": flat, "noisy": noisy, "clipped": clipped}
        for reason, windows in faults.items():
            columns, starts, stops = _widened_spans(windows)
            table = {
                "run": run,
                "electrode": recording.names[columns],
                "onset": starts / stream.fs,
                "offset": np.minimum(stops / stream.fs, stream.duration),
                "reason": reason,
            }
            tables.append(pd.DataFrame(table))
    return pd.concat(tables).sort_values(["run", "onset"], kind="stable", ignore_index=True)


def _window_activity(stream: Stream) -> Stream:
    """Stream (windows, 6, electrodes): three pairs of measures of each window.

    They are its range and the size of its changes; its maximum and that of its negative; and how
    much its samples pile up at each of those.
    """
    length = max(n_samples(_WINDOW, stream.fs), _FEWEST_SAMPLES)

    def roughness(window: Array) -> Array:
        changes = np.diff(window.astype(float_type(window.dtype), copy=False), axis=0)
        return np.sqrt(np.einsum("te,te->e", changes, changes))

    def read(start: int, stop: int) -> Array:
        block = read_mirrored(stream, start * length, stop * length)
        windows = block.reshape(stop - start, length, -1)
        parts = [windows[:, first::_INTERLEAVED] for first in range(_INTERLEAVED)]
        by_part = as_floats(np.array([(part.max(axis=1), part.min(axis=1)) for part in parts]))
        by_part[:, 1] *= -1
        peaks = by_part.max(axis=0)
        span, piles = peaks.sum(axis=0), np.zeros_like(peaks)
        # Only a peak that every part reaches can be a plateau, which rules out nearly all.
        sides, rows, columns = np.nonzero((by_part == peaks).all(axis=0) & (span > 0))
        if len(rows):
            piles[sides, rows, columns] = _piles((1 - 2 * sides) * windows[rows, :, columns].T)
        with np.errstate(invalid="ignore"):
            sizes = as_floats(np.array([span, [roughness(window) for window in windows]]))
        return np.vstack([sizes, peaks, piles]).swapaxes(0, 1)

    return replace(stream, read=read, n_times=-(-stream.n_times // length), fs=stream.fs / length)


def _are_clipped(peaks: Array, piles: Array) -> Array:
    """Judge (windows, 2, electrodes) peaks. A run's extreme is a rail if it often has a pile."""
    at_extreme = peaks == np.fmax.reduce(peaks)
    at_rail = at_extreme & (piles >= _PILE_AT_RAIL)
    is_rail = at_rail.sum(axis=0) > at_extreme.sum(axis=0) / 4
    return ((piles >= _CLIPPED_PILE) | (at_rail & is_rail)).any(axis=1)


def _piles(values: Array) -> Array:
    """Return how many times as often each column holds its highest value as the next few."""
    counts = []
    for _ in range(1 + _NEXT_VALUES):
        is_top = values == np.fmax.reduce(values)
        counts.append(np.maximum(is_top.sum(axis=0), 1))
        values = np.where(is_top, np.nan, values)
    return counts[0] / np.mean(counts[1:], axis=0)


def _widened(windows: Array) -> Array:
    """Let each true window take both its neighbours with it."""
    padded = np.pad(windows, ((1, 1), (0, 0)))
    return padded[:-2] | padded[1:-1] | padded[2:]


def _widened_spans(windows: Array) -> tuple[Array, Array, Array]:
    """Return the column, start and stop of each run of true windows, one window wider each side."""
    columns, edges = np.nonzero(np.diff(_widened(windows).T, prepend=False, append=False))
    return columns[::2], edges[::2], edges[1::2]
