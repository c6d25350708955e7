import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_qd.functional.distributions import Gaussian
from lit_qd.functional.diversity import identifiability, kernel_log_determinant, uniqueness


def test_uniqueness_of_a_known_case():
    policies = Gaussian(torch.tensor([0.0, 1, -1]).view(3, 1, 1), torch.tensor([1, 0.5, 2]).log().view(3, 1, 1))
    scores = uniqueness(policies, torch.full((3, 1, 1), 0.5))
    assert scores.flatten().tolist() == pytest.approx([0.068189, 0.386336, -0.781208], abs=1e-6)


@pytest.mark.parametrize(("gap", "expected"), [(0, 0), (1, 0.1114), (2, 0.3368), (4, 0.6327)])
def test_mean_uniqueness_saturates_as_two_agents_part(gap, expected):
    mean = torch.tensor([0.0, gap]).view(2, 1, 1).expand(2, 100_000, 1)
    policies = Gaussian(mean, torch.zeros_like(mean))
    assert uniqueness(policies, policies.sample()).mean().item() == pytest.approx(expected, abs=0.005)


@given(st.integers(1, 9), st.floats(0, 60), st.integers(0, 1000))
def test_uniqueness_is_finite_and_at_most_log_m(agents, spread, seed):
    torch.manual_seed(seed)
    policies = Gaussian(spread * torch.randn(agents, 7, 3), torch.empty(agents, 7, 3).uniform_(-5, 2))
    scores = uniqueness(policies, policies.sample())
    assert scores.isfinite().all() and scores.max() <= math.log(agents) + 1e-6


def test_an_agents_uniqueness_has_no_gradient_in_the_others():
    mean = torch.randn(3, 4, 2, requires_grad=True)
    policies = Gaussian(mean, torch.zeros(3, 4, 2))
    (gradient,) = torch.autograd.grad(uniqueness(policies, policies.sample())[0].sum(), mean)
    assert gradient[0].abs().min() > 0 and not gradient[1:].any()


@given(st.integers(2, 9), st.floats(0.5, 3), st.floats(0.1, 10))
def test_determinant_of_evenly_spaced_agents(agents, ratio, bandwidth):
    points = torch.eye(agents, dtype=torch.float64) * ratio * bandwidth / math.sqrt(2)
    overlap = math.exp(-(ratio**2) / 2)
    expected = (1 - overlap) ** (agents - 1) * (1 + (agents - 1) * overlap)
    assert kernel_log_determinant(points, bandwidth).exp().item() == pytest.approx(expected, rel=1e-8)


def test_determinant_is_zero_with_a_duplicate_and_undefined_for_one():
    assert kernel_log_determinant(torch.tensor([[0.0], [5], [5]]), 1).exp() < 1e-11
    assert kernel_log_determinant(torch.zeros(1, 3), 1).isnan()


def test_identifiability_matches_a_loop():
    known, unknown = (torch.randn(3, count, 2) + torch.arange(3.0).view(3, 1, 1) for count in (11, 7))
    hits = [
        min(range(3), key=lambda other: (known[other] - state).norm(dim=-1).min()) == agent
        for agent in range(3)
        for state in unknown[agent]
    ]
    assert identifiability(known, unknown).item() == pytest.approx(sum(hits) / len(hits))


def test_identical_agents_are_identified_at_chance():
    known, unknown = torch.randn(2, 1, 50, 3).expand(-1, 4, -1, -1)
    assert identifiability(known, unknown).item() == pytest.approx(0.25)
