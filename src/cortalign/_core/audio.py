"""Bring any audio array to mono float32 at a chosen rate."""

from typing import Any

import numpy as np
import soxr

from .checks import Array, numeric_array, sampling_rate

_MAX_CHANNELS = 8


def mono_audio(audio: Any, *, fs: float, fs_out: float | None = None, name: str = "audio") -> Array:
    """Return (samples,) float32 audio: integers scaled to ±1, channels averaged, resampled."""
    fs = sampling_rate(fs)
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
    mono = samples.mean(axis=1, dtype=np.float32) if samples.ndim == 2 else samples
    mono = np.ascontiguousarray(mono, dtype=np.float32)
    if samples.dtype.kind in "iu":
        mono = _full_scale(mono, samples.dtype, name)
    if not np.isfinite(mono).all():
        raise ValueError(f"{name} holds NaN or infinite samples. Replace them with zeros.")
    return mono if fs_out in (None, fs) else soxr.resample(mono, fs, fs_out)


def _full_scale(mono: Array, dtype: np.dtype[Any], name: str) -> Array:
    if dtype.itemsize > 4:
        raise TypeError(
            f"{name} holds {dtype}, whose full scale is unknown. Cast it to the type it was "
            "recorded in, such as int16, or scale it to floats within ±1."
        )
    half_range = np.float32(2 ** (8 * dtype.itemsize - 1))
    return (mono - half_range if dtype.kind == "u" else mono) / half_range
