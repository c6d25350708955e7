#!/usr/bin/env python3
"""The yardstick for UB's speed: the population update as a researcher would first write it.

One agent after another, critics stacked within an agent, float32, eager autograd, stock Adam.
Prints the median milliseconds for one update of the whole population, on the last line.
"""

import argparse
import copy
import math
import statistics
import time
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Normal

WIDTH, DEPTH, BATCH, GAMMA, TAU, RATE = 256, 3, 256, 0.99, 0.005, 3e-4


class Stack(nn.Module):
    """`count` independent ReLU networks: [count, B, inputs] to [count, B, outputs]."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *[WIDTH] * DEPTH, outputs]))
        self.weights = nn.ParameterList((torch.rand(count, i, o) * 2 - 1) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(count, 1, o) for _, o in shapes)

    def forward(self, x: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            x = x @ weight + bias
            x = x.relu() if layer < DEPTH else x
        return x


class Agent:
    def __init__(self, obs_size: int, action_size: int, critics: int, device: str) -> None:
        self.count = critics
        self.actor = Stack(1, obs_size, 2 * action_size).to(device)
        self.critics = Stack(critics, obs_size + action_size, 1).to(device)
        self.targets = copy.deepcopy(self.critics)
        self.log_temperature = torch.zeros((), device=device, requires_grad=True)
        groups = self.critics.parameters(), self.actor.parameters(), [self.log_temperature]
        self.optimizers = [torch.optim.Adam(group, RATE) for group in groups]

    def policy(self, obs: Tensor) -> Normal:
        mean, log_std = self.actor(obs[None])[0].chunk(2, -1)
        return Normal(mean, log_std.clamp(-5, 2).exp(), validate_args=False)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        policy = self.policy(obs)
        raw = policy.rsample()
        squash = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
        return raw, (policy.log_prob(raw) - squash).sum(-1)

    def inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return torch.cat([obs, action], -1).repeat(self.count, 1, 1)

    def descend(self, group: int, loss: Tensor) -> None:
        self.optimizers[group].zero_grad()
        loss.backward()
        self.optimizers[group].step()


def update(agents: list[Agent], obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor) -> None:
    action_size = action.shape[-1]
    with torch.no_grad():
        next_policies = [agent.policy(next_obs) for agent in agents]
    for index, agent in enumerate(agents):
        temperature = agent.log_temperature.detach().exp()
        with torch.no_grad():
            raw, log_prob = agent.sample(next_obs)
            densities = torch.stack([policy.log_prob(raw).sum(-1) for policy in next_policies])
            uniqueness = densities[index] - densities.logsumexp(0) + math.log(len(agents))
            next_value = agent.targets(agent.inputs(next_obs, raw.tanh()))[..., 0].amin(0)
            target = reward + uniqueness + GAMMA * (next_value - temperature * log_prob)

        error = (agent.critics(agent.inputs(obs, action))[..., 0] - target).square().mean(1).sum()
        probe = agent.inputs(obs, action).requires_grad_()
        (action_gradients,) = torch.autograd.grad(agent.critics(probe).sum(), probe, create_graph=True)
        directions = nn.functional.normalize(action_gradients[..., -action_size:], dim=-1)
        alignment = directions.sum(0).square().sum(-1) - directions.square().sum((0, 2))
        agent.descend(0, error + alignment.mean() / (agent.count - 1))

        raw, log_prob = agent.sample(obs)
        value = agent.critics(agent.inputs(obs, raw.tanh()))[..., 0].amin(0)
        agent.descend(1, (temperature * log_prob - value).mean())
        agent.descend(2, -agent.log_temperature * (log_prob.detach().mean() - action_size))
        with torch.no_grad():
            for slow, fast in zip(agent.targets.parameters(), agent.critics.parameters()):
                slow.lerp_(fast, TAU)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"agents": 5, "critics": 10, "obs": 17, "actions": 6, "updates": 20, "device": "cpu"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    agents = [Agent(args.obs, args.actions, args.critics, args.device) for _ in range(args.agents)]
    seconds = []
    for _ in range(3 + args.updates):
        obs, next_obs = torch.randn(2, BATCH, args.obs, device=args.device)
        action = torch.randn(BATCH, args.actions, device=args.device).tanh()
        reward = torch.randn(BATCH, device=args.device)
        start = time.perf_counter()
        update(agents, obs, action, reward, next_obs)
        agents[-1].log_temperature.item()  # Waits for the device.
        seconds.append(time.perf_counter() - start)
    print(f"{statistics.median(seconds[3:]) * 1e3:.1f}")


if __name__ == "__main__":
    main()
