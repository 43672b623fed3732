import csv
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from cortalign import io

FORMULAS = ["=1+1", "+a", "-ish", "@home", "'=a", "=A1&B1,2"]
TEXTS = [*FORMULAS, "{=1+1}", "NA", "007", "MAR1", "'tis", '"Zoë', "a,b", "http://a.b"]
TABLE = pd.DataFrame({"word": TEXTS, "=r": np.linspace(-1 / 3, 1, len(TEXTS))})


@pytest.mark.parametrize("dtype", [str, object, "category"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.TSV", "\t")])
def test_no_text_is_a_formula_and_all_reads_back(tmp_path, name, separator, dtype):
    table = TABLE.astype({"word": dtype})
    io.write_table(tmp_path / name, table)
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["word", "'=r"]
    assert [word for word, _ in rows] == ["'" * (text in FORMULAS) + text for text in TEXTS]
    assert float(rows[0][1]) == -1 / 3
    assert io.read_table(tmp_path / name, text="word", numbers="=r").equals(TABLE)
    assert table.word.tolist() == TEXTS


def test_a_workbook_holds_text_as_text(tmp_path):
    pytest.importorskip("xlsxwriter")
    io.write_table(tmp_path / "a.xlsx", TABLE.reindex([*TABLE.index, -1]))
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        strings = ElementTree.fromstring(book.read("xl/sharedStrings.xml"))
        sheet = ElementTree.fromstring(book.read("xl/worksheets/sheet1.xml"))
    assert list(strings.itertext()) == ["word", "=r", *TEXTS]
    assert not sheet.findall(".//{*}f") + sheet.findall(".//{*}hyperlink")
    numbers = [float(cell[0].text) for cell in sheet.findall(".//{*}c") if not cell.get("t")]
    np.testing.assert_allclose(numbers, TABLE["=r"])


def test_results_row_labels_and_stacked_titles(tmp_path):
    def written(table):
        io.write_table(tmp_path / "a.csv", table, overwrite=True)
        return pd.read_csv(tmp_path / "a.csv")

    encoding = io.load_result(Path(__file__).with_name("word_encoding_format_1.h5"))
    table = encoding.to_frame()
    pd.testing.assert_frame_equal(written(encoding), table, check_dtype=False)
    assert list(written(table[::-1])) == list(table)
    stacked = pd.concat({"speech": table.set_index("electrode")[["peak_r"]]}, axis=1)
    assert list(written(stacked)) == ["electrode", "speech peak_r"]


def test_refusals(tmp_path):
    with pytest.raises(ValueError, match=r"\.csv, \.tsv or \.xlsx"):
        io.write_table(tmp_path / "a.xls", TABLE)
    with pytest.raises(TypeError, match="electrode_table"):
        io.write_table(tmp_path / "a.csv", {"a": TABLE})
    io.write_table(tmp_path / "a.csv", TABLE)
    with pytest.raises(FileExistsError):
        io.write_table(tmp_path / "a.csv", TABLE)
