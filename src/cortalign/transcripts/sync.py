"""Synchronise audio to a neural recording, by its microphone channel or by triggers."""

import math
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd
import soxr
from numpy.typing import ArrayLike
from scipy import signal, special

from .._core.audio import audio_rate, microphone_channel, mono_audio, speech_rate
from .._core.checks import Array, finite_number, numeric_array, positive_number, vector
from .._core.described import Signal, made_by, rate_of
from .._core.memory import check_memory
from .._core.messages import warn
from .._core.results import Result
from .._core.runs import each_run, like_input, matching_runs, per_run
from .._core.tables import check_columns, check_table
from .._core.timebase import n_samples
from .drift import (
    LEAST_CONFIDENCE,
    RATE,
    best_placement,
    block_delays,
    check_ends,
    contour,
    fit_line,
    refuse_jumps_near_ends,
    refuse_small_jumps,
    speech_blocks,
    voice_band,
)
from .speech import FS, LOWEST_MICROPHONE_RATE

_SHORTEST_SECONDS = 10.0
# Most of the power of speech lies below half this rate.
_HIGHEST_RATE = 2000.0

_FEWEST_TRIGGERS, _LONGEST_SPAN = 3, 2 * 24 * 3600.0
_MOST_DRIFT, _TOLERANCES = 1.5e-3, (0.001, 1.0)
# Lines are started from so many sent triggers, each with its nearest few, and at so many offsets.
_ANCHORS, _NEIGHBOURS, _OFFSETS = 12, 8, 20
# Matches count as close within so many standard deviations of their jitter, or these seconds.
_JITTERS, _CLOSEST = 5.0, 0.002
_MOST_CHANCE = 0.01


class Sync(Result):
    """The relation between two clocks: recording time = offset + audio time × (1 + drift / 10⁶).

    Attributes
    ----------
    offset : float
        The recording's time, in seconds, at the audio's first sample; negative if the audio
        started first.
    drift : float
        How much faster the recording's clock runs, in parts per million.
    confidence : float
        1 − (the score of the best other placement) / (the score of this one). It is near 0 for
        unrelated signals, and near 1 for a long, clear match.
    standard_error : float
        The uncertainty, in seconds, at the worse end of the shared speech.
    blocks : DataFrame
        One row per block of about 20 s that holds speech: its ``time`` in the audio, its
        ``residual`` from the line in seconds, and the correlation ``r`` there. From triggers, one
        row per matched pair, with no ``r``, and with its positions in ``sent`` and ``received``.
    """

    offset: float
    drift: float
    confidence: float
    standard_error: float
    blocks: pd.DataFrame

    @overload
    def to_recording(self, times: ArrayLike) -> Array: ...
    @overload
    def to_recording(self, times: pd.DataFrame) -> pd.DataFrame: ...
    def to_recording(self, times: Any) -> Array | pd.DataFrame:
        """Move times from the audio's clock to the recording's.

        Parameters
        ----------
        times : array or DataFrame
            Seconds, or a table of words or phones with ``onset`` and perhaps ``offset``.

        Returns
        -------
        array or DataFrame
            A copy with the new times. NaN stays NaN, and times outside the recording are kept.
        """
        if isinstance(times, pd.DataFrame):
            columns = ["onset", "offset"] if "offset" in times else ["onset"]
            table = check_table(times, "times", *columns)
            return table.assign(**{column: self.to_recording(table[column]) for column in columns})
        return self.offset + numeric_array(times, "times").astype(float) * (1 + self.drift / 1e6)

    def audio_to_recording(
        self, audio: Any, *, fs: float | None = None, duration: float | None = None
    ) -> Signal:
        """Move audio to the recording's clock, for features that need its every sample.

        Parameters
        ----------
        audio : array, shape (samples,) or (samples, channels)
            The audio that was synchronised.
        fs : float, optional
            Its sampling rate in Hz, unless it carries it.
        duration : float, optional
            The recording's seconds. Triggers do not tell them, so the result of those otherwise
            ends with the audio.

        Returns
        -------
        Signal, shape (samples,)
            Mono float32 at `fs` that starts and ends with the recording; zero where there is none.
        """
        fs = speech_rate(audio_rate(audio, fs))
        stretched = soxr.resample(mono_audio(audio, fs=fs), fs, fs * (1 + self.drift / 1e6))
        start = n_samples(self.offset, fs)
        if duration is None:
            duration = self.settings.get("duration", max(start + len(stretched), 1) / fs)
        check_memory(
            4 * positive_number(duration, "duration") * fs, "The audio", "Is it in seconds?"
        )
        moved = np.zeros(n_samples(duration, fs), dtype=np.float32)
        target, source = moved[max(start, 0) :], stretched[max(-start, 0) :]
        target[: len(source)] = source[: len(target)]
        record = made_by("audio_to_recording", audio, offset=self.offset, drift=self.drift)
        return Signal(moved, fs=fs, record=record)

    def to_frame(self, *by: str) -> pd.DataFrame:
        """Return a copy of `blocks`."""
        return self.blocks.copy()

    def __repr__(self) -> str:
        return (
            f"<Sync offset {self.offset:.4f} s, drift {self.drift:.1f} ppm, confidence "
            f"{self.confidence:.2f}, standard error {1000 * self.standard_error:.1f} ms>"
        )


@per_run
def synchronize(
    audio: Any, microphone: Any, *, fs: float | None = None, fs_microphone: float | None = None
) -> Sync | list[Sync]:
    """Find the offset and the clock drift between audio and an amplifier's copy of it.

    Loudness contours are compared, not waveforms, so the channel's unit, polarity and aliasing do
    not matter. Either signal may start first or last longer. Drifts of up to 1,000 ppm are found.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        The sound file, at least 10 s of speech.
    microphone : array, shape (times,), or a list with one per run
        The channel of the neural recording that took the same sound. NaN marks a bad stretch.
    fs, fs_microphone : float, optional
        Their sampling rates in Hz, unless they carry them.

    Returns
    -------
    Sync, or a list with one per run
        The offset, the drift and the confidence, with methods that convert times and audio.

    Raises
    ------
    ValueError
        If no one placement matches, or if a clock jumps.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> audio = ca.datasets.load_sample().audio[: 40 * 16_000]
    >>> microphone = np.pad(audio[::32], (1250, 0))  # at 500 Hz, and 2.5 s late
    >>> sync = ca.transcripts.synchronize(audio, microphone, fs=16_000, fs_microphone=500)
    >>> sync.to_recording([10.0, 30.0]).round(2).tolist()
    [12.5, 32.5]
    """
    fs_microphone = rate_of(fs_microphone, "fs_microphone", microphone=microphone)
    finite_number(fs_microphone, "fs_microphone", minimum=LOWEST_MICROPHONE_RATE)
    job = partial(_synchronize, fs=speech_rate(audio_rate(audio, fs)), fs_microphone=fs_microphone)
    return like_input(each_run(job, *matching_runs(audio=audio, microphone=microphone)), audio)


def _synchronize(audio: Any, microphone: Any, *, fs: float, fs_microphone: float) -> Sync:
    sound = mono_audio(audio, fs=fs, fs_out=FS)
    channel = microphone_channel(microphone, fs_microphone).astype(float)
    if not channel.any():
        raise ValueError(
            "microphone is empty, flat or all NaN. Check that it is the right channel."
        )
    duration = len(channel) / fs_microphone
    if min(len(sound) / FS, duration) < _SHORTEST_SECONDS:
        raise ValueError(
            f"Synchronising needs {_SHORTEST_SECONDS:g} s of each signal, but audio lasts "
            f"{len(sound) / FS:.1f} s and microphone {duration:.1f} s. Check fs and fs_microphone."
        )
    rate = min(fs_microphone, _HIGHEST_RATE)
    recorded = contour(voice_band(soxr.resample(channel, fs_microphone, rate), rate), rate)
    # An anti-aliasing filter leaves only the lowest sounds. Without one, all of them fold down.
    lowest = contour(voice_band(soxr.resample(sound, FS, rate), rate), rate)
    versions = [lowest, contour(sound - sound.mean(), FS)]
    placements = [best_placement(version, recorded) for version in versions]
    offset, drift, confidence = max(placements, key=lambda placement: placement[2])
    if confidence < LEAST_CONFIDENCE:
        raise ValueError(
            f"No one placement of audio matches microphone (confidence {confidence:.2f}; "
            f"{LEAST_CONFIDENCE} is needed). Check the channel, the file and both rates. If the "
            "audio was played twice, or either recording was paused, synchronise each part alone."
        )
    edges = speech_blocks(sound, -offset / (1 + drift), (duration - offset) / (1 + drift))
    moved = np.interp(
        offset * RATE + np.arange(len(lowest)) * (1 + drift), np.arange(len(recorded)), recorded
    )
    blocks, version = max(
        ((block_delays(version, moved, edges), version) for version in versions),
        key=lambda pair: pair[0].r.sum(),
    )
    slope, intercept, standard_error = fit_line(blocks)
    blocks["residual"] -= intercept + slope * blocks.time
    refuse_small_jumps(blocks)
    offset, drift = offset + intercept, drift + slope
    refuse_jumps_near_ends(version, recorded, offset, drift, (edges[0][0], edges[-1][1]))
    check_ends(blocks, np.diff(edges)[:, 0], version, recorded, offset, drift)
    return Sync(
        offset=offset,
        drift=1e6 * drift,
        confidence=confidence,
        standard_error=standard_error,
        blocks=blocks,
        settings={"fs": fs, "fs_microphone": fs_microphone, "duration": duration},
    )


@per_run
def synchronize_triggers(sent: Any, received: Any, *, tolerance: float = 0.02) -> Sync | list[Sync]:
    """Find the offset and the clock drift from the times of the same triggers on two clocks.

    Either side may lack some triggers, have others, start first or last longer. Drifts of up to
    1,000 ppm are found. The intervals must vary, or the codes, for the match to be certain.

    Parameters
    ----------
    sent, received : array, shape (triggers,), or DataFrame; or lists with one per run
        Seconds on the clock of the audio or the log, and on that of the recording. A table, such as
        `preprocessing.find_triggers` gives, has ``onset``. If both tables have a ``code``, and
        mostly the same ones, only equal codes are matched.
    tolerance : float
        The seconds by which a trigger may miss the fitted line.

    Returns
    -------
    Sync, or a list with one per run
        Its `to_recording` moves times from the clock of `sent` to that of `received`.

    Raises
    ------
    ValueError
        If nothing matches, if another offset matches about as well, or if a clock jumps.

    Examples
    --------
    >>> import cortalign as ca
    >>> sent = [0, 1.3, 3.1, 4.0, 6.7, 7.4]
    >>> received = [10.0, 11.3, 12.2, 14.0, 16.7, 17.4]  # one is lost, and one is added
    >>> sync = ca.transcripts.synchronize_triggers(sent, received)
    >>> round(sync.offset, 3), sync.blocks.sent.tolist()
    (10.0, [0, 1, 3, 4, 5])
    """
    if finite_number(tolerance, "tolerance", minimum=_TOLERANCES[0]) > _TOLERANCES[1]:
        raise ValueError(f"tolerance is in seconds, up to 1, but got {tolerance}.")
    job = partial(_synchronize_triggers, tolerance=float(tolerance))
    runs = matching_runs(sent=sent, received=received)
    return like_input(each_run(job, *runs, name="sent"), sent)


class _Line(NamedTuple):
    """A line between two clocks, and the triggers that it pairs."""

    offset: float
    drift: float
    sent: Array
    received: Array
    residuals: Array

    def at(self, times: Any) -> Any:
        return self.offset + times * (1 + self.drift)


class _Triggers:
    """Two sorted lists of times, each from its own first, and the lines that pair them."""

    def __init__(self, times: list[Array], codes: list[Array], tolerance: float) -> None:
        (self.sent, self.received), self.tolerance = (t - t[0] for t in times), tolerance
        # Each code gets a stretch of its own on one axis, so that one search finds its nearest.
        self._sent_keys = codes[0] * 4 * _LONGEST_SPAN
        keys = self.received + codes[1] * 4 * _LONGEST_SPAN
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def nearest(self, rows: Array, expected: Array) -> tuple[Array, Array]:
        """Return the received trigger nearest to where each sent one is expected, and its miss."""
        wanted = expected + self._sent_keys[rows]
        places = np.searchsorted((self._keys[1:] + self._keys[:-1]) / 2, wanted)
        return self._order[places], self._keys[places] - wanted

    def paired(self, offset: float, drift: float, limit: Any) -> _Line:
        """Pair the triggers that lie within `limit` of a line, each at most once."""
        rows = np.arange(len(self.sent))
        partners, misses = self.nearest(rows, offset + self.sent * (1 + drift))
        rows = rows[np.abs(misses) <= limit]
        rows = rows[np.argsort(np.abs(misses[rows]), kind="stable")]
        rows = np.sort(rows[np.unique(partners[rows], return_index=True)[1]])
        return _Line(offset, drift, rows, partners[rows], misses[rows])

    def refitted(self, line: _Line, limit: Any) -> _Line:
        """Fit a line to the pairs, and pair again."""
        if not len(line.sent):
            return line
        times = self.sent[line.sent]
        centred = times - times.mean()
        slope = centred @ line.residuals / max(centred @ centred, 1e-12)
        drift = float(np.clip(line.drift + slope, -_MOST_DRIFT, _MOST_DRIFT))
        offset = line.offset + line.residuals.mean() - (drift - line.drift) * times.mean()
        return self.paired(offset, drift, limit)

    def grown(self, anchor: int) -> _Line:
        """Find the partner that suits an anchor's neighbours best, and extend that line to all."""
        gaps = self.sent - self.sent[anchor]
        rows = np.argsort(np.abs(gaps), kind="stable")[: _NEIGHBOURS + 1]
        slack = 2 * self.tolerance + _MOST_DRIFT * np.abs(gaps)
        _, misses = self.nearest(rows, self.received[:, np.newaxis] + gaps[rows])
        partner = np.argmax(_closeness(misses, slack[rows]))
        reach = max(np.abs(gaps[rows]).max(), self.tolerance)
        offset = self.received[partner] - self.sent[anchor]
        line = self.paired(offset, 0.0, np.where(np.abs(gaps) <= reach, slack, -1))
        while reach < self.sent[-1]:
            reach *= 2
            line = self.refitted(line, np.where(np.abs(gaps) <= reach, 2 * self.tolerance, -1))
        return self.settled(line)

    def settled(self, line: _Line) -> _Line:
        return self.refitted(self.refitted(line, self.tolerance), self.tolerance)

    def parallel(self, drift: float) -> list[_Line]:
        """Return lines at the offsets where most triggers coincide, given the drift."""
        sent, received = (
            np.bincount((times / self.tolerance).astype(int)).astype(np.float32)
            for times in (self.sent * (1 + drift), self.received)
        )
        counts = np.convolve(signal.correlate(received, sent, method="fft"), np.ones(3), "same")
        peaks, _ = signal.find_peaks(np.pad(np.rint(counts), 1), height=2, distance=4)
        highest = peaks[np.argsort(-counts[peaks - 1], kind="stable")[:_OFFSETS]]
        offsets = (highest - len(sent)) * self.tolerance
        return [self.settled(self.paired(offset, drift, 2 * self.tolerance)) for offset in offsets]

    def shared(self, line: _Line) -> tuple[int, int]:
        """Count the sent and the received triggers in the time that both lists span."""
        moved = line.at(self.sent)
        first = max(moved[0], 0) - self.tolerance
        last = min(moved[-1], self.received[-1]) + self.tolerance
        counts = [np.count_nonzero((t >= first) & (t <= last)) for t in (moved, self.received)]
        return int(counts[0]), int(counts[1])


def _closeness(misses: Array, limit: Any) -> Array:
    return np.maximum(1 - np.square(misses / limit), 0).sum(axis=-1)


def _synchronize_triggers(sent: Any, received: Any, *, tolerance: float) -> Sync:
    checked = [_trigger_times(sent, "sent"), _trigger_times(received, "received")]
    times, positions = [[part[at] for part in checked] for at in (0, 1)]
    codes = [code[rows] for code, rows in zip(_codes(sent, received), positions, strict=True)]
    triggers = _Triggers(times, codes, tolerance)
    anchors = np.unique(np.linspace(0, len(triggers.sent) - 1, _ANCHORS).astype(int))
    lines = [triggers.grown(anchor) for anchor in anchors]

    def score(line: _Line) -> float:
        return float(_closeness(line.residuals, tolerance))

    lines += triggers.parallel(max(lines, key=score).drift)
    best = max(lines, key=score)
    confidence = _confidence(triggers, best, lines)
    _check_trigger_ends(triggers, best, times[0][0])

    paired = triggers.sent[best.sent]
    centred = paired - paired.mean()
    variance = best.residuals @ best.residuals / (len(paired) - 2)
    blocks = {
        "time": times[0][best.sent],
        "residual": best.residuals,
        "r": np.nan,
        "sent": positions[0][best.sent],
        "received": positions[1][best.received],
    }
    return Sync(
        offset=float(times[1][0] + best.at(-times[0][0])),
        drift=1e6 * best.drift,
        confidence=confidence,
        standard_error=math.sqrt(
            variance * (1 / len(paired) + (centred**2).max() / (centred @ centred))
        ),
        blocks=pd.DataFrame(blocks),
        settings={"tolerance": tolerance, "n_sent": len(times[0]), "n_received": len(times[1])},
    )


def _trigger_times(given: Any, name: str) -> tuple[Array, Array]:
    """Return the known times in order, and where each was given."""
    if isinstance(given, pd.DataFrame):
        given = check_columns(given, name, "onset")["onset"]
    times = vector(given, name, allow_nan=True)
    positions = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    times = times[positions]
    if (count := len(np.unique(times))) < _FEWEST_TRIGGERS:
        raise ValueError(
            f"Checking a match takes {_FEWEST_TRIGGERS} triggers, but {name} has {count}. With "
            "fewer, the offset is a received time less its sent time."
        )
    if np.ptp(times) > _LONGEST_SPAN:
        raise ValueError(
            f"{name} spans {np.ptp(times):.10g}, which is over two days. Times are in seconds; if "
            "yours are in samples, divide them by fs, and if in milliseconds, by 1000."
        )
    return times, positions


def _codes(*given: Any) -> list[Array]:
    """Return each side's codes as numbers; all 0 unless each mostly has the other's."""
    if all(isinstance(table, pd.DataFrame) and "code" in table for table in given):
        numbers, _ = pd.factorize(pd.concat([table["code"] for table in given]))
        first, second = np.split(numbers, [len(given[0])])
        if min(np.isin(first, second).mean(), np.isin(second, first).mean()) > 0.75:
            return [first, second]
    return [np.zeros(len(side), int) for side in given]


def _confidence(triggers: _Triggers, best: _Line, lines: list[_Line]) -> float:
    """Refuse a line that chance or another line could explain. Return its lead over the next."""
    count, fewer = len(best.sent), min(triggers.shared(best))
    jitter = 1.48 * np.median(np.abs(best.residuals)) if count else 0.0
    close = min(max(_JITTERS * jitter, _CLOSEST), triggers.tolerance)

    def tally(line: _Line) -> tuple[int, int]:
        """Count the close pairs, and the triggers that are left over in the shared time."""
        pairs = int(np.count_nonzero(np.abs(line.residuals) <= close))
        return pairs, sum(triggers.shared(line)) - 2 * pairs

    pairs, left_over = tally(best)
    sent, received = triggers.sent, triggers.received
    n_lines = len(sent) * len(received) * (1 + _MOST_DRIFT * sent[-1] / close)
    by_chance = (
        min(2 * close * max(triggers.shared(best)) / max(np.ptp(sent[best.sent]), close), 1)
        if count
        else 1
    )
    if (
        count < max(_FEWEST_TRIGGERS, fewer / 3)
        or n_lines * special.bdtrc(pairs - 2, max(fewer, pairs) - 1, by_chance) > _MOST_CHANCE
    ):
        raise ValueError(
            f"sent and received do not match: at best {count} of their {len(sent)} and "
            f"{len(received)} triggers lie within tolerance={triggers.tolerance:g} s of one line. "
            "Check that they are of the same run, and both in seconds."
        )
    middle, most = sent[best.sent].mean(), 0
    for line in lines:
        if abs(shift := line.at(middle) - best.at(middle)) > 2 * triggers.tolerance:
            other_pairs, other_left_over = tally(line)
            most = max(most, other_pairs)
            # Losses vary by chance, so the other line must leave clearly more unexplained.
            is_worse = other_left_over >= left_over + 4 + 2 * math.sqrt(left_over)
            if other_pairs >= max(pairs / 2, _FEWEST_TRIGGERS - 1) and not is_worse:
                raise ValueError(
                    f"The match is ambiguous: {pairs} triggers fit one offset, and {other_pairs} "
                    f"fit another {abs(shift):.3g} s away. That happens if they come at regular "
                    "intervals, if a sequence was played twice, or if a clock jumps. Give tables "
                    "with a code column, or only the triggers of one stretch."
                )
    return max(1 - most / pairs, 0.0)


def _check_trigger_ends(triggers: _Triggers, line: _Line, origin: float) -> None:
    """Refuse triggers that both sides have beyond the last pair, and warn of sent ones there."""
    # The outermost pair may be chance, so the next one is tried too, with twice the proof.
    for inward in (1, 0):
        first, last = inward, -1 - inward
        ends = {
            "before": (line.sent[first], line.sent[first], line.received[first]),
            "after": (
                line.sent[last],
                len(triggers.sent) - 1 - line.sent[last],
                len(triggers.received) - 1 - line.received[last],
            ),
        }
        for side, (row, sent_beyond, received_beyond) in ends.items():
            where = f"{side} {origin + triggers.sent[row]:.1f} s"
            if min(sent_beyond, received_beyond) >= _FEWEST_TRIGGERS + 4 * inward:
                raise ValueError(
                    f"The triggers sent {where} do not match those received, as when a clock jumps "
                    "or samples are lost. Synchronise each part alone, or leave out received "
                    "triggers that belong to something else."
                )
            if not inward and sent_beyond >= _FEWEST_TRIGGERS:
                warn(f"No trigger sent {where} was received, so times there are extrapolated.")
