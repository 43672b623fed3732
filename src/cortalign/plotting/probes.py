"""What embeddings hold: the scores of probes, and t-SNE."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from .._core.checks import numeric_array, vector
from .._core.runs import is_runs, matching_runs
from .canvas import (
    PALETTE,
    Colours,
    Style,
    add_legend,
    as_classes,
    axes_for,
    class_styles,
    colours_of,
    finish,
    literal,
    name_ticks,
)
from .choices import (
    check_table,
)

# More dots than this are saved as pixels, to keep a PDF small.
_MOST_VECTOR_DOTS = 20_000
# A cluster's name needs about this share of the plot's width and height.
_NAME_ROOM = np.array([0.08, 0.045])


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
        raise ValueError("table has a layer and label twice. Give each model's layers own names.")
    along, series = ("label", "layer") if bars else ("layer", "label")
    places, names = pd.Index(table[along].unique()), table[series].unique().tolist()
    colours, ax, handles = colours_of(names, colors), axes_for(ax), dict[Any, Any]()
    for i, (name, colour) in enumerate(zip(names, colours, strict=True)):
        own = table[table[series] == name].set_index(along).reindex(places)
        score, error, chance = (
            vector(own[c], c, allow_nan=True) for c in ("score", "error", "chance")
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
    name_ticks(ax.xaxis, places, most=15)
    ax.set_ylim(0, 1.02)
    add_legend(ax, handles, outside=True)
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

    def spread(own: pd.DataFrame) -> float:
        return ((own - own.median()) ** 2).sum(axis=1, skipna=False).median() ** 0.5

    backing, widest = {"color": "white", "alpha": 0.75, "pad": 0.5}, spread(points) / 2
    taken: list[Any] = []
    room = _NAME_ROOM * (points.max() - points.min()).max()
    for name, own in points.groupby(classes, observed=True):
        x, y = centre = own.median().to_numpy()
        if spread(own) < widest and all((abs(centre - other) > room).any() for other in taken):
            taken.append(centre)
            ax.text(x, y, literal(name), size="small", ha="center", va="center", bbox=backing)
