"""Probes: how well a linear classifier reads a label from a model's embeddings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..._core.checks import Array, whole_number
from ..._core.described import record_of
from ..._core.labels import label_codes
from ..._core.memory import check_memory
from ..._core.messages import listing
from ..._core.parallel import parallel_map, progress_bar
from ..._core.results import Result, axes, labels_of
from ..._core.runs import as_runs
from ..._core.signals import aligned_features, check_rows, named_layers
from ..._core.tables import named_values
from ..engine.budget import feature_dtype
from ..engine.columns import survey
from ..engine.folds import Split, row_labels, split_rows
from ..engine.pca import FeatureRows, check_width
from .inputs import Layer, split_groups

# Goldstein et al. drop classes of under 100 rows, as about 1% of theirs.
_RARE_SHARE, _ALWAYS_RARE, _NEVER_RARE = 0.01, 10, 100

_MAX_ITERATIONS = 2000
_COPIES_IN_FIT = 4
# Below this share of its mean square, a column's variance is rounding error.
_NEGLIGIBLE = 1e-12
# Folds whose mixes of classes are less likely than this by chance are taken to differ.
_UNEVEN_P = 0.01


class Probe(Result):
    """How well a label can be read from features, from `probe`.

    Attributes
    ----------
    score : float
        Balanced accuracy: the mean of `recall` over classes.
    error : float
        Its standard error over folds. It is approximate, since folds share training data.
    chance : float
        One over the number of classes.
    fold_score : array, shape (folds,)
        Each fold's balanced accuracy, over the classes that it holds. Their mean is the score of
        Goldstein et al., which lies above `chance` on noise if folds lack rare classes.
    classes, count, recall : array, shape (classes,)
        The classes in use, their rows, and the share of those predicted rightly when held out.
    confusion : array, shape (classes, classes)
        Rows counted by their true class (first axis) and their predicted one.
    fold : array, shape (rows,)
        Each row's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the rows left out for it.
    """

    table_axes = ("class",)

    score: float
    error: float
    chance: float
    fold_score: Array = axes("fold")
    classes: Array = labels_of("class")
    count: Array = axes("class")
    recall: Array = axes("class")
    confusion: Array = axes("class", "predicted")
    fold: Array
    left_out: dict[str, Array]

    def __repr__(self) -> str:
        return (
            f"<Probe: balanced accuracy {self.score:.3f} ± {self.error:.3f}, chance "
            f"{self.chance:.3f}; {len(self.classes)} classes, {self.count.sum()} of "
            f"{len(self.fold)} rows>"
        )


@dataclass(frozen=True, eq=False)
class Task:
    """One set of labels to predict, for the rows of all runs."""

    classes: Array
    codes: Array  # each row's position in `classes`; -1 if the row is left out
    split: Split
    min_count: int

    def per_fold(self, rows: Array) -> Array:
        """Count `rows` by fold and class, shape (folds, classes)."""
        counts = np.zeros((self.split.n_folds, len(self.classes)), int)
        np.add.at(counts, (self.split.fold[rows], self.codes[rows]), 1)
        return counts


def probe(
    features: Any,
    labels: Any,
    *,
    n_components: int | None = 50,
    folds: Any = 10,
    groups: Any = None,
    min_count: int | None = None,
    correct_priors: bool = True,
    n_jobs: int = -1,
    progress: bool = True,
) -> Probe:
    """Classify each row's label from its features, by the protocol of Goldstein et al. [1]_.

    Rare classes are left out. Within each training set the features are standardised and reduced
    by whitened PCA, and a multinomial logistic regression (L2 penalty, C = 1) is fitted. Its
    predictions for the held-out rows are scored by balanced accuracy.

    Parameters
    ----------
    features : array, shape (rows, features), or a list with one per run
        In order of time, such as from `cortalign.linguistics.word_types`. A row with any NaN is
        left out.
    labels : array, shape (rows,), or a list with one per run
        Each row's class, or each run's, as text or a number. None, NaN or "" leaves it out.
    n_components : int or None
        Principal components to keep; None keeps the standardised features.
    folds : int or labels
        A number of folds, which are whole runs where those balance and otherwise contiguous
        blocks. Or a label per row or per run; a negative label leaves the row out.
    groups : array, shape (rows,), a list with one per run, or False, optional
        No value is both trained and tested on, and the folds stay contiguous: a group that spans
        several keeps its rows in one of them. If rows are instances of words, pass the words, or
        the classifier can pass by remembering each word's label. By default these are the words
        that the features carry, as those of language models do. False uses every row.
    min_count : int, optional
        Leave out classes with fewer rows, or fewer groups if those are given. By default about 1%
        of the labelled rows, but at least 10 and at most 100, which is the paper's number.
    correct_priors : bool
        If the folds differ in their mix of classes by more than chance, move each classifier's
        intercepts to the overall mix. Without that, as in the paper, noise scores below chance.
    n_jobs : int
        Cores to use; -1 is all.
    progress : bool
        Show progress bars for slow steps.

    Returns
    -------
    Probe

    See Also
    --------
    probe_layers : Several layers and kinds of label at once.

    References
    ----------
    .. [1] Goldstein et al., "Deep speech-to-text models capture the neural basis of spontaneous
       speech in everyday conversations".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> features = np.random.default_rng(0).normal(size=(300, 5))
    >>> result = ca.regression.probe(features, np.where(features[:, 0] > 0, "vowel", "stop"))
    >>> result.score > 0.95, result.chance
    (True, 0.5)
    """
    ((result,),) = _probe_all(
        {"features": features},
        {"labels": labels},
        n_components=n_components,
        folds=folds,
        groups=groups,
        min_count=min_count,
        correct_priors=correct_priors,
        n_jobs=n_jobs,
        progress=progress,
    )
    return result


def probe_layers(
    layers: Mapping[Any, Any],
    labels: Any,
    *,
    n_components: int | None = 50,
    folds: Any = 10,
    groups: Any = None,
    min_count: int | None = None,
    correct_priors: bool = True,
    n_jobs: int = -1,
    progress: bool = True,
) -> pd.DataFrame:
    """Run `probe` for every layer and every kind of label.

    All layers are scored on the same rows and folds. Labels that use the same rows share a PCA.

    Parameters
    ----------
    layers : dict
        Name to an array of shape (rows, features), or to a list with one per run. A row with NaN
        in any layer is left out of all.
    labels : DataFrame, dict, or a list with a DataFrame per run
        Name to each row's class, such as `cortalign.linguistics.word_labels` gives.
    n_components, folds, groups, min_count, correct_priors, n_jobs, progress
        As in `probe`.

    Returns
    -------
    DataFrame
        A row per layer and label: layer, label, score, error, chance, n_classes and n_rows, the
        number of rows used.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> early, late = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> table = ca.regression.probe_layers({0: early, 1: late}, {"voiced": late[:, 0] > 0})
    >>> table.score.round(1).tolist()
    [0.5, 1.0]
    """
    named = named_layers(layers, "layers")
    labels = named_values(labels, "labels")
    results = _probe_all(
        named,
        {f"labels[{name!r}]": values for name, values in labels.items()},
        n_components=n_components,
        folds=folds,
        groups=groups,
        min_count=min_count,
        correct_priors=correct_priors,
        n_jobs=n_jobs,
        progress=progress,
    )
    rows = [
        (layer, label, one.score, one.error, one.chance, len(one.classes), one.count.sum())
        for layer, of_layer in zip(layers, results, strict=True)
        for label, one in zip(labels, of_layer, strict=True)
    ]
    columns = ["layer", "label", "score", "error", "chance", "n_classes", "n_rows"]
    return pd.DataFrame(rows, columns=columns)


def _probe_all(
    layers: dict[str, Any],
    labels: dict[str, Any],
    *,
    n_components: int | None,
    correct_priors: bool,
    n_jobs: int,
    progress: bool,
    folds: Any,
    groups: Any,
    min_count: int | None,
) -> list[list[Probe]]:
    """Return a result per layer and label; both dicts are keyed by their names in messages."""
    if n_components is not None:
        n_components = whole_number(n_components, "n_components")
    checked = [
        Layer(name, runs, survey(runs, name, n_jobs=n_jobs))
        for name, runs in aligned_features(layers).items()
    ]
    incomplete = np.any([layer.columns.incomplete for layer in checked], axis=0)
    groups = _carried_words(layers) if groups is None else None if groups is False else groups
    tasks = [
        plan_task(
            values, name, checked[0], incomplete, folds=folds, groups=groups, min_count=min_count
        )
        for name, values in labels.items()
    ]
    for layer, task in product(checked, tasks):
        check_layer(layer, task, n_components)

    sharing_rows: dict[bytes, list[Task]] = {}
    for task in tasks:
        sharing_rows.setdefault(task.split.fold.tobytes(), []).append(task)
    settings = {"n_components": n_components, "correct_priors": correct_priors}
    by_step = progress and len(checked) == 1

    def probe_layer(layer: Layer) -> list[Probe]:
        results, inputs_made = {}, {"features": record_of(layers[layer.label])}
        for alike in sharing_rows.values():
            split = alike[0].split
            rows = FeatureRows(layer.runs, layer.columns, split.rows, split.fold_edges)
            inputs = fold_inputs(rows, n_components, n_jobs, by_step)
            for task in alike:
                predicted = held_out_classes(
                    inputs, task, correct_priors=correct_priors, n_jobs=n_jobs, progress=by_step
                )
                results[task] = _scored(task, predicted, settings | {"inputs": inputs_made})
        return [results[task] for task in tasks]

    each = progress_bar(checked, show=progress and not by_step, label="Layers")
    return [probe_layer(layer) for layer in each]


def _carried_words(layers: dict[str, Any]) -> list[Array] | None:
    """Return the word codes of the first layer that has them in every run."""
    for layer in layers.values():
        if all(getattr(run, "word_codes", None) is not None for run in as_runs(layer)):
            return [run.word_codes for run in as_runs(layer)]
    return None


def _scored(task: Task, predicted: Array, settings: dict[str, Any]) -> Probe:
    rows, n_classes = task.split.rows, len(task.classes)
    confusion = np.zeros((n_classes, n_classes), int)
    np.add.at(confusion, (task.codes[rows], predicted), 1)
    counts, hits = task.per_fold(rows), task.per_fold(rows[predicted == task.codes[rows]])
    recall = hits.sum(axis=0) / counts.sum(axis=0)
    return Probe(
        settings={**settings, "folds": task.split.n_folds, "min_count": task.min_count},
        score=float(recall.mean()),
        error=standard_error(hits, counts),
        chance=1 / n_classes,
        fold_score=np.mean(hits / counts.clip(1), axis=1, where=counts > 0),
        classes=task.classes,
        count=counts.sum(axis=0),
        recall=recall,
        confusion=confusion,
        fold=task.split.fold,
        left_out=task.split.left_out,
    )


def plan_task(
    labels: Any,
    name: str,
    layer: Layer,
    incomplete: Array,
    *,
    folds: Any,
    groups: Any,
    min_count: int | None,
) -> Task:
    """Leave out the rows that cannot be used and the rare classes, and split the rest."""
    codes, classes = _codes(labels, name, layer)
    unusable = {"without a label": codes < 0, "with missing features": incomplete}
    group = np.arange(len(codes))
    if groups is not None:
        group = _codes(groups, "groups", layer)[0]
        unusable["without a group"] = group < 0
    usable = ~np.any(list(unusable.values()), axis=0)

    # A class is learned from its distinct groups, however often each is repeated.
    members = np.unique(group[usable] * len(classes) + codes[usable])
    sizes = np.bincount(members % max(len(classes), 1), minlength=len(classes))
    min_count = _usual_minimum(sizes) if min_count is None else whole_number(min_count, "min_count")
    if np.count_nonzero(sizes >= min_count) < 2:
        raise ValueError(
            f"{name} needs two classes with at least min_count={min_count} usable "
            f"{'rows' if groups is None else 'groups'} each, but the largest of its {len(sizes)} "
            f"have {listing(np.sort(sizes)[::-1][:3]) or 'none'}. Labels are classes, not measured "
            "values; with few rows, lower min_count."
        )
    unusable["of a rare class"] = usable & (sizes[codes] < min_count)
    order = [np.arange(len(run)) for run in layer.runs]

    def split_with(folds: Any) -> Split:
        return split_rows(order, unusable, [layer.runs], folds=folds, gap=0, reach=0, unit="rows")

    usable &= ~unusable["of a rare class"]
    split = split_with(folds) if groups is None else split_groups(split_with, group, usable, folds)

    used = split.fold >= 0
    kept, codes[used] = np.unique(codes[used], return_inverse=True)
    task = Task(classes[kept], np.where(used, codes, -1), split, min_count)
    _check_learnable(task, name)
    return task


def _codes(labels: Any, name: str, layer: Layer) -> tuple[Array, Array]:
    """Return each row's position among the sorted distinct labels, or -1, and those labels."""
    runs = [np.asarray(run, object) for run in as_runs(labels)]
    if any(run.ndim != 1 for run in runs):
        raise ValueError(
            f"{name} must have one label per row, but has shape {listing(r.shape for r in runs)}. "
            "For a table with several kinds of label, use probe_layers."
        )
    if len(runs) == len(layer.runs):
        check_rows(layer.runs, layer.label, [len(run) for run in runs], name)
    codes, distinct = label_codes(
        row_labels(runs, name, [*map(len, layer.runs)], "rows"), sort=True
    )
    return codes, np.array(distinct.tolist())


def _usual_minimum(sizes: Array) -> int:
    # Among very many classes, even an average one has under 1% of the rows.
    share = min(_RARE_SHARE, 0.5 / max(int(np.count_nonzero(sizes)), 1))
    return int(np.clip(np.ceil(share * sizes.sum()), _ALWAYS_RARE, _NEVER_RARE))


def _check_learnable(task: Task, name: str) -> None:
    if len(task.classes) < 2:
        raise ValueError(f"The rows that folds labels hold only one class of {name}.")
    confined = np.count_nonzero(task.per_fold(task.split.rows), axis=0) < 2
    if confined.any():
        raise ValueError(
            f"Some classes of {name} lie wholly in one fold, so the other folds cannot teach them: "
            f"{listing(task.classes[confined])}. If the rows are sorted by label or by spelling, "
            "put them in order of time; otherwise raise min_count, or give labels in folds."
        )


def check_layer(layer: Layer, task: Task, n_components: int | None) -> None:
    """Refuse a layer that cannot be probed, or not in this machine's memory."""
    if not layer.columns.gain.any():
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
    scores = features.scores(bases, feature_dtype(features.n_features))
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
