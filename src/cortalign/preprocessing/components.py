"""Independent components, fitted by MNE and removed a block at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import Array, Names, Seed, whole_number
from .._core.messages import listing, require
from .._core.runs import per_run
from .inputs import Channels, Input, Signals, level, survey, timed_input, untimed_input
from .quality import channel_faults
from .resampling import high_pass_kernel
from .streams import Stream, collect, filtered, mapped

if TYPE_CHECKING:
    from mne.preprocessing import ICA

_DEFAULT_COMPONENTS = 20
_MOST_ROWS = 2**16
_LOWEST_FREQUENCY = 2.0  # the high-pass halves 0.5 Hz; slower drift would take over the components


def fit_ica(
    signal: Any,
    *,
    fs: float | None = None,
    n_components: int | None = None,
    exclude: Channels = (),
    names: Names | None = None,
    rng: Seed = 0,
) -> "ICA":
    """Fit MNE's FastICA to up to 65,536 high-passed samples, spread over the recording.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs. Times at which a fitted electrode is NaN are left out.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    n_components : int, optional
        By default 20, or one fewer than the electrodes.
    exclude : list of str or int
        Channels to leave out, besides those that are auxiliary, flat or missing in every run.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.
    rng : int or Generator
        The seed.

    Returns
    -------
    mne.preprocessing.ICA
        Look at its `ica_sources`, list the artefacts in ``ica.exclude``, and pass it to
        `remove_components` or `preprocess_goldstein`.
    """
    mne = require("mne", "recordings")
    recording = timed_input(signal, fs, names)
    groups = np.zeros(len(recording.names), int)
    faults = [
        channel_faults(survey(run), recording.names, groups, np.inf) for run in recording.runs
    ]
    fitted = (np.array(faults) == "").any(axis=0) & ~recording.mask(exclude, "exclude")
    if n_components is None:
        n_components = max(2, min(_DEFAULT_COMPONENTS, int(fitted.sum()) - 1))
    if whole_number(n_components, "n_components", minimum=2) > fitted.sum():
        raise ValueError(
            f"n_components is {n_components}, but signal has {fitted.sum()} usable electrodes."
        )

    step = math.ceil(sum(run.shape[0] for run in recording.runs) / _MOST_ROWS)
    kernel = high_pass_kernel(_LOWEST_FREQUENCY, recording.fs)
    thinned = collect([filtered(run, kernel, step=step) for run in recording.streams()])
    rows = np.concatenate(thinned)[:, fitted]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < n_components**2:
        raise ValueError(
            f"{n_components} components need {n_components**2} samples in which no electrode is "
            f"NaN, but signal gives {len(rows)}. Exclude the electrodes with the most gaps."
        )
    info = mne.create_info(recording.names[fitted].tolist(), recording.fs, "ecog")
    seed = int(np.random.default_rng(rng).integers(2**32))
    ica = mne.preprocessing.ICA(n_components, random_state=seed, verbose="error")
    return ica.fit(mne.io.RawArray(rows.T, info, verbose="error"), verbose="error")


@per_run
def ica_sources(signal: Any, ica: Any, *, names: Names | None = None) -> Signals:
    """Return the time course of each independent component.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. A missing sample contributes nothing to any component.
    ica : mne.preprocessing.ICA
        From `fit_ica`, or fitted in MNE. Its channels are found by name.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, components), or a list of them
        Named as in MNE: ``ICA000``, ``ICA001`` and so on.
    """
    recording = untimed_input(signal, names)
    columns = _fitted_columns(recording, ica)
    unmixing = np.zeros((len(recording.names), ica.n_components_))
    unmixing[columns] = _as_matrix(ica.get_sources, ica)
    streams = [
        mapped(stream, partial(_project, matrix=unmixing, offset=level(run)))
        for run, stream in zip(recording.runs, recording.streams(), strict=True)
    ]
    components = recording.renamed([f"ICA{index:03d}" for index in range(ica.n_components_)])
    return components.result(collect(streams), "ica_sources", n_components=ica.n_components_)


@per_run
def remove_components(signal: Any, ica: Any, *, names: Names | None = None) -> Signals:
    """Subtract the independent components that ``ica.exclude`` lists.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN stays on its own electrode; the components are estimated without it.
    ica : mne.preprocessing.ICA
        From `fit_ica`, or fitted in MNE. Its channels are found by name; others are unchanged.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
    """
    recording = untimed_input(signal, names)
    matrix = artefact_matrix(recording, ica)
    streams = [
        unmixed(stream, matrix, level(run))
        for run, stream in zip(recording.runs, recording.streams(), strict=True)
    ]
    return recording.result(collect(streams), "remove_components", ica=ica_record(ica))


def ica_record(ica: Any) -> dict[str, Any]:
    """Say what was fitted and removed, for a result's record."""
    return {"method": ica.method, "n_components": ica.n_components_, "exclude": list(ica.exclude)}


def artefact_matrix(recording: Input, ica: Any) -> Array:
    """Return the (electrodes, electrodes) matrix that takes a row to its excluded components."""
    columns = _fitted_columns(recording, ica)
    if not len(ica.exclude) or not set(ica.exclude) <= set(range(ica.n_components_)):
        raise ValueError(
            f"ica.exclude must list the components to remove, from 0 to {ica.n_components_ - 1}, "
            f"but is {ica.exclude}. Choose them from ica_sources(signal, ica)."
        )
    matrix = np.zeros((len(recording.names),) * 2)
    kept = _as_matrix(partial(ica.apply, verbose="error"), ica)
    matrix[np.ix_(columns, columns)] = np.eye(len(columns)) - kept
    return matrix


def unmixed(stream: Stream, matrix: Array, offset: Array) -> Stream:
    """Subtract the artefacts that `matrix` picks out."""
    return mapped(stream, lambda block: block - _project(block, matrix, offset))


def _project(block: Array, matrix: Array, offset: Array) -> Array:
    centred = block - offset.astype(block.dtype)
    centred[np.isnan(centred)] = 0
    return centred @ matrix.astype(block.dtype)


def _fitted_columns(recording: Input, ica: Any) -> Array:
    if not hasattr(ica, "n_components_"):
        raise TypeError(f"ica must be a fitted mne.preprocessing.ICA, but got {ica!r}.")
    if absent := [name for name in ica.ch_names if name not in recording.names]:
        raise ValueError(
            f"ica was fitted on {listing(absent)}, which signal lacks: its columns are named "
            f"{listing(recording.names)}. Pass the same names= as for the fit."
        )
    return recording.columns(ica.ch_names, "ica")


def _as_matrix(transform: Callable[[Any], Any], ica: Any) -> Array:
    """Return the linear part of one of MNE's transforms, from its answers to unit samples."""
    probes = np.eye(len(ica.ch_names), len(ica.ch_names) + 1)
    raw = require("mne", "recordings").io.RawArray(probes, ica.info, verbose="error")
    answers = transform(raw).get_data()
    return (answers[:, :-1] - answers[:, -1:]).T
