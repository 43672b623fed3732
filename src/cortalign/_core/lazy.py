"""Recordings that stay on disk: a signal read on demand, less its bad stretches and channels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .checks import Array
from .messages import warn
from .timebase import to_samples

_INTRACRANIAL = {"ecog", "seeg", "dbs"}
_NON_INVASIVE = {"eeg", "csd", "mag", "grad"}
# What exports put around a contact's name, as in "EEG LA1-Ref" and "POL LA3".
_VENDOR_PREFIX = re.compile(r"(eeg|pol|seeg|ecog|ieeg|lfp|raw|bio|misc)[ _:-]+(?=[^\d\s])", re.I)
_REFERENCE_SUFFIX = re.compile(r" ?[-_] ?(ref\d?|org|avg?|le|gnd)(-\d+)?$", re.IGNORECASE)
# Clinical exports give every channel the same type, so only its name gives an input away.
_AUXILIARY_NAME = re.compile(
    r"(([lrhv]|left|right|chin)[ _-]?)?(e[ck]g|e[om]g).*"
    r"|(resp|edf|bdf|s[ap]o2|temp|sound|light|event|sti|stim|trig|trigger|mic|audio|dc)[ _-].*"
    r"|((left|right|room|patient)[ _-]?)?"
    r"(dc|trig|triggers?|ttl|sync|mkr|mark|marker|events?|mic|microphone|audio|sound|speaker"
    r"|ainp|ain|analog|digital|aux|photo|photodiode|diode|chin|resp|etco2|co2wave)"
    r"[ _-]?(in|out)?[ _-]?([lr]|left|right)?\d*[+-]?"
    r"|(status|photic|pleth|osat|s[ap]o2|pr|hr|pulse?|pulse rate|beat|thor|abdo|xyz|loc|roc"
    r"|sti|ref|gnd)[+-]?|\$.*",
    re.IGNORECASE,
)
_MICROPHONE_WORD = re.compile(r"mic|audio|sound|speaker", re.IGNORECASE)
_TRIGGER_WORD = re.compile(r"sti|trig|ttl|sync|event|status|digital|dc|ain|analog|diode", re.I)
_SCALP_NAME = re.compile(r"(fp|af|ft|fc|tp|cp|po|[fctpoam])(z|[1-9]|10)", re.IGNORECASE)
# Any name that a dense cap may have, such as FCC3h.
_CAP_NAME = re.compile(r"[afctpoim]{1,3}(z|[1-9]|10)h?", re.IGNORECASE)
# Nihon Kohden's names for unused inputs. MNE takes any name that contains one for such an input.
_NIHON_KOHDEN_INPUT = re.compile(r"Mark\d*|DC\d+|NA\d+|Z|\$.*|X\d+(/BP\d)?")
_NIHON_KOHDEN_GUESS = re.compile(r"Mark|DC|NA|Z|\$|X")
_TRIGGER_TYPES = ("its type is stim", "its type is trig")
BY_NAME = "named like an auxiliary input"

# BrainVision puts a type and a slash before a label.
_BAD_LABEL = re.compile(r"([^/]*/)?bad(?![a-z])", re.IGNORECASE)
_ARTEFACT_LABEL = re.compile(r"(?<![a-z])art[ei]facts?(?![a-z])", re.IGNORECASE)
_JOIN_LABEL = re.compile(r"New Segment.*|(BAD|EDGE) boundary|boundary")
_SPOKEN_LABEL = re.compile(r"(?:[^/]*/)?((?:[^\W\d_]|[-'’ .,;:!?…\"“”])+)")
_LONGEST_WORD_SECONDS = 2.0


class Event(NamedTuple):
    """An annotation, in seconds from the first sample, of the named channels or else of all."""

    label: str
    onset: float
    duration: float = 0.0
    channels: tuple[str, ...] = ()
    # Whether it marks a pause of unknown length, between two samples that are stored side by side.
    is_join: bool = False


@dataclass(frozen=True)
class BadStretch:
    """Samples that read as NaN: in the named channels, or in all of them if none is named."""

    start: int
    stop: int
    channels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class LazySignal:
    """A (times, electrodes) signal that reads only the part that is indexed."""

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)
    ndim: ClassVar[int] = 2

    # read(start, stop, names) gives a new array of shape (stop - start, len(names)).
    read: Callable[[int, int, Sequence[str]], Array]
    n_times: int
    fs: float
    names: tuple[str, ...]
    bad_stretches: tuple[BadStretch, ...] = ()
    # Electrodes that other runs have and this one lacks.
    absent: frozenset[str] = frozenset()
    # Every channel of the file, good or not, which gives the order of electrodes among runs.
    file_order: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of times and electrodes."""
        return self.n_times, len(self.names)

    def __len__(self) -> int:
        return self.n_times

    def __repr__(self) -> str:
        return f"<signal of shape {self.shape}, read when indexed>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, index: Any, /) -> Array:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        rows = slice(None) if rows is Ellipsis else rows
        picked = np.array(self.names)[columns]
        names = np.ravel(picked).tolist()
        if isinstance(rows, slice) and (rows.step or 1) > 0:
            start, stop, step = rows.indices(self.n_times)
            block = self._block(start, max(start, stop), names)[::step]
        else:
            times = np.arange(self.n_times)[rows]
            start = int(times.min(initial=self.n_times))
            block = self._block(start, int(times.max(initial=start - 1)) + 1, names)[times - start]
        return block if np.ndim(picked) else block[..., 0]

    def _block(self, start: int, stop: int, names: list[str]) -> Array:
        present = [name for name in names if name not in self.absent]
        if stop > start and present == names != []:
            block = np.asarray(self.read(start, stop, names), dtype=self.dtype)
        else:
            block = np.full((stop - start, len(names)), np.nan)
            if stop > start and present:
                block[:, np.isin(names, present)] = self.read(start, stop, present)
        for bad in self.bad_stretches:
            if bad.start < stop and bad.stop > start:
                columns = np.isin(names, bad.channels) if bad.channels else slice(None)
                block[max(bad.start - start, 0) : bad.stop - start, columns] = np.nan
        return block


def is_raw(value: Any) -> bool:
    """Tell whether `value` is an MNE Raw, without importing MNE."""
    return any(base.__name__ == "BaseRaw" for base in type(value).__mro__)


def is_recording(value: Any) -> bool:
    """Tell whether `value` is an MNE Raw or a Recording."""
    return is_raw(value) or isinstance(getattr(value, "signal", None), LazySignal)


def raw_signal(raw: Any, names: Sequence[str]) -> LazySignal:
    """Return channels of an MNE Raw, with NaN wherever an annotation says that they are bad."""
    signal = raw_samples(raw)
    stretches = bad_stretches(raw_events(raw), signal.fs)
    return replace(signal, names=tuple(names), bad_stretches=stretches, file_order=signal.names)


def raw_samples(raw: Any) -> LazySignal:
    """Return every channel of an MNE Raw, with nothing masked."""
    fs = float(raw.info["sfreq"])
    # MNE fails on a read across a pause in these files. It marks each half a sample early.
    joins = [e.onset for e in raw_events(raw) if e.is_join] if _is_nihon_kohden(raw) else []
    cuts = sorted({round(onset * fs + 0.5) for onset in joins})
    read = partial(_read_raw, raw, (raw.first_samp, raw.n_times), cuts)
    return LazySignal(read, int(raw.n_times), fs, tuple(raw.ch_names))


def raw_events(raw: Any) -> list[Event]:
    """Return the annotations of an MNE Raw."""
    notes = raw.annotations
    onsets = (notes.onset - raw.first_time).tolist()
    rows = zip(map(str, notes.description), onsets, notes.duration, notes.ch_names, strict=True)
    return with_joins([Event(*row) for row in rows], is_eeglab=type(raw).__name__ == "RawEEGLAB")


def with_joins(events: list[Event], *, is_eeglab: bool) -> list[Event]:
    """Flag the events that mark a join. Outside EEGLAB's files, "boundary" may be a word."""
    is_spoken = _spoken_test(events)
    return [
        event._replace(is_join=True)
        if _JOIN_LABEL.fullmatch(event.label)
        and event.onset > 0
        and (is_eeglab or event.label != "boundary" or not is_spoken(event))
        else event
        for event in events
    ]


def bad_stretches(events: Sequence[Event], fs: float) -> tuple[BadStretch, ...]:
    """Return the stretches that events mark as bad data, or as joins."""
    is_spoken = _spoken_test(events)
    return tuple(
        bad_stretch(event.onset, 0 if event.is_join else event.duration, fs, event.channels)
        for event in events
        if np.isfinite(event.onset)
        and (event.is_join or (_sounds_bad(event) and not is_spoken(event)))
    )


def _sounds_bad(event: Event) -> bool:
    is_artefact = event.duration > 0 and _ARTEFACT_LABEL.search(event.label)
    return bool(is_artefact or _BAD_LABEL.match(event.label))


def _spoken_test(events: Sequence[Event]) -> Callable[[Event], bool]:
    """Return a test of whether an event such as "bad" is speech: whether others like it are."""
    peers: dict[tuple[bool, ...] | None, set[str]] = {}
    for event in events:
        if not _sounds_bad(event) and not _JOIN_LABEL.fullmatch(event.label):
            peers.setdefault(_speech_form(event), set()).add(event.label)
    peers.pop(None, None)

    def is_spoken(event: Event) -> bool:
        others = peers.get(_speech_form(event), set())
        if len(others) == 1:
            warn(
                f"Took the event {event.label!r} for speech, like {min(others)!r}. If it marks bad "
                "data, give it a label such as BAD_noise."
            )
        return bool(others)

    return is_spoken


def _speech_form(event: Event) -> tuple[bool, ...] | None:
    """Return whether an event is a phrase, in capitals and of some length; None if not speech."""
    match = _SPOKEN_LABEL.fullmatch(event.label)
    words = match[1].split() if match else []
    if not words or event.channels or event.duration > _LONGEST_WORD_SECONDS * len(words):
        return None
    if event.label.startswith("Bad Interval"):
        return None
    return len(words) > 1, words[0].isupper() and len(words[0]) > 1, bool(event.duration > 0)


def bad_stretch(
    onset: float, duration: float, fs: float, channels: Sequence[str] = ()
) -> BadStretch:
    """Convert from seconds. A join has no duration, and takes one sample so that filters stop."""
    start, stop = to_samples([onset, onset + np.nan_to_num(duration)], fs).tolist()
    return BadStretch(start, max(stop, start + 1), tuple(channels))


def raw_left_out(raw: Any) -> dict[str, str]:
    """Return the channels of an MNE Raw that are not good electrodes, each with the reason."""
    return left_out_channels(raw_types(raw), dict.fromkeys(raw.info["bads"], "marked bad"))


def raw_types(raw: Any) -> dict[str, str]:
    """Return the type of each channel of an MNE Raw or Epochs."""
    types = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    if not _is_nihon_kohden(raw):
        return types
    contact = next((kind for kind in types.values() if kind in _INTRACRANIAL), "eeg")
    return types | {
        name: contact
        for name, kind in types.items()
        if kind in ("misc", "bio", "stim")
        and _NIHON_KOHDEN_GUESS.search(name)
        and not _NIHON_KOHDEN_INPUT.fullmatch(name)
    }


def _is_nihon_kohden(raw: Any) -> bool:
    return type(raw).__name__ == "RawNihon"


def left_out_channels(types: Mapping[str, str], bad: Mapping[str, str]) -> dict[str, str]:
    """Return the channels that are not good electrodes. Scalp EEG counts only on its own."""
    electrode_types = _INTRACRANIAL if _INTRACRANIAL & set(types.values()) else _NON_INVASIVE
    scalp = _scalp_among_contacts([name for name, kind in types.items() if kind == "eeg"])
    reasons = {}
    for name, kind in types.items():
        if kind not in electrode_types:
            reasons[name] = f"its type is {kind}"
        elif name in bad:
            reasons[name] = bad[name]
        elif is_auxiliary(name) or name in scalp:
            reasons[name] = BY_NAME
    return reasons


def _scalp_among_contacts(names: list[str]) -> set[str]:
    """Return the 10-20 electrodes of a mostly intracranial export, which Cz or Fz gives away."""
    bare = {name: contact_name(name).upper() for name in names if not is_auxiliary(name)}
    scalp = {name: match for name, text in bare.items() if (match := _SCALP_NAME.fullmatch(text))}
    n_on_cap = sum(bool(_CAP_NAME.fullmatch(text)) for text in bare.values())
    if 2 * n_on_cap >= len(bare) or not any(match[2] == "Z" for match in scalp.values()):
        return set()
    # On the scalp there are C3 and C4. A shaft has C1 and C2 as well.
    present = set(bare.values())
    return {
        name
        for name, match in scalp.items()
        if match[2] == "Z" or not present >= {f"{match[1]}{number}" for number in (1, 2, 3)}
    }


def contact_name(name: str) -> str:
    """Return a channel's name without the prefix and the reference that an export gave it."""
    name = name.strip()
    if prefix := _VENDOR_PREFIX.match(name):
        # G2 is Micromed's reference.
        name = name[prefix.end() :].removesuffix("-G2")
    return _REFERENCE_SUFFIX.sub("", name)


def is_auxiliary(name: str) -> bool:
    """Tell whether a channel is named like the EKG, a trigger or another auxiliary input."""
    bare = contact_name(name)
    is_earth = bare == "E" and bare != name
    return is_earth or _AUXILIARY_NAME.fullmatch(re.sub(r"(?<=\w)-\d$", "", bare)) is not None


def is_microphone(name: str, reason: str) -> bool:
    """Tell by its name, and by why it is no electrode, whether a channel holds sound."""
    is_named = is_auxiliary(name) and _MICROPHONE_WORD.search(name)
    return reason.lower() == "its type is audio" or bool(is_named and "bad" not in reason)


def is_trigger(name: str, reason: str) -> bool:
    """Tell in the same way whether a channel may hold triggers."""
    is_named = is_auxiliary(name) and _TRIGGER_WORD.search(name)
    return reason.lower() in _TRIGGER_TYPES or bool(is_named and "bad" not in reason)


def _read_raw(
    raw: Any, extent: tuple[int, int], cuts: list[int], start: int, stop: int, names: Sequence[str]
) -> Array:
    position = {name: index for index, name in enumerate(raw.ch_names)}
    if (raw.first_samp, raw.n_times) != extent or not position.keys() >= set(names):
        raise ValueError(
            "The Raw was cropped, resampled or lost channels after this signal was made from it. "
            "Call io.from_mne on it again."
        )
    picks = [position[name] for name in names]
    edges = [start, *(cut for cut in cuts if start < cut < stop), stop]
    parts = [raw.get_data(picks, start=first, stop=last).T for first, last in pairwise(edges)]
    return parts[0] if len(parts) == 1 else np.vstack(parts)
