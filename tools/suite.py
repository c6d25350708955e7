#!/usr/bin/env python3
"""Fit AnchoredUB with its defaults to logs of many kinds, and judge its agents in the simulator.

An agent's share is 1 + (its return − the logging controller's) / |the controller's|, over ten episodes. `lander` needs
`pip install box2d pygame-ce`, and `push` and `door` need `pip install --no-deps metaworld`.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from lightning.pytorch import seed_everything

import lit_qd

EPISODES, FIRST_SEED = 10, 7000  # Of the judge. The logs' episodes are seeded from 0.


class Scripted(NamedTuple):
    """An environment with actions in ±1, and a controller whose actions were logged with Gaussian noise.

    With discrete actions, `noise` is the share of them that is random.
    """

    make: Callable[[], gym.Env]
    controller: Callable[[np.ndarray], Any]
    noise: float
    steps: int

    def logged_action(self, obs: np.ndarray, space: gym.Space, rng: np.random.Generator) -> Any:
        if isinstance(space, gym.spaces.Discrete):
            return int(rng.integers(space.n) if rng.random() < self.noise else self.controller(obs))
        action = np.clip(self.controller(obs), -1, 1)
        return np.clip(action + self.noise * rng.normal(size=action.shape), -1, 1).astype(np.float32)


class BuiltIn(NamedTuple):
    """Built-in datasets, judged against the mean return of the last."""

    make: Callable[[], gym.Env]
    sources: list[str]


def swim(obs: np.ndarray) -> np.ndarray:
    gains = [[1.8, -0.19, -5.36, 0.06, 0.84, 2.27, 2.45, 0.45], [-0.57, 1.47, -1.21, -0.93, 3.43, -2.76, 3.97, 2.59]]
    return np.tanh(gains @ obs)


def reach(obs: np.ndarray) -> np.ndarray:
    """A sluggish Jacobian-transpose controller, which a learner should beat."""
    angles = np.arctan2(obs[2:4], obs[0:2]).cumsum()
    links = np.array([-np.sin(angles), np.cos(angles)]) * [0.1, 0.11]
    return -12 * np.array([links.sum(1), links[:, 1]]) @ obs[8:10] - 0.02 * obs[6:8]


def land(obs: np.ndarray) -> np.ndarray:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=True)), obs)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pump energy until the pendulum is near the top, and then balance it."""
    cosine, sine, speed = obs
    if cosine > 0.85:
        return np.array([-5 * np.arctan2(sine, cosine) - speed])
    return np.array([0.2 * speed * (15 * (1 - cosine) - speed**2 / 2)])


def pendulum() -> gym.Env:
    return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))


class Reseeded(gym.Wrapper):
    """Meta-World ignores the seed that `reset` is given."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.env.seed(seed)  # type: ignore[attr-defined]
        return self.env.reset()


def metaworld(name: str) -> Scripted:
    """A Meta-World task with a visible, random goal, and its own scripted policy."""

    def make() -> gym.Env:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS  # type: ignore[import-not-found]

        env = ALL_V3_ENVIRONMENTS[name]()
        env._partially_observable = env._freeze_rand_vec = False
        env._set_task_called = env.seeded_rand_vec = True
        env.__dict__.pop("sawyer_observation_space", None)
        return gym.wrappers.TimeLimit(Reseeded(env), 150)

    def controller(obs: np.ndarray) -> np.ndarray:
        from metaworld.policies import ENV_POLICY_MAP  # type: ignore[import-not-found]

        with warnings.catch_warnings(action="ignore"):
            return ENV_POLICY_MAP[name]().get_action(obs.copy())

    return Scripted(make, controller, 0.2, 45_000)


def named(env_id: str) -> Callable[[], gym.Env]:
    return partial(gym.make, env_id)


TASKS: dict[str, Scripted | BuiltIn] = {
    "walker": BuiltIn(named("Walker2d-v5"), ["litqd/walker2d/expert-v0"]),
    "mixed_walker": BuiltIn(named("Walker2d-v5"), ["litqd/walker2d/medium-v0", "litqd/walker2d/expert-v0"]),
    "cheetah": BuiltIn(named("HalfCheetah-v5"), ["litqd/halfcheetah/medium-v0"]),
    "swimmer": Scripted(named("Swimmer-v5"), swim, 0.2, 100_000),
    "car": Scripted(named("MountainCarContinuous-v0"), lambda obs: 0.7 * np.tanh(300 * obs[1:] - 0.3), 0.3, 50_000),
    "reacher": Scripted(named("Reacher-v5"), reach, 0.05, 50_000),
    "lander": Scripted(named("LunarLanderContinuous-v3"), land, 0.2, 100_000),
    "push": metaworld("push-v3"),
    # These had no part in choosing the defaults.
    "hopper": BuiltIn(named("Hopper-v5"), ["litqd/hopper/medium-v0"]),
    "pendulum": Scripted(pendulum, swing_up, 0.2, 50_000),
    "door": metaworld("door-open-v3"),
    "cartpole": Scripted(named("CartPole-v1"), lambda obs: obs @ [0.1, 0.5, 10, 2] > 0, 0.3, 50_000),
}


def record(task: Scripted, path: Path) -> None:
    env, rng, episode = task.make(), np.random.default_rng(0), 0
    rows: list[tuple] = []
    while len(rows) < task.steps:
        obs, over = env.reset(seed=episode)[0], False
        episode += 1
        while not over:
            action = task.logged_action(obs, env.action_space, rng)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, following, terminated, truncated and not terminated))
            obs, over = following, terminated or truncated
    keys = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    columns = map(np.array, zip(*rows))
    arrays: dict[str, Any] = {key: x.astype("f4") if x.dtype == float else x for key, x in zip(keys, columns)}
    np.savez(path, **arrays)


def play(
    make: Callable[[], gym.Env],
    act: Callable[[np.ndarray], Any],
    agents: int,
    episodes: int = EPISODES,
    measured: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's mean return and mean of its `measured` states. `act` maps observations [M, E, O] to actions."""
    envs = [[make() for _ in range(episodes)] for _ in range(agents)]
    obs = np.array([[env.reset(seed=FIRST_SEED + index)[0] for index, env in enumerate(row)] for row in envs])
    going, returns, steps = np.ones(obs.shape[:2], bool), np.zeros(agents), np.zeros((agents, 1))
    states = np.zeros((agents, obs.shape[2]))
    while going.any():
        actions = np.asarray(act(obs.astype(np.float32)))
        for m, e in zip(*going.nonzero()):
            states[m], steps[m] = states[m] + measured(obs[m, e]), steps[m] + 1
            obs[m, e], reward, terminated, truncated, _ = envs[m][e].step(actions[m, e])
            returns[m] += reward
            going[m, e] = not (terminated or truncated)
    return returns / episodes, states / steps


def logs(name: str, root: Path, columns: dict[str, Any] | None = None) -> tuple[Any, float]:
    """A task's dataset, and the return of the controller that wrote it."""
    task, path = TASKS[name], root / f"{name}.npz"
    if isinstance(task, BuiltIn):
        logged = lit_qd.load_dataset(task.sources[-1]).episode_returns.mean().item()
        return lit_qd.load_dataset(task.sources, columns=columns), logged
    if not path.exists():
        record(task, path)
    space, rng = task.make().action_space, np.random.default_rng(0)
    returns, _ = play(task.make, lambda obs: [[task.logged_action(row, space, rng) for row in obs[0]]], 1)
    bounds = {"action_low": -1, "action_high": 1} if isinstance(space, gym.spaces.Box) else {}
    return lit_qd.load_dataset(path, columns=bounds | (columns or {})), returns.item()


def run(name: str, seed: int, root: Path, rewards: bool = True) -> str:
    """One row of the table."""
    dataset, logged = logs(name, root, None if rewards else {"reward": None})
    seed_everything(seed, verbose=False)
    started = time.process_time()
    trainer = lit_qd.Trainer(default_root_dir=root / name, val_check_interval=10**9, enable_progress_bar=False)
    trainer.fit(lit_qd.AnchoredUB(), lit_qd.OfflineData(dataset, eval_episodes=0))
    seconds, population = time.process_time() - started, lit_qd.load_population(trainer.run_dir)
    act = population.sample if population.policy.evaluated_by_sampling else population.act
    returns, states = play(TASKS[name].make, act, population.num_agents)
    shares = 1 + (returns - logged) / abs(logged)
    spacing = torch.pdist(torch.tensor(states) / (dataset.obs.std(0) + 1e-3)).mean().item()
    listed = (" ".join(f"{x:.2f}" for x in each) for each in (shares, trainer.results.get("residual_scales", [])))
    return "| {} | {} | {:.2f} | {:.2f} | {} | {} | {:.0f} |".format(
        name, seed, shares.min(), spacing, *listed, seconds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--root", type=Path, default=Path("runs/suite"), help="where the logs and the runs go")
    parser.add_argument("--without-rewards", action="store_true", help="hide the logs' rewards from the learner")
    args = parser.parse_args()
    args.root.mkdir(parents=True, exist_ok=True)
    print("| Logs | Seed | Worst share | Spacing | Shares | Residual scales | CPU seconds |\n" + "|---" * 7 + "|")
    for seed in args.seeds:
        for name in args.tasks:
            print(run(name, seed, args.root, not args.without_rewards), flush=True)


if __name__ == "__main__":
    main()
