"""Streams: signals that are computed on demand, a block at a time, and finite filters on them.

Each preprocessing step turns one stream into another, and reads from its source just the margin
that it needs. Every step has a finite reach, so the blocks join exactly, and a chain of steps holds
no more than a few blocks in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._core.checks import Array
from .._core.parallel import count_workers, parallel_map
from .._core.signals import Samples

_BLOCK_VALUES = 2**21
_BLOCK_REACHES = 12  # so that the margins stay a small part of each block
_VALUES_IN_FLIGHT = 2**27  # over all workers
_FEWEST_COLUMNS = 32  # a row's own bookkeeping costs about as much as this many columns

_PIECE_VALUES = 2**18  # small enough to stay in the processor's cache
_MATRIX_ROWS = 16
_SMALLEST_TILE = 4


@dataclass(frozen=True)
class Stream:
    """One run at one step. Sample k lies at k / fs seconds."""

    read: Callable[[int, int], Array]  # rows start:stop, which the caller must not write to
    n_times: int
    fs: float
    duration: float  # of the recording, in seconds, whatever the rate has become
    load: float  # values per second at the widest step so far
    reach: float = 0.0  # seconds either side of a sample that it depends on


def source(run: Samples, fs: float) -> Stream:
    """Stream a run's samples as they are stored."""
    n_times, n_columns = run.shape
    return Stream(
        read=lambda start, stop: np.asarray(run[start:stop, :]),
        n_times=n_times,
        fs=fs,
        duration=n_times / fs,
        load=fs * max(n_columns, _FEWEST_COLUMNS),
    )


def float_type(dtype: np.dtype) -> np.dtype:
    """Return the smaller of float32 and float64 that holds every value of `dtype`."""
    return np.result_type(dtype, np.float32)


def as_floats(block: Array) -> Array:
    """Return a floating-point copy in which infinite samples count as missing."""
    copy = block.astype(float_type(block.dtype))
    if block.dtype.kind == "f":
        copy[np.isinf(copy)] = np.nan
    return copy


def mapped(stream: Stream, function: Callable[[Array], Array]) -> Stream:
    """Apply a function that treats each row alone."""
    return replace(stream, read=lambda start, stop: function(stream.read(start, stop)))


def read_mirrored(stream: Stream, start: int, stop: int) -> Array:
    """Read rows that may lie past the run's ends, where the run is reflected."""
    if start >= 0 and stop <= stream.n_times:
        return stream.read(start, stop)
    period = max(2 * stream.n_times - 2, 1)
    rows = np.arange(start, stop) % period
    rows = np.minimum(rows, period - rows)
    first = int(rows.min())
    return stream.read(first, int(rows.max()) + 1)[rows - first]


def collect(
    streams: Sequence[Stream], *, n_jobs: int = 1, progress: bool = False, label: str = ""
) -> list[Array]:
    """Compute each stream into an array."""
    blocks = [(run, *rows) for run, stream in enumerate(streams) for rows in block_bounds(stream)]
    largest = max(_block_seconds(stream) * stream.load for stream in streams)
    workers = min(count_workers(n_jobs), max(1, int(_VALUES_IN_FLIGHT / largest)))
    computed = parallel_map(
        lambda block: streams[block[0]].read(*block[1:]),
        blocks,
        n_jobs=workers,
        progress=progress,
        label=label,
    )
    outputs = []
    for (run, start, stop), values in zip(blocks, computed, strict=True):
        if start == 0:
            outputs.append(np.empty((streams[run].n_times, *values.shape[1:]), values.dtype))
        outputs[run][start:stop] = values
    return outputs


def block_bounds(stream: Stream) -> list[tuple[int, int]]:
    """Return the start and stop of each block of a stream."""
    rows = max(1, int(_block_seconds(stream) * stream.fs))
    return [(start, min(start + rows, stream.n_times)) for start in range(0, stream.n_times, rows)]


def _block_seconds(stream: Stream) -> float:
    return max(_BLOCK_VALUES / stream.load, _BLOCK_REACHES * stream.reach)


def filtered(
    stream: Stream,
    kernels: Array,
    *,
    step: int = 1,
    prepare: Callable[[Array], Array] = lambda piece: piece,
    combine: Callable[[Array], Array] = lambda outputs: outputs[:, 0],
) -> Stream:
    """Correlate a stream with centred kernels, and keep every `step`-th row.

    A tile of consecutive outputs is one banded matrix times the rows under it. An output is NaN
    exactly when its kernel covers a missing sample.

    Parameters
    ----------
    stream : Stream
        The source.
    kernels : array, shape (filters, taps)
        With an odd number of taps.
    step : int
        The decimation factor.
    prepare : callable
        Turns rows of the source into floats.
    combine : callable
        Reduces (times, filters, electrodes) to (times, electrodes), and may overwrite its input.
    """
    n_filters, taps = kernels.shape
    tile = max(_SMALLEST_TILE, _MATRIX_ROWS // n_filters)
    matrix = np.zeros((tile, n_filters, (tile - 1) * step + taps))
    for row in range(tile):
        matrix[row, :, row * step : row * step + taps] = kernels
    matrix = matrix.reshape(tile * n_filters, -1)
    matrices = {np.dtype(np.float32): matrix.astype(np.float32)}

    def correlate(piece: Array) -> Array:
        outputs = matrices.get(piece.dtype, matrix) @ frames(piece, matrix.shape[1], tile * step)
        return combine(outputs.reshape(-1, n_filters, piece.shape[1]))

    def correlate_around_gaps(piece: Array) -> Array:
        with np.errstate(invalid="ignore"):
            outputs = correlate(piece)
        # The band's zeros carry a NaN through its whole tile, so such columns are done again.
        gappy = np.flatnonzero(~np.isfinite(outputs).all(axis=0))
        if len(gappy):
            missing = ~np.isfinite(piece[:, gappy])
            redone = correlate(np.where(missing, 0, piece[:, gappy]))
            outputs[:, gappy] = np.where(_any_in_window(missing, taps)[::step], np.nan, redone)
        return outputs

    def read(start: int, stop: int) -> Array:
        count = -((start - stop) // tile) * tile
        first = start * step - taps // 2
        block = read_mirrored(stream, first, first + (count - 1) * step + taps)
        rows = max(1, _PIECE_VALUES // (block.shape[1] * max(step, n_filters) * tile)) * tile
        pieces = (block[i * step : (i + rows - 1) * step + taps] for i in range(0, count, rows))
        outputs = np.concatenate([correlate_around_gaps(prepare(piece)) for piece in pieces])
        return outputs[: stop - start]

    return replace(
        stream,
        read=read,
        n_times=-(-stream.n_times // step),
        fs=stream.fs / step,
        reach=stream.reach + taps // 2 / stream.fs,
    )


def frames(block: Array, length: int, hop: int) -> Array:
    """View (times, electrodes) as (frames, length, electrodes), without a copy."""
    return sliding_window_view(block, length, axis=0)[::hop].swapaxes(1, 2)


def _any_in_window(flags: Array, length: int) -> Array:
    counts = np.zeros((len(flags) + 1, flags.shape[1]), np.int32)
    np.cumsum(flags, axis=0, out=counts[1:])
    return counts[length:] > counts[:-length]
