"""Runs that go on with other logs or more agents, in their own terms."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.datasets.conforming import for_evaluation, for_training
from lit_qd.datasets.history import with_history
from lit_qd.types import Objectives
from tests.helpers import SLIDER, assert_identical, saved_weights, tiny, tiny_data, train
from tests.plants import plant, switches

MAPPING = {"obs": ["angle", "speed"], "action": ["left", "right"], "reward": "reward", "terminated": "end"}


def write_log(name, seed=0, scale=1.0):
    numbers = np.random.default_rng(seed).uniform(-1, 1, (400, 5)) * [1, 50, scale, 2 * scale, 1]
    rows = np.column_stack([numbers, np.arange(400) % 40 == 39])
    np.savetxt(name, rows, "%.5g", ",", header="angle,speed,left,right,reward,end", comments="")
    return name


def logs(name, mapping=MAPPING):
    return lit_qd.OfflineData(name, columns=mapping, batch_size=32)


def test_a_stored_run_keeps_its_column_order_and_knows_its_data_in_another(tmp_path):
    reversed_names = MAPPING | {"obs": ["speed", "angle"], "action": ["right", "left"]}
    own, other = (lit_qd.load_dataset(write_log("a.csv"), columns=each) for each in (MAPPING, reversed_names))
    assert own.sources != other.sources == for_evaluation(own, other.spaces).sources
    assert_identical(for_training(own, other.spaces).transitions, other.transitions)

    def fit(mapping, steps, **settings):
        torch.manual_seed(0)
        return train(tiny("UB"), logs("a.csv", mapping), tmp_path / "runs", steps, **settings)

    resumed = fit(MAPPING, 6, ckpt_path=fit(reversed_names, 3).run_dir)
    assert_identical(saved_weights(resumed.run_dir), saved_weights(fit(reversed_names, 6).run_dir))
    assert lit_qd.load_population(resumed.run_dir).spaces.obs_names == ["speed", "angle"]


def test_a_run_on_a_table_is_evaluated_on_logs_that_have_no_columns(tmp_path):
    run = train(tiny("OffsetClones"), logs(write_log("a.csv")), tmp_path, 1).run_dir
    recorded = lit_qd.record(run, "recorded", 60, env=SLIDER)
    assert len(lit_qd.evaluate(run, 1, env=SLIDER, data=recorded)["action_distances"]) == 3


def test_a_new_run_starts_from_an_old_ones_agents_in_its_units_and_says_so(cli, tmp_path, refusal):
    first = train(tiny("OffsetClones"), logs(write_log("a.csv")), tmp_path / "kept", 20).run_dir
    before = (first / "checkpoints/last.ckpt").read_bytes()
    options = f"--from={first}", "--model.num_agents=5", "--trainer.max_steps=1", "--seed_everything=4", "--json"
    results = json.loads(cli("fit", *options, f"--data.sources={write_log('b.csv', 1, 1.005)}"))
    assert (results["updates"], results["num_agents"], results["seed"]) == (1, 5, 4)
    (origin,) = results["continued_from"]
    assert Path(origin["run"]) == first / "checkpoints/last.ckpt" and origin["updates"] == 20
    assert Path(results["run"]) != first and Path(origin["run"]).read_bytes() == before
    old, new = lit_qd.load_population(first), lit_qd.load_population(results["run"])
    assert new.spaces == old.spaces and torch.equal(new.scaling.obs_scale, old.scaling.obs_scale)
    assert (new.reading_range[1] >= old.reading_range[1]).all() and (new.reading_range != old.reading_range).any()
    obs = 10 * torch.randn(9, 2)
    torch.testing.assert_close(new.act(obs)[:3], old.act(obs), atol=0.02, rtol=0)

    assert "beyond those bounds" in refusal("fit", *options, f"--data.sources={write_log('c.csv', 1, 100)}")
    assert "hidden_size=16" in refusal("fit", *options, "--model.hidden_size=8")
    narrower = json.dumps(MAPPING | {"action_low": -1, "action_high": 1})
    assert "action_low" in refusal("fit", *options, f"--data.columns={narrower}")
    assert "only one" in refusal("fit", *options, f"--ckpt_path={first}")


@pytest.mark.parametrize("name", [name for name in LEARNERS if not getattr(lit_qd, name).online])
def test_every_offline_learner_keeps_its_agents_when_it_starts_from_a_run(name, slider_file, tmp_path):
    old = tiny(name)
    data = tiny_data(old, slider_file, eval_episodes=0)
    run, count = train(old, data, tmp_path, 2).run_dir, old.population.num_agents
    grows = "num_agents" in old.hparams
    new, obs = type(old).from_run(run, **{"num_agents": 7} if grows else {}), torch.randn(200, 2)
    torch.testing.assert_close(new(obs)[:count], old(obs))
    if grows:
        outputs = new.population.log_probs(obs) if name == "DiscreteUB" else new(obs)
        assert len(outputs.unique(dim=0)) == 7
    assert train(new, data, tmp_path, 2).results["num_agents"] == (7 if grows else count)


def test_a_run_goes_on_with_its_own_history_and_leaves_shared_data_alone(tmp_path):
    first = train(tiny("IQL"), lit_qd.OfflineData(plant(400, history=4)), tmp_path, 2).run_dir
    data = lit_qd.OfflineData(later := plant(400, delay=0, history=None, seed=1))
    for learner, settings in (lit_qd.IQL.from_run(first), {}), (tiny("IQL"), {"ckpt_path": first}):
        assert train(learner, data, tmp_path, 4, **settings).results["data"]["spaces"]["history"] == 4
    assert data.profile.spaces.history == 1
    results = lit_qd.evaluate(first, data=later, updates=5)
    assert results["data"]["spaces"]["history"] == 4 and len(results["estimates"]) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action_rate": [5.0]}, "action_rate is"),
        ({"step_seconds": 60.0}, "resample"),
        ({"obs_names": ["temp", "wind"]}, "same names"),
        ({"history": 5}, "history is 2"),
        ({"objectives": Objectives(limits=["prev(prev(prev(temp))) < 9"])}, "history is 2"),
        ({"times": None}, "time of day"),
    ],
)
def test_logs_that_ask_for_what_the_weights_cannot_give_are_refused(change, message):
    dataset = plant(200)
    own = hasattr(dataset, *change)
    changed = replace(dataset, **change if own else {"spaces": replace(dataset.spaces, **change)})
    with pytest.raises(lit_qd.InputError, match=message):
        for_training(changed, with_history(dataset).spaces)


def test_choices_are_recoded_to_the_runs_own():
    stored, fewer = switches([[0, 2, 3]]).spaces, switches([[0, 3]])
    assert_identical(for_training(fewer, stored).action, 2 * fewer.action)
    continuous = replace(stored, action_choices=0, choice_values=[], action_low=[0.0], action_high=[3.0])
    levels = for_training(fewer, continuous)
    assert_identical(levels.action[:, 0], 3.0 * fewer.action)
    assert_identical(for_training(levels, stored).action, 2 * fewer.action)
    with pytest.raises(lit_qd.InputError, match=r"has the action .?'sell'"):
        for_training(switches([["buy", "sell"]]), switches([["buy", "hold"]]).spaces)
