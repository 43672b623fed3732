"""Draw electrodes as dots that are coloured by a number or a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.lines import Line2D

from .._core.checks import Array, vector
from .canvas import (
    Colours,
    Style,
    add_colour_bar,
    add_legend,
    as_classes,
    class_styles,
    colour_scale,
    colours_of,
    literal,
    title_of,
)
from .choices import PerElectrode, passing, per_electrode

_RIM: Style = {"edgecolors": "0.15", "linewidths": 0.3, "zorder": 3}
_SIGNED = {"difference": True, "r": False, "peak_r": False, "best_r": False}
_FAINT: Style = {"color": "0.62", "edgecolors": "0.35", "linewidths": 0.3, "zorder": 2}


class Dots:
    """The look of each row of an electrode table. It checks its options before any is drawn."""

    def __init__(
        self,
        table: pd.DataFrame,
        values: PerElectrode | None,
        *,
        significant: bool | PerElectrode,
        contrast: Sequence[str] | None = None,
        limits: Sequence[float] | None = None,
        cmap: str | Colormap | None = None,
        colors: Colours = None,
        label: str | None = None,
    ) -> None:
        given = pd.Series(["Electrode"] * len(table))
        if values is not None:
            given = _in_layer_order(table, per_electrode(table, values, "values"))
        self.title = title_of(given.name) if label is None else literal(label)
        self.contrast, self.has_key = _check_contrast(contrast), values is not None
        self.classes, self.passed = None, passing(table, significant, values)
        kind = pd.api.types.infer_dtype(given)
        if kind in ("floating", "integer", "mixed-integer-float", "empty"):
            self.numbers = vector(given, "values", allow_nan=True)
            self.known = ~np.isnan(self.numbers)
            if self.contrast and cmap is None:
                first, second = colours_of(self.contrast, colors)
                cmap = LinearSegmentedColormap.from_list("contrast", [second, "0.95", first])
            signed = True if self.contrast else _SIGNED.get(given.name)
            self.scale = colour_scale(self.numbers[self.passed], limits, cmap, signed=signed)
            return
        if contrast is not None or limits is not None or cmap is not None:
            raise ValueError("contrast, limits and cmap need values that are numbers; use colors.")
        if kind == "boolean":
            name, self.title = label or given.name or "selected", ""
            names = {True: str(name), False: f"not {name}"}
            given = pd.Categorical(given.map(names), list(names.values()))
            self.passed |= significant is True  # the column may be the test's own verdict
            colors = colours_of(["yes"]) + ["0.9"] if colors is None else colors  # noqa: RUF005
        self.classes = as_classes(given)
        self.known, self.styles = self.classes.notna(), class_styles(self.classes, colors)

    def draw(self, ax: Axes, rows: Array, points: Array, *, size: float, legend: bool) -> None:
        """Draw the table's `rows`, which may repeat, at `points`."""
        coloured = (self.known & self.passed)[rows]
        (x, y), handles = points.T, {}
        if self.classes is None:
            self._draw_numbers(ax, rows[coloured], points[coloured], size, legend)
        else:
            for name, style in self.styles.items():
                own = coloured & (self.classes[rows] == name)
                if own.any():
                    ax.scatter(x[own], y[own], s=size, **style, **_RIM)
                    handles[name] = Line2D([], [], linestyle="", mec="0.15", mew=0.3, **style)
        faint = {}
        if not coloured.all():
            ax.scatter(x[~coloured], y[~coloured], s=size / 3, **_FAINT)
            reasons = {
                "not significant": (self.known & ~self.passed)[rows].any(),
                "no value": not self.known[rows].all(),
            }
            text = " or ".join(reason for reason, holds in reasons.items() if holds).capitalize()
            faint[text] = Line2D([], [], ls="", marker="o", ms=3, mfc="0.62", mec="0.35", mew=0.5)
        if legend and self.has_key and handles:
            add_legend(ax, handles | faint, outside=True, title=self.title or None)
        elif legend:
            below: Style = {"loc": "upper center", "bbox_to_anchor": (0.5, 0.04)}
            add_legend(ax, faint, **({} if ax.axison else below))

    def _draw_numbers(self, ax: Axes, rows: Array, points: Array, size: float, key: bool) -> None:
        # The strongest go on top.
        order = np.argsort(np.abs(self.numbers[rows]), kind="stable")
        x, y = points[order].T
        dots = ax.scatter(x, y, c=self.numbers[rows][order], s=size, **self.scale, **_RIM)
        if not key or not len(rows):
            return
        bar = add_colour_bar(ax, dots, self.title, shrink=0.65, aspect=14)
        for name, end, va in zip(self.contrast, (1.05, -0.05), ("bottom", "top"), strict=False):
            bar.ax.text(0, end, literal(name), va=va, size="small", transform=bar.ax.transAxes)


def _check_contrast(contrast: Any) -> list[str]:
    if contrast is not None and (np.ndim(contrast) != 1 or len(contrast) != 2):
        raise ValueError(
            "contrast must name what positive and negative values favour, such as "
            f"('speech', 'language'), but got {contrast!r}."
        )
    return [] if contrast is None else list(contrast)


def _in_layer_order(table: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Order best layers by their depth, so that their colours run from shallow to deep."""
    if values.name != "best_layer" or "depth" not in table or values.dtype == "category":
        return values
    layers = table.dropna(subset="depth").sort_values("depth")["best_layer"].unique()
    return values.where(values.isin(layers)).astype(pd.CategoricalDtype(layers, ordered=True))
