"""The trained model that comes with cortalign."""

import numpy as np
import pytest

import cortalign as ca
from cortalign.rnnt.checkpoints import SHIPPED


@pytest.fixture(scope="module")
def story():
    """The first half minute of the sample, whose voice and text the model never met."""
    sample = ca.datasets.load_sample()
    words = sample.words[sample.words.offset < 30]
    return sample.audio[: int((words.offset.max() + 0.3) * sample.fs)], words


def test_it_fits_in_five_megabytes_with_a_card_that_credits_its_sources():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) <= 5_000_000
    card = (SHIPPED / "README.md").read_text(encoding="utf-8")
    assert all(credit in card for credit in ("LibriSpeech", "CC BY 4.0", "Whisper", "Gutenberg"))


def test_it_transcribes_a_new_voice(story):
    audio, words = story
    truth = " ".join(words.word.str.lower().str.replace(r"[^a-z']", "", regex=True))
    text = ca.rnnt.transcribe(audio, model="small-english", progress=False)
    assert ca.rnnt.character_error_rate(truth, text) < 0.25


def test_it_writes_nothing_in_silence():
    assert ca.rnnt.transcribe(np.zeros(80_000), fs=16_000, model="small-english") == ""


def test_it_has_the_papers_layers_and_all_are_causal(story):
    audio = story[0][: 4 * 16_000]
    changed = audio.copy()
    changed[2 * 16_000 :] = story[0][-2 * 16_000 :]
    layers, others = (ca.rnnt.activations(each, model="small-english") for each in (audio, changed))
    assert list(layers) == ["T1", "T2", "T3", "T4", "T5", "T6", "P"]
    for name, layer in layers.items():
        np.testing.assert_allclose(layer[:201], others[name][:201], atol=1e-5)
        assert np.abs(layer[201:] - others[name][201:]).max() > 0.1


def test_a_users_folder_of_the_same_name_is_never_mistaken_for_it(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ca.rnnt.save_model("small-english", ca.rnnt.Transducer(tiny()))
    with pytest.raises(ValueError, match="names both"):
        ca.rnnt.load_model("small-english")
    assert ca.rnnt.load_model("./small-english").config == tiny()
    assert ca.rnnt.load_model(tmp_path / "small-english").config == tiny()


def test_a_misspelt_name_is_told_the_right_one():
    with pytest.raises(FileNotFoundError, match="'small-english'"):
        ca.rnnt.load_model("small_english")
