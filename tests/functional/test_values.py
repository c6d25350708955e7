import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_qd.functional.values import gradient_alignment
from lit_qd.networks.critics import Critics


def test_alignment_matches_a_loop_over_pairs():
    gradients = torch.randn(2, 4, 5, 3, dtype=torch.float64)
    pairs = itertools.permutations(range(4), 2)
    expected = sum(torch.cosine_similarity(gradients[:, i], gradients[:, j], dim=-1) for i, j in pairs).mean(-1) / 3
    torch.testing.assert_close(gradient_alignment(gradients), expected)


def test_identical_critics_align_at_n():
    assert gradient_alignment(torch.randn(1, 1, 5, 3).expand(-1, 4, -1, -1)).item() == pytest.approx(4)


def test_a_flat_critic_has_a_finite_gradient():
    gradients = torch.randn(1, 3, 2, 2)
    gradients[:, 0] = 0
    assert torch.autograd.grad(gradient_alignment(gradients.requires_grad_()).sum(), gradients)[0].isfinite().all()


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 1000))
def test_four_passes_equal_a_double_backward_for_any_loss(depth, action_size, seed):
    torch.manual_seed(seed)
    critics = Critics.plain(1, 1, 5, action_size, 6, depth).double()
    obs, action = torch.randn(7, 5).double(), torch.randn(7, action_size).double().requires_grad_()

    def gradients(value, derivative):
        loss = (100 * value).sin().sum() + (100 * derivative * value[..., None]).cos().sum() + derivative.sum()
        return torch.autograd.grad(loss, list(critics.parameters()))

    value = critics(obs, action)
    (derivative,) = torch.autograd.grad(value.sum(), action, create_graph=True)
    fast = critics.with_action_gradients(obs, action.detach())
    torch.testing.assert_close(fast, (value, derivative[None, None]))
    torch.testing.assert_close(gradients(*fast), gradients(value, derivative))
