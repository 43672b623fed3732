import pickle
from math import log2

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca
from cortalign.linguistics import Lexicon, cohort, english_lexicon, log_frequency, phonotactics

PRONUNCIATIONS = {"cat": "K AE1 T", "cap": "K AE1 P", "cut": "K AH1 T", "at": "AE1 T"}
COUNTS = {"cat": 3, "cap": 1, "cut": 4, "at": 8}
LEXICON = Lexicon(PRONUNCIATIONS, COUNTS)


def entropy(*counts):
    return -sum(count / sum(counts) * log2(count / sum(counts)) for count in counts)


@pytest.mark.parametrize("phones", [["K", "AE", "T"], "K AE2 T", ("k_B", "ae1_I", "t_E")])
def test_a_worked_example_in_any_spelling_of_arpabet(phones):
    result = cohort(phones, LEXICON)
    np.testing.assert_allclose(result.surprisal, [1, 1, log2(4 / 3)])
    np.testing.assert_allclose(result.entropy, [entropy(3, 1, 4), entropy(3, 1), 0])
    np.testing.assert_allclose(phonotactics(phones, LEXICON), [1, 1, log2(12 / 11)])
    assert result.to_frame()["phone"].tolist() == ["K", "AE", "T"]


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from("aAb2"), min_size=1, max_size=4), st.integers(1, 10**6)),
        min_size=1,
        max_size=15,
    )
)
def test_measures_equal_their_definitions_in_any_alphabet(entries):
    lexicon = Lexicon(*({f"w{i}": entry[k] for i, entry in enumerate(entries)} for k in (0, 1)))
    word = entries[0][0]
    pairs = [(a, b, n) for w, n in entries for a, b in zip(["#", *w], w, strict=False)]
    result, bits = cohort(word, lexicon), phonotactics(word, lexicon)
    for i, (context, phone) in enumerate(zip(["#", *word], word, strict=False)):
        before, after = ([n for w, n in entries if w[:k] == word[:k]] for k in (i, i + 1))
        assert result.surprisal[i] == pytest.approx(-log2(sum(after) / sum(before)))
        assert result.entropy[i] == pytest.approx(entropy(*after))
        pair = sum(n for a, b, n in pairs if (a, b) == (context, phone))
        assert bits[i] == pytest.approx(-log2(pair / sum(n for a, _, n in pairs if a == context)))


@pytest.mark.parametrize(
    "variants", [["R IY1 D", "R EH1 D", "R EH2 D"], [("R", "IY", "D"), ["R", "EH", "D"]]]
)
def test_variants_share_a_count_and_are_one_word_while_homophones_are_two(variants):
    lexicon = Lexicon({"read": variants, "red": "R EH D"}, {"read": 4, "red": 2})
    result = cohort("R EH D", lexicon)
    np.testing.assert_allclose(result.surprisal, [0, log2(6 / 4), 0])
    np.testing.assert_allclose(result.entropy, [entropy(4, 2), 1, 1])


def test_what_the_lexicon_lacks_is_nan():
    lexicon = Lexicon(PRONUNCIATIONS | {"cab": "K AE B"}, COUNTS | {"cab": 0})
    result = cohort("K AE B Z", lexicon)
    assert np.isnan(result.surprisal).tolist() == [False, False, True, True]
    assert np.isnan(result.entropy).tolist() == [False, False, True, True]
    assert np.isnan(phonotactics("K AE B", lexicon)).tolist() == [False, False, True]
    assert np.isnan(log_frequency(["cab", "dog", "", None], lexicon)).all()
    assert cohort([], lexicon).surprisal.shape == (0,)


def test_words_are_found_whatever_their_case_and_punctuation():
    counts = {"Cat": 4, "cat": 6, "don't": 100, "'em": 1, "em": 10, "café": 1, "unk": 878}
    lexicon = Lexicon(PRONUNCIATIONS, pd.Series(counts))
    words = ["“CAT,”", "'cat'", "Don’t!", "'em.", "em", "cafe\u0301", "<unk>"]
    np.testing.assert_allclose(log_frequency(words, lexicon), [7, 7, 8, 6, 7, 6, np.nan])
    assert lexicon.pronounce("Cat?") == ("K", "AE", "T") and lexicon.pronounce("dog") == ()
    assert pickle.loads(pickle.dumps(lexicon)).frequencies == lexicon.frequencies


def test_the_pieces_of_contractions_are_rejoined():
    pieces = {"don": 30, "didn": 10, "t": 50, "can": 25, "you": 60, "we": 20, "re": 8}
    lexicon = english_lexicon(PRONUNCIATIONS, COUNTS | pieces)
    whole = {"don't": 30, "didn't": 10, "can't": 10, "can": 15}
    whole |= {"you": 54, "you're": 6, "we": 18, "we're": 2}
    assert lexicon.frequencies == COUNTS | whole
    assert pieces["t"] == Lexicon(PRONUNCIATIONS, COUNTS | pieces).frequencies["t"]


def test_a_table_that_has_contractions_is_left_alone():
    counts = COUNTS | {"don't": 9, "don": 2, "didn": 1}
    assert english_lexicon(PRONUNCIATIONS, counts).frequencies == counts


def test_the_default_lexicon_needs_no_download():
    pytest.importorskip("pocketsphinx")
    pytest.importorskip("wordfreq")
    lexicon = english_lexicon()
    the, contraction, rare = log_frequency(["The", "don't", "marmalade"], lexicon)
    assert 8 > the > contraction > 6 > 4 > rare > 2
    assert cohort(lexicon.pronounce("marmalade"), lexicon).entropy[-1] < 0.5


@pytest.mark.filterwarnings("ignore:Skipped line")
def test_the_research_tables(real_data):
    folder = real_data / "lexical"
    subtlex = folder / "SUBTLEXus74286wordstextversion.txt"
    lexicon = english_lexicon(folder / "cmudict" / "cmudict.dict.gz", subtlex)
    assert lexicon.pronunciations["the"] == (("DH", "AH"), ("DH", "IY"))
    assert lexicon.frequencies["don't"] == ca.io.read_subtlex(subtlex)["don"]
    assert not {"s", "t", "don"} & lexicon.frequencies.keys()
    first_phones = [cohort([phone], lexicon).surprisal[0] for phone in ca.linguistics.ARPABET]
    assert np.nansum(np.exp2(np.negative(first_phones))) == pytest.approx(1)


@pytest.mark.parametrize(
    ("pronunciations", "frequencies", "error", "message"),
    [
        ("cmudict.dict", COUNTS, TypeError, "pronunciations must be a mapping"),
        (COUNTS, PRONUNCIATIONS, ValueError, "must give 'cat' some phones"),
        ({"cat": []}, COUNTS, ValueError, "must give 'cat' some phones"),
        ({"cat": ""}, COUNTS, ValueError, "must give 'cat' some phones"),
        ({"cat": [(1, 2)]}, COUNTS, TypeError, "must hold strings"),
        ({"cat": "kat", "at": "at"}, COUNTS, ValueError, "Put spaces between"),
        (PRONUNCIATIONS, {"dog": 1}, ValueError, "No word has both"),
        (PRONUNCIATIONS, {"cat": -2.5}, ValueError, "not logarithms"),
        (PRONUNCIATIONS, {"cat": np.inf}, ValueError, "one finite number"),
        (PRONUNCIATIONS, {"cat": "many"}, TypeError, "values of frequencies"),
        (PRONUNCIATIONS, {np.nan: 1}, TypeError, "keep_default_na"),
    ],
)
def test_bad_input_is_named(pronunciations, frequencies, error, message):
    with pytest.raises(error, match=message):
        Lexicon(pronunciations, frequencies)


def test_a_dictionary_is_not_a_lexicon():
    with pytest.raises(TypeError, match="must be a Lexicon"):
        cohort("K AE T", PRONUNCIATIONS)


def test_words_and_phones_may_come_in_runs():
    first, second = log_frequency([["cat"], ["at", "cut"]], LEXICON)
    np.testing.assert_array_equal([*first, *second], log_frequency(["cat", "at", "cut"], LEXICON))
    for describe in (ca.linguistics.one_hot_phones, ca.linguistics.articulation):
        runs = describe([["K"], ["AE1", "T"]])
        assert [len(run) for run in runs] == [1, 2]
        assert pd.concat(runs, ignore_index=True).equals(describe(["K", "AE1", "T"]))
