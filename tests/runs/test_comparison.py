import base64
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


def copy_of(run, folder, labels=None, **changes):
    """The run in `folder`, with other results; and with `labels`, as a cell of a study."""
    folder = Path(shutil.copytree(run, folder))
    (folder / "results.json").write_text(json.dumps(json.loads((run / "results.json").read_text()) | changes))
    if labels:
        folder.with_name("cell.json").write_text(json.dumps({"grid": "g", "labels": labels}))
    return folder


def data_of(run, **source):
    data = json.loads((run / "results.json").read_text())["data"]
    return data | {"sources": [data["sources"][0] | source]}


def table(page, *columns):
    rows = csv.DictReader(page.with_suffix(".csv").read_text().splitlines())
    return [tuple(row[column] for column in columns) for row in rows]


def test_the_datas_name_stays_text(run):
    name = "=cost $5 (50%) vs $10.csv"
    copy_of(run, "runs/a", data=data_of(run, id=f"/logs/{name}"))
    page = lit_qd.report("runs")
    plot = base64.b64decode(re.search(r'base64,([^"]+)', page.read_text())[1]).decode()
    assert name in page.read_text() and name in plot and r"\$5 (50%) vs \$10" in page.with_suffix(".md").read_text()
    assert table(page, "data") == [(f"'{name} on Slider-v0",)]


def test_a_copy_is_no_seed_and_a_continued_run_has_its_own_row(run):
    copy_of(run, "runs/a")
    copy_of(run, "runs/a copy")
    copy_of(run, "runs/b", seed=1)
    for seed, offset in enumerate((1, 1, 2), 2):
        copy_of(run, f"runs/c{seed}", seed=seed, continued_from=[{"seed": seed, "model": {"offset": offset}}])
    page = lit_qd.report("runs")
    assert table(page, "method", "runs") == [("UB", "2"), ("UB continued (1)", "2"), ("UB continued (2)", "1")]
    assert re.search("Left out, as they repeat.*a copy", page.read_text())


def test_a_studys_cells_are_pooled_only_if_they_were_trained_alike(run):
    def cell(seed, grid="g", **changes):
        return copy_of(run, f"study/{grid}/{seed}/run", {"method": grid, "seed": str(seed)}, seed=seed, **changes)

    cell(0)
    cell(1, status="stopped", updates=7)
    cell(2, data=data_of(run, sha256="edited"))
    config = cell(3) / "config.yaml"
    config.write_text(config.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    for seed in range(2):  # Each learns from its own seed's run.
        cell(seed, "h", data=data_of(run, id=f"/moved/study/g/{seed}/run", sha256=str(seed)))
    page = lit_qd.report("study")
    assert table(page, "trained with", "runs") == [
        ("data (1) gamma=0.99", "2"),
        ("data (2) gamma=0.99", "1"),
        ("data (1) gamma=0.5", "1"),
        ("", "2"),
    ]
    assert "2 (1 stopped)" in page.read_text() and "Kept apart" in page.read_text()


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        *((file, lambda text: text[: len(text) // 2]) for file in ("run/results.json", "cell.json")),
        *((file, lambda _: "[]") for file in ("run/results.json", "cell.json", "run/config.yaml")),
        ("run/results.json", lambda text: text.replace('"sources"', '"sourcez"')),
        ("run/results.json", lambda text: json.dumps(json.loads(text) | {"spacing": "wide"})),
        ("run/results.json", lambda text: json.dumps(json.loads(text) | {"mean_states": [1]})),
    ],
)
def test_a_run_with_a_damaged_file_is_named_and_left_out(run, file, damage, monkeypatch):
    monkeypatch.setattr("lit_qd.runs.report.html._svg", lambda figure: "")
    for seed in range(2):
        copy_of(run, f"study/g/{seed}/run", {"seed": str(seed)}, seed=seed)
    path = Path("study/g/1", file)
    path.write_text(damage(path.read_text()))
    page = lit_qd.report("study")
    assert table(page, "runs") == [("1",)] and re.search("Left out: .*study/g/1.*damaged", page.read_text())
    with pytest.raises(lit_qd.InputError, match=f"{path.name}.*damaged"):
        lit_qd.report("study/g/1")
