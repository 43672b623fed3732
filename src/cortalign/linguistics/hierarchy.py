"""From audio, words and phones to the feature groups of Keshishian et al., with their controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from .. import acoustics
from .._core.checks import item_list, one_of, sampling_rate, whole_number
from .._core.described import made_by
from .._core.messages import listing, warn
from .._core.results import Result
from .._core.runs import as_runs, like_input, matching_runs, run_label
from .._core.tables import check_columns
from ..acoustics.frames import count_frames, run_lengths
from ..acoustics.spectrograms import mel_above_silence, mel_names
from . import levels
from .levels import Shuffle
from .lexicon import Lexicon, checked, lexicon_for
from .units import Sound, Units, checked_sound, read_speech

# Each group, in order, and the arguments that it needs besides the words.
_NEEDS = {
    "spectrogram": ("audio",),
    "edges": ("audio",),
    "onsets": (),
    "pitch": ("audio", "phones"),
    "phonemes": ("phones",),
    "phonotactics": ("phones",),
    "frequency": (),
    "cohort": ("phones",),
    "semantic": ("semantic_density",),
}
_LEXICAL = {"phonotactics", "frequency", "cohort"}
# How long each run's signal may outlast its audio before a wrong rate is the likelier cause.
_SPARE_SECONDS = 10


class SpeechFeatures(Result):
    """Named groups of features on one time base, and a control for each linguistic one.

    Where a list of runs was given, each array and each table of units is a list of runs.

    Attributes
    ----------
    groups : dict
        Name -> float32 Signal (times, columns), with no NaN: the `stimulus` of a TRF.
    controls : dict
        Name -> a function that takes a random generator and returns a shuffled group.
    columns : dict
        Name -> the names of the group's columns.
    coverage : DataFrame
        Per linguistic group: its unit, their number on the time base, how many of them and what
        fraction have a value, and the commonest that have none. `to_frame` returns it.
    words, phones : DataFrame
        The tables given, with each unit's `centre` in seconds and its values: not centred, and
        NaN where unknown.
    """

    groups: dict[str, Any]
    controls: dict[str, Shuffle]
    columns: dict[str, list[str]]
    coverage: pd.DataFrame
    words: Any
    phones: Any

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return the coverage of each linguistic group."""
        return self.coverage.reset_index()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(columns)}" for name, columns in self.columns.items())
        return f"<SpeechFeatures ({sizes}) at {self.settings['fs_out']:g} Hz>"


def speech_features(
    audio: Any,
    words: Any,
    phones: Any,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    lexicon: Lexicon | None = None,
    semantic_density: Mapping[str, float] | None = None,
    groups: Sequence[str] | None = None,
    shape: str = "impulse",
    n_mels: int = 128,
    n_jobs: int = -1,
    progress: bool = True,
) -> SpeechFeatures:
    """Describe speech at every level from sound to meaning, on a signal's time base.

    Graded values are centred over their units, and an unknown one is set to that mean. The group
    "onsets" marks where words and phones begin, so that no other group gains by marking it too.

    Parameters
    ----------
    audio : array (samples,), a list of runs, or None
        At any level.
    words : DataFrame, or a list of runs
        With the columns word, onset and offset, in seconds. Untimed words add nothing. A table
        with a row for each of several trials is one word in each.
    phones : DataFrame, a list of runs, or None
        With the columns phone, onset and offset. The column word_index gives the row of each
        phone's word, or -1; without it, phones are matched to words by time.
    fs : float, optional
        The audio's sampling rate in Hz, if it does not carry it.
    fs_out : float
        The sampling rate of the neural signal, and so of the features.
    n_times : int, or one per run, optional
        The signal's number of samples. By default, the audio's duration.
    lexicon : Lexicon, optional
        By default, `english_lexicon()`.
    semantic_density : mapping, optional
        Word -> semantic neighbourhood density, such as `io.read_elp` gives.
    groups : sequence of str, optional
        Any of "spectrogram", "edges", "onsets", "pitch", "phonemes", "phonotactics", "frequency",
        "cohort" and "semantic". By default, all that the arguments given allow.
    shape : {"impulse", "step"}
        Put each value at its unit's onset, or hold it until the offset.
    n_mels : int
        The spectrogram's number of bands.
    n_jobs : int
        The number of threads that track the pitch; -1 is one per core.
    progress : bool
        Show a progress bar if the work is slow.

    Returns
    -------
    SpeechFeatures

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> ca.linguistics.speech_features(
    ...     sample.audio, sample.words, sample.phones, groups=["onsets", "phonemes"]
    ... )
    <SpeechFeatures (onsets: 2, phonemes: 39) at 100 Hz>
    """
    fs_out, n_mels = sampling_rate(fs_out, "fs_out"), whole_number(n_mels, "n_mels")
    one_of(shape, "shape", ("impulse", "step"))
    chosen = _choose_groups(groups, audio=audio, phones=phones, semantic_density=semantic_density)
    n_runs = np.asarray(n_times).size if audio is None else len(as_runs(audio))
    if isinstance(words, pd.DataFrame) and len(words) == n_runs > 1:
        words = [words.iloc[[trial]] for trial in range(n_runs)]
    given = {"words": words, "audio": audio, "phones": phones}
    matching_runs(**{name: value for name, value in given.items() if value is not None})
    sound = None if audio is None else checked_sound(audio, fs)
    lengths = _lengths(sound, n_times, fs_out, len(as_runs(words)))
    if not _LEXICAL.isdisjoint(chosen):
        lexicon = lexicon_for(_spellings(as_runs(words)), lexicon)
    elif lexicon is not None:
        checked(lexicon)
    speech = read_speech(words, phones, lexicon, lengths=lengths, fs=fs_out, steps=shape == "step")

    builders = {
        "phonemes": lambda: levels.phonemes(speech),
        "phonotactics": lambda: levels.phonotactics(speech, checked(lexicon)),
        "frequency": lambda: levels.frequency(speech, checked(lexicon)),
        "cohort": lambda: levels.cohorts(speech, checked(lexicon)),
        "semantic": lambda: levels.semantic(speech, semantic_density),
        "pitch": lambda: levels.pitch(speech, cast(Sound, sound), n_jobs=n_jobs, progress=progress),
    }
    built = {name: build() for name, build in builders.items() if name in chosen}
    linguistic = {name: built[name] for name in chosen if name in built}
    coverage = _coverage(linguistic)

    records = {name: made_by("speech_features", group=name, shape=shape) for name in chosen}
    columns = {name: level.columns for name, level in linguistic.items()}
    controls = {
        name: replace(
            level.control,
            settings={**level.control.settings, "columns": level.columns, "record": records[name]},
        )
        for name, level in linguistic.items()
    }
    series = {}
    if "onsets" in chosen:
        series["onsets"], columns["onsets"] = levels.onsets(speech)
    if sound is not None and not {"spectrogram", "edges"}.isdisjoint(chosen):
        mels = mel_above_silence(
            sound.runs, fs=sound.fs, fs_out=fs_out, n_mels=n_mels, n_times=lengths
        )
        series["spectrogram"] = mels
        series["edges"] = [run[:, np.newaxis] for run in acoustics.edges(mels)]
        columns |= {"spectrogram": mel_names(n_mels, sound.fs), "edges": ["edges"]}
    return SpeechFeatures(
        groups={
            name: controls[name].truth()
            if name in controls
            else speech.words.timeline.describe(series[name], columns[name], records[name])
            for name in chosen
        },
        controls=controls,
        columns={name: columns[name] for name in chosen},
        coverage=coverage,
        words=_value_tables(words, speech.words, linguistic),
        phones=None if phones is None else _value_tables(phones, speech.phones, linguistic),
        settings={"fs_out": fs_out, "shape": shape, "n_mels": n_mels},
    )


def _choose_groups(groups: Sequence[str] | None, **inputs: Any) -> list[str]:
    lacking = {name: [n for n in needs if inputs[n] is None] for name, needs in _NEEDS.items()}
    if groups is None:
        return [name for name in _NEEDS if not lacking[name]]
    wanted = item_list(groups, "groups")
    if not wanted:
        raise ValueError(f"groups is empty. Choose among {listing(_NEEDS, len(_NEEDS))}.")
    for name in wanted:
        if missing := lacking[one_of(name, "Each item of groups", _NEEDS)]:
            raise ValueError(f"The group {name!r} needs {missing[0]}, but {missing[0]} is None.")
    return list(dict.fromkeys(wanted))


def _spellings(tables: list[Any]) -> list[Any]:
    for run, table in enumerate(tables):
        check_columns(table, run_label("words", run, len(tables)), "word")
    return [table["word"] for table in tables]


def _lengths(sound: Sound | None, n_times: Any, fs_out: float, n_runs: int) -> list[int]:
    if sound is None:
        if n_times is None:
            raise ValueError("Without audio, give n_times: the signal's number of samples.")
        return run_lengths(n_times, n_runs)
    lengths = count_frames(sound.runs, n_times, fs=sound.fs, fs_out=fs_out)
    heard, recorded = sum(map(len, sound.runs)) / sound.fs, sum(lengths) / fs_out
    if recorded > 1.2 * heard + _SPARE_SECONDS * n_runs:
        warn(
            f"n_times lasts {recorded:.0f} s at fs_out={fs_out:g}, but audio only {heard:.0f} s; "
            "the rest is silence. Check that fs_out is the signal's sampling rate."
        )
    return lengths


def _coverage(linguistic: dict[str, levels.Level]) -> pd.DataFrame:
    rows = []
    for name, level in linguistic.items():
        table, values = level.units.table, level.control.values
        counted = level.units.timeline.placed & table["is_speech"].to_numpy()
        unknown = table["entry"][counted & np.isnan(values).any(axis=1)]
        total = int(counted.sum())
        commonest = listing(unknown.astype(object).value_counts().index)
        message = (
            f"{total - len(unknown)} of the {total} {level.units.name}s have a value for {name!r}"
            f"{f' (missing: {commonest})' if commonest else ''}. Check that the inputs agree in "
            "language, phone alphabet and timing, or leave this out of groups."
        )
        if len(unknown) == total:
            raise ValueError(message)
        if len(unknown) > total / 2:
            warn(f"Only {message}")
        known = total - len(unknown)
        rows.append((name, level.units.name, total, known, known / total, commonest))
    columns = ["group", "unit", "total", "known", "fraction", "unknown"]
    return pd.DataFrame(rows, columns=columns).set_index("group")


def _value_tables(given: Any, units: Units, linguistic: dict[str, levels.Level]) -> Any:
    """Return the user's tables of `units` with a column for each of their values."""
    added = {"centre": (units.table["onset"] + units.table["offset"]).to_numpy() / 2}
    if units.name == "phone":
        added["phoneme"] = units.table["entry"].to_numpy(object)
    for name, level in linguistic.items():
        if level.units is units and name != "phonemes":
            added |= dict(zip(level.columns, level.control.values.T, strict=True))
    as_given = np.argsort(units.table.index)
    tables = as_runs(given)
    rows = np.split(as_given, np.cumsum([len(table) for table in tables])[:-1])
    outputs = [
        table.assign(**{name: values[in_run] for name, values in added.items()})
        for table, in_run in zip(tables, rows, strict=True)
    ]
    return like_input(outputs, given)
