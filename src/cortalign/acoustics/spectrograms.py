"""Spectrograms: causal log-mel, the baseline built on it, and a cochlear model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.fft

from .._core.audio import audio_rate, mono_audio
from .._core.checks import Array, finite_number, one_of, whole_number
from .._core.described import Signal
from .._core.messages import require
from .._core.runs import as_runs, per_run
from .._core.timebase import to_samples
from .frames import as_signals, audio_runs, count_frames, hann_taper, map_frames

_N_MELS, _BAND = 128, (20, 8000)
_WINDOW, _BASELINE_WINDOW = 0.025, 0.064
_FLOOR_DB = -80.0
# A usual level for recorded speech. Its loudest band then lies about 65 dB above the floor.
_SPEECH_RMS = 0.05
_MAX_MELS = 1024
# Seconds, in half octaves up to the longest that a speech model remembers.
_ONSET_SPANS = 0.04 * 2 ** (np.arange(20) / 2)
_COCHLEA_RATE = 16000
# The tone that drives each of naplib's channels most.
_COCHLEA_CENTRES = 440 * 2 ** ((np.arange(128) - 30) / 24)


@per_run
def log_mel(
    audio: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_mels: int = _N_MELS,
    window: float = _WINDOW,
    band: tuple[float, float] = _BAND,
    floor: float = _FLOOR_DB,
    n_times: int | Sequence[int] | None = None,
) -> Signal | list[Signal]:
    """Return a strictly causal log-mel spectrogram.

    Frame k depends on the `window` seconds before ``k / fs_out`` and on nothing else, so it trails
    the sound by half a window. The audio is never resampled, which would look ahead.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
        Floats with a full scale of ±1, or integers. Channels, if any, are averaged.
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.
    fs_out : float
        Frames per second; may be fractional.
    n_mels : int
        The number of triangular bands, evenly spaced on the HTK mel scale.
    window : float
        The length of the Hann window in seconds.
    band : (float, float)
        The lowest and highest frequency in Hz. The bands are the same at any `fs`; those above
        its Nyquist frequency stay at `floor`.
    floor : float
        The lowest value, in dB relative to full scale. A gain adds a constant to every value above
        it. Pass unusually quiet or loud audio through `normalize_level` first.
    n_times : int, or one per run, optional
        The number of frames, with silence after the audio's end. By default, its duration.

    Returns
    -------
    float32 Signal (times, n_mels), or a list of runs
        Power in dB relative to full scale. Before the logarithm, bands sum to the mean square.
        Each is named by its centre, such as ``440 Hz``.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> audio = 0.1 * np.sin(2 * np.pi * 200 * np.arange(16000) / 16000)
    >>> ca.acoustics.log_mel(audio, fs=16000, n_mels=32).shape
    (100, 32)
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    lengths = count_frames(runs, n_times, fs=fs, fs_out=fs_out)
    taper = hann_taper(window, fs)
    corners = _mel_corners(n_mels, band, fs)
    # Zero padding gives the narrowest triangle at least two bins.
    n_fft = max(len(taper), int(2 * fs / (corners[2] - corners[0])))
    n_fft = scipy.fft.next_fast_len(n_fft, real=True)
    measure = partial(
        _decibels,
        n_fft=n_fft,
        filters=_mel_filters(corners, n_fft, fs),
        floor=finite_number(floor, "floor", minimum=-300),
    )
    outputs = [
        map_frames(measure, run, taper, n_frames=length, fs=fs, fs_out=fs_out)
        for run, length in zip(runs, lengths, strict=True)
    ]
    settings = {"fs": fs, "n_mels": n_mels, "window": window, "band": band, "floor": floor}
    return as_signals(outputs, audio, "log_mel", fs_out, _band_names(corners[1:-1]), **settings)


@per_run
def spectrogram_baseline(
    audio: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    time_since_onset: bool = True,
) -> Signal | list[Signal]:
    """Return the acoustic baseline that Keshishian et al. compare each model layer with.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
        At any level: it goes through `normalize_level`.
    fs, fs_out, n_times
        As in `log_mel`.
    time_since_onset : bool
        Add 20 columns that tell how long ago the run's first sound began. Any layer with a memory
        knows that, and would beat the spectrogram at an electrode that merely adapts. The paper's
        baseline has none.

    Returns
    -------
    float32 Signal (times, 276), or a list of runs
        128 log-mel bands from a 64 ms window, then the same one frame earlier, in dB above silence.
        Each further column is 1 for the first 0.04 s, 0.057 s, ..., 29 s of sound, and otherwise 0.
    """
    fs = audio_rate(audio, fs)
    mels = mel_above_silence(audio, fs=fs, fs_out=fs_out, window=_BASELINE_WINDOW, n_times=n_times)
    outputs = [np.hstack([mel, np.pad(mel[:-1], ((1, 0), (0, 0)))]) for mel in mels]
    bands = mel_names(_N_MELS, fs)
    names = [*bands, *(f"{band}, previous" for band in bands)]
    if one_of(time_since_onset, "time_since_onset", (True, False)):
        outputs = [np.hstack([run, _since_onset(run, fs_out)]) for run in outputs]
        names += [f"first {span:.2g} s" for span in _ONSET_SPANS]
    settings = {"fs": fs, "n_mels": _N_MELS, "window": _BASELINE_WINDOW, "band": _BAND}
    settings["time_since_onset"] = time_since_onset
    return as_signals(outputs, audio, "spectrogram_baseline", fs_out, names, **settings)


def _since_onset(mel: Array, fs_out: float) -> Array:
    """Return steps, and not decays, whose faint tails a training fold would scale up."""
    n_heard = np.maximum.accumulate(mel.any(axis=1)).cumsum()[:, np.newaxis]
    return ((n_heard > 0) & (n_heard <= np.ceil(_ONSET_SPANS * fs_out))).astype(np.float32)


def mel_names(n_mels: int, fs: float) -> list[str]:
    """Return the names of the bands of `mel_above_silence`."""
    return _band_names(_mel_corners(n_mels, _BAND, fs)[1:-1])


def mel_above_silence(
    audio: Any,
    *,
    fs: float,
    fs_out: float,
    n_times: int | Sequence[int] | None,
    n_mels: int = _N_MELS,
    window: float = _WINDOW,
) -> list[Array]:
    """Return each run's log-mel at a fixed level, with silence at zero as it is beyond a run."""
    levelled = normalize_level(as_runs(audio), fs=fs)
    mels = log_mel(levelled, fs_out=fs_out, n_mels=n_mels, window=window, n_times=n_times)
    return [np.subtract(mel, _FLOOR_DB, out=mel) for mel in map(np.asarray, mels)]


@per_run
def auditory_spectrogram(
    audio: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
) -> Signal | list[Signal]:
    """Return naplib's cochlear-model spectrogram, with frame k ending at ``k / fs_out``.

    Parameters
    ----------
    audio, fs, fs_out, n_times
        As in `log_mel`. Audio at another rate is resampled to 16 kHz.

    Returns
    -------
    float32 Signal (times, 128), or a list of runs
        The amplitude in each cochlear channel, proportional to the audio's.
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    lengths = count_frames(runs, n_times, fs=fs, fs_out=fs_out)
    cochlea = require("naplib.features", "naplib").auditory_spectrogram
    # naplib rounds its hop to whole samples, so other rates are read off a 1 ms grid.
    hop = int(_COCHLEA_RATE / fs_out) if _COCHLEA_RATE % fs_out == 0 else _COCHLEA_RATE // 1000
    outputs = []
    for run, length in zip(runs, lengths, strict=True):
        sound = mono_audio(run, fs=fs, fs_out=_COCHLEA_RATE)
        sound = np.pad(sound, (0, max(0, 2 * hop - len(sound))))  # naplib squeezes a lone frame
        frames = cochlea(sound, _COCHLEA_RATE, frame_len=1000 * hop / _COCHLEA_RATE)
        frames = np.pad(frames, ((1, 1), (0, 0)))
        elapsed = to_samples(np.arange(length) / fs_out, _COCHLEA_RATE) // hop
        outputs.append(frames[np.minimum(elapsed, len(frames) - 1)])
    return as_signals(
        outputs, audio, "auditory_spectrogram", fs_out, _band_names(_COCHLEA_CENTRES), fs=fs
    )


@per_run
def normalize_level(audio: Any, *, fs: float | None = None) -> Signal | list[Signal]:
    """Scale audio to a usual speech level, 26 dB below full scale, by one gain for all runs.

    This is the one step that looks at the whole recording. It takes a single number from it,
    which says nothing about when anything happens; loud and quiet runs stay loud and quiet.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.

    Returns
    -------
    float32 Signal (samples,), or a list of runs
    """
    fs = audio_rate(audio, fs)
    runs = audio_runs(audio, fs)
    energy = sum(_energy_about_mean(run) for run in runs)
    rms = np.sqrt(energy / sum(len(run) for run in runs))
    gain = np.float32(_SPEECH_RMS / rms if rms > 0 else 1)
    return as_signals(
        [run * gain for run in runs], audio, "normalize_level", fs, None, rms=_SPEECH_RMS
    )


def _energy_about_mean(run: Array) -> float:
    mean = run.mean(dtype=np.float64)
    blocks = np.array_split(run, 1 + len(run) // 2**16)
    return sum(float(np.square(block.astype(np.float64) - mean).sum()) for block in blocks)


def _band_names(centres: Array) -> list[str]:
    decimals = 0 if np.diff(centres).min(initial=np.inf) > 1 else 1
    return [f"{centre:.{decimals}f} Hz" for centre in centres]


def _mel_corners(n_mels: int, band: tuple[float, float], fs: float) -> Array:
    whole_number(n_mels, "n_mels", maximum=_MAX_MELS)
    if np.shape(band) != (2,):
        raise ValueError(f"band must be (lowest, highest) in Hz, but got {band!r}.")
    low, high = (finite_number(edge, "band", minimum=0) for edge in band)
    if high - low < n_mels or low >= fs / 2:
        raise ValueError(
            f"band must be (lowest, highest) in Hz, start below the Nyquist frequency of "
            f"{fs / 2:g} Hz and leave at least 1 Hz for each of {n_mels} bands, but got {band!r}."
        )
    return np.geomspace(700 + low, 700 + high, n_mels + 2) - 700


def _mel_filters(corners: Array, n_fft: int, fs: float) -> Array:
    """Return (bins, mels) triangles, without the bins above the last, scaled to give power."""
    frequencies = scipy.fft.rfftfreq(n_fft, 1 / fs)
    frequencies = frequencies[frequencies <= corners[-1], np.newaxis]
    widths = np.diff(corners)
    rising = (frequencies - corners[:-2]) / widths[:-1]
    falling = (corners[2:] - frequencies) / widths[1:]
    return (np.minimum(rising, falling).clip(0) * 2 / n_fft).astype(np.float32)


def _decibels(frames: Array, *, n_fft: int, filters: Array, floor: float) -> Array:
    spectrum = scipy.fft.rfft(frames, n_fft)[:, : len(filters)]
    power = (np.square(spectrum.real) + np.square(spectrum.imag)) @ filters
    return np.maximum(10 * np.log10(power + np.finfo(np.float32).tiny), floor)
