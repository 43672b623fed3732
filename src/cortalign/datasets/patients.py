"""Simulated patients who differ, with a planted order of processing across regions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from .._core.audio import mono_audio
from .._core.checks import Array, Seed, positive_number, whole_number
from .._core.described import rate_of
from .._core.results import Result
from .._core.tables import check_columns
from ..linguistics import event_series
from . import drives

# Roughly where each region lies on fsaverage's right hemisphere, in millimetres.
_CENTRES = {
    "pmHG": (41, -25, 9),
    "alHG": (52, -12, 3),
    "PT": (58, -30, 13),
    "mSTG": (65, -17, 3),
    "pSTG": (65, -40, 13),
    "aSTG": (58, 4, -12),
    "STG": (65, -20, 3),
    "IFG": (54, 22, 12),
    "SM": (60, -8, 34),
    "occipital": (42, -84, 8),
}
_SCATTER_MM = (1.0, 4.0, 3.0)
_MOST_PATIENTS = 1000
_SILENT = "occipital"
_AUDITORY = ("pmHG", "alHG", "PT", "mSTG", "pSTG", "aSTG", "IFG")
# What each region follows in conversation, when (seconds from word onset), and how strongly.
_CONVERSATION = pd.DataFrame(
    [
        ("IFG", "language", -0.50, 0.35, 1.0, 1.0),
        ("SM", "speech", -0.25, 0.15, 1.0, 0.2),
        ("STG", "speech", -0.15, 0.10, 0.25, 1.0),
    ],
    columns=["label", "follows", "production", "comprehension", "spoken_gain", "heard_gain"],
).set_index("label")
_LATENCY_SD = 0.03
# How many millimetres from primary cortex each stage of processing lies, on each side.
_MM_PER_STAGE = {"L": 22.0, "R": 36.0}
_FIRST_LATENCY, _LATENCY_PER_STAGE = 0.06, 0.12


class SimulatedPatients(Result):
    """Simulated high gamma, from `simulate_conversations` or `simulate_listeners`.

    Attributes
    ----------
    signals : dict
        Patient -> DataFrame of shape (times, electrodes), with the electrodes' names as columns.
        Each carries its rate as ``fs``; a table that is made from it does not.
    fs : float
        Their sampling rate, in Hz.
    electrodes : dict
        Patient -> DataFrame with ``name``, ``x``, ``y``, ``z`` (fsaverage, in millimetres),
        ``hemisphere``, ``label`` and ``patient``, then what was planted. `to_frame` joins them.
    words : dict
        Patient -> the table of words that the patient heard or spoke.
    """

    signals: dict[str, pd.DataFrame]
    fs: float
    electrodes: dict[str, pd.DataFrame]
    words: dict[str, pd.DataFrame]

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return every patient's electrodes in one table."""
        return pd.concat(self.electrodes.values(), ignore_index=True)

    def __repr__(self) -> str:
        return f"<SimulatedPatients: {len(self.signals)}, with {len(self.to_frame())} electrodes>"


def simulate_conversations(
    audio: ArrayLike,
    words: pd.DataFrame,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_patients: int = 4,
    snr: float = 2.0,
    rng: Seed = 0,
) -> SimulatedPatients:
    """Simulate patients who speak about half of the words and hear the rest.

    Each word evokes a bump. In STG and somatomotor cortex (SM) its size follows the spectrum of the
    word's first sound. In IFG it follows the text: the word's length, its rarity, and whether
    punctuation ends it. Occipital electrodes hold only noise. No model's embedding is involved.

    IFG responds 0.5 s before a spoken word, ahead of SM and STG, and 0.35 s after a heard one,
    behind them. SM is stronger for spoken words, and STG for heard ones. Patients differ in their
    turns, their numbers of electrodes, their latencies and the strength of their responses.

    Parameters
    ----------
    audio : array, shape (samples,)
        The speech of both parties.
    words : DataFrame
        ``word``, and ``onset`` in seconds.
    fs, fs_out : float
        The sampling rates in Hz of the audio, if it does not carry it, and of the electrodes.
    n_patients : int
        Up to 1,000. All have electrodes on the left.
    snr : float
        The typical standard deviation of the response, over that of the noise.
    rng : int or numpy.random.Generator
        The seed.

    Returns
    -------
    SimulatedPatients
        Each word's ``speaker`` is "patient" or "partner". The electrode tables say what each
        ``follows``, and its ``production_latency`` and ``comprehension_latency`` in seconds.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> audio, words = sample.audio[: 10 * sample.fs], sample.words[:20]
    >>> list(ca.datasets.simulate_conversations(audio, words).signals)
    ['P1', 'P2', 'P3', 'P4']
    """
    snr, generator = positive_number(snr, "snr"), np.random.default_rng(rng)
    fs = rate_of(fs, audio=audio)
    levels = drives.band_levels(mono_audio(audio, fs=fs), fs, fs_out)
    onsets = drives.onsets_of(words, "words", "word", len(levels), fs_out)

    signals, electrodes, transcripts = {}, {}, {}
    for patient in _patient_names(n_patients):
        counts = {label: generator.integers(3, 7) for label in [*_CONVERSATION.index, _SILENT]}
        table = _implant(patient, "L", counts, generator)
        drive, speakers, planted = converse(
            table["label"], levels, words["word"], onsets, fs_out, generator
        )
        signals[patient] = _recorded(drive, table, snr, fs_out, generator)
        transcripts[patient] = words.assign(speaker=speakers)
        electrodes[patient] = table.assign(**planted)
    return SimulatedPatients(
        settings={"snr": snr},
        signals=signals,
        fs=float(fs_out),
        electrodes=electrodes,
        words=transcripts,
    )


def converse(
    regions: Any, levels: Array, words: Any, onsets: Array, fs: float, rng: np.random.Generator
) -> tuple[Array, Array, dict[str, Array]]:
    """Return one patient's (times, electrodes) drive, each word's speaker, and what was planted."""
    timed = ~np.isnan(onsets)
    closes = np.array([[not str(word)[-1:].isalnum()] for word in words])
    text = np.hstack([drives.length_and_rarity(words), drives.standardised(1.0 * closes)])
    plan = _CONVERSATION.reindex(regions)
    n, driven = len(plan), plan["follows"].notna().to_numpy()
    latency = plan[["production", "comprehension"]].to_numpy().T
    latency = latency + _LATENCY_SD * (rng.normal() + rng.normal(size=(2, n)))
    speaks = _take_turns(onsets, rng)
    spoken = speaks[timed, np.newaxis]

    by_sound = drives.onset_contrasts(levels, onsets[timed], rng.random(n), fs)
    by_text = text[timed] @ rng.uniform(0.5, 1, (text.shape[1], n))
    sizes = drives.standardised(np.where(plan["follows"] == "speech", by_sound, by_text))
    sizes *= np.where(spoken, plan["spoken_gain"], plan["heard_gain"])
    peaks = onsets[timed, np.newaxis] + np.where(spoken, *latency)
    drive = np.zeros((len(levels), n))
    drive[:, driven] = drives.bumps(peaks[:, driven], sizes[:, driven], len(levels), fs)
    planted = {
        "follows": plan["follows"].fillna("nothing").to_numpy(),
        "production_latency": latency[0],
        "comprehension_latency": latency[1],
    }
    return drive, np.where(speaks, "patient", "partner"), planted


def simulate_listeners(
    audio: ArrayLike,
    words: pd.DataFrame,
    phones: pd.DataFrame,
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_patients: int = 8,
    snr: float = 1.0,
    rng: Seed = 0,
) -> SimulatedPatients:
    """Simulate listeners whose electrodes grow more abstract with distance from primary cortex.

    An electrode at stage 0 follows the level of a band of frequencies; at stage 1, which phoneme is
    being spoken; and at stage 2, the words, with a larger bump for one that is rare in the text. In
    between it mixes two stages.

    The stage and the latency rise with the distance from posteromedial Heschl's gyrus (pmHG),
    faster on the left. Occipital electrodes hold only noise.

    No model's layers are involved: whether deeper ones fit later stages is for an analysis to find.

    Parameters
    ----------
    audio : array, shape (samples,)
        The speech that every patient hears.
    words, phones : DataFrame
        ``word`` and ``onset``; ``phone``, ``onset`` and ``offset``. Times are in seconds.
    fs, fs_out : float
        The sampling rates in Hz of the audio, if it does not carry it, and of the electrodes.
    n_patients : int
        Up to 1,000. Their electrodes are on the left and on the right in turn.
    snr : float
        The typical standard deviation of the response, over that of the noise.
    rng : int or numpy.random.Generator
        The seed.

    Returns
    -------
    SimulatedPatients
        The electrode tables give each one's ``planted_stage``, and ``planted_latency`` in seconds.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> speech = sample.audio[: 10 * sample.fs], sample.words[:20], sample.phones[:70]
    >>> ca.datasets.simulate_listeners(*speech, n_patients=2)
    <SimulatedPatients: 2, with 32 electrodes>
    """
    snr, generator = positive_number(snr, "snr"), np.random.default_rng(rng)
    fs = rate_of(fs, audio=audio)
    levels = drives.band_levels(mono_audio(audio, fs=fs), fs, fs_out)
    onsets = drives.onsets_of(words, "words", "word", len(levels), fs_out)[:, np.newaxis]
    rarity, timed = drives.length_and_rarity(words["word"])[:, 1:], ~np.isnan(onsets[:, 0])
    rare_words = drives.bumps(onsets[timed], (rarity - rarity.min())[timed], len(levels), fs_out)
    phonemes = _phoneme_steps(phones, len(levels), fs_out)

    signals, electrodes = {}, {}
    for index, patient in enumerate(_patient_names(n_patients)):
        side = "LR"[index % 2]
        table = _implant(patient, side, dict.fromkeys([*_AUDITORY, _SILENT], 2), generator)
        n = len(table)
        distance = np.linalg.norm(table[[*"xyz"]] - _mirrored(_CENTRES["pmHG"], side), axis=1)
        stage = np.minimum(distance / _MM_PER_STAGE[side] * generator.uniform(0.85, 1.15), 2)
        stage[table["label"] == _SILENT] = np.nan
        latency = _FIRST_LATENCY + _LATENCY_PER_STAGE * stage

        stages = (
            (levels - levels.min(axis=0)) @ drives.band_tuning(generator.random(n)),
            phonemes @ generator.exponential(size=(phonemes.shape[1], n)),
            rare_words,
        )
        mixture = sum(
            np.fmax(1 - np.abs(stage - k), 0) * series / np.maximum(series.std(axis=0), 1e-12)
            for k, series in enumerate(stages)
        )
        drive = drives.delayed(np.asarray(mixture), np.nan_to_num(latency), fs_out)
        signals[patient] = _recorded(drive, table, snr, fs_out, generator)
        electrodes[patient] = table.assign(planted_stage=stage, planted_latency=latency)
    return SimulatedPatients(
        settings={"snr": snr},
        signals=signals,
        fs=float(fs_out),
        electrodes=electrodes,
        words={patient: words.copy() for patient in signals},
    )


def _patient_names(n_patients: int) -> list[str]:
    return [
        f"P{i + 1}" for i in range(whole_number(n_patients, "n_patients", maximum=_MOST_PATIENTS))
    ]


def _mirrored(positions: Any, side: str) -> Array:
    return np.multiply(positions, (-1 if side == "L" else 1, 1, 1))


def _implant(
    patient: str, side: str, counts: Mapping[str, Any], rng: np.random.Generator
) -> pd.DataFrame:
    """Scatter electrodes round the centres of regions, and return their table."""
    labels = [label for label, count in counts.items() for _ in range(count)]
    positions = _mirrored(rng.normal([_CENTRES[label] for label in labels], _SCATTER_MM), side)
    return pd.DataFrame(
        {
            "name": [f"{patient}-{k + 1}" for k in range(len(labels))],
            **dict(zip("xyz", positions.T, strict=True)),
            "hemisphere": side,
            "label": labels,
            "patient": patient,
        }
    )


def _take_turns(onsets: Array, rng: np.random.Generator) -> Array:
    """Return which words the patient speaks. The turn passes at half of the longest waits."""
    waits = np.nan_to_num(np.diff(onsets, prepend=onsets[0]))
    passes = (waits > np.quantile(waits, 0.85)) & (rng.random(len(waits)) < 0.5)
    return np.cumsum(passes) % 2 == 1


def _phoneme_steps(phones: pd.DataFrame, n_times: int, fs: float) -> Array:
    """Return which phoneme is being spoken, (times, phonemes), with soft edges."""
    onsets = drives.onsets_of(phones, "phones", "phone", n_times, fs)
    offsets = check_columns(phones, "phones", "offset")["offset"]
    one_hot = pd.get_dummies(phones["phone"], dtype=float)
    steps = event_series(onsets, one_hot, offsets=offsets, fs=fs, n_times=n_times)
    return ndimage.gaussian_filter1d(steps, 0.02 * fs, axis=0)


def _recorded(
    drive: Array, electrodes: pd.DataFrame, snr: float, fs: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Add noise, with a strength of response that differs by patient and by electrode."""
    strength = snr * rng.uniform(0.75, 1.25) * rng.uniform(0.75, 1.25, len(electrodes))
    names = electrodes["name"].tolist()
    signal = pd.DataFrame(drives.with_noise(drive, strength, fs, rng), columns=names)
    signal.fs = float(fs)
    return signal
