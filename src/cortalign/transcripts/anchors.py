"""Match what was heard to the transcript by text, and cut both into short pieces that correspond.

Times here are 10 ms frames.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .._core.sequences import shared_words

_SHORTEST_PIECE, _LONGEST_PIECE, _CLEAR_PAUSE = 750, 2500, 50
# A longer gap between anchors is not searched, but for its edges.
_GAP_FRAMES, _GAP_WORDS = 3000, 80
_EDGE_WORDS = 8
# Nor is one with this much time to spare, in which the words could be fitted to other speech.
_SPARE_FRAMES, _SLOW_WORD_FRAMES = 300, 150
_WORD_FRAMES = 40
# An utterance's times may be out by this much. One that is longer than this places no word.
_SLACK_FRAMES, _LONGEST_UTTERANCE = 100, 6000
# Times are believed if they let this share be matched of the words that match by text alone.
_AGREEMENT = 0.75
# What a match counts for outside its utterance: just outside, and anywhere else.
_NEAR_WEIGHT, _FAR_WEIGHT = 0.5, 0.25

# The frames within which the transcript says that a word is spoken, if it says.
Window = tuple[int, int] | None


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


def find_anchors(heard: Sequence[Span], word_ids: Sequence[int]) -> list[Span]:
    """Return the heard words that belong to phrases of the transcript, numbered by position."""
    pairs = shared_words([span.word for span in heard], word_ids)
    return [heard[at]._replace(word=position) for at, position in pairs]


def timed_anchors(
    heard: Sequence[Span], word_ids: Sequence[int], windows: Sequence[Window]
) -> list[Span] | None:
    """Return the heard words that lie where the transcript's times put them, numbered by position.

    A time lets even a lone "yes" be matched, and tells a phrase from its repeat. Return None if
    the text matches far better than the times do, as when they are on another clock.
    """
    middles: dict[int, list[tuple[float, int]]] = {}
    for at, span in enumerate(heard):
        middles.setdefault(span.word, []).append(((span.start + span.stop) / 2, at))
    weights, placed = {}, set()
    for position, (word, window) in enumerate(zip(word_ids, windows, strict=True)):
        if window is None or window[1] - window[0] > _LONGEST_UTTERANCE:
            continue
        placed.add(position)
        found = middles.get(word, [])
        low = bisect_left(found, (window[0] - _SLACK_FRAMES, 0))
        for middle, at in found[low : bisect_right(found, (window[1] + _SLACK_FRAMES, len(heard)))]:
            weights[at, position] = 1.0 if window[0] <= middle <= window[1] else _NEAR_WEIGHT
    by_text = shared_words([span.word for span in heard], word_ids)
    if len(_best_chain(weights)) < _AGREEMENT * sum(position in placed for _, position in by_text):
        return None
    weights = dict.fromkeys(by_text, _FAR_WEIGHT) | weights
    return [heard[at]._replace(word=position) for at, position in _best_chain(weights)]


def _best_chain(weights: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
    """Return the pairs of greatest total weight in which both numbers rise."""
    # The best chains so far, by rising last position and rising weight, each as (pair, the rest).
    ends, totals = [-1], [0.0]
    chains: list[Any] = [None]
    for at, position in sorted(weights, key=lambda pair: (pair[0], -pair[1])):
        place = bisect_left(ends, position)
        total = totals[place - 1] + weights[at, position]
        if place < len(ends) and ends[place] == position and totals[place] >= total:
            continue
        beaten = slice(place, bisect_right(totals, total))
        link = (at, position), chains[place - 1]
        ends[beaten], totals[beaten], chains[beaten] = [position], [total], [link]
    pairs, chain = [], chains[-1]
    while chain:
        pair, chain = chain
        pairs.append(pair)
    return pairs[::-1]


def cut_pieces(anchors: Sequence[Span], n_words: int, n_frames: int) -> list[Piece]:
    """Cut the audio and the transcript at pauses between anchors, and around long gaps."""
    first, last = Span(-1, 0, 0), Span(n_words, n_frames, n_frames)
    pieces = []
    start, first_word, heard = 0, 0, []
    for before, after in pairwise([first, *anchors, last]):
        pause, missed = after.start - before.stop, after.word - before.word - 1
        longest = min(_GAP_FRAMES, _SPARE_FRAMES + _SLOW_WORD_FRAMES * missed)
        if is_gap := pause > longest or missed > _GAP_WORDS:
            words = min(missed, _EDGE_WORDS)
            frames = min(pause, _WORD_FRAMES * (words + 1))
        elif missed == 0 and after != last and _ends_piece(before.stop - start, pause):
            frames, words = pause // 2, 0
        else:
            heard.append(after.word)
            continue
        if heard or not is_gap:
            spoken = range(first_word, before.word + 1 + words)
            pieces.append(Piece(start, before.stop + frames, spoken, frozenset(heard)))
        start, first_word = after.start - frames, after.word - words
        heard = [after.word] if after != last else []
    if heard:
        pieces.append(Piece(start, n_frames, range(first_word, n_words), frozenset(heard)))
    return pieces


def _ends_piece(length: int, pause: int) -> bool:
    """Wait for a clear pause, but ask for less of one as the piece grows."""
    return length > _SHORTEST_PIECE and pause >= _CLEAR_PAUSE * (1 - length / _LONGEST_PIECE)
