"""Changed bodies, against the laws of motion."""

import math

import gymnasium as gym
import numpy as np
import pytest

from lit_qd.envs.changed import CHANGED
from lit_qd.envs.task import Task
from lit_qd.errors import InputError


def stepped(action=0.0, **change):
    env = Task(CHANGED, {"body": "Hopper-v5"} | change).make()
    env.reset(seed=0)
    env.step(np.full(3, action))
    return env.unwrapped


@pytest.mark.parametrize("body", ["Walker2d-v5", "Hopper-v5", "Ant-v5"])
def test_with_no_change_it_is_the_body_itself(body):
    changed, plain = Task(CHANGED, {"body": body}).make(), gym.make(body)
    np.testing.assert_array_equal(changed.reset(seed=1)[0], plain.reset(seed=1)[0])
    for action in np.random.default_rng(0).uniform(-1, 1, (30, *plain.action_space.shape)):
        np.testing.assert_allclose(changed.step(action)[0], plain.step(action)[0], atol=1e-8)
    assert changed.spec.max_episode_steps == 1000


def test_in_the_air_it_falls_back_down_the_slope():
    env = stepped(gravity=1.3, slope=4, reset_noise_scale=0)
    speed, angle = 1.3 * 9.81 * env.dt, math.radians(4)
    np.testing.assert_allclose(env.data.qvel[:2], [-speed * math.sin(angle), -speed * math.cos(angle)], rtol=1e-6)


def test_motors_mass_and_friction():
    plain, changed = stepped(0.5), stepped(0.5, motors={"1": 0.25}, mass=2, friction=0.5)
    np.testing.assert_allclose(changed.data.qfrc_actuator[3:] / plain.data.qfrc_actuator[3:], [1, 0.25, 1])
    total = plain.model.body_subtreemass[0] + plain.model.body("torso").mass[0]
    assert changed.model.body_subtreemass[0] == pytest.approx(total)
    for env in (plain, changed):
        while not env.data.ncon:
            env.step(np.zeros(3))
    assert changed.data.contact.friction[0, 0] == plain.data.contact.friction[0, 0] / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [({"motors": {3: 0.5}}, "from 0 to 2"), ({"motors": [0.5]}, "write it as"), ({"mass": 0}, "mass is 0")],
)
def test_refusals(change, message):
    with pytest.raises(InputError, match=message):
        stepped(**change)
    with pytest.raises(InputError, match="does not run on MuJoCo"):
        stepped(body="Pendulum-v1")
