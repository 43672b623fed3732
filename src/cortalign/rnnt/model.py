"""The RNN-Transducer: transcription network, prediction network and joint network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._core.checks import Array, Seed, one_of, whole_number
from .._core.devices import cpu_has_bfloat16
from .._core.messages import listing
from ..embeddings.loading import seeded_torch
from .alphabets import BLANK, ENGLISH
from .frontend import N_INPUTS

_EMBEDDING_UNITS = 32
# With torch's initial weights an LSTM passes on a sixth of its input's variation, so that next to
# nothing would reach the top of a stack with no residual connections.
_STACKED_INPUT_GAIN = 5.0
# Likewise the last character would hardly move the output, and the model would take thousands of
# steps to learn that it has already written what it hears.
_PREDICTION_GAIN = 4.0
_BLANK_LOGIT = 4.0  # most steps of an alignment are blanks

State = tuple[Tensor, Tensor] | None


@dataclass(frozen=True, kw_only=True)
class TransducerConfig:
    """The shape of a transducer. The defaults are those of Keshishian et al.

    Attributes
    ----------
    alphabet : str
        The characters that the model writes. It has one more output, the blank.
    encoder_layers, encoder_units : int
        The LSTMs of the transcription network, T1, T2 and so on, which run at 50 Hz.
    prediction_units : int
        The LSTM of the prediction network, P, which reads the characters written so far.
    joint_units : int
        The width at which the two networks are multiplied.
    bidirectional : bool
        Give each encoder layer a second LSTM that reads backwards. Layers are then twice as wide,
        and no longer causal.
    residual : bool
        From T2 on, normalise each layer's input and add that input to its output. This is not in
        the paper, but lets a deep model learn from few hours of speech.
    """

    alphabet: str = ENGLISH
    encoder_layers: int = 6
    encoder_units: int = 640
    prediction_units: int = 1024
    joint_units: int = 256
    bidirectional: bool = False
    residual: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.alphabet, str) or not self.alphabet:
            raise TypeError(f"alphabet must be one string of characters, not {self.alphabet!r}.")
        if repeated := sorted({c for c in self.alphabet if self.alphabet.count(c) > 1}):
            raise ValueError(f"alphabet repeats {listing(map(repr, repeated))}. List each once.")
        # Stored as plain numbers and booleans, which JSON can hold.
        for name in ("encoder_layers", "encoder_units", "prediction_units", "joint_units"):
            object.__setattr__(self, name, whole_number(getattr(self, name), name))
        for name in ("bidirectional", "residual"):
            object.__setattr__(self, name, bool(one_of(getattr(self, name), name, (False, True))))


class Transducer(nn.Module):
    """An RNN-Transducer with random weights: the untrained control, or the start of training.

    Parameters
    ----------
    config : TransducerConfig, optional
        The architecture; by default that of Keshishian et al.
    rng : int or numpy.random.Generator
        Seeds the weights.
    """

    def __init__(self, config: TransducerConfig | None = None, *, rng: Seed = 0) -> None:
        super().__init__()
        config = TransducerConfig() if config is None else config
        if not isinstance(config, TransducerConfig):
            raise TypeError(f"config must be a TransducerConfig, but got {config!r:.60}.")
        self.config = config
        self.width = config.encoder_units * (2 if config.bidirectional else 1)
        n_outputs = len(config.alphabet) + 1
        with seeded_torch(rng):
            self.encoder = nn.ModuleList(
                _EncoderLayer(self.width if depth else N_INPUTS, config, first=depth == 0)
                for depth in range(config.encoder_layers)
            )
            self.encoder_norm = nn.LayerNorm(self.width) if config.residual else nn.Identity()
            self.embedding = nn.Embedding(n_outputs, _EMBEDDING_UNITS)
            self.predictor = _Lstm(_EMBEDDING_UNITS, config.prediction_units, batch_first=True)
            self.encoder_projection = nn.Linear(self.width, config.joint_units)
            self.prediction_projection = nn.Linear(config.prediction_units, config.joint_units)
            self.output = nn.Linear(config.joint_units, n_outputs)
            self.ctc_output = nn.Linear(self.width, n_outputs)
        # The branches are multiplied, so each would get no gradient if the other began near zero.
        nn.init.ones_(self.prediction_projection.bias)
        for weight in (
            self.predictor.get_parameter("weight_ih_l0"),
            self.prediction_projection.weight,
            self.output.weight,
        ):
            weight.data *= _PREDICTION_GAIN
        self.output.bias.data[BLANK] = _BLANK_LOGIT

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.output.weight.device

    def encoder_parameters(self) -> Iterator[nn.Parameter]:
        """Yield the weights that the CTC loss trains."""
        return nn.ModuleList([self.encoder, self.encoder_norm, self.ctc_output]).parameters()

    def encode(
        self, inputs: Tensor, n_frames: Tensor | None = None, *, dropout: float = 0.0
    ) -> Tensor:
        """Return the last encoder layer for padded inputs (batch, frames, 240)."""
        for layer in self.encoder:
            inputs, _ = layer(inputs, n_frames=n_frames, dropout=dropout)
        return inputs

    def predict(self, labels: Tensor) -> Tensor:
        """Return P before any label and after each: (batch, labels + 1, prediction_units)."""
        return self.predictor(self.embedding(nn.functional.pad(labels, (1, 0), value=BLANK)))[0]

    def acoustic_term(self, encoded: Tensor) -> Tensor:
        """Project the last encoder layer to the joint network's width."""
        return self.encoder_projection(self.encoder_norm(encoded))

    def joint(self, acoustic_term: Tensor, prediction_term: Tensor) -> Tensor:
        """Return the logits of the blank and of each character, given both projections."""
        return self.output((acoustic_term * prediction_term).tanh_())

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        """Return the logits of the auxiliary head, which sees the encoder alone."""
        return self.ctc_output(self.encoder_norm(encoded))


class _Lstm(nn.LSTM):
    """An LSTM that stays in float32 under autocast, unless it can run in bfloat16.

    On a card, autocast gives cuDNN float16 whatever was asked for, and gradients then underflow.
    """

    def forward(self, inputs: Tensor, state: State = None) -> Any:  # type: ignore[override]
        device = inputs.device.type
        if not torch.is_autocast_enabled(device) or (device == "cpu" and cpu_has_bfloat16()):
            return super().forward(inputs, state)
        with torch.autocast(device, enabled=False):
            return super().forward(inputs.float(), state)


class _EncoderLayer(nn.Module):
    def __init__(self, n_inputs: int, config: TransducerConfig, *, first: bool) -> None:
        super().__init__()
        units = config.encoder_units
        self.residual = config.residual and not first
        self.norm = nn.LayerNorm(n_inputs) if self.residual else nn.Identity()
        self.forwards = _Lstm(n_inputs, units, batch_first=True)
        # A second LSTM, because torch's own bidirectional one needs packed sequences to skip
        # padding, and those miss the fast CPU kernel.
        self.backwards = _Lstm(n_inputs, units, batch_first=True) if config.bidirectional else None
        if not (first or config.residual):
            for name, weight in self.named_parameters():
                if "weight_ih" in name:
                    weight.data *= _STACKED_INPUT_GAIN * (units / n_inputs) ** 0.5

    def forward(
        self,
        inputs: Tensor,
        state: State = None,
        *,
        n_frames: Tensor | None = None,
        dropout: float = 0.0,
    ) -> tuple[Tensor, State]:
        normalised = self.norm(inputs)
        outputs, state = self.forwards(normalised, state)
        if self.backwards is not None:
            backwards, _ = self.backwards(_reversed(normalised, n_frames))
            outputs = torch.cat([outputs, _reversed(backwards, n_frames)], dim=-1)
        outputs = nn.functional.dropout(outputs, dropout)
        return (inputs + outputs if self.residual else outputs), state


def _reversed(frames: Tensor, n_frames: Tensor | None) -> Tensor:
    """Reverse each clip in time, leaving its padding at the end."""
    if n_frames is None:
        return frames.flip(1)
    times = torch.arange(frames.shape[1], device=frames.device)
    order = (n_frames.to(frames.device)[:, None] - 1 - times) % frames.shape[1]
    return frames.take_along_dim(order[..., None], dim=1)


def round_up(length: int, bits: int) -> int:
    """Round a sequence's length up to `bits` significant bits.

    oneDNN keeps tens of megabytes for each shape that a layer has seen, so clips of every length
    would cost gigabytes.
    """
    step = 1 << max(0, int(length).bit_length() - bits)
    return max(1, -(-int(length) // step) * step)


def padded_batch(arrays: Sequence[Array], bits: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return sequences as one tensor, zero-padded as `round_up` says, and their lengths."""
    lengths = [len(array) for array in arrays]
    shape = (len(arrays), round_up(max(lengths), bits), *arrays[0].shape[1:])
    padded = np.zeros(shape, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded).to(device), torch.tensor(lengths, device=device)
