"""The files that commands write. None replaces a file that lit_qd did not write, unless the user named that file."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from lit_qd.errors import InputError
from lit_qd.files import replacing, writing_to

# Tells from a file's content, which copying and moving keep, whether it is a command's own earlier output.
Recognizer = Callable[[Path], bool]


SIGNATURE = "Written by lit_qd"  # In the metadata of pictures and videos.


def named_by_user(path: Path) -> bool:
    return True


class Outputs:
    """A command's files. Declare them before the work, so that a refusal comes first and changes nothing."""

    def __init__(self, recognizers: Mapping[Path, Recognizer], remedy: str = "choose another --output") -> None:
        self.recognizers, self.remedy = recognizers, remedy
        self._require_replaceable()

    def _require_replaceable(self) -> None:
        for path, is_own in self.recognizers.items():
            if blocking := [folder for folder in path.parents if folder.is_file()]:
                raise InputError(f"{blocking[0]} is a file, where a folder is needed; {self.remedy}.")
            if path.is_dir():
                raise InputError(f"{path} is a folder, where a file is to be written; {self.remedy}.")
            if not os.path.lexists(path):
                continue
            with suppress(OSError, ValueError):  # What cannot be read as ours is not ours.
                if is_own(path):
                    continue
            raise InputError(
                f"{path} would be replaced, and it is not as an earlier call of this command left it. "
                f"Move or delete it, or {self.remedy}."
            )

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """Put the files in place once all of them are on disk.

        They come as bytes because torch and HDF5, given a path, abort the process when the disk is full.
        """
        assert contents.keys() <= self.recognizers.keys()
        self._require_replaceable()  # The work may have taken hours.
        with ExitStack() as written:
            for path, content in contents.items():
                with writing_to(path):
                    written.enter_context(replacing(path)).write_bytes(content)
