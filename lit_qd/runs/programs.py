"""The two programs that an agent is exported as, each with a description of what it takes and gives."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_qd.networks.choices import Choices
from lit_qd.networks.control import ControlStep
from lit_qd.networks.observations import Names
from lit_qd.networks.population import Population
from lit_qd.types import Spaces

Described = dict[
    str, dict[str, Any]
]  # For each input or output, its `shape`, its `type` and what else there is to say.


class PolicyProgram(nn.Module):
    """One agent that needs no memory, from raw observations to actions, and for choices their probabilities too."""

    codes: Tensor

    def __init__(self, agent: Population) -> None:
        super().__init__()
        self.agent, spaces = agent, agent.spaces
        obs = _tensor(*spaces.obs_shape, dtype=torch.uint8 if spaces.pixels else torch.float32)
        if spaces.pixels:
            obs["frames"] = "the latest four, oldest first, each turned grey and averaged down to 84 × 84"
        if spaces.obs_parts:
            obs["parts"] = [{"name": name, "size": size} for name, size in spaces.obs_parts.items()]
        if spaces.obs_choices:
            obs["one_hot"] = spaces.obs_choices
        self.inputs: Described = {"obs": obs}
        self.outputs: Described = {"action": _action(spaces, None)}
        if spaces.action_choices:
            self.register_buffer("codes", Choices(spaces).table().squeeze(-1))
            self.outputs["probabilities"] = _tensor(spaces.action_choices)
        for entry, names in ((obs, spaces.obs_names), (self.outputs["action"], spaces.action_names)):
            entry.update({"names": names} if names else {})

    def arguments(self, tensors: dict[str, Any]) -> tuple[Any, ...]:
        """What `forward` takes, from something for each of `inputs`."""
        return (tensors["obs"],)

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        if not self.agent.spaces.action_choices:
            return (self.agent(obs)[0],)
        log_probs = self.agent.log_probs(obs)[0]
        return self.codes[log_probs.argmax(-1)], log_probs.exp()


class ControllerProgram(nn.Module):
    """One agent's `ControlStep`, with inputs and outputs by name. Each output `next_x` is the next step's input `x`."""

    def __init__(self, agent: Population) -> None:
        super().__init__()
        self.step, spaces = ControlStep(agent), agent.spaces
        self.names = names = Names.of(spaces, by_column=bool(spaces.obs_names))
        self.inputs: Described = {}
        self.outputs: Described = {}
        ranges = self.step.sound_readings.split([size or 1 for size in names.readings.values()], 1)
        for (name, size), sound in zip(names.readings.items(), ranges):
            self.inputs[name] = _tensor(*[size] if size else [], role="reading")
            if agent.reading_range is not None:
                self.inputs[name]["flagged_outside"] = (sound if size else sound[:, 0]).tolist()
            if codes := spaces.obs_choices.get(name if spaces.obs_parts else ""):
                self.inputs[name]["one_hot"] = codes
        first = self.step.codes[self.step.first_action.argmax()] if spaces.action_choices else self.step.first_action
        self.applied = []
        for index, (name, size) in enumerate(names.actions.items()):
            entry = _action(spaces, index if len(names.actions) > 1 or not size else None)
            self.applied.append(self._add(self.inputs, name, entry | {"role": "applied"}))
            self.inputs[self.applied[-1]]["first"] = (first if size else first[index]).tolist()
        self.time = self.step.timed and self._add(self.inputs, "time", _tensor(dtype=torch.float64, role="time"))
        state = _tensor(self.step.state_size, dtype=torch.float64, role="state")
        self.state = self._add(self.inputs, "state", state | {"first": 0})
        for name in self.applied:
            entry = {key: value for key, value in self.inputs[name].items() if key != "first"}
            self._add(self.outputs, f"next_{name}", entry | {"role": "action", "feeds": name})
        self._add(self.outputs, "flagged", _tensor(dtype=torch.bool, role="flag"))
        self._add(self.outputs, f"next_{self.state}", state | {"feeds": self.state})

    def _add(self, described: Described, name: str, entry: dict[str, Any]) -> str:
        """Names are unique in ONNX, and the user's come first."""
        while name in self.inputs or name in self.outputs:
            name += "_"
        described[name] = entry
        return name

    def arguments(self, tensors: dict[str, Any]) -> tuple[Any, ...]:
        return (tensors,)

    def forward(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        def joined(names: Any) -> Tensor:
            return torch.cat([given[name] if given[name].ndim > 1 else given[name][:, None] for name in names], -1)

        applied, seconds = joined(self.applied), given[self.time] if self.time else None
        action, flagged, state = self.step(joined(self.names.readings), applied.double(), seconds, given[self.state])
        action = action.to(applied.dtype)
        actions = [action if size else action[:, index] for index, size in enumerate(self.names.actions.values())]
        return dict(zip(self.outputs, [*actions, flagged, state], strict=True))


def _tensor(*shape: int, dtype: torch.dtype = torch.float32, **more: Any) -> dict[str, Any]:
    return {"shape": ["batch", *shape], "type": str(dtype).removeprefix("torch.")} | more


def _action(spaces: Spaces, part: int | None) -> dict[str, Any]:
    """One part of an action, or the whole."""
    index = slice(None) if part is None else part
    if not spaces.action_choices:
        limits = {"low": spaces.action_low, "high": spaces.action_high, "rate": spaces.action_rate}
        shape = [spaces.action_size] if part is None else []
        return _tensor(*shape) | {name: values[index] for name, values in limits.items() if values}
    choices = Choices(spaces)
    several = part is None and len(choices.parts) > 1
    entry = _tensor(*[len(choices.parts)] if several else [], dtype=choices.table().dtype)
    entry["choices"] = spaces.action_choices if part is None else len(choices.parts[part])
    if spaces.choice_values:
        kinds = [{"words" if worded else "codes": each} for each, worded in zip(choices.parts, choices.worded)]
        entry |= {"parts": kinds} if several else kinds[part or 0]
    return entry
