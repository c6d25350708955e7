"""The speed-capped locomotion tasks of DiveOff (Osa and Harada 2024), on which many gaits earn the same return."""

from typing import Any

import gymnasium as gym
import numpy as np

from lit_qd.envs.catalog import SPEED_CAPS

ANT_MOTION, _ANT_SIZE = 27, 111  # Positions and velocities; and with the contact forces of 14 bodies.


class Capped(gym.Wrapper):
    """Pays for forward speed only up to a cap. As in Gym's older tasks, the step that falls still counts as alive."""

    def __init__(self, env: gym.Env, cap: float) -> None:
        super().__init__(env)
        self.cap = cap

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        costs = info["reward_ctrl"] + info.get("reward_contact", 0)
        return obs, min(info["x_velocity"], self.cap) + ("reward_survive" in info) + costs, terminated, truncated, info


def make(body: str, contacts: bool = True, **kwargs: Any) -> gym.Env:
    """`contacts=False` gives Ant contact forces of zero, as mujoco-py did from MuJoCo 2.0 on."""
    if body == "Walker2d":
        kwargs["xml_file"] = "walker2d.xml"  # The older foot friction.
    if body == "Ant":
        kwargs |= {"include_cfrc_ext_in_observation": contacts, "contact_cost_weight": 5e-4 if contacts else 0.0}
    env: gym.Env = Capped(gym.make(f"{body}-v5", disable_env_checker=True, **kwargs).unwrapped, SPEED_CAPS[body])
    if body != "Ant":
        return env

    def widen(obs: np.ndarray) -> np.ndarray:
        """Version 5 leaves out the world's own forces, which are zero."""
        return np.insert(obs, ANT_MOTION, np.zeros(_ANT_SIZE - len(obs)))

    return gym.wrappers.TransformObservation(env, widen, gym.spaces.Box(-np.inf, np.inf, (_ANT_SIZE,), np.float64))
