"""Drawing environments without a screen."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

from lit_qd.envs.physics import simulator, step_seconds
from lit_qd.envs.task import Task
from lit_qd.errors import InputError

_PROBE = """
import mujoco
mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16).render()
"""


@functools.cache
def _backend(chosen: str | None) -> str | None:
    """A MuJoCo GL backend that works. Each is tried in a child process, since a failure can abort the interpreter."""
    for backend in [chosen] if chosen else ["egl", "osmesa", "glfw"] if sys.platform == "linux" else ["glfw"]:
        environment = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True).returncode == 0:
            return backend
    return None


@contextmanager
def camera(task: Task, size: int) -> Iterator[tuple[gym.Env, Callable[[], Any], float | None]]:
    """An environment, a function that draws it, and its steps per second if it says.

    Open one at a time: two MuJoCo renderers corrupt each other.
    """
    with task.make() as env:
        if "rgb_array" not in env.metadata.get("render_modes", []):
            raise InputError(f"{task.id} cannot draw itself; give it the render mode rgb_array.")
        if found := simulator(env):
            # Each family has a renderer of its own, and dm_control's settles on a backend when it is imported.
            _choose_backend()
            if size <= 512:  # Finer meshes than these do not show, and take half as long again.
                quality = found[0].vis.quality
                quality.numslices, quality.numstacks, quality.numquads = 12, 8, 1
            renderer = MujocoRenderer(*found, width=size, height=size, **_view(found[0], env))
            with closing(renderer):
                yield env, lambda: renderer.render("rgb_array"), 1 / step_seconds(env)
            return
    with task.make(render_mode="rgb_array") as env:
        try:
            yield env, env.render, env.metadata.get("render_fps")
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"Cannot draw {task.id}: {error}") from error


def _choose_backend() -> None:
    chosen = os.environ.get("MUJOCO_GL")
    if not (backend := _backend(chosen)):
        raise InputError(
            f"Rendering needs OpenGL, and {f'MUJOCO_GL={chosen} does not work' if chosen else 'none was found'}. "
            "On Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri, and leave MUJOCO_GL unset."
        )
    os.environ["MUJOCO_GL"] = backend


def _view(model: mujoco.MjModel, env: gym.Env) -> dict[str, Any]:
    """Make a MuJoCo scene quick to draw and easy to see in a small picture, and say where to look from."""
    # Shadows, reflections and multisampling make software rendering ten times slower.
    model.light_castshadow[:], model.mat_reflectance[:], model.vis.quality.offsamples = 0, 0, 0
    if (floor := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, "texplane")) >= 0:
        start, size = model.tex_adr[floor], model.tex_width[floor] * model.tex_height[floor] * model.tex_nchannel[floor]
        model.tex_data[start : start + size] = 210 + model.tex_data[start : start + size] // 7
    inner: Any = env.unwrapped
    if maze := getattr(inner, "maze", None):
        extent = max(maze.map_length, maze.map_width) * maze.maze_size_scaling
        return {
            "default_cam_config": {"distance": 1.3 * extent, "elevation": -90, "azimuth": 90, "lookat": np.zeros(3)}
        }
    # A free camera stands still while the body runs out of sight.
    # These follow it from the side in Gymnasium, in most of dm_control, and for Quadruped.
    for name, zoom in (("track", 0.88), ("side", 1.1), ("y", 1.0)):
        if (index := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name)) >= 0:
            model.cam_fovy[index] *= zoom
            return {"camera_id": index}
    return {"default_cam_config": getattr(getattr(inner, "mujoco_renderer", None), "default_cam_config", None)}
