"""Datasets that need no download: they are rolled out from policies that ship in the package."""

from pathlib import Path

import torch

from lit_qd.data.profile import Profile
from lit_qd.data.recording import Recording, record_population
from lit_qd.errors import InputError
from lit_qd.networks.population import Population

NAMESPACE = "litqd/"
STEPS = 500_000  # Half of a D4RL file, so that two datasets are recorded within a minute on two cores.
POLICIES = {
    f"{NAMESPACE}{body}/{quality}-v0": Path(__file__).with_name("policies") / f"{body}-{quality}.ckpt"
    for body in ("walker2d", "hopper", "halfcheetah")
    for quality in ("medium", "expert")
}


def require_known(name: str) -> None:
    if name not in POLICIES:
        raise InputError(f"{name} is not a built-in dataset. Choose from {', '.join(POLICIES)}.")


def record(name: str, path: Path) -> None:
    stored = torch.load(POLICIES[name], weights_only=True)
    profile = Profile.from_dict(stored["profile"])
    assert profile.task is not None
    recording = Recording(name, profile.task, profile.references, "Sampled from a SAC policy that ships with lit_qd.")
    record_population(Population.from_state(stored["population"]), recording, path, STEPS)
