"""The aligner's two passes over any number of recordings, and which words to believe.

Between the passes, what was heard is matched to the transcript by text, and both are cut into short
pieces that correspond. Times here are 10 ms frames.
"""

import multiprocessing
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from .._core.checks import Array
from .._core.parallel import count_workers, even_slices, progress_bar
from .._core.sequences import shared_words
from . import sphinx
from .speech import Condensed
from .sphinx import Piece, Span, TimedWord

# Sound between words is taken for speech if this many frames are as loud as the words' median.
_LOUD_FRAMES = 15
# A word of up to this many phones can be fitted to almost any speech.
_SHORT_WORD = 4
# Fewer sure words than this between two faults may match by chance.
_FEWEST_FIRM = 3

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

_CLIP_SECONDS = 20
_CLIPS_PER_JOB = 6

Job = Callable[[], list[Any]]


class Fault(NamedTuple):
    """The frames between two believed words, and the positions of the words missing there."""

    start: int
    stop: int
    words: slice


def review(
    timed: list[TimedWord],
    anchors: list[Span],
    n_words: int,
    level: Array,
    windows: Sequence[Window],
) -> tuple[list[TimedWord], list[Fault]]:
    """Return the words to believe, and the faults between them.

    Next to a fault, short words that the recogniser did not hear in the same place are given up:
    no time is better than a wrong one.
    """
    timed = _in_order(timed)
    if not timed:
        return [], []
    typical = np.median(np.concatenate([level[w.span.start : w.span.stop] for w in timed]))
    loud_before = np.append(0, np.cumsum(level >= typical))

    def faults_of(words: list[TimedWord]) -> dict[int, Fault]:
        """Key each fault by the index of the word that follows it."""
        ends = Span(-1, 0, 0), Span(n_words, len(level), len(level))
        spans = [ends[0], *(word.span for word in words), ends[1]]
        return {
            i: Fault(before.stop, after.start, slice(before.word + 1, after.word))
            for i, (before, after) in enumerate(pairwise(spans))
            if after.word > before.word + 1
            or loud_before[after.start] - loud_before[before.stop] >= _LOUD_FRAMES
        }

    faults, believed = faults_of(timed), []
    heard = {span.word: span for span in anchors}
    is_firm = [_is_firm(word, heard.get(word.span.word)) for word in timed]
    for start, stop in pairwise(sorted({0, *faults, len(timed)})):
        firm = [i for i in range(start, stop) if is_firm[i]]
        first = min(firm, default=stop) if start in faults else start
        last = max(firm, default=start - 1) if stop in faults else stop - 1
        is_stray = start in faults and stop in faults and len(firm) < min(_FEWEST_FIRM, n_words)
        is_stray = is_stray and not any(_is_on_time(timed[i].span, windows) for i in firm)
        believed += [] if is_stray else timed[first : last + 1]
    return believed, list(faults_of(believed).values())


def _is_firm(word: TimedWord, heard: Span | None) -> bool:
    same_place = heard is not None and heard.start < word.span.stop and word.span.start < heard.stop
    return same_place or len(word.phones) > _SHORT_WORD


def _is_on_time(span: Span, windows: Sequence[Window]) -> bool:
    window = windows[span.word]
    return window is not None and window[0] <= (span.start + span.stop) / 2 <= window[1]


def _in_order(timed: list[TimedWord]) -> list[TimedWord]:
    """Where two pieces overlap, at the edges of a gap, keep what the earlier one found."""
    ordered = timed[:1]
    for word in timed[1:]:
        last = ordered[-1].span
        if word.span.word > last.word and word.span.start >= last.stop:
            ordered.append(word)
    return ordered


class Reading:
    """A recording, and the pronunciations of each word that should be in it.

    `spans` is (words, 2): the seconds within which each is said to be spoken, or NaN.
    """

    def __init__(self, speech: Condensed, sounds: list[tuple[str, ...]], spans: Array) -> None:
        self.speech, self.sounds = speech, sounds
        starts = np.arange(len(speech))
        frames = np.searchsorted(speech.times(np.column_stack([starts, starts])).onset, spans)
        self.windows: list[Window] = [(first, last) for first, last in frames.tolist()]
        for position in np.flatnonzero(np.isnan(spans).any(axis=1)):
            self.windows[position] = None
        self.has_wrong_times = False
        # Words that sound alike are one word to the recogniser.
        ids = {sound: number for number, sound in enumerate(dict.fromkeys(sounds))}
        self.vocabulary, self.word_ids = dict(enumerate(ids)), [ids[sound] for sound in sounds]

    def listening_jobs(self) -> list[Job]:
        """Return the jobs that recognise words, a few clips each."""
        clips = [(clip[0], self.speech.audio(*clip)) for clip in self.speech.clips(_CLIP_SECONDS)]
        arpa = sphinx.language_model(self.word_ids)
        return _jobs(partial(sphinx.recognise, vocabulary=self.vocabulary, arpa=arpa), clips)

    def anchors(self, heard: list[Span]) -> list[Span]:
        """Return the heard words that tie the transcript to the audio, by its times if they fit."""
        if any(self.windows):
            if (anchors := timed_anchors(heard, self.word_ids, self.windows)) is not None:
                return anchors
            self.windows, self.has_wrong_times = [None] * len(self.windows), True
        return find_anchors(heard, self.word_ids)

    def timing_jobs(self, anchors: list[Span]) -> list[Job]:
        """Return the jobs that time words and phones, a few pieces each."""
        pieces = [
            (p, self.speech.audio(p.start, p.stop), {word: self.sounds[word] for word in p.words})
            for p in cut_pieces(anchors, len(self.sounds), len(self.speech))
        ]
        return _jobs(sphinx.time_words, pieces)


def align(
    readings: Sequence[Reading], *, n_jobs: int, progress: bool
) -> list[tuple[list[sphinx.TimedWord], list[Fault]]]:
    """Return, for each reading, the words that were found and the faults."""
    jobs = [reading.listening_jobs() for reading in readings]
    with _processes(min(count_workers(n_jobs), sum(map(len, jobs)))) as mapping:
        heard = _outputs(mapping, jobs, "Listening", progress)
        anchors = list(map(Reading.anchors, readings, heard))
        jobs = list(map(Reading.timing_jobs, readings, anchors))
        timed = _outputs(mapping, jobs, "Aligning", progress)
    return [
        review(words, found, len(reading.sounds), reading.speech.level, reading.windows)
        for reading, words, found in zip(readings, timed, anchors, strict=True)
    ]


def _jobs(function: Callable[[Any], list[Any]], items: list[Any]) -> list[Job]:
    parts = even_slices(slice(0, len(items)), _CLIPS_PER_JOB)
    return [partial(function, items[part]) for part in parts]


@contextmanager
def _processes(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a ``map`` over processes; pocketsphinx holds the lock that threads would share.

    The pool is our own, since joblib's shared one outlives the call and would hold up the exit of
    a `multiprocessing.Process` for five minutes.
    """
    if workers == 1 or multiprocessing.current_process().daemon:
        yield map
        return
    pool = ProcessPoolExecutor(workers)
    try:
        yield pool.map
    finally:
        pool.shutdown(kill_workers=True)


def _outputs(
    mapping: Callable[..., Iterator[Any]], jobs: list[list[Job]], label: str, progress: bool
) -> list[list[Any]]:
    """Run the jobs of all readings side by side, and join each reading's outputs."""
    every = list(chain(*jobs))
    bar = progress_bar(mapping(operator.call, every), show=progress, label=label, total=len(every))
    outputs = iter(list(bar))
    return [list(chain(*islice(outputs, len(group)))) for group in jobs]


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
