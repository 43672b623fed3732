"""A simulated study of conversation, written as a BIDS folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr

from .. import __version__
from .._core.checks import Array, Seed, finite_number, whole_number
from .._core.results import Result
from .._core.timebase import n_samples, to_samples
from ..io.files import PathLike, as_path
from . import drives, recording
from .patients import converse
from .simulation import Sample, load_sample

_TASK, _FS, _FS_DRIVE = "conversation", 1024, 100
# A grid of 4 by 8 contacts, 10 mm apart: for each z, the -x of fsaverage's left pial surface.
_GRID_Y = range(-36, 35, 10)
_GRID = {
    -2: (64, 68, 67, 64, 61, 54, 52, 54),
    8: (69, 68, 64, 65, 61, 57, 56, 54),
    18: (66, 65, 66, 66, 63, 57, 57, 47),
    28: (66, 66, 66, 66, 62, 53, 48, 48),
}
# The two ends of each shaft: along Heschl's gyrus, and from the hippocampus outwards.
_SHAFTS = {"HG": ((-38, -26, 11), (-58, -11, 3)), "HIP": ((-25, -21, -15), (-50, -21, -15))}
_SHAFT_CONTACTS = 6
_RESPONDING = {
    "STG": "G2 G3 G4 G9 G10",
    "IFG": "G14 G15 G16 G22 G23",
    "SM": "G19 G20 G21 G28 G29",
    "HG": "HG1 HG2 HG3",
}
_BLEEDING, _LOOSE = ["G25", "G27"], "G32"
# In seconds: how long the amplifier runs before and after a sound, and the pauses between pulses.
_LEAD, _PULSE_GAPS, _PULSE = (2.0, 4.0), (1.0, 4.0), 0.05
_LOUDNESS_LATENCY, _MOST_DRIFT_PPM, _SHORTEST_RUN = 0.06, 100, 2
# The microphone is nearer the patient, so that bleed looks like a response to speaking.
_PARTNER_LEVEL = 0.3
# The SDs of a response and of the noise in the amplitude of high gamma, as shares of its mean.
_RESPONSE, _FLUCTUATION = 0.5, 0.15
_MICROPHONE_VOLTS, _TRIGGER_VOLTS = 1e-3, 1.0
_EVENT_COLUMNS = {
    "trial_type": "stimulus, word or trigger",
    "word": "The word, with its case and punctuation",
    "speaker": "patient or partner",
    "stim_time": "Seconds from the first sample of the run's sound file",
}


class SimulatedStudy(Result):
    """What `write_bids` planted. None of it is in the folder.

    Attributes
    ----------
    subjects : list of str
    electrodes : dict
        Subject -> DataFrame: ``name``, ``x``, ``y``, ``z``, ``hemisphere``, ``group``, the
        ``region`` of those that respond, and their ``production_latency`` and
        ``comprehension_latency``. ``follows`` is "speech", "language", "loudness", "microphone" or
        "nothing". `to_frame` joins the tables.
    runs : DataFrame
        ``subject`` and ``run``, with ``offset`` and ``drift`` as in `SimulatedRecording`.
    """

    subjects: list[str]
    electrodes: dict[str, pd.DataFrame]
    runs: pd.DataFrame

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return every subject's electrodes in one table."""
        tables = [table.assign(subject=name) for name, table in self.electrodes.items()]
        return pd.concat(tables, ignore_index=True)

    def __repr__(self) -> str:
        return f"<SimulatedStudy: {len(self.subjects)} subjects, {len(self.runs)} recordings>"


class _Story(NamedTuple):
    """The runs' sounds on one clock, with silence around each, and the words on that clock."""

    audio: Array
    fs: int
    words: pd.DataFrame
    # Each run's first and last second.
    spans: Array


def write_bids(
    root: PathLike,
    *,
    n_patients: int = 3,
    n_runs: int = 2,
    duration: float | None = None,
    bleed: float = 0.3,
    rng: Seed = 0,
) -> SimulatedStudy:
    """Write raw recordings of simulated patients in conversation, as a BIDS folder.

    Each has a grid of 32 contacts and two shafts of six, on fsaverage's left side, with slow waves
    and 60 Hz line noise. High gamma in STG, SM and IFG responds as in `simulate_conversations`, and
    in Heschl's gyrus follows the loudness. G25 and G27 carry only bleed from the microphone, in
    which the patient is the louder speaker. G32 is loose, and marked bad.

    The channel MIC holds the sound, and TRIG pulses at uneven times. ``events.tsv`` lists each
    run's sound file, words and pulses, with their times on the sound's clock as ``stim_time``.

    Parameters
    ----------
    root : path
        A new or empty folder. A patient takes 12 MB a minute.
    n_patients : int
        Up to 99.
    n_runs : int
        Each is another part of the story of `load_sample`.
    duration : float, optional
        About how many seconds of speech a run has. By default the runs share all five minutes.
    bleed : float
        The standard deviation of the bleed, over that of the slow waves.
    rng : int or numpy.random.Generator
        The seed.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> import tempfile
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as root:
    ...     planted = ca.datasets.write_bids(root, n_patients=1, duration=5).electrodes["01"]
    >>> planted.name[planted.follows == "microphone"].tolist()
    ['G25', 'G27']
    """
    folder, generator = as_path(root), np.random.default_rng(rng)
    subjects = [f"{i + 1:02}" for i in range(whole_number(n_patients, "n_patients", maximum=99))]
    bleed = finite_number(bleed, "bleed", minimum=0)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"root must be a new or empty folder, but {folder} is not.")
    story = _story(load_sample(), n_runs, duration)
    levels = drives.band_levels(story.audio, story.fs, _FS_DRIVE)
    _write_description(folder, subjects, story)

    electrodes, clocks = {}, []
    for subject in subjects:
        table = _implant(generator)
        gain, speakers, planted = _gains(table, story, levels, generator)
        electrodes[subject] = table = table.assign(**planted)
        words = story.words.assign(speaker=speakers)
        heard = _at_microphone(story, words)
        stem = folder / f"sub-{subject}" / "ieeg" / f"sub-{subject}"
        _write_subject(stem, table, len(story.spans))
        for run, (start, stop) in enumerate(story.spans, 1):
            offset = generator.uniform(*_LEAD)
            drift = generator.uniform(-_MOST_DRIFT_PPM, _MOST_DRIFT_PPM)
            pace = 1 + drift / 1e6
            events = _events(words, run, start, stop, generator)
            events[["onset", "duration"]] *= pace
            events["onset"] += offset
            # The recording starts on a sample of the audio, so the microphone is exactly in step.
            first, last = to_samples([start - offset / pace, stop + _LEAD[0]], story.fs)
            sound = soxr.resample(heard[first:last], story.fs, _FS * pace).astype(float)
            times = first / story.fs + np.arange(len(sound)) / (_FS * pace)
            gains = [np.interp(times * _FS_DRIVE, np.arange(len(gain)), g) for g in gain.T]
            channels = _channels(table, np.transpose(gains), sound, events, bleed, generator)
            _write_run(f"{stem}_task-{_TASK}_run-{run}", table, channels, events)
            clocks.append((subject, run, offset, drift))
    return SimulatedStudy(
        settings={"bleed": bleed, "task": _TASK, "line_freq": recording.LINE_HZ},
        subjects=subjects,
        electrodes=electrodes,
        runs=pd.DataFrame(clocks, columns=["subject", "run", "offset", "drift"]),
    )


def _story(sample: Sample, n_runs: int, duration: float | None) -> _Story:
    """Cut the sample between words, and put silence around each part."""
    seconds, words = len(sample.audio) / sample.fs, sample.words
    n_runs = whole_number(n_runs, "n_runs", maximum=seconds // _SHORTEST_RUN)
    if duration is None:
        duration = seconds / n_runs
    elif finite_number(duration, "duration", minimum=_SHORTEST_RUN) * n_runs > seconds:
        raise ValueError(
            f"The story lasts {seconds:.0f} s, which is too short for n_runs={n_runs} of "
            f"duration={duration:g} s."
        )
    pauses = np.array(
        [0, *(words.offset[:-1].to_numpy() + words.onset[1:].to_numpy()) / 2, seconds]
    )
    firsts = np.abs(pauses[:, np.newaxis] - duration * np.arange(n_runs + 1)).argmin(axis=0)
    cuts, margin = to_samples(pauses[firsts], sample.fs), _LEAD[1] + 1
    parts = np.split(np.asarray(sample.audio), cuts)[1:-1]
    audio = np.concatenate([np.pad(part, n_samples(margin, sample.fs)) for part in parts])
    delays = margin * (2 * np.arange(n_runs) + 1)
    words = words[: firsts[-1]].copy()
    words[["onset", "offset"]] += np.repeat(delays, np.diff(firsts))[:, np.newaxis]
    spans = np.column_stack([cuts[:-1], cuts[1:]]) / sample.fs + delays[:, np.newaxis]
    return _Story(audio, sample.fs, words, spans)


def _implant(rng: np.random.Generator) -> pd.DataFrame:
    grid = [(-x, y, z) for z, row in _GRID.items() for x, y in zip(row, _GRID_Y, strict=True)]
    shafts = {name: np.linspace(*ends, _SHAFT_CONTACTS) for name, ends in _SHAFTS.items()}
    groups = {"G": np.array(grid), **shafts}
    rows = [
        (f"{group}{number}", *position.round(2), "L", group)
        for group, positions in groups.items()
        for number, position in enumerate(positions + rng.uniform(-1, 1, 3), 1)
    ]
    table = pd.DataFrame(rows, columns=["name", *"xyz", "hemisphere", "group"])
    regions = {name: region for region, names in _RESPONDING.items() for name in names.split()}
    return table.assign(region=[regions.get(name, "") for name in table.name])


def _gains(
    table: pd.DataFrame, story: _Story, levels: Array, rng: np.random.Generator
) -> tuple[Array, Array, dict[str, Array]]:
    """Return the amplitude of each contact's high gamma, and otherwise what `converse` does."""
    onsets, hears = story.words.onset.to_numpy(), (table.region == "HG").to_numpy()
    drive, speakers, planted = converse(
        table.region, levels, story.words.word, onsets, _FS_DRIVE, rng
    )
    loudness = np.asarray(levels).mean(axis=1, keepdims=True) - levels.min()
    drive[:, hears] = drives.delayed(loudness, np.array([_LOUDNESS_LATENCY]), _FS_DRIVE)
    gain = 1 + _FLUCTUATION * drives.with_noise(drive, _RESPONSE / _FLUCTUATION, _FS_DRIVE, rng)
    planted = {name: np.where(hears, _LOUDNESS_LATENCY, v) for name, v in planted.items()}
    planted["follows"][hears] = "loudness"
    planted["follows"][table.name.isin(_BLEEDING)] = "microphone"
    return gain.clip(0), speakers, planted


def _at_microphone(story: _Story, words: pd.DataFrame) -> Array:
    """Return the audio with the partner's words turned down."""
    level = np.where(words.speaker == "patient", 1, _PARTNER_LEVEL).astype(np.float32)
    starts = to_samples(words.onset[1:], story.fs)
    return story.audio * np.repeat(level, np.diff([0, *starts, len(story.audio)]))


def _events(
    words: pd.DataFrame, run: int, start: float, stop: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a run's events, in seconds from the start of its sound."""
    words = words[words.onset.between(start, stop, inclusive="left")]
    pulses = np.cumsum([0, *rng.uniform(*_PULSE_GAPS, int(stop - start))])
    kinds = {
        "stimulus": {"onset": [0.0], "duration": stop - start, "stim_file": f"story-{run}.wav"},
        "trigger": {"onset": pulses[pulses < stop - start], "duration": _PULSE},
        "word": {
            "onset": words.onset - start,
            "duration": words.offset - words.onset,
            **words[["word", "speaker"]],
        },
    }
    events = pd.concat(pd.DataFrame(rows).assign(trial_type=kind) for kind, rows in kinds.items())
    events = events.assign(stim_time=events.onset).sort_values("onset", kind="stable")
    return events[["onset", "duration", *_EVENT_COLUMNS, "stim_file"]]


def _channels(
    table: pd.DataFrame,
    gains: Array,
    sound: Array,
    events: pd.DataFrame,
    bleed: float,
    rng: np.random.Generator,
) -> Array:
    """Return the contacts, the microphone and the trigger, (times, channels) in volts."""
    sound = drives.standardised(sound[:, np.newaxis])
    contacts = recording.slow_waves(gains.shape, _FS, rng) + recording.high_gamma(gains, _FS, rng)
    contacts += recording.interference(gains.shape, _FS, rng)
    contacts[:, table.name.isin(_BLEEDING)] += bleed * recording.SLOW_VOLTS * sound
    contacts[:, table.name == _LOOSE] += recording.LOOSE_VOLTS * rng.standard_normal(sound.shape)
    trigger = np.zeros_like(sound)
    for start in to_samples(events.onset[events.trial_type == "trigger"], _FS):
        trigger[start : start + n_samples(_PULSE, _FS)] = 1
    inputs = np.hstack([sound, trigger]) + 0.01 * rng.standard_normal((len(sound), 2))
    return np.hstack([contacts, inputs * [_MICROPHONE_VOLTS, _TRIGGER_VOLTS]])


def _write_description(folder: Path, subjects: list[str], story: _Story) -> None:
    (folder / "stimuli").mkdir(parents=True)
    for run, (first, last) in enumerate(to_samples(story.spans, story.fs), 1):
        soundfile.write(folder / "stimuli" / f"story-{run}.wav", story.audio[first:last], story.fs)
    maker = {"Name": "cortalign", "Version": __version__}
    description = {"Name": "Simulated conversations", "BIDSVersion": "1.9.0", "License": "MIT"}
    _write(folder / "dataset_description.json", description | {"GeneratedBy": [maker]})
    _write(folder / "README", "Simulated by cortalign.datasets.write_bids. No one was recorded.\n")
    participants = pd.DataFrame({"participant_id": [f"sub-{name}" for name in subjects]})
    _write(folder / "participants.tsv", participants)
    columns = {name: {"Description": text} for name, text in _EVENT_COLUMNS.items()}
    _write(folder / f"task-{_TASK}_events.json", columns)


def _write_subject(stem: Path, table: pd.DataFrame, n_runs: int) -> None:
    stem.parent.mkdir(parents=True)
    places = table[["name", *"xyz"]].assign(size=np.nan, **table[["hemisphere", "group"]])
    _write(f"{stem}_space-fsaverage_electrodes.tsv", places)
    system = {"iEEGCoordinateSystem": "fsaverage", "iEEGCoordinateUnits": "mm"}
    _write(f"{stem}_space-fsaverage_coordsystem.json", system)
    scans = {
        "filename": [f"ieeg/{stem.name}_task-{_TASK}_run-{i + 1}_ieeg.vhdr" for i in range(n_runs)],
        "acq_time": [t.isoformat() for t in pd.date_range("1925-01-01", periods=n_runs, freq="h")],
    }
    _write(stem.parents[1] / f"{stem.name}_scans.tsv", pd.DataFrame(scans))


def _write_run(stem: str, table: pd.DataFrame, channels: Array, events: pd.DataFrame) -> None:
    names = [*table.name, "MIC", "TRIG"]
    listed = {
        "name": names,
        "type": [*np.where(table.group == "G", "ECOG", "SEEG"), "MISC", "TRIG"],
        "units": "V",
        "low_cutoff": np.nan,
        "high_cutoff": np.nan,
        "status": ["bad" if name == _LOOSE else "good" for name in names],
    }
    _write(f"{stem}_channels.tsv", pd.DataFrame(listed))
    _write(f"{stem}_events.tsv", events)
    sidecar = {
        "TaskName": _TASK,
        "iEEGReference": "a shared, noisy reference",
        "SamplingFrequency": _FS,
        "PowerLineFrequency": recording.LINE_HZ,
        "SoftwareFilters": "n/a",
        "RecordingDuration": len(channels) / _FS,
    }
    _write(f"{stem}_ieeg.json", sidecar)
    channels.astype("<f4").tofile(f"{stem}_ieeg.eeg")
    for ending, text in _brainvision_texts(f"{Path(stem).name}_ieeg", names):
        _write(f"{stem}_ieeg.{ending}", text)


def _brainvision_texts(stem: str, names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the header and the marker file of float32 volts, with channels side by side."""
    common = f"[Common Infos]\nCodepage=UTF-8\nDataFile={stem}.eeg\n"
    yield "vmrk", f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}[Marker Infos]\n"
    header = (
        f"Brain Vision Data Exchange Header File Version 1.0\n{common}MarkerFile={stem}.vmrk\n"
        f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(names)}\n"
        f"SamplingInterval={1e6 / _FS}\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n"
        "[Channel Infos]\n"
    )
    yield "vhdr", header + "".join(f"Ch{i}={name},,1,V\n" for i, name in enumerate(names, 1))


def _write(path: Path | str, content: str | dict[str, Any] | pd.DataFrame) -> None:
    if isinstance(content, pd.DataFrame):
        content = content.round(6).to_csv(sep="\t", index=False, na_rep="n/a", lineterminator="\n")
    text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
    Path(path).write_text(text, encoding="utf-8")
