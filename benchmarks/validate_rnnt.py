"""Score transducers on real speech, found through CORTALIGN_TEST_DATA, for docs/real-data.md.

python benchmarks/validate_rnnt.py english [FOLDER]    # small-english, or the model in FOLDER
python benchmarks/validate_rnnt.py french FOLDER       # trains a new one there
"""

import argparse
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import soundfile
import torch
from harness import timed

import cortalign as ca
from cortalign.rnnt import alignment
from cortalign.rnnt.alphabets import encode_text
from cortalign.rnnt.decoding import Decoder
from cortalign.rnnt.frontend import FRAME_RATE, mel_frames, model_inputs

SPEECH = Path(os.environ["CORTALIGN_TEST_DATA"], "speech")
# tools/train_small_english.py trains on neither. Its design was chosen on the first alone.
SPEAKERS = {"development": ["237", "260", "1580", "2830"], "test": ["1089", "1995", "2300", "3729"]}
FS = 16_000


def english(folder):
    model = ca.rnnt.load_model(folder)
    for name, speakers in SPEAKERS.items():
        clips = ca.rnnt.read_corpus(SPEECH / "librispeech")
        clips = clips[clips.speaker.isin(speakers)].reset_index(drop=True)
        clips["sound"] = [ca.io.read_audio(path)[0] for path in clips.audio]
        for beam in (None, 8):
            clips["written"] = ca.rnnt.transcribe(
                list(clips.sound), model=model, beam=beam, progress=False
            )
            for speaker, rows in [*clips.groupby("speaker"), ("all", clips)]:
                error = ca.rnnt.character_error_rate(rows.text, rows.written)
                print(f"{name}, {speaker}, {len(rows)} clips, {beam=}: {error:.2%}", flush=True)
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
    print(pd.read_csv(Path(folder, "history.csv")).iloc[3::4].round(3).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("language", choices=["english", "french"])
    parser.add_argument("folder", nargs="?")
    arguments = parser.parse_args()
    if arguments.language == "french" and not arguments.folder:
        parser.error("french needs a folder to train in")
    {"english": english, "french": french}[arguments.language](arguments.folder or "small-english")
