"""Where a model runs, in what precision, and how much goes through it at once."""

from dataclasses import dataclass
from typing import Any

import torch

from .._core.devices import fitting_bytes

# Positions in a batch: what stays near a core's cache, and what is enough to keep a card busy.
CPU_POSITIONS = 1024
CARD_POSITIONS = 32768


@dataclass(frozen=True)
class Engine:
    """A device of this process, and the precision of the products."""

    device: torch.device
    dtype: torch.dtype

    def tensor(self, values: Any) -> torch.Tensor:
        """Return an array or weight on the device, as float32 unless it holds integers."""
        tensor = torch.as_tensor(values).detach()
        return tensor.to(self.device, torch.float32 if tensor.is_floating_point() else None)

    def batch_positions(self, position_bytes: int) -> int:
        """Return the number of tokens or frames for one batch: on a card, no more than fit."""
        if self.device.type == "cpu":
            return CPU_POSITIONS
        room = fitting_bytes(self.device, CARD_POSITIONS * position_bytes)
        return max(1, int(room / position_bytes))
