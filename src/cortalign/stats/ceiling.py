"""How well any model could do, given the noise that repeats of a stimulus reveal."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from .._core.checks import Array, Names, no_infinity, numeric_array, one_of
from .._core.described import record_of
from .._core.messages import listing, warn
from .._core.parallel import even_slices
from .._core.results import Result, axes, labels_of
from .._core.signals import Samples, signal_runs
from .pvalues import check_level

_VALUES_AT_ONCE = 2**15
_N_BLOCKS, _RESOLUTION = 10, 1e-6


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
    single_low, single_high, mean_low, mean_high : array, shape (electrodes,)
        The ceilings' confidence intervals, from a jackknife over ten contiguous blocks of time.
    single_floor, mean_floor : array, shape (electrodes,)
        The lowest ceilings that these data could tell from zero.
    """

    names: Array = labels_of("electrode")
    single: Array = axes("electrode")
    mean: Array = axes("electrode")
    reliability: Array = axes("electrode")
    single_low: Array = axes("electrode")
    single_high: Array = axes("electrode")
    mean_low: Array = axes("electrode")
    mean_high: Array = axes("electrode")
    single_floor: Array = axes("electrode")
    mean_floor: Array = axes("electrode")

    def corrected(self, r: ArrayLike, of: Literal["single", "mean"]) -> Array:
        """Return `r` as a share of the ceiling, which is taken to be at least its floor.

        So an electrode of noise gets a value near zero, where a plain ratio would be any number.

        Parameters
        ----------
        r : array, shape (..., electrodes)
        of : {"single", "mean"}
            What `r` was scored on: single presentations, or their mean.

        Returns
        -------
        array, shape (..., electrodes)
        """
        floor = getattr(self, f"{one_of(of, 'of', ('single', 'mean'))}_floor")
        if floor is None:
            raise ValueError("This ceiling was saved without its error. Compute it again.")
        if (values := numeric_array(r, "r")).shape[-1:] != self.names.shape:
            raise ValueError(
                f"r must have the {len(self.names)} electrodes last, but has shape {values.shape}."
            )
        return values / np.maximum(getattr(self, of), floor)


def noise_ceiling(
    repeats: Sequence[Any], *, names: Names | None = None, level: float = 0.05
) -> NoiseCeiling:
    """Estimate the highest attainable r from responses to repeats of one stimulus.

    The covariance between different repeats is the variance of the part that the stimulus drives.

    Parameters
    ----------
    repeats : list of arrays, each of shape (times, electrodes)
        At least two, equally long. NaN samples are left out of the pairs that involve them.
    names : sequence of str, optional
        Electrode names; by default a DataFrame's columns, or the column numbers.
    level : float
        How often an interval may miss the true ceiling.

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
    check_level(level)
    n_times = runs[0].shape[0]
    blocks = [
        even_slices(block, _VALUES_AT_ONCE // len(labels))
        for block in even_slices(slice(0, n_times), -(-n_times // _N_BLOCKS))
    ]
    means = [_mean(run, [piece for pieces in blocks for piece in pieces]) for run in runs]
    sums = np.array([sum(_sums(runs, means, piece) for piece in pieces) for pieces in blocks])
    # The first row is for all blocks, and each other one lacks a block.
    products, pairs, squares, count, covered = np.moveaxis(
        sums.sum(axis=0) - np.r_[np.zeros_like(sums[:1]), sums], 1, 0
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.where(pairs > 0, products / pairs, np.nan) / (squares / count)
        n_repeats = count[0] / covered[0]
    reliability, without = shares[0], np.ma.masked_array(shares[1:], sums[:, 1] == 0)
    df = np.maximum(without.count(axis=0) - 1, 1)
    error = np.sqrt(df * without.var(axis=0).filled(np.nan))
    margin = stats.t.isf(level / 2, df) * np.maximum(error, _RESOLUTION)
    ceilings = {}
    bounds = {"": 0, "_low": -margin, "_high": margin, "_floor": margin - reliability}
    for suffix, change in bounds.items():
        share = (reliability + change).clip(0, 1)
        ceilings[f"single{suffix}"] = np.sqrt(share)
        ceilings[f"mean{suffix}"] = np.sqrt(n_repeats * share / (1 + (n_repeats - 1) * share))
    if np.isnan(reliability).any():
        warn(
            "These electrodes are flat or never repeated, so have no ceiling: "
            f"{listing(labels[np.isnan(reliability)])}."
        )
    settings = {"n_repeats": len(runs), "level": level, "inputs": {"signal": record_of(repeats)}}
    return NoiseCeiling(settings=settings, names=labels, reliability=reliability, **ceilings)


def _sums(runs: list[Samples], means: list[Array], piece: slice) -> Array:
    """Return products between repeats and squares, each with its count, and the times covered."""
    values = np.array([run[piece, :] - mean for run, mean in zip(runs, means, strict=True)])
    present = np.count_nonzero(~np.isnan(values), axis=0)
    np.nan_to_num(values, copy=False)
    squares = np.einsum("rte,rte->e", values, values)
    products = (values.sum(axis=0) ** 2).sum(axis=0) - squares
    pairs = (present * (present - 1)).sum(axis=0)
    return np.array([products, pairs, squares, present.sum(axis=0), (present > 0).sum(axis=0)])


def _mean(run: Samples, pieces: list[slice]) -> Array:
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
