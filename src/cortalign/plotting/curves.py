"""Curves of word-locked encoding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import same_color
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from .. import regression
from .._core.checks import Array
from ..regression.engine.diagnostics import corrected_p
from .canvas import (
    DASHES,
    GUIDE,
    HELD_OUT_R,
    MARKERS,
    WORD_LAG,
    Colours,
    Style,
    add_legend,
    axes_for,
    colours_of,
    counted,
    finish,
    heading,
    in_words,
    line_colours,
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
_UNIQUE = "Unique variance (%)"


def lag_curves(
    results: regression.WordEncoding
    | regression.ShiftTest
    | regression.UniqueTest
    | regression.ControlTests
    | regression.AnticipationTest
    | regression.WordDecoding
    | Mapping[Any, Any],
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

    A `UniqueTest`, `ControlTests` or `AnticipationTest` has curves of variance instead. A star then
    marks a significant electrode, and several electrodes get the standard error over them. For
    anticipation, the tested lags are shaded. A `WordDecoding` has one curve of AUC for all
    electrodes, with dots at its significant lags.

    Parameters
    ----------
    results : WordEncoding, ShiftTest or one of those four, or a dict of one kind by name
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
    of_r = regression.WordEncoding, regression.ShiftTest
    of_variance = regression.UniqueTest, regression.ControlTests, regression.AnticipationTest
    kinds = *of_r, *of_variance, regression.WordDecoding
    first = next(iter(named_results(results, "results", *kinds).values()))
    if isinstance(first, regression.WordDecoding):
        if electrodes is not None or comparison is not None:
            raise ValueError(
                "A WordDecoding has one curve, so leave out electrodes and comparison."
            )
        return _auc_curves(named_results(results, "results", type(first)), colors, ax)
    names = first.names[columns_of(first.names, electrodes)]
    if isinstance(first, of_variance):
        if comparison is not None:
            raise ValueError(f"comparison is of held-out r, which a {type(first).__name__} lacks.")
        return _share_curves(named_results(results, "results", type(first)), names, colors, ax)
    models = named_results(results, "results", *of_r)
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


def _auc_curves(decodings: dict[Any, Any], colors: Colours, ax: Axes | None) -> Axes:
    """Draw how well words are decoded at each lag, above the line of chance."""
    curves = {name: (one.lags, one.auc, 0 * one.auc) for name, one in decodings.items()}
    colours = colours_of(list(curves), colors)
    ax = draw_curves(ax, curves, colours)
    for one, colour in zip(decodings.values(), colours, strict=True):
        ax.scatter(one.lags[one.significant], one.auc[one.significant], s=12, color=colour)
    ax.axhline(0.5, **GUIDE)
    return finish(ax, WORD_LAG, "Decoding AUC", zero="x")


def _share_curves(tests: dict[Any, Any], names: Array, colors: Colours, ax: Axes | None) -> Axes:
    """Draw the tests whose curves are shares of variance."""
    is_anticipation = isinstance(next(iter(tests.values())), regression.AnticipationTest)
    curves, stars = {}, {}
    for label, test in tests.items():
        columns = columns_of(test.names, names)
        parts = {label: (test.curves if is_anticipation else test.unique, test.significant)}
        if isinstance(test, regression.ControlTests):
            labels = [f"{label}, {control}".removeprefix(", ") for control in test.controls]
            parts = dict(zip(labels, zip(test.unique, test.significant, strict=True), strict=True))
        for name, (shares, significant) in parts.items():
            percent = 100 * shares[:, columns]
            curves[name] = test.lags, mean(percent), standard_error(percent, 1)
            if len(columns) == 1 and significant[columns[0]]:
                is_tested = (test.lags < 0) | (not is_anticipation)
                peak = np.nanargmax(np.where(is_tested, percent[:, 0], -np.inf))
                stars[name] = test.lags[peak], percent[peak, 0]
    colours = dict(zip(curves, line_colours(list(curves), colors), strict=True))
    style: Style = {"marker": "o", "markersize": 3} if is_anticipation else {}
    ax = draw_curves(ax, curves, list(colours.values()), **style)
    for name, place in stars.items():
        _draw_star(ax, *place, colours[name])
    if is_anticipation:
        ax.margins(x=0.04)
        start = ax.get_xlim()[0]
        ax.axvspan(start, 0, color="0.9", linewidth=0, zorder=-1)
        ax.set_xlim(left=start)
    ax.set_title(selection_title(names))
    return finish(
        ax, WORD_LAG, "Deconvolved variance (%)" if is_anticipation else _UNIQUE, zero="xy"
    )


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
        at which its two sides differ, in the higher one's colour. The legend says if these are
        clusters, which hold as wholes: the test does not say where one starts or ends.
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
        The legend counts what each band is over: patients, or electrodes if those were pooled.
    """
    marks, key, joined = None, {}, False
    if isinstance(results, regression.RegionComparison):
        if np.ndim(labels) != 1 or len(labels) != 2 or labels[0] == labels[1]:
            raise ValueError(f"labels must be two different names, but got {labels!r}.")
        marks = results.lags[results.significant[:, position(results.regions, region, "region")]]
        if len(marks):
            key[_criterion(results)] = Line2D([], [], color="0.4", ls="", marker="s", ms=3)
        joined = results.settings.get("test") == "clusters"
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
    curves = {}
    for name, (fit, i) in chosen.items():
        count = counted(fit.n_patients[i], "patient")
        if fit.settings.get("across") == "electrodes":
            count = counted(fit.n_electrodes[i], "electrode")
        label = f"n = {count}" if name == "" else f"{in_words(name)} (n = {count})"
        curves[label] = fit.lags, fit.r[:, i], fit.error[:, i]
        if marks is None and fit.significant[:, i].any():
            key[_criterion(fit)] = Line2D([], [], color="0.4", linewidth=3.5)
    colours = line_colours(list(chosen), colors)
    ax = draw_curves(ax, curves, colours, marks, joined=joined, key=key, outside=len(curves) > 2)
    for (fit, i), line in zip(chosen.values(), ax.lines[-len(chosen) :], strict=True):
        if marks is None and fit.significant[:, i].any():
            order = np.argsort(fit.lags)
            above = np.pad(fit.significant[order, i], 1)
            # A line of one point has no length, so a lone lag gets a dot.
            alone = above[1:-1] & ~above[:-2] & ~above[2:]
            r = np.where(above[1:-1], fit.r[order, i], np.nan)
            look: Style = {"lw": 3.5, "ms": 7, "mew": 0, "markevery": alone, "clip_on": False}
            ax.plot(
                fit.lags[order],
                r,
                marker="o",
                color=line.get_color(),
                ls=line.get_linestyle(),
                **look,
            )
    ax.set_title(heading(in_words(title)))
    return finish(ax, WORD_LAG, HELD_OUT_R, zero="xy")


def _criterion(result: regression.RegionCurves | regression.RegionComparison) -> str:
    """Say what a region's marked lags have passed."""
    what = "Cluster" if result.settings.get("test") == "clusters" else "Lag"
    return f"{what} with q ≤ {result.settings['level']:g}"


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
    parts = {
        f"Unique to {in_words(model)}": part
        for model, part in zip(models, partition.unique, strict=True)
    }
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
    *,
    joined: bool = False,
    key: Mapping[str, Any] | None = None,
    outside: bool = False,
    verbatim: bool = False,
    **style: Any,
) -> Axes:
    """Draw named curves with their bands, and a row of `marks` along the top.

    Marks on neighbouring lags become a bar if `joined`. `key` holds more entries for the legend.
    """
    ax = axes_for(ax)
    lines: dict[str, Any] = {}
    for (name, curve), colour in zip(curves.items(), colours, strict=True):
        x, y, error = (values[np.argsort(curve[0])] for values in curve)
        turn = sum(same_color(colour, line.get_color()) for line in lines.values())
        marker = MARKERS[turn % len(MARKERS)] if len(x) == 1 else None
        look: Style = {"marker": marker, "linestyle": DASHES[turn % len(DASHES)]} | style
        (lines[name],) = ax.plot(x, y, color=colour, label=literal(name), **look)
        if len(x) == 1:
            ax.vlines(x, y - error, y + error, color=colour, alpha=0.3, linewidth=6)
        elif np.any(error > 0):
            ax.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)
    ax.margins(x=0, y=0.05 if marks is None else 0.12)
    if len(lags := np.unique(np.concatenate([curve[0] for curve in curves.values()]))) == 1:
        ax.margins(x=0.5)
        ax.set_xticks(lags)
    if marks is not None:
        marks = np.sort(marks)
        heights = [np.interp(marks, *np.transpose(line.get_xydata())) for line in lines.values()]
        higher = [colours[i] if len(lines) == 2 else "0.2" for i in np.argmax(heights, axis=0)]
        top: Style = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        for i in np.flatnonzero((np.diff(np.searchsorted(lags, marks)) == 1) & joined):
            ax.plot(
                marks[i : i + 2], [0.97] * 2, color=higher[i], lw=3, solid_capstyle="butt", **top
            )
        ax.scatter(marks, np.full(len(marks), 0.97), c=higher, s=9, marker="s", lw=0, **top)
    if list(lines) != [""]:
        # Inside the axes, the legend keeps below the marks.
        room: Style = {} if marks is None else {"bbox_to_anchor": (0, 0, 1, 0.95)}
        add_legend(ax, {**lines, **(key or {})}, outside=outside, verbatim=verbatim, **room)
    return ax


def _draw_star(ax: Axes, x: float, y: float, colour: Any) -> None:
    ax.plot(x, y, "*", color=colour, markersize=11, markeredgecolor="white", mew=0.6, clip_on=False)


def _draw_test(ax: Axes, test: regression.ShiftTest, column: int, colour: Any, turn: int) -> None:
    lag, peak = test.encoding.peak_lag[column], test.encoding.peak_r[column]
    if np.isfinite(height := peak + _shortfall(test, column)):
        # Dashes take turns, so that two lines at one height both show.
        ax.axhline(height, color=colour, linestyle=(5 * turn, (5, 5)), linewidth=0.8)
    if test.significant[column]:
        _draw_star(ax, lag, peak, colour)


def _shortfall(test: regression.ShiftTest, column: int) -> float:
    """Return how much higher an electrode's statistic had to be; below 0 if it is significant.

    Bisection on the test's own p-value serves every statistic and correction alike.
    """
    options = {key: test.settings[key] for key in ("standardize", "step_down")}
    observed = test.observed.copy()

    def passes(value: float) -> bool:
        observed[column] = value
        return corrected_p(observed, test.null, **options)[column] <= test.settings["level"]

    actual = test.observed[column]
    low, high = (-1.0, actual) if test.significant[column] else (actual, 2.0)
    if np.isnan(actual) or not passes(high):
        return np.nan
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high - actual
