"""Place audio on a microphone channel from the delays between their loudness contours."""

from itertools import pairwise

import numpy as np
import pandas as pd
import soxr
from scipy import fft, ndimage, signal, stats

from .._core.checks import Array
from .._core.messages import warn
from .._core.timebase import n_samples
from .speech import FRAME_RATE, frame_levels, speech_frames

RATE = 200
# Unrelated speech stays below 0.4.
LEAST_CONFIDENCE = 0.5
# Syllables and phones. Slower changes would make unrelated speech look alike.
_MODULATION_BAND = (2, 20)
_NORMALISING_SECONDS = 5.0
# Below the voice there is only drift and movement.
_LOWEST_VOICE = 60.0

_COARSE_STEP = 4
_COARSE_RATE = RATE / _COARSE_STEP
_PROBE_SECONDS = 30.0
_MOST_PROBES = 32
_PEAKS_PER_PROBE = 8
_MOST_DRIFT = 1e-3
# Two placements that come closer than this, in seconds, are one.
SAME_PLACE = 0.5

_BLOCK_SECONDS = 20.0
_FEWEST_BLOCKS = 5
_LARGEST_JUMP = 0.01
# A block whose highest peak lies this close to the line matches, however low the peak is.
_ON_THE_LINE = 0.02
# Each end is tested over these many seconds, and looked for this far from its place.
_END_SECONDS = 1.5 * np.sqrt(2) ** np.arange(11)
_LONGEST_PAUSE = 600.0
# Clipped this low, no one syllable or spike decides where a few seconds match.
_END_CLIP = 0.7
# In standard deviations: how far a match must exceed the best that chance gives, and the line.
_SURE_MATCH, _SURE_LEAD = 2.5, 2.0
_INDEPENDENT_LAGS_PER_SECOND = 20
_ADVICE = "cut the audio there and synchronise each part alone."


def voice_band(samples: Array, fs: float) -> Array:
    """Remove slow drift and narrow peaks, such as the mains and its harmonics, with no delay."""
    highpass = signal.butter(4, min(_LOWEST_VOICE, fs / 8), "highpass", fs=fs, output="sos")
    samples = signal.sosfiltfilt(highpass, samples)
    length = 2 * n_samples(1, fs) + 1
    _, power = signal.welch(samples, nperseg=length, noverlap=0, average="median", detrend=False)
    smooth = ndimage.median_filter(power, 41)
    gain = np.divide(smooth, power, out=np.ones_like(power), where=power > 2 * smooth)
    gain = ndimage.minimum_filter1d(gain, 3)
    return signal.oaconvolve(samples, fft.fftshift(fft.irfft(gain, length)), mode="same")


def contour(samples: Array, fs: float) -> Array:
    """Return the fluctuations of loudness at `RATE`, scaled so that no loud moment dominates."""
    amplitude = soxr.resample(np.abs(samples), fs, RATE).astype(np.float64)
    bandpass = signal.butter(2, _MODULATION_BAND, "bandpass", fs=RATE, output="sos")
    changes = signal.sosfiltfilt(bandpass, amplitude)
    size = ndimage.uniform_filter1d(np.abs(changes), n_samples(_NORMALISING_SECONDS, RATE))
    floor = 0.1 * np.percentile(size, 95) + 1e-300
    return np.clip(changes / (size + floor), -4, 4).astype(np.float32)


def best_placement(audio: Array, microphone: Array) -> tuple[float, float, float]:
    """Return the rough offset and drift that best match two contours, and the confidence.

    Probes too short to be blurred by drift are each correlated with the whole of the other contour.
    Every line through two of their peaks is a placement, scored by the correlations along it.
    """
    if len(audio) > len(microphone):
        offset, drift, confidence = best_placement(microphone, audio)
        return -offset / (1 + drift), -drift / (1 + drift), confidence
    centres, scores, first_lag = _probe(audio[::_COARSE_STEP], microphone[::_COARSE_STEP])
    offsets, drifts = _candidate_lines(centres, scores)
    paths = np.rint(offsets[:, None] + drifts[:, None] * centres).astype(int)
    totals = scores[np.arange(len(centres)), paths.clip(0, scores.shape[1] - 1)].sum(axis=1)
    if totals.max(initial=0) <= 0:
        return 0.0, 0.0, 0.0
    best = np.argmax(totals)
    is_rival = np.abs(paths - paths[best]).min(axis=1) > SAME_PLACE * _COARSE_RATE
    confidence = 1 - totals[is_rival].max(initial=0) / totals[best]
    return float((offsets[best] + first_lag) / _COARSE_RATE), float(drifts[best]), float(confidence)


def _probe(short: Array, long: Array) -> tuple[Array, Array, int]:
    """Return the probes' centres, their correlations (probes, lags), and the first lag."""
    count = int(np.ceil(len(short) / (_PROBE_SECONDS * _COARSE_RATE)))
    length = len(short) // count
    starts = np.linspace(0, len(short) - length, min(count, _MOST_PROBES)).astype(int)
    scores = np.zeros((len(starts), len(long) + len(short) - 1), dtype=np.float32)
    for row, start in zip(scores, starts, strict=True):
        correlation = signal.oaconvolve(long, short[start : start + length][::-1])
        row[len(short) - start - length :][: len(correlation)] = correlation
    return starts + length / 2, scores, 1 - len(short)


def _candidate_lines(centres: Array, scores: Array) -> tuple[Array, Array]:
    peaks = []
    for centre, row in zip(centres, scores, strict=True):
        lags, _ = signal.find_peaks(
            row, height=0.25 * row.max(), distance=SAME_PLACE * _COARSE_RATE
        )
        peaks += [(centre, lag) for lag in lags[np.argsort(row[lags])[-_PEAKS_PER_PROBE:]]]
    times, lags = np.reshape(peaks, (-1, 2)).T
    # A peak paired with itself gives a line without drift.
    first, second = np.triu_indices(len(times))
    drifts = (lags[second] - lags[first]) / np.maximum(times[second] - times[first], 1)
    plausible = np.abs(drifts) <= _MOST_DRIFT
    return (lags[first] - drifts * times[first])[plausible], drifts[plausible]


def block_delay(audio: Array, microphone: Array) -> tuple[float, float]:
    """Return how many seconds `microphone` trails `audio` of the same length, and their r there."""
    reach = n_samples(SAME_PLACE, RATE)
    products = signal.correlate(np.pad(microphone, reach + 1), audio, "valid", method="fft")
    peak = 1 + int(np.argmax(products[1:-1]))
    before, top, after = products[peak - 1 : peak + 2]
    if not before < top > after:
        return np.nan, 0.0
    # The vertex of the parabola through the three highest points.
    vertex = peak + (before - after) / (2 * (before - 2 * top + after))
    return (vertex - reach - 1) / RATE, top / (np.linalg.norm(audio) * np.linalg.norm(microphone))


def speech_blocks(sound: Array, onset: float, offset: float) -> list[tuple[float, float]]:
    """Cut the speech that lies between two times of the audio into blocks, in seconds."""
    speech = speech_frames(frame_levels(sound), min_pause=_BLOCK_SECONDS / 4, margin=0)
    speech = np.clip(speech / FRAME_RATE, onset, offset)
    length = min(_BLOCK_SECONDS, np.diff(speech).sum() / _FEWEST_BLOCKS)
    return [
        block
        for start, stop in speech
        if stop - start >= 1
        for block in pairwise(np.linspace(start, stop, int(np.ceil((stop - start) / length)) + 1))
    ]


def block_delays(audio: Array, microphone: Array, edges: list[tuple[float, float]]) -> pd.DataFrame:
    """Return each block's ``time``, its delay as ``residual``, and ``r``, from two contours."""
    rows = []
    for onset, offset in edges:
        block = slice(n_samples(onset, RATE), n_samples(offset, RATE))
        rows.append(((onset + offset) / 2, *block_delay(audio[block], microphone[block])))
    return pd.DataFrame(rows, columns=["time", "residual", "r"], dtype=float)


def _clear(blocks: pd.DataFrame) -> Array:
    """Return the times and residuals of the blocks whose peak is too high to be chance."""
    return blocks.loc[blocks.r > blocks.r.quantile(0.9) / 2, ["time", "residual"]].to_numpy().T


def fit_line(blocks: pd.DataFrame) -> tuple[float, float, float]:
    """Return the slope and intercept of the delays without their outliers, and the error."""
    times, delays = _clear(blocks)
    if len(times) < 3:
        raise ValueError("audio and microphone share too little speech to measure their drift.")
    slope, intercept = stats.siegelslopes(delays, times)
    distances = np.abs(delays - intercept - slope * times)
    kept = distances <= max(6 * np.median(distances), np.sort(distances)[2], 1 / RATE)
    line, covariance = np.polyfit(times[kept], delays[kept], 1, cov=True)
    ends = np.vander(blocks.time.iloc[[0, -1]], 2)
    return float(line[0]), float(line[1]), float(np.sqrt((ends @ covariance * ends).sum(1).max()))


def refuse_small_jumps(blocks: pd.DataFrame) -> None:
    """Raise if neighbouring blocks agree on a delay that is off the line."""
    times, residuals = _clear(blocks)
    # Neighbours differ by noise alone, except across a jump.
    steps = np.abs(np.diff(residuals) - np.median(np.diff(residuals)))
    departure = np.abs(ndimage.median_filter(residuals, 3, mode="mirror")).max()
    if departure > max(_LARGEST_JUMP, 5 * np.median(steps)):
        raise ValueError(
            f"One offset and drift leave errors of {1000 * departure:.0f} ms. Samples were "
            f"probably lost near {times[np.argmax(steps) :][:2].mean():.0f} s of audio: {_ADVICE}"
        )


def refuse_jumps_near_ends(
    audio: Array, microphone: Array, offset: float, drift: float, speech: tuple[float, float]
) -> None:
    """Raise if the first or last seconds of one contour match the other off the line.

    A jump there moves too few blocks to show in them. Both contours' ends are tried, because a
    jump can push either past the end of the other. `speech` is the span of the shared speech.
    """
    reach = n_samples(_LONGEST_PAUSE, RATE)
    places = offset * RATE + np.arange(-reach, len(audio) + reach) * (1 + drift)
    moved = np.interp(places, np.arange(len(microphone)), microphone, left=0, right=0)
    padded, moved = np.clip([np.pad(audio, reach), moved], -_END_CLIP, _END_CLIP)
    shared: list[int] = np.flatnonzero(padded * moved)[[0, -1]].tolist()
    spoken = [reach + n_samples(time, RATE) for time in speech]
    for probed, searched, (first, last), sign in [
        (padded, moved, spoken, 1),
        (moved, padded, shared, -1),
    ]:
        usual = _correlation(probed, searched, slice(first, last))
        lengths = np.rint(_END_SECONDS * RATE).astype(int)
        for length in lengths[lengths < (last - first) / 2]:
            for part in (slice(first, first + length), slice(last - length, last)):
                if jump := _jump(probed, searched, part, usual):
                    start, stop = (part.start - reach) / RATE, (part.stop - reach) / RATE
                    raise ValueError(
                        f"The audio from {start:.0f} to {stop:.0f} s lies {sign * jump:+.2f} s "
                        f"from where the rest puts it. Samples were probably lost: {_ADVICE}"
                    )


def _jump(probed: Array, searched: Array, part: slice, usual: float) -> float:
    """Return how many seconds later `part` of `probed` clearly lies in `searched`, or else 0."""
    on_line, probe = _correlation(probed, searched, part), probed[part]
    # What matches on the line nearly as well as is `usual` cannot lie far from it.
    is_near = on_line > usual / 2
    if is_near and abs(block_delay(probe, searched[part])[0]) < _LARGEST_JUMP:
        return 0.0
    reach = n_samples(_PROBE_SECONDS if is_near else _LONGEST_PAUSE, RATE)
    around = searched[part.start - reach : part.stop + reach]
    sums = np.cumsum(np.append(0, around**2))
    energy = sums[len(probe) :] - sums[: -len(probe)]
    if not (around.any() and probe.any()):
        return 0.0
    # The floor keeps silence from matching anything.
    floor = 0.3 * np.median(energy[energy > 0])
    r = signal.oaconvolve(around, probe[::-1], "valid")
    r /= np.sqrt(np.maximum(energy, floor) * (probe @ probe))
    shift = int(np.argmax(r)) - reach
    # The line may explain the other place too, as when a sentence is repeated.
    there = _correlation(probed, searched, slice(part.start + shift, part.stop + shift))
    best, rival = np.arctanh(np.clip([r.max(), max(on_line, there)], 0, 0.99))
    spread, jump = r[energy >= floor].std(), shift / RATE
    # The highest of n normal values is about sqrt(2 ln n), and n grows with the distance searched.
    chance = np.sqrt(2 * np.log(2 + abs(jump) * _INDEPENDENT_LAGS_PER_SECOND))
    is_sure = best > (chance + _SURE_MATCH) * spread and best - rival > _SURE_LEAD * spread
    return jump if is_sure and abs(jump) >= _LARGEST_JUMP else 0.0


def _correlation(first: Array, second: Array, part: slice) -> float:
    size = np.linalg.norm(first[part]) * np.linalg.norm(second[part])
    return float(first[part] @ second[part] / size) if size else 0.0


def check_ends(
    blocks: pd.DataFrame,
    lengths: Array,
    audio: Array,
    microphone: Array,
    offset: float,
    drift: float,
) -> None:
    """Look for an unmatched start or end of the audio's contour elsewhere in the microphone's.

    An unmatched middle needs no search, since the line holds on both of its sides. `lengths` has
    the seconds in each block.
    """
    times = blocks.time.to_numpy()
    on_line = (blocks.residual.abs() < _ON_THE_LINE).to_numpy()
    # One block in twenty-five is on the line by chance, but hardly ever two in a row.
    matched = np.flatnonzero(on_line[:-1] & on_line[1:])
    if len(matched) == 0:
        raise ValueError("microphone matches audio too weakly to synchronise them to 20 ms.")
    first, last = matched[0], matched[-1] + 1
    for unmatched, start, stop in [
        (lengths[:first], 0.0, times[first]),
        (lengths[last + 1 :], times[last], len(audio) / RATE),
    ]:
        if len(unmatched) < 2 and unmatched.sum() < _BLOCK_SECONDS / 2:
            continue
        part = audio[n_samples(start, RATE) : n_samples(stop, RATE)]
        place, _, confidence = best_placement(part, microphone)
        jump = place - offset - start * (1 + drift)
        if confidence >= LEAST_CONFIDENCE and abs(jump) > SAME_PLACE:
            raise ValueError(
                f"The audio from {start:.0f} to {stop:.0f} s lies {jump:+.1f} s from where the "
                f"rest puts it. A recording was probably paused: {_ADVICE}"
            )
        warn(
            f"microphone does not clearly match the audio from {start:.0f} to {stop:.0f} s, so the "
            "times there are extrapolated from the rest."
        )
