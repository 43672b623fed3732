import numpy as np
import pandas as pd
import pytest

from cortalign.linguistics import (
    ARPABET,
    Lexicon,
    articulation,
    one_hot_phones,
    part_of_speech,
    symbolic_language,
    symbolic_speech,
)
from cortalign.linguistics.grammar import FINE_CLASSES, _tagger
from cortalign.linguistics.symbolic import PREFIXES, SUFFIXES


def test_arpabet_always_has_its_39_columns():
    table = one_hot_phones(["AH0", "ah1", "AX", "ng", "sil", "spn", "{LG}", None])
    assert tuple(table.columns) == ARPABET and len(ARPABET) == 39
    assert table.idxmax(axis=1)[:4].tolist() == ["AH", "AH", "AH", "NG"]
    assert table.sum(axis=1).tolist() == [1, 1, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("labels", [["s", "S", "e", "E", "2"], ["m", "a1", "a2", "ao1", "ɕ"]])
def test_other_alphabets_keep_case_and_digits(labels):
    assert list(one_hot_phones(labels).columns) == sorted(labels)


def test_articulation():
    assert articulation(["P", "z", "NG", "AY1"]).to_numpy().tolist() == [
        ["bilabial", "stop", "voiceless"],
        ["alveolar", "fricative", "voiced"],
        ["velar", "nasal", "voiced"],
        ["vowel", "diphthong", "vowel"],
    ]
    everything = articulation(ARPABET)
    assert everything.notna().all(axis=None) and everything.nunique().tolist() == [9, 9, 3]
    assert articulation(["sil"]).isna().all(axis=None)
    with pytest.raises(ValueError, match="holds ʁ"):
        articulation(["ʁ"])


def test_articulation_agrees_with_the_dictionarys_own_classes(real_data):
    path = real_data / "lexical" / "cmudict" / "cmudict.phones"
    theirs = pd.read_csv(path, sep="\t", names=["phone", "kind"])
    same = {"lateral": "liquid", "rhotic": "liquid", "glide": "semivowel"}
    same |= {"monophthong": "vowel", "diphthong": "vowel"}
    ours = [same.get(manner, manner) for manner in articulation(theirs["phone"])["manner"]]
    assert ours == theirs["kind"].replace("aspirate", "fricative").tolist()


def test_symbolic_speech_counts_60_indicators_per_word():
    lexicon = Lexicon({"pop": "P AA1 P"}, {"pop": 1})
    first, second = symbolic_speech([["Pop!", "zzz"], ["pop"]], lexicon=lexicon)
    assert first.shape == (2, 60) and np.isnan(first[1]).all()
    assert first[0, ARPABET.index("P")] == 2 and first[0].sum() == 12
    assert first[0, -3:].tolist() == [2, 0, 1]
    np.testing.assert_array_equal(second[0], first[0])
    assert np.isnan(symbolic_speech(["zzz"], lexicon=lexicon)).all()


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_one_tag_per_word(tagger, case):
    words = case('"I don’t {LG} like the old houses, really."').split()
    expected = ["PRON", "VERB", "X", "DET", "ADJ", "NOUN", "ADV"]
    assert np.delete(part_of_speech(words), 3).tolist() == expected
    assert [len(run) for run in part_of_speech([words, [], words[:2]])] == [8, 0, 2]


def test_missing_tagger_data_names_the_download(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    _tagger.cache_clear()
    with pytest.raises(LookupError, match=r"python -m nltk\.downloader"):
        part_of_speech(["word"])


def test_a_sentence_is_not_a_list_of_words():
    with pytest.raises(TypeError, match="sequence of strings"):
        part_of_speech("the old house")


def test_symbolic_language_marks_class_affixes_and_stop_words(tagger):
    assert [len(FINE_CLASSES), len(set(PREFIXES)), len(set(SUFFIXES))] == [17, 30, 44]
    names = np.array([*FINE_CLASSES, *(f"{p}-" for p in PREFIXES), *SUFFIXES, "stop"])
    words = "We don't sing {LG} because Mary is understating the unhappiness.".split()
    assert [" ".join(names[row == 1]) for row in symbolic_language(words)] == [
        "PRON stop",
        "VERB stop",
        "VERB",
        "X",
        "SCONJ stop",
        "PROPN y",
        "AUX stop",
        "VERB under- ing",
        "DET stop",
        "NOUN un- ness",
    ]
    assert symbolic_language([]).shape == (0, 92)


def test_dependencies_add_a_column_each_over_all_runs(tagger):
    words, relations = [["we", "go"], ["go"]], [["nsubj", "ROOT"], ["ROOT"]]
    first, second = symbolic_language(words, dependencies=relations)
    assert first[:, 92:].tolist() == [[0, 1], [1, 0]] and second[:, 92:].tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="each of the 2, 1 words, but has 2"):
        symbolic_language(words, dependencies=relations[0])
    with pytest.raises(ValueError, match="not its head"):
        symbolic_language(["go"] * 400, dependencies=[*map(str, range(400))])
