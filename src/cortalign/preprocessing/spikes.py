"""Despiking: cut out samples far from an electrode's median, and bridge the gaps if asked."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator

from .._core.checks import Array, finite_number, positive_number
from .._core.messages import listing, warn
from .._core.runs import per_run
from .._core.timebase import n_samples
from .inputs import Input, Signals, survey, timed_input
from .streams import Stream, collect, read_mirrored

_LONGEST_BRIDGE = 1.0  # seconds; anything longer is not a spike
_MARGIN = 0.1
_SHARE_WORTH_A_WARNING = 0.1
# A gap in an envelope is wider than the spike, by the filters' reach. Longer ones stay missing.
_LONGEST_FILL = 1.5
# Spikes and missing data are noted this many times a second.
_MARK_RATE = 10


@per_run
def despike(
    signal: Any,
    *,
    fs: float | None = None,
    threshold: float = 4.0,
    margin: float = _MARGIN,
    interpolate: bool = False,
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Set large excursions to NaN, which later analyses leave out.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    threshold : float
        A spike lies more than this many interquartile ranges from its electrode's median in that
        run. In a long run both are estimated from 4,096 to 16,384 samples spread over it.
    margin : float
        Seconds to replace on each side of a spike.
    interpolate : bool
        Bridge each gap with a shape-preserving cubic (PCHIP) instead, as Goldstein et al. do. A
        bridge has no high gamma, so it counts as silence. A gap that lasts over 1 s, or that
        touches missing samples, stays NaN.
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them
        A warning names the electrodes that lose over a tenth of their samples.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> raw = np.random.default_rng(0).standard_normal((20_000, 4))  # 20 s at 1 kHz
    >>> raw[5000, 1] = 50
    >>> np.isnan(ca.preprocessing.despike(raw, fs=1000)).sum(axis=0).tolist()
    [0, 201, 0, 0]
    """
    recording = timed_input(signal, fs)
    threshold = positive_number(threshold, "threshold")
    if finite_number(margin, "margin", minimum=0) >= _LONGEST_BRIDGE / 2:
        raise ValueError(
            f"margin must be under {_LONGEST_BRIDGE / 2:g} s, but got {margin}. If yours is in "
            "milliseconds, divide it by 1000."
        )
    despiker = Despiker(recording, threshold, interpolate, margin)
    streams = [
        despiker.despiked(stream, summary.median, summary.iqr)
        for stream, summary in zip(recording.streams(), map(survey, recording.runs), strict=True)
    ]
    outputs = collect(streams, n_jobs=n_jobs, progress=progress, label="Despiking")
    despiker.report()
    settings = {"threshold": threshold, "margin": margin, "interpolate": interpolate}
    return recording.result(outputs, "despike", **settings)


@dataclass(frozen=True)
class Despiker:
    """Despikes the runs of one recording, and counts what it replaces as they are read."""

    recording: Input
    threshold: float
    interpolate: bool
    margin: float = _MARGIN
    _tally: list[tuple[int, Array]] = field(default_factory=list)  # rows read, samples replaced
    # Per run, where each electrode had a spike and where it had no data: (2, marks, electrodes).
    _marks: list[Array] = field(default_factory=list)

    def despiked(self, stream: Stream, median: Array, iqr: Array) -> Stream:
        """Replace the samples far from `median`, and the margin around them."""
        # An electrode that mostly holds one value has no spread to judge by.
        limit = np.where(iqr > 0, self.threshold * iqr, np.inf)
        widen = n_samples(self.margin, stream.fs)
        longest = n_samples(_LONGEST_BRIDGE, stream.fs) if self.interpolate else 0
        # Enough to see all of a gap that can be bridged, and to know that a longer one cannot.
        context = longest + widen + 3
        marks = np.zeros((2, int(stream.n_times / stream.fs * _MARK_RATE) + 1, len(limit)), bool)
        self._marks.append(marks)

        def mark(kind: int, found: Array, columns: Array, start: int) -> None:
            rows, places = np.nonzero(found)
            marks[kind, ((start + rows) / stream.fs * _MARK_RATE).astype(int), columns[places]] = 1

        def read(start: int, stop: int) -> Array:
            block = read_mirrored(stream, start - context, stop + context)
            lowest, highest = np.array([median - limit, median + limit], block.dtype)
            outlying = (block < lowest) | (block > highest)
            spiky = np.flatnonzero(outlying.any(axis=0))
            output, replaced = block[context:-context], np.zeros(block.shape[1])
            gappy = np.flatnonzero(np.isnan(output.sum(axis=0)))
            mark(1, np.isnan(output[:, gappy]), gappy, start)
            if len(spiky):
                mended = _bridge(block.T[spiky], outlying.T[spiky], widen, longest)
                mended, before = mended[:, context:-context].T, output[:, spiky]
                changed = (mended != before) & ~np.isnan(before)
                replaced[spiky] = changed.sum(axis=0)
                mark(0, changed, spiky, start)
                output = output.copy()
                output[:, spiky] = mended
            self._tally.append((stop - start, replaced))
            return output

        return replace(stream, read=read, reach=stream.reach + context / stream.fs)

    def fill(self, envelopes: Input, sources: Array) -> None:
        """Put each run's mean in the short gaps that spikes alone left in the `envelopes`.

        Column i was made from the electrodes ``sources[i]``.
        """
        for run, marks in zip(envelopes.runs, self._marks, strict=True):
            had_spike, had_no_data = marks[:, :, sources].max(axis=3)
            for column in np.flatnonzero(had_spike.any(axis=0)):
                values = run[:, column]
                rows = np.flatnonzero(np.isnan(values))
                if len(rows) < len(values):
                    gap = np.cumsum(np.diff(rows, prepend=-1) > 1)
                    at = (rows / envelopes.fs * _MARK_RATE).astype(int).clip(max=len(had_spike) - 1)
                    is_filled = np.bincount(gap) <= _LONGEST_FILL * envelopes.fs
                    is_filled &= np.bincount(gap, had_spike[at, column]) > 0
                    is_filled &= np.bincount(gap, had_no_data[at, column]) == 0
                    values[rows[is_filled[gap]]] = np.nanmean(values, dtype=np.float64)

    def report(self) -> None:
        """Warn of the electrodes that lost so much that responses may have gone too."""
        n_rows = sum(rows for rows, _ in self._tally)
        shares = np.sum([replaced / n_rows for _, replaced in self._tally], axis=0)
        if heavy := np.flatnonzero(shares > _SHARE_WORTH_A_WARNING).tolist():
            names = listing(f"{self.recording.names[i]} ({shares[i]:.0%})" for i in heavy)
            warn(
                f"Despiking replaced much of {names}. Look at these electrodes: if what stands "
                "out is a response, raise the threshold."
            )


def _bridge(values: Array, outlying: Array, widen: int, longest: int) -> Array:
    """Mend (electrodes, times) values in one interpolation, laid end to end with NaN between."""
    border = ((0, 0), (widen + 2, widen + 2))
    padded = np.pad(values, border, constant_values=np.nan)
    line = padded.reshape(-1)
    spikes = np.flatnonzero(np.pad(outlying, border))
    # Gaps merge unless two samples lie between them, so each has two neighbours on either side.
    breaks = np.flatnonzero(np.diff(spikes) > 2 * widen + 2)
    starts, stops = spikes[np.r_[0, breaks + 1]] - widen, spikes[np.r_[breaks, -1]] + widen + 1
    neighbours = np.column_stack([starts - 2, starts - 1, stops, stops + 1])

    lengths = stops - starts
    firsts = np.cumsum(lengths) - lengths
    inside = np.arange(lengths.sum()) + np.repeat(starts - firsts, lengths)
    touches_missing = np.logical_or.reduceat(np.isnan(line[inside]), firsts)
    touches_missing |= np.isnan(line[neighbours]).any(axis=1)
    bridged = (lengths <= longest) & ~touches_missing
    line[inside] = np.nan
    if bridged.any():
        knots, wanted = np.unique(neighbours[bridged]), inside[np.repeat(bridged, lengths)]
        line[wanted] = PchipInterpolator(knots, line[knots])(wanted)
    return padded[:, widen + 2 : -widen - 2]
