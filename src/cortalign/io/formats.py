"""Open a recording in any supported format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from .._core.lazy import bad_stretches
from .._core.messages import listing, warn
from .._core.signals import lined_up
from .bids import bids_events, bids_left_out, sidecar_values
from .edf_files import read_edf
from .files import PathLike, Paths, as_path, existing_file, format_suffix, run_paths
from .matrix_files import read_mat, read_nwb
from .mne_files import holds_epochs, read_epochs, read_with_mne
from .recording import PAUSE, Contents, Recording, assemble, event_table
from .vendor_files import read_blackrock, read_mef, read_micromed, read_neuralynx, read_tdt

# The formats that are folders, by the endings of what they hold.
_FOLDERS = {".timd": ".mefd", ".ncs": ".ncs", ".tsq": ".tsq"}
_TDT = (".tsq", ".tev", ".tbk", ".sev")
# Sidecars often round the duration to whole seconds.
_DURATION_SLACK = 1.0


class _Keywords(TypedDict, total=False):
    keep: Sequence[str]
    drop: Sequence[str]
    variable: str | None
    fs: float | None
    time_axis: int | None
    encoding: str | None


@overload
def read_recording(path: PathLike, **keywords: Unpack[_Keywords]) -> Recording: ...
@overload
def read_recording(path: Paths, **keywords: Unpack[_Keywords]) -> list[Recording]: ...
def read_recording(
    path: PathLike | Sequence[PathLike],
    *,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    variable: str | None = None,
    fs: float | None = None,
    time_axis: int | None = None,
    encoding: str | None = None,
) -> Recording | list[Recording]:
    """Open a recording's good electrodes. Only MATLAB files and epochs are loaded into memory.

    Channels that are flagged bad, or whose type or name shows another kind of input (EKG, DC,
    triggers), are left out and listed in ``left_out``. Pauses, and stretches annotated ``BAD`` or
    as artefacts, read as NaN.

    Parameters
    ----------
    path : path or mne_bids.BIDSPath, or a list with one per run
        EDF, BDF, BrainVision (``.vhdr``), FIF, NWB, MATLAB, Blackrock (``.ns1`` to ``.ns6``),
        Micromed, Nihon Kohden; the folder of a MEF3, Neuralynx or TDT recording; or anything else
        that ``mne.io.read_raw`` opens. BIDS sidecars are found from the file's name.
    keep, drop : list of str
        Channels to count as good electrodes, and to leave out, whatever the file says.
    variable : str, optional
        Which matrix of a MATLAB file, series of an NWB file or store of a TDT block.
    fs : float, optional
        The sampling rate in Hz, for a MATLAB file that does not hold it.
    time_axis : {0, 1}, optional
        The time axis of a MATLAB matrix. The default is 0, unless its channel names show otherwise.
    encoding : str, optional
        That of an EDF file's names and notes, as in `read_table`.

    Returns
    -------
    Recording, or a list with one per run
        Runs all get the same ``names``. An electrode that is bad in some of them is NaN there.
        A file of MNE's epochs gives a run for each epoch.
    """
    paths: list[Any] | None = run_paths(path)
    options = {"variable": variable, "fs": fs, "time_axis": time_axis, "encoding": encoding}
    recordings, are_runs = [], paths is not None
    for given in paths or [path]:
        file, kind = _located(given)
        _check_options(file, kind, options)
        if holds_epochs(file):
            are_runs = True
            recordings += [
                assemble(epoch, epoch.left_out(), keep=keep, drop=drop, source=str(file))
                for epoch in read_epochs(file)
            ]
        else:
            contents = _contents(file, kind, variable, fs, time_axis, encoding)
            recordings.append(_with_sidecars(file, contents, keep, drop))
    if not are_runs:
        return recordings[0]
    signals = lined_up([recording.signal for recording in recordings], "path")
    return [replace(run, signal=lined) for run, lined in zip(recordings, signals, strict=True)]


def _located(path: Any) -> tuple[Path, str]:
    """Return the file or folder to open, and the ending that tells its format."""
    if (folder := as_path(path)).is_dir():
        held = {item.suffix.lower() for item in folder.iterdir()}
        if kind := next((kind for ending, kind in _FOLDERS.items() if ending in held), None):
            return folder, kind
        if format_suffix(folder) in (".mefd", ".ds", ".mff"):
            return folder, "folder"
        raise ValueError(
            f"{folder} is a folder, but not that of a MEF3, Neuralynx, TDT, CTF or EGI recording. "
            "Give a file in it, or the folder of one block."
        )
    file = existing_file(path)
    if file.suffix.lower() in (".eeg", ".vmrk") and file.with_suffix(".vhdr").exists():
        file = existing_file(file.with_suffix(".vhdr"))
    suffix = format_suffix(file)
    return (file.parent, ".tsq") if suffix in _TDT else (file, suffix)


def _check_options(file: Path, kind: str, options: dict[str, Any]) -> None:
    allowed = {
        "variable": ("MATLAB, NWB and TDT", (".mat", ".nwb", ".tsq")),
        "fs": ("MATLAB", (".mat",)),
        "time_axis": ("MATLAB", (".mat",)),
        "encoding": ("EDF and BDF", (".edf", ".bdf")),
    }
    for name, (formats, kinds) in allowed.items():
        if options[name] is not None and kind not in kinds:
            raise ValueError(f"{name} is for {formats} files, but got {file}. Leave it out.")


def _contents(
    file: Path,
    kind: str,
    variable: str | None,
    fs: float | None,
    time_axis: int | None,
    encoding: str | None,
) -> Contents:
    match kind:
        case ".edf" | ".bdf":
            return read_edf(file, encoding)
        case ".mat":
            return read_mat(file, variable=variable, fs=fs, time_axis=time_axis)
        case ".nwb":
            return read_nwb(file, variable)
        case ".tsq":
            return read_tdt(file, variable)
        case ".mefd":
            return read_mef(file)
        case ".ncs":
            return read_neuralynx(file)
        case ".trc":
            return read_micromed(file)
    return read_blackrock(file) if re.fullmatch(r"\.ns[1-6]", kind) else read_with_mne(file)


def _with_sidecars(
    path: Path, contents: Contents, keep: Sequence[str], drop: Sequence[str]
) -> Recording:
    """Apply the channel types, events and mains frequency that BIDS keeps in other files."""
    channels = list(contents.channels)
    left_out = bids_left_out(path, channels)
    if left_out is None:
        left_out = contents.left_out()
    else:
        left_out = dict.fromkeys(contents.bad, "marked bad") | left_out
    recording = assemble(contents, left_out, keep=keep, drop=drop, source=str(path))
    _report_pauses(path, contents)
    stated = sidecar_values(path, path.name.rpartition("_")[2].partition(".")[0] + ".json")
    duration, line_freq = (
        _number(stated.get(k)) for k in ("RecordingDuration", "PowerLineFrequency")
    )
    seconds = len(recording.signal) / recording.fs
    if seconds < duration - _DURATION_SLACK:
        warn(f"{path} may be truncated: it lasts {seconds:g} s, but its sidecar says {duration:g}.")
    if 0 < line_freq < np.inf:
        recording = replace(recording, line_freq=line_freq)
    if not (events := bids_events(path, channels)):
        return recording
    # events.tsv supersedes the markers in the file, but data that either calls bad stay bad.
    stretches = recording.signal.bad_stretches + bad_stretches(events, recording.fs)
    signal = replace(recording.signal, bad_stretches=stretches)
    return replace(recording, signal=signal, _annotations=event_table(events), _trigger_channels=())


def _number(value: object) -> float:
    """Return a sidecar's number, which some write in quotes, or NaN."""
    try:
        return float(str(value))
    except ValueError:
        return np.nan


def _report_pauses(path: Path, contents: Contents) -> None:
    if joins := {f"{event.onset:g} s": None for event in contents.events if event.is_join}:
        warn(
            f"{path} was paused at {listing(joins)}. Each join reads as NaN. Audio or a transcript "
            "that ran on needs its own offset after each."
        )
    if gaps := [event for event in contents.events if event.label == PAUSE]:
        spans = listing(f"{gap.onset:g} s for {gap.duration:g} s" for gap in gaps)
        warn(f"{path} was paused at {spans}. Each pause reads as NaN, so later times stay true.")
