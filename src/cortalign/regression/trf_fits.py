"""Cross-validate and refit every output of a lagged design."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.parallel import even_slices, progress_bar
from .cautions import has_signal, penalty_at_edge, warn_at_edges, warn_unscored
from .crossval import Fit, Validation, check_nesting, cross_validate, fit_all_rows
from .families import Family
from .moments import FoldMoments, mean_over_folds
from .ridge import Ridge
from .trf_design import Design

# Under a smaller penalty per row, float32's error in XᵀY shows in the weights of collinear inputs.
_WEAK_PENALTY = 1e-3


@dataclass(frozen=True)
class Fits:
    """Scores, and the models fitted to all rows."""

    r: Array
    fold_r: Array
    fold_n: Array
    choice: Array
    weights: Array  # (lags, inputs, outputs) in the users' units
    intercept: Array  # for centred inputs


def fit_outputs(
    design: Design, ridge: Ridge, grid: Array | None, names: Array, n_jobs: int, progress: bool
) -> Fits:
    """Cross-validate and refit every output; `grid` is the penalties if they form a line."""
    check_nesting(ridge, design.split.n_folds)
    n_folds, n_outputs = design.split.n_folds, design.outputs.n_columns
    fold_r, fold_n = np.empty((n_folds, n_outputs)), np.empty((n_folds, n_outputs), int)
    merit, intercept = np.empty((len(ridge.penalties), n_outputs)), np.empty(n_outputs)
    weights: Array = np.empty((design.n_predictors, n_outputs))
    dtype = design.precision(ridge, n_outputs)
    batches = design.batches(ridge, design.batch_size(dtype))
    by_batch = len(batches) > 1

    def gather(family: Family, dtype: str) -> FoldMoments:
        return family.moments(design.inputs, design.outputs.select(family.targets), dtype, n_jobs)

    def fit_family(family: Family) -> tuple[Validation, Fit, Array]:
        moments = gather(family, dtype)
        options: dict[str, Any] = {"n_jobs": n_jobs, "progress": progress and not by_batch}
        validation = cross_validate([moments] * n_folds, ridge, **options)
        choice = validation.selection.overall.argmax(axis=0)
        return validation, fit_all_rows(moments, ridge, choice), family.counts

    def fit_exactly(family: Family) -> Fit:
        choice = merit[:, family.targets].argmax(axis=0)
        return fit_all_rows(gather(family, "float64"), ridge, choice)

    is_weak = ridge.penalties.min(axis=1) < _WEAK_PENALTY * design.split.counts.sum()
    for batch in progress_bar(batches, show=progress and by_batch, label="Fitting"):
        for outputs, (validation, fit, counts) in design.solve(fit_family, batch):
            fold_r[:, outputs], fold_n[:, outputs] = validation.fold_r, counts
            merit[:, outputs] = validation.selection.overall
            weights[:, outputs], intercept[outputs] = fit.weights, fit.intercept
            del fit
        rounded = batch[is_weak[merit[:, batch].argmax(axis=0)] & (dtype == "float32")]
        for part in even_slices(slice(0, len(rounded)), design.batch_size("float64")):
            for outputs, fit in design.solve(fit_exactly, rounded[part]):
                weights[:, outputs], intercept[outputs] = fit.weights, fit.intercept

    r, gain = mean_over_folds(fold_r, fold_n), design.outputs.gain
    warn_unscored(r, names, gain == 0)
    if grid is not None:
        warn_at_edges(names, has_signal(fold_r, fold_n), alphas=penalty_at_edge(merit, grid))
    unit = 1 / np.where(gain > 0, gain, np.nan)
    weights = weights.reshape(design.n_lags, -1, n_outputs)
    weights *= design.inputs.gain[:, np.newaxis] * unit
    return Fits(
        r, fold_r, fold_n, merit.argmax(axis=0), weights, intercept * unit + design.output_mean
    )
