"""Temporal response functions: ridge regression between a stimulus and a response over lags.

response(t) ≈ Σ weights(lag)ᵀ stimulus(t - lag) + intercept
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.devices import Device
from ..._core.memory import check_memory
from ..._core.parallel import even_slices, parallel_map, progress_bar
from ..._core.results import Result, axes, labels_of
from ..engine.budget import needs_float64_weights
from ..engine.crossval import Fit, check_nesting, cross_validate, fit_all_rows, training_folds
from ..engine.diagnostics import has_signal, penalty_at_edge, warn_at_edges, warn_unscored
from ..engine.linalg import like, to_numpy
from ..engine.moments import FoldMoments, mean_over_folds
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, banded_candidates, check_alphas
from ..lagged.missing import Family
from .inputs import Design, plan_design


class TRF(Result):
    """From `fit_trf`: ``response(t) = Σ weights(lag) stimulus(t - lag) + intercept``.

    Attributes
    ----------
    lags : array, shape (lags,)
        Seconds; positive means that the response follows the stimulus.
    names : array, shape (electrodes,)
    features, groups : array, shape (features,)
        Each stimulus column's name, and its group's.
    r : array, shape (electrodes,)
        Held-out correlation: the mean of `fold_r`, weighted by `fold_n`.
    fold_r, fold_n : array, shape (folds, electrodes)
        Each fold's correlation, and the samples that it has data for.
    drift_r : array, shape (electrodes,)
        The part of `r` that slow drift could explain: what was learnt from the training
        folds' means and, among trials or with up to 256 predictors, from the adjacent folds.
    weights : array, shape (lags, features, electrodes)
    intercept : array, shape (electrodes,)
        The model fitted to all used samples, in the units of the stimulus and the response.
    feature_sd : array, shape (features,)
        Multiply `weights` by this to compare features of different units.
    padding : array, shape (features,)
        What `predict` takes each feature to be outside a run.
    alpha : array, shape (electrodes,), or None if banded
    group_alpha : array, shape (groups, electrodes)
        The penalties of that model; groups are in the order given.
    fold : array, shape (times,)
        Each sample's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the samples left out for it.
    predictions : array, shape (times, electrodes), or None
        Each sample as predicted without its fold, in the response's unit; NaN if it was left out.
        Where runs are centred, each run's part of a fold has the response's overall mean.
    """

    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    features: Array = labels_of("feature")
    groups: Array = axes("feature")
    r: Array = axes("electrode")
    fold_r: Array = axes("fold", "electrode")
    fold_n: Array = axes("fold", "electrode")
    drift_r: Array
    weights: Array = axes("lag", "feature", "electrode")
    intercept: Array = axes("electrode")
    feature_sd: Array = axes("feature")
    padding: Array = axes("feature")
    alpha: Array | None = axes("electrode")
    group_alpha: Array = axes("group", "electrode")
    fold: Array
    left_out: dict[str, Array]
    predictions: Array | None = axes("sample", "electrode")

    def _arrays_and_labels(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays, labels = super()._arrays_and_labels()
        return arrays, labels | {"group": np.array([*dict.fromkeys(self.groups)])}


class BackwardModel(Result):
    """From `fit_backward`: ``stimulus(t) = Σ weights(lag) response(t + lag) + intercept``.

    The fields are those of `TRF`, with the roles of features and electrodes exchanged. The weights
    apply to responses centred per run if ``settings["centre_runs"]``. They are filters that also
    cancel noise, so a large weight does not show that an electrode encodes the feature.

    Attributes
    ----------
    patterns : array, shape (lags, electrodes, features)
        The weights to read and to map: the response that goes with one unit of the reconstruction,
        ``cov(x) w / var(wᵀx)`` for lagged responses x and one feature's weights w. See Haufe et
        al., "On the interpretation of weight vectors of linear models in multivariate
        neuroimaging". Correlated features have similar patterns; `fit_trf` tells them apart.
    predictions : array, shape (times, features), or None
        The held-out reconstruction, as `decode_attention` needs it.
    """

    table_axes = ("feature",)

    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    features: Array = labels_of("feature")
    groups: Array = axes("feature")
    r: Array = axes("feature")
    fold_r: Array = axes("fold", "feature")
    fold_n: Array = axes("fold", "feature")
    weights: Array = axes("lag", "electrode", "feature")
    patterns: Array = axes("lag", "electrode", "feature")
    intercept: Array = axes("feature")
    feature_sd: Array = axes("feature")
    alpha: Array = axes("feature")
    fold: Array
    left_out: dict[str, Array]
    predictions: Array | None = axes("sample", "feature")


def fit_trf(
    stimulus: Any,
    response: Any,
    *,
    fs: float | None = None,
    tmin: float,
    tmax: float,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    folds: Any = 10,
    nested: bool = True,
    gap: float | None = None,
    centre_runs: bool | None = None,
    padding: ArrayLike | None = None,
    banded: bool = False,
    n_candidates: int = 64,
    n_components: int | None = None,
    predictions: bool = False,
    names: Names | None = None,
    rng: Seed = 0,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> TRF:
    """Predict each electrode from the stimulus over a range of lags, by cross-validated ridge.

    The result equals ridge regression on a design with every feature at every lag, each column
    standardised on the training rows. Samples whose lags reach outside their run are left out.

    Parameters
    ----------
    stimulus : array, shape (times, features), a list with one per run, or a dict of either
        A dict names groups of features. Samples within the lags of a NaN are left out.
    response : array, shape (times, electrodes), or a list with one per run
        It may be memory-mapped. A NaN sample is left out for that electrode alone. MNE's Epochs
        are one run per epoch, and the stimulus may then be (epochs, times, features).
    fs : float, optional
        The sampling rate of both, in Hz, unless they carry it.
    tmin, tmax : float
        The first and last lag, in seconds; positive means that the response follows.
    alphas : float or array
        Candidate penalties, as scikit-learn's ``Ridge`` has them on standardised features.
    folds : int or labels
        A number of folds, which are whole runs where those balance and otherwise contiguous
        blocks; repeats of a stimulus share a fold. Or a label per sample or per run.
    nested : bool
        Choose each fold's penalty inside its training folds. False chooses each electrode's
        penalty by the held-out r that is reported, which is faster and biased upward.
    gap : float, optional
        Seconds to leave out where the fold changes within a run. By default the range of the
        lags, or 0 if `folds` gives labels.
    centre_runs : bool, optional
        Whether each run loses its mean, in the response and the stimulus alike. By default it
        does, unless most samples lie in more than ten trials of under 45 s, whose differences are
        signal.
    padding : float or array, shape (features,), optional
        The stimulus before and after each run, such as 0 if that is silence. Every sample is then
        used. Zero is assumed only if all features rest there and the fit needs the runs' edges:
        for an impulse at each trial's start, or trials hardly longer than the lags.
    banded : bool
        Give each group of features its own penalty.
    n_candidates : int
        If `banded`, the combinations of `alphas` to try: all of them if there are this few,
        otherwise the equal ones and a random draw. Time grows in proportion.
    n_components : int, optional
        Reduce each group of features to at most this many principal components, before the lags.
        Scaling and PCA are fitted on each fold's training rows, `alphas` then apply to the
        unwhitened components, and the weights are still those of the features.
    predictions : bool
        Also return the held-out predictions that `r` scores. They take 8 bytes per sample and
        electrode.
    names : sequence of str, optional
        Electrode names, unless the response carries them; by default the column numbers.
    rng : int or numpy.random.Generator
        Draws those combinations.
    device : str or torch.device
        Where to multiply and solve: "cpu", "auto", or a CUDA card such as "cuda".
    n_jobs : int
        Cores to use; -1 is all.
    progress : bool
        Show progress bars for slow steps.

    Returns
    -------
    TRF

    See Also
    --------
    predict, trf_shift_test, shuffle_test, fit_backward

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound = rng.standard_normal(3000)
    >>> response = np.roll(sound, 10) + rng.standard_normal(3000)
    >>> trf = ca.regression.fit_trf(sound, response, fs=100, tmin=0, tmax=0.2)
    >>> trf.r.round(1), ca.regression.peak_latency(trf)
    (array([0.7]), array([0.1]))
    """
    alphas, n_candidates = check_alphas(alphas), whole_number(n_candidates, "n_candidates")
    design = plan_design(
        stimulus,
        response,
        fs=fs,
        tmin=tmin,
        tmax=tmax,
        folds=folds,
        gap=gap,
        centre_runs=centre_runs,
        padding=padding,
        n_components=n_components,
        names=names,
        device=device,
        n_jobs=n_jobs,
    )
    n_banded = n_candidates if banded else None
    return fit_design(design, alphas, nested, n_banded, seed_of(rng), n_jobs, progress, predictions)


def fit_design(
    design: Design,
    alphas: Array,
    nested: bool,
    n_banded: int | None,
    seed: int,
    n_jobs: int,
    progress: bool,
    predictions: bool = False,
) -> TRF:
    """Fit a checked design; with `n_banded` combinations of penalties, unless that is None."""
    banded = n_banded is not None
    group_names = list(dict.fromkeys(design.stimulus.groups))
    by_group = np.repeat(alphas[:, np.newaxis], len(group_names), axis=1)
    if n_banded is not None:
        by_group = banded_candidates(alphas, len(group_names), n_banded, seed)
    penalties = np.tile(np.repeat(by_group, design.widths, axis=1), design.n_lags)
    ridge = Ridge(penalties, standardize=design.bases is None, nested=nested)
    grid = None if banded else alphas
    fits = fit_outputs(design, ridge, grid, design.electrodes, predictions, n_jobs, progress)
    group_alpha = np.where(np.isnan(fits.r), np.nan, by_group[fits.choice].T)
    return TRF(
        settings={
            **design.settings,
            "alphas": alphas,
            "nested": nested,
            "banded": banded,
            "n_components": None if design.bases is None else int(design.widths.max()),
            "seed": seed,
            "fingerprint": design.fingerprint(),
        },
        lags=design.lags,
        names=design.electrodes,
        features=design.stimulus.names,
        groups=design.stimulus.groups,
        r=fits.r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        drift_r=fits.drift_r,
        weights=fits.weights,
        intercept=fits.intercept - np.einsum("f,lfe->e", design.input_mean, fits.weights),
        padding=design.padding,
        feature_sd=_standard_deviations(design),
        alpha=None if banded else group_alpha[0],
        group_alpha=group_alpha,
        fold=design.split.fold,
        left_out=design.split.left_out,
        predictions=fits.predictions,
    )


def fit_backward(
    stimulus: Any,
    response: Any,
    *,
    fs: float | None = None,
    tmin: float,
    tmax: float,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    folds: Any = 10,
    nested: bool = True,
    gap: float | None = None,
    centre_runs: bool | None = None,
    predictions: bool = False,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> BackwardModel:
    """Reconstruct each stimulus feature from all electrodes over a range of lags.

    Parameters
    ----------
    stimulus, response, fs, tmin, tmax, alphas, folds, nested, gap, centre_runs, names
        As in `fit_trf`. A positive lag still means that the response follows the stimulus. A NaN
        in one electrode is predicted from the others at that time. Only where most electrodes are
        missing are the samples within the lags left out.
    predictions, device, n_jobs, progress
        As in `fit_trf`.

    Returns
    -------
    BackwardModel

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound = rng.standard_normal(3000)
    >>> response = np.roll(sound, 10) + rng.standard_normal(3000)
    >>> ca.regression.fit_backward(sound, response, fs=100, tmin=0, tmax=0.2).r.round(1)
    array([0.7])
    """
    alphas = check_alphas(alphas)
    design = plan_design(
        stimulus,
        response,
        fs=fs,
        tmin=tmin,
        tmax=tmax,
        folds=folds,
        gap=gap,
        centre_runs=centre_runs,
        names=names,
        backward=True,
        device=device,
        n_jobs=n_jobs,
    )
    ridge = Ridge(alphas[:, np.newaxis], nested=nested)
    fits = fit_outputs(design, ridge, alphas, design.stimulus.names, predictions, n_jobs, progress)
    assert fits.covariances is not None
    return BackwardModel(
        settings={
            **design.settings,
            "alphas": alphas,
            "nested": nested,
            "fingerprint": design.fingerprint(),
        },
        lags=design.lags,
        names=design.electrodes,
        features=design.stimulus.names,
        groups=design.stimulus.groups,
        r=fits.r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        weights=fits.weights[::-1],
        patterns=_patterns(fits.weights, fits.covariances)[::-1],
        feature_sd=_standard_deviations(design),
        intercept=fits.intercept
        - design.split.has_trials * np.einsum("e,lef->f", design.input_mean, fits.weights),
        alpha=np.where(np.isnan(fits.r), np.nan, alphas[fits.choice]),
        fold=design.split.fold,
        left_out=design.split.left_out,
        predictions=fits.predictions,
    )


def _patterns(weights: Array, covariances: Array) -> Array:
    """Regress the inputs on each output, given their (lags, inputs, outputs) covariances.

    The reconstructions of a spectrogram's bands are nearly collinear, so a regression on all of
    them at once would be mostly noise.
    """
    variance = (weights * covariances).sum(axis=(0, 1))
    return covariances / np.where(variance > 0, variance, np.nan)


def _standard_deviations(design: Design) -> Array:
    level = design.output_mean if design.is_backward else design.input_mean
    squares = sum(np.nansum((run - level) ** 2, axis=0) for run in design.stimulus.runs)
    return np.sqrt(squares / len(design.split.fold))


@dataclass(frozen=True)
class Fits:
    """Scores, and the models fitted to all rows."""

    r: Array
    fold_r: Array
    fold_n: Array
    choice: Array
    weights: Array  # (lags, inputs, outputs) in the users' units
    intercept: Array  # for centred inputs
    covariances: Array | None  # of a backward model's inputs with its outputs, shaped as `weights`
    predictions: Array | None
    drift_r: Array


class _Solved(NamedTuple):
    """What one family of outputs adds to `Fits`, in the units of the design."""

    fold_r: Array
    fold_n: Array
    merit: Array
    fit: Fit
    covariances: Array | None
    drift_r: Array


def fit_outputs(
    design: Design,
    ridge: Ridge,
    grid: Array | None,
    names: Array,
    predictions: bool,
    n_jobs: int,
    progress: bool,
) -> Fits:
    """Cross-validate and refit every output; `grid` is the penalties if they form a line."""
    check_nesting(ridge, design.split.n_folds)
    n_folds, n_outputs, gain = design.split.n_folds, design.outputs.n_columns, design.outputs.gain
    unit, held_out = 1 / np.where(gain > 0, gain, np.nan), None
    if predictions:
        shape = (len(design.split.fold), n_outputs)
        check_memory(8 * math.prod(shape), "Returning predictions", "Fit fewer columns at a time.")
        held_out = np.full(shape, np.nan)  # float32 would lose a shrunk prediction beside the mean
    fold_r, fold_n = np.empty((n_folds, n_outputs)), np.empty((n_folds, n_outputs), int)
    merit, intercept = np.empty((len(ridge.penalties), n_outputs)), np.empty(n_outputs)
    drift_r = np.empty_like(fold_r)
    weights: Array = np.empty((design.n_predictors, n_outputs))
    covariances = np.empty_like(weights) if design.is_backward else None
    dtype = design.precision(ridge, n_outputs)
    batches = design.batches(ridge, design.batch_size(dtype))
    by_batch = len(batches) > 1

    def gather(family: Family, dtype: str, fold: int = -1) -> FoldMoments:
        outputs = design.outputs.select(family.targets)
        return family.moments(design.predictors(fold), outputs, dtype, n_jobs)

    def fit_family(family: Family) -> _Solved:
        moments = gather(family, dtype)
        by_fold = [moments] * n_folds
        if design.bases is not None:
            by_fold = [gather(family, dtype, fold) for fold in range(n_folds)]
        show = progress and not by_batch
        options: dict[str, Any] = {"keep_fits": predictions, "in_trials": design.split.has_trials}
        found = cross_validate(
            by_fold, ridge, **options, with_drift=True, n_jobs=n_jobs, progress=show
        )
        if held_out is not None:
            _predict_folds(held_out, design, family, found.fits, unit, n_jobs)
        fit = fit_all_rows(moments, ridge, found.selection.overall.argmax(axis=0))
        with_inputs = None if covariances is None else _covariances(moments, fit)
        merit = found.selection.overall
        return _Solved(found.fold_r, family.counts, merit, fit, with_inputs, found.drift_r)

    def fit_exactly(family: Family) -> Fit:
        choice = merit[:, family.targets].argmax(axis=0)
        return fit_all_rows(gather(family, "float64"), ridge, choice)

    is_weak = needs_float64_weights(ridge.penalties, design.split.counts.sum())
    for batch in progress_bar(batches, show=progress and by_batch, label="Fitting"):
        for outputs, solved in design.solve(fit_family, batch):
            fold_r[:, outputs], fold_n[:, outputs], merit[:, outputs] = solved[:3]
            drift_r[:, outputs] = solved.drift_r
            weights[:, outputs], intercept[outputs] = solved.fit.weights, solved.fit.intercept
            if covariances is not None:
                covariances[:, outputs] = solved.covariances
            del solved
        rounded = batch[is_weak[merit[:, batch].argmax(axis=0)] & (dtype == "float32")]
        for part in even_slices(slice(0, len(rounded)), design.batch_size("float64")):
            for outputs, fit in design.solve(fit_exactly, rounded[part]):
                weights[:, outputs], intercept[outputs] = fit.weights, fit.intercept

    r = mean_over_folds(fold_r, fold_n)
    warn_unscored(r, names, gain == 0)
    if grid is not None:
        warn_at_edges(names, has_signal(fold_r, fold_n), alphas=penalty_at_edge(merit, grid))
    weights, input_gain = weights.reshape(design.n_lags, -1, n_outputs), design.inputs.gain[:, None]
    if covariances is not None:
        input_unit = 1 / np.where(input_gain > 0, input_gain, np.inf)
        covariances = covariances.reshape(weights.shape) * input_unit * unit
    if design.bases is not None:
        weights = design.bases[-1] @ weights
    weights *= input_gain * unit
    intercept = intercept * unit + design.output_mean
    choice, drift_r = merit.argmax(axis=0), mean_over_folds(drift_r, fold_n)
    return Fits(r, fold_r, fold_n, choice, weights, intercept, covariances, held_out, drift_r)


def _covariances(moments: FoldMoments, fit: Fit) -> Array:
    """Return those of each predictor with each of a model's outputs."""
    if not moments.counts.any():
        return fit.weights
    rows = moments.of(training_folds(moments, []), "float64")
    return to_numpy(rows.xx @ like(fit.weights, rows.xy)) / rows.n


def _predict_folds(
    held_out: Array, design: Design, family: Family, fits: dict[int, Fit], unit: Array, n_jobs: int
) -> None:
    """Write each fold's predictions of a family's outputs into `held_out`."""
    outputs = family.targets

    def write(fold: int) -> None:
        blocks, fit = family.blocks[fold], fits[fold]
        parts = blocks.predictions(design.predictors(fold), fit.weights, fit.intercept)
        for (run, start, stop), part in zip(blocks.stretches, parts, strict=True):
            rows = held_out[design.split.run_edges[run] :][start:stop]
            rows[:, outputs] = part * unit[outputs] + design.output_mean[outputs]

    list(parallel_map(write, list(fits), n_jobs=n_jobs))
