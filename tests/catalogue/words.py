"""Word-locked encoding."""

import numpy as np

from catalogue import Features, Labels, Seconds, Signal, call, entry


def fitting(d, features, *more, n_electrodes=32, **options):
    cheap = d.if_tiny(lags=[0, 0.1], folds=3, n_components=3, gap=0)
    return call(
        features,
        Signal(d.signal[:, :n_electrodes].copy()),
        Seconds(d.onsets),
        *more,
        fs=d.fs,
        **cheap | options,
    )


def two_sets(d):
    return {"first": Features(d.features), "second": Features(d.noise(*d.features.shape, key=20))}


def is_odd(d):
    return np.arange(d.n_words) % 2 == 1


def words(name, build, **options):
    # Fifty components need more words than two minutes hold.
    entry(f"regression.{name}", build, small=300, **options)


words("encode_words", lambda d: fitting(d, Features(d.features)))
words(
    "encode_words",
    lambda d: fitting(
        d, Features(d.features), alphas=[1, 1e2, 1e4], n_components=None, n_electrodes=8
    ),
    variant="ridge",
)
words(
    "encode_words",
    lambda d: fitting(d, Features(d.features), predictions=True, weights=True),
    variant="predictions",
)
words(
    "encode_words",
    lambda d: fitting(d, Features(d.features), nuisance=Features(d.noise(d.n_words, 2, key=21))),
    variant="nuisance",
)
words(
    "shift_test",
    lambda d: fitting(d, Features(d.features), n_electrodes=4, **d.if_tiny(n_shifts=20)),
)
words("encode_models", lambda d: fitting(d, two_sets(d)))
words("partition_variance", lambda d: fitting(d, two_sets(d)))
words(
    "encode_conditions",
    lambda d: fitting(d, Features(d.features), Labels(np.where(is_odd(d), "spoken", "heard"))),
)
words("transfer", lambda d: fitting(d, Features(d.features), Labels(is_odd(d)), Labels(~is_odd(d))))
words("data_size_curve", lambda d: fitting(d, Features(d.features), fractions=[0.5, 1]))


words("shift_tests", lambda d: fitting(d, two_sets(d), n_electrodes=4, **d.if_tiny(n_shifts=20)))
words("unique_test", lambda d: fitting(d, Features(d.features), given=two_sets(d)["second"]))
words("control_tests", lambda d: fitting(d, Features(d.features)))
words(
    "anticipation_test",
    lambda d: fitting(d, Features(d.features), **d.if_tiny(lags=[-0.2, 0], n_components=1)),
    note="A longer recording has room for more given columns, up to 3,000.",
)
words("cut_epochs", lambda d: call(Signal(d.signal[:, :8].copy()), Seconds(d.onsets), fs=d.fs))
words("decode_words", lambda d: fitting(d, Features(d.features)), tiny=60)
