"""Named float32 matrices that are filled some rows at a time, in memory or in one file."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import IO, Literal

import numpy as np

from .checks import Array
from .memory import check_memory

Shapes = Mapping[str, tuple[int, int]]

_STORED = np.dtype("<f4")
_ROWS_AT_ONCE = 1024


def count_bytes(shapes: Shapes) -> int:
    """Return the size of the matrices."""
    return _STORED.itemsize * sum(map(math.prod, shapes.values()))


class MemorySheets:
    """Matrices in memory."""

    def __init__(self, shapes: Shapes) -> None:
        advice = "Pass cache= with a folder to keep it on disk, or ask for fewer layers."
        check_memory(count_bytes(shapes), "The result", advice)
        self._arrays = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}

    def put(self, name: str, rows: Array, values: Array) -> None:
        """Set some rows of one matrix."""
        self._arrays[name][rows] = values

    def arrays(self) -> dict[str, Array]:
        """Return the matrices."""
        return self._arrays


class FileSheets:
    """Matrices end to end in an open file.

    They are written by ordinary calls, since a write through a memory map kills the process when
    the disk is full.
    """

    def __init__(self, shapes: Shapes, file: IO[bytes]) -> None:
        self._shapes, self._file = shapes, file
        starts = accumulate(map(math.prod, shapes.values()), initial=0)
        self._starts = dict(zip(shapes, starts, strict=False))

    def put(self, name: str, rows: Array, values: Array) -> None:
        """Set some rows of one matrix."""
        width = self._shapes[name][1]
        breaks = (np.diff(rows, prepend=-2) != 1) | (np.arange(len(rows)) % _ROWS_AT_ONCE == 0)
        firsts = np.flatnonzero(breaks)
        for row, block in zip(rows[firsts].tolist(), np.split(values, firsts)[1:], strict=True):
            self._file.seek(_STORED.itemsize * (self._starts[name] + row * width))
            self._file.write(np.ascontiguousarray(block, _STORED).data)

    def arrays(self, mode: Literal["r", "c"] = "c") -> dict[str, Array]:
        """Return memory maps of the matrices, which outlive the file's closing."""
        self._file.flush()
        values = np.memmap(self._file, _STORED, mode)
        return {
            name: values[self._starts[name] :][: math.prod(shape)].reshape(shape)
            for name, shape in self._shapes.items()
        }


Sheets = MemorySheets | FileSheets
