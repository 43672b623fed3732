"""Held-out r of a lagged model for many versions of one group of features.

Let A be the other features at all lags, and B a version of the group: the true one, or a control.
With the penalties added, AᵀA = LLᵀ is factored once per fold and penalty. For each version,

    E = L⁻¹AᵀB                       what A explains of B
    w_B = (BᵀB - EᵀE)⁻¹ (Bᵀy - EᵀL⁻¹Aᵀy)    a ridge solve as small as B: the Schur complement
    w_A = w_A alone - L⁻ᵀE w_B       A gives up what B has taken over

If B is wide, E is costly. Under a strong penalty, conjugate gradients on the whole model then take
half the time, starting from L and the diagonal of BᵀB.

A target that lacks some rows iterates from that solution, at several times the cost. Or its gaps
are filled with what A alone predicts there, which leaves w_A alone as it is, and w_B nearly so.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.parallel import even_slices, parallel_map
from ..engine.crossval import map_fits, testable_folds, training_folds
from ..engine.linalg import (
    MOST_STEPS,
    Cholesky,
    NotConvergedError,
    Tensor,
    cast,
    dots,
    gram_matrix,
    half_product,
    namespace,
    on_demand,
    precision,
    quadratic_form,
    to_numpy,
)
from ..engine.moments import Moments, TargetSums, add_folds, pearson, score
from ..engine.ridge import (
    Factor,
    Ridge,
    Solver,
    accurate_factor,
    ridge_weights,
    solvers,
    targets_by_candidate,
)
from ..lagged.gram import (
    FeatureSpectra,
    LaggedColumns,
    LaggedGram,
    LaggedMoments,
    centred_products,
    feature_spectra,
    first_block_row,
    join_features,
)
from ..lagged.missing import Family, Gaps
from ..lagged.series import Blocks, Series

_COLUMNS_AT_ONCE = 1024
# With a penalty per row of at least this, a small residual proves a small error.
_STRONG_PENALTY = 0.02
# A step of iteration costs, in operations: this overhead, and this many per value of its vectors.
_STEP_DELAY, _PASSES = 4e7, 400
_FEWEST_STEPS, _MOST_FAILURES = 4, 2


@dataclass(frozen=True)
class Version:
    """One version of the group: its own moments, and its products with the others."""

    added: LaggedMoments
    first_row: Tensor  # (folds, other features, added predictors)
    first_column: Tensor  # (folds, added features, other predictors)
    gap_samples: Tensor | None


class Reduced:
    """The model without the group. It keeps the spectra that each version is correlated with."""

    def __init__(
        self, others: Series, targets: Series, family: Family, dtype: str, n_jobs: int
    ) -> None:
        def gather(blocks: Blocks) -> tuple[FeatureSpectra, Tensor]:
            return feature_spectra(others, blocks), blocks.spectra(blocks.rows(targets, 0, dtype))

        self.family, self.gap_samples = family, family.gap_samples(others)
        self.moments = family.shared_moments(others, targets, dtype, n_jobs)
        self._spectra = list(parallel_map(gather, family.blocks, n_jobs=n_jobs))

    def version(self, features: Series) -> Version:
        """Return the sums of one version."""
        design, xy, rows, columns = [], [], [], []
        for blocks, (others, targets) in zip(self.family.blocks, self._spectra, strict=True):
            added = feature_spectra(features, blocks)
            design.append(added.sums)
            products = blocks.correlate(cast(added.lagged, precision(targets)), targets)
            xy.append(products.reshape(-1, targets.shape[2]))
            rows.append(first_block_row(blocks, others.at_first_lag, added.lagged))
            columns.append(first_block_row(blocks, added.at_first_lag, others.lagged))
        xp, shared = namespace(xy[0]), self.moments.targets
        moments = LaggedMoments(
            self.moments.counts, design, TargetSums(shared.y, shared.yy, xp.stack(xy))
        )
        return Version(
            moments, xp.stack(rows), xp.stack(columns), self.family.gap_samples(features)
        )

    def with_gaps(self, shared: Moments, folds: Sequence[int]) -> Moments:
        """Leave each target's gaps out of the moments over `folds`."""
        if self.family.gaps is None:
            return shared
        return self.family.gaps.leave_out(shared, folds, self.gap_samples, self.moments.targets)


class Added:
    """A version's moments over some folds, beside those of the `others` over the same."""

    def __init__(
        self, version: Version, others: Moments, gapped: Moments, folds: Sequence[int]
    ) -> None:
        self.added = version.added.of(folds, precision(others.xy))
        self._version, self._others, self._gapped, self._folds = version, others, gapped, folds

    @on_demand
    def cross(self) -> Tensor:
        """Return the centred products of the other predictors with the version's."""
        return centred_products(*self._parts(), self.added.n, precision(self.added.xy))

    @on_demand
    def shared(self) -> Moments:
        """Return the moments of all predictors on the shared rows, in the order of `interleave`."""
        added, others = self.added, self._others
        n_lags = added.xx.sums.shape[0]
        return Moments(
            added.n,
            interleave(others.x_mean, added.x_mean, n_lags),
            added.y_mean,
            LaggedGram(join_features(*self._parts()), added.n, precision(added.xy)),
            interleave(others.xy, added.xy, n_lags),
            added.yy,
        )

    @on_demand
    def joined(self) -> Moments:
        """Return those moments on each target's own rows."""
        gapped, gaps = self._gapped, self._gapped.gaps
        if not isinstance(gaps, Gaps):
            return self.shared
        samples = [*gaps.samples, self._version.gap_samples]
        return gaps.among(samples, self.shared).left_out_of(self.shared, gapped.y_mean, gapped.yy)

    def _parts(self) -> tuple[LaggedColumns, LaggedColumns, Tensor, Tensor]:
        version = self._version
        row, column = (
            add_folds(part, self._folds) for part in (version.first_row, version.first_column)
        )
        return self._others.xx.sums, self.added.xx.sums, row, column


def interleave(others: Tensor, added: Tensor, n_lags: int) -> Tensor:
    """Join two sets of predictors along the first axis, so that they stay ordered by lag."""
    by_lag = [part.reshape(n_lags, -1) for part in (others, added)]
    return namespace(added).concat(by_lag, axis=1).reshape(-1, *added.shape[1:])


def separate(joined: Tensor, n_others: int, n_lags: int) -> tuple[Tensor, Tensor]:
    """Undo `interleave` for (predictors, targets), of which `n_others` are the others."""
    by_lag, width = joined.reshape(n_lags, -1, joined.shape[1]), n_others // n_lags
    return by_lag[:, :width].reshape(n_others, -1), by_lag[:, width:].reshape(-1, joined.shape[1])


def score_versions(
    reduced: Reduced,
    versions: list[Version],
    ridge: Ridge,
    choice: Array,
    advance: Callable[[float], Any],
    n_jobs: int,
    fill: bool,
) -> Array:
    """Return r without the group and then with each version: (folds, 1 + versions, targets).

    `choice` has the candidate penalty for each fold and target. `advance` is told how many
    fits are done. With `fill`, gaps in the training rows are filled, and r is approximate.
    """
    moments = reduced.moments

    def score_fold(fold: int) -> Array:
        try:
            return _score_fold(reduced, versions, ridge, fold, choice[fold], fill, exact=False)
        except _ImpreciseError:
            pass
        return _score_fold(reduced, versions, ridge, fold, choice[fold], fill, exact=True)

    fold_r = np.full((len(moments.counts), 1 + len(versions), moments.n_targets), np.nan)
    folds = testable_folds(moments, ridge)
    outputs = map_fits(score_fold, folds, moments, n_jobs=n_jobs, progress=False, label="")
    for fold, scores in zip(folds, outputs, strict=True):
        fold_r[fold] = scores
        advance(len(versions) * moments.n_targets // len(folds))
    return fold_r


class _ImpreciseError(ArithmeticError):
    """A Schur complement needs float64."""


class _Model:
    """The model without the group, for the targets that share one penalty, on the shared rows."""

    def __init__(self, solver: Solver, targets: Array, has_gap: Array) -> None:
        self.solver, self.targets, self.gapped = solver, targets, np.flatnonzero(has_gap[targets])
        self.whitened = solver.factor.forward(solver.train.xy[:, targets])
        self.weights = solver.factor.backward(self.whitened)
        test = solver.tests[0]
        self.image, self.test_xy = test.xx @ self.weights, test.xy[:, targets]
        self.covariance = dots(self.weights, self.test_xy)
        self.variance = dots(self.weights, self.image)
        self.n_failures = 0  # of iteration
        self.gain: Tensor | None = None  # where gaps are filled, undoes their pull on w_B

    def r(self, covariance: Tensor = 0, variance: Tensor = 0) -> Array:
        """Return held-out r, after these changes to the predictions' sums."""
        yy = self.solver.tests[0].yy[self.targets]
        return to_numpy(pearson(self.covariance + covariance, self.variance + variance, yy))


@dataclass(frozen=True)
class _FoldVersion:
    """A version's moments for one fold."""

    train: Added
    test: Added
    energy: Tensor

    def diagonal(self, model: _Model, ridge: Ridge) -> Tensor:
        return ridge.diagonal(model.solver.candidate, self.train.added, self.energy)

    def iterated_r(
        self, model: _Model, added: Tensor, factor: Factor, targets: Array, steps: int | None = None
    ) -> Array:
        """Return held-out r on each target's own rows; `added` is the version's `diagonal`."""
        diagonal = interleave(model.solver.diagonal, added, self.n_lags)
        train = self.train.joined if model.gain is None else self.train.shared
        return self.r(model, ridge_weights(train, diagonal, factor, targets, steps), targets)

    def r(self, model: _Model, weights: Tensor, targets: Array) -> Array:
        """Return held-out r on each target's own rows, for the weights of all predictors."""
        if model.gain is not None:
            alone = interleave(model.weights, 0 * weights[len(model.weights) :], self.n_lags)
            weights = alone + model.gain * (weights - alone)
        return to_numpy(score(weights, self.test.joined, targets)[0])

    @property
    def n_lags(self) -> int:
        return self.train.added.xx.sums.shape[0]


class _Fold:
    """The models without the group for one fold, of those penalties that share a precision."""

    def __init__(
        self, reduced: Reduced, models: list[_Model], train: list[int], test: list[int]
    ) -> None:
        self.models, self._folds = models, (train, test)
        self._train, self._test = models[0].solver.train, models[0].solver.tests[0]
        self._gapped_train = reduced.with_gaps(self._train, train)
        self._gapped_test = reduced.with_gaps(self._test, test)
        self._weights = 0 * self._train.xy
        self._filling: tuple[Gaps, list[Tensor]] | None = None

    def r_alone(self, model: _Model) -> Array:
        """Return held-out r without the group, and keep the weights for `fill_gaps`."""
        r, solver = model.r(), model.solver
        self._weights[:, model.targets] = model.weights
        if len(gapped := model.targets[model.gapped]):
            weights = ridge_weights(self._gapped_train, solver.diagonal, solver.factor, gapped)
            r[model.gapped] = to_numpy(score(weights, self._gapped_test, gapped)[0])
            self._weights[:, gapped] = weights
        return r

    def fill_gaps(self, ridge: Ridge) -> None:
        """Give each target what its model predicts in its training gaps."""
        gaps, weights = self._gapped_train.gaps, self._weights
        assert isinstance(gaps, Gaps)
        self._filling = gaps, gaps.predicted(weights, self._gapped_train.y_mean)
        self._train = train = replace(self._train, xy=self._train.xx @ weights)
        for at, model in enumerate(self.models):
            solver, targets = replace(model.solver, train=train), model.targets
            train.xy[:, targets] += solver.diagonal[:, None] * weights[:, targets]
            self.models[at] = filled = _Model(solver, targets, np.zeros(len(train.yy), bool))
            penalty = float(ridge.penalties[solver.candidate].min())
            filled.gain = (train.n + penalty) / (gaps.n_left[targets] + penalty)

    def tries(self, versions: list[Version]) -> list[_FoldVersion]:
        """Return the moments of some versions."""
        tries = [
            _FoldVersion(
                Added(version, self._train, self._gapped_train, self._folds[0]),
                Added(version, self._test, self._gapped_test, self._folds[1]),
                version.added.energy,
            )
            for version in versions
        ]
        if self._filling is not None:
            (gaps, predicted), added = self._filling, [tried.train.added for tried in tries]
            samples = [version.gap_samples for version in versions]
            gained = gaps.among(samples, *added).products(predicted)
            by_version = gained.reshape(tries[0].n_lags, len(tries), -1, gained.shape[1])
            for at, moments in enumerate(added):
                moments.xy[...] += by_version[:, at].reshape(moments.xy.shape)
        return tries


def _score_fold(
    reduced: Reduced,
    versions: list[Version],
    ridge: Ridge,
    fold: int,
    choice: Array,
    fill: bool,
    exact: bool,
) -> Array:
    train, moments = training_folds(reduced.moments, [fold]), reduced.moments
    targets_of, has_gap = targets_by_candidate(choice), reduced.family.has_gap
    by_precision: dict[str, list[_Model]] = {}
    size = len(versions[0].added.energy)
    for solver in solvers(
        moments, ridge, targets_of, train=train, tests=[[fold]], exact=exact, n_added=size
    ):
        model = _Model(solver, np.flatnonzero(choice == solver.candidate), has_gap)
        by_precision.setdefault(precision(model.weights), []).append(model)

    r = np.empty((1 + len(versions), moments.n_targets))
    for models in by_precision.values():
        fits = _Fold(reduced, models, train, [fold])
        for model in fits.models:
            r[0, model.targets] = fits.r_alone(model)
        if fill:
            fits.fill_gaps(ridge)
        for batch in even_slices(slice(0, len(versions)), _COLUMNS_AT_ONCE // size):
            tries = fits.tries(versions[batch])
            for model in fits.models:
                found = [_iterated_r(model, tried, ridge) for tried in tries]
                rest = [tried for tried, done in zip(tries, found, strict=True) if done is None]
                solved = _solved_r(model, rest, ridge)
                r[1:][batch, model.targets] = [
                    next(solved) if done is None else done for done in found
                ]
    return r


def _iterated_r(model: _Model, tried: _FoldVersion, ridge: Ridge) -> Array | None:
    """Return held-out r by iteration, or None where a Schur complement is quicker or safer."""
    (n_others, n_targets), n_added = model.weights.shape, len(tried.energy)
    penalty = ridge.penalties[model.solver.candidate].min() / model.solver.train.n
    is_safe = precision(model.weights) == "float32" and penalty >= _STRONG_PENALTY
    if not is_safe or n_added <= n_targets or model.n_failures >= _MOST_FAILURES:
        return None
    size = n_others + n_added
    solving = (size**3 - n_others**3) / 3 + 3 * size**2 * n_targets
    product = model.solver.train.xx.operations * (size / n_others) ** 1.5
    steps = int(solving / (_STEP_DELAY + n_targets * (product + 2 * n_others**2 + _PASSES * size)))
    if steps < _FEWEST_STEPS:
        return None
    diagonal = tried.diagonal(model, ridge)
    factor = _DiagonalGuess(
        model.solver.factor, tried.train.added.xx.diagonal() + diagonal, tried.n_lags
    )
    try:
        return tried.iterated_r(
            model, diagonal, factor, model.targets, min(steps, MOST_STEPS["float32"])
        )
    except NotConvergedError:
        model.n_failures += 1
        return None


def _solved_r(model: _Model, tries: list[_FoldVersion], ridge: Ridge) -> Iterator[Array]:
    """Yield held-out r once each version's columns are added to `model`.

    The versions' products with the others go side by side, which makes the large ones efficient.
    """
    xp, factor, targets = namespace(model.weights), model.solver.factor, model.targets
    size = len(tries[0].energy)
    all_explained = factor.forward(xp.concat([tried.train.cross for tried in tries], axis=1))
    all_shared, solved = all_explained.T @ model.whitened, []
    for tried, columns in zip(tries, even_slices(slice(0, len(all_shared)), size), strict=True):
        explained, diagonal = all_explained[:, columns], tried.diagonal(model, ridge)
        schur = accurate_factor(tried.train.added.xx.dense - gram_matrix(explained), diagonal)
        if schur is None:
            raise _ImpreciseError
        weights = schur.solve(tried.train.added.xy[:, targets] - all_shared[columns])
        solved.append((weights, diagonal, _SchurFactor(factor, explained, schur, tried.n_lags)))

    # A gives up L⁻ᵀE w_B. Solve for the columns of E, or for those of E w_B if they are fewer.
    is_by_column = size < len(targets)
    if not is_by_column:
        all_explained = xp.concat(
            [joint.explained @ weights for weights, _, joint in solved], axis=1
        )
    drops = factor.backward(all_explained)
    parts = even_slices(slice(0, drops.shape[1]), min(size, len(targets)))
    if model.gain is not None:
        for tried, columns, (weights, *_) in zip(tries, parts, solved, strict=True):
            drop = drops[:, columns] @ weights if is_by_column else drops[:, columns]
            yield tried.r(model, interleave(model.weights - drop, weights, tried.n_lags), targets)
        return
    half_images = half_product(model.solver.tests[0].xx, drops)
    for tried, columns, (weights, diagonal, joint_factor) in zip(tries, parts, solved, strict=True):
        test, cross, drop = tried.test.added, tried.test.cross, drops[:, columns]
        if is_by_column:
            # The new columns, less their regression on the others, on the test rows.
            half = drop.T @ (half_images[:, columns] - 2 * cross)
            covariance = dots(weights, test.xy[:, targets] - drop.T @ model.test_xy)
            variance = 2 * dots(weights, cross.T @ model.weights - drop.T @ model.image)
            variance += quadratic_form(test.xx.dense + (half + half.T) / 2, weights)
        else:
            covariance = dots(weights, test.xy[:, targets]) - dots(drop, model.test_xy)
            variance = dots(drop, half_images[:, columns] - 2 * model.image)
            variance += 2 * dots(weights, cross.T @ (model.weights - drop))
            variance += quadratic_form(test.xx, weights)
        r = model.r(covariance, variance)
        if len(model.gapped):
            r[model.gapped] = tried.iterated_r(model, diagonal, joint_factor, targets[model.gapped])
        yield r


@dataclass(frozen=True)
class _SchurFactor:
    """The exact `Factor` of the joined predictors."""

    others: Cholesky
    explained: Tensor
    schur: Cholesky
    n_lags: int

    def solve(self, right: Tensor) -> Tensor:
        others, added = separate(right, len(self.explained), self.n_lags)
        whitened = self.others.forward(others)
        added = self.schur.solve(added - self.explained.T @ whitened)
        return interleave(
            self.others.backward(whitened - self.explained @ added), added, self.n_lags
        )


@dataclass(frozen=True)
class _DiagonalGuess:
    """The `Factor` that the joined predictors would have if each new one were uncorrelated."""

    others: Cholesky
    diagonal: Tensor
    n_lags: int

    def solve(self, right: Tensor) -> Tensor:
        others, added = separate(right, len(right) - len(self.diagonal), self.n_lags)
        return interleave(self.others.solve(others), added / self.diagonal[:, None], self.n_lags)
