"""Plan the passes of a causal model over windows of a stream of tokens.

A state depends only on the tokens up to it. So windows with the same start share one pass, and
padding on the right needs no mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor

from .._core.cache import Cache, digest
from .._core.checks import Array
from .engine import Engine
from .rows import shard_edges

# Enough tokens to tell one place in a text from most others.
_MARK_TOKENS = 8


@dataclass(frozen=True)
class TextBatch:
    """The passes that serve some windows."""

    ids: Tensor  # (tokens, passes)
    positions: Tensor  # (wanted, passes): where each pass is read, padded with zeros
    slots: tuple[Tensor, Tensor]  # where each window is in `positions`


@dataclass(frozen=True)
class TextWindows:
    """Window i is `prefix` and then ``ids[starts[i]:stops[i]]``, and is read at its last token.

    These are `rows.Windows`. Where predictions are scored, `targets` has each one's next token.
    """

    ids: Array
    prefix: Sequence[int]
    starts: Array
    stops: Array
    targets: Array | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Array:
        """The number of tokens in each window."""
        return len(self.prefix) + self.stops - self.starts

    def shards(self) -> list[Array]:
        """Group the windows that are not empty, in order, keeping those of one pass together."""
        order = np.lexsort((self.stops, self.starts))
        rows = order[self.lengths[order] > 0]
        passes = np.flatnonzero(np.diff(self.starts[rows], prepend=-1))
        ends = self.stops[rows[passes], np.newaxis] - np.arange(1, _MARK_TOKENS + 1)
        edges = np.append(passes, len(rows))[shard_edges(self.ids[np.maximum(ends, 0)])]
        return [rows[start:stop] for start, stop in pairwise(edges)]

    def part(self, rows: Array) -> "TextWindows":
        """Return the windows `rows`, with only the tokens that they span."""
        starts, stops = self.starts[rows], self.stops[rows]
        first, targets = starts.min(), None if self.targets is None else self.targets[rows]
        ids = self.ids[first : stops.max()]
        return TextWindows(ids, self.prefix, starts - first, stops - first, targets)

    def key(self, rows: Array, cache: Cache) -> str:
        """Return a digest of the tokens that `rows` read."""
        return digest(*vars(self.part(rows)).values())

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        """Group `rows` into batches of passes of similar length."""
        lengths = len(self.prefix) + self.stops[rows] - self.starts[rows]
        _, shared = np.unique(self.starts[rows], return_inverse=True)
        pass_lengths = np.zeros(len(rows), np.int64)
        np.maximum.at(pass_lengths, shared, lengths)
        order = np.lexsort((shared, -pass_lengths[shared]))
        rows, shared = rows[order], shared[order]
        edges = [*np.flatnonzero(np.diff(shared, prepend=-1)), len(rows)]
        batches, first = [], 0
        while first < len(edges) - 1:
            n_passes = max(1, n_positions // pass_lengths[shared[edges[first]]])
            stop = min(first + n_passes, len(edges) - 1)
            batches.append(rows[edges[first] : edges[stop]])
            first = stop
        return batches

    def gather(self, engine: Engine, rows: Array, *, share: bool = True) -> TextBatch:
        """Build the passes for the windows `rows`; one for each if they may not `share`."""
        starts, stops = self.starts[rows], self.stops[rows]
        new_pass = np.diff(starts, prepend=-1) != 0 if share else np.ones(len(rows), bool)
        column, leaders = np.cumsum(new_pass) - 1, np.flatnonzero(new_pass)
        slot = np.arange(len(rows)) - leaders[column]
        positions = np.zeros((slot.max() + 1, len(leaders)), np.int64)
        positions[slot, column] = len(self.prefix) + stops - starts - 1
        # A short pass is padded with its own last token, so that no later word enters the model.
        text = starts[leaders] + np.arange((stops - starts).max())[:, np.newaxis]
        text = np.minimum(text, np.maximum.reduceat(stops, leaders) - 1)
        opening = np.repeat(np.array(self.prefix, np.int64)[:, np.newaxis], len(leaders), axis=1)
        ids = np.concatenate([opening, self.ids[text]])
        slots = engine.tensor(slot), engine.tensor(column)
        return TextBatch(engine.tensor(ids), engine.tensor(positions), slots)
