"""Temporal response functions and shuffle tests, beside mTRFpy."""

from dataclasses import dataclass

import numpy as np
from harness import report, share_of_limit, timed
from scipy.signal import lfilter

import cortalign as ca

FS = 100
N_FOLDS = 10  # and as many runs
ALPHAS = np.logspace(1, 7, 7)


@dataclass(frozen=True)
class Size:
    minutes: int = 30
    n_bands: int = 15
    n_phonemes: int = 39
    n_electrodes: int = 291
    tmin: float = 0
    tmax: float = 0.5
    n_shuffles: int = 100

    @property
    def lags(self):
        return {"fs": FS, "tmin": self.tmin, "tmax": self.tmax}

    @property
    def n_lags(self):
        return round((self.tmax - self.tmin) * FS) + 1

    @property
    def tested(self):
        widths = {"pitch": 1, "phonemes": self.n_phonemes, "phonotactics": 1, "frequency": 1}
        return widths | {"cohort": 2, "semantic": 1}

    @property
    def n_features(self):
        return self.n_bands + sum(self.tested.values())

    def __str__(self):
        return (
            f"{self.minutes} min at {FS} Hz; {self.n_features} features x {self.n_lags} lags; "
            f"{self.n_electrodes} electrodes"
        )


SMALL = Size(12, n_bands=8, n_phonemes=14, n_electrodes=64, tmin=-0.1, tmax=0.3, n_shuffles=40)


def simulate(size):
    """Smooth correlated bands and sparse impulses; electrodes range from pure noise to r = 0.6."""
    rng = np.random.default_rng(0)
    n_times, n_electrodes = size.minutes * 60 * FS, size.n_electrodes
    bands = rng.standard_normal((n_times, size.n_bands)) + rng.standard_normal((n_times, 1))
    groups = {"spectrogram": lfilter([1], [1, -0.9], bands, axis=0)}
    for name, width in size.tested.items():
        rate = 0.1 / width if name == "phonemes" else 0.05
        groups[name] = (rng.random((n_times, width)) < rate) * rng.uniform(
            0.5, 1.5, (n_times, width)
        )
    groups = {name: (x / x.std(0)).astype(np.float32) for name, x in groups.items()}
    stimulus = np.hstack(list(groups.values()))
    mixing = rng.standard_normal((stimulus.shape[1], n_electrodes)) / np.sqrt(stimulus.shape[1])
    mixing = (mixing * np.linspace(0, 0.8, n_electrodes)).astype(np.float32)
    smoothed = lfilter(np.hanning(21) / np.linalg.norm(np.hanning(21)), [1], stimulus, axis=0)
    response = rng.standard_normal((n_times, n_electrodes), dtype=np.float32)
    for rows in np.array_split(np.arange(n_times), 20):
        response[rows] += 0.4 * smoothed[rows].astype(np.float32) @ mixing
    return {name: np.split(x, N_FOLDS) for name, x in groups.items()}, np.split(response, N_FOLDS)


def add_gaps(response):
    """Take ten stretches of its own from each electrode, 1% in all."""
    rng = np.random.default_rng(0)
    for electrode in np.repeat(np.arange(response[0].shape[1]), 10):
        run = response[rng.integers(N_FOLDS)]
        run[rng.integers(len(run)) :][: len(run) // 100, electrode] = np.nan


def joined(groups):
    return [np.hstack(run) for run in zip(*groups.values(), strict=True)]


def for_mtrf(alpha):
    """mTRFpy multiplies its penalty by fs and averages the Gram matrices of the 9 training runs."""
    return alpha / FS / 9


def controls_for(groups):
    def control(runs):
        return lambda rng: [np.roll(run, rng.integers(100, len(run) - 100), axis=0) for run in runs]

    return {name: control(groups[name]) for name in groups if name != "spectrogram"}


def correlating(size, n_left, n_right):
    """Operations to correlate columns at all lags, given their spectra."""
    return 5 * size.minutes * 60 * FS * n_left * n_right


def transforming(size, n_columns):
    n_fft = 1 << (4 * size.n_lags - 1).bit_length()
    return 2 * n_fft * size.minutes * 60 * FS * n_columns


def multiplying(size, n_features):
    """Operations to multiply one column by a lagged Gram matrix, at the least."""
    return 8 * size.n_lags * n_features * (size.n_lags + n_features)


def fitting(size, n_features, n_factors, n_solves):
    """Operations to gather a model, and to factor it, and solve and score all electrodes."""
    n_predictors, n_columns = n_features * size.n_lags, n_features + size.n_electrodes
    gathering = transforming(size, n_features + n_columns) + correlating(
        size, n_features, n_columns
    )
    per_solve = size.n_electrodes * (2 * n_predictors**2 + multiplying(size, n_features))
    # By displacement, with two rows per feature and four per training run, if that is less.
    per_factor = min(n_predictors / 3, (2 * n_features + 4 * N_FOLDS) ** 2 / n_features)
    return gathering + n_factors * per_factor * n_predictors**2 + n_solves * per_solve


def nested_fitting(size, n_features, n_alphas, n_chosen):
    """Six inner fits per penalty; then each fold, and all rows, at each penalty chosen."""
    inner, outer = 6 * n_alphas, N_FOLDS + 1
    return fitting(size, n_features, inner + outer * n_chosen, inner + outer)


def shuffling(size, n_chosen):
    """Operations of a shuffle test, with four steps where a group is wide enough to iterate."""
    total = 0
    for n_own in size.tested.values():
        n_others = size.n_features - n_own
        own, others = n_own * size.n_lags, n_others * size.n_lags
        if own > size.n_electrodes:
            step = 2 * others**2 + multiplying(size, size.n_features)
            solving = 4 * size.n_electrodes * step
        else:
            backward = min(n_chosen * own, size.n_electrodes)
            solving = (n_chosen * own + backward) * others**2
            solving += backward * multiplying(size, n_others)
        gathering = transforming(size, 2 * n_own)
        gathering += correlating(size, n_own, size.n_features + n_others + size.n_electrodes)
        total += nested_fitting(size, n_others, len(ALPHAS), n_chosen)
        total += (size.n_shuffles + 1) * (gathering + N_FOLDS * solving)
    return total


def bench_trf():
    compare_fits(Size())


def bench_trf_small():
    compare_fits(SMALL)


def bench_shuffles():
    compare_shuffles(Size())


def bench_shuffles_small():
    compare_shuffles(SMALL)


def bench_shuffles_gaps():
    compare_gaps(Size())


def bench_shuffles_gaps_small():
    compare_gaps(SMALL)


def compare_gaps(size):
    groups, response = simulate(size)
    controls, options = controls_for(groups), {**size.lags, "alphas": ALPHAS, "progress": False}

    def test(response, controls):
        return ca.regression.shuffle_test(
            groups, response, controls, **options, n_shuffles=size.n_shuffles
        )

    whole = timed(lambda: test(response, controls))
    add_gaps(response)
    gapped = timed(lambda: test(response, controls))
    alone = test([run[:, -1] for run in response], {"pitch": controls["pitch"]})
    errors = [
        abs(getattr(gapped.value, f)[..., 0, -1] - getattr(alone, f)[..., 0, 0])
        for f in ("r", "null", "z")
    ]
    ratio = gapped.seconds / whole.seconds
    verdict = "met" if ratio < 3 else "MISSED"
    print(
        f"shuffle_test, {size}; {len(controls)} features x {size.n_shuffles} shuffles; each "
        "electrode lacks ten stretches of its own, 1% in all\n"
        f"    cortalign {gapped.seconds:.3g} s, peak {gapped.peak_gb:.2f} GB; without gaps "
        f"{whole.seconds:.3g} s; {ratio:.2f}x (target under 3x: {verdict})\n"
        "    answers: against an electrode tested alone, r, the null and z differ by at most "
        + ", ".join(f"{error.max():.1e}" for error in errors)
    )


def compare_fits(size):
    from mtrf.model import TRF

    groups, response = simulate(size)
    stimulus, options = joined(groups), {**size.lags, "alphas": ALPHAS, "progress": False}

    def fit(**changes):
        return ca.regression.fit_trf(stimulus, response, **options | changes)

    plain, nested = timed(lambda: fit(nested=False), repeats=2), timed(fit)
    peer_options = {**size.lags, "regularization": list(for_mtrf(ALPHAS)), "k": N_FOLDS}
    peer = timed(lambda: TRF().train(stimulus, response, **peer_options, verbose=False))
    best = np.argmax(peer.value)
    agreement = (
        f"mean r at one penalty {fit(alphas=ALPHAS[best]).r.mean():.5f}, the peer's "
        f"{peer.value[best]:.5f}; with one per electrode {plain.value.r.mean():.5f} (peer's peak "
        f"{peer.peak_gb:.1f} GB)"
    )
    n_chosen, n_fits = len(set(nested.value.alpha)), N_FOLDS * len(ALPHAS)
    report(
        f"fit_trf, nested=False, {size}; 7 penalties; 10 folds",
        plain,
        "mTRFpy",
        peer.seconds,
        target=20,
        agreement=agreement,
        operations=fitting(size, size.n_features, n_fits + n_chosen, n_fits + 1),
    )
    report(
        "fit_trf, nested",
        nested,
        "mTRFpy, not nested",
        peer.seconds,
        target=5,
        agreement=f"mean r {nested.value.r.mean():.5f}",
        operations=nested_fitting(size, size.n_features, len(ALPHAS), n_chosen),
    )

    add_gaps(response)
    gapped = timed(fit)
    alone = ca.regression.fit_trf(stimulus, [run[:, -1] for run in response], **options)
    print(
        "fit_trf, nested, where each electrode lacks ten stretches of its own, 1% in all\n"
        f"    cortalign {gapped.seconds:.3g} s, peak {gapped.peak_gb:.2f} GB; "
        f"{gapped.seconds / nested.seconds:.1f} times as long as without gaps\n"
        f"    answers: r differs from that of an electrode fitted alone by at most "
        f"{np.abs(gapped.value.fold_r[:, -1] - alone.fold_r[:, 0]).max():.1e}"
    )


def compare_shuffles(size):
    """Ours chooses a nested penalty per electrode. The peer has one, and its faster precision."""
    from mtrf.model import TRF
    from mtrf.stats import crossval

    groups, response = simulate(size)
    controls, options = controls_for(groups), {**size.lags, "progress": False}

    def test(controls, alphas, n_shuffles):
        return ca.regression.shuffle_test(
            groups, response, controls, **options, alphas=alphas, n_shuffles=n_shuffles
        )

    ours = timed(lambda: test(controls, ALPHAS, size.n_shuffles))
    shuffled = controls["cohort"](np.random.default_rng(0))
    stimulus = joined(groups | {"cohort": shuffled})
    peer_options = {**size.lags, "regularization": for_mtrf(1e4), "k": N_FOLDS, "average": False}
    peer = timed(lambda: crossval(TRF(), stimulus, response, **peer_options, verbose=False))
    difference = test({"cohort": lambda rng: shuffled}, 1e4, 3).null[0, 0] - peer.value
    n_chosen = len(set(ca.regression.fit_trf(groups, response, **options, alphas=ALPHAS).alpha))
    n_fits = len(controls) * size.n_shuffles
    report(
        f"shuffle_test, {size}; {len(controls)} features x {size.n_shuffles} shuffles",
        ours,
        f"mTRFpy in float32 at one penalty, {n_fits} x {peer.seconds:.1f} s,",
        n_fits * peer.seconds,
        target=40,
        agreement=f"with one control and penalty, r differs by at most {abs(difference).max():.1e}",
        operations=shuffling(size, n_chosen),
    )


def bench_trf_units():
    """Keshishian et al.'s largest fit, which no peer can hold in memory."""
    size = Size(n_bands=130, n_electrodes=4864)
    groups, units = simulate(size)
    fit = timed(lambda: ca.regression.fit_trf(groups, units, **size.lags, progress=False))
    n_alphas, n_chosen = len(fit.value.settings["alphas"]), len(set(fit.value.alpha))
    operations = nested_fitting(size, size.n_features, n_alphas, n_chosen)
    print(
        f"fit_trf, {size}; defaults\n"
        f"    cortalign {fit.seconds:.0f} s, peak {fit.peak_gb:.2f} GB beyond "
        f"{sum(run.nbytes for run in units) / 1e9:.1f} GB of input; "
        f"mean r {fit.value.r.mean():.3f}\n"
        f"    products: {share_of_limit(operations, fit.seconds)}"
    )
