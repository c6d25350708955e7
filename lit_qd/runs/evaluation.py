"""The `evaluate` command: one table for the agents of several runs, and each run's saved part."""

import sys
from typing import Any

from lit_qd.envs.given import Environment
from lit_qd.errors import InputError, require_range
from lit_qd.evaluation.off_policy import OF_AGENTS
from lit_qd.evaluation.recommendation import recommendation
from lit_qd.files import to_json
from lit_qd.folder import EVALUATION_FORMAT
from lit_qd.hardware import Accelerator
from lit_qd.outputs import Outputs
from lit_qd.runs.assessment import Logs, assess
from lit_qd.runs.load import Run
from lit_qd.runs.pool import Pool, Runs

# What several runs' results keep: these have an entry for each agent, and these are about the logs.
_OF_AGENTS: tuple[str, ...] = "returns", "return_stds", "normalized_scores", "episode_lengths", *OF_AGENTS
_OF_AGENTS += "action_distances", "deterministic_action_distances"
_OF_LOGS = "episodes", "data_return", "data_return_interval", "estimate_check", "data"


def evaluate(
    run: Runs,
    episodes: int = 10,
    seed: int = 0,
    env: Environment | None = None,
    bandwidth: float = 1.0,
    off_policy: bool = False,
    data: Logs | None = None,
    *,
    updates: int | None = None,
    accelerator: Accelerator = "auto",
) -> dict[str, Any]:
    """Measure returns and diversity, or with no environment estimate them, and recommend an agent.

    Each run folder keeps its own part of the results as `evaluation.json`.

    Args:
        run: A run folder or a checkpoint; or a population, with `env` or `data`; or a list of any of these.
        episodes: For each agent. With `off_policy` it may be 0.
        seed: The first reset seed, which all agents share; and the seed of the estimates.
        env: A Gymnasium id, an environment, or a class or function that makes one, to replace the run's.
        bandwidth: The kernel's h for state and action diversity.
        off_policy: Estimate returns from the logs even if episodes can be played.
        data: The logs, if they have moved, came from arrays, or you have others. By default the run's own.
        updates: Fit a new model of the logs for the estimates, with this many updates.
        accelerator: Where that model is fitted. Episodes are always played on the CPU.
    """
    require_range(0 if off_policy else 1, episodes=episodes)
    pool = Pool(run)
    assessments = assess(pool.subjects, episodes, seed, env, bandwidth, off_policy, data, updates, accelerator)
    parts = [each.results for each in assessments]
    for subject, part in zip(pool.subjects, parts):
        if subject.run:
            _save(subject.run, part)
    if len(parts) == 1:
        return parts[0]
    results = {"num_agents": len(pool.members), "agents": [*map(pool.label, range(len(pool.members)))]}
    results |= {key: [x for part in parts for x in part[key]] for key in _OF_AGENTS if all(key in x for x in parts)}
    results |= {key: parts[0][key] for key in _OF_LOGS if key in parts[0]}
    return results | recommendation(results) | {"runs": parts}


def _save(run: Run, results: dict[str, Any]) -> None:
    """The results are the caller's even if they cannot be saved."""
    folder = run.folder
    if folder.checkpoint != run.checkpoint.absolute():
        return
    try:
        outputs = Outputs({folder.evaluation: lambda _: bool(folder.read_evaluation())}, "use --json")
        outputs.write({folder.evaluation: to_json({"format": EVALUATION_FORMAT} | results).encode()})
    except (InputError, OSError) as error:
        print(f"The results are not saved. {error}", file=sys.stderr)
