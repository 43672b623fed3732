"""The two jobs that pocketsphinx does: listen for the transcript's words, and time them."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import Array
from .._core.messages import require

# These phones are also fillers, which may come between any two words. Speech that the transcript
# lacks is then absorbed where it occurs, instead of stretching the words around it.
_FILLER_PHONES = "AA AE AH AO IY IH EY ER UW L N M W S Z SH F T D K".split()
_FILLER_PROBABILITY = 1e-4
_SKIP_PROBABILITY = 1e-32
_SHORT_SKIP = 2
# Wider than the defaults, so that a path that has paid for a skip stays in the search.
_BEAMS = {"beam": 1e-64, "pbeam": 1e-64, "wbeam": 1e-44}
# The recogniser's prior belief that the next word is not the one that the transcript has there.
_DEPARTURE_PROBABILITY = 0.1

Vocabulary = Mapping[int, Sequence[str]]


class Span(NamedTuple):
    """A word, by number, with its first and past-the-last frame."""

    word: int
    start: int
    stop: int


class Piece(NamedTuple):
    """Frames, the positions of the words that may be in them, and of those that were heard."""

    start: int
    stop: int
    words: range
    anchors: frozenset[int]


class TimedWord(NamedTuple):
    """A word, and each of its phones with its first and past-the-last frame."""

    span: Span
    phones: list[tuple[str, int, int]]


def language_model(word_ids: Sequence[int]) -> str:
    """Return a trigram model, in the ARPA format, that expects these words in this order."""
    model = require("pocketsphinx.lm", "align").ArpaBoLM(
        text=" ".join(map(str, word_ids)), add_start=True, discount_mass=_DEPARTURE_PROBABILITY
    )
    model.compute()
    arpa = io.StringIO()
    model.write(arpa)
    return arpa.getvalue()


def recognise(clips: Sequence[tuple[int, Array]], vocabulary: Vocabulary, arpa: str) -> list[Span]:
    """Return the words heard in clips, each given as its first frame and its samples."""
    # Ranking the Gaussians on every second frame (ds) halves the work. It blurs some boundaries,
    # which does no harm in this pass.
    decoder = _decoder(vocabulary, {"lm": arpa}, fwdflat=False, ds=2)
    heard = []
    for first, audio in clips:
        _decode(decoder, audio)
        heard += [
            Span(word, first + segment.start_frame, first + segment.end_frame + 1)
            for segment in decoder.seg() or ()
            if (word := _word_id(segment.word)) is not None
        ]
    return heard


def time_words(pieces: Sequence[tuple[Piece, Array, Vocabulary]]) -> list[TimedWord]:
    """Return the words found in pieces of audio, each with its phones and their frames."""
    fillers = "".join(f"+{phone}+ {phone}\n" for phone in _FILLER_PHONES)
    vocabulary = {word: sounds for *_, words in pieces for word, sounds in words.items()}
    decoder = _decoder(
        vocabulary, {"fdict": fillers}, lm=None, fillprob=_FILLER_PROBABILITY, **_BEAMS
    )
    timed = []
    for piece, audio, _ in pieces:
        decoder.add_fsg("piece", decoder.create_fsg("piece", 0, len(piece.words), _arcs(piece)))
        decoder.activate_search("piece")
        _decode(decoder, audio)
        if decoder.hyp() is None:
            continue
        # The first pass chose words, pronunciations and pauses; only a second one times phones.
        try:
            decoder.set_alignment()
            _decode(decoder, audio)
        except RuntimeError:  # no path through the phones: these words are reported as not found
            continue
        for entry in decoder.get_alignment():
            if (word := _word_id(entry.name)) is not None:
                phones = [(phone.name, *_frames(phone, piece.start)) for phone in entry]
                timed.append(TimedWord(Span(word, *_frames(entry, piece.start)), phones))
    return timed


def _arcs(piece: Piece) -> list[tuple[int, int, float, str]]:
    """Return a grammar in which state i precedes word i, and words may be skipped at a cost.

    A skip passes over a few words of any kind, or any number that were not heard. Before the first
    anchor and after the last it is free, since those words may lie outside the piece.
    """
    count, arcs = len(piece.words), []
    next_anchor = count
    for state in reversed(range(count)):
        if piece.words[state] in piece.anchors:
            next_anchor = state
        for word in range(state, min(max(next_anchor, state + _SHORT_SKIP) + 1, count)):
            is_free = word == state or (state == 0 and word <= next_anchor < count)
            arcs.append(
                (state, word + 1, 1.0 if is_free else _SKIP_PROBABILITY, str(piece.words[word]))
            )
        is_free = next_anchor == count and bool(piece.anchors)
        arcs.append((state, count, 1.0 if is_free else _SKIP_PROBABILITY, "<sil>"))
    return arcs


def _decoder(vocabulary: Vocabulary, files: dict[str, str], **settings: Any) -> Any:
    """Return a decoder whose words are named by number; `files` holds its other inputs' text."""
    dictionary = "".join(
        f"{word}{f'({i + 1})' if i else ''} {phones}\n"
        for word, pronunciations in vocabulary.items()
        for i, phones in enumerate(pronunciations)
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files | {"dict": dictionary}).items():
            settings[name] = str(Path(folder, name))
            Path(folder, name).write_text(text, encoding="ascii")
        # The lattice pass (bestpath) gives word boundaries that the phone pass cannot keep.
        return require("pocketsphinx", "align").Decoder(
            bestpath=False, loglevel="FATAL", **settings
        )


def _decode(decoder: Any, audio: Array) -> None:
    # Full scale keeps quiet recordings' detail in 16 bits; the dither hides digital silence.
    scaled = audio * (30_000 / max(np.abs(audio).max(), 1e-20))
    dither = np.random.default_rng(0).integers(-2, 3, len(audio), dtype=np.int16)
    decoder.reinit_feat()  # forget the last clip's noise
    decoder.start_utt()
    decoder.process_raw((scaled.astype(np.int16) + dither).tobytes(), full_utt=True)
    decoder.end_utt()


def _word_id(name: str) -> int | None:
    return int(name.partition("(")[0]) if name[0].isdigit() else None


def _frames(entry: Any, first: int) -> tuple[int, int]:
    return first + entry.start, first + entry.start + entry.duration
