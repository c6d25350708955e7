"""Files that earlier releases wrote."""

import pytest
import torch

import lit_qd
from lit_qd.cli.main import main
from tests.helpers import ROOT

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
