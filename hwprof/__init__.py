"""Profile a device, predict neural network latency on it, and search for networks that fit.

The names below are the whole public API. Each loads on first use, so that predicting needs only NumPy and onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwprof.data.importers.importing import import_files
    from hwprof.data.runs import runs
    from hwprof.errors import HwprofError, InputError
    from hwprof.hls.generation import generate_hls
    from hwprof.nas.evaluating import evaluate
    from hwprof.nas.own.space import SearchSpace
    from hwprof.nas.searching import search
    from hwprof.nas.stereo.disparity import disparity
    from hwprof.nas.training import train
    from hwprof.predictors.fitting import fit
    from hwprof.predictors.prediction import Prediction
    from hwprof.predictors.predictor import Predictor, load_predictor
    from hwprof.profiler.checking import check
    from hwprof.profiler.collection import collect
    from hwprof.profiler.device_kind import DeviceKind
    from hwprof.profiler.measurement import measure
    from hwprof.profiler.suggestion import suggest
    from hwprof.report.reporting import write_report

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
    "DeviceKind": "profiler.device_kind",
    "HwprofError": "errors",
    "InputError": "errors",
    "Prediction": "predictors.prediction",
    "Predictor": "predictors.predictor",
    "SearchSpace": "nas.own.space",
    "check": "profiler.checking",
    "collect": "profiler.collection",
    "disparity": "nas.stereo.disparity",
    "evaluate": "nas.evaluating",
    "fit": "predictors.fitting",
    "generate_hls": "hls.generation",
    "import_files": "data.importers.importing",
    "load_predictor": "predictors.predictor",
    "measure": "profiler.measurement",
    "runs": "data.runs",
    "search": "nas.searching",
    "suggest": "profiler.suggestion",
    "train": "nas.training",
    "write_report": "report.reporting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hwprof' has no attribute {name!r}")
    return getattr(import_module(f"hwprof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
