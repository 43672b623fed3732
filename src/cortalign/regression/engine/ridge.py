"""The ridge solve, and the held-out score of every candidate penalty.

    w = (XᵀX + α D)⁻¹ Xᵀy,  with D the predictors' variances, or the identity for components

Few targets take a Cholesky factor for each α. Many take one eigendecomposition, in whose basis a
penalty only rescales the rows of Xᵀy.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, vector
from ..._core.parallel import even_slices
from .budget import AMPLE_ROWS, solve_dtypes
from .linalg import (
    MOST_STEPS,
    Cholesky,
    Operator,
    Tensor,
    cast,
    conjugate_gradients,
    dense,
    dots,
    like,
    namespace,
    precision,
    quadratic_form,
    to_numpy,
)
from .moments import FoldMoments, Moments, pearson, score, target_counts

DEFAULT_ALPHAS = tuple(10.0**power for power in range(8))

_FLOAT32_TOLERANCE, _CANCELLED = 1e-3, 1e-3
# A quick factor errs systematically, which moves r more than rounding of the same size does.
_QUICK_TOLERANCE = 3e-4
# Below this share of a predictor's energy, its variance is rounding error.
_CONSTANT = {"float32": 1e-5, "float64": 1e-11}
# The least penalty, as a share of that energy: collinear predictors get the minimum-norm solution.
LEAST_PENALTY = 1e-12
_PINNING_PENALTY = 1e12
# The penalty that switches a set off in a banded model, and the mixtures of penalties to try.
_OFF, _MIXED_CANDIDATES = 1e12, 64

# From this many targets per predictor, one eigendecomposition is cheaper than a solve per penalty;
# and from this many targets times penalties, in a model wide enough for products to dominate.
_MANY_TARGETS, _MANY_SOLVES, _WIDE = 8, 10, 512
_FLOAT32_CONDITION = 1e5
# Targets are scored a few at a time, so that their values stay in the cache.
_VALUES_AT_ONCE = 2**18
# The shortcut to all penalties' variances must be right to this tolerance on this many probes.
_PROBES, _TOLERANCE = 32, {"float32": 1e-5, "float64": 1e-10}


@dataclass(frozen=True)
class Ridge:
    """Candidate penalties, and how one of them is chosen for each target."""

    penalties: Array  # (candidates, predictors or 1)
    standardize: bool = True  # penalise as if each predictor had unit variance in training
    nested: bool = True
    always_validate: bool = False  # even a single candidate, to compare models of different sizes
    ties: Array | None = None  # (targets,) labels; targets with the same label share a penalty

    @property
    def needs_selection(self) -> bool:
        """Whether candidates are scored before the held-out fits."""
        return len(self.penalties) > 1 or self.always_validate

    @property
    def is_least_squares(self) -> bool:
        """Whether there is no penalty at all."""
        return not self.penalties.any()

    @property
    def is_weak(self) -> bool:
        """Whether a penalty is too small to hide float32's error in collinear predictors."""
        return bool(self.penalties.min() < 1)

    def diagonal(self, candidate: int, train: Moments, energy: Tensor) -> Tensor:
        """Return what a candidate adds to the diagonal of XᵀX; it pins constant predictors to 0."""
        variance, floor = variances(train, energy), to_numpy(energy)
        ridge = self.penalties[candidate] * (variance if self.standardize else 1.0)
        ridge = np.maximum(ridge, LEAST_PENALTY * floor)
        return like(np.where(variance > 0, ridge, _PINNING_PENALTY * (floor + 1)), train.xy)


class Factor(Protocol):
    """A penalised Gram matrix in a form that solves quickly."""

    def solve(self, right: Tensor) -> Tensor:
        """Return the inverse times `right`, of shape (predictors, targets)."""


@dataclass(frozen=True)
class Solver:
    """One candidate penalty, factored on training rows, with test moments in the same precision."""

    candidate: int
    diagonal: Tensor
    factor: Cholesky
    train: Moments
    tests: list[Moments]
    standardize: bool

    def weights(self, targets: Any = slice(None)) -> Tensor:
        """Return the weights of `targets`, shape (predictors, targets)."""
        is_rough = self.factor.is_rough and precision(self.diagonal) == "float64"
        most_steps = MOST_STEPS["float64"] if is_rough else None
        return ridge_weights(
            self.train, self.diagonal, self.factor, targets, most_steps, self.standardize
        )

    def fitted_r(self, weights: Tensor, targets: Any) -> Tensor:
        """Return r on the training rows. As (XᵀX + D)w = Xᵀy, that seldom needs a product."""
        covariance = dots(weights, self.train.xy[:, targets])
        variance = covariance - self.diagonal @ (weights * weights)
        # Under a crushing penalty that difference is lost to rounding.
        if self.train.gaps is not None or (variance < _CANCELLED * covariance).any():
            return score(weights, self.train, targets)[0]
        return pearson(covariance, variance, self.train.yy[targets])


def ridge_weights(
    train: Moments,
    diagonal: Tensor,
    factor: Factor,
    targets: Any,
    most_steps: int | None = None,
    standardize: bool = True,
) -> Tensor:
    """Solve with `factor`, and iterate from there for the targets that lack some of its rows.

    If `most_steps` is given, the factor is only approximate, and all targets iterate.
    """
    right, gaps = train.xy[:, targets], train.gaps
    chosen = np.arange(len(train.yy))[targets]
    unsettled = np.arange(len(chosen))
    if most_steps is None:
        unsettled = unsettled[:0] if gaps is None else np.flatnonzero(gaps.n_lacking[chosen])
    if not len(unsettled):
        return factor.solve(right)
    diagonals = namespace(right).broadcast_to(diagonal[:, None], right.shape)
    if gaps is not None and standardize:
        diagonals = _diagonals_by_target(train, diagonal, chosen)

    def times(vectors: Tensor, columns: Array) -> Tensor:
        product = train.xx @ vectors + diagonals[:, columns] * vectors
        return product if gaps is None else product - gaps.times(vectors, chosen[columns])

    most_steps = most_steps or MOST_STEPS[precision(right)]
    return conjugate_gradients(times, factor.solve, right, unsettled, most_steps)


def _diagonals_by_target(train: Moments, diagonal: Tensor, targets: Array) -> Tensor:
    """Rescale standardised penalties to the variances over each target's own rows."""
    assert train.gaps is not None
    xp, shared = namespace(diagonal), train.xx.diagonal()[:, None]
    kept = shared - train.gaps.squares[:, targets]
    varies = kept > _CONSTANT[precision(kept)] * (shared + train.n * train.x_mean[:, None] ** 2)
    share = kept / xp.where(varies, shared, xp.ones_like(shared))
    share = share * train.n / train.gaps.n_left[targets]
    # A constant predictor gets no weight under any penalty; this one stays nearest to the factor.
    return xp.where(varies, diagonal[:, None] * share, diagonal[:, None] + shared)


def check_alphas(alphas: ArrayLike, name: str = "alphas") -> Array:
    """Return distinct penalties in ascending order."""
    values = np.unique(vector(alphas, name))
    if len(values) == 0 or values[0] < 0:
        raise ValueError(f"{name} must hold at least one penalty, none negative, but got {values}.")
    return values


def banded_candidates(alphas: Array, n_groups: int, n_candidates: int, seed: int) -> Array:
    """Return (candidates, groups) penalties: every combination, or a random draw of them."""
    if len(alphas) ** n_groups <= n_candidates:
        return np.array(list(product(alphas, repeat=n_groups)))
    rng = np.random.default_rng(seed)
    equal = np.repeat(np.arange(len(alphas))[:, np.newaxis], n_groups, axis=1)
    # Independent draws would leave some group under-penalised in nearly every candidate. So each
    # takes a common level, and raises some groups by a step or two, or switches them off.
    shape = (max(n_candidates - len(alphas), 0), n_groups)
    raised = rng.choice([0, 1, 2, len(alphas)], shape, p=[0.4, 0.15, 0.15, 0.3])
    drawn = np.minimum(rng.integers(len(alphas) - 1, size=(shape[0], 1)) + raised, len(alphas) - 1)
    return alphas[np.unique(np.vstack([equal, drawn]), axis=0)]


def set_candidates(alphas: Array, n_sets: int) -> Array:
    """Return (candidates, sets) penalties for sets of word features, of which some may be off.

    Each set alone is among them at every penalty, so that a joint model can do as well.
    """
    if n_sets == 1:
        return alphas[:, np.newaxis]
    alone = np.where(np.eye(n_sets, dtype=bool), alphas[:, np.newaxis, np.newaxis], _OFF)
    mixed = banded_candidates(np.append(alphas, _OFF), n_sets, _MIXED_CANDIDATES, 0)
    return np.unique(
        np.vstack([alone.reshape(-1, n_sets), mixed[mixed.min(axis=1) < _OFF]]), axis=0
    )


def variances(train: Moments, energy: Tensor) -> Array:
    """Return each predictor's variance, as exactly 0 where it is only rounding error."""
    squares = to_numpy(train.xx.diagonal())
    varies = squares > _CONSTANT[squares.dtype.name] * to_numpy(energy)
    return np.where(varies, squares.astype(np.float64) / train.n, 0)


def precisions(moments: FoldMoments, n_added: int = 0) -> list[str]:
    """Return the precisions to try, in order, for a model with `n_added` more predictors."""
    size = len(moments.energy) + n_added
    n_rows = target_counts(moments).sum(axis=0).min()
    is_fragile = n_rows < min(moments.counts.sum(), AMPLE_ROWS * size)
    return solve_dtypes(size, moments.n_targets, is_fragile=is_fragile)


def solvers(
    moments: FoldMoments,
    ridge: Ridge,
    candidates: Iterable[int],
    *,
    train: Sequence[int],
    tests: Sequence[Sequence[int]] = (),
    exact: bool = False,
    n_added: int = 0,
) -> Iterator[Solver]:
    """Yield a solver per candidate, strongest first; in float64 if `exact` or float32 fails."""
    energy = moments.energy
    pending = sorted(candidates, key=lambda candidate: ridge.penalties[candidate].min())
    for dtype in ["float64"] if exact else precisions(moments, n_added):
        if not pending:
            return
        training = moments.of(train, dtype)
        testing = [moments.of(folds, dtype) for folds in tests]
        while pending:
            diagonal = ridge.diagonal(pending[-1], training, energy)
            factor = accurate_factor(training.xx, diagonal, may_iterate=not tests)
            if factor is None:
                break  # the smaller penalties that remain are worse still
            yield Solver(pending.pop(), diagonal, factor, training, testing, ridge.standardize)
            del factor
        del training, testing


def targets_by_candidate(choice: Array) -> dict[int, Any]:
    """Return an index of the targets that chose each candidate."""
    chosen = np.unique(choice)
    if len(chosen) == 1:
        return {int(chosen[0]): slice(None)}
    return {int(candidate): np.flatnonzero(choice == candidate) for candidate in chosen}


def accurate_factor(xx: Tensor, diagonal: Tensor, may_iterate: bool = False) -> Cholesky | None:
    """Factor the penalised `xx`; in float32, only if that recovers a known solution."""

    def recovers(matrix: Tensor, factor: Cholesky, tolerance: float = _QUICK_TOLERANCE) -> bool:
        scale = (matrix.diagonal() + diagonal)[:, None] ** 0.5
        known = like(_noise(len(scale)).copy(), diagonal) / scale
        error = (factor.solve(matrix @ known + diagonal[:, None] * known) - known) * scale
        return float((error * error).mean()) < tolerance**2

    is_exact = precision(diagonal) == "float64"
    may_be_rough = isinstance(xx, Operator) and (may_iterate or not is_exact)
    if may_be_rough and (quick := xx.quick_factor(diagonal, partial(recovers, xx))):
        return quick
    if is_exact:
        return Cholesky(dense(xx), diagonal)
    try:
        factor = Cholesky(dense(xx), diagonal)
    except np.linalg.LinAlgError:
        return None
    return factor if recovers(dense(xx), factor, _FLOAT32_TOLERANCE) else None


@lru_cache
def _noise(size: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, 1))


def score_path(
    moments: FoldMoments, ridge: Ridge, train: Sequence[int], tests: Sequence[Sequence[int]]
) -> Array:
    """Return r, the explained and the total sum of squares: (tests, 3, candidates, targets)."""
    scores = np.empty((len(tests), 3, len(ridge.penalties), moments.n_targets))
    is_shared = ridge.penalties.shape[1] == target_counts(moments).shape[1] == 1
    size, n_solves = len(moments.energy), moments.n_targets * (len(ridge.penalties) - 2)
    is_many = moments.n_targets >= _MANY_TARGETS * size or (
        size >= _WIDE and n_solves >= _MANY_SOLVES * size
    )
    if is_shared and is_many:
        for dtype in precisions(moments):
            if _score_in_eigenbasis(scores, moments, ridge, train, tests, dtype):
                return scores
    for solver in solvers(moments, ridge, range(len(ridge.penalties)), train=train, tests=tests):
        weights = solver.weights()
        for of_test, test in zip(scores, solver.tests, strict=True):
            of_test[:, solver.candidate] = [
                to_numpy(part) for part in (*score(weights, test), test.yy)
            ]
        del solver, weights, test  # frees them before the next candidate's are built
    return scores


def _score_in_eigenbasis(
    scores: Array,
    moments: FoldMoments,
    ridge: Ridge,
    train: Sequence[int],
    tests: Sequence[Sequence[int]],
    dtype: str,
) -> bool:
    """Fill `scores`, unless `dtype` is too coarse.

    In the eigenbasis of the training Gram matrix, a penalty only rescales the rows of XᵀY.
    """
    # Rounding in a Gram matrix grows with its condition, and that in XᵀY only with the root. A wide
    # model is seldom well conditioned, and its products are worth two precisions.
    gram_dtype = "float64" if len(moments.energy) >= _WIDE else dtype
    most = np.inf if dtype == "float64" else _FLOAT32_CONDITION ** (1 + (gram_dtype == "float64"))

    def of(folds: Sequence[int]) -> Moments:
        whole = moments.of(folds, gram_dtype)
        return replace(whole, xy=cast(whole.xy, dtype), yy=cast(whole.yy, dtype))

    training = of(train)
    variance = variances(training, moments.energy)
    varying = np.flatnonzero(variance)
    scale = variance[varying] ** (-0.5 if ridge.standardize else 0)
    gram = to_numpy(dense(training.xx))[np.ix_(varying, varying)] * np.outer(scale, scale)
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    penalised = values.clip(0) + np.maximum(ridge.penalties, LEAST_PENALTY * values.max(initial=0))
    if not len(varying) or penalised[:, -1].min() / most > penalised.min():
        return False
    basis = np.zeros((len(variance), len(varying)))
    basis[varying] = scale[:, np.newaxis] * vectors
    rotation, gains = like(basis, training.xy), like(1 / penalised, training.xy)
    testing, finely = [of(folds) for folds in tests], like(basis, training.x_mean)
    variances_of = [
        _PredictionVariances(cast(finely.T @ dense(test.xx) @ finely, dtype), penalised)
        for test in testing
    ]
    for targets in even_slices(
        slice(0, moments.n_targets), max(_VALUES_AT_ONCE // len(basis), 512)
    ):
        rotated = rotation.T @ training.xy[:, targets]
        for of_test, test, variance_of in zip(
            scores[..., targets], testing, variances_of, strict=True
        ):
            products = rotation.T @ test.xy[:, targets]
            products *= rotated
            covariance, variance, yy = gains @ products, variance_of(rotated), test.yy[targets]
            of_test[0] = to_numpy(pearson(covariance, variance, yy))
            of_test[1], of_test[2] = to_numpy(2 * covariance - variance), to_numpy(yy)
    return True


class _PredictionVariances:
    """Gives wᵀAw for ``w = rotated / penalised``, as (candidates, targets).

    With b = `rotated` and gains g = 1 / (λ + α), wᵀAw = Σ Aᵢⱼ bᵢ bⱼ gᵢ gⱼ, which would take a
    product per α. But gᵢ gⱼ = (gᵢ - gⱼ) / (λⱼ - λᵢ) for every α, so with Mᵢⱼ = 2 Aᵢⱼ / (λⱼ - λᵢ),

        wᵀAw = Σ gᵢ bᵢ (Mb)ᵢ + Σ gᵢ² Aᵢᵢ bᵢ²,

    and one product Mb serves all α. That loses digits where eigenvalues nearly coincide, so it is
    first checked against the direct form.
    """

    def __init__(self, gram: Tensor, penalised: Array) -> None:
        gains, spacing = 1 / penalised, penalised[0] - penalised[0, :, np.newaxis]
        np.fill_diagonal(spacing, np.inf)
        self._gram, self._gains, self._is_joint = gram, like(gains, gram), False
        if len(gains) > 2 and np.abs(spacing).min() > 1e-9 * penalised[0, -1]:
            self._mixing = (gram + gram.T) / like(spacing, gram)
            # The mixing is antisymmetric, so the gains may be centred, which saves digits.
            self._centred = like(gains - np.median(gains, axis=1, keepdims=True), gram)
            # The probes are distributed as the rotated XᵀY of pure noise is.
            noise = np.random.default_rng(0).standard_normal((len(spacing), _PROBES))
            probes = like(np.sqrt(penalised[0, :, np.newaxis]) * noise, gram)
            exact = self._one_by_one(probes)
            errors = abs(self._joint(probes) - exact)
            self._is_joint = bool((errors <= _TOLERANCE[precision(gram)] * exact).all())

    def __call__(self, rotated: Tensor) -> Tensor:
        return self._joint(rotated) if self._is_joint else self._one_by_one(rotated)

    def _joint(self, rotated: Tensor) -> Tensor:
        mixed = self._mixing @ rotated
        mixed *= rotated
        return self._centred @ mixed + (self._gains**2 * self._gram.diagonal()) @ (
            rotated * rotated
        )

    def _one_by_one(self, rotated: Tensor) -> Tensor:
        forms = [quadratic_form(self._gram, gain[:, None] * rotated) for gain in self._gains]
        return namespace(rotated).stack(forms)
