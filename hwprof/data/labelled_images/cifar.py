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

_TRAINING_FILE = re.compile(r"(data_batch_[1-5]|train)(\.bin)?")
_TEST_FILE = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES_FILE = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")
_SIDE = 32
_IMAGE_BYTES = 3 * _SIDE * _SIDE
_LARGEST_FILE_BYTES = 256 << 20


def read(path: Path) -> Labelled | None:
    """Returns the images of a folder or an archive, or None if it holds no training file of CIFAR."""
    try:
        files = _files_in_folder(path) if path.is_dir() else _files_in_archive(path)
        training = _images(files, _TRAINING_FILE)
        if training is None:
            return None
        test = _images(files, _TEST_FILE)
        if len(training) == 0:
            raise EOFError
        class_count = 1 + max(int(images.labels.max()) for images in (training, test) if images)
        names = next((_names(name, data) for name, data in files.items() if _NAMES_FILE.fullmatch(name)), [])
    except (ValueError, LookupError, OverflowError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"CIFAR's files in {path} are damaged or cut short. Download them again.") from error
    if len(names) < class_count:
        names = [str(label) for label in range(class_count)]
    return Labelled(names, training, test)


def _is_wanted(name: str, size: int) -> bool:
    patterns = (_TRAINING_FILE, _TEST_FILE, _NAMES_FILE)
    return size <= _LARGEST_FILE_BYTES and any(pattern.fullmatch(name) for pattern in patterns)


def _files_in_folder(folder: Path) -> dict[str, bytes]:
    """Returns CIFAR's files by name: from the folder that unpacking the archive made here, or else from this one."""
    inner = sorted(path for path in folder.glob("cifar-*") if path.is_dir())
    if len(inner) > 1:
        raise InputError(f"{folder} holds {' and '.join(path.name for path in inner)}. Give --data one of them.")
    if inner:
        folder = inner[0]
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in files if _is_wanted(path.name, path.stat().st_size)}


def _files_in_archive(path: Path) -> dict[str, bytes]:
    """Returns CIFAR's files by name, or none if this is no tar archive."""
    if not tarfile.is_tarfile(path):
        return {}
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if member.isfile() and _is_wanted(name, member.size) and (file := archive.extractfile(member)):
                files[name] = file.read()
    return files


def _images(files: Mapping[str, bytes], pattern: re.Pattern[str]) -> Images | None:
    """Returns the images of all the files whose names match, or None if there is no such file."""
    names = sorted(name for name in files if pattern.fullmatch(name))
    if not names:
        return None
    batches = [
        _binary_batch(name, files[name]) if name.endswith(".bin") else _pickled_batch(files[name]) for name in names
    ]
    pixels = np.concatenate([batch_pixels for batch_pixels, _ in batches])
    labels = np.concatenate([batch_labels for _, batch_labels in batches])
    channels_first = pixels.reshape(len(labels), 3, _SIDE, _SIDE)
    return Images(np.ascontiguousarray(channels_first.transpose(0, 2, 3, 1)), labels)


def _binary_batch(name: str, data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the flat pixels and the labels of a file of the binary version."""
    # Only CIFAR-10 calls its files batches. CIFAR-100 puts a coarse label before the fine one.
    label_bytes = 1 if "batch" in name else 2
    records = np.frombuffer(data, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
    return records[:, label_bytes:].ravel(), records[:, label_bytes - 1].astype(np.int64)


def _pickled_batch(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the flat pixels and the labels of a file of the Python version. The pixels are its longest string."""
    longest, lists = _scan_pickle(data)
    labels_key = "fine_labels" if "fine_labels" in lists else "labels"
    labels = np.array(lists[labels_key], np.uint8).astype(np.int64)
    return np.frombuffer(longest.encode("latin-1"), np.uint8), labels


def _names(name: str, data: bytes) -> list[str]:
    """Returns the names of the classes, from a text file or a pickle."""
    if name.endswith(".txt"):
        return data.decode().split()
    _, lists = _scan_pickle(data)
    return list(map(str, lists.get("fine_label_names") or lists.get("label_names", [])))


def _scan_pickle(pickled: bytes) -> tuple[str, dict[str, list[Any]]]:
    """Returns a pickle's longest string, and each of its lists by the key before it.

    Its opcodes are read as data, and nothing in it is run.
    """
    longest = ""
    key = ""
    lists: dict[str, list[Any]] = {}
    open_list: list[Any] | None = None
    previous_opcode = ""
    for opcode, value, _ in pickletools.genops(pickled):
        if opcode.name.endswith(("PUT", "MEMOIZE", "FRAME", "GET")):
            continue
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        # A long list is appended in batches, each of which begins with a MARK.
        if previous_opcode in ("APPENDS", "APPEND") and opcode.name != "MARK":
            open_list = None
        if opcode.name == "EMPTY_LIST":
            open_list = lists.setdefault(key, [])
        elif open_list is not None and value is not None:
            open_list.append(value)
        elif isinstance(value, str):
            longest = max(longest, value, key=len)
            key = value
        previous_opcode = opcode.name
    return longest, lists
