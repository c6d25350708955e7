"""Datasets that other people recorded."""

import pytest
import torch

import lit_qd
from tests.helpers import PUBLIC, needs_public_data, tiny, train

pytestmark = needs_public_data


def test_both_door_copies_agree_and_train(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(PUBLIC / "minari_door_human"))
    minari = lit_qd.load_dataset("D4RL/door/human-v2")
    d4rl = lit_qd.load_dataset(PUBLIC / "d4rl_door/door-v0_demos_clipped.hdf5")
    assert torch.equal(minari.action, d4rl.action) and torch.equal(minari.episode_lengths, d4rl.episode_lengths)
    assert (len(minari), len(minari.episode_lengths)) == (6729, 25)
    torch.testing.assert_close(minari.next_obs[~d4rl.terminated], d4rl.next_obs[~d4rl.terminated], atol=1e-4, rtol=0)
    data = lit_qd.OfflineData("D4RL/door/human-v2", eval_episodes=0)
    assert train(tiny("UB"), data, tmp_path, 20).results["status"] == "finished"


def test_flow_is_refused_with_field_and_row():
    with pytest.raises(lit_qd.InputError, match=r"26 NaN .* actions, the first at row 261"):
        lit_qd.load_dataset(PUBLIC / "d4rl_flow/flow-ring-v0-idm-noise-test.hdf5")


def test_d3rlpy_files():
    assert lit_qd.load_dataset(PUBLIC / "d3rlpy_v1/cartpole_v1.1.0.h5").info()["episodes"] == 1582
    pendulum = lit_qd.load_dataset(PUBLIC / "d3rlpy_v1/pendulum_v1.1.0.h5", "Pendulum-v1")
    cos, sin, speed = pendulum.obs.T
    cost = torch.atan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * pendulum.action[:, 0] ** 2
    torch.testing.assert_close(pendulum.reward, -cost, atol=1e-4, rtol=0)


def test_a_time_limit_flagged_as_terminal():
    hopper = lit_qd.load_dataset(PUBLIC / "cs285_rollouts/Hopper-v4.npz")
    assert not hopper.terminated.any() and hopper.action.abs().max() == 1
