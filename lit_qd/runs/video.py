"""Encoding frames as mp4 or GIF."""

import io
import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
from PIL import Image

from lit_qd.outputs import SIGNATURE


def gif(frames: Iterator[Image.Image], fps: float) -> bytes:
    """The first frame's palette serves all, which does not flicker and lets each frame be written as it comes."""
    palette = "split[a][b];[a]trim=end_frame=1,palettegen=128[palette];[b][palette]paletteuse=dither=none"
    return _encoded(frames, fps, "gif", codec="gif", pix_fmt_out="pal8", quality=None, output_params=["-vf", palette])


def mp4(frames: Iterator[Image.Image], fps: float) -> bytes:
    even = (frame.crop((0, 0, frame.width // 2 * 2, frame.height // 2 * 2)) for frame in frames)  # As H.264 needs.
    options = ["-preset", "veryfast", "-metadata", f"comment={SIGNATURE}"]
    return _encoded(even, fps, "mp4", quality=7, output_params=options)


def _encoded(frames: Iterator[Image.Image], fps: float, kind: str, **options: Any) -> bytes:
    first = next(frames)
    with tempfile.TemporaryDirectory() as scratch:  # The encoder seeks, so it cannot write to a pipe.
        path = Path(scratch, f"video.{kind}")
        writer = imageio_ffmpeg.write_frames(
            str(path), first.size, fps=fps, macro_block_size=1, ffmpeg_log_level="quiet", **options
        )
        try:
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame.tobytes())
            writer.close()
            # The encoder's exit code is not reported. It writes an mp4's index last, and a GIF's trailer.
            if kind == "mp4":
                first_frame(path)
            elif not path.read_bytes().endswith(b"\0;"):
                raise OSError("The GIF is cut short.")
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
