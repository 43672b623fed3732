"""The bundled sample of speech."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import soundfile

from .._core.described import Signal, made_by

_DATA = Path(__file__).with_name("data")


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """A recording of speech with its timed words and phones.

    Attributes
    ----------
    audio : Signal, shape (samples,)
        Mono, float32.
    fs : int
        The audio's sampling rate in Hz.
    words : DataFrame
        ``word``, ``onset``, ``offset``, ``speaker``. Words keep their case and punctuation; times
        are in seconds.
    phones : DataFrame
        ``phone`` (ARPAbet, without stress), ``onset``, ``offset``, ``speaker``, ``word``, and
        ``word_index``, the word's position in `words`.
    """

    audio: Signal
    fs: int
    words: pd.DataFrame
    phones: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"<Sample of {len(self.audio) / self.fs:.0f} s at {self.fs} Hz, "
            f"{len(self.words)} words, {len(self.phones)} phones>"
        )


def load_sample() -> Sample:
    """Load a five-minute English story, read by a synthetic voice and force-aligned.

    Returns
    -------
    Sample
        The audio at 16 kHz, and the times of its words and phones.
    """
    audio, fs = soundfile.read(_DATA / "story.opus", dtype="float32")
    words, phones = (
        pd.read_csv(_DATA / f"story_{name}.tsv", sep="\t", keep_default_na=False)
        for name in ("words", "phones")
    )
    return Sample(Signal(audio, fs=fs, record=made_by("load_sample")), fs, words, phones)
