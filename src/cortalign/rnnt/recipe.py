"""How a transducer is trained: the settings, the optimisers and their schedule."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from .._core.checks import finite_number, one_of, positive_number, whole_number
from .._core.devices import has_bfloat16
from .model import Transducer

_WARM_UP, _DECAY = 0.02, 0.6  # fractions of training
_FIRST_RATE = 0.02  # as a fraction of the peak
_DECODER_MULTIPLE = 3.0  # the prediction and joint networks start late, and must catch up
_LARGEST_GRADIENT_NORM = 1.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a training run.

    Attributes
    ----------
    epochs : int
        Passes over the training clips.
    batch_seconds : float
        Audio in one step, padding included, over all processes. Clips of like length go together.
    learning_rate : float
        The encoder's peak; the prediction and joint networks get three times as much. The rate
        rises over the first 2% of training and falls to zero over the last 60%.
    optimizer : {"muon", "adamw"}
        Muon orthogonalises the updates of the weight matrices and leaves the rest to AdamW.
    weight_decay : float
        Decoupled; for those matrices only.
    dropout : float
        On the output of every LSTM.
    ctc_only : float
        The first fraction of training, in which only the encoder learns, from the CTC loss.
    ctc_weight : float
        The weight of the CTC loss afterwards, beside the transducer loss's weight of 1.
    augment : bool
        Perturb each clip's tempo and pitch, and mask bands and moments (SpecAugment).
    precision : {"float32", "bfloat16"}
        Mixed precision keeps weights and losses in float32, and on a card the LSTMs too. A
        processor without bfloat16 arithmetic computes in float32 either way.
    """

    epochs: int = 30
    batch_seconds: float = 120.0
    learning_rate: float = 3e-3
    optimizer: str = "muon"
    weight_decay: float = 0.1
    dropout: float = 0.2
    ctc_only: float = 0.6
    ctc_weight: float = 0.3
    augment: bool = True
    precision: str = "float32"

    def __post_init__(self) -> None:
        whole_number(self.epochs, "epochs")
        positive_number(self.batch_seconds, "batch_seconds")
        positive_number(self.learning_rate, "learning_rate")
        one_of(self.optimizer, "optimizer", ("muon", "adamw"))
        one_of(self.augment, "augment", (False, True))
        one_of(self.precision, "precision", ("float32", "bfloat16"))
        for name in ("weight_decay", "ctc_weight"):
            finite_number(getattr(self, name), name, minimum=0)
        for name in ("dropout", "ctc_only"):
            if finite_number(getattr(self, name), name, minimum=0) >= 1:
                raise ValueError(f"{name} must be a fraction below 1, not {getattr(self, name)}.")


def learning_rate(recipe: Recipe, done: float) -> float:
    """Return the rate once the fraction `done` of training is over."""
    return recipe.learning_rate * min(_FIRST_RATE + done / _WARM_UP, 1, (1 - done) / _DECAY)


def autocast(recipe: Recipe, device: torch.device) -> torch.autocast:
    """Return the context of a forward pass: bfloat16 if it is wanted and `device` has it."""
    mixed = recipe.precision == "bfloat16" and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed)


def make_optimizers(model: Transducer, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return one optimiser for the hidden matrices and one for everything else.

    Each has a group for the encoder and one for the rest, with its multiple of the learning rate.
    """
    encoder = set(model.encoder_parameters())
    groups: dict[tuple[bool, bool], list[torch.Tensor]] = defaultdict(list)
    for name, weight in model.named_parameters():
        is_hidden = weight.ndim == 2 and not name.startswith(("embedding", "ctc_output"))
        groups[is_hidden, weight in encoder].append(weight)
    matrices, others = (
        [
            {"params": groups[is_hidden, True], "multiple": 1.0},
            {"params": groups[is_hidden, False], "multiple": _DECODER_MULTIPLE},
        ]
        for is_hidden in (True, False)
    )
    decay, betas = recipe.weight_decay, (0.9, 0.98)
    return [
        torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
        if recipe.optimizer == "muon"
        else torch.optim.AdamW(matrices, weight_decay=decay, betas=betas),
        torch.optim.AdamW(others, weight_decay=0, betas=betas),
    ]


def update_weights(
    model: Transducer, optimizers: list[torch.optim.Optimizer], recipe: Recipe, done: float
) -> None:
    """Follow the clipped gradients, at the rate for the fraction `done` of training."""
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), _LARGEST_GRADIENT_NORM)
    if not norm.isfinite():
        raise FloatingPointError(
            f"Training diverged {done:.1%} of the way through; the last checkpoint is intact. "
            "Start again in a new folder with a lower learning_rate."
        )
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = group["multiple"] * learning_rate(recipe, done)
        optimizer.step()
