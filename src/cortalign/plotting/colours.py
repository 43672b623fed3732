"""Colours that stay distinct under every common colour blindness."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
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
