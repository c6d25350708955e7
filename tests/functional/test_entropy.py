import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from lit_qd.functional import entropy
from lit_qd.functional.entropy import Neighbourhoods


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def test_prelec_weights():
    assert entropy.prelec(tensor(0, 0.1, 1), 0.5).tolist() == pytest.approx([0, 0.219275, 1], rel=1e-5)
    assert entropy.prelec(tensor(0.1), 2).item() == pytest.approx(0.00498213)


def test_discrete_entropies():
    p, two = tensor(1 / 2, 1 / 4, 1 / 8, 1 / 8), tensor(0.2, 0.8)
    assert [entropy.renyi(p, q) for q in (1, 0.5, 2)] == pytest.approx([1.213008, 1.298614, 1.067841], abs=1e-6)
    assert [entropy.behavioral(p, alpha) for alpha in (0.5, 2)] == pytest.approx([1.336052, 0.867336], abs=1e-6)
    assert [entropy.behavioral(two, a) for a in (0.5, 1, 2)] == pytest.approx([0.632722, 0.500402, 0.155893], abs=1e-6)


def test_impossible_outcomes_add_nothing_and_uniform_is_not_the_maximum():
    partial = tensor(*[1 / 8] * 8, 0, 0)
    assert entropy.behavioral(partial, 5) == pytest.approx(2.7750, abs=1e-4)
    assert [entropy.renyi(partial, q) for q in (0.5, 1, 2)] == pytest.approx([math.log(8)] * 3)


@given(st.integers(2, 600), st.floats(0.1, 5))
def test_the_conditioned_beta_gives_a_uniform_distribution_log_m(outcomes, alpha):
    assert entropy.behavioral(tensor(*[1 / outcomes] * outcomes), alpha) == pytest.approx(math.log(outcomes))


def test_estimators_on_four_points():
    balls = Neighbourhoods.of(tensor(0, 1, 3, 7)[:, None], 1)
    assert (-balls.surprise()).exp().tolist() == pytest.approx([1 / 8, 1 / 8, 1 / 16, 1 / 32])
    assert balls.shannon() == pytest.approx(2.888836)
    assert [balls.log_behavioral(a).exp() for a in (0.5, 1, 2)] == pytest.approx([4.938455, 2.599302, 0.243789], 1e-5)
    assert [entropy.log_ball_volume(d) for d in (1, 2, 512)] == pytest.approx([0.693147, 1.144730, -874.206428], 1e-6)


@pytest.mark.parametrize(
    ("draw", "exact"),
    [
        (lambda: 4 * torch.rand(5000, 2), (2.7726, 2.7726, 2.7726)),
        (lambda: torch.randn(5000, 1), (1.4189, 1.6121, 1.2655)),
        (lambda: torch.randn(5000, 2), (2.8379, 3.2242, 2.5310)),
    ],
)
def test_estimators_are_near_closed_forms(draw, exact):
    balls = Neighbourhoods.of(draw(), 12)
    assert [balls.shannon(), balls.renyi(2)] == pytest.approx([exact[0], exact[2]], abs=0.1)
    assert balls.renyi(0.5) == pytest.approx(exact[1], abs=0.2)


def test_estimators_stay_finite_in_512_dimensions():
    balls = Neighbourhoods.of(torch.randn(100, 512), 12)
    assert torch.stack([balls.shannon(), balls.renyi(0.2), *map(balls.log_behavioral, (0.2, 5))]).isfinite().all()


@given(st.integers(1, 20), st.integers(1, 3000), st.integers(1, 9))
def test_neighbour_distances_equal_a_trees(k, extra, dimensions):
    samples = torch.randn(k + extra, dimensions, dtype=torch.float64) + 100
    expected = KDTree(samples).query(samples, k + 1)[0][:, -1]
    assert entropy.kth_neighbour_distance(samples, k).numpy() == pytest.approx(expected, rel=1e-6)


def test_twins_are_counted():
    samples = torch.cat([torch.randn(30, 3), torch.ones(10, 3)])
    assert Neighbourhoods.of(samples, 5).floored == 0.25


def test_the_ball_around_a_cube():
    corners = torch.cartesian_prod(*[tensor(-1, 1)] * 5)
    assert entropy.enclosing_radius(corners + 7) == pytest.approx(math.sqrt(5), rel=0.03)
