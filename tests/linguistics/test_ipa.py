"""English phones in the IPA, and the qualities of vowels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cortalign as ca
from cortalign.linguistics import (
    ARPABET,
    Lexicon,
    articulation,
    cohort,
    one_hot_phones,
    phoneme_labels,
    speech_features,
    symbolic_speech,
)

ALIGNERS_PHONES = (
    "a aj aw aː b bʲ c cʰ cʷ d dʒ dʲ d̪ e ej eː f fʲ h i iː j k kp kʰ kʷ l m mʲ m̩ n n̩ o ow oː p pʰ "
    "pʲ pʷ s t tʃ tʰ tʲ tʷ t̪ u uː v vʲ w z æ ç ð ŋ ɐ ɑ ɑː ɒ ɒː ɔ ɔj ɖ ə əw ɚ ɛ ɛː ɜ ɜː ɝ ɟ ɟʷ ɡ ɡʷ "
    "ɪ ɫ ɫ̩ ɱ ɲ ɹ ɾ ɾʲ ɾ̃ ʃ ʈ ʈʲ ʈʷ ʉ ʉː ʊ ʋ ʎ ʒ ʔ θ"
).split()
WORDS = {
    "cheering": ("t͡ʃ ˈɪ ɹ ɪ ɲ", "CH IH1 R IH0 NG"),
    "ladder": ("l æ ɾ ɚ", "L AE1 D ER0"),
    "latter": ("l æ ɾ ɚ", "L AE1 T ER0"),
    "cute": ("cʰ j ʉː ʔ", "K Y UW1 T"),
    "thought": ("θ ɒː t", "TH AO1 T"),
    "how": ("h aw", "HH AW1"),
}
COUNTS = dict(zip(WORDS, range(1, 7), strict=True))
IN_IPA, IN_ARPABET = (
    Lexicon({word: forms[at] for word, forms in WORDS.items()}, COUNTS) for at in range(2)
)


def features(alphabet, lexicon, groups=("phonemes", "phonotactics", "cohort")):
    words = pd.DataFrame({"word": list(WORDS), "onset": np.arange(6.0), "offset": np.arange(1, 7)})
    rows = [
        (phone, word + at / 10, word + (at + 1) / 10)
        for word, forms in enumerate(WORDS.values())
        for at, phone in enumerate(forms[alphabet].split())
    ]
    phones = pd.DataFrame(rows[::-1], columns=["phone", "onset", "offset"])
    return speech_features(None, words, phones, n_times=600, lexicon=lexicon, groups=groups)


def test_every_phone_of_the_aligners_english_models_is_known():
    assert set(phoneme_labels(ALIGNERS_PHONES)) == set(ARPABET)
    assert articulation(ALIGNERS_PHONES).notna().all(axis=None)
    assert list(one_hot_phones(ALIGNERS_PHONES)) == list(ARPABET)
    assert list(one_hot_phones(ALIGNERS_PHONES, keep_ipa=True)) == sorted(ALIGNERS_PHONES)


@pytest.mark.parametrize(
    ("ipa", "arpabet"),
    [
        ("j iː ʃ ŋ dʒ ð", "Y IY SH NG JH DH"),
        ("b aw t ə", "B AW T AH"),
        ("eɪ oʊ aɪ ɔɪ u: c\u0327 r g", "EY OW AY OY UW HH R G"),
        ("y ey sil", "Y EY sil"),
    ],
)
def test_both_alphabets_are_articulated_alike(ipa, arpabet):
    assert articulation(ipa.split(), vowels=True).equals(articulation(arpabet.split(), vowels=True))


@pytest.mark.parametrize("phones", ["ʃ a t y ʁ ɑ̃", "ɾ e a l o", "θ ð x ɾ β ɣ a e", "ʃ a"])
def test_other_languages_keep_their_symbols(phones):
    assert list(phoneme_labels(phones.split())) == phones.split()


def test_a_front_rounded_vowel_is_not_taken_for_the_arpabets_glide():
    with pytest.raises(ValueError, match="holds y"):
        articulation(["ʃ", "y", "ə"])


def test_ipa_phones_give_the_features_of_their_arpabet():
    ipa, arpabet = features(0, IN_ARPABET), features(1, IN_ARPABET)
    assert list(ipa.phones.phoneme) == list(arpabet.phones.phoneme)
    assert (ipa.coverage.fraction == 1).all()
    for name, group in ipa.groups.items():
        assert_array_equal(group, arpabet.groups[name])
    assert cohort("θ ɒː t", IN_ARPABET) == cohort("TH AO T", IN_ARPABET)
    assert features(0, None, ["phonemes"]).columns["phonemes"] == list(ARPABET)


def test_a_lexicon_in_the_ipa_keeps_the_allophones():
    found = features(0, IN_IPA)
    assert {"ɾ", "cʰ"} <= set(found.columns["phonemes"])
    assert (found.coverage.fraction == 1).all()
    ipa, arpabet = (symbolic_speech(["cute", "how"], lexicon=x) for x in (IN_IPA, IN_ARPABET))
    assert_array_equal(ipa, arpabet)


def test_vowels_have_a_height_a_backness_and_a_rounding():
    table = articulation(ARPABET, vowels=True).set_index(pd.Index(ARPABET))
    qualities = table[["height", "backness", "rounding"]]
    assert_array_equal(qualities.notna(), np.c_[[table.place == "vowel"] * 3].T)
    assert qualities.loc[["IY", "AE", "AA", "UW", "AH"]].to_numpy().tolist() == [
        ["high", "front", "unrounded"],
        ["low", "front", "unrounded"],
        ["low", "back", "unrounded"],
        ["high", "back", "rounded"],
        ["mid", "central", "unrounded"],
    ]


def test_a_real_alignment_in_the_ipa(real_data):
    phones = ca.io.read_phones(real_data / "alignments" / "mfa" / "mfa_michael.TextGrid")
    assert " ".join(phoneme_labels(phones).dropna()).startswith("M AA N T R IY")
    dutch = real_data / "alignments" / "ds003688_dutch" / "sound_annotation_phonemes.tsv"
    assert "χ" in set(phoneme_labels(ca.io.read_phones(dutch)))
    assert "T" not in set(phoneme_labels(ca.io.read_phones(dutch)))
