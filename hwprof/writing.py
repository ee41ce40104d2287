"""Atomic writes and file locks, so that a kill, a full disk or a second command leaves no file half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hwprof.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    path = path.resolve() if path.is_symlink() else path
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the name to an empty file.
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place, or make room.") from error


@contextmanager
def locked(path: Path, busy_message: str) -> Iterator[None]:
    """Holds a lock file, which the system frees if this process dies.

    If another process holds it, this raises an `InputError` with `busy_message` and does not wait.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(busy_message) from error
    except OSError as error:
        raise unwritable(path.parent, error) from error
    try:
        yield
    finally:
        lock.release()


def unwritable(folder: Path, error: OSError) -> InputError:
    """Returns the error to raise when a part of the work folder cannot be written."""
    return InputError(f"Cannot write in {folder}: {error.strerror}. Make room, or choose another --workdir.")
