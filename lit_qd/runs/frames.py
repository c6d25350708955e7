"""Pictures of every agent playing from the same start state."""

import functools
import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from lit_qd.envs.graphics import camera
from lit_qd.envs.parts import action_converter
from lit_qd.envs.task import Task
from lit_qd.networks.population import Population
from lit_qd.rollouts.playing import rollout

MAX_FPS, MOST_PIXELS = 25, 2048
AGENTS_PER_ROW = 5


class Frames:
    """RGB pictures of one size, in a temporary file. In memory, a long film would take gigabytes."""

    def __init__(self, first: Image.Image) -> None:
        self._size, self._length, self._file = first.size, 0, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.append(first)

    def append(self, picture: Image.Image) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(picture.convert("RGB").tobytes())
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Image.Image:
        length = 3 * math.prod(self._size)
        self._file.seek(range(self._length)[index] * length)
        return Image.frombytes("RGB", self._size, self._file.read(length))


@dataclass(frozen=True)
class Footage:
    """Each agent's frames, at the same moments. An agent whose episode has ended keeps its last frame."""

    frames: Sequence[Frames | list[Image.Image]]
    moments: int
    fps: float

    def frame(self, agent: int, moment: int) -> Image.Image:
        own = self.frames[agent]
        return own[min(moment, len(own) - 1)]

    def side_by_side(self) -> Iterator[Image.Image]:
        agents = range(len(self.frames))
        columns = math.ceil(len(agents) / math.ceil(len(agents) / AGENTS_PER_ROW))
        return (_grid([self.frame(agent, moment) for agent in agents], columns) for moment in range(self.moments))

    def strip(self, columns: int = 10, seconds: float = 1.2) -> Image.Image:
        """One row for each agent, showing the last `seconds`: about one stride, once a gait has settled."""
        last = self.moments - 1
        gap = max(1, min(round(seconds * self.fps / columns), last // columns))
        moments = range(last, -1, -gap)[:columns][::-1]
        return _grid([self.frame(agent, x) for agent in range(len(self.frames)) for x in moments], len(moments))


def film(population: Population, task: Task, steps: int, size: int, seed: int, agents: Sequence[int] = ()) -> Footage:
    """Play up to `steps` steps of one episode for these `agents` or all, drawn at most `size` pixels a side."""
    with camera(task, size) as (env, draw, rate):
        played = rollout(population, task, [seed], population.policy.evaluated_by_sampling)
        actions = {agent: played[agent][0].action[:steps] for agent in agents or range(len(played))}
        rate = rate or MAX_FPS
        stride = math.ceil(rate / MAX_FPS)
        moments = max(map(len, actions.values())) // stride + 1
        frames, native = [], action_converter(env.action_space, task.id)
        for agent, taken in actions.items():
            env.reset(seed=seed)
            own = Frames(_labelled(draw(), size, f"agent {agent}"))
            for step, action in enumerate(taken, 1):
                terminated = env.step(native(action))[2]
                if terminated or step % stride == 0:
                    ending = f": ended at {step}" if terminated else ""
                    own.append(_labelled(draw(), size, f"agent {agent}{ending}"))
            frames.append(own)
    return Footage(frames, moments, rate / stride)


def is_footage(picture: Image.Image) -> bool:
    """Whether a strip or a frame has the first agent's label in its corner, allowing for compression.

    Release 0.3.0 did not sign them, and this is how they are known.
    """
    for height in range(10, MOST_PIXELS // 16 + 1):
        label = _label("agent 0", height)
        grey, opacity = np.moveaxis(np.array(label.convert("LA"), float), -1, 0)
        corner = np.array(picture.crop((0, 0, *label.size)).convert("L"), float)
        drawn = opacity == 255
        drawn[picture.height :], drawn[:, picture.width :] = False, False
        if drawn.sum() > 20 and corner[drawn].std() > 0 and np.corrcoef(corner[drawn], grey[drawn])[0, 1] > 0.9:
            return True
    return False


def _labelled(pixels: object, size: int, text: str) -> Image.Image:
    image = ImageOps.contain(Image.fromarray(np.asarray(pixels)), (size, size))
    label = _label(text, max(10, size // 16))
    image.paste(label, (0, 0), label)
    return image


@functools.lru_cache(1)
def _label(text: str, height: int) -> Image.Image:
    label, font = Image.new("RGBA", (height * len(text), 2 * height)), ImageFont.load_default(height)
    ImageDraw.Draw(label).text((4, 2), text, "white", font, stroke_width=1, stroke_fill="black")
    return label


def _grid(tiles: list[Image.Image], columns: int) -> Image.Image:
    width, height = tiles[0].size
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(tiles) / columns)))
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    return sheet
