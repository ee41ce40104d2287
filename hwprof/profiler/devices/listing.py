"""`hwprof devices`: which kinds of device answer, here or on another machine, and setting one up."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from hwprof.budget import Progress
from hwprof.data.workdir import Workdir
from hwprof.errors import HwprofError, InputError
from hwprof.profiler.devices.base import Availability, DeviceOptions, SetUpResult
from hwprof.profiler.devices.launch import WorkerLocation
from hwprof.profiler.devices.registry import built_in_names, find_kind, kind_names, open_kind


@dataclass(frozen=True)
class Listed:
    """One kind of device in the list.

    Attributes:
        hint: What the device is, or why it is not available.
        profiles: The work folder's profiles of this kind.
        units: The spellings of `--device` that pick one of several.
    """

    name: str
    available: bool
    hint: str
    profiles: list[str]
    units: list[str] = field(default_factory=list)


def list_devices(workdir: Workdir, host: str | None, env: str | None) -> list[Listed]:
    """Tries every kind of device, side by side, and returns what was found of each."""
    WorkerLocation(host, env)  # A bad option is an error, not a hint.
    options = DeviceOptions(host=host, env=env)
    profiles = workdir.profiles()

    def entry_for(name: str) -> Listed:
        try:
            found = find_kind(name).availability(name, lambda spelled: open_kind(spelled, options))
        except HwprofError as error:
            found = Availability(available=False, hint=str(error))
        return Listed(
            name=name,
            available=found.available,
            hint=found.hint,
            profiles=[profile.name for profile in profiles if profile.kind.partition(":")[0] == name],
            units=list(found.units),
        )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(entry_for, kind_names()))


def set_up_device(name: str, host: str | None, env: str | None, progress: Progress) -> SetUpResult:
    """Installs what a kind of device needs, for `devices --setup`."""
    names = built_in_names(lambda device_kind: device_kind.has_set_up)
    if name not in names:
        raise InputError(
            f"Only {' or '.join(names)} has a set-up, not {name!r}. `hwprof devices` says what the others need."
        )
    return find_kind(name).set_up(host, env, progress)
