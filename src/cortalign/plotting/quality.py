"""Checks by eye of preprocessing and synchronisation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter
from scipy.signal import periodogram

from .. import preprocessing, transcripts
from .._core.checks import Array, Names, one_of, vector
from .._core.described import rate_of
from .._core.messages import listing
from .._core.signals import Samples, signal_runs
from .._core.tables import check_columns
from .._core.timebase import check_seconds, n_samples
from .canvas import (
    DIVERGING,
    PALETTE,
    Colours,
    Style,
    add_colour_bar,
    add_legend,
    axes_for,
    colours_of,
    finish,
    literal,
    name_ticks,
)
from .choices import check_result, columns_of

_SEGMENT_SECONDS, _MOST_SEGMENTS = 2.0, 60
_WINDOW_SECONDS, _MOST_WINDOWS, _FEWEST_SAMPLES = 0.25, 600, 8
_VALUES_AT_ONCE = 2**22


def spectra(
    signals: Any,
    *,
    fs: float | Mapping[Any, float] | None = None,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the median power spectrum of the electrodes, such as before and after cleaning.

    The band spans the middle 80% of electrodes. Each spectrum is Welch's, from up to 60 stretches
    of 2 s spread over the runs; an electrode skips those in which it is NaN or flat.

    Parameters
    ----------
    signals : array, shape (times, electrodes), a list of runs, or a dict of either by name
    fs : float, or a dict of them by the same names, optional
        The sampling rate in Hz, unless the signal carries it.
    colors : list or dict, optional
        A colour per signal.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Power is in decibels relative to 1 squared unit of the signal per Hz.

    Examples
    --------
    >>> import cortalign as ca, numpy as np
    >>> raw = np.random.default_rng(0).standard_normal((5000, 4))
    >>> ax = ca.plotting.spectra({"raw": raw, "smooth": raw[1:] + raw[:-1]}, fs=500)
    """
    named = signals if isinstance(signals, Mapping) else {"": signals}
    if not named:
        raise ValueError("signals is an empty dict, so there is nothing to draw.")
    found = {}
    for name, signal in named.items():
        given = fs.get(name) if isinstance(fs, Mapping) else fs
        rate = rate_of(given, **{f"signals {name}".strip(): signal})
        found[name] = _spectrum(signal_runs(signal, "signals", fs=rate)[0], rate)
    colours, ax, lines = colours_of(list(named), colors), axes_for(ax), {}
    for (name, (hertz, (low, median, high))), colour in zip(found.items(), colours, strict=True):
        (lines[name],) = ax.plot(hertz, median, color=colour, linewidth=1)
        ax.fill_between(hertz, low, high, color=colour, alpha=0.2, linewidth=0)
    ax.margins(x=0)
    if isinstance(signals, Mapping):
        add_legend(ax, lines)
    return finish(ax, "Frequency (Hz)", "Power (dB re 1 unit²/Hz)")


def signal_quality(
    signal: Any,
    *,
    fs: float | None = None,
    bad_channels: pd.DataFrame | Sequence[str] | None = None,
    bad_stretches: pd.DataFrame | None = None,
    run: int = 0,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every electrode's amplitude through one run, with bad channels and stretches boxed.

    The amplitude is the range in each window, over the median of all windows and electrodes. Flat
    windows are white, noisy ones dark, and those with a NaN yellow.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    bad_channels : DataFrame or list of str, optional
        From `preprocessing.find_bad_channels`, or names.
    bad_stretches : DataFrame, optional
        From `preprocessing.find_bad_stretches`. A row with no ``electrode`` covers them all.
    run : int
        The run to draw.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    fs = rate_of(fs, signal=signal)
    runs, labels = signal_runs(signal, names=names, fs=fs)
    shown = runs[one_of(run, "run", range(len(runs)))]
    duration = shown.shape[0] / fs
    if bad_channels is not None and not isinstance(bad_channels, pd.DataFrame):
        bad_channels = pd.DataFrame({"electrode": np.atleast_1d(bad_channels)})
    boxes = {}
    if bad_channels is not None:
        whole = check_columns(bad_channels, "bad_channels", "electrode")
        boxes["Bad channel"] = _boxes(whole.assign(onset=0, offset=duration), run, labels)
    if bad_stretches is not None:
        onsets = check_columns(bad_stretches, "bad_stretches", "onset", "offset")["onset"]
        longest = max(each.shape[0] for each in runs)
        check_seconds(
            vector(onsets, "bad_stretches.onset"),
            "bad_stretches",
            n_times=longest,
            fs=fs,
            of="signal",
        )
        boxes["Bad stretch"] = _boxes(bad_stretches, run, labels)
    amplitude = _relative_ranges(shown, fs)

    ax = axes_for(ax, (7, float(np.clip(1.5 + 0.13 * len(labels), 3, 9))))
    extent = (0, duration, len(labels) - 0.5, -0.5)
    look: Style = {"aspect": "auto", "interpolation": "none", "norm": LogNorm(0.1, 30)}
    image = ax.imshow(np.maximum(amplitude.T, 1e-3), extent=extent, cmap="Greys", **look)
    image.set_cmap(image.get_cmap().with_extremes(bad="#F0E442"))
    bar = add_colour_bar(ax, image, "Range (× the median)", format="{x:g}", aspect=35)
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    handles: dict[str, Any] = {}
    for (name, corners), colour in zip(boxes.items(), PALETTE, strict=False):
        style: Style = {"facecolor": "none", "edgecolor": colour, "linewidth": 1}
        ax.add_collection(PolyCollection(corners, zorder=3, **style), autolim=False)
        handles[name] = Patch(**style)
    if np.isnan(amplitude).any():
        handles["Missing"] = Patch(color="#F0E442")
    fitting = max(int(ax.bbox.height * 72 / ax.figure.dpi / 8), 2)
    name_ticks(ax.yaxis, labels, most=fitting, size="x-small")
    if len(labels) > fitting:
        for (_, top), *_ in boxes.get("Bad channel", []):
            tag: Style = {"size": "x-small", "bbox": {"color": "white", "pad": 0.5}}
            ax.text(
                0.01 * duration, top + 0.5, literal(labels[round(top + 0.5)]), va="center", **tag
            )
    add_legend(ax, handles, above=True, borderaxespad=0)
    ax.set(xlabel="Time (s)", ylabel="Electrode")
    return ax


def sync(result: transcripts.Sync, *, ax: Axes | None = None) -> Axes:
    """Draw how far each block of speech lies from the fitted relation between two clocks.

    The dots should scatter about zero by a few milliseconds, with no step or bend.

    Parameters
    ----------
    result : Sync
        From `transcripts.synchronize`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        The band is the standard error of the fit.
    """
    blocks, ax = check_result(result, "result", transcripts.Sync).blocks, axes_for(ax)
    residual, error = 1000 * blocks["residual"], 1000 * result.standard_error
    if blocks["r"].isna().all():  # triggers have no correlation
        ax.scatter(blocks["time"], residual, color=PALETTE[1], s=10, linewidth=0)
    else:
        look: Style = {"vmin": 0, "vmax": 1, "cmap": "viridis", "edgecolor": "0.15", "s": 18}
        dots = ax.scatter(blocks["time"], residual, c=blocks["r"], linewidth=0.3, **look)
        add_colour_bar(ax, dots, "Correlation in the block")
    if np.isfinite(error):
        ax.axhspan(-error, error, color="0.9", linewidth=0, zorder=-1)
    reach = 1.2 * np.nanmax([1, error, *residual.abs()])
    ax.set_ylim(-reach, reach)
    summary = f"Offset {result.offset:.3f} s, drift {result.drift:z.1f} ppm"
    ax.set_title(f"{summary}\nConfidence {result.confidence:.2f}", size="medium")
    return finish(ax, "Time in the audio (s)", "Residual delay (ms)", zero="y")


def contamination(
    result: preprocessing.Contamination,
    *,
    electrode: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how the electrodes' spectrograms correlate with the sound's, or one electrode's in full.

    Bleed lifts an electrode's dot above the line, and shows as a diagonal stripe in its matrix.
    Cortex that follows the envelope stays near the line, and gives a broad patch. Cortex that
    follows the pitch looks like bleed here, and is spared for its delay.

    Parameters
    ----------
    result : Contamination
        From `preprocessing.acoustic_contamination`.
    electrode : str or int, optional
        Draw this electrode's correlation at every pair of frequencies.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_result(result, "result", preprocessing.Contamination)
    if electrode is not None:
        return _contamination_matrix(result, columns_of(result.names, electrode)[0], ax)
    ax, handles = axes_for(ax), {}
    kinds = {
        "Not contaminated": (result.p > result.settings["level"], PALETTE[1], "o"),
        "Contaminated": (result.significant, PALETTE[0], "^"),
    }
    for kind, (chosen, colour, marker) in kinds.items():
        handles[f"{kind} ({chosen.sum()})"] = ax.scatter(
            result.r_other[chosen], result.r[chosen], 18, color=colour, marker=marker, linewidth=0
        )
    # Dots at about the same height share a label, beside the one that is furthest right.
    rows: list[list[int]] = []
    for column in sorted(np.flatnonzero(result.significant), key=lambda at: -result.r[at]):
        if not rows or result.r[rows[-1][0]] - result.r[column] > 0.05 * np.ptp(ax.get_ylim()):
            rows.append([])
        rows[-1].append(int(column))
    beside: Style = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
    for row in rows:
        label = literal(listing(result.names[row][np.argsort(result.r_other[row])], 3))
        ax.annotate(label, (result.r_other[row].max(), result.r[row[0]]), size="x-small", **beside)
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.6, zorder=0)
    ax.margins(x=0.3)
    ax.locator_params(axis="x", nbins=5)
    add_legend(ax, handles, above=True, borderaxespad=0)
    return finish(ax, "r with the sound at other frequencies", "r at equal frequencies")


def _contamination_matrix(
    result: preprocessing.Contamination, column: int, ax: Axes | None
) -> Axes:
    name, matrix, hertz = result.names[column], result.matrix[column], result.frequencies
    if np.isnan(result.p[column]):
        raise ValueError(f"The electrode {name} was not tested, so there is nothing to draw.")
    ax, half = axes_for(ax, (4.4, 3.6)), (hertz[1] - hertz[0]) / 2
    edges, limit = (hertz[0] - half, hertz[-1] + half), max(np.abs(matrix).max(), 0.1)
    look: Style = {"cmap": DIVERGING, "vmin": -limit, "vmax": limit, "interpolation": "none"}
    image = ax.imshow(matrix, origin="lower", extent=(*edges, *edges), **look)
    add_colour_bar(ax, image, "Correlation of power")
    p = "p < 0.001" if result.p[column] < 0.001 else f"p = {result.p[column]:.2g}"
    delay = f", delay {1000 * result.delay[column]:.0f} ms" if result.significant[column] else ""
    ax.set_title(f"{literal(name)}: {p}{delay}", size="medium")
    return finish(ax, "Frequency in the sound (Hz)", "Frequency in the electrode (Hz)")


def _spectrum(runs: list[Samples], fs: float) -> tuple[Array, Array]:
    """Return the frequencies, and the electrodes' 10th, 50th and 90th percentiles in dB."""
    length = min(n_samples(_SEGMENT_SECONDS, fs), max(run.shape[0] for run in runs))
    if length < _FEWEST_SAMPLES:
        raise ValueError(
            f"A spectrum needs {_FEWEST_SAMPLES} samples within {_SEGMENT_SECONDS:g} s, but "
            f"signals has {length} at fs={fs:g}."
        )
    starts = [(run, at) for run in runs for at in range(0, run.shape[0] - length + 1, length // 2)]
    total, count = np.zeros((length // 2 + 1, runs[0].shape[1])), np.zeros(runs[0].shape[1])
    for run, start in starts[:: -(-len(starts) // _MOST_SEGMENTS)]:
        segment = np.asarray(run[start : start + length], dtype=float)
        usable = np.isfinite(segment).all(axis=0) & (segment != segment[0]).any(axis=0)
        if usable.any():
            hertz, power = periodogram(segment[:, usable], fs, "hann", axis=0)
            total[:, usable] += power
            count += usable
    if not count.any():
        raise ValueError("signals is NaN or flat in every stretch, so it has no spectrum.")
    decibels = 10 * np.log10(np.maximum(total[:, count > 0] / count[count > 0], 1e-300))
    # Removing each stretch's mean empties the first bin, and the last holds half a band.
    return hertz[1:-1], np.percentile(decibels[1:-1], [10, 50, 90], axis=1)


def _relative_ranges(run: Samples, fs: float) -> Array:
    """Return the range in each window over the median range, shape (windows, electrodes)."""
    n_times, n_electrodes = run.shape
    shortest = max(n_samples(_WINDOW_SECONDS, fs), _FEWEST_SAMPLES)
    edges = np.linspace(0, n_times, np.clip(n_times // shortest, 1, _MOST_WINDOWS) + 1).astype(int)
    low, high = np.multiply.outer([np.inf, -np.inf], np.ones((len(edges) - 1, n_electrodes)))
    step = max(_VALUES_AT_ONCE // n_electrodes, 1)
    for start in range(0, n_times, step):
        block = np.asarray(run[start : start + step])
        first, last = np.searchsorted(edges, [start, start + len(block) - 1], "right") - 1
        for window in range(first, last + 1):
            part = block[max(edges[window] - start, 0) : edges[window + 1] - start]
            low[window] = np.minimum(low[window], part.min(axis=0))
            high[window] = np.maximum(high[window], part.max(axis=0))
    ranges = np.where(np.isfinite(low) & np.isfinite(high), high, np.nan) - low
    active = ranges[ranges > 0]
    return ranges / (np.median(active) if active.size else 1)


def _boxes(table: pd.DataFrame, run: int, names: Array) -> list[Any]:
    """Return the corners of a box for each of a table's stretches in one run."""
    rows = table[table["run"] == run] if "run" in table else table
    corners = []
    for row in rows.to_dict("records"):
        electrode = row.get("electrode")
        columns = columns_of(names, None if pd.isna(electrode) or electrode == "" else electrode)
        top, bottom, start, stop = columns[0] - 0.5, columns[-1] + 0.5, row["onset"], row["offset"]
        corners.append([(start, top), (stop, top), (stop, bottom), (start, bottom)])
    return corners
