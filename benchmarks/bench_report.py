"""The time and size of a report on ten patients with 200 electrodes each."""

import tempfile
import warnings

import numpy as np
import pandas as pd
from harness import timed

import cortalign as ca


def patient(rng):
    """Return a shift test, controls, electrodes and five minutes of raw noise with a microphone."""
    names, onsets = [f"G{i}" for i in range(200)], np.arange(3, 297, 0.4)
    features, signal = rng.standard_normal((len(onsets), 2)), rng.standard_normal((6000, 200))
    signal[np.rint(onsets * 20).astype(int), :60] += 3 * features[:, :1]
    data = features, ca.Signal(signal, fs=20, names=names), onsets
    results = [
        test(*data, progress=False)
        for test in (ca.regression.shift_test, ca.regression.control_tests)
    ]
    places = pd.DataFrame(rng.normal([-55, -15, 15], [4, 20, 15], (200, 3)), columns=list("xyz"))
    electrodes = places.assign(name=names, region=np.resize(["STG", "IFG", "SM", "MTG"], 200))
    raw = rng.standard_normal((300 * 1024, 201), np.float32)
    return results, electrodes, ca.Signal(raw, fs=1024, names=[*names, "MIC"])


def bench_report():
    with warnings.catch_warnings(action="ignore", category=ca.CortalignWarning):
        results, electrodes, raw = (
            dict.fromkeys(range(10), part) for part in patient(np.random.default_rng(0))
        )
    with tempfile.TemporaryDirectory() as folder:
        for job, recordings in (("results alone", None), ("with raw recordings", raw)):
            options = {"electrodes": electrodes, "recordings": recordings, "overwrite": True}
            run = timed(lambda options=options: ca.report(f"{folder}/a.html", results, **options))
            print(f"report, {job}: {run.seconds:.1f} s, {run.value.stat().st_size / 1e6:.1f} MB")
