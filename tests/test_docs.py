"""The manual's commands, with training and estimation cut short."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import lit_qd
from lit_qd.cli.configs import prepare
from lit_qd.cli.fit import parse
from lit_qd.cli.main import build_parser
from lit_qd.evaluation.off_policy.returns import estimate_returns
from lit_qd.training.learner import Learner
from tests.helpers import ROOT, SLIDER, flat_arrays, slider_episodes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text):
    return re.findall(r"```(\w+)\n(.*?)```", text.replace("\\\n", ""), re.DOTALL)


def follow(text, cli, names, *options):
    """Run a page's blocks in order. YAML is saved under the name that the text gives it."""
    for language, block in blocks(text):
        if language == "yaml":
            Path(re.search(r"as\s+`(\w+\.yaml)`", text)[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        for line in block.splitlines() if language == "sh" else []:
            words = shlex.split(line, comments=True)
            program, *args = (str(x) for word in words for x in (sorted(Path().glob(word)) if "*" in word else [word]))
            if program == "python":
                subprocess.run([sys.executable, ROOT / args[0], *args[1:]], check=True)
            else:
                cli(*args, *(options if args[0] == "fit" else []))


def test_the_tutorial(cli, monkeypatch):
    monkeypatch.setattr("lit_qd.training.length.total_updates", lambda *_: 5)
    monkeypatch.setattr("lit_qd.runs.evaluation.estimate_returns", lambda *args: estimate_returns(*args[:3], 20))
    arrays = flat_arrays(slider_episodes(30))
    names = dict(zip(("obs", "actions", "rewards"), arrays.values()), ended=arrays["timeouts"])
    follow((ROOT / "docs/own_logs.md").read_text(), cli, names)
    assert 0 <= names["valve"] <= 100 and 0 <= names["heater"] <= 30 and len(names["results"]["estimates"]) == 5
    assert json.loads(Path("policies/policy.json").read_text())["outputs"]["action"]["names"] == [
        "Valve %",
        "Heater kW",
    ]
    assert 'id="estimates"' in next(Path("tank").glob("*/report.html")).read_text()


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
        if program != "lit-qd" or re.search(r"help|ckpt_path|\$|tank", line):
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
