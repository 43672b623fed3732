"""Endless training speech from a few hours of it, as spectrograms with each character's time.

Part of it is excerpts of the recordings. The rest is new text, spoken by splicing runs of phones
from those recordings, as a unit-selection synthesiser does. Times are in spectrogram frames.
"""

import re
import warnings
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import cortalign as ca
from cortalign.rnnt.frontend import MEL_RATE, N_MELS
from cortalign.transcripts.pronunciation import cmu_dictionary

PAUSE = ""  # as a word and as a phone
LONGEST_UNIT, N_CANDIDATES = 8, 200
SPLICED_SHARE = 0.6  # of the passages
SAME_CHAPTER_BONUS = 2.0  # in matching phones: a passage should keep to one voice where it can
DIGITAL_SILENCE = -250.0
BANDS = np.arange(N_MELS)


class Passage(NamedTuple):
    mel: np.ndarray  # (frames, bands) in dB
    text: str  # with a space before every word
    times: np.ndarray  # of each character
    sources: np.ndarray  # where in the recordings each frame comes from


def aligned_phones(clips, folder):
    """Return the phones of the clips that align without a fault. `folder` keeps the work."""
    folder.mkdir(parents=True, exist_ok=True)
    for speaker, rows in clips.groupby("speaker"):
        if not (folder / f"{speaker}.csv").exists():
            audio, rates = zip(*map(ca.io.read_audio, rows.audio), strict=True)
            with warnings.catch_warnings(action="ignore", category=ca.CortalignWarning):
                found = ca.transcripts.force_align(
                    list(audio), list(rows.text.str.lower()), fs=rates[0], n_jobs=1, progress=False
                )
            pd.concat(
                alignment.phones.assign(clip=Path(path).stem)
                for path, alignment in zip(rows.audio, found, strict=True)
                if alignment.unaligned.empty
            ).to_csv(folder / f"{speaker}.csv", index=False)
    files = [folder / f"{speaker}.csv" for speaker in clips.speaker.unique()]
    return pd.concat(pd.read_csv(file, keep_default_na=False) for file in files)


def phrases_of(prose):
    """Split prose at its punctuation, and keep the phrases that the dictionary can pronounce."""
    prose = re.sub(r"\bmrs\b\.?", "missus", re.sub(r"\bmr\b\.?", "mister", prose.lower()))
    parts = re.split(r"[.,;:!?()\"]|--", prose)
    phrases = (re.findall(r"[^\W_]+(?:'[a-z]+)?", part) for part in parts)
    return [words for words in phrases if words and all(w in cmu_dictionary() for w in words)]


class Recordings:
    """All clips end to end, cut into segments: a phone or a pause each."""

    def __init__(self, mels, phones):
        """`mels` maps the names of LibriSpeech clips to their spectrograms."""
        rows, parts, start = [], [], 0
        self.clips = sorted(set(phones["clip"]))
        for clip, table in phones.groupby("clip"):
            rows += [(start + first, *rest, clip) for first, *rest in _segments(table, mels[clip])]
            parts.append(mels[clip])
            start += len(mels[clip])
        table = pd.DataFrame(rows, columns=["start", "phone", "word", "place", "clip"])
        self.edges = np.append(table.start, start)
        self.phone, names = pd.factorize(table.phone, sort=True)  # so a pause is 0
        self.number = {name: number for number, name in enumerate(names)}
        self.word, self.place = table.word.to_numpy(object), table.place.to_numpy()
        self.word_key = np.array([_key(word) for word in self.word])
        self.chapter = pd.factorize(table["clip"].str.rsplit("-", n=1).str[0])[0]
        self.word_starts = np.flatnonzero(self.place == 0)
        self.middles = (self.edges[:-1] + self.edges[1:]) // 2
        self.frame_phone = np.repeat(self.phone, np.diff(self.edges))

        # Units from different microphones must meet without a step.
        self.mel = np.concatenate(parts).astype(np.float32)
        frame_chapter = np.repeat(self.chapter, np.diff(self.edges))
        for chapter in np.unique(self.chapter):
            here = frame_chapter == chapter
            self.mel[here] -= self.mel[here & (self.frame_phone > 0)].mean(0)

        usable = table.index[: -LONGEST_UNIT - 1]
        pairs = pd.DataFrame({"this": self.phone[usable], "next": self.phone[usable + 1]})
        self.pairs = pairs.groupby(["this", "next"]).indices
        self.singles = pairs.groupby("this").indices
        self.said = defaultdict(list)
        for first, stop in pairwise(self.word_starts):
            self.said[self.word[first]].append(self.phone[first:stop])

    def excerpt(self, rng):
        """Return some consecutive words as they were said."""
        n_words = rng.integers(6, 30)
        at = rng.integers(len(self.word_starts) - n_words)
        first, stop = self.word_starts[[at, at + n_words]]
        edges = self.edges[first : stop + 1]
        frames = np.arange(edges[0], edges[-1])
        text, times = _spelling(self.word[first:stop], self.place[first:stop], edges - edges[0])
        return Passage(self.mel[frames], text, times, frames)

    def speak(self, words, rng):
        """Return `words`, which start and end with a pause, joined at the middles of phones."""
        sounds = [self._pronunciation(word, rng) for word in words]
        phones = np.concatenate(sounds)
        places = np.concatenate([np.arange(len(sound)) for sound in sounds])
        words = np.repeat(np.array(words, object), list(map(len, sounds)))
        keys = np.array([_key(word) for word in words])
        chapter = self.chapter[rng.integers(len(self.chapter))]
        frames, edges, joins, at, before = [], [0], [], 0, None
        while at < len(phones) - 1:
            ahead = slice(at, at + rng.integers(3, LONGEST_UNIT + 1))
            wanted = phones[ahead], places[ahead], keys[ahead]
            first, last = self._unit(*wanted, before, chapter, rng)
            joins.append(len(frames))
            edges += list(len(frames) + self.edges[first + 1 : last + 1] - self.middles[first])
            frames += range(self.middles[first], self.edges[last])
            at += last - first
            if self.phone[last] != phones[at]:  # a pair that nobody said
                last = rng.choice(self.singles[phones[at]])
            frames += range(self.edges[last], self.middles[last])
            before = last
        mel, joins = self.mel[frames], np.array(joins[1:], int)
        joins = joins[(joins > 0) & (joins < len(mel))]
        step = (mel[joins] - mel[joins - 1]) / 3
        mel[joins - 1] += step
        mel[joins] -= step
        text, times = _spelling(words, places, np.array([*edges, len(frames)]))
        return Passage(mel, text, times, np.array(frames, int))

    def room_tone(self, n_frames, rng):
        """Return one of the recorded pauses, played to and fro for `n_frames`."""
        pause = rng.choice(self.singles[0])
        frames = np.pad(np.arange(*self.edges[pause : pause + 2]), (0, n_frames), "symmetric")
        return Passage(self.mel[frames[:n_frames]], "", np.zeros(0), frames[:n_frames])

    def _pronunciation(self, word, rng):
        if said := self.said.get(word):
            return said[rng.integers(len(said))]
        return [self.number[phone] for phone in rng.choice(cmu_dictionary()[word]).split()]

    def _unit(self, phones, places, keys, before, chapter, rng):
        """Return the first and last segment of a run that says the start of `phones` well."""
        starts = self.pairs.get((phones[0], phones[1]), self.singles[phones[0]])
        if len(starts) > N_CANDIDATES:
            starts = starts[rng.integers(len(starts), size=N_CANDIDATES)]
        runs = starts[:, None] + np.arange(len(phones))
        agrees = np.logical_and.accumulate(self.phone[runs] == phones, axis=1)
        fit = 1 + 0.5 * (self.word_key[runs] == keys)
        fit += 0.5 * ((self.place[runs] == 0) == (places == 0))
        score = (agrees * fit).sum(1) + rng.gumbel(size=len(starts))
        score += SAME_CHAPTER_BONUS * (self.chapter[starts] == chapter)
        if before is not None:
            step = self.mel[self.middles[starts]] - self.mel[self.middles[before]]
            score -= 0.5 * np.abs(step).mean(1)
        best = score.argmax()
        return starts[best], starts[best] + max(1, agrees[best].sum() - 1)


def _key(word):
    """A number for a word, which is quicker to compare than the word."""
    return int.from_bytes(word.encode()) % (2**61 - 1)


def _segments(table, mel):
    """Yield the first frame, phone, word and place in the word of each of a clip's segments."""
    onsets, offsets = ((table[edge] * MEL_RATE).round().astype(int) for edge in ("onset", "offset"))
    places, end = table.groupby("word_index").cumcount(), 0
    for onset, offset, phone, word, place in zip(
        onsets, offsets, table.phone, table.word, places, strict=True
    ):
        if onset > end and place == 0:
            yield end, PAUSE, PAUSE, 0
        yield onset, phone, word, place
        end = offset
    if end < len(mel):
        yield end, PAUSE, PAUSE, 0


def _spelling(words, places, edges):
    """Spread each word's letters evenly over its phones; the space goes at the word's onset."""
    starts = np.append(np.flatnonzero(places == 0), len(places))
    text, positions = "", []
    for first, stop in pairwise(starts):
        if word := words[first]:
            text += " " + word
            share = (stop - first) / len(word)
            positions += [first, *(first + share * (i + 0.5) for i in range(len(word)))]
    return text, np.interp(positions, np.arange(len(edges)), edges)


def monologue(recordings, phrases, n_frames, rng):
    """Return `n_frames` of passages and pauses, in changing voices and one room."""
    passages, length, start = [], 0, []
    if rng.random() < 0.5:
        passages.append(_pause(recordings, rng.integers(1, 60), rng))
        start, length = [0], len(passages[0].mel)
    while length < n_frames:
        if rng.random() < 0.015:
            passage = _pause(recordings, rng.integers(MEL_RATE, 20 * MEL_RATE), rng)
        elif rng.random() < SPLICED_SHARE:
            passage = _another_voice(recordings.speak(_some_words(phrases, rng), rng), rng)
        else:
            passage = _another_voice(recordings.excerpt(rng), rng)
        passages.append(passage)
        start.append(length)
        length += len(passage.mel)
    mels, texts, times, sources = zip(*passages, strict=True)
    return Passage(
        _in_a_room(np.concatenate(mels)[:n_frames], rng),
        "".join(texts),
        np.concatenate([each + first for each, first in zip(times, start, strict=True)]),
        np.concatenate(sources)[:n_frames],
    )


def _some_words(phrases, rng):
    words, at = [PAUSE], rng.integers(len(phrases))
    while len(words) < 12 or words[-1] != PAUSE:
        words += phrases[at % len(phrases)] + [PAUSE] * (rng.random() < 0.6)
        at += 1
    return words


def _pause(recordings, n_frames, rng):
    pause = recordings.room_tone(n_frames, rng)
    if rng.random() < 0.25:
        pause.mel[:] = DIGITAL_SILENCE
    return pause


def _curve(n_points, n_knots, rng):
    """Return a smooth random curve of about unit size."""
    return np.interp(
        np.linspace(0, n_knots - 1, n_points), range(n_knots), rng.normal(size=n_knots)
    )


def _another_voice(passage, rng):
    """Change the tempo, the places of the formants, the spectral contrast and the colour."""
    mel, n_frames = passage.mel, len(passage.mel)
    speed = rng.uniform(0.85, 1.25) * np.exp(0.12 * _curve(2 * n_frames, 2 + n_frames // 15, rng))
    sources = np.cumsum(speed) - speed[0]
    sources = sources[sources <= n_frames - 1]
    nearest = sources.round().astype(int)
    bands = (BANDS * rng.uniform(0.92, 1.08) + 0.5 * _curve(N_MELS, 5, rng)).clip(0, N_MELS - 1)
    warp = np.maximum(1 - np.abs(BANDS[:, None] - bands), 0) * rng.uniform(0.85, 1.2)
    mel = mel[nearest] @ warp.astype(np.float32) + 2 * _curve(N_MELS, 5, rng)
    mel += 2 * _curve(len(mel), 2 + len(mel) // 50, rng)[:, None]
    times = np.interp(passage.times, sources, np.arange(len(sources)))
    return Passage(mel.astype(np.float32), passage.text, times, passage.sources[nearest])


def _in_a_room(mel, rng):
    """At times add an echo, add noise, or take away the highest bands."""
    power = 10 ** (mel / 10)
    if rng.random() < 0.25:
        decay = 10 ** (-6 / (rng.uniform(0.15, 0.6) * MEL_RATE))
        power += rng.uniform(0.05, 0.5) * lfilter([0, 1 - decay], [1, -decay], power, axis=0)
    if rng.random() < 0.35:
        level = rng.uniform(-25, -3) + 4 * _curve(N_MELS, 4, rng)
        flutter = rng.standard_normal(mel.shape, np.float32) * np.linspace(4, 1.5, N_MELS)
        power += 10 ** ((level + flutter) / 10)
    mel = 10 * np.log10(power + 10 ** (DIGITAL_SILENCE / 10))
    if rng.random() < 0.05:
        mel[:, rng.integers(29, N_MELS) :] = DIGITAL_SILENCE
    return mel
