"""A user's signals, in memory or read on demand, their electrodes' names, and their features."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from .checks import Array, Names, item_list, numeric_array
from .described import Signal, rate_of
from .lazy import BY_NAME, LazySignal, is_raw, is_recording, raw_left_out, raw_samples, raw_signal
from .messages import listing, warn
from .runs import as_runs, matching_runs, run_label


class Samples(Protocol):
    """An array, memory map or lazy reader. Read it as ``signal[start:stop, columns]``."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of times and electrodes."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the samples."""

    def __getitem__(self, index: Any, /) -> Array: ...


def signal_runs(
    signal: Any,
    name: str = "signal",
    *,
    names: Names | None = None,
    fs: float | None = None,
) -> tuple[list[Samples], Array]:
    """Return the runs of `signal`, each two-dimensional and still unread, and its column names.

    A one-dimensional run is one electrode. Names come from the signal itself, else from `names`,
    else they are the column numbers. An MNE Raw or a Recording gives its good electrodes and their
    names; several are lined up by name, with NaN where a run lacks an electrode. MNE's Epochs are
    one run per epoch. A signal's own rate and names must agree with `fs` and `names`.
    """
    if fs is not None:
        rate_of(fs, **{name: signal})
    if is_epochs(signal):
        signal = epoch_runs(signal, name)
    given = [_electrodes_of(run, name) for run in as_runs(signal)]
    if all(isinstance(run, LazySignal) for run in given):
        given = lined_up(given, name)
    runs = [_as_signal(run, run_label(name, i, len(given))) for i, run in enumerate(given)]
    _check_orientation(runs, name)
    return runs, column_names(given, name, names, runs[0].shape[1])


def _electrodes_of(run: Any, name: str) -> Any:
    if not is_raw(run):
        return run.signal if is_recording(run) else run
    return raw_signal(run, _good_channels(run, name))


def is_epochs(value: Any) -> bool:
    """Tell whether `value` is an MNE Epochs, without importing MNE."""
    return any(base.__name__ == "BaseEpochs" for base in type(value).__mro__)


def trials_of(epochs: Any, name: str) -> Signal:
    """Return the good electrodes of MNE's Epochs, shape (epochs, times, electrodes)."""
    good = _good_channels(epochs, name)
    values = np.ascontiguousarray(epochs.get_data(picks=good).swapaxes(1, 2))
    return Signal(values, names=good, lags=epochs.times)


def epoch_runs(epochs: Any, name: str) -> list[Signal]:
    """Return the good electrodes of MNE's Epochs as a run per epoch."""
    trials, fs = trials_of(epochs, name), epochs.info["sfreq"]
    return [Signal(trial, fs=fs, names=trials.names) for trial in np.asarray(trials)]


def _good_channels(run: Any, name: str) -> list[str]:
    left_out = raw_left_out(run)
    good = [channel for channel in run.ch_names if channel not in left_out]
    if not good:
        raise ValueError(
            f"{name} has no good electrodes: every channel is marked bad, or is not of type ecog, "
            "seeg, dbs, eeg or MEG. Correct that with raw.set_channel_types or raw.info['bads']."
        )
    if guessed := [channel for channel, reason in left_out.items() if reason == BY_NAME]:
        warn(
            f"Left {listing(guessed)} out of {name}: the names are those of auxiliary inputs. Set "
            "their types in the Raw, or keep them with io.from_mne(raw, keep=[...])."
        )
    return good


def other_channels(run: Any, names: Iterable[str]) -> dict[str, str]:
    """Return the channels that a recording leaves out, with why; of an array, all its `names`."""
    if is_recording(run):
        return raw_left_out(run) if is_raw(run) else run.left_out
    return dict.fromkeys(names, "")


def read_channel(run: Any, name: str, names: Iterable[str], fs: float) -> Signal:
    """Return any channel of a run whole. An array has the columns `names` at `fs`."""
    if is_recording(run) and not is_raw(run):
        samples, rate = run.channel(name)
        return Signal(samples, fs=rate)
    columns = list(run.ch_names if is_raw(run) else map(str, names))
    if name not in columns:
        raise ValueError(f"signal has no channel {name!r}. It has {listing(columns, 30)}.")
    channels = raw_samples(run) if is_raw(run) else _as_signal(run, "signal")
    return Signal(channels[:, columns.index(name)], fs=fs)


def lined_up(runs: list[LazySignal], name: str) -> list[LazySignal]:
    """Give every run the same electrodes, in the files' order, with NaN where it lacks one."""
    rates = [run.fs for run in runs]
    if not np.allclose(rates, rates[0], rtol=1e-7):
        raise ValueError(f"The runs of {name} need one sampling rate, but have {listing(rates)}.")
    good = {electrode for run in runs for electrode in run.names}
    order = _merged_order(dict.fromkeys(run.file_order or run.names for run in runs))
    names = tuple(channel for channel in order if channel in good)
    return [
        replace(run, names=names, absent=run.absent | (set(names) - set(run.names))) for run in runs
    ]


def _merged_order(orders: Iterable[tuple[str, ...]]) -> list[str]:
    """Put each channel that the earlier files lack after the one that it follows in its own."""
    merged: list[str] = []
    for order in orders:
        place = 0 if set(order) & set(merged) else len(merged)
        for channel in order:
            if channel not in merged:
                merged.insert(place, channel)
            place = merged.index(channel) + 1
    return merged


def _as_signal(run: Any, name: str) -> Samples:
    is_lazy = (
        isinstance(getattr(run, "dtype", None), np.dtype)
        and not isinstance(run, np.ndarray)
        and not hasattr(run, "to_numpy")
        and len(run.shape) == 2
    )
    array = run if is_lazy else numeric_array(run, name)
    if len(array.shape) == 1:
        array = array[:, np.newaxis]
    if len(array.shape) != 2 or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (times, columns) and hold data, but has shape {array.shape}. "
            "Give several runs as a list with one array per run."
        )
    return array


def _check_orientation(runs: list[Samples], name: str) -> None:
    advice = f"Time is the first axis; if yours is the last, pass the transpose ({name}.T)."
    if len({run.shape[1] for run in runs}) > 1:
        raise ValueError(
            f"Every run of {name} needs the same columns, but the shapes are "
            f"{listing(run.shape for run in runs)}. Fill an absent electrode with NaN. {advice}"
        )
    if sum(run.shape[0] for run in runs) < runs[0].shape[1]:
        raise ValueError(f"{name} has shape {runs[0].shape}: more columns than times. {advice}")


def column_names(runs: list[Any], name: str, names: Names | None, count: int) -> Array:
    """Return the names that the runs' `count` columns have, which `names` must not contradict."""
    labelled = [labels for labels in map(column_labels, runs) if labels]
    if any(columns != labelled[0] for columns in labelled):
        raise ValueError(
            f"The runs of {name} have different columns, or the same in another order. Line them "
            "up first, with run[:, names] or run.reindex(columns=names)."
        )
    if names is None:
        names = labelled[0] if labelled else [str(column) for column in range(count)]
    labels = [str(label) for label in item_list(names, "names")]
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} items, but {name} has {count} columns.")
    if labelled and labels != labelled[0]:
        column = next(
            i for i, pair in enumerate(zip(labels, labelled[0], strict=True)) if len(set(pair)) > 1
        )
        raise ValueError(
            f"names calls column {column} {labels[column]!r}, but {name} itself calls it "
            f"{labelled[0][column]!r}. Leave names out, or rename the columns of {name}."
        )
    repeated = [label for label, times in Counter(labels).items() if times > 1]
    if repeated:
        raise ValueError(
            f"The columns of {name} need distinct names; repeated: {listing(repeated)}."
        )
    return np.array(labels)


def column_labels(run: Any) -> list[str]:
    """Return the names of a signal's or table's columns; none if they are only their positions."""
    if isinstance(run, LazySignal | Signal):
        return list(run.names or [])
    labels = list(getattr(run, "columns", []))
    return [] if labels == list(range(len(labels))) else [str(label) for label in labels]


def feature_runs(runs: Sequence[Any], name: str) -> list[Array]:
    """Return each run as a (rows, features) array, without copying; a vector is one feature."""
    arrays = [numeric_array(run, run_label(name, i, len(runs))) for i, run in enumerate(runs)]
    arrays = [array[:, np.newaxis] if array.ndim == 1 else array for array in arrays]
    if any(a.ndim != 2 or a.shape[1] != arrays[0].shape[1] or a.shape[1] == 0 for a in arrays):
        raise ValueError(
            f"{name} must have shape (rows, features), with the same features in every run, but "
            f"has {listing(array.shape for array in arrays)}. If rows are the last axis, pass the "
            f"transpose ({name}.T)."
        )
    headers = {tuple(labels) for labels in map(column_labels, runs) if labels}
    if len(headers) > 1:
        raise ValueError(
            f"The runs of {name} have different columns, or the same in another order."
        )
    return arrays


def check_rows(runs: Sequence[Array], name: str, lengths: Sequence[int], other: str) -> None:
    """Refuse runs that do not have as many rows as the argument `other`."""
    for index, (run, length) in enumerate(zip(runs, lengths, strict=True)):
        if len(run) != length:
            label = run_label(name, index, len(runs))
            is_transposed = run.shape[-1] == length
            fix = (
                f"Pass the transpose ({label}.T)."
                if is_transposed
                else "Give each one row per item."
            )
            raise ValueError(
                f"{label} has {len(run)} rows (shape {run.shape}), but "
                f"{run_label(other, index, len(runs))} has {length}. {fix}"
            )


def named_layers(layers: Any, name: str) -> dict[str, Any]:
    """Return a dict of layers, keyed by what messages call each."""
    if not isinstance(layers, Mapping) or not layers:
        raise TypeError(f"{name} must be a dict from each layer's name to its (rows, units) array.")
    return {f"{name}[{key!r}]": values for key, values in layers.items()}


def aligned_features(arguments: Mapping[str, Any]) -> dict[str, list[Array]]:
    """Return the `feature_runs` of each argument, which must all have the same runs and rows."""
    given = zip(arguments, matching_runs(**arguments), strict=True)
    arrays = {name: feature_runs(runs, name) for name, runs in given}
    first = next(iter(arrays))
    for name, runs in arrays.items():
        check_rows(runs, name, [len(run) for run in arrays[first]], first)
    return arrays
