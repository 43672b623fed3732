"""Figure 2 of Goldstein et al., on the first instance of each word type in LibriSpeech.

    python benchmarks/validate_probes.py [--embeddings FOLDER] [--figure docs/figures/probes.png]

Needs CORTALIGN_TEST_DATA and NLTK's tagger. Extraction takes about seven minutes of one core.
"""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import soundfile
from librispeech import FS
from PIL import Image

import cortalign as ca

LAYERS = range(5)
USUAL_LAYER = {"speech": 4, "language": 3}
MAIN_LABELS = ["phoneme_1", "place", "manner", "part_of_speech"]
CONTEXT_SECONDS = 30


class Chapter(NamedTuple):
    files: list[Path]
    words: pd.DataFrame  # word, onset, offset, utterance, first


def read_chapters(speech):
    """Return whole chapters, with the first aligned instance of each word marked."""
    table = pd.read_csv(speech / "librispeech_alignments.tsv.gz", sep="\t", keep_default_na=False)
    aligned = dict(list(table[table.tier == "word"].groupby("utterance")))
    chapters, seen = [], set()
    for chapter in sorted({name.rsplit("-", 1)[0] for name in aligned}):
        folder = speech.joinpath("librispeech", "test-clean", *chapter.split("-"))
        files, timed, start = [], [], 0.0
        for line in (folder / f"{chapter}.trans.txt").read_text().splitlines():
            name, *text = line.split()
            files.append(folder / f"{name}.opus")
            seconds = soundfile.info(files[-1]).duration
            # An utterance with no alignment is only context, so evenly spread times will do.
            edges = np.linspace(0, seconds, len(text) + 1)
            spread = {"label": map(str.lower, text), "start": edges[:-1], "end": edges[1:]}
            own = aligned[name] if name in aligned else pd.DataFrame(spread)
            times = {"onset": start + own.start, "offset": start + own.end}
            timed.append(pd.DataFrame({"word": own.label, **times, "utterance": name}))
            start += seconds
        words = pd.concat(timed, ignore_index=True)
        new = words.word[words.utterance.isin(aligned) & ~words.word.isin(seen)].drop_duplicates()
        seen.update(new)
        chapters.append(Chapter(files, words.assign(first=words.index.isin(new.index))))
    return chapters


def embed(chapters):
    """Return the speech and language embeddings of the marked words, (layers, types, width)."""
    options = {"layer": LAYERS, "precision": "bfloat16"}
    speech, language, lead_in = [], [], np.zeros(0, np.float32)
    for files, words in chapters:
        first = words[words["first"]]
        # The last chapter's end comes first, so that windows are full, as in a long conversation.
        audio = np.concatenate([lead_in, *(soundfile.read(f, dtype="float32")[0] for f in files)])
        onsets = first.onset + len(lead_in) / FS
        heard = ca.embeddings.whisper_speech(audio, onsets, fs=FS, **options)
        speech.append(np.stack([heard[layer] for layer in LAYERS]))
        lead_in = audio[-CONTEXT_SECONDS * FS :]

        # Each marked word ends a run that is its own context, which costs one pass.
        contexts = [
            words[(words.index <= row) & (words.onset >= offset - CONTEXT_SECONDS)]
            for row, offset in first.offset.items()
        ]
        columns = ([context[name] for context in contexts] for name in ("word", "onset", "offset"))
        read = ca.embeddings.whisper_language(*columns, **options)
        language.append(np.array([[run[-1] for run in read[layer]] for layer in LAYERS]))
    return {"speech": np.hstack(speech), "language": np.hstack(language)}


def stored_embeddings(chapters, folder):
    paths = {kind: folder / f"{kind}.npy" for kind in USUAL_LAYER}
    if not all(path.exists() for path in paths.values()):
        folder.mkdir(parents=True, exist_ok=True)
        for kind, values in embed(chapters).items():
            np.save(paths[kind], values)
    return {kind: np.load(path, mmap_mode="r") for kind, path in paths.items()}


def first_labels(chapters):
    words = pd.concat([chapter.words for chapter in chapters], ignore_index=True)
    utterances = [own.word for _, own in words.groupby("utterance", sort=False)]
    labels = pd.concat(ca.linguistics.word_labels(utterances), ignore_index=True)
    return labels[words["first"]].reset_index(drop=True)


def draw(planes, labels, by_layer, path):
    figure, axes = plt.subplots(3, 2, figsize=(10, 9.5), layout="constrained")
    merged = {"monophthong": "vowel", "diphthong": "vowel", "lateral": "liquid", "rhotic": "liquid"}
    tags = labels.part_of_speech.astype(str)
    colourings = {
        "first phoneme's manner": labels.manner.astype(str).replace(merged),
        "part of speech": tags.where(tags.isin(tags.value_counts().index[:4]), "other"),
    }
    for column, (kind, plane) in zip(axes.T, planes.items(), strict=True):
        for ax, (name, classes) in zip(column[:2], colourings.items(), strict=True):
            ca.plotting.tsne_map(plane, classes, ax=ax).set_title(f"{kind.title()}: {name}")
        ca.plotting.probe_scores(by_layer[kind], ax=column[2]).set_title(f"{kind.title()}: probes")
    for ax in axes[:, 0]:
        ax.get_legend().remove()
    figure.savefig(path, dpi=85)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--embeddings", type=Path, help="a folder that keeps them between runs")
    parser.add_argument("--figure", type=Path, help="where to draw t-SNE and the scores")
    arguments = parser.parse_args()
    chapters = read_chapters(Path(os.environ["CORTALIGN_TEST_DATA"]) / "speech")
    labels, folder = first_labels(chapters), arguments.embeddings
    embeddings = embed(chapters) if folder is None else stored_embeddings(chapters, folder)
    print(f"{len(labels)} word types from {len(chapters)} chapters")

    by_layer = {}
    usual = {kind: embeddings[kind][layer] for kind, layer in USUAL_LAYER.items()}
    for kind, layers in embeddings.items():
        by_layer[kind] = ca.regression.probe_layers(dict(enumerate(layers)), labels[MAIN_LABELS])
        print(kind, by_layer[kind].round(3).to_string(), sep="\n", flush=True)
    later = ca.regression.probe_layers(usual, labels.drop(columns=MAIN_LABELS))
    print(later.round(3).to_string())
    for kind, features in usual.items():
        for name in ("phoneme_1", "part_of_speech"):
            paper = ca.regression.probe(features, labels[name], min_count=100, correct_priors=False)
            print(f"{kind}, {name}, the paper's keywords: {paper.fold_score.mean():.3f}; {paper}")
    shuffled = labels[MAIN_LABELS].sample(frac=1, random_state=0)
    null = ca.regression.probe_layers({"language": usual["language"]}, shuffled)
    print("Shuffled labels", null.round(3).to_string(), sep="\n", flush=True)

    if arguments.figure:
        planes = {kind: ca.stats.tsne(features) for kind, features in usual.items()}
        draw(planes, labels, by_layer, arguments.figure)


if __name__ == "__main__":
    main()
