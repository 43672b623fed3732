"""What every figure shares: axes, literal text, legends, and colours safe for colour blindness."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, Normalize, is_color_like

from .._core.checks import Array, vector
from .._core.messages import listing

Colours = Sequence[Any] | Mapping[Any, Any] | None

# Okabe and Ito's palette, without the yellow that fades on white.
PALETTE = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "o^sDvP*X"
SEQUENTIAL, DIVERGING, NO_VALUE = "viridis", "RdBu_r", "0.85"
# Values count as signed once the negative ones reach this share of the positive ones.
_SIGNED = 0.25

# Keywords for a matplotlib call.
Style = dict[str, Any]

GUIDE: Style = {"color": "0.6", "linewidth": 0.6, "zorder": 0}
WORD_LAG, HELD_OUT_R = "Lag from word onset (s)", "Held-out r"

_TITLES = {
    "r": HELD_OUT_R,
    "best_r": HELD_OUT_R,
    "baseline_r": "Held-out r of the baseline",
    "peak_r": "Peak r",
    "improvement": "Improvement over the baseline (Δr)",
    "difference": "Difference in r",
    "peak_lag": "Peak lag from word onset (s)",
    "lag": "Lag (s)",
    "latency": "Latency (s)",
    "distance": "Distance (mm)",
    "depth": "Depth of the best layer",
    "best_layer": "Best layer",
    **{axis: f"{axis} (mm)" for axis in "xyz"},
}
_LEGEND_ROWS = 14
_OUR_FIGURE = "cortalign"
# A letter of a tick label is about this wide. A new figure has room for a short label and legend.
_LETTER_INCHES, _SPARE_INCHES = 0.085, 1.0


def colours_of(names: Sequence[Any], colors: Colours = None, *, ordered: bool = False) -> list[Any]:
    """Return a colour per name: the user's, the palette, or shades if ordered or too many."""
    if colors is None:
        if ordered or len(names) > len(PALETTE):
            return list(map(tuple, colormaps[SEQUENTIAL](np.linspace(0, 0.95, len(names)))))
        return list(PALETTE[: len(names)])
    if isinstance(colors, Mapping):
        chosen = [colors.get(name) for name in names]
    else:
        chosen = [colors] * len(names) if isinstance(colors, str) else list(colors)[: len(names)]
    if len(chosen) < len(names) or not all(map(is_color_like, chosen)):
        raise ValueError(
            f"colors must give a matplotlib colour for each of {listing(names)}, as a list or a "
            f"dict, but got {colors!r}."
        )
    return chosen


def class_styles(classes: pd.Categorical, colors: Colours = None) -> dict[Any, dict[str, Any]]:
    """Return each class's colour and marker. Once the colours run out, the marker changes."""
    names, n = list(classes.categories), len(PALETTE)
    if len(names) > n * len(MARKERS):
        raise ValueError(
            f"At most {n * len(MARKERS)} classes can be told apart, but there are {len(names)}: "
            f"{listing(names, 4)}. Merge some, or draw a few at a time."
        )
    if colors is None and not classes.ordered:
        return {
            name: {"color": PALETTE[i % n], "marker": MARKERS[i // n]}
            for i, name in enumerate(names)
        }
    chosen = colours_of(names, colors, ordered=True)
    return {name: {"color": c, "marker": "o"} for name, c in zip(names, chosen, strict=True)}


def as_classes(values: Any) -> pd.Categorical:
    """Return labels in a categorical's own order, or else with L2 before L10. Empty is none."""
    labels = pd.Series(values)
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels.array
    labels = (
        labels.convert_dtypes().astype(object).where(labels.notna() & (labels.astype(str) != ""))
    )
    return pd.Categorical(labels, sorted(labels.dropna().unique(), key=_natural))


def _natural(label: Any) -> list[Any]:
    parts = re.split(r"(\d+)", str(label).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def colour_scale(
    values: Array,
    limits: Sequence[float] | None = None,
    cmap: str | Colormap | None = None,
    *,
    signed: bool | None = None,
) -> dict[str, Any]:
    """Return a colour map and its range, symmetric about zero if `signed` (None: if need be)."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if limits is None:
        if signed or (signed is None and high > 0 and low < -_SIGNED * high):
            high = max(high, -low) or 1.0
            low = -high
        elif low == high:
            low, high = min(low, 0), max(high, 0) if high else 1
    else:
        ends = vector(limits, "limits")
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ValueError(f"limits must be a pair (low, high) that rises, but got {limits!r}.")
        low, high = ends
    chosen = colormaps.get_cmap(cmap or (DIVERGING if low == -high else SEQUENTIAL))
    return {"cmap": chosen.with_extremes(bad=NO_VALUE), "norm": Normalize(low, high)}


def axes_for(ax: Axes | None, size: tuple[float, float] = (4.8, 3.4)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained", gid=_OUR_FIGURE)[1]
    if not isinstance(ax, Axes) or ax.name != "rectilinear":
        raise TypeError(
            f"ax must be one flat matplotlib Axes, such as axes[0, 0], but got {type(ax).__name__}."
        )
    return ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as a formula."""
    return str(text).replace("$", r"\$")


def title_of(column: Any) -> str:
    """Return the axis title of a column: with its unit if it is one of ours, or else its name."""
    return "" if column is None else _TITLES.get(column, literal(column))


def finish(ax: Axes, x_label: str, y_label: str, *, zero: str = "") -> Axes:
    """Title the axes, and draw a line through zero on each axis named in `zero`."""
    if "x" in zero:
        ax.axvline(0, **GUIDE)
    if "y" in zero:
        ax.axhline(0, **GUIDE)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def name_ticks(axis: Any, names: Iterable[Any], *, most: int = 40, **style: Any) -> None:
    """Write names at 0, 1, 2 and so on, skipping evenly if there are more than `most`."""
    texts = [literal(name) for name in names]
    step = -(-len(texts) // most)
    longest, room = _LETTER_INCHES * max(map(len, texts)), axis.axes.bbox.width / axis.figure.dpi
    if axis.axis_name == "y":
        _make_room(axis.axes, longest)
    elif longest * len(texts[::step]) > 0.8 * room:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(0, len(texts), step), texts[::step], **style)


def add_legend(
    ax: Axes, handles: Mapping[Any, Any], *, outside: bool = False, **options: Any
) -> None:
    """Name each handle by its key, beside the axes if asked or if there are many."""
    if not handles:
        return
    if beside := outside or len(handles) > 5:
        columns = -(-len(handles) // _LEGEND_ROWS)
        options = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": columns} | options
    style: Style = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    style |= {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.3}
    # The names go in afterwards, since matplotlib may skip one that starts with an underscore.
    legend = ax.legend(handles.values(), ["-"] * len(handles), **(style | options))
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set_text(literal(name))
    if beside:
        # An axes of fixed shape would otherwise drift away, and push the legend off the page.
        ax.set_anchor("E")
        _make_room(ax, legend.get_window_extent().width / ax.figure.dpi)


def add_colour_bar(ax: Axes, shown: ScalarMappable, label: str, **options: Any) -> Colorbar:
    """Put a colour bar beside the axes, with an arrow at each end that the values pass."""
    values: Any = shown.get_array()
    # Rounding must not earn an arrow.
    low, high = np.array(shown.get_clim()) + np.ptp(shown.get_clim()) * np.array([-0.005, 0.005])
    passed = bool((values < low).filled(False).any()) + 2 * bool(
        (values > high).filled(False).any()
    )
    extend = ("neither", "min", "max", "both")[passed]
    bar = ax.figure.colorbar(shown, ax=ax, label=label, extend=extend, pad=0.03, **options)
    bar.outline.set_linewidth(0.5)
    return bar


def _make_room(ax: Axes, inches: float) -> None:
    """Widen a figure that we made for long names. A user's own figure keeps its size."""
    figure: Any = ax.figure
    if figure.get_gid() == _OUR_FIGURE:
        figure.set_figwidth(figure.get_figwidth() + max(inches - _SPARE_INCHES, 0))
