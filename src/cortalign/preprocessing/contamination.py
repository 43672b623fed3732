"""Acoustic contamination: sound that reaches an electrode through its cables, not its cortex.

Two things must both hold, so p is the larger of two p-values. Each is from a t-test over blocks of
one second, in which x is the electrode and m the microphone.

1. The spectrograms agree at equal frequencies more than at other ones (Roussel et al.). With
   C[f, g] = Σₜ |X(t, f)|² |M(t, g)|², the statistic is Σ C[f, f] + C[g, g] − C[f, g] − C[g, f]
   over the pairs g = f + 50 Hz. An electrode that follows the envelope raises all four alike.
2. The waveforms agree at once. With c(τ) = Σₜ w(t) x(t + τ) m*(t), for the analytic m, the highest
   |c| before 8 ms exceeds the highest after it. Cortex that follows the pitch peaks later. The
   weight w is how much louder the sound is just around t than farther off. It sums to zero and
   leaves t itself out, so steady noise that the two channels share adds nothing.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, special

from .._core.audio import microphone_channel, mono_audio
from .._core.checks import Array, Names, numeric_array, one_of, positive_number, sampling_rate
from .._core.described import Signal, rate_of
from .._core.lazy import is_microphone
from .._core.messages import listing, warn
from .._core.parallel import parallel_map
from .._core.results import Result, axes, labels_of
from .._core.runs import as_runs, matching_runs, run_label
from .._core.signals import other_channels, read_channel
from .inputs import Input, timed_input
from .streams import float_type

Treatment = Literal["nan", "keep", "ignore"]

_LEVEL = 0.05

# A block of about 1 s is kept as its first so many Fourier terms, and so as that many analytic
# samples. Widths below are in those samples, of about 2 ms.
_TERMS = 500
_FEWEST_BLOCKS, _MOST_BLOCKS = 10, 240
_LOWEST_FREQUENCY, _LOWEST_RATE = 70.0, 300.0
_USABLE_SHARE = 0.47  # of a sampling rate; above it the amplifier's filter has taken over
_TAPER = 20
_FRAME, _HOP = 40, 20
_OTHER_FREQUENCY = 4  # bins of a frame: 50 Hz, which falls between the harmonics of a voice
_LAGS = np.arange(-30, 51) / 1000
_EARLIEST_RESPONSE = 0.008
# The weight's kernel is zero, positive and then negative, up to these distances.
_HOLE, _NEAR, _FAR = 8, 20, 150
# A block holds sound if some of it has this many times the power of the background.
_ABOVE_BACKGROUND = 4.0
# Under this share of the loud blocks' power there is only rounding, as where audio was padded.
_SILENCE = 1e-6
_SMOOTH_TERMS = 21
# A channel with so many namesakes is on a shaft, such as MIC for the middle cingulate.
_MOST_MICROPHONES = 3


class Contamination(Result):
    """Which electrodes carry the sound itself, from `acoustic_contamination`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    significant : array, shape (electrodes,)
        Whether `p` is at most ``level``.
    p, p_uncorrected : array, shape (electrodes,)
        With Bonferroni's correction over the electrodes, and without. NaN where there are no data.
    r, r_other : array, shape (electrodes,)
        The mean of `matrix` at equal frequencies, and at those 50 Hz or more apart.
    delay : array, shape (electrodes,)
        The seconds by which the waveform best follows the microphone's, from -0.03 to 0.05. It
        means something only where `r` stands above `r_other`.
    frequencies : array, shape (frequencies,)
        In Hz.
    matrix : array, shape (electrodes, frequencies, frequencies)
        The correlation of the electrode's spectrogram at one frequency with the sound's at another.
    """

    names: Array = labels_of("electrode")
    significant: Array = axes("electrode")
    p: Array = axes("electrode")
    p_uncorrected: Array = axes("electrode")
    r: Array = axes("electrode")
    r_other: Array = axes("electrode")
    delay: Array = axes("electrode")
    frequencies: Array = labels_of("frequency")
    matrix: Array = axes("electrode", "frequency", "sound_frequency")


class _UntestableError(ValueError):
    """The microphone is there, but cannot show bleed."""


@dataclass(frozen=True)
class _Microphones:
    """The sound of each run, as channels that know their rates. A run may have none."""

    by_run: list[list[Signal]]
    names: list[str]  # those that are channels of the recording


def acoustic_contamination(
    signal: Any,
    microphone: Any = None,
    *,
    fs: float | None = None,
    fs_microphone: float | None = None,
    level: float = _LEVEL,
    names: Names | None = None,
    n_jobs: int = -1,
) -> Contamination:
    """Find the electrodes into which sound bleeds, as through a vibrating cable.

    An electrode is contaminated if its spectrogram follows the sound's at equal frequencies more
    than at others, and its waveform follows the sound's within 8 ms. Cortex that follows the
    envelope fails the first, and cortex that follows the pitch the second. Line noise and other
    steady noise that the microphone shares do not count. The test reads 70 to 500 Hz, in up to 240
    seconds with sound, spread over the runs.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs, before any reference, which would spread the bleed. Seconds that hold a NaN
        are left out for that electrode.
    microphone : array, shape (samples,), a list with one per run, or str, optional
        The sound on the recording's clock, such as ``sync.audio_to_recording(audio)`` gives, or the
        name of its channel. By default, the channels that are named like ``Mic`` or ``Audio``.
    fs, fs_microphone : float, optional
        Their sampling rates in Hz, unless they carry them.
    level : float
        The chance of calling any clean electrode contaminated.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.
    n_jobs : int
        Threads; -1 is one per core.

    Returns
    -------
    Contamination
        One for all the runs. `plotting.contamination` draws it.

    References
    ----------
    Roussel et al. (2020), *Observation and assessment of acoustic contamination of
    electrophysiological brain signals during speech production and sound perception*.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> from scipy.signal import resample_poly
    >>> sound = resample_poly(ca.datasets.load_sample().audio[:960_000], 1, 16)  # 60 s at 1 kHz
    >>> raw = np.random.default_rng(0).standard_normal((60_000, 3))
    >>> raw[:, 1] += 0.3 * sound / sound.std()
    >>> test = ca.preprocessing.acoustic_contamination(raw, sound, fs=1000, fs_microphone=1000)
    >>> test.significant.tolist()
    [False, True, False]
    """
    recording = timed_input(signal, fs, names)
    if positive_number(level, "level") >= 1:
        raise ValueError(f"level is a probability, such as 0.05, but got {level}.")
    microphones = _find_microphones(recording, microphone, fs_microphone)
    if microphones is None:
        raise ValueError(
            "signal has no channel named like Mic or Audio. Pass microphone: the name of its "
            "channel, or its samples on the recording's clock."
        )
    return _assess(recording, microphones, np.zeros(len(recording.names), bool), level, n_jobs)


def screened(
    recording: Input,
    microphone: Any,
    fs_microphone: float | None,
    *,
    treatment: Treatment,
    bad: Array,
    n_jobs: int,
) -> tuple[Array, dict[str, Any] | None]:
    """Test a chain's input if it has sound. Return the electrodes to blank, and a record."""
    nothing = np.zeros_like(bad)
    if one_of(treatment, "contaminated", get_args(Treatment)) == "ignore":
        return nothing, None
    try:
        if (microphones := _find_microphones(recording, microphone, fs_microphone)) is None:
            return nothing, None
        test = _assess(recording, microphones, bad, _LEVEL, n_jobs)
    except _UntestableError as error:
        if microphone is not None:
            raise
        warn(f"Acoustic contamination was not tested. {error}")
        return nothing, None
    found, is_removed = test.names[test.significant], treatment == "nan"
    if len(found):
        fate = (
            "They became NaN; contaminated='keep' keeps them." if is_removed else "They are kept."
        )
        warn(
            f"Sound bleeds into {listing(found, len(found))}, which would pass for a response to "
            f"speech. {fate} acoustic_contamination gives the details."
        )
    record = {**test.settings, "electrodes": found, "removed": is_removed}
    return test.significant & is_removed, record


def _find_microphones(
    recording: Input, microphone: Any, fs_microphone: float | None
) -> _Microphones | None:
    """Return the sound that is given or named, or else the channels that are named like it."""
    if fs_microphone is not None:
        sampling_rate(fs_microphone, "fs_microphone")
    if microphone is not None and not isinstance(microphone, str):
        rate = rate_of(fs_microphone, "fs_microphone", microphone=microphone)
        _, sounds = matching_runs(signal=recording.given, microphone=microphone)
        heard = [Signal(numeric_array(sound, "microphone"), fs=rate) for sound in sounds]
        for index, (run, sound) in enumerate(zip(recording.runs, heard, strict=True)):
            label = run_label("microphone", index, len(heard))
            _check_duration(sound.shape, rate, run.shape[0] / recording.fs, label)
        return _Microphones([[sound] for sound in heard], [])
    by_run = []
    found: dict[str, None] = {}
    for run in as_runs(recording.given):
        channels = other_channels(run, recording.names)
        wanted = [name for name, reason in channels.items() if is_microphone(name, reason)]
        if microphone is not None or len(wanted) > _MOST_MICROPHONES:
            wanted = [] if microphone is None else [microphone]
        by_run.append([read_channel(run, name, recording.names, recording.fs) for name in wanted])
        found |= dict.fromkeys(wanted)
    if found and fs_microphone is not None:
        rate_of(
            fs_microphone, "fs_microphone", microphone=[sound for run in by_run for sound in run]
        )
    return _Microphones(by_run, list(found)) if found else None


def _check_duration(shape: tuple[int, ...], rate: float, seconds: float, name: str) -> None:
    heard = (shape[0] if shape else 0) / rate
    if abs(heard - seconds) > 1 + 0.01 * seconds:
        raise ValueError(
            f"{name} lasts {heard:.1f} s at fs_microphone={rate:g}, but its signal lasts "
            f"{seconds:.1f} s. It must start and end with the recording: check the rate, or move a "
            "sound file there with transcripts.synchronize and sync.audio_to_recording."
        )


def _assess(
    recording: Input, microphones: _Microphones, skipped: Array, level: float, n_jobs: int
) -> Contamination:
    """Run the test of `acoustic_contamination` on the electrodes that are not `skipped`."""
    lowest_rate = min(recording.fs, *(_rate(sound) for run in microphones.by_run for sound in run))
    if lowest_rate < _LOWEST_RATE:
        raise _UntestableError(
            f"Finding bleed needs the raw signal and the microphone at {_LOWEST_RATE:g} Hz or "
            f"more, but one is at {lowest_rate:g} Hz."
        )
    blocks = _Blocks(recording.fs, _USABLE_SHARE * lowest_rate)
    places, spectra = _blocks_with_sound(recording, microphones, blocks)
    sound, templates = _sound_features(spectra, blocks)

    def measure(block: int) -> tuple[Array, ...]:
        run, start = places[block]
        samples = np.asarray(recording.runs[run][start : start + blocks.length, :])
        return _compare(samples, sound[block], templates[block], blocks)

    products = squares = sound_squares = np.zeros(1)
    contrasts, waveforms = [], []
    measured = parallel_map(measure, range(len(places)), n_jobs=n_jobs)
    for heard, (product, square, waveform) in zip(sound, measured, strict=True):
        products, squares = products + product, squares + square
        sound_squares = sound_squares + np.outer(square[:, 0] > 0, np.square(heard).sum(axis=0))
        contrasts.append(_equal_less_other(product))
        waveforms.append(waveform)
    correlations = np.array(waveforms)
    is_data = correlations[:, :, 0] != 0
    is_data[:, skipped | np.isin(recording.names, microphones.names)] = False
    lead, delay = _early_less_late(correlations)
    p_equal, p_early = _p_above_zero(np.array(contrasts), is_data), _p_above_zero(lead, is_data)
    uncorrected = np.maximum(p_equal, p_early)
    is_tested = ~np.isnan(uncorrected)
    p = np.minimum(uncorrected * is_tested.sum(), 1)

    scale = np.sqrt(squares[:, :, np.newaxis] * sound_squares[:, np.newaxis])
    scale[~is_tested] = np.nan
    matrix = (products / scale).astype(np.float32)
    apart = np.abs(np.subtract.outer(blocks.bins, blocks.bins))
    return Contamination(
        names=recording.names,
        significant=p <= level,
        p=p,
        p_uncorrected=uncorrected,
        r=matrix[:, apart == 0].mean(axis=1),
        r_other=matrix[:, apart >= _OTHER_FREQUENCY].mean(axis=1),
        delay=np.where(is_tested, delay, np.nan),
        frequencies=blocks.frequencies,
        matrix=matrix,
        settings={
            "level": float(level),
            "microphone": microphones.names,
            "seconds": len(places) * blocks.length / recording.fs,
        },
    )


class _Blocks:
    """The transforms of blocks of about a second, whose samples lie along the last axis."""

    def __init__(self, fs: float, highest: float) -> None:
        self.length = fft.next_fast_len(round(fs), real=True)
        hertz = np.arange(_TERMS) * fs / self.length
        self.band = slice(*np.searchsorted(hertz, [_LOWEST_FREQUENCY, highest]))
        from_edge = np.minimum(np.arange(self.length), np.arange(self.length)[::-1]) / self.length
        self._taper = np.sin(np.pi / 2 * np.minimum(from_edge * _TERMS / _TAPER, 1)) ** 2
        self.delays = np.exp(2j * np.pi * np.outer(hertz[self.band], _LAGS)).astype(np.complex64)

        centres = np.arange(_FRAME) * (_TERMS / _FRAME)
        self.bins = np.flatnonzero((centres >= self.band.start) & (centres < self.band.stop))
        self.frequencies = centres[self.bins] * hertz[1]
        waves = np.exp(-2j * np.pi * np.outer(np.arange(_FRAME), self.bins) / _FRAME)
        self._dft = (waves * np.hanning(_FRAME + 2)[1:-1, np.newaxis]).astype(np.complex64)

    def spectra(self, samples: Array) -> Array:
        """Return the Fourier terms within the band. A block with a missing sample has zeros."""
        samples = samples.astype(float_type(samples.dtype), copy=False)
        changes = np.zeros(samples.shape, np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            # Differences leave out offsets and slow waves, which would leak into the band.
            np.subtract(samples[:, 1:], samples[:, :-1], out=changes[:, 1:])
            changes *= self._taper.astype(np.float32)
        terms = fft.rfft(changes)[:, self.band]
        terms[~np.isfinite(terms[:, 0])] = 0
        return terms

    def analytic(self, spectra: Array) -> Array:
        """Return the band's analytic signal."""
        terms = np.zeros((len(spectra), _TERMS), np.complex64)
        terms[:, self.band] = spectra
        return fft.ifft(terms, overwrite_x=True)

    def spectrograms(self, analytic: Array) -> Array:
        """Return (..., frames, frequencies) power, less its mean over the block."""
        frames = sliding_window_view(analytic[:, _TAPER:-_TAPER], _FRAME, axis=1)[:, ::_HOP]
        power = np.square(np.abs(frames.reshape(-1, _FRAME) @ self._dft))
        power = power.reshape(*frames.shape[:2], -1)
        return power - power.mean(axis=1, keepdims=True)


def _blocks_with_sound(
    recording: Input, microphones: _Microphones, blocks: _Blocks
) -> tuple[Array, Array]:
    """Choose blocks. Return their (run, first sample), and the sound's spectra."""
    places, parts = [], [np.zeros((0, len(blocks.delays)), np.complex64)]
    for index, (run, channels) in enumerate(zip(recording.runs, microphones.by_run, strict=True)):
        sound = _mixed(channels, recording.fs)
        count = min(len(sound), run.shape[0]) // blocks.length
        if count:
            places += [(index, block * blocks.length) for block in range(count)]
            parts.append(blocks.spectra(sound[: count * blocks.length].reshape(count, -1)))
    spectra = np.concatenate(parts)
    is_live = spectra.any(axis=1)
    if is_live.sum() < _FEWEST_BLOCKS:
        raise _UntestableError(
            f"Finding bleed needs {_FEWEST_BLOCKS} whole seconds in which microphone is neither "
            f"flat nor NaN, but it has {is_live.sum()}."
        )
    spectra = _without_hum(spectra[is_live])
    power = np.square(np.abs(blocks.analytic(spectra)[:, _TAPER:-_TAPER]))
    loudness = ndimage.uniform_filter1d(power, _FRAME, axis=1)
    peaks, silence = loudness.max(axis=1), _SILENCE * np.quantile(loudness.max(axis=1), 0.99)
    (loud,) = np.nonzero(peaks > max(_ABOVE_BACKGROUND * np.quantile(loudness, 0.1), silence))
    if len(loud) < _FEWEST_BLOCKS:
        warn(
            f"microphone rises above its background in only {len(loud)} of {len(spectra)} seconds, "
            "so bleed could go unseen. Check that it is the right channel."
        )
        (loud,) = np.nonzero(peaks > silence)
    chosen = loud[np.linspace(0, len(loud) - 1, min(len(loud), _MOST_BLOCKS)).astype(int)]
    return np.array(places)[is_live][chosen], spectra[chosen]


def _rate(sound: Signal) -> float:
    return rate_of(None, microphone=sound)


def _mixed(channels: list[Signal], fs: float) -> Array:
    """Return a run's microphones as one channel at `fs`; empty if none holds anything."""
    standard = ((microphone_channel(sound, _rate(sound)), _rate(sound)) for sound in channels)
    sounds = [soxr.resample(sound, rate, fs) for sound, rate in standard if sound.any()]
    if not sounds:
        return np.zeros(0)
    shortest = min(map(len, sounds))
    return mono_audio(np.column_stack([sound[:shortest] for sound in sounds]), fs=fs)


def _without_hum(spectra: Array) -> Array:
    """Turn down the narrow peaks of the blocks' mean spectrum."""
    power = np.square(np.abs(spectra)).mean(axis=0)
    smooth = ndimage.median_filter(power, _SMOOTH_TERMS)
    gains = np.divide(smooth, power, out=np.ones_like(power), where=power > 2 * smooth)
    quiet = spectra * ndimage.minimum_filter1d(gains, 3)
    return quiet / np.abs(quiet).mean()


def _sound_features(spectra: Array, blocks: _Blocks) -> tuple[Array, Array]:
    """Return each block's spectrogram, and the conjugate spectrum of its weighted waveform."""
    analytic = blocks.analytic(spectra)
    distance = np.abs(np.arange(-_FAR, _FAR + 1))
    near, far = (distance > _HOLE) & (distance <= _NEAR), distance > _NEAR
    # Wrapping gives each sample the same part in the weights, so that they sum to zero.
    weights = np.zeros(analytic.shape, np.float32)
    weights[:, _TAPER:-_TAPER] = ndimage.convolve1d(
        np.abs(analytic[:, _TAPER:-_TAPER]) ** 0.5, near / near.sum() - far / far.sum(), mode="wrap"
    )
    templates = fft.fft(weights * analytic)[:, blocks.band].conj()
    spectrograms = blocks.spectrograms(analytic)
    # Each block counts alike, or a few loud ones would decide the t-tests.
    return (
        spectrograms / np.linalg.norm(spectrograms, axis=(1, 2), keepdims=True),
        templates / np.linalg.norm(templates, axis=1, keepdims=True),
    )


def _compare(samples: Array, sound: Array, template: Array, blocks: _Blocks) -> tuple[Array, ...]:
    """Return one block's C, the electrodes' sums of squares in it, and c; electrodes come first."""
    spectra = blocks.spectra(samples.T)
    # Whitening weighs every frequency and every block alike, whatever the hum and the spikes.
    sizes = np.abs(spectra)
    sizes = np.maximum(sizes / 2, ndimage.uniform_filter1d(sizes, _SMOOTH_TERMS))
    spectra *= np.divide(1, sizes, out=sizes, where=sizes > 0)
    spectrograms = blocks.spectrograms(blocks.analytic(spectra))
    return (
        spectrograms.swapaxes(1, 2) @ sound,
        np.einsum("etf,etf->ef", spectrograms, spectrograms),
        (spectra * template) @ blocks.delays,
    )


def _equal_less_other(products: Array) -> Array:
    equal = np.diagonal(products, 0, 1, 2)
    gap = _OTHER_FREQUENCY
    other = np.trace(products, gap, 1, 2) + np.trace(products, -gap, 1, 2)
    return (equal[:, gap:] + equal[:, :-gap]).sum(axis=1) - other


def _early_less_late(waveforms: Array) -> tuple[Array, Array]:
    """Return each block's part in the early peak's lead over the late one, and the peak's lag."""
    total, electrodes = waveforms.sum(axis=0), np.arange(waveforms.shape[1])
    is_early, parts = _LAGS < _EARLIEST_RESPONSE, []
    for side in (is_early, ~is_early):
        peak = np.argmax(np.abs(total) * side, axis=1)
        turn = np.exp(-1j * np.angle(total[electrodes, peak]))
        parts.append((waveforms[:, electrodes, peak] * turn).real)
    return parts[0] - parts[1], _LAGS[np.argmax(np.abs(total), axis=1)]


def _p_above_zero(values: Array, is_data: Array) -> Array:
    """Return the one-sided p of a t-test on each column of (blocks, electrodes)."""
    count = np.where(is_data.sum(axis=0) >= _FEWEST_BLOCKS, is_data.sum(axis=0), np.nan)
    mean = np.sum(values, axis=0, where=is_data) / count
    variance = np.sum(np.square(values - mean), axis=0, where=is_data) / (count - 1)
    return special.stdtr(count - 1, -mean / np.sqrt(variance / count + np.finfo(float).tiny))
