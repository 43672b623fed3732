"""Synchronise audio to the microphone channel of a neural recording."""

from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd
import soxr
from numpy.typing import ArrayLike

from .._core.audio import audio_rate, mono_audio, speech_rate
from .._core.checks import Array, finite_number, numeric_array, vector
from .._core.described import Signal, made_by, rate_of
from .._core.results import Result
from .._core.runs import each_run, like_input, matching_runs, per_run
from .._core.tables import check_table
from .._core.timebase import n_samples
from .drift import (
    LEAST_CONFIDENCE,
    RATE,
    best_placement,
    block_delays,
    check_ends,
    contour,
    fit_line,
    refuse_jumps_near_ends,
    refuse_small_jumps,
    speech_blocks,
    voice_band,
)
from .speech import FS, LOWEST_MICROPHONE_RATE

_SHORTEST_SECONDS = 10.0
# Most of the power of speech lies below half this rate.
_HIGHEST_RATE = 2000.0


class Sync(Result):
    """The relation between two clocks: recording time = offset + audio time × (1 + drift / 10⁶).

    Attributes
    ----------
    offset : float
        The recording's time, in seconds, at the audio's first sample; negative if the audio
        started first.
    drift : float
        How much faster the recording's clock runs, in parts per million.
    confidence : float
        1 − (the score of the best other placement) / (the score of this one). It is near 0 for
        unrelated signals, and near 1 for a long, clear match.
    standard_error : float
        The uncertainty, in seconds, at the worse end of the shared speech.
    blocks : DataFrame
        One row per block of about 20 s that holds speech: its ``time`` in the audio, its
        ``residual`` from the line in seconds, and the correlation ``r`` there.
    """

    offset: float
    drift: float
    confidence: float
    standard_error: float
    blocks: pd.DataFrame

    @overload
    def to_recording(self, times: ArrayLike) -> Array: ...
    @overload
    def to_recording(self, times: pd.DataFrame) -> pd.DataFrame: ...
    def to_recording(self, times: Any) -> Array | pd.DataFrame:
        """Move times from the audio's clock to the recording's.

        Parameters
        ----------
        times : array or DataFrame
            Seconds, or a table of words or phones with ``onset`` and perhaps ``offset``.

        Returns
        -------
        array or DataFrame
            A copy with the new times. NaN stays NaN, and times outside the recording are kept.
        """
        if isinstance(times, pd.DataFrame):
            columns = ["onset", "offset"] if "offset" in times else ["onset"]
            table = check_table(times, "times", *columns)
            return table.assign(**{column: self.to_recording(table[column]) for column in columns})
        return self.offset + numeric_array(times, "times").astype(float) * (1 + self.drift / 1e6)

    def audio_to_recording(self, audio: Any, *, fs: float | None = None) -> Signal:
        """Move audio to the recording's clock, for features that need its every sample.

        Parameters
        ----------
        audio : array, shape (samples,) or (samples, channels)
            The audio that was synchronised.
        fs : float, optional
            Its sampling rate in Hz, unless it carries it.

        Returns
        -------
        Signal, shape (samples,)
            Mono float32 at `fs` that starts and ends with the recording; zero where there is none.
        """
        fs = speech_rate(audio_rate(audio, fs))
        stretched = soxr.resample(mono_audio(audio, fs=fs), fs, fs * (1 + self.drift / 1e6))
        start = n_samples(self.offset, fs)
        moved = np.zeros(n_samples(self.settings["duration"], fs), dtype=np.float32)
        target, source = moved[max(start, 0) :], stretched[max(-start, 0) :]
        target[: len(source)] = source[: len(target)]
        record = made_by("audio_to_recording", audio, offset=self.offset, drift=self.drift)
        return Signal(moved, fs=fs, record=record)

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return a copy of `blocks`."""
        return self.blocks.copy()

    def __repr__(self) -> str:
        return (
            f"<Sync offset {self.offset:.4f} s, drift {self.drift:.1f} ppm, confidence "
            f"{self.confidence:.2f}, standard error {1000 * self.standard_error:.1f} ms>"
        )


@per_run
def synchronize(
    audio: Any, microphone: Any, *, fs: float | None = None, fs_microphone: float | None = None
) -> Sync | list[Sync]:
    """Find the offset and the clock drift between audio and an amplifier's copy of it.

    Loudness contours are compared, not waveforms, so the channel's unit, polarity and aliasing do
    not matter. Either signal may start first or last longer. Drifts of up to 1,000 ppm are found.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        The sound file, at least 10 s of speech.
    microphone : array, shape (times,), or a list with one per run
        The channel of the neural recording that took the same sound. NaN marks a bad stretch.
    fs, fs_microphone : float, optional
        Their sampling rates in Hz, unless they carry them.

    Returns
    -------
    Sync, or a list with one per run
        The offset, the drift and the confidence, with methods that convert times and audio.

    Raises
    ------
    ValueError
        If no one placement matches, or if a clock jumps.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> audio = ca.datasets.load_sample().audio[: 40 * 16_000]
    >>> microphone = np.pad(audio[::32], (1250, 0))  # at 500 Hz, and 2.5 s late
    >>> sync = ca.transcripts.synchronize(audio, microphone, fs=16_000, fs_microphone=500)
    >>> sync.to_recording([10.0, 30.0]).round(2).tolist()
    [12.5, 32.5]
    """
    fs_microphone = rate_of(fs_microphone, "fs_microphone", microphone=microphone)
    finite_number(fs_microphone, "fs_microphone", minimum=LOWEST_MICROPHONE_RATE)
    job = partial(_synchronize, fs=speech_rate(audio_rate(audio, fs)), fs_microphone=fs_microphone)
    return like_input(each_run(job, *matching_runs(audio=audio, microphone=microphone)), audio)


def _synchronize(audio: Any, microphone: Any, *, fs: float, fs_microphone: float) -> Sync:
    sound = mono_audio(audio, fs=fs, fs_out=FS)
    channel = _check_microphone(microphone)
    duration = len(channel) / fs_microphone
    if min(len(sound) / FS, duration) < _SHORTEST_SECONDS:
        raise ValueError(
            f"Synchronising needs {_SHORTEST_SECONDS:g} s of each signal, but audio lasts "
            f"{len(sound) / FS:.1f} s and microphone {duration:.1f} s. Check fs and fs_microphone."
        )
    rate = min(fs_microphone, _HIGHEST_RATE)
    recorded = contour(voice_band(soxr.resample(channel, fs_microphone, rate), rate), rate)
    # An anti-aliasing filter leaves only the lowest sounds. Without one, all of them fold down.
    lowest = contour(voice_band(soxr.resample(sound, FS, rate), rate), rate)
    versions = [lowest, contour(sound - sound.mean(), FS)]
    placements = [best_placement(version, recorded) for version in versions]
    offset, drift, confidence = max(placements, key=lambda placement: placement[2])
    if confidence < LEAST_CONFIDENCE:
        raise ValueError(
            f"No one placement of audio matches microphone (confidence {confidence:.2f}; "
            f"{LEAST_CONFIDENCE} is needed). Check the channel, the file and both rates. If the "
            "audio was played twice, or either recording was paused, synchronise each part alone."
        )
    edges = speech_blocks(sound, -offset / (1 + drift), (duration - offset) / (1 + drift))
    moved = np.interp(
        offset * RATE + np.arange(len(lowest)) * (1 + drift), np.arange(len(recorded)), recorded
    )
    blocks, version = max(
        ((block_delays(version, moved, edges), version) for version in versions),
        key=lambda pair: pair[0].r.sum(),
    )
    slope, intercept, standard_error = fit_line(blocks)
    blocks["residual"] -= intercept + slope * blocks.time
    refuse_small_jumps(blocks)
    offset, drift = offset + intercept, drift + slope
    refuse_jumps_near_ends(version, recorded, offset, drift, (edges[0][0], edges[-1][1]))
    check_ends(blocks, np.diff(edges)[:, 0], version, recorded, offset, drift)
    return Sync(
        offset=offset,
        drift=1e6 * drift,
        confidence=confidence,
        standard_error=standard_error,
        blocks=blocks,
        settings={"fs": fs, "fs_microphone": fs_microphone, "duration": duration},
    )


def _check_microphone(microphone: Any) -> Array:
    """Return the channel in standard units, with its bad stretches bridged."""
    values = numeric_array(microphone, "microphone")
    is_column = values.shape[1:] == (1,)
    channel = vector(values[:, 0] if is_column else values, "microphone", allow_nan=True)
    good = ~np.isnan(channel)
    if not good.any() or np.ptp(channel[good]) == 0:
        raise ValueError(
            "microphone is empty, flat or all NaN. Check that it is the right channel."
        )
    if not good.all():
        channel[~good] = np.interp(np.flatnonzero(~good), np.flatnonzero(good), channel[good])
    return (channel - channel.mean()) / channel.std()
