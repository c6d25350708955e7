import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml

import lit_qd
from lit_qd.cli.configs import prepare
from lit_qd.cli.fit import parse
from lit_qd.cli.main import main
from lit_qd.errors import InputError
from lit_qd.rollouts.builtin import POLICIES
from lit_qd.runs.studies.grid import expand
from lit_qd.runs.studies.processes import Processes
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
        online = "_be.yaml" in settings.get("config", "") or settings.get("model") == "Explorer"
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
    assert {cell.labels["data"] for cell in builtin if cell.missing} == {"walker2d-medium-replay"}
    assert {source for cell in builtin for source in cell.settings.get("data.sources", [])} <= POLICIES.keys()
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


def test_a_cell_is_one_process_in_a_slurm_job_of_many_tasks(monkeypatch, slider_file):
    for name, value in {"JOB_NAME": "a", "NTASKS": "8", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    grid = {"set": TINY | {"model": "IQL", "data.sources": [str(slider_file)]}, "axes": {"seed": [0]}}
    assert lit_qd.sweep(study(a=grid), index=0)["cells"][0]["status"] == "finished"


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
        (
            {"axes": {"model.tau": [1]}, "rules": [{"where": {"model.tau": 1}, "set": {}}]},
            "labels are model.tau: tau=1",
        ),
        ({"axes": {"model.tau": [1]}, "rules": [{"where": {}, "set": {"model.tau": 2}}]}, "would run with model.tau=2"),
        ({"axes": {"seed": [0, 1]}, "set": {"seed_everything": 0}}, "would run with seed_everything=0"),
    ],
)
def test_a_faulty_study_is_refused(grid, message, refusal):
    assert message in refusal("sweep", study(a=grid))


@pytest.mark.parametrize(
    ("axes", "setting", "message"),
    [
        ({"model.offset": [0.1, 2.0]}, "model.offset=0.5", "would run with model.offset=0.5"),
        ({"model.offset": [0.1, 2.0]}, "model.init_args.offset=0.5", "would run with model.offset=0.5"),
        ({"seed": [0, 1]}, "seed_everything=1", "would run with seed_everything=1"),
        ({"gap": {"near": {"model.offset": 0.1}, "usual": {}}}, "model.offset=0.5", "would run alike"),
    ],
)
def test_a_setting_for_every_cell_cannot_make_a_label_false(axes, setting, message, refusal):
    assert message in refusal("sweep", study(a={"axes": axes}), "--set", setting)


@pytest.mark.parametrize("name", STUDIES)
def test_every_shipped_study_can_be_shortened(name):
    assert {x.settings["trainer.max_steps"] for x in expand(name, None, {"trainer.max_steps": "9"})} == {"9"}


@pytest.fixture
def launched(monkeypatch, slider_file):
    """Cells run in this process. The list has the command of each."""
    commands = []
    monkeypatch.setattr(Processes, "fails", lambda _, command, *__: commands.append(command) or main(command[3:]))
    monkeypatch.setattr("lit_qd.runs.report.html._svg", lambda figure: "")
    shutil.copy(slider_file, "logs.h5")
    Path("base.yaml").write_text("model: {class_path: OffsetClones, init_args: {offset: 0.1}}")
    return commands


def clones(seeds, **axes):
    settings = TINY | {"config": "base.yaml", "data.sources": ["logs.h5"], "trainer.compile": False}
    return study(a={"set": settings, "axes": axes | {"seed": seeds}})


def test_a_study_goes_on_only_with_the_config_and_data_that_it_began_with(launched):
    lit_qd.sweep(clones([0]), jobs=1)
    config, logs = Path("base.yaml"), Path("logs.h5")
    for path, edited, message in (
        (config, config.read_bytes().replace(b"0.1", b"2"), r"model.offset=0.1, not 2. Undo the change to base.yaml"),
        (logs, logs.read_bytes() + b"\0", "logs.h5 has changed"),
    ):
        original = path.read_bytes()
        path.write_bytes(edited)
        with pytest.raises(InputError, match=message):
            lit_qd.sweep(clones([0, 1]), jobs=1)
        path.write_bytes(original)
    config.write_text(config.read_text() + "  # A remark changes nothing.")
    lit_qd.sweep(clones([0, 1]), jobs=1)
    assert len(launched) == 2 and "| 2 |" in Path("runs/mine/report.md").read_text()


def test_a_study_stored_without_its_inputs_goes_on_and_is_pooled_by_what_ran(launched):
    lit_qd.sweep(clones([0]), jobs=1)
    record = Path("runs/mine/a/seed0/cell.json")
    record.write_text(json.dumps({key: json.loads(record.read_text())[key] for key in ("grid", "labels", "settings")}))
    Path("base.yaml").write_text("model: {class_path: OffsetClones, init_args: {offset: 2.0}}")
    lit_qd.sweep(clones([0, 1]), jobs=1)
    rows = csv.DictReader(Path("runs/mine/report.csv").read_text().splitlines())
    assert len(launched) == 2 and [row["trained with"] for row in rows] == ["offset=0.1", "offset=2.0"]


def test_a_replaced_setting_is_shown_beside_the_label(launched):
    lit_qd.sweep(clones([0], gap={"near": {"model.offset": 0.2}}), jobs=1, overrides={"model.offset": 0.5})
    assert "| near | model.offset=0.5 |" in Path("runs/mine/report.md").read_text()


def test_a_stopped_cell_is_done_and_damaged_files_are_made_again(launched):
    lit_qd.sweep(name := clones([0]), jobs=1)
    (results,) = Path("runs").glob("**/results.json")
    results.write_text(results.read_text().replace('"finished"', '"stopped"'))
    assert lit_qd.sweep(name)["cells"][0]["status"] == "stopped" and len(launched) == 1
    results.write_text(results.read_text()[:99])
    assert lit_qd.sweep(name)["cells"][0]["status"] == "finished" and len(launched) == 2
    record = Path("runs/mine/a/seed0/cell.json")
    whole = record.read_text()
    record.write_text(whole[:20])
    with pytest.raises(InputError, match=r"cell\.json is cut short or damaged\. Delete it"):
        lit_qd.sweep(name)
    record.unlink()
    lit_qd.sweep(name)
    assert record.read_text() == whole and len(launched) == 2
    shutil.copytree(results.parent, "runs/mine/a/seed1/copied")
    with pytest.raises(InputError, match="seed_everything=0, not 1"):
        lit_qd.sweep(clones([0, 1]))


HANGING_UP = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
os.kill(os.getppid(), signal.SIGHUP)
time.sleep(float(sys.argv[1]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGHUP")
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_stops_a_sweep_unless_it_runs_under_nohup(nohup, monkeypatch):
    fails, command = Processes.fails, [sys.executable, "-c", HANGING_UP, "0.3" if nohup else "20"]
    monkeypatch.setattr(Processes, "fails", lambda self, _, *rest: fails(self, command, *rest))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: None)
    try:
        with nullcontext() if nohup else pytest.raises(KeyboardInterrupt):
            lit_qd.sweep(study(a={"axes": {"seed": [0, 1]}}), jobs=1)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert [log.read_text() for log in Path().glob("runs/**/log.txt")] == (["", ""] if nohup else ["saved\n"])
    assert not list(Path().glob("runs/**/failed"))


def test_on_windows_a_cell_is_sent_ctrl_break_and_not_killed(monkeypatch):
    processes, start_child = Processes(), Mock()
    child = start_child.return_value
    child.wait.side_effect = processes.stop
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(signal, "CTRL_BREAK_EVENT", 1, raising=False)
        patch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 512, raising=False)
        patch.setattr(subprocess, "Popen", start_child)
        assert not processes.fails(["fit"], None, {})
    assert start_child.call_args.kwargs["creationflags"] == 512 and not child.terminate.called
    child.send_signal.assert_called_once_with(1)
