"""Git LFS leaves a few lines of text in the place of a file that was never fetched."""

from contextlib import suppress
from pathlib import Path

from hwprof.errors import InputError

_OPENING = b"version https://git-lfs"


def refuse_lfs_pointer(path: Path) -> None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_OPENING)) == _OPENING:
                    raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` to fetch the file itself.")
