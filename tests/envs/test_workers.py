"""Simulation in forked workers."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import psutil
import pytest

from lit_qd import InputError
from lit_qd.envs.task import Task
from lit_qd.envs.workers import can_fork, forked_map
from lit_qd.networks.policies import CategoricalPolicy, GaussianPolicy
from lit_qd.networks.population import Population
from lit_qd.networks.scaling import Scaling
from lit_qd.rollouts import playing
from tests.helpers import PIXEL_SWITCH, SLIDER

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_only_environments_known_to_survive_it_are_forked():
    names = (
        "Hopper-v5",
        "CartPole-v1",
        "shimmy:dm_control/walker-walk-v0",
        "litqd/Maze-v0",
        SLIDER,
        "phys2d/Pendulum-v0",
    )
    assert [can_fork(Task(name)) for name in names] == [True] * 4 + [False] * 2


def test_jobs_run_elsewhere_and_come_back_in_order():
    done = list(forked_map(lambda job: (job, os.getpid()), range(9), 3))
    assert [job for job, _ in done] == [*range(9)] and os.getpid() not in {pid for _, pid in done}


def test_a_workers_error_reaches_the_caller_and_no_worker_stays():
    before = set(psutil.Process().children())
    with pytest.raises(InputError, match="Cannot make"):
        list(forked_map(lambda name: Task(name).inspect(), [SLIDER, "None-v0"], 2))
    assert set(psutil.Process().children()) <= before


def test_a_worker_outlasts_sigterm_but_not_a_broken_pool(monkeypatch):
    assert list(forked_map(lambda _: signal.raise_signal(signal.SIGTERM), range(2), 2)) == [None, None]
    monkeypatch.setattr("lit_qd.envs.workers.GRACE_SECONDS", 1)
    with pytest.raises(BrokenProcessPool):
        list(forked_map(lambda job: signal.raise_signal(signal.SIGKILL) if job else time.sleep(3600), range(2), 2))


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize("env", ["Hopper-v5", "CartPole-v1", PIXEL_SWITCH])
def test_episodes_are_the_same_on_any_number_of_cores(env, sample, monkeypatch):
    task = Task(env)
    spaces = task.inspect()[0]
    if spaces.action_choices:
        policy = CategoricalPolicy(3, spaces.obs_size, spaces.action_choices, 16, 1, spaces.pixels)
    else:
        policy = GaussianPolicy(3, spaces.obs_size, spaces.action_size, 16, 1)
    policy.net.like_torch()
    population, groups = Population(policy, Scaling(spaces), spaces), [[5, 6], [7]]
    alone = [playing.rollout(population, task, seeds, sample) for seeds in groups]
    monkeypatch.setattr(playing, "FORKED_STEPS", 0)
    monkeypatch.setattr(playing, "can_fork", lambda _: True)
    monkeypatch.setattr(playing, "core_count", lambda: 4)
    np.testing.assert_equal(list(playing.rollouts(population, task, groups, sample)), alone)


def test_workers_end_when_their_parent_is_killed():
    code = """
import os, time
from lit_qd.envs.workers import forked_map
list(forked_map(lambda _: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(300)), range(2), 2))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
