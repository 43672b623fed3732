"""Extraction with a cache, from files, on a cluster and on a card that runs out of memory."""

import copy
import errno
import multiprocessing
import os
import signal
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from cortalign import embeddings, io
from cortalign.embeddings import rows, transformer
from cortalign.embeddings.cache import Cache
from cortalign.embeddings.extraction import CARD_POSITIONS, Engine

FS = 16000
N_WORDS = 300
EXTRACTORS = ["speech", "speech_mean", "language", "full", "causal", "mean", "surprisal", "layers"]
EXTRACTORS += ["speech_stride", "causal_stride", "past"]
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks the test's own process")


@pytest.fixture(scope="module")
def study(words):
    rng = np.random.default_rng(0)
    onsets = np.sort(rng.uniform(0, 29.5, N_WORDS))
    onsets[7] = np.nan
    audio = rng.normal(0, 0.1, 30 * FS).astype(np.float32)
    return {"audio": audio, "fs": FS, "words": rng.choice(words, N_WORDS), "onsets": onsets}


@pytest.fixture(scope="module")
def extract(study, make_whisper, gpt2, tokenizer):
    whisper = make_whisper(max_source_positions=50, max_target_positions=24, encoder_layers=1)

    def run(kind, **changes):
        given = study | {"n_jobs": 1, "progress": False, "device": "cpu"} | changes
        audio, fs, words, onsets = (given.pop(name) for name in study)
        hears, reads = {"fs": fs, "model": whisper}, {"tokenizer": tokenizer, "model": whisper}
        causal = reads | {"model": gpt2, "context": 12}
        function, arguments, options = {
            "speech": ("whisper_speech", [audio, onsets], hears),
            "speech_mean": ("whisper_speech", [audio, onsets], hears | {"offsets": onsets + 0.1}),
            "language": ("whisper_language", [words, onsets, onsets + 0.1], reads),
            "full": ("whisper_full", [audio, words, onsets, onsets + 0.1], hears | reads),
            "causal": ("causal_lm", [words], causal),
            "mean": ("causal_lm", [words], causal | {"pooling": "mean", "position": "previous"}),
            "surprisal": ("word_surprisal", [words], causal),
            "layers": ("speech_layers", [audio], hears | {"layer": 1, "causal": False}),
            "speech_stride": ("whisper_speech", [audio, onsets], hears | {"stride": 0.2}),
            "causal_stride": ("causal_lm", [words], causal | {"stride": 2, "pooling": "mean"}),
            "past": ("speech_layers", [audio], hears | {"layer": 1, "step": 0.2, "stride": 2}),
        }[kind]
        result = getattr(embeddings, function)(*arguments, **options | given)
        if kind == "surprisal":
            return result[["surprisal", "entropy"]].to_numpy()
        return result["L1"] if function == "speech_layers" else result

    run.whisper = whisper
    return run


@pytest.fixture
def written(monkeypatch):
    """The keys of the shards that are computed from now on."""
    keys, write = [], Cache.write

    def record(cache, key, arrays):
        keys.extend([key] * bool(cache))
        write(cache, key, arrays)

    monkeypatch.setattr(Cache, "write", record)
    return keys


def shards_in(folder):
    return sorted(folder.rglob("*.shard"))


def without_results(folder):
    for path in folder.rglob("*.result"):
        path.unlink()
    return folder


def in_a_child(work):
    def run():
        torch.set_num_threads(1)
        work()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


@pytest.mark.parametrize("kind", EXTRACTORS)
def test_only_damaged_shards_are_redone_and_the_array_is_the_same(extract, kind, tmp_path, written):
    expected = extract(kind)
    first = extract(kind, cache=tmp_path)
    assert_array_equal(first, expected)
    assert kind == "surprisal" or (isinstance(first, np.memmap) and not first.flags.writeable)
    del first
    lost, cut, *_ = shards_in(tmp_path)
    written.clear()
    assert_array_equal(extract(kind, cache=tmp_path), expected)
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-9])
    assert_array_equal(extract(kind, cache=without_results(tmp_path)), expected)
    assert sorted(written) == [lost.stem, cut.stem]


@pytest.mark.parametrize("kind", ["speech", "language", "full", "causal"])
def test_a_corrected_transcript_redoes_only_what_it_touches(
    extract, study, kind, tmp_path, written, monkeypatch
):
    monkeypatch.setattr(rows, "_FEWEST_PASSES", 4)
    monkeypatch.setattr(rows, "_MORE_PASSES", 12)
    extract(kind, cache=tmp_path)
    assert len(written) > 12
    words, onsets = study["words"], study["onsets"]
    for edit in (
        {"words": np.where(np.arange(N_WORDS) == 40, "horn", words)},
        {"words": np.insert(words, 40, "low"), "onsets": np.insert(onsets, 40, onsets[40] - 0.001)},
        {"words": np.delete(words, 40), "onsets": np.delete(onsets, 40)},
    ):
        written.clear()
        assert_array_equal(extract(kind, cache=tmp_path, **edit), extract(kind, **edit))
        assert len(written) <= 3


@pytest.mark.parametrize("kind", ["speech", "layers"])
def test_a_muted_name_redoes_only_what_hears_it(extract, study, kind, tmp_path, written):
    extract(kind, cache=tmp_path)
    n_shards, muted = len(written), study["audio"] * (np.arange(30 * FS) // 4000 != 8)
    assert_array_equal(extract(kind, cache=tmp_path, audio=muted), extract(kind, audio=muted))
    assert n_shards < len(written) <= 1.5 * n_shards


def nudged(model):
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.data.view(-1)[-1] += 0.5
    return other


def test_every_setting_that_matters_is_in_the_key(extract, study, gpt2, tmp_path):
    loose = copy.deepcopy(gpt2)
    loose.config.scale_attn_weights = False
    changes = {
        "speech": [{"layer": 0}, {"fs": 15999}, {"precision": "bfloat16"}, {"padding": "right"}],
        "full": [
            {"padding": "right"},
            {"audio_until": "onset"},
            {"model": nudged(extract.whisper)},
        ],
        "language": [{"prefix": ["<|en|>", "<|fr|>"]}, {"layer": 1}],
        "causal": [
            {"prefix": []},
            *({"model": model} for model in (loose, nudged(gpt2))),
            *({name: value} for name, value in [("context", 5), ("position", "previous")]),
            *({name: value} for name, value in [("pooling", "mean"), ("punctuation", False)]),
        ],
        "surprisal": [{"words": ["we", "can"]}, {"words": ["we", "the"]}],
        "layers": [{"fs_out": 64}, {"n_times": 150}, {"fs": 15999}],
    }
    short = {"audio": study["audio"][: 2 * FS], "words": ["the", "tide,", "was", "low."] * 2}
    short["onsets"] = np.arange(8) / 5
    for kind, options in changes.items():
        for change in [{}, *options]:
            given = short | change
            assert_array_equal(extract(kind, cache=tmp_path, **given), extract(kind, **given))
    whole = extract("speech_mean", cache=tmp_path, **short)
    halves = extract("speech_mean", cache=tmp_path, **short | {"offsets": short["onsets"] + 0.05})
    assert not np.allclose(whole, halves)


def test_a_model_is_known_by_its_weights_wherever_they_are(extract, gpt2, tmp_path, written):
    gpt2.save_pretrained(tmp_path / "model")
    for model in (gpt2, tmp_path / "model"):
        extract("causal", words=["we", "can"], model=model, cache=tmp_path)
    assert len(written) == 1
    hooked = copy.deepcopy(gpt2)
    hooked.transformer.h[0].register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="cache= cannot tell"):
        extract("causal", model=hooked, cache=tmp_path)


@pytest.fixture
def make_read_only(monkeypatch):
    """Imitate a read-only disk, since permissions do not bind a superuser."""

    def refusing(call, writes):
        def checked(path, *args, **options):
            if writes(path, *args, **options):
                raise OSError(errno.EROFS, "Read-only file system", str(path))
            return call(path, *args, **options)

        return checked

    def switch():
        for owner, name, writes in [
            (os, "open", lambda path, flags, *_, **__: flags & (os.O_WRONLY | os.O_RDWR)),
            (Path, "open", lambda path, mode="r", *_, **__: mode not in ("r", "rb")),
            (Path, "mkdir", lambda *_, **__: True),
        ]:
            monkeypatch.setattr(owner, name, refusing(getattr(owner, name), writes))

    return switch


def test_a_complete_cache_on_a_read_only_disk_is_read(extract, study, tmp_path, make_read_only):
    soundfile.write(tmp_path / "a.wav", study["audio"], FS, "FLOAT")
    expected = {kind: np.array(extract(kind, cache=tmp_path)) for kind in EXTRACTORS}
    assert len(list(tmp_path.rglob("*.result"))) == 1
    make_read_only()
    for kind, features in expected.items():
        assert_array_equal(extract(kind, cache=tmp_path), features)
    lazy, _ = io.read_audio(tmp_path / "a.wav", lazy=True)
    assert_array_equal(extract("speech", audio=lazy, cache=tmp_path), expected["speech"])
    with pytest.raises(PermissionError, match="lacks some of these features"):
        extract("causal", cache=tmp_path, layer=1)


def test_nothing_is_written_elsewhere(extract, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    extract("mean")
    assert not list(tmp_path.iterdir())
    extract("mean", cache="features")
    assert [path.name for path in tmp_path.glob("*")] == ["features"]


@forks
def test_a_killed_process_loses_only_the_shard_in_hand(extract, tmp_path, written):
    def die_in_the_third_shard():
        write = Cache.write

        def dying(cache, key, arrays):
            write(cache, key, arrays)
            if len(written) == 3:
                os.truncate(next(tmp_path.rglob(f"{key}.shard")), 100)
                os.kill(os.getpid(), signal.SIGKILL)

        Cache.write = dying
        extract("causal", cache=tmp_path)

    child = in_a_child(die_in_the_third_shard)
    child.join(300)
    assert child.exitcode == -signal.SIGKILL
    assert_array_equal(extract("causal", cache=tmp_path), extract("causal"))
    assert len(written) == len(shards_in(tmp_path)) - 2
    assert len(list(tmp_path.rglob("*.result"))) == 1


@forks
def test_two_processes_share_a_folder(extract, tmp_path):
    expected = {kind: extract(kind) for kind in ("causal", "language")}

    def work(kinds):
        for kind in kinds:
            assert_array_equal(extract(kind, cache=tmp_path), expected[kind])

    orders = ["causal", "language", "causal"], ["causal", "causal", "language"]
    children = [in_a_child(partial(work, order)) for order in orders]
    assert [child.join(300) or child.exitcode for child in children] == [0, 0]


@pytest.mark.parametrize("kind", ["speech", "layers"])
def test_a_write_that_the_system_refuses_is_an_error_and_not_a_crash(
    extract, kind, tmp_path, written
):
    resource = pytest.importorskip("resource")
    expected, limits = extract(kind), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (expected.nbytes * 3 // 4, limits[1]))
    try:
        with pytest.raises(OSError, match="finished work is kept") as caught:
            extract(kind, cache=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert written and not list(tmp_path.rglob("*.result"))
    assert_array_equal(extract(kind, cache=tmp_path), expected)
    assert len(written) == len(shards_in(tmp_path))


def test_a_disk_that_fills_within_a_shard(extract, tmp_path, written, monkeypatch):
    opened = Path.open

    def filling(path, mode="r", *args, **options):
        if mode == "wb" and len(written) == 3:
            with opened(path, mode) as file:
                file.write(b"part")
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *args, **options)

    monkeypatch.setattr(Path, "open", filling)
    with pytest.raises(OSError, match=r"no room in .*\(No space left on device\)\. The finished"):
        extract("causal", cache=tmp_path)
    assert_array_equal(extract("causal", cache=tmp_path), extract("causal"))
    assert len(written) == len(shards_in(tmp_path)) + 1


@pytest.mark.parametrize(("name", "fs"), [("a.wav", 16000), ("a.flac", 22050), ("a.mp3", 44100)])
def test_a_file_gives_the_features_of_its_array(extract, study, tmp_path, name, fs):
    soundfile.write(tmp_path / name, np.resize(study["audio"], (700_000, 2)), fs)
    (whole, _), (lazy, _) = (io.read_audio(tmp_path / name, lazy=lazy) for lazy in (False, True))
    given = {"fs": fs, "onsets": np.linspace(0, 700_000 / fs - 0.01, 9)}
    for kind in ("speech", "layers"):
        expected = extract(kind, audio=whole, **given)
        for cache in (None, tmp_path):
            features = extract(kind, audio=lazy, cache=cache, **given)
            assert_allclose(features, expected, rtol=0, atol=1e-4 * name.endswith("mp3"))


def test_a_cached_file_is_not_decoded_again(extract, study, tmp_path):
    soundfile.write(tmp_path / "a.flac", np.tile(study["audio"], 8), FS)
    audio, _ = io.read_audio(tmp_path / "a.flac", lazy=True)
    expected = extract("speech", audio=audio, onsets=np.array([200.0]), cache=tmp_path)
    audio, _ = io.read_audio(tmp_path / "a.flac", lazy=True)
    stops = []
    object.__setattr__(audio, "read", lambda i, j, read=audio.read: stops.append(j) or read(i, j))
    again = extract("speech", audio=audio, onsets=np.array([200.0]), cache=tmp_path)
    assert_array_equal(again, expected)
    assert max(stops) < 70 * FS


def test_thirty_seven_hours_in_a_memory_map_are_not_loaded(extract, study, tmp_path):
    audio = np.memmap(tmp_path / "sparse", np.int16, "w+", shape=37 * 3600 * 44100)
    tail = (study["audio"] * 32768).astype(np.int16)[: 3 * 44100]
    audio[-len(tail) :] = tail
    tracemalloc.start()
    features = extract("speech", audio=audio, fs=44100, onsets=np.array([9, 37 * 3600 - 0.7325]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    alone = extract("speech", audio=tail, fs=44100, onsets=np.array([2.2675]))
    assert_allclose(features[1:], alone, atol=1e-4)


def test_resampled_pieces_equal_the_resampled_run(extract, study):
    audio = study["audio"][: 4 * 22050]
    whole = extract("layers", audio=soxr.resample(audio, 22050, FS))
    assert_allclose(extract("layers", audio=audio, fs=22050), whole, atol=1e-4)


def test_on_a_cluster_that_loses_a_worker(extract, dying_cluster, make_causal, tmp_path):
    used = make_causal("llama", intermediate_size=8, num_key_value_heads=2)
    used(torch.tensor([[1]]), output_hidden_states=True)
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        conv_dim=[8] * 7,
    )
    calls = [(kind, {}) for kind in ("speech", "full", "mean", "surprisal", "layers")]
    calls += [
        ("causal", {"model": used}),
        ("layers", {"model": transformers.Wav2Vec2Model(config)}),
    ]
    for kind, options in calls:
        with joblib.parallel_config(backend="dask"):
            spread = extract(kind, n_jobs=-1, cache=tmp_path, **options)
        assert_allclose(spread, extract(kind, **options), rtol=0, atol=1e-6, err_msg=kind)


def test_a_worker_builds_the_model_once_and_a_cached_call_sends_nothing(
    extract, dask_cluster, tmp_path
):
    def count_builds():
        from cortalign.embeddings.loading import Packed

        unpack = vars(Packed).get("plain_unpack", Packed.unpack)
        Packed.plain_unpack, Packed.builds = unpack, []
        Packed.unpack = lambda packed: Packed.builds.append(1) or unpack(packed)

    dask_cluster.run(count_builds)
    with joblib.parallel_config(backend="dask"):
        for _ in range(2):
            extract("layers", n_jobs=-1, cache=without_results(tmp_path))
    builds = dask_cluster.run(lambda: sys.modules["cortalign.embeddings.loading"].Packed.builds)
    assert list(builds.values()) == [[1], [1]]


@pytest.mark.parametrize(("free", "positions"), [(80e9, CARD_POSITIONS), (8e8, 1000), (1, 1)])
def test_a_cards_batch_follows_its_free_memory(monkeypatch, free, positions):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 80e9))
    assert Engine(torch.device("cuda"), torch.float32).batch_positions(100_000) == positions


@pytest.mark.parametrize("kind", ["speech", "causal"])
def test_a_batch_that_does_not_fit_is_halved(extract, kind, monkeypatch):
    expected, run, fits = extract(kind), transformer.Stack.__call__, []

    def small_card(stack, states, *others):
        fits.append(states.shape[0] * states.shape[1] <= room)
        if not fits[-1]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(stack, states, *others)

    monkeypatch.setattr(transformer.Stack, "__call__", small_card)
    room = 300
    assert_allclose(extract(kind), expected, atol=1e-4)
    assert not fits[0] and all(fits[len(fits) // 2 :])
    room = 5
    with pytest.raises(MemoryError, match="no room for even one window"):
        extract(kind)
