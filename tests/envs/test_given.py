import functools
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from lit_qd import load_dataset
from lit_qd.datasets.writing import Recording
from lit_qd.envs.given import environment_id
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.imports import import_named
from lit_qd.rollouts.playing import random_episodes
from tests.helpers import SLIDER, Slider


class Paying(Slider):
    def __init__(self, pay=1.0):
        self.pay = pay

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


def limited(env):
    return gym.wrappers.TimeLimit(env, 20)


def limited_slider():
    return limited(Slider())


SHARED = limited_slider()


@pytest.mark.parametrize("env", [limited_slider, limited_slider(), lambda: limited_slider(), lambda: SHARED])
def test_an_object_plays_the_episodes_of_its_registered_twin(env):
    for ours, theirs in zip(random_episodes(Task(environment_id(env)), 3), random_episodes(Task(SLIDER), 3)):
        np.testing.assert_array_equal(ours.obs, theirs.obs)
    assert not hasattr(SHARED.unwrapped, "position")


def test_objects_share_an_id_only_if_they_are_alike():
    given = [Paying, Paying(2), lambda: Paying(3), lambda: Paying(4), functools.partial(Paying, 5)]
    ids = [environment_id(env) for env in given]
    assert [random_episodes(Task(name), 1)[0].reward[0] for name in ids] == [1, 2, 3, 4, 5]
    assert [environment_id(env) for env in (Paying, Paying(2), lambda: Paying(3))] == ids[:3]


def test_a_made_environment_keeps_its_id_until_it_is_edited():
    env = gym.make("Hopper-v5")
    assert environment_id(env) == "Hopper-v5"
    env.unwrapped.model.opt.gravity[2] = -1
    task = Task(environment_id(env))
    env.unwrapped.model.opt.gravity[2] = -2
    with task.make() as made:
        assert made.unwrapped.model.opt.gravity[2] == -1 and made.spec.max_episode_steps == 1000


def test_an_object_that_this_process_was_not_given_is_asked_for():
    name = environment_id(Paying(7))
    del gym.registry[name]
    with pytest.raises(InputError, match=r"Paying was given as a Python object.*given again"):
        Task(name).make()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (3, "is a int"),
        (lambda: 3, "makes a int"),
        (lambda size: Slider(), "size"),
        (Paying(threading.Lock()), "copied"),
    ],
)
def test_what_makes_no_environment_is_refused(env, cause):
    with pytest.raises(InputError, match=cause):
        environment_id(env)


@pytest.fixture
def local_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    Path("myenv.py").write_text("import gymnasium\ngymnasium.register('Puck-v0', 'puck:Puck', max_episode_steps=5)")
    Path("puck.py").write_text("from tests.helpers import Slider as Puck")
    yield
    gym.registry.pop("Puck-v0", None)
    for name in ("myenv", "puck"):
        sys.modules.pop(name, None)


def test_the_current_folder_is_searched_only_for_a_name_that_the_user_gave(local_modules):
    assert import_named("puck.Puck") is Slider
    del sys.modules["puck"]
    with pytest.raises(InputError, match="No module named 'myenv'"):
        Task("myenv:Puck-v0").make()
    assert Task(environment_id("myenv:Puck-v0")).inspect()[1] == 5
    with pytest.raises(InputError, match="be a file in"):
        environment_id("absent:Puck-v0")


def test_an_object_relabels_no_rewards_and_the_data_says_so():
    pytest.importorskip("dm_control")
    walk = Task("dm_control/walker-walk-v0", time_limit=3)
    Recording("a-v0", walk, None, "").write(Path("walk"), random_episodes(walk, 1))
    notes = load_dataset("walk", Task("dm_control/walker-run-v0").make).notes
    assert any("Rewards are as logged" in note for note in notes)
