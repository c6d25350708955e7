"""One long table with timestamps, as a plant's historian exports it, and the mapping that describes it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lit_qd
from lit_qd.errors import InputError
from lit_qd.training.settings import plain
from lit_qd.training.stored import stored_settings
from tests.datasets.logs import assert_same, files, read, save, taken
from tests.helpers import flat_arrays, slider_episodes

ROWS = np.arange(200)
TIMES = pd.date_range("2025-11-01", periods=200, freq="30min")
NAMES = {
    "time": "Stamp",
    "obs": {"temp": "TT1.PV [degC]"},
    "exogenous": {"price": "Price"},
    "action": {"valve": "V [%]"},
}


def export(stamps=None, **changes):
    """`temp` counts the rows."""
    stamps = TIMES.strftime("%Y-%m-%dT%H:%M:%SZ") if stamps is None else stamps
    columns = {"Stamp": stamps, "Price": ROWS % 7, "TT1.PV [degC]": ROWS, "V [%]": ROWS % 9 + 0.5}
    return columns | {"Mode": np.where(ROWS // 10 == 5, "MAN", "AUTO"), "Power": ROWS / 10} | changes


def load(columns=None, **mapping):
    return read(columns or export(), **NAMES | mapping)


def seconds(times):
    return ((times - pd.Timestamp(0)) / pd.Timedelta(1, "s")).tolist()


def test_the_whole_mapping():
    reward = "-(next(temp) - price)**2 - abs(valve - prev(valve))"
    objectives = {"reward": reward, "limits": ["temp <= 150"], "measures": {"travel": "abs(valve - prev(valve))"}}
    kept = np.delete(ROWS, range(100, 110))
    dataset = load(taken(export(), kept), **objectives, action_low=0, action_high=100, action_rate=15, episode_steps=48)
    spaces, rows = dataset.spaces, np.delete(kept, [99, -1])
    assert (spaces.obs_names, spaces.action_names, spaces.exogenous) == (["temp", "price"], ["valve"], 1)
    assert (spaces.action_rate, spaces.time_of_day, spaces.step_seconds, dataset.history) == ([15], True, 1800, None)
    assert vars(dataset.objectives) == objectives | {"rewarded": True}
    assert dataset.episode_lengths.tolist() == [48, 48, 3, 48, 41] and not dataset.terminated.any()
    assert dataset.obs[:, 0].tolist() == [*rows] and dataset.next_obs[:, 0].tolist() == [*rows + 1]
    assert dataset.times.tolist() == seconds(TIMES[rows]) and dataset.columns["unused"] == ["Mode", "Power"]
    travel = np.where(np.isin(rows, [0, 110]), 0, abs(rows % 9 - (rows - 1) % 9))  # Carried across cuts, not gaps.
    assert dataset.reward.tolist() == [*-((rows + 1 - rows % 7) ** 2) - travel]
    assert dataset.episode_returns.tolist() == [part.sum() for part in dataset.reward.split([48, 48, 3, 48, 41])]


@settings(max_examples=25)
@given(st.sets(st.integers(0, 199), max_size=25), st.sets(st.integers(0, 199), max_size=9), st.randoms())
def test_no_step_crosses_a_gap_whatever_the_order_and_jitter(lost, repeated, random):
    jitter = pd.to_timedelta([random.randint(-200, 200) for _ in ROWS], "s")
    rows = [row for row in [*ROWS, *repeated] if row not in lost]
    random.shuffle(rows)
    dataset = load(taken(export((TIMES + jitter).astype(str)), rows))
    expected = [row for row in range(199) if not {row, row + 1} & lost]
    assert dataset.obs[:, 0].tolist() == expected and (dataset.next_obs - dataset.obs)[:, 0].eq(1).all()


FORMS = [
    *("%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M:%S,000"),
    *("%d-%b-%y %H:%M:%S", "%b %d, %Y %H:%M", "%Y%m%d%H%M%S", "%Y-%m-%dT%H:%M:%S.000-05:00", "%d.%m.%Y %H:%M CET"),
]
EPOCH = np.array(seconds(TIMES))


@pytest.mark.parametrize(
    "stamps",
    [
        *(TIMES.strftime(form) for form in FORMS),
        [stamp.removesuffix(" 00:00") for stamp in TIMES.strftime("%d/%m/%Y %H:%M")],
        *(EPOCH.astype(int) * 10**power for power in (0, 3, 9)),
        (EPOCH / 86400 + 25569).round(8),
    ],
    ids=lambda stamps: str(stamps[1]),
)
def test_every_way_of_writing_times_gives_the_wall_clock(stamps):
    dataset = load(export(stamps))
    assert dataset.times.tolist() == pytest.approx(EPOCH[:-1], abs=1e-3, rel=0) and dataset.spaces.time_of_day


def test_a_date_and_a_time_in_two_columns():
    columns = export(TIMES.strftime("%d.%m.%Y"), Clock=TIMES.strftime("%H:%M"))
    assert load(columns, time=["Stamp", "Clock"]).times.tolist() == [*EPOCH[:-1]]


def test_dates_that_could_be_either_way_round_are_asked_about():
    stamps = [f"0{1 + 2 * (row // 100)}/02/2025 {row % 100 // 6}:{row % 100 % 6}0" for row in ROWS]
    with pytest.raises(InputError, match="day or the month first"):
        load(export(stamps))
    assert load(export(stamps), time_format="%d/%m/%Y %H:%M").times[0] == seconds(pd.DatetimeIndex(["2025-02-01"]))[0]


def test_elapsed_time_gives_no_time_of_day():
    dataset = load(export(ROWS * 5), time_format="min")
    assert (dataset.spaces.step_seconds, dataset.spaces.time_of_day, len(dataset)) == (300, False, 199)
    assert load(export([f"{row // 60}:{row % 60:02}:00" for row in ROWS])).spaces.step_seconds == 60


@pytest.mark.parametrize("start", ["2025-10-24", "2025-03-28"])
def test_daylight_saving_makes_no_false_step(start):
    local = pd.date_range(start, periods=200, freq="30min", tz="Europe/Berlin")
    wall = local.tz_localize(None)
    frame = pd.DataFrame(export(local)).set_index("Stamp")
    for dataset in load(export(local.astype(str))), lit_qd.load_dataset(frame, columns=NAMES):
        assert dataset.obs[:, 0].tolist() == [*range(199)] and dataset.times.tolist() == seconds(wall[:-1])
    naive = export(wall.astype(str))
    for order, least in (ROWS, 198), (ROWS[::-1], 198), (wall.argsort(kind="stable"), 194):
        dataset = load(taken(naive, order))
        assert len(dataset) >= least and (dataset.next_obs - dataset.obs)[:, 0].eq(1).all()


def test_several_plants_in_one_table_are_asked_about():
    both = export(TIMES[ROWS // 2].astype(str), Unit=np.where(ROWS % 2, "B", "A"))
    with pytest.raises(InputError, match=r"rows 0 and 1 .*same time.*as episode"):
        load(both)
    assert load(both, episode="Unit").episode_lengths.tolist() == [99, 99]
    assert load(both, where={"Unit": "B"}).obs[:, 0].tolist() == [*range(1, 199, 2)]


def test_a_file_that_goes_on_from_the_one_before_continues_its_episode():
    names = [save(taken(export(), rows), f"{rows[0]}.csv") for rows in (ROWS[:70], ROWS[70:120], ROWS[130:])]
    assert files(*names, **NAMES).episode_lengths.tolist() == [119, 69]


def test_short_dropouts_hold_the_last_reading_and_long_ones_are_cut():
    temp = ROWS.astype(object)
    temp[[0, 20]], temp[30:35], temp[60:66] = "", "Bad Input", -9999
    with pytest.raises(InputError, match=r"missing: \['Bad Input'\]"):
        load(export(**{"TT1.PV [degC]": temp}))
    dataset = load(columns := export(**{"TT1.PV [degC]": temp}), missing=["bad input", -9999])
    assert dataset.episode_lengths.tolist() == [58, 133]
    assert dataset.obs[[0, 18, 19, 20, 29, 33, 34], 0].tolist() == [1, 19, 19, 21, 29, 29, 35]
    assert len(load(columns, missing=["Bad Input", -9999], max_dropout=6)) == 198


def test_a_row_with_no_time_is_a_gap():
    assert load(export(np.where(ROWS == 50, "", TIMES.astype(str)))).episode_lengths.tolist() == [49, 148]


def test_a_missing_action_is_never_made_up():
    dataset = load(export(**{"V [%]": np.where(ROWS == 50, "", "0.5")}))
    assert dataset.episode_lengths.tolist() == [49, 148]
    with pytest.raises(InputError, match="lack a value, most often in 'Price'"):
        load(export(Price=np.where(ROWS % 12, "", "3")))


@pytest.mark.parametrize(
    "where",
    [
        {"mode": "auto"},
        {"Mode": ["AUTO", "CASCADE"]},
        "Mode == 'AUTO'",
        'Mode != "MAN" and Mode != "OFF"',
        "temp < 50 or `TT1.PV [degC]` >= 60",
        "not 5 <= Power <= 5.9",
        "Stamp < '2025-11-02 01:00' or Stamp >= '2025-11-02T06:00'",
    ],
    ids=str,
)
def test_where_cuts_rows_out(where):
    assert_same(load(where=where), load(taken(export(), ROWS // 10 != 5)))
    if "Stamp" not in where:
        assert load(where=where, time=None, episode=None).episode_lengths.tolist() == [49, 139]


def test_rewards_from_a_column_another_columns_formula_and_a_function():
    by_column, by_formula = load(reward="power"), load(reward="2 * Power - prev(Power)")
    assert by_column.reward[:3].tolist() == pytest.approx([0, 0.1, 0.2])
    assert by_formula.reward[:3].tolist() == pytest.approx([0, 0.2, 0.3])
    called = load(reward=lambda obs, action, next_obs: next_obs[:, 0] * action[:, 0] - obs[:, 1])
    assert torch.equal(called.reward, load(reward="next(temp) * valve - price").reward)
    assert all(x.objectives.rewarded and x.objectives.reward is None for x in (by_column, by_formula, called))


def test_formulas_read_choices_in_the_users_own_codes():
    assert load(export(**{"V [%]": ROWS % 2 * 50}), reward="valve").reward[:2].tolist() == [0, 50]
    assert load(action="Mode", reward="Mode == 'MAN'").reward.sum() == 10


def test_history_is_chosen_only_where_the_mapping_describes_a_plant():
    usual = {"time": TIMES.astype(str), "obs_0": ROWS, "action": ROWS / 7}
    assert (read(usual).history, read(usual).spaces.time_of_day, read(usual, history="auto").history) == (
        0,
        False,
        None,
    )
    assert (load(history=0).history, load(history=3).history, load(time=None, episode=None).history) == (0, 3, None)
    both = lit_qd.load_dataset([save(export()), "logs.csv"], columns=NAMES | {"history": 3, "reward": "-temp"})
    assert (both.history, both.objectives.reward, len(both.times)) == (3, "-temp", 398)


def test_a_mapping_applies_to_a_minari_dataset_as_far_as_it_can():
    path = lit_qd.convert(flat_arrays(slider_episodes(3)), "out")
    general = {"limits": "obs_0 < 1", "history": 2, "action_rate": [5, 9], "action_high": 70, "episode_steps": 8}
    dataset, logged = (
        lit_qd.load_dataset(path, columns=general | {"reward": "reward - obs_1"}),
        lit_qd.load_dataset(path),
    )
    torch.testing.assert_close(dataset.reward, logged.reward - logged.obs[:, 1])
    assert (dataset.objectives.limits, dataset.history, dataset.spaces.action_rate) == (["obs_0 < 1"], 2, [5, 9])
    assert dataset.action.max() <= 70 and dataset.episode_lengths.tolist() == [8, 8, 4] * 3
    with pytest.raises(InputError, match="time, where in the columns setting would have no effect"):
        lit_qd.load_dataset(path, columns={"where": "obs_0 > 0", "time": "t"})


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"reward": "-tmep"}, "names 'tmep'; use 'temp', 'price', 'valve', or the columns 'Mode', 'Power'"),
        ({"reward": "Profit [EUR]"}, "Nor is it a column"),
        ({"reward": "next(valve)"}, "looks ahead at 'valve'"),
        ({"reward": "next(next(temp))"}, "looks ahead at 'temp'"),
        ({"reward": "log(temp)"}, "infinite values in its rewards, the first at row 0"),
        ({"reward": lambda *_: 1.0}, "one number for each"),
        ({"limits": ["temp"]}, "not an inequality"),
        ({"limits": ["Power < 3"]}, "names 'Power'"),
        ({"measures": {"a": "1 / price"}}, "infinite at step 0"),
        ({"where": {"Mode": "ON"}}, "leaves no row.*'AUTO', 'MAN'"),
        ({"where": "flow > 0"}, "where names 'flow'"),
        ({"exogenous": {"temp": "Price"}}, "'temp' twice"),
        ({"exogenous": "V [%]"}, "more than once"),
        ({"time": "Mode"}, "'AUTO'.*is not a time"),
        ({"history": -1}, "at least 0, or auto"),
        ({"action_rate": 0}, "above 0"),
        ({"action_rate": {"pump": 1}}, "names 'pump'; use valve"),
        ({"action_low": 9, "action_high": 1}, "first below the second"),
        ({"action": "Mode", "action_rate": 1}, "are choices"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_mapping_is_refused_for_its_fault(mapping, message):
    with pytest.raises(InputError, match=message):
        load(**mapping)


def test_times_at_no_fixed_interval_are_refused():
    with pytest.raises(InputError, match="fixed interval"):
        load(export(np.random.default_rng(0).exponential(60, 200).cumsum()))


def test_a_stored_mapping_is_taken_back_but_never_its_function():
    mapping = NAMES | {"where": {"Mode": ["AUTO"]}, "measures": {"a": "temp"}, "limits": ["temp < 3"], "missing": ["x"]}
    assert stored_settings("data", lit_qd.OfflineData, {"columns": mapping}, [], "") == {"columns": mapping}
    for function in seconds, lambda *_: 0:
        with pytest.raises(InputError, match="never stored with a run"):
            load(**plain({"reward": function}))
