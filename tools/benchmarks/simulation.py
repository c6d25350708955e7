"""Evaluation and recording, beside the simulator alone."""

import time
from dataclasses import asdict
from pathlib import Path

import lit_qd
from benchmarks.timing import Wanted, apart, header, measured, row
from lit_qd.checkpoint import Checkpoint
from lit_qd.envs.workers import core_count, forked_map
from lit_qd.rollouts.builtin import POLICIES
from lit_qd.rollouts.playing import rollout
from lit_qd.runs.load import load_run

AGENTS, RECORDED_STEPS = 5, 100_000


def five_experts(root: Path, body: str) -> Path:
    """A checkpoint of five copies of a built-in expert, which act at the cost of five different ones."""
    run = load_run(POLICIES[f"litqd/{body}/expert-v0"])
    state = run.population.state()
    state["sizes"]["num_agents"] = AGENTS
    for name, weight in run.population.policy.state_dict(prefix="policy.").items():
        state["weights"][name] = weight.repeat(AGENTS, 1, 1)
    Checkpoint.of_policies(state, asdict(run.profile), {}).write(path := root / body / "experts.ckpt")
    return path


def simulation(root: Path, wanted: Wanted) -> None:
    """Steps a second: a plain Gymnasium loop that replays an expert's actions, a default evaluation, and recording."""
    header("Body", "Loop, one core", "Loop, all cores", "Evaluation", "Share", "Recording", "Share")
    for body in filter(wanted, ("walker2d", "hopper", "halfcheetah")):
        one, every, evaluation, recording = apart(_rates, root, body)
        row(body, one, every, evaluation, f"{evaluation / every:.0%}", recording, f"{recording / every:.0%}")


def _rates(root: Path, body: str) -> tuple[float, float, float, float]:
    expert = POLICIES[f"litqd/{body}/expert-v0"]
    run, experts = load_run(expert), five_experts(root, body)
    task = run.profile.task
    assert task is not None
    (episodes,) = rollout(run.population, task, range(15))

    def replay(_: int) -> float:
        env, start = task.make(), time.perf_counter()
        for seed, episode in enumerate(episodes):
            env.reset(seed=seed)
            for action in episode.action:
                env.step(action)
        return sum(len(episode.action) for episode in episodes) / (time.perf_counter() - start)

    one, every = replay(0), sum(forked_map(replay, range(core_count()), core_count()))
    evaluate, record, results = lit_qd.evaluate, lit_qd.record, {}
    seconds = measured(lambda: results.update(evaluate(experts)))[0]
    evaluation = results["episodes"] * sum(results["episode_lengths"]) / seconds
    seconds = measured(lambda: record(expert, root / body / "data", RECORDED_STEPS))[0]
    return one, every, evaluation, len(lit_qd.load_dataset(root / body / "data")) / seconds
