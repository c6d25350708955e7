import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import uniqueness


def test_squashed_density_matches_torch():
    mean, log_std, raw = torch.randn(3, 4, 5, 2, dtype=torch.float64)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(Gaussian(mean, log_std).squashed_log_prob(raw), reference.log_prob(raw.tanh()).sum(-1))


def test_squashed_density_of_a_known_point():
    density = Gaussian(torch.zeros(1), torch.zeros(1)).squashed_log_prob(torch.tensor([0.5]))
    assert density.item() == pytest.approx(-0.803710, abs=1e-6)


def test_samples_have_the_stated_mean_and_spread():
    samples = Gaussian(torch.full((40_000, 1), 2.0), torch.full((40_000, 1), -1.0)).sample()
    assert (samples.mean().item(), samples.std().log().item()) == pytest.approx((2, -1), abs=0.02)


def test_densities_and_gradients_are_finite_where_tanh_saturates():
    mean = torch.tensor([[[50.0]], [[-50.0]]], requires_grad=True)
    log_std = torch.full((2, 1, 1), -5.0, requires_grad=True)
    policies = Gaussian(mean, log_std)
    raw = policies.sample()
    assert raw.tanh().abs().eq(1).all()
    total = (policies.squashed_log_prob(raw) + uniqueness(policies, raw)).sum()
    assert all(value.isfinite().all() for value in (total, *torch.autograd.grad(total, [mean, log_std])))
