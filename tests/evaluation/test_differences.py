import gymnasium as gym
import numpy as np
import pytest

import lit_qd
from lit_qd.envs.joints import reading_names
from lit_qd.envs.task import Task
from lit_qd.evaluation.differences import descriptions, played_differences
from lit_qd.rollouts.playing import rollout
from lit_qd.runs.estimates import estimate_returns
from tests.evaluation.test_off_policy import holding
from tests.helpers import SLIDER, flat_arrays, slider_episodes


@pytest.mark.parametrize("name", ["Walker2d-v5", "Ant-v5", "Swimmer-v5", "Humanoid-v5", "InvertedPendulum-v5"])
def test_each_hinges_name_stands_where_its_angle_and_velocity_are_observed(name):
    names = reading_names(Task(name).inspect()[0], Task(name))
    with gym.make(name) as env:
        obs, _ = env.reset(seed=0)
        joint = env.unwrapped.data.joint(env.unwrapped.model.njnt - 1)
        observed = dict(zip(names, obs, strict=True))
        assert observed[f"{joint.name} angle"] == joint.qpos
        assert observed[f"{joint.name} angular velocity"] == joint.qvel


@pytest.mark.parametrize("name", ["Reacher-v5", "InvertedDoublePendulum-v5", "Pendulum-v1"])
def test_observations_that_are_no_joints_keep_their_numbers(name):
    spaces = Task(name).inspect()[0]
    assert reading_names(spaces, Task(name)) == spaces.obs_labels


def test_a_model_finds_the_differences_that_playing_does():
    arrays = flat_arrays([e for goal in (0, 1) for e in slider_episodes(200, goal, noise=30, seed=goal)])
    dataset = lit_qd.load_dataset(arrays, SLIDER, columns={"measures": {"reach": "obs_0**2", "side": "obs_0"}})
    population = holding(dataset.spaces, [0.1, 0.9])
    predicted = estimate_returns([population], dataset, updates=200)
    played = played_differences(rollout(population, Task(SLIDER), range(50)), dataset.profile())
    for own, (true, *_) in zip(predicted["differences"], played, strict=True):
        side = next(each for each in own if each["name"] == "side")
        assert true["name"] == "obs_0" and side["change"] is None
        np.testing.assert_allclose([side["mean"], side["logged"]], [true["mean"], true["logged"]], atol=0.05)
    assert "% less reach" in descriptions(predicted)[0] and "% more reach" in descriptions(predicted)[1]
