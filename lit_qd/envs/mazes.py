"""PointMaze with one start and one goal. It needs the `robotics` extra."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv

# `r` is the start and `g` the goal. A cell is one unit wide, and the maze is centred on the origin.
LAYOUTS = {
    "pillars": [  # Six shortest routes.
        "#######",
        "#    g#",
        "# # # #",
        "#     #",
        "# # # #",
        "#r    #",
        "#######",
    ],
    "large": [
        "#############",
        "#   #     #g#",
        "# # # ### # #",
        "# #     #   #",
        "# ### # ### #",
        "#   # #   # #",
        "### # ### # #",
        "#r        # #",
        "#############",
    ],
}


class _FixedGoal(PointMazeEnv):
    """Only the start is jittered: the goal is not observed, so it has to stay where it is."""

    def generate_target_goal(self) -> np.ndarray:
        return self.maze.unique_goal_locations[0]

    def add_xy_position_noise(self, xy_pos: np.ndarray) -> np.ndarray:
        return xy_pos if xy_pos is self.generate_target_goal() else super().add_xy_position_noise(xy_pos)


class _Motion(gym.ObservationWrapper):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = env.point_env.observation_space

    def observation(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return observation["observation"]


def make(layout: str, repeat: int, render_mode: str | None = None) -> gym.Env:
    """Observes (x, y, vx, vy), holds each action for `repeat` steps, and pays 1 for every step spent at the goal."""
    env = _FixedGoal([[{"#": 1, " ": 0}.get(cell, cell) for cell in row] for row in LAYOUTS[layout]], render_mode)
    env.point_env.frame_skip = repeat
    return _Motion(env)
