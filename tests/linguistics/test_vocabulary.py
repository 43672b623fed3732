import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning
from cortalign.linguistics import Lexicon, vocabulary, word_labels, word_types

LEXICON = Lexicon({"we": "W IY1", "can": "K AE1 N", "open": "OW1 P AH0 N"}, {"we": 1})
TEXT = "The can is open and we can go if we can".split()


@given(
    st.lists(st.sampled_from(["b", "B,", "a", "null", "c", "<unk>"]), max_size=30),
    st.sampled_from(["mean", "first"]),
    st.integers(0, 31),
)
def test_types_match_pandas(words, pooling, cut):
    words = ["b", *words]
    features = np.random.default_rng(cut).standard_normal((len(words), 2))
    features[features[:, 0] > 0.5, 1] = np.nan
    table = pd.DataFrame(features).where(np.isfinite(features).all(axis=1)[:, None].repeat(2, 1))
    keys = pd.Series([None if word == "<unk>" else word.lower().strip(",") for word in words])
    expected = table.groupby(keys, sort=False).agg(pooling)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "_CHUNK_VALUES", 8)
        runs = np.split(features, [cut]), [words[:cut], words[cut:]]
        pooled, types = word_types(*runs, pooling=pooling)
    assert types.tolist() == expected.index.tolist()
    np.testing.assert_allclose(pooled, expected)


def test_types_of_several_layers(tmp_path):
    np.save(tmp_path / "layer.npy", np.float32([[1], [5], [2]]))
    layers = {0: np.load(tmp_path / "layer.npy", mmap_mode="r"), 1: np.uint8([255, 1, 255])}
    pooled, _ = word_types(layers, ["a", "b", "a"])
    assert pooled[0].tolist() == [[1.5], [5]] and pooled[1].tolist() == [[255], [1]]
    assert pooled[0].dtype == np.float32


@pytest.mark.parametrize(
    ("features", "words", "error", "message"),
    [
        (np.ones((3, 2)), ["a", "b"], ValueError, "transpose"),
        ({4: np.ones(3)}, ["a", "b"], ValueError, r"features\[4\] has 3 rows"),
        ([np.ones(1), np.ones(1)], ["a", "b"], ValueError, "numbers of runs differ"),
        ([np.inf], ["a"], ValueError, "infinite"),
        ([1], ["sil"], ValueError, "holds no word"),
        ([1, 2], ["a", np.nan], TypeError, "item 1 is nan.*read_words"),
    ],
)
def test_bad_input(features, words, error, message):
    with pytest.raises(error, match=message):
        word_types(features, words)


def test_labels_of_running_text(tagger):
    first, second = word_labels([TEXT, ["{LG}", "Open!"]], lexicon=LEXICON)
    assert first.loc[3].tolist() == ["OW", "P", "AH", "N", "vowel", "diphthong", "ADJ"]
    assert first.part_of_speech[[1, 6]].tolist() == ["VERB", "VERB"]
    assert first.loc[5].isna().tolist() == [False, False, True, True, False, False, False]
    assert first.loc[0].notna().tolist() == [False] * 6 + [True]
    assert second.loc[0].isna().all() and second.phoneme_1[1] == "OW"
    assert word_labels([], lexicon=LEXICON).shape == (0, 7)


def test_types_take_their_commonest_tag_in_the_text(tagger):
    text = "They walk home . I took a walk . It was a long walk .".split()
    assert word_labels(text, lexicon=LEXICON).part_of_speech[1] == "VERB"
    tags = word_labels(["Walk", "absent"], text=text, lexicon=LEXICON).part_of_speech
    assert tags[0] == "NOUN" and pd.isna(tags[1])


def test_a_list_of_types_is_not_taken_for_a_text(tagger):
    with pytest.warns(CortalignWarning, match="Pass the transcript as text"):
        assert len(word_labels([f"w{i}" for i in range(101)], lexicon=LEXICON)) == 101
