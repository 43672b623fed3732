"""Rows that single targets lack, as a correction to a lagged Gram matrix that all share.

Leaving out the rows Z, taken about the shared mean and with sum s, turns the centred Gram matrix G
into ``G - ZᵀZ - ssᵀ / n`` for the n rows that remain. Z is never built: Zw is a convolution.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import device

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..engine.columns import shared_patterns
from ..engine.folds import Split
from ..engine.linalg import Tensor, cast, like, namespace, on_demand, precision
from ..engine.moments import MIN_TEST_ROWS, FoldMoments, Moments, TargetSums
from .gram import LaggedMoments, column_groups, lagged_moments
from .series import Blocks, Series, Stretch, fold_stretches, present_rows

# Targets' gaps are multiplied side by side, in batches of this many samples, to stay in the cache.
_SAMPLES_AT_ONCE = 4096

# Targets are alike, at first sight, if they lack the same ones of this many parts of the recording.
_COARSE_PARTS = 50
# In operations, as measured: the delay per predictor in a factor and per target in a step.
_FACTOR_DELAY, _STEP_DELAY = 1e6, 1e7
_STEPS, _SOLVES = 3, 60


@dataclass(frozen=True)
class Gap:
    """One target's missing rows. Row i holds the samples at ``positions[i : i + lags]``."""

    positions: Array  # of each stretch's samples, oldest first, and of one more
    is_row: Array  # whether a missing row starts at each position


@dataclass(frozen=True)
class Gaps:
    """What each target lacks of a set of shared rows."""

    samples: Tensor  # (samples, features)
    gaps: list[Gap | None]  # per target
    n_lacking: Array  # (targets,)
    n_left: Tensor
    mean: Tensor  # (predictors,) of the shared rows
    place: Place

    @on_demand
    def sums(self) -> Tensor:
        """Return the sum s of the missing rows, shape (predictors, targets)."""
        return self._column_sums(False) - self.mean[:, None] * like(self.n_lacking, self.mean)

    @on_demand
    def squares(self) -> Tensor:
        """Return what each centred sum of squares loses, shape (predictors, targets)."""
        mean, sums = self.mean[:, None], self.sums
        about_mean = self._column_sums(True) - mean * (2 * sums + mean * like(self.n_lacking, mean))
        return about_mean + sums * sums / self.n_left

    def times(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what the Gram matrix times `weights` loses; each column is one of `targets`."""
        lost = self._zeros(len(targets), len(self.mean))
        totals = self._zeros(len(targets))
        for columns, samples, predictions in self._predictions(weights, targets):
            totals[columns] = predictions.sum(1)
            lost[columns] = self._correlate(samples, predictions)
        return (
            lost.T
            + self.sums[:, targets] * (totals / self.n_left[targets])
            - self.mean[:, None] * totals
        )

    def quadratic_form(self, weights: Tensor, targets: Array) -> Tensor:
        """Return what wᵀGw loses, for each column w of `weights`."""
        squares, totals = self._zeros(2, len(targets))
        for columns, _, predictions in self._predictions(weights, targets):
            squares[columns], totals[columns] = (predictions**2).sum(1), predictions.sum(1)
        return squares + totals * totals / self.n_left[targets]

    @property
    def _n_lags(self) -> int:
        return len(self.mean) // self.samples.shape[1]

    def _zeros(self, *shape: int) -> Tensor:
        return namespace(self.mean).zeros(shape, dtype=self.mean.dtype, device=device(self.mean))

    def _batches(self, targets: Array) -> Iterator[tuple[Array, Tensor, Tensor]]:
        """Yield columns that have a gap, their (columns, samples, features), and their rows."""
        pending = [(column, gap) for column, t in enumerate(targets) if (gap := self.gaps[t])]
        pending.sort(key=lambda item: -len(item[1].positions))
        while pending:
            longest = len(pending[0][1].positions)
            size = min(max(1, _SAMPLES_AT_ONCE // longest), len(pending))
            batch, pending = pending[:size], pending[size:]
            positions, is_row = np.zeros((size, longest), int), np.zeros((size, longest))
            for at, (_, gap) in enumerate(batch):
                end = len(gap.positions)
                positions[at, :end], is_row[at, :end] = gap.positions, gap.is_row
            samples = namespace(self.mean).take(
                self.samples, to_place(positions.ravel(), self.place), axis=0
            )
            columns = np.array([column for column, _ in batch])
            rows = like(is_row, self.mean)[:, : -self._n_lags]
            yield columns, samples.reshape(size, longest, -1), rows

    def _predictions(
        self, weights: Tensor, targets: Array
    ) -> Iterator[tuple[Array, Tensor, Tensor]]:
        """Like `_batches`, with Zw in place of the rows."""
        offsets = (self.mean @ weights)[:, None]
        by_lag = weights.T.reshape(-1).reshape(len(targets), self._n_lags, -1)
        for columns, samples, is_row in self._batches(targets):
            predictions = _by_row(by_lag[columns] @ samples.swapaxes(1, 2)).sum(1)
            yield columns, samples, (predictions - offsets[columns]) * is_row

    def _correlate(self, samples: Tensor, per_row: Tensor) -> Tensor:
        """Return each column's uncentred rows, weighted by `per_row` and summed."""
        spread = self._zeros(len(samples), self._n_lags, samples.shape[1])
        _by_row(spread)[...] = per_row[:, None]
        return (spread @ samples).reshape(len(samples), -1)

    def _column_sums(self, is_squared: bool) -> Tensor:
        sums = self._zeros(len(self.gaps), len(self.mean))
        for columns, samples, is_row in self._batches(np.arange(len(self.gaps))):
            sums[columns] = self._correlate(samples**2 if is_squared else samples, is_row)
        return sums.T


def _by_row(by_sample: Tensor) -> Tensor:
    """Return a view of (columns, lags, samples) that has row i's samples at position i."""
    n_columns, n_lags, n_samples = by_sample.shape
    skewed = by_sample.reshape(n_columns, -1)[:, n_lags - 1 : -1]
    return skewed.reshape(n_columns, n_lags, n_samples - 1)[..., : n_samples - n_lags]


def find_families(
    missing: list[Array], split: Split, n_lags: int, n_features: int, fewest_rows: int
) -> list[Array]:
    """Group the targets, given each one's missing ranges of rows, into those that share a design.

    Targets get a design of their own where that is quicker than correcting the shared one, or
    where they keep fewer than half of its rows, or than `fewest_rows`.
    """
    targets, patterns = zip(*shared_patterns(missing), strict=True)
    if len(patterns) == 1:
        return list(targets)
    size, n_rows = n_lags * n_features, len(split.fold)
    own_design = size**3 / 3 + _FACTOR_DELAY * size + 3000 * n_rows * n_features / _SOLVES

    def present(members: Array) -> Array:
        return present_rows(split, [patterns[member] for member in members])

    def counts(rows: Array) -> Array:
        return np.bincount(split.fold[rows], minlength=split.n_folds)

    def split_off(group: Array, keys: list[Array]) -> Iterator[Array]:
        shared, staying = present(group), []
        whole = counts(shared)
        for alike, _ in shared_patterns([keys[member] for member in group]):
            own = present(group[alike])
            left, lacking = counts(own), shared & ~own
            n_samples = lacking.sum() + n_lags * np.count_nonzero(np.diff(lacking)) / 2
            step = 2 * size**2 + 8 * size * n_samples + _STEP_DELAY
            n_targets = sum(len(targets[member]) for member in group[alike])
            if lacking.any() and (
                n_targets * _STEPS * step > own_design
                or left.sum() < max(whole.sum() / 2, fewest_rows)
                or (left[whole > 0] < MIN_TEST_ROWS).any()
            ):
                yield group[alike]
            else:
                staying.append(group[alike])
        if staying:
            yield np.concatenate(staying)

    filled, coarse = [], []
    for member in range(len(patterns)):
        rows = present(np.array([member]))
        filled.append(counts(rows) > 0)
        coarse.append(np.array([part.any() for part in np.array_split(rows, _COARSE_PARTS)]))
    # Penalties are chosen on the folds that have rows, so a family must agree on those.
    groups = [members for members, _ in shared_patterns(filled)]
    for keys in (coarse, list(patterns)):
        groups = [part for group in groups for part in split_off(group, keys)]
    return [np.sort(np.concatenate([targets[member] for member in group])) for group in groups]


class GapRows:
    """Where each target of a family lacks rows that others have."""

    def __init__(
        self, missing: list[Array], split: Split, first_lag: int, n_lags: int, place: Place
    ) -> None:
        self._first_sample, self._n_lags, self._place = 1 - first_lag - n_lags, n_lags, place
        # Samples are numbered over all runs, with room around each for what the lags reach.
        self._starts = split.run_edges + n_lags * np.arange(len(split.run_edges))
        self.lacking = np.zeros((split.n_folds, len(missing)), int)
        shared, found = present_rows(split, missing), []
        for targets, ranges in shared_patterns(missing):
            lacking = shared & ~present_rows(split, [ranges])
            if lacking.any():
                counts = np.bincount(split.fold[lacking], minlength=split.n_folds)
                self.lacking[:, targets] = counts[:, np.newaxis]
                found.append((targets, *self._locate(fold_stretches(split, lacking))))
        self._needed = np.unique(np.concatenate([np.zeros(0, int), *(own[1] for own in found)]))
        self._patterns = [
            (targets, np.searchsorted(self._needed, numbers), is_row, fold)
            for targets, numbers, is_row, fold in found
        ]

    def read(self, features: Series) -> Tensor:
        """Return the samples of `features` that the missing rows reach."""
        samples = np.empty((len(self._needed), features.n_columns))
        runs = np.searchsorted(self._starts, self._needed, side="right") - 1
        breaks = np.flatnonzero((np.diff(self._needed) > 1) | (np.diff(runs) > 0)) + 1
        for at, values in zip([0, *breaks], np.split(samples, breaks), strict=True):
            start = self._needed[at] - self._starts[runs[at]] + self._first_sample
            features.fill(values, runs[at], int(start))
        return to_place(samples, self._place)

    def leave_out(
        self, shared: Moments, folds: Sequence[int], samples: Tensor, sums: TargetSums
    ) -> Moments:
        """Correct the moments over `folds`, in which missing targets counted as zero."""
        n_lacking, dtype = self.lacking[list(folds)].sum(axis=0), precision(shared.xy)
        is_chosen = np.isin(np.arange(len(self.lacking)), folds)
        per_target: list[Gap | None] = [None] * len(n_lacking)
        for targets, positions, is_row, fold in self._patterns:
            if n_lacking[targets[0]]:
                chosen = is_chosen[fold]
                gap = Gap(positions[chosen], is_row[chosen])
                for target in targets:
                    per_target[target] = gap
        n_left = like(shared.n - n_lacking, sums.y)
        gaps = Gaps(
            cast(samples, dtype),
            per_target,
            n_lacking,
            cast(n_left, dtype),
            shared.x_mean,
            self._place,
        )
        y_mean, yy = (cast(part, dtype) for part in sums.mean_and_squares(folds, n_left))
        return replace(shared, y_mean=y_mean, xy=shared.xy + gaps.sums * y_mean, yy=yy, gaps=gaps)

    def _locate(self, by_fold: list[list[Stretch]]) -> tuple[Array, Array, Array]:
        """Return the numbers of the samples, whether a row starts at each, and its fold."""
        fold, run, start, stop = np.transpose(
            [(fold, *stretch) for fold, own in enumerate(by_fold) for stretch in own]
        )
        sizes = stop - start + self._n_lags
        within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        numbers = np.repeat(self._starts[run] + start, sizes) + within
        return numbers, within < np.repeat(stop - start, sizes), np.repeat(fold, sizes)


@dataclass(frozen=True)
class Family:
    """Targets that are solved together, over the rows that any of them has."""

    targets: Array
    blocks: list[Blocks]
    gaps: GapRows | None

    @classmethod
    def of(
        cls,
        targets: Array,
        missing: list[Array],
        split: Split,
        first_lag: int,
        n_lags: int,
        place: Place,
    ) -> "Family":
        """Take some targets, and the missing ranges of rows of each of them."""
        stretches = fold_stretches(split, present_rows(split, missing))
        gaps = GapRows(missing, split, first_lag, n_lags, place)
        blocks = [Blocks(own, first_lag, n_lags, place) for own in stretches]
        return cls(targets, blocks, gaps if gaps.lacking.any() else None)

    @property
    def counts(self) -> Array:
        """The rows that each target has in each fold, shape (folds, targets)."""
        shared = np.array([[fold.n_rows] for fold in self.blocks])
        return shared - (np.zeros_like(self.targets) if self.gaps is None else self.gaps.lacking)

    @property
    def has_gap(self) -> Array:
        """Whether each target lacks some of the shared rows."""
        return self.counts.sum(axis=0) < sum(fold.n_rows for fold in self.blocks)

    def gap_samples(self, features: Series) -> Tensor | None:
        """Return the samples of `features` that the gaps reach, if there are gaps."""
        return None if self.gaps is None else self.gaps.read(features)

    def shared_moments(
        self, features: Series, targets: Series, dtype: str, n_jobs: int
    ) -> LaggedMoments:
        """Gather the moments of the shared rows, in which a missing target counts as zero."""
        groups = column_groups(targets.n_columns, features.n_columns, self.blocks)
        return lagged_moments(
            features, list(map(targets.select, groups)), self.blocks, dtype, n_jobs
        )

    def moments(self, features: Series, targets: Series, dtype: str, n_jobs: int) -> FoldMoments:
        """Gather the moments of each target's own rows."""
        shared = self.shared_moments(features, targets, dtype, n_jobs)
        if self.gaps is None:
            return shared
        return GappedMoments(shared, self.gaps, self.gaps.read(features))


@dataclass(frozen=True)
class GappedMoments:
    """`FoldMoments` in which each target lacks some of the shared rows."""

    shared: LaggedMoments
    rows: GapRows
    samples: Tensor

    @property
    def counts(self) -> Array:
        """The number of shared rows in each fold."""
        return self.shared.counts

    @property
    def energy(self) -> Tensor:
        """See `FoldMoments`."""
        return self.shared.energy

    @property
    def n_targets(self) -> int:
        """See `FoldMoments`."""
        return self.shared.n_targets

    @property
    def lacking(self) -> Array:
        """The number of those rows that each target lacks, shape (folds, targets)."""
        return self.rows.lacking

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        shared = self.shared.of(folds, dtype)
        return self.rows.leave_out(shared, folds, self.samples, self.shared.targets)
