"""Read sound files, whole or as they are needed."""

import hashlib
import re
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import soundfile

from .._core.audio import LazyAudio, channel_signs
from .._core.checks import Array, one_of, whole_number
from .._core.described import Signal, made_by
from .._core.messages import listing, warn
from .files import PathLike, Paths, existing_file, reading, run_paths

_BLOCK_FRAMES = 1 << 18
# Lazy readers share these, so that many runs take no more memory or open files than one.
_BLOCKS_KEPT, _FILES_KEPT = 64, 32
_decoding = threading.Lock()
# An MP3 frame borrows bits from those before it, so after a seek the first few come out wrong.
_RUN_UP = 1 << 15
# libsndfile reads a truncated file as far as it goes, and mentions the rest only in its log.
_CHUNK_SIZES = re.compile(r"(?:data|SSND|Riff size|riff) *: (\d+) \(should be (\d+)\)")
_CUT_OGG = "lacks an end-of-stream bit"
# Programs that write to a pipe cannot know the size, and put one of these in the header.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
# An MP3 file states its length only roughly, and may end in a frame of padding and a tag.
_MP3_SHORTFALL, _MP3_TAIL_BYTES = 0.05, 1600
_NIST_HEADER_BYTES = 1024
# The samples that LAME and a decoder put before the sound, unless a header says to skip them.
_MP3_DELAY = 1105
_GAPLESS_HEADER = re.compile(
    rb"(?:Xing|Info)\0\0\0.{1,113}?(?:LAME|Lav[cf]|GOGO|L3\.99)", re.DOTALL
)
_CONVERT = "To convert another format, such as M4A or a video: ffmpeg -i FILE -vn audio.wav"

# A channel's number, or each channel's sign in their mean.
Mix = int | tuple[float, ...]


@overload
def read_audio(
    path: PathLike, *, channel: int | None = ..., lazy: Literal[False] = ...
) -> tuple[Signal, int]: ...
@overload
def read_audio(
    path: Paths, *, channel: int | None = ..., lazy: Literal[False] = ...
) -> tuple[list[Signal], int]: ...
@overload
def read_audio(
    path: PathLike, *, channel: int | None = ..., lazy: Literal[True]
) -> tuple[LazyAudio, int]: ...
@overload
def read_audio(
    path: Paths, *, channel: int | None = ..., lazy: Literal[True]
) -> tuple[list[LazyAudio], int]: ...
def read_audio(
    path: PathLike | Sequence[PathLike], *, channel: int | None = None, lazy: bool = False
) -> tuple[Signal | LazyAudio | list[Signal] | list[LazyAudio], int]:
    """Read a WAV, FLAC, Ogg, Opus, MP3, AIFF or uncompressed NIST file.

    Parameters
    ----------
    path : path, or a list with one per run
        The sound file. Runs must share a sampling rate.
    channel : int, optional
        The channel to take, counted from 0. The default is the mean of all channels, in which
        one that is inverted is turned over, so that it does not cancel the others.
    lazy : bool
        Leave the audio in its file, and read only what is sliced. The functions of `embeddings`
        and `rnnt` then read it as they go; others read all of it.

    Returns
    -------
    audio : Signal, shape (samples,), or a list with one per run
        float32, with full scale at ±1. It carries its rate, so other functions need no `fs`.
    fs : int
        The sampling rate, in Hz.

    Examples
    --------
    >>> import cortalign as ca
    >>> import pathlib, soundfile, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     soundfile.write(path := pathlib.Path(folder, "tick.wav"), [0, 0.5, 0], 16000)
    ...     audio, fs = ca.io.read_audio(path)
    >>> audio.tolist(), fs
    ([0.0, 0.5, 0.0], 16000)
    """
    one_of(lazy, "lazy", (False, True))
    if (paths := run_paths(path)) is None:
        return _read_file(path, channel, lazy)
    runs, rates = zip(*(_read_file(run, channel, lazy) for run in paths), strict=True)
    if len(set(rates)) > 1:
        examples = listing(f"{paths[rates.index(fs)]} has {fs} Hz" for fs in dict.fromkeys(rates))
        raise ValueError(
            f"Runs must share a sampling rate, but {examples}. Read each file alone, and bring "
            "them to one rate with preprocessing.resample."
        )
    return list(runs), rates[0]


def _read_file(path: Any, channel: int | None, lazy: bool) -> tuple[Any, int]:
    file = existing_file(path)
    with reading(file, "audio", _CONVERT):
        info = soundfile.info(file)
    if channel is not None and whole_number(channel, "channel", minimum=0) >= info.channels:
        raise ValueError(f"channel is {channel}, but {file} has channels 0 to {info.channels - 1}.")
    is_gapless = info.format != "MP3" or _has_gapless_header(file)
    if not is_gapless and _stops_early(file):
        raise ValueError(
            f"{file} is an MP3 that does not state its length, and only its first "
            f"{info.duration:.1f} s can be decoded here. Convert it: ffmpeg -i FILE audio.wav"
        )
    with reading(file, "audio", "Its header is sound, so it is truncated or damaged."):
        mix = _signs(file) if channel is None else int(channel)
        with _Stream(file) as sound:
            audio = _lazy_mono(file, sound, mix) if lazy else _read_mono(sound, mix)
            log = sound.extra_info
    if is_gapless and (len(audio) < _least_frames(file, info) or _lacks_data(log)):
        raise ValueError(
            f"{file} is truncated: it stops after {len(audio) / info.samplerate:.2f} s, but its "
            "header promises more. Copy it again."
        )
    if len(audio) == 0:
        raise ValueError(f"{file} is empty: it has a header, but no samples.")
    if _CUT_OGG in log:
        warn(f"{file} has no end mark, so it may be truncated. Check its length.")
    if not is_gapless:
        warn(
            f"{file} is an MP3 with no gapless header, so its sound starts late by the encoder's "
            f"delay: usually {_MP3_DELAY} samples, or {1000 * _MP3_DELAY / info.samplerate:.0f} "
            "ms. Use the original recording, or take all times from this audio, with "
            "transcripts.force_align and transcripts.synchronize."
        )
    if isinstance(audio, np.ndarray):
        audio = Signal(audio, fs=info.samplerate, record=made_by("read_audio", channel=channel))
    return audio, info.samplerate


def _signs(file: Path) -> tuple[float, ...]:
    def read(start: int, stop: int) -> Array:
        return _read_frames(sound, start, stop - start)

    with _Stream(file) as sound:
        return tuple(channel_signs(read, sound.frames).tolist()) if sound.channels > 1 else (1.0,)


def _stops_early(path: Path) -> bool:
    """Tell whether libsndfile's guess at an MP3's length, where it stops, leaves frames unread."""
    with reading(path, "audio"), path.open("rb") as file, _Stream(file) as sound:
        while len(sound.read(_BLOCK_FRAMES, dtype="float32")):
            pass
        return path.stat().st_size - file.tell() > _MP3_TAIL_BYTES


def _has_gapless_header(path: Path) -> bool:
    """Tell whether an MP3's first frame, after any ID3 tags, states the encoder's delay."""
    with path.open("rb") as file:
        while (tag := file.read(10)).startswith(b"ID3"):
            file.seek(sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])), 1)
        return _GAPLESS_HEADER.search(file.read(4096)) is not None


class _Stream(soundfile.SoundFile):
    """A file in which soundfile does not seek after each read, which would garble an MP3."""

    def seekable(self) -> bool:
        return False


def _read_mono(sound: _Stream, mix: Mix) -> Array:
    """Mix down block by block, so that memory holds one channel only."""
    audio = np.empty(sound.frames, np.float32)
    for start in range(0, sound.frames, _BLOCK_FRAMES):
        block = _read_block(sound, start, mix)
        audio[start : start + len(block)] = block
        if len(block) < _BLOCK_FRAMES:
            return audio[: start + len(block)]
    return audio


def _read_frames(sound: _Stream, start: int, count: int) -> Array:
    lead = 0
    if sound.tell() != start:
        lead = 0 if sound.subtype.startswith(("PCM", "FLOAT")) else min(start, _RUN_UP)
        sound.seek(start - lead)
    return sound.read(lead + count, dtype="float32", always_2d=True)[lead:]


def _read_block(sound: _Stream, start: int, mix: Mix) -> Array:
    block = _read_frames(sound, start, _BLOCK_FRAMES)
    if isinstance(mix, tuple) and len(mix) > 1:
        return block @ (np.array(mix) / len(mix)).astype(np.float32)
    return np.ascontiguousarray(block[:, 0 if isinstance(mix, tuple) else mix])


def _lazy_mono(file: Path, sound: _Stream, mix: Mix) -> LazyAudio:
    n_samples = 0
    for start in reversed(range(0, sound.frames, _BLOCK_FRAMES)):
        if n_held := len(_read_block(sound, start, mix)):
            n_samples = start + n_held
            break
    source = _Source(file.resolve(), _stamp(file), mix)
    audio = LazyAudio(source.read, n_samples, sound.samplerate, source.digest)
    weakref.finalize(audio, _opened.cache_clear)
    weakref.finalize(audio, _Source.block.cache_clear)
    return audio


@dataclass(frozen=True)
class _Source:
    """One channel, or the mean of all, of a file as it was when it was opened."""

    path: Path
    stamp: tuple[int, int]
    mix: Mix

    def read(self, start: int, stop: int) -> Array:
        self._check_unchanged()
        with _decoding:
            return np.concatenate(
                [
                    self.block(at)[max(start - at, 0) : stop - at]
                    for at in range(start - start % _BLOCK_FRAMES, stop, _BLOCK_FRAMES)
                ]
            )

    @lru_cache(_BLOCKS_KEPT)  # noqa: B019 (cleared when a reader is dropped)
    def block(self, start: int) -> Array:
        with reading(self.path, "audio"):
            block = _read_block(_opened(self), start, self.mix)
        if not np.isfinite(block).all():
            raise ValueError(f"{self.path} holds NaN or infinite samples. Replace them with zeros.")
        return block

    def digest(self) -> str:
        self._check_unchanged()
        # Stored features know the plain mean as None.
        mix = None if isinstance(self.mix, tuple) and min(self.mix) > 0 else self.mix
        with self.path.open("rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {mix}"

    def _check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened. Read it again.")


@lru_cache(_FILES_KEPT)
def _opened(source: _Source) -> _Stream:
    """Keep a file open, since the first seek in an MP3 walks through all that comes before."""
    return _Stream(source.path)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _least_frames(path: Path, info: Any) -> float:
    if info.format == "NIST":
        with path.open("rb") as file:
            stated = re.search(rb"sample_count -i (\d+)", file.read(_NIST_HEADER_BYTES))
        return int(stated[1]) if stated else 0
    return info.frames * (1 - _MP3_SHORTFALL if info.format == "MP3" else 1)


def _lacks_data(log: str) -> bool:
    sizes = [(int(stated), int(held)) for stated, held in _CHUNK_SIZES.findall(log)]
    # One byte may be the padding of a chunk of odd length.
    return any(
        stated > held + 1 and not any(stated in unknown for unknown in _UNKNOWN_SIZES)
        for stated, held in sizes
    )
