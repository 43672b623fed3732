"""High gamma, and both whole chains from a memory map, beside MNE and naplib."""

import importlib.util
import tempfile
from functools import partial
from pathlib import Path

import mne
import numpy as np
from harness import report, timed
from scipy import signal as dsp

from cortalign import datasets, preprocessing

FS = 3000
MNE_CHANNELS = 8  # MNE holds the recording in float64: 8.6 GB, and as much again to filter it


def simulated_minute(n_channels, seed=0):
    """Brown noise of about 100 units, with slowly changing broadband activity and 60 Hz hum."""
    rng = np.random.default_rng(seed)
    times = np.arange(60 * FS)[:, None] / FS
    shape = (len(times), n_channels)
    activity = 1 + 0.5 * np.sin(2 * np.pi * times * rng.integers(20, 120, n_channels) / 60)
    slow = dsp.lfilter([1], [1, -0.995], rng.standard_normal(shape, np.float32), axis=0)
    hum = 30 * np.sin(2 * np.pi * 60 * times) + 8 * np.sin(2 * np.pi * 120 * times)
    return 6 * slow + 30 * activity * rng.standard_normal(shape, np.float32) + hum


def lowest_r(ours, theirs, edge=700):
    pairs = zip(ours[edge:-edge].T, theirs[edge:-edge].T, strict=True)
    return min(np.corrcoef(*pair)[0, 1] for pair in pairs)


def as_raw(channels_first):
    info = mne.create_info(len(channels_first), FS, "ecog")
    return mne.io.RawArray(channels_first, info, copy="data")


def mne_to_100_hz(raw):
    # The default padding is not a whole number of output samples, which shifts the result.
    return raw.resample(100, npad=0).get_data().T


def mne_envelope(raw, method="iir"):
    raw.filter(70, 150, method=method).apply_hilbert(envelope=True)
    return mne_to_100_hz(raw)


def bench_high_gamma():
    mne.set_log_level("error")
    signal = np.tile(simulated_minute(32), (10, 1))
    size = "10 min at 3 kHz, 32 channels, float64"
    ours = timed(partial(preprocessing.high_gamma, signal, fs=FS, progress=False), repeats=5)

    # MNE gets the layout that it prefers, and its copy of the data, outside the clock.
    channels_first = np.ascontiguousarray(signal.T)
    runs = [timed(partial(mne_envelope, as_raw(channels_first), kind)) for kind in ("iir", "fir")]
    one_band = timed(
        partial(preprocessing.high_gamma, signal, fs=FS, method="butterworth", progress=False),
        repeats=3,
    )
    report(
        f"high_gamma, eight Gaussian bands ({size})",
        ours,
        "MNE, one band (the faster of IIR and FIR)",
        min(run.seconds for run in runs),
        target=7,
        agreement=f"with method='butterworth' ({one_band.seconds:.3g} s), r of at least "
        f"{lowest_r(one_band.value, runs[0].value):.3f} with MNE's IIR band",
    )
    if importlib.util.find_spec("naplib") is None:
        print("    naplib is not installed, so it was not timed")
        return
    from naplib.preprocessing import phase_amplitude_extract

    # naplib's own pipeline resamples to 600 Hz first, which is its fastest route.
    def naplib_envelope():
        slower = dsp.resample(channels_first.astype(np.float32), len(signal) // 5, axis=1).T
        bands = phase_amplitude_extract(field=[slower], fs=600, bandnames=["high"], fs_out=100)
        return bands["high amp"][0]

    theirs = timed(naplib_envelope, repeats=2)
    report(
        f"high_gamma, eight Gaussian bands ({size})",
        ours,
        "naplib, resampled to 600 Hz first",
        theirs.seconds,
        target=11,
        agreement=f"r of at least {lowest_r(ours.value, theirs.value):.6f}",
    )


def mne_keshishian(signal):
    """one band, where ours averages eight, so the envelopes share only part of their noise"""
    raw = as_raw(signal.T.astype(float)).notch_filter([60, 120, 180], notch_widths=1)
    envelope = mne_envelope(raw)
    return (envelope - envelope.mean(axis=0)) / envelope.std(axis=0)


def mne_goldstein(signal):
    """the same filter, but no despiking and no search for bad stretches"""
    raw = as_raw(signal.T.astype(float)).notch_filter([60, 120, 180, 240], notch_widths=1)
    raw.set_eeg_reference("average", ch_type="ecog")
    raw.filter(75, 200, method="iir").apply_hilbert(envelope=True).apply_function(np.square)
    power = mne_to_100_hz(raw)
    scores = (power - power.mean(axis=0)) / power.std(axis=0)
    window = np.hamming(11)[1::2]
    return dsp.convolve(scores, window[:, None] / window.sum(), "same")


def bench_chain():
    mne.set_log_level("error")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "recording.int16"
        minute = np.hstack([simulated_minute(50, seed).astype(np.int16) for seed in range(4)])
        with path.open("wb") as file:
            for shift in range(30):
                np.roll(minute, shift, axis=1).tofile(file)
        signal = np.memmap(path, np.int16, "r").reshape(-1, 200)
        signal.max()  # maps every page in, so that the peak counts only memory beyond the input
        voice = datasets.load_sample().audio
        microphone = np.resize(dsp.resample_poly(voice, FS, 16_000), len(signal))
        subset = np.array(signal[:, :MNE_CHANNELS])
        for chain, peer in [
            (preprocessing.preprocess_keshishian, mne_keshishian),
            (preprocessing.preprocess_goldstein, mne_goldstein),
        ]:
            run = partial(chain, fs=FS, line_freq=60, progress=False)
            ours, theirs = timed(partial(run, signal)), timed(partial(peer, subset))
            verdict = "met" if ours.peak_gb < 2 else "MISSED"
            report(
                f"{chain.__name__} (30 min at 3 kHz, 200 channels, an int16 memory map; "
                f"target under 2 GB: {verdict})",
                ours,
                f"MNE, scaled from {MNE_CHANNELS} channels ({theirs.peak_gb:.2f} GB for those)",
                theirs.seconds * 200 / MNE_CHANNELS,
                target=None,
                agreement=f"r of at least {lowest_r(run(subset), theirs.value):.3f} on those "
                f"channels. MNE's chain: {peer.__doc__}",
            )
            screened = timed(partial(run, signal, microphone=microphone, fs_microphone=FS))
            print(f"    with a microphone to test for bleed: {screened.seconds:.2f} s")
        del signal
