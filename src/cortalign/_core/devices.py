"""Choose where models and regressions run."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .checks import Array

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"
# Where a regression's arrays live; None is numpy.
Place: TypeAlias = "torch.device | None"

# A batch shares the card with its products, and with what is kept between batches.
_BATCHES_ON_CARD = 8


def torch_device(device: Device) -> "torch.device":
    """Resolve `device`; ``"auto"`` is a CUDA card if there is one, and otherwise the CPU."""
    import torch

    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        resolved = torch.device(device)
        torch.empty(0, device=resolved)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={device!r} is not available here. Use 'auto', 'cpu', or a card such as 'cuda'."
        ) from error
    return resolved


def regression_place(device: Device) -> Place:
    """Resolve a regression's `device`; "cpu" is numpy, and ``torch.device("cpu")`` is torch."""
    if isinstance(device, str) and device == "cpu":
        return None
    resolved = torch_device(device)
    if resolved.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or a CUDA card, but got {device!r}.")
    if resolved.type == "cuda":
        import torch

        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            raise ValueError(
                "torch is set to round products to TF32, whose three digits are too few for a "
                "regression. Call torch.set_float32_matmul_precision('highest') first."
            )
    return None if device == "auto" and resolved.type == "cpu" else resolved


def to_place(array: Array, place: Place) -> Any:
    """Return a numpy array as it is, or as a tensor on a torch device."""
    if place is None:
        return array
    import torch

    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(place)


def fitting_bytes(place: Place, wanted: float) -> float:
    """Return the size for one batch: `wanted`, or less on a card with little room left."""
    if place is None or place.type != "cuda":
        return wanted
    import torch

    return min(wanted, torch.cuda.mem_get_info(place)[0] / _BATCHES_ON_CARD)
