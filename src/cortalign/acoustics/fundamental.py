"""The fundamental frequency of the voice, from the WORLD vocoder."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np
import soxr

from .._core.audio import audio_rate, mono_audio
from .._core.checks import Array, one_of
from .._core.described import Signal
from .._core.messages import require
from .._core.parallel import parallel_map
from .._core.runs import matching_runs, per_run
from .._core.tables import span_runs
from .._core.timebase import check_seconds, to_samples
from .frames import as_signals, audio_runs, count_frames

Method = Literal["dio", "harvest"]

_AUDIO_RATE = 16000
_TRACK_RATE = 200
_HOP = _AUDIO_RATE // _TRACK_RATE
# DIO looks only below 800 Hz, so its first estimate needs few samples; StoneMask then uses all.
_DIO_RATE = 4000
# WORLD transforms all that it is given at once, padded to a power of two. A block with both its
# margins (15.5 s) just fills one.
_BLOCK_FRAMES = 2900
_MARGIN_FRAMES = 100
_DITHER = 1e-4


@per_run
def pitch(
    audio: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    method: Method = "dio",
    n_times: int | Sequence[int] | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> Signal | list[Signal]:
    """Return the pitch contour (F0), between 71 and 800 Hz. Frames are centred, not causal.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.
    fs_out : float
        The contour's rate in Hz.
    method : {"dio", "harvest"}
        WORLD's estimator. Harvest misses fewer voiced frames, marks more unvoiced ones as voiced,
        and takes far longer. DIO's estimate is refined by StoneMask.
    n_times : int, or one per run, optional
        The number of samples to return. By default, the audio's duration.
    n_jobs : int
        The number of threads; -1 is one per core.
    progress : bool
        Show a progress bar if the work is slow.

    Returns
    -------
    float32 Signal (times,), or a list of runs
        In Hz; NaN where there is no voice.
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    lengths = count_frames(runs, n_times, fs=fs, fs_out=fs_out)
    outputs = []
    for track, length in zip(_tracks(runs, fs, method, n_jobs, progress), lengths, strict=True):
        nearest = to_samples(np.arange(length) / fs_out, _TRACK_RATE)
        outputs.append(np.append(track, np.nan)[nearest.clip(max=len(track))].astype(np.float32))
    return as_signals(outputs, audio, "pitch", fs_out, ["pitch"], fs=fs, method=method)


@per_run
def mean_pitch(
    audio: Any,
    onsets: Any,
    offsets: Any = None,
    *,
    fs: float | None = None,
    method: Method = "dio",
    n_jobs: int = -1,
    progress: bool = True,
) -> Signal | list[Signal]:
    """Return the mean pitch of the voiced frames in each interval, such as each phone.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
    onsets, offsets : array (intervals,), or a list of runs
        In seconds from the start of their run. A table of words or phones, as `onsets`, gives both.
        Among several runs, one number serves them all, and a number per run is one interval each.
    fs, method, n_jobs, progress
        As in `pitch`.

    Returns
    -------
    Signal (intervals,), or a list of runs
        In Hz; NaN for an interval with no voiced frame, or with no time.
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    bounds = span_runs(onsets, offsets, len(runs), "the intervals")
    matching_runs(audio=audio, onsets=bounds[0])
    intervals = [_frame_intervals(*given, fs=fs) for given in zip(runs, *bounds, strict=True)]
    outputs = []
    for track, frames in zip(_tracks(runs, fs, method, n_jobs, progress), intervals, strict=True):
        starts, stops = frames.clip(0, len(track))
        running = np.pad(np.cumsum([np.nan_to_num(track), track > 0], axis=1), ((0, 0), (1, 0)))
        total, voiced = running[:, stops] - running[:, starts]
        outputs.append(np.divide(total, voiced, out=np.full(len(total), np.nan), where=voiced > 0))
    return as_signals(outputs, audio, "mean_pitch", None, ["pitch"], fs=fs, method=method)


def _frame_intervals(run: Array, starts: Array, stops: Array, *, fs: float) -> Array:
    """Return the (2, intervals) first and past-the-end frames; an untimed interval is empty."""
    for times, name in ((starts, "onsets"), (stops, "offsets")):
        check_seconds(times, name, n_times=len(run), fs=fs, of="audio")
    return to_samples(np.where(np.isnan(starts + stops), 0, [starts, stops]), _TRACK_RATE)


def _tracks(
    runs: list[Array], fs: float, method: Method, n_jobs: int, progress: bool
) -> list[Array]:
    """Return each run's F0 at `_TRACK_RATE`, with NaN where it is unvoiced."""
    one_of(method, "method", get_args(Method))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        world = require("pyworld", "pitch")
    sounds = [mono_audio(run, fs=fs, fs_out=_AUDIO_RATE) for run in runs]
    firsts = [range(0, len(sound) // _HOP + 1, _BLOCK_FRAMES) for sound in sounds]

    def track_block(block: tuple[Array, int]) -> Array:
        sound, first = block
        lead, stop = min(first, _MARGIN_FRAMES), first + _BLOCK_FRAMES + _MARGIN_FRAMES
        f0 = _estimate(world, sound[(first - lead) * _HOP : stop * _HOP], method)
        return f0[lead : lead + _BLOCK_FRAMES]

    blocks = [(sound, first) for run, sound in enumerate(sounds) for first in firsts[run]]
    pieces = list(
        parallel_map(track_block, blocks, n_jobs=n_jobs, progress=progress, label="Pitch")
    )
    ends = np.cumsum([0, *map(len, firsts)])
    return [np.concatenate(pieces[start:stop]) for start, stop in pairwise(ends)]


def _estimate(world: ModuleType, sound: Array, method: Method) -> Array:
    # Silence at the end keeps WORLD's filters within the array, however short the sound.
    samples = np.pad(sound.astype(np.float64), (0, max(0, _AUDIO_RATE // 2 - len(sound))))
    # WORLD ignores level, so in digital silence it would follow rounding errors. Cover them.
    samples += _DITHER * samples.std() * np.random.default_rng(0).standard_normal(len(samples))
    period = 1000 / _TRACK_RATE
    if method == "harvest":
        f0, _ = world.harvest(samples, _AUDIO_RATE, frame_period=period)
    else:
        low = soxr.resample(samples, _AUDIO_RATE, _DIO_RATE)
        f0, times = world.dio(low, _DIO_RATE, frame_period=period)
        f0 = world.stonemask(samples, f0, times, _AUDIO_RATE)
    return np.where(f0 > 0, f0, np.nan)
