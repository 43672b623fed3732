from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

import cortalign as ca
from cortalign.transcripts.passes import Span, _best_chain, cut_pieces, find_anchors
from cortalign.transcripts.pronunciation import pronounce

pocketsphinx = pytest.importorskip("pocketsphinx")

FS = 16_000
UNSPOKEN = "quarterly revenue exceeded every projection despite considerable turbulence".split()


def align(audio, transcript, **options):
    return ca.transcripts.force_align(audio, transcript, **{"fs": FS, "n_jobs": 1} | options)


def assert_close(found, expected):
    errors = np.abs(found.to_numpy() - expected.to_numpy())
    assert np.median(errors) < 0.015
    assert errors.max() < 0.15


def test_matches_plain_pocketsphinx_and_keeps_the_text_as_written(opening):
    audio, words = opening("weather.")
    decoder = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL")
    decoder.set_align_text(" ".join(words.word.str.lower().str.strip(".,")))
    decoder.start_utt()
    decoder.process_raw((audio * 32767).astype(np.int16).tobytes(), full_utt=True)
    decoder.end_utt()
    plain = pd.Series([s.start_frame / 100 for s in decoder.seg() if s.word[0].isalpha()])

    found = align(audio, " ".join(words.word))
    assert list(found.words) == ["word", "onset", "offset", "speaker"]
    assert list(found.words.word) == list(words.word)
    assert_close(found.words.onset, plain)
    assert list(found.phones) == ["phone", "onset", "offset", "speaker", "word", "word_index"]
    ferry = found.phones[found.phones.word_index == 1]
    assert list(ferry.phone) == ["F", "EH", "R", "IY"]
    assert (ferry.onset.min(), ferry.offset.max()) == tuple(found.words.loc[1, ["onset", "offset"]])
    assert found.unaligned.empty


def test_takes_quiet_stereo_audio_at_another_rate_with_long_silences(opening):
    audio, words = opening("shop.")
    cut = words.onset[words.word == "My"].item() - 0.2
    parts = [np.zeros(40 * FS), audio[: int(cut * FS)], np.zeros(90 * FS), audio[int(cut * FS) :]]
    quiet = 1e-4 * soxr.resample(np.concatenate(parts), FS, 22_050)
    found = align(np.column_stack([quiet, quiet]), words.word, fs=22_050)
    assert_close(found.words.onset, words.onset + 40 + 90 * (words.onset > cut))


def test_numbers_remarks_dashes_and_speakers(opening):
    audio, words = opening("shop.")
    lines = pd.DataFrame(
        {
            "speaker": ["A", "B", "A"],
            "text": [
                "The ferry stopped running on the 1st of NOVEMBER—and after that [door slams]",
                None,
                "the island belonged to the weather. “My aunt kept the only shop.”",
            ],
        }
    )
    found = align(audio, lines)
    assert list(found.words.word[found.words.onset.isna()]) == ["[door slams]"]
    assert_close(found.words.onset.dropna(), words.onset)
    assert set(found.phones.speaker) == {"A"}
    assert list(found.words.word[found.phones.word_index]) == list(found.phones.word)


def test_a_table_keeps_its_rows_and_other_columns(opening):
    audio, words = opening("weather.")
    table = words.assign(onset=0.0, note=7).set_axis(words.index[::-1] + 100)
    before = table.copy()
    found = align(audio, table)
    pd.testing.assert_frame_equal(table, before)
    assert list(found.words) == ["word", "onset", "offset", "speaker", "note"]
    assert_close(found.words.onset, words.onset)


def test_unknown_words_are_guessed_and_named_or_given(opening):
    audio, words = opening("weather.")
    text = list(words.word.replace({"ferry": "ferrie", "belonged": "belongd"}))
    with pytest.warns(ca.CortalignWarning, match="guessed from their spelling: belongd"):
        found = align(audio, text, pronunciations={"Ferrie": "F EH1 R IY0"})
    assert list(found.guessed) == ["belongd"]
    assert list(found.phones.phone[found.phones.word == "ferrie"]) == ["F", "EH", "R", "IY"]
    assert_close(found.words.onset, words.onset)


def test_a_truncated_transcript_is_flagged(opening):
    audio, words = opening("twice.")
    kept = opening("weather.")[1]
    with pytest.warns(ca.CortalignWarning, match="disagree"):
        found = align(audio, kept)
    assert_close(found.words.offset, kept.offset)
    ((onset, offset, text, word_index),) = found.unaligned.to_numpy()
    assert (text, word_index) == ("", len(kept))
    assert [onset, offset] == pytest.approx([kept.offset.max(), words.offset.max()], abs=0.3)


@pytest.mark.parametrize("repeats", [1, 15])
@pytest.mark.parametrize("place", [0, 18, 24])
def test_unspoken_words_keep_their_rows_without_times(opening, place, repeats):
    audio, words = opening("shop.")
    text = list(words.word)
    text[place:place] = extra = UNSPOKEN * repeats
    with pytest.warns(ca.CortalignWarning, match=f"{len(extra)} of {len(text)} words have no time"):
        found = align(audio, text)
    assert list(found.words.word) == text
    assert_close(found.words.onset.dropna(), words.onset)
    assert found.unaligned[["text", "word_index"]].to_numpy().tolist() == [[" ".join(extra), place]]


def test_a_missing_passage_does_not_move_its_neighbours(opening):
    audio, words = opening("house.")
    text = list(words.word)
    start, stop = text.index("She"), text.index("twice.") + 1
    kept = words.drop(range(start, stop))
    with pytest.warns(ca.CortalignWarning, match="0 of"):
        found = align(audio, kept)
    assert_close(found.words.onset, kept.onset)
    assert found.unaligned.word_index.tolist() == [start]


def test_one_word(sample):
    word = sample.words[sample.words.word == "Thursdays."].iloc[0]
    found = align(sample.audio[int(word.onset * FS) : int((word.offset + 0.2) * FS)], "Thursdays")
    assert found.words.offset.item() == pytest.approx(word.offset - word.onset, abs=0.1)


def test_the_number_of_processes_changes_nothing(opening, monkeypatch):
    monkeypatch.setattr("cortalign.transcripts.passes._CLIPS_PER_JOB", 1)
    audio, words = opening("house.")
    assert align(audio, words, n_jobs=2) == align(audio, words, n_jobs=1)


def test_real_speech_agrees_with_the_reference(real_data):
    table = pd.read_csv(real_data / "speech" / "librispeech_alignments.tsv.gz", sep="\t")
    words = table[(table.tier == "word") & table.utterance.str.startswith("1284-134647")]
    clips, onsets = [], []
    for utterance, rows in words.groupby("utterance"):
        onsets.extend(rows.start + sum(map(len, clips)) / FS)
        folder = real_data / "speech" / "librispeech" / "test-clean" / "1284" / "134647"
        clips.append(soundfile.read(folder / f"{utterance}.opus")[0])
    found = align(np.concatenate(clips), words.label)
    assert np.median(np.abs(found.words.onset - onsets)) < 0.02


@pytest.mark.parametrize(
    ("transcript", "options", "error", "message"),
    [
        ("", {}, ValueError, "must hold English words"),
        ("[music] … 你好", {}, ValueError, "must hold English words"),
        (" ".join(UNSPOKEN), {}, ValueError, "None of the transcript"),
        ("my story.txt", {}, TypeError, "Read a file first"),
        (Path("story.txt"), {}, TypeError, "Read a file first"),
        (["the", np.nan], {}, TypeError, "item 1 is nan"),
        (pd.DataFrame({"token": ["the"]}), {}, ValueError, "needs the columns word"),
        ("the", {"pronunciations": {"the": "ðə"}}, ValueError, "must be ARPAbet phones"),
        ("the", {"pronunciations": ["the"]}, TypeError, "must map words to phones"),
        ("nous ne savons pas", {}, ValueError, "not English"),
    ],
)
def test_bad_input(opening, transcript, options, error, message):
    with pytest.raises(error, match=message):
        align(opening("weather.")[0], transcript, **options)


def test_silence_is_refused():
    with pytest.raises(ValueError, match="No speech was found"):
        align(np.zeros(3 * FS), "hello")


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("1984", "nineteen eighty four"),
        ("1905,", "nineteen oh five"),
        ("2005", "two thousand and five"),
        ("1,200", "twelve hundred"),
        ("100", "a hundred"),
        ("3,000,021", "three million twenty one"),
        ("22nd", "twenty second"),
        ("40th", "fortieth"),
        ("1990s", "nineteen nineties"),
        ("3.14", "three point one four"),
        ("007", "oh oh seven"),
        ("3:30", "three thirty"),
        ("$5", "five dollars"),
        ("50%", "fifty percent"),
        ("COP-19", "cop nineteen"),
        ("goose-shaped", "goose shaped"),
        ("“Café’s”", "cafe's"),
    ],
)
def test_written_forms_have_their_spoken_reading(written, spoken):
    expected = " ".join(pronounce(word, {}).pronunciations[0] for word in spoken.split())
    found = pronounce(written, {})
    assert expected in found.pronunciations
    assert not found.guessed


def test_spellings_outside_the_dictionary():
    assert pronounce("walrus's", {}) == (("W AO L R AH S IH Z",), False)
    assert pronounce("blemp", {}) == (("B L EH M P",), True)
    assert "EH K S K Y UW JH EY" in pronounce("XQJ", {}).pronunciations


@given(st.text(max_size=12))
def test_any_text_gives_phones_that_the_model_has(word):
    phones = " ".join(pronounce(word, {}).pronunciations).split()
    assert all(phone.isalpha() and phone.isupper() and len(phone) <= 2 for phone in phones)


def test_a_repeated_text_is_anchored_in_order():
    text = list(range(20)) * 2
    heard = [Span(word, 30 * i, 30 * i + 30) for i, word in enumerate(text) if i != 5]
    assert [span.word for span in find_anchors(heard, text)] == [i for i in range(40) if i != 5]


@given(st.lists(st.tuples(st.integers(1, 120), st.sampled_from([0, 20, 500, 4000])), max_size=60))
def test_pieces_hold_every_anchor_once(steps):
    anchors, word, frame = [], -1, 0
    for skip, pause in steps:
        word, frame = word + (1 if skip % 3 else skip), frame + pause + 30
        anchors.append(Span(word, frame - 30, frame))
    pieces = cut_pieces(anchors, word + 3, frame + 50)
    for span in anchors:
        (piece,) = (piece for piece in pieces if span.word in piece.anchors)
        assert span.word in piece.words
        assert 0 <= piece.start <= span.start < span.stop <= piece.stop <= frame + 50
    assert all(first.start <= second.start for first, second in pairwise(pieces))


def as_subtitles(path, words, groups):
    def clock(seconds):
        return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")

    cues = [
        f"{n}\n{clock(rows.onset.min())} --> {clock(rows.offset.max())}\n{' '.join(rows.word)}\n"
        for n, (_, rows) in enumerate(words.groupby(groups), 1)
    ]
    path.write_text("\n".join(cues), encoding="utf-8")
    return path


def test_a_file_of_utterances_is_aligned_to_words(opening, tmp_path):
    audio, words = opening("weather.")
    path = as_subtitles(tmp_path / "a.srt", words, words.index // 5)
    with pytest.warns(ca.CortalignWarning, match="may be utterances"):
        as_words = ca.io.read_words(path)
    for transcript in (path, as_words, ca.io.read_utterances(path)[::-1]):
        found = align(audio, transcript).words.sort_values("onset")
        assert list(found.word) == list(words.word)
        assert_close(found.onset, words.onset)
    with pytest.warns(ca.CortalignWarning, match="do not fit the audio"):
        found = align(audio, ca.io.read_utterances(path, clock_offset=30))
    assert_close(found.words.onset, words.onset)


@pytest.mark.filterwarnings("ignore:The audio and the transcript disagree")
@pytest.mark.parametrize("playing", [0, 1, 2])
def test_times_tell_which_playing_of_a_short_phrase_was_transcribed(opening, playing):
    audio, words = opening("weather.")
    said = words[1:3].assign(onset=words.onset + playing * len(audio) / FS)
    times = {"onset": said.onset[1] - 0.2, "offset": said.onset[2] + 0.6}
    found = align(np.tile(audio, 3), pd.DataFrame({"text": [" ".join(said.word)]} | times))
    np.testing.assert_allclose(found.words.onset, said.onset, atol=0.08)


@given(st.dictionaries(st.tuples(*[st.integers(0, 4)] * 2), st.sampled_from([0.25, 1]), max_size=8))
def test_the_best_chain_is_as_heavy_as_any(weights):
    def rises(pairs):
        return all(a < c and b < d for (a, b), (c, d) in pairwise(pairs))

    chains = (pairs for size in range(6) for pairs in combinations(sorted(weights), size))
    best = max(sum(map(weights.get, pairs)) for pairs in chains if rises(pairs))
    assert rises(chain := _best_chain(weights))
    assert sum(map(weights.get, chain)) == best
