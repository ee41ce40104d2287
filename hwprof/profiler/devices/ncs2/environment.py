"""The old OpenVINO that the stick needs, in an environment of its own in the user's cache."""

import asyncio
import platform
import shutil
import subprocess
from pathlib import Path

import platformdirs

from hwprof.budget import Progress
from hwprof.errors import HwprofError, InputError
from hwprof.extras import require_extra
from hwprof.profiler.devices.launch import WorkerLocation
from hwprof.writing import replacing

# Conda's Python has the shared libpython that the wheel needs. No later wheel has the MYRIAD plugin.
_CONDA_PACKAGES = ("python=3.9", "libusb", "pip")
_WHEELS = ("openvino==2021.4.2", "numpy==1.19.5")
# A build writes this file last.
_COMPLETE_MARKER = "hwprof-complete"
# This file names the user's installation, if one was given at set-up.
_CHOICE_FILE = "chosen.txt"


def _folder() -> Path:
    return platformdirs.user_cache_path("hwprof") / "ncs2"


def managed() -> Path:
    """Returns the folder of the environment that hwprof builds."""
    return _folder() / "openvino-2021.4.2"


def is_built() -> bool:
    """Returns whether a build of that environment ran to its end."""
    return (managed() / _COMPLETE_MARKER).exists()


def managed_location() -> WorkerLocation:
    """Returns the location of a worker in that environment."""
    return WorkerLocation(env=str(managed()), isolated=True)


def default_location() -> WorkerLocation:
    """Returns the installation that the user named at set-up, or else the one that hwprof built."""
    choice = _folder() / _CHOICE_FILE
    if choice.exists():
        return WorkerLocation(env=choice.read_text(encoding="utf-8"))
    if not is_built():
        raise InputError(
            "Device 'ncs2' needs an older OpenVINO, which is not set up. Run `hwprof devices --setup ncs2`."
        )
    return managed_location()


def choose(env: str | None) -> None:
    """Remembers the user's installation, or with None forgets it."""
    if env is None:
        (_folder() / _CHOICE_FILE).unlink(missing_ok=True)
        return
    with replacing(_folder() / _CHOICE_FILE) as draft:
        draft.write_text(str(Path(shutil.which(env) or env).absolute()), encoding="utf-8")


def build(progress: Progress) -> None:
    """Builds the environment from nothing, in place of whatever an earlier or interrupted build left."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError(
            "hwprof builds the NCS2's environment on x86-64 Linux only. Install OpenVINO 2021.4 or 2022.3.1 from "
            "Intel's archives, then run `hwprof devices --setup ncs2 --env FOLDER`."
        )
    require_extra("ncs2", "rattler")
    shutil.rmtree(managed(), ignore_errors=True)
    advice = "Check the network and the free disk space, and run `hwprof devices --setup ncs2` again."
    progress(0.1, "installing Python 3.9 and libusb from conda-forge")
    try:
        asyncio.run(_install_conda_packages())
    except Exception as error:  # Rattler's errors share no narrower class.
        raise HwprofError(f"Cannot install Python 3.9 from conda-forge: {error}. {advice}") from error
    progress(0.6, "installing OpenVINO 2021.4.2")
    pip = [str(managed() / "bin/python"), "-I", "-m", "pip", "install", "--no-input", "--only-binary=:all:", *_WHEELS]
    result = subprocess.run(pip, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        lines = result.stderr.splitlines()
        reason = lines[-1] if lines else ""
        raise HwprofError(f"Cannot install OpenVINO 2021.4.2: {reason}. {advice}")
    (managed() / _COMPLETE_MARKER).touch()


async def _install_conda_packages() -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=_folder() / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _CONDA_PACKAGES, gateway, virtual_packages=machine)
    await rattler.install(records, managed(), _folder() / "packages", show_progress=False)
