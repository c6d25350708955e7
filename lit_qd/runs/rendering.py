"""A video and a film strip of a run's agents."""

from pathlib import Path

from lit_qd.errors import InputError, require_range
from lit_qd.files import replacing
from lit_qd.runs.frames import film
from lit_qd.runs.load import load_run, playable
from lit_qd.runs.video import write_video


def render(
    run: str | Path,
    output: str | Path | None = None,
    steps: int = 500,
    size: int = 256,
    seed: int = 0,
    env: str | None = None,
) -> dict[str, str]:
    """Film all agents side by side from one start state, and return the paths of the `video` and the `strip`.

    Args:
        run: A run folder or a checkpoint.
        output: An .mp4 or .gif file; by default `rollouts.mp4` in the run's folder. The strip goes beside it.
        steps: The most steps to show.
        size: Pixels on the longer side of each agent's picture.
        seed: The reset seed.
        env: A Gymnasium id, to replace the run's.
    """
    require_range(1, steps=steps)
    require_range(16, 2048, size=size)
    require_range(0, seed=seed)
    loaded = load_run(run)
    video = Path(output).expanduser() if output else loaded.folder.path / "rollouts.mp4"
    if video.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"Cannot tell the format of {video}; end its name in .mp4 or .gif.")
    task = playable(loaded.profile, env).task
    assert task is not None
    footage = film(loaded.population, task, steps, size, seed)
    strip = video.with_name(f"{video.stem}-strip.png")
    with replacing(video) as partial:
        write_video(footage.side_by_side(), footage.fps, partial)
    with replacing(strip) as partial:
        footage.strip().save(partial)
    return {"video": str(video), "strip": str(strip)}
