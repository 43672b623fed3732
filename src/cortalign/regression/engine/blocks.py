"""What some predictors B add to others A, from scores in contiguous blocks of rows.

Let B̃ be an orthonormal basis of what A leaves of B, and e what A leaves of a target y. Each block j
has the score uⱼ = B̃ⱼᵀeⱼ, and ‖B̃ᵀy‖² is the sum of all products Hⱼₖ = uⱼᵀuₖ. Noise adds to it only
through each block and its neighbours, so

    T = ‖B̃ᵀy‖² - Σ Hⱼₖ over |j - k| ≤ 1

estimates the sum of squares that B alone explains. If it explains none, the scores' signs are
random, and Σ εⱼεₖHⱼₖ over the other pairs gives the null distribution of T. This follows Hemerik,
Goeman and Finos, "Robust testing in generalized linear models by sign flipping score
contributions".

Fitting A shrinks e, the more so the wider A is. Each block's scores are scaled up by its leverage,
which is exact for white noise. What remains under slow noise is measured on simulated noise.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices
from .budget import CHUNK_VALUES
from .folds import Split
from .linalg import dots, gram_matrix, namespace, sum_by, to_numpy

_BLOCKS, _FEWEST_BLOCKS, _ROWS_PER_BLOCK = 40, 10, 8
# A direction with less than this share of the largest variance is rounding error in float32 data.
_NEGLIGIBLE = 1e-9
# B adds no direction of which A leaves less than this share, and y has none left below it.
_EXPLAINED = 1e-6
_MOST_LEVERAGE = 0.99
# The simulated noise: its correlations from row to row, and the columns for each.
_MEMORIES, _SIMULATED_COLUMNS = (0, 0.5, 0.8, 0.95), 128


def contiguous_blocks(split: Split, in_time: Array, unit: str) -> Array:
    """Return a block for each of the used rows `in_time`. Repeats and trials are not divided."""
    first = split.first[in_time]
    _, earliest, item = np.unique(first, return_index=True, return_inverse=True)
    is_first = earliest[item] == np.arange(len(first))
    position, n_distinct = np.cumsum(is_first) - 1, len(earliest)
    run = split.run[in_time]
    if split.has_trials and len(np.unique(run[is_first])) >= _BLOCKS:
        position = position[np.searchsorted(run, run)]
    n_blocks = min(_BLOCKS, n_distinct // _ROWS_PER_BLOCK)
    block = np.unique((position * n_blocks // n_distinct)[earliest[item]], return_inverse=True)[1]
    if block.max() + 1 < _FEWEST_BLOCKS:
        raise ValueError(
            f"Too few {unit}: {n_distinct} distinct ones are usable, and {_FEWEST_BLOCKS} blocks "
            f"of {_ROWS_PER_BLOCK} are needed."
        )
    return block


def orthonormal(values: Array, most: int | None = None, floor: float | None = None) -> Array:
    """Return a float32 basis of the columns' span, or of their `most` leading components.

    Directions whose sum of squares is below `floor` are left out; by default, only rounding error.
    """
    is_wide = values.shape[1] > len(values)
    tall = values.T if is_wide else values
    chunks = even_slices(slice(0, len(tall)), CHUNK_VALUES // max(tall.shape[1], 1))
    gram = sum(gram_matrix(tall[rows].astype(np.float64)) for rows in chunks)
    energies, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(energies > (floor or _NEGLIGIBLE * energies.max(initial=0)))[::-1][:most]
    if is_wide:
        return vectors[:, kept].astype(np.float32)
    whitening = vectors[:, kept] / np.sqrt(energies[kept])
    return np.vstack([(values[rows] @ whitening).astype(np.float32) for rows in chunks])


@dataclass(frozen=True)
class Evidence:
    """What B adds, for some targets."""

    share: Array  # (targets,) of the variance; NaN for a flat target
    z: Array  # (1 + flips, targets) T in standard deviations of its null, and then that null


class AddedScores:
    """Weighs what `added` predictors explain beyond the `given` ones, for any targets."""

    def __init__(
        self, added: Array, given: Array, block: Array, cell: Array, signs: Array, place: Place
    ) -> None:
        """Take orthonormal (rows, columns) predictors, in order of `block` and centred by `cell`.

        `signs` is (flips, blocks).
        """
        left = added - given @ (given.T @ added)
        left = orthonormal(left - given @ (given.T @ left), floor=_EXPLAINED)
        edges = np.searchsorted(block, np.arange(block[-1] + 2)).tolist()
        self._blocks = [slice(*ends) for ends in pairwise(edges)]
        scaled = np.vstack([_without_shrinkage(left[rows], given[rows]) for rows in self._blocks])
        self._given, self._added, self._scaled = (to_place(x, place) for x in (given, left, scaled))
        self._place, self.n_added = place, left.shape[1]

        self._far = np.triu_indices(len(self._blocks), 2)
        self._flips = (signs[:, self._far[0]] * signs[:, self._far[1]]).astype(np.float32)
        # Signal also sits in the near pairs, and in the dimensions that A has taken.
        sizes, freedom = np.diff(edges) / len(block), len(block) - cell.max() - 1
        far_share = 2 * sizes[self._far[0]] @ sizes[self._far[1]]
        self._gain = freedom / max(freedom - given.shape[1], 1) / far_share
        self._memories, self._biases = np.zeros((2, 1))
        if given.shape[1]:
            self._memories, self._biases = self._simulated_biases(cell)

    def __call__(self, targets: Array) -> Evidence:
        """Return the evidence for float32 (rows, targets), centred by cell and 0 where missing."""
        statistic, far, left, memory = self._statistic(targets)
        statistic -= left * np.interp(memory, self._memories, self._biases)
        total = np.einsum("rt,rt->t", targets, targets)
        is_left = left > _EXPLAINED * total
        statistic, far = statistic * is_left, far * is_left[:, np.newaxis]
        spread = 2 * np.sqrt(np.einsum("tp,tp->t", far, far, dtype=np.float64))
        z = np.vstack([statistic, 2 * self._flips @ far.T]) / np.where(spread > 0, spread, np.inf)
        return Evidence(self._gain * statistic / np.where(total > 0, total, np.nan), z)

    def _statistic(self, targets: Array) -> tuple[Array, Array, Array, Array]:
        """Return T, H for the far pairs, and e's sum of squares and correlation from row to row."""
        left = to_place(targets, self._place)
        if self._given.shape[1]:
            left = left - self._given @ (self._given.T @ left)
        whole, squares = self._added.T @ left, to_numpy(dots(left, left))
        statistic, far = self._products(self._scaled, left)
        statistic = to_numpy(dots(whole, whole)) - statistic
        memory = to_numpy(dots(left[1:], left[:-1])) / np.where(squares > 0, squares, 1)
        return statistic, far, squares, memory

    def _products(self, filters: Array, values: Array) -> tuple[Array, Array]:
        """Return the sum of H over the near pairs, and (targets, far pairs) H with j < k."""
        scores = [values[rows].T @ filters[rows] for rows in self._blocks]
        by_target = namespace(values).stack(scores, axis=1)
        products = to_numpy(by_target @ by_target.swapaxes(1, 2))
        near = products.trace(0, 1, 2) + 2 * products.trace(1, 1, 2)
        return near, products[:, self._far[0], self._far[1]]

    def _simulated_biases(self, cell: Array) -> tuple[Array, Array]:
        """Return e's correlation and the mean of T / ‖e‖², for noise of each memory."""
        rng, found = np.random.default_rng(0), []
        for memory in _MEMORIES:
            white = rng.standard_normal((len(cell), _SIMULATED_COLUMNS), np.float32)
            noise = lfilter([1], [1, -memory], white, axis=0).astype(np.float32)
            means = sum_by(cell, noise, cell.max() + 1) / np.bincount(cell)[:, np.newaxis]
            noise -= means[cell]
            statistic, _, left, seen = self._statistic(noise)
            # Without A to fit, T would have no bias and nearly the same scatter, which cancels.
            unbiased = 2 * self._products(self._added, to_place(noise, self._place))[1].sum(axis=1)
            found.append((seen.mean(), np.sum(statistic - unbiased) / left.sum()))
        memories, biases = np.transpose(sorted(found))
        return memories, biases


def _without_shrinkage(filters: Array, given: Array) -> Array:
    """Return ``(I - QQᵀ)^(-1/2) filters`` for one block's rows Q of the `given` basis."""
    is_wide = given.shape[1] > len(given)
    leverage, vectors = np.linalg.eigh(gram_matrix(given.T if is_wide else given).astype(float))
    leverage = leverage.clip(_NEGLIGIBLE, _MOST_LEVERAGE)
    gain = (1 - leverage) ** -0.5 - 1
    if not is_wide:
        vectors, gain = given @ vectors, gain / leverage
    return filters + (vectors @ (gain[:, np.newaxis] * (vectors.T @ filters))).astype(np.float32)
