"""Map a model's layers onto electrodes: which layer predicts each one best, and at what lag.

    response(t + lag) ≈ wᵀ components(layer(t)),  for each lag on its own

The response moves and the layer stays, over rows that all lags share. So one Gram matrix serves
every lag, and XᵀY at all lags is one correlation. An electrode's missing rows are subtracted.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, whole_number
from ..._core.cluster import spread_map
from ..._core.described import rate_of, record_of
from ..._core.devices import Device, Place, regression_place, to_place
from ..._core.features import check_rows
from ..._core.labels import in_order_of
from ..._core.parallel import even_slices, parallel_map
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.signals import signal_runs
from ...stats.electrodes import group_means
from ...stats.means import t_p
from ..engine.budget import items_per_step, product_dtype
from ..engine.columns import shared_patterns, survey
from ..engine.crossval import check_nesting, cross_validate, cross_validate_in_bases
from ..engine.diagnostics import (
    has_signal,
    lag_at_edge,
    penalty_at_edge,
    warn_at_edges,
    warn_unscored,
)
from ..engine.folds import Split, group_runs, split_rows
from ..engine.linalg import Tensor, empty, gram_matrix, to_numpy
from ..engine.moments import CellSums, StoredMoments, fold_variance
from ..engine.pca import fold_bases
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, check_alphas
from ..lagged.gram import column_groups
from ..lagged.series import Blocks, Series, missing_ranges, present_rows
from .inputs import Layer, check_layers, choose_layers, lags_in_samples

_DEFAULT_LAGS = np.arange(-10, 31) / 50

# Products over this many rows are accurate in float32, and are then added up in float64.
_SHORT_SUM = 4096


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
        Samples within the lags of a NaN are left out for that electrode alone.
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


@dataclass(frozen=True)
class LayerPlan:
    """All that a layer is fitted to."""

    response: Series
    missing: list[Array]  # per electrode, the ranges of rows in which some lag is NaN
    split: Split
    lags: Array  # in samples
    ridge: Ridge
    n_components: int | None
    place: Place
    n_jobs: int

    def blocks(self, rows: Array) -> list[Blocks]:
        """Return each fold's part of the mask `rows`; lags count back from the response."""
        lags = (-int(self.lags[-1]), int(np.ptp(self.lags)) + 1)
        return Blocks.by_fold(self.split, rows, *lags, self.place)


@dataclass(frozen=True)
class LayerFits:
    """One layer's scores."""

    fold_r: Array  # (folds, lags, electrodes)
    training_r: Array
    merit: Array  # (candidates, lags, electrodes)
    fold_n: Array  # (folds, electrodes)


def fit_layer(plan: LayerPlan, layer: Layer) -> LayerFits:
    """Cross-validate one layer for every electrode and lag."""
    units = Series.of(layer.runs, layer.columns)
    n_folds, curves = plan.split.n_folds, (len(plan.lags), plan.response.n_columns)
    is_reduced = plan.n_components is not None and plan.n_components < units.n_columns
    ridge = replace(plan.ridge, standardize=not is_reduced)
    values_each = n_folds * units.n_columns * curves[0]
    dtype = product_dtype(values_each * curves[1], is_fragile=ridge.is_weak)
    gatherer = _Gatherer(plan, units, dtype, is_reduced)

    fits = LayerFits(
        fold_r=np.empty((n_folds, *curves)),
        training_r=np.empty((n_folds, *curves)),
        merit=np.empty((len(ridge.penalties), *curves)),
        fold_n=np.empty((n_folds, curves[1]), int),
    )
    bases, shared = None, present_rows(plan.split, plan.missing)
    at_once = items_per_step(values_each * np.dtype(dtype).itemsize, plan.place)
    for batch in even_slices(slice(0, curves[1]), at_once):
        whole = gatherer.sums(np.arange(curves[1])[batch], shared)
        if is_reduced and bases is None:
            bases = gatherer.bases(whole, shared)
        for electrodes, moments in gatherer.by_pattern(whole, shared, batch):
            if bases is None:
                validation = cross_validate([moments] * n_folds, ridge, n_jobs=plan.n_jobs)
            else:
                validation = cross_validate_in_bases(moments, bases, ridge, n_jobs=plan.n_jobs)
            shape = (-1, curves[0], len(electrodes))
            fits.fold_r[..., electrodes] = validation.fold_r.reshape(shape)
            fits.training_r[..., electrodes] = validation.training_r.reshape(shape)
            fits.merit[..., electrodes] = validation.selection.overall.reshape(shape)
            fits.fold_n[:, electrodes] = moments.counts[:, np.newaxis]
            del moments
        del whole
    return fits


@dataclass(frozen=True)
class _Gatherer:
    """Sums one layer's units against electrodes at each lag; targets are ordered by lag."""

    plan: LayerPlan
    units: Series
    dtype: str
    is_reduced: bool

    def sums(self, electrodes: Array, rows: Array) -> CellSums:
        """Return the sums of the mask `rows`, where a missing response counts as zero."""
        plan, width, blocks = self.plan, self.units.n_columns, self.plan.blocks(rows)
        n_folds, curves = len(blocks), (len(plan.lags), len(electrodes))
        cell_of, cell_edges = plan.split.cell_table
        counts, x = np.zeros(cell_edges[-1], int), np.zeros((cell_edges[-1], width))
        y, yy = np.zeros((cell_edges[-1], *curves)), np.zeros((n_folds, *curves))
        xx = empty((n_folds, width, width), "float64", plan.place)
        xy = empty((n_folds, *curves, width), self.dtype, plan.place)
        # Components are not rescaled, so any penalty of 1 or more hides float32's error in XᵀX.
        gram_dtype = self.dtype if self.is_reduced else "float64"

        def gather(fold: int) -> None:
            # Rows stay uncentred, so that those which an electrode lacks can be subtracted.
            of_fold = replace(blocks[fold], cells=[])
            cells = cell_of[fold, [run for run, _, _ in of_fold.stretches]]
            xx[fold] = 0
            if not of_fold.n_rows:
                xy[fold] = 0
                return
            values = of_fold.rows(self.units, dtype=gram_dtype)
            np.add.at(counts, cells, [stop - start for _, start, stop in of_fold.stretches])
            np.add.at(x, cells.repeat(of_fold.n_blocks), values.sum(axis=1).astype(np.float64))
            flat = to_place(values.reshape(-1, width), plan.place)
            for part in even_slices(slice(0, len(flat)), _SHORT_SUM):
                xx[fold] += gram_matrix(flat[part])
            spectra = of_fold.spectra(values.astype(self.dtype, copy=False))
            del values, flat
            for group in column_groups(len(electrodes), width, blocks):
                series = plan.response.select(electrodes[group])
                reach = list(of_fold.reach(series, self.dtype))
                lagged = of_fold.lagged_spectra(reach, series.n_columns, self.dtype)
                xy[fold, :, group] = of_fold.correlate(lagged, spectra, plan.lags[-1] - plan.lags)
                for cell, samples in zip(cells, reach, strict=True):
                    y[cell, :, group] += _sums_by_lag(samples, plan.lags)
                    yy[fold, :, group] += _sums_by_lag(samples * samples, plan.lags)

        list(parallel_map(gather, range(n_folds), n_jobs=plan.n_jobs))
        xy = xy.reshape(n_folds, -1, width).swapaxes(1, 2)
        return CellSums(
            counts, x, y.reshape(len(y), -1), xx, xy, yy.reshape(n_folds, -1), cell_edges
        )

    def bases(self, whole: CellSums, shared: Array) -> Tensor:
        """Return each fold's components, from all used rows; `whole` has those in `shared`."""
        plan, used = self.plan, self.plan.split.fold >= 0
        if (used & ~shared).any():
            whole = self.sums(np.arange(1), used)
        moments = whole.of_targets(np.arange(1)).moments(plan.split.is_centred)

        def sums(fold: int) -> tuple[Any, Any]:
            return to_numpy(moments.x[fold]), to_numpy(1 * moments.xx[fold])

        assert plan.n_components is not None
        bases = fold_bases(sums, plan.split.counts, plan.n_components, n_jobs=plan.n_jobs)
        return to_place(bases, plan.place)

    def by_pattern(
        self, whole: CellSums, shared: Array, batch: slice
    ) -> Iterator[tuple[Array, StoredMoments]]:
        """Yield the electrodes of `batch` that miss the same rows, with their moments."""
        targets = np.arange(whole.y.shape[1]).reshape(len(self.plan.lags), -1)
        for members, missing in shared_patterns(self.plan.missing[batch]):
            electrodes, present = batch.start + members, present_rows(self.plan.split, [missing])
            is_whole = len(members) == targets.shape[1]
            sums = whole if is_whole else whole.of_targets(targets[:, members].ravel())
            sums = sums.present(present, shared, partial(self.sums, electrodes))
            yield electrodes, sums.moments(self.plan.split.is_centred)


def _sums_by_lag(reach: Array, lags: Array) -> Array:
    """Sum the samples that each lag takes from one stretch's `reach`."""
    length = len(reach) - np.ptp(lags)
    steps = reach[length:].astype(np.float64) - reach[: len(reach) - length]
    first = reach[:length].sum(axis=0, dtype=np.float64)
    return np.cumsum(np.vstack([first, steps]), axis=0)[lags - lags[0]]
