"""Apply a fitted forward or backward model to new data."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.messages import listing
from .._core.results import check_result
from .._core.runs import like_input
from .._core.signals import signal_runs
from .._core.timebase import n_samples
from .columns import survey
from .trf import TRF, BackwardModel
from .trf_design import join_groups

_CHUNK_VALUES = 2**23


def predict(model: TRF | BackwardModel, inputs: Any) -> Array | list[Array]:
    """Predict responses from a stimulus, or reconstruct a stimulus from responses.

    Parameters
    ----------
    model : TRF or BackwardModel
    inputs : array, shape (times, columns), or a list with one per run
        A stimulus in the form given to `fit_trf`, or responses as given to `fit_backward`, at the
        model's sampling rate. Groups and DataFrame columns are matched by name.

    Returns
    -------
    array, shape (times, electrodes) or (times, features), or a list with one per run
        NaN within the lags of a NaN input.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound = rng.standard_normal(3000)
    >>> response = np.roll(sound, 10) + rng.standard_normal(3000)
    >>> trf = ca.regression.fit_trf(sound, response, fs=100, tmin=0, tmax=0.2)
    >>> ca.regression.predict(trf, rng.standard_normal(500)).shape
    (500, 1)
    """
    check_result(model, "model", TRF, BackwardModel)
    fs = model.settings["fs"]
    if isinstance(model, TRF):
        if isinstance(inputs, Mapping):
            places = _positions(map(str, inputs), dict.fromkeys(model.groups), "groups")
            inputs = {name: inputs[name] for _, name in sorted(zip(places, inputs, strict=True))}
        stimulus = join_groups(inputs, "inputs")
        runs, given, expected = stimulus.runs, stimulus.names, model.features
        if not all(map(len, runs)):
            raise ValueError("inputs must hold at least one sample in every run.")
        survey(runs, "inputs", n_jobs=1)  # refuses infinite values
        weights, first_lag = model.weights, n_samples(model.lags[0], fs)
    else:
        signals, given = signal_runs(inputs, "inputs", fs=fs)
        levels = survey(signals, "inputs", n_jobs=1).level
        runs, expected = (
            [run[:, :] - level for run, level in zip(signals, levels, strict=True)],
            model.names,
        )
        weights, first_lag = model.weights[::-1], -n_samples(model.lags[-1], fs)
    if len(given) != len(expected):
        raise ValueError(
            f"The model takes {len(expected)} columns, but inputs has shape {runs[0].shape}."
        )
    if _has_names(inputs) and set(given) & set(expected) and list(given) != list(expected):
        weights = weights[:, _positions(given, expected, "columns")]
    outputs = [_convolve(run, weights, first_lag) + model.intercept for run in runs]
    return like_input(
        outputs, next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs
    )


def _positions(given: Iterable[str], expected: Iterable[str], what: str) -> list[int]:
    """Return where each of the `given` names stands among the model's, which must be the same."""
    given, expected = list(given), list(expected)
    if sorted(given) != sorted(set(expected)):
        raise ValueError(
            f"The model has the {what} {listing(expected)}, but inputs has {listing(given)}."
        )
    return [expected.index(name) for name in given]


def _has_names(inputs: Any) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) else inputs
    return not isinstance(first, np.ndarray)


def _convolve(run: Array, weights: Array, first_lag: int) -> Array:
    """Return ``Σ run(t - lag) weights(lag)``, with zeros outside the run."""
    n_lags, n_inputs, n_outputs = weights.shape
    before, after = max(first_lag + n_lags - 1, 0), max(-first_lag, 0)
    padded = np.pad(run.astype(np.float64), ((before, after), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (n_lags, n_inputs))[:, 0]
    windows = windows[before - first_lag - n_lags + 1 :][: len(run)]
    oldest_first = weights[::-1].reshape(-1, n_outputs)
    output = np.empty((len(run), n_outputs))
    step = max(1, _CHUNK_VALUES // len(oldest_first))
    for start in range(0, len(run), step):
        design = np.ascontiguousarray(windows[start : start + step]).reshape(-1, len(oldest_first))
        np.matmul(design, oldest_first, out=output[start : start + step])
    return output
