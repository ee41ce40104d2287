"""ONNX Runtime, for reference results in hwprof's own process."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx

from hwprof.cores import thread_limit

# The log severity at which ONNX Runtime prints only fatal errors.
_FATAL_ONLY = 4


def quiet_onnxruntime() -> Any:
    """Imports ONNX Runtime with its telemetry turned off, and returns the module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its official builds report usage unless this is set before import.
    import onnxruntime

    return onnxruntime


def open_session(
    model: onnx.ModelProto | bytes | Path,
    *,
    optimise: bool = True,
    arena: bool = True,
    threads: int | None = None,
    switches: Iterable[str] = (),
) -> Any:
    """Returns an inference session on the CPU.

    Args:
        model: The model, its bytes, or its file.
        optimise: Whether the runtime may rewrite the graph.
        arena: Whether it keeps freed memory for later use.
        threads: Its threads. By default, this process's limit.
        switches: The session's configuration entries to turn on.
    """
    runtime = quiet_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or thread_limit()
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = arena
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for switch in switches:
        options.add_session_config_entry(switch, "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
