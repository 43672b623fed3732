"""Map a model's layers onto electrodes: which layer predicts each one best, and at what lag."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, whole_number
from ..._core.cluster import spread_map
from ..._core.described import rate_of, record_of
from ..._core.devices import Device, regression_place
from ..._core.labels import in_order_of
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.signals import check_rows, signal_runs
from ...stats.electrodes import group_means
from ...stats.means import t_p
from ..engine.columns import survey
from ..engine.crossval import check_nesting
from ..engine.diagnostics import (
    has_signal,
    lag_at_edge,
    penalty_at_edge,
    warn_at_edges,
    warn_unscored,
)
from ..engine.folds import group_runs, split_rows
from ..engine.moments import fold_variance
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, check_alphas
from ..lagged.series import Series, missing_ranges
from .fit import LayerPlan, fit_layer
from .inputs import check_layers, choose_layers, lags_in_samples

_DEFAULT_LAGS = np.arange(-10, 31) / 50


class LayerEncoding(Result):
    """How well each layer predicts each electrode, from `encode_layers`.

    Attributes
    ----------
    layers, names, lags : array
        The layers in the order given, the electrodes, and the lags in seconds.
    r : array, shape (layers, electrodes)
        Held-out correlation, with each fold's lag and penalty chosen on its training data.
    lag, alpha : array, shape (layers, electrodes)
        The lag, in seconds, and the penalty that the training data favour over all folds.
    lag_r : array, shape (layers, lags, electrodes)
        Held-out correlation at every lag.
    fold_r : array, shape (folds, layers, electrodes)
    fold_n : array, shape (folds, electrodes)
    best_layer, depth : array, shape (electrodes,)
        The best layer's name and its position, from 0; "" and NaN for an electrode with no score.
        Noise has a best layer too, so summaries take only the `predicted` electrodes.
    best_r : array, shape (electrodes,)
        Held-out correlation with the layer, too, chosen on each fold's training data.
    best_fold_r : array, shape (folds, electrodes)
        The folds' scores that `best_r` averages.
    drift_r : array, shape (electrodes,)
        The part of `best_r` that slow drift could explain: what was learnt from the training
        folds' means and, among trials or with up to 256 predictors, from the adjacent folds.
    predicted : array, shape (electrodes,)
        Whether `best_r` is above zero by a one-sided test over folds, uncorrected, at 0.05.
    margin : array, shape (electrodes,)
        The best layer's `r` minus the highest of the others'.
    stability : array, shape (electrodes,)
        The share of folds whose training data chose `best_layer`. Folds share most of that data,
        so a low value is a warning, and a high one is no test.
    baseline_r, improvement : array, shape (electrodes,), or None
        The baseline's held-out correlation, and `best_r` minus it.
    fold : array, shape (times,)
        Each sample's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the samples left out for it.
    """

    layers: Array = labels_of("layer")
    names: Array = labels_of("electrode")
    lags: Array = labels_of("lag")
    r: Array = axes("layer", "electrode")
    lag: Array = axes("layer", "electrode")
    alpha: Array = axes("layer", "electrode")
    lag_r: Array = axes("layer", "lag", "electrode")
    fold_r: Array = axes("fold", "layer", "electrode")
    fold_n: Array = axes("fold", "electrode")
    best_layer: Array = axes("electrode")
    depth: Array = axes("electrode")
    best_r: Array = axes("electrode")
    best_fold_r: Array = axes("fold", "electrode")
    drift_r: Array
    predicted: Array = axes("electrode")
    margin: Array = axes("electrode")
    stability: Array = axes("electrode")
    baseline_r: Array | None = axes("electrode")
    improvement: Array | None = axes("electrode")
    fold: Array
    left_out: dict[str, Array]


def encode_layers(
    layers: Mapping[Any, Any],
    response: Any,
    *,
    fs: float | None = None,
    lags: ArrayLike | None = None,
    n_components: int | None = 256,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    folds: Any = 10,
    nested: bool = True,
    gap: float | None = None,
    centre_runs: bool | None = None,
    baseline: Any = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> LayerEncoding:
    """Predict each electrode from each layer at a single lag, and find the best layer [1]_.

    Within each training set a layer is standardised and reduced by PCA, and ridge regression
    predicts ``response(t + lag)`` from ``layer(t)``.

    Parameters
    ----------
    layers : dict
        Name to an array of shape (times, units) at `fs`, or to a list with one per run; in order
        of depth. Samples at which any layer is NaN are left out.
    response : array, shape (times, electrodes), or a list with one per run
        Samples within the lags of a NaN are left out for that electrode alone. If more than eight
        electrodes have short gaps of their own, those are trained on at the mean, which is far
        quicker. They are never scored.
    fs : float, optional
        The sampling rate of both, in Hz, unless they carry it.
    lags : array, optional
        Seconds by which the response follows, rounded to samples. By default -0.2 to 0.6 in
        steps of 0.02: a deep layer can trail the cortex.
    n_components : int or None
        Principal components to keep of each layer; None keeps the units.
    alphas : float or array
        Candidate ridge penalties on the (unwhitened) components.
    folds, gap, centre_runs, names, device, n_jobs, progress
        As in `fit_trf`.
    nested : bool
        Choose penalty, lag and layer inside the training folds. False chooses them by the
        reported r, as the paper did, which gives noise a positive score.
    baseline : array, shape (times, features), or a list with one per run, optional
        Fitted like a layer but never the best, such as `cortalign.acoustics.spectrogram_baseline`.

    Returns
    -------
    LayerEncoding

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
    >>> response = np.roll(layers["late"][:, 0], 10) + rng.standard_normal(3000)
    >>> mapping = ca.regression.encode_layers(layers, response, fs=100, lags=[0, 0.1, 0.2])
    >>> mapping.best_layer.tolist(), mapping.lag[1]
    (['late'], array([0.1]))
    """
    fs, alphas = (
        rate_of(fs, layers=layers, response=response, baseline=baseline),
        check_alphas(alphas),
    )
    place = regression_place(device)
    if n_components is not None:
        n_components = whole_number(n_components, "n_components")
    signals, electrodes = signal_runs(response, "response", names=names, fs=fs)
    lengths = [run.shape[0] for run in signals]
    run_group = group_runs([length / fs for length in lengths], lengths, centre_runs)
    layer_names, checked = check_layers(layers, baseline, n_jobs, run_group)
    samples = lags_in_samples(_DEFAULT_LAGS if lags is None else lags, fs, checked[0])
    check_rows(checked[0].runs, checked[0].label, lengths, "response")
    unusable = {
        "with missing activations": np.any([layer.columns.incomplete for layer in checked], axis=0),
        "too near a run's edge": np.concatenate(
            [(np.arange(n) + samples[0] < 0) | (np.arange(n) + samples[-1] >= n) for n in lengths]
        ),
    }
    times, reach = [np.arange(n) / fs for n in lengths], (np.ptp(samples) + 1) / fs
    split = split_rows(
        times,
        unusable,
        [checked[len(layer_names) - 1].runs],
        folds=folds,
        gap=gap,
        reach=reach,
        unit="samples",
        fs=fs,
        run_group=run_group,
    )
    ridge = Ridge(alphas[:, np.newaxis], nested=nested, always_validate=True)
    check_nesting(ridge, split.n_folds)
    columns = survey(signals, "response", run_group=run_group, n_jobs=n_jobs)
    missing = [(ranges - samples[[-1, 0]]).clip(0) for ranges in missing_ranges(signals, columns)]
    series = Series.of(signals, columns)
    plan = LayerPlan(series, missing, split, samples, ridge, n_components, place, n_jobs)

    run: dict[str, Any] = {"n_jobs": n_jobs, "progress": progress, "label": "Layers"}
    fits = list(spread_map(fit_layer, plan, checked, at_once=1, **run))
    held_out = np.stack([fit.fold_r for fit in fits], axis=1)
    training = np.stack([fit.training_r for fit in fits], axis=1)
    n_layers, fold_n, each = len(layer_names), fits[0].fold_n, np.arange(len(electrodes))
    choice = choose_layers(held_out, training, fold_n, n_layers)
    drifting = np.stack([fit.drift_r for fit in fits], axis=1)
    r, unscored = choice.score[:n_layers], np.isnan(choice.best_score)
    lag = np.where(unscored, np.nan, samples[choice.lag[:n_layers]] / fs)
    merit = np.stack([fit.merit[:, at, each] for fit, at in zip(fits, choice.lag, strict=True)])
    runner_up = np.fmax.reduce(
        np.where(np.arange(n_layers)[:, np.newaxis] == choice.best, np.nan, r)
    )

    warn_unscored(choice.best_score, electrodes, columns.gain == 0)
    warn_at_edges(
        electrodes,
        has_signal(choice.best_fold_score, fold_n),
        lags=lag_at_edge(lag[choice.best, each], samples / fs),
        alphas=penalty_at_edge(merit[choice.best, :, each].T, alphas),
    )
    return LayerEncoding(
        settings={
            "fs": fs,
            "n_components": n_components,
            "alphas": alphas,
            **split.settings,
            "inputs": {
                "layers": record_of(layers),
                "response": record_of(response),
                "baseline": record_of(baseline),
            },
            "nested": nested,
        },
        layers=layer_names,
        names=electrodes,
        lags=samples / fs,
        r=r,
        lag=lag,
        alpha=np.where(unscored, np.nan, alphas[merit[:n_layers].argmax(axis=1)]),
        lag_r=choice.by_lag[:n_layers],
        fold_r=choice.fold_score[:, :n_layers],
        fold_n=fold_n,
        best_layer=np.where(unscored, "", layer_names[choice.best]),
        depth=np.where(unscored, np.nan, choice.best),
        best_r=choice.best_score,
        best_fold_r=choice.best_fold_score,
        drift_r=choose_layers(drifting, training, fold_n, n_layers).best_score,
        predicted=_above_zero(choice.best_score, choice.best_fold_score, fold_n),
        margin=r[choice.best, each] - runner_up,
        stability=choice.stability,
        baseline_r=None if baseline is None else choice.score[-1],
        improvement=None if baseline is None else choice.best_score - choice.score[-1],
        fold=split.fold,
        left_out=split.left_out,
    )


def _above_zero(r: Array, fold_r: Array, fold_n: Array) -> Array:
    """Test held-out r. With too few folds for that, its sign decides."""
    (variance,), (df,) = fold_variance(fold_r[:, np.newaxis], fold_n)
    return (r > 0) & ~(t_p(r / np.sqrt(variance), df, "greater") > 0.05)


def layer_fractions(
    encoding: LayerEncoding,
    regions: Any,
    *,
    normalize: Literal["sum", "max"] | None = None,
    predicted_only: bool = True,
) -> pd.DataFrame:
    """Return the fraction of each region's electrodes that each layer predicts best.

    Parameters
    ----------
    encoding : LayerEncoding
    regions : array, shape (electrodes,), or a dict or Series by electrode name
    normalize : {"sum", "max"}, optional
        Divide each layer's row by its sum or its maximum.
    predicted_only : bool
        Count only the electrodes that are `predicted`, since noise has a best layer too.

    Returns
    -------
    DataFrame, shape (layers, regions)
    """
    check_result(encoding, "encoding", LayerEncoding)
    regions = in_order_of(encoding.names, regions, "regions")
    counts = encoding.predicted if predicted_only else ~np.isnan(encoding.depth)
    is_best = np.where(counts, encoding.layers[:, np.newaxis] == encoding.best_layer, np.nan)
    return group_means(is_best, regions, rows=encoding.layers.tolist(), normalize=normalize)
