"""Sets predicted memory, and what the gate allows for, beside what real architectures need in a runtime.

The need is the growth of a fresh process's peak resident size, from after a tiny model's call to after the model's
third. This script counts that itself, so it also checks what `measure` reports.
"""

import argparse
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import hwprof
from hwprof.cli.output import print_table
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.profiler.timing.probe import probe_graph
from hwprof.workers.hwprof_worker import sample_input

CALLS = 3


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def loaded_and_called(path, device):
    if device == "ort":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(path, options)
        types = {port.name: port.type[7:-1].replace("float", "float32") for port in session.get_inputs()}
        feed = {port.name: sample_input(port.shape, types[port.name]) for port in session.get_inputs()}
        for _ in range(CALLS):
            session.run(None, feed)
        return session
    sys.modules["openvino_telemetry"] = None
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", options)
    feed = [sample_input(list(port.shape), port.element_type.to_dtype().name) for port in model.inputs]
    for _ in range(CALLS):
        model(feed)
    return model


def needed_bytes(path, tiny, device):
    """Returns the growth at the peak, and that which stays."""
    kept = [loaded_and_called(tiny, device)]
    before = resident_bytes("VmRSS")
    kept.append(loaded_and_called(path, device))
    return resident_bytes("VmHWM") - before, resident_bytes("VmRSS") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files with fixed sizes")
    parser.add_argument("--device", choices=("ort", "cpu"), default="ort")
    parser.add_argument("--predictor", help="any float32 predictor of a CPU; the default is the work folder's")
    parser.add_argument("--workdir")
    options = parser.parse_args()
    tiny = Path(tempfile.gettempdir(), f"hwprof-probe-{os.getpid()}.onnx")
    graph = probe_graph()
    tiny.write_bytes(to_onnx(graph, random_weights(graph)).SerializeToString())
    rows = []
    ratios = {"peak / predicted": [], "steady / predicted": [], "peak / allowed": [], "`measure` / peak": []}
    for prediction in hwprof.predict(options.models, options.predictor, workdir=options.workdir):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peak, steady = pool.submit(needed_bytes, prediction.model, tiny, options.device).result()
        (measured,) = hwprof.measure(prediction.model, options.device, budget=0.01, workdir=options.workdir)
        predicted, allowed = prediction.memory_bytes, prediction.high_memory_bytes
        sizes = prediction.weight_bytes, predicted, steady, peak, measured.memory_bytes, allowed
        rows.append([*(f"{size / 1e6:.1f}" for size in sizes), Path(prediction.model).stem])
        found = peak / predicted, steady / predicted, peak / allowed, measured.memory_bytes / peak
        for values, ratio in zip(ratios.values(), found, strict=True):
            values.append(ratio)
    tiny.unlink()
    print_table(("weights", "predicted", "steady", "peak", "measure", "allowed", "(MB)"), rows, ">>>>>><")
    for name, values in ratios.items():
        within = sum(abs(1 / value - 1) <= 0.25 for value in values)
        print(f"{name}: median {np.median(values):.2f}, {min(values):.2f} to {max(values):.2f}; {within} within 25%")


if __name__ == "__main__":
    main()
