"""Recognises the few lines of text that Git LFS leaves in place of a file that was never fetched."""

from pathlib import Path

from hwprof.errors import InputError

_POINTER_START = b"version https://git-lfs"


def refuse_lfs_pointer(path: Path) -> None:
    """Raises an `InputError` if the file is a Git LFS pointer. A file that cannot be read is left to its reader."""
    try:
        if not path.is_file():
            return
        with path.open("rb") as file:
            start = file.read(len(_POINTER_START))
    except OSError:
        return
    if start == _POINTER_START:
        raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` to fetch the file itself.")
