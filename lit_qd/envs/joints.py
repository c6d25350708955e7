"""Names for the observations of Gymnasium's MuJoCo bodies, which come without any."""

import gymnasium as gym

from lit_qd.envs.task import Task
from lit_qd.types import Spaces

_VELOCITIES = [f"{kind} {axis}" for kind in ("velocity", "angular velocity") for axis in "xyz"]
_QUATERNION = [f"orientation {part}" for part in "wxyz"]
# What a joint has in qpos and in qvel, in the order of MuJoCo's mjtJoint: free, ball, slide and hinge.
_COORDINATES = (
    (["position x", "position y", "height", *_QUATERNION], _VELOCITIES),
    (_QUATERNION, _VELOCITIES[3:]),
    (["position"], ["velocity"]),
    (["angle"], ["angular velocity"]),
)


def reading_names(spaces: Spaces, task: Task | None) -> list[str]:
    """The user's own names; or the joints', where observations begin with their positions and velocities."""
    labels, spec = spaces.obs_labels, task and gym.registry.get(task.id)
    if spaces.obs_names or not (task and spec and str(spec.entry_point).startswith("gymnasium.envs.mujoco")):
        return labels
    with task.make() as env:
        model, sizes = env.unwrapped.model, getattr(env.unwrapped, "observation_structure", {})  # type: ignore[attr-defined]
    skipped = sizes.get("skipped_qpos", 0)
    if (skipped + sizes.get("qpos", 0), sizes.get("qvel")) != (model.nq, model.nv):
        return labels
    joints = [(model.joint(index).name, _COORDINATES[kind]) for index, kind in enumerate(model.jnt_type)]
    names = [f"{joint} {each}" for part in (0, 1) for joint, parts in joints for each in parts[part]][skipped:]
    return names + labels[len(names) :]
