"""The transducer loss, in plain torch."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.checks import numeric_array, whole_number
from .lattice import forward_backward

_VALUES_AT_ONCE = 2**20  # a block whose log-softmax stays in cache


def transducer_loss(
    logits: Tensor, targets: Any, n_frames: Any, n_targets: Any, *, blank: int = 0
) -> Tensor:
    """Return each transcript's negative log-likelihood, summed over all its alignments.

    Parameters
    ----------
    logits : Tensor, shape (batch, T, U + 1, classes)
        The joint network's output, before the softmax.
    targets : array of int, shape (batch, U)
        The labels. Padding may hold any value.
    n_frames, n_targets : array of int, shape (batch,)
        Each item's own number of frames (at least 1) and of labels (at least 0).
    blank : int
        The blank's class; -1 is the last.

    Returns
    -------
    Tensor, shape (batch,)
        In nats; differentiable with respect to `logits`. Half-precision logits give float32.

    References
    ----------
    Graves (2012), Sequence transduction with recurrent neural networks.

    Examples
    --------
    Two frames, one label and equal logits: two alignments, each with a probability of 1/8.

    >>> import cortalign as ca
    >>> import torch
    >>> loss = ca.rnnt.transducer_loss(torch.zeros(1, 2, 2, 2), [[1]], [2], [1])
    >>> round((-loss).exp().item(), 3)
    0.25
    """
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        kind = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
        raise TypeError(f"logits must be a torch tensor of floats, but got {kind}.")
    if logits.ndim != 4 or 0 in logits.shape:
        raise ValueError(
            f"logits must have shape (batch, T, U + 1, classes), but has {tuple(logits.shape)}."
        )
    batch, length, width, n_classes = logits.shape
    if whole_number(blank, "blank", minimum=-n_classes) >= n_classes:
        raise ValueError(f"blank must be one of the {n_classes} classes, but got {blank}.")
    blank %= n_classes
    targets = _integers(targets, "targets", (batch, width - 1), logits)
    n_frames = _in_range(_integers(n_frames, "n_frames", (batch,), logits), "n_frames", 1, length)
    n_targets = _integers(n_targets, "n_targets", (batch,), logits)
    _in_range(n_targets, "n_targets", 0, width - 1)
    used = torch.arange(width - 1, device=logits.device) < n_targets[:, None]
    targets = _in_range(targets.where(used, blank), "targets", 0, n_classes - 1)
    if (used & (targets == blank)).any():
        raise ValueError(f"targets holds the blank ({blank}). Check blank= and n_targets.")
    return lattice_loss(edge_scores(logits, targets, blank), n_frames, n_targets)


def edge_scores(logits: Tensor, targets: Tensor, blank: int) -> Tensor:
    """Return the log-probabilities of the blank and of the next label: (..., T, U + 1, 2)."""
    labels = torch.nn.functional.pad(targets, (0, 1), value=blank)
    classes = torch.stack([torch.full_like(labels, blank), labels], dim=-1)
    return _EdgeScores.apply(logits, classes.unsqueeze(-3).expand(*logits.shape[:-1], 2))


def lattice_loss(edges: Tensor, n_frames: Tensor, n_targets: Tensor) -> Tensor:
    """Return the negative log-likelihood, given `edge_scores`."""
    return -_LogLikelihood.apply(edges, n_frames, n_targets)


class _EdgeScores(torch.autograd.Function):
    """Log-softmax, then gather; autograd's own version would hold three more such tensors."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, classes: Tensor) -> Tensor:
        ctx.save_for_backward(logits, classes)
        ctx.dtype = torch.promote_types(logits.dtype, torch.float32)
        n_rows = max(1, _VALUES_AT_ONCE // logits.shape[-1])
        blocks = (tensor.flatten(0, -2).split(n_rows) for tensor in (logits, classes))
        scores = torch.cat(
            [
                rows.log_softmax(-1, dtype=ctx.dtype).gather(-1, wanted)
                for rows, wanted in zip(*blocks, strict=True)
            ]
        )
        ctx.has_nan = scores.sum().isnan()
        return scores.view(classes.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, classes = ctx.saved_tensors
        through_norm = -(gradient[..., :1] + gradient[..., 1:])
        result = logits.softmax(-1, dtype=ctx.dtype).mul_(through_norm)
        if ctx.has_nan:  # padding that is filled with NaN or -inf must still get no gradient
            result.masked_fill_(through_norm == 0, 0.0)
        return result.scatter_add_(-1, classes, gradient), None


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Tensor, n_frames: Tensor, n_targets: Tensor) -> Tensor:
        log_likelihood, posterior = forward_backward(edges, n_frames, n_targets)
        ctx.save_for_backward(posterior)
        return log_likelihood

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * gradient[:, None, None, None], None, None


def _integers(values: Any, name: str, shape: tuple[int, ...], logits: Tensor) -> Tensor:
    if not isinstance(values, Tensor):
        values = numeric_array(values, name).copy()
    tensor = torch.as_tensor(values, device=logits.device)
    if tensor.is_floating_point() and (odd := tensor[tensor % 1 != 0]).numel():
        raise TypeError(f"{name} must hold whole numbers, but holds {float(odd[0]):g}.")
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape} to match logits {tuple(logits.shape)}, which is "
            f"(batch, T, U + 1, classes), but has {tuple(tensor.shape)}."
        )
    return tensor.long()


def _in_range(values: Tensor, name: str, lowest: int, highest: int) -> Tensor:
    outside = values[(values < lowest) | (values > highest)]
    if len(outside):
        raise ValueError(
            f"{name} must lie between {lowest} and {highest} to match logits, but holds "
            f"{int(outside[0])}."
        )
    return values
