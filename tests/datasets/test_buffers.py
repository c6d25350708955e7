"""Arrays as replay buffers and vectorised environments leave them."""

import numpy as np
import pytest

from lit_qd import InputError, load_dataset
from tests.datasets.logs import assert_same, only, slider, taken
from tests.helpers import write_hdf5


def arrays(lengths, seed=0):
    columns = slider(lengths, seed)
    vectors = {name: np.c_[columns[f"{name}_0"], columns[f"{name}_1"]] for name in ("obs", "next_obs")}
    return vectors | {
        "action": columns["action"][:, None],
        "reward": columns["reward"],
        "done": columns["terminated"] > 0,
    }


LENGTHS = np.arange(20, 28)
ARRAYS = arrays(LENGTHS)
STEPS = only(ARRAYS, "obs next_obs action reward")
ENDS = LENGTHS.cumsum()
LANES = [arrays([30 + lane, 20, 50 - lane], lane) for lane in range(4)]
JOINED = {name: np.concatenate([lane[name] for lane in LANES]) for name in ARRAYS}
STACKED = {name: np.stack([lane[name] for lane in LANES], 1) for name in ARRAYS}


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": np.roll(ARRAYS["done"], 1)},
        {"episode_starts": ENDS - LENGTHS},
        {"episode_ends": ENDS},
        {"index": ENDS - 1},
        {"indices": ENDS[:-1], "terminal": np.ones(8, bool)},
        {"episode_lengths": LENGTHS},
    ],
    ids=str,
)
def test_starts_offsets_and_lengths_mark_episodes(marks):
    dataset = load_dataset(STEPS | marks)
    assert_same(dataset, load_dataset(ARRAYS))
    assert "unused" not in dataset.columns
    whole = np.insert(ARRAYS["obs"], ENDS, ARRAYS["next_obs"][ENDS - 1], 0)
    assert_same(load_dataset(only(ARRAYS, "action reward") | {"obs": whole} | marks), dataset)


def test_starts_do_not_say_why_episodes_of_one_length_end():
    even = arrays([20] * 3)
    even["episode_starts"] = np.roll(even.pop("done"), 1)
    with pytest.raises(InputError, match="time_limit: null"):
        load_dataset(even)
    answers = {"time_limit": None}, {"terminated": None}, {"time_limit": 20}
    assert [load_dataset(even, columns=answer).terminated.sum() for answer in answers] == [3, 0, 0]


def test_a_time_limit_tells_truncations_from_true_endings():
    mixed = arrays([40, 22, 40, 31, 40])
    dataset = load_dataset(mixed, columns={"time_limit": 40})
    assert dataset.episode_terminated.tolist() == [False, True, False, True, False] and len(dataset) == 173
    with pytest.raises(InputError, match="40 steps, more than time_limit=35"):
        load_dataset(mixed, columns={"time_limit": 35})


@pytest.mark.parametrize("names", ["obs next_obs action reward done", "obs action done"])
def test_environments_stepped_together_are_taken_apart(names):
    expected = load_dataset(only(JOINED, names))
    assert_same(load_dataset(only(STACKED, names)), expected)
    assert_same(load_dataset({name: x.swapaxes(0, 1) for name, x in only(STACKED, names).items()}), expected)
    assert_same(load_dataset({name: x[:, None] for name, x in only(JOINED, names).items()}), expected)


def test_environments_that_take_turns_are_taken_apart_or_asked_about():
    turns = {name: array.reshape(400, -1) for name, array in STACKED.items()}
    assert_same(load_dataset(turns), load_dataset(JOINED))
    with pytest.raises(InputError, match="4 environments take turns"):
        load_dataset(only(turns, "obs action reward done"))


def test_rows_that_were_never_filled_are_dropped():
    def padded(columns):
        return {name: np.concatenate([array, np.zeros_like(array)]) for name, array in columns.items()}

    assert_same(load_dataset(padded(ARRAYS)), load_dataset(ARRAYS))
    assert_same(load_dataset(padded(STACKED)), load_dataset(JOINED))


@pytest.mark.parametrize("names", ["obs next_obs action reward done", "obs action reward done"])
def test_steps_that_only_reset_are_dropped(names):
    ends = ENDS[:-1]
    resets = {
        "obs": ARRAYS["next_obs"][ends - 1],
        "next_obs": ARRAYS["obs"][ends],
        "action": 0.5,
        "reward": 0,
        "done": 0,
    }
    logged = {name: np.insert(array, ends, resets[name], 0) for name, array in only(ARRAYS, names).items()}
    assert_same(load_dataset(logged), load_dataset(only(ARRAYS, names)))


def test_sparse_rewards_after_an_immediate_reset_are_no_reset_steps():
    following = np.where(ARRAYS["done"][:, None], np.roll(ARRAYS["obs"], -1, 0), ARRAYS["next_obs"])
    assert len(load_dataset(ARRAYS | {"next_obs": following, "reward": 1.0 * ARRAYS["done"]})) == ENDS[-1]


def test_shuffled_transitions_have_no_episodes_or_returns():
    dataset = load_dataset(taken(ARRAYS, np.random.default_rng(0).permutation(ENDS[-1])))
    assert (len(dataset), dataset.terminated.sum(), dataset.mean_return) == (ENDS[-1], 8, None)
    assert "in no order" in dataset.reading()[0] and not any("breaks" in line for line in dataset.reading())


def test_short_names_for_paths_inside_groups():
    parts = {
        f"{group}/{name}": ARRAYS[group] + shift for group in ("obs", "next_obs") for shift, name in enumerate("abc")
    }
    path = write_hdf5("a.h5", **parts, **only(ARRAYS, "action reward done"))
    dataset = load_dataset(path, columns={"obs": {"hand": "obs/c", "block": "obs/a"}, "action": {"push": "action"}})
    assert dataset.spaces.obs_names == ["hand_0", "hand_1", "block_0", "block_1"]
    assert dataset.next_obs[0].tolist() == pytest.approx([*ARRAYS["next_obs"][0] + 2, *ARRAYS["next_obs"][0]])
    assert (dataset.spaces.action_names, sorted(dataset.columns["unused"])) == (["push"], ["next_obs/b", "obs/b"])


def test_the_users_arrays_are_left_as_they_were():
    given = {name: array.astype(np.float32) for name, array in only(ARRAYS, "obs action reward done").items()}
    given["obs"][3], given["obs"][9] = -9999, np.nan
    before = {name: array.copy() for name, array in given.items()}
    load_dataset(given, columns={"missing": -9999, "action_high": 0, "time_limit": 27})
    np.testing.assert_equal(given, before)
