"""Reproduce the figures of docs/rnnt.md on real speech, found through CORTALIGN_TEST_DATA.

python benchmarks/validate_rnnt.py english FOLDER    # the model that examples/train_rnnt.py made
python benchmarks/validate_rnnt.py french FOLDER     # trains a new one there
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import soundfile
import torch
from harness import timed

import cortalign as ca
from cortalign.rnnt import alignment, decoding
from cortalign.rnnt.alphabets import encode_text
from cortalign.rnnt.decoding import Decoder
from cortalign.rnnt.frontend import FRAME_RATE, mel_frames, model_inputs

SPEECH = Path(os.environ["CORTALIGN_TEST_DATA"], "speech")
FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "rnnt-training.png"
HELD_OUT = ["237", "260", "1580", "2830"]
FS = 16_000


def english(folder):
    draw_curve(pd.read_csv(folder / "history.csv"))
    model = ca.rnnt.load_model(folder)
    clips = ca.rnnt.read_corpus(SPEECH / "librispeech").query("speaker in @HELD_OUT")
    clips["sound"] = [ca.io.read_audio(path)[0] for path in clips.audio]
    transcribe = partial(ca.rnnt.transcribe, list(clips.sound), fs=FS, model=model, progress=False)
    with mock.patch.object(decoding, "_pooled", lambda logits, blank: logits):
        clips["frame by frame"] = transcribe()
    clips["greedy"], clips["beam of 8"] = transcribe(), transcribe(beam=8)
    for speaker, rows in [*clips.groupby("speaker"), ("all", clips)]:
        errors = (
            f"{name} {ca.rnnt.character_error_rate(rows.text, rows[name]):.2%}"
            for name in ("frame by frame", "greedy", "beam of 8")
        )
        print(f"speaker {speaker}, {len(rows)} clips: {', '.join(errors)}", flush=True)
    one_long_recording(model, clips)


@torch.inference_mode()
def one_long_recording(model, clips):
    audio, text = np.concatenate(list(clips.sound)), " ".join(clips.text)
    options = {"fs": FS, "model": model, "progress": False}
    error = ca.rnnt.character_error_rate(text, ca.rnnt.transcribe(audio, **options))
    print(f"joined into {len(audio) / FS / 60:.1f} min: character error {error:.1%}")
    run = timed(lambda: ca.rnnt.activations(audio, transcript=text, layer=["P"], **options))
    print(f"aligning its {len(text)} characters: peak {run.peak_gb:.2f} GB")

    counts = align(model, audio, text)
    starts = np.cumsum([0, *map(len, clips.sound)]) / FS
    delays = word_end_delays(clips, starts, np.searchsorted(counts, np.arange(len(text)) + 1))
    low, median, high = np.percentile(delays, [5, 50, 95]) * 1000
    print(
        f"last letter of {len(delays)} words, after pocketsphinx's word offset: median "
        f"{median:.0f} ms, 5% to 95% {low:.0f} to {high:.0f} ms, "
        f"{np.mean(np.abs(delays) < 0.5):.1%} within 0.5 s"
    )

    n_clips = np.searchsorted(starts, 100)
    audio, text = np.concatenate(list(clips.sound[:n_clips])), " ".join(clips.text[:n_clips])
    with mock.patch.object(alignment, "_WINDOW", len(audio)):
        whole = align(model, audio, text)
    same = np.mean(align(model, audio, text) == whole)
    print(f"first {len(audio) / FS:.0f} s: windows equal the whole lattice in {same:.1%} of frames")


def align(model, audio, text):
    inputs = torch.from_numpy(model_inputs(mel_frames(audio, FS)))
    heard = model.acoustic_term(model.encode(inputs[None]))[0]
    labels = encode_text(text, model.config.alphabet, "text")
    return alignment.align(Decoder.of(model), heard, labels, "text")[1]


def word_end_delays(clips, starts, frames):
    """Compare the frame of each word's last letter with an independent alignment."""
    table = pd.read_csv(SPEECH / "librispeech_alignments.tsv.gz", sep="\t", keep_default_na=False)
    words = dict(list(table.query("tier == 'word'").groupby("utterance")))
    delays, first_letter = [], 0
    for path, text, start in zip(clips.audio, clips.text, starts, strict=False):
        aligned = words.get(Path(path).stem)
        if aligned is not None and list(aligned.label) == text.lower().split():
            last_letters = first_letter + np.cumsum(aligned.label.str.len() + 1) - 2
            delays += list(frames[last_letters] / FRAME_RATE - start - aligned.end)
        first_letter += len(text) + 1
    return np.array(delays)


def draw_curve(history):
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    minutes = history.cpu_seconds.cumsum() / 60
    for prefix, label in [("ctc_", "CTC head"), ("", "Transducer")]:
        left.plot(minutes, history[f"{prefix}loss"], ".-", label=label)
        right.plot(minutes, 100 * history[f"{prefix}cer"], ".-")
    left.set(xlabel="CPU minutes", ylabel="Training loss (nats per character)", ylim=0)
    right.set(xlabel="CPU minutes", ylabel="Held-out character error (%)", ylim=0)
    right.grid(axis="y", alpha=0.3)
    left.legend(frameon=False)
    figure.savefig(FIGURE, dpi=130)


def french(folder):
    lines = (SPEECH / "french" / "core-sounds-fr.txt").read_text(encoding="utf-8").splitlines()
    prompts = dict(line.split(":", 1) for line in lines if ":" in line)
    files = sorted((SPEECH / "french" / "audio").glob("*.opus"))
    rows = [(path, prompts.get(path.stem, "").strip()) for path in files]
    # Brackets describe tones, and are not speech.
    rows = [
        (path, text)
        for path, text in rows
        if text
        and text[0] not in "[(<"
        and set(text.lower()) <= set(ca.rnnt.FRENCH + "’")
        and soundfile.info(path).duration < 20
    ]
    config = ca.rnnt.TransducerConfig(
        alphabet=ca.rnnt.FRENCH,
        encoder_layers=3,
        encoder_units=128,
        prediction_units=64,
        joint_units=32,
        residual=True,
    )
    recipe = ca.rnnt.Recipe(
        epochs=30, batch_seconds=30, learning_rate=6e-3, ctc_only=0.5, precision="bfloat16"
    )
    corpus, started = pd.DataFrame(rows, columns=["audio", "text"]), time.process_time()
    ca.rnnt.train(corpus, folder, model=config, recipe=recipe, progress=False)
    print(f"{len(rows)} of {len(files)} prompts, {time.process_time() - started:.0f} CPU seconds")
    print(pd.read_csv(folder / "history.csv").iloc[3::4].round(3).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("language", choices=["english", "french"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    {"english": english, "french": french}[arguments.language](arguments.folder)
