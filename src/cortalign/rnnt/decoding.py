"""The prediction and joint networks at work: greedy and beam search, and P for a known text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core.checks import Array
from .._core.devices import float64_device
from ..embeddings.alterations import runs_other_code
from .alphabets import BLANK
from .frontend import FRAME_RATE
from .model import Transducer, round_up

_FRAMES_AT_ONCE = 24  # also how far pooling goes, lest a long pause add up to a character
_LABELS_AT_ONCE = 1024

Cells = list[tuple[Tensor, Tensor]]  # the output and the memory of each layer of an LSTM

_FIRST_LOOK_AHEAD = 16  # frames
_NEGLIGIBLE = 9.0  # nats below the best text


@dataclass(frozen=True)
class Decoder:
    """Any transducer's prediction and joint networks.

    At most `most_labels` are written in any `within_frames`, which stops a model that never chooses
    the blank, as an untrained one may not. A token-and-duration transducer (TDT) has one more logit
    for each of `durations`, the numbers of frames by which it may then move on. A decoder that
    `pools` adds up each label's probability over the frames since it last wrote.
    """

    embedding: nn.Embedding
    lstm: nn.LSTM
    projection: nn.Module
    joint: Callable[[Tensor, Tensor], Tensor]
    blank: int
    most_labels: int
    within_frames: int = 1
    durations: Sequence[int] = ()
    pools: bool = False

    @classmethod
    def of(cls, model: Transducer) -> Self:
        """Return the decoder of our own model, held to 50 characters a second."""
        networks = model.embedding, model.predictor, model.prediction_projection, model.joint
        return cls(*networks, BLANK, most_labels=FRAME_RATE, within_frames=FRAME_RATE, pools=True)

    @cached_property
    def _is_altered(self) -> bool:
        return runs_other_code(self.embedding) or runs_other_code(self.lstm)

    def start(self) -> Cells:
        """Return the state of the prediction network before it has read anything."""
        zeros = self.embedding.weight.new_zeros(1, self.lstm.hidden_size)
        return [(zeros, zeros)] * self.lstm.num_layers

    def step(self, labels: Tensor | list[int], states: Cells) -> tuple[Tensor, Cells]:
        """Read one label for each row of `states`; return their joint terms and the new states."""
        if self._is_altered:
            read = self.embedding(torch.as_tensor(labels, device=states[0][0].device))
            before = tuple(torch.stack(part) for part in zip(*states, strict=True))
            outputs, after = self.lstm(read[:, None], before)
            return self.projection(outputs[:, 0]), list(zip(*after, strict=True))
        output, new_states = self.embedding.weight[labels], []
        for state, weights in zip(states, self.lstm.all_weights, strict=True):
            # The bare cell, because nn.LSTM lays out its weights afresh on every call.
            output, cell = torch.lstm_cell(output, state, *weights)
            new_states.append((output, cell))
        return self.projection(output), new_states

    def greedy(self, acoustic_term: Tensor) -> tuple[Array, Array]:
        """Return the labels written for one run (frames, joint units), and the frame of each."""
        labels: list[int] = []
        frames: list[int] = []
        states, label, frame = self.start(), self.blank, 0
        while True:
            prediction_term, states = self.step([label], states)
            if len(frames) >= self.most_labels:
                frame = max(frame, frames[-self.most_labels] + self.within_frames)
            label, frame, duration = self._next_label(acoustic_term, prediction_term, frame)
            if label == self.blank:
                return np.array(labels, dtype=np.int64), np.array(frames, dtype=np.int64)
            labels.append(label)
            frames.append(frame)
            frame += duration

    def states(self, labels: Array) -> Iterator[Tensor]:
        """Yield P before any label and after each, (labels + 1, units) in all, block by block."""
        read = torch.from_numpy(np.append(self.blank, labels)).to(self.embedding.weight.device)
        state = None
        for block in read.split(_LABELS_AT_ONCE):
            padded = nn.functional.pad(block, (0, round_up(len(block), 2) - len(block)))
            outputs, state = self.lstm(self.embedding(padded)[None], state)
            yield outputs[0, : len(block)]

    def prediction_term(self, labels: Array) -> Tensor:
        """Return P's term in the joint network, before any label and after each."""
        return torch.cat([self.projection(block) for block in self.states(labels)])

    def _next_label(
        self, acoustic_term: Tensor, prediction_term: Tensor, frame: int
    ) -> tuple[int, int, int]:
        """Return the next label, its frame and its duration, or the blank at the end of the run.

        P changes only when a label is written, so the frames up to that one are scored together.
        """
        while frame < len(acoustic_term):
            first = frame
            logits = self.joint(acoustic_term[first : first + _FRAMES_AT_ONCE], prediction_term)
            n_labels = logits.shape[-1] - len(self.durations)
            scores = _pooled(logits, self.blank) if self.pools else logits[:, :n_labels]
            best = scores.argmax(-1).tolist()
            durations = [0] * len(best)
            if self.durations:
                durations = [self.durations[i] for i in logits[:, n_labels:].argmax(-1).tolist()]
            while (row := frame - first) < len(best):
                if best[row] != self.blank:
                    return best[row], frame, durations[row]
                frame += max(1, durations[row])
        return self.blank, frame, 0


def _pooled(logits: Tensor, blank: int) -> Tensor:
    """Return the probability of having written each label by each frame, or nothing (the blank).

    A model that is sure of a character but not of its frame spreads it thinly, so that the blank
    wins every single frame and the character is lost.
    """
    probabilities = logits.softmax(-1)
    waited = probabilities[:, blank].cumprod(0)
    probabilities[1:] *= waited[:-1, None]
    pooled = probabilities.cumsum(0)
    pooled[:, blank] = waited
    return pooled


def count_written(frames: Array, n_frames: int) -> Array:
    """Return how many labels have been written by the end of each frame."""
    return np.searchsorted(frames, np.arange(n_frames), side="right")


def ctc_decode(logits: Tensor) -> Array:
    """Return the labels on the best path through one clip's CTC logits (frames, classes)."""
    path = logits.argmax(-1).unique_consecutive()
    return path[path != BLANK].cpu().numpy()


def beam_search(decoder: Decoder, acoustic_term: Tensor, width: int) -> Array:
    """Return the most probable labels found for one run (frames, joint units).

    The texts in the beam grow by one label a step. Each keeps one column of its lattice: `arrival`,
    the log-probability that its last label was written at each frame from `first` on.
    """
    n_frames = len(acoustic_term)
    texts: list[Any] = [None]  # each is (last label, the text before it)
    labels = torch.tensor([decoder.blank], device=acoustic_term.device)
    states = decoder.start()
    arrival = torch.zeros(1, 1, dtype=torch.float64, device=float64_device(labels.device))
    first = 0
    best_text, best_score = None, -np.inf
    for _ in range(n_frames + 1):
        prediction_term, states = decoder.step(labels.to(acoustic_term.device), states)
        leaving = _leaving(decoder, acoustic_term[first:], prediction_term, arrival)
        if first + leaving.shape[1] == n_frames:
            score, row = leaving[:, -1, decoder.blank].max(0)
            if score > best_score:
                best_text, best_score = texts[int(row)], float(score)
        leaving[..., decoder.blank] = -torch.inf
        scores, places = leaving.logsumexp(1).flatten().sort(descending=True)
        # No text can be more probable than its own beginning.
        if scores[0] <= best_score:
            break
        places = places[:width][scores[:width] > scores[0] - _NEGLIGIBLE]
        rows, labels = places // leaving.shape[2], places % leaving.shape[2]
        texts = [
            (label, texts[row]) for row, label in zip(rows.tolist(), labels.tolist(), strict=True)
        ]
        states = [(hidden[rows], cell[rows]) for hidden, cell in states]
        arrival = leaving[rows, :, labels]
        likely = (arrival.amax(0) > arrival.max() - _NEGLIGIBLE).nonzero()[:, 0].tolist()
        arrival, first = arrival[:, likely[0] : likely[-1] + 1], first + likely[0]
    return _unrolled(texts[0] if best_score == -np.inf else best_text)


def _leaving(
    decoder: Decoder, acoustic_term: Tensor, prediction_term: Tensor, arrival: Tensor
) -> Tensor:
    """Return the log-probability of each text and then each output: (texts, frames, classes).

    It covers as many frames as it takes for every text to have written something more.
    """
    look_ahead = _FIRST_LOOK_AHEAD
    while True:
        frames = acoustic_term[: arrival.shape[1] + look_ahead]
        scores = decoder.joint(frames, prediction_term[:, None]).log_softmax(-1)
        scores = scores.to(arrival.device).double()
        waits = scores[..., decoder.blank].cumsum(1) - scores[..., decoder.blank]
        arrived = functional.pad(arrival, (0, len(frames) - arrival.shape[1]), value=-torch.inf)
        present = (arrived - waits).logcumsumexp(1) + waits
        if len(frames) == len(acoustic_term) or present[:, -1].max() < arrival.max() - _NEGLIGIBLE:
            return present[..., None] + scores
        look_ahead *= 3


def _unrolled(text: Any) -> Array:
    labels = []
    while text is not None:
        label, text = text
        labels.append(label)
    return np.array(labels[::-1], dtype=np.int64)
