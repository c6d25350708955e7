"""YAML files of the user's, or those of the same name that ship in the package."""

from pathlib import Path
from typing import Any

import yaml

from lit_qd.errors import InputError

_PACKAGE = Path(__file__).parent
# In the wheel they lie inside the package, and in a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def find_config(name: str | Path, folder: str = "") -> Path:
    """A file here, or else the one of that name in `folder` of the shipped configs."""
    path = Path(name).expanduser()
    inside = str(name).removeprefix("configs/").removeprefix(folder)
    for candidate in (path, SHIPPED / folder / (inside if path.suffix else f"{inside}.yaml")):
        if candidate.is_file():
            return candidate
    names = ", ".join(f"configs/{folder}{config.name}" for config in sorted((SHIPPED / folder).glob("*.yaml")))
    raise InputError(f"The config {name} does not exist. These ship with lit_qd: {names}.")


def read_config(name: str | Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(find_config(name).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{name} must hold a mapping of settings, such as those under `model:` and `data:`.")
    return config
