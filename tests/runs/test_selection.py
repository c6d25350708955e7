"""Selecting an agent by trials."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import lit_qd
from lit_qd.envs.task import Task
from lit_qd.networks.policies import FixedOffsetPolicy
from lit_qd.networks.scaling import Scaling
from lit_qd.rollouts.playing import random_episodes, rollout
from lit_qd.runs.pool import Pool
from tests.helpers import PIXEL_SWITCH, SLIDER, SWITCH, Slider, flat_arrays, switch_data, tiny, train
from tools import adaptation


class Drifting(Slider):
    """A wind blows along the rewarded coordinate. A steady action of 70 − 100·wind holds it at 1."""

    def __init__(self, wind=0.0):
        self.wind = wind

    def step(self, action):
        return super().step(action + np.array([100 * self.wind, 0]))


gym.register(DRIFTING := "Drifting-v0", Drifting, max_episode_steps=20)


def steady(actions):
    """Agents that each hold one action."""
    spaces = Task(SLIDER).inspect()[0]
    policy = FixedOffsetPolicy(len(actions), 2, 2, 4).requires_grad_(False)
    for parameter in policy.parameters():
        parameter.zero_()
    sigma = policy.clone(torch.zeros(1, 2)).log_std.exp()
    policy.offsets.copy_((torch.tensor(actions) / 50 - 1).atanh()[:, None, None] / sigma)
    return lit_qd.Population(policy, Scaling(spaces), spaces)


FIVE = [70.0, 30.0, 50.0, 90.0, 10.0]


@pytest.mark.parametrize(
    ("given", "agent"),
    [
        ({"env": DRIFTING}, 0),
        ({"env": DRIFTING, "env_args": {"wind": 0.4}}, 1),
        ({"env": gym.wrappers.TimeLimit(Drifting(0.2), 20)}, 2),
        ({"env": lambda: gym.make(DRIFTING, wind=-0.2)}, 3),
    ],
)
def test_five_trials_find_the_agent_that_suits_the_wind(given, agent):
    result = lit_qd.select(steady(FIVE), **given)
    assert result["agent"] == agent and len(result["trials"]) <= 5 and result["next"] is None


def test_ten_trials_search_two_hundred_agents():
    actions = np.random.default_rng(0).uniform(1, 99, 200).tolist()
    result = lit_qd.select(steady(actions), DRIFTING, 10, {"wind": 0.4})
    assert abs(actions[result["agent"]] - 30) < 4 and len(result["trials"]) <= 10


def test_a_trial_is_that_agents_episode_and_a_lone_agent_needs_none():
    population = steady(FIVE)
    result = lit_qd.select(population, DRIFTING, 2, {"max_episode_steps": 7}, seed=4)
    episodes = rollout(population, Task(DRIFTING, time_limit=7), [4])
    assert len(result["trials"]) == 2 and not result["settled"]
    for trial in result["trials"]:
        assert trial["return"] == pytest.approx(episodes[trial["agent"]][0].reward.sum())
    lone = lit_qd.select(population.agent(3), DRIFTING)
    assert (lone["agent"], lone["trials"], lone["settled"]) == (0, [], True)


def test_pooled_runs_name_the_run_and_nothing_is_written(run, cli):
    before = sorted(run.rglob("*"))
    result = lit_qd.select([run, steady([10.0, 95.0])], DRIFTING, 8, {"wind": 0.6})
    assert (result["run"], result["agent"]) == ("1", 0) and result["agents"][0]["run"] == str(run)
    options = "select", run, "--env", DRIFTING, "--env_args", "{wind: 0.1}", "--trials", 3
    result = json.loads(cli(*options, "--json"))
    assert result == lit_qd.select(run, DRIFTING, 3, {"wind": 0.1})
    assert f"eploy agent {result['agent']}" in cli(*options) and "eploy agent" in cli("select", run)
    assert sorted(run.rglob("*")) == before and not [*Path().iterdir()]


@pytest.mark.parametrize(("env", "history"), [(SLIDER, 2), (SWITCH, 2), (SWITCH, 0), (PIXEL_SWITCH, 0)])
def test_agents_are_compared_on_what_they_would_have_read(env, history, tmp_path):
    dataset = switch_data(env, 3) if env != SLIDER else lit_qd.load_dataset(flat_arrays(random_episodes(Task(env), 3)))
    data = lit_qd.OfflineData(replace(dataset, history=history), eval_episodes=0)
    population = lit_qd.load_population(train(tiny("OffsetClones"), data, tmp_path, 2).run_dir)
    assert population.spaces.history == history
    (episode,) = rollout(population, Task(env), [0])[1]
    actions = Pool([population, lit_qd.Population.uniform(Task(env).inspect()[0])]).actions(episode)
    np.testing.assert_allclose(actions[1] if env == SLIDER else actions[1].argmax(-1), episode.action, atol=1e-3)
    assert len(actions) == 4 and 2 <= len(lit_qd.select(population, env, 3)["trials"]) <= 3


@pytest.mark.parametrize("key", ["checked_returns", "estimates"])
def test_stored_estimates_choose_the_first_trial(run, key):
    results = Path(shutil.copytree(run, "copy"), "results.json")
    stored = json.loads(results.read_text()) | {key: [-30, None, -10]}
    results.write_text(json.dumps(stored))
    assert lit_qd.select("copy", trials=1)["agent"] == 2
    results.write_text(json.dumps(stored | {"updates": 1}))
    assert lit_qd.select("copy", trials=1)["agent"] == 0


def test_without_playing_similarity_comes_from_the_logs_or_the_measures(run):
    population = steady(FIVE[:2])
    population.measures = torch.tensor([[1.0], [7.0]])
    gaps = Pool([run, population, steady(FIVE[:2])]).known_distances()
    assert gaps[:3, :3].tolist() == json.loads((run / "results.json").read_text())["disagreements"]
    assert gaps[3, 4] == pytest.approx(2) and gaps.isfinite().sum() == 9 + 4 + 2


def test_a_table_of_trials_is_advised_until_it_is_time_to_stop(run, cli):
    table = Path("trials.csv")
    for text in (None, "", "\ufeff\r\n", "agent,return\n"):
        if text is not None:
            table.write_text(text)
        assert cli("select", run, "--tried", table).endswith("Try agent 0 next.\n")
        assert table.exists() == (text is not None)
    while following := (result := json.loads(cli("select", run, "--tried", table, "--json")))["next"]:
        table.write_text(table.read_text() + f"{following['agent']},{[-400, -900, -250][following['agent']]}\n")
        assert len(result["trials"]) < 10
    assert result["settled"] and "Stop, and deploy agent 2." in cli("select", run, "--tried", table)
    assert lit_qd.select(run, tried=result["trials"]) == result
    spent = lit_qd.select(run, tried=result["trials"][:2], trials=2)
    assert spent["next"] is None and not spent["settled"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Agent;Return (€);Note\r\n2;-1.204,5;ok\r\n\r\n0;31;läuft\r\n;;\r\n", "cp1252"),
        ("Trials on rig 4\n\nreturn\tagent\n−1204.5\tagent 2\n31\tAgent 0\n", "utf-16"),
        ('agent, return\n2.0,"-1,204.50"\n1,\n0,31\nMean,-586.75', "utf-8-sig"),
    ],
)
def test_tables_read_as_people_save_them(text, encoding):
    Path("trials.csv").write_bytes(text.encode(encoding))
    result = lit_qd.select(steady(FIVE), tried="trials.csv")
    assert [(trial["agent"], trial["return"]) for trial in result["trials"]] == [(2, -1204.5), (0, 31)]
    assert len(result["notes"]) == 2 * ("Mean" in text)


def test_a_table_names_runs_by_their_paths_or_folders(run, cli, refusal):
    for name in ("all/2027-first", "all/second"):
        shutil.copytree(run, name)
    options = "select", "all/2027-first", "all/second/", "--tried", "trials.csv"
    Path("trials.csv").write_text(
        f"run,agent,return\n2027-first,1,5\n{Path('all/second').absolute()},0,1\nsecond,2,9\n"
    )
    result = json.loads(cli(*options, "--json"))
    assert [trial["run"] for trial in result["trials"]] == ["all/2027-first", "all/second/", "all/second/"]
    assert "agent 2 of all/second/ leads" in cli(*options)
    Path("trials.csv").write_text("agent,return\n1,5\n")
    assert "names no run" in refusal(*options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agent,score\n0,1\n", "one column named return"),
        ("0,1\n1,2\n", "one column named agent"),
        ("agent,return\n0,1\n3,2\n", "Trial 2 in trials.csv names agent 3; the agents are counted from 0 to 2"),
        ("agent,return\n0.5,1\n", "names agent 0.5"),
        ("agent,return\n,1\n", "each a finite number"),
        ("agent,return\n0,inf\n", "each a finite number"),
        ("agent,return\n0,fell\n1,3\n", "'fell' (column 'return', row 2) is not a number"),
        ("agent;return\n0;1.234\n", "decimals or thousands"),
        ("run,agent,return\nother,0,1\n", "names the run 'other'"),
    ],
)
def test_bad_tables_are_refused(run, refusal, text, message):
    Path("trials.csv").write_text(text)
    assert message in (line := refusal("select", run, "--tried", "trials.csv")) and "setting" not in line


def test_bad_options_are_refused(run, refusal):
    assert "more than once" in refusal("select", run, run / "checkpoints/last.ckpt")
    assert "trials is 0" in refusal("select", run, "--trials=0")
    assert "belong together" in refusal("select", run, "--env", SWITCH)
    assert "'gust'" in refusal("select", run, "--env", DRIFTING, "--env-args", "{gust: 1}")
    assert "{name: value}" in refusal("select", run, "--env-args", "wind=1")
    assert "leave out --env" in refusal("select", run, "--env", SLIDER, "--tried", "trials.csv")
    for message, runs, options in [
        ("belong together", [run, lit_qd.Population.uniform(Task(SWITCH).inspect()[0])], {}),
        ("no one environment", steady(FIVE), {}),
        ("no agents", [], {}),
        ("go with an id", run, {"env": Drifting, "env_args": {"wind": 1}}),
        ("rewards finite", run, {"env": lambda: gym.wrappers.TransformReward(gym.make(SLIDER), lambda _: np.nan)}),
    ]:
        with pytest.raises(lit_qd.InputError, match=message):
            lit_qd.select(runs, **options)


def test_the_adaptation_study_scores_fresh_episodes_and_resumes(monkeypatch, capsys):
    np.savez("hopper.npz", **flat_arrays(random_episodes(Task("Hopper-v5"), 30)))
    arms = {
        "AnchoredUB": (lambda: tiny("AnchoredUB", model_updates=2), 3),
        "Repertoire": (lambda: tiny("Repertoire", model_updates=2), 3),
        "Offsets": (lambda: tiny("OffsetClones"), 3),
    }
    monkeypatch.setattr(adaptation, "ARMS", arms)
    words = "--bodies Hopper --hopper-logs hopper.npz --changes heavy motor-3 --seeds 1 --episodes 2 --updates 4"
    adaptation.main(words.split())
    printed = capsys.readouterr().out
    (path,) = Path("runs").glob("adaptation/*/Offsets/*/*/adaptation/*.json")
    score, task = json.loads(path.read_text()), Task(adaptation.CHANGED, {"body": "Hopper-v5", "mass": 2})
    episodes = rollout(lit_qd.load_population(path.parents[1]), task, [7000, 7001])[score["agent"]]
    assert score["returns"] == pytest.approx([episode.reward.sum() for episode in episodes], rel=1e-3)
    assert printed.splitlines()[2].endswith(f"| {np.mean(score['returns']):.0f} |") and "motor-3" not in printed
    monkeypatch.setattr(lit_qd.Trainer, "fit", None)
    monkeypatch.setattr(adaptation, "play", None)
    adaptation.main(words.split())
    assert capsys.readouterr().out == printed


def test_the_studys_gain_is_that_of_the_mean_return(monkeypatch):
    monkeypatch.setattr(adaptation, "ARMS", dict.fromkeys("abc", (None, 5)))
    returns = np.array([[[100, 150, 100, 90], [300, 350, 300, 270]], [[-100, -50, -100, -100]] * 2])
    *_, mean, gain, seeds = adaptation.table("Ant", ["a", "b"], returns).splitlines()
    assert mean == "| Mean | 50 | 100 | 50 | 40 |" and gain.endswith("| +100% | +0% | -20% |")
    assert seeds.endswith("| +25%, +50% | +0%, +0% | -10%, +0% |")
