"""Probes: how well a linear classifier reads a label from a model's embeddings."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, whole_number
from .._core.features import aligned_features, named_layers
from .._core.parallel import progress_bar
from .._core.results import Result, axes, labels_of
from .._core.tables import named_values
from .columns import survey
from .components import FeatureRows
from .layers import Layer
from .probe_fits import check_layer, fold_inputs, held_out_classes, standard_error
from .probe_labels import Task, plan_task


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
    groups : array, shape (rows,), or a list with one per run, optional
        Rows with the same value go to the same fold. If rows are instances of words, pass the
        words, or the classifier can pass by remembering each word's label.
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
    **splitting: Any,
) -> list[list[Probe]]:
    """Return a result per layer and label; both dicts are keyed by their names in messages."""
    if n_components is not None:
        n_components = whole_number(n_components, "n_components")
    checked = [
        Layer(name, runs, survey(runs, name, n_jobs=n_jobs))
        for name, runs in aligned_features(layers).items()
    ]
    incomplete = np.any([layer.columns.incomplete for layer in checked], axis=0)
    tasks = [
        plan_task(values, name, checked[0], incomplete, **splitting)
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
        results = {}
        for alike in sharing_rows.values():
            split = alike[0].split
            rows = FeatureRows(layer.runs, layer.columns, split.rows, split.fold_edges)
            inputs = fold_inputs(rows, n_components, n_jobs, by_step)
            for task in alike:
                predicted = held_out_classes(
                    inputs, task, correct_priors=correct_priors, n_jobs=n_jobs, progress=by_step
                )
                results[task] = _scored(task, predicted, settings)
        return [results[task] for task in tasks]

    each = progress_bar(checked, show=progress and not by_step, label="Layers")
    return [probe_layer(layer) for layer in each]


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
