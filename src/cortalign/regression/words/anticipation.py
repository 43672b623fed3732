"""Test whether an electrode carries a word's features before the word begins.

An encoding curve cannot say: earlier words' responses are still going on, and their features
predict this word's. So all words' responses are fitted at once, to the signal in bins,

    signal(t) ≈ Σ over words and lags of w(lag)ᵀ features[word] · h(t - onset[word] - lag),

and the terms for bins that end before a word's onset are tested, given those for the later ones.
After the onset h is a triangle, so that a response is interpolated to each word's exact time.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.devices import Device
from ..._core.memory import check_memory
from ..._core.results import Result, axes, labels_of
from ..._core.timebase import n_samples
from ..engine.blocks import AddedScores, orthonormal
from ..engine.diagnostics import MOST_SHIFTS, reachable_level, warn_unscored
from ..engine.linalg import sum_by
from ..engine.pca import FeatureRows
from .added import Answer, cells_of, fitted_widths, in_blocks, random_signs
from .epochs import window_means
from .inputs import FeatureSet, WordOptions, Words, locate_words

_DEFAULT_LAGS = (-0.4, 1.2)
# Filters and imprecise onsets smear a response this many seconds backwards.
_MARGIN = 0.05
# The model of what follows a word has at most this many columns, and this share of the bins.
_MOST_COLUMNS, _MOST_SHARE = 3000, 1 / 4
_MOST_BINS, _BYTES_PER_VALUE = 200, 16


class AnticipationTest(Result):
    """Evidence that electrodes carry words' features before their onsets, from `anticipation_test`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    lags : array, shape (lags,)
        Seconds from word onset to each bin's centre. The negative ones are tested.
    curves : array, shape (lags, electrodes)
        The deconvolved response: the variance over words of what the features predict at each lag,
        with every other lag and word accounted for, as a share of the binned signal's variance. It
        is a product of fits to two halves of the data, so it is unbiased, and may be negative.
    unique : array, shape (electrodes,)
        The share of the binned signal's variance that only the lags before onset explain.
    p, p_uncorrected : array, shape (electrodes,)
        With and without correction for the family-wise error over electrodes.
    significant : array, shape (electrodes,)
        Whether `p` is at most the level.
    fold : array, shape (words,)
        Each tested word's block, or -1. Runs are joined end to end.
    left_out : dict
        For each reason, the positions in `fold` of the words that were not tested for it.
    """

    names: Array = labels_of("electrode")
    lags: Array = labels_of("lag")
    curves: Array = axes("lag", "electrode")
    unique: Array = axes("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    significant: Array = axes("electrode")
    fold: Array
    left_out: dict[str, Array]


def anticipation_test(
    features: Any,
    signal: Any,
    onsets: Any,
    given: Any = None,
    *,
    fs: float | None = None,
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    centre_runs: bool | None = None,
    subset: Any = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> AnticipationTest:
    """Test whether features predict the signal before word onset, beyond what follows each word.

    The overlapping responses to all words are fitted at once. What follows a word is modelled by as
    many of the features' components as the data can bear; what precedes it, by `n_components`. The
    test is that of `unique_test`. A response to the onsets themselves is allowed for at all lags.

    Parameters
    ----------
    features, signal, onsets, fs
        As in `encode_words`, with a continuous signal.
    given : like `features`, optional
        More features to which the electrode may respond after each onset, such as the speech
        embedding. A response to the sound that `features` cannot express may pass for anticipation.
    n_flips, level, rng
        As in `unique_test`.
    lags : array, optional
        Only the first and last count: the test covers the time from the first to the onset, and
        responses may last until the last. By default -0.4 s, and at least 1.2 s.
    window : float, optional
        The bins' length; by default 0.2 s.
    subset : boolean array, shape (words,), or a list with one per run, optional
        The words whose anticipation is tested. The responses to the others are still fitted.
    folds, gap
        These only leave words untested: those with negative labels, and any in a `gap`.
    n_components, centre_runs, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    AnticipationTest

    Examples
    --------
    >>> import numpy as np, cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> samples, signal = 20 + rng.integers(2, 6, 900).cumsum(), rng.standard_normal((3400, 2))
    >>> features = rng.standard_normal(900)
    >>> signal[samples + 2] += features[:, None]  # both follow the word
    >>> signal[samples - 3, 0] += features  # the first also leads it
    >>> ca.regression.anticipation_test(features, signal, samples / 10, fs=10).significant
    array([ True, False])
    """
    span = np.array(_DEFAULT_LAGS) if lags is None else lags
    options = WordOptions.among(locals(), lags=span, gap=gap or 0)
    level = reachable_level(level, whole_number(n_flips, "n_flips", maximum=MOST_SHIFTS))
    if onsets is None:
        raise TypeError("onsets are needed: overlapping responses are fitted to the whole signal.")
    models, seed = (
        {"features": features} | ({} if given is None else {"given": given}),
        seed_of(rng),
    )
    words = locate_words(models, signal, onsets, options, n_fitted=0, any_edge=True)
    responses = words.responses
    step = n_samples(responses.window, responses.fs) / responses.fs
    n_before = round(-responses.lags.min() / step)
    n_after = int(np.ceil(max(responses.lags.max(), _DEFAULT_LAGS[1]) / step - 1e-9))
    if n_before < 1:
        raise ValueError(f"lags must start at least one window ({step:g} s) before the onset.")

    if max(n_before, n_after) > _MOST_BINS:
        raise ValueError(
            f"lags may reach at most {_MOST_BINS} windows of {step:g} s from the onset."
        )

    rows, block = in_blocks(words)
    bins = _Bins(words, rows, block, step, n_before, n_after)
    tested = np.isin(np.arange(len(responses.onset)), rows)[:, np.newaxis]
    everyone = np.ones(tested.shape, np.float32)
    room = int(min(_MOST_COLUMNS, _MOST_SHARE * len(bins.block)) / n_after)
    widths = fitted_widths({inputs: inputs.width for inputs in words.sets}, room)
    sizes = {inputs: max(size, inputs.size) for inputs, size in widths.items()}
    check_memory(
        _BYTES_PER_VALUE * len(bins.block) * n_after * sum(sizes.values()),
        f"Deconvolving {len(bins.block)} bins",
        "Use fewer components, a longer window, or fewer runs at a time.",
    )
    components = {inputs: _components(words, inputs, size) for inputs, size in sizes.items()}
    leading = np.hstack([components[inputs][:, : inputs.size] for inputs in words.models[0]])
    timing = [bins.design(lag, np.c_[everyone, tested]) for lag in range(-n_before, n_after)]
    whole = np.hstack(list(components.values()))
    after = np.hstack([*timing, *(bins.design(lag, whole) for lag in range(n_after))])
    before = np.hstack([bins.design(lag, leading * tested) for lag in range(-n_before, 0)])
    if 2 * (after.shape[1] + before.shape[1]) > len(after):
        raise ValueError(
            f"The recording is too short: {len(after)} bins for {after.shape[1] + before.shape[1]} "
            "predictors. Give more data, or use a smaller n_components."
        )
    signs = random_signs(n_flips, bins.block, seed)
    scores = AddedScores(
        orthonormal(before), orthonormal(after), bins.block, bins.cell, signs, words.place
    )
    values, present = bins.signal()
    evidence = scores(values)
    answer = Answer(
        evidence.share / present, np.where(np.isnan(evidence.share), np.nan, evidence.z)
    )
    warn_unscored(answer.share, words.names, words.signal_columns.gain == 0)
    parts = [before, *(bins.design(lag, leading) for lag in range(n_after))]
    curves = _curves(
        np.hstack([*parts, *timing]), values, bins.block, leading[rows], n_before + n_after
    )
    fold = np.full(len(tested), -1)
    fold[rows] = block
    settings = words.settings(words.models[0]) | {"n_flips": n_flips, "level": level, "seed": seed}
    return AnticipationTest(
        settings=settings | {"n_components": n_components, "folds": int(block.max()) + 1},
        names=words.names,
        lags=(np.arange(-n_before, n_after) + 0.5) * step - _MARGIN,
        curves=curves / present,
        unique=answer.share,
        p=answer.p,
        p_uncorrected=answer.p_uncorrected,
        significant=answer.p <= level,
        fold=fold,
        left_out=words.split.left_out,
    )


class _Bins:
    """The bins of the signal around the tested words, in order of block."""

    def __init__(
        self, words: Words, rows: Array, block: Array, step: float, n_before: int, n_after: int
    ) -> None:
        self._words, self._step, responses = words, step, words.responses
        counts = [int(seconds / step + 1e-9) for seconds in responses.durations]
        self._edges = np.cumsum([0, *counts])
        # Each word's onset in bins from its run's start, and the first bin that ends after it.
        position = np.nan_to_num(
            (responses.onset - _MARGIN) / step + 0.5 / responses.fs / step, nan=-1e9
        ).clip(-1e9, 1e9)
        self._first, self._late = np.floor(position).astype(int), position % 1
        block_of = np.full(self._edges[-1], -1)
        for lag in sorted(range(-n_before, n_after), key=abs, reverse=True):
            index = self._index(lag)[rows]
            block_of[index[index >= 0]] = block[index >= 0]
        self._kept = np.argsort(block_of, kind="stable")[np.count_nonzero(block_of < 0) :]
        self.block = np.unique(block_of[self._kept], return_inverse=True)[1]
        run = np.searchsorted(self._edges, self._kept, side="right") - 1
        self.cell = cells_of(self.block, words.split.run_group[run])

    def design(self, lag: int, values: Array) -> Array:
        """Return the centred (bins, columns) design for the words' `values` at one lag, in bins."""
        parts = {lag: np.ones(len(values))}
        if lag >= 0:
            # The triangle peaks lag + 1 bins after the onset, between the ends of two bins.
            parts = {lag: 1 - self._late, lag + 1: self._late}
        design = np.zeros((len(self._kept), values.shape[1]), np.float32)
        for offset, weights in parts.items():
            index = self._index(offset)
            words = np.flatnonzero(index >= 0)
            shape = (self._edges[-1], len(values))
            spread = sparse.csr_array(
                (weights[words].astype(np.float32), (index[words], words)), shape
            )
            design += spread[self._kept] @ values
        return self._centred(design, np.ones((len(design), 1), np.float32))

    def signal(self) -> tuple[Array, Array]:
        """Return the centred (bins, electrodes) signal, 0 where missing, and the share present."""
        responses, columns = self._words.responses, self._words.signal_columns
        centres = [
            (np.arange(n) + 0.5) * self._step - 0.5 / responses.fs for n in np.diff(self._edges)
        ]
        cut = [
            window_means(run, times[:, np.newaxis], responses.fs, self._step, np.float64)[:, 0]
            - level
            for run, times, level in zip(responses.runs, centres, columns.level, strict=True)
        ]
        values = np.concatenate(cut)[self._kept] * columns.gain
        is_present = (~np.isnan(values)).astype(np.float32)
        centred = self._centred(np.nan_to_num(values).astype(np.float32), is_present) * is_present
        return centred, is_present.mean(axis=0).clip(1e-9)

    def _index(self, lag: int) -> Array:
        """Return the bin at `lag` from each word, among all runs' bins; -1 outside its run."""
        run, local = self._words.responses.run, self._first + lag
        return np.where(
            (local >= 0) & (local < np.diff(self._edges)[run]), self._edges[run] + local, -1
        )

    def _centred(self, values: Array, is_present: Array) -> Array:
        n_cells = self.cell.max() + 1
        means = sum_by(self.cell, values, n_cells) / sum_by(self.cell, is_present, n_cells).clip(1)
        return values - means[self.cell]


def _components(words: Words, features: FeatureSet, size: int) -> Array:
    """Return every word's leading components, each of unit norm; zeros where it has none."""
    rows = np.flatnonzero(~features.columns.incomplete)
    cell = np.unique(words.split.run_group[words.responses.run[rows]], return_inverse=True)[1]
    reader = FeatureRows(
        features.runs, features.columns, rows, np.array([0, len(rows)]), None, cell
    )
    basis = orthonormal(reader.standardised(), size)
    components = np.zeros((len(features.columns.incomplete), basis.shape[1]), np.float32)
    components[rows] = basis
    return components


def _curves(design: Array, values: Array, block: Array, components: Array, n_lags: int) -> Array:
    """Return (lags, electrodes) products of the weights from the odd and the even blocks."""
    size, weights = components.shape[1], []
    for half in (block % 2 == 0, block % 2 == 1):
        x = design[half].astype(np.float64)
        gram = x.T @ x
        gram[np.diag_indices_from(gram)] *= 1 + 1e-6
        gram[np.diag_indices_from(gram)] += 1e-12
        weights.append(
            np.linalg.solve(gram, x.T @ values[half])[: n_lags * size].reshape(n_lags, size, -1)
        )
    covariance = np.atleast_2d(np.cov(components, rowvar=False))
    variance = np.mean(values.astype(np.float64) ** 2, axis=0)
    return np.einsum("lce,lce->le", covariance @ weights[0], weights[1]) / np.where(
        variance > 0, variance, np.nan
    )
