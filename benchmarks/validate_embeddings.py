"""A run's first words, what bfloat16 costs, and GPT-2's surprisal against a published table.

Needs the public data that CORTALIGN_TEST_DATA points to (see CONTRIBUTING.md).
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from sklearn.metrics import roc_auc_score

import cortalign as ca

DATA = Path(os.environ["CORTALIGN_TEST_DATA"])


def librispeech_runs(n_speakers=10, n_words=12):
    """Return a run for each speaker, with onsets spread evenly over its first eight utterances."""
    table = pd.read_csv(DATA / "speech/librispeech_alignments.tsv.gz", sep="\t")
    table = table[table["tier"] == "word"]
    folder = DATA / "speech/librispeech/test-clean"
    audio, onsets = [], []
    for _, spoken in list(table.groupby(table["utterance"].str.split("-").str[0]))[:n_speakers]:
        sounds, times = [], []
        for name, words in list(spoken.groupby("utterance"))[:8]:
            (file,) = folder.joinpath(*name.split("-")[:2]).glob(f"{name}.*")
            times += list(words["start"] + sum(map(len, sounds)) / 16000)
            sounds.append(soundfile.read(file, dtype="float32")[0])
        audio.append(np.concatenate(sounds))
        onsets.append(np.array(times)[np.linspace(0, len(times) - 1, n_words).astype(int)])
    return audio, onsets


def compare_precisions(name, embed):
    exact, rounded = (
        np.vstack(embed(precision=precision, progress=False))
        for precision in ("float32", "bfloat16")
    )
    cosines = (exact * rounded).sum(1) / np.sqrt((exact**2).sum(1) * (rounded**2).sum(1))
    # Regression sees only how words differ, so the error is also set against that.
    error = np.median((rounded - exact).std(0) / exact.std(0))
    print(
        f"{name}: {len(exact)} words; cosine {np.median(cosines):.5f} (median), "
        f"{cosines.min():.5f} (lowest); error {error:.1%} of a feature's spread over words (median)"
    )


def compare_openings(table):
    """How far a run's first words stand out, by default and as in the papers."""
    sample = ca.datasets.load_sample()
    onsets = sample.words.onset[sample.words.onset < 75][::2]
    for padding in ("left", "right"):
        speech = ca.embeddings.whisper_speech(sample.audio, onsets, fs=sample.fs, padding=padding)
        first = np.linalg.svd(speech - speech.mean(0), full_matrices=False)[0][:, 0]
        area = roc_auc_score(onsets < 29.77, first)
        print(
            f"{padding=}: the first component finds the first 30 s, AUC {max(area, 1 - area):.2f}"
        )
    for model, layer in [("openai-community/gpt2", 8), ("HuggingFaceTB/SmolLM2-135M", 16)]:
        for prefix in (None, []):
            states = ca.embeddings.causal_lm(
                table["word"][:240], model=model, layer=layer, prefix=prefix
            )
            far = np.linalg.norm(states - np.median(states, axis=0), axis=1)
            print(
                f"{model}, {prefix=}: the first word is {far[0] / np.median(far):.1f}x as far out"
            )


def main():
    audio, onsets = librispeech_runs()
    tokens = pd.read_csv(
        DATA / "podcast/stimuli/gpt2-xl/transcript.tsv", sep="\t", keep_default_na=False
    )
    table = tokens.groupby("word_idx").first()
    timed_words = (table[column][:1000] for column in ("word", "start", "end"))
    opening = table["word"][:450]  # within one window of GPT-2

    compare_openings(table)
    embeddings = ca.embeddings
    compare_precisions("speech", partial(embeddings.whisper_speech, audio, onsets, fs=16000))
    compare_precisions("language", partial(embeddings.whisper_language, *timed_words))
    compare_precisions("GPT-2 layer 8", partial(embeddings.causal_lm, opening, layer=8))

    ours = embeddings.word_surprisal(opening, progress=False)["surprisal"]
    published = (-np.log2(tokens["true_prob"])).groupby(tokens["word_idx"]).sum()
    print(f"surprisal, GPT-2 against the published GPT-2 XL: r = {ours.corr(published):.2f}")


if __name__ == "__main__":
    main()
