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


def test_absent_and_misspelled_names_are_reported():
    with pytest.warns(ca.CortalignWarning) as caught:
        clean(table("Katherine met Catherine in Katherineville"), names=["Katherine", "Omar"])
    absent, similar = (str(warning.message) for warning in caught)
    assert "not in the transcript: Omar." in absent
    assert "were kept: catherine, katherineville." in similar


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
