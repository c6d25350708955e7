"""Assembling the page."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import jinja2
import yaml
from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.writer import FileWriter

from lit_qd.errors import InputError
from lit_qd.evaluation.rollouts import scales
from lit_qd.evaluation.table import agent_table
from lit_qd.files import write_text
from lit_qd.runs.evaluation import Assessment, assess
from lit_qd.runs.frames import film
from lit_qd.runs.load import Run, load_run
from lit_qd.runs.report import figures
from lit_qd.runs.video import gif

ANIMATION_STEPS, ANIMATION_SIZE = 600, 192


def report(run: str | Path, output: str | Path | None = None, episodes: int = 10, env: str | None = None) -> Path:
    """Evaluate a run afresh, write one HTML page that needs no other file, and return its path.

    Where the environment can be drawn, the page has an animation, which also goes to the run's TensorBoard log.

    Args:
        run: A run folder or a checkpoint.
        output: The page; by default `report.html` in the run's folder.
        episodes: Deterministic episodes for each agent.
        env: A Gymnasium id, to replace the run's.
    """
    loaded = load_run(run)
    path = Path(output).expanduser() if output else loaded.folder.path / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so end {path} in .html.")
    assessment = assess(loaded, episodes, env=env)
    animation, obstacle = None, None
    if task := assessment.profile.task:
        try:
            footage = film(loaded.population, task, ANIMATION_STEPS, ANIMATION_SIZE, seed=0)
            animation = gif(footage.side_by_side(), footage.fps)
        except InputError as error:
            obstacle = str(error)
    results_file = loaded.folder.results
    template = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    page = template.get_template("page.html").render(
        name=loaded.folder.path.name,
        status=json.loads(results_file.read_bytes()).get("status") if results_file.exists() else None,
        results=assessment.results,
        profile=assessment.profile,
        config=loaded.config,
        config_text=yaml.safe_dump(loaded.config, sort_keys=False),
        table=agent_table(assessment.results),
        plots={name: _svg(figure) for name, figure in _plots(loaded, assessment).items()},
        animation=animation and _address("image/gif", animation),
        obstacle=obstacle,
    )
    write_text(path, page)
    if animation and any(loaded.folder.path.glob("events.out.tfevents.*")):
        _log_animation(loaded, animation)
    return path


def _plots(run: Run, assessment: Assessment) -> dict[str, Figure]:
    results, profile, played = assessment
    data_return = profile.statistics.mean_return if profile.statistics else None
    plots = {}
    if played:
        plots["returns"] = figures.returns(results, data_return)
        plots["gaits"] = figures.gaits(played, scales(played, profile)[0].numpy())
        earlier: list[dict[str, Any]] = [
            entry
            for entry in run.journal.get("evaluations", [])
            if "returns" in entry and entry["updates"] < run.updates
        ]
        if earlier:
            plots["evaluation"] = figures.evaluation_curves([*earlier, results], data_return)
    if "mean_states" in results:
        plots["distances"] = figures.pairwise_distances(results["mean_states"])
    if "action_distance_quantiles" in results:
        plots["actions"] = figures.action_distances(results["action_distance_quantiles"])
    if history := run.journal.get("training"):
        plots["training"] = figures.training_curves(history)
    return plots


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return _address("image/svg+xml", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _log_animation(run: Run, animation: bytes) -> None:
    """TensorBoard plays a GIF stored as an image. `add_video` would need a version of moviepy that is out of date."""
    image = Summary.Image(encoded_image_string=animation, colorspace=3)
    # TensorBoard reads a folder's event files in order of name and never goes back, so this gets its own.
    writer = FileWriter(str(run.folder.path / "animation"))
    writer.add_summary(Summary(value=[Summary.Value(tag="agents", image=image)]), run.updates)
    writer.close()
