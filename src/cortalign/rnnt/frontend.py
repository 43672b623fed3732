"""From a waveform to the transducer's input. Frame k depends only on audio before k / 50 s."""

import numpy as np
from scipy.signal import lfilter

from .._core.checks import Array
from ..acoustics import log_mel

MEL_RATE = 100
FRAME_RATE = MEL_RATE // 2
N_MELS = 40
N_INPUTS = 2 * 3 * N_MELS  # two frames, each with its first and second differences

# Far below any recording's noise, so that the input does not depend on the audio's gain.
_ABSOLUTE_FLOOR_DB = -300.0
_RELATIVE_FLOOR_DB = -40.0
_ADAPTATION_SECONDS = 3.0
# The running mean is of power ** (1 / 4). A mean of decibels would be dragged down for many
# seconds by digital silence, and a mean of power would follow the loudest frame alone.
_DB_PER_DECADE = 40.0


def mel_frames(audio: Array, fs: float, n_times: int | None = None) -> Array:
    """Return the log-mel spectrogram, (times, 40) in dB at 100 Hz."""
    mel = log_mel(
        audio, fs=fs, fs_out=MEL_RATE, n_mels=N_MELS, floor=_ABSOLUTE_FLOOR_DB, n_times=n_times
    )
    return np.asarray(mel)


def normalised_features(mel: Array) -> Array:
    """Return each band's level above its running mean, and two differences: (times, 3, 40)."""
    decay = np.exp(-1 / (_ADAPTATION_SECONDS * MEL_RATE))
    mel = mel.astype(np.float32)
    sums = lfilter([1 - decay], [1, -decay], 10 ** (mel / _DB_PER_DECADE), axis=0)
    means = sums / (1 - decay ** np.arange(1, len(mel) + 1))[:, np.newaxis]
    relative = mel - _DB_PER_DECADE * np.log10(means, dtype=np.float32)
    level = np.maximum(relative, _RELATIVE_FLOOR_DB) / 10
    slope = _backward_difference(level)
    return np.stack([level, slope, _backward_difference(slope)], axis=1)


def stack_pairs(features: Array) -> Array:
    """Join each even frame to the one before it: (times / 2, 240) at 50 Hz."""
    delayed = np.concatenate([features[:1], features])
    return delayed[: len(delayed) // 2 * 2].reshape(-1, N_INPUTS)


def model_inputs(mel: Array) -> Array:
    """Return the transducer's input for a log-mel spectrogram."""
    return stack_pairs(normalised_features(mel))


def count_inputs(n_mel_frames: Array, speed: Array | float = 1.0) -> Array:
    """Return the number of frames that the transducer gets from clips played at `speed`."""
    return (np.ceil(n_mel_frames / speed).astype(np.int64) + 1) // 2


def _backward_difference(values: Array) -> Array:
    return values - np.pad(values, ((2, 0), (0, 0)))[:-2]
