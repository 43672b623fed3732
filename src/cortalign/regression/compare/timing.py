"""Take from a signal its response to the mere timing of speech.

    signal(t) - Σ weights(lag)ᵀ events(t - lag)

The events are each speaker's word onsets, utterance onsets, and speech being on. Word features know
when speech starts and stops, so without this they predict an electrode that follows only that.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import oaconvolve

from ..._core.checks import Array
from ..._core.messages import CortalignWarning, warn
from ..._core.runs import as_runs
from ..._core.tables import time_runs
from ..._core.timebase import n_samples, to_samples
from ..trf.fit import fit_trf
from ..words.inputs import Words

# The timing model: its lags, the pause that starts an utterance, and how long a word with no
# offset lasts at most, in seconds; and how many speakers get responses of their own.
_TIMING_LAGS, _PAUSE, _LONGEST_WORD, _MOST_SPEAKERS = (-0.5, 2.0), 0.3, 0.5, 3


def without_timing(words: Words, onsets: Any) -> Words:
    """Return the words with a signal from which the response to the timing of speech is taken."""
    responses = words.responses
    if responses.is_ready_made:
        warn(
            "Ready-made responses hold no times, so timing is not controlled for. Give the signal "
            "and the onsets, or pass timing=False."
        )
        return words
    events, fs = _timing_events(words, as_runs(onsets)), responses.fs
    longest = (max(map(len, events)) - 1) / fs
    tmin, tmax = max(_TIMING_LAGS[0], -longest), min(_TIMING_LAGS[1], longest)
    if fs < 2:  # a slow signal, such as fMRI, follows by as much as the lags say
        tmin, tmax = min(tmin, responses.lags.min()), min(max(tmax, responses.lags.max()), longest)
    halves = np.arange(sum(map(len, events))) * 2 // sum(map(len, events))
    options: dict[str, Any] = {
        "device": words.options.device,
        "n_jobs": words.options.n_jobs,
        "progress": False,
    }
    # Only the weights are used, so the fit's own warnings about its scores do not apply.
    with warnings.catch_warnings(action="ignore", category=CortalignWarning):
        trf = fit_trf(
            events,
            responses.runs,
            fs=fs,
            tmin=tmin,
            tmax=tmax,
            alphas=1.0,
            folds=halves,
            padding=0,
            centre_runs=words.options.centre_runs,
            **options,
        )
    weights, first_lag = np.nan_to_num(trf.weights), n_samples(tmin, fs)
    runs = [_Residual(*run, weights, first_lag) for run in zip(responses.runs, events, strict=True)]
    return replace(words, responses=replace(responses, runs=list(runs)))


def _timing_events(words: Words, tables: list[Any]) -> list[Array]:
    """Return each run's (times, 3 × speakers) word onsets, utterance onsets and speech."""
    responses, onset = words.responses, words.responses.onset
    offset, speaker = np.full(len(onset), np.nan), np.zeros(len(onset), int)
    if all(isinstance(table, pd.DataFrame) for table in tables):
        joined = pd.concat(tables)
        if "offset" in joined:
            offset = time_runs([joined["offset"]], "onsets.offset")[0]
        if "speaker" in joined:
            codes = pd.factorize(joined["speaker"], use_na_sentinel=False)[0]
            rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            speaker = np.minimum(rank[codes], _MOST_SPEAKERS - 1)
    if not speaker.any():
        speaker[words.split.left_out.get("not in the subset", [])] = 1
    events = []
    for index, run in enumerate(responses.runs):
        series = np.zeros((run.shape[0] + 1, speaker.max() + 1, 3), np.float32)
        for who in range(speaker.max() + 1):
            rows = np.flatnonzero((responses.run == index) & (speaker == who) & ~np.isnan(onset))
            starts, ends = (times[rows[np.argsort(onset[rows])]] for times in (onset, offset))
            guessed = np.minimum(starts + _LONGEST_WORD, np.append(starts[1:], np.inf))
            ends = np.where(ends >= starts, ends, guessed)
            opens = starts - np.append(-np.inf, ends[:-1]) >= _PAUSE
            first, last = to_samples([starts, ends], responses.fs).clip(0, run.shape[0])
            np.add.at(series[:, who], (first, 0), 1)
            np.add.at(series[:, who], (first[opens], 1), 1)
            np.add.at(series[:, who], (first, 2), 1)
            np.add.at(series[:, who], (last, 2), -1)
        series[..., 2] = series[..., 2].cumsum(axis=0)
        events.append(series[:-1].reshape(run.shape[0], -1))
    return events


@dataclass(frozen=True)
class _Residual:
    """A signal less a temporal response function's prediction, computed as it is read."""

    signal: Any
    events: Array  # (times, features)
    weights: Array  # (lags, features, electrodes)
    first_lag: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.signal.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(np.float32, self.signal.dtype)

    def __getitem__(self, index: tuple[slice, slice], /) -> Array:
        start, stop, _ = index[0].indices(len(self.events))
        rows = np.arange(start - len(self.weights) + 1, stop) - self.first_lag
        events = self.events.take(rows, axis=0, mode="clip")
        events[(rows < 0) | (rows >= len(self.events))] = 0
        weights = self.weights[..., index[1]].astype(np.float32).transpose(1, 2, 0)
        predicted = sum(
            oaconvolve(column[np.newaxis], kernels, "valid", axes=1)
            for column, kernels in zip(events.T, weights, strict=True)
        )
        return np.asarray(self.signal[index]) - np.transpose(predicted)
