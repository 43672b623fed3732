"""What every figure shares: axes, literal text, legends, and colours safe for colour blindness."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, Normalize, is_color_like
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import Formatter

from .._core.checks import Array, vector
from .._core.messages import listing

Colours = Sequence[Any] | Mapping[Any, Any] | None

# Okabe and Ito's palette, without the yellow that fades on white.
PALETTE = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS, DASHES = "o^sDvP*X", ("-", "--", ":", "-.")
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
    "peak_unique": "Peak share of unique variance",
    "peak_unique_lag": "Lag of the peak of unique variance (s)",
    "unique": "Share of unique variance",
    "label": "Anatomical label",
    "p": "p",
    "q": "q",
    **{axis: f"{axis} (mm)" for axis in "xyz"},
}
# Columns of these names hold identifiers, which are never rewritten as words.
IDENTIFIERS = ("electrode", "name", "patient", "subject")
_SNAKE_CASE = re.compile(r"(?<![\w&-])[a-z][a-z0-9]*(_[A-Za-z0-9]+)+(?![\w-])")
_LEGEND_ROWS, _LEGEND_LETTERS, _TITLE_LETTERS = 14, 30, 44
OUR_FIGURE = "cortalign"
# A letter is about this many font sizes wide, and no tick label is set under this many points.
_LETTER, _SMALLEST_POINTS = 0.6, 6
# A new figure has room for a short label and legend, beside and below its axes.
_SPARE_INCHES = np.array([1.0, 0.3])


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


def line_colours(names: Sequence[Any], colors: Colours = None) -> list[Any]:
    """Return a colour per unordered line. The palette repeats for as long as dashes can differ."""
    if colors is None and len(names) <= len(PALETTE) * len(DASHES):
        colors = PALETTE * len(DASHES)
    return colours_of(names, colors)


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

        return pyplot.subplots(figsize=size, layout="constrained", gid=OUR_FIGURE)[1]
    if not isinstance(ax, Axes) or ax.name != "rectilinear":
        raise TypeError(
            f"ax must be one flat matplotlib Axes, such as axes[0, 0], but got {type(ax).__name__}."
        )
    return ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a user's text as a formula."""
    return str(text).replace("$", r"\$")


def in_words(name: Any) -> str:
    """Write a name such as ``part_of_speech`` as words. ``G_temp_sup`` and ``LA_1`` are kept."""
    return _SNAKE_CASE.sub(lambda found: found[0].replace("_", " "), str(name))


def counted(number: int, noun: str) -> str:
    """Return "1 patient" or "2 patients"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def heading(text: Any) -> str:
    """Return a user's text as the title of a panel, on several lines if it is long."""
    return literal(textwrap.fill(str(text), _TITLE_LETTERS, break_on_hyphens=False))


def title_of(column: Any) -> str:
    """Return the axis title of a column, in words, and with its unit if it is one of ours."""
    if column is None or column in _TITLES:
        return _TITLES.get(column, "")
    # regression.electrode_table opens a field's name with its result's, as in heard_best_r.
    fields = [name for name in _TITLES if "_" in name and str(column).endswith(f"_{name}")]
    if fields:
        return f"{_TITLES[fields[0]]}, {literal(in_words(column[: -len(fields[0]) - 1]))}"
    words = in_words(column)
    return literal(words[0].upper() + words[1:] if re.match(r"[a-z]{3,}\b", words) else words)


def finish(ax: Axes, x_label: str, y_label: str, *, zero: str = "") -> Axes:
    """Title the axes, and draw a line through zero on each axis named in `zero`."""
    if "x" in zero:
        ax.axvline(0, **GUIDE)
    if "y" in zero:
        ax.axhline(0, **GUIDE)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def name_ticks(
    axis: Any, names: Iterable[Any], *, at: Array | None = None, most: int | None = 40, **style: Any
) -> None:
    """Write names `at` places, or 0, 1, 2...: turned, smaller, then fewer, until none collide."""
    texts, ax, is_x = [literal(name) for name in names], axis.axes, axis.axis_name == "x"
    wanted = style.pop("size", rcParams["xtick.labelsize" if is_x else "ytick.labelsize"])
    points = FontProperties(size=wanted).get_size_in_points()
    longest = _LETTER * points * max(map(len, texts))
    if is_x:
        # The layout will give the labels and a legend beside the axes their share of the width.
        beside = _LETTER * points * max(len(text.get_text()) for text in ax.get_yticklabels())
        if (legend := ax.get_legend()) is not None:
            beside += max(legend.get_window_extent().x1 - ax.bbox.x1, 0) * 72 / ax.figure.dpi
        room = max(0.85 * ax.bbox.width * 72 / ax.figure.dpi - max(beside - 30, 0), 30)
    else:
        _make_room(ax, width=longest / 72)
        room = ax.bbox.height * 72 / ax.figure.dpi
    places = np.arange(len(texts)) if at is None else at
    if len(places) > 1:
        room *= np.diff(places).min() / np.diff(places).mean()
    fitting = max(int(room / (1.15 * _SMALLEST_POINTS)), 2)
    # With no limit, names are kept for as long as there is a chance that they fit.
    step = -(-len(texts) // (2 * fitting if most is None else min(most, fitting)))
    pitch = room / len(texts[::step])
    if is_x and points * _flat_pitch(texts[::step]) > pitch:
        is_slanted = pitch > 3 * points and len(texts) > 1
        style |= {"rotation": 45 if is_slanted else 90, "rotation_mode": "anchor", "ha": "right"}
        style |= {"va": "top" if is_slanted else "center"}
        _make_room(ax, height=longest / 72 * (0.7 if is_slanted else 1))
    size = min(points, max(pitch / 1.15, _SMALLEST_POINTS))
    axis.set_ticks(places[::step], texts[::step], size=size, **style)
    axis.set_major_formatter(_Names(dict(zip(places.tolist(), texts, strict=True))))


def _flat_pitch(texts: list[str]) -> float:
    """Return how many font sizes apart centred names must stand, if they are not turned."""
    return _LETTER * (np.convolve([len(text) for text in texts], [0.5, 0.5]).max() + 0.5)


class _Names(Formatter):
    """Names by place. If the layout leaves less room than was foreseen, some are left blank."""

    axis: Any

    def __init__(self, names: dict[float, str]) -> None:
        self.names = names

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.names.get(x, "")

    def format_ticks(self, values: Any) -> list[str]:
        texts, ax = [self(value) for value in values], self.axis.axes
        if len(texts) < 2:
            return texts
        label, is_x = self.axis.majorTicks[0].label1, self.axis.axis_name == "x"
        pixels = ax.transData.transform(np.column_stack([values, values]))[:, 0 if is_x else 1]
        needed = label.get_size() * ax.figure.dpi / 72
        if is_x:
            turned = abs(np.sin(np.radians(label.get_rotation())))
            needed *= 1 / turned if turned else _flat_pitch(texts)
        step = int(needed / max(np.abs(np.diff(pixels)).min(), 0.01)) + 1
        return ["" if i % step else text for i, text in enumerate(texts)]


def add_legend(
    ax: Axes,
    handles: Mapping[Any, Any],
    *,
    outside: bool = False,
    above: bool = False,
    verbatim: bool = False,
    **options: Any,
) -> None:
    """Name each handle by its key, beside the axes if asked or if there is much to say."""
    if not handles:
        return
    names = [str(name) if verbatim else in_words(name) for name in handles]
    longest = max(map(len, names))
    if above:
        columns = max(2 * _LEGEND_LETTERS // (longest + 6), 1)
        options |= {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": columns}
    if beside := not above and (outside or len(names) > 5 or longest > _LEGEND_LETTERS):
        columns = -(-len(handles) // _LEGEND_ROWS)
        options |= {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": columns}
    style: Style = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    style |= {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.3}
    # The names go in afterwards, since matplotlib may skip one that starts with an underscore.
    legend = ax.legend(handles.values(), ["-"] * len(handles), **(style | options))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(name))
    if beside:
        # An axes of fixed shape would otherwise drift away, and push the legend off the page.
        ax.set_anchor("E")
        _make_room(ax, width=legend.get_window_extent().width / ax.figure.dpi)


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


def _make_room(ax: Axes, *, width: float = 0, height: float = 0) -> None:
    """Enlarge a figure that we made, for names of so many inches. A user's keeps its size."""
    figure: Any = ax.figure
    if figure.get_gid() == OUR_FIGURE:
        extra = np.maximum([width, height] - _SPARE_INCHES, 0)
        figure.set_size_inches(figure.get_size_inches() + extra)
