import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning, io

CLEAN = "word,count\nnull,1.5\ncafé,20\nNA,0.25\n"
SAME_TABLE = {
    "semicolons and decimal commas": "word;count\nnull;1,5\ncafé;20\nNA;0,25\n",
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Counts, by word\n\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "header case and spaces": CLEAN.replace("word,count", " Word , COUNT"),
    "empty rows": CLEAN.replace("\ncafé", "\n\n,\n  \ncafé") + ",\n",
    "quotes": '"word", "count"\n"null", "1.5"\n"café", "20"\n"NA", "0.25"\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "more columns": "n,count,word\n1,1.5,null\n2,2e1,café\n3,.25,NA",
}


def read(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return io.read_table(path, text=["word"], numbers=["count"])


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content).values.tolist() == [["null", 1.5], ["café", 20], ["NA", 0.25]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings(tmp_path, encoding):
    text = "word,count\nniño,1\ndon’t,2\n"
    assert read(tmp_path, text.encode(encoding)).word.tolist() == ["niño", "don’t"]


def test_windows_1252_reads_and_its_letters_are_shown(tmp_path):
    assert read(tmp_path, "word,count\ndon’t,2\n".encode("cp1252")).word[0] == "don’t"
    with pytest.warns(CortalignWarning, match="ambiguous.*'niño'.*encoding="):
        assert read(tmp_path, "word,count\nniño,1\n".encode("cp1252")).word[0] == "niño"


def test_phonetic_symbols_are_not_taken_for_another_encoding(tmp_path):
    symbols = ["ɑ", "ŋ", "œʏ", "χ", "ə"]
    text = "word\tcount\n" + "".join(f"{symbol}\t1\n" for symbol in symbols)
    assert read(tmp_path, text).word.tolist() == symbols


@pytest.mark.parametrize("separator", "\t,")
def test_a_stray_quote_does_not_merge_rows(tmp_path, separator):
    text = 'word,count\n"Hello,1\nthere,2\nfriend",3\n'.replace(",", separator)
    assert read(tmp_path, text).word.tolist() == ['"Hello', "there", 'friend"']


@given(st.lists(st.text("ab\",;'é", min_size=1), min_size=1), st.sampled_from("\t,;"))
def test_what_pandas_writes_reads_back(tmp_path_factory, words, separator):
    table = pd.DataFrame({"word": words, "count": np.arange(len(words)) / 7})
    text = table.to_csv(sep=separator)
    assert read(tmp_path_factory.mktemp("t"), text).values.tolist() == table.values.tolist()


def test_commas_mark_thousands_where_the_column_shows_it(tmp_path):
    table = read(tmp_path, 'word,count\na,"10,610,626"\nb,"2,511"\nc,#\n')
    np.testing.assert_array_equal(table["count"], [10_610_626, 2511, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("word,count\n", "no rows"),
        ("word,total\na,1\n", "no header line with a column for count"),
        ("word,count,Count\na,1,2\n", "2 columns named 'count'"),
        ("word,count\na,1\nb", "line 3: 1 cells.*truncated"),
        ("word,count\nwell, yes,1\n", "line 2: 3 cells.*quotes"),
        ("word,count\n\na,about 3\n", "line 3, column 'count': 'about 3' is not a number"),
        ("word,count\na,inf\n", "not finite"),
        ("word;count\na;1,234\nb;5\n", "decimals or thousands"),
        ("word;count\na;1.234,5\nb;0,5\n", "decimals or thousands"),
        ("word,count\na,1\nb,2\nTotal,3\n", "line 4.*totals"),
        (b"PK\x03\x04" + bytes(range(256)) * 4, "not text.*workbook"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


def test_gzip(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    assert len(read(tmp_path, packed, "t.csv.gz")) == 3
    with pytest.raises(ValueError, match=r"t\.csv\.gz is truncated"):
        read(tmp_path, packed[:-10], "t.csv.gz")


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        io.read_words(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="is a folder"):
        io.read_words(tmp_path)
    with pytest.raises(TypeError, match="path must be"):
        io.read_words(pd.DataFrame())


def test_cmudict_in_both_of_its_layouts(tmp_path):
    path = tmp_path / "cmudict"
    path.write_text(
        ";;; comment\n#HASH  HH AE1 SH\nREAD  R EH1 D\nREAD(1)  R IY1 D\nnull N AH1 L # note\n"
    )
    assert io.read_cmudict(path) == {
        "#hash": [("HH", "AE1", "SH")],
        "read": [("R", "EH1", "D"), ("R", "IY1", "D")],
        "null": [("N", "AH1", "L")],
    }
    path.write_text("cat K AE1 T\ndog")
    with pytest.raises(ValueError, match="cmudict, line 2"):
        io.read_cmudict(path)


@pytest.mark.parametrize("title", ["Word", "word"])
def test_subtlex_reports_its_junk_last_line(tmp_path, title):
    path = tmp_path / "subtlex.txt"
    path.write_text(f"{title}\tFREQcount\tCDcount\nNone\t5\t1\nnone\t2\t1\nnull\t3\t1\nbelts ___")
    with pytest.warns(CortalignWarning, match="line 5.*belts"):
        assert io.read_subtlex(path) == {"none": 7, "null": 3}


@pytest.mark.parametrize("count", ["-1", "1.234", ""])
def test_subtlex_refuses_what_is_not_a_count(tmp_path, count):
    path = tmp_path / "subtlex.txt"
    path.write_text(f"Word\tFREQcount\ncat\t{count}\n")
    with pytest.raises(ValueError, match=r"line 2.*not a count"):
        io.read_subtlex(path)


def test_elp(tmp_path):
    path = tmp_path / "elp.csv"
    path.write_text(
        "Word,Length,Semantic_Neighborhood_Density\na,1,NA\nb,1,#\nMay,3,0.1\nmay,3,0.6\nOhio,4,0.5\n"
    )
    assert io.read_elp(path) == {"may": 0.6, "ohio": 0.5}
    assert io.read_elp(path, column="length")["a"] == 1


def test_real_lexicons(real_data):
    folder = real_data / "lexical"
    with pytest.warns(CortalignWarning, match="line 74288"):
        counts = io.read_subtlex(folder / "SUBTLEXus74286wordstextversion.txt")
    assert len(counts) == 74_286
    assert counts.keys() >= {"null", "none"}
    expected = pd.read_csv(folder / "elp.csv.gz", keep_default_na=False, na_values=["NA"])
    expected = expected.set_index(expected.Word.str.lower()).Semantic_Neighborhood_Density.dropna()
    assert io.read_elp(folder / "elp.csv.gz") == pytest.approx(expected.to_dict())
    dictionary = folder / "cmudict" / "cmudict.dict.gz"
    n_lines = gzip.decompress(dictionary.read_bytes()).count(b"\n")
    assert sum(map(len, io.read_cmudict(dictionary).values())) == n_lines
