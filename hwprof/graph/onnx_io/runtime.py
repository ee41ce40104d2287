"""ONNX Runtime, for reference results in hwprof's own process."""

import os
from typing import Any


def quiet_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its official builds report usage unless this is set before import.
    import onnxruntime

    return onnxruntime
