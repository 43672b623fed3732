"""Triggers: the pulses of a stim or DC channel, with their codes.

A digital channel holds a code for a while and then another. An analogue one has noise, drift and
rounded edges, so its pulses are found from its steps: the mean just after a sample less the mean
just before.
"""

import numpy as np
import pandas as pd
from scipy import ndimage

from .checks import Array
from .timebase import n_samples

# A digital channel seldom changes three times running, as a filtered edge or noise does.
_MOST_RUNNING_CHANGES = 0.1
# Where codes are not whole numbers, a change under this share of the largest is noise.
_FINEST_CODE = 1 / 300
# BioSemi keeps the amplifier's own state in the higher bits of its Status channel.
_STATUS_BITS = 0xFFFF
# Steps are measured over the shortest of these seconds that shows them clearly.
_STEP_SECONDS, _CLEAR_STEP = (0.001, 0.003, 0.009), 20.0
# A step exceeds the noise by these standard deviations, and is this share of the usual large one.
_ABOVE_NOISE, _SMALLEST_STEP = 6.0, 0.1
# Within so many seconds of a step, one under this share of it is the filter's ringing.
_RINGING_SECONDS, _RINGING = 0.02, 0.4
# A pulse's height is measured over so many seconds. Heights differ if their ratio is over this.
_HEIGHT_SECONDS, _OTHER_HEIGHT = 0.02, 1.25
# Triggers come seldom, and their steps go up and down in turn. Sound and heartbeats do neither.
_USUAL_INTERVAL, _LEAST_ALTERNATION = 0.05, 0.9


def find_pulses(samples: Array, fs: float, *, name: str = "", sure: bool = False) -> pd.DataFrame:
    """Return the onset, offset and code of each pulse that starts within the data.

    With `sure`, return none from an analogue channel that may hold something else.
    """
    is_known = np.isfinite(samples)
    starts = stops = codes = np.zeros(0, int)
    if is_known.any():
        known = samples[is_known].astype(float)
        values = known if is_known.all() else known[np.maximum(np.cumsum(is_known) - 1, 0)]
        if _is_digital(values):
            starts, stops, codes = _digital_pulses(values, name.lower() == "status")
        else:
            starts, stops, codes = _analogue_pulses(values, fs, sure)
    # A pulse that starts in a gap has no known time.
    is_timed = is_known[np.rint(starts).astype(int) - 1]
    table = pd.DataFrame({"onset": starts / fs, "offset": stops / fs, "code": codes})
    return table[is_timed].reset_index(drop=True)


def _is_digital(values: Array) -> bool:
    changes = np.flatnonzero(np.diff(values))
    if np.count_nonzero(changes[2:] - changes[:-2] == 2) > _MOST_RUNNING_CHANGES * len(changes):
        return False
    steps = np.abs(values[changes + 1] - values[changes])
    return _are_whole(steps) or steps.min() > _FINEST_CODE * steps.max()


def _are_whole(sizes: Array) -> bool:
    """Tell whether sizes are whole numbers above zero, but for a file's rounding."""
    return bool((np.abs(sizes - np.maximum(np.rint(sizes), 1)) <= 0.1).all())


def _digital_pulses(values: Array, is_status: bool) -> tuple[Array, Array, Array]:
    if is_status and (values == np.rint(values)).all():
        values = values.astype(np.int64) & _STATUS_BITS
    starts = np.append(0, np.flatnonzero(np.diff(values)) + 1)
    levels, lengths = values[starts], np.diff(starts, append=len(values))
    rest = levels.min()
    if lengths[levels == levels[0]].sum() > len(values) / 2:
        rest = levels[0]
    elif rest >= 1 and np.count_nonzero(levels == rest) < len(levels) // 3:
        rest = 0  # each code is held until the next
    heights = np.abs(levels - rest)
    # A port's lines do not switch together, which gives one sample of another code.
    is_glitch = (lengths[:-1] == 1) & (heights[:-1] > 0) & (heights[1:] > 0) & (lengths[1:] > 1)
    after_glitch = np.append(False, is_glitch)
    is_tail = (lengths == 1) & np.append(False, (heights[:-1] > 0) & (lengths[:-1] > 1))
    starts, stops = starts - after_glitch, starts + lengths
    kept = (heights > 0) & ~np.append(is_glitch, False) & ~is_tail & (starts > 0)
    heights = heights[kept]
    # A file may call the codes microvolts.
    if heights.max(initial=0) < 1e-6 / _FINEST_CODE:
        heights = 1e6 * heights
    codes = (
        np.rint(heights) if _are_whole(heights) else np.unique(heights, return_inverse=True)[1] + 1
    )
    return starts[kept], stops[kept], codes.astype(int)


def _analogue_pulses(values: Array, fs: float, sure: bool) -> tuple[Array, Array, Array]:
    times, signs = _edges(values, fs)
    if len(times) and signs[0] < 0:
        # The channel rests high if it starts there and mostly stays there.
        lengths = np.diff([0, *times, len(values)])
        if lengths[1:][signs < 0].sum() < len(values) / 2:
            values, signs = -values, -signs
    is_onset = signs > 0
    starts, stops = times[is_onset], np.append(times[1:], len(values))[is_onset]
    if sure and not _are_triggers(starts / fs, signs):
        starts = stops = starts[:0]
    span = max(n_samples(_HEIGHT_SECONDS, fs), 2)
    heights = np.array(
        [
            np.median(values[start : max(min(stop, start + span), start + 1)])
            - np.median(values[max(start - span, 0) : max(start, 1)])
            for start, stop in np.rint([starts, stops]).astype(int).T
        ]
    )
    ordered = np.sort(heights)
    lowest_of_code = ordered[1:][ordered[1:] > _OTHER_HEIGHT * ordered[:-1]]
    return starts, stops, np.searchsorted(lowest_of_code, heights, "right") + 1


def _edges(values: Array, fs: float) -> tuple[Array, Array]:
    """Return the middle of each edge, in samples, and its sign."""
    reach, clearest = 2 * n_samples(_RINGING_SECONDS, fs) + 1, -1.0
    for width in sorted({max(n_samples(seconds, fs), 1) for seconds in _STEP_SECONDS}):
        tried = ndimage.correlate1d(values, np.repeat([-1.0, 1.0], width), mode="nearest")
        sizes = np.abs(tried)
        nearby = ndimage.maximum_filter1d(sizes, reach)
        usual = _usual_peak(sizes[sizes == nearby])
        # Many edges would raise the higher quantile's estimate, and hum the median's.
        noise = max(np.min(np.quantile(sizes, [0.5, 0.9]) / [0.674, 1.645]), 1e-6 * usual)
        if usual / noise > clearest:
            clearest, steps = usual / noise, tried
            least = np.maximum(max(_ABOVE_NOISE * noise, _SMALLEST_STEP * usual), _RINGING * nearby)
        if clearest >= _CLEAR_STEP:
            break
    # An edge is a stretch of steps of one sign that pass half the limit, and somewhere all of it.
    (rows,) = np.nonzero(np.abs(steps) > least / 2)
    signs, sizes = np.sign(steps[rows]), np.abs(steps[rows])
    is_first = (np.diff(rows, prepend=-2) > 1) | (np.diff(signs, prepend=0) != 0)
    edge = np.cumsum(is_first) - 1
    is_edge = np.bincount(edge, sizes > least[rows]) > 0
    times = np.bincount(edge, sizes * rows) / np.bincount(edge, sizes)
    return times[is_edge], signs[is_first][is_edge]


def _usual_peak(peaks: Array) -> float:
    """Return the largest peak that has some like it, so that one artefact sets no scale."""
    largest = np.sort(peaks)[::-1][:12]
    has_likes = (largest[4:] >= largest[:-4] / 2) & (largest[:-4] > largest[0] / 20)
    return float(largest[np.argmax(has_likes) if has_likes.any() else 0])


def _are_triggers(onsets: Array, signs: Array) -> bool:
    if len(onsets) < 2:
        return False
    is_seldom = np.quantile(np.diff(onsets), 0.25) >= _USUAL_INTERVAL
    return bool(is_seldom and np.mean(signs[1:] != signs[:-1]) >= _LEAST_ALTERNATION)
