"""Decode features of phones or words from a model's layers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._core.checks import Array, no_infinity, vector
from ..._core.described import rate_of, record_of
from ..._core.devices import Device, Place, regression_place, to_place
from ..._core.labels import label_codes
from ..._core.parallel import parallel_map
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.runs import as_runs, matching_runs
from ..._core.signals import check_rows, feature_runs
from ..._core.tables import check_columns, named_values, word_types
from ..._core.timebase import check_seconds, to_samples
from ..engine.columns import shared_patterns
from ..engine.crossval import check_nesting, cross_validate
from ..engine.folds import Split, row_labels, split_rows
from ..engine.linalg import Tensor, gram_matrix, namespace
from ..engine.moments import StoredMoments, TargetSums, mean_over_folds
from ..engine.pca import FeatureRows
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, check_alphas
from .inputs import Layer, check_layers, choose_layers, in_home_fold, lags_in_samples, split_groups

_MAX_CLASSES = 2000

_DEFAULT_LAGS = np.arange(-4, 11) / 25
# The phones of one word share targets, so folds stay a word apart beyond the lags.
_WORD_SECONDS = 1.0
_FEWEST_WORD_VALUES = 20


@dataclass(frozen=True)
class Target:
    """One feature, for the events of all runs."""

    name: str
    values: Array  # (events, columns); 0 where unknown
    known: Array  # (events,)
    classes: Array | None  # (events,) the column of each event's class


def check_targets(targets: Any, times: list[Array]) -> list[Target]:
    """Take a dict of features, a DataFrame of them, or a list with a DataFrame per run."""
    targets = named_values(targets, "targets")
    return [_target(str(name), values, times) for name, values in targets.items()]


def _target(name: str, given: Any, times: list[Array]) -> Target:
    label = f"targets[{name!r}]"
    runs = matching_runs(**{label: given, "times": times})[0]
    classes = None
    if all(np.ndim(run) == 1 for run in runs) and any(map(_holds_labels, runs)):
        labels = [pd.Series(run, dtype=object).to_numpy() for run in runs]
        check_rows(labels, label, [len(run) for run in times], "times")
        classes, names = label_codes(np.concatenate(labels))
        if len(names) > _MAX_CLASSES:
            raise ValueError(f"{label} has {len(names)} classes, and the limit is {_MAX_CLASSES}.")
        values, known = classes[:, np.newaxis] == np.arange(len(names)), classes >= 0
    else:
        arrays = feature_runs(runs, label)
        check_rows(arrays, label, [len(run) for run in times], "times")
        values = np.concatenate(arrays)
        no_infinity(values, label)
        known = ~np.isnan(values).any(axis=1)
    values = values.astype(np.float64)
    if not known.any() or not np.ptp(values[known], axis=0).any():
        raise ValueError(
            f"{label} is constant or unknown throughout, so there is nothing to decode."
        )
    if classes is None:
        values -= values[known].mean(axis=0)
    values[~known] = 0
    return Target(name, values, known, classes)


def _holds_labels(run: Any) -> bool:
    kind = pd.api.types.infer_dtype(pd.Series(run))
    return kind in ("string", "categorical", "boolean")


class Decoding(Result):
    """How well each feature can be read from each layer, from `decode_layers`.

    A score is Pearson's r (the mean over a feature's columns), or accuracy for class labels.

    Attributes
    ----------
    features, layers, lags : array
        Lags are seconds after each event's time.
    score : array, shape (layers, features)
        Held out, with each fold's lag and penalty chosen on its training data.
    lag : array, shape (layers, features)
        The lag that the training data favour over all folds.
    lag_score : array, shape (layers, lags, features)
        The held-out score at every lag.
    best_layer, best_lag, best_score : array, shape (features,)
        The score has the layer, too, chosen on each fold's training data.
    chance : array, shape (features,)
        0, or for labels the share of the most frequent class.
    baseline_score : array, shape (features,), or None
    fold_n : array, shape (folds, features)
        The events with a known value.
    fold : array, shape (events,)
        Each event's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the events left out for it.
    """

    table_axes = ("layer", "feature")

    features: Array = labels_of("feature")
    layers: Array = labels_of("layer")
    lags: Array = labels_of("lag")
    score: Array = axes("layer", "feature")
    lag: Array = axes("layer", "feature")
    lag_score: Array = axes("layer", "lag", "feature")
    best_layer: Array = axes("feature")
    best_lag: Array = axes("feature")
    best_score: Array = axes("feature")
    chance: Array = axes("feature")
    baseline_score: Array | None = axes("feature")
    fold_n: Array = axes("fold", "feature")
    fold: Array
    left_out: dict[str, Array]


def decode_layers(
    layers: Mapping[Any, Any],
    targets: Any,
    times: Any,
    *,
    fs: float | None = None,
    lags: ArrayLike | None = None,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    folds: Any = 10,
    nested: bool = True,
    gap: float | None = None,
    groups: Any = None,
    baseline: Any = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> Decoding:
    """Predict features of events from each layer's units at the event's time plus a lag [1]_.

    Units are standardised within each training set. Numbers are decoded by ridge regression, and
    labels by a ridge classifier, with one penalty per feature.

    Parameters
    ----------
    layers, baseline
        As in `encode_layers`.
    targets : DataFrame or dict
        Name to values of shape (events,) or (events, columns), or to a list with one per run. A
        list of DataFrames is a list of runs. Text, booleans and categoricals are class labels.
        An event with a missing value is left out for that feature alone.
    times : table of words or phones, array of shape (events,), or a list with one per run
        Seconds from the start of the run. A table gives its column ``centre``, or else the middle
        of ``onset`` and ``offset``, and the words for `groups`.
    fs : float, optional
        The layers' sampling rate, in Hz, unless they carry it.
    lags : array, optional
        Seconds after each time, rounded to samples. By default -0.16 to 0.4 in steps of 0.04.
    alphas, folds, device, n_jobs, progress
        As in `fit_trf`; labels in `folds` are per event or per run.
    nested : bool
        Choose penalty, lag and layer inside the training folds; for labels, by how well the class
        indicators are predicted. False chooses on the reported folds, as the paper did.
    gap : float, optional
        Seconds to leave out where the fold changes within a run. By default 1 s more than the
        range of the lags, or 0 if `folds` gives labels.
    groups : array of shape (events,), a list with one per run, or False, optional
        No value is both trained and tested on, or a layer that tells words apart could decode
        anything about them by memory. A group keeps its events in one fold only. By default the
        groups are the column ``word`` of `times` or `targets`. Without one, a feature's exact
        values stand for the words, if many of them recur. False uses every event, as the paper did.

    Returns
    -------
    Decoding

    See Also
    --------
    relative_scores : Scores between the baseline's and the best layer's.

    References
    ----------
    .. [1] Keshishian et al., "Parallel hierarchical encoding of linguistic representations in the
       human auditory cortex and recurrent automatic speech recognition systems".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> layers = {"early": rng.standard_normal((3000, 4)), "late": rng.standard_normal((3000, 4))}
    >>> rows = np.arange(0, 3000, 10)
    >>> targets = {"voiced": layers["early"][rows, 0] > 0}
    >>> decoding = ca.regression.decode_layers(layers, targets, rows / 100, fs=100, lags=[0])
    >>> decoding.best_layer.tolist()
    ['early']
    """
    fs, alphas = rate_of(fs, layers=layers, baseline=baseline), check_alphas(alphas)
    place = regression_place(device)
    layer_names, checked = check_layers(layers, baseline, n_jobs)
    samples = lags_in_samples(_DEFAULT_LAGS if lags is None else lags, fs, checked[0])
    given = matching_runs(times=times, layers=checked[0].runs)[0]
    seconds = [_event_times(run) for run in given]
    features = check_targets(targets, seconds)
    words = _words_in(given)
    group = None if groups is False else words if groups is None else groups
    split, rows = _locate_events(seconds, checked, samples, fs, folds, gap, group)
    if groups is None and words is None:
        features = [_unrepeated(target, _words_in(as_runs(targets)), split) for target in features]
    ridge = Ridge(alphas[:, np.newaxis], nested=nested, always_validate=True)
    check_nesting(ridge, split.n_folds)
    events, fold_edges = split.rows, split.fold_edges

    def decode(task: tuple[Layer, int]) -> Array:
        layer, lag = task
        reader = FeatureRows(layer.runs, layer.columns, rows[events] + lag, fold_edges)
        x = reader.read(slice(None), "float64")
        return _decode(x, split.fold[events], events, features, ridge, place)

    tasks = list(product(checked, samples))
    scores = np.array(
        list(parallel_map(decode, tasks, n_jobs=n_jobs, progress=progress, label="Decoding"))
    )
    held_out, training = np.moveaxis(
        scores.reshape(len(checked), len(samples), *scores.shape[1:]), [2, 3], [0, 1]
    )
    fold_n = np.column_stack(
        [np.bincount(split.fold[events], f.known[events]).astype(int) for f in features]
    )
    if not nested:
        training = np.broadcast_to(
            mean_over_folds(held_out, fold_n[:, np.newaxis, np.newaxis]), held_out.shape
        )
    n_layers = len(layer_names)
    choice = choose_layers(held_out, training, fold_n, n_layers)
    lag = np.where(np.isnan(choice.score), np.nan, samples[choice.lag] / fs)[:n_layers]
    return Decoding(
        settings={
            "fs": fs,
            "alphas": alphas,
            "folds": split.n_folds,
            "gap": split.gap,
            "nested": nested,
            "inputs": {"layers": record_of(layers), "baseline": record_of(baseline)},
        },
        features=np.array([feature.name for feature in features]),
        layers=layer_names,
        lags=samples / fs,
        score=choice.score[:n_layers],
        lag=lag,
        lag_score=choice.by_lag[:n_layers],
        best_layer=np.where(np.isnan(choice.best_score), "", layer_names[choice.best]),
        best_lag=lag[choice.best, np.arange(len(features))],
        best_score=choice.best_score,
        chance=np.array([_chance(feature, events) for feature in features]),
        baseline_score=None if baseline is None else choice.score[-1],
        fold_n=fold_n,
        fold=split.fold,
        left_out=split.left_out,
    )


def relative_scores(decodings: Decoding | Mapping[str, Decoding]) -> pd.DataFrame:
    """Scale each feature's scores so that its baseline is 0 and its best layer is 1.

    Parameters
    ----------
    decodings : Decoding, or a dict of them by model
        Made with a `baseline`. Among several models, 1 is the best layer of any.

    Returns
    -------
    DataFrame, shape (features, layers)
        The columns are (model, layer) for a dict. A feature that no layer decodes better than
        the baseline does is NaN.
    """
    models = decodings if isinstance(decodings, Mapping) else {"": decodings}
    gains = {}
    for model, decoding in models.items():
        check_result(decoding, "decodings", Decoding)
        if decoding.baseline_score is None:
            raise ValueError("Relative scores need a baseline: pass baseline= to decode_layers.")
        gain = (decoding.score - decoding.baseline_score).T
        gains[model] = pd.DataFrame(gain, index=decoding.features, columns=decoding.layers)
    table = pd.concat(gains, axis=1) if models is decodings else gains[""]
    best = table.max(axis=1)
    return table.div(best.where(best > 0), axis=0)


def _locate_events(
    seconds: list[Array],
    layers: list[Layer],
    lags: Array,
    fs: float,
    folds: Any,
    gap: float | None,
    groups: Any,
) -> tuple[Split, Array]:
    """Return the events' folds, and their rows in the layers' runs joined end to end."""
    lengths = [len(run) for run in layers[0].runs]
    for run, length in zip(seconds, lengths, strict=True):
        check_seconds(run, "times", n_times=length, fs=fs, of=layers[0].label)
    joined, counts = np.concatenate(seconds), [len(run) for run in seconds]
    local = to_samples(np.nan_to_num(joined), fs)
    rows = local + np.repeat(np.cumsum([0, *lengths[:-1]]), counts)
    incomplete = np.any([layer.columns.incomplete for layer in layers], axis=0)
    unusable = {
        "without a time": np.isnan(joined),
        "too near a run's edge": (local + lags[0] < 0)
        | (local + lags[-1] >= np.repeat(lengths, counts)),
        "with missing activations": incomplete.take(rows[:, np.newaxis] + lags, mode="clip").any(
            axis=1
        ),
    }
    reach = np.ptp(lags) / fs + _WORD_SECONDS
    # Events repeat a stimulus where the layers agree at their times.
    stimuli = [
        run.take(to_samples(np.nan_to_num(t), fs), axis=0, mode="clip")
        for run, t in zip(layers[0].runs, seconds, strict=True)
    ]
    # Folds of whole groups are given as labels, and still need their gap.
    gap = reach if gap is None and isinstance(folds, Number) else gap

    def split_with(folds: Any) -> Split:
        return split_rows(
            seconds, unusable, [stimuli], folds=folds, gap=gap, reach=reach, unit="events"
        )

    if groups is None:
        return split_with(folds), rows
    group = label_codes(row_labels(groups, "groups", counts, "events"))[0]
    unusable["without a group"] = group < 0
    return split_groups(split_with, group, ~np.any(list(unusable.values()), axis=0), folds), rows


def _event_times(run: Any) -> Array:
    if not isinstance(run, pd.DataFrame):
        return vector(run, "times", allow_nan=True)
    columns = ["centre"] if "centre" in run else ["onset", "offset"]
    table = check_columns(run, "times", *columns)
    return np.mean([vector(table[name], f"times.{name}", allow_nan=True) for name in columns], 0)


def _words_in(tables: list[Any]) -> Array | None:
    """Return the word types of all runs, if each is a table or dict that has words."""
    if not all(isinstance(table, pd.DataFrame | Mapping) and "word" in table for table in tables):
        return None
    return np.concatenate([word_types(run, "word") for t in tables for run in as_runs(t["word"])])


def _unrepeated(target: Target, words: Array | None, split: Split) -> Target:
    """Leave a target unknown where another fold has the same word, or else the same value."""
    if target.name == "word" or (words is None and not _names_words(target)):
        return target
    keys = (
        np.unique(target.values, axis=0, return_inverse=True)[1].ravel() if words is None else words
    )
    kept = in_home_fold(np.where(target.known, label_codes(keys)[0], -1), split.fold)
    return replace(target, values=target.values * kept[:, np.newaxis], known=kept)


def _names_words(target: Target) -> bool:
    """Tell values looked up per word from classes, and from counts or rounded measurements."""
    steps = np.diff(np.unique(target.values[target.known, 0]))
    return len(steps) >= _FEWEST_WORD_VALUES and bool(np.median(steps) > 3 * steps.min())


def _decode(
    x: Array, fold: Array, events: Array, features: list[Target], ridge: Ridge, place: Place
) -> Array:
    """Return held-out and training scores, (2, folds, features), for one layer at one lag."""
    scores = np.full((2, fold[-1] + 1, len(features)), np.nan)
    for members, known in shared_patterns([feature.known[events] for feature in features]):
        rows = [np.flatnonzero(known & (fold == k)) for k in range(fold[-1] + 1)]
        y = np.hstack([features[member].values[events] for member in members])
        ties = np.repeat(
            np.arange(len(members)), [features[member].values.shape[1] for member in members]
        )
        moments = _moments(
            *([to_place(values[of_fold], place) for of_fold in rows] for values in (x, y))
        )
        validation = cross_validate(
            [moments] * len(rows), replace(ridge, ties=ties), keep_fits=True, n_jobs=1
        )
        for tie, member in enumerate(members):
            columns, classes = ties == tie, features[member].classes
            both = np.stack(
                [validation.fold_r.T[columns], validation.training_r.T[columns]], axis=1
            )
            scores[..., member] = mean_over_folds(both, np.ones(1))
            if classes is not None:
                for k, fit in validation.fits.items():
                    votes = x[rows[k]] @ fit.weights[:, columns] + fit.intercept[columns]
                    scores[0, k, member] = np.mean(votes.argmax(axis=1) == classes[events[rows[k]]])
    return scores


def _moments(x: list[Tensor], y: list[Tensor]) -> StoredMoments:
    xp = namespace(x[0])
    targets = TargetSums(
        xp.stack([part.sum(0) for part in y]),
        xp.stack([(part * part).sum(0) for part in y]),
        xp.stack([left.T @ right for left, right in zip(x, y, strict=True)]),
    )
    sums, grams = xp.stack([part.sum(0) for part in x]), xp.stack(list(map(gram_matrix, x)))
    return StoredMoments(np.array([len(part) for part in x]), sums, grams, targets)


def _chance(feature: Target, events: Array) -> float:
    if feature.classes is None:
        return 0.0
    counts = feature.values[events].sum(axis=0)
    return float(counts.max() / max(counts.sum(), 1))
