"""How well any model could do, given the noise that repeats of a stimulus reveal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.checks import Array, Names, no_infinity
from .._core.messages import listing, warn
from .._core.parallel import even_slices
from .._core.results import Result, axes, labels_of
from .._core.signals import Samples, signal_runs

_VALUES_AT_ONCE = 2**15


class NoiseCeiling(Result):
    """The correlation that a perfect model would reach, from `noise_ceiling`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    single, mean : array, shape (electrodes,)
        The ceiling for one presentation, and for the mean of all the repeats.
    reliability : array, shape (electrodes,)
        The share of one presentation's variance that repeats. It is unbiased, so for noise it
        scatters around zero; the ceilings are 0 where it is negative.
    """

    names: Array = labels_of("electrode")
    single: Array = axes("electrode")
    mean: Array = axes("electrode")
    reliability: Array = axes("electrode")


def noise_ceiling(repeats: Sequence[Any], *, names: Names | None = None) -> NoiseCeiling:
    """Estimate the highest attainable r from responses to repeats of one stimulus.

    The covariance between different repeats is the variance of the part that the stimulus drives.

    Parameters
    ----------
    repeats : list of arrays, each of shape (times, electrodes)
        At least two, equally long. NaN samples are left out of the pairs that involve them.
    names : sequence of str, optional
        Electrode names; by default a DataFrame's columns, or the column numbers.

    Returns
    -------
    NoiseCeiling

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> response, *noises = np.random.default_rng(0).standard_normal((5, 5000, 1))
    >>> ca.stats.noise_ceiling([response + noise for noise in noises]).single.round(1)
    array([0.7])
    """
    runs, labels = signal_runs(repeats, "repeats", names=names)
    if len(runs) < 2 or len({run.shape for run in runs}) > 1:
        raise ValueError(
            f"repeats must be a list of at least two arrays of one shape, but the shapes are "
            f"{listing(run.shape for run in runs)}. Trim them to their common length."
        )
    pieces = even_slices(slice(0, runs[0].shape[0]), _VALUES_AT_ONCE // len(labels))
    levels = [_level(run, pieces) for run in runs]
    products, pairs, squares, count, covered = np.zeros((5, len(labels)))
    for piece in pieces:
        values = np.array([run[piece, :] - level for run, level in zip(runs, levels, strict=True)])
        present = np.count_nonzero(~np.isnan(values), axis=0)
        np.nan_to_num(values, copy=False)
        energy = np.einsum("rte,rte->e", values, values)
        products += (values.sum(axis=0) ** 2).sum(axis=0) - energy
        pairs += (present * (present - 1)).sum(axis=0)
        squares, count = squares + energy, count + present.sum(axis=0)
        covered += np.count_nonzero(present, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        reliability = np.where(pairs > 0, products / pairs, np.nan) / (squares / count)
        share, n_repeats = reliability.clip(0, 1), count / covered
    if np.isnan(reliability).any():
        warn(
            "These electrodes are flat or never repeated, so have no ceiling: "
            f"{listing(labels[np.isnan(reliability)])}."
        )
    return NoiseCeiling(
        settings={"n_repeats": len(runs)},
        names=labels,
        single=np.sqrt(share),
        mean=np.sqrt(n_repeats * share / (1 + (n_repeats - 1) * share)),
        reliability=reliability,
    )


def _level(run: Samples, pieces: list[slice]) -> Array:
    """Return each electrode's mean, which for a flat one is exactly its value."""
    total, count = np.zeros((2, run.shape[1]))
    some = np.full(run.shape[1], np.nan)
    for piece in pieces:
        values = np.asarray(run[piece, :], np.float64)
        no_infinity(values, "repeats")
        some = np.where(np.isnan(some), np.fmin.reduce(values, axis=0), some)
        total += np.nansum(values - some, axis=0)
        count += np.count_nonzero(~np.isnan(values), axis=0)
    return some + total / np.maximum(count, 1)
