import doctest
import math
import re
import subprocess
import sys

import pytest
import torch

from lit_qd import InputError, metrics
from lit_qd.metrics import ActionDistance, ActionDiversity, Identifiability, KNNEntropy, Spacing, StateDiversity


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


def test_spacing_and_identifiability_accumulate_over_batches():
    known, unknown = torch.randn(3, 10, 4).double(), torch.randn(3, 6, 4).double()
    mean, least, identified = Spacing(scale=2), Spacing(scale=2, reduction="min"), Identifiability()
    for first, second in zip(known.split(5, 1), unknown.split(3, 1)):
        mean.update(first)
        least.update(first)
        identified.update(first, second)
    gaps = [(known[i] - known[j]).mean(0).norm().item() / 2 for i, j in ((0, 1), (0, 2), (1, 2))]
    assert (mean.compute().item(), least.compute().item()) == pytest.approx((sum(gaps) / 3, min(gaps)))
    hits = [(known - x).norm(dim=-1).amin(1).argmin() == agent for agent in range(3) for x in unknown[agent]]
    assert identified.compute().item() == pytest.approx(sum(hits) / 18)
    with pytest.raises(InputError, match="same agents and size"):
        identified.update(known[:2], unknown[:2])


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


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "behavioral", "alpha": 2}, 0.243789),
        ({"kind": "behavioral", "alpha": 2, "log": True}, math.log(0.243789)),
        # With k = 1, twice the log of the mean of √(3·2R), over Γ(3/2).
        ({"kind": "renyi", "q": 0.5}, 2 * math.log(math.sqrt(6) * (4 + math.sqrt(2)) / 4 / math.gamma(1.5))),
    ],
)
def test_the_other_entropies_of_the_exact_case(settings, expected):
    assert KNNEntropy(1, **settings)(torch.tensor([0.0, 1, 3, 7])).item() == pytest.approx(expected, rel=1e-5)


def test_undefined_behavioral_entropy_names_the_rescaling_that_mends_it():
    samples = 0.01 * torch.randn(500, 3)
    with pytest.raises(InputError, match="Multiply the samples by") as refusal:
        KNNEntropy(kind="behavioral")(samples)
    factor = float(re.search(r"at least ([\d.]+),", str(refusal.value))[1])
    assert KNNEntropy(kind="behavioral")(factor * samples) > 0
    with pytest.raises(InputError, match="log=True"):
        KNNEntropy(kind="behavioral", alpha=0.2)(torch.randn(50, 512))


@pytest.mark.parametrize("add", ["update", "forward"])
def test_entropy_holds_a_bounded_and_even_draw_of_a_long_stream(add):
    """The stream drifts across [0, 40], so a draw that favoured either end would have less entropy."""
    metric = KNNEntropy(max_samples=1000)
    for start in range(40):
        getattr(metric, add)(start + torch.rand(300))
        assert sum(map(len, metric.samples)) <= 2000
    assert metric.compute().item() == pytest.approx(math.log(40), abs=0.05)


PROCESS = """
import sys, torch
from lit_qd.metrics import KNNEntropy
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(rank)
metric = KNNEntropy(max_samples=2000)
metric.update(torch.rand(1000) if rank else 1 + 9 * torch.rand(9000))
print(metric.compute().item())
torch.distributed.destroy_process_group()
"""


def test_entropy_joins_processes_in_proportion_to_their_samples(tmp_path):
    commands = [[sys.executable, "-c", PROCESS, str(rank), tmp_path / "store"] for rank in range(2)]
    first, second = (
        float(run.communicate()[0].split()[-1]) for run in [subprocess.Popen(x, stdout=-1) for x in commands]
    )
    assert first == second == pytest.approx(math.log(10), abs=0.04)
