"""The aligner's two passes over any number of recordings, spread over processes."""

import multiprocessing
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from .._core.parallel import count_workers, even_slices, progress_bar
from . import sphinx
from .anchors import Span, cut_pieces, find_anchors
from .faults import Fault, review
from .speech import Condensed

_CLIP_SECONDS = 20
_CLIPS_PER_JOB = 6

Job = Callable[[], list[Any]]


class Reading:
    """A recording, and the pronunciations of each word that should be in it."""

    def __init__(self, speech: Condensed, sounds: list[tuple[str, ...]]) -> None:
        self.speech, self.sounds = speech, sounds
        # Words that sound alike are one word to the recogniser.
        ids = {sound: number for number, sound in enumerate(dict.fromkeys(sounds))}
        self.vocabulary, self.word_ids = dict(enumerate(ids)), [ids[sound] for sound in sounds]

    def listening_jobs(self) -> list[Job]:
        """Return the jobs that recognise words, a few clips each."""
        clips = [(clip[0], self.speech.audio(*clip)) for clip in self.speech.clips(_CLIP_SECONDS)]
        arpa = sphinx.language_model(self.word_ids)
        return _jobs(partial(sphinx.recognise, vocabulary=self.vocabulary, arpa=arpa), clips)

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
        anchors = list(map(find_anchors, heard, [reading.word_ids for reading in readings]))
        jobs = list(map(Reading.timing_jobs, readings, anchors))
        timed = _outputs(mapping, jobs, "Aligning", progress)
    return [
        review(words, found, len(reading.sounds), reading.speech.level)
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
    return [list(chain(*islice(outputs, len(own)))) for own in jobs]
