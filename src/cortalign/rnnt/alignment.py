"""Align a text to a run of any length by the forward-backward lattice.

A long run's lattice is far too large, but its probability lies along one narrow path. The greedy
transcript shows roughly where that path runs, and the lattice is solved in windows along it.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from .._core.checks import Array
from .._core.messages import warn
from .._core.sequences import longest_chain
from ..embeddings.pieces import overlapping_windows
from .decoding import Decoder, count_written
from .frontend import FRAME_RATE
from .loss import edge_scores, forward_backward

_WINDOW, _CONTEXT = 20 * FRAME_RATE, 3 * FRAME_RATE
_JOINT_VALUES_AT_ONCE = 2**19
# Runs of this many characters rarely agree by chance, but often do in a poor transcript.
_ANCHOR_LENGTH = 8
_FEWEST_ANCHORS_PER_LABEL = 0.01
_MOST_LABELS = 5 * _WINDOW


def align(
    decoder: Decoder, acoustic_term: Tensor, labels: Array | None, name: str
) -> tuple[Array, Array]:
    """Return the labels, by default the model's own, and the median number written by each frame.

    The median, unlike the most probable number, never goes back.
    """
    n_frames = len(acoustic_term)
    if labels is None:
        labels, frames = decoder.greedy(acoustic_term)
        guide = count_written(frames, n_frames)
    elif n_frames > _WINDOW:
        guide = _rough_alignment(*decoder.greedy(acoustic_term), labels, n_frames, name)
    else:
        guide = np.full(n_frames, len(labels))
    guide = np.concatenate([[0], guide[:-1], [len(labels)]])
    prediction_term = decoder.prediction_term(labels)
    counts = []
    for window, kept in overlapping_windows(n_frames, _WINDOW, _CONTEXT):
        first, last = guide[window.start], guide[window.stop]
        if last - first > _MOST_LABELS:
            raise ValueError(
                f"{name} has {last - first} characters for the audio from "
                f"{window.start / FRAME_RATE:.0f} to {window.stop / FRAME_RATE:.0f} s, which is "
                "more than anyone can say. Give only the text of this audio."
            )
        terms = acoustic_term[window], prediction_term[first : last + 1]
        counts.append(first + _median_count(decoder, *terms, labels[first:last])[kept])
    return labels, np.maximum.accumulate(np.concatenate(counts))


def _median_count(
    decoder: Decoder, acoustic_term: Tensor, prediction_term: Tensor, labels: Array
) -> Array:
    """Solve one whole lattice."""
    targets = torch.from_numpy(labels).to(acoustic_term.device)
    blocks = acoustic_term.split(max(1, _JOINT_VALUES_AT_ONCE // prediction_term.numel()))
    edges = [
        edge_scores(decoder.joint(block[:, None], prediction_term), targets, decoder.blank)
        for block in blocks
    ]
    sizes = targets.new_tensor([[len(acoustic_term)], [len(labels)]])
    _, posterior = forward_backward(torch.cat(edges)[None], *sizes)
    # Every alignment leaves each frame by exactly one blank.
    return (posterior[0, :, :, 0].cumsum(-1) < 0.5).sum(-1).cpu().numpy()


def _rough_alignment(heard: Array, frames: Array, labels: Array, n_frames: int, name: str) -> Array:
    """Interpolate between the places where the greedy transcript agrees with `labels`."""
    in_heard, in_labels = _anchors(heard, labels) + _ANCHOR_LENGTH // 2
    if len(in_heard) < _FEWEST_ANCHORS_PER_LABEL * len(labels):
        warn(
            f"The model recognises almost none of {name}, so P's timing is little more than a "
            "guess. Check that the text belongs to this audio; for an untrained model, pass a "
            "trained one as aligner."
        )
    if len(in_heard) == 0:
        return np.linspace(0, len(labels), n_frames).astype(np.int64)
    # By characters heard, not by time, so that the guide stands still during a pause.
    places = np.interp(
        count_written(frames, n_frames), [0, *in_heard, len(heard)], [0, *in_labels, len(labels)]
    )
    return places.astype(np.int64)


def _anchors(first: Array, second: Array) -> Array:
    """Return where the longest common subsequence of n-grams starts in each: (2, anchors)."""
    places = defaultdict(list)
    for place, gram in enumerate(_grams(second)):
        places[gram].append(place)
    matches = (
        (start, place)
        for start, gram in enumerate(_grams(first))
        for place in reversed(places.get(gram, ()))
    )
    return np.array(longest_chain(matches), dtype=np.int64).reshape(-1, 2).T


def _grams(labels: Array) -> list[bytes]:
    starts = range(len(labels) - _ANCHOR_LENGTH + 1)
    return [labels[start : start + _ANCHOR_LENGTH].tobytes() for start in starts]
