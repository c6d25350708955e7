"""Minari datasets. Their metadata can name code to run, so it is read here and never handed to Gymnasium."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
from minari.dataset._storages import get_minari_storage
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space
from PIL import EpsImagePlugin

from lit_qd.datasets.log import Log, log_of_episodes, require_memory
from lit_qd.datasets.writing import FORMAT_VERSION
from lit_qd.envs import catalog
from lit_qd.envs.parts import Parts
from lit_qd.envs.references import References
from lit_qd.envs.spaces import FRAME_SPACE, describe, is_image, to_frame
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.types import Episode

MAIN_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo")


def is_minari(folder: Path) -> bool:
    """Whether this is a dataset's `data` folder. Before Minari 0.5, the metadata lay inside the HDF5 file."""
    return (folder / _METADATA).is_file() or (folder.name == "data" and (folder / MAIN_FILE).is_file())


def read_minari(folder: Path, name: str) -> Log:
    """Read the `data` folder of a dataset from Minari 0.4 or later."""
    metadata = _metadata(folder)
    own = metadata.get("lit_qd", {})
    if own.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{name} was recorded by a later release. Upgrade lit_qd.")
    storage = _storage(folder, metadata)
    spaces = describe(storage.observation_space, storage.action_space, name)
    obs_parts, action_parts = Parts(storage.observation_space, name), Parts(storage.action_space, name)
    steps, count = int(metadata["total_steps"]), int(metadata["total_episodes"])
    # A frame is stored once, in bytes.
    require_memory(name, steps * (spaces.obs_size // 6 if spaces.pixels else 2 * spaces.obs_size + spaces.action_size))
    frames = np.empty((steps + count, *FRAME_SPACE.shape), np.uint8) if spaces.pixels else None
    flags: list[np.ndarray] = []  # [2, T] for each episode.
    unfinished: list[int] = []

    def episodes() -> Iterator[Episode]:
        filled = 0
        for episode in storage.get_episodes(range(count)):
            stored, length = episode["observations"], len(episode["rewards"])
            seen, taken = obs_parts.length(stored), action_parts.length(episode["actions"])
            if {taken, len(episode["terminations"]), len(episode["truncations"])} != {length} or not (
                length <= seen <= length + 1
            ):
                raise InputError(
                    f"Episode {episode['id']} of {name} has {seen} observations, {taken} actions "
                    f"and {length} rewards. Record it again with one of each per step, end flags too, and a final "
                    "observation."
                )
            if not length:
                continue
            obs = np.zeros((seen, 1), np.float32) if spaces.pixels else obs_parts.vectors(stored, seen)
            if seen == length:
                unfinished.append(episode["id"])
                obs = np.concatenate([obs, obs[-1:]])
            for row in range(len(obs)) if frames is not None else ():
                frames[filled], filled = to_frame(stored[min(row, seen - 1)]), filled + 1  # type: ignore[index]
            physics = (episode["infos"] or {}).get("physics")
            flags.append(np.array([episode["terminations"], episode["truncations"]], bool).reshape(2, length))
            physics = physics if isinstance(physics, np.ndarray) and physics.shape[:-1] == (len(obs),) else None
            yield Episode(obs, action_parts.actions(episode["actions"], length), episode["rewards"], False, physics)

    with _without_postscript():
        log = log_of_episodes(name, episodes())
    log.terminated, log.truncated = np.concatenate(flags, 1)
    if unfinished:
        log.notes.append(
            f"{len(unfinished):,} episodes, such as episode {unfinished[0]}, have no final observation; "
            "the one before it stands in."
        )
    log.spaces = replace(spaces, **{key: own["names"][key] for key in ("obs_names", "action_names") if "names" in own})
    if frames is not None and log.ended is not None:
        log.frames = frames[: len(log.ended) + log.ended.sum()]
    log.task = Task(**own["task"]) if own.get("task") else _task(metadata, log.notes)
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    if low is not None and high is not None and high > low:
        origin = own.get("reference_origin", "the Minari dataset's metadata")
        log.references = References(float(low), float(high), origin)
    return log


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
    first = pa.dataset.dataset(folder / "0", format=kind, ignore_prefixes=[".", _METADATA])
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
