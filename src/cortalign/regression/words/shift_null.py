"""Held-out r of a word-locked model under every shift of its responses.

The responses y move and the features stay, so each fold keeps its solver. Its predictions are BAᵀy,
for filters A on its training words and orthonormal filters B on its test words. So

    r = (Aᵀy)·(Bᵀy) / (‖Aᵀy‖ ‖y on the test words, centred‖),

and `shifts` gives the products of the filters with y under all shifts at once.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._core.checks import Array
from ..._core.devices import to_place
from ..._core.parallel import even_slices
from ..engine.budget import items_per_step
from ..engine.linalg import group_means, namespace, sum_by, to_numpy
from ..engine.moments import MIN_TEST_ROWS, Moments, StoredMoments, TargetSums, pearson
from ..engine.ridge import Ridge
from ..engine.widening import MOST_DIRECTIONS, Widening
from .epochs import Epochs, map_epochs
from .inputs import Words
from .predictors import Predictors
from .shifts import Shifts

# Shifted sums carry rounding error from all words; a fold with less than this share is empty.
_EMPTY_FOLD = 1e-5
_NEGLIGIBLE_DIRECTION = 1e-9

# Few pairs of filters keep their products in the cache. With this many words between shifts the
# products themselves are the work, and run faster with all filters.
_PAIRS_AT_ONCE, _LONG_STEP = 10, 50
# Targets per block: on a processor, few keep the output in the cache, and more use a long filter
# better. A card takes as many as fit in a step.
_FEWEST_TARGETS, _MOST_TARGETS = 32, 96
# A target's responses, their spectrum and what lies between, per word; and its products per shift.
_BYTES_PER_WORD, _BYTES_PER_PRODUCT = 20, 20


class ShiftedScores:
    """Scores responses under every shift, for fixed predictors and folds."""

    def __init__(self, predictors: Predictors, ridge: Ridge, rows: Array, shifts: Shifts) -> None:
        """Prepare for the predictors' `rows`, given in the order in which they are shifted."""
        self.shifts, place = shifts, predictors.place
        fold = np.searchsorted(predictors.fold_edges, rows, side="right") - 1
        cell = np.unique(predictors.cell[rows], return_inverse=True)[1]
        counts = np.bincount(fold, minlength=len(predictors.fold_edges) - 1)
        tested, cell_sizes = np.flatnonzero(counts >= MIN_TEST_ROWS), np.bincount(cell)
        in_fold = fold[:, np.newaxis] == tested
        self._counts = to_place(counts[tested].astype(np.float32), place)
        self._fold_members = shifts.of_members(in_fold)
        self._cell_members = shifts.of_filters(cell[:, np.newaxis] == np.arange(len(cell_sizes)))
        cell_in_fold = in_fold[np.unique(cell, return_index=True)[1]].T
        self._cell_weights = to_place((cell_in_fold / cell_sizes).astype(np.float32), place)

        versions, size = _versions(predictors, rows), predictors.shape[1]
        self._filters = {}
        for index, k in enumerate(tested.tolist()):
            values = predictors.read(slice(None), k)[rows]
            if predictors.is_centred:
                values -= group_means(values, cell)
            filters = _fold_filters(values, fold, k, versions[predictors.version_for(k)], ridge)
            is_light = place is None and shifts.n_words < _LONG_STEP * shifts.n_products
            parts = even_slices(slice(0, filters.shape[2]), _PAIRS_AT_ONCE if is_light else size)
            if parts:  # else the fold's features are constant, and so are its predictions
                flat = (filters[..., part].reshape(len(filters), -1) for part in parts)
                self._filters[index] = list(map(shifts.of_filters, flat))

    def __call__(self, responses: Array) -> Array:
        """Return r (shifts, targets) for responses (words, targets).

        A fold whose shifted responses are all zero scores 0.
        """
        spectra, squares = self.shifts.of_responses(responses, self._fold_members)
        xp, sums = namespace(squares), self.shifts.products(self._cell_members, spectra)
        variance = squares - self._cell_weights @ (sums * sums)
        variance[variance <= _EMPTY_FOLD * xp.sum(squares, axis=1, keepdims=True)] = 0
        total = xp.zeros_like(sums[:, 0])
        for index, parts in self._filters.items():
            covariance, spread = xp.zeros_like(total), xp.zeros_like(total)
            for filters in parts:
                shifted = self.shifts.products(filters, spectra)
                half = shifted.shape[1] // 2
                covariance += xp.einsum("sct,sct->st", shifted[:, :half], shifted[:, half:])
                spread += xp.einsum("sct,sct->st", shifted[:, :half], shifted[:, :half])
            total += pearson(covariance, spread, variance[:, index], flat=0) * self._counts[index]
        return to_numpy(total / xp.sum(self._counts))


def _versions(predictors: Predictors, rows: Array) -> list[StoredMoments]:
    """Return the moments of each version of the predictors' `rows`, with no targets."""
    (n_versions, size), kept = predictors.shape, np.isin(np.arange(predictors.fold_edges[-1]), rows)
    nothing = np.zeros((len(predictors.fold_edges) - 1, size, 0))
    no_targets = [TargetSums(nothing[:, 0], nothing[:, 0], nothing)] * n_versions
    return replace(predictors, place=None).moments(kept, no_targets)


def _whitening(train: Moments, energy: Array, ridge: Ridge) -> Array:
    """Return the matrix that turns the penalised Gram matrix into the identity."""
    penalised = train.xx + np.diag(ridge.diagonal(0, train, energy))
    return np.linalg.inv(np.linalg.cholesky(penalised).T)


def _fold_filters(
    values: Array, fold: Array, k: int, moments: StoredMoments, ridge: Ridge
) -> Array:
    """Return fold k's filters A and B, shape (words, 2, directions)."""
    train = moments.of([other for other in range(len(moments.counts)) if other != k], "float64")
    test, whitening = moments.of([k], "float64"), _whitening(train, moments.energy, ridge)
    variances, rotation = np.linalg.eigh(whitening.T @ test.xx @ whitening)
    real = variances > _NEGLIGIBLE_DIRECTION * variances.max()
    basis, spread = whitening @ rotation[:, real], np.sqrt(variances[real])
    filters = np.zeros((len(values), 2, len(spread)), np.float32)
    filters[fold != k, 0] = (values[fold != k] - train.x_mean) @ (basis * spread)
    filters[fold == k, 1] = (values[fold == k] - test.x_mean) @ (basis / spread)
    return filters


def widening_for(words: Words, predictors: Predictors, ridge: Ridge, rows: Array) -> Widening:
    """Prepare the widening of the null for the predictors' `rows`, in the order of time."""
    moments, tested = _versions(predictors, rows)[0], words.rows[rows]
    whole = moments.of(list(range(words.split.n_folds)), "float64")
    whitening = _whitening(whole, moments.energy, ridge)
    leading = np.linalg.eigh(whitening.T @ whole.xx @ whitening)[1][:, -MOST_DIRECTIONS:]
    x = predictors.read(slice(None), 0)[rows] @ (whitening @ leading)
    run, times = words.responses.run[tested], words.responses.apparent_onset[tested]
    return Widening(x, words.split.fold[tested], words.split.cells(tested), run, times)


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    scores: ShiftedScores
    widening: Widening | None
    item: Array  # (words,) the tested word that each presents; those past the last are not tested
    block_size: int
    statistic: str


def shifted_statistics(
    words: Words, scores: ShiftedScores, widening: Widening | None, item: Array, statistic: str
) -> tuple[Array, Array]:
    """Return the statistic under each shift, (shifts, electrodes), and the `widening`'s ratios.

    The responses to words with the same `item`, in the order of time, are averaged.
    """
    rows = words.in_time
    n_positions, n_lags = scores.shifts.n_products, len(words.lags)
    n_predictors = sum(features.size for features in words.sets)
    per_target = _BYTES_PER_WORD * len(rows) + _BYTES_PER_PRODUCT * n_positions * n_predictors
    block_size = min(max(scores.shifts.n_words // n_positions // 2, _FEWEST_TARGETS), _MOST_TARGETS)
    if words.place is not None:
        block_size = items_per_step(per_target, words.place)
    windows = words.windows(
        rows, words.split.run_group[words.responses.run[rows]], np.zeros(len(rows))
    )
    per_task = -(-max(block_size, _MOST_TARGETS) // n_lags)
    task_bytes = 4 * len(rows) * n_lags * per_task + per_target * block_size
    parts = map_epochs(
        partial(_statistics, _Plan(scores, widening, item, block_size, statistic)),
        words.responses.runs,
        windows,
        per_task=per_task,
        task_bytes=task_bytes,
        n_jobs=words.options.n_jobs,
        progress=words.options.progress,
        label="Shifting",
    )
    statistics, ratios = zip(*parts, strict=True)
    return np.hstack(statistics).astype(np.float64), np.hstack(ratios)


def _statistics(plan: _Plan, epochs: Epochs) -> tuple[Array, Array]:
    values, n_tested = epochs.values, plan.scores.shifts.n_words
    if (n_items := plan.item.max() + 1) < len(values):
        n_present = sum_by(plan.item, epochs.present.astype(np.float32), n_items)
        values = sum_by(plan.item, values, n_items) / n_present.clip(1)[:, np.newaxis]
    responses = values[:n_tested].reshape(n_tested, -1)
    blocks = even_slices(slice(0, responses.shape[1]), plan.block_size)
    r = np.hstack([plan.scores(responses[:, block]) for block in blocks])
    curves = r.reshape(len(r), *epochs.values.shape[1:])
    ratios = plan.widening(values[:n_tested]) if plan.widening else np.ones(values.shape[2])
    return curves.max(axis=1) if plan.statistic == "peak" else np.ptp(curves, axis=1), ratios
