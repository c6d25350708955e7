"""The page about one run."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.writer import FileWriter

from lit_qd.envs.given import Environment
from lit_qd.envs.joints import reading_names
from lit_qd.envs.planes import plane_of
from lit_qd.errors import InputError
from lit_qd.evaluation.differences import descriptions
from lit_qd.evaluation.recommendation import has_estimates, recommendation
from lit_qd.evaluation.rollouts import scales
from lit_qd.evaluation.table import advice, agent_table, check_verdicts, logged_return, repertoire_summary, verdicts
from lit_qd.folder import RunFolder
from lit_qd.functional.diversity import distances, most_spread
from lit_qd.hardware import Accelerator
from lit_qd.outputs import Outputs, named_by_user
from lit_qd.runs.assessment import Assessment, Logs, assess
from lit_qd.runs.frames import film
from lit_qd.runs.load import Run, load_run
from lit_qd.runs.report import figures, maps
from lit_qd.runs.report.comparison import compare
from lit_qd.runs.report.heatmap import heatmap
from lit_qd.runs.report.html import address, fill, is_page, page_path
from lit_qd.runs.subject import Subject
from lit_qd.runs.video import gif
from lit_qd.sources import load_dataset

ANIMATION_STEPS, ANIMATION_SIZE = 600, 192
MOST_SHOWN = 10  # Agents in the animation and the gaits.


def report(
    run: str | Path | Sequence[str | Path],
    output: str | Path | None = None,
    episodes: int | None = None,
    env: Environment | None = None,
    data: Logs | None = None,
    accelerator: Accelerator = "auto",
) -> Path:
    """Write one HTML page that needs no other file, and return its path.

    One run is evaluated afresh, with an animation that also goes to its TensorBoard log. Several runs are compared by
    their stored results, and the table is also written beside the page as Markdown and CSV.

    Args:
        run: A run folder or a checkpoint; or a list of them, or a folder of runs such as a study's.
        output: The page; by default `report.html` in the run's folder, or in the one that holds the runs.
        episodes: For each agent of a single run; 10 by default, and 0 plays none.
        env: For a single run: a Gymnasium id, an environment, or a class or function that makes one.
        data: A single run's logs, if they have moved or came from arrays.
        accelerator: Where a model of a single run's logs is fitted, for its estimates.
    """
    runs = [run] if isinstance(run, str) or not isinstance(run, Iterable) else list(run)
    if not (runs and all(isinstance(each, str | os.PathLike) for each in runs)):
        raise InputError("A report is about saved runs; give a run folder or a checkpoint, or several.")
    folder = RunFolder(Path(runs[0]).expanduser())
    if len(runs) > 1 or (folder.path.is_dir() and not (folder.checkpoint.exists() or folder.config.exists())):
        if episodes or env or data is not None:
            raise InputError("A comparison uses each run's stored evaluation; leave out --episodes, --env and --data.")
        return compare(runs, output)

    loaded = load_run(runs[0])
    path = page_path(output, loaded.folder.path)
    outputs = Outputs({path: named_by_user if output else is_page})
    subject = Subject(loaded.population, loaded.profile, loaded)
    stored, episodes = loaded.stored_results(), 10 if episodes is None else episodes
    (assessment,) = assess([subject], episodes, env=env, data=data, accelerator=accelerator)
    animation, obstacle = None, None
    if (task := assessment.profile.task) and assessment.played:
        try:
            footage = film(loaded.population, task, ANIMATION_STEPS, ANIMATION_SIZE, 0, _shown(assessment))
            animation = gif(footage.side_by_side(), footage.fps)
        except InputError as error:
            obstacle = str(error)
    # Only training can measure these, as only it has the replay buffer, the descriptors' functions and the models.
    kept = "steps", "coverage", "descriptor", "check", "residual"
    results = {key: x for key, x in stored.items() if key.startswith(kept)}
    results = assessment.results | results
    results |= recommendation(results)
    page = fill(
        "run.html",
        _plots(loaded, assessment) | _maps(loaded, assessment),
        name=loaded.folder.path.name,
        status=loaded.folder.status(),
        results=results,
        profile=assessment.profile,
        data_return=logged_return(results),
        config=loaded.config,
        config_text=yaml.safe_dump(loaded.config, sort_keys=False),
        table=agent_table(results),
        descriptions=descriptions(results),
        verdicts=repertoire_summary(results) + check_verdicts(results) + verdicts(results) + advice(results),
        animation=animation and address("image/gif", animation),
        obstacle=obstacle,
    )
    outputs.write({path: page})
    if animation and any(loaded.folder.path.glob("events.out.tfevents.*")):
        _log_animation(loaded, animation)
    return path


def _shown(assessment: Assessment) -> list[int]:
    """The agents that lie furthest apart, where there are too many to show."""
    results, count = assessment.results, len(assessment.played)
    states = torch.tensor(results["mean_states"]) if "mean_states" in results else torch.eye(count)
    return most_spread(states, MOST_SHOWN, math.inf).tolist()


def _plots(run: Run, assessment: Assessment) -> dict[str, Figure]:
    results, profile, played = assessment
    data_return = logged_return(results)
    plots = {"repertoire": heatmap(results)} if "repertoire" in results else {}
    if played:
        plots["returns"] = figures.returns(results, data_return)
        if not profile.spaces.pixels:
            names = reading_names(profile.spaces, profile.task)
            plots["gaits"] = figures.gaits(
                {m: played[m] for m in _shown(assessment)}, scales(played, profile)[0].numpy(), names
            )
        earlier: list[dict[str, Any]] = [
            entry
            for entry in run.journal.get("evaluations", [])
            if len(entry.get("returns", ())) == len(played) and entry["updates"] < run.updates
        ]
        if earlier:
            plots["evaluation"] = figures.evaluation_curves([*earlier, results], data_return)
    if has_estimates(results):
        plots["estimates"] = figures.estimates(results)
    if "mean_states" in results:
        plots["distances"] = figures.pairwise_distances(distances(torch.tensor(results["mean_states"])).numpy())
    elif "disagreements" in results:
        plots["disagreements"] = figures.pairwise_distances(np.array(results["disagreements"]))
    if "action_distance_quantiles" in results:
        plots["actions"] = figures.action_distances(results["action_distance_quantiles"])
    if history := run.journal.get("training"):
        plots["training"] = figures.training_curves(history)
    return plots


def _maps(run: Run, assessment: Assessment) -> dict[str, Figure]:
    plane, plots = plane_of(assessment.profile.task), {}
    if curve := maps.growth(run.journal.get("evaluations", [])):
        name = run.config["model"]["init_args"].get("reward", "explorer")
        visited = load_dataset(run.folder.path if run.folder.dataset.exists() else run.checkpoint).obs.numpy()
        plots = maps.coverage({name: [curve]}, {name: visited}, plane)
    elif plane and plane.walls is not None and assessment.played:
        descriptors = run.config.get("model", {}).get("init_args", {}).get("descriptors") or []
        drawn = [each for each in descriptors if "path" in each and each.get("position", [0, 1]) == [0, 1]]
        plots["routes"] = maps.routes(assessment.played, plane, [(x["agent"], np.array(x["path"])) for x in drawn])
    return plots


def _log_animation(run: Run, animation: bytes) -> None:
    """TensorBoard plays a GIF stored as an image. `add_video` would need a version of moviepy that is out of date."""
    image = Summary.Image(encoded_image_string=animation, colorspace=3)
    # TensorBoard reads a folder's event files in order of name and never goes back, so this gets its own.
    writer = FileWriter(str(run.folder.path / "animation"))
    writer.add_summary(Summary(value=[Summary.Value(tag="agents", image=image)]), run.updates)
    writer.close()
