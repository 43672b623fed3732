"""Forced alignment and synchronisation, beside the plain way to do each."""

import numpy as np
import pocketsphinx
import soxr
from harness import report, timed
from scipy import signal
from validate_transcripts import microphone

import cortalign as ca

UNKNOWN = {"hummed": "HH AH M D"}


def _one_utterance(sample):
    """Return the word onsets from pocketsphinx's own recipe for words and phones."""
    decoder = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL")
    for word, phones in UNKNOWN.items():
        decoder.add_word(word, phones)
    decoder.set_align_text(" ".join(sample.words.word.str.lower().str.strip(".,?")))
    for is_last in (False, True):
        decoder.start_utt()
        decoder.process_raw((sample.audio * 32767).astype(np.int16).tobytes(), full_utt=True)
        decoder.end_utt()
        if not is_last:
            decoder.set_alignment()
    return [word.start / 100 for word in decoder.get_alignment() if word.name[0].isalpha()]


def bench_force_align():
    sample = ca.datasets.load_sample()
    ours = timed(
        lambda: ca.transcripts.force_align(
            sample.audio, sample.words, fs=sample.fs, pronunciations=UNKNOWN, progress=False
        )
    )
    peer = timed(lambda: _one_utterance(sample))
    differences = np.abs(ours.value.words.onset - peer.value)
    report(
        "force_align: 5 min, words and phones (the peak leaves out the worker processes)",
        ours,
        f"pocketsphinx on the whole file (peak {peer.peak_gb:.2f} GB)",
        peer.seconds,
        target=None,
        agreement=f"{np.mean(differences < 0.025):.1%} of word onsets within 20 ms",
    )


def _waveform_offset(audio, channel, fs):
    """Return the peak of the cross-correlation, which cannot follow a drift."""
    slow = soxr.resample(audio, fs, 512)
    whitened = np.diff(channel, prepend=channel[0])
    peak = np.argmax(np.abs(signal.correlate(whitened, slow)))
    return signal.correlation_lags(len(channel), len(slow))[peak] / 512


def bench_synchronize():
    sample, rng = ca.datasets.load_sample(), np.random.default_rng(0)
    # Twelve readings at different speeds make an hour that does not repeat.
    rates = sample.fs * rng.permutation(np.linspace(0.85, 1.15, 12))
    audio = np.concatenate([soxr.resample(sample.audio, sample.fs, rate) for rate in rates])
    channel = microphone(audio, offset=12.3, drift=50, seconds=3700, aliased=False, snr=0, rng=rng)
    ours = timed(lambda: ca.transcripts.synchronize(audio, channel, fs=16_000, fs_microphone=512))
    peer = timed(lambda: _waveform_offset(audio, channel, sample.fs))
    ends = np.array([0, len(audio) / sample.fs])
    errors = [
        1000 * np.abs(found - 12.3 - ends * (1 + 50e-6)).max()
        for found in (ours.value.to_recording(ends), ends + peer.value)
    ]
    report(
        "synchronize: 1 hour, 50 ppm, 512 Hz",
        ours,
        "scipy's cross-correlation, which finds no drift,",
        peer.seconds,
        target=None,
        agreement=f"worst error {errors[0]:.1f} ms against the peer's {errors[1]:.0f} ms",
    )
