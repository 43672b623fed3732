"""Recordings that stay on disk: a signal read on demand, and MNE's Raw seen as one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .checks import Array
from .timebase import to_samples

_INTRACRANIAL = {"ecog", "seeg", "dbs"}
_NON_INVASIVE = {"eeg", "csd", "mag", "grad"}
# Clinical exports give every channel the same type, so only its name gives an input away.
_AUXILIARY_NAME = re.compile(
    r"(eeg |pol )?("
    r"[lr]?[ _-]?(e[ck]g|e[om]g)[ _-]?[lr]?\d*[+-]?"
    r"|(e[ck]g|e[om]g|resp|edf)[ _-].*"
    r"|(dc|trig|trigger|mkr|marker|events?|mic|microphone|audio|ainp|aux)[ _-]?[lr]?\d*[+-]?"
    r"|status|photic|pleth|osat|s[ap]o2|pr|pulse|pulse rate"
    r")(-ref)?",
    re.IGNORECASE,
)
BY_NAME = "named like an auxiliary input"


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
    fs, notes = float(raw.info["sfreq"]), raw.annotations
    stretches = [
        bad_stretch(onset - raw.first_time, duration, fs, channels)
        for onset, duration, label, channels in zip(
            notes.onset, notes.duration, notes.description, notes.ch_names, strict=True
        )
        if marks_bad(label)
    ]
    read = partial(_read_raw, raw, (raw.first_samp, raw.n_times))
    return LazySignal(read, int(raw.n_times), fs, tuple(names), tuple(stretches))


def marks_bad(label: str) -> bool:
    """Tell whether an annotation marks bad data. BrainVision puts a type and a slash before it."""
    return re.match(r"([^/]*/)?bad(?![a-z])", label, re.IGNORECASE) is not None


def bad_stretch(
    onset: float, duration: float, fs: float, channels: Sequence[str] = ()
) -> BadStretch:
    """Convert from seconds. A join has no duration, and takes one sample so that filters stop."""
    start, stop = to_samples([onset, onset + np.nan_to_num(duration)], fs).tolist()
    return BadStretch(start, max(stop, start + 1), tuple(channels))


def raw_left_out(raw: Any) -> dict[str, str]:
    """Return the channels of an MNE Raw that are not good electrodes, each with the reason."""
    types = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    return left_out_channels(types, dict.fromkeys(raw.info["bads"], "marked bad"))


def left_out_channels(types: Mapping[str, str], bad: Mapping[str, str]) -> dict[str, str]:
    """Return the channels that are not good electrodes. Scalp EEG counts only on its own."""
    electrode_types = _INTRACRANIAL if _INTRACRANIAL & set(types.values()) else _NON_INVASIVE
    reasons = {}
    for name, kind in types.items():
        if kind not in electrode_types:
            reasons[name] = f"its type is {kind}"
        elif name in bad:
            reasons[name] = bad[name]
        elif is_auxiliary(name):
            reasons[name] = BY_NAME
    return reasons


def is_auxiliary(name: str) -> bool:
    """Tell whether a channel is named like the EKG, a trigger or another auxiliary input."""
    return _AUXILIARY_NAME.fullmatch(name.strip()) is not None


def _read_raw(
    raw: Any, extent: tuple[int, int], start: int, stop: int, names: Sequence[str]
) -> Array:
    position = {name: index for index, name in enumerate(raw.ch_names)}
    if (raw.first_samp, raw.n_times) != extent or not position.keys() >= set(names):
        raise ValueError(
            "The Raw was cropped, resampled or lost channels after this signal was made from it. "
            "Call io.from_mne on it again."
        )
    return raw.get_data([position[name] for name in names], start=start, stop=stop).T
