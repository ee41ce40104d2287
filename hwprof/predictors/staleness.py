"""The reasons why a predictor may no longer describe its device."""

import re
import shlex
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from hwprof.data.workdir import BRIEF_WAIT_S, Workdir
from hwprof.errors import HwprofError
from hwprof.predictors.model.latency import FittedParameters

# The runtimes that hwprof's own Python holds, by kind of device.
_PACKAGES = {"cpu": "openvino", "openvino": "openvino", "ort": "onnxruntime"}
_RELEASE = re.compile(r"\d+\.\d+\.\d+")


def staleness_warnings(parameters: FittedParameters, path: Path, workdir: Workdir) -> list[str]:
    profile, warnings = parameters.profile, []
    if path.resolve() == workdir.predictor(profile.name).resolve() and _rows_changed(parameters, workdir):
        command = f"hwprof fit --device {shlex.quote(profile.name)}"
        warnings.append(
            f"The predictor is older than its table, which has gained rows or dropped some. Run `{command}`."
        )
    if not parameters.of_fast_state:
        warnings.append(
            "The predictor was fitted by an earlier hwprof, to disturbed timings too, so it may predict too much. "
            "Run `hwprof fit` again; the table needs no new rows."
        )
    fitted, installed = _RELEASE.search(profile.runtime), _installed(profile.kind)
    if fitted and installed and fitted[0] != installed:
        warnings.append(
            f"The predictor is for {profile.runtime}, but this machine has version {installed}, whose kernels may "
            "differ. If the device runs that too, collect under a new --name, and fit again."
        )
    return warnings


def _rows_changed(parameters: FittedParameters, workdir: Workdir) -> bool:
    if parameters.newest_record is None or not workdir.table.exists():
        return False
    from hwprof.data.table import open_table

    # Predicting never depends on the table, even one that is busy or damaged.
    with suppress(HwprofError), open_table(workdir.table, BRIEF_WAIT_S) as table:
        name = parameters.profile.name
        newest = table.newest_record(name)
        return newest > 0 and (newest, table.dropped_runs(name)) != (parameters.newest_record, parameters.dropped_runs)
    return False


def _installed(kind: str) -> str | None:
    with suppress(KeyError, PackageNotFoundError):
        return (release := _RELEASE.search(version(_PACKAGES[kind.partition(":")[0]]))) and release[0]
    return None
