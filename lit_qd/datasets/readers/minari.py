"""Minari datasets. Their metadata can name code to run, so it is read here and never handed to Gymnasium."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from minari.dataset._storages import get_minari_storage
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space
from PIL import EpsImagePlugin

from lit_qd.datasets.log import Log, log_of_episodes, require_memory
from lit_qd.datasets.readers.selection import Selection
from lit_qd.datasets.writing import FORMAT_VERSION
from lit_qd.envs import catalog
from lit_qd.envs.parts import Parts
from lit_qd.envs.references import References
from lit_qd.envs.spaces import FRAME_SPACE, describe, is_image, require_match, to_frame
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Episode, Objectives, Spaces

MAIN_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo")


def is_minari(folder: Path) -> bool:
    """Whether this is a dataset's `data` folder. Before Minari 0.5, the metadata lay inside the HDF5 file."""
    if (folder / _METADATA).is_file():  # Other logs may have a file of that name beside them.
        return (folder / MAIN_FILE).is_file() or (folder / "0").is_dir() or len(list(folder.iterdir())) == 1
    return folder.name == "data" and (folder / MAIN_FILE).is_file()


def read_minari(folder: Path, name: str, selection: Selection) -> Log:
    """Read the `data` folder of a dataset from Minari 0.4 or later."""
    metadata = _metadata(folder)
    own = metadata.get("lit_qd", {})
    if own.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{name} was recorded by a later release. Upgrade lit_qd.")
    storage = _storage(folder, metadata)
    spaces = describe(storage.observation_space, storage.action_space, name)
    obs_parts, action_parts = Parts(storage.observation_space, name), Parts(storage.action_space, name)
    notes: list[str] = []
    steps, chosen = int(metadata["total_steps"]), selection.of(range(metadata["total_episodes"]), notes)
    if len(chosen) < metadata["total_episodes"]:
        steps = sum(int(each["total_steps"]) for each in storage.get_episode_metadata(chosen))
    # A frame is stored once, in bytes.
    require_memory(name, steps * (spaces.obs_size // 6 if spaces.pixels else 2 * spaces.obs_size + spaces.action_size))
    frames = np.empty((steps + len(chosen), *FRAME_SPACE.shape), np.uint8) if spaces.pixels else None
    flags: list[np.ndarray] = []  # [2, T] for each episode.
    returns, times, unfinished = [], [], []

    def episodes() -> Iterator[Episode]:
        filled = 0
        for episode in storage.get_episodes(chosen):
            stored, rewards, infos = episode["observations"], episode["rewards"], episode["infos"] or {}
            seen, taken = obs_parts.length(stored), action_parts.length(episode["actions"])
            ends = episode["terminations"], episode["truncations"]
            if {len(rewards), *map(len, ends)} != {taken} or seen - taken not in (0, 1):
                raise InputError(
                    f"Episode {episode['id']} of {name} has {seen} observations, {taken} actions "
                    f"and {len(rewards)} rewards. Record it again with one of each per step, end flags too, and a "
                    "final observation."
                )
            unfinished.extend([episode["id"]] * (seen == taken))
            # Without its outcome a last step is of use only if it is a true ending, after which none is needed.
            if (length := taken if taken and ends[0][-1] else seen - 1) < 1:
                continue
            rows = np.arange(length + 1).clip(max=seen - 1)
            obs = np.zeros((seen, 1), np.float32) if spaces.pixels else obs_parts.vectors(stored, seen)
            for row in rows if frames is not None else ():
                frames[filled], filled = to_frame(stored[row]), filled + 1  # type: ignore[index]
            flags.append(np.array(ends, bool).reshape(2, taken)[:, :length])
            returns.append(np.sum(rewards, dtype=np.float64))
            if own.get("timed"):
                times.append(infos["time"][:length])
            physics = infos.get("physics")
            physics = physics[rows] if isinstance(physics, np.ndarray) and physics.shape[:-1] == (seen,) else None
            action = action_parts.actions(episode["actions"], taken)
            yield Episode(obs[rows], action[:length], rewards[:length], False, physics)

    with _without_postscript():
        log = log_of_episodes(name, episodes())
    log.terminated, log.truncated = np.concatenate(flags, 1)
    log.notes += notes
    if unfinished:
        log.returns = np.array(returns)
        log.notes.append(
            f"The final observation is missing in {len(unfinished):,} episodes, first in number {unfinished[0]}. "
            "The last step is then kept only if it is a true ending."
        )
    log.spaces = replace(spaces, **{key: own["names"][key] for key in ("obs_names", "action_names") if "names" in own})
    if "spaces" in own:
        _restore(log, own, chosen)
    log.times = np.concatenate(times) if times else None
    if frames is not None and log.ended is not None:
        log.frames = frames[: len(log.ended) + log.ended.sum()]
    log.task = Task(**own["task"]) if own.get("task") else _task(metadata, log.notes)
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    if low is not None and high is not None and high > low:
        origin = own.get("reference_origin", "the Minari dataset's metadata")
        log.references = References(float(low), float(high), origin)
    return log


def _restore(log: Log, own: dict[str, Any], chosen: Sequence[int]) -> None:
    """Give back what a converted dataset knew beyond Minari's arrays."""
    assert log.spaces is not None
    spaces = Spaces(**own["spaces"])
    require_match(log.spaces, spaces, log.name, "its description")
    log.spaces, log.objectives, log.history = spaces, Objectives(**own["objectives"]), own["history"]
    if not log.objectives.rewarded:
        log.reward = None
    if own["returns"]:
        log.returns = np.array(own["returns"], np.float64)[chosen]  # What is unknown is stored as null.
        log.ordered = not np.isnan(log.returns).all()
    log.notes += map(str, own["notes"])


def _metadata(folder: Path) -> dict[str, Any]:
    if (folder / _METADATA).is_file():
        return MinariStorage.read_raw_metadata(folder)
    with h5py.File(folder / MAIN_FILE, "r") as file:
        return dict(file.attrs)


def _storage(folder: Path, metadata: dict[str, Any]) -> MinariStorage:
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by running the environment that the file names.
        raise InputError(f"The metadata in {folder} does not state the spaces. Download or record the dataset again.")
    observation_space, action_space = (deserialize_space(metadata[f"{key}_space"]) for key in ("observation", "action"))
    kind = metadata.get("data_format", "hdf5")
    jpeg = is_image(observation_space) and _holds_jpeg(folder, kind)
    return get_minari_storage(kind)(folder, observation_space, action_space, jpeg_encoding=jpeg)


def _holds_jpeg(folder: Path, kind: str) -> bool:
    """Minari stored images raw up to 0.5.2 and as JPEG in 0.5.3, and only later said which in the metadata."""
    if kind == "hdf5":
        with h5py.File(folder / MAIN_FILE, "r") as file:
            return file["episode_0/observations"].ndim < 3
    from pyarrow.dataset import dataset  # It imports pandas, which would slow the start of every command.

    first = dataset(folder / "0", format=kind, ignore_prefixes=[".", _METADATA])
    return pa.types.is_binary(first.schema.field("observations").type)


@contextmanager
def _without_postscript() -> Iterator[None]:
    """Minari lets Pillow guess a stored image's format. PostScript is a program, which Ghostscript would run."""
    before, EpsImagePlugin.gs_binary = getattr(EpsImagePlugin, "gs_binary", None), False
    try:
        yield
    finally:
        EpsImagePlugin.gs_binary = before


def _task(metadata: dict[str, Any], notes: list[str]) -> Task | None:
    """The environment by its id. The entry point in the stored specification is never called."""
    if not (stored := metadata.get("eval_env_spec") or metadata.get("env_spec")):
        return None
    spec = json.loads(stored)
    if wrappers := [
        each["name"] for each in spec.get("additional_wrappers", []) if each["name"] not in _HARMLESS_WRAPPERS
    ]:
        notes.append(
            f"No episodes can be played, since {spec['id']} was wrapped in {', '.join(wrappers)}. "
            "Register the wrapped environment and name it with --data.env."
        )
        return None
    robotics = str(spec.get("entry_point")).startswith("gymnasium_robotics.")
    env = f"gymnasium_robotics:{spec['id']}" if robotics else spec["id"]
    registered = catalog.registered(env)
    defaults = registered.kwargs if registered else {}
    kwargs = {
        key: value
        for key, value in (spec.get("kwargs") or {}).items()
        if key != "render_mode" and (key, value) not in defaults.items()
    }
    limit = spec.get("max_episode_steps")
    return Task(env, kwargs, None if registered and limit == registered.max_episode_steps else limit)
