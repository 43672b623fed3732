"""Find names and chosen stretches, and remove them from audio and its transcript together."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._core.audio import audio_rate, mono_audio
from .._core.checks import Array, finite_number, item_list, numeric_array
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import as_runs, each_run, is_runs, like_input, one_per_run, per_run
from .._core.tables import check_table, strings
from .._core.timebase import check_seconds, to_samples
from ..io.alignments import UNKNOWN_WORDS, left_out_tags
from .names import Names
from .speech import LOWEST_MICROPHONE_RATE, merge_stretches

_PLACEHOLDER = "[removed]"
_TIMES = ["onset", "offset"]
_WORD_COLUMNS = ["word", *_TIMES, "speaker"]
_PHONE_COLUMNS = ["phone", *_TIMES, "speaker", "word", "word_index"]

_FRAME_SECONDS, _FEWEST_FRAME_SAMPLES = 0.04, 8
# In dB. Silence is within the first of the background, or more than the second under loud speech.
# Audio whose loud parts are within the third of its background shows no silence.
_ABOVE_BACKGROUND, _UNDER_SPEECH, _LEAST_RANGE = 6.0, 50.0, 15.0
# A word is faint if it stays this low, as a share of the way from the background to loud speech.
_FAINT, _FAINT_BY_CHANCE = 0.4, 2
# Shifts of the words, in seconds, that show how many would be faint on another clock.
_SHIFTS, _NEARBY_SECONDS = np.arange(-600, 601) / 10, 5
_MOST_WORDS_SHIFTED = 1000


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


@per_run
def deidentify(
    audio: Any,
    words: Any,
    *,
    fs: float | None = None,
    names: str | Iterable[str] = (),
    intervals: Any = None,
    phones: Any = None,
    each_part: bool = True,
    margin: float = 0.2,
    spare: str | Iterable[str] = (),
    check_clock: bool = True,
) -> Deidentified | list[Deidentified]:
    """Blank out names and intervals in the audio, the words and the phones together.

    Names are found whatever their case, accents, punctuation or spacing, as possessives and
    plurals, in other spellings (Jon for John), and in the tags that `io.read_words` left out. A
    name with no time is blanked from the timed word before it to the one after it. Speakers whose
    labels are made from `names` are renamed. Other columns could give a name away, so they are
    left out.

    For several runs, give `audio`, `words`, `intervals` and `phones` as lists with an item for
    each. A renamed speaker has the same label in all of them.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels)
        A sound file's samples, or an amplifier's microphone channel.
    words : DataFrame
        ``word``, ``onset`` and ``offset``, in seconds on the audio's clock; ``speaker`` if known.
    fs : float, optional
        The audio's sampling rate in Hz, unless it carries it.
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
    spare : str or iterable of str
        Words to keep although they resemble a name, such as "merry" beside "Mary".
    check_clock : bool
        Refuse words that do not lie where the audio has sound, since the names would stay audible.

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
    fs = finite_number(audio_rate(audio, fs), "fs", minimum=LOWEST_MICROPHONE_RATE)
    margin = finite_number(margin, "margin", minimum=0)
    listed = strings(item_list(names, "names"), "names")
    spared = strings(item_list(spare, "spare"), "spare")
    wanted, sounds = Names(listed, each_part=each_part, spare=spared), as_runs(audio)
    tables = one_per_run(words, "words", audio)
    stretches, phone_tables = (
        [None] * len(sounds) if value is None else one_per_run(value, name, audio)
        for name, value in (("intervals", intervals), ("phones", phones))
    )
    chosen = each_run(partial(_interval_pairs, allow_one=not is_runs(audio)), stretches)
    if not listed and not any(map(len, chosen)):
        raise ValueError("There is nothing to remove: give names, intervals or both.")

    settings = {"fs": fs, "margin": margin, "each_part": each_part, "check_clock": check_clock}
    texts = [word for run in each_run(_all_labels, tables) for word in run]
    alike = wanted.lookalikes(texts) if listed else {}
    job = partial(_remove, wanted=wanted, alike=alike, settings=settings)
    runs = each_run(job, sounds, tables, chosen, phone_tables)
    _rename_speakers([table for run in runs for table in (run.words, run.phones)], wanted)
    _report(wanted, texts, alike, runs)
    return like_input(runs, audio)


def _all_labels(words: Any) -> list[str]:
    return [*check_table(words, "words", "word", *_TIMES).word, *words.attrs.get("left_out", ())]


def _remove(
    audio: Any,
    given: pd.DataFrame,
    chosen: Array,
    phones: Any,
    wanted: Names,
    alike: Mapping[str, bool],
    settings: dict[str, Any],
) -> Deidentified:
    """Remove the names and the chosen intervals from one run."""
    fs, margin = settings["fs"], settings["margin"]
    mono = mono_audio(audio, fs=fs)
    n_times, duration = len(mono), len(mono) / fs
    words = _known_columns(given, "words", _WORD_COLUMNS, n_times, fs)
    _check_intervals(chosen, duration)

    is_timed = (words.offset > words.onset).to_numpy()
    spans = _spans(words, is_timed, duration)
    is_name = _are_names(list(words.word), wanted, alike)
    _check_placed(spans, is_name, duration)
    in_tags = _tag_spans(given, wanted, alike, duration)
    removed = is_name | _overlap(np.sort(spans, axis=1), chosen)
    spoken = np.vstack([spans[is_name | (removed & is_timed)], in_tags])
    padding = np.array([-margin, margin])
    blanked = merge_stretches(np.vstack([spoken + padding, chosen])).clip(0, duration)
    if settings["check_clock"]:
        loudness, names = _Loudness(mono, fs), np.vstack([spans[is_name], in_tags]) + padding
        if len(names):
            shift = given.attrs.get("clock_offset", 0.0)
            _check_clock(loudness, spans[is_timed], names.clip(0, duration), shift, margin)
        if (silent := loudness.are_silent(chosen)).any():
            warn(f"These intervals held no sound: {_stretches(chosen[silent])}. Check their clock.")

    if len(untimed := merge_stretches(spans[is_name & ~is_timed])):
        warn(
            "Some names have no time, so all the audio around them was blanked: "
            f"{_stretches(untimed)}."
        )
    if phones is not None:
        phones = _known_columns(phones, "phones", _PHONE_COLUMNS, n_times, fs)
        phones = _remaining_phones(phones, removed, np.vstack([spoken, chosen]), wanted, alike)
    words.loc[removed, "word"] = _PLACEHOLDER
    words.loc[removed, _TIMES] = np.nan
    return Deidentified(
        audio=_silence(audio, to_samples(blanked, fs)),
        words=words,
        phones=phones,
        blanked=pd.DataFrame(blanked, columns=_TIMES),
        settings=settings,
    )


def _are_names(words: list[str], wanted: Names, alike: Mapping[str, bool]) -> Array:
    # What an aligner could not find in its dictionary is, more often than not, a name.
    may_be = [alike.get(w, False) or (bool(wanted) and w.lower() in UNKNOWN_WORDS) for w in words]
    return wanted.find(words) | np.array(may_be, dtype=bool)


def _tag_spans(
    words: pd.DataFrame, wanted: Names, alike: Mapping[str, bool], duration: float
) -> Array:
    """Return the times of the names in tags such as [Anna], which the table has no row for."""
    tags, spans = left_out_tags(words)
    is_name = _are_names(tags, wanted, alike)
    starts, stops = spans.T
    if (lost := is_name & ~((starts < stops) & (starts < duration) & (stops > 0))).any():
        raise ValueError(
            f"words lacks the rows of {listing(dict.fromkeys(np.array(tags)[lost].tolist()))}, "
            "which io.read_words left out as tags. They cannot be placed in the audio, so a name "
            "could stay audible. Pass the table with every row that was read, or write those tags "
            "in the file as plain words."
        )
    return spans[is_name]


class _Loudness:
    """Which frames hold sound, and which are loud. If none stands out, all but zeros are."""

    def __init__(self, audio: Array, fs: float) -> None:
        length = min(max(round(_FRAME_SECONDS * fs), _FEWEST_FRAME_SAMPLES), len(audio))
        frames = audio[: len(audio) // length * length].reshape(-1, length)
        means = frames.mean(axis=1)
        # A microphone channel may have a large offset.
        blocks = (
            frames[at : at + 1000] - means[at : at + 1000, None]
            for at in range(0, len(frames), 1000)
        )
        power = np.concatenate([np.einsum("fs,fs->f", block, block) for block in blocks])
        is_sound = is_loud = (power > 0) | (means != 0)
        if np.count_nonzero(power) > is_sound.sum() / 2:
            level = 10 * np.log10(power + 1e-30)
            background, loud = np.percentile(level[power > 0], [2, 99])
            background = max(background, loud - _UNDER_SPEECH)
            if loud - background > _LEAST_RANGE:
                is_sound = level > background + _ABOVE_BACKGROUND
                is_loud = level > background + _FAINT * (loud - background)
        self._rate = fs / length
        self._sound_before, self._loud_before = (
            np.append(0, np.cumsum(x)) for x in (is_sound, is_loud)
        )

    def are_silent(self, spans: Array) -> Array:
        """Return, for each of (spans, 2) in seconds, whether it holds no sound."""
        return self._hold_none(self._sound_before, spans, np.zeros(1))[0]

    def count_faint(self, spans: Array, shifts: Array) -> Array:
        """Return, for each shift in seconds, how many spans then hold no loud frame."""
        return np.count_nonzero(self._hold_none(self._loud_before, spans, shifts), axis=1)

    def _hold_none(self, before: Array, spans: Array, shifts: Array) -> Array:
        starts, stops = (spans * self._rate + [0, 1]).astype(int).T
        moves = np.round(shifts * self._rate).astype(int)[:, np.newaxis]
        return before.take(starts + moves, mode="clip") == before.take(stops + moves, mode="clip")


def _check_clock(
    loudness: _Loudness, words: Array, names: Array, clock_offset: float, margin: float
) -> None:
    """Refuse to blank stretches that may not be where the names are spoken."""
    words = words[:: len(words) // _MOST_WORDS_SHIFTED + 1]
    faint = loudness.count_faint(words, _SHIFTS)
    as_given = faint[np.abs(_SHIFTS) <= margin / 2].min()
    (unshifted,) = loudness.count_faint(words, np.array([-clock_offset]))
    # On the right clock, fewer words are faint than on most others, and about as few as on any.
    fewest, usual = faint.min(), np.median(faint[np.abs(_SHIFTS) <= _NEARBY_SECONDS])
    most = min(0.8 * usual, fewest + 0.15 * (usual - fewest)) + _FAINT_BY_CHANCE
    if (silent := loudness.are_silent(names)).any():
        fault = f"The audio is silent at {_stretches(names[silent])}, where words has a name"
    elif as_given > most:
        fault = f"{as_given / len(words):.0%} of the words lie in pauses of the audio"
    elif abs(clock_offset) > margin / 2 and unshifted <= 1.25 * as_given + _FAINT_BY_CHANCE:
        fault = f"words was read with clock_offset={clock_offset:g}, and fits no better for it"
    else:
        return
    raise ValueError(
        f"{fault}, so the names may stay audible. Give words on this audio's clock, before any "
        "clock_offset or sync.to_recording. If they are on it, pass check_clock=False."
    )


def _stretches(spans: Array) -> str:
    return listing(f"{start:.1f}–{stop:.1f} s" for start, stop in spans)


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
    clues = words[_TIMES]
    return np.column_stack(
        [np.fmin(earliest, clues.min(axis=1)), np.fmax(latest, clues.max(axis=1))]
    )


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
    phones: pd.DataFrame, removed: Array, stretches: Array, wanted: Names, alike: Mapping[str, bool]
) -> pd.DataFrame:
    # Times, word numbers and labels each suffice, so that one stale column cannot leak a name.
    spans = phones[_TIMES].to_numpy()
    drop = _overlap(spans + np.array([1e-6, -1e-6]), stretches) | np.isnan(spans).any(axis=1)
    if "word_index" in phones:
        drop |= phones.word_index.isin(np.flatnonzero(removed)).to_numpy()
    if "word" in phones:
        labels = [w for w in phones.word.unique() if _are_names([str(w)], wanted, alike)[0]]
        drop |= phones.word.isin(labels).to_numpy()
    return phones[~drop].reset_index(drop=True)


def _rename_speakers(tables: list[Any], wanted: Names) -> None:
    tables = [table for table in tables if table is not None and "speaker" in table]
    speakers = [speaker for table in tables for speaker in table.speaker.unique()]
    free = (
        name for n in range(1, 2 * len(speakers) + 1) if (name := f"speaker{n}") not in speakers
    )
    named = [label for label in dict.fromkeys(speakers) if wanted.is_in_label(str(label))]
    renamed = dict(zip(named, free, strict=False))
    for table in tables:
        table["speaker"] = [renamed.get(speaker, speaker) for speaker in table.speaker]


def _silence(audio: Any, stretches: Array) -> Array:
    silenced = np.array(audio)
    zero = 2 ** (8 * silenced.itemsize - 1) if silenced.dtype.kind == "u" else 0
    for start, stop in stretches:
        silenced[start:stop] = zero
    return silenced


def _report(
    wanted: Names, texts: list[str], alike: Mapping[str, bool], runs: list[Deidentified]
) -> None:
    if absent := wanted.absent_from(texts):
        warn(f"These names are not in the transcript: {listing(absent, 50)}. Check their spelling.")
    exact = {word for word, is_name in zip(texts, wanted.find(texts), strict=True) if is_name}
    if others := [word for word, may_be in alike.items() if may_be and word not in exact]:
        warn(
            f"These words may be other spellings of a name, and were removed too: "
            f"{listing(others, 50)}. List in spare= any that must stay."
        )
    kept = {word for run in runs for word in run.words.word}
    if similar := [word for word in alike if word in kept]:
        warn(
            f"These words resemble a name and were kept: {listing(similar, 50)}. Add to names any "
            "that must go."
        )
