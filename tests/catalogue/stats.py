"""Statistics, comparisons and groups. A study has a tenth as many tests as samples."""

from functools import lru_cache

import numpy as np
import pandas as pd

import cortalign as ca

from . import Features, Labels, Numbers, Seconds, Signal, Table, call, entry

N_PATIENTS = 4


def scores(d):
    return d.noise(d.n_electrodes).astype(float)


def null(d):
    return d.noise(d.n_times // 10, d.n_electrodes).astype(float)


def n_sites(d):
    return 24 if d.is_tiny else d.n_times // 100


def per_site(d, key=0):
    return d.noise(n_sites(d), key=key).astype(float)


def patients(d):
    return Labels([f"p{site % N_PATIENTS}" for site in range(n_sites(d))])


def sides(d, *labels):
    return Labels([labels[site // N_PATIENTS % len(labels)] for site in range(n_sites(d))])


for name in ("permutation_p", "max_statistic_p", "fitted_tail_p"):
    entry(
        f"stats.{name}",
        lambda d: call(Numbers(scores(d)), Numbers(null(d))),
        excuse={"null NaN": "Neither a NaN nor a zero is the maximum over tests."},
    )
entry("stats.fdr", lambda d: call(Numbers(1 / (1 + null(d).ravel() ** 2))))
entry(
    "stats.sign_flip_p",
    lambda d: call(Numbers(null(d)), **d.if_tiny(n_flips=100)),
    excuse={
        "differences transposed": "Any shape is valid.",
        "differences NaN": "A zero has no sign, so it is skipped as NaN is.",
    },
)
entry("stats.mean_interval", lambda d: call(Numbers(per_site(d)), **d.if_tiny(n_resamples=100)))
entry("stats.group_means", lambda d: call(Numbers(d.noise(3, n_sites(d))), sides(d, "HG", "STG")))
entry(
    "stats.noise_ceiling",
    lambda d: call([Signal(d.signal), Signal(d.signal + null(d)[0])]),
    excuse={
        "repeats in another unit": "Only one repeat changes, which makes it differ from the other."
    },
)
entry("stats.cka", lambda d: call({name: Features(x) for name, x in d.layers.items()}))
entry(
    "stats.responsive_electrodes",
    lambda d: call(Signal(d.signal), Seconds(np.arange(1.5, d.seconds - 2, 2.5)), fs=d.fs),
    excuse={"onsets NaN": "A trial at zero has no baseline, so it is left out as well."},
)
entry(
    "stats.depth_correlations",
    lambda d: call(
        Numbers(per_site(d)),
        {"x": Numbers(per_site(d, 1))},
        patients=patients(d),
        strength=Numbers(per_site(d, 2)),
    ),
)
entry(
    "stats.hemisphere_test",
    lambda d: call(
        Numbers(per_site(d)),
        sides(d, "L", "R"),
        patients=patients(d),
        strength=Numbers(per_site(d, 2)),
    ),
)
entry(
    "stats.peak_lag_test",
    lambda d: call(Seconds(per_site(d) / 2), sides(d, "IFG", "STG"), patients=patients(d)),
)
entry(
    "stats.count_test",
    lambda d: call(Labels(per_site(d) > 0), Labels(per_site(d, 1) > 1), patients=patients(d)),
)


@lru_cache(1)
def tests(d):
    """Return the shift tests of two models."""
    options = {"fs": d.fs, "names": d.names, "n_shifts": 39, "n_components": 2, "progress": False}
    options |= {"gap": 0, **d.if_tiny(lags=[0, 0.1], folds=3)}
    return [
        ca.regression.shift_test(features, d.signal, d.onsets, **options)
        for features in (d.features[:, :3], d.features[::-1, :3])
    ]


def for_each_patient(value):
    return {f"p{patient}": value for patient in range(N_PATIENTS)}


def regions(d):
    return for_each_patient(Labels([("IFG", "STG")[i % 2] for i in range(d.n_electrodes)]))


def both(d):
    return call(*map(for_each_patient, tests(d)), regions(d))


def with_places(d):
    places = Table(pd.DataFrame({"name": d.names, "distance": scores(d)}))
    return call(for_each_patient(tests(d)[0]), for_each_patient(places))


entry("regression.compare_models", lambda d: call(*tests(d)))
entry(
    "regression.compare_models",
    lambda d: call(*tests(d), test="shifts", lag_test="flips"),
    variant="paper",
)
entry("regression.compare_conditions", lambda d: call(*tests(d)))
entry("regression.average_regions", lambda d: call(for_each_patient(tests(d)[0]), regions(d)))
entry("regression.compare_regions", both)
entry("regression.long_table", lambda d: call(for_each_patient(tests(d)[0]), regions(d)))
entry(
    "regression.electrode_table",
    with_places,
    excuse={
        "electrodes half as long": "Rows are matched by name, and missing ones give a warning.",
        "electrodes infinite distance": "The table's other columns are copied as they are.",
    },
)
