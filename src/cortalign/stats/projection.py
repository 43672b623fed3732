"""A two-dimensional picture of many-dimensional features."""

from typing import Any

import numpy as np

from .._core.checks import Seed, finite_number, no_infinity
from .._core.features import feature_runs
from .._core.runs import as_runs, like_input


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
