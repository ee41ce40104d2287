"""The errors that hwprof raises on purpose. Each message gives the cause and the cure."""

from collections.abc import Mapping
from typing import Self


class HwprofError(Exception):
    """The base of hwprof's errors. Raised itself, it means that the work failed although its inputs were usable.

    Attributes:
        exit_status: The status with which the command line exits on this error.
        model: In a list of results, the model whose place it takes.
        device: Likewise, the device.
        axes: Likewise, the size of each axis that is swept.
    """

    exit_status = 1
    model = ""
    device = ""
    axes: Mapping[str, int] = {}

    def about(self, model: str, device: str, axes: Mapping[str, int] | None = None) -> Self:
        """Notes whose result it stands for, and returns itself."""
        self.model = model
        self.device = device
        self.axes = dict(axes or {})
        return self


class InputError(HwprofError):
    """A file, name or option cannot be used as given. The command line exits with status 2."""

    exit_status = 2


class ShapeError(InputError):
    """An operator does not accept the shapes of its inputs."""


class DeviceError(HwprofError):
    """A runtime refused a model or could not start."""


class WorkerLostError(DeviceError):
    """A device's worker crashed or hung, and took every loaded model with it."""


class DeviceGoneError(HwprofError):
    """A device did not come back, or did not cool down, so nothing more can be timed."""


def require_known_version(found: int, newest: int, what: object) -> None:
    """Refuses a file whose format version is above the `newest` that can be read. `what` names the file."""
    if found > newest:
        raise InputError(f"{what} has format {found}, from a newer hwprof. Upgrade hwprof.")
