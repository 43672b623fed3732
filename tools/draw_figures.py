"""Draw the contact sheets of docs/figures.md, from simulated data with planted answers.

python tools/draw_figures.py [words] [controls] [layers]
"""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter1d

import cortalign as ca
from cortalign import plotting, regression

FOLDER = Path(__file__).parents[1] / "docs" / "figures"
FS = 50
# Each region's centre in mm, its latency in seconds, and how much of its drive is language.
REGIONS = {
    "STG": ((-66, -20, 2), 0.1, 0.2),
    "SM": ((-61, -10, 36), -0.2, 0.4),
    "IFG": ((-53, 24, 12), 0.4, 0.9),
}


def implant(rng, regions, n):
    labels = np.repeat(list(regions), n)
    positions = rng.normal([REGIONS[label][0] for label in labels], (1, 10, 7))
    table = pd.DataFrame(positions, columns=list("xyz"))
    return table.assign(name=[f"G{i + 1}" for i in table.index], region=labels)


def talking_patient(rng, features, onsets):
    electrodes = implant(rng, REGIONS, 6)
    signal = ca.datasets.slow_noise((int(onsets[-1] + 3) * FS, len(electrodes)), fs=FS, rng=rng)
    for column, region in enumerate(electrodes.region):
        _, latency, share = REGIONS[region]
        sizes = (1 - share) * features["speech"][:, 0] + share * features["language"][:, 0]
        samples = np.rint((onsets + rng.normal(latency, 0.07)) * FS).astype(int)
        bumps = gaussian_filter1d(np.bincount(samples, sizes, len(signal)), 0.12 * FS)
        signal[:, column] += bumps * rng.uniform(3, 8) * (column % 6 != 5)
    return pd.DataFrame(signal, columns=electrodes.name), electrodes


def words(rng, axes):
    onsets = 3 + np.cumsum(rng.uniform(0.2, 0.5, 1500))
    speech, meaning = rng.standard_normal((2, len(onsets), 4))
    features = {"speech": speech, "language": 0.4 * speech + 0.9 * meaning}
    options = {"fs": FS, "lags": np.arange(-1, 1.01, 0.04), "n_components": 4}
    signals, electrodes, tests = {}, {}, {model: {} for model in features}
    for patient in [f"P{i + 1}" for i in range(8)]:
        signals[patient], electrodes[patient] = talking_patient(rng, features, onsets)
        for model, values in features.items():
            tests[model][patient] = regression.shift_test(
                values, signals[patient], onsets, n_shifts=200, **options
            )
    comparisons = {
        p: regression.compare_models(tests["speech"][p], tests["language"][p]) for p in signals
    }
    regions = {patient: table.region for patient, table in electrodes.items()}
    table = regression.electrode_table(tests["speech"], electrodes)
    data, first = (signals["P1"], onsets), {model: tests[model]["P1"] for model in features}

    example = max(comparisons, key=lambda p: comparisons[p].lag_significant.sum())
    column = comparisons[example].lag_significant.sum(axis=0).argmax()
    curves = {model: tests[model][example] for model in features}
    plotting.lag_curves(curves, column, comparison=comparisons[example], ax=next(axes))
    by_region = regression.compare_regions(tests["speech"], tests["language"], regions)
    plotting.region_curves(by_region, "IFG", labels=list(features), ax=next(axes))
    lags = table.peak_lag.where(table.significant)
    order = ca.stats.peak_lag_test(lags, table.region, patients=table.patient)
    plotting.peak_lags(table, test=order, ax=next(axes))
    plotting.surface_brain(table, "peak_r", ax=next(axes))
    contrasts = regression.electrode_table(comparisons, electrodes)
    plotting.glass_brain(contrasts, "difference", contrast=list(features), ax=next(axes))
    plotting.surface_brain(table, "region", inflated=True, ax=next(axes))
    partition = regression.partition_variance(features, *data, **options)
    plotting.variance_curves(partition, "G7", ax=next(axes))
    sizes = {m: regression.data_size_curve(x, *data, **options) for m, x in features.items()}
    plotting.data_size(sizes, first["speech"].significant, ax=next(axes))
    layers = {f"L{i}": (6 - i) * speech + i * meaning for i in range(7)}
    plotting.layer_lags(regression.encode_models(layers, *data, **options), "G13", ax=next(axes))

    classes = rng.integers(12, size=len(onsets))
    kinds = {"phoneme": classes, "part of speech": rng.integers(4, size=len(onsets))}
    sound, grammar = (rng.standard_normal((12, 20))[kind] for kind in kinds.values())
    noise = rng.standard_normal(sound.shape)
    layers = {f"L{i}": (5 - i) / 7 * sound + i / 9 * grammar + noise for i in range(5)}
    scores = regression.probe_layers(layers, kinds, n_components=15, folds=5)
    plotting.probe_scores(scores, ax=next(axes))
    plotting.probe_scores(scores[scores.layer.isin(["L0", "L4"])], bars=True, ax=next(axes))
    phonemes = np.array("AH B D F HH K L M P R S T".split())[classes]
    plotting.tsne_map(ca.stats.tsne((sound + noise)[:400]), phonemes[:400], ax=next(axes))


def controls(rng, axes):
    samples = 3 * FS + np.cumsum(rng.integers(10, 25, 3000))
    kinds, (context, sound) = rng.integers(40, size=3000), rng.standard_normal((2, 3000))
    table = pd.DataFrame({"word": [f"w{kind}" for kind in kinds], "onset": samples / FS})
    # Three electrodes follow each of these: context, the word itself, sound, and the next word.
    causes = np.column_stack([context, rng.standard_normal(40)[kinds], sound, np.roll(context, -1)])
    impulses = np.zeros((samples[-1] + 3 * FS, 12))
    impulses[samples + FS // 5] = causes.repeat(3, axis=1) * rng.uniform(3, 7, 12)
    values = gaussian_filter1d(impulses, 0.05 * FS, axis=0)
    values += ca.datasets.slow_noise(values.shape, fs=FS, rng=rng)
    data = causes[:, :3], ca.Signal(values, fs=FS, names=[f"G{i + 1}" for i in range(12)]), table
    lags = np.arange(-0.6, 0.81, 0.04)
    tests = regression.control_tests(*data, controls={"sound": sound[:, np.newaxis]}, lags=lags)
    plotting.control_grid(tests, ax=next(axes))
    plotting.lag_curves(tests, "G7", ax=next(axes))
    plotting.lag_curves(regression.anticipation_test(*data), "G10", ax=next(axes))


def layers(rng, axes):
    n_times, names = 6000, ["T1", "T2", "T3", "T4", "T5", "T6"]
    sources = gaussian_filter1d(rng.standard_normal((6, n_times, 6)), 2, axis=1) * 2.7
    mixing = np.exp(-0.7 * np.subtract.outer(range(6), range(6)) ** 2)
    model = dict(zip(names, np.einsum("ij,jtu->itu", mixing, sources), strict=True))
    baseline = model["T1"] + rng.standard_normal((n_times, 6))
    electrodes = implant(rng, REGIONS, 20)
    distance = np.linalg.norm(electrodes[[*"xyz"]].to_numpy() - REGIONS["STG"][0], axis=1)
    depths = np.clip(rng.normal(distance / 11, 0.7), 0, 5).astype(int)
    response = np.column_stack([np.roll(model[names[d]][:, 0], 3 + 2 * d) for d in depths])
    response += rng.standard_normal(response.shape) * rng.uniform(1, 3, len(depths))
    mapping = regression.encode_layers(
        model, response, fs=FS, baseline=baseline, n_components=6, names=list(electrodes.name)
    )
    table = regression.electrode_table(
        {"P1": mapping}, {"P1": electrodes.assign(distance=distance)}
    )

    plotting.surface_brain(table, "best_layer", ax=next(axes))
    shares = regression.layer_fractions(mapping, electrodes.region)
    plotting.heat_map(shares, label="Share of electrodes", ax=next(axes))
    plotting.scatter(table, "depth", "distance", "region", ax=next(axes))

    events = np.arange(60, n_times - 60, 5)
    levels = {"pitch": (0, 0), "phoneme": (2, 4), "frequency": (4, 8), "meaning": (5, 12)}
    targets = pd.DataFrame({k: sources[d, events + lag, 1] for k, (d, lag) in levels.items()})
    decoded = regression.decode_layers(model, targets, events / FS, fs=FS, baseline=baseline)
    plotting.decoding(decoded, ax=next(axes))
    plotting.heat_map(ca.stats.cka(model), ax=next(axes))
    found = pd.DataFrame({"feature": list(levels), "latency": [0.08, 0.13, 0.25, 0.36]})
    found["n_electrodes"] = [41, 37, 18, 9]
    found = found.assign(low=0.85 * found.latency, high=1.2 * found.latency)
    earlier = found.assign(**{c: 0.7 * found[c] for c in ("latency", "low", "high")})
    plotting.latencies({"brain": found, "model": earlier}, ax=next(axes))

    bands = rng.standard_normal((n_times, 24))
    tuned = gaussian_filter1d(bands @ np.exp(-(((np.arange(24) - 9) / 3) ** 2)), 1.2)
    heard = np.column_stack([np.roll(tuned, k) - 0.5 * np.roll(tuned, k + 4) for k in (4, 6, 8)])
    heard = pd.DataFrame(heard + rng.standard_normal(heard.shape), columns=["G1", "G2", "G3"])
    fit = {"fs": FS, "tmin": -0.1, "tmax": 0.4}
    trf = regression.fit_trf({"envelope": bands.sum(axis=1)}, heard, **fit)
    plotting.trf_weights(trf, ax=next(axes))
    trf = regression.fit_trf({"spectrogram": bands}, heard, **fit)
    plotting.trf_weights(
        trf, electrodes="G1", frequencies=np.geomspace(100, 8e3, 24), ax=next(axes)
    )
    plotting.scatter(table, "baseline_r", "best_r", "best_layer", diagonal=True, ax=next(axes))
    quality(axes)


def quality(axes):
    sample = ca.datasets.load_sample()
    recording = ca.datasets.simulate_recording(sample.audio, fs=sample.fs)
    raw, fs = pd.DataFrame(recording.signal, columns=recording.names), recording.fs
    microphone, raw = raw["DC1"], raw.filter(regex="^G")
    clean = ca.preprocessing.remove_line_noise(raw, fs=fs, line_freq=60)
    plotting.spectra({"raw": raw, "line noise removed": clean}, fs=fs, ax=next(axes))
    raw.iloc[int(40 * fs) : int(55 * fs), 9] = 0
    plotting.signal_quality(
        raw,
        fs=fs,
        bad_channels=ca.preprocessing.find_bad_channels(raw),
        bad_stretches=ca.preprocessing.find_bad_stretches(raw, fs=fs),
        ax=next(axes),
    )
    clocks = ca.transcripts.synchronize(sample.audio, microphone, fs=sample.fs, fs_microphone=fs)
    plotting.sync(clocks, ax=next(axes))


def save_sheet(draw, n_rows):
    with rc_context({"font.size": 9}):
        figure, image = Figure(figsize=(12, 2.75 * n_rows), layout="constrained"), BytesIO()
        panels = figure.subfigures(n_rows, 3).ravel()
        for letter, panel in zip("ABCDEFGHIJKL", panels, strict=False):
            panel.suptitle(letter, x=0.02, weight="bold")
        draw(np.random.default_rng(0), (panel.subplots() for panel in panels))
        figure.savefig(image, dpi=100)
    small = Image.open(image).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    small.save(FOLDER / f"figures-{draw.__name__}.png", optimize=True)


if __name__ == "__main__":
    for sheet, n_rows in ((words, 4), (controls, 1), (layers, 4)):
        if sheet.__name__ in sys.argv[1:] or not sys.argv[1:]:
            save_sheet(sheet, n_rows)
