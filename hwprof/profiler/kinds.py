"""The kinds of device, and how `--device` and its options select one."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from hwprof.errors import InputError
from hwprof.predictors.file import read_predictor
from hwprof.profile import Profile, check_name
from hwprof.profiler.device import Device
from hwprof.workdir import Workdir

_WORKERS = Path(__file__).parent / "workers"


@dataclass(frozen=True)
class DeviceKind:
    """The first of `precisions` is the default."""

    description: str
    script: Path
    package: str
    precisions: tuple[str, ...]

    @property
    def available(self) -> bool:
        return find_spec(self.package) is not None

    @property
    def hint(self) -> str:
        return self.description if self.available else f"Run `pip install {self.package}`."


KINDS = {
    "cpu": DeviceKind(
        "This machine's CPU, through OpenVINO.",
        _WORKERS / "openvino_worker.py",
        "openvino",
        ("float32", "bfloat16", "float16", "int8"),
    ),
    "ort": DeviceKind(
        "This machine's CPU, through ONNX Runtime.", _WORKERS / "ort_worker.py", "onnxruntime", ("float32", "int8")
    ),
}


def open_device(
    device: str | None,
    workdir: Workdir,
    threads: int | None = None,
    precision: str | None = None,
    name: str | None = None,
) -> Device:
    """`device` is a kind, a stored profile's name or a predictor file; the last two bring their settings."""
    kind_name = device or ""
    if stored := _stored_profile(device, workdir):
        kind_name = stored.kind
        threads = stored.threads if threads is None else threads
        precision = precision or stored.precision
        if (threads, precision) == (stored.threads, stored.precision):
            name = name or stored.name
    if kind_name not in KINDS:
        known = ", ".join(dict.fromkeys([*KINDS, *(profile.name for profile in workdir.profiles())]))
        problem = f"Unknown device {kind_name!r}" if kind_name else "No device was named"
        raise InputError(f"{problem}. Choose --device from: {known}.")
    kind = KINDS[kind_name]
    if not kind.available:
        raise InputError(f"Device {kind_name!r} is not available. {kind.hint}")
    threads, precision = 1 if threads is None else threads, precision or kind.precisions[0]
    cores = os.cpu_count() or 1
    if not 1 <= threads <= cores:
        raise InputError(f"--threads must be from 1 to {cores}, the number of cores here.")
    if precision not in kind.precisions:
        raise InputError(
            f"Device {kind_name!r} has no precision {precision!r}. Choose from: {', '.join(kind.precisions)}."
        )
    default_name = (
        kind_name + f"-{threads}threads" * (threads > 1) + f"-{precision}" * (precision != kind.precisions[0])
    )
    name = check_name(name or default_name, "--name")
    if name in KINDS and name != kind_name:
        raise InputError(f"--name {name!r} is another kind of device. Choose a different name.")
    opened = Device([sys.executable, str(kind.script)], name, kind_name, threads, precision)
    if stored and stored.name == name and (differences := stored.differences(opened.profile)):
        opened.warnings.append(f"Profile {name!r} was collected under other conditions ({'; '.join(differences)}).")
    return opened


def _stored_profile(device: str | None, workdir: Workdir) -> Profile | None:
    profiles = {profile.name: profile for profile in workdir.profiles()}
    if device is None:
        return workdir.choose_collected(None) if profiles else None
    if device in profiles or device in KINDS:
        return profiles.get(device)
    return read_predictor(Path(device)).profile if Path(device).is_file() else None
