import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_qd
from lit_qd.rollouts import builtin
from lit_qd.runs.report.figures import separating_dimensions
from lit_qd.types import Episode
from tests.helpers import tiny, tiny_data, train


def sections(page):
    return set(re.findall(r'<figure id="(\w+)"', page))


def test_the_page_is_complete_and_needs_no_other_file(run, cli):
    copy = Path(shutil.copytree(run, "copy"))
    page = Path(json.loads(cli("report", copy, "--episodes=2", "--json"))["report"]).read_text()
    assert sections(page) == {"animation", "returns", "distances", "actions", "gaits", "evaluation", "training"}
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    for value in json.loads((run / "results.json").read_text())["returns"]:
        assert f"<td>{value:.1f}</td>" in page

    (logged,) = EventAccumulator(str(copy / "animation")).Reload().Images("agents")
    assert logged.step == 60 and Image.open(io.BytesIO(logged.encoded_image_string)).n_frames > 1
    assert base64.b64encode(logged.encoded_image_string).decode() in page


def test_a_run_without_an_environment_has_a_page_and_names_stay_text(slider_file, tmp_path):
    learner, source = tiny("UB"), shutil.copy(slider_file, "<img src=x onerror=alert(1)>.h5")
    page = lit_qd.report(train(learner, tiny_data(learner, source, env=None), tmp_path, 5).run_dir).read_text()
    assert sections(page) == {"actions", "disagreements", "estimates", "training"}
    assert "<img src=x" not in page and "&lt;img src=x" in page


def test_without_gl_the_page_says_why_it_has_no_animation(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    page = lit_qd.report(builtin.POLICIES["litqd/hopper/medium-v0"], "page.html", episodes=1).read_text()
    assert sections(page) == {"returns", "gaits"} and "apt-get install" in page


def test_gaits_are_drawn_in_the_dimensions_that_differ():
    wave = np.sin(np.arange(200.0))
    agents = [np.column_stack([100 * wave, size * wave, wave + size / 10]) for size in (1, 3)]
    played = [[Episode(obs, obs, wave, False)] for obs in agents]
    assert separating_dimensions(played, np.array([100.0, 1, 1])) == [1, 2, 0]


def test_a_cut_results_file_is_mentioned(run):
    Path(shutil.copytree(run, "copy"), "results.json").write_text('{"status": "fini')
    assert "results.json is cut short" in lit_qd.report("copy", episodes=0).read_text()
