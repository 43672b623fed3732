"""The checked form of a step's `signal`, its described result, and cheap summaries of each run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from .._core.checks import Array, Names, item_list
from .._core.described import Signal, made_by, rate_of
from .._core.lazy import LazySignal
from .._core.messages import listing
from .._core.runs import as_runs, like_input, run_label
from .._core.signals import (
    Samples,
    column_labels,
    epoch_runs,
    is_epochs,
    other_channels,
    signal_runs,
)
from .streams import Stream, as_floats, block_bounds, float_type, mapped, source

Channels = str | int | Iterable[str | int]
Signals = Signal | list[Signal]

_ROWS_FOR_LEVEL = 31
# A survey takes one row in eight, within these bounds: its quartiles are then good to 1 or 2%.
_ROWS_FOR_SURVEY = (2**12, 2**14)


@dataclass(frozen=True)
class Input:
    """The runs of a signal, still unread."""

    given: Any
    runs: list[Samples]
    names: Array  # the columns' numbers, unless `is_named`
    is_named: bool
    fs: float  # 1 unless `is_timed`
    is_timed: bool

    def streams(self) -> list[Stream]:
        """Stream each run as floats."""
        return [mapped(source(run, self.fs), as_floats) for run in self.runs]

    def about_level(self, step: Callable[[Stream], Stream]) -> list[Stream]:
        """Filter each run without its offset, so that a flat electrode stays exactly flat."""
        streams = []
        for stream, offset in zip(self.streams(), map(level, self.runs), strict=True):
            centred = mapped(stream, partial(np.add, -offset))
            streams.append(mapped(step(centred), partial(np.add, offset)))
        return streams

    def result(self, outputs: Sequence[Array], function: str, /, **settings: Any) -> Signals:
        """Describe what `function` made of each run: a list for a list, a vector for a vector."""
        given = as_runs(self.given)
        names = self.names if self.is_named else None
        if left_out := _left_out(given):
            settings["left_out"] = left_out
        signals = []
        for run, read, output in zip(given, self.runs, outputs, strict=True):
            fs, codes = self.fs if self.is_timed else _carried_rate(run, read), None
            if isinstance(run, Signal) and len(run) == len(output):
                codes = run.word_codes
            values = output[:, 0] if _is_vector(run) else output
            record = made_by(function, run, **settings)
            signals.append(Signal(values, fs=fs, names=names, word_codes=codes, record=record))
        return like_input(signals, self.given)

    def renamed(self, names: Sequence[str], *, is_named: bool = True) -> "Input":
        """Return the input of a step that makes other columns."""
        is_distinct = len(set(names)) == len(names)
        return replace(self, names=np.array(names), is_named=is_named and is_distinct)

    def run_label(self, index: int) -> str:
        """Name one run in a message."""
        return run_label("signal", index, len(self.runs))

    def describe(self, chosen: Array) -> str:
        """Name the electrodes of a (runs, electrodes) mask, and their runs unless it is all."""
        return listing(
            name if runs.all() else f"{name} (in run {listing(np.flatnonzero(runs), limit=3)})"
            for name, runs in zip(self.names, chosen.T, strict=True)
            if runs.any()
        )

    def columns(self, channels: Channels, name: str) -> Array:
        """Return the column of each channel, given by name, by number or as a boolean mask."""
        items = item_list([channels] if isinstance(channels, Integral) else channels, name)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != len(self.names):
                raise ValueError(
                    f"{name} is a mask of {len(items)} items, but signal has {len(self.names)} "
                    "columns."
                )
            return np.flatnonzero(items)
        by_name = {label: column for column, label in enumerate(self.names.tolist())}
        return np.array([_column(item, by_name, name) for item in items], dtype=int)

    def mask(self, channels: Channels, name: str) -> Array:
        """Return whether each column is among `channels`."""
        return np.isin(np.arange(len(self.names)), self.columns(channels, name))


def timed_input(signal: Any, fs: float | None, names: Names | None = None) -> Input:
    """Check the signal of a step that works in seconds or Hz."""
    return replace(untimed_input(signal, names), fs=rate_of(fs, signal=signal), is_timed=True)


def untimed_input(signal: Any, names: Names | None = None) -> Input:
    """Check the signal of a step that needs no sampling rate."""
    signal = epoch_runs(signal, "signal") if is_epochs(signal) else signal
    runs, labels = signal_runs(signal, names=names)
    is_named = names is not None or any(map(column_labels, [*runs, *as_runs(signal)]))
    return Input(signal, runs, labels, is_named, fs=1.0, is_timed=False)


def _carried_rate(*forms: Any) -> float | None:
    return next((form.fs for form in forms if isinstance(form, Signal | LazySignal)), None)


def _left_out(runs: list[Any]) -> dict[str, str]:
    """Return the channels that any recording leaves out, each with the reason."""
    by_run = [other_channels(run, ()) for run in runs]
    return {channel: reason for reasons in by_run for channel, reason in reasons.items()}


def _is_vector(run: Any) -> bool:
    return (np.ndim(run) if isinstance(run, list | tuple) else getattr(run, "ndim", 2)) == 1


def _column(item: Any, by_name: dict[str, int], name: str) -> int:
    if isinstance(item, str) and item in by_name:
        return by_name[item]
    if isinstance(item, Integral) and 0 <= int(item) < len(by_name):
        if by_name.get(str(item), item) != item:
            raise ValueError(
                f"{name} holds the number {item}, which is both a column and the name of another. "
                "Give names, as strings."
            )
        return int(item)
    raise ValueError(
        f"{name} holds {str(item)!r}, which is not a column of signal. Its {len(by_name)} columns "
        f"are named {listing(by_name)}; if yours have other names, pass names=."
    )


@dataclass(frozen=True)
class Survey:
    """Robust statistics of each electrode in one run; NaN where there are no data."""

    median: Array
    iqr: Array
    roughness: Array  # the upper quartile of the change from one sample to the next
    flat: Array


def survey(run: Samples) -> Survey:
    """Summarise a run from rows spread over it, or from all the rows of a short one."""
    rows = _spread_rows(run.shape[0], int(np.clip(run.shape[0] // 8, *_ROWS_FOR_SURVEY)))
    pairs = _read_rows(run, np.column_stack([rows, np.minimum(rows + 1, run.shape[0] - 1)]))
    low, median, high = quantiles(pairs[:, 0], [0.25, 0.5, 0.75])
    roughness, largest = quantiles(np.abs(pairs[:, 1] - pairs[:, 0]), [0.75, 1])
    return Survey(median, high - low, roughness, largest == 0)


def level(run: Samples) -> Array:
    """Return a rough offset per electrode. Taking it away keeps float32 arithmetic accurate."""
    values = _read_rows(run, _spread_rows(run.shape[0], _ROWS_FOR_LEVEL))
    return np.nan_to_num(quantiles(values, [0.5])[0])


def quantiles(values: Array, fractions: Sequence[float]) -> Array:
    """Return `numpy.nanquantile` of each column, from one sort and without its warnings."""
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1).T
    positions = np.outer(fractions, np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0))
    below, above = (
        np.take_along_axis(ordered, nearest(positions).astype(int), axis=0)
        for nearest in (np.floor, np.ceil)
    )
    return below + (above - below) * (positions % 1).astype(values.dtype)


def _spread_rows(n_times: int, count: int) -> Array:
    """Pick one row in each of `count` equal stretches, off any grid that line noise could share."""
    if n_times <= count:
        return np.arange(n_times)
    jitter = np.random.default_rng(0).random(count)
    return ((np.arange(count) + jitter) * (n_times / count)).astype(int)


def _read_rows(run: Samples, rows: Array) -> Array:
    """Gather rows, which ascend along their first axis, reading no more than a block at once."""
    values = np.empty((*rows.shape, run.shape[1]), float_type(run.dtype))
    firsts = rows.reshape(len(rows), -1)[:, 0]
    for low, high in np.searchsorted(firsts, block_bounds(source(run, 1.0))):
        if low < high:
            wanted, start = rows[low:high], int(firsts[low])
            block = np.asarray(run[start : int(wanted.max()) + 1, :])
            values[low:high] = as_floats(block[wanted - start])
    return values
