import copy
import itertools
from functools import partial

import joblib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cortalign import CortalignWarning, rnnt
from cortalign.embeddings.cache import Cache
from cortalign.embeddings.pieces import overlapping_windows
from cortalign.rnnt import alignment
from cortalign.rnnt import layers as rnnt_layers
from cortalign.rnnt.alphabets import encode_text
from cortalign.rnnt.decoding import Decoder, beam_search
from cortalign.rnnt.frontend import mel_frames, model_inputs

FS = 8000


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def activations(audio, model, **options):
    return rnnt.activations(audio, fs=FS, model=model, device="cpu", progress=False, **options)


def one_pass(model, audio):
    return model.encode(torch.from_numpy(model_inputs(mel_frames(audio, FS)))[None])[0]


def assert_same(first, second, atol=2e-5):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=atol, err_msg=name)


@pytest.mark.parametrize("fs_out", [100, 64, 512.3])
def test_later_audio_changes_nothing(trained, speak, sentence, fs_out):
    audio = speak(sentence(12, 0))
    other = np.append(audio[:16_100], 4 * speak(sentence(20, 1))[900:])
    first, second = (activations(sound, trained, fs_out=fs_out) for sound in (audio, other))
    n_past = int(16_100 / FS * fs_out) + 1
    assert_same(*({k: v[:n_past] for k, v in layers.items()} for layers in (first, second)))
    for name, values in first.items():
        assert np.abs(values - second[name][: len(values)]).max() > 0.01


def test_a_click_arrives_at_the_next_frame(tiny):
    quiet = np.zeros(FS, np.float32)
    click = np.where(np.arange(FS) == int(0.507 * FS), 1, quiet)
    first, second = (activations(x, rnnt.Transducer(tiny()), layer="T1") for x in (quiet, click))
    assert np.flatnonzero((first["T1"] != second["T1"]).any(1))[0] == 52


@pytest.mark.parametrize("changes", [{}, {"residual": True}, {"bidirectional": True}])
def test_chunks_and_batches_equal_one_pass(tiny, speak, sentence, changes):
    model = rnnt.Transducer(tiny(**changes))
    runs = [speak(sentence(n_words, n_words)) for n_words in (1, 45, 20, *[2] * 15)]
    for run, layer in zip(runs, activations(runs, model, layer=["T2"])["T2"], strict=True):
        expected = one_pass(model, run).repeat_interleave(2, dim=0)
        assert layer.dtype == np.float32
        np.testing.assert_allclose(layer, expected, atol=2e-5)


def test_bidirectional_windows_join_up(tiny, speak, sentence, monkeypatch):
    monkeypatch.setattr(rnnt_layers, "_WINDOW", 200)
    monkeypatch.setattr(rnnt_layers, "_CONTEXT", 80)
    model, audio = rnnt.Transducer(tiny(bidirectional=True)), speak(sentence(40, 0))
    layer = activations(audio, model, layer=["T2"], fs_out=50)["T2"]
    np.testing.assert_allclose(layer, one_pass(model, audio), atol=1e-3)


@given(st.integers(1, 200), st.integers(0, 9))
def test_windows_tile_the_run_with_context(n_frames, context):
    frames, pieces = np.arange(n_frames), []
    for window, kept in overlapping_windows(n_frames, 20, context):
        pieces.append(frames[window][kept])
        assert len(frames[window]) == min(20, n_frames)
        assert window.start <= max(0, pieces[-1][0] - context)
        assert window.stop >= min(n_frames, pieces[-1][-1] + 1 + context)
    np.testing.assert_array_equal(np.concatenate(pieces), frames)


def test_level_does_not_matter(trained, speak):
    audio = speak("aéc ca")
    assert_same(activations(audio, trained), activations(audio * 0.03, trained), atol=1e-4)


def test_n_times_cuts_or_continues_in_silence(trained, speak):
    audio = speak("aéc ca")
    longer = activations(np.pad(audio, (0, FS)), trained)
    layers = activations([audio, audio], trained, n_times=[30, 151])
    for run, length in enumerate([30, 151]):
        assert_same(
            {k: v[run] for k, v in layers.items()}, {k: v[:length] for k, v in longer.items()}
        )


def test_a_single_sample(tiny):
    assert activations(np.ones(1), rnnt.Transducer(tiny()), layer="T2")["T2"].shape == (1, 24)


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(rnnt_layers, "_CHUNK", 16)
    monkeypatch.setattr(rnnt_layers, "_PIECE", 32)


@pytest.fixture
def written(monkeypatch):
    """What each shard holds that is computed from now on."""
    names, write = [], Cache.write

    def record(cache, key, arrays):
        names.extend([sorted(arrays)] * bool(cache))
        write(cache, key, arrays)

    monkeypatch.setattr(Cache, "write", record)
    return names


def stacked(layers):
    return {name: np.vstack(runs) for name, runs in layers.items()}


def test_a_long_run_in_pieces_equals_one_pass(tiny, speak, sentence):
    model, audio = rnnt.Transducer(tiny()), speak(sentence(450, 0))
    assert len(audio) / FS > 125
    layer = activations(audio, model, layer="T2", fs_out=50)["T2"]
    np.testing.assert_allclose(layer, one_pass(model, audio), atol=5e-5)


def test_a_lost_piece_is_redone_from_the_state_before_it(
    trained, speak, sentence, tmp_path, short_pieces, written
):
    audio = speak(sentence(10, 0))
    expected = activations(audio, trained)
    assert_same(activations(audio, trained, cache=tmp_path), expected, atol=0)
    shards = list(tmp_path.rglob("*.shard"))
    assert len(shards) > 4
    for shard in shards:
        written.clear()
        for path in (shard, *tmp_path.rglob("*.result")):
            path.write_bytes(b"")
        assert_same(activations(audio, trained, cache=tmp_path), expected, atol=0)
        assert len(written) == 1


def test_a_change_reaches_later_pieces_through_the_state(trained, speak, tmp_path, monkeypatch):
    monkeypatch.setattr("cortalign.embeddings.cache._AUDIO_BLOCK", 100)
    monkeypatch.setattr(rnnt_layers, "_RUN_UP", 0)
    monkeypatch.setattr(rnnt_layers, "_PIECE", 50)
    for text in ("aéc ca éca é aca", "cac ca éca é aca"):
        stored = activations(speak(text), trained, cache=tmp_path)
        assert_same(stored, activations(speak(text), trained), atol=0)


def test_a_corrected_transcript_realigns_only_its_run(trained, tiny, speak, tmp_path, written):
    runs = [speak("a c"), speak("cécé a")]
    activations(runs, trained, transcript=["a c", "cécé é"], cache=tmp_path)
    written.clear()
    corrected = {"transcript": ["a c", "cécé a"]}
    activations(runs, trained, cache=tmp_path, **corrected)
    assert written == [["counts", "labels"]]
    controls = [rnnt.Transducer(tiny(), rng=seed) for seed in range(2)]
    calls = [(trained, options) for options in (corrected, {}, {"alignment": "lattice"})]
    calls += [(model, {"aligner": trained, "layer": "P"}) for model in controls]
    for model, options in calls:
        stored, held = (activations(runs, model, cache=at, **options) for at in (tmp_path, None))
        assert isinstance(stored["P"][1], np.memmap)
        assert_same(stacked(stored), stacked(held), atol=0)


def test_on_a_cluster_that_loses_a_worker(trained, speak, sentence, short_pieces, dying_cluster):
    runs = [speak(sentence(2 + run % 5, run)) for run in range(20)]
    with joblib.parallel_config(backend="dask"):
        spread = activations(runs, trained)
    assert_same(stacked(spread), stacked(activations(runs, trained)))


def test_emission_equals_a_plain_loop_over_frames(trained, speak):
    audio, labels, expected = speak("céa acé"), [], []
    waited, written = 1.0, torch.zeros(4)
    for heard in trained.acoustic_term(one_pass(trained, audio)):
        while True:
            state = trained.predict(torch.tensor([labels], dtype=torch.int64))[0, -1]
            p = trained.joint(heard, trained.prediction_projection(state)).softmax(-1)
            waited, written = waited * p[0], written + waited * p[1:]
            if waited >= written.max():
                break
            labels.append(int(written.argmax()) + 1)
            waited, written = 1.0, torch.zeros(4)
        expected.append(state)
    assert len(labels) > 5
    layers = activations(audio, trained, fs_out=50, layer=["P"])
    np.testing.assert_allclose(layers["P"], torch.stack(expected), atol=1e-5)


@pytest.mark.parametrize(("chance", "text"), [(0.3, "a" * 49), (0.01, "")])
def test_a_character_spread_over_frames_is_written_but_a_pause_stays_empty(tiny, chance, text):
    model = rnnt.Transducer(tiny())
    model.output.weight[:] = 0
    model.output.bias[:] = torch.tensor([1 - chance, 0, chance, 0, 0]).log()
    assert rnnt.transcribe(np.ones(FS if text else 10 * FS), fs=FS, model=model) == text


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_most_probable_text(tiny, rng, seed):
    model = rnnt.Transducer(tiny(alphabet="ab"), rng=seed)
    model.output.bias[0] = 0.5
    heard, decoder = torch.tensor(rng.normal(0, 2, (5, 16)), dtype=torch.float32), Decoder.of(model)

    def loss(text):
        read = decoder.prediction_term(np.array(text, dtype=int))
        return rnnt.transducer_loss(
            model.joint(heard[:, None], read)[None], [text], [5], [len(text)]
        )

    texts = [text for n in range(6) for text in itertools.product([1, 2], repeat=n)]
    assert tuple(beam_search(decoder, heard, 64)) == min(texts, key=loss)


def test_beam_search_follows_a_long_run(trained, speak, sentence):
    text = sentence(60, 5)
    assert rnnt.transcribe(speak(text), fs=FS, model=trained, beam=3) == text


def test_p_carries_its_state_through_a_long_text(trained, rng):
    labels = rng.integers(1, 5, 2100)
    expected = trained.predict(torch.from_numpy(labels)[None])[0]
    torch.testing.assert_close(torch.cat([*Decoder.of(trained).states(labels)]), expected)


def test_a_model_that_never_pauses_is_held_to_a_rate(tiny):
    model = rnnt.Transducer(tiny())
    model.output.bias[2] = 99
    assert rnnt.transcribe(np.ones(2 * FS), fs=FS, model=model) == "a" * 100


def change_times(layer):
    return (np.flatnonzero(np.diff(layer, axis=0).any(1)) + 1) / 100


@pytest.mark.parametrize("given_text", [True, False])
def test_lattice_finds_the_planted_times(trained, speak, sentence, given_text):
    text = sentence(8, 77)
    options = {"transcript": text.upper().split()} if given_text else {"alignment": "lattice"}
    times = change_times(activations(speak(text), trained, **options)["P"])
    delays = times - 0.1 * np.arange(1, len(text) + 1)
    assert delays.min() > 0 and delays.max() < 0.13


def test_lattice_median_matches_the_textbook_recursion(tiny, speak):
    model, labels = rnnt.Transducer(tiny()), np.array([2, 3, 1, 4])
    heard, decoder = model.acoustic_term(one_pass(model, speak("aé c"))), Decoder.of(model)
    p = model.joint(heard[:, None], decoder.prediction_term(labels)).double().softmax(-1)
    blank, write = p[..., 0].numpy(), np.pad(p[:, range(4), labels].numpy(), ((0, 0), (0, 1)))
    before, after = np.zeros((2, len(heard) + 1, 6))
    before[0, 0] = after[-1, 4] = 1
    for t, u in np.ndindex(blank.shape):
        before[t + 1, u] += before[t, u] * blank[t, u]
        before[t, u + 1] += before[t, u] * write[t, u]
    for t, u in reversed(list(np.ndindex(blank.shape))):
        after[t, u] = after[t + 1, u] * blank[t, u] + after[t, u + 1] * write[t, u]
    gamma = before[:-1, :5] * blank * after[1:, :5] / after[0, 0]
    counts = alignment.align(decoder, heard, labels, "transcript")[1]
    np.testing.assert_array_equal(counts, (gamma.cumsum(1) >= 0.5).argmax(1))


@pytest.mark.parametrize("given_text", [True, False])
def test_windows_agree_with_the_whole_lattice(trained, speak, sentence, monkeypatch, given_text):
    first, second = sentence(40, 1), sentence(40, 2)
    pause = np.tile(speak(""), 12)  # longer than a window
    audio = np.concatenate([speak(first + " "), pause, speak(second)])
    text = f"{first} {second[:50]}aa{second[52:]}"
    labels = encode_text(text, " aéc", "text") if given_text else None
    heard = trained.acoustic_term(one_pass(trained, audio))
    results = []
    for window in (100, len(heard)):
        monkeypatch.setattr(alignment, "_WINDOW", window)
        monkeypatch.setattr(alignment, "_CONTEXT", 25)
        results.append(alignment.align(Decoder.of(trained), heard, labels, "text")[1])
    # This model has never heard a pause, so even its whole lattice drifts there.
    paused = np.arange(5 * len(first) - 10, 5 * len(first) + 160)
    assert np.mean(np.delete(results[0] == results[1], paused)) > 0.99
    assert abs(results[0][5 * len(first) + 70] - len(first)) <= 2


def test_anchors_keep_their_order_when_the_text_repeats(rng):
    story = rng.integers(1, 30, 200)
    heard = np.tile(story, 2)
    heard[[50, 100, 150, 399]] = 0  # the longest match lies in the wrong telling
    in_heard, in_text = alignment._anchors(heard, np.tile(story, 2))
    assert len(in_heard) == 393 - 25 and np.abs(in_heard - in_text).max() == 0


def test_an_aligner_lends_its_text_and_timing(trained, tiny, speak):
    control, audio = rnnt.Transducer(tiny()), speak("aé ca é")
    layers = activations(audio, control, aligner=trained)
    assert_same({"T2": layers["T2"]}, activations(audio, control, layer=["T2"]))
    np.testing.assert_array_equal(
        change_times(layers["P"]), change_times(activations(audio, trained)["P"])
    )
    read = control.predict(torch.from_numpy(encode_text("aé ca é", " aéc", "text"))[None])
    np.testing.assert_allclose(layers["P"][-1], read[0, -1], atol=1e-6)


def test_warnings(trained, speak):
    with pytest.warns(CortalignWarning, match=r"no text for audio\[1\]"):
        activations([speak("a"), speak("a")], trained, transcript=["a", ""])
    with pytest.warns(CortalignWarning, match="recognises almost none of transcript"):
        activations(speak("ac" * 110), trained, transcript="é" * 100)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"audio": [np.ones(9), np.ones(0)]}, ValueError, r"audio\[1\] must .* hold data"),
        ({"transcript": "a z"}, ValueError, "transcript holds characters outside.*'z'"),
        ({"transcript": ["a", None]}, TypeError, "transcript must be text"),
        ({"transcript": "a" * 6000}, ValueError, "more than anyone can say"),
        ({"audio": [np.ones(9)] * 2, "transcript": "aa"}, ValueError, "each of the 2 runs"),
        ({"transcript": "a", "alignment": "emission"}, ValueError, "cannot take a transcript"),
        ({"alignment": "viterbi"}, ValueError, "alignment must be one of"),
        ({"layer": ["T3"]}, ValueError, "some of T1 to T2 and P"),
        ({"audio": np.ones(10 * FS), "n_times": 10 * FS}, ValueError, "samples of the result"),
        ({"model": torch.nn.Identity()}, TypeError, "pretrained_activations"),
    ],
)
def test_bad_input(trained, options, error, message):
    with pytest.raises(error, match=message):
        activations(**{"audio": np.ones(FS), "model": trained} | options)


def test_refuses_to_fill_the_memory(trained, speak, tmp_path, monkeypatch):
    monkeypatch.setattr("cortalign._core.memory._USABLE_SHARE", 1e-9)
    with pytest.raises(ValueError, match="Pass cache="):
        activations(speak("a"), trained)
    assert activations(speak("a"), trained, cache=tmp_path)["P"].shape == (30, 8)


def test_decoding_runs_the_hooks_of_the_prediction_network(trained, speak):
    audio, hooked = speak("ca éa"), copy.deepcopy(trained)
    transcribe = partial(rnnt.transcribe, audio, fs=FS, model=hooked)
    hooked.predictor.register_forward_hook(lambda *_: None)
    assert transcribe() == transcribe(beam=4) == "ca éa"
    hooked.predictor.register_forward_hook(lambda _, inputs, output: (0 * output[0], output[1]))
    silenced = copy.deepcopy(trained)
    silenced.prediction_projection.weight.zero_()
    assert transcribe() == transcribe(model=silenced) != "ca éa"
