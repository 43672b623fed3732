"""The transducer loss against its own log-softmax, and the throughput of the paper's model."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
from harness import report, timed

import cortalign as ca

FS = 16_000


def _textbook_loss(logits, targets):
    """Graves's recursion for one item, node by node."""
    scores = logits.detach().double().log_softmax(-1).numpy()
    reach = np.full((len(scores) + 1, scores.shape[1]), -np.inf)
    reach[0, 0] = 0
    for t, frame in enumerate(scores):
        for u, label in enumerate(targets.tolist()):
            reach[t, u + 1] = np.logaddexp(reach[t, u + 1], reach[t, u] + frame[u, label])
        reach[t + 1] = reach[t] + frame[:, 0]
    return -reach[-1, -1]


def _time_loss(batch, n_frames, n_labels, n_classes, target):
    torch.manual_seed(0)
    logits = torch.randn(batch, n_frames, n_labels + 1, n_classes, requires_grad=True)
    targets, upstream = torch.randint(1, n_classes, (batch, n_labels)), torch.randn_like(logits)

    def loss():
        values = ca.rnnt.transducer_loss(logits, targets, [n_frames] * batch, [n_labels] * batch)
        torch.autograd.grad(values.sum(), logits)
        return values.detach()

    ours = timed(loss, repeats=7)
    peer = timed(lambda: torch.autograd.grad(logits.log_softmax(-1), logits, upstream), repeats=7)
    error = abs(ours.value[0].item() / _textbook_loss(logits[0], targets[0]) - 1)
    report(
        f"transducer_loss, {' x '.join(map(str, logits.shape))}, forward and backward",
        ours,
        "log_softmax alone",
        peer.seconds,
        target=target,
        agreement=f"relative error {error:.0e} against the textbook recursion",
    )


def bench_transducer_loss():
    _time_loss(8, 400, 120, 42, target=0.5)
    _time_loss(2, 1500, 450, 29, target=None)
    _time_loss(16, 100, 30, 1025, target=None)


def _noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, int(seconds * FS)).astype(np.float32)


def _print_rate(job, audio_seconds, run):
    rate = audio_seconds / run.seconds
    print(f"{job}\n    {rate:.0f} s of audio a second, peak {run.peak_gb:.2f} GB", flush=True)


def bench_rnnt_activations():
    """An untrained model writes 50 characters a second, so P is three times its usual work."""
    model, encoder = ca.rnnt.Transducer(), [f"T{depth}" for depth in range(1, 7)]
    options = {"fs": FS, "model": model, "progress": False}
    ca.rnnt.activations(_noise(1), **options)
    for job, n_runs, seconds, layers in [
        ("T1 to T6, one run of 2 min", 1, 120, encoder),
        ("T1 to T6, 16 runs of 20 s", 16, 20, encoder),
        ("T1 to T6 and P, one run of 1 min", 1, 60, None),
    ]:
        runs = [_noise(seconds, seed) for seed in range(n_runs)]
        run = timed(lambda: ca.rnnt.activations(runs, layer=layers, **options))  # noqa: B023
        _print_rate(f"rnnt.activations, the paper's model: {job}", n_runs * seconds, run)


def bench_rnnt_training():
    """One epoch with both losses; the time includes set-up, scoring and the checkpoints."""
    small = ca.rnnt.TransducerConfig(
        encoder_units=256, prediction_units=128, joint_units=64, residual=True
    )
    recipe = ca.rnnt.Recipe(epochs=1, ctc_only=0, precision="bfloat16")
    for name, config, n_clips in [("six 256-unit layers", small, 78), ("the paper's", None, 39)]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{clip}.wav") for clip in range(n_clips + 1)]
            for clip, path in enumerate(paths):
                soundfile.write(path, _noise(8 if clip else 1, clip), FS)
            corpus = pd.DataFrame({"audio": paths, "text": "fifteen letters" * 8})
            corpus["speaker"] = corpus.index
            options = {"model": config, "recipe": recipe, "held_out": [0], "progress": False}
            run = timed(lambda: ca.rnnt.train(corpus, Path(folder, "model"), **options))  # noqa: B023
        _print_rate(f"rnnt.train, {name}, clips of 8 s, bfloat16", 8 * n_clips, run)
