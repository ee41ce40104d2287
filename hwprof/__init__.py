"""Profile a device, predict neural network latency on it, and search for networks that fit.

The names below are the whole public API. Each loads on first use, so that predicting needs only NumPy and onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwprof.data.runs import runs
    from hwprof.errors import HwprofError, InputError
    from hwprof.hls.generate import generate_hls
    from hwprof.importers.import_files import import_files
    from hwprof.nas.search import search
    from hwprof.nas.tasks.custom.space import SearchSpace
    from hwprof.nas.tasks.evaluate import evaluate
    from hwprof.nas.tasks.stereo.disparity import disparity
    from hwprof.nas.tasks.train import train
    from hwprof.predictors.fit.fit import fit
    from hwprof.predictors.prediction import Prediction
    from hwprof.predictors.predictor import Predictor, load_predictor
    from hwprof.profiler.check import check
    from hwprof.profiler.collect.collect import collect
    from hwprof.profiler.devices.base import DeviceKind
    from hwprof.profiler.measure import measure
    from hwprof.profiler.suggest import suggest
    from hwprof.report.write import write_report

__all__ = [
    "DeviceKind",
    "HwprofError",
    "InputError",
    "Prediction",
    "Predictor",
    "SearchSpace",
    "check",
    "collect",
    "disparity",
    "evaluate",
    "fit",
    "generate_hls",
    "import_files",
    "load_predictor",
    "measure",
    "runs",
    "search",
    "suggest",
    "train",
    "write_report",
]
_HOMES = {
    "DeviceKind": "profiler.devices.base",
    "HwprofError": "errors",
    "InputError": "errors",
    "Prediction": "predictors.prediction",
    "Predictor": "predictors.predictor",
    "SearchSpace": "nas.tasks.custom.space",
    "check": "profiler.check",
    "collect": "profiler.collect.collect",
    "disparity": "nas.tasks.stereo.disparity",
    "evaluate": "nas.tasks.evaluate",
    "fit": "predictors.fit.fit",
    "generate_hls": "hls.generate",
    "import_files": "importers.import_files",
    "load_predictor": "predictors.predictor",
    "measure": "profiler.measure",
    "runs": "data.runs",
    "search": "nas.search",
    "suggest": "profiler.suggest",
    "train": "nas.tasks.train",
    "write_report": "report.write",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hwprof' has no attribute {name!r}")
    return getattr(import_module(f"hwprof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
