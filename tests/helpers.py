"""Tiny tasks with known answers, and shortcuts for training on them."""

import copy
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from lightning.pytorch import seed_everything

import lit_qd
from lit_qd.datasets.profile import Profile, Statistics
from lit_qd.datasets.writing import Recording
from lit_qd.envs.task import Task
from lit_qd.rollouts.playing import random_episodes, run_episodes
from lit_qd.training.optim import Adam
from lit_qd.types import Transition

ROOT = Path(__file__).parents[1]
# Other people's datasets are not part of the project. Tests that read them skip unless this names their folder.
PUBLIC = Path(os.environ.get("LIT_QD_PUBLIC_DATA", "none"))
needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason="LIT_QD_PUBLIC_DATA names no folder")


class Slider(gym.Env):
    """A point in a plane, pushed by actions from 0 to 100. Only its first coordinate is rewarded, for being at 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(0, 100, (2,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.observe(), {}

    def step(self, action):
        self.position = 0.8 * self.position + (action / 50 - 1) / 2
        return self.observe(), 2 - abs(self.position[0] - 1), False, False, {}

    def observe(self):
        return self.position.astype(np.float32)

    def render(self):
        frame = np.zeros((48, 64, 3), np.uint8)
        column = int(32 + 10 * self.position[0])
        frame[24:, column - 2 : column + 2] = 255
        return frame


class NamedSlider(Slider):
    """The same, observed as nested dictionaries whose keys are not in sorted order."""

    observation_space = gym.spaces.Dict(
        [("z", gym.spaces.Box(-np.inf, np.inf, (1,))), ("a", gym.spaces.Dict(b=gym.spaces.Box(-np.inf, np.inf, (1,))))]
    )

    def observe(self):
        position = super().observe()
        return {"z": position[:1], "a": {"b": position[1:]}}


class Switch(Slider):
    """Five discrete pushes: none, then each way along each axis. Anywhere near the first coordinate's 1 pays fully."""

    action_space = gym.spaces.Discrete(5)

    def step(self, action):
        obs, _, *rest = super().step(50 + 25 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]][action]))
        return obs, float(self.position[0] > 0.5), *rest


class PixelSwitch(Switch):
    observation_space = gym.spaces.Box(0, 255, (48, 64, 3), np.uint8)

    def observe(self):
        return self.render()


SWITCH, PIXEL_SWITCH = "Switch-v0", "PixelSwitch-v0"
gym.register(SWITCH, "tests.helpers:Switch", max_episode_steps=20)
gym.register(PIXEL_SWITCH, "tests.helpers:PixelSwitch", max_episode_steps=20)
SLIDER, NAMED_SLIDER = "Slider-v0", "NamedSlider-v0"
gym.register(SLIDER, "tests.helpers:Slider", max_episode_steps=20)
gym.register(NAMED_SLIDER, "tests.helpers:NamedSlider", max_episode_steps=20)


def slider_episodes(count, goal=1.0, noise=15.0, seed=0, style=0.0):
    """A noisy controller that holds the first coordinate at `goal` and the second at `style`."""
    generator = np.random.default_rng(seed)

    def act(obs):
        push = 2 * (np.array([goal, style]) - 0.8 * obs) * 0.6 + 0.16 * np.array([goal, style])
        return (50 + 50 * push + generator.normal(0, noise, obs.shape)).clip(0, 100).astype(np.float32)

    return run_episodes(Task(SLIDER), range(1000 * (seed + 1), 1000 * (seed + 1) + count), act)


def flat_arrays(episodes):
    """Episodes in D4RL's layout, with next observations."""
    last = np.concatenate([np.arange(len(e.reward)) == len(e.reward) - 1 for e in episodes])
    terminal = np.concatenate([np.full(len(e.reward), e.terminated) for e in episodes])
    return {
        "observations": np.concatenate([e.obs[:-1] for e in episodes]),
        "actions": np.concatenate([e.action for e in episodes]),
        "rewards": np.concatenate([e.reward for e in episodes]),
        "next_observations": np.concatenate([e.obs[1:] for e in episodes]),
        "terminals": last & terminal,
        "timeouts": last & ~terminal,
    }


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            if array is not None:
                file[name] = array
    return path


TINY = {
    "UB": {"num_agents": 3, "num_critics": 2, "hidden_size": 16},
    "WarmStartUB": {"num_agents": 3, "num_critics": 2, "hidden_size": 16, "fade_updates": 30},
    "AnchoredUB": {"num_agents": 3, "hidden_size": 16, "horizon": 5, "imagined_episodes": 6, "model_updates": 30},
    "Repertoire": {"hidden_size": 16, "horizon": 5, "imagined_episodes": 6, "model_updates": 30},
    "DiscreteUB": {"hidden_size": 16, "uniqueness_weight": 1.0},
    "DiscriminatorUB": {"num_agents": 3, "num_critics": 2, "hidden_size": 16},
    "OffsetClones": {"num_agents": 3, "hidden_size": 16},
    "DiveOff": {"num_agents": 3, "hidden_size": 16, "vae_updates": 10},
    "SORL": {"num_agents": 3, "hidden_size": 16, "clustering_updates": 25},
    "CLUE": {"num_agents": 3, "hidden_size": 16, "embedding_updates": 25},
    "EDAC": {"num_critics": 2, "hidden_size": 16},
    "CQL": {"hidden_size": 16, "samples": 2},
    "IQL": {"hidden_size": 16},
    "TD3": {"hidden_size": 16},
    "CRR": {"hidden_size": 16, "value_samples": 3},
    "Explorer": {"hidden_size": 16, "representation_size": 8},
    "SAC": {"hidden_size": 16, "record_steps": 0},
}


def tiny(name, **settings):
    return getattr(lit_qd, name)(**TINY[name] | settings)


@functools.cache
def switch_data(env=SWITCH, episodes=200):
    """Uniformly random choices."""
    played = random_episodes(Task(env), episodes)
    if env == SWITCH:
        return lit_qd.load_dataset(flat_arrays(played), env)
    with tempfile.TemporaryDirectory() as folder:
        Recording("a-v0", Task(env), None, "").write(Path(folder, "a"), played)
        return lit_qd.load_dataset(Path(folder, "a"))


def needed_columns(name):
    return {"measures": {"side": "obs_1"}} if name == "Repertoire" else None


def tiny_data(learner, source, **settings):
    settings = {"batch_size": 32, "eval_episodes": 2} | settings
    if learner.online:
        return lit_qd.OnlineData(**{"env": SLIDER, "num_envs": 3, "random_steps": 50} | settings)
    if "continuous" not in learner.actions:
        return lit_qd.OfflineData(switch_data(), **settings)
    return lit_qd.OfflineData(source, **{"env": SLIDER, "columns": needed_columns(type(learner).__name__)} | settings)


def built(learner, spaces, statistics=None):
    """The learner in float64, sized for `spaces`, with weights moved off their symmetric start."""
    flat = Statistics([0] * spaces.obs_size, [1] * spaces.obs_size, [1] * spaces.action_size, -1, 1, 1, 1, 0)
    learner.bind(Profile(spaces, None, statistics or flat))
    learner.double()
    with torch.no_grad():
        for parameter in learner.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return learner


def random_batch(size, spaces):
    obs, next_obs = torch.randn(2, size, spaces.obs_size).double()
    choices = spaces.action_choices
    action = torch.randint(choices, (size,)) if choices else 2 * torch.rand(size, spaces.action_size).double() - 1
    return Transition(obs, action, torch.randn(size).double(), next_obs, (torch.arange(size) % 3 == 0).double())


def plain(net, index, x):
    """One network of a stack, layer by layer."""
    if trunk := getattr(net, "trunk", None):
        own = min(index, len(trunk.weight) - 1)
        x = x @ trunk.weight[own] + trunk.bias[own]
        x = torch.nn.functional.layer_norm(x, x.shape[-1:], trunk.gain[own, 0], trunk.shift[own, 0]).tanh()
    weights, biases = net.layers()
    for weight, bias in zip(weights[:-1], biases):
        x = torch.relu(x @ weight[index] + bias[index])
    return x @ weights[-1][index] + biases[-1][index]


def recorded_gradients(learner, batch, phase="main", seed=1):
    """What one update hands to each optimiser, by the optimiser's name. No weight is moved."""
    recorded = {}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in learner.named_modules():
            if isinstance(module, Adam):
                patch.setattr(module, "step", functools.partial(recorded.__setitem__, name))
        before = copy.deepcopy(learner.state_dict())
        torch.manual_seed(seed)
        learner.update(batch, phase)
    learner.load_state_dict(before)
    torch.manual_seed(seed)
    return recorded


def assert_gradients(learner, recorded, **losses):
    """Each named optimiser got the gradient of its loss. A name's `__` stands for a dot."""
    assert len(recorded) == len(losses)
    for name, loss in losses.items():
        optimizer = learner.get_submodule(name := name.replace("__", "."))
        expected = torch.autograd.grad(loss, list(optimizer.targets()), retain_graph=True)
        torch.testing.assert_close(recorded[name], expected, rtol=1e-7, atol=1e-9)


def train(learner, data, root, steps, seed=0, ckpt_path=None, **settings):
    seed_everything(seed, verbose=False)
    defaults = {"precision": "32-true", "compile": False, "accelerator": "cpu", "enable_progress_bar": False}
    trainer = lit_qd.Trainer(steps, default_root_dir=root, **defaults | settings)
    trainer.fit(learner, data, ckpt_path)
    return trainer


def saved_weights(run):
    return torch.load(Path(run, "checkpoints", "last.ckpt"), weights_only=True)["state_dict"]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def start(*args, **kwargs):
    """Run `lit-qd` in a process of its own."""
    command = [sys.executable, "-m", "lit_qd", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **kwargs)
