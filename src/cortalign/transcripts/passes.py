"""The aligner's two passes over any number of recordings, and which words to believe.

Times here are 10 ms frames.
"""

import multiprocessing
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from .._core.checks import Array
from .._core.parallel import count_workers, even_slices, progress_bar
from . import sphinx
from .anchors import Span, Window, cut_pieces, find_anchors, timed_anchors
from .speech import Condensed
from .sphinx import TimedWord

# Sound between words is taken for speech if this many frames are as loud as the words' median.
_LOUD_FRAMES = 15
# A word of up to this many phones can be fitted to almost any speech.
_SHORT_WORD = 4
# Fewer sure words than this between two faults may match by chance.
_FEWEST_FIRM = 3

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
