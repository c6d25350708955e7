import csv
import json
import signal
import time
from pathlib import Path

import pytest
import yaml

import lit_qd
from lit_qd.cli.configs import prepare
from lit_qd.cli.fit import parse
from lit_qd.errors import InputError
from lit_qd.runs.studies.grid import expand
from lit_qd.runs.studies.sweep import arguments
from lit_qd.shipped import SHIPPED
from tests.helpers import start

STUDIES = sorted(path.stem for path in (SHIPPED / "studies").glob("*.yaml"))
TINY = {"model.hidden_size": 4, "data.batch_size": 16, "data.eval_episodes": 1, "trainer.max_steps": 3}
EXPLORE = {
    "set": TINY | {"model": "Explorer", "data.env": "Pendulum-v1", "data.random_steps": 50},
    "axes": {"seed": [7]},
}


def study(**grids):
    Path("mine.yaml").write_text(yaml.safe_dump({"grids": grids}, sort_keys=False))
    return "mine.yaml"


@pytest.mark.parametrize("name", STUDIES)
def test_every_kind_of_shipped_cell_parses(name):
    """Seeds and datasets aside, since they do not change what is parsed."""
    kinds = {
        json.dumps({key: x for key, x in cell.settings.items() if key not in ("seed_everything", "data.sources")})
        for cell in expand(name)
    }
    for settings in map(json.loads, kinds):
        online = "_be.yaml" in settings.get("config", "")
        cli = parse(prepare(arguments(settings | ({} if online else {"data.sources": ["a-v0"]}))))
        assert all(getattr(cli.model, key[6:]) == x for key, x in settings.items() if key.startswith("model."))


@pytest.mark.parametrize("name", [name for name in STUDIES if name.startswith(("ub_", "atari"))])
def test_every_dataset_of_a_population_study_has_both_controls(name):
    found = {}
    for cell in expand(name):
        kinds = found.setdefault((cell.labels.get("data"), cell.missing), set())
        kinds |= {cell.settings.get("model"), cell.settings.get("model.uniqueness_weight")}
    assert all({"OffsetClones", 0} <= kinds for kinds in found.values())


def test_the_main_table_has_the_papers_settings_for_each_dataset():
    cells = {cell.name: cell.settings for cell in expand("ub_table")}

    def settings(name):
        defaults = {"num_agents": 5, "num_critics": 10, "critic_diversity_weight": 1, "uniqueness_weight": 1}
        return [cells[f"{name}_UB_seed0"].get(f"model.{key}", value) for key, value in defaults.items()]

    assert len(cells) == 2 * 9 * 6 * 5
    assert settings("standard/hopper-medium-expert") == [5, 50, 1, 1]
    assert settings("standard/walker2d-medium-expert") == [5, 10, 5, 1]
    assert settings("diverse/walker2d-medium-expert") == [9, 10, 5, 0.5]
    assert settings("diverse/halfcheetah-medium-replay") == [9, 10, 1, 1]
    assert "model.num_critics" not in cells["standard/hopper-medium_SORL_seed0"]


def test_a_folder_of_files_replaces_the_built_in_data_and_keeps_the_order(tmp_path):
    (path := tmp_path / "hopper-medium-replay-v2.hdf5").touch()
    builtin, real = expand("ub_single"), expand("ub_single", tmp_path)
    assert [cell.name for cell in builtin] == [cell.name for cell in real]
    assert {cell.labels["data"] for cell in builtin if cell.missing} == {
        f"{x}-medium-replay" for x in ("hopper", "walker2d", "halfcheetah")
    }
    assert {(cell.labels["data"], *cell.settings["data.sources"]) for cell in real if not cell.missing} == {
        ("hopper-medium-replay", str(path))
    }


def test_a_sweep_survives_a_failed_cell_and_repeats_only_what_is_unfinished(cli):
    methods = {"=TD3": {"model": "TD3"}, "broken": {"model": "TD3", "model.gamma": 7}}
    name = study(data=EXPLORE, learn={"data_from": "data", "set": TINY, "axes": {"method": methods}})
    assert [cell["status"] for cell in json.loads(cli("sweep", name, "--list", "--json"))["cells"]] == ["waiting"] * 3
    assert not Path("runs").exists()
    assert [cell["status"] for cell in lit_qd.sweep(name, index=1)["cells"]] == ["finished"]  # Its data is made first.
    finished = sorted(Path("runs").glob("**/results.json"))
    with pytest.raises(SystemExit, match="1"):
        cli("sweep", name)
    assert [cell["status"] for cell in lit_qd.sweep(name, list_only=True)["cells"]] == [
        "finished",
        "finished",
        "failed",
    ]
    assert sorted(Path("runs").glob("**/results.json")) == finished and len(finished) == 2
    assert "gamma is 7" in Path("runs/mine/learn/broken_seed7/log.txt").read_text()
    assert json.loads(finished[1].read_text())["seed"] == 7
    rows = list(csv.DictReader(Path("runs/mine/report.csv").read_text().splitlines()))
    assert [row["method"] for row in rows] == ["", "'=TD3"] and "broken_seed7" in Path(
        "runs/mine/report.html"
    ).read_text()
    with pytest.raises(InputError, match=r"max_steps=3, not 9.*--root"):
        lit_qd.sweep(name, overrides={"trainer.max_steps": 9})


def test_an_interrupted_sweep_saves_its_cell_and_the_next_resumes_it():
    slow = {"trainer.max_steps": 600, "trainer.checkpoint_minutes": 0.002, "trainer.compile": False}
    name = study(data=EXPLORE | {"set": EXPLORE["set"] | slow})
    process = start("sweep", name)
    while not list(Path().glob("runs/mine/*/*/*/checkpoints/last.ckpt")):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    (results,) = Path("runs").glob("**/results.json")
    assert process.returncode == 130 and json.loads(results.read_text())["status"] == "interrupted"
    assert lit_qd.sweep(name, index=0)["cells"][0]["status"] == "finished"
    assert json.loads(results.read_text())["updates"] == 600


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"axis": {}}, "has the key 'axis'"),
        ({"axes": {"method": {"UB": "UB"}}}, "malformed"),
        ({"data_from": "nowhere"}, "must be a grid above"),
        ({"axes": {"method": {"a b": {}, "a/b": {}}}}, "both named a/a-b"),
        ({"axes": {"seed": [0]}, "only": {"seed": 1}}, "no cells"),
    ],
)
def test_a_faulty_study_is_refused(grid, message, refusal):
    assert message in refusal("sweep", study(a=grid))
