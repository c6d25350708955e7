"""What model rollouts take from the logs and the mapping instead of predicting it."""

from dataclasses import replace

import pytest
import torch

import lit_qd
from lit_qd.datasets.history import with_history
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Objectives
from lit_qd.world.coverage import Coverage, with_progress
from lit_qd.world.known import Known
from lit_qd.world.model import predicted
from tests.plants import plant

OBJECTIVES = Objectives(
    reward="-abs(next(temp) - 20)", limits=["temp <= 20.5"], measures={"travel": "abs(valve - prev(valve))"}
)


def known_of(dataset):
    scaling, statistics = Scaling(dataset.spaces), dataset.profile().statistics
    scaling.standardize(statistics.obs_mean, statistics.obs_std)
    scaling.reward_scale.fill_(3)
    known, logged = Known(scaling, OBJECTIVES), scaling(dataset.transitions)
    known.set_logs(logged, Coverage.of(dataset, logged))
    return known, logged


def test_with_the_logged_actions_and_readings_a_rollout_retraces_the_logs():
    known, logged = known_of(dataset := with_history(plant(300)))
    obs, row = logged.obs[90], torch.tensor(90)
    for step in range(90, 120):  # Across a cut between episodes.
        obs, row = known.advance(obs, logged.action[step], predicted(logged.next_obs[step], dataset.spaces), row)
    assert row == 120
    torch.testing.assert_close(obs, logged.obs[120], atol=2e-3, rtol=0)


def test_where_the_logs_break_off_a_replay_goes_on_in_like_conditions():
    known, _ = known_of(dataset := with_history(plant(clock=False)))
    following = known.successors[-1]
    assert following != 0 and abs(dataset.obs[following, 1] - dataset.next_obs[-1, 1]) < 0.05


def test_formulas_give_what_the_logs_show():
    known, logged = known_of(dataset := with_history(plant(300)))
    scores = known.scores(logged.obs[None, 1:50, None], logged.action[None, 1:50, None], logged.obs[None, 50, None])
    torch.testing.assert_close(3 * scores.reward.flatten(), dataset.reward[1:50], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        scores.excess.flatten() * known.excess_scale, dataset.obs[1:50, 0] - 20.5, atol=1e-4, rtol=0
    )
    travel = scores.features.flatten() * known.measure_scale + known.measure_mean
    torch.testing.assert_close(travel, dataset.action[:50, 0].diff().abs(), atol=1e-3, rtol=0)


def test_a_move_ends_at_the_bounds_and_counts_as_censored_there():
    known, _ = known_of(dataset := with_history(plant(300)))
    inputs = dataset.obs[:3].clone()
    inputs[:, 2] = torch.tensor([50.0, 97, 3])
    obs, moves = known.scaling.obs(inputs), torch.tensor([[0.5], [0.5], [-1]])
    applied = known.applied(obs, moves)
    assert applied.flatten().tolist() == pytest.approx([0.5, 0.2, -0.2], abs=1e-4)
    assert known.at_bound(obs, applied).flatten().tolist() == [0, 1, -1]


def test_model_episodes_outlast_the_cuts_in_an_unbroken_log(slider_file):
    coverages = [
        Coverage.of(each, each.transitions._replace(terminated=each.terminated.float()))
        for each in (plant(), lit_qd.load_dataset(slider_file))
    ]
    assert [(each.typical.limit, round(each.episode_length)) for each in coverages] == [(1000, 100), (20, 20)]


@pytest.mark.parametrize("goal", [False, True])
def test_progress_stands_in_for_a_missing_reward(goal):
    dataset = plant(8, cut=4)
    if goal:
        dataset = replace(dataset, episode_terminated=torch.ones(2, dtype=torch.bool))
    assert with_progress(dataset).reward.tolist() == [eighths / 8 - goal for eighths in (1, 3, 5, 7)] * 2
