"""What every figure shares: the axes, literal text, axis titles, legends and colour bars."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

GUIDE = {"color": "0.6", "linewidth": 0.6, "zorder": 0}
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


def axes_for(ax: Axes | None, size: tuple[float, float] = (4.8, 3.4)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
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
    if axis.axis_name == "x" and len(texts[::step]) * max(map(len, texts)) > 30:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(0, len(texts), step), texts[::step], **style)


def add_legend(
    ax: Axes, handles: Mapping[Any, Any], *, outside: bool = False, **options: Any
) -> None:
    """Name each handle by its key, beside the axes if asked or if there are many."""
    if not handles:
        return
    if outside or len(handles) > 5:
        columns = -(-len(handles) // _LEGEND_ROWS)
        options = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": columns} | options
    style = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    spacing = {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.3}
    # The names go in afterwards, since matplotlib may skip one that starts with an underscore.
    legend = ax.legend(handles.values(), ["-"] * len(handles), **(style | spacing | options))
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set_text(literal(name))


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
