"""The inputs of policies that remember."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lit_qd
from lit_qd.cli.configs import LEARNERS
from lit_qd.datasets.history import with_history
from lit_qd.formulas import Formula
from lit_qd.networks.history import History
from lit_qd.networks.scaling import Scaling
from lit_qd.training.execution import trace
from lit_qd.types import Objectives, Spaces
from tests.helpers import assert_identical, tiny, train
from tests.plants import plant, switches

OFFLINE = [name for name in LEARNERS if not getattr(lit_qd, name).online]


def test_inputs_are_readings_the_last_action_their_differences_and_the_clock():
    history = History(Spaces(2, [0], [9], history=2, time_of_day=True, step_seconds=21_600))
    inputs = history.start(torch.tensor([1.0, 10]), torch.tensor([3.0]), torch.tensor(0.0))
    assert inputs.tolist() == [1, 10, 3, 0, 0, 0, 0, 0, 0, 0, 1]
    for readings, action in ([2.0, 30], [4.0]), ([5.0, 20], [9.0]), ([6.0, 20], [7.0]):
        inputs = history.advance(inputs, torch.tensor(readings), torch.tensor(action))
    assert inputs.tolist() == pytest.approx([6, 20, 7, 1, 0, -2, 3, -10, 5, -1, 0], abs=1e-5)
    assert [history.value(inputs, "obs_1", shift) for shift in (0, -1, -2)] == [20, 20, 30]
    assert [history.value(inputs, "action_0", shift) for shift in (-1, -2, -3)] == [7, 9, 4]
    with pytest.raises(IndexError):
        history.value(inputs, "obs_0", -3)


@pytest.mark.parametrize("rate", [15.0, None])
def test_history_crosses_cuts_and_starts_afresh_at_gaps(rate):
    raw = plant(300, gap=200, rate=rate, history=3)
    dataset = with_history(raw)
    history = History(dataset.spaces)
    for row in range(300):
        if row in (0, 200):
            inputs = history.start(raw.obs[row], raw.action[row] if rate else None, raw.times[row])
        assert_identical(dataset.obs[row], inputs)
        inputs = history.advance(inputs, raw.next_obs[row], raw.action[row], raw.times[row] + 300)
        assert_identical(dataset.next_obs[row], inputs)
    assert_identical(with_history(dataset).obs, dataset.obs)


def test_formulas_read_the_logged_values_and_codes_from_inputs():
    dataset = with_history(raw := plant(200))
    values = History(dataset.spaces).values(dataset.obs, dataset.action, dataset.next_obs)
    computed = Formula("next(temp) - prev(prev(outside)) + valve - prev(valve)", "a test")(values)
    torch.testing.assert_close(computed[2:], raw.next_obs[2:, 0] - raw.obs[:-2, 1] + raw.action[1:, 0].diff())
    dataset = with_history(switches([[1, 5], [0, 20]], history=1))
    values = History(dataset.spaces).values(dataset.obs, dataset.action, dataset.next_obs)
    assert_identical(values("pump", 0), 20.0 * (dataset.action % 2))
    assert_identical(values("fan", -1)[1:], 1.0 + 4 * (dataset.action[:-1] // 2))


@pytest.mark.parametrize(("delay", "steps"), [(0, 0), (2, 1), (5, 4), (11, 12)])
def test_the_chosen_history_is_the_shortest_that_spans_the_dead_time(delay, steps):
    assert with_history(plant(3000, delay, history=None, rate=None)).spaces.history == steps


def test_history_is_at_least_what_the_rate_and_the_formulas_need():
    assert with_history(plant(200, history=0)).spaces.history == 1
    looking_back = replace(plant(200, history=1), objectives=Objectives(limits=["prev(prev(prev(temp))) < 30"]))
    assert with_history(looking_back).spaces.history == 3
    plain = plant(200, history=0, rate=None, clock=False)
    assert with_history(plain) is plain
    with pytest.raises(lit_qd.InputError, match="shorter history"):
        with_history(replace(plain, history=10**10))


@given(st.floats(-1e4, 1e4), st.floats(1e-2, 1e3), st.floats(1e-2, 1))
def test_moves_keep_the_rate_and_the_bounds_despite_rounding(low, width, share):
    low, high = torch.tensor([low, low + width]).tolist()
    scaling = Scaling(Spaces(1, [low], [high], action_rate=[share * width], history=1))
    last = low + (high - low) * torch.rand(500, 1, dtype=torch.float64)
    inputs = scaling.history.start(torch.zeros(500, 1), last)
    action = scaling.native_action(3 * torch.randn(500, 1), inputs)
    assert low <= action.min() and action.max() <= high
    assert (action - last).abs().max() <= max(share * width, (last.float() - last).abs().max())
    assert scaling.action(inputs[:, 1:2] + 2 * width, inputs).unique().tolist() == [1]


@pytest.mark.parametrize("name", OFFLINE)
def test_every_offline_learner_trains_with_history(name, tmp_path):
    learner = tiny(name)
    dataset = plant(400) if "continuous" in learner.actions else switches(masked=True, history=2)
    if name == "Repertoire":
        dataset = replace(dataset, objectives=Objectives(measures={"energy": "valve"}))
    data = lit_qd.OfflineData(dataset, batch_size=32)
    assert train(learner, data, tmp_path, 3).results["data"]["spaces"]["history"] == 2
    actions = learner.population.act(data.dataset.obs)
    if dataset.spaces.action_rate:
        assert (actions - learner.population.scaling.history.last_action(data.dataset.obs)).abs().max() <= 15
    if name in ("DiscreteUB", "IQL"):
        graph = trace(learner.as_update("main"), learner.sampler.draw())
        assert not any(node.op == "get_attr" for node in graph.graph.nodes)
    with pytest.raises(lit_qd.InputError, match="controller"):
        learner.population.act(dataset.obs)
