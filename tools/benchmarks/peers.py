"""The same updates in other code: `baseline.py`, and d3rlpy if it is installed."""

import subprocess
import sys
import timeit
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lit_qd
from benchmarks.timing import WALKER, apart

_TD3 = {"update_actor_interval": 1}
# For each of our learners: d3rlpy's, its hidden layers, and what makes its update do the same work as ours.
D3RLPY: dict[str, tuple[str, int, dict[str, Any]]] = {
    "IQL": ("IQLConfig", 2, {}),
    "CQL": ("CQLConfig", 3, {"n_action_samples": 10, "alpha_learning_rate": 0}),
    "SAC": ("SACConfig", 2, {}),
    "TD3": ("TD3Config", 2, _TD3),
    "TD3+BC": ("TD3PlusBCConfig", 2, _TD3),
    "CRR": ("CRRConfig", 2, {"n_action_samples": 10, "n_critics": 2, "target_update_type": "soft"}),
    "OffsetClones": ("BCConfig", 2, {"policy_type": "stochastic"}),
}


def baseline_ms(agents: int, critics: int, obs: int, actions: int) -> float:
    sizes = {"agents": agents, "critics": critics, "obs": obs, "actions": actions, "updates": 1000 // agents // critics}
    options = [f"--{name}={size}" for name, size in sizes.items()] + ["--device=cuda"] * torch.cuda.is_available()
    printed = subprocess.check_output([sys.executable, Path(__file__).parents[1] / "baseline.py", *options])
    return float(printed.split()[-1])


def d3rlpy_ms(name: str, width: int, batch: int) -> float | None:
    """Sampling and updating, without d3rlpy's logging, as the best of four spells."""
    return apart(_d3rlpy_ms, name, width, batch) if name in D3RLPY and find_spec("d3rlpy") else None


def _d3rlpy_ms(name: str, width: int, batch: int) -> float:
    import d3rlpy

    kind, depth, settings = D3RLPY[name]
    obs, action, reward, _, terminated = (field[:20_000].numpy() for field in lit_qd.load_dataset(WALKER).transitions)
    buffer = d3rlpy.dataset.MDPDataset(obs, action, reward, terminated, ~terminated & (np.arange(20_000) % 1000 == 999))
    config = getattr(d3rlpy.algos, kind)
    encoders = {
        field: d3rlpy.models.VectorEncoderFactory([width] * depth)
        for field in config.__dataclass_fields__
        if field.endswith("encoder_factory")
    }
    algorithm = config(batch_size=batch, **encoders, **settings).create(device=torch.cuda.is_available())
    algorithm.build_with_dataset(buffer)
    timer = timeit.Timer(lambda: algorithm.update(buffer.sample_transition_batch(batch)))
    count = max(3, timer.autorange()[0])
    return 1e3 * min(timer.repeat(4, count)) / count
