"""The one conversion from seconds to samples, and the checks of times."""

import numpy as np
from numpy.typing import ArrayLike

from .checks import Array

# A transcript may outlast its recording; one that lasts many times as long is in another unit.
_OVERRUN_FACTOR = 2.0
# Past the end of any recording, yet small enough for sums of samples to fit in 64 bits.
_FURTHEST_SAMPLE = 2.0**53
# In samples: times this near a tie are one, whichever way floating point has rounded them.
_TIE = 1e-6


def to_samples(seconds: ArrayLike, fs: float) -> Array:
    """Return the nearest sample to each finite time; halfway between two, the later."""
    return _whole(np.floor(np.multiply(seconds, fs, dtype=np.float64) + (0.5 + _TIE)))


def n_samples(seconds: float, fs: float) -> int:
    """Return the number of samples in one duration."""
    return int(_whole(np.rint(np.multiply(seconds, fs, dtype=np.float64))))


def window_starts(centres: ArrayLike, window: float, fs: float) -> Array:
    """Return the first of the ``n_samples(window, fs)`` samples nearest to each centre.

    Where two are equally near, the window takes the earlier.
    """
    half = n_samples(window, fs) / 2
    return _whole(np.ceil(np.multiply(centres, fs, dtype=np.float64) - (half + _TIE)))


def _whole(samples: Array) -> Array:
    return np.clip(samples, -_FURTHEST_SAMPLE, _FURTHEST_SAMPLE).astype(np.int64)


def check_seconds(times: Array, name: str, *, n_times: int, fs: float, of: str) -> None:
    """Refuse `times` that lie far past the end of the `n_times` samples of the argument `of`."""
    duration = n_times / fs
    latest = np.nanmax(times, initial=-np.inf)
    if latest > _OVERRUN_FACTOR * duration + 1:
        raise ValueError(
            f"{name} run to {latest:.10g}, but {of} lasts {duration:.1f} s at fs={fs:g}. Times are "
            "in seconds from the start of their run; if yours are in samples, divide them by fs, "
            f"and if in milliseconds, by 1000. Otherwise check that fs is the rate of {of}."
        )


def check_spans(onsets: Array, offsets: Array, name: str) -> None:
    """Refuse onsets and offsets that do not pair up as the starts and ends of `name`."""
    if len(onsets) != len(offsets):
        raise ValueError(f"There are {len(onsets)} onsets but {len(offsets)} offsets for {name}.")
    if (offsets < onsets).any():
        row = int(np.argmax(offsets < onsets))
        raise ValueError(
            f"Row {row} of {name} ends at {offsets[row]:g} s, before it starts at {onsets[row]:g} "
            "s. If the offsets are durations, add the onsets."
        )
