"""The geometry of features: centred kernel alignment between layers, and t-SNE."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from .._core.checks import Array, Seed, finite_number, no_infinity, whole_number
from .._core.parallel import even_slices, progress_bar
from .._core.results import Result, axes, labels_of
from .._core.runs import as_runs, like_input
from .._core.signals import aligned_features, feature_runs, named_layers

_CHUNK_ROWS = 4096
_LONGEST_BLOCK = 256
_MIN_ROWS = 4


class Similarity(Result):
    """Linear CKA between layers, from `cka`: 1 for equal up to a rotation and a scale.

    Attributes
    ----------
    first, second : array
        The two models' layer names.
    debiased : array, shape (first, second)
        About zero for unrelated layers of any width, also if they change slowly.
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
    first: Mapping[Any, Any],
    second: Mapping[Any, Any] | None = None,
    *,
    block: int | None = None,
    progress: bool = True,
) -> Similarity:
    """Compare every layer of one model with every layer of another by linear CKA.

    For centred layers X and Y, it is ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖) in Frobenius norms. The products are
    accumulated over time, so memory does not grow with the recording.

    Parameters
    ----------
    first, second : dict
        Name to an array of shape (times, units), or to a list with one per run; all on one time
        base. Without `second`, the first model's layers are compared with each other.
    block : int, optional
        The debiased estimate compares only samples from different blocks of this many rows, since
        neighbours are alike in any two slow layers. By default it follows the layers'
        autocorrelation, up to 256. 1 is the usual estimate, for independent samples.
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
    if block is None:
        block = _block_rows(layers, means, n)
    block = whole_number(block, "block", maximum=max(1, min(n // 4, _LONGEST_BLOCK)))
    products = {(i, j): np.zeros((len(means[i]), len(means[j]))) for i, j in pairs}
    totals, n_near = np.zeros(len(layers)), 0
    near_products, row_products = np.zeros((2, len(layers), len(layers)))
    with progress_bar(show=progress, label="CKA", total=n) as bar:
        for chunk in _chunks(layers):
            centred = list(map(_centred, chunk, means, scales))
            for (i, j), product in products.items():
                product += centred[i].T @ centred[j]
            for kernels in _block_kernels(centred, block):
                near, rows = kernels.reshape(len(layers), -1), kernels.sum(axis=2).astype(float)
                totals += rows.sum(axis=1)
                near_products += near @ near.T
                row_products += rows @ rows.T
                n_near += near.shape[1]
            bar.update(len(chunk[0]))

    plain = np.zeros(row_products.shape)
    for (i, j), product in products.items():
        plain[i, j] = plain[j, i] = np.vdot(product, product)
    # The unbiased estimate leaves out each sample's product with itself, and here with the rest of
    # its block. A row then has `width` entries fewer, where the usual formula has one.
    width = n_near / n
    centring = (2 * row_products - np.outer(totals, totals) / (n - width)) / (n - 2 * width)
    debiased = plain - near_products - centring

    def normalised(dependence: Array) -> Array:
        norms = np.sqrt(np.where(dependence.diagonal() > 0, dependence.diagonal(), np.nan))
        return (dependence / np.outer(norms, norms))[np.ix_(left, right)]

    return Similarity(
        settings={"block": block},
        first=np.array(list(first), str),
        second=np.array(list(second or first), str),
        debiased=normalised(debiased),
        plain=normalised(plain),
        n_times=n,
    )


def _centred(rows: Array, mean: Array, scale: float) -> Array:
    if rows.dtype == np.float32:  # which has no more digits to lose
        mean = mean.astype(np.float32)
    centred = rows - mean
    centred /= scale
    return centred.astype(np.float32, copy=False)


def _block_rows(layers: list[list[Array]], means: list[Array], n: int) -> int:
    """Return a length of block that is far longer than the time for which the layers stay alike."""
    sample = max(islice(_chunks(layers), 8), key=lambda chunk: len(chunk[0]))
    centred = [x[:, :64] - mean[:64] for x, mean in zip(sample, means, strict=True)]
    # Independent rows reach this autocorrelation only by a rare chance.
    limits = [max(0.1, 4 / np.sqrt(x.size)) * np.vdot(x, x) for x in centred]
    lag = 1
    while lag < _LONGEST_BLOCK and any(
        np.vdot(x[lag:], x[:-lag]) > limit for x, limit in zip(centred, limits, strict=True)
    ):
        lag *= 2
    return 1 if lag == 1 else max(1, min(16 * lag, _LONGEST_BLOCK, n // 10))


def _block_kernels(layers: list[Array], block: int) -> Iterator[Array]:
    """Yield (layers, rows, block): each row's products with the rows of its own block."""
    if block == 1:
        yield np.array([np.einsum("tu,tu->t", x, x) for x in layers], np.float64)[..., np.newaxis]
        return
    for rows in even_slices(slice(0, len(layers[0])), block):
        yield np.array([x[rows] @ x[rows].T for x in layers])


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
