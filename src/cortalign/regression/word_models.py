"""Several word-locked models on the same words: sweeps, and what they explain alone or together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.results import Result, axes, labels_of
from .predictors import build_predictors
from .word_encoding import WordEncoding, encode
from .words import WordOptions, locate_words


class VariancePartition(Result):
    """Held-out variance that sets of features explain, from `partition_variance`.

    Every value is built from v = sign(r)·r², and keeps its sign: clipping would bias it upwards.

    Attributes
    ----------
    models : array, shape (models,)
    lags : array, shape (lags,)
    names : array, shape (electrodes,)
    total : array, shape (lags, electrodes)
        v of the joint model.
    unique : array, shape (models, lags, electrodes)
        What the joint model loses without each set.
    shared : array, shape (lags, electrodes)
        The rest of `total`. For two sets it is v(first) + v(second) − v(joint).
    encodings : dict
        The `WordEncoding` of each set alone, of "joint", and with more than two sets, of
        "without <name>". They share their folds, so `compare_models` tests any pair.
    """

    table_axes = ("model", "lag", "electrode")

    models: Array = labels_of("model")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    total: Array = axes("lag", "electrode")
    unique: Array = axes("model", "lag", "electrode")
    shared: Array = axes("lag", "electrode")
    encodings: dict[Any, WordEncoding]


def encode_models(
    models: Mapping[Any, Any], signal: Any, onsets: Any, *, fs: float, **options: Any
) -> dict[Any, WordEncoding]:
    """Encode several models, or the layers of one, on the same words and folds.

    The signal is read once, and an array that several models hold is reduced and multiplied once.
    A word that any model lacks is left out of all, so that their scores can be compared.

    Parameters
    ----------
    models : dict
        Each model's `features`, as `encode_words` takes them: a dict within is a joint model.
    signal, onsets, fs
        As in `encode_words`.
    **options
        The other keywords of `encode_words`, but for `predictions` and `weights`.

    Returns
    -------
    dict of WordEncoding

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> onsets, signal = np.arange(5, 295, 0.5), rng.standard_normal((3000, 2))
    >>> layers = {layer: rng.standard_normal((len(onsets), 8)) for layer in range(3)}
    >>> sweep = ca.regression.encode_models(layers, signal, onsets, fs=10)
    >>> np.shape([encoding.r for encoding in sweep.values()])
    (3, 161, 2)
    """
    _check_models(models, at_least=1)
    labelled = {f"models[{name!r}]": features for name, features in models.items()}
    words = locate_words(labelled, signal, onsets, WordOptions(fs=fs, **options))
    return dict(zip(models, encode(words, build_predictors(words)), strict=True))


def partition_variance(
    models: Mapping[Any, Any], signal: Any, onsets: Any, *, fs: float, **options: Any
) -> VariancePartition:
    """Split the held-out variance that a joint model explains into unique and shared parts.

    Each set is reduced on its own, and the joint model has the components of all. It pays for
    their number, so a set that adds nothing has a unique part a little below zero.

    Parameters
    ----------
    models : dict
        Two or more sets of features, each (words, features) or a list with one per run.
    signal, onsets, fs, **options
        As in `encode_models`.

    Returns
    -------
    VariancePartition
    """
    _check_models(models, at_least=2)
    without = {name: {k: v for k, v in models.items() if k != name} for name in models}
    combined: dict[Any, Any] = {"joint": models}
    if len(models) > 2:
        combined |= {f"without {name}": others for name, others in without.items()}
    if taken := combined.keys() & models.keys():
        raise ValueError(f"models cannot use the name {taken.pop()!r}, which the result needs.")
    encodings = encode_models({**models, **combined}, signal, onsets, fs=fs, **options)
    explained = {name: own.r * np.abs(own.r) for name, own in encodings.items()}
    reduced = [
        explained[f"without {name}" if len(others) > 1 else next(iter(others))]
        for name, others in without.items()
    ]
    joint, unique = encodings["joint"], explained["joint"] - np.array(reduced)
    return VariancePartition(
        settings=joint.settings,
        models=np.array([str(name) for name in models]),
        lags=joint.lags,
        names=joint.names,
        total=explained["joint"],
        unique=unique,
        shared=explained["joint"] - unique.sum(axis=0),
        encodings=encodings,
    )


def _check_models(models: Any, *, at_least: int) -> None:
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must be a dict of features by name, such as {'speech': ..., 'language': ...}, "
            f"but got a {type(models).__name__}."
        )
    if len(models) < at_least:
        raise ValueError(f"models must hold at least {at_least}, but holds {len(models)}.")
