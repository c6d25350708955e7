import math

import numpy as np
import pytest
import torch
import yaml

import lit_qd
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.learners.descriptors import Descriptors, path_distance
from lit_qd.rollouts.playing import rollout
from tests.helpers import SLIDER, flat_arrays, slider_episodes, tiny, tiny_data, train

EPISODES = [e for style in (-2, -1, 0, 1, 2) for e in slider_episodes(60, noise=30, seed=2 + style, style=style)]


def below(obs, action, next_obs):
    return (-(next_obs[:, 1] + 0.5).square() / 0.18).exp()


@pytest.fixture(scope="module")
def dataset():
    return lit_qd.load_dataset(flat_arrays(EPISODES), SLIDER)


def test_distance_to_a_polyline():
    corners, points = torch.tensor([[0.0, 0], [2, 0], [2, 2]]), torch.tensor([[1.0, 0.5], [-3, 4], [3, 1], [3, -1]])
    assert path_distance(points, corners).tolist() == pytest.approx([0.5, 5, 1, math.sqrt(2)])


def test_only_the_chosen_agent_is_paid_and_not_for_loitering_where_goals_end_episodes(dataset):
    setting = {"agent": 1, "path": [[1, 0]], "weight": 2}
    bonuses = Descriptors([setting], 3).bonuses(dataset)
    expected = 2 * (-2 * (dataset.next_obs - torch.tensor([1, 0])).square().sum(1)).exp()
    torch.testing.assert_close(bonuses, expected[:, None] * torch.tensor([0, 1, 0]))
    arrays = flat_arrays(EPISODES)
    ending = lit_qd.load_dataset(arrays | {"terminals": arrays["timeouts"]})
    torch.testing.assert_close(Descriptors([setting], 3).bonuses(ending)[:, 1], expected - 2)


def test_agents_follow_a_path_a_feature_and_a_function(dataset, tmp_path):
    descriptors = [
        {"agent": 0, "path": [[0, 0.6], [1, 0.6]], "width": 0.3},
        {"agent": 1, "feature": "obs_1", "value": 0, "width": 0.3},
        {"agent": 2, "function": below},
    ]
    settings = {"hidden_size": 32, "gamma": 0.8, "tau": 0.05, "learning_rate": 3e-3, "uniqueness_weight": 0.1}
    learner = tiny("UB", descriptors=descriptors, critic_diversity_weight=0, **settings)
    trainer = train(learner, lit_qd.OfflineData(dataset, batch_size=64), tmp_path, 1500)
    played = rollout(lit_qd.load_population(trainer.run_dir), Task(SLIDER), range(5))
    assert [np.mean([e.obs[-1, 1] for e in own]) for own in played] == pytest.approx([0.6, 0, -0.5], abs=0.15)
    assert np.argmax(trainer.results["descriptor_matches"], 1).tolist() == [0, 1, 2]
    later = lit_qd.evaluate(trainer.run_dir)["descriptor_matches"]
    assert later[:2] == trainer.results["descriptor_matches"][:2] and np.isnan(later[2]).all()


def test_a_checkpoint_cannot_make_us_call_its_function(slider_file, tmp_path, refusal, cli):
    learner = tiny("UB", descriptors=[{"agent": 0, "function": "tests.learners.test_descriptors.below"}])
    run = train(learner, tiny_data(learner, slider_file), tmp_path / "kept", 2).run_dir
    assert "config.yaml" in refusal("fit", "--ckpt_path", run, "--trainer.max_steps=3")
    mentioned = "--trainer.default_root_dir=tests.learners.test_descriptors.below"
    assert "config.yaml" in refusal("fit", "--ckpt_path", run, "--trainer.max_steps=3", mentioned)
    assert "descriptor 0" in cli("fit", "--ckpt_path", run, "--config", run / "config.yaml", "--trainer.max_steps=3")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{path: [[0, 0]]}", "needs an agent"),
        ("{agent: 3, path: [[0, 0]]}", "from 0 to 2"),
        ("{agent: 0, path: [[0, 0]], value: 1}", "key 'value'"),
        ("{agent: 0, path: [1, 2, 3]}", "list of points"),
        ("{agent: 0, path: [[0, 0]], position: [0, 9]}", "list of points"),
        ("{agent: 0, feature: speed, value: 1}", "obs_0, obs_1, action_0"),
        ("{agent: 0, function: no.such}", "Cannot import"),
        ("{agent: 0, function: torch.addcmul}", "one number from 0 to 1"),
    ],
)
def test_bad_descriptors_are_refused(setting, message, dataset):
    with pytest.raises(InputError, match=message):
        Descriptors([yaml.safe_load(setting)], 3).bonuses(dataset)
