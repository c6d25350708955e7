"""Soft actor-critic (Haarnoja et al. 2018), which records D4RL-style datasets from what it learns.

The update is EDAC's without the gradient penalty. The policy is kept at every evaluation, and when the run ends:

- *expert* is the policy that evaluated best;
- *medium* is the first that came `medium_share` of the way from a random policy's return to the expert's;
- *medium-replay* is every step taken until then.
"""

from dataclasses import asdict, replace
from typing import Any

from lit_qd.checkpoint import Checkpoint
from lit_qd.datasets.writing import Recording
from lit_qd.envs.references import References
from lit_qd.errors import require_range
from lit_qd.folder import RunFolder
from lit_qd.learners.edac import EDAC
from lit_qd.networks.population import Population
from lit_qd.rollouts.playing import random_return
from lit_qd.rollouts.recording import record_population
from lit_qd.training.data.collector import Collector
from lit_qd.training.data.online import OnlineData
from lit_qd.types import Episode


class SAC(EDAC):
    """A single policy, learned by acting."""

    online = True
    sampler: Collector
    default_updates = 1_000_000
    quicker = ""

    def __init__(
        self,
        num_critics: int = 2,
        depth: int = 2,
        record_steps: int = 1_000_000,
        medium_share: float = 0.5,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            num_critics: Critics, whose minimum is the value.
            depth: Hidden layers in the actor and each critic.
            record_steps: Size of the medium and of the expert dataset; 0 records nothing.
            medium_share: How good the medium policy is, from 0 for random to 1 for the expert.
        """
        super().__init__(
            num_critics=num_critics,
            depth=depth,
            critic_diversity_weight=0.0,
            rescale=False,
            standardize=False,
            **kwargs,
        )
        require_range(0, record_steps=record_steps)
        require_range(0, 1, medium_share=medium_share)
        self.record_steps, self.medium_share = record_steps, medium_share
        self.records: list[dict[str, Any]] = []  # Each policy that evaluated better than all before it.

    def setup_data(self, data: OnlineData) -> Collector:  # type: ignore[override]
        self.records = []
        return data.collector(self.population, self.default_batch_size, num_envs=1, random_steps=10_000)

    def after_evaluation(self, population: Population, results: dict[str, Any], played: list[list[Episode]]) -> None:
        score = results.get("mean_return")
        if score is not None and (not self.records or score > self.records[-1]["return"]):
            self.records.append({"return": score, "steps": self.sampler.replay.size, "population": population.state()})

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        if not (self.records and self.record_steps):
            return {}
        task = self.profile.task
        assert task is not None
        expert, low = self.records[-1], random_return(task)
        goal = low + self.medium_share * (expert["return"] - low)
        medium = next((record for record in self.records if record["return"] >= goal), expert)
        references = (
            References(low, expert["return"], "the SAC run that made the data") if expert["return"] > low else None
        )
        profile = replace(self.profile, references=references)

        paths = {name: folder.path / "datasets" / f"{name}-v0" for name in ("medium", "expert", "medium-replay")}
        for name, record in (("medium", medium), ("expert", expert)):
            population = Population.from_state(record["population"])
            policy = Checkpoint.of_policies(record["population"], asdict(profile), {})
            policy.write(folder.checkpoint.with_name(f"{name}.ckpt"))
            if not paths[name].exists():  # A resumed run may have written it already.
                recording = Recording(paths[name].name, task, references, f"SAC's {name} policy, sampled")
                record_population(population, recording, paths[name], self.record_steps)
        if not paths["medium-replay"].exists():
            recording = Recording("medium-replay-v0", task, references, "SAC's replay buffer up to the medium policy")
            recording.write(paths["medium-replay"], self.sampler.replay.episodes(medium["steps"]))
        return {"datasets": {name: str(path) for name, path in paths.items()}}

    def on_save_checkpoint(self, entries: dict[str, Any]) -> None:
        super().on_save_checkpoint(entries)
        Checkpoint(entries).best_policies = self.records

    def on_load_checkpoint(self, entries: dict[str, Any]) -> None:
        super().on_load_checkpoint(entries)
        self.records = Checkpoint(entries).best_policies
