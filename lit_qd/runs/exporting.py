"""Policies that run without lit_qd: one file for each agent, with its scaling built in."""

import logging
import warnings
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_qd.errors import InputError, require_choice, require_extra
from lit_qd.files import replacing, to_json, write_text
from lit_qd.networks.population import Population
from lit_qd.runs.load import load_run
from lit_qd.types import Spaces

FORMAT_VERSION = 1  # Of `policy.json`.


class _Exported(nn.Module):
    """One agent, from raw observations [B, ·] to actions [B, A]; or to choices [B] and their probabilities [B, K]."""

    def __init__(self, agent: Population) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        if not self.agent.spaces.action_choices:
            return (self.agent(obs)[0],)
        log_probs = self.agent.policy(self.agent.scaling.obs(obs))[0]
        return log_probs.argmax(-1), log_probs.exp()


def export(
    run: str | Path, output: str | Path | None = None, format: Literal["onnx", "torch"] = "onnx"
) -> dict[str, str]:
    """Write `agent_0.onnx` and so on, and a `policy.json` that describes them. Returns their paths.

    Args:
        run: A run folder or a checkpoint.
        output: A folder; by default `export` in the run's.
        format: `onnx`, or `torch` for `.pt2` programs that `torch.export.load` reads.
    """
    require_choice(("onnx", "torch"), format=format)
    if format == "onnx":
        require_extra("export", "ONNX export", "onnx", "onnxscript")
    loaded = load_run(run)
    population, spaces = loaded.population, loaded.population.spaces
    folder = Path(output).expanduser() if output else loaded.folder.path / "export"
    suffix = ".onnx" if format == "onnx" else ".pt2"
    paths = {f"agent_{agent}": folder / f"agent_{agent}{suffix}" for agent in range(population.num_agents)}
    description = to_json(_describe(spaces, [path.name for path in paths.values()], population.digest()))
    _require_free(folder, population.digest())

    example = (torch.zeros(2, *spaces.obs_shape, dtype=torch.uint8 if spaces.pixels else torch.float32),)
    shapes = {"obs": {0: torch.export.Dim("batch")}}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    write_text(folder / "policy.json", description)
    for agent, path in enumerate(paths.values()):
        with replacing(path) as partial, warnings.catch_warnings(action="ignore"):
            program = torch.export.export(_Exported(population.agent(agent)).eval(), example, dynamic_shapes=shapes)
            if format == "torch":
                torch.export.save(program, partial)
                continue
            names = ["action", "probabilities"][: 1 + bool(spaces.action_choices)]
            options: dict[str, Any] = {"input_names": ["obs"], "output_names": names, "dynamic_shapes": shapes}
            converted = torch.onnx.export(program, (), verbose=False, **options)
            assert converted is not None
            for node in converted.model.graph:
                node.metadata_props.clear()  # Stack traces, with this machine's paths.
            converted.save(partial, external_data=False)
    return {name: str(path) for name, path in (paths | {"description": folder / "policy.json"}).items()}


def _require_free(folder: Path, digest: str) -> None:
    """Exporting again may replace these same policies, but never another run's."""
    description = folder / "policy.json"
    taken = description.exists() or any(folder.glob("agent_*"))
    if folder.is_file() or (taken and not (description.exists() and digest.encode() in description.read_bytes())):
        raise InputError(f"{folder} holds other policies or is a file; choose another --output, or delete it first.")


def _describe(spaces: Spaces, files: list[str], digest: str) -> dict[str, Any]:
    obs: dict[str, Any] = {"shape": ["batch", *spaces.obs_shape], "type": "uint8" if spaces.pixels else "float32"}
    if spaces.pixels:
        obs["frames"] = "the latest four, oldest first, each turned grey and averaged down to 84 × 84"
    if spaces.obs_parts:
        obs["parts"] = [{"name": name, "size": size} for name, size in spaces.obs_parts.items()]
    outputs: dict[str, dict[str, Any]]
    if choices := spaces.action_choices:
        outputs = {
            "action": {"shape": ["batch"], "type": "int64", "choices": choices},
            "probabilities": {"shape": ["batch", choices], "type": "float32"},
        }
    else:
        bounds = {"low": spaces.action_low, "high": spaces.action_high}
        outputs = {"action": {"shape": ["batch", spaces.action_size], "type": "float32"} | bounds}
    for entry, names in ((obs, spaces.obs_names), (outputs["action"], spaces.action_names)):
        entry.update({"names": names} if names else {})
    described = {"agents": files, "weights_sha256": digest, "inputs": {"obs": obs}, "outputs": outputs}
    return {"format_version": FORMAT_VERSION} | described
