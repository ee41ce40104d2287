"""`devices --setup ncs2`: builds or adopts an old OpenVINO, and tries its compiler."""

from contextlib import suppress
from dataclasses import dataclass

from hwprof.budget import Progress
from hwprof.errors import DeviceError, HwprofError
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.device import Device, Settings
from hwprof.profiler.devices.launch import WorkerLocation
from hwprof.profiler.devices.ncs2 import environment
from hwprof.profiler.timing.probe import probe_graph

_UDEV_FILE = "/etc/udev/rules.d/97-myriad-usbboot.rules"
# A stick has one product number before it boots, and another after.
_UDEV_RULES = [
    f'SUBSYSTEM=="usb", ATTRS{{idVendor}}=="03e7", ATTRS{{idProduct}}=="{product}", GROUP="users", MODE="0660", '
    'ENV{ID_MM_DEVICE_IGNORE}="1"'
    for product in ("2485", "f63b")
]
_LICENCE = "the Intel OpenVINO Distribution License"
_COMPILE_TIMEOUT_S = 120


@dataclass(frozen=True)
class SetUp:
    """The environment that the stick will use. `built` says whether this command built it."""

    environment: str
    runtime: str
    built: bool
    licence: str
    udev_rules: list[str]

    def lines(self) -> list[str]:
        """Returns the text to show to the user."""
        return [
            f"{'Built' if self.built else 'Using'} {self.environment}: {self.runtime}.",
            f"Licence: {self.licence}",
            "",
            f"To use a stick without root, join the group 'users' and put these lines in {_UDEV_FILE}:",
            "",
            *self.udev_rules,
            "",
            "Then run `sudo udevadm control --reload-rules`, and plug the stick in again.",
        ]


def set_up_environment(stick: DeviceKind, env: str | None, progress: Progress) -> SetUp:
    """Adopts the user's `env`, or builds hwprof's unless that works already. Either must compile the probe."""
    if env:
        runtime = _try_compiler(stick, WorkerLocation(env=env))
        result = SetUp(env, runtime, built=False, licence="that of your installation", udev_rules=_UDEV_RULES)
    else:
        result = _set_up_managed(stick, progress)
    environment.choose(env)
    return result


def _set_up_managed(stick: DeviceKind, progress: Progress) -> SetUp:
    runtime = None
    if environment.is_built():
        with suppress(HwprofError):  # A damaged environment is built again.
            runtime = _try_compiler(stick, environment.managed_location())
    built = runtime is None
    if runtime is None:
        environment.build(progress)
        runtime = _try_compiler(stick, environment.managed_location())
    folder = environment.managed()
    terms = next(folder.glob("lib/python3.9/site-packages/openvino-*/EULA.txt"))
    licence = f"{_LICENCE}, which is proprietary; using it accepts {terms}"
    return SetUp(str(folder), runtime, built=built, licence=licence, udev_rules=_UDEV_RULES)


def _try_compiler(stick: DeviceKind, location: WorkerLocation) -> str:
    """Compiles the probe in an environment, and returns the name and version of its runtime."""
    settings = Settings(
        name="ncs2", kind="ncs2", unit=None, threads=1, precision=stick.precisions[0], mode="", offline=True
    )
    with Device(stick, settings, location) as device:
        try:
            device.compile_graph(probe_graph(), wanted=(), timeout_s=_COMPILE_TIMEOUT_S)
        except DeviceError as error:
            raise DeviceError(f"{location.env} cannot compile for the stick ({error}). {stick.install}") from error
        return device.profile.runtime
