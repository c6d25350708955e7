"""Encoding frames as mp4 or GIF."""

import io
import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from lit_qd.outputs import SIGNATURE


def gif(pictures: Iterator[Image.Image], fps: float) -> bytes:
    """One palette serves all frames, which is faster and does not flicker."""
    frames = list(pictures)
    palette = frames[len(frames) // 2].quantize(128, Image.Quantize.FASTOCTREE).convert("RGB").quantize(128)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0)
    return buffer.getvalue()


def mp4(frames: Iterator[Image.Image], fps: float) -> bytes:
    first = next(frames)
    size = (first.width // 2 * 2, first.height // 2 * 2)  # H.264 needs even sides, and nothing more.
    with tempfile.TemporaryDirectory() as scratch:  # The encoder seeks, so it cannot write to a pipe.
        path = Path(scratch, "video.mp4")
        writer = imageio_ffmpeg.write_frames(
            str(path),
            size,
            fps=fps,
            macro_block_size=2,
            quality=7,
            output_params=["-preset", "veryfast", "-metadata", f"comment={SIGNATURE}"],
            ffmpeg_log_level="quiet",
        )
        try:
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame.crop((0, 0, *size)).tobytes())
            writer.close()
            first_frame(path)  # The encoder's exit code is not reported. It writes the index last.
        except OSError as error:
            raise OSError(
                f"Cannot encode the video in {Path(scratch).parent}. Free some space there, or set TMPDIR."
            ) from error
        return path.read_bytes()


def first_frame(path: Path) -> Image.Image:
    """Of an mp4 file. Left to guess the format, ffmpeg would take a playlist and open what that names."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-f", "mp4", "-i", str(path.absolute()), "-frames:v", "1"]
    decoded = subprocess.run([*command, "-f", "image2pipe", "-c:v", "ppm", "-"], capture_output=True).stdout
    return Image.open(io.BytesIO(decoded), formats=["PPM"])
