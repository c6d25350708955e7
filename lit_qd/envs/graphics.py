"""Drawing environments without a screen."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import mujoco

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
def camera(task: Task, size: int) -> Iterator[gym.Env]:
    """An environment whose `render` returns frames. Open one at a time: two MuJoCo renderers corrupt each other."""
    with task.make() as plain:
        if "rgb_array" not in plain.metadata.get("render_modes", []):
            raise InputError(f"{task.id} cannot draw itself; give it the render mode rgb_array.")
        uses_mujoco = hasattr(plain.unwrapped, "mujoco_renderer")
    if uses_mujoco:
        chosen = os.environ.get("MUJOCO_GL")
        if not (backend := _backend(chosen)):
            raise InputError(
                f"Rendering needs OpenGL, and {f'MUJOCO_GL={chosen} does not work' if chosen else 'none was found'}. "
                "On Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri, and leave MUJOCO_GL unset."
            )
        os.environ["MUJOCO_GL"] = backend
    with task.make(render_mode="rgb_array", **({"width": size, "height": size} if uses_mujoco else {})) as env:
        if uses_mujoco:
            _simplify(env.unwrapped)
        try:
            yield env
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"Cannot draw {task.id}: {error}") from error


def _simplify(env: Any) -> None:
    """Make a MuJoCo scene quick to draw, and its body easy to see in a small picture."""
    model = env.model
    # Shadows, reflections and multisampling make software rendering ten times slower.
    model.light_castshadow[:], model.mat_reflectance[:], model.vis.quality.offsamples = 0, 0, 0
    if (track := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")) >= 0:
        env.mujoco_renderer.camera_id = track  # The default camera stands still while the body runs out of sight.
        model.cam_fovy[track] *= 0.88
    if (floor := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, "texplane")) >= 0:
        start, size = model.tex_adr[floor], model.tex_width[floor] * model.tex_height[floor] * model.tex_nchannel[floor]
        model.tex_data[start : start + size] = 210 + model.tex_data[start : start + size] // 7
