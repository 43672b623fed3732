"""Cross-validation over fold moments, with every choice made inside the training folds.

    fold_r[k] = r(X_k w, y_k),  with w fitted to the other folds at the penalty that they favour

To choose that penalty, the other folds are split into groups, each validated on a fit to the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.parallel import parallel_map
from .budget import items_per_step
from .linalg import Cholesky, Tensor, cast, dots, like, namespace, precision, to_numpy
from .moments import (
    MIN_TEST_ROWS,
    FoldMoments,
    Moments,
    StoredMoments,
    add_groups,
    argmax_ignoring_nan,
    mean_over_folds,
    score,
    target_counts,
)
from .ridge import Ridge, Solver, score_path, solvers, targets_by_candidate

# Each fold's penalty is validated on this many groups of its training folds.
_INNER_SPLITS = 3
# Fits run side by side if their Gram matrices and products have enough values to be worth a thread.
_FEWEST_VALUES = 30e3
# A target that the nuisance explains up to this share is left with rounding error.
_EXPLAINED = 1e-5
# A test fold can fit the nuisance itself if it has this many rows per column, and these to spare.
_ROWS_PER_NUISANCE, _SPARE_ROWS = 1.5, 5
# Up to this many predictors, a second solve costs little.
_NARROW = 256


@dataclass(frozen=True)
class Fit:
    """A linear model: ``x @ weights + intercept``."""

    weights: Array  # (predictors, targets)
    intercept: Array  # (targets,)


# Given a fold and the fit that tests it, returns a factor for each target's r.
Rescore = Callable[[int, Fit], Array]


@dataclass(frozen=True)
class Selection:
    """How each candidate penalty did, as seen by each fold that is to be tested."""

    r: Array  # (folds, candidates, targets)
    merit: Array  # the same shape; what the choice maximises

    @property
    def choice(self) -> Array:
        """The best candidate per fold and target."""
        return self.merit.argmax(axis=1)

    @property
    def chosen_r(self) -> Array:
        """The r of that candidate."""
        return np.take_along_axis(self.r, self.choice[:, np.newaxis], axis=1)[:, 0]

    @property
    def overall(self) -> Array:
        """The merit of each candidate for a fit to all rows, shape (candidates, targets)."""
        return self.merit.mean(axis=0)

    def of_targets(self, chosen: Array) -> "Selection":
        """Return the selection of some targets, which may repeat."""
        return Selection(self.r[..., chosen], self.merit[..., chosen])


@dataclass(frozen=True)
class Validation:
    """Scores per fold and target, NaN where a fold could not be tested."""

    fold_r: Array
    drift_r: Array  # the part of fold_r that drift could explain; see `_Drift`
    training_r: Array  # an estimate of fold_r that has not seen the fold, for choosing lags
    fitted_r: Array  # on the training rows; NaN where training_r did not need it
    selection: Selection
    fits: dict[int, Fit]


def check_nesting(ridge: Ridge, n_folds: int) -> None:
    """Refuse nested selection among too few folds."""
    if ridge.nested and ridge.needs_selection and n_folds < 3:
        raise ValueError(
            f"Choosing a penalty or layer inside the training folds needs at least 3 folds, but "
            f"there are {n_folds}. Use more folds."
        )


def cross_validate(
    moments: Sequence[FoldMoments],
    ridge: Ridge,
    *,
    selection: Selection | None = None,
    keep_fits: bool = False,
    rescore: Rescore | None = None,
    with_drift: bool = False,
    in_trials: bool = False,
    n_jobs: int,
    progress: bool = False,
) -> Validation:
    """Fit without each fold and score on it; ``moments[k]`` has the predictors used for fold k.

    A `selection` that was made on like targets saves making one on these. `drift_r` is 0 unless
    `with_drift`; see `_Drift` for `in_trials`.
    """
    with_fitted_r = selection is not None or not ridge.needs_selection
    selection = selection or select_penalties(moments, ridge, n_jobs=n_jobs, progress=progress)
    choice, chosen_r = selection.choice, selection.chosen_r
    fold_r, drift_r, fitted_r = np.full((3, *choice.shape), np.nan)
    if ridge.needs_selection and not (ridge.nested or keep_fits or rescore):
        reported = np.broadcast_to(_mean_r(chosen_r, moments), choice.shape)
        return Validation(chosen_r, 0 * chosen_r, reported, fitted_r, selection, {})

    def test(fold: int) -> tuple[Array, Array, Fit | None]:
        has_fit = keep_fits or rescore is not None
        source = moments[fold]
        drift = _Drift.around(source, fold, in_trials) if with_drift else None
        r, fitted, fit = _test(source, ridge, fold, choice[fold], drift, with_fitted_r, has_fit)
        return r * rescore(fold, fit) if rescore and fit else r, fitted, fit if keep_fits else None

    fits, folds = {}, testable_folds(moments[0], ridge)
    outputs = map_fits(test, folds, moments[0], n_jobs=n_jobs, progress=progress, label="Testing")
    for fold, (held_out, fitted, fit) in zip(folds, outputs, strict=True):
        (fold_r[fold], drift_r[fold]), fitted_r[fold] = held_out, fitted
        if fit is not None:
            fits[fold] = fit
    training_r = chosen_r if ridge.needs_selection else fitted_r
    if rescore and not ridge.nested:
        training_r = np.broadcast_to(_mean_r(fold_r, moments), choice.shape)
    return Validation(fold_r, drift_r, training_r, fitted_r, selection, fits)


def cross_validate_in_bases(
    moments: StoredMoments,
    bases: Tensor,
    ridge: Ridge,
    *,
    rescore: Rescore | None = None,
    in_trials: bool = False,
    n_jobs: int,
) -> Validation:
    """Cross-validate with the predictors times ``bases[k]`` for fold k.

    A nested fold needs only itself and three groups of the others, each projected once.
    """
    if not (ridge.nested and ridge.needs_selection) or np.count_nonzero(moments.counts) < 3:
        by_fold = [moments.in_basis(basis) for basis in bases]
        return cross_validate(
            by_fold, ridge, rescore=rescore, with_drift=True, in_trials=in_trials, n_jobs=n_jobs
        )

    def validate(fold: int) -> tuple[Selection, Array]:
        groups = _groups(training_folds(moments, [fold]), _INNER_SPLITS)
        grouped = moments.merged([[fold], *groups], bases[fold])
        splits = _splits_for_fold(grouped, 0)
        scores = [score_path(grouped, ridge, split.train, split.tests) for split in splits]
        selection = _selection([grouped], ridge, splits, scores)
        drift = _Drift.around(moments, fold, in_trials, bases[fold])
        r, _, fit = _test(grouped, ridge, 0, selection.choice[0], drift, False, rescore is not None)
        return selection, r * rescore(fold, fit) if rescore and fit else r

    shape = (len(bases), len(ridge.penalties), moments.n_targets)
    selection = Selection(np.full(shape, np.nan), np.zeros(shape))
    fold_r, drift_r, fitted_r = np.full((3, *shape[::2]), np.nan)
    folds = testable_folds(moments, ridge, bases.shape[2])
    outputs = map_fits(validate, folds, moments, n_jobs=n_jobs, progress=False, label="")
    for fold, (chosen, held_out) in zip(folds, outputs, strict=True):
        selection.r[fold], selection.merit[fold] = chosen.r[0], chosen.merit[0]
        fold_r[fold], drift_r[fold] = held_out
    return Validation(fold_r, drift_r, selection.chosen_r, fitted_r, selection, {})


def select_penalties(
    moments: Sequence[FoldMoments], ridge: Ridge, *, n_jobs: int, progress: bool = False
) -> Selection:
    """Score every candidate for each fold: within its training folds if nested, else on the fold.

    The nested merit is the explained share of variance, because r cannot see a penalty that
    shrinks every weight far too much.
    """
    first = moments[0]
    shape = (len(moments), len(ridge.penalties), first.n_targets)
    folds = testable_folds(first, ridge)
    if not ridge.needs_selection or not folds:
        return Selection(np.full(shape, np.nan), np.zeros(shape))
    if ridge.nested:
        splits = _inner_splits(moments, folds)
    else:
        splits = [_Split(moments[k], training_folds(first, [k]), [[k]], [[k]]) for k in folds]

    def score_split(split: _Split) -> Array:
        return score_path(split.moments, ridge, split.train, split.tests)

    label = "Choosing penalties"
    outputs = map_fits(score_split, splits, first, n_jobs=n_jobs, progress=progress, label=label)
    return _selection(moments, ridge, splits, outputs)


def _selection(
    moments: Sequence[FoldMoments], ridge: Ridge, splits: list["_Split"], outputs: Iterable[Array]
) -> Selection:
    """Pool the `score_path` of each split for the folds that it serves."""
    shape = (len(moments), len(ridge.penalties), moments[0].n_targets)
    r_sum, rows, explained_sum, total_sum = np.zeros((4, *shape))
    counts = target_counts(moments[0])
    for split, output in zip(splits, outputs, strict=True):
        for test, serves, (r, explained, total) in zip(
            split.tests, split.serves, output, strict=True
        ):
            n_rows = counts[test].sum(axis=0) * (total > 0)
            r_sum[serves] += n_rows * np.nan_to_num(r)
            rows[serves] += n_rows
            explained_sum[serves] += explained
            total_sum[serves] += total
    r = r_sum / np.where(rows > 0, rows, np.nan)
    if ridge.nested:
        merit = explained_sum / np.where(total_sum > 0, total_sum, np.inf)
    else:
        merit = np.broadcast_to(np.nan_to_num(_mean_r(r, moments)), shape)
    if ridge.ties is not None:
        members = ridge.ties[:, np.newaxis] == np.arange(ridge.ties.max() + 1)
        merit = (merit @ members)[..., ridge.ties]
    return Selection(r, merit)


def at_best(scores: Array, merit: Array, axis: int) -> tuple[Array, Array]:
    """Return the `scores` where `merit` is highest along `axis`, and those positions.

    With held-out scores, and a merit from the training folds, this chooses a lag or a layer.
    """
    position = argmax_ignoring_nan(merit, axis)
    return np.take_along_axis(scores, np.expand_dims(position, axis), axis).squeeze(axis), position


def fit_all_rows(moments: FoldMoments, ridge: Ridge, choice: Array) -> Fit:
    """Fit each target to all folds in float64, with its chosen candidate; NaN without the rows."""
    fit = _empty_fit(moments)
    if moments.counts.sum() >= rows_needed(moments, ridge):
        targets_of = targets_by_candidate(choice)
        train = training_folds(moments, [])
        for solver in solvers(moments, ridge, targets_of, train=train, exact=True):
            targets = targets_of[solver.candidate]
            _fill_fit(fit, targets, solver.weights(targets), solver.train)
            del solver
    return fit


def testable_folds(moments: FoldMoments, ridge: Ridge, size: int | None = None) -> list[int]:
    """Return the folds with enough rows to be scored, and enough rows outside them to be fitted."""
    counts = moments.counts
    enough = (counts >= MIN_TEST_ROWS) & (
        counts.sum() - counts >= rows_needed(moments, ridge, size)
    )
    return np.flatnonzero(enough).tolist()


def training_folds(moments: FoldMoments, held_out: Sequence[int]) -> list[int]:
    """Return the folds that have rows and are not held out."""
    return [fold for fold in np.flatnonzero(moments.counts).tolist() if fold not in held_out]


def map_fits(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    moments: FoldMoments,
    *,
    n_jobs: int,
    progress: bool,
    label: str,
) -> Iterator[Any]:
    """Map over fits of the size of `moments`, with as many side by side as memory allows."""
    size = moments.energy.shape[0]
    n_values = size * (size + moments.n_targets)
    at_once = items_per_step(8 * n_values) if n_values > _FEWEST_VALUES else 1
    return parallel_map(
        function, items, n_jobs=n_jobs, at_once=at_once, progress=progress, label=label
    )


@dataclass(frozen=True)
class _Split:
    """One training set, its validation sets, and the outer folds that each of those serves."""

    moments: FoldMoments
    train: list[int]
    tests: list[list[int]]
    serves: list[list[int]]


def _inner_splits(moments: Sequence[FoldMoments], folds: list[int]) -> list[_Split]:
    """Plan the fits that choose each fold's penalty without touching that fold."""
    first = moments[0]
    filled = training_folds(first, [])
    if len(filled) < 3:
        # An electrode with data in just two folds has nothing left to validate on.
        others = {fold: training_folds(first, [fold]) for fold in folds}
        return [_Split(moments[fold], rest, [rest], [[fold]]) for fold, rest in others.items()]
    if all(source is first for source in moments):
        # A fit that leaves out two groups serves each of them, validated on the other.
        pairs = combinations(_groups(filled, _INNER_SPLITS + 1), 2)
        return [_Split(first, training_folds(first, a + b), [a, b], [b, a]) for a, b in pairs]
    return [split for fold in folds for split in _splits_for_fold(moments[fold], fold)]


def _splits_for_fold(moments: FoldMoments, fold: int) -> list[_Split]:
    return [
        _Split(moments, training_folds(moments, [fold, *group]), [group], [[fold]])
        for group in _groups(training_folds(moments, [fold]), _INNER_SPLITS)
    ]


@dataclass(frozen=True)
class _Drift:
    """The part of the training folds' XᵀY that slow drift can share with the test fold.

    Where features and noise both drift, the folds' means give away the trend in the fold between
    them, however wide the gaps. Their part is Σ n (x̄ - the overall mean) ȳ over the folds. The
    edges of adjacent folds share a little more. That takes a second solve, which a wide model
    spends only among trials, whose folds have no gaps.
    """

    x: Tensor  # (groups of folds, predictors) n (x̄ - the overall mean)
    y: Tensor  # (groups of folds, targets) ȳ
    adjacent: Tensor | None  # (predictors, targets) XᵀY within the group of the two adjacent folds

    @classmethod
    def around(
        cls, moments: FoldMoments, fold: int, in_trials: bool, basis: Tensor | None = None
    ) -> "_Drift":
        train = training_folds(moments, [fold])
        size = len(moments.energy) if basis is None else basis.shape[1]
        with_adjacent = (in_trials or size <= _NARROW) and len(train) > 2
        sides = [k for k in train if abs(k - fold) == 1 and with_adjacent]
        groups = [[k] for k in train if k not in sides] + [sides] * bool(sides)
        x, y = (add_groups(cast(part, "float64"), groups) for part in moments.sums)
        counts = like(add_groups(moments.counts, groups)[:, np.newaxis], x)
        x = x - counts * x.sum(0) / counts.sum()
        if basis is not None and sides:
            assert isinstance(moments, StoredMoments)
            moments, sides = moments.merged([sides], basis), [0]
        adjacent = moments.of(sides, "float32").xy if sides else None
        return cls(x if basis is None else x @ basis, y / counts, adjacent)

    def share(self, solver: Solver, weights: Tensor, targets: Any) -> Array:
        """Return its share of the held-out covariance."""
        xy, dtype, solve = solver.tests[0].xy[:, targets], precision(weights), solver.factor.solve
        part = dots(solve(cast(self.x.T, dtype)).T @ xy, cast(self.y[:, targets], dtype))
        if self.adjacent is not None:
            part += dots(solve(cast(self.adjacent[:, targets], dtype)), xy)
        whole = to_numpy(dots(weights, xy))
        return np.divide(to_numpy(part), whole, out=np.zeros_like(whole), where=whole != 0)


def _test(
    moments: FoldMoments,
    ridge: Ridge,
    fold: int,
    choice: Array,
    drift: _Drift | None,
    with_fitted_r: bool,
    keep_fit: bool,
) -> tuple[Array, Array, Fit | None]:
    """Return the fold's r over its `drift_r`, and if wanted r on its training rows and the fit."""
    test_r, training_r = np.full((2, moments.n_targets), np.nan), np.full(moments.n_targets, np.nan)
    fit = _empty_fit(moments) if keep_fit else None
    targets_of, train = targets_by_candidate(choice), training_folds(moments, [fold])
    for solver in solvers(moments, ridge, targets_of, train=train, tests=[[fold]]):
        targets = targets_of[solver.candidate]
        weights = solver.weights(targets)
        r = to_numpy(score(weights, solver.tests[0], targets)[0])
        test_r[:, targets] = r, r * (drift.share(solver, weights, targets) if drift else 0)
        if with_fitted_r:
            training_r[targets] = to_numpy(solver.fitted_r(weights, targets))
        if fit is not None:
            _fill_fit(fit, targets, weights, solver.train)
        del solver  # frees it before the next one is built
    return test_r, training_r, fit


def _groups(folds: list[int], n_groups: int) -> list[list[int]]:
    return [group.tolist() for group in np.array_split(folds, min(n_groups, len(folds)))]


def rows_needed(moments: FoldMoments, ridge: Ridge, size: int | None = None) -> int:
    """Return the fewest training rows, for `size` predictors if not those of `moments`."""
    return (size or len(moments.energy)) + 2 if ridge.is_least_squares else MIN_TEST_ROWS


def _mean_r(r: Array, moments: Sequence[FoldMoments]) -> Array:
    return mean_over_folds(r, target_counts(moments[0]).reshape(len(r), *[1] * (r.ndim - 2), -1))


def _empty_fit(moments: FoldMoments) -> Fit:
    shape = (moments.energy.shape[0], moments.n_targets)
    return Fit(np.full(shape, np.nan), np.full(moments.n_targets, np.nan))


def _fill_fit(fit: Fit, targets: Any, weights: Tensor, train: Moments) -> None:
    fit.weights[:, targets] = to_numpy(weights)
    intercept = train.y_mean[targets] - train.x_mean @ weights
    if train.gaps is not None:
        intercept += dots(train.gaps.sums[:, targets], weights) / train.gaps.n_left[targets]
    fit.intercept[targets] = to_numpy(intercept)


@dataclass(frozen=True)
class _Residuals:
    """`FoldMoments` of x − zB and y − zC, from those of the predictors [x, z] and y.

    B and C come from the training folds. Under slow noise the error in C goes with the model's
    weights, and would make the residuals agree in the test fold. So that fold fits its own B and C.
    If it has too few rows for that, its targets stay as they are, and r is semi-partial.
    """

    whole: FoldMoments
    held_out: int
    x_weights: Tensor  # B
    y_weights: Tensor  # C

    @property
    def counts(self) -> Array:
        return self.whole.counts

    @property
    def energy(self) -> Tensor:
        return self.whole.energy[: self.x_weights.shape[1]]

    @property
    def n_targets(self) -> int:
        return self.whole.n_targets

    @property
    def sums(self) -> tuple[Tensor, Tensor]:
        x, y = (cast(part, "float64") for part in self.whole.sums)
        z = x[:, -len(self.x_weights) :]
        return x[:, : self.x_weights.shape[1]] - z @ self.x_weights, y - z @ self.y_weights

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        whole, b, c = self.whole.of(folds, "float64"), self.x_weights, self.y_weights
        xp, x, z = namespace(b), slice(b.shape[1]), slice(b.shape[1], None)
        if list(folds) == [self.held_out]:
            has_room = whole.n >= _ROWS_PER_NUISANCE * len(b) + _SPARE_ROWS
            b, c = _nuisance_weights(whole, self.whole.energy, len(b)) if has_room else (b, 0 * c)
        with_x, with_y = whole.xx[:, x] - whole.xx[:, z] @ b, whole.xy - whole.xx[:, z] @ c
        yy = whole.yy - xp.sum(c * (whole.xy[z] + with_y[z]), axis=0)
        parts = (
            whole.x_mean[x] - whole.x_mean[z] @ b,
            whole.y_mean - whole.x_mean[z] @ c,
            with_x[x] - b.T @ with_x[z],
            with_y[x] - b.T @ with_y[z],
            xp.where((whole.yy > 0) & (yy > _EXPLAINED * whole.yy), yy, xp.zeros_like(yy)),
        )
        return Moments(whole.n, *(cast(part, dtype) for part in parts))


def residual_moments(moments: FoldMoments, held_out: int, n_nuisance: int) -> FoldMoments:
    """Regress the last `n_nuisance` predictors out of the others and the targets.

    Their weights are fitted without the fold `held_out`.
    """
    folds = training_folds(moments, [held_out])
    if not folds:
        return moments  # no fit is made without training rows
    weights = _nuisance_weights(moments.of(folds, "float64"), moments.energy, n_nuisance)
    return _Residuals(moments, held_out, *weights)


def _nuisance_weights(rows: Moments, energy: Tensor, n_nuisance: int) -> tuple[Tensor, Tensor]:
    """Return B and C by least squares."""
    x, z = slice(-n_nuisance), slice(-n_nuisance, None)
    factor = Cholesky(rows.xx[z, z], Ridge(np.zeros((1, 1))).diagonal(0, rows, energy)[z])
    return factor.solve(rows.xx[z, x]), factor.solve(rows.xy[z])
