"""One set of episodes in every format, and what is said about faulty or oversized data."""

import io
import json
import re
import subprocess
import sys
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
from tests.helpers import PIXEL_SWITCH, SLIDER, assert_identical, flat_arrays, slider_episodes, write_hdf5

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


def assert_converts_whole(source, **options):
    dataset = lit_qd.load_dataset(source, **options)
    converted = lit_qd.load_dataset(lit_qd.convert(dataset, "out"))
    assert_identical(converted.transitions, dataset.transitions)
    for key in ("spaces", "objectives", "history", "task"):
        assert getattr(converted, key) == getattr(dataset, key)
    for key in ("episode_lengths", "episode_returns", "episode_terminated", "times"):
        torch.testing.assert_close(getattr(converted, key), getattr(dataset, key), equal_nan=True)
    return converted


def test_convert_keeps_a_plants_names_times_and_objectives():
    table = {"when": np.datetime64("2026-03-01T00:00") + 5 * np.delete(np.arange(70), range(30, 40))}
    table |= dict(zip(("TT1", "TT2", "CV1", "CV2"), np.c_[ARRAYS["observations"], ARRAYS["actions"]].T))
    table["when"] = table["when"].astype("M8[s]")
    columns = {"time": "when", "obs": {"temp": "TT2"}, "exogenous": {"outside": "TT1"}, "action": {"valve": "CV1"}}
    columns |= {"action_low": -5, "action_high": 105, "action_rate": 15, "episode_steps": 12}
    columns |= {"reward": "-next(temp)**2", "limits": ["temp <= 1"], "measures": {"energy": "valve"}}
    converted = assert_converts_whole(table, columns=columns)
    assert converted.spaces.exogenous == 1 and converted.objectives.limits and converted.times is not None
    assert lit_qd.load_dataset("out", columns={"episodes": {"last": 1}}).times.tolist() == converted.times[-5:].tolist()


@pytest.mark.parametrize("masked", [False, True])
def test_convert_keeps_codes_masks_and_the_lack_of_rewards(masked):
    words = np.array(["sell", "buy", "hold"])[np.arange(60) % 3]
    table = {"obs_x": ARRAYS["observations"][:, 0], "timeouts": ARRAYS["timeouts"], "trade": words}
    table |= {"fan": np.arange(60) // 7 % 2 + 1, **{f"mask_{word}": np.ones(60) for word in words}}
    columns = {"action": "trade", "action_mask": "mask_*"} if masked else {"action": ["trade", "fan"]}
    converted = assert_converts_whole(table, columns=columns | {"obs": "obs_x"})
    assert list(map(sorted, converted.spaces.choice_values)) == [["buy", "hold", "sell"], [1, 2]][: 2 - masked]
    assert converted.spaces.masked == masked and not converted.objectives.rewarded


@pytest.mark.parametrize("payout", [0, 1000])
def test_convert_keeps_the_reward_of_a_last_row_without_an_outcome(payout):
    rewards = ARRAYS["rewards"] + payout * (np.arange(60) % 20 == 19)
    source = {key: ARRAYS[key] for key in ("observations", "actions")} | {"episode": np.arange(60) // 20}
    converted = assert_converts_whole(source | {"rewards": rewards})
    assert converted.episode_returns.sum().item() == pytest.approx(rewards.sum())


def test_convert_keeps_returns_unknown():
    order = np.random.default_rng(0).permutation(60)
    assert assert_converts_whole({key: rows[order] for key, rows in ARRAYS.items()}).mean_return is None


def test_convert_says_that_it_cannot_keep_other_bounds_than_the_environments():
    lit_qd.convert(ARRAYS, "out", SLIDER, {"action_low": 10})
    assert any("action_low: [10.0, 10.0]" in note for note in lit_qd.load_dataset("out").notes)


def test_convert_stores_only_the_readings_of_data_with_history():
    data = lit_qd.OfflineData(lit_qd.load_dataset(ARRAYS, SLIDER, columns={"history": 2}))
    data.setup("fit")
    converted = lit_qd.load_dataset(lit_qd.convert(data.dataset, "out"))
    assert converted.history == 2 and converted.obs.tolist() == ARRAYS["observations"].tolist()


def edit_metadata(folder, drop=(), **changes):
    path = folder / "data/metadata.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in drop} | changes))


def test_a_dataset_of_format_1_keeps_its_names_and_a_later_one_is_refused():
    names = {"obs_names": ["x", "y"], "action_names": ["u", "v"]}
    edit_metadata(folder := as_minari("hdf5"), lit_qd={"format_version": 1, "task": None, "names": names})
    assert vars(lit_qd.load_dataset(folder).spaces).items() >= names.items()
    edit_metadata(folder, lit_qd={"format_version": 3})
    with pytest.raises(InputError, match="later release"):
        lit_qd.load_dataset(folder)


def test_minari_0_4_keeps_its_metadata_in_the_hdf5_file():
    metadata = as_minari("hdf5") / "data/metadata.json"
    with h5py.File("set-v0/data/main_data.hdf5", "a") as file:
        keys = ("observation_space", "action_space", "total_episodes", "total_steps")
        file.attrs.update({key: json.loads(metadata.read_text())[key] for key in keys})
    metadata.unlink()
    for source in ("set-v0", "set-v0/data/main_data.hdf5"):
        dataset = lit_qd.load_dataset(source)
        assert_identical(dataset.transitions, lit_qd.load_dataset(ARRAYS).transitions)
        assert dataset.spaces.action_high == [100, 100]
    assert_identical(lit_qd.load_dataset("set-v0", columns={"episodes": {"last": 1}}).obs, dataset.obs[40:])


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_0_5_does_not_say_how_it_stores_images(data_format, jpeg):
    images = np.broadcast_to(np.arange(0, 210, 10, np.uint8)[:, None, None, None], (21, 40, 48, 3))
    episode = EPISODES[0]._replace(obs=images, action=np.arange(20) % 2)
    spaces = gym.spaces.Box(0, 255, (40, 48, 3), np.uint8), gym.spaces.Discrete(2)
    edit_metadata(write_minari([episode], *spaces, data_format=data_format, jpeg_encoding=jpeg), ["jpeg_encoding"])
    assert lit_qd.load_dataset("set-v0").obs.frames[:, 5, 5].tolist() == pytest.approx(range(0, 210, 10), abs=jpeg)


def test_minari_episodes_without_a_final_observation_load_with_a_note():
    short = [episode._replace(obs=episode.obs[: 20 + (index == 2)]) for index, episode in enumerate(EPISODES)]
    dataset = lit_qd.load_dataset(write_minari(short, gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(0, 100, (2,))))
    assert dataset.episode_lengths.tolist() == [19, 20, 20] and "missing in 2 episodes" in dataset.notes[0]
    assert dataset.episode_terminated.tolist() == [False, True, False]
    assert dataset.episode_returns.tolist() == pytest.approx([episode.reward.sum() for episode in EPISODES])
    assert (dataset.next_obs[:19].numpy() == EPISODES[0].obs[1:20]).all()


def test_two_robotics_datasets_join_in_a_process_that_has_not_imported_their_package():
    with Task("PointMaze_UMaze-v3").make() as env:
        spec = env.spec.to_json()
    lit_qd.record("random", "maze", 1, env="PointMaze_UMaze-v3")
    edit_metadata(Path("maze"), ["lit_qd"], env_spec=spec)
    script = "import lit_qd; print(lit_qd.load_dataset(['maze', 'maze']).task)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed == "gymnasium_robotics:PointMaze_UMaze-v3\n"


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


def warnings_about(obs, ended):
    arrays = {"obs": obs, "action": np.sin(np.arange(len(obs)))[:, None], "reward": obs[:, 0], "terminated": ended}
    return " ".join(lit_qd.load_dataset(arrays).info()["warnings"])


def test_a_frozen_sensor_is_named_and_a_resting_or_saturated_one_is_not():
    obs, ended = np.random.default_rng(0).normal(size=(12_000, 3)), np.arange(12_000) % 1000 == 999
    obs[np.arange(12_000) % 500 < 100, 0] = 0.5
    obs[3000:3400, 1] = obs[:, 1].max()
    assert "freeze" not in warnings_about(obs, ended)
    obs[5000:5101, 2] = obs[5000, 2]
    assert "where: observation 2 (100 steps from step 5000)." in warnings_about(obs, ended)


def test_hitting_a_wall_is_no_break_and_a_missing_stretch_is():
    env, rows = gym.make("MountainCarContinuous-v0").unwrapped, []
    for seed in range(20):
        state, over = env.reset(seed=seed)[0], False
        while not over:
            following, _, over, *_ = env.step(np.sign(state[1:] + 1e-9))
            rows.append((state, over))
            state = following
    obs, ended = map(np.array, zip(*rows))
    assert obs[:, 0].min() == np.float32(env.min_position)
    assert "breaks" not in warnings_about(obs, ended)
    assert " 1 breaks" in warnings_about(*(np.delete(each, slice(20, 60), 0) for each in (obs, ended)))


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
