"""Comparisons and group tests at the size of Goldstein et al.'s study, beyond their fits."""

from dataclasses import replace
from functools import partial

import numpy as np
from harness import report, timed
from scipy import stats

import cortalign as ca

ELECTRODES = {"p1": 104, "p2": 125, "p3": 223, "p4": 192}
N_ELECTRODES, N_REGIONS = sum(ELECTRODES.values()), 8


def two_models(n_electrodes, rng):
    """Fit few words, since no comparison depends on their number, and draw a null of full size."""
    onsets, signal = 3 + np.arange(400) / 2, rng.standard_normal((8400, n_electrodes))
    tests = [
        ca.regression.shift_test(features, signal, onsets, fs=40, n_shifts=19, progress=False)
        for features in rng.standard_normal((2, 400, 2))
    ]
    full = {"shifts": np.arange(1000), "significant": np.ones(n_electrodes, bool)}
    return [replace(test, null=rng.random((1000, n_electrodes)), **full) for test in tests]


def bench_comparisons():
    rng = np.random.default_rng(0)
    pair = two_models(N_ELECTRODES, rng)
    fitted = {patient: two_models(size, rng) for patient, size in ELECTRODES.items()}
    first, second = ({patient: own[side] for patient, own in fitted.items()} for side in (0, 1))
    regions = {patient: rng.integers(N_REGIONS, size=size) for patient, size in ELECTRODES.items()}
    table = ca.regression.electrode_table(first).assign(region=np.hstack(list(regions.values())))
    by_region = partial(ca.regression.compare_regions, first, second, regions)
    peaks = partial(ca.stats.peak_lag_test, table.peak_lag, table.region)
    paper = partial(ca.regression.compare_models, *pair, test="shifts", lag_test="flips")
    jobs = {
        "compare_models": partial(ca.regression.compare_models, *pair),
        "compare_conditions": partial(ca.regression.compare_conditions, *pair),
        "average_regions": partial(ca.regression.average_regions, first, regions),
        "compare_regions": by_region,
        "compare_regions, 10,000 flips": partial(by_region, test="flips"),
        "peak_lag_test": partial(peaks, patients=table.patient),
        "peak_lag_test, 10,000 permutations": partial(peaks, patients=None, test="permutation"),
        "count_test": partial(
            ca.stats.count_test,
            *(rng.random((2, N_ELECTRODES)) < 0.3),
            patients=table.patient,
            regions=table.region,
        ),
    }
    for name, job in jobs.items():
        run = timed(job)
        print(f"{name}: {run.seconds:.2f} s, peak {run.peak_gb:.2f} GB", flush=True)

    ours, n_tried = timed(paper), 32
    leads = (pair[0].encoding.fold_r - pair[1].encoding.fold_r)[..., :n_tried]
    peer = timed(
        lambda: stats.permutation_test([leads], np.mean, permutation_type="samples").pvalue
    )
    report(
        f"compare_models by shifts and flips: {N_ELECTRODES} electrodes x 161 lags x 10 folds",
        ours,
        f"scipy's permutation_test, scaled up from {n_tried} electrodes,",
        peer.seconds * N_ELECTRODES / n_tried,
        target=None,
        agreement=f"p differs by {np.abs(ours.value.lag_p[:, :n_tried] - peer.value).max():.1e}",
    )
