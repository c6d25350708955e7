"""Finding the agent that copes best, by trials in an environment or from a table of those made elsewhere."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from lit_qd.datasets.profile import Profile
from lit_qd.envs.given import Environment, environment_id
from lit_qd.envs.spaces import require_match
from lit_qd.envs.task import Task
from lit_qd.errors import InputError, require_range
from lit_qd.evaluation.population import play
from lit_qd.functional.gaussian_process import Advice, Trials, advise
from lit_qd.runs.load import playable
from lit_qd.runs.pool import Pool, Runs, scaled_distances
from lit_qd.runs.selection.tried import read_trials

TRIALS = 5
COMPARED_EPISODES = 10  # The first trials, in whose states the agents are compared.
Tried = str | Path | Sequence[Mapping[str, Any]]


def select(
    runs: Runs,
    env: Environment | None = None,
    trials: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    tried: Tried | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Find the best agent in few episodes. The result names its `run` and `agent`, and nothing is written.

    Args:
        runs: A run folder, a checkpoint or a population; or a list of them, whose agents are pooled.
        env: A Gymnasium id, an environment, or a class or function that makes one. By default the run's own.
        trials: The most episodes in all: by default 5, and with `tried` no limit.
        env_args: Arguments for `gymnasium.make`, where the environment is an id.
        tried: For real hardware, the trials so far: a table with the columns `agent`, `return` and, for several runs,
            `run`; or a list of dictionaries with those keys. No episode is played, and the result's `next` is the
            agent to try, or None when it is time to stop.
        seed: The reset seed of each agent's first trial. Its later ones count up from there.
    """
    if not (isinstance(trials, int | None) and isinstance(env_args, Mapping | None)):
        raise InputError("Give trials as a whole number, and env_args as a mapping such as {name: value}.")
    require_range(1, trials=TRIALS if trials is None else trials)
    require_range(0, seed=seed)
    if tried is not None and (env is not None or env_args):
        raise InputError("With --tried the trials are yours to make, so leave out --env and --env-args.")
    pool = Pool(runs)
    if tried is None:
        return _by_playing(pool, _task(pool, env, dict(env_args or {})), trials or TRIALS, seed)
    return _from_table(pool, tried, trials or math.inf)


def _by_playing(pool: Pool, task: Task, budget: int, seed: int) -> dict[str, Any]:
    estimates, distances = pool.estimates(), pool.known_distances()
    made: list[tuple[int, float, int]] = []
    actions = []
    while (advice := advise(estimates, distances, trials := Trials.of(made))).next is not None and len(made) < budget:
        agent, start = pool.population(advice.next), seed + int((trials.agents == advice.next).sum())
        ((episode,),) = play(agent, Profile(agent.spaces, task), 1, start)
        if not math.isfinite(total := episode.reward.sum().item()):
            raise InputError(f"An episode of {task} earned {total}; make its rewards finite.")
        made.append((advice.next, total, start))
        if len(made) <= COMPARED_EPISODES:
            actions.append(pool.actions(episode))
            distances = scaled_distances(torch.cat(actions, 1))
    return _result(pool, trials, advice, budget, [])


def _task(pool: Pool, env: Environment | None, env_args: dict[str, Any]) -> Task:
    """`env_args` come from the user, so unlike a run's own they may name files."""
    if env_args and not isinstance(env, str | None):
        raise InputError("env_args go with an id. Pass them yourself to an environment that you make.")
    profiles = [subject.profile for subject in pool.subjects]
    if name := environment_id(env):
        task: Any = Task.chosen(profiles[0].task, name)
    elif not (profiles[0].task and all(profile.task == profiles[0].task for profile in profiles)):
        raise InputError(
            "These agents come with no one environment. Name one with --env, or for real hardware the table of trials "
            "so far with --tried."
        )
    else:
        task = playable(profiles[0]).task
    limit = env_args.pop("max_episode_steps", task.time_limit)
    task = replace(task, kwargs=task.kwargs | env_args, time_limit=limit)
    require_match(profiles[0].spaces, task.inspect()[0], "The population", str(task))
    return task


def _from_table(pool: Pool, tried: Tried, budget: float) -> dict[str, Any]:
    if isinstance(tried, str | os.PathLike):
        rows, notes = read_trials(Path(tried).expanduser(), pool.spellings())
    else:
        rows, notes = [(f"Trial {count}", row) for count, row in enumerate(tried, 1)], []  # type: ignore[misc]
    made = []
    for place, row in rows:
        numbers: list[Any] = [row.get(key) for key in ("agent", "return")] if isinstance(row, Mapping) else [None]
        if not all(isinstance(number, Real) and math.isfinite(number) for number in numbers):
            raise InputError(f"{place} is {row}; give it an agent and a return, each a finite number.")
        name = None if row.get("run") is None else str(row["run"])
        made.append((pool.index(name, row["agent"], place), float(row["return"]), 0))
    trials = Trials.of(made)
    return _result(pool, trials, advise(pool.estimates(), pool.known_distances(), trials), budget, notes)


def _result(pool: Pool, trials: Trials, advice: Advice, budget: float, notes: list[str]) -> dict[str, Any]:
    settled, belief, estimates = advice.next is None, advice.posterior, pool.estimates()
    goes_on = not settled and len(trials.agents) < budget
    agents = []
    for index, estimate in enumerate(estimates.tolist()):
        own = trials.returns[trials.agents == index]
        figures = {
            "estimate": None if math.isnan(estimate) else estimate,
            "trials": len(own),
            "mean_return": own.mean().item() if len(own) else None,
            "expected_return": belief and belief.returns[index].item(),
            "chance_better": belief and belief.chances[index].item(),
        }
        agents.append(pool.label(index) | figures)
    return pool.label(advice.best) | {
        "next": pool.label(advice.next or 0) if goes_on else None,
        "settled": settled,
        "trials": [pool.label(x) | {"return": y} for x, y in zip(trials.agents.tolist(), trials.returns.tolist())],
        "agents": agents,
        "notes": notes,
    }
