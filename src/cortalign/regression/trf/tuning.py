"""What electrodes are tuned to: latencies, frequencies and kinds of event, and maps for MNE."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ..._core.checks import (
    Array,
    Names,
    Seed,
    finite_number,
    one_of,
    positive_number,
    seed_of,
    vector,
    whole_number,
)
from ..._core.described import rate_of, record_of
from ..._core.labels import label_codes
from ..._core.memory import check_memory
from ..._core.messages import listing, require
from ..._core.parallel import parallel_map
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.runs import matching_runs
from ..._core.signals import Samples, signal_runs
from ..._core.tables import onset_runs
from ..._core.timebase import check_seconds, n_samples, window_starts
from ...stats.means import mean_interval
from ..engine.budget import CHUNK_VALUES
from ..engine.columns import survey
from ..engine.diagnostics import (
    MOST_SHIFTS,
    corrected_p,
    has_signal,
    lag_at_edge,
    reachable_level,
    warn_at_edges,
)
from ..engine.folds import group_runs, row_labels
from ..engine.linalg import sum_by
from ..engine.moments import argmax_ignoring_nan
from ..lagged.series import Series
from .fit import TRF, BackwardModel
from .shuffle_test import ShuffleTest

# The name of a band, alone or within its group's.
_BAND = re.compile(r"(?:^|\[)(\d+(?:\.\d+)?) Hz\]?$")


def kernels(model: TRF | BackwardModel) -> Array:
    """Return the (lags, features, electrodes) weights, or patterns, per SD of each feature."""
    if isinstance(model, TRF):
        return model.weights * model.feature_sd[:, np.newaxis]
    if model.patterns is None:
        raise ValueError("This backward model was saved without its patterns. Fit it again.")
    return (model.patterns * model.feature_sd).swapaxes(1, 2)


def peak_latency(trf: TRF, group: str | None = None) -> Array:
    """Return the lag at which each electrode's weights for a group of features are largest.

    With the spectrogram's group, this is the electrode's response latency.

    Parameters
    ----------
    trf : TRF
    group : str, optional
        One of ``trf.groups`` or ``trf.features``; by default all features. The size of several
        columns' weights is their norm, with each feature scaled to unit variance.

    Returns
    -------
    array, shape (electrodes,)
        Seconds; NaN where there are no weights.
    """
    check_result(trf, "trf", TRF)
    chosen = np.ones(len(trf.groups), bool)
    if group is not None:
        is_feature = isinstance(group, str) and group in trf.features and group not in trf.groups
        labels = trf.features if is_feature else trf.groups
        chosen = labels == one_of(group, "group", dict.fromkeys(labels.tolist()))
    scaled = kernels(trf)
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


class STRFTuning(Result):
    """The peak of each spectrotemporal receptive field, from `strf_tuning`.

    Every field has the shape (electrodes,).

    Attributes
    ----------
    names : array
    best_frequency, latency : array
        The band, in Hz, and the lag, in seconds, of the peak. The first and last lag absorb what
        lies beyond them, so a peak there has a latency of NaN.
    low, high : array
        Where the weights at that lag fall to half of the peak, in Hz; NaN if they never do.
    bandwidth : array
        From `low` to `high`, in octaves.
    weight : array
        The peak, in the response's unit per standard deviation of the band.
    r : array
        The model's held-out correlation.
    predicted : array
        Whether `r` is clearly above zero. Elsewhere the peak is that of noise.
    """

    names: Array = labels_of("electrode")
    best_frequency: Array = axes("electrode")
    latency: Array = axes("electrode")
    low: Array = axes("electrode")
    high: Array = axes("electrode")
    bandwidth: Array = axes("electrode")
    weight: Array = axes("electrode")
    r: Array = axes("electrode")
    predicted: Array = axes("electrode")


def strf_tuning(
    trf: TRF, group: str | None = None, *, frequencies: ArrayLike | None = None
) -> STRFTuning:
    """Return the best frequency, latency and bandwidth of each electrode's spectrogram weights.

    The peak is the largest positive weight, with each band scaled to unit variance; or the most
    negative, if that is over twice as large. A penalty spreads weight over correlated bands, so a
    weak response looks more broadly tuned than it is.

    Parameters
    ----------
    trf : TRF
    group : str, optional
        One of ``trf.groups``; by default the one whose features are named in Hz, as the
        spectrograms of `cortalign.acoustics` and `speech_features` are.
    frequencies : array, shape (bands,), optional
        The centre of each of the group's columns, in Hz, if their names do not give it.

    Returns
    -------
    STRFTuning

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> bands = np.random.default_rng(0).standard_normal((3000, 3))
    >>> trf = ca.regression.fit_trf(bands, np.roll(bands[:, 1], 5), fs=100, tmin=0, tmax=0.1)
    >>> tuning = ca.regression.strf_tuning(trf, frequencies=[250, 500, 1000])
    >>> tuning.best_frequency, tuning.latency, tuning.bandwidth.round(2)
    (array([500.]), array([0.05]), array([1.]))
    """
    check_result(trf, "trf", TRF)
    group, columns, hertz = _bands(trf, group, frequencies)
    strf = np.nan_to_num(kernels(trf)[:, columns])
    sign = np.where(2 * strf.max(axis=(0, 1)) < -strf.min(axis=(0, 1)), -1, 1)
    strf, electrodes = strf * sign, np.arange(len(sign))
    lag, band = np.unravel_index(strf.reshape(-1, len(sign)).argmax(axis=0), strf.shape[:2])
    profiles, octaves = strf[lag, :, electrodes], np.log2(hertz)
    low, high = np.transpose(
        [
            (_half_point(weights[at::-1], octaves[at::-1]), _half_point(weights[at:], octaves[at:]))
            for weights, at in zip(profiles, band, strict=True)
        ]
    )
    peak, predicted = profiles[electrodes, band], has_signal(trf.fold_r, trf.fold_n)
    latency = np.where(peak > 0, trf.lags[lag], np.nan)
    at_edge = lag_at_edge(latency, trf.lags)
    warn_at_edges(trf.names, predicted, lags=at_edge)
    return STRFTuning(
        settings={"group": group, "frequencies": hertz},
        names=trf.names,
        best_frequency=np.where(peak > 0, hertz[band], np.nan),
        latency=np.where(at_edge, np.nan, latency),
        low=2**low,
        high=2**high,
        bandwidth=high - low,
        weight=np.where(peak > 0, sign * peak, np.nan),
        r=trf.r,
        predicted=predicted,
    )


def _bands(trf: TRF, group: str | None, frequencies: ArrayLike | None) -> tuple[str, Array, Array]:
    """Return the spectrogram's group, and its columns and their centres in ascending order."""
    named = np.array(
        [float(m[1]) if (m := _BAND.search(name)) else np.nan for name in trf.features]
    )
    groups = list(dict.fromkeys(trf.groups.tolist()))
    if group is None:
        found = list(dict.fromkeys(trf.groups[~np.isnan(named)].tolist())) or groups
        if len(found) > 1:
            raise ValueError(f"Name the spectrogram's group, which is one of {listing(found, 20)}.")
        group = found[0]
    columns = np.flatnonzero(trf.groups == one_of(group, "group", groups))
    if frequencies is None:
        columns = columns[~np.isnan(named[columns])]
    hertz = named[columns] if frequencies is None else vector(frequencies, "frequencies")
    if not len(columns) == len(np.unique(hertz[hertz > 0])) == len(hertz) > 1:
        raise ValueError(
            f"The {np.sum(trf.groups == group)} columns of {group!r} must be two or more bands, "
            "each with its own centre above 0 Hz, in a name such as '440 Hz' or in frequencies=, "
            f"but have {listing(hertz) or 'none'}."
        )
    return group, columns[np.argsort(hertz)], np.sort(hertz)


def _half_point(weights: Array, octaves: Array) -> float:
    """Return where `weights` first fall to half of the first, or NaN."""
    below = np.flatnonzero(weights < weights[0] / 2)
    if not len(below):
        return np.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(weights[0] / 2, weights[pair], octaves[pair]))


class Selectivity(Result):
    """How each electrode's response differs between kinds of event, from `event_selectivity`.

    Attributes
    ----------
    labels, names : array
        The kinds of event, sorted, and the electrodes.
    index : array, shape (labels, electrodes)
        The number of other labels whose responses are smaller, by a rank-sum test.
    auc : array, shape (labels, electrodes)
        How often an event of this label has a larger response than one of any other; 0.5 is chance.
    mean, n : array, shape (labels, electrodes)
        The mean response, about the signal's mean, and the events that have data.
    preferred : array, shape (electrodes,)
        The label with the highest `auc`, or "" where there is none.
    p, significant : array, shape (electrodes,)
        Whether the labels differ at all, corrected for the family-wise error over electrodes.
    """

    table_axes = ("label", "electrode")

    labels: Array = labels_of("label")
    names: Array = labels_of("electrode")
    index: Array = axes("label", "electrode")
    auc: Array = axes("label", "electrode")
    mean: Array = axes("label", "electrode")
    n: Array = axes("label", "electrode")
    preferred: Array = axes("electrode")
    p: Array = axes("electrode")
    significant: Array = axes("electrode")


def event_selectivity(
    signal: Any,
    onsets: Any,
    labels: Any,
    *,
    fs: float | None = None,
    lag: float = 0.15,
    window: float = 0.05,
    min_events: int = 10,
    pair_level: float = 0.01,
    centre_runs: bool | None = None,
    n_shifts: int = 1000,
    level: float = 0.05,
    names: Names | None = None,
    rng: Seed = 0,
    n_jobs: int = -1,
) -> Selectivity:
    """Compare the responses to labelled events: with phonemes, the phoneme selectivity index [1]_.

    The index describes an electrode, and its pairwise tests take events as independent. `p` does
    not: it compares the Kruskal-Wallis statistic with circular shifts of the labels along the
    events, which keep drift and the labels' order.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list with one per run
        It may be memory-mapped. An event with a NaN in its window is left out for that electrode.
    onsets : table or array of shape (events,), or a list with one per run
        Seconds from the start of the run. For trials of one event, one number or one for each. An
        event is left out if it has no time, or if its window leaves the run.
    labels : array, shape (events,), or a list with one per run
        The kind of each event, such as `cortalign.linguistics.phoneme_labels` gives. None, NaN or
        "" leaves it out.
    fs : float, optional
        The signal's sampling rate in Hz, unless it carries one.
    lag, window : float
        The response is the mean of a window of this length, centred this long after the onset; in
        seconds.
    min_events : int
        Labels with fewer events are left out.
    pair_level : float
        The level of each two-sided rank-sum test that the index counts.
    centre_runs, names
        As in `fit_trf`.
    n_shifts : int
    level : float
        The family-wise error rate that `significant` allows.
    rng : int or numpy.random.Generator
        Draws the shifts.
    n_jobs : int
        Cores to use; -1 is all.

    Returns
    -------
    Selectivity

    References
    ----------
    .. [1] Mesgarani et al., "Phonetic feature encoding in human superior temporal gyrus".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> onsets, labels = np.arange(300) / 5, rng.choice(["AA", "M", "S"], 300)
    >>> signal = rng.standard_normal(6000) + np.repeat(labels == "S", 20)
    >>> selectivity = ca.regression.event_selectivity(signal, onsets, labels, fs=100)
    >>> print(selectivity.preferred, selectivity.index[:, 0])
    ['S'] [0 0 2]
    """
    fs, lag = rate_of(fs, signal=signal), finite_number(lag, "lag")
    window = positive_number(window, "window")
    if not 0 < finite_number(pair_level, "pair_level") < 1:
        raise ValueError(f"pair_level must lie between 0 and 1, but got {pair_level}.")
    min_events, seed = whole_number(min_events, "min_events", minimum=2), seed_of(rng)
    n_shifts = whole_number(n_shifts, "n_shifts", maximum=MOST_SHIFTS)
    runs, electrodes = signal_runs(signal, names=names, fs=fs)
    times, _ = matching_runs(onsets=onset_runs(onsets, len(runs)), signal=[np.zeros(0)] * len(runs))
    given = row_labels(labels, "labels", [len(of_run) for of_run in times], "events")
    responses, events = _responses(runs, times, fs, lag, max(window, 1 / fs), centre_runs, n_jobs)
    codes, distinct = label_codes(given[events], sort=True)
    is_common = np.bincount(codes[codes >= 0], minlength=len(distinct)) >= min_events
    if is_common.sum() < 2:
        raise ValueError(
            f"labels needs two kinds with min_events={min_events} events each, but has "
            f"{is_common.sum()} among the {len(events)} events whose window lies in the signal. "
            "onsets, lag and window are in seconds."
        )
    is_used = np.append(is_common, False)[codes]
    responses, codes = responses[is_used], (is_common.cumsum() - 1)[codes[is_used]]
    kinds = np.array([str(label) for label in distinct[is_common]])
    check_memory(24 * len(codes) * len(kinds), "Comparing all labels", "Raise min_events.")

    is_present = ~np.isnan(responses)
    n, n_all = sum_by(codes, is_present.astype(int), len(kinds)), is_present.sum(axis=0)
    ranks = np.nan_to_num(stats.rankdata(responses, axis=0, nan_policy="omit") - (n_all + 1) / 2)
    is_tested = (ranks != 0).any(axis=0)

    def kruskal_wallis(shift: int) -> Array:
        moved = np.roll(codes, shift)
        sizes = n if is_present.all() else sum_by(moved, is_present.astype(float), len(kinds))
        between = (sum_by(moved, ranks, len(kinds)) ** 2 / sizes.clip(1)).sum(axis=0)
        return np.where(is_tested, between / n_all.clip(1) ** 2, np.nan)

    def count_smaller(values: Array) -> Array:
        return _count_smaller(values, codes, len(kinds), pair_level)

    n_shifts = min(n_shifts, len(codes) - 1)
    shifts = [0, *(1 + np.random.default_rng(seed).choice(len(codes) - 1, n_shifts, replace=False))]
    level = reachable_level(level, n_shifts)
    statistic = np.array(list(parallel_map(kruskal_wallis, shifts, n_jobs=n_jobs)))
    p = corrected_p(statistic[0], statistic[1:], standardize=True, step_down=True)
    pairs = np.where(is_tested & (n > 0) & (n < n_all), n * (n_all - n), np.nan)
    auc = 0.5 + sum_by(codes, ranks, len(kinds)) / pairs
    return Selectivity(
        settings={
            "fs": fs,
            "lag": lag,
            "window": window,
            "pair_level": pair_level,
            "n_shifts": n_shifts,
            "level": level,
            "seed": seed,
            "inputs": {"signal": record_of(signal)},
        },
        labels=kinds,
        names=electrodes,
        index=np.column_stack(list(parallel_map(count_smaller, list(responses.T), n_jobs=n_jobs))),
        auc=auc,
        mean=sum_by(codes, np.nan_to_num(responses), len(kinds)) / np.where(n > 0, n, np.nan),
        n=n,
        preferred=np.where(np.isnan(auc).all(axis=0), "", kinds[argmax_ignoring_nan(auc, axis=0)]),
        p=p,
        significant=p <= level,
    )


def _responses(
    runs: list[Samples],
    onsets: list[Array],
    fs: float,
    lag: float,
    window: float,
    centre_runs: bool | None,
    n_jobs: int,
) -> tuple[Array, Array]:
    """Return the (events, electrodes) means of the windows that fit, in time order, and which."""
    lengths, size = [run.shape[0] for run in runs], n_samples(window, fs)
    run_group = group_runs([length / fs for length in lengths], lengths, centre_runs)
    columns = survey(runs, "signal", run_group=run_group, n_jobs=n_jobs)
    if not columns.gain.any():
        raise ValueError("Every electrode of signal is flat or NaN, so none can prefer a label.")
    series, n_earlier = replace(Series.of(runs, columns), gain=1.0 * (columns.gain > 0)), 0
    means: list[Any] = [np.zeros((0, series.n_columns))]
    events = [np.zeros(0, int)]
    for run, (times, length) in enumerate(zip(onsets, lengths, strict=True)):
        check_seconds(times, "onsets", n_times=length, fs=fs, of="signal")
        starts = window_starts(np.nan_to_num(times) + lag, window, fs)
        inside = np.flatnonzero(~np.isnan(times) & (starts >= 0) & (starts + size <= length))
        inside = inside[np.argsort(starts[inside], kind="stable")]
        chunk = starts[inside] // max(1, CHUNK_VALUES // series.n_columns)
        for some in np.split(starts[inside], np.flatnonzero(np.diff(chunk)) + 1)[: len(inside)]:
            values = np.empty((some[-1] + size - some[0], series.n_columns))
            series.fill(values, run, some[0], np.nan)
            means.append(sum(values[some - some[0] + step] for step in range(size)) / size)
        events.append(n_earlier + inside)
        n_earlier += len(times)
    return np.concatenate(means), np.concatenate(events)


def _count_smaller(values: Array, codes: Array, n_labels: int, level: float) -> Array:
    """Return for each label how many others have smaller `values`, by Mann and Whitney's test."""
    is_present = ~np.isnan(values)
    distinct, rank = np.unique(values[is_present], return_inverse=True)
    codes, counts = codes[is_present], np.zeros((len(distinct), n_labels))
    np.add.at(counts, (rank, codes), 1)
    wins = sum_by(codes, (counts.cumsum(axis=0) - counts / 2)[rank], n_labels)
    sizes, tied = counts.sum(axis=0), counts[counts.sum(axis=1) > 1]
    # Half of Σ(t³ - t) over a pair's ties, with t = a + b; its transpose is the other half.
    ties = (tied**3 - tied).sum(axis=0)[:, np.newaxis] + 3 * (tied**2).T @ tied
    pairs, total = np.outer(sizes, sizes), np.add.outer(sizes, sizes).clip(2)
    variance = pairs / 12 * (total + 1 - (ties + ties.T) / (total * (total - 1)))
    lead = wins - pairs / 2 - 0.5
    return (lead > stats.norm.isf(level / 2) * np.sqrt(variance.clip(0))).sum(axis=1)


def to_evoked(model: TRF | BackwardModel, info: Any, feature: str | None = None) -> Any:
    """Return one feature's weights over the lags as an `mne.Evoked`, for MNE's topomaps.

    Parameters
    ----------
    model : TRF or BackwardModel
        A backward model gives its patterns.
    info : mne.Info, or a Raw, Epochs or Evoked that has one
        The channels' types and positions, at any sampling rate. They are matched by name, or in
        order if the model's electrodes have no names.
    feature : str, optional
        One of ``model.features``, unless there is just one.

    Returns
    -------
    mne.EvokedArray
        In the response's unit, which MNE takes for volts or teslas, per standard deviation of the
        feature. An electrode without weights is zero, and marked bad.

    Examples
    --------
    >>> import mne, numpy as np
    >>> import cortalign as ca
    >>> sound, *eeg = np.random.default_rng(0).standard_normal((3, 3000))
    >>> trf = ca.regression.fit_trf(sound, np.transpose(eeg), fs=100, tmin=0, tmax=0.2)
    >>> ca.regression.to_evoked(trf, mne.create_info(["Cz", "Pz"], 1000, "eeg")).data.shape
    (2, 21)
    """
    check_result(model, "model", TRF, BackwardModel)
    mne, info = require("mne", "recordings"), getattr(info, "info", info)
    check_result(info, "info", mne.Info)
    features, names = model.features.tolist(), model.names.tolist()
    feature = features[0] if feature is None and len(features) == 1 else feature
    column = features.index(one_of(feature, "feature", features))
    values = kernels(model)[:, column].T
    if names == [str(number) for number in range(len(info.ch_names))]:
        names = info.ch_names
    if absent := [name for name in names if name not in info.ch_names]:
        raise ValueError(
            f"info lacks the electrodes {listing(absent)}. Fit with names=, or give an info that "
            f"has just the model's {len(names)} channels, in order."
        )
    chosen = mne.pick_info(info, [info.ch_names.index(name) for name in names])
    # An Info's rate cannot be set, so its channels go into a new one.
    at_rate = mne.create_info(names, model.settings["fs"], chosen.get_channel_types())
    if chosen["dig"]:
        at_rate.set_montage(chosen.get_montage(), on_missing="ignore", verbose="error")
    for channel, source in zip(at_rate["chs"], chosen["chs"], strict=True):
        channel.update(source, scanno=channel["scanno"])
    at_rate["dev_head_t"] = chosen["dev_head_t"]
    at_rate["bads"] = [name for name, row in zip(names, values, strict=True) if np.isnan(row).any()]
    return mne.EvokedArray(np.nan_to_num(values), at_rate, tmin=model.lags[0], comment=feature)
