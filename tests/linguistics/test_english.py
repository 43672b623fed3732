import numpy as np
import pandas as pd
import pytest

import cortalign as ca
from cortalign import linguistics
from cortalign._core.english import check_english
from cortalign.transcripts.pronunciation import check_pronounceable, custom_dictionary

FRENCH = "Le bateau est parti avant l'aube, et personne sur le quai ne savait pourquoi.".split()


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (" ".join(FRENCH), "fr"),
        (" ".join(FRENCH).upper(), "fr"),
        ("chien maison fromage pomme voiture", "fr"),
        ("Der Hund schläft heute auf dem Sofa und träumt", "de"),
        ("el perro duerme en la casa de mi madre", "es"),
        ("het is een mooie dag en we gaan naar zee", "nl"),
        ("сегодня очень хорошая погода", "ru"),
        ("今日 は いい 天気 です ね", "ja"),
        ("วันนี้ อากาศ ดี", r"\.\.\."),
    ],
)
def test_other_languages_are_named(text, code):
    with pytest.raises(ValueError, match=f"not English: it has .* Pass {code}$"):
        check_english([text.split()], "words", "Pass {code}")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "chat pain coin pour son",
        "Ludwig van Beethoven Simone de Beauvoir Otto von Bismarck Ursula von der Leyen",
        "pierre françois josé giuseppe müller",
        "vena cava corpus callosum pars opercularis dura mater",
        "ba da ga pa ta ka",
        "tupiro golabu bidaku padoti blick wug",
        "α β γ θ",
        "she said c'est la vie and ordered the crème brûlée",
        "the sign 水 means water",
        "<unk> sp 1984 ... [rires]",
    ],
)
def test_unusual_english_passes(text):
    assert check_english([text.split()], "words", "") is None


def test_one_foreign_run_is_named_but_a_borrowed_phrase_passes():
    story = list(ca.datasets.load_sample().words.word)
    check_english([story, ["je", "ne", "sais", "quoi"]], "words", "")
    with pytest.raises(ValueError, match=r"words\[1\] seems"):
        check_english([story, FRENCH], "words", "")
    with pytest.raises(ValueError, match="words seems"):
        check_english([[word] for word in FRENCH], "words", "")


def test_the_english_lexicon_refuses_french_and_a_users_own_does_not():
    pytest.importorskip("pocketsphinx")
    english, onsets = linguistics.english_lexicon(), np.arange(len(FRENCH)) / 2
    table = pd.DataFrame({"word": FRENCH, "onset": onsets, "offset": onsets + 0.3})
    timing = {"fs": None, "n_times": 800}
    for call in [
        lambda: linguistics.log_frequency(FRENCH, english),
        lambda: linguistics.log_frequency(FRENCH, linguistics.english_lexicon({"the": "DH AH"})),
        lambda: linguistics.symbolic_speech(FRENCH),
        lambda: linguistics.word_labels(FRENCH),
        lambda: linguistics.speech_features(None, table, None, **timing),
    ]:
        with pytest.raises(ValueError, match=r"'fr', not English.*Pass lexicon=Lexicon"):
            call()
    assert linguistics.speech_features(None, table, None, groups=["onsets"], **timing).groups
    regardless = linguistics.Lexicon({"le": "L AH"}, english.frequencies)
    assert linguistics.log_frequency(FRENCH, regardless)[0] > 4


def test_the_tagger_refuses_french_unless_told_not_to_check(tagger):
    lexicon = linguistics.Lexicon({"le": "L AH"}, {"le": 1})
    for function, options in [
        (linguistics.part_of_speech, {}),
        (linguistics.symbolic_language, {}),
        (linguistics.word_labels, {"lexicon": lexicon}),
    ]:
        with pytest.raises(ValueError, match="check_language=False"):
            function(FRENCH, **options)
        assert len(function(FRENCH, check_language=False, **options)) == len(FRENCH)


def test_french_cannot_be_pronounced_unless_its_phones_are_given():
    with pytest.raises(ValueError, match="Montreal Forced Aligner"):
        check_pronounceable(FRENCH, {})
    check_pronounceable(FRENCH, custom_dictionary(dict.fromkeys(FRENCH, "AH")))


def test_real_french_is_refused_and_real_english_is_not(real_data):
    def share_refused(words):
        stretches, refused = [words[i : i + 20] for i in range(0, len(words) - 20, 20)], 0
        for stretch in stretches:
            try:
                check_english([stretch], "words", "")
            except ValueError:
                refused += 1
        return refused / len(stretches)

    lines = (real_data / "speech/french/core-sounds-fr.txt").read_text("utf-8").splitlines()
    assert share_refused(" ".join(line.partition(":")[2] for line in lines).split()) > 0.9
    english = " ".join(ca.rnnt.read_corpus(real_data / "speech/librispeech").text).split()
    assert share_refused(english) == share_refused(sorted(set(english))) == 0
