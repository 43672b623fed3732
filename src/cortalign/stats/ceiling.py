"""How well any model could do, given the noise that repeats of a stimulus reveal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.checks import Array, Names, no_infinity
from .._core.messages import listing, warn
from .._core.results import Result, axes, labels_of
from .._core.signals import signal_runs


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
    total, squares, count = np.zeros((3, *runs[0].shape))
    for run in runs:
        values = np.asarray(run[:, :], np.float64)
        no_infinity(values, "repeats")
        values = np.ma.masked_invalid(values - np.fmin.reduce(values, axis=0))
        centred = (values - values.mean(axis=0)).filled(0)
        total, squares, count = (
            total + centred,
            squares + centred**2,
            count + ~np.ma.getmaskarray(values),
        )
    with np.errstate(invalid="ignore"):
        covariance = (total**2 - squares).sum(axis=0) / (count * (count - 1)).sum(axis=0)
        reliability = covariance / (squares.sum(axis=0) / count.sum(axis=0))
        share, n_repeats = reliability.clip(0, 1), count.sum(axis=0) / (count > 0).sum(axis=0)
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
