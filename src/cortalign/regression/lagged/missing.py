"""Rows that single targets lack, as a correction to a lagged Gram matrix that all share.

Let G be the Gram matrix of the shared rows about their mean, and Z the rows that one target lacks,
about the same mean. With s the sum of Z's rows and n the number of rows that remain, that target's
own centred Gram matrix is

    G - ZᵀZ - ssᵀ / n.

Where rows are centred in cells, each cell has such a term. Z is never built: Zw is a convolution of
the stimulus around the gap. Targets that lack few rows form a family, which shares one factor of G
and corrects it by conjugate gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import device

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.parallel import even_slices
from ..engine.columns import Columns, shared_patterns
from ..engine.folds import Split
from ..engine.linalg import Tensor, cast, dots, like, namespace, on_demand, precision
from ..engine.moments import MIN_TEST_ROWS, FoldMoments, Moments, TargetSums
from .gram import LaggedMoments, column_groups, lagged_moments
from .series import Blocks, Series, Stretch, fold_stretches, present_rows

# Targets' gaps are multiplied side by side, in batches of this many samples, to stay in the cache.
_SAMPLES_AT_ONCE = 4096
_LAYOUTS_KEPT = 8

# Targets are alike, at first sight, if they lack the same ones of this many parts of the recording.
_COARSE_PARTS = 50
# Overheads, as the number of operations that would take as long: of a factor, per predictor, and of
# a step of conjugate gradients (CG), per target.
_FACTOR_DELAY, _STEP_DELAY = 1e6, 1e7
# The usual steps in one solve, and solves in one fit.
_STEPS, _SOLVES = 3, 60
# Filled values improve the covariance that the next round fills them from.
_FILLING_ROUNDS, _SHRINKAGE = 3, 1e-4


@dataclass(frozen=True)
class Gap:
    """A target's missing rows in one cell. Row i has the samples at ``positions[i : i + lags]``."""

    positions: Array  # of each stretch's samples, oldest first, and of one more
    is_row: Array  # whether a missing row starts at each position
    cell: int
    n_left: int  # rows of the cell that the target has


@dataclass(frozen=True)
class _Layout:
    """Gaps side by side, padded to one length."""

    columns: Array  # the column that each gap belongs to
    cells: Array
    positions: Tensor  # (gaps × samples,)
    is_row: Tensor  # (gaps, rows)
    n_left: Tensor  # (gaps, 1) at least 1

    @on_demand
    def _members(self) -> tuple[Array, Tensor]:
        columns, position = np.unique(self.columns, return_inverse=True)
        return columns, like(position == np.c_[: len(columns)], self.is_row)

    def add(self, per_gap: Tensor, totals: Tensor) -> None:
        """Add each gap's entry to the row of `totals` for its column."""
        columns, members = self._members
        if len(columns) == len(per_gap):
            totals[self.columns] += per_gap
        else:
            totals[columns] += members @ per_gap


@dataclass(frozen=True)
class _Batch:
    """Some features around the gaps of a layout."""

    layout: _Layout
    samples: Tensor  # (gaps, samples, features)
    means: Tensor  # (gaps, predictors) of each gap's cell

    def weighted_rows(self, weights: Tensor, power: int = 1) -> Tensor:
        """Return each gap's uncentred rows to a `power`, summed with (gaps, rows) `weights`."""
        xp, (n_gaps, n_samples, _) = namespace(weights), self.samples.shape
        shape = (n_gaps, n_samples - weights.shape[1], n_samples)
        by_sample = xp.zeros(shape, dtype=weights.dtype, device=device(weights))
        _by_row(by_sample)[...] = weights[:, None]
        return (by_sample @ (self.samples if power == 1 else self.samples**power)).reshape(
            n_gaps, -1
        )

    def centred_rows(self, weights: Tensor) -> Tensor:
        """Return Zᵀ `weights`, shape (gaps, predictors); with weights of 1, that is s."""
        return self.weighted_rows(weights) - self.means * weights.sum(1)[:, None]

    def predictions(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return p = Zw for (columns, predictors) weights, and p + Σp / n; both (gaps, rows)."""
        weights, is_row = weights[self.layout.columns], self.layout.is_row
        by_lag = weights.reshape(len(weights), -1, self.samples.shape[2])
        predicted = _by_row(by_lag @ self.samples.swapaxes(1, 2)).sum(1)
        predicted = (predicted - dots(weights.T, self.means.T)[:, None]) * is_row
        return predicted, predicted + predicted.sum(1)[:, None] / self.layout.n_left * is_row


@dataclass(frozen=True)
class Gaps:
    """The `MissingRows` of a lagged design."""

    samples: list[Tensor]  # each (samples, some features); only what is read is joined
    layouts: Callable[[tuple[int, ...]], list[_Layout]]  # of the gaps of some targets
    n_lacking: Array  # (targets,)
    n_left: Tensor
    means: Tensor  # (cells, predictors) of the shared rows; without cells, their one mean
    has_cells: bool

    def among(self, samples: list[Tensor], *shared: Moments) -> "Gaps":
        """Return the same gaps in other features: those of each of `shared`, side by side."""
        dtype, n_lags = precision(self.means), shared[0].xx.sums.shape[0]
        means = [part.xx.sums.cell_means if self.has_cells else part.x_mean for part in shared]
        by_lag = [cast(mean, dtype).reshape(len(self.means), n_lags, -1) for mean in means]
        joined = namespace(self.means).concat(by_lag, axis=2).reshape(len(self.means), -1)
        return replace(self, samples=samples, means=joined)

    def left_out_of(self, shared: Moments, y_mean: Tensor, yy: Tensor) -> Moments:
        """Correct moments in which missing targets counted as zero, given the targets' own."""
        xy = shared.xy if self.has_cells else shared.xy + self.sums * y_mean
        return replace(shared, y_mean=y_mean, xy=xy, yy=yy, gaps=self)

    @on_demand
    def sums(self) -> Tensor:
        """See `MissingRows`. Rows that are centred in cells keep a mean of zero."""
        sums = self._zeros(len(self.n_lacking))
        for batch in () if self.has_cells else self._batches():
            batch.layout.add(batch.centred_rows(batch.layout.is_row), sums)
        return sums.T

    @on_demand
    def squares(self) -> Tensor:
        """See `MissingRows`."""
        squares = self._zeros(len(self.n_lacking))
        for batch in self._batches():
            is_row = batch.layout.is_row
            sums, about_mean = batch.centred_rows(is_row), batch.weighted_rows(is_row, 2)
            about_mean -= batch.means * (2 * sums + batch.means * is_row.sum(1)[:, None])
            batch.layout.add(about_mean + sums * sums / batch.layout.n_left, squares)
        return squares.T

    def times(self, weights: Tensor, targets: Array) -> Tensor:
        """See `MissingRows`."""
        lost, by_column = self._zeros(len(targets)), _transposed(weights)
        for batch in self._batches(targets):
            batch.layout.add(batch.centred_rows(batch.predictions(by_column)[1]), lost)
        return lost.T

    def quadratic_form(self, weights: Tensor, targets: Array) -> Tensor:
        """See `MissingRows`."""
        lost, by_column = self._zeros(len(targets))[:, 0], _transposed(weights)
        for batch in self._batches(targets):
            predicted, per_row = batch.predictions(by_column)
            batch.layout.add((predicted * per_row).sum(1), lost)
        return lost

    def predicted(self, weights: Tensor, y_mean: Tensor) -> list[Tensor]:
        """Return what the models of all targets predict in their gaps, for `products`."""
        by_column = _transposed(weights)
        return [
            batch.predictions(by_column)[1]
            + y_mean[batch.layout.columns, None] * batch.layout.is_row
            for batch in self._batches()
        ]

    def products(self, predicted: list[Tensor]) -> Tensor:
        """Return what XᵀY gains if the gaps are filled with those values."""
        gained = self._zeros(len(self.n_lacking))
        for batch, values in zip(self._batches(), predicted, strict=True):
            batch.layout.add(batch.centred_rows(values), gained)
        return gained.T

    def _zeros(self, n_columns: int) -> Tensor:
        xp, shape = namespace(self.means), (n_columns, self.means.shape[1])
        return xp.zeros(shape, dtype=self.means.dtype, device=device(self.means))

    def _batches(self, targets: Array | None = None) -> Iterator[_Batch]:
        xp, dtype = namespace(self.means), precision(self.means)
        chosen = range(len(self.n_lacking)) if targets is None else targets.tolist()
        for layout in self.layouts(tuple(chosen)):
            parts = [cast(xp.take(part, layout.positions, axis=0), dtype) for part in self.samples]
            samples = parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)
            by_gap = samples.reshape(len(layout.columns), -1, samples.shape[1])
            yield _Batch(layout, by_gap, self.means[layout.cells])


def _lay_out(gaps: list[list[Gap]], n_lags: int, dtype: str, place: Place) -> list[_Layout]:
    """Take each column's gaps, and put those of like length together."""
    pending = [(column, gap) for column, of_column in enumerate(gaps) for gap in of_column]
    pending.sort(key=lambda item: -len(item[1].positions))
    layouts = []
    while pending:
        longest = len(pending[0][1].positions)
        size = min(max(1, _SAMPLES_AT_ONCE // longest), len(pending))
        (columns, alike), pending = zip(*pending[:size], strict=True), pending[size:]
        positions, is_row = np.zeros((size, longest), int), np.zeros((size, longest), dtype)
        for at, gap in enumerate(alike):
            end = len(gap.positions)
            positions[at, :end], is_row[at, :end] = gap.positions, gap.is_row
        n_left = np.array([[max(gap.n_left, 1)] for gap in alike], dtype)
        parts = (to_place(part, place) for part in (positions.ravel(), is_row[:, :-n_lags], n_left))
        layouts.append(_Layout(np.array(columns), np.array([gap.cell for gap in alike]), *parts))
    return layouts


def _transposed(weights: Tensor) -> Tensor:
    """Return (columns, predictors) as a contiguous copy."""
    return weights.T.reshape(-1).reshape(weights.shape[1], -1)


def _by_row(by_sample: Tensor) -> Tensor:
    """Return a view of (gaps, lags, samples) with each lag moved so that a row's samples line up.

    Reading the array with lines one value shorter moves each line by one more than the last.
    """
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
    # Costs are in operations per solve: of factoring and gathering a design, and of one CG step.
    design_cost = size**3 / 3 + _FACTOR_DELAY * size + 3000 * n_rows * n_features / _SOLVES

    def present(members: Array) -> Array:
        return present_rows(split, [patterns[member] for member in members])

    def counts(rows: Array) -> Array:
        return np.bincount(split.fold[rows], minlength=split.n_folds)

    def split_off(group: Array, keys: list[Array]) -> Iterator[Array]:
        """Yield each set of patterns with equal `keys` that is better off alone, then the rest."""
        shared, staying = present(group), []
        whole = counts(shared)
        for alike, _ in shared_patterns([keys[member] for member in group]):
            kept = present(group[alike])
            left, lacking = counts(kept), shared & ~kept
            n_samples = lacking.sum() + n_lags * np.count_nonzero(np.diff(lacking)) / 2
            step_cost = 2 * size**2 + 8 * size * n_samples + _STEP_DELAY
            n_targets = sum(len(targets[member]) for member in group[alike])
            if lacking.any() and (
                n_targets * _STEPS * step_cost > design_cost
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
    # First try sets that lack roughly the same parts, such as a cable's electrodes, then each one.
    for keys in (coarse, list(patterns)):
        groups = [part for group in groups for part in split_off(group, keys)]
    return [np.sort(np.concatenate([targets[member] for member in group])) for group in groups]


class GapRows:
    """Where each target of a family lacks rows that others have."""

    def __init__(self, missing: list[Array], split: Split, blocks: list[Blocks]) -> None:
        first_lag, n_lags, place = blocks[0].first_lag, blocks[0].n_lags, blocks[0].place
        self._first_sample, self._n_lags, self._place = 1 - first_lag - n_lags, n_lags, place
        # Samples are numbered over all runs, with room around each for what the lags reach.
        self._starts = split.run_edges + n_lags * np.arange(len(split.run_edges))
        self.lacking = np.zeros((split.n_folds, len(missing)), int)
        shared, found = present_rows(split, missing), []
        # The position of each run's cell among those of each fold, and the sizes of those cells.
        self._cell_of = np.zeros((split.n_folds, len(split.run_group)), int)
        self._cell_sizes = [fold.cell_sizes for fold in blocks] if split.is_centred else None
        for cell_of, fold in zip(self._cell_of, blocks, strict=True):
            for position, cell in enumerate(fold.cells):
                cell_of[[fold.stretches[stretch][0] for stretch in cell]] = position
        for targets, ranges in shared_patterns(missing):
            lacking = shared & ~present_rows(split, [ranges])
            if lacking.any():
                counts = np.bincount(split.fold[lacking], minlength=split.n_folds)
                self.lacking[:, targets] = counts[:, np.newaxis]
                found.append((targets, *self._locate(fold_stretches(split, lacking))))
        self._needed = np.unique(
            np.concatenate([np.zeros(0, int), *(numbers for _, numbers, *_ in found)])
        )
        self._patterns = [
            (targets, np.searchsorted(self._needed, numbers), *rest)
            for targets, numbers, *rest in found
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
        sizes, means = np.array([shared.n]), shared.x_mean[None]
        # Where each fold's cells start among those of `folds`; -1 for the other folds.
        first_cell = np.where(np.isin(np.arange(len(self.lacking)), folds), 0, -1)
        if self._cell_sizes is not None:
            by_fold = [self._cell_sizes[fold] for fold in folds]
            first_cell[list(folds)] = np.cumsum([0, *map(len, by_fold[:-1])])
            sizes, means = np.concatenate(by_fold), cast(shared.xx.sums.cell_means, dtype)
        per_target: list[list[Gap]] = [[] for _ in n_lacking]
        for targets, positions, is_row, fold, cell_in_fold in self._patterns:
            cells = np.where(first_cell[fold] < 0, -1, first_cell[fold] + cell_in_fold)
            for cell in np.unique(cells[cells >= 0]).tolist():
                chosen = cells == cell
                gap = Gap(
                    positions[chosen], is_row[chosen], cell, sizes[cell] - is_row[chosen].sum()
                )
                for target in targets:
                    per_target[target].append(gap)

        @lru_cache(_LAYOUTS_KEPT)
        def layouts(targets: tuple[int, ...]) -> list[_Layout]:
            return _lay_out([per_target[t] for t in targets], self._n_lags, dtype, self._place)

        n_left, has_cells = like(shared.n - n_lacking, sums.y), self._cell_sizes is not None
        gaps = Gaps(
            [cast(samples, dtype)], layouts, n_lacking, cast(n_left, dtype), means, has_cells
        )
        y_mean, yy = (cast(part, dtype) for part in sums.mean_and_squares(folds, n_left))
        return gaps.left_out_of(shared, y_mean, yy)

    def _locate(self, by_fold: list[list[Stretch]]) -> tuple[Array, ...]:
        """Return the numbers of the samples, whether a row starts at each, its fold and cell."""
        fold, run, start, stop = np.transpose(
            [(fold, *stretch) for fold, stretches in enumerate(by_fold) for stretch in stretches]
        )
        sizes = stop - start + self._n_lags
        within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        numbers = np.repeat(self._starts[run] + start, sizes) + within
        is_row, cell = within < np.repeat(stop - start, sizes), self._cell_of[fold, run]
        return numbers, is_row, np.repeat(fold, sizes), np.repeat(cell, sizes)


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
        blocks = Blocks.by_fold(split, present_rows(split, missing), first_lag, n_lags, place)
        gaps = GapRows(missing, split, blocks)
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
    def sums(self) -> tuple[Tensor, Tensor]:
        """See `FoldMoments`. They are over the shared rows."""
        return self.shared.sums

    @property
    def lacking(self) -> Array:
        """The number of those rows that each target lacks, shape (folds, targets)."""
        return self.rows.lacking

    def of(self, folds: Sequence[int], dtype: str) -> Moments:
        """See `FoldMoments`."""
        shared = self.shared.of(folds, dtype)
        return self.rows.leave_out(shared, folds, self.samples, self.shared.targets)


def fill_missing(runs: list[Any], columns: Columns) -> list[Array]:
    """Return copies of (times, columns) runs with each NaN predicted from the rest of its row.

    With Λ the inverse of the columns' covariance, the missing part m of a row is expected to be
    ``-Λₘₘ⁻¹ Λₘₒ xₒ``, given the observed part o. A row that lacks most of the columns that ever
    vary stays missing.
    """
    varying = np.flatnonzero(columns.gain)
    filled = [np.array(run[:, :], np.result_type(np.float32, run.dtype)) for run in runs]
    levels, gain = columns.level[:, varying], columns.gain[varying]
    values = np.vstack([(x[:, varying] - m) * gain for x, m in zip(filled, levels, strict=True)])
    is_missing = np.isnan(values)
    values[is_missing] = 0
    n_missing = is_missing.sum(axis=1)
    is_lost = 2 * n_missing > len(varying)
    for _ in range(_FILLING_ROUNDS):
        covariance = values.T @ values
        inverse = np.linalg.inv(covariance + _SHRINKAGE * np.diag(covariance.diagonal()))
        for count in np.unique(n_missing[(n_missing > 0) & ~is_lost]):
            alike = np.flatnonzero(n_missing == count)
            for part in even_slices(slice(0, len(alike)), 2**22 // (count**2 + len(varying))):
                rows = alike[part]
                absent = np.nonzero(is_missing[rows])[1].reshape(len(rows), count)
                pull = np.take_along_axis((values[rows] * ~is_missing[rows]) @ inverse, absent, 1)
                among = inverse[absent[:, :, np.newaxis], absent[:, np.newaxis]]
                values[rows[:, np.newaxis], absent] = -np.linalg.solve(among, pull[..., None])[
                    ..., 0
                ]
    values[is_lost] = np.nan
    by_run = np.split(values, np.cumsum([len(run) for run in filled[:-1]]))
    for run, level, scaled in zip(filled, columns.level, by_run, strict=True):
        expected = np.tile(level, (len(run), 1))
        expected[:, varying] += scaled / gain
        np.copyto(run, expected, where=np.isnan(run))
    return filled
