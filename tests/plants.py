"""Logs of a small plant with a dead time, as a historian's export gives them."""

from dataclasses import replace

import numpy as np
import torch

import lit_qd

STEP, EPOCH, NAMES = 300.0, 1_761_955_200.0, ["temp", "outside"]


def plant(rows=1200, delay=2, cut=100, gap=None, history=2, rate=15.0, clock=True, seed=0):
    """`temp` follows `valve` after `delay` more steps. An episode has `cut` rows, and an hour is lost at `gap`."""
    generator = np.random.default_rng(seed)
    valve, obs = np.full(rows, 50.0), np.full((rows + 1, 2), 20.0)
    obs[:, 1] = 5 + 3 * np.sin(np.arange(rows + 1) / 40)
    for t in range(rows):
        valve[t] = np.clip(valve[t - 1] + np.clip(2 * (20 - obs[t, 0]) + generator.normal(0, 6), -15, 15), 0, 100)
        obs[t + 1, 0] = 0.8 * obs[t, 0] + 0.07 * valve[max(0, t - delay)] + 0.1 * obs[t, 1] + generator.normal(0, 0.02)
    arrays = {"obs": obs[:-1], "next_obs": obs[1:], "action": valve[:, None], "reward": -abs(obs[1:, 0] - 20)}
    dataset = lit_qd.load_dataset(arrays | {"truncated": np.arange(rows) % cut == cut - 1})
    times = EPOCH + STEP * torch.arange(rows, dtype=torch.float64)
    times[gap or rows :] += 3600
    spaces = replace(dataset.spaces, obs_names=NAMES, action_names=["valve"], action_low=[0.0], action_high=[100.0])
    spaces = replace(spaces, exogenous=1, action_rate=[rate] if rate else [], time_of_day=clock, step_seconds=STEP)
    return replace(dataset, spaces=spaces, times=times, history=history)


def switches(values=(), masked=False, history=0, rows=600):
    """Random choices among three, or those that `values` make. The last pays most, and is illegal where x > 0."""
    generator, count = np.random.default_rng(0), int(np.prod([len(part) for part in values])) if values else 3
    obs = generator.normal(size=(rows + 1, 2))
    legal = np.ones((rows + 1, count))
    legal[:, -1] = (obs[:, 0] <= 0) | (not masked)
    action = (generator.random((rows, count)) * legal[:-1]).argmax(1)
    obs, names = (np.hstack([obs, legal]), [f"mask_{k}" for k in range(count)]) if masked else (obs, [])
    arrays = {"obs": obs[:-1], "next_obs": obs[1:], "action": action, "reward": action + 0.0}
    dataset = lit_qd.load_dataset(arrays | {"truncated": np.arange(rows) % 50 == 49})
    named = {"obs_names": ["x", "y", *names], "action_names": ["fan", "pump"][: len(values) or 1]}
    spaces = replace(dataset.spaces, **named, masked=masked, choice_values=[list(part) for part in values])
    return replace(dataset, spaces=spaces, history=history)
