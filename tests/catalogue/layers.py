"""Encoding and decoding with a model's layers."""

from functools import lru_cache

import numpy as np

import cortalign as ca
from catalogue import Features, Labels, Numbers, Seconds, Signal, call, entry


def options(d):
    return {"fs": d.fs, **d.if_tiny(lags=[0, 0.05], folds=3, alphas=[1, 1e3])}


def layers(d, kind=np.asarray):
    return {name: kind(d.layers[name]) for name in ("L0", "L1")[: 1 + d.is_tiny]}


def targets(d, numbers=np.asarray, labels=np.asarray):
    size = d.features[:, 0]
    return {"size": numbers(size), "sign": labels(np.where(size > 0, "up", "down"))}


@lru_cache(1)
def encoded(d):
    return ca.regression.encode_layers(layers(d), d.signal, **options(d))


@lru_cache(1)
def decoded(d):
    return ca.regression.decode_layers(
        layers(d), targets(d), d.onsets, baseline=d.stimulus, **options(d)
    )


entry(
    "regression.encode_layers",
    lambda d: call(
        layers(d, Features), Signal(d.signal), **options(d), **d.if_tiny(n_components=3)
    ),
    tiny=10,
    note="Each electrode with gaps of its own has its own Gram matrix to solve, in every fold.",
)
entry(
    "regression.decode_layers",
    lambda d: call(
        layers(d, Features), targets(d, Numbers, Labels), Seconds(d.onsets), **options(d)
    ),
)
entry(
    "regression.layer_fractions",
    lambda d: call(encoded(d), Labels(np.resize(["HG", "STG"], d.n_electrodes))),
    tiny=10,
)
entry("regression.relative_scores", lambda d: call(decoded(d)))
