"""Ordinary tables that could be misread: each is read rightly, or asked about by name."""

import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lit_qd
from lit_qd.errors import InputError
from tests.datasets.logs import assert_same, files, only, read, save, slider, taken
from tests.helpers import SLIDER, assert_identical, flat_arrays, slider_episodes

FULL = slider()
PLAIN = only(FULL, "episode obs_0 obs_1 action reward")
X, V, LAST = FULL["obs_0"], FULL["obs_1"], FULL["terminated"]
REST = only(FULL, "action reward terminated")
OBS = only(FULL, "obs_0 obs_1 reward terminated")


@given(st.permutations(["obs_x", "obs_x_dot", "obs_a2", "obs_a1"]))
def test_named_columns_keep_the_files_order(names):
    dataset = read({name: X + index for index, name in enumerate(names)} | REST)
    assert dataset.spaces.obs_names == names and (dataset.obs.diff(dim=1) > 0.9).all()


def test_sources_with_their_columns_in_another_order_are_joined_by_name():
    choices = {"action_fan": FULL["step"] % 3, "action_pump": FULL["step"] % 2}
    for actions in choices, {"action_fan": X, "action_pump": V}:
        columns = {"obs_x": X, "obs_v": V} | actions | only(FULL, "reward terminated")
        names = save(columns, "a.csv"), save(dict(reversed(columns.items())), "b.csv")
        for both in lit_qd.load_dataset(names), files(*names):
            assert_identical(both.rows(torch.arange(300)), both.rows(torch.arange(300, 600)))


@pytest.mark.parametrize(
    ("columns", "obs", "unused"),
    [
        ({"obs": X, "obs.1": V}, ["obs", "obs.1"], []),
        ({"# obs_0": X, "obs_1": V}, ["obs_0", "obs_1"], []),
        ({"obs_1 µm": V, "obs_0 °C": X}, ["obs_0 °C", "obs_1 µm"], []),
        ({"state_x": X, "state_x_next": FULL["next_obs_0"]}, ["state_x"], []),
        ({"obs_x": X, "obs_next_goal": V}, ["obs_x", "obs_next_goal"], []),
        ({"obs_x": X, "obs_v": V, "seed": V, "action_prob": V}, ["obs_x", "obs_v"], ["seed", "action_prob"]),
        ({"state": X, "row": np.arange(300), "note": ["a"] * 300}, ["state"], ["row", "note"]),
    ],
)
def test_every_column_is_used_or_named_as_unused(columns, obs, unused):
    dataset = read(columns | REST)
    assert (dataset.spaces.obs_names, dataset.spaces.action_names) == (obs, ["action"])
    assert (f"Unused: {', '.join(unused)}." in dataset.reading()) == bool(unused)
    assert dataset.columns.get("unused", []) == unused


@pytest.mark.parametrize("pattern", ["next_{}", "{}_next", "new_{}", "next.{}"])
def test_next_values_are_no_inputs(pattern):
    following = {pattern.format(f"obs_{i}"): FULL[f"next_obs_{i}"] for i in range(2)}
    for mapping in {}, {"obs": "obs*"}:
        assert_same(read(OBS | following | REST, **mapping), read(FULL))


@pytest.mark.parametrize(
    ("columns", "question", "answer"),
    [
        ({"state_of_charge": X, "price": V} | REST, "'state_of_charge', but also 'price'", {"obs": ["price"]}),
        ({"state_a": X, "state_b": X, "load": V} | REST, "but also 'load'", {"obs": "state*"}),
        (OBS | {"action": X, "action_fan": V}, "both 'action' and action_fan", {"action": "action*"}),
        (PLAIN | {"crash": LAST * (FULL["episode"] % 2)}, "terminated: crash", {"terminated": "crash"}),
        (PLAIN | {"obs_1": np.where(np.arange(300) == 7, 4000, V)}, "4000 in 'obs_1' at row 7", {"outliers": "keep"}),
    ],
)
def test_real_doubt_is_asked_about_by_name(columns, question, answer):
    with pytest.raises(InputError, match=question):
        read(columns)
    assert len(read(columns, **answer).episode_lengths) == 12


@pytest.mark.parametrize(("label", "code"), [("obs_0", -9999), ("action", -999), ("reward", 1e9), ("obs_1", 999.9)])
@pytest.mark.parametrize("every", [1000, 10])
def test_a_loggers_code_for_no_reading_is_asked_about(label, code, every):
    marked = PLAIN | {label: np.where(np.arange(300) % every == 3, code, PLAIN[label])}
    with pytest.raises(InputError, match=f"in '{label}' at row 3 .*missing: "):
        read(marked)
    dataset = read(marked, missing=[code])
    assert max(part.abs().max() for part in dataset.transitions[:4]) < 9 and len(dataset) > 220


def test_rare_but_ordinary_values_are_no_outliers():
    spikes = np.where(np.arange(300) % 40 == 0, 100 + 50 * X, V / 1000)
    bonus = np.where(np.arange(300) == 30, 100, FULL["reward"])
    near = (950 + 24 * X).round()
    near[5] = 999
    assert len(read(PLAIN | {"obs_2": spikes, "obs_3": near, "obs_4": np.arange(300) == 9, "reward": bonus})) == 288


def test_a_payout_in_the_last_row_reaches_training_and_conversion():
    reward = np.where(LAST, 100 * (FULL["episode"] % 2), -abs(FULL["action"]) / 100)
    dataset = read(PLAIN | {"reward": reward})
    for each in dataset, lit_qd.load_dataset(lit_qd.convert(dataset, "out")):
        assert each.reward.tolist() == pytest.approx(reward, abs=1e-6) and each.terminated.tolist() == [*LAST]
    assert read(PLAIN | {"reward": np.where(LAST, "7", "")}).reward.tolist() == [*7 * LAST]
    assert not read(PLAIN).terminated.any()


def test_a_reward_beside_the_final_state_is_asked_about_and_kept():
    columns = PLAIN | {"action": np.where(LAST, "", FULL["action"]), "reward": 1 + 9 * LAST}
    with pytest.raises(InputError, match="a reward but no action"):
        read(columns)
    assert read(columns, reward_row="same").reward.sum() == columns["reward"].sum()
    assert read(columns, reward_row="next").reward[22:25].tolist() == [1, 10, 1]


@pytest.mark.parametrize(
    "columns",
    [
        taken(PLAIN | {"timestamp": FULL["step"] / 30}, slice(None, None, -1)),
        taken(only(FULL, "step obs_0 obs_1 action reward"), slice(None, None, -1)),
        only(FULL, "step obs_0 obs_1 action reward"),
        only(FULL, "obs_0 obs_1 action reward") | {"Time (s)": FULL["step"] / 10},
        only(FULL, "obs_0 obs_1 action reward")
        | {"date": [f"2025-01-{20 - x:02}" for x in FULL["episode"]], "timeouts": LAST},
        PLAIN | {"time": abs(V)},
        PLAIN | {"time": ["noon"] * 300},
        only(FULL, "obs_0 obs_1 action reward") | {"timestep": [0.02] * 300, "timeouts": LAST},
    ],
    ids=["newest first", "steps backwards", "steps", "elapsed", "days", "durations", "words", "constant"],
)
def test_a_clock_orders_rows_and_starts_episodes_only_if_it_is_one(columns):
    assert_same(read(columns), read(PLAIN))


def test_one_unbroken_episode_needs_no_clock():
    for time in abs(V), ["noon"] * 300:
        assert len(read(only(FULL, "obs_0 obs_1 action") | {"time": time}, episode=None)) == 299


def test_a_flag_that_stays_on_ends_one_episode():
    held = FULL["step"] > 20
    for columns in PLAIN, only(FULL, "obs_0 obs_1 action reward"):
        assert_same(read(columns | {"is_terminal": held}), read(PLAIN | {"terminated": LAST}))
    lanes = PLAIN | {"episode": FULL["episode"] // 4, "terminated": LAST}  # Here the state does start afresh.
    assert read(lanes).episode_lengths.tolist() == [25] * 12


def test_done_also_ends_episodes_beside_terminated():
    dataset = read(OBS | REST | {"terminated": LAST * (FULL["episode"] < 4), "done": LAST})
    assert dataset.episode_terminated.tolist() == [True] * 4 + [False] * 8


def test_doubts_are_settled_over_all_files():
    columns = only(FULL, "step obs_0 obs_1 reward") | {"action": FULL["episode"] + FULL["step"] % 2, "done": LAST}
    names = [save(taken(columns, FULL["episode"] == i), f"{i}.csv") for i in range(3)]
    for load in files, lambda *names, **mapping: lit_qd.load_dataset(names, columns=mapping):
        with pytest.raises(InputError, match="several after exactly 25 steps"):
            load(*names)
        dataset = load(*names, truncated="done")
        assert (dataset.spaces.action_choices, dataset.action[::24].tolist()) == (4, [0, 1, 2])


def test_files_with_nothing_to_mark_episodes_are_one_each():
    columns = only(uneven := slider([5, 9, 7]), "obs_0 obs_1 action reward")
    names = [save(taken(columns, uneven["episode"] == i), f"{i}.csv") for i in range(3)]
    assert files(*names).episode_lengths.tolist() == lit_qd.load_dataset(names).episode_lengths.tolist() == [4, 8, 6]
    with pytest.raises(InputError, match=r"Only one of .*0.csv and .*other.csv has 'reward'"):
        files(names[0], save(only(uneven, "obs_0 obs_1 action"), "other.csv"))


@pytest.mark.parametrize(("mark", "decimal"), [(".", ","), (",", ".")])
def test_a_mark_that_may_separate_thousands_is_asked_about_unless_another_cell_tells(mark, decimal):
    whole = (1000 + 100 * X).astype(int)
    columns = {"obs_0": [f"{x:,}".replace(",", mark) for x in whole], "action": whole % 50, "terminated": LAST}
    with pytest.raises(InputError, match=r"decimals or thousands.*decimal: "):
        lit_qd.load_dataset(save(columns, separator=";"))
    assert lit_qd.load_dataset("logs.csv", columns={"decimal": decimal}).obs[:, 0].tolist() == whole.tolist()
    late = [*["1"] * 299, f"0{decimal}5"]
    assert lit_qd.load_dataset(save(columns | {"obs_1": late}, separator=";")).obs[:, 0].tolist() == whole.tolist()


EDITS = {
    "units": lambda lines: [lines[0], ",m,m/s,N,EUR", *lines[1:]],
    "total": lambda lines: [*lines, "Total,1,2,30000,4"],
    "footer": lambda lines: [*lines, "", "Exported by Plant 3", "Rows: 300"],
    "repeated header": lambda lines: [*lines[:101], *lines[:1], *lines[101:]],
    "comments": lambda lines: ["# run 3", f"# {lines[0]}", *lines[1:50], "# paused", *lines[50:]],
    "spaces": lambda lines: [line.replace(",", " ") for line in lines],
    "trailing separators": lambda lines: [lines[0], *(f"{line}," for line in lines[1:])],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("chunk", [1 << 21, 999])
def test_lines_that_are_no_rows_are_skipped(edit, chunk, monkeypatch):
    expected = read(PLAIN)
    monkeypatch.setattr("lit_qd.datasets.readers.text.CHUNK", chunk)
    Path("logs.csv").write_text("\n".join(EDITS[edit](Path("logs.csv").read_text().splitlines())))
    assert_same(dataset := lit_qd.load_dataset("logs.csv"), expected)
    assert any("Skipped" in note for note in dataset.notes) == (edit in ("units", "total", "footer"))


@pytest.mark.parametrize("chunk", [1 << 21, 999])
@pytest.mark.parametrize("rows", [[99], [99, 103], [298]])
def test_a_stray_quote_is_refused_with_its_line(rows, chunk, monkeypatch):
    monkeypatch.setattr("lit_qd.datasets.readers.text.CHUNK", chunk)
    save(PLAIN | {"note": ["STRAY" if row in rows else "" for row in range(300)]})
    Path("logs.csv").write_text(Path("logs.csv").read_text().replace("STRAY", '"check valve'))
    with pytest.raises(InputError, match=f"quotation mark in line {rows[0] + 2} "):
        lit_qd.load_dataset("logs.csv")
    assert_same(read(PLAIN | {"note": ['a 5" pipe,\nand a second line'] * 300}), read(PLAIN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    name = save({"obs_0 °C": X, "obs_1 µm €": V} | REST, encoding=encoding)
    assert lit_qd.load_dataset(name).spaces.obs_names == ["obs_0 °C", "obs_1 µm €"]


def test_compressed_files_and_spreadsheets():
    expected, content = read(PLAIN), Path("logs.csv").read_bytes()
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        Path(f"a.csv.{suffix}").write_bytes(module.compress(content))
    with zipfile.ZipFile("a.csv.zip", "w") as archive:
        archive.write("logs.csv")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Logs")
    for row in [["Furnace 3"], list(PLAIN), *np.column_stack(list(PLAIN.values())).tolist()]:
        sheet.append(row)
    book.save("a.xlsx")
    for name in "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.xlsx":
        assert_same(lit_qd.load_dataset(name), expected)
    with zipfile.ZipFile("a.csv.zip", "a") as archive:
        archive.writestr("more.csv", content)
    with pytest.raises(InputError, match="holds 2 files"):
        lit_qd.load_dataset("a.csv.zip")


@pytest.mark.parametrize("show", [str, lambda x: str(x.tolist()), lambda x: str(tuple(x)), repr])
def test_vectors_written_into_cells(show):
    dataset = read({"state": [show(row) for row in np.c_[X, V]]} | REST)
    assert_same(dataset, read(OBS | REST))


def test_data_frames_with_text_lists_and_categories():
    frame = pd.DataFrame({"obs": list(np.c_[X, V]), "action": FULL["action"], "reward": FULL["reward"].astype(str)})
    frame["episode"] = pd.Categorical([f"run {x}" for x in FULL["episode"]])
    assert_same(lit_qd.load_dataset(frame), read(PLAIN))


@pytest.mark.parametrize("codes", [[0, 2, 3], [1, 2, 3], [-1, 0, 1], [10, 20, 50], ["buy", "hold", "sell"]])
def test_choices_keep_the_users_own_codes(codes):
    columns = OBS | {"action": np.array(codes)[(FULL["step"] + 1) % 3]}
    for dataset in read(columns), lit_qd.load_dataset(columns):
        assert dataset.spaces.choice_values == [codes] and dataset.action[:4].tolist() == [1, 2, 0, 1]


def test_several_columns_of_choices_are_counted_jointly():
    dataset = read(OBS | {"action_fan": FULL["step"] % 3, "action_pump": np.where(FULL["step"] % 2, "on", "off")})
    assert dataset.spaces.choice_values == [[0, 1, 2], ["off", "on"]] and dataset.action[:4].tolist() == [0, 3, 4, 1]
    assert read(OBS | {"action_0": FULL["step"], "action_1": FULL["step"] % 2}).spaces.action_size == 2
    assert read(OBS | {"action": FULL["step"] % 2}, action_low=0, action_high=1).spaces.action_size == 1


def test_a_word_in_another_letter_case_is_the_same_choice():
    dataset = read(OBS | {"action": ["Buy", "sell.", *["buy", "sell"] * 149]})
    assert dataset.spaces.choice_values == [["buy", "sell"]] and dataset.action.tolist() == [0, 1] * 150


def test_numbers_with_units_are_no_choices():
    with pytest.raises(InputError, match="too many for choices"):
        read(OBS | {"action": [f"{x} kW" for x in X]})


def test_joined_sources_share_their_choices():
    words = [save(OBS | {"action": np.array(x)[FULL["step"] % 2]}, f"{x[0]}.csv") for x in (["c", "b"], ["a", "c"])]
    both = lit_qd.load_dataset(words)
    assert both.spaces.choice_values == [["a", "b", "c"]] and both.action[[0, 1, 300, 301]].tolist() == [2, 1, 0, 2]


def test_a_huge_choice_is_refused_with_its_row():
    action = np.where(np.arange(300) == 7, 2**31 - 1, FULL["step"] % 2)
    with pytest.raises(InputError, match="2147483647 in 'action' at row 7"):
        lit_qd.load_dataset({"obs": np.c_[X, V], "action": action, "terminated": LAST})


@pytest.mark.parametrize("choices", [[0, 1, 2], [1, 2, 3], ["sell", "hold", "buy"]])
def test_a_mask_follows_the_observations_and_names_the_choices(choices):
    masks = {f"mask_{choice}": (X > 0) | (index < 2) for index, choice in enumerate(choices)}
    columns = masks | FULL | {"action": np.array(choices)[FULL["step"] % 2]}
    dataset = read(columns, action_mask="mask_*")
    assert dataset.spaces.masked and dataset.spaces.choice_values == ([choices] if choices[0] else [])
    assert dataset.obs[:, 4].tolist() == [*(X > 0)] and dataset.action[:2].tolist() == [0, 1]
    assert not len(dataset.breaks())
    with pytest.raises(InputError, match="forbids the logged choice"):
        read(columns | {name: ~mask for name, mask in masks.items()}, action_mask="mask_*")


def test_logs_with_no_reward_load():
    uneven = only(slider([5, 9, 7]), "episode obs_0 obs_1 action")
    for dataset in read(uneven), read(PLAIN, reward=None), read(PLAIN | {"reward": 0 * X}):
        assert not dataset.objectives.rewarded and not dataset.reward.any() and dataset.info()["mean_return"] is None
        assert any("With no rewards" in line for line in dataset.reading())
    assert read(PLAIN | {"reward": 0 * X}, reward="reward").objectives.rewarded
    with pytest.raises(InputError, match="differ in having rewards"):
        lit_qd.load_dataset([uneven, PLAIN])


def test_the_users_bounds_win_over_the_environments():
    arrays = flat_arrays(slider_episodes(3))
    dataset = lit_qd.load_dataset(arrays, SLIDER, columns={"action_low": 40, "action_high": {"action_1": 60}})
    assert (dataset.spaces.action_low, dataset.spaces.action_high) == ([40, 40], [100, 60])
    assert dataset.action.min() >= 40 and dataset.action[:, 1].max() <= 60


def test_info_prints_the_reading(cli):
    reading = read(PLAIN | {"note": ["a"] * 300}).reading()
    assert cli("dataset", "info", "logs.csv").splitlines() == reading
    assert json.loads(cli("dataset", "info", "logs.csv", "--json"))["columns"]["unused"] == ["note"]
    assert {"Observations: obs_0, obs_1.", "Actions: action.", "Unused: note."} < set(reading)
    assert "288 steps in 12 episodes: 0 terminated, 12 truncated" in reading[0] and reading[-1].startswith("Warning")
