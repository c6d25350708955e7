"""The MuJoCo simulation behind an environment, whichever library wraps it."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np


def simulator(env: gym.Env) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
    inner: Any = env.unwrapped
    owner = getattr(inner, "physics", None) or getattr(inner, "ant_env", inner)
    model, data = (getattr(part, "ptr", part) for part in (getattr(owner, name, None) for name in ("model", "data")))
    return (model, data) if isinstance(data, mujoco.MjData) else None


def step_seconds(env: gym.Env) -> float:
    """The simulated time that one action lasts."""
    inner: Any = env.unwrapped
    return getattr(inner, "point_env", getattr(inner, "ant_env", inner)).dt


def state_parts(data: mujoco.MjData) -> list[np.ndarray]:
    """Live views of the positions, velocities and activations, which joined are the physics state."""
    return [data.qpos, data.qvel, data.act]
