"""One set of episodes in every format, and what is said about faulty or oversized data."""

import io
import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import lit_qd
from lit_qd.datasets.holdout import held_out_rows
from lit_qd.envs.spaces import to_frame
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.rollouts.playing import random_episodes
from tests.helpers import PIXEL_SWITCH, assert_identical, flat_arrays, slider_episodes, write_hdf5

EPISODES = [episode._replace(terminated=index == 1) for index, episode in enumerate(slider_episodes(3))]
ARRAYS = flat_arrays(EPISODES)


def write_minari(episodes, observation_space, action_space, **options):
    Path("set-v0").mkdir()
    storage = MinariStorage.new(Path("set-v0/data").absolute(), observation_space, action_space, **options)
    for e in episodes:
        last = np.arange(len(e.reward)) == len(e.reward) - 1
        ends = {"terminations": last & e.terminated, "truncations": last & (not e.terminated)}
        storage.update_episodes([EpisodeBuffer(observations=e.obs, actions=e.action, rewards=e.reward, **ends)])
    return Path("set-v0")


def as_minari(data_format):
    return write_minari(EPISODES, gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(0, 100, (2,)), data_format=data_format)


def as_exorl():
    for index, e in enumerate(EPISODES):
        steps = {"action": e.action, "reward": e.reward[:, None], "discount": np.c_[[1] * 19 + [not e.terminated]]}
        padded = {key: np.concatenate([np.ones_like(rows[:1]), rows]) for key, rows in steps.items()}
        np.savez(f"20220101T00000{9 - index}_{index * 5}_20.npz", observation=e.obs, **padded)
    return "."


def as_d3rlpy():
    arrays = {"num_episodes": 3, "version": "2.1", "columns": ["observations", "actions", "rewards", "terminated"]}
    for i, e in enumerate(EPISODES):
        arrays |= {f"observations_{i}": e.obs[:-1], f"actions_{i}": e.action, f"rewards_{i}": e.reward[:, None]}
        arrays[f"terminated_{i}"] = e.terminated
    return write_hdf5("d3.h5", **arrays)


def as_npz():
    names = ("obs", "acts", "rews", "next_obs", "terminated", "truncated")
    np.savez_compressed("a.npz", **dict(zip(names, ARRAYS.values())))
    return "a.npz"


def as_csv():
    header = "obs_0,obs_1,action_0,action_1,reward,next_obs_0,next_obs_1,terminated,truncated"
    np.savetxt("a.csv", np.column_stack(list(ARRAYS.values())), delimiter=",", header=header, comments="")
    return "a.csv"


WRITERS = {
    "minari": lambda: as_minari("hdf5"),
    "minari arrow": lambda: as_minari("arrow"),
    "d4rl": lambda: write_hdf5("a.hdf5", **ARRAYS),
    "d3rlpy": as_d3rlpy,
    "exorl": as_exorl,
    "npz": as_npz,
    "csv": as_csv,
    "lists": lambda: {key: array.tolist() for key, array in ARRAYS.items()},
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_loads_and_converts_to_equal_transitions(kind):
    # d3rlpy stores no final observation, so its truncated episodes lose their last step.
    expected = lit_qd.load_dataset({k: v for k, v in ARRAYS.items() if kind != "d3rlpy" or k != "next_observations"})
    source = WRITERS[kind]()
    assert_identical(lit_qd.load_dataset(source).transitions, expected.transitions)
    lit_qd.convert(source, "mine/converted-v0")
    assert_identical(lit_qd.load_dataset("mine/converted-v0").transitions, expected.transitions)
    assert minari.load_dataset("mine/converted-v0").total_steps == len(expected)


def test_convert_keeps_names_and_never_overwrites(cli, refusal):
    cli("dataset", "convert", as_csv(), "-o", "out")
    assert lit_qd.load_dataset("out").spaces == lit_qd.load_dataset("a.csv").spaces
    assert "exists already" in refusal("dataset", "convert", "a.csv", "-o", "out")


def test_convert_splits_an_episode_where_it_breaks():
    broken = ARRAYS | {"observations": ARRAYS["observations"] + (np.arange(60) == 7)[:, None].astype(np.float32)}
    converted = lit_qd.load_dataset(lit_qd.convert(broken, "out"))
    assert converted.episode_lengths.tolist() == [7, 13, 20, 20]
    assert_identical(converted.transitions, lit_qd.load_dataset(broken).transitions)


def test_nested_arrays_keep_their_layout_whatever_their_order():
    def nested(obs):
        return {"z": obs[:, 1], "a": {"b": obs[:, :1]}}

    arrays = ARRAYS | {key: nested(ARRAYS[key]) for key in ("observations", "next_observations")}
    for dataset in (lit_qd.load_dataset(arrays), lit_qd.load_dataset(lit_qd.convert(arrays, "out"))):
        assert dataset.spaces.obs_parts == {"a/b": 1, "z": 1}
        assert_identical(dataset.transitions, lit_qd.load_dataset(ARRAYS).transitions)
    with pytest.raises(InputError, match="'a/b' is not in both"):
        lit_qd.load_dataset(arrays | {"next_observations": {"z": ARRAYS["next_observations"]}})


def test_an_archive_that_declares_too_much_is_refused_unread():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for key in ARRAYS:
            archive.writestr(f"{key}.npy", header.getvalue())
    with h5py.File("huge.h5", "w") as file:
        file["num_episodes"] = 1
        file.create_dataset("observations_0", (10**12, 8), "f4", chunks=True)
    for name in ("huge.npz", "huge.h5"):
        with pytest.raises(InputError, match="GB to load"):
            lit_qd.load_dataset(name)


def test_info_says_what_will_hurt(cli):
    healthy = flat_arrays(slider_episodes(600, noise=8))
    assert lit_qd.load_dataset(healthy).info()["warnings"] == []
    obs = np.c_[np.linspace(0, 1, 2000), np.ones(2000)]
    obs[700:, 0] += 5
    action = np.c_[np.sin(np.arange(2000)).clip(-1, 0.3), np.zeros(2000)]
    write_hdf5("a.h5", obs=obs, action=action, reward=obs[:, 0], timeouts=np.zeros(2000))
    printed = cli("dataset", "info", "a.h5")
    for fault in (
        "Too little data",
        "bounds, .*action 0",
        "Constant actions.*action 1",
        "Constant columns.*observation 1",
        "after step 699",
    ):
        assert re.search(fault, printed)
    assert len(json.loads(cli("dataset", "info", "a.h5", "--json"))["warnings"]) == 6


@pytest.mark.parametrize("episodes", [3, 100])
def test_without_an_environment_some_rows_are_kept_from_training(episodes):
    dataset = lit_qd.load_dataset(flat_arrays(slider_episodes(episodes)))
    data = lit_qd.OfflineData(dataset)
    data.setup("fit")
    trained, probed = (set(map(tuple, obs.tolist())) for obs in (data.dataset.obs, data.probe().obs))
    assert not trained & probed and len(probed) == held_out_rows(dataset).sum() == len(dataset) // 20
    assert data.dataset.episode_returns.sum().item() == pytest.approx(data.dataset.reward.sum().item())


def test_recorded_frames_are_exact_stored_once_and_stacked_within_episodes(cli):
    cli("dataset", "record", "random", "--env", PIXEL_SWITCH, "--steps", 60, "-o", "pixels")
    dataset = lit_qd.load_dataset("pixels")
    assert dataset.obs.frames.shape == (63, 84, 84) and dataset.obs.shape == (60, 4, 84, 84)
    env = gym.make(PIXEL_SWITCH)
    frames = [to_frame(env.reset(seed=1_000_001)[0])] * 4
    for row in range(20, 40):
        assert (dataset.obs[row].numpy() == frames[-4:]).all()
        frames.append(to_frame(env.step(dataset.action[row].item())[0]))
        assert (dataset.next_obs[row].numpy() == frames[-4:]).all()
    twice = lit_qd.load_dataset(["pixels", lit_qd.convert("pixels", "copy")])
    assert_identical(twice.rows(torch.arange(60, 120)), dataset.rows(torch.arange(60)))


def test_frames_cost_little_more_than_their_size():
    episodes = [e._replace(obs=e.obs.reshape(-1, 84, 84)) for e in random_episodes(Task(PIXEL_SWITCH), 100)]
    path = write_minari(
        episodes, gym.spaces.Box(0, 255, (84, 84), np.uint8), gym.spaces.Discrete(5), jpeg_encoding=False
    )
    tracemalloc.start()
    dataset = lit_qd.load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.obs.frames is dataset.next_obs.frames and peak < 1.2 * 2000 * 84 * 84


def test_minaris_atari_layout_of_colour_jpegs_trains(cli):
    """The published sets hold the emulator's own 210 × 160 frames, and name it with sticky actions off."""
    Task("ALE/SpaceInvaders-v5").inspect()
    env = gym.make("ALE/SpaceInvaders-v5", repeat_action_probability=0.0, max_episode_steps=30)
    obs = np.stack([env.reset(seed=0)[0], *(env.step(step % 6)[0] for step in range(30))])
    episode = EPISODES[0]._replace(obs=obs, action=np.arange(30) % 6, reward=np.zeros(30))
    path = write_minari([episode], env.observation_space, env.action_space, env_spec=env.spec)
    dataset = lit_qd.load_dataset(path)
    assert (dataset.task.kwargs, dataset.task.time_limit) == ({"repeat_action_probability": 0}, 30)
    assert np.abs(dataset.next_obs[29][-1].numpy().astype(int) - to_frame(obs[-1])).mean() < 2
    options = f"--data.sources={path}", "--trainer.max_steps=2", "--data.eval_episodes=2", "--report=true", "--json"
    assert json.loads(cli("fit", "--config=configs/atari.yaml", *options))["episode_lengths"] == [30] * 3


def test_other_arrays_with_similar_names_are_not_taken_for_ours():
    obs, following = ARRAYS["observations"], ARRAYS["next_observations"]
    rest = {"act": ARRAYS["actions"], "rew": ARRAYS["rewards"], "timeouts": ARRAYS["timeouts"], "episodes": 3}
    dataset = lit_qd.load_dataset(rest | {"obs": obs, "obs2": following, "next_state": -following})
    assert_identical((dataset.obs[0], dataset.next_obs[0]), (torch.tensor(obs[0]), torch.tensor(obs[1])))
    with pytest.raises(InputError, match="obs1, obs2; say which are obs"):
        lit_qd.load_dataset(rest | {"obs1": obs, "obs2": following})
