"""Lexicons, linguistic features and controls."""

from functools import cache

import pytest

import cortalign as ca

from . import Audio, Features, Numbers, Seconds, Table, Text, call, entry

SHORT = {"tiny": 8}


@cache
def tables(d):
    """Return the study's own pronunciations and counts, which need no extra."""
    words = d.word_table.word.str.lower().str.strip('.,?!"')
    spoken = d.phone_table.groupby("word_index").phone.agg(" ".join)
    return dict(zip(words[spoken.index], spoken, strict=True)), words.value_counts().to_dict()


@cache
def lexicon(d):
    return ca.linguistics.Lexicon(*tables(d))


def one_word(d):
    return call(Text(d.phones[:2]), lexicon(d))


def spelled(d):
    return call(Text(d.words), lexicon=lexicon(d))


def tagged(d, **options):
    try:
        ca.linguistics.part_of_speech([])
    except LookupError:
        pytest.skip("needs NLTK's tagger data")
    return call(Text(d.words), **options)


def contents(result, arguments):
    return result.pronunciations, result.frequencies


def described(d, audio, **options):
    units = Table(d.word_table), Table(d.phone_table)
    return call(audio, *units, lexicon=lexicon(d), **options)


def groups(result, arguments):
    return result.groups


entry("linguistics.english_lexicon", lambda d: call(*tables(d)), view=contents)
entry("linguistics.cohort", one_word)
entry("linguistics.phonotactics", one_word)
entry("linguistics.log_frequency", spelled)
entry("linguistics.articulation", lambda d: call(Text(d.phones)), **SHORT)
entry("linguistics.one_hot_phones", lambda d: call(Text(d.phones)), **SHORT)
entry("linguistics.phoneme_labels", lambda d: call(Text(d.phones)), **SHORT)
entry("linguistics.symbolic_speech", spelled, **SHORT)
entry("linguistics.symbolic_language", tagged, **SHORT)
entry("linguistics.part_of_speech", tagged, **SHORT)
entry("linguistics.word_labels", lambda d: tagged(d, lexicon=lexicon(d)), **SHORT)
entry("linguistics.word_identity", lambda d: call(Text(d.words)))
entry("linguistics.word_types", lambda d: call(Features(d.features), Text(d.words)))
entry(
    "linguistics.neighbours",
    lambda d: call(Features(d.features)),
    excuse={
        "features transposed": "No other argument has a number of rows to compare.",
        "features infinite": "Values only move; the fit that takes them refuses infinity.",
    },
)
entry(
    "linguistics.event_series",
    lambda d: call(Seconds(d.onsets), Numbers(d.features[:, :3]), fs=d.fs, n_times=d.n_times),
)
entry(
    "linguistics.speech_features",
    lambda d: described(d, None, fs=None, n_times=d.n_times),
    tiny=3,
    excuse={"fs *": "It is the rate of the audio, and there is none."},
    view=groups,
)
entry(
    "linguistics.speech_features",
    lambda d: call(
        Audio(d.audio),
        d.word_table,
        d.phone_table,
        fs=d.fs_audio,
        groups=["spectrogram", "edges", "onsets"],
    ),
    variant="sound",
    tiny=2,
    view=groups,
)
