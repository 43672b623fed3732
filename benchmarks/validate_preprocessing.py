"""Reproduce the figures in docs/preprocessing.md: ``python benchmarks/validate_preprocessing.py``.

The real clips need CORTALIGN_TEST_DATA, and their comparison with naplib needs naplib.
"""

import importlib.util
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import ndimage
from scipy import signal as dsp

from cortalign import preprocessing

CLIPS = {
    "mne_ecog_pt1/*.edf": 60,
    "zurich_hfo_bids/sub-01/ieeg/*.vhdr": 50,
    "gripforce_bids/*/*/ieeg/*.vhdr": 60,
}


def peak_over_neighbours(signal, fs, frequency):
    """Return each channel's highest power within 1.2 Hz, in dB over the mean 2.5 to 8 Hz away."""
    frequencies, power = dsp.welch(signal, fs, nperseg=int(fs), axis=0)
    distance = np.abs(frequencies - frequency)
    neighbours = power[(distance > 2.5) & (distance < 8)].mean(axis=0)
    return 10 * np.log10(power[distance < 1.2].max(axis=0) / neighbours)


def real_clips(folder):
    import mne

    for pattern, line_freq in CLIPS.items():
        raw = mne.io.read_raw(next(folder.glob(pattern)), verbose="error")
        signal, fs = raw.get_data().T, raw.info["sfreq"]
        cleaned = preprocessing.remove_line_noise(signal, fs=fs, line_freq=line_freq)
        before, after = (
            max(peak_over_neighbours(values, fs, h * line_freq).max() for h in (1, 2, 3))
            for values in (signal, cleaned)
        )
        print(f"{pattern}, {signal.shape[1]} channels: worst line {before:+.1f} -> {after:+.1f} dB")
        if importlib.util.find_spec("naplib"):
            from naplib.preprocessing import phase_amplitude_extract

            bands = phase_amplitude_extract(field=[signal], fs=fs, bandnames=["high"], fs_out=100)
            pairs = zip(
                preprocessing.high_gamma(signal, fs=fs).T, bands["high amp"][0].T, strict=True
            )
            lowest = min(np.corrcoef(ours[50:-50], its[50:-50])[0, 1] for ours, its in pairs)
            print(f"    lowest r with naplib, 0.5 s from the edges: {lowest:.5f}")


def smear(fs=1000, fs_out=500, n_electrodes=1000):
    """Add 1 s of broadband activity at 3 s, and see how early the mean output starts to change."""
    rng = np.random.default_rng(0)
    background, burst = rng.standard_normal((2, 7 * fs, n_electrodes), np.float32)
    burst[: 3 * fs] = burst[4 * fs :] = 0
    # Slow waves dominate a real recording. Without them, despiking would remove the burst.
    background += 20 * np.sin(
        2 * np.pi * (np.arange(7 * fs)[:, None] / fs + rng.random(n_electrodes))
    )
    gappy = background[:, :8].copy()
    gappy[3 * fs] = np.nan
    common = {"fs": fs, "progress": False}
    chain = common | {"line_freq": 60}
    steps = {
        "high_gamma": partial(preprocessing.high_gamma, **common),
        "preprocess_keshishian": partial(preprocessing.preprocess_keshishian, **chain),
        "preprocess_goldstein": partial(preprocessing.preprocess_goldstein, **chain, trim=0),
    }
    figure = Figure(figsize=(6, 3), layout="constrained")
    ax = figure.add_subplot(
        xlabel="Time from the response's onset (s)", ylabel="Share of the response"
    )
    for (name, step), style in zip(steps.items(), ("-", "--", ":"), strict=True):
        # The burst and its negative are averaged, which cancels its chance likeness to the noise.
        quiet, *active = (step(background + sign * np.sqrt(3) * burst) for sign in (0, 1, -1))
        change = np.mean([on_scale_of(quiet, run) - quiet for run in active], axis=(0, 2))
        change = preprocessing.resample(change, fs=100, fs_out=fs_out)
        share = np.abs(change) / change[int(3.3 * fs_out) : int(3.7 * fs_out)].mean()
        leads = {level: 3 - np.argmax(share > level) / fs_out for level in (0.1, 0.01, 0.001)}
        spread = 3 - np.argmax(np.isnan(step(gappy)[:, 0])) / 100
        reached = ", ".join(f"{level:.1%} {1000 * lead:.0f} ms" for level, lead in leads.items())
        print(f"{name}: before the onset, {reached}; NaN spreads {spread:.2f} s")
        ax.semilogy(np.arange(len(share)) / fs_out - 3, share, style, label=name)
    ax.set(xlim=(-0.3, 0.1), ylim=(1e-4, 2))
    ax.axvline(0, color="0.7", zorder=0)
    ax.legend(frameon=False, loc="upper left")
    figure.savefig(Path(__file__).parents[1] / "docs/figures/smear.png", dpi=120)


def on_scale_of(reference, scores):
    """Undo the difference in z-scoring by matching the first second, which the burst misses."""
    gain = reference[:100].std(axis=0) / scores[:100].std(axis=0)
    return (scores - scores[:100].mean(axis=0)) * gain + reference[:100].mean(axis=0)


def spikes(fs=500, minutes=10, n_electrodes=16):
    """Correlate high gamma with a planted envelope, with spikes left out and with them bridged."""
    rng, n_times = np.random.default_rng(0), 60 * minutes * fs
    planted = ndimage.gaussian_filter1d(rng.standard_normal(n_times), 0.1 * fs)
    planted = 1 + 0.2 * planted / planted.std()
    clean = rng.standard_normal((n_times, n_electrodes)) * planted[:, None]
    clean += 10 * np.sin(
        2 * np.pi * (4 * np.arange(n_times)[:, None] / fs + rng.random(n_electrodes))
    )
    for per_minute in (0, 2, 10):
        signal = clean.copy()
        rows = rng.integers(n_times, size=(per_minute * minutes, n_electrodes))
        signal[rows, np.arange(n_electrodes)] += 200
        for interpolate in (False, True):
            despiked = preprocessing.despike(signal, fs=fs, interpolate=interpolate)
            envelopes = pd.DataFrame(preprocessing.high_gamma(despiked, fs=fs))
            r = envelopes.corrwith(pd.Series(planted[:: fs // 100])).mean()
            lost = envelopes.isna().mean(axis=None)
            print(f"{per_minute} spikes a minute, {interpolate=}: r {r:.2f}, {lost:.0%} left out")


if __name__ == "__main__":
    if data := os.environ.get("CORTALIGN_TEST_DATA"):
        real_clips(Path(data) / "ieeg")
    smear()
    spikes()
