"""Embeddings beside transformers and three inference engines, which run a window for each word.

Both sides get a loaded model. The peers are timed on a few words with full windows, and scaled; the
engines are spared the log-mel. An engine that is not installed is left out.
"""

import importlib.util
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import report, timed

import cortalign as ca
from cortalign._core.devices import cpu_has_bfloat16

WHISPER, WAV2VEC2 = "openai/whisper-tiny.en", "facebook/wav2vec2-base-960h"
CAUSAL = {"openai-community/gpt2": 8, "HuggingFaceTB/SmolLM2-135M": 16}


def agreement(ours, theirs):
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    error = np.abs(ours - theirs).max() / theirs.std()
    return f"lowest cosine {cosines.min():.6f}; largest difference {error:.1e} standard deviations"


def feature_r(ours, theirs):
    """The median over features of their correlation over words."""
    ours, theirs = (np.asarray(values - values.mean(0), float) for values in (ours, theirs))
    return np.median((ours * theirs).sum(0) / np.sqrt((ours**2).sum(0) * (theirs**2).sum(0)))


class Encoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.encoder = whisper.encoder

    def forward(self, mel):
        return self.encoder(mel).last_hidden_state


def engines(whisper, folder):
    """Yield each peer's name and precision, and its function from a log-mel to the states."""
    encoder, graph = Encoder(whisper).eval(), Path(folder, "encoder.onnx")
    yield "transformers", "float32", torch.inference_mode()(lambda mel: encoder(torch.tensor(mel)))
    installed = importlib.util.find_spec
    if installed("onnx"):
        with warnings.catch_warnings(action="ignore"):
            example = (torch.zeros(1, 80, 3000),)
            torch.onnx.export(encoder, example, graph, dynamo=False, input_names=["mel"])
    if installed("onnx") and installed("openvino"):
        sys.modules["openvino.tools.ovc"] = None  # its converter reports usage over the network
        import openvino

        core = openvino.Core()
        has_bfloat16 = cpu_has_bfloat16()
        for precision, hint in [("float32", "f32"), ("bfloat16", "bf16")][: 1 + has_bfloat16]:
            compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": hint})
            yield "OpenVINO", precision, lambda mel, compiled=compiled: compiled(mel)[0]
    if installed("onnx") and installed("onnxruntime"):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        session = onnxruntime.InferenceSession(graph)
        yield "ONNX Runtime", "float32", lambda mel: session.run(None, {"mel": mel})[0]
    if installed("ctranslate2"):
        import ctranslate2

        converted = ctranslate2.converters.TransformersConverter(WHISPER).convert(f"{folder}/ct2")
        view, n_threads = ctranslate2.StorageView.from_array, torch.get_num_threads()
        for precision in ("float32", "int8"):
            engine = ctranslate2.models.Whisper(
                converted, compute_type=precision, intra_threads=n_threads
            )
            yield "CTranslate2", precision, lambda mel, engine=engine: engine.encode(view(mel))


def bench_whisper_speech(n_peer=10, n_exact=60):
    sample = ca.datasets.load_sample()
    onsets = sample.words["onset"].to_numpy()
    rows = np.linspace(np.argmax(onsets > 30), len(onsets) - 2, n_exact).astype(int)
    model = transformers.WhisperModel.from_pretrained(WHISPER)
    embed = partial(
        ca.embeddings.whisper_speech, sample.audio, fs=sample.fs, model=model, progress=False
    )
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    stops = ((onsets[rows[:n_peer]] + 0.2325) * sample.fs).astype(int)
    windows = [sample.audio[stop - 480000 : stop] for stop in stops]
    mels = extractor(windows, sampling_rate=sample.fs, return_tensors="np").input_features
    mels = np.ascontiguousarray(mels)[:, np.newaxis]

    exact, per_word = timed(partial(embed, onsets[rows])), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, precision, encode in engines(model, folder):
            theirs = timed(
                lambda encode=encode: [np.array(encode(mel))[0, -10:].ravel() for mel in mels],
                repeats=3,
            )
            per_word[name, precision] = theirs.seconds / n_peer
            print(
                f"{name}, {precision}: {1000 * per_word[name, precision]:.0f} ms a word; "
                f"{agreement(exact.value[:n_peer], np.array(theirs.value))}"
            )
    if "ONEDNN_MAX_CPU_ISA" in os.environ and per_word.pop(("ONNX Runtime", "float32"), None):
        print("ONNX Runtime cannot be kept from using AVX-512, so it is no peer in this imitation.")
    for precision in ("float32", "bfloat16"):
        # Against float32 peers for float32, and against all for bfloat16.
        name, kind = min((k for k in per_word if precision in (k[1], "bfloat16")), key=per_word.get)
        whole = exact
        if precision != "float32":
            whole = timed(partial(embed, onsets[rows], precision=precision))
        shared = timed(partial(embed, onsets, stride=10, precision=precision), repeats=2)
        for ours, stride, target in ((whole, None, None), (shared, 10, 12)):
            n_words, values = len(ours.value), ours.value[rows] if stride else ours.value
            report(
                f"whisper_speech: tiny.en, {n_words} words, {precision}, {stride=}; "
                f"{1000 * ours.seconds / n_words:.1f} ms a word",
                ours,
                f"{name} ({kind})",
                n_words * per_word[name, kind],
                target=target,
                agreement=f"median feature r {feature_r(values, exact.value):.4f} with the exact",
            )


def bench_speech_layers(seconds=120, n_exact=30):
    """The cost of 30 minutes, against that of 2,500 words by the exact route."""
    sample = ca.datasets.load_sample()
    options = {"fs": sample.fs, "model": transformers.WhisperModel.from_pretrained(WHISPER)}
    options |= {"progress": False}
    audio, ends = sample.audio[: seconds * sample.fs], np.linspace(30, seconds - 3, n_exact).round()
    ours, ahead = (
        timed(partial(ca.embeddings.speech_layers, audio, causal=causal, **options))
        for causal in (True, False)
    )
    exact = timed(
        partial(ca.embeddings.whisper_speech, audio, ends - 0.23249, **options), repeats=2
    )
    r = feature_r(ours.value["L4"][(100 * ends).astype(int)], exact.value[:, -768:-384])
    report(
        f"speech_layers: tiny.en, {seconds} s, past only; causal=False {ahead.seconds:.2g} s",
        ours,
        "2,500 exact words for every 30 minutes,",
        exact.seconds / n_exact * 2500 * seconds / 1800,
        target=1,
        agreement=f"median feature r {r:.4f} with the exact",
    )


def bench_wav2vec2(seconds=20):
    sample = ca.datasets.load_sample()
    model = transformers.AutoModel.from_pretrained(WAV2VEC2)
    options = {"fs": sample.fs, "model": model, "layer": 8, "progress": False}
    embed = partial(ca.embeddings.speech_layers, sample.audio[: seconds * sample.fs], **options)
    ahead, ours = timed(partial(embed, causal=False), repeats=2), timed(embed)
    print(
        f"speech_layers: wav2vec2 layer 8, {seconds} s\n"
        f"    past only {ours.seconds:.3g} s; causal=False {ahead.seconds:.3g} s"
    )


def bench_causal_lm(n_words=2000, n_peer=16, context=512):
    words = list(np.resize(ca.datasets.load_sample().words["word"], n_words))
    for name, layer in CAUSAL.items():
        _time_causal(name, layer, words, n_peer, context)


def _time_causal(name, layer, words, n_peer, context):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pieces = tokenizer([f" {word}" for word in words])["input_ids"]
    ids, stops = torch.tensor(np.concatenate(pieces)), np.cumsum([len(piece) for piece in pieces])
    n_opening = int(np.sum(stops < context))
    rows = n_opening + 3 * np.arange(n_peer)
    options = {"model": model, "tokenizer": tokenizer, "layer": layer, "context": context}
    embed = partial(ca.embeddings.causal_lm, progress=False, **options)

    @torch.inference_mode()
    def peer():
        start = torch.tensor([tokenizer.bos_token_id])
        windows = (torch.cat([start, ids[stop - context + 1 : stop]]) for stop in stops[rows])
        passes = (model(w[None], use_cache=False, output_hidden_states=True) for w in windows)
        return torch.stack([output.hidden_states[layer][0, -1] for output in passes]).numpy()

    # The opening words fill the context. Ours has to embed them too; the peer is spared them.
    theirs = timed(peer)
    for text, stride, target in ((words[: rows[-1] + 1], None, None), (words, 64, 75)):
        ours, n_full = timed(partial(embed, text, stride=stride)), len(text) - n_opening
        report(
            f"causal_lm: {name} layer {layer}, {n_full} words with {context} tokens of context, "
            f"{stride=}; {1000 * ours.seconds / n_full:.1f} ms a word",
            ours,
            "transformers",
            theirs.seconds / n_peer * n_full,
            target=target,
            agreement=f"median feature r {feature_r(ours.value[rows], theirs.value):.4f}; "
            + agreement(ours.value[rows], theirs.value),
        )


def bench_bfloat16():
    """Each kind of model in bfloat16, beside itself in float32."""
    sample, embeddings = ca.datasets.load_sample(), ca.embeddings
    speech = {"audio": sample.audio[: 10 * sample.fs], "fs": sample.fs, "causal": False}
    jobs = {
        WHISPER: partial(embeddings.whisper_language, sample.words[:200]),
        **{name: partial(embeddings.causal_lm, sample.words[:600], stride=64) for name in CAUSAL},
        WAV2VEC2: lambda **o: embeddings.speech_layers(**speech, **o)["L8"],
    }
    for name, embed in jobs.items():
        exact, ours = (
            timed(partial(embed, model=name, precision=precision, progress=False), repeats=3)
            for precision in ("float32", "bfloat16")
        )
        r = f"median feature r {feature_r(ours.value, exact.value):.4f}"
        report(f"bfloat16: {name}", ours, "float32", exact.seconds, target=None, agreement=r)
