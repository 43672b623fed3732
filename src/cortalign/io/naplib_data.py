"""Exchange trials with naplib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Names, sampling_rate
from .._core.described import Signal, rate_of
from .._core.messages import listing, require
from .._core.signals import signal_runs


def from_naplib(data: Any, field: str = "resp") -> tuple[list[Any], float]:
    """Take one field of a ``naplib.Data`` as a list of runs.

    Parameters
    ----------
    data : naplib.Data
        The trials.
    field : str
        The field to take. Its rate is the field of the same name plus ``f``, as with ``sound``
        and ``soundf``, or else ``dataf``.

    Returns
    -------
    runs : list of Signals, shape (times, ...)
        One per trial, not copied. If `data` names the electrodes, those of ``resp`` are
        DataFrames, so that the names carry through to results.
    fs : float
        The sampling rate, in Hz.
    """
    if not hasattr(data, "set_field"):
        raise TypeError(f"data must be a naplib.Data, but got a {type(data).__name__}.")
    rate_field = f"{field}f" if f"{field}f" in data.fields else "dataf"
    if missing := [name for name in (field, rate_field) if name not in data.fields]:
        raise ValueError(
            f"data has no field {listing(missing)}; it has {listing(data.fields, 30)}."
        )
    rates = [sampling_rate(np.squeeze(rate), rate_field) for rate in data[rate_field]]
    if not np.allclose(rates, rates[0], rtol=1e-9):
        raise ValueError(f"The trials need one rate, but {rate_field} holds {listing(rates)}.")
    # naplib's own example stores 100 Hz as 99.99999999999999.
    fs = round(rates[0], 9)
    names = _electrode_names(data) if field == "resp" else [None] * len(rates)
    return [_described(*trial, fs) for trial in zip(data[field], names, strict=True)], fs


def to_naplib(
    signal: Any, *, fs: float | None = None, names: Names | None = None, **fields: Sequence[Any]
) -> Any:
    """Return runs as a ``naplib.Data``, with a trial for each.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of runs
        Becomes the field ``resp``. A recording is read into memory.
    fs : float, optional
        The sampling rate in Hz, if `signal` does not carry it. It becomes ``dataf``.
    names : list of str, optional
        The electrodes' names, which become ``chname``.
    **fields : list
        Further fields, such as ``sound`` and ``soundf``, each with one item per run.

    Returns
    -------
    naplib.Data
    """
    fs = rate_of(fs, signal=signal)
    runs, labels = signal_runs(signal, names=names)
    for name, values in fields.items():
        if not isinstance(values, list | tuple) or len(values) != len(runs):
            raise ValueError(f"{name} must be a list with one item for each of {len(runs)} runs.")
    naplib = require("naplib", "naplib")
    trials = {
        "name": [f"run{number}" for number in range(1, len(runs) + 1)],
        "dataf": [fs] * len(runs),
        "chname": [labels] * len(runs),
        "resp": [np.array(run[:, :]) for run in runs],
    }
    return naplib.Data(trials | {name: list(values) for name, values in fields.items()})


def _electrode_names(data: Any) -> list[Any]:
    if "chname" in data.fields:
        return list(data["chname"])
    try:
        return [data.mne_info.ch_names] * len(data)
    except ValueError:
        return [data.info.get("channel_labels")] * len(data)


def _described(run: Any, names: Any, fs: float) -> Any:
    """Label the columns, unless they are no longer one per name. MATLAB nests each name."""
    labels = [str(np.squeeze(name)) for name in np.ravel(names)]
    if names is not None and np.shape(run)[1:] == (len(labels),):
        return pd.DataFrame(run, columns=labels, copy=False)
    return Signal(run, fs=fs) if isinstance(run, np.ndarray) and run.dtype.kind in "biuf" else run
