"""Measure the false-positive rates and the power in docs/statistics.md, by simulation.

``python benchmarks/validate_statistics.py [check ...]`` prints the tables' rows: the test, the null
data, the count, and the rate at 0.05 with our default and with the paper's method.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import fields, replace
from functools import partial

import numpy as np
from null_words import FS, SHAPES, Study
from scipy.signal import lfilter

import cortalign as ca
from cortalign import regression, stats

LEVEL = 0.05
# From no signal to an r of about 0.45, or 0.8 where both models see the same drive.
GAINS = np.array([0, 0.14, 0.3, 0.6])
# The electrodes of four patients in three regions.
COVERAGE = np.array([[12, 8, 6], [2, 3, 0], [6, 0, 2], [3, 1, 1]])
PATIENTS, REGIONS = (np.repeat(x.ravel(), COVERAGE.ravel()) for x in np.indices(COVERAGE.shape))
SMALL = Study(n_words=600, n_features=5)


def row(test, null, default, paper=None):
    """Print the share of True in each (draws, ...) array."""
    rates = [
        "" if hits is None else " / ".join(f"{100 * x:.1f}" for x in np.ravel(np.mean(hits, 0)))
        for hits in (default, paper)
    ]
    print(f"| {test} | {null} | {len(default):,} | {rates[0]} | {rates[1]} |", flush=True)


def electrodes(rng, n_draws=50, n_each=40):
    """Two equally good models or conditions, at each of the gains."""
    cases = {
        "Independent models": (Study(), "models"),
        "Sharing 48 of 50 features": (Study(n_shared=48), "models"),
        "Sharing the signal": (Study(n_shared=25, driven_by_shared=True), "models"),
        "Two features, two tied peaks": (Study(n_features=2, shape="two peaks"), "models"),
        "Five folds": (Study(folds=5), "models"),
        "Equal counts": (Study(), "conditions"),
        "Four times the words in one": (Study(), "conditions", {"share": 0.8}),
    }
    gains, anywhere = np.tile(GAINS, n_each), []
    for null, (study, kind, *options) in cases.items():
        hits, compare = defaultdict(list), getattr(regression, f"compare_{kind}")
        for draw in range(n_draws):
            n_shifts = 99 if draw % 5 == 0 else None  # shifts take most of the time
            pair = getattr(study, kind)(gains, gains, rng, n_shifts=n_shifts, **dict(*options))
            result, peak = compare(*pair), SHAPES[study.shape].argmax()
            paper = compare(*pair, test="shifts" if n_shifts else "t", lag_test="flips")
            p = {"t": result.p, "lag t": result.lag_p[peak], "flips": paper.lag_p[peak]}
            for method, values in (p | ({"shifts": paper.p} if n_shifts else {})).items():
                hits[method].extend(values.reshape(n_each, -1) <= LEVEL)
            anywhere.append([result.significant.any(), result.lag_significant.any()])
        row(f"compare_{kind}, per electrode", null, hits["t"], hits["shifts"])
        row(f"compare_{kind}, per lag", null, hits["lag t"], hits["flips"])
    row("Both: any electrode / any lag", "All of these", anywhere)


def power(rng, n_draws=20, n_each=50):
    """Power before and after correction, in patients whose electrodes have all five effects."""
    gains = np.array([[0.2, 0], [0.3, 0.15], [0.3, 0.22], [0.6, 0.5], [0.6, 0.55]])
    first, second = np.tile(gains, (n_each, 1)).T
    for kind in ("models", "conditions"):
        draws = []
        for _ in range(n_draws):
            pair = getattr(Study(n_words=4000), kind)(first, second, rng)
            result = getattr(regression, f"compare_{kind}")(*pair)
            draws.append([pair[0].best_r, pair[1].best_r, result.p <= LEVEL, result.significant])
        for one, other, *hits in np.hstack(draws).reshape(4, -1, len(gains)).transpose(2, 0, 1):
            row(f"compare_{kind}", f"{one.mean():.2f} and {other.mean():.2f}", np.transpose(hits))


def some_electrodes(result, chosen):
    """Cut a result down to some electrodes, which then count as one patient."""
    by_electrode = [f.name for f in fields(result) if "electrode" in f.metadata.get("axes", ())]
    by_electrode += ["drift_r", "widening"]
    parts = {
        k: getattr(result, k)[..., chosen] for k in by_electrode if vars(result).get(k) is not None
    }
    if isinstance(result, regression.ShiftTest):
        parts["encoding"] = some_electrodes(result.encoding, chosen)
        parts["significant"] = parts["p_uncorrected"] <= LEVEL / len(chosen)
    return replace(result, **parts)


def studies(fit, gain, spread, rng, n_studies, n_at_once=25):
    """Yield studies of four patients, in which each region of each favours one side by chance."""
    for _ in range(n_studies // n_at_once):
        fitted = []
        for patient in range(len(COVERAGE)):
            covered = REGIONS[patient == PATIENTS]
            lead = rng.normal(0, spread, (n_at_once, COVERAGE.shape[1]))[:, covered].ravel()
            gains = rng.uniform(0, 2 * gain, len(lead))
            fitted.append(fit(gains * np.exp(lead), gains * np.exp(-lead), rng))
        for study in range(n_at_once):
            yield [
                {
                    patient: some_electrodes(fitted[patient][side], study * size + np.arange(size))
                    for patient, size in enumerate(COVERAGE.sum(axis=1))
                }
                for side in (0, 1)
            ]


def regions(rng, n_studies=500):
    """Any significant lag in any region, when neither side is better on average."""
    labels = {patient: REGIONS[patient == PATIENTS] for patient in range(len(COVERAGE))}
    cases = {
        "No signal": (SMALL.models, 0, 0),
        "Patients differ": (partial(SMALL.models, n_shifts=599), 0.3, 0.4),
        "Four times the words in one": (partial(SMALL.conditions, share=0.8), 0.5, 0),
    }
    for null, case in cases.items():
        hits = defaultdict(list)
        for first, second in studies(*case, rng, n_studies):
            compare = partial(regression.compare_regions, first, second, labels)
            result = compare()
            found = {"compare_regions": [result.significant, compare(test="flips").significant]}
            if null == "No signal":
                found["average_regions"] = [result.first.significant]
            if null == "Patients differ":
                found["Significant electrodes"] = [compare(electrodes="significant").significant]
                flags = [np.hstack([x.significant for x in s.values()]) for s in (first, second)]
                tables = (stats.count_test(*flags, patients=given) for given in (PATIENTS, None))
                found["count_test"] = [table.p <= LEVEL for table in tables]
            for test, methods in found.items():
                hits[test].append([np.any(method) for method in methods])
        for test, found in hits.items():
            row(test, null, *np.transpose(found))


def electrode_values(spread, rng):
    """Unit noise per electrode, on top of offsets of each patient and of each of their regions."""
    offsets = rng.normal(0, spread, (len(COVERAGE), 1)) + rng.normal(0, spread, COVERAGE.shape)
    return offsets[PATIENTS, REGIONS] + rng.standard_normal(len(PATIENTS))


def peaks(rng, n_studies=1000):
    """Peak lags on a grid of 25 ms, which are zero on average in every region."""
    for null, spread in (("Patients alike", 0), ("Patients differ", 1)):
        p = defaultdict(list)
        for _ in range(n_studies):
            lags = np.round(6 * electrode_values(spread, rng)) / 40
            test = partial(stats.peak_lag_test, lags, REGIONS)
            one_pair = partial(test, pairs=[(0, 1)], alternative="less")
            for method, given in (("default", PATIENTS), ("paper", None)):
                table = test(patients=given)
                p[method].append([table.p[0], one_pair(patients=given).p[0], table.q.min()])
            p["permutation"].append(one_pair(patients=None, test="permutation").p[0])
        hits = {method: np.less_equal(values, LEVEL) for method, values in p.items()}
        row("peak_lag_test: onset / pair / any", null, hits["default"], hits["paper"])
        row("peak_lag_test: pair, by permutation", null, hits["default"][:, 1], hits["permutation"])


def hierarchy(rng, n_studies=1000):
    """Depths of seven layers, in eight patients with 5 to 30 electrodes."""
    patients = np.repeat(np.arange(8), [30, 5, 12, 8, 20, 6, 10, 15])
    sides = {"2 left, 6 right": patients < 2, "bilateral": np.arange(len(patients)) % 3 == 0}
    for null, spread in (("Patients alike", 0), ("Patients differ", 1)):
        p = []
        for _ in range(n_studies):
            distance, depth, strength = rng.standard_normal((3, len(patients)))
            offset, shift, slope, lean = rng.normal(0, spread, (4, 8))[:, patients]
            depth += offset + 0.3 * slope * distance + 0.5 * lean * sides["bilateral"]
            depth, measures = np.round(3 + depth).clip(0, 6), {"distance": distance + shift}
            for given in (patients, None):
                options = {"patients": given, "strength": False if given is None else strength}
                p.append(stats.depth_correlations(depth, measures, **options).p[0])
                for is_left in sides.values():
                    side = np.where(is_left, "L", "R")
                    p.append(stats.hemisphere_test(depth, side, **options).p[0])
        hits = np.reshape(p, (n_studies, 2, 3)).swapaxes(0, 1) <= LEVEL
        row("depth_correlations", null, *hits[..., 0])
        row(f"hemisphere_test: {' / '.join(sides)}", null, *hits[..., 1:])


def strength(rng, n_fits=10, n_at_once=25):
    """All electrodes follow the fourth of five layers, and weaken with distance."""
    patients, p = np.arange(8 * 20) // 20, []
    for _ in range(n_fits):
        steps = ca.datasets.slow_noise((6000, 5 * 32), fs=FS, rng=rng).reshape(-1, 5, 32)
        layers = {f"L{i}": 2 * steps[:, 0] + steps[:, 1 : i + 1].sum(axis=1) for i in range(5)}
        distance = rng.uniform(0, 40, n_at_once * len(patients))
        drive = layers["L3"] @ rng.standard_normal((32, len(distance)))
        signal = 0.8 * np.exp(-distance / 15) * drive / drive.std(axis=0)
        signal += ca.datasets.slow_noise(signal.shape, fs=FS, rng=rng)
        fit = regression.encode_layers(layers, signal, fs=FS, lags=[0], progress=False, n_jobs=1)
        for study in np.split(np.arange(len(distance)), n_at_once):
            test = partial(stats.depth_correlations, some_electrodes(fit, study), patients=patients)
            measures = {"distance": distance[study]}
            p.append([test(measures, strength=given).p[0] for given in (None, False)])
    row("depth_correlations", "One layer, weaker with distance", *np.transpose(p) <= LEVEL)


def intervals(rng, n_samples=2000):
    """Intervals that miss the mean, for 5 and 30 skewed values."""
    misses = np.empty((2, n_samples, 2), bool)
    for sample, size in np.ndindex(n_samples, 2):
        values = rng.gamma(8, size=(5, 30)[size]) - 8
        for method, widen in enumerate((True, False)):
            misses[method, sample, size] = np.prod(stats.mean_interval(values, widen=widen)[1:]) > 0
    row("mean_interval: 5 / 30 values", "Skewed values", *misses)


def responsiveness(rng, n_patients=1000, n_electrodes=20, fs=20):
    """Any responsive electrode in 53 trials of noise with three time constants."""
    onsets, seconds = 2.0 + 5 * np.arange(53), (0.01, 0.1, 0.5)
    hits = np.empty((2, n_patients, len(seconds)), bool)
    for patient, index in np.ndindex(hits.shape[1:]):
        white = rng.standard_normal((270 * fs, n_electrodes))
        noise = lfilter([1], [1, -np.exp(-1 / (seconds[index] * fs))], white, axis=0)
        for method, test in enumerate(("paired", "bins")):
            result = stats.responsive_electrodes(noise, onsets, fs=fs, test=test)
            hits[method, patient, index] = result.responsive.any()
    row("responsive_electrodes", "Noise of 0.01 / 0.1 / 0.5 s", *hits)


def shifts(rng, n_patients=1000):
    """Any significant electrode among six with partly shared slow noise."""
    theirs = {"statistic": "range", "exclude": 30, "standardize": False, "step_down": False}
    words, trfs = [], []
    for _ in range(n_patients):
        onsets, features = SMALL.onsets(rng), SMALL.features(rng)
        noise = SMALL.signal(np.zeros((len(onsets), 7)), onsets, rng)
        noise = noise[:, 1:] + 0.7 * noise[:, :1]
        fit = partial(SMALL.fit, features, noise, onsets, n_shifts=99, rng=rng)
        words.append([fit().significant.any(), fit(**theirs).significant.any()])
        stimulus = ca.datasets.slow_noise((len(noise), 2), fs=FS, rng=rng)
        options = {"fs": FS, "tmin": 0, "tmax": 0.3, "n_shifts": 39, "rng": rng, "n_jobs": 1}
        trfs.append(regression.trf_shift_test(stimulus, noise, **options).significant.any())
    row("shift_test", "Slow noise", *np.transpose(words))
    row("trf_shift_test", "Slow noise and a slow stimulus", trfs)


def run_checks(checks, description, **defaults):
    """Run the checks that the command line names; each of `defaults` is an option."""
    names = [check.__name__ for check in checks]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("check", nargs="*", help=f"any of {', '.join(names)}; all by default")
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=value)
    options = vars(parser.parse_args())
    chosen = options.pop("check") or names
    if unknown := set(chosen) - set(names):
        parser.error(f"no such check: {', '.join(unknown)}")
    warnings.simplefilter("ignore", ca.CortalignWarning)
    for check in checks:
        if check.__name__ in chosen:
            check(np.random.default_rng(0), **options)


if __name__ == "__main__":
    checks = [electrodes, regions, peaks, hierarchy, strength, intervals, responsiveness, shifts]
    run_checks([*checks, power], __doc__)
