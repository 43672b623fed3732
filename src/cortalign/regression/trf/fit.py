"""Temporal response functions: ridge regression between a stimulus and a response over lags.

response(t) ≈ Σ weights(lag)ᵀ stimulus(t - lag) + intercept
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.described import Signal, made_by, rate_of
from ..._core.devices import Device
from ..._core.messages import listing
from ..._core.parallel import even_slices, progress_bar
from ..._core.results import Result, axes, check_result, labels_of
from ..._core.runs import like_input
from ..._core.signals import signal_runs
from ..._core.timebase import n_samples
from ..engine.budget import CHUNK_VALUES, needs_float64_weights
from ..engine.columns import survey
from ..engine.crossval import Fit, Validation, check_nesting, cross_validate, fit_all_rows
from ..engine.diagnostics import has_signal, penalty_at_edge, warn_at_edges, warn_unscored
from ..engine.moments import FoldMoments, mean_over_folds
from ..engine.ridge import DEFAULT_ALPHAS, Ridge, banded_candidates, check_alphas
from ..lagged.missing import Family, fill_missing
from .inputs import Design, join_groups, plan_design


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
    """

    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    features: Array = labels_of("feature")
    groups: Array = axes("feature")
    r: Array = axes("electrode")
    fold_r: Array = axes("fold", "electrode")
    fold_n: Array = axes("fold", "electrode")
    weights: Array = axes("lag", "feature", "electrode")
    intercept: Array = axes("electrode")
    feature_sd: Array = axes("feature")
    padding: Array = axes("feature")
    alpha: Array | None = axes("electrode")
    group_alpha: Array = axes("group", "electrode")
    fold: Array
    left_out: dict[str, Array]


class BackwardModel(Result):
    """From `fit_backward`: ``stimulus(t) = Σ weights(lag) response(t + lag) + intercept``.

    The fields are those of `TRF`, with the roles of features and electrodes exchanged. The weights
    apply to responses centred per run if ``settings["centre_runs"]``. They are filters that also
    cancel noise, so a large weight does not show that an electrode encodes the feature.
    """

    table_axes = ("feature",)

    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    features: Array = labels_of("feature")
    r: Array = axes("feature")
    fold_r: Array = axes("fold", "feature")
    fold_n: Array = axes("fold", "feature")
    weights: Array = axes("lag", "electrode", "feature")
    intercept: Array = axes("feature")
    alpha: Array = axes("feature")
    fold: Array
    left_out: dict[str, Array]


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
        names=names,
        device=device,
        n_jobs=n_jobs,
    )
    return fit_design(
        design, alphas, nested, n_candidates if banded else None, seed_of(rng), n_jobs, progress
    )


def fit_design(
    design: Design,
    alphas: Array,
    nested: bool,
    n_banded: int | None,
    seed: int,
    n_jobs: int,
    progress: bool,
) -> TRF:
    """Fit a checked design; with `n_banded` combinations of penalties, unless that is None."""
    banded = n_banded is not None
    group_names = list(dict.fromkeys(design.stimulus.groups))
    by_group = np.repeat(alphas[:, np.newaxis], len(group_names), axis=1)
    if n_banded is not None:
        by_group = banded_candidates(alphas, len(group_names), n_banded, seed)
    by_feature = by_group[:, [group_names.index(group) for group in design.stimulus.groups]]
    ridge = Ridge(np.tile(by_feature, design.n_lags), nested=nested)
    fits = fit_outputs(
        design, ridge, None if banded else alphas, design.electrodes, n_jobs, progress
    )
    group_alpha = np.where(np.isnan(fits.r), np.nan, by_group[fits.choice].T)
    return TRF(
        settings={
            **design.settings,
            "alphas": alphas,
            "nested": nested,
            "banded": banded,
            "seed": seed,
        },
        lags=design.lags,
        names=design.electrodes,
        features=design.stimulus.names,
        groups=design.stimulus.groups,
        r=fits.r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        weights=fits.weights,
        intercept=fits.intercept - np.einsum("f,lfe->e", design.input_mean, fits.weights),
        padding=design.padding,
        feature_sd=_standard_deviations(design),
        alpha=None if banded else group_alpha[0],
        group_alpha=group_alpha,
        fold=design.split.fold,
        left_out=design.split.left_out,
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
    device, n_jobs, progress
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
    fits = fit_outputs(design, ridge, alphas, design.stimulus.names, n_jobs, progress)
    return BackwardModel(
        settings={**design.settings, "alphas": alphas, "nested": nested},
        lags=design.lags,
        names=design.electrodes,
        features=design.stimulus.names,
        r=fits.r,
        fold_r=fits.fold_r,
        fold_n=fits.fold_n,
        weights=fits.weights[::-1],
        intercept=fits.intercept
        - design.split.has_trials * np.einsum("e,lef->f", design.input_mean, fits.weights),
        alpha=np.where(np.isnan(fits.r), np.nan, alphas[fits.choice]),
        fold=design.split.fold,
        left_out=design.split.left_out,
    )


def _standard_deviations(design: Design) -> Array:
    level = design.input_mean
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

    is_weak = needs_float64_weights(ridge.penalties, design.split.counts.sum())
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


def predict(model: TRF | BackwardModel, inputs: Any) -> Signal | list[Signal]:
    """Predict responses from a stimulus, or reconstruct a stimulus from responses.

    Parameters
    ----------
    model : TRF or BackwardModel
    inputs : array, shape (times, columns), or a list with one per run
        A stimulus in the form given to `fit_trf`, or responses as given to `fit_backward`, at the
        model's sampling rate. Groups and DataFrame columns are matched by name.

    Returns
    -------
    Signal, shape (times, electrodes) or (times, features), or a list with one per run
        NaN within the lags of a NaN in the stimulus, or in most of the electrodes.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound = rng.standard_normal(3000)
    >>> response = np.roll(sound, 10) + rng.standard_normal(3000)
    >>> trf = ca.regression.fit_trf(sound, response, fs=100, tmin=0, tmax=0.2)
    >>> ca.regression.predict(trf, rng.standard_normal(500)).shape
    (500, 1)
    """
    check_result(model, "model", TRF, BackwardModel)
    fs = rate_of(model.settings["fs"], "The model's rate", inputs=inputs)
    if isinstance(model, TRF):
        if isinstance(inputs, Mapping):
            places = _positions(map(str, inputs), dict.fromkeys(model.groups), "groups")
            inputs = {name: inputs[name] for _, name in sorted(zip(places, inputs, strict=True))}
        stimulus = join_groups(inputs, "inputs")
        runs, given, expected = stimulus.runs, stimulus.names, model.features
        if not all(map(len, runs)):
            raise ValueError("inputs must hold at least one sample in every run.")
        survey(runs, "inputs", n_jobs=1)  # refuses infinite values
        weights, first_lag, padding = model.weights, n_samples(model.lags[0], fs), model.padding
    else:
        signals, given = signal_runs(inputs, "inputs", fs=fs)
        is_centred = model.settings["centre_runs"]
        columns = survey(
            signals, "inputs", run_group=np.arange(len(signals)) * is_centred, n_jobs=1
        )
        whole = fill_missing(signals, columns) if columns.incomplete.any() else signals
        runs = [
            run[:, :] - is_centred * mean for run, mean in zip(whole, columns.level, strict=True)
        ]
        expected, padding = model.names, columns.overall_level * (not is_centred)
        weights, first_lag = model.weights[::-1], -n_samples(model.lags[-1], fs)
    if len(given) != len(expected):
        raise ValueError(
            f"The model takes {len(expected)} columns, but inputs has shape {runs[0].shape}."
        )
    if _has_names(inputs) and set(given) & set(expected) and list(given) != list(expected):
        order = _positions(given, expected, "columns")
        weights, padding = weights[:, order], padding[order] if isinstance(model, TRF) else padding
    intercept = model.intercept + padding @ weights.sum(axis=0)
    names, record = (
        model.names if isinstance(model, TRF) else model.features,
        made_by("predict", inputs),
    )
    outputs = [
        Signal(
            _convolve(run - padding, weights, first_lag) + intercept,
            fs=fs,
            names=names,
            record=record,
        )
        for run in runs
    ]
    if len(outputs) > 1:
        return outputs
    return like_input(
        outputs, next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs
    )


def _positions(given: Iterable[str], expected: Iterable[str], what: str) -> list[int]:
    """Return where each of the `given` names stands among the model's, which must be the same."""
    given, expected = list(given), list(expected)
    if sorted(given) != sorted(set(expected)):
        raise ValueError(
            f"The model has the {what} {listing(expected)}, but inputs has {listing(given)}."
        )
    return [expected.index(name) for name in given]


def _has_names(inputs: Any) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) else inputs
    return bool(first.names) if isinstance(first, Signal) else not isinstance(first, np.ndarray)


def _convolve(run: Array, weights: Array, first_lag: int) -> Array:
    """Return ``Σ run(t - lag) weights(lag)``, with zeros outside the run."""
    n_lags, n_inputs, n_outputs = weights.shape
    before, after = max(first_lag + n_lags - 1, 0), max(-first_lag, 0)
    padded = np.pad(run.astype(np.float64), ((before, after), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (n_lags, n_inputs))[:, 0]
    windows = windows[before - first_lag - n_lags + 1 :][: len(run)]
    oldest_first = weights[::-1].reshape(-1, n_outputs)
    output = np.empty((len(run), n_outputs))
    step = max(1, CHUNK_VALUES // len(oldest_first))
    for start in range(0, len(run), step):
        design = np.ascontiguousarray(windows[start : start + step]).reshape(-1, len(oldest_first))
        np.matmul(design, oldest_first, out=output[start : start + step])
    return output
