"""Images: tables, controls, layers by lags, and the weights of temporal response functions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.patches import Patch, Rectangle
from numpy.typing import ArrayLike

from .. import regression, stats
from .._core.checks import Array, numeric_array, vector
from ..regression.trf.tuning import kernels
from .canvas import (
    HELD_OUT_R,
    IDENTIFIERS,
    NO_VALUE,
    PALETTE,
    WORD_LAG,
    Style,
    add_colour_bar,
    add_legend,
    axes_for,
    colour_scale,
    colours_of,
    finish,
    heading,
    in_words,
    literal,
    name_ticks,
    title_of,
)
from .choices import (
    Electrodes,
    check_result,
    check_table,
    columns_of,
    mean,
    named_results,
    position,
    selection_title,
    word_encoding,
)
from .curves import draw_curves

# A cell must be this many points wide and high to hold a number.
_CELL_POINTS = np.array([24, 11])
_LUMINANCE = np.array([0.299, 0.587, 0.114, 0])
_MOST_RULED = 100
_MOST_NAMED = 64


def heat_map(
    table: pd.DataFrame | stats.Similarity,
    *,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a table of numbers, such as layers by regions, features by layers, or CKA.

    Cells that are large enough show their value, and NaN is grey.

    Parameters
    ----------
    table : DataFrame or Similarity
        From `regression.layer_fractions`, `regression.relative_scores`, `stats.group_means` or
        `stats.cka`, whose debiased estimate is drawn. Columns of two levels form blocks.
    limits : pair of float, optional
        The ends of the colour bar; by default those of the values, or 0 and 1 for CKA.
    cmap : str or Colormap, optional
        By default viridis, or red and blue about zero for signed values.
    label : str, optional
        The title of the colour bar.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cortalign as ca
    >>> shares = ca.stats.group_means([[1, 0, 1], [0, 1, 1]], ["HG", "STG", "STG"], rows=["a", "b"])
    >>> ax = ca.plotting.heat_map(shares, label="Share of electrodes")
    """
    if isinstance(check_result(table, "table", pd.DataFrame, stats.Similarity), stats.Similarity):
        rows = pd.Index(table.first, name="Layer of the first model")
        table = pd.DataFrame(
            table.debiased, rows, pd.Index(table.second, name="Layer of the second model")
        )
        limits, label = (0, 1) if limits is None else limits, "CKA" if label is None else label
    frame = check_table(table, "table")
    values = numeric_array(frame, "table").astype(float)
    scale = colour_scale(values, limits, cmap)
    size = np.clip(np.array(values.shape[::-1]) * [0.45, 0.3] + [2.4, 1.3], [4, 2.6], [10, 8])
    ax = axes_for(ax, tuple(size))
    cells = _draw_rows(ax, np.arange(values.shape[1]), _last_level(frame.index), values, scale)
    # In a table of scores, "label" is what a probe classified, and not a place in the brain.
    titles = [axis.names[-1] for axis in (frame.columns, frame.index)]
    x_label, y_label = ("Label" if name == "label" else title_of(name) for name in titles)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.tick_params(length=0)
    ax.invert_yaxis()
    add_colour_bar(ax, cells, literal(label or ""))
    name_ticks(ax.xaxis, _last_level(frame.columns), most=None)
    if frame.columns.nlevels > 1:
        _draw_blocks(ax, frame.columns.get_level_values(0))
    if (
        0.9 * np.array(ax.bbox.size) * 72 / ax.figure.dpi / values.shape[::-1] >= _CELL_POINTS
    ).all():
        _write_values(ax, values, cells.to_rgba(values))
    return ax


def control_grid(
    tests: regression.ControlTests | Mapping[Any, regression.ControlTests],
    electrodes: Electrodes = None,
    *,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw which electrodes survive which control, with the variance that is left to the features.

    A cell is coloured where the electrode is significant under the control, and grey where it is
    not. Electrodes that survive the most controls come first.

    Parameters
    ----------
    tests : ControlTests, or a dict of them by patient
        A cell is white if its patient lacks the control, or its electrode has no data.
    electrodes : str or int, or a list or mask of them, optional
        For one patient. By default, those that are significant in any row; or all, if none is.
    limits : pair of float, optional
        The ends of the colour bar, in per cent.
    cmap : str or Colormap, optional
        By default viridis.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Each row's label counts its significant electrodes, among all that were tested.

    Examples
    --------
    >>> import cortalign as ca, numpy as np
    >>> rng, samples = np.random.default_rng(0), np.arange(20, 3000, 5)
    >>> features, signal = rng.standard_normal((596, 1)), rng.standard_normal((3100, 2))
    >>> signal[samples, 0] += features[:, 0]
    >>> tests = ca.regression.control_tests(features, signal, samples / 10, fs=10, lags=[0])
    >>> ca.plotting.control_grid(tests).get_yticklabels()[1].get_text()
    'timing (1 of 2)'
    """
    patients = named_results(tests, "tests", regression.ControlTests)
    if electrodes is not None and len(patients) > 1:
        raise ValueError("electrodes chooses among one patient's, but tests holds several.")
    # Minus infinity marks a cell that was tested, and is not significant.
    parts = [
        pd.DataFrame(
            np.where(test.significant, 100 * test.peak_unique, -np.inf),
            test.controls,
            [f"{patient} {name}".strip() for name in test.names],
        ).mask(np.isnan(test.p))
        for patient, test in patients.items()
    ]
    table = pd.concat(parts, axis=1)
    table = table.loc[sorted(table.index, key=lambda control: control == "all")]
    passed, tested = np.isfinite(table.to_numpy()), table.notna().to_numpy()
    rows = [
        f"{in_words(control)} ({n_passed} of {n_tested})"
        for control, n_passed, n_tested in zip(
            table.index, passed.sum(1), tested.sum(1), strict=True
        )
    ]
    if electrodes is None:
        strength = table.where(passed).max().fillna(0)
        columns = np.lexsort((-strength, -passed.sum(axis=0)))[: passed.any(axis=0).sum() or None]
    else:
        columns = np.array(columns_of(next(iter(patients.values())).names, electrodes))
    values, x = table.to_numpy()[:, columns], np.arange(len(columns))
    scale = colour_scale(np.append(values[np.isfinite(values)], [0]), limits, cmap, signed=False)
    ax = axes_for(ax, (float(np.clip(3.2 + 0.17 * len(x), 4.4, 12)), 1.5 + 0.26 * len(rows)))
    cells = _draw_rows(ax, x, rows, np.ma.masked_invalid(values), scale)
    if len(x) <= _MOST_RULED:
        cells.set(edgecolor="white", linewidth=0.8)
    for row, column in np.argwhere(np.isnan(values)):
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, color="white", linewidth=0))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.invert_yaxis()
    if passed[:, columns].any():
        add_colour_bar(ax, cells, "Unique variance (%)")
    name_ticks(ax.xaxis, table.columns[columns], most=None, size="small")
    add_legend(ax, {"Not significant": Patch(color=NO_VALUE)}, above=True, borderaxespad=0)
    ax.set(xlabel="Electrode", ylabel="Control")
    return ax


def layer_lags(
    results: Mapping[Any, Any] | regression.LayerEncoding | regression.Decoding,
    electrodes: Electrodes = None,
    *,
    feature: str | None = None,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out score of every layer at every lag, with a dot on each layer's peak.

    Parameters
    ----------
    results : dict of WordEncoding or ShiftTest by layer, LayerEncoding, or Decoding
    electrodes : str or int, or a list or mask of them, optional
        For encodings. Several, by default all, are averaged.
    feature : str, optional
        For a `Decoding` of several features, the one to draw.
    limits : pair of float, optional
        The ends of the colour bar.
    cmap : str or Colormap, optional
        By default viridis.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    is_decoding = isinstance(results, regression.Decoding)
    if (electrodes if is_decoding else feature) is not None:
        raise ValueError(
            "Choose from a Decoding with feature=, and from encodings with electrodes."
        )
    check_result(results, "results", dict, regression.LayerEncoding, regression.Decoding)
    if isinstance(results, Mapping):
        fits = named_results(results, "results", regression.WordEncoding, regression.ShiftTest)
        layers, encodings = list(fits), [word_encoding(fit, "results") for fit in fits.values()]
        lags, names = encodings[0].lags, encodings[0].names
        if not all(np.array_equal(fit.lags, lags) for fit in encodings):
            raise ValueError("Every layer needs the same lags. Fit them with encode_models.")
        names = names[columns_of(names, electrodes)]
        scores = np.array([mean(fit.r[:, columns_of(fit.names, names)]) for fit in encodings])
        title, x_label, unit = selection_title(names), WORD_LAG, HELD_OUT_R
    elif isinstance(results, regression.Decoding):
        column = position(results.features, feature, "feature")
        layers, lags, scores = list(results.layers), results.lags, results.lag_score[:, :, column]
        title, x_label = heading(in_words(results.features[column])), "Lag (s)"
        unit = "Held-out accuracy" if results.chance[column] else HELD_OUT_R
    else:
        columns = columns_of(results.names, electrodes)
        layers, lags, scores = list(results.layers), results.lags, mean(results.lag_r[..., columns])
        title, x_label, unit = selection_title(results.names[columns]), "Lag (s)", HELD_OUT_R

    scale, ax = colour_scale(scores, limits, cmap, signed=False), axes_for(ax)
    add_colour_bar(ax, _draw_rows(ax, lags, [*map(in_words, layers)], scores, scale), unit)
    scored = np.flatnonzero(~np.isnan(scores).all(axis=1))
    peaks = lags[np.nanargmax(scores[scored], axis=1)]
    ax.plot(peaks, scored, "o", color="white", markeredgecolor="black", markersize=4, mew=0.6)
    ax.set(title=title, xlabel=x_label, ylabel="Layer")
    return ax


def trf_weights(
    trf: regression.TRF | regression.TRFShiftTest | regression.BackwardModel,
    feature: str | int | None = None,
    *,
    electrodes: Electrodes = None,
    frequencies: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the weights of a temporal response function, per standard deviation of the feature.

    One column of the stimulus gets a line per electrode. A group of columns, such as a
    spectrogram, gets an image of the electrodes' mean.

    Parameters
    ----------
    trf : TRF, TRFShiftTest or BackwardModel
        A backward model's patterns are drawn, since its weights also cancel noise.
    feature : str or int, optional
        A group of the stimulus, a name in ``trf.features``, or a column number. The default is the
        first group.
    electrodes : str or int, or a list or mask of them, optional
        By default all. Lines are grey if they outnumber the colours.
    frequencies : array, shape (columns,), optional
        The centre of each band of a spectrogram, in Hz, unless its columns' names give it.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cortalign as ca, numpy as np
    >>> sound = np.random.default_rng(0).standard_normal((3000, 1))
    >>> response = np.roll(sound, 10) + np.random.default_rng(1).standard_normal((3000, 2))
    >>> trf = ca.regression.fit_trf({"envelope": sound}, response, fs=100, tmin=0, tmax=0.2)
    >>> ca.plotting.trf_weights(trf).get_title()
    'envelope'
    """
    check_result(trf, "trf", regression.TRF, regression.TRFShiftTest, regression.BackwardModel)
    trf = trf.encoding if isinstance(trf, regression.TRFShiftTest) else trf
    weights = kernels(trf)
    feature = trf.groups[0] if feature is None else feature
    if isinstance(feature, str) and feature in trf.groups:
        rows = np.flatnonzero(trf.groups == feature)
    else:
        rows = np.array([position(trf.features, feature, "feature")])
    title = heading(in_words(feature if len(rows) > 1 else trf.features[rows[0]]))
    columns = columns_of(trf.names, electrodes)
    weights = weights[:, rows][:, :, columns]
    unit = f"{'Weight' if isinstance(trf, regression.TRF) else 'Pattern'} (signal unit per SD)"
    # The title names the group, so the rows need not: spectrogram[250 Hz] becomes 250 Hz.
    opening = rf"^{re.escape(str(feature))}\[(.+)\]$"
    names, y_label = [in_words(re.sub(opening, r"\1", name)) for name in trf.features[rows]], ""
    if frequencies is None and all(name.endswith(" Hz") for name in names):
        names, y_label = [name.removesuffix(" Hz") for name in names], "Frequency (Hz)"
    if frequencies is not None:
        names, y_label = (
            [f"{hz:.0f}" for hz in vector(frequencies, "frequencies")],
            "Frequency (Hz)",
        )
        if len(names) != len(rows):
            raise ValueError(
                f"frequencies has {len(names)} items, but {feature} {len(rows)} columns."
            )

    if len(rows) > 1:
        image, most = mean(weights).T, 8 if y_label else _MOST_NAMED
        # Bands lie on a scale, but a row such as a phoneme's means nothing without its name.
        n_named = len(rows) if len(rows) <= most else 0
        ax = axes_for(ax, (4.8, max(3.4, 0.8 + 0.12 * n_named)))
        scale = colour_scale(image, signed=True)
        add_colour_bar(ax, _draw_rows(ax, trf.lags, names, image, scale, most), unit)
        title = f"{title}: {selection_title(trf.names[columns])}".removeprefix(": ")
        ax.set(title=title, xlabel="Lag (s)", ylabel=y_label)
        return ax
    if len(columns) > len(PALETTE):
        ax = axes_for(ax)
        ax.plot(trf.lags, weights[:, 0], color="0.3", alpha=0.4, linewidth=0.8)
    else:
        lines = zip(trf.names[columns], weights[:, 0].T, strict=True)
        curves = {name: (trf.lags, line, 0 * line) for name, line in lines}
        ax = draw_curves(ax, curves, colours_of(list(curves)), verbatim=True)
    ax.set_title(title)
    return finish(ax, "Lag (s)", unit, zero="xy")


def _draw_rows(
    ax: Axes, x: Array, rows: Sequence[Any], values: Array, scale: Style, most: int = 40
) -> Any:
    """Draw named rows of cells that are centred on `x`, which may be uneven or unsorted."""
    order = np.argsort(x)
    middles = (x[order][1:] + x[order][:-1]) / 2 if len(x) > 1 else x[:0]
    ends = 2 * x[order][[0, -1]] - middles[[0, -1]] if len(x) > 1 else x + np.array([-0.5, 0.5])
    if len(x) == 1:
        ax.set_xticks(x)
    edges = np.concatenate([ends[:1], middles, ends[1:]])
    # An edge in each cell's own colour hides the seams that PDF viewers show between cells.
    cells = ax.pcolormesh(
        edges, np.arange(len(rows) + 1) - 0.5, values[:, order], ec="face", lw=0.1, **scale
    )
    name_ticks(ax.yaxis, rows, most=most)
    return cells


def _last_level(index: pd.Index) -> list[Any]:
    write = str if index.names[-1] in IDENTIFIERS else in_words
    return ["none" if pd.isna(name) else write(name) for name in index.get_level_values(-1)]


def _draw_blocks(ax: Axes, groups: pd.Index) -> None:
    """Part the columns into named blocks."""
    names, sizes = zip(*((name, len(list(block))) for name, block in groupby(groups)), strict=True)
    ends = np.cumsum(sizes) - 0.5
    for end in ends[:-1]:
        ax.axvline(end, color="white", linewidth=3)
    top = ax.secondary_xaxis("top")
    top.set_xticks(ends - np.divide(sizes, 2), [literal(in_words(name)) for name in names])
    top.tick_params(length=0)


def _write_values(ax: Axes, values: Array, colours: Array) -> None:
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    digits = 0 if largest >= 100 else 1 if largest >= 10 else 2 if largest >= 0.1 else 3
    for row, column in np.argwhere(np.isfinite(values)):
        text = f"{values[row, column]:z.{digits}f}".replace("-", "−")
        ink = "black" if colours[row, column] @ _LUMINANCE > 0.5 else "white"
        ax.text(column, row, text, color=ink, size="x-small", ha="center", va="center")
