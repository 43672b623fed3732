"""Predict real EEG from the speech envelope, beside mTRFpy and MNE.

    python examples/eeg_trf.py FOLDER FIGURE.png

FOLDER holds the DTU recordings of Fuglsang et al. as the exporl/vlaai project distributes them:
``DTU_S1_000.npz`` and so on, each with ``eeg`` (times, 64) and ``envelope`` (times, 1) at 64 Hz,
and ``grand_average.npz``, the mean over subjects. The peers come with the ``bench`` extra.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import numpy as np
from mtrf.model import TRF
from scipy.stats import pearsonr, zscore
from sklearn.model_selection import KFold

import cortalign as ca

FS, TMIN, TMAX, FOLDS = 64, 0.0, 0.4, 5
ALPHAS = np.logspace(0, 7, 8)


def mtrf_predictions(x, y, train, test, alpha):
    blocks = np.split(train, np.flatnonzero(np.diff(train) > 1) + 1)
    model = TRF()
    # mTRFpy averages over trials, and multiplies its penalty by the sampling rate.
    model.train(
        [x[b] for b in blocks], [y[b] for b in blocks], FS, TMIN, TMAX, alpha / FS / len(blocks)
    )
    return model.predict(x[test])[0]


def mne_predictions(x, y, train, test, alpha):
    with mne.use_log_level("error"):
        model = mne.decoding.ReceptiveField(TMIN, TMAX, FS, estimator=alpha)
        return model.fit(x[train], y[train]).predict(x[test])


def peer_r(predictions, envelope, eeg):
    """Held-out r per channel at the penalty with the best mean, chosen in the peer's favour."""
    x, y = zscore(envelope.astype(float)), zscore(eeg.astype(float))
    by_alpha = [
        np.mean(
            [
                pearsonr(predictions(x, y, train, test, float(alpha)), y[test], axis=0).statistic
                for train, test in KFold(FOLDS).split(x)
            ],
            axis=0,
        )
        for alpha in ALPHAS
    ]
    return max(by_alpha, key=np.mean)


def main(folder, figure_path):
    average = np.load(folder / "grand_average.npz")
    envelope, eeg = average["envelope"].reshape(-1, 1), average["eeg"]
    options = {"fs": FS, "tmin": TMIN, "tmax": TMAX, "folds": FOLDS}

    trf = ca.regression.fit_trf(envelope, eeg, **options)
    test = ca.regression.trf_shift_test(envelope, eeg, **options)
    backward = ca.regression.fit_backward(envelope, eeg, **options)
    peers = {
        "mTRFpy": peer_r(mtrf_predictions, envelope, eeg),
        "MNE": peer_r(mne_predictions, envelope, eeg),
    }
    not_nested = ca.regression.fit_trf(envelope, eeg, **options, nested=False, gap=0)
    for name, r in {"cortalign": trf.r, "cortalign, not nested": not_nested.r, **peers}.items():
        print(f"Grand average, {name}: mean r {r.mean():.3f}, best channel {r.max():.3f}")
    print(
        f"{test.significant.sum()} of 64 channels are significant; backward r {backward.r[0]:.3f}"
    )

    for subject in ("S1", "S2"):
        trials = [np.load(path)["eeg"] for path in sorted(folder.glob(f"DTU_{subject}_*.npz"))]
        # Every trial has the same stimulus, so the folds are cut by time, alike in all trials.
        single = ca.regression.fit_trf([envelope] * len(trials), trials, **options)
        mean = ca.regression.fit_trf(envelope, np.mean(trials, axis=0), **options)
        ceiling = ca.stats.noise_ceiling(trials)
        print(
            f"{subject}: trials r {single.r.mean():.3f} (ceiling {ceiling.single.mean():.3f}), "
            f"their mean {mean.r.mean():.3f} (ceiling {ceiling.mean.mean():.3f})"
        )
        # The files hold one envelope, so a copy 25 s later stands in for the ignored talker.
        heard, other = ([x] * len(trials) for x in (envelope, np.roll(envelope, 25 * FS, axis=0)))
        decoder = ca.regression.fit_backward(heard, trials, **options, predictions=True)
        print(ca.regression.decode_attention(decoder, heard, other).to_frame().round(3))

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    ca.plotting.trf_weights(trf, ax=left).set_title("Envelope TRF, 64 channels")
    for (name, r), marker, colour in zip(peers.items(), "ox", ["#0072B2", "#D55E00"], strict=True):
        right.plot(r, trf.r, marker, color=colour, markerfacecolor="none", label=name)
    right.axline((0.3, 0.3), slope=1, color="0.6", linewidth=0.6)
    right.set(xlabel="The peer's held-out r", ylabel="cortalign's held-out r", title="Each channel")
    right.legend(frameon=False)
    figure.savefig(figure_path, dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
