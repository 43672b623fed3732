"""The geometry of features: centred kernel alignment between layers, and t-SNE."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._core.checks import Array, Seed, finite_number, no_infinity
from .._core.features import aligned_features, feature_runs, named_layers
from .._core.parallel import progress_bar
from .._core.results import Result, axes, labels_of
from .._core.runs import as_runs, like_input

_CHUNK_ROWS = 4096
_MIN_ROWS = 4


class Similarity(Result):
    """Linear CKA between layers, from `cka`: 1 for equal up to a rotation and a scale.

    Attributes
    ----------
    first, second : array
        The two models' layer names.
    debiased : array, shape (first, second)
        About zero for unrelated layers of any width, if the samples are independent. Slowly
        changing activations have fewer independent samples than rows, and keep some bias.
    plain : array, shape (first, second)
        The usual estimate, which is high for unrelated layers unless samples far outnumber units.
    n_times : int
        The samples used: those at which no layer is NaN.
    """

    table_axes = ("first", "second")

    first: Array = labels_of("first")
    second: Array = labels_of("second")
    debiased: Array = axes("first", "second")
    plain: Array = axes("first", "second")
    n_times: int


def cka(
    first: Mapping[Any, Any], second: Mapping[Any, Any] | None = None, *, progress: bool = True
) -> Similarity:
    """Compare every layer of one model with every layer of another by linear CKA.

    For centred layers X and Y, it is ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖) in Frobenius norms. The products are
    accumulated over time, so memory does not grow with the recording.

    Parameters
    ----------
    first, second : dict
        Name to an array of shape (times, units), or to a list with one per run; all on one time
        base. Without `second`, the first model's layers are compared with each other.
    progress : bool
        Show a progress bar if it is slow.

    Returns
    -------
    Similarity

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> x, other = np.random.default_rng(0).standard_normal((2, 2000, 8))
    >>> ca.stats.cka({"x": x}, {"scaled": 3 * x, "other": other}).plain.round(1)
    array([[1., 0.]])
    """
    named = named_layers(first, "first")
    if second is not None:
        named |= named_layers(second, "second")
    layers = list(aligned_features(named).values())
    left = range(len(first))
    right = left if second is None else range(len(first), len(layers))
    pairs = {(i, i) for i in range(len(layers))} | {
        (min(i, j), max(i, j)) for i in left for j in right
    }

    n, means, scales = _means_and_scales(layers)
    products = {(i, j): np.zeros((len(means[i]), len(means[j]))) for i, j in pairs}
    totals, row_products = np.zeros(len(layers)), np.zeros((len(layers), len(layers)))
    with progress_bar(show=progress, label="CKA", total=n) as bar:
        for chunk in _chunks(layers):
            centred = [
                ((x - m) / s).astype(np.float32)
                for x, m, s in zip(chunk, means, scales, strict=True)
            ]
            for (i, j), product in products.items():
                product += centred[i].T @ centred[j]
            norms = np.array([np.einsum("tu,tu->t", x, x) for x in centred], np.float64)
            totals += norms.sum(axis=1)
            row_products += norms @ norms.T
            bar.update(len(chunk[0]))

    plain = np.zeros(row_products.shape)
    for (i, j), product in products.items():
        plain[i, j] = plain[j, i] = np.vdot(product, product)
    # The unbiased estimate of the same quantity leaves out each sample's product with itself.
    debiased = plain - n / (n - 2) * row_products + np.outer(totals, totals) / ((n - 1) * (n - 2))

    def normalised(dependence: Array) -> Array:
        own = np.sqrt(np.where(dependence.diagonal() > 0, dependence.diagonal(), np.nan))
        return (dependence / np.outer(own, own))[np.ix_(left, right)]

    return Similarity(
        settings={},
        first=np.array(list(first), str),
        second=np.array(list(second or first), str),
        debiased=normalised(debiased),
        plain=normalised(plain),
        n_times=n,
    )


def _chunks(layers: list[list[Array]]) -> Iterator[list[Array]]:
    """Yield every layer's rows for one stretch of time, without the rows in which any is NaN."""
    for runs in zip(*layers, strict=True):
        for start in range(0, runs[0].shape[0], _CHUNK_ROWS):
            chunk = [run[start : start + _CHUNK_ROWS] for run in runs]
            complete = np.all([np.isfinite(x).all(axis=1) for x in chunk], axis=0)
            if complete.all():
                yield chunk
                continue
            kept = [no_infinity(x, "A layer")[complete] for x in chunk]
            if complete.any():
                yield kept


def _means_and_scales(layers: list[list[Array]]) -> tuple[int, list[Array], list[float]]:
    """Return the rows used, and for each layer what brings it near zero and unit range."""
    n, sums = 0, [np.zeros(runs[0].shape[1]) for runs in layers]
    low, high = [np.full_like(s, np.inf) for s in sums], [np.full_like(s, -np.inf) for s in sums]
    for chunk in _chunks(layers):
        n += len(chunk[0])
        for index, x in enumerate(chunk):
            sums[index] += x.sum(axis=0, dtype=np.float64)
            low[index], high[index] = (
                np.minimum(low[index], x.min(axis=0)),
                np.maximum(high[index], x.max(axis=0)),
            )
    if n < _MIN_ROWS:
        raise ValueError(
            f"CKA needs at least {_MIN_ROWS} times at which no layer is NaN, but has {n}."
        )
    scales = [float((top - bottom).max()) or np.inf for bottom, top in zip(low, high, strict=True)]
    return n, [total / n for total in sums], scales


def tsne(features: Any, *, perplexity: float = 50, rng: Seed = 0) -> Any:
    """Place each row on a plane, near the rows that it resembles, by scikit-learn's t-SNE.

    The picture shows which rows are neighbours. The sizes of clusters and the distances between
    them mean little; `cortalign.regression.probe` measures how well classes separate.

    Parameters
    ----------
    features : array (rows, features), or a list of runs
        Compared by Euclidean distance, with no scaling of single columns.
    perplexity : float
        About how many neighbours each row has. The default is that of Goldstein et al.
    rng : int or Generator

    Returns
    -------
    float32 array (rows, 2), or a list of runs
        NaN for a row that holds a NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> ca.stats.tsne(np.random.default_rng(0).normal(size=(20, 8)), perplexity=5).shape
    (20, 2)
    """
    from sklearn.manifold import TSNE

    perplexity = finite_number(perplexity, "perplexity", minimum=1)
    runs = feature_runs(as_runs(features), "features")
    values = np.concatenate(runs, dtype=np.result_type(np.float32, *(run.dtype for run in runs)))
    no_infinity(values, "features")
    complete = ~np.isnan(values).any(axis=1)
    values = values if complete.all() else values[complete]
    if len(values) <= perplexity or values.shape[1] < 2:
        raise ValueError(
            f"features needs at least 2 columns and more complete rows than perplexity="
            f"{perplexity:g}, but those have shape {values.shape}. Lower the perplexity or, if "
            "rows are the last axis, pass the transpose."
        )
    if (spread := np.ptp(values, axis=0).max()) == 0:
        raise ValueError("features are constant: every row has the same values.")
    # Distances are taken in float32, which a large offset or an extreme unit would swamp.
    values -= values[0]
    values /= spread
    seed = int(np.random.default_rng(rng).integers(2**32))
    plane = np.full((len(complete), 2), np.nan, np.float32)
    plane[complete] = TSNE(perplexity=perplexity, random_state=seed).fit_transform(
        np.ascontiguousarray(values, np.float32)
    )
    return like_input(np.split(plane, np.cumsum([len(run) for run in runs])[:-1]), features)
