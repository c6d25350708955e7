"""Recording a dataset from a run or a population."""

from pathlib import Path

from lit_qd.datasets.profile import Profile
from lit_qd.datasets.writing import Recording
from lit_qd.envs.given import Environment, environment_id
from lit_qd.envs.task import Task
from lit_qd.errors import InputError, require_range
from lit_qd.networks.population import Population
from lit_qd.rollouts.recording import record_population
from lit_qd.runs.load import playable
from lit_qd.runs.subject import open_subject
from lit_qd.sources import destination


def record(
    run: str | Path | Population,
    output: str | Path,
    steps: int = 100_000,
    seed: int = 0,
    env: Environment | None = None,
    deterministic: bool = False,
) -> Path:
    """Record a Minari dataset of whole episodes, the agents taking turns, and return its folder.

    Args:
        run: A run folder, a checkpoint, a population, or `random` for uniformly random actions in `env`.
        output: A Minari id such as `mine/walker-v0`, stored where Minari looks for it, or any other path.
        steps: The least number of steps.
        seed: Fixes the start states and the sampled actions.
        env: A Gymnasium id, an environment, or a class or function that makes one, to replace the run's.
        deterministic: Take each agent's deterministic action instead of sampling.
    """
    require_range(1, steps=steps)
    require_range(0, seed=seed)
    env = environment_id(env)
    if run == "random" and not Path("random").exists():
        if not env or deterministic:
            raise InputError("A random policy needs an environment (--env), and cannot be deterministic.")
        population = Population.uniform(Task(env).inspect()[0])
        profile = Profile(population.spaces, None)
    else:
        population, profile, _ = open_subject(run)
    profile = playable(profile, env)
    assert profile.task is not None
    name, path = destination(output)
    description = f"{'Deterministic' if deterministic else 'Sampled'} actions of {population.num_agents} lit_qd agents."
    recording = Recording(name, profile.task, profile.references, description)
    record_population(population, recording, path, steps, seed, not deterministic)
    return path
