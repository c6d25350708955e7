"""Filling a page's template, with every picture inside it."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from lit_qd.errors import InputError

CLUE_NOTE = "CLUE is a reconstruction, and has not been checked against its paper's text or code."


def page_path(output: str | Path | None, folder: Path) -> Path:
    path = Path(output).expanduser() if output else folder / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so end {path} in .html.")
    return path


def fill(template: str, plots: dict[str, Figure], **values: Any) -> bytes:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pictures = {name: _svg(figure) for name, figure in plots.items()}
    page = environment.get_template(template).render(plots=pictures, clue_note=CLUE_NOTE, **values)
    return page.encode(errors="replace")  # A file's name need not be valid UTF-8.


def is_page(path: Path) -> bool:
    """Whether one of our templates made it."""
    with path.open("rb") as file:
        return " · lit_qd</title>".encode() in file.read(4096)


def address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=130)  # The resolution is that of scatter plots, which are rasterised.
    return address("image/svg+xml", buffer.getvalue())
