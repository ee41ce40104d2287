"""The fast level that earlier runs found, so that a `measure` in a slow spell does not take that for the fast state.

A profile has its level in the table, and in its predictor. A device may have no profile, so `measure` also keeps its
own readings of the last day, in the user's cache.
"""

import hashlib
import json
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from hwprof.data.fast_state import level_of
from hwprof.data.records import ProbeReading
from hwprof.data.table import open_table
from hwprof.data.workdir import BRIEF_WAIT_S, Workdir
from hwprof.errors import HwprofError
from hwprof.predictors.file import read_predictor
from hwprof.profiler.devices.device import Device
from hwprof.writing import replacing

_REMEMBERED_S = 24 * 3600
_MOST_REMEMBERED_READINGS = 20_000


def stored_level_ms(device: Device, named: str | None, workdir: Workdir) -> float | None:
    """Returns the fast level in the predictor file that `--device` has `named`, or else in the work folder's table.

    Either counts only if its profile is the same as the device's.
    """
    if named and Path(named).is_file():
        with suppress(HwprofError):
            fitted = read_predictor(Path(named))
            if fitted.profile == device.profile:
                return fitted.fast_level_ms
    if workdir.table.exists():
        with suppress(HwprofError), open_table(workdir.table, BRIEF_WAIT_S) as table:
            if table.profile(device.profile.name) == device.profile:
                return level_of(table.probe_readings(device.profile.name))
    return None


def recent_level_ms(device: Device) -> float | None:
    """Returns the fast level of the last day's readings in the cache."""
    return level_of(_recent_readings(device))


def remember_readings(device: Device, readings: Sequence[ProbeReading]) -> None:
    """Adds readings to the cache. If that cannot be written they are only forgotten, so it is no error."""
    with suppress(HwprofError), replacing(_cache_file(device)) as draft:
        remembered = [*_recent_readings(device), *readings]
        draft.write_text(json.dumps(remembered[-_MOST_REMEMBERED_READINGS:]))


def _cache_file(device: Device) -> Path:
    """Returns the file for this machine, host and conditions, whatever the profile is called."""
    identity = repr((platform.node(), device.host, replace(device.profile, name="")))
    return _folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"


def _folder() -> Path:
    return user_cache_path("hwprof") / "probe-readings"


def _recent_readings(device: Device) -> list[ProbeReading]:
    try:
        readings = [ProbeReading(float(at), float(ms)) for at, ms in json.loads(_cache_file(device).read_bytes())]
    except (OSError, TypeError, ValueError):
        return []
    return [reading for reading in readings if time.time() - reading.taken_at < _REMEMBERED_S]
