"""ONNX Runtime, for reference results in hwprof's own process."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx

from hwprof.cores import thread_limit

_FATAL_ONLY = 4


def quiet_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its official builds report usage unless this is set before import.
    import onnxruntime

    return onnxruntime


def open_session(
    model: onnx.ModelProto | bytes | Path,
    *,
    optimise: bool = True,
    arena: bool = True,
    memory_pattern: bool = True,
    switches: Iterable[str] = (),
) -> Any:
    """On the CPU. `switches` are the session's configuration entries to turn on."""
    runtime = quiet_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_limit(), _FATAL_ONLY
    options.enable_cpu_mem_arena, options.enable_mem_pattern = arena, memory_pattern
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for switch in switches:
        options.add_session_config_entry(switch, "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
