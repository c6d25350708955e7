"""Policies that run without lit_qd: one file for each agent, with its scaling built in."""

import hashlib
import io
import json
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_qd.errors import InputError, require_choice, require_extra
from lit_qd.files import to_json
from lit_qd.networks.population import Population
from lit_qd.outputs import Outputs
from lit_qd.runs.subject import open_subject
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
    run: str | Path | Population, output: str | Path | None = None, format: Literal["onnx", "torch"] = "onnx"
) -> dict[str, str]:
    """Write `agent_0.onnx` and so on, and a `policy.json` that describes them. Returns their paths.

    Args:
        run: A run folder or a checkpoint; or a population, with `output`.
        output: A folder; by default `export` in the run's.
        format: `onnx`, or `torch` for `.pt2` programs that `torch.export.load` reads.
    """
    require_choice(("onnx", "torch"), format=format)
    if format == "onnx":
        require_extra("export", "ONNX export", "onnx", "onnxscript")
    subject = open_subject(run)
    population, folder, digest = subject.population, subject.output(output, "export"), subject.population.digest()
    suffix = ".onnx" if format == "onnx" else ".pt2"
    paths = {f"agent_{agent}": folder / f"agent_{agent}{suffix}" for agent in range(population.num_agents)}
    description = folder / "policy.json"
    earlier = _earlier_files(description, digest)

    def is_own(path: Path) -> bool:
        return earlier.get(path.name) == _sha256(path.read_bytes())

    outputs = Outputs(
        {description: lambda path: digest in path.read_text("utf-8")} | dict.fromkeys(paths.values(), is_own)
    )
    files = {path: _serialized(population.agent(agent), format) for agent, path in enumerate(paths.values())}
    hashes = earlier | {path.name: _sha256(content) for path, content in files.items()}
    described = _describe(population.spaces, [path.name for path in files], digest) | {"files_sha256": hashes}
    outputs.write(files | {description: to_json(described).encode()})
    return {name: str(path) for name, path in (paths | {"description": description}).items()}


def _serialized(agent: Population, format: str) -> bytes:
    spaces = agent.spaces
    example = (torch.zeros(2, *spaces.obs_shape, dtype=torch.uint8 if spaces.pixels else torch.float32),)
    shapes = {"obs": {0: torch.export.Dim("batch")}}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(_Exported(agent).eval(), example, dynamic_shapes=shapes)
        if format == "torch":
            torch.export.save(program, buffer := io.BytesIO())
            return buffer.getvalue()
        names = ["action", "probabilities"] if spaces.action_choices else ["action"]
        options: dict[str, Any] = {"input_names": ["obs"], "output_names": names, "dynamic_shapes": shapes}
        converted = torch.onnx.export(program, (), verbose=False, **options)
    assert converted is not None
    for node in converted.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return converted.model_proto.SerializeToString()


def _earlier_files(description: Path, digest: str) -> dict[str, str]:
    """The SHA-256 of each file that an export of these same weights wrote. Other policies' folders are refused."""
    folder = description.parent
    if not (description.exists() or any(folder.glob("agent_*"))):
        return {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(description.read_bytes())
        if stored["weights_sha256"] == digest:
            if "files_sha256" in stored:
                return dict(stored["files_sha256"])
            # Release 0.3.0 kept no hashes. Its files are known by what it called their tensors.
            found = {path.name: path.read_bytes() for path in folder.glob("agent_*.*") if path.is_file()}
            return {name: _sha256(content) for name, content in found.items() if b"agent.scaling." in content}
    raise InputError(f"{folder} holds other policies; choose another --output, or move or delete them first.")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
