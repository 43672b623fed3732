"""Points that sum up electrodes, features, and what embeddings hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from .. import regression
from .._core.checks import numeric_array, vector
from .._core.messages import warn
from .._core.runs import is_runs, matching_runs
from .canvas import (
    GUIDE,
    PALETTE,
    Colours,
    Style,
    add_legend,
    as_classes,
    axes_for,
    class_styles,
    colours_of,
    finish,
    in_words,
    literal,
    name_ticks,
    title_of,
)
from .choices import (
    Dots,
    PerElectrode,
    check_result,
    check_table,
    named_results,
    passing,
    per_electrode,
    position,
)

# Multiples of the golden ratio spread dots evenly, and the same way every time.
_GOLDEN = (np.sqrt(5) - 1) / 2
_LEVELS = (0.05, 0.01, 0.001)
# More dots than this are saved as pixels, to keep a PDF small.
_MOST_VECTOR_DOTS = 20_000
# A cluster's name needs about this share of the plot's width and height.
_NAME_ROOM = np.array([0.08, 0.045])


def peak_lags(
    electrodes: pd.DataFrame,
    regions: PerElectrode | None = None,
    *,
    values: PerElectrode = "peak_lag",
    significant: bool | PerElectrode = True,
    test: pd.DataFrame | None = None,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each electrode's peak lag in a row for its region, over the median and quartiles.

    Parameters
    ----------
    electrodes : DataFrame
        A row per electrode, as from `regression.electrode_table`.
    regions : str, Series or dict, optional
        A column, or labels by electrode name; by default ``region``, or else ``label``. A
        categorical sets the order of the rows.
    values : str, Series or dict
        Any number may stand in for the lag, such as ``"depth"`` with ``regions="hemisphere"``.
    significant : bool, str, Series or dict
        Which electrodes to draw, since the peak of noise may lie anywhere. True takes the column
        ``significant``, or ``heard_significant`` for ``heard_peak_lag``. False draws all.
    test : DataFrame, optional
        From `stats.peak_lag_test`. Brackets join the regions that differ, and stars alone mark
        those that differ from word onset: one, two or three for q up to 0.05, 0.01 or 0.001.
    colors : list or dict, optional
        A colour per region.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Each row's label gives its number of electrodes.

    Examples
    --------
    >>> import cortalign as ca, pandas as pd
    >>> table = pd.DataFrame({"region": ["STG", "STG", "IFG"], "peak_lag": [0.05, 0.1, 0.3]})
    >>> [tick.get_text() for tick in ca.plotting.peak_lags(table).get_yticklabels()]
    ['IFG (1)', 'STG (2)']
    """
    given = per_electrode(check_table(electrodes, "electrodes"), values, "values")
    lags = vector(given, "values", allow_nan=True)
    if regions is None:
        regions = "region" if "region" in electrodes else "label"
    classes = as_classes(per_electrode(electrodes, regions, "regions"))
    kept = passing(electrodes, significant, values) & ~np.isnan(lags)
    rows = {name: lags[kept & (classes == name)] for name in classes.categories}
    if (kept & classes.isna()).any():
        rows["No region"] = lags[kept & classes.isna()]
    if not rows:
        raise ValueError("No electrode has a region or a value, so there is nothing to draw.")
    if colors is None and len(classes.categories) > len(PALETTE):
        colors = PALETTE[1]
    colours = [*colours_of(list(classes.categories), colors), "0.6"]
    ax = axes_for(ax, (4.8, max(2.4, 1 + 0.35 * len(rows))))
    for y, (peaks, colour) in enumerate(zip(rows.values(), colours, strict=False)):
        spread = 0.5 * ((0.5 + _GOLDEN * np.arange(len(peaks))) % 1 - 0.5)
        ax.scatter(peaks, y + spread, s=14, color=colour, alpha=0.8, linewidths=0, zorder=2)
        if len(peaks):
            low, median, high = np.percentile(peaks, [25, 50, 75])
            ax.barh(y, high - low, 0.7, low, color=colour, alpha=0.18, zorder=1)
            ax.plot([median] * 2, [y - 0.35, y + 0.35], color="black", linewidth=1.2)
    labels = [f"{in_words(name)} ({len(peaks)})" for name, peaks in rows.items()]
    name_ticks(ax.yaxis, labels, most=None)
    ax.use_sticky_edges = False
    ax.set_ylim(len(rows) - 0.4, -0.6)
    if test is not None:
        _draw_brackets(ax, check_table(test, "test", "first", "second", "q"), list(rows))
    y_label = f"{title_of(regions) if isinstance(regions, str) else 'Region'} (n electrodes)"
    return finish(ax, title_of(given.name), y_label, zero="x" if "lag" in str(given.name) else "")


def _draw_brackets(ax: Axes, test: pd.DataFrame, regions: list[Any]) -> None:
    """Mark the significant rows of a test in the right margin."""
    names = np.array([str(region) for region in regions])
    style: Style = {"transform": ax.get_yaxis_transform(), "clip_on": False}
    x = 1.04
    for first, second, q in test.loc[test["q"] <= _LEVELS[0], ["first", "second", "q"]].to_numpy():
        stars, y = "*" * sum(q <= level for level in _LEVELS), position(names, str(first), "region")
        if second == "onset":
            ax.text(1, y, stars, size="small", ha="right", va="center", **style)
            continue
        other = position(names, str(second), "region")
        ax.plot([x - 0.015, x, x, x - 0.015], [y, y, other, other], color="black", lw=0.8, **style)
        ax.text(x + 0.005, (y + other) / 2, stars, size="small", rotation=90, va="center", **style)
        x += 0.06
    low, high = ax.get_xlim()
    ax.set_xlim(low, high + 0.1 * (high - low))


def latencies(
    tables: pd.DataFrame | Mapping[Any, pd.DataFrame],
    *,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's mean latency with its interval, and the number of electrodes behind it.

    Parameters
    ----------
    tables : DataFrame, or a dict of them by name
        From `regression.feature_latencies`, such as one for the brain and one for a model. A
        feature that no electrode encodes keeps an empty row.
    colors : list or dict, optional
        A colour per table.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    systems = named_results(tables, "tables", pd.DataFrame)
    for table in systems.values():
        check_table(table, "tables", "feature", "latency", "low", "high")
    features = pd.Index(pd.concat([table["feature"] for table in systems.values()]).unique())
    colours, handles = colours_of(list(systems), colors), {}
    ax = axes_for(ax, (5.2, max(2.4, 1 + max(0.35, 0.2 * len(systems)) * len(features))))
    margin: Style = {"transform": ax.get_yaxis_transform(), "size": "small", "va": "center"}
    for i, (name, table) in enumerate(systems.items()):
        y = features.get_indexer(table["feature"]) + 0.8 * ((i + 0.5) / len(systems) - 0.5)
        low, middle, high = (
            vector(table[c], c, allow_nan=True) for c in ("low", "latency", "high")
        )
        ax.hlines(y, low, high, color=colours[i])
        (handles[name],) = ax.plot(middle, y, "o", color=colours[i], markersize=5)
        for row, count in zip(y, table.get("n_electrodes", ()), strict=False):
            ax.text(1.01, row, f"n = {count}", color=colours[i], **margin)
    name_ticks(ax.yaxis, map(in_words, features), most=None)
    ax.set_ylim(len(features) - 0.4, -0.6)
    if isinstance(tables, Mapping):
        add_legend(ax, handles, above=True)
    return finish(ax, "Latency (s)", "")


def decoding(
    result: regression.Decoding | list[regression.Decoding], *, ax: Axes | None = None
) -> Axes:
    """Place each feature at the layer and the lag from which it is decoded best.

    For every score, draw `regression.relative_scores` with `heat_map`, or use `layer_lags`.

    Parameters
    ----------
    result : Decoding, or a list of them
        Several, such as one of phones and one of words, must have the same layers.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Features with the same layer and lag stand side by side within that layer's row.
    """
    given = result if isinstance(result, list) and result else [result]
    parts = [check_result(part, "result", regression.Decoding) for part in given]
    layers, best = parts[0].layers, pd.concat([part.to_frame("feature") for part in parts])
    features = best["feature"].tolist()
    if len(set(features)) < len(features) or any(list(p.layers) != list(layers) for p in parts):
        raise ValueError("The decodings in result must have the same layers and distinct features.")
    styles, ax = class_styles(pd.Categorical(features, features)), axes_for(ax)
    depth = pd.Index(layers).get_indexer(best["best_layer"])
    places = pd.DataFrame({"lag": list(best["best_lag"]), "y": np.where(depth < 0, np.nan, depth)})
    ties = places.groupby(["lag", "y"], dropna=False)["y"]
    places["y"] += 0.8 * ((ties.cumcount() + 0.5) / ties.transform("size") - 0.5)
    handles = {
        name: ax.plot(*place, ls="", ms=7, mec="white", mew=0.5, clip_on=False, **styles[name])[0]
        for name, place in zip(features, places.to_numpy(), strict=True)
    }
    name_ticks(ax.yaxis, map(in_words, layers), most=15)
    ax.set_ylim(-0.5, len(layers) - 0.5)
    ax.grid(axis="y", color="0.92")
    add_legend(ax, handles, outside=True)
    return finish(ax, "Best lag (s)", "Best layer", zero="x")


def scatter(
    electrodes: pd.DataFrame,
    x: PerElectrode,
    y: PerElectrode,
    values: PerElectrode | None = None,
    *,
    significant: bool | PerElectrode = True,
    diagonal: bool = False,
    colors: Colours = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one measure of the electrodes against another, such as layer depth against distance.

    Parameters
    ----------
    electrodes : DataFrame
        A row per electrode, as from `regression.electrode_table` or a result's ``to_frame``.
    x, y : str, Series or dict
        Columns, or values by electrode name. With ``x="depth"``, a line joins each layer's median.
    values, significant, colors
        What colours the dots, as in `glass_brain`.
    diagonal : bool
        Give both axes one range and draw y = x, as for ``"baseline_r"`` and ``"best_r"``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_table(electrodes, "electrodes")
    across, up = per_electrode(electrodes, x, "x"), per_electrode(electrodes, y, "y")
    points = np.column_stack([vector(across, "x", allow_nan=True), vector(up, "y", allow_nan=True)])
    rows = np.flatnonzero(~np.isnan(points).any(axis=1))
    if not len(rows):
        raise ValueError("No electrode has both x and y, so there is nothing to draw.")
    if len(rows) < len(points):
        warn(
            f"{len(points) - len(rows)} of {len(points)} electrodes lack x or y, and are not drawn."
        )
    dots, ax = Dots(electrodes, values, significant=significant, colors=colors), axes_for(ax)
    dots.draw(ax, rows, points[rows], size=16, legend=True)
    if across.name == "depth":
        kept = points[rows[dots.passed[rows]]]
        ax.plot(pd.Series(kept[:, 1]).groupby(kept[:, 0]).median(), color="black", zorder=4)
    for axis, measure in ((ax.xaxis, across), (ax.yaxis, up)):
        if measure.name == "depth" and "best_layer" in electrodes:
            layers = electrodes.groupby("depth")["best_layer"].first()
            name_ticks(axis, map(in_words, layers), at=layers.index.to_numpy(float))
    if diagonal:
        ends = (min(ax.get_xlim() + ax.get_ylim()), max(ax.get_xlim() + ax.get_ylim()))
        ax.plot(ends, ends, **GUIDE)
        ax.set(xlim=ends, ylim=ends, aspect="equal")
    return finish(ax, title_of(across.name), title_of(up.name))


def probe_scores(
    table: pd.DataFrame, *, bars: bool = False, colors: Colours = None, ax: Axes | None = None
) -> Axes:
    """Draw how well each label is classified from each layer, with dashed lines at chance.

    Parameters
    ----------
    table : DataFrame
        From `regression.probe_layers`.
    bars : bool
        Draw a group of bars per label, which suits unordered layers such as speech and language.
        By default each label gets a line over the layers.
    colors : list or dict, optional
        A colour per label, or with `bars` per layer.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        The error bars are the table's ``error``.
    """
    check_table(table, "table", "layer", "label", "score", "error", "chance")
    if table.duplicated(["layer", "label"]).any():
        raise ValueError("table has a layer and label twice. Name each model's layers apart.")
    along, series = ("label", "layer") if bars else ("layer", "label")
    places, names = pd.Index(table[along].unique()), table[series].unique().tolist()
    size = float(np.clip(2.4 + 0.3 * len(places), 4.8, 10)), 3.4
    colours, ax, handles = colours_of(names, colors), axes_for(ax, size), dict[Any, Any]()
    for i, (name, colour) in enumerate(zip(names, colours, strict=True)):
        rows = table[table[series] == name].set_index(along).reindex(places)
        score, error, chance = (
            vector(rows[c], c, allow_nan=True) for c in ("score", "error", "chance")
        )
        x, width = np.arange(len(places), dtype=float), 0.8 / len(names)
        if bars:
            x += (i + 0.5) * width - 0.4
            handles[name] = ax.bar(x, score, width, yerr=error, color=colour, error_kw={"lw": 1})
            ax.hlines(chance, x - width / 2, x + width / 2, "black", "dashed", linewidth=0.8)
        else:
            handles[name] = ax.errorbar(x, score, error, color=colour, marker="o", ms=4).lines[0]
            ax.plot(x, chance, "--" if len(x) > 1 else "_", color=colour, linewidth=0.8)
    handles["Chance"] = Line2D([], [], color="black", linestyle="--", linewidth=0.8)
    ax.set_ylim(0, 1.02)
    add_legend(ax, handles, outside=True)
    name_ticks(ax.xaxis, map(in_words, places), most=None if bars else 20)
    return finish(ax, "" if bars else "Layer", "Balanced accuracy")


def tsne_map(
    points: ArrayLike, labels: ArrayLike, *, colors: Colours = None, ax: Axes | None = None
) -> Axes:
    """Draw a two-dimensional embedding, with a colour and marker for each of up to 56 classes.

    With more than seven classes, those that form a cluster are also named on it.

    Parameters
    ----------
    points : array, shape (rows, 2), or a list of runs
        From `stats.tsne`.
    labels : array, shape (rows,), or a list of runs
        Each row's class. Those with none are grey.
    colors : list or dict, optional
        A colour per class.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if is_runs(labels):
        runs = matching_runs(points=points, labels=labels)
        points, labels = np.concatenate(runs[0]), pd.concat(map(pd.Series, runs[1]))
    xy = numeric_array(points, "points")
    if xy.shape[1:] != (2,) or np.shape(labels) != xy.shape[:1] or not len(xy):
        raise ValueError(
            f"points must have shape (rows, 2) and labels (rows,), but they have {xy.shape} and "
            f"{np.shape(labels)}. Reduce features with stats.tsne first."
        )
    classes = as_classes(labels)
    styles, ax = class_styles(classes, colors), axes_for(ax, (5.2, 4))
    size = float(np.clip(15_000 / len(xy), 4, 25))
    look: Style = {"s": size, "linewidths": 0, "rasterized": len(xy) > _MOST_VECTOR_DOTS}
    handles = {name: Line2D([], [], ls="", mew=0, **style) for name, style in styles.items()}
    if classes.isna().any():
        x, y = xy[classes.isna()].T
        ax.scatter(x, y, color="0.8", **look)
        handles["No label"] = Line2D([], [], ls="", mew=0, marker="o", color="0.8")
    # Large classes go first, so that they do not bury the small ones.
    for name in classes.value_counts().sort_values(ascending=False, kind="stable").index:
        x, y = xy[classes == name].T
        ax.scatter(x, y, alpha=0.8, **styles[name], **look)
    if len(styles) > len(PALETTE):
        _name_clusters(ax, pd.DataFrame(xy), classes)
    ax.set(xticks=[], yticks=[], aspect="equal")
    add_legend(ax, handles, outside=True)
    return finish(ax, "t-SNE 1", "t-SNE 2")


def _name_clusters(ax: Axes, points: pd.DataFrame, classes: pd.Categorical) -> None:
    """Name each class that lies together, since small markers are hard to tell apart."""

    def spread(members: pd.DataFrame) -> float:
        return ((members - members.median()) ** 2).sum(axis=1, skipna=False).median() ** 0.5

    backing, widest = {"color": "white", "alpha": 0.75, "pad": 0.5}, spread(points) / 2
    taken: list[Any] = []
    room = _NAME_ROOM * (points.max() - points.min()).max()
    for name, members in points.groupby(classes, observed=True):
        x, y = centre = members.median().to_numpy()
        if spread(members) < widest and all((abs(centre - other) > room).any() for other in taken):
            taken.append(centre)
            text = literal(in_words(name))
            ax.text(x, y, text, size="small", ha="center", va="center", bbox=backing)
