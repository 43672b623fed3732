"""A recording: its good electrodes, read on demand, and what was left out."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list
from .._core.described import Signal
from .._core.lazy import (
    Event,
    LazySignal,
    bad_stretches,
    is_raw,
    is_trigger,
    left_out_channels,
    raw_events,
    raw_samples,
    raw_types,
)
from .._core.messages import listing, warn
from .._core.triggers import find_pulses

Read = Callable[[int, int, Sequence[str]], Array]

# The label of a gap in the samples, which is NaN already.
PAUSE = "(not recorded)"
_VOLTS = {"": 1.0, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "micro": 1e-6, "n": 1e-9, "nano": 1e-9}
# The micro sign and the Greek letter, also as UTF-8 and Shift JIS look when read as Latin-1.
_MICRO = re.compile("\xc2\xb5|\xce\xbc|\x83\xca|[µμ]")
# Pauses are filled with NaN up to this many seconds in all, or this many times the data.
_LONGEST_PAUSES, _MOST_PAUSE_PER_DATA = 3600.0, 10.0
_CLOCK_JITTER = 0.002


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recording:
    """The good electrodes of one recording. Pass it wherever a signal is wanted.

    Attributes
    ----------
    signal : array-like, shape (times, electrodes)
        Read when indexed, as in ``signal[:5000]``; ``signal[:]`` reads it all. Bad stretches and
        pauses are NaN. Values are in volts where the file gives a unit.
    left_out : dict
        The name of each other channel -> why it is not in `signal`.
    events : DataFrame
        The file's annotations: ``label``, and ``onset`` and ``offset`` in seconds from the first
        sample. If any concerns particular channels, it has a row for each, named in ``electrode``.
        Each pulse of a stim or DC channel has a row too, labelled with its code, as in ``TRIG/5``.
    trials : DataFrame or None
        The trials of an NWB file: ``onset`` and ``offset`` as in `events`, and its other columns.
    start : float
        The time of the first sample on the file's own clock, in seconds.
    line_freq : float or None
        The mains frequency, if the file states it.
    """

    # A list of recordings is a list of runs.
    ndim: ClassVar[int] = 2

    signal: LazySignal
    left_out: dict[str, str]
    trials: pd.DataFrame | None = None
    start: float = 0.0
    line_freq: float | None = None
    _channels: Mapping[str, LazySignal | Callable[[], LazySignal]]
    _annotations: pd.DataFrame
    _trigger_channels: Sequence[str] = ()

    @cached_property
    def events(self) -> pd.DataFrame:
        """The annotations and triggers. Trigger channels are read when this is first used."""
        tables = []
        for name in self._trigger_channels:
            if len(pulses := find_pulses(*self.channel(name), name=name, sure=True)):
                labels = [f"{name}/{code}" for code in pulses["code"]]
                tables.append(pulses.drop(columns="code").assign(label=labels))
        if not tables:
            return self._annotations
        joined = pd.concat([self._annotations, *tables])
        return joined.sort_values("onset", kind="stable", ignore_index=True)

    @property
    def fs(self) -> float:
        """The sampling rate, in Hz."""
        return self.signal.fs

    @property
    def names(self) -> list[str]:
        """The names of the columns of `signal`."""
        return list(self.signal.names)

    def channel(self, name: str) -> tuple[Signal, float]:
        """Read any one channel whole, such as the microphone, with no stretch masked.

        Parameters
        ----------
        name : str
            An electrode, or a channel in `left_out`.

        Returns
        -------
        samples : Signal, shape (times,)
            From the recording's first sample on. NaN where the channel was not recorded.
        fs : float
            The channel's own sampling rate, which may differ from the electrodes'.
        """
        if name not in self.left_out and name not in self.names:
            choices = listing([*self.left_out, *self.names], 30)
            raise ValueError(f"The recording has no channel {name!r}. It has {choices}.")
        source = self._channels[name]
        source = source() if callable(source) else source
        samples = np.asarray(source.read(0, source.n_times, [name])[:, 0], dtype=float)
        return Signal(samples, fs=source.fs, names=[name]), source.fs

    def __repr__(self) -> str:
        left_out = f"; left out: {listing(self.left_out)}" if self.left_out else ""
        seconds = len(self.signal) / self.fs
        return (
            f"<Recording of {len(self.names)} electrodes, {seconds:.1f} s at {self.fs:g} Hz"
            f"{left_out}>"
        )


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a file of any format holds. Every channel's signal starts at the same time."""

    channels: Mapping[str, LazySignal]
    # As MNE names them. A format that states no types has "eeg" throughout, as EDF has in MNE.
    types: Mapping[str, str] = field(default_factory=dict)
    bad: Sequence[str] = ()
    # Channels that cannot be electrodes, such as sound, and how to open each.
    others: Mapping[str, Callable[[], LazySignal]] = field(default_factory=dict)
    events: Sequence[Event] = ()
    trials: pd.DataFrame | None = None
    start: float = 0.0
    line_freq: float | None = None

    def left_out(self) -> dict[str, str]:
        """Return the channels that the file itself rules out, each with the reason."""
        types = {name: self.types.get(name, "eeg") for name in self.channels}
        return left_out_channels(types, dict.fromkeys(self.bad, "marked bad"))


def from_mne(raw: Any, *, keep: Sequence[str] = (), drop: Sequence[str] = ()) -> Recording:
    """View an MNE Raw as a recording, without copying or loading it.

    Parameters
    ----------
    raw : mne.io.Raw
        Its channel types, ``info["bads"]`` and ``BAD`` annotations are honoured.
    keep, drop : list of str
        Channels to count as good electrodes, and to leave out, whatever their type or name.

    Returns
    -------
    Recording

    Examples
    --------
    >>> import mne
    >>> import numpy as np
    >>> import cortalign as ca
    >>> info = mne.create_info(["G1", "G2", "EKG"], 500, "ecog")
    >>> ca.io.from_mne(mne.io.RawArray(np.zeros((3, 1000)), info, verbose=False))
    <Recording of 2 electrodes, 2.0 s at 500 Hz; left out: EKG>
    """
    if not is_raw(raw):
        raise TypeError(f"raw must be an MNE Raw, but got a {type(raw).__name__}.")
    contents = raw_contents(raw)
    return assemble(contents, contents.left_out(), keep=keep, drop=drop, source="raw")


def raw_contents(raw: Any) -> Contents:
    """Return what an MNE Raw holds."""
    return Contents(
        channels=dict.fromkeys(raw.ch_names, raw_samples(raw)),
        types=raw_types(raw),
        bad=list(raw.info["bads"]),
        events=raw_events(raw),
        start=float(raw.first_time),
        line_freq=raw.info["line_freq"],
    )


def assemble(
    contents: Contents,
    left_out: Mapping[str, str],
    *,
    keep: Sequence[str],
    drop: Sequence[str],
    source: str,
) -> Recording:
    """Return the recording of the electrodes that share the commonest rate."""
    channels = contents.channels
    names, reasons = _choose_electrodes(list(channels), left_out, keep, drop, source)
    ((fs, _),) = Counter(channels[name].fs for name in names).most_common(1)
    if odd := {n: f"sampled at {channels[n].fs:g} Hz" for n in names if channels[n].fs != fs}:
        warn(f"Left out {listing(odd)}: {source} has them at a rate other than {fs:g} Hz.")
    electrodes = {name: channels[name] for name in names if name not in odd}
    signal = LazySignal(
        partial(_read_side_by_side, electrodes),
        max(map(len, electrodes.values())),
        fs,
        tuple(electrodes),
        bad_stretches(contents.events, fs),
        file_order=tuple(channels),
    )
    return Recording(
        signal=signal,
        left_out=reasons | odd | dict.fromkeys(contents.others, "a series of its own"),
        _annotations=event_table(contents.events),
        _trigger_channels=[name for name, reason in reasons.items() if is_trigger(name, reason)],
        trials=contents.trials,
        start=contents.start,
        line_freq=contents.line_freq,
        _channels={**contents.others, **channels},
    )


def _choose_electrodes(
    channels: Sequence[str],
    left_out: Mapping[str, str],
    keep: Sequence[str],
    drop: Sequence[str],
    source: str,
) -> tuple[list[str], dict[str, str]]:
    """Return the electrodes and the channels left out, once the user's choices are applied."""
    keep, drop = item_list(keep, "keep"), item_list(drop, "drop")
    if unknown := [name for name in keep + drop if name not in channels]:
        raise ValueError(
            f"keep or drop names {listing(unknown)}, but {source} has {listing(channels, 30)}."
        )
    reasons = {name: reason for name, reason in left_out.items() if name not in keep}
    reasons |= dict.fromkeys(drop, "dropped on request")
    names = [name for name in channels if name not in reasons]
    if not names:
        why = listing((f"{name} ({reason})" for name, reason in reasons.items()), 4)
        raise ValueError(f"{source} has no good electrodes: {why}. Name them in keep=[...].")
    return names, reasons


def _read_side_by_side(
    sources: Mapping[str, LazySignal], start: int, stop: int, names: Sequence[str]
) -> Array:
    columns: dict[LazySignal, list[int]] = {}
    for column, name in enumerate(names):
        columns.setdefault(sources[name], []).append(column)
    if len(columns) == 1 and stop <= len(sources[names[0]]):
        return sources[names[0]].read(start, stop, names)
    block = np.full((stop - start, len(names)), np.nan)
    for source, held in columns.items():
        if (end := min(stop, len(source))) > start:
            block[: end - start, held] = source.read(start, end, [names[at] for at in held])
    return block


def event_table(events: Sequence[Event]) -> pd.DataFrame:
    """Return events as a table, which `preprocessing.mark_bad` takes too."""
    rows = [
        (event.label, event.onset, event.onset + event.duration, channel)
        for event in events
        for channel in event.channels or [None]
    ]
    table = pd.DataFrame(rows, columns=["label", "onset", "offset", "electrode"])
    table = table.astype({"label": str, "onset": float, "offset": float})
    return table if table.electrode.notna().any() else table.drop(columns="electrode")


def distinct_names(names: Sequence[str], source: object) -> tuple[str, ...]:
    """Return channel names, having checked that none is repeated."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The channels of {source} need distinct names: {listing(repeated)}.")
    return tuple(names)


def volts_in(unit: str) -> float | None:
    """Return the volts in one `unit`, however it is spelled, or None if it is not a voltage."""
    match = re.fullmatch(r"(\w*?) ?v(?:olts?)?", _MICRO.sub("u", unit).strip("\0 ").lower())
    return _VOLTS.get(match[1]) if match else None


def relabelled(
    signal: LazySignal, names: Mapping[str, str], gains: Mapping[str, float]
) -> LazySignal:
    """Give channels new names, and multiply them by gains. Both are keyed by the old names."""
    stored = {names.get(name, name): (name, gains.get(name, 1.0)) for name in signal.names}
    return replace(signal, read=partial(_read_relabelled, signal.read, stored), names=tuple(stored))


def _read_relabelled(
    read: Read, stored: Mapping[str, tuple[str, float]], start: int, stop: int, names: Sequence[str]
) -> Array:
    old_names, gains = zip(*(stored[name] for name in names), strict=True)
    block = read(start, stop, old_names)
    return block if set(gains) == {1} else block * np.array(gains)


class Stretch(NamedTuple):
    """Samples recorded with no pause, from `time` in seconds: those of `read` from `first` on."""

    time: float
    length: int
    read: Read
    first: int = 0


def stretches_of(
    signal: LazySignal, firsts: Sequence[int], times: Sequence[float]
) -> list[Stretch]:
    """Cut a signal whose stretches are stored end to end, given where and when each starts."""
    lengths = np.diff([*firsts, len(signal)]).tolist()
    parts = zip(times, lengths, firsts, strict=True)
    return [Stretch(time, length, signal.read, int(first)) for time, length, first in parts]


def on_one_clock(
    stretches: Sequence[Stretch], start: float, fs: float, names: Sequence[str], source: object
) -> LazySignal:
    """Return a signal from the time `start` on, with each stretch in its place and NaN between."""
    positions: list[int] = []
    end = -np.inf
    for stretch in stretches:
        position = round((stretch.time - start) * fs)
        # Times are rounded, so stretches that touch may seem a sample apart, or to overlap.
        position = int(end) if -max(1, _CLOCK_JITTER * fs) <= position - end <= 1 else position
        if position < end:
            raise ValueError(
                f"{source} is discontinuous: its clock goes back to {stretch.time:g} s. Export "
                "each stretch to a file of its own, and give those as a list of runs."
            )
        positions.append(position)
        end = position + stretch.length
    recorded = sum(stretch.length for stretch in stretches) / fs
    if end / fs - recorded > max(_LONGEST_PAUSES, _MOST_PAUSE_PER_DATA * recorded):
        raise ValueError(
            f"{source} is discontinuous: it holds {recorded:g} s spread over {end / fs:g} s. "
            "Export each stretch to a file of its own, and give those as a list of runs."
        )
    read = partial(_read_stretches, list(zip(positions, stretches, strict=True)))
    return LazySignal(read, max(int(end), 0), fs, tuple(names))


def _read_stretches(
    placed: Sequence[tuple[int, Stretch]], start: int, stop: int, names: Sequence[str]
) -> Array:
    block = np.full((stop - start, len(names)), np.nan)
    for position, (_, length, read, first) in placed:
        low, high = max(start, position), min(stop, position + length)
        if low < high:
            block[low - start : high - start] = read(
                first + low - position, first + high - position, names
            )
    return block


def pauses_in(stretches: Sequence[Stretch], start: float, fs: float) -> list[Event]:
    """Return an event for each gap of more than a sample between stretches."""
    ends = [stretch.time + stretch.length / fs for stretch in stretches]
    gaps = zip(ends, (stretch.time for stretch in stretches[1:]), strict=False)
    return [Event(PAUSE, end - start, time - end) for end, time in gaps if (time - end) * fs > 1.5]


def after_pauses(events: Sequence[Event], stretches: Sequence[Stretch], fs: float) -> list[Event]:
    """Move events that are timed by the stored samples to the clock of `on_one_clock`."""
    stored = np.cumsum([0, *(stretch.length for stretch in stretches[:-1])]) / fs
    delays = [stretch.time - stretches[0].time for stretch in stretches] - stored
    within = np.searchsorted(stored[1:], [event.onset + 0.5 / fs for event in events])
    moved = zip(events, delays[within].tolist(), strict=True)
    return [event._replace(onset=event.onset + delay) for event, delay in moved]
