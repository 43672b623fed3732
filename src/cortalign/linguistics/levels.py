"""The six linguistic levels of Keshishian et al., and their shuffles of lookup tables, not time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.checks import Array, Seed
from .._core.described import Signal
from .._core.messages import listing
from .._core.results import Result
from ..acoustics import mean_pitch
from . import lexicon as lexical
from .events import Timeline
from .lexicon import WORD_START, Lexicon, Phones
from .text import headword
from .units import Sound, Speech, Units

# No more of the phones heard than this may be missing from the lexicon's alphabet.
_FOREIGN_SHARE = 0.25


class Shuffle(Result):
    """A feature's control. Call it with a random generator to draw a fresh one.

    Every phone or word has a key, such as its biphone or its spelling, that looks its value up.
    A draw reassigns the values among the keys of each stratum. The true feature is one of the
    possible draws, and is built by the same code.

    Attributes
    ----------
    values : array (events, columns)
        The true values, with NaN where unknown.
    keys : array (events,)
        The number of each event's key, or -1 for an event that keeps its value.
    positions : array (events,)
        Where a key stands for a whole word's phones, each one's place in the word; otherwise 0.
    first_events, strata : array (keys,)
        The first event that has each key, and the key's stratum.
    timeline : Timeline
    """

    values: Array
    keys: Array
    positions: Array
    first_events: Array
    strata: Array
    timeline: Timeline

    def __call__(self, rng: Seed) -> Signal | list[Signal]:
        """Return a control in the shape of the true feature."""
        return self._series(self.draw(rng), shuffled=True)

    def truth(self) -> Signal | list[Signal]:
        """Return the true feature."""
        return self._series(self.values)

    def draw(self, rng: Seed) -> Array:
        """Return a control's (events, columns) values, before centring."""
        lots = np.random.default_rng(rng).random(len(self.strata))
        donors = np.empty(len(self.strata), int)
        donors[np.argsort(self.strata, kind="stable")] = np.lexsort((lots, self.strata))
        sources = np.arange(len(self.keys))
        moved = self.keys >= 0
        sources[moved] = self.first_events[donors[self.keys[moved]]] + self.positions[moved]
        return self.values[sources]

    def _series(self, values: Array, **notes: bool) -> Signal | list[Signal]:
        """Put `values` on the time base.

        Centring each draw by its own mean makes an unknown value an average one in the true
        feature and in every control alike, so none of them can use it as a marker.
        """
        if self.settings["centre"]:
            values = values - pd.DataFrame(values[self.timeline.placed]).mean().to_numpy()
        names, record = self.settings.get("columns"), self.settings.get("record", {})
        return self.timeline.describe(self.timeline.render(values), names, record | notes)


def shuffle_values(units: Units, values: Array, *, keys: Any, strata: Any) -> Shuffle:
    """Reassign one row of values per key. Unknown values stay where they are."""
    movable = units.timeline.placed & ~np.isnan(values).any(axis=1)
    numbers, first_events = _number_keys(keys, movable)
    return Shuffle(
        values=values,
        keys=numbers,
        positions=np.zeros(len(values), int),
        first_events=first_events,
        strata=np.asarray(strata, int)[first_events],
        timeline=units.timeline,
        settings={"centre": True},
    )


def shuffle_sequences(phones: Units, values: Array, *, keys: Any, centre: bool) -> Shuffle:
    """Reassign whole words' sequences of values among the keys that have as many phones."""
    tokens = phones.table["token"].to_numpy()
    cut_short = np.isin(tokens, tokens[~phones.timeline.placed])
    numbers, first_events = _number_keys(keys, (tokens >= 0) & ~cut_short)
    return Shuffle(
        values=values,
        keys=numbers,
        positions=phones.table["position"].to_numpy(),
        first_events=first_events,
        strata=phones.table["length"].to_numpy()[first_events],
        timeline=phones.timeline,
        settings={"centre": centre},
    )


def _number_keys(keys: Any, movable: Array) -> tuple[Array, Array]:
    """Return each event's key as a number, or -1 if it cannot move, and each key's first event."""
    numbers = np.full(len(movable), -1)
    numbers[movable] = pd.factorize(pd.Series(list(keys), dtype=object)[movable])[0]
    return numbers, np.flatnonzero(movable)[np.unique(numbers[movable], return_index=True)[1]]


class Level(NamedTuple):
    """One linguistic group: the units that carry it, its columns, and its values and control."""

    units: Units
    columns: list[str]
    control: Shuffle


def pitch(speech: Speech, sound: Sound, *, n_jobs: int, progress: bool) -> Level:
    """Each phone's mean F0. Spoken words with as many phones swap their sequences."""
    table = speech.phones.table
    rows = [np.flatnonzero(table["run"] == run) for run in range(len(sound.runs))]
    bounds = ([table[edge].to_numpy()[in_run] for in_run in rows] for edge in ("onset", "offset"))
    means = mean_pitch(sound.runs, *bounds, fs=sound.fs, n_jobs=n_jobs, progress=progress)
    values = np.empty((len(table), 1))
    values[np.concatenate(rows), 0] = np.concatenate(means)
    values[~table["is_speech"]] = np.nan
    control = shuffle_sequences(speech.phones, values, keys=table["token"], centre=True)
    return Level(speech.phones, ["pitch"], control)


def phonemes(speech: Speech) -> Level:
    """One-hot phonemes. Word types with as many phones swap their pronunciations."""
    table = speech.phones.table
    one_hot = pd.get_dummies(table["entry"], dtype=np.float32)
    words = np.append(speech.words.table["entry"], "")[table["token"]]
    keys = zip(words, table["spoken"], strict=True)
    values = np.ascontiguousarray(one_hot)
    control = shuffle_sequences(speech.phones, values, keys=keys, centre=False)
    return Level(speech.phones, list(one_hot.columns), control)


def phonotactics(speech: Speech, lexicon: Lexicon) -> Level:
    """Biphone surprisal. Biphones swap values, the word-initial ones among themselves."""
    table = speech.phones.table
    _check_alphabet(table, lexicon)
    values = _along_words(table, lambda spoken: [lexical.phonotactics(spoken, lexicon)])
    biphones = [(WORD_START, *prefix)[-2:] for prefix in _prefixes(table)]
    control = shuffle_values(speech.phones, values, keys=biphones, strata=table["position"] == 0)
    return Level(speech.phones, ["phonotactics"], control)


def frequency(speech: Speech, lexicon: Lexicon) -> Level:
    """Log word frequency. Word types with as many phones swap values."""
    values = lexical.zipf(speech.words.table["entry"], lexicon)
    return _word_level(speech.words, "frequency", values)


def cohorts(speech: Speech, lexicon: Lexicon) -> Level:
    """Cohort surprisal and entropy. Prefixes of equal length swap their pairs of values."""

    def measures(spoken: Phones) -> list[Array]:
        cohort = lexical.cohort(spoken, lexicon)
        return [cohort.surprisal, cohort.entropy]

    table = speech.phones.table
    _check_alphabet(table, lexicon)
    values = _along_words(table, measures)
    control = shuffle_values(speech.phones, values, keys=_prefixes(table), strata=table["position"])
    return Level(speech.phones, ["surprisal", "entropy"], control)


def semantic(speech: Speech, semantic_density: Any) -> Level:
    """Semantic neighbourhood density. Word types with as many phones swap values."""
    density = dict(lexical.word_values(semantic_density, "semantic_density"))
    values = [density.get(headword(word, density), np.nan) for word in speech.words.table["entry"]]
    return _word_level(speech.words, "semantic", np.array(values))


def onsets(speech: Speech) -> tuple[list[Array], list[str]]:
    """Return the series and names of the columns that mark the units and carry no value."""
    timelines = {}
    for name, table, timeline in speech:
        if len(table):
            timelines[f"{name} onset"] = replace(timeline, widths=timeline.widths.clip(max=1))
        if (timeline.widths > 1).any():
            timelines[f"in {name}"] = timeline
    marks = [line.render(np.ones((len(line.starts), 1))) for line in timelines.values()]
    return [np.hstack(columns) for columns in zip(*marks, strict=True)], list(timelines)


def _word_level(words: Units, name: str, values: Array) -> Level:
    types, lengths = words.table["entry"], words.table["length"]
    control = shuffle_values(words, values[:, np.newaxis], keys=types, strata=lengths)
    return Level(words, [name], control)


def _check_alphabet(phones: pd.DataFrame, lexicon: Lexicon) -> None:
    heard = phones["entry"].dropna()
    foreign = heard[~heard.isin(lexicon.phones)]
    if len(foreign) > _FOREIGN_SHARE * len(heard):
        raise ValueError(
            f"phones and lexicon use different phone alphabets: phones has "
            f"{listing(foreign.unique())}, and lexicon {listing(sorted(lexicon.phones))}. Make a "
            "Lexicon from the dictionary that the aligner used."
        )


def _prefixes(phones: pd.DataFrame) -> list[Phones]:
    pairs = zip(phones["spoken"], phones["position"], strict=True)
    return [spoken[: position + 1] for spoken, position in pairs]


def _along_words(phones: pd.DataFrame, measures: Callable[[Phones], list[Array]]) -> Array:
    """Return the (phones, measures) values of each word's phones, and NaN outside words."""
    in_word = phones["token"].to_numpy() >= 0
    # The empty word gives the number of columns even where there are no words.
    words = [(), *phones["spoken"][in_word & (phones["position"] == 0)]]
    by_form = {spoken: np.transpose(measures(spoken)) for spoken in set(words)}
    values = np.full((len(phones), by_form[()].shape[1]), np.nan)
    values[in_word] = np.concatenate([by_form[spoken] for spoken in words])
    return values
