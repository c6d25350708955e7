"""Any MuJoCo environment with a damaged body or in a changed world: `lit_qd.envs.changed:Changed-v0`."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from lit_qd.envs.physics import simulator
from lit_qd.envs.task import Task
from lit_qd.errors import InputError, require_positive, require_range

CHANGED = f"{__name__}:Changed-v0"
TORSO = 1  # MuJoCo's body 0 is the world.

gym.register("Changed-v0", f"{__name__}:make")


def make(
    body: str,
    motors: Mapping[int, float] | None = None,
    mass: float = 1.0,
    gravity: float = 1.0,
    slope: float = 0.0,
    friction: float = 1.0,
    **kwargs: Any,
) -> gym.Env:
    """Observations, actions and rewards are defined as before. Further arguments are the body's own.

    Args:
        body: The environment's id, such as Walker2d-v5.
        motors: For some motors, counted from 0, the share of their strength that is left.
        mass: A factor on the torso's mass and inertia.
        gravity: A factor on it.
        slope: Degrees uphill along x. Gravity is tilted, so the body's sensors and camera go with the ground.
        friction: A factor on all sliding friction.
    """
    require_positive(mass=mass, friction=friction)
    require_range(0, gravity=gravity)
    require_range(-90, 90, slope=slope)
    env = Task(body, kwargs).make()
    if not (found := simulator(env)):
        raise InputError(f"{body} does not run on MuJoCo, so it has no body to change.")
    model, angle = found[0], math.radians(slope)
    strengths = {int(motor): share for motor, share in motors.items()} if isinstance(motors, Mapping) else {}
    if (motors and not strengths) or not strengths.keys() <= set(range(model.nu)):
        raise InputError(f"motors is {motors}; write it as {{0: 0.5}}, with motors from 0 to {model.nu - 1}.")
    for motor, share in strengths.items():
        require_range(0, strength=share)
        model.actuator_gear[motor] *= share
    model.body_mass[TORSO] *= mass
    model.body_inertia[TORSO] *= mass
    model.opt.gravity[:] = gravity * model.opt.gravity[2] * np.array([math.sin(angle), 0, math.cos(angle)])
    model.geom_friction[:, 0] *= friction  # The floor's too, since a contact takes the larger of two.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env
