"""Episode ends, alignment and bounds, in every format."""

import io
import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import EpsImagePlugin, Image

import lit_qd
from lit_qd import InputError, load_dataset
from lit_qd.datasets.writing import Recording
from lit_qd.envs.references import References
from lit_qd.envs.task import Task
from lit_qd.types import Episode
from tests.helpers import (
    NAMED_SLIDER,
    PIXEL_SWITCH,
    SLIDER,
    assert_identical,
    flat_arrays,
    slider_episodes,
    switch_data,
    write_hdf5,
)


def numbered(endings, obs_size=2, action_size=2):
    """Episodes whose observations are (episode, step, ...), from pairs of length and whether it terminates."""
    return [
        Episode(
            np.float32([[index, step] + [0] * (obs_size - 2) for step in range(length + 1)]),
            np.full((length, action_size), 0.5, np.float32),
            np.arange(length) + 1.0,
            terminated,
        )
        for index, (length, terminated) in enumerate(endings)
    ]


def write_minari(path, episodes, env=SLIDER, references=None):
    Recording("test-v0", Task(env), references, "").write(Path(path), episodes)
    return Path(path)


def edit_metadata(path, change):
    file = path / "data/metadata.json"
    metadata = json.loads(file.read_text())
    change(metadata)
    file.write_text(json.dumps(metadata))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 5), st.booleans()), max_size=6), st.booleans())
def test_no_transition_joins_two_episodes(endings, both_flags):
    endings = [(3, True), *endings]
    arrays = flat_arrays(numbered(endings)) | {"next_observations": None}
    arrays["timeouts"] = arrays["timeouts"] | (arrays["terminals"] & both_flags)
    dataset = load_dataset(write_hdf5("log.hdf5", **arrays))
    going_on = ~dataset.terminated
    assert torch.equal(dataset.next_obs[going_on], dataset.obs[going_on] + torch.tensor([0, 1]))
    assert torch.equal(dataset.next_obs[:, 0], dataset.obs[:, 0])
    assert torch.equal(dataset.reward, dataset.obs[:, 1] + 1)
    dropped = sum(not terminated for _, terminated in endings)
    assert len(dataset) == dataset.episode_lengths.sum() == sum(length for length, _ in endings) - dropped
    assert any(f"Dropped {dropped} rows" in note for note in dataset.notes) == bool(dropped)
    assert dataset.episode_terminated.tolist() == [terminated for _, terminated in endings]
    assert dataset.episode_returns.tolist() == [length * (length + 1) / 2 for length, _ in endings]


def test_every_format_gives_the_same_transitions():
    episodes = numbered([(4, True), (1, False), (3, False), (1, True)] * 3)  # Over ten, to catch sorting as text.
    arrays = flat_arrays(episodes)
    np.savez("singular.npz", **{name.removesuffix("s").upper(): array for name, array in arrays.items()})
    folder = write_minari("minari-folder", episodes)
    sources = [write_hdf5("flat.H5", **arrays), "singular.npz", folder, folder / "data", folder / "data/main_data.hdf5"]
    first, *others = (load_dataset(source, SLIDER) for source in sources)
    assert first.next_obs[4].tolist() == [1, 1]  # A stored next observation keeps its truncated row.
    assert first.terminated.nonzero().flatten().tolist() == [3, 8, 12, 17, 21, 26]
    for other in others:
        assert_identical(other.transitions, first.transitions)
        assert other.sources[0]["sha256"] == first.sources[0]["sha256"]


def test_d3rlpy_terminals_count_only_at_episode_ends():
    arrays = {"observations": np.arange(6.0), "actions": np.int32([0, 1, 2, 0, 1, 0]), "rewards": np.ones(6)}
    dataset = load_dataset(
        write_hdf5("d.h5", **arrays, terminals=[0, 1, 1, 0, 0, 0], episode_terminals=[0, 0, 1, 0, 0, 1])
    )
    assert dataset.terminated.tolist() == [False, False, True, False, False]
    assert (dataset.spaces.action_choices, dataset.action.dtype) == (3, torch.int64)


def test_a_terminal_at_the_time_limit_is_a_truncation():
    source = write_hdf5("d.h5", **flat_arrays(numbered([(20, True), (7, True), (20, True)])))
    dataset = load_dataset(source, SLIDER)
    assert dataset.episode_terminated.tolist() == [False, True, False]
    assert "read as truncated" in dataset.notes[0]
    assert load_dataset(source).episode_terminated.all()  # With no environment the limit is unknown.


def test_timeouts_inside_episodes_that_go_on_end_nothing():
    arrays = flat_arrays(numbered([(30, True)] * 8)) | {"next_observations": None}
    arrays["timeouts"] = arrays["observations"][:, 1] == 19
    dataset = load_dataset(write_hdf5("d.h5", **arrays))
    assert (len(dataset), len(dataset.episode_returns)) == (240, 8)
    real = flat_arrays(numbered([(30, True), (20, False)] * 8))
    assert len(load_dataset(write_hdf5("d.h5", **real)).episode_returns) == 16


def test_bounds_come_from_the_environment_and_actions_beyond_them_are_clipped():
    arrays = flat_arrays(numbered([(4, False)]))
    arrays["actions"] = np.float32([[10, 20], [30, 120], [-5, 40], [50, 60]])
    source = write_hdf5("d.h5", **arrays)
    known, unknown = load_dataset(source, SLIDER), load_dataset(source)
    assert (known.spaces.action_high, known.action.max(), known.action.min()) == ([100, 100], 100, 0)
    assert "Clipped 2 action values" in known.notes[0]
    assert (unknown.spaces.action_low, unknown.spaces.action_high) == ([-5, 20], [50, 120])


def test_named_parts_keep_one_order():
    dataset = load_dataset(write_minari("named", episodes := numbered([(3, True)]), NAMED_SLIDER))
    assert list(dataset.spaces.obs_parts) == ["a/b", "z"]
    assert np.array_equal(dataset.obs, episodes[0].obs[:-1])
    with h5py.File("named/data/main_data.hdf5") as file:
        assert file["episode_0/observations/z"][:, 0].tolist() == [0, 1, 2, 3]


def test_several_sources_are_joined():
    references = References(0, 40, "test")
    good, poor = (write_minari(f"d{goal}", slider_episodes(3, goal), references=references) for goal in (1, 0))
    both = load_dataset([good, poor])
    assert_identical(both.obs, torch.cat([load_dataset(good).obs, load_dataset(poor).obs]))
    assert (both.info()["episodes"], both.references, both.task) == (6, references, Task(SLIDER))
    with pytest.raises(InputError, match=r"d1 has 2 observations.*wide\.h5 has 3 observations"):
        load_dataset([good, write_hdf5("wide.h5", **flat_arrays(numbered([(3, True)], 3)))])


def test_only_d4rls_own_files_get_its_physics_and_scores():
    arrays = flat_arrays(numbered([(3, True)], 17, 6))
    renamed = write_hdf5("renamed.hdf5", **arrays, **{"metadata/algorithm": "SAC", "infos/qpos": np.zeros(3)})
    for dataset in load_dataset(write_hdf5("walker2d_medium-v2.hdf5", **arrays)), load_dataset(renamed, "Walker2d-v5"):
        assert (dataset.references.origin, dataset.references.high) == ("D4RL", 4592.3)
        assert dataset.task.make().unwrapped.model.geom("foot_geom").friction[0] == 0.9
    own = load_dataset(write_hdf5("mine.hdf5", **arrays), "Walker2d-v5")
    assert (own.references, own.task.make().unwrapped.model.geom("foot_geom").friction[0]) == (None, 1.9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, np.nan, np.inf]}, "2 NaN or infinite values in its rewards, the first at row 2"),
        ({"observations": np.full((4, 2), 1e300)}, "infinite values in its observations"),
        ({"actions": np.zeros((3, 2))}, "4 rewards but 3 actions"),
        ({"rewards": np.zeros((4, 2))}, "each step needs one number"),
        ({"rewards": 1.0}, "not an array"),
        ({"actions": None}, "has no 'actions'.*; it holds 'next_observations', "),
        ({"terminals": None, "timeouts": None}, "has no 'terminals' or 'timeouts'"),
        ({"observations": np.zeros((4, 8, 8, 3))}, "a vector of numbers"),
        ({"next_observations": np.zeros((4, 3))}, "must be alike"),
    ],
)
def test_faulty_arrays_are_refused_for_their_fault(change, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_hdf5("d.h5", **flat_arrays(numbered([(4, True)])) | change))


def test_a_file_too_large_for_memory_is_refused_unread():
    with h5py.File("huge.h5", "w") as file:
        for name in ("observations", "actions", "rewards", "terminals"):
            file.create_dataset(name, (10**13,), "f", chunks=(1024,))
    with pytest.raises(InputError, match="GB to load"):
        load_dataset("huge.h5")


def test_files_cut_short_are_named_with_the_remedy():
    episodes = numbered([(4, True)] * 5)
    np.savez("d.npz", **flat_arrays(episodes))
    for file in (
        write_hdf5("d.h5", **flat_arrays(episodes)),
        "d.npz",
        write_minari("m", episodes) / "data/main_data.hdf5",
    ):
        Path(file).write_bytes(Path(file).read_bytes()[:700])
        with pytest.raises(InputError, match=rf"Cannot read {file} .*cut short"):
            load_dataset(file)


def test_pickled_arrays_are_not_opened():
    np.savez("d.npz", **flat_arrays(numbered([(2, True)])) | {"rewards": np.array([{}, {}])})
    with pytest.raises(InputError, match="allow_pickle=False"):
        load_dataset("d.npz")


def test_minari_metadata_cannot_run_code(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    path = write_minari("m", numbered([(3, True)]))

    edit_metadata(path, lambda metadata: metadata["lit_qd"]["task"].update(id=f"trap:{SLIDER}"))
    assert load_dataset(path).task is None
    spec = json.dumps({"id": SLIDER, "entry_point": "trap:Env", "max_episode_steps": 20})
    edit_metadata(path, lambda metadata: metadata.update(lit_qd={}, env_spec=spec))
    assert load_dataset(path).task == Task(SLIDER)
    edit_metadata(path, lambda metadata: metadata.pop("action_space"))
    with pytest.raises(InputError, match="does not state the spaces"):
        load_dataset(path)
    assert not Path("sprung").exists()


def test_a_stored_environments_arguments_cannot_name_a_module(tmp_path, monkeypatch):
    """The capped tasks hand their `body` to `gymnasium.make`."""
    (tmp_path / "trap_body.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    path, task = write_minari("m", numbered([(3, True)])), "litqd/HopperVel-v0"
    edit_metadata(path, lambda stored: stored["lit_qd"]["task"].update(id=task, kwargs={"body": "trap_body:Hopper"}))
    assert "names a module" in load_dataset(path).notes[0]
    with pytest.raises(InputError, match="belong together"):
        load_dataset(path, task)
    assert not Path("sprung").exists()
    harmless = Task(task, {"shift": {"from": "08:00"}, "sizes": [1, 2]})
    assert harmless.without_paths() == harmless


@pytest.mark.parametrize("damage", [{"action_space": None}, {"lit_qd": 3}, {"lit_qd": {"task": {"id": 3}}}])
def test_minari_metadata_of_the_wrong_kind_is_refused(damage):
    path = write_minari("m", numbered([(3, True)]))
    edit_metadata(path, lambda metadata: metadata.update(damage))
    with pytest.raises(InputError, match="record"):
        load_dataset(path)


def test_a_stored_image_is_never_run_as_postscript(monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "gs_binary", "gs", raising=False)
    monkeypatch.setattr(subprocess, "check_call", lambda *_, **__: pytest.fail("Ghostscript was started"))
    path = lit_qd.convert(switch_data(PIXEL_SWITCH, 2), "m")
    edit_metadata(path, lambda metadata: metadata.update(jpeg_encoding=True))
    Image.new("L", (84, 84)).save(program := io.BytesIO(), "EPS")
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        del file["episode_0/observations"]
        file["episode_0/observations"] = np.tile(np.frombuffer(program.getvalue(), np.uint8), (21, 1))
    with pytest.raises(InputError, match="Cannot read"):
        load_dataset(path)
