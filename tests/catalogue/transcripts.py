"""From a sound file to timed words on the recording's clock."""

import numpy as np

from . import Audio, Seconds, Signal, Table, Text, call, entry
from .embeddings import tokenizer, whisper


def sound(d, *others, **options):
    return call(Audio(d.audio), *others, fs=d.fs_audio, **options)


def microphone(d):
    """The story repeats in a long study, so noise sets each of its repeats apart."""
    loudness = np.repeat(np.abs(d.noise(round(5 * d.seconds))) ** 2, d.fs_audio // 5)
    audio = d.audio * loudness / loudness.max()
    return call(
        Audio(audio), Signal(np.pad(audio[::32], (500, 0))), fs=d.fs_audio, fs_microphone=500.0
    )


def drafting(d):
    return sound(d, model=whisper("WhisperForConditionalGeneration", 1500), tokenizer=tokenizer())


entry("transcripts.find_speech", sound, tiny=3)
entry("transcripts.draft_transcript", drafting, tiny=3)
entry(
    "transcripts.force_align",
    lambda d: sound(d, Text(d.words)),
    tiny=0.8,
    small=8,
    needs="pocketsphinx",
)
entry(
    "transcripts.deidentify",
    lambda d: sound(d, Table(d.word_table), names=["ferry"], phones=Table(d.phone_table)),
    tiny=2,
    note="Each run gets tables of its own, which take a few milliseconds to build.",
    excuse=dict.fromkeys(["audio integer", "audio stereo"], "The audio keeps its type and shape."),
)
entry(
    "transcripts.synchronize", microphone, tiny=12, note="Each run has a clock of its own to find."
)
entry(
    "transcripts.synchronize_triggers",
    lambda d: call(Seconds(d.onsets), Seconds(d.onsets + 2.5)),
    tiny=6,
    small=25,
    excuse={"* half as long": "Either side may lack triggers."},
    note="Each run has a clock of its own to find.",
)
