import os

import pytest
import torch
from hypothesis import settings

from lit_qd.cli.main import main
from tests.helpers import flat_arrays, slider_episodes, tiny, tiny_data, train, write_hdf5

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# The networks here are too small to gain from threads.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder and a dataset cache of its own, and a Minari remote that does not exist."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("MINARI_REMOTE", "none://none")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def slider_file(tmp_path_factory):
    return write_hdf5(tmp_path_factory.mktemp("data") / "slider.hdf5", **flat_arrays(slider_episodes(200)))


@pytest.fixture(scope="session")
def run(tmp_path_factory, slider_file):
    """A finished run of three agents. Tests must not change it."""
    learner = tiny("UB", learning_rate=3e-3)
    root = tmp_path_factory.mktemp("runs")
    return train(
        learner, tiny_data(learner, slider_file), root, 60, log_every_n_steps=10, val_check_interval=25
    ).run_dir


@pytest.fixture
def cli(capsys):
    """Call `lit-qd` in this process, and return what it printed."""

    def call(*args):
        capsys.readouterr()
        main([str(arg) for arg in args])
        return capsys.readouterr().out

    return call


@pytest.fixture
def refusal(capsys):
    """Call `lit-qd`, require that it fails with one line and starts no run, and return the line."""

    def call(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        assert stop.value.code == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert not os.path.exists("runs")  # noqa: PTH110
        return line

    return call
