"""Reads CIFAR-10 and CIFAR-100 as published: the binary or the Python version, packed or unpacked."""

import pickletools
import re
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hwprof.data.labelled_images.images import Images, Labelled
from hwprof.errors import InputError

_TRAINING, _TEST = re.compile(r"(data_batch_[1-5]|train)(\.bin)?"), re.compile(r"(test_batch|test)(\.bin)?")
_NAMES = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")
_IMAGE_BYTES = 3 * 32 * 32
_LARGEST_FILE = 256 << 20


def read(path: Path) -> Labelled | None:
    try:
        files = _unpacked(path) if path.is_dir() else _packed(path)
        if not any(map(_TRAINING.fullmatch, files)):
            return None
        parts = [_images({n: data for n, data in files.items() if kind.fullmatch(n)}) for kind in (_TRAINING, _TEST)]
        if not parts[0]:
            raise EOFError
        count = 1 + max(int(part.labels.max()) for part in parts if part)
        names = next((_names(name, data) for name, data in files.items() if _NAMES.fullmatch(name)), [])
    except (ValueError, LookupError, OverflowError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"CIFAR's files in {path} are damaged or cut short. Download them again.") from error
    return Labelled(names if len(names) >= count else list(map(str, range(count))), parts[0], parts[1])


def _is_wanted(name: str, size: int) -> bool:
    return size <= _LARGEST_FILE and any(kind.fullmatch(name) for kind in (_TRAINING, _TEST, _NAMES))


def _unpacked(folder: Path) -> dict[str, bytes]:
    """From the folder itself, or from the one that the archive made in it."""
    inner = sorted(path for path in folder.glob("cifar-*") if path.is_dir())
    if len(inner) > 1:
        raise InputError(f"{folder} holds {' and '.join(path.name for path in inner)}. Give --data one of them.")
    files = sorted(path for path in (*inner, folder)[0].iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in files if _is_wanted(path.name, path.stat().st_size)}


def _packed(path: Path) -> dict[str, bytes]:
    if not tarfile.is_tarfile(path):
        return {}
    with tarfile.open(path) as archive:
        return {
            name: file.read()
            for member in archive
            if member.isfile() and _is_wanted(name := PurePosixPath(member.name).name, member.size)
            if (file := archive.extractfile(member))
        }


def _images(files: Mapping[str, bytes]) -> Images | None:
    if not files:
        return None
    batches = [_binary(name, files[name]) if name.endswith(".bin") else _python(files[name]) for name in sorted(files)]
    rows, labels = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    return Images(np.ascontiguousarray(rows.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)), labels)


def _binary(name: str, data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """CIFAR-100 puts a coarse label before the fine one."""
    records = np.frombuffer(data, np.uint8).reshape(-1, _IMAGE_BYTES + (1 if "batch" in name else 2))
    return records[:, -_IMAGE_BYTES:].ravel(), records[:, -_IMAGE_BYTES - 1].astype(np.int64)


def _python(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    longest, lists = _scan(data)
    labels = np.array(lists["fine_labels" if "fine_labels" in lists else "labels"], np.uint8).astype(np.int64)
    return np.frombuffer(longest.encode("latin-1"), np.uint8), labels


def _names(name: str, data: bytes) -> list[str]:
    if name.endswith(".txt"):
        return data.decode().split()
    lists = _scan(data)[1]
    return list(map(str, lists.get("fine_label_names") or lists.get("label_names", [])))


def _scan(pickled: bytes) -> tuple[str, dict[str, list[Any]]]:
    """A pickle's longest string, and each list by the key before it. It is read as data, and nothing in it is run."""
    longest, key, lists, filling = "", "", dict[str, list[Any]](), None
    previous = ""
    for opcode, value, _ in pickletools.genops(pickled):
        if opcode.name.endswith(("PUT", "MEMOIZE", "FRAME", "GET")):
            continue
        value = value.decode("latin-1") if isinstance(value, bytes) else value
        if previous in ("APPENDS", "APPEND") and opcode.name != "MARK":
            filling = None
        if opcode.name == "EMPTY_LIST":
            filling = lists.setdefault(key, [])
        elif filling is not None and value is not None:
            filling.append(value)
        elif isinstance(value, str):
            longest, key = max(longest, value, key=len), value
        previous = opcode.name
    return longest, lists
