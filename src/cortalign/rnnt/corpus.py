"""Transcribed clips for training: the table, the held-out split and the cached spectrograms."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from .._core.checks import Array
from .._core.messages import listing
from .._core.parallel import parallel_map
from ..io import read_audio
from ..io.files import existing_file, read_text
from ..io.tables import name_key, parse_table
from .checkpoints import VERSION, write_whole
from .frontend import mel_frames
from .team import Team

_COLUMNS = {
    "audio": ["audio", "path", "file", "filename", "wav", "audio_filepath", "wav_filename"],
    "text": ["text", "transcript", "transcription", "sentence"],
    "speaker": ["speaker", "speaker_id", "client_id"],
}
_SOUND_SUFFIXES = (".flac", ".wav", ".opus", ".ogg", ".mp3")
_CLIPS_PER_FILE = 256
# Spectrograms of one clip from two machines differ by less than this, on average.
_ROUNDING_DB = 0.05
# The joint network's memory grows with the square of a clip's length.
_LONGEST_CLIP_SECONDS = 60.0


def read_corpus(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    """Read and check a list of transcribed clips.

    Parameters
    ----------
    source : path or DataFrame
        A LibriSpeech folder, or a table (CSV, TSV or DataFrame) with the columns ``audio`` (or
        ``path``, ``file``), ``text`` (or ``transcript``, ``sentence``) and optionally ``speaker``.
        A file's relative paths start from its own folder.

    Returns
    -------
    DataFrame
        A row per clip: ``audio``, ``text`` and, if known, ``speaker``, all as text. Speakers whose
        names differ only in case or spacing are one, under the first spelling.
    """
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    elif isinstance(source, str | Path) and Path(source).expanduser().is_dir():
        table = _read_librispeech(Path(source).expanduser())
    else:
        table = _read_table(existing_file(source))
    if table.empty:
        raise ValueError("The corpus has no clips.")
    for column in table:
        if len(rows := np.flatnonzero(table[column].str.strip() == "")):
            clips = [table["audio"][row] or f"row {row}" for row in rows]
            raise ValueError(f"The corpus has no {column} for {listing(clips, 3)}. Fill it in.")
    if absent := [path for path in table["audio"] if not Path(path).is_file()]:
        raise FileNotFoundError(
            f"The corpus lists audio that does not exist: {listing(absent, 3)}."
        )
    if "speaker" in table:
        table["speaker"] = table.groupby(table["speaker"].map(_person))["speaker"].transform(
            "first"
        )
    return table


def _person(speaker: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", speaker).casefold().split())


def _read_table(path: Path) -> pd.DataFrame:
    cells = parse_table(path, _COLUMNS, required=("audio", "text"))
    table = {column: cells.text(column) for column in _COLUMNS if column in cells.found}
    # Not tidied like text: a file's name may hold double spaces or decomposed accents.
    names = [row[cells.found["audio"]].strip() for row in cells.rows]
    files = [name and str(path.parent / Path(name).expanduser()) for name in names]
    return pd.DataFrame(table | {"audio": files})


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    given = {name_key(str(name)): name for name in frame.columns}
    table = {}
    for column, names in _COLUMNS.items():
        if found := [given[key] for key in map(name_key, names) if key in given]:
            table[column] = ["" if pd.isna(cell) else str(cell) for cell in frame[found[0]]]
        elif column != "speaker":
            raise ValueError(
                f"The corpus needs a column {column!r}, but has {listing(frame.columns)}."
            )
    return pd.DataFrame(table)


def _read_librispeech(folder: Path) -> pd.DataFrame:
    rows = []
    for transcripts in sorted(folder.rglob("[!.]*.trans.txt")):
        beside = sorted(transcripts.parent.iterdir())
        files = {path.stem: path for path in beside if path.suffix.lower() in _SOUND_SUFFIXES}
        for line in filter(str.strip, read_text(transcripts).splitlines()):
            name, *words = line.split()
            if name not in files:
                raise FileNotFoundError(f"{transcripts} lists {name}, which has no audio file.")
            rows.append((str(files[name]), " ".join(words), name.split("-")[0]))
    if not rows:
        raise ValueError(
            f"{folder} holds no *.trans.txt files, so it is not a LibriSpeech folder. For other "
            "corpora, give a table with the columns audio and text."
        )
    return pd.DataFrame(rows, columns=["audio", "text", "speaker"])


def held_out_rows(table: pd.DataFrame, held_out: Any, seed: int) -> Array:
    """Mark the clips of the named speakers, or of a random fraction of the speakers."""
    has_speakers = "speaker" in table and table["speaker"].nunique() > 1
    groups = np.asarray(table["speaker"] if has_speakers else table["audio"], dtype=str)
    names = np.unique(groups)
    if isinstance(held_out, Real):
        if not 0 < float(held_out) < 1:
            raise ValueError(
                f"held_out must be a fraction between 0 and 1, or a list of speakers, but got "
                f"{held_out}."
            )
        count = max(1, round(float(held_out) * len(names)))
        chosen = np.random.default_rng(seed).choice(names, count, replace=False)
    else:
        spelled = {_person(name): name for name in names}
        given = np.atleast_1d(np.asarray(held_out, dtype=str))
        chosen = np.array([spelled.get(_person(name), name) for name in given], dtype=str)
        if absent := sorted(set(chosen) - set(names)):
            known = f"has {listing(names)}" if has_speakers else "does not tell speakers apart"
            raise ValueError(f"held_out names speakers {listing(absent)}, but the corpus {known}.")
    rows = np.isin(groups, chosen)
    if rows.all() or not rows.any():
        raise ValueError(
            f"held_out={held_out!r} takes {rows.sum()} of {len(rows)} clips, but training and "
            "scoring each need at least one."
        )
    return rows


@dataclass(frozen=True)
class Spectrograms:
    """Every clip's log-mel spectrogram, read from disk when it is needed."""

    files: list[Path]
    lengths: Array

    def __getitem__(self, clip: int) -> Array:
        file, place = divmod(clip, _CLIPS_PER_FILE)
        with safetensors.safe_open(self.files[file], "np") as tensors:
            return tensors.get_tensor(str(place))


def cache_spectrograms(
    paths: Sequence[str], folder: Path, team: Team, *, n_jobs: int, progress: bool
) -> Spectrograms:
    """Compute the spectrograms that `folder` lacks. A changed audio file is computed again."""
    groups, files = _in_files(paths, folder)
    folder.mkdir(parents=True, exist_ok=True)

    def write(index: int) -> None:
        if not files[index].exists():
            mels = {str(place): _clip_mel(path) for place, path in enumerate(groups[index])}
            write_whole(files[index], safetensors.numpy.save(mels))

    mine = team.share(range(len(files)))
    list(parallel_map(write, mine, n_jobs=n_jobs, progress=progress, label="Spectrograms"))
    team.wait()
    lengths = []
    for file, group in zip(files, groups, strict=True):
        with safetensors.safe_open(file, "np") as tensors:
            lengths += [tensors.get_slice(str(i)).get_shape()[0] for i in range(len(group))]
    return Spectrograms(files, np.array(lengths))


def audio_digest(paths: Sequence[str], *, n_jobs: int, progress: bool) -> str:
    """Return a digest of the files' contents, which stays the same wherever they are moved."""

    def of_file(path: str) -> bytes:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    digests = parallel_map(of_file, paths, n_jobs=n_jobs, progress=progress, label="Reading audio")
    return short_digest(b"".join(digests))


def short_digest(content: bytes) -> str:
    """Return a digest that is short enough to show in a message."""
    return hashlib.sha256(content).hexdigest()[:12]


def contradicts_spectrograms(paths: Sequence[str], folder: Path) -> bool:
    """Tell whether `folder` holds a whole corpus's spectrograms, but not those of `paths`."""
    groups, files = _in_files(paths, folder)
    stored = list(folder.glob("*.safetensors"))
    touched = (group for group, file in zip(groups, files, strict=True) if not file.exists())
    computed = ([_clip_mel(path) for path in group] for group in touched)
    return len(stored) >= len(files) and not all(
        any(_holds(file, mels) for file in stored) for mels in computed
    )


def _holds(file: Path, mels: list[Array]) -> bool:
    with safetensors.safe_open(file, "np") as tensors:
        stored = (tensors.get_tensor(str(place)) for place in range(len(mels)))
        return len(tensors.keys()) == len(mels) and all(
            old.shape == new.shape and np.abs(old - new).mean() < _ROUNDING_DB
            for old, new in zip(stored, mels, strict=True)
        )


def _in_files(paths: Sequence[str], folder: Path) -> tuple[list[Sequence[str]], list[Path]]:
    """Return the clips in groups, and the file for each group's spectrograms."""
    groups = [paths[i : i + _CLIPS_PER_FILE] for i in range(0, len(paths), _CLIPS_PER_FILE)]
    return groups, [folder / f"{_fingerprint(group)}.safetensors" for group in groups]


def _fingerprint(paths: Sequence[str]) -> str:
    files = [Path(path).resolve() for path in paths]
    identity = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((VERSION, identity)).encode()).hexdigest()[:24]


def _clip_mel(path: str) -> Array:
    audio, fs = read_audio(path)
    if not np.any(audio):
        raise ValueError(f"The clip {path} is empty or silent. Remove its row from the corpus.")
    if len(audio) > _LONGEST_CLIP_SECONDS * fs:
        raise ValueError(
            f"The clip {path} lasts {len(audio) / fs:.0f} s, but training takes clips of at most "
            f"{_LONGEST_CLIP_SECONDS:.0f} s. Cut it, and its transcript, at pauses."
        )
    return mel_frames(audio, fs).astype(np.float16)
