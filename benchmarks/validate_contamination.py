"""Level and power of acoustic_contamination: ``python benchmarks/validate_contamination.py``.

Needs CORTALIGN_TEST_DATA. The sound is real speech, and the electrodes are simulated or real ones
that never heard it. The test's constants were chosen on the first eight speakers, who are left out.
"""

import os
import warnings
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
import soxr
from matplotlib.figure import Figure
from scipy import ndimage
from scipy import signal as dsp

import cortalign as ca

FS_AUDIO, SECONDS, N_ELECTRODES = 16_000, 150, 8
RATES = (512, 1000, 2048)
FIRST_SPEAKER = 8


def speech(folder, seconds=SECONDS):
    for speaker in sorted((folder / "speech/librispeech/test-clean").iterdir())[FIRST_SPEAKER:]:
        clips, files = [], iter(sorted(speaker.rglob("*.opus")))
        while sum(map(len, clips)) < seconds * FS_AUDIO:
            clips.append(soundfile.read(next(files), dtype="float32")[0])
        yield np.concatenate(clips)[: seconds * FS_AUDIO]


def unit(values):
    return values / values.std(axis=0)


class Room:
    """One speaker heard by one amplifier. Each part is a column of unit amplitude, or several."""

    def __init__(self, audio, fs, rng):
        self.audio, self.fs, self.rng = audio, fs, rng
        self.sound = self.recorded(audio)
        self.times = np.arange(len(self.sound))[:, None] / fs

    def recorded(self, audio, delay=0.0):
        late = np.roll(audio, round(delay * FS_AUDIO))
        return unit(soxr.resample(late, FS_AUDIO, self.fs))[:, None]

    def white(self, columns=N_ELECTRODES):
        return self.rng.standard_normal((len(self.sound), columns), np.float32)

    def band(self, values, edges):
        sos = dsp.butter(3, edges, "bandpass", fs=self.fs, output="sos")
        return unit(dsp.sosfiltfilt(sos, values, axis=0))

    def brown(self, columns=N_ELECTRODES):
        return unit(dsp.lfilter([1], [1, -np.exp(-60 / self.fs)], self.white(columns), axis=0))

    @cached_property
    def loudness(self):
        return unit(np.sqrt(ndimage.gaussian_filter1d(self.sound**2, 0.008 * self.fs, axis=0)))

    def hum(self, line_freq):
        """Mains that wander in frequency and size, with harmonics."""
        wander = self.band(self.white(2), (0.02, 1))
        phase = 2 * np.pi * (line_freq * self.times + 0.03 * wander[:, :1].cumsum(0) / self.fs)
        harmonics = range(1, int(self.fs / 2 / line_freq))
        return (1 + 0.2 * wander[:, 1:]) * sum(np.sin(k * phase) / k for k in harmonics)

    def spikes(self):
        pulse = dsp.windows.exponential(41, tau=0.004 * self.fs)[:, None]
        return dsp.convolve(self.rng.random(self.sound.shape) < 1.2 / self.fs, pulse, "same")

    def gains(self, low, high):
        return np.geomspace(low, high, N_ELECTRODES)


def clean_cases(room):
    """Yield a name, electrodes with no bleed, and the microphone."""
    sound, fs, weak_to_strong = room.sound, room.fs, room.gains(0.1, 3)
    yield "Noise", room.brown(), sound
    delays = np.linspace(0, 0.15 * fs, N_ELECTRODES).astype(int)
    loudness = np.hstack([np.roll(room.loudness, delay) for delay in delays])
    gamma = loudness * room.band(room.white(), (60, 230))
    yield "Follows the envelope, 0 to 150 ms later", room.brown() + gamma + loudness, sound
    voice = room.band(room.recorded(room.audio, 0.01), (70, 240))
    yield "Follows the pitch, 10 ms later", room.white() + weak_to_strong * voice, sound
    voice = room.band(np.maximum(room.recorded(room.audio, 0.015), 0), (70, 240))
    yield "The same, rectified and 15 ms later", room.brown() + weak_to_strong * voice, sound
    voice = room.band(room.recorded(np.abs(room.audio), 0.01), (70, 240))
    yield "Follows the glottal pulses, 10 ms later", room.white() + weak_to_strong * voice, sound
    hum = room.hum(room.rng.choice([50, 60]))
    yield "Shares line noise", room.brown() + 10 * weak_to_strong * hum, sound + 3 * hum
    reference = room.white(1)
    yield "Shares a noisy reference", room.white() + weak_to_strong * reference, sound + reference
    yield "The same, microphone unplugged", room.white() + weak_to_strong * reference, reference
    spikes = room.spikes()
    yield "Shares spikes", room.brown() + 10 * weak_to_strong * spikes, sound + 10 * spikes


def bleed_cases(room):
    """Yield a name, electrodes that all have bleed, and the microphone."""
    sound = room.sound
    yield "0.15 of white noise", room.white() + 0.15 * sound, sound
    yield "0.15 of brown noise", room.brown() + 0.15 * sound, sound
    yield "0.1 of white noise", room.white() + 0.1 * sound, sound
    yield "0.05 of white noise", room.white() + 0.05 * sound, sound
    late = -room.recorded(room.audio, 0.005)
    yield "0.15, inverted and 5 ms late", room.white() + 0.15 * late, sound
    gamma = 0.5 * np.roll(room.loudness, room.fs // 10) * room.band(room.white(), (60, 230))
    yield "0.15, and follows the envelope", room.white() + gamma + 0.15 * sound, sound
    hum = room.hum(50)
    noisy = sound + 3 * hum + 0.3 * room.white(1)
    yield "0.15, with line noise in both", room.white() + 5 * hum + 0.15 * sound, noisy
    half = sound * (room.times // 15 % 2)
    yield "0.3, for half of the time", room.white() + 0.3 * half, sound


def test(electrodes, microphone, fs):
    return ca.preprocessing.acoustic_contamination(electrodes, microphone, fs=fs, fs_microphone=fs)


def simulated(folder):
    rng, counts = np.random.default_rng(1), defaultdict(lambda: defaultdict(list))
    for audio in speech(folder):
        for fs in RATES:
            room = Room(audio, fs, rng)
            for name, electrodes, microphone in clean_cases(room):
                counts[name]["recordings"].append(
                    test(electrodes, microphone, fs).significant.any()
                )
            for name, electrodes, microphone in bleed_cases(room):
                counts[name][f"{fs} Hz"] += test(electrodes, microphone, fs).significant.tolist()
    for name, flags in counts.items():
        print(f"{name}:", ", ".join(f"{sum(v)} of {len(v)} ({k})" for k, v in flags.items()))


def real_electrodes(folder):
    """The clip's own EKG channel gives the microphone the electrodes' line and reference noise."""
    recording = ca.io.read_recording(next(folder.glob("ieeg/mne_ecog_pt1/*.edf")))
    electrodes, fs = recording.signal[:], recording.fs
    heart = next(name for name in recording.left_out if "EKG" in name)
    shared, false, found = unit(recording.channel(heart)[0]), [], []
    for audio in speech(folder, round(len(electrodes) / fs) + 1):
        sound = unit(soxr.resample(audio, FS_AUDIO, fs)[: len(electrodes)])
        false.append(test(electrodes, sound + shared, fs).significant.any())
        bleeding = electrodes + 0.15 * np.nanstd(electrodes, axis=0) * sound[:, None]
        found.append(test(bleeding, sound + shared, fs).significant.mean())
    print(f"Real ECoG {electrodes.shape}: flagged in {sum(false)} of {len(false)} recordings")
    print(f"    with bleed at 0.15: {np.mean(found):.1%} of the electrodes are found")


def figure(folder):
    room = Room(next(speech(folder)), 1000, np.random.default_rng(0))
    electrodes = room.white(24)
    electrodes[:, :2] += np.array([0.5, 0.25]) * room.sound
    electrodes[:, 2:10] += room.gains(0.2, 1) * room.loudness * room.band(room.white(), (70, 250))
    names = [f"G{number}" for number in range(1, 25)]
    result = test(ca.Signal(electrodes, names=names), room.sound, room.fs)
    page = Figure(figsize=(12, 3.3), layout="constrained")
    for ax, electrode in zip(page.subplots(1, 3), (None, "G1", "G10"), strict=True):
        ca.plotting.contamination(result, electrode=electrode, ax=ax)
    page.savefig(Path(__file__).parents[1] / "docs/figures/contamination.png", dpi=90)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "microphone rises above its background")
    data = Path(os.environ["CORTALIGN_TEST_DATA"])
    figure(data)
    real_electrodes(data)
    simulated(data)
