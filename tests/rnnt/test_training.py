import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import soundfile
import torch

from cortalign import io, rnnt
from cortalign.rnnt import training
from cortalign.rnnt.batches import augmented_inputs, batch_losses, length_buckets
from cortalign.rnnt.checkpoints import read_tensors
from cortalign.rnnt.corpus import held_out_rows
from cortalign.rnnt.frontend import count_inputs

SHORT = rnnt.Recipe(epochs=2, batch_seconds=6, ctc_only=0.5)


@pytest.fixture
def train(corpus, tiny, tmp_path):
    def run(folder="run", table=corpus[:16], **changes):
        options = {"model": tiny(), "recipe": SHORT, "held_out": [0], "device": "cpu"} | changes
        return rnnt.train(table, tmp_path / folder, progress=False, **options)

    return run


def history(folder):
    return pd.read_csv(folder / "history.csv").drop(columns="cpu_seconds")


def test_learns_a_new_alphabet_and_reports_the_held_out_error(trained_folder, corpus):
    held_out = corpus[corpus.speaker == 0]
    clips = [io.read_audio(path)[0] for path in held_out.audio]
    error = rnnt.character_error_rate(
        held_out.text, rnnt.transcribe(clips, fs=8000, model=trained_folder)
    )
    curve = history(trained_folder)
    assert curve.cer.iloc[-1] == pytest.approx(error) and error < 0.05
    assert curve.cer.isna().tolist() == [True] * 6 + [False] * 14


def test_held_out_clips_leave_no_trace_in_the_weights(train, corpus):
    changed = corpus[:16].copy()
    changed.loc[changed.speaker == 0, ["audio", "text"]] = corpus.audio[20], "ccc"
    torch.testing.assert_close(
        train().state_dict(), train("other", changed).state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize(("optimizer", "precision"), [("muon", "bfloat16"), ("adamw", "float32")])
def test_resumes_exactly_after_every_interruption(
    train, tmp_path, monkeypatch, optimizer, precision
):
    recipe = replace(SHORT, optimizer=optimizer, precision=precision)
    expected = train("whole", recipe=recipe)
    update, calls = training.update_weights, []

    def update_then_die(*arguments):
        update(*arguments)
        calls.append(arguments[-1])
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "update_weights", update_then_die)
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_SAVES", -1)
    resumed = None
    while resumed is None and len(calls) < 99:
        with contextlib.suppress(KeyboardInterrupt):
            resumed = train("broken", recipe=recipe)
    assert len(calls) > 6
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=0, rtol=0)
    pd.testing.assert_frame_equal(history(tmp_path / "broken"), history(tmp_path / "whole"))


def test_bfloat16_trains_in_float32_on_a_processor_that_lacks_it(corpus, tiny, tmp_path):
    corpus[:16].to_csv(tmp_path / "clips.csv")
    script = "from cortalign.rnnt import Recipe, TransducerConfig, train\n" + "".join(
        f"train('clips.csv', '{precision}', model={tiny()}, held_out=[0], device='cpu', "
        f"recipe={replace(SHORT, precision=precision)})\n"
        for precision in ("float32", "bfloat16")
    )
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=older, check=True, timeout=900)
    exact, mixed = (rnnt.load_model(tmp_path / name) for name in ("float32", "bfloat16"))
    torch.testing.assert_close(mixed.state_dict(), exact.state_dict(), atol=0, rtol=0)


def test_lstms_leave_autocast_where_they_cannot_run_in_bfloat16(tiny, monkeypatch):
    monkeypatch.setattr("cortalign.rnnt.model.cpu_has_bfloat16", lambda: False)
    model = rnnt.Transducer(tiny(bidirectional=True))
    frames, labels = torch.ones(1, 5, 240), torch.tensor([[1, 2]])
    expected = model.encode(frames), model.predict(labels)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.encode(frames.bfloat16()), model.predict(labels)
    torch.testing.assert_close(mixed, expected, atol=0, rtol=0)


def test_a_model_in_evaluation_mode_is_trained_in_training_mode(train, tiny):
    start, modes = rnnt.Transducer(tiny()).eval(), set()
    start.predictor.register_forward_hook(lambda lstm, *_: modes.add(lstm.training))
    train(model=start)
    assert modes == {True} and not start.training


def test_two_processes_under_torchrun_match_one(train, corpus, tiny, tmp_path):
    # Some of these batches hold one clip, which leaves a process with none.
    recipe = rnnt.Recipe(epochs=2, batch_seconds=2.4, dropout=0, optimizer="adamw")
    corpus[:16].to_csv(tmp_path / "clips.csv")
    (tmp_path / "script.py").write_text(
        "from cortalign.rnnt import Recipe, TransducerConfig, train\n"
        f"train('clips.csv', 'two', model={tiny()}, recipe={recipe}, held_out=[0], device='cpu')\n"
        "import glob\n"
        "threads = [open(name).read() for name in glob.glob('/proc/self/task/*/comm')]\n"
        "assert not any('gloo' in name for name in threads)",
        encoding="utf-8",
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *meeting, "--nproc-per-node=2"]
    subprocess.run([*torchrun, "script.py"], cwd=tmp_path, check=True, timeout=900)
    one, two = train("one", recipe=recipe), rnnt.load_model(tmp_path / "two")
    torch.testing.assert_close(two.state_dict(), one.state_dict(), atol=1e-4, rtol=0)
    pd.testing.assert_frame_equal(history(tmp_path / "two"), history(tmp_path / "one"), rtol=1e-4)


def test_trains_a_copy_of_a_given_model(train, tiny):
    start = rnnt.Transducer(tiny(bidirectional=True), rng=1)
    before = start.output.weight.clone()
    moved = (train(model=start).output.weight - before).abs().max()
    assert torch.equal(start.output.weight, before) and 0 < moved < 0.02
    with pytest.raises(ValueError, match="different training run: model was"):
        train(model=rnnt.Transducer(tiny(bidirectional=True), rng=2))


def test_never_replaces_another_model(train, tiny, tmp_path):
    train()
    with pytest.raises(ValueError, match="epochs was 2 and is now 3"):
        train(recipe=replace(SHORT, epochs=3))
    with pytest.raises(ValueError, match="corpus or held_out was"):
        train(held_out=[1])
    rnnt.save_model(tmp_path / "saved", rnnt.Transducer(tiny()))
    with pytest.raises(FileExistsError, match="would replace"):
        train("saved")


def copied(corpus, folder):
    folder.mkdir()
    return corpus[:16].assign(audio=[shutil.copy(path, folder) for path in corpus.audio[:16]])


def without_audio_digest(folder):
    """Make a run's state what cortalign 0.1 wrote."""
    tensors, metadata = read_tensors(folder / "training.safetensors")
    run = json.loads(metadata["run"])
    del run["settings"]["audio"]
    content = safetensors.torch.save(tensors, {"run": json.dumps(run)})
    (folder / "training.safetensors").write_bytes(content)


@pytest.mark.parametrize("first_release", [False, True])
def test_changed_audio_is_another_run_and_moved_audio_is_not(
    train, corpus, tmp_path, first_release
):
    expected = train().state_dict()
    if first_release:
        without_audio_digest(tmp_path / "run")
    changed = copied(corpus, tmp_path / "changed")
    soundfile.write(changed.audio[5], soundfile.read(changed.audio[5])[0][::-1], 8000)
    for _ in range(2):
        with pytest.raises(ValueError, match="different training run: audio was"):
            train(table=changed)
    moved = train(table=copied(corpus, tmp_path / "moved"))
    torch.testing.assert_close(moved.state_dict(), expected, atol=0, rtol=0)


def test_audio_is_known_by_its_contents_and_not_its_date(train, corpus, tmp_path):
    table = copied(corpus, tmp_path / "clips")
    train(table=table)
    before = Path(table.audio[0]).stat()
    soundfile.write(table.audio[0], soundfile.read(table.audio[0])[0] / 2, 8000)
    os.utime(table.audio[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match="audio was"):
        train(table=table)


def test_a_speaker_spelt_in_several_ways_is_held_out_whole(corpus):
    spellings = ["Zoë", "Bob", "zoë", "ZOE\u0308 ", "Ann Lee", "ann  lee"]
    table = rnnt.read_corpus(corpus[:6].assign(speaker=spellings))
    assert table.speaker.tolist() == ["Zoë", "Bob", "Zoë", "Zoë", "Ann Lee", "Ann Lee"]
    assert np.flatnonzero(held_out_rows(table, ["zoë"], 0)).tolist() == [0, 2, 3]


def test_batch_loss_equals_the_public_loss_clip_by_clip(tiny, rng):
    model = rnnt.Transducer(tiny())
    inputs = [rng.standard_normal((n, 240), np.float32) for n in (19, 7)]
    labels = [np.array([1, 2, 2]), np.array([4, 3, 1, 1, 2])]
    expected = 0
    for frames, text in zip(inputs, labels, strict=True):
        heard = model.acoustic_term(model.encode(torch.tensor(frames)[None]))
        read = model.prediction_projection(model.predict(torch.tensor(text)[None]))
        logits = model.joint(heard[:, :, None], read[:, None])
        expected += rnnt.transducer_loss(logits, text[None], [len(frames)], [len(text)])[0]
    losses = batch_losses(model, inputs, labels, dropout=0, ctc_only=False)
    torch.testing.assert_close(losses[1], expected)


def test_buckets_hold_each_clip_once_with_little_padding(rng):
    n_frames = rng.integers(50, 1500, 2000)
    buckets = length_buckets(n_frames, 120)
    padded = [len(bucket) * n_frames[bucket].max() for bucket in buckets]
    assert sorted(np.concatenate(buckets)) == list(range(2000))
    assert max(padded) <= 120 * 50 and sum(padded) < 1.1 * n_frames.sum()


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_augmentation_changes_the_length_and_masks(rng, speed):
    inputs = augmented_inputs(rng.normal(-50, 10, (1000, 40)), speed, rng)
    assert len(inputs) == count_inputs(np.array(1000), speed) == pytest.approx(500 / speed, abs=1)
    assert (inputs == 0).all(0).any() and (inputs == 0).all(1).any() and (inputs == 0).mean() < 0.5


def test_a_fraction_holds_out_whole_speakers_or_else_clips(corpus):
    rows = held_out_rows(corpus, 0.25, 0)
    assert rows.sum() == 12 and not set(corpus.speaker[rows]) & set(corpus.speaker[~rows])
    assert held_out_rows(corpus.assign(speaker="one"), 0.1, 0).sum() == 5


@pytest.mark.parametrize(
    ("audio", "text", "error", "message"),
    [
        (np.ones(800), "aß c!", ValueError, r"odd\.wav holds characters outside.*'!', 'ß'"),
        (np.ones(0), "a", ValueError, r"odd\.wav is empty"),
        (np.zeros(800), "a", ValueError, r"odd\.wav is empty or silent"),
        (np.ones(8000 * 61), "a", ValueError, r"odd\.wav lasts 61 s"),
        (np.ones(800), None, ValueError, r"no text for .*odd\.wav"),
        (None, "a", FileNotFoundError, r"does not exist: .*odd\.wav"),
    ],
)
def test_a_bad_clip_is_named(train, corpus, tmp_path, audio, text, error, message):
    if audio is not None:
        soundfile.write(tmp_path / "odd.wav", audio, 8000)
    odd = pd.DataFrame({"audio": [tmp_path / "odd.wav"], "text": [text], "speaker": [1]})
    with pytest.raises(error, match=message):
        train(table=pd.concat([corpus[:3], odd]))


@pytest.mark.parametrize(
    ("held_out", "message"),
    [([9], "names speakers 9"), (2, "fraction between 0 and 1"), (range(8), "takes 16 of 16")],
)
def test_bad_held_out(train, held_out, message):
    with pytest.raises(ValueError, match=message):
        train(held_out=held_out)


def test_reads_a_table_as_people_save_it(tmp_path):
    (tmp_path / "a  b.wav").touch()
    (tmp_path / "clips.csv").write_text("My clips\n\nPath;Sentence;Speaker\na  b.wav;null;007\n")
    assert rnnt.read_corpus(tmp_path / "clips.csv").to_dict("records") == [
        {"audio": str(tmp_path / "a  b.wav"), "text": "null", "speaker": "007"}
    ]
    with pytest.raises(ValueError, match="needs a column 'text', but has audio, words"):
        rnnt.read_corpus(pd.DataFrame({"audio": [], "words": []}))
    with pytest.raises(ValueError, match="not a LibriSpeech folder"):
        rnnt.read_corpus(tmp_path)


def test_reads_a_librispeech_folder(tmp_path):
    chapter = tmp_path / "5" / "7"
    chapter.mkdir(parents=True)
    (chapter / "5-7.trans.txt").write_text("5-7-0000 IT'S HERE\n\n")
    for name in ("5-7-0000.flac", "5-7-0000.lab"):
        (chapter / name).touch()
    assert rnnt.read_corpus(tmp_path).to_dict("records") == [
        {"audio": str(chapter / "5-7-0000.flac"), "text": "IT'S HERE", "speaker": "5"}
    ]


def test_reads_real_librispeech(real_data):
    table = rnnt.read_corpus(real_data / "speech" / "librispeech")
    assert (len(table), table.speaker.nunique()) == (2620, 40)
