"""Commands replace their own earlier files and those that the user names, and no others."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import lit_qd
from lit_qd.errors import InputError
from lit_qd.outputs import SIGNATURE
from lit_qd.runs.video import gif, mp4
from tests.helpers import ROOT

COMMANDS = {
    "report": (lambda _: lit_qd.report("kept/run", episodes=0), ["kept/run/report.html"]),
    "comparison": (lambda _: lit_qd.report("kept"), ["kept/report.html", "kept/report.md", "kept/report.csv"]),
    "named comparison": (lambda _: lit_qd.report("kept", "ok.html"), ["ok.md", "ok.csv"]),
    "render": (lambda _: lit_qd.render("kept/run", size=64), ["kept/run/rollouts.mp4", "kept/run/rollouts-strip.png"]),
    "named render": (lambda _: lit_qd.render("kept/run", "a.gif", size=16), ["a-strip.png"]),
    "export": (lambda _: lit_qd.export("kept/run", "out", "torch"), ["out/agent_1.pt2", "out/policy.json"]),
    "coverage": (lambda logs: lit_qd.coverage(logs, "out"), ["out/entropy.png", "out/embedding.png"]),
}


@pytest.fixture(autouse=True)
def kept(run, isolated, monkeypatch):
    shutil.copytree(run, "kept/run")
    monkeypatch.setattr("lit_qd.runs.report.html._svg", lambda figure: "")
    monkeypatch.setattr("lit_qd.runs.report.maps.find_spec", lambda name: None)
    monkeypatch.setattr("lit_qd.runs.coverage.SAMPLE_SIZE", 100)


def unsigned(video):
    return video.replace(SIGNATURE.encode(), b" " * len(SIGNATURE))


def write_users(path):
    """A valid file of that kind."""
    if path.suffix == ".png":
        figure = Figure()
        figure.text(0, 0.95, "agent 0")
        figure.savefig(path)
    elif path.suffix == ".mp4":
        noise = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
        path.write_bytes(unsigned(mp4(map(Image.fromarray, noise), 10)))
    else:
        path.write_text("table,runs,reward\n1,2,3\n")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_runs_again_but_leaves_a_users_file_alone(name, slider_file):
    command, written = COMMANDS[name]
    command(slider_file)
    first = [Path(path).stat().st_ino for path in written]
    command(slider_file)
    for path, before in zip(map(Path, written), first):
        assert path.stat().st_ino != before
        own = path.read_bytes()
        write_users(path)
        files = everything()
        with pytest.raises(InputError, match=f"{path.name} would be replaced|holds other policies"):
            command(slider_file)
        assert everything() == files
        path.write_bytes(own)


def test_a_file_that_the_user_names_is_replaced():
    for path in (page := Path("ok.html"), video := Path("ok.gif")):
        path.write_text("mine")
    lit_qd.report("kept", page)
    lit_qd.render("kept/run", video, size=32)
    assert b"1 runs compared" in page.read_bytes() and video.read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("sealed", [True, False])
def test_a_table_with_the_users_notes_is_theirs(sealed, cli, refusal):
    """Release 0.3.0 wrote no seal."""
    path = lit_qd.report("kept").with_suffix(".md")
    text = path.read_text() if sealed else path.read_text().rpartition("\n<!--")[0]
    path.write_text(f"{text}\nUse agent 2.\n")
    assert "report.md would be replaced" in refusal("report", "kept")
    path.write_text(text)
    cli("report", *Path("kept").iterdir())
    assert "Written by lit_qd" in path.read_text()


def test_exports_and_plots_without_hashes_and_signatures_are_known(slider_file):
    """As release 0.3.0 wrote them."""
    description = Path(lit_qd.export("kept/run", "out", "torch")["description"])
    stored = json.loads(description.read_text())
    del stored["files_sha256"]
    description.write_text(json.dumps(stored))
    Figure((7, 3.6)).savefig("out/entropy.png", dpi=130)
    lit_qd.export("kept/run", "out", "torch")
    lit_qd.coverage(slider_file, "out")
    assert "files_sha256" in description.read_text() and b"lit_qd" in Path("out/entropy.png").read_bytes()


@pytest.mark.parametrize("size", [64, 300])
def test_footage_without_a_signature_is_known(size):
    video, strip = map(Path, lit_qd.render("kept/run", steps=3, size=size).values())
    video.write_bytes(unsigned(video.read_bytes()))
    Image.fromarray(np.array(Image.open(strip))).save(strip)
    lit_qd.render("kept/run", steps=3, size=32)
    assert all(SIGNATURE.encode() in path.read_bytes() for path in (video, strip))


def test_the_frontier_tool_refuses_before_it_trains():
    Path("frontier.png").write_text("mine")
    ended = subprocess.run([sys.executable, ROOT / "tools/frontier.py", "--root=.", "--sources=none"], stderr=-1)
    assert b"frontier.png would be replaced" in ended.stderr and Path("frontier.png").read_text() == "mine"


FULL_DISK = """
import resource, sys
from lit_qd.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
for command in (
    ["dataset", "convert", sys.argv[1], "-o", "out/a"],
    ["dataset", "record", "random", "--env=Pendulum-v1", "--steps=400", "-o", "out/b"],
    ["export", "kept/run", "--format=torch", "-o", "out"],
):
    try:
        main(command)
    except SystemExit as stop:
        print(stop.code)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_is_an_error_that_leaves_nothing_behind(slider_file):
    ended = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, slider_file], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.split()) == (0, ["1"] * 3)
    assert ended.stderr.count("lit-qd: error: Cannot write out/") == 3 and not list(Path("out").iterdir())


@pytest.mark.parametrize("encode", [gif, mp4])
def test_a_video_that_the_encoder_could_not_finish_is_an_error(encode):
    resource = pytest.importorskip("resource")
    noise = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def frames():  # The encoder starts after the first frame, and inherits the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        yield Image.fromarray(noise[0])
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        yield from map(Image.fromarray, noise[1:])

    with pytest.raises(OSError, match="Cannot encode the video"):
        encode(frames(), 10)
