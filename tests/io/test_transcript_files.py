"""Transcripts as other programs write them."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

from cortalign import CortalignWarning, io

TIMED = [["good", 61.5, 61.9], ["morning", 62.0, 62.75]]
ENTRIES = [[start, end, word] for word, start, end in TIMED]
ELAN_TITLES = "Begin Time - {0}\tEnd Time - {0}\tDuration - {0}\t"


@pytest.fixture
def file(tmp_path):
    def write(name, content, encoding="utf-8"):
        if name.endswith((".eaf", ".cha")):
            pytest.importorskip("rustling")
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def eaf(*tiers):
    """Tiers are (name, participant, rows). A row with no times is part of the first annotation."""
    slots, body = [], ""
    for name, participant, rows in tiers:
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}" LINGUISTIC_TYPE_REF="t">'
        for label, *times in rows:
            kind, links = "REF", 'ANNOTATION_REF="a0"'
            if times:
                kind = "ALIGNABLE"
                links = f'TIME_SLOT_REF1="ts{len(slots)}" TIME_SLOT_REF2="ts{len(slots) + 1}"'
                slots += [f'TIME_VALUE="{round(1000 * time)}"' if time else "" for time in times]
            body += (
                f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="a{body.count("<ANNOTATION>")}" '
                f"{links}><ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></{kind}_ANNOTATION>"
                "</ANNOTATION>\n"
            )
        body += "</TIER>"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" {time}/>\n' for n, time in enumerate(slots))
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT VERSION="3.0">'
        f"<HEADER/><TIME_ORDER>{order}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"
    )


SAME_WORDS = {
    "minutes.csv": "word,start,end\ngood,1:01.5,1:01.9\nmorning,01:02,01:02.75\n",
    "hours.csv": "word;start;end\ngood;0:01:01,5;0:01:01,9\nmorning;00:01:02;00:01:02,750\n",
    "audacity.txt": "61,500000\t61,900000\tgood\n\\\t80,0\t90,0\n62,000000\t62,750000\tmorning\n",
    "word_first.csv": "good,61.5,61.9\nmorning,62,62.75\n",
    "word_last.csv": "61,5;61,9;good\n62;62,75;morning\n",
    "datum.txt": "good 61.5 61.9 0.9 Speaker1\nmorning 62 62.75 0.8 Speaker2\n",
    "elan.txt": "default\t\t00:01:01.500\t61.5\t00:01:01.900\t61.9\t00:00:00.400\t0.4\tgood\n"
    "default\t\t00:01:02.000\t62.0\t00:01:02.750\t62.75\t00:00:00.750\t0.75\tmorning\n",
    "elan_tiers.txt": "words\tBo\t61.5\t61.9\t0.4\tgood\nwords\tBo\t62.0\t62.75\t0.75\tmorning\n"
    "gaze\tBo\t61.0\t63.0\t2.0\tleft\n",
    "elan_seconds.txt": ELAN_TITLES.format("ss.msec")
    + "word\n61.5\t61.9\t0.4\tgood\n62\t62.75\t0.75\tmorning\n",
    "elan_columns.txt": ELAN_TITLES.format("msec")
    + "words@Bo\tgaze\n61500\t61900\t400\tgood\t\n61950\t62000\t50\t\tleft\n"
    "62000\t62750\t750\tmorning\t\n",
    "mne_bids.tsv": "onset\tduration\ttrial_type\tvalue\tsample\n61.5\t0.4\tgood\t4\t615\n"
    "61.6\t3\tBAD_move\t1\t616\n62\t0.75\tmorning\t6\t620\n",
    "no_values.tsv": "onset\tduration\ttrial_type\tvalue\n61.5\t0.4\tgood\tn/a\n"
    "62\t0.75\tmorning\tn/a\n63\t0\tn/a\tn/a\n",
    "token_ids.csv": "token,start,end,annotation\n922,61.5,61.9,good\n3329,62,62.75,morning\n",
    "aligner.json": {"tiers": {"Bo - words": {"type": "interval", "entries": ENTRIES}}},
    "praatio.json": {"tiers": [{"name": "words", "entries": ENTRIES}]},
    "pipeline.json": {"chunks": [{"text": f" {w}", "timestamp": [a, b]} for w, a, b in TIMED]},
    "list.json": [{"word": w, "start": a, "end": b} for w, a, b in TIMED],
    "a.eaf": eaf(("default", "", []), ("Bo", "Bo", TIMED)),
    "a.srt": "1\n00:01:01,500 --> 00:01:01,900\ngood\n\n2\n01:02,0 --> 01:02,75\nmorning",
    "a.cha": "*PAR:\tgood morning . \x1561500_62750\x15\n"
    "%wor:\tgood \x1561500_61900\x15 morning \x1562000_62750\x15 .\n",
}


@pytest.mark.parametrize("name", SAME_WORDS)
def test_every_layout_gives_the_same_words(file, name):
    assert io.read_words(file(name, SAME_WORDS[name])).values[:, :3].tolist() == TIMED


SAID = [["Well, good morning.", 1.0, 2.5, "Ann"], ["Hi [laughs] Jo & co.", 3.0, 4.0, "Bo"]]
SAME_UTTERANCES = {
    "a.srt": "1\n00:00:01,000 --> 00:00:02,500\nAnn: Well,\n<i>good</i> morning.\n\n"
    "2\n00:00:03,000 --> 00:00:04,000\n{\\an8}Bo: Hi [laughs] Jo & co.\n",
    "a.vtt": "WEBVTT\n\nNOTE one\ntwo\n\nfirst\n00:01.000 --> 00:02.500 align:start\n"
    "<v.loud Ann>Well, good morning.</v>\n\n"
    "00:03.000 --> 00:04.000\n<v Bo>Hi [laughs] Jo &amp; co.",
    "renamed.txt": "WEBVTT\n\n00:01.000 --> 00:02.500\n[Ann]: Well, good morning.\n\n"
    "00:03.000 --> 00:04.000\n[Bo]: Hi [laughs] Jo & co.\n",
    "a.csv": pd.DataFrame(SAID, columns=["transcript", "start", "end", "speaker"]).to_csv(),
    "a.json": {
        "segments": [dict(zip(["text", "start", "end", "speaker"], r, strict=True)) for r in SAID]
    },
}


@pytest.mark.parametrize("name", SAME_UTTERANCES)
def test_every_format_gives_the_same_utterances(file, name):
    path = file(name, SAME_UTTERANCES[name])
    utterances = io.read_utterances(path)
    assert (list(utterances), utterances.values.tolist()) == (
        ["text", "onset", "offset", "speaker"],
        SAID,
    )
    with pytest.warns(CortalignWarning, match="force_align"):
        assert io.read_words(path).values.tolist() == SAID


def test_subtitles_keep_numbers_and_unknown_tags_but_not_scrolled_lines(file):
    text = "1\n0:01,0 --> 0:02,0\n1984\n\n2\n0:03,0 --> 0:04,0\nask <Anna> now\n"
    assert io.read_utterances(file("a.srt", text)).text.tolist() == ["1984", "ask <Anna> now"]
    text = (
        "WEBVTT\n\n00:01.000 --> 00:02.000\n \nso<00:01.500><c> far</c>\n\n"
        "00:02.000 --> 00:02.010\nso far\n \n\n00:02.010 --> 00:03.000\nso far\nso good\n"
    )
    assert io.read_utterances(file("a.vtt", text)).text.tolist() == ["so far", "so good"]


def test_chat_gives_what_was_spoken(file):
    text = (
        "@UTF8\n@Begin\n*PAR:\t<ask Anna> [//] &-um gonna [: going to] \x151000_1800\x15 &=laughs\n"
        "\tice+cream xxx (.) no:: . \x152000_2500\x15\n%com:\tnot spoken\n*INV:\tyes ?\n@End\n"
    )
    utterances = io.read_utterances(file("a.cha", text))
    said = "ask Anna um gonna [laughs] ice-cream [xxx] no"
    assert utterances.values[0].tolist() == [said, 1, 2.5, "PAR"]
    assert np.isnan(utterances.onset[1])


def test_elan_speakers_and_words_with_no_times_of_their_own(file):
    ann, bo = [["a b", 1, 2], ["e f", 5, 6]], [["c d", 3, 4]]
    parts, slots = [["a"], ["b"]], [["a", 1, None], ["b", None, 2]]
    path = file(
        "a.eaf", eaf(("A", "Ann", ann), ("B", "", bo), ("parts", "", parts), ("slots", "", slots))
    )
    with pytest.raises(ValueError, match="1: 'A', 2: 'B'"):
        io.read_utterances(path)
    assert io.read_utterances(path, tier=["A", "B"]).speaker.tolist() == ["Ann", "B", "Ann"]
    assert io.read_utterances(path, tier="parts").values[:, :3].tolist() == [["a b", 1, 2]]
    times = io.read_words(path, tier="slots")[["onset", "offset"]]
    np.testing.assert_array_equal(times, [[1, np.nan], [np.nan, 2]])


def test_speakers_who_are_listed_one_after_another_are_merged(file):
    text = "word,start,end,speaker\na,1,2,Ann\nb,,,Ann\ne,5,6,Ann\nc,3,4,Bo\nd,2.9,4,Bo\n"
    assert io.read_words(file("a.csv", text)).word.tolist() == list("abcde")
    assert io.read_words(file("a.csv", text + "f,0,1,Ann\n")).word.tolist() == list("abecdf")


def test_spoken_digits_are_words_unless_another_column_could_be(file):
    text = "onset\tduration\ttrial_type\tvalue\n1\t0.4\tdigit\t4\n2\t0.4\tdigit\t6\n"
    assert io.read_words(file("a.tsv", text)).word.tolist() == ["4", "6"]
    with pytest.raises(ValueError, match="holds numbers, and the words may be in stim"):
        io.read_words(file("a.csv", "start,end,value,stim\n1,2,4,cat\n2,3,6,dog\n"))


@pytest.mark.parametrize("repeats", [True, False])
def test_a_row_for_each_phone(file, repeats):
    said = [
        ("no", "n ow"),
        ("no", "n ow"),
        ("<IVER>", "IVER"),
        ("tutu", "t uw t uw"),
        ("in", "ih n"),
    ]
    rows = [(w if repeats or not n else "", p) for w, ps in said for n, p in enumerate(ps.split())]
    lines = "".join(f"{n / 10}\t0.1\t{word}\t{phone}\n" for n, (word, phone) in enumerate(rows))
    path = file("a.tsv", "onset\tduration\tword\tphone\n" + lines)
    expected = [["no", 0, 0.2], ["no", 0.2, 0.4], ["tutu", 0.5, 0.9], ["in", 0.9, 1.1]]
    for options in ({}, {"columns": {"word": "word"}}):
        assert io.read_words(path, **options).values[:, :3].tolist() == expected
    assert io.read_phones(path).word_index.tolist() == [0, 0, 1, 1, 2, 2, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([" A", " well", "-known", " 1", ",000", ",000"], ["A", "well-known", "1,000,000"]),
        ([" aujourd", "'hui"], ["aujourd'hui"]),
        (["so", "-", "far"], ["so", "-", "far"]),
        ([" OK", " OK", " OK", "今日", "は"], ["OK", "OK", "OK", "今日", "は"]),
    ],
)
def test_whispers_pieces_make_whole_words(file, pieces, words):
    timed = [{"word": piece, "start": n, "end": n + 1} for n, piece in enumerate(pieces)]
    read = io.read_words(file("a.json", {"segments": [{"words": timed}]}))
    assert read.word.tolist() == words
    assert [0, *read.offset] == [*read.onset, len(pieces)]


def test_json_has_one_spelling_of_a_speaker_and_no_word_for_null(file):
    rows = [("a", "Ann"), ("b", "ann."), (None, "Ann")]
    path = file("a.json", [{"word": w, "start": 1, "end": 2, "speaker": s} for w, s in rows])
    with pytest.warns(CortalignWarning, match=r"'ann\.' as 'Ann'"):
        assert io.read_words(path).values[:, ::3].tolist() == [["a", "Ann"], ["b", "Ann"]]


def test_json_with_other_keys_is_refused_until_they_are_named(file):
    path = file("a.json", {"words": [{"w": w, "text": w, "t0": a, "t1": b} for w, a, b in TIMED]})
    with pytest.raises(ValueError, match="no times under 'start'; its first entry has w, text, t0"):
        io.read_words(path)
    named = io.read_words(path, columns={"onset": "t0", "offset": "t1"})
    assert named.values[:, :3].tolist() == TIMED


@pytest.mark.parametrize("name", ["a.tsv", "a.ctm"])
def test_a_word_may_have_no_duration(file, name):
    text = f"word\tonset\tduration\na\t{4 / 3}\t0\n" if name == "a.tsv" else f"f 1 {4 / 3} 0 a\n"
    assert io.read_words(file(name, text)).offset[0] == 4 / 3


def test_markers_of_one_sample_are_not_too_short(file):
    text = "onset\tduration\tword\n1\t0.001\ta\n1.4\t0.001\tb\n"
    assert len(io.read_words(file("a.tsv", text))) == 2


@pytest.mark.filterwarnings("ignore:.*has no offset or duration")
@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "word,start,end\na,1,1.4\nb,2,2.4\n", {"unit": "ms"}, "would last 0.0004 s"),
        ("a.txt", "1 1.4 a\n", {"unit": "samples", "fs": 16_000}, "would last 2.5e-05 s"),
        ("a.csv", "word,start,dur_ms\na,1,0.4\nb,2,0.3\n", {}, "would last"),
        ("a.csv", "word,start\na,1\nb,1.4\n", {"unit": "ms"}, "would lie 0.0004 s apart"),
        ("a.csv", "word,start\na,1000\nb,1400\n", {}, "would lie 400 s apart"),
        ("a.csv", "text,start,end\nall of it,1000,2500\n", {}, "would last"),
        ("a.csv", "word,start,end\na,0:00:01:12,0:00:02:00\n", {}, "line 2.*not a time"),
        ("a.csv", "word,start,end\na,1:75,1:80\n", {}, "not a time"),
        ("a.csv", "0,1.0,1.4,a\n1,1.5,1.9,b\n", {}, "no header"),
        ("a.csv", "Ann,1.0,1.4,a\nBo,1.5,1.9,b\n", {}, "no header"),
        ("a.txt", "default\t\t1.0\t1.4\t\n", {}, "nothing in its column"),
        ("a.csv", "tmin,tier,text,tmax\n1,Ann,a,2\n1,gaze,up,2\n", {}, "Choose with tier"),
        ("a.srt", "1\n0:01,0 --> 0:0x\nhi\n", {}, "line 2: expected times"),
        ("a.srt", "1\n0:01,0 --> 0:02,0\nhi\n\nthere\n", {}, "line 5.*no cue"),
        ("a.srt", "1\n0:01,0 --> 0:02,0\nhi\n", {"unit": "ms"}, "states the unit"),
        ("a.docx", "PK", {}, "not supported. Save its text"),
        ("a.json", "word,start,end", {}, "is not JSON"),
        ("a.json", {"results": []}, {}, "Convert it"),
        ("a.eaf", "word,start,end", {}, "could not be read as an ELAN file"),
        ("a.cha", "word,start,end", {}, "not CHAT"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(file, name, content, options, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}") as caught:
        io.read_words(file(name, content), **options)
    assert "truncated" not in str(caught.value)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("żółć", "cp1250"),
        ("był", "cp1250"),
        ("ťap", "cp1250"),
        ("привет", "cp1251"),
        ("你好", "gbk"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.srt"])
def test_an_8_bit_file_is_ambiguous_until_its_encoding_is_named(file, name, word, encoding):
    text = f"word,start,end\n{word},1,2\n" if name == "a.csv" else f"0:01,0 --> 0:02,0\n{word}\n"
    path, shown = file(name, text, encoding), word.encode(encoding).decode("cp1252", "replace")
    with pytest.raises((CortalignWarning, ValueError), match=f"ambiguous.*{shown}.*encoding="):
        io.read_words(path)
    assert io.read_words(path, encoding=encoding).word.tolist() == [word]
    for wrong in ("utf-8", "no such", "hex"):
        with pytest.raises(ValueError, match="encoding"):
            io.read_words(path, encoding=wrong)


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    return pytest.importorskip("xlsxwriter").Workbook(tmp_path / "a.xlsx"), tmp_path / "a.xlsx"


def test_our_own_workbook_reads_back(workbook):
    labels = ["NA", "-ish", "'=x", "007", "MAR1", 'say"', "a,b", "żółć", "TRUE"]
    words = pd.DataFrame({"word": labels, "onset": np.arange(9) / 3, "offset": 4.0, "speaker": ""})
    io.write_table(path := workbook[1].with_name("b.xlsx"), words)
    pd.testing.assert_frame_equal(io.read_words(path), words)
    assert io.read_table(path, text="word").word.tolist() == labels


def test_a_workbook_with_a_title_times_of_day_and_other_sheets(workbook):
    book, path = workbook
    book.add_worksheet("notes").write_row(0, 0, ["Typed in May"])
    for name, form in [("first", "mm:ss.0"), ("second", "[h]:mm:ss.000")]:
        sheet, style = book.add_worksheet(name), book.add_format({"num_format": form})
        sheet.write(0, 1, "Session 1")
        sheet.write_row(2, 1, ["Word", "Start", "End"])
        for row, (word, *times) in enumerate(TIMED, 3):
            sheet.write_row(row, 1, [word, *(time / 86_400 for time in times)], style)
    contacts = book.add_worksheet("contacts")
    contacts.write_row(0, 0, ["name", "x", "y", "z"])
    contacts.write_row(1, 1, [-60, 1, 2])
    contacts.write(1, 0, datetime.date(2020, 3, 1), book.add_format({"num_format": "d-mmm"}))
    faulty = book.add_worksheet("faulty")
    faulty.write_column(0, 0, ["count", 1])
    faulty.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    book.close()
    with pytest.raises(ValueError, match=r"line 3.*DIV/0.*not a number"):
        io.read_table(path, numbers="count")
    for sheet in ("first", "second"):
        assert io.read_words(path, sheet=sheet).values[:, :3].tolist() == TIMED
    for sheet in (None, "third"):
        with pytest.raises(ValueError, match=r"sheet= one of .*'first', 'second'"):
            io.read_words(path, sheet=sheet)
    with pytest.raises(ValueError, match=r"line 2.*is a date"):
        io.read_electrodes(path)
