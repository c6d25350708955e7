"""What a checkpoint or a run's folder holds is data: it runs no code, and is not believed."""

import contextlib
import copy
import json
import shutil
import sys
import zipfile
from pathlib import Path

import lightning
import pytest
import torch
import yaml
from omegaconf import OmegaConf

import lit_qd
from lit_qd.cli.main import main
from lit_qd.errors import Diverged
from tests.helpers import SLIDER, tiny, tiny_data, train

BUILT = {"class_path": "trap.Trap"}
TRAPS = {
    "class": BUILT,
    "nested": {"obs": BUILT, "agent": 0, "function": "trap.Trap"},
    "name": "trap.Trap",
    "environment": "trap:Trap-v0",
    "yaml": json.dumps({"obs": BUILT}),
    "file": "trap.yaml",
    "interpolation": "${trap:}",
}
DESCRIPTORS = [{"agent": 0, "feature": "obs_0", "value": 1}, {"agent": 1, "path": [[0, 0]]}]


@pytest.fixture(scope="module")
def stored_run(slider_file, tmp_path_factory):
    learner = tiny("UB", descriptors=DESCRIPTORS)
    data = tiny_data(learner, slider_file, columns={"obs": "observations", "action": ["actions"]}, eval_episodes=0)
    return train(learner, data, tmp_path_factory.mktemp("stored"), 2, logger=False).run_dir


@pytest.fixture
def entries(stored_run):
    return torch.load(stored_run / "checkpoints/last.ckpt", weights_only=True)


@pytest.fixture
def sprung(tmp_path, monkeypatch):
    """A list that gains an entry when the module `trap` is imported, or its resolver is called."""
    Path("trap.py").write_text("import sys\nsys.sprung.append(1)\nclass Trap: pass\n")
    Path("trap.yaml").write_text(json.dumps({"obs": BUILT}))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "sprung", [], raising=False)
    OmegaConf.register_new_resolver("trap", lambda *_: sys.sprung.append(1), replace=True)
    yield sys.sprung
    sys.modules.pop("trap", None)


def planted(value, trap):
    """Every copy of `value` with `trap` at one position, or under one more key."""
    yield trap
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for inner in planted(value[key], trap):
                changed = copy.copy(value)
                changed[key] = inner
                yield changed
    if isinstance(value, dict):
        for key in "class_path", "function", "callbacks", "logger", "plugins":
            yield value | {key: trap}


def resume(path):
    """It may train or refuse. Any other exception is a traceback, and fails the test."""
    with contextlib.suppress(SystemExit):
        main(["fit", f"--ckpt_path={path}", "--trainer.max_steps=3"])


def test_the_trap_springs_when_the_user_names_it(sprung, stored_run, refusal):
    refusal("fit", f"--ckpt_path={stored_run}", f"--data.columns={json.dumps({'obs': BUILT})}")
    assert sprung


@pytest.mark.parametrize("trap", TRAPS)
def test_no_position_of_a_stored_config_can_name_code(trap, entries, sprung, monkeypatch):
    # A run stops once everything is built and the data is read, since nothing is named after that.
    monkeypatch.setattr(lit_qd.UB, "setup_schedule", lambda _: sys.exit())
    configs = list(planted(entries["config"], TRAPS[trap]))
    assert len(configs) > 80
    for config in configs:
        torch.save(entries | {"config": config, "hyper_parameters": {"_instantiator": "trap.Trap"}}, "planted.ckpt")
        resume("planted.ckpt")
        with contextlib.suppress(lit_qd.InputError):
            learner, data = (kind.load_from_checkpoint("planted.ckpt") for kind in (lit_qd.UB, lit_qd.OfflineData))
            data.setup("fit")
            learner.setup_data(data)
        assert not sprung, config


@pytest.mark.parametrize("trap", ["class", "name"])
def test_nor_can_the_config_in_a_runs_folder(trap, stored_run, sprung):
    run = shutil.copytree(stored_run, Path("kept/run"))
    config = yaml.safe_load((run / "config.yaml").read_text())
    for trainer in planted({"profiler": None, "callbacks": [None]}, TRAPS[trap]):
        (run / "config.yaml").write_text(yaml.safe_dump(config | {"trainer": trainer}))
        resume(run)
        assert not sprung, trainer


def test_a_stored_learner_with_text_in_its_settings_resumes(stored_run, cli):
    options = "--trainer.max_steps=3", "--trainer.default_root_dir=new", "--json"
    run = Path(json.loads(cli("fit", f"--ckpt_path={stored_run}", *options))["run"])
    before, now = (yaml.safe_load((each / "config.yaml").read_text()) for each in (stored_run, run))
    assert (now["model"], now["data"]) == (before["model"], before["data"])


def test_print_config_shows_the_stored_settings(stored_run, cli):
    config = yaml.safe_load(cli("fit", f"--ckpt_path={stored_run}", "--model.gamma=0.5", "--print_config"))
    assert (config["model"]["init_args"]["descriptors"], config["model"]["init_args"]["gamma"]) == (DESCRIPTORS, 0.5)
    assert config["data"]["env"] == SLIDER


def test_zeroed_bytes_are_noticed_by_every_reader(stored_run, slider_file):
    path = Path(shutil.copy(stored_run / "checkpoints/last.ckpt", "zeroed.ckpt"))
    largest = max((x for x in zipfile.ZipFile(path).infolist() if "/data/" in x.filename), key=lambda x: x.file_size)
    with path.open("r+b") as file:
        file.seek(largest.header_offset + 512)
        file.write(bytes(512))
    torch.load(path, weights_only=True)
    learner = tiny("UB", descriptors=DESCRIPTORS)
    for read in (
        lit_qd.load_population,
        lit_qd.UB.load_from_checkpoint,
        lambda path: lightning.Trainer(max_steps=3).fit(learner, tiny_data(learner, slider_file), ckpt_path=path),
    ):
        with pytest.raises(lit_qd.InputError, match="damaged"):
            read(path)


@pytest.mark.parametrize(("name", "size"), [("hidden_size", 30_000), ("depth", 10**12), ("num_agents", 10**9)])
def test_a_declared_size_is_checked_before_it_is_allocated(name, size, entries, refusal):
    entries["population"]["sizes"][name] = entries["config"]["model"]["init_args"][name] = size
    torch.save(entries, "huge.ckpt")
    assert "larger networks than it holds" in refusal("evaluate", "huge.ckpt")
    assert "not those that its settings describe" in refusal("fit", "--ckpt_path=huge.ckpt")


def test_finite_weights_whose_actions_are_not_finite_are_never_saved_or_used(entries, slider_file, tmp_path, refusal):
    learner = tiny("OffsetClones", learning_rate=1e19)
    with pytest.raises(Diverged, match="actions are not finite"):
        train(learner, tiny_data(learner, slider_file), tmp_path / "kept", 1)
    assert all(tensor.isfinite().all() for tensor in learner.population.state_dict().values())
    assert not list(tmp_path.rglob("last.ckpt"))
    torch.save(entries | {"population": learner.population.state()}, "overflowing.ckpt")
    for command in "evaluate", "export":
        assert "a run that diverged" in refusal(command, "overflowing.ckpt")
