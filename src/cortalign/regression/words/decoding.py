"""Decode words from the brain: predict each one's features, and rank it among other words.

    components(features[word]) ≈ Wᵀ responses[word, lag, :],  for each lag on its own

Both sides are centred in about 40 contiguous blocks of words, which removes drift. With Sⱼ = XⱼᵀYⱼ
for block j and a fixed penalty, Hⱼₖ = tr(Sⱼᵀ(XᵀX + αI)⁻¹Sₖ) is how well block j's part of the
decoder does on block k. Flipping the blocks' signs, as in `engine.blocks`, then tests it, and
counts that each word both trains and tests. Permuting words under fixed predictions would not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.parallel import even_slices, parallel_map, progress_bar
from ..._core.results import Result, axes, labels_of
from ..._core.runs import as_runs
from ..._core.tables import word_codes
from ...stats.pvalues import max_statistic_p, permutation_p
from ..engine.blocks import FEWEST_BLOCKS, BlockFlips
from ..engine.budget import items_per_step
from ..engine.crossval import Selection, cross_validate, select_penalties
from ..engine.diagnostics import MOST_SHIFTS, reachable_level
from ..engine.folds import too_few_rows
from ..engine.linalg import inverse_factor, sum_by
from ..engine.moments import StoredMoments, TargetSums
from ..engine.pca import FeatureRows
from ..engine.ridge import DEFAULT_ALPHAS, Ridge
from .added import cells_of, random_signs
from .epochs import Windows, samples_of, word_tables
from .inputs import WordOptions, Words, locate_words

# The test's fixed penalty, as a share of each electrode's sum of squares.
_TEST_PENALTY = 0.1
_MOST_CANDIDATES = 2000
# Similarities that are compared at once.
_PAIRS_AT_ONCE = 2**18


class WordDecoding(Result):
    """How well held-out words are told from others by all electrodes, from `decode_words`.

    Attributes
    ----------
    lags : array, shape (lags,)
    auc : array, shape (lags,)
        The mean of `word_auc`. Chance is 0.5.
    top_k : array, shape (ks,)
    accuracy : array, shape (ks, lags)
        The share of words that fewer than k candidates beat.
    chance : array, shape (ks,)
        The accuracy when each prediction is paired with a distant word.
    p, p_uncorrected : array, shape (lags,)
        With and without correction for the family-wise error over lags.
    significant : array, shape (lags,)
        Whether `p` is at most the level, and `auc` above chance.
    word_auc : array, shape (words, lags)
        The share of a word's candidates that are further from the prediction than it is, by cosine
        similarity; NaN for unused words. Average it over any kind of word.
    fold : array, shape (words,)
        Each word's fold, or -1 if it was left out. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the words left out for it.
    """

    table_axes = ("lag",)

    lags: Array = labels_of("lag")
    auc: Array = axes("lag")
    top_k: Array = labels_of("k")
    accuracy: Array = axes("k", "lag")
    chance: Array = axes("k")
    p: Array = axes("lag")
    p_uncorrected: Array = axes("lag")
    significant: Array = axes("lag")
    word_auc: Array = axes("word", "lag")
    fold: Array
    left_out: dict[str, Array]


def decode_words(
    features: Any,
    signal: Any,
    onsets: Any = None,
    *,
    fs: float | None = None,
    zero_shot: bool = False,
    n_candidates: int = 100,
    top_k: Sequence[int] = (1, 5, 10),
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    centre_runs: bool | None = None,
    subset: Any = None,
    names: Names | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> WordDecoding:
    """Predict each held-out word's features from all electrodes, and rank it among candidates.

    A word's candidates are the held-out words around it, but for other instances of itself. Every
    word is a candidate as often as it is the truth, so frequent words give no advantage. Missing
    responses count as the electrode's mean.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`. Words are told apart by ``word`` in the table or the Epochs'
        metadata, else by what the features carry, else by their rows being equal.
    zero_shot : bool
        Use one instance of each word, drawn by `rng`, so that no tested word was trained on [1]_.
    n_candidates : int
        The most words that are ranked together, the true one included.
    top_k : list of int
        The ranks at which to give the accuracy.
    n_flips, level, rng
        As in `unique_test`.
    n_components : int or None
        Principal components of the features, in which words are compared. One PCA serves all folds;
        it sees no response.
    alphas : float or array
        Ridge penalties on the standardised electrodes, chosen per lag inside the training folds.
    lags, window, folds, gap, centre_runs, subset, names, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    WordDecoding

    References
    ----------
    .. [1] Goldstein et al., "Alignment of brain embeddings and artificial contextual embeddings in
       natural language points to common geometric patterns".

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> features, noise = np.random.default_rng(0).standard_normal((2, 600, 8))
    >>> decoding = ca.regression.decode_words(features, features + noise)
    >>> print(decoding.auc.round(1), decoding.significant)
    [0.9] [ True]
    """
    options, seed = WordOptions.among(locals()), seed_of(rng)
    level = reachable_level(level, whole_number(n_flips, "n_flips", maximum=MOST_SHIFTS))
    whole_number(n_candidates, "n_candidates", minimum=2, maximum=_MOST_CANDIDATES)
    ranks = np.array([whole_number(k, "top_k") for k in np.ravel(top_k).tolist()], int)
    words = locate_words({"features": features}, signal, onsets, options)
    types = _word_types(words, features, word_tables(signal, onsets), zero_shot)
    if zero_shot:
        order = np.random.default_rng(seed).permutation(words.rows)
        kept = np.isin(np.arange(len(types)), order[np.unique(types[order], return_index=True)[1]])
        words = words.restricted(kept, "of a word that is already used")
    if np.count_nonzero(words.split.counts) < 2 or words.blocks.n_folds < FEWEST_BLOCKS:
        raise too_few_rows(
            len(words.rows), words.split.left_out, "words", f"{FEWEST_BLOCKS} blocks"
        )
    decoder = _Decoder(words, types[words.rows], n_candidates, n_flips, seed)

    n_lags, parts = len(words.lags), dict[int, tuple[Array, ...]]()
    batches = even_slices(slice(0, n_lags), items_per_step(8 * len(words.rows) * len(words.names)))
    with progress_bar(show=progress, label="Decoding", total=n_lags) as bar:
        for batch in batches:
            epochs, nearest = decoder.epochs(batch), words.responses.anchors[1][batch]
            together = [np.flatnonzero(nearest == anchor) for anchor in np.unique(nearest)]
            done = parallel_map(partial(decoder.at_lags, epochs), together, n_jobs=n_jobs)
            for positions, outputs in zip(together, done, strict=True):
                parts.update(zip((batch.start + positions).tolist(), outputs, strict=True))
                bar.update(len(positions))
    beaten, by_chance, z = map(np.column_stack, zip(*map(parts.get, range(n_lags)), strict=True))

    is_ranked = decoder.n_rivals > 0
    word_auc = np.full((len(types), n_lags), np.nan, np.float32)
    word_auc[words.rows[is_ranked]] = 1 - beaten[is_ranked] / decoder.n_rivals[is_ranked, None]
    auc = word_auc[words.rows[is_ranked]].mean(axis=0, dtype=float)
    p = max_statistic_p(z[0], z[1:])
    settings = {"zero_shot": zero_shot, "n_candidates": n_candidates, "n_flips": n_flips}
    return WordDecoding(
        settings=words.settings(words.models[0]) | settings | {"level": level, "seed": seed},
        lags=words.lags,
        auc=auc,
        top_k=ranks,
        accuracy=np.array([(k - beaten[is_ranked]).clip(0, 1).mean(axis=0) for k in ranks]),
        chance=np.array([(k - by_chance[is_ranked]).clip(0, 1).mean() for k in ranks]),
        p=p,
        p_uncorrected=permutation_p(z[0], z[1:]),
        significant=(p <= level) & (auc > 0.5),
        word_auc=word_auc,
        fold=words.split.fold,
        left_out=words.split.left_out,
    )


def _word_types(words: Words, features: Any, tables: list[Any], are_needed: bool) -> Array:
    """Return a number for each word, from 0, that is the same for all its instances."""
    runs = as_runs(features)
    if all(isinstance(table, pd.DataFrame) and "word" in table for table in tables):
        return pd.factorize(word_codes(pd.concat(tables)["word"], "onsets.word"))[0]
    if all(getattr(run, "word_codes", None) is not None for run in runs):
        return pd.factorize(np.concatenate([run.word_codes for run in runs]))[0]
    joined = [row for inputs in words.models[0][:1] for run in inputs.runs for row in run]
    types = pd.factorize(np.array([hash(row.tobytes()) for row in joined]))[0]
    used = types[words.rows[words.split.distinct[words.rows]]]
    if are_needed and len(np.unique(used)) > 0.9 * len(used):
        raise ValueError(
            "zero_shot needs to know the words. Give onsets as a table with the column word, or "
            "features as a Signal with word_codes."
        )
    return types


@dataclass(frozen=True)
class _Pools:
    """Words that are ranked together, padded to one size."""

    rows: Array  # (pools, size)
    is_real: Array  # like rows
    is_rival: Array  # (pools, size, size)
    distant: Array  # like rows: the place of a word half a pool away
    targets: Array  # (pools, components, size), of unit length


class _Decoder:
    """What all lags share: the targets, the blocks and the candidates."""

    def __init__(self, words: Words, types: Array, size: int, n_flips: int, seed: int) -> None:
        self._words, rows, block = words, words.rows, words.blocks.fold[words.rows]
        self._cell = cells_of(block, words.split.run_group[words.responses.run[rows]])
        self._blocks = [slice(*ends) for ends in pairwise(words.blocks.fold_edges)]
        self._fold_of = words.split.fold[rows[words.blocks.fold_edges[:-1]]]
        self._flips = BlockFlips(random_signs(n_flips, block, seed))
        layout = rows, np.array([0, len(rows)]), None, self._cell
        parts = [
            FeatureRows(inputs.runs, inputs.columns, *layout).components(inputs.size)
            for inputs in words.models[0]
        ]
        self._targets = np.hstack(parts)
        ties = np.zeros(self._targets.shape[1], int)
        self._ridge = Ridge(words.ridge.penalties, ties=ties)
        self._yy = sum_by(words.split.fold[rows], self._targets**2, words.split.n_folds)
        folds = [slice(*ends) for ends in pairwise(words.split.fold_edges) if np.diff(ends)]
        pools = [pool for fold in folds for pool in even_slices(fold, size)]
        at_once = max(1, _PAIRS_AT_ONCE // size**2)
        self._pools = [
            self._pooled(pools[some], types) for some in even_slices(slice(0, len(pools)), at_once)
        ]
        self.n_rivals = np.concatenate([p.is_rival.sum(axis=2)[p.is_real] for p in self._pools])
        if not self.n_rivals.any():
            raise ValueError("No fold has two different words to tell apart.")

    def _pooled(self, pools: list[slice], types: Array) -> _Pools:
        starts, stops = np.array([[pool.start, pool.stop] for pool in pools]).T[..., np.newaxis]
        places, sizes = np.arange((stops - starts).max()), stops - starts
        rows, is_real = np.minimum(starts + places, stops - 1), places < sizes
        is_rival = (types[rows][:, :, None] != types[rows][:, None]) & is_real[:, np.newaxis]
        lengths = np.linalg.norm(self._targets[rows], axis=2, keepdims=True)
        targets = self._targets[rows] / np.where(lengths > 0, lengths, 1)
        distant = (places + sizes // 2) % sizes
        return _Pools(rows, is_real, is_rival, distant, targets.swapaxes(1, 2).copy())

    def epochs(self, lags: slice) -> Array:
        """Return centred (words, lags, electrodes) responses."""
        words, everyone = self._words, slice(None)
        responses = replace(words.responses, lags=words.responses.lags[lags])
        windows = Windows(responses, words.signal_columns, words.rows, self._cell, self._cell)
        samples = [samples_of(responses.runs, stretch, everyone) for stretch in windows.stretches]
        return windows.centred(samples, everyone).values

    def at_lags(self, epochs: Array, lags: Array) -> list[tuple[Array, Array, Array]]:
        """Return, for each of some close lags, what `_ranks` does and the test's z."""
        outputs, n_folds, selection = {}, self._words.split.n_folds, None
        for lag in np.roll(lags, -(len(lags) // 2)):
            x = np.ascontiguousarray(epochs[:, lag])
            xx = np.stack([x[rows].T @ x[rows] for rows in self._blocks]).astype(float)
            xy = np.stack([x[rows].T @ self._targets[rows] for rows in self._blocks]).astype(float)
            moments = [self._moments(xx, xy)] * n_folds
            selection = selection or select_penalties(moments, self._ridge, n_jobs=1)
            outputs[lag] = *self._ranks(self._predicted(x, moments, selection)), self._z(xx, xy)
        return [outputs[lag] for lag in lags]

    def _moments(self, xx: Array, xy: Array) -> StoredMoments:
        counts, yy = self._words.split.counts, self._yy.astype(float)
        xx, xy = (sum_by(self._fold_of, sums, len(counts)) for sums in (xx, xy))
        # Referenced electrodes are collinear, and rounding must not make that indefinite.
        np.einsum("fee->fe", xx)[...] *= 1 + 1e-5
        return StoredMoments(counts, np.zeros(xx.shape[:2]), xx, TargetSums(0 * yy, yy, xy))

    def _predicted(self, x: Array, moments: list[StoredMoments], selection: Selection) -> Array:
        fits = cross_validate(
            moments, self._ridge, selection=selection, keep_fits=True, n_jobs=1
        ).fits
        predicted, edges = np.zeros_like(self._targets), self._words.split.fold_edges
        for fold, fit in fits.items():
            rows = slice(*edges[fold : fold + 2])
            predicted[rows] = x[rows] @ fit.weights.astype(np.float32)
        return predicted

    def _ranks(self, predicted: Array) -> tuple[Array, Array]:
        """Return how many rivals beat each word, with ties as half; and that for a distant word."""
        found: list[list[Array]] = [[], []]
        for pools in self._pools:
            similar = predicted[pools.rows] @ pools.targets
            unrelated = np.take_along_axis(similar, pools.distant[..., np.newaxis], axis=1)
            for beaten, pairs in zip(found, (similar, unrelated), strict=True):
                truth = pairs.diagonal(0, 1, 2)[..., np.newaxis]
                score = (pairs > truth).view(np.uint8) + (pairs >= truth).view(np.uint8)
                score *= pools.is_rival
                beaten.append(score.sum(axis=2, dtype=np.uint16)[pools.is_real] / 2)
        return np.concatenate(found[0]), np.concatenate(found[1])

    def _z(self, xx: Array, xy: Array) -> Array:
        gram = xx.sum(axis=0)
        penalty = np.where(gram.diagonal() > 0, _TEST_PENALTY * gram.diagonal(), 1)
        scores = (inverse_factor(gram + np.diag(penalty)) @ xy).reshape(len(xy), -1)
        far = (scores @ scores.T)[self._flips.far][np.newaxis]
        return self._flips(2 * far.sum(axis=1), far)[:, 0]
