import json
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import lit_qd
from lit_qd.envs.catalog import MAZE
from lit_qd.envs.planes import plane_of
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.rollouts import builtin
from lit_qd.rollouts.playing import random_episodes
from tests.helpers import flat_arrays, write_hdf5


@pytest.mark.parametrize(
    ("body", "cap", "alive", "effort", "size"),
    [
        ("HalfCheetah", 2, 0, 0.1, 17),
        ("Hopper", 1, 1, 1e-3, 11),
        ("Walker2d", 2, 1, 1e-3, 17),
        ("Ant", 1.5, 1, 0.5, 111),
    ],
)
@pytest.mark.parametrize("push", [0, 6])
def test_capped_tasks_pay_for_speed_only_up_to_the_cap(body, cap, alive, effort, size, push):
    with Task(f"litqd/{body}Vel-v0").make() as env:
        env.reset(seed=0)
        env.unwrapped.data.qvel[0] = push
        action = np.full(env.action_space.shape, 0.1)
        obs, reward, _, _, info = env.step(action)
    contact = 5e-4 * np.square(obs[27:]).sum()
    assert obs.shape == (size,) and (info["x_velocity"] > cap) == (push > 0)
    assert reward == pytest.approx(min(info["x_velocity"], cap) + alive - effort * np.square(action).sum() - contact)


@pytest.mark.parametrize(("body", "low", "high"), [("Walker2d", -4.02, 2860), ("Ant", -379.33, 2265)])
def test_diveoffs_files_get_their_task_and_references(body, low, high, cli):
    task = Task(f"litqd/{body}Vel-v0", {"contacts": False} if body == "Ant" else {})
    arrays = flat_arrays(random_episodes(task, 2))
    path = write_hdf5(f"{body.lower()}vel-diverse-expert-medium-v1.hdf5", **arrays)
    assert lit_qd.load_dataset(path).task == task
    results = json.loads(
        cli("fit", "--model=IQL", f"--data.sources={path}", "--trainer.max_steps=1", "--data.eval_episodes=1", "--json")
    )
    assert results["normalized_score"] == pytest.approx(100 * (results["mean_return"] - low) / (high - low))


def test_the_capped_walker_has_the_older_friction():
    with Task("litqd/Walker2dVel-v0").make() as ours, gym.make("Walker2d-v5", xml_file="walker2d.xml") as older:
        assert (ours.unwrapped.model.geom_friction == older.unwrapped.model.geom_friction).all()


def test_the_maze_data_visits_every_corridor_and_pays_at_the_goal(monkeypatch, tmp_path):
    monkeypatch.setattr(builtin, "MAZE_EPISODES", 20)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset, plane = lit_qd.load_dataset(builtin.MAZE_PLAY), plane_of(Task(MAZE))
    assert ((plane.counts(dataset.obs.numpy(), 7) > 0) == ~plane.walls).all()
    at_goal = np.linalg.norm(dataset.next_obs[:, :2].numpy() - (2, 2), axis=1) <= 0.45
    assert at_goal.any() and (dataset.reward.numpy() == at_goal).all()
    assert not list(Path(tmp_path).glob("*.xml"))


def test_occupied_cells_count_only_open_ones():
    plane = plane_of(Task(MAZE))
    assert plane.occupied(np.array([[-2.0, -2], [-2.1, -2], [2, 2], [-1, 1]]), 7) == 2 / 21


@pytest.mark.parametrize(
    ("env", "extra"), [("dm_control/walker-run-v0", "control"), (MAZE, "robotics"), ("ALE/Riverraid-v5", "atari")]
)
def test_a_missing_extra_names_its_install_command(env, extra, monkeypatch):
    monkeypatch.setattr("lit_qd.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install "lit-qd\[{extra}\]"'):
        Task(env).make()
