"""A video and a film strip of a run's agents."""

import io
from pathlib import Path

from PIL import Image, PngImagePlugin

from lit_qd.envs.given import Environment, environment_id
from lit_qd.errors import InputError, require_range
from lit_qd.networks.population import Population
from lit_qd.outputs import SIGNATURE, Outputs, named_by_user
from lit_qd.runs.frames import MOST_PIXELS, film, is_footage
from lit_qd.runs.load import playable
from lit_qd.runs.subject import open_subject
from lit_qd.runs.video import first_frame, gif, mp4


def render(
    run: str | Path | Population,
    output: str | Path | None = None,
    steps: int = 500,
    size: int = 256,
    seed: int = 0,
    env: Environment | None = None,
) -> dict[str, str]:
    """Film all agents side by side from one start state, and return the paths of the `video` and the `strip`.

    Args:
        run: A run folder or a checkpoint; or a population, with `output` and `env`.
        output: An .mp4 or .gif file; by default `rollouts.mp4` in the run's folder. The strip goes beside it.
        steps: The most steps to show.
        size: Pixels on the longer side of each agent's picture.
        seed: The reset seed.
        env: A Gymnasium id, an environment, or a class or function that makes one, to replace the run's.
    """
    require_range(1, steps=steps)
    require_range(16, MOST_PIXELS, size=size)
    require_range(0, seed=seed)
    subject = open_subject(run)
    video = subject.output(output, "rollouts.mp4")
    if video.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"Cannot tell the format of {video}; end its name in .mp4 or .gif.")
    strip = video.with_name(f"{video.stem}-strip.png")
    outputs = Outputs({video: named_by_user if output else _is_video, strip: _is_strip})
    task = playable(subject.profile, environment_id(env)).task
    assert task is not None
    footage, picture = film(subject.population, task, steps, size, seed), io.BytesIO()
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SIGNATURE)
    footage.strip().save(picture, "PNG", pnginfo=metadata)
    encode = gif if video.suffix.lower() == ".gif" else mp4
    outputs.write({video: encode(footage.side_by_side(), footage.fps), strip: picture.getvalue()})
    return {"video": str(video), "strip": str(strip)}


def _is_video(path: Path) -> bool:
    return SIGNATURE.encode() in path.read_bytes() or is_footage(first_frame(path))


def _is_strip(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as picture:
        return picture.info.get("Software") == SIGNATURE or is_footage(picture)
