"""A probe's arithmetic: each fold's whitened components, its classifier, and the scores."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc

from .._core.checks import Array
from .._core.memory import check_memory
from .._core.parallel import parallel_map
from .components import FeatureRows, check_width, working_dtype
from .layers import Layer
from .probe_labels import Task

_MAX_ITERATIONS = 2000
_COPIES_IN_FIT = 4
# Below this share of its mean square, a column's variance is rounding error.
_NEGLIGIBLE = 1e-12
# Folds whose mixes of classes are less likely than this by chance are taken to differ.
_UNEVEN_P = 0.01


def check_layer(layer: Layer, task: Task, n_components: int | None) -> None:
    """Refuse a layer that cannot be probed, or not in this machine's memory."""
    if not layer.columns.overall_gain.any():
        raise ValueError(f"{layer.label} is constant: every row has the same values.")
    width = layer.runs[0].shape[1]
    check_width(width, layer.label, grams_kept=0)
    stored = width if n_components is None else min(n_components, width) * task.split.n_folds
    working = _COPIES_IN_FIT * (min(n_components or width, width) + len(task.classes))
    check_memory(
        8 * task.split.counts.sum() * (stored + working),
        f"Probing {layer.label}",
        "Use one row per word (linguistics.word_types), or fewer components, folds or classes.",
    )


def fold_inputs(
    features: FeatureRows, n_components: int | None, n_jobs: int, progress: bool
) -> Callable[[int], Array]:
    """Return a function from a fold to all rows' components, fitted without that fold."""
    if n_components is None:
        values = features.read(slice(None), "float64")
        return lambda fold: values
    bases = features.bases(min(n_components, features.n_features), n_jobs=n_jobs, progress=progress)
    scores = features.scores(bases, working_dtype(features.n_features))
    return lambda fold: scores[:, fold]


def held_out_classes(
    inputs: Callable[[int], Array],
    task: Task,
    *,
    correct_priors: bool,
    n_jobs: int,
    progress: bool,
) -> Array:
    """Return the class predicted for each of `task.split.rows` by the other folds' classifier."""
    from sklearn.linear_model import LogisticRegression

    rows = task.split.rows
    codes, folds, counts = task.codes[rows], task.split.fold[rows], task.per_fold(rows)
    # A class that is common in a test fold is rare in its training set, which pushes scores below
    # chance. Bayes' rule moves each classifier to the classes' overall shares.
    shifts = np.log(counts.sum(axis=0) / (counts.sum(axis=0) - counts))
    shifts *= correct_priors and _is_uneven(counts)

    def predict(fold: int) -> Array:
        train = folds != fold
        values = _standardised(inputs(fold), train)
        classifier = LogisticRegression(max_iter=_MAX_ITERATIONS)
        logits = classifier.fit(values[train], codes[train]).decision_function(values[~train])
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros(len(logits)), logits])
        return np.argmax(logits + shifts[fold], axis=1)

    fits = parallel_map(
        predict, range(len(counts)), n_jobs=n_jobs, progress=progress, label="Classifiers"
    )
    return np.concatenate(list(fits))


def standard_error(hits: Array, counts: Array) -> float:
    """Return the standard error of the mean recall, from (folds, classes) counts.

    Each fold's surplus of hits moves that ratio by a known amount, and folds count as independent.
    """
    totals = counts.sum(axis=0)
    surplus = np.mean((hits - counts * hits.sum(axis=0) / totals) / totals, axis=1)
    return float(np.sqrt(len(surplus) * surplus.var(ddof=1)))


def _standardised(values: Array, train: Array) -> Array:
    """Centre and scale by the training rows, which whitens principal components."""
    mean = values.mean(axis=0, dtype=np.float64, where=train[:, np.newaxis])
    centred = values - mean
    variance = np.einsum("r,rc,rc->c", train / (train.sum() - 1), centred, centred)
    centred /= np.sqrt(np.where(variance > _NEGLIGIBLE * mean**2, variance, np.inf))
    return centred


def _is_uneven(counts: Array) -> bool:
    """Test by chi-square whether the (folds, classes) counts depend on the fold."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(chdtrc(freedom, np.sum((counts - expected) ** 2 / expected)) < _UNEVEN_P)
