"""The processes that train one model together: one, or as many as torchrun started."""

import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from .._core.devices import torch_device, without_tf32


@dataclass(frozen=True)
class Team:
    """The place of one process among `size` of them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes checkpoints and shows progress."""
        return self.rank == 0

    def share(self, items: Any) -> Any:
        """Return this process's part of a sequence."""
        return items[self.rank :: self.size]

    def total(self, values: Tensor) -> Tensor:
        """Return the sum of `values` over the processes."""
        values = values.to(self.device)
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        """Return once every process has come this far."""
        self.total(torch.zeros(1)).item()

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of the leading process."""
        if self.size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor.detach(), 0)

    def add_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Give each parameter the sum of its gradients, also where a process had no clips."""
        if self.size > 1:
            parameters = list(parameters)
            local = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            summed = self.total(nn.utils.parameters_to_vector(local))
            for p, part in zip(parameters, summed.split([p.numel() for p in local]), strict=True):
                p.grad = part.view_as(p)


@contextmanager
def join_team(device: str | torch.device) -> Iterator[Team]:
    """Join the other processes if torchrun started any, each on a card of its own."""
    device = torch_device(device)
    starts_group = "TORCHELASTIC_RUN_ID" in os.environ and not distributed.is_initialized()
    if starts_group:
        # Optimisers import this, and its defaults would then keep the group alive. Threads that
        # outlive the group can abort the process as it exits.
        importlib.import_module("torch.distributed.nn")
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with without_tf32():
            if distributed.is_available() and distributed.is_initialized():
                yield Team(device, distributed.get_rank(), distributed.get_world_size())
            else:
                yield Team(device)
    finally:
        if starts_group:
            distributed.destroy_process_group()
