"""The old OpenVINO that the stick needs, in an environment of its own in the user's cache."""

import asyncio
import platform
import shutil
import subprocess
from pathlib import Path

import platformdirs

from hwprof.budget import Progress
from hwprof.errors import HwprofError, InputError
from hwprof.profiler.devices.launch import Place
from hwprof.writing import replacing

# Conda's Python has the shared libpython that the wheel needs. No later wheel has the MYRIAD plugin.
_CONDA_PACKAGES = ("python=3.9", "libusb", "pip")
_WHEELS = ("openvino==2021.4.2", "numpy==1.19.5")
_COMPLETE = "hwprof-complete"


def _folder() -> Path:
    return platformdirs.user_cache_path("hwprof") / "ncs2"


def managed() -> Path:
    return _folder() / "openvino-2021.4.2"


def is_built() -> bool:
    return (managed() / _COMPLETE).exists()


def default_place() -> Place:
    """The installation that the user named at set-up, or else ours."""
    if (choice := _folder() / "chosen.txt").exists():
        return Place(env=choice.read_text(encoding="utf-8"))
    if not is_built():
        raise InputError(
            "Device 'ncs2' needs an older OpenVINO, which is not set up. Run `hwprof devices --setup ncs2`."
        )
    return Place(env=str(managed()), isolated=True)


def choose(env: str | None) -> None:
    """Remembers the user's own installation, or with None forgets it."""
    if env is None:
        (_folder() / "chosen.txt").unlink(missing_ok=True)
        return
    with replacing(_folder() / "chosen.txt") as draft:
        draft.write_text(str(Path(shutil.which(env) or env).absolute()), encoding="utf-8")


def build(progress: Progress) -> None:
    """What an interrupted build left is built again."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError(
            "hwprof builds the NCS2's environment on x86-64 Linux only. Install OpenVINO 2021.4 or 2022.3.1 from "
            "Intel's archives, then run `hwprof devices --setup ncs2 --env FOLDER`."
        )
    shutil.rmtree(managed(), ignore_errors=True)
    cure = "Check the network and the free disk space, and run `hwprof devices --setup ncs2` again."
    progress(0.1, "installing Python 3.9 and libusb from conda-forge")
    try:
        asyncio.run(_install_conda_packages())
    except Exception as error:  # Rattler's errors share no narrower class.
        raise HwprofError(f"Cannot install Python 3.9 from conda-forge: {error}. {cure}") from error
    progress(0.6, "installing OpenVINO 2021.4.2")
    pip = [str(managed() / "bin/python"), "-I", "-m", "pip", "install", "--no-input", "--only-binary=:all:", *_WHEELS]
    result = subprocess.run(pip, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        raise HwprofError(f"Cannot install OpenVINO 2021.4.2: {' '.join(result.stderr.splitlines()[-1:])}. {cure}")
    (managed() / _COMPLETE).touch()


async def _install_conda_packages() -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=_folder() / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _CONDA_PACKAGES, gateway, virtual_packages=machine)
    await rattler.install(records, managed(), _folder() / "packages", show_progress=False)
