"""One batch of clips: choosing it, augmenting it, its losses and its errors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .._core.checks import Array
from .alphabets import BLANK, edit_distance
from .decoding import Decoder, ctc_decode
from .frontend import FRAME_RATE, MEL_RATE, N_MELS, normalised_features, stack_pairs
from .loss import edge_scores, lattice_loss
from .model import Transducer, padded_batch, round_up

SPEEDS = (0.88, 1.15)

# Playing audio 10% faster moves its formants about 5% up the mel axis.
_MEL_STRETCHES = (0.94, 1.06)
_N_BAND_MASKS, _WIDEST_BAND_MASK = 2, 7
_TIME_MASKS_PER_SECOND, _LONGEST_TIME_MASK = 1.5, 12

# How finely lengths are rounded up: padding costs most in the encoder, least in the predictor.
_FRAME_BITS, _JOINT_BITS, _LABEL_BITS = 4, 3, 1


def augmented_inputs(mel: Array, speed: float, rng: np.random.Generator) -> Array:
    """Return the transducer's input for a clip at another tempo and pitch, with parts masked."""
    times = np.arange(0, len(mel), speed).astype(int).clip(max=len(mel) - 1)
    features = normalised_features(_stretch_bands(mel[times], rng.uniform(*_MEL_STRETCHES)))
    mask_features(features, rng)
    return stack_pairs(features)


def mask_features(features: Array, rng: np.random.Generator) -> None:
    """Zero some moments and some bands of (times, 3, bands) in place, as SpecAugment does."""
    n_time_masks = rng.poisson(_TIME_MASKS_PER_SECOND * len(features) / MEL_RATE)
    _mask(features, n_time_masks, _LONGEST_TIME_MASK, rng)
    _mask(features.T, _N_BAND_MASKS, _WIDEST_BAND_MASK, rng)


def _stretch_bands(mel: Array, stretch: float) -> Array:
    bands = np.arange(N_MELS)
    sources = np.minimum(bands / stretch, N_MELS - 1)
    weights = np.maximum(1 - np.abs(bands[:, np.newaxis] - sources), 0)
    return mel.astype(np.float32) @ weights.astype(np.float32)


def _mask(features: Array, count: int, longest: int, rng: np.random.Generator) -> None:
    """Zero `count` stretches of the first axis in place."""
    for length in rng.integers(min(longest, len(features)) + 1, size=count):
        start = rng.integers(len(features) - length + 1)
        features[start : start + length] = 0


def length_buckets(n_frames: Array, batch_seconds: float) -> list[Array]:
    """Group clips of like length, so that each group holds at most `batch_seconds` once padded."""
    padded = np.array([round_up(length, _FRAME_BITS) for length in n_frames])
    order = np.argsort(-padded, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = max(1, int(batch_seconds * FRAME_RATE / padded[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches


def batch_losses(
    model: Transducer,
    inputs: Sequence[Array],
    labels: Sequence[Array],
    *,
    dropout: float,
    ctc_only: bool,
) -> Tensor:
    """Return the CTC loss and the transducer loss, each summed over the clips."""
    frames, n_frames = padded_batch(inputs, _FRAME_BITS, model.device)
    targets, n_targets = padded_batch(labels, _LABEL_BITS, model.device)
    encoded = model.encode(frames, n_frames, dropout=dropout)
    log_probs = model.ctc_logits(encoded).float().log_softmax(-1).transpose(0, 1)
    # CTC needs a frame per label; a clip that is faster than that teaches only the transducer.
    ctc = functional.ctc_loss(
        log_probs, targets, n_frames, n_targets, BLANK, reduction="sum", zero_infinity=True
    )
    if ctc_only:
        return torch.stack([ctc, torch.zeros_like(ctc)])
    acoustic = model.acoustic_term(encoded)
    predicted = model.prediction_projection(functional.dropout(model.predict(targets), dropout))
    most_frames, most_labels, edges = max(map(len, inputs)), max(map(len, labels)), []
    # Clip by clip, so that the joint network computes little padding.
    for clip, (heard, written) in enumerate(zip(acoustic, predicted, strict=True)):
        t = round_up(len(inputs[clip]), _FRAME_BITS)
        u = round_up(len(labels[clip]), _JOINT_BITS)
        logits = model.joint(heard[:t, None], written[: u + 1])
        padding = (0, 0, 0, most_labels - u, 0, most_frames - t)  # or cropping
        edges.append(functional.pad(edge_scores(logits, targets[clip, :u], BLANK), padding))
    return torch.stack([ctc, lattice_loss(torch.stack(edges), n_frames, n_targets).sum()])


@torch.inference_mode()
def batch_errors(
    model: Transducer, inputs: Sequence[Array], labels: Sequence[Array], *, ctc_only: bool
) -> Tensor:
    """Count the character errors of the CTC head and of the transducer, both decoded greedily."""
    errors = [0, 0]
    batch = model.encode(*padded_batch(inputs, _FRAME_BITS, model.device))
    for encoded, clip, truth in zip(batch, inputs, labels, strict=True):
        heard = encoded[: len(clip)]
        errors[0] += edit_distance(ctc_decode(model.ctc_logits(heard)), truth)
        if not ctc_only:
            written, _ = Decoder.of(model).greedy(model.acoustic_term(heard))
            errors[1] += edit_distance(written, truth)
    return torch.tensor(errors)
