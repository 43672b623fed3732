"""Apply a lagged model to new data, and decode attention from held-out reconstructions."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from ..._core.checks import Array, Seed, finite_number, seed_of, vector, whole_number
from ..._core.described import Signal, made_by, rate_of
from ..._core.messages import listing, warn
from ..._core.parallel import parallel_map
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.runs import like_input
from ..._core.signals import signal_runs
from ..._core.timebase import n_samples, to_samples
from ...stats.pvalues import permutation_p
from ..engine.columns import survey
from ..engine.diagnostics import MOST_SHIFTS, corrected_p, reachable_level
from ..lagged.missing import fill_missing
from ..lagged.series import convolve
from .fit import TRF, BackwardModel
from .inputs import join_groups, marks

_USUAL_WINDOWS = (1, 2, 5, 10, 20, 30, 60)
# A trial that is this share of a window long is one window, since it has lost its edges.
_NEARLY_WHOLE = 0.9
_FEWEST_SAMPLES = 4
# A shift is no control if the attended stimulus still correlates this well with itself.
_ALIGNED = 0.2
# Each fold's noise also sits in the weights that the others are tested with, which can double the
# variance of the attended talker's correlations. Shifts do not show that, so they are spread out.
_SHARED_TRAINING = np.sqrt(3 / 2)


def predict(
    model: TRF | BackwardModel, inputs: Any, *, warn_fitted: bool = True
) -> Signal | list[Signal]:
    """Predict responses from a stimulus, or reconstruct a stimulus from responses.

    This is for new data. For the data that was fitted, ask the fit for its held-out `predictions`.

    Parameters
    ----------
    model : TRF or BackwardModel
    inputs : array, shape (times, columns), or a list with one per run
        A stimulus in the form given to `fit_trf`, or responses as given to `fit_backward`, at the
        model's sampling rate. Groups and DataFrame columns are matched by name.
    warn_fitted : bool
        Warn if `inputs` holds values that the model was fitted to.

    Returns
    -------
    Signal, shape (times, electrodes) or (times, features), or a list with one per run
        NaN within the lags of a NaN in the stimulus, or in most of the electrodes.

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
    fs = rate_of(model.settings["fs"], "The model's rate", inputs=inputs)
    if isinstance(model, TRF):
        if isinstance(inputs, Mapping):
            places = _positions(map(str, inputs), dict.fromkeys(model.groups), "groups")
            inputs = {name: inputs[name] for _, name in sorted(zip(places, inputs, strict=True))}
        stimulus = join_groups(inputs, "inputs")
        runs, given, expected = stimulus.runs, stimulus.names, model.features
        seen: list[Any] = runs
        if not all(map(len, runs)):
            raise ValueError("inputs must hold at least one sample in every run.")
        survey(runs, "inputs", n_jobs=1)  # refuses infinite values
        weights, first_lag, padding = model.weights, n_samples(model.lags[0], fs), model.padding
    else:
        signals, given = signal_runs(inputs, "inputs", fs=fs)
        is_centred = model.settings["centre_runs"]
        columns = survey(
            signals, "inputs", run_group=np.arange(len(signals)) * is_centred, n_jobs=1
        )
        seen = fill_missing(signals, columns) if columns.incomplete.any() else signals
        runs = [
            run[:, :] - is_centred * mean for run, mean in zip(seen, columns.level, strict=True)
        ]
        expected, padding = model.names, columns.overall_level * (not is_centred)
        weights, first_lag = model.weights[::-1], -n_samples(model.lags[-1], fs)
    if len(given) != len(expected):
        raise ValueError(
            f"The model takes {len(expected)} columns, but inputs has shape {runs[0].shape}."
        )
    order = np.arange(len(given))
    if isinstance(model, TRF) and isinstance(inputs, Mapping):
        if not np.array_equal(stimulus.groups, model.groups):
            raise ValueError(
                f"The model's groups have {dict(Counter(model.groups.tolist()))} columns, but "
                f"those of inputs have {dict(Counter(stimulus.groups.tolist()))}."
            )
        for group in set(model.groups):
            columns_of_group = np.flatnonzero(model.groups == group)
            within = _column_order(given[columns_of_group], expected[columns_of_group])
            order[columns_of_group] = columns_of_group[within]
    elif _has_names(inputs):
        order = _column_order(given, expected)
    weights, padding = weights[:, order], padding[order] if isinstance(model, TRF) else padding
    if warn_fitted:
        _warn_if_fitted(model, seen)
    intercept = model.intercept + padding @ weights.sum(axis=0)
    names, record = (
        model.names if isinstance(model, TRF) else model.features,
        made_by("predict", inputs),
    )
    outputs = [
        Signal(
            _apply(run - padding, weights, first_lag) + intercept,
            fs=fs,
            names=names,
            record=record,
        )
        for run in runs
    ]
    if len(outputs) > 1:
        return outputs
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


def _column_order(given: Array, expected: Array) -> Array:
    """Return where each column stands in the model: by name if any of the names is the model's."""
    if list(given) == list(expected) or not set(given) & set(expected):
        return np.arange(len(given))
    return np.array(_positions(given, expected, "columns"))


def _has_names(inputs: Any) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) else inputs
    return bool(first.names) if isinstance(first, Signal) else not isinstance(first, np.ndarray)


def _warn_if_fitted(model: TRF | BackwardModel, runs: list[Any]) -> None:
    if (fingerprint := model.settings.get("fingerprint")) is None:
        return
    n_known = sum(np.isin(np.concatenate(marks(run)[:2]), fingerprint).any() for run in runs)
    if n_known:
        function = "fit_trf" if isinstance(model, TRF) else "fit_backward"
        where = f" in {n_known} of {len(runs)} runs" if len(runs) > 1 else ""
        warn(
            f"inputs holds data that the model was fitted to{where}, so a score of these "
            f"predictions is not held out, and is too high. Use {function}(..., predictions=True), "
            "or pass warn_fitted=False if this is what you want."
        )


def _apply(run: Array, weights: Array, first_lag: int) -> Array:
    """Return ``Σ run(t - lag) weights(lag)``, with zeros outside the run."""
    last_lag = first_lag + len(weights) - 1
    before = max(last_lag, 0)
    padded = np.pad(run.astype(np.float64), ((before, max(-first_lag, 0)), (0, 0)))
    return convolve(padded[before - last_lag :][: len(run) + len(weights) - 1], weights)


class AttentionDecoding(Result):
    """How often the attended talker is told from the ignored one, from `decode_attention`.

    Every field has the shape (windows,).

    Attributes
    ----------
    windows : array
        The lengths, in seconds.
    accuracy : array
        The share of windows in which the reconstruction is more like the attended stimulus.
    n_windows : array
    r_attended, r_ignored : array
        The windows' mean correlations.
    chance : array
        The accuracy that shifted reconstructions exceed only as often as the level.
    p, p_uncorrected : array
        With and without correction for the family-wise error over the lengths.
    significant : array
        Whether `p` is at most the level.
    """

    table_axes = ("window",)

    windows: Array = labels_of("window")
    accuracy: Array = axes("window")
    n_windows: Array = axes("window")
    r_attended: Array = axes("window")
    r_ignored: Array = axes("window")
    chance: Array = axes("window")
    p: Array = axes("window")
    p_uncorrected: Array = axes("window")
    significant: Array = axes("window")


def decode_attention(
    model: BackwardModel,
    attended: Any,
    ignored: Any,
    *,
    windows: ArrayLike | None = None,
    overlap: float = 0.5,
    n_shifts: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    n_jobs: int = -1,
) -> AttentionDecoding:
    """Tell in each window which of two stimuli a held-out reconstruction is more like [1]_.

    A window lies within one run and one fold. Windows that overlap, or follow each other in slow
    signals, are not independent, so chance comes from circular shifts of the reconstruction and
    not from the binomial distribution.

    Parameters
    ----------
    model : BackwardModel
        From ``fit_backward(attended, response, predictions=True)``.
    attended, ignored : array, shape (times, features), a list with one per run, or a dict of either
        The stimulus that was fitted, and the other talker's in the same form. Correlations are
        averaged over the features. A sample with a NaN is in no window.
    windows : float or array, optional
        Lengths in seconds; by default those of 1, 2, 5, 10, 20, 30 and 60 that fit. A trial of
        nine tenths of a length counts as one window.
    overlap : float
        The share of a window that the next one repeats.
    n_shifts : int
    level : float
        The error rate of `chance` and `significant`.
    rng : int or numpy.random.Generator
        Draws the shifts.
    n_jobs : int
        Cores to use; -1 is all.

    Returns
    -------
    AttentionDecoding

    References
    ----------
    .. [1] O'Sullivan et al., "Attentional selection in a cocktail party environment can be decoded
       from single-trial EEG".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> attended, ignored, noise = np.random.default_rng(0).standard_normal((3, 20_000))
    >>> eeg = np.roll(attended + ignored / 3, 10) + 5 * noise
    >>> options = {"fs": 100, "tmin": 0, "tmax": 0.2, "predictions": True}
    >>> model = ca.regression.fit_backward(attended, eeg, **options)
    >>> ca.regression.decode_attention(model, attended, ignored, windows=[1, 10]).accuracy.round(1)
    array([0.8, 1. ])
    """
    check_result(model, "model", BackwardModel)
    if model.predictions is None:
        raise ValueError(
            "model holds no held-out reconstruction. Use fit_backward(..., predictions=True)."
        )
    fs = rate_of(model.settings["fs"], "The model's rate", attended=attended, ignored=ignored)
    n_shifts, seed = whole_number(n_shifts, "n_shifts", maximum=MOST_SHIFTS), seed_of(rng)
    if not 0 <= finite_number(overlap, "overlap") < 1:
        raise ValueError(f"overlap must be a share from 0 up to but not 1, but got {overlap}.")
    values, edges = _decoded_stretches(model, {"attended": attended, "ignored": ignored})
    lengths = _window_lengths(windows, np.diff(edges).max() / fs, fs)
    spans = [_spans(edges, size, overlap) for size in to_samples(lengths, fs).tolist()]
    correlations = _WindowCorrelations(values, np.hstack(spans))
    n_windows = np.array([span.shape[1] for span in spans])

    def by_length(per_window: Array) -> Array:
        return np.add.reduceat(per_window, n_windows.cumsum() - n_windows, axis=-1) / n_windows

    def accuracy(shift: int) -> Array:
        return by_length((1 + np.sign(np.subtract(*correlations(shift)))) / 2)

    shifts = _unaligned_shifts(values[1], n_shifts, seed)
    level, observed = reachable_level(level, len(shifts)), accuracy(0)
    null = np.array(list(parallel_map(accuracy, shifts.tolist(), n_jobs=n_jobs)))
    null = (0.5 + _SHARED_TRAINING * (null - 0.5)).clip(0, 1)
    spread = np.hypot(null.std(axis=0), 1e-9)
    p = corrected_p(
        (observed - 0.5) / spread, (null - 0.5) / spread, standardize=False, step_down=True
    )
    r_attended, r_ignored = by_length(correlations(0))
    return AttentionDecoding(
        settings={
            "fs": fs,
            "overlap": overlap,
            "n_shifts": len(shifts),
            "level": level,
            "seed": seed,
        },
        windows=lengths,
        accuracy=observed,
        n_windows=n_windows,
        r_attended=r_attended,
        r_ignored=r_ignored,
        chance=np.quantile(null, 1 - level, axis=0, method="higher"),
        p=p,
        p_uncorrected=permutation_p(observed, null),
        significant=p <= level,
    )


def _decoded_stretches(model: BackwardModel, stimuli: dict[str, Any]) -> tuple[Array, Array]:
    """Return the reconstruction and the stimuli as (3, features, samples), and their stretches.

    A stretch is unbroken samples of one run and fold. Each is standardised.
    """
    assert model.predictions is not None
    series, lengths = [model.predictions], []
    for name, given in stimuli.items():
        stimulus = join_groups(given, name, are_trials=_are_trials(given, len(model.fold)))
        survey(stimulus.runs, name, n_jobs=1)  # refuses infinite values
        joined = np.concatenate([np.asarray(run) for run in stimulus.runs])
        lengths.append([len(run) for run in stimulus.runs])
        if joined.shape != series[0].shape or lengths[-1] != lengths[0]:
            raise ValueError(
                f"{name} must have the runs and features that the model was fitted to, of shape "
                f"{series[0].shape} in all, but has {listing(run.shape for run in stimulus.runs)}."
            )
        series.append(joined[:, np.argsort(_column_order(stimulus.names, model.features))])
    values = np.array(series, float)[..., ~np.isnan(model.r)]
    rows = np.flatnonzero(~np.isnan(values).any(axis=(0, 2)))
    if not values[:, rows].size:
        raise ValueError("No sample has a held-out reconstruction and a value in both stimuli.")
    run = np.searchsorted(np.cumsum(lengths[0]), rows, side="right")
    is_break = (np.diff(rows) > 1) | (np.diff(run) > 0) | (np.diff(model.fold[rows]) != 0)
    edges = np.concatenate([[0], np.flatnonzero(is_break) + 1, [len(rows)]])
    values = np.ascontiguousarray(values[:, rows].swapaxes(1, 2))
    for stretch in np.split(values, edges[1:-1], axis=2):
        varies = np.ptp(stretch, axis=2, keepdims=True) > 0
        stretch -= stretch.mean(axis=2, keepdims=True)
        stretch /= np.where(varies, stretch.std(axis=2, keepdims=True), np.inf)
    for name, stream in zip(stimuli, values[1:], strict=True):
        if not stream.any():
            raise ValueError(f"{name} is constant, so nothing can be correlated with it.")
    return values, edges


def _are_trials(stimulus: Any, n_samples: int) -> bool:
    """Tell whether a stimulus is an array of (epochs, times, ...), as it may be beside Epochs."""
    first = next(iter(stimulus.values()), None) if isinstance(stimulus, Mapping) else stimulus
    if not isinstance(first, np.ndarray) or first.ndim < 2:
        return False
    # One row of samples is a transposed stimulus, and not a single epoch.
    is_stack = first.shape[1] > 1 and (len(first) > 1 or first.ndim > 2)
    return is_stack and len(first) * first.shape[1] == n_samples


def _window_lengths(windows: ArrayLike | None, longest: float, fs: float) -> Array:
    """Return the lengths to decode, given the seconds of the `longest` stretch."""
    lengths = np.array(_USUAL_WINDOWS, float) if windows is None else vector(windows, "windows")
    fits = (lengths * fs >= _FEWEST_SAMPLES) & (_NEARLY_WHOLE * lengths <= longest)
    if not fits.any() or (windows is not None and not fits.all()):
        raise ValueError(
            f"windows must be from {_FEWEST_SAMPLES / fs:.3g} to {longest:.3g} s, the longest part "
            f"of one run in one fold, but has {listing(lengths[~fits]) or 'none'}. Fewer folds "
            "give longer parts."
        )
    return lengths[fits]


def _spans(edges: Array, size: int, overlap: float) -> Array:
    """Return the (2, windows) starts and stops of windows of `size` samples between `edges`."""
    step, spans = max(1, round(size * (1 - overlap))), [np.zeros((2, 0), int)]
    for start, stop in pairwise(edges):
        if stop - start + 1 >= _NEARLY_WHOLE * size:
            starts = np.arange(start, max(stop - size, start) + 1, step)
            spans.append(np.array([starts, np.minimum(starts + size, stop)]))
    return np.hstack(spans)


class _WindowCorrelations:
    """Correlates a shifted reconstruction with both stimuli in each window."""

    def __init__(self, values: Array, spans: Array) -> None:
        """Take (3, features, samples) values, and the (2, windows) starts and stops."""
        self._stimuli, self._spans = values[1:], spans
        self._twice = np.tile(values[0], 2)
        self._running = _running_sums(np.array([self._twice, self._twice**2]))
        self._cuts = np.setdiff1d(np.append(0, spans), values.shape[2])
        self._ends = np.searchsorted(self._cuts, spans)
        moments = self._sums(np.array([self._stimuli, self._stimuli**2]))
        self._means, self._scales = self._standardising(moments)

    def __call__(self, shift: int) -> Array:
        """Return the mean r over the features, shape (2, windows)."""
        starts, stops = self._spans + shift
        means, scales = self._standardising(self._running[..., stops] - self._running[..., starts])
        products = self._sums(self._stimuli * self._twice[:, shift:][:, : self._stimuli.shape[2]])
        covariance = products / (stops - starts) - means * self._means
        return (covariance * scales * self._scales).mean(axis=1)

    def _sums(self, values: Array) -> Array:
        running = _running_sums(np.add.reduceat(values, self._cuts, axis=-1))
        return running[..., self._ends[1]] - running[..., self._ends[0]]

    def _standardising(self, sums: Array) -> tuple[Array, Array]:
        """Turn Σx and Σx² into the mean and 1 / sd, which is 0 for silence."""
        mean, square = sums / (self._spans[1] - self._spans[0])
        variance = square - mean**2
        return mean, 1 / np.sqrt(np.where(variance > 1e-9, variance, np.inf))


def _running_sums(values: Array) -> Array:
    return np.concatenate([0 * values[..., :1], values], axis=-1).cumsum(axis=-1)


def _unaligned_shifts(attended: Array, n_shifts: int, seed: int) -> Array:
    """Draw shifts that pair the (features, samples) stimulus with neither itself nor a repeat."""
    likeness = abs(fft.irfft((abs(fft.rfft(attended)) ** 2).sum(axis=0), attended.shape[1]))
    allowed = np.flatnonzero(likeness <= max(_ALIGNED * likeness[0], np.median(likeness)))
    return np.random.default_rng(seed).choice(allowed, min(n_shifts, len(allowed)), replace=False)
