"""Deployed agents: the Python controller, and the exports that must equal it."""

import json
import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import lit_qd
from lit_qd.datasets.history import with_history
from lit_qd.networks.control import BRIDGED
from lit_qd.networks.policies import CategoricalPolicy, GaussianPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.types import Spaces
from tests.helpers import ROOT, tiny, train
from tests.plants import plant, switches
from tests.test_docs import follow

NOON = datetime(2025, 11, 3, 12)
CALM = {"temp": 20.0, "outside": 5.0}


def untrained(spaces, dataset=None):
    """Two agents whose actions depend strongly on every input."""
    sizes = 2, spaces.input_size, spaces.action_width, 16, 1
    policy = CategoricalPolicy(*sizes, False) if spaces.action_choices else GaussianPolicy(*sizes)
    torch.nn.init.normal_(policy.net.weights[-1], std=0.5)
    population = lit_qd.Population(policy, Scaling(spaces), spaces)
    if dataset:
        population.scaling.standardize(dataset.obs.mean(0).tolist(), dataset.obs.std(0).tolist())
        population.cover(dataset.obs[:, : spaces.obs_size])
    return population


def population_of(dataset):
    dataset = with_history(dataset)
    return untrained(dataset.spaces, dataset), dataset


def at(step):
    return NOON + timedelta(minutes=5 * step)


def exported(population, format, **options):
    """A function that steps agent 1's exported controller on arrays by name, and the export's description."""
    described = json.loads(Path(lit_qd.export(population, format, format, **options)["description"]).read_text())
    interface = described["controllers"]
    path, inputs, outputs = Path(format, interface["agents"][1]), interface["inputs"], interface["outputs"]
    program = onnxruntime.InferenceSession(path) if format == "onnx" else torch.export.load(path).module()
    fed = {name: np.full([1, *x["shape"][1:]], x["first"]) for name, x in inputs.items() if "first" in x}

    def step(given):
        arrays = {name: np.array(value, inputs[name]["type"]) for name, value in (fed | given).items()}
        if format == "onnx":
            results = dict(zip(outputs, program.run(list(outputs), arrays)))
        else:
            results = {k: x.numpy() for k, x in program({k: torch.tensor(x) for k, x in arrays.items()}).items()}
        fed.update({x["feeds"]: results[name] for name, x in outputs.items() if "feeds" in x})
        return results

    return step, described


@pytest.mark.parametrize("format", ["onnx", "torch"])
def test_controller_export_and_training_inputs_agree_on_a_log(format):
    population, dataset = population_of(raw := plant(200, gap=100, history=3))
    controller, (step, described) = population.controller(1), exported(population, format)
    assert described["agents"] == described["controllers"]["agents"] and described["format_version"] == 2
    expected = population.act(dataset.obs)[1, :, 0].tolist()
    for row in range(200):
        readings = dict(zip(CALM, raw.obs[row].tolist()), valve=raw.action[row - (row % 100 > 0)].item())
        broken = {150: {"temp": math.nan}, 152: {"valve": 900}}.get(row, {"outside": -99} if 160 < row < 170 else {})
        seconds = raw.times[row].item()
        valve = controller.step(readings | broken, time=datetime.fromtimestamp(seconds, UTC))["valve"]
        results = step({name: [value] for name, value in (readings | broken | {"time": seconds}).items()})
        assert results["next_valve"][0] == pytest.approx(valve, abs=1e-3)
        assert results["flagged"][0] == controller.flagged == bool(broken)
        if not 150 <= row < 174:
            assert valve == pytest.approx(expected[row], abs=1e-3)


@pytest.mark.parametrize("bad", [math.nan, None, math.inf, -9999, 1e300])
def test_a_bad_reading_is_flagged_held_over_and_not_remembered(bad, caplog):
    population, _ = population_of(plant())
    controller, twin = population.controller(0), population.controller(0)
    for each in controller, twin:
        last = each.step(CALM, at(0))
    assert controller.step(CALM | {"temp": bad}, at(1)) == last and controller.flagged is True
    assert controller.step(CALM | {"temp": bad, "valve": 33.3}, at(2)) == {"valve": 33.3}
    assert [record.message.rpartition(": ")[2] for record in caplog.records] == ["temp."]
    twin.step(CALM, at(1)), twin.step(CALM | {"valve": 33.3}, at(2))
    warmer = {"temp": 20.5, "outside": 5.0, "valve": 33.3}
    assert controller.step(warmer, at(3)) == twin.step(warmer, at(3)) and controller.flagged is False


@pytest.mark.parametrize(("outage", "gap", "restarts"), [(BRIDGED, 0, False), (BRIDGED + 1, 0, True), (0, 1, True)])
def test_history_starts_again_after_a_gap_or_a_long_outage(outage, gap, restarts):
    controller = population_of(plant())[0].controller(0)
    for step in range(1 + outage):
        controller.step(CALM | {"temp": math.nan if step else 21.0, "valve": 40}, at(step))
    after = controller.step(CALM | {"valve": 40}, now := at(1 + outage + gap))
    controller.reset()
    assert (controller.step(CALM | {"valve": 40}, now) == after) == restarts


def test_several_plants_are_each_controlled_as_if_alone_within_rate_and_bounds():
    population, _ = population_of(plant())
    together, alone = population.controller(1), [population.controller(1) for _ in range(3)]
    generator, valve = np.random.default_rng(0), np.array([0.1, 47.3, 99.9])
    for step in range(30):
        temp = 20 + generator.normal(size=3)
        temp[1] = math.nan if step == 9 else temp[1]
        moved = together.step({"temp": temp, "outside": 5, "valve": valve, "mode": "AUTO"}, at(step))["valve"]
        each = [c.step({"temp": t, "outside": 5, "valve": v}, at(step))["valve"] for c, t, v in zip(alone, temp, valve)]
        assert moved == pytest.approx(each, abs=1e-3) and together.flagged.tolist() == [False, step == 9, False]
        assert abs(moved - valve).max() <= 15 and moved.min() >= 0 and moved.max() <= 100
        valve = moved


def test_the_manuals_examples_give_the_same_action(cli, tmp_path):
    run = train(tiny("IQL"), lit_qd.OfflineData(plant(300)), tmp_path / "runs", 1).run_dir
    names = {"lit_qd": lit_qd, "run": run, "now": NOON, "seconds": NOON.replace(tzinfo=UTC).timestamp()}
    follow((ROOT / "docs/deploying.md").read_text().replace("RUN", str(run)), cli, names)
    assert names["valve"][0] == pytest.approx(names["controller"].step(names["readings"], NOON)["valve"], abs=1e-3)
    assert not names["flagged"][0]


def test_bounds_that_float32_rounds_outwards_hold():
    low, high = np.float32([-0.1, 0.1]).tolist()
    controller = untrained(Spaces(1, [low], [high], obs_names=["x"], action_names=["u"])).controller(0)
    actions = controller.step({"x": np.array([-1e4, 1e4])})["u"]
    assert abs(actions).max() == pytest.approx(0.1) and abs(actions).max() <= 0.1


def test_numbered_readings_may_be_given_as_one_vector():
    controller = untrained(Spaces(3, [-1.0], [1.0], obs_names=["hand_0", "hand_1", "grip"])).controller(0)
    assert controller.step({"hand": [1, 2], "grip": 0}) == controller.step({"hand_0": 1, "hand_1": 2, "grip": 0})
    with pytest.raises(lit_qd.InputError, match="lack 'hand_0'"):
        controller.step({"hand": [1, 2, 3], "grip": 0})


def test_times_of_every_kind_are_read_on_the_wall_clock():
    population, _ = population_of(plant())
    zoned, seconds = NOON.replace(tzinfo=timezone(timedelta(hours=2))), NOON.replace(tzinfo=UTC).timestamp()
    times = NOON, zoned, np.datetime64(NOON), seconds, [NOON], NOON + timedelta(hours=6)
    *same, other = (np.ravel(population.controller(0).step(CALM, time)["valve"])[0] for time in times)
    assert len(set(same)) == 1 and other != same[0]


@pytest.mark.parametrize(
    ("readings", "time", "message"),
    [
        ({"temp": 20}, NOON, "lack 'outside'"),
        (CALM, None, "give step the time"),
        (CALM, "noon", "give a datetime"),
        (CALM | {"temp": "Bad"}, NOON, "give a number"),
        ({"temp": [20, 21], "outside": [1, 2, 3]}, NOON, "number of plants"),
        (CALM | {"temp": [20, 21]}, NOON, "reset"),
    ],
)
def test_what_cannot_be_read_is_refused(readings, time, message):
    controller = population_of(plant(300))[0].controller(0)
    controller.step(CALM, at(-1))
    with pytest.raises(lit_qd.InputError, match=message):
        controller.step(readings, time)


def test_a_population_of_an_earlier_release_gives_a_controller_for_plain_observations():
    population = lit_qd.load_population(ROOT / "tests/stored/version-2/UB")
    controller, obs = population.controller(1), np.float32([[0.3, -1], [500, 2]])
    expected = population.act(obs)[1].numpy()
    np.testing.assert_allclose(controller.step(obs)["action"], expected, rtol=1e-5)
    controller.reset()
    assert controller.step({"obs_0": 0.3, "obs_1": -1})["action_1"] == pytest.approx(expected[0, 1])
    np.testing.assert_allclose(controller.step({"obs": [math.nan, 0]})["action"], expected[0], rtol=1e-5)
    assert controller.flagged
    step, _ = exported(population, "torch", controllers=True)
    np.testing.assert_allclose(step({"obs": obs[:1]})["next_action"], expected[:1], rtol=1e-5)


def test_nested_and_discrete_observations_are_taken_as_environments_give_them():
    population = untrained(Spaces(5, [-1.0], [1.0], {"0/a": 2, "1": 3}, obs_choices={"1": [[4, 5, 6]]}))
    expected, controller = population.act([[0.5, 2, 0, 1, 0]]), population.controller(0)
    torch.testing.assert_close(population.act(({"a": [[0.5, 2]]}, [5])), expected)
    assert controller.step(({"a": [0.5, 2]}, 5))["action"] == pytest.approx(expected[0, 0].numpy(), rel=1e-5)
    controller.step(({"a": [0.5, 2]}, 7))
    assert controller.flagged


@pytest.mark.parametrize("values", [[[0, 2, 3]], [["buy", "hold", "sell"]], [["off", "on"], [0.1, 20]]])
def test_choices_come_back_in_the_users_own_values(values):
    population, dataset = population_of(switches(values))
    indices = np.unravel_index(population.decide(dataset.obs)[1].numpy(), list(map(len, values)))
    expected = [[part[index] for index in places] for part, places in zip(values, indices)]
    assert len(set(expected[0])) > 1 and population.act(dataset.obs)[1].reshape(600, -1).T.tolist() == expected
    controller, readings = population.controller(1), dict(zip("xy", dataset.obs.T.numpy()))
    assert [each.tolist() for each in controller.step(readings).values()] == expected
    controller.reset()
    applied = {name: part[-1] for name, part in zip(["fan", "pump"], values)}
    assert controller.step({"x": math.nan, "y": 0} | applied) == applied
    assert controller.step({"x": 0, "y": 0, "fan": 77}) == applied and controller.flagged

    step, described = exported(population, "onnx")
    given = [step({name: column[row : row + 1] for name, column in readings.items()}) for row in range(20)]
    entry = described["controllers"]["outputs"]["next_fan"]
    assert entry.get("codes", entry.get("words")) == values[0]
    words = entry.get("words")
    assert [words[x["next_fan"].astype(int)[0]] if words else x["next_fan"][0] for x in given] == expected[0][:20]
    plain, _ = onnxruntime.InferenceSession("onnx/agent_1.onnx").run(None, {"obs": dataset.obs[:20].numpy()})
    assert plain.reshape(20, -1)[:, 0].tolist() == [x["next_fan"][0] for x in given]


@pytest.mark.parametrize("name", ["DiscreteUB", "SORL", "OffsetClones", "AnchoredUB"])
def test_no_agent_picks_a_masked_choice(name, tmp_path):
    data = lit_qd.OfflineData(dataset := switches(masked=True), batch_size=32)
    population = lit_qd.load_population(train(tiny(name), data, tmp_path, 3).run_dir)
    for mask in [0, 1, 0], [1, 0, 0], [0, 0, 1]:
        obs = torch.cat([dataset.obs[:, :2], torch.tensor(mask).expand(600, 3)], 1)
        assert population.act(obs).unique().tolist() == population.sample(obs).unique().tolist() == [mask.index(1)]


def test_a_held_choice_gives_way_to_the_mask_in_the_export_too():
    population, _ = population_of(switches(masked=True, history=1))
    controller, (step, _) = population.controller(1), exported(population, "onnx")
    for x, mask, choice in (0, [0, 0, 1], 2), (math.nan, [1, 1, 1], 2), (math.nan, [0, 1, 0], 1), (0, [0, 0, 0], 1):
        readings = dict(zip(population.spaces.obs_names, [x, 0, *mask]))
        results = step({name: [value] for name, value in readings.items()})
        assert controller.step(readings)["fan"] == results["next_fan"][0] == choice
        assert controller.flagged == results["flagged"][0] == (x != 0 or not any(mask))


def test_value_targets_ignore_masked_choices():
    learner, dataset = tiny("DiscreteUB"), switches(masked=True)
    learner.bind(dataset.profile())
    batch = learner.population.scaling(dataset.transitions)
    before, _ = learner.td_target(batch, torch.ones(3, 1))
    learner.targets.net.biases[-1][..., 2] += 100
    after, _ = learner.td_target(batch, torch.ones(3, 1))
    assert torch.equal((after != before)[0], dataset.next_obs[:, 4] == 1)


def test_the_users_names_come_before_the_exports_own():
    dataset = plant(300)
    spaces = replace(dataset.spaces, obs_names=["state", "TT9.PV [°C]"], action_names=["time"])
    population, _ = population_of(replace(dataset, spaces=spaces))
    readings = {"state": 20.0, "TT9.PV [°C]": 5.0, "time": 30.0}
    for format in "onnx", "torch":
        results = exported(population, format)[0]({name: [x] for name, x in (readings | {"time_": 600}).items()})
        assert results["next_time"][0] == pytest.approx(population.controller(1).step(readings, 600)["time"], abs=1e-3)
