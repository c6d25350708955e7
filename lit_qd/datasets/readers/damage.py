"""One message for all the ways in which libraries answer a file that they cannot read."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_qd.errors import InputError

_DAMAGE = (
    *(OSError, LookupError, ValueError, TypeError, EOFError, ImportError, zipfile.BadZipFile, zlib.error),
    lzma.LZMAError,
    *(AssertionError, AttributeError, NotImplementedError),  # How Minari answers metadata of the wrong kind.
    RecursionError,  # An HDF5 group can hold itself.
)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} declares more than memory can hold. Use a part of it, or a larger machine.") from None
    except _DAMAGE as error:
        raise InputError(
            f"Cannot read {path} ({' '.join(str(error).split())}). "
            "If it is cut short or damaged, delete it and copy, download or record it again."
        ) from error
