"""Read and write delimited text and workbooks. Cells stay text until a caller asks for numbers."""

import csv
import datetime
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import Array, item_list
from .._core.messages import listing, require, warn
from .._core.results import Result
from .files import PathLike, as_path, existing_file, read_text, reading, writing

# For each column that a reader wants, the names that it goes by, the best first.
Aliases = Mapping[str, Sequence[str]]

MISSING = frozenset({"", "#", "#n/a", "n/a", "na", "nan", "none", "null"})
SEPARATORS = ("\t", ",", ";", " ")
# mm:ss or hh:mm:ss, with any decimals. pandas puts the days before it.
CLOCK = re.compile(r"(?:0 days )?(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)", re.ASCII)
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_LINES_ABOVE_HEADER = 100
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
# Text that a spreadsheet would run, perhaps already behind apostrophes.
_FORMULA = re.compile(r"'*\s*[-+=@]")
# Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
_TEXT_FORMATS = {
    ".csv": {"sep": ",", "encoding": "utf-8-sig"},
    ".tsv": {"sep": "\t", "encoding": "utf-8"},
}
_MOST_SHEET_ROWS = 1_048_575


def read_table(
    path: PathLike,
    *,
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read named columns of a CSV, TSV or Excel file, such as a frequency list.

    The separator and the header line are found from the names. Words such as ``null`` and ``NA``
    stay words, and a stray quote never merges rows.

    Parameters
    ----------
    path : path
        Delimited text, plain or gzipped, or a workbook.
    text, numbers : list of str
        The columns to read as text and as numbers. Case, spaces and punctuation do not matter.
    encoding : str, optional
        That of text which is not UTF-8 or UTF-16, such as ``"cp1250"`` or ``"gbk"``. Without it,
        such text is read as Windows-1252, and a warning shows the words that may be wrong.
    sheet : str, optional
        The name of a workbook's sheet, if several have the columns.

    Returns
    -------
    DataFrame
        Those columns, under the names given. Missing numbers are NaN.
    """
    text, numbers = item_list(text, "text"), item_list(numbers, "numbers")
    wanted = {name: [name] for name in [*text, *numbers]}
    if not wanted:
        raise ValueError("Name the columns to read, as in text=['word'], numbers=['count'].")
    table = parse_table(
        existing_file(path), wanted, required=wanted, encoding=encoding, sheet=sheet
    )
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
        """Return a column as text in which each category has one spelling."""
        if column not in self.found:
            return self.text(column)
        return one_spelling(self.text(column), f"column {self.title(column)!r} of {self.path}")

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

    def seconds(self, column: str, per_second: float) -> Array:
        """Return a column of times: as ``mm:ss`` or ``hh:mm:ss``, or numbers to be divided."""
        position = self.found[column]
        if not any(":" in row[position] for row in self.rows):
            return self.numbers(column) / per_second
        times = [
            np.nan if cell.lower() in MISSING else clock_seconds(cell) for cell in self.text(column)
        ]
        self.refuse(
            [time is None for time in times], column, "is not a time such as 1:05.2 or 0:01:05.2"
        )
        return np.array(times, dtype=float)

    def values(self, position: int, missing: Collection[str] = MISSING) -> Array | list[str]:
        """Return any column: as numbers if every cell is one, else as text. 007 is text."""
        title = self.header[position]
        table = replace(self, found={title: position})
        cells = ["" if cell.lower() in missing else cell for cell in table.text(title)]
        if any(re.match(r"0\d", cell) or (cell and cell.lower() in MISSING) for cell in cells):
            return cells
        try:
            return table.numbers(title)
        except ValueError:
            return cells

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


def one_spelling(cells: Sequence[str], source: str) -> list[str]:
    """Give slips such as "ann" and "Ann." the commonest spelling."""
    commonest: dict[str, str] = {}
    spelling = {
        cell: commonest.setdefault(_folded(cell).rstrip("."), cell)
        for cell, _ in Counter(cells).most_common()
    }
    if slips := [f"{cell!r} as {usual!r}" for cell, usual in spelling.items() if cell != usual]:
        warn(f"In {source}, read {listing(slips)}.")
    return [spelling[cell] for cell in cells]


def clock_seconds(text: str) -> float | None:
    """Return the seconds in ``mm:ss``, ``hh:mm:ss`` or a number under 60, or else None."""
    if not (match := CLOCK.fullmatch(text if ":" in text else f"0:{text}")):
        return None
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return round(3600 * hours + 60 * minutes + seconds, 9)


def parse_table(
    path: Path,
    aliases: Aliases,
    *,
    required: Collection[str],
    encoding: str | None = None,
    sheet: str | None = None,
    junk_last_line: bool = False,
) -> Table:
    """Read a file's cells, from the first line that names every `required` column."""
    text = file_text(path, encoding, sheet, lambda text: has_header(text, aliases, required))
    return split_table(path, text, aliases, required=required, junk_last_line=junk_last_line)


def file_text(
    path: Path, encoding: str | None, sheet: str | None, fits: Callable[[str], bool]
) -> str:
    """Return a file's text. A workbook gives `sheet`, or the one that `fits`, with tabs."""
    if path.suffix.lower() not in _WORKBOOKS:
        if sheet is not None:
            raise ValueError(f"sheet is for workbooks, which {path} is not. Leave it out.")
        return read_text(path, encoding)
    calamine = require("python_calamine", "excel")
    advice = "If it is text, change its ending to .csv; if it has a password, remove that."
    with reading(path, "a workbook", advice), calamine.load_workbook(path) as book:
        names = list(book.sheet_names)
        rows = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in names
            if sheet in (None, name)
        }
    texts = {
        name: "\n".join("\t".join(map(_sheet_cell, row)) for row in cells)
        for name, cells in rows.items()
    }
    if texts and not any(map(str.strip, texts.values())):
        raise ValueError(f"{path} is empty. Export or copy it again.")
    chosen = [name for name, text in texts.items() if fits(text)]
    if len(chosen) > 1 or not texts:
        raise ValueError(f"Choose which sheet of {path} to read: sheet= one of {chosen or names}.")
    # If none fits, the caller's error then shows what the largest lacks.
    return texts[chosen[0]] if chosen else max(texts.values(), key=len)


def _sheet_cell(value: Any) -> str:
    match value:
        case str():
            text = escape_formula(" ".join(value.split()))
            return '"' + text.replace('"', '""') + '"' if '"' in text else text
        case float() if value.is_integer():
            return str(int(value))
        case datetime.timedelta():
            minutes, seconds = divmod(value.total_seconds(), 60)
            return f"{minutes:.0f}:{seconds:09.6f}"
    return str(value)


def has_header(text: str, aliases: Aliases, required: Collection[str]) -> bool:
    """Tell whether a line near the top of `text` names every `required` column."""
    try:
        _find_header(Path(), text.split("\n", _MAX_LINES_ABOVE_HEADER), aliases, required)
    except ValueError:
        return False
    return True


def split_table(
    path: Path,
    text: str,
    aliases: Aliases,
    *,
    required: Collection[str],
    junk_last_line: bool = False,
) -> Table:
    """Split text into cells, from the first line that names every `required` column."""
    lines = text.split("\n")
    start, separator, header = _find_header(path, lines, aliases, required)
    numbered = [
        (number, line)
        for number, line in enumerate(lines[start + 1 :], start + 2)
        if line.strip(f'{separator}" \t') and line.strip() != "```"
    ]
    if not numbered:
        raise ValueError(f"{path} has a header, but no rows below it.")
    rows = [split_line(line, separator, len(header)) for _, line in numbered]
    if junk_last_line and len(rows) > 1 and len(rows[-1]) < len(header):
        (number, line), _ = numbered.pop(), rows.pop()
        warn(f"Skipped line {number} of {path}, its last, which is not a whole row: {line[:40]!r}.")
    for (number, _), row in zip(numbered, rows, strict=True):
        if len(row) != len(header):
            _check_width(path, number, row, header, is_last=number == numbered[-1][0])
    return Table(path, header, locate(path, header, aliases), rows, [n for n, _ in numbered])


def with_own_names(aliases: Aliases, columns: Mapping[str, str] | None) -> Aliases:
    """Return `aliases` with the names that the user gave in place of the usual ones."""
    if columns is not None and not (isinstance(columns, Mapping) and set(columns) <= set(aliases)):
        raise ValueError(
            f"columns must be a dict from any of {', '.join(aliases)} to the file's own name for "
            f"that column, but got {columns!r}."
        )
    given = {column: [name] for column, name in (columns or {}).items()}
    # The user's choices come first, so that no usual name claims their columns.
    return given | {column: names for column, names in aliases.items() if column not in given}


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
    for separators in (SEPARATORS[:-1], SEPARATORS[-1:]):
        for start, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
            splits = {mark: split_line(line[:100_000], mark) for mark in separators}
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


def locate(path: Path, header: Sequence[str], aliases: Aliases) -> dict[str, int]:
    """Return the position of each wanted column that `header` has."""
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


def split_line(line: str, separator: str, width: int | None = None) -> list[str]:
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


def _check_width(
    path: Path, line: int, row: list[str], header: list[str], *, is_last: bool
) -> None:
    """Allow a row to differ from the header only by empty cells at the end."""
    if any(cell.strip() for cell in [*row[len(header) :], *header[len(row) :]]):
        cause = "Put quotes around any cell that holds the separator."
        if len(row) < len(header):
            cause = "The file may be truncated." if is_last else "A cell may hold a line break."
        raise ValueError(
            f"{path}, line {line}: {len(row)} cells, but the header has {len(header)}. {cause}"
        )


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def write_table(path: PathLike, table: pd.DataFrame | Result, *, overwrite: bool = False) -> None:
    """Write a table, or a result's summary, as CSV, TSV or an Excel workbook.

    A spreadsheet runs text that starts with ``=``, ``+``, ``-`` or ``@`` as a formula. In CSV and
    TSV such text gets an apostrophe before it, which the readers of `cortalign.io` take off again.
    A workbook needs no apostrophe, and also keeps names such as ``MAR1`` and ``007`` from turning
    into dates and numbers.

    Parameters
    ----------
    path : path
        Ends in ``.csv``, ``.tsv`` or ``.xlsx``. The file appears only once it is complete.
    table : DataFrame or result
        A result gives its ``to_frame()``. An index that has a name or holds labels becomes the
        first columns; plain row numbers are left out.
    overwrite : bool
        Replace the file if it exists.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pandas as pd
    >>> import cortalign as ca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "words.tsv")
    ...     ca.io.write_table(path, pd.DataFrame({"word": ["NA", "-ish"]}))
    ...     path.read_text().split(), ca.io.read_table(path, text="word").word.tolist()
    (['word', 'NA', "'-ish"], ['NA', '-ish'])
    """
    suffix = as_path(path).suffix.lower()
    if suffix not in (*_TEXT_FORMATS, ".xlsx"):
        raise ValueError(f"path must end in .csv, .tsv or .xlsx, but got {path}.")
    rows = _flat(table.to_frame() if isinstance(table, Result) else table)
    with writing(path, overwrite=overwrite) as temporary:
        if suffix == ".xlsx":
            _write_workbook(temporary, rows)
        else:
            _escaped(rows).to_csv(temporary, index=False, **_TEXT_FORMATS[suffix])


def _flat(table: Any) -> pd.DataFrame:
    """Return the table with one row of titles, and with its row labels as columns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"table must be a DataFrame or a result, but got a {type(table).__name__}. For a dict "
            "of results, regression.electrode_table makes one table."
        )
    if table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)
    levels = [title if isinstance(title, tuple) else (title,) for title in table.columns]
    return table.set_axis([" ".join(map(str, parts)).strip() for parts in levels], axis=1)


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    escaped = table.rename(columns=escape_formula)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = table.iloc[:, position].astype(object)
            escaped.isetitem(position, cells.map(escape_formula))
    return escaped


def _write_workbook(path: Path, table: pd.DataFrame) -> None:
    if len(table) > _MOST_SHEET_ROWS:
        raise ValueError(
            f"table has {len(table):,} rows, but a worksheet holds {_MOST_SHEET_ROWS:,}. Write a "
            ".csv file instead."
        )
    require("xlsxwriter", "excel")
    content, settings = io.BytesIO(), {"options": {"in_memory": True}}
    with pd.ExcelWriter(content, engine="xlsxwriter", engine_kwargs=settings) as writer:
        writer.book.add_worksheet("table").add_write_handler(str, _write_text)
        table.to_excel(writer, sheet_name="table", index=False)
    path.write_bytes(content.getbuffer())


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
    """Stand in for XlsxWriter's own rule, which makes formulas and links out of text."""
    return (sheet.write_string if text else sheet.write_blank)(row, column, text, *style)
