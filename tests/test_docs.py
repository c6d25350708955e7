"""The manual's commands, with training and estimation cut short."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lit_qd
from lit_qd.cli.configs import prepare
from lit_qd.cli.fit import parse
from lit_qd.cli.main import build_parser
from lit_qd.runs.estimates import estimate_returns
from lit_qd.training.learner import Learner
from tests.helpers import ROOT, SLIDER, flat_arrays, slider_episodes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text):
    return re.findall(r"```(\w+)\n(.*?)```", text.replace("\\\n", ""), re.DOTALL)


def follow(text, cli, names, *options):
    """Run a page's blocks in order. YAML is saved under the name that the text gives it, and a script's output kept."""
    for language, block in blocks(text):
        if language == "yaml":
            Path(re.search(r"as\s+`(\w+\.yaml)`", text)[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        for line in block.splitlines() if language == "sh" else []:
            words = shlex.split(line, comments=True)
            program, *args = (str(x) for word in words for x in (sorted(Path().glob(word)) if "*" in word else [word]))
            if program == "python":
                names["printed"] = subprocess.check_output([sys.executable, ROOT / args[0], *args[1:]], text=True)
            else:
                cli(*args, *(options if args[0] == "fit" else []))


def test_the_tutorial_beats_the_logged_controller_within_its_limits(cli):
    text = (ROOT / "docs/own_logs.md").read_text().partition("## The same from arrays")[0]
    smaller = "--model.hidden_size=64", "--model.num_agents=3", "--data.batch_size=1024"
    follow(text, cli, names := {}, *smaller, "--trainer.compile=false")
    assert 15 <= names["command"]["valve"] <= 45
    assert "next_valve" in json.loads(Path("policies/policy.json").read_text())["outputs"]
    assert "breaks temp" in (names["run"] / "report.html").read_text()
    pid, *agents = np.array([line.split()[-6:] for line in names["printed"].splitlines()[1:]], float)
    returns, energy, _, _, too_hot, largest_move = np.transpose(agents)
    assert round(pid[0]) == -398 and returns[0] > -326  # The PID earns that when it is retuned in the true equations.
    assert returns.min() > -438 and too_hot.max() < 0.5 and largest_move.max() <= 15  # The logs earn −438.
    assert np.ptp(energy) > 1
    estimates = json.loads((names["run"] / "evaluation.json").read_text())["estimates"]
    np.testing.assert_allclose(estimates, returns, rtol=0.2)


def test_the_tutorial_from_arrays(cli, monkeypatch):
    monkeypatch.setattr("lit_qd.training.length.total_updates", lambda *_: 5)
    monkeypatch.setattr("lit_qd.runs.assessment.estimate_returns", lambda *args: estimate_returns(*args[:2], 100))
    arrays = flat_arrays(slider_episodes(30))
    names = dict(zip(("obs", "actions", "rewards"), arrays.values()), ended=arrays["timeouts"], lit_qd=lit_qd)
    follow((ROOT / "docs/own_logs.md").read_text().partition("## The same from arrays")[2], cli, names)
    assert len(names["results"]["estimates"]) == names["population"].num_agents == 5
    assert 'id="estimates"' in lit_qd.report(names["trainer"].run_dir, data=names["dataset"]).read_text()


def test_exploring_and_then_growing_a_population(cli):
    text = (ROOT / "docs/exploration.md").read_text().partition("## From explored data to a population")[2]
    follow(text.partition("\n## ")[0], cli, {}, "--trainer.max_steps=3", "--report=false")
    (results,) = Path("grown").glob("*/results.json")
    assert json.loads(results.read_text())["num_agents"] > 1


def test_the_example_learner_learns(cli, slider_file):
    names = {"source": slider_file, "__name__": "mine"}
    follow((ROOT / "docs/architecture.md").read_text(), cli, names)
    results = lit_qd.evaluate(names["trainer"].run_dir, env=SLIDER)
    assert results["mean_return"] > results["data"]["statistics"]["mean_return"]  # It lacks the logs' noise.


def test_the_example_under_lightnings_trainer(cli, slider_file):
    names = {"source": slider_file, "env": SLIDER}
    follow((ROOT / "docs/lightning.md").read_text(), cli, names)
    assert names["measures"][0]["eval/worst_return"] == pytest.approx(names["best"].best_model_score.item())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    text = page.read_text()
    for line in (line for language, block in blocks(text) if language == "sh" for line in block.splitlines()):
        program, *args = shlex.split(line, comments=True) or [""]
        if program != "lit-qd" or re.search(r"help|ckpt_path|\$|room", line):
            continue
        if args[0] == "fit":
            assert isinstance(parse(prepare(args[1:])).model, Learner)
        else:
            assert callable(build_parser().parse_args(args).call)
    for target, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles], anchor
