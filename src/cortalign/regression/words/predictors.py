"""The predictors of word-locked models, and their sums per fold.

Principal components come in one version per fold, fitted without that fold. Features that are used
as they are have a single version.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from ..._core.checks import Array
from ..._core.devices import Place, to_place
from ..._core.memory import check_memory
from ..._core.parallel import even_slices
from ..engine.budget import CHUNK_VALUES, feature_dtype
from ..engine.crossval import Fit
from ..engine.folds import Split
from ..engine.linalg import sum_by, to_numpy
from ..engine.moments import CellSums, StoredMoments, TargetSums
from ..engine.pca import FeatureRows
from .inputs import FeatureSet, Words

# Sets that hold the same thing differ by rounding, which least squares would take for a predictor.
# Independent noise of this relative variance drowns that, and nothing else.
_BLUR = 1e-7


class PredictorSet:
    """One set of features, read as (rows, versions, size)."""

    def __init__(self, features: FeatureRows, bases: Array | None, dtype: str) -> None:
        self.bases, self.level, self.gain = bases, features.level, features.columns.gain
        self.dtype = dtype
        # Components let go of the features, which need not then travel to a cluster's workers.
        self._source = features if bases is None else features.scores(bases, dtype)
        self.shape = (1, features.n_features) if bases is None else (len(bases), bases.shape[2])

    def read(self, rows: slice | Array) -> Array:
        """Return some rows of every version."""
        source = self._source
        values = source.read(rows, self.dtype) if isinstance(source, FeatureRows) else source[rows]
        return values.reshape(-1, *self.shape)

    def last_version(self) -> "PredictorSet":
        """Return a set that has only that version."""
        single = copy(self)
        if not isinstance(self._source, FeatureRows):
            single._source, single.shape = self._source[:, -1:], (1, self.shape[1])
        return single


@dataclass(frozen=True, eq=False)
class Predictors:
    """One model's sets side by side; the last `n_nuisance` columns are to be regressed out."""

    sets: list[PredictorSet]
    fold_edges: Array
    place: Place
    n_nuisance: int
    cell: Array  # (rows,) as numbered in `Split.cell_table`
    cell_edges: Array
    is_centred: bool

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of versions and of columns."""
        return self.sets[0].shape[0], sum(part.shape[1] for part in self.sets)

    @property
    def sizes(self) -> list[int]:
        """The number of columns in each set, but for the nuisance."""
        sizes = np.array([part.shape[1] for part in self.sets])
        return sizes[sizes.cumsum() <= sizes.sum() - self.n_nuisance].tolist()

    @classmethod
    def over(cls, sets: list[PredictorSet], words: Words, split: Split) -> "Predictors":
        """Return a model of `sets`, whose rows are the `words`, with sums per fold of `split`."""
        cell_of, cell_edges = split.cell_table
        cell = cell_of[split.fold[words.rows], words.responses.run[words.rows]]
        layout = split.fold_edges, words.place, words.n_nuisance, cell, cell_edges
        return cls(sets, *layout, split.is_centred)

    @classmethod
    def in_blocks(cls, models: list["Predictors"], words: Words) -> list["Predictors"]:
        """Return the `models` with sums per block, and one version: no response shaped any."""
        single = cache(PredictorSet.last_version)
        return [cls.over(list(map(single, model.sets)), words, words.blocks) for model in models]

    def pieces(self) -> Iterator[tuple[int, slice]]:
        """Yield (fold, rows) pairs that cover all rows, each small enough to read at once."""
        longest = CHUNK_VALUES // (2 * self.shape[0] * self.shape[1])
        for fold in range(len(self.fold_edges) - 1):
            for piece in even_slices(slice(*self.fold_edges[fold : fold + 2]), max(longest, 4096)):
                yield fold, piece

    def version_for(self, fold: int) -> int:
        """Return the version that is used to test `fold`; the fold after the last is all rows."""
        return min(fold, self.shape[0] - 1)

    def read(self, rows: slice | Array, fold: int) -> Array:
        """Return the predictors that test `fold`, shape (rows, columns)."""
        return np.hstack([part.read(rows)[:, self.version_for(fold)] for part in self.sets])

    def moments(self, present: Array, targets: list[TargetSums]) -> list[StoredMoments]:
        """Return each version's moments over the mask `present`, given its sums with the targets.

        With cells, these are about the mean of each cell's present rows, as the targets must be.
        """
        everyone = np.ones(len(present), bool)
        sums = self._complete.present(present, everyone, self._sums)
        versions = zip(np.hsplit(sums.x, self.shape[0]), sums.xx, targets, strict=True)
        no_targets = to_place(sums.xy, self.place)
        moments = []
        for x, xx, with_targets in versions:
            version = replace(sums, x=x, xx=to_place(xx, self.place), xy=no_targets)
            moments.append(replace(version.moments(self.is_centred), targets=with_targets))
        return moments

    def in_feature_units(self, fit: Fit) -> Fit:
        """Express a fit to the last version as a fit to the user's own features."""
        edges = np.cumsum([part.shape[1] for part in self.sets])[:-1]
        weights = np.vstack(
            [
                (part if block.bases is None else block.bases[-1] @ part)
                * block.gain[:, np.newaxis]
                for block, part in zip(self.sets, np.split(fit.weights, edges), strict=True)
            ]
        )
        level = np.concatenate([part.level for part in self.sets])
        return Fit(weights, fit.intercept - level @ weights)

    @cached_property
    def _complete(self) -> CellSums:
        return self._sums(np.ones(self.fold_edges[-1], bool))

    def _sums(self, mask: Array) -> CellSums:
        """Return sums without targets: the versions side by side in Σx, and stacked in Σxxᵀ."""
        (n_versions, size), n_folds, n_cells = (
            self.shape,
            len(self.fold_edges) - 1,
            self.cell_edges[-1],
        )
        x, xx = np.zeros((n_cells, n_versions * size)), np.zeros((n_versions, n_folds, size, size))
        for fold, piece in self.pieces():
            if mask[piece].any():
                rows = piece if mask[piece].all() else piece.start + np.flatnonzero(mask[piece])
                parts = [part.read(rows) for part in self.sets]
                values = np.concatenate(parts, axis=2, dtype=np.float64)
                x += sum_by(self.cell[rows], values.reshape(len(values), -1), n_cells)
                values = to_place(values, self.place)
                for version in range(n_versions):
                    xx[version, fold] += to_numpy(values[:, version].T @ values[:, version])
        if self.n_nuisance or (len(self.sets) > 1 and self.sets[0].bases is not None):
            xx[..., range(size), range(size)] *= 1 + _BLUR
        counts, nothing = np.bincount(self.cell[mask], minlength=n_cells), xx[0, :, :, :0]
        return CellSums(counts, x, x[:, :0], xx, nothing, nothing[:, 0], self.cell_edges)


def build_predictors(
    words: Words, *, with_all_rows: bool = False, like: list[Predictors] | None = None
) -> list[Predictors]:
    """Return each model's predictors; with the components of `like`, if that is given."""
    n_folds = words.split.n_folds
    models = [[*sets, *words.nuisance] for sets in words.models]
    n_versions = n_folds if words.is_reduced else 1
    scores = len(words.rows) * sum(features.size for features in words.sets) * words.is_reduced
    grams = n_folds * sum(sum(features.size for features in sets) ** 2 for sets in models)
    check_memory(
        n_versions * (4 * scores + 8 * grams),
        f"Holding the predictors of {len(words.rows)} words",
        "Use a smaller n_components or nuisance_components, or fewer models at a time.",
    )
    given = {
        features: part.bases
        for sets, predictors in zip(models, like or [], strict=False)
        for features, part in zip(sets, predictors.sets, strict=True)
    }
    is_fragile = words.ridge.is_weak or bool(words.nuisance)
    dtype = feature_dtype(max(features.size for features in words.sets), is_fragile=is_fragile)

    def build(features: FeatureSet) -> PredictorSet:
        rows, bases = words.rows_of(features), given.get(features)
        if words.is_reduced and bases is None:
            options = {"with_all_rows": with_all_rows, "progress": words.options.progress}
            bases = rows.bases(features.size, n_jobs=words.options.n_jobs, **options)
        return PredictorSet(rows, bases, "float32" if words.is_reduced else dtype)

    built = {features: build(features) for features in words.sets}
    return [Predictors.over([built[s] for s in sets], words, words.split) for sets in models]
