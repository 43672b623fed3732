"""The one reader of delimited text. Cells stay text until a caller asks for numbers."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list
from .._core.messages import listing, warn
from .files import PathLike, existing_file, read_text

# For each column that a reader wants, the names that it goes by, the best first.
Aliases = Mapping[str, Sequence[str]]

MISSING = frozenset({"", "#", "#n/a", "n/a", "na", "nan", "none", "null"})
_SEPARATORS = ("\t", ",", ";", " ")
_MAX_LINES_ABOVE_HEADER = 100
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
# Text that a spreadsheet would run, perhaps already behind apostrophes.
_FORMULA = re.compile(r"'*\s*[-+=@]")


def read_table(
    path: PathLike, *, text: Sequence[str] = (), numbers: Sequence[str] = ()
) -> pd.DataFrame:
    """Read named columns of a CSV or TSV file, such as another language's frequency list.

    The separator and the header line are found from the names. Words such as ``null`` and ``NA``
    stay words, and a stray quote never merges rows.

    Parameters
    ----------
    path : path
        Delimited text, plain or gzipped.
    text, numbers : list of str
        The columns to read as text and as numbers. Case, spaces and punctuation do not matter.

    Returns
    -------
    DataFrame
        Those columns, under the names given. Missing numbers are NaN.
    """
    text, numbers = item_list(text, "text"), item_list(numbers, "numbers")
    wanted = {name: [name] for name in [*text, *numbers]}
    if not wanted:
        raise ValueError("Name the columns to read, as in text=['word'], numbers=['count'].")
    table = parse_table(existing_file(path), wanted, required=wanted)
    columns = {name: table.text(name) for name in text}
    return pd.DataFrame(columns | {name: table.numbers(name) for name in numbers})


@dataclass(frozen=True)
class Table:
    """The cells of a file. `found` gives the position of each wanted column that it has."""

    path: Path
    header: Sequence[str]
    found: Mapping[str, int]
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]

    def text(self, column: str) -> list[str]:
        """Return a column as tidy text; an absent one is empty throughout."""
        if column not in self.found:
            return [""] * len(self.rows)
        position, tidy = self.found[column], cache(_cell_text)
        return [tidy(row[position]) for row in self.rows]

    def categories(self, column: str) -> list[str]:
        """Return text in which slips such as "ann" and "Ann." take the commonest spelling."""
        cells = self.text(column)
        commonest: dict[str, str] = {}
        spelling = {
            cell: commonest.setdefault(_folded(cell).rstrip("."), cell)
            for cell, _ in Counter(cells).most_common()
        }
        if slips := [f"{cell!r} as {usual!r}" for cell, usual in spelling.items() if cell != usual]:
            warn(f"In column {self.title(column)!r} of {self.path}, read {listing(slips)}.")
        return [spelling[cell] for cell in cells]

    def numbers(self, column: str) -> Array:
        """Return a column as floats, with NaN where a value is missing."""
        position = self.found[column]
        cells = [row[position] for row in self.rows]
        try:
            values = np.array(list(map(float, cells)))
        except ValueError:
            values = self._typed_numbers(column)
        self.refuse(np.isinf(values), column, "is not finite")
        if self._ends_in_total(values):
            raise ValueError(f"{self.path}, line {self.lines[-1]}: delete this row of totals.")
        return values

    def title(self, column: str) -> str:
        """Return what the file calls a column."""
        return self.header[self.found[column]]

    def refuse(self, wrong: Sequence[bool] | Array, column: str, problem: str) -> None:
        """Raise an error that points at the first `wrong` cell of a column, if there is one."""
        if np.any(wrong):
            row = int(np.argmax(wrong))
            raise ValueError(
                f"{self.path}, line {self.lines[row]}, column {self.title(column)!r}: "
                f"{self.rows[row][self.found[column]].strip()!r} {problem}."
            )

    def _typed_numbers(self, column: str) -> Array:
        """Parse numbers as people type them: with commas, minus signs and marks for 'missing'."""
        cells = [cell.replace("−", "-").lower() for cell in self.text(column)]
        with_comma = [cell for cell in cells if "," in cell]
        if not all(map(_THOUSANDS.fullmatch, with_comma)):
            comma, is_clear = ".", not any("." in cell for cell in cells)
        else:
            comma, is_clear = "", any("." in cell or cell.count(",") > 1 for cell in cells)
        self.refuse(
            [not is_clear and "," in cell for cell in cells],
            column,
            "has a comma that may mark decimals or thousands. Save the numbers with decimal "
            "points and no thousands separator",
        )
        values = [
            np.nan if cell in MISSING else _number(cell.replace(",", comma)) for cell in cells
        ]
        self.refuse([value is None for value in values], column, "is not a number")
        return np.array(values, dtype=float)

    def _ends_in_total(self, values: Array) -> bool:
        return (
            len(values) > 2
            and any(name_key(cell) in ("total", "totals", "sum") for cell in self.rows[-1])
            and bool(np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-3))
        )


def parse_table(
    path: Path, aliases: Aliases, *, required: Collection[str], junk_last_line: bool = False
) -> Table:
    """Split a file into cells, from the first line that names every `required` column."""
    lines = read_text(path).split("\n")
    start, separator, header = _find_header(path, lines, aliases, required)
    numbered = [
        (number, line)
        for number, line in enumerate(lines[start + 1 :], start + 2)
        if line.strip(f'{separator}" \t') and line.strip() != "```"
    ]
    if not numbered:
        raise ValueError(f"{path} has a header, but no rows below it.")
    rows = [_split(line, separator, len(header)) for _, line in numbered]
    if junk_last_line and len(rows) > 1 and len(rows[-1]) < len(header):
        (number, line), _ = numbered.pop(), rows.pop()
        warn(f"Skipped line {number} of {path}, its last, which is not a whole row: {line[:40]!r}.")
    for (number, _), row in zip(numbered, rows, strict=True):
        if len(row) != len(header):
            _check_width(path, number, row, header)
    return Table(path, header, _locate(path, header, aliases), rows, [n for n, _ in numbered])


def with_own_names(aliases: Aliases, columns: Mapping[str, str] | None) -> Aliases:
    """Return `aliases` with the names that the user gave in place of the usual ones."""
    if columns is not None and not (isinstance(columns, Mapping) and set(columns) <= set(aliases)):
        raise ValueError(
            f"columns must be a dict from any of {', '.join(aliases)} to the file's own name for "
            f"that column, but got {columns!r}."
        )
    own = {column: [name] for column, name in (columns or {}).items()}
    # The user's choices come first, so that no usual name claims their columns.
    return own | {column: names for column, names in aliases.items() if column not in own}


def name_key(name: str) -> str:
    """Reduce a name to its letters and digits, in lower case."""
    return "".join(filter(str.isalnum, _folded(name)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def tidy_text(text: str) -> str:
    """Return `text` with composed accents, single spaces and no control characters."""
    return " ".join(unicodedata.normalize("NFC", _CONTROL.sub("", text)).split())


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _cell_text(cell: str) -> str:
    """Return a cell as tidy text, without the apostrophe of `escape_formula`."""
    return tidy_text(cell.removeprefix("'") if _FORMULA.match(cell) else cell)


def _find_header(
    path: Path, lines: list[str], aliases: Aliases, required: Collection[str]
) -> tuple[int, str, list[str]]:
    """Return the header's line, separator and names. A title may hold the same words by chance."""
    wanted = {column: set(map(name_key, aliases[column])) for column in required}
    closest: tuple[list[str], str] = (list(wanted), "")
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
        for start, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
            splits = {mark: _split(line[:100_000], mark) for mark in separators}
            for separator, header in sorted(splits.items(), key=lambda item: -len(item[1])):
                keys = set(map(name_key, header))
                missing = [column for column, names in wanted.items() if not names & keys]
                if not missing:
                    return start, separator, [_cell_text(name) for name in header]
                if len(missing) < len(closest[0]) or not closest[1].strip():
                    closest = (missing, line)
    missing, line = closest
    needs = " and ".join(f"{name} (named {listing(aliases[name], 4)})" for name in missing)
    raise ValueError(
        f"{path} has no header line with a column for {needs}. The nearest is {line[:120]!r}. "
        "Check that this is the right file, and add or rename its header."
    )


def _locate(path: Path, header: list[str], aliases: Aliases) -> dict[str, int]:
    keys = [name_key(name) for name in header]
    found: dict[str, int] = {}
    for column, names in aliases.items():
        free = [key for position, key in enumerate(keys) if position not in found.values()]
        key = next((key for key in map(name_key, names) if key in free), None)
        if key is None:
            continue
        if keys.count(key) > 1:
            raise ValueError(f"{path} has {keys.count(key)} columns named {key!r}. Rename one.")
        found[column] = keys.index(key)
    return found


def _split(line: str, separator: str, width: int | None = None) -> list[str]:
    """Split one line. A quote that does not close where a cell ends is part of the text."""
    literal = line.split(None if separator == " " else separator)
    if '"' not in line:
        return literal
    try:
        (cells,) = csv.reader(
            [line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True
        )
    except csv.Error:
        return literal
    return literal if len(cells) != width and len(literal) == width else cells


def _check_width(path: Path, line: int, row: list[str], header: list[str]) -> None:
    """Allow a row to differ from the header only by empty cells at the end."""
    if any(cell.strip() for cell in [*row[len(header) :], *header[len(row) :]]):
        cause = (
            "The file may be truncated, or a cell may hold a line break."
            if len(row) < len(header)
            else "Put quotes around any cell that holds the separator."
        )
        raise ValueError(
            f"{path}, line {line}: {len(row)} cells, but the header has {len(header)}. {cause}"
        )


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
