"""Two public recordings with their stimuli, from the folder that CORTALIGN_TEST_DATA names."""

import os
from functools import cache
from pathlib import Path

import numpy as np

import cortalign as ca

STORY_LAGS = np.arange(0, 12, 2)
# The story's clock starts this many seconds before the first volume that was kept.
STORY_LEAD = 20


def brains():
    return Path(os.environ["CORTALIGN_TEST_DATA"]) / "brains"


def story_subjects():
    """Each subject's six regions in Brennan et al.'s fMRI, standardised; one subject is flat."""
    data = np.load(brains() / "alice_fmri.npz")
    bold = data["bold"][data["bold"].std(axis=1).all(axis=1)]
    bold = (bold - bold.mean(axis=1, keepdims=True)) / bold.std(axis=1, keepdims=True)
    names = [f"{region} {subject}" for subject in range(len(bold)) for region in data["roi"]]
    return ca.Signal(np.hstack(list(bold)), fs=1 / data["tr"], names=names)


@cache
def story():
    """Return the words, the mean over subjects, and DistilGPT2's embeddings."""
    words = ca.io.read_words(brains() / "alice_words.TextGrid")
    words = words.assign(onset=words.onset - STORY_LEAD, offset=words.offset - STORY_LEAD)
    words, subjects = words[words.onset >= 0].reset_index(drop=True), story_subjects()
    mean = np.asarray(subjects).reshape(len(subjects), -1, 6).mean(axis=1)
    bold = ca.Signal(mean, fs=subjects.fs, names=[name.split()[0] for name in subjects.names[:6]])
    options = {"model": "distilgpt2", "layer": 4, "context": 16, "progress": False}
    return words, bold, ca.embeddings.causal_lm(words, **options)


def sounds():
    """Return Norman-Haignere et al.'s 165 sounds, the responses, and each electrode's kind."""
    data = np.load(brains() / "sounds165_ecog.npz")
    audio = [ca.Signal(clip, fs=data["audio_fs"]) for clip in data["audio"]]
    gamma = [ca.Signal(trial, fs=data["fs"], names=data["electrode"]) for trial in data["gamma"]]
    return audio, gamma, np.char.rstrip(data["electrode"], "0123456789")
