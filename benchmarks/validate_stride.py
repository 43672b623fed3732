"""What stride= and past-only layers change, on real speech and real ECoG.

    python benchmarks/validate_stride.py [tiny.en base small text frames lead wav2vec2 ecog]

Each part takes minutes. Needs the public data that CORTALIGN_TEST_DATA points to.
"""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from bench_embeddings import CAUSAL, feature_r
from librispeech import FS, joined_speech
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import cortalign as ca

DATA = Path(os.environ["CORTALIGN_TEST_DATA"])
QUIET = {"progress": False}
# Runs, each of another speaker, and the words from the start of each.
SAMPLES = {"tiny.en": (4, 300), "base": (2, 300), "small": (1, 300)}


def centred(runs):
    """Differences between speakers would flatter a correlation."""
    return np.vstack([run - np.mean(run, axis=0) for run in map(np.asarray, runs)])


def compare(label, exact, strided, classes):
    """Agreement per feature, in a probe, and for electrodes that the exact features drive."""
    exact, strided, rng = centred(exact), centred(strided), np.random.default_rng(0)
    drive = scale(scale(exact.astype(float)) @ rng.standard_normal((exact.shape[1], 200)))
    responses = drive + rng.standard_normal(drive.shape)
    encoding, probe = np.transpose(
        [
            (
                ca.regression.encode_words(features, responses, **QUIET).best_r.mean(),
                ca.regression.probe(features, classes, folds=5, min_count=15, **QUIET).score,
            )
            for features in (exact, strided)
        ]
    )
    print(
        f"{label}, {len(exact)} words: median feature r {feature_r(strided, exact):.4f}; "
        f"encoding r {encoding[0]:.4f} -> {encoding[1]:.4f} "
        f"({encoding[1] / encoding[0] - 1:+.1%}); probe {probe[0]:.3f} -> {probe[1]:.3f}",
        flush=True,
    )


def whisper_words(size):
    n_runs, n_words = SAMPLES[size]
    runs = joined_speech(DATA, 25)[:n_runs]
    audio, words = [run.audio for run in runs], [run.words[:n_words] for run in runs]
    first_phones = np.concatenate(
        [run.phones.groupby("word_index").phone.first()[:n_words] for run in runs]
    )
    options = {"model": f"openai/whisper-{size}", **QUIET}
    lower = [table.assign(word=table.word.str.lower()) for table in words]
    for label, embed in {
        "whisper_speech": partial(ca.embeddings.whisper_speech, audio, words, fs=FS, **options),
        "whisper_language": partial(ca.embeddings.whisper_language, lower, **options),
    }.items():
        exact, strided = embed(), embed(stride=10)
        compare(f"{label}, {size}", exact, strided, first_phones)
        for first, last in [(0, 10), (10, 30), (30, np.inf)]:
            kept = np.concatenate([table.onset.between(first, last) for table in words])
            r = feature_r(centred(strided)[kept], centred(exact)[kept])
            print(f"    from {first} to {last} s of a run: {r:.4f}")


def text(n_exact=400):
    """The exact route covers the first words with a full context, and the stride all."""
    tokens = pd.read_csv(
        DATA / "podcast/stimuli/gpt2-xl/transcript.tsv", sep="\t", keep_default_na=False
    )
    words = list(tokens.groupby("word_idx").word.first())
    tags = np.asarray(ca.linguistics.part_of_speech(words))
    for name, layer in CAUSAL.items():
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        stops = np.cumsum([len(ids) for ids in tokenizer([f" {w}" for w in words])["input_ids"]])
        rows = np.flatnonzero(stops >= 512)
        compared, embed = rows[:n_exact], partial(ca.embeddings.causal_lm, model=name, layer=layer)
        exact = embed(words[: compared[-1] + 1], **QUIET)[compared]
        strided = embed(words, stride=64, **QUIET)
        compare(f"causal_lm, {name}", [exact], [strided[compared]], tags[compared])
        place, states = (stops[rows] - 512) % 64, scale(np.array(strided[rows], float))
        read = cross_val_predict(RidgeCV(np.logspace(-2, 5, 8)), states, place, cv=4)
        print(
            f"    a ridge reads the place in the stride at r = {np.corrcoef(read, place)[0, 1]:.2f}"
        )
    surprisal = partial(ca.embeddings.word_surprisal, words[:700], **QUIET)
    exact, strided = (surprisal(stride=s)[500:].drop(columns="word") for s in (None, 64))
    print("word_surprisal, GPT-2, 200 words:", exact.corrwith(strided).round(4).to_dict())


def timed_layers(audio, **options):
    start = time.perf_counter()
    layers = ca.embeddings.speech_layers(audio, fs=FS, fs_out=50, **QUIET, **options)
    print(f"speech_layers {options}: {time.perf_counter() - start:.0f} s", flush=True)
    return layers


def decode_phonemes(seconds, variants, **options):
    """Return the audio and each variant's layers, having decoded the phonemes from each."""
    run = joined_speech(DATA, 5)[0]
    audio, phones = run.audio[: seconds * FS], run.phones[run.phones.offset < seconds - 1]
    common = phones.phone.where(phones.phone.map(phones.phone.value_counts()) >= 20)
    times, lags = (phones.onset + phones.offset) / 2, np.arange(-2, 9) * 0.02
    found = [timed_layers(audio, **options, **variant) for variant in variants]
    for layers in found:
        decoding = ca.regression.decode_layers(
            layers, {"phoneme": common}, times, lags=lags, folds=5, **QUIET
        )
        print("    score", decoding.score.ravel().round(3), "at", decoding.lag.ravel(), flush=True)
    return audio, found


def lead():
    """Score a simulated electrode that follows the loudness of half a second later.

    The next moment of speech can partly be foreseen. That of these bursts of noise cannot.
    """
    rng = np.random.default_rng(0)
    decades = rng.uniform(-3, -1, 1200)
    bursts = np.repeat(10**decades, FS // 10) * rng.standard_normal(120 * FS)
    leading = np.roll(np.repeat(scale(decades), 5), -25) + rng.standard_normal(6000)
    for causal in (True, False):
        fit = ca.regression.encode_layers(timed_layers(bursts, causal=causal), leading, **QUIET)
        print(f"    a leading electrode: r {fit.r.ravel().round(2)}")


def frames():
    audio, _ = decode_phonemes(180, [{}, {"step": 0.02}, {"causal": False}])
    control = ca.embeddings.untrained("openai/whisper-tiny.en")
    speech = audio[: 60 * FS]
    noise = np.random.default_rng(0).normal(0, speech.std(), len(speech))
    for causal in (True, False):
        both = (
            ca.embeddings.speech_layers(sound, fs=FS, model=control, causal=causal, **QUIET)
            for sound in (speech, noise)
        )
        alike = np.diag(ca.stats.cka(*both, **QUIET).debiased).round(2)
        print(f"Untrained Whisper, CKA of speech with white noise, {causal=}: {alike}")


def wav2vec2():
    options = {"model": "facebook/wav2vec2-base-960h", "layer": [0, 4, 8]}
    audio, (layers, _) = decode_phonemes(90, [{}, {"causal": False}], **options)
    whole = timed_layers(audio[: 40 * FS], step=0.66, stride=None, **options)
    rows = np.arange(66, 2000, 66)
    agreement = {name: round(feature_r(layers[name][rows], whole[name][rows]), 3) for name in whole}
    print(f"Median feature r with a whole window for each of {len(rows)} frames: {agreement}")


def ecog():
    """The real electrodes, and four simulated ones that only adapt after a trial starts."""
    data, t = np.load(DATA / "brains/sounds165_ecog.npz"), np.arange(150) / 50
    courses = [*(np.exp(-t / constant) for constant in (0.15, 0.5, 1.5)), t * np.exp(-t / 0.3)]
    noise = 1.2 * np.random.default_rng(0).standard_normal((165, 150, 4))
    real = data["gamma"].reshape(165, 150, 2, 33).mean(2)
    response = list(np.dstack([real, scale(np.transpose(courses)) + noise]))
    kinds = [*(name.rstrip("0123456789") for name in data["electrode"]), *["adapting"] * 4]
    audio, folds, lags = list(data["audio"]), np.arange(165) % 5, np.arange(-3, 8) * 0.04
    fit = partial(ca.regression.encode_layers, response=response, folds=folds, lags=lags, **QUIET)
    options = {"fs": FS, "fs_out": 50, "n_times": 150}
    baseline = ca.acoustics.spectrogram_baseline(audio, **options)
    plain = ca.acoustics.spectrogram_baseline(audio, time_since_onset=False, **options)
    for causal in (True, False):
        layers = timed_layers(audio, n_times=150, causal=causal)
        result = fit(layers, baseline=baseline)
        table = pd.DataFrame(result.r.T, columns=result.layers).assign(
            lag=result.lag[-1],
            baseline=result.baseline_r,
            without_time=fit({"spectrogram": plain}).best_r,
            wrong_trial=fit({"L4": layers["L4"][1:] + layers["L4"][:1]}).best_r,
            improvement=result.improvement,
        )
        print(table.groupby(kinds).median().round(3).to_string())
        print(
            "The adapting electrodes' improvements:", result.improvement[33:].round(3), flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CortalignWarning)
    parts = {size: partial(whisper_words, size) for size in SAMPLES}
    parts |= {part.__name__: part for part in (text, frames, lead, wav2vec2, ecog)}
    for name in sys.argv[1:] or parts:
        parts[name]()
