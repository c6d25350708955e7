"""Files that earlier releases wrote."""

import json
import shutil

import pytest
import torch

import lit_qd
from lit_qd.checkpoint import Checkpoint
from lit_qd.cli.main import main
from tests.helpers import ROOT, SLIDER, flat_arrays, slider_episodes, tiny, tiny_data, train

OBS = torch.tensor([[1.0, 2, 3]])


def test_a_version_1_checkpoint_acts_resumes_and_is_a_dataset(tmp_path):
    """Twenty updates of SAC on Pendulum. The actions are those that release 0.1.0 gave then, and after twenty more."""
    stored = ROOT / "tests/stored/sac-v1.ckpt"
    assert torch.load(stored, weights_only=True)["format_version"] == 1
    assert lit_qd.load_population(stored).act(OBS).item() == pytest.approx(-0.009954929, rel=1e-4)
    assert len(lit_qd.load_dataset(stored)) == 30
    main(["fit", f"--ckpt_path={stored}", "--trainer.max_steps=40"])
    (run,) = (tmp_path / "runs").iterdir()
    assert lit_qd.load_population(run).act(OBS).item() == pytest.approx(-0.007211089, rel=1e-3)


STORED = ROOT / "tests/stored/version-2"
ACTIONS = json.loads((STORED / "actions.json").read_text())


@pytest.mark.parametrize("name", ACTIONS)
def test_a_version_2_run_acts_evaluates_and_exports(name, tmp_path):
    """Each was interrupted at update 35 of 60. `ACTIONS` are release 0.3.0's then, and at the end."""
    run = shutil.copytree(STORED / name, tmp_path / "run")
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["format_version"] == 2
    assert lit_qd.load_population(run).act([[0.3, -1.0]]).flatten().tolist() == pytest.approx(ACTIONS[name][0], 1e-5)
    assert len(lit_qd.evaluate(run, 1, env=SLIDER)["returns"]) == len(ACTIONS[name][0]) // 2
    assert "agent_0" in lit_qd.export(run, format="torch")


def test_a_run_of_the_replaced_quick_learner_says_that_it_cannot_go_on(tmp_path, capsys):
    run, learner = shutil.copytree(STORED / "AnchoredUB", tmp_path / "run"), tiny("AnchoredUB")
    with pytest.raises(lit_qd.InputError, match="recipe has been replaced"):
        train(learner, tiny_data(learner, flat_arrays(slider_episodes(20))), tmp_path, 60, ckpt_path=run)
    with pytest.raises(lit_qd.InputError, match="recipe has been replaced"):
        lit_qd.AnchoredUB.load_from_checkpoint(run)
    with pytest.raises(SystemExit) as stop:
        main(["fit", f"--ckpt_path={run}"])
    assert "recipe has been replaced" in f"{stop.value}{capsys.readouterr().err}"


@pytest.mark.parametrize("name", [name for name in ACTIONS if name != "AnchoredUB"])
def test_a_version_2_run_goes_on_as_it_would_have(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    learner = getattr(lit_qd, name)(**Checkpoint.read(run / "checkpoints/last.ckpt").config["model"]["init_args"])
    data = tiny_data(learner, flat_arrays(slider_episodes(20)))
    trainer = train(learner, data, tmp_path, 60, ckpt_path=run, val_check_interval=20, log_every_n_steps=20)
    assert learner([[0.3, -1.0]]).flatten().tolist() == pytest.approx(ACTIONS[name][1], 1e-3)
    assert [each["updates"] for each in trainer.results["history"]["evaluation"]] == [20, 40, 60]
