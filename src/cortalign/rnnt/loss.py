"""The transducer loss and the alignment, from the forward-backward lattice of Graves (2012).

Node (t, u) has heard frames 0 to t and written u labels. A blank leads to (t + 1, u), and the next
label to (t, u + 1). All nodes with the same t + u depend only on the diagonal before, so the
lattice is stored by diagonals and each is one vector operation.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._core.checks import numeric_array, whole_number
from .._core.devices import float64_device

_VALUES_AT_ONCE = 2**20  # a block whose log-softmax stays in cache


def forward_backward(edges: Tensor, n_frames: Tensor, n_targets: Tensor) -> tuple[Tensor, Tensor]:
    """Sum over all alignments.

    Parameters
    ----------
    edges : Tensor, shape (batch, T, U + 1, 2)
        At each node, the log-probabilities of the blank and of the next label.
    n_frames, n_targets : Tensor, shape (batch,)
        Each item's own T and U; the rest is padding.

    Returns
    -------
    log_likelihood : Tensor, shape (batch,)
    posterior : Tensor, shape (batch, T, U + 1, 2)
        The probability that the alignment takes each edge, which is also the gradient of
        `log_likelihood`.
    """
    if (host := float64_device(edges.device)) != edges.device:
        found = forward_backward(edges.to(host), n_frames.to(host), n_targets.to(host))
        return found[0].to(edges.device), found[1].to(edges.device)
    batch, length, width, _ = edges.shape
    t = torch.arange(length, device=edges.device)[:, None]
    u = torch.arange(width, device=edges.device)
    heard, last = t < n_frames[:, None, None], n_targets[:, None, None]
    exists = torch.stack([heard & (u <= last), heard & (u < last)], dim=-1)

    # Blanks after an item's last frame are free, which carries every path to the last diagonal.
    steps = edges.new_zeros((length + width - 1, 2, batch, width), dtype=torch.float64)
    steps[:, 1] = -torch.inf
    _by_node(steps, length).copy_(edges).masked_fill_(~exists, -torch.inf)
    _by_node(steps, length)[..., 0].masked_fill_(~heard, 0.0)
    ends = torch.where(u == last[:, 0], 0.0, -torch.inf)

    before, after = _sweep_forwards(steps), _sweep_backwards(steps, ends)
    log_likelihood = after[0, :, 0].clone()
    steps += (before[:-1] - log_likelihood[:, None])[:, None]
    steps[:, 0] += after[1:]
    steps[:, 1, :, :-1] += after[1:, :, 1:]
    posterior = _by_node(steps, length).to(edges.dtype, memory_format=torch.contiguous_format)
    return log_likelihood.to(edges.dtype), posterior.exp().masked_fill_(~exists, 0.0)


def _by_node(steps: Tensor, length: int) -> Tensor:
    """View (diagonals, 2, batch, U + 1) as (batch, T, U + 1, 2)."""
    _, _, batch, width = steps.shape
    diagonal, kind, item, _ = steps.stride()
    return steps.as_strided((batch, length, width, 2), (item, diagonal, diagonal + 1, kind))


def _sweep_forwards(steps: Tensor) -> Tensor:
    """Return the log-probability of reaching each node."""
    reach = steps.new_full((len(steps) + 1, *steps.shape[2:]), -torch.inf)
    reach[0, :, 0] = 0.0
    rows, heads, tails = reach.unbind(), reach[..., :-1].unbind(), reach[..., 1:].unbind()
    for d, (blank, label) in enumerate(zip(steps[:, 0], steps[:, 1, :, :-1], strict=True)):
        torch.add(rows[d], blank, out=rows[d + 1])
        torch.logaddexp(tails[d + 1], heads[d] + label, out=tails[d + 1])
    return reach


def _sweep_backwards(steps: Tensor, ends: Tensor) -> Tensor:
    """Return the log-probability of finishing from each node."""
    finish = steps.new_empty((len(steps) + 1, *steps.shape[2:]))
    finish[-1] = ends
    rows, heads, tails = finish.unbind(), finish[..., :-1].unbind(), finish[..., 1:].unbind()
    blanks, labels = steps[:, 0].unbind(), steps[:, 1, :, :-1].unbind()
    for d in reversed(range(len(steps))):
        torch.add(rows[d + 1], blanks[d], out=rows[d])
        torch.logaddexp(heads[d], tails[d + 1] + labels[d], out=heads[d])
    return finish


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
