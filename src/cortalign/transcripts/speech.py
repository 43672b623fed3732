"""Find the stretches of a recording that hold speech."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from .._core.audio import audio_rate, mono_audio, speech_rate
from .._core.checks import Array, finite_number, positive_number
from .._core.runs import as_runs, each_run, like_input, per_run
from .._core.timebase import n_samples

FS = 16_000
FRAME_RATE = 100
HOP = FS // FRAME_RATE
LOWEST_MICROPHONE_RATE = 100

_SPEECH_BAND = (200, 4000)
_FRAMES_PER_BLOCK = 2000
# Speech pauses for breath within this time, so the quietest moment in it is the background.
_BACKGROUND_SECONDS = 10.0
# Digital silence is no background: nothing this far below the loud frames counts as speech.
_DYNAMIC_RANGE_DB = 50.0
_SHORTEST_SPEECH = 0.08
_THRESHOLD_DB = 6.0


@per_run
def find_speech(
    audio: Any,
    *,
    fs: float | None = None,
    threshold: float = _THRESHOLD_DB,
    min_pause: float = 0.5,
    margin: float = 0.1,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Find the stretches in which the speech band (200–4,000 Hz) rises above the background.

    The background is tracked over time, so gain, hum and steady noise do not matter. Music and
    alarms that come and go are taken for speech.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        A recording of any length.
    fs : float, optional
        Its sampling rate in Hz, unless it carries it.
    threshold : float
        How far speech rises above the background, in dB.
    min_pause : float
        Pauses shorter than this, in seconds, do not end a stretch.
    margin : float
        Seconds added to both ends of each stretch, for the weak sounds there.

    Returns
    -------
    DataFrame, or a list with one per run
        ``onset`` and ``offset`` in seconds, one row per stretch.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> audio = np.random.default_rng(0).normal(0, 0.01, 80_000)
    >>> audio[32_000:48_000] *= 10
    >>> ca.transcripts.find_speech(audio, fs=16_000).round(1).values.tolist()
    [[1.9, 3.1]]
    """
    fs = speech_rate(audio_rate(audio, fs))
    threshold = positive_number(threshold, "threshold")
    min_pause = finite_number(min_pause, "min_pause", minimum=0)
    margin = finite_number(margin, "margin", minimum=0)

    def stretches(run: ArrayLike) -> pd.DataFrame:
        level = frame_levels(mono_audio(run, fs=fs, fs_out=FS))
        frames = speech_frames(level, threshold=threshold, min_pause=min_pause, margin=margin)
        return pd.DataFrame(frames / FRAME_RATE, columns=["onset", "offset"])

    return like_input(each_run(stretches, as_runs(audio)), audio)


def frame_levels(audio: Array) -> Array:
    """Return the speech band's level in dB, smoothed over 50 ms, for each whole 10 ms frame."""
    frames = audio[: len(audio) // HOP * HOP].reshape(-1, HOP)
    low, high = (hertz // FRAME_RATE for hertz in _SPEECH_BAND)
    taper = np.hanning(HOP).astype(np.float32)
    power = np.empty(len(frames))
    for start in range(0, len(frames), _FRAMES_PER_BLOCK):
        block = slice(start, start + _FRAMES_PER_BLOCK)
        power[block] = np.sum(np.abs(fft.rfft(frames[block] * taper)[:, low:high]) ** 2, axis=1)
    return 10 * np.log10(ndimage.convolve1d(power, np.full(5, 0.2)) + 1e-30)


def speech_frames(
    level: Array, *, threshold: float = _THRESHOLD_DB, min_pause: float, margin: float
) -> Array:
    """Return the first and past-the-last frame of each stretch of speech: (stretches, 2)."""
    if len(level) == 0:
        return np.empty((0, 2), dtype=np.int64)
    background = ndimage.grey_opening(level, n_samples(_BACKGROUND_SECONDS, FRAME_RATE))
    floor = np.percentile(level, 99.9) - _DYNAMIC_RANGE_DB
    loud = true_stretches(level > np.maximum(background + threshold, floor))
    loud = loud[loud[:, 1] - loud[:, 0] >= n_samples(_SHORTEST_SPEECH, FRAME_RATE)]
    padding = n_samples(margin, FRAME_RATE)
    joined = merge_stretches(loud, max(n_samples(min_pause, FRAME_RATE) - 1, 2 * padding))
    return np.clip(joined + np.array([-padding, padding]), 0, len(level))


def merge_stretches(stretches: Array, gap: float = 0) -> Array:
    """Join the (start, stop) rows that overlap or lie within `gap` of each other, in order."""
    starts, stops = np.sort(stretches.reshape(-1, 2), axis=0).T
    apart = starts[1:] - stops[:-1] > gap
    return np.column_stack(
        [np.append(starts[:1], starts[1:][apart]), np.append(stops[:-1][apart], stops[-1:])]
    )


def true_stretches(mask: Array) -> Array:
    """Return the first and past-the-last index of each unbroken stretch of True: (stretches, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


class Condensed:
    """A recording at 16 kHz with its long silences cut out, and the way back to its own clock."""

    def __init__(self, audio: ArrayLike, fs: float) -> None:
        samples = mono_audio(audio, fs=speech_rate(fs), fs_out=FS)
        level = frame_levels(samples)
        stretches = speech_frames(level, min_pause=0, margin=0.5)
        if len(stretches) == 0:
            raise ValueError(
                f"No speech was found in the {len(samples) / FS:.1f} s of audio. Check that it is "
                f"the right channel, and that its rate is fs={fs:g}."
            )
        self._frames = np.concatenate([np.arange(start, stop) for start, stop in stretches])
        self._samples = samples[: len(level) * HOP].reshape(-1, HOP)
        self.level = level[self._frames]

    def __len__(self) -> int:
        return len(self._frames)

    def audio(self, start: int, stop: int) -> Array:
        """Return the samples of the condensed frames from `start` up to `stop`."""
        return self._samples[self._frames[start:stop]].ravel()

    def times(self, spans: ArrayLike) -> pd.DataFrame:
        """Return the onset and offset, in the recording, of (start, stop) pairs of frames."""
        starts, stops = np.asarray(spans, dtype=int).reshape(-1, 2).T
        first = self._frames.take(starts, mode="clip")
        after = np.maximum(first, self._frames[np.maximum(stops - 1, 0)] + 1)
        return pd.DataFrame({"onset": first, "offset": after}) / FRAME_RATE

    def clips(self, max_seconds: float) -> list[tuple[int, int]]:
        """Cut the frames into clips, each at the quietest moment in its second half."""
        longest = n_samples(max_seconds, FRAME_RATE)
        loudness = ndimage.uniform_filter1d(self.level, 30)
        cuts = [0]
        while len(self) - cuts[-1] > longest:
            earliest = cuts[-1] + longest // 2
            latest = min(cuts[-1] + longest, len(self) - longest // 10)
            cuts.append(earliest + int(np.argmin(loudness[earliest:latest])))
        return list(pairwise([*cuts, len(self)]))
