"""Cut audio into causal frames, of which frame k ends at k / fs_out s, and describe the result."""

from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._core.audio import mono_audio, zero_padded
from .._core.checks import Array, positive_number, sampling_rate, whole_number
from .._core.described import Signal, made_by
from .._core.runs import as_runs, like_input, run_label
from .._core.timebase import n_samples, to_samples

# Frames are handled in blocks that stay in the processor's cache.
_BLOCK_SAMPLES = 2**17
_LOWEST_AUDIO_RATE = 1000
_LONGEST_WINDOW = 1.0
_MOST_FRAMES = 2**31
# A recording may outlast its audio, but not by both this factor and these seconds.
_OVERRUN_FACTOR, _OVERRUN_SECONDS = 10, 600


def audio_runs(audio: Any, fs: float) -> list[Array]:
    """Return each run of `audio` as mono float32."""
    if sampling_rate(fs) < _LOWEST_AUDIO_RATE:
        raise ValueError(
            f"fs is the audio's sampling rate in Hz, such as 16000, but got {fs:g}. The rate of "
            "the features is fs_out."
        )
    runs = as_runs(audio)
    return [
        mono_audio(run, fs=fs, name=run_label("audio", i, len(runs))) for i, run in enumerate(runs)
    ]


def count_frames(runs: Sequence[Sized], n_times: Any, *, fs: float, fs_out: float) -> list[int]:
    """Return the number of frames of each run: `n_times`, or as many as its audio lasts."""
    if sampling_rate(fs_out, "fs_out") > fs:
        raise ValueError(f"fs_out={fs_out:g} is above the audio's rate, fs={fs:g}. Swap them?")
    if n_times is None:
        return [max(1, n_samples(len(run) / fs, fs_out)) for run in runs]
    lengths = run_lengths(n_times, len(runs))
    for run, length in zip(runs, lengths, strict=True):
        if length / fs_out > _OVERRUN_FACTOR * len(run) / fs + _OVERRUN_SECONDS:
            raise ValueError(
                f"n_times={length} is {length / fs_out:.0f} s at fs_out={fs_out:g}, but the audio "
                f"lasts {len(run) / fs:.1f} s. n_times counts the samples of the result."
            )
    return lengths


def run_lengths(n_times: Any, n_runs: int) -> list[int]:
    """Return `n_times` as a whole number for each run. One number serves for all."""
    lengths = [n_times] * n_runs if np.ndim(n_times) == 0 else list(n_times)
    if len(lengths) != n_runs:
        raise ValueError(
            f"n_times needs one number for each of the {n_runs} runs, but has {len(lengths)}."
        )
    return [whole_number(length, "n_times", maximum=_MOST_FRAMES) for length in lengths]


def as_signals(
    outputs: Sequence[Array],
    given: Any,
    function: str,
    rate: float | None,
    names: Sequence[str] | None,
    /,
    **settings: Any,
) -> Signal | list[Signal]:
    """Describe what `function` made of each run of `given`, as a list if that was one."""
    signals = [
        Signal(output, fs=rate, names=names, record=made_by(function, run, **settings))
        for output, run in zip(outputs, as_runs(given), strict=True)
    ]
    return like_input(signals, given)


def hann_taper(window: float, fs: float) -> Array:
    """Return a Hann taper of `window` seconds whose squares sum to one."""
    if positive_number(window, "window") > _LONGEST_WINDOW or n_samples(window, fs) < 2:
        raise ValueError(
            f"window is in seconds, from two samples up to {_LONGEST_WINDOW:g} s, but got "
            f"{window:g}. For 25 ms, pass 0.025."
        )
    taper = np.hanning(n_samples(window, fs) + 2)[1:-1]
    return (taper / np.linalg.norm(taper)).astype(np.float32)


def map_frames(
    measure: Callable[[Array], Any],
    audio: Array,
    taper: Array,
    *,
    n_frames: int,
    fs: float,
    fs_out: float,
) -> Array:
    """Return `measure` of the (frames, samples) centred, tapered frames; silence pads both ends."""
    width = len(taper)
    # Each end is rounded by itself, so a fractional hop cannot drift.
    ends = to_samples(np.arange(n_frames) / fs_out, fs)
    per_block = max(1, int(_BLOCK_SAMPLES / max(width, fs / fs_out)))
    for first in range(0, n_frames, per_block):
        block = ends[first : first + per_block]
        stretch = zero_padded(audio, block[0] - width, block[-1])
        frames = sliding_window_view(stretch, width)[block - block[0]]
        frames -= frames.mean(axis=1, keepdims=True)
        frames *= taper
        values = measure(frames)
        if first == 0:
            output = np.empty((n_frames, *values.shape[1:]), np.float32)
        output[first : first + per_block] = values
    return output
