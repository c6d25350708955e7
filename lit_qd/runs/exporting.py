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

from lit_qd.errors import InputError, require_choice, require_extra
from lit_qd.files import to_json
from lit_qd.networks.population import Population
from lit_qd.outputs import Outputs
from lit_qd.runs.archive import nearest_agent
from lit_qd.runs.programs import ControllerProgram, PolicyProgram
from lit_qd.runs.subject import open_subject

FORMAT_VERSION = 2  # Of `policy.json`. Version 1 had no controllers.


def export(
    run: str | Path | Population,
    output: str | Path | None = None,
    format: Literal["onnx", "torch"] = "onnx",
    controllers: bool = False,
    *,
    agent: int | None = None,
    measures: dict[str, float] | None = None,
) -> dict[str, str]:
    """Write `agent_0.onnx` and so on, and a `policy.json` that describes them. Returns their paths.

    Agents that take history or the time of day are written as controllers. Others go from `obs` to `action`, and if
    their readings have names, `controller_0.onnx` and so on are written beside them.

    Args:
        run: A run folder or a checkpoint; or a population, with `output`.
        output: A folder; by default `export` in the run's.
        format: `onnx`, or `torch` for `.pt2` programs that `torch.export.load` reads.
        controllers: Write controllers even for readings that have no names.
        agent: Write only this one.
        measures: Write only the agent of a run whose measures are nearest to these; see `nearest_agent`.
    """
    require_choice(("onnx", "torch"), format=format)
    if format == "onnx":
        require_extra("export", "ONNX export", "onnx", "onnxscript")
    subject = open_subject(run)
    population, folder, digest = subject.population, subject.output(output, "export"), subject.population.digest()
    suffix = ".onnx" if format == "onnx" else ".pt2"
    if measures is not None:
        if agent is not None or isinstance(run, Population):
            raise InputError("measures choose among a saved run's agents; give a run, and leave out agent.")
        agent = nearest_agent(run, measures)
    spaces, agents = population.spaces, range(population.num_agents) if agent is None else [agent]
    if controllers and spaces.pixels:
        raise InputError("A controller takes readings, not images; leave out --controllers.")
    kinds: dict[str, type[PolicyProgram | ControllerProgram]] = {"agent": ControllerProgram}
    if spaces.input_size == spaces.obs_size:
        kinds = {"agent": PolicyProgram} | (
            {"controller": ControllerProgram} if controllers or spaces.obs_names else {}
        )
    paths = {f"{stem}_{index}": folder / f"{stem}_{index}{suffix}" for stem in kinds for index in agents}
    description = folder / "policy.json"
    earlier = _earlier_files(description, digest)

    def is_own(path: Path) -> bool:
        return earlier.get(path.name) == _sha256(path.read_bytes())

    outputs = Outputs(
        {description: lambda path: digest in path.read_text("utf-8")} | dict.fromkeys(paths.values(), is_own)
    )
    files, interfaces = {}, {}
    for stem, kind in kinds.items():
        own = [paths[f"{stem}_{index}"] for index in agents]
        for index, path in zip(agents, own):
            files[path] = _serialized(program := kind(population.agent(index)), format)
        interfaces[kind] = {"agents": [x.name for x in own], "inputs": program.inputs, "outputs": program.outputs}
    described = {
        "format_version": FORMAT_VERSION,
        **interfaces[kinds["agent"]],
        "controllers": interfaces.get(ControllerProgram),
        "history": spaces.history,
        "step_seconds": spaces.step_seconds,
        "weights_sha256": digest,
        "files_sha256": earlier | {path.name: _sha256(content) for path, content in files.items()},
    }
    outputs.write(files | {description: to_json(described).encode()})
    return {name: str(path) for name, path in (paths | {"description": description}).items()}


def _serialized(program: PolicyProgram | ControllerProgram, format: str) -> bytes:
    examples = {
        name: torch.zeros(2, *entry["shape"][1:], dtype=getattr(torch, entry["type"]))
        for name, entry in program.inputs.items()
    }
    batch = torch.export.Dim("batch")
    shapes = program.arguments({name: {0: batch} for name in examples})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    with warnings.catch_warnings(action="ignore"):
        exported = torch.export.export(program.eval(), program.arguments(examples), dynamic_shapes=shapes)
        if format == "torch":
            torch.export.save(exported, buffer := io.BytesIO())
            return buffer.getvalue()
        options: dict[str, Any] = {"input_names": [*program.inputs], "output_names": [*program.outputs]}
        converted = torch.onnx.export(exported, (), verbose=False, dynamic_shapes=shapes, **options)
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
