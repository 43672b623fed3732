"""The data that entries build their calls from, and the one statement of their sizes."""

import tempfile
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import cortalign as ca

# Seconds of speech and recording. People say about three words a second. The small study is one
# short story, and the large one a session of twenty minutes, both from a grid of 64 electrodes.
TINY_SECONDS = 30
SMALL_SECONDS = 120
LARGE_FACTOR = 10
TINY_WIDTHS = {"n_electrodes": 4, "n_features": 6, "n_bands": 3}
USUAL_WIDTHS = {"n_electrodes": 64, "n_features": 384, "n_bands": 16}


class Study:
    """The bundled story, cut or repeated to `seconds`, with simulated electrodes.

    Arrays are float32 noise unless their description says more. Each is made on first use.
    """

    fs = 100.0  # of signal, stimulus and layers
    fs_raw = 512.0
    fs_audio = 16000

    def __init__(self, seconds, *, is_tiny=False, seed=0):
        self.seconds, self.is_tiny, self.seed = seconds, is_tiny, seed
        widths = TINY_WIDTHS if is_tiny else USUAL_WIDTHS
        self.n_electrodes, self.n_features, self.n_bands = widths.values()
        self.n_times = round(seconds * self.fs)
        self.names = [f"G{number + 1}" for number in range(self.n_electrodes)]

    def if_tiny(self, **options):
        """Return options that make a test cheap; the sweep keeps the function's defaults."""
        return options if self.is_tiny else {}

    def noise(self, *shape, key=0):
        """Return unit noise, the same for the same shape and key, on a grid that sums exactly."""
        values = np.random.default_rng([self.seed, key, *shape]).standard_normal(shape, np.float32)
        values *= 1024
        return np.divide(np.rint(values, out=values), 1024, out=values)

    @cached_property
    def folder(self):
        """An empty folder that goes when the study does."""
        self._temporary = tempfile.TemporaryDirectory()
        return Path(self._temporary.name)

    @cached_property
    def audio(self):
        """(samples,) real speech at fs_audio."""
        return np.resize(_story().audio, round(self.seconds * self.fs_audio))

    @cached_property
    def word_table(self):
        """The words of the audio: word, onset, offset, speaker."""
        table = self._repeated(_story().words)
        return table[table.offset < self.seconds]

    @cached_property
    def phone_table(self):
        """Their phones: phone, onset, offset, speaker, word, word_index."""
        table = self._repeated(_story().phones)
        table["word_index"] += table.index // len(_story().phones) * len(_story().words)
        return table[table.word_index < self.n_words]

    @property
    def n_words(self):
        return len(self.word_table)

    @property
    def words(self):
        return self.word_table.word.tolist()

    @property
    def phones(self):
        return self.phone_table.phone.tolist()

    @property
    def onsets(self):
        return self.word_table.onset.to_numpy(copy=True)

    @property
    def offsets(self):
        return self.word_table.offset.to_numpy(copy=True)

    @cached_property
    def features(self):
        """(words, n_features)."""
        return self.noise(self.n_words, self.n_features, key=1)

    @cached_property
    def stimulus(self):
        """(times, n_bands) at fs."""
        return self.noise(self.n_times, self.n_bands, key=2)

    @cached_property
    def layers(self):
        """Three layers of (times, n_features) at fs."""
        return {f"L{i}": self.noise(self.n_times, self.n_features, key=10 + i) for i in range(3)}

    @cached_property
    def signal(self):
        """(times, electrodes) at fs. Every other electrode follows the stimulus and the words."""
        impulses = np.bincount((self.onsets * self.fs).astype(int), self.features[:, 0])
        words = np.convolve(np.pad(impulses, (0, self.n_times)), np.ones(20))[: self.n_times]
        signal = self.noise(self.n_times, self.n_electrodes, key=3)
        signal[:, ::2] += (words + np.roll(self.stimulus[:, 0], 5))[:, np.newaxis]
        return signal

    @cached_property
    def raw(self):
        """(times, electrodes) at fs_raw, with a spike every few seconds."""
        raw = self.noise(round(self.seconds * self.fs_raw), self.n_electrodes, key=4)
        rows = np.arange(700, len(raw), 1500)
        raw[rows, np.arange(len(rows)) % self.n_electrodes] += 12
        return raw

    def _repeated(self, table):
        length = len(_story().audio) / self.fs_audio
        copies = [
            table.assign(onset=table.onset + start, offset=table.offset + start)
            for start in np.arange(0, self.seconds, length)
        ]
        return pd.concat(copies, ignore_index=True)


@cache
def _story():
    """Start at the first word, so that even a second of it holds speech."""
    story = ca.datasets.load_sample()
    lead = int(story.words.onset[0] * 10 - 1) / 10
    words, phones = (
        table.assign(onset=(table.onset - lead).round(4), offset=(table.offset - lead).round(4))
        for table in (story.words, story.phones)
    )
    return replace(story, audio=story.audio[round(lead * story.fs) :], words=words, phones=phones)
