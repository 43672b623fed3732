"""Give each window of audio or text its row of features, shard by shard.

Batches never cross a shard's edge, with or without a cache, so a row comes out the same whichever
other shards had to be computed.
"""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from .._core.checks import Array
from .._core.cluster import is_spread
from .._core.parallel import even_slices, progress_bar
from .cache import Cache, Sheets, digest
from .extraction import CARD_POSITIONS, CPU_POSITIONS, Extraction, Network

Key = TypeVar("Key")

# A shard's passes of the model: at least, about how many more, and at most.
_FEWEST_PASSES, _MORE_PASSES, _MOST_PASSES = 16, 64, 256
_WORDS_AT_ONCE = 4096


class Windows(Protocol):
    """The inputs of a model, one for each row of features."""

    def __len__(self) -> int: ...

    def shards(self) -> list[Array]:
        """Group the rows that have a window."""

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        """Group `rows` into batches of about `n_positions` tokens or frames."""

    def part(self, rows: Array) -> Self:
        """Return the windows `rows`, with no more of the input than they need."""

    def key(self, rows: Array, cache: Cache) -> str:
        """Return a digest of what the model gets for `rows`."""


class Correction(NamedTuple):
    """A change to features after they leave their shards, and a digest of it."""

    apply: Callable[[str, Array, Array], Array]  # from an output's name, its rows and their values
    key: str


def shard_edges(marks: Array) -> list[int]:
    """Return where to cut a series of passes, each of which has a row of integers in `marks`.

    A cut falls at a pass whose mark has a certain checksum. So after a pass is added or removed,
    the later cuts stay with the same passes, where cuts by count would all move.
    """
    checksums = (zlib.crc32(mark) for mark in np.ascontiguousarray(marks, "<i8"))
    marked = [at for at, checksum in enumerate(checksums) if checksum % _MORE_PASSES == 0]
    marked, edges = [*marked, len(marks)], [0]
    while edges[-1] < len(marks):
        following = marked[bisect_left(marked, min(edges[-1] + _FEWEST_PASSES, len(marks)))]
        edges.append(min(following, edges[-1] + _MOST_PASSES))
    return edges


def fill_rows(
    extraction: Extraction,
    network: Network,
    windows: Windows,
    widths: Mapping[Key, int],
    *,
    label: str,
    pooled: Array | None = None,
    correction: Correction | None = None,
) -> dict[Key, Array]:
    """Return ``network(windows, rows)`` for all rows. Those with no window are NaN.

    With `pooled`, the first so many rows are averaged into one, then the next so many, and so on.
    """
    cache, shards = extraction.cache, windows.shards()
    keys = [digest(network.key, windows.key(rows, cache)) if cache else "" for rows in shards]
    shapes = {str(name): (len(windows), width) for name, width in widths.items()}

    def fill(sheets: Sheets) -> None:
        def put(rows: Array, values: Mapping[str, Array] | None) -> bool:
            for name, block in (values or {}).items():
                sheets.put(name, rows, correction.apply(name, rows, block) if correction else block)
            return values is not None

        blank = np.setdiff1d(np.arange(len(windows)), np.concatenate([[], *shards]))
        for name, (_, width) in shapes.items():
            sheets.put(name, blank, np.broadcast_to(np.float32("nan"), (len(blank), width)))
        missing = [
            (key, rows)
            for key, rows in zip(keys, shards, strict=True)
            if not put(rows, cache.read(key))
        ]
        _compute(extraction, network, windows, missing, put, label)

    def fill_pooled(sheets: Sheets) -> None:
        with cache.scratch(shapes) as unpooled:
            fill(unpooled)
            _pool(unpooled.arrays(), np.asarray(pooled), sheets)

    key = digest(keys, *shards, len(windows), pooled) if cache else ""
    key = digest(key, correction.key) if correction else key
    if pooled is None:
        arrays = cache.assemble(key, shapes, fill)
    else:
        by_word = {name: (len(pooled), width) for name, (_, width) in shapes.items()}
        arrays = cache.assemble(key, by_word, fill_pooled)
    return {name: arrays[str(name)] for name in widths}


def _compute(
    extraction: Extraction,
    network: Network,
    windows: Windows,
    shards: Sequence[tuple[str, Array]],
    put: Callable[[Array, Mapping[str, Array]], Any],
    label: str,
) -> None:
    """Store each shard as soon as its last task is done."""
    tasks = [_tasks(extraction, windows, rows) for _, rows in shards]
    all_tasks = [task for of_shard in tasks for task in of_shard]
    n_rows = sum(map(len, all_tasks))
    with (
        extraction.workers(_embed, network, len(all_tasks)) as spread,
        progress_bar(show=extraction.progress, label=label, total=n_rows) as bar,
    ):
        outputs = spread(all_tasks, windows.part)
        for (key, rows), of_shard in zip(shards, tasks, strict=True):
            done = []
            for task in of_shard:
                done.append((task, next(outputs)))
                bar.update(len(task))
            values = _in_order(done, rows)
            extraction.cache.write(key, values)
            put(rows, values)


def _tasks(extraction: Extraction, windows: Windows, rows: Array) -> list[Array]:
    """Give a local core one batch at a time, and a card or a cluster's worker many."""
    batches = windows.batches(rows, CPU_POSITIONS)
    if extraction.local_device.type == "cpu" and not is_spread():
        return batches
    groups = even_slices(slice(0, len(batches)), CARD_POSITIONS // CPU_POSITIONS)
    return [np.concatenate(batches[group]) for group in groups]


def _embed(network: Network, windows: Windows) -> dict[str, Array]:
    rows = np.arange(len(windows))
    return _in_order(network.run(partial(windows.batches, rows), windows), rows)


def _in_order(done: Sequence[tuple[Array, Any]], rows: Array) -> dict[str, Array]:
    """Join the values of some groups of rows, in the order of `rows`."""
    computed = np.concatenate([group for group, _ in done])
    order = np.argsort(computed)[np.argsort(np.argsort(rows))]
    return {
        name: np.concatenate([values[name] for _, values in done])[order] for name in done[0][1]
    }


def _pool(arrays: Mapping[str, Array], counts: Array, sheets: Sheets) -> None:
    edges = np.concatenate([[0], np.cumsum(counts)])
    for words in even_slices(slice(0, len(counts)), _WORDS_AT_ONCE):
        first, stop = edges[words.start], edges[words.stop]
        for name, values in arrays.items():
            sums = np.add.reduceat(values[first:stop], edges[words] - first)
            sheets.put(name, np.r_[words], sums / counts[words, np.newaxis].astype(np.float32))
