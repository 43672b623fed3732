"""Carry a model's frames, piece by piece, onto the time base of a signal."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .checks import Array
from .parallel import even_slices
from .sheets import Sheets

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class FrameGrid:
    """Each run has `n_frames`, and frame k belongs to the time ``first_time + k / rate``."""

    n_frames: Sequence[int]
    rate: float
    first_time: float = 0.0


def overlapping_windows(n_frames: int, size: int, context: int) -> Iterator[tuple[slice, slice]]:
    """Yield windows of `size` frames, each with the part of it to keep, counted from its start.

    The kept parts tile the run, and have at least `context` frames on either side within the run.
    """
    done = 0
    while done < n_frames:
        start = max(0, min(done - context, n_frames - size))
        stop = min(start + size, n_frames)
        until = n_frames if stop == n_frames else stop - context
        yield slice(start, stop), slice(done - start, until - start)
        done = until


class LayerStore:
    """Writes the frames of the layers `names` to the rows of a signal, with runs end to end.

    Each sample repeats the latest frame at or before it, so a causal model stays causal.
    """

    def __init__(
        self,
        sheets: Sheets,
        names: Collection[str],
        lengths: Sequence[int],
        fs_out: float,
        grid: FrameGrid,
    ) -> None:
        self._sheets, self._names = sheets, names
        self._starts = np.cumsum([0, *lengths])
        # The small excess keeps rounding from putting a sample just before its own frame.
        frames = (np.arange(max(lengths)) / fs_out - grid.first_time) * grid.rate + 1e-7
        self._frames = [
            frames[:length].astype(np.int64).clip(0, count - 1)
            for length, count in zip(lengths, grid.n_frames, strict=True)
        ]

    def write(self, run: int, first_frame: int, outputs: Mapping[str, Array]) -> None:
        """Store consecutive frames, (frames, units), of each of `outputs` that is wanted."""
        for name in outputs.keys() & self._names:
            values, frames = outputs[name], self._frames[run]
            first, stop = np.searchsorted(frames, [first_frame, first_frame + len(values)])
            for rows in even_slices(slice(first, stop), _ROWS_AT_ONCE):
                held = values[frames[rows] - first_frame]
                self._sheets.put(name, self._starts[run] + np.r_[rows], held)
