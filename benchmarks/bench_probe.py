"""The probe, beside scikit-learn's pipeline."""

import numpy as np
from harness import report, timed
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca


def simulate(n_rows=13_000, n_features=3840, n_classes=27, decay=0.8):
    """Features whose variances fall as a power law, and classes of unequal size."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(4, n_classes + 4)
    labels = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    latent = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    latent[:, :60] += 0.35 * rng.standard_normal((n_classes, 60))[labels]
    mixing = rng.standard_normal((n_features, n_features), dtype=np.float32)
    mixing *= np.arange(1, n_features + 1, dtype=np.float32)[:, None] ** (-decay / 2)
    return latent @ mixing, labels


def pipeline(svd_solver):
    pca = PCA(50, whiten=True, svd_solver=svd_solver, random_state=0)
    return make_pipeline(StandardScaler(), pca, LogisticRegression(max_iter=2000))


def bench_probe():
    features, labels = simulate()
    ours = timed(lambda: ca.regression.probe(features, labels, progress=False), repeats=2)
    peer = timed(lambda: cross_val_predict(pipeline("auto"), features, labels, cv=KFold(10)))

    # The peer's default PCA is randomised and approximate; ARPACK's is exact, but slower.
    result, test = ours.value, ours.value.fold == 9
    exact = pipeline("arpack").fit(features[~test], labels[~test]).predict(features[test])
    difference = abs(balanced_accuracy_score(labels[test], exact) - result.fold_score[9])
    agreement = (
        f"score {result.score:.4f} against {balanced_accuracy_score(labels, peer.value):.4f}; in "
        f"one fold with an exact PCA they differ by {difference:.1e} (peer's peak "
        f"{peer.peak_gb:.2f} GB)"
    )
    job = f"probe, 13,000 rows x 3,840; {len(result.classes)} classes; 10 folds"
    report(job, ours, "scikit-learn", peer.seconds, target=3, agreement=agreement)
