"""Exchange trials with naplib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Names, sampling_rate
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
    runs : list of arrays, shape (times, ...)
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
    runs = list(data[field])
    if field == "resp":
        runs = [
            run if names is None else _named(run, names)
            for run, names in zip(runs, _electrode_names(data), strict=True)
        ]
    # naplib's own example stores 100 Hz as 99.99999999999999.
    return runs, round(rates[0], 9)


def to_naplib(
    signal: Any, *, fs: float, names: Names | None = None, **fields: Sequence[Any]
) -> Any:
    """Return runs as a ``naplib.Data``, with a trial for each.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of runs
        Becomes the field ``resp``. A recording is read into memory.
    fs : float
        The sampling rate in Hz, which becomes ``dataf``.
    names : list of str, optional
        The electrodes' names, which become ``chname``.
    **fields : list
        Further fields, such as ``sound`` and ``soundf``, each with one item per run.

    Returns
    -------
    naplib.Data
    """
    runs, labels = signal_runs(signal, names=names, fs=fs)
    for name, values in fields.items():
        if not isinstance(values, list | tuple) or len(values) != len(runs):
            raise ValueError(f"{name} must be a list with one item for each of {len(runs)} runs.")
    naplib = require("naplib", "naplib")
    trials = {
        "name": [f"run{number}" for number in range(1, len(runs) + 1)],
        "dataf": [sampling_rate(fs)] * len(runs),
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


def _named(run: Any, names: Any) -> Any:
    """Label the columns, unless they are no longer one per name. MATLAB nests each name."""
    labels = [str(np.squeeze(name)) for name in np.ravel(names)]
    is_one_each = np.shape(run)[1:] == (len(labels),)
    return pd.DataFrame(run, columns=labels, copy=False) if is_one_each else run
