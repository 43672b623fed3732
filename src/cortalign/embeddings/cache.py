"""Where features are kept as they are computed: in memory, or in the folder that `cache=` names.

Every file is named by a digest of all that it was computed from, and ends with a checksum. One
that a kill, a full disk, a second writer or a fault has spoilt therefore counts as missing.
"""

import errno
import hashlib
import json
import math
import os
import shutil
import sys
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import safetensors.numpy

from .._core.audio import Sound
from .._core.checks import Array
from .._core.memory import check_memory
from .._core.parallel import progress_bar

Shapes = Mapping[str, tuple[int, int]]

_STORED = np.dtype("<f4")
_ROWS_AT_ONCE = 1024

# Raise the version when the files' layout changes. A changed definition must change its keys.
_FORMAT = "cortalign-cache-1"
_CHECKSUM_BYTES = 4
_READ_BYTES = 1 << 22
_AUDIO_BLOCK = 1 << 16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


def count_bytes(shapes: Shapes) -> int:
    """Return the size of the matrices."""
    return _STORED.itemsize * sum(map(math.prod, shapes.values()))


class MemorySheets:
    """Matrices in memory."""

    def __init__(self, shapes: Shapes) -> None:
        advice = "Pass cache= with a writable folder to keep it on disk, or ask for fewer layers."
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


def digest(*parts: Any) -> str:
    """Return a name for these arrays and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps([part], sort_keys=True, default=_plain).encode())
    return total.hexdigest()[:32]


def _plain(value: Any) -> Any:
    return value.to_dict() if hasattr(value, "to_dict") else value.tolist()


class Cache:
    """Stored work. With no folder it is false, holds nothing, and assembles in memory."""

    def __init__(self, folder: str | os.PathLike[str] | None, *, progress: bool = False) -> None:
        self._root = None if folder is None else _checked_folder(folder) / _FORMAT
        self._progress = progress
        self._audio_digests: dict[int, tuple[Sound, Array]] = {}

    def __bool__(self) -> bool:
        return self._root is not None

    @cached_property
    def _is_writable(self) -> bool:
        if not self:
            return False
        try:
            tempfile.TemporaryFile(dir=self._folder("results")).close()
        except OSError as error:
            return error.errno not in _READ_ONLY
        return True

    def read(self, key: str) -> dict[str, Array] | None:
        """Return a shard's arrays, or None if it is missing or damaged."""
        if not self:
            return None
        try:
            stored = self._shard(key).read_bytes()
        except OSError:
            return None
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return safetensors.numpy.load(content) if _checksum(key, [content]) == checksum else None

    def write(self, key: str, arrays: Mapping[str, Array]) -> None:
        """Store a shard."""
        if not self:
            return
        if not self._is_writable:
            raise PermissionError(
                f"{self._root} cannot be written to, and lacks some of these features. Copy the "
                "folder to a place that can, or leave out cache=."
            )
        content = safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        )
        self._shard(key).parent.mkdir(parents=True, exist_ok=True)
        with self._explaining_a_full_disk(), self._shard(key).open("wb") as file:
            file.writelines([content, _checksum(key, [content])])

    def fetch(self, key: str, compute: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """Return a shard, having computed and stored it if need be."""
        if (arrays := self.read(key)) is None:
            self.write(key, arrays := compute())
        return arrays

    def audio_key(self, audio: Sound, start: int, stop: int) -> str:
        """Return a digest of samples [start, stop), and of the rest of the blocks they lie in."""
        if not self:
            return ""
        if id(audio) not in self._audio_digests:
            compute = partial(self._block_digests, audio)
            if source := getattr(audio, "source_digest", None):
                key = digest("audio", source())
                shard = (
                    self.fetch(key, compute) if self._is_writable else self.read(key) or compute()
                )
            else:
                shard = compute()
            self._audio_digests[id(audio)] = audio, shard["digests"]
        blocks = self._audio_digests[id(audio)][1][start // _AUDIO_BLOCK : -(-stop // _AUDIO_BLOCK)]
        return digest(blocks, start % _AUDIO_BLOCK, stop - start)

    def assemble(
        self, key: str, shapes: Shapes, fill: Callable[[Sheets], None]
    ) -> dict[str, Array]:
        """Return the matrices that `fill` writes: with a folder, as read-only memory maps.

        They are a copy of what the shards hold, so the copies that nobody has open are deleted
        whenever another is made. If the folder is read-only, a new copy is made in memory.
        """
        key, size = digest(key, list(shapes.items())), count_bytes(shapes)
        for path in self._root.glob(f"results/{key}-*.result") if self._root else []:
            with suppress(OSError), path.open("rb") as found:
                _hold(found)
                if _is_whole(found, key, size):
                    return FileSheets(shapes, found).arrays("r")
        if not self._is_writable:
            fill(sheets := MemorySheets(shapes))
            return sheets.arrays()
        _delete_unused(folder := self._folder("results"))
        path = folder / f"{key}-{uuid.uuid4().hex}.result"
        try:
            with self._explaining_a_full_disk(), path.open("x+b") as file:
                _hold(file)
                if shutil.disk_usage(folder).free < size:
                    raise OSError(errno.ENOSPC, f"the result needs {size / 1e9:.1f} GB")
                fill(stored := FileSheets(shapes, file))
                file.write(_checksum(key, _blocks(file, size)))
                return stored.arrays("r")
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    @contextmanager
    def scratch(self, shapes: Shapes) -> Iterator[Sheets]:
        """Give matrices for passing use: in the folder if it takes them, and else in memory."""
        if not self._is_writable or not count_bytes(shapes):
            yield MemorySheets(shapes)
            return
        with tempfile.TemporaryFile(dir=self._folder("results")) as file:
            yield FileSheets(shapes, file)

    def _folder(self, name: str) -> Path:
        assert self._root is not None
        (self._root / name).mkdir(parents=True, exist_ok=True)
        return self._root / name

    def _shard(self, key: str) -> Path:
        assert self._root is not None
        return self._root / "shards" / key[:2] / f"{key}.shard"

    def _block_digests(self, audio: Sound) -> dict[str, Array]:
        starts = progress_bar(
            range(0, len(audio), _AUDIO_BLOCK), show=self._progress, label="Reading audio"
        )
        digests = [bytes.fromhex(digest(audio[at : at + _AUDIO_BLOCK])) for at in starts]
        return {"digests": np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1)}

    @contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM or error.__cause__:
                raise
            raise OSError(
                error.errno,
                f"There is no room in {self._root} ({error.strerror}). The finished work is kept: "
                "free some space, or move the folder, and call again.",
            ) from error


def _checked_folder(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise TypeError(f"cache must be the name of a folder, or None, but got {folder!r}.")
    path = Path(folder).expanduser().absolute()
    if path.exists() and not path.is_dir():
        raise ValueError(f"cache must be a folder, but {path} is a file.")
    return path


def _checksum(key: str, blocks: Any) -> bytes:
    """Return a CRC that starts from the key, so that a file under another's name fails too."""
    total = zlib.crc32(key.encode())
    for block in blocks:
        total = zlib.crc32(block, total)
    return total.to_bytes(_CHECKSUM_BYTES, "little")


def _blocks(file: IO[bytes], size: int) -> Iterator[bytes]:
    file.seek(0)
    return (file.read(min(_READ_BYTES, size - at)) for at in range(0, size, _READ_BYTES))


def _is_whole(file: IO[bytes], key: str, size: int) -> bool:
    is_long_enough = os.fstat(file.fileno()).st_size == size + _CHECKSUM_BYTES
    return is_long_enough and _checksum(key, _blocks(file, size)) == file.read()


def _hold(file: IO[bytes]) -> None:
    """Mark a file as in use for as long as it, or a memory map of it, is open."""
    with suppress(OSError):
        _lock(file, alone=False)


def _delete_unused(folder: Path) -> None:
    """Delete the results that nobody holds. A file system without locks keeps them all."""
    for path in folder.glob(f"{'?' * 32}-{'?' * 32}.result"):
        with suppress(OSError):
            with path.open("r+b") as file:
                _lock(file, alone=True)
            path.unlink()


def _lock(file: IO[bytes], *, alone: bool) -> None:
    if sys.platform != "win32":  # Windows itself refuses to delete an open file
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
