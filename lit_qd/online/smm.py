"""State marginal matching (Lee et al. 2019, as in URLB): skills that spread over the states, and apart from each other.

    reward = −log p(s | z) + log(skills) + κ·(−log p(z | s))

A VAE's reconstruction error stands in for the first term. URLB has κ = +1, which pays for skills that cannot be told
apart; the paper's objective has κ = −1.
"""

import math

import torch
from torch import Tensor, nn

from lit_qd.functional.distributions import Gaussian
from lit_qd.networks.critics import chosen
from lit_qd.networks.stacked import StackedMLP
from lit_qd.online.reward import IntrinsicReward
from lit_qd.training.optim import Adam
from lit_qd.types import Logs, Spaces, Window

VAE_WIDTH, CODE_SIZE = 150, 128


class SMM(IntrinsicReward):
    def __init__(self, spaces: Spaces, hidden_size: int, skills: int, confusion_weight: float) -> None:
        super().__init__()
        self.skills, self.confusion_weight = skills, confusion_weight
        size = spaces.obs_size + skills
        self.encoder = StackedMLP(1, size, 2 * CODE_SIZE, VAE_WIDTH, 2, wide_head=True).orthogonal()
        self.decoder = StackedMLP(1, CODE_SIZE, size, VAE_WIDTH, 2).orthogonal()
        self.discriminator = StackedMLP(1, spaces.obs_size, skills, hidden_size, 2).orthogonal()
        self.vae_optimizer = Adam(nn.ModuleList([self.encoder, self.decoder]), 1e-2)
        self.discriminator_optimizer = Adam(self.discriminator, 1e-3)

    def forward(self, batch: Window) -> tuple[Tensor, Logs]:
        """The reward uses each model's values from before its step."""
        skill = batch.agent[:, None] == torch.arange(self.skills, device=batch.agent.device)
        pair = torch.cat([batch.obs, skill], -1)[None]
        mean, log_variance = self.encoder(pair).chunk(2, -1)
        posterior = Gaussian(mean, log_variance.clamp_max(20) / 2)
        error = (self.decoder(posterior.sample()) - pair).square()[0]
        vae_loss = error.mean() + 0.5 * posterior.divergence_from_standard().mean()
        confusion = -chosen(self.discriminator(batch.obs[None])[0].log_softmax(-1), batch.agent)
        self.vae_optimizer.descend(vae_loss)
        self.discriminator_optimizer.descend(confusion.mean())
        reward = error.sum(-1) + math.log(self.skills) + self.confusion_weight * confusion
        return reward.detach(), {"loss/vae": vae_loss, "loss/discriminator": confusion}
