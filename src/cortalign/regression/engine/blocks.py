"""Inference from contiguous blocks of rows: attainable R², and what predictors B add to others A.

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

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import eigh
from scipy.signal import lfilter

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices
from .budget import CHUNK_VALUES
from .crossval import map_fits
from .folds import Split
from .linalg import dots, gram_matrix, inverse_factor, like, namespace, sum_by, to_numpy
from .moments import StoredMoments

N_BLOCKS, _ROWS_PER_BLOCK = 40, 8
FEWEST_BLOCKS = 10
FEWEST_ROWS = FEWEST_BLOCKS * _ROWS_PER_BLOCK
# A direction with less than this share of the largest variance is rounding error in float32 data.
_NEGLIGIBLE = 1e-9
# B adds no direction of which A leaves less than this share, and y has none left below it.
_EXPLAINED = 1e-6
_MOST_LEVERAGE, _TIE = 0.99, 1e-3
_LEAST_ELSEWHERE = 0.25
# The simulated noise: its correlations from row to row, and the columns for each.
_MEMORIES, _SIMULATED_COLUMNS = (0, 0.5, 0.8, 0.95), 128


def contiguous_blocks(split: Split, in_time: Array, most: int = N_BLOCKS) -> Array:
    """Return a block for each of the used rows `in_time`. Repeats and trials are not divided."""
    _, earliest, item = np.unique(split.first[in_time], return_index=True, return_inverse=True)
    is_first = earliest[item] == np.arange(len(in_time))
    position, n_distinct = np.cumsum(is_first) - 1, len(earliest)
    run = split.run[in_time]
    n_blocks = max(1, min(most, n_distinct // _ROWS_PER_BLOCK))
    if split.has_trials and len(np.unique(run[is_first])) >= n_blocks:
        position = position[np.searchsorted(run, run)]
    return np.unique((position * n_blocks // n_distinct)[earliest[item]], return_inverse=True)[1]


def blocks_within_folds(split: Split, in_time: Array) -> Split:
    """Cut each fold into contiguous blocks, and return a split whose folds are those blocks."""
    block, n_blocks = np.full(len(split.fold), -1), 0
    for fold in np.flatnonzero(split.counts):
        rows = in_time[split.fold[in_time] == fold]
        block[rows] = n_blocks + contiguous_blocks(
            split, rows, round(N_BLOCKS * len(rows) / len(in_time))
        )
        n_blocks = block[rows].max() + 1
    return replace(split, fold=block, n_folds=int(n_blocks))


def leave_out_r2(moments: StoredMoments, *, n_jobs: int) -> Array:
    """Return the attainable R² of each target, and then its R² without each block.

    The targets must be centred in each block. With X centred too, let Gⱼ = XⱼᵀXⱼ, sⱼ = Xⱼᵀyⱼ and
    qⱼ = yⱼᵀyⱼ have the sums G, s and q.

    With βⱼ = (G - Gⱼ)⁻¹(s - sⱼ), which has not seen block j, R² = Σ sⱼᵀβⱼ / q is unbiased, however
    many the predictors: see Kline, Saggio and Sølvsten, "Leave-out estimation of variance
    components". Its jackknife error follows from the fits' own R², (s - sⱼ)ᵀβⱼ / (q - qⱼ), adjusted
    for the number of predictors. That is NaN for an empty block.

    A direction that lies almost wholly in one block, as a rare indicator's does, would give βⱼ, and
    so R², a variance without bound, which the jackknife does not see. So the other blocks count as
    holding at least `_LEAST_ELSEWHERE` of every direction.
    """
    counts, filled = moments.counts, np.flatnonzero(moments.counts).tolist()
    r2 = np.full((1 + len(counts), moments.n_targets), np.nan, np.float32)
    energy, sums = to_numpy(moments.energy), moments.targets
    freedom = counts.sum() - counts - len(filled) + 1
    if not filled or freedom[filled].min() <= len(energy):
        return r2
    x, xx = to_numpy(moments.x), to_numpy(moments.xx)
    grams = xx - x[:, :, np.newaxis] * x[:, np.newaxis] / counts.clip(1)[:, np.newaxis, np.newaxis]
    gram = grams.sum(axis=0) + np.diag(np.where(energy > 0, _NEGLIGIBLE * energy, 1))
    xy, yy = sums.xy.sum(0), to_numpy(sums.yy).sum(axis=0, dtype=float)

    def without(block: int) -> Array:
        root = like(_inverse_factor_without(gram, grams[block]), xy)
        rest, left_out = root @ (xy - sums.xy[block]), root @ sums.xy[block]
        total = yy - to_numpy(sums.yy[block])
        unexplained = 1 - to_numpy(dots(rest, rest)) / np.where(total > 0, total, np.nan)
        r2[1 + block] = 1 - unexplained * freedom[block] / (
            freedom[block] - np.count_nonzero(energy)
        )
        return to_numpy(dots(left_out, rest))

    held_out = sum(map_fits(without, filled, moments, n_jobs=n_jobs, progress=False, label=""))
    r2[0] = held_out / np.where(yy > 0, yy, np.nan)
    return r2


def _inverse_factor_without(whole: Array, part: Array) -> Array:
    """Return R with RᵀR = (whole - part)⁻¹, keeping `_LEAST_ELSEWHERE` of each direction."""
    try:
        np.linalg.cholesky((1 - _LEAST_ELSEWHERE) * whole - part)
    except np.linalg.LinAlgError:
        leverage, directions = eigh(part, whole)
        return (directions / np.sqrt(np.maximum(1 - leverage, _LEAST_ELSEWHERE))).T
    return inverse_factor(whole - part)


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


class BlockFlips:
    """The null distribution of a sum of products H between blocks that are not neighbours."""

    def __init__(self, signs: Array) -> None:
        """Take (flips, blocks) signs."""
        self.far = np.triu_indices(signs.shape[1], 2)
        self._flips = (signs[:, self.far[0]] * signs[:, self.far[1]]).astype(np.float32)

    def __call__(self, statistic: Array, far: Array) -> Array:
        """Return `Evidence.z`, given each target's T and its (targets, far pairs) H."""
        spread = 2 * np.sqrt(np.einsum("tp,tp->t", far, far, dtype=np.float64))
        z = np.vstack([statistic, 2 * self._flips @ far.T]) / np.where(spread > 0, spread, np.inf)
        # A draw that flips no sign may equal the observed value, and must count despite rounding.
        z[0] -= _TIE
        return z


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

        self._flips = BlockFlips(signs)
        self._far = self._flips.far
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
        z = self._flips(statistic, far)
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
