"""The amplitude envelope, and the moments at which sound rises."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.audio import audio_rate
from .._core.checks import Array, numeric_array
from .._core.described import Signal, rate_of
from .._core.runs import as_runs, per_run
from .frames import as_signals, audio_runs, count_frames, hann_taper, map_frames

# In Hz: the slow modulations that carry syllables.
_SYLLABLE_BAND = (1, 10)
_FILTER_PADDING = 21
# A short clip has fewer frames than bands, so only a great many columns betray a transpose.
_MOST_BANDS = 513


@per_run
def envelope(
    audio: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    window: float | None = None,
    n_times: int | Sequence[int] | None = None,
) -> Signal | list[Signal]:
    """Return the causal broadband amplitude envelope.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.
    fs_out : float
        The envelope's rate in Hz.
    window : float, optional
        The seconds before each sample over which it is measured, under a Hann taper. By default
        25 ms or 2.5 samples at `fs_out`, whichever is longer, so that no sound is skipped.
    n_times : int, or one per run, optional
        The number of samples to return. By default, the audio's duration.

    Returns
    -------
    float32 Signal (times,), or a list of runs
        The root mean square, in the audio's units. ``envelope ** 0.6`` is closer to loudness.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> audio = 0.1 * np.sin(2 * np.pi * 200 * np.arange(16000) / 16000)
    >>> round(float(ca.acoustics.envelope(audio, fs=16000)[50]), 3)  # 0.1 / √2
    0.071
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    lengths = count_frames(runs, n_times, fs=fs, fs_out=fs_out)
    window = min(max(0.025, 2.5 / fs_out), 1) if window is None else window
    taper = hann_taper(window, fs)
    measure = partial(np.linalg.norm, axis=1)
    outputs = [
        map_frames(measure, run, taper, n_frames=length, fs=fs, fs_out=fs_out)
        for run, length in zip(runs, lengths, strict=True)
    ]
    return as_signals(outputs, audio, "envelope", fs_out, ["envelope"], fs=fs, window=window)


@per_run
def edges(spectrogram: Any) -> Signal | list[Signal]:
    """Return acoustic edges: each band's rise since the last frame, summed over the bands.

    Parameters
    ----------
    spectrogram : array (times, bands) or (times,), or a list of runs
        Such as `log_mel` or `envelope` gives.

    Returns
    -------
    float32 Signal (times,), or a list of runs
        In the spectrogram's units per frame. Falls count as zero, as does a run's first frame.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> ca.acoustics.edges(np.array([[0, 0], [2, 1], [1, 5]])).tolist()
    [0.0, 3.0, 4.0]
    """
    rises = (np.diff(run, axis=0, prepend=run[:1]).clip(0) for run in _finite_runs(spectrogram))
    has_rate = all(isinstance(run, Signal) and run.fs for run in as_runs(spectrogram))
    fs = rate_of(None, spectrogram=spectrogram) if has_rate else None
    return as_signals([rise.sum(axis=1) for rise in rises], spectrogram, "edges", fs, ["edges"])


@per_run
def peak_rate(spectrogram: Any, *, fs: float | None = None) -> Signal | list[Signal]:
    """Return an impulse wherever the 1–10 Hz envelope rises fastest, as tall as that rise.

    The filter is zero-phase, so that peaks keep their times: this feature is not causal.

    Parameters
    ----------
    spectrogram : array (times, bands) or (times,), or a list of runs
        Amplitudes, such as `auditory_spectrogram` or `envelope` gives. Bands are averaged.
    fs : float, optional
        Its frames per second, unless it carries that.

    Returns
    -------
    float32 Signal (times,), or a list of runs
        In standard deviations of the filtered envelope, taken over all runs, per frame.
    """
    from scipy.signal import butter, find_peaks, sosfiltfilt

    fs = rate_of(fs, spectrogram=spectrogram)
    if fs <= 2 * _SYLLABLE_BAND[1]:
        raise ValueError(f"fs must be above 20 Hz to hold the 1–10 Hz envelope, but got {fs:g}.")
    band_pass = butter(3, _SYLLABLE_BAND, "bandpass", fs=fs, output="sos")
    broadband = [run.mean(axis=1, dtype=np.float64) for run in _finite_runs(spectrogram)]
    slow = [
        sosfiltfilt(band_pass, run - run[0], padlen=min(_FILTER_PADDING, len(run) - 1))
        for run in broadband
    ]
    spread = np.concatenate(slow).std() or 1
    outputs = []
    for run in slow:
        rate = np.diff(run, prepend=run[0]).clip(0) / spread
        peaks = find_peaks(rate)[0]
        outputs.append(np.bincount(peaks, rate[peaks], len(rate)).astype(np.float32))
    return as_signals(outputs, spectrogram, "peak_rate", fs, ["peak rate"], band=_SYLLABLE_BAND)


def _finite_runs(spectrogram: Any) -> list[Array]:
    runs = [numeric_array(run, "spectrogram") for run in as_runs(spectrogram)]
    for run in runs:
        if run.ndim not in (1, 2) or run.size == 0 or run[0].size > max(len(run), _MOST_BANDS):
            raise ValueError(
                f"spectrogram must have shape (times, bands) and hold data, but has shape "
                f"{run.shape}. If time is its last axis, pass the transpose (spectrogram.T)."
            )
        if not np.isfinite(run).all():
            raise ValueError("spectrogram holds NaN or infinite values. Give its log a floor.")
    return [run.reshape(len(run), -1).astype(np.float32, copy=False) for run in runs]
