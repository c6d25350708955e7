import doctest
import math

import pytest
import torch
from scipy.spatial import KDTree

from lit_qd import InputError, metrics
from lit_qd.functional.entropy import kth_neighbour_distance
from lit_qd.metrics import ActionDistance, ActionDiversity, KNNEntropy, StateDiversity


def test_docstring_examples():
    result = doctest.testmod(metrics)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("kind", [StateDiversity, ActionDiversity])
def test_diversity_is_the_same_however_values_arrive(kind):
    values, scale = torch.randn(3, 10, 4), torch.rand(4) + 0.5
    means = (values / scale).double().mean(1)
    expected = torch.exp(-torch.cdist(means, means).square() / (2 * 0.7**2)).det()
    batched, single = kind(bandwidth=0.7, scale=scale), kind(3, 0.7, scale)
    for part in values.split(4, 1):
        batched.update(part)
    for agent in (2, 0, 1):
        single.update(values[agent], agent)
    torch.testing.assert_close((batched.compute(), single.compute()), (expected, expected))


def test_reset_forgets_the_shape_too():
    metric = StateDiversity()
    metric.update(torch.randn(3, 2, 4))
    with pytest.raises(InputError, match="as before"):
        metric.update(torch.randn(2, 2, 1))
    metric.reset()
    metric.update(torch.tensor([[[0.0]], [[1.0]]]))
    assert metric.compute().item() == pytest.approx(0.6321, abs=1e-4)


def test_action_distance_sums_over_dimensions_and_averages_over_rows():
    metric = ActionDistance()
    metric.update(torch.tensor([[[1.0, 2]], [[0, 0]]]), torch.zeros(1, 2))
    metric.update(torch.ones(2, 3, 2), torch.zeros(3, 2))
    assert metric.compute().tolist() == [11 / 4, 6 / 4]


def test_neighbour_distances_match_scipy():
    samples = torch.randn(3000, 5, dtype=torch.float64) + 1e4
    expected = KDTree(samples).query(samples, 13)[0][:, -1]
    torch.testing.assert_close(kth_neighbour_distance(samples, 12), torch.tensor(expected))


def test_entropy_of_an_exact_case_ignores_constant_columns():
    points = torch.tensor([0.0, 1, 3, 7])
    assert KNNEntropy(k=1)(points).item() == pytest.approx(2.888836, abs=1e-6)
    assert KNNEntropy(k=1)(torch.stack([points, torch.ones(4)], 1)).item() == pytest.approx(2.888836, abs=1e-6)


@pytest.mark.parametrize(("draw", "exact"), [(torch.randn, math.log(2 * math.pi * math.e)), (torch.rand, 0)])
def test_entropy_nears_the_closed_form_over_several_batches(draw, exact):
    metric = KNNEntropy()
    for _ in range(5):
        metric.update(draw(1000, 2))
    assert metric.compute().item() == pytest.approx(exact, abs=0.1)


def test_entropy_is_finite_in_512_dimensions_and_refuses_too_few_samples():
    assert KNNEntropy()(torch.randn(100, 512)).isfinite()
    with pytest.raises(InputError, match="more than 12 samples"):
        KNNEntropy()(torch.randn(12, 2))
