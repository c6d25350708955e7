"""The posterior against a slow loop, and the rule against simpler ones."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from lit_qd.functional import gaussian_process as gp
from lit_qd.functional.diversity import distances
from lit_qd.functional.gaussian_process import Trials, advise, posterior
from tools.validate_selection import by_process, problem, regrets


def apart(count):
    return torch.full((count, count), math.inf).double().fill_diagonal_(0)


def unknown(count):
    return torch.full((count,), math.nan).double()


def played(earn, estimates, gaps, budget=100):
    """`earn(agent, start)` is a trial's return, and each agent's starts are counted from 0."""
    made = []
    while (advice := advise(estimates, gaps, Trials.of(made))).next is not None and len(made) < budget:
        start = sum(agent == advice.next for agent, *_ in made)
        made.append((advice.next, earn(advice.next, start), start))
    return advice, [agent for agent, *_ in made]


def test_the_posterior_is_that_of_a_slow_loop_in_the_returns_own_units():
    rng = np.random.default_rng(0)
    gaps, estimates = distances(torch.tensor(rng.random((7, 2)))).numpy(), rng.normal(50, 9, 7)
    agents, starts = np.array([4, 1, 4, 6, 2]), np.array([0, 0, 1, 0, 0])
    returns = np.array([-31.0, -12.0, -26.0, -40.0, -17.0])
    prior, weights, means, covariances = (estimates - estimates.mean()) / estimates.std(), [], [], []
    for length, noise, effect, trust, scale in itertools.product(
        gp.LENGTHS, gp.NOISES, gp.START_EFFECTS, gp.TRUSTS, returns.std() * np.array(gp.SCALES)
    ):
        kernel = (1 - gp.OWN_SHARE) * np.exp(-gaps / (length * gaps.sum() / 42)) + gp.OWN_SHARE * np.eye(7)
        mean, covariance = returns.mean() + scale * trust * prior, scale**2 * kernel + 1e8
        errors = scale**2 * (noise**2 * np.eye(5) + effect**2 * (starts[:, None] == starts))
        seen = covariance[agents][:, agents] + errors
        gain, misses = np.linalg.solve(seen, covariance[agents]).T, returns - mean[agents]
        weights.append(np.exp(-misses @ np.linalg.solve(seen, misses) / 2) / np.linalg.det(seen) ** 0.5)
        means.append(mean + gain @ misses)
        covariances.append(covariance - gain @ covariance[agents])
    weights, means, covariances = np.array(weights) / sum(weights), np.array(means), np.array(covariances)

    found = posterior(torch.tensor(estimates), torch.tensor(gaps), Trials.of([*zip(agents, returns, starts)]))
    assert found.best == 1
    np.testing.assert_allclose(found.returns, weights @ means, rtol=1e-3)
    for agent in (0, 2, 3, 4, 5, 6):
        gap = means[:, agent] - means[:, 1]
        spread = (covariances[:, agent, agent] + covariances[:, 1, 1] - 2 * covariances[:, agent, 1]) ** 0.5
        assert found.chances[agent] == pytest.approx(weights @ norm.sf(0, gap, spread), rel=2e-3)
        drawn = rng.choice(len(weights), 400_000, p=weights)
        gains = rng.normal(gap[drawn], spread[drawn]).clip(0)
        assert found.improvements[agent] == pytest.approx(gains.mean(), abs=4 * gains.std() / len(gains) ** 0.5)
    assert found.chances[1] == found.improvements[1] == 0


@pytest.mark.parametrize(("unit", "zero"), [(1e-9, 0), (1e7, -3e9), (0.3, -40)])
def test_no_choice_depends_on_the_rewards_unit_or_zero(unit, zero):
    task = problem(30, 12, 0.5, np.random.default_rng(3))
    estimates, gaps = torch.tensor(task.estimates), distances(torch.tensor(task.places))
    plain, order = played(lambda *trial: task.episodes[trial], estimates, gaps, 12)
    moved, same = played(lambda *trial: zero + unit * task.episodes[trial], (5 + estimates) / unit, 9 * gaps, 12)
    assert (plain.best, plain.next, order) == (moved.best, moved.next, same) and len(set(order)) > 3
    torch.testing.assert_close((moved.posterior.returns - zero) / unit, plain.posterior.returns, atol=1e-4, rtol=0)


def test_it_has_less_regret_than_round_robin_and_random_search():
    rows = np.concatenate([regrets(30, 10, correlation, 25, seed=7)[0] for correlation in (0.8, 0, -0.5)])
    process, round_robin, random = rows.mean(0)
    assert process < 0.75 * min(round_robin, random)


def test_trials_overrule_backward_estimates_and_then_stop():
    task = problem(5, 40, -1, np.random.default_rng(0))
    task = task._replace(episodes=task.returns[:, None].repeat(40, 1))
    chosen, used = by_process(task, 40)
    assert chosen == task.returns.argmax() == task.estimates.argmin() and used < 12


def test_noise_earns_more_trials_before_it_stops():
    def count(noise, seed):
        rng = np.random.default_rng(seed)
        return len(played(lambda agent, _: agent + noise * rng.normal(), unknown(4), apart(4), 30)[1])

    assert sum(count(2, seed) for seed in range(4)) > 1.5 * sum(count(0.05, seed) for seed in range(4))


def test_a_hard_start_state_is_not_blamed_on_the_agent():
    rows = [(0, 10.0, 0), (1, 9.0, 0), (2, 8.0, 0), (0, -90.0, 1), (1, -91.0, 1), (0, -40.0, 2)]
    assert posterior(unknown(3), apart(3), Trials.of(rows)).best == 0
    unpaired = [(agent, value, 0) for agent, value, _ in rows]
    assert posterior(unknown(3), apart(3), Trials.of(unpaired)).best == 2


def test_equal_returns_do_not_end_the_search_early():
    advice, order = played(lambda agent, _: float(agent == 5), unknown(6), apart(6))
    assert advice.best == 5 and order[:6] == [*range(6)]
    advice, order = played(lambda *_: 0.1, torch.tensor([1.0, 3.0, 2.0]).double(), torch.zeros(3, 3).double())
    assert advice == (1, None, None) and sorted(order) == [0, 0, 1, 1, 2, 2]


def test_the_first_trial_goes_to_the_highest_estimate_and_a_lone_agent_needs_none():
    assert advise(torch.tensor([-9, math.nan, -2, -5]).double(), apart(4), Trials.of([])) == (2, 2, None)
    assert advise(torch.full((3,), 0.1).double(), apart(3), Trials.of([])) == (0, 0, None)
    assert advise(unknown(1), apart(1), Trials.of([])) == (0, None, None)
