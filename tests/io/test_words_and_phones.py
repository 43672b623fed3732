import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning, io

WORDS = [(0.5, 1.0, "Hi"), (1.0, 1.25, ""), (1.25, 2.0, "None")]
PHONES = [(0.5, 0.75, "HH"), (0.75, 1.0, "AY1"), (1.0, 1.25, "sil"), (1.25, 2.0, "N")]
EXPECTED = [["Hi", 0.5, 1.0, ""], ["None", 1.25, 2.0, ""]]


def grid(*tiers):
    """A TextGrid in Praat's short form, from (name, intervals) pairs."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', 0, 9, "<exists>", len(tiers)]
    for name, intervals in tiers:
        lines += ['"IntervalTier"', f'"{name}"', 0, 9, len(intervals)]
        lines += [part for start, end, text in intervals for part in (start, end, f'"{text}"')]
    return "\n".join(map(str, lines)) + "\n"


@pytest.fixture
def file(tmp_path):
    def write(name, content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


JSON_WORDS = [{"word": " Hi", "start": 0.5, "end": 1}, {"word": " None", "start": 1.25, "end": 2}]
SAME_WORDS = [
    ("a.TextGrid", grid(("phones", PHONES), ("words", WORDS)), {}),
    ("a.txt", grid(("anything", WORDS)), {}),
    ("a.csv", "word,start,end\nHi,0.5,1\nsp,1,1.25\nNone,1.25,2\n", {}),
    ("a.tsv", "onset\toffset\titem\n0.5\t1\tHi\n1.25\t2\tNone\n", {}),
    ("a.tsv", "onset\tduration\ttrial_type\n0.5\t0.5\tHi\n1.25\t0.75\tNone\n", {}),
    ("a.csv", "Word,Start Time (ms),dur_s\nHi,500,0.5\nNone,1250,0.75\n", {}),
    ("a.csv", "word,start,end\nHi,500,1000\nNone,1250,2000\n", {"unit": "ms"}),
    (
        "a.csv",
        "w,a,b\nHi,0.5,1\nNone,1.25,2\n",
        {"columns": {"word": "w", "onset": "a", "offset": "b"}},
    ),
    ("a.csv", "word_idx,word,start,end\n0,Hi,0.5,1\n0,Hi,0.5,1\n1,None,1.25,2\n", {}),
    ("a.csv", "word,start,end\nHi,10.5,11\nNone,11.25,12\n", {"clock_offset": -10}),
    ("a.wrd", "8000 16000 Hi\n20000 32000 None\n", {"unit": "samples", "fs": 16_000}),
    ("a.txt", "0.5\t1.0\tHi\n1.0\t1.25\t\n1.25\t2.0\tNone\n", {}),
    ("a.ctm", ";; note\nrec 1 0.5 0.5 Hi;tag 0.9\nrec 1 1.25 0.75 None(2) 0.8\n", {}),
    ("a.json", {"segments": [{"text": "Hi None", "words": JSON_WORDS}]}, {}),
    ("a.json", {"words": JSON_WORDS}, {}),
]


@pytest.mark.parametrize(("name", "content", "options"), SAME_WORDS)
def test_every_format_gives_the_same_table(file, name, content, options):
    words = io.read_words(file(name, content), **options)
    assert list(words) == ["word", "onset", "offset", "speaker"]
    assert words.values.tolist() == EXPECTED
    assert words.index.tolist() == [0, 1]


def test_textgrid_times_are_exact(file):
    intervals = [("-0.5", "-0", "a"), ("-0", "5e-05", "ə"), ("5e-05", 1, 'say""!""1')]
    words = io.read_words(file("a.TextGrid", grid(("words", intervals)), "utf-16"))
    assert words.values[:, :3].tolist() == [["a", -0.5, 0], ["ə", 0, 5e-05], ['say"!"1', 5e-05, 1]]


@pytest.mark.parametrize(
    ("word_tier", "phone_tier", "speaker"),
    [
        ("word", "phone", ""),
        ("Words", "Phones", ""),
        ("ORT-MAU", "MAU", ""),
        ("Ann-Marie - words", "Ann-Marie - phones", "Ann-Marie"),
        ("words@Bo", "phones@Bo", "Bo"),
    ],
)
def test_tiers_are_found_by_their_usual_names(file, word_tier, phone_tier, speaker):
    path = file("a.TextGrid", grid((word_tier, WORDS), ("non-words", WORDS), (phone_tier, PHONES)))
    assert io.read_words(path).speaker.tolist() == [speaker] * 2
    assert io.read_phones(path).values.tolist() == [
        ["HH", 0.5, 0.75, speaker, "Hi", 0],
        ["AY1", 0.75, 1.0, speaker, "Hi", 0],
        ["N", 1.25, 2.0, speaker, "None", 1],
    ]


def test_speakers_are_merged_in_time_and_keep_their_own_phones(file):
    ann, bo = [(1, 2, "a"), (5, 6, "c")], [(3, 4, "b"), (5, 6, "d")]
    tiers = [("Ann - words", ann), ("Ann - phones", ann), ("Bo - words", bo), ("Bo - phones", bo)]
    path = file("a.TextGrid", grid(*tiers))
    words, phones = io.read_words(path), io.read_phones(path)
    assert words.word.tolist() == phones.word.tolist() == phones.phone.tolist() == list("abcd")
    assert words.speaker.tolist() == ["Ann", "Bo", "Ann", "Bo"]
    by_name = io.read_words(file("b.TextGrid", grid(("Ann", ann), ("Bo", bo))), tier=["Ann", 2])
    pd.testing.assert_frame_equal(by_name, words)


def test_two_tiers_of_one_name_need_a_choice(file):
    path = file("a.TextGrid", grid(("words", WORDS[:1]), ("words", WORDS), ("phones", PHONES)))
    for choice in (None, "words", 4):
        with pytest.raises(ValueError, match=r"1: 'words', 2: 'words', 3: 'phones'. Choose with"):
            io.read_words(path, tier=choice)
    assert io.read_words(path, tier=2).values.tolist() == EXPECTED
    with pytest.warns(CortalignWarning, match="join_phones"):
        assert (io.read_phones(path).word_index == -1).all()


def test_silences_and_tags_are_not_words(file):
    labels = ["", "sil", "sp", "spn", "<unk>", "{NS}", "{LG}", "[laughter]", "null", "None", "NA"]
    rows = "".join(f"{label}\t{i}\t{i + 1}\n" for i, label in enumerate(labels))
    with pytest.warns(CortalignWarning, match=r"Left out 2 .* unknown words"):
        words = io.read_words(file("a.tsv", "word\tstart\tend\n" + rows))
    assert words.word.tolist() == ["null", "None", "NA"]
    assert words.attrs["left_out"] == dict.fromkeys(labels[3:8], 1)


def test_rows_keep_their_order_and_may_lack_times(file):
    words = io.read_words(file("a.csv", "word,start,end\nb,2,3\na,1,2\nc,,\nc,n/a,n/a\n"))
    np.testing.assert_array_equal(words.onset, [2, 1, np.nan, np.nan])
    with pytest.warns(CortalignWarning, match="no offset or duration"):
        assert io.read_words(file("b.csv", "word,onset\na,1\n")).offset.isna().all()


def test_the_montreal_aligners_csv(file):
    path = file(
        "a.csv",
        "Begin,End,Label,Type,Speaker\n0,1,hi,words,Ann\n0,1,oh,words,Bo\n"
        "0,1,OW1,phones,Bo\n0,0.5,HH,phones,Ann\n",
    )
    assert io.read_words(path).values.tolist() == [["hi", 0, 1, "Ann"], ["oh", 0, 1, "Bo"]]
    assert io.read_phones(path).word.tolist() == ["oh", "hi"]


def test_a_slip_in_a_name_does_not_make_another_speaker(file):
    path = file("a.csv", "word,start,end,speaker\na,0,1,ann.\nb,1,2,Ann\nc,2,3,Ann\nd,3,4,Bo\n")
    with pytest.warns(CortalignWarning, match=r"read 'ann\.' as 'Ann'"):
        assert io.read_words(path).speaker.tolist() == ["Ann", "Ann", "Ann", "Bo"]


def test_a_type_column_never_drops_rows_unasked(file):
    path = file("a.csv", "word,start,end,type\ncat,0,1,word\nblick,1,2,nonword\ndog,2,3,word\n")
    with pytest.raises(ValueError, match=r"'nonword'. Choose"):
        io.read_words(path)
    words = io.read_words(path, tier=["word", "nonword"])
    assert (words.word.tolist(), set(words.speaker)) == (["cat", "blick", "dog"], {""})


def test_whisperx_speakers_and_untimed_words(file):
    segment = {"speaker": "S0", "words": [{"word": "in", "start": 1, "end": 2, "speaker": "S1"}]}
    segment["words"].append({"word": "1984"})
    words = io.read_words(file("a.json", {"segments": [segment], "word_segments": []}))
    assert words[["word", "speaker"]].values.tolist() == [["in", "S1"], ["1984", "S0"]]
    assert np.isnan(words.onset[1])


def test_gentle(file):
    phones = [{"phone": "hh_B", "duration": 0.1}, {"phone": "ay_E", "duration": 0.2}]
    words = [
        {"word": "Um", "case": "not-found-in-audio"},
        {"word": "Hi", "alignedWord": "hi", "start": 1, "end": 1.3, "phones": phones},
    ]
    path = file("a.json", {"transcript": "Um Hi", "words": words})
    assert io.read_words(path).word.tolist() == ["Um", "Hi"]
    assert io.read_phones(path).values.tolist() == [
        ["HH", 1, 1.1, "", "Hi", 1],
        ["AY", 1.1, 1.3, "", "Hi", 1],
    ]


def test_a_file_of_silence_gives_empty_tables(file):
    path = file("a.TextGrid", grid(("words", [(0, 9, "")]), ("phones", [])))
    assert io.read_words(path).shape == (0, 4)
    assert io.read_phones(path).shape == (0, 6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.TextGrid", "", "is empty"),
        ("a.TextGrid", "word,start,end\n", "not a TextGrid"),
        ("a.TextGrid", grid(("words", WORDS))[:-4], "truncated"),
        ("a.TextGrid", grid(("words", WORDS)) + '2\n3\n"x"', "follows what should be the last"),
        ("a.TextGrid", grid(("words", [("0,5", 1, "a")])), "decimal comma"),
        ("a.TextGrid", grid(("phones", PHONES)), "no word tier"),
        ("a.json", json.dumps({"words": JSON_WORDS})[:-9], "truncated"),
        ("a.json", {"name": "x"}, "JSON of Whisper"),
        ("a.json", {"segments": [{"text": "Hi"}]}, "word_timestamps=True"),
        ("a.ctm", "rec 1 0.5 0.5 Hi\nrec 1 1.2", "line 2.*truncated"),
        ("a.csv", "word,start,end\nHi,500,800\n", "unit='ms'"),
        ("a.csv", "word,start,end\nHi,5,0.3\n", "impossible"),
        ("a.csv", "word,start,end\n,0,1\n", "nothing in its column"),
        ("a.csv", "Phones,start,end\nHH,0,1\n", "use read_phones"),
    ],
)
def test_bad_files_name_the_file_and_the_cause(file, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        io.read_words(file(name, content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "samples"}, "go together"),
        ({"fs": 512}, "go together"),
        ({"unit": "min"}, "unit must be one of"),
        ({"columns": {"start": "a"}}, "columns must be a dict from any of word, onset"),
        ({"clock_offset": np.nan}, "clock_offset must be finite"),
    ],
)
def test_bad_options(file, options, message):
    with pytest.raises(ValueError, match=message):
        io.read_words(file("a.csv", "word,start,end\nHi,0,1\n"), **options)


@given(
    st.lists(
        st.tuples(
            st.text('ab"!é1', min_size=1),
            st.floats(-5, 50).map(lambda time: round(time, 7)),
            st.sampled_from([1e-5, 0.1, 3.0]),
            st.sampled_from(["", "Ann", 'B "o"']),
        ),
        min_size=1,
    )
)
def test_a_written_textgrid_reads_back_overlaps_included(tmp_path_factory, rows):
    words = pd.DataFrame(rows, columns=["word", "onset", "offset", "speaker"])
    words["offset"] = (words.onset + words.offset).round(7)
    path = tmp_path_factory.mktemp("grid") / "a.TextGrid"
    io.write_textgrid(path, words, words.rename(columns={"word": "phone"}))
    assert sorted(io.read_words(path).values.tolist()) == sorted(words.values.tolist())
    assert sorted(io.read_phones(path).values[:, :4].tolist()) == sorted(words.values.tolist())


def test_written_tiers_cover_the_audio_without_gaps(tmp_path):
    words = pd.DataFrame({"word": ["a", "b"], "onset": [0.1, 0.3], "offset": [0.1 + 0.2, 1]})
    io.write_textgrid(tmp_path / "a.TextGrid", words, duration=5)
    text = (tmp_path / "a.TextGrid").read_text()
    edges = np.array(re.findall(r"xm.. = (.*)", text), float).reshape(-1, 2)
    np.testing.assert_allclose(edges, [[0, 5], [0, 5], [0, 0.1], [0.1, 0.3], [0.3, 1], [1, 5]])
    assert (edges[3:, 0] == edges[2:-1, 1]).all()


def test_untimed_words_are_written_as_points(tmp_path):
    words = pd.DataFrame({"word": list("abc"), "onset": [1, None, None], "offset": [2, None, None]})
    with pytest.warns(CortalignWarning, match="b, c lack"):
        io.write_textgrid(tmp_path / "a.TextGrid", words)
    assert re.search(r'number = 2.0\s+mark = "b c"', (tmp_path / "a.TextGrid").read_text())
    assert io.read_words(tmp_path / "a.TextGrid").word.tolist() == ["a"]


def test_a_corrected_textgrid_is_not_overwritten(file):
    path = file("a.TextGrid", grid(("words", WORDS)))
    first = io.read_words(path)[:1]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        io.write_textgrid(path, first)
    assert len(io.read_words(path)) == 2
    io.write_textgrid(path, first, overwrite=True)
    assert len(io.read_words(path)) == 1


def plain_intervals(path, tier):
    """Read a tier line by line, which is enough for these files."""
    data = path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xfe\xff", b"\xff\xfe") else "utf-8")
    text = re.sub(r"intervals \[\d+\]:?|(name|xmin|xmax|text) = ", "", text)
    (part,) = (p for p in text.split('"IntervalTier"') if re.match(rf'\s*"{tier}s?"', p))
    found = re.findall(r'(\S+)\s+(\S+)\s+"(.*)"', part.split('"TextTier"')[0])
    silent = ("", "sp", "sil", "spn", "ns", "{NS}")
    return [[text.strip("\x1a"), float(a), float(b)] for a, b, text in found if text not in silent]


def test_real_textgrids(real_data):
    unusual = ("michaeland", "vietnamese", "all_tiers", "bobby_words_with")
    paths = real_data.glob("alignments/*/*.[Tt]ext[Gg]rid")
    paths = [path for path in paths if not path.name.startswith(unusual)]
    assert len(paths) == 15
    for path in paths:
        if not path.name.startswith("bobby_phones"):
            words = io.read_words(path)
            assert words.values[:, :3].tolist() == plain_intervals(path, "word")
        if not path.name.startswith("bobby_words"):
            phones = io.read_phones(path)
            assert phones.values[:, :3].tolist() == plain_intervals(path, "phone")
        if not path.name.startswith("bobby"):
            assert phones.word_index.min() == 0
            assert (words.onset[phones.word_index].to_numpy() <= phones.onset + 1e-6).all()


@pytest.mark.parametrize(
    ("name", "tier", "count"),
    [
        ("mfa/michaelandsickmichael.TextGrid", [1, 2], 7),
        ("mfa/michaelandsickmichael_short_tg.TextGrid", [1, 2], 7),
        ("mfa/vietnamese.TextGrid", None, 1),
        ("praatio/all_tiers_have_the_same_name.TextGrid", 3, 1),
        ("praatio/bobby_words_with_newlines.TextGrid", None, 4),
        ("praatio/bobby_words_with_newlines_longfile.TextGrid", None, 4),
        ("ds003688_dutch/sound_annotation_sentences.tsv", None, 67),
        ("ds003688_dutch/sound_annotation_syllables.tsv", None, 611),
        ("ctm/lvc_hyp.ctm", None, 1725),
    ],
)
def test_unusual_real_files(real_data, name, tier, count):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Most labels .* hold spaces")
        assert len(io.read_words(real_data / "alignments" / name, tier=tier)) == count


@pytest.mark.parametrize("table", ["spectral", "gpt2-xl", "syntactic"])
def test_real_podcast_tables(real_data, table):
    words = io.read_words(real_data / "podcast" / "stimuli" / table / "transcript.tsv")
    assert len(words) == 5136
    assert (words.onset.diff() < 0).sum() == 19


def test_real_phones_join_their_words(real_data):
    path = real_data / "speech" / "librispeech_alignments.tsv.gz"
    plain = pd.read_csv(path, sep="\t", keep_default_na=False)
    is_word = plain.tier == "word"
    assert io.read_words(path).word.tolist() == plain.label[is_word].tolist()
    assert io.read_phones(path).word_index.tolist() == (is_word.cumsum() - 1)[~is_word].tolist()

    folder = real_data / "alignments" / "ds003688_dutch"
    words = io.read_words(folder / "sound_annotation_words.tsv")
    phones = io.join_phones(io.read_phones(folder / "sound_annotation_phonemes.tsv"), words)
    assert (len(words), len(phones)) == (446, 1456)
    # These two lie in pauses of the word table.
    assert np.flatnonzero(phones.word_index < 0).tolist() == [42, 1293]


def test_a_list_of_files_is_a_list_of_runs(tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for path in paths:
        path.write_text(f"1 2 {path.stem}\n")
    runs = io.read_words(paths, clock_offset=[0, 10])
    assert [(run.word[0], run.onset[0]) for run in runs] == [("a", 1), ("b", 11)]
    assert [run.onset[0] for run in io.read_phones(paths, clock_offset=5)] == [6, 6]
    with pytest.raises(ValueError, match="clock_offset has 1 items, but path has 2 runs"):
        io.read_words(paths, clock_offset=[0])
