"""Measure false-positive rates in awkward designs: repeats, short trials, conditions, nuisances.

``python benchmarks/validate_designs.py [check ...]`` prints rows for docs/statistics.md.
Everything is simulated, and goes through the public calls with their default settings, but for
narrower lags and fewer shifts.
"""

from functools import partial

import numpy as np
from scipy.signal import lfilter
from validate_statistics import row, run_checks

from cortalign import regression

FS, LAGS = 10, [-0.2, 0, 0.2]
QUIET = {"progress": False, "n_jobs": 1}
WORDS = {"fs": FS, "lags": LAGS, **QUIET}


def slow(rng, shape, memory):
    """Noise of unit variance that keeps this share of itself from row to row."""
    fresh = rng.standard_normal((shape[0] + 200, *shape[1:]))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], fresh, axis=0)[200:]


def onsets_of(rng, n_words):
    return 0.5 + np.cumsum(rng.integers(2, 6, n_words)) / FS


def plays(rng, kind):
    """A story heard four times. The response repeats with it, and the features are unrelated."""
    onsets, features = onsets_of(rng, 400), slow(rng, (400, 20), 0.5)
    locked = slow(rng, (round(onsets[-1] * FS) + 10, 6), 0.8)
    signals = [locked + slow(rng, locked.shape, 0.8) for _ in range(4)]
    if kind == "exact":
        return [features] * 4, signals, [onsets] * 4
    kept = [np.delete(np.arange(400), rng.choice(400, play)) for play in range(4)]
    features = [features[rows] + 0.05 * rng.standard_normal((len(rows), 20)) for rows in kept]
    features[2][rng.integers(390)] = np.nan
    if kind == "inexact":
        return features, signals, [onsets[rows] for rows in kept]
    onsets = [onsets[rows] + play * len(locked) / FS for play, rows in enumerate(kept)]
    return np.vstack(features), np.vstack(signals), np.concatenate(onsets)


def repeats(rng, n_sets):
    kinds = {
        "exact": "A story played four times",
        "inexact": "The same, with words lacking, a NaN and rounding",
        "joined": "The same, all in one run",
    }
    for kind, null in kinds.items():
        tests = (
            regression.shift_test(*plays(rng, kind), **WORDS, n_shifts=99, rng=rng)
            for _ in range(n_sets)
        )
        row("shift_test", null, [test.significant.any() for test in tests])
    hits = []
    for _ in range(n_sets):
        sound, locked = slow(rng, (1200, 2), 0.8), slow(rng, (1200, 4), 0.8)
        starts = rng.integers(0, 8, 4)
        responses = [(locked + slow(rng, locked.shape, 0.8))[start:] for start in starts]
        test = trf_test([sound[start:] for start in starts], responses, rng)
        hits.append(test.significant.any())
    row("trf_shift_test", "Four plays that start at different samples", hits)


def trf_test(stimulus, response, rng):
    options = {"fs": 20, "tmin": 0, "tmax": 0.2, "n_shifts": 39, "rng": rng}
    return regression.trf_shift_test(stimulus, response, **options, **QUIET)


def in_trials(rng, lengths, width, memory, drift):
    """Rows that are slow within a trial, plus a level per trial that drifts over trials."""
    levels = slow(rng, (len(lengths), width), drift)
    rows = np.split(
        slow(rng, (sum(lengths) + 50 * len(lengths), width), memory), np.cumsum(np.add(lengths, 50))
    )
    return [level + run[:n] for level, run, n in zip(levels, rows, lengths, strict=False)]


def trials(rng, n_sets):
    designs = {
        "150 trials of 3 words, each with its own level": (150, 3, 3, 0),
        "100 trials of 1 to 15 words, with drift over trials": (100, 1, 15, 0.8),
        "20 trials of 50 to 90 words": (20, 50, 90, 0),
    }
    for null, (n_trials, fewest, most, drift) in designs.items():
        hits = []
        for _ in range(n_sets):
            onsets = [onsets_of(rng, n) for n in rng.integers(fewest, most + 1, n_trials)]
            features = in_trials(rng, [len(run) for run in onsets], 10, 0.7, drift)
            signal = in_trials(rng, [round(run[-1] * FS) + 6 for run in onsets], 6, 0.9, drift)
            test = regression.shift_test(features, signal, onsets, **WORDS, n_shifts=99, rng=rng)
            hits.append(test.significant.any())
        row("shift_test", null, hits)
    for null, (n_trials, fewest, most, drift) in {
        "60 trials of 1.5 to 4 s, with drift over trials": (60, 30, 80, 0.8),
        "15 trials of 20 s": (15, 400, 400, 0),
    }.items():
        hits = []
        for _ in range(n_sets):
            lengths = rng.integers(fewest, most + 1, n_trials)
            data = (in_trials(rng, lengths, width, 0.9, drift) for width in (2, 4))
            hits.append(trf_test(*data, rng).significant.any())
        row("trf_shift_test", null, hits)


def runs(rng, n_sets):
    """Long runs with offsets and drift, each cut into every fold."""
    hits, folds = [], [np.arange(200) // 50] * 4
    for _ in range(n_sets):
        onsets = [onsets_of(rng, 200) for _ in folds]
        features = [slow(rng, (200, 10), 0.97) + rng.normal(0, 3, 10) for _ in folds]
        signal = [slow(rng, (round(t[-1] * FS) + 6, 6), 0.99) + rng.normal(0, 9, 6) for t in onsets]
        options = {"folds": folds, "n_shifts": 99, "rng": rng}
        hits.append(
            regression.shift_test(features, signal, onsets, **WORDS, **options).significant.any()
        )
    row("shift_test", "Four drifting runs, each cut into every fold", hits)


def turns(rng, n_rows, spoken, heard):
    """Whether each row is spoken, in turns of these mean lengths."""
    lengths = rng.geometric(np.resize([1 / spoken, 1 / heard], n_rows))
    return np.repeat(np.resize([True, False], n_rows), lengths)[:n_rows]


def speakers(rng, n_sets):
    """Speaking changes the features and the size of the noise, but not the signal's mean."""

    def talk(spoken, heard, memory, size):
        onsets, is_spoken = onsets_of(rng, 1500), turns(rng, 1500, spoken, heard)
        features = slow(rng, (1500, 20), 0.5) + np.outer(is_spoken, rng.standard_normal(20))
        word = np.searchsorted(onsets[:-1], np.arange(round(onsets[-1] * FS) + 10) / FS)
        drift = slow(rng, (len(word), 8), memory) * np.where(is_spoken[word, np.newaxis], size, 1)
        return features, drift + rng.standard_normal(drift.shape), onsets

    for null, design in {
        "Drift is 2.5 times as large while the patient speaks": (25, 60, 0.98, 2.5),
        "It is 5 times as large, in short and rare turns": (8, 70, 0.9, 5),
        "It is a third as large": (50, 50, 0.95, 1 / 3),
    }.items():
        options = {"n_shifts": 99, "rng": rng}
        tests = (regression.shift_test(*talk(*design), **WORDS, **options) for _ in range(n_sets))
        row("shift_test", null, [test.significant.any() for test in tests])
    hits = []
    for _ in range(n_sets):
        is_on = turns(rng, 4000, 60, 150)[:, np.newaxis]
        envelope = is_on * np.abs(slow(rng, (4000, 2), 0.7))
        noise = slow(rng, (4000, 4), 0.97) * np.where(is_on, 2.5, 1)
        hits.append(trf_test(envelope, noise, rng).significant.any())
    row("trf_shift_test", "Drift is 2.5 times as large during speech", hits)


def patient(rng, n_words, gain):
    """Slow features, of which eight electrodes follow a random mixture."""
    onsets, features = onsets_of(rng, n_words), slow(rng, (n_words, 20), 0.8)
    signal = slow(rng, (round(onsets[-1] * FS) + 10, 8), 0.9)
    drive = gain * features @ rng.standard_normal((20, 8)) / np.sqrt(20)
    for step in (-1, 0):
        signal[np.rint(onsets * FS).astype(int) + step] += drive
    return features, signal, onsets


def across_patients(fit, test, n_sets):
    """Return whether `test` found anything in each study of eight patients."""
    regions = dict.fromkeys(range(8), ["STG"] * 8)
    studies = (zip(*(fit() for _ in regions), strict=True) for _ in range(n_sets))
    return [test(*map(dict, map(enumerate, sides)), regions).significant.any() for sides in studies]


def conditions(rng, n_sets):
    def fit():
        # Turns of 10 words on average, and four times as long for the listener.
        lengths = rng.geometric(np.resize([1 / 10, 1 / 40], 400))
        speaker = np.repeat(np.resize(["spoken", "heard"], 400), lengths)[:2500]
        fits = regression.encode_conditions(*patient(rng, 2500, 0.5), speaker, **WORDS, rng=rng)
        return fits["spoken"], fits["heard"]

    hits = across_patients(fit, regression.compare_regions, n_sets // 2)
    row("compare_regions", "Matched conditions, 80% of the words in one", hits)


def nuisances(rng, n_sets):
    def fit(width):
        nuisance, signal, onsets = patient(rng, 1500, 0.3)
        features = slow(rng, nuisance.shape, 0.8) + nuisance
        nuisance = np.c_[nuisance, slow(rng, (1500, width - 20), 0.8)]
        return [regression.encode_words(features, signal, onsets, nuisance=nuisance, **WORDS)]

    for width, null in {
        20: "The nuisance drives the signal",
        200: "The same, wider than a fold",
    }.items():
        hits = across_patients(partial(fit, width), regression.average_regions, n_sets // 2)
        row("average_regions", null, hits)


def power_law(rng, shape, exponent):
    """Noise of unit variance whose power falls as frequency to this power."""
    spectrum = np.fft.rfft(rng.standard_normal((2 * shape[0], shape[1])), axis=0)
    gain = np.arange(len(spectrum)).clip(1)[:, np.newaxis] ** (-exponent / 2)
    noise = np.fft.irfft(spectrum * gain, axis=0)[: shape[0]]
    return noise / noise.std(axis=0)


def drift(rng, n_sets):
    """Features and noise that both drift, with the usual gap between folds."""

    def in_one_run(n_words, noise):
        onsets = onsets_of(rng, n_words)
        features = slow(rng, (n_words, 20), 0.5) + 0.5 * slow(rng, (n_words, 20), 0.99)
        signal = noise((round(onsets[-1] * FS) + 10, 8))
        return [regression.encode_words(features, signal, onsets, gap=4.2, **WORDS)]

    def over_trials():
        onsets = [onsets_of(rng, n) for n in rng.integers(6, 12, 100)]
        features = in_trials(rng, [len(run) for run in onsets], 10, 0.7, 0.8)
        signal = in_trials(rng, [round(run[-1] * FS) + 6 for run in onsets], 8, 0.9, 0.8)
        return [regression.encode_words(features, signal, onsets, **WORDS)]

    for null, fit in {
        "Noise of power 1/f": partial(in_one_run, 1500, partial(power_law, rng, exponent=1)),
        "A random walk": partial(in_one_run, 1500, partial(power_law, rng, exponent=2)),
        "Noise that lasts 10 s, in 3 minutes": partial(
            in_one_run, 500, partial(slow, rng, memory=0.99)
        ),
        "Drift over 100 trials": over_trials,
    }.items():
        row("average_regions", null, across_patients(fit, regression.average_regions, n_sets // 2))


if __name__ == "__main__":
    run_checks(
        [repeats, trials, runs, speakers, conditions, nuisances, drift], __doc__, n_sets=1000
    )
