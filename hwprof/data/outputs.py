"""The one rule for every file that a command writes at the user's choice.

An output is never an input of the command, nor a store of a work folder. It takes the place of an existing file only if
that is an unedited earlier output of the same type, or with --overwrite. Earlier outputs are known by their checksums,
which are kept in the user's cache folder.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.writing import replacing


def _checksums_folder() -> Path:
    return user_cache_path("hwprof") / "outputs"


class Outputs:
    """Checks and writes a command's output files of one type.

    Args:
        output_type: What messages call such a file, such as "predictor". It is part of each checksum, so after
            rewording it, earlier outputs are no longer recognised.
        inputs: The files that the command reads. None stands for one that was not given.
        workdir: The command's work folder.
        overwrite: Whether a file that is no unedited earlier output may be replaced.
    """

    def __init__(self, output_type: str, inputs: Iterable[PathLike | None], workdir: Workdir, overwrite: bool) -> None:
        self._output_type = output_type
        self._workdir = workdir
        self.overwrite = overwrite
        self._inputs = {_identity(path) for path in inputs if path is not None} - {None}

    def check(self, name: PathLike) -> Path:
        """Returns the path, or refuses it if it may not be written. A command calls this before its work begins."""
        path = Path(name)
        if os.fspath(name).endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise InputError(f"{name} is a folder or a device. Give the name of a file to write.")
        if _identity(path) in self._inputs:
            raise InputError(f"Writing {path} would overwrite an input of this command. Choose another name.")
        if root := self._work_folder_of(path.resolve()):
            raise InputError(f"{path} is part of what the work folder {root} stores. Choose another place.")
        has_content = path.exists() and path.stat().st_size > 0
        if has_content and not self.overwrite and not self.is_earlier_output(path):
            raise InputError(
                f"{path} exists, and is not an unedited {self._output_type} that hwprof wrote on this machine. "
                "Choose another name, or pass --overwrite to replace it."
            )
        return path

    @contextmanager
    def writing(self, name: PathLike) -> Iterator[Path]:
        """Yields a path to write, which takes the place of `name` once it is complete."""
        with replacing(self.check(name)) as draft:
            yield draft
            # Without its checksum the file is still safe: replacing it then needs --overwrite.
            with suppress(OSError):
                _checksums_folder().mkdir(parents=True, exist_ok=True)
                self._checksum_file(draft).touch()

    def is_earlier_output(self, path: Path) -> bool:
        """Returns whether hwprof wrote exactly this content, as an output of this type, on this machine."""
        try:
            return self._checksum_file(path).exists()
        except OSError:
            return False

    def _checksum_file(self, path: Path) -> Path:
        """Returns the empty file, named by the checksum of `path`, whose existence marks an earlier output."""
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: hashlib.sha256(self._output_type.encode()))
        return _checksums_folder() / checksum.hexdigest()

    def _work_folder_of(self, path: Path) -> Path | None:
        """Returns the work folder, this command's or any other, among whose stores the path lies."""
        others = [Workdir(parent) for parent in path.parents if parent.is_dir() and Workdir(parent).table.is_file()]
        for folder in (self._workdir, *others):
            for store in folder.stores:
                if path.is_relative_to(store.resolve()) or (path.exists() and _identity(path) == _identity(store)):
                    return folder.root
        return None


def _identity(path: PathLike) -> tuple[int, int] | None:
    """Returns what is the same for every name and link of one file, or None if there is no such file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
