"""What a run remembers about its data, so that it can be evaluated after the data is gone."""

from dataclasses import dataclass, field
from typing import Any, Self

from lit_qd.envs.references import References
from lit_qd.envs.task import Task
from lit_qd.types import Objectives, Spaces


@dataclass(frozen=True)
class Statistics:
    """A dataset's summary statistics, in its own units."""

    obs_mean: list[float]
    obs_std: list[float]
    action_std: list[float]
    reward_min: float
    reward_max: float
    reward_std: float
    reward_magnitude: float  # The root mean square.
    mean_return: float  # NaN if there are no rewards, or the transitions are in no order.


@dataclass(frozen=True)
class Profile:
    """The spaces, environment and origin of a run's data. An online run has no statistics and no sources.

    Attributes:
        sources: For each dataset, its `id`, `sha256` and `steps`.
        held_out: How many of those steps training never saw.
    """

    spaces: Spaces
    task: Task | None
    statistics: Statistics | None = None
    references: References | None = None
    sources: list[dict[str, Any]] = field(default_factory=list)
    held_out: int = 0
    objectives: Objectives = field(default_factory=Objectives)

    def has_data(self, sources: list[dict[str, Any]]) -> bool:
        """Whether `sources` hold the very same transitions, under whatever names."""
        return [source["sha256"] for source in sources] == [source["sha256"] for source in self.sources]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(
            Spaces(**stored["spaces"]),
            stored["task"] and Task(**stored["task"]),
            stored["statistics"] and Statistics(**stored["statistics"]),
            stored["references"] and References(**stored["references"]),
            stored["sources"],
            stored.get("held_out", 0),
            Objectives(**stored.get("objectives", {})),
        )
