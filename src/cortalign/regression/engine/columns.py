"""Find each column's level, range and missing values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.messages import listing
from ..._core.parallel import parallel_map
from ..._core.runs import run_label
from ..._core.signals import Samples

_CHUNK_VALUES = 2**20
_LONG_ROW = 2048
# A range below this many rounding steps of the values themselves is no signal.
_FLAT_STEPS = 4


@dataclass(frozen=True)
class Columns:
    """What is needed to bring columns of any unit and offset near zero, ahead of float32 work."""

    level: Array  # (runs, columns) mean, to within rounding; 0 where there is no value
    spread: Array  # (runs, columns) maximum minus minimum; 0 where flat or missing
    count: Array  # (runs, columns) values that are not NaN
    incomplete: Array  # (rows of all runs,) whether a row holds a NaN

    @cached_property
    def overall_level(self) -> Array:
        """The mean over all runs."""
        return (self.level * self.count).sum(axis=0) / np.maximum(self.count.sum(axis=0), 1)

    @cached_property
    def gain(self) -> Array:
        """A factor per column that brings its range within groups to 1; 0 for a flat column."""
        return _reciprocal(self.spread.max(axis=0))

    def pooled(self, run_group: Array) -> "Columns":
        """Give the runs of each group one level, and the range that they have together."""
        level, spread = self.level.copy(), self.spread.copy()
        for group in np.flatnonzero(np.bincount(run_group) > 1):
            runs = run_group == group
            count = self.count[runs]
            mean = (level[runs] * count).sum(axis=0) / np.maximum(count.sum(axis=0), 1)
            between = np.ptp(np.where(count > 0, level[runs], mean), axis=0)
            between[between <= 1e-12 * np.abs(mean)] = 0
            level[runs], spread[runs] = mean, spread[runs].max(axis=0) + between
        return replace(self, level=level, spread=spread)


def survey(
    runs: Sequence[Samples], name: str, *, run_group: Array | None = None, n_jobs: int
) -> Columns:
    """Describe the columns of `runs`, refusing infinite values.

    Runs in the same group, by default all, are described together.
    """
    n_columns = runs[0].shape[1]
    step = max(1, _CHUNK_VALUES // n_columns)
    chunks = [(i, start) for i, run in enumerate(runs) for start in range(0, run.shape[0], step)]

    def describe(chunk: tuple[int, int]) -> tuple[Array, ...]:
        block = np.asarray(runs[chunk[0]][chunk[1] : chunk[1] + step, :])
        block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
        low, high = _over_rows(np.fmin, block), _over_rows(np.fmax, block)
        if np.isinf([low, high]).any():
            raise ValueError(
                f"{run_label(name, chunk[0], len(runs))} holds infinite values in column "
                f"{listing(np.flatnonzero(np.isinf([low, high]).any(0)))}. Mark bad values as NaN."
            )
        total, count = _over_rows(np.add, block, np.float64), np.full(n_columns, len(block))
        gappy = np.isnan(total)
        values = np.ascontiguousarray(block.T[gappy])
        missing = np.isnan(values)
        total[gappy] = values.sum(axis=1, dtype=np.float64, where=~missing)
        count[gappy] -= np.count_nonzero(missing, axis=1)
        return low, high, total, count, missing.any(axis=0)

    low, high = np.full((2, len(runs), n_columns), np.nan)
    total, count = np.zeros((2, len(runs), n_columns))
    incomplete = [np.zeros(0, bool)]
    for (run, _), part in zip(chunks, parallel_map(describe, chunks, n_jobs=n_jobs), strict=True):
        low[run], high[run] = np.fmin(low[run], part[0]), np.fmax(high[run], part[1])
        total[run] += part[2]
        count[run] += part[3]
        incomplete.append(part[4])
    level = np.where(low == high, low, total / np.maximum(count, 1))
    is_flat = ~(high - low > _FLAT_STEPS * np.finfo(np.float64).eps * np.abs(level))
    by_run = Columns(level, np.where(is_flat, 0, high - low), count, np.concatenate(incomplete))
    return by_run.pooled(np.zeros(len(runs), int) if run_group is None else run_group)


def check_varies(columns: Columns, name: str) -> None:
    """Refuse predictors of which no column varies within a group of runs."""
    if columns.gain.any():
        return
    if columns.pooled(np.zeros(len(columns.level), int)).gain.any():
        raise ValueError(
            f"Every column of {name} is constant within each run, and each run loses its mean, so "
            "nothing is left to predict from. Pass centre_runs=False to keep the runs' differences."
        )
    verb = "are" if name == "features" else "is"
    raise ValueError(f"{name} {verb} constant or empty: there is nothing to predict from.")


def shared_patterns(patterns: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Group electrodes whose data is missing in the same places; yield (electrodes, pattern)."""
    groups: dict[bytes, list[int]] = {}
    for electrode, pattern in enumerate(patterns):
        groups.setdefault(pattern.tobytes(), []).append(electrode)
    for electrodes in groups.values():
        yield np.array(electrodes), patterns[electrodes[0]]


def _over_rows(operation: np.ufunc, block: Array, dtype: Any = None) -> Array:
    """Reduce along the first axis. numpy is slow on short rows, so several are laid end to end."""
    n_joined = _LONG_ROW // block.shape[1]
    if block.flags.c_contiguous and 1 < n_joined <= len(block):
        whole = len(block) // n_joined * n_joined
        joined = operation.reduce(block[:whole].reshape(-1, n_joined * block.shape[1]), 0, dtype)
        block = np.vstack([joined.reshape(n_joined, -1), block[whole:]])
    return operation.reduce(block, 0, dtype)


def _reciprocal(spread: Array) -> Array:
    return 1 / np.where(spread > 0, spread, np.inf)
