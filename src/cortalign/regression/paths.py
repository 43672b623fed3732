"""Held-out scores of every candidate penalty, for one training set."""

from collections.abc import Sequence

import numpy as np

from .._core.checks import Array
from .._core.parallel import even_slices
from .linalg import Tensor, dense, like, namespace, precision, quadratic_form, to_numpy
from .moments import FoldMoments, pearson, score, target_counts
from .ridge import LEAST_PENALTY, Ridge, precisions, solvers, variances

# With this many targets per predictor, one eigendecomposition is cheaper than a solve per penalty.
_MANY_TARGETS = 8
_FLOAT32_CONDITION = 1e5
# Targets are scored a few at a time, so that their values stay in the cache.
_VALUES_AT_ONCE = 2**18
# The shortcut to all penalties' variances must be right to this tolerance on this many probes.
_PROBES, _TOLERANCE = 32, {"float32": 1e-5, "float64": 1e-10}


def score_path(
    moments: FoldMoments, ridge: Ridge, train: Sequence[int], tests: Sequence[Sequence[int]]
) -> Array:
    """Return r, the explained and the total sum of squares: (tests, 3, candidates, targets)."""
    scores = np.empty((len(tests), 3, len(ridge.penalties), moments.n_targets))
    is_shared = ridge.penalties.shape[1] == target_counts(moments).shape[1] == 1
    if is_shared and moments.n_targets >= _MANY_TARGETS * len(moments.energy):
        for dtype in precisions(moments):
            if _score_in_eigenbasis(scores, moments, ridge, train, tests, dtype):
                return scores
    for solver in solvers(moments, ridge, range(len(ridge.penalties)), train=train, tests=tests):
        weights = solver.weights()
        for own, test in zip(scores, solver.tests, strict=True):
            own[:, solver.candidate] = [to_numpy(part) for part in (*score(weights, test), test.yy)]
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
    training = moments.of(train, dtype)
    variance = variances(training, moments.energy)
    varying = np.flatnonzero(variance)
    scale = variance[varying] ** (-0.5 if ridge.standardize else 0)
    gram = to_numpy(dense(training.xx))[np.ix_(varying, varying)] * np.outer(scale, scale)
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    penalised = values.clip(0) + np.maximum(ridge.penalties, LEAST_PENALTY * values.max(initial=0))
    if not len(varying) or (
        dtype == "float32" and penalised[:, -1].min() > _FLOAT32_CONDITION * penalised.min()
    ):
        return False
    basis = np.zeros((len(variance), len(varying)))
    basis[varying] = scale[:, np.newaxis] * vectors
    rotation, gains = like(basis, training.xy), like(1 / penalised, training.xy)
    testing = [moments.of(folds, dtype) for folds in tests]
    spreads = [_Spread(rotation.T @ dense(test.xx) @ rotation, penalised) for test in testing]
    for targets in even_slices(
        slice(0, moments.n_targets), max(_VALUES_AT_ONCE // len(basis), 512)
    ):
        rotated = rotation.T @ training.xy[:, targets]
        for own, test, spread_of in zip(scores[..., targets], testing, spreads, strict=True):
            products = rotation.T @ test.xy[:, targets]
            products *= rotated
            covariance, spread, yy = gains @ products, spread_of(rotated), test.yy[targets]
            own[0] = to_numpy(pearson(covariance, spread, yy))
            own[1], own[2] = to_numpy(2 * covariance - spread), to_numpy(yy)
    return True


class _Spread:
    """Gives wᵀAw for ``w = rotated / penalised``, as (candidates, targets).

    With gains g = 1 / (λ + α), ``gᵢ gⱼ = (gᵢ - gⱼ) / (λⱼ - λᵢ)`` for every α, so one product serves
    all candidates. That loses digits where eigenvalues nearly coincide, so it is checked first.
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
