"""Figures."""

from functools import lru_cache

import numpy as np
import pandas as pd

import cortalign as ca

from . import Features, Labels, Numbers, Signal, Table, call, entry
from .preprocessing import contamination

REGIONS = ["STG", "IFG"]


def word_options(d):
    small = d.if_tiny(lags=[0, 0.1, 0.2])
    return {"fs": d.fs, "names": d.names, "folds": 3, "n_components": 3, **small}


def models(d):
    return {"speech": d.features, "language": d.noise(*d.features.shape, key=7)}


@lru_cache(1)
def encodings(d):
    return ca.regression.encode_models(models(d), d.signal, d.onsets, **word_options(d))


@lru_cache(1)
def region_curves(d):
    regions = np.resize(REGIONS, d.n_electrodes)
    return ca.regression.average_regions(
        encodings(d), dict.fromkeys(encodings(d), regions), across="electrodes"
    )


@lru_cache(1)
def partition(d):
    return ca.regression.partition_variance(models(d), d.signal, d.onsets, **word_options(d))


@lru_cache(1)
def controls(d):
    return ca.regression.control_tests(d.features, d.signal, d.onsets, **word_options(d))


@lru_cache(1)
def sizes(d):
    options = word_options(d) | {"fractions": (0.8, 1)}
    return ca.regression.data_size_curve(d.features, d.signal, d.onsets, **options)


@lru_cache(1)
def trf(d):
    return ca.regression.fit_trf(d.stimulus, d.signal, fs=d.fs, tmin=0, tmax=0.1, folds=3)


@lru_cache(1)
def decoded(d):
    layers = {name: layer[:, :6] for name, layer in d.layers.items()}
    return ca.regression.decode_layers(layers, {"a": d.features[:, 0]}, d.onsets, fs=d.fs, folds=3)


def electrodes(d):
    """An electrode for every two seconds, so that the table grows with the study."""
    n = 4 if d.is_tiny else round(d.seconds / 2)
    y, z, values = np.tanh(d.noise(3, n).astype(float))
    table = pd.DataFrame({"x": -66.0, "y": 15 * y - 20, "z": 10 * z + 5, "peak_lag": values})
    return table.assign(region=np.resize(REGIONS, n), significant=np.arange(n) != 2)


def clocks(d):
    time = np.arange(0, d.seconds, 10.0)
    blocks = pd.DataFrame({"time": time, "residual": d.noise(len(time)) / 1000, "r": 0.8})
    fit = {"offset": 1.0, "drift": 20.0, "confidence": 0.9, "standard_error": 0.001}
    return ca.transcripts.Sync(settings={}, blocks=blocks, **fit)


def on_brain(d):
    return call(Table(electrodes(d).drop(columns="region")), "peak_lag")


def with_stretches(d):
    onsets = np.arange(0.5, d.seconds - 1, 2)
    stretches = Table(pd.DataFrame({"onset": onsets, "offset": onsets + 0.2, "electrode": "G1"}))
    return call(Signal(d.raw), fs=d.fs_raw, bad_stretches=stretches, names=d.names)


entry("plotting.lag_curves", lambda d: call(encodings(d), "G1"))
entry("plotting.control_grid", lambda d: call(controls(d)))
entry("plotting.layer_lags", lambda d: call(encodings(d)))
entry("plotting.region_curves", lambda d: call(region_curves(d)))
entry("plotting.variance_curves", lambda d: call(partition(d)))
entry("plotting.data_size", lambda d: call(sizes(d)))
entry(
    "plotting.trf_weights", lambda d: call(trf(d), frequencies=Numbers(np.arange(d.n_bands) + 1.0))
)
entry("plotting.decoding", lambda d: call(decoded(d)))
entry("plotting.sync", lambda d: call(clocks(d)))
entry("plotting.contamination", lambda d: call(contamination(d), electrode=0), tiny=16)
entry("plotting.glass_brain", on_brain, needs="nilearn")
entry("plotting.surface_brain", on_brain, needs="nilearn")
entry("plotting.peak_lags", lambda d: call(Table(electrodes(d).drop(columns=[*"xyz"]))))
entry(
    "plotting.scatter",
    lambda d: call(
        Table(electrodes(d).drop(columns=[*"xz"]).rename(columns={"y": "distance"})),
        "distance",
        "peak_lag",
        "region",
    ),
)
entry(
    "plotting.heat_map",
    lambda d: call(Table(pd.DataFrame(d.noise(3, 2), columns=REGIONS)), limits=(-1, 1)),
    excuse={
        "table transposed": "Any table can be drawn.",
        "table columns reversed": "The columns are drawn in their order.",
    },
)
entry(
    "plotting.latencies",
    lambda d: call(
        Table(pd.DataFrame({"feature": ["a", "b"], "latency": 0.2, "low": 0.1, "high": 0.3}))
    ),
)
entry(
    "plotting.probe_scores",
    lambda d: call(
        Table(
            pd.DataFrame({"layer": [0, 1], "label": "a", "score": 0.6, "error": 0.1, "chance": 0.5})
        )
    ),
)
entry(
    "plotting.tsne_map",
    lambda d: call(
        Features(d.features[:, :2]), Labels([word[0].lower() < "m" for word in d.words])
    ),
)
entry(
    "plotting.spectra",
    lambda d: call(Signal(d.raw), fs=d.fs_raw),
    tiny=4,
    excuse={"signals in another unit": "Decibels shift with the unit."},
)
entry("plotting.signal_quality", with_stretches, tiny=4)
entry(
    "report",
    lambda d: call(d.folder / "report.html", encodings(d)["speech"], overwrite=True),
    view=lambda path, arguments: path.read_text(encoding="utf-8"),
)
