import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lit_qd
from lit_qd.envs.catalog import LARGE_MAZE
from tests.helpers import ROOT, tiny, tiny_data, train


def sections(page):
    return set(re.findall(r'<figure id="(\w+)"', page.read_text()))


def test_seeds_are_pooled_and_missing_controls_are_named(slider_file, tmp_path, cli):
    def fit(name, seed=0, **settings):
        learner = tiny(name, **settings)
        return train(learner, tiny_data(learner, slider_file), tmp_path / "runs", 3, seed)

    returns = [fit("UB", seed).results["mean_return"] for seed in range(3)]
    runs = [fit("CLUE").run_dir, fit("UB", uniqueness_weight=0).run_dir]
    page = Path(json.loads(cli("report", "runs", "--json"))["report"])
    rows = {row["method"]: row for row in csv.DictReader(page.with_suffix(".csv").read_text().splitlines())}
    assert {name: row["runs"] for name, row in rows.items()} == {
        "UB uniqueness_weight=1.0": "3",
        "UB uniqueness_weight=0": "1",
        "CLUE": "1",
    }
    pooled = [float(rows["UB uniqueness_weight=1.0"][key]) for key in ("mean_return", "mean_return_std")]
    assert pooled == pytest.approx([np.mean(returns), np.std(returns, ddof=1)])
    for text in (page.read_text(), page.with_suffix(".md").read_text()):
        assert "{:.1f} ± {:.1f}".format(*pooled) in text and "reconstruction" in text
        assert "control offset clones is missing" in text and "λ = 0 is missing" not in text
    assert sections(page) == {"trade_off", "bandwidth", "actions"}
    runs.append(fit("OffsetClones").run_dir)
    assert "is missing" not in lit_qd.report(runs, "three.html").read_text()


def test_labels_stay_text(run, tmp_path):
    for index, label in enumerate(["<img src=x onerror=alert(1)>", "=1+1|$\\bad$"]):
        shutil.copytree(run, tmp_path / f"study/grid/{index}/run")
        Path(f"study/grid/{index}/cell.json").write_text(json.dumps({"grid": "g", "labels": {"method": label}}))
    page = lit_qd.report("study")
    assert "<img src=x" not in page.read_text() and r"\<img src=x" in page.with_suffix(".md").read_text()
    assert ",'=1+1|" in page.with_suffix(".csv").read_text()


@pytest.fixture(scope="module")
def explorers(tmp_path_factory):
    root, learners = tmp_path_factory.mktemp("runs"), [tiny("Explorer", reward=x) for x in ("rnd", "random")]
    data = [tiny_data(learner, None, env=LARGE_MAZE, eval_episodes=0) for learner in learners]
    return [train(*pair, root, 60, val_check_interval=30).run_dir for pair in zip(learners, data)]


def test_explorers_get_pictures_of_coverage(explorers, monkeypatch):
    monkeypatch.setattr("lit_qd.runs.report.maps.find_spec", lambda name: None)
    assert sections(lit_qd.report(explorers[0], "one.html", episodes=0)) == {
        "occupancy",
        "embedding",
        "entropy",
        "training",
    }
    assert sections(lit_qd.report(explorers, "both.html")) == {"occupancy0", "embedding0", "entropy0"}
    measured = lit_qd.coverage(explorers[0], labels=["a"])["datasets"]["a"]
    stored = json.loads((explorers[0] / "results.json").read_text())
    assert measured["coverage_entropy"] == pytest.approx(stored["coverage_entropy"]) and len(measured["curve"]) == 10


def test_the_coverage_tool_draws_phate_panels(explorers):
    command = [sys.executable, ROOT / "tools/plot_coverage.py", *explorers, "--labels", "RND", "random"]
    printed = subprocess.check_output(command, text=True)
    assert printed.startswith("RND: entropy") and "cells" in printed
    assert {path.name for path in Path("coverage").iterdir()} == {"embedding.png", "entropy.png", "occupancy.png"}
