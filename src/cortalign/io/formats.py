"""Open a recording in any supported format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._core.signals import lined_up
from .files import PathLike, existing_file, format_suffix, run_paths
from .matrix_files import read_mat, read_nwb
from .mne_files import read_with_mne
from .recording import Recording


def read_recording(
    path: PathLike | Sequence[PathLike],
    *,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    variable: str | None = None,
    fs: float | None = None,
    time_axis: int | None = None,
) -> Any:
    """Open a recording's good electrodes. Only a MATLAB file is loaded into memory.

    Channels that are flagged bad, or whose type or name shows another kind of input (EKG, DC,
    triggers), are left out and listed in ``left_out``. Stretches annotated ``BAD`` read as NaN.

    Parameters
    ----------
    path : path or mne_bids.BIDSPath, or a list with one per run
        EDF, BDF, BrainVision (``.vhdr``), FIF, NWB, MATLAB, or any other file that
        ``mne.io.read_raw`` opens. BIDS sidecars are found from the file's name.
    keep, drop : list of str
        Channels to count as good electrodes, and to leave out, whatever the file says.
    variable : str, optional
        Which matrix of a MATLAB file, or ElectricalSeries of an NWB file, if it has several.
    fs : float, optional
        The sampling rate in Hz, for a MATLAB file that does not hold it.
    time_axis : {0, 1}, optional
        The time axis of a MATLAB matrix. The default is 0, unless its channel names show otherwise.

    Returns
    -------
    Recording, or a list with one per run
        Runs all get the same ``names``. An electrode that is bad in some of them is NaN there.
    """
    options: dict[str, Any] = {
        "keep": keep,
        "drop": drop,
        "variable": variable,
        "fs": fs,
        "time_axis": time_axis,
    }
    if (paths := run_paths(path)) is None:
        return _read_run(path, **options)
    recordings = [_read_run(run, **options) for run in paths]
    signals = lined_up([recording.signal for recording in recordings], "path")
    return [replace(run, signal=lined) for run, lined in zip(recordings, signals, strict=True)]


def _read_run(
    path: Any,
    *,
    keep: Sequence[str],
    drop: Sequence[str],
    variable: str | None,
    fs: float | None,
    time_axis: int | None,
) -> Recording:
    file = existing_file(path)
    suffix = format_suffix(file)
    if suffix == ".mat":
        return read_mat(file, variable=variable, fs=fs, time_axis=time_axis, keep=keep, drop=drop)
    if fs is not None or time_axis is not None or (variable is not None and suffix != ".nwb"):
        raise ValueError(
            f"fs and time_axis are for MATLAB files, and variable for MATLAB and NWB files, but "
            f"got {file}. Leave them out."
        )
    if suffix == ".nwb":
        return read_nwb(file, variable=variable, keep=keep, drop=drop)
    if suffix in (".eeg", ".vmrk") and file.with_suffix(".vhdr").exists():
        file = existing_file(file.with_suffix(".vhdr"))
    return read_with_mne(file, keep=keep, drop=drop)
