"""Profile a device, predict neural network latency on it, and search for networks that fit.

The names below are the whole public API. Each loads on first use, so that predicting needs only NumPy and onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwprof.data.results import Results
    from hwprof.data.runs import Run, runs
    from hwprof.errors import HwprofError, InputError
    from hwprof.hls.generate import HlsProject, generate_hls
    from hwprof.importers.import_files import import_files
    from hwprof.importers.store import ImportResult
    from hwprof.nas.results.result import Network, SearchResult
    from hwprof.nas.search import search
    from hwprof.nas.tasks.classification.evaluate import ClassifierEvaluation
    from hwprof.nas.tasks.classification.train import ClassifierTrainingResult
    from hwprof.nas.tasks.custom.space import SearchSpace
    from hwprof.nas.tasks.evaluate import evaluate
    from hwprof.nas.tasks.shrink.result import ShrinkResult
    from hwprof.nas.tasks.shrink.shrink import shrink
    from hwprof.nas.tasks.stereo.disparity import DisparityResult, disparity
    from hwprof.nas.tasks.stereo.evaluate import StereoEvaluation
    from hwprof.nas.tasks.stereo.train import StereoTrainingResult
    from hwprof.nas.tasks.train import train
    from hwprof.predictors.fit.fit import fit
    from hwprof.predictors.fit.result import Fitted
    from hwprof.predictors.gate import Gate
    from hwprof.predictors.predict import predict
    from hwprof.predictors.prediction import Prediction
    from hwprof.predictors.predictor import Predictor, load_predictor
    from hwprof.profiler.check import Checked, check
    from hwprof.profiler.collect.collect import collect
    from hwprof.profiler.collect.dry_run import DryRun
    from hwprof.profiler.collect.loop import Collected
    from hwprof.profiler.devices.base import DeviceKind
    from hwprof.profiler.measure import measure
    from hwprof.profiler.suggest import Suggested, suggest
    from hwprof.profiler.timing.summary import Measurement
    from hwprof.report.write import Reported, write_report

    __version__: str

__all__ = [
    "Checked",
    "ClassifierEvaluation",
    "ClassifierTrainingResult",
    "Collected",
    "DeviceKind",
    "DisparityResult",
    "DryRun",
    "Fitted",
    "Gate",
    "HlsProject",
    "HwprofError",
    "ImportResult",
    "InputError",
    "Measurement",
    "Network",
    "Prediction",
    "Predictor",
    "Reported",
    "Results",
    "Run",
    "SearchResult",
    "SearchSpace",
    "ShrinkResult",
    "StereoEvaluation",
    "StereoTrainingResult",
    "Suggested",
    "__version__",
    "check",
    "collect",
    "disparity",
    "evaluate",
    "fit",
    "generate_hls",
    "import_files",
    "load_predictor",
    "measure",
    "predict",
    "runs",
    "search",
    "shrink",
    "suggest",
    "train",
    "write_report",
]

# The module that defines each name.
_MODULES = {
    "Checked": "profiler.check",
    "ClassifierEvaluation": "nas.tasks.classification.evaluate",
    "ClassifierTrainingResult": "nas.tasks.classification.train",
    "Collected": "profiler.collect.loop",
    "DeviceKind": "profiler.devices.base",
    "DisparityResult": "nas.tasks.stereo.disparity",
    "DryRun": "profiler.collect.dry_run",
    "Fitted": "predictors.fit.result",
    "Gate": "predictors.gate",
    "HlsProject": "hls.generate",
    "HwprofError": "errors",
    "ImportResult": "importers.store",
    "InputError": "errors",
    "Measurement": "profiler.timing.summary",
    "Network": "nas.results.result",
    "Prediction": "predictors.prediction",
    "Predictor": "predictors.predictor",
    "Reported": "report.write",
    "Results": "data.results",
    "Run": "data.runs",
    "SearchResult": "nas.results.result",
    "SearchSpace": "nas.tasks.custom.space",
    "ShrinkResult": "nas.tasks.shrink.result",
    "StereoEvaluation": "nas.tasks.stereo.evaluate",
    "StereoTrainingResult": "nas.tasks.stereo.train",
    "Suggested": "profiler.suggest",
    "check": "profiler.check",
    "collect": "profiler.collect.collect",
    "disparity": "nas.tasks.stereo.disparity",
    "evaluate": "nas.tasks.evaluate",
    "fit": "predictors.fit.fit",
    "generate_hls": "hls.generate",
    "import_files": "importers.import_files",
    "load_predictor": "predictors.predictor",
    "measure": "profiler.measure",
    "predict": "predictors.predict",
    "runs": "data.runs",
    "search": "nas.search",
    "shrink": "nas.tasks.shrink.shrink",
    "suggest": "profiler.suggest",
    "train": "nas.tasks.train",
    "write_report": "report.write",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hwprof")
    if name not in _MODULES:
        raise AttributeError(f"module 'hwprof' has no attribute {name!r}")
    return getattr(import_module(f"hwprof.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
