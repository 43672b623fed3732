"""Bring any audio to mono float32 at a chosen rate, whole or a stretch at a time."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np
import soxr

from .checks import Array, no_infinity, numeric_array, sampling_rate
from .described import rate_of
from .runs import as_runs, run_label

_MAX_CHANNELS = 8
_LOWEST_SPEECH_RATE = 4000
_RESAMPLER_SETTLES_SECONDS = 0.1
_LOUDEST_SAMPLE = 16
# Of audio that stays on disk, only so much is checked for its level.
_SAMPLES_CHECKED = 1 << 20
# The channels' polarity is judged on so many stretches of so many samples, spread evenly.
_POLARITY_STRETCHES, _POLARITY_SAMPLES = 64, 1024
_OPPOSED_CORRELATION = -0.2


@dataclass(frozen=True, eq=False, repr=False)
class LazyAudio:
    """Mono float32 audio that reads only the slice that is indexed."""

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)
    ndim: ClassVar[int] = 1

    read: Callable[[int, int], Array]
    n_samples: int
    fs: float
    # A digest of what the samples are decoded from, which is quicker than decoding them.
    source_digest: Callable[[], str] | None = None

    @property
    def shape(self) -> tuple[int]:
        """The number of samples."""
        return (self.n_samples,)

    def __len__(self) -> int:
        return self.n_samples

    def __repr__(self) -> str:
        return f"<audio of shape {self.shape}, read when sliced>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, index: slice, /) -> Array:
        if not isinstance(index, slice) or (index.step or 1) < 0:
            raise TypeError(f"Lazy audio takes a slice, as in audio[:16000], but got {index!r}.")
        start, stop, step = index.indices(self.n_samples)
        return self.read(start, stop)[::step] if stop > start else np.empty(0, self.dtype)


Sound: TypeAlias = Array | LazyAudio


def channel_signs(read: Callable[[int, int], Array], n_samples: int) -> Array:
    """Return 1 for each channel, or -1 for one that is inverted and would cancel the loudest.

    ``read(start, stop)`` gives (samples, channels).
    """
    step = max(n_samples // _POLARITY_STRETCHES, _POLARITY_SAMPLES)
    stretches = [read(at, at + _POLARITY_SAMPLES) for at in range(0, max(n_samples, 1), step)]
    # Changes from sample to sample leave out offsets and mains hum, which all channels share.
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.vstack([np.diff(np.asarray(part, float), axis=0) for part in stretches])
        products = changes.T @ changes
        power = np.diag(products)
        # Among few samples, chance alone gives large correlations.
        limit = min(_OPPOSED_CORRELATION, -5 / np.sqrt(len(changes) + 1))
        is_opposed = products[power.argmax()] < limit * np.sqrt(power * power.max())
    # The first channel keeps its sign.
    return np.where(is_opposed != is_opposed[0], -1, 1).astype(np.float32)


def mono_audio(
    audio: Any,
    *,
    fs: float,
    fs_out: float | None = None,
    name: str = "audio",
    signs: Array | None = None,
) -> Array:
    """Return (samples,) float32 audio: integers scaled to ±1, channels averaged, resampled.

    An inverted channel is turned over first. For a part of longer audio, give the whole's `signs`.
    """
    fs = audio_rate(audio, fs, name)
    samples = numeric_array(audio, name)
    if samples.ndim not in (1, 2) or samples.size == 0:
        raise ValueError(
            f"{name} must have shape (samples,) or (samples, channels) and hold data, but has "
            f"shape {samples.shape}."
        )
    if samples.ndim == 2 and samples.shape[1] > _MAX_CHANNELS:
        raise ValueError(
            f"{name} has shape {samples.shape}, which is read as (samples, channels). If the "
            f"channels come first, pass the transpose ({name}.T)."
        )
    mono = np.ascontiguousarray(_mixed(samples, signs), dtype=np.float32)
    if samples.dtype.kind in "iu":
        mono = _full_scale(mono, samples.dtype, name)
    if not np.isfinite(mono).all():
        raise ValueError(f"{name} holds NaN or infinite samples. Replace them with zeros.")
    return mono if fs_out in (None, fs) else soxr.resample(mono, fs, fs_out)


def _mixed(samples: Array, signs: Array | None) -> Array:
    if samples.ndim == 1:
        return samples
    if signs is None:
        signs = channel_signs(lambda start, stop: samples[start:stop], len(samples))
    if (signs > 0).all():
        return samples.mean(axis=1, dtype=np.float32)
    silence = 2.0 ** (8 * samples.itemsize - 1) if samples.dtype.kind == "u" else 0
    return (samples.astype(np.float32) - silence) @ (signs / len(signs)) + silence


def microphone_channel(microphone: Any, fs: float) -> Array:
    """Return an amplifier's sound as float32 in standard units, with its NaN bridged; 0 if flat."""
    values = numeric_array(microphone, "microphone")
    if values.ndim != 1 and values.shape[1:] != (1,):
        values = mono_audio(values, fs=fs, name="microphone")
    channel = no_infinity(values, "microphone").ravel()
    channel = channel.astype(np.result_type(channel, np.float32))
    good = ~np.isnan(channel)
    if not good.any() or np.nanmin(channel) == np.nanmax(channel):
        return np.zeros(len(channel), np.float32)
    if not good.all():
        channel[~good] = np.interp(np.flatnonzero(~good), np.flatnonzero(good), channel[good])
    channel -= channel.mean()
    channel /= channel.std()
    return channel.astype(np.float32, copy=False)


def speech_rate(fs: float) -> float:
    """Return `fs` as a sampling rate that can carry speech."""
    if sampling_rate(fs) < _LOWEST_SPEECH_RATE:
        raise ValueError(
            f"fs={fs:g} is too low for speech. Give the audio's own rate in Hz, not that of the "
            "brain signal."
        )
    return float(fs)


def speech_runs(runs: list[Any], fs: float, *, any_level: bool = False) -> list[Sound]:
    """Return each run as mono float32 to slice. Files and memory maps stay on disk."""
    speech_rate(fs)
    sounds = []
    for index, run in enumerate(runs):
        name = run_label("audio", index, len(runs))
        sounds.append(_sound(run, fs, name))
        if not any_level:
            _check_level(sounds[-1], name)
    return sounds


def _check_level(audio: Sound, name: str) -> None:
    samples = audio if isinstance(audio, np.ndarray) else audio[:_SAMPLES_CHECKED]
    if (peak := max(samples.max(), -samples.min())) > _LOUDEST_SAMPLE:
        raise ValueError(
            f"{name} peaks at {peak:.0f}, but the model expects floats within ±1 and its states "
            "depend on the level. If these were 16-bit integers, divide them by 32768."
        )


def _sound(run: Any, fs: float, name: str) -> Sound:
    audio_rate(run, fs, name)
    if isinstance(run, np.memmap) and run.ndim and len(run) > fs:
        is_mixed = run.ndim == 2 and 0 < run.shape[1] <= _MAX_CHANNELS
        signs = channel_signs(lambda i, j: run[i:j], len(run)) if is_mixed else None
        mono = partial(mono_audio, fs=fs, name=name, signs=signs)
        return LazyAudio(lambda i, j: mono(run[i:j]), len(run), fs)
    return run if isinstance(run, LazyAudio) else mono_audio(run, fs=fs, name=name)


def source_spans(
    starts: Any, stops: Any, *, fs: float, fs_out: float, look_ahead: bool
) -> tuple[Array, Array, Array]:
    """Return the samples at `fs` that make samples [start, stop) at `fs_out`, and what to skip.

    A span begins where the two rates' grids coincide, early enough for the filter to settle. Unless
    it may `look_ahead`, it holds no audio from after its stop.
    """
    margin = 0 if fs == fs_out else int(_RESAMPLER_SETTLES_SECONDS * fs_out)
    period = (Fraction(fs) / Fraction(fs_out)).limit_denominator(int(fs_out)).denominator
    origins = np.maximum(np.subtract(starts, margin), 0) // period * period
    firsts = np.rint(origins * float(fs) / fs_out)
    lasts = np.add(stops, margin * look_ahead) * float(fs) // fs_out
    return firsts.astype(np.int64), lasts.astype(np.int64), starts - origins


def resampled_span(span: Array, skip: int, length: int, *, fs: float, fs_out: float) -> Array:
    """Return `length` samples from one of `source_spans`, with silence where it has none."""
    heard = span if fs == fs_out or not span.size else soxr.resample(span, fs, fs_out)
    return zero_padded(heard, skip, skip + length)


def zero_padded(audio: Sound, start: int, stop: int) -> Array:
    """Return a copy of samples [start, stop), with silence before and after the audio."""
    stretch = np.zeros(stop - start, np.float32)
    inside = audio[max(start, 0) : stop]
    stretch[max(-start, 0) :][: len(inside)] = inside
    return stretch


def audio_rate(audio: Any, fs: float | None, name: str = "audio") -> float:
    """Return `fs`, or the rate that the runs of `audio` carry. The two must agree."""
    for run in as_runs(audio):
        if isinstance(run, os.PathLike | str):
            raise TypeError(
                f"{name} must hold samples, but got the path {str(run)!r}. Open it with "
                "io.read_audio, and lazy=True if it is long."
            )
    return rate_of(fs, **{name: audio})


def _full_scale(mono: Array, dtype: np.dtype[Any], name: str) -> Array:
    if dtype.itemsize > 4:
        raise TypeError(
            f"{name} holds {dtype}, whose full scale is unknown. Cast it to the type it was "
            "recorded in, such as int16, or scale it to floats within ±1."
        )
    half_range = np.float32(2 ** (8 * dtype.itemsize - 1))
    return (mono - half_range if dtype.kind == "u" else mono) / half_range
