"""Decode and compare the layers of three models on real speech that the trained one never heard.

    python benchmarks/validate_layers.py

The models are small-english, its untrained twin and past-only Whisper with a frame for each lag's
step. Needs CORTALIGN_TEST_DATA.
"""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from librispeech import FS, joined_speech
from validate_hierarchy import real_features
from validate_rnnt import SPEAKERS

import cortalign as ca

FS_OUT = 50
LAGS = np.arange(-1, 6) * 0.08
UNITS_PER_LAYER = 32
FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "layers.png"


def gpt2(words):
    """Passages of 300 words fit GPT-2's context, so that each takes a single pass."""
    passages = [words.word[start : start + 300].str.lower() for start in range(0, len(words), 300)]
    return np.vstack(ca.embeddings.causal_lm(passages, progress=False))


def model_layers(audio, n_times):
    trained = ca.rnnt.load_model("small-english")
    options = {"fs": FS, "fs_out": FS_OUT, "n_times": n_times, "progress": False}
    untrained = ca.rnnt.Transducer(trained.config)
    # With no P: one that read the trained model's text would be no blank control.
    encoder = [f"T{depth + 1}" for depth in range(trained.config.encoder_layers)]
    return {
        "trained": ca.rnnt.activations(audio, model=trained, **options),
        "untrained": ca.rnnt.activations(audio, model=untrained, layer=encoder, **options),
        "Whisper": ca.embeddings.speech_layers(audio, step=0.08, **options),
    }


def decode(models, baseline, tables, targets):
    """The tables name the words, so that none is both trained and tested on."""
    options = {"lags": LAGS, "folds": 5, "baseline": baseline, "progress": False}
    decodings = {
        name: ca.regression.decode_layers(layers, targets, tables, **options)
        for name, layers in models.items()
    }
    for name, decoding in decodings.items():
        print(name, decoding.to_frame("feature").round(3).to_string(), sep="\n", flush=True)
    return ca.regression.relative_scores(decodings)


def draw(relative, similarity):
    figure, (top, bottom) = plt.subplots(2, figsize=(9, 7), layout="constrained", sharex=True)
    panels = [
        (top, relative, "RdBu_r", -1, "Decoding: baseline 0, best layer 1"),
        (bottom, similarity, "viridis", 0, "Debiased CKA"),
    ]
    for ax, table, colours, lowest, label in panels:
        image = ax.imshow(table, cmap=colours, vmin=lowest, vmax=1, aspect="auto")
        ax.set_yticks(range(len(table)), table.index)
        figure.colorbar(image, label=label, extend="min" if lowest else "neither")
        for edge in np.flatnonzero(np.diff(table.columns.codes[0])):
            ax.axvline(edge + 0.5, color="white", linewidth=3)
    bottom.set_xticks(
        range(relative.shape[1]), [" ".join(c) for c in relative.columns], rotation=90
    )
    bottom.set_ylabel("Layer of the trained model")
    figure.savefig(FIGURE, dpi=90)


def shuffle_units(features, layers):
    units = [
        np.hstack([x[:, :UNITS_PER_LAYER] for x in run])
        for run in zip(*layers.values(), strict=True)
    ]
    options = {"fs": FS_OUT, "tmin": 0, "tmax": 0.5, "progress": False}
    test = ca.regression.shuffle_test(features.groups, units, features.controls, **options)
    of_layer = np.repeat(list(layers), UNITS_PER_LAYER)
    print(
        "Share of units significant",
        ca.stats.group_means(test.significant, of_layer, rows=test.features).round(2),
        sep="\n",
    )
    print(
        "Mean gain in r",
        ca.stats.group_means(test.gain, of_layer, rows=test.features).round(4),
        sep="\n",
    )
    print(
        ca.regression.feature_latencies(
            ca.regression.fit_trf(features.groups, units, **options), test
        ).round(3)
    )


def plant_electrodes(layers, baseline):
    """Five electrodes per layer, each a random mixture of its units at its own lag, plus noise."""
    rng, names = np.random.default_rng(0), np.repeat(list(layers), 5)
    lags = rng.integers(0, 15, len(names))
    drive = np.column_stack(
        [
            np.concatenate([np.roll(run @ weights, lag) for run in layers[name]])
            for name, lag in zip(names, lags, strict=True)
            for weights in [rng.standard_normal(layers[name][0].shape[1])]
        ]
    )
    drive = np.pad(0.5 * drive / drive.std(axis=0), ((0, 0), (0, 200)))
    response = drive + ca.datasets.slow_noise(drive.shape, fs=FS_OUT, rng=rng)
    runs = np.split(response, np.cumsum([len(run) for run in baseline])[:-1])
    result = ca.regression.encode_layers(layers, runs, fs=FS_OUT, baseline=baseline, progress=False)
    planted = np.arange(len(names))
    found_lag = result.lag[result.depth[planted].astype(int), planted]
    noise = pd.Series(result.best_r[len(names) :])
    n_right = np.sum(result.best_layer[planted] == names)
    print(
        f"Of {len(names)} planted electrodes, {n_right} get their layer "
        f"and {np.isclose(found_lag, lags / FS_OUT).sum()} their lag. "
        f"Noise scores {noise.mean():.4f} +- {noise.sem():.4f}.",
        flush=True,
    )


def main():
    data = os.environ["CORTALIGN_TEST_DATA"]
    runs = joined_speech(data, 15, speakers=SPEAKERS["development"])
    print(sum(len(run.words) for run in runs), "words in", [run.chapter for run in runs])
    audio = [run.audio for run in runs]
    features = real_features(data, runs, fs_out=FS_OUT, n_mels=16)
    n_times = [len(run) for run in features.groups["edges"]]
    baseline = ca.acoustics.spectrogram_baseline(audio, fs=FS, fs_out=FS_OUT, n_times=n_times)
    models = model_layers(audio, n_times)

    of_phones = [
        table[["pitch", "phoneme", "phonotactics", "surprisal", "entropy"]]
        for table in features.phones
    ]
    of_words = {
        name: [table[name] for table in features.words] for name in ("frequency", "semantic")
    }
    of_words["GPT-2"] = [gpt2(run.words) for run in runs]
    relative = pd.concat(
        [
            decode(models, baseline, features.phones, of_phones),
            decode(models, baseline, features.words, of_words),
        ]
    )
    similarities = {
        name: ca.stats.cka(models["trained"], layers, progress=False)
        for name, layers in models.items()
    }
    similarity = pd.concat(
        {name: pd.DataFrame(s.debiased, s.first, s.second) for name, s in similarities.items()},
        axis=1,
    )
    print(relative.round(2).to_string(), similarity.round(2).to_string(), sep="\n", flush=True)
    draw(relative, similarity)
    plant_electrodes(models["trained"], baseline)
    shuffle_units(features, models["trained"])


if __name__ == "__main__":
    main()
