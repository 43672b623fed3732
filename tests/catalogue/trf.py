"""Temporal response functions and their tests."""

from functools import lru_cache, partial

import numpy as np

import cortalign as ca
from catalogue import Features, Labels, Seconds, Signal, call, entry


def options(d, **more):
    return {"fs": d.fs, "tmin": 0, "tmax": 0.3, **d.if_tiny(tmax=0.08, folds=3), **more}


def fitting(d, stimulus=None, *more, **extra):
    stimulus = Features(d.stimulus) if stimulus is None else stimulus
    return call(stimulus, Signal(d.signal), *more, **options(d, **extra))


def groups(d, kind=np.asarray):
    return {"rest": kind(d.stimulus[:, 1:]), "first": kind(d.stimulus[:, :1])}


def permuted(values, rng):
    return rng.permutation(values)


def controls(d):
    return {"first": partial(permuted, d.stimulus[:, :1])}


@lru_cache(1)
def fitted(d):
    return ca.regression.fit_trf(groups(d), d.signal, **options(d))


@lru_cache(1)
def shuffled(d):
    return ca.regression.shuffle_test(groups(d), d.signal, controls(d), **options(d, n_shuffles=20))


FITTED = "The weights are in the unit that was fitted."
FEW = {"alphas": [1, 1e3]}

entry("regression.fit_trf", lambda d: fitting(d, **d.if_tiny(**FEW)), tiny=10)
entry(
    "regression.fit_trf",
    lambda d: fitting(d, groups(d, Features), banded=True, n_candidates=16, **d.if_tiny(**FEW)),
    variant="banded",
    excuse={
        "stimulus in another unit": "Only that group's weights change, by its unit.",
        "stimulus constant": "The result reports that group's value as its padding.",
    },
    tiny=10,
)
entry("regression.fit_backward", lambda d: fitting(d, tmax=0.08, **d.if_tiny(**FEW)), tiny=10)
entry(
    "regression.predict",
    lambda d: call(fitted(d), groups(d, Features), warn_fitted=False),
    tiny=10,
    excuse={"inputs in another unit": FITTED, "inputs constant": FITTED},
)
entry("regression.trf_shift_test", lambda d: fitting(d, n_shifts=20), tiny=10)
entry(
    "regression.shuffle_test",
    lambda d: fitting(
        d, groups(d, Features), controls(d), **{"n_shuffles": 20} | d.if_tiny(n_shuffles=3, **FEW)
    ),
    tiny=10,
)
entry("regression.peak_latency", lambda d: call(fitted(d), "first"), tiny=10)
entry("regression.feature_latencies", lambda d: call(fitted(d), shuffled(d)), tiny=10)


@lru_cache(1)
def reconstructed(d):
    stimulus = d.stimulus[:, :1]
    return ca.regression.fit_backward(stimulus, d.signal, **options(d, tmax=0.08), predictions=True)


def channels(d):
    import mne

    return mne.create_info(d.signal.shape[1], d.fs, "ecog")


entry(
    "regression.fit_trf",
    lambda d: fitting(d, n_components=2, predictions=True, **d.if_tiny(**FEW)),
    variant="components",
    tiny=10,
)
entry(
    "regression.decode_attention",
    lambda d: call(
        reconstructed(d), Features(d.stimulus[:, :1]), Features(d.stimulus[::-1, :1]), n_shifts=20
    ),
    tiny=10,
)
entry(
    "regression.strf_tuning",
    lambda d: call(fitted(d), "rest", frequencies=100 * np.arange(1, d.stimulus.shape[1])),
    tiny=10,
)
entry(
    "regression.event_selectivity",
    lambda d: call(
        Signal(d.signal),
        Seconds(d.onsets),
        Labels(np.arange(len(d.onsets)) % 5 // 2),
        fs=d.fs,
        min_events=2,
        n_shifts=20,
    ),
)
entry(
    "regression.to_evoked",
    lambda d: call(fitted(d), channels(d), "first"),
    view=lambda evoked, _: evoked.data,
    needs="mne",
    tiny=10,
)
