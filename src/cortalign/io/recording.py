"""A recording: its good electrodes, read on demand, and what was left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list
from .._core.lazy import LazySignal, is_raw, raw_left_out, raw_signal
from .._core.messages import listing


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recording:
    """The good electrodes of one recording. Pass it wherever a signal is wanted.

    Attributes
    ----------
    signal : array-like, shape (times, electrodes)
        Read when indexed, as in ``signal[:5000]``; ``signal[:]`` reads it all. Bad stretches are
        NaN. Values are in volts where the file gives a unit.
    left_out : dict
        The name of each other channel -> why it is not in `signal`.
    events : DataFrame
        The file's annotations: ``label``, and ``onset`` and ``offset`` in seconds from the first
        sample.
    start : float
        The time of the first sample on the file's own clock, in seconds.
    line_freq : float or None
        The mains frequency, if the file states it.
    """

    # A list of recordings is a list of runs.
    ndim: ClassVar[int] = 2

    signal: LazySignal
    left_out: dict[str, str]
    events: pd.DataFrame = field(default_factory=lambda: event_table([], [], []))
    start: float = 0.0
    line_freq: float | None = None
    _open_channel: Callable[[str], LazySignal]

    @property
    def fs(self) -> float:
        """The sampling rate, in Hz."""
        return self.signal.fs

    @property
    def names(self) -> list[str]:
        """The names of the columns of `signal`."""
        return list(self.signal.names)

    def channel(self, name: str) -> tuple[Array, float]:
        """Read any one channel whole, such as the microphone, with no stretch masked.

        Parameters
        ----------
        name : str
            An electrode, or a channel in `left_out`.

        Returns
        -------
        samples : array, shape (times,)
        fs : float
            The channel's own sampling rate, which in an EDF file may differ from the electrodes'.
        """
        if name not in self.left_out and name not in self.names:
            choices = listing([*self.left_out, *self.names], 30)
            raise ValueError(f"The recording has no channel {name!r}. It has {choices}.")
        source = self._open_channel(name)
        return np.asarray(source.read(0, source.n_times, [name])[:, 0], dtype=float), source.fs

    def __repr__(self) -> str:
        left_out = f"; left out: {listing(self.left_out)}" if self.left_out else ""
        seconds = len(self.signal) / self.fs
        return (
            f"<Recording of {len(self.names)} electrodes, {seconds:.1f} s at {self.fs:g} Hz"
            f"{left_out}>"
        )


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
    return raw_recording(raw, raw_left_out(raw), keep=keep, drop=drop, source="raw")


def raw_recording(
    raw: Any, left_out: Mapping[str, str], *, keep: Sequence[str], drop: Sequence[str], source: str
) -> Recording:
    """Return the recording that an MNE Raw holds, given which channels are not electrodes."""
    names, left_out = choose_electrodes(raw.ch_names, left_out, keep=keep, drop=drop, source=source)
    notes = raw.annotations
    return Recording(
        signal=raw_signal(raw, names),
        left_out=left_out,
        events=event_table(notes.description, notes.onset - raw.first_time, notes.duration),
        start=float(raw.first_time),
        line_freq=raw.info["line_freq"],
        _open_channel=partial(_raw_channel, raw),
    )


def choose_electrodes(
    channels: Sequence[str],
    left_out: Mapping[str, str],
    *,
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


def event_table(labels: Any, onsets: Any, durations: Any) -> pd.DataFrame:
    """Return annotations as a table of label, onset and offset."""
    onsets = np.asarray(onsets, dtype=float)
    labels = pd.Series([str(label) for label in labels], dtype=str)
    return pd.DataFrame({"label": labels, "onset": onsets, "offset": onsets + durations})


def _raw_channel(raw: Any, name: str) -> LazySignal:
    return raw_signal(raw, [name])
