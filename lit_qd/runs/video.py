"""Encoding frames as mp4 or GIF."""

import io
from pathlib import Path

import imageio_ffmpeg
from PIL import Image


def gif(frames: list[Image.Image], fps: float) -> bytes:
    """One palette serves all frames, which is faster and does not flicker."""
    palette = frames[len(frames) // 2].quantize(128, Image.Quantize.FASTOCTREE).convert("RGB").quantize(128)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0)
    return buffer.getvalue()


def write_video(frames: list[Image.Image], fps: float, path: Path) -> None:
    """Write a GIF or an mp4, as the suffix says."""
    if path.suffix.lower() == ".gif":
        path.write_bytes(gif(frames, fps))
        return
    # H.264 needs even sides, and nothing more.
    size = (frames[0].width // 2 * 2, frames[0].height // 2 * 2)
    writer = imageio_ffmpeg.write_frames(str(path.absolute()), size, fps=fps, macro_block_size=2, quality=7)
    writer.send(None)
    for frame in frames:
        writer.send(frame.crop((0, 0, *size)).tobytes())
    writer.close()
