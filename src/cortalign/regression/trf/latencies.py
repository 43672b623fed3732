"""Latencies from the weights of a temporal response function."""

import numpy as np
import pandas as pd

from ..._core.checks import Array, Seed, one_of
from ..._core.messages import listing
from ..._core.results import check_result
from ...stats.means import mean_interval
from ..engine.diagnostics import has_signal, lag_at_edge, warn_at_edges
from ..engine.moments import argmax_ignoring_nan
from .fit import TRF
from .shuffle_test import ShuffleTest


def peak_latency(trf: TRF, group: str | None = None) -> Array:
    """Return the lag at which each electrode's weights for a group of features are largest.

    With the spectrogram's group, this is the electrode's response latency.

    Parameters
    ----------
    trf : TRF
    group : str, optional
        One of ``trf.groups``; by default all features. The size of several columns' weights is
        their norm, with each feature scaled to unit variance.

    Returns
    -------
    array, shape (electrodes,)
        Seconds; NaN where there are no weights.
    """
    check_result(trf, "trf", TRF)
    chosen = np.ones(len(trf.groups), bool)
    if group is not None:
        chosen = trf.groups == one_of(group, "group", dict.fromkeys(trf.groups.tolist()))
    scaled = trf.weights * trf.feature_sd[:, np.newaxis]
    size = np.linalg.norm(scaled[:, chosen], axis=1)
    latency = np.where(size.max(axis=0) > 0, trf.lags[argmax_ignoring_nan(size, axis=0)], np.nan)
    # The weights of a group that an electrode ignores are noise, and may peak anywhere.
    matters = size.max(axis=0) > np.linalg.norm(scaled, axis=1).max(axis=0) / 2
    with_signal = matters & has_signal(trf.fold_r, trf.fold_n)
    warn_at_edges(trf.names, with_signal, lags=lag_at_edge(latency, trf.lags))
    return latency


def feature_latencies(
    trf: TRF,
    test: ShuffleTest,
    *,
    widen: bool = True,
    n_resamples: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Average each tested feature's peak latency over the electrodes that encode it.

    Parameters
    ----------
    trf : TRF
    test : ShuffleTest
        From the same stimulus and response.
    widen, n_resamples, level, rng
        As in `cortalign.stats.mean_interval`. The interval treats electrodes as independent, so it
        describes these electrodes and not a population of patients.

    Returns
    -------
    DataFrame
        A row per feature: ``n_electrodes``, and ``latency``, ``low`` and ``high`` in seconds.
    """
    check_result(trf, "trf", TRF)
    check_result(test, "test", ShuffleTest)
    if not np.array_equal(trf.names, test.names):
        raise ValueError(
            f"trf and test must have the same electrodes, but have {listing(trf.names, 3)} and "
            f"{listing(test.names, 3)}."
        )
    rows = []
    for feature, significant in zip(test.features.tolist(), test.significant, strict=True):
        latencies = peak_latency(trf, feature)[significant]
        interval = mean_interval(
            latencies, widen=widen, n_resamples=n_resamples, level=level, rng=rng
        )
        rows.append((feature, len(latencies), *interval))
    return pd.DataFrame(rows, columns=["feature", "n_electrodes", "latency", "low", "high"])
