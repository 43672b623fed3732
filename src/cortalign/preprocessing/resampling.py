"""Changes of rate, and smoothing."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse, special

from .._core.checks import Array, positive_number, sampling_rate
from .._core.memory import check_memory
from .._core.runs import per_run
from .._core.signals import Samples
from .._core.timebase import n_samples
from .inputs import Input, Signals, timed_input
from .streams import Stream, collect, filtered, float_type, read_mirrored, source

# The interpolation kernel is that of scipy.signal.resample_poly.
_SINC_LOBES = 10
_SINC_KAISER_BETA = 5.0
_PHASES = 4096  # tabulated positions per sample of the slower rate

# The decimator keeps this many samples per cycle of the highest frequency that it must spare.
_SAMPLES_PER_CYCLE = 2.6
_DECIMATOR_KAISER_BETA = 7.5  # about 77 dB
_DECIMATOR_CYCLES = 4.8  # its length, in cycles of the width of its transition band
_DRIFT_CYCLES = 3.7  # the high-pass's length, in cycles; it spares a little below `lowest` too


@per_run
def resample(
    signal: Any, *, fs: float | None = None, fs_out: float, n_jobs: int = -1, progress: bool = True
) -> Signals:
    """Resample to any rate, with an anti-aliasing filter and no delay.

    Output sample k is interpolated at k / `fs_out` seconds, so fractional rates do not drift.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN spreads by 10 samples of the slower rate.
    fs : float, optional
        The present rate in Hz, unless `signal` carries it.
    fs_out : float
        The wanted rate, in Hz.
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    Signal, shape (round(times × fs_out / fs), electrodes), or a list of them

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> ca.preprocessing.resample(np.zeros((9994, 4)), fs=999.412, fs_out=100).shape
    (1000, 4)
    """
    recording = timed_input(signal, fs)
    fs_out = output_rate(recording, fs_out)
    streams = recording.about_level(lambda stream: resampled(stream, fs_out))
    outputs = collect(streams, n_jobs=n_jobs, progress=progress, label="Resampling")
    return replace(recording, fs=fs_out).result(outputs, "resample", fs=recording.fs, fs_out=fs_out)


@per_run
def smooth(signal: Any, *, fs: float | None = None, window: float = 0.05) -> Signals:
    """Smooth with a centred Hamming window, whose weights sum to one.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN spreads by half the window.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    window : float
        The whole width, in seconds.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
    """
    recording = timed_input(signal, fs)
    kernel = hamming_kernel(recording, window, recording.fs, "window")
    outputs = collect(recording.about_level(lambda run: filtered(run, kernel)))
    return recording.result(outputs, "smooth", window=window)


def output_rate(recording: Input, fs_out: float) -> float:
    """Check that `fs_out` leaves every run a sample, and that the result fits in memory."""
    fs_out = sampling_rate(fs_out, "fs_out")
    n_values = sum(math.prod(run.shape) for run in recording.runs) * fs_out / recording.fs
    advice = "Lower fs_out, which is in Hz, or take a few runs at a time."
    check_memory(4 * n_values, f"The result at fs_out={fs_out:g}", advice)
    for index, run in enumerate(recording.runs):
        if n_samples(run.shape[0] / recording.fs, fs_out) == 0:
            raise ValueError(
                f"{recording.run_label(index)} has {run.shape[0]} samples at fs={recording.fs:g}, "
                f"which leaves none at fs_out={fs_out:g}. Both rates are in Hz."
            )
    return fs_out


def hamming_kernel(recording: Input, window: float, fs: float, name: str) -> Array:
    """Return the (1, taps) weights at `fs` of a Hamming window that lasts `window` seconds."""
    window = positive_number(window, name)
    longest = max(run.shape[0] for run in recording.runs) / recording.fs
    if window > longest:
        raise ValueError(
            f"{name} is {window:g}, but signal lasts {longest:.3g} s. It is in seconds; if yours "
            "is in milliseconds, divide it by 1000."
        )
    half = math.floor(window * fs / 2 + 1e-9)
    weights = 0.54 + 0.46 * np.cos(2 * np.pi * np.arange(-half, half + 1) / (window * fs))
    return weights[np.newaxis] / weights.sum()


def high_pass_kernel(lowest: float, fs: float) -> Array:
    """Return (1, taps) weights that remove offsets and drift, and spare `lowest` Hz and above."""
    half = math.ceil(_DRIFT_CYCLES * fs / lowest / 2)
    kernel = -np.kaiser(2 * half + 1, _DECIMATOR_KAISER_BETA)
    kernel /= -kernel.sum()
    kernel[half] += 1
    return kernel[np.newaxis]


def resampled(stream: Stream, fs_out: float) -> Stream:
    """Interpolate a stream at the multiples of 1 / `fs_out`."""
    n_times = n_samples(stream.duration, fs_out)
    if fs_out == stream.fs and n_times <= stream.n_times:
        return replace(stream, n_times=n_times)
    ratio = stream.fs / fs_out
    table = _sinc_table(max(ratio, 1.0))
    n_phases, taps = table.shape

    def read(start: int, stop: int) -> Array:
        positions = np.rint(np.arange(start, stop) * (ratio * n_phases)).astype(np.int64)
        rows, phases = np.divmod(positions, n_phases)
        first = int(rows[0]) - taps // 2 + 1
        block = read_mirrored(stream, first, int(rows[-1]) + taps // 2 + 1)
        columns = (rows - rows[0]).astype(np.int32)[:, np.newaxis] + np.arange(taps, dtype=np.int32)
        starts = np.arange(0, columns.size + 1, taps, dtype=np.int32)
        weights = table[phases].astype(block.dtype, copy=False)
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts)) @ block

    return replace(
        stream,
        read=read,
        n_times=n_times,
        fs=fs_out,
        load=stream.load * max(1.0, 1 / ratio),
        reach=stream.reach + taps // 2 / stream.fs,
    )


@lru_cache(maxsize=4)
def _sinc_table(stretch: float) -> Array:
    """Return (phases, taps) weights for outputs that fall between two input samples."""
    half = math.ceil(_SINC_LOBES * stretch)
    n_phases = math.ceil(_PHASES / stretch / 2) * 2
    offsets = np.arange(1 - half, half + 1) - np.arange(n_phases)[:, np.newaxis] / n_phases
    weights = _kaiser_sinc(offsets / stretch, _SINC_LOBES, _SINC_KAISER_BETA)
    return weights / weights.sum(axis=1, keepdims=True)


def _kaiser_sinc(position: Array, lobes: float, beta: float) -> Array:
    inside = 1 - (position / lobes) ** 2
    return np.sinc(position) * special.i0(beta * np.sqrt(np.abs(inside))) * (inside >= 0)


def decimation_factor(fs: float, highest: float) -> int:
    """Return the largest whole factor that spares the frequencies up to `highest`."""
    return max(1, int(fs / (_SAMPLES_PER_CYCLE * highest)))


def decimated(run: Samples, fs: float, highest: float, offset: Array) -> Stream:
    """Stream ``run - offset`` in float32, at the lowest rate that spares `highest` Hz and below."""
    step = decimation_factor(fs, highest)
    kernel = np.ones(1)
    if step > 1:
        half = math.ceil(_DECIMATOR_CYCLES * fs / (fs / step - 2 * highest) / 2)
        kernel = _kaiser_sinc(
            np.arange(-half, half + 1) / step, half / step, _DECIMATOR_KAISER_BETA
        )
    offset = offset.astype(float_type(run.dtype))

    def centre(piece: Array) -> Array:
        return np.subtract(piece, offset, out=np.empty_like(piece, np.float32))

    return filtered(source(run, fs), kernel[np.newaxis] / kernel.sum(), step=step, prepare=centre)
