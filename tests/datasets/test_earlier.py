"""A run and datasets that release 0.3.0 wrote. It sorted a table's columns by name."""

import json
import shutil

import numpy as np
import pytest

import lit_qd
from lit_qd.datasets.conforming import for_evaluation
from tests.helpers import ROOT, train

STORED = ROOT / "tests/stored/release-0.3.0"


@pytest.fixture
def table():
    rows = np.arange(120)
    columns = [rows % 7 - 3, rows % 11 * 20, rows % 5 / 4, rows % 13 / -2, rows % 3 - 1, rows % 10 == 9]
    header = "obs_x,obs_angle,action_right,action_left,reward,terminated"
    np.savetxt("logs.csv", np.column_stack(columns), "%g", ",", header=header, comments="")
    return "logs.csv"


def test_a_run_on_sorted_columns_acts_evaluates_and_resumes_in_that_order(table, tmp_path):
    """The actions are those that 0.3.0 gave after 4 updates, and after 40."""
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    population = lit_qd.load_population(run)
    assert lit_qd.load_dataset(table).spaces.obs_names == ["obs_x", "obs_angle"] == population.spaces.obs_names[::-1]
    action = population.controller(0).step({"obs_x": 1, "obs_angle": 100})
    assert action == pytest.approx({"action_left": -1.3446, "action_right": 0.7088}, abs=1e-4)

    stored = json.loads((run / "results.json").read_text())["data"]["sources"]
    assert lit_qd.evaluate(run, data=table, updates=2)["estimates"]
    assert for_evaluation(lit_qd.load_dataset(table), population.spaces).sources == stored

    learner = lit_qd.TD3(hidden_size=4)
    results = train(learner, lit_qd.OfflineData(table, batch_size=32), tmp_path, 40, ckpt_path=run).results
    assert learner([[100.0, 1.0]]).flatten().tolist() == pytest.approx([-1.408546, 0.702024], abs=1e-4)
    assert results["data"]["sources"] == stored


@pytest.mark.parametrize(
    ("name", "sha256", "env", "names"),
    [
        ("recorded", "cdc87a3adba87d46", "Pendulum-v1", []),
        ("converted", "d27e90188851cabd", None, ["obs_angle", "obs_x"]),
    ],
)
def test_its_datasets_give_the_same_transitions(name, sha256, env, names):
    info = lit_qd.load_dataset(STORED / name).info()
    assert (info["sources"][0]["sha256"][:16], info["env"], info["obs_names"]) == (sha256, env, names)
