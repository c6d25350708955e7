"""Recording a dataset from a run or a population."""

from pathlib import Path

from minari.storage import get_dataset_path

from lit_qd.data import builtin
from lit_qd.data.profile import Profile
from lit_qd.data.recording import Recording, record_population
from lit_qd.data.sources import is_id
from lit_qd.errors import InputError, require_range
from lit_qd.networks.population import Population
from lit_qd.runs.load import load_run, playable


def record(
    run: str | Path | Population,
    output: str | Path,
    steps: int = 100_000,
    seed: int = 0,
    env: str | None = None,
    deterministic: bool = False,
) -> Path:
    """Record a Minari dataset of whole episodes, the agents taking turns, and return its folder.

    Args:
        run: A run folder, a checkpoint or a population.
        output: A Minari id such as `mine/walker-v0`, stored where Minari looks for it, or any other path.
        steps: The least number of steps.
        seed: Fixes the start states and the sampled actions.
        env: A Gymnasium id, to replace the run's.
        deterministic: Take each agent's deterministic action instead of sampling.
    """
    require_range(1, steps=steps)
    require_range(0, seed=seed)
    if isinstance(run, Population):
        population, profile = Population.from_state(run.state()), Profile(run.spaces, None)
    else:
        loaded = load_run(run)
        population, profile = loaded.population, loaded.profile
    profile = playable(profile, env)
    assert profile.task is not None
    if is_id(output):
        name, path = str(output), get_dataset_path(str(output))
        if name.startswith(builtin.NAMESPACE):
            raise InputError(
                f"Ids under {builtin.NAMESPACE} belong to the built-in data; choose another, like mine/a-v0."
            )
    else:
        path = Path(output).expanduser()
        name = path.name if is_id(path.name) else "recording-v0"
    description = f"{'Deterministic' if deterministic else 'Sampled'} actions of {population.num_agents} lit_qd agents."
    recording = Recording(name, profile.task, profile.references, description)
    record_population(population, recording, path, steps, seed, not deterministic)
    return path
