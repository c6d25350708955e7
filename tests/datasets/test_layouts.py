"""One set of episodes in the layouts of other libraries, and in folders of files."""

import base64
import json
import pickle
import shutil
from pathlib import Path

import h5py
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from lit_qd import InputError, load_dataset
from lit_qd.datasets.readers.packed import from_text
from lit_qd.sources import stored_form
from lit_qd.types import Episode
from tests.helpers import assert_identical, flat_arrays, write_hdf5


def make_episodes():
    generator, made = np.random.default_rng(0), []
    for length in range(5, 17):
        obs = generator.normal(size=(length + 1, 3)).astype(np.float32).cumsum(0)
        action = generator.uniform(-1, 1, (length, 2)).astype(np.float32)
        made.append(Episode(obs, action, -np.abs(obs[1:, 0]), True))
    return made


EPISODES = make_episodes()
ROWS = flat_arrays(EPISODES)


def last(episode):
    return np.arange(len(episode.reward))[::-1] == 0


def assert_holds(dataset, episodes=EPISODES, outcomes=True):
    """Without `outcomes`, the state after a true ending is not stored."""
    stored = {key: rows for key, rows in flat_arrays(episodes).items() if outcomes or key != "next_observations"}
    assert_identical(dataset.transitions, load_dataset(stored).transitions)
    assert dataset.episode_lengths.tolist() == [len(episode.reward) for episode in episodes]


def reading(dataset):
    return "\n".join(dataset.reading())


def write_parquet(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({key: x.tolist() if hasattr(x, "tolist") else x for key, x in columns.items()}), path)
    return path


def lerobot(version, rewarded=True):
    def frames(index, episode):
        steps = np.arange(len(episode.reward))
        columns = {"observation.state": episode.obs[:-1, :2], "observation.environment_state": episode.obs[:-1, 2:]}
        columns |= {"observation.image": np.array([{"bytes": b"PNG", "path": None}] * len(steps))}
        columns |= {"action": episode.action, "timestamp": steps / 30, "frame_index": steps}
        columns |= {"episode_index": 0 * steps + index, "index": steps + 100 * index, "task_index": 0 * steps}
        return columns | ({"next.reward": episode.reward, "next.done": last(episode)} if rewarded else {})

    tables = [frames(*each) for each in enumerate(EPISODES)]
    if version == 2:
        for index, table in enumerate(tables):
            write_parquet(f"robot/data/chunk-{index // 5:03d}/episode_{index:06d}.parquet", table)
    else:
        for index, some in enumerate([tables[:7], tables[7:]]):
            joined = {key: np.concatenate([table[key] for table in some]) for key in some[0]}
            write_parquet(f"robot/data/chunk-000/file-{index:03d}.parquet", joined)
    write_parquet("robot/meta/tasks.parquet", {"task_index": [0]})
    features = {"observation.images.top": {"dtype": "video", "shape": [480, 640, 3]}}
    info = {"codebase_version": f"v{version}.0", "total_frames": len(ROWS["rewards"]), "features": features}
    Path("robot/meta/info.json").write_text(json.dumps(info))
    return "robot"


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_folders_and_their_files(version):
    dataset = load_dataset(lerobot(version))
    assert_holds(dataset, outcomes=False)
    assert all(name in reading(dataset) for name in ("observation.images.top", "observation.image", "task_index"))
    assert_holds(load_dataset("robot/data/*/*.parquet"), outcomes=False)
    assert_holds(load_dataset("robot", columns={"episodes": {"last": 7}}), EPISODES[5:], outcomes=False)
    assert load_dataset("robot", columns={"obs": "observation.state"}).spaces.obs_size == 2
    max(Path("robot/data").rglob("*.parquet")).unlink()
    assert "counts 126 frames" in reading(load_dataset("robot"))


def test_lerobot_demonstrations_have_no_reward_and_no_true_ending():
    dataset = load_dataset(lerobot(3, rewarded=False))
    assert not (dataset.objectives.rewarded or dataset.terminated.any())
    assert dataset.episode_lengths.tolist() == [len(episode.reward) - 1 for episode in EPISODES]


def write_groups(path, prefix, contents, episodes=EPISODES):
    named = {f"{prefix}{i}/{key}": x for i, episode in enumerate(episodes) for key, x in contents(episode).items()}
    return write_hdf5(path, **named)


def robomimic(episode):
    steps = len(episode.reward)
    held = np.isin(np.arange(steps)[::-1], (0, 1, 3))  # Success comes, goes and comes again.
    group = {"actions": episode.action, "rewards": episode.reward, "dones": held * 1, "states": np.ones((steps, 9))}
    for key, obs in (("obs", episode.obs[:-1]), ("next_obs", episode.obs[1:])):
        group |= {f"{key}/eef_pos": obs[:, :2], f"{key}/object": obs[:, 2:]}
        group[f"{key}/agentview_image"] = np.zeros((steps, 8, 8, 3), np.uint8)
    return group


def maniskill(episode):
    group = {"obs/agent/qpos": episode.obs[:, :2], "obs/extra/goal": episode.obs[:, 2], "actions": episode.action}
    group |= {"obs/sensor_param/camera/intrinsic_cv": np.ones((len(episode.obs), 3, 3)), "rewards": episode.reward}
    beyond_limit = np.arange(len(episode.reward)) > 8
    flags = {"terminated": last(episode), "success": last(episode), "truncated": beyond_limit}
    return group | flags | {"env_states/actors/cube": episode.obs}


def test_robomimic_groups_are_episodes_in_the_order_of_their_numbers():
    dataset = load_dataset(write_groups("a.hdf5", "data/demo_", robomimic))
    assert_holds(dataset)
    assert dataset.spaces.obs_parts == {"eef_pos": 2, "object": 1}
    assert "obs/agentview_image" in reading(dataset) and "states" in reading(dataset)
    assert_holds(load_dataset("a.hdf5", columns={"episodes": {"every": 5}}), EPISODES[::5])


def test_short_names_stand_for_paths_within_each_group():
    columns = {"obs": {"block": "obs/object", "hand": "obs/eef_pos"}, "reward": "next(block) - hand_1"}
    dataset = load_dataset(write_groups("a.hdf5", "data/demo_", robomimic), columns=columns)
    assert dataset.spaces.obs_names == ["block", "hand_0", "hand_1"]
    assert (dataset.next_obs.numpy() == ROWS["next_observations"][:, [2, 0, 1]]).all()
    np.testing.assert_allclose(dataset.reward, ROWS["next_observations"][:, 2] - ROWS["observations"][:, 1], atol=1e-5)


def test_maniskill_has_one_more_observation_than_actions():
    dataset = load_dataset(write_groups("a.h5", "traj_", maniskill))
    assert_holds(dataset)
    assert "intrinsic_cv" in reading(dataset)


def test_maniskill_without_observations_asks_for_them():
    write_groups("a.h5", "traj_", lambda e: {key: x for key, x in maniskill(e).items() if not key.startswith("obs")})
    with h5py.File("a.h5", "a") as file:
        for group in file.values():
            group.create_group("obs")
    with pytest.raises(InputError, match="env_states"):
        load_dataset("a.h5")
    assert_holds(load_dataset("a.h5", columns={"obs": "env_states"}))


def test_isaac_lab_records_neither_rewards_nor_flags():
    def contents(episode):
        group = {"actions": episode.action, "processed_actions": 2 * episode.action, "obs/pose": episode.obs[:-1]}
        return group | {"states/robot/joint_position": episode.obs[1:], "initial_state/robot/pose": episode.obs[:1]}

    write_groups("a.hdf5", "data/demo_", contents)
    with h5py.File("a.hdf5", "a") as file:
        file.create_group("data/demo_12")
    dataset = load_dataset("a.hdf5")
    assert not dataset.objectives.rewarded and len(dataset.episode_lengths) == 12 and "demo_12" in reading(dataset)
    assert (dataset.action.numpy() == ROWS["actions"][~ROWS["terminals"]]).all()


def test_a_faulty_group_is_named():
    write_groups("a.h5", "traj_", maniskill)
    with h5py.File("a.h5", "a") as file:
        del file["traj_10/actions"]
        file["traj_10/actions"] = np.zeros((3, 2))
    with pytest.raises(InputError, match=r"traj_10 of a\.h5 has 15 rewards but 3 actions"):
        load_dataset("a.h5")


def test_images_are_not_read_even_if_they_would_fill_the_memory():
    write_groups("a.h5", "traj_", maniskill)
    with h5py.File("a.h5", "a") as file:
        for group in file.values():
            group.create_dataset("obs/rgb", (len(group["actions"]) + 1, 10**6, 10**6), "u1", chunks=(1, 8, 8))
    assert_holds(load_dataset("a.h5"))


def ring(rows, size):
    """The rows as a ring buffer holds them, with how many it holds and where the next would go."""
    count = len(rows["rewards"])
    stored = {key: np.zeros((size, *array.shape[1:]), array.dtype) for key, array in rows.items()}
    for key, array in rows.items():
        stored[key][np.arange(count)[-size:] % size] = array[-size:]
    return stored, min(count, size), count % size


def write_tianshou(stored, extra, **attributes):
    names = ("obs", "act", "rew", "obs_next", "terminated", "truncated")
    meta = {f"_meta/{name}": array for name, array in zip(names, stored.values())}
    write_hdf5("a.hdf5", **meta, **extra, **{"_meta/done": stored["terminals"], "_meta/info/k": np.zeros(7, np.int8)})
    with h5py.File("a.hdf5", "a") as file:
        file.attrs.update(maxsize=len(stored["rewards"]), **attributes)
        file["_meta/info/k"].attrs["__data_type__"] = "pickled_ndarray"
    return "a.hdf5"


@pytest.mark.parametrize(("size", "lost"), [(200, 0), (126, 0), (115, 2)])
def test_a_tianshou_ring_is_read_from_its_oldest_row(size, lost):
    stored, filled, following = ring(ROWS, size)
    assert_holds(load_dataset(write_tianshou(stored, {}, _size=filled, _insertion_idx=following)), EPISODES[lost:])


def test_a_vectorised_tianshou_buffer_has_a_ring_for_each_environment():
    unfinished = EPISODES[3]._replace(terminated=False)
    lanes = [flat_arrays([*EPISODES[:3], unfinished]), flat_arrays(EPISODES[4:8])]
    lanes[0]["timeouts"][:] = False
    stored, lengths, following = zip(*(ring(lane, 33) for lane in lanes))
    extra = {"_offset": [0, 33], "_lengths": lengths, "last_index": np.add(following, [-1, 32])}
    path = write_tianshou({key: np.concatenate([x[key] for x in stored]) for key in ROWS}, extra, _size=0)
    assert_holds(load_dataset(path), [*EPISODES[:3], unfinished, *EPISODES[5:8]])


def packed(value, protocol=5):
    return base64.b64encode(pa.compress(pickle.dumps(value, protocol), "lz4", asbytes=True)).decode()


def fragments():
    """Every episode's first three steps, and then the rest of each."""
    for rows in (slice(0, 3), slice(3, None)):
        for index, e in enumerate(EPISODES):
            steps = {"obs": e.obs[:-1], "new_obs": e.obs[1:], "actions": e.action, "rewards": e.reward}
            steps |= {"terminateds": last(e), "truncateds": last(e) & False, "t": np.arange(len(e.reward))}
            steps["eps_id"] = np.full(len(e.reward), f"{99 - index:x}")
            yield {key: array[rows] for key, array in steps.items()}


def rllib_steps(pack):
    for index, steps in enumerate(fragments()):
        del steps["t"]
        cells = {key: list(map(packed, steps[key])) for key in ("obs", "new_obs") if pack}
        write_parquet(f"out/env/run-000001-{index:05d}/0.parquet", steps | cells)


def rllib_batches(pack):
    Path("out").mkdir()
    with Path("out/output-worker-1_0.json").open("w") as file:
        for steps in fragments():
            batch = {key: packed(x) if pack and key.endswith("obs") else x.tolist() for key, x in steps.items()}
            print(json.dumps(batch | {"type": "SampleBatch", "infos": [{}] * len(steps["t"])}), file=file)


def rllib_episodes(lookback):
    def encode(array):
        return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}

    def item(steps):
        data = {"observations": np.r_[steps["obs"], steps["new_obs"][-1:]]}
        data |= {"actions": steps["actions"], "rewards": steps["rewards"]}
        state = {
            key: {"data": np.r_[x[:lookback] + 9, x], "lookback": lookback, "finalized": True}
            for key, x in data.items()
        }
        state |= {"id_": str(steps["eps_id"][0]), "t_started": int(steps["t"][0])}
        ends = {"is_terminated": bool(steps["terminateds"][-1]), "is_truncated": False}
        return msgpack.packb(state | ends, default=encode)

    write_parquet("out/0.parquet", {"item": list(map(item, fragments()))})


@pytest.mark.parametrize("option", [0, 1])
@pytest.mark.parametrize("write", [rllib_steps, rllib_batches, rllib_episodes])
def test_rllibs_fragments_are_put_together(write, option):
    write(option)
    assert_holds(load_dataset("out"))
    assert_holds(load_dataset("out", columns={"episodes": 2}), EPISODES[:2])


@given(arrays.arrays(st.sampled_from(["f4", "f8", "i8", "u1", "?"]), arrays.array_shapes()), st.integers(3, 5))
def test_a_packed_array_is_read_without_unpickling(array, protocol):
    np.testing.assert_array_equal(from_text(packed(array, protocol), "it"), array, strict=True)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("value", [Trap(), np.array([Trap()]), np.eye(2, 3).T, np.ones(2, ">f4"), [np.ones(2)] * 2])
def test_other_pickles_are_refused_and_never_run(value, protocol):
    with pytest.raises(InputError, match="output_compress_columns"):
        from_text(packed(value, protocol), "it")
    assert not Path("sprung").exists()


def imitation_folder(episodes):
    Path("demos").mkdir()
    columns = {name: [each[index].tolist() for each in episodes] for index, name in enumerate(("obs", "acts", "rews"))}
    table = pa.table(columns | {"terminal": [True] * len(episodes), "infos": [["{}"]] * len(episodes)})
    for index, shard in enumerate([table[:2], table[2:]]):
        with pa.ipc.new_stream(f"demos/{index}.arrow", table.schema) as stream:
            stream.write_table(shard)
    Path("demos/state.json").write_text(json.dumps({"_data_files": [{"filename": f"{i}.arrow"} for i in (0, 1)]}))
    Path("demos/dataset_info.json").write_text("{}")
    return "demos"


def imitation_archive(episodes):
    obs, acts, rews = (np.concatenate(part) for part in [*zip(*episodes)][:3])
    indices = np.cumsum([len(each.reward) for each in episodes])[:-1]
    infos, terminal = np.array([Trap()] * len(acts)), [True] * len(episodes)
    np.savez("demos.npz", obs=obs, acts=acts, rews=rews, indices=indices, terminal=terminal, infos=infos)
    return "demos.npz"


@pytest.mark.parametrize("write", [imitation_folder, imitation_archive])
def test_imitations_demonstrations(write):
    assert_holds(load_dataset(write(EPISODES)))
    assert not Path("sprung").exists()


@pytest.mark.parametrize("write", [imitation_folder, imitation_archive])
def test_imitations_terminal_may_be_a_time_limit(write):
    source = write([*EPISODES[:2], EPISODES[2]._replace(obs=-EPISODES[2].obs), EPISODES[2]])
    with pytest.raises(InputError, match="time limit"):
        load_dataset(source)
    assert load_dataset(source, columns={"time_limit": 7}).episode_terminated.tolist() == [True, True, False, False]


def test_ogbenchs_terminals_only_end_trajectories():
    obs, action = ROWS["observations"], ROWS["actions"]
    np.savez("a.npz", observations=obs, actions=action, terminals=np.arange(126) % 21 == 20, qpos=obs, qvel=obs)
    dataset = load_dataset("a.npz")
    assert dataset.episode_lengths.tolist() == [20] * 6 and not dataset.terminated.any()
    np.savez("a.npz", observations=obs, actions=action, terminals=ROWS["terminals"])
    assert load_dataset("a.npz").episode_terminated.all()


def write_files(suffix):
    Path("logs").mkdir()
    for index, e in enumerate(EPISODES):
        path, steps = f"logs/run_{index}{suffix}", {"action": e.action, "reward": e.reward, "terminated": last(e)}
        if suffix == ".npz":
            np.savez(path, obs=e.obs, **steps)
        elif suffix == ".hdf5":  # With a camera's JPEG bytes, padded to one length.
            jpeg = np.zeros((len(e.obs), 5000), np.uint8)
            write_hdf5(path, **steps, **{"observations/qpos": e.obs, "observations/images/top": jpeg})
        else:
            write_parquet(path, {"obs": e.obs[:-1], "next_obs": e.obs[1:]} | steps)


@pytest.mark.parametrize("suffix", [".npz", ".hdf5", ".parquet"])
def test_a_folder_or_a_glob_has_its_files_in_natural_order(suffix):
    write_files(suffix)
    Path("logs/metadata.json").write_text("{}")
    Path("logs/README.txt").write_text("Recorded in May.")
    Path(f"logs/._run_0{suffix}").write_text("What macOS leaves on a stick.")
    dataset = load_dataset("logs")
    assert_holds(dataset)
    assert "README.txt" in reading(dataset)
    assert_holds(load_dataset(f"logs/run_?{suffix}"), EPISODES[:10])
    assert_holds(load_dataset("logs", columns={"episodes": {"last": 3}}), EPISODES[-3:])


def test_a_file_for_each_day_is_one_log_where_the_clock_goes_on():
    for day in (1, 2, 4):
        (path := Path(f"logs/2026/{day:02d}/plant.csv")).parent.mkdir(parents=True)
        rows = [f"2026-03-{day:02d} {hour:02d}:00,{np.sin(day + hour)},{np.cos(hour)}" for hour in range(24)]
        path.write_text("\n".join(["when,temp,valve", *rows]))
    dataset = load_dataset("logs", columns={"time": "when", "obs": "temp", "action": "valve"})
    assert dataset.episode_lengths.tolist() == [47, 23]


def test_what_a_folder_or_a_glob_cannot_mean_is_asked():
    write_files(".npz")
    with pytest.raises(InputError, match=r"No file matches logs/\*\.csv"):
        load_dataset("logs/*.csv")
    with pytest.raises(InputError, match="one by one"):
        load_dataset("logs/run_0.npz", columns={"episodes": 1})
    with pytest.raises(InputError, match="with the key episode"):
        load_dataset("logs", columns={"episodes": "batch"})
    Path("logs/run_3.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"run_3\.npz"):
        load_dataset("logs")
    Path("logs/summary.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=r"\.csv and \.npz .* logs/\*\.npz"):
        load_dataset("logs")


def test_a_glob_of_folders_is_a_list_of_sources():
    for name in ("a", "b"):
        shutil.move(lerobot(3), f"robot_{name}")
    assert_holds(load_dataset("robot_*", columns={"terminated": "next.done"}), 2 * EPISODES, outcomes=False)
    with pytest.raises(InputError, match="Name one of those in it, such as robot_a"):
        load_dataset(".")
    assert stored_form("robot_*") == str(Path.cwd() / "robot_*") and stored_form("mine/a-v0") == "mine/a-v0"


def test_exorls_published_folders_and_a_part_of_them():
    Path("rnd/buffer").mkdir(parents=True)
    for index, e in enumerate(EPISODES):
        steps = {"action": e.action, "reward": e.reward[:, None], "discount": 1.0 - last(e)[:, None]}
        padded = {key: np.concatenate([np.zeros_like(rows[:1]), rows]) for key, rows in steps.items()}
        np.savez(f"rnd/buffer/episode_{index:06d}_{len(e.reward)}.npz", observation=e.obs, **padded)
    assert_holds(load_dataset("rnd"))
    assert_holds(load_dataset("rnd/buffer/episode_00001*.npz"), EPISODES[10:])
    assert_holds(load_dataset("rnd/buffer/episode_000000_5.npz"), EPISODES[:1])
    Path("rnd/buffer/episode_000003_8.npz").write_bytes(b"PK")
    dataset = load_dataset("rnd", columns={"episodes": {"every": 2, "first": 4}})
    assert_holds(dataset, EPISODES[:8:2])
    assert "Took 4 of its 12 episodes." in dataset.notes
