"""`devices`: which kinds of device answer, here or on another machine."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from hwprof.data.workdir import Workdir
from hwprof.errors import HwprofError
from hwprof.profiler.devices.launch import Place
from hwprof.profiler.devices.registry import DeviceOptions, kind_names, open_kind
from hwprof.profiler.devices.zynq.collect import best_source
from hwprof.profiler.devices.zynq.kind import KIND, ZYNQ


@dataclass(frozen=True)
class Listed:
    """`units` are spellings of `--device` that pick one of several."""

    name: str
    available: bool
    hint: str
    profiles: list[str]
    units: list[str] = field(default_factory=list)


def list_devices(workdir: Workdir, host: str | None, env: str | None) -> list[Listed]:
    """Starts each kind's worker, since nothing less shows that it works."""
    Place(host, env)  # A bad option is an error, not a hint.
    profiles = workdir.profiles()

    def probe(name: str) -> Listed:
        collected = [profile.name for profile in profiles if profile.kind.partition(":")[0] == name]
        if name == KIND:
            hint = f"{ZYNQ.description} Without --bitstream and a board, its rows are labelled {best_source()}."
            return Listed(name, True, hint, collected)
        spelled = "openvino:CPU" if name == "openvino" else name
        try:
            with open_kind(spelled, DeviceOptions(host=host, env=env)) as device:
                units = [f"{name}:{unit}" for unit in device.units if unit != "CPU"]
        except HwprofError as error:
            return Listed(name, False, str(error), collected)
        if name == "openvino" and not units:
            return Listed(name, False, "OpenVINO finds no Intel GPU or NPU. Install the device's driver.", collected)
        found = f"Use {', '.join(units)}." if name == "openvino" or len(units) > 1 else f"{device.profile.hardware}."
        return Listed(name, True, f"{device.kind.description} {found}", collected, units)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(probe, kind_names()))
