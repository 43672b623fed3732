"""The bundled sample of speech, and simulated electrodes that follow speech in known ways."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from .._core.checks import Array, Seed, positive_number, whole_number
from .._core.described import Signal, made_by, rate_of
from .._core.results import Result, axes, labels_of
from .._core.runs import like_input, matching_runs
from . import drives

_DATA = Path(__file__).with_name("data")
# In seconds.
_ACOUSTIC_LATENCIES, _LEXICAL_LATENCIES = (0.10, 0.175), (0.35, 0.50)
_MOST_ELECTRODES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """A recording of speech with its timed words and phones.

    Attributes
    ----------
    audio : Signal, shape (samples,)
        Mono, float32.
    fs : int
        The audio's sampling rate in Hz.
    words : DataFrame
        ``word``, ``onset``, ``offset``, ``speaker``. Words keep their case and punctuation; times
        are in seconds.
    phones : DataFrame
        ``phone`` (ARPAbet, without stress), ``onset``, ``offset``, ``speaker``, ``word``, and
        ``word_index``, the word's position in `words`.
    """

    audio: Signal
    fs: int
    words: pd.DataFrame
    phones: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"<Sample of {len(self.audio) / self.fs:.0f} s at {self.fs} Hz, "
            f"{len(self.words)} words, {len(self.phones)} phones>"
        )


def load_sample() -> Sample:
    """Load a five-minute English story, read by a synthetic voice and force-aligned.

    Returns
    -------
    Sample
        The audio at 16 kHz, and the times of its words and phones.
    """
    audio, fs = soundfile.read(_DATA / "story.opus", dtype="float32")
    words, phones = (
        pd.read_csv(_DATA / f"story_{name}.tsv", sep="\t", keep_default_na=False)
        for name in ("words", "phones")
    )
    return Sample(Signal(audio, fs=fs, record=made_by("load_sample")), fs, words, phones)


class Simulation(Result):
    """Simulated high-gamma electrodes, from `simulate_electrodes`.

    Attributes
    ----------
    signal : Signal, shape (times, electrodes), or a list with one per run
        The simulated activity.
    fs : float
        Its sampling rate, in Hz.
    names, kind : array, shape (electrodes,)
        The kind is "acoustic", "lexical" or "noise".
    latency : array, shape (electrodes,)
        Seconds from a word's onset to the peak of its response; NaN for noise.
    """

    signal: Any
    fs: float
    names: Array = labels_of("electrode")
    kind: Array = axes("electrode")
    latency: Array = axes("electrode")


def simulate_electrodes(
    audio: Any,
    words: pd.DataFrame | list[pd.DataFrame],
    *,
    fs: float | None = None,
    fs_out: float = 100,
    n_acoustic: int = 4,
    n_lexical: int = 4,
    n_noise: int = 4,
    snr: float = 1.0,
    rng: Seed = 0,
) -> Simulation:
    """Simulate electrodes that answer each word's sound, its lexical properties, or nothing.

    Each word evokes a bump. On an acoustic electrode it comes 100 to 175 ms after the onset, and
    grows with the share of the word's first sound that lies in the electrode's frequency range.
    On a lexical one it comes after 350 to 500 ms, and is larger for words that are long and rare
    in the text. No model's embedding is involved. All electrodes have slow noise added.

    Parameters
    ----------
    audio : array, shape (samples,), or a list with one per run
        The speech.
    words : DataFrame, or a list with one per run
        ``word``, and ``onset`` in seconds.
    fs, fs_out : float
        The sampling rates in Hz of the audio, if it does not carry it, and of the electrodes.
    n_acoustic, n_lexical, n_noise : int
        The number of electrodes of each kind, up to 10,000.
    snr : float
        The standard deviation of the response, over that of the noise.
    rng : int or numpy.random.Generator
        The seed of the noise.

    Returns
    -------
    Simulation
        The signal, and what was planted in each electrode.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> audio, words = sample.audio[: 10 * sample.fs], sample.words[:20]
    >>> ca.datasets.simulate_electrodes(audio, words).signal.shape
    (1000, 12)
    """
    counts = {"acoustic": n_acoustic, "lexical": n_lexical, "noise": n_noise}
    counts = {
        kind: whole_number(n, f"n_{kind}", minimum=0, maximum=_MOST_ELECTRODES)
        for kind, n in counts.items()
    }
    whole_number(sum(counts.values()), "The number of electrodes")
    snr, generator = positive_number(snr, "snr"), np.random.default_rng(rng)
    sounds, tables = matching_runs(audio=audio, words=words)
    spectrograms = drives.band_levels(sounds, rate_of(fs, audio=audio), fs_out)
    starts = [
        drives.onsets_of(table, "words", "word", len(levels), fs_out)
        for table, levels in zip(tables, spectrograms, strict=True)
    ]
    early = np.linspace(*_ACOUSTIC_LATENCIES, n_acoustic)
    latency = np.concatenate([early, np.linspace(*_LEXICAL_LATENCIES, n_lexical)])
    rarity_share, pitches = np.linspace(0.2, 0.8, n_lexical), np.linspace(0, 1, n_acoustic)
    properties = drives.length_and_rarity(word for table in tables for word in table["word"])
    lexical = np.split(
        properties @ [1 - rarity_share, rarity_share], np.cumsum(list(map(len, tables)))[:-1]
    )

    runs = []
    for levels, onsets, by_text in zip(spectrograms, starts, lexical, strict=True):
        onsets, by_text = onsets[~np.isnan(onsets)], by_text[~np.isnan(onsets)]
        sizes = np.hstack([drives.onset_contrasts(levels, onsets, pitches, fs_out), by_text])
        drive = drives.bumps(onsets[:, np.newaxis] + latency, sizes, len(levels), fs_out)
        runs.append(
            drives.with_noise(np.pad(drive, ((0, 0), (0, n_noise))), snr, fs_out, generator)
        )
    names = [f"{kind}{i + 1}" for kind, n in counts.items() for i in range(n)]
    record = made_by("simulate_electrodes", snr=snr)
    signals = [Signal(run, fs=fs_out, names=names, record=record) for run in runs]
    return Simulation(
        settings={"snr": snr},
        signal=like_input(signals, audio),
        fs=float(fs_out),
        names=np.array(names),
        kind=np.repeat(list(counts), list(counts.values())),
        latency=np.concatenate([latency, np.full(n_noise, np.nan)]),
    )
