"""Read one subject of a BIDS folder: the runs in order, with electrodes, events and stimuli."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import item_list, one_of
from .._core.described import Signal, made_by
from .._core.labels import matching_rows
from .._core.memory import check_memory
from .._core.messages import listing, warn
from .._core.signals import lined_up
from .._core.timebase import to_samples
from .alignments import read_words
from .audio import read_audio
from .bids import entities_of, events_table, find_sidecars
from .electrodes import is_template, read_electrodes
from .files import PathLike, as_path, existing_file, natural_order, read_text
from .formats import read_recording
from .recording import Recording
from .tables import MISSING, split_table

Labels = str | int | Sequence[str | int] | None

_DATATYPES = ("ieeg", "eeg", "meg")
_RECORDINGS = "edf bdf vhdr set nwb mefd fif fif.gz ds con sqd".split()
_SOUNDS = ".wav .flac .ogg .opus .mp3 .aif .aiff .sph".split()
_KEYWORDS = {"ses": "session", "task": "task", "acq": "acquisition", "run": "run"}
# Files that differ only in other entities than these are versions of one run.
_IDENTITY = ("ses", "task", "run")
# Two sessions that place a contact further apart than this, in millimetres, are different implants.
_SAME_PLACE = 1.0
# A sound was stopped early if its event is shorter than the file by over this many seconds.
_CUT_SHORT = 0.5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BidsSubject:
    """One subject's runs, from `read_bids`. Each list has an item per run, in the same order.

    Times are in seconds from the first sample of their run's recording. All but `recordings` and
    `runs` are read when first used.

    Attributes
    ----------
    root : Path
    subject : str
    recordings : list of Recording
        All with the same ``names``.
    runs : DataFrame
        ``session``, ``task``, ``acquisition``, ``run``, ``acq_time`` and ``file``, within `root`.
    """

    root: Path
    subject: str
    recordings: list[Recording]
    runs: pd.DataFrame
    _electrode_files: list[Path]

    def __repr__(self) -> str:
        seconds = sum(len(run.signal) / run.fs for run in self.recordings)
        return (
            f"<sub-{self.subject}: {len(self.recordings)} runs of "
            f"{listing(self.runs.task.unique())}, {len(self.recordings[0].names)} electrodes, "
            f"{seconds:.0f} s>"
        )

    @cached_property
    def electrodes(self) -> pd.DataFrame | None:
        """The table of `read_electrodes`, with names spelled as the channels are; or None."""
        if not self._electrode_files:
            return None
        table = _joined_electrodes(self._electrode_files)
        channels = [name for run in self.recordings for name in (*run.names, *run.left_out)]
        rows = matching_rows(list(dict.fromkeys(channels)), table.name.tolist())
        spellings = {first: name for name, (first, last) in rows.items() if first == last}
        return table.assign(name=[spellings.get(row, name) for row, name in enumerate(table.name)])

    @cached_property
    def events(self) -> list[pd.DataFrame]:
        """Each run's ``events.tsv``: ``onset``, ``offset`` and all its other columns."""
        return [_events(self.root / file) for file in self.runs.file]

    @cached_property
    def words(self) -> list[pd.DataFrame]:
        """Each run's ``events.tsv``, as `read_words` reads it."""
        files = {file: find_sidecars(self.root / file, "events.tsv") for file in self.runs.file}
        if lacking := [Path(file).name for file, found in files.items() if not found]:
            raise FileNotFoundError(
                f"There is no events.tsv for {listing(lacking, 3)}. If the transcripts are "
                f"elsewhere, such as in {self.root / 'stimuli'}, read them with io.read_words."
            )
        return read_words([found[-1] for found in files.values()])

    @cached_property
    def stimuli(self) -> list[pd.DataFrame]:
        """Each run's events that have a ``stim_file``: its ``file``, ``onset`` and ``offset``."""
        tables = []
        for events in self.events:
            names = events.get("stim_file", pd.Series(index=events.index)).fillna("").astype(str)
            files = [
                self.root / "stimuli" / re.sub("^(bids::)?/?stimuli/", "", name)
                for name in names[names != ""]
            ]
            times = events.loc[names != "", ["onset", "offset"]].reset_index(drop=True)
            tables.append(pd.concat([pd.Series(files, name="file", dtype=object), times], axis=1))
        return tables

    @cached_property
    def audio(self) -> list[Signal]:
        """What was played in each run: the sound files of `stimuli`, each at its onset."""
        played = [
            table[np.array([file.suffix.lower() in _SOUNDS for file in table.file], bool)]
            for table in self.stimuli
        ]
        if not (files := list(dict.fromkeys(file for table in played for file in table.file))):
            raise FileNotFoundError(
                f"No event of sub-{self.subject} has a sound as its stim_file. If the audio is in "
                f"{self.root / 'stimuli'}, read it with io.read_audio."
            )
        sounds, fs = read_audio(files)
        lengths = to_samples([len(run.signal) / run.fs for run in self.recordings], fs)
        check_memory(4 * lengths.sum(), "The audio", "Read the files of stimuli with lazy=True.")
        by_file = dict(zip(files, sounds, strict=True))
        return [_mixed(*run, by_file, fs) for run in zip(played, lengths, strict=True)]


def read_bids(
    root: PathLike,
    subject: str | int | None = None,
    task: Labels = None,
    *,
    session: Labels = None,
    acquisition: Labels = None,
    run: Labels = None,
    entities: Mapping[str, Labels] | None = None,
    space: str | None = None,
    datatype: str | None = None,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> BidsSubject:
    """Open one subject's recordings in a BIDS folder, without loading them.

    Runs are ordered by the ``acq_time`` of ``scans.tsv``, and where that is not known by session,
    task and run, with ``run-10`` after ``run-2``. Sidecars may be inherited.

    Parameters
    ----------
    root : path
        The folder that holds ``sub-…``; it may be one of ``derivatives``.
    subject : str or int, optional
        Such as ``"01"``. Needed if there are several.
    task, session, acquisition, run : str, int or a list of them, optional
        Which recordings to take; ``""`` means those without that entity. By default all sessions
        and runs. Several tasks, or acquisitions of one run, are taken only if you list them.
    entities : dict, optional
        The same for any other entity, such as ``{"desc": "highgamma"}``.
    space : str, optional
        Which electrode table to read. By default fsaverage's, else an MNI one, else another.
    datatype : {"ieeg", "eeg", "meg"}, optional
        By default the first of these that the subject has.
    keep, drop : list of str
        As in `read_recording`.

    Returns
    -------
    BidsSubject
        ``recordings``, ``electrodes``, ``runs``, ``events``, ``words``, ``stimuli`` and ``audio``.

    Examples
    --------
    >>> import tempfile
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = ca.datasets.write_bids(root, n_patients=1, duration=5)
    ...     patient = ca.io.read_bids(root, subject="01")
    ...     patient.runs.run.tolist(), patient.electrodes.space[0], patient.words[0].word[1]
    (['1', '2'], 'fsaverage', 'ferry')
    """
    one_of(datatype, "datatype", (None, *_DATATYPES))
    if not isinstance(entities, Mapping | None):
        raise TypeError(f"entities must be a dict such as {{'desc': 'clean'}}, not {entities!r}.")
    folder = _subject_folder(as_path(root).absolute(), subject)
    wanted = {"ses": session, "task": task, "acq": acquisition, "run": run, **(entities or {})}
    files = _choose(_recording_files(folder, datatype), wanted, folder)
    runs = _in_order(files, folder)
    files = [folder.parent / file for file in runs.file]
    recordings = [read_recording(file, keep=keep, drop=drop) for file in files]
    name = f"{folder.name} (choose among them with session= or run=)"
    signals = lined_up([recording.signal for recording in recordings], name)
    found = BidsSubject(
        root=folder.parent,
        subject=folder.name.removeprefix("sub-"),
        recordings=[replace(r, signal=s) for r, s in zip(recordings, signals, strict=True)],
        runs=runs,
        _electrode_files=_electrode_files(files, space),
    )
    if len(found._electrode_files) > 1:
        # Two implants must not be lined up by name, whether or not the table is ever used.
        _joined_electrodes(found._electrode_files)
    return found


def _subject_folder(root: Path, subject: Any) -> Path:
    if not root.is_dir():
        raise FileNotFoundError(f"root must be a BIDS folder, but {root} is not a folder.")
    labels = sorted(
        (item.name[4:] for item in root.glob("sub-*") if item.is_dir()), key=natural_order
    )
    if not labels:
        raise FileNotFoundError(
            f"{root} holds no folder named sub-…. root is the folder with dataset_description.json."
        )
    chosen = labels if subject is None else _matching(labels, subject, "sub", root)
    if len(chosen) != 1:
        raise ValueError(f"Choose one subject of {root}: subject= one of {listing(labels, 30)}.")
    return root / f"sub-{chosen[0]}"


def _matching(labels: list[str], wanted: Any, entity: str, folder: Path) -> list[str]:
    """Return the labels that were asked for. A number matches however it is padded."""
    chosen = []
    for item in item_list(wanted, entity) if np.iterable(wanted) else [wanted]:
        text = str(item).removeprefix(f"{entity}-")
        alike = [label for label in labels if natural_order(label) == natural_order(text)]
        if not alike:
            known = listing(filter(None, labels), 30) or "none"
            name = _KEYWORDS.get(entity, entity).replace("sub", "subject")
            raise ValueError(f"{folder} has no {name} {item!r} among those chosen, but {known}.")
        chosen += [text] if text in labels else alike
    return chosen


def _recording_files(folder: Path, datatype: str | None) -> list[Path]:
    for kind in [datatype] if datatype else _DATATYPES:
        endings = tuple(f"_{kind}.{extension}" for extension in _RECORDINGS)
        held = [*folder.glob(f"{kind}/sub-*"), *folder.glob(f"ses-*/{kind}/sub-*")]
        files = [file for file in held if file.name.lower().endswith(endings)]
        # The first part of a split FIF file opens the others.
        if files := [f for f in files if entities_of(f).get("split", "1").lstrip("0") == "1"]:
            return sorted(files)
    raise FileNotFoundError(
        f"{folder} holds no recording, such as {datatype or 'ieeg'}/{folder.name}_task-story_"
        f"{datatype or 'ieeg'}.edf. Check that the data were downloaded, and not only the sidecars."
    )


def _choose(files: list[Path], wanted: Mapping[str, Any], folder: Path) -> list[Path]:
    """Return the files that have the `wanted` entities, if it is clear that they are runs."""
    for entity, value in wanted.items():
        if value is not None:
            labels = [entities_of(file).get(entity, "") for file in files]
            chosen = _matching(list(dict.fromkeys(labels)), value, entity, folder)
            files = [file for file, label in zip(files, labels, strict=True) if label in chosen]
    if not files:
        raise ValueError("An empty list of tasks, sessions or runs chooses no recording.")
    tasks = sorted({entities_of(file).get("task", "") for file in files})
    if len(tasks) > 1 and wanted["task"] is None:
        raise ValueError(f"{folder} has the tasks {listing(tasks, 30)}. Choose task=, or a list.")
    # As runs, two versions of one recording would fall into different folds.
    telling = [*_IDENTITY, *(entity for entity, value in wanted.items() if value is not None)]
    seen: dict[tuple[str, ...], Path] = {}
    for file in files:
        other = seen.setdefault(tuple(entities_of(file).get(key, "") for key in telling), file)
        if other != file:
            raise ValueError(
                f"{other.name} and {file.name} seem to be versions of one run. Choose with "
                "acquisition= or entities=, or list both if they were recorded at different times. "
                "Of one name in two formats, open either with io.read_recording."
            )
    if absent := [file for file in files if not file.exists()]:
        raise FileNotFoundError(f"{absent[0]} links to data that are not here. Run: datalad get")
    return files


def _in_order(files: list[Path], folder: Path) -> pd.DataFrame:
    """Return a row per file, by name and then, where all the times are known, by those."""
    times = _acquisition_times(folder, files)

    def by_time(group: list[Path]) -> list[Path]:
        return sorted(group, key=times.__getitem__) if all(f in times for f in group) else group

    sessions: dict[str, list[Path]] = {}
    for file in sorted(files, key=_by_name):
        sessions.setdefault(entities_of(file).get("ses", ""), []).append(file)
    files = by_time([file for group in sessions.values() for file in by_time(group)])
    return pd.DataFrame(
        {name: [entities_of(f).get(key, "") for f in files] for key, name in _KEYWORDS.items()}
        | {
            "acq_time": [times[file].isoformat() if file in times else "" for file in files],
            "file": [file.relative_to(folder.parent).as_posix() for file in files],
        }
    )


def _by_name(file: Path) -> list[Any]:
    return [natural_order(entities_of(file).get(key, "")) for key in (*_IDENTITY, "acq")]


def _acquisition_times(folder: Path, files: list[Path]) -> dict[Path, datetime]:
    """Return the times that ``scans.tsv`` gives. It may list another file of a recording."""
    stems = {file.name.partition(".")[0]: file for file in files}
    times = {}
    for scans in [*folder.glob("sub-*_scans.tsv"), *folder.glob("ses-*/sub-*_scans.tsv")]:
        aliases = {"filename": ["filename"], "acq_time": ["acq_time"]}
        if "\n" not in (content := read_text(existing_file(scans))).strip():
            continue
        table = split_table(scans, content, aliases, required=["filename"])
        for name, text in zip(*map(table.text, aliases), strict=True):
            file = stems.get(re.split(r"[\\/]", name.rstrip("/"))[-1].partition(".")[0])
            if file is None or text.lower() in MISSING:
                continue
            try:
                time = datetime.fromisoformat(text)
            except ValueError:
                warn(
                    f"In {scans}, the acq_time {text!r} is not written as 2009-06-15T13:45:30, so "
                    "the runs are ordered by their names."
                )
                return {}
            times[file] = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return times


def _electrode_files(recordings: list[Path], space: str | None) -> list[Path]:
    """Return the electrode tables, all in one space, that apply to any of the recordings."""
    applying = [_tables_by_space(recording) for recording in recordings]
    spaces = sorted({name for tables in applying for name in tables}, key=_preference)
    if space is not None:
        if not (named := [name for name in spaces if name.lower() == str(space).lower()]):
            known = listing(map(repr, spaces)) or "none"
            raise ValueError(f"No electrode table has space={space!r}. The spaces are: {known}.")
        spaces = named
    if not spaces:
        return []
    # A space that only some runs have could make one session's implant pass for another's.
    placed = [tables for tables in applying if tables]
    if not (shared := [name for name in spaces if all(name in tables for tables in placed)]):
        raise ValueError(
            f"No space of {listing(map(repr, spaces))} has an electrode table for every session, "
            "so they may be of different implants. Choose one with session=."
        )
    return list(dict.fromkeys(file for tables in placed for file in tables[shared[0]]))


def _tables_by_space(recording: Path) -> dict[str, list[Path]]:
    exact = find_sidecars(recording, "electrodes.tsv", ignore={"space"})
    tables = {entities_of(file).get("space", ""): [file] for file in exact}
    # An electrode table's acq may name the scan in which it was measured.
    for file in find_sidecars(recording, "electrodes.tsv", ignore={"space", "acq", "proc"}):
        if not exact:
            tables.setdefault(entities_of(file).get("space", ""), []).append(file)
    return tables


def _preference(space: str) -> tuple[bool, bool, str]:
    return not space.lower().startswith("fsaverage"), not is_template(space), space


def _joined_electrodes(files: list[Path]) -> pd.DataFrame:
    table = pd.concat(map(read_electrodes, files), ignore_index=True)
    places = table.groupby("name")[[*"xyz"]]
    moved = ((places.max() - places.min()) > _SAME_PLACE).any(axis=1)
    if moved.any():
        raise ValueError(
            f"{listing((file.name for file in files), 3)} put {listing(moved.index[moved], 4)} in "
            "different places, as with two implants. Choose one with session= or space=."
        )
    return table.groupby("name", sort=False, as_index=False).first()


def _events(recording: Path) -> pd.DataFrame:
    if (table := events_table(recording)) is None:
        return pd.DataFrame(columns=["onset", "offset", "duration"], dtype=float)
    onsets, durations = table.numbers("onset"), table.numbers("duration")
    times = {"onset": onsets, "offset": onsets + durations, "duration": durations}
    # "null" and "NA" may be words; BIDS has one spelling for no value.
    others = {
        title: table.values(position, missing={"", "n/a"})
        for position, title in enumerate(table.header)
        if title and title.lower() not in times
    }
    return pd.DataFrame(times | others)


def _mixed(played: pd.DataFrame, length: int, sounds: Mapping[Path, Signal], fs: int) -> Signal:
    """Add up the sounds of one run, on its recording's clock."""
    audio, ends = np.zeros(length, np.float32), dict.fromkeys(sounds, -np.inf)
    for file, onset, offset in played.sort_values("onset").itertuples(index=False):
        sound = np.asarray(sounds[file])
        if not onset >= ends[file] - _CUT_SHORT:
            raise ValueError(
                f"{file.name} has the onset {onset:g} s, which is not a time after it last ended. "
                "stim_file must mark only where a sound starts; otherwise use io.read_audio."
            )
        ends[file] = onset + len(sound) / fs
        if onset < offset < ends[file] - _CUT_SHORT:
            sound = sound[: to_samples(offset - onset, fs)]
        start = int(to_samples(onset, fs))
        heard = sound[max(-start, 0) : max(length - start, 0)]
        audio[max(start, 0) :][: len(heard)] += heard
    return Signal(audio, fs=fs, record=made_by("read_bids"))
