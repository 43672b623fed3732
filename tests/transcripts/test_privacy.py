import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca

FS = 100


def table(text):
    """Word i lasts from i + 0.25 to i + 0.75 s."""
    words = text.split() if isinstance(text, str) else text
    onsets = np.arange(len(words)) + 0.25
    return pd.DataFrame({"word": words, "onset": onsets, "offset": onsets + 0.5, "speaker": "A"})


def clean(words, **options):
    return ca.transcripts.deidentify(np.ones(len(words) * FS), words, fs=FS, **options)


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        *[("Anna", form) for form in ["anna", "ANNA!", "“Anna,”", "Anna's", "Anna’s", "Annas"]],
        *[("Anna", form) for form in ["Anna'll", "and/Anna", "Anna-like", "[Anna]", "anna2"]],
        *[("Anna", form) for form in ["A N N A", "A-N-N-A", "DrAnna", "An\u200bna", "ＡＮＮＡ"]],
        *[
            ("Anna Jones", form)
            for form in ["Anna Jones", "Anna", "Joneses", "Jones'", "AnnaJones"]
        ],
        *[("O'Neil", form) for form in ["O’Neil", "ONeil", "O Neil"]],
        *[("Zoë", form) for form in ["Zoe", "Zoe\u0308", "ZOË"]],
        ("Anna's", "Anna"),
        ("Mary-Lou", "Mary Lou"),
        ("Иван", "иван,"),
        ("555 0100", "555-0100"),
    ],
)
def test_every_form_of_a_name_goes(name, mention):
    count = len(mention.split())
    result = clean(table(f"we met {mention} today"), names=name)
    assert list(result.words.word) == ["we", "met", *["[removed]"] * count, "today"]
    assert list(result.words.onset.isna()) == [False, False, *[True] * count, False]
    silent = np.zeros((count + 3, FS), dtype=bool)
    silent[2:-1, 5:95] = True
    np.testing.assert_array_equal(result.audio == 0, silent.ravel())


def test_ordinary_words_stay():
    result = clean(
        table("Don don't abandon one of the Bay of Fundy"), names=["Don", "Bay of Fundy"]
    )
    assert (
        " ".join(result.words.word).replace("[removed]", "_") == "_ don't abandon one of the _ _ _"
    )
    whole = clean(table("new shoes in New York"), names="New York", each_part=False)
    assert list(whole.words.word) == ["new", "shoes", "in", "[removed]", "[removed]"]


def test_absent_and_similar_names_are_reported():
    pytest.importorskip("pocketsphinx")
    with pytest.warns(ca.CortalignWarning) as caught:
        result = clean(table("Mark met Marc at the market in Markham"), names=["Mark", "Omar"])
    absent, removed, kept = (str(warning.message) for warning in caught)
    assert "not in the transcript: Omar." in absent
    assert "removed too: Marc, Markham." in removed
    assert "were kept: market." in kept
    assert result.words.onset.isna().tolist() == [1, 0, 1, 0, 0, 0, 0, 1]


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
@pytest.mark.parametrize("case", [str, str.lower, str.upper])
@pytest.mark.parametrize(
    "pair",
    "Jon John,Sean Shawn,Shaun Sean,Ann Anne,Sara Sarah,Erik Eric,Jeff Geoff,Lee Leigh,Ian Iain,"
    "Catherine Katherine,Steven Stephen,Zak Zack,Amy Aimee,Anna Hanna,Smith Smyth,Ali Aly,"
    "Carl Karl,Mohammed Muhammad,Phil Fil,Ana Anna".split(","),
)
def test_another_spelling_of_a_name_goes(pair, case):
    pytest.importorskip("pocketsphinx")
    for name, spelling in (pair.split(), pair.split()[::-1]):
        words = table(case(f"We soon met an old friend, {spelling} and {spelling}'s son"))
        result = clean(words, names=name)
        assert np.flatnonzero(result.words.onset.isna()).tolist() == [6, 8]
        assert not result.audio[625:675].any()


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_with_no_dictionary_more_goes_and_words_can_be_spared(monkeypatch):
    def missing():
        raise ImportError

    monkeypatch.setattr("cortalign.transcripts.names.cmu_dictionary", missing)
    result = clean(table("shawn met the son"), names="Sean", spare="son")
    assert list(result.words.word) == ["[removed]", "met", "the", "son"]


@pytest.mark.parametrize("label", "asmith SmithA annas A.S. AS_01 pt-smit asmyth ann4smith".split())
def test_a_speakers_label_that_is_made_from_a_name_goes(label):
    words = table("hi Anna bye").assign(speaker=[label, "patient", "A"])
    assert list(clean(words, names="Anna Smith").words.speaker) == ["speaker1", "patient", "A"]


def read(tmp_path, words, **options):
    words.to_csv(tmp_path / "a.csv", index=False)
    return ca.io.read_words(tmp_path / "a.csv", **options)


@pytest.mark.filterwarnings("ignore:Left out 1 intervals")
@pytest.mark.parametrize(
    "tag", ["[Anna]", "<Anna>", "{anna}", "[Anna laughs]", "++ANNA++", "<unk>"]
)
def test_a_name_in_a_tag_that_the_reader_left_out_is_blanked(tmp_path, tag):
    words, audio = read(tmp_path, table(["[cough]", "hi", tag, "Anna", "bye"])), np.ones(9 * FS)
    later = words.assign(onset=1.001 * words.onset + 2, offset=1.001 * words.offset + 2)
    for rows, shift in ((words, 0), (later, 2)):
        result = ca.transcripts.deidentify(audio, rows, fs=FS, names="Anna", margin=0)
        expected = np.array([[2.25, 2.75], [3.25, 3.75]]) + shift
        np.testing.assert_allclose(result.blanked, expected, atol=0.01)
        assert b"anna" not in pickle.dumps(result).lower()
    with pytest.raises(ValueError, match="left out as tags"):
        ca.transcripts.deidentify(audio, words[1:], fs=FS, names="Anna")


@pytest.mark.parametrize("offset", [0.6, 2.0, -1.3, 4.5])
def test_words_on_another_clock_are_refused(tmp_path, sample, offset):
    words = read(tmp_path, sample.words[20:400], clock_offset=offset)
    options = {"fs": sample.fs, "names": sample.words.word[100]}
    for rows in (words, pd.DataFrame(words.to_dict())):
        with pytest.raises(ValueError, match="may stay audible"):
            ca.transcripts.deidentify(sample.audio, rows, **options)
    moved = np.roll(sample.audio, round(offset * sample.fs))
    assert len(ca.transcripts.deidentify(moved, words, **options).blanked)


def test_a_clock_offset_that_the_audio_cannot_confirm_is_refused(tmp_path):
    words = read(tmp_path, table("hi Anna bye"), clock_offset=-0.7)
    with pytest.raises(ValueError, match=r"clock_offset=-0\.7"):
        clean(words, names="Anna")
    assert len(clean(words, names="Anna", check_clock=False).blanked) == 1


@pytest.mark.parametrize("background", [0, 1e-3])
def test_each_blanked_stretch_must_have_held_sound(rng, background):
    audio = rng.normal(size=24_000) * np.repeat([1, background, 1], 8000)
    with pytest.raises(ValueError, match=r"silent at 1\.1–1\.9 s"):
        ca.transcripts.deidentify(audio, table("hi Anna bye"), fs=8000, names="Anna", margin=0.15)
    with pytest.warns(ca.CortalignWarning, match="held no sound"):
        ca.transcripts.deidentify(audio, table("hi"), fs=8000, intervals=(1.2, 1.8))


@pytest.mark.parametrize(
    ("row", "times", "blanked"),
    [
        (2, (np.nan, np.nan), (1.05, 3.95)),
        (2, (2.25, np.nan), (1.05, 3.95)),
        (2, (2.5, 2.5), (1.05, 3.95)),
        (0, (np.nan, np.nan), (0, 1.95)),
        (4, (np.nan, np.nan), (3.05, 5)),
    ],
)
def test_a_name_with_no_time_is_blanked_through_its_neighbours(row, times, blanked):
    words = table("one two three four five")
    words.loc[row, ["word", "onset", "offset"]] = ["Anna", *times]
    with pytest.warns(ca.CortalignWarning, match="have no time"):
        result = clean(words, names="Anna")
    np.testing.assert_allclose(result.blanked, [blanked])
    assert not result.audio[round(blanked[0] * FS) : round(blanked[1] * FS)].any()


def test_an_interval_takes_every_word_that_may_reach_into_it():
    words = table("one two three four five six")
    words.loc[2, ["onset", "offset"]] = np.nan
    result = clean(words, intervals=[(1.7, 3.1)], margin=0)
    assert list(result.words.word) == ["one", "[removed]", "[removed]", "four", "five", "six"]
    np.testing.assert_allclose(result.blanked, [(1.25, 3.1)])
    assert result == clean(words, intervals=pd.DataFrame({"offset": [3.1], "onset": 1.7}), margin=0)


@pytest.mark.parametrize("columns", [[], ["word"], ["word_index"], ["word", "word_index"]])
def test_the_phones_of_a_name_go_and_no_others(sample, columns):
    phones = sample.phones[["phone", "onset", "offset", *columns]]
    result = ca.transcripts.deidentify(
        sample.audio, sample.words, fs=sample.fs, names="January", phones=phones
    )
    expected = phones[sample.phones.word != "January"].reset_index(drop=True)
    pd.testing.assert_frame_equal(result.phones, expected)
    assert len(expected) < len(phones)


def test_no_trace_of_a_name_is_left_anywhere():
    words = table("hello Anna").assign(speaker=["anna_b", "speaker1"], lemma=["hello", "anna"])
    words.index, words.attrs = ["hello", "anna"], {"file": "anna.csv"}
    phones = pd.DataFrame(
        {
            "phone": ["HH", "AE"],
            "onset": 0.3,
            "offset": 0.4,
            "speaker": "anna_b",
            "word": words.word,
        }
    )
    before = words.copy()
    with pytest.warns(ca.CortalignWarning, match="left out: lemma"):
        result = clean(words, names="Anna", phones=phones)
    assert b"anna" not in pickle.dumps(result).lower()
    assert list(result.words.speaker) == ["speaker2", "speaker1"]
    assert result.phones[["phone", "speaker"]].to_numpy().tolist() == [["HH", "speaker2"]]
    pd.testing.assert_frame_equal(words, before)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int16, 0), (np.uint8, 128), (np.float32, 0)])
def test_audio_keeps_its_type_and_channels(dtype, zero):
    audio = np.ones((3 * FS, 2), dtype=dtype)
    result = ca.transcripts.deidentify(audio, table("hi Anna bye"), fs=FS, names="Anna")
    assert (result.audio.dtype, result.audio.shape) == (audio.dtype, audio.shape)
    assert (result.audio[105:195] == zero).all()
    assert (audio == 1).all()


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
@given(st.lists(st.tuples(st.sampled_from(["Anna", "so"]), st.booleans()), min_size=1, max_size=9))
def test_a_name_is_silent_whichever_words_lack_times(rows):
    words = table([word for word, _ in rows])
    words.loc[[untimed for _, untimed in rows], ["onset", "offset"]] = np.nan
    audio = clean(words, names="Anna", margin=0).audio.reshape(-1, FS)
    assert not audio[(words.word == "Anna").to_numpy(), 25:75].any()


WORDS = table("hi Anna bye")


def test_audio_can_be_blanked_before_it_is_transcribed():
    result = ca.transcripts.deidentify(np.ones(3 * FS), WORDS[:0], fs=FS, intervals=(1, 2))
    np.testing.assert_array_equal(result.audio, np.repeat([1, 0, 1], FS))


@pytest.mark.parametrize(
    ("words", "options", "error", "message"),
    [
        (WORDS, {"names": []}, ValueError, "nothing to remove"),
        (WORDS, {"names": ["Anna", " "]}, ValueError, "needs a letter or a digit"),
        (WORDS, {"names": [None]}, TypeError, "names must hold strings"),
        (WORDS, {"intervals": [(2, 1)]}, ValueError, "a later offset"),
        (WORDS, {"intervals": [(1, np.nan)]}, ValueError, "a later offset"),
        (WORDS, {"intervals": [(1000, 2000)]}, ValueError, "in seconds"),
        (WORDS, {"intervals": [0, 1, 2]}, ValueError, "pairs"),
        (list(WORDS.word), {}, TypeError, "must be a DataFrame"),
        (WORDS[["word", "onset"]], {}, ValueError, "needs the columns offset"),
        (WORDS.assign(offset=1000 * WORDS.offset), {}, ValueError, "milliseconds"),
        (WORDS.assign(onset=[2, 4, 5], offset=[3, 5, 6]), {}, ValueError, "stay audible"),
        (WORDS.assign(onset=[2, None, 0], offset=[3, None, 1]), {}, ValueError, "stay audible"),
    ],
)
def test_bad_input(words, options, error, message):
    with pytest.raises(error, match=message):
        clean(words, **{"names": "Anna"} | options)
