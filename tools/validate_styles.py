"""Whether a run's agents are the styles of the built-in diverse dataset that it was trained on.

python tools/validate_styles.py runs/RUN...

An episode is described by its mean observation and action, in the dataset's standard deviations. Each of an agent's
episodes goes to the nearest of the policies that made the data.
"""

import argparse
from pathlib import Path

import numpy as np

import lit_qd
from lit_qd.datasets.profile import Profile
from lit_qd.networks.population import Population
from lit_qd.rollouts.builtin import POLICIES
from lit_qd.rollouts.playing import rollout
from lit_qd.runs.load import load_run

EPISODES = 10


def played(population: Population, profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Returns [M, E] and descriptions [M, E, O + A]."""
    assert profile.task and profile.statistics
    agents = rollout(population, profile.task, range(EPISODES))
    returns = np.array([[episode.reward.sum() for episode in agent] for agent in agents])
    means = np.array([[np.r_[episode.obs.mean(0), episode.action.mean(0)] for episode in agent] for agent in agents])
    return returns, means / np.r_[profile.statistics.obs_std, profile.statistics.action_std]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    for path in parser.parse_args().runs:
        run = load_run(path)
        styles = played(lit_qd.load_population(POLICIES[run.profile.sources[0]["id"]]), run.profile)[1].mean(1)
        apart = np.linalg.norm(styles[:, None] - styles, axis=-1)[np.triu_indices(len(styles), 1)]
        print(f"{path}: the styles are at least {apart.min():.1f} apart.")
        for agent, (returns, means) in enumerate(zip(*played(run.population, run.profile))):
            distances = np.linalg.norm(means[:, None] - styles, axis=-1)
            counts = np.bincount(distances.argmin(1), minlength=len(styles))
            distance = distances.min(1).mean()
            print(f"  agent {agent}: return {returns.mean():.0f}, episodes by style {counts}, distance {distance:.1f}")


if __name__ == "__main__":
    main()
