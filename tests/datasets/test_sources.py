"""Datasets by id: built in, on disk, and downloaded."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import minari
import pytest
import torch

from lit_qd import InputError, load_dataset, load_population
from lit_qd.datasets.writing import Recording
from lit_qd.envs.task import Task
from lit_qd.rollouts import builtin
from tests.helpers import SLIDER, assert_identical, slider_episodes


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A Minari remote that copies from a folder, and breaks off while `broken` is set."""
    Recording("far/slider-v0", Task(SLIDER), None, "").write(tmp_path / "remote/far/slider-v0", slider_episodes(2))
    state = SimpleNamespace(broken=False, downloads=0)

    def download_dataset(name, root):
        state.downloads += 1
        shutil.copytree(tmp_path / "remote" / name, root / name)
        if state.broken:
            raise ConnectionError

    storage = SimpleNamespace(download_dataset=download_dataset)
    monkeypatch.setitem(minari.storage.remotes._registry, "none", lambda: lambda *_, **__: storage)
    return state


def test_an_id_is_downloaded_once_and_a_broken_download_blocks_nothing(remote):
    remote.broken = True
    with pytest.raises(InputError, match=r"far/slider-v0 .* downloading it failed"):
        load_dataset("far/slider-v0")
    assert not list(Path("minari").rglob("*.hdf5"))
    remote.broken = False
    assert len(load_dataset("far/slider-v0")) == len(load_dataset("far/slider-v0")) == 40
    assert remote.downloads == 2


def test_wrong_names_get_the_choices():
    with pytest.raises(InputError, match=r"Choose from .*litqd/walker2d/medium-v0"):
        load_dataset("litqd/walker/expert-v0")
    with pytest.raises(InputError, match=r"logs\.h5 does not exist"):
        load_dataset("logs.h5")


@pytest.mark.parametrize(("body", "least"), [("walker2d", 4000), ("hopper", 3000), ("halfcheetah", 9000)])
def test_built_in_data_is_recorded_once_as_ordinary_minari(body, least, monkeypatch):
    monkeypatch.setattr(builtin, "STEPS", 8000)
    expert, medium = (load_dataset(f"litqd/{body}/{quality}-v0") for quality in ("expert", "medium"))
    assert expert.episode_returns.mean() > least
    assert 20 < medium.info()["normalized_score"] < 75 < 85 < expert.info()["normalized_score"] < 110

    monkeypatch.setattr(builtin, "record", None)
    assert_identical(load_dataset(f"litqd/{body}/expert-v0").transitions, expert.transitions)
    theirs = minari.load_dataset(f"litqd/{body}/expert-v0")
    assert theirs.total_steps == len(expert) >= 8000
    assert theirs.recover_environment().spec.id == expert.task.id
    assert minari.get_normalized_score(theirs, expert.references.high) == 1

    actions = load_population(builtin.POLICIES[f"litqd/{body}/expert-v0"]).act(expert.obs)[0]
    assert 0.02 < (actions - expert.action).abs().mean() < 0.4  # Sampled around the policy's own action.


@pytest.mark.parametrize("body", ["hopper", "halfcheetah"])
def test_medium_replay_data_rises_from_poor_to_medium(body, monkeypatch):
    monkeypatch.setattr(builtin, "REPLAY_STEPS", 10_000)
    dataset = load_dataset(f"litqd/{body}/medium-replay-v0")
    first, last = (dataset.references.score(dataset.episode_returns[index].item()) for index in (0, -1))
    assert first < 10 and first + 10 < last < 75 and len(dataset) >= 10_000


def test_diverse_data_holds_styles_of_equal_return(monkeypatch):
    monkeypatch.setattr(builtin, "STEPS", 6000)
    dataset = load_dataset("litqd/halfcheetah/diverse-v0")
    assert dataset.episode_returns.min() > 0.9 * dataset.episode_returns.max() > 1300
    means = (dataset.obs / dataset.obs.std(0)).view(3, 2, 1000, -1).mean(2)  # [styles, episodes, O]
    assert torch.pdist(means[:, 0]).min() > 3 * (means[:, 0] - means[:, 1]).norm(dim=1).max()


def test_the_shipped_policies_stay_under_three_megabytes():
    assert sum(path.stat().st_size for path in builtin.POLICIES.values()) < 3_000_000
