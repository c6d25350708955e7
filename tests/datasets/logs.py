"""Small logs as columns, and ways to save them."""

import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np

import lit_qd


def slider(lengths=(25,) * 12, seed=0):
    """Columns of a damped slider, whose last state of each episode is `next_obs_*` of its last row."""
    generator, rows = np.random.default_rng(seed), []
    for episode, length in enumerate(lengths):
        state = generator.uniform(-2, 2, 2).round(4)
        for step in range(length):
            push = round(generator.uniform(-1, 1), 4)
            following = (0.98 * state + 0.05 * np.array([push, state[0]])).round(4)
            rows.append([episode, step, *state, push, round(-abs(following[0]), 4), *following])
            state = following
    names = "episode", "step", "obs_0", "obs_1", "action", "reward", "next_obs_0", "next_obs_1"
    columns = dict(zip(names, np.array(rows).T))
    columns |= {key: columns[key].astype(int) for key in names[:2]}
    return columns | {"terminated": np.append(columns["step"][1:] == 0, True).astype(int)}


def only(columns, names):
    return {name: columns[name] for name in names.split()}


def taken(columns, rows):
    return {name: np.asarray(column)[rows] for name, column in columns.items()}


def save(columns, name="logs.csv", separator=",", encoding="utf-8"):
    with Path(name).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows([list(columns), *zip(*columns.values())])
    return name


def read(columns, **mapping):
    return lit_qd.load_dataset(save(columns), columns=mapping)


def files(*names, **mapping):
    """Copies of several files, in a folder that is read as one source."""
    folder = Path(tempfile.mkdtemp(dir="."))
    for index, name in enumerate(names):
        shutil.copy(name, folder / f"{index}-{name}")
    return lit_qd.load_dataset(folder, columns=mapping)


def assert_same(dataset, expected):
    assert dataset.sources[0]["sha256"] == expected.sources[0]["sha256"]
    assert dataset.episode_lengths.tolist() == expected.episode_lengths.tolist()
