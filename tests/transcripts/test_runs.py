import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cortalign import CortalignWarning, Signal, transcripts

FS = 16_000


def spoken(*words, speaker=""):
    onsets = np.arange(len(words), dtype=float)
    return pd.DataFrame(
        {"word": words, "onset": onsets, "offset": onsets + 0.5, "speaker": speaker}
    )


def test_speech_is_found_in_each_run(opening):
    runs = [opening("shop.")[0], opening("weather.")[0]]
    for run, found in zip(runs, transcripts.find_speech(runs, fs=FS), strict=True):
        assert found.equals(transcripts.find_speech(run, fs=FS))
    with pytest.raises(ValueError, match=r"For audio\[1\]: audio holds NaN"):
        transcripts.find_speech([runs[0], runs[1] * np.nan], fs=FS)


def test_each_run_gets_its_own_clock(sample):
    runs = np.split(sample.audio[: 80 * FS], 2)
    channels = [np.pad(run[::32], (late, 0)) for run, late in zip(runs, [500, 1500], strict=True)]
    syncs = transcripts.synchronize(runs, channels, fs=FS, fs_microphone=500)
    assert [sync.offset for sync in syncs] == pytest.approx([1, 3], abs=0.005)


def test_runs_align_as_they_do_alone(opening):
    pytest.importorskip("pocketsphinx")
    (first, words), (second, more) = opening("running"), opening("weather.")
    texts = [" ".join(words.word), more]
    found = transcripts.force_align([first, second], texts, fs=FS, n_jobs=2)
    assert found[0] == transcripts.force_align(first, texts[0], fs=FS)
    assert found[1] == transcripts.force_align(second, texts[1], fs=FS)
    with pytest.raises(ValueError, match="2 runs, so transcript must be a list"):
        transcripts.force_align([first, second], texts[0], fs=FS)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_process_that_aligns_exits_at_once():
    pytest.importorskip("pocketsphinx")
    code = """
import multiprocessing
import cortalign as ca

def align():
    audio = ca.datasets.load_sample().audio[:60_000]
    ca.transcripts.force_align([audio] * 2, ["The ferry stopped"] * 2, fs=16_000, n_jobs=2)
    assert not multiprocessing.active_children()

process = multiprocessing.get_context("fork").Process(target=align)
process.start()
process.join()
assert process.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_name_need_be_in_one_run_only_and_speakers_keep_their_new_labels():
    audio = [np.ones(3 * FS)] * 2
    words = [
        spoken("hi", "Anna", speaker="Bo"),
        spoken("Bo", "hi", "you", speaker=["Anna", "Bo", "Bo"]),
    ]
    first, second = transcripts.deidentify(
        audio, words, fs=FS, names=["Anna", "Bo"], intervals=[[], [(2.1, 2.2)]], margin=0
    )
    assert first.words.word.tolist() == ["hi", "[removed]"]
    assert second.blanked.to_numpy().tolist() == [[0, 0.5], [2, 2.5]]
    assert first.words.speaker.tolist() == ["speaker1"] * 2
    assert second.words.speaker.tolist() == ["speaker2", "speaker1", "speaker1"]


def test_messages_name_the_run():
    audio, words = [np.ones(3 * FS)] * 2, [spoken("Anna"), spoken("hi").assign(lemma="hi")]
    with pytest.warns(CortalignWarning, match=r"For audio\[1\]: These columns") as caught:
        transcripts.deidentify(audio, words, fs=FS, names="Anna")
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="a list of pairs for each"):
        transcripts.deidentify(audio, words, fs=FS, intervals=[(0, 1), (1, 2)])


def test_audio_that_knows_its_rate_needs_none(sample):
    audio = Signal(sample.audio[: 20 * sample.fs], fs=sample.fs)
    words = sample.words[sample.words.offset < 20]
    sync = transcripts.synchronize(audio, audio[sample.fs :: 32])
    assert sync.offset == pytest.approx(-1, abs=0.005)
    assert sync.audio_to_recording(audio).fs == sample.fs
    for job in (
        lambda **rate: transcripts.find_speech(audio, **rate),
        lambda **rate: transcripts.deidentify(audio, words, names="ferry", **rate).blanked,
    ):
        assert job().equals(job(fs=sample.fs))
        with pytest.raises(ValueError, match="Leave fs out"):
            job(fs=8000)
    with pytest.raises(ValueError, match="Leave fs_microphone out"):
        transcripts.synchronize(audio, audio[::32], fs_microphone=512)
