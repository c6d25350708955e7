import pytest
import torch

from lit_qd.training.constraints import AdaptiveClipping, Multipliers


def test_a_multiplier_settles_where_its_constraint_just_holds():
    multipliers = Multipliers(2)
    for _ in range(1000):
        usage = multipliers() * torch.tensor([4, 0.5])
        multipliers.step(multipliers.usage.lerp(usage, 0.1))  # The estimates lag.
    assert multipliers().tolist() == pytest.approx([0.25, 1], abs=0.01)


def test_an_unusually_long_gradient_is_cut_to_about_the_usual_length():
    clipping, usual = AdaptiveClipping(2), torch.tensor([1.0, 100]).view(2, 1, 1)
    clipping((usual,))
    assert clipping((torch.full((2, 1, 1), 50.0),))[0].flatten().tolist() == pytest.approx([1, 50], rel=0.03)
