"""Exploring, the dataset that it leaves, and learning from that dataset."""

import json
import shutil

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_qd
from lit_qd.datasets.replay import Replay
from lit_qd.envs import domains
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Spaces
from tests.helpers import SLIDER, assert_identical, saved_weights, tiny, tiny_data, train

WALK = "dm_control/walker-walk-v0"


def explore(root, steps, env=SLIDER, reward="behavioral", **settings):
    torch.manual_seed(0)
    learner = tiny("Explorer", reward=reward)
    return train(learner, tiny_data(learner, None, env=env, eval_episodes=0), root, steps, **settings)


def assert_same_data(first, second):
    assert_identical([*first.transitions, first.physics], [*second.transitions, second.physics])


@pytest.fixture(scope="module", params=["walker", "quadruped"])
def explored(request, tmp_path_factory):
    return explore(tmp_path_factory.mktemp("runs"), 40, f"dm_control/{request.param}-walk-v0").run_dir


def test_windows_stay_inside_their_episode():
    """Two environments count their steps. The first terminates every fourth, and the second is cut off every fifth."""
    replay = Replay(Spaces(1, [0], [1]), 2)
    for step in range(19):
        obs, ended = np.array([step, 100 + step]), np.array([step % 4 == 3, step % 5 == 4])
        replay.add(obs, obs, obs, obs + 1, ended & [True, False], ended)
    window = replay.sample(2000, 1000, n_steps=3)
    step, period = window.obs[:, 0] % 100, torch.where(window.obs[:, 0] < 100, 4, 5)
    steps = (period - step % period).minimum(19 - step).clamp_max(3)
    assert len(window.obs.unique()) == 38
    assert_identical((window.steps, window.next_obs[:, 0]), (steps.long(), window.obs[:, 0] + steps))
    assert_identical(window.terminated, (period == 4) & ((step + steps) % 4 == 0))


@pytest.mark.parametrize("reward", ["behavioral", "renyi", "shannon", "rnd"])
def test_it_covers_more_than_random_actions(reward, tmp_path):
    def entropy(reward):
        torch.manual_seed(0)
        learner = tiny("Explorer", reward=reward, hidden_size=64)
        data = lit_qd.OnlineData(SLIDER, 4, 400, batch_size=64, eval_episodes=0)
        return train(learner, data, tmp_path, 1200).results["coverage_entropy"]

    assert entropy(reward) > entropy("random") + 0.25


def test_observations_are_standardised_by_the_random_start_and_only_once(tmp_path):
    first = explore(tmp_path, 5, "Pendulum-v1")
    learner = first.lightning_module
    start = learner.population.scaling.obs(torch.from_numpy(learner.sampler.replay.steps.rows[:51, :3]))
    assert start.mean(0).abs().max() < 1e-4 and (start.std(0, correction=0) - 1).abs().max() < 1e-4
    later = lit_qd.Explorer.from_run(first.run_dir)
    train(later, tiny_data(later, None, env="Pendulum-v1", eval_episodes=0), tmp_path, 5, seed=1)
    assert_identical(later.population.scaling.state_dict(), learner.population.scaling.state_dict())


@pytest.mark.parametrize("reward", ["behavioral", "rnd", "smm", "random"])
def test_a_resumed_explorer_leaves_the_same_dataset(reward, tmp_path):
    unbroken = explore(tmp_path, 30, WALK, reward)
    resumed = explore(tmp_path, 30, WALK, reward, ckpt_path=explore(tmp_path, 11, WALK, reward).run_dir)
    assert_identical(saved_weights(resumed.run_dir), saved_weights(unbroken.run_dir))
    assert_same_data(lit_qd.load_dataset(resumed.run_dir), lit_qd.load_dataset(unbroken.run_dir))


def test_each_of_smms_episodes_is_played_by_one_skill(tmp_path):
    trainer = explore(tmp_path, 200, reward="smm")
    skills = trainer.lightning_module.sampler.replay.agents.rows[:600].reshape(10, 20, 3)
    assert (skills == skills[:, :1]).all() and set(skills.flat) == {0, 1, 2, 3}
    assert lit_qd.load_population(trainer.run_dir).num_agents == 4


def test_tensorboard_shows_entropy_as_the_data_grows(tmp_path):
    events = EventAccumulator(str(explore(tmp_path, 30, val_check_interval=10).run_dir)).Reload()
    assert [event.step for event in events.Scalars("eval/coverage_entropy")] == [10, 20, 30]
    assert [event.value for event in events.Scalars("eval/steps")] == [81, 111, 141]


def test_the_dataset_is_every_step_as_valid_minari_with_physics(explored):
    stored = minari.MinariDataset(explored / "dataset-v0/data")
    assert stored.total_steps == json.loads((explored / "results.json").read_text())["steps"] == 51 + 3 * 40
    for episode in stored:
        assert len(episode.infos["physics"]) == len(episode.actions) + 1 and episode.truncations[-1]
        assert all(action in stored.action_space for action in episode.actions)
        assert {name: np.asarray(part[0]) for name, part in episode.observations.items()} in stored.observation_space


def test_a_run_that_never_finished_is_a_dataset_too(explored, tmp_path):
    shutil.copytree(explored, tmp_path / "killed", ignore=shutil.ignore_patterns("dataset-v0", "results.json"))
    assert_same_data(lit_qd.load_dataset(tmp_path / "killed"), lit_qd.load_dataset(explored))


def test_relabelling_for_the_collecting_task_gives_the_stored_rewards(explored):
    dataset = lit_qd.load_dataset(explored)
    for episode in dataset.episodes():
        assert (domains.rewards(dataset.task, episode.physics[1:]).astype(np.float32) == episode.reward).all()


def test_relabelled_rewards_are_the_tasks_formulas(explored, cli):
    original = lit_qd.load_dataset(explored)
    domain = domains.domain_of(original.task)
    cli("dataset", "relabel", explored, "--env", domain.ids[-1], "-o", "mine/run-v0")
    written, direct = lit_qd.load_dataset("mine/run-v0"), lit_qd.load_dataset(explored, domain.ids[-1])
    assert_same_data(written, direct)
    assert written.task.name == domain.ids[-1] and not torch.equal(written.reward, original.reward)
    after = original.next_obs
    if domain.name == "quadruped":
        expected, relabelled = (1 + after[:, 74]) / 2 * ((1 + after[:, 75] / 5) / 2).clamp(0, 1), written
    else:
        expected = (3 * 0.1 ** (((1.2 - after[:, 0]).relu() / 0.6) ** 2) + (1 + after[:, 1]) / 2) / 4
        relabelled = lit_qd.load_dataset(explored, domain.ids[0])
    torch.testing.assert_close(relabelled.reward, expected)


def test_another_domain_is_refused(explored, refusal):
    other = "dm_control/cheetah-run-v0"
    assert "cannot be relabelled" in refusal("fit", "--model=TD3", f"--data.sources={explored}", f"--data.env={other}")
    assert "Choose from" in refusal("dataset", "relabel", explored, "--env", other, "-o", "a")
    theirs = next(each for each in domains.DOMAINS if each is not domains.domain_of(lit_qd.load_dataset(explored).task))
    assert "cannot be relabelled" in refusal("dataset", "relabel", explored, "--env", theirs.ids[0], "-o", "a")


def test_data_without_physics_is_not_passed_off_as_another_tasks(explored, tmp_path):
    dataset = lit_qd.load_dataset(explored)
    lit_qd.convert(dataset.select(torch.ones(len(dataset), dtype=torch.bool)), tmp_path / "bare")
    with pytest.raises(InputError, match="no physics states"):
        lit_qd.load_dataset(tmp_path / "bare", domains.domain_of(dataset.task).ids[-1])


@pytest.mark.parametrize("domain", domains.DOMAINS, ids=lambda domain: domain.name)
def test_exorl_folders_come_out_in_our_order_and_units(domain, tmp_path):
    """The files are written as ExORL writes them: dm_control's order of parts, actions in ±1, and a dummy first row."""
    (tmp_path / "buffer").mkdir()
    expected = []
    with Task(domain.ids[-1]).make() as env:
        unit = gym.wrappers.RescaleAction(env, np.float64(-1), np.float64(1))
        unit.action_space.seed(0)

        def flatten(obs):
            return np.concatenate([np.ravel(obs[name]) for name in sorted(obs)])

        for index in (2, 10):
            rows = [(env.reset(seed=index)[0], np.zeros(env.action_space.shape), 0, env.unwrapped.physics.get_state())]
            for _ in range(6):
                obs, reward, *_ = unit.step(action := unit.action_space.sample())
                expected.append((flatten(rows[-1][0]), unit.action(action), reward, flatten(obs)))
                rows.append((obs, action, 0.5, env.unwrapped.physics.get_state()))
            obs, action, reward, physics = zip(*rows)
            native = [np.concatenate([np.ravel(part) for part in each.values()]) for each in obs]
            arrays = {"observation": np.float32(native), "action": np.float32(action), "physics": np.array(physics)}
            ones = np.ones((7, 1), np.float32)
            np.savez(
                tmp_path / f"buffer/20220101T000000_{index}_6.npz",
                reward=ones * np.c_[list(reward)],
                discount=ones,
                **arrays,
            )
    dataset = lit_qd.load_dataset(tmp_path, domain.ids[-1])
    torch.testing.assert_close(list(dataset.transitions[:4]), [torch.tensor(np.float32(x)) for x in zip(*expected)])
    assert (lit_qd.load_dataset(tmp_path).reward == 0.5).all()


@pytest.mark.parametrize("env", ["PointMaze_UMaze-v3", "Pendulum-v1", "Hopper-v5"])
def test_it_runs_on_other_environments(env, tmp_path):
    trainer = explore(tmp_path, 30, env)
    dataset = lit_qd.load_dataset(trainer.run_dir)
    assert len(dataset) == 141 and (dataset.physics is None) == (env == "Pendulum-v1")
    assert ("coverage_cells" in trainer.results) == ("Maze" in env)


def test_a_population_grows_from_explored_data(explored, cli):
    task = domains.domain_of(lit_qd.load_dataset(explored).task).ids[-1]
    settings = ["--model.hidden_size=8", "--model.num_critics=2", "--trainer.max_steps=2", "--data.eval_episodes=0"]
    results = json.loads(cli("fit", f"--data.sources={explored}", f"--data.env={task}", *settings, "--json"))
    assert results["data"]["task"]["id"] == task and results["num_agents"] == 5
    assert "action_distance" in lit_qd.evaluate(results["run"], episodes=1)
