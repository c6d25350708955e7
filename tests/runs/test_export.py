import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import lit_qd
from lit_qd.cli.configs import LEARNERS
from tests.helpers import NAMED_SLIDER, PIXEL_SWITCH, SWITCH, switch_data, tiny, tiny_data, train

# It cannot import torch or lit_qd.
RUNTIME = """
import json, pathlib, sys
sys.modules.update(torch=None, lit_qd=None, onnx=None)
import numpy as np, onnxruntime
for description in pathlib.Path().glob("*/policy.json"):
    obs, actions = np.load(description.with_name("obs.npy")), []
    for name in json.loads(description.read_text())["agents"]:
        session = onnxruntime.InferenceSession(description.with_name(name))
        actions.append([session.run(None, {"obs": part}) for part in (obs[:1], obs[1:])])
    outputs = zip(*([np.concatenate(parts) for parts in zip(*agent)] for agent in actions))
    np.savez(description.with_name("out.npz"), *map(np.array, outputs))
"""
CASES = {
    **{name: (name, {}, None) for name in LEARNERS},
    "smm": ("Explorer", {"reward": "smm"}, None),
    "random": ("Explorer", {"reward": "random"}, None),
    "exorl": ("CQL", {"preset": "exorl"}, None),
    **{f"{name}-{env}": (name, {}, env) for name in ("SORL", "OffsetClones") for env in (SWITCH, PIXEL_SWITCH)},
    "pixels": ("DiscreteUB", {}, PIXEL_SWITCH),
    "discrete": ("AnchoredUB", {}, SWITCH),
}


def test_every_agent_of_every_learner_acts_alike_with_only_onnxruntime(slider_file, tmp_path):
    populations = {}
    for case, (name, settings, env) in CASES.items():
        learner = tiny(
            name, **settings | ({"num_agents": 2} if name.endswith(("UB", "Clones", "Off", "SORL", "CLUE")) else {})
        )
        data = (
            lit_qd.OfflineData(switch_data(env, 2), eval_episodes=0)
            if env
            else tiny_data(learner, slider_file, eval_episodes=0)
        )
        run = train(learner, data, tmp_path / "runs", 2).run_dir
        stored = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
        for key, weight in stored["population"]["weights"].items():  # So that agents differ by more than rounding.
            weight += 0.05 * torch.randn_like(weight) * key.startswith("policy")
        torch.save(stored, run / "checkpoints/last.ckpt")
        lit_qd.export(run, case)
        assert b"lit_qd" not in Path(case, "agent_0.onnx").read_bytes()
        populations[case] = population = lit_qd.load_population(run)
        shape = 65, *population.spaces.obs_shape
        obs = torch.randint(256, shape, dtype=torch.uint8) if population.spaces.pixels else 2 * torch.randn(shape)
        np.save(f"{case}/obs.npy", obs.numpy())
    subprocess.run([sys.executable, "-c", RUNTIME], check=True)
    for case, population in populations.items():
        obs, (action, *probabilities) = (
            np.load(f"{case}/obs.npy"),
            map(torch.tensor, np.load(f"{case}/out.npz").values()),
        )
        torch.testing.assert_close(
            action, population.act(obs), rtol=1e-5, atol=1e-5 * 50, msg=case
        )  # Actions span 100.
        if population.spaces.action_choices:
            expected = population.policy(population.scaling.obs(torch.tensor(obs))).exp()
            torch.testing.assert_close(probabilities[0], expected, rtol=1e-3, atol=1e-5, msg=case)


def test_a_torch_program_acts_alike(run, cli):
    paths = json.loads(cli("export", run, "--format=torch", "-o", "out", "--json"))
    for size in (1, 64):
        obs = torch.randn(size, 2)
        (action,) = torch.export.load(paths["agent_2"]).module()(obs)
        torch.testing.assert_close(action, lit_qd.load_population(run).act(obs)[2])


def test_the_description_has_the_layout_and_bounds_and_other_policies_are_kept(run, tmp_path, refusal):
    learner = tiny("SAC")
    named = train(learner, tiny_data(learner, None, env=NAMED_SLIDER), tmp_path / "kept", 1).run_dir
    for _ in range(2):
        description = json.loads(Path(lit_qd.export(named, "out", "torch")["description"]).read_text())
    assert description["inputs"]["obs"]["parts"] == [{"name": "a/b", "size": 1}, {"name": "z", "size": 1}]
    assert description["outputs"] == {
        "action": {"shape": ["batch", 2], "type": "float32", "low": [0, 0], "high": [100, 100]}
    }
    assert "other policies" in refusal("export", run, "-o", "out")
