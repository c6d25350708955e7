"""Writing episodes as Minari datasets."""

import io
import os
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from lit_qd.envs.parts import Parts
from lit_qd.envs.references import References
from lit_qd.envs.spaces import gymnasium_spaces, is_image
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.files import writing_to
from lit_qd.types import Episode, Objectives, Spaces

# Of the `lit_qd` entry in a dataset's metadata. Version 2 adds what `Conversion` holds, and is used only for that.
FORMAT_VERSION = 2


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already; choose another name, or delete it first.")


@dataclass(frozen=True)
class Conversion:
    """What a dataset that was read knows beyond Minari's arrays. The attributes are those of `Dataset`.

    Attributes:
        returns: One for each episode that is written, if they are not the sums of its rewards. None is unknown.
        notes: What could not be kept.
    """

    spaces: Spaces
    objectives: Objectives
    history: int | None
    returns: list[float | None]
    notes: list[str]
    times: np.ndarray | None

    def metadata(self) -> dict[str, Any]:
        own = asdict(replace(self, times=None))
        del own["times"]  # They are stored with the episodes.
        return own | {"format_version": FORMAT_VERSION, "timed": self.times is not None}


@dataclass(frozen=True)
class Recording:
    """What a dataset says about itself. Where there is no task, the spaces are those of `conversion`."""

    id: str
    task: Task | None
    references: References | None
    description: str
    conversion: Conversion | None = None

    def write(self, path: Path, episodes: Iterable[Episode]) -> None:
        """Create the dataset's folder at `path`. It appears whole or not at all."""
        require_new(path)
        if self.task:
            with self.task.make() as env:
                observation_space, action_space, spec = env.observation_space, env.action_space, env.spec
        else:
            assert self.conversion is not None
            (observation_space, action_space), spec = gymnasium_spaces(self.conversion.spaces), None
        metadata: dict[str, Any] = {
            "dataset_id": self.id,
            "minari_version": minari.__version__,
            "description": self.description,
            "lit_qd": {"format_version": 1, "task": self.task and asdict(self.task)},
        }
        if self.conversion:
            metadata["lit_qd"] |= self.conversion.metadata()
        if self.references:
            metadata |= {"ref_min_score": self.references.low, "ref_max_score": self.references.high}
            metadata["lit_qd"]["reference_origin"] = self.references.origin

        obs_parts, action_parts = Parts(observation_space, self.id), Parts(action_space, self.id)

        times, written = self.conversion.times if self.conversion else None, 0

        def buffer(episode: Episode) -> EpisodeBuffer:
            nonlocal written
            infos = {} if episode.physics is None else {"physics": episode.physics}
            if times is not None:
                infos["time"] = times[written : written + len(episode.reward)]
            written += len(episode.reward)
            last = np.arange(len(episode.reward)) == len(episode.reward) - 1
            return EpisodeBuffer(
                observations=obs_parts.from_vectors(episode.obs),
                actions=action_parts.from_actions(episode.action),
                rewards=episode.reward,
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos=infos or None,
            )

        # Minari can rebuild neither an environment made by a function nor our reduction of images.
        named = spec if spec and isinstance(spec.entry_point, str) and not is_image(observation_space) else None
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            partial = Path(scratch, "dataset").absolute()
            with writing_to(path):
                partial.mkdir()
                storage = MinariStorage.new(
                    partial / "data", observation_space, action_space, named, jpeg_encoding=False
                )
                storage.update_metadata(metadata)
            # HDF5 crashes the process once one of its writes has failed, so it is given memory to write to.
            file, storage._file_path = storage._file_path, io.BytesIO()
            storage.update_episodes(map(buffer, episodes))
            with writing_to(path):
                file.write_bytes(storage._file_path.getvalue())
                storage.update_metadata({"dataset_size": storage.get_size()})
                partial.rename(path)
