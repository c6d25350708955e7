"""CSV and Parquet tables, as programs and spreadsheets write them."""

import csv
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lit_qd
from lit_qd.errors import InputError
from tests.helpers import assert_identical

HEADER = ["episode", "step", "obs_0", "obs_1", "action_0", "reward", "terminated"]
ROWS = [
    [0, 0, 1.5, 1200.25, 10.5, -0.5, 0],
    [0, 1, 2.5, 1300.0, 20.0, 0.125, 0],
    [0, 2, 3.5, 1400.0, 30.0, 1.0, 1],
    [1, 0, 4.5, 1500.0, 40.0, 2.0, 0],
    [1, 1, 5.5, 1600.0, 50.0, 3.0, 0],
]


def text(header=HEADER, rows=ROWS, separator=",", **style):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **{"lineterminator": "\n"} | style).writerows([header, *rows])
    return buffer.getvalue()


def load(content, name="logs.csv", **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return lit_qd.load_dataset(name, columns=columns)


def without(*names):
    kept = [index for index, name in enumerate(HEADER) if name not in names]
    return [HEADER[i] for i in kept], [[row[i] for i in kept] for row in ROWS]


def assert_clean(dataset):
    assert dataset.obs.tolist() == [row[2:4] for row in ROWS[:4]]
    assert dataset.next_obs[[0, 1, 3]].tolist() == [ROWS[i][2:4] for i in (1, 2, 4)]
    assert dataset.action[:, 0].tolist() == [10.5, 20, 30, 40] and dataset.reward.tolist() == [-0.5, 0.125, 1, 2]
    assert dataset.terminated.tolist() == [False, False, True, False] and dataset.episode_lengths.tolist() == [3, 1]


VARIANTS = {
    "clean": text(),
    "semicolons and decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text(quoting=csv.QUOTE_ALL).replace(".", ","),
    "tabs": text(separator="\t"),
    "byte-order mark and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "TRUE and FALSE": text(rows=[[*row[:-1], "TRUE" if row[-1] else "False"] for row in ROWS]),
    "blank for false": text(rows=[[*row[:-1], row[-1] or ""] for row in ROWS]),
    "letter case and spaces": text([name.upper().replace("_", " ") for name in HEADER]).replace(",", ", "),
    "blank rows": text().replace("\n", "\n\n,,,,,,\n  \n"),
    "title": "Furnace 3, March; exported\n\n" + text(),
    "padded title": "sep=;\nFurnace;;;;;;\n;;;;;;\n" + text(separator=";"),
    "other columns": text(["", *HEADER, "note", "note"], [[i, *row, 'a "b",\nc', ""] for i, row in enumerate(ROWS)]),
    "named episodes": text(rows=[[f"batch {row[0]}", *row[1:]] for row in ROWS]),
    "interleaved episodes": text(rows=[ROWS[i] for i in (0, 3, 1, 4, 2)]),
    "UTF-16": text().encode("utf-16"),
    "no step column": text(*without("step")),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_way_of_saving_gives_the_same_transitions(variant):
    assert_clean(load(VARIANTS[variant]))


@given(st.permutations(range(len(HEADER))))
def test_the_order_of_columns_changes_nothing(order):
    assert_clean(load(text([HEADER[i] for i in order], [[row[i] for i in order] for row in ROWS])))


def test_numbered_columns_are_ordered_by_number():
    header = [*(f"obs_{i}" for i in sorted(range(12), key=str)), "action", "reward", "terminated"]
    assert load(text(header, [[*sorted(range(12), key=str), 0.5, 0, 1]])).obs[0].tolist() == list(range(12))


def test_parquet_with_plain_and_list_columns():
    columns = dict(zip(HEADER, zip(*ROWS))) | {"terminated": [bool(row[-1]) for row in ROWS]}
    pq.write_table(pa.table(columns), "plain.parquet")
    lists = {key: value for key, value in columns.items() if not key.startswith("obs")}
    pq.write_table(pa.table(lists | {"observation": [row[2:4] for row in ROWS]}), "lists.parquet")
    assert_clean(lit_qd.load_dataset("plain.parquet"))
    assert_clean(lit_qd.load_dataset("lists.parquet"))


def test_images_beside_the_columns_of_a_parquet_file_are_left_unread():
    header, rows = without("terminated")
    pq.write_table(pa.table(dict(zip(header, zip(*rows[1:]))) | {"camera": [b"\xff\xd8"] * 4}), "a.parquet")
    assert lit_qd.load_dataset("a.parquet").columns["unused"] == ["camera"]


OWN = ["Batch", "Tick", "Level [m]", "Level rate", "Valve", "Profit", "Alarm"]


def test_other_names_take_a_mapping_and_the_error_lists_them(cli):
    with pytest.raises(InputError, match=r"no 'observations'.*'Batch', 'Tick', 'Level \[m\]'.*\{obs: NAME\}"):
        load("A title\n" + text(OWN))
    mapping = {"obs": "level*", "action": "valve", "reward": "profit", "episode": "batch", "terminated": "alarm"}
    dataset = load(text(OWN), **mapping, action_low=0, action_high=100)
    assert_clean(dataset)
    assert (dataset.spaces.obs_names, dataset.spaces.action_high) == (["Level [m]", "Level rate"], [100])
    assert "2 observations and 1 action" in cli("dataset", "info", "logs.csv", "--columns", str(mapping))


def test_a_last_row_with_only_a_state_is_the_outcome_of_the_one_before():
    rows = [*ROWS[:3], [0, 3, 9, 9, "", "", ""], *ROWS[3:], [1, 2, 8, 8, "", "", ""]]
    dataset = load(text(rows=rows))
    assert dataset.next_obs[:, 0].tolist() == [2.5, 3.5, 9, 5.5, 8] and dataset.episode_lengths.tolist() == [3, 2]
    assert dataset.terminated.tolist() == [False, False, True, False, False]


def test_rewards_logged_on_arrival_are_asked_about_and_then_shifted():
    rows = [[*row[:5], row[5] if row[1] else "", row[6]] for row in ROWS]
    with pytest.raises(InputError, match="reward_row: next"):
        load(text(rows=rows))
    dataset = load(text(rows=rows), reward_row="next")
    assert (dataset.action[:, 0].tolist(), dataset.reward.tolist()) == ([10.5, 20, 40], [0.125, 1, 3])
    assert dataset.terminated.tolist() == [False, True, False]


def test_missing_steps_break_an_episode():
    dataset = load(text(rows=[[0, step, step, 0, 0.5, 0, 0] for step in (0, 1, 2, 7, 8, 9)]))
    assert (dataset.next_obs - dataset.obs)[:, 0].tolist() == [1] * 4 and "missing in 1 places" in dataset.notes[0]


def test_why_episodes_end_is_never_guessed():
    header, rows = without("terminated")
    with pytest.raises(InputError, match="terminated: null"):
        load(text(header, rows))
    assert not load(text(header, rows), terminated=None).terminated.any()
    done = text(["obs", "action", "reward", "done"], [[i, 0.5, 0, i % 3 == 2] for i in range(9)])
    with pytest.raises(InputError, match=r"\{truncated: done\}"):
        load(done)
    assert load(done, terminated="done").terminated.sum() == 3 and len(load(done, truncated="done")) == 6
    with pytest.raises(InputError, match="episode: null"):
        load(text(*without("episode", "step", "terminated")))
    assert load(text(*without("episode", "step", "terminated")), episode=None).episode_lengths.tolist() == [4]


def test_a_lone_column_of_small_whole_numbers_is_discrete_unless_the_user_says_not():
    levels, setpoints = (text(rows=[[*row[:4], i % 3 * by, *row[5:]] for i, row in enumerate(ROWS)]) for by in (1, 10))
    assert load(levels).spaces.action_choices == 3 and load(levels).action.dtype == torch.int64
    assert load(levels, discrete=False).spaces.action_high == [2] and load(setpoints).spaces.action_high == [20]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().replace("20.0", "20 %"), r"'20 %' \(column 'action_0', row 3\) is not a number"),
        (text().replace("20.0", ""), "NaN or infinite values in its actions, the first at row 1"),
        (text().replace("1300.0", '"1,300"'), "'1,300'.*decimals or thousands"),
        (text(separator=";").replace(".", ",").replace("1300,0", "1.300"), "one decimal mark"),
        (text().replace(".", ","), "Decimal commas need semicolons"),
        (text() + "1,2,6.5", "has 3 cells"),
        (text().encode() + b"\x81\x8d\x90", "CSV UTF-8"),
        (text(rows=[]), "no steps"),
        ("", "no header"),
        (text(rows=[*ROWS, ROWS[1]]), "rows 1 and 5.*same episode and step"),
        (text(without("step")[0], [without("step")[1][i] for i in (0, 3, 1)]), "not together"),
        (text().replace(",1\n", ",2\n"), "has 2 in 'terminated' at row 2"),
        (text().replace("obs_1", "OBS_0"), "several columns for obs"),
        (text(rows=[ROWS[0], ["", *ROWS[1][1:]]]), "no 'episode' at row 1"),
        (text().replace("obs_1", "obs_time"), "mixes numbered and named columns"),
        (text().replace("step", "action"), "both 'action' and action_0"),
        (text().replace("step", "next_obs_0"), "no next value for 'obs_1'"),
    ],
    ids=range(17),
)
def test_faulty_tables_are_refused_for_their_fault(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_tables_with_other_columns_are_not_joined():
    load(text()), load(text().replace("obs_1", "obs_2"), "other.csv")
    with pytest.raises(InputError, match="obs_0, obs_1, but other.csv has obs_0, obs_2".replace(".", r"\.")):
        lit_qd.load_dataset(["logs.csv", "other.csv"])


def test_blocks_of_a_long_table_join_up():
    generator, rows = np.random.default_rng(0), 60_000
    obs, episode = generator.normal(size=(rows, 8)).astype(np.float32), np.arange(rows) // 700
    columns = {f"obs_{i}": obs[:, i] for i in range(8)} | {"action": obs[:, 0], "reward": obs[:, 1], "episode": episode}
    pa.csv.write_csv(pa.table(columns), "long.csv")
    assert Path("long.csv").stat().st_size > 1 << 22
    assert_identical(lit_qd.load_dataset("long.csv").transitions, lit_qd.load_dataset(columns).transitions)


def test_next_observations_follow_the_order_that_the_user_gave():
    content = text(
        ["obs_0", "obs_1", "next_obs_0", "next_obs_1", "action", "reward", "truncated"], [[1, 2, 3, 4, 0.5, 0, 1]]
    )
    assert load(content, obs=["obs_1", "obs_0"]).next_obs.tolist() == [[4, 3]]
