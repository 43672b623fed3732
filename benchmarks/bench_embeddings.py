"""Word embeddings beside transformers' own models, run once for each word.

Both sides get a loaded model. Every word has a full window, so that none can share a pass.
"""

import numpy as np
import torch
import transformers
from harness import report, timed

import cortalign as ca

WHISPER = "openai/whisper-tiny.en"
GPT2 = "openai-community/gpt2"


def agreement(ours, theirs):
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    error = np.abs(ours - theirs).max() / theirs.std()
    return f"lowest cosine {cosines.min():.6f}; largest difference {error:.1e} standard deviations"


def bench_whisper_speech(n_words=40):
    sample = ca.datasets.load_sample()
    audio, onsets = sample.audio, sample.words["onset"].to_numpy()
    onsets = onsets[onsets > 30][:n_words]
    model = transformers.WhisperModel.from_pretrained(WHISPER)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)

    @torch.inference_mode()
    def peer():
        rows = []
        for onset in onsets:
            stop = int((onset + 0.2325) * 16000)
            window = audio[stop - 480000 : stop]
            log_mel = extractor(window, sampling_rate=sample.fs, return_tensors="pt").input_features
            rows.append(model.encoder(log_mel).last_hidden_state[0, -10:].flatten())
        return torch.stack(rows).numpy()

    theirs = timed(peer, repeats=2)
    for precision, target in (("float32", 2), ("bfloat16", 3)):
        ours = timed(
            lambda precision=precision: ca.embeddings.whisper_speech(
                audio, onsets, fs=sample.fs, model=model, precision=precision, progress=False
            ),
            repeats=2,
        )
        report(
            f"whisper_speech: tiny.en, {n_words} words, {precision}",
            ours,
            "transformers (float32)",
            theirs.seconds,
            target=target,
            agreement=agreement(ours.value, theirs.value),
        )


def bench_causal_lm(n_words=40, layer=8, context=512):
    model = transformers.GPT2Model.from_pretrained(GPT2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    words = list(ca.datasets.load_sample().words["word"])
    pieces = tokenizer([f" {word}" for word in words])["input_ids"]
    ids, stops = torch.tensor(np.concatenate(pieces)), np.cumsum([len(piece) for piece in pieces])
    n_opening = int(np.sum(stops < context))
    text = words[: n_opening + n_words]

    @torch.inference_mode()
    def peer():
        start = torch.tensor([tokenizer.bos_token_id])
        windows = (
            torch.cat([start, ids[stop - context + 1 : stop]])
            for stop in stops[n_opening : len(text)]
        )
        passes = (model(w[None], use_cache=False, output_hidden_states=True) for w in windows)
        return torch.stack([output.hidden_states[layer][0, -1] for output in passes]).numpy()

    # The opening words fill the context. Ours has to embed them too; the peer is spared them.
    ours = timed(
        lambda: ca.embeddings.causal_lm(
            text, model=model, tokenizer=tokenizer, layer=layer, context=context, progress=False
        ),
        repeats=2,
    )
    theirs = timed(peer)
    report(
        f"causal_lm: GPT-2 layer {layer}, {n_words} words with {context} tokens of context",
        ours,
        "transformers",
        theirs.seconds,
        target=3,
        agreement=agreement(ours.value[n_opening:], theirs.value),
    )
