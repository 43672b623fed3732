"""What drives simulated electrodes: sound, properties of words, and noise. No model is involved."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage, signal

from .._core.checks import Array, Seed, item_list, sampling_rate, whole_number
from .._core.described import Signal, made_by
from .._core.tables import check_columns, check_table
from .._core.timebase import check_seconds, to_samples
from ..acoustics import log_mel, normalize_level

# In seconds: a response's width (SD), and the stretch of sound that a spectrum describes.
_RESPONSE_WIDTH, _HEARD = 0.04, 0.08
_N_BANDS = 16
# Noise is an even mixture of processes with these time constants, in seconds.
_NOISE_MEMORIES = (0.02, 0.2, 2.0)


def slow_noise(shape: tuple[int, ...], *, fs: float, rng: Seed = 0) -> Signal:
    """Draw stationary noise of unit variance that stays correlated for seconds, as high gamma does.

    Parameters
    ----------
    shape : tuple of int
        (times, electrodes); the electrodes are independent.
    fs : float
        The sampling rate, in Hz.
    rng : int or numpy.random.Generator
        The seed.

    Returns
    -------
    Signal
        Noise of that shape.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.datasets.slow_noise((6000, 4), fs=100).shape
    (6000, 4)
    """
    shape = tuple(whole_number(size, "Each size in shape") for size in item_list(shape, "shape"))
    if not shape:
        raise ValueError("shape must be (times, electrodes), but is empty.")
    generator, noise = np.random.default_rng(rng), np.zeros(shape)
    for memory in _NOISE_MEMORIES:
        kept = np.exp(-1 / (memory * sampling_rate(fs)))
        start = kept * generator.standard_normal((1, *shape[1:]))
        fresh = generator.standard_normal(shape)
        noise += signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], fresh, axis=0, zi=start)[0]
    return Signal(noise / np.sqrt(len(_NOISE_MEMORIES)), fs=fs, record=made_by("slow_noise"))


def with_noise(drive: Array, snr: Any, fs: float, rng: np.random.Generator) -> Array:
    """Return `drive`, (times, electrodes), with an SD of `snr`, plus noise with an SD of 1."""
    noise = np.asarray(slow_noise(drive.shape, fs=fs, rng=rng))
    return (snr * standardised(drive) + noise).astype(np.float32)


def standardised(values: Array) -> Array:
    """Give each column a mean of 0 and an SD of 1; a constant one becomes 0."""
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)


def band_levels(audio: Any, fs: float, fs_out: float) -> Any:
    """Return a coarse spectrogram in dB, (times, bands), per run."""
    levelled = normalize_level(audio, fs=fs)
    return log_mel(levelled, fs=fs, fs_out=fs_out, n_mels=_N_BANDS, window=_HEARD)


def band_tuning(pitches: Array) -> Array:
    """Return the quarter of the bands that each electrode hears, from low (0) to high (1)."""
    lowest, bands = (0.75 * _N_BANDS * pitches).round(), np.arange(_N_BANDS)[:, np.newaxis]
    return (bands >= lowest) & (bands < lowest + _N_BANDS / 4)


def onset_contrasts(levels: Array, onsets: Array, pitches: Array, fs: float) -> Array:
    """Return how far each electrode's bands stand out as each word starts, (words, electrodes)."""
    tuning = band_tuning(pitches)
    spectra = levels.take(to_samples(onsets + _HEARD, fs), axis=0, mode="clip")
    contrasts = spectra @ (tuning - tuning.mean(axis=0))
    return contrasts - contrasts.sum(axis=0) / max(len(contrasts), 1)


def length_and_rarity(words: Iterable[Any]) -> Array:
    """Return each word's standardised log length and rarity among `words`, (words, 2)."""
    texts = ["".join(filter(str.isalnum, str(word).lower())) for word in words]
    counts = Counter(texts)
    return standardised(np.log([[1 + len(text), 1 / counts[text]] for text in texts]))


def onsets_of(table: pd.DataFrame, name: str, label: str, n_times: int, fs: float) -> Array:
    """Return the checked onsets of a table of words or phones; NaN where there is none."""
    times = ["onset", "offset"] if "offset" in check_columns(table, name, label) else ["onset"]
    onsets = check_table(table, name, *times)["onset"].to_numpy()
    if np.isnan(onsets).all():
        raise ValueError(f"{name} must have a row with an onset, but has none.")
    check_seconds(onsets, "onsets", n_times=n_times, fs=fs, of="audio")
    return onsets


def bumps(peaks: Array, sizes: Array, n_times: int, fs: float) -> Array:
    """Add up a bump per word and electrode, given each one's time and size, (words, electrodes)."""
    drive, samples = np.zeros((n_times, peaks.shape[1])), to_samples(peaks, fs)
    inside = (samples >= 0) & (samples < n_times)
    np.add.at(drive, (samples[inside], np.nonzero(inside)[1]), sizes[inside])
    return ndimage.gaussian_filter1d(drive, _RESPONSE_WIDTH * fs, axis=0)


def delayed(drive: Array, latencies: Array, fs: float) -> Array:
    """Delay each column of `drive` by its latency in seconds, with zeros before it."""
    times = np.arange(len(drive)) / fs
    pairs = zip(drive.T, latencies, strict=True)
    return np.column_stack([np.interp(times - lag, times, column, left=0) for column, lag in pairs])
