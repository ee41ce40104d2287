"""`devices --setup ncs2`."""

from contextlib import suppress
from dataclasses import dataclass

from hwprof.budget import Progress
from hwprof.errors import DeviceError, HwprofError
from hwprof.profiler.devices.device import Device, Settings
from hwprof.profiler.devices.launch import Place
from hwprof.profiler.devices.ncs2 import environment
from hwprof.profiler.devices.ncs2.kind import NCS2
from hwprof.profiler.timing.probe import probe_graph

UDEV_FILE = "/etc/udev/rules.d/97-myriad-usbboot.rules"
# A stick has one product number before it boots, and another after.
UDEV_RULES = [
    f'SUBSYSTEM=="usb", ATTRS{{idVendor}}=="03e7", ATTRS{{idProduct}}=="{product}", GROUP="users", MODE="0660", '
    'ENV{ID_MM_DEVICE_IGNORE}="1"'
    for product in ("2485", "f63b")
]
_LICENCE = "the Intel OpenVINO Distribution License"
_OFFLINE = Settings("ncs2", "ncs2", None, 1, "float16", "", offline=True)


@dataclass(frozen=True)
class SetUp:
    environment: str
    runtime: str
    built: bool
    licence: str
    udev_rules: list[str]


def set_up(env: str | None, progress: Progress) -> SetUp:
    """Builds our environment unless it works already, or takes the user's own. Either must compile a convolution."""
    if env:
        result = SetUp(env, _try(Place(env=env)), False, "that of your installation", UDEV_RULES)
    else:
        result = _set_up_managed(progress)
    environment.choose(env)
    return result


def _set_up_managed(progress: Progress) -> SetUp:
    folder, runtime = environment.managed(), None
    if environment.is_built():
        with suppress(HwprofError):  # A damaged environment is built again.
            runtime = _try(Place(env=str(folder), isolated=True))
    if built := runtime is None:
        environment.build(progress)
    runtime = runtime or _try(Place(env=str(folder), isolated=True))
    terms = next(folder.glob("lib/python3.9/site-packages/openvino-*/EULA.txt"))
    return SetUp(str(folder), runtime, built, f"{_LICENCE}, which is proprietary; using it accepts {terms}", UDEV_RULES)


def _try(place: Place) -> str:
    with Device(NCS2, _OFFLINE, place) as device:
        try:
            device.compile_graph(probe_graph(), (), 120)
        except DeviceError as error:
            raise DeviceError(f"{place.env} cannot compile for the stick ({error}). {NCS2.install}") from error
        return device.profile.runtime
