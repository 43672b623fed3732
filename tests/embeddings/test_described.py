"""Extractors take what their inputs know, and their outputs say what they are."""

import inspect
import typing

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_array_equal

import cortalign as ca
from cortalign import embeddings
from cortalign.embeddings.loading import model_name

FS = 16000
TABLE = pd.DataFrame(
    {"word": ["The", "ferry", "the,"], "onset": [0.1, 0.4, 0.9], "offset": [0.3, 0.8, 1.1]}
)


@pytest.fixture
def audio(rng):
    return rng.normal(0, 0.1, 2 * FS).astype(np.float32)


@pytest.fixture(scope="module")
def transducer():
    sizes = {"encoder_layers": 1, "encoder_units": 8, "prediction_units": 8, "joint_units": 8}
    return ca.rnnt.Transducer(ca.rnnt.TransducerConfig(**sizes))


@pytest.fixture
def calls(short_whisper, gpt2, tokenizer):
    """Each function of words, as a function of audio and the words' columns or table."""
    hears, text = {"fs": FS, "model": short_whisper}, {"tokenizer": tokenizer}
    return {
        "whisper_speech": lambda audio, *words, **options: embeddings.whisper_speech(
            audio, words[len(words) // 2], **hears, **options
        ),
        "whisper_language": lambda _, *words, **options: embeddings.whisper_language(
            *words, model=short_whisper, **text, **options
        ),
        "whisper_full": lambda *both, **options: embeddings.whisper_full(
            *both, **hears, **text, **options
        ),
        "causal_lm": lambda _, *words, **options: embeddings.causal_lm(
            words[0], model=gpt2, prefix=[], **text, **options
        ),
    }


@pytest.mark.parametrize(
    "name", ["whisper_speech", "whisper_language", "whisper_full", "causal_lm"]
)
def test_a_table_serves_for_its_columns(name, calls, audio, tmp_path):
    by_columns = calls[name](audio, TABLE.word, TABLE.onset, TABLE.offset, layer=1)
    whole, rest = calls[name]([audio, audio], [TABLE, TABLE[1:]], layer=[1], cache=tmp_path)[1]
    np.testing.assert_allclose(whole, by_columns, atol=1e-5)
    assert isinstance(whole, ca.Signal)
    assert isinstance(whole, np.memmap)
    assert whole.fs is None
    assert whole.record == by_columns.record
    assert (whole.record["function"], whole.record["layer"]) == (name, 1)
    assert {"model", "context", "precision"} < whole.record.keys()
    assert "ferry" not in str(whole.record)
    the, ferry, the_again = whole.word_codes
    assert the == the_again != ferry
    assert list(rest.word_codes) == [ferry, the]
    assert (by_columns.word_codes is None) == (name == "whisper_speech")


def test_word_codes_are_the_same_in_every_process(calls):
    assert calls["causal_lm"](None, ["Ferry."]).word_codes[0] == 3974940897954938504


def test_tables_serve_for_offsets_surprisal_and_transcripts(
    calls, audio, gpt2, tokenizer, transducer
):
    speech = calls["whisper_speech"]
    assert_array_equal(
        speech(audio, TABLE, offsets=TABLE), speech(audio, TABLE, offsets=TABLE.offset)
    )
    options = {"model": gpt2, "tokenizer": tokenizer}
    pd.testing.assert_frame_equal(
        *(embeddings.word_surprisal(words, **options) for words in (TABLE, TABLE.word))
    )
    options = {"fs": FS, "model": transducer, "layer": "P"}
    by_table, by_text = (
        ca.rnnt.activations(audio, transcript=text, **options)["P"]
        for text in (TABLE[:2], "the ferry")
    )
    assert_array_equal(by_table, by_text)
    assert "ferry" not in str(by_table.record)


@pytest.mark.parametrize("name", ["whisper_speech", "whisper_full"])
def test_one_word_per_trial(name, calls, audio):
    trials = [audio, audio[::-1], audio / 2]
    expected = calls[name](trials, [TABLE[row : row + 1] for row in range(3)])
    for words in ([TABLE], [TABLE.word, TABLE.onset, list(TABLE.offset)]):
        assert_array_equal(calls[name](trials, *words), expected)
    codes = [trial.word_codes for trial in calls[name](trials, TABLE)]
    assert_array_equal(codes, [trial.word_codes for trial in expected])
    assert_array_equal(calls[name](trials, TABLE.word, 0.4, 0.8)[1], expected[1])
    with pytest.raises(ValueError, match="numbers of runs differ"):
        calls[name](trials[:2], TABLE)


def test_missing_times_are_named(calls, audio):
    with pytest.raises(TypeError, match="onsets and offsets are needed"):
        calls["whisper_language"](None, TABLE.word, TABLE.onset)
    with pytest.raises(ValueError, match="needs the columns offset"):
        calls["whisper_full"](audio, TABLE[["word", "onset"]])
    with pytest.raises(TypeError, match="offsets must hold real numbers"):
        calls["whisper_speech"](audio, TABLE, offsets=["a", "b", "c"])


def test_audio_that_knows_its_rate(short_whisper, tokenizer, transducer, audio, tmp_path):
    soundfile.write(tmp_path / "a.wav", audio, 22050, subtype="FLOAT")
    lazy, _ = ca.io.read_audio(tmp_path / "a.wav", lazy=True)
    whisper = {"model": short_whisper}
    for function in (
        lambda sound, **fs: embeddings.whisper_speech(sound, TABLE, **whisper, **fs),
        lambda sound, **fs: embeddings.whisper_full(
            sound, TABLE, tokenizer=tokenizer, **whisper, **fs
        ),
        lambda sound, **fs: embeddings.speech_layers(sound, **whisper, **fs)["L1"],
        lambda sound, **fs: ca.rnnt.activations(sound, model=transducer, layer="T1", **fs)["T1"],
        lambda sound, **fs: ca.rnnt.transcribe(sound, model=transducer, **fs),
    ):
        for sound in (ca.Signal(audio, fs=22050), lazy):
            assert_array_equal(function(sound), function(audio, fs=22050))
            with pytest.raises(ValueError, match="audio was recorded at 22050"):
                function(sound, fs=FS)
        with pytest.raises(TypeError, match="fs is needed"):
            function(audio)


def test_frames_know_their_rate_and_origin(short_whisper, transducer, audio, tmp_path):
    ca.rnnt.save_model(folder := tmp_path / "patient-7" / "mine", transducer)
    options = {"fs": FS, "fs_out": 64, "n_times": 150, "cache": tmp_path}
    runs = [audio, audio[:FS]]
    for layer, model, name in (
        (embeddings.speech_layers(runs, model=short_whisper, **options), "WhisperModel", "L2"),
        (ca.rnnt.activations(runs, model=folder, layer="T1", **options), "mine", "T1"),
    ):
        for run in layer[name]:
            assert isinstance(run, np.memmap)
            assert (len(run), run.fs) == (150, 64)
            assert (run.record["model"], run.record["layer"]) == (model, name)


def test_a_record_names_a_model_without_its_path(gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpt2.save_pretrained("smith/tuned")
    loaded = type(gpt2).from_pretrained(tmp_path / "smith" / "tuned")
    for model in ("smith/tuned", "smith/tuned/", tmp_path / "smith" / "tuned", loaded):
        assert model_name(model) == "tuned"
    assert model_name(embeddings.untrained("smith/tuned")) == "untrained tuned"
    assert model_name("openai/whisper-tiny.en") == "openai/whisper-tiny.en"


@pytest.mark.parametrize("package", [embeddings, ca.rnnt])
def test_signatures_are_explicit_and_their_overloads_complete(package):
    for function in filter(inspect.isfunction, (getattr(package, n) for n in package.__all__)):
        signature = inspect.signature(function)
        assert signature.return_annotation is not typing.Any
        assert all(p.kind != p.VAR_KEYWORD for p in signature.parameters.values())
        for overload in typing.get_overloads(function):
            *named, rest = inspect.signature(overload).parameters.values()
            (keywords,) = typing.get_args(rest.annotation)
            assert {p.name for p in named} | {*keywords.__annotations__} == {*signature.parameters}
