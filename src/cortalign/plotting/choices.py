"""Pick what to draw out of results and tables, by name, and how each electrode looks."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.lines import Line2D

from .. import regression
from .._core.checks import Array, vector
from .._core.messages import listing, warn
from .._core.results import check_result
from .._core.tables import check_columns
from ..anatomy.points import electrode_names
from .canvas import (
    IDENTIFIERS,
    Colours,
    Style,
    add_colour_bar,
    add_legend,
    as_classes,
    class_styles,
    colour_scale,
    colours_of,
    heading,
    in_words,
    literal,
    title_of,
)

Electrodes = str | int | Sequence[str] | Sequence[int] | Array | None
PerElectrode: TypeAlias = str | pd.Series | Mapping[Any, Any]
_RIM: Style = {"edgecolors": "0.15", "linewidths": 0.3, "zorder": 3}
_SIGNED = {"difference": True, "r": False, "peak_r": False, "best_r": False, "peak_unique": False}
_FAINT: Style = {"color": "0.62", "edgecolors": "0.35", "linewidths": 0.3, "zorder": 2}


def named_results(results: Any, name: str, *kinds: type) -> dict[Any, Any]:
    """Return a dict of results as it is, and a single one under the empty name."""
    if not isinstance(results, Mapping):
        return {"": check_result(results, f"{name}, or each item of a dict,", *kinds)}
    if not results:
        raise ValueError(f"{name} is an empty dict, so there is nothing to draw.")
    return {key: check_result(value, f"{name}[{key!r}]", *kinds) for key, value in results.items()}


def position(names: Array, wanted: Any, what: str) -> int:
    """Return where a name stands, or a column number itself. None is the only name."""
    known = names.tolist()
    if wanted is None:
        if len(known) > 1:
            raise ValueError(f"Name one {what} of {listing(names)} to draw.")
        return 0
    if isinstance(wanted, int | np.integer) and wanted not in known and 0 <= wanted < len(known):
        return int(wanted)
    if np.ndim(wanted) or wanted not in known:
        raise ValueError(f"There is no {what} {wanted!r}. The names are {listing(names)}.")
    return known.index(wanted)


def columns_of(names: Array, electrodes: Electrodes) -> list[int]:
    """Return the columns of some electrodes, given by name, number or mask; None is all."""
    if electrodes is None:
        return list(range(len(names)))
    wanted = np.atleast_1d(electrodes)
    if wanted.dtype == bool:
        if wanted.shape != names.shape:
            raise ValueError(
                f"A mask of electrodes needs {len(names)} items, but has shape {wanted.shape}."
            )
        wanted = np.flatnonzero(wanted)
    if not wanted.size:
        raise ValueError("electrodes selects no electrode, so there is nothing to draw.")
    return [position(names, item, "electrode") for item in wanted.tolist()]


def selection_title(names: Array) -> str:
    """Name one electrode, or count several."""
    return heading(names[0]) if len(names) == 1 else f"Mean of {len(names)} electrodes"


def mean(values: Array, axis: int = -1) -> Array:
    """Average what is not NaN, without a warning where nothing is."""
    return np.ma.filled(np.ma.masked_invalid(values).astype(float).mean(axis=axis), np.nan)


def standard_error(values: Array, axis: int = 0) -> Array:
    """Return the standard error of `mean`, or 0 for fewer than two values."""
    known = np.ma.masked_invalid(values).astype(float)
    count = np.isfinite(values).sum(axis=axis)
    return np.ma.filled(known.std(axis=axis), 0) / np.sqrt(np.maximum(count - 1, 1))


def check_table(table: Any, name: str, *columns: str) -> pd.DataFrame:
    """Return `table` if it has rows, and `columns`."""
    if check_columns(table, name, *columns).empty:
        raise ValueError(f"{name} is empty, so there is nothing to draw.")
    return table


def per_electrode(table: pd.DataFrame, values: Any, name: str) -> pd.Series:
    """Return a column of `table`, or values put in its order by the electrodes' names."""
    if isinstance(values, str):
        return check_columns(table, "electrodes", values)[values].reset_index(drop=True)
    if not isinstance(values, pd.Series | Mapping):
        raise TypeError(
            f"{name} must be a column's name, or a Series or dict by electrode name, but got a "
            f"{type(values).__name__}, whose order could differ from the table's. Use "
            "pd.Series(values, index=result.names), or regression.electrode_table."
        )
    given, rows = pd.Series(values), electrode_names(table)
    if given.index.nlevels == 2:
        patients = check_columns(table, "electrodes", "patient")["patient"].map(str)
        rows = pd.MultiIndex.from_arrays([patients, rows])
        given.index = given.index.map(lambda key: tuple(map(str, key)))
    else:
        given = given.set_axis(given.index.map(str))
    if repeated := [*rows[rows.duplicated()], *given.index[given.index.duplicated()]]:
        raise ValueError(
            f"{name} cannot be matched by name, since {listing(repeated, 4)} come more than once. "
            "For several patients, index it by (patient, name), or make it a column."
        )
    unknown = given.index[~given.index.isin(rows)]
    if len(unknown) == len(given):
        raise ValueError(
            f"{name} is matched by name, but its names ({listing(unknown, 4)}) are not the "
            f"table's ({listing(rows, 4)}). If it is a column of the table, give the column's name."
        )
    if len(unknown):
        warn(f"The table has no row for {listing(unknown)}, so their {name} are not drawn.")
    return given.reindex(rows).reset_index(drop=True)


def passing(table: pd.DataFrame, significant: bool | PerElectrode, values: Any = None) -> Array:
    """Return which rows are significant: True reads the column that goes with `values`, if any."""
    if significant is True:
        significant = _verdict_column(table, values if isinstance(values, str) else "")
    if isinstance(significant, bool):
        return np.ones(len(table), bool)
    flags = per_electrode(table, significant, "significant")
    if not flags.dropna().isin([True, False]).all():
        raise ValueError(
            f"significant must be True or False for each electrode, but holds "
            f"{listing(flags.dropna().unique(), 4)}. Compare p-values with a level first."
        )
    return flags.astype("boolean").to_numpy(dtype=bool, na_value=False)


def _verdict_column(table: pd.DataFrame, values: str) -> str | bool:
    """Return ``heard_significant`` for ``heard_best_r``, else ``significant``, else False."""
    parts = values.split("_")
    columns = ("_".join([*parts[:n], "significant"]) for n in reversed(range(len(parts))))
    return next((column for column in columns if column in table), False)


def word_encoding(result: Any, name: str) -> "regression.WordEncoding":
    """Return the curves of a word encoding or of its shift test."""
    if not isinstance(result, regression.WordEncoding | regression.ShiftTest):
        raise TypeError(
            f"{name} must be one result of encode_words or shift_test, but got a "
            f"{type(result).__name__}."
        )
    return result.encoding if isinstance(result, regression.ShiftTest) else result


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
        self.verbatim = given.name in IDENTIFIERS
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
            names = {True: in_words(name), False: f"not {in_words(name)}"}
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
                members = coloured & (self.classes[rows] == name)
                if members.any():
                    ax.scatter(x[members], y[members], s=size, **style, **_RIM)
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
            title = self.title or None
            add_legend(ax, handles | faint, outside=True, verbatim=self.verbatim, title=title)
        elif legend:
            below: Style = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 0}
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
            text = literal(in_words(name))
            bar.ax.text(0, end, text, va=va, size="small", transform=bar.ax.transAxes)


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
