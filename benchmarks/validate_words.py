"""Check word-locked encoding on real speech with simulated electrodes.

``recovery`` runs the demo's job on 20 minutes of LibriSpeech. ``errors`` measures the shift test's
family-wise error on slow noise, with the same words' real timings and Whisper embeddings, and
``spacing`` does so with the speech embedding, with and without the widening of the null.
``stride`` measures what testing fewer lags costs in power.
"""

import argparse
import os
import warnings

import numpy as np
from librispeech import FS, joined_speech
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca
from cortalign.demo import summary
from cortalign.regression.engine.diagnostics import corrected_p

NOISE_FS = 20
N_ELECTRODES = 6


def language_embeddings(runs):
    return ca.embeddings.whisper_language([run.words for run in runs], progress=False)


def speech_embeddings(runs):
    audio, words = [run.audio for run in runs], [run.words for run in runs]
    return ca.embeddings.whisper_speech(audio, words, fs=FS, stride=10, progress=False)


def recovery(runs):
    audio, onsets = [run.audio for run in runs], [run.words.onset for run in runs]
    brain = ca.datasets.simulate_electrodes(audio, [run.words for run in runs], fs=FS, snr=0.5)
    features = {"speech": speech_embeddings(runs), "language": language_embeddings(runs)}
    options = {"level": 0.01, "progress": False}
    tests = {
        name: ca.regression.shift_test(x, brain.signal, onsets, **options)
        for name, x in features.items()
    }
    print(f"{sum(map(len, onsets))} words in {len(runs)} runs")
    print(summary(brain, tests).round(3).to_string())


def null_signal(lengths, scenario, rng):
    """Slow noise, a third of it shared between the electrodes."""
    runs = [ca.datasets.slow_noise((n, N_ELECTRODES + 1), fs=NOISE_FS, rng=rng) for n in lengths]
    runs = [run[:, 1:] + 0.7 * run[:, :1] for run in runs]
    if scenario != "one run":
        runs = [run + rng.normal(0, 20, N_ELECTRODES) for run in runs]
    if scenario == "missing stretches":
        for run in runs:
            for electrode in range(3):
                start = rng.integers(len(run))
                run[start : start + rng.integers(5, 40) * NOISE_FS, electrode] = np.nan
        for absent in rng.choice(len(runs), len(runs) // 3, replace=False):
            runs[absent][:, 3] = np.nan
    return runs


def errors(runs, seeds=range(2000)):
    features = [run[:, :64] for run in language_embeddings(runs)]
    onsets = [run.words.onset.to_numpy() for run in runs]
    lengths = [int(len(run.audio) / FS * NOISE_FS) for run in runs]
    starts = np.cumsum([0, *lengths[:-1]]) / NOISE_FS
    joined = np.concatenate([run + start for run, start in zip(onsets, starts, strict=True)])
    kept = [
        int(share * n) for share, n in zip(np.linspace(1, 0.2, len(runs)), lengths, strict=True)
    ]
    inside = [run < n / NOISE_FS for run, n in zip(onsets, kept, strict=True)]
    unequal = [[run[mask] for run, mask in zip(x, inside, strict=True)] for x in (features, onsets)]
    scenarios = {
        "one run": ([np.vstack(features)], [joined], [sum(lengths)]),
        "unequal runs with offsets": (*unequal, kept),
        "missing stretches": (*unequal, kept),
    }
    options = {
        "fs": NOISE_FS,
        "lags": np.linspace(-2, 2, 11),
        "n_components": 20,
        "progress": False,
    }
    warnings.simplefilter("ignore", ca.CortalignWarning)
    for scenario, (x, times, sizes) in scenarios.items():
        smallest = []
        for seed in seeds:
            signal = null_signal(sizes, scenario, np.random.default_rng(seed))
            smallest.append(
                np.nanmin(ca.regression.shift_test(x, signal, times, **options, rng=seed).p)
            )
        rates = ", ".join(
            f"{np.mean(np.array(smallest) <= level):.4f} at {level}" for level in (0.05, 0.01)
        )
        print(f"{scenario}: {len(seeds)} sets, family-wise error {rates}", flush=True)


def spacing(runs, seeds=range(1000, 1500), n_electrodes=60):
    """Test one speaker's words, in turns of 20 on average, against noise that lasts 0.2 s."""
    speech, onsets = speech_embeddings(runs), [run.words.onset.to_numpy() for run in runs]
    components = make_pipeline(StandardScaler(), PCA(64, random_state=0)).fit(np.vstack(speech))
    features, hits = [components.transform(run) for run in speech], []
    shifts = {"n_shifts": 99, "progress": False}
    options = {"fs": NOISE_FS, "lags": np.linspace(-1, 1, 5), **shifts}
    for rng in map(np.random.default_rng, seeds):
        spoken = [np.cumsum(rng.random(len(run)) < 1 / 20) % 2 == 0 for run in onsets]
        fresh = (rng.standard_normal((int(t[-1] + 2) * NOISE_FS, n_electrodes)) for t in onsets)
        signal = [lfilter([1], [1, -np.exp(-1 / (0.2 * NOISE_FS))], run, axis=0) for run in fresh]
        test = ca.regression.shift_test(features, signal, onsets, subset=spoken, **options, rng=rng)
        plain = corrected_p(
            test.observed, test.null / test.widening, standardize=True, step_down=True
        )
        epochs = ca.regression.cut_epochs(signal, onsets, fs=NOISE_FS, lags=options["lags"])
        ready = ca.regression.shift_test(features, epochs, subset=spoken, **shifts, rng=rng)
        found = [test.significant.any(), plain.min() <= 0.05, ready.significant.any()]
        hits.append([*found, test.widening.mean(), ready.widening.mean()])
    names = ["error", "unwidened", "from epochs", "widening", "widening from epochs"]
    print(dict(zip(names, np.mean(hits, axis=0).round(3).tolist(), strict=True)))


def stride(runs, seeds=range(20), n_electrodes=100):
    """Compare the power and the error of every lag with those of a stride, on weak responses."""
    features, onsets = language_embeddings(runs), [run.words.onset.to_numpy() for run in runs]
    scores = make_pipeline(StandardScaler(), PCA(20, whiten=True)).fit(np.vstack(features))
    options = {"fs": 100, "lags": np.arange(-40, 41) / 40, "n_shifts": 199, "progress": False}
    for width, gain in ((0.02, 0.8), (0.15, 0.18)):
        found, n_driven = [], n_electrodes // 2
        for rng in map(np.random.default_rng, seeds):
            weights, latency = rng.standard_normal((20, n_driven)), rng.uniform(-0.5, 0.5, n_driven)
            shape = np.exp(-0.5 * ((np.arange(-90, 91)[:, None] / 100 - latency) / width) ** 2)
            signal = []
            for x, times in zip(features, onsets, strict=True):
                fresh = rng.standard_normal((int(times[-1] + 3) * 100, n_electrodes))
                signal.append(lfilter([0.6], [1, -0.8], fresh, axis=0))
                drive = gain * scores.transform(x) @ weights / np.linalg.norm(weights, axis=0)
                for at, height in zip(np.rint(times * 100).astype(int), drive, strict=True):
                    if at >= 90:
                        signal[-1][at - 90 : at + 91, :n_driven] += 0.4 * height * shape
            tests = (
                ca.regression.shift_test(features, signal, onsets, stride=step, **options)
                for step in (None, 0.1)
            )
            found.append(
                [
                    [t.significant[:n_driven].mean(), np.mean(t.p_uncorrected[n_driven:] <= 0.05)]
                    for t in tests
                ]
            )
        (power, error), (strided_power, strided_error) = np.mean(found, axis=0)
        print(
            f"Responses {width} s wide: power {power:.3f} and uncorrected error {error:.3f}; "
            f"with a stride, {strided_power:.3f} and {strided_error:.3f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    checks = {check.__name__: check for check in (recovery, errors, spacing, stride)}
    parser.add_argument("check", choices=checks)
    check = checks[parser.parse_args().check]
    check(joined_speech(os.environ["CORTALIGN_TEST_DATA"], 20))
