"""Turning stacked frames into vectors."""

from torch import Tensor, nn

from lit_qd.networks.stacked import MixedPrecision
from lit_qd.types import STACKED_FRAMES

CONVOLVED_SIZE, FRAME_FEATURES = 64 * 7 * 7, 512


class Encoder(MixedPrecision):
    """[..., *obs_shape] to [..., size]: DQN's convolutions for pixels, then a ReLU layer if `dense` is not 0."""

    def __init__(self, obs_size: int, pixels: bool, dense: int) -> None:
        super().__init__()
        shapes = [(STACKED_FRAMES, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)] if pixels else []
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape) for shape in shapes)
        inputs = CONVOLVED_SIZE if pixels else obs_size
        self.dense = nn.Linear(inputs, dense) if dense else None
        self.size = dense or inputs

    def forward(self, obs: Tensor) -> Tensor:
        x, dtype = obs, self.compute_dtype or obs.dtype
        if self.convolutions:
            x = x.flatten(0, -4).to(dtype)
            for layer in self.convolutions:
                assert isinstance(layer, nn.Conv2d) and layer.bias is not None
                x = nn.functional.conv2d(x, layer.weight.to(dtype), layer.bias.to(dtype), layer.stride).relu()
            x = x.reshape(*obs.shape[:-3], CONVOLVED_SIZE)
        if self.dense:
            x = nn.functional.linear(x.to(dtype), self.dense.weight.to(dtype), self.dense.bias.to(dtype)).relu()
        return x.to(obs.dtype)
