"""Features of sound."""

from functools import partial

import cortalign as ca

from . import Audio, Features, Seconds, call, entry

SHORT = {"tiny": 1.5}
VOICED = {"tiny": 1.5, "small": 30, "needs": "pyworld"}


def sound(d, *others, **options):
    return call(Audio(d.audio), *others, fs=d.fs_audio, **options)


def bands(d, **options):
    return call(Features(ca.acoustics.log_mel(d.audio, fs=d.fs_audio, n_mels=16) + 80), **options)


entry(
    "acoustics.log_mel",
    sound,
    excuse={"audio in another unit": "A gain adds a constant to decibels."},
    **SHORT,
)
entry("acoustics.spectrogram_baseline", sound, **SHORT)
entry("acoustics.auditory_spectrogram", sound, tiny=0.1, small=10, needs="naplib")
entry("acoustics.normalize_level", sound, **SHORT)
entry("acoustics.envelope", sound, **SHORT)
entry("acoustics.edges", bands, tiny=6)
entry("acoustics.peak_rate", partial(bands, fs=100), tiny=6)
entry("acoustics.pitch", sound, **VOICED)
entry("acoustics.mean_pitch", lambda d: sound(d, Seconds(d.onsets), Seconds(d.offsets)), **VOICED)
