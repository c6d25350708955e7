"""Encoding frames as mp4 or GIF."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
from PIL import Image


def gif(pictures: Iterator[Image.Image], fps: float) -> bytes:
    """One palette serves all frames, which is faster and does not flicker."""
    frames = list(pictures)
    palette = frames[len(frames) // 2].quantize(128, Image.Quantize.FASTOCTREE).convert("RGB").quantize(128)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0)
    return buffer.getvalue()


def write_video(frames: Iterator[Image.Image], fps: float, path: Path) -> None:
    """Write a GIF or an mp4, as the suffix says."""
    if path.suffix.lower() == ".gif":
        path.write_bytes(gif(frames, fps))
        return
    first = next(frames)
    size = (first.width // 2 * 2, first.height // 2 * 2)  # H.264 needs even sides, and nothing more.
    writer = imageio_ffmpeg.write_frames(
        str(path.absolute()), size, fps=fps, macro_block_size=2, quality=7, output_params=["-preset", "veryfast"]
    )
    writer.send(None)
    for frame in itertools.chain([first], frames):
        writer.send(frame.crop((0, 0, *size)).tobytes())
    writer.close()
