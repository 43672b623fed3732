import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning, io


def spoken(text):
    words = text.split()
    return pd.DataFrame(
        {"word": words, "onset": range(len(words)), "offset": range(1, len(words) + 1)}
    )


@pytest.mark.filterwarnings("ignore:.*lie in no word")
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6))))
def test_a_phone_joins_a_word_exactly_when_one_spans_it(spans):
    words = pd.DataFrame([("w", a, a + b) for a, b in spans], columns=["word", "onset", "offset"])
    phones = pd.DataFrame({"phone": "p", "onset": np.arange(27.0), "offset": np.arange(1, 28.0)})
    for phone in io.join_phones(phones, words).itertuples():
        spanning = [i for i, (a, b) in enumerate(spans) if a <= phone.onset < a + b]
        assert phone.word_index in (spanning or [-1])


def test_word_index_is_a_position_and_inputs_are_untouched():
    words = spoken("a b c").assign(speaker="Ann").iloc[[2, 1]]
    phones = pd.DataFrame({"phone": list("xyz"), "onset": [0, 1, 2], "offset": [1, 2, 3]})
    joined = io.join_phones(phones, words)
    assert joined[["speaker", "word", "word_index"]].values.tolist() == [
        ["", "", -1],
        ["Ann", "b", 1],
        ["Ann", "c", 0],
    ]
    assert list(phones) == ["phone", "onset", "offset"]


def test_tables_on_different_clocks_are_reported():
    phones = pd.DataFrame({"phone": ["x"], "onset": [100], "offset": [101]})
    with pytest.warns(CortalignWarning, match="1 of 1 phones lie in no word"):
        io.join_phones(phones, spoken("a b"))
    with pytest.raises(ValueError, match="phones needs the columns phone"):
        io.join_phones(spoken("a b"), phones)


def test_split_and_lower_cased_words_get_their_times():
    matched = io.match_words(
        "Well, I don't like well-known Alice’s.", spoken("well i do n't like well known alice s")
    )
    assert matched.word.tolist() == ["Well,", "I", "don't", "like", "well-known", "Alice’s."]
    assert matched.onset.tolist() == [0, 1, 2, 4, 5, 7]
    assert matched.offset.tolist() == [1, 2, 4, 5, 7, 9]


def test_mismatches_are_reported_and_shift_nothing():
    with pytest.warns(CortalignWarning, match=r"1 words with no match.*\(Zyx\).* 1 \(um\)"):
        matched = io.match_words(["The", "Zyx", "cat", "sat"], spoken("the cat um sat"))
    np.testing.assert_array_equal(matched.onset, [0, np.nan, 1, 3])


def test_a_long_transcript_is_matched_across_a_gap_of_an_hour(rng):
    words = rng.integers(0, 3000, 30_000).astype(str)
    kept = np.r_[0:7000, 17_000:30_000]
    with pytest.warns(CortalignWarning, match="10000 words with no match"):
        matched = io.match_words(words, spoken(" ".join(words[kept])))
    np.testing.assert_array_equal(matched.onset[kept], np.arange(20_000))


def test_each_repeat_of_a_story_keeps_its_own_times(rng):
    words = np.tile(rng.permutation(500).astype(str), 3)
    kept = np.flatnonzero(rng.random(1500) > 0.03)
    with pytest.warns(CortalignWarning, match="no match"):
        matched = io.match_words(words, spoken(" ".join(words[kept])))
    np.testing.assert_array_equal(matched.onset[kept], np.arange(len(kept)))


def test_a_real_transcript_with_words_lost_and_split(real_data, rng):
    words = io.read_words(real_data / "podcast" / "stimuli" / "spectral" / "transcript.tsv")
    kept = rng.random(len(words)) > 0.03
    aligned = words[kept].assign(word=words.word.str.lower().str.split("'")).explode("word")
    with pytest.warns(CortalignWarning, match="no match"):
        matched = io.match_words(words.word.tolist(), aligned)
    # Only a word next to its own repeat, as in "I I", is open to doubt.
    assert (matched.onset == words.onset)[kept].mean() > 0.998


def test_a_list_means_runs():
    runs = [spoken("a b"), spoken("c")]
    matched = io.match_words(["A b.", "C!"], runs)
    assert [list(run.word) for run in matched] == [["A", "b."], ["C!"]]
    joined = io.join_phones([run.rename(columns={"word": "phone"}) for run in runs], matched)
    assert [list(run.word) for run in joined] == [["A", "b."], ["C!"]]
    with pytest.raises(ValueError, match="2 runs"):
        io.match_words("A b. C!", runs)
