"""Plots as PNG files that a later call knows for its own."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from lit_qd.outputs import SIGNATURE, Recognizer


def png(figure: Figure, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": SIGNATURE})
    return buffer.getvalue()


def earlier_png(inches: tuple[float, float], dpi: int) -> Recognizer:
    """Knows what `png` wrote. Release 0.3.0 did not sign its plots, which are known by their size and resolution."""

    def is_own(path: Path) -> bool:
        with Image.open(path, formats=["PNG"]) as image:
            software, resolution = image.info.get("Software", ""), image.info.get("dpi", (0, 0))[0]
            alike = round(resolution) == dpi and all(abs(x - dpi * side) <= 1 for x, side in zip(image.size, inches))
        return software == SIGNATURE or (software.startswith("Matplotlib") and alike)

    return is_own
