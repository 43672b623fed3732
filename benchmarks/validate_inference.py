"""Measure the level and power of the tests of what features add, precede, or do better.

``python benchmarks/validate_inference.py [check ...]`` prints rows for docs/statistics.md. The
electrodes are simulated. "Real" words are the podcast's of Zada et al., with DistilGPT2 and Whisper
embeddings, and need CORTALIGN_TEST_DATA. Everything goes through the public calls.
"""

import os
import tempfile
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import fftconvolve
from validate_designs import QUIET, slow
from validate_statistics import LEVEL, row, run_checks, some_electrodes

import cortalign as ca
from cortalign import regression

FS, N_ELECTRODES = 20, 10
LAGS = np.arange(-5, 6) / 10
WORDS = {"fs": FS, "lags": LAGS, **QUIET}
SECONDS = np.arange(-FS, FS + 1) / FS


def bump(centre, width):
    return np.exp(-0.5 * ((SECONDS - centre) / width) ** 2)


AFTER, BEFORE = bump(0.3, 0.12) * (SECONDS > 0), bump(-0.3, 0.12) * (SECONDS < 0)


@cache
def podcast():
    path = Path(os.environ["CORTALIGN_TEST_DATA"]) / "podcast/stimuli/spectral/transcript.tsv"
    words = pd.read_csv(path, sep="\t", keep_default_na=False)
    words = words.rename(columns={"start": "onset", "end": "offset"})[["word", "onset", "offset"]]
    options = {"cache": Path(tempfile.gettempdir()) / "cortalign-podcast", "progress": False}
    gpt = ca.embeddings.causal_lm(words, model="distilgpt2", layer=4, context=32, **options)
    whisper = ca.embeddings.whisper_language(words, progress=False)
    return words.assign(onset=words.onset + 3, offset=words.offset + 3), gpt, whisper


def talk(rng, n_words):
    """A word table of utterances with pauses between them."""
    lengths = rng.gamma(4, 0.065, n_words)
    pauses = rng.exponential(1, n_words) * (rng.random(n_words) < 0.1)
    ends = 3 + np.cumsum(lengths + pauses)
    return pd.DataFrame({"onset": ends - lengths, "offset": ends})


def embedding(rng, n_words, width=50):
    """Columns from white to slow across words."""
    return np.hstack([slow(rng, (n_words, width // 5), m) for m in (0.5, 0, 0.9, 0.2, 0.7)])


def mixture(rng, features, n_electrodes=N_ELECTRODES):
    """Each electrode's drive, with unit variance."""
    drive = np.nan_to_num(features) @ rng.standard_normal((features.shape[1], n_electrodes))
    return (drive - drive.mean(axis=0)) / drive.std(axis=0)


def response(words, drive, kernel=AFTER, fs=FS):
    pulses = np.zeros((round((words.offset.max() + 3) * fs), drive.shape[1]))
    np.add.at(pulses, np.rint(words.onset.to_numpy() * fs).astype(int), drive)
    return fftconvolve(pulses, kernel[:, np.newaxis], "same", axes=0)


def noisy(rng, signal, kind="plain"):
    """Add slow noise, a third of it shared between the electrodes, and a complication."""
    noise = ca.datasets.slow_noise((len(signal), signal.shape[1] + 1), fs=FS, rng=rng)
    signal = signal + (noise[:, 1:] + 0.7 * noise[:, :1]) / 1.22
    if kind == "slow drift":
        signal += 2 * slow(rng, signal.shape, 0.9995)
    if kind == "artefacts":
        for start in rng.integers(len(signal), size=12):
            signal[start : start + FS // 2] += 15 * rng.standard_normal(signal.shape[1])
    if kind == "wandering gain":
        signal *= np.exp(0.5 * slow(rng, (len(signal), 1), 0.999))
    return signal


def scenario(rng, kind):
    """Return words, two independent sets of features, and the keywords for a kind of null data."""
    options = WORDS | {"ridge": {"alphas": np.logspace(0, 5, 6)}}.get(kind, {})
    if kind == "161 lags":
        options |= {"lags": np.arange(-80, 81) / 40}
    if kind != "real embeddings":
        return talk(rng, 2000), embedding(rng, 2000), embedding(rng, 2000), options
    words, gpt, _ = podcast()
    starts = rng.integers(500, size=2) + rng.permutation([0, 2600])
    part = words[starts[0] :][:2000]
    shift = part.onset.min() - 3
    part = part.assign(onset=part.onset - shift, offset=part.offset - shift)
    return part, *(np.asarray(gpt[start:][:2000]) for start in starts), options


KINDS = "slow drift", "artefacts", "wandering gain", "ridge", "161 lags", "real embeddings"


def levels(rng, n_sets):
    """Rates per electrode before correction, and of any electrode after it."""
    for kind in KINDS:
        hits = defaultdict(list)
        for _ in range(n_sets):
            words, known, other, options = scenario(rng, kind)
            signal = noisy(rng, response(words, 0.4 * mixture(rng, known)), kind)
            keep = {k: v for k, v in options.items() if k not in ("alphas", "lags")}
            flips = {"n_flips": 199, "rng": rng}
            tests = {
                "unique_test": regression.unique_test(
                    known + other, signal, words, known, **options, **flips
                ),
                "anticipation_test": regression.anticipation_test(
                    known, signal, words, **keep, **flips
                ),
            }
            for name, test in tests.items():
                hits[name].append([np.mean(test.p_uncorrected <= LEVEL), test.significant.any()])
        for name, found in hits.items():
            row(name, kind, found)


def equals(rng, n_sets):
    """Two models or conditions that are equally good, by symmetry."""
    for kind in KINDS:
        hits = defaultdict(list)
        for _ in range(n_sets):
            words, first, second, options = scenario(rng, kind)
            gains = np.resize([0, 0.1, 0.2, 0.3, 0.5], N_ELECTRODES)
            if kind == "real embeddings":  # two halves of one embedding's columns
                first, second = np.split(first[:, rng.permutation(first.shape[1])], 2, axis=1)
                drive = mixture(rng, np.c_[first, second])
            else:
                weights = rng.standard_normal((50, N_ELECTRODES))
                drive = (first + second) @ (weights / np.linalg.norm(weights, axis=0))
            signal = noisy(rng, response(words, gains * drive), kind)
            fits = regression.encode_models({1: first, 2: second}, signal, words, **options)
            speaker = np.arange(len(words)) // 25 % 2
            sides = regression.encode_conditions(first, signal, words, speaker, **options)
            tests = {
                "compare_models": regression.compare_models(*fits.values()),
                "compare_conditions": regression.compare_conditions(*sides.values()),
            }
            for name, test in tests.items():
                hits[name].append([np.mean(test.p <= LEVEL), test.significant.any()])
        for name, found in hits.items():
            row(name, kind, found)


def continuous(rng, n_sets):
    """The same questions of TRFs and layers, in five minutes of slow stimuli."""
    hits, options = defaultdict(list), {"fs": FS, **QUIET}
    fitters = {
        "TRFs": lambda x, y: regression.fit_trf(x, y, tmin=0, tmax=0.4, **options),
        "Layers": lambda x, y: regression.encode_layers(
            {"a": x[:, ::2], "b": x}, y, lags=[0, 0.1, 0.2], **options
        ),
    }
    for _ in range(n_sets):
        first, second = slow(rng, (6000, 2, 8), 0.7).swapaxes(0, 1)
        weights = rng.standard_normal((8, N_ELECTRODES))
        weights *= np.resize([0, 0.05, 0.1, 0.2, 0.5], N_ELECTRODES) / np.linalg.norm(
            weights, axis=0
        )
        both, one = (noisy(rng, np.roll(x @ weights, 2, 0)) for x in (first + second, first))
        for name, fit in fitters.items():
            equal = regression.compare_models(fit(first, both), fit(second, both))
            added = regression.unique_test(fit(np.c_[first, second], one), given=fit(first, one))
            hits["compare_models", name].append(
                [np.mean(equal.p <= LEVEL), equal.significant.any()]
            )
            hits["unique_test", name].append(
                [np.mean(added.p_uncorrected <= LEVEL), added.significant.any()]
            )
    for names, found in hits.items():
        row(*names, found)


def dull(rng, n_sets):
    """Electrodes with a dull explanation, on real words: with our control, and with none."""
    words, gpt, whisper = podcast()
    ones = np.ones((len(words), 1))
    edges = np.zeros(len(response(words, ones)))
    for times, step in ((words.onset, 1), (words.offset, -1)):
        np.add.at(edges, np.rint(times.to_numpy() * FS).astype(int), step)
    speech = np.cumsum(edges).clip(0, 1)
    tired = fftconvolve(speech, np.exp(-np.arange(5 * FS) / FS) / FS)[: len(speech)]
    drives = {"linearly": speech, "and adapt": speech / (1 + 3 * tired)}
    for name, drive in drives.items():
        follows = fftconvolve(drive, AFTER, "same")[:, np.newaxis].repeat(N_ELECTRODES, axis=1)
        hits = []
        for _ in range(n_sets // 10):
            signal = noisy(rng, 0.7 * follows / follows.std())
            tests = (
                regression.unique_test(whisper, signal, words, timing=timing, **WORDS, rng=rng)
                for timing in (True, False)
            )
            hits.extend(zip(*(test.p_uncorrected <= LEVEL for test in tests), strict=True))
        row("unique_test", f"Electrodes that follow speech {name}", *np.transpose(hits))
    for name in drives:
        hits = []
        for _ in range(n_sets // 10):
            drive = 0.4 * mixture(rng, gpt)
            signal = response(words, drive + 0.5)
            if name == "and adapt":
                signal = 2.5 * signal / (1 + 3 * tired[:, np.newaxis])
            test = regression.anticipation_test(gpt, noisy(rng, signal), words, fs=FS, **QUIET)
            hits.extend(test.p_uncorrected <= LEVEL)
        row("anticipation_test", f"Electrodes that follow words {name}", hits)


def found(test):
    """Return the shares of electrodes that are significant before and after correction."""
    p = test.p_uncorrected if hasattr(test, "p_uncorrected") else test.p
    return [np.mean(p <= LEVEL), test.significant.mean()]


def power(rng, n_sets):
    """Power before and after correction over 50 electrodes, which all have the effect."""
    hits, sizes = defaultdict(list), defaultdict(list)
    for _ in range(n_sets // 20):
        words, known = talk(rng, 2500), embedding(rng, 2500)
        sets = {"white": rng.standard_normal(known.shape), "slow": embedding(rng, 2500)}
        for name, gain in {"white": 0.175, "slow": 0.147}.items():
            drive = 0.4 * mixture(rng, known, 50) + gain * mixture(rng, sets[name], 50)
            data = sets[name] + known, noisy(rng, response(words, drive)), words, known
            for timing in (False, True):
                test = regression.unique_test(*data, timing=timing, **WORDS)
                hits[name, timing].append(found(test))
                sizes[name, timing].append(test.unique[8].mean())
    for (name, timing), shares in hits.items():
        size = f"Unique R² of {np.mean(sizes[name, timing]):.3f}, {name} features"
        row(f"unique_test({timing=})", size, shares)
    words, gpt, _ = podcast()
    for name in ("simulated", "real"):
        hits, sizes = [], []
        for _ in range(n_sets // 50):
            features = gpt if name == "real" else embedding(rng, len(words))
            signal = noisy(rng, response(words, 0.35 * mixture(rng, features, 50), AFTER + BEFORE))
            hits.append(
                found(regression.anticipation_test(features, signal, words, fs=FS, **QUIET))
            )
            sizes.append(regression.encode_words(features, signal, words, **WORDS).best_r.mean())
        row("anticipation_test", f"r = {np.mean(sizes):.2f}, {name} embeddings", hits)


def regional_power(rng, n_sets):
    """Four patients with eight electrodes in a region that prefers the first of two models."""
    options = WORDS | {"lags": np.arange(-40, 41) / FS, "n_components": None}
    regions, columns = dict.fromkeys(range(4), ["STG"] * 8), np.arange(8 * n_sets).reshape(-1, 8)
    kernels = {"0.3 s": AFTER, "1 s": 0.6 * bump(0.2, 0.42)}  # by their width at half height
    for (width, kernel), lead in product(kernels.items(), (0.05, 0.1, 0.15)):
        patients = []
        for _ in regions:
            words, models = talk(rng, 1500), {k: embedding(rng, 1500, 10) for k in (0, 1)}
            gain = 0.2 + lead * rng.normal(1, 0.25, n_sets).repeat(8)
            first, second = (mixture(rng, x, columns.size) for x in models.values())
            signal = noisy(rng, response(words, gain * first + 0.2 * second, kernel))
            patients.append(regression.encode_models(models, signal, words, **options))
        hits, leads = [], []
        for study in columns:
            sides = [
                {i: some_electrodes(x[k], study) for i, x in enumerate(patients)} for k in (0, 1)
            ]
            tests = [regression.compare_regions(*sides, regions, test=x) for x in ("clusters", "t")]
            hits.append([test.significant.any() for test in tests])
            leads.append(tests[0].difference[:, 0])
        size = f"A lead of {np.mean(leads, axis=0).max():.2f} in r, for {width}"
        row("compare_regions: clusters, and t at each lag", size, *np.transpose(hits))


if __name__ == "__main__":
    run_checks([levels, equals, continuous, dull, power, regional_power], __doc__, n_sets=500)
