"""Minari datasets. Their metadata can name code to run, so it is read here and never handed to Gymnasium."""

import json
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from lit_qd.data.log import Log, require_memory
from lit_qd.data.recording import FORMAT_VERSION
from lit_qd.envs.references import References
from lit_qd.envs.spaces import describe, flatten
from lit_qd.envs.task import Task
from lit_qd.errors import InputError

_HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo")


def read_minari(folder: Path, name: str) -> Log:
    """Read the `data` folder of a Minari dataset, of any version."""
    metadata = MinariStorage.read_raw_metadata(folder)
    own = metadata.get("lit_qd", {})
    if own.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{name} was recorded by a later release. Upgrade lit_qd.")
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by running the environment that the file names.
        raise InputError(f"{folder / 'metadata.json'} does not state the spaces. Download or record the dataset again.")
    storage = MinariStorage.read(folder)
    spaces = describe(storage.observation_space, storage.action_space, name)
    require_memory(name, metadata["total_steps"] * (2 * spaces.obs_size + spaces.action_size + 1))

    columns: dict[str, list[np.ndarray]] = {}
    for episode in storage.get_episodes(range(metadata["total_episodes"])):
        steps = len(episode["rewards"])
        obs = flatten(episode["observations"], keep_first_axis=True).astype(np.float32, copy=False)
        if {len(obs) - 1, *(len(episode[key]) for key in ("actions", "terminations", "truncations"))} != {steps}:
            raise InputError(
                f"Episode {episode['id']} of {name} has {len(obs)} observations, {len(episode['actions'])} actions and "
                f"{steps} rewards. Record it again with one of each per step, end flags too, and a final observation."
            )
        fields = {
            "obs": obs[:-1],
            "next_obs": obs[1:],
            "action": episode["actions"],
            "reward": episode["rewards"],
            "terminated": episode["terminations"],
            "truncated": episode["truncations"],
            "ended": np.arange(steps) == steps - 1,
        }
        for field, values in fields.items():
            columns.setdefault(field, []).append(values)
    if not columns:
        raise InputError(f"{name} has no episodes; record some first.")

    log = Log(name, **{field: np.concatenate(parts) for field, parts in columns.items()}, spaces=spaces)  # type: ignore[arg-type]
    log.task = Task(**own["task"]) if own.get("task") else _task(metadata, log.notes)
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    if low is not None and high is not None and high > low:
        origin = own.get("reference_origin", "the Minari dataset's metadata")
        log.references = References(float(low), float(high), origin)
    return log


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
    registered = gym.registry.get(spec["id"])
    defaults = registered.kwargs if registered else {}
    kwargs = {
        key: value
        for key, value in (spec.get("kwargs") or {}).items()
        if key != "render_mode" and (key, value) not in defaults.items()
    }
    limit = spec.get("max_episode_steps")
    return Task(
        "gymnasium_robotics:" * robotics + spec["id"],
        kwargs,
        None if registered and limit == registered.max_episode_steps else limit,
    )
