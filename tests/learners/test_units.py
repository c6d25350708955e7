"""Logs in raw sensor units."""

import itertools

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.envs.task import Task
from lit_qd.rollouts.playing import run_episodes
from lit_qd.training.data.samplers import WeightedSampler
from tests.helpers import SLIDER, flat_arrays, needed_columns, slider_episodes, switch_data, tiny, train

FIRST = {"scale": [2e3, 1e-3], "offset": [5e3, 0], "constant": 230, "reward": 1e5}
SECOND = {"scale": [1e-4, 50], "offset": [0, -300], "constant": 0, "reward": 1e-6}


def sensed(obs, units):
    return np.c_[obs * units["scale"] + units["offset"], np.full(len(obs), units["constant"])]


def logs(arrays, units, columns=None):
    changed = {key: sensed(arrays[key], units) for key in ("observations", "next_observations")}
    return lit_qd.load_dataset(arrays | changed | {"rewards": arrays["rewards"] * units["reward"]}, columns=columns)


@pytest.mark.parametrize("name", [name for name in LEARNERS if not getattr(lit_qd, name).online])
def test_units_change_nothing(name, tmp_path, monkeypatch):
    seen = []

    def with_the_first_weights(dataset, batch_size, weights, *rest):
        """They may differ by rounding only, but that can tip a draw to the next row."""
        seen.append(weights)
        torch.testing.assert_close(weights, seen[0], rtol=0.01, atol=1e-6)
        return WeightedSampler(dataset, batch_size, seen[0], *rest)

    monkeypatch.setattr("lit_qd.learners.model_learner.WeightedSampler", with_the_first_weights)
    arrays = flat_arrays(list(switch_data().episodes()) if name == "DiscreteUB" else slider_episodes(100))
    outputs = []
    for units in (FIRST, SECOND):
        torch.manual_seed(0)
        trainer = train(
            tiny(name), lit_qd.OfflineData(logs(arrays, units, needed_columns(name)), batch_size=32), tmp_path, 32
        )
        population = lit_qd.load_population(trainer.run_dir)
        outputs.append((population.act(sensed(arrays["observations"][:50], units)), trainer.results["training"]))
    torch.testing.assert_close(outputs[0][0], outputs[1][0], rtol=0, atol=0.5)  # Actions span 100.
    assert outputs[0][1] == pytest.approx(outputs[1][1], rel=0.02, abs=2e-3)


def test_the_papers_learner_learns_from_raw_units(tmp_path):
    """The logs earn 28 on average."""
    aims = itertools.product((0, 1, 1.6), (-2, 0, 2))
    arrays = flat_arrays(
        [e for seed, (goal, style) in enumerate(aims) for e in slider_episodes(30, goal, 25, seed, style)]
    )
    learner = tiny("UB", hidden_size=32, num_critics=4, gamma=0.9, tau=0.05, learning_rate=3e-3, uniqueness_weight=0.2)
    population = lit_qd.load_population(
        train(learner, lit_qd.OfflineData(logs(arrays, FIRST), batch_size=64), tmp_path, 1200).run_dir
    )
    played = run_episodes(Task(SLIDER), [0] * 3, lambda obs: population.act(sensed(obs, FIRST)[:, None])[:, 0].numpy())
    assert min(episode.reward.sum() for episode in played) > 34
