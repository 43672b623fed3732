"""Write tables that a spreadsheet opens unharmed."""

import io
from pathlib import Path
from typing import Any

import pandas as pd

from .._core.messages import require
from .._core.results import Result
from .files import PathLike, as_path, writing
from .tables import escape_formula

# Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
_TEXT_FORMATS = {
    ".csv": {"sep": ",", "encoding": "utf-8-sig"},
    ".tsv": {"sep": "\t", "encoding": "utf-8"},
}
_MOST_SHEET_ROWS = 1_048_575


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
