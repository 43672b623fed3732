"""Choose where models and regressions run, and in what precision."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
# A smaller product would wait longer for Apple's card than it takes on the processor.
_FEWEST_LENT_VALUES = 2**16
_mps_lock = threading.Lock()  # torch's queue for that card is not safe among threads

# torch's switches serve the whole process, so the last thread to finish puts them back.
_tf32_lock = threading.Lock()
_tf32_holders: list[ExitStack] = []


def torch_device(device: Device) -> "torch.device":
    """Resolve `device`; ``"auto"`` is a CUDA card if there is one, or the CPU, but never "mps"."""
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


def cpu_has_bfloat16() -> bool:
    """Tell whether the processor has bfloat16 arithmetic, and oneDNN may use it."""
    import torch

    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def has_bfloat16(device: "torch.device") -> bool:
    """Tell whether `device` computes in bfloat16. Emulating it is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bfloat16()


def float64_device(device: "torch.device") -> "torch.device":
    """Return where to compute in float64, which Apple's cards lack."""
    return type(device)("cpu") if device.type == "mps" else device


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep a card from rounding float32 to TF32, as cuDNN does by default."""
    with _tf32_lock:
        _tf32_holders.append(_tf32_holders[0] if _tf32_holders else _switch_off_tf32())
    try:
        yield
    finally:
        with _tf32_lock:
            undo = _tf32_holders.pop()
            if not _tf32_holders:
                undo.close()


def _switch_off_tf32() -> ExitStack:
    import torch

    cudnn: Any = torch.backends.cudnn
    matmul, undo = torch.backends.cuda.matmul, ExitStack()
    for library, operations in ((cudnn, [cudnn.conv, cudnn.rnn]), (matmul, [matmul])):
        if any(operation.fp32_precision == "tf32" for operation in operations):
            for operation in operations:
                undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            # torch has an older switch as well, and raises an error where the two disagree.
            undo.callback(setattr, library, "allow_tf32", True)
            library.allow_tf32 = False
            for operation in operations:
                operation.fp32_precision = "ieee"
    return undo


def regression_place(device: Device) -> Place:
    """Resolve a regression's `device`; "cpu" is numpy, and ``torch.device("cpu")`` is torch."""
    if isinstance(device, str) and device == "cpu":
        return None
    resolved = torch_device(device)
    if resolved.type not in ("cpu", "cuda", "mps"):
        raise ValueError(f"device must be 'auto', 'cpu', 'mps' or a CUDA card, but got {device!r}.")
    if resolved.type == "cuda":
        import torch

        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            raise ValueError(
                "torch is set to round products to TF32, whose three digits are too few for a "
                "regression. Call torch.set_float32_matmul_precision('highest') first."
            )
    return None if device == "auto" and resolved.type == "cpu" else resolved


def to_place(array: Array, place: Place) -> Any:
    """Return a numpy array as it is, or in the form that computes on a torch device."""
    if place is None:
        return array
    return array.view(_MpsArray) if place.type == "mps" else _tensor(array).to(place)


def _tensor(array: Array) -> "torch.Tensor":
    import torch

    return torch.from_numpy(np.require(array, requirements=["C", "W", "E"]))


class _MpsArray(np.ndarray):
    """An array whose large float32 products run on Apple's card.

    A regression needs float64 between its products, and that card has none. So the arrays stay in
    numpy, and everything is computed in the precision that it would have on the processor.
    """

    def __matmul__(self, other: Any) -> Any:
        return _mps_product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _mps_product(other, self)


def _mps_product(left: Any, right: Any) -> Any:
    if not isinstance(left, np.ndarray) or not isinstance(right, np.ndarray):
        return NotImplemented
    is_single = left.dtype == right.dtype == np.float32
    if not is_single or min(left.size, right.size) < _FEWEST_LENT_VALUES:
        return np.matmul(left, right)
    with _mps_lock:
        product = (_tensor(left).to("mps") @ _tensor(right).to("mps")).cpu()
    return product.numpy().view(_MpsArray)


def fitting_bytes(place: Place, wanted: float) -> float:
    """Return the size for one batch: `wanted`, or less on a card with little room left."""
    if place is None or place.type != "cuda":
        return wanted
    import torch

    return min(wanted, torch.cuda.mem_get_info(place)[0] / _BATCHES_ON_CARD)
