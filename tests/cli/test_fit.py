import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from tqdm import tqdm

import lit_qd
from lit_qd.cli.main import main
from lit_qd.rollouts import builtin
from lit_qd.shipped import SHIPPED
from tests.helpers import PIXEL_SWITCH, SLIDER, assert_identical, saved_weights, start


@pytest.fixture
def fit(cli, slider_file):
    """Train briefly, and return the run's folder and config."""

    def call(*args, data=True):
        sources = [f"--data.sources=[{slider_file}]", f"--data.env={SLIDER}"] if data else []
        run = Path(json.loads(cli("fit", *args, *sources, "--json"))["run"])
        return run, yaml.safe_load((run / "config.yaml").read_text())

    return call


@pytest.mark.parametrize("config", sorted(path.name for path in SHIPPED.glob("*.yaml")))
def test_every_shipped_config_runs_from_any_folder(config, cli, monkeypatch):
    monkeypatch.setattr(builtin, "STEPS", 1000)
    monkeypatch.setattr(builtin, "MAZE_EPISODES", 3)
    options = ["--trainer.max_steps=2", "--report=false"]
    if config.endswith(("_be.yaml", "_record.yaml")):
        options.append("--data.random_steps=50")
    if "record" in config:
        options.append("--model.record_steps=50")
    if env := "dm_control/walker-stand-v0" if "td3" in config else {"atari.yaml": PIXEL_SWITCH}.get(config):
        options.append(f"--data.sources={lit_qd.record('random', 'logs', 1, env=env)}")
    printed = cli("fit", "--config", f"configs/{config}", "--data.eval_episodes=1", *options)
    (run,) = Path("runs").iterdir()
    assert "worst agent" in printed and str(run) in printed
    assert json.loads((run / "results.json").read_text())["status"] == "finished"


def test_walker_me_is_the_papers_protocol(capsys, cli):
    with pytest.raises(SystemExit):
        cli("fit", "--config=configs/walker_me.yaml", "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    expected = {"num_agents": 5, "num_critics": 10, "uniqueness_weight": 1, "critic_diversity_weight": 5, "depth": 3}
    assert expected.items() <= config["model"]["init_args"].items()
    assert (config["trainer"]["max_steps"], config["data"]["batch_size"] or lit_qd.UB.default_batch_size) == (
        3_000_000,
        256,
    )


def test_a_runs_config_repeats_it_in_a_new_folder(fit):
    first, _ = fit("--model.hidden_size=8", "--trainer.max_steps=5", "--seed_everything=true")
    second, _ = fit("--config", first / "config.yaml", data=False)
    assert first != second
    assert_identical(saved_weights(first), saved_weights(second))


def test_changing_the_learner_drops_the_old_ones_settings(fit):
    common = ["--config=configs/walker_me.yaml", "--trainer.max_steps=1"]
    _, changed = fit(*common, "--model=EDAC", "--model.hidden_size=8")
    _, same = fit(*common, "--model=UB", "--model.hidden_size=8")
    assert changed["model"]["class_path"] == "EDAC"
    assert [config["model"]["init_args"]["critic_diversity_weight"] for config in (changed, same)] == [1, 5]


def test_interpolation_sees_the_command_line(fit):
    Path("mine.yaml").write_text(
        "model: {hidden_size: 8, learning_rate: 1e-3}\n"
        "trainer: {max_steps: 9, log_every_n_steps: '${trainer.max_steps}'}"
    )
    _, config = fit("--config=mine.yaml", "--trainer.max_steps=2")
    assert (config["trainer"]["log_every_n_steps"], config["model"]["init_args"]["learning_rate"]) == (2, 1e-3)


def test_resuming_keeps_the_runs_settings_unless_they_are_given(fit, run):
    _, config = fit(
        f"--ckpt_path={run}",
        "--trainer.max_steps=61",
        "--model.gamma=0.5",
        "--trainer.default_root_dir=new",
        data=False,
    )
    assert [config["model"]["init_args"][key] for key in ("gamma", "hidden_size", "learning_rate")] == [0.5, 16, 3e-3]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--model.num_agents=0"], "num_agents is 0"),
        (["--model.num_agents=many"], "num_agents"),
        (["--model.num_agent=3"], "num_agent"),
        (["--model.gamma=1.5"], "between 0 and 1"),
        (["--model.num_critics=1"], "num_critics ≥ 2"),
        (["--model=PPO"], "no learner 'PPO'. Choose from UB"),
        (["--config=nothing.yaml"], "These ship with lit_qd"),
        (["--data.sources=[nothing.h5]"], "nothing.h5 does not exist"),
        (["--data.sources=[]"], "No dataset is named"),
        (["--data.env=Pendulum-v1"], "to 100, but Pendulum-v1 has 3 observations"),
        (["--data.env=Nothing-v0"], "Cannot make the environment 'Nothing-v0'"),
        (["--data.batch_size=0"], "batch_size is 0"),
        (["--trainer.precision=16-mixed"], "bf16-mixed"),
        (["--trainer.max_steps=0"], "max_steps is 0"),
        (["--trainer.devices=0", "--trainer.accelerator=cpu"], "devices"),
        (["--trainer.strategy=fast"], "strategy"),
        (["--trainer.gradient_clip_val=1"], "gradient_clip_val"),
        (["--trainer.max_epochs=-3"], "max_epochs"),
        (["--trainer.enable_checkpointing=false"], "keeps its final weights"),
        (["--trainer.min_steps=5"], "min_steps"),
        (["--trainer.max_steps=${trainer.nothing}"], "nothing"),
        (["--ckpt_path=last"], "last does not exist"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_mistakes_get_one_line_before_training(args, message, refusal, slider_file):
    assert message in refusal("fit", f"--data.sources={slider_file}", "--trainer.max_steps=1", *args)


def test_discrete_actions_are_refused(refusal):
    assert "needs continuous actions" in refusal("fit", "--model=SAC", "--data.env=CartPole-v1")


def test_dataset_info(cli, slider_file):
    info = json.loads(cli("dataset", "info", slider_file, "--json"))
    assert (info["steps"], info["episodes"], info["truncated_episodes"], info["obs_size"]) == (4000, 200, 200, 2)
    assert f"{info['mean_return']:.5g} ±" in cli("dataset", "info", slider_file)


def test_help_does_not_import_torch():
    code = "import sys, lit_qd.cli.main as cli; cli.build_parser().format_help(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_run_in_a_process_of_its_own_prints_no_warning(slider_file):
    process = start("fit", f"--data.sources={slider_file}", "--model.hidden_size=4", "--trainer.max_steps=2")
    said = process.communicate()[1]
    said = said.replace("Warning: Too little data", "")  # That one is about the logs, and is meant.
    assert process.returncode == 0 and "Run folder" in said and "Warning" not in said and ".py:" not in said


def test_progress_shows_the_rate_and_the_time_left(slider_file, capsys):
    main(["fit", f"--data.sources={slider_file}", "--model.hidden_size=4", "--trainer.max_steps=20"])
    assert re.search(r"100% 20/20 \[ *[\d.]+ updates/s, 00:00 left\]", capsys.readouterr().err)


def test_a_long_run_says_so_once_and_names_the_quicker_learner(slider_file, capsys, monkeypatch):
    monkeypatch.setattr("lit_qd.training.callbacks.progress.TIMED_SECONDS", 0)
    options = ["fit", f"--data.sources={slider_file}", "--model.hidden_size=4", "--trainer.max_steps=20"]
    main(options)
    assert "hours" not in capsys.readouterr().err
    monkeypatch.setattr("lit_qd.training.callbacks.progress.LONG_SECONDS", 0)
    main(options)
    assert len(re.findall(r"takes about \d+ hours\. --model=WarmStartUB", capsys.readouterr().err)) == 1
    monkeypatch.setattr(tqdm, "__init__", functools.partialmethod(tqdm.__init__, disable=True))  # As TQDM_DISABLE does.
    main(options)
    assert "hours" not in capsys.readouterr().err
