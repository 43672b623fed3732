"""Find, decode and replace files, with errors that name them."""

import errno
import gzip
import json
import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from .._core.messages import listing, warn

PathLike = str | os.PathLike[str]
# A file for each run. As a Sequence it would take in a single string too.
Paths = list[Any] | tuple[PathLike, ...]

# A hundred hours of phones make a TextGrid of about 400 MB.
_MAX_TEXT_BYTES = 1_000_000_000
_BLOCK_BYTES = 1 << 20
# A word with a character that differs between Windows's 8-bit encodings, as their quotes do not.
_DOUBTFUL_CHARACTER = re.compile(r"[^\x00-\x7f\xa0‘’‚“”„–—…•«»°±µ]")
_WORD = re.compile(r'[^\s,;"]+')
_TEMPORARY_NAME = re.compile(r"\.cortalign-(?P<machine>\w{8})-(?P<process>\d{1,9})-\w{32}\.part")
# Whether a writer on another machine still lives shows only in how long its file has been still.
_ABANDONED_SECONDS = 24 * 3600


def existing_file(path: PathLike) -> Path:
    """Return `path` if it is a file that holds something."""
    file = as_path(path)
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist.")
    if file.is_dir():
        raise ValueError(f"{file} is a folder, but a file is needed.")
    if file.stat().st_size == 0:
        raise ValueError(f"{file} is empty. Export or copy it again.")
    return file


def run_paths(path: Any) -> list[PathLike] | None:
    """Return the files of a list of runs, or None if `path` is not a list."""
    if not isinstance(path, list | tuple):
        return None
    if not path:
        raise ValueError("path is an empty list. If it came from glob, check the pattern.")
    return list(path)


def natural_order(name: str) -> list[Any]:
    """Return a key that sorts ``run-10`` after ``run-2``."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def format_suffix(path: Path) -> str:
    """Return the extension that tells the format, in lower case and without any ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of a plain or gzipped file, with Unix line ends."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    data = bytearray()
    try:
        with opener(path, "rb") as file:
            # One read of the whole limit would reserve that much memory, even for a small file.
            while len(data) <= _MAX_TEXT_BYTES and (block := file.read(_BLOCK_BYTES)):
                data += block
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated, or is not a gzip file: {error}.") from None
    if len(data) > _MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over 1 GB, the limit for a text file. Split it by recording.")
    text = decoded(path, bytes(data), encoding).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise ValueError(f"{path} is empty. Export or copy it again.")
    return text


def decoded(path: Path, data: bytes, encoding: str | None) -> str:
    """Return bytes of `path` as text. With no `encoding`, they are Unicode or else Windows-1252."""
    try:
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except (LookupError, TypeError):
        raise ValueError(f"encoding must be a name such as 'cp1250', not {encoding!r}.") from None
    except UnicodeError as error:
        if encoding:
            raise ValueError(f"{path} is not text in encoding={encoding!r}: {error}.") from None
    text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not text, or is damaged. Is it a workbook, with another name?")
    words = [
        word for word in dict.fromkeys(_WORD.findall(text)) if _DOUBTFUL_CHARACTER.search(word)
    ]
    message = (
        f"{path} is not UTF-8, so its encoding is ambiguous. As Windows-1252 it holds "
        f"{listing(repr(word[:30]) for word in words)}. Save it as UTF-8, or pass encoding=: "
        "'cp1252' if those are right, 'cp1250' for Central European languages, 'cp1251' for "
        "Cyrillic, 'gbk' for Chinese."
    )
    if "\ufffd" in text:
        raise ValueError(message)
    if words:
        warn(message)
    return text


def parse_json(path: Path, text: str, **options: Any) -> Any:
    """Return the contents of a JSON file."""
    try:
        return json.loads(text, **options)
    except (RecursionError, ValueError) as error:
        is_cut = getattr(error, "pos", 0) >= len(text.rstrip()) or "Unterminated" in str(error)
        raise ValueError(f"{path} is {'truncated' if is_cut else 'not'} JSON: {error}.") from None


@contextmanager
def reading(path: Path, kind: str, advice: str = "") -> Iterator[None]:
    """Add the file's name to whatever another package's reader raises."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        message = f"{path} could not be read as {kind} ({cause}). {advice}"
        raise ValueError(message.strip()) from error


@contextmanager
def writing(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` only once it is complete."""
    target = as_path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give the name of a file in it.")
    if target.exists() and not overwrite:
        raise _exists(target)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    _remove_abandoned(target.parent)
    temporary = target.with_name(f".cortalign-{_machine()}-{os.getpid()}-{uuid.uuid4().hex}.part")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if not overwrite:
            _claim(temporary, target)
            return
        with suppress(FileNotFoundError):
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno,
            f"There is no room for {target} ({os.strerror(error.errno)}). Nothing was changed: "
            "free some space, or save to another disk.",
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def _claim(temporary: Path, target: Path) -> None:
    """Give the file its name in a step that fails if another writer has taken the name since."""
    try:
        try:
            target.hardlink_to(temporary)
        except OSError:
            # Memory sticks and some network drives have no hard links.
            target.touch(exist_ok=False)
            temporary.replace(target)
    except FileExistsError:
        raise _exists(target) from None


def _exists(target: Path) -> FileExistsError:
    return FileExistsError(f"{target} exists. Pass overwrite=True to replace it.")


def _remove_abandoned(folder: Path) -> None:
    """Remove the temporary files of writers that were killed."""
    for file in folder.glob(".cortalign-*.part"):
        if not (name := _TEMPORARY_NAME.fullmatch(file.name)):
            continue
        has_died = name["machine"] == _machine() and not psutil.pid_exists(int(name["process"]))
        with suppress(OSError):
            if has_died or time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def as_path(path: PathLike) -> Path:
    """Return `path` as a Path, with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        advice = " Put runs in order with sorted()." if isinstance(path, Iterator | set) else ""
        raise TypeError(f"path must be a file's name, but got a {type(path).__name__}.{advice}")
    return Path(path).expanduser()
