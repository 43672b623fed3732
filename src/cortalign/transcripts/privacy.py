"""Find names and chosen stretches, and remove them from audio and its transcript together."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._core.audio import mono_audio
from .._core.checks import Array, finite_number, item_list, numeric_array
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import as_runs, is_runs, like_input
from .._core.tables import check_table, strings
from .._core.timebase import check_seconds, to_samples
from .pronunciation import bare, plain
from .runs import each_run, one_per_run
from .speech import LOWEST_MICROPHONE_RATE, merge_stretches

_ENDINGS = ("", "s", "es")
# Parts of a longer name that identify no one on their own.
_LINKS = frozenset(
    "a an and at da de del der di dr du in la le mr mrs ms of on st the van von".split()
)
_SIMILARITY = 0.8

_PLACEHOLDER = "[removed]"
_TIMES = ["onset", "offset"]
_WORD_COLUMNS = ["word", *_TIMES, "speaker"]
_PHONE_COLUMNS = ["phone", *_TIMES, "speaker", "word", "word_index"]


class Names:
    """The names to remove. Text is compared as its letters and digits alone."""

    def __init__(self, names: Iterable[str], *, each_part: bool) -> None:
        self._spellings: dict[str, set[str]] = {}
        for name in names:
            if not (parts := _parts(name)):
                raise ValueError(f"Each of names needs a letter or a digit, but one is {name!r}.")
            # "Anna's" is a name for "Anna", and the parts of a number mean nothing alone.
            whole = "".join(_parts(re.sub(r"'s$", "", bare(name))))
            alone = {p for p in parts if each_part and p.isalpha() and len(p) > 1} - _LINKS
            self._spellings[name] = {whole, *alone}
        self._stems = set().union(*self._spellings.values())
        self._forms = {stem + ending for stem in self._stems for ending in _ENDINGS}
        self._prefixes = {form[:n] for form in self._forms for n in range(1, len(form) + 1)}

    def find(self, words: Sequence[str]) -> Array:
        """Return, for each word, whether it holds a name or a piece of one."""
        found = np.zeros(len(words), dtype=bool)
        for first, last, _ in self._matches(words):
            found[first : last + 1] = True
        return found

    def absent_from(self, words: Sequence[str]) -> list[str]:
        """Return the names of which `words` hold nothing."""
        seen = {form for *_, form in self._matches(words)}
        return [
            name
            for name, stems in self._spellings.items()
            if not any(stem + ending in seen for stem in stems for ending in _ENDINGS)
        ]

    def lookalikes(self, words: Iterable[str]) -> list[str]:
        """Return the words that contain a name or are spelled nearly like one."""
        stems = [stem for stem in self._stems if len(stem) > 3]
        return [
            word
            for word in dict.fromkeys(map(bare, words))
            if any(stem in word for stem in stems)
            or difflib.get_close_matches(word.removesuffix("'s"), stems, 1, _SIMILARITY)
        ]

    def _matches(self, words: Sequence[str]) -> list[tuple[int, int, str]]:
        """Return the first and last row of each match, and its letters."""
        parts = [(row, part) for row, word in enumerate(words) for part in _parts(word)]
        matches = []
        for start, (first, _) in enumerate(parts):
            letters = ""
            for last, part in (parts[i] for i in range(start, len(parts))):
                letters += part
                if letters not in self._prefixes:
                    break
                if letters in self._forms:
                    matches.append((first, last, letters))
        return matches


def _parts(text: str) -> list[str]:
    """Split at anything but letters or digits, between the two, and where a capital follows."""
    spaced = plain(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[DM]r)(?=[A-Z])", " ", text))
    # "Don't" does not mention Don.
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"n't\b", "nt", spaced))


class Deidentified(Result):
    """Audio and its tables with names removed. Nothing here records what they were.

    Attributes
    ----------
    audio : array
        The audio in its own shape, type and rate, silent in the blanked stretches.
    words : DataFrame
        Every row, in order. A removed word reads ``[removed]`` and has NaN times.
    phones : DataFrame or None
        The phones, without those of removed words and intervals, and those with no time.
    blanked : DataFrame
        ``onset`` and ``offset`` of each silenced stretch, in seconds.
    """

    audio: Array
    words: pd.DataFrame
    phones: pd.DataFrame | None
    blanked: pd.DataFrame

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return a copy of `blanked`."""
        return self.blanked.copy()

    def __repr__(self) -> str:
        seconds = (self.blanked.offset - self.blanked.onset).sum()
        removed = (self.words.word == _PLACEHOLDER).sum()
        return f"<Deidentified: {removed} words removed, {seconds:.1f} s blanked>"


def deidentify(
    audio: Any,
    words: Any,
    *,
    fs: float,
    names: str | Iterable[str] = (),
    intervals: Any = None,
    phones: Any = None,
    each_part: bool = True,
    margin: float = 0.2,
) -> Any:
    """Blank out names and intervals in the audio, the words and the phones together.

    Names are found whatever their case, accents, punctuation or spacing, and as possessives and
    plurals. A name with no time is blanked from the timed word before it to the one after it.
    Speakers named after one of `names` are renamed. Other columns could give a name away, so they
    are left out.

    For several runs, give `audio`, `words`, `intervals` and `phones` as lists with an item for
    each. A renamed speaker has the same label in all of them.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels)
        A sound file's samples, or an amplifier's microphone channel.
    words : DataFrame
        ``word``, ``onset`` and ``offset``, in seconds on the audio's clock; ``speaker`` if known.
    fs : float
        The audio's sampling rate in Hz.
    names : str or iterable of str
        Words or phrases to remove wherever they occur.
    intervals : array, shape (intervals, 2), or DataFrame with ``onset`` and ``offset``
        Stretches to remove, in seconds, with every word that reaches into them.
    phones : DataFrame, optional
        ``phone``, ``onset``, ``offset``, and ``speaker``, ``word`` and ``word_index`` if known.
    each_part : bool
        Let "Anna Smith" also remove "Anna" and "Smith" where they stand alone.
    margin : float
        Seconds of audio also blanked on each side of a removed word, for errors in its times.

    Returns
    -------
    Deidentified, or a list with one per run
        Copies of the audio and the tables, and the stretches that were blanked.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> words = pd.DataFrame({"word": ["Ask", "Zoë's"], "onset": [0.2, 1], "offset": [0.5, 1.5]})
    >>> safe = ca.transcripts.deidentify(np.ones(32_000), words, fs=16_000, names="Zoe")
    >>> safe.words.word.tolist(), safe.blanked.values.tolist()
    (['Ask', '[removed]'], [[0.8, 1.7]])
    """
    fs = finite_number(fs, "fs", minimum=LOWEST_MICROPHONE_RATE)
    margin = finite_number(margin, "margin", minimum=0)
    listed = strings(item_list(names, "names"), "names")
    wanted, sounds = Names(listed, each_part=each_part), as_runs(audio)
    tables = one_per_run(words, "words", audio)
    stretches, phone_tables = (
        [None] * len(sounds) if value is None else one_per_run(value, name, audio)
        for name, value in (("intervals", intervals), ("phones", phones))
    )
    chosen = each_run(partial(_interval_pairs, allow_one=not is_runs(audio)), stretches)
    if not listed and not any(map(len, chosen)):
        raise ValueError("There is nothing to remove: give names, intervals or both.")

    settings = {"fs": fs, "margin": margin, "each_part": each_part}
    job = partial(_remove, wanted=wanted, settings=settings)
    runs = each_run(job, sounds, tables, chosen, phone_tables)
    _rename_speakers([table for run in runs for table in (run.words, run.phones)], wanted)
    _report(wanted, [word for table in tables for word in table.word], runs)
    return like_input(runs, audio)


def _remove(
    audio: Any, words: Any, chosen: Array, phones: Any, wanted: Names, settings: dict[str, Any]
) -> Deidentified:
    """Remove the names and the chosen intervals from one run."""
    fs, margin = settings["fs"], settings["margin"]
    n_times = len(mono_audio(audio, fs=fs))
    duration = n_times / fs
    words = _known_columns(words, "words", _WORD_COLUMNS, n_times, fs)
    _check_intervals(chosen, duration)

    is_timed = (words.offset > words.onset).to_numpy()
    spans = _spans(words, is_timed, duration)
    is_name = wanted.find(list(words.word))
    _check_placed(spans, is_name, duration)
    removed = is_name | _overlap(np.sort(spans, axis=1), chosen)
    spoken = spans[is_name | (removed & is_timed)]
    blanked = merge_stretches(np.vstack([spoken + np.array([-margin, margin]), chosen]))
    blanked = blanked.clip(0, duration)

    if len(untimed := merge_stretches(spans[is_name & ~is_timed])):
        stretches = listing(f"{start:.1f}–{stop:.1f} s" for start, stop in untimed)
        warn(f"Some names have no time, so all the audio around them was blanked: {stretches}.")
    if phones is not None:
        phones = _known_columns(phones, "phones", _PHONE_COLUMNS, n_times, fs)
        phones = _remaining_phones(phones, removed, np.vstack([spoken, chosen]), wanted)
    words.loc[removed, "word"] = _PLACEHOLDER
    words.loc[removed, _TIMES] = np.nan
    return Deidentified(
        audio=_silence(audio, to_samples(blanked, fs)),
        words=words,
        phones=phones,
        blanked=pd.DataFrame(blanked, columns=_TIMES),
        settings=settings,
    )


def _known_columns(
    table: Any, name: str, known: list[str], n_times: int, fs: float
) -> pd.DataFrame:
    """Return a new table of the `known` columns, without the old one's index or attributes."""
    table = check_table(table, name, *known[:3])
    check_seconds(table[_TIMES].to_numpy(), name, n_times=n_times, fs=fs, of="audio")
    if others := [column for column in table if column not in known]:
        warn(f"These columns of {name} could reveal a name and are left out: {listing(others)}.")
    return pd.DataFrame({key: table[key].to_numpy(copy=True) for key in known if key in table})


def _interval_pairs(intervals: Any, *, allow_one: bool) -> Array:
    """Among runs a bare pair is refused: it could be one of several meant for a single run."""
    if isinstance(intervals, pd.DataFrame):
        intervals = check_table(intervals, "intervals", *_TIMES)[_TIMES]
    spans = numeric_array(() if intervals is None else intervals, "intervals").astype(float)
    if spans.size and not (spans.shape[1:] == (2,) or (allow_one and spans.shape == (2,))):
        raise ValueError(
            f"intervals must be (onset, offset) pairs, but has shape {spans.shape}. For runs, give "
            "a list of pairs for each, as in [[(1, 2)], []]."
        )
    return spans.reshape(-1, 2)


def _check_intervals(spans: Array, duration: float) -> None:
    is_valid = (spans[:, 0] < spans[:, 1]) & (spans[:, 0] < duration) & (spans[:, 1] > 0)
    if not is_valid.all():
        raise ValueError(
            f"Each of intervals must be an onset and a later offset, in seconds, within the "
            f"audio's {duration:.1f} s, but one is {spans[~is_valid][0].tolist()}."
        )


def _spans(words: pd.DataFrame, is_timed: Array, duration: float) -> Array:
    """Return where each word may lie: its own times, or else those of its timed neighbours."""
    earliest = words.onset.where(is_timed).ffill().fillna(0)
    latest = words.offset.where(is_timed).bfill().fillna(duration)
    # A word may have one time, or no length; that time is still a clue to its place.
    own = words[_TIMES]
    return np.column_stack([np.fmin(earliest, own.min(axis=1)), np.fmax(latest, own.max(axis=1))])


def _check_placed(spans: Array, is_name: Array, duration: float) -> None:
    starts, stops = spans.T
    lost = np.flatnonzero(is_name & ((starts >= stops) | (starts >= duration) | (stops <= 0)))
    if len(lost):
        raise ValueError(
            f"The names in rows {listing(lost)} of words cannot be placed in the audio's "
            f"{duration:.1f} s, so they would stay audible. Give them times on the audio's clock; "
            "for a name with no time, the words around it must be in order."
        )


def _overlap(spans: Array, stretches: Array) -> Array:
    """Return, for each span, whether it reaches into any stretch."""
    starts, stops = merge_stretches(stretches).T
    return np.searchsorted(starts, spans[:, 1]) > np.searchsorted(stops, spans[:, 0], side="right")


def _remaining_phones(
    phones: pd.DataFrame, removed: Array, stretches: Array, wanted: Names
) -> pd.DataFrame:
    # Times, word numbers and labels each suffice, so that one stale column cannot leak a name.
    spans = phones[_TIMES].to_numpy()
    drop = _overlap(spans + np.array([1e-6, -1e-6]), stretches) | np.isnan(spans).any(axis=1)
    if "word_index" in phones:
        drop |= phones.word_index.isin(np.flatnonzero(removed)).to_numpy()
    if "word" in phones:
        drop |= phones.word.isin(_mentions(phones.word, wanted)).to_numpy()
    return phones[~drop].reset_index(drop=True)


def _mentions(labels: Iterable[Any], wanted: Names) -> list[Any]:
    return [label for label in dict.fromkeys(labels) if wanted.find([str(label)])[0]]


def _rename_speakers(tables: list[Any], wanted: Names) -> None:
    tables = [table for table in tables if table is not None and "speaker" in table]
    speakers = [speaker for table in tables for speaker in table.speaker.unique()]
    free = (
        name for n in range(1, 2 * len(speakers) + 1) if (name := f"speaker{n}") not in speakers
    )
    renamed = dict(zip(_mentions(speakers, wanted), free, strict=False))
    for table in tables:
        table["speaker"] = [renamed.get(speaker, speaker) for speaker in table.speaker]


def _silence(audio: Any, stretches: Array) -> Array:
    silenced = np.array(audio)
    zero = 2 ** (8 * silenced.itemsize - 1) if silenced.dtype.kind == "u" else 0
    for start, stop in stretches:
        silenced[start:stop] = zero
    return silenced


def _report(wanted: Names, texts: list[str], runs: list[Deidentified]) -> None:
    if absent := wanted.absent_from(texts):
        warn(f"These names are not in the transcript: {listing(absent, 50)}. Check their spelling.")
    kept = [word for run in runs for word in run.words.word if word != _PLACEHOLDER]
    if similar := wanted.lookalikes(kept):
        warn(
            f"These words resemble a name and were kept: {listing(similar, 50)}. Add to names any "
            "that must go."
        )
