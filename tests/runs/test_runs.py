"""Loading, evaluating, recording and rendering a finished run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import minari
import numpy as np
import pytest
import torch
from PIL import Image

import lit_qd
from lit_qd.envs import graphics
from lit_qd.rollouts import builtin, recording
from lit_qd.runs.frames import Footage, Frames
from tests.helpers import ROOT, SLIDER, Slider, assert_identical, tiny, tiny_data, train


def test_a_new_process_acts_identically_with_the_dataset_deleted(slider_file, tmp_path):
    learner, source = tiny("UB"), shutil.copy(slider_file, tmp_path)
    trainer = train(learner, tiny_data(learner, source), tmp_path, 10)
    Path(source).unlink()
    code = "import sys, lit_qd; print(lit_qd.load_population(sys.argv[1]).act([[0.3, -2.0]]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code, trainer.run_dir], text=True)
    assert json.loads(printed) == learner.population.act(np.array([[0.3, -2.0]])).tolist()
    results = lit_qd.evaluate(trainer.run_dir, episodes=2)
    assert results["returns"] == trainer.results["returns"] and "action_distance" not in results


def test_actions_span_the_environments_bounds(run):
    population = lit_qd.load_population(run)
    actions = population.act(1e5 * np.random.default_rng(0).normal(size=(3, 500, 2)))
    assert actions.shape == (3, 500, 2) and (actions.min(), actions.max()) == (0, 100)
    with pytest.raises(lit_qd.InputError, match=r"\[3, batch, 2\].*got \[2, 4, 2\]"):
        population.act(torch.zeros(2, 4, 2))


def test_evaluate_repeats_the_runs_final_evaluation(run, cli):
    stored = json.loads((run / "results.json").read_text())
    results = json.loads(cli("evaluate", run, "--episodes=2", "--json"))
    assert {"spacing", "identifiability", "state_diversity", "state_entropy", "action_distance"} < results.keys()
    assert results == {key: stored[key] for key in results}
    assert len(results["data"]["sources"][0]["sha256"]) == 64
    assert lit_qd.evaluate(run, episodes=2, seed=7)["returns"] != results["returns"]
    assert f"worst agent {results['worst_return']:.1f}" in cli("evaluate", run, "--episodes=2")


def test_a_checkpoint_cannot_choose_a_module_to_import(run, tmp_path, monkeypatch, refusal):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["profile"]["task"]["id"] = checkpoint["config"]["data"]["env"] = f"trap:{SLIDER}"
    torch.save(checkpoint, "env.ckpt")
    for command in (["evaluate"], ["render"], ["dataset", "record", "-o", "out"], ["fit", "--ckpt_path"]):
        assert "names a module" in refusal(*command, "env.ckpt")
    assert "names a module" in refusal("fit", "--ckpt_path=env.ckpt", f"--trainer.default_root_dir=trap:{SLIDER}")
    checkpoint["config"]["data"]["env"], checkpoint["config"]["model"]["class_path"] = SLIDER, "trap.Learner"
    torch.save(checkpoint, "model.ckpt")
    assert "If you trust it" in refusal("fit", "--ckpt_path", "model.ckpt")
    assert not Path("sprung").exists()


def test_record_by_id_writes_every_agents_episodes(run, cli, refusal):
    info = json.loads(cli("dataset", "record", run, "-o", "mine/slider-v0", "--steps=100", "--deterministic", "--json"))
    assert (info["steps"], info["episodes"], minari.load_dataset("mine/slider-v0").total_steps) == (120, 6, 120)
    dataset = lit_qd.load_dataset("mine/slider-v0")
    actions = lit_qd.load_population(run).act(dataset.obs)
    torch.testing.assert_close(dataset.action, actions[torch.arange(120) // 20 % 3, torch.arange(120)])
    assert "exists already" in refusal("dataset", "record", run, "-o", "mine/slider-v0")


def test_a_recording_is_the_same_on_any_number_of_cores(run, monkeypatch):
    """The slider is registered in this process only, so the workers must be told about it."""
    population = lit_qd.load_population(run)
    monkeypatch.setattr(recording, "EPISODES_PER_JOB", 4)
    alone = lit_qd.record(population, "alone", 500, env=SLIDER)
    monkeypatch.setattr(recording, "SPAWNED_STEPS", 1)
    monkeypatch.setattr(recording, "core_count", lambda: 2)
    shared = lit_qd.record(population, "shared", 500, env=SLIDER)
    assert_identical(lit_qd.load_dataset(alone).transitions, lit_qd.load_dataset(shared).transitions)


def test_an_interrupted_recording_leaves_nothing(run, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recording, "rollouts", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lit_qd.record(run, tmp_path / "out/data", 100)
    assert not list((tmp_path / "out").iterdir())


def test_render_shows_agents_side_by_side_and_one_row_each(run, cli):
    made = json.loads(cli("render", run, "-o", "film.gif", "--size=64", "--json"))
    with Image.open(made["video"]) as video, Image.open(made["strip"]) as strip:
        assert (video.size, strip.size) == ((3 * 64, 48), (10 * 64, 3 * 48))
        first = np.array(video.convert("L"))[30].reshape(3, 64)
        assert video.n_frames > 1 and first.max() > 200 and (first == first[0]).all()  # One start state.
    cli("render", run, "-o", "film.mp4", "--size=50", "--steps=9")
    assert imageio_ffmpeg.count_frames_and_secs("film.mp4")[0] == 10


def test_an_agent_whose_episode_has_ended_keeps_its_last_frame():
    def frames(*greys):
        first, *rest = (Image.new("L", (3, 2), grey) for grey in greys)
        kept = Frames(first)
        for picture in rest:
            assert kept[0].getpixel((0, 0))[0] == greys[0]  # Reading does not disturb the writing.
            kept.append(picture)
        return kept

    footage = Footage([frames(10, 20), frames(30, 40, 50, 60)], 3, 25)
    assert [np.array(x)[0, ::3, 0].tolist() for x in footage.side_by_side()] == [[10, 30], [20, 40], [20, 50]]


def test_mujoco_renders_headless_through_the_tool():
    if not graphics._backend(os.environ.get("MUJOCO_GL")):
        pytest.skip("needs an OpenGL library")
    command = [
        ROOT / "tools/render_rollouts.py",
        builtin.POLICIES["litqd/hopper/expert-v0"],
        "-o",
        "a.gif",
        "--steps=600",
    ]
    subprocess.run([sys.executable, *command], check=True)
    strip = np.array(Image.open("a-strip.png")).astype(float)
    red, _, blue = strip[:, -256:].transpose(2, 0, 1)
    assert (red > blue + 20).mean() > 0.005  # The brown body is still in view, many metres from its start.


def test_without_gl_rendering_says_what_to_install(monkeypatch, refusal):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert "apt-get install libegl1" in refusal("render", builtin.POLICIES["litqd/hopper/expert-v0"], "-o", "a.gif")


def test_a_population_is_evaluated_filmed_and_exported_like_its_run(run, slider_file):
    population, expected = lit_qd.load_population(run), lit_qd.evaluate(run, 2)
    results = lit_qd.evaluate(population, 2, env=SLIDER, data=slider_file)
    assert results == expected | {"updates": None, "data": results["data"]}
    assert lit_qd.evaluate(population, 2, env=SLIDER)["returns"] == expected["returns"]
    assert len(lit_qd.evaluate(population, data=slider_file, updates=5)["estimates"]) == 3
    films = [lit_qd.render(x, f"{i}.gif", size=32, env=SLIDER)["video"] for i, x in enumerate((run, population))]
    assert Path(films[0]).read_bytes() == Path(films[1]).read_bytes()
    assert population.digest() in Path(lit_qd.export(population, "out", "torch")["description"]).read_text()
    for call, remedy in ((lit_qd.evaluate, "--env"), (lit_qd.export, "give an output"), (lit_qd.report, "run folder")):
        with pytest.raises(lit_qd.InputError, match=remedy):
            call(population)


def test_an_environment_may_be_an_object_wherever_one_is_taken(run, slider_file):
    def env():
        return gym.wrappers.TimeLimit(Slider(), 20)

    assert lit_qd.evaluate(run, 2, env=env())["returns"] == lit_qd.evaluate(run, 2)["returns"]
    assert 'id="animation"' in lit_qd.report(run_copy := shutil.copytree(run, "copy"), episodes=1, env=env).read_text()
    assert Path(lit_qd.render(run_copy, "a.gif", steps=3, size=32, env=Slider)["video"]).exists()
    assert len(lit_qd.load_dataset(lit_qd.record("random", "recorded", 30, env=env))) == 40
    dataset, learner = lit_qd.load_dataset(lit_qd.convert(slider_file, "converted", env)), tiny("UB")
    trained = train(learner, tiny_data(learner, dataset, env=None), "runs", 2)
    del gym.registry[dataset.task.id]  # As in a later process.
    with pytest.raises(lit_qd.InputError, match="has to be given again"):
        lit_qd.evaluate(trained.run_dir)
    assert "has to be given again" in lit_qd.load_dataset("converted").notes[0]
    assert lit_qd.evaluate(trained.run_dir, 2, env=env)["returns"] == trained.results["returns"]


@pytest.mark.parametrize("name", ["UB", "OffsetClones", "DiveOff", "DiscreteUB"])
def test_act_takes_an_empty_batch_and_a_reversed_array(name, slider_file, tmp_path):
    learner, obs = tiny(name), np.random.default_rng(0).normal(size=(4, 2))
    population = lit_qd.load_population(train(learner, tiny_data(learner, slider_file), tmp_path, 1).run_dir)
    actions = population.act(obs)
    assert population.act(obs[:0]).shape == population.sample(obs[:0]).shape == actions[:, :0].shape
    torch.testing.assert_close(population.act(obs[::-1]), actions.flip(1))
