"""A historian's raw exports: a row for each tag, uneven times, words among numbers, and files that overlap."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lit_qd
from lit_qd.errors import InputError
from tests.datasets.logs import assert_same, files, read, save, slider, taken
from tests.datasets.test_historian import EPOCH, NAMES, ROWS, TIMES, export, load
from tests.helpers import tiny, train

TEMP, VALVE = "TT1.PV [degC]", "V [%]"


def long(columns):
    return pd.DataFrame(columns).drop(columns="Mode").melt("Stamp", var_name="Tag", value_name="Value")


def test_a_row_for_each_tag_is_pivoted_in_any_order_and_from_any_files():
    local = pd.date_range("2025-10-24", periods=200, freq="30min", tz="Europe/Berlin").strftime("%d.%m.%Y %H:%M")
    records, expected, mapping = long(export(local)), load(export(local)), NAMES | {"pivot": ["tag", "value"]}
    with pytest.raises(InputError, match=r"pivot: \[COLUMN_OF_TAGS, Value\]"):
        load(dict(records))
    records.to_csv("by_tag.csv", sep=";", decimal=",", index=False)
    records.iloc[np.argsort(records.index % 200, kind="stable")].to_parquet("by_time.parquet", index=False)
    for index, (_, own) in enumerate(records.groupby("Tag")):
        own.to_csv(f"tag_{index}.csv", index=False)
    for source in "by_tag.csv", "by_time.parquet", "tag_*.csv":
        assert_same(dataset := lit_qd.load_dataset(source, columns=mapping), expected)
        assert len(dataset) == 199 and dataset.columns["unused"] == ["Power"]


def test_where_drops_the_bad_values_of_a_long_table():
    records = long(export())
    bad = (records["Tag"] == TEMP) & records["Value"].isin([20, 21])
    columns = dict(records) | {"Quality": np.where(bad, "Bad", "Good")}
    dataset = load(columns, pivot=["Tag", "Value"], where={"Quality": "Good", "price": [*range(7)]})
    assert dataset.obs[18:24, 0].tolist() == [18, 19, 19, 19, 22, 23] and len(dataset) == 199
    assert any("Unused" in note and "Quality" in note for note in load(columns, pivot=["Tag", "Value"]).notes)


@given(st.integers(0, 1000), st.integers(1, 8))
def test_resampling_matches_a_loop_over_steps(seed, longest):
    generator = np.random.default_rng(seed)
    seconds = np.sort(generator.choice(6000, 200, replace=False)) + 400 * (ROWS // 50)
    unit = generator.integers(0, 2, 200)
    values = np.where(generator.random((2, 200)) < 0.1, np.nan, [ROWS, ROWS / 7]).astype(np.float32)

    def latest(own, column, tick):
        ticks = -(-seconds[own] // 60)
        known = np.isfinite(column[own])
        before, after = ticks[known & (ticks <= tick)], [*ticks[known & (ticks > tick)], ticks[-1] + 1]
        if len(before) and (before[-1] == tick or tick < after[0] <= before[-1] + longest + 1):
            return column[own][known][len(before) - 1]
        return np.nan

    expected = set()
    for own in unit == 0, unit == 1:
        steps = np.array([[latest(own, column, tick) for column in values] for tick in range(130)])
        whole = np.isfinite(steps).all(1)
        expected |= {(60 * t, *steps[t], steps[t + 1, 0]) for t in range(129) if whole[t] and whole[t + 1]}
    columns = {"t": seconds, "unit": unit, "obs": values[0], "action": values[1]}
    dataset = read(columns, time="t", episode="unit", obs="obs", interval=60, max_dropout=longest)
    rows = zip(dataset.times.tolist(), *(x[:, 0].numpy() for x in (dataset.obs, dataset.action, dataset.next_obs)))
    assert sorted(rows) == sorted(expected)


def test_a_log_of_changes_is_held_between_them_on_its_own_wall_clock():
    local = pd.date_range("2025-10-24", periods=200, freq="30min", tz="Europe/Berlin").astype(str)
    valve = ROWS // 20 + 0.5
    changes = export(local, **{VALVE: np.where(ROWS % 20, np.nan, valve)})
    with pytest.raises(InputError, match="interval: SECONDS"):
        load(changes)
    dataset, expected = load(changes, interval=1800, max_dropout=19), load(export(local, **{VALVE: valve}))
    assert_same(dataset, expected)
    assert dataset.times.tolist() == expected.times.tolist()


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"interval": "5min"}, "give the seconds"),
        ({"interval": 60, "time": None}, "name time"),
        ({"pivot": "Mode"}, "column of tags and that of their values"),
        ({"pivot": ["Tag", "Power"]}, "has no 'Tag'"),
        ({"pivot": ["Mode", "Power"], "time": None}, "column of times"),
        ({"pivot": ["Mode", "Power"]}, "once pivoted, has no .*'AUTO', 'MAN'"),
        ({"time_format": "%d/%m"}, "not a time of the form %d/%m"),
    ],
    ids=str,
)
def test_faulty_keys_are_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        load(**mapping)


def test_one_error_lists_every_word_among_the_numbers():
    temp, price = ROWS.astype(object), ROWS.astype(object)
    temp[5], temp[150], price[9] = "Bad", "I/O Timeout", "Comm Fail"
    columns = export(**{TEMP: temp, "Price": price})
    with pytest.raises(InputError, match=r"row 7\).*missing: \[-9999, 'Bad', 'I/O Timeout', 'Comm Fail'\]"):
        load(columns, missing=[-9999])
    assert len(load(columns, missing=["Bad", "I/O Timeout", "Comm Fail"])) == 199


def test_a_word_among_numbered_choices_is_asked_about():
    rows = np.arange(400)  # The word fills the opening rows, by which a column's kind is judged.
    columns = {"episode": 0 * rows, "obs_0": rows, "action": np.where(rows < 160, "No Data", (rows % 2).astype(str))}
    with pytest.raises(InputError, match=r"missing: \['No Data'\].*discrete: true"):
        read(columns)
    assert read(columns, missing=["No Data"]).spaces.action_choices == 2
    assert read(columns, discrete=True).spaces.action_choices == 3


def test_on_and_off_are_numbers_as_readings_and_words_as_actions():
    switch = np.where(ROWS % 3, "ON", "Off")
    dataset = load(export(**{"Price": switch, VALVE: switch}))
    assert dataset.obs[:3, 1].tolist() == [0, 1, 1] and dataset.spaces.choice_values == [["ON", "Off"]]
    assert len(load(export(Mode=np.where(ROWS < 150, "OFF", "AUTO")), where={"Mode": "AUTO"})) == 49


def test_a_quality_column_and_the_reading_that_jumps_are_named():
    columns = export(**{"Price": 0 * ROWS, TEMP: np.where(ROWS == 199, 0, ROWS), "TT1.Quality": 192 * (ROWS != 199)})
    said = " ".join(load(columns).reading())
    assert "whatever 'TT1.Quality' says" in said and "where temp jumps" in said


@pytest.mark.parametrize(
    "stamps",
    [
        TIMES.strftime("%y-%m-%d %H:%M"),
        TIMES.strftime("%d-%b-%y %H:%M:%S.0").str.upper(),
        [f"{t - pd.Timedelta(days=1):%m/%d/%Y} 24:00" if t == t.normalize() else f"{t:%m/%d/%Y %H:%M}" for t in TIMES],
        [f"{t:%Y-%m-%dT%H:%M:%S}{'Z' if t.day < 3 else '+00:00'}" for t in TIMES],
    ],
    ids=lambda stamps: stamps[0],
)
def test_more_ways_of_writing_times(stamps):
    assert load(export(stamps)).times.tolist() == [*EPOCH[:-1]]


def test_the_time_of_day_needs_a_day_of_logs_and_steps_of_a_second():
    brief = TIMES[0] + pd.to_timedelta(ROWS * 20, "ms") + pd.to_timedelta(ROWS // 50, "D")
    assert not load(export(brief.astype(str))).spaces.time_of_day
    assert [load(taken(export(), ROWS[:rows])).spaces.time_of_day for rows in (40, 60)] == [False, True]


def test_exports_that_overlap_or_are_named_out_of_order_are_one_log():
    names = [save(taken(export(), rows), f"{rows[0]}.csv") for rows in (ROWS[120:], ROWS[:80], ROWS[60:130])]
    assert_same(files(*names, **NAMES), load())
    other = save(export(**{TEMP: ROWS + 0.5}), "other.csv")
    assert files(save(export()), other, **NAMES).episode_lengths.tolist() == [199, 199]


def test_episodes_may_be_told_apart_by_two_columns():
    columns = slider()
    paired = columns | {"env": columns["episode"] // 4, "episode": columns["episode"] % 4}
    with pytest.raises(InputError, match=r"episode: \[NAME, episode\]"):
        read(paired)
    assert_same(read(paired, episode=["env", "episode"]), read(columns))


def test_the_previous_action_is_no_part_of_the_action():
    columns = {"episode": ROWS // 50, "obs_0": ROWS, "action_x": ROWS / 7, "action_x_prev": (ROWS - 1) / 7}
    assert read(columns).columns["unused"] == ["action_x_prev"]


def test_valid_utf_8_is_never_taken_for_another_encoding():
    text = Path(save(export(Price=ROWS % 7 - 3.5))).read_text().replace(",-", ",−")
    Path("minus.csv").write_text(text, "utf-8")
    assert_same(lit_qd.load_dataset("minus.csv", columns=NAMES), lit_qd.load_dataset("logs.csv", columns=NAMES))


def test_a_run_on_logs_with_no_reward_stores_no_mean_return(tmp_path):
    run = train(tiny("OffsetClones"), lit_qd.OfflineData(load(history=0)), tmp_path, 1).run_dir
    assert json.loads((run / "results.json").read_text())["data"]["statistics"]["mean_return"] is None
