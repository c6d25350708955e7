import math

import pytest
import torch

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.policies import CategoricalResidualPolicy, GaussianResidualPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.training.optim import Muon, orthogonalized
from lit_qd.types import Objectives, Spaces, Transition
from lit_qd.world.check import RISK, noise_effect, unseen_loss
from lit_qd.world.coverage import Typical, rarity
from lit_qd.world.known import Known
from lit_qd.world.model import Units, WorldModel
from lit_qd.world.rollouts import EpisodeAverages, Episodes, Position, Rollout, play, unroll

TYPICAL = Typical(length=10, limit=21, reward=0.0, reward_size=1.0)
LINE, EXACT = Spaces(1, [-1.0], [1.0]), torch.zeros(1)


def known(typical=TYPICAL):
    nothing = Known(Scaling(LINE), Objectives())
    nothing.typical = typical
    return nothing


def start(obs):
    return Position(obs, torch.zeros(obs.shape[:2]), torch.zeros(obs.shape[:2], dtype=torch.int64))


def fitted(module, loss, updates):
    optimizer = Muon(module, 5e-3)
    optimizer.planned_steps = updates
    for _ in range(updates):
        optimizer.descend(loss())
    return module


@pytest.fixture(scope="module")
def world():
    """A point on a line that moves by a tenth of its action. Each step costs 1, and passing 1 ends it with 50."""
    torch.manual_seed(0)
    obs, action = torch.rand(4000, 1), torch.rand(4000, 1)
    following = obs + action / 10
    ended = (following[:, 0] > 1).float()
    logged, model = Transition(obs, action, 51 * ended - 1, following, ended), WorldModel(LINE, 32)
    model.set_units(Units.of(logged, LINE))

    def loss():
        rows = torch.randint(4000, (256,))
        return sum(model.losses(Transition(*(field[rows] for field in logged))).values())

    fitted(model, loss, 500).calibrate(obs[ended == 0][:3000], action[ended == 0][:3000])
    model.noise_level.copy_(EXACT)
    return model


def test_whole_episodes_end_at_the_goal_and_earn_its_prize_once(world):
    speeds = torch.tensor([0.9, 0.3, 0.0]).view(3, 1, 1).expand(3, 4, 1)
    episodes = play(world, known(), lambda obs, step: speeds, start(torch.full((3, 4, 1), 0.5)))
    assert episodes.returns.mean(1).tolist() == pytest.approx([45, 34, -21], abs=1.1)
    mean_states = episodes.features.sum(1) / episodes.lengths.sum(1, keepdim=True)
    assert mean_states.flatten().tolist() == pytest.approx([0.725, 0.74, 0.5], abs=0.03)


def test_actions_that_the_logs_never_show_are_out_of_distribution(world):
    actions = torch.tensor([0.5, -8.0]).view(2, 1, 1).expand(2, 6, 1)
    rollout = unroll(world, known(), lambda obs, step: actions, start(torch.rand(2, 6, 1) / 2), 5, EXACT)
    assert rollout.ood_score[0].mean() < 0.2 and not rollout.lost[0].any()
    assert rollout.ood_score[1].min() > 2
    assert world.out_of_distribution(rollout.obs[1, 0], actions[1])[1].all()  # A rollout reports a termination first.


def test_leaving_the_logged_range_counts_even_where_the_members_agree(world, monkeypatch):
    monkeypatch.setattr(world, "disagreement", lambda obs, action: torch.zeros(len(obs)))
    obs = torch.tensor([[0.5], [-0.25], [-1.5]])
    score, lost = world.out_of_distribution(obs, obs)
    assert score.tolist() == pytest.approx([0, 1, 6], abs=0.01) and lost.tolist() == [False, False, True]


def test_states_stop_only_at_a_bound_where_the_logs_pile_up():
    obs = torch.linspace(-1, 1, 1001)[:, None].clamp_min(-0.5)
    units = Units.of(Transition(obs, obs, obs[:, 0], obs, torch.zeros(1001)), LINE)
    assert units.obs_limits.flatten().tolist() == [-0.5, 3]


@pytest.mark.parametrize(("score", "earned"), [(1.0, -1), (1.5, -3), (2.0, -5)])
def test_a_model_far_from_the_logs_may_not_promise_more_than_they_earn(score, earned, world, monkeypatch):
    monkeypatch.setattr(world, "out_of_distribution", lambda obs, _: (0 * obs[..., 0] + score, obs[..., 0] > 9))
    obs, typical = torch.full((1, 2, 1), 0.2), TYPICAL._replace(reward=-5.0)
    rollout = unroll(world, known(typical), lambda *_: obs, start(obs), 4, EXACT)
    assert rollout.reward.mean().item() == pytest.approx(earned, abs=0.05)


def test_states_are_differentiable_in_earlier_actions(world):
    action = torch.tensor(0.5, requires_grad=True)
    rollout = unroll(
        world, known(), lambda obs, step: action.expand_as(obs), start(torch.full((1, 2, 1), 0.2)), 6, EXACT
    )
    assert torch.autograd.grad(rollout.end.obs.mean(), action)[0].item() == pytest.approx(0.6, rel=0.1)


def test_a_probe_is_summed_over_the_steps_that_an_episode_lives(world):
    speeds, first = torch.tensor([0.9, 0.0]).view(2, 1, 1).expand(2, 4, 1), start(torch.full((2, 4, 1), 0.5))
    episodes = play(world, known(), lambda obs, step: speeds, first, probe=lambda obs: 3 * torch.ones_like(obs))
    assert episodes.lengths[0].max() < 8 and torch.equal(episodes.probed[..., 0], 3 * episodes.lengths)


@pytest.mark.parametrize("dead_time", [0, 3])
def test_the_effect_of_action_noise_is_its_mean_size_even_after_a_dead_time(dead_time, monkeypatch):
    spaces = Spaces(1, [-1.0], [1.0], history=dead_time)
    plant, policy = WorldModel(spaces, 8), GaussianResidualPolicy(1, spaces.input_size, 1, 8)
    obs = torch.rand(100, spaces.input_size)
    plant.set_units(Units.of(Transition(obs, obs, obs[:, 0], obs, 0 * obs[:, 0]), spaces))
    plant.change_scale.fill_(0.01)
    replayed = Known(Scaling(spaces), Objectives())
    replayed.typical, history = TYPICAL, Scaling(spaces).history

    def step(obs, action, noise):
        felt = history.value(obs, spaces.action_labels[0], -dead_time)[..., None] if dead_time else action
        return obs[..., :1] + 0.02 * felt, obs.new_zeros(*obs.shape[:-1], 3)

    monkeypatch.setattr(plant, "step", step)
    monkeypatch.setattr(policy, "cloned", lambda obs: Gaussian(0 * obs[..., :1], torch.tensor(math.log(0.1))))
    states = Position(*(each[0] for each in start(torch.zeros(1, 4000, spaces.input_size))))
    expected = 2 * 0.1 * math.sqrt(2 / math.pi)
    assert noise_effect(policy, plant, replayed, states).item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("effect", "wrong"), [(0.4, 0.25), (0.1, 1), (0.01, 1), (0.0, 1)])
def test_the_unseen_loss_grows_with_the_divergence_and_the_models_doubt(effect, wrong):
    lengths, probed = torch.full((2, 64), 10.0), torch.tensor([[1.0, 0], [1, 20]])[:, None].repeat(1, 64, 1)
    probed[:, :3] = 1000  # A few lost episodes do not decide it.
    episodes = Episodes(lengths, *[None] * 6, probed)
    assert unseen_loss(episodes, torch.tensor(effect)).tolist() == pytest.approx([0, RISK * 2 * wrong**2])


def test_pieces_of_episodes_give_the_averages_of_whole_ones():
    """Each step earns its age. A quarter of agent 1's episodes end at each step, and none of agent 0's."""
    limit, age = 7, torch.arange(7.0)[:, None].expand(2, 7, 4)
    terminated = torch.zeros(2, 7, 4, dtype=torch.bool)
    terminated[1, :, 0] = True
    obs = age[..., None].expand(-1, -1, -1, 3)
    rollout = Rollout(obs, age, age, terminated, age, terminated, obs[..., :0], obs, start(obs[:, 0]))
    averages = EpisodeAverages(2, 3)
    returns, states = averages.estimate(averages.tally(rollout, torch.ones_like(terminated), limit), limit)
    alive = 0.75 ** torch.arange(7.0)
    earned = (alive * torch.arange(7)).sum().item()
    assert returns.tolist() == pytest.approx([21, earned], rel=1e-4)
    assert states[:, 0].tolist() == pytest.approx([3, earned / alive.sum().item()], rel=1e-4)


def test_rare_states_weigh_more_within_bounds():
    weights = rarity(torch.tensor([[0.0], [1], [1], [2], [50]]), torch.zeros(1, 1))
    assert weights.tolist() == [0.25, 1, 1, 4, 16]


def test_the_clone_recovers_a_controller_whose_actions_were_clipped():
    torch.manual_seed(0)
    policy, obs = GaussianResidualPolicy(1, 1, 1, 12), torch.zeros(2000, 1)
    action = (0.9 + 0.4 * torch.randn(2000, 1)).clamp(-1, 1)  # These have mean 0.79 and standard deviation 0.26.
    fitted(policy.clone, lambda: policy.cloning_loss(obs, action, action.trunc()).mean(), 200)
    clone = policy.cloned(obs[:1])
    assert (clone.mean.item(), clone.log_std.exp().item()) == pytest.approx((0.9, 0.4), abs=0.03)


def test_a_clone_whose_spread_has_run_past_its_range_recovers():
    torch.manual_seed(0)
    policy, obs = GaussianResidualPolicy(1, 1, 1, 32), torch.randn(512, 1)
    action = 0.3 * obs.tanh() + 0.1 * torch.randn(512, 1)
    with torch.no_grad():
        policy.clone.biases[-1][..., 1] = 20
    fitted(policy.clone, lambda: policy.cloning_loss(obs, action, 0 * action).mean(), 1000)
    assert policy.cloned(obs).log_std.exp().mean().item() == pytest.approx(0.1, rel=0.3)


def test_discrete_noise_samples_the_policy_and_its_score_is_the_log_probability():
    torch.manual_seed(0)
    policy, obs = CategoricalResidualPolicy(1, 2, 3, 12), torch.zeros(1, 20_000, 2)
    with torch.no_grad():
        policy.residuals.biases[-1].copy_(torch.tensor([1.0, 0, -1]))
    noise, log_probs = policy.noise(20_000), policy(obs)
    chosen = policy.noisy_action(obs, policy.residual(obs), noise)
    torch.testing.assert_close(chosen.mean(1), log_probs[:, 0].exp(), atol=0.01, rtol=0)
    divergence = policy.divergence(obs, policy.residual(obs))
    score = policy.score(obs, policy.residual(obs), noise, torch.ones(()))
    torch.testing.assert_close(score, (chosen * log_probs).sum(-1))
    assert divergence.mean().item() == pytest.approx(
        math.log(3) + (log_probs.exp() * log_probs)[0, 0].sum().item(), 0.02
    )


@pytest.mark.parametrize("shape", [(2, 5, 9), (2, 9, 5)])
def test_orthogonalising_evens_out_singular_values_and_keeps_directions(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrices = left * torch.tensor([20.0, 10, 5, 2, 1]) @ right
    inner = left.mT @ orthogonalized(matrices, torch.float32) @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.25
    torch.testing.assert_close(inner, values.diag_embed(), atol=1e-3, rtol=0)
