"""The envelope of a frequency band."""

from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from .._core.checks import Array, one_of
from .filterbank import FilterBank, design_bank
from .fir import filtered
from .inputs import Signals, level, timed_input
from .resampling import decimated, output_rate, resampled
from .streams import Stream, collect, mapped

Method = Literal["gaussian", "butterworth"]
Measure = Literal["amplitude", "power", "log"]
MEASURES = get_args(Measure)


def high_gamma(
    signal: Any,
    *,
    fs: float,
    band: tuple[float, float] = (70, 150),
    fs_out: float = 100,
    method: Method = "gaussian",
    measure: Measure = "amplitude",
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Return the envelope of a frequency band, by the Hilbert transform and with no delay.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs: arrays, memory maps or lazily read recordings. Line noise is not removed.
    fs : float
        The sampling rate, in Hz.
    band : (float, float)
        The band's edges, in Hz.
    fs_out : float
        The envelope's rate, in Hz. Its sample k lies at k / `fs_out` seconds.
    method : {"gaussian", "butterworth"}
        The mean over Gaussian filters a seventh of an octave apart, as in naplib; or one
        fourth-order Butterworth band-pass, run forwards and backwards.
    measure : {"amplitude", "power", "log"}
        What is averaged over the filters: the amplitude, its square, or the natural logarithm of
        its square (NaN where there is no power).
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    float32 array, shape (round(times × fs_out / fs), electrodes), or a list of them
        NaN wherever the filters reach a missing sample: within 0.27 s, by default.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> tone = 3 * np.sin(2 * np.pi * 100 * np.arange(2000) / 1000)
    >>> envelope = ca.preprocessing.high_gamma(tone, fs=1000, method="butterworth")
    >>> envelope.shape, round(float(envelope[100]), 2)
    ((200,), 3.0)
    """
    recording = timed_input(signal, fs)
    fs_out = output_rate(recording, fs_out)
    one_of(measure, "measure", MEASURES)
    bank = design_bank(band, method, recording.fs)
    streams = [
        envelope(decimated(run, recording.fs, bank.highest, level(run)), bank, measure, fs_out)
        for run in recording.runs
    ]
    outputs = collect(streams, n_jobs=n_jobs, progress=progress, label="High gamma")
    return recording.like_given(outputs)


def envelope(stream: Stream, bank: FilterBank, measure: Measure, fs_out: float) -> Stream:
    """Turn a decimated stream into its band's envelope at `fs_out`."""
    mean = partial(_mean_over_bands, measure=measure)
    stream = resampled(filtered(stream, bank.kernels, step=bank.step, combine=mean), fs_out)
    # Interpolation can dip below zero beside a sharp peak.
    return stream if measure == "log" else mapped(stream, lambda block: np.maximum(block, 0))


def _mean_over_bands(parts: Array, measure: Measure) -> Array:
    n_bands = parts.shape[1] // 2
    np.square(parts, out=parts)
    values = parts[:, :n_bands] + parts[:, n_bands:]
    if measure == "amplitude":
        np.sqrt(values, out=values)
    elif measure == "log":
        values = np.log(np.where(values > 0, values, np.nan))
    return np.full(n_bands, 1 / n_bands, values.dtype) @ values
