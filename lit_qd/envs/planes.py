"""Two features of a task's observations over which visits can be drawn and counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_qd.envs.domains import domain_of
from lit_qd.envs.task import Task


@dataclass(frozen=True)
class Plane:
    """`extent` is (left, right, bottom, top). A maze has `walls`, [rows, columns] from the top, and maybe a goal."""

    columns: tuple[int, int]
    names: tuple[str, str]
    extent: tuple[float, float, float, float]
    walls: np.ndarray | None = None
    goal: np.ndarray | None = None

    def counts(self, obs: np.ndarray, cells: int | np.ndarray) -> np.ndarray:
        """Visits to a grid of so many rows and columns, from the top. What lies outside counts for the nearest cell."""
        left, right, bottom, top = self.extent
        x, y = obs[:, self.columns[0]].clip(left, right), obs[:, self.columns[1]].clip(bottom, top)
        return np.histogram2d(y, x, cells, [(bottom, top), (left, right)])[0][::-1]

    def occupied(self, obs: np.ndarray, cells: int = 20) -> float:
        """The share of a fixed grid that was visited. In a maze only cells whose centre is open count."""
        visited = self.counts(obs, cells) > 0
        if self.walls is None:
            return visited.mean().item()
        rows, columns = (((np.arange(cells) + 0.5) * size / cells).astype(int) for size in self.walls.shape)
        return visited[~self.walls[np.ix_(rows, columns)]].mean().item()


_DOMAIN_PLANES = {
    "walker": Plane((16, 0), ("forward speed", "height"), (-8, 8, 0, 2)),
    "quadruped": Plane((75, 74), ("forward speed", "uprightness"), (-5, 5, -1, 1)),
}


def plane_of(task: Task | None) -> Plane | None:
    if domain := domain_of(task):
        return _DOMAIN_PLANES[domain.name]
    if task is None or "Maze" not in task.name:
        return None
    with task.make() as env:
        maze: Any = getattr(env.unwrapped, "maze", None)
    if not hasattr(maze, "maze_map"):
        return None
    extent = -maze.x_map_center, maze.x_map_center, -maze.y_map_center, maze.y_map_center
    walls, goals = np.array([[cell == 1 for cell in row] for row in maze.maze_map]), maze.unique_goal_locations
    # The position comes first: in the goal-conditioned mazes as `achieved_goal`.
    return Plane((0, 1), ("x", "y"), extent, walls, goals[0] if len(goals) == 1 else None)
