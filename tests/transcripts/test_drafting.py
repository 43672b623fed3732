import difflib

import numpy as np
import pytest
import soxr

import cortalign as ca

FS = 16_000
MODEL = "openai/whisper-tiny.en"


@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_a_draft_of_over_30_s_aligns_to_the_spoken_words(opening):
    pytest.importorskip("pocketsphinx")
    audio, words = opening("tragedy,")
    draft = ca.transcripts.draft_transcript(np.pad(audio, (60 * FS, 0)), fs=FS, model=MODEL)
    assert list(draft) == ["text", "onset", "offset"]
    assert len(draft) == 2
    assert 61 < draft.onset[0] < 62.5
    found = ca.transcripts.force_align(audio, draft, fs=FS, n_jobs=1).words
    texts = [table.word.str.lower().str.strip(".,?").tolist() for table in (words, found)]
    blocks = difflib.SequenceMatcher(None, *texts).get_matching_blocks()
    errors = [words.onset[a + k] - found.onset[b + k] for a, b, n in blocks for k in range(n)]
    assert np.sum(np.abs(errors) < 0.05) > 0.85 * len(words)


@pytest.mark.pretrained
def test_an_english_model_refuses_another_language(opening):
    with pytest.raises(ValueError, match="needs a multilingual model"):
        ca.transcripts.draft_transcript(opening("ferry")[0], fs=FS, model=MODEL, language="fr")


def test_silence_is_refused_before_a_model_is_loaded():
    with pytest.raises(ValueError, match="No speech was found"):
        ca.transcripts.draft_transcript(np.zeros(FS), fs=FS, model="no such folder")


@pytest.mark.pretrained
def test_each_run_gets_its_own_draft(opening):
    audio, words = opening("shop.")
    runs = np.split(audio, [round((words.onset[words.word == "My"].item() - 0.2) * FS)])
    first, second = ca.transcripts.draft_transcript(runs, fs=FS, model=MODEL)
    assert "island" in first.text.item()
    assert "shop" in second.text.item()
    assert second.onset.item() < 0.5


@pytest.fixture
def french(real_data):
    names = "agent-alreadyon", "agent-incorrect", "agent-pass"
    clips = [ca.io.read_audio(real_data / f"speech/french/audio/{name}.opus") for name in names]
    return np.concatenate([soxr.resample(audio, fs, FS) for audio, fs in clips])


@pytest.mark.pretrained
def test_each_run_is_drafted_in_its_own_language(french, opening):
    runs = [opening("shop.")[0], french]
    english, draft = ca.transcripts.draft_transcript(runs, fs=FS, model="openai/whisper-tiny")
    assert "island" in english.text.item() and "votre numéro" in draft.text.item()


@pytest.mark.pretrained
def test_an_english_model_refuses_french_audio_unless_told_that_it_is_english(french):
    with pytest.raises(ValueError, match="use a multilingual model"):
        ca.transcripts.draft_transcript(french, fs=FS, model=MODEL)
    assert len(ca.transcripts.draft_transcript(french, fs=FS, model=MODEL, language="en")) == 1
