"""bfloat16 where the processor lacks it, TF32, and cards without float64."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cortalign as ca
from cortalign import embeddings
from cortalign._core import devices
from cortalign.embeddings.extraction import Engine
from cortalign.embeddings.transformer import engine_copy, linear

FS = 16000
AUDIO = np.random.default_rng(0).normal(0, 0.1, FS).astype(np.float32)
PRODUCTS = ("mm", "convolution", "attention", "linear")


class Operations(TorchDispatchMode):
    """Collects each operation's name with the type of each of its tensors."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen |= {(function.__name__, a.dtype) for a in args if isinstance(a, torch.Tensor)}
        return function(*args, **kwargs or {})


@pytest.fixture
def older_processor(monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: False)


@pytest.fixture
def calls(short_whisper, gpt2, make_causal, make_waveform_model, tokenizer, words):
    llama = make_causal("llama", intermediate_size=24, tie_word_embeddings=True)
    wavlm = make_waveform_model("wavlm")
    text, sound = {"tokenizer": tokenizer, "n_jobs": 1}, {"fs": FS, "n_jobs": 1}
    return {
        "whisper": lambda **o: embeddings.whisper_speech(
            AUDIO, [0.5], model=short_whisper, **sound, **o
        ),
        "gpt2": lambda **o: embeddings.causal_lm(words, model=gpt2, **text, **o),
        "llama": lambda **o: embeddings.word_surprisal(words, model=llama, **text, **o).surprisal,
        "wavlm": lambda **o: embeddings.speech_layers(AUDIO, model=wavlm, **sound, **o)["L2"],
    }


@pytest.mark.parametrize("name", ["whisper", "gpt2", "llama", "wavlm"])
def test_bfloat16_is_never_emulated(name, calls, older_processor):
    exact = calls[name]()
    with Operations() as operations:
        rounded = calls[name](precision="bfloat16")
    products = {kind for op, kind in operations.seen if any(part in op for part in PRODUCTS)}
    assert products - {torch.bool} == {torch.float32}
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


def test_weights_stay_in_bfloat16_all_the_same(make_causal, older_processor):
    engine, model = Engine(torch.device("cpu"), torch.bfloat16), make_causal("llama")
    assert linear(engine, torch.ones(2, 2), None).weight.dtype == torch.bfloat16
    matrices = [w for w in engine_copy(engine, model).model.layers.parameters() if w.ndim == 2]
    assert {weight.dtype for weight in matrices} == {torch.bfloat16}


def tf32_switches():
    backends = torch.backends
    operations = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
    older = backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
    return [*older, *(operation.fp32_precision == "tf32" for operation in operations)]


def test_models_run_without_tf32_and_leave_the_switches_as_they_were(make_whisper, request):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True
    model, seen = make_whisper(max_source_positions=100), []
    model.encoder.conv1.register_forward_hook(lambda *_: seen.append(tf32_switches()))
    embeddings.whisper_speech(AUDIO, [0.5], fs=FS, model=model)
    assert not any(seen[-1])
    assert all(tf32_switches())


def test_tf32_stays_off_until_the_last_of_overlapping_tasks_ends():
    first, second = devices.without_tf32(), devices.without_tf32()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert not any(tf32_switches())
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("name", ["whisper", "gpt2", "llama", "wavlm"])
def test_no_model_computes_in_float64(name, calls):
    with Operations() as operations:
        calls[name]()
    copies = ("to.", "_to_copy.", "detach", "lift_fresh.")
    assert not [
        op for op, kind in operations.seen if kind == torch.float64 and not op.startswith(copies)
    ]


def test_apples_cards_are_taken_only_by_name_and_leave_float64_to_the_processor(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "empty", lambda *_, **__: None)
    assert devices.torch_device("auto").type != "mps"
    assert devices.float64_device(devices.torch_device("mps")) == torch.device("cpu")
    assert devices.float64_device(torch.device("cuda")) == torch.device("cuda")


def test_the_lattice_may_be_solved_on_another_device(monkeypatch):
    logits = torch.randn(2, 6, 4, 5, generator=torch.Generator().manual_seed(0))
    arguments = logits, [[1, 2, 3], [3, 2, 1]], [6, 5], [3, 2]
    expected, asked = ca.rnnt.transducer_loss(*arguments), []

    def elsewhere(device):
        asked.append(device)
        return torch.device("cpu:0") if len(asked) == 1 else device

    monkeypatch.setattr("cortalign.rnnt.loss.float64_device", elsewhere)
    torch.testing.assert_close(ca.rnnt.transducer_loss(*arguments), expected)
    assert len(asked) == 2
