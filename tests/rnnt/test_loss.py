import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cortalign.rnnt import transducer_loss


def enumerated_loss(logits, targets, blank):
    """Sum over every order of the labels and of all blanks but the last."""
    log_probs, n_steps = logits.log_softmax(-1), len(logits) - 1 + len(targets)
    paths = []
    for writes in itertools.combinations(range(n_steps), len(targets)):
        t = u = total = 0
        for step in range(n_steps + 1):
            total = total + log_probs[t, u, targets[u] if step in writes else blank]
            t, u = (t, u + 1) if step in writes else (t + 1, u)
        paths.append(total)
    return -torch.stack(paths).logsumexp(0)


def random_logits(*shape):
    return 3 * torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_uniform_logits():
    loss = transducer_loss(torch.zeros(1, 2, 2, 2), [[1]], [2], [1])
    assert loss.item() == pytest.approx(math.log(4))


@given(
    sizes=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=3),
    blank=st.sampled_from([0, 2, -1]),
)
def test_value_and_gradient_match_enumeration(sizes, blank):
    n_frames, n_targets = zip(*sizes, strict=True)
    logits = random_logits(len(sizes), max(n_frames), max(n_targets) + 1, 5).requires_grad_()
    targets = torch.tensor([[1, 3, 3][:u] + [-7] * (max(n_targets) - u) for u in n_targets])
    loss = transducer_loss(logits, targets, n_frames, n_targets, blank=blank)
    expected = torch.stack(
        [enumerated_loss(logits[i, :t], targets[i, :u], blank) for i, (t, u) in enumerate(sizes)]
    )
    weights = torch.arange(1.0, len(sizes) + 1, dtype=torch.float64)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, weights) for x in (loss, expected)))


def test_gradcheck():
    logits = random_logits(2, 3, 3, 3).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: transducer_loss(x, [[1, 2], [2, 0]], [3, 2], [2, 1]), logits
    )


def test_padding_may_hold_anything():
    def value_and_gradient(filling):
        logits = random_logits(1, 4, 3, 3)
        logits[0, 3] = logits[0, :, 2] = filling
        loss = transducer_loss(logits.requires_grad_(), [[1, 99]], [3], [1])
        return loss, torch.autograd.grad(loss, logits)

    for filling in (-torch.inf, torch.nan):
        torch.testing.assert_close(value_and_gradient(filling), value_and_gradient(0.0))


def test_forbidden_edges():
    logits = random_logits(1, 4, 3, 3)
    logits[0, 0, 0, 0] = logits[0, 2, 1, 2] = -torch.inf
    loss = transducer_loss(logits.requires_grad_(), [[1, 2]], [4], [2])
    torch.testing.assert_close(loss[0], enumerated_loss(logits[0], [1, 2], 0))
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 5e-3)])
def test_long_sequences_in_low_precision(dtype, tolerance):
    low = random_logits(1, 600, 101, 4).to(dtype).requires_grad_()
    exact = low.detach().double().requires_grad_()
    losses = [transducer_loss(x, [[1, 2] * 50], [600], [100]) for x in (low, exact)]
    sum(losses).backward()
    assert losses[0].dtype == torch.float32
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-6)
    torch.testing.assert_close(low.grad.double(), exact.grad, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": [[0.0]]}, TypeError, "logits must be a torch tensor"),
        ({"logits": torch.zeros(3, 3, 4)}, ValueError, r"\(batch, T, U \+ 1, classes\)"),
        ({"targets": [[1, 2, 3]]}, ValueError, r"targets must have shape \(1, 2\)"),
        ({"targets": [[1, 4]]}, ValueError, "targets must lie between 0 and 3.*holds 4"),
        ({"targets": [[1, 0]]}, ValueError, "targets holds the blank"),
        ({"targets": [[1.0, 2.5]]}, TypeError, "targets must hold whole numbers"),
        ({"n_frames": [0]}, ValueError, "n_frames must lie between 1 and 3"),
        ({"n_targets": [3]}, ValueError, "n_targets must lie between 0 and 2"),
        ({"blank": 4}, ValueError, "blank must be one of the 4 classes"),
    ],
)
def test_bad_input(change, error, message):
    good = {
        "logits": torch.zeros(1, 3, 3, 4),
        "targets": [[1, 2]],
        "n_frames": [3],
        "n_targets": [2],
    }
    with pytest.raises(error, match=message):
        transducer_loss(**good | change)
