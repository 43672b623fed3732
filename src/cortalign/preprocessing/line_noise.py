"""Line noise, measured as it drifts and subtracted."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from .._core.checks import Array, finite_number
from .._core.lazy import is_raw
from .._core.messages import warn
from .._core.runs import as_runs, per_run
from .._core.timebase import n_samples
from .inputs import Input, Signals, timed_input
from .streams import Stream, collect, frames

# Hann frames of two hops hold whole cycles of 50 and 60 Hz, so the harmonics do not mix.
_HOP = 0.1
_FRAMES_EITHER_SIDE = 4  # with the hop, this makes each notch 2 Hz wide
_LOWEST_FREQUENCY = 15.0


@per_run
def remove_line_noise(
    signal: Any,
    *,
    fs: float | None = None,
    line_freq: float | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Remove the mains frequency and all its harmonics, with zero-phase notches 2 Hz wide.

    Each harmonic's amplitude and phase are measured over the surrounding second, from the samples
    that are present, and that sinusoid is subtracted. So it works up to a run's ends and up to the
    edges of a NaN stretch, which does not grow.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. An island of under 0.3 s between NaN stretches may be too short to measure; it
        then becomes NaN.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    line_freq : float, optional
        The mains frequency where the recording was made, 50 or 60 Hz, unless its file states it.
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> hum = np.sin(2 * np.pi * 50 * np.arange(2000) / 1000)
    >>> cleaned = ca.preprocessing.remove_line_noise(hum, fs=1000, line_freq=50)
    >>> bool(cleaned.std() < 0.001)
    True
    """
    recording = timed_input(signal, fs)
    line_freq = check_line_freq(recording, line_freq)
    streams = recording.about_level(lambda stream: notched(stream, line_freq))
    outputs = collect(streams, n_jobs=n_jobs, progress=progress, label="Line noise")
    return recording.result(outputs, "remove_line_noise", line_freq=line_freq)


def check_line_freq(recording: Input, line_freq: float | None) -> float:
    """Return the frequency that is given or stated, which must be measurable in every run."""
    in_files = (
        run.info["line_freq"] if is_raw(run) else getattr(run, "line_freq", None)
        for run in as_runs(recording.given)
    )
    stated = list(filter(None, in_files))
    if line_freq is None and stated:
        line_freq = stated[0]
    if line_freq is None or finite_number(line_freq, "line_freq") < _LOWEST_FREQUENCY:
        raise ValueError(
            "line_freq must be the mains frequency where the recording was made, 50 or 60 Hz, but "
            f"got {line_freq}."
        )
    if not len(_harmonics(line_freq, recording.fs)):
        raise ValueError(
            f"line_freq is {line_freq:g} Hz, but fs={recording.fs:g} has its Nyquist frequency at "
            f"{recording.fs / 2:g} Hz. Remove line noise before downsampling."
        )
    for index, run in enumerate(recording.runs):
        if run.shape[0] < 3 * _HOP * recording.fs:
            raise ValueError(
                f"{recording.run_label(index)} lasts {run.shape[0] / recording.fs:.3g} s, but "
                f"measuring line noise takes {3 * _HOP:g} s. Remove it before cutting into runs."
            )
    if other := [frequency for frequency in stated if abs(frequency - line_freq) > 1]:
        warn(
            f"line_freq is {line_freq:g} Hz, but the recording states {other[0]:g} Hz. If the file "
            "is right, its line noise stays in. Check with plotting.spectra."
        )
    return float(line_freq)


def notched(stream: Stream, line_freq: float) -> Stream:
    """Subtract line noise. Frame j is centred on sample j × hop, wherever the blocks fall."""
    radians = 2 * np.pi * _harmonics(line_freq, stream.fs) / stream.fs
    if not len(radians):
        return stream
    hop = n_samples(_HOP, stream.fs)
    offsets = np.arange(-hop, hop)
    phases = np.outer(radians, offsets)
    hann = np.cos(np.pi * offsets / (2 * hop)) ** 2
    waves = np.vstack([np.cos(phases), -np.sin(phases)])
    analysis = (waves - np.average(waves, 1, hann, keepdims=True)) * hann * (2 / hop)
    # Between two centres, one frame's sinusoids fade linearly into those of the next.
    fading = waves * (1 - np.abs(offsets) / hop)
    synthesis = np.hstack([fading[:, hop:].T, fading[:, :hop].T])
    margin = (_FRAMES_EITHER_SIDE + 1) * hop

    def read(start: int, stop: int) -> Array:
        first, last = start // hop * hop - margin, -(-stop // hop) * hop + margin
        block = stream.read(max(first, 0), min(last, stream.n_times))
        beyond = (max(-first, 0), max(last - stream.n_times, 0))
        block = np.pad(block, (beyond, (0, 0)), constant_values=np.nan) if any(beyond) else block
        measured = analysis.astype(block.dtype) @ frames(block, 2 * hop, hop)
        steady = _average_neighbours(measured, radians * hop).reshape(-1, block.shape[1])
        noise = synthesis.astype(block.dtype) @ frames(steady, 2 * len(waves), len(waves))
        noise = noise.reshape(-1, block.shape[1])[start % hop :][: stop - start]
        return np.subtract(block[start - first : stop - first], noise, out=noise)

    return replace(stream, read=read, reach=stream.reach + (margin + hop) / stream.fs)


def _harmonics(line_freq: float, fs: float) -> Array:
    """Return the harmonics that a frame can tell from their mirror images above fs / 2."""
    return np.arange(line_freq, fs / 2 - 0.5 / _HOP, line_freq)


def _average_neighbours(measured: Array, turn_per_frame: Array) -> Array:
    """Average (frames, 2 × harmonics, electrodes) amplitudes over the complete frames nearby."""
    side = _FRAMES_EITHER_SIDE
    weights = np.cos(np.pi * np.arange(-side, side + 1) / (2 * side + 2)) ** 2
    real, imaginary = np.split(measured, 2, axis=1)
    complete = ~np.isnan(real[:, :1])
    amplitudes = np.where(complete, real + 1j * imaginary, 0)
    # With each frame turned back to the first one's phase, a steady sinusoid is a constant.
    turns = np.exp(1j * np.outer(np.arange(len(measured)), turn_per_frame))[..., np.newaxis]
    turns = turns.astype(amplitudes.dtype)
    sums = ndimage.convolve1d(amplitudes * turns.conj(), weights, axis=0)
    totals = ndimage.convolve1d(complete.astype(measured.dtype), weights, axis=0)
    scale = 1 / np.where(totals > 0, totals, np.nan)
    steady = (sums * turns)[side:-side]
    return np.concatenate([steady.real, steady.imag], axis=1) * scale[side:-side]
