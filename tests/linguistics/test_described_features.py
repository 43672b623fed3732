"""Features carry their rate, names and words, and tables serve for words and onsets."""

import numpy as np
import pandas as pd
import pytest

import cortalign as ca

WORDS = pd.DataFrame(
    {"word": ["The", "cat", "saw", "the"], "onset": [0.1, 0.4, 0.8, 1.2]},
).assign(offset=lambda words: words.onset + 0.2)
LEXICON = ca.linguistics.Lexicon(
    {"the": "DH AH", "cat": "K AE T", "saw": "S AO"}, {"the": 9, "cat": 2, "saw": 1}
)
BY_WORD = {
    "word_identity": {},
    "log_frequency": {"lexicon": LEXICON},
    "symbolic_speech": {"lexicon": LEXICON},
    "symbolic_language": {},
}


@pytest.mark.parametrize("name", BY_WORD)
def test_word_features_know_their_words(name, request):
    if name == "symbolic_language":
        request.getfixturevalue("tagger")
    function, options = getattr(ca.linguistics, name), BY_WORD[name]
    features = function(WORDS, **options)
    np.testing.assert_array_equal(features, function(list(WORDS.word), **options))
    assert features.record["function"] == name
    assert pd.factorize(features.word_codes)[0].tolist() == [0, 1, 2, 0]
    runs = function([WORDS[:3], WORDS[3:]], **options)
    assert [len(run) for run in runs] == [3, 1]
    assert runs[1].word_codes == features.word_codes[0]
    assert runs[1].record == features.record
    with pytest.raises(ValueError, match="needs the columns word"):
        function(WORDS.drop(columns="word"), **options)


def test_columns_are_what_their_names_say(tagger):
    speech = ca.linguistics.symbolic_speech(WORDS, lexicon=LEXICON)
    assert speech[:, ["K", "manner_stop"]].tolist() == [[0, 0], [1, 2], [0, 0], [0, 0]]
    language = ca.linguistics.symbolic_language(
        ["we", "were", "rereading"], dependencies=["nsubj", "aux", "root"]
    )
    marked = [np.array(language.names)[row == 1].tolist() for row in language]
    assert marked[1:] == [
        ["AUX", "stop word", "relation aux"],
        ["VERB", "re-", "-ing", "relation root"],
    ]


def test_tables_serve_for_labels(tagger):
    words, phones = list(WORDS.word), pd.DataFrame({"phone": ["K", "AE1"]})
    assert (ca.linguistics.part_of_speech(WORDS) == ca.linguistics.part_of_speech(words)).all()
    labels = ca.linguistics.word_labels(WORDS, text=WORDS, lexicon=LEXICON)
    assert labels.equals(ca.linguistics.word_labels(words, text=words, lexicon=LEXICON))
    for function in (ca.linguistics.articulation, ca.linguistics.one_hot_phones):
        assert function([phones, phones])[1].equals(function(phones.phone))


def test_derived_features_keep_their_source():
    frequency = ca.linguistics.log_frequency(WORDS, LEXICON)
    assert WORDS.assign(zipf=frequency).sort_values("zipf").word.iloc[0] == "saw"
    beside = ca.linguistics.neighbours(frequency, [-1, 1])
    assert beside.names == ["frequency[-1]", "frequency[+1]"]
    assert beside[1, "frequency[+1]"] == frequency[2]
    pooled, _ = ca.linguistics.word_types(frequency, WORDS)
    assert pooled.names == ["frequency"]
    assert (pooled.word_codes == frequency.word_codes[:3]).all()
    assert pooled.record["source"] == beside.record["source"] == frequency.record


def test_events_come_from_a_table_with_names():
    steps = ca.linguistics.event_series(WORDS, WORDS.offset, offsets=WORDS, fs=10, n_times=20)
    assert (steps.fs, steps.names) == (10, ["offset"])
    assert np.flatnonzero(steps).tolist() == [1, 2, 4, 5, 8, 9, 12, 13]
    impulses = ca.linguistics.event_series(WORDS, fs=10, n_times=20)
    assert np.flatnonzero(impulses).tolist() == [1, 4, 8, 12]


def test_one_onset_per_trial():
    trials = ca.linguistics.event_series(WORDS, [5, 6, 7, 8], fs=10, n_times=[20] * 4)
    assert [(run.argmax(), run.sum()) for run in trials] == [(1, 5), (4, 6), (8, 7), (12, 8)]
    trials = ca.linguistics.event_series(0.5, fs=10, n_times=[10, 20])
    assert [run.argmax() for run in trials] == [5, 5]
    features = ca.linguistics.speech_features(
        None, WORDS, None, fs_out=10, n_times=[20] * 4, groups=["onsets"]
    )
    assert [run.argmax() for run in features.groups["onsets"]] == [1, 4, 8, 12]


def test_groups_and_controls_carry_rate_and_names():
    sample = ca.datasets.load_sample()
    speech = sample.audio[: 10 * sample.fs], sample.words[:20], sample.phones[:50]
    groups = ["spectrogram", "edges", "onsets", "phonemes"]
    features = ca.linguistics.speech_features(*speech, fs_out=64, groups=groups)
    for name, group in features.groups.items():
        assert (group.fs, group.names, group.record["group"]) == (64, features.columns[name], name)
    control = features.controls["phonemes"](0)
    assert (control.fs, control.names) == (64, list(ca.linguistics.ARPABET))
    assert control.record["shuffled"]
    with pytest.raises(ValueError, match="recorded at 16000"):
        ca.linguistics.speech_features(*speech, fs=44100)
