"""The kinds of device, and how `--device` and its options select one."""

from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path

from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
from hwprof.predictors.file import read_predictor
from hwprof.profile import IMPORTED, Profile, check_name
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.device import Device, Settings
from hwprof.profiler.devices.gpu import GPU
from hwprof.profiler.devices.launch import WORKERS
from hwprof.profiler.devices.ncs2.kind import NCS2
from hwprof.profiler.devices.zynq.kind import ZYNQ
from hwprof.starters import starter_names, starter_path

ENTRY_POINTS = "hwprof.devices"
_CPU = DeviceKind(
    "The CPU, through OpenVINO.",
    WORKERS / "openvino_worker.py",
    ("float32", "bfloat16", "float16", "int8"),
    "Run `pip install openvino`.",
)


class _OpenVino(DeviceKind):
    def for_unit(self, unit: str) -> tuple[DeviceKind, str, bool]:
        return replace(self, precisions=_CPU.precisions) if unit.upper() == "CPU" else self, unit.upper(), True


KINDS: dict[str, DeviceKind] = {
    "cpu": _CPU,
    "ort": DeviceKind(
        "The CPU, through ONNX Runtime.",
        WORKERS / "ort_worker.py",
        ("float32", "int8"),
        "Run `pip install onnxruntime`.",
    ),
    "gpu": GPU,
    "ncs2": NCS2,
    "zynq": ZYNQ,
    "openvino": _OpenVino(
        "An Intel GPU or NPU, through OpenVINO.", _CPU.script, ("float16", "float32", "int8"), _CPU.install
    ),
}


@dataclass(frozen=True)
class DeviceOptions:
    """What a command was told besides `--device`."""

    threads: int | None = None
    precision: str | None = None
    mode: str | None = None
    name: str | None = None
    host: str | None = None
    env: str | None = None
    offline: bool = False
    bitstream: Path | None = None


def kind_names() -> list[str]:
    return list(dict.fromkeys([*KINDS, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def find_kind(name: str) -> DeviceKind:
    if name in KINDS:
        return KINDS[name]
    if name not in kind_names():
        raise InputError(f"hwprof has no driver for {name!r} devices. Install the plug-in that has one.")
    entry = entry_points(group=ENTRY_POINTS)[name]
    try:
        kind = entry.load()
        if not (isinstance(kind, DeviceKind) and Path(kind.script).is_file()):
            raise TypeError("it is no hwprof.DeviceKind with a worker script")
    except Exception as error:  # A broken plug-in must not break the other devices.
        raise InputError(f"The plug-in {entry.value} is broken ({error}). Upgrade or uninstall it.") from error
    return replace(kind, script=Path(kind.script))


def open_device(device: str | None, workdir: Workdir, options: DeviceOptions | None = None) -> Device:
    """`device` is a kind, a stored profile's name or a predictor file; the last two bring their settings."""
    options = options or DeviceOptions()
    if stored := stored_profile(device, workdir):
        return open_profile(stored, options)
    if device is None or device.partition(":")[0] not in kind_names():
        known = ", ".join(dict.fromkeys([*kind_names(), *(profile.name for profile in workdir.profiles())]))
        problem = f"Unknown device {device!r}" if device else "No device was named"
        raise InputError(f"{problem}. Choose --device from: {known}.")
    return open_kind(device, options)


def open_kind(spelled: str, options: DeviceOptions) -> Device:
    kind, settings = _settle(spelled, options)
    return Device(kind, settings, kind.place(options.host, options.env))


def open_profile(stored: Profile, options: DeviceOptions) -> Device:
    if stored.kind == IMPORTED:
        raise InputError(
            f"{stored.name!r} was imported, so hwprof can predict for it but not run anything on it. "
            f"Choose --device from: {', '.join(kind_names())}."
        )
    opened = open_kind(stored.kind, _inherit(options, stored))
    if stored.name == opened.profile.name and (differences := stored.differences(opened.profile)):
        problem = f"Profile {stored.name!r} was collected under other conditions ({'; '.join(differences)})."
        opened.warnings.append(problem + " If that was on another machine, give --host." * (not options.host))
    return opened


def _inherit(options: DeviceOptions, stored: Profile) -> DeviceOptions:
    threads = stored.threads if options.threads is None else options.threads
    # A zynq profile that was made without a board has its source for a mode.
    precision, mode = options.precision or stored.precision, options.mode or ("" if options.bitstream else stored.mode)
    same = (threads, precision, mode) == (stored.threads, stored.precision, stored.mode)
    name = options.name or (stored.name if same else None)
    return replace(options, threads=threads, precision=precision, mode=mode, name=name)


def _settle(spelled: str, options: DeviceOptions) -> tuple[DeviceKind, Settings]:
    family, _, unit = spelled.partition(":")
    kind, label = find_kind(family), family
    if family == "openvino" and not unit:
        raise InputError("Name one of OpenVINO's devices, like openvino:GPU. `hwprof devices` lists them.")
    if unit:
        kind, unit, distinct = kind.for_unit(unit)
        label += f":{unit}" * distinct
    kind, variant = kind.for_bitstream(options.bitstream)
    threads = 1 if options.threads is None else options.threads
    precision, mode = options.precision or kind.precisions[0], options.mode or kind.modes[0]
    if threads < 1:
        raise InputError("--threads must be from 1 to the number of cores.")
    for option, value, allowed in (("precision", precision, kind.precisions), ("mode", mode, kind.modes)):
        if value not in allowed:
            cure = f"Choose from: {', '.join(allowed)}." if any(allowed) else f"Leave --{option} out."
            raise InputError(f"Device {label!r} has no {option} {value!r}. {cure}")
    default_name = label.replace(":", "-") + variant + f"-{threads}threads" * (threads > 1)
    default_name += f"-{precision}" * (precision != kind.precisions[0]) + f"-{mode}" * (mode != kind.modes[0])
    name = check_name(options.name or default_name, "--name")
    if name in kind_names() and name != label:
        raise InputError(f"--name {name!r} is another kind of device. Choose a different name.")
    return kind, Settings(name, label, unit or None, threads, precision, mode, options.offline)


def stored_profile(device: str | None, workdir: Workdir) -> Profile | None:
    profiles = {profile.name: profile for profile in workdir.profiles()}
    if device is None:
        return workdir.choose_collected(None) if profiles else None
    if device in kind_names():
        return profiles[device] if device in profiles and profiles[device].kind != IMPORTED else None
    if device in profiles:
        return profiles[device]
    if device in starter_names():
        return read_predictor(starter_path(device)).profile
    return read_predictor(Path(device)).profile if Path(device).is_file() else None
