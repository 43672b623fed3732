"""Each job on a CUDA card, beside itself on the processor. Without a card, nothing is timed.

The card is timed after a first call, which pays for loading its libraries.
"""

import tempfile
from functools import partial
from pathlib import Path

import bench_layers
import bench_trf
import bench_words
import numpy as np
import pandas as pd
import soundfile
import torch
import transformers
from bench_embeddings import WAV2VEC2, WHISPER
from harness import report, timed

import cortalign as ca

GPT2 = "openai-community/gpt2"


def has_card(job):
    if torch.cuda.is_available():
        print(f"{job}: {torch.cuda.get_device_name()}, {torch.get_num_threads()} threads")
    else:
        print(f"{job}: there is no CUDA card")
    return torch.cuda.is_available()


def beside_processor(job, call, answer=np.asarray, unit="", share=None):
    """`share` is the call for the processor on the first rows, if all would take too long."""
    torch.cuda.reset_peak_memory_stats()
    ours = timed(partial(call, device="cuda", progress=False), repeats=2)
    theirs = timed(partial(share or call, device="cpu", progress=False))
    found, expected = answer(ours.value), answer(theirs.value)
    error = np.nanmax(np.abs(found[: len(expected)] - expected))
    report(
        f"{job}; {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the card",
        ours,
        "the processor",
        theirs.seconds * len(found) / len(expected),
        target=None,
        agreement=f"{unit} differs by at most {error:.1e}"
        if unit
        else f"largest difference {error / np.nanstd(expected):.1e} standard deviations",
    )


def bench_card_embeddings():
    if not has_card("card_embeddings"):
        return
    sample, embeddings = ca.datasets.load_sample(), ca.embeddings
    whisper, gpt2, wav2vec2 = map(transformers.AutoModel.from_pretrained, (WHISPER, GPT2, WAV2VEC2))
    words, text = sample.words, list(np.resize(sample.words["word"], 2000))
    sound = {"fs": sample.fs, "model": whisper}
    speech = partial(embeddings.whisper_speech, sample.audio, **sound)
    causal = partial(embeddings.causal_lm, model=gpt2, layer=8, context=512)
    for precision in ("float32", "bfloat16"):
        for stride in (None, 10):
            call = partial(speech, stride=stride, precision=precision)
            beside_processor(
                f"whisper_speech, {len(words)} words, {stride=}, {precision}",
                partial(call, words),
                share=partial(call, words if stride else words[:96], precision="float32"),
            )
    for stride in (None, 64):
        beside_processor(
            f"causal_lm, GPT-2 layer 8, {(n_words := 2000 if stride else 700)} words, {stride=}",
            partial(causal, text[:n_words], stride=stride),
        )
    beside_processor(
        f"whisper_language, {len(words)} words",
        partial(embeddings.whisper_language, words, model=whisper),
    )
    full = partial(embeddings.whisper_full, sample.audio, **sound)
    beside_processor("whisper_full, 200 words", partial(full, words[:200]))
    for name, model, seconds, layer in (
        ("tiny.en", whisper, 120, 4),
        ("wav2vec2", wav2vec2, 20, 8),
    ):
        audio = sample.audio[: seconds * sample.fs]
        beside_processor(
            f"speech_layers, {name}, {seconds} s",
            partial(embeddings.speech_layers, audio, fs=sample.fs, model=model, layer=layer),
            lambda layers, layer=layer: layers[f"L{layer}"],
        )


def bench_card_regression():
    if not has_card("card_regression"):
        return
    regression, size = ca.regression, bench_trf.Size()
    study = partial(lambda f, data: partial(f, *data, fs=100), data=bench_words.simulate())
    beside_processor("encode_words", study(regression.encode_words), lambda fit: fit.r, "r")
    beside_processor("shift_test", study(regression.shift_test), lambda test: test.null, "the null")
    beside_processor("unique_test", study(regression.unique_test), lambda test: test.p, "p")
    groups, response = bench_trf.simulate(size)
    trf = partial(regression.fit_trf, groups, response, alphas=bench_trf.ALPHAS, **size.lags)
    beside_processor(f"fit_trf, {size}", trf, lambda fit: fit.r, "r")
    size = bench_trf.SMALL
    groups, response = bench_trf.simulate(size)
    controls = bench_trf.controls_for(groups)
    shuffles = partial(regression.shuffle_test, groups, response, controls, **size.lags)
    shuffles = partial(shuffles, n_shuffles=size.n_shuffles)
    beside_processor(f"shuffle_test, {size}", shuffles, lambda test: test.null, "the null")
    layer, response = bench_layers.simulate(640, 291, 30)
    layers = partial(regression.encode_layers, {"T": layer}, response, fs=100)
    layers = partial(layers, lags=bench_layers.LAGS / 100)
    beside_processor("encode_layers, 640 units", layers, lambda fit: fit.r, "r")


def bench_card_transducer():
    if not has_card("card_transducer"):
        return
    sample = ca.datasets.load_sample()
    runs = np.split(sample.audio[: 160 * sample.fs], 8)
    for name, model in (("small-english", "small-english"), ("the paper's", ca.rnnt.Transducer())):
        beside_processor(
            f"rnnt.activations, {name}, 8 runs of 20 s",
            partial(ca.rnnt.activations, runs, fs=sample.fs, model=model, layer="T6"),
            lambda layers: np.vstack(layers["T6"]),
        )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{clip}.wav") for clip in range(65)]
        for clip, path in enumerate(paths):
            soundfile.write(path, sample.audio[2 * clip * sample.fs :][: 8 * sample.fs], sample.fs)
        corpus = pd.DataFrame({"audio": paths, "text": "fifteen letters" * 8, "speaker": range(65)})

        def train(**options):
            recipe, run = (
                ca.rnnt.Recipe(epochs=1, ctc_only=0, dropout=0),
                tempfile.mkdtemp(dir=folder),
            )
            ca.rnnt.train(corpus, run, recipe=recipe, held_out=[0], **options)
            return pd.read_csv(Path(run, "history.csv"))["loss"].to_numpy()

        beside_processor("rnnt.train, the paper's model, 64 clips of 8 s", train, unit="the loss")
