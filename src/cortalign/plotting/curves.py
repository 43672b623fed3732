"""Curves of word-locked encoding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from .. import regression
from .._core.checks import Array
from ..regression.engine.diagnostics import corrected_p
from .canvas import (
    HELD_OUT_R,
    WORD_LAG,
    Colours,
    Style,
    add_legend,
    axes_for,
    colours_of,
    finish,
    literal,
)
from .choices import (
    Electrodes,
    check_result,
    columns_of,
    mean,
    named_results,
    position,
    selection_title,
    standard_error,
    word_encoding,
)

# A curve's x, its y, and the half width of its band.
Curve = tuple[Array, Array, Array]


def lag_curves(
    results: regression.WordEncoding | regression.ShiftTest | Mapping[Any, Any],
    electrodes: Electrodes = None,
    *,
    comparison: regression.Comparison | None = None,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an electrode's encoding curve, for one or more models or conditions.

    The band is the standard error over folds: a guide only, since folds share training data. For
    one electrode of a `ShiftTest`, a dashed line is the height that the peak must reach to be
    significant, and a star marks a peak that does.

    Parameters
    ----------
    results : WordEncoding or ShiftTest, or a dict of them by name
    electrodes : str or int, or a list or mask of them, optional
        A name or column number of the first result. Several, by default all, are averaged.
    comparison : Comparison, optional
        For one electrode, mark the lags at which two results differ, in the higher one's colour.
    colors : list or dict, optional
        A colour per result.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cortalign as ca, numpy as np
    >>> features, signal = np.random.default_rng(0).standard_normal((2, 6000, 2))
    >>> onsets = np.arange(3, 57, 0.25)
    >>> fit = ca.regression.encode_words(features[:216], signal, onsets, fs=100, names=["A", "B"])
    >>> ca.plotting.lag_curves({"speech": fit}, "B").get_title()
    'B'
    """
    models = named_results(results, "results", regression.WordEncoding, regression.ShiftTest)
    first = next(iter(models.values()))
    names = first.names[columns_of(first.names, electrodes)]
    curves, marks = {}, None
    for label, result in models.items():
        fit, columns = word_encoding(result, "results"), columns_of(result.names, names)
        error = standard_error(mean(fit.fold_r[..., columns]))
        curves[label] = fit.lags, mean(fit.r[:, columns]), error
    if comparison is not None:
        check_result(comparison, "comparison", regression.Comparison)
        if len(names) > 1:
            raise ValueError(
                f"A comparison's marks belong to one electrode, but {len(names)} are averaged. "
                "Name one, or use regression.compare_regions and region_curves."
            )
        column = position(comparison.names, names[0], "electrode")
        marks = comparison.lags[comparison.lag_significant[:, column]]

    colours = colours_of(list(models), colors)
    ax = draw_curves(ax, curves, colours, marks)
    for i, result in enumerate(models.values()):
        if isinstance(result, regression.ShiftTest) and len(names) == 1:
            _draw_test(ax, result, position(result.names, names[0], "electrode"), colours[i], i)
    ax.set_title(selection_title(names))
    return finish(ax, WORD_LAG, HELD_OUT_R, zero="xy")


def region_curves(
    results: regression.RegionCurves | regression.RegionComparison | Mapping[Any, Any],
    region: str | None = None,
    *,
    labels: Sequence[str] = ("first", "second"),
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean encoding curve of a region, or of every region, with its standard error.

    Parameters
    ----------
    results : RegionCurves, a dict of them by name, or RegionComparison
        A curve is thick where it is significantly above zero. A comparison instead marks the lags
        at which its two sides differ, in the higher one's colour.
    region : str, optional
        Needed to draw several results. By default each region of one result gets a curve.
    labels : pair of str
        The names of a comparison's two sides.
    colors : list or dict, optional
        A colour per curve.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        The legend gives each curve's number of electrodes.
    """
    marks = None
    if isinstance(results, regression.RegionComparison):
        if np.ndim(labels) != 1 or len(labels) != 2 or labels[0] == labels[1]:
            raise ValueError(f"labels must be two different names, but got {labels!r}.")
        marks = results.lags[results.significant[:, position(results.regions, region, "region")]]
        results = {labels[0]: results.first, labels[1]: results.second}
    models = named_results(results, "results", regression.RegionCurves)
    if region is None and len(models) == 1:
        (only,) = models.values()
        chosen = {name: (only, column) for column, name in enumerate(only.regions.tolist())}
        title = next(iter(models))
    else:
        chosen = {
            name: (result, position(result.regions, region, "region"))
            for name, result in models.items()
        }
        title = next(result.regions[column] for result, column in chosen.values())
    curves = {
        f"{name} (n = {fit.n_electrodes[i]})".strip(): (fit.lags, fit.r[:, i], fit.error[:, i])
        for name, (fit, i) in chosen.items()
    }
    colours = colours_of(list(chosen), colors)
    ax = draw_curves(ax, curves, colours, marks)
    for (fit, i), colour in zip(chosen.values(), colours, strict=True):
        if marks is None and fit.significant[:, i].any():
            order, above = np.argsort(fit.lags), np.where(fit.significant, fit.r, np.nan)
            ax.plot(fit.lags[order], above[order, i], ".-", color=colour, lw=3, ms=6, mew=0)
    ax.set_title(literal(title))
    return finish(ax, WORD_LAG, HELD_OUT_R, zero="xy")


def variance_curves(
    partition: regression.VariancePartition,
    electrodes: Electrodes = None,
    *,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the variance that each model explains alone, that they share, and the total.

    Parameters
    ----------
    partition : VariancePartition
    electrodes : str or int, or a list or mask of them, optional
        Several, by default all, are averaged; the band is then the standard error over them.
    colors : list or dict, optional
        A colour per model.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_result(partition, "partition", regression.VariancePartition)
    columns, models = columns_of(partition.names, electrodes), partition.models.tolist()
    parts = {f"Unique to {m}": part for m, part in zip(models, partition.unique, strict=True)}
    parts |= {"Shared": partition.shared, "Total": partition.total}
    percent = {name: 100 * part[:, columns] for name, part in parts.items()}
    curves = {name: (partition.lags, mean(v), standard_error(v, 1)) for name, v in percent.items()}
    ax = draw_curves(ax, curves, [*colours_of(models, colors), "0.6", "black"])
    ax.set_title(selection_title(partition.names[columns]))
    return finish(ax, WORD_LAG, "Variance explained (%)", zero="xy")


def data_size(
    results: regression.DataSizeCurve | Mapping[Any, Any],
    electrodes: Electrodes = None,
    *,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out correlation against the number of words.

    Parameters
    ----------
    results : DataSizeCurve, or a dict of them by name
    electrodes : str or int, or a list or mask of them, optional
        Several, by default all, are averaged; the band is then the standard error over them.
    colors : list or dict, optional
        A colour per result.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    models = named_results(results, "results", regression.DataSizeCurve)
    first = next(iter(models.values()))
    names = first.names[columns_of(first.names, electrodes)]
    curves = {}
    for label, result in models.items():
        r = result.best_r[:, columns_of(result.names, names)]
        curves[label] = result.n_words, mean(r), standard_error(r, 1)
    ax = draw_curves(ax, curves, colours_of(list(models), colors), marker="o", markersize=4)
    ax.set(xscale="log", title=selection_title(names))
    ax.margins(x=0.05)
    ax.set_xticks(first.n_words[:: -(-len(first.n_words) // 6)])
    ax.xaxis.set(major_formatter=FuncFormatter("{:,.0f}".format), minor_locator=NullLocator())
    return finish(ax, "Words", HELD_OUT_R, zero="y")


def draw_curves(
    ax: Axes | None,
    curves: Mapping[Any, Curve],
    colours: Sequence[Any],
    marks: Array | None = None,
    **style: Any,
) -> Axes:
    """Draw named curves with their bands, and a row of `marks` along the top."""
    ax, lines = axes_for(ax), {}
    for (name, curve), colour in zip(curves.items(), colours, strict=True):
        x, y, error = (values[np.argsort(curve[0])] for values in curve)
        look: Style = {"marker": "o" if len(x) == 1 else None} | style
        (lines[name],) = ax.plot(x, y, color=colour, label=literal(name), **look)
        if np.any(error > 0):
            ax.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)
    ax.margins(x=0, y=0.05 if marks is None else 0.12)
    if marks is not None:
        heights = [np.interp(marks, *np.transpose(line.get_xydata())) for line in lines.values()]
        higher = [colours[i] if len(lines) == 2 else "0.2" for i in np.argmax(heights, axis=0)]
        top = np.full(len(marks), 0.97)
        ax.scatter(marks, top, c=higher, s=9, marker="s", lw=0, transform=ax.get_xaxis_transform())
    if list(lines) != [""]:
        # Inside the axes, the legend keeps below the marks.
        room: Style = {} if marks is None or len(lines) > 5 else {"bbox_to_anchor": (0, 0, 1, 0.95)}
        add_legend(ax, lines, **room)
    return ax


def _draw_test(ax: Axes, test: regression.ShiftTest, column: int, colour: Any, turn: int) -> None:
    lag, peak = test.encoding.peak_lag[column], test.encoding.peak_r[column]
    if np.isfinite(height := peak + _shortfall(test, column)):
        # Dashes take turns, so that two lines at one height both show.
        ax.axhline(height, color=colour, linestyle=(5 * turn, (5, 5)), linewidth=0.8)
    if test.significant[column]:
        ax.plot(lag, peak, "*", color=colour, markersize=11, markeredgecolor="white", mew=0.6)


def _shortfall(test: regression.ShiftTest, column: int) -> float:
    """Return how much higher an electrode's statistic had to be; below 0 if it is significant.

    Bisection on the test's own p-value serves every statistic and correction alike.
    """
    options = {key: test.settings[key] for key in ("standardize", "step_down")}
    observed = test.observed.copy()

    def passes(value: float) -> bool:
        observed[column] = value
        return corrected_p(observed, test.null, **options)[column] <= test.settings["level"]

    own = test.observed[column]
    low, high = (-1.0, own) if test.significant[column] else (own, 2.0)
    if np.isnan(own) or not passes(high):
        return np.nan
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high - own
