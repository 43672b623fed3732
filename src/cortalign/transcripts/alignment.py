"""Force-align a transcript to its audio, to words and phones."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.audio import audio_rate
from .._core.checks import Array
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import as_runs, each_run, like_input, one_per_run, per_run
from .._core.tables import are_phrases, check_table, strings
from ..io.alignments import read_utterances
from .passes import Fault, Reading, align
from .pronunciation import REMARK, bare, check_pronounceable, custom_dictionary, pronounce
from .speech import Condensed
from .sphinx import TimedWord

# A bracketed remark is one token, even with spaces in it, and a dash ends a token.
_TOKEN = re.compile(rf"(?:{REMARK.pattern}|[^\s—–])+[—–]*|[—–]+")
_FILE_NAME = re.compile(
    r".{1,250}\.(txt|lab|csv|tsv|xlsx|json|textgrid|srt|vtt|eaf|cha)", re.IGNORECASE
)


class Alignment(Result):
    """A transcript's words and phones, timed in seconds from the start of the audio.

    Attributes
    ----------
    words : DataFrame
        ``word``, ``onset``, ``offset``, ``speaker``: every word of the transcript, as written and
        in order. A word that was not found has NaN times.
    phones : DataFrame
        ``phone`` (ARPAbet, without stress), ``onset``, ``offset``, ``speaker``, ``word``, and
        ``word_index``, the word's position in `words`.
    unaligned : DataFrame
        The stretches to listen to: ``onset``, ``offset``, the ``text`` that was not found there
        (empty for speech that the transcript lacks), and the ``word_index`` at which it starts.
    guessed : dict
        The words that no dictionary had, with the phones that their spelling suggested.
    """

    words: pd.DataFrame
    phones: pd.DataFrame
    unaligned: pd.DataFrame
    guessed: dict[str, str]

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return a copy of `words`."""
        return self.words.copy()

    def __repr__(self) -> str:
        return (
            f"<Alignment of {self.words.onset.count()} of {len(self.words)} words, "
            f"{len(self.phones)} phones, {len(self.unaligned)} unaligned stretches>"
        )


@per_run
def force_align(
    audio: Any,
    transcript: Any,
    *,
    fs: float | None = None,
    pronunciations: Mapping[str, str | Sequence[str]] | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> Alignment | list[Alignment]:
    """Find the times of an English transcript's words and phones, with pocketsphinx.

    A recogniser that expects the transcript first listens to the whole recording. The phrases
    that it hears as written tie the text to the audio, and the short pieces between them are then
    aligned. So time grows in proportion to the recording, and a fault in the transcript stays
    where it is.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        A recording of any length.
    transcript : str, sequence of str, DataFrame or path, or a list with one per run
        The text, as one string or a list of words or lines; a table with a ``word`` or ``text``
        column, whose other columns are kept; or a file that `io.read_utterances` reads. The
        ``onset`` and ``offset`` of utterances, to about a second, show where to look for their
        words; those of single words are ignored. Numbers may be in digits. Remarks in [], {} or
        <> keep their row and get no time.
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.
    pronunciations : mapping, optional
        ARPAbet phones that replace the dictionary's, such as ``{"Siobhan": "SH IH V AO N"}``.
    n_jobs : int
        The number of processes; -1 is one per core.
    progress : bool
        Show progress bars.

    Returns
    -------
    Alignment, or a list with one per run
        The words, the phones, and the stretches that did not align.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> opening = sample.audio[: round(sample.words.offset[3] * sample.fs)]
    >>> alignment = ca.transcripts.force_align(opening, "The ferry stopped running", fs=sample.fs)
    >>> alignment.phones.query("word == 'ferry'").phone.tolist()
    ['F', 'EH', 'R', 'IY']
    """
    fs = audio_rate(audio, fs)
    custom = custom_dictionary(pronunciations or {})
    transcripts = one_per_run(transcript, "transcript", audio)
    scripts = each_run(partial(_script, custom=custom), transcripts)
    speech = each_run(partial(Condensed, fs=fs), as_runs(audio))
    readings = [Reading(run, s.sounds, s.spans) for run, s in zip(speech, scripts, strict=True)]
    timed, faults = zip(*align(readings, n_jobs=n_jobs, progress=progress), strict=True)
    tabulate = partial(_alignment, settings={"fs": float(fs), "pronunciations": custom})
    return like_input(each_run(tabulate, scripts, readings, timed, faults), audio)


class _Script(NamedTuple):
    """A transcript's table, the words of it that are spoken, how they may sound, and when."""

    words: pd.DataFrame
    said: pd.Series
    sounds: list[tuple[str, ...]]
    guessed: dict[str, str]
    spans: Array


def _script(transcript: Any, custom: dict[str, list[str]]) -> _Script:
    words, spans = _word_table(transcript)
    check_pronounceable(words.word, custom)
    spoken = {word: pronounce(word, custom) for word in words.word.unique()}
    said = words.word[[bool(spoken[word].pronunciations) for word in words.word]]
    if said.empty:
        raise ValueError(f"transcript must hold English words, but has [{listing(words.word)}].")
    guessed = {bare(word): s.pronunciations[0] for word, s in spoken.items() if s.guessed}
    # A file may list one speaker's utterances after another's.
    said = said.iloc[np.argsort(spans.onset.ffill().fillna(0)[said.index], kind="stable")]
    sounds = [spoken[word].pronunciations for word in said]
    return _Script(words, said, sounds, guessed, spans.loc[said.index].to_numpy())


def _alignment(
    script: _Script,
    reading: Reading,
    timed: list[TimedWord],
    faults: list[Fault],
    settings: dict[str, Any],
) -> Alignment:
    words, said, speech = script.words, script.said, reading.speech
    if reading.has_wrong_times:
        warn(
            "The transcript's own times do not fit the audio, so only its text was used. Are they "
            "on another clock?"
        )
    if not timed:
        raise ValueError(
            f"None of the transcript ({listing(said, 5)}) was found in the audio. Check that it is "
            f"this recording's text, and that the audio's rate is fs={settings['fs']:g}."
        )
    rows = said.index[[word.span.word for word in timed]]
    words.loc[rows, ["onset", "offset"]] = speech.times([w.span[1:] for w in timed]).to_numpy()
    alignment = Alignment(
        words=words,
        phones=_phone_table(timed, words.loc[rows], speech),
        unaligned=speech.times([(fault.start, fault.stop) for fault in faults]).assign(
            text=[" ".join(said.iloc[fault.words]) for fault in faults],
            word_index=np.append(said.index, len(words))[[fault.words.start for fault in faults]],
        ),
        guessed=script.guessed,
        settings=settings,
    )
    _report(alignment)
    return alignment


def _word_table(transcript: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each word with no times, and the times of each word's utterance."""
    is_name = isinstance(transcript, str) and _FILE_NAME.fullmatch(transcript)
    is_file = (is_name or isinstance(transcript, os.PathLike)) and Path(transcript).is_file()
    if is_file and Path(transcript).suffix.lower() not in (".txt", ".lab"):
        transcript, is_name = read_utterances(transcript), None
    if is_name or isinstance(transcript, bytes) or not isinstance(transcript, Iterable):
        raise TypeError(
            f"transcript must be text, a list of words, a DataFrame or a timed file that exists, "
            f"but got {transcript!r:.80}. Read a file first, with Path.read_text or "
            "io.read_utterances."
        )
    if isinstance(transcript, str):
        transcript = [transcript]
    if not isinstance(transcript, pd.DataFrame):
        transcript = pd.DataFrame({"word": _split(strings(transcript, "transcript"))})
    if "word" in transcript and are_phrases(check_table(transcript, "transcript", "word").word):
        transcript = transcript.drop(columns="text", errors="ignore").rename(
            columns={"word": "text"}
        )
    if is_by_utterance := "word" not in transcript and "text" in transcript:
        phrases = strings(transcript.text.fillna(""), "transcript.text")
        split = transcript.drop(columns="text").assign(word=[_split([text]) for text in phrases])
        transcript = split.explode("word").dropna(subset="word")
    table = check_table(transcript, "transcript", "word").reset_index(drop=True)
    given = table if is_by_utterance else table[[]]
    spans = given.reindex(columns=["onset", "offset"]).apply(pd.to_numeric, errors="coerce")
    table = table.assign(onset=np.nan, offset=np.nan, speaker=table.get("speaker", ""))
    table = table[list(dict.fromkeys(["word", "onset", "offset", "speaker", *table]))].copy()
    # The new times are on the audio's clock, whatever the old ones were on.
    table.attrs.pop("clock_offset", None)
    return table, spans.astype(float)


def _split(phrases: list[str]) -> list[str]:
    return [word for phrase in phrases for word in _TOKEN.findall(phrase)]


def _phone_table(timed: list[TimedWord], words: pd.DataFrame, speech: Condensed) -> pd.DataFrame:
    phones = [phone for word in timed for phone in word.phones]
    table = speech.times([phone[1:] for phone in phones])
    table.insert(0, "phone", [phone[0] for phone in phones])
    owners = words.loc[words.index.repeat([len(word.phones) for word in timed])]
    return table.assign(
        speaker=owners.speaker.to_numpy(), word=owners.word.to_numpy(), word_index=owners.index
    )


def _report(alignment: Alignment) -> None:
    if len(alignment.unaligned):
        warn(
            f"The audio and the transcript disagree at {listing(alignment.unaligned.onset, 5)} s; "
            f"{alignment.words.onset.isna().sum()} of {len(alignment.words)} words have no time. "
            "See .unaligned."
        )
    if alignment.guessed:
        warn(
            f"The phones of these words were guessed from their spelling: "
            f"{listing(alignment.guessed)}. See .guessed, and correct them with pronunciations=."
        )
