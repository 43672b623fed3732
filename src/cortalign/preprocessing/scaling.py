"""Z-scores and polynomial trends, from the samples that are present."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from .._core.checks import Array, Names, whole_number
from .._core.messages import warn
from .._core.runs import per_run
from .inputs import Input, Signals, level, untimed_input
from .streams import Stream, block_bounds, collect, float_type, mapped

_HIGHEST_ORDER = 10
_ROUNDING_STEPS = 2  # a spread within this many steps of the number format is no signal


@per_run
def zscore(signal: Any, *, per_run: bool = True, names: Names | None = None) -> Signals:
    """Give each electrode a mean of 0 and a standard deviation of 1.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN is left out and stays NaN.
    per_run : bool
        If False, all runs share one mean and deviation, so short trials keep their differences.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
        A flat electrode becomes NaN, with a warning that names it.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> ca.preprocessing.zscore(np.array([2, np.nan, 6])).tolist()
    [-1.0, nan, 1.0]
    """
    recording = untimed_input(signal, names)
    outputs = collect(standardised(recording, per_run=per_run))
    return recording.result(outputs, "zscore", per_run=per_run)


@per_run
def detrend(signal: Any, *, order: int = 2) -> Signals:
    """Subtract each electrode's least-squares polynomial in time, run by run.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN is left out of the fit and stays NaN.
    order : int
        0 removes the mean, 1 a line, and 2 a parabola, as Goldstein et al. did before encoding.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
    """
    recording = untimed_input(signal)
    order = whole_number(order, "order", minimum=0, maximum=_HIGHEST_ORDER)
    streams = [
        _detrended(stream, level(run), order)
        for run, stream in zip(recording.runs, recording.streams(), strict=True)
    ]
    return recording.result(collect(streams), "detrend", order=order)


def standardised(recording: Input, *, per_run: bool = True) -> list[Stream]:
    """Measure each electrode's mean and deviation, and stream its z-scores."""
    streams = recording.streams()
    counts, means, squares = np.stack([_run_moments(stream) for stream in streams], axis=1)
    if not per_run:
        pooled = _pooled(np.stack([counts, means, squares]))
        counts, means, squares = np.broadcast_to(pooled[:, np.newaxis], (3, *counts.shape))
    deviations = np.sqrt(squares / np.maximum(counts, 1))
    precision = np.array([[np.finfo(float_type(run.dtype)).eps] for run in recording.runs])
    flat = deviations <= _ROUNDING_STEPS * precision * np.abs(means)
    if (flat & (counts > 0)).any():
        warn(
            "These electrodes are flat, so their z-scores are NaN: "
            f"{recording.describe(flat & (counts > 0))}."
        )
    deviations[flat] = np.nan
    return list(map(_scaled, streams, means, deviations))


def _scaled(stream: Stream, mean: Array, deviation: Array) -> Stream:
    def scale(block: Array) -> Array:
        scores = np.subtract(block, mean, out=np.empty_like(block))
        return np.divide(scores, deviation.astype(block.dtype), out=scores)

    return mapped(stream, scale)


def _run_moments(stream: Stream) -> Array:
    blocks = (stream.read(start, stop) for start, stop in block_bounds(stream))
    return _pooled(np.stack([_moments(block) for block in blocks], axis=1))


def _moments(block: Array) -> Array:
    """Return each column's count, mean and sum of squared deviations."""
    present = ~np.isnan(block)
    count = present.sum(axis=0)
    # Measured from one of its own values, a constant has no spread at all.
    anchor = np.nan_to_num(block[present.argmax(axis=0), np.arange(block.shape[1])])
    centred = block - anchor.astype(np.float64)
    centred[~present] = 0
    shift = centred.sum(axis=0) / np.maximum(count, 1)
    squares = np.einsum("te,te->e", centred, centred) - count * shift**2
    return np.stack([count, anchor + shift, np.maximum(squares, 0)])


def _pooled(moments: Array) -> Array:
    """Merge the (3, parts, electrodes) moments of several parts."""
    counts, means, squares = moments
    count = counts.sum(axis=0)
    anchor = means[counts.argmax(axis=0), np.arange(len(count))]
    mean = anchor + (counts * (means - anchor)).sum(axis=0) / np.maximum(count, 1)
    return np.stack([count, mean, (squares + counts * (means - mean) ** 2).sum(axis=0)])


def _detrended(stream: Stream, offset: Array, order: int) -> Stream:
    def basis(start: int, stop: int) -> Array:
        return legvander((2 * np.arange(start, stop) + 1) / stream.n_times - 1, order)

    offset = offset.astype(np.float64)
    grams = np.zeros((len(offset), order + 1, order + 1))
    products = np.zeros((len(offset), order + 1))
    for start, stop in block_bounds(stream):
        block, terms = stream.read(start, stop) - offset, basis(start, stop)
        present = ~np.isnan(block)
        pairs = (terms[:, :, np.newaxis] * terms[:, np.newaxis]).reshape(len(terms), -1)
        grams += (present.astype(np.float64).T @ pairs).reshape(grams.shape)
        products += np.where(present, block, 0).T @ terms
    weights = np.einsum("eij,ej->ie", np.linalg.pinv(grams, hermitian=True), products)

    def read(start: int, stop: int) -> Array:
        block = stream.read(start, stop)
        return (block - offset - basis(start, stop) @ weights).astype(block.dtype)

    return replace(stream, read=read)
