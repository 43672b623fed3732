"""What a model's weights amount to: a name for them, a form that travels, and random ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from .._core.cache import digest

_OWN_PACKAGES = ("torch.nn.", "transformers.", "cortalign.")
# Where a model came from and how it was saved, which change nothing that it computes.
_PROVENANCE = {"_name_or_path", "architectures", "dtype", "transformers_version"}


def has_plain_weights(model: Any) -> bool:
    """Tell whether the weights say all that the model does, which adapters such as LoRA spoil."""
    parts = (part for part in model.modules() if part is not model)
    return all(type(part).__module__.startswith(_OWN_PACKAGES) for part in parts)


def has_hooks(model: Any) -> bool:
    """Tell whether someone other than transformers has put forward hooks on the model."""
    return any(
        not (getattr(hook, "__module__", None) or "").startswith("transformers.")
        for part in model.modules()
        for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
    )


def is_plain(model: Any) -> bool:
    """Tell whether the model is no more than its configuration and its weights."""
    return has_plain_weights(model) and not has_hooks(model)


def model_digest(model: Any) -> str:
    """Return a digest of a model's configuration and of every weight."""
    if not is_plain(model):
        raise ValueError(
            "model has hooks, adapters or other custom layers, and cache= cannot tell when those "
            "change. Merge them into the weights, or leave out cache=."
        )
    config: Any = model.config
    settings = config.to_dict() if hasattr(config, "to_dict") else asdict(config)
    tensors = [
        digest(name, str(tensor.dtype), tensor.cpu().flatten().view(torch.uint8).numpy())
        for name, tensor in model.state_dict().items()
    ]
    return digest({key: settings[key] for key in settings.keys() - _PROVENANCE}, tensors)


@dataclass(frozen=True)
class Packed:
    """A model as its class, configuration and weights.

    A transformers model may not pickle as it is: those with weight norm refuse to, and so do any
    that were ever asked for their hidden states.
    """

    kind: type
    config: Any
    weights: dict[str, torch.Tensor]

    @classmethod
    def if_possible(cls, model: Any) -> Any:
        """Pack a plain transformers model, and return any other as it is."""
        if not (hasattr(model, "save_pretrained") and is_plain(model)):
            return model
        weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        return cls(type(model), model.config, weights)

    def unpack(self) -> Any:
        """Return the model."""
        from transformers.initialization import no_init_weights

        with no_init_weights():
            model = self.kind(self.config)
        model.load_state_dict(self.weights, assign=True)
        return model


@contextmanager
def seeded_torch(seed: Any) -> Iterator[None]:
    """Seed torch's generators from a numpy seed, and put the caller's back afterwards."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=cards):
        number = int(np.random.default_rng(seed).integers(2**63))
        torch.default_generator.manual_seed(number)
        if cards:
            torch.cuda.manual_seed(number)
        yield
