"""A simulated raw recording, with the faults that preprocessing has to remove."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import ArrayLike
from scipy import ndimage, signal

from .._core.audio import mono_audio, speech_rate
from .._core.checks import Array, Seed, finite_number, sampling_rate
from .._core.described import Signal, made_by, rate_of
from .._core.messages import require
from .._core.timebase import n_samples, to_samples
from . import drives
from .simulation import Simulation

_CHANNELS = {
    **{f"G{i}": "responsive" for i in range(1, 5)},
    **{f"G{i}": "silent" for i in range(5, 32)},
    "G32": "noisy",
    "EKG1": "heart",
    "DC1": "microphone",
}
_LATENCIES = np.array([0.06, 0.10, 0.14, 0.18])
# The recording starts this many seconds before the audio and ends as long after it.
_OFFSET, _DRIFT_PPM = 12.345, 80.0
_BAND, LINE_HZ, _HEART_HZ = (70, 200), 60, 1.2
_SECONDS_PER_SPIKE, _SPIKING = 20, [4, 5]
# In volts.
SLOW_VOLTS, LOOSE_VOLTS = 40e-6, 200e-6
_GAMMA, _REFERENCE, _LINE, _SPIKE = 12e-6, 10e-6, 30e-6, 1.5e-3


class SimulatedRecording(Simulation):
    """Raw channels and what was planted in them, from `simulate_recording`.

    Attributes
    ----------
    signal : Signal, shape (times, channels)
        In volts.
    kind : array, shape (channels,)
        "responsive", "silent", "noisy", "heart" or "microphone".
    latency : array, shape (channels,)
        Seconds by which high gamma follows the speech's loudness; NaN where it does not.
    offset, drift : float
        The recording's time at the audio's first sample, in seconds, and how much faster its clock
        runs, in parts per million.
    spikes : array
        When G5 and G6 spike, in seconds.
    """

    offset: float
    drift: float
    spikes: Array

    def to_mne(self) -> Any:
        """Return an MNE Raw, ready to save. As in a clinical export, no channel is marked."""
        mne = require("mne", "recordings")
        info = mne.create_info(self.names.tolist(), self.fs, "ecog")
        return mne.io.RawArray(np.asarray(self.signal, float).T, info, verbose=False)


def simulate_recording(
    audio: ArrayLike, *, fs: float | None = None, fs_out: float = 512, rng: Seed = 0
) -> SimulatedRecording:
    """Simulate what an amplifier records while a patient listens to `audio`.

    On four of 32 electrodes, noise of 70 to 200 Hz follows the loudness of the speech. All have
    slow waves, 60 Hz line noise with harmonics, and noise from their shared reference. Two have
    spikes, and one is loose. An EKG and a microphone are recorded beside them, on a clock that
    starts before the audio's and drifts from it.

    Parameters
    ----------
    audio : array, shape (samples,)
        The speech.
    fs, fs_out : float
        The sampling rates in Hz of the audio, if it does not carry it, and of the amplifier; the
        latter at least 500.
    rng : int or numpy.random.Generator
        The seed.

    Returns
    -------
    SimulatedRecording
        The channels, and what was planted in them.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> simulated = ca.datasets.simulate_recording(sample.audio[: 5 * sample.fs])
    >>> simulated.names[simulated.kind == "responsive"].tolist()
    ['G1', 'G2', 'G3', 'G4']
    """
    fs_out = finite_number(sampling_rate(fs_out, "fs_out"), "fs_out", minimum=500)
    fs, generator = speech_rate(rate_of(fs, audio=audio)), np.random.default_rng(rng)
    sound = _on_recording_clock(mono_audio(audio, fs=fs), fs, fs_out)
    times, kind = np.arange(len(sound)) / fs_out, np.array(list(_CHANNELS.values()))
    responsive = kind == "responsive"

    channels = slow_waves((len(times), len(kind)), fs_out, generator)
    channels[:, responsive] += high_gamma(_loudness(sound, fs_out), fs_out, generator)
    channels += interference(channels.shape, fs_out, generator)
    spikes = np.sort(generator.uniform(0, times[-1], int(times[-1] / _SECONDS_PER_SPIKE)))
    channels[:, _SPIKING] -= _SPIKE * _pulses(spikes, len(times), fs_out)
    channels[:, kind == "noisy"] += LOOSE_VOLTS * generator.standard_normal((len(times), 1))
    beats = np.arange(0, times[-1], 1 / _HEART_HZ)
    channels[:, kind == "heart"] += _SPIKE * _pulses(beats, len(times), fs_out)
    channels[:, kind == "microphone"] += LOOSE_VOLTS * drives.standardised(sound[:, np.newaxis])

    latency = np.full(len(kind), np.nan)
    latency[responsive] = _LATENCIES
    return SimulatedRecording(
        settings={"line_freq": LINE_HZ},
        signal=Signal(
            channels.astype(np.float32),
            fs=fs_out,
            names=list(_CHANNELS),
            record=made_by("simulate_recording"),
        ),
        fs=fs_out,
        names=np.array(list(_CHANNELS)),
        kind=kind,
        latency=latency,
        offset=_OFFSET,
        drift=_DRIFT_PPM,
        spikes=spikes,
    )


def _on_recording_clock(audio: Array, fs: float, fs_out: float) -> Array:
    """Resample the audio as the amplifier's clock would, with silence before and after it."""
    padded = np.pad(audio, n_samples(_OFFSET / (1 + _DRIFT_PPM / 1e6), fs))
    return soxr.resample(padded, fs, fs_out * (1 + _DRIFT_PPM / 1e6)).astype(float)


def _loudness(sound: Array, fs: float) -> Array:
    """Return the sound's amplitude, with a column for each latency."""
    loudness = np.sqrt(ndimage.gaussian_filter1d(sound**2, 0.01 * fs))
    loudness /= max(loudness.std(), 1e-12)
    return drives.delayed(np.repeat(loudness[:, np.newaxis], len(_LATENCIES), 1), _LATENCIES, fs)


def slow_waves(shape: tuple[int, ...], fs: float, rng: np.random.Generator) -> Array:
    """Return each channel's background, (times, channels) in volts."""
    return SLOW_VOLTS * np.asarray(drives.slow_noise(shape, fs=fs, rng=rng))


def interference(shape: tuple[int, ...], fs: float, rng: np.random.Generator) -> Array:
    """Return the noise of a shared reference and of the mains, (times, channels) in volts."""
    reference = _REFERENCE * rng.standard_normal((shape[0], 1))
    hum = sum(np.sin(2 * np.pi * LINE_HZ * k * np.arange(shape[0]) / fs) / k for k in (1, 2, 3))
    return reference + _LINE * np.outer(hum, rng.uniform(0.5, 2, shape[1]))


def high_gamma(gain: Array, fs: float, rng: np.random.Generator) -> Array:
    """Return band-limited noise in volts, whose amplitude follows the (times, channels) `gain`."""
    band = signal.butter(4, _BAND, "bandpass", fs=fs, output="sos")
    return _GAMMA * gain * signal.sosfilt(band, rng.standard_normal(gain.shape), axis=0)


def _pulses(times: Array, n_times: int, fs: float) -> Array:
    """Return a column with a sharp pulse of height 1 at each time."""
    impulses = np.zeros((n_times, 1))
    impulses[to_samples(times, fs)] = 1
    pulse = signal.windows.exponential(2 * n_samples(0.05, fs) + 1, tau=0.008 * fs)
    return ndimage.convolve1d(impulses, pulse, axis=0)
