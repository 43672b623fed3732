"""What all extractors share: their options, and where the network runs."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Any, Self, TypeAlias

import torch

from .._core.checks import Array, one_of
from .._core.cluster import Spread, is_spread, spread_maps
from .._core.devices import Device, fitting_bytes, has_bfloat16, torch_device, without_tf32
from .._core.messages import warn
from .._core.parallel import count_workers
from .cache import Cache, digest
from .loading import Packed, model_digest

# Positions in a batch: what stays near a core's cache, and what is enough to keep a card busy.
CPU_POSITIONS = 1024
CARD_POSITIONS = 32768

Folder: TypeAlias = str | os.PathLike[str]

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# A position's share of a batch, in float32 values of the model's width: a block's working space,
# and a hidden state for each block.
_WIDTHS_PER_POSITION = 64
_LONG_SECONDS, _SECONDS_TO_JUDGE = 600, 3
_building = threading.Lock()


@dataclass(frozen=True)
class Engine:
    """A device of this process, and the precision in which weights are stored there."""

    device: torch.device
    stored: torch.dtype

    @cached_property
    def dtype(self) -> torch.dtype:
        """The precision of the products: that of the weights if the device has it."""
        return self.stored if has_bfloat16(self.device) else torch.float32

    def tensor(self, values: Any) -> torch.Tensor:
        """Return an array or weight on the device, as float32 unless it holds integers."""
        tensor = torch.as_tensor(values).detach()
        return tensor.to(self.device, torch.float32 if tensor.is_floating_point() else None)

    @property
    def usual_positions(self) -> int:
        """The number of tokens or frames that suits one batch, memory aside."""
        return CPU_POSITIONS if self.device.type == "cpu" else CARD_POSITIONS

    def batch_positions(self, position_bytes: int) -> int:
        """Return the number of tokens or frames for one batch: on a card, no more than fit."""
        if self.device.type == "cpu":
            return CPU_POSITIONS
        room = fitting_bytes(self.device, CARD_POSITIONS * position_bytes)
        return max(1, int(room / position_bytes))


@dataclass(frozen=True)
class Extraction:
    """The caller's options, checked."""

    dtype: torch.dtype
    cache: Cache
    device: Device
    # This process's own device. With a cluster it is the CPU, since `device` is the workers'.
    local_device: torch.device
    n_jobs: int
    progress: bool
    # What to tell the user about a job that will be long. With none, it is not announced.
    shortcut: str = ""

    @classmethod
    def create(
        cls,
        precision: str,
        cache: Folder | None,
        device: Device,
        n_jobs: int,
        progress: bool,
        shortcut: str = "",
    ) -> Self:
        """Check the caller's options."""
        dtype = _PRECISIONS[one_of(precision, "precision", _PRECISIONS)]
        count_workers(n_jobs)
        local_device = torch_device("cpu" if is_spread() else device)
        stored = Cache(cache, progress=progress)
        return cls(dtype, stored, device, local_device, n_jobs, progress, shortcut)

    @contextmanager
    def cores(self, side_by_side: int = 1) -> Iterator[None]:
        """Share the cores that the caller allows among so many tasks."""
        before = torch.get_num_threads()
        torch.set_num_threads(max(1, min(before, count_workers(self.n_jobs) // side_by_side)))
        try:
            with without_tf32():
                yield
        finally:
            torch.set_num_threads(before)

    @contextmanager
    def workers(
        self, function: Callable[["Network", Any], Any], network: "Network", n_tasks: int
    ) -> Iterator[Spread]:
        """Give a map of ``function(network, task)`` on this machine's cores, or on a cluster.

        Each core takes whole tasks, which wastes less than splitting every small operation.
        """
        if n_tasks and not is_spread():
            network.build()
        at_once = n_tasks if network.side_by_side and self.local_device.type == "cpu" else 1
        with (
            self.cores(max(1, min(at_once, count_workers(self.n_jobs)))),
            spread_maps(function, network, n_jobs=self.n_jobs, at_once=at_once) as spread,
        ):
            yield lambda tasks, load: self._announced(spread(tasks, load), len(tasks))

    def _announced(self, outputs: Iterator[Any], n_tasks: int) -> Iterator[Any]:
        """Pass `outputs` on, with a warning once their pace shows that the job will be long."""
        start, is_due = None, bool(self.shortcut)
        for n_timed, output in enumerate(outputs):
            # From the first output on, which leaves out the wait for workers.
            start = monotonic() if start is None else start
            elapsed = monotonic() - start
            left = elapsed / max(n_timed, 1) * (n_tasks - n_timed - 1)
            if is_due and elapsed > _SECONDS_TO_JUDGE and left > _LONG_SECONDS:
                resume = "" if self.cache else " With cache=, the work survives an interruption."
                warn(f"This will take about {left / 60:,.0f} minutes. {self.shortcut}{resume}")
                is_due = False
            yield output


class Network:
    """The function ``builder(engine, model, **settings)``, built once in each process that runs it.

    `key` names all that its outputs depend on besides their inputs, so whatever `builder` needs
    must come through `settings`. Calls may run `side_by_side` only if they share no state.
    """

    def __init__(
        self,
        extraction: Extraction,
        builder: Callable[..., Callable[..., Any]],
        model: Any,
        *,
        width: int,
        side_by_side: bool,
        **settings: Any,
    ) -> None:
        self.side_by_side = side_by_side
        self.key = ""
        if extraction.cache:
            self.key = digest(
                builder.__name__, model_digest(model), str(extraction.dtype), settings
            )
        self._position_bytes = 4 * _WIDTHS_PER_POSITION * width
        self._device, self._dtype = extraction.device, extraction.dtype
        self._builder, self._settings = builder, settings
        self._model = Packed.if_possible(model) if is_spread() else model

    def build(self) -> None:
        """Put the weights on the device, unless they are there already."""
        with _building:
            if self._model is not None:
                engine = Engine(torch_device(self._device), self._dtype)
                model = self._model.unpack() if isinstance(self._model, Packed) else self._model
                self._function = self._builder(engine, model, **self._settings)
                self._positions = engine.batch_positions(self._position_bytes)
                self._model = None  # a large model should not be held twice

    def run(self, batches: Callable[[int], Sequence[Any]], *inputs: Any) -> list[tuple[Any, Any]]:
        """Return each of ``batches(n_positions)`` with its output, in numpy.

        A batch that is too much for the card is halved, and later ones are planned smaller.
        """
        self.build()
        torch.get_num_threads()  # a new thread adopts torch's limit only once it asks for it
        planned = batches(self._positions)
        with torch.inference_mode(), without_tf32():
            done = [pair for batch in planned for pair in self._halving(batch, inputs)]
        if len(done) > len(planned):
            self._positions = max(1, self._positions // 2)
        return done

    def _halving(self, batch: Any, inputs: tuple[Any, ...]) -> list[tuple[Any, Any]]:
        try:
            return [(batch, _to_numpy(self._function(*inputs, batch)))]
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise MemoryError(
                    "The card has no room for even one window. Free it, choose a smaller model or "
                    "precision, or pass device='cpu'."
                ) from error
        # Outside the handler, whose traceback holds on to the tensors.
        half = len(batch) // 2
        return self._halving(batch[:half], inputs) + self._halving(batch[half:], inputs)


def _to_numpy(output: Any) -> dict[str, Array] | list[Any]:
    if isinstance(output, list):
        return [_to_numpy(item) for item in output]
    return {str(name): values.float().cpu().numpy() for name, values in output.items()}
