"""dm_control's Walker and Quadruped, in which one log of physics states serves every task."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from lit_qd.envs.physics import simulator, state_parts
from lit_qd.envs.task import Task


@dataclass(frozen=True)
class Domain:
    """`obs_parts` are in dm_control's own order, which is not the sorted one that we join them in."""

    name: str
    tasks: tuple[str, ...]
    obs_parts: dict[str, int]
    action_low: list[float]
    action_high: list[float]
    physics_size: int

    @property
    def ids(self) -> list[str]:
        return [f"dm_control/{self.name}-{task}-v0" for task in self.tasks]


DOMAINS = [
    Domain(
        "walker", ("stand", "walk", "run"), {"orientations": 14, "height": 1, "velocity": 9}, [-1.0] * 6, [1.0] * 6, 18
    ),
    Domain(
        "quadruped",
        ("walk", "run"),
        {"egocentric_state": 44, "torso_velocity": 3, "torso_upright": 1, "imu": 6, "force_torque": 24},
        [-1.0, -1.0, -0.8] * 4,
        [1.0, 1.1, 0.8] * 4,
        57,
    ),
]


def is_control(task: Task | None) -> bool:
    """Whether the task is any of dm_control's."""
    return task is not None and task.name.startswith("dm_control/")


def domain_of(task: Task | None) -> Domain | None:
    return next((domain for domain in DOMAINS if task and task.name in domain.ids), None)


def rewards(task: Task, physics: np.ndarray) -> np.ndarray:
    """[T]: what `task` pays for arriving in each of the physics states [T, P]."""
    with task.make() as env:
        env.reset(seed=0)
        inner: Any = env.unwrapped
        found = simulator(env)
        assert found is not None
        views, reward_of, simulation = state_parts(found[1]), inner.task.get_reward, inner.physics
        columns = np.split(physics, np.cumsum([len(view) for view in views[:-1]]), 1)
        paid = np.empty(len(physics))
        for row, state in enumerate(zip(*columns)):
            views[0][:], views[1][:], views[2][:] = state
            mujoco.mj_step1(*found)  # What dm_control itself does last in a step. These rewards need no forces.
            paid[row] = reward_of(simulation)
    return paid
