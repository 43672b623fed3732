"""The envelope of a frequency band, from kernels that give the band and its Hilbert transform."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from scipy import fft

from .._core.checks import Array, one_of, vector
from .._core.runs import per_run
from .inputs import Signals, level, timed_input
from .resampling import decimated, decimation_factor, output_rate, resampled
from .streams import Stream, collect, filtered, mapped

# The Gaussian bank of Edwards et al. (2009), on the grid of centres that naplib uses.
_FIRST_CENTRE = 0.018
_WIDTH_PER_ROOT_HZ = 0.39
_OCTAVE_STEPS_FROM = 4.0
_CENTRES_PER_OCTAVE = 7

_BUTTERWORTH_ORDER = 4

_EDGE_GAIN = 1e-2  # where a filter's band is taken to end
_TAIL = 1e-4  # where its kernel is cut, relative to the peak
_SAMPLES_PER_BANDWIDTH = 4  # an envelope has a wider spectrum than its band
_NYQUIST_TAPER = 0.02  # of the sampling rate
_DESIGN_CYCLES = 64  # the length of the design grid, in cycles of the finest spectral detail
_NARROWEST = 0.1  # Hz; the kernels grow with the inverse

Gains = Callable[[Array], Array]

Method = Literal["gaussian", "butterworth"]
Measure = Literal["amplitude", "power", "log"]
MEASURES = get_args(Measure)


@dataclass(frozen=True)
class FilterBank:
    """Kernels for a signal that has been decimated to spare `highest` Hz."""

    kernels: Array  # (2 × bands, taps): the real parts, then the imaginary parts
    step: int  # the further decimation that the envelopes allow
    low: float
    highest: float


def design_bank(band: Any, method: str, fs: float) -> FilterBank:
    """Sample each filter's frequency response, and cut its kernel where it has died away."""
    low, high = _check_band(band, fs)
    designs = {"gaussian": _gaussian_gains, "butterworth": _butterworth_gains}
    gains = designs[one_of(method, "method", designs)](low, high, fs)
    detail = min(low, high - low, _WIDTH_PER_ROOT_HZ * np.sqrt(low) * 4)

    grid = np.arange(0, min(fs / 2, 4 * high + 10), detail / _DESIGN_CYCLES)
    passes = gains(grid) > _EDGE_GAIN
    highest = float(grid[passes.any(axis=0)][-1])
    widest = passes.sum(axis=1).max() * grid[1]
    rate = fs / decimation_factor(fs, highest)

    n_points = 2 * fft.next_fast_len(int(_DESIGN_CYCLES * rate / detail / 2))
    frequencies = fft.rfftfreq(n_points, 1 / rate)
    # A response that is cut off at zero or at the Nyquist frequency would ring without end.
    taper = np.expm1(-((4 * frequencies / low) ** 2)) * np.expm1(
        -(((frequencies / rate - 0.5) / _NYQUIST_TAPER) ** 2)
    )
    kernels = _cut_tails(fft.ifft(2 * gains(frequencies) * taper, n_points))
    step = max(1, int(rate / (_SAMPLES_PER_BANDWIDTH * widest)))
    return FilterBank(np.vstack([kernels.real, kernels.imag]), step, low, highest)


def _check_band(band: Any, fs: float) -> tuple[float, float]:
    edges = vector(band, "band")
    if len(edges) != 2 or not _NARROWEST <= edges[0] <= edges[1] - _NARROWEST:
        raise ValueError(
            f"band must be (low, high) in Hz, with low and high - low at least {_NARROWEST:g}, "
            f"but got {band!r}."
        )
    if edges[1] >= fs / 2:
        raise ValueError(
            f"band reaches {edges[1]:g} Hz, but fs={fs:g} holds only frequencies below its Nyquist "
            f"frequency, {fs / 2:g} Hz. Lower the band, or use the recording before it was "
            "downsampled."
        )
    return float(edges[0]), float(edges[1])


def _gaussian_gains(low: float, high: float, fs: float) -> Gains:
    centre, inside = _FIRST_CENTRE, []
    while centre <= high:
        if centre >= low:
            inside.append(centre)
        if centre < _OCTAVE_STEPS_FROM:
            centre += _WIDTH_PER_ROOT_HZ * np.sqrt(centre)
        else:
            centre *= 2 ** (1 / _CENTRES_PER_OCTAVE)
    if not inside:
        raise ValueError(
            f"band=({low:g}, {high:g}) holds no centre of the Gaussian filter bank; the next is "
            f"at {centre:.1f} Hz. Widen it, or pass method='butterworth'."
        )
    centres = np.array(inside)[:, np.newaxis]
    widths = _WIDTH_PER_ROOT_HZ * np.sqrt(2 * centres)
    return lambda frequencies: np.exp(-0.5 * ((frequencies - centres) / widths) ** 2)


def _butterworth_gains(low: float, high: float, fs: float) -> Gains:
    """Return the response of a digital Butterworth band-pass that runs forwards and backwards."""
    lower, upper = np.tan(np.pi * np.array([low, high]) / fs)

    def gains(frequencies: Array) -> Array:
        warped = np.tan(np.pi * frequencies[np.newaxis] / fs)
        inside = (warped * (upper - lower)) ** (2 * _BUTTERWORTH_ORDER)
        return inside / (inside + (warped**2 - lower * upper) ** (2 * _BUTTERWORTH_ORDER))

    return gains


def _cut_tails(responses: Array) -> Array:
    """Centre circular impulse responses and cut them to one length, with no gain at 0 Hz."""
    size = np.abs(responses[:, : responses.shape[1] // 2])
    half = np.flatnonzero((size > _TAIL * size[:, :1]).any(axis=0))[-1]
    kernels = responses[:, np.arange(-half, half + 1)]
    shape = np.abs(kernels) / np.abs(kernels).sum(axis=1, keepdims=True)
    return kernels - shape * kernels.sum(axis=1, keepdims=True)


@per_run
def high_gamma(
    signal: Any,
    *,
    fs: float | None = None,
    band: tuple[float, float] = (70, 150),
    fs_out: float = 100,
    method: Method = "gaussian",
    measure: Measure = "amplitude",
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Return the envelope of a frequency band, by the Hilbert transform and with no delay.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs: arrays, memory maps or lazily read recordings. Line noise is not removed.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    band : (float, float)
        The band's edges, in Hz.
    fs_out : float
        The envelope's rate, in Hz. Its sample k lies at k / `fs_out` seconds.
    method : {"gaussian", "butterworth"}
        The mean over Gaussian filters a seventh of an octave apart, as in naplib; or one
        fourth-order Butterworth band-pass, run forwards and backwards.
    measure : {"amplitude", "power", "log"}
        What is averaged over the filters: the amplitude, its square, or the natural logarithm of
        its square (NaN where there is no power).
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    float32 Signal, shape (round(times × fs_out / fs), electrodes), or a list of them
        NaN wherever the filters reach a missing sample: within 0.27 s, by default.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> tone = 3 * np.sin(2 * np.pi * 100 * np.arange(2000) / 1000)
    >>> envelope = ca.preprocessing.high_gamma(tone, fs=1000, method="butterworth")
    >>> envelope.shape, round(float(envelope[100]), 2)
    ((200,), 3.0)
    """
    recording = timed_input(signal, fs)
    fs_out = output_rate(recording, fs_out)
    one_of(measure, "measure", MEASURES)
    bank = design_bank(band, method, recording.fs)
    streams = [
        envelope(decimated(run, recording.fs, bank.highest, level(run)), bank, measure, fs_out)
        for run in recording.runs
    ]
    outputs = collect(streams, n_jobs=n_jobs, progress=progress, label="High gamma")
    settings = {"fs": recording.fs, "fs_out": fs_out, "band": band, "method": method}
    return replace(recording, fs=fs_out).result(outputs, "high_gamma", **settings, measure=measure)


def envelope(stream: Stream, bank: FilterBank, measure: Measure, fs_out: float) -> Stream:
    """Turn a decimated stream into its band's envelope at `fs_out`."""
    mean = partial(_mean_over_bands, measure=measure)
    stream = resampled(filtered(stream, bank.kernels, step=bank.step, combine=mean), fs_out)
    # Interpolation can dip below zero beside a sharp peak.
    return stream if measure == "log" else mapped(stream, lambda block: np.maximum(block, 0))


def _mean_over_bands(parts: Array, measure: Measure) -> Array:
    n_bands = parts.shape[1] // 2
    np.square(parts, out=parts)
    values = parts[:, :n_bands] + parts[:, n_bands:]
    if measure == "amplitude":
        np.sqrt(values, out=values)
    elif measure == "log":
        values = np.log(np.where(values > 0, values, np.nan))
    return np.full(n_bands, 1 / n_bands, values.dtype) @ values
