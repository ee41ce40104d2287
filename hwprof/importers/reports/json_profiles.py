"""Tells which tool wrote a JSON report, and reads it."""

import json
from pathlib import Path

from hwprof.documents import DAMAGE
from hwprof.errors import InputError
from hwprof.importers.reports import onnx_runtime, trtexec
from hwprof.importers.reports.base import Report
from hwprof.importers.tables.sheet import open_text


def read_json_profile(path: Path) -> Report:
    """Reads a JSON report of trtexec or ONNX Runtime, which it tells apart by their keys."""
    try:
        with open_text(path) as file:
            content = json.load(file)
        if isinstance(content, dict) and "Layers" in content:
            return trtexec.read_layer_info(path, content)
        keys = {key for event in content for key in event}
        if {"cat", "dur"} <= keys:
            return onnx_runtime.read_profile(path, content)
        if "averageMs" in keys:
            return trtexec.read_profile(path, content)
        if "latencyMs" in keys:
            return trtexec.read_times(path, content)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: The JSON is damaged or cut short. Copy it again.") from error
    except DAMAGE as error:
        raise InputError(f"{path} is a damaged profile ({error!r}). Write it again.") from error
    raise InputError(f"{path} is no profile of trtexec or ONNX Runtime. `hwprof import --help` lists what is read.")
